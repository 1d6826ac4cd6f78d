"""Conjugate priors: beta, gamma, inverse gamma and Dirichlet priors whose posteriors are of the same family.

The posterior is known, so at any one point θ

    p(y) = p(y | θ) p(θ) / p(θ | y)

(Chib 1995, JASA 90). The families declare which pairs are conjugate. It applies only if each row depends on at most
one of the block's numbers, which a factor or conditions, even on other parameters, may choose.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.bounded import Beta
from bayesflow.distributions.conjugacy import Conjugacy
from bayesflow.distributions.limited import Censored
from bayesflow.distributions.positive import Gamma
from bayesflow.graph.algebra import power_of
from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Apply,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    Vector,
    apply,
    multiply,
    substitute,
    subtract,
    walk,
)
from bayesflow.inference.cost import row_cost
from bayesflow.inference.marginalise.base import (
    FinderOptions,
    Marginaliser,
    constant_distribution,
    outcomes_using,
    size_of,
    with_descendants,
)
from bayesflow.model.density import count_draws, log_likelihood, log_prior_by_level
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter, by_plate
from bayesflow.model.plate import Plate


@dataclass(frozen=True)
class ConjugateUpdate:
    """What each row of one outcome adds to the arguments of one parameter's prior."""

    name: str
    plate: Plate
    increments: tuple[Node, ...]


class Conjugate(Marginaliser):
    method = "conjugate"
    description = "parameters with conjugate priors were integrated out in closed form"

    @staticmethod
    def find(model: Model, outcomes: tuple[Outcome, ...], free: Set[str], options: FinderOptions) -> "Conjugate | None":
        priors: dict[str, DistributionNode] = {}
        updates: list[ConjugateUpdate] = []
        for parameter in sorted(model.parameters, key=lambda parameter: -size_of(model, {parameter.name})):
            prior = as_conjugate(parameter.prior)
            if prior and parameter.name in free and len(with_descendants(model, {parameter.name})) == 1:
                tried = priors | {parameter.name: prior}
                found = [_updates(outcome, tried) for outcome in outcomes_using(outcomes, tried.keys())]
                if all(found):
                    priors, updates = tried, [update for part in found for update in part]
        return Conjugate(model, outcomes_using(outcomes, priors.keys()), priors, updates) if priors else None

    def __init__(
        self,
        model: Model,
        outcomes: tuple[Outcome, ...],
        priors: dict[str, DistributionNode],
        updates: list[ConjugateUpdate],
    ) -> None:
        self.model, self.outcomes, self.priors, self.updates = model, outcomes, priors, updates
        self.names = frozenset(priors)
        self.parameters = [parameter for parameter in model.parameters if parameter.name in priors]
        self.uniforms = size_of(model, self.names)
        plates = by_plate(outcomes)
        likelihood = sum(plate.size * row_cost(*(o.distribution for o in own)) for plate, own in plates.items())
        self.cost = int(likelihood) + sum(update.plate.size for update in updates) + 30 * self.uniforms
        self.width = sum(plate.size for plate in plates) + self.uniforms

    def log_marginal(self, values: Values) -> Array:
        point, total = dict(values), np.zeros(count_draws(values))
        for parameter, prior, arguments in self._posteriors(values):
            inside = interior(prior, arguments)
            point[parameter.name] = inside if parameter.factor else inside[:, 0]
            posterior = _distribution(prior, arguments).log_density(inside)
            total = total + (log_prior_by_level(self.model, parameter, point) - posterior).sum(axis=1)
        return total + log_likelihood(self.outcomes, point)

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        drawn, used = {}, 0
        for parameter, prior, arguments in self._posteriors(values):
            size = size_of(self.model, {parameter.name})
            own, used = uniforms[:, used : used + size], used + size
            if family_of(prior).simplex:
                gammas = Gamma(np.hstack(arguments), np.ones(1)).quantile(own)
                drawn[parameter.name] = gammas / gammas.sum(axis=1, keepdims=True)
            else:
                draws = _distribution(prior, arguments).quantile(own)
                drawn[parameter.name] = draws if parameter.factor else draws[:, 0]
        return drawn

    def marginals(self) -> dict[tuple[str, int], DistributionNode]:
        found: dict[tuple[str, int], DistributionNode] = {}
        for parameter, prior, arguments in self._posteriors({}):
            family, pairs = prior.name, np.vstack(arguments).T
            if family_of(prior).simplex:
                family, pairs = Beta.name, np.column_stack([pairs[0], pairs.sum() - pairs[0]])
            found |= {(parameter.name, i): constant_distribution(family, *pair) for i, pair in enumerate(pairs)}
        return found

    def without_folds(self, values: Values, left: Sequence[tuple[Outcome, Array]], folds: int) -> tuple[Values, Array]:
        """A point, and there (draws, folds) of the log posterior density without each fold, less that with it.

        Adding a fold's log likelihood at that point gives its density given the other rows. `left` has the rows of the
        folds, as outcomes, each with the fold of every row.
        """
        point, total = dict(values), np.zeros((count_draws(values), folds))
        updates = [(update, own) for outcome, own in left for update in _updates(outcome, self.priors)]
        for parameter, prior, arguments in self._posteriors(values):
            inside, size = interior(prior, arguments), arguments[0].shape[1]
            point[parameter.name] = inside if parameter.factor else inside[:, 0]
            if not (own := [pair for pair in updates if pair[0].name == parameter.name]):
                continue
            keys = [fold * size + (u.plate.codes[parameter.factor] if parameter.factor else 0) for u, fold in own]
            pairs = np.unique(np.concatenate(keys))  # of a fold and a level
            levels, rest = pairs % size, [argument[:, pairs % size] for argument in arguments]
            for (update, _), key in zip(own, keys, strict=True):
                for index, increment in enumerate(update.increments):
                    terms = np.atleast_2d(Evaluator(update.plate, values)(increment) + np.zeros(update.plate.size))
                    rest[index] = rest[index] - _sum_by_level(terms, np.searchsorted(pairs, key), len(pairs))
            without = _distribution(prior, rest).log_density(inside[:, levels])
            with_all = _distribution(prior, arguments).log_density(inside)[:, levels]
            total += _sum_by_level(without - with_all, pairs // size, folds)
        return point, total

    def _posteriors(self, values: Values) -> Iterator[tuple[Parameter, DistributionNode, list[Array]]]:
        """Each parameter with its prior and its posterior's arguments, of shape (draws, levels)."""
        evaluators = {plate: Evaluator(plate, values) for plate in by_plate(self.outcomes)}
        for parameter in self.parameters:
            prior, levels = self.priors[parameter.name], self.model.plate_of(parameter)
            shape = count_draws(values), levels.size
            arguments = [np.broadcast_to(Evaluator(levels, values)(node), shape) for node in _arguments(prior)]
            for update in self.updates:
                if update.name == parameter.name:
                    codes = update.plate.codes[parameter.factor] if parameter.factor else None
                    for index, increment in enumerate(update.increments):
                        terms = np.atleast_2d(evaluators[update.plate](increment) + np.zeros(update.plate.size))
                        arguments[index] = arguments[index] + _sum_by_level(terms, codes, levels.size)
            yield parameter, prior, arguments


def as_conjugate(prior: DistributionNode) -> DistributionNode | None:
    """The same prior as a beta, a gamma, an inverse gamma or a Dirichlet, if it is one."""
    return family_of(prior).as_conjugate(prior.args)


def _updates(outcome: Outcome, priors: dict[str, DistributionNode]) -> list[ConjugateUpdate]:
    """Empty if the outcome is not conjugate to these priors."""
    distribution: Node = outcome.distribution
    censored: Node = ZERO
    # At a constant hazard, a lifetime that is censored on the right adds its time, but no event.
    if is_family(distribution, Censored) and family_of(inner := distribution.args[0]).constant_hazard:
        if distribution.args[2] != ZERO or distribution.args[1].parameters:
            return []
        distribution, censored = inner, apply("not_equal", distribution.args[1], ZERO)
    conjugacy = family_of(distribution).conjugacy
    using = [position for position, arg in enumerate(distribution.args) if not arg.parameters.isdisjoint(priors)]
    if conjugacy is None or using != [conjugacy.argument]:
        return []
    updates, args = [], list(distribution.args)
    for chosen, branch in _branches(args[conjugacy.argument], priors.keys(), ONE):
        leaves = [node for node in walk(branch) if isinstance(node, Scalar | Gather | Entry) and node.name in priors]
        if not _has_conjugate_form(branch, leaves, priors[leaves[0].name], conjugacy):
            return []
        args[conjugacy.argument] = substitute(branch, {leaves[0]: ONE}) if conjugacy.kind == "gamma" else branch
        first, *others = conjugacy.increments(outcome.observed, *args)
        counted = (multiply(outcome.count, increment) for increment in (subtract(first, censored), *others))
        increments = tuple(apply("ifelse", chosen, increment, ZERO) for increment in counted)
        updates.append(ConjugateUpdate(leaves[0].name, outcome.plate, increments))
    return updates


def _branches(node: Node, names: Set[str], chosen: Node) -> Iterator[tuple[Node, Node]]:
    """Each alternative that holds one of the names, with the condition under which it is chosen."""
    if node.parameters.isdisjoint(names):
        return
    if isinstance(node, Vector) and all(isinstance(arg, Apply) and arg.name == "ifelse" for arg in node.args):
        tests, *lists = zip(*(arg.args for arg in node.args), strict=True)
        if len(set(tests)) == 1 and tests[0].parameters.isdisjoint(names):  # a choice between two whole lists
            yield from _branches(Vector(lists[0]), names, apply("and", chosen, tests[0]))
            yield from _branches(Vector(lists[1]), names, apply("and", chosen, apply("not", tests[0])))
            return
    if isinstance(node, Apply) and node.name == "ifelse" and node.args[0].parameters.isdisjoint(names):
        test, yes, no = node.args
        yield from _branches(yes, names, apply("and", chosen, test))
        yield from _branches(no, names, apply("and", chosen, apply("not", test)))
        return
    using = [arg for arg in node.args if not arg.parameters.isdisjoint(names)]
    if isinstance(node, Apply) and node.name in ("multiply", "divide", "power") and len(using) == 1:
        for inner_chosen, branch in _branches(using[0], names, chosen):
            yield inner_chosen, node.with_args(tuple(branch if arg == using[0] else arg for arg in node.args))
    else:
        yield chosen, node


def _has_conjugate_form(
    argument: Node, leaves: list[Scalar | Gather | Entry], prior: DistributionNode, conjugacy: Conjugacy
) -> bool:
    """Whether the argument is the parameter itself or, under a gamma prior, a multiple of the right power of it."""
    leaf, (kind, power) = leaves[0], _kind(prior)
    if kind != conjugacy.kind:
        return False
    if kind == "dirichlet":
        return argument == Vector(tuple(Entry(leaf.name, index) for index in range(len(_arguments(prior)))))
    if len(leaves) > 1 or isinstance(leaf, Entry):
        return False
    return argument == leaf if kind == "beta" else power_of(argument, leaf.name) == conjugacy.power * power


def _kind(prior: DistributionNode) -> tuple[str, float]:
    declared = family_of(prior).conjugate_as
    assert declared
    return declared


def _arguments(prior: DistributionNode) -> tuple[Node, ...]:
    return prior.args[0].args if family_of(prior).simplex else prior.args


def _distribution(prior: DistributionNode, arguments: list[Array]) -> Distribution:
    """One of the prior's family, with these arguments."""
    family = family_of(prior)
    return family(*([tuple(arguments)] if family.simplex else arguments))


def interior(prior: DistributionNode, arguments: list[Array]) -> Array:
    """A point in the posterior's bulk, kept off the ends of its support, where the three densities lose digits."""
    (kind, power), first, second = _kind(prior), arguments[0] + 1, arguments[1]
    if kind == "dirichlet":
        shares = np.stack(arguments, axis=-1) + 1
        return np.asarray(shares / shares.sum(axis=-1, keepdims=True))
    if kind == "beta":
        return np.asarray(first / (first + second + 1))
    return np.asarray(first / second if power > 0 else second / first)


def _sum_by_level(terms: Array, codes: Array | None, levels: int) -> Array:
    if codes is None:
        return terms.sum(axis=1, keepdims=True)
    cells = (np.arange(len(terms))[:, None] * levels + codes).ravel()
    return np.bincount(cells, terms.ravel(), len(terms) * levels).reshape(-1, levels)
