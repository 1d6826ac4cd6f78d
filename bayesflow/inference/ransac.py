"""Starting points at which a curve passes exactly through a reading, as in RANSAC (Fischler and Bolles 1981).

A likelihood is flat until a short signal reaches a reading or, if it allows for outliers, until the curve comes close
to one. So no slope leads to a peak of unknown place and height.

Here the height is solved for and the rest is drawn: first from the prior, and then near the best points so far. It
fails if no parameter enters the residual linearly.
"""

from collections.abc import Sequence

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import Node, Scalar, UserCall, walk
from bayesflow.inference.constraints import ParameterSlot
from bayesflow.inference.resolution import from_location, rows_for
from bayesflow.inference.scans import at_breakpoints, differences
from bayesflow.inference.target import Target
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.supports import is_discrete

ROUNDS, KEPT, MOST_ON_RIDGES = 3, 12, 1024
MOST_AMPLITUDES = 6
MOST_ROOTS = 2**20  # draws times rows
MOST_COST = 1e7  # of one search, in densities of single rows


def through_readings(
    target: Target, slots: Sequence[ParameterSlot], prior: Array, widths: Array, rng: np.random.Generator
) -> Array:
    """Points, highest first: the best that were found, and many of the first round, which lie along ridges.

    `prior` holds draws of the prior.
    """
    model, integrated = target.model, {name for block in target.marginalisation.blocks for name in block.names}
    located = (own for own in model.outcomes if family_of(own.distribution).location_argument is not None)
    every = dict.fromkeys([*differences(model), *(from_location(own.observed, own.distribution) for own in located)])
    residuals = [node for node in every if node.by_row and node.parameters.isdisjoint(integrated)]
    names = [slot.parameter.name for slot in slots if not is_discrete(slot.parameter.prior)]
    amplitudes = [(name, node) for node in residuals for name in names if _is_amplitude(name, node)][:MOST_AMPLITUDES]
    if not amplitudes:
        return prior[:0]
    rows = max(rows_for(model, node).size for _, node in amplitudes)
    evaluations = min(target.spare / 10, target.effort * MOST_COST / target.cost)
    count = int(min(len(prior), MOST_ROOTS / rows, evaluations / (ROUNDS * len(amplitudes))))
    if count < KEPT:
        return prior[:0]
    best, first, points, choices = prior[:0], None, prior[:count], np.zeros(count, dtype=int)
    plausible = target.values(points, choices)
    # A short signal reaches no reading at most draws of the prior, so half of them are moved onto the rows.
    others = [slot for slot in slots if slot.parameter.name not in dict(amplitudes)]
    points = at_breakpoints(target, others, points, widths, None, rng)[0]
    for _ in range(ROUNDS):
        found, values = [best], target.values(points, choices)
        for name, node in amplitudes:
            one, other = values[name], rng.permutation(plausible[name])
            here, there = (Evaluator(rows_for(model, node), values | {name: own})(node) for own in (one, other))
            roots = one[:, None] + (other - one)[:, None] * here / (here - there)
            inside = (roots > plausible[name].min()) & (roots < plausible[name].max())
            picked = roots[np.arange(count), (inside * rng.random(roots.shape)).argmax(axis=1)]
            picked = np.where(inside.any(axis=1), picked, one)
            found.append(target.coordinates.locate(values | {name: picked})[inside.any(axis=1)])
        tried = np.vstack(found)
        tried = tried[np.isfinite(tried).all(axis=1)]
        ranked = tried[np.argsort(-target(tried), kind="stable")]
        first = ranked[:MOST_ON_RIDGES] if first is None else first
        if not len(best := ranked[:KEPT]):
            break
        moves = (rng.permutation(prior) - prior)[:count] * 10 ** rng.uniform(-5, -1, (count, 1))
        points = best[rng.integers(len(best), size=count)] + moves
    return best if first is None else np.vstack([best, first])


def _is_amplitude(name: str, residual: Node) -> bool:
    """Whether it multiplies a shape that other parameters decide. Inside a user's function, any parameter may."""
    if name not in residual.parameters or len(residual.parameters) < 2:
        return False
    if form := linear_form(residual, {name}):
        slope = form.part(Scalar(name))
        return bool(slope.parameters) and slope.by_row
    return any(isinstance(node, UserCall) for node in walk(residual))
