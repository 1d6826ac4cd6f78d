"""The marginal distribution of one number, small enough to store and to mix with others, with Monte Carlo errors.

One is made from masses, a distribution, a function of one, weighted draws, or a mixture. Errors come from batch means.
A moment that a few draws dominate is left blank if a generalised Pareto fit shows the tail of its terms to be heavy.
"""

from collections.abc import Callable, Mapping, Sequence
from math import isfinite, isnan
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions import Distribution
from bayesflow.distributions.base import ROUNDING, just_below
from bayesflow.distributions.limited import CensoredAt, Truncated
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, DistributionNode, Node, UserCall, walk
from bayesflow.inference.fit import EXACT, Draws
from bayesflow.inference.sobol import BATCHES
from bayesflow.inference.weights import pareto_k
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate
from bayesflow.posterior.naming import evaluated

REPORTED = np.array([0.025, 0.5, 0.975])
# Evenly spaced in normal scores, so that tails get their share, and passing through the reported levels.
LEVELS = special.ndtr(np.linspace(-2, 2, 129) * special.ndtri(0.975))
LEVELS[[32, 64, 96]] = REPORTED
SUMMARY = ("mean", "sd", "lower", "median", "upper")
CLOSE_ENOUGH = 1e-10  # a knot at which the cdf is so near to a level is its quantile
ERRORS = tuple(f"{name}_se" for name in SUMMARY)

# A moment is a sum over draws. If no draw holds more than LARGE_SHARE of it, it is sound. Otherwise the tail of the
# terms is measured: their sum has no finite expectation from a Pareto shape of 1, and is mere noise well before that.
LARGE_SHARE, LARGE_TERM = 0.02, 36  # or, in a small sample, so many times the average term
HEAVIEST_FOR_MEAN, HEAVIEST_FOR_VARIANCE = 0.7, 0.8
FEW_VALUES = 200  # draws with no more distinct values are kept as masses
FAR_TAIL, FAR_SHARE = 1e-8, 0.005  # quadrature has converged if so much mass holds at most so much of a moment
# An error is itself estimated, so it is widened until two of it cover as often as two known sds would.
WIDENING = float(special.stdtrit(BATCHES - 1, special.ndtr(2.0))) / 2
MOST_TERMS = 2**22  # in a sum over the values of a count

# The tanh-sinh rule on (0, 1), which copes with the steep ends of a quantile function.
_STEPS = np.linspace(-3.1, 3.1, 249)
TANH_SINH_LEVELS = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
TANH_SINH_WEIGHTS = np.cosh(_STEPS) / np.cosh(np.pi / 2 * np.sinh(_STEPS)) ** 2
TANH_SINH_WEIGHTS /= TANH_SINH_WEIGHTS.sum()
ACCURACY = 1e-7  # that the rule must show for the variance of a function of a parameter
SEARCHED = 2**14  # values of a parameter, among which the points where a condition changes are looked for

Transform = Callable[[Array], Array]


class Circle(NamedTuple):
    """The range of an angle."""

    start: float
    period: float

    def around(self, centre: Any, x: Any) -> Any:
        """The same angles, within half a turn of the centre."""
        return x - self.period * np.round((x - centre) / self.period)

    def moments(self, resultant: Any) -> tuple[Any, Any]:
        """The circular mean and sd, from the mean of exp(2πi x / period)."""
        radius = self.period / (2 * np.pi)
        mean = self.around(self.start + self.period / 2, radius * np.angle(resultant))
        return mean, radius * np.sqrt(-2 * np.log(np.minimum(np.abs(resultant), 1.0)) + 0.0)


class Marginal(NamedTuple):
    """NaN stands for what does not exist or is not known.

    The cdf is piecewise linear through the points (x, p), and a mass is a vertical step.
    """

    mean: float = np.nan
    sd: float = np.nan
    x: Array | None = None
    p: Array | None = None  # LEVELS if None
    whole: bool = False  # it takes whole numbers only, though the cdf may not step at each
    mean_se: float = 0.0  # Monte Carlo errors, like the next two
    sd_se: float = 0.0
    cdf_se: tuple[float, ...] = ()  # at the reported quantiles; none if the cdf is exact
    condition: bool = False
    circle: Circle | None = None  # then the mean and sd are circular, and x lies around the mean

    @property
    def kind(self) -> str:
        return "angle" if self.circle else "condition" if self.condition else ""

    def quantiles(self, levels: Array = REPORTED) -> Array:
        if self.x is None:
            return np.full(len(levels), np.nan)
        if self.p is None and levels is REPORTED:
            found = self.x[32:97:32]
        else:
            found = _inverse(LEVELS if self.p is None else self.p, self.x, levels)
        return np.ceil(found) + 0.0 if self.whole else found

    def cdf(self, x: Array) -> Array:
        if self.x is None:
            return np.full(len(x), np.nan)
        return np.where(x < self.x[-1], np.interp(x, self.x, LEVELS if self.p is None else self.p, left=0), 1.0)

    def with_moments_of(self, other: "Marginal") -> "Marginal":
        return self._replace(mean=other.mean, sd=other.sd, mean_se=other.mean_se, sd_se=other.sd_se)

    def summary(self) -> list[float]:
        """In the order of SUMMARY."""
        return [self.mean, self.sd, *self.quantiles().tolist()]

    def moment_errors(self) -> list[float]:
        return [np.nan if isnan(self.mean) else self.mean_se, np.nan if isnan(self.sd) else self.sd_se]

    def errors(self) -> list[float]:
        """In the order of ERRORS. A quantile's is half of the farthest that two errors of the cdf would move it."""
        if self.x is None or not any(self.cdf_se):
            return [*self.moment_errors(), *[np.nan if self.x is None else 0.0] * len(REPORTED)]
        reach = 2 * np.array(self.cdf_se)
        low, found, high = self.quantiles(np.concatenate([REPORTED - reach, REPORTED, REPORTED + reach])).reshape(3, -1)
        with np.errstate(invalid="ignore"):
            return [*self.moment_errors(), *(np.maximum(high - found, found - low) / 2 + 0 * reach).tolist()]


def of_masses(values: Array, probabilities: Array) -> Marginal:
    """From distinct values in order."""
    possible = probabilities > 0
    values, probabilities = values[possible], probabilities[possible] / probabilities.sum()
    with np.errstate(all="ignore"):
        mean = probabilities @ values if len(values) > 1 else values[0]
        sd = np.sqrt(probabilities @ (values - mean) ** 2)
    steps = np.concatenate([[0.0], probabilities.cumsum().repeat(2)[:-1]])
    return Marginal(_finite(mean), _finite(sd), np.repeat(values, 2), steps, _all_whole(values))


def of_distribution(distribution: Distribution, quantiles: bool = True) -> Marginal:
    """Of a distribution whose arguments are single numbers."""
    if distribution.discrete and (values := distribution.values()) is not None:
        return of_masses(values, np.exp(distribution.log_density(values)).ravel())
    mean, variance = (moment.item() for moment in distribution_moments(distribution))
    x = distribution.quantile(LEVELS).ravel() if quantiles else None
    return Marginal(_finite(mean), _finite(np.sqrt(variance)), x, whole=distribution.whole)


def of_function(node: Node, distributions: Mapping[str, DistributionNode]) -> Marginal | None:
    """Of a function of one parameter whose distribution is known, such as 1 / sqrt(tau) or theta > 0.

    None unless it is a condition, or smooth and monotone with moments for which quadrature converges.
    """
    if len(node.parameters) != 1 or (name := min(node.parameters)) not in distributions:
        return None
    distribution: Distribution = Evaluator(Plate(1), {})(distributions[name])
    if not distribution.continuous or any(isinstance(part, UserCall) for part in walk(node)):  # it may fail far out
        return None

    def function(x: Array) -> Array:
        return np.reshape(Evaluator(Plate(1), {name: x.ravel()})(node), x.shape)

    nodes = distribution.quantile(TANH_SINH_LEVELS)
    if not np.isfinite(nodes).all():
        return None
    if is_condition(node):
        return _of_condition(function, distribution, nodes)
    return _of_monotone(function, distribution, nodes)


def of_finite_function(node: Node, masses: Mapping[str, tuple[Array, Array, Array]]) -> Marginal | None:
    """None unless it is a function of one finite parameter that is in `masses`, as they are in `Fit.masses`."""
    if len(node.parameters) != 1 or (name := min(node.parameters)) not in masses:
        return None
    values, probabilities, shares = masses[name]
    possible = probabilities > 0
    return of_shares(evaluated(node, {name: values[possible]}), shares[:, possible])


def of_draws(x: Array, draws: Draws, quantiles: bool = True) -> Marginal:
    """Of one number, given its value in each draw."""
    if np.isnan(x).any():
        return Marginal()
    if not quantiles and not draws.exhaustive:
        return mixed_moments(x, 0.0, draws)
    order = np.argsort(x)
    ranked, weights = x[order], draws.weights[order]
    first = np.flatnonzero(np.concatenate([[True], ranked[1:] != ranked[:-1]]))
    if draws.exhaustive or len(first) <= min(FEW_VALUES, len(x) / 8):
        return _with_batch_errors(of_masses(ranked[first], np.add.reduceat(weights, first)), x, draws)
    knots = ranked[np.searchsorted(np.cumsum(weights), LEVELS).clip(max=len(x) - 1)]
    found = mixed_moments(x, 0.0, draws)._replace(x=knots, whole=_all_whole(knots))
    return found._replace(cdf_se=_batch_cdf_errors(found, x, draws))


def of_quantity(node: Node, x: Array, draws: Draws, quantiles: bool = True) -> Marginal:
    """As `of_draws`, given the node's value in each draw. Draws may all agree on a condition that can go either way."""
    found = of_draws(x, draws, quantiles)
    if not (is_condition(node) and node.parameters):
        return found
    least = resolution(draws)
    return found._replace(mean_se=max(found.mean_se, least), sd_se=found.sd_se if found.sd else least**0.5)


def is_condition(node: Node) -> bool:
    return isinstance(node, Apply) and FUNCTIONS[node.name].condition


def resolution(draws: Draws) -> float:
    """The least error of a probability that is counted among the draws: one over their effective number."""
    return 0.0 if draws.exhaustive else float(draws.weights @ draws.weights)


def of_shares(x: Array, shares: Array) -> Marginal:
    """Of a number with these values, from (batches, values) of each batch's share of their probabilities."""
    values, index = np.unique(x, return_inverse=True)
    if np.isnan(values).any():
        return Marginal()
    found = of_masses(values, np.bincount(index, shares.sum(axis=0)))
    return _with_batch_errors(found, np.tile(x, len(shares)), Draws({}, shares.ravel(), exhaustive=len(shares) == 1))


def of_mixture(
    cdf: Callable[[Array], Array], knots: Array, passes: int = 0, jumps: Array | None = None, whole: bool = False
) -> Marginal:
    """The quantiles of a mixture, from its cdf, which is the weighted sum of its components' cdfs.

    The cdf is evaluated at the knots, which must enclose the reported quantiles. Each of at most so many `passes` then
    adds knots nearer to those, by the method of false position on the scale of normal scores. `jumps` are the only
    values that may have a mass; if it is None, any may.
    """
    x, p, new = np.zeros(0), np.zeros(0), np.unique(knots)
    for remaining in range(passes, -1, -1):
        at = cdf(new)
        below, steps = at.copy(), np.ones(len(new), bool) if jumps is None else (new[:, None] == jumps).any(axis=1)
        if steps.any():
            below[steps] = cdf(just_below(new[steps]))
        x = np.concatenate([x, new, new])
        order = np.argsort(x, kind="stable")
        x, p = x[order], np.maximum.accumulate(np.concatenate([p, below, at])[order])
        if not remaining:
            break
        if whole:  # a count is a quantile only if the one before it falls short
            new = np.ceil(_inverse(p, x, REPORTED)) - np.array([[0], [1]])
        else:
            scores, missed = special.ndtri(p.clip(1e-9, 1 - 1e-9)), np.abs(p[:, None] - REPORTED).min(axis=0)
            new = _inverse(scores, x, special.ndtri(REPORTED))[missed >= CLOSE_ENOUGH]
        new = np.unique(new[np.isfinite(new)])
        new = new[x[np.searchsorted(x, new).clip(max=len(x) - 1)] != new]
        if not len(new):
            break
    return Marginal(x=x, p=p, whole=whole)


def mix(marginals: Sequence[Marginal], weights: Sequence[float], errors: Sequence[float] | None = None) -> Marginal:
    """A mixture of marginals, as in an average over models.

    `errors` are the standard errors of the weights' logs. Without them, those of the mixture are not known.
    """
    kept = [i for i, weight in enumerate(weights) if weight != 0]
    if not kept or np.isnan(weights[kept[0]]):
        return Marginal()
    parts, shares = [marginals[i] for i in kept], [weights[i] for i in kept]
    condition = any(part.condition for part in marginals) and all(map(_is_yes_or_no, parts))
    if len(parts) == 1:
        return parts[0]._replace(condition=condition)
    with np.errstate(all="ignore"):
        circle = next((part.circle for part in parts if part.circle), None)
        if circle:
            mean, sd = _circular_moments(parts, shares, circle)
            parts = [
                _recentred(part, circle, circle.start + circle.period / 2 if isnan(mean) else mean) for part in parts
            ]
        else:
            mean = sum(share * part.mean for share, part in zip(shares, parts, strict=True))
            sd = _finite(np.sqrt(np.dot(shares, [np.hypot(part.sd, part.mean - mean) ** 2 for part in parts])))
        mixed = _mixed_cdf(parts, shares)._replace(mean=mean, sd=sd, condition=condition, circle=circle)
        return _with_mixture_errors(mixed, parts, shares, [np.nan if errors is None else errors[i] for i in kept])


def standard_error(x: Array, weights: Array) -> Array:
    """Of the weighted mean along the last axis, by the method of batch means.

    The batches are taken to be independent. Quasi-random ones make up for each other, so their error is less.
    """
    starts = np.arange(BATCHES) * weights.shape[-1] // BATCHES
    sums, shares = np.add.reduceat(x * weights, starts, axis=-1), np.add.reduceat(weights, starts, axis=-1)
    gaps = sums - sums.sum(axis=-1, keepdims=True) * (shares / shares.sum(axis=-1, keepdims=True))
    return np.asarray(WIDENING * np.sqrt((gaps * gaps).sum(axis=-1) * BATCHES / (BATCHES - 1)))


def quantile_errors(x: Array, cdf_se: Array) -> Array:
    """As in `Marginal.errors`, for each row of quantiles at `LEVELS` and of errors at the reported ones."""
    places = np.interp(REPORTED + np.multiply.outer([-2, 0, 2], cdf_se), LEVELS, np.arange(len(LEVELS)))
    before = np.minimum(places.astype(int), len(LEVELS) - 2)
    start, end = (x[np.arange(len(x))[:, None], before + step] for step in (0, 1))
    low, found, high = start + (places - before) * (end - start)
    return np.asarray(np.maximum(high - found, found - low) / 2)


def node_moments(x: Array, weights: Array) -> Marginal:
    """The mean and sd from the nodes of a quadrature rule; NaN for one that the farthest nodes still add to.

    What they add is taken for the error, as the rule leaves out less than that.
    """
    mean = weights @ x
    order = np.argsort(-np.abs(x - mean))
    distances, weights = np.abs(x[order] - mean), weights[order]
    far = np.searchsorted(np.cumsum(weights), FAR_TAIL) + 1

    def converged(terms: Array) -> bool:
        return bool(terms[:far].sum() <= FAR_SHARE * terms.sum() < np.inf)

    sizes, squares = weights * distances, weights * distances**2
    sd = float(np.sqrt(squares.sum())) if converged(squares) else np.nan
    mean_se, sd_se = float(sizes[:far].sum()), float(squares[:far].sum() / (2 * sd)) if sd else 0.0
    return Marginal(float(mean) if converged(sizes) else np.nan, sd, mean_se=mean_se, sd_se=sd_se)


def mixed_moments(means: Any, variances: Any, draws: Draws) -> Marginal:
    """The mean and sd of a mixture with one component a draw; NaN for one whose tails fail the diagnostics."""
    weights = draws.weights
    mean = float(np.ravel(means)[0]) if np.size(means) == 1 else weights @ means
    away = np.ravel(means) - mean if np.size(means) > 1 else np.full(len(weights), np.ravel(means)[0] - mean)
    squares = away * away + variances
    terms = weights * squares
    sd = _finite(np.sqrt(terms.sum())) if draws.exhaustive or _is_stable(terms, HEAVIEST_FOR_VARIANCE) else np.nan
    if draws.exhaustive:
        return Marginal(_finite(mean), sd)
    if np.isnan(sd):  # a heavy-tailed sd spoils a mean too
        sizes = np.abs(away) + np.sqrt(np.where(np.isnan(variances), 0.0, variances))
        mean = mean if _is_stable(weights * sizes, HEAVIEST_FOR_MEAN) else np.nan
    mean_se, variance_se = standard_error(np.array([away, squares]), weights).tolist()
    return Marginal(_finite(mean), sd, mean_se=mean_se, sd_se=variance_se / (2 * sd) if sd else 0.0)


def closed_moments(distribution: Distribution) -> tuple[Array, Array] | None:
    mean, variance = distribution.mean(), distribution.variance()
    return None if mean is None or variance is None else (mean, variance)


def distribution_moments(distribution: Distribution) -> tuple[Array, Array]:
    """The mean and the variance, by quadrature or a sum where they have no closed form."""
    if closed := closed_moments(distribution):
        return closed
    nodes, weights = _values(distribution) if distribution.discrete else _nodes(distribution)
    nodes = np.where(weights > 0, nodes, 0.0)
    mean = (weights * nodes).sum(axis=0)
    variance = (weights * (nodes - mean) ** 2).sum(axis=0)
    return np.where(distribution.moments() > 1, mean, np.nan), np.where(distribution.moments() > 2, variance, np.nan)


def _mixed_cdf(parts: Sequence[Marginal], shares: Sequence[float]) -> Marginal:
    knots = [part.x for part in parts if part.x is not None]
    if len(knots) < len(parts):
        return Marginal()

    def cdf(x: Array) -> Array:
        return np.asarray(sum(share * part.cdf(x) for share, part in zip(shares, parts, strict=True)))

    return of_mixture(cdf, np.concatenate(knots), whole=all(part.whole for part in parts))


def _with_mixture_errors(
    mixed: Marginal, parts: Sequence[Marginal], shares: Sequence[float], errors: list[float]
) -> Marginal:
    """By the delta method, from each part's own errors and those of its weight."""
    if all(error <= EXACT for error in errors) and not any(p.mean_se or p.sd_se or any(p.cdf_se) for p in parts):
        return mixed
    weights, moved = np.array(shares), np.multiply(shares, errors)
    mean, sd, mean_se, sd_se = np.transpose([(part.mean, part.sd, part.mean_se, part.sd_se) for part in parts])
    if mixed.circle:  # a part that has no mean direction is spread round the circle
        mean, sd = np.nan_to_num(mean, nan=mixed.mean), np.nan_to_num(sd, nan=mixed.circle.period / np.sqrt(12))
    away = mean - mixed.mean
    of_variance = [2 * weights * sd * sd_se, 2 * weights * away * mean_se, moved * (sd**2 + away**2 - mixed.sd**2)]
    at = mixed.quantiles()
    cdfs = np.array([part.cdf(at) for part in parts])
    own = np.array([_cdf_errors_at(part, cdf) for part, cdf in zip(parts, cdfs, strict=True)])
    of_cdf = np.vstack([weights[:, None] * own, moved[:, None] * (cdfs - weights @ cdfs)])
    return mixed._replace(
        mean_se=float(np.linalg.norm([weights * mean_se, moved * away])),
        sd_se=float(np.linalg.norm(of_variance) / (2 * mixed.sd)) if mixed.sd else 0.0,
        cdf_se=tuple(np.linalg.norm(of_cdf, axis=0).tolist()),
    )


def _cdf_errors_at(marginal: Marginal, levels: Array) -> Array:
    """Away from the reported levels, the error is taken to vary as a binomial share's does."""
    scaled = np.divide(marginal.cdf_se or 0.0, np.sqrt(REPORTED * (1 - REPORTED)))
    return np.asarray(np.interp(levels, REPORTED, scaled) * np.sqrt(np.abs(levels * (1 - levels))))


def _circular_moments(parts: Sequence[Marginal], shares: Sequence[float], circle: Circle) -> tuple[float, float]:
    mean, sd = np.transpose([(part.mean, part.sd) for part in parts]) * (2 * np.pi / circle.period)
    resultant = np.dot(shares, np.nan_to_num(np.exp(1j * mean - sd**2 / 2)))
    mean, sd = circle.moments(resultant) if abs(resultant) > 1e-9 else (np.nan, np.nan)
    return float(mean), float(sd)


def _recentred(marginal: Marginal, circle: Circle, centre: float) -> Marginal:
    """The same distribution of an angle, within half a turn of the centre."""
    x, p = marginal.x, LEVELS if marginal.p is None else marginal.p
    if x is None or x[-1] - x[0] > 1.01 * circle.period:
        return marginal._replace(x=None)
    turned = circle.around(centre, x)
    first = int(np.argmin(turned))
    if turned[0] <= turned[first] + 1e-9 * circle.period:
        return marginal._replace(mean=circle.around(centre, marginal.mean), x=np.maximum.accumulate(turned))
    levels = np.r_[p[first:], 1 + p[:first]] - p[first]
    return marginal._replace(mean=circle.around(centre, marginal.mean), x=np.sort(turned), p=levels)


def _is_yes_or_no(marginal: Marginal) -> bool:
    return marginal.x is not None and marginal.whole and 0 <= marginal.x[0] <= marginal.x[-1] <= 1


def _all_whole(values: Array) -> bool:
    return bool((values == np.floor(values)).all())


def _finite(value: Any) -> float:
    return float(value) if isfinite(value) else np.nan


def _inverse(p: Array, x: Array, levels: Array) -> Array:
    """The least x at which the cdf through (x, p) reaches each level."""
    after = np.searchsorted(p[1:-1], levels - ROUNDING) + 1
    low, high, start = x[after - 1], x[after], p[after - 1]
    with np.errstate(all="ignore"):
        share = np.fmax((levels - start) / (p[after] - start), 0.0)
        return np.where((low == high) | (share >= 1), high, low + share * (high - low))


def _with_batch_errors(found: Marginal, x: Array, draws: Draws) -> Marginal:
    """`found` summarises these draws."""
    if draws.exhaustive:
        return found
    away = x - found.mean
    mean_se, variance_se = standard_error(np.stack([away, away * away]), draws.weights).tolist()
    sd_se = variance_se / (2 * found.sd) if found.sd else 0.0
    return found._replace(mean_se=mean_se, sd_se=sd_se, cdf_se=_batch_cdf_errors(found, x, draws))


def _batch_cdf_errors(found: Marginal, x: Array, draws: Draws) -> tuple[float, ...]:
    """At a mass, either side of its step may be the one in doubt. Batches can agree to the last draw, but the cdf is
    not known to better than a draw's weight.
    """
    at, weights = found.quantiles()[:, None], draws.weights
    errors = np.maximum(standard_error(x <= at, weights), resolution(draws) / 2 if found.p is None else 0.0)
    if found.whole or found.p is not None:
        errors = np.maximum(errors, standard_error(x < at, weights))
    return tuple(errors.tolist())


def _is_stable(terms: Array, heaviest: float) -> bool:
    total = terms.sum()
    if not np.isfinite(total):
        return False
    share = max(LARGE_SHARE, LARGE_TERM / max(len(terms), 1024))
    return bool(terms.max() <= share * total or (len(terms) > 25 and pareto_k(np.log(terms)) <= heaviest))


def _values(distribution: Distribution) -> tuple[Array, Array]:
    """The values that hold all but a negligible mass, along a new first axis, and their probabilities."""
    low, high = distribution.quantile(1e-14), distribution.quantile(1 - 1e-12)
    values = distribution.values()
    if values is None or values.size * low.size > MOST_TERMS:
        if not (distribution.whole and (high.max() - low.min()) * low.size < MOST_TERMS):
            return _nodes(distribution)
        values = np.arange(low.min(), high.max() + 1)
    values = values.reshape(-1, *[1] * low.ndim)
    return values, np.exp(distribution.log_density(values))


def _nodes(distribution: Distribution) -> tuple[Array, Array]:
    """Nodes and weights of quadrature, along a new first axis."""
    if isinstance(distribution, CensoredAt) and (inner := distribution.distribution).continuous:
        # The masses at the limits would put kinks in the quantile function, so each is a node of its own.
        inside = Truncated(inner, distribution.floor, distribution.ceiling)
        nodes, weights = _nodes(inside)
        limits = [np.broadcast_to(limit, nodes.shape[1:]) for limit in (distribution.floor, distribution.ceiling)]
        masses = np.exp(np.broadcast_arrays(inner.log_cdf(limits[0]), inner.log_survival(limits[1])))
        return np.concatenate([nodes, limits]), np.concatenate([weights * np.exp(inside.log_mass_kept()), masses])
    shape = -1, *[1] * distribution.quantile(0.5).ndim
    return distribution.quantile(TANH_SINH_LEVELS.reshape(shape)), TANH_SINH_WEIGHTS.reshape(shape)


def _of_condition(holds: Transform, distribution: Distribution, nodes: Array) -> Marginal | None:
    """The points where it changes are found by subdivision, and the mass between them is added up."""
    x = np.interp(np.linspace(0, len(nodes) - 1, SEARCHED), np.arange(len(nodes)), nodes)
    found = holds(x)
    edges = np.flatnonzero(found[1:] != found[:-1])
    if np.isnan(found).any() or len(edges) > len(nodes):
        return None
    low, high, each = x[edges], x[edges + 1], np.arange(len(edges))
    for _ in range(4):
        between = np.linspace(low, high, 257, axis=1)
        first = (holds(between) != found[edges, None]).argmax(axis=1)
        low, high = between[each, first - 1], between[each, first]
    ends = np.r_[-np.inf, high, np.inf]
    masses = np.exp(distribution.log_between(ends[:-1], ends[1:]))
    return of_masses(np.array([0.0, 1.0]), np.bincount(found[np.r_[0, edges + 1]].astype(int), masses, 2))


def _of_monotone(function: Transform, distribution: Distribution, nodes: Array) -> Marginal | None:
    y = function(nodes)
    rises = np.diff(y)
    if not (np.isfinite(y).all() and ((rises >= 0).all() or (rises <= 0).all())):
        return None
    weights = TANH_SINH_WEIGHTS
    mean = weights @ y
    terms = weights * (y - mean) ** 2
    variance = terms.sum()
    # Every other node must give the same, and the farthest nothing.
    discrepancies = (
        abs(2 * terms[::2].sum() - variance),
        (2 * weights[::2] @ y[::2] - mean) ** 2 / ACCURACY,
        *terms[[0, -1]],
    )
    if not 0 < variance < np.inf or max(discrepancies) > ACCURACY * variance:
        return None
    return Marginal(float(mean), float(np.sqrt(variance)), np.sort(function(distribution.quantile(LEVELS))))
