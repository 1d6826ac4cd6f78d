"""Draws from the prior, parents first.

A bounded number is drawn within its bounds and weighted by the mass between them (the GHK simulator), so the mean
weight is the share of the prior that the constraints keep.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution
from bayesflow.distributions.joint import JointNormal
from bayesflow.distributions.limited import Truncated
from bayesflow.distributions.positive import Gamma
from bayesflow.inference import sobol
from bayesflow.inference.constraints import ParameterSlot, arrange
from bayesflow.inference.fit import Draws
from bayesflow.inference.transforms import Limits
from bayesflow.inference.weights import effective_size, normalised, resample
from bayesflow.model.density import satisfies
from bayesflow.model.evaluate import take
from bayesflow.model.model import Model
from bayesflow.model.supports import is_proper

MOST_NUMBERS = 2**22  # drawn in search of enough that meet the constraints
MOST_QUANTILES = 16  # a parameter with more levels is drawn at random, which is quicker


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> Draws:
    """At most `count` weighted draws that meet the constraints. Improper parameters and those below them are NaN.

    So are all that the constraints reach, if one of them is improper: what is kept of it weighs the others.
    """
    improper: set[str] = set()
    tied = constrained_part(model).parameters
    if not all(is_proper(parameter.prior) for parameter in tied):
        improper, model = {parameter.name for parameter in tied}, replace(model, constraints=())
    for parameter in model.parameters:
        if not is_proper(parameter.prior) or parameter.prior.parameters & improper:
            improper.add(parameter.name)
    slots, size = arrange(model, model.parameters)[0], count
    while True:
        values, log_weights = draw_within_bounds(model, slots, sobol.uniforms(rng, size, count_entries(slots)), rng)
        log_weights = np.where(satisfies(model.constraints, values), log_weights, -np.inf)
        if effective_size(log_weights) >= count / 2 or 4 * size * count_entries(slots) > MOST_NUMBERS:
            break
        size *= 4
    kept = np.flatnonzero(log_weights > -np.inf)
    if not len(kept):
        improper, kept, log_weights = set(values), np.arange(count), np.zeros(size)
    weights = normalised(log_weights[kept])
    if len(kept) > count:
        kept, weights = kept[resample(weights, count, rng)], np.full(count, 1 / count)
    values = take(values, kept)
    return Draws(values | {name: np.full_like(values[name], np.nan) for name in improper}, weights)


def constrained_part(model: Model) -> Model:
    """The constraints, the parameters in them and those parameters' ancestors, with no data."""
    names = {name for constraint in model.constraints for name in constraint.condition.parameters}
    for parameter in reversed(model.parameters):
        if parameter.name in names:
            names |= parameter.prior.parameters
    return replace(model, outcomes=(), parameters=tuple(p for p in model.parameters if p.name in names))


def count_entries(slots: Sequence[ParameterSlot]) -> int:
    """How many uniform numbers a draw takes."""
    return sum(len(slot.entries) for slot in slots if len(slot.entries) <= MOST_QUANTILES)


def draw_within_bounds(
    model: Model, slots: Sequence[ParameterSlot], uniforms: Array, rng: np.random.Generator, shrunk: bool = False
) -> tuple[Values, Array]:
    """Draws and their log weights. An improper prior gives numbers of many sizes, which serve as starting points.

    So does every prior if they are `shrunk`: each is then moved towards 0, or its bound nearest 0, by a power of ten.
    """
    values: Values = {}
    log_weights, used = np.zeros(len(uniforms)), 0
    powers = np.linspace(-1, -15, len(uniforms))[:, None]
    with np.errstate(all="ignore"):
        for slot in slots:
            size, prior, limits = len(slot.entries), slot.prior(values), slot.limits(values)
            quasi_random = size <= MOST_QUANTILES
            own = uniforms[:, used : used + size] if quasi_random else rng.random((len(uniforms), size))
            used += size * quasi_random
            if not is_proper(slot.parameter.prior):
                draws = _of_many_sizes(prior, limits, own)
            elif prior.simplex:
                draws = _dirichlet(slot, values, own)
            elif isinstance(prior, JointNormal) and not slot.bounded:
                draws = prior.from_standard(special.ndtri(own))
            elif not slot.bounded:
                draws = prior.quantile(own) if quasi_random else prior.sample(rng, own.shape)
            else:
                draws, log_mass = _between(prior, limits, own)
                log_weights = log_weights + log_mass[:, 0]
            if shrunk and not prior.simplex and not prior.discrete:
                draws = _shrunk(draws, prior, limits, powers, rng)
            slot.write(model, values, draws)
    return values, np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)


def _shrunk(draws: Array, prior: Distribution, limits: Limits, powers: Array, rng: np.random.Generator) -> Array:
    """Half of the draws stop at a size of about 1, which suits any parameter inside exp or a logit."""
    (low, high), own = prior.bounds(), powers * np.where(rng.random(draws.shape) < 0.75, 1.0, rng.random(draws.shape))
    anchor = np.clip(0.0, np.maximum(low, limits[0]), np.minimum(high, limits[1]))
    least = np.minimum(1.0, rng.random(draws.shape) / np.abs(draws - anchor)) * (np.arange(len(draws)) % 2)[:, None]
    return np.asarray(anchor + (draws - anchor) * np.maximum(10.0**own, least))


def _of_many_sizes(prior: Distribution, limits: Limits, uniforms: Array) -> Array:
    (low, high), logs = prior.bounds(), 24 * uniforms - 12
    low, high = np.maximum(low, limits[0]), np.minimum(high, limits[1])
    one_sided = np.where(
        np.isfinite(low), low + np.exp(logs), np.where(np.isfinite(high), high - np.exp(logs), np.sinh(logs))
    )
    return np.where(np.isfinite(high - low), low + (high - low) * uniforms, one_sided)


def _dirichlet(slot: ParameterSlot, values: Values, uniforms: Array) -> Array:
    gammas = Gamma(slot.concentrations(values), np.ones(1)).quantile(uniforms) + 1e-300
    return np.asarray(gammas / gammas.sum(axis=1, keepdims=True))


def _between(prior: Distribution, limits: Limits, uniforms: Array) -> tuple[Array, Array]:
    low, high = (np.broadcast_to(limit, uniforms.shape) for limit in limits)
    return Truncated(prior, low, high).quantile(uniforms), prior.log_between(low, np.maximum(low, high))
