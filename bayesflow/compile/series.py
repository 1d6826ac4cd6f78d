"""Bind a model's series to the rows of the data: which rows move the states, and the systems that the states form.

Every row that meets `where` belongs to a series, whether or not it has an outcome. The ordered plate holds each series
as far as its last observation. Later rows matter only to predictions, which continue from the very last.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.entries import reached
from bayesflow.compile.model_frame import earlier_rows, find_levels
from bayesflow.compile.new_rows import NewRowCheck
from bayesflow.compile.states import names_used
from bayesflow.compile.unbound import (
    CensoringFlag,
    Equation,
    Missing,
    RowKey,
    RowNumber,
    UnboundModel,
    UnboundSeries,
    chain_equations,
    row_inputs,
    uncoded,
)
from bayesflow.distributions import is_family
from bayesflow.distributions.limited import CensoredBetween
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.algebra import as_columns, linear_form
from bayesflow.graph.markov import filtered, hidden_states_in
from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Column,
    DistributionNode,
    Gather,
    Node,
    Vector,
    add,
    multiply,
    rewrite,
    substitute,
    walk,
)
from bayesflow.graph.states import RUNNING_TIME, Placeholder, State, System, without_states
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, NewRows, Outcome, SeriesFacts
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_simulable
from bayesflow.spec.syntax import number_text


class SeriesBinder:
    """Make it before the binder has found any levels, since rows that have no outcome may bring some."""

    def __init__(self, unbound: UnboundModel, series: UnboundSeries, binder: Binder) -> None:
        self.unbound, self.series, self.binder, self.frame = unbound, series, binder, binder.frame
        self.observed = {
            own.name: binder.chosen.by_outcome[uncoded(own.observed)]
            for own in unbound.outcomes
            if own.name in series.outcomes
        }
        ordered = [own for own in unbound.outcomes if own.name in series.outcomes]
        self.in_table = self.frame.rows_of(ordered[0].observed)
        self.new = self.frame.new if ordered[0].name in binder.predicted else self.frame.new[:0]
        wanted, new = self._wanted(), self.new
        self.codes, self.labels = self._series_of(wanted)
        seen, last = np.unique(np.concatenate([*self.observed.values()])), np.full(len(self.labels), -1)
        np.maximum.at(last, self.codes[seen], seen)
        self.fitted = wanted[wanted <= last[self.codes[wanted]]]
        self.past = wanted[np.isin(self.codes[wanted], self.codes[new])]
        self.rows = np.concatenate([np.union1d(self.fitted, self.past), new])
        before = earlier_rows(len(self.rows), 1, self.codes[self.rows])
        self.before = np.where(
            before >= 0, self.rows[before], -1
        )  # for each of `rows`, the one before it in its series
        self.needing = {"start": self.rows[before < 0], "rate": self.rows, "next": np.sort(self.before[before >= 0])}
        self._check_gaps()
        for factor in self._factors():
            binder.also_at[factor] = self.fitted, np.setdiff1d(self.past, self.fitted)
        self.times = self._times(series.time) if series.time else ()
        self.states = _systems([replace(own, node=binder(own.node)) for own in series.equations], self.times)

    def ordered(self, model: Model) -> Model:
        """The model with its states in place, and with the outcomes that use them on one ordered plate."""
        outcomes = [self._with_states(own) if own.name in self.observed else own for own in model.outcomes]
        ordered = [own for own in outcomes if own.name in self.observed]
        nodes = [node for own in ordered for node in (own.observed, own.distribution)]
        nodes += [Gather("", factor) for own in ordered for factor in own.plate.codes]
        plate = self._plate(self.fitted, *nodes, *(own.count for own in ordered))
        positions = self._positions(self.fitted)
        plate = replace(plate, positions=positions, batches=self._batches(positions))
        outcomes = [replace(own, plate=plate) if own.name in self.observed else own for own in outcomes]
        new_rows = self._continued(model.new_rows, ordered) if model.new_rows and len(self.new) else model.new_rows
        clock = self.series.time_name if self.times else ""
        column = self.times[1].name if self.times else ""
        facts = SeriesFacts(self.series.title, self.labels, clock, column, self._feeds_back())
        if chain_equations(self.unbound.outcomes):
            facts = replace(facts, rows=self.binder.values(RowNumber("row()"), self.fitted).astype(int))
        return replace(model, outcomes=tuple(outcomes), new_rows=new_rows, series=facts)

    def need(self, needs: NewRowCheck) -> None:
        """All that the states take from the rows to predict."""
        for equation in self.series.equations:
            rows = self.needing[equation.key]
            needs.need(equation.node, rows[rows >= self.frame.data_size])

    def _feeds_back(self) -> bool:
        """A lag of an outcome, a level that it picks or its text cannot follow a simulated value."""
        outcomes = [own for own in self.unbound.outcomes if own.name in self.observed]
        observed = {own.observed for own in outcomes}
        filtering = (own.observed for own in outcomes if hidden_states_in(own.distribution))
        equations = Vector((*(own.node for own in self.series.equations), *filtering))
        parts = {part for own in outcomes for part in distributions_in(own.distribution)}
        plain = all(is_simulable(own.distribution) and not own.given for own in outcomes)
        if observed.isdisjoint(walk(equations)) or not plain or any(is_family(p, CensoredBetween) for p in parts):
            return False

        def rule(node: Node) -> Node | None:
            if node in observed or isinstance(node, Missing | CensoringFlag):
                return ONE
            if isinstance(node, Gather):
                return Vector(self.unbound.factors[node.factor])
            return node if isinstance(node, Column) else Vector(tuple(rewrite(arg, rule, done) for arg in node.args))

        done: dict[Node, Node] = {}
        left = rewrite(Vector((equations, *(own.distribution for own in outcomes))), rule, done)
        sources = {node.name for node in walk(*observed) if isinstance(node, Column)}
        return not any(isinstance(node, Column) and node.name in sources for node in walk(left))

    def _with_states(self, outcome: Outcome) -> Outcome:
        count = self._seen(outcome) if len(self.observed[outcome.name]) < len(self.fitted) else ONE
        distribution = outcome.distribution.rewritten(self.states.get)
        if hidden_states_in(distribution):
            distribution = filtered(outcome.name, distribution, outcome.observed, self._seen(outcome))
        marginal = outcome.marginal and cast(DistributionNode, substitute(outcome.marginal, self.states))
        return replace(outcome, distribution=distribution, marginal=marginal, count=count)

    def _seen(self, outcome: Outcome) -> Node:
        """1 on the rows that have this outcome, and on those to predict, where it is given or simulated."""
        seen = np.isin(np.arange(self.frame.size), np.r_[self.observed[outcome.name], self.new])
        return self.binder.add(f"`count of {outcome.name}", seen.astype(float))

    def _continued(self, new: NewRows, ordered: list[Outcome]) -> NewRows:
        nodes = [node for own in ordered for node in (own.observed, own.distribution)]
        own = self.binder.rows(self.new, *nodes)
        rows = replace(
            new.rows,
            columns={**own.columns, **new.rows.columns},
            codes={**{name: np.maximum(codes, 0) for name, codes in own.codes.items()}, **new.rows.codes},
            series=self.codes[self.new],
        )
        counts = {f"`count of {name}": np.isin(self.past, seen) * 1.0 for name, seen in self.observed.items()}
        return replace(new, rows=rows, past=self._plate(self.past, *nodes).with_columns(counts))

    def _plate(self, rows: Array, *nodes: Node) -> Plate:
        """Nothing uses a gap that is left, so any value will do, and an ordinary one spares all later steps a NaN."""
        plate, columns = self.binder.rows(rows, *nodes), {}
        for name, values in plate.columns.items():
            known = np.sort(values[~np.isnan(values)])
            columns[name] = np.where(np.isnan(values), known[len(known) // 2] if len(known) else 1.0, values)
        codes = {factor: np.maximum(own, 0) for factor, own in plate.codes.items()}
        return Plate(len(rows), columns, codes, dependence="ordered", series=self.codes[rows])

    def _positions(self, rows: Array) -> Array:
        used = self.binder.chosen.used
        return np.where(np.isin(rows, used), np.searchsorted(used, rows), -1)

    def _batches(self, positions: Array) -> Array | None:
        """A row that no outcome uses arrives with the next of its series that one does."""
        if (batches := self.binder.chosen.batches) is None:
            return None
        own, codes = np.where(positions >= 0, batches[positions], batches.max(initial=0)), self.codes[self.fitted]
        order = np.argsort(codes, kind="stable")[::-1]
        lifted, least = codes[order] * (batches.max(initial=0) + 1), np.empty_like(own)
        least[order] = np.minimum.accumulate(own[order] + lifted) - lifted
        if len(early := np.flatnonzero((positions >= 0) & (least < own))):
            place = self.frame.locate(self.fitted[early[0]], ONE)
            problem = (
                f"{place.words}, sequential puts the row in a later batch than a row that follows it in its series"
            )
            raise StudyError.at(place.location, problem, "Choose batches that keep each series in its order")
        return least

    def _wanted(self) -> Array:
        """The rows that meet `where`. One that lacks only an outcome does not fail a condition on that outcome."""
        chosen = self.binder.chosen
        if chosen.where is None:
            return np.flatnonzero(self.in_table)
        key, wanted = chosen.where[0], chosen.where[1][self.in_table[chosen.where[1]]]
        outcomes = {column.name for column in row_inputs(*chosen.by_outcome)}
        for column, lacking in self.binder.gaps.by_column(key.node).items():
            if column.name not in outcomes and lacking[wanted].any():
                place = self.frame.locate(wanted[lacking[wanted]][0], column)
                problem = f"{column.name} has no value {place.words}, so where cannot tell if the row is in the series"
                raise StudyError.at(
                    place.location, problem, f"Fill it in, or add to where: and not missing({column.name})"
                )
        return wanted

    def _series_of(self, wanted: Array) -> tuple[Array, tuple[str, ...]]:
        """Each row's series, and their labels."""
        if not self.series.restart:
            return np.zeros(self.frame.size, dtype=int), ("",)
        for key in self.series.restart:
            self._need_key(key, wanted, "so the row belongs to no series")
        nodes = [key.node for key in self.series.restart]
        columns, names = list(map(self.binder.everywhere, nodes)), list(map(self.binder.namer, nodes))
        levels = find_levels(columns, names, wanted, self.new)
        return levels.codes, levels.labels()

    def _need_key(self, key: RowKey, rows: Array, consequence: str) -> None:
        NewRowCheck(self.binder, set(), self.frame.predict_location).need(key.node, self.new)
        for column, lacking in self.binder.gaps.by_column(key.node).items():
            if lacking[rows].any():
                place = self.frame.locate(rows[lacking[rows]][0], column)
                problem = f"{column.name} has no value {place.words}, {consequence}"
                raise StudyError.at(place.location, problem, "Fill it in, or delete the row")
        self.binder.finite(key.node, np.concatenate([rows, self.new]))

    def _factors(self) -> set[str]:
        """Those whose levels the states use, themselves or through priors."""
        priors = {parameter.name: parameter.prior.parameters for parameter in self.unbound.parameters}
        names = reached((name for own in self.series.equations for name in own.node.parameters), priors)
        return {own.factor for own in self.unbound.parameters if own.factor and own.name in names}

    def _check_gaps(self) -> None:
        def with_levels(node: Node) -> Node | None:
            return Vector(self.unbound.factors[node.factor]) if isinstance(node, Gather) else None

        mistakes, reported = Mistakes(), set()
        for equation in (*self.series.equations, *chain_equations(self.unbound.outcomes)):
            rows = self.needing[equation.key]
            rows = rows[rows < self.frame.data_size]
            for column, lacking in self.binder.gaps.by_column(rewrite(equation.node, with_levels)).items():
                if lacking[rows].any() and column.name not in reported:
                    reported.add(column.name)
                    place, name = self.frame.locate(rows[lacking[rows]][0], column), column.name
                    problem = f"{name} has no value {place.words}, but {equation.title} needs it"
                    remedy = f"Fill it in, or say what to do there, as in ifelse(missing({name}), ..., ...)"
                    mistakes.add(place.location, problem, remedy)
        mistakes.raise_if_any()

    def _times(self, time: RowKey) -> tuple[Column, Column]:
        """The times from which and to which the states move on each row."""
        binder, rows, node = self.binder, self.rows, time.node
        self._need_key(time, rows[rows < self.frame.data_size], "so the states cannot be moved to it")
        if date := self.series.date:
            dates, firsts = binder.everywhere(date), np.zeros(len(self.labels))
            firsts[self.codes[self.needing["start"]]] = dates[self.needing["start"]]
            bound = substitute(binder(node), {binder(date): binder.add("`days", dates - firsts[self.codes])})
            values = binder.computed(bound, rows)
        else:
            values = binder.finite(node, rows)
        end, start = np.zeros((2, self.frame.size))
        end[rows] = values
        start[rows] = np.where(self.before >= 0, end[self.before], 0.0)
        if len(back := np.flatnonzero(~(end[rows] >= start[rows]))):
            raise self._goes_back(time, rows[back[0]], self.before[back[0]], start, end)
        return binder.add("`time from", start), binder.add("`time to", end)

    def _goes_back(self, time: RowKey, row: int, before: int, start: Array, end: Array) -> StudyError:
        place, name = self.frame.locate(row, time.node), self.series.time_name
        if before < 0:
            problem = f"the time {name} is {number_text(end[row])} {place.words}, but the states start at time 0"
            return StudyError.at(place.location, problem, "Make the time a define that counts from the start")
        whose = f" for {self.series.title} {self.labels[self.codes[row]]}" if self.series.title else ""
        values = "" if self.series.date else f" from {number_text(start[row])} to {number_text(end[row])}"
        remedy = "Sort each series by its time"
        if row >= self.frame.data_size:
            remedy = "Predictions continue each series, so give times that follow its last, in their order"
        elif not whose:
            remedy += ". If a new series starts there, name the column that tells them apart under restart"
        return StudyError.at(place.location, f"the time {name} goes back{values}{whose} {place.words}", remedy)


def observed_rows(model: Model) -> Model:
    """For questions about single observations: without the rows that only move states, and with unknown states."""
    outcomes = list(model.outcomes)
    for position, own in enumerate(outcomes):
        if own.plate.dependence == "ordered":
            seen = np.flatnonzero(np.broadcast_to(Evaluator(own.plate, {})(own.count), own.plate.size))
            plate = replace(own.plate, dependence="independent", series=None).take(seen)
            distribution = cast(DistributionNode, without_states(own.distribution))
            outcomes[position] = replace(own, distribution=distribution, plate=plate)
    return replace(model, outcomes=tuple(outcomes)) if model.series else model


def _systems(equations: Sequence[Equation], times: Sequence[Column]) -> dict[Node, Node]:
    """Each placeholder's `State`. A system is as small as can be, and takes the states before it for inputs."""
    written = {(own.state, own.key): own.node for own in equations}
    uses = names_used(equations)
    for (name, key), node in written.items():  # a rate sees other states as they move
        for other in node.parameters if key == "rate" else ():
            if (other, "rate") in written:
                uses[other].add(name)
    behind = {name: reached([name], uses) for name in uses}
    states: dict[Node, Node] = {}
    for name in sorted(uses, key=lambda name: (len(behind[name]), name)):
        if Placeholder(name) not in states:
            own = sorted(other for other in behind[name] if name in behind[other])
            known = {key: substitute(node, states) for key, node in written.items() if key[0] in own}
            states |= _system(own, known, times)
    return states


def _system(names: list[str], written: Mapping[tuple[str, str], Node], times: Sequence[Column]) -> dict[Node, Node]:
    variables = tuple(map(Placeholder, names))
    moving = any((name, "rate") in written for name in names)
    parts: dict[Node, Column] = {time: Column(time.name) for time in times if moving}
    rule = as_columns({*names, RUNNING_TIME.name}, parts)

    def closed(node: Node) -> Node:
        """If it is linear, each coefficient becomes one input, which is computed for all rows at once."""
        if (form := linear_form(node, set(names))) and RUNNING_TIME not in set(walk(node)):
            node = add(form.offset, *(multiply(slope, leaf) for leaf, slope in form.coefficients.items()))
        return rewrite(node, rule)

    start = tuple(closed(written[name, "start"]) for name in names)
    following = tuple(closed(written.get((own.name, "next"), own)) for own in variables)
    rate = tuple(closed(written.get((name, "rate"), ZERO)) for name in names if moving)
    system = System(variables, tuple(parts.values()), start, following, rate)
    return {variable: State(system, index, tuple(parts)) for index, variable in enumerate(variables)}
