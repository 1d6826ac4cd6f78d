"""The search for a costly function's modes, and the proposal that it builds on the way.

No weight can show a mode that the proposal never draws from. So climbs from draws of the prior must keep ending where
it does draw, until so many in a row have done so, and a line along each axis must show no peak that it lacks. A narrow
peak to which no slope leads, or very few draws, is still missed.
"""

from collections.abc import Callable

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.coordinates import robust_sd
from bayesflow.inference.costly.adaptation import MOST_ROUNDS, Adaptation
from bayesflow.inference.costly.climbs import Box, Ends, climb
from bayesflow.inference.costly.target import CostlyTarget
from bayesflow.inference.costly.transport import TriangularMap
from bayesflow.inference.optimise import DIFFERENCE, Modes, distinct, optimise, rescaled, stencil_size
from bayesflow.inference.weights import normalised

FEWEST_CLIMBS = 64  # in a row that find nothing
CLIMBS_AT_ONCE = 64
SAME_NATS, MOST_ALONE = 0.5, 0.1  # within which two peaks may be one; and the share of climbs that may meet a new one
LINE_POINTS, MOST_LINE_POINTS = 48, 3000
RUGGED = 3  # times as long a search, where there are many peaks
FEWEST_POSSIBLE = 8  # draws of the prior that make the data possible
OUT_OF_REACH = 20.0  # times the mean weight
NEGLIGIBLE_NATS, SLIGHT_SHARE = 20.0, 1e-3  # of a mode, against the evidence: not worth a component, and not a find
FEWEST_EFFECTIVE, FEWEST_DRAWS = 1000, 512
FIRST_ROUNDS = 3  # of adaptation, before the search goes on
MOST_BARREN, MOST_ON_THE_WAY = 2, 16  # after one set of climbs: tries that find no new mode, and other components
TOO_MANY_PEAKS = "the likelihood has more peaks than could be searched"
UNSEARCHED = "the calls ran out before the search for further modes was done"


class Search:
    def __init__(self, target: CostlyTarget, tolerance: float, rng: np.random.Generator) -> None:
        self.target, self.rng, self.modes, self.climbs = target, rng, Modes.none(target.dimensions), 0
        self.wanted = max(FEWEST_EFFECTIVE, 0.5 / tolerance**2)  # effective draws; quasi-random ones do better
        self.needed = max(FEWEST_DRAWS, 1 / tolerance**2)  # the points that must be left to sample with
        draws = target.from_prior(256, rng)[0]
        self.spread = np.array([robust_sd(axis, 1.0) for axis in draws.T])
        self.adaptation = Adaptation(target, TriangularMap.normal(np.median(draws, axis=0), np.diag(self.spread)), rng)
        self.starts, self.heights = draws[:0], np.zeros(0)  # draws that make the data possible, and their log densities
        self.outlying, self.untried = np.zeros((2, 0), dtype=bool)
        self.noise = 0.0  # the sd of the function's own error

    @property
    def multimodal(self) -> bool:
        return len(self.modes.within(NEGLIGIBLE_NATS)) > 1

    def start(self) -> bool:
        """Find a first mode, from the best draws of the prior. False if all of them make the data impossible."""
        target, size = self.target, self.target.dimensions
        count = int(min(target.effort * (2048 if size <= 2 else 512), max(target.spare / 8, 16)))
        self._draw_starts(count)
        while len(self.starts) < FEWEST_POSSIBLE and 8 * count < target.spare:
            self._draw_starts(count := 2 * count)
        if not len(self.starts):
            return False
        best = np.argsort(-self.heights, kind="stable")[: int(np.clip(48 / stencil_size(size), 1, 8))]
        self.noise = self._noise_at(self.starts[best[0]])
        self.modes = self._newton(self.starts[best], 0.1 * self.spread)
        if not len(self.modes):
            self.modes = Modes(self.starts[best[:1]], np.diag(0.1 * self.spread)[None], self.heights[best[:1]])
        self.adaptation.include(self.modes.within(NEGLIGIBLE_NATS))
        return True

    def adapt(self, rounds: int = MOST_ROUNDS) -> None:
        self.adaptation.adapt(self.wanted, min(self.needed, self.target.spare / 2), rounds)

    def for_further_modes(self) -> str:
        """Gives a warning if it had to stop short."""
        target, size = self.target, self.target.dimensions
        enough, budget = target.effort * np.clip(1024 / size, 128, 512), target.effort * (3000 + 60 * size**2)
        in_a_row, spent, astray = 0, 0, np.zeros(0)
        while self.adaptation.rounds:
            rugged = RUGGED if len(astray) > self.climbs / 2 else 1  # most climbs end on slight peaks of their own
            if in_a_row >= FEWEST_CLIMBS and (
                in_a_row >= rugged * enough or spent > rugged * (budget + self.adaptation.spent)
            ):
                # Good and Turing: the share of climbs that met a peak of their own is the chance that the next does.
                alone = (np.unique(np.round(astray / SAME_NATS), return_counts=True)[1] == 1).sum()
                return TOO_MANY_PEAKS if rugged > 1 and alone > MOST_ALONE * self.climbs else ""
            if target.spare < self.needed / max(self.adaptation.efficiency, 0.2) + CLIMBS_AT_ONCE * (size + 2):
                return "" if in_a_row >= FEWEST_CLIMBS and rugged == 1 else UNSEARCHED
            if (self.untried & ~self.outlying).sum() < CLIMBS_AT_ONCE:
                self._draw_starts(2 * CLIMBS_AT_ONCE)
            chosen = self._next_starts()
            self.untried[chosen], self.climbs, in_a_row = False, self.climbs + len(chosen), in_a_row + CLIMBS_AT_ONCE
            best = self.modes.take(np.zeros(1, dtype=int))
            before = target.evaluations
            ends = climb(target, best, self.starts[chosen], self.heights[chosen], self._known(), self.noise)
            spent += target.evaluations - before
            if ends.level.any():  # a peak is known by its likelihood, so that a plateau is one
                heights = ends.log_densities[ends.level] - target.log_prior(ends.points[ends.level])
                astray = np.r_[astray, heights]
            if self._follow(ends) > np.log(SLIGHT_SHARE):
                in_a_row, spent = 0, 0
        return UNSEARCHED

    def along_each_axis(self) -> str:
        """Climb from the peaks on a line through the best mode, as a period has them. Warns if they are too close.

        Where a line has as many peaks as noise would, its points are too far apart to show them all.
        """
        target, best, unresolved = self.target, self.modes.take(np.zeros(1, dtype=int)), False
        for axis in range(target.dimensions):
            if (count := LINE_POINTS) >= target.spare - self.needed:
                return UNSEARCHED
            while count < target.spare - self.needed:
                line = np.tile(best.centres, (count, 1))
                line[:, axis] = np.sort(target.from_prior(count, self.rng)[0][:, axis])
                heights = target(line)
                peaks = 1 + np.flatnonzero(heights[1:-1] > np.maximum(heights[:-2], heights[2:]) + SAME_NATS)
                if len(peaks) <= count / 10 or count >= MOST_LINE_POINTS * target.effort:
                    break
                count *= 4
            unresolved |= len(peaks) > len(line) / 10
            if len(peaks) > 1:
                peaks = peaks[np.argsort(-heights[peaks])[:CLIMBS_AT_ONCE]]
                self._follow(climb(target, best, line[peaks], heights[peaks], self._known(), self.noise))
        return TOO_MANY_PEAKS if unresolved else ""

    def _noise_at(self, point: Array) -> float:
        """From the fourth differences along a short line (Moré and Wild 2011, SIAM J. Sci. Comput. 33)."""
        heights = self.target(point + 1e-6 * np.arange(12)[:, None] * self.spread)
        return float(np.sqrt(np.mean(np.diff(heights, 4) ** 2) / 70)) if np.isfinite(heights).all() else 0.0

    def _draw_starts(self, count: int) -> None:
        points = self.target.from_prior(count + bool(len(self.starts)), self.rng)[0][-count:]  # the first is the median
        points = np.vstack([points, self.target.from_outskirts(count // 4, self.rng)])
        possible = (heights := self.target(points)) > -np.inf
        self.starts, self.heights = np.vstack([self.starts, points[possible]]), np.r_[self.heights, heights[possible]]
        self.outlying = np.r_[self.outlying, np.flatnonzero(possible) >= count]
        self.untried = np.r_[self.untried, possible[possible]]

    def _next_starts(self) -> Array:
        """Half are as the prior gave them. The rest are in its tails, or are least explained by the known modes."""
        left = np.flatnonzero(self.untried)
        if not len(left):
            return left
        points, heights, outlying = self.starts[left], self.heights[left], self.outlying[left]
        flatness = Box(self.target.bounded).flatness(self.modes, points, heights)
        ranks = flatness, -self.adaptation.log_weights(points, heights), ~outlying
        odd = [np.argsort(rank, kind="stable")[: CLIMBS_AT_ONCE // 6] for rank in ranks]
        order = np.concatenate([*odd, np.flatnonzero(~outlying)])
        return np.asarray(left[order[np.sort(np.unique(order, return_index=True)[1])[:CLIMBS_AT_ONCE]]])

    def _floor(self) -> float:
        """The log density that nearly all of the posterior is above."""
        pooled = self.adaptation.pooled
        weights = normalised(pooled.log_weights)
        return float(np.quantile(pooled.log_densities, 0.02, weights=weights, method="inverted_cdf"))

    def _known(self) -> Callable[[Array, Array], Array]:
        """The bulk of a known mode, or a place as high as the posterior's draws that the proposal reaches."""
        floor, modes = self._floor(), self.modes

        def known(points: Array, log_densities: Array) -> Array:
            reached = (log_densities >= floor) & (
                self.adaptation.log_weights(points, log_densities) < np.log(OUT_OF_REACH)
            )
            return np.asarray(reached | modes.explain(points, log_densities) | modes.hold(points, log_densities))

        return known

    def _follow(self, ends: Ends) -> float:
        """Give components to the modes near these ends, and to the high ground on the way.

        Gives the log of the share that the largest new mode has.
        """
        size, adaptation, found, barren = self.target.dimensions, self.adaptation, -np.inf, 0
        left, at_once = np.ones(len(ends.points), dtype=bool), int(np.clip(100 / stencil_size(size), 1, 32))
        while left.any() and barren < MOST_BARREN and self.target.spare > self.needed + 20 * stencil_size(size):
            left &= ~self._known()(ends.points, ends.log_densities)
            heavy = left & (adaptation.log_weights(ends.points, ends.log_densities) > np.log(OUT_OF_REACH))
            # Ends that seem slight are tried too, if they were still on their way up.
            if not (tried := heavy if heavy.any() else left & ~ends.level).any():
                break
            order = np.flatnonzero(tried)[np.lexsort((-ends.log_densities[tried], ~ends.level[tried]))]
            left[chosen := self._apart(ends.points, order, at_once)] = False
            new = self._new_modes(ends.points[chosen])
            barren += not len(new)
            if len(new):
                found = max(found, float(new.log_masses.max()) - adaptation.pooled.log_mean)
                adaptation.include(new)
                self.adapt(FIRST_ROUNDS)
        high = np.flatnonzero(ends.passed_log_densities > self._floor() - size / 2)
        high, before = high[np.argsort(-ends.passed_log_densities[high])], len(adaptation.maps)
        adaptation.reach(ends.passed[high], OUT_OF_REACH, MOST_ON_THE_WAY)
        if len(adaptation.maps) > before:
            self.adapt(FIRST_ROUNDS)
        return found

    def _new_modes(self, starts: Array) -> Modes:
        """Those to which these starts lead, and which the proposal lacks."""
        new = self._newton(starts, np.linalg.norm(self.modes.bases[0], axis=1), self.modes)
        if not len(new):
            return new
        new = new.take(np.flatnonzero(~self.modes.hold(new.centres, new.log_densities)))
        self.modes = distinct(self.modes, new)
        missed = self.adaptation.log_weights(new.centres, new.log_densities) > np.log(OUT_OF_REACH)
        return new.take(np.flatnonzero(missed & (new.log_masses > self.adaptation.pooled.log_mean - NEGLIGIBLE_NATS)))

    def _apart(self, points: Array, order: Array, count: int) -> Array:
        """The first so many that are not within a few sds of an earlier one."""
        z, chosen = np.linalg.solve(self.modes.bases[0], points.T).T, list[int]()
        for index in order:
            if len(chosen) < count and (np.square(z[chosen] - z[index]).sum(axis=1) > 4 * z.shape[1]).all():
                chosen.append(index)
        return np.array(chosen)

    def _newton(self, starts: Array, widths: Array, known: Modes | None = None) -> Modes:
        # Differences that are too fine would measure the curvature of the noise.
        difference = float(np.clip(np.sqrt(16 * self.noise * np.sqrt(self.target.dimensions)), DIFFERENCE, 2))
        modes = optimise(self.target, starts, widths, known=known, difference=difference)
        return distinct(rescaled(self.target, modes)) if len(modes) else modes
