"""Importance weights, held as logs."""

import numpy as np

from bayesflow.arrays import Array


def log_sum_exp(terms: Array, axis: int | None = None) -> Array:
    """Several times quicker than scipy.special.logsumexp on the small arrays that fits are made of."""
    top = np.max(terms, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(terms - top).sum(axis=axis)) + np.squeeze(top, axis))


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def effective_size(log_weights: Array) -> float:
    """How many independent draws of equal weight these are worth (Kish's formula)."""
    return float(1 / np.square(normalised(log_weights)).sum()) if np.isfinite(log_weights.max()) else 0.0


def select(weights: Array, uniforms: Array) -> Array:
    """The index at which each uniform number falls in the cumulative weights."""
    cumulative = np.cumsum(weights)
    return np.minimum(np.searchsorted(cumulative, uniforms * cumulative[-1], side="right"), len(weights) - 1)


def resample(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Systematic resampling: each index occurs within one of its expected number of times."""
    return select(weights, (np.arange(count) + rng.random()) / count)


def pareto_k(log_weights: Array) -> float:
    """The shape of a generalised Pareto distribution fitted to the largest weights.

    Their variance is finite below 0.5, and an average of them is not to be trusted above 0.7 (Vehtari, Simpson,
    Gelman, Yao and Gabry 2024, JMLR 25). The estimator is that of Zhang and Stephens (2009, Technometrics 51).
    """
    size = tail_size(len(log_weights))
    largest = np.sort(np.partition(log_weights, -size - 1)[-size - 1 :])
    if size < 5 or not np.isfinite(largest[-1]):
        return np.inf
    weights = np.exp(largest - largest[-1])
    excess = weights[1:] - weights[0]
    if excess[-1] < 1e-9:
        return 0.0
    return float(pareto_fit(excess[excess > 1e-300])[0])


def tail_size(draws: int) -> int:
    """How many of the largest weights a Pareto distribution is fitted to."""
    return int(min(draws / 5, 3 * np.sqrt(draws)))


def pareto_fit(excess: Array) -> tuple[Array, Array]:
    """The shape and the scale, of excesses that are sorted along the last axis."""
    size = excess.shape[-1]
    candidates = 30 + int(np.sqrt(size))
    spread = 1 - np.sqrt(candidates / (np.arange(candidates) + 0.5))
    with np.errstate(all="ignore"):
        rates = 1 / excess[..., -1:] + spread / (3 * excess[..., size // 4, None])
        shapes = np.log1p(-rates[..., None] * excess[..., None, :]).mean(axis=-1)
        profile = np.nan_to_num(size * (np.log(-rates / shapes) - shapes - 1), nan=-np.inf)
        weights = np.exp(profile - profile.max(axis=-1, keepdims=True))
        rate = (weights * rates).sum(axis=-1) / weights.sum(axis=-1)
        shape = np.log1p(-rate[..., None] * excess).mean(axis=-1)
        return shape, -shape / rate
