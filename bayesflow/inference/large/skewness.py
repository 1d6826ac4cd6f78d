"""Skew a standard normal density, coordinate by coordinate, towards a posterior.

Most of what separates the posterior of an effect with few rows from a normal density is its skewness. Over hundreds of
effects that adds up to most of the variance of the log weights. The map z = ε + c h(ε), where h is about ε² - 1 in the
bulk and linear in the tails, takes it out to first order. It is increasing and onto, so any c leaves the evidence as it
is.
"""

from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array

REACH = 3.0  # sds, beyond which h turns linear
MEAN_ROOT = 1.051827  # of √(1 + ε² / REACH²), under a standard normal
MOST_SKEW = 0.75 / (2 * REACH)  # the map's slope stays above a quarter


@dataclass(frozen=True)
class Skewness:
    skews: Array

    @classmethod
    def fitted(cls, points: Array, gradients: Array) -> "Skewness":
        """To the gradients of log(p / q) at standard normal points, by least squares. The map adds c (h' - ε h)."""
        root = _root(points)
        effect = 2 / root**3 - _bend(root) - 2 * points**2 / root
        effect -= effect.mean(axis=0)
        skews = -(effect * gradients).sum(axis=0) / np.square(effect).sum(axis=0)
        return cls(np.clip(np.nan_to_num(skews), -MOST_SKEW, MOST_SKEW))

    def __call__(self, points: Array) -> Array:
        return np.asarray(points + self.skews * _bend(_root(points)))

    def inverse(self, skewed: Array) -> Array:
        points = skewed
        for _ in range(12):  # Newton's method, on a convex or a concave function
            points = points - (self(points) - skewed) / (1 + 2 * self.skews * points / _root(points))
        return points

    def log_ratio(self, points: Array, skewed: Array) -> Array:
        """What the map adds to log(p / q)."""
        terms = np.log(1 + 2 * self.skews * points / _root(points)) + 0.5 * (points - skewed) * (points + skewed)
        return np.asarray(terms.sum(axis=1))

    def pull_back(self, points: Array, skewed: Array, gradients: Array) -> Array:
        """The gradient of log(p / q) with the map, from that without it at the skewed points."""
        root = _root(points)
        ratio = 2 * self.skews / root
        slope = 1 + ratio * points
        return np.asarray((gradients - skewed) * slope + points + ratio / (root * root * slope))


def _root(points: Array) -> Array:
    return np.asarray(np.sqrt(1 + points * points * REACH**-2))


def _bend(root: Array) -> Array:
    return 2 * REACH**2 * (root - MEAN_ROOT)
