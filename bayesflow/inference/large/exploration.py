"""Find a large posterior's modes, and fit a normal density to each, with Hamiltonian chains.

Chains start at independent draws of the prior, and the likelihood is then raised from a small power to 1. They are
never resampled, so each settles in a mode of its own accord. Those that do not come to mix are in separate modes. A
mode that no chain reaches is missed, which grows likelier the less of the prior leads to it.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.linalg import blas
from scipy.sparse.csgraph import connected_components

from bayesflow.arrays import Array, Values
from bayesflow.distributions.numerics import LOG_ROOT_2PI
from bayesflow.inference.constraints import arrange
from bayesflow.inference.large.annealing import Path
from bayesflow.inference.large.differentiable import Differentiable
from bayesflow.inference.large.hamiltonian import ACCEPTANCE, Chains, Density, move
from bayesflow.inference.large.work import FLOP
from bayesflow.inference.prior import count_entries, draw_within_bounds
from bayesflow.model.evaluate import joined, take

TEMPERING_STEPS = 10  # of a trajectory
RECENTRING = 5  # stages from one adaptation of the coordinates to the next
SHIFTS = np.r_[0, np.outer([-1, 1], 4.0 ** np.arange(-3, 13)).ravel()]
MOST_ROUNDS, MOST_RESTARTS = 9, 2
LENGTH, MOST_STEPS = 2.0, 32  # of a trajectory, in sds and in steps
APART, APART_ON_AVERAGE = (
    6.0,
    2.0,
)  # sds between the means of two chains in separate modes: in any coordinate, or in all


@dataclass(frozen=True)
class Mode:
    """A normal density centre + basis z, and chains near it. The basis is lower triangular, or a vector if diagonal."""

    density: Differentiable
    centre: Array
    basis: Array
    log_det: float
    chains: Array  # their z
    step: float = 0.3

    @property
    def steps(self) -> int:
        return int(np.clip(np.ceil(LENGTH / self.step), 3, MOST_STEPS))

    def points(self, z: Array) -> Array:
        return self.centre + (z * self.basis if self.basis.ndim == 1 else blas.dtrmm(1.0, self.basis, z.T, lower=1).T)

    def whitened(self, points: Array) -> Array:
        """The inverse, once the basis is a matrix."""
        return np.asarray(blas.dtrsm(1.0, self.basis, (points - self.centre).T, lower=1).T)

    def values(self, z: Array) -> Values:
        return self.density.values(self.points(z))

    def log_density(self, power: float = 1.0) -> Density:
        def at(z: Array, with_value: bool) -> tuple[Array, Array]:
            prior, likelihood, gradient = self.density(self.points(z), with_value, power=power)
            self.density.work.spend(2 * FLOP * len(z) * self.basis.size)
            gradient = np.nan_to_num(gradient, posinf=0.0, neginf=0.0) if not np.isfinite(gradient.sum()) else gradient
            if self.basis.ndim == 1:
                return prior + power * likelihood, gradient * self.basis
            return prior + power * likelihood, blas.dtrmm(1.0, self.basis, gradient.T, lower=1, trans_a=1).T

        return at

    def path(self) -> Path:
        def log_normal(z: Array) -> Array:
            return np.asarray(-0.5 * np.einsum("ij,ij->i", z, z) - z.shape[1] * LOG_ROOT_2PI - self.log_det)

        def log_ratio(z: Array, with_value: bool) -> tuple[Array, Array]:
            log_densities, gradient = self.log_density()(z, with_value)
            return log_densities - log_normal(z) if with_value else log_densities, gradient + z

        def log_weight(z: Array) -> Array:
            self.density.work.spend(FLOP * len(z) * self.basis.size)
            prior, likelihood, _ = self.density(self.points(z), with_gradient=False)
            return np.asarray(prior + likelihood - log_normal(z))

        return Path(log_ratio, log_weight, len(self.centre))


@dataclass(frozen=True)
class Run:
    """Some transitions of all chains: (transitions, chains, ...) arrays, in the coordinates of the density."""

    points: Array
    log_densities: Array

    def groups(self) -> list[Array]:
        """The chains of each mode."""
        sds = np.median(self.points.std(axis=0, ddof=1), axis=0) + 1e-300
        means = self.points.mean(axis=0) / sds
        gaps = np.stack([np.abs(means - own) for own in means])
        near = (gaps.max(axis=2) < APART) & (np.square(gaps).mean(axis=2) < APART_ON_AVERAGE**2)
        count, labels = connected_components(near, directed=False)
        return [np.flatnonzero(labels == label) for label in range(count)]

    def most_log_mass(self, chains: Array) -> float:
        """log Z = E log density + entropy, and independent normal coordinates have the most entropy for their sds."""
        points, size = self.points[:, chains].reshape(-1, self.points.shape[2]), self.points.shape[2]
        # Chains that are stuck show no sd of their own.
        sds = np.maximum(points.std(axis=0, ddof=1), 0.1 * np.median(self.points.std(axis=0), axis=0))
        entropy = np.log(sds).sum() + size * (LOG_ROOT_2PI + 0.5)
        return float(self.log_densities[:, chains].mean() + entropy + 4 * size / len(points) + 2 * size**0.5)


def from_prior(density: Differentiable, count: int, rng: np.random.Generator) -> Values | None:
    """Draws at which the likelihood can be computed. Under vague priors those are the smaller ones."""
    model, slots = density.model, arrange(density.model, density.model.parameters)[0]
    parts, heights = [], []
    for shrunk in (False, True):
        uniforms = rng.uniform(0.02, 0.98, (2 * count, count_entries(slots)))
        parts.append(draw_within_bounds(model, slots, uniforms, rng, shrunk)[0])
        points = density.locate(parts[-1])
        for span in density.improper:
            points[:, span] = 0.0
        parts[-1] = density.values(points)
        prior, likelihood, _ = density(points, with_gradient=False)
        heights.append(np.where(np.isfinite(prior + likelihood), likelihood, -np.inf))
        if (heights[-1] > -1e9).sum() >= count:
            return take(parts[-1], np.flatnonzero(heights[-1] > -1e9)[:count])
    found = np.concatenate(heights)
    best = np.argsort(-found, kind="stable")[: min(count, (found > -np.inf).sum())]
    return take(joined(parts), np.resize(best, count)) if len(best) else None


def tempered(density: Differentiable, values: Values, stages: int, rng: np.random.Generator) -> Mode:
    """From draws of the prior to the posterior, and on until the likelihood stops rising. The mass is diagonal."""
    points, least = density.locate(values), 1e-9
    if improper := density.improper:  # at a small power the chains would drift off without end
        points, least = _near_the_data(density, points, improper), min(20 / density.model.size, 1.0)
    likelihoods = density(points, with_gradient=False)[1]
    first = np.clip(1 / (np.subtract(*np.quantile(likelihoods, [0.75, 0.25])) + 1e-9), least, max(least, 0.03))
    powers = np.geomspace(first, 1, int(stages * max(1, np.log(first) / -9)))
    slopes = np.quantile(np.nan_to_num(np.abs(density(points, False, power=first)[2])), 0.75, axis=0)
    scales = np.minimum(1 / (slopes + 1e-300), np.subtract(*np.quantile(points, [0.75, 0.25], axis=0)) + 1e-3)
    steps, heights = np.full(len(points), 0.2), []
    for stage, power in enumerate([*powers, *np.ones(2 * stages)]):
        if stage % RECENTRING == RECENTRING - 1:
            density, points = _recentred(density, points, power, rng, each=True)
        scaled = Mode(density, np.zeros(len(scales)), scales, 0.0, points).log_density(power)
        before = Chains.at(scaled, points / scales)
        after, chances = move(scaled, before, steps, TEMPERING_STEPS, rng)
        points, steps = after.points * scales, np.minimum(steps * np.exp(np.where(chances, chances - 0.7, -1.5)), 1.0)
        if (moved := after.log_densities != before.log_densities).sum() > 3:
            # A gradient's own size would say how far the chains still have to go, and not how narrow the density is.
            moves, turns = (np.median(np.abs(after[at] - before[at])[moved], axis=0) for at in (0, 2))
            scales = scales * np.clip(np.nan_to_num(moves / turns, nan=1.0) ** 0.25, 0.3, 1.5)
        if power == 1:
            heights.append(np.median(density(points, with_gradient=False)[1]))
            if len(heights) > RECENTRING and heights[-1] - heights[-1 - RECENTRING] < 1 + len(scales) ** 0.5 / 2:
                break
    return diagonal(density, points, float(np.median(steps)), rng)


def _near_the_data(density: Differentiable, points: Array, spans: list[slice]) -> Array:
    """With each of these parameters, whose priors give no draws, at the best of many sizes."""
    rows = np.arange(len(points))
    for span in spans * 4:
        tried = points[:, None].repeat(len(SHIFTS), axis=1)
        tried[:, :, span] += SHIFTS[:, None]
        heights = [np.add(*density(own, with_gradient=False)[:2]) for own in tried.swapaxes(0, 1)]
        points = tried[rows, np.nan_to_num(heights, nan=-np.inf, posinf=-np.inf).argmax(axis=0)]
    return points


def diagonal(density: Differentiable, points: Array, step: float, rng: np.random.Generator) -> Mode:
    """A first normal density around these draws of the posterior, in coordinates that are adapted to them."""
    density, points = _recentred(density, points, 1.0, rng)
    slopes = np.quantile(np.nan_to_num(np.abs(density(points, False)[2])), 0.75, axis=0)
    centre, scales = np.median(points, axis=0), np.minimum(1.15 / (slopes + 1e-300), 10 * (1 + points.std(axis=0)))
    return Mode(density, centre, scales, float(np.log(scales).sum()), (points - centre) / scales, step)


def fitted(mode: Mode, rng: np.random.Generator, fewest_rounds: int = 3) -> tuple[Mode, Run]:
    """Run the chains and refit the normal density, until it gets no closer. Gives also the last run."""
    work, (count, size), divergence = mode.density.work, mode.chains.shape, np.inf
    steps = np.full(count, mode.step)
    for rounds in range(1, MOST_ROUNDS + 1):
        density = mode.log_density()
        chains, history = Chains.at(density, mode.chains), []
        for _ in range(int(np.clip(min(rounds + 3 - fewest_rounds, 3) * size / count, 12, 100))):
            mode = replace(mode, step=float(np.median(steps)))
            chains, chances = move(density, chains, steps, mode.steps, rng)
            # A chain in a narrower mode needs a step of its own. A common one would be less noisy, so they lean to it.
            steps = np.minimum(steps**0.9 * np.median(steps) ** 0.1 * np.exp(0.5 * (chances - ACCEPTANCE)), 1.0)
            history.append(chains)
        z, log_densities, gradients = (np.stack(own) for own in zip(*history, strict=True))
        run, before = Run(mode.points(z.reshape(-1, size)).reshape(z.shape), log_densities), divergence
        # The gradient of a standard normal is -z. Each chain is measured from its own mean, lest modes be mixed up.
        divergence = float(np.median((z + gradients).var(axis=0, ddof=1).sum(axis=1)))
        rise = np.diff([np.median(half) for half in np.array_split(log_densities, 2)])[0]
        steady = abs(rise) < 1 + np.sqrt(size) / 6 and (
            divergence > 0.75 * before or divergence < 1 or fewest_rounds == 1
        )
        mode = _matched(mode, z, gradients)
        if (rounds >= fewest_rounds and steady) or work.spare < work.allowed / 2:
            break
    return mode, run


def settled(mode: Mode, rng: np.random.Generator) -> tuple[Mode, Run]:
    """`fitted`, and again in new coordinates while the chains end where those no longer suit."""
    for _ in range(MOST_RESTARTS):
        mode, run = fitted(mode, rng)
        density, work = mode.density, mode.density.work
        if density.is_like(density.adapted(mode.values(mode.chains), 1.0, rng)) or work.spare < work.allowed * 0.6:
            return mode, run
        mode = diagonal(density, mode.points(mode.chains), mode.step, rng)
    return fitted(mode, rng)


def _matched(mode: Mode, z: Array, gradients: Array) -> Mode:
    """The covariance S for which S Cov(gradient) S = Cov(z), which makes the Fisher divergence least.

    For a normal posterior that is exact with any draws that span the space, whether or not they have converged.
    """
    size, count = z.shape[2], z.shape[0] * z.shape[1]
    moves, slopes = ((own - own.mean(axis=0)).reshape(count, size) for own in (z, gradients))
    sizes = np.linalg.norm(slopes, axis=1, keepdims=True)
    slopes = slopes * np.minimum(1, 3 * np.median(sizes) / (sizes + 1e-300))  # as from the neck of a funnel
    ridge = (1e-4 + 0.1 * size / count) * np.eye(size)
    root = linalg.cholesky(slopes.T @ slopes / count + ridge, lower=True)
    values, vectors = linalg.eigh(root.T @ (moves.T @ moves / count + ridge) @ root, driver="evd")
    change = linalg.solve_triangular(root, vectors * values**0.25, lower=True, trans="T")
    basis = mode.basis[:, None] * change if mode.basis.ndim == 1 else mode.basis @ change
    # In a triangular basis each whitened coordinate stays near one parameter, and so can be reshaped.
    basis = np.asfortranarray(linalg.qr(basis.T, mode="r", check_finite=False)[0].T)
    mode.density.work.spend(FLOP * size**2 * (20 * size + 4 * count))
    log_det = float(np.log(np.abs(np.diag(basis))).sum())
    new = replace(mode, centre=mode.points(z.mean(axis=(0, 1))[None])[0], basis=basis, log_det=log_det)
    return replace(new, chains=new.whitened(mode.points(z[-1])))


def _recentred(
    density: Differentiable, points: Array, power: float, rng: np.random.Generator, each: bool = False
) -> tuple[Differentiable, Array]:
    values = density.values(points)
    adapted = density.adapted(values, power, rng, each)
    moved = adapted.locate(values)
    return adapted, np.where(np.isfinite(moved), moved, points)  # a scale may have underflowed
