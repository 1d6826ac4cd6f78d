"""Reshape a standard normal density, coordinate by coordinate, towards a posterior.

Most of what separates the posterior of an effect with few rows from a normal density is its skewness, and then its
kurtosis. Over hundreds of effects that adds up to most of the variance of the log weights. With r = √(1 + ε² / 9),

    z = ε + shift + stretch × ε + skew × r + flattening × ε / r + lengthening × ε r

takes both out to first order. The last term gives exponential tails, which the log of a scale often has. The map is
kept increasing, so it leaves the evidence as it is.
"""

from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array

REACH = 3.0  # sds, where the bulk gives way to the tails
TERMS = 5
LEAST_SLOPE = 0.3
CHECKED = np.r_[-1e6, -100, -30, np.linspace(-15, 15, 31), 30, 100, 1e6][:, None]  # where its slope is held to that


@dataclass(frozen=True)
class Reshaping:
    coefficients: Array  # (TERMS, dimensions), in the order above

    def improved(self, points: Array, gradients: Array) -> "Reshaping":
        """By least squares on the gradients of log(p / q), with this map, at standard normal points.

        A further small displacement δ(ε) adds δ' - ε δ to log(p / q), and so δ'' - δ - ε δ' to its gradient.
        """
        root = _root(points)
        bend = 1 / (REACH**2 * root**3)
        skewing = bend - root - points**2 / (REACH**2 * root)
        flattening = -points * (3 * bend / root**2 + 1 / root + 1 / root**3)
        lengthening = points * ((2 * root**2 + 1) * bend - root - (2 * root**2 - 1) / root)
        effects = np.stack([-np.ones_like(points), -2 * points, skewing, flattening, lengthening]).transpose(2, 0, 1)
        products, sums = effects @ effects.transpose(0, 2, 1), -effects @ gradients.T[..., None]
        # The last two are nearly alike in the bulk, so a coordinate takes only one. Its tails cannot be shortened.
        flat, long = self.coefficients.copy(), self.coefficients.copy()
        for coefficients, used in ((flat, [0, 1, 2, 3]), (long, [0, 1, 2, 4])):
            change = np.linalg.solve(products[:, used][:, :, used] + 1e-3 * np.eye(4), sums[:, used])
            coefficients[used] += np.nan_to_num(change[..., 0].T)
        whole = Reshaping(np.where(long[4] > 0, long, flat))
        fall = 1 - whole._slope(CHECKED, _root(CHECKED)).min(axis=0)
        return Reshaping(whole.coefficients * (1 - LEAST_SLOPE) / np.maximum(fall, 1 - LEAST_SLOPE))

    def __call__(self, points: Array) -> Array:
        (shift, stretch, skew, flattening, lengthening), root = self.coefficients, _root(points)
        return np.asarray(points * (1 + stretch + flattening / root) + (skew + lengthening * points) * root + shift)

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
        (_, _, skew, flattening, lengthening), root = self.coefficients, _root(points)
        slope, square = self._slope(points, root), root * root
        bend = (skew + points * (lengthening * (2 * square + 1) - 3 * flattening / square)) / (REACH**2 * root * square)
        return np.asarray((gradients - reshaped) * slope + points + bend / slope)

    def _slope(self, points: Array, root: Array) -> Array:
        (_, stretch, skew, flattening, lengthening), square = self.coefficients, root * root
        curved = skew / REACH**2 * points + flattening / square + lengthening * (2 * square - 1)
        return np.asarray(1 + stretch + curved / root)


def _root(points: Array) -> Array:
    return np.asarray(np.sqrt(1 + points * points * REACH**-2))
