"""Hamiltonian Monte Carlo (Duane, Kennedy, Pendleton and Roweth 1987), with all chains as one array.

The coordinates are to be whitened, so that the mass matrix is the identity. If the density is a standard normal times
a remainder, the normal part of the motion is an exact rotation and only the remainder is left to the leapfrog's kicks
(Shahbaba, Lan, Johnson and Neal 2014, Statistics and Computing 24). A nearly normal density then takes one or two steps
to an independent draw in any number of dimensions. Chains do not cross between separate modes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array

Density = Callable[[Array, bool], tuple[Array, Array]]
"""From (chains, dimensions) points to their log densities and gradients. The first may be left out unless asked for."""

ACCEPTANCE = 0.8  # that step sizes are tuned to


class Chains(NamedTuple):
    points: Array
    log_densities: Array
    gradients: Array

    @classmethod
    def at(cls, density: Density, points: Array) -> "Chains":
        log_densities, gradients = density(points, True)
        return cls(points, np.where(log_densities < np.inf, log_densities, -np.inf), _finite(gradients))


def move(
    density: Density,
    chains: Chains,
    step: Array | float,
    steps: int,
    rng: np.random.Generator,
    power: float | None = None,
) -> tuple[Chains, Array]:
    """One transition, and each chain's chance of accepting it. `step` is one number or one for each chain.

    With a `power`, the chains follow a standard normal times the density to that power.
    """
    points, gradients = chains.points, chains.gradients
    # Steps of many sizes cannot resonate, and the small ones free a chain that is in a narrow place.
    size = (step * (1.2 - 0.7 * rng.random(len(points)) ** 2))[:, None]
    kick = size if power is None else power * size
    momenta = rng.standard_normal(points.shape)
    before = _energy(chains, momenta, power)
    cos, sin = np.cos(size), np.sin(size)
    for index in range(steps):
        momenta += (kick if index else kick / 2) * gradients
        if power is None:
            points = points + size * momenta
        else:
            points, momenta = cos * points + sin * momenta, cos * momenta - sin * points
        log_densities, gradients = density(points, index == steps - 1)
        gradients = _finite(gradients)
    momenta += kick / 2 * gradients
    proposed = Chains(points, np.where(log_densities < np.inf, log_densities, -np.inf), gradients)
    chances = np.nan_to_num(np.exp(np.minimum(before - _energy(proposed, momenta, power), 0.0)))
    stay = np.flatnonzero(rng.random(len(points)) >= chances)
    for new, old in zip(proposed, chains, strict=True):
        new[stay] = old[stay]
    return proposed, chances


def _energy(chains: Chains, momenta: Array, power: float | None) -> Array:
    kinetic = 0.5 * np.einsum("ij,ij->i", momenta, momenta)
    if power is None:
        return np.asarray(kinetic - chains.log_densities)
    return np.asarray(
        kinetic + 0.5 * np.einsum("ij,ij->i", chains.points, chains.points) - power * chains.log_densities
    )


def _finite(gradients: Array) -> Array:
    """Any force that depends on the position alone gives a valid move."""
    return gradients if np.isfinite(gradients.sum()) else np.nan_to_num(gradients, posinf=0.0, neginf=0.0)
