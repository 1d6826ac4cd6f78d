"""Bridge sampling between chains that are annealed forwards and backwards (Bennett 1976; Meng and Wong 1996).

Forward chains start from a normal density, and backward ones from the posterior. With w a chain's weight, Crooks's
identity gives, for s the ratio of their numbers,

    Z = forward mean of w / (s w + Z)  over  backward mean of 1 / (s w + Z).

The forward mean of w alone is too low in most samples if the posterior has a tail that they seldom reach. Backward
chains come from that tail as often as it deserves. The bridge fails instead if they are not draws of the posterior,
which the forward mean does not assume. So each is the other's check.

Each point belongs to the mode in whose sds it is nearest. A chain counts only if its posterior end is in its own mode,
so no mass is counted twice.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.inference.importance import REPLICATES, WIDENING, Replicates
from bayesflow.inference.large.annealing import AnnealedSample, Schedule, anneal, starts
from bayesflow.inference.large.exploration import Mode
from bayesflow.inference.large.hamiltonian import Chains, move
from bayesflow.inference.large.packing import Packed
from bayesflow.inference.weights import log_sum_exp, normalised, select

BACKWARD_SHARE = 1 / 4  # of the number of forward chains
MOVES_BETWEEN = 2  # of the posterior's chains, from one backward run to the next
LEAST_SHARE = 0.02  # of the forward chains, for any mode
MOST_GAP = 0.05  # between the two figures, beyond their errors
UNREACHED = "chains that began at the prior ended in parts of the posterior that the sample does not reach"


@dataclass(frozen=True, eq=False)
class Weighed:
    """A mode, and the path to it."""

    mode: Mode
    schedule: Schedule

    def whitened(self, values: Values) -> Array:
        return self.mode.whitened(self.mode.density.locate(values))


@dataclass
class _Runs:
    """One mode's log weights: forwards in antithetic pairs, and backwards as (runs, chains), NaN outside the mode."""

    chains: Chains
    forwards: Array = field(default_factory=lambda: np.zeros(0))
    backwards: list[Array] = field(default_factory=list)

    def bridged(self) -> tuple[float, float]:
        """The log of its mass, and the error of that."""
        log_mass = float(log_sum_exp(np.r_[-np.inf, self.forwards]) - np.log(max(len(self.forwards), 1)))
        inside = ~np.isnan(self.backwards)
        if log_mass == -np.inf or inside.any(axis=0).sum() < 2:
            return log_mass, 1.0
        offset = np.log(inside.sum() / len(self.forwards))
        for _ in range(100):
            there = special.expit(self.forwards + offset - log_mass).reshape(-1, 2).mean(axis=1)
            back = np.nan_to_num(special.expit(log_mass - offset - np.array(self.backwards))).sum(axis=0)
            change = np.log(there.mean() * inside.sum() / back.sum()) - offset
            if not 1e-9 < abs(change) < np.inf:
                break
            log_mass += change
        # The runs from one chain are not independent. A part that none has met may hold about the share of one.
        by_chain = back / back.sum() - inside.sum(axis=0) / inside.sum()
        variance = there.var() / there.mean() ** 2 / max(len(there) - 1, 1) + by_chain @ by_chain + inside.sum() ** -2.0
        return log_mass, float(np.nan_to_num(WIDENING * np.sqrt(variance), nan=np.inf, posinf=np.inf))


class BridgeSample(AnnealedSample):
    """A unit is an antithetic pair of forward chains."""

    def __init__(self, packed: Packed, modes: list[Weighed], rng: np.random.Generator) -> None:
        density = modes[0].mode.density
        super().__init__(self._forwards, density.work, rng, int(np.clip(2**10 // density.dimensions, 2, 16)))
        shares = np.maximum(normalised(np.array([own.schedule.log_mean for own in modes])), LEAST_SHARE)
        self.packed, self.modes, self.shares = packed, modes, shares / shares.sum()
        self.runs = [_Runs(Chains.at(own.mode.log_density(), own.mode.chains)) for own in modes]
        self.figure = np.nan, np.nan

    @property
    def log_mean(self) -> float:
        return self.figure[0]

    @property
    def se(self) -> float:
        return self.figure[1]

    @property
    def agrees(self) -> bool:
        """With the mean of the forward weights alone."""
        plain = Replicates()
        plain.include(self.log_weights)
        return bool(abs(self.log_mean - plain.log_mean) < MOST_GAP + 3 * np.hypot(self.se, plain.se))

    def warning(self, tolerance: float) -> str:
        return "" if self.se <= tolerance else super().warning(tolerance)

    def extend(self, units: int) -> None:
        super().extend(units)
        before = self.work.spent
        for index, runs in enumerate(self.runs):
            while len(runs.backwards) * len(runs.chains.points) <= BACKWARD_SHARE * len(runs.forwards) - 1:
                wanted = BACKWARD_SHARE * len(runs.forwards) / len(runs.chains.points) - len(runs.backwards)
                self._backwards(index, int(min(np.ceil(wanted), self.units_at_once)))
        self.spent += self.work.spent - before
        log_masses, errors = np.array([runs.bridged() for runs in self.runs if runs.backwards] or [(-np.inf, 1.0)]).T
        self.figure = float(log_sum_exp(log_masses)), float(np.linalg.norm(normalised(log_masses) * errors))
        self.work.estimate = self.figure

    def _forwards(self, start: int, stop: int) -> tuple[Array, Array]:
        # Each replicate is stratified over the modes by itself, so that they stay independent.
        pairs, rng = stop - start, self.rng
        chosen = select(self.shares, ((np.arange(pairs) + rng.random((REPLICATES, 1))) / pairs).ravel()).repeat(2)
        log_weights, draws = np.zeros(len(chosen)), np.zeros((len(chosen), self.packed.size))
        for index in np.unique(chosen):
            own, rows = self.modes[index], np.flatnonzero(chosen == index)
            ends, found = anneal(own.mode.path(), own.schedule, starts(len(rows), len(own.mode.centre), rng), rng)
            values = own.mode.values(ends)
            found = np.where(self._nearest(values) == index, found, -np.inf)
            self.runs[index].forwards = np.r_[self.runs[index].forwards, found]
            log_weights[rows], draws[rows] = found - np.log(self.shares[index]), self.packed.flattened(values)
        return log_weights.reshape(REPLICATES, -1), draws.reshape(REPLICATES, 2 * pairs, -1)

    def _backwards(self, index: int, count: int) -> None:
        own, runs, points = self.modes[index], self.runs[index], []
        for _ in range(count):
            for _ in range(MOVES_BETWEEN):
                runs.chains = move(own.mode.log_density(), runs.chains, own.mode.step, own.mode.steps, self.rng)[0]
            points.append(runs.chains.points)
        found = anneal(own.mode.path(), own.schedule, np.vstack(points), self.rng, backwards=True)[1]
        found = np.where(self._nearest(own.mode.values(np.vstack(points))) == index, found, np.nan)
        runs.backwards += list(found.reshape(count, -1))

    def _nearest(self, values: Values) -> Array:
        if len(self.modes) == 1:
            return np.zeros(1, dtype=int)
        distances = [np.square(own.whitened(values)).sum(axis=1) for own in self.modes]
        return np.asarray(np.nan_to_num(distances, nan=np.inf).argmin(axis=0))
