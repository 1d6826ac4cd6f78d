"""Nodes as a straight list of array operations, for equations that are computed thousands of times in a loop."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Constant, Node, UserCall, multiply, operands, walk
from bayesflow.model.evaluate import call_user_function

POWERS: dict[Node, Callable[..., Any]] = {Constant(2.0): np.square, Constant(0.5): np.sqrt}


class Program:
    """Computes the roots from the values of the leaves. Results may be those values themselves: never change one."""

    def __init__(self, roots: Sequence[Node], leaves: Sequence[Node]) -> None:
        constants = [node for node in walk(*roots) if isinstance(node, Constant)]
        self._constants = [np.array(node.value) for node in constants]
        self._slots = {node: slot for slot, node in enumerate((*leaves, *constants))}
        self._known = len(leaves) + len(constants)
        self._operations: list[tuple[Callable[..., Any], Callable[[list[Any]], Any]]] = []
        self._results = _getter([self._slot(root) for root in roots])

    def __call__(self, *leaves: Any) -> Any:
        values = [*leaves, *self._constants]
        for function, arguments in self._operations:
            values.append(function(*arguments(values)))
        return self._results(values)

    def _slot(self, node: Node) -> int:
        if node not in self._slots:
            self._slots[node] = self._compile(node)
        return self._slots[node]

    def _compile(self, node: Node) -> int:
        match node:
            case Apply(name="add" | "multiply"):
                first, *others = sorted(node.args, key=lambda arg: _opposite(arg) is not None)
                slot = self._slot(first)
                for arg in others:
                    if node.name == "add" and (opposite := _opposite(arg)) is not None:
                        slot = self._append(np.subtract, slot, self._slot(opposite))
                    else:
                        slot = self._append(np.add if node.name == "add" else np.multiply, slot, self._slot(arg))
                return slot
            case Apply(name="power") if node.args[1] in POWERS:
                return self._append(POWERS[node.args[1]], self._slot(node.args[0]))
            case Apply():
                return self._append(FUNCTIONS[node.name].compute, *map(self._slot, node.args))
            case UserCall():
                return self._append(partial(call_user_function, node), *map(self._slot, node.args))
        raise TypeError(node)

    def _append(self, function: Callable[..., Any], *slots: int) -> int:
        self._operations.append((function, _getter(slots)))
        return self._known + len(self._operations) - 1


@lru_cache(maxsize=256)
def program_of(roots: tuple[Node, ...], leaves: tuple[Node, ...]) -> Program:
    return Program(roots, leaves)


def _getter(slots: Sequence[int]) -> Callable[[list[Any]], Any]:
    """Gives a sequence, also of one item or of none."""
    return itemgetter(*slots) if len(slots) > 1 else itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def _opposite(node: Node) -> Node | None:
    """What it is the negative of, if it is a product with -1."""
    *factors, last = operands(node, "multiply")
    return multiply(*factors) if factors and last == Constant(-1.0) else None
