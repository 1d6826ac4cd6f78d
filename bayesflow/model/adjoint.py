"""The adjoint method for a system of states: derivatives in all of its inputs, for the price of a few solves.

If y[i + 1] = F(y[i], x[i]), the adjoints run backwards, λ[i] = a[i] + (∂F/∂y)ᵀ λ[i + 1], and that of the input is
(∂F/∂x)ᵀ λ[i + 1]. The partial derivatives are forward differences of one row's move, taken on all rows at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.nodes import Node
from bayesflow.graph.states import State
from bayesflow.model import stepping
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate
from bayesflow.model.states import bidiagonal_solve, used_inputs

STEP = 1e-7  # of a difference, relative


class Partials(NamedTuple):
    """Of a map from states to states, on each draw and row."""

    in_states: Array  # (from, to, draws, rows)
    in_inputs: dict[Node, Array]  # (to, draws, rows)


def input_adjoints(state: State, adjoint: Array, evaluate: Evaluator, wanted: Sequence[Node]) -> dict[Node, Array]:
    """(draws, rows) for each of the `wanted` arguments, from that of the state."""
    first, plate, system = state.siblings[0], evaluate.plate, state.system

    def partials(step: Callable[[State, Array, stepping.Value], Array], y: Array, equations: Any) -> Partials:
        used = {first.args[position] for position in used_inputs(system, equations)}
        return _partials(lambda *args: step(first, *args), y, evaluate, [arg for arg in wanted if arg in used])

    seen = stepping.seen(first, evaluate, len(adjoint))
    starting = partials(lambda own, y, value: stepping.start(own, value, adjoint.shape), seen[:0], system.start)
    leaving = partials(stepping.following, seen, system.next)
    moving = partials(stepping.move, stepping.arriving(first, seen, evaluate), system.rate) if system.rate else None
    at_row = np.zeros(seen.shape)
    at_row[state.index] = adjoint
    on_leaving, on_arrival = _backwards(at_row, leaving, moving, plate)
    on_arrival = np.where(plate.places == 0, on_arrival, 0.0)
    found: dict[Node, Array] = {}
    for own_partials, adjoints in ((starting, on_arrival), (leaving, on_leaving), (moving, at_row)):
        for arg, slopes in own_partials.in_inputs.items() if own_partials else ():
            found[arg] = found.get(arg, 0.0) + _through(slopes[None], adjoints)[0]
    return found


def _backwards(at_row: Array, leaving: Partials, moving: Partials | None, plate: Plate) -> tuple[Array, Array]:
    """The states' adjoints as each row is left, and before the move to it. It completes `at_row`, as they are seen."""
    if len(at_row) == 1 and not moving:
        own, slopes = at_row[0], leaving.in_states[0, 0]
        later = bidiagonal_solve(np.zeros(own.shape), own, slopes, plate, backwards=True)[None]
        if np.isfinite(later.sum()):
            at_row += _through(leaving.in_states, later)
            return later, at_row
    order, bounds = plate.steps
    (on_leaving, on_arrival), going_on = np.zeros((2, *at_row.shape)), order[:0]
    for low, high in zip(bounds[-2::-1], bounds[:0:-1], strict=True):
        rows = order[low:high]
        continued = rows[: len(going_on)]
        on_leaving[..., continued] = on_arrival[..., going_on]
        at_row[..., continued] += _through(leaving.in_states[..., continued], on_leaving[..., continued])
        own, going_on = at_row[..., rows], rows
        on_arrival[..., rows] = _through(moving.in_states[..., rows], own) if moving else own
    return on_leaving, on_arrival


def _partials(
    step: Callable[[Array, stepping.Value], Array], y: Array, evaluate: Evaluator, inputs: Sequence[Node]
) -> Partials:
    base = step(y, evaluate)
    in_states, in_inputs = np.empty((len(y), *base.shape)), {}
    for index, own in enumerate(y):
        moved = y.copy()
        moved[index] += (nudge := _nudge(own))
        in_states[index] = (step(moved, evaluate) - base) / nudge
    for arg in inputs:
        nudge = _nudge(evaluate(arg))
        nudged = Evaluator(evaluate.plate, evaluate.values, evaluate.known | {arg: evaluate(arg) + nudge})
        in_inputs[arg] = (step(y, nudged) - base) / nudge
    return Partials(in_states, in_inputs)


def _nudge(value: Array) -> Array:
    sizes = np.abs(value)
    usual = sizes.mean(axis=-1, keepdims=True)
    return np.asarray(STEP * (sizes + 0.01 * np.where(usual > 0, usual, 1.0)))


def _through(slopes: Array, adjoints: Array) -> Array:
    """A slope that nothing depends on may be undefined."""
    return np.asarray(np.where(adjoints == 0, 0.0, slopes * adjoints).sum(axis=1))
