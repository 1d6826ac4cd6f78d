"""A study's several tables as one: their rows one below another, with each column empty beyond its own table.

Each outcome keeps the rows that have what it needs, so it keeps its own table's. A column that joins the tables, such
as a factor or the column of groups, is also there under its bare name, with the values of every table that has it.
"""

from collections.abc import Mapping, Set
from dataclasses import replace
from hashlib import sha256

import numpy as np

from bayesflow.data.columns import Conventions, DataColumn
from bayesflow.data.expected import Expected
from bayesflow.data.grid import Array
from bayesflow.data.levels import look_alikes
from bayesflow.data.table import Part, Table
from bayesflow.data.times import date_text
from bayesflow.errors import Location, StudyError
from bayesflow.spec import limits
from bayesflow.spec.entries import Phrase
from bayesflow.spec.reading import EVERY_COLUMN, ReadOptions
from bayesflow.spec.study import ModelSpec, Study


def joining_names(study: Study) -> set[str]:
    """The names that may stand bare for a column of several tables."""
    sections: list[Study | ModelSpec] = [study, *study.models.values()]
    names = {name for section in sections for prior in section.priors.values() for name in prior.factors}
    names.update(key.text for key in (study.frequency, study.sequential, study.loo) if isinstance(key, Phrase))
    names.update(study.by.columns if study.by else ())
    return names.difference(*(section.define for section in sections), *(section.priors for section in sections))


def expected_of(study: Study, table: str) -> Expected:
    """What the study expects of one of its tables, by the names in that table's file."""
    whole = Expected.by(study)
    condition = Expected.by(Study.model_construct(where=study.tables[table].where))
    joining = joining_names(study)

    def own(name: str) -> str:
        return name.removeprefix(f"{table}.") if name.startswith(f"{table}.") or name in joining else ""

    def among(names: Set[str], more: Set[str]) -> frozenset[str]:
        return frozenset({*map(own, names), *(own(name) or name for name in more)} - {""})

    return Expected(
        among(whole.names, condition.names),
        whole.levels | condition.levels,
        whole.lags,
        among(whole.measured, condition.measured),
        among(whole.scaled, condition.scaled),
        frozenset((own(name), sign, bound) for name, sign, bound in whole.bounds if own(name))
        | {(own(name) or name, sign, bound) for name, sign, bound in condition.bounds},
    )


def stack(study: Study, tables: Mapping[str, Table]) -> Table:
    lines = np.concatenate([table.lines for table in tables.values()])
    limits.ROWS.check(len(lines), study.at("tables"))
    joining = sorted(joining_names(study))
    columns: dict[str, DataColumn] = {}
    constants: dict[str, float | str] = {}
    parts: list[Part] = []
    for name, table in tables.items():
        start, prefix = parts[-1].stop if parts else 0, f"{name}."
        columns |= {prefix + own: _padded(column, start, lines) for own, column in table.columns.items()}
        constants |= {prefix + own: value for own, value in table.constants.items()}
        names = tuple(prefix + own for own in (*table.names, *table.constants))
        shared = tuple(own for own in joining if own in table.columns)
        parts.append(Part(name, table.file, table.digest, start, start + table.size, names, shared))
        limits.CELLS.check(len(lines) * len(columns), study.at("tables"))
    for name in joining:
        if having := [part for part in parts if name in part.shared]:
            columns[name] = _joined(name, {part: columns[f"{part.name}.{name}"] for part in having})
    digest = sha256(repr([(part.name, part.digest) for part in parts]).encode()).hexdigest()
    notes = tuple(note for table in tables.values() for note in table.notes)
    return Table(
        columns, np.arange(len(lines)), constants, study.location.file, lines, digest, notes, parts=tuple(parts)
    )


def _padded(column: DataColumn, start: int, lines: Array) -> DataColumn:
    cells = np.full(len(lines), np.nan if column.cells.dtype == float else "", dtype=column.cells.dtype)
    own_lines = np.full(len(lines), column.lines[0])
    cells[start : start + len(column.cells)], own_lines[start : start + len(column.cells)] = column.cells, column.lines
    return replace(column, cells=cells, lines=own_lines)


def _joined(name: str, columns: Mapping[Part, DataColumn]) -> DataColumn:
    """Each table's cells are read by its own rules, and its levels are then matched with the others'."""
    first, *others = columns.values()
    if not others:
        return first
    kinds = {column.time_kind for column in columns.values() if not column.missing.all()}
    if len(kinds) > 1:
        odd = next(column for column in others if column.time_kind != first.time_kind)
        problem = f"{name} holds dates or times in only some tables, so its values cannot be matched"
        raise StudyError.at(Location(odd.file, int(odd.lines[0])), problem, "Write it the same way in every table")
    cells, lines = np.full(len(first.cells), "", dtype=object), first.lines.copy()
    for part, column in columns.items():
        rows, levels = slice(part.start, part.stop), column.levels
        labels = levels.labels
        if kinds == {"date"}:  # the files may write one day in different ways
            labels = tuple(
                map(date_text, column.numbers[np.unique(levels.codes, return_index=True)[1][-len(labels) :]])
            )
        cells[rows], lines[rows] = np.array([*labels, ""], dtype=object)[levels.codes[rows]], column.lines[rows]
    rules = {column.conventions.read.similar_levels for column in columns.values()} - {None}
    _match_spellings(name, cells, columns, rules)
    read = ReadOptions.model_construct(
        missing={EVERY_COLUMN: ()}, similar_levels="keep", times=first.conventions.read.times
    )
    conventions = Conventions(name, read, first.conventions.use, decimal=".")
    orders = {column.conventions.order for column in columns.values()}
    value_labels = tuple(dict.fromkeys(pair for own in columns.values() for pair in own.conventions.value_labels))
    conventions = replace(conventions, value_labels=value_labels, order=orders.pop() if len(orders) == 1 else ())
    is_factor = any(column.kind == "text" for column in columns.values())
    return DataColumn(name, cells, first.file, lines, conventions, is_factor=is_factor)


def _match_spellings(name: str, cells: Array, columns: Mapping[Part, DataColumn], rules: Set[str | None]) -> None:
    """Levels such as 2 and 2.0 become one, in place. For Ash and ash, the study must say."""
    own = [set(cells[part.start : part.stop]) for part in columns]
    for usual, *others in look_alikes(dict.fromkeys(cells.tolist())):
        if any({usual, *others} <= labels for labels in own):  # one table has settled that they differ
            continue
        for other in others:
            if rules == {"merge"} or _plain(usual) == _plain(other):
                cells[cells == other] = usual
            elif rules != {"keep"}:
                one, two = (
                    next(p for p, labels in zip(columns, own, strict=True) if word in labels) for word in (usual, other)
                )
                read, line = columns[two].conventions.read, int(columns[two].lines[np.argmax(cells == other)])
                raise StudyError.at(
                    Location(two.file, line),
                    f"{other} in {two.name}.{name} and {usual} in {one.name}.{name} could be one level or two",
                    f"Correct it, or say which for the table {two.name}: {read.advice(similar_levels='merge')} for "
                    f"one, or {read.advice(similar_levels='keep')} for two",
                )


def _plain(label: str) -> str:
    whole, point, decimals = label.partition(".")
    return whole if point and not decimals.strip("0") and decimals else label


def with_table_names(new_rows: Table, table: Table, location: Location) -> Table:
    """The rows to predict, in which a bare name stands for that column of every table, and the other way round."""
    given = {**new_rows.columns, **new_rows.constants}
    aliases = {
        f"{part.name}.{name}": name
        for part in table.parts
        for name in given
        if f"{part.name}.{name}" in part.names and f"{part.name}.{name}" not in given
    }
    for part in table.parts:
        for name in (name for name in part.shared if f"{part.name}.{name}" in given):
            if name in given or name in aliases:
                problem = f"the rows to predict give {name} twice, but a row has one level of it in all tables"
                raise StudyError.at(location, problem, f"Give it once, as {name}")
            aliases[name] = f"{part.name}.{name}"
    columns = {alias: new_rows.columns[name] for alias, name in aliases.items() if name in new_rows.columns}
    constants = {alias: new_rows.constants[name] for alias, name in aliases.items() if name in new_rows.constants}
    return replace(
        new_rows,
        columns={**new_rows.columns, **columns},
        constants={**new_rows.constants, **constants},
        aliases=frozenset(aliases),
    )
