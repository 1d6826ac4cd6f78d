"""Parameters that are angles, and their circular summaries (Mardia and Jupp 2000, Directional Statistics, ch. 2)."""

from collections.abc import Iterator

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Node, UserCall, walk
from bayesflow.inference.fit import Draws
from bayesflow.inference.weights import select
from bayesflow.model.density import log_likelihood, log_prior_by_level
from bayesflow.model.evaluate import Evaluator, UserFunctionError, joined, take
from bayesflow.model.model import Model, Parameter
from bayesflow.model.supports import angle_locations, is_discrete
from bayesflow.posterior.marginals import Circle, Marginal, of_draws, standard_error
from bayesflow.posterior.naming import entry_names, evaluated

ROUNDINGS = ("floor", "ceil")  # x - floor(x) is periodic too
PERIOD_TOLERANCE = 0.01  # a prior that ends at 6.28 is meant to end at 2π
EVEN = 2 * PERIOD_TOLERANCE  # an angle whose mean resultant is shorter has no mean to speak of
TEST_POINTS = np.array([0.11, 0.37, 0.58, 0.83])  # a period is tested at the draws with these cumulative weights


def find_angles(model: Model, draws: Draws | None) -> dict[str, Circle]:
    """The listed numbers that are angles: parameters whose prior spans one period of the rest of the model,
    quantities that only change the units of one of those, and those that `atan2` gives.
    """
    found = {name: Circle(-np.pi, 2 * np.pi) for name, node in model.quantities.items() if _is_atan2(node)}
    distributions = [
        *(outcome.distribution for outcome in model.outcomes),
        *(parameter.prior for parameter in model.parameters),
    ]
    candidates = {name for node in walk(*distributions) if _may_be_periodic(node) for name in node.parameters}
    candidates |= {name for node in angle_locations(*distributions) for name in node.parameters}
    candidates -= {name for constraint in model.constraints for name in constraint.condition.parameters}
    if draws is None or not candidates:
        return found
    sample = take(draws.values, select(draws.weights, TEST_POINTS))
    for parameter in model.parameters:
        if parameter.name in candidates and (circle := _circle_of(model, parameter, sample)):
            found |= dict.fromkeys(entry_names(model, parameter), circle)
            found |= _rescaled(model, parameter, circle, sample)
    return found


def of_angle(x: Array, draws: Draws, circle: Circle, quantiles: bool = True) -> Marginal:
    """An angle that is spread evenly, as far as the draws can tell, has no mean and no sd."""
    radius, weights = circle.period / (2 * np.pi), draws.weights
    mean, sd = map(float, circle.moments(weights @ np.exp(1j * x / radius)))
    turn = (x - mean) / radius
    length = np.exp(-((sd / radius) ** 2) / 2)
    across, along = standard_error(np.stack([np.sin(turn), np.cos(turn)]), weights) * (not draws.exhaustive)
    if not length > max(3 * np.hypot(across, along), EVEN):
        return of_draws(x, draws, quantiles)._replace(mean=np.nan, sd=np.nan, circle=circle)
    mean_se, sd_se = float(radius * across / length), float(radius**2 * along / (length * sd)) if sd else 0.0
    moments = Marginal(mean, sd, mean_se=mean_se, sd_se=sd_se)
    return of_draws(circle.around(mean, x), draws, quantiles).with_moments_of(moments)._replace(circle=circle)


def _may_be_periodic(node: Node) -> bool:
    if isinstance(node, Apply):
        return FUNCTIONS[node.name].periodic or node.name in ROUNDINGS
    return isinstance(node, UserCall)


def _is_atan2(node: Node) -> bool:
    return isinstance(node, Apply) and node.name == "atan2"


def _circle_of(model: Model, parameter: Parameter, sample: Values) -> Circle | None:
    """Its range, if the density of all else is the same after a whole period, but not after part of one."""
    if is_discrete(parameter.prior) or family_of(parameter.prior).simplex:
        return None
    low, high = Evaluator(model.plate_of(parameter), sample)(parameter.prior).bounds()
    if not np.isfinite(high - low).all() or np.ptp(low) or np.ptp(high):
        return None
    start, width = float(np.min(low)), float(np.max(high - low))
    children = [other for other in model.parameters if parameter.name in other.prior.parameters]
    for period in (*(turn for turn in (2 * np.pi, np.pi) if abs(width / turn - 1) < PERIOD_TOLERANCE), width):
        shifts = (0.0, period, 0.382 * period)
        values = joined([sample | {parameter.name: sample[parameter.name] + shift} for shift in shifts])
        try:
            terms = [log_prior_by_level(model, child, values).sum(axis=1) for child in children]
            here, *moved = sum(terms, log_likelihood(model.outcomes, values)).reshape(len(shifts), -1)
        except UserFunctionError:  # a function need not work outside the prior
            return None
        after_period, after_part = (np.allclose(own, here, rtol=1e-9, atol=1e-6) for own in moved)
        if after_period and not after_part:
            return Circle(start, period)
    return None


def _rescaled(model: Model, parameter: Parameter, circle: Circle, sample: Values) -> Iterator[tuple[str, Circle]]:
    """Quantities that are this angle in other units, such as degrees or hours."""
    name, turns = parameter.name, np.array([0.0, 1.0, 0.382, 0.9])
    for label, node in model.quantities.items():
        if node.parameters == {name} and not any(map(_may_be_periodic, walk(node))):
            angles = (circle.start + circle.period * turns).reshape(-1, *[1] * (sample[name].ndim - 1))
            y = evaluated(node, {name: angles + 0 * sample[name]})
            if y[1] != y[0] and np.allclose((y - y[0]) / (y[1] - y[0]), turns):
                yield label, Circle(float(y[:2].min()), float(abs(y[1] - y[0])))
