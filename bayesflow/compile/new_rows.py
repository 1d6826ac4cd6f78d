"""The rows to predict: check that they hold all that a model needs, and find which lags must be simulated."""

from collections.abc import Sequence, Set

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.unbound import (
    CensoringFlag,
    ColumnAsText,
    Lagged,
    Missing,
)
from bayesflow.distributions import family_of
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import Column, Gather, Node, walk
from bayesflow.model.model import Lag, Outcome


class NewRowCheck:
    def __init__(self, binder: Binder, simulated: Set[Node], location: Location) -> None:
        self.binder, self.frame, self.simulated, self.location = binder, binder.frame, simulated, location
        self.lags: dict[str, Lag] = {}
        self._met: set[tuple[Node, bytes]] = set()

    def need(self, node: Node, rows: Array) -> None:
        """Raises StudyError unless the node has a value on these rows to predict, or will be given one."""
        key = node, rows.tobytes() if len(rows) < len(self.frame.new) else b""
        if (
            not len(rows)
            or not node.by_row
            or node in self.simulated
            or isinstance(node, CensoringFlag)
            or key in self._met
        ):
            return
        self._met.add(key)
        if isinstance(node, Gather):
            given = NewRowCheck(self.binder, set(), self.location)  # a level cannot be simulated
            for column in self.binder.factors[node.factor]:
                given.need(column, rows)
                self.binder.finite(column, rows)
        elif isinstance(node, Covariance) and self.simulated:  # it is needed for all rows before any is simulated
            NewRowCheck(self.binder, set(), self.location).need(node, rows)
        elif isinstance(node, Missing):
            self._need_to_ask(node.args[0], rows)
        elif isinstance(node, Lagged):
            self._need_lag(node, rows)
        elif isinstance(node, Column) and node.args:  # text cannot be simulated either
            for arg in node.args:
                NewRowCheck(self.binder, set(), self.location).need(arg, rows)
        elif isinstance(node, Column):
            self._need_column(node, rows)
        else:
            for part, off in self.binder.gaps.parts(node):
                self.need(part, rows if off is None else rows[~off[rows]])

    def refuse_ignored(self, outcome: Outcome, outcomes: Sequence[Outcome]) -> None:
        """Values of the outcome that the rows give, and on which predictions that are linked to them would not rest."""
        name, others = outcome.name, [own for own in outcomes if own is not outcome]
        if not (outcome.marginal or family_of(outcome.distribution).joint) or not (given := self._given(outcome)).any():
            return
        if family_of(outcome.distribution).joint and len(given) > 1:
            lags = (node.args[0] for node in walk(outcome.distribution) if isinstance(node, Lagged))
            is_predictor = given.all() and outcome.observed in walk(*(own.distribution for own in others))
            if not is_predictor or outcome.observed in walk(*lags):
                problem = f"the rows to predict give values of {name}, but its covariance conditions only on the data"
                raise StudyError.at(self.location, problem, "Move those rows to the data, or leave the values out")
        for earlier in (own for own in others if outcome.marginal and own.marginal):
            if earlier.observed in walk(outcome.distribution) and (given & ~self._given(earlier)).any():
                problem = (
                    f"a row to predict gives {name} but not {earlier.name}, "
                    "and an outcome is predicted only from those that are named before it"
                )
                remedy = f"Name {name} before {earlier.name} in the likelihood, and reorder its lists to match"
                raise StudyError.at(self.location, problem, f"{remedy}; or leave the values of {name} out")

    def _given(self, outcome: Outcome) -> Array:
        """Which of the rows to predict hold its value."""
        columns = [node.name for node in walk(self.binder(outcome.observed)) if isinstance(node, Column)]
        known = [np.isfinite(self.binder.columns[name][self.frame.new]) for name in columns]
        return np.all(known, axis=0) if known else np.zeros(len(self.frame.new), dtype=bool)

    def _need_to_ask(self, node: Node, rows: Array) -> None:
        """A cell may be empty for `missing`, but a whole column that is left out was more likely forgotten."""
        if not len(rows) or not node.by_row or node in self.binder.chosen.by_outcome:
            return
        if isinstance(node, Lagged):
            origins = self.binder.origins(node)[rows]
            self._need_to_ask(node.args[0], origins[origins >= self.frame.data_size])
        elif isinstance(node, Column) and not node.args:
            if self.frame.new_table is not None and node.name not in self.frame.new_table.columns:
                self._need_column(ColumnAsText(node.name) if type(node) is Column else node, rows)
        else:
            for arg in node.args:
                self._need_to_ask(arg, rows)

    def _need_column(self, column: Column, rows: Array) -> None:
        table, name = self.frame.new_table, column.name
        assert table is not None
        if not (lacking := np.isnan(self.frame.column(column)[rows])).any():
            return
        if name in table.columns:
            place = self.frame.locate(rows[lacking][0], column)
            problem = f"{name} is needed to predict, but has no value {place.words}"
            raise StudyError.at(place.location, problem, "Fill it in, or delete the row")
        if name in table.constants:
            raise StudyError.at(self.location, f"{name} is text under predict", "Give it a number")
        unused = {*table.names, *table.constants} - {*self.frame.table.names, *self.frame.table.constants}
        remedy = "Add it"
        if near := did_you_mean(name, unused, ""):
            remedy = f"Add it, or correct the spelling of {near.removeprefix('Did you mean ')[:-1]}"
        elif any(column in observed.args for observed in self.simulated):
            remedy = "Add it; or, as only an outcome itself is simulated, use the outcome's own name and its lags"
        raise StudyError.at(self.location, f"the rows to predict lack the column {name}", remedy)

    def _need_lag(self, lag: Lagged, rows: Array) -> None:
        for by in lag.args[1:]:
            NewRowCheck(self.binder, set(), self.location).need(by, rows)
        name, origins = self.binder(lag).name, self.binder.origins(lag)
        rows = rows[np.isnan(self.binder.columns[name][rows])]
        if (lost := origins[rows] < self.frame.data_size).any():
            place = self.frame.locate(rows[lost][0], lag)
            problem = f"{lag.name} is needed to predict {place.words}, but the rows before do not give it"
            remedy = "Rows to predict follow on from the last rows of the data, so those must hold the values"
            raise StudyError.at(place.location, problem, remedy)
        if len(rows):
            self.need(lag.args[0], origins[rows])
            own = np.maximum(origins[self.frame.new] - self.frame.data_size, -1)
            self.lags[name] = Lag(self.binder(lag.args[0]), own)
