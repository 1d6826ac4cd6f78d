"""A model's prior with some of its numbers held at given values, from which to simulate data.

Those numbers are set, not conditioned on: what lies above them in a hierarchy keeps its prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Constant, Entry, Gather, Node, Scalar, rewrite
from bayesflow.inference import prior_draws
from bayesflow.model.density import log_prior_by_level
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper
from bayesflow.spec.design import Given
from bayesflow.words import listed

POOL = 4096  # weighted draws, from which those of a constrained prior are picked


@dataclass(frozen=True, eq=False)
class Truth:
    model: Model
    held: Mapping[str, Array]  # by parameter: one draw of it
    used: tuple[str, ...] = ()  # the given names that this model leaves free, at values that its prior allows

    @property
    def improper(self) -> list[str]:
        """The parameters that have neither a prior to draw from nor a value."""
        return [p.name for p in self.model.parameters if not is_proper(p.prior) and p.name not in self.held]

    def moved(self, names: list[str], by: float) -> "Truth":
        """With these improper parameters held at 0 or 1, whichever is usual for each, plus so much."""
        held = dict(self.held)
        for parameter in (parameter for parameter in self.model.parameters if parameter.name in names):
            usual = Evaluator(Plate(1), {})(parameter.prior).centre_and_width()[0]
            held[parameter.name] = np.full(self.model.shape(parameter), float(np.ravel(usual)[0]) + by)
        return replace(self, held=held)

    def draw(self, count: int, rng: np.random.Generator) -> Values:
        """Equally weighted draws of every parameter. They are NaN if no draw meets the constraints."""
        rest = self._rest
        draws = prior_draws(rest, max(POOL if rest.constraints else 2, 2 ** int(count - 1).bit_length()), rng)
        size = len(draws.weights)
        chosen = rng.choice(size, count, p=draws.weights) if rest.constraints else rng.permutation(size)[:count]
        held = {name: np.broadcast_to(value, (count, *value.shape)) for name, value in self.held.items()}
        return take(draws.values, chosen) | held

    @cached_property
    def _rest(self) -> Model:
        def value(node: Node) -> Node | None:
            if isinstance(node, Scalar | Gather | Entry) and node.name in self.held:
                return Constant(float(self.held[node.name].ravel()[node.index if isinstance(node, Entry) else 0]))
            return None

        def settled(node: Node) -> Any:
            return rewrite(node, value)

        model = self.model
        free = tuple(replace(own, prior=settled(own.prior)) for own in model.parameters if own.name not in self.held)
        constraints = (replace(own, condition=settled(own.condition)) for own in model.constraints)
        return replace(model, parameters=free, constraints=tuple(c for c in constraints if c.condition.parameters))


def truth_of(name: str, model: Model, given: Mapping[str, Given]) -> Truth:
    """A value that the model rules out, as a null interval does a large effect, is left to its prior."""
    free = {key: own for key, own in given.items() if _parameters_of(model, key)}
    with np.errstate(all="ignore"):
        start = Truth(model, {})
        typical = start.moved(start.improper, 0).draw(64, np.random.default_rng(0))
        while free:
            held = _held(name, model, free, typical)
            ruled_out = _ruled_out(Truth(model, held), typical)
            if not ruled_out:
                return Truth(model, held, tuple(free))
            free = {key: own for key, own in free.items() if _parameters_of(model, key).isdisjoint(ruled_out)}
    return start


def _parameters_of(model: Model, name: str) -> frozenset[str]:
    if any(parameter.name == name for parameter in model.parameters):
        return frozenset([name])
    return model.quantities[name].parameters if name in model.quantities else frozenset()


def _held(name: str, model: Model, given: Mapping[str, Given], typical: Values) -> dict[str, Array]:
    held = {}
    for parameter in (parameter for parameter in model.parameters if parameter.name in given):
        values, location = given[parameter.name]
        shape = model.shape(parameter)
        if len(values) != (size := 1 if parameter.factor or not shape else shape[0]):
            remedy = f"Give it a list of {size}" if size > 1 else "Give it one number"
            raise StudyError.at(location, f"{parameter.name} cannot be {list(values)}", remedy)
        held[parameter.name] = np.resize(values, shape)
    derived = {key: own for key, own in given.items() if key not in held}
    return held | _solved(name, model, derived, held, typical) if derived else held


def _solved(name: str, model: Model, given: Mapping[str, Given], held: Values, typical: Values) -> dict[str, Array]:
    """The parameters at which derived quantities, such as a formula's coefficients, have these values."""
    from scipy.optimize import least_squares

    nodes, wanted = [model.quantities[key] for key in given], np.array([own.values[0] for own in given.values()])
    unknown = sorted(frozenset().union(*(node.parameters for node in nodes)) - held.keys())
    location, names = next(iter(given.values())).location, listed(given)
    lacking = StudyError.at(
        location,
        f"in the model {name}, a value of {names} does not settle the parameters behind it",
        f"Give values to {listed(unknown)} instead, or to all but one of them as well"
        if not any(p.hidden for p in model.parameters if p.name in unknown)
        else "Give every coefficient a value, and sigma if there is one, by their names in parameters.csv",
    )
    if any(typical[key].ndim > 1 for key in unknown) or any(own.values[1:] for own in given.values()):
        raise lacking

    def misses(point: Array) -> Array:
        values = {key: own[None] for key, own in held.items()} | dict(zip(unknown, point[:, None], strict=True))
        found = np.array([np.ravel(Evaluator(Plate(1), values)(node))[0] for node in nodes])
        return np.asarray((found - wanted) / np.where(wanted == 0, 1.0, np.abs(wanted)))

    point = np.array([np.median(typical[key]) for key in unknown])
    if unknown:
        solution = least_squares(misses, point, x_scale="jac", xtol=1e-15, ftol=1e-15, gtol=None)
        point, sizes = solution.x, np.linalg.norm(solution.jac, axis=0)
        is_met = np.abs(solution.fun).max() < 1e-6
        if is_met and (not sizes.all() or np.linalg.matrix_rank(solution.jac / sizes, 1e-6) < len(unknown)):
            raise lacking
    if not np.abs(misses(point)).max() < 1e-6:
        remedy = "Check that each is in its range, and that they agree: a factor's effects sum to 0"
        raise StudyError.at(location, f"the model {name} cannot have these values of {names}", remedy)
    return dict(zip(unknown, map(np.asarray, point), strict=True))


def _ruled_out(truth: Truth, typical: Values) -> set[str]:
    model, count = truth.model, len(next(iter(typical.values())))
    values = typical | {name: np.broadcast_to(own, (count, *own.shape)) for name, own in truth.held.items()}
    held = [parameter for parameter in model.parameters if parameter.name in truth.held]
    found = {p.name for p in held if not (log_prior_by_level(model, p, values).sum(axis=1) > -np.inf).any()}
    if model.constraints and not found:
        evaluate = Evaluator(Plate(1), truth.moved(truth.improper, 0).draw(1, np.random.default_rng(0)))
        broken = (own.condition for own in model.constraints if not np.all(np.abs(evaluate(own.condition)) > 0))
        found = {name for condition in broken for name in condition.parameters if name in truth.held}
    return found
