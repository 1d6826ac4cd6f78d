"""Predictive checks: where a statistic of the data falls among those of data simulated from the model.

The p-value of a statistic T is P(T(y_rep) > T(y)), with the parameters drawn from the prior (Box 1980, JRSS A 143) or
from the posterior (Gelman, Meng and Stern 1996, Statistica Sinica 6). The second uses the data twice, so it is
conservative. Each replica y_rep has the rows of its outcome's plate, with their observed predictors, lags and levels.
States run on the simulated outcomes, and rows with a covariance are drawn together, with a new path of the process.
A warning rests on the adjusted p-value, which is two-sided, counts ties against the warning, and allows for the number
of checks (Bonferroni).
"""

from collections.abc import Callable
from dataclasses import replace
from math import isnan

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.base import just_below
from bayesflow.distributions.limited import Censored, CensoredAt, CensoredBetween
from bayesflow.distributions.mixtures import ZeroInflated
from bayesflow.graph.nodes import DistributionNode
from bayesflow.inference.cost import covariance_cost
from bayesflow.inference.fit import Draws
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, Outcome, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.stepping import as_independent, simulate
from bayesflow.model.supports import distributions_in
from bayesflow.posterior.draws import stratified
from bayesflow.posterior.prior import PriorSummary
from bayesflow.posterior.records import Columns, from_rows
from bayesflow.posterior.survival import kaplan_meier

STATISTICS = ("mean", "sd", "min", "max", "zeros")
MOST_OBSERVATIONS = 100_000  # with more, the check is made on a random share of them
CELLS = 1_000_000  # replicas times observations
FEWEST_REPLICAS, MOST_REPLICAS = 256, 4096
# Where so few replicas are as extreme as the data, more are simulated, unless the p-value is tiny already.
FEW_BEYOND, TINY_P = 4, 1e-6
FURTHER_CELLS, FURTHER_REPLICAS = 30_000_000, 8192
TAIL_REPLICAS = 16  # the most extreme, from which a tail is extrapolated
HUGE = 1e150  # what very vague priors simulate is cut here, so that its square is still a number
COLUMNS = ("outcome", "statistic", "observed", "prior_p", "posterior_p", "prior_p_adjusted", "posterior_p_adjusted")

Censor = Callable[[Array], Array]  # from simulated values to what would have been recorded of them


def checks_table(model: Model, prior: PriorSummary, posterior: Draws | None, rng: np.random.Generator) -> Columns:
    """The rows of checks.csv: one for each statistic of each outcome."""
    table = []
    for outcome in model.outcomes:
        if outcome.marginal and outcome.plate.dependence == "independent":  # given the others, a count may be certain
            outcome = replace(outcome, distribution=outcome.marginal)
        counts = _counts(outcome)
        if not counts.sum():
            continue
        observed = _observed_statistics(outcome, counts)
        ordered = outcome.plate.dependence == "ordered"
        if counts.sum() > MOST_OBSERVATIONS and not ordered:
            counts = rng.binomial(counts, MOST_OBSERVATIONS / counts.sum())
        rows = (as_independent(outcome.plate) if ordered else outcome.plate).used_by(
            outcome.observed, outcome.distribution
        )
        rows = rows.take(np.repeat(np.arange(len(counts)), counts))
        replicas = min(max(CELLS // _cost(outcome, rows), FEWEST_REPLICAS), MOST_REPLICAS, prior.count)
        one = take((posterior or prior.draws).values, slice(1))
        distribution = Evaluator(outcome.plate if ordered else rows, one)(outcome.distribution)
        before, after = (
            _check(model, outcome, rows, distribution, draws, replicas, rng) for draws in (prior.draws, posterior)
        )
        for i, name in enumerate(STATISTICS if _has_zeros(outcome, distribution) else STATISTICS[:-1]):
            table.append((outcome.name, name, observed[i], before[0][i], after[0][i], before[1][i], after[1][i]))
    columns = from_rows(COLUMNS, table)
    return columns | {name: _adjusted(columns[name]) for name in COLUMNS[-2:]}


def extreme_rows(model: Model) -> dict[str, dict[str, int]]:
    """For each outcome, the position of the row that has its minimum, and its maximum, unless several have it."""
    found: dict[str, dict[str, int]] = {}
    for outcome in model.outcomes:
        plate = outcome.plate
        rows = np.flatnonzero(_counts(outcome))
        if plate.positions is not None and len(rows) > 1:
            values = _observations(outcome, plate)[rows]
            ends = {"min": rows[values == values.min()], "max": rows[values == values.max()]}
            found[outcome.name] = {name: int(plate.positions[at[0]]) for name, at in ends.items() if len(at) == 1}
    return found


def _cost(outcome: Outcome, rows: Plate) -> int:
    """Of one replica, in rows."""
    return rows.size + covariance_cost(rows, outcome.distribution) // 10


def _counts(outcome: Outcome) -> Array:
    return np.broadcast_to(Evaluator(outcome.plate, {})(outcome.count), outcome.plate.size).astype(np.int64)


def _adjusted(one_sided: list[float]) -> list[float]:
    tests = 2 * sum(not isnan(p) for p in one_sided)
    return [p if isnan(p) else min(tests * p, 1.0) for p in one_sided]


def _observed_statistics(outcome: Outcome, counts: Array) -> list[float]:
    values = _observations(outcome, outcome.plate)
    values, counts = values[counts > 0], counts[counts > 0]
    mean, total = counts @ values / counts.sum(), counts.sum()
    sd = np.sqrt(counts @ (values - mean) ** 2 / (total - 1)) if total > 1 else np.nan
    return [float(value) for value in (mean, sd, values.min(), values.max(), counts @ (values == 0) / total)]


def _observations(outcome: Outcome, rows: Plate) -> Array:
    """The observations. One that is past a fixed limit of censoring counts as at it, and an interval as its middle."""
    evaluate = Evaluator(rows, {})
    values = np.broadcast_to(evaluate(outcome.observed), rows.size)
    limits = outcome.distribution.args[1:]
    if is_family(outcome.distribution, CensoredBetween):
        return np.where(np.isfinite(evaluate(limits[0])), (values + evaluate(limits[0])) / 2, values)
    if is_family(outcome.distribution, CensoredAt) and not any(limit.parameters for limit in limits):
        return np.asarray(np.clip(values, *map(evaluate, limits)))
    return values


def _has_zeros(outcome: Outcome, distribution: Distribution) -> bool:
    """Whether it is a count, or has a mass at 0 by design."""
    parts = list(distributions_in(outcome.distribution))
    is_count = distribution.whole and not any(family_of(part).categories for part in parts)
    return is_count or any(is_family(part, ZeroInflated) for part in parts)


def _has_two_values(outcome: Outcome, distribution: Distribution) -> bool:
    """Then the mean is all that there is to check. The sd follows from it, and is at its greatest in balanced data."""
    trials = family_of(outcome.distribution).trials_argument
    if not distribution.discrete or (trials is not None and outcome.distribution.args[trials].parameters):
        return False
    lower, upper = distribution.bounds()
    return bool(distribution.whole and np.max(upper) - np.min(lower) == 1)


def _check(
    model: Model,
    outcome: Outcome,
    rows: Plate,
    distribution: Distribution,
    draws: Draws | None,
    count: int,
    rng: np.random.Generator,
) -> tuple[list[float], list[float]]:
    """For each statistic: the share of replicas in which it is above that of the data, in which a tie counts half;
    and the p-value of the nearer tail. That is NaN for a statistic that only repeats another.
    """
    blank = [np.nan] * len(STATISTICS)
    if draws is None or any(np.isnan(draws.values[name]).all() for name in outcome.distribution.parameters):
        return blank, blank
    values = _observations(outcome, rows)
    censor, target = _censoring(outcome.distribution, rows, values, rng), _statistics(values[None].copy())[0]
    binary = _has_two_values(outcome, distribution)
    tested = 1 if binary or rows.size == 1 else len(STATISTICS) - (not _has_zeros(outcome, distribution))
    steps = np.array(
        [1 / rows.size, np.inf, 1, 1, 1 / rows.size] if distribution.whole else [*[np.inf] * 4, 1 / rows.size]
    )
    found = _replicated(model, outcome, rows, draws, count, censor, rng)
    above, p = _tails(found, target, steps)
    further = min(FURTHER_CELLS // _cost(outcome, rows), FURTHER_REPLICAS) - count
    if further > count and TINY_P < np.fmin.reduce(p[:tested]) <= (FEW_BEYOND + 1) / (count + 1):
        above, p = _tails(
            np.vstack([found, _replicated(model, outcome, rows, draws, further, censor, rng)]), target, steps
        )
    shown = 1 if binary else len(STATISTICS)
    return above[:shown].tolist() + blank[shown:], p[:tested].tolist() + blank[tested:]


def _replicated(
    model: Model, outcome: Outcome, rows: Plate, draws: Draws, count: int, censor: Censor, rng: np.random.Generator
) -> Array:
    """(replicas, statistics)."""
    chosen = stratified(draws, count, rng)
    ordered = outcome.plate.dependence == "ordered"
    plate, counted = (outcome.plate, np.flatnonzero(_counts(outcome))) if ordered else (rows, slice(None))
    together = by_plate(model.outcomes)[plate] if ordered and model.series and model.series.feeds_back else ()
    used = {name: draws.values[name] for own in (outcome, *together) for name in own.distribution.parameters}
    found = np.empty((count, len(STATISTICS)))
    for part in chunks(count, plate.size // 128 if together else plate.width):
        values, size = take(used, chosen[part]), part.stop - part.start
        if together:
            found[part] = _statistics(censor(simulate(together, values, size, rng)[outcome.name][:, counted]))
            continue
        distribution = Evaluator(plate, values)(outcome.distribution)
        found[part] = _statistics(censor(distribution.sample(rng, (size, plate.size))[:, counted]))
        if isinstance(distribution, CensoredBetween):
            distribution = distribution.map_arguments(lambda own: own[..., counted] if own.shape[-1:] > (1,) else own)
            found[part] -= _change_by_imputing(outcome, rows, distribution, size, rng)
    return found


def _change_by_imputing(
    outcome: Outcome, rows: Plate, distribution: CensoredBetween, count: int, rng: np.random.Generator
) -> Array:
    """How the data's statistics change when each interval gives way to a value that is drawn within it.

    Nothing says what intervals a replica would have been seen in. So each is held against the data as its own draw of
    the parameters completes them (Gelman and others 2005, "Multiple imputation for model checking", Biometrics 61).
    """
    low, high = Evaluator(rows, {})(outcome.observed), distribution.upper
    before, by_end = (np.exp(distribution.log_cdf(end)) for end in (just_below(low), high))
    drawn = distribution.quantile(before + (by_end - before) * rng.random((count, rows.size)))
    completed = np.clip(np.where(drawn < np.inf, drawn, low), low, high)  # far up the tail, both chances round to 1
    return np.asarray(_statistics(completed) - _statistics(_observations(outcome, rows)[None].copy()))


def _tails(found: Array, target: Array, steps: Array) -> tuple[Array, Array]:
    """`steps` are the least by which each statistic can change, where that is known."""
    gaps = found - target
    signs = np.where(np.abs(gaps) <= 1e-12 * np.abs(target), 0.0, np.sign(gaps))
    higher, lower, tied = ((signs == sign).sum(axis=0) for sign in (1, -1, 0))
    defined = higher + lower + tied  # overflow under a vague prior leaves some replicas undefined
    defined = np.where(defined >= len(found) / 2, defined, np.nan)
    beyond = np.minimum(higher, lower) + tied
    p = (beyond + 1) / (defined + 1)
    for i in np.flatnonzero((beyond == 0) & (defined > 0)):
        side = -1 if higher[i] else 1
        p[i] *= _chance_beyond(side * found[~np.isnan(signs[:, i]), i], side * target[i], steps[i])
    return (higher + tied / 2) / defined, p


def _chance_beyond(replicas: Array, observed: float, step: float) -> float:
    """The chance that a value which is above all the replicas is at least as far out as this one.

    Distances from the median are given a Pareto tail, whose shape is integrated out. A lighter tail makes that err
    towards no warning, as does widening it to the step between neighbouring values of a count.
    """
    replicas = np.sort(replicas)
    gaps = np.diff(np.r_[replicas, observed])
    step, median = min(step, gaps[gaps > 0].min()), replicas[len(replicas) // 2]
    logs = np.log(np.r_[replicas[-TAIL_REPLICAS - 1 :], observed] - median + step)
    scale = max((logs[1:-1] - logs[0]).mean(), np.log1p(step / np.exp(logs[-2])))
    chance = (1 + (logs[-1] - logs[-2]) / (TAIL_REPLICAS * scale)) ** -TAIL_REPLICAS
    return float(chance) if chance <= 1 else 1.0


def _statistics(replicas: Array) -> Array:
    """(replicas, statistics). It overwrites its argument."""
    low, high, size = replicas.min(axis=1), replicas.max(axis=1), replicas.shape[1]
    if not -HUGE < low.min() <= high.max() < HUGE:
        replicas = replicas.clip(-HUGE, HUGE)
    mean, zeros = replicas.sum(axis=1) / size, (replicas == 0).sum(axis=1) / size
    replicas -= mean[:, None]
    squares = np.where(np.maximum(high, -low) >= HUGE, np.inf, np.einsum("ij,ij->i", replicas, replicas))
    return np.column_stack([mean, np.sqrt(squares / (size - 1)), low, high, zeros])


def _censoring(distribution: DistributionNode, rows: Plate, values: Array, rng: np.random.Generator) -> Censor:
    """Censor replicas as the data were, where flags say which rows were censored."""
    if not is_family(distribution, Censored) or any(flag.parameters for flag in distribution.args[1:]):
        return lambda replicas: replicas
    right, left = (np.broadcast_to(Evaluator(rows, {})(flag), rows.size) != 0 for flag in distribution.args[1:])
    from_above, from_below = _censoring_from_above(values, right, rng), _censoring_from_above(-values, left, rng)
    return lambda replicas: -from_below(-from_above(replicas))


def _censoring_from_above(values: Array, flagged: Array, rng: np.random.Generator) -> Censor:
    """A censored row keeps its censoring point. Another's is only known to lie beyond its value, and is drawn from the
    Kaplan-Meier estimate of the censoring points' distribution there.
    """
    if not flagged.any():
        return lambda replicas: replicas
    points, beyond = kaplan_meier(values[flagged], values)
    own, points = beyond[np.searchsorted(points, values)], np.r_[points, np.inf]

    def censor(replicas: Array) -> Array:
        drawn = points[np.searchsorted(-beyond[1:], -own * rng.random(replicas.shape))]
        return np.asarray(np.minimum(replicas, np.where(flagged, values, drawn)))

    return censor
