"""Follow a state that is NaN back along its series, to the equation that first gave NaN."""

from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Values
from bayesflow.graph.nodes import Node, substitute, walk
from bayesflow.graph.states import RUNNING_TIME, State, without_states
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate
from bayesflow.model.stepping import as_independent

BELOW_NOTICE = 1e-9  # of a solved state's largest size: even the sign of so small a value is in doubt


class OnRow(NamedTuple):
    """An expression in which each state is a placeholder, and its values on one row."""

    subject: str
    root: Node
    evaluate: Evaluator
    row: int


class Trace:
    """For one draw on an ordered plate."""

    def __init__(self, distribution: Node, plate: Plate, draw: Values) -> None:
        self.plate, self.draw = plate, draw
        used = (node for node in walk(distribution) if isinstance(node, State))
        self.states = {state.name: state for own in used for state in own.siblings}
        evaluate = Evaluator(plate, draw)
        self.values = {name: np.ravel(evaluate(state)) for name, state in self.states.items()}

    def at(self, subject: str, root: Node, row: int) -> OnRow:
        known: dict[Node, object] = {
            without_states(state): self.values[name][None, row, None] for name, state in self.states.items()
        }
        rows = as_independent(self.plate).take(np.array([row]))
        return OnRow(subject, without_states(root), Evaluator(rows, self.draw, known), row)

    def source(self, name: str, row: int) -> OnRow:
        """Where the state, or another of its system, was first undefined in this row's series."""
        series = self.plate.series_codes
        rows, siblings = np.flatnonzero(series == series[row]), self.states[name].siblings
        step = int(np.isnan([self.values[state.name][rows] for state in siblings]).any(axis=0).argmax())
        for state in siblings:
            key, equations = ("next", state.system.next) if step else ("start", state.system.start)
            place = self._equation(key, state, equations, rows[max(step - 1, 0)])
            if np.isnan(place.evaluate(place.root)).any():
                return place
        return self._equation("rate", self.states[name], siblings[0].system.rate, rows[step])

    def is_lost(self, name: str, row: int) -> bool:
        """Whether the state's value on this row is below the accuracy of the solver."""
        sizes = np.abs(self.values[name])
        return bool(
            self.states[name].system.rate and sizes[row] < BELOW_NOTICE * np.nanmax(sizes[: row + 1], initial=0)
        )

    def has_overflowed(self, row: int, size: float) -> bool:
        """Whether any state, or anything that the states use, has been this large by this row."""
        evaluate = Evaluator(self.plate, self.draw)
        inputs = (np.ravel(evaluate(arg)) for state in self.states.values() for arg in state.args)
        return any((np.abs(own[: row + 1]) > size).any() for own in (*self.values.values(), *inputs))

    def _equation(self, key: str, state: State, equations: tuple[Node, ...], row: int) -> OnRow:
        inputs: dict[Node, Node] = dict(zip(state.system.inputs, state.args, strict=True))
        inputs |= {RUNNING_TIME: state.args[1]} if state.system.rate else {}
        return self.at(f"the {key} of {state.name}", substitute(equations[state.index], inputs), row)
