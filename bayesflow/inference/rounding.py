"""The error that floating point leaves in a log evidence, by Monte Carlo arithmetic (Parker 1997).

The likelihood is computed again with each intermediate value moved in its last digits. It is large where readings have
many more digits than their scatter, and then stands for the rounding of the readings themselves too.
"""

from collections.abc import Set
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Entry, Gather, Node, Scalar, walk
from bayesflow.inference.fit import EXACT, Integral
from bayesflow.inference.singular import factoring_error
from bayesflow.inference.target import Target
from bayesflow.inference.transforms import sinh_transform
from bayesflow.inference.weights import log_sum_exp, select
from bayesflow.model.density import outcome_terms
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete, is_proper

RMS = 5e-17  # the relative error of rounding a number, as a root mean square
DRAWS = 5
MAGNIFIED = 128.0  # so that a move survives being added to a larger number, or having its log taken
LARGEST_EXPONENT = 750.0
SMALLEST = 1e-299  # about where the map from a coordinate stops following it
MOST_AXES, FARTHEST = 12, 20.0  # of the lines that look for overflow; they reach sinh(20) sds
MOVES = np.repeat([0.0, MAGNIFIED * RMS], DRAWS)[:, None]  # relative; each draw is there twice


def rounding_error(target: Target, found: Integral) -> float:
    if found.sample is None:
        return 0.0
    model = target.model
    continuous = {parameter.name for parameter in model.parameters if not is_discrete(parameter.prior)}
    least = 4 * RMS * abs(found.log_value)
    if not model.outcomes or not (continuous or any(own.plate.dependence == "joint" for own in model.outcomes)):
        return least
    rng = np.random.default_rng(0)
    points, weights = found.nodes() if found.nodes else found.sample(64, rng)  # nodes need no evaluation
    if np.abs(points).max(initial=0) > LARGEST_EXPONENT / 2:
        least += _underflowed(target, points, weights) + _cut_off_by_exp(target, points, weights)
    draws = target.values(points[select(weights, rng.random(DRAWS))])
    for block in target.marginalisation.blocks:
        draws |= block.draw(draws, rng.uniform(0.05, 0.95, (DRAWS, block.uniforms)), rng)
    least += sum(factoring_error(outcome, draws) for outcome in target.marginalisation.evaluated)
    twice = {name: np.concatenate([own, own]) for name, own in draws.items()}
    squares, log_likelihoods = np.zeros((2, DRAWS))
    log_likelihoods -= sum(block.log_jacobian for block in target.marginalisation.blocks)
    for plate, outcomes in by_plate(target.marginalisation.evaluated).items():
        terms = outcome_terms(outcomes, _Perturbed(plate, twice, continuous, rng)) + np.zeros((2 * DRAWS, plate.size))
        changes, log_likelihoods = terms[DRAWS:] - terms[:DRAWS], log_likelihoods + terms[:DRAWS].sum(axis=1)
        # Rows are rounded independently. A value that was moved out of its range, as a chance of 1 is, says nothing.
        squares += np.square(changes).sum(axis=1, where=np.isfinite(changes))
    # The posterior gives a chance of at most e^-k to a likelihood that is e^k below the evidence. If the draws show
    # that, a marginaliser has lost its digits.
    if -np.inf < log_likelihoods.max() < found.log_value - 20 and all(is_proper(p.prior) for p in model.parameters):
        least += found.log_value - float(log_likelihoods.max())
    return least + float(np.sqrt(np.sort(squares)[DRAWS // 2])) / MAGNIFIED


def overflow_error(target: Target, found: Integral) -> float:
    """The posterior mass that may lie where the likelihood overflowed, as ∞ / ∞ does, and was taken as 0.

    Along each coordinate, the likelihood is taken to stay as it was at the last point where it could be computed.
    """
    if not target.undefined or found.sample is None:
        return 0.0
    rng = np.random.default_rng(0)
    points, weights = found.nodes() if found.nodes else found.sample(64, rng)
    sds = np.sqrt(weights @ (points - weights @ points) ** 2) + 1e-300
    spans = [span for slot, span in target.coordinates.spans.items() if not is_discrete(slot.parameter.prior)]
    spans.sort(key=lambda span: span.stop - span.start)
    lost = 0.0
    for axis in [axis for span in spans for axis in range(span.start, span.stop)][:MOST_AXES]:
        for start in points[select(weights, np.array([0.3, 0.7]))][: target.dimensions]:
            if _lost_along(target, start, axis, sds[axis], 1.0) > EXACT / 100:
                lost += _lost_along(target, start, axis, sds[axis], 0.05)
    return lost


def _lost_along(target: Target, start: Array, axis: int, sd: float, step: float) -> float:
    """The log of the whole integral along this line over the part that could be computed."""
    offsets, log_widths = sinh_transform(np.outer([-1, 1], np.arange(step / 2, FARTHEST, step)), sd)
    points = np.tile(start, (offsets.size, 1))
    points[:, axis] += offsets.ravel()
    prior, likelihood = (own.reshape(*offsets.shape, -1) for own in target.log_terms(points))
    undefined, masses = ~(likelihood < np.inf), prior + log_widths[..., None]
    last = np.maximum.accumulate(np.where(undefined, 0, np.arange(offsets.shape[1])[:, None]), axis=1)
    masses = np.nan_to_num(masses + np.take_along_axis(likelihood, last, axis=1), nan=-np.inf, posinf=-np.inf)
    return float(np.nan_to_num(log_sum_exp(masses) - log_sum_exp(np.where(undefined, -np.inf, masses)), posinf=1.0))


def _underflowed(target: Target, points: Array, weights: Array) -> float:
    """The share of the posterior at values too small for a float, where the likelihood has not reached its limit."""
    far = (points < np.log(SMALLEST)).any(axis=1)
    if not far.any():
        return 0.0
    values = target.values(points[far])
    raised = {name: np.where((own > 0) & (own < SMALLEST), 1e-250, own) for name, own in values.items()}
    changes = target.log_likelihood(raised, far.sum()) - target.log_likelihood(values, far.sum())
    return float(weights[far] @ np.minimum(10 * np.abs(np.nan_to_num(changes)), 1.0))


def _cut_off_by_exp(target: Target, points: Array, weights: Array) -> float:
    """The share of the posterior that is over halfway to where an exp overflows, and the likelihood is lost."""
    nodes = walk(*(outcome.distribution for outcome in target.model.outcomes))
    names = frozenset().union(*(node.parameters for node in nodes if isinstance(node, Apply) and node.name == "exp"))
    share = 0.0
    for slot, span in target.coordinates.spans.items():
        sizes = np.abs(points[:, span]).max(axis=1, initial=0)
        near = np.flatnonzero((sizes > LARGEST_EXPONENT / 2) & (sizes < LARGEST_EXPONENT))
        if slot.parameter.name in names and len(near):
            chosen = near[select(weights[near], (np.arange(16) + 0.5) / 16)]
            beyond = points[chosen]
            beyond[:, span] *= (LARGEST_EXPONENT + 10) / sizes[chosen, None]
            share += 2 * float(weights[near].sum() * np.mean(target(beyond) == -np.inf))
    return share


class _Perturbed(Evaluator):
    """Moves the values of the second half of the draws."""

    def __init__(self, rows: Plate, values: Values, continuous: Set[str], rng: np.random.Generator) -> None:
        super().__init__(rows, values)
        self.continuous, self.rng = continuous, rng

    def _compute(self, node: Node) -> Any:
        value = super()._compute(node)
        rounded = FUNCTIONS[node.name].smooth if isinstance(node, Apply) else isinstance(node, Scalar | Entry | Gather)
        if not rounded or node.parameters.isdisjoint(self.continuous):
            return value
        return value * (1 + np.copysign(MOVES, self.rng.random(MOVES.shape) - 0.5))
