"""Families that list their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import CATEGORY, PROBABILITY, WHOLE, Argument
from bayesflow.distributions.base import ROUNDING, Distribution
from bayesflow.distributions.conjugacy import Conjugacy
from bayesflow.distributions.numerics import log_complement, log_inv_logit, plus
from bayesflow.distributions.widths import (
    FEWEST_VALUES,
    AllowedRange,
    bell,
    numbers,
    restricted,
    stretched,
    with_sign_kept,
)
from bayesflow.graph.nodes import Constant, DistributionNode, Node, apply


class Listed(Distribution):
    """A short list of values, each with its probability."""

    kind = "finite"

    def _table(self) -> list[tuple[Any, Any]]:
        """Each value with its probability."""
        raise NotImplementedError

    def masses(self) -> list[Array]:
        """The probability of each value, in the order in which they are listed."""
        return [p for _, p in self._table()]

    def _log_density(self, x: Array) -> Any:
        # The tolerance lets 0.1 + 0.2 in a study match 0.3 in the data.
        return np.log(sum(p * (np.abs(x - value) <= 4e-16 * np.abs(x)) for value, p in self._table()) + 0 * x)

    def _log_cdf(self, x: Array) -> Any:
        return np.log(sum(p * (value <= x) for value, p in self._table()) + 0 * x)

    def _log_survival(self, x: Array) -> Any:
        return np.log(sum(p * (value > x) for value, p in self._table()) + 0 * x)

    def _quantile(self, p: Array) -> Any:
        table = self._table()
        both = np.stack(np.broadcast_arrays(*(part for entry in table for part in entry)))
        order = np.argsort(both[::2], axis=0, kind="stable")
        values, chances = (np.take_along_axis(part, order, axis=0) for part in (both[::2], both[1::2]))
        found, cumulative = np.asarray(np.nan), np.cumsum(chances, axis=0)
        for value, chance, reached in zip(values[::-1], chances[::-1], cumulative[::-1], strict=True):
            found = np.where((reached >= p * (1 - ROUNDING) * cumulative[-1]) & (chance > 0), value, found)
        return found

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        left, drawn = rng.random(shape), np.full(shape, np.nan)
        for value, p in self._table():
            np.copyto(drawn, value, where=left >= 0)
            left -= p
        return drawn + 0 * left

    def _mean(self) -> Any:
        return sum(value * p for value, p in self._table())

    def _variance(self) -> Any:
        mean = self._mean()
        return sum((value - mean) ** 2 * p for value, p in self._table())


@dataclass(frozen=True, eq=False)
class Discrete(Listed):
    name = "discrete"
    arguments = (
        Argument("values", form="list"),
        Argument("probabilities", PROBABILITY, "list", optional=True, rule="sums_to_one"),
    )

    points: tuple[Array, ...]
    probabilities: tuple[Array, ...]

    @classmethod
    def support_arguments(cls) -> tuple[int, ...]:
        return (0,)

    @property
    def discrete(self) -> bool:
        return True

    @property
    def whole(self) -> bool:
        return all(np.all(np.floor(point) == point) for point in self.points)

    def bounds(self) -> tuple[Any, Any]:
        return reduce(np.minimum, self.points), reduce(np.maximum, self.points)

    def values(self) -> Array:
        return np.unique(np.concatenate([point.ravel() for point in self.points]))

    def _outside(self, x: Array) -> Any:
        return np.isinf(x)

    def _table(self) -> list[tuple[Any, Any]]:
        return list(zip(self.points, normalised(self.probabilities), strict=True))


@dataclass(frozen=True, eq=False)
class Categorical(Listed):
    """On 1..K."""

    name = "categorical"
    arguments = (Argument("probabilities", PROBABILITY, "list", rule="sums_to_one"),)
    support = CATEGORY
    categories = "nominal"
    conjugacy = Conjugacy(
        "dirichlet", 0, lambda y, shares: tuple(apply("equal", y, Constant(k + 1.0)) for k in range(len(shares.args)))
    )

    probabilities: tuple[Array, ...]

    def bounds(self) -> tuple[Any, Any]:
        return 1.0, float(len(self.probabilities))

    def _table(self) -> list[tuple[Any, Any]]:
        return [(k + 1.0, p) for k, p in enumerate(normalised(self.probabilities))]

    def _log_density(self, x: Array) -> Any:
        return _chosen([np.log(p) for _, p in self._table()], x)


@dataclass(frozen=True, eq=False)
class OrderedLogistic(Listed):
    """On 1..K, with P(y ≤ k) = inv_logit(cut_k - eta)."""

    name = "ordered_logistic"
    arguments = (Argument("eta"), Argument("cuts", form="list", rule="increasing"))
    support = CATEGORY
    categories = "ordinal"
    concave_in: ClassVar = {0: ("identity",), 1: ("identity",)}
    cost = 5.0

    eta: Array
    cuts: tuple[Array, ...]

    def bounds(self) -> tuple[Any, Any]:
        return 1.0, len(self.cuts) + 1.0

    def _edges(self) -> tuple[list[Any], list[Any]]:
        """The cut below each category, and the cut above it."""
        return [np.float64(-np.inf), *self.cuts], [*self.cuts, np.float64(np.inf)]

    def _table(self) -> list[tuple[Any, Any]]:
        return [
            (k + 1.0, special.expit(high - self.eta) * special.expit(self.eta - low) * -np.expm1(low - high))
            for k, (low, high) in enumerate(zip(*self._edges(), strict=True))
        ]

    def _log_density(self, x: Array) -> Any:
        # inv_logit(b) - inv_logit(a) = inv_logit(b) inv_logit(-a) (1 - exp(a - b)), in which nothing cancels.
        lows, highs = self._edges()
        gaps = [log_complement(low - high) for low, high in zip(lows, highs, strict=True)]
        return plus(plus(self._log_cdf(x), log_inv_logit(self.eta - _chosen(lows, x))), _chosen(gaps, x))

    def _log_cdf(self, x: Array) -> Any:
        return log_inv_logit(_chosen(self._edges()[1], x) - self.eta)

    def _log_survival(self, x: Array) -> Any:
        return log_inv_logit(self.eta - _chosen(self._edges()[1], x))

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        latent = plus(rng.logistic(size=shape), self.eta)
        return reduce(plus, (latent > cut for cut in self.cuts), 1 + 0 * latent)


@dataclass(frozen=True, eq=False)
class DiscreteUniform(Distribution):
    name, kind = "discrete_uniform", "finite"
    arguments = (Argument("min", WHOLE), Argument("max", WHOLE))
    below = (0, 1)
    support = WHOLE
    end_arguments = 0, 1

    low: Array
    high: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """As a uniform, on the whole numbers."""
        if not (ends := numbers(args)) or ends[1] - ends[0] + 1 < FEWEST_VALUES:
            return None
        if factor < 1:
            return restricted(
                DistributionNode("rounded", (DistributionNode("normal", bell(args[0], args[1], factor, room.null)),)),
                *args,
            )
        floor, ceiling = with_sign_kept(ends[0], ends[1], room)
        low, high = stretched(ends[0], ends[1], factor, np.ceil(floor), np.floor(ceiling))
        return DistributionNode(cls.name, (Constant(float(np.floor(low))), Constant(float(np.ceil(high)))))

    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    def _size(self) -> Any:
        return self.high - self.low + 1

    def _log_density(self, x: Array) -> Any:
        return 0 * x - np.log(self._size())

    def _log_cdf(self, x: Array) -> Any:
        return np.log((x - self.low + 1) / self._size())

    def _log_survival(self, x: Array) -> Any:
        return np.log((self.high - x) / self._size())

    def _quantile(self, p: Array) -> Any:
        return self.low + np.maximum(np.ceil(p * self._size() * (1 - ROUNDING)) - 1, 0)

    def _mean(self) -> Any:
        return (self.low + self.high) / 2

    def _variance(self) -> Any:
        return (self._size() ** 2 - 1) / 12


def normalised(probabilities: Sequence[Array]) -> list[Array]:
    """Without the small error that a list such as [0.3333333, 0.6666666] is allowed."""
    total = sum(probabilities)
    return [p / total for p in probabilities]


def _chosen(options: Sequence[Any], x: Array) -> Any:
    """options[x - 1], element by element."""
    index = np.clip(np.nan_to_num(x), 1, len(options)).astype(np.intp) - 1
    table = np.stack(np.broadcast_arrays(*options), axis=-1)
    if x.ndim == 1 and table.shape[-2:-1] in ((), (1,)):  # the same options on every row
        picked = table.reshape(*table.shape[:-2], len(options)).take(index, axis=-1)
    else:
        shape = np.broadcast_shapes(table.shape[:-1], x.shape)
        table, index = np.broadcast_to(table, (*shape, len(options))), np.broadcast_to(index, shape)
        picked = np.take_along_axis(table, index[..., None], axis=-1)[..., 0]
    return np.where(np.isnan(x), np.nan, picked) if np.isnan(x).any() else picked
