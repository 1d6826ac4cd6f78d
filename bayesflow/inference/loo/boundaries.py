"""Find the folds that rule some values of the parameters out altogether, as the largest y does under uniform(0, top).

No posterior draw lies where such a fold is impossible, so no reweighting gives the posterior without it, and the
weights show nothing wrong. The same goes for a fold that is all but impossible past a step, as a row beside a change
point may be. These folds are refitted.
"""

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, UserCall, walk
from bayesflow.inference.fit import Draws
from bayesflow.inference.loo.left_out import left_out, log_density
from bayesflow.inference.prior import prior_draws
from bayesflow.inference.resolution import STEPPED
from bayesflow.inference.weights import resample
from bayesflow.model.evaluate import take
from bayesflow.model.model import Model
from bayesflow.model.supports import distributions_in, is_discrete, support_nodes

LINES, HALVINGS, REACH = 256, 24, 30.0
STEP_NATS = 6.0  # a fall that leaves too few draws beyond it


def bounding_folds(model: Model, draws: Draws, chosen: Array, rng: np.random.Generator) -> Array:
    """Which of these folds is the first to become impossible, along some line from a posterior draw.

    Half of the lines lead to draws of the prior, and half far along the difference of two posterior draws.
    """
    stepped = _has_steps(model)
    if not stepped and not _may_be_impossible(model):
        return np.zeros(len(chosen), dtype=bool)
    start, other = (take(draws.values, rng.permutation(resample(draws.weights, LINES, rng))) for _ in range(2))
    prior = prior_draws(model, LINES, rng)
    drawn, parts = take(prior.values, resample(prior.weights, LINES, rng)), left_out(model, chosen).values()

    def terms_at(shares: Array) -> Array:
        values: Values = {}
        for parameter in model.parameters:
            name, here = parameter.name, start[parameter.name]
            share, odd = (own.reshape(-1, *[1] * (here.ndim - 1)) for own in (shares, np.arange(LINES) % 2 == 1))
            end = np.where(odd | np.isnan(drawn[name]), here + REACH * (other[name] - here), drawn[name])
            values[name] = here + share * (end - here)
            if is_discrete(parameter.prior):
                counted = family_of(parameter.prior).support.whole
                values[name] = np.round(values[name]) if counted else np.where(share > 0.5, drawn[name], here)
        return log_density(parts, values, len(chosen))

    inside, outside = np.zeros(LINES), np.ones(LINES)
    least = terms_at(inside) - STEP_NATS if stepped else -np.inf
    for _ in range(HALVINGS if not (terms_at(outside) > least).all() else 0):
        middle = (inside + outside) / 2
        possible = (terms_at(middle) > least).all(axis=1)
        inside, outside = np.where(possible, middle, inside), np.where(possible, outside, middle)
    beyond = terms_at(outside)
    falls = (outside - inside < 1e-6)[:, None] & (terms_at(inside) - beyond > STEP_NATS) if stepped else False
    return np.asarray(((beyond == -np.inf) | falls).any(axis=0))


def _has_steps(model: Model) -> bool:
    nodes = walk(*(outcome.distribution for outcome in model.outcomes))
    operations = [node for node in nodes if isinstance(node, Apply) and node.parameters]
    return any(FUNCTIONS[node.name].condition or node.name in STEPPED for node in operations)


def _may_be_impossible(model: Model) -> bool:
    """By way of a support that moves, or of a chance or a rate that a step or a user's code can make exactly 0."""
    finite = {parameter.name for parameter in model.parameters if is_discrete(parameter.prior)}
    for outcome in model.outcomes:
        if any(node.parameters for node in support_nodes(outcome.distribution)):
            return True
        if all(
            family_of(part).kind == "real" and family_of(part).location_argument is not None
            for part in distributions_in(outcome.distribution)
        ):
            continue
        steps = (
            isinstance(node, UserCall) or (isinstance(node, Apply) and not FUNCTIONS[node.name].smooth)
            for node in walk(outcome.distribution)
            if node.parameters
        )
        if any(steps) or finite & outcome.distribution.parameters:
            return True
    return False
