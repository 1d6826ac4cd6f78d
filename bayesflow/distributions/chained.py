"""The links of a chain of conditionals, where a joint distribution needs a family of its own for them.

A study cannot name these. `compile/joint.py` makes them from `lkj` and `multinomial`.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import CATEGORY, POSITIVE, PROBABILITY, Argument, Range
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.bounded import Beta
from bayesflow.distributions.conjugacy import Conjugacy
from bayesflow.distributions.numerics import LOG_2
from bayesflow.distributions.trials import TRIALS, Binomial
from bayesflow.distributions.widths import AllowedRange, scaled
from bayesflow.graph.nodes import ZERO, Constant, DistributionNode, Node

CORRELATION = Range("above -1 and below 1", -1, 1)
SIZE = Range("a whole number, 2 or above", 2, open_lower=False, whole=True)


@dataclass(frozen=True, eq=False)
class LkjEntry(Distribution):
    """One correlation of an LKJ matrix: (r + 1) / 2 is beta(b, b), with b = shape - 1 + size / 2."""

    name, kind, written_as = "lkj", "bounded", ""
    arguments = (Argument("size", SIZE), Argument("shape", POSITIVE))
    support = CORRELATION

    size: Array
    shape: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The shape changes as a beta's arguments do, so that the whole matrix is still LKJ."""
        return DistributionNode(cls.name, scaled(args, factor**-2, 1))

    def _halved(self) -> Beta:
        return Beta(*[self.shape + (self.size - 2) / 2] * 2)

    def _log_density(self, x: Array) -> Any:
        return self._halved()._log_density((1 - np.abs(x)) / 2) - LOG_2

    def _log_density_unbounded(self, u: Array) -> Any:
        return self._halved()._log_density_unbounded(u)

    def _log_cdf(self, x: Array) -> Any:
        return self._halved()._log_cdf((1 + x) / 2)

    def _log_survival(self, x: Array) -> Any:
        return self._log_cdf(-x)

    def _quantile(self, p: Array) -> Any:
        return _off_the_ends(2 * self._halved()._quantile(p) - 1)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return _off_the_ends(2 * self._halved()._sample(rng, shape) - 1)

    def _mean(self) -> Any:
        return 0 * self._variance()

    def _variance(self) -> Any:
        return 1 / (2 * self.shape + self.size - 1)


def _off_the_ends(correlation: Array) -> Array:
    """One that has rounded to 1 would leave a variable no variance of its own."""
    return np.clip(correlation, np.nextafter(-1, 0), np.nextafter(1, 0))


def _own_category(y: Node, _: Node, shares: Node, category: Node) -> tuple[Node, ...]:
    """Right only in the sum over a whole chain, whose links therefore always share their rows."""
    return tuple(y if category == Constant(k + 1.0) else ZERO for k in range(len(shares.args)))


@dataclass(frozen=True, eq=False)
class MultinomialCount(Binomial):
    """The count of one category, among the `n` trials that the categories before it have left."""

    name, written_as = "multinomial", ""
    arguments = (  # type: ignore[assignment]
        TRIALS,
        Argument("probabilities", PROBABILITY, "list", rule="sums_to_one"),
        Argument("category", CATEGORY),
    )
    zero_argument = None  # type: ignore[assignment]
    concave_in: ClassVar = {}
    conjugacy = Conjugacy("dirichlet", 1, _own_category)

    p: tuple[Array, ...]  # type: ignore[assignment]
    category: Array

    def _log_chances(self) -> tuple[Any, Any]:
        own, *later = self.p[int(self.category.flat[0]) - 1 :]
        rest = sum(later, 0 * own)
        own = np.where(own + rest > 0, own, 1.0)  # if no chance is left, the earlier links allow no trial either
        return np.log(own / (own + rest)), np.log(rest / (own + rest))
