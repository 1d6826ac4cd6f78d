"""A Keplerian orbit in its textbook parameters, for bayesflow and its peers alike."""

from typing import Any

import numpy as np


def kepler(t: Any, period: Any, e: Any, w: Any, m: Any) -> Any:
    """A star's radial velocity over its amplitude. w is the argument of periastron, m the mean anomaly at t = 0."""
    mean = (2 * np.pi * t / period + m) % (2 * np.pi)
    eccentric = mean + 0.85 * e * np.sign(np.pi - mean)
    for _ in range(50):
        sine, cosine = np.sin(eccentric), np.cos(eccentric)
        step = (eccentric - e * sine - mean) / (1 - e * cosine)
        if np.all(np.abs(step) < 1e-9):
            break
        eccentric = eccentric - step
    return ((cosine - e) * np.cos(w) - np.sqrt(1 - e * e) * sine * np.sin(w)) / (1 - e * cosine) + e * np.cos(w)
