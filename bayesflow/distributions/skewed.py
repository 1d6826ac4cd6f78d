"""Skewed relatives of the normal: the skew-normal, the ex-Gaussian, the inverse Gaussian and the noncentral t."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import DF, LOCATION, POSITIVE, SCALE, SD, SHAPE, Argument
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.inversion import log_lower_tail, newton_quantile
from bayesflow.distributions.numerics import LOG_2, LOG_ROOT_2PI, TINY, log_complement
from bayesflow.distributions.positive import Positive
from bayesflow.distributions.real import LocationScale, StudentT
from bayesflow.distributions.widths import AllowedRange, scaled
from bayesflow.graph.nodes import DistributionNode, Node

FAR_TAIL = 1e-6  # SciPy's noncentral t has an absolute error of about 1e-15, which a smaller probability would show
_T = np.linspace(-7.0, 8.0, 51)
_NODES, _WEIGHTS = _T - np.exp(-_T - 3), 1 + np.exp(-_T - 3)


@dataclass(frozen=True, eq=False)
class SkewNormal(LocationScale):
    """2 φ(z) Φ(shape × z) / scale, at z = (x - location) / scale (Azzalini 1985)."""

    name = "skew_normal"
    arguments = (LOCATION, SCALE, Argument("shape"))
    log_concave = True
    concave_in: ClassVar = {0: ("identity",)}
    cost = 5.0

    location: Array
    scale: Array
    shape: Array

    def mode(self) -> Any:
        return None

    def _delta(self) -> Any:
        return np.sin(np.arctan(self.shape))

    def _log_density(self, x: Array) -> Any:
        return _log_skew_density(np.clip(self._standard(x), -1e200, 1e200), self.shape) - np.log(self.scale)

    def _log_cdf(self, x: Array) -> Any:
        return _log_skew_cdf(self._standard(x), self.shape)

    def _log_survival(self, x: Array) -> Any:
        return _log_skew_cdf(self._standard(x, -1.0), -self.shape)

    def _standard_quantile(self, p: Array) -> Any:
        """It lies between the normal's and the half-normal's."""
        normal, share = special.ndtri(p), self._delta() ** 2
        half = np.where(self.shape > 0, -special.ndtri((1 - p) / 2), special.ndtri(p / 2))
        standard = SkewNormal(np.zeros(()), np.ones(()), self.shape)
        ends = np.minimum(normal, half) - 1e-6, np.maximum(normal, half) + 1e-6
        return newton_quantile(standard, p, *ends, share * half + (1 - share) * normal)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        folded, other = np.abs(rng.standard_normal(shape)), rng.standard_normal(shape)
        return self.location + self.scale * (self._delta() * folded + other / np.hypot(1, self.shape))

    def _mean(self) -> Any:
        return self.location + self.scale * self._delta() * np.sqrt(2 / np.pi)

    def _variance(self) -> Any:
        return self.scale**2 * (1 - 2 / np.pi * self._delta() ** 2)


@dataclass(frozen=True, eq=False)
class ExGaussian(Distribution):
    """A normal plus an independent exponential whose mean is tau."""

    name, kind = "ex_gaussian", "real"
    arguments = (Argument("mean"), SD, Argument("tau", POSITIVE))
    location_argument = 0
    log_concave = True
    concave_in: ClassVar = {0: ("identity",)}
    cost = 6.0

    location: Array
    sd: Array
    tau: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        return DistributionNode(cls.name, scaled(args, factor, 1, 2))

    def centre_and_width(self) -> tuple[Any, Any]:
        return self.location + 0.7 * self.tau, np.hypot(self.sd, self.tau)

    def _log_density(self, x: Array) -> Any:
        gap = x - self.location
        z, ratio = gap / self.sd, self.sd / self.tau
        beyond = ratio - z
        # One erfcx serves both sides of the peak, and on neither does anything overflow or cancel.
        scaled_tail = 0.5 * special.erfcx(np.abs(beyond) * np.sqrt(0.5))
        exponential = 0.5 * ratio**2 - gap / self.tau + np.log1p(-scaled_tail * np.exp(-0.5 * beyond**2))
        return np.where(beyond > 0, np.log(scaled_tail) - 0.5 * z**2, exponential) - np.log(self.tau)

    def _log_cdf(self, x: Array) -> Any:
        z = (x - self.location) / self.sd
        return special.log_ndtr(z) + log_complement(_log_mills_change(-z, self.sd / self.tau))

    def _log_survival(self, x: Array) -> Any:
        return np.logaddexp(special.log_ndtr((self.location - x) / self.sd), np.log(self.tau) + self._log_density(x))

    def _quantile(self, p: Array) -> Any:
        start = self.location + self.sd * special.ndtri(p) - self.tau * np.log1p(-p)
        return newton_quantile(self, p, *self._bracket(p), start)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.location + self.sd * rng.standard_normal(shape) + self.tau * rng.standard_exponential(shape)

    def _mean(self) -> Any:
        return self.location + self.tau

    def _variance(self) -> Any:
        return self.sd**2 + self.tau**2


@dataclass(frozen=True, eq=False)
class InverseGaussian(Positive):
    """The time at which a Brownian motion with drift first reaches a boundary. Its variance is mean³ / shape."""

    name = "inverse_gaussian"
    arguments = (Argument("mean", POSITIVE), SHAPE)
    log_concave_in_log = True
    cost = 2.0

    centre: Array
    shape: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The mean stays, and the sd is multiplied."""
        return DistributionNode(cls.name, scaled(args, factor**-2, 1))

    def centre_and_width(self) -> tuple[Any, Any]:
        median = 1 / (1 / self.centre + 0.46 / self.shape)
        return median, 0.67 * median / np.sqrt(self.shape / self.centre + 0.5)

    def _score(self, x: Array) -> tuple[Any, Any]:
        """a and b - a, where P(X ≤ x) = Φ(a) + exp(2 shape / mean) Φ(-b)."""
        root = np.sqrt(self.shape / x)
        return root * (x / self.centre - 1), 2 * root

    def _log_density(self, x: Array) -> Any:
        kernel = 0.5 * np.log(self.shape) - 0.5 * self._score(x)[0] ** 2
        return kernel - np.where(x > 0, LOG_ROOT_2PI + 1.5 * np.log(x), 0.0)

    def _log_cdf(self, x: Array) -> Any:
        a, gap = self._score(np.maximum(x, TINY))
        return np.logaddexp(special.log_ndtr(a), _log_mills(a + gap) - 0.5 * a**2 - LOG_ROOT_2PI) + np.log(x > 0)

    def _log_survival(self, x: Array) -> Any:
        a, gap = self._score(np.maximum(x, TINY))
        return special.log_ndtr(-a) + log_complement(_log_mills_change(a, gap))

    def _quantile(self, p: Array) -> Any:
        median, width = self.centre_and_width()
        low, high = self._bracket(p)
        return newton_quantile(
            self, p, low, high, np.clip(median * np.exp(1.5 * width / median * special.ndtri(p)), low, high)
        )

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        """Michael, Schucany and Haas (1976), with the smaller root in a form that does not cancel."""
        square = rng.standard_normal(shape) ** 2 / (2 * self.shape)
        smaller = 1 / (1 / self.centre + square + np.sqrt(square * (square + 2 / self.centre)))
        return np.where(rng.random(shape) * (1 + smaller / self.centre) <= 1, smaller, self.centre**2 / smaller)

    def _mean(self) -> Any:
        return self.centre

    def _variance(self) -> Any:
        return self.centre**3 / self.shape


@dataclass(frozen=True, eq=False)
class NoncentralT(Distribution):
    """(Z + noncentrality) / √(χ² / df): the distribution of a t statistic when the effect is not 0."""

    name, kind = "noncentral_t", "real"
    arguments = (DF, Argument("noncentrality"))
    heavy_tailed = True
    concave_in: ClassVar = {1: ("identity",)}  # an integral of a density that is log-concave in it and in √χ²
    cost = 60.0

    df: Array
    noncentrality: Array

    def moments(self) -> Any:
        return self.df

    def centre_and_width(self) -> tuple[Any, Any]:
        return self.noncentrality, np.hypot(1, self.noncentrality / np.sqrt(2 * self.df))

    def _log_density(self, x: Array) -> Any:
        """The central density × exp(-δ² df / 2(df + x²)) × I(y) / I(0), at y = δ x / √(df + x²).

        I(y) = ∫ s^df exp(-(s - y)² / 2) ds over s > 0. Every term is positive, so the far tails keep their digits.
        """
        df = np.minimum(self.df, 1e100)
        angle, root = np.arctan2(x, np.sqrt(df)), np.sqrt(df + 1)
        shift = np.arcsinh(self.noncentrality * np.sin(angle) / (2 * root))  # of the log of the integrand's peak
        peak = (df + 1) * (shift - 0.5 * np.expm1(-2 * shift))
        spread = np.log(_width_about_peak(root * np.exp(shift), df + 1) / _width_about_peak(root, df + 1))
        central = StudentT(df, np.zeros(()), np.ones(()))._log_density(x)
        return central - 0.5 * (self.noncentrality / np.hypot(1, x / np.sqrt(df))) ** 2 + peak + spread

    def _log_cdf(self, x: Array) -> Any:
        p = special.nctdtr(self.df, self.noncentrality, x)
        lost = np.isnan(p)  # SciPy gives up far out on either side
        result = np.array(np.log(np.where(lost & (x > self.noncentrality), 1.0, p)))
        far = ~(result > np.log(FAR_TAIL)) & np.isfinite(x + self.noncentrality) & (self.df > 0)
        if far.any():
            part, u = self.select(far), np.arcsinh(np.broadcast_to(x, far.shape)[far])

            def log_density(u: Array) -> Any:  # of asinh(x), whose tails are exponential
                return part._log_density(np.sinh(np.maximum(u, -700))) + np.logaddexp(u, -u) - LOG_2

            result[far] = log_lower_tail(log_density, u, (log_density(u) - log_density(u - 1e-4)) / 1e-4)
        return result

    def _log_survival(self, x: Array) -> Any:
        return NoncentralT(self.df, -self.noncentrality)._log_cdf(-x)

    def _quantile(self, p: Array) -> Any:
        centre, width = self.centre_and_width()
        start = special.nctdtrit(self.df, self.noncentrality, p)
        return newton_quantile(
            self, p, -np.inf, np.inf, np.where(np.isfinite(start), start, centre + width * special.ndtri(p))
        )

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        half = np.abs(self.df) / 2
        return (rng.standard_normal(shape) + self.noncentrality) / np.sqrt(rng.standard_gamma(half, shape) / half)

    def _mean(self) -> Any:
        return self.noncentrality * np.sqrt(self.df / 2) / special.poch((self.df - 1) / 2, 0.5)

    def _variance(self) -> Any:
        return (1 + self.noncentrality**2) / (1 - 2 / self.df) - self._mean() ** 2


def _width_about_peak(peak: Any, power: Any) -> Any:
    """Up to a constant, the integral over log s of s^power exp(-(s - y)² / 2), divided by its value at the peak."""
    width, total = 1 / np.sqrt(peak**2 + power), 0.0
    for node, weight in zip(_NODES, _WEIGHTS, strict=True):
        grown = np.expm1(width * node)
        total = total + weight * np.exp(power * (width * node - grown) - 0.5 * (peak * grown) ** 2)
    return width * total


def _log_skew_density(z: Array, shape: Array) -> Any:
    return LOG_2 - LOG_ROOT_2PI - 0.5 * z**2 + special.log_ndtr(shape * z)


def _log_skew_cdf(z: Array, shape: Array) -> Any:
    """Φ(z) - 2 T(z, shape), with Owen's T. In the lower tail the two cancel, and the density is integrated instead."""
    result = np.array(np.log(special.ndtr(z) - 2 * special.owens_t(z, shape)))
    steepness = 1 + np.maximum(shape, 0) ** 2
    if (far := np.asarray(z * np.sqrt(steepness) < -3)).any():
        z, shape, steepness = (np.broadcast_to(part, far.shape)[far] for part in (z, shape, steepness))
        result[far] = log_lower_tail(lambda u: _log_skew_density(u, shape), z, -z * steepness)
    return result


def _log_mills(a: Any) -> Any:
    """The log of Mills' ratio, Φ(-a) / φ(a)."""
    scaled_tail = np.log(special.erfcx(a * np.sqrt(0.5))) + LOG_ROOT_2PI - LOG_2
    return np.where(a > -30, scaled_tail, 0.5 * a**2 + LOG_ROOT_2PI)


def _log_mills_change(a: Any, gap: Any) -> Any:
    """Its change from a to a + gap, which is accurate however small the gap is."""
    middle = a + gap / 2
    change = np.where(a + gap < -30, gap * middle, _log_mills(a + gap) - _log_mills(a))
    slope = np.where(middle > 1e3, (2 / middle**2 - 1) / middle, middle - np.exp(-_log_mills(middle)))
    return np.where(gap < 1e-5 * np.maximum(a, 1), gap * slope, change)
