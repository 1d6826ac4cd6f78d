"""A model's log prior and log likelihood on unbounded coordinates, with their gradient.

The coordinates are those of `inference.coordinates`, slot by slot. A slot's `pull_back` takes the derivative of
everything after it in its entries, and gives that in its coordinates, with its own prior included.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.distributions.joint import covariance_of
from bayesflow.distributions.real import LocationScale
from bayesflow.graph.nodes import ONE, ZERO, DistributionNode, Entry, Gather, Node, Scalar, UserCall, substitute, walk
from bayesflow.graph.states import systems_in
from bayesflow.inference.constraints import ParameterSlot, arrange
from bayesflow.inference.coordinates import LogRatios, SoftBounds, Transform
from bayesflow.inference.cost import covariance_cost, row_cost
from bayesflow.inference.large.work import CALL, FLOP, Work
from bayesflow.model.density import outcome_terms, satisfies
from bayesflow.model.evaluate import Evaluator, linear_terms, take
from bayesflow.model.gradient import STEP, ReversePass, count_differences, slope_in_value, step_for
from bayesflow.model.model import Model, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_proper

CHUNK = 2**16  # draws times rows in one pass
PROBES = 4  # of the likelihood's curvature, at each draw
OWN = "`own"  # a factor with a level for each of a slot's entries


@dataclass(frozen=True)
class Placed:
    """What a slot's map gave: its entries, terms of the log prior density of its coordinates, and the way back."""

    entries: Array
    terms: Array
    pull_back: Any  # from the entries' adjoint and a reverse pass on the slot's rows, to the coordinates' gradient


class Differenced:
    """Any `Transform`, with a difference in its coordinates and in each parameter that its prior or bounds use."""

    cost = 8.0  # for each entry and each evaluation

    def __init__(self, slot: ParameterSlot) -> None:
        self.slot, nodes = slot, walk(slot.parameter.prior, *slot.lower, *slot.upper)
        leaves = [node for node in nodes if isinstance(node, Scalar | Entry | Gather)]
        # Each gets a name of its own, so that it can be moved without the other entries of its parameter.
        self.parents = {leaf: f"`parent {index}" for index, leaf in enumerate(leaves)}
        names: dict[Node, Node] = {
            leaf: Gather(name, OWN) if leaf.by_row else Scalar(name) for leaf, name in self.parents.items()
        }
        local = ParameterSlot(
            replace(slot.parameter, prior=slot.parameter.prior.rewritten(names.get)),
            slot.entries,
            replace(slot.rows, codes={OWN: np.arange(slot.rows.size)}),
            *([substitute(node, names) for node in bounds] for bounds in (slot.lower, slot.upper)),
        )
        self.simplex = family_of(slot.parameter.prior).simplex
        self.transform = (LogRatios if self.simplex else SoftBounds if slot.bounded else Transform)(local)
        self.dimensions = self.transform.dimensions
        self.evaluations = 1 + len(leaves) + (self.dimensions if self.simplex else 1)

    def place(self, u: Array, evaluate: Evaluator) -> Placed:
        parents = self._parents(evaluate)
        entries, terms = self.transform.forward(u, parents)

        def pull_back(adjoint: Array, sweep: ReversePass) -> Array:
            def change(points: Array, given: Values) -> Array:
                moved, new = self.transform.forward(points, given)
                rise = adjoint * (moved - entries)
                return np.asarray((rise.sum(axis=1, keepdims=True) if self.simplex else rise) + (new - terms))

            for leaf, name in self.parents.items():
                step = step_for(parents[name])
                sweep.add(leaf, change(u, parents | {name: parents[name] + step}) / step.reshape(len(step), -1))
            steps = STEP * (1 + np.abs(u))
            if self.simplex:
                return np.hstack([change(u + steps * unit, parents) for unit in np.eye(self.dimensions)]) / steps
            return np.asarray(change(u + steps, parents) / steps)

        return Placed(entries, terms, pull_back)

    def locate(self, evaluate: Evaluator) -> Array:
        return self.transform.inverse(evaluate.values | self._parents(evaluate))

    def softened(self, values: Values) -> "Differenced":
        new = copy(self)
        if isinstance(self.transform, SoftBounds):
            new.transform = self.transform.adapted(values | self._parents(Evaluator(self.slot.rows, values)))
        return new

    def _parents(self, evaluate: Evaluator) -> Values:
        return {name: evaluate(leaf) if leaf.by_row else evaluate(leaf)[:, 0] for leaf, name in self.parents.items()}


@dataclass(frozen=True)
class Standardised:
    """`PartialNonCentring` for any location and scale family, with its derivatives in closed form."""

    slot: ParameterSlot
    precision: Any = 0.0
    weighted_mean: Any = 0.0

    cost, evaluations = 3.0, 2

    @property
    def dimensions(self) -> int:
        return len(self.slot.entries)

    @property
    def arguments(self) -> tuple[Node, Node, DistributionNode]:
        """The location, the scale, and the standard shape."""
        prior, family = self.slot.parameter.prior, family_of(self.slot.parameter.prior)
        plain = {family.location_argument: ZERO, family.scale_argument: ONE}
        location, scale = (prior.args[at] for at in plain if at is not None)
        return location, scale, DistributionNode(prior.name, tuple(plain.get(*own) for own in enumerate(prior.args)))

    def place(self, u: Array, evaluate: Evaluator) -> Placed:
        location, scale, shape = self.arguments
        centre, width, share, pull = self._standardisation(evaluate)
        shrink = np.sqrt(share)
        z = width * share * pull + shrink * u

        def pull_back(adjoint: Array, sweep: ReversePass) -> Array:
            in_z, damping = adjoint * width + slope_in_value(evaluate(shape), z), width * self.precision * share
            if location.parameters:
                sweep.add(location, adjoint - in_z * damping)
            if scale.parameters:
                sweep.add(scale, adjoint * z + in_z * (pull * share * (2 * share - 1) - u * damping * shrink) - damping)
            sweep.add_density(shape, z)
            return np.asarray(in_z * shrink)

        terms = evaluate(shape).log_density(z) + np.where(width >= 0, np.log(shrink), np.nan)
        return Placed(centre + width * z, terms, pull_back)

    def locate(self, evaluate: Evaluator) -> Array:
        centre, width, share, pull = self._standardisation(evaluate)
        z = (self.slot.read(evaluate.values) - centre) / width
        return np.asarray((z - width * share * pull) / np.sqrt(share))

    def spread(self, evaluate: Evaluator) -> Array:
        """Roughly each entry's posterior sd."""
        _, width, share, _ = self._standardisation(evaluate)
        return np.asarray(width * np.sqrt(share))

    def _standardisation(self, evaluate: Evaluator) -> tuple[Array, Array, Array, Array]:
        centre, width = map(evaluate, self.arguments[:2])
        return centre, width, 1 / (1 + width * width * self.precision), self.weighted_mean - self.precision * centre


@dataclass(frozen=True)
class Whitened:
    """Levels with a covariance L L', as L^-1 (levels - mean). Their prior is then a standard normal."""

    slot: ParameterSlot

    cost = 2.0  # beside that of its covariance

    @property
    def dimensions(self) -> int:
        return len(self.slot.entries)

    @property
    def evaluations(self) -> int:
        return 2 + len(self.slot.parameter.prior.args[1].parameters)

    def place(self, u: Array, evaluate: Evaluator) -> Placed:
        mean, covariance = self.slot.parameter.prior.args
        coloured = evaluate(covariance).colour(u)

        def pull_back(adjoint: Array, sweep: ReversePass) -> Array:
            def total(at: Evaluator) -> Array:
                return np.asarray((adjoint * (coloured if at is evaluate else at(covariance).colour(u))).sum(axis=1))

            if mean.parameters:
                sweep.add(mean, adjoint)
            sweep.by_differences(covariance.parameters, total)
            return np.asarray(evaluate(covariance).colour_transposed(adjoint) - u)

        return Placed(evaluate(mean) + coloured, -0.5 * (u * u + np.log(2 * np.pi)), pull_back)

    def locate(self, evaluate: Evaluator) -> Array:
        mean, covariance = map(evaluate, self.slot.parameter.prior.args)
        return np.asarray(covariance.whiten([self.slot.read(evaluate.values) - mean])[0][0])


Map = Differenced | Standardised | Whitened


def _map_for(slot: ParameterSlot) -> Map:
    prior = slot.parameter.prior
    family = family_of(prior)
    if family.joint:
        return Whitened(slot)
    shaped = issubclass(family, LocationScale) and (prior.parameters or not family.heavy_tailed)
    return Standardised(slot) if shaped and not slot.bounded else Differenced(slot)


class Differentiable:
    """Points are (draws, dimensions). Callers silence NumPy's warnings."""

    def __init__(self, model: Model, work: Work) -> None:
        self.model, self.work, self.plates = model, work, by_plate(model.outcomes)
        self.maps: Sequence[Map] = [_map_for(slot) for slot in arrange(model, model.parameters)[0]]
        ends = [0, *accumulate(own.dimensions for own in self.maps)]
        self.spans, self.dimensions = [slice(*span) for span in pairwise(ends)], ends[-1]
        self.cost = sum(own.dimensions * own.cost * own.evaluations for own in self.maps) / 2  # of one gradient
        self.overhead = sum(8 * CALL * own.evaluations for own in self.maps)  # of one call
        for plate, outcomes in self.plates.items():
            operations, columns = _operations(*(outcome.distribution for outcome in outcomes))
            self.cost += plate.size * (0.6 * len(operations) + 4 * FLOP * columns)
            for own in (outcome.distribution for outcome in outcomes):
                once = sum(family_of(part).cost + 1 for part in distributions_in(own))
                self.cost += plate.size * once * (1 + count_differences(own))
            self.overhead += 2 * CALL * len(operations)
            # What has no rule is computed again for each parameter.
            for node in [*systems_in(*operations), *(own for own in operations if isinstance(own, UserCall))]:
                self.cost += plate.size * row_cost(node) * (1 + len(node.parameters))
            self.cost += sum(_covariance_cost(plate, outcome.distribution) for outcome in outcomes)
        self.cost += sum(_covariance_cost(own.slot.rows, own.slot.parameter.prior) for own in self.maps)

    def __call__(
        self, points: Array, with_value: bool = True, with_gradient: bool = True, power: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """The log prior, the log likelihood, and the gradient of the prior's plus `power` times the likelihood's."""
        self.work.spend((self.overhead + len(points) * self.cost) / (2 - with_gradient), len(points))
        values, placed = self._place(points)
        adjoints = {name: np.zeros_like(draws) for name, draws in values.items()} if with_gradient else {}
        likelihood, gradient = self._likelihood(values, adjoints, with_value), np.empty_like(points)
        prior = sum((own.terms.sum(axis=1) for _, own in placed), np.zeros(len(points))) if with_value else likelihood
        if with_value and self.model.constraints:
            prior = np.where(satisfies(self.model.constraints, values), prior, -np.inf)
        if power != 1:
            adjoints = {name: power * own for name, own in adjoints.items()}
        for own, span, (evaluate, entries) in [*zip(self.maps, self.spans, placed, strict=True)][::-1] * with_gradient:
            sweep = ReversePass(evaluate, adjoints)
            gradient[:, span] = entries.pull_back(_entries(own.slot, adjoints), sweep)
            sweep.run()
        return prior, likelihood, gradient

    @property
    def improper(self) -> list[slice]:
        """The coordinates of the parameters that have improper priors."""
        return [
            span for own, span in zip(self.maps, self.spans, strict=True) if not is_proper(own.slot.parameter.prior)
        ]

    def values(self, points: Array) -> Values:
        return self._place(points)[0]

    def locate(self, values: Values) -> Array:
        return np.hstack([own.locate(Evaluator(own.slot.rows, values)) for own in self.maps])

    def adapted(self, values: Values, power: float, rng: np.random.Generator, each: bool = False) -> "Differentiable":
        """With coordinates that suit these draws of the prior times the likelihood to a power.

        If `each` draw gets its own, as suits chains that disagree on the noise, only so many points can be given.
        """
        new, slopes = copy(self), self._slopes(values)
        new.maps = [own.softened(values) if isinstance(own, Differenced) else own for own in self.maps]
        for index, own in enumerate(self.maps):
            if isinstance(own, Standardised) and own.slot.parameter.prior.parameters:
                curvatures = self._curvatures(own, values, slopes, rng)
                # Medians, since a chain may still be far out.
                shared = np.maximum(np.median(curvatures, axis=0), 0.0)
                ratios = np.clip(
                    np.nan_to_num(curvatures.sum(axis=1, keepdims=True) / shared.sum(), nan=1.0), 1e-6, 1e6
                )
                centres = own.slot.read(values) + own.slot.read(slopes) / (shared * ratios)
                centre = np.nan_to_num(np.median(centres, axis=0), posinf=0.0, neginf=0.0)
                precision = power * shared * (ratios if each else 1.0)
                new.maps[index] = Standardised(own.slot, precision, precision * centre)
        return new

    def is_like(self, other: "Differentiable") -> bool:
        """Whether their coordinates take the data to say about as much."""
        pairs = ((a, b) for a, b in zip(self.maps, other.maps, strict=True) if isinstance(a, Standardised))
        sums = np.array([[np.sum(getattr(own, "precision", 0.0)) for own in pair] for pair in pairs]).reshape(-1, 2)
        return bool((sums.max(axis=1) <= 1.5 * sums.min(axis=1)).all())

    def _curvatures(self, own: Standardised, values: Values, slopes: Values, rng: np.random.Generator) -> Array:
        """The likelihood's, in every entry at once, from steps of random signs (Hutchinson 1989)."""
        name, entries, slope = own.slot.parameter.name, own.slot.read(values), own.slot.read(slopes)
        size = 1e-3 * np.median(own.spread(Evaluator(own.slot.rows, values)))
        curvatures = np.zeros(entries.shape)
        for _ in range(PROBES):
            step, moved = size * rng.choice([-1.0, 1.0], entries.shape), values | {name: values[name].copy()}
            own.slot.write(self.model, moved, entries + step)
            curvatures += (slope - own.slot.read(self._slopes(moved))) / step / PROBES
        return np.asarray(np.nan_to_num(curvatures, posinf=0.0, neginf=0.0))

    def _slopes(self, values: Values) -> Values:
        slopes = {name: np.zeros_like(draws) for name, draws in values.items()}
        self.work.spend(len(self._likelihood(values, slopes, False)) * self.cost)
        return slopes

    def _place(self, points: Array) -> tuple[Values, list[tuple[Evaluator, Placed]]]:
        values: Values = {}
        placed = []
        for own, span in zip(self.maps, self.spans, strict=True):
            evaluate, parameter = Evaluator(own.slot.rows, values), own.slot.parameter
            placed.append((evaluate, entries := own.place(points[:, span], evaluate)))
            if parameter.factor and len(own.slot.entries) == prod(self.model.shape(parameter)):
                values[parameter.name] = entries.entries
            else:
                own.slot.write(self.model, values, entries.entries)
        return values, placed

    def _likelihood(self, values: Values, gradient: Values, with_value: bool) -> Array:
        total = np.zeros(len(next(iter(values.values()))))
        for plate, outcomes in self.plates.items():
            # A recursion loops over its rows in Python, so it takes all draws at once.
            width = max(CHUNK // plate.size, 4) if plate.dependence == "independent" else len(total)
            for part in (slice(start, start + width) for start in range(0, len(total), width)):
                evaluate = Evaluator(plate, take(values, part))
                if with_value:
                    terms = outcome_terms(outcomes, evaluate)
                    total[part] += np.broadcast_to(terms, (len(total[part]), plate.size)).sum(axis=1)
                if gradient:
                    sweep = ReversePass(evaluate, take(gradient, part))
                    sweep.add_outcomes(outcomes)
                    sweep.run()
        return total


def _entries(slot: ParameterSlot, values: Values) -> Array:
    """As `slot.read`, without a copy where it has all of its parameter."""
    own = values[slot.parameter.name]
    return own if own.shape[1:] == slot.entries.shape else slot.read(values)


def _covariance_cost(rows: Plate, distribution: Node) -> float:
    covariance = covariance_of(distribution)
    return 0.0 if covariance is None else 4.0 * covariance_cost(rows, distribution) * (2 + len(covariance.parameters))


def _operations(*roots: Node) -> tuple[set[Node], int]:
    """The nodes with parameters that are computed one by one, and how many columns go into matrix products."""
    found, columns, waiting = set(), 0, list(roots)
    while waiting:
        if (node := waiting.pop()).parameters and node not in found:
            found.add(node)
            terms = linear_terms(node) if getattr(node, "name", "") == "add" else None
            waiting += [*terms.others, *terms.coefficients] if terms else node.args
            columns += len(terms.columns) if terms else 0
    return {node for node in found if node.by_row or node.args}, columns
