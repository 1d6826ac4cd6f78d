"""Grid searches for peaks that no slope leads to.

`scan` varies one parameter over all of its prior. `from_grid` varies several at once, since a burst of unknown start
and length shows only where both are nearly right. Both take their spacing from the model (see `resolution`), and scans
also visit its breakpoints: the values at which a threshold is crossed or a peak is centred.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import FAMILIES
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, DistributionNode, Node, Scalar, subtract, walk
from bayesflow.inference import sobol
from bayesflow.inference.constraints import ParameterSlot
from bayesflow.inference.label_switching import LabelSymmetry
from bayesflow.inference.optimise import Modes
from bayesflow.inference.resolution import HALVINGS, from_location, rows_for
from bayesflow.inference.slices import Slices
from bayesflow.inference.target import Target
from bayesflow.model.density import satisfies
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model
from bayesflow.model.supports import distributions_in, is_discrete, is_proper, support_nodes

MOST_SCAN_POINTS = 2**19
MOST_BREAKPOINTS = 2000
RESOLVED_NATS = 8.0  # from the top of a peak to its neighbours
DEEPEST_NATS, LEAST_RISE_NATS = 200.0, 0.2  # below the top of a scan, and of an extremum over its surroundings
SCAN_POINTS_A_CELL = 8
SOLVER_NOISE = 1e-4  # of a log density's fall from the top, where differential equations are solved
POINTS_A_PEAK = 12  # a user's function is resolved when there are this many points for each local maximum


FEW_CELLS = 12  # more than the prior alone asks for: a parameter with no more is left to tempering
MOST_CELLS, MOST_GRID_POINTS, GRID_POINTS_A_CELL = 4096, 2**18, 6
OPAQUE_CELLS = 128
MOST_AXES, GRID_STARTS = 6, 12


@dataclass(frozen=True)
class Scan:
    points: Array  # in order of the parameter
    log_densities: Array
    breaks: Array  # along the parameter's coordinate: between two neighbours, the model can hide no peak
    unsearched: float  # the share of the prior in which it still might

    def peaks(self, most: int) -> Array:
        """Indices of the highest local maxima."""
        found = np.flatnonzero(_is_peak(self.log_densities, 0.0))
        return found[np.argsort(-self.log_densities[found], kind="stable")[:most]]

    def extrema(self, axis: int) -> Array:
        """A row for each peak and each trough: the axis, its middle, its half width, and its height in nats."""
        top = self.log_densities.max(initial=-np.inf)
        heights, positions = np.maximum(self.log_densities, top - DEEPEST_NATS), self.points[:, axis]
        steps = np.diff(heights)
        moving = np.flatnonzero(np.abs(steps) > 0)
        turns = moving[1:][np.diff(np.sign(steps[moving])) != 0]
        variation = np.r_[0.0, np.cumsum(np.abs(steps))]
        drops = np.diff(np.r_[0.0, variation[turns], variation[-1]])
        rises = np.minimum(drops[:-1], drops[1:])
        turns, rises = turns[rises > LEAST_RISE_NATS], rises[rises > LEAST_RISE_NATS]
        if not len(turns):
            return np.zeros((0, 4))
        low, high = np.interp(variation[turns] + np.outer([-1, 1], np.minimum(rises / 2, 1)), variation, positions)
        return np.column_stack([np.full(len(turns), axis), (low + high) / 2, np.abs(high - low) / 2, rises])


def scan(
    target: Target,
    slot: ParameterSlot,
    through: Array,
    rng: np.random.Generator,
    symmetry: LabelSymmetry | None,
    thorough: bool,
) -> Scan:
    """Vary a parameter that is one number, with the others as they are at the point `through`.

    If `thorough`, the points are as close as the model's features ask. Otherwise its shape is known to be simple.
    """
    draw, axis, alone = target.values(through[None]), target.coordinates.spans[slot].start, target.dimensions == 1
    fixed, breaks, unsearched, opaque = _tails(target, slot, through), np.zeros(0), 0.0, False
    count = 8 if not thorough else 512 if alone else 128
    if thorough:
        most_breakpoints = int(np.clip(2e8 / target.cost, 50, MOST_BREAKPOINTS if target.dimensions < 3 else 200))
        roots = breakpoints(target.model, slot.parameter.name, draw, most_breakpoints)
        lines = Slices(target, axis, through[None])
        features, fixed = lines.features, np.r_[fixed, roots]
        if alone or features.jumps or features.waves or features.bent:
            edges = _located(target, slot, draw, np.r_[_spread(target, slot, draw, 8, rng), roots])[:, axis]
            most = int(max(min(MOST_SCAN_POINTS, target.spare / (8 if alone else 24)) / SCAN_POINTS_A_CELL, 16))
            cells, unsearched = lines.resolved(
                lines.bulk(edges), most, alone or features.bent, HALVINGS if alone else 16
            )
            cells, breaks = (
                cells.divided(SCAN_POINTS_A_CELL if features.waves else 2),
                np.union1d(cells.low, cells.high),
            )
            inside = lines.points(cells.owners, cells.low + cells.widths * rng.uniform(0.25, 0.75, len(cells)))
            fixed = np.r_[fixed, np.ravel(slot.read(target.values(inside, cells.owners)))]
        opaque = features.opaque or features.oscillating
        count = 512 if opaque else count
        if features.opaque:
            affordable = min(target.spare / 8, target.effort * 5e7 / target.cost) / target.dimensions**2
            count = int(np.clip(affordable, 512, target.effort * MOST_SCAN_POINTS / 2))
    noise = SOLVER_NOISE if target.model.series and target.model.series.time else 0.0
    while True:
        positions = np.unique(np.concatenate([_spread(target, slot, draw, count, rng), fixed]))
        tries = _at_each_phase(target, slot, draw, _moved(target, slot, draw, positions))
        paths = np.stack([target.coordinates.locate(_relabelled_to_fit(target, own, symmetry)) for own in tries])
        kept = np.isfinite(paths).all(axis=(0, 2))
        tried = np.stack([target(path[kept]) for path in paths])
        points, log_densities = paths[tried.argmax(axis=0), np.flatnonzero(kept)], tried.max(axis=0)
        if not opaque:
            return Scan(points, log_densities, breaks, unsearched)
        depths = np.nan_to_num(log_densities.max(initial=-np.inf) - log_densities)
        peaks = np.flatnonzero(_is_peak(log_densities, 1e-3 + noise * depths))
        resolved = len(peaks) * POINTS_A_PEAK <= len(log_densities)
        if resolved or 4 * count > min(MOST_SCAN_POINTS, target.spare / 4):
            around = np.clip(peaks[:, None] + [-2, 0, 2], 0, len(points) - 1).ravel()
            breaks = np.r_[breaks, points[::32, axis], points[around, axis]]
            return Scan(points, log_densities, breaks, unsearched if resolved else 1.0)
        count *= 4


def from_grid(
    target: Target, slots: Sequence[ParameterSlot], modes: Modes, prior: Array, rng: np.random.Generator
) -> Array:
    """Starting points, from a sample that is densest where the model changes fastest.

    `prior` holds draws of the prior; other parameters stay at the best mode.
    """
    best, grids, involved = modes.centres[0], dict[int, Array](), set[str]()
    quantiles = np.quantile(prior, (np.arange(8) + 0.5) / 8, axis=0)
    axes = {target.coordinates.spans[slot].start: slot.parameter.name for slot in slots}
    for axis in axes:
        # A feature may be sharp only while another parameter is small or large.
        for through in (best, *np.quantile(prior, [0.03, 0.97], axis=0)):
            lines = Slices(target, axis, np.where(np.arange(len(best)) == axis, best, through)[None])
            features = [*lines.features.jumps, *lines.features.waves]
            if not features and not lines.features.opaque:
                break
            first = lines.bulk(quantiles[:, axis])
            cells = lines.resolved(first, MOST_CELLS, residuals=False, halvings=12)[0]
            if lines.features.opaque:
                cells, involved = cells.divided(OPAQUE_CELLS // 8), involved | {axes[axis]}
            if len(cells) > len(first) + FEW_CELLS:
                involved = involved.union(*(feature.node.parameters for feature in features))
            if len(cells) >= len(grids.get(axis, ())):
                grids[axis] = np.union1d(cells.low, cells.high)
    chosen = sorted((axis for axis in grids if axes[axis] in involved), key=lambda axis: -len(grids[axis]))[:MOST_AXES]
    if len(chosen) < 2:
        return prior[:0]
    wanted = GRID_POINTS_A_CELL * np.prod([float(len(grids[axis])) for axis in chosen])
    affordable = min(
        target.effort * MOST_GRID_POINTS,
        target.spare / 8,
        target.effort * (5e7 if lines.features.opaque else 5e8) / target.cost,
    )
    count = 2 ** int(np.log2(max(min(wanted, affordable), 64)))
    points, shares = np.tile(best, (count, 1)), sobol.shifted(sobol.shifts(rng, 1, len(chosen)), 0, count)[0]
    for axis, own in zip(chosen, shares.T, strict=True):
        points[:, axis] = np.interp(own, np.linspace(0, 1, len(grids[axis])), grids[axis])
    points[1::2] = _with_one_rescaled(target, points[1::2], [axis for axis in axes if axis not in chosen], axes, rng)
    log_densities = target(points)
    # The highest, then the highest of those that are well away from it, and so on.
    starts, apart = list[int](), np.array([max(4 / len(grids[axis]), 0.03) for axis in chosen])
    while len(starts) < GRID_STARTS and log_densities.max() > -np.inf:
        starts.append(top := int(log_densities.argmax()))
        log_densities = np.where((np.abs(shares - shares[top]) < apart).all(axis=1), -np.inf, log_densities)
    return np.asarray(points[starts])


def at_breakpoints(
    target: Target,
    slots: Sequence[ParameterSlot],
    points: Array,
    widths: Array,
    symmetry: LabelSymmetry | None,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Starts and first guesses of their sds. In every other one, parameters are moved to breakpoints picked at random.

    So a component whose prior is vague starts among the data, and not where it has no effect on the likelihood.
    """
    values, fine = target.values(points), np.tile(widths, (len(points), 1))
    for slot in slots:
        roots = breakpoints(target.model, slot.parameter.name, draw := take(values, slice(1)), MOST_BREAKPOINTS)
        low, high = (np.ravel(end)[0] for end in slot.prior(draw).bounds())
        roots = roots[(roots > low) & (roots < high)]
        if len(roots) > 1 and not is_discrete(slot.parameter.prior):
            own = values[slot.parameter.name].copy()
            own[::2] = rng.choice(roots, len(own[::2]))
            values[slot.parameter.name], axis = own, target.coordinates.spans[slot].start
            near = target.coordinates.locate(values | {slot.parameter.name: own + 0.02 * np.ptp(roots)})
            step = np.abs(near - target.coordinates.locate(values))[::2, axis]
            fine[::2, axis] = np.fmin(fine[::2, axis], np.where(step > 0, step, np.nan))
    moved = target.coordinates.locate(_relabelled_to_fit(target, values, symmetry))
    return np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, points), fine


def only_peak(line: Array, log_densities: Array) -> Modes | None:
    """The parabola through the top of a line of points. None if there is another peak, or the points are too sparse."""
    peaks = np.flatnonzero(_is_peak(log_densities, 0.0) & np.isfinite(log_densities))
    if len(peaks) != 1 or not 0 < peaks[0] < len(line) - 1:
        return None
    x, y = line[peaks[0] - 1 : peaks[0] + 2], log_densities[peaks[0] - 1 : peaks[0] + 2]
    slopes = np.diff(y) / np.diff(x)
    precision = 2 * (slopes[0] - slopes[1]) / (x[2] - x[0])
    if not (precision > 0 and y[1] - y.min() < RESOLVED_NATS):
        return None
    return Modes(np.array([[x[:2].mean() + slopes[0] / precision]]), np.array([[[precision**-0.5]]]), y[1:2])


def relabellings(target: Target, points: Array, symmetry: LabelSymmetry) -> Array:
    """The same points under other labels, where the constraints allow those."""
    values = target.values(points)
    orders = islice(permutations(range(len(symmetry.components))), 1, 120)
    found = np.vstack([target.coordinates.locate(symmetry.relabel(values, np.array([order]))) for order in orders])
    return np.asarray(found[np.isfinite(found).all(axis=1)])


def breakpoints(model: Model, name: str, draw: Values, most: int) -> Array:
    """Where those expressions are 0 as this parameter varies and the others stay as in one draw. Sorted."""
    roots = [np.zeros(0)]
    for node in differences(model):
        if name in node.parameters and node.parameters <= draw.keys() and (form := linear_form(node, {name})):
            evaluate = Evaluator(rows_for(model, node), draw)
            roots.append(np.ravel(-evaluate(form.offset) / evaluate(form.part(Scalar(name)))))
    found = np.unique(np.concatenate(roots))
    found = found[np.isfinite(found)]
    return found if len(found) <= most else found[np.linspace(0, len(found) - 1, most).astype(int)]


def differences(model: Model) -> list[Node]:
    """Expressions whose zeros matter."""
    distributions = [outcome.distribution for outcome in model.outcomes]
    found: list[Node] = []
    for node in walk(*distributions, *(constraint.condition for constraint in model.constraints)):
        if isinstance(node, Apply) and node.parameters and node.name not in ("add", "multiply", "ifelse"):
            compares = len(node.args) == 2 and (FUNCTIONS[node.name].condition or node.name in ("min", "max"))
            found += [subtract(*node.args)] if compares else [*node.args[:1]]
    subjects: list[tuple[Node, DistributionNode]] = [
        (outcome.observed, outcome.distribution) for outcome in model.outcomes
    ]
    subjects += [(Scalar(p.name), p.prior) for p in model.parameters if not model.shape(p)]
    for subject, distribution in subjects:
        found += [subtract(subject, end) for end in support_nodes(distribution)]
        for part in distributions_in(distribution):
            family = FAMILIES[part.name]
            if family.location_argument is not None and (part != distribution or not family.log_concave):
                found.append(from_location(subject, part))
    return found


def _moved(target: Target, slot: ParameterSlot, draw: Values, positions: Array) -> Values:
    values = take(draw, np.zeros(len(positions), dtype=int))
    slot.write(target.model, values, positions[:, None])
    return values


def _located(target: Target, slot: ParameterSlot, draw: Values, positions: Array) -> Array:
    return target.coordinates.locate(_moved(target, slot, draw, positions))


def _at_each_phase(target: Target, slot: ParameterSlot, draw: Values, values: Values) -> list[Values]:
    """A peak in a frequency shows only near the right phase, so four are tried, held at the middle of the data."""
    tries = [values]
    for phase in target.coordinates.phases:
        if slot.parameter.name in phase.rest.parameters | phase.rate.parameters | phase.parameter.prior.parameters:
            name = phase.parameter.name
            held = phase.forward(values | {name: np.resize(phase.inverse(draw)[name], len(values[name]))})
            tries = [
                tries[quarter % len(tries)] | {name: phase.advanced(held, quarter / 4)[name]} for quarter in range(4)
            ]
    return tries


def _spread(target: Target, slot: ParameterSlot, draw: Values, count: int, rng: np.random.Generator) -> Array:
    # Jitter keeps a periodic likelihood from passing for a smooth one.
    shares = (np.arange(count) + rng.uniform(0.1, 0.9, count)) / count
    if is_proper(slot.parameter.prior):
        return np.ravel(slot.prior(draw).quantile(shares[:, None]))
    return np.ravel(slot.read(target.values(target.from_prior(count, rng)[0])))


def _tails(target: Target, slot: ParameterSlot, through: Array) -> Array:
    """Values at every order of distance, since the data may lead far into the prior's tails."""
    distances = 2.0 ** np.arange(-2, 22)
    points = np.tile(through, (2 * len(distances) + 1, 1))
    points[:, target.coordinates.spans[slot]] += np.r_[0.0, distances, -distances][:, None]
    return np.ravel(slot.read(target.values(points, np.zeros(len(points), dtype=int))))


def _relabelled_to_fit(target: Target, values: Values, symmetry: LabelSymmetry | None) -> Values:
    """Relabel draws that break the constraints, where some other labelling meets them."""
    if symmetry is None or not target.model.constraints:
        return values
    values = {name: draws.copy() for name, draws in values.items()}
    broken = np.flatnonzero(~satisfies(target.model.constraints, values))
    for order in islice(permutations(range(len(symmetry.components))), 1, 720):
        if not len(broken):
            break
        moved = symmetry.relabel(take(values, broken), np.array([order]))
        mended = satisfies(target.model.constraints, moved)
        for name, draws in values.items():
            draws[broken[mended]] = moved[name][mended]
        broken = broken[~mended]
    return values


def _is_peak(log_densities: Array, rise: float | Array) -> Array:
    padded = np.r_[-np.inf, log_densities, -np.inf]
    return np.asarray((log_densities > padded[:-2] + rise) & (log_densities >= padded[2:] + rise))


def _with_one_rescaled(
    target: Target, points: Array, others: list[int], names: Mapping[int, str], rng: np.random.Generator
) -> Array:
    """A peak of another height than the best mode's shows better at another amplitude, whichever parameter that is."""
    if not others:
        return points
    values, picks = target.values(points, np.zeros(len(points), dtype=int)), rng.choice(others, len(points))
    factors = 10 ** rng.uniform(-0.3, 1.4, len(points)) * rng.choice([1, 1, -1], len(points))
    for axis in others:
        values[names[axis]] = values[names[axis]] * np.where(picks == axis, factors, 1.0)
    moved = target.coordinates.locate(values)
    return np.where(np.isfinite(moved).all(axis=1, keepdims=True), moved, points)
