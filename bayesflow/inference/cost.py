"""What a fit costs.

Work is counted in densities of single rows and never timed, so that a seed gives the same figures on any machine.
Seconds are only ever forecast, from sizes, to plan the work of a study.
"""

from collections.abc import Iterable
from math import prod

from bayesflow.distributions import family_of
from bayesflow.distributions.joint import covariance_of
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, DistributionNode, Node, UserCall, walk
from bayesflow.graph.states import System, systems_in
from bayesflow.inference.fit import Settings
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate

USER_CALL_COST = 10.0
RATES_A_ROW = 50  # times that a differential equation's rates are computed, in a usual problem
FIT_OVERHEAD = 1e6  # what any fit costs, however small

# The bound of work at effort 1: so many densities of single rows, but within these numbers of evaluations.
ALLOWED_COST = 6e9
FEWEST_ALLOWED, MOST_ALLOWED = 20_000, 4_000_000

# By the number of dimensions left to integrate: seconds whatever the data, and evaluations of the posterior.
# From three up, evaluations are for each of them. A posterior of unproved shape takes a full search.
SAMPLING_SECONDS = 0.15
SHORT_SEARCH = (0.002, 1), (0.005, 500), (0.02, 5000), (SAMPLING_SECONDS, 5000)
FULL_SEARCH = (0.002, 1), (0.005, 5000), (SAMPLING_SECONDS, 150_000), (SAMPLING_SECONDS, 15_000)
LARGE_SECONDS = 150.0  # that the bound of work comes to for a large model
SECONDS_A_ROW = 3e-8  # in one evaluation
OVERHEAD_ROWS = 100  # an evaluation costs as much as this many rows, besides its own
COSTLY_ROW = 10  # plain rows that one with group effects or a user's function is worth


def row_cost(*roots: Node) -> float:
    """For one draw and one row."""
    total = sum((_system_cost(first.system) for first in systems_in(*roots) if first.parameters), 0.0)
    for node in walk(*roots):
        if isinstance(node, DistributionNode):
            total += family_of(node).cost
        elif isinstance(node, Apply | UserCall) and node.parameters and node.by_row:
            total += USER_CALL_COST if isinstance(node, UserCall) else FUNCTIONS[node.name].cost
    return total


def _system_cost(system: System) -> float:
    size = len(system.variables)
    following, rates = (row_cost(*equations) + 0.1 * size for equations in (system.next, system.rate))
    if not system.rate:
        return following + 0.3 * size
    return following + (1 + size**3 / 2 if system.linear_rates else RATES_A_ROW * rates)


def covariance_cost(rows: Plate, distribution: Node, vectors: int = 1) -> int:
    """For one draw, of factoring a joint distribution's covariance and whitening so many vectors. 0 for any other."""
    if (covariance := covariance_of(distribution)) is None or not rows.size:
        return 0
    seconds = 1e-9 * Evaluator(rows, {})(covariance).structure.nanoseconds
    return int(seconds / SECONDS_A_ROW) + rows.size * (vectors - 1)


def covariances_cost(model: Model, parameters: Iterable[Parameter], outcomes: Iterable[Outcome]) -> int:
    of_priors = sum(covariance_cost(model.plate_of(parameter), parameter.prior) for parameter in parameters)
    return of_priors + sum(covariance_cost(outcome.plate, outcome.distribution) for outcome in outcomes)


def covariances_floats(model: Model) -> int:
    """About how many numbers its covariances hold at once, while they are first factored."""
    densities = [(model.plate_of(own), own.prior) for own in model.parameters]
    densities += [(own.plate, own.distribution) for own in model.outcomes]
    found = [(rows, covariance) for rows, own in densities if rows.size and (covariance := covariance_of(own))]
    return 12 * sum(Evaluator(rows, {})(covariance).structure.entries for rows, covariance in found)


def count_dimensions(model: Model, parameters: Iterable[Parameter]) -> int:
    """How many free numbers these parameters hold. Shares that sum to 1 have one fewer than their entries."""
    return sum(prod(model.shape(one)) - family_of(one.prior).simplex for one in parameters)


def allowed_evaluations(evaluation_cost: float, combinations: int) -> float:
    """The bound of work at effort 1, where each evaluation sums over so many `combinations` of finite parameters."""
    return float(min(max(ALLOWED_COST / evaluation_cost, FEWEST_ALLOWED / combinations**0.5), MOST_ALLOWED))


def fit_cost(rows: int, evaluation_cost: float, evaluations: int) -> float:
    return FIT_OVERHEAD + 10 * rows + evaluation_cost * evaluations


def fit_seconds(
    rows: int, dimensions: int, settings: Settings, draws: int = 0, costly_rows: bool = False, full_search: bool = False
) -> float:
    """A forecast from sizes alone. `dimensions` are those that cannot be integrated out."""
    start, evaluations = (FULL_SEARCH if full_search else SHORT_SEARCH)[min(dimensions, 3)]
    times = min(dimensions, 20) * settings.effort * max(1, 0.01 / settings.tolerance) if dimensions > 2 else 1
    rows = (rows + OVERHEAD_ROWS) * (COSTLY_ROW if costly_rows else 1)
    return start + SECONDS_A_ROW * (times * evaluations * rows + draws * min(rows, 10_000))


def large_fit_seconds(rows: int, dimensions: int, settings: Settings) -> float:
    """The same for the methods in `large`, whose error falls only as the root of their work."""
    search = 3 + rows / 1000 + (dimensions / 500) ** 2
    return min(search * (1 + (0.05 / settings.tolerance) ** 2 / 2), LARGE_SECONDS * settings.effort)
