"""A Keplerian orbit in its textbook parameters, for bayesflow and its peers alike."""

from typing import Any

import numpy as np


def kepler(t: Any, period: Any, e: Any, w: Any, m: Any) -> Any:
    """A star's radial velocity over its amplitude. w is the argument of periastron, m the mean anomaly at t = 0."""
    turns = t / period + m / (2 * np.pi)
    since = 2 * np.pi * (turns - np.round(turns))  # the nearest periastron, about which the orbit is symmetric
    # E - e sin E is convex from 0 to π, so Newton's method falls steadily from any point above the root.
    target = np.abs(since)
    angle = np.minimum(np.minimum(target + e, target / np.maximum(1 - e, 1e-16)), np.pi)
    while True:
        x, y = np.cos(angle), np.sin(angle)
        distance = 1 - e * x
        fall = (angle - e * y - target) / distance
        if not (fall > 1e-9).any():
            return (
                (x - e) * np.cos(w) - np.copysign(y, since) * np.sqrt(1 - e * e) * np.sin(w)
            ) / distance + e * np.cos(w)
        angle = angle - fall
