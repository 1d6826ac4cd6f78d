"""Many quasi-Newton climbs at once (BFGS, with forward differences), to see where the points of the prior lead.

Each starts with the curvature of the best mode, and ends as soon as it is in a place that is known. So most take a few
gradients. A bounded parameter is climbed in its own units and not as a logit, which would bend every straight valley.
A mode that few points of the prior lead to may be missed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.inference.costly.target import CostlyTarget
from bayesflow.inference.optimise import Modes

DIFFERENCE = 0.05  # in sds of the best mode, unless the function is noisy
MOST_STEPS, MOST_TRIALS = 40, 6
LEAST_GAIN = 0.02  # nats, in one step
NEAREST = 0.02  # the share of its distance from a bound that a step must leave

Known = Callable[[Array, Array], Array]
"""Which points, with these log densities, need be followed no further."""


@dataclass(frozen=True)
class Ends:
    points: Array
    log_densities: Array
    level: Array  # the gradient there is small, so that it is near a maximum
    passed: Array  # points on the way of all the climbs, and their log densities
    passed_log_densities: Array


@dataclass(frozen=True)
class Box:
    """The coordinates of the climbs, in which a logit is the share itself."""

    bounded: Array

    def place(self, points: Array) -> Array:
        return np.where(self.bounded, special.expit(points), points)

    def points(self, places: Array) -> Array:
        return np.where(self.bounded, special.logit(places), places)

    def moved(self, places: Array, steps: Array) -> Array:
        within = np.clip(places + steps, NEAREST * places, 1 - NEAREST * (1 - places))
        return np.where(self.bounded, within, places + steps)

    def bases(self, modes: Modes) -> Array:
        slopes = special.expit(modes.centres) * special.expit(-modes.centres)
        return np.asarray(np.where(self.bounded, slopes + 1e-150, 1.0)[..., None] * modes.bases)

    def flatness(self, modes: Modes, points: Array, log_densities: Array) -> Array:
        """How far each point is below the modes, over how far it would be if they were normal and all there is."""
        placed = Modes(self.place(modes.centres), self.bases(modes), modes.log_densities)
        falls = placed.squared_distances(self.place(points)) / 2
        return np.asarray(((modes.log_densities[:, None] - log_densities + 10) / (falls + 10)).max(axis=0))


def climb(target: CostlyTarget, best: Modes, starts: Array, log_densities: Array, known: Known, noise: float) -> Ends:
    """The ends of those climbs that come to no known place."""
    box, (count, size) = Box(target.bounded), starts.shape
    basis = box.bases(best)[0]
    places, heights, active = box.place(starts), log_densities.copy(), np.flatnonzero(log_densities > -np.inf)
    inverses, (gradients, steps) = np.tile(np.eye(size), (count, 1, 1)), np.zeros((2, count, size))
    ended, slow = np.zeros(count, dtype=bool), np.zeros(count, dtype=int)

    passed = []

    def height(at: Array) -> Array:
        points = box.points(at).reshape(-1, size)
        found, inside = np.full(len(points), -np.inf), np.isfinite(points).all(axis=1)
        found[inside] = target(points[inside])
        return found.reshape(at.shape[:-1])

    for number in range(MOST_STEPS):
        active = active[~known(box.points(places[active]), heights[active])]
        passed.append(np.column_stack([box.points(places[active]), heights[active]]))
        ended[active[slow[active] > 1]] = True
        if not len(active := active[slow[active] <= 1]) or target.spare < len(active) * (2 * size + MOST_TRIALS):
            break
        here, level = places[active], heights[active]
        gradient = _gradient(height, here, level, basis, float(np.clip(np.sqrt(3 * noise), DIFFERENCE, 0.7)))
        if number:
            inverses[active] = _updated(inverses[active], steps[active], gradients[active] - gradient)
        direction = np.einsum("sij,sj->si", inverses[active], gradient)
        slope = np.einsum("si,si->s", direction, gradient)
        places[active], heights[active] = _line_search(height, box, here, level, direction @ basis.T, slope)
        gradients[active], steps[active] = gradient, np.linalg.solve(basis, (places[active] - here).T).T
        stuck = heights[active] - level < LEAST_GAIN
        slow[active] = np.where(stuck, slow[active] + 1 + (slope < 4 * LEAST_GAIN), 0)
        inverses[active[stuck]], steps[active[stuck]] = np.eye(size), 0.0
    ended[active] = True
    flat, way = np.square(gradients[ended]).sum(axis=1) < size, np.vstack(passed)
    return Ends(box.points(places[ended]), heights[ended], flat, way[:, :-1], way[:, -1])


def _gradient(height: Callable[[Array], Array], places: Array, levels: Array, basis: Array, difference: float) -> Array:
    """Along the basis. Where a step is impossible, the opposite one is tried."""
    rises = height(places[:, None] + difference * basis.T) - levels[:, None]
    owners, axes = np.nonzero(rises == -np.inf)
    if len(owners):
        rises[owners, axes] = np.minimum(levels[owners] - height(places[owners] - difference * basis.T[axes]), 0)
    return np.asarray(rises / difference)


def _updated(inverses: Array, steps: Array, changes: Array) -> Array:
    """BFGS's update of the inverse Hessians, where the curvature along the step is that of a maximum."""
    curvature = np.einsum("si,si->s", steps, changes)
    sound = curvature > 1e-8 * np.linalg.norm(steps, axis=1) * np.linalg.norm(changes, axis=1)
    scaled = np.where(sound[:, None], steps / curvature[:, None], 0.0)
    left = np.eye(steps.shape[1]) - scaled[:, :, None] * changes[:, None]
    return np.asarray(left @ inverses @ left.transpose(0, 2, 1) + scaled[:, :, None] * steps[:, None])


def _line_search(
    height: Callable[[Array], Array], box: Box, places: Array, levels: Array, directions: Array, slopes: Array
) -> tuple[Array, Array]:
    """Each trial is at the top of the parabola through the start and the last one."""
    best, highest, lengths = places.copy(), levels.copy(), np.ones(len(places))
    going = np.flatnonzero(slopes > 0)
    for trial in range(MOST_TRIALS):
        if not len(going):
            break
        tried = box.moved(places[going], lengths[going, None] * directions[going])
        found, promised = height(tried), slopes[going] * lengths[going]
        better = found > highest[going]
        best[going[better]], highest[going[better]] = tried[better], found[better]
        factors = np.clip(promised / np.maximum(2 * (promised - found + levels[going]), 1e-300), 0.05, 6.0)
        lengths[going] *= factors
        rose = highest[going] > levels[going]
        going = going[~rose | (better & ((factors > 2) | ((trial == 0) & (np.abs(factors - 1) > 0.2))))]
    return best, highest
