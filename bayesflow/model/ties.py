"""Keep a mixture's component from collapsing onto tied values.

If k observations are equal, a component that sits on them has a likelihood that grows as 1 / sd^k. Unless the prior of
its sd falls faster than that towards 0, the evidence is infinite. Ties come from rounding, and a value that was rounded
to steps of h has a probability of at most 1, which is a density of 1 / h. So such an sd is given a floor at which a
normal density reaches just that. The floor is smooth, and has no effect on an sd that is a few times h.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.nodes import Apply, Constant, Node, Scalar, add, apply, walk
from bayesflow.model.density import log_likelihood
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome
from bayesflow.model.plate import Plate
from bayesflow.model.supports import core, distributions_in, is_proper, parts

FLOOR = 0.4  # in steps of the data
POWER = 8.0  # the sd becomes (sd^8 + floor^8)^(1/8)
RAISED = 1.5  # times the floor, to see whether it matters


class Floor(Constant):
    """To the `POWER`."""


def with_floors(model: Model) -> Model:
    """The same model, unless its evidence would be infinite."""
    outcomes = list(model.outcomes)
    for place, outcome in enumerate(outcomes):
        floors: dict[Node, Node] = {
            scale: apply("power", add(apply("power", scale, Constant(POWER)), Floor(least**POWER)), Constant(1 / POWER))
            for scale, least in _collapsing(model, outcome)
        }
        if floors:
            outcomes[place] = replace(outcome, distribution=outcome.distribution.rewritten(floors.get))
    return model if tuple(outcomes) == model.outcomes else replace(model, outcomes=tuple(outcomes))


def floors_in(model: Model) -> dict[str, float]:
    """By parameter."""
    sums = (node for node in walk(*(own.distribution for own in model.outcomes)) if isinstance(node, Apply))
    return {min(own.parameters): last.value ** (1 / POWER) for own in sums if isinstance(last := own.args[-1], Floor)}


def floor_error(model: Model, values: Values, weights: Array) -> float:
    """How far the log evidence moves when the floors are raised, from posterior draws."""
    nodes = walk(*(outcome.distribution for outcome in model.outcomes))
    raised: dict[Node, Node] = {own: Floor(own.value * RAISED**POWER) for own in nodes if isinstance(own, Floor)}
    outcomes = [replace(own, distribution=own.distribution.rewritten(raised.get)) for own in model.outcomes]
    changes = log_likelihood(outcomes, values) - log_likelihood(model.outcomes, values)
    return float(abs(np.log(weights @ np.exp(np.where(weights > 0, changes, 0)))))


def _collapsing(model: Model, outcome: Outcome) -> Iterator[tuple[Scalar, float]]:
    """Each scale that some components have and others lack, and whose prior lets it collapse, with its floor."""
    for mixture in (own for own in distributions_in(outcome.distribution) if is_family(own, Mixture)):
        priors, components = {own.name: own.prior for own in model.parameters}, list(parts(mixture))
        for component in map(core, components):
            family = family_of(component)
            if family.location_argument is None or family.scale_argument is None or family.on == "logit":
                continue
            location, scale = component.args[family.location_argument], component.args[family.scale_argument]
            if not isinstance(scale, Scalar) or all(scale.name in own.parameters for own in components):
                continue
            prior, (ties, step) = priors[scale.name], _ties(outcome, family.on == "log")
            if prior.parameters or not is_proper(prior) or not location.parameters or not 1e-30 < step < 1e30:
                continue
            # The prior falls as sd^power. Each parameter of the location has room in proportion to the sd.
            near, nearer = Evaluator(Plate(1), {})(prior).log_density(step * np.exp([-40.0, -80.0]))
            if (near - nearer) / 40 + len(location.parameters) - ties <= -1 + 1e-6 and ties > 1:
                yield scale, FLOOR * step


def _ties(outcome: Outcome, in_logs: bool) -> tuple[float, float]:
    """The most observations that are equal, and the least step between two that are not."""
    evaluate = Evaluator(outcome.plate, {})
    values, counts = (np.broadcast_to(evaluate(own), outcome.plate.size) for own in (outcome.observed, outcome.count))
    distinct, places = np.unique(np.log(values) if in_logs else values, return_inverse=True)
    steps = np.diff(distinct)
    real = steps > 1e-12 * np.abs(distinct[1:])  # and not two roundings of one number
    return float(np.bincount(places, counts).max(initial=0)), float(steps[real].min(initial=np.inf))
