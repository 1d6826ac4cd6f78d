"""How much data a study's rows stand for: one row may be 250 spins of a coin, or have been observed many times."""

from collections.abc import Iterable

import numpy as np

from bayesflow.distributions import family_of
from bayesflow.graph.nodes import Constant, DistributionNode, Node, Vector, multiply
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate


def count_trials(models: Iterable[Model]) -> int:
    """Of all outcomes that count successes or failures, in the model that has most; 0 if none has a known number."""

    def of(model: Model) -> float:
        sizes = [(outcome, _trials(outcome.distribution, outcome.observed)) for outcome in model.outcomes]
        return sum(_total(outcome.plate, multiply(trials, outcome.count)) for outcome, trials in sizes if trials)

    return round(max(map(of, models), default=0))


def count_observations(models: Iterable[Model]) -> int:
    """The sum of the rows' frequencies."""
    return round(
        max((_total(outcome.plate, outcome.count) for model in models for outcome in model.outcomes), default=0)
    )


def _trials(distribution: Node, observed: Node) -> Node | None:
    if isinstance(distribution, DistributionNode) and (
        trials := family_of(distribution).trials(distribution.args, observed)
    ):
        return None if trials.parameters else trials
    inner = distribution.args if isinstance(distribution, DistributionNode | Vector) else ()  # as of a mixture
    return next((own for part in inner if (own := _trials(part, observed)) is not None), None)


def _total(plate: Plate, node: Node) -> float:
    if isinstance(node, Constant):
        return node.value * plate.size
    with np.errstate(all="ignore"):
        return float(np.nansum(Evaluator(plate.used_by(node), {})(node) * np.ones(plate.size)))
