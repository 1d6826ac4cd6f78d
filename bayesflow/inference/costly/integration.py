"""Importance sampling that spends few calls: climb to a mode, fit a proposal, search for what it misses, and sample.

The evidence comes from a fresh sample of a proposal that no longer changes, which leaves it unbiased. Nothing depends
on how long a call takes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.coordinates import SoftBounds
from bayesflow.inference.costly.search import FEWEST_DRAWS, FIRST_ROUNDS, NEGLIGIBLE_NATS, TOO_MANY_PEAKS, Search
from bayesflow.inference.costly.target import CostlyTarget
from bayesflow.inference.fit import FEW_CALLS, Integral
from bayesflow.inference.importance import REPLICATES, ReplicatedSample
from bayesflow.inference.optimise import Modes
from bayesflow.inference.pmc import WeightedSample
from bayesflow.inference.weights import effective_size, normalised, resample
from bayesflow.model.point_calls import OutOfCalls
from bayesflow.spec import limits

MOST_ATTEMPTS = 4
MOST_UNDEFINED_SHARE = 0.02
ADVICE = "Raise evaluations, or raise tolerance."
NO_SAMPLE = "the calls ran out before the posterior could be sampled"


def by_few_calls(
    target: CostlyTarget, tolerance: float, rng: np.random.Generator, settle: Callable[[Modes], None]
) -> Integral:
    """`settle` has the marginalisers choose their rules."""
    limits.COSTLY_DIMENSIONS.check(target.dimensions, target.model.location)
    if target.coordinates.uses(SoftBounds):
        target.coordinates.soften_bounds(target.prior_values(64, rng)[0])
    search = Search(target, tolerance, rng)
    try:
        if not search.start():
            return Integral(-np.inf, np.inf, FEW_CALLS, None, "no values were found that make the data possible")
        settle(search.modes)
        search.adapt(FIRST_ROUNDS)
        warning = search.for_further_modes() or search.along_each_axis()
        if not search.adaptation.settled:
            search.adapt()
        found = _sampled(search, tolerance)
    except OutOfCalls:
        return replace(_from_pool(search), advice=ADVICE)
    finally:
        target.calls.closed = True
    diagnostics = {**found.diagnostics, "modes": len(search.modes.within(NEGLIGIBLE_NATS)), "climbs": search.climbs}
    found = replace(found, warning=warning or found.warning, diagnostics=diagnostics, multimodal=search.multimodal)
    return replace(found, advice=ADVICE if target.calls.most < np.inf and warning != TOO_MANY_PEAKS else "")


def _sampled(search: Search, tolerance: float) -> Integral:
    """A sample that shows the proposal to be poor joins the points that it is fitted to."""
    target, adaptation = search.target, search.adaptation
    for left in reversed(range(MOST_ATTEMPTS)):
        proposal, efficiency = adaptation.proposal, max(adaptation.efficiency, 0.05)
        sample = ReplicatedSample(target, cast(Any, proposal), search.rng)  # it needs only draws and densities
        # A posterior that was hard to fit may hide more, which only a large sample can show.
        planned = max(max(search.wanted, (1 - efficiency) / tolerance**2) / efficiency, adaptation.spent / 4)
        if not _extended(sample, planned):
            raise OutOfCalls
        # Stopping at the first size whose error is low enough would favour errors that are low by chance.
        while sample.se > 0.8 * tolerance or sample.warning(tolerance):
            hopeless = left and len(sample) * max(1.5, (sample.se / tolerance) ** 2) > 3 * planned
            if sample.log_mean == -np.inf or hopeless or not _extended(sample, 1.5 * len(sample)):
                break
        warning = sample.warning(tolerance)
        if not warning or target.spare < 2 * planned or sample.log_mean == -np.inf:
            break
        kept = sample.kept()
        adaptation.add(proposal, kept.points, kept.log_densities)
        adaptation.refit(split=True)
        search.adapt()
    if sample.undefined > MOST_UNDEFINED_SHARE * len(sample):
        warning = "the function fails beside the posterior, which lies far out in the prior"
    diagnostics = {"draws": len(sample), "effective_draws": sample.effective_draws, "pareto_k": sample.pareto_k}
    # The far ends of a ridge are followed only until the tolerance is met, and no weight shows what is left of them.
    se = float(np.hypot(sample.se, tolerance / 2 * adaptation.grown))
    return _integral(sample.kept(), sample.log_mean, se, warning, diagnostics)


def _extended(sample: ReplicatedSample, size: float) -> bool:
    """To about this size, or as far as the calls allow. Sobol points are best balanced in multiples of a power of 2."""
    step = REPLICATES * 2 ** max(int(np.log2(size / REPLICATES)) - 2, 0)
    size = min(np.ceil(size / step) * step, len(sample) + sample.target.spare // REPLICATES * REPLICATES)
    if grown := size > max(len(sample), FEWEST_DRAWS / 2):
        sample.extend(int(size))
    return bool(grown)


def _from_pool(search: Search) -> Integral:
    if not search.adaptation.rounds:
        return Integral(np.nan, np.nan, FEW_CALLS, None, NO_SAMPLE, exact=False)
    pooled = search.adaptation.pooled
    return _integral(pooled, pooled.log_mean, max(effective_size(pooled.log_weights), 1) ** -0.5, NO_SAMPLE, {})


def _integral(
    sample: WeightedSample, log_mean: float, se: float, warning: str, diagnostics: dict[str, float]
) -> Integral:
    def draws(count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        weights = normalised(sample.log_weights)
        if len(weights) <= count:
            return sample.points[weights > 0], weights[weights > 0]
        return sample.points[resample(weights, count, rng)], np.full(count, 1 / count)

    sampler = draws if log_mean > -np.inf else None
    return Integral(log_mean, se, FEW_CALLS, sampler, warning, diagnostics, drawn=len(sample.points), exact=False)
