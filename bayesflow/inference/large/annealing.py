"""Annealed importance sampling (Neal 2001, Statistics and Computing 11), from a fitted normal density q.

Each chain starts as a draw of q, and moves through the densities q^(1 - β) p^β as the power β rises from 0 to 1. Its
log weight is Σ (β' - β) log(p / q) over those steps, and the mean weight is unbiased for the evidence. With no powers
in between, that is plain importance sampling. It fails where q misses a mode.

The schedule is tuned on pilot runs and then fixed. The error is the spread of independent replicates.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.fit import Integral
from bayesflow.inference.importance import REPLICATES, Replicates
from bayesflow.inference.large.hamiltonian import ACCEPTANCE, Chains, Density, move
from bayesflow.inference.large.reshaping import TERMS, Reshaping
from bayesflow.inference.large.work import Work
from bayesflow.inference.weights import log_sum_exp, normalised, resample

LEAST_VARIANCE, MOST_VARIANCE = 0.35, 0.9  # of log weights, that annealing aims at
TURN = np.pi / 2  # of a trajectory: for a normal density, to an independent draw
MOST_STEPS = 48  # of a trajectory
FEWEST_STAGES = 3
MOST_RESHAPINGS, MOST_PILOTS = 3, 5
FEWEST_DRAWS, PLENTY_OF_DRAWS = 512, 2048
FURTHER_COST = 3e8  # of draws that only the summaries need
MOST_KEPT = 2**23  # numbers in the draws that are kept; the weights of all are
WORTH = 0.4  # effective draws that summaries need, times the tolerance squared; antithetic pairs make up the rest
SAFETY = 3.0  # of the effort that is advised, since an error from few chains is often too low
AIM, ENOUGH = 0.75, 0.88  # as shares of the tolerance. Stopping at the first error below it would favour low ones.


@dataclass(frozen=True)
class Schedule:
    powers: Array  # from 0 to 1
    step: float = TURN / 2
    variance: float = 0.0  # of a chain's log weight, in the last pilot
    log_mean: float = np.nan  # of that pilot's weights
    reshaping: Reshaping | None = None  # of q

    @property
    def moves(self) -> int:
        return len(self.powers) - 2

    @property
    def steps(self) -> int:
        return int(np.clip(round(TURN / self.step), 1, MOST_STEPS))

    @property
    def gradients(self) -> int:
        """That one chain takes."""
        return 1 + self.moves * self.steps

    def lengthened(self, times: int) -> "Schedule":
        stages = len(self.powers) - 1
        powers = np.interp(np.arange(times * stages + 1) / times, np.arange(stages + 1), self.powers)
        return replace(self, powers=powers, variance=self.variance / times)

    def cost(self, gradient_cost: float) -> float:
        """Of one chain."""
        return gradient_cost * (self.gradients if self.moves else 0.5)


PLAIN = Schedule(np.array([0.0, 1.0]))


@dataclass(frozen=True)
class Path:
    """From a standard normal to a posterior, in the coordinates that whiten the fitted normal density."""

    log_ratio: Density  # log(p / q), and its gradient
    log_weight: Callable[[Array], Array]  # the same without the gradient
    dimensions: int

    def reshaped(self, reshaping: Reshaping | None) -> "Path":
        """From a reshaped normal density instead, in the coordinates in which that is a standard one."""
        if reshaping is None:
            return self

        def log_ratio(points: Array, with_value: bool) -> tuple[Array, Array]:
            values, gradients = self.log_ratio(z := reshaping(points), with_value)
            values = values + reshaping.log_ratio(points, z) if with_value else values
            return values, reshaping.pull_back(points, z, gradients)

        def log_weight(points: Array) -> Array:
            return np.asarray(self.log_weight(z := reshaping(points)) + reshaping.log_ratio(points, z))

        return Path(log_ratio, log_weight, self.dimensions)


def starts(count: int, dimensions: int, rng: np.random.Generator) -> Array:
    """Antithetic pairs, in which most of a posterior's skewness cancels."""
    half = rng.standard_normal((-(-count // 2), 1, dimensions))
    return np.concatenate([half, -half], axis=1).reshape(-1, dimensions)[:count]


def anneal(
    path: Path, schedule: Schedule, points: Array, rng: np.random.Generator, backwards: bool = False
) -> tuple[Array, Array]:
    """The chains' last points and log weights. Run `backwards`, they start from the posterior."""
    if reshaping := schedule.reshaping:
        points = reshaping.inverse(points) if backwards else points
        ends, log_weights = anneal(path.reshaped(reshaping), replace(schedule, reshaping=None), points, rng, backwards)
        return reshaping(ends), log_weights
    if not schedule.moves:
        log_weights = path.log_weight(points)
        return points, np.where(log_weights < np.inf, log_weights, -np.inf)
    powers = schedule.powers[::-1] if backwards else schedule.powers
    chains, rises = Chains.at(path.log_ratio, points), np.abs(np.diff(powers))
    log_weights = rises[0] * chains.log_densities
    for power, rise in zip(powers[1:-1], rises[1:], strict=True):
        chains = move(path.log_ratio, chains, schedule.step, schedule.steps, rng, power)[0]
        log_weights += rise * chains.log_densities
    return chains.points, log_weights


def tune(
    paths: Sequence[Path],
    count: int,
    tolerance: float,
    most_gradients: float,
    rng: np.random.Generator,
    step: float = TURN / 2,
    plain_variance: float = 0.0,
    posterior: Array | None = None,
) -> Schedule:
    """A schedule under which log weights vary little, unless a chain would then take more than `most_gradients`.

    Each pilot runs `count` chains along each path. Powers are spaced evenly in thermodynamic length, the integral of
    the sd of log(p / q), which makes the variance of the log weights least. Below `plain_variance` there are none.
    Large weights are too rare to show in a pilot, so with draws of the `posterior` it is also run backwards.
    """
    # Long chains are the more efficient, so long as there are enough of them.
    aim = np.clip(np.log1p(FEWEST_DRAWS * (AIM * tolerance) ** 2), LEAST_VARIANCE, MOST_VARIANCE)
    reshaping, plain = _reshaped(paths, 4 * count, rng)
    if (variance := _variance(plain)) < plain_variance:
        return Schedule(PLAIN.powers, step, variance, _log_mean(plain), reshaping)
    reshaped = [path.reshaped(reshaping) for path in paths]
    powers = np.linspace(0, 1, FEWEST_STAGES + 1 + int(min(variance / aim, 12))) ** 1.5
    schedule = Schedule(powers, step, reshaping=reshaping)
    for _ in range(MOST_PILOTS):
        schedule, sds = _pilot(reshaped, schedule, count, rng)
        if posterior is not None:
            backwards = anneal(paths[0], schedule, posterior, rng, backwards=True)[1]
            variance = np.nan_to_num(np.minimum(backwards, np.quantile(backwards, 0.97)).var(ddof=1), posinf=0.0)
            schedule = replace(schedule, variance=float(np.clip(variance, schedule.variance, 4 * schedule.variance)))
        lengths = np.r_[0, np.cumsum(np.diff(schedule.powers) * (sds[1:] + sds[:-1]) / 2)]
        excess, stages = schedule.variance / aim, schedule.moves + 1
        wanted = int(np.clip(np.ceil(stages * min(excess, 8)), FEWEST_STAGES, max(most_gradients / schedule.steps, 2)))
        powers = np.r_[np.interp(np.arange(wanted) / wanted * lengths[-1], lengths, schedule.powers), 1.0]
        schedule = replace(schedule, powers=powers, variance=schedule.variance * stages / wanted)
        if wanted < 2 * stages:
            break
    return schedule


def _reshaped(paths: Sequence[Path], count: int, rng: np.random.Generator) -> tuple[Reshaping | None, Array]:
    """A reshaping of q if one helps, and (paths, count) plain log weights with it."""

    def log_weights(reshaping: Reshaping | None) -> Array:
        schedule = replace(PLAIN, reshaping=reshaping)
        return np.array([anneal(path, schedule, tests, rng)[1] for path in paths])

    size = paths[0].dimensions
    tests = rng.standard_normal((count // 2, size))
    best, found = None, log_weights(None)
    for _ in range(MOST_RESHAPINGS):
        points = rng.standard_normal((len(paths), count, size))
        pairs = zip(paths, points, strict=True)
        gradients = np.vstack([Chains.at(path.reshaped(best).log_ratio, own).gradients for path, own in pairs])
        reshaping = (best or Reshaping(np.zeros((TERMS, size)))).improved(points.reshape(-1, size), gradients)
        tried = log_weights(reshaping)
        if not (ratio := _variance(tried) / _variance(found)) < 0.85:
            break
        best, found = reshaping, tried
        if ratio > 0.6 or _variance(found) < LEAST_VARIANCE:
            break
    return best, found


def _pilot(paths: Sequence[Path], schedule: Schedule, count: int, rng: np.random.Generator) -> tuple[Schedule, Array]:
    """The schedule with its step tuned and its variance measured, and the sd of log(p / q) at each power."""
    chains = [Chains.at(path.log_ratio, starts(count, path.dimensions, rng)) for path in paths]
    log_weights, sds = np.zeros((len(paths), count)), []
    for power, rise in zip(schedule.powers[:-1], np.diff(schedule.powers), strict=True):
        if power:
            pairs = zip(paths, chains, strict=True)
            moved = [move(path.log_ratio, own, schedule.step, schedule.steps, rng, power) for path, own in pairs]
            chains, acceptance = [own for own, _ in moved], np.mean([chances for _, chances in moved])
            # The step is for the stiffest part of the path, which is mostly its end.
            change = np.exp((acceptance - ACCEPTANCE) * (power if acceptance > ACCEPTANCE else 1.0))
            schedule = replace(schedule, step=float(min(schedule.step * change, TURN / 1.4)))
        ratios = np.array([own.log_densities for own in chains])
        log_weights += rise * ratios
        sds.append(np.sqrt(_variance(ratios)) + 1e-9)
    return replace(schedule, variance=_variance(log_weights), log_mean=_log_mean(log_weights)), np.array(
        [*sds, sds[-1]]
    )


def _log_mean(log_weights: Array) -> float:
    return float(log_sum_exp(log_weights) - np.log(log_weights.size))


def _variance(log_weights: Array) -> float:
    """Within each path. Weights that are all but 0 cost only their share, so the lowest tenth count as no lower."""
    variances = []
    for own in log_weights:
        possible = own[own > -np.inf]
        levelled = np.maximum(possible, np.quantile(possible, 0.1)) if len(possible) > 1 else np.array([0.0, 1e3])
        variances.append(1.2 * levelled.var(ddof=1))
    return float(np.mean(variances)) + 1e-12


def fewest_chains(cost: float, work: Work) -> int:
    """For each replicate, in pairs: enough for summaries and to judge the weights, if a chain costs so much."""
    wanted = np.clip(FURTHER_COST / cost, FEWEST_DRAWS, PLENTY_OF_DRAWS)
    return 2 * max(int(min(wanted, work.spare / 4 / cost) / REPLICATES / 2), 2)


Batch = Callable[[int, int], tuple[Array, Array]]
"""Units `start` to `stop` of every replicate: (replicates, chains) log weights, and a row of draws for each."""


class AnnealedSample(Replicates):
    """Grows by *units*, each of which is some chains that go together."""

    def __init__(self, batch: Batch, work: Work, rng: np.random.Generator, units_at_once: int) -> None:
        super().__init__()
        self.batch, self.work, self.rng, self.units_at_once = batch, work, rng, units_at_once
        self.units, self.spent, self.further, self.thinnings = 0, 0.0, 0.0, 0
        self.tolerance = np.inf
        self.kept: list[tuple[Array, Array]] = []

    def extend(self, units: int) -> None:
        before = self.work.spent
        for start in range(self.units, units, self.units_at_once):
            log_weights, points = self.batch(start, min(start + self.units_at_once, units))
            self.include(log_weights)
            self.units = min(start + self.units_at_once, units)
            self.work.estimate = self.log_mean, self.se
            for _ in range(self.thinnings):
                log_weights, points = self._halved(log_weights, points)
            self.kept.append((log_weights, points))
            if sum(own.size for _, own in self.kept) > 2 * MOST_KEPT:
                self.kept, self.thinnings = [self._halved(*self._all_kept())], self.thinnings + 1
        self.spent += self.work.spent - before

    def grow(self, fewest: int, tolerance: float) -> None:
        """Until the error is within the tolerance. If that is far out of reach, only until it is known well."""
        self.tolerance = tolerance
        self.extend(fewest)
        while self.log_mean > -np.inf and (self.se > ENOUGH * tolerance or self.warning(tolerance)):
            wanted = self.units * (self.se / (AIM * tolerance)) ** 2
            affordable = self.units * (1 + self.work.spare / self.spent)
            if wanted > 4 * affordable:
                affordable -= self.units * self.work.allowed * 0.7 / self.spent
            units = int(min(np.ceil(np.clip(wanted, 1.25 * self.units, 2.5 * self.units)), affordable))
            if units < 1.1 * self.units:
                break
            self.extend(units)

    def integral(self, method: str, tolerance: float, schedule: Schedule) -> Integral:
        diagnostics = {"draws": len(self), "effective_draws": self.effective_draws, "pareto_k": self.pareto_k}
        found = Integral(
            self.log_mean,
            self.se,
            method,
            self.draws if self.log_mean > -np.inf else None,
            self.warning(tolerance),
            diagnostics | {"temperatures": schedule.moves},
            drawn=len(self),
            exact=False,
        )
        if not tolerance < self.se < 1:
            return found
        needed = self.work.spent - self.spent + self.spent * (self.se / (AIM * tolerance)) ** 2
        effort = _rounded_up(self.work.effort * max(SAFETY * needed / self.work.allowed, 1.5))
        advice = f"Set tolerance: {_rounded_up(1.25 * self.se):g}, or effort: {effort:g} to reach the present one."
        return replace(found, advice=advice)

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """At most `count` weighted draws, with each replicate's together. If they are worth too few, more are made."""
        cheap = self.units * (1 + (FURTHER_COST - self.further) / self.spent)
        lacking = min(count / len(self), WORTH / self.tolerance**2 / self.effective_draws)
        if not self.thinnings and (units := int(min(self.units * lacking, cheap))) > 1.2 * self.units:
            self.further += self.spent * (units / self.units - 1)
            self.extend(units)
        log_weights, points = self._all_kept()
        weights, points = normalised(log_weights.ravel()), points.reshape(log_weights.size, -1)
        if len(weights) <= count:
            return points[weights > 0], weights[weights > 0]
        return points[resample(weights, count, rng)], np.full(count, 1 / count)

    def _all_kept(self) -> tuple[Array, Array]:
        if len(self.kept) > 1:
            log_weights, points = (np.concatenate(parts, axis=1) for parts in zip(*self.kept, strict=True))
            self.kept = [(log_weights, points)]
        return self.kept[0]

    def _halved(self, log_weights: Array, points: Array) -> tuple[Array, Array]:
        """One of each two neighbours, chosen by weight, with the weight of both."""
        pairs = np.pad(log_weights, ((0, 0), (0, log_weights.shape[1] % 2)), constant_values=-np.inf)
        totals = log_sum_exp(pairs.reshape(REPLICATES, -1, 2), axis=2)
        second = self.rng.random(totals.shape) < np.exp(pairs[:, 1::2] - totals)
        return totals, np.take_along_axis(points, (2 * np.arange(totals.shape[1]) + second)[..., None], axis=1)


def _rounded_up(number: float) -> float:
    """To two digits."""
    unit = 10.0 ** (np.floor(np.log10(number)) - 1)
    return float(np.ceil(number / unit) * unit)
