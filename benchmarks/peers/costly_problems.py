"""Whole log likelihoods in plain Python, with uniform priors and log evidences that are found without sampling."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    log_likelihood: Callable[[Any], float]
    dimensions: int
    low: float
    high: float
    tolerance: float
    log_evidence: Callable[[], float]


def _gaussian(size: int, narrowest: float) -> Callable[[Any], float]:
    """A normalised density, with random correlations and sds from 1 down to the narrowest."""
    rng = np.random.default_rng(size)
    loadings, mean = rng.normal(size=(size, size + 1)), rng.uniform(-4, 4, size)
    root = np.geomspace(1, narrowest, size)[:, None] * loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    precision = np.linalg.inv(root @ root.T)
    constant = np.linalg.slogdet(precision / math.tau)[1] / 2
    return lambda x: float(constant - (x - mean) @ precision @ (x - mean) / 2)


def _eggbox(x: Any) -> float:
    return float((2 + math.cos(x[0] / 2) * math.cos(x[1] / 2)) ** 5)


def _eggbox_evidence() -> float:
    waves = np.cos((np.arange(1500) + 0.5) / 1500 * 5 * np.pi)
    return float(243 + np.log(np.exp((2 + np.outer(waves, waves)) ** 5 - 243).mean()))


def _rosenbrock(x: Any) -> float:
    return float(-(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def _rosenbrock_evidence() -> float:
    """Each parameter meets only its neighbours, so the integral is a chain of matrix products."""
    x = (np.arange(1200) + 0.5) / 120 - 5
    step, rest = np.exp(-100 * (x - x[:, None] ** 2) ** 2 - (1 - x[:, None]) ** 2) / len(x), np.ones(len(x))
    for _ in range(9):
        rest = step @ rest
    return float(np.log(rest.mean()))


PROBLEMS = {
    "gaussian6": Problem(_gaussian(6, 1e-4), 6, -10, 10, 0.05, lambda: -6 * math.log(20)),
    "gaussian20": Problem(_gaussian(20, 0.01), 20, -10, 10, 0.05, lambda: -20 * math.log(20)),
    "eggbox": Problem(_eggbox, 2, 0, 10 * math.pi, 0.01, _eggbox_evidence),
    "rosenbrock10": Problem(_rosenbrock, 10, -5, 5, 0.02, _rosenbrock_evidence),
}
