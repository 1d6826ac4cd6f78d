"""Choose each outcome's rows: those that meet `where`, and on which every model has what that outcome needs.

The rows used are those of any outcome. Frequencies, sequential steps and summaries are taken over them.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder, RowsUsed
from bayesflow.compile.entries import inherit
from bayesflow.compile.messages import each, listed
from bayesflow.compile.model_frame import ModelFrame
from bayesflow.compile.unbound import (
    AtLevel,
    Missing,
    Response,
    RowKey,
    Summary,
    UnboundModel,
    UnboundStudy,
    describe,
    inputs,
    row_inputs,
    tables_in,
)
from bayesflow.compile.validate.arguments import is_not_binary
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Column, Node, operands, walk
from bayesflow.model.model import Model
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import number_text
from bayesflow.words import counted

MOST_FREQUENT = 2**53  # beyond this, whole numbers cannot be told apart

Lacking = dict[str, Array]  # each column to the rows on which it is needed and has no value


class NoRowMeetsWhere(StudyError):
    """Of a whole study this is a mistake, but a group may have been meant to be left out."""


class RowCounts(NamedTuple):
    """Of one of several tables: the same as a `RowChoice` has for all."""

    used: int
    dropped: int
    lacking: dict[str, int]
    outcomes: dict[str, int]


@dataclass(frozen=True, eq=False)
class RowChoice:
    chosen: RowsUsed
    rows_used: int
    rows_dropped: int  # no outcome uses these
    dropped: dict[str, int]  # what they lack, to the number of them that lack it
    outcome_rows: dict[str, int]  # how many of the rows used each outcome has, unless it is a lone value
    by_table: dict[str, RowCounts]  # of those that have an outcome


@dataclass(frozen=True, eq=False)
class Needed:
    """What all the models, and the study's own keys, ask of the rows of one outcome."""

    response: Response | None  # as the first model has it; None in a study that has no outcome
    nodes: list[Node]  # a row must have a value of each
    tests: dict[Missing, Location]  # the models' uses of `missing`
    asks_missing: bool  # anywhere in the study


def needed_columns(unbound: UnboundStudy) -> list[Needed]:
    """One for each outcome."""
    keys = [key.node for key in unbound.keys.values()]
    everything = keys + [node for model in unbound.models.values() for node in model.inputs]
    asked = _names(*(node for node in walk(*everything) if isinstance(node, Missing)))
    series = (model.series for model in unbound.models.values() if isinstance(model, UnboundModel))
    asks = bool(asked) or any(isinstance(node, Missing) for own in series if own for node in walk(*own.nodes))
    rivals: dict[Node, list[tuple[Response, Location]]] = {}
    for model in unbound.models.values():
        for response in model.responses:
            rivals.setdefault(response.observed, []).append((response, model.location))
    roots = {key: keys + [node for response, _ in own for node in response.inputs] for key, own in rivals.items()}
    # A column that only a constraint or a reported quantity uses belongs to no one outcome, so all need it.
    claimed = asked.union(*(_names(*own) for own in roots.values()))
    shared = [column for column in inputs(*everything) if column.name not in claimed]
    needed = []
    for observed, own in rivals.items():
        # A column that may have gaps, as another outcome may, is summarised over the rows that have it.
        optional = asked | (_names(*rivals) - _names(observed))
        summarised = (node.args[0] for node in walk(*roots[observed]) if isinstance(node, Summary | AtLevel))
        nodes = [*roots[observed], *shared]
        nodes += [node for node in summarised if optional.isdisjoint(column.name for column in row_inputs(node))]
        tests = {n: at for response, at in own for n in (walk(*response.inputs) if asked else ()) if type(n) is Missing}
        needed.append(Needed(own[0][0], list(dict.fromkeys(nodes if asked else row_inputs(*nodes))), tests, asks))
    return needed or [Needed(None, keys, {}, asks)]


def choose_rows(unbound: UnboundStudy, needed: list[Needed], frame: ModelFrame) -> RowChoice:
    every = np.arange(frame.data_size)
    responses = {own: own.response for own in needed if own.response}
    chosen = RowsUsed(every, dict.fromkeys((own.observed for own in responses.values()), every), needed[0].asks_missing)
    binder = Binder(frame, chosen)
    where, frequency = unbound.keys.get("where"), unbound.keys.get("frequency")
    wanted = _meeting(where, binder, every) if where else np.ones(len(every), dtype=bool)
    if where and frame.table.parts:
        frame.met = binder.values(where.node, every) == 1
    # A lone value stands beside every row, and so says nothing about which of them are used.
    in_columns = [own for own, response in responses.items() if response.from_columns]
    table_of = {own: tables_in(responses[own].observed, frame.table) for own in in_columns}
    offered = {own: wanted & frame.rows_in(table_of.get(own, ())) for own in needed}
    lacking = dict(zip(needed, each(lambda own: _lacking(own.nodes, offered[own], binder), needed), strict=True))
    _share_gaps(unbound, responses, lacking, binder)
    complete = {own: offered[own] & ~np.any(list(lacking[own].values()), axis=0) for own in needed}
    size = int(np.any([offered[own] for own in in_columns or needed], axis=0).sum())
    is_used = np.any([complete[own] for own in in_columns or needed], axis=0)
    used, dropped = np.flatnonzero(is_used), _count_gaps((lacking[own] for own in in_columns or needed), ~is_used)
    if frame.table.columns and not len(used):
        raise _no_rows(frame, where, size, dropped)
    if where:
        binder.finite(where.node, used)
    _check_tests(needed, complete, lacking, binder)
    each(lambda response: _check_lower_ends(response, wanted, binder), responses.values())
    chosen = _with_counts(frequency, binder, used) if frequency else replace(chosen, used=used)
    by_outcome = {}
    for own, response in responses.items():
        rows = chosen.used[complete[own][chosen.used]]
        is_absent = frame.study.by and table_of.get(own) and not offered[own].any()  # a table may lack a group
        if len(used) and not len(rows) and not is_absent:
            gaps, tables = _count_gaps([lacking[own]], wanted), table_of.get(own)
            raise _no_rows(frame, where if tables else None, int(offered[own].sum()), gaps, response.name)
        by_outcome[response.observed] = chosen.used if len(rows) == len(chosen.used) else rows
    chosen = replace(chosen, by_outcome=by_outcome, where=(where, np.flatnonzero(wanted)) if where else None)
    if unbound.sequential:
        in_file = np.union1d(np.flatnonzero(wanted & ~is_used), chosen.used)
        chosen = replace(chosen, batches=key_levels(unbound.keys.get("sequential"), Binder(frame, chosen), in_file))
    outcome_rows = {responses[own].name: int(complete[own].sum()) for own in in_columns}
    by_table = {}
    for name in sorted(set().union(*table_of.values())):
        its, in_use = [own for own in in_columns if name in table_of[own]], is_used & frame.rows_in([name])
        gaps, counts = _count_gaps((lacking[own] for own in its), ~is_used), (responses[own].name for own in its)
        lost = int((offered[its[0]] & ~in_use).sum())
        by_table[name] = RowCounts(int(in_use.sum()), lost, gaps, {own: outcome_rows[own] for own in counts})
    return RowChoice(chosen, len(used), size - len(used), dropped, outcome_rows, by_table)


def _names(*nodes: Node) -> set[str]:
    return {column.name for column in inputs(*nodes)}


def _lacking(nodes: list[Node], wanted: Array, binder: Binder) -> Lacking:
    lacking: Lacking = {}
    for gaps in each(binder.gaps.by_column, nodes):
        for column, rows in gaps.items():
            own = rows[: len(wanted)] & wanted & binder.frame.may_have(column)
            lacking[column.name] = lacking.get(column.name, False) | own
    return {name: rows for name, rows in lacking.items() if rows.any()}


def _share_gaps(
    unbound: UnboundStudy, responses: Mapping[Needed, Response], lacking: Mapping[Needed, Lacking], binder: Binder
) -> None:
    """An outcome of a multivariate normal that has a value but is left out takes the others on that row with it.

    Otherwise those that are named after it would be conditional on it, and those named before would not.
    """
    groups = {own.joint_with for model in unbound.models.values() for own in model.responses if own.joint_with}
    gaps = {response.observed: lacking[own] for own, response in responses.items()}
    for group in [*groups] * len(groups):  # groups of different models may overlap, and pass a gap along
        for observed, other in permutations(group, 2):
            for name, rows in gaps[observed].items():
                if (shared := rows & ~binder.gaps.anywhere(observed)[: len(rows)]).any():
                    gaps[other][name] = gaps[other].get(name, False) | shared


def _count_gaps(lacking: Iterable[Lacking], among: Array) -> dict[str, int]:
    """How many of these rows lack each column."""
    merged: Lacking = {}
    for own in lacking:
        merged |= {name: merged.get(name, False) | (rows & among) for name, rows in own.items()}
    return {name: int(merged[name].sum()) for name in sorted(merged) if merged[name].any()}


def _check_tests(
    needed: list[Needed], complete: Mapping[Needed, Array], lacking: Mapping[Needed, Lacking], binder: Binder
) -> None:
    for test, location in {test: at for own in needed for test, at in own.tests.items()}.items():
        name = test.args[0].name if isinstance(test.args[0], Column) else ""
        asking = [own for own in needed if test in own.tests]
        rows = np.flatnonzero(np.any([complete[own] for own in asking], axis=0))
        if any(name in lacking[own] for own in asking) and not binder.values(test, rows).any():
            problem = f"{test.name} is never true, as another use of {name} leaves out the rows that lack it"
            remedy = f"In every model, use {name} only where it has a value, as in ifelse({test.name}, 0, b * {name})"
            raise StudyError.at(location, problem, remedy)


def _check_lower_ends(response: Response, wanted: Array, binder: Binder) -> None:
    """R leaves the lower end out for a value that is censored on the left. To drop such rows would bias the fit."""
    if response.upper is not None:
        lower, upper = (binder.gaps.anywhere(end)[: len(wanted)] for end in (response.observed, response.upper))
        if len(rows := np.flatnonzero(wanted & lower & ~upper)):
            place = binder.frame.locate(rows[0], response.observed)
            problem = f"{response.name} is missing {place.words}, but {describe(response.upper)} is not"
            remedy = (
                "If the value is only known to be below that, make the outcome a define such as "
                f"ifelse(missing({describe(response.observed)}), 0, {describe(response.observed)}). "
                "Otherwise leave the row out with where"
            )
            raise StudyError.at(place.location, problem, remedy)


def key_levels(key: RowKey | None, binder: Binder, among: Array | None = None) -> Array:
    """The level of each row used, from 1, in the order in which they first occur `among` these rows or the rows used.

    With no key, each row has its own.
    """
    if key is None:
        return np.arange(1, len(binder.chosen.used) + 1)
    values = binder.finite(key.node, binder.chosen.used)
    levels, first = np.unique(values if among is None else binder.values(key.node, among), return_index=True)
    return np.unique(first[np.searchsorted(levels, values)], return_inverse=True)[1] + 1


def _meeting(where: RowKey, binder: Binder, every: Array) -> Array:
    """Rows that are not known to fail. One that fails a part of the condition does, whatever else it lacks."""
    wanted = np.ones(len(every), dtype=bool)
    for part in operands(where.node, "and"):
        values = binder.values(part, every)
        if (odd := is_not_binary(values)).any():
            problem = f"where needs a condition, but {describe(part)} is {number_text(values[odd][0])} on some row"
            raise StudyError.at(where.location, problem, f"Compare it with something, as in {describe(part)} > 0")
        wanted &= values != 0
    return wanted


def _with_counts(frequency: RowKey, binder: Binder, used: Array) -> RowsUsed:
    counts, name = binder.finite(frequency.node, used), describe(frequency.node)
    if (odd := (counts < 0) | (counts != np.floor(counts)) | (counts > MOST_FREQUENT)).any():
        place = binder.frame.locate(used[odd][0], frequency.node)
        problem = f"the frequency {name} is {number_text(counts[odd][0])} {place.words}"
        remedy = "It says how many times the row was observed, so it must be a whole number, 0 or above"
        raise StudyError.at(place.location, problem, remedy)
    if not counts.any():
        raise StudyError.at(frequency.location, f"the frequency {name} is 0 on every row used", "Check the column")
    return replace(binder.chosen, used=used[counts > 0], counts=counts[counts > 0])


def _no_rows(
    frame: ModelFrame, where: RowKey | None, wanted: int, dropped: dict[str, int], outcome: str = ""
) -> StudyError:
    if dropped:
        reasons = listed(f"{name} in {count:,}" for name, count in dropped.items())
        problem = f"no row is left: of {counted(wanted, 'row')}, each lacks a value ({reasons})"
        if outcome:
            problem = f"no row is left for the outcome {outcome}, as values are missing ({reasons})"
        return StudyError.at(frame.location, problem, "Fill the values in, or leave such a column out of the models")
    if where and frame.data_size:
        problem = f"no row{f' of {outcome}' if outcome else ''} meets where"
        return NoRowMeetsWhere.at(where.location, problem, "Check the condition against the data")
    return StudyError.at(frame.location, "the data have no rows", "Add some, or delete data to see what the priors say")


def definitions(study: Study, name: str, model: Model) -> dict[str, str]:
    """Each derived quantity's expression as the study has it, by its name without any level."""
    entries, derived = inherit(study, name), {label.partition("[")[0] for label in model.quantities}
    written = {**entries.define, **{own: prior.expression for own, prior in entries.priors.items()}}
    return {own: " ".join(entry.text.split()) for own, entry in written.items() if own in derived}


def batch_names(unbound: UnboundStudy, frame: ModelFrame, chosen: RowsUsed) -> tuple[str, ...]:
    """The value of the `sequential` column at each step from 1. There are none where each row is a step."""
    key, written = unbound.keys.get("sequential"), frame.study.sequential
    if key is None or chosen.batches is None or isinstance(written, bool):
        return ()
    return level_names(key, written.text, chosen.batches, Binder(frame, chosen))


def level_names(key: RowKey, column: str, numbers: Array, binder: Binder) -> tuple[str, ...]:
    """`numbers` are those of `key_levels`."""
    first = binder.chosen.used[np.unique(numbers, return_index=True)[1]]
    if column in binder.frame.table.columns:
        levels = binder.frame.table.levels(column)
        return tuple(levels.labels[code] for code in levels.codes[first])
    return tuple(map(number_text, binder.finite(key.node, first)))
