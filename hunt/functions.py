"""A user's own functions, whose insides bayesflow cannot see. To run a study by hand, pass this file as --functions."""

import numpy as np
from numpy.typing import NDArray


def bump(x: NDArray, centre: NDArray, width: NDArray) -> NDArray:
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


def curve_fit(curve: float, theta: NDArray, x: NDArray, y: NDArray) -> float:
    """The whole log likelihood at one a, b and sd. `curve` is a place in `own_likelihoods.CURVES`."""
    a, b, sd = theta
    curves = (lambda: a + b * x, lambda: a * np.exp(-b * x), lambda: a**3 - 3 * a + b * x, lambda: a * np.sin(b * x))
    return float(-np.square((y - curves[int(curve)]()) / sd).sum() / 2 - len(y) * np.log(sd * np.sqrt(2 * np.pi)))


def unchanged(x: NDArray) -> NDArray:
    return x


def wave(t: NDArray, period: NDArray, turns: NDArray) -> NDArray:
    return np.cos(2 * np.pi * (t / period + turns))
