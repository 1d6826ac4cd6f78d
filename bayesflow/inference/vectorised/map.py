"""The joint modes of an array of models, as `map` finds that of one: without the Jacobian, by Newton's method."""

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.inference.map import APPROACH, QUICK_TOLERANCE_NATS, rises_without_end
from bayesflow.inference.optimise import maximise_each
from bayesflow.inference.transforms import from_unbounded, to_unbounded
from bayesflow.inference.vectorised.fitting import ArrayFit
from bayesflow.model.evaluate import joined
from bayesflow.model.model_array import ModelArray


def joint_modes(fit: ArrayFit) -> tuple[Values, Array]:
    """Each parameter as (models, 1), NaN where the density is unbounded; and the models for which either is shown."""
    array, parameters = fit.target.array, fit.target.array.model.parameters
    if not parameters:
        return {}, np.ones(len(array), dtype=bool)
    ends = [fit.target.typical(fit.at(np.full((len(fit.nodes), 1, 1), sds))[0], sds) for sds in (-1.0, 1.0)]
    unbounded, twice = _is_unbounded(array, ends[0]), array.take(np.tile(np.arange(len(array)), 2))
    if unbounded.all():
        return {parameter.name: np.full((len(array), 1), np.nan) for parameter in parameters}, unbounded
    values = joined(ends)
    evaluate = twice.evaluator(values)
    starts = np.hstack([to_unbounded(values[p.name], evaluate(p.prior)) for p in parameters])
    # Sizes that are far too small cost a step or two, whereas a step that is far too large may overflow.
    widths = np.tile(np.abs(np.subtract(*np.split(starts, 2))) / 2, (2, 1))
    widths = np.where(widths > 0, widths, 0.05 * np.abs(starts) + 1e-3)

    def log_density(points: Array) -> Array:
        return twice.log_joint(_placed(twice, points))

    points, bases, _, converged = maximise_each(log_density, starts, widths, QUICK_TOLERANCE_NATS)
    (one, other), sds = np.split(points, 2), np.linalg.norm(bases[: len(array)], axis=2)
    shown, agree = (
        converged.reshape(2, -1).all(axis=0),
        np.abs(one - other) < 0.01 * np.minimum(sds, 1e3 * widths[: len(array)]),
    )
    modes, again = (_placed(array, own.T[..., None]) for own in (one, other))
    for parameter, agrees in zip(parameters, agree.T, strict=True):
        x, y, typical = (own[parameter.name] for own in (modes, again, ends[0]))
        for end in () if parameter.prior.parameters else array.evaluator({})(parameter.prior).bounds():
            # A mode on a bound is only ever approached; put it there.
            close = np.maximum(np.abs(x - end), np.abs(y - end)) < 1e-3 * np.abs(typical - end)
            agrees, modes[parameter.name] = agrees | close[:, 0], np.where(close, end, modes[parameter.name])
        shown &= agrees
    shown &= array.log_joint(modes)[:, 0] > -np.inf
    return {name: np.where(unbounded[:, None], np.nan, own) for name, own in modes.items()}, shown | unbounded


def _placed(array: ModelArray, points: Array) -> Values:
    values: Values = {}
    evaluate = array.evaluator(values)
    for parameter, u in zip(array.model.parameters, points, strict=True):
        values[parameter.name] = from_unbounded(u, evaluate(parameter.prior))[0]
    return values


def _is_unbounded(array: ModelArray, start: Values) -> Array:
    """Each parameter is led to each of its bounds, with those that have it in their priors at their centres."""
    found, parameters = np.zeros(len(array), dtype=bool), array.model.parameters
    for moved in parameters:
        x, (low, high) = start[moved.name], array.evaluator(start)(moved.prior).bounds()
        paths = [end + (x - end) * APPROACH for end in (low, high) if np.isfinite(end).all()]
        if len(paths) == 1 and any(moved.name in other.prior.parameters for other in parameters):
            paths.append(low + (x - low) / APPROACH)
        for path in paths:
            values, changed = start | {moved.name: path}, {moved.name}
            for child in parameters:
                if child.prior.parameters & changed and family_of(child.prior).kind == "real":
                    values[child.name] = array.evaluator(values)(child.prior).centre_and_width()[0] + 0 * path
                    changed.add(child.name)
            found |= rises_without_end(array.log_joint(values))
    return found
