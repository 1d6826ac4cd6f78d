"""The nodes of a covariance across rows: a sum of terms, each a weight times a product of kernels.

None of them is a number. They stand only as the covariance of a joint normal, and their arguments are ordinary nodes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from bayesflow.arrays import Matrix
from bayesflow.graph.nodes import ONE, ZERO, Apply, Constant, Named, Node, add, apply, multiply

DISTANCE_KERNELS = ("squared_exponential", "matern12", "matern32", "matern52")
KERNELS: Mapping[str, tuple[str, ...]] = dict.fromkeys(DISTANCE_KERNELS, ("x", "length")) | {
    "periodic": ("x", "period", "length"),
    "ar1": ("t", "rho"),
    "random_walk": ("t",),
    "same": ("group",),
    "outer": ("v",),
}
"""Those that a study can call, with the names of their arguments."""


class CovariancePart(Node):
    by_row = True


@dataclass(frozen=True, eq=False)
class Kernel(CovariancePart, Named):
    """One of `KERNELS`, or `noise`, or `matrix`.

    A kernel of distance has its coordinates and then a length for each. The argument of `noise` is the sd that each row
    has to itself. Those of `matrix` are each row's position in it, from 0, and its entry on the diagonal.
    """

    args: tuple[Node, ...] = ()
    matrix: Matrix | None = None

    @property
    def label(self) -> object:
        return self.name, self.matrix and self.matrix.digest

    @property
    def roles(self) -> tuple[str, ...]:
        """The name of each argument."""
        if self.name in DISTANCE_KERNELS:
            return ("x",) * (len(self.args) // 2) + ("length",) * (len(self.args) // 2)
        return KERNELS.get(self.name) or (("sd",) if self.name == "noise" else ("position", "diagonal"))

    @property
    def moving_arguments(self) -> tuple[Node, ...]:
        """Those that move the rows against each other, as a period or a time delay does."""
        return tuple(arg for arg, role in zip(self.args, self.roles, strict=True) if role in ("x", "period"))

    @property
    def diagonal(self) -> Node:
        if self.name in ("outer", "noise"):
            return _squared(self.args[0])
        return self.args[-1] if self.name in ("random_walk", "matrix") else ONE


@dataclass(frozen=True, eq=False)
class Term(CovariancePart):
    """A weight that is one number, and then its kernels. Noise has a term to itself."""

    args: tuple[Node, ...] = ()

    @property
    def weight(self) -> Node:
        return self.args[0]

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(arg for arg in self.args if isinstance(arg, Kernel))

    @property
    def is_noise(self) -> bool:
        return self.kernels[0].name == "noise"

    @property
    def variance(self) -> Node:
        return multiply(self.weight, *(kernel.diagonal for kernel in self.kernels))


@dataclass(frozen=True, eq=False)
class Covariance(CovariancePart):
    """That of a prior has `jitter`: enough is added to its diagonal for it to have a density even if it is singular."""

    args: tuple[Node, ...] = ()
    jitter: bool = False

    @classmethod
    def of(cls, kernel: Kernel) -> "Covariance":
        return cls((Term((ONE, kernel)),))

    @property
    def label(self) -> object:
        return self.jitter

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(arg for arg in self.args if isinstance(arg, Term))

    @property
    def kernels(self) -> Iterator[Kernel]:
        return (kernel for term in self.terms for kernel in term.kernels)

    @cached_property
    def variance(self) -> Node:
        """Of each row, as an ordinary node."""
        return add(*(term.variance for term in self.terms))

    @property
    def noise_variance(self) -> Node:
        return add(*(term.variance for term in self.terms if term.is_noise))

    @property
    def shape_parameters(self) -> frozenset[str]:
        """Those that do more than multiply a term or a row, as a length does."""
        shapes = (kernel for kernel in self.kernels if kernel.name not in ("outer", "noise"))
        return frozenset().union(*(kernel.parameters for kernel in shapes))

    def times(self, factor: Node) -> "Covariance":
        return replace(self, args=tuple(Term((multiply(factor, term.weight), *term.kernels)) for term in self.terms))

    def without_zeros(self) -> "Covariance":
        return replace(self, args=tuple(term for term in self.terms if term.variance != ZERO))


def _squared(node: Node) -> Node:
    if isinstance(node, Apply) and node.name == "power" and node.args[1] == Constant(0.5):
        return node.args[0]
    return apply("power", node, Constant(2.0))
