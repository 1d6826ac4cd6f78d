"""Newton's method by finite differences, from many starts at once.

`optimise` locates modes to a fraction of an sd and measures their curvature. Each start carries a basis in which the
curvature there is about the identity, so differences and tests of convergence are in posterior sds, however badly a
model is scaled. `refine` takes the same step with ever smaller differences, where the last digits of a maximum are
wanted. A step takes d²/2 evaluations in d dimensions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.target import Target

DIFFERENCE = 0.05  # in sds
WIDEST_REFINING, NARROWEST_REFINING = 0.01, 1e-4  # differences
STEP_LENGTHS = np.array([64, 12, 3, 1.5, 1, 0.5, 0.2, 0.04, 0.004])
REFINING_LENGTHS = np.array([1, 4, 2, 0.5, 0.2, 0.05, 0.01, 0.002, 0.0004])
MOST_STEPS = 60
NEAR_SQUARED_SDS = 0.5  # within which two points are at one mode
MOST_FAILURES = 3
MOST_FALL_NATS = 50.0  # of the log prior in one step, where differential equations are solved
WEAK_PRIOR = 0.01  # the power of the prior for a start that first follows the data alone


@dataclass(frozen=True)
class Modes:
    """Normal approximations centre + basis z, by decreasing mass."""

    centres: Array  # (modes, dimensions)
    bases: Array  # (modes, dimensions, dimensions)
    log_densities: Array  # log density at the centres

    @classmethod
    def none(cls, dimensions: int) -> "Modes":
        return cls(np.zeros((0, dimensions)), np.zeros((0, dimensions, dimensions)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.log_densities)

    @property
    def log_masses(self) -> Array:
        """Laplace's approximation."""
        return np.asarray(
            self.log_densities + np.linalg.slogdet(self.bases)[1] + self.centres.shape[1] / 2 * np.log(2 * np.pi)
        )

    def take(self, index: Array) -> "Modes":
        return Modes(self.centres[index], self.bases[index], self.log_densities[index])

    def squared_distances(self, points: Array) -> Array:
        """(modes, points), in each mode's own sds."""
        gaps = np.linalg.solve(self.bases, (points - self.centres[:, None]).transpose(0, 2, 1))
        return np.asarray(np.square(gaps).sum(axis=1))

    def hold(self, points: Array, log_densities: Array) -> Array:
        """Which points lie within a fraction of an sd of a mode, and are not on a narrow peak that rises from it."""
        near = self.squared_distances(points) < NEAR_SQUARED_SDS
        return np.asarray((near & (log_densities < self.log_densities[:, None] + 1)).any(axis=0))

    def explain(self, points: Array, log_densities: Array) -> Array:
        """Which points lie in the bulk of a mode, at about the density that its normal approximation has there."""
        falls = self.squared_distances(points) / 2
        as_predicted = np.abs(self.log_densities[:, None] - log_densities - falls) < 0.3 * falls + 0.1
        return np.asarray((as_predicted & (falls < 2 + self.centres.shape[1] / 2)).any(axis=0))

    def within(self, nats: float) -> "Modes":
        return self.take(np.flatnonzero(self.log_masses >= self.log_masses.max(initial=-np.inf) - nats))


def optimise(
    target: Target,
    starts: Array,
    widths: Array,
    data_first: int = 0,
    tilt: Callable[[Array, Array], Array] | None = None,
    known: Modes | None = None,
    steps: int = MOST_STEPS,
    difference: float = DIFFERENCE,
) -> Modes:
    """`widths` are first guesses of the sds. The last `data_first` starts nearly ignore the prior until they arrive,
    and so find the mode that believes the data where prior and data conflict. A `tilt` is a function of points and
    their log densities that is added to those. A start is dropped once it is on the slopes of a `known` mode.
    """
    count, size = starts.shape
    centres, bases = starts.copy(), np.eye(size) * np.broadcast_to(widths, starts.shape)[:, None]
    powers = np.where(np.arange(count) < count - data_first, 1.0, WEAK_PRIOR)
    failures, log_densities = np.zeros(count), np.full(count, -np.inf)
    active, stencil = np.arange(count), difference * _stencil(size)

    def probe(offsets: Array) -> tuple[Array, Array]:
        points = centres[active, None] + offsets @ bases[active].transpose(0, 2, 1)
        prior, joint = (part.reshape(points.shape[:2]) for part in target.densities(points.reshape(-1, size)))
        if tilt:
            joint = joint + tilt(points.reshape(-1, size), joint.ravel()).reshape(joint.shape)
        return points, np.where(joint > -np.inf, joint + (powers[active, None] - 1) * prior, -np.inf)

    for iteration in range(steps):
        found = probe(stencil)[1]
        log_densities[active] = found[:, 0]
        change, step = _newton(found, size, difference, flattest=0.02)
        bases[active] = bases[active] @ change
        points, tried = probe(
            _affordable(target, centres[active], bases[active], STEP_LENGTHS[:, None] * step[:, None])
        )
        best = np.arange(len(active)), tried.argmax(axis=1)
        gain = tried[best] - log_densities[active]
        centres[active[gain > 0]], log_densities[active[gain > 0]] = points[best][gain > 0], tried[best][gain > 0]
        scales = np.linalg.norm(change, axis=1)
        scaled = ((scales > 0.7) & (scales < 1.4)).all(axis=1)
        # While its basis is still far from the right size, a start cannot be expected to gain.
        failures[active] += (~(gain > 1e-3) & (scales > 0.02).all(axis=1)) * np.where(scales.max(axis=1) > 5, 0.2, 1)
        arrived = (scaled & (np.square(step).sum(axis=1) < 0.1)) | (failures[active] > MOST_FAILURES)
        arrived |= log_densities[active] == -np.inf
        released = active[(powers[active] < 1) & (arrived | (iteration >= MOST_STEPS // 3))]
        powers[released], failures[released], log_densities[released] = 1.0, 0, -np.inf
        active = active[~arrived | np.isin(active, released)]
        if count > 1:
            shadowed = _shadowed(centres, bases, np.where(powers == 1, log_densities, -np.inf))
            followed = shadowed[active] & (log_densities[active] > -np.inf) & (powers[active] == 1)
            log_densities[active[followed]], active = -np.inf, active[~followed]
        if known is not None and len(known):
            joined = known.explain(centres[active], log_densities[active])
            log_densities[active[joined]], active = -np.inf, active[~joined]
        if not len(active) or (target.spare < target.allowed / 3 and iteration >= 4):
            break
    return distinct(Modes(centres, bases, np.where(powers == 1, log_densities, -np.inf)))


def _affordable(target: Target, centres: Array, bases: Array, steps: Array) -> Array:
    """Differential equations are slow to solve far beyond their priors, so a search goes there only by degrees."""
    if not (target.model.series and target.model.series.time):
        return steps
    points = centres[:, None] + np.concatenate([0 * steps[:, :1], steps], axis=1) @ bases.transpose(0, 2, 1)
    priors = target.log_prior(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
    far = priors[:, 1:-1] < priors[:, :1] - MOST_FALL_NATS
    return np.concatenate([np.where(far[..., None], steps[:, -1:], steps[:, :-1]), steps[:, -1:]], axis=1)


def refine(
    log_density: Callable[[Array, Array], Array], starts: Array, basis: Array, tolerance: float, steps: int = MOST_STEPS
) -> tuple[Array, Array, Array]:
    """Each start's maximum, the log density there, and whether Newton's step promised a rise below `tolerance`.

    `log_density` takes (starts, probes, dimensions) points and the numbers of those starts. The columns of `basis` are
    steps of about one sd. At a kink nothing converges, but the differences shrink and the best probe closes in on it.
    """
    count, size = starts.shape
    points, stencil, active = starts.copy(), _stencil(size) @ basis.T, np.arange(count)
    log_densities, converged = np.zeros(count), np.zeros(count, dtype=bool)
    differences = np.full(count, WIDEST_REFINING)
    for _ in range(steps):
        probes = points[active, None] + differences[active, None, None] * stencil
        found = log_density(probes, active)
        change, scaled = _newton(found, size, differences[active, None], flattest=1e-6)
        most = 3 / np.linalg.norm(change, axis=1)  # 3 sds along each eigenvector, lest a flat one swamp the rest
        step = np.einsum("sij,sj->si", change, np.clip(scaled, -most, most))
        promised = np.square(scaled).sum(axis=1) / 2
        converged[active] = done = (promised < tolerance) & np.isfinite(found).all(axis=1)
        log_densities[active] = found[:, 0] + np.where(done, promised, 0.0)
        points[active[done]] += step[done] @ basis.T
        if done.all():
            break
        active, step, probes, found = (array[~done] for array in (active, step, probes, found))
        line = points[active, None] + REFINING_LENGTHS[:, None] * (step @ basis.T)[:, None]
        probes, found = np.hstack([probes, line]), np.hstack([found, log_density(line, active)])
        best = np.arange(len(active)), found.argmax(axis=1)
        rose = found[best] > log_densities[active] + 1e-12
        points[active], log_densities[active] = probes[best], found[best]
        wanted = np.clip(np.abs(step).max(axis=1), NARROWEST_REFINING, WIDEST_REFINING)
        differences[active] = np.where(rose, np.minimum(wanted, differences[active]), differences[active] / 10)
        active = active[differences[active] > NARROWEST_REFINING / 1000]
        if not len(active):
            break
    return points, log_densities, converged


def maximise_each(
    log_density: Callable[[Array], Array], starts: Array, widths: Array, tolerance: float
) -> tuple[Array, Array, Array, Array]:
    """Of many functions, each from its own start: the maximum, the basis there, the log density, and if it converged.

    `log_density` takes (dimensions, functions, points). `widths` are first guesses of the sds, and `tolerance` is the
    rise that Newton's last step may promise.
    """
    count, size = starts.shape
    centres, bases, each = starts.copy(), np.eye(size) * widths[:, None], np.arange(count)
    tops, going, converged = np.zeros(count), np.ones(count, dtype=bool), np.zeros(count, dtype=bool)
    difference, level = min(DIFFERENCE, 2 * tolerance**0.5), np.zeros(count, dtype=bool)

    def probe(offsets: Array) -> tuple[Array, Array]:
        points = centres[:, None] + offsets @ bases.transpose(0, 2, 1)
        found = log_density(points.transpose(2, 0, 1))
        return points, np.where(found < np.inf, found, -np.inf)

    for _ in range(MOST_STEPS // 2):
        found = probe(difference * _stencil(size))[1]
        change, step = _newton(found, size, difference, flattest=0.02)
        bases[going], tops[going] = (bases @ change)[going], found[going, 0]
        scales = np.linalg.norm(change, axis=1)
        # Towards a bound the density flattens out, and the basis never stops growing.
        was_level, level = level, (np.square(step).sum(axis=1) < 2 * tolerance) & (scales > 0.5).all(axis=1)
        done = going & level & (was_level | (scales < 2).all(axis=1))
        centres[done] += (bases @ step[..., None])[done, :, 0]
        converged |= done & np.isfinite(found).all(axis=1)
        going &= ~done & np.isfinite(found[:, 0])
        if not going.any():
            break
        points, tried = probe(REFINING_LENGTHS[:6, None] * step[:, None])
        best = each, tried.argmax(axis=1)
        rose = going & (tried[best] > tops)
        centres[rose] = points[best][rose]
    return centres, bases, tops, converged


def rescaled(target: Target, modes: Modes) -> Modes:
    """Rescale each axis by how far the density really reaches: curvature misleads at a kink, a bound or a plateau."""
    count, size = modes.centres.shape
    radii = 2.0 * 3.0 ** np.arange(-3, 7)
    offsets = np.multiply.outer(np.outer([1, -1], radii), modes.bases.transpose(0, 2, 1))
    log_densities = target((modes.centres[:, None] + offsets).reshape(-1, size)).reshape(2, len(radii), count, size)
    drops = np.maximum.accumulate(modes.log_densities[:, None] - log_densities, axis=1)
    # The sd of the normal density that falls as far at the first radius with a fall of 2, or else the one before it.
    beyond = np.minimum((drops < 2).sum(axis=1), len(radii) - 1)
    fall = np.take_along_axis(drops, beyond[:, None], axis=1)[:, 0]
    sds = radii[beyond] / np.sqrt(2 * np.clip(fall, 2, 18))
    return Modes(modes.centres, modes.bases * sds.mean(axis=0)[:, None], modes.log_densities)


def distinct(*found: Modes) -> Modes:
    """All of these, once each."""
    modes = Modes(
        *(np.concatenate([getattr(m, name) for m in found]) for name in ("centres", "bases", "log_densities"))
    )
    modes = modes.take(np.flatnonzero(np.isfinite(modes.log_masses)))
    modes = modes.take(np.flatnonzero(~_shadowed(modes.centres, modes.bases, modes.log_densities)))
    return modes.take(np.argsort(-modes.log_masses, kind="stable"))


def stencil_size(dimensions: int) -> int:
    return 1 + dimensions * (dimensions + 3) // 2


@cache
def _stencil(size: int) -> Array:
    unit, (i, j) = np.eye(size), _pairs(size)
    return np.vstack([np.zeros(size), unit, -unit, unit[i] + unit[j]])


def _newton(found: Array, size: int, difference: float | Array, flattest: float) -> tuple[Array, Array]:
    """The change of basis that makes the curvature ±1, and the uphill Newton step in the new basis."""
    rises = found[:, 1:] - found[:, :1]
    impossible = ~np.isfinite(rises)
    rises = np.where(impossible, 0.0, np.clip(rises, -1e150, 1e150))
    up, down = rises[:, :size], rises[:, size : 2 * size]
    at_bound = impossible[:, :size] | impossible[:, size : 2 * size]
    curvature, (i, j), axes = np.zeros((len(found), size, size)), _pairs(size), np.arange(size)
    clear = ~(impossible[:, 2 * size :] | at_bound[:, i] | at_bound[:, j])
    curvature[:, i, j] = np.where(clear, up[:, i] + up[:, j] - rises[:, 2 * size :], 0.0) / difference**2
    curvature[:, axes, axes] = np.where(at_bound, 100.0, -(up + down) / difference**2)
    values, vectors = np.linalg.eigh(curvature)
    # Directions far flatter than the steepest are lost in its error, so they wait until it has been scaled down.
    floor = np.clip(1e-6 * np.abs(values).max(axis=1, keepdims=True), flattest, 1.0)
    values = np.maximum(np.abs(values), floor)
    change = vectors / np.sqrt(np.minimum(values, 1e8))[:, None]
    slope = np.einsum("si,sij->sj", (up - down) / (2 * difference), vectors)
    return change, slope * np.sqrt(np.minimum(values, 1e8)) / values


@cache
def _pairs(size: int) -> tuple[Array, ...]:
    return np.tril_indices(size, -1)


def _shadowed(centres: Array, bases: Array, log_densities: Array) -> Array:
    """Which lie within a fraction of an sd of a higher one, by the measure of both."""
    if len(centres) < 2:
        return np.zeros(len(centres), dtype=bool)
    sound = np.isfinite(np.linalg.slogdet(bases)[1])[:, None, None]
    usable = Modes(centres, np.where(sound, bases, np.eye(bases.shape[1])), log_densities)
    near = usable.squared_distances(centres) < NEAR_SQUARED_SDS
    rank = np.argsort(np.argsort(log_densities, kind="stable"))
    return np.asarray((near & near.T & (rank > rank[:, None])).any(axis=1))
