"""The rows of parameters.csv for many small models at once, from the rule that gave their evidences.

Means and sds are sums over its nodes. Quantiles come from a closed form if there is one, and otherwise from a lattice
of draws. A model is left to `summarise` unless its tails show whether its moments exist, and two starts agree on
its joint mode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import power_of
from bayesflow.graph.nodes import Apply, Constant, Node, walk
from bayesflow.inference import sobol
from bayesflow.inference.fit import Fit, Settings
from bayesflow.inference.vectorised.closed_forms import Conditional
from bayesflow.inference.vectorised.fitting import ArrayFit, ArrayTarget, fit_arrays
from bayesflow.inference.vectorised.map import joint_modes
from bayesflow.model.model import Model
from bayesflow.posterior.effects import LinearEffect, linear_effects, linear_effects_table
from bayesflow.posterior.marginals import LEVELS, Marginal, is_condition, of_masses, quantile_errors, standard_error
from bayesflow.posterior.naming import listed_nodes
from bayesflow.posterior.parameters import COLUMNS
from bayesflow.posterior.prior import prior_of
from bayesflow.posterior.records import ModelTables, Request
from bayesflow.posterior.summary import PRIOR_DRAWS_FOR_A_GROUP

DRAWS = 1024
# Multiples of these fill a square evenly: they are the inverse powers of the plastic number.
LATTICE = np.array([0.7548776662466927, 0.5698402909980532])
EDGE_SHARE = 1e-6  # of a variance, that the outermost nodes may hold
FAR, FAR_SDS = np.array([-1.5, -1.0, 1.0, 1.5]), 40.0  # where a tail is probed; at least 40 in the coordinate


def summarise_together(models: Sequence[Model], request: Request) -> list[tuple[Fit, ModelTables] | None]:
    """None for a model that must be fitted and summarised on its own."""
    found: list[tuple[Fit, ModelTables] | None] = [None] * len(models)
    plain = ((position, model) for position, model in enumerate(models) if _asks_no_more(model, request))
    effects = {position: own for position, model in plain if (own := linear_effects(model)) is not None}
    positions, extended = list(effects), [_with_effects(models[position], own) for position, own in effects.items()]
    with np.errstate(all="ignore"):
        for array_fit in fit_arrays(extended, _can_be_summarised):
            for place, fit, columns, marginals in _summaries(array_fit, request.settings.seed):
                position = positions[place]
                tables = _tables(models[position], effects[position], columns, marginals, request.settings)
                found[position] = fit, tables
    return found


def suits_arrays(model: Model, request: Request | None) -> bool:
    """Whether models like this one are likely to be done together."""
    if request and not _asks_no_more(model, request):
        return False
    with np.errstate(all="ignore"):
        fits = fit_arrays([model], _can_be_summarised) if request else fit_arrays([model])
        return (not request or linear_effects(model) is not None) and next(fits, None) is not None


def _asks_no_more(model: Model, request: Request) -> bool:
    """Than parameters and effects."""
    return not (model.new_rows or model.steps) and request == Request(request.settings, checks=False, pictures=False)


def _with_effects(model: Model, effects: Sequence[LinearEffect]) -> Model:
    """They are summarised as further quantities, after its own. A backtick is in no name of a study."""
    nodes = {f"`{i}": node for i, node in enumerate(node for effect in effects for node in effect[2:])}
    return replace(model, quantities={**model.quantities, **nodes}) if nodes else model


def _tables(
    model: Model,
    effects: Sequence[LinearEffect],
    figures: list[list[float]],
    after: dict[str, Marginal],
    settings: Settings,
) -> ModelTables:
    """`figures` are the posterior's columns of parameters.csv."""
    before = prior_of(model, PRIOR_DRAWS_FOR_A_GROUP, settings).moments
    of_effects = iter([after.pop(f"`{i}") for i in range(2 * len(effects))])
    names = [name for name in after if name in before]
    prior = zip(*((before[name].mean, before[name].sd, *before[name].moment_errors()) for name in names), strict=True)
    tables = {}
    if names:
        means, sds, *errors = map(list, prior)
        figures = [own[: len(names)] for own in figures]
        columns = names, means, sds, *figures[:6], *errors, *figures[6:], [""] * len(names)
        tables["parameters"] = dict(zip(COLUMNS, columns, strict=True))
    if effects:
        tables["effects"] = linear_effects_table(effects, of_effects)
    return ModelTables(tables, after, extras={} if model.terms is None else {"terms": model.terms})


def _can_be_summarised(target: ArrayTarget) -> bool:
    model, closed = target.array.model, target.closed_form
    if any(node.parameters for node in model.fixed.values()):
        return False
    positive = {p.name for p in model.parameters if family_of(p.prior).support.lower == 0}
    return all(
        not is_condition(node)
        and all(_has_no_pole(part, positive) for part in walk(node) if isinstance(part, Apply) and part.parameters)
        and (not closed or closed.names.isdisjoint(node.parameters) or closed.can_summarise(node))
        for node in listed_nodes(model).values()
    )


def _has_no_pole(node: Apply, positive: set[str]) -> bool:
    """Whether it is made of sums, products and powers of positive parameters, and so can grow only in their tails."""
    if node.name == "power" and isinstance(node.args[1], Constant):
        base = node.args[0]
    elif node.name == "divide":
        base = node.args[1]
    else:
        return node.name in ("add", "multiply")
    return all(name in positive and power_of(base, name) is not None for name in base.parameters)


def _summaries(fit: ArrayFit, seed: int) -> Iterator[tuple[int, Fit, list[list[float]], dict[str, Marginal]]]:
    """Each model's position, its fit, the posterior's columns of parameters.csv, and its marginals."""
    array, nodes = fit.target.array, listed_nodes(fit.target.array.model)
    posterior, (modes, usable) = _Posterior(fit, list(nodes.values()), seed), joint_modes(fit)
    evaluate, shape = array.evaluator(modes), (len(array), 1)
    marginals, rows = [], list[list[Array]]()
    for node, conditional in zip(nodes.values(), posterior.conditionals, strict=True):
        mean, sd, exist = posterior.moments(len(rows))
        x, cdf_se = posterior.quantiles(node, conditional)
        usable, (lower, median, upper) = usable & exist & np.isfinite(x).all(axis=1), x[:, 32:97:32].T
        mode = np.broadcast_to(evaluate(node), shape)[:, 0]
        errors = np.zeros((len(x), 3)) if cdf_se is None else quantile_errors(x, cdf_se)
        rows.append([mean, sd, lower, median, upper, mode, 0 * abs(mean), 0 * sd, *errors.T])
        own_se = [()] * len(x) if cdf_se is None else map(tuple, cdf_se.tolist())
        marginals.append(
            [Marginal(*own[:3], cdf_se=own[3]) for own in zip(mean.tolist(), sd.tolist(), x, own_se, strict=True)]
        )
    figures: Any = np.reshape(rows, (len(rows), 11, len(array))).T.tolist()
    constants = {name: node for name, node in {**nodes, **array.model.fixed}.items() if not node.parameters}
    points = {name: np.broadcast_to(evaluate(node), shape)[:, 0].tolist() for name, node in constants.items()}
    for i, (position, own) in enumerate(fit.fits()):
        if usable[i]:
            after = {name: each[i] for name, each in zip(nodes, marginals, strict=True)}
            yield position, own, figures[i], after | {name: _point(values[i]) for name, values in points.items()}


@lru_cache(maxsize=64)
def _point(value: float) -> Marginal:
    return of_masses(np.array([value]), np.ones(1))


class _Posterior:
    """Of the listed numbers. All models use the same uniform numbers, so that none depends on its neighbours."""

    def __init__(self, fit: ArrayFit, nodes: list[Node], seed: int) -> None:
        self.fit, self.nodes, self.size = fit, nodes, len(fit.nodes)
        self.weights = np.exp(fit.log_terms - fit.log_terms.max(axis=1, keepdims=True))
        self.weights /= self.weights.sum(axis=1, keepdims=True)
        self.conditionals = self._given(fit.at(fit.nodes[:, None])[0])
        turn, shifts = sobol.dealt(DRAWS), np.random.default_rng(seed % 2**64).uniform(0.25, 0.75, 3)
        self.shares = (turn + shifts[0]) / DRAWS
        self.uniforms = (np.argsort(np.argsort(np.outer(LATTICE, turn) % 1)) + shifts[1:, None]) / DRAWS

    def moments(self, index: int) -> tuple[Array, Array, Array]:
        """The mean and the sd, NaN if they are seen not to exist; and whether both are settled either way."""
        own, weights, matter = self.conditionals[index], self.weights, self.weights > 0
        if not self.nodes[index].parameters:
            value = np.broadcast_to(own.mean, (len(weights), 1))[:, 0]
            return value, np.zeros(len(value)), np.isfinite(value)
        mean = np.where(matter, weights * own.mean, 0.0).sum(axis=1, keepdims=True)
        squares = np.where(matter, own.variance + (own.mean - mean) ** 2, 0.0)
        sd = np.sqrt((weights * squares).sum(axis=1))
        moments, settled = [mean[:, 0], sd], (sd > 0) & (sd < np.inf)
        if not self.size:
            return moments[0], sd, settled
        radii, log_densities, far = np.linalg.norm(self.fit.nodes, axis=0), self._far[0], self._far[1][index]
        log_sizes = np.log(far.variance + (far.mean - mean) ** 2) / 2
        for order in (1, 2):
            terms = weights * (squares if order == 2 else np.sqrt(squares))
            converged = terms[:, radii > radii.max() - self.fit.step].sum(axis=1) < EDGE_SHARE * terms.sum(axis=1)
            logs = np.where(log_densities == -np.inf, -np.inf, log_densities + order * log_sizes)
            outer, inner = (logs.reshape(len(sd), -1, len(FAR))[..., own] for own in ([0, 3], [1, 2]))
            falls = ((outer == -np.inf) | (outer < inner - 0.1)).all(axis=(1, 2))
            diverges = (np.isfinite(outer) & (outer >= inner - 0.1)).any(axis=(1, 2))
            moments[order - 1], settled = (
                np.where(diverges, np.nan, moments[order - 1]),
                settled & (diverges | (falls & converged)),
            )
        return moments[0], moments[1], settled

    def quantiles(self, node: Node, conditional: Conditional) -> tuple[Array, Array | None]:
        """(models, levels), and the errors of the cdf at the reported ones if it comes from draws."""
        if not node.parameters:
            return conditional.mean + np.zeros((len(self.weights), len(LEVELS))), None
        if conditional.quantiles:
            return conditional.quantiles(LEVELS), None
        closed, weights = self.fit.target.closed_form, np.full((1, DRAWS), 1 / DRAWS)
        if closed and not closed.names.isdisjoint(node.parameters):
            x = conditional.draw(self._picked, self.uniforms)
            knots = np.sort(x, axis=1)[:, (LEVELS * DRAWS).astype(int)]
        else:
            values, weights = self._draws
            x = self.fit.target.array.evaluator(values)(node)
            order = np.argsort(x, axis=1)
            ranks = _searched(np.take_along_axis(weights, order, 1), LEVELS)
            knots = np.take_along_axis(x, np.take_along_axis(order, ranks, 1), 1)
        errors = standard_error(x[:, None] <= knots[:, 32:97:32, None], weights[:, None])
        return knots, np.maximum(errors, np.square(weights).sum(axis=1, keepdims=True) / 2)

    def _given(self, points: Array) -> list[Conditional]:
        """Each number's posterior given these points. One that they decide has a variance of 0."""
        target, closed = self.fit.target, self.fit.target.closed_form
        values = target.values(points)[0]
        inner = [node for node in self.nodes if closed and not closed.names.isdisjoint(node.parameters)]
        found = dict(zip(inner, closed.conditionals(target.array, values, inner), strict=True)) if closed else {}
        evaluate, unused = target.array.evaluator(values), lambda *_: np.zeros(0)
        return [found.get(node) or Conditional(evaluate(node), np.zeros(()), unused, None) for node in self.nodes]

    @cached_property
    def _far(self) -> tuple[Array, list[Conditional]]:
        """Far out along each coordinate, where a heavy tail shows even if it holds next to no mass."""
        distances = FAR_SDS * np.maximum(np.linalg.norm(self.fit.bases, axis=2), 1.0)
        points = (self.fit.centres.T + 0.0)[..., None] + distances.T[..., None] * np.kron(np.eye(self.size), FAR)[
            :, None
        ]
        return self.fit.target(points), self._given(points)

    @cached_property
    def _chosen(self) -> Array:
        return _searched(self.weights, self.shares)

    def _picked(self, at_nodes: Any) -> Array:
        return np.take_along_axis(np.broadcast_to(at_nodes, self.weights.shape), self._chosen, 1)

    @cached_property
    def _draws(self) -> tuple[Values, Array]:
        """Of the parameters that the rule integrated: points in the boxes around its nodes, and their weights."""
        fit, masses = self.fit, self._picked(self.weights)
        across = (self.shares - self._picked(np.cumsum(self.weights, axis=1)) + masses) / masses
        inside = np.stack(np.broadcast_arrays(self.uniforms[0], across.clip(0, 1)))[-self.size :]
        points, log_jacobian = fit.at(fit.nodes[:, self._chosen] + fit.step * (inside - 0.5))
        weights = np.exp(fit.target(points) + log_jacobian - self._picked(fit.log_terms))
        return fit.target.values(points)[0], weights / weights.sum(axis=1, keepdims=True)


def _searched(weights: Array, shares: Array) -> Array:
    """For each row of weights, the index at which each share falls in their running sum."""
    found = [np.searchsorted(own, shares) for own in np.cumsum(weights, axis=1)]
    return np.minimum(found, weights.shape[1] - 1)
