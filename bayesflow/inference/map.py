"""The maximum a posteriori (MAP) point: argmax p(data | θ) p(θ), in the parameters as they were declared.

It is sought in unbounded coordinates, but without their Jacobian, from a few high posterior draws. Finite parameters
and the components of mixture priors are then changed one at a time, since a narrow spike can be the highest point and
hold no draw. It is a search and no proof. There is no MAP point where the density is unbounded, as in most hierarchical
models and mixtures, so that is looked for first.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.nodes import Entry, Gather, Scalar, walk
from bayesflow.inference.concavity import Concavity, classify
from bayesflow.inference.constraints import ParameterSlot
from bayesflow.inference.coordinates import Coordinates, LogRatios, SoftBounds, Transform
from bayesflow.inference.cost import count_dimensions
from bayesflow.inference.fit import Draws, Fit
from bayesflow.inference.large.choice import only_mode
from bayesflow.inference.optimise import NARROWEST_REFINING, refine
from bayesflow.inference.weights import resample
from bayesflow.model.density import (
    count_draws,
    log_likelihood,
    log_likelihood_by_row,
    log_prior,
    log_prior_by_level,
    satisfies,
)
from bayesflow.model.evaluate import Evaluator, UserFunctionError, chunks, joined, take
from bayesflow.model.model import Model, Parameter, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, finite_support, is_discrete
from bayesflow.spec import limits

CANDIDATES, CANDIDATES_COST = 256, 3e6  # draws among which the starts are chosen, and row densities to spend on them
STARTS, STARTS_WITH_FINITE = 4, 8
MOST_ROUNDS = 8  # of maximising, and then changing finite parameters
TOLERANCE_NATS, QUICK_TOLERANCE_NATS = 1e-8, 5e-5  # the rise that is left before the last Newton step
MOST_QUICK_DIMENSIONS = 3
TIE_NATS = 1e-5  # between modes that count as equally high
RISE_NATS = 1e-4  # for a change of a finite parameter to count
MOST_NEWTON_DIMENSIONS, MOST_NEWTON_COST = 60, 5e6  # the cost is of one step from one start
MOST_LBFGS_COST = 3e8
MOST_VALUES = 256  # of a finite parameter; with more, only those that were drawn are tried
MOST_CHANGES_COST = 1e7  # changes times rows and parameters
APPROACH = np.array([1e-4, 1e-7, 1e-10])  # the share that is left of the distance to a bound, along a path to it


def joint_modes(model: Model, fit: Fit, seed: int, quick: bool) -> Values | None:
    """The highest points that were found, the best first. None if the density is unbounded or the search failed.

    Parameters that relabelling exchanges are NaN. `quick` gives up the digits past a thousandth of an sd.
    """
    draws = fit.draws
    if draws is None or not model.parameters or fit.modes is not None:
        return fit.modes or None
    if draws.exhaustive:
        return take(draws.values, draws.weights >= draws.weights.max() * (1 - 1e-10))
    if len(draws.values) == 1 and len(fit.marginals) == 1 and not model.shape(model.parameters[0]):
        mode = Evaluator(Plate(1), {})(*fit.marginals.values()).mode()
        if mode is not None:
            return {model.parameters[0].name: np.ravel(mode)}
    if _count_inseparable(model) > limits.DIMENSIONS.most:  # differences would take too long
        return only_mode(model)
    try:
        modes = (_near_best_draws(model, draws) if quick else None) or _search(model, draws, seed, quick)
    except (_TooManyChanges, UserFunctionError):  # a function need not work at the extremes that the search tries
        return None
    return modes and modes | {name: modes[name] * np.nan for name in fit.relabelled}


class _TooManyChanges(Exception):
    """They cannot all be tried, so no point is known to be the highest."""


def _near_best_draws(model: Model, draws: Draws) -> Values | None:
    """A few Newton steps in the parameters themselves, for when thousands of small groups each need a mode.

    None unless the best few draws converge to one point, which they do not at a bound, a ridge or a rival mode.
    """
    if len(draws.values) > MOST_QUICK_DIMENSIONS or any(model.shape(p) or _has_choices(p) for p in model.parameters):
        return None
    sample = take(draws.values, slice(int(min(max(CANDIDATES_COST / 10 / (model.size + 1), 16), 2 * CANDIDATES))))
    points = np.column_stack([*sample.values()])
    found = _log_joint(model, joined([sample, *_paths_to_bounds(model, sample)]))
    unproved = classify(model, bounds_suffice=True)[0] is Concavity.UNKNOWN
    best, sds = np.argsort(-found[: len(points)])[: 12 if unproved else 2], points.std(axis=0)
    if _is_unbounded(found[len(points) :]) or not (np.ptp(found[best]) > 0 and np.isfinite(sds).all()):
        return None

    def log_density(probes: Array, _: Array) -> Array:
        return _log_joint(model, dict(zip(sample, probes.reshape(-1, len(sds)).T, strict=True))).reshape(
            len(probes), -1
        )

    ends, _, converged = refine(log_density, points[best], np.diag(sds), QUICK_TOLERANCE_NATS, steps=4)
    agreed = converged.all() and (np.abs(ends - ends[0]) < 1e-3 * sds).all()
    return dict(zip(sample, ends[0][:, None], strict=True)) if agreed else None


def _search(model: Model, draws: Draws, seed: int, quick: bool) -> Values | None:
    rng = np.random.default_rng(seed % 2**64)
    sample = take(draws.values, rng.permutation(resample(draws.weights, CANDIDATES, rng)))
    count = int(min(max(CANDIDATES_COST / (model.size + 1), 16), max(len(draws.weights) // 16, 16)))
    paths = _paths_to_bounds(model, sample)
    for _ in range(MOST_ROUNDS):
        density = _JointDensity(model, sample)
        if len(density.points) < CANDIDATES / 4:
            return None
        candidates = min(count, len(density.points))
        log_densities = _log_joint(model, joined([take(density.sample, slice(count)), *paths]))
        if _is_unbounded(log_densities[candidates:]):
            return None
        modes = _maxima(density, log_densities[:candidates], QUICK_TOLERANCE_NATS if quick else TOLERANCE_NATS)
        higher = modes and _higher_neighbour(model, take(modes, slice(1)), sample)
        if not higher:
            return modes
        sample = joined([higher, sample])
    return None


def _log_joint(model: Model, values: Values) -> Array:
    log_densities = log_prior(model, values)
    possible = log_densities > -np.inf
    if model.constraints:
        possible &= satisfies(model.constraints, values)
    if possible.any():
        log_densities[possible] += log_likelihood(model.outcomes, values if possible.all() else take(values, possible))
    return np.where(possible & ~np.isnan(log_densities), log_densities, -np.inf)


class _JointDensity:
    """As a function of the continuous parameters' coordinates. Each start keeps the finite values of its draw."""

    def __init__(self, model: Model, sample: Values) -> None:
        self.model, continuous = model, [p for p in model.parameters if not is_discrete(p.prior)]
        self.coordinates = Coordinates(model, continuous, (Transform, SoftBounds, LogRatios))
        self.coordinates.soften_bounds(sample)
        self.dimensions = self.coordinates.dimensions
        points = self.coordinates.locate(sample) if self.dimensions else np.zeros((count_draws(sample), 0))
        usable = np.isfinite(points).all(axis=1)
        self.points, self.sample = points[usable], take(sample, usable)
        self.finite = {p.name: self.sample[p.name] for p in model.parameters if is_discrete(p.prior)}
        self.sds = self.points.std(axis=0) + 1e-300 if usable.any() else np.ones(self.dimensions)

    def values(self, points: Array, draws: Array) -> Values:
        values = take(self.finite, draws)
        self.coordinates.place(points, values)
        return values

    def __call__(self, points: Array, draws: Array) -> Array:
        """(starts, probes) from points of (starts, probes, dimensions)."""
        flat, draws = points.reshape(points.shape[0] * points.shape[1], -1), draws.repeat(points.shape[1])
        parts = chunks(len(flat), self.dimensions // 16)
        found = np.concatenate([_log_joint(self.model, self.values(flat[part], draws[part])) for part in parts])
        return np.where(found < np.inf, found, -np.inf).reshape(points.shape[:2])

    def basis(self, axes: Array) -> Array:
        """Columns are steps of one sd: along the axes, where kinks lie, unless strong correlations forbid it."""
        scaled = (self.points[:, axes] - self.points[:, axes].mean(axis=0)) / self.sds[axes]
        variances, directions = np.linalg.eigh(scaled.T @ scaled / len(scaled))
        shape = np.eye(len(axes)) if variances.min(initial=1) > 0.01 else directions * np.sqrt(np.abs(variances))
        return np.asarray(self.sds[axes, None] * shape)

    def maximise(self, starts: Array, tolerance: float) -> tuple[Array, Array, Array, Array]:
        """The draws that were started from, and for each its maximum, the log density there, and if it converged."""
        size = self.dimensions
        if not size:
            return (
                starts,
                self.points[starts],
                self(self.points[starts, None], starts)[:, 0],
                np.full(len(starts), True),
            )
        if size <= MOST_NEWTON_DIMENSIONS and size * size / 2 * self.model.size <= MOST_NEWTON_COST:
            basis = self.basis(np.arange(size))
            return starts, *refine(lambda points, own: self(points, starts[own]), self.points[starts], basis, tolerance)
        starts = np.unique(starts[[0, -1]])
        points, log_densities, converged = zip(*(_by_lbfgs(self, start) for start in starts), strict=True)
        return starts, np.array(points), np.array(log_densities), np.array(converged)


def _maxima(density: _JointDensity, candidates: Array, tolerance: float) -> Values | None:
    """`candidates` are the log densities of its first draws."""
    if not np.isfinite(candidates.max()):
        return None
    starts, ends, found, converged = density.maximise(_starts(density, candidates), tolerance)
    order = np.argsort(-found, kind="stable")
    best = order[0]
    # A draw lies below the mode by about half the dimensions. A rise far beyond that is on its way to infinity.
    if not found[best] - candidates.max() < 25 + 2 * density.dimensions:
        return None
    # At a kink or a jump, only a second start that ends there can confirm it.
    if not converged[best] and (np.linalg.norm((ends - ends[best]) / density.sds, axis=1) < 0.03).sum() < 2:
        return None
    tied = order[found[order] >= found[best] - TIE_NATS]
    return _snapped(density.model, density.values(ends[tied], starts[tied]), density.sample)


def _starts(density: _JointDensity, log_densities: Array) -> Array:
    """The highest draw of each likely set of finite values, then high draws far from those already chosen."""
    order = np.argsort(-log_densities, kind="stable")
    chosen = [order[0]]
    if density.finite:
        keys = np.column_stack([draws[order] for draws in density.finite.values()])
        chosen = list(order[np.sort(np.unique(keys, axis=0, return_index=True)[1])[:STARTS_WITH_FINITE]])
    high = order[: len(order) * 3 // 4]
    scaled = density.points[: len(log_densities)] / density.sds
    for _ in range(max(STARTS - len(chosen), 1)):
        chosen.append(high[np.square(scaled[high, None] - scaled[chosen]).sum(axis=2).min(axis=1).argmax()])
    return np.array(chosen)


def _snapped(model: Model, modes: Values, sample: Values) -> Values:
    """A mode on a bound is only ever approached; put it there."""
    for parameter in model.parameters:
        if is_discrete(parameter.prior) or parameter.prior.parameters:
            continue
        name = parameter.name
        reach = 1e-3 * np.median(np.abs(sample[name] - modes[name][0]), axis=0)
        for end in Evaluator(model.plate_of(parameter), {})(parameter.prior).bounds():
            close = np.abs(modes[name] - end) < reach
            snapped = modes | {name: np.where(close, end, modes[name])}
            if close.any() and _log_joint(model, snapped)[0] > -np.inf:
                modes = snapped
    return modes


def _by_lbfgs(density: _JointDensity, start: int) -> tuple[Array, float, bool]:
    """For models too large for Newton's method. All levels of a factor get their slopes in one pass over the rows."""
    from scipy import optimize

    model, origin, spread = density.model, np.array([start]), density.sds
    together = {slot: span for slot, span in density.coordinates.spans.items() if _is_separable(model, slot.parameter)}
    alone = np.setdiff1d(np.arange(density.dimensions), np.r_[(slice(0), *together.values())])
    cost = (2 * len(alone) + 2 * len(together) + 1) * (model.size + 3 * density.dimensions)
    if MOST_LBFGS_COST / cost < 10:
        return density.points[start], -np.inf, False
    basis = density.basis(alone) if len(alone) <= MOST_NEWTON_DIMENSIONS else np.diag(spread[alone])
    probes = np.zeros((1 + 2 * len(alone), density.dimensions))
    probes[1:, alone] = NARROWEST_REFINING * np.vstack([basis.T, -basis.T])

    def place(z: Array) -> Array:
        offset = spread * z
        offset[alone] = basis @ z[alone]
        return np.asarray(density.points[start] + offset)

    def descent(z: Array) -> tuple[float, Array]:
        point, slope = place(z), np.zeros(len(z))
        found = density((point + probes)[None], origin)[0]
        slope[alone] = np.subtract(*found[1:].reshape(2, -1))
        for slot, span in together.items():
            pair = np.tile(point, (2, 1))
            pair[:, span] += NARROWEST_REFINING * np.outer([1, -1], spread[span])
            slope[span] = _rise_by_level(model, slot, density.values(pair, origin.repeat(2)))
        return (-found[0], slope / (-2 * NARROWEST_REFINING)) if np.isfinite(slope.sum() + found[0]) else (1e100, 0 * z)

    options = {"maxfun": min(int(MOST_LBFGS_COST / cost), 1000), "gtol": 1e-4, "ftol": 0.0}
    end = optimize.minimize(descent, np.zeros(density.dimensions), jac=True, method="L-BFGS-B", options=options)
    return place(end.x), -end.fun, bool(np.abs(end.jac).max() < 3e-3 and end.fun < 1e100)


def _count_inseparable(model: Model) -> int:
    if count_dimensions(model, model.parameters) <= limits.DIMENSIONS.most:
        return 0
    continuous = [parameter for parameter in model.parameters if not is_discrete(parameter.prior)]
    return count_dimensions(model, [p for p in continuous if p.factor is None or not _is_separable(model, p)])


def _is_separable(model: Model, parameter: Parameter) -> bool:
    """Whether each level of this parameter touches only its own prior and its own rows."""
    name, factor = parameter.name, parameter.factor
    elsewhere = [other.prior for other in model.parameters] + [constraint.condition for constraint in model.constraints]
    elsewhere += [outcome.distribution for outcome in model.outcomes if family_of(outcome.distribution).joint]
    if factor is None or family_of(parameter.prior).joint or any(name in node.parameters for node in elsewhere):
        return False
    if not all(plate.separates(factor) for plate in by_plate(model.outcomes) if factor in plate.codes):
        return False
    uses = (
        node for node in walk(*(outcome.distribution for outcome in model.outcomes)) if isinstance(node, Entry | Gather)
    )
    return all(node == Gather(name, factor) for node in uses if node.name == name)


def _rise_by_level(model: Model, slot: ParameterSlot, pair: Values) -> Array:
    """The first draw's log density less the second's, split by level."""
    rise = np.subtract(*log_prior_by_level(model, slot.parameter, pair))
    for plate, outcomes in by_plate(model.outcomes).items():
        if (codes := plate.codes.get(slot.parameter.factor or "")) is not None:
            rise += np.bincount(codes, np.subtract(*log_likelihood_by_row(outcomes, pair, in_order=False)), len(rise))
    return np.asarray(rise)


def _paths_to_bounds(model: Model, sample: Values) -> list[Values]:
    """Paths from the first draw, on each of which one number nears a bound. No draw need lead that way."""
    draw = take(sample, slice(1))
    bounded = [p for p in model.parameters if not is_discrete(p.prior) and family_of(p.prior).kind != "real"]
    single = [parameter for parameter in bounded if not model.shape(parameter)]
    paths = [path for parameter in single for path in _to_each_end(model, draw, parameter)]
    for on_a_row, scales in _components_on_a_row(model, draw):
        paths += [path for own in single if own.name in scales for path in _to_each_end(model, on_a_row, own)]
    for parameter in bounded:
        if parameter.factor is not None:
            paths += _one_level_to_each_end(model, sample, parameter, single)
    return paths


def _is_unbounded(log_densities: Array) -> bool:
    """From the log density along the paths, one after another."""
    return bool(rises_without_end(log_densities.reshape(-1, len(APPROACH))).any())


def rises_without_end(log_densities: Array) -> Array:
    """For each row, which is a path to a bound."""
    earlier, later = np.diff(log_densities).T
    return np.asarray(((later > 0.01) & (later > earlier / 2)) | (log_densities == np.inf).any(axis=1))


def _moved_with_children(model: Model, draw: Values, moved: Parameter, path: Array) -> Values:
    """The draw with one number at each of these values, and what has that number in its prior put at its centre."""
    values, changed = take(draw, np.zeros(len(path), dtype=int)) | {moved.name: path}, {moved.name}
    for parameter in model.parameters:
        if parameter.prior.parameters & changed and not is_discrete(parameter.prior):
            distribution = Evaluator(model.plate_of(parameter), values)(parameter.prior)
            centre = None if distribution.kind == "real" else distribution.mean()
            centre = distribution.centre_and_width()[0] if centre is None or np.isnan(centre).any() else centre
            centre = np.reshape(centre, (len(centre), -1)) if np.ndim(centre) > 1 else centre
            shape = values[parameter.name].shape
            values[parameter.name] = (centre + np.zeros((len(path), *(shape[1:] or (1,))))).reshape(shape)
            changed.add(parameter.name)
    return values


def _to_each_end(model: Model, draw: Values, parameter: Parameter) -> list[Values]:
    """A hierarchical model's density is unbounded with the effects all equal, as their sd goes to 0."""
    x, (low, high) = draw[parameter.name], map(np.ravel, Evaluator(Plate(1), draw)(parameter.prior).bounds())
    paths = [end + (x - end) * APPROACH for end in (low, high) if np.isfinite(end)]
    is_parent = any(parameter.name in other.prior.parameters for other in model.parameters)
    if is_parent and np.isfinite(low) and np.isinf(high):
        paths.append(low + (x - low) / APPROACH)
    return [_moved_with_children(model, draw, parameter, path) for path in paths]


def _components_on_a_row(model: Model, draw: Values) -> Iterator[tuple[Values, frozenset[str]]]:
    """A mixture's density is unbounded as one component shrinks onto one observation.

    Gives the draw with a component's location on the nearest observation, and the parameters of its scale.
    """
    for outcome in model.outcomes:
        if not is_family(outcome.distribution, Mixture) or not outcome.plate.size:
            continue
        observed = np.ravel(Evaluator(outcome.plate, {})(outcome.observed))
        for distribution in distributions_in(outcome.distribution):
            family = family_of(distribution)
            if family.kind != "real" or family.location_argument is None or family.scale_argument is None:
                continue
            if isinstance(location := distribution.args[family.location_argument], Scalar):
                nearest = observed[np.abs(observed - draw[location.name]).argmin()]
                yield draw | {location.name: np.array([nearest])}, distribution.args[family.scale_argument].parameters


def _one_level_to_each_end(
    model: Model, sample: Values, parameter: Parameter, single: list[Parameter]
) -> Iterator[Values]:
    """A gamma or a beta with a shape below 1 is unbounded at its bound, for a level whose data allow it there."""
    draws = take(sample, np.zeros(len(APPROACH), dtype=int))
    parents = [other.name for other in single if other.name in parameter.prior.parameters]
    typical, distribution = sample[parameter.name].mean(axis=0), family_of(parameter.prior)
    for end in filter(np.isfinite, (distribution.support.lower, distribution.support.upper)):
        level, path = np.abs(typical - end).argmin(), draws[parameter.name].copy()
        path[:, level] = end + (path[:, level] - end) * APPROACH
        yield draws | {parameter.name: path}
        yield from (draws | {parameter.name: path, name: draws[name] * APPROACH[0]} for name in parents)


def _has_choices(parameter: Parameter) -> bool:
    return is_discrete(parameter.prior) or is_family(parameter.prior, Mixture)


def _higher_neighbour(model: Model, point: Values, sample: Values) -> Values | None:
    """A point above this one, if moving one number reaches any."""
    options = {p: _options(model, p, point, sample) for p in model.parameters if _has_choices(p)}
    size = model.size + sum(prod(model.shape(parameter)) for parameter in model.parameters)
    if size * sum(own.size for own in options.values()) > MOST_CHANGES_COST:
        raise _TooManyChanges
    if not options:
        return None
    tried = joined([part for parameter, own in options.items() for part in _moves(model, point, parameter, own)])
    log_densities = _log_joint(model, tried)
    higher = np.flatnonzero(log_densities > _log_joint(model, point)[0] + RISE_NATS)
    if not len(higher):
        return None
    # Most changes leave each other alone, so all are made at once, the best last, unless that is worse than the best.
    together = point
    for index in higher[np.argsort(log_densities[higher])]:
        together = {
            name: np.where(own[[index]] != point[name], own[[index]], together[name]) for name, own in tried.items()
        }
    return together if _log_joint(model, together)[0] > log_densities.max() else take(tried, [log_densities.argmax()])


def _options(model: Model, parameter: Parameter, point: Values, sample: Values) -> Array:
    """(options, entries): where each entry may go."""
    entries = np.zeros(prod(model.shape(parameter)))
    if is_discrete(parameter.prior):
        values = finite_support(model, parameter, MOST_VALUES, point)
        return np.add.outer(np.unique(sample[parameter.name]) if values is None else values, entries)
    components = Evaluator(model.plate_of(parameter), point)(parameter.prior).components()
    return np.stack([np.ravel(distribution.centre_and_width()[0]) + entries for distribution in components])


def _moves(model: Model, point: Values, parameter: Parameter, options: Array) -> list[Values]:
    values, entries = take(point, np.zeros(options.size, dtype=int)), options.shape[1]
    if parameter.factor is None:
        return [values | {parameter.name: options[:, 0]}, _moved_with_children(model, point, parameter, options[:, 0])]
    index = np.arange(options.size)
    values[parameter.name][index, index % entries] = options.ravel()
    return [values]
