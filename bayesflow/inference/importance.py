"""Adaptive importance sampling, with randomised quasi-Monte Carlo: Z ≈ mean of p(u, data) / q(u) over draws from q.

`adapt_proposal` fits q, and has independent searches confirm it. `by_sampling` then draws from a q that no longer
changes, on independent randomisations of Sobol points. So the estimate is unbiased, and the spread of the
randomisations is its error. It fails where q misses mass, which a large Pareto k may show, and a further search must.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.inference import sobol
from bayesflow.inference.coordinates import PartialNonCentring
from bayesflow.inference.fit import SAMPLING, TEMPERED_SAMPLING, Integral
from bayesflow.inference.mode_search import ModeSearch, SearchResult
from bayesflow.inference.pmc import (
    EXTRA_UNIFORMS,
    Proposal,
    StudentMixture,
    WeightedSample,
    blend,
    with_patches,
    with_ridges,
    with_tails,
)
from bayesflow.inference.target import Target
from bayesflow.inference.weights import effective_size, log_sum_exp, normalised, pareto_k, resample

REPLICATES = 32
MOST_KEPT = 2**22  # coordinates of the points that are kept; the weights of all are
# The error is itself estimated, so it is widened until two of it cover as often as two known sds would.
WIDENING = float(special.stdtrit(REPLICATES - 1, special.ndtr(2.0))) / 2


WORST_PARETO_K = 0.7
MOST_SEARCHES = 8
MOST_ATTEMPTS = 6
MOST_UNDEFINED_SHARE = 0.02  # the share of a sample that may overflow
MOST_UNSEARCHED_SHARE = 2e-3  # the share of a prior in which peaks may be too close to follow
UNREACHED = "the posterior has thin or winding parts that could not be followed to their ends"
OVERFLOW = "beside the posterior, the priors allow values at which numbers grow too large or too small to compute"
DISAGREEMENT = "independent searches of the posterior did not come to agree, so a mode may have been missed"


@dataclass(frozen=True)
class AdaptedProposal:
    """A proposal, and what the searches behind it came to."""

    proposal: Proposal
    explorations: int
    tempered: bool
    warning: str
    peaks: Array  # that scans met
    extrema: Array  # of those scans; see `Scan.extrema`


def adapt_proposal(
    target: Target, mode_search: ModeSearch, first: SearchResult, tolerance: float, rng: np.random.Generator
) -> AdaptedProposal:
    """Adapt a proposal. Unless the graph proves log-concavity, go on until a fresh search adds nothing."""
    unproved, fewest = mode_search.unproved, _fewest_draws(target)
    proposal = Proposal(target, first, rng)
    proposal.adapt(tolerance, fewest, 3 if unproved or target.coordinates.uses(PartialNonCentring) else 1)
    explorations, agreed, unsearched = 1, not unproved, unsearched_warning(first.unsearched)
    while not agreed and explorations < MOST_SEARCHES and target.spare > target.allowed / 2:
        found, explorations = mode_search.run(), explorations + 1
        unsearched = unsearched or unsearched_warning(found.unsearched)
        missed, around = _missed(proposal, found, rng)
        agreed = missed < min(tolerance, 0.01) / 3
        if agreed and around and missed > tolerance / 100:
            proposal.reach(around)
        if not agreed and len(found.modes):
            proposal.include(found)
            proposal.adapt(tolerance, fewest, 3)
    warning = unsearched or ("" if agreed else DISAGREEMENT)
    tempered = len(first.particles) > 0
    return AdaptedProposal(proposal, explorations, tempered, warning, mode_search.peaks, mode_search.extrema)


def by_sampling(target: Target, adapted: AdaptedProposal, tolerance: float, rng: np.random.Generator) -> Integral:
    proposal, fewest = adapted.proposal, _fewest_draws(target)
    for attempt in range(1, MOST_ATTEMPTS + 1):
        mixture, unreached = without_gaps(target, adapted, rng)
        sample = _sample(target, mixture, fewest, tolerance, attempt, rng)
        warning = sample.warning(tolerance) or (UNREACHED if unreached > tolerance / 3 else "")
        if not warning or target.spare < max(target.allowed / 4, len(sample)) or sample.log_mean == -np.inf:
            break
        proposal.samples.append(sample.kept())
        proposal.refit(grow=True)
        proposal.adapt(tolerance, fewest, 2)
    if sample.undefined > MOST_UNDEFINED_SHARE * len(sample) and target.last_undefined:
        if not target.last_undefined.numerical:
            raise target.last_undefined.error
        warning = OVERFLOW
    diagnostics = {"draws": len(sample), "effective_draws": sample.effective_draws, "pareto_k": sample.pareto_k}
    diagnostics |= {"modes": len(proposal.modes), "explorations": adapted.explorations}
    method = TEMPERED_SAMPLING if adapted.tempered else SAMPLING
    sampler = sample.draws if sample.log_mean > -np.inf else None
    return Integral(
        sample.log_mean,
        sample.se,
        method,
        sampler,
        adapted.warning or warning,
        diagnostics,
        drawn=len(sample),
        exact=False,
        multimodal=adapted.tempered or len(proposal.modes) > 1,
    )


class Replicates:
    """Log weights, as (replicates, draws). Replicates are independent, though the draws within one need not be."""

    def __init__(self) -> None:
        self.log_weights = np.zeros((REPLICATES, 0))

    def __len__(self) -> int:
        return self.log_weights.size

    def include(self, *parts: Array) -> None:
        self.log_weights = np.hstack([self.log_weights, *parts])
        vars(self).pop("se", None)

    @property
    def log_mean(self) -> float:
        return float(log_sum_exp(self.log_weights) - np.log(len(self)))

    @cached_property
    def se(self) -> float:
        """Of the log of the mean. Most samples from a long tail miss its far end, and then seem better than they are,
        so the mass that a Pareto tail would have beyond the largest weight counts as error too.
        """
        shape = np.clip(self.pareto_k, 0.0, 0.75)
        unseen = (self.largest_share - 1 / len(self)) * shape / (1 - shape)
        return float(np.hypot(WIDENING * self.relative_means.std(ddof=1) / np.sqrt(REPLICATES), unseen))

    @property
    def relative_means(self) -> Array:
        """Each replicate's estimate, over that of all."""
        return np.asarray(np.exp(self.log_weights - self.log_mean).mean(axis=1))

    @property
    def effective_draws(self) -> float:
        return effective_size(self.log_weights)

    @property
    def pareto_k(self) -> float:
        return pareto_k(self.log_weights.ravel())

    @property
    def largest_share(self) -> float:
        return float(normalised(self.log_weights).max())

    def warning(self, tolerance: float) -> str:
        if not self.se <= tolerance:
            return f"the standard error could not be brought below {self.se:.2g}, which is above the tolerance"
        # Weights that hardly vary can have any tail shape and do no harm.
        if self.largest_share > self.se / 2 + 10 / len(self) and (shape := self.pareto_k) > WORST_PARETO_K:
            return (
                f"a few draws carry too much of the weight (Pareto k is {shape:.2f}), so the error may be understated"
            )
        return ""


class ReplicatedSample(Replicates):
    def __init__(self, target: Target, proposal: StudentMixture, rng: np.random.Generator) -> None:
        super().__init__()
        self.target, self.proposal = target, proposal
        self.shifts = sobol.shifts(rng, REPLICATES, target.dimensions + EXTRA_UNIFORMS)
        self.points = np.zeros((REPLICATES, 0, target.dimensions))
        self.log_densities = np.zeros((REPLICATES, 0))
        self.undefined = 0

    def extend(self, size: int) -> None:
        """Draw on until there are this many: a power of 2, which keeps Sobol points balanced."""
        before, parts = self.target.undefined, []
        for start in range(self.log_weights.shape[1], size // REPLICATES, 512):
            uniforms = sobol.shifted(self.shifts, start, min(start + 512, size // REPLICATES))
            points = self.proposal.draw(uniforms.reshape(-1, uniforms.shape[-1]))
            log_densities = self.target(points).reshape(REPLICATES, -1)
            parts.append(log_densities - self.proposal.log_density(points).reshape(REPLICATES, -1))
            if self.points.size < MOST_KEPT:
                self.points = np.hstack([self.points, points.reshape(*log_densities.shape, -1)])
                self.log_densities = np.hstack([self.log_densities, log_densities])
        self.include(*parts)
        self.undefined += self.target.undefined - before
        self.target.estimate = self.log_mean, self.se

    def kept(self) -> WeightedSample:
        """The first points of each replicate, which are all of them unless they are very many."""
        kept = slice(self.points.shape[1])
        points = self.points.reshape(-1, self.target.dimensions)
        return WeightedSample(points, self.log_densities.ravel(), self.log_weights[:, kept].ravel())

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """At most `count` weighted points, with more drawn first if that is cheap and they are worth too few."""
        wanted = np.clip(3e6 / self.target.cost, count / 5, count)
        while self.points.size < MOST_KEPT and (
            len(self) < count or (self.effective_draws < wanted and len(self) * self.target.cost < 1e7)
        ):
            self.extend(2 * len(self))
        sample = self.kept()
        weights = normalised(sample.log_weights)
        if len(weights) <= count:
            return sample.points[weights > 0], weights[weights > 0]
        # Points in order along the main axis make systematic resampling stratified in it too.
        order = np.argsort(self.proposal.whitened(0, sample.points)[0])
        kept = np.sort(order[resample(weights[order], count, rng)])  # each replicate stays together
        return sample.points[kept], np.full(count, 1 / count)


def without_gaps(target: Target, adapted: AdaptedProposal, rng: np.random.Generator) -> tuple[StudentMixture, float]:
    last = adapted.proposal.samples[-1]
    mixture = with_tails(target, adapted.proposal.mixture, last.log_mean, rng)
    if not adapted.tempered:
        return mixture, 0.0
    mixture = with_ridges(target, mixture, last, adapted.extrema, rng)
    return with_patches(target, mixture, last, adapted.peaks, rng)


def _fewest_draws(target: Target) -> int:
    """As many as cost next to nothing."""
    cheap = min(6e6 / target.cost, target.allowed / 4)
    return 2 ** int(np.clip(np.log2(cheap + 1), 11 if target.allowed > 1e4 else 9, 13))


def unsearched_warning(shares: Mapping[str, float]) -> str:
    names = sorted(name for name, share in shares.items() if share > MOST_UNSEARCHED_SHARE)
    return f"the likelihood has more peaks in {', '.join(names)} than could be searched" if names else ""


def _missed(proposal: Proposal, found: SearchResult, rng: np.random.Generator) -> tuple[float, StudentMixture | None]:
    """The share of the posterior that the proposal would not reach and that a search which it never saw has
    found, and a density that does reach it.

    No diagnostic of its own weights can tell that. A point is out of reach if its weight would be so large that a
    sample might hold none like it. Their mass is measured by sampling around them.
    """
    if not len(found.modes):
        return np.inf, None
    target, mixture, log_evidence = proposal.target, proposal.mixture, proposal.samples[-1].log_mean
    limit = log_evidence + np.log(max(50, 5 / max(proposal.efficiency, 0.01)))
    modes, particles = found.modes, found.particles
    beyond = modes.take(np.flatnonzero(modes.log_densities - mixture.log_density(modes.centres) > limit))
    parts = [(1.0, proposal.at(beyond))] if len(beyond) else []
    strays = target(particles) - mixture.log_density(particles) > limit if len(particles) else np.zeros(0, dtype=bool)
    if strays.sum() > 1:  # one stray particle is no disagreement; the final weights will show if there is more like it
        cloud = proposal.cloud(particles)
        if cloud is None:
            return float(strays.mean()), None
        parts.append((1.0, cloud))
    if not parts:
        return 0.0, None
    around = blend(*parts)
    points = around.draw(sobol.uniforms(rng, 2 * _fewest_draws(target), target.dimensions + EXTRA_UNIFORMS))
    log_densities = target(points)
    out_of_reach = log_densities - mixture.log_density(points) > limit
    weights = np.exp(np.minimum(log_densities - around.log_density(points) - log_evidence, 50))
    return float(np.mean(out_of_reach * weights)), around


def _sample(
    target: Target, proposal: StudentMixture, size: int, tolerance: float, attempt: int, rng: np.random.Generator
) -> ReplicatedSample:
    """Double a fresh sample until it will do, or until improving the proposal looks the cheaper way."""
    sample, patience = ReplicatedSample(target, proposal, rng), 2**attempt * max(target.evaluations, 2**15)
    sample.extend(size)
    # Stopping at the first size whose error is low enough would favour errors that are low by chance.
    while (sample.se > 0.7 * tolerance or sample.warning(tolerance)) and len(sample) <= target.spare:
        hopeless = len(sample) * max(4, (sample.se / tolerance) ** 2) > patience
        if sample.log_mean == -np.inf or (hopeless and attempt < MOST_ATTEMPTS and sample.warning(tolerance)):
            break
        sample.extend(2 * len(sample))
    return sample
