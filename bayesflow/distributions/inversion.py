"""Far tails and quantiles, for families whose distribution function has no accurate closed form or no inverse."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.base import Distribution, search_quantile

NEWTON_STEPS = 24
_T, _STEP = np.linspace(-3.4, 7.0, 53, retstep=True)
_DISTANCES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _DISTANCES * (1 + np.exp(-_T))


def log_lower_tail(log_density: Callable[[Array], Array], x: Array, slope: Array) -> Array:
    """The log of the mass below x, where the log density falls away to the left at roughly this slope.

    The rule is double exponential (Takahasi and Mori 1974), so the slope may be out by a factor of several.
    """
    top = log_density(x)
    total = sum(w * np.exp(log_density(x - d / slope) - top) for d, w in zip(_DISTANCES, _WEIGHTS, strict=True))
    return np.where(np.abs(top) < 1e12, top + np.log(total / slope), top)


def newton_quantile(distribution: Distribution, p: Array, lower: Any, upper: Any, start: Any) -> Array:
    """Newton's method on the log of the nearer tail, kept between the limits. What it leaves is found by bisection."""
    shape = np.shape(distribution.log_density(start) + p)
    own = distribution.select(np.ones(shape or 1, dtype=bool))
    p, low, high, x = (np.array(np.broadcast_to(part, shape), dtype=float).ravel() for part in (p, lower, upper, start))
    left = np.zeros(len(p), dtype=bool)
    for sign, tail, target in ((1, Distribution.log_cdf, np.log(p)), (-1, Distribution.log_survival, np.log1p(-p))):
        going = (p <= 0.5) if sign > 0 else ~(p <= 0.5)
        for _ in range(NEWTON_STEPS):
            if not going.any():
                break
            part, here = own.select(going), x[going]
            log_tail = tail(part, here)
            gap = sign * (log_tail - target[going])
            low[going], high[going] = np.where(gap < 0, here, low[going]), np.where(gap > 0, here, high[going])
            there = here - gap * np.exp(log_tail - part.log_density(here))
            inside = (there >= low[going]) & (there <= high[going])
            x[going] = np.where(inside, there, (low[going] + high[going]) / 2)
            going[going] = ~(inside & (np.abs(gap) < 1e-8))  # and that step has squared the error
        left |= going
    if left.any():
        x[left] = search_quantile(own.select(left), p[left], low[left], high[left])
    first, last = distribution.bounds()
    return np.where(p.reshape(shape) == 0, first, np.where(p.reshape(shape) == 1, last, x.reshape(shape)))
