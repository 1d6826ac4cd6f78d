"""Adaptive Gauss-Lobatto quadrature of a log density that is known up to a constant, for many arguments at once.

The range is mapped to a coordinate in which power laws fall exponentially. The panels that are least sure are halved,
as many for each set of arguments, until the rule agrees with itself on their halves and no peak is narrower than its
nodes. It misses a peak to which no slope leads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bayesflow.arrays import Array

Kernel = Callable[..., Any]
"""From values, and arguments that broadcast with them, to the log density."""

_LAST = legendre.Legendre.basis(8)
NODES = (np.r_[-1.0, _LAST.deriv().roots(), 1.0] + 1) / 2
WEIGHTS = 1 / (72 * _LAST(2 * NODES - 1) ** 2)

REACH = 300.0  # of the coordinate, so that the square of a value is still a number
MODERATE = 5.0  # within this of 0 nothing overflows, so NaN is a mistake
FIRST_PANELS, HALVED_AT_ONCE, MOST_ROUNDS = 16, 4, 200
TOLERANCE, WORST = 1e-9, 1e-6  # relative errors: the one to reach, and the one that will do
SHARP_NATS = 2.0  # above a neighbouring node, from which a peak's height is not known
NEWTON_STEPS = 12


@dataclass(frozen=True, eq=False)
class Integrand:
    """The density of the coordinate. Every array has one entry for each set of arguments."""

    kernel: Kernel
    lower: Array
    upper: Array
    arguments: tuple[Array, ...]

    def take(self, index: Any) -> "Integrand":
        return Integrand(self.kernel, self.lower[index], self.upper[index], tuple(a[index] for a in self.arguments))

    def value(self, t: Array) -> tuple[Array, Any]:
        """At (sets, points) of the coordinate, with the log Jacobian."""
        lower, upper = self.lower[:, None], self.upper[:, None]
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        x, log_jacobian = np.empty((2, *t.shape))
        for is_below, is_above in product((True, False), repeat=2):
            own = ((has_lower == is_below) & (has_upper == is_above))[:, 0]
            if own.all():
                return _mapped(t, lower, upper, is_below, is_above)
            if own.any():
                x[own], log_jacobian[own] = _mapped(t[own], lower[own], upper[own], is_below, is_above)
        return x, log_jacobian

    def coordinate(self, x: Array) -> Array:
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        t = np.where(has_lower, np.log(x - self.lower), 0) - np.where(has_upper, np.log(self.upper - x), 0)
        return np.where(has_lower | has_upper, t, np.arcsinh(x))

    def ends(self) -> tuple[Array, Array]:
        """As near to a bound as floats can tell from it."""
        inside = self.lower + 2 * np.spacing(np.abs(self.lower)), self.upper - 2 * np.spacing(np.abs(self.upper))
        return np.fmax(self.coordinate(inside[0]), -REACH), np.fmin(self.coordinate(inside[1]), REACH)

    def __call__(self, t: Array) -> Array:
        flat = t.reshape(len(t), prod(t.shape[1:]))
        x, log_jacobian = self.value(flat)
        found = self.kernel(x, *(argument[:, None] for argument in self.arguments)) + log_jacobian
        return np.where(~(found < np.inf) & (np.abs(flat) > MODERATE), -np.inf, found).reshape(t.shape)

    def rule(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The log of each panel's integral, and the log integrand at its nodes."""
        logs = self(low[..., None] + (high - low)[..., None] * NODES)
        top = np.maximum(logs.max(axis=-1), -1e300)
        return top + np.log(np.exp(logs - top[..., None]) @ WEIGHTS * (high - low)), logs


@dataclass(frozen=True, eq=False)
class Panels:
    """(sets, panels) in their order. The total is NaN where the kernel is undefined, or the rule did not converge."""

    integrand: Integrand
    low: Array
    high: Array
    log_masses: Array
    log_total: Array

    @classmethod
    def between(cls, integrand: Integrand, start: Array, stop: Array) -> "Panels":
        edges = np.sinh(np.linspace(np.arcsinh(start), np.arcsinh(stop), FIRST_PANELS + 1, axis=1))
        panels = _assessed(integrand, edges[:, :-1], edges[:, 1:])
        for left in reversed(range(MOST_ROUNDS)):
            low, high, log_masses, log_errors = panels
            total = np.logaddexp.reduce(log_masses, axis=1)
            errors = np.exp(np.logaddexp.reduce(log_errors, axis=1) - total) - 1e-14 * np.abs(total)
            if not left or not (errors > TOLERANCE).any():
                break
            panels = np.take_along_axis(panels, np.argsort(log_errors, axis=1)[None], axis=2)
            low, high = panels[:2, :, -HALVED_AT_ONCE:]
            middle = (low + high) / 2
            halves = _assessed(integrand, np.hstack([low, middle]), np.hstack([middle, high]))
            panels = np.concatenate([panels[..., :-HALVED_AT_ONCE], halves], axis=2)
        low, high, log_masses, _ = np.take_along_axis(panels, np.argsort(low, axis=1)[None], axis=2)
        return cls(integrand, low, high, log_masses, np.where(errors > WORST, np.nan, total))

    @classmethod
    def whole(cls, integrand: Integrand) -> "Panels":
        """The total is infinite if the density has not died away at the ends."""
        ends = integrand.ends()
        found = cls.between(integrand, *ends)
        at_ends = integrand(np.column_stack(ends)).max(axis=1) - np.logaddexp.reduce(found.log_masses, axis=1)
        return replace(found, log_total=np.where(at_ends > np.log(WORST), np.inf, found.log_total))

    @cached_property
    def shares(self) -> Array:
        return np.asarray(np.exp(self.log_masses - self.log_total[:, None]))

    @cached_property
    def before(self) -> Array:
        return np.asarray(np.cumsum(self.shares, axis=1) - self.shares)

    def cdf(self, sets: Array, x: Array) -> Array:
        """To an absolute error, not a relative one."""
        integrand = self.integrand.take(sets)
        t = np.clip(integrand.coordinate(x), self.low[sets, 0], self.high[sets, -1])
        at = sets, _last_below(self.low, sets, t)
        return np.asarray(self.before[at] + np.exp(integrand.rule(self.low[at], t)[0] - self.log_total[sets]))

    def quantile(self, sets: Array, p: Array) -> Array:
        """By Newton's method within a panel, which falls back on bisection."""
        integrand, at = self.integrand.take(sets), (sets, _last_below(self.before, sets, p))
        start, low, high, wanted = self.low[at], self.low[at], self.high[at], p - self.before[at]
        t = low + (high - low) * np.clip(np.nan_to_num(wanted / self.shares[at]), 0, 1)
        left = np.arange(len(p))
        for _ in range(NEWTON_STEPS):
            here, log_total = t[left], self.log_total[sets[left]]
            log_mass, logs = integrand.take(left).rule(start[left], here)
            excess = np.exp(log_mass - log_total) - wanted[left]
            low[left], high[left] = np.where(excess < 0, here, low[left]), np.where(excess > 0, here, high[left])
            new = here - excess / np.exp(logs[:, -1] - log_total)
            inside = (new >= low[left]) & (new <= high[left])
            t[left] = np.where(inside, new, (low[left] + high[left]) / 2)
            # Each step squares the error, so a small one need not be checked.
            if not len(left := left[np.abs(excess) > np.where(inside, 1e-5, 1e-10) * self.shares[at][left]]):
                break
        return np.where(np.isfinite(self.log_total[sets]), integrand.value(t[:, None])[0][:, 0], np.nan)


def _mapped(t: Array, lower: Array, upper: Array, has_lower: bool, has_upper: bool) -> tuple[Array, Array]:
    if has_lower and has_upper:
        share = special.expit(-np.abs(t))
        distance = (upper - lower) * share
        return np.where(t < 0, lower + distance, upper - distance), np.log(distance * (1 - share))
    if has_lower or has_upper:
        return (lower + np.exp(t), t) if has_lower else (upper - np.exp(-t), -t)
    return np.sinh(t), np.log(np.cosh(t))


def _assessed(integrand: Integrand, low: Array, high: Array) -> Array:
    """Each panel's ends, and the logs of its integral and of that integral's error."""
    middle = (low + high) / 2
    masses, logs = integrand.rule(np.stack([low, low, middle], axis=2), np.stack([high, middle, high], axis=2))
    fine = np.logaddexp(masses[..., 1], masses[..., 2])
    log_error = np.maximum(fine, masses[..., 0]) + np.log(-np.expm1(-np.abs(fine - masses[..., 0])))
    nodes = np.concatenate([logs[..., 1, :], logs[..., 2, 1:]], axis=-1)
    rises = np.diff(nodes, axis=-1)
    fall = np.maximum(rises[..., :-1], -rises[..., 1:])
    peaks = (rises[..., :-1] > 0) & (rises[..., 1:] < 0) & (fall > SHARP_NATS) & (fall < np.inf)
    # Between the nodes, a peak can rise by as much as it falls beside them.
    hidden = np.where(peaks, nodes[..., 1:-1] + fall, -np.inf).max(axis=-1) + np.log(high - low)
    return np.stack([low, high, fine, np.fmax(log_error, hidden)])


def _last_below(table: Array, sets: Array, x: Array) -> Array:
    """The position of each x in its own increasing row of the table."""
    low, high = np.zeros(len(x), dtype=int), np.full(len(x), table.shape[1])
    for _ in range(table.shape[1].bit_length()):
        middle = (low + high) // 2
        below = table[sets, middle] < x
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low
