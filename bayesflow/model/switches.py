"""The times at which a rate jumps or kinks, as at the end of an infusion. A solver must not step over them.

They are read from the graph: a comparison, `abs`, `min` or `max` switches where a difference is 0, and `floor`, `ceil`
or `mod` where a number is whole. That time is known if the number is piecewise linear in the running time and uses no
state. Any other switch is left to the solver's control of its error.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import ONE, ZERO, Apply, Node, add, apply, multiply, subtract, walk
from bayesflow.graph.states import RUNNING_TIME
from bayesflow.model.program import Program


class Switches:
    def __init__(self, rates: Sequence[Node], inputs: Sequence[Node]) -> None:
        lines: dict[tuple[Node, bool], Node] = {}
        slope = cache(lambda node: _slope(node, slope))
        timed = (node for node in walk(*rates) if node.parameters == RUNNING_TIME.parameters)
        for line in filter(None, (_line(node) for node in timed if isinstance(node, Apply))):
            if (own := slope(line[0])) not in (None, ZERO):
                lines[line] = own
        self._whole = [whole for _, whole in lines]
        self._program = Program([*(value for value, _ in lines), *lines.values()], (RUNNING_TIME, *inputs))

    def __bool__(self) -> bool:
        return bool(self._whole)

    def after(self, time: Array, inputs: Sequence[Array]) -> Array:
        """The first one that is later than this time, or infinity."""
        found, first = self._program(time, *inputs), np.full(len(time), np.inf)
        for whole, value, slope in zip(self._whole, found, found[len(self._whole) :], strict=False):
            goal = np.where(slope > 0, np.floor(value) + 1, np.ceil(value) - 1) if whole else 0.0
            wait = (goal - value) / slope
            first = np.fmin(first, np.where(wait > 0, time + wait, np.inf))
        return first


def _line(node: Apply) -> tuple[Node, bool] | None:
    """The number that decides where the node switches, and whether it does so at every whole value or only at 0."""
    match node.name:
        case "less" | "less_equal" | "min" | "max":
            return subtract(*node.args), False
        case "abs":
            return node.args[0], False
        case "floor" | "ceil":
            return node.args[0], True
        case "mod":
            return apply("divide", *node.args), True
    return None


def _slope(node: Node, slope: Any) -> Node | None:
    """Its derivative in the running time, if that is constant between switches."""
    if not isinstance(node, Apply) or not node.parameters:
        return ONE if node == RUNNING_TIME else None if node.parameters else ZERO
    if FUNCTIONS[node.name].condition or node.name in ("floor", "ceil"):
        return ZERO
    slopes = [slope(arg) for arg in node.args]
    if None in slopes:
        return None
    moving = [position for position, own in enumerate(slopes) if own != ZERO]
    match node.name, moving:
        case _, []:
            return ZERO
        case "add", _:
            return add(*slopes)
        case "multiply", [at]:
            return multiply(*node.args[:at], slopes[at], *node.args[at + 1 :])
        case "divide", [0]:
            return apply("divide", slopes[0], node.args[1])
        case "mod", [0]:
            return add(slopes[0])
        case "abs", _:
            return apply("ifelse", apply("less", node.args[0], ZERO), subtract(ZERO, slopes[0]), slopes[0])
        case "min" | "max", _:
            return apply("ifelse", apply("less", *node.args), *(slopes if node.name == "min" else slopes[::-1]))
        case "ifelse", _:
            return apply("ifelse", node.args[0], *slopes[1:])
    return None
