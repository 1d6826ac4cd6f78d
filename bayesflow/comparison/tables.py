"""What the results say of each of a study's tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bayesflow.comparison.records import StudyFacts, TableFacts
from bayesflow.compile.rows import RowCounts
from bayesflow.data.groups import lacking_group
from bayesflow.data.table import Part, Table
from bayesflow.spec.entries import DataFile
from bayesflow.spec.study import Study
from bayesflow.words import counted, listed


def with_tables(facts: StudyFacts, study: Study, table: Table, groups: Sequence[Mapping[str, RowCounts]]) -> StudyFacts:
    """`groups` has each group's counts, by table. A table that goes whole to every group counts once."""
    by = study.by.columns if study.by else ()
    tables: list[TableFacts] = []
    dropped = Counter[str]()
    for part in table.parts:
        is_split = not set(by).isdisjoint(part.shared)
        counts = [own[part.name] for own in groups if part.name in own][: None if is_split else 1]
        ungrouped = int(lacking_group(table, by)[part.start : part.stop].sum()) if is_split and counts else 0
        dropped += _summed(own.lacking for own in counts) + Counter({listed(by, last="or"): ungrouped})
        source = study.tables[part.name].data
        file = Path(part.file).name if isinstance(source, DataFile) and part.file == str(source.path) else ""
        used, lost = sum(own.used for own in counts), sum(own.dropped for own in counts) + ungrouped
        tables.append(TableFacts(part.name, file, part.digest, used, lost, dict(_summed(c.outcomes for c in counts))))
    whole = [own.name for own, part in zip(tables, table.parts, strict=True) if own.rows_used and _is_whole(part, by)]
    conditions = [f"{own.where.text} in {name}" for name, own in study.tables.items() if own.where]
    return replace(
        facts,
        tables=tuple(tables),
        rows_used=sum(own.rows_used for own in tables) or facts.rows_used,
        rows_dropped=sum(own.rows_dropped for own in tables),
        dropped=dict(dropped),
        outcome_rows={name: rows for own in tables for name, rows in own.outcome_rows.items()},
        data_name=listed([own.file for own in tables if own.file], len(tables)),
        where=", and ".join([*conditions, *filter(None, [facts.where])]),
        data_notes=(*facts.data_notes, *_notes(tables, whole, by)),
        frequencies_prior=() if whole else facts.frequencies_prior,
    )


def _is_whole(part: Part, by: Sequence[str]) -> bool:
    """Whether some of its rows go to more than one group."""
    return not set(by) <= set(part.shared)


def _summed(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for own in counts:
        total.update(own)
    return total


def _notes(tables: Sequence[TableFacts], whole: Sequence[str], by: Sequence[str]) -> Iterator[str]:
    for own in tables:
        if any(rows < own.rows_used for rows in own.outcome_rows.values()):
            each = listed([f"{name} uses {rows:,}" for name, rows in own.outcome_rows.items()])
            cause = f"Because of missing values, the outcomes in {own.name} use different rows"
            yield f"{cause}. Of its {counted(own.rows_used, 'row')} used, {each}."
    if whole:
        yield (
            f"Only some tables can be split by {listed(by)}, so the groups share rows of {listed(whole)}. "
            "Their results are not independent of each other."
        )
