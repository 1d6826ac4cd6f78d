"""The unbounded coordinates in which the parameters that remain are integrated.

Each slot has a `Transform` from its coordinates u to its parameter θ, given the parameters before it. The density of u
is p(θ(u)) |dθ/du|, so every choice of transforms gives the same integral, and a good choice makes the posterior nearly
normal. To add one, subclass `Transform` and list it in `TRANSFORMS`.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.distributions.joint import JointNormal
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import Apply, Gather, Node, Scalar, walk
from bayesflow.inference.constraints import ParameterSlot, arrange
from bayesflow.inference.polar import PolarPair
from bayesflow.inference.resolution import rows_for
from bayesflow.inference.transforms import (
    beyond_bounds,
    coordinate_bounds,
    from_log_ratios,
    from_unbounded,
    to_log_ratios,
    to_unbounded,
    unbounded_bulk,
    within_bounds,
)
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete, is_proper, placeholders

FEWEST_SHARING = 3  # normal parameters with one unknown sd make a funnel
MOST_CENTRED = 150  # effects with a covariance, whose centring takes a dense factor at each draw
SOFTNESS = 0.6  # of a constraint's bound, in sds of the distance from it
WHOLE_TURNS_WITHIN = 0.01  # of a whole number, since users type 6.28

LogLikelihood = Callable[[Values, int], Array]
"""At these values, of which there are so many draws."""


@dataclass(frozen=True)
class Transform:
    """The default: the log, logit or asinh that the prior's own support and tails call for."""

    slot: ParameterSlot

    @classmethod
    def suited(cls, model: Model, slots: Sequence[ParameterSlot]) -> list[ParameterSlot]:
        """The slots that it applies to."""
        return list(slots)

    @property
    def dimensions(self) -> int:
        return len(self.slot.entries)

    def forward(self, u: Array, values: Values) -> tuple[Array, Array]:
        """From (draws, dimensions) coordinates: the slot's entries, and terms of the log prior density of u."""
        return from_unbounded(u, self.slot.prior(values))

    def inverse(self, values: Values) -> Array:
        return to_unbounded(self.slot.read(values), self.slot.prior(values))


@dataclass(frozen=True)
class LogRatios(Transform):
    """The additive log-ratio transform of shares that sum to 1."""

    @classmethod
    def suited(cls, model: Model, slots: Sequence[ParameterSlot]) -> list[ParameterSlot]:
        return [slot for slot in slots if family_of(slot.parameter.prior).simplex]

    @property
    def dimensions(self) -> int:
        return len(self.slot.entries) - 1

    def forward(self, u: Array, values: Values) -> tuple[Array, Array]:
        shares, log_density = from_log_ratios(u, self.slot.concentrations(values))
        return shares, log_density[:, None]

    def inverse(self, values: Values) -> Array:
        return to_log_ratios(self.slot.read(values))


@dataclass(frozen=True)
class SoftBounds(Transform):
    """The default, with softplus functions that keep it within the bounds that constraints set."""

    softness: float = 1.0

    @classmethod
    def suited(cls, model: Model, slots: Sequence[ParameterSlot]) -> list[ParameterSlot]:
        return [slot for slot in slots if slot.bounded]

    def forward(self, u: Array, values: Values) -> tuple[Array, Array]:
        u, log_jacobian = within_bounds(u, *self._bounds(values), self.softness)
        draws, terms = super().forward(u, values)
        return draws, np.where(log_jacobian == -np.inf, -np.inf, terms + log_jacobian)

    def inverse(self, values: Values) -> Array:
        return beyond_bounds(super().inverse(values), *self._bounds(values), self.softness)

    def adapted(self, values: Values) -> "SoftBounds":
        u, (low, high) = super().inverse(values), self._bounds(values)
        softness = robust_sd(SOFTNESS * np.minimum(u - low, high - u), self.softness)
        # A bound that varies far more than the parameter would otherwise drag it along, into a thin curved ridge.
        own = np.median(unbounded_bulk(self.slot.prior(values))[1]) if is_proper(self.slot.parameter.prior) else np.inf
        return replace(self, softness=float(np.fmin(own, min(softness, robust_sd(u, np.inf)))))

    def _bounds(self, values: Values) -> tuple[Array, Array]:
        return coordinate_bounds(self.slot.prior(values), self.slot.limits(values))


@dataclass(frozen=True)
class PartialNonCentring(Transform):
    """For normal effects that share an unknown sd, or whose sd is chosen among several.

    Centred, they form a funnel if the data are weak. Divided by the sd, they form a curved ridge if the data are
    strong. So each is standardised by its posterior given the sd, with its likelihood taken as normal
    (Papaspiliopoulos, Roberts and Sköld 2007, Statistical Science 22).
    """

    precision: Any = 0.0  # of that likelihood, for each effect; 0 is full non-centring
    weighted_mean: Any = 0.0  # its mean times its precision

    @classmethod
    def suited(cls, model: Model, slots: Sequence[ParameterSlot]) -> list[ParameterSlot]:
        parents = {
            s: s.parameter.prior.args[1].parameters for s in slots if is_normal(s.parameter.prior) and not s.bounded
        }
        sharing = Counter(own for slot, own in parents.items() for _ in slot.entries)
        finite = {parameter.name for parameter in model.parameters if is_discrete(parameter.prior)}
        return [slot for slot, own in parents.items() if own and (sharing[own] >= FEWEST_SHARING or own & finite)]

    def forward(self, u: Array, values: Values) -> tuple[Array, Array]:
        mean, sd, shift, shrink = self._standardisation(values)
        z = shift + shrink * u
        return mean + sd * z, np.where(sd >= 0, np.log(shrink) - 0.5 * (z * z + np.log(2 * np.pi)), np.nan)

    def inverse(self, values: Values) -> Array:
        mean, sd, shift, shrink = self._standardisation(values)
        return np.asarray(((self.slot.read(values) - mean) / sd - shift) / shrink)

    def adapted(self, model: Model, mode: Values, log_likelihood: LogLikelihood) -> "PartialNonCentring":
        """With the likelihood of each effect measured by finite differences at this one draw."""
        size, middle = self.dimensions, self.slot.read(mode)[0]
        step = 0.05 * np.ravel(self.slot.prior(mode).centre_and_width()[1])
        moved = {name: np.concatenate([draws] * (2 * size + 1)) for name, draws in mode.items()}
        self.slot.write(model, moved, middle + step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]))
        found = log_likelihood(moved, 2 * size + 1)
        up, down = np.nan_to_num((found[1:] - found[0]).reshape(2, size), posinf=0.0, neginf=0.0)
        precision = np.maximum(-(up + down) / step**2, 0.0)
        weighted_mean = np.where(precision > 0, precision * middle + (up - down) / (2 * step), 0.0)
        return replace(self, precision=precision, weighted_mean=weighted_mean)

    def _standardisation(self, values: Values) -> tuple[Array, Array, Array, Array]:
        """The prior's mean and sd, and the posterior's mean and sd in units of the prior's."""
        mean, sd = map(Evaluator(self.slot.rows, values), self.slot.parameter.prior.args)
        shrink = 1 / np.hypot(1.0, sd * np.sqrt(self.precision))
        return mean, sd, (self.weighted_mean - self.precision * mean) * (sd * shrink) * shrink, shrink


@dataclass(frozen=True)
class Whitening(PartialNonCentring):
    """The same for effects with a covariance L L', as mean + L z. That holds even if the covariance is singular.

    With W the precisions of their likelihoods, z given the other parameters has the precision I + L' W L.
    """

    @classmethod
    def suited(cls, model: Model, slots: Sequence[ParameterSlot]) -> list[ParameterSlot]:
        return [slot for slot in slots if family_of(slot.parameter.prior).joint and not slot.bounded]

    def forward(self, u: Array, values: Values) -> tuple[Array, Array]:
        z, log_shrink = u.copy(), np.zeros(u.shape)
        for part, shift, root in self._posteriors(values, len(u)):
            z[part] = np.linalg.solve(root.swapaxes(1, 2), shift + u[part, :, None])[..., 0]
            log_shrink[part] = -np.log(np.diagonal(root, axis1=1, axis2=2))
        draws = self._prior(values).from_standard(z)
        return draws, np.where(np.isnan(draws), np.nan, log_shrink - 0.5 * (z * z + np.log(2 * np.pi)))

    def inverse(self, values: Values) -> Array:
        u = self._prior(values).to_standard(self.slot.read(values))
        for part, shift, root in self._posteriors(values, len(u)):
            u[part] = (root.swapaxes(1, 2) @ u[part, :, None] - shift)[..., 0]
        return u

    def adapted(self, model: Model, mode: Values, log_likelihood: LogLikelihood) -> PartialNonCentring:
        """Under a fixed prior that would be a linear map, which a proposal learns for itself."""
        worthwhile = self.slot.parameter.prior.parameters and self.dimensions <= MOST_CENTRED
        return super().adapted(model, mode, log_likelihood) if worthwhile else self

    def _prior(self, values: Values) -> JointNormal:
        prior = self.slot.prior(values)
        assert isinstance(prior, JointNormal)
        return prior

    def _posteriors(self, values: Values, count: int) -> Iterator[tuple[slice, Array, Array]]:
        """For a few draws at a time: with R R' that precision, R' times the mean of z, and R."""
        used = {name: values[name] for name in self.slot.parameter.prior.parameters}
        for part in chunks(count, self.dimensions**2) if np.any(self.precision) else ():
            prior = self._prior(take(used, part))
            lower = prior.covariance.root()
            pull = np.atleast_2d(self.weighted_mean - self.precision * prior.location)[..., None]
            # Where these are undefined or huge, the effects are left fully non-centred.
            usable = np.abs(lower * np.sqrt(self.precision)[:, None]).max(axis=(1, 2), keepdims=True) < 1e6
            across = np.where(usable, lower, 0.0).swapaxes(1, 2)
            root = np.linalg.cholesky(across * self.precision @ across.swapaxes(1, 2) + np.eye(self.dimensions))
            yield part, np.linalg.solve(root, across @ pull), root


TRANSFORMS = (Transform, SoftBounds, LogRatios, PartialNonCentring, Whitening)  # a slot takes the last that suits it


class Coordinates:
    """Maps (draws, dimensions) points to parameters and back."""

    def __init__(
        self, model: Model, parameters: Sequence[Parameter], kinds: Sequence[type[Transform]] = TRANSFORMS
    ) -> None:
        self.model = model
        self.slots, self.bounds_suffice = arrange(model, parameters)
        self.transforms = {slot: kind(slot) for kind in kinds for slot in kind.suited(model, self.slots)}
        ends = [0, *accumulate(self.transforms[slot].dimensions for slot in self.slots)]
        self.spans = {slot: slice(*span) for slot, span in zip(self.slots, pairwise(ends), strict=True)}
        self.dimensions = ends[-1]
        self.phases = _find_phases(model, parameters)
        self.polar_pairs: list[PolarPair] = []

    def uses(self, kind: type[Transform]) -> bool:
        return any(isinstance(transform, kind) for transform in self.transforms.values())

    def place(self, points: Array, values: Values) -> list[Array]:
        """Add the parameters at these points to `values`, and give the terms of the points' log prior density."""
        points = points.copy() if self.polar_pairs else points
        log_densities = [pair.forward(points) for pair in self.polar_pairs]
        for slot, span in self.spans.items():
            draws, terms = self.transforms[slot].forward(points[:, span], values)
            slot.write(self.model, values, draws)
            log_densities.append(terms[:, 0] if terms.shape[1] == 1 else terms.sum(axis=1))
        for phase in self.phases:
            values |= phase.forward(values)
        return log_densities

    def locate(self, values: Values) -> Array:
        """The points of these parameters; not finite where they are out of bounds."""
        for phase in self.phases:
            values = phase.inverse(values)
        points = np.hstack([self.transforms[slot].inverse(values) for slot in self.slots])
        for pair in self.polar_pairs:
            pair.inverse(points)
        return points

    def soften_bounds(self, values: Values) -> None:
        """Adapt the soft bounds to draws like these. That moves every point."""
        for slot, transform in self.transforms.items():
            if isinstance(transform, SoftBounds):
                self.transforms[slot] = transform.adapted(values)

    def adapt_centring(self, mode: Values, log_likelihood: LogLikelihood) -> None:
        """Adapt the non-centring to how much the data say of each effect. That moves every point."""
        for slot, transform in self.transforms.items():
            if isinstance(transform, PartialNonCentring):
                self.transforms[slot] = transform.adapted(self.model, mode, log_likelihood)


@dataclass(frozen=True)
class Phase:
    """A parameter that is uniform over whole turns of a sine or cosine, measured at the middle of the data.

    In sin(f × year + phase), a slight change of f must be undone by many turns of the phase, so each peak is cut into
    stripes. The phase at the middle of the data has one compact peak instead. It is uniform too, whatever f is, so the
    Jacobian is 1. This change comes after the slots' transforms, since f may be placed later than the phase.
    """

    parameter: Parameter
    rest: Node  # the angle is rest + rate × parameter
    rate: Node
    middle: Plate

    def forward(self, values: Values) -> Values:
        """From the phase at the middle of the data to the phase as declared."""
        evaluate = Evaluator(self.middle, values)
        return self._moved(values, -evaluate(self.rest) / evaluate(self.rate))

    def inverse(self, values: Values) -> Values:
        evaluate = Evaluator(self.middle, values)
        return self._moved(values, evaluate(self.rest) / evaluate(self.rate))

    def advanced(self, values: Values, turns: float) -> Values:
        return self._moved(values, 2 * np.pi * turns / Evaluator(self.middle, values)(self.rate))

    def _moved(self, values: Values, distance: float) -> Values:
        name, (low, high) = self.parameter.name, map(Evaluator(self.middle, values), self.parameter.prior.args)
        return values | {name: (low + (values[name][:, None] - low + distance) % (high - low))[:, 0]}


def _find_phases(model: Model, among: Sequence[Parameter]) -> list[Phase]:
    """Those whose angles depend on no parameters but these, and on no other phase."""
    uniform = [p for p in among if p.factor is None and is_uniform(p.prior)]
    if not uniform:
        return []
    nodes = walk(*(outcome.distribution for outcome in model.outcomes))
    angles = [node.args[0] for node in nodes if isinstance(node, Apply) and node.name in ("sin", "cos")]
    tied = {name for parameter in model.parameters for name in parameter.prior.parameters}
    tied |= {name for constraint in model.constraints for name in constraint.condition.parameters}
    names = {parameter.name for parameter in among}
    phases: list[Phase] = []
    for parameter in uniform:
        if parameter.name not in tied:
            usable = (angle for angle in angles if parameter.name in angle.parameters and angle.parameters <= names)
            if phase := next(filter(None, (_phase(model, parameter, angle) for angle in usable)), None):
                phases.append(phase)
    turning = {phase.parameter.name for phase in phases}
    return [phase for phase in phases if turning.isdisjoint(phase.rest.parameters | phase.rate.parameters)]


def _phase(model: Model, parameter: Parameter, angle: Node) -> Phase | None:
    form = linear_form(angle, {parameter.name})
    if not form or not form.offset.parameters or any(isinstance(node, Gather) for node in walk(angle)):
        return None
    rate = form.part(Scalar(parameter.name))
    middle = Plate(1, {name: np.mean(column, keepdims=True) for name, column in rows_for(model, angle).columns.items()})
    evaluate = Evaluator(middle, placeholders(model))
    low, high = map(evaluate, parameter.prior.args)
    turns = np.abs(evaluate(rate) * (high - low)) / (2 * np.pi)
    whole = np.all((turns > 0.5) & (np.abs(turns - np.round(turns)) < WHOLE_TURNS_WITHIN))
    usable = whole and np.isfinite(evaluate(form.offset)) and not rate.by_row
    return Phase(parameter, form.offset, rate, middle) if usable else None


def is_normal(distribution: Node) -> bool:
    family = family_of(distribution)
    return family.gaussian and not family.on


def is_uniform(distribution: Node) -> bool:
    family = family_of(distribution)
    return family.uniform_in == "value" and family.kind == "bounded"


def robust_sd(draws: Array, otherwise: float) -> float:
    """Half of the range of the middle two thirds, which heavy tails do not disturb."""
    ordered = np.sort(draws[np.isfinite(draws)])
    spread = (ordered[-1 - len(ordered) // 6] - ordered[len(ordered) // 6]) / 2 if len(ordered) else 0.0
    return float(spread) or otherwise
