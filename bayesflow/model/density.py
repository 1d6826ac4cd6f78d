"""The joint density of a model, in its parameters as they were declared. Each function gives one value a draw."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.markov import hidden_chain
from bayesflow.graph.nodes import Column
from bayesflow.graph.states import systems_in
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.forward import Forward
from bayesflow.model.model import Constraint, Model, Outcome, Parameter, by_plate
from bayesflow.model.plate import Plate


def count_draws(values: Values) -> int:
    """How many draws there are; a model without parameters has one."""
    return max((len(draws) for draws in values.values()), default=1)


def log_prior(model: Model, values: Values) -> Array:
    """The log prior density, before it is restricted to the constraints."""
    total = np.zeros(count_draws(values))
    with np.errstate(all="ignore"):
        for parameter in model.parameters:
            term = log_prior_by_level(model, parameter, values).sum(axis=1)
            total = np.where(total == -np.inf, total, total + term)  # later priors need not be defined there
    return total


def log_prior_by_level(model: Model, parameter: Parameter, values: Values) -> Array:
    """(draws, levels), with one level for a parameter that has none."""
    prior = Evaluator(model.plate_of(parameter), values)(parameter.prior)
    draws = values[parameter.name]
    return np.asarray(prior.log_density(draws[:, None] if parameter.factor is None else draws))


def satisfies(constraints: Iterable[Constraint], values: Values) -> Array:
    evaluate = Evaluator(Plate(1), values)
    met = np.ones((count_draws(values), 1), dtype=bool)
    with np.errstate(all="ignore"):
        for constraint in constraints:
            met &= np.abs(evaluate(constraint.condition)) > 0
    return met[:, 0]


def log_likelihood(outcomes: Iterable[Outcome], values: Values) -> Array:
    total = np.zeros(count_draws(values))
    for own in by_plate(outcomes).values():
        for chunk in chunks(len(total), width_of(own)):
            total[chunk] += log_likelihood_by_row(own, take(values, chunk), in_order=False).sum(axis=1)
    return total


def width_of(outcomes: Sequence[Outcome]) -> int:
    """`Plate.width` of outcomes that share one. Recursions that need no loop are quicker on a few draws at a time."""
    plate = outcomes[0].plate
    if plate.dependence != "ordered":
        return plate.width
    looped = any(not first.system.linear_recursion for first in systems_in(*(own.distribution for own in outcomes)))
    return plate.width if looped else max(plate.width, plate.size // 6)


def log_likelihood_by_row(outcomes: Iterable[Outcome], values: Values, in_order: bool = True) -> Array:
    """(draws, rows), of outcomes that share a plate. A row that was observed several times counts that many times.

    A row's term is its density given the rows before it. Unless `in_order`, joint rows' terms only have the right sum.
    """
    ((plate, own),) = by_plate(outcomes).items()
    with np.errstate(all="ignore"):
        terms = outcome_terms(own, Evaluator(plate, values), in_order)
    return np.broadcast_to(terms, (count_draws(values), plate.size))


def outcome_terms(outcomes: Iterable[Outcome], evaluate: Evaluator, in_order: bool = False) -> Array:
    """The log likelihood of these outcomes, as an array that broadcasts to (draws, rows)."""
    terms = []
    for outcome in outcomes:
        term, count = _log_densities(outcome, evaluate, in_order), evaluate(outcome.count)
        if (count != 1).any():
            term = term * count if (count > 0).all() else np.where(count > 0, term * count, 0.0)
        terms.append(term)
    return np.asarray(sum(terms[1:], terms[0]) if terms else 0.0)


def _log_densities(outcome: Outcome, evaluate: Evaluator, in_order: bool) -> Array:
    if (state := hidden_chain(outcome.distribution)) and evaluate.plate.size:  # filtering finds them on its way
        return Forward([*map(evaluate, state.args)], len(state.siblings), evaluate.plate).log_densities()
    distribution = evaluate(outcome.distribution)
    return np.asarray((distribution.in_order() if in_order else distribution).log_density(evaluate(outcome.observed)))


def merge_rows(model: Model) -> Model:
    """The same likelihood on as few rows as each plate allows. An outcome that has none is left out."""
    merged: dict[str, Outcome] = {}
    for plate, outcomes in by_plate(model.outcomes).items():
        used = plate.used_by(*(node for outcome in outcomes for node in (outcome.observed, outcome.distribution)))
        used, counts = used.merged([np.broadcast_to(Evaluator(plate, {})(own.count), plate.size) for own in outcomes])
        # A backtick is in no name that a study can use.
        totals = {f"`count {i}": count for i, count in enumerate(counts)}
        used = used.with_columns(totals)
        for outcome, name in zip(outcomes, totals, strict=True):
            merged[outcome.name] = replace(outcome, count=Column(name), plate=used)
    return replace(model, outcomes=tuple(merged[own.name] for own in model.outcomes if merged[own.name].plate.size))
