"""The graph of a resolved model: every name has been replaced by what it stands for.

Nodes are immutable and compare by content, so one that is shared is computed once. Build operations with `apply`,
which keeps one form for what can be spelt in several ways.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from bayesflow.graph.functions import FUNCTIONS


class Node:
    args: tuple["Node", ...] = ()

    @property
    def label(self) -> object:
        """What tells this node from others of its class that have the same arguments."""
        return None

    @cached_property
    def digest(self) -> bytes:
        own = f"{type(self).__name__}:{self.label!r}".encode()
        return blake2b(own + b"".join(arg.digest for arg in self.args), digest_size=16).digest()

    @cached_property
    def parameters(self) -> frozenset[str]:
        """Names of the parameters that it depends on."""
        own = [self.name] if isinstance(self, Scalar | Entry | Gather) else []
        return frozenset(own).union(*(arg.parameters for arg in self.args))

    @cached_property
    def by_row(self) -> bool:
        """Whether it may differ from row to row."""
        return isinstance(self, Column | Gather) or any(arg.by_row for arg in self.args)

    def with_args(self, args: tuple["Node", ...]) -> "Node":
        return replace(self, args=args) if args else self  # type: ignore[type-var]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.digest == other.digest


@dataclass(frozen=True, eq=False)
class Constant(Node):
    value: float

    @property
    def label(self) -> object:
        return float(self.value) + 0.0  # -0.0 is 0.0


@dataclass(frozen=True, eq=False)
class Named(Node):
    name: str

    @property
    def label(self) -> object:
        return self.name


class Column(Named):
    """A numeric column of a plate: one from the data, a lag, a comparison with text, or one of a design."""


class Scalar(Named):
    """A parameter that is one number."""


@dataclass(frozen=True, eq=False)
class Entry(Named):
    """One entry, counted from 0, of a Dirichlet vector or of a parameter that has one for each level."""

    index: int

    @property
    def label(self) -> object:
        return self.name, self.index


@dataclass(frozen=True, eq=False)
class Gather(Named):
    """Each row's own level of a parameter: `u[school]`."""

    factor: str

    @property
    def label(self) -> object:
        return self.name, self.factor


@dataclass(frozen=True, eq=False)
class Vector(Node):
    """A list. A whole Dirichlet parameter is the list of its entries."""

    args: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Apply(Named):
    """One of `FUNCTIONS`, element by element."""

    args: tuple[Node, ...] = ()

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return apply(self.name, *args)


@dataclass(frozen=True, eq=False)
class UserCall(Named):
    """A user's own function. `source` is a digest of the code that decides its results."""

    source: str
    function: Callable[..., Any] = field(repr=False)
    args: tuple[Node, ...] = ()

    @property
    def label(self) -> object:
        return self.name, self.source


class PointCall(UserCall):
    """One in a `log_likelihood`, which is called a point at a time. The entries of its lists are arguments too."""


@dataclass(frozen=True, eq=False)
class DistributionNode(Named):
    """One of `FAMILIES`, with its arguments in the order of that class's fields."""

    args: tuple[Node, ...] = ()

    def rewritten(self, rule: Callable[[Node], Node | None]) -> "DistributionNode":
        """The same family, with `rewrite` applied to its arguments."""
        return DistributionNode(self.name, tuple(rewrite(arg, rule) for arg in self.args))


ZERO, ONE = Constant(0.0), Constant(1.0)


def apply(name: str, *args: Node) -> Node:
    """An operation, with sums and products flattened and constants folded."""
    if name in ("add", "multiply"):
        return _flattened(name, args)
    if all(isinstance(arg, Constant) for arg in args):
        return _folded(name, args)
    if name == "sqrt":
        return apply("power", args[0], Constant(0.5))
    if name in ("divide", "power") and args[1] == ONE:
        return args[0]
    if name == "divide" and (share := _share(*args)):
        return share
    if name == "ifelse" and isinstance(args[0], Constant):
        return args[1] if args[0].value else args[2]
    if name == "log" and isinstance(args[0], Apply) and args[0].name == "exp":
        return args[0].args[0]
    return Apply(name, args)


def add(*terms: Node) -> Node:
    return apply("add", *terms)


def multiply(*factors: Node) -> Node:
    return apply("multiply", *factors)


def subtract(left: Node, right: Node) -> Node:
    return add(left, multiply(Constant(-1.0), right))


def operands(node: Node, name: str) -> tuple[Node, ...]:
    """The terms of a sum or the factors of a product; any other node is its own only one."""
    return node.args if isinstance(node, Apply) and node.name == name else (node,)


def is_matrix(node: Node) -> bool:
    """A list of lists, which are its rows."""
    return isinstance(node, Vector) and isinstance(node.args[0], Vector)


def is_square(node: Node, size: int) -> bool:
    return is_matrix(node) and {len(node.args), *(len(row.args) for row in node.args)} == {size}


def walk(*roots: Node) -> Iterator[Node]:
    """Each distinct node once, arguments before what uses them."""
    found: dict[bytes, Node] = {}
    _visit(roots, found)
    return iter(found.values())


def _visit(nodes: Iterable[Node], found: dict[bytes, Node]) -> None:
    for node in nodes:
        if node.digest not in found:
            _visit(node.args, found)
            found[node.digest] = node


def rewrite(root: Node, rule: Callable[[Node], Node | None], done: dict[Node, Node] | None = None) -> Node:
    """Replace each outermost node for which the rule gives another, and rebuild all that use it.

    Calls with one rule may share `done`, so that what their graphs have in common is rewritten once.
    """
    done = {} if done is None else done

    def rewritten(node: Node) -> Node:
        if node not in done:
            if (new := rule(node)) is None:
                args = tuple(map(rewritten, node.args))
                new = node if args == node.args else node.with_args(args)
            done[node] = new
        return done[node]

    return rewritten(root)


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return rewrite(root, replacements.get)


def _share(part: Node, whole: Node) -> Node | None:
    """exp(a) / (exp(a) + exp(b)) as 1 / (1 + exp(b - a)). As written it is ∞ / ∞ where a vague prior makes a large."""

    def is_exp(node: Node) -> bool:
        return isinstance(node, Apply) and node.name == "exp"

    factors, terms = list(operands(part, "multiply")), list(operands(whole, "add"))
    own = next((factor for factor in factors if is_exp(factor) and factor.parameters and factor in terms), None)
    if own is None or len(terms) < 2:
        return None
    if not all(is_exp(term) or (isinstance(term, Constant) and term.value > 0) for term in terms):
        return None
    factors.remove(own)
    terms.remove(own)
    if len(terms) == 1:
        return multiply(*factors, apply("inv_logit", subtract(own.args[0], apply("log", terms[0]))))
    ratios = (apply("exp", subtract(apply("log", term), own.args[0])) for term in terms)
    return apply("divide", multiply(*factors), add(ONE, *ratios))


def _folded(name: str, args: Iterable[Node]) -> Constant:
    with np.errstate(all="ignore"):
        values = [np.float64(arg.value) for arg in args if isinstance(arg, Constant)]
        return Constant(float(FUNCTIONS[name].compute(*values)))


def _flattened(name: str, args: tuple[Node, ...]) -> Node:
    neutral = ZERO if name == "add" else ONE
    # A sum of data alone stays whole, so that `x - mean(x)` is taken before anything small is added to it.
    flat = [part for arg in args for part in (operands(arg, name) if arg.parameters else (arg,))]
    constants = [arg for arg in flat if isinstance(arg, Constant)] or [neutral]
    constant = _folded(name, constants) if len(constants) > 1 else constants[0]
    if name == "multiply" and constant == ZERO:
        return ZERO
    kept = [arg for arg in flat if not isinstance(arg, Constant)] + ([] if constant == neutral else [constant])
    return Apply(name, tuple(kept)) if len(kept) > 1 else kept[0] if kept else neutral
