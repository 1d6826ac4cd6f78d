"""Latent Gaussian models (Rue, Martino and Chopin 2009, JRSS B 71), as the graph shows them.

Given a few hyperparameters θ, the *effects* x are jointly normal, and each row's likelihood depends on them through
one linear predictor η = offset + A x, in which it is log-concave. So the posterior of x given θ has one mode, and its
curvature Q + A' W A is as sparse as the prior's precision Q and the design A allow.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.distributions.numerics import plus
from bayesflow.distributions.scores import summed_log_density
from bayesflow.graph.algebra import LinearForm, linear_form
from bayesflow.graph.nodes import ONE, DistributionNode, Entry, Gather, Node, Scalar, substitute, subtract, walk
from bayesflow.inference.concavity import is_concave_in, is_positive, oscillating
from bayesflow.inference.coordinates import is_normal
from bayesflow.inference.cost import count_dimensions, row_cost
from bayesflow.inference.large.cholesky import Layout
from bayesflow.inference.large.packing import with_own_levels
from bayesflow.inference.large.work import CALL, FLOP
from bayesflow.inference.marginalise.base import column
from bayesflow.inference.prior import constrained_part, prior_draws
from bayesflow.model.density import outcome_terms
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.gradient import ReversePass, count_differences, pull_back
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import core, distributions_in, is_discrete, is_mixture, leaf_of

MOST_HYPERPARAMETERS = 14
WORST_CONDITION = 1e8  # of a sparse precision; beyond it, digits are lost that a dense root keeps
MOST_DENSE = 2500  # levels for which a dense root can be afforded instead


class Predictor(Gather):
    """Stands for the linear predictor in an outcome's distribution."""


PREDICTOR = Predictor("`predictor", "")


@pull_back.register
def _(node: Predictor, adjoint: Array, sweep: ReversePass) -> None:
    sweep.gradient[node.name] = adjoint


@dataclass(frozen=True)
class Structure:
    effects: tuple[Parameter, ...]
    hyperparameters: tuple[Parameter, ...]
    predictors: dict[Outcome, Node]  # of the outcomes that depend on the effects


def find_structure(model: Model) -> Structure | None:
    """None unless the graph proves that the model is of this kind."""
    if any(is_discrete(parameter.prior) for parameter in model.parameters):
        return None
    names = {p.name for p in model.parameters if is_normal(p.prior) or family_of(p.prior).joint}
    names -= {parameter.name for parameter in constrained_part(model).parameters}
    sizes = {parameter.name: prod(model.shape(parameter)) for parameter in model.parameters}
    while names:
        if not (obstacles := _obstacles(model, names)):
            others = tuple(parameter for parameter in model.parameters if parameter.name not in names)
            used = [outcome for outcome in model.outcomes if outcome.distribution.parameters & names]
            predictors = {outcome: next(_linear_parts(outcome.distribution, names)) for outcome in used}
            effects = tuple(parameter for parameter in model.parameters if parameter.name in names)
            few = count_dimensions(model, others) <= MOST_HYPERPARAMETERS
            return Structure(effects, others, predictors) if few and used else None
        names.remove(min(obstacles, key=lambda name: (sizes[name], name)))
    return None


def has_plain_hyperparameters(model: Model, structure: Structure) -> bool:
    """Whether each is a scale, a correlation or a linear term, so that other modes can differ only along an axis."""
    scales = {own.name for own in structure.hyperparameters if is_positive(own.prior)}
    free = {parameter.name for parameter in model.parameters} - scales
    signed = {own.name for own in model.parameters if family_of(core(own.prior)).kind in ("real", "improper")} - scales
    return (
        not oscillating(model)
        and not any(is_mixture(own.prior) for own in structure.hyperparameters)
        and all(is_concave_in(own.distribution, free, scales) for own in model.outcomes)
        and all(linear_form(own.prior.args[0], signed) for own in structure.effects)
    )


def _obstacles(model: Model, names: Set[str]) -> Set[str]:
    """Of these parameters, some that cannot all be effects."""
    for parameter in model.parameters:
        prior = parameter.prior
        linear = parameter.name in names and is_normal(prior) and linear_form(prior.args[0], names)
        if used := frozenset().union(*(arg.parameters & names for arg in prior.args[bool(linear) :])):
            return used
    for outcome in model.outcomes:
        if used := outcome.distribution.parameters & names:
            parts = set(_linear_parts(outcome.distribution, names))
            if outcome.plate.dependence != "independent" or not _has_smooth_density(outcome):
                return used
            if len(parts) > 1:  # the part with the most parameters is kept
                return min((part.parameters & names for part in parts), key=lambda own: (len(own), sorted(own)))
            if not is_concave_in(_with_predictor(outcome, *parts).distribution, {PREDICTOR.name}):
                return used
    return set()


def _has_smooth_density(outcome: Outcome) -> bool:
    return all(
        family_of(own).smooth or family_of(own).kind == "built" for own in distributions_in(outcome.distribution)
    )


def _linear_parts(node: Node, names: Set[str]) -> Iterator[Node]:
    if node.parameters & names:
        if linear_form(node, names):
            yield node
        else:
            yield from dict.fromkeys(part for arg in node.args for part in _linear_parts(arg, names))


def _with_predictor(outcome: Outcome, predictor: Node) -> Outcome:
    distribution = outcome.distribution
    return replace(
        outcome, distribution=DistributionNode(distribution.name, substitute(distribution, {predictor: PREDICTOR}).args)
    )


class Design:
    """A linear function of the effects on the rows of a plate. Effects are counted in the parameters' order."""

    def __init__(self, form: LinearForm, plate: Plate, starts: dict[str, int]) -> None:
        self.plate, self.offset = plate, form.offset
        by_level = {leaf: own for leaf, own in form.coefficients.items() if isinstance(leaf, Gather)}
        single = {leaf: own for leaf, own in form.coefficients.items() if isinstance(leaf, Scalar | Entry)}
        picked = [starts[leaf.name] + plate.codes[leaf.factor] for leaf in by_level]
        self.picked = np.array(picked, dtype=int).reshape(-1, plate.size)  # (terms, rows): the effect of each row
        self.shared = np.array([starts[leaf.name] + getattr(leaf, "index", 0) for leaf in single], dtype=int)
        self.weights, self.columns = tuple(by_level.values()), tuple(single.values())
        self.constant = not any(node.parameters for node in (*self.weights, *self.columns))
        self.known: Linear | None = None

    @property
    def links(self) -> tuple[Array, Array]:
        """The pairs of effects that share a row."""
        first, second = np.broadcast_arrays(self.picked[:, None], self.picked)
        return first.ravel(), second.ravel()

    def lay_out(self, layout: Layout) -> None:
        self.layout, self.picked, self.shared = layout, layout.places[self.picked], layout.places[self.shared]
        self.positions, self.entries = np.unique(layout.positions(*self.links), return_inverse=True)

    def at(self, values: Values) -> "Linear":
        """At one draw of the hyperparameters."""
        evaluate, size = Evaluator(self.plate, values), self.plate.size

        def stacked(nodes: tuple[Node, ...]) -> Array:
            return np.array([np.broadcast_to(evaluate(node), (1, size))[0] for node in nodes]).reshape(-1, size)

        if self.known is None or not self.constant:
            weights, shape = stacked(self.weights), (len(self.layout.places), size)
            rows = np.broadcast_to(np.arange(size), weights.shape)
            transpose = sparse.csr_array((weights.ravel(), (self.picked.ravel(), rows.ravel())), shape)
            pairs = (weights[:, None] * weights).ravel(), (self.entries, np.tile(rows.ravel(), len(weights)))
            products = sparse.csr_array(pairs, (len(self.positions), size))
            self.known = Linear(self, np.zeros(1), weights, stacked(self.columns), transpose, products)
        return replace(self.known, offset=stacked((self.offset,)))

    @property
    def cost(self) -> float:
        """Of applying it to one vector."""
        return self.plate.size * (0.15 * len(self.weights) + 2 * FLOP * len(self.columns) + 0.2)


@dataclass(frozen=True)
class Linear:
    """offset + A x, for (count, effects) arrays x. A has a sparse part for levels, and columns for the rest."""

    design: Design
    offset: Array
    weights: Array  # (terms, rows)
    columns: Array  # (shared effects, rows)
    transpose: Any  # of the sparse part
    products: Any  # from the rows' curvatures to the sparse part's entries of A' W A

    def times(self, effects: Array) -> Array:
        design = self.design
        parts = [effects[:, design.shared] @ self.columns] if design.columns else []
        for picked, node, weights in zip(design.picked, design.weights, self.weights, strict=True):
            part = effects.take(picked, axis=1, mode="clip")  # which checks no bounds
            parts.append(part if node == ONE else np.multiply(part, weights, out=part))
        return np.asarray(reduce(plus, parts))

    def add_transposed(self, total: Array, rows: Array) -> None:
        """Add A' rows."""
        if self.design.weights:
            total += (self.transpose @ rows.T).T
        if self.design.columns:
            total[:, self.design.shared] += rows @ self.columns.T

    def add_curvature(self, stored: Array, curvatures: Array) -> None:
        """Add A' W A, where W is diagonal with these (1, rows), to a matrix as its layout stores it."""
        design, layout = self.design, self.design.layout
        stored[design.positions] += self.products @ curvatures[0]
        if design.columns:
            border, own, weighted = layout.parts(stored)[1], design.shared - layout.banded, self.columns * curvatures
            if design.weights:
                across = self.transpose @ weighted.T
                border[own] += across.T
                border[:, design.shared] += across[layout.banded :]
            border[own[:, None], design.shared] += weighted @ self.columns.T


class Likelihood:
    """An outcome's log likelihood on each row, as a function of (count, rows) linear predictors."""

    def __init__(self, outcome: Outcome, predictor: Node) -> None:
        self.outcome = _with_predictor(outcome, predictor)
        self.each_once = bool((column(outcome.plate, outcome.count) == 1).all())
        differences = count_differences(outcome.distribution) > 0
        self.cost = outcome.plate.size * (1 + row_cost(self.outcome.distribution)) * (1 + differences)

    def __call__(self, values: Values, predictors: Array, summed: bool, slopes: bool) -> tuple[Any, Any]:
        """Its sum over the rows, and its derivative on each, as asked for."""
        outcome, total = self.outcome, None
        evaluate = Evaluator(outcome.plate, values, {PREDICTOR: predictors})
        gradient = {PREDICTOR.name: predictors}  # for its shape; it is replaced
        if slopes:
            sweep = ReversePass(evaluate, gradient)
            sweep.add_outcomes([outcome])
            sweep.run()
        if summed and self.each_once:
            total = summed_log_density(evaluate(outcome.distribution), evaluate(outcome.observed))
        if summed and total is None:
            total = outcome_terms([outcome], evaluate).sum(axis=1)
        return total, gradient[PREDICTOR.name]

    @cached_property
    def least_spread(self) -> float:
        """A change in the predictor that is small in any units that it may have."""
        return 1e-4 * min(float(np.std(column(self.outcome.plate, self.outcome.observed))) or 1.0, 1.0)


class LatentGaussian:
    """The designs of a model's predictors and priors, with the effects in the order that makes factors cheapest."""

    def __init__(self, model: Model, structure: Structure) -> None:
        self.model, self.effects = model, structure.effects
        self.names = frozenset(parameter.name for parameter in self.effects)
        ends = np.cumsum([0, *(prod(model.shape(parameter)) for parameter in self.effects)]).tolist()
        starts = {parameter.name: start for parameter, start in zip(self.effects, ends, strict=False)}
        spans = {p: np.arange(start, end) for p, start, end in zip(self.effects, ends, ends[1:], strict=False)}
        self.size = ends[-1]

        def design(node: Node, plate: Plate) -> Design:
            form = linear_form(node, self.names)
            assert form is not None
            return Design(form, plate, starts)

        self.likelihoods = [Likelihood(outcome, node) for outcome, node in structure.predictors.items()]
        self.predictors = [design(node, outcome.plate) for outcome, node in structure.predictors.items()]
        normal = [parameter for parameter in self.effects if is_normal(parameter.prior)]
        self.independent = [p for p in normal if not p.prior.parameters & self.names]
        self.chained = {  # whose means use other effects
            p: design(subtract(leaf_of(p), p.prior.args[0]), with_own_levels(model, p))
            for p in normal
            if p not in self.independent
        }
        patterns = {p: self._pattern(p) for p in self.effects if p not in normal}
        self.markov = [p for p, pattern in patterns.items() if pattern is not None]  # or otherwise sparse
        self.dense = [p for p, pattern in patterns.items() if pattern is None]
        designs = [*self.predictors, *self.chained.values()]
        links = [own.links for own in designs]
        links += [(spans[p][own[0]], spans[p][own[1]]) for p, own in patterns.items() if own is not None]
        rooted = np.concatenate([np.zeros(0, int), *(spans[parameter] for parameter in self.dense)])
        shared = np.setdiff1d(np.concatenate([own.shared for own in designs]), rooted)
        rows, columns = (np.concatenate(part) for part in zip(*links, strict=True))
        self.layout = Layout.fitting(self.size, rows, columns, np.r_[shared, rooted])
        self.places = {parameter: self.layout.places[span] for parameter, span in spans.items()}
        self.diagonal = self.layout.positions(np.arange(self.size), np.arange(self.size))
        for own in designs:
            own.lay_out(self.layout)
        self.roots: dict[Parameter, Array] = {}  # of covariances that have no parameters

    def joint_prior(self, parameter: Parameter, values: Values) -> tuple[Array, Any]:
        """Its mean as a row, and its covariance."""
        plate = self.model.plate_of(parameter)
        mean, covariance = map(Evaluator(plate, values), parameter.prior.args)
        return np.broadcast_to(mean, (1, plate.size)), covariance

    def root(self, parameter: Parameter, covariance: Any) -> Array:
        if parameter.prior.args[1].parameters:
            return np.asarray(covariance.root()[0])
        if parameter not in self.roots:
            self.roots[parameter] = np.ascontiguousarray(covariance.root()[0])
        return self.roots[parameter]

    def _pattern(self, parameter: Parameter) -> tuple[Array, Array] | None:
        """The entries of a joint prior's precision, if that is sparse."""
        above = {name for node in walk(parameter.prior) for name in node.parameters}
        for other in reversed(self.model.parameters):
            above |= other.prior.parameters if other.name in above else set()
        ancestors = replace(self.model, parameters=tuple(p for p in self.model.parameters if p.name in above))
        draws = prior_draws(replace(ancestors, constraints=()), 16, np.random.default_rng(0)).values if above else {}
        typical = take({name: np.nan_to_num(np.sort(own, axis=0), nan=1.0) for name, own in draws.items()}, [8])
        covariance = self.joint_prior(parameter, typical)[1]
        precision = covariance.precision()[0]
        if not sparse.issparse(precision):
            return None
        unsound = (precision.diagonal() * covariance.variance[0]).max() > WORST_CONDITION
        return None if unsound and covariance.size <= MOST_DENSE else precision.tocoo().coords

    @cached_property
    def factor_cost(self) -> float:
        designs = sum(
            own.plate.size * (len(own.weights) ** 2 + FLOP * len(own.columns) ** 2) for own in self.predictors
        )
        rooted = sum(2 * len(self.places[p]) ** 2 * self.size for p in self.dense)
        return 20 * CALL + designs + FLOP * (self.layout.factor_flops + rooted)

    @cached_property
    def density_cost(self) -> float:
        """Of one chain's log density; its gradient costs as much again."""
        rooted = sum(2 * len(self.places[p]) ** 2 for p in self.dense)
        rows = sum(own.cost for own in self.predictors) + 0.7 * sum(own.cost for own in self.likelihoods)
        return rows + 2 * self.size + FLOP * (self.layout.solve_flops + rooted)
