"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry 2024, JMLR 25), for many folds at once.

Posterior draws with weights w stand for the posterior without fold i once they are reweighted by 1 / p(y_i | θ), so

    p(y_i | the rest) = Σ W p(y_i | θ),    W ∝ w / p(y_i | θ).

The largest W are replaced by the quantiles of a generalised Pareto distribution that is fitted to them. It fails where
the fold moves the posterior far, which a shape k above 0.7 shows.
"""

from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.weights import pareto_fit, tail_size

WORST_K, FINITE_VARIANCE = 0.7, 0.5
FEWEST_EFFECTIVE = 100  # draws
HARMLESS = 20.0  # times the mean weight: if none is larger, the shape of their tail does not matter


class Smoothed(NamedTuple):
    """One entry for each fold."""

    log_predictive: Array
    pareto_k: Array
    trusted: Array
    rough: Array  # its error may be a few times what the weights suggest
    weights: Array  # (folds, draws), normalised


def smoothed(log_weights: Array, terms: Array) -> Smoothed:
    """`terms` are (folds, draws) of log p(y_i | θ)."""
    count, logs = terms.shape[1], log_weights - terms
    top = logs.max(axis=1, keepdims=True)
    raw = np.exp(logs - top)
    size = tail_size(count)
    places = np.argpartition(raw, -size - 1, axis=1)[:, -size - 1 :]
    places = np.take_along_axis(places, np.take_along_axis(raw, places, 1).argsort(axis=1), 1)
    largest = np.take_along_axis(raw, places, 1)
    shape, scale = pareto_fit(largest[:, 1:] - largest[:, :1])
    shape = (size * shape + 5) / (size + 10)  # the paper's weak prior
    logs_left = np.log1p(-(np.arange(size) + 0.5) / size)
    tail = largest[:, :1] + scale[:, None] * np.expm1(-shape[:, None] * logs_left) / shape[:, None]
    # Ties, as finite parameters give, are no sample from a continuous tail.
    tied = (np.diff(largest, axis=1) == 0).mean(axis=1, keepdims=True) > 0.5
    tail = np.where(np.isfinite(tail) & ~tied, np.minimum(tail, 1.0), largest[:, 1:])
    # W p(y_i | θ) is w itself, but where W was replaced.
    own = np.exp(log_weights)
    numerator = own.sum() + (own[places[:, 1:]] * (tail / np.maximum(largest[:, 1:], 1e-300) - 1)).sum(axis=1)
    np.put_along_axis(raw, places[:, 1:], tail, 1)
    total = raw.sum(axis=1)
    raw /= total[:, None]
    harmless = tail[:, -1] / total < HARMLESS / count
    light = (shape <= min(WORST_K, 1 - 1 / np.log10(count))) | harmless
    effective = 1 / np.einsum("ij,ij->i", raw, raw)
    log_predictive = np.log(numerator / total) - top[:, 0]
    trusted = light & (effective >= FEWEST_EFFECTIVE) & np.isfinite(log_predictive)
    return Smoothed(log_predictive, shape, trusted, (shape > FINITE_VARIANCE) & ~harmless, raw)
