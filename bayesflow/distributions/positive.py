"""Families on the positive numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import DF, NON_NEGATIVE, POSITIVE, RATE, SCALE, SD, SHAPE, Argument
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.conjugacy import Conjugacy, of_precision
from bayesflow.distributions.numerics import (
    LOG_2,
    in_place,
    log_complement,
    log_gamma_kernel,
    log_gamma_lower,
    log_gamma_upper,
    plus,
    times,
)
from bayesflow.distributions.real import Cauchy, Logistic, Normal, StudentT
from bayesflow.distributions.widths import AllowedRange, scaled
from bayesflow.graph.nodes import ONE, DistributionNode, Node, apply, multiply

ORIGIN = np.zeros(())


class Positive(Distribution):
    kind = "positive"
    support = POSITIVE


class Half(Positive):
    """The absolute value of a real family that is centred on 0."""

    support = NON_NEGATIVE
    half = True

    scale: Array

    def _unfolded(self) -> Distribution:
        raise NotImplementedError

    def moments(self) -> Any:
        return self._unfolded().moments()

    def centre_and_width(self) -> tuple[Any, Any]:
        return 0.75 * self.scale, 0.5 * self.scale

    def _log_density(self, x: Array) -> Any:
        return plus(self._unfolded()._log_density(x), LOG_2)

    def _log_cdf(self, x: Array) -> Any:
        return np.where(x < 1e-4 * self.scale, self._log_density(ORIGIN) + np.log(x), super()._log_cdf(x))

    def _log_survival(self, x: Array) -> Any:
        return plus(self._unfolded()._log_survival(x), LOG_2)

    def _quantile(self, p: Array) -> Any:
        return np.where(p < 1e-5, p * np.exp(-self._log_density(ORIGIN)), -self._unfolded()._quantile((1 - p) / 2))

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return np.abs(self._unfolded()._sample(rng, shape))

    def _variance(self) -> Any:
        return self._unfolded()._variance() - self._mean() ** 2


@dataclass(frozen=True, eq=False)
class HalfNormal(Half):
    name = "half_normal"
    arguments = (SD,)
    scale_argument = 0
    log_concave = True
    log_concave_in_log = True

    scale: Array

    def _unfolded(self) -> Distribution:
        return Normal(ORIGIN, self.scale)

    def _mean(self) -> Any:
        return self.scale * np.sqrt(2 / np.pi)


@dataclass(frozen=True, eq=False)
class HalfCauchy(Half):
    name = "half_cauchy"
    arguments = (SCALE,)
    scale_argument = 0
    heavy_tailed = True
    log_concave_in_log = True

    scale: Array

    def _unfolded(self) -> Distribution:
        return Cauchy(ORIGIN, self.scale)

    def _mean(self) -> Any:
        return np.nan


@dataclass(frozen=True, eq=False)
class HalfStudentT(Half):
    name = "half_student_t"
    arguments = (DF, SCALE)
    scale_argument = 1
    heavy_tailed = True
    log_concave_in_log = True

    df: Array
    scale: Array

    def _unfolded(self) -> Distribution:
        return StudentT(self.df, ORIGIN, self.scale)

    def _mean(self) -> Any:
        return np.exp(self._log_density(ORIGIN)) * self.scale**2 * self.df / (self.df - 1)


class Exponentiated(Positive):
    """A value whose log has the distribution `_of_log`."""

    def _of_log(self) -> Distribution:
        raise NotImplementedError

    def _log_density_unbounded(self, u: Array) -> Any:
        return self._of_log()._log_density(u)

    def _log_cdf(self, x: Array) -> Any:
        return self._of_log()._log_cdf(np.log(x))

    def _log_survival(self, x: Array) -> Any:
        return self._of_log()._log_survival(np.log(x))

    def _quantile(self, p: Array) -> Any:
        return np.exp(self._of_log()._quantile(p))


@dataclass(frozen=True, eq=False)
class Lognormal(Exponentiated):
    name = "lognormal"
    arguments = (Argument("meanlog"), Argument("sdlog", POSITIVE))
    location_argument, scale_argument, on = 0, 1, "log"
    gaussian = True
    log_concave_in_log = True
    concave_in: ClassVar = {0: ("identity",)}
    conjugacy = Conjugacy("gamma", 1, lambda y, *args: of_precision(apply("log", y), *args), power=-0.5)

    location: Array
    scale: Array

    def _of_log(self) -> Normal:
        return Normal(self.location, self.scale)

    def _log_density(self, x: Array) -> Any:
        u = np.log(x)
        return plus(self._of_log()._log_density(u), np.where(x > 0, -u, 0.0))

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return np.exp(self._of_log()._sample(rng, shape))

    def _mean(self) -> Any:
        return np.exp(self.location + self.scale**2 / 2)

    def _variance(self) -> Any:
        return np.expm1(self.scale**2) * self._mean() ** 2


@dataclass(frozen=True, eq=False)
class Exponential(Positive):
    name = "exponential"
    constant_hazard = True
    arguments = (RATE,)
    support = NON_NEGATIVE
    scale_argument, scale_power = 0, -1.0
    log_concave = True
    log_concave_in_log = True
    concave_in: ClassVar = {0: ("identity", "exp")}
    conjugacy = Conjugacy("gamma", 0, lambda y, rate: (ONE, multiply(y, rate)))

    rate: Array

    @classmethod
    def as_conjugate(cls, args: tuple[Node, ...]) -> DistributionNode | None:
        return DistributionNode(Gamma.name, (ONE, args[0]))

    def _log_density(self, x: Array) -> Any:
        return plus(self.rate * -x, np.log(np.minimum(self.rate, np.finfo(float).max)))

    def _log_density_unbounded(self, u: Array) -> Any:
        return _log_density_of_log_gamma(1.0, u + np.log(self.rate))

    def _log_survival(self, x: Array) -> Any:
        return self.rate * -x

    def _quantile(self, p: Array) -> Any:
        return -np.log1p(-p) / self.rate

    def _mean(self) -> Any:
        return 1 / self.rate

    def _variance(self) -> Any:
        return self.rate**-2


@dataclass(frozen=True, eq=False)
class Gamma(Positive):
    name = "gamma"
    arguments = (SHAPE, RATE)
    scale_argument, scale_power = 1, -1.0
    log_concave_shapes = (0,)
    log_concave_in_log = True
    concave_in: ClassVar = {1: ("identity", "exp")}
    conjugacy = Conjugacy("gamma", 1, lambda y, shape, rate: (shape, multiply(y, rate)))
    conjugate_as = "gamma", 1.0

    shape: Array
    rate: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The mean stays, and the sd is multiplied."""
        return DistributionNode(cls.name, scaled(args, factor**-2, 0, 1))

    def mode(self) -> Any:
        return np.where(self.shape >= 1, (self.shape - 1) / self.rate, np.nan)

    def _log_density(self, x: Array) -> Any:
        if x.min(initial=1) > 0:
            log_x = np.log(x)
            return plus(self._log_density_unbounded(log_x), -log_x)
        constant = self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return times(self.shape - 1, np.log(x)) - self.rate * x + constant

    def _log_density_unbounded(self, u: Array) -> Any:
        return _log_density_of_log_gamma(self.shape, u + np.log(self.rate))

    def _log_cdf(self, x: Array) -> Any:
        return log_gamma_lower(self.shape, self.rate * x)

    def _log_survival(self, x: Array) -> Any:
        return log_gamma_upper(self.shape, self.rate * x)

    def _quantile(self, p: Array) -> Any:
        return special.gammaincinv(self.shape, p) / self.rate

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return rng.standard_gamma(np.abs(self.shape), shape) / self.rate

    def _mean(self) -> Any:
        return self.shape / self.rate

    def _variance(self) -> Any:
        return self.shape / self.rate**2


@dataclass(frozen=True, eq=False)
class InverseGamma(Positive):
    name = "inverse_gamma"
    arguments = (SHAPE, SCALE)
    scale_argument = 1
    heavy_tailed = True
    log_concave_in_log = True
    conjugate_as = "gamma", -1.0

    shape: Array
    scale: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """As the gamma that its reciprocal has."""
        return DistributionNode(cls.name, scaled(args, factor**-2, 0, 1))

    def moments(self) -> Any:
        return self.shape

    def mode(self) -> Any:
        return self.scale / (self.shape + 1)

    def _log_density(self, x: Array) -> Any:
        u = np.log(x)
        return plus(self._log_density_unbounded(u), np.where(x > 0, -u, 0.0))

    def _log_density_unbounded(self, u: Array) -> Any:
        return _log_density_of_log_gamma(self.shape, np.log(self.scale) - u)

    def _log_cdf(self, x: Array) -> Any:
        return log_gamma_upper(self.shape, self.scale / x)

    def _log_survival(self, x: Array) -> Any:
        return log_gamma_lower(self.shape, self.scale / x)

    def _quantile(self, p: Array) -> Any:
        if self.shape.ndim == 0 and self.shape == 0.5:  # the prior of every Zellner-Siow g, and far quicker so
            return self.scale / special.erfcinv(p) ** 2
        return self.scale / special.gammainccinv(self.shape, p)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.scale / rng.standard_gamma(np.abs(self.shape), shape)

    def _mean(self) -> Any:
        return self.scale / (self.shape - 1)

    def _variance(self) -> Any:
        return self._mean() ** 2 / (self.shape - 2)


class LogLocationScale(Positive):
    """shape × log(x / scale) has a standard log-concave density, which falls exponentially to the left."""

    arguments = (SHAPE, SCALE)
    scale_argument = 1
    log_concave_in_log = True
    concave_in: ClassVar = {1: ("exp",)}

    shape: Array
    scale: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The scale stays, and the sd of the log is multiplied."""
        return DistributionNode(cls.name, scaled(args, 1 / factor, 0))

    def _log_density(self, x: Array) -> Any:
        u = np.log(x)
        result = plus(self._log_density_unbounded(u), -u)
        return result if x.all() else np.where(x == 0, times(self.shape - 1, u) - np.log(self.scale), result)


@dataclass(frozen=True, eq=False)
class Weibull(LogLocationScale):
    name = "weibull"
    log_concave_shapes = (0,)

    shape: Array
    scale: Array

    def _log_hazard_sum(self, u: Array) -> Any:
        return in_place(np.multiply, u - np.log(self.scale), self.shape)

    def _log_density_unbounded(self, u: Array) -> Any:
        return plus(_log_density_of_log_gamma(1.0, self._log_hazard_sum(u)), np.log(self.shape))

    def _log_cdf(self, x: Array) -> Any:
        z = self._log_hazard_sum(np.log(x))
        return np.where(z < -40, z, log_complement(-np.exp(z)))

    def _log_survival(self, x: Array) -> Any:
        return -np.exp(self._log_hazard_sum(np.log(x)))

    def _quantile(self, p: Array) -> Any:
        return self.scale * (-np.log1p(-p)) ** (1 / self.shape)

    def _mean(self) -> Any:
        return self.scale * special.gamma(1 + 1 / self.shape)

    def _variance(self) -> Any:
        log_ratio = special.gammaln(1 + 2 / self.shape) - 2 * special.gammaln(1 + 1 / self.shape)
        return self._mean() ** 2 * np.expm1(log_ratio)


@dataclass(frozen=True, eq=False)
class LogLogistic(Exponentiated, LogLocationScale):
    name = "log_logistic"
    heavy_tailed = True

    shape: Array
    scale: Array

    def moments(self) -> Any:
        return self.shape

    def _of_log(self) -> Logistic:
        return Logistic(np.log(self.scale), 1 / self.shape)

    def _mean(self) -> Any:
        return self.scale / np.sinc(1 / self.shape)

    def _variance(self) -> Any:
        return self.scale**2 / np.sinc(2 / self.shape) - self._mean() ** 2


@dataclass(frozen=True, eq=False)
class PiecewiseExponential(Positive):
    """The hazard is `rate` times the first of the `ratios` up to the first break, times the second up to the next."""

    name = "piecewise_exponential"
    arguments = (
        Argument("rate", POSITIVE),
        Argument("breaks", POSITIVE, "list", rule="increasing"),
        Argument("ratios", POSITIVE, "list"),
    )
    support = NON_NEGATIVE
    smooth = False
    cost = 3.0

    rate: Array
    breaks: tuple[Array, ...]
    ratios: tuple[Array, ...]

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        return DistributionNode(cls.name, scaled(scaled(args, factor, 1), 1 / factor, 0))

    def _consistent(self) -> Any:
        return super()._consistent() & (len(self.ratios) == len(self.breaks) + 1)

    def _intervals(self) -> Iterator[tuple[Any, Any, Array]]:
        return zip((0.0, *self.breaks), (*self.breaks, np.inf), self.ratios, strict=False)

    def _weighted(self, parts: list[Any]) -> Any:
        """Σ ratio × part. For ratios by draw and parts by row, that is one matrix product."""
        if all(ratio.shape[1:] == (1,) for ratio in self.ratios) and all(np.ndim(part) == 1 for part in parts):
            return np.hstack(np.broadcast_arrays(*self.ratios[: len(parts)])) @ np.stack(np.broadcast_arrays(*parts))
        return sum(ratio * part for ratio, part in zip(self.ratios, parts, strict=False))

    def _log_density(self, x: Array) -> Any:
        inside = [1.0 * (((x > low) | (low == 0)) & (x <= high)) for low, high, _ in self._intervals()]
        return np.log(np.minimum(self.rate * self._weighted(inside), np.finfo(float).max)) + self._log_survival(x)

    def _log_survival(self, x: Array) -> Any:
        return -self.rate * self._weighted([np.clip(x, low, high) - low for low, high, _ in self._intervals()])

    def _quantile(self, p: Array) -> Any:
        left, x = -np.log1p(-p) / self.rate, np.zeros(())
        for low, high, ratio in self._intervals():
            x, left = x + np.clip(left / ratio, 0, high - low), left - ratio * (high - low)
        return x

    def _hazards(self) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Each interval's start, its hazard, that hazard's integral over it, and the chance of surviving to it."""
        surviving = 1.0
        for low, high, ratio in self._intervals():
            hazard = self.rate * ratio
            yield low, hazard, (spent := hazard * (high - low)), surviving
            surviving = surviving * np.exp(-spent)

    def _mean(self) -> Any:
        return sum(surviving * -np.expm1(-spent) / hazard for _, hazard, spent, surviving in self._hazards())

    def _variance(self) -> Any:
        """The second moment is the integral of 2 x S(x)."""
        parts = (
            surviving * (special.gammainc(2, spent) / hazard - low * np.expm1(-spent)) / hazard
            for low, hazard, spent, surviving in self._hazards()
        )
        return 2 * sum(parts) - self._mean() ** 2


@dataclass(frozen=True, eq=False)
class Pareto(Positive):
    name = "pareto"
    arguments = (SHAPE, Argument("minimum", POSITIVE))
    scale_argument = 1
    heavy_tailed = True
    end_arguments = 1, None
    log_concave_in_log = True

    shape: Array
    minimum: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The minimum stays, and the sd of the log is multiplied."""
        return DistributionNode(cls.name, scaled(args, 1 / factor, 0))

    def bounds(self) -> tuple[Any, Any]:
        return self.minimum, np.inf

    def moments(self) -> Any:
        return self.shape

    def mode(self) -> Any:
        return self.minimum

    def _log_density(self, x: Array) -> Any:
        return self._log_survival(x) + np.log(self.shape) - np.log(x)

    def _log_survival(self, x: Array) -> Any:
        return self.shape * (np.log(self.minimum) - np.log(x))

    def _quantile(self, p: Array) -> Any:
        return self.minimum * np.exp(-np.log1p(-p) / self.shape)

    def _mean(self) -> Any:
        return self.minimum * self.shape / (self.shape - 1)

    def _variance(self) -> Any:
        return self._mean() ** 2 / (self.shape * (self.shape - 2))


def _log_density_of_log_gamma(shape: Any, own: Any) -> Any:
    """The log density of log(G), for G ~ gamma(shape, 1)."""
    z = in_place(np.minimum, own, 1e100)
    if np.max(shape, initial=0) > 1e5:
        return np.where(
            np.abs(z) < 700, log_gamma_kernel(shape, np.exp(z)), shape * z - np.exp(z) - special.gammaln(shape)
        )
    grown = np.exp(z)
    return plus(in_place(np.subtract, in_place(np.multiply, z, shape), grown), -special.gammaln(shape))
