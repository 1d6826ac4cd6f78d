"""A user's own functions, whose insides bayesflow cannot see. To run a study by hand, pass this file as --functions."""

import numpy as np
from numpy.typing import NDArray


def bump(x: NDArray, centre: NDArray, width: NDArray) -> NDArray:
    return np.exp(-0.5 * ((x - centre) / width) ** 2)


def unchanged(x: NDArray) -> NDArray:
    return x


def wave(t: NDArray, period: NDArray, turns: NDArray) -> NDArray:
    return np.cos(2 * np.pi * (t / period + turns))
