"""Find the angles of a model, such as an orbit's, by trying it on a few rows, and give them better coordinates.

A user's function hides its inside, so the graph cannot say. Three things are looked for, at a few draws of the prior:

- An angle is uniform, and the model is the same at both ends of its range.
- A phase is an angle that can undo a change of a period or a frequency on each row. It is measured at the middle of the
  data instead, as a `Phase`.
- A radius, such as an amplitude or an eccentricity, takes an angle's effect away at its lower bound. The two become a
  `PolarPair`. In a round orbit ω still matters, but only through ω + M, so that sum first takes the place of M.

Every such change keeps the integral, whether or not the trials told the truth. They decide only how long it takes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.kernels import CovariancePart
from bayesflow.graph.nodes import (
    ONE,
    Apply,
    Constant,
    DistributionNode,
    Node,
    Scalar,
    UserCall,
    Vector,
    add,
    apply,
    multiply,
    walk,
)
from bayesflow.inference.constraints import ParameterSlot
from bayesflow.inference.coordinates import Coordinates, Phase, Transform, is_uniform
from bayesflow.inference.polar import PolarPair
from bayesflow.inference.transforms import from_unbounded, to_unbounded
from bayesflow.model.evaluate import Evaluator, UserFunctionError
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_discrete, is_proper, placeholders

DRAWS, ROWS, MOST_ANGLES = 5, 64, 16
NEGLIGIBLE = 0.03  # a change, as a share of that which a large turn makes
LARGE_TURN, SMALL_TURN = 0.382, 1e-3
MISFIT = 1e-3  # of the slopes in a period and in a phase, if one is to undo the other

# What a parameter may be to a frequency: the frequency itself, the period, or the log of either.
FREQUENCIES: Sequence[Callable[[Node], Node]] = (
    lambda p: p,
    lambda p: apply("divide", ONE, p),
    *(lambda p, k=k: apply("exp", multiply(Constant(k), p)) for k in (1.0, -1.0, np.log(10), -np.log(10))),
)


class Angle(NamedTuple):
    slot: ParameterSlot
    low: float
    period: float

    @property
    def name(self) -> str:
        return self.slot.parameter.name

    def turned(self, values: Values, turns: float | Array) -> Values:
        return values | {self.name: self.low + (values[self.name] - self.low + turns * self.period) % self.period}


Turn = tuple[Angle, Angle | None, float]  # a turn of the first, and so many of the second against it


class Pairing(NamedTuple):
    """At the radius's lower bound, a turn of the angle does nothing, if `other` makes so many turns against it."""

    radius: ParameterSlot
    angle: Angle
    other: Angle | None
    turns: float


def use_circular_coordinates(coordinates: Coordinates, rng: np.random.Generator) -> None:
    """That moves every point."""
    model = coordinates.model
    waves = {name for node in walk(*_nodes(model)) if _may_be_periodic(node) for name in node.parameters}
    slots = [slot for slot in coordinates.slots if _is_plain(model, slot)]
    uniform = [slot for slot in slots if slot.parameter.name in waves and _is_free_and_uniform(model, slot)]
    if not uniform or coordinates.dimensions < 2:
        return
    with suppress(UserFunctionError):  # a function need not work at the ends of a prior
        trials = Trials(model, slots, rng)
        angles = [angle for slot in uniform if (angle := trials.angle(slot))][:MOST_ANGLES]
        others = [slot for slot in slots if all(slot is not angle.slot for angle in angles)]
        taken = {phase.parameter.name for phase in coordinates.phases}
        rates = [slot for slot in others if slot.parameter.name in waves]
        shifts = {angle: [] if angle.name in taken else list(trials.shifts(angle, rates)) for angle in angles}
        radii = [slot for slot in others if type(coordinates.transforms[slot]) is Transform] if angles else []
        pairs = _chosen(list(trials.pairings(radii, angles)), shifts, taken)
        coordinates.phases += [
            Phase(
                angle.slot.parameter,
                multiply(Constant(2 * np.pi), add(*turns)),
                Constant(2 * np.pi / angle.period),
                Plate(1),
            )
            for angle, turns in shifts.items()
            if turns
        ]
        if coordinates.dimensions > 2:  # fewer are left to quadrature, which follows the parameters themselves
            coordinates.polar_pairs = [_polar(coordinates, pair) for pair in pairs]


def _chosen(candidates: list[list[Pairing]], shifts: dict[Angle, list[Node]], taken: set[str]) -> list[Pairing]:
    """One angle for each radius, and those that can take fewest choose first. Adds the sums of angles to `shifts`."""
    chosen: list[Pairing] = []
    for own in sorted(candidates, key=lambda own: sum(pair.other is None for pair in own)):
        added = {pair.angle for pair in chosen if pair.other}  # these must not be shifted themselves
        for pair in (pair for pair in own if all(pair.angle != earlier.angle for earlier in chosen)):
            if pair.other is None:
                chosen.append(pair)
                break
            if (
                not shifts[pair.angle]
                and pair.other not in added
                and taken.isdisjoint((pair.angle.name, pair.other.name))
            ):
                shifts[pair.other].append(multiply(Constant(pair.turns / pair.angle.period), Scalar(pair.angle.name)))
                chosen.append(pair)
                break
    return chosen


def _polar(coordinates: Coordinates, pair: Pairing) -> PolarPair:
    prior = pair.radius.prior({})
    middle = float(to_unbounded(prior.quantile(0.5), prior))
    near, far = from_unbounded(middle - np.array([10.0, 12.0]), prior)[1]
    power = float(np.clip(np.nan_to_num((near - far) / 2, nan=2.0), 0.5, 2.0))
    return PolarPair(coordinates.spans[pair.radius].start, coordinates.spans[pair.angle.slot].start, middle, power)


class Trials:
    """The arguments of the outcomes' distributions, on a few rows, at a few draws."""

    def __init__(self, model: Model, slots: Sequence[ParameterSlot], rng: np.random.Generator) -> None:
        self.nodes = {
            node: plate.take(np.unique(np.linspace(0, plate.size - 1, ROWS).astype(int)))
            for node, plate in _nodes(model).items()
        }
        self.draws = {name: own.repeat(DRAWS, axis=0) for name, own in placeholders(model).items()}
        for slot in slots:
            self.draws[slot.parameter.name] = slot.prior({}).quantile(rng.permutation(np.linspace(0.2, 0.8, DRAWS)))

    def __call__(self, values: Values) -> Array:
        """(draws, rows of all the arguments)."""
        return np.hstack(
            [Evaluator(rows, values)(node) + np.zeros((DRAWS, rows.size)) for node, rows in self.nodes.items()]
        )

    def change(self, one: Values, other: Values) -> float:
        return float(np.linalg.norm(self(one) - self(other)))

    def angle(self, slot: ParameterSlot) -> Angle | None:
        low, high = map(float, slot.prior({}).bounds())
        start, end, between = (
            self.draws | {slot.parameter.name: np.full(DRAWS, low + share * (high - low))}
            for share in (1e-6, 1 - 1e-6, LARGE_TURN)
        )
        closes = self.change(start, end) < NEGLIGIBLE * self.change(start, between)
        return Angle(slot, low, high - low) if closes else None

    def shifts(self, angle: Angle, slots: Sequence[ParameterSlot]) -> Iterator[Node]:
        """For each parameter that acts as this angle's frequency: the turns that it has made by the middle row."""
        turning = (self(angle.turned(self.draws, SMALL_TURN)) - self(angle.turned(self.draws, -SMALL_TURN))) / 2
        moved = np.square(turning).sum(axis=0) > 0
        for name in (slot.parameter.name for slot in slots):
            value = self.draws[name]
            step = np.full(DRAWS, 1e-10 * np.abs(value).max())
            for _ in range(2):  # the second time, with a step that changes as much as that turn does
                ends = [{name: value + sign * step} for sign in (1, -1)]
                change = (self(self.draws | ends[0]) - self(self.draws | ends[1]))[:, moved] / 2
                ratio = np.linalg.norm(turning, axis=1) / np.linalg.norm(change, axis=1)
                step = np.fmin(step * ratio, 1e-2 * np.ptp(value))
            for frequency in (form(Scalar(name)) for form in FREQUENCIES):
                above, below = (Evaluator(Plate(1), end)(frequency) for end in ends)
                expected = turning[:, moved] * (above - below) / 2
                times = (change * expected).sum(axis=0) / np.square(expected).sum(axis=0)
                if np.linalg.norm(change - times * expected) < MISFIT * np.linalg.norm(change):
                    yield multiply(Constant(SMALL_TURN * float(times.mean())), frequency)
                    break

    def pairings(self, slots: Sequence[ParameterSlot], angles: Sequence[Angle]) -> Iterator[list[Pairing]]:
        """For each of these that is a radius, the angles that it could go with."""
        waves = [node.parameters for node in walk(*self.nodes) if _may_be_periodic(node)]
        pairs = [(a, b) for a, b in permutations(angles, 2) if any({a.name, b.name} <= names for names in waves)]
        alone: list[Turn] = [(angle, None, 0) for angle in angles]
        against: list[Turn] = [(angle, other, turns) for angle, other in pairs for turns in (1, -1)]
        usual = dict(zip(alone + against, self._changes(self.draws, alone + against), strict=True))
        for slot in slots:
            name, low = slot.parameter.name, slot.prior({}).bounds()[0]
            least = self.draws | {name: low + 1e-6 * (self.draws[name] - low)}
            for tried in (alone, against) if np.isfinite(low) else ():
                changes = zip(tried, self._changes(least, tried), strict=True)
                if found := [Pairing(slot, *turn) for turn, change in changes if change < NEGLIGIBLE * usual[turn]]:
                    yield found
                    break

    def _changes(self, values: Values, tried: Sequence[Turn]) -> Iterator[float]:
        start = self(values)
        for angle, other, turns in tried:
            turned = angle.turned(values, LARGE_TURN)
            yield float(np.linalg.norm(self(other.turned(turned, -turns * LARGE_TURN) if other else turned) - start))


def _nodes(model: Model) -> dict[Node, Plate]:
    """The arguments that are numbers and differ by row and by draw. A few rows of a series cannot be tried alone."""
    return {
        node: outcome.plate
        for outcome in model.outcomes
        for part in (distributions_in(outcome.distribution) if outcome.plate.dependence != "ordered" else ())
        for node in part.args
        if node.by_row and node.parameters and not isinstance(node, DistributionNode | Vector | CovariancePart)
    }


def _may_be_periodic(node: Node) -> bool:
    return isinstance(node, UserCall) or (isinstance(node, Apply) and FUNCTIONS[node.name].periodic)


def _is_plain(model: Model, slot: ParameterSlot) -> bool:
    """One continuous number, with a fixed prior."""
    prior = slot.parameter.prior
    return not model.shape(slot.parameter) and is_proper(prior) and not is_discrete(prior) and not prior.parameters


def _is_free_and_uniform(model: Model, slot: ParameterSlot) -> bool:
    users = [*(own.prior for own in model.parameters), *(own.condition for own in model.constraints)]
    return is_uniform(slot.parameter.prior) and all(slot.parameter.name not in node.parameters for node in users)
