"""Another distribution, seen through a limit on what can be recorded: truncated, censored or rounded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import DISTRIBUTION, LIMIT, WHOLE, Argument
from bayesflow.distributions.base import MOST_VALUES, ROUNDING, Distribution, just_below, search_quantile
from bayesflow.distributions.numerics import LOG_2, plus
from bayesflow.distributions.real import LocationScale, Normal

FAR = 1e6  # nats


class Wrapper(Distribution):
    kind = "built"

    distribution: Distribution

    @property
    def discrete(self) -> bool:
        return self.distribution.discrete

    @property
    def whole(self) -> bool:
        return self.distribution.whole

    @property
    def continuous(self) -> bool:
        return self.distribution.continuous

    def has_mass(self, x: Array) -> Array:
        return self.distribution.has_mass(x)

    def moments(self) -> Any:
        lower, upper = self.bounds()
        return np.where(np.isfinite(lower) & np.isfinite(upper), np.inf, self.distribution.moments())


@dataclass(frozen=True, eq=False)
class Truncated(Wrapper):
    """Restricted to lower ≤ x ≤ upper, and renormalised. An improper prior with infinite mass left stays as it is."""

    name, written_as = "truncated", ""
    arguments = (DISTRIBUTION, Argument("lower", LIMIT, optional=True), Argument("upper", LIMIT, optional=True))
    below = (1, 2)
    end_arguments = 1, 2

    distribution: Distribution
    lower: Array
    upper: Array

    def bounds(self) -> tuple[Any, Any]:
        low, high = self.distribution.bounds()
        low, high = np.maximum(low, self.lower), np.minimum(high, self.upper)
        return (np.ceil(low) + 0.0, np.floor(high)) if self.whole else (low, high)

    def values(self) -> Array | None:
        values = self.distribution.values()
        return (
            super().values() if values is None else values[(values >= self.lower.min()) & (values <= self.upper.max())]
        )

    def centre_and_width(self) -> tuple[Any, Any]:
        if self.distribution.kind != "improper":
            return super().centre_and_width()
        lower, upper = self.bounds()
        width = np.minimum((upper - lower) / 4, 1)
        return np.clip(0, lower + width, upper - width), width

    def log_mass_kept(self) -> Array:
        return self.distribution.log_between(self._before(), self.upper)

    def log_between(self, low: Any, high: Any) -> Array:
        low, high = np.clip(low, self._before(), self.upper), np.clip(high, self._before(), self.upper)
        return self._guarded(self.distribution.log_between(low, high) - self.log_mass_kept())

    def _before(self) -> Any:
        return self.lower if self.continuous else just_below(self.lower)

    def _log_density(self, x: Array) -> Any:
        kept = self.log_mass_kept()
        if np.any(kept < -FAR) and self.distribution.kind != "improper":
            return self._log_density_far_out(x, kept)
        return plus(self.distribution.log_density(x), np.where(np.isinf(kept), 0.0, -kept))

    def _log_density_far_out(self, x: Array, kept: Array) -> Any:
        """With its mass so far beyond the limits, the density and the share that is kept lose their digits."""
        distribution, (low, high) = self.distribution, self.bounds()
        if isinstance(distribution, LocationScale) and not distribution.heavy_tailed:
            # An exponential tail has the same shape from any distance, and a lighter one is negligible from this.
            near = np.clip(
                distribution.location, low - 2 * FAR * distribution.scale, high + 2 * FAR * distribution.scale
            )
            distribution = replace(distribution, location=near)  # type: ignore[type-var]
            kept = distribution.log_between(self._before(), self.upper)
        limit: Any = -np.inf
        if self.whole:  # all of the mass has gone to the nearer limit
            nearer = np.where(distribution.log_cdf(self._before()) > -LOG_2, low, high)
            limit = np.where((x == nearer) & (low <= high), 0.0, -np.inf)
        return np.where(kept < -(FAR**2), limit, distribution.log_density(x) - kept)

    def _log_cdf(self, x: Array) -> Any:
        return self.distribution.log_between(self._before(), x) - self.log_mass_kept()

    def _log_survival(self, x: Array) -> Any:
        return self.distribution.log_between(x, self.upper) - self.log_mass_kept()

    def _quantile(self, p: Array) -> Any:
        kept, before = self.log_mass_kept(), self.distribution.log_cdf(self._before())
        log_below = np.logaddexp(before, np.log(p) + kept)
        if isinstance(self.distribution, Normal):
            log_above = np.logaddexp(self.distribution.log_survival(self.upper), np.log1p(-p) + kept)
            z = np.sign(log_above - log_below) * special.ndtri_exp(np.minimum(log_below, log_above))
            return np.clip(self.distribution.location + self.distribution.scale * z, self.lower, self.upper)
        found = np.array(np.clip(self.distribution.quantile(np.minimum(np.exp(log_below), 1)), *self.bounds()))
        # The distribution's own quantile cannot resolve a small share of its mass.
        far = np.broadcast_to((kept < -12) | (np.isnan(before) & np.isfinite(kept)), found.shape)
        if far.any():
            part = self.select(far)
            found[far] = search_quantile(part, np.broadcast_to(p, far.shape)[far], *part.bounds())
        return found

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        drawn = np.array(self.distribution.sample(rng, shape))
        again = ~((drawn >= self.lower) & (drawn <= self.upper))
        if again.any():
            drawn[again] = self.select(again).quantile(rng.random(again.sum()))
        return drawn


class Censoring(Wrapper):
    """Some values are only known to lie in an interval."""

    cost = 5.0

    def _outside(self, x: Array) -> Any:
        return None

    def _log_cdf(self, x: Array) -> Any:
        return self.distribution.log_cdf(x)

    def _log_survival(self, x: Array) -> Any:
        return self.distribution.log_survival(x)


class CensoredByRow(Censoring):
    """The data say how each row is censored. All but the likelihood is that of the uncensored value."""

    def bounds(self) -> tuple[Any, Any]:
        return self.distribution.bounds()

    def values(self) -> Array | None:
        return self.distribution.values()

    def _quantile(self, p: Array) -> Any:
        return self.distribution.quantile(p)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.distribution.sample(rng, shape)

    def _mean(self) -> Any:
        return self.distribution.mean()

    def _variance(self) -> Any:
        return self.distribution.variance()


@dataclass(frozen=True, eq=False)
class Censored(CensoredByRow):
    """A flagged row holds its censoring point."""

    name = "censored"
    arguments = (DISTRIBUTION, Argument("right", optional=True), Argument("left", optional=True))

    distribution: Distribution
    right: Array
    left: Array

    def has_mass(self, x: Array) -> Array:
        return np.asarray(self.distribution.has_mass(x) | (self.right != 0) | (self.left != 0))

    def _consistent(self) -> Any:
        return (self.right == 0) | (self.left == 0)

    def _log_density(self, x: Array) -> Any:
        return _log_censored(self.distribution, x, self.right != 0, x, self.left != 0, x)


@dataclass(frozen=True, eq=False)
class CensoredBetween(CensoredByRow):
    """The value lies between x and `upper`, both included. Where `upper` is not above x, it was seen exactly."""

    name, written_as = "censored_between", "censored"
    arguments = (DISTRIBUTION, Argument("upper", LIMIT, optional=True))
    cost = 10.0

    distribution: Distribution
    upper: Array

    def has_mass(self, x: Array) -> Array:
        return np.asarray(self.distribution.has_mass(x) | (self.upper > x))

    def _log_density(self, x: Array) -> Any:
        inner, wide = self.distribution, self.upper > x
        between = inner.log_between(x if inner.continuous else just_below(x), self.upper)
        return between if wide.all() else np.where(wide, between, inner.log_density(x))


@dataclass(frozen=True, eq=False)
class CensoredAt(Censoring):
    """Values at or past a limit are censored at it."""

    name, written_as = "censored_at", "censored"
    arguments = (DISTRIBUTION, Argument("below", LIMIT, optional=True), Argument("above", LIMIT, optional=True))
    below = (1, 2)

    distribution: Distribution
    floor: Array
    ceiling: Array

    @property
    def whole(self) -> bool:
        return self.distribution.whole and all(np.all(np.floor(limit) == limit) for limit in (self.floor, self.ceiling))

    @property
    def continuous(self) -> bool:
        return False

    def has_mass(self, x: Array) -> Array:
        return np.asarray(self.distribution.has_mass(x) | (x <= self.floor) | (x >= self.ceiling))

    def bounds(self) -> tuple[Any, Any]:
        lower, upper = self.distribution.bounds()
        return np.clip(lower, self.floor, self.ceiling), np.clip(upper, self.floor, self.ceiling)

    def values(self) -> Array | None:
        values = self.distribution.values()
        if values is None or values.size * self.floor.size * self.ceiling.size > MOST_VALUES:
            return super().values()
        return np.unique(np.clip(values, self.floor[..., None], self.ceiling[..., None]))

    def _log_density(self, x: Array) -> Any:
        return _log_censored(self.distribution, x, x >= self.ceiling, self.ceiling, x <= self.floor, self.floor)

    def _quantile(self, p: Array) -> Any:
        return np.clip(self.distribution.quantile(p), self.floor, self.ceiling)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return np.clip(self.distribution.sample(rng, shape), self.floor, self.ceiling)


@dataclass(frozen=True, eq=False)
class Rounded(Distribution):
    """The mass within 0.5 of each whole number."""

    name, kind = "rounded", "built"
    arguments = (DISTRIBUTION,)
    support = WHOLE
    cost = 5.0

    distribution: Distribution

    def bounds(self) -> tuple[Any, Any]:
        lower, upper = self.distribution.bounds()
        return np.floor(lower + 0.5), np.ceil(upper - 0.5) + 0.0

    def moments(self) -> Any:
        return self.distribution.moments()

    def _log_density(self, x: Array) -> Any:
        return self.distribution.log_between(x - 0.5, x + 0.5)

    def _log_cdf(self, x: Array) -> Any:
        return self.distribution.log_cdf(x + 0.5)

    def _log_survival(self, x: Array) -> Any:
        return self.distribution.log_survival(x + 0.5)

    def _quantile(self, p: Array) -> Any:
        return np.maximum(np.ceil(self.distribution.quantile(p * (1 - ROUNDING)) - 0.5) + 0.0, self.bounds()[0])

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return np.ceil(self.distribution.sample(rng, shape) - 0.5) + 0.0


def _log_censored(distribution: Distribution, x: Array, right: Array, ceiling: Array, left: Array, floor: Array) -> Any:
    """P(X ≥ ceiling) where `right`, P(X ≤ floor) where `left`, and the density at x elsewhere."""
    result = distribution.log_density(x)
    at_least = ceiling if distribution.continuous else just_below(ceiling)
    for flag, limit, tail in ((right, at_least, Distribution.log_survival), (left, floor, Distribution.log_cdf)):
        if not flag.any():
            continue
        if flag.ndim == 1 and flag.shape == result.shape[-1:]:  # tails are slow: compute the flagged rows alone

            def flagged(array: Array, flag: Array = flag) -> Array:
                return array[..., flag] if array.shape[-1:] == flag.shape else array

            result[..., flag] = tail(distribution.map_arguments(flagged), flagged(np.asarray(limit)))
        else:
            result = np.where(flag, tail(distribution, limit), result)
    return result
