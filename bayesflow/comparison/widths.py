"""The priors of a study's models, each at half and at twice its width, within what the models allow."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from math import inf, isfinite, log
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.compile.formula.model import COEFFICIENTS, SLOPES
from bayesflow.compile.unbound import describe
from bayesflow.compile.validate.arguments import NEGLIGIBLE
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.base import just_below
from bayesflow.distributions.joint import covariance_of, marginal
from bayesflow.distributions.limited import Truncated
from bayesflow.distributions.widths import AllowedRange
from bayesflow.graph.nodes import Constant, DistributionNode, Node, Vector, rewrite
from bayesflow.model.density import log_likelihood, log_prior_by_level, satisfies
from bayesflow.model.evaluate import Evaluator, UserFunctionError
from bayesflow.model.model import Model, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.point_calls import point_calls
from bayesflow.model.supports import core, is_proper
from bayesflow.model.widening import widened
from bayesflow.words import listed, quoted

HALF, TWICE = FACTORS = (0.5, 2.0)
USUAL_BOUNDS = (-1.0, 0.0, 1.0)  # where the range of an sd, a probability or a correlation ends
TAIL_MASS = 1e-12  # the mass of a tail that no fit reaches
TEST_DRAWS = 8  # draws of the other parameters, at which a model is tried


class Width(NamedTuple):
    """What became of one prior, which several models may share."""

    name: str  # its parameter's, with the models if others give that parameter another prior
    called: str  # the same, as a sentence has it
    models: tuple[str, ...] = ()
    varied: bool = True
    widest: bool = False  # the models allow nothing wider, so it was only narrowed
    alone: bool = False  # it was also varied while the others stayed
    texts: tuple[str, ...] = ()  # as given, half as wide and twice as wide, if it was written out


@dataclass(frozen=True, eq=False)
class VariedPrior:
    """One prior, with what replaces it at each width."""

    width: Width
    distributions: Mapping[float, Mapping[str, Mapping[str, DistributionNode]]]  # by factor, model and parameter


def priors_of(models: Mapping[str, Model]) -> list[VariedPrior]:
    """Every proper prior that is a choice of its own. One that models share is varied in the same way in all."""
    uses: dict[tuple[str, frozenset[Node]], dict[str, list[Parameter]]] = {}
    for name, model in models.items():
        for label, parameters in _by_label(model).items():
            uses.setdefault((label, _identity(model, parameters)), {})[name] = parameters
    counts = Counter(label for label, _ in uses)
    finders = {name: _RangeFinder(model) for name, model in models.items()}
    with np.errstate(all="ignore"):
        return [_prior(_named(label, tuple(own), counts[label] > 1), own, finders) for (label, _), own in uses.items()]


def at_width(name: str, model: Model, priors: Iterable[VariedPrior], factor: float) -> Model:
    """The model of this name, with these priors varied. It is the same object if they change nothing."""
    distributions = {
        key: distribution
        for prior in priors
        for key, distribution in prior.distributions.get(factor, {}).get(name, {}).items()
    }
    parameters = tuple(replace(own, prior=distributions.get(own.name, own.prior)) for own in model.parameters)
    return model if parameters == model.parameters else replace(model, parameters=parameters)


def _named(label: str, models: tuple[str, ...], ambiguous: bool) -> Width:
    called = label if label in (SLOPES, COEFFICIENTS) else quoted(label)
    if ambiguous:
        label, called = f"{label} in {listed(models, len(models))}", f"{called} in {listed(map(quoted, models), 3)}"
    return Width(label, called, models)


def _by_label(model: Model) -> dict[str, list[Parameter]]:
    """Its parameters, by the name under which their priors are varied.

    If a prior's scale is a parameter that serves nothing else, as tau may in normal(0, tau), varying the prior of that
    parameter varies this one too.
    """
    own = [p for p in model.parameters if p.varied_as is not None and is_proper(p.prior)]
    hyperparameters = {p.name for p in own}.difference(*(outcome.distribution.parameters for outcome in model.outcomes))
    labelled: dict[str, list[Parameter]] = {}
    passed_over = set()
    for parameter in own:
        distribution = marginal(core(parameter.marginal or parameter.prior))
        position = family_of(distribution).scale_argument
        is_scale = position is not None and (family_of(distribution).kind == "real" or len(distribution.args) == 1)
        if not (position is not None and is_scale and distribution.args[position].parameters & hyperparameters):
            labelled.setdefault(parameter.varied_as or parameter.name, []).append(parameter)
        elif parameter.marginal:  # to vary only some links of a joint prior would change its correlations
            passed_over.add(parameter.varied_as)
    return {label: parameters for label, parameters in labelled.items() if label not in passed_over}


def _identity(model: Model, parameters: Sequence[Parameter]) -> frozenset[Node]:
    """Their priors, with those that are only a part of them, as that of g is of a formula's coefficients."""
    used = frozenset().union(*(parameter.prior.parameters for parameter in parameters))
    return frozenset(
        p.prior for p in (*parameters, *(p for p in model.parameters if p.varied_as is None and p.name in used))
    )


def _prior(width: Width, uses: Mapping[str, Sequence[Parameter]], finders: Mapping[str, "_RangeFinder"]) -> VariedPrior:
    first = next(iter(uses.values()))[0]
    if widened(first.prior, TWICE) is None:
        return VariedPrior(width._replace(varied=False, texts=(_text(first.prior), "", "")), {})
    room = AllowedRange()
    is_written = first.is_element or not first.varied_as
    if is_written:  # a formula's coefficients may be any number
        room = _beside_rivals(first, [finder.model for finder in finders.values()])
        room = _allowed(first, room, [finders[model] for model in uses])
    distributions = {
        factor: {model: {p.name: widened(p.prior, factor, room) or p.prior for p in own} for model, own in uses.items()}
        for factor in FACTORS
    }
    half, twice = (distributions[factor][next(iter(uses))][first.name] for factor in FACTORS)
    texts = tuple(map(_text, (first.prior, half, twice))) if is_written else ()
    return VariedPrior(width._replace(widest=twice == first.prior, texts=texts), distributions)


def _beside_rivals(parameter: Parameter, models: Collection[Model]) -> AllowedRange:
    """An end stays where a rival fixes the parameter or begins its range, since to cross it changes the question."""
    low, high = _ends(parameter.prior)
    fixed = {node.value for model in models if isinstance(node := model.fixed.get(parameter.name), Constant)}
    ranges = [_ends(p.prior) for model in models for p in model.parameters if p.name == parameter.name]
    return AllowedRange(
        low if low in fixed | {end for _, end in ranges} else -inf,
        high if high in fixed | {start for start, _ in ranges} else inf,
        next((end for end in (low, high) if end in fixed), None),
    )


def _allowed(parameter: Parameter, room: AllowedRange, finders: Sequence["_RangeFinder"]) -> AllowedRange:
    """A limit on one side may push the prior further out on the other, which must then be tried too."""
    wider = widened(parameter.prior, TWICE, room) or parameter.prior
    lowers, uppers = zip(*(finder.limits(parameter, wider) for finder in finders), strict=True)
    found = room._replace(lower=max(room.lower, *lowers), upper=min(room.upper, *uppers))
    return room if found == room else _allowed(parameter, found, finders)


def _ends(distribution: DistributionNode) -> tuple[float, float]:
    if distribution.parameters or distribution.by_row:
        return -inf, inf
    low, high = Evaluator(Plate(1), {})(distribution).bounds()
    return float(low), float(high)


@dataclass
class _RangeFinder:
    """Finds how far a parameter may go by trying the model there, which works whatever the model does with it."""

    model: Model

    @cached_property
    def draws(self) -> Values:
        rng = np.random.default_rng(0)
        values: Values = {}
        for parameter in self.model.parameters:
            distribution = Evaluator(self.model.plate_of(parameter), values)(parameter.prior)
            shape = (TEST_DRAWS, *self.model.shape(parameter))
            wide = (*shape, 1)[:2] if parameter.factor or len(shape) == 1 else (TEST_DRAWS, 1, shape[1])
            if is_proper(parameter.prior):
                values[parameter.name] = distribution.sample(rng, wide).reshape(shape)
            else:
                values[parameter.name] = np.broadcast_to(distribution.centre_and_width()[0], wide).reshape(shape)
        return values

    def limits(self, parameter: Parameter, wider: DistributionNode) -> tuple[float, float]:
        """On each side, the first end or usual bound that the wider prior passes, and past which the model fails."""
        if self.model.shape(parameter) and not parameter.factor:  # a Dirichlet's shares keep their range
            return -inf, inf
        try:
            evaluate = Evaluator(self.model.plate_of(parameter), self.draws if wider.parameters else {})
            given, new = evaluate(parameter.prior), evaluate(wider)
        except UserFunctionError:
            return -inf, inf
        low, high = _ends(parameter.prior)
        return self._limit(parameter, given, new, low, -1), self._limit(parameter, given, new, high, 1)

    def _limit(self, parameter: Parameter, given: Distribution, new: Distribution, end: float, side: int) -> float:
        bounds = sorted({*USUAL_BOUNDS, *filter(isfinite, [end])}, reverse=side < 0)
        passed = [
            x for x in bounds if _beyond(given, x, side) < log(NEGLIGIBLE) and _beyond(new, x, side) > log(TAIL_MASS)
        ]
        if passed:
            furthest = side * np.nanmax(side * new.quantile(TAIL_MASS if side < 0 else 1 - TAIL_MASS))
            for start, stop in pairwise([*passed, furthest]):
                points = start + (stop - start) * np.array([0.1, 0.5, 0.999])
                if any(self._breaks(parameter, x) for x in (side * np.ceil(side * points) if new.whole else points)):
                    return start
        return side * inf

    def _breaks(self, parameter: Parameter, value: float) -> bool:
        moved = self.draws | {parameter.name: np.full_like(self.draws[parameter.name], value)}
        undefined = self._undefined(moved) & satisfies(self.model.constraints, moved)
        return bool(undefined.any() and (undefined & ~self._undefined(self.draws)).any())

    def _undefined(self, values: Values) -> Array:
        try:
            return np.asarray(np.isnan(list(self._densities(values))).any(axis=0))
        except UserFunctionError:
            return np.ones(TEST_DRAWS, dtype=bool)

    def _densities(self, values: Values) -> Iterator[Array]:
        # A costly function is never called with other priors, so it need not bear them.
        costly = self.model.log_likelihood if point_calls(self.model) else None
        yield log_likelihood([own for own in self.model.outcomes if own is not costly], values)
        for parameter in self.model.parameters:
            if parameter.prior.parameters:
                yield log_prior_by_level(self.model, parameter, values).sum(axis=1)


def _beyond(distribution: Distribution, x: float, side: int) -> float:
    """The log of the most mass that any of these distributions has past x."""
    return float(
        np.fmax.reduce(np.ravel(distribution.log_cdf(just_below(x)) if side < 0 else distribution.log_survival(x)))
    )


def _text(node: Node) -> str:
    """As a study would write it."""
    if not isinstance(node, DistributionNode | Vector):
        return describe(rewrite(node, _rounded), 200)
    if isinstance(node, DistributionNode) and family_of(node).kind == "own":
        return f"{family_of(node).written_as}(…)"
    if is_family(node, Truncated):
        ends = zip(("lower", "upper"), node.args[1:], (Constant(-inf), Constant(inf)), strict=True)
        limits = "".join(f", {key}={_text(end)}" for key, end, unbounded in ends if end != unbounded)
        return f"{_text(core(node))[:-1]}{limits})"
    if covariance := covariance_of(node):
        return f"normal({_text(node.args[0])}, covariance={_text(covariance)})"
    if isinstance(node, Vector):
        return f"[{', '.join(map(_text, node.args))}]"
    implied = {i for i, argument in enumerate(family_of(node).arguments) if argument.implied}
    return f"{node.name}({', '.join(_text(arg) for i, arg in enumerate(node.args) if i not in implied)})"


def _rounded(node: Node) -> Node | None:
    return Constant(float(f"{node.value:.6g}")) if isinstance(node, Constant) else None
