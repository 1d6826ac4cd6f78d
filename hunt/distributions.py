"""The distributions of docs/distributions.md, from scipy.stats. Their arguments are arrays that broadcast together."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
from scipy import special, stats

Array = Any  # an array or a number
Support = Literal["real", "positive", "unit", "count", "finite"]


class Distribution:
    support: Support = "real"

    def log_density(self, x: Array) -> Array:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        raise NotImplementedError


@dataclass
class Plain(Distribution):
    """A family of scipy.stats, perhaps truncated."""

    family: Any
    support: Support
    shapes: tuple[Array, ...] = ()
    place: dict[str, Array] = field(default_factory=dict)  # scipy's loc and scale
    formula: Callable[[Array], Array] | None = None  # the log density, where scipy's loses digits or is slow
    lower: Array = None
    upper: Array = None

    def ask(self, method: str, *x: Array) -> Array:
        """A method of the family before truncation."""
        return getattr(self.family, method)(*x, *self.shapes, **self.place)

    @property
    def truncated(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def step(self) -> int:
        return int(self.support == "count")

    @property
    def limits(self) -> tuple[Array, Array]:
        return -np.inf if self.lower is None else self.lower, np.inf if self.upper is None else self.upper

    def log_between(self, low: Array, high: Array) -> Array:
        """The mass from `low` to `high`, both included, before truncation. It is taken from the nearer tail."""
        low = low - self.step
        if np.all(high == np.inf):
            return self.ask("logsf", low)
        if np.all(low == -np.inf):
            return self.ask("logcdf", high)
        below, above = self.ask("logcdf", high), self.ask("logsf", low)
        left = below + np.log(-np.expm1(self.ask("logcdf", low) - below))
        right = above + np.log(-np.expm1(self.ask("logsf", high) - above))
        return np.where(below < above, left, right)

    def log_share(self, low: Array, high: Array) -> Array:
        """The same after truncation."""
        lower, upper = self.limits
        return self._renormalised(self.log_between(np.maximum(low, lower), np.minimum(high, upper)))

    def log_density(self, x: Array) -> Array:
        density = self.formula(x) if self.formula else self.ask("logpmf" if self.step else "logpdf", x)
        if not self.truncated:
            return density
        lower, upper = self.limits
        return np.where((lower <= x) & (x <= upper), self._renormalised(density), -np.inf)

    def _renormalised(self, log_value: Array) -> Array:
        if not self.truncated:
            return log_value
        kept = self.log_between(*self.limits)
        return np.where(kept > -1e9, log_value - kept, -np.inf)  # past that, the difference is all rounding

    def quantile(self, share: Array, from_above: bool = False) -> Array:
        if not self.truncated:
            return self.ask("isf" if from_above else "ppf", share)
        lower, upper = self.limits
        kept = np.exp(self.log_between(lower, upper))
        below = self.ask("cdf", lower - self.step) + kept * (1 - share if from_above else share)
        above = self.ask("sf", upper) + kept * (share if from_above else 1 - share)
        return np.clip(np.where(below < above, self.ask("ppf", below), self.ask("isf", above)), lower, upper)

    def shifted(self, by: float) -> "Plain":
        lower, upper = (None if limit is None else limit + by for limit in (self.lower, self.upper))
        place = self.place | {"loc": self.place.get("loc", 0) + by}
        return replace(self, place=place, formula=None, lower=lower, upper=upper)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        if self.truncated:
            return self.quantile(rng.random(size))
        return self.family.rvs(*self.shapes, **self.place, size=size, random_state=rng).astype(float)


@dataclass
class Improper(Distribution):
    support: Support

    def log_density(self, x: Array) -> Array:
        return -np.log(x) if self.support == "positive" else np.zeros_like(x)


@dataclass
class Finite(Distribution):
    values: list[float]
    probabilities: list[Array]
    support: Support = "finite"

    def log_density(self, x: Array) -> Array:
        return np.log(sum(p * (x == value) for value, p in zip(self.values, self.probabilities, strict=True)))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.array(self.values, float)[_choose(self.probabilities, rng, size)]


@dataclass
class Mixture(Distribution):
    weights: list[Array]
    parts: list[Distribution]

    def __post_init__(self) -> None:
        self.support = self.parts[-1].support

    def log_density(self, x: Array) -> Array:
        terms = (np.log(w) + part.log_density(x) for w, part in zip(self.weights, self.parts, strict=True))
        return reduce(np.logaddexp, map(or_impossible, terms))

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.choose(_choose(self.weights, rng, size), [part.draw(rng, size) for part in self.parts])


@dataclass
class ZeroInflated(Distribution):
    p_zero: Array
    rest: Distribution

    def log_density(self, x: Array) -> Array:
        rest = np.log1p(-self.p_zero) + or_impossible(self.rest.log_density(x))
        at_zero = np.logaddexp(np.log(self.p_zero), rest if self.rest.support == "count" else -np.inf)
        return np.where(x == 0, at_zero, rest)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.where(rng.random(size) < self.p_zero, 0.0, self.rest.draw(rng, size))


@dataclass
class Censored(Distribution):
    whole: Plain
    right: Array = 0
    left: Array = 0
    below: Array = -np.inf
    above: Array = np.inf
    upper: Array = -np.inf

    def log_density(self, x: Array) -> Array:
        density = self.whole.log_density(x)
        if np.any(wide := self.upper > x):
            density = np.where(wide, self.whole.log_share(x, np.where(self.upper < 1e100, self.upper, np.inf)), density)
        if np.any(high := (self.right == 1) | (x >= self.above)):
            density = np.where(high, self.whole.log_share(np.minimum(x, self.above), np.inf), density)
        if np.any(low := (self.left == 1) | (x <= self.below)):
            density = np.where(low, self.whole.log_share(-np.inf, np.maximum(x, self.below)), density)
        return density

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return self.whole.draw(rng, size)


@dataclass
class Rounded(Distribution):
    whole: Plain

    def log_density(self, x: Array) -> Array:
        return self.whole.log_share(x - 0.5, x + 0.5)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Array:
        return np.round(self.whole.draw(rng, size))


def or_impossible(log_density: Array) -> Array:
    """Where an argument has overflowed, far out in a prior's tail, scipy gives NaN."""
    return np.where(log_density < np.inf, log_density, -np.inf)


def _choose(probabilities: list[Array], rng: np.random.Generator, size: tuple[int, ...]) -> Array:
    ends = np.cumsum([np.broadcast_to(p, size) for p in probabilities[:-1]], axis=0)
    return (rng.random(size) > ends).sum(axis=0)


def _log_poisson(k: Array, rate: Array) -> Array:
    """Written about rate = k, so that no two large terms cancel however large the count is."""
    m = np.maximum(k, 1.0)
    series = -0.5 * np.log(2 * np.pi * m) - 1 / (12 * m) + 1 / (360 * m**3)
    at_peak = np.where(m < 100, m * np.log(m) - m - special.gammaln(m + 1), series)
    if np.max(k) < 1e4:
        fall = rate - m - m * np.log(rate / m)
    else:
        excess = (rate - m) / m
        fall = m * (excess - np.where(excess > -0.5, np.log1p(excess), np.log(rate / m)))
    return np.where(k > 0, at_peak - fall, np.where(k == 0, -rate, -np.inf))


def _poisson(rate: Array) -> Plain:
    return Plain(stats.poisson, "count", (rate,), formula=lambda k: _log_poisson(k, rate))


def _binomial(n: Array, p: Array = None, logit: Array = None) -> Plain:
    p, q = (p, 1 - p) if logit is None else (special.expit(logit), special.expit(-logit))

    def formula(k: Array) -> Array:
        if np.max(n) >= 1e4:
            return _log_poisson(k, n * p) + _log_poisson(n - k, n * q) - _log_poisson(n, n)
        ways = np.log(special.binom(n, np.minimum(k, n + 1)))
        if logit is None:
            return ways + special.xlogy(k, p) + special.xlogy(n - k, q)
        return ways + k * special.log_expit(logit) + (n - k) * special.log_expit(-logit)

    return Plain(stats.binom, "count", (np.asarray(n).astype(np.int64), p), formula=formula)


def _negative_binomial(mean: Array = None, dispersion: Array = None, successes: Array = None, p: Array = None) -> Plain:
    if successes is not None:
        mean, dispersion = successes * (1 - p) / p, successes
    r = np.minimum(dispersion, 1e15)

    def formula(k: Array) -> Array:  # scipy's goes by p, which rounds to 1 as the distribution nears Poisson's
        m = np.maximum(k, 1)
        ways = np.where(k > 0, -np.log(m) - _log_beta(m, r), 0)
        return ways - r * np.log1p(mean / r) - special.xlog1py(k, r / mean)

    return Plain(stats.nbinom, "count", (r, r / (r + mean)), formula=formula)


def _geometric(p: Array = None, logit: Array = None) -> Plain:
    return _negative_binomial((1 - p) / p if logit is None else np.exp(-logit), 1.0)


def _log_beta(a: Array, b: Array) -> Array:
    """scipy's betaln loses digits where b is some 10^5 times a."""
    excess = (a + b - 0.5) * np.log1p(a / b) + a * np.log(b) - a + (1 / (a + b) - 1 / b) / 12
    return np.where(b > 1e3, special.gammaln(a) - excess, special.betaln(a, b))


def _normal(mean: Array, sd: Array = None, variance: Array = None, precision: Array = None) -> Plain:
    if sd is None:
        sd = np.sqrt(variance) if precision is None else 1 / np.sqrt(precision)
    distribution = _placed(stats.norm, mean, sd)
    return replace(distribution, formula=lambda x: -0.5 * ((x - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)))


def _student_t(df: Array, location: Array, scale: Array) -> Plain:
    def formula(x: Array) -> Array:
        at_peak = -_log_beta(0.5, df / 2) - 0.5 * np.log(df) - np.log(scale)
        return at_peak - (df + 1) / 2 * np.log1p(((x - location) / scale) ** 2 / df)

    return replace(_placed(stats.t, location, scale, df), formula=formula)


def _laplace(location: Array, scale: Array) -> Plain:
    distribution = _placed(stats.laplace, location, scale)
    return replace(distribution, formula=lambda x: -np.abs(x - location) / scale - np.log(2 * scale))


def _placed(family: Any, location: Array, scale: Array, *shapes: Array) -> Plain:
    return Plain(family, "real", shapes, {"loc": location, "scale": scale})


def _scaled(family: Any, scale: Array, *shapes: Array) -> Plain:
    return Plain(family, "positive", shapes, {"scale": scale})


def _ordered_logistic(eta: Array, cuts: list[Array]) -> Finite:
    ends = [-np.inf, *cuts, np.inf]
    shares = [
        special.expit(high - eta) * special.expit(eta - low) * -np.expm1(low - high)
        for low, high in zip(ends[:-1], ends[1:], strict=True)  # noqa: RUF007
    ]
    return Finite(list(range(1, len(ends))), shares)


def _von_mises(location: Array, concentration: Array) -> Plain:
    def formula(x: Array) -> Array:  # on any turn
        return concentration * (np.cos(x - location) - 1) - np.log(2 * np.pi * special.ive(0, concentration))

    return Plain(stats.vonmises_line, "real", (concentration,), {"loc": location}, formula)


def _noncentral_t(df: Array, shift: Array) -> Plain:
    def formula(x: Array) -> Array:  # scipy's overflows far from the noncentrality
        return np.log(np.nan_to_num(stats.nct.pdf(x, df, np.clip(shift, -1e3, 1e3))))

    return Plain(stats.nct, "real", (df, shift), formula=formula)


FAMILIES: dict[str, Callable[..., Distribution]] = {
    "normal": _normal,
    "student_t": _student_t,
    "cauchy": lambda location, scale: _placed(stats.cauchy, location, scale),
    "laplace": _laplace,
    "logistic": lambda location, scale: _placed(stats.logistic, location, scale),
    "gumbel": lambda location, scale: _placed(stats.gumbel_r, location, scale),
    "skew_normal": lambda location, scale, shape: Plain(
        stats.skewnorm, "real", (shape,), {"loc": location, "scale": scale}
    ),
    "ex_gaussian": lambda mean, sd, tau: Plain(stats.exponnorm, "real", (tau / sd,), {"loc": mean, "scale": sd}),
    "noncentral_t": _noncentral_t,
    "von_mises": _von_mises,
    "log_logistic": lambda shape, scale: _scaled(stats.fisk, scale, shape),
    "inverse_gaussian": lambda mean, shape: _scaled(stats.invgauss, shape, mean / shape),
    "half_normal": lambda sd: _scaled(stats.halfnorm, sd),
    "half_cauchy": lambda scale: _scaled(stats.halfcauchy, scale),
    "half_student_t": lambda df, scale: replace(_scaled(stats.t, scale, df), lower=0.0),
    "lognormal": lambda meanlog, sdlog: _scaled(stats.lognorm, np.exp(np.clip(meanlog, -690, 690)), sdlog),
    "exponential": lambda rate=None, scale=None: _scaled(stats.expon, 1 / rate if scale is None else scale),
    "gamma": lambda shape, rate=None, scale=None: _scaled(stats.gamma, 1 / rate if scale is None else scale, shape),
    "inverse_gamma": lambda shape, scale: _scaled(stats.invgamma, scale, shape),
    "weibull": lambda shape, scale: _scaled(stats.weibull_min, scale, shape),
    "pareto": lambda shape, minimum: _scaled(stats.pareto, minimum, shape),
    "uniform": lambda low, high: _placed(stats.uniform, low, high - low),
    "log_uniform": lambda low, high: Plain(stats.loguniform, "positive", (low, high)),
    "beta": lambda a, b: Plain(stats.beta, "unit", (a, b)),
    "logit_normal": lambda mean, sd: Plain(stats.johnsonsb, "unit", (-mean / sd, 1 / sd)),
    "bernoulli": lambda p=None, logit=None: _binomial(1, p, logit),
    "binomial": _binomial,
    "beta_binomial": lambda n, a, b: Plain(stats.betabinom, "count", (np.asarray(n).astype(np.int64), a, b)),
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "geometric": _geometric,
    "discrete": lambda values, shares=None: Finite(values, shares or [1 / len(values)] * len(values)),
    "discrete_uniform": lambda low, high: Plain(stats.randint, "count", (int(low), int(high) + 1)),
    "categorical": lambda shares: Finite(list(range(1, len(shares) + 1)), shares),
    "ordered_logistic": _ordered_logistic,
    "mixture": Mixture,
    "zero_inflated": ZeroInflated,
    "censored": Censored,
    "rounded": Rounded,
    "flat": lambda: Improper("real"),
    "log_flat": lambda: Improper("positive"),
}
