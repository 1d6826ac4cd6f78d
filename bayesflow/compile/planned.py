"""A study's models on rows that are only planned: the data's own, repeated in order to some size.

Models are built on data, so each outcome first gets stand-in values, which every simulation then replaces.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, NamedTuple, cast

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.build import Builder, Built
from bayesflow.compile.entries import mentioned, reached
from bayesflow.compile.joint import MULTINOMIAL
from bayesflow.compile.one_line.renaming import sections_of, without_spent_defines
from bayesflow.compile.one_line.variables import Variables
from bayesflow.compile.shared_keys import with_single_names
from bayesflow.compile.text_outcomes import without_levels
from bayesflow.compile.unbound import TURN_ENDS, AtLevel, Coded, Lagged, Missing, Summary, UnboundModel, describe
from bayesflow.data.derived import copied_rows, with_columns
from bayesflow.data.table import Table
from bayesflow.distributions import is_family
from bayesflow.distributions.limited import CensoredByRow
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Column, Node, walk
from bayesflow.model.model import Model
from bayesflow.model.supports import distributions_in, is_simulable
from bayesflow.spec.formula import parse_formula
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import NUMBERS, Call, Expression, Name
from bayesflow.spec.syntax import walk as parts

Functions = Mapping[str, Callable[..., Any]]
# The keys that ask for results of real data, each with the value that turns it off.
OF_REAL_DATA: dict[str, Any] = {"predict": None, "post_hoc": ()} | dict.fromkeys(
    ("sequential", "sensitivity", "checks", "draws", "loo"), False
)
ANY_COLUMN = "`any"  # so that a table of lone values has rows
MOST_TRIED = 30  # combinations of stand-in values


class NotSimulable(StudyError):
    """Whatever values stand in for the outcomes."""


class OwnLag(NamedTuple):
    """A column that holds an outcome's value on an earlier row."""

    outcome: str
    origins: Array  # for each row


@dataclass(frozen=True, eq=False)
class Planned:
    study: Study
    table: Table  # with stand-in outcomes
    built: Built
    lags: Mapping[str, OwnLag]

    def rows_of(self, positions: Array) -> Array:
        """Those of the table, from `Plate.positions`."""
        return self.built.lines[positions] - 1


def outcomes_of(study: Study, table: Table) -> dict[str, tuple[str, ...]]:
    """Their names, each with its levels if it is words."""
    study, found = with_single_names(study, {*table.names}), {}
    for name, model in study.models.items():
        if model.formula and (outcome := parse_formula(model.formula.text, model.formula.location).outcome):
            assert isinstance(outcome.tree, Name)
            levels = next((own.levels for own in study.lineage(name) if own.levels), ())
            found[outcome.tree.name] = tuple(level.text for level in levels) or table.order(outcome.tree.name)
    for section in sections_of(study):
        found |= {name: without_levels(entry, table, name)[1] for name, entry in section.likelihood.items()}
    return found


def has_values(names: set[str], study: Study, table: Table) -> bool:
    """Whether the data hold all that these columns or defines are made from."""
    filled = {name for name in _sources(names, study) & table.columns.keys() if not table.missing(name).all()}
    return _sources(names, study) <= {*filled, *table.constants}


def plan_rows(
    study: Study,
    table: Table,
    functions: Functions,
    size: int | None,
    simulated: Callable[[Planned], Mapping[str, Array]],
) -> Planned:
    """With no `size`, on the rows as they are. `simulated` gives outcomes that the first model could produce.

    Raises StudyError if the models cannot be built on these rows, or simulated.
    """
    outcomes = outcomes_of(study, table)
    if not outcomes:
        raise StudyError.at(study.at("design"), "design needs outcomes to simulate", "Give the models a likelihood")
    _check_lags_of_sources(study, outcomes)
    known = {name: _observed(name, study, table, functions) for name in outcomes if has_values({name}, study, table)}
    defines = {name: entry for name, entry in study.define.items() if name not in outcomes}
    spent = mentioned([study.define[name] for name in outcomes if name in study.define])
    study = without_spent_defines(study.model_copy(update={"define": defines, "design": None, **OF_REAL_DATA}), spent)
    if table.columns and (lone := sorted(outcomes.keys() & table.constants.keys())):
        problem = f"design repeats the rows, but the outcome {lone[0]} is one value beside them"
        raise StudyError.at(study.at("design"), problem, "Make it a column, or leave it out of the models")
    table = replace(table, constants={name: own for name, own in table.constants.items() if name not in outcomes})
    if not table.columns:
        table = replace(table, rows=np.arange(1), lines=np.ones(1, int))
    rows, errors = np.arange(table.size), []
    if size is not None:
        if table.columns:
            rows = _rows_to_repeat(study, with_columns(table, known), functions, len(known) == len(outcomes))
        rows, spent = np.resize(rows, size), mentioned(filter(None, [study.where]))
        study = without_spent_defines(study.model_copy(update={"where": None}), spent)
    table, known = copied_rows(table, rows), {name: values[rows] for name, values in known.items()}
    totals = _counts_with_totals(study, with_columns(table, {ANY_COLUMN: np.zeros(len(rows))}), functions)
    tried = list(islice(_stand_ins(outcomes, known, totals, len(rows)), MOST_TRIED))
    for columns in tried:
        try:
            return _planned(study, with_columns(table, columns), functions, set(known))
        except NotSimulable:
            raise
        except StudyError as error:
            errors.append(error)
    with suppress(StudyError):  # values that are impossible, as under a truncation, still serve to simulate others
        drawn = simulated(_planned(study, with_columns(table, tried[-1]), functions, set(known), compared=False))
        return _planned(study, with_columns(table, {**tried[-1], **drawn}), functions, set(known))
    # A mistake that every stand-in meets is the study's own.
    shared = [mistake for mistake in errors[0].mistakes if all(mistake in error.mistakes for error in errors)]
    if shared:
        raise StudyError(*shared)
    first, where = errors[0].mistakes[0], f" on {size:,} rows" if size else ""
    problem = f"design found no outcomes{where} that every model could take. With some, {first.problem}"
    raise StudyError.at(study.at("design"), problem, first.remedy)


def _sources(names: set[str], study: Study) -> set[str]:
    uses = {name: mentioned([entry]) for name, entry in study.define.items()}
    return names.union(*(uses[name] for name in reached(names, uses))).difference(uses, NUMBERS)


def _observed(name: str, study: Study, table: Table, functions: Functions) -> Array:
    if name in table.columns and table.kind(name) == "text":
        levels = table.levels(name)
        return np.array([*levels.labels, ""], dtype=object)[levels.codes]
    if name in table.constants:
        return np.full(
            table.size or 1, table.constants[name], object if isinstance(table.constants[name], str) else float
        )
    everywhere = Variables(study.model_copy(update={"where": None}), table, functions)
    return everywhere.numbers(Expression(Name(name), name, study.location))


def _rows_to_repeat(study: Study, table: Table, functions: Functions, complete: bool) -> Array:
    """Those that the study uses. In a series, the others stay too, as they carry it along."""
    wanted = np.flatnonzero(Variables(study, table, functions).wanted)
    if not len(wanted):
        raise StudyError.at(study.at("where"), "no row meets where", "Check the condition against the data")
    if complete:
        builder = Builder(study, copied_rows(table, np.arange(table.size)), None, functions)
        built, nodes = builder.build(), (node for model in builder.unbound.models.values() for node in model.inputs)
        in_series = any(own.plate.dependence == "ordered" for model in built.models.values() for own in model.outcomes)
        if not in_series and not any(isinstance(node, Lagged) for node in walk(*nodes)):
            return built.lines - 1
    return wanted


def _counts_with_totals(study: Study, table: Table, functions: Functions) -> dict[str, Array]:
    """Stand-ins for the counts of each multinomial, which must add up to its n."""
    study, found = with_single_names(study, {*table.names}), dict[str, Array]()
    for entry in (entry for section in sections_of(study) for entry in section.likelihood.values()):
        if isinstance(call := entry.tree, Call) and call.name == MULTINOMIAL and entry.shared_by:
            total = call.positional[0] if call.positional[1:] else dict(call.named).get("n")
            if total is not None:
                n = Variables(study, table, functions).numbers(replace(entry, tree=total))
                found |= {name: n * (place == 0) for place, name in enumerate(entry.shared_by)}
    return found


def _stand_ins(
    outcomes: Mapping[str, tuple[str, ...]], known: Mapping[str, Array], totals: Mapping[str, Array], size: int
) -> Iterator[dict[str, Array]]:
    """The data's own values first. Then some for each kind of outcome: measurements, counts and categories."""
    spread = (np.arange(1, size + 1) ** 2 * 0.6180339887 + 0.1) % 1  # they follow no line and no factor
    kinds = [0.05 + 0.9 * spread, np.argsort(np.argsort(spread)) % 2.0, 1 + np.argsort(np.argsort(spread)) % 2.0]
    options = [[np.resize(np.array(levels, object), size)] if levels else kinds for levels in outcomes.values()]
    options = [[totals[name]] if name in totals else own for name, own in zip(outcomes, options, strict=True)]
    if len(known) == len(outcomes):
        yield dict(known)
    for chosen in product(*options):
        yield dict(zip(outcomes, chosen, strict=True))


def _planned(study: Study, table: Table, functions: Functions, known: set[str], compared: bool = True) -> Planned:
    builder = Builder(study, table, None, functions)
    lags = {
        lag.name: OwnLag(cast(Column, lag.args[0]).name, Variables(study, table, functions).binder.origins(lag))
        for lag in _own_lags(builder, known)
    }
    built = builder.build(compared=compared)
    for model in built.models.values():
        _check_simulable(model)
    return Planned(study, table, built, lags)


def _own_lags(builder: Builder, known: set[str]) -> Iterator[Lagged]:
    """The lags of outcomes. Raises StudyError for all else that would keep the stand-ins' values in a simulation."""
    for unbound in builder.unbound.models.values():
        outcomes = {own.name for own in unbound.responses}

        def uses_outcome(node: Node, outcomes: set[str] = outcomes) -> bool:
            return any(isinstance(part, Column) and part.name in outcomes for part in walk(node))

        stale = [node for nodes in unbound.factors.values() for node in nodes if uses_outcome(node)]
        if isinstance(unbound, UnboundModel):
            roots = [own.distribution for own in unbound.outcomes] + [own.prior for own in unbound.parameters]
            instead = "Put a number or a column in its place"
        else:
            roots, instead = [], "Write the model out, with a likelihood"
            stale += filter(uses_outcome, (*unbound.numbers.values(), *unbound.settings.values()))
        for node in filter(uses_outcome, walk(*roots)):
            if isinstance(node, Lagged) and type(node.args[0]) is Column and not any(map(uses_outcome, node.args[1:])):
                if node.args[0].name not in known:
                    problem = f"{describe(node)} needs first values to start from, and the data have none"
                    remedy = f"Give the data a column {node.args[0].name}, or write the recursion under states"
                    raise NotSimulable.at(unbound.location, problem, remedy)
                yield node
            elif (isinstance(node, Summary | AtLevel) and node.name not in TURN_ENDS) or (
                isinstance(node, Column) and node.args and not isinstance(node, Coded | Missing)
            ):
                stale.append(node)
        if stale:
            problem = f"design cannot simulate this model, as {describe(stale[0])} is computed from the outcome itself"
            raise NotSimulable.at(unbound.location, problem, instead)


def _check_lags_of_sources(study: Study, outcomes: Mapping[str, object]) -> None:
    """A defined outcome is simulated as it stands, so the columns that it came from would keep their old values."""
    sources = _sources(outcomes.keys() & study.define.keys(), study) - outcomes.keys()
    entries = [own for part in sections_of(study) for own in (*part.likelihood.values(), *part.define.values())]
    for entry in entries:
        if any(entry is study.define.get(name) for name in outcomes):
            continue
        for call in (part for part in parts(entry.tree) if isinstance(part, Call) and part.name == "lag"):
            lagged = {part.name for tree in call.positional for part in parts(tree) if isinstance(part, Name)}
            if stale := sorted(_sources(lagged - outcomes.keys(), study) & sources):
                problem = f"design simulates the outcome, but not {stale[0]}, from which it is defined"
                raise NotSimulable.at(entry.location, problem, "Take the lag of the outcome itself")


def _check_simulable(model: Model) -> None:
    for place, outcome in enumerate(model.outcomes):
        problem = f"design cannot simulate {outcome.name}, as"
        if not is_simulable(outcome.distribution):
            raise NotSimulable.at(outcome.location, f"{problem} only its density is known", "Use a named distribution")
        if any(is_family(part, CensoredByRow) for part in distributions_in(outcome.distribution)):
            remedy = "State the planned limit instead, as in censored(d, above=follow_up)"
            raise NotSimulable.at(outcome.location, f"{problem} nothing says which new rows would be censored", remedy)
        later = {own.observed for own in model.outcomes[place + (outcome.plate.dependence == "ordered") :]}
        if not later.isdisjoint(walk(outcome.distribution)):
            remedy = "Give the number of trials a column of its own, and name that in the distribution"
            raise NotSimulable.at(outcome.location, f"{problem} its total is made from the counts themselves", remedy)
