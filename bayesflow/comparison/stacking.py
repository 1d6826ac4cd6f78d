"""Stacking of predictive distributions (Yao, Vehtari, Simpson and Gelman 2018, Bayesian Analysis 13).

The weights w ≥ 0, with a sum of 1, maximise Σ_i log Σ_k w_k p(y_i | the rest, model k). That is concave, and a
primal-dual interior-point method solves it in a few dozen steps. Models that predict alike share their weight equally.
"""

import numpy as np

from bayesflow.arrays import Array

MOST_STEPS, GAP = 200, 1e-11


def stacking_weights(elpd: Array, times: Array) -> Array:
    """`elpd` is (folds, models), and each fold counts so many `times`."""
    densities, shares = np.exp(elpd - elpd.max(axis=1, keepdims=True)), times / times.sum()
    # With Σ w taken from the objective, the sum of 1 follows by itself.
    weights, slacks = np.full(elpd.shape[1], 1 / elpd.shape[1]), np.ones(elpd.shape[1])
    for _ in range(MOST_STEPS):
        ratios = densities / (densities @ weights)[:, None]
        gradient, gap = shares @ ratios - 1, weights @ slacks
        if gap < GAP and np.abs(gradient + slacks).max() < 1e-8:
            break
        pull = 0.2 * max(gap, GAP / 2) / len(weights) / weights
        step = np.linalg.solve((ratios.T * shares) @ ratios + np.diag(slacks / weights), gradient + pull)
        slack_step = pull - slacks - slacks / weights * step
        length = 1 / max(1.0, -(step / weights).min() / 0.9, -(slack_step / slacks).min() / 0.99)
        weights, slacks = weights + length * step, slacks + length * slack_step
    weights = np.where(weights < 1e-8, 0.0, weights)
    return np.asarray(weights / weights.sum())
