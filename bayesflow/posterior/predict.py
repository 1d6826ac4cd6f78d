"""Prior and posterior predictive distributions on new rows, with their new levels and their lags.

p(y* | y) = Σ w_s p(y* | θ_s) is a mixture over the draws. Its moments and its cdf are averages of the components' own
(Rao-Blackwellisation), which leaves far less noise than simulating one value a draw. Simulation only says where to
evaluate the cdf, unless there are too many rows to afford more. Each outcome is predicted on every new row, whichever
rows of the data it had.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product, repeat
from typing import Any

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.limited import CensoredByRow, Truncated
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.nodes import Column, Constant, Node, Scalar, substitute, walk
from bayesflow.graph.states import State
from bayesflow.inference.fit import Draws
from bayesflow.inference.sobol import dealt
from bayesflow.inference.weights import resample
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, NewRows, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import angle_locations, distributions_in
from bayesflow.posterior.angles import of_angle
from bayesflow.posterior.draws import thinned
from bayesflow.posterior.forecast import Forecast
from bayesflow.posterior.kriging import Kriging, simulated_jointly, without_noise
from bayesflow.posterior.marginals import (
    LEVELS,
    REPORTED,
    Circle,
    Marginal,
    closed_moments,
    distribution_moments,
    mixed_moments,
    of_draws,
    of_masses,
    of_mixture,
    standard_error,
)
from bayesflow.posterior.moments import (
    AsymptoticTails,
    Inheritance,
    InheritedTails,
    NewLevelTails,
    without_moments_from,
)
from bayesflow.posterior.prior import PriorSummary
from bayesflow.posterior.records import Prediction

SIMULATED_FOR_KNOTS = 4096  # values that say where to evaluate the cdf, if the draws are exhaustive
MOST_FINE_DRAWS = 256  # exhaustive draws whose cdf can be kept at FINE_LEVELS
FINE_LEVELS = special.ndtr(np.linspace(-6, 6, 2**13 + 1))

BEYOND = 1e300
MOST_CELLS = 2**25  # draws times new rows
MOST_NUMBERS = 2**23  # draws times new levels
FEWEST_DRAWS, SIMULATED = 1024, 2**14
MOST_BRANCHES = 2**16  # exhaustive draws, once they include each value of each simulated outcome
MOST_MIXED, MOST_FINE = 64, 32  # predictions whose cdf is averaged over the draws, and is kept at FINE_LEVELS


def predict(
    model: Model, prior: PriorSummary, posterior: Draws | None, fine: bool, rng: np.random.Generator
) -> list[Prediction]:
    """`fine` keeps each cdf at many points where that is cheap, so that averages over models are exact too."""
    new = model.new_rows
    assert new is not None
    own_orders = (prior.tails.order(outcome.distribution, new.rows) for outcome in model.predicted)
    heavy = any(prior.tails.tails.values()) or min(own_orders, default=np.inf) < np.inf
    orders = _inherited_orders(model, new, InheritedTails(model)) if heavy else repeat(np.inf)
    distributions = [outcome.distribution for outcome in model.predicted]
    far, found = _asymptotic_orders(model, new, prior.asymptotic_tails(distributions)), []
    for row, outcome, distribution, draws in _distributions(Kriging(model, new, seen=False), prior.draws, rng):
        order = min(next(orders), far[outcome.name][row])
        if _is_category(outcome):
            before = Marginal()
        elif _is_angle(outcome):
            before = _on_circle(distribution, draws, rng)
        else:
            before = without_moments_from(_predictive_moments(distribution, draws, rng), order)
        found.append(Prediction(row + 1, outcome.name, before, Marginal(), words=outcome.levels))
    if posterior is None:
        return found
    orders = _inherited_orders(model, new, NewLevelTails(model, new)) if heavy else repeat(np.inf)
    far = _asymptotic_orders(model, new, AsymptoticTails(model, posterior, distributions)) if model.size else far
    for i, (row, outcome, distribution, draws) in enumerate(
        _distributions(Kriging(model, new, seen=True), posterior, rng)
    ):
        order = min(next(orders), far[outcome.name][row])
        if _is_category(outcome):
            after, levels = _category_probabilities(distribution, draws)
            found[i] = found[i]._replace(posterior=after, levels=levels)
            continue
        if _is_angle(outcome):
            found[i] = found[i]._replace(posterior=_on_circle(distribution, draws, rng))
            continue
        mixed = len(draws.weights) * 4 // len(found) if len(found) <= MOST_MIXED else 0
        after = _predictive(distribution, draws, mixed, fine and len(found) <= MOST_FINE, rng)
        if not model.size:  # with no data the two are the same, and the prior's know which moments exist
            after = after.with_moments_of(found[i].prior)
        if process := without_noise(outcome, row, distribution, draws):
            expected = _predictive(process, draws, mixed, False, rng)
        else:
            expected = _expected(distribution, draws, len(found) <= MOST_MIXED, rng)
        found[i] = found[i]._replace(posterior=without_moments_from(after, order), expected=expected)
    return found


def _predictive_moments(distribution: Distribution, draws: Draws, rng: np.random.Generator) -> Marginal:
    """The distribution's arguments broadcast to (draws, 1)."""
    if given := distribution_moments(distribution) if draws.exhaustive else closed_moments(distribution):
        return mixed_moments(np.ravel(given[0]), np.ravel(given[1]), draws)
    simulated = mixed_moments(distribution.sample(rng, (len(draws.weights), 1))[:, 0], 0.0, draws)
    return without_moments_from(simulated, np.min(distribution.moments()))


def _expected(distribution: Distribution, draws: Draws, by_quadrature: bool, rng: np.random.Generator) -> Marginal:
    """The distribution of its mean over the draws. `BEYOND` stands for a mean that is infinite."""
    if (means := distribution.mean()) is None:
        if not by_quadrature:
            return Marginal()
        if len(draws.weights) > FEWEST_DRAWS and not draws.exhaustive:
            kept = np.sort(rng.spawn(1)[0].choice(len(draws.weights), FEWEST_DRAWS, p=draws.weights))
            distribution, draws = _in_draws(distribution, kept), Draws({}, np.full(FEWEST_DRAWS, 1 / FEWEST_DRAWS))
        means = distribution_moments(distribution)[0]
    means = np.where((distribution.moments() <= 1) & (distribution.bounds()[0] > -np.inf), BEYOND, means)
    found = of_draws(np.ravel(means).clip(max=BEYOND) + np.zeros(len(draws.weights)), draws)
    return Marginal(x=found.x, p=found.p, cdf_se=found.cdf_se)


def _category_probabilities(
    distribution: Distribution, draws: Draws
) -> tuple[Marginal, tuple[tuple[float, float], ...]]:
    """Of a category: the distribution of its code, and each level's probability with its error."""
    codes = np.arange(1.0, distribution.bounds()[1] + 1)
    each = np.broadcast_to(np.exp(distribution.log_density(codes)), (len(draws.weights), len(codes))).T
    probabilities = each @ draws.weights
    if np.isnan(probabilities).any():
        return Marginal(), ((np.nan, np.nan),) * len(codes)
    found, errors = of_masses(codes, probabilities)._replace(mean=np.nan, sd=np.nan), np.zeros(len(codes))
    if not draws.exhaustive:
        errors, below = standard_error(each, draws.weights), each.cumsum(axis=0)
        found = found._replace(cdf_se=(float(standard_error(below, draws.weights).max()),) * len(REPORTED))
    return found, tuple(zip(probabilities.tolist(), errors.tolist(), strict=True))


def _predictive(distribution: Distribution, draws: Draws, mixed: int, fine: bool, rng: np.random.Generator) -> Marginal:
    """The cdf is averaged over `mixed` draws. `fine` keeps it at many points, for exact averages over models."""
    moments, unthinned = _predictive_moments(distribution, draws, rng), distribution
    if draws.exhaustive:
        index = resample(draws.weights, SIMULATED_FOR_KNOTS, rng)
        weights = np.full(SIMULATED_FOR_KNOTS, 1 / SIMULATED_FOR_KNOTS)
        rough = of_draws(_in_draws(distribution, index).sample(rng, (SIMULATED_FOR_KNOTS, 1))[:, 0], Draws({}, weights))
    else:
        rough = of_draws(distribution.sample(rng, (len(draws.weights), 1))[:, 0], draws)
    if rough.x is None or not (mixed or draws.exhaustive) or not np.isfinite(rough.x).all():
        return rough.with_moments_of(moments)
    weights = draws.weights
    if not draws.exhaustive and mixed < len(weights):  # thinned in the order of their means, a few draws stand for all
        means = distribution.mean()
        order = np.arange(len(weights)) if means is None or means.size == 1 else np.argsort(means.ravel())
        distribution = _in_draws(distribution, order[resample(weights[order], mixed, rng)])
        weights = np.full(mixed, 1 / mixed)
    knots = rough.quantiles(LEVELS[::2])
    if distribution.discrete and (values := distribution.values()) is not None and len(values) <= len(knots):
        knots = values

    def cdf(x: Array) -> Array:
        each = (np.exp(distribution.log_cdf(x[part])) for part in chunks(len(x), len(weights)))
        return np.concatenate([weights @ np.broadcast_to(own, (len(weights), own.shape[-1])) for own in each])

    def inverted(knots: Array, passes: int = 0) -> Marginal:
        jumps = np.zeros(0) if distribution.continuous else None
        return of_mixture(cdf, knots[np.isfinite(knots)], passes, jumps, distribution.whole)

    if fine and draws.exhaustive and len(weights) <= MOST_FINE_DRAWS:
        knots = np.r_[knots, distribution.quantile(FINE_LEVELS[::256]).ravel()]
        for levels in (FINE_LEVELS[::16], FINE_LEVELS):
            knots = np.r_[knots, inverted(knots).quantiles(levels)]
    found = inverted(knots, 40 if draws.exhaustive else 2).with_moments_of(moments)
    return found if draws.exhaustive else found._replace(cdf_se=_cdf_errors(found, unthinned, draws))


def _cdf_errors(found: Marginal, distribution: Distribution, draws: Draws) -> tuple[float, ...]:
    """That of the draws, with what thinning them has added. At a count, either side of its step may be in doubt."""
    at = found.quantiles()
    at = np.r_[at, at - 1] if found.whole else at
    each = np.broadcast_to(np.exp(distribution.log_cdf(at)), (len(draws.weights), len(at))).T
    thinning = each @ draws.weights - found.cdf(at) if distribution.continuous else 0.0
    errors = np.hypot(standard_error(each, draws.weights), thinning)
    return tuple(errors.reshape(-1, len(REPORTED)).max(axis=0).tolist())


def _in_draws(distribution: Distribution, index: Array) -> Distribution:
    """The distribution in these draws."""
    return distribution.map_arguments(lambda array: array[index] if array.ndim == 2 and len(array) > 1 else array)


def _is_angle(outcome: Outcome) -> bool:
    return bool(angle_locations(outcome.distribution))


def _on_circle(distribution: Distribution, draws: Draws, rng: np.random.Generator) -> Marginal:
    """A mean on the line would put angles that lie about the ends of their turn opposite where they are."""
    if draws.exhaustive:
        distribution = _in_draws(distribution, resample(draws.weights, SIMULATED, rng))
        draws = Draws({}, np.full(SIMULATED, 1 / SIMULATED))
    angles = distribution.sample(rng, (len(draws.weights), 1))[:, 0]
    return of_angle(angles, draws, Circle(float(np.min(distribution.bounds()[0])), 2 * np.pi))


def _is_category(outcome: Outcome) -> bool:
    """Then its values are only codes, which have no mean."""
    parts = distributions_in(outcome.distribution)
    return all(family_of(part).categories or is_family(part, Mixture, Truncated, CensoredByRow) for part in parts)


def _asymptotic_orders(model: Model, new: NewRows, tails: AsymptoticTails) -> dict[str, Array]:
    """For each outcome and row, the order from which its moments are shown not to exist.

    A level that the data lack stands at its prior's upper quartile, so that it grows with that prior's scale.
    """
    values = dict(tails.values)
    for parameter in model.parameters if values else ():
        if len(unseen := _unseen(model, new, parameter)):
            assert parameter.factor
            own = Evaluator(new.factors[parameter.factor].rows.take(unseen), values)(parameter.prior).quantile(0.75)
            known = values[parameter.name]
            values[parameter.name] = np.hstack([known, np.broadcast_to(own, (len(known), len(unseen)))])
    parts = [new.rows.take(np.arange(new.rows.size)[part]) for part in chunks(new.rows.size, len(tails.log_decay))]
    return {
        o.name: np.concatenate([tails.order(o.distribution.rewritten(_unknown_state), rows, values) for rows in parts])
        for o in model.predicted
    }


def _unknown_state(node: Node) -> Node | None:
    """A state has no value on a new row until the rows before it have been simulated."""
    return Constant(np.nan) if isinstance(node, State) else None


def _unseen(model: Model, new: NewRows, parameter: Parameter) -> Array:
    """The levels of a parameter that only the new rows have."""
    if parameter.factor is None or parameter.factor not in new.factors:
        return np.arange(0)
    return np.arange(model.shape(parameter)[0], len(new.factors[parameter.factor].labels))


def _inherited_orders(model: Model, new: NewRows, tails: InheritedTails) -> Iterator[float]:
    """For each of `_distributions`, the order from which its moments do not exist."""
    sources: dict[tuple[str, int], Inheritance] = {}
    for row in range(new.rows.size):
        rows = new.rows.take(np.array([row]))
        origins = [(name, int(lag.origin[row])) for name, lag in new.lags.items() if np.isnan(rows.columns[name][0])]
        tails.simulated = {Column(name): sources[name, at] for name, at in origins if at >= 0}
        for outcome in model.predicted:
            inheritance = tails.inheritance(outcome.distribution, rows, outcome.name)
            yield min(inheritance.tails.values(), default=np.inf)
            if not _is_given(new, row, outcome):
                tails.simulated[outcome.observed] = inheritance
        sources |= {(name, row): tails.inheritance(lag.source, rows, name) for name, lag in new.lags.items()}


def _distributions(
    kriging: Kriging, draws: Draws, rng: np.random.Generator
) -> Iterator[tuple[int, Outcome, Distribution, Draws]]:
    """Each outcome's distribution on each row, with the draws that it is given.

    An outcome that others need, that is lagged or that a state uses, is drawn and carried along like a parameter.
    """
    model, new = kriging.model, kriging.new
    draws = kriging.affordable(_thinned(model, new, draws, rng), rng)
    draws = kriging.with_residuals(_with_new_levels(kriging, draws, rng), rng)
    needed = set(
        walk(*(outcome.distribution for outcome in model.predicted), *(lag.source for lag in new.lags.values()))
    )
    last_use = {(name, origin): row for name, lag in new.lags.items() for row, origin in enumerate(lag.origin.tolist())}
    forecast = Forecast(model, new)
    draws = forecast.after_data(draws)
    for row in range(new.rows.size):
        rows = new.rows.take(np.array([row]))
        lagged = {name: int(lag.origin[row]) for name, lag in new.lags.items() if np.isnan(rows.columns[name][0])}
        drawn: dict[Node, str] = {Column(name): f"`{name} {at}" for name, at in lagged.items() if at >= 0}
        draws = forecast.arrive(row, draws, drawn, partial(_on_row, row=rows))
        for outcome in model.predicted:
            distribution = _on_row(outcome.distribution, rows, draws, drawn)
            yield row, outcome, distribution, draws
            if outcome.observed in needed and not _is_given(new, row, outcome):
                if (values := simulated_jointly(outcome, row, distribution, draws)) is None:
                    draws, values = _drawn(distribution, draws, 1, rng)
                drawn[outcome.observed] = key = f"`{outcome.name}"
                draws = replace(draws, values=draws.values | {key: values[:, 0]})
        draws = forecast.leave(row, draws, drawn, partial(_on_row, row=rows))
        if new.lags:
            zeros = np.zeros(len(draws.weights))
            sources = {name: lag.source for name, lag in new.lags.items() if (name, row) in last_use}
            spent = {f"`{name} {at}" for name, at in lagged.items() if last_use[name, at] == row}
            values_now = {name: own for name, own in draws.values.items() if name not in spent}
            for name, source in sources.items():
                values_now[f"`{name} {row}"] = np.ravel(_on_row(source, rows, draws, drawn)) + zeros
            draws = replace(draws, values=values_now)


def _on_row(node: Node, row: Plate, draws: Draws, drawn: Mapping[Node, str]) -> Any:
    """`drawn` gives, for each simulated outcome or lag, the name of its values among the draws."""
    simulated = {f"`{i}": draws.values[name] for i, name in enumerate(drawn.values())}
    return Evaluator(row, draws.values | simulated)(_as_parameters(node, tuple(drawn)) if drawn else node)


@lru_cache(maxsize=256)
def _as_parameters(node: Node, simulated: tuple[Node, ...]) -> Node:
    return substitute(node, {part: Scalar(f"`{i}") for i, part in enumerate(simulated)})


def _is_given(new: NewRows, row: int, outcome: Outcome) -> bool:
    names = [node.name for node in walk(outcome.observed) if isinstance(node, Column)]
    return bool(names) and all(name in new.rows.columns and not np.isnan(new.rows.columns[name][row]) for name in names)


def _thinned(model: Model, new: NewRows, draws: Draws, rng: np.random.Generator) -> Draws:
    levels = sum(len(new.factors[p.factor].labels) for p in model.parameters if p.factor and p.factor in new.factors)
    most = max(FEWEST_DRAWS, min(MOST_CELLS // max(new.rows.size, 1), MOST_NUMBERS // max(levels, 1)))
    return thinned(draws, most, rng)


def _with_new_levels(kriging: Kriging, draws: Draws, rng: np.random.Generator) -> Draws:
    """A level that the data lack is drawn from its prior, given each draw of the parameters above it."""
    model, new = kriging.model, kriging.new
    for parameter in model.parameters:
        if len(unseen := _unseen(model, new, parameter)):
            assert parameter.factor
            if family_of(parameter.prior).joint:
                values = kriging.new_levels(parameter, draws, rng)
            else:
                distribution = Evaluator(new.factors[parameter.factor].rows.take(unseen), draws.values)(parameter.prior)
                draws, values = _drawn(distribution, draws, len(unseen), rng)
            joined = np.hstack([draws.values[parameter.name], values])
            draws = replace(draws, values=draws.values | {parameter.name: joined})
    return draws


def _drawn(distribution: Distribution, draws: Draws, width: int, rng: np.random.Generator) -> tuple[Draws, Array]:
    """(draws, width) values. An exhaustive list stays one, with a branch for each value, while it can."""
    count = len(draws.weights)
    if draws.exhaustive:
        options = distribution.values() if distribution.discrete else None
        if options is not None and width * np.log(len(options)) <= np.log(MOST_BRANCHES / count):
            branches = np.array(list(product(options, repeat=width)))
            weights = (np.exp(distribution.log_density(branches[:, None]).sum(axis=2)) * draws.weights).ravel()
            branch, origin = np.divmod(np.flatnonzero(weights > 0), count)
            return Draws(take(draws.values, origin), weights[weights > 0], exhaustive=True), branches[branch]
        index, count = resample(draws.weights, SIMULATED, rng)[dealt(SIMULATED)], SIMULATED
        distribution, draws = (
            _in_draws(distribution, index),
            Draws(take(draws.values, index), np.full(count, 1 / count)),
        )
    return draws, distribution.sample(rng, (count, width))
