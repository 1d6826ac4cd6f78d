"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012, Scandinavian Journal of Statistics 39).

Each round draws from the proposal. The points of all rounds are then weighted as if they came from the mixture of all
those proposals, w = p / Σ n_t q_t, so that no call is wasted, and the proposal is fitted to them again by EM. Where a
component's weights are too uneven to fit it, a power of them is used, and it moves only part of the way. It grows
into mass that joins its own, but cannot find a separate mode.
"""

from dataclasses import dataclass, field

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference import sobol
from bayesflow.inference.costly.target import CostlyTarget
from bayesflow.inference.costly.transport import MapMixture, TriangularMap, fit_map
from bayesflow.inference.optimise import Modes, optimise
from bayesflow.inference.pmc import EXTRA_UNIFORMS, WeightedSample
from bayesflow.inference.weights import effective_size, log_sum_exp, normalised, resample

WHOLE_SHARE = 1 / 64  # of the draws, which cover the whole prior
MOST_ROUNDS, POOLED_ROUNDS, LARGEST_ROUND = 30, 6, 3072
FITTED_A_DIMENSION = 150  # points in the fit of one component
MOST_SPLITS, FLAT_KURTOSIS = 12, 2.0
SLIGHT_NATS = 14.0  # below the evidence, where a component is dropped
GOOD, ENOUGH, POOR = 0.6, 0.4, 0.25  # effective draws for each draw: to be left as it is, not split, and not trusted
HEAVY = 8.0  # times the mean: a weight that shows a gap
NEW_SHARE, WIDENING = 0.01, 1.2  # of a component that is put there
FEW_COMPONENTS = 3


@dataclass
class Round:
    proposal: MapMixture
    points: Array
    log_densities: Array
    log_pooled: Array  # log Σ n_t q_t at the points, over the rounds that are pooled


@dataclass
class Adaptation:
    target: CostlyTarget
    whole: TriangularMap  # as wide as the prior
    rng: np.random.Generator
    maps: list[TriangularMap] = field(default_factory=list)
    log_masses: Array = field(default_factory=lambda: np.zeros(0))  # of the posterior, that each map stands for
    rounds: list[Round] = field(default_factory=list)
    efficiency: float = 0.0  # of the last round
    splits: int = 0
    spent: int = 0  # on the rounds that called for a new fit
    settled: bool = True
    grown: bool = False  # it has had to follow the posterior into places where it had no component

    @property
    def proposal(self) -> MapMixture:
        """A slight component has more than its share, so that its mass is measured well."""
        if not self.maps:
            return MapMixture(np.ones(1), (self.whole,))
        evened = 0.2 if self.settled else 0.5
        shares = (1 - evened) * normalised(self.log_masses) + evened * normalised(self.log_masses / 4)
        return MapMixture(np.r_[(1 - WHOLE_SHARE) * shares, WHOLE_SHARE], (*self.maps, self.whole))

    @property
    def pooled(self) -> WeightedSample:
        points, log_densities, log_pooled = (
            np.concatenate([getattr(own, name) for own in self.rounds])
            for name in ("points", "log_densities", "log_pooled")
        )
        return WeightedSample(points, log_densities, log_densities - log_pooled + np.log(len(points)))

    def include(self, modes: Modes) -> None:
        """Laplace's masses may be far off, so each mode starts with a share that will measure it."""
        self.maps += map(TriangularMap.normal, modes.centres, modes.bases)
        total = log_sum_exp(np.r_[self.log_masses, modes.log_masses])
        self.log_masses = np.r_[self.log_masses, np.maximum(modes.log_masses, total - np.log(4 * len(self.maps)))]

    def add(self, proposal: MapMixture, points: Array, log_densities: Array) -> None:
        def counted(own: Round, at: Array) -> Array:
            return np.asarray(np.log(len(own.points)) + own.proposal.log_density(at))

        new = Round(proposal, points, log_densities, np.zeros(0))
        self.rounds.append(new)
        stale = [new]
        if len(self.rounds) > POOLED_ROUNDS:
            stale = self.rounds = self.rounds[-POOLED_ROUNDS // 2 - 1 :]
        else:
            for own in self.rounds[:-1]:
                own.log_pooled = np.logaddexp(own.log_pooled, counted(new, own.points))
        for own in stale:
            own.log_pooled = log_sum_exp(np.stack([counted(other, own.points) for other in self.rounds]), axis=0)

    def draw(self, count: int) -> WeightedSample:
        proposal = self.proposal
        points = proposal.draw(sobol.uniforms(self.rng, count, self.target.dimensions + EXTRA_UNIFORMS))
        log_densities = self.target(points)
        self.add(proposal, points, log_densities)
        log_weights = log_densities - proposal.log_density(points)
        self.efficiency = effective_size(log_weights) / count
        self.target.estimate = (
            self.pooled.log_mean,
            effective_size(self.pooled.log_weights) ** -0.5 if self.efficiency else np.nan,
        )
        return WeightedSample(points, log_densities, log_weights)

    def adapt(self, wanted: float, kept: float, rounds: int = MOST_ROUNDS) -> None:
        """Until rounds show nothing to mend, or mending costs more than it saves of `wanted` effective draws.

        So many points are `kept` for what follows.
        """
        size, calm, efficiencies = self.target.dimensions, 0, list[float]()
        count = 64 * size + 128
        self.settled = False
        for _ in range(rounds):
            count = int(min(max(count, 24 * (size + 1) * len(self.maps)), max(LARGEST_ROUND, 128 * size)))
            if self.target.spare - count < kept:
                return
            sample = self.draw(count)
            efficiencies.append(self.efficiency)
            if self.efficiency > GOOD and not self.spent:
                self.settled = True
                return
            if self.efficiency < POOR / 4 and not self.spent:
                self.anneal(kept)
            self.spent += count
            limit = self.pooled.log_mean + np.log(HEAVY / np.clip(2 * self.efficiency, 0.25, 1))
            heavy = np.flatnonzero(sample.log_weights > limit)
            calm = 0 if len(heavy) else calm + 1
            stalled = len(efficiencies) > 7 and np.median(efficiencies[-3:]) < 1.1 * np.median(efficiencies[-6:-3])
            cheap = self.efficiency > POOR and wanted * (1 / self.efficiency - 1 / GOOD) < self.spent
            self.settled = calm >= (2 if self.spent > 4 * count else 1) and (
                cheap or bool(stalled and self.efficiency > 0.03)
            )
            self.refit(split=not self.settled and self.spent > count and self.efficiency < ENOUGH)
            if self.settled:
                return
            if len(heavy) and self.spent > count:
                self.reach(sample.points[heavy[np.argsort(-sample.log_weights[heavy])]], HEAVY, 3)
            count = int(1.25 * count)

    def log_weights(self, points: Array, log_densities: Array) -> Array:
        """Over the mean weight."""
        return np.asarray(log_densities - self.proposal.log_density(points) - self.pooled.log_mean)

    def reach(self, points: Array, heavy: float, most: int) -> None:
        """Put a component, of the curvature there, beside each point in turn that still weighs so much."""
        log_densities, useless = self.target(points), 0  # those calls have been made
        for _ in range(most):
            left = self.log_weights(points, log_densities) > np.log(heavy)
            points, log_densities = points[left], log_densities[left]
            if not len(points) or useless > 2 or self.target.spare < self.target.allowed / 4:
                return
            nearest = self.maps[self.proposal.log_terms(points[:1])[:-1].argmax()]
            local = optimise(self.target, points[:1], nearest.widths(points[0]), steps=2)
            if len(local) and local.log_masses[0] > self.pooled.log_mean - SLIGHT_NATS / 1.5:
                self.maps.append(TriangularMap.normal((local.centres[0] + points[0]) / 2, WIDENING * local.bases[0]))
                self.grown = True
                share = np.clip(local.log_masses[0] - log_sum_exp(self.log_masses), np.log(NEW_SHARE), np.log(0.2))
                self.log_masses = np.r_[self.log_masses, log_sum_exp(self.log_masses) + share]
            else:
                useless += 1
            points, log_densities = points[1:], log_densities[1:]

    def anneal(self, kept: float) -> None:
        """Where a mode's curvature says little of its mass, close in on that from the whole prior too."""
        size = self.target.dimensions
        outside = Adaptation(self.target, self.whole, self.rng, [self.whole], np.zeros(1))
        for _ in range(MOST_ROUNDS):
            if self.target.spare < 2 * kept + self.target.allowed / 2:
                break
            outside.draw(48 * size + 64)
            outside.refit(split=False)
            if effective_size(outside.pooled.log_weights) > 4 * size + 10:
                break
        if outside.rounds and outside.pooled.log_mean > self.pooled.log_mean - SLIGHT_NATS / 2:
            self.maps, self.log_masses = [*self.maps, *outside.maps], np.r_[self.log_masses, outside.log_masses]
            for own in outside.rounds[-3:]:
                self.add(own.proposal, own.points, own.log_densities)

    def refit(self, split: bool) -> None:
        pooled = self.pooled
        near = effective_size(pooled.log_weights) > 20 * self.target.dimensions
        used = pooled.log_weights > (pooled.log_mean - SLIGHT_NATS if near else -np.inf)
        if not used.any():
            return
        points, log_weights, log_densities = pooled.points[used], pooled.log_weights[used], pooled.log_densities[used]
        for step in range(2 if split or len(self.maps) < 4 else 1):
            terms = self.proposal.log_terms(points)
            if near and not step:
                terms = self._pruned(terms, log_weights + log_densities)
            # The variance of the weights comes from where the proposal is too thin, so such points count for more.
            excess = (log_densities - log_sum_exp(terms, axis=0) - pooled.log_mean).clip(0, np.log(30))
            owned = terms[:-1] - log_sum_exp(terms[:-1], axis=0)
            maps, seen = list(self.maps), [effective_size(own + log_weights - log_densities) for own in terms[:-1]]
            if split and not step and (halves := self._halves(points, log_weights, excess, owned)):
                k, side = halves
                maps, seen = [*maps, maps[k]], [*seen, seen[k] / 2]
                owned = np.vstack([owned, owned[k] - np.logaddexp(0, -side)])
                owned[k] -= np.logaddexp(0, side)
                self.splits += 1
            masses = log_sum_exp(owned + log_weights + excess / 2, axis=1) - np.log(len(used))
            kept = np.flatnonzero(masses > masses.max() - SLIGHT_NATS)
            self.maps = [self._fitted(maps[k], points, log_weights + excess / 2, owned[k], seen[k]) for k in kept]
            self.log_masses = masses[kept]

    def _pruned(self, terms: Array, log_squares: Array) -> Array:
        """Drop components while that adds little to the weights' second moment. Gives the terms of the rest."""
        top = terms.max(axis=0)
        densities, squares, shares = np.exp(terms - top), normalised(log_squares - top), self.proposal.shares
        kept = np.arange(len(terms))
        while len(kept) > FEW_COMPONENTS + 1:
            total = densities[kept].sum(axis=0)
            without = (1 / np.maximum(total - densities[kept[:-1]], 1e-300)) @ squares
            rises = without * (1 - shares[kept[:-1]] / shares[kept].sum()) / (squares @ (1 / total))
            if rises.min() > 1 + 0.004 * len(kept):
                break
            kept = np.delete(kept, rises.argmin())
        self.maps, self.log_masses = [self.maps[k] for k in kept[:-1]], self.log_masses[kept[:-1]]
        return np.asarray(terms[kept] - np.log(shares[kept].sum()))

    def _halves(self, points: Array, log_weights: Array, excess: Array, owned: Array) -> tuple[int, Array] | None:
        """The component that adds most to the variance, and the log odds that a point is on the side where it does."""
        effective = np.array([effective_size(own + log_weights) for own in owned])
        variances = log_sum_exp(owned + log_weights + np.log(np.expm1(excess) + 1e-9), axis=1)
        variances[effective < 20 * (self.target.dimensions + 1)] = -np.inf
        if self.splits >= MOST_SPLITS or variances.max() == -np.inf:
            return None
        k = int(variances.argmax())
        weights, heavy = normalised(owned[k] + log_weights), normalised(owned[k] + log_weights + 2 * excess)
        x = (points - weights @ points) / self.maps[k].sds
        # Two humps, or a flat top, show as a low kurtosis.
        across = x @ np.hstack([np.eye(x.shape[1]), np.linalg.eigh((x.T * weights) @ x)[1]])
        across /= np.sqrt(weights @ across**2 + 1e-300)
        if (kurtosis := weights @ np.square(np.square(across))).min() < FLAT_KURTOSIS:
            return k, 8 * across[:, kurtosis.argmin()]
        along = x @ (heavy @ x)
        return k, 4 * (along / np.sqrt(weights @ along**2 + 1e-300) - 0.5)

    def _fitted(
        self, old: TriangularMap, points: Array, log_weights: Array, owned: Array, seen: float
    ) -> TriangularMap:
        """`seen` is how many of the points are worth as much as draws of the old map."""
        size, power = self.target.dimensions, 1.0
        needed, log_weights = min(8 * size + 10, seen / 4), log_weights - log_weights.max()
        while (effective := effective_size(power * log_weights + owned)) < needed and power > 1e-9:
            power *= 0.7
        if effective < 2 * size + 4:
            return old
        weights = normalised(power * log_weights + owned)
        count = FITTED_A_DIMENSION * (size + 2)
        chosen, counts = np.unique(resample(weights, count, self.rng), return_counts=True)
        return fit_map(points[chosen], counts / count, min(effective, count))
