"""A hidden Markov model as a mixture whose weights are states: each hidden state's probability, given earlier rows.

Whatever can continue or simulate a series of states therefore does so for a hidden chain too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Generic, NamedTuple, TypeVar

from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Column,
    Constant,
    DistributionNode,
    Node,
    Vector,
    add,
    apply,
    multiply,
    subtract,
    walk,
)
from bayesflow.graph.states import Placeholder, State, System

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class HiddenState(Placeholder):
    """A weight, until the rows are known. Its arguments are the transitions, and the start if one is given."""

    args: tuple[Node, ...] = ()

    @cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset([self.name]).union(*(arg.parameters for arg in self.args))


@dataclass(frozen=True, eq=False)
class LogDensity(Node):
    """Of one component of its first argument, a mixture, at its second."""

    index: int
    args: tuple[Node, ...] = ()

    @property
    def label(self) -> object:
        return self.index


@dataclass(frozen=True)
class ChainSystem(System):
    """Its inputs are a `Chain`, and it has a solver of its own."""

    stationary: bool = False  # its start follows from its transitions


class Chain(NamedTuple, Generic[T]):
    """The inputs of the system, as nodes or as their values."""

    start: Sequence[T]
    transitions: Sequence[Sequence[T]]  # from the state of the first index to that of the second
    log_densities: Sequence[T]  # of the row's outcome in each state
    seen: T  # 0 on a row that has no outcome

    @classmethod
    def of(cls, inputs: Sequence[T], size: int) -> "Chain[T]":
        start, *transitions, log_densities = (inputs[at : at + size] for at in range(0, len(inputs) - 1, size))
        return cls(start, transitions, log_densities, inputs[-1])


def filtered(name: str, mixture: DistributionNode, observed: Node, seen: Node) -> DistributionNode:
    """The mixture with states for its weights. Their `next` is one step of the forward algorithm."""
    (weight, *_), components = (arg.args for arg in mixture.args)
    size, (matrix, *start) = len(components), weight.args
    transitions = [row.args for row in matrix.args]
    even = mixture.with_args((Vector((Constant(1 / size),) * size), mixture.args[1]))
    args = (
        *(start[0].args if start else stationary(transitions)),
        *(entry for row in transitions for entry in row),
        *(LogDensity(k, (even, observed)) for k in range(size)),
        seen,
    )
    inputs = tuple(Column(f"`input {place}") for place in range(len(args)))
    chain, variables = Chain.of(inputs, size), tuple(Placeholder(f"`state {k + 1} of {name}") for k in range(size))
    logs = [
        add(apply("log", before), apply("ifelse", chain.seen, density, ZERO))
        for before, density in zip(variables, chain.log_densities, strict=True)
    ]
    total = reduce(lambda *pair: apply("log_sum_exp", *pair), logs)
    after = [apply("exp", subtract(own, total)) for own in logs]
    moved = tuple(add(*map(multiply, after, column)) for column in zip(*chain.transitions, strict=True))
    system = ChainSystem(variables, inputs, tuple(chain.start), moved, stationary=not start)
    return DistributionNode(mixture.name, (Vector(tuple(State(system, k, args) for k in range(size))), mixture.args[1]))


def hidden_chain(node: Node) -> State | None:
    """The first weight of a distribution that is a hidden Markov model."""
    is_mixed = isinstance(node, DistributionNode) and node.args and isinstance(node.args[0], Vector)
    first = node.args[0].args[0] if is_mixed else None
    return first if isinstance(first, State) and isinstance(first.system, ChainSystem) else None


def hidden_states_in(*roots: Node) -> list[HiddenState]:
    return [node for node in walk(*roots) if isinstance(node, HiddenState)]


def stationary(transitions: Sequence[Sequence[Node]]) -> list[Node]:
    """Of an irreducible chain, by state reduction, which never subtracts (Grassmann, Taksar and Heyman 1985)."""
    matrix = [list(row) for row in transitions]
    for last in range(len(matrix) - 1, 0, -1):
        leaving = add(*matrix[last][:last])
        for row in matrix[:last]:
            row[last] = apply("divide", row[last], leaving)
            row[:last] = [
                add(own, multiply(row[last], via)) for own, via in zip(row[:last], matrix[last], strict=False)
            ]
    shares: list[Node] = [ONE]
    for state in range(1, len(matrix)):
        shares.append(add(*(multiply(share, row[state]) for share, row in zip(shares, matrix, strict=False))))
    return [apply("divide", share, add(*shares)) for share in shares]
