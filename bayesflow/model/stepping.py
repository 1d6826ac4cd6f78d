"""States moved one row at a time, for when a row's outcome is simulated and the states then use it.

Each function takes the first state of a system, and a function that gives a node's value on the rows in hand. Values
of states are (states, draws, rows).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import Node, rewrite
from bayesflow.graph.states import Placeholder, State, systems_in
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Outcome
from bayesflow.model.plate import Plate
from bayesflow.model.states import compute, moved, used_inputs

Value = Callable[[Node], Any]


def start(first: State, value: Value, shape: tuple[int, ...]) -> Array:
    system = first.system
    return _stacked(compute(system, system.start, system.variables, _inputs(first, system.start, value)), shape)


def move(first: State, y: Array, value: Value) -> Array:
    """By the rates, from the time of the row before to that of this one."""
    if not (system := first.system).rate:
        return y
    inputs = [np.atleast_2d(own).T for own in _inputs(first, (*system.inputs[:2], *system.rate), value)]
    return moved(system, np.ascontiguousarray(y.transpose(0, 2, 1)), inputs).transpose(0, 2, 1)


def following(first: State, y: Array, value: Value) -> Array:
    """After every `next`."""
    system = first.system
    return _stacked(compute(system, system.next, list(y), _inputs(first, system.next, value)), y.shape[1:])


def seen(first: State, evaluate: Evaluator, draws: int) -> Array:
    """As the likelihood sees them, on all the rows of an ordered plate."""
    return _stacked(list(map(evaluate, first.siblings)), (draws, evaluate.plate.size))


def arriving(first: State, y: Array, evaluate: Evaluator) -> Array:
    """On all the rows of an ordered plate, before the move to each. `y` is what the likelihood sees."""
    order, bounds = evaluate.plate.steps
    counts, before = np.diff(bounds), start(first, evaluate, y.shape[1:])
    earlier = order[np.arange(bounds[1], len(order)) - np.repeat(counts[:-1], counts[1:])]
    before[..., order[bounds[1] :]] = following(first, y, evaluate)[..., earlier]
    return before


def as_independent(plate: Plate) -> Plate:
    """The same rows, for expressions in which the states are given."""
    return replace(plate, dependence="independent", series=None)


def simulate(outcomes: Sequence[Outcome], values: Values, draws: int, rng: np.random.Generator) -> Values:
    """(draws, rows) of each outcome of one ordered plate, in series that run on what has been simulated.

    A row on which an outcome does not count keeps what the plate has there, so a missing value stays missing.
    """
    plate, systems = outcomes[0].plate, systems_in(*(outcome.distribution for outcome in outcomes))
    standing = {outcome.observed: Placeholder(f"`{outcome.name}") for outcome in outcomes}
    done: dict[Node, Node] = {}

    def rule(node: Node) -> Node | None:
        return Placeholder(node.name) if isinstance(node, State) else standing.get(node)

    whole, (order, bounds) = as_independent(plate), plate.steps
    found = {outcome.name: np.empty((plate.size, draws)) for outcome in outcomes}
    carried: dict[State, Array] = {}
    for low, high in pairwise(bounds):
        evaluate, shape = Evaluator(whole.take(order[low:high]), values), (draws, high - low)

        def value(node: Node, evaluate: Evaluator = evaluate) -> Any:
            return evaluate(done.get(node) or rewrite(node, rule, done))

        for first in systems:
            carried[first] = move(first, carried[first][..., : shape[1]] if low else start(first, value, shape), value)
            evaluate.known.update(zip(first.system.variables, carried[first], strict=True))
        for outcome in outcomes:
            drawn = value(outcome.distribution).sample(rng, shape)
            if not np.all(counts := evaluate(outcome.count)):
                drawn = np.where(counts > 0, drawn, evaluate(outcome.observed))
            evaluate.known[standing[outcome.observed]], found[outcome.name][order[low:high]] = drawn, drawn.T
        carried = {first: following(first, y, value) for first, y in carried.items()}
    return {name: own.T for name, own in found.items()}


def _inputs(first: State, equations: tuple[Node, ...], value: Value) -> list[Any]:
    """The others may not have a value yet."""
    used = used_inputs(first.system, equations)
    return [value(arg) if position in used else np.zeros(()) for position, arg in enumerate(first.args)]


def _stacked(arrays: Sequence[Any], shape: tuple[int, ...]) -> Array:
    stack = np.empty((len(arrays), *shape))
    for position, array in enumerate(arrays):
        stack[position] = array
    return stack
