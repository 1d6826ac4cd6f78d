"""Mixture population Monte Carlo (Cappé et al. 2008, Statistics and Computing 18): the proposal of importance sampling.

The proposal is q(u) = Σ share_k t(u; centre_k, scale_k, df_k). It is fitted by weighted EM on its own draws, with new
components where the weights are large. Alone, that fails by closing in on a part of the posterior: the estimate is then
too low, and nothing in the weights shows it. So some defensive components are never adapted: one on each mode, a few on
the outskirts that tempering passed through, and a wide one with very heavy tails. `with_tails`, `with_ridges` and
`with_patches` add more, where they find mass that the proposal would hardly ever draw from.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.inference import sobol
from bayesflow.inference.marginalise.least_squares import triangular_factor
from bayesflow.inference.mode_search import SearchResult
from bayesflow.inference.optimise import Modes, distinct, optimise, stencil_size
from bayesflow.inference.target import Target
from bayesflow.inference.weights import effective_size, log_sum_exp, normalised, pareto_k, resample, select

EXTRA_UNIFORMS = 2  # one picks the component, and one its radius


MOST_COMPONENTS = 40
MOST_EM_ROUNDS = 12
MOST_FITTED = 6000  # points in one fit
DEFENSIVE_SHARE, MODES_SHARE, OUTSKIRTS_SHARE = 1 / 32, 1 / 16, 1 / 8


TAIL_SDS, TAIL_PROBES, MOST_TAILS = 5.0, 4, 6
HEAVY_WEIGHT = 4.0  # times the mean weight
NEW_SHARE = 1 / 40  # of the proposal, for a single new component
MOST_PATCH_ROUNDS, PATCH_STARTS = 24, 8
ONWARD_SDS = 3.0  # from a maximum to the next starts
UNSEEN_WEIGHT = 300.0  # times the mean weight: a sample may well hold no point from where weights are so large
RIDGE_DRAWS, RIDGES_COST, MOST_RIDGES = 32, 2e7, 64
LEAST_ADDED_VARIANCE = 0.03  # what a gap must add to the weights' relative variance to be worth a component


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of multivariate Student t densities."""

    shares: Array  # (components,)
    centres: Array  # (components, dimensions)
    bases: Array  # (components, dimensions, dimensions): square roots of the scale matrices
    dfs: Array  # (components,)

    def __len__(self) -> int:
        return len(self.shares)

    @cached_property
    def inverses(self) -> Array:
        # Rows are balanced first: parameters may differ in scale by many orders.
        norms = np.linalg.norm(self.bases, axis=2)
        return np.asarray(np.linalg.inv(self.bases / norms[..., None]) / norms[:, None])

    @cached_property
    def _log_constants(self) -> Array:
        size, dfs = self.centres.shape[1], self.dfs
        log_t = special.gammaln((dfs + size) / 2) - special.gammaln(dfs / 2) - size / 2 * np.log(np.pi * dfs)
        return np.asarray(np.log(self.shares) - np.linalg.slogdet(self.bases)[1] + log_t)

    def whitened(self, component: int, points: Array) -> Array:
        """(dimensions, points), in the component's own basis."""
        return np.asarray(self.inverses[component] @ (points - self.centres[component]).T)

    def distances(self, points: Array) -> Array:
        """Squared Mahalanobis distances, (components, points)."""
        return np.stack([np.einsum("in,in->n", z := self.whitened(k, points), z) for k in range(len(self))])

    def log_terms(self, distances: Array) -> Array:
        """Each component's share times its density, as logs."""
        size, dfs = self.centres.shape[1], self.dfs[:, None]
        return np.asarray(self._log_constants[:, None] - (dfs + size) / 2 * np.log1p(distances / dfs))

    def log_density(self, points: Array) -> Array:
        parts = np.array_split(points, 1 + len(points) // 2048)
        return np.concatenate([log_sum_exp(self.log_terms(self.distances(part)), axis=0) for part in parts])

    def nearest(self, points: Array) -> Array:
        """The component that each point most likely came from."""
        return np.asarray(self.log_terms(self.distances(points)).argmax(axis=0))

    def draw(self, uniforms: Array) -> Array:
        """One point for each row of (points, dimensions + EXTRA_UNIFORMS) uniform numbers."""
        chosen, normals = select(self.shares, uniforms[:, 0]), special.ndtri(uniforms[:, 1:])
        points = np.empty((len(uniforms), self.centres.shape[1]))
        for k in np.unique(chosen):
            own = normals[rows := np.flatnonzero(chosen == k)]
            radii = np.exp(np.interp(own[:, :1], *_log_radii(float(self.dfs[k]))))
            points[rows] = self.centres[k] + (radii * own[:, 1:]) @ self.bases[k].T
        return points

    def take(self, index: Array) -> "StudentMixture":
        shares = self.shares[index]
        return StudentMixture(shares / shares.sum(), self.centres[index], self.bases[index], self.dfs[index])


@dataclass(frozen=True)
class WeightedSample:
    points: Array
    log_densities: Array  # the target's log density
    log_weights: Array

    @property
    def log_mean(self) -> float:
        """A rough log evidence."""
        return float(log_sum_exp(self.log_weights) - np.log(len(self.log_weights)))


class Proposal:
    def __init__(self, target: Target, found: SearchResult, rng: np.random.Generator) -> None:
        self.target, self.rng, self.modes = target, rng, found.modes
        self.df = usual_df(target.dimensions)
        self.fitted = self._around(found)
        self.outskirts = self.cloud(found.warm)
        self.samples: list[WeightedSample] = []
        self.efficiency = 0.0  # effective draws for each draw, when last measured

    @property
    def mixture(self) -> StudentMixture:
        parts = [(1.0, self.fitted), (DEFENSIVE_SHARE, self._defensive())]
        parts += [(MODES_SHARE, self.at(self.modes))] if len(self.modes) > 1 else []
        return blend(*parts, *([(OUTSKIRTS_SHARE, self.outskirts)] if self.outskirts else []))

    def include(self, found: SearchResult) -> None:
        """Make room for mass that another search has found."""
        self.modes = distinct(self.modes, found.modes)
        self.fitted = blend((2.0, self.fitted), (1.0, self._around(found)))
        self.samples = []  # their weights knew nothing of it

    def reach(self, around: StudentMixture) -> None:
        """Give a small, fixed part of the proposal to this density."""
        self.outskirts = blend((2.0, self.outskirts), (1.0, around)) if self.outskirts else around

    def adapt(self, tolerance: float, free_draws: int, fewest_rounds: int = 1, fewest_draws: int = 256) -> None:
        """Improve until sampling to the tolerance would cost less than improving has, or only `free_draws`."""
        cheap = min(4e6 / self.target.cost, max(self.target.spare, 0) / 8)
        size = 2 ** int(np.clip(np.log2(cheap + 1), np.log2(fewest_draws), 11))
        size, spent = max(size, 2 ** int(np.log2(min(4 * self.target.dimensions**2, self.target.allowed / 16) + 1))), 0
        for rounds in range(1, MOST_EM_ROUNDS + 1):
            mixture = self.mixture
            points = mixture.draw(sobol.uniforms(self.rng, size, self.target.dimensions + EXTRA_UNIFORMS))
            log_densities = self.target(points)
            log_weights = log_densities - mixture.log_density(points)
            spent, self.efficiency = spent + size, effective_size(log_weights) / size
            self.samples.append(WeightedSample(points, log_densities, log_weights))
            if not self.efficiency:
                return
            self.target.estimate = self.samples[-1].log_mean, float(np.sqrt(abs(1 / self.efficiency - 1) / size))
            needed = 2 * (1 / self.efficiency - 1) / tolerance**2
            tame = self.efficiency > 0.6 or pareto_k(log_weights) < 0.7
            done = rounds >= fewest_rounds and tame and needed < max(free_draws, 3 * spent)
            self.refit(grow=not done and rounds + len(self.samples) > 2)
            if done or self.target.spare < self.target.allowed / 2:
                return
            size = min(2 * size, 2**14) if rounds % 3 == 0 else size

    def refit(self, grow: bool) -> None:
        points, weights = self._pooled()
        size, effective = self.target.dimensions, 1 / np.square(weights).sum()
        room = int(min(MOST_COMPONENTS, effective / (size * (size + 1) / 4 + 4 * size + 10))) - len(self.fitted)
        if grow and room > 0:
            self.fitted = self._grown(min(room, max(2, len(self.fitted) // 2)))
        for _ in range(1 if len(self.fitted) == 1 else 3):
            self.fitted = _em_step(self.fitted, points, weights)
        if len(self.fitted) == 1:
            self.fitted = self._with_best_tails()

    def _around(self, found: SearchResult) -> StudentMixture:
        mixture, cloud = self.at(found.modes.within(10.0)), self.cloud(found.particles)
        return blend((1.0, mixture), (1.0, cloud)) if cloud else mixture

    def cloud(self, particles: Array) -> StudentMixture | None:
        """A rough density of these particles, if enough of them differ."""
        if len(particles) == 0 or len(np.unique(particles, axis=0)) <= 2 * self.target.dimensions:
            return None
        weights = np.full(len(particles), 1 / len(particles))
        cloud = StudentMixture(np.ones(1), *_moments(particles), np.full(1, self.df))
        count = int(np.clip(len(particles) / (4 * self.target.dimensions + 10), 1, 5))
        seeds = particles[self.rng.choice(len(particles), count, replace=False)] if count > 1 else cloud.centres
        cloud = replace(cloud.take(np.zeros(count, dtype=int)), centres=seeds)
        for _ in range(5):
            cloud = _em_step(cloud, particles, weights)
        return cloud

    def at(self, modes: Modes) -> StudentMixture:
        # Laplace's masses may be far off, so the shares are evened out.
        return StudentMixture(
            normalised(modes.log_masses / 2), modes.centres, modes.bases, np.full(len(modes), self.df)
        )

    def _defensive(self) -> StudentMixture:
        fitted = self.fitted
        centre = fitted.shares @ fitted.centres
        columns = np.concatenate([fitted.bases, (fitted.centres - centre)[..., None]], axis=2)
        basis = triangular_factor(np.hstack(list(np.sqrt(fitted.shares)[:, None, None] * columns)).T).T
        return StudentMixture(np.ones(1), centre[None], 1.5 * basis[None], np.full(1, 2.0))

    def _pooled(self) -> tuple[Array, Array]:
        """Recent samples, each counted by its effective size, with their few largest weights levelled."""
        samples = [sample for sample in self.samples[-6:] if np.isfinite(sample.log_weights.max())]
        weights = []
        for sample in samples:
            effective, finite = (
                effective_size(sample.log_weights),
                np.sort(sample.log_weights[sample.log_weights > -np.inf]),
            )
            few = 2 * self.target.dimensions + int(np.sqrt(len(finite)))
            cap = finite[-min(len(finite), few if effective < few else 2)]
            weights.append(effective * normalised(np.minimum(sample.log_weights, cap)))
        points, pooled = np.vstack([sample.points for sample in samples]), np.concatenate(weights)
        pooled /= pooled.sum()
        most = max(MOST_FITTED, 20 * self.target.dimensions**2)
        # Thinning that keeps every heavy point, and the sum of the weights.
        chance = np.minimum(pooled * most, 1.0) if len(points) > most else (pooled > 0) * 1.0
        kept = self.rng.random(len(points)) < chance
        return points[kept], normalised(np.log(pooled[kept] / chance[kept]))

    def _grown(self, count: int) -> StudentMixture:
        """New components at points picked by what they add to the variance, shaped like their nearest neighbours."""
        last = self.samples[-1]
        seeds = last.points[np.unique(resample(normalised(1.5 * last.log_weights), count, self.rng))]
        new = self.fitted.take(self.fitted.nearest(seeds))
        new = StudentMixture(np.full(len(seeds), 1 / len(seeds)), seeds, 0.8 * new.bases, np.full(len(seeds), self.df))
        return blend((len(self.fitted), self.fitted), (len(seeds), new))

    def _with_best_tails(self) -> StudentMixture:
        """The degrees of freedom and size that would have given the last sample the least variance."""
        sample, fitted, wide = self.samples[-1], self.fitted, self._defensive()
        if self.efficiency < 0.3:
            return fitted
        distances = fitted.distances(sample.points)
        floor = np.log(DEFENSIVE_SHARE) + wide.log_density(sample.points)

        def variance(candidate: tuple[float, float]) -> float:
            df, scale = candidate
            tried = replace(fitted, bases=fitted.bases * scale, dfs=np.full(1, df))
            density = np.logaddexp(tried.log_terms(distances / scale**2)[0], floor)
            return float(log_sum_exp(sample.log_weights + sample.log_densities - density))

        dfs = self.df * np.array([0.7, 1.5, 3.0, 6.0])
        df, scale = min(((f, s) for f in dfs for s in (1.0, np.sqrt(1 - 2 / f))), key=variance)
        return replace(fitted, bases=fitted.bases * scale, dfs=np.full(1, df))


def with_tails(
    target: Target, mixture: StudentMixture, log_evidence: float, rng: np.random.Generator
) -> StudentMixture:
    """A t density reaches far only in all directions at once, so it starves a tail along a single parameter, such as
    the log of an sd that may be 0. Move a few draws far along each parameter, and see where they weigh much.
    """
    size, main = target.dimensions, mixture.take(np.argsort(mixture.shares)[-1:])
    units = main.bases[0] / np.linalg.norm(main.bases[0], axis=1, keepdims=True)
    units = np.vstack([units, -units])
    steps = units @ main.bases[0].T  # one sd of a parameter, with the others following as they are correlated
    near = rng.standard_normal((TAIL_PROBES, size))
    across = near - (units @ near.T)[..., None] * units[:, None]
    points = (main.centres + (across + TAIL_SDS * units[:, None]) @ main.bases[0].T).reshape(-1, size)
    log_weights = (target(points) - mixture.log_density(points)).reshape(len(units), -1)
    excess = log_sum_exp(log_weights, axis=1) - log_evidence - np.log(TAIL_PROBES * HEAVY_WEIGHT)
    long = np.argsort(-excess, kind="stable")[: min(MOST_TAILS, (excess > 0).sum())]
    if not len(long):
        return mixture
    centres = main.centres + 0.8 * TAIL_SDS * steps[long]
    bases = main.bases + steps[long, :, None] * units[long, None]
    return blend((1.0, mixture), (NEW_SHARE * len(long) ** 0.5, _evenly(centres, bases)))


def with_ridges(
    target: Target, mixture: StudentMixture, sample: WeightedSample, extrema: Array, rng: np.random.Generator
) -> StudentMixture:
    """Where a scan met a narrow peak or trough, a thin ridge may run across it: a signal that sits on one row suits
    that row at some height, if not at the scan's. Each may hold too little to count as a mode, and all together much.

    So sample each such place, with the other parameters spread as the posterior has them and as the prior does, and
    keep those densities that find mass which the proposal would hardly draw from.
    """
    affordable = int(min(target.spare / 16, target.effort * RIDGES_COST / target.cost) / (2 * RIDGE_DRAWS))
    extrema = extrema[np.argsort(-extrema[:, 3], kind="stable")]
    extrema = extrema[extrema[:, 2] > 0][: max(min(affordable, 8 * MOST_RIDGES), 0)]
    if not len(extrema):
        return mixture
    size, log_evidence = target.dimensions, sample.log_mean
    posterior = sample.points[resample(normalised(sample.log_weights), 1024, rng)]
    quartiles = np.quantile(target.from_prior(64, rng)[0], [0.25, 0.5, 0.75], axis=0)
    spreads = _moments(posterior), (quartiles[1:2], np.diag(0.75 * (quartiles[2] - quartiles[0]) + 1e-100)[None])
    axes, middles, widths = np.tile(extrema[:, :3], (2, 1)).T
    centres, bases = (np.concatenate(part).repeat(len(extrema), axis=0) for part in zip(*spreads, strict=True))
    each, axes = np.arange(len(axes)), axes.astype(int)
    covariances = bases @ bases.transpose(0, 2, 1)
    covariances[each, axes], covariances[each, :, axes] = 0.0, 0.0
    covariances[each, axes, axes], centres[each, axes] = widths**2, middles
    sds = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))[..., None] + 1e-300
    correlations = np.nan_to_num(covariances / sds / sds.transpose(0, 2, 1))
    ridges = _evenly(centres, sds * np.linalg.cholesky(correlations + 1e-6 * np.eye(size)))
    unit = _evenly(np.zeros((1, size)), np.eye(size)[None])
    offsets = unit.draw(sobol.uniforms(rng, RIDGE_DRAWS, size + EXTRA_UNIFORMS))
    points = (centres[:, None] + offsets @ ridges.bases.transpose(0, 2, 1)).reshape(-1, size)
    log_densities = target(points) - log_evidence
    own = unit.log_density(offsets) - np.linalg.slogdet(ridges.bases)[1][:, None]
    weights = np.exp(np.minimum(log_densities - mixture.log_density(points), 50)).reshape(own.shape)
    masses = np.exp(np.minimum(log_densities.reshape(own.shape) - own, 50)) * (weights > 2 * HEAVY_WEIGHT)
    added = np.nan_to_num(masses * weights).mean(axis=1)
    gaps = np.argsort(-added, kind="stable")[: min(MOST_RIDGES, (added > LEAST_ADDED_VARIANCE).sum())]
    if not len(gaps):
        return mixture
    shares = np.clip(4 * np.nan_to_num(masses[gaps]).mean(axis=1), NEW_SHARE / 8, 4 * NEW_SHARE)
    return blend((1.0, mixture), (min(1.0, 1 / shares.sum()), replace(ridges.take(gaps), shares=shares)))


def with_patches(
    target: Target, mixture: StudentMixture, sample: WeightedSample, peaks: Array, rng: np.random.Generator
) -> tuple[StudentMixture, float]:
    """The variance of the weights comes from where posterior² / proposal is large.

    Maximise that from a sample's heaviest and outermost points and from these `peaks`, put a component on each maximum,
    and go on from either side of those. So a thin curved ridge is followed to its ends. Gives also the share of the
    posterior in the last gaps, if work ran out there.
    """
    size, log_evidence, left = target.dimensions, sample.log_mean, 0.0
    posterior = sample.points[resample(normalised(sample.log_weights), 1024, rng)]
    spread = posterior.std(axis=0) + 1e-300
    points = np.vstack([peaks, sample.points[np.argsort(sample.log_weights)[-256:]]])
    beside = _past_the_ends(mixture, posterior, spread)

    def tilt(at: Array, log_densities: Array) -> Array:
        # Weights count only up to a ceiling, so that maxima lie where most of a gap's mass is, and not far beyond.
        ceiling = log_densities - log_evidence - np.log(UNSEEN_WEIGHT)
        return np.asarray(log_densities - np.logaddexp(mixture.log_density(at), ceiling) - 2 * log_evidence)

    for _ in range(MOST_PATCH_ROUNDS):
        starts = np.vstack([beside, _heavy_and_apart(target, mixture, points, log_evidence)])
        if not len(starts):
            return mixture, 0.0
        if target.spare < max(target.allowed / 3, 200 * len(starts) * stencil_size(size)):
            break
        widths = 0.3 / np.linalg.norm(mixture.inverses[mixture.nearest(starts)], axis=1)
        maxima = optimise(target, starts, widths, tilt=tilt)
        weights = np.exp(maxima.log_densities - target(maxima.centres) + log_evidence) if len(maxima) else np.zeros(0)
        gaps = np.flatnonzero((weights > 2 * HEAVY_WEIGHT) & (maxima.log_masses > np.log(LEAST_ADDED_VARIANCE)))[
            :PATCH_STARTS
        ]
        if not len(gaps):
            return mixture, 0.0
        maxima, masses = maxima.take(gaps), np.exp(maxima.log_masses[gaps]) / weights[gaps]
        shares, left = (
            np.clip(4 * masses, NEW_SHARE / 8, NEW_SHARE),
            float(np.exp(maxima.log_masses).sum() / UNSEEN_WEIGHT),
        )
        patches = replace(_evenly(maxima.centres, 1.2 * maxima.bases), shares=shares)
        mixture = blend((1.0, mixture), (1.0, patches))
        offsets = ONWARD_SDS * _longest_axes(maxima.bases, spread)
        beside = np.vstack([maxima.centres + offsets, maxima.centres - offsets])
    return mixture, left


def blend(*parts: tuple[float, StudentMixture]) -> StudentMixture:
    shares = np.concatenate([share * part.shares for share, part in parts])
    rest = (np.concatenate([getattr(part, name) for _, part in parts]) for name in ("centres", "bases", "dfs"))
    return StudentMixture(shares / shares.sum(), *rest)


def usual_df(dimensions: int) -> float:
    """The degrees of freedom that a new component starts with."""
    return float(max(7, dimensions))


@cache
def _log_radii(df: float) -> tuple[Array, Array]:
    """A table of log √(ν/χ²) against the normal quantile: good to 1e-6, and far quicker than inverting χ²."""
    normals = np.linspace(-6.5, 6.5, 1301)
    return normals, -0.5 * np.log(special.chdtri(df, special.ndtr(normals)) / df)


def _moments(points: Array) -> tuple[Array, Array]:
    """The mean and a square root of the covariance, which is regular even if the points are few."""
    centre, sds = points.mean(axis=0), points.std(axis=0)
    spread = np.vstack(
        [(points - centre) / np.sqrt(len(points)), np.diag(1e-3 * sds + 1e-12 * np.abs(centre) + 1e-100)]
    )
    return centre[None], triangular_factor(spread).T[None]


def _em_step(mixture: StudentMixture, points: Array, weights: Array) -> StudentMixture:
    """One step of EM. A component moves only as far as its points can tell apart from noise (James-Stein)."""
    size = points.shape[1]
    terms = mixture.log_terms(mixture.distances(points))
    owned = np.exp(terms - log_sum_exp(terms, axis=0)) * weights
    shares = owned.sum(axis=1)
    kept = np.flatnonzero(shares > 3e-4 * shares.max())
    centres, bases = mixture.centres.copy(), mixture.bases.copy()
    for k in kept.tolist():
        near = np.flatnonzero(owned[k] > 1e-7 * shares[k])
        own, z = owned[k, near] / shares[k], mixture.whitened(k, points[near])
        noise = np.square(own).sum()
        mean = z @ own
        mean *= _shrinkage(mean @ mean, size * noise)
        z = z - mean[:, None]
        excess = (z * own) @ z.T - np.eye(size)
        trust = min(_shrinkage(np.square(excess).sum(), size * (size + 1) * noise), 1 / (1 + (size + 2) * noise))
        scales, axes = np.linalg.eigh(np.eye(size) + trust * excess)
        centres[k] += mixture.bases[k] @ mean
        bases[k] = mixture.bases[k] @ (axes * np.sqrt(np.clip(scales, 1e-4, 1e4)))[:, ::-1]
    return StudentMixture(shares, centres, bases, mixture.dfs).take(kept)


def _shrinkage(signal: float, noise: float) -> float:
    return max(0.0, 1 - noise / signal) if signal > 0 else 0.0


def _past_the_ends(mixture: StudentMixture, posterior: Array, spread: Array) -> Array:
    """Points a little beyond the draws that are outermost in some parameter, the way that the posterior runs there."""
    ends = posterior[np.unique(np.r_[posterior.argmin(axis=0), posterior.argmax(axis=0)])]
    outwards = (ends - posterior.mean(axis=0)) / spread
    farthest = np.argsort(-np.square(outwards).sum(axis=1), kind="stable")[:PATCH_STARTS]
    ends, outwards = ends[farthest], outwards[farthest]
    axes = _longest_axes(mixture.bases[mixture.nearest(ends)], spread)
    return np.asarray(ends + ONWARD_SDS * axes * np.sign((axes / spread * outwards).sum(axis=1, keepdims=True)))


def _longest_axes(bases: Array, spread: Array) -> Array:
    """One sd along each component's longest axis, measured against the spread of the whole posterior."""
    directions, lengths, _ = np.linalg.svd(bases / spread[:, None])
    return np.asarray(directions[..., 0] * lengths[:, :1] * spread)


def _heavy_and_apart(target: Target, mixture: StudentMixture, points: Array, log_evidence: float) -> Array:
    """The heaviest point near each component, for the few components where that is heaviest."""
    log_weights = target(points) - mixture.log_density(points) - log_evidence
    order = np.argsort(-log_weights, kind="stable")[: (log_weights > np.log(HEAVY_WEIGHT / 2)).sum()]
    if not len(order):
        return points[order]
    firsts = np.unique(mixture.nearest(points[order]), return_index=True)[1]
    return np.asarray(points[order[np.union1d(np.sort(firsts)[: PATCH_STARTS - 2], np.arange(min(2, len(order))))]])


def _evenly(centres: Array, bases: Array) -> StudentMixture:
    count, size = centres.shape
    return StudentMixture(np.full(count, 1 / count), centres, bases, np.full(count, usual_df(size)))
