"""The prior probability of a model's constraints, by which its evidence is divided.

Orders among parameters with one prior are counted exactly. Anything else is integrated or sampled, like an evidence.
"""

from dataclasses import replace
from functools import cache
from math import lgamma, log

import numpy as np

from bayesflow.distributions import family_of
from bayesflow.errors import StudyError
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import ONE, ZERO, Constant, DistributionNode, Entry, Node, Scalar, substitute
from bayesflow.inference import sobol
from bayesflow.inference.constraints import negatives_of
from bayesflow.inference.fit import Integral
from bayesflow.inference.importance import REPLICATES, WIDENING
from bayesflow.inference.integration import integrate
from bayesflow.inference.marginalise.plan import marginalise
from bayesflow.inference.prior import constrained_part, count_entries, draw_within_bounds
from bayesflow.inference.target import Target
from bayesflow.inference.weights import effective_size
from bayesflow.model.density import satisfies
from bayesflow.model.model import Model
from bayesflow.model.supports import is_mixture, is_proper

MOST_ORDERED = 16  # parameters whose orders are counted
WHOLE_PRIOR = Integral(0.0, 0.0, "", None)


def constraint_mass(model: Model, tolerance: float, effort: float, rng: np.random.Generator) -> Integral:
    if not model.constraints:
        return WHOLE_PRIOR
    part = constrained_part(model)
    improper = [parameter for parameter in part.parameters if not is_proper(parameter.prior)]
    named = {name for constraint in model.constraints for name in constraint.condition.parameters}
    if not named or any(parameter.name in named for parameter in improper):
        return WHOLE_PRIOR  # an improper prior has no total to take a share of
    if (share := _log_share_of_orders(model)) is not None:
        return Integral(share, 0.0, "", None)
    first, *others = (
        _mass(_with_improper_at(part, value), tolerance, effort, rng) for value in (1.0, 7.0)[: 1 + bool(improper)]
    )
    if any(abs(other.log_value - first.log_value) > 5 * np.hypot(other.se, first.se) + 1e-6 for other in others):
        problem = f"how much of the prior these constraints keep depends on {improper[0].name}, whose prior is improper"
        remedy = f"Constrain an effect in units of {improper[0].name}, or give it a proper prior"
        raise StudyError.at(model.constraints[0].location, problem, remedy)
    if first.log_value == -np.inf:
        problem = "no values that the priors allow were found to meet these constraints"
        raise StudyError.at(
            model.constraints[0].location, problem, "Check that they do not contradict each other or the priors"
        )
    return first


def _with_improper_at(part: Model, value: float) -> Model:
    fixed: dict[Node, Node] = {Scalar(p.name): Constant(value) for p in part.parameters if not is_proper(p.prior)}
    proper = [parameter for parameter in part.parameters if is_proper(parameter.prior)]
    return replace(
        part,
        parameters=tuple(
            replace(p, prior=DistributionNode(p.prior.name, substitute(p.prior, fixed).args)) for p in proper
        ),
    )


def _mass(part: Model, tolerance: float, effort: float, rng: np.random.Generator) -> Integral:
    """By draws of the prior, or by quadrature where that is exact and agrees with them."""
    target = Target(part, marginalise(part, effort, cautious=True), effort)
    counted = _from_prior_draws(target, tolerance, rng) if target.dimensions > 1 else None
    if counted and (target.dimensions > 2 or any(is_mixture(parameter.prior) for parameter in part.parameters)):
        return counted
    found = integrate(target, None, tolerance, rng)
    if counted is None:
        return found
    agrees = abs(found.log_value - counted.log_value) < 5 * counted.se + tolerance / 10
    return found if agrees and found.exact and not found.warning else counted


def _from_prior_draws(target: Target, tolerance: float, rng: np.random.Generator) -> Integral | None:
    """The weights of draws within the bounds are at most 1, so their mean can be trusted once enough of them count."""
    shifts = sobol.shifts(rng, REPLICATES, count_entries(target.prior_slots))
    for size in (256, 4096):
        uniforms = sobol.shifted(shifts, 0, size).reshape(REPLICATES * size, -1)
        if len(uniforms) * target.dimensions > 2**23:
            break
        values, log_weights = draw_within_bounds(target.model, target.prior_slots, uniforms, rng)
        log_weights = np.where(satisfies(target.model.constraints, values), log_weights, -np.inf)
        if effective_size(log_weights) > 1000:
            means = np.exp(log_weights - log_weights.max()).reshape(REPLICATES, size).mean(axis=1)
            se = WIDENING * means.std(ddof=1) / means.mean() / np.sqrt(REPLICATES)
            if se < tolerance / 2:
                return Integral(float(log_weights.max() + np.log(means.mean())), float(se), "", None, exact=False)
    return None


def _log_share_of_orders(model: Model) -> float | None:
    """Every order of parameters with one prior is as likely. None for other constraints, or if no order meets them."""
    pairs = [_pair(model, node) for constraint in model.constraints for node in negatives_of(constraint.condition)]
    known = [pair for pair in pairs if pair]
    leaves = frozenset(leaf for pair in known for leaf in pair)
    if len(known) < len(pairs) or len(leaves) > MOST_ORDERED:
        return None
    smaller = {leaf: {small for small, large in known if large == leaf} for leaf in leaves}

    @cache
    def orders(left: frozenset[Node]) -> int:
        return sum(orders(left - {leaf}) for leaf in left if smaller[leaf].isdisjoint(left)) if left else 1

    return log(orders(leaves)) - lgamma(len(leaves) + 1) if orders(leaves) else None


def _pair(model: Model, negative: Node | None) -> tuple[Node, Node] | None:
    """The smaller and the larger, if `negative` is the difference of two numbers that have one prior."""
    form = negative and linear_form(negative, negative.parameters)
    if not form or form.offset != ZERO or len(form.coefficients) != 2:
        return None
    by_sign = {sign: leaf for leaf, sign in form.coefficients.items()}
    small, large = by_sign.get(ONE), by_sign.get(Constant(-1.0))
    if not (isinstance(small, Scalar | Entry) and isinstance(large, Scalar | Entry)):
        return None
    priors = {parameter.name: parameter.prior for parameter in model.parameters}
    prior = priors[small.name]
    tieless = family_of(prior).kind in ("real", "positive", "bounded") and not family_of(prior).simplex
    return (small, large) if tieless and prior == priors[large.name] and not prior.by_row else None
