"""Weighted sums of other distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import DISTRIBUTION, PROBABILITY, Argument
from bayesflow.distributions.base import Distribution, search_quantile
from bayesflow.distributions.finite import Discrete, normalised
from bayesflow.distributions.numerics import log_sum, plus

ALWAYS_ZERO = Discrete((np.zeros(()),), (np.ones(()),))


class Mixed(Distribution):
    kind = "built"

    def components(self) -> Sequence[Distribution]:
        raise NotImplementedError

    def shares(self) -> Sequence[Array]:
        raise NotImplementedError

    @property
    def discrete(self) -> bool:
        return all(distribution.discrete for distribution in self.components())

    @property
    def whole(self) -> bool:
        return all(distribution.whole for distribution in self.components())

    @property
    def continuous(self) -> bool:
        return all(distribution.continuous for distribution in self.components())

    def has_mass(self, x: Array) -> Array:
        if self.discrete or self.continuous:
            return reduce(np.logical_or, (distribution.has_mass(x) for distribution in self.components()))
        pairs = zip(self._in_use(), self.components(), strict=True)
        return reduce(np.logical_or, (used & _has_atom(distribution, x) for used, distribution in pairs))

    def _in_use(self) -> Sequence[Any]:
        """For each component, the rows on which it is a part of the mixture."""
        return [True] * len(self.components())

    def bounds(self) -> tuple[Any, Any]:
        lowers, uppers = zip(*(distribution.bounds() for distribution in self.components()), strict=True)
        return reduce(np.minimum, lowers), reduce(np.maximum, uppers)

    def values(self) -> Array | None:
        lists = [values for distribution in self.components() if (values := distribution.values()) is not None]
        return np.unique(np.concatenate(lists)) if len(lists) == len(self.components()) else None

    def moments(self) -> Any:
        return reduce(
            np.minimum, (np.where(share > 0, distribution.moments(), np.inf) for share, distribution in self._parts())
        )

    def centre_and_width(self) -> tuple[Any, Any]:
        parts = [(share, *distribution.centre_and_width()) for share, distribution in self._parts()]
        middle = sum(share * centre for share, centre, _ in parts)
        return middle, np.sqrt(sum(share * (width**2 + (centre - middle) ** 2) for share, centre, width in parts))

    def log_between(self, low: Any, high: Any) -> Array:
        return self._guarded(self._log_mixed(lambda distribution: distribution.log_between(low, high)))

    def _parts(self) -> list[tuple[Array, Distribution]]:
        return list(zip(self.shares(), self.components(), strict=True))

    def _log_mixed(self, log_of: Callable[[Distribution], Any]) -> Any:
        return log_sum([plus(log_of(distribution), np.log(share)) for share, distribution in self._parts()])

    def _outside(self, x: Array) -> Any:
        return None

    def log_component(self, index: int, x: Array) -> Array:
        """The log density of one component. Beside another's mass, a density counts for nothing."""
        own = self.components()[index]
        if self.discrete or self.continuous:
            return own.log_density(x)
        return np.where(self.has_mass(x) & ~own.has_mass(x), -np.inf, own.log_density(x))

    def _log_density(self, x: Array) -> Any:
        return log_sum([plus(self.log_component(k, x), np.log(share)) for k, share in enumerate(self.shares())])

    def _log_cdf(self, x: Array) -> Any:
        return self._log_mixed(lambda distribution: distribution.log_cdf(x))

    def _log_survival(self, x: Array) -> Any:
        return self._log_mixed(lambda distribution: distribution.log_survival(x))

    def _quantile(self, p: Array) -> Any:
        each = [distribution.quantile(p) for distribution in self.components()]
        return search_quantile(self, p, reduce(np.minimum, each), reduce(np.maximum, each))

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        left, drawn = rng.random(shape), np.full(shape, np.nan)
        for share, distribution in self._parts():
            drawn = np.where(left >= 0, distribution.sample(rng, shape), drawn)
            left = left - share
        return drawn + 0 * left

    def _mean(self) -> Any:
        means = [distribution.mean() for distribution in self.components()]
        return None if any(mean is None for mean in means) else self._average(means)

    def _variance(self) -> Any:
        moments: list[Any] = [(distribution.mean(), distribution.variance()) for distribution in self.components()]
        if any(moment is None for pair in moments for moment in pair):
            return None
        centre = self._mean()
        return self._average([variance + (mean - centre) ** 2 for mean, variance in moments])

    def _average(self, values: Sequence[Any]) -> Any:
        pairs = zip(self.shares(), values, strict=True)
        return sum(np.where(share == 0, 0.0, share * value) for share, value in pairs)


@dataclass(frozen=True, eq=False)
class Mixture(Mixed):
    name = "mixture"
    arguments = (
        Argument("weights", PROBABILITY, "list", rule="sums_to_one"),
        Argument("distributions", form="distributions"),
    )

    weights: tuple[Array, ...]
    distributions: tuple[Distribution, ...]

    def components(self) -> Sequence[Distribution]:
        return self.distributions

    def shares(self) -> Sequence[Array]:
        return normalised(self.weights)

    def _in_use(self) -> Sequence[Any]:
        # A weight with an axis of draws may only have rounded to 0, and that must not turn a mass into a density.
        return [np.ndim(weight) > 1 or weight > 0 for weight in self.weights]


@dataclass(frozen=True, eq=False)
class ZeroInflated(Mixed):
    name = "zero_inflated"
    arguments = (Argument("p_zero", PROBABILITY), DISTRIBUTION)

    p_zero: Array
    distribution: Distribution

    def components(self) -> Sequence[Distribution]:
        return ALWAYS_ZERO, self.distribution

    def shares(self) -> Sequence[Array]:
        return self.p_zero, 1 - self.p_zero

    def _log_density(self, x: Array) -> Any:
        result = plus(self.distribution.log_density(x), np.log1p(-self.p_zero))
        if x.ndim != 1 or x.shape != result.shape[-1:] or not self.distribution.discrete:
            ordinary = np.where(self.distribution.has_mass(x), result, -np.inf)
            return np.where(x == 0, log_sum([ordinary, np.log(self.p_zero)]), result)
        zero = np.flatnonzero(x == 0)  # only these rows need a sum
        p_zero = self.p_zero[..., zero] if self.p_zero.shape[-1:] == x.shape else self.p_zero
        result[..., zero] = log_sum([result[..., zero], np.log(p_zero)])
        return result


def _has_atom(distribution: Distribution, x: Array) -> Array:
    return (
        np.asarray(distribution.has_mass(x) & (distribution.log_density(x) > -np.inf))
        if distribution.discrete
        else distribution.has_mass(x)
    )
