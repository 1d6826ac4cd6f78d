"""How close the nodes of a rule or a scan must be, read from the model and never from the values of the integrand.

A narrow peak leaves no trace in values on either side of it. But it has a cause in the graph: an angle that turns, a
threshold that is crossed, a residual that passes through 0. Interval arithmetic shows how far each of these *features*
moves within a cell, and cells are halved until none moves more than one panel of nodes can follow.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import FAMILIES, family_of
from bayesflow.distributions.joint import marginal
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.kernels import DISTANCE_KERNELS, Kernel
from bayesflow.graph.nodes import (
    Apply,
    Column,
    Constant,
    DistributionNode,
    Gather,
    Node,
    UserCall,
    apply,
    operands,
    subtract,
    walk,
)
from bayesflow.graph.states import State, systems_in
from bayesflow.inference.clenshaw_curtis import Cells
from bayesflow.inference.intervals import Interval, Ranges, apply_to, ends, hull
from bayesflow.model.model import Model, by_plate
from bayesflow.model.plate import NO_ROWS, Plate
from bayesflow.model.supports import angle_locations, distributions_in, is_mixture, support_nodes

STEPPED = ("floor", "ceil", "mod")
CENTRAL_RANGE, CENTRAL_STEP = 8.0, 16.0  # within so much of 0, an argument or a residual may move this far in one panel
LARGEST_RATIO = 30.0  # by which a denominator may change in one panel
HALVINGS = 48
EDGE_SHARE = 1e-9  # of a cell's width: a jump at its very edge is in neither of the cells that meet there

Kind = Literal["jump", "angle", "argument", "denominator", "residual"]


@dataclass(frozen=True)
class Feature:
    kind: Kind
    node: Node  # for a residual, the distribution
    subject: Node | None = None  # what that distribution is the distribution of
    masked: bool = False  # other components of a mixture hide the slopes that lead to its peak
    free_phase: bool = False  # another parameter takes up a shift of all rows' angles, so only their spread matters


@dataclass(frozen=True)
class Features:
    """Those of some densities, as some parameters vary."""

    jumps: list[Feature]
    waves: list[Feature]  # angles, and the arguments and denominators that make bumps
    residuals: list[Feature]
    thresholds: list[Node]  # expressions that are 0 at a jump or a kink
    bent: bool  # some residual is not linear, so where it is 0 cannot be solved for
    opaque: bool  # a user's function or a state's equation hides some
    oscillating: bool  # states may swing, so that there are peaks wherever their phase fits the data

    def __bool__(self) -> bool:
        return bool(self.jumps or self.waves or self.residuals or self.opaque or self.oscillating)


def from_location(subject: Node, distribution: Node) -> Node:
    """A value less the location of its distribution, which must have one, on the scale of that location."""
    family = family_of(distribution)
    assert family.location_argument is not None
    return subtract(apply(family.on, subject) if family.on else subject, distribution.args[family.location_argument])


def find_features(densities: Sequence[tuple[Node, DistributionNode]], varying: Set[str]) -> Features:
    """`densities` are outcomes or parameters, each with its distribution."""
    distributions = [distribution for _, distribution in densities]
    nodes = [node for node in walk(*distributions) if not node.parameters.isdisjoint(varying)]
    operations = [node for node in nodes if isinstance(node, Apply)]
    links = {arg for node in nodes if isinstance(node, DistributionNode) for arg in node.args}
    links -= {arg for node in nodes if not isinstance(node, DistributionNode) for arg in node.args}
    thresholds = [subtract(*n.args) if len(n.args) == 2 else n.args[0] for n in operations if _has_threshold(n)]
    jumps = [Feature("jump", n) for n in operations if n.name in STEPPED or _compares(n)]
    residuals, bent = [], False
    for subject, distribution in densities:
        for end in support_nodes(distribution):
            if not (gap := subtract(subject, end)).parameters.isdisjoint(varying):
                thresholds.append(gap)
                jumps.append(Feature("jump", apply("less", subject, end)))
        for part in map(marginal, distributions_in(distribution)):
            family = FAMILIES[part.name]
            if family.kind not in ("built", "improper") and varying & (subject.parameters | part.parameters):
                at = family.location_argument
                nonlinear = at is not None and _is_nonlinear(part.args[at], varying)
                # Alone, a location family has one broad peak in its scale, and if log-concave, one in a linear mean.
                plain = (
                    at is not None
                    and not subject.parameters
                    and (family.log_concave or not part.args[at].parameters & varying)
                )
                if nonlinear or not plain or is_mixture(distribution):
                    residuals.append(Feature("residual", part, subject, masked=is_mixture(distribution)))
                bent = bent or nonlinear
                if at is not None and not family.smooth:
                    thresholds.append(subtract(subject, part.args[at]))
    waves = list(dict.fromkeys(f for node in operations for f in _waves(node, operations, varying, node in links)))
    waves += [Feature("angle", node) for node in angle_locations(*distributions) if node.parameters & varying]
    systems = [node.system for node in nodes if isinstance(node, State)]
    opaque = any(isinstance(node, UserCall) for node in nodes) or any(system.is_opaque for system in systems)
    waves += [wave for node in nodes if isinstance(node, Kernel) for wave in _kernel_waves(node, varying)]
    return Features(jumps, waves, residuals, thresholds, bent, opaque, any(own.may_oscillate for own in systems))


def rows_for(model: Model, *nodes: Node) -> Plate:
    """The rows on which these expressions take their values: those of every plate that has their columns."""
    plates = list(by_plate(model.outcomes))
    if len(plates) == 1:
        return plates[0]
    if systems_in(*nodes):
        return next(plate for plate in plates if plate.dependence == "ordered")
    columns = {leaf.name for leaf in walk(*nodes) if isinstance(leaf, Column)}
    factors = {leaf.factor for leaf in walk(*nodes) if isinstance(leaf, Gather)}
    plates = [plate for plate in plates if columns <= plate.columns.keys() and factors <= plate.codes.keys()]
    if len(plates) <= 1:
        return plates[0] if plates else NO_ROWS
    return Plate(
        sum(plate.size for plate in plates),
        {name: np.concatenate([plate.columns[name] for plate in plates]) for name in columns},
        {name: np.concatenate([plate.codes[name] for plate in plates]) for name in factors},
    )


def _compares(node: Apply) -> bool:
    return node.name in ("less", "less_equal")


def _has_threshold(node: Apply) -> bool:
    return _compares(node) or node.name in ("abs", "min", "max")


def _waves(node: Apply, others: Sequence[Apply], varying: Set[str], is_link: bool) -> Iterator[Feature]:
    function, first, last = FUNCTIONS[node.name], node.args[0], node.args[-1]
    if function.periodic and function.smooth:
        paired = {other.name for other in others if other.args == node.args} >= {"sin", "cos"}
        shifted = any(t.parameters and not t.by_row and t.parameters.isdisjoint(varying) for t in _terms(first))
        yield Feature("angle", first, free_phase=paired or shifted)
    elif function.saturating and (_is_nonlinear(first, varying) or not is_link):
        yield Feature("argument", first)
    elif node.name == "power" and not last.parameters.isdisjoint(varying):
        yield Feature("argument", apply("multiply", last, apply("log", first)))
    elif node.name == "divide" and _is_nonlinear(last, varying):
        yield Feature("denominator", last)
    elif node.name == "power" and getattr(last, "value", -1) < 0 and _is_nonlinear(first, varying):
        yield Feature("denominator", first)


def _terms(angle: Node) -> tuple[Node, ...]:
    """Those of a sum, which a constant may multiply, as in 2 * pi * (t / period + phase)."""
    factors = [factor for factor in operands(angle, "multiply") if factor.parameters or factor.by_row]
    return operands(factors[0] if len(factors) == 1 else angle, "add")


def _kernel_waves(kernel: Kernel, varying: Set[str]) -> Iterator[Feature]:
    """Rows come into step as their phases or their places move against each other."""
    if all(arg.parameters.isdisjoint(varying) for arg in kernel.moving_arguments):
        return
    axes = len(kernel.args) // 2 if kernel.name in DISTANCE_KERNELS else 1
    for x, scale in zip(kernel.args[:axes], kernel.args[axes:], strict=False):
        turn = Constant(1.0 if kernel.name in DISTANCE_KERNELS else 2 * np.pi)
        yield Feature("angle", apply("multiply", turn, apply("divide", x, scale)), free_phase=True)


def _is_nonlinear(node: Node, varying: Set[str]) -> bool:
    return linear_form(node, varying) is None


def motion(features: Iterable[Feature], ranges: Ranges, spread: bool) -> Any:
    """For each cell and row: how far the fastest feature moves, where one panel of nodes can follow a move of 1.

    With `spread`, all rows are of one integrand, and an angle with a free phase moves as much as they draw apart.
    """
    most: Any = np.zeros((1, 1))
    for feature in features:
        most = np.fmax(most, _motion(feature, ranges, spread and feature.free_phase))
    return most


def _motion(feature: Feature, ranges: Ranges, spread: bool) -> Any:
    node = feature.node
    if feature.kind == "residual":
        return _central_motion(_standardised(feature, ranges)) / (1 if feature.masked else 4)
    if isinstance(node, Apply) and node.name == "mod" and feature.kind == "jump":
        low, high = apply_to("floor", apply_to("divide", *map(ranges, node.args)))
    else:
        low, high = ranges(node)
    match feature.kind:
        case "jump":
            return np.where(high > low, np.inf, 0.0)
        case "argument":
            return _central_motion((low, high))
        case "denominator":
            return np.where(low * high > 0, np.abs(np.log(high / low)) / np.log(LARGEST_RATIO), 0.0)
    turns = np.atleast_2d((high - low) / (2 * np.pi))
    apart = np.ptp(turns, axis=-1, keepdims=True) if spread else 0.0
    return np.where(apart > 0, apart, turns)


def _central_motion(interval: Interval) -> Any:
    low, high = interval
    return np.where((low < CENTRAL_RANGE) & (high > -CENTRAL_RANGE), (high - low) / CENTRAL_STEP, 0.0)


def _standardised(feature: Feature, ranges: Ranges) -> Interval:
    """The range of (value - centre) / scale. A family with no location has its mean and sd stand in."""
    distribution, subject = feature.node, feature.subject
    assert isinstance(distribution, DistributionNode) and subject is not None
    family = FAMILIES[distribution.name]
    if family.location_argument is not None and family.scale_argument is not None:
        gap = from_location(subject, distribution)
        return ranges(apply("divide", gap, distribution.args[family.scale_argument]))
    if (at := family.angle_argument) is not None:
        half = apply("sin", apply("divide", subtract(subject, distribution.args[at]), Constant(2.0)))
        return ranges(apply("multiply", Constant(2.0), half, apply("sqrt", distribution.args[at + 1])))
    if any(argument.form != "number" for argument in family.arguments) or (
        family.support.upper == 1 and family.kind == "counts"
    ):
        return np.float64(0), np.float64(0)
    scores = [np.float64(np.nan)]
    for corner in product(*(ends(ranges(arg)) for arg in distribution.args)):
        there = family(*corner)
        mean, variance = there.mean(), there.variance()
        if mean is not None and variance is not None:
            scores += [(x - mean) / np.sqrt(variance) for x in ends(ranges(subject))]
    return hull(*scores)


Motion = Callable[[Sequence[Feature], Cells], Array]
"""The largest motion of these features, over all rows, in each cell."""


def resolve(
    cells: Cells,
    features: Sequence[Feature],
    moves: Motion,
    most: int,
    worth: Callable[[Cells], Array] | None = None,
    least: float = -np.inf,
) -> tuple[Cells, Cells]:
    """Cells that are fine enough, and those that are not once an integrand has `most`.

    If the cells' `worth` is given, those with the most of it for each unit of motion are divided first, and those
    with less than `least` never. It is a log.
    """
    done, count = [cells.take(slice(0))], np.bincount(cells.owners)
    left = list(done)
    for _ in range(HALVINGS if features else 0):
        moved = moves(features, cells)
        coarse = (moved > 1) & cells.divisible
        done.append(cells.take(~coarse))
        cells, moved = cells.take(coarse), moved[coarse]
        # An angle turns about evenly within a cell, whereas other features change in one part of it.
        parts = np.clip(np.ceil(moved), 2, 8 if any(f.kind == "angle" for f in features) else 3).astype(int)
        if worth is None:
            wanted = count + np.bincount(cells.owners, parts - 1, len(count))
            chosen = wanted[cells.owners] <= most
            waiting = np.zeros(len(cells), dtype=bool)
        else:
            gain = np.where((own := worth(cells)) > least, own - np.log(np.minimum(moved, 1e12)), -np.inf)
            order = np.argsort(-gain, kind="stable")
            chosen = np.empty(len(cells), dtype=bool)
            chosen[order] = (count.sum() + np.cumsum(parts[order] - 1) <= most) & (
                gain[order] > gain.max(initial=-np.inf) - 5
            )
            waiting = ~chosen & chosen.any() & (own > least)
        count = count + np.bincount(cells.owners[chosen], parts[chosen] - 1, len(count)).astype(int)
        left.append(cells.take(~chosen & ~waiting))
        cells = Cells.joined(cells.take(chosen).divided(parts[chosen]), cells.take(waiting))
        if not len(cells):
            break
    return Cells.joined(*done, *([] if features else [cells])), Cells.joined(*left, *([cells] if features else []))


def at_jumps(
    cells: Cells, features: Sequence[Feature], moves: Motion, most: int, halvings: int = HALVINGS
) -> tuple[Cells, bool]:
    """The same cells, cut at each jump, and whether `most` cuts for each integrand were enough."""
    holding, found, complete = cells.inner(EDGE_SHARE), [cells.take(slice(0))], True
    for left in reversed(range(halvings if features else 0)):
        holding = holding.take(moves(features, holding) > 0)
        crowded = np.bincount(holding.owners)[holding.owners] > most
        complete, stop = complete and not crowded.any(), crowded | ~holding.divisible | (left == 0)
        found.append(holding.take(stop))
        if stop.all():
            break
        holding = holding.take(~stop).divided(2)
    jumps = Cells.joined(*found)
    return cells.cut(jumps.owners, jumps.high) if len(jumps) else cells, complete
