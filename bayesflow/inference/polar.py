"""Cartesian coordinates for an angle and the radius that it goes with, as √e cos ω and √e sin ω are for an orbit.

An angle that matters less as its radius shrinks makes a funnel, and its two ends cut a peak in half. In the plane
there is neither (Ford 2006, ApJ 642; Eastman, Gaudi and Agol 2013, PASP 125). With u the radius's own coordinate,

    x² + y² = log(1 + exp(power × (u - middle))),

where the radius's prior mass near its lower bound goes as exp(power × u). The prior is then smooth at the origin and
nearly normal beyond. The map is one to one whatever the likelihood is, so a poor pairing only costs time.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesflow.arrays import Array

LEAST_SHARE = 1e-16  # of a turn, from the angle's ends


@dataclass(frozen=True)
class PolarPair:
    radius: int  # its axis, which becomes x
    angle: int  # that of the logit of its share of a turn, which becomes y
    middle: float
    power: float

    def forward(self, points: Array) -> Array:
        """Overwrite x and y with the parameters' own coordinates, and give the log Jacobian."""
        x, y = points[:, self.radius], points[:, self.angle]
        square = np.maximum(x * x + y * y, 1e-300)
        share = np.clip(np.arctan2(y, x) / (2 * np.pi) + 0.5, LEAST_SHARE, 1 - LEAST_SHARE)
        log_rest = np.log(-np.expm1(-square))
        points[:, self.radius] = self.middle + (square + log_rest) / self.power
        points[:, self.angle] = special.logit(share)
        return np.asarray(-np.log(np.pi * self.power * share * (1 - share)) - log_rest)

    def inverse(self, points: Array) -> None:
        radius = np.sqrt(np.logaddexp(0.0, self.power * (points[:, self.radius] - self.middle)))
        angle = 2 * np.pi * (special.expit(points[:, self.angle]) - 0.5)
        points[:, self.radius], points[:, self.angle] = radius * np.cos(angle), radius * np.sin(angle)
