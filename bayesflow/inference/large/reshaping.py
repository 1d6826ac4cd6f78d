"""Reshape a standard normal density, coordinate by coordinate, towards a posterior.

Most of what separates the posterior of an effect with few rows from a normal density is its skewness, and then its
kurtosis. Over hundreds of effects that adds up to most of the variance of the log weights. With r = √(1 + ε² / 9),

    z = ε + shift + stretch × ε + skew × r + flattening × ε / r

takes both out to first order, and is linear in the tails. It is kept increasing, so it leaves the evidence as it is.
"""

from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array

REACH = 3.0  # sds, beyond which the map turns linear
LEAST_SLOPE = 0.3
CHECKED = np.r_[-1e6, np.linspace(-12, 12, 25), 1e6][:, None]  # where its slope is held to that


@dataclass(frozen=True)
class Reshaping:
    coefficients: Array  # (4, dimensions), in the order above

    def improved(self, points: Array, gradients: Array) -> "Reshaping":
        """By least squares on the gradients of log(p / q), with this map, at standard normal points.

        A further small displacement δ(ε) adds δ' - ε δ to log(p / q), and so δ'' - δ - ε δ' to its gradient.
        """
        root = _root(points)
        bend = 1 / (REACH**2 * root**3)
        skewing = bend - root - points**2 / (REACH**2 * root)
        flattening = -points * (3 * bend / root**2 + 1 / root + 1 / root**3)
        effects = np.stack([-np.ones_like(points), -2 * points, skewing, flattening]).transpose(2, 0, 1)
        products = effects @ effects.transpose(0, 2, 1) + 1e-3 * np.eye(4)
        change = np.linalg.solve(products, -effects @ gradients.T[..., None])[..., 0].T
        whole = Reshaping(self.coefficients + np.nan_to_num(change))
        fall = 1 - whole._slope(CHECKED, _root(CHECKED)).min(axis=0)
        return Reshaping(whole.coefficients * (1 - LEAST_SLOPE) / np.maximum(fall, 1 - LEAST_SLOPE))

    def __call__(self, points: Array) -> Array:
        (shift, stretch, skew, flattening), root = self.coefficients, _root(points)
        return np.asarray(points * (1 + stretch + flattening / root) + skew * root + shift)

    def inverse(self, reshaped: Array) -> Array:
        """By bisection, within what the least slope allows."""
        width = np.abs(self(reshaped) - reshaped) / (LEAST_SLOPE / 2)
        points = reshaped
        for _ in range(50):
            width = width / 2
            points = points - np.sign(self(points) - reshaped) * width
        return points

    def log_ratio(self, points: Array, reshaped: Array) -> Array:
        """What the map adds to log(p / q)."""
        log_slopes = np.log(self._slope(points, _root(points))).sum(axis=1)
        return np.asarray(log_slopes + 0.5 * np.vecdot(points - reshaped, points + reshaped))

    def pull_back(self, points: Array, reshaped: Array, gradients: Array) -> Array:
        """The gradient of log(p / q) with the map, from that without it at the reshaped points."""
        (_, _, skew, flattening), root = self.coefficients, _root(points)
        slope, square = self._slope(points, root), root * root
        bend = (skew - 3 * flattening * points / square) / (REACH**2 * root * square)
        return np.asarray((gradients - reshaped) * slope + points + bend / slope)

    def _slope(self, points: Array, root: Array) -> Array:
        _, stretch, skew, flattening = self.coefficients
        return np.asarray(1 + stretch + (skew / REACH**2 * points + flattening / (root * root)) / root)


def _root(points: Array) -> Array:
    return np.asarray(np.sqrt(1 + points * points * REACH**-2))
