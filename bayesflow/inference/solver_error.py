"""The error that solving differential equations leaves in a log evidence.

At draws of the posterior the likelihood is computed again by LSODA, at a far tighter tolerance. To first order the log
evidence is off by the mean difference. That says nothing of values at which the solver gave up, which count as
impossible, so their share of the prior is measured too.
"""

from dataclasses import replace

import numpy as np

from bayesflow.arrays import Values
from bayesflow.graph.nodes import Node, rewrite
from bayesflow.graph.states import State, systems_in
from bayesflow.inference.fit import Integral
from bayesflow.inference.prior import prior_draws
from bayesflow.inference.target import Target
from bayesflow.inference.weights import select
from bayesflow.model.density import log_likelihood
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model
from bayesflow.model.ode import BLOWN_UP, tolerance_of

DRAWS, PRIOR_DRAWS = 16, 256
MOST_REFINEMENTS = 2
MOST_UNSOLVED = 0.01  # of the prior


def has_rates(model: Model) -> bool:
    return bool(model.series and model.series.time)


def refined(model: Model, refinement: int, checking: bool = False) -> Model:
    """With its differential equations solved more finely, or by the method that checks the usual one."""
    if not (refinement or checking):
        return model

    def rule(node: Node) -> Node | None:
        if not isinstance(node, State):
            return None
        system = replace(node.system, refinement=refinement, checking=checking) if node.system.rate else node.system
        return State(system, node.index, tuple(rewrite(arg, rule) for arg in node.args))

    return replace(
        model, outcomes=tuple(replace(o, distribution=o.distribution.rewritten(rule)) for o in model.outcomes)
    )


def unsolved_share(model: Model) -> float:
    """Of the prior: where the solver runs out of steps, though the solution has not blown up."""
    draws = prior_draws(replace(model, constraints=()), PRIOR_DRAWS, np.random.default_rng(0))
    unsolved = np.zeros(len(draws.weights), dtype=bool)
    for outcome in model.outcomes:
        evaluate = Evaluator(outcome.plate, draws.values)
        for first in systems_in(outcome.distribution):
            if first.system.takes_steps:
                sizes = np.atleast_2d(np.abs(evaluate(first)))
                unsolved |= np.isinf(sizes).any(axis=1) & ~((sizes >= BLOWN_UP) & (sizes < np.inf)).any(axis=1)
    return float(draws.weights @ unsolved)


def solver_error(target: Target, found: Integral) -> float:
    model = target.model
    if found.sample is None or not has_rates(model):
        return 0.0
    rng = np.random.default_rng(0)
    points, weights = found.nodes() if found.nodes else found.sample(64, rng)
    draws: Values = target.values(points[select(weights, (np.arange(DRAWS) + rng.random(DRAWS)) / DRAWS)])
    for block in target.marginalisation.blocks:
        draws |= block.draw(draws, rng.uniform(0.05, 0.95, (DRAWS, block.uniforms)), rng)
    checked = log_likelihood(refined(model, 0, checking=True).outcomes, draws)
    if not np.isfinite(checked).all():  # LSODA has failed, as it may at a jump
        checked = log_likelihood(refined(model, MOST_REFINEMENTS + 1).outcomes, draws)
    errors = np.nan_to_num(np.abs(checked - log_likelihood(model.outcomes, draws)), nan=np.inf)
    # A few draws may all miss the places where the solver's error is as large as it allows.
    systems = [first.system for first in systems_in(*(own.distribution for own in model.outcomes))]
    return max([float(errors.mean()), *(10 * tolerance_of(system) for system in systems if system.takes_steps)])
