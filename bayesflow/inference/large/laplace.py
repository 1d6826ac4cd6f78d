"""The evidence of a latent Gaussian model: importance sampling of its hyperparameters θ, and of its effects given each.

    Z = mean over θ ~ q of  p(θ) / q(θ) × mean over x ~ N(θ) of  p(data | x, θ) p(x | θ) / N(x; θ)

N(θ) is the normal approximation in `conditional`. Its own value of the inner integral is biased, by many nats where
effects have few rows each, so that only guides the search for q. Where N(θ) is too far from the posterior for plain
weights, its draws are annealed. It fails if q misses a mode of θ.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.inference import sobol
from bayesflow.inference.concavity import Concavity
from bayesflow.inference.fit import LAPLACE_SAMPLING, Integral
from bayesflow.inference.importance import (
    MOST_UNDEFINED_SHARE,
    OVERFLOW,
    REPLICATES,
    UNREACHED,
    adapt_proposal,
    without_gaps,
)
from bayesflow.inference.integration import check_propriety
from bayesflow.inference.large.annealing import (
    AIM,
    FURTHER_COST,
    PLAIN,
    AnnealedSample,
    Schedule,
    anneal,
    fewest_chains,
    starts,
    tune,
)
from bayesflow.inference.large.conditional import Conditional, Sites
from bayesflow.inference.large.control import Control
from bayesflow.inference.large.latent import LatentGaussian, Structure, has_plain_hyperparameters
from bayesflow.inference.large.packing import Packed
from bayesflow.inference.large.work import CALL, Work
from bayesflow.inference.marginalise.base import Marginaliser
from bayesflow.inference.marginalise.plan import Marginalisation
from bayesflow.inference.mode_search import NEGLIGIBLE_NATS, ModeSearch, SearchResult
from bayesflow.inference.optimise import Modes, distinct, optimise, rescaled
from bayesflow.inference.pmc import EXTRA_UNIFORMS, Proposal, StudentMixture, with_tails
from bayesflow.inference.target import Target
from bayesflow.inference.weights import normalised, resample
from bayesflow.model.density import count_draws, log_likelihood, log_prior
from bayesflow.model.evaluate import joined, take

SEARCH_TOLERANCE, SAMPLING_TOLERANCE = 1e-6, 0.3  # of Newton's method, in nats
SCAN_POINTS = 16
COSTLY = 1.5e6  # an approximation, of which the proposal is then fitted to few
PLAIN_VARIANCE = 1.2  # of log weights, up to which no annealing is the cheapest and is safe
SLIGHT = 15.0  # nats below the usual weight, at which annealing is not worth its cost
LOST_DIGITS = "the prior's covariance is so nearly singular that its density cannot be computed to enough digits"


class Effects(Marginaliser):
    """The normal approximation's value of the integral over the effects, which is good enough to search on."""

    uniforms = 0

    def __init__(self, latent: LatentGaussian, structure: Structure, work: Work) -> None:
        self.latent, self.work, self.names = latent, work, latent.names
        self.outcomes, self.width, self.tolerance = tuple(structure.predictors), 1, SEARCH_TOLERANCE
        self.cost = int(3 * latent.factor_cost + 10 * latent.density_cost)
        self.spreads = [np.full((1, own.outcome.plate.size), own.least_spread) for own in latent.likelihoods]
        self.start: Sequence[Sites] | None = None
        self.highest = -np.inf

    def given(self, values: Values) -> Conditional | None:
        try:
            return Conditional(self.latent, values, self.work).solve(self.spreads, self.start, self.tolerance)
        except np.linalg.LinAlgError:
            return None

    def log_marginal(self, values: Values) -> Array:
        found = np.full(count_draws(values), np.nan)
        for index in range(len(found)):
            if own := self.given(take(values, [index])):
                found[index] = own.log_marginal
                if own.log_marginal > self.highest:
                    self.highest, self.start = own.log_marginal, own.sites
        return found

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        """The centre of the approximation, which is all that a search asks for."""
        centre, shape = np.zeros((1, self.latent.size)), self.latent.model.shape
        found = (self.given(take(values, [index])) for index in range(len(uniforms)))
        zeros = {parameter.name: np.zeros((1, *shape(parameter))) for parameter in self.latent.effects}
        return joined([own.effects(centre) if own else zeros for own in found])

    def adapt(self, values: Values, rng: np.random.Generator) -> bool:
        """Take the predictors' spreads, and the start of Newton's method, from these hyperparameters."""
        points = rng.standard_normal((128, self.latent.size))
        tolerance, self.tolerance = self.tolerance, 0.01
        for _ in range(4):
            if not (own := self.given(values)):
                return False
            pairs = zip(own.spreads(points), self.latent.likelihoods, strict=True)
            spreads = [np.maximum(sds, likelihood.least_spread) for sds, likelihood in pairs]
            change = max(np.abs(np.log(new / old)).mean() for new, old in zip(spreads, self.spreads, strict=True))
            self.spreads, self.start, self.highest = spreads, own.sites, np.inf
            if change < 0.03:
                break
        self.tolerance = tolerance
        return True


class Hyperparameters(Target):
    """Their approximate marginal posterior. Its search may take half of the fit's work."""

    def __init__(self, packed: Packed, structure: Structure, effects: Effects) -> None:
        outcomes = tuple(outcome for outcome in packed.model.outcomes if outcome not in structure.predictors)
        marginalisation = Marginalisation((effects,), outcomes, (), {}, {}, structure.hyperparameters)
        super().__init__(packed.model, marginalisation, effects.work.effort)
        self.effects = effects

    @property
    def allowed(self) -> float:
        return self.effects.work.allowed / self.cost

    @property
    def spare(self) -> float:
        return self.effects.work.spare / self.cost

    def without_effects(self, points: Array) -> tuple[Values, Array]:
        """The values at these points, and the log of their prior and of the outcomes that have no effects."""
        values, log_densities = self.values(points), self.log_prior(points)
        return values, np.fmax(log_densities + log_likelihood(self.marginalisation.outcomes, values), -np.inf)


def by_laplace(
    packed: Packed, structure: Structure, tolerance: float, work: Work, rng: np.random.Generator
) -> Integral | None:
    """None if no normal approximation can be found, or if the methods for small models would be quicker."""
    effects = Effects(LatentGaussian(packed.model, structure), structure, work)
    target = Hyperparameters(packed, structure, effects)
    if not target.dimensions:
        return _given_nothing(packed, target, tolerance, rng) if effects.adapt({}, rng) else None
    modes = _search(target, rng)
    if not len(modes):
        return None
    warning = check_propriety(target, modes)
    if has_plain_hyperparameters(packed.model, structure):
        effects.tolerance = SAMPLING_TOLERANCE
        proposal = Proposal(target, SearchResult(modes, modes.centres[:0], modes.centres[:0]), rng)
        proposal.adapt(2 * tolerance, 1024, fewest_draws=256 if effects.cost < COSTLY else 64)
        mixture = with_tails(target, proposal.mixture, proposal.samples[-1].log_mean, rng)
    else:
        proposal, mixture, missed = _after_global_search(target, modes, tolerance, rng)
        warning = warning or missed
    last, modes = proposal.samples[-1], proposal.modes
    if not proposal.efficiency:
        return None
    typical = target.values(last.points[resample(normalised(last.log_weights), 4, rng)])
    given = [own for index in range(4) if (own := effects.given(take(typical, [index])))]
    if not given:
        return None
    schedule = _tuned(given, work, 16, tolerance, rng)
    # The split of the work between the two levels that makes the variance least.
    control = Control.fitted(mixture, last, rng)
    inner, outer = (
        np.expm1(min(schedule.variance, 3.0)) + 1e-3,
        (1 / proposal.efficiency - 1) / (9 if control else 2) + 0.003,
    )
    chain_cost = schedule.cost(2 * effects.latent.density_cost)
    unit_cost = effects.cost + 20 * CALL * schedule.gradients
    affordable = max(work.spare / 4 / (unit_cost + 4 * chain_cost) / REPLICATES, 2)
    units = int(min(2 ** int(np.clip(np.log2(FURTHER_COST / 2 / unit_cost / REPLICATES), 3, 5)), affordable))
    chains = min(np.sqrt(inner / outer * unit_cost / chain_cost), 2 * inner / tolerance**2 / REPLICATES / units, 256)
    chains = 2 * int(max(chains, fewest_chains(chain_cost, work) / units, 4) / 2)
    if work.spent + inner / (AIM * tolerance) ** 2 * (chain_cost + unit_cost / chains) > work.rival:
        return None
    sampler = _Sampler(packed, target, mixture, control, schedule, chains, last.log_mean, rng)
    sample = _NestedSample(sampler, work, rng)
    sample.grow(units, tolerance)
    found = sample.integral(LAPLACE_SAMPLING, tolerance, schedule)
    if sampler.undefined > MOST_UNDEFINED_SHARE * REPLICATES * sample.units:
        warning = OVERFLOW
    found = replace(found, diagnostics={**found.diagnostics, "modes": len(modes)}, multimodal=len(modes) > 1)
    return _checked(replace(found, warning=warning or found.warning), packed, target, given[0], tolerance, rng)


def mode_of_effects(packed: Packed, structure: Structure) -> Values | None:
    """Of a model with no hyperparameters."""
    effects = Effects(LatentGaussian(packed.model, structure), structure, Work(1.0))
    found = effects.given({})
    return found.effects(np.zeros((1, effects.latent.size))) if found else None


def _search(target: Hyperparameters, rng: np.random.Generator) -> Modes:
    """From the best of many draws of the prior, and then from every other peak along each axis through the mode."""
    points = target.from_prior(int(np.clip(target.allowed / 100, 8, 32 * target.dimensions)), rng)[0]
    widths = 0.05 * (np.subtract(*np.quantile(points, [0.75, 0.25], axis=0)) + 1e-3)
    points = np.vstack([points, target.of_many_sizes(8, rng)])
    target.effects.tolerance = 0.01
    heights = target(points)
    order = np.argsort(-heights, kind="stable")
    if not target.effects.adapt(target.values(points[order[:1]]), rng):
        return Modes.none(target.dimensions)
    target.effects.tolerance = SEARCH_TOLERANCE
    modes = optimise(target, points[order[:1]], widths)
    if not len(modes) or not target.effects.adapt(target.values(modes.centres), rng):
        return Modes.none(target.dimensions)
    modes = optimise(target, modes.centres, np.linalg.norm(modes.bases[0], axis=1))
    if not len(modes):
        return modes
    target.effects.tolerance = 0.01
    peaks = [points[order[1 : 1 + int(min(3, target.spare / 2000))]]]
    for axis, (low, high) in enumerate(np.quantile(points, [0.0, 1.0], axis=0).T):
        line = np.tile(modes.centres[0], (SCAN_POINTS + 1, 1))
        line[1:, axis] = np.quantile(points[:, axis], np.linspace(0, 1, SCAN_POINTS)) if low < high else low
        order = np.argsort(line[:, axis], kind="stable")
        along = np.r_[-np.inf, target(line[order]), -np.inf]
        peaks.append(line[order[(along[1:-1] > along[:-2]) & (along[1:-1] > along[2:]) & (order > 0)]])
    target.effects.tolerance = SEARCH_TOLERANCE
    if len(further := np.vstack(peaks)):
        modes = distinct(modes, optimise(target, further, widths, known=modes))
    target.effects.tolerance = 0.01
    modes = modes.within(NEGLIGIBLE_NATS)
    return rescaled(target, modes) if len(modes) > 1 else modes


def _after_global_search(
    target: Hyperparameters, modes: Modes, tolerance: float, rng: np.random.Generator
) -> tuple[Proposal, StudentMixture, str]:
    """The search that any small model of unknown shape takes, on the approximate marginal posterior."""
    target.effects.tolerance = SEARCH_TOLERANCE
    search = ModeSearch(target, None, target.values(modes.centres[:1]), rng)
    search.concavity, search.unproved = Concavity.UNKNOWN, True
    first = search.run()
    first.modes = distinct(modes, first.modes).within(NEGLIGIBLE_NATS)
    adapted = adapt_proposal(target, search, first, 2 * tolerance, rng)
    mixture, unreached = (
        without_gaps(target, adapted, rng) if adapted.proposal.efficiency else (adapted.proposal.mixture, 0)
    )
    target.effects.tolerance = SAMPLING_TOLERANCE
    return adapted.proposal, mixture, adapted.warning or (UNREACHED if unreached > tolerance / 3 else "")


def _tuned(
    given: Sequence[Conditional], work: Work, chains: int, tolerance: float, rng: np.random.Generator
) -> Schedule:
    most = work.spare / 4 / (8 * REPLICATES * 2 * given[0].latent.density_cost)
    return tune([own.path() for own in given], chains, tolerance, most, rng, plain_variance=PLAIN_VARIANCE)


def _given_nothing(
    packed: Packed, target: Hyperparameters, tolerance: float, rng: np.random.Generator
) -> Integral | None:
    """With no hyperparameters, one approximation serves for all chains."""
    effects = target.effects
    if not (given := effects.given({})):
        return None
    schedule, path = _tuned([given], effects.work, 64, tolerance, rng), given.path()
    rest = log_likelihood(target.marginalisation.outcomes, {})[0]

    def batch(start: int, stop: int) -> tuple[Array, Array]:
        points, log_weights = anneal(path, schedule, starts(2 * REPLICATES * (stop - start), path.dimensions, rng), rng)
        shape = REPLICATES, 2 * (stop - start)
        return rest + log_weights.reshape(shape), packed.flattened(given.effects(points)).reshape(*shape, -1)

    sample = AnnealedSample(batch, effects.work, rng, units_at_once=max(2, 2**11 // path.dimensions))
    sample.grow(fewest_chains(schedule.cost(2 * effects.latent.density_cost), effects.work) // 2, tolerance)
    return _checked(sample.integral(LAPLACE_SAMPLING, tolerance, schedule), packed, target, given, tolerance, rng)


class _NestedSample(AnnealedSample):
    def __init__(self, sampler: "_Sampler", work: Work, rng: np.random.Generator) -> None:
        size = sampler.chains * sampler.target.effects.latent.size
        super().__init__(sampler, work, rng, units_at_once=max(1, 2**16 // size))
        self.sampler = sampler

    @property
    def log_mean(self) -> float:
        return float(super().log_mean - np.log(self.sampler.controls.mean() / self.units))

    @property
    def relative_means(self) -> Array:
        means, controls = np.exp(self.log_weights - self.log_weights.max()).mean(axis=1), self.sampler.controls
        return np.asarray(1 + means / means.mean() - controls / controls.mean())

    @cached_property
    def se(self) -> float:
        """Hyperparameters are drawn far fewer times than effects, and a tail that none has met may hold one's share."""
        control = self.sampler.control
        return float(
            np.linalg.norm([super().se, 1 / (REPLICATES * self.units), control.mean_error if control else 0.0])
        )


class _Sampler:
    """A unit is one value of the hyperparameters, on a replicate's own randomisation of the Sobol points."""

    def __init__(
        self,
        packed: Packed,
        target: Hyperparameters,
        mixture: StudentMixture,
        control: Control | None,
        schedule: Schedule,
        chains: int,
        usual: float,
        rng: np.random.Generator,
    ) -> None:
        self.packed, self.target, self.mixture, self.schedule = packed, target, mixture, schedule
        self.chains, self.usual, self.rng, self.undefined = chains, usual, rng, 0
        self.control, self.controls = control, np.zeros(REPLICATES)  # the sum of its weights in each replicate
        self.shifts = sobol.shifts(rng, REPLICATES, target.dimensions + EXTRA_UNIFORMS)

    def __call__(self, start: int, stop: int) -> tuple[Array, Array]:
        latent, rng = self.target.effects.latent, self.rng
        points = self.mixture.draw(sobol.shifted(self.shifts, start, stop).reshape(-1, self.shifts.shape[-1]))
        self.controls += self.control(points).reshape(REPLICATES, -1).sum(axis=1) if self.control else stop - start
        values, outer = self.target.without_effects(points)
        outer = outer - self.mixture.log_density(points)
        log_weights, drawn = np.full((len(points), self.chains), -np.inf), []
        for index in range(len(points)):
            given = self.target.effects.given(take(values, [index])) if outer[index] > -np.inf else None
            if given is None:
                self.undefined += outer[index] > -np.inf
                drawn.append({p.name: np.zeros((self.chains, *latent.model.shape(p))) for p in latent.effects})
                continue
            schedule = self.schedule if outer[index] + given.log_marginal > self.usual - SLIGHT else PLAIN
            ends, inner = anneal(given.path(), schedule, starts(self.chains, latent.size, rng), rng)
            log_weights[index] = outer[index] + inner
            drawn.append(given.effects(ends))
        draws = self.packed.flattened(joined(drawn) | take(values, np.arange(len(points)).repeat(self.chains)))
        return log_weights.reshape(REPLICATES, -1), draws.reshape(REPLICATES, -1, draws.shape[1])


def _checked(
    found: Integral,
    packed: Packed,
    target: Hyperparameters,
    given: Conditional,
    tolerance: float,
    rng: np.random.Generator,
) -> Integral:
    """The weights come from the designs and factors here. Compare them with the model's own density at a few draws."""
    latent, points = given.latent, starts(2, given.latent.size, rng)
    values = given.effects(points) | take(given.values, [0, 0])
    # A dense root is exact as it is, and a density from its inverse may not be.
    priors = replace(packed.model, parameters=(*latent.independent, *latent.chained, *latent.markov))
    expected = log_prior(priors, values) + log_likelihood(target.effects.outcomes, values)
    for span, _, _ in given.dense:
        expected -= 0.5 * (given.variables(points)[:, span] ** 2 + np.log(2 * np.pi)).sum(axis=1)
    own = given.path().log_weight(points) - 0.5 * (points**2).sum(axis=1) - given.log_volume
    gap = float(np.abs(own - expected).max(initial=0.0, where=np.isfinite(expected)))
    found = replace(found, se=float(np.hypot(found.se, gap)))
    return found if gap < tolerance / 3 else replace(found, warning=LOST_DIGITS, advice="")
