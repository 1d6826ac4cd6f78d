"""Quick forms for large models: derivatives of log densities, and their sums. Any family may be left out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.counts import LogNegativeBinomial, LogPoisson, Poisson
from bayesflow.distributions.numerics import in_place
from bayesflow.distributions.real import Cauchy, Laplace, LocationScale, Logistic, Normal, StudentT
from bayesflow.distributions.trials import LogitBernoulli, LogitBinomial

# Both tables go by the exact class, since a subclass has another density.
_SLOPES: dict[type[Distribution], Callable[[Any, Array], Any]] = {  # minus the slope of the standard shape, at z
    Normal: lambda own, z: z,
    Laplace: lambda own, z: np.sign(z),
    Logistic: lambda own, z: np.tanh(z / 2),
    Cauchy: lambda own, z: 2 * z / (1 + z * z),
    StudentT: lambda own, z: (own.df + 1) * z / (own.df + z * z),
}
_IN_ARGUMENT: dict[tuple[type[Distribution], int], Callable[[Any, Array], Any]] = {
    (LogitBernoulli, 0): lambda own, x: _less_successes(x, 1.0, own.p),
    (LogitBinomial, 1): lambda own, x: _less_successes(x, own.n, own.p),
    (LogPoisson, 0): lambda own, x: x - np.exp(own.rate),
    (Poisson, 0): lambda own, x: np.where(x > 0, x / own.rate, 0.0) - 1,
    (LogNegativeBinomial, 0): lambda own, x: x - (x + own.dispersion) / (1 + own.dispersion * np.exp(-own.average)),
}


def score(distribution: Distribution, x: Array, position: int | None) -> Any:
    """The derivative of the log density in the argument at this position, or in x. None if it is not listed."""
    family = type(distribution)
    if position is not None and (family, position) in _IN_ARGUMENT:
        return _IN_ARGUMENT[family, position](distribution, x)
    if family not in _SLOPES or position not in (None, family.location_argument, family.scale_argument):
        return None
    assert isinstance(distribution, LocationScale)
    inverse = 1 / distribution.scale
    z = in_place(np.multiply, x - distribution.location, inverse)
    slope = _SLOPES[family](distribution, z)
    if position == family.scale_argument:
        return in_place(np.multiply, in_place(np.subtract, slope * z, 1.0), inverse)
    return in_place(np.multiply, slope, -inverse if position is None else inverse)


def has_score(family: type[Distribution], position: int) -> bool:
    in_shape = family in _SLOPES and position in (family.location_argument, family.scale_argument)
    return in_shape or (family, position) in _IN_ARGUMENT


def summed_log_density(distribution: Distribution, x: Array) -> Array | None:
    """Over the rows of (draws, rows), where that is quicker than each row's. None if it is not."""
    if type(distribution) is not LogitBernoulli or distribution.p.shape[1:] != x.shape or (x * x != x).any():
        return None
    # A logarithm takes as long as all the rest, so one serves for the product of eight rows.
    inverses = in_place(np.add, in_place(np.exp, distribution.p * (1 - 2 * x)), 1.0)
    whole = len(x) - len(x) % 8
    products = inverses[:, :whole].reshape(len(inverses), 8, -1).prod(axis=1)
    total = -np.log(products).sum(axis=1) - np.log(inverses[:, whole:]).sum(axis=1)
    return total if np.isfinite(total.sum()) else None


def _less_successes(x: Array, trials: Any, logit: Array) -> Any:
    """x - trials × inv_logit(logit), in few passes over the rows."""
    failures = in_place(np.add, in_place(np.exp, logit + 0.0), 1.0)
    return in_place(np.add, trials / failures, x - trials)
