"""The evidences of an array of models: a closed form, and the trapezoid rule over at most two further parameters.

It applies where `concavity` proves a smooth posterior with one mode, or with one for each value of its scales. It makes
the checks that a single fit would: a scan of each parameter through the mode must show no other peak, the rule must
agree with the coarser ones within it and reach past all the mass, and rounding must not matter. A model that fails any
of them is left out, to be fitted on its own. No model's figures depend on which others are in the array.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.nodes import DistributionNode
from bayesflow.inference.concavity import Concavity, Structure, classify, is_smooth
from bayesflow.inference.fit import EXACT, LIKELIHOOD, QUADRATURE, Fit
from bayesflow.inference.marginalise.linear_model import is_flat
from bayesflow.inference.optimise import maximise_each
from bayesflow.inference.quadrature import NEGLIGIBLE_NATS, STRETCH
from bayesflow.inference.rounding import MAGNIFIED, RMS
from bayesflow.inference.transforms import from_unbounded, sinh_transform, to_unbounded
from bayesflow.inference.vectorised.closed_forms import ClosedForm, find_closed_form
from bayesflow.inference.weights import log_sum_exp
from bayesflow.model.model import Model, Parameter
from bayesflow.model.model_array import ModelArray, model_arrays
from bayesflow.model.supports import core, is_proper

MOST_MODELS, MOST_NODES = 256, 2**18  # at a time, which bounds the memory
# By the number of dimensions, the rules to try in turn: the step, and the radius of the grid in steps.
RULES = {1: ((0.18, 50), (0.09, 130)), 2: ((0.29, 28), (0.2, 50), (0.13, 100))}
SCANNED = (np.arange(48) + 0.5) / 48  # quantiles of the prior
LOG_SCALES = np.linspace(-30, 30, len(SCANNED))  # in their place, under `log_flat`
BEYOND = np.geomspace(0.02, 200, 14)  # distances past either, in their range


@dataclass(frozen=True, eq=False)
class ArrayTarget:
    """What is left of the models to integrate. Points are (dimensions, models, points), in unbounded coordinates."""

    array: ModelArray
    closed_form: ClosedForm | None
    remaining: tuple[Parameter, ...]

    def take(self, index: Array) -> "ArrayTarget":
        return replace(self, array=self.array.take(index))

    def values(self, points: Array) -> tuple[Values, Array]:
        """The remaining parameters, and the log prior density of the points."""
        evaluate, values, total = self.array.evaluator({}), {}, np.zeros((len(self.array), 1))
        for parameter, u in zip(self.remaining, points, strict=True):
            values[parameter.name], term = from_unbounded(u, evaluate(parameter.prior))
            total = total + term
        return values, total

    def __call__(self, points: Array) -> Array:
        values, total = self.values(points)
        closed, array = self.closed_form, self.array
        return total + (closed.log_marginal(array, values) if closed else array.log_likelihood(values))

    def typical(self, points: Array, sds: float) -> Values:
        """Every parameter."""
        values = self.values(points)[0]
        return values | self.closed_form.typical(self.array, values, sds) if self.closed_form else values


@dataclass(frozen=True, eq=False)
class ArrayFit:
    """Models that passed every check, with the rule that they passed under."""

    target: ArrayTarget
    centres: Array  # (models, dimensions)
    bases: Array  # (models, dimensions, dimensions)
    step: float
    nodes: Array  # (dimensions, nodes), in the rule's own coordinates
    log_terms: Array  # (models, nodes): the log integrand in those
    log_evidence: Array
    se: Array

    def at(self, t: Array) -> tuple[Array, Array]:
        """Points and the log Jacobian, from (dimensions, models or 1, points) in the rule's coordinates."""
        return _placed(self.centres, self.bases, t)

    def take(self, index: Array) -> "ArrayFit":
        own = ("centres", "bases", "log_terms", "log_evidence", "se")
        return replace(self, target=self.target.take(index), **{name: getattr(self, name)[index] for name in own})

    def fits(self) -> Iterator[tuple[int, Fit]]:
        """Each model's position and its fit, without draws."""
        closed, size = self.target.closed_form, len(self.nodes)
        steps = (*([closed.method] if closed else []), *[QUADRATURE] * bool(size)) or (LIKELIHOOD,)
        diagnostics = {"dimensions": size, "evaluations": self.log_terms.shape[1]}
        figures = self.target.array.positions.tolist(), self.log_evidence.tolist(), self.se.tolist()
        for position, log_evidence, se in zip(*figures, strict=True):
            yield position, Fit(log_evidence, se, "exact", steps, diagnostics=diagnostics)


def fit_together(models: Sequence[Model]) -> list[Fit | None]:
    """The evidence of each, without draws; None for one that must be fitted on its own."""
    with np.errstate(all="ignore"):
        found = dict(pair for fit in fit_arrays(models) for pair in fit.fits())
    return [found.get(position) for position in range(len(models))]


def fit_arrays(models: Sequence[Model], suits: Callable[[ArrayTarget], bool] = lambda _: True) -> Iterator[ArrayFit]:
    """Callers silence NumPy's warnings. No work is done on a target unless it `suits` them."""
    for whole in model_arrays(models):
        plan = _plan(Structure(whole.model.parameters, whole.model.outcomes, ()))
        if plan and suits(target := ArrayTarget(whole, *plan)):
            for part in np.array_split(np.flatnonzero(whole.counts.any(axis=(0, 2))), len(whole) // MOST_MODELS + 1):
                yield from (fit for fit in _fitted(target.take(part)) if len(fit.se)) if len(part) else ()


@lru_cache(maxsize=64)
def _plan(structure: Structure) -> tuple[ClosedForm | None, tuple[Parameter, ...]] | None:
    # A plate has no part in a structure's hash, so no proof may read one.
    outcome = structure.outcomes[0]
    model = Model(outcome.location, structure.parameters, structure.outcomes)
    closed = find_closed_form(model)
    remaining = tuple(p for p in model.parameters if not closed or p.name not in closed.names)
    if len(remaining) > 2 or any(
        p.prior.parameters or not (is_proper(p.prior) or is_flat(p.prior, "log")) for p in remaining
    ):
        return None
    # Beside a log-concave likelihood, a heavy-tailed prior can add only a peak that a scan of that prior shows.
    heavy = [p for p in remaining if family_of(core(p.prior)).kind == "real" and family_of(core(p.prior)).heavy_tailed]
    flat = [replace(p, prior=DistributionNode("flat")) if heavy == [p] else p for p in model.parameters]
    shape, scales = classify(replace(model, parameters=tuple(flat)), bounds_suffice=True)
    # In two dimensions that peak could lie off the scans' lines, unless the other only sets the units.
    if heavy and any(p not in heavy[:1] and not (p.name in scales and is_flat(p.prior, "log")) for p in remaining):
        shape = classify(model, bounds_suffice=True)[0]
    if remaining and (shape is Concavity.UNKNOWN or not is_smooth(model)):
        return None
    return closed, remaining


def _fitted(target: ArrayTarget) -> Iterator[ArrayFit]:
    count = len(target.array)
    if not target.remaining:
        terms, nowhere = target(np.zeros((0, count, 1))), np.zeros((count, 0, 0))
        fit = ArrayFit(target, nowhere.sum(axis=2), nowhere, 1.0, np.zeros((0, 1)), terms, terms[:, 0], np.zeros(count))
        yield _without_rounding(fit)
        return
    centres, bases, single = _modes(target)
    left = np.flatnonzero(single)
    for step, reach in RULES[len(target.remaining)]:
        errors, at_once = np.zeros(len(left)), MOST_NODES // (2 * reach) ** len(target.remaining)
        for part in (slice(start, start + at_once) for start in range(0, len(left), at_once)):
            fit = _by_trapezoids(target.take(left[part]), centres[left[part]], bases[left[part]], step, reach)
            yield _without_rounding(fit.take(np.flatnonzero(fit.se < EXACT / 2)))
            errors[part] = fit.se
        left = left[errors >= EXACT / 2]


def _modes(target: ArrayTarget) -> tuple[Array, Array, Array]:
    """Each model's mode, the basis of its normal approximation, and whether it is the only peak of every scan."""
    evaluate, each = target.array.evaluator({}), np.arange(len(target.array))
    priors = [evaluate(p.prior) if is_proper(p.prior) else None for p in target.remaining]
    spread = [to_unbounded(own.quantile(SCANNED), own) if own else LOG_SCALES for own in priors]
    bulk = np.stack([own + np.zeros((len(each), 1)) for own in spread])
    low, high = bulk[..., :1], bulk[..., -1:]
    lines = np.concatenate([low - (high - low) * BEYOND[::-1], bulk, high + (high - low) * BEYOND], axis=-1)

    def scan(axis: int, through: Array, line: Array) -> Array:
        points = through.T[..., None].repeat(line.shape[1], axis=-1)
        points[axis] = line
        return target(points)

    starts, widths = bulk[..., len(SCANNED) // 2].T.copy(), 0.02 * (high - low)[..., 0].T
    for axis, line in sorted(enumerate(lines), key=lambda own: priors[own[0]] is not None):
        heights = scan(axis, starts, line)
        starts[:, axis] = line[each, np.where(np.isnan(heights), -np.inf, heights).argmax(axis=1)]
    centres, bases, tops, single = maximise_each(target, starts, widths, 1e-3)
    for axis, line in enumerate(lines):
        heights = heights if len(lines) == 1 else scan(axis, centres, line)
        # Out in the tails numbers may overflow; within the prior's bulk, NaN is a mistake that must be reported.
        single &= ~np.isnan(heights[:, len(BEYOND) : -len(BEYOND)]).any(axis=1)
        if priors[axis] is None:  # the posterior is improper unless it goes on falling
            outer, inner = (heights[:, [len(BEYOND) + step, -len(BEYOND) - 1 - step]] for step in (0, 1))
            single &= ((outer == -np.inf) | (outer < inner - 0.1)).all(axis=1)
        rises = np.diff(np.fmax(heights, tops[:, None] - 3 * NEGLIGIBLE_NATS), axis=1)
        away = np.where(line[:, :-1] >= centres[:, axis, None], rises, -rises * (line[:, 1:] <= centres[:, axis, None]))
        single &= (away < 1e-9).all(axis=1) & ~(heights > tops[:, None] + 0.01).any(axis=1)
    return centres, bases, single


def _by_trapezoids(target: ArrayTarget, centres: Array, bases: Array, step: float, reach: int) -> ArrayFit:
    """As `quadrature.by_trapezoids`, on one fixed grid. The error is infinite if the grid ends too soon."""
    size = centres.shape[1]
    indices = np.indices((2 * reach + 1,) * size).reshape(size, -1) - reach
    indices = indices[:, np.linalg.norm(indices, axis=0) <= reach]
    points, log_jacobian = _placed(centres, bases, step * indices[:, None])
    terms = target(points) + log_jacobian
    total = log_sum_exp(terms, axis=1)
    shares, signs = np.exp(terms - total[:, None]), (-1.0) ** indices
    errors = np.max([np.abs((shares * own).sum(axis=1)) for own in (*signs, signs.prod(axis=0))], axis=0)
    edge = terms[:, np.linalg.norm(indices, axis=0) > reach - 1].max(axis=1)
    errors = np.where(edge > terms.max(axis=1) - NEGLIGIBLE_NATS, np.inf, errors)
    return ArrayFit(target, centres, bases, step, step * indices, terms, total + size * np.log(step), errors)


def _placed(centres: Array, bases: Array, t: Array) -> tuple[Array, Array]:
    z, log_jacobian = sinh_transform(t / STRETCH)
    points = centres.T[..., None] + sum(STRETCH * bases[..., j].T[..., None] * own for j, own in enumerate(z))
    return points, log_jacobian.sum(axis=0) + (np.linalg.slogdet(bases)[1][:, None] if len(t) else 0.0)


def _without_rounding(fit: ArrayFit) -> ArrayFit:
    """Those whose likelihood hardly moves when each parameter does in its last digits, as in `rounding`."""
    if not len(fit.se):
        return fit
    target, array = fit.target, fit.target.array
    values = target.typical(fit.at(np.full((len(fit.nodes), 1, 1), 0.5))[0], 0.5)
    factors = 1 + MAGNIFIED * RMS * np.eye(len(values), len(values) + 1, k=1)
    terms = array.log_likelihood_by_row({name: own * f for (name, own), f in zip(values.items(), factors, strict=True)})
    rounding = np.sqrt(array.total(np.square(terms - terms[..., :1]) if values else 0.0).sum(axis=-1)) / MAGNIFIED
    rounding = rounding + 4 * RMS * np.abs(fit.log_evidence)
    fit = replace(fit, se=np.hypot(fit.se, rounding))
    return fit.take(np.flatnonzero((rounding < EXACT / 1000) & np.isfinite(array.log_joint(values)[:, 0])))
