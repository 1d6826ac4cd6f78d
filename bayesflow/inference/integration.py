"""Integrate what remains of a model, by the best method that works.

The steps are: adapt the coordinates, search for modes, check that the posterior is proper, and try quadrature if there
are one or two dimensions. Otherwise, or if that does not converge, sample. A sample in two dimensions then guides a
second try at quadrature. Last, the error of any approximate marginaliser joins the error bar.
"""

from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.errors import StudyError
from bayesflow.inference.circular import use_circular_coordinates
from bayesflow.inference.concavity import hides_features
from bayesflow.inference.coordinates import PartialNonCentring, SoftBounds, robust_sd
from bayesflow.inference.costly.integration import by_few_calls
from bayesflow.inference.costly.target import CostlyTarget
from bayesflow.inference.fit import EXACT, SAMPLING, Integral
from bayesflow.inference.importance import adapt_proposal, by_sampling, unsearched_warning
from bayesflow.inference.label_switching import LabelSymmetry
from bayesflow.inference.mode_search import ModeSearch, SearchResult
from bayesflow.inference.optimise import Modes, optimise
from bayesflow.inference.quadrature import by_nested_panels, by_panels, by_trapezoids
from bayesflow.inference.resolution import HALVINGS
from bayesflow.inference.singular import singular_warning
from bayesflow.inference.slices import Slices
from bayesflow.inference.target import Target
from bayesflow.model.supports import is_proper

TRIAL_DRAWS = 64


LOG_DISTANCES = np.array([-100.0, -50.0, 50.0, 100.0])
LEAST_FALL_NATS = 0.1  # of the log density, between the nearer probe and the farther


NEGLIGIBLE_NATS = 20.0  # below the first mode, at which another no longer matters to 1e-6
NESTED_PANELS_COST = 6e7  # row densities worth spending to turn a sampled figure in two dimensions into an exact one


class ShortcutFailed(Exception):
    """A marginaliser's shortcut disagrees with its check."""


def integrate(
    target: Target,
    symmetry: LabelSymmetry | None,
    tolerance: float,
    rng: np.random.Generator,
    may_give_up: bool = False,
) -> Integral:
    """If it `may_give_up`, it raises `ShortcutFailed` rather than go on with a marginaliser that is wrong."""
    if not target.dimensions:
        return _without_dimensions(target, tolerance, may_give_up)
    if isinstance(target, CostlyTarget):
        sampled = by_few_calls(
            target, tolerance, rng, lambda at: _settle_marginalisers(target, at, tolerance, rng, False)
        )
        return _with_marginalisers_error(target, sampled, tolerance, rng, may_give_up)
    mode_search = ModeSearch(target, symmetry, _adapt_coordinates(target, rng), rng)
    search = mode_search.run()
    if not len(search.modes):
        if target.last_undefined:
            raise target.last_undefined.error
        warning = "no values were found that make the data possible"
        return Integral(-np.inf, np.inf, SAMPLING, None, warning, exact=False)
    if warning := singular_warning(target, search.modes.centres[:1]):
        return Integral(float(search.modes.log_masses[0]), np.inf, SAMPLING, None, warning, exact=False)
    warning = check_propriety(target, search.modes)
    if target.dimensions <= 2 or may_give_up:
        _settle_marginalisers(target, search.modes, tolerance, rng, may_give_up)
    elif target.marginalisation.blocks:
        target.marginalisation = target.marginalisation.expecting(target.values(search.modes.centres[:1]))
    found = None if warning else _by_quadrature(target, mode_search, search, tolerance)
    if found is None:
        adapted = adapt_proposal(target, mode_search, search, tolerance, rng)
        if target.dimensions > 2:  # only now: the search has no need of the marginalisers' last digits
            _settle_marginalisers(target, adapted.proposal.modes, tolerance, rng, may_give_up)
        found = by_sampling(target, adapted, tolerance, rng)
        if target.dimensions == 2 and not warning and found.sample and found.se < 0.1:
            found = _by_quadrature_after_sampling(target, mode_search, found, adapted.proposal.modes, tolerance, rng)
    found = replace(found, exact=found.exact and max(search.unsearched.values(), default=0.0) < EXACT)
    warning = warning or found.warning or unsearched_warning(search.unsearched)
    return _with_marginalisers_error(target, replace(found, warning=warning), tolerance, rng, may_give_up)


def _adapt_coordinates(target: Target, rng: np.random.Generator) -> Values | None:
    """Adapt them at a first mode. Gives that mode if the priors' medians led to it."""
    coordinates = target.coordinates
    use_circular_coordinates(coordinates, np.random.default_rng(0))
    non_centred, bounded = coordinates.uses(PartialNonCentring), coordinates.uses(SoftBounds)
    if not non_centred and not bounded:
        return None
    if bounded:
        coordinates.soften_bounds(target.prior_values(TRIAL_DRAWS, rng)[0])
    if target.dimensions == 1:
        return None
    starts = target.from_prior(TRIAL_DRAWS, rng)[0]
    # The priors' medians suit effects, whose likeliest draw would be at the neck of their funnel.
    start = starts[0 if non_centred else target(starts).argmax()]
    modes = optimise(target, start[None], np.array([0.1 * robust_sd(axis, 1.0) for axis in starts.T]))
    if not len(modes):
        return None
    values = target.values(modes.centres[:1])
    around = modes.centres[0] + rng.standard_normal((TRIAL_DRAWS, target.dimensions)) @ modes.bases[0].T
    coordinates.soften_bounds(target.values(around))
    coordinates.adapt_centring(values, target.log_likelihood)
    target.marginalisation = target.marginalisation.expecting(values)
    return values if non_centred else None


def check_propriety(target: Target, modes: Modes) -> str:
    """Refuse a posterior that is seen to be improper. Gives a warning if a tail is suspect."""
    improper = {slot: span for slot, span in target.coordinates.spans.items() if not is_proper(slot.parameter.prior)}
    if not improper:
        return ""
    centre, values = modes.centres[0], target.values(modes.centres[:1])
    for slot, span in improper.items():
        name = slot.parameter.name
        logarithmic = np.isfinite(slot.prior(values).bounds()).any()
        for axis in range(span.start, span.stop):
            probes = np.tile(centre, (4, 1))
            if logarithmic:
                probes[:, axis], log_jacobian = np.clip(centre[axis], -300, 300) + LOG_DISTANCES, np.zeros(4)
            else:
                distances = np.exp(np.abs(LOG_DISTANCES) / 2) * (1 + abs(centre[axis]))
                probes[:, axis], log_jacobian = np.sign(LOG_DISTANCES) * distances, np.log(distances)
            far_left, left, right, far_right = target(probes) + log_jacobian
            if far_left > left - LEAST_FALL_NATS or far_right > right - LEAST_FALL_NATS:
                problem = f"the posterior of {name} is improper: the likelihood does not rule out its extreme values"
                raise StudyError.at(slot.parameter.location, problem, f"Give {name} a proper prior")
    # Together, parameters may run off where none can alone, as when a logistic regression separates the data.
    open_axes = np.r_[tuple(improper.values())]
    directions = np.zeros((1 + target.dimensions, target.dimensions))
    directions[:, open_axes] = np.vstack([centre, modes.bases[0].T])[:, open_axes]
    directions = directions[np.linalg.norm(np.linalg.solve(modes.bases[0], directions.T), axis=0) > 0.5]
    if (target(centre + 1e3 * np.vstack([directions, -directions])) > modes.log_densities[0] - 5).any():
        names = ", ".join(slot.parameter.name for slot in improper)
        return f"the posterior does not fall away as {names} grow together, so it may be improper"
    return ""


def _without_dimensions(target: Target, tolerance: float, may_give_up: bool) -> Integral:
    point = np.zeros((1, 0))
    target.marginalisation = target.marginalisation.with_blocks(
        block.settle(target.values(point), EXACT / 100) if block.approximate else block
        for block in target.marginalisation.blocks
    )
    total = float(target(point)[0])
    if target.undefined and target.last_undefined:
        raise target.last_undefined.error
    found = Integral(total, 0.0, "", (lambda count, rng: (point, np.ones(1))) if total > -np.inf else None)
    return _with_marginalisers_error(target, found, tolerance, np.random.default_rng(0), may_give_up)


def _by_quadrature(target: Target, mode_search: ModeSearch, search: SearchResult, tolerance: float) -> Integral | None:
    modes, unproved = search.modes, mode_search.unproved
    if target.dimensions > 2:
        return None
    single = mode_search.smooth and not unproved and len(modes.within(NEGLIGIBLE_NATS)) == 1
    if single and (found := by_trapezoids(target, modes)):
        return found
    if target.dimensions == 2:
        return None
    breaks = np.r_[_around(modes, 0, np.array([-8, 0, 8])), search.line.breaks if search.line else []]
    found = by_panels(target, modes.centres[0, 0], abs(modes.bases[0, 0, 0]), breaks, target.spare / 2)
    return found if found and found.se < tolerance / 2 else None


def _by_quadrature_after_sampling(
    target: Target, mode_search: ModeSearch, sampled: Integral, modes: Modes, tolerance: float, rng: np.random.Generator
) -> Integral:
    """In two dimensions the sample guides the panels, and is the check on them."""
    assert sampled.sample
    # A phase wraps round within its coordinate, and a user's function hides the features that panels must follow.
    if target.coordinates.phases or hides_features(target.model):
        return sampled
    points, weights = sampled.sample(1024, rng)
    low, centre, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0, weights=weights, method="inverted_cdf")
    near, unproved = modes.within(NEGLIGIBLE_NATS), mode_search.unproved
    breaks = [_around(near, axis, np.array([-6, 0, 6])) if len(near) > 1 else np.zeros(0) for axis in range(2)]
    most = min(max(NESTED_PANELS_COST / target.cost, 2e4), 4e5 * target.effort, target.spare)
    if unproved:
        quartiles = np.quantile(target.from_prior(64, rng)[0], [0.25, 0.5, 0.75], axis=0)
        across, along = (Slices(target, axis, modes.centres[:1]) for axis in range(2))
        if across.features:
            cells, unsearched = across.resolved(across.bulk(quartiles[:, 0]), 256, residuals=True, halvings=HALVINGS)
            if unsearched > EXACT:
                return sampled
            breaks[0] = np.r_[breaks[0], cells.low, cells.high]
        if along.features:
            cells = along.bulk(quartiles[:, 1])
            breaks[1] = np.r_[breaks[1], cells.low[0], cells.high[-1]]
    exact = by_nested_panels(target, centre, (high - low) / 2 + 1e-300, breaks, sampled.log_value, unproved, most)
    if exact is None or exact.log_value < sampled.log_value - 4 * sampled.se - EXACT:
        return sampled
    if exact.log_value > sampled.log_value + 4 * sampled.se + EXACT:  # it has met mass that the sample missed
        return replace(exact, se=min(sampled.se, tolerance / 2), exact=False)
    return replace(exact, diagnostics={"modes": len(modes)}, multimodal=len(modes) > 1)


def _around(modes: Modes, axis: int, sds: Array) -> Array:
    return np.ravel(modes.centres[:, axis, None] + np.linalg.norm(modes.bases[:, axis], axis=1)[:, None] * sds)


def _settle_marginalisers(
    target: Target, modes: Modes, tolerance: float, rng: np.random.Generator, check: bool
) -> None:
    """Have each approximate marginaliser choose its rule, for draws around the best mode."""
    settled = []
    for block in target.marginalisation.blocks:
        if block.approximate:
            offsets = np.vstack([np.zeros(target.dimensions), rng.standard_normal((6, target.dimensions))])
            values = target.values(modes.centres[0] + offsets @ modes.bases[0].T)
            cheap = target.dimensions <= 2 and block.width < 2000
            block = block.settle(values, EXACT / 20 if cheap else tolerance / 30)
            if check and block.shortcut and not block.error(values) < tolerance / 3:
                raise ShortcutFailed
        settled.append(block)
    target.marginalisation = target.marginalisation.with_blocks(settled)


def _with_marginalisers_error(
    target: Target, found: Integral, tolerance: float, rng: np.random.Generator, may_give_up: bool
) -> Integral:
    approximate = [block for block in target.marginalisation.blocks if block.approximate]
    if not approximate or found.sample is None:
        return found
    points, weights = found.sample(32, rng)
    values = target.values(points[rng.choice(len(points), min(len(points), 16), p=weights)])
    error = sum(block.error(values) for block in approximate)
    if may_give_up and not error < tolerance / 2:
        raise ShortcutFailed
    exact = found.exact and all(block.exact for block in approximate)
    return replace(found, se=float(np.hypot(found.se, error)), exact=exact)
