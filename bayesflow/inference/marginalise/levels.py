"""Group-level effects of one factor, integrated out level by level.

Levels are independent given the other parameters θ, so

    p(y | θ) = Π over levels j of ∫ p(y_j | u, θ) p(u | θ) du.

Finite effects are summed. Continuous ones take adaptive Gauss-Hermite quadrature (`aghq`), which fails if a level has
another mode, a plateau or a long tail. So with one effect, any level that is far from normal goes to `level_panels`,
which assumes nothing and is also the check on the rest. With two or three, the check is a defensive importance sample.
"""

from collections.abc import Iterator, Set
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import as_columns
from bayesflow.graph.nodes import Node
from bayesflow.graph.states import systems_in
from bayesflow.inference.clenshaw_curtis import Quadrature
from bayesflow.inference.concavity import is_log_concave
from bayesflow.inference.cost import row_cost
from bayesflow.inference.marginalise import aghq
from bayesflow.inference.marginalise.aghq import GAUSS_HERMITE, RULES, LaplaceApproximation
from bayesflow.inference.marginalise.base import (
    FinderOptions,
    Marginaliser,
    outcomes_using,
    singled_out,
    size_of,
    with_descendants,
)
from bayesflow.inference.marginalise.level_panels import LevelPanels, PanelIntegrands
from bayesflow.inference.marginalise.level_terms import EffectTransform, LevelLikelihood
from bayesflow.inference.weights import log_sum_exp
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, Outcome, Parameter, by_plate
from bayesflow.model.supports import across_rows, bound_prior, finite_support, is_discrete, is_proper

MOST_CONTINUOUS = 3  # effects a level
MOST_VALUES = 1000  # of a finite effect
MOST_NODES = 7000
ROUGH = 5  # nodes a dimension: enough to find the posterior, before `settle`
FAR_FROM_NORMAL = 0.25  # no Gauss-Hermite rule is trusted with a level whose last Hermite terms are larger
ROUGH_TOLERANCE = 1e-3  # of a level's integral by panels
HOPELESS = 20.0  # nats below the best likelihood of a batch
OTHER_STARTS = 8  # of Newton's method, in the check on two or three effects
LEAST_WIDTH = 1e-100  # of a prior that Newton's method can follow
MOST_SAMPLED = 60  # parameters of a model in which effects enter differential equations that are not linear
PANEL_PASSES = 250  # over its rows, that a level takes by panels


class LevelMarginaliser(Marginaliser):
    method = "level-by-level quadrature"
    description = (
        "group-level effects were integrated out level by level, continuous ones by adaptive quadrature "
        "(Liu and Pierce, 1994)"
    )
    takes_series = True
    uniforms = 0

    @staticmethod
    def find(
        model: Model, outcomes: tuple[Outcome, ...], free: Set[str], options: FinderOptions
    ) -> Marginaliser | None:
        free = free - singled_out(model) - _cheaper_to_sample(model, outcomes)
        free -= {parameter.name for parameter in model.parameters if family_of(parameter.prior).joint}
        factors = {factor for outcome in outcomes for factor in outcome.plate.codes}
        for factor in sorted(factors, key=lambda name: (-len(model.factors[name].labels), name)):
            usable = free - _carried_across(outcomes, factor)
            own = [p for p in model.parameters if p.factor == factor and p.name in usable and is_proper(p.prior)]
            finite = {p.name: found for p in own if (found := finite_support(model, p, MOST_VALUES)) is not None}
            continuous = [p.name for p in own if not is_discrete(p.prior)][-MOST_CONTINUOUS:]
            counts = [p.name for p in own if p.name not in finite and bound_prior(model, p).whole]
            names = {*finite, *(counts[-1:] or continuous)}
            names = {name for name in names if with_descendants(model, {name}) <= names}
            if used := outcomes_using(outcomes, names):
                parameters = [parameter for parameter in own if parameter.name in names]
                finite = {name: finite[name] for name in finite if name in names}
                if len(names) == len(finite) + 1:
                    return OneEffect(model, used, factor, parameters, finite, options)
                block = SeveralEffects(model, used, factor, parameters, finite)
                if not (options.cautious and block.shortcut):
                    return block
        return None

    def __init__(
        self, model: Model, outcomes: tuple[Outcome, ...], factor: str, effects: list[Parameter], finite: Values
    ) -> None:
        self.outcomes, self.effects, self.finite = outcomes, effects, finite
        self.names = frozenset(effect.name for effect in effects)
        self.continuous = [effect for effect in effects if effect.name not in finite]
        self.approximate = bool(self.continuous)
        self.levels = model.factors[factor].rows
        plates, levels = by_plate(outcomes), self.levels.size
        self.likelihoods = [LevelLikelihood(own, self.names, factor, levels) for own in plates.values()]
        self.typical: LaplaceApproximation | None = None  # at a typical draw; it saves Newton's method some steps
        self.width = sum(plate.size for plate in plates) + levels
        self.points = ROUGH
        one_pass = sum(plate.size * row_cost(*(o.distribution for o in own)) for plate, own in plates.items())
        one_pass += 3 * len(effects) * levels
        self.pass_cost = prod(map(len, finite.values())) * one_pass

    @cached_property
    def log_concave(self) -> bool:
        """Whether the graph proves that each level has one mode, whatever all other parameters are."""
        names = {effect.name for effect in self.continuous}
        if any(effect.prior.parameters & names for effect in self.effects if effect.name in self.finite):
            return False
        rule = as_columns(names, {})
        return is_log_concave(
            tuple(replace(effect, prior=effect.prior.rewritten(rule)) for effect in self.continuous),
            tuple(replace(outcome, distribution=outcome.distribution.rewritten(rule)) for outcome in self.outcomes),
        )

    def log_marginal(self, values: Values) -> Array:
        return np.asarray(self.by_level(values).sum(axis=1))

    def by_level(self, values: Values) -> Array:
        """The (draws, levels) log integrals."""
        return _over_choices([self._integrate(given) for given in self._conditionals(values)])

    def expect(self, values: Values) -> Self:
        new = copy(self)
        if not self.finite:
            new.typical = next(self._conditionals(take(values, slice(1)))).laplace
        return new

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        shape = len(uniforms), self.levels.size
        best, drawn = np.full(shape, -np.inf), {effect.name: np.zeros(shape) for effect in self.effects}
        for given in self._conditionals(values, shape[0]):
            candidate = self._draw(given, uniforms, rng)
            # The largest log mass plus Gumbel noise picks each level's finite values with the right probabilities.
            score = self._integrate(given) + rng.gumbel(size=shape) if self.finite else np.zeros(shape)
            drawn = {name: np.where(score > best, candidate[name], draws) for name, draws in drawn.items()}
            best = np.maximum(best, score)
        return drawn

    def _integrate(self, given: "LevelConditional") -> Array:
        """For one choice of the finite effects."""
        raise NotImplementedError

    def _draw(self, given: "LevelConditional", uniforms: Array, rng: np.random.Generator) -> Values:
        raise NotImplementedError

    def _conditionals(self, values: Values, draws: int | None = None) -> Iterator["LevelConditional"]:
        shape = draws or count_draws(values), self.levels.size
        for choice in product(*self.finite.values()):
            chosen = {name: np.full(shape, value) for name, value in zip(self.finite, choice, strict=True)}
            yield LevelConditional(self, values | chosen, shape[0])


class OneEffect(LevelMarginaliser):
    """One continuous effect or one count for each level, beside any finite ones."""

    def __init__(
        self,
        model: Model,
        outcomes: tuple[Outcome, ...],
        factor: str,
        effects: list[Parameter],
        finite: Values,
        options: FinderOptions,
    ) -> None:
        super().__init__(model, outcomes, factor, effects, finite)
        (self.effect,), self.effort, self.uniforms = self.continuous, options.effort, self.levels.size
        self.panels = LevelPanels(self.effect, outcomes, [p for p in effects if p.name in finite], self.levels)
        others = size_of(model, {parameter.name for parameter in model.parameters} - self.names)
        rough = not self.panels.smooth or is_discrete(self.effect.prior)
        cheap = others <= 1 and self.width < 2000 and not self.panels.opaque
        self.shortcut = not (self.log_concave or options.cautious or rough or cheap)
        # The most that a level may be from normal for the Gauss-Hermite rule to stand. At 0, all take panels.
        self.limit = FAR_FROM_NORMAL if self.shortcut or (self.log_concave and not rough) else 0.0
        self.tolerance, self.settled = ROUGH_TOLERANCE, False
        self.cost = self._cost(0.0 if self.limit else 1.0)

    def expect(self, values: Values) -> Self:
        return super().expect(values) if self.limit else self

    def settle(self, values: Values, wanted: float) -> Self:
        new = copy(self.expect(values))
        new.tolerance = min(10 * wanted / np.sqrt(self.levels.size), ROUGH_TOLERANCE)  # the estimates are cautious
        new.settled = True
        if self.limit:
            new.points, new.limit, share_by_panels = new._cheapest_rule(values, wanted)
            new.cost = new._cost(share_by_panels)
        return new

    def _cheapest_rule(self, values: Values, wanted: float) -> tuple[int, float, float]:
        """The nodes and the limit that are within `wanted` of panels, and the share of levels beyond that limit."""
        conditionals = list(self._conditionals(values))
        truths = np.stack([self._by_panels(given, self.tolerance / 10)[1].log_values for given in conditionals])
        shares = np.nan_to_num(np.exp(truths - log_sum_exp(truths, axis=0))).ravel()
        plans = []
        for points in GAUSS_HERMITE:
            rules = [aghq.integrate_one_effect(given, given.laplace, points) for given in conditionals]
            found, distances = np.nan_to_num(np.stack(rules, axis=1).reshape(2, -1), nan=np.inf)
            errors = np.nan_to_num(shares * np.minimum(np.abs(found - truths.ravel()), 1.0))
            order = np.argsort(distances, kind="stable")
            passed = np.cumsum(errors[order]) <= wanted * count_draws(values)
            passing, failing = distances[order][passed], distances[order][~passed]
            limit = min(1.5 * passing.max(initial=0.0), failing.min(initial=np.inf), FAR_FROM_NORMAL)
            share = float(np.mean(distances >= limit))
            plans.append((points + PANEL_PASSES * share, points, limit, share))
        return min(plans)[1:]

    def error(self, values: Values) -> float:
        conditionals = list(self._conditionals(values))
        checks = [self._by_panels(given, self.tolerance / 10)[1] for given in conditionals]
        truths, errors = (np.stack([getattr(check, name) for check in checks]) for name in ("log_values", "errors"))
        totals = log_sum_exp(truths, axis=0)
        # Levels that reached their tolerance are far more accurate than that.
        unmet = (np.nan_to_num(np.exp(truths - totals)) * errors * (errors > self.tolerance)).sum()
        gaps = totals.reshape(-1, self.levels.size).sum(axis=1) - self.log_marginal(values)
        return float(np.nan_to_num(np.abs(gaps), nan=0.0).mean() + unmet / count_draws(values))

    def _cost(self, share_by_panels: float) -> int:
        return int(self.pass_cost * ((self.points + 9) * (self.limit > 0) + PANEL_PASSES * share_by_panels))

    def _by_panels(
        self, given: "LevelConditional", tolerance: float, chosen: Array | None = None
    ) -> tuple[PanelIntegrands, Quadrature]:
        integrands = self.panels.at(given.values, *np.nonzero(np.ones(given.shape) if chosen is None else chosen))
        return integrands, integrands.integrate(tolerance, self.effort, self.log_concave)

    def _by_rule(self, given: "LevelConditional") -> tuple[Array, Array]:
        """Each level's log integral by the Gauss-Hermite rule, and how much of the answer must come from panels."""
        if not self.limit:
            return np.zeros(given.shape), np.ones(given.shape)
        found, distances = aghq.integrate_one_effect(given, given.laplace, self.points)
        # One gives way to the other by degrees, so that the result stays continuous in the other parameters.
        return found, np.clip(np.nan_to_num(distances / self.limit, nan=2.0) * 4 - 4, 0, 1)

    def _integrate(self, given: "LevelConditional") -> Array:
        found, weights = self._by_rule(given)
        if self.log_concave and self.limit and not self.settled:  # a search has no use for digits of hopeless draws
            totals = found.sum(axis=1)
            weights[totals + (weights > 0).sum(axis=1) < np.fmax.reduce(totals) - HOPELESS] = 0
        if (chosen := weights > 0).any():
            own, checked = weights[chosen], self._by_panels(given, self.tolerance, chosen)[1].log_values
            found[chosen] = np.where(own < 1, own * checked + (1 - own) * found[chosen], checked)
        return found

    def _draw(self, given: "LevelConditional", uniforms: Array, rng: np.random.Generator) -> Values:
        drawn, chosen = np.zeros(given.shape), np.ones(given.shape, dtype=bool)
        if self.limit:
            points, chosen = aghq.quantiles(given, given.laplace, uniforms)
            drawn = np.array(given.place(points)[0][self.effect.name])
        if chosen.any():
            alike = given.values.keys() <= self.names  # with nothing to condition on, the first draw serves for all
            asked = np.arange(given.shape[0])[:, None] + 0 * chosen == 0 if alike else chosen
            integrands, quadrature = self._by_panels(given, ROUGH_TOLERANCE, asked)
            owners = np.nonzero(chosen)[1] if alike else np.arange(chosen.sum())
            drawn[chosen] = integrands.quantiles(quadrature, owners, uniforms[chosen])
        return given.values | {self.effect.name: drawn}


class SeveralEffects(LevelMarginaliser):
    """Two or three continuous effects for each level, or none, beside any finite ones."""

    def __init__(
        self, model: Model, outcomes: tuple[Outcome, ...], factor: str, effects: list[Parameter], finite: Values
    ) -> None:
        super().__init__(model, outcomes, factor, effects, finite)
        self.shortcut = self.approximate  # one mode is not enough: no rule here follows every tail
        self.exact = not self.approximate or self.log_concave
        self.rules = [points for points in RULES if points ** len(self.continuous) <= MOST_NODES]
        self.cost = self._cost(ROUGH)

    def settle(self, values: Values, wanted: float) -> Self:
        new = self.expect(values)
        finest = new._by_rule(values, self.rules[-1])
        for points in self.rules[:-1]:
            if not np.nanmedian(np.abs(new._by_rule(values, points) - finest)) > wanted:
                break
        new.points, new.cost = points, self._cost(points)
        return new

    def error(self, values: Values) -> float:
        """Against the finest rule, and as much more as that significantly differs from a defensive sample."""
        error = float(np.abs(self._by_rule(values, self.rules[-1]) - self.log_marginal(values)).mean())
        few, rng = take(values, slice(4 if self.width < 2000 else 1)), np.random.default_rng(0)
        found, missed = [], []
        for given in self._conditionals(few):
            found.append(aghq.integrate(given, given.laplace, self.rules[-1]))
            modes = [given.laplace, *([] if self.log_concave else given.other_modes(rng))]
            missed.append(aghq.significant_difference(given, modes, found[-1], rng))
        shares = np.nan_to_num(np.exp(np.stack(found) - log_sum_exp(np.stack(found), axis=0)), nan=1.0)
        return error + float((shares * np.stack(missed)).sum() / count_draws(few))

    def _cost(self, points: int) -> int:
        size = len(self.continuous)
        return int((points**size + 3 * size * (size + 5) // 2) * self.pass_cost)

    def _by_rule(self, values: Values, points: int) -> Array:
        terms = [aghq.integrate(given, given.laplace, points) for given in self._conditionals(values)]
        return np.asarray(_over_choices(terms).sum(axis=1))

    def _integrate(self, given: "LevelConditional") -> Array:
        return aghq.integrate(given, given.laplace, self.points)

    def _draw(self, given: "LevelConditional", uniforms: Array, rng: np.random.Generator) -> Values:
        return given.place(aghq.sample(given, given.laplace, self.points, rng))[0]


def _over_choices(terms: list[Array]) -> Array:
    """The sum of log integrals, of which there is one for each choice of the finite effects."""
    return terms[0] if len(terms) == 1 else log_sum_exp(np.stack(terms), axis=0)


def _cheaper_to_sample(model: Model, outcomes: tuple[Outcome, ...]) -> set[str]:
    """A rule would solve each level's differential equations dozens of times, one solve waiting for another."""
    if not model.series or size_of(model, {parameter.name for parameter in model.parameters}) > MOST_SAMPLED:
        return set()
    systems = systems_in(*(outcome.distribution for outcome in outcomes))
    return {name for first in systems if first.system.takes_steps for name in first.parameters}


def _carried_across(outcomes: tuple[Outcome, ...], factor: str) -> set[str]:
    """The parameters that a series carries from the rows of one level to those of another."""
    mixed = (own for own in outcomes if factor in own.plate.codes and not own.plate.separates(factor))
    return {name for own in mixed for node in across_rows(own.distribution) for name in node.parameters}


class LevelConditional:
    """Every level's continuous effects, given its finite ones and all other parameters."""

    def __init__(self, block: LevelMarginaliser, values: Values, draws: int) -> None:
        self.block, self.values, self.shape = block, values, (draws, block.levels.size)
        self.given = [(likelihood, likelihood.given(values)) for likelihood in block.likelihoods]
        by_level = Evaluator(block.levels, values)
        self.priors: dict[Node, Any] = {
            effect.prior: by_level(effect.prior)
            for effect in block.effects
            if not effect.prior.parameters & block.names
        }

    @cached_property
    def _transforms(self) -> dict[Node, EffectTransform]:
        """For the priors that depend on no other effect."""
        priors = {effect.prior for effect in self.block.continuous} & self.priors.keys()
        return {prior: EffectTransform.pinning(self.priors[prior], LEAST_WIDTH) for prior in priors}

    def _transform(self, effect: Parameter, values: Values) -> EffectTransform:
        if effect.prior in self._transforms:
            return self._transforms[effect.prior]
        return EffectTransform(Evaluator(self.block.levels, values, self.priors)(effect.prior))

    @cached_property
    def laplace(self) -> LaplaceApproximation:
        return aghq.find_modes(self, *self._start())

    def take(self, draws: Array) -> "LevelConditional":
        return LevelConditional(self.block, take(self.values, draws), len(draws))

    def from_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Unbounded points, as (effects, count, draws, levels)."""
        values, points = dict(self.values), []
        for effect in self.block.continuous:
            transform = self._transform(effect, values)
            values[effect.name] = transform.prior.sample(rng, (count, *self.shape))
            u = transform.locate(values[effect.name])
            points.append(
                u if transform.pinned is None else np.where(transform.pinned, rng.standard_normal(u.shape), u)
            )
        return np.clip(np.nan_to_num(np.stack(points)), -1e100, 1e100)

    def other_modes(self, rng: np.random.Generator) -> list[LaplaceApproximation]:
        """The modes that Newton's method reaches from the best of a few draws of the prior, several times over."""
        modes, widths = [], self._start()[1]
        for _ in range(OTHER_STARTS):
            points = self.from_prior(8, rng)
            best = np.fmax(self(points), -np.inf).argmax(axis=0)
            modes.append(aghq.find_modes(self, np.take_along_axis(points, best[None, None], 1)[:, 0], widths))
        return modes

    def place(self, points: Array) -> tuple[Values, Array]:
        """The effects at these unbounded points, and each level's log prior density."""
        placed, densities = dict(self.values), []
        evaluate, unbounded = Evaluator(self.block.levels, placed, self.priors), iter(points)
        for effect in self.block.effects:
            if effect.name in self.block.finite:
                density = evaluate(effect.prior).log_density(placed[effect.name])
            else:
                placed[effect.name], density = self._transform(effect, placed).place(next(unbounded))
            densities.append(density)
        return placed, sum(densities[1:], densities[0])

    def __call__(self, points: Array) -> Array:
        return np.asarray(self.with_prior(points)[0])

    def with_prior(self, points: Array) -> Array:
        both = np.empty((2, *points.shape[1:]))
        for part in chunks(points.shape[1], self.shape[0] * self.block.width):
            both[0, part], both[1, part] = self._densities(points[:, part])
        return both

    def _densities(self, points: Array) -> tuple[Array, Array]:
        placed, prior = self.place(points)
        total = sum((likelihood.by_level(rows, placed) for likelihood, rows in self.given), prior)
        total = np.broadcast_to(total, points.shape[1:])
        # A node so far out that its value overflows has no weight, whatever the likelihood makes of it.
        return np.where(prior < -200, np.fmax(total, -np.inf), total) if np.isnan(total).any() else total, prior

    def _start(self) -> tuple[Array, Array]:
        """Where to look for the modes, and how wide they may be."""
        values = dict(self.values)
        centres, widths = np.zeros((2, len(self.block.continuous), *self.shape))
        for index, effect in enumerate(self.block.continuous):
            transform = self._transform(effect, values)
            centres[index], widths[index] = transform.centre_and_width()
            values[effect.name] = transform.place(centres[index])[0]
        if (typical := self.block.typical) is None:
            return centres, widths
        nearby = np.clip(typical.centre, centres - 5 * widths, centres + 5 * widths)
        return nearby, np.minimum(widths, np.einsum("ii...->i...", typical.basis))
