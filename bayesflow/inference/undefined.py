"""Find out why a model's density is NaN: a mistake in the model, or only the limits of floating point."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.covariance.entries import NEARLY_WHOLE
from bayesflow.covariance.matrix import HUGE, range_of
from bayesflow.distributions import FAMILIES, family_of
from bayesflow.distributions.joint import JointNormal
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Apply, DistributionNode, Node, UserCall, Vector
from bayesflow.graph.states import Placeholder
from bayesflow.inference.constraints import arrange
from bayesflow.inference.prior import count_entries, draw_within_bounds
from bayesflow.inference.undefined_states import OnRow, Trace
from bayesflow.model.density import log_likelihood, satisfies
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_discrete

OVERFLOW_SIZE = 1e100
DRAWS = 32
KEEP_PRIORS = "Keep the priors to values at which the model is defined, with lower= and upper= or with constraints"
WORDS = {"add": "a sum", "multiply": "a product", "divide": "a division", "power": "a power or root"}


@dataclass(frozen=True)
class UndefinedCause:
    error: StudyError
    numerical: bool  # only floating point is at fault: a number became infinite or 0, or two numbers became one


def refuse_if_undefined(model: Model) -> None:
    """Look for NaN at draws of the whole prior. A rule over a level's effect cannot tell it from overflow."""
    slots, rng = arrange(model, model.parameters)[0], np.random.default_rng(0)
    values, log_weights = draw_within_bounds(model, slots, rng.uniform(1e-9, 1, (DRAWS, count_entries(slots))), rng)
    broken = (
        np.isnan(log_likelihood(model.outcomes, values))
        & (log_weights > -np.inf)
        & satisfies(model.constraints, values)
    )
    continuous = {parameter.name for parameter in model.parameters if not is_discrete(parameter.prior)}
    for index in np.flatnonzero(broken)[:4]:
        cause = find_cause(model, take(values, slice(index, index + 1)), continuous)
        if cause and not cause.numerical:
            raise cause.error


def find_cause(model: Model, draw: Values, continuous: Set[str]) -> UndefinedCause | None:
    """The first operation that gives NaN at this one draw of every parameter, if any does."""
    for subject, location, distribution, rows, x, counts in _densities(model, draw):
        broken = np.isnan(Evaluator(rows, draw)(distribution).log_density(x)).ravel() & (counts > 0)
        if not broken.any():
            continue
        if rows.dependence == "ordered":
            trace = Trace(distribution, rows, draw)
            (subject, _, evaluate, row), node = _origin_in_series(
                trace, trace.at(subject, distribution, broken.argmax())
            )
            lost = any(trace.is_lost(name, row) for name in node.parameters & trace.states.keys())
            if lost or trace.has_overflowed(row, OVERFLOW_SIZE) or isinstance(node, Placeholder):
                return _cause_in_states(subject, location, draw, lost or trace.has_overflowed(row, OVERFLOW_SIZE))
            continuous = {*continuous, *(name for name, state in trace.states.items() if state.parameters & continuous)}
        else:
            start: Node = distribution
            if isinstance(joint := (every := Evaluator(rows, draw))(distribution), JointNormal):
                numbers = [distribution.args[0], *(own for own, _ in joint.covariance.ranges)]
                start = next((own for own in numbers if np.isnan(every(own)).any()), distribution)
                if start is distribution:
                    return _cause_in_covariance(subject, location, joint, every, continuous)
                broken = np.isnan(every(start)).ravel()
            evaluate = Evaluator(rows.take(np.array([broken.argmax()])), draw)
            node = _origin(start, evaluate)
        inputs = {arg: float(np.ravel(evaluate(arg))[0]) for arg in _numbers(node)}
        inner = distributions_in(node) if isinstance(node, DistributionNode) else [node]
        sizes = [
            np.abs(np.ravel(evaluate(arg))[0]) for own in inner for arg in _numbers(own) if arg.parameters & continuous
        ]
        overflow = not all(1 / OVERFLOW_SIZE < size < OVERFLOW_SIZE for size in sizes)
        varying = [x for arg, x in inputs.items() if arg.parameters & continuous]
        tied = isinstance(node, DistributionNode) and len(set(varying)) < len(varying)  # as ends that round to one
        given = ", ".join(f"{value:.4g}" for value in inputs.values())
        name = getattr(node, "name", "")
        what = f"{FAMILIES[name].written_as or name}" if isinstance(node, DistributionNode) else WORDS.get(name, name)
        where = _values_text(draw, node.parameters if node.parameters <= draw.keys() else distribution.parameters)
        problem = f"{subject} is undefined{' at ' + where if where else ''}, where {what} is given {given}"
        if isinstance(node, DistributionNode):
            problem += " (" + ", ".join(_requirements(node)) + ")"
        remedy = KEEP_PRIORS
        if isinstance(node, UserCall):
            remedy = f"Make {name} return a number there, or keep the priors away from such values"
        return UndefinedCause(StudyError.at(location, problem, remedy), overflow or tied)
    return None


def _values_text(draw: Values, names: Iterable[str]) -> str:
    return ", ".join(f"{name} = {draw[name][0]:.4g}" for name in sorted(names) if draw[name].ndim == 1)


def _origin_in_series(trace: Trace, place: OnRow) -> tuple[OnRow, Node]:
    """The origin is a state only if its rate became undefined on the way to this row."""
    node = _origin(place.root, place.evaluate)
    while isinstance(node, Placeholder):
        earlier, place = place, trace.source(node.name, place.row)
        if (place.subject, place.row) == (earlier.subject, earlier.row) or not np.isnan(
            place.evaluate(place.root)
        ).any():
            break
        node = _origin(place.root, place.evaluate)
    return place, node


def _cause_in_states(subject: str, location: Location, draw: Values, numerical: bool) -> UndefinedCause:
    where = _values_text(draw, draw)
    problem = f"{subject} is undefined{' at ' + where if where else ''}"
    remedy = "Keep the priors to values at which it is defined. Under a root or a log, write max(x, 0) for a state x"
    if numerical:
        problem, remedy = f"{problem}, where the states grow or shrink beyond reach", "Check their equations and units"
    return UndefinedCause(StudyError.at(location, problem, remedy), numerical)


def _cause_in_covariance(
    subject: str, location: Location, joint: JointNormal, evaluate: Evaluator, continuous: Set[str]
) -> UndefinedCause:
    covariance, draw = joint.covariance.node, evaluate.values
    names = (name for name in sorted(covariance.parameters) if draw[name].ndim == 1 and name[0] != "`")
    where = ", ".join(f"{name} = {draw[name][0]:.4g}" for name in names)

    def cause(what: str, remedy: str, numerical: bool) -> UndefinedCause:
        problem = f"{subject} is undefined{where and ' at '}{where}, where {what}"
        return UndefinedCause(StudyError.at(location, problem, remedy), numerical)

    for term in covariance.terms:
        named = [(term.kernels[0], "factor", term.weight)]
        named += [(own, role, arg) for own in term.kernels for role, arg in zip(own.roles, own.args, strict=True)]
        for kernel, role, arg in named:
            (low, high), values = range_of(kernel, role), np.ravel(evaluate(arg))
            for value in values[(values < low) | (values > high)][:1]:
                overflow = bool(arg.parameters & continuous) and not 1 / HUGE < abs(value) < HUGE
                return cause(f"the {role} of {kernel.name} is {value:.4g}", KEEP_PRIORS, overflow)
    blocks = evaluate(covariance).structure.blocks
    for kernel in covariance.kernels:
        if kernel.name == "ar1" and np.min(evaluate(kernel.args[1])) < 0:
            times = np.ravel(evaluate(kernel.args[0]))
            steps = times - times[np.unique(blocks, return_index=True)[1][blocks]]
            if (np.abs(steps - np.round(steps)) > NEARLY_WHOLE).any():
                remedy = "Keep the prior of rho above 0, or count time in whole steps"
                return cause("ar1 has a negative rho and times that are not whole steps apart", remedy, False)
    remedy = "Give the distribution an sd above 0 as well, for the noise that each row has to itself"
    return cause("its covariance is singular: some rows follow exactly from the others", remedy, True)


def _densities(model: Model, draw: Values) -> Iterator[tuple[str, Location, DistributionNode, Plate, Array, Any]]:
    for parameter in model.parameters:
        x = draw[parameter.name] if parameter.factor else draw[parameter.name][:, None]
        x = np.nan_to_num(x, nan=0.5)
        yield f"the prior of {parameter.name}", parameter.location, parameter.prior, model.plate_of(parameter), x, 1
    for outcome in model.outcomes:
        counts = np.broadcast_to(Evaluator(outcome.plate, {})(outcome.count), outcome.plate.size)
        ordered = outcome.plate.dependence == "ordered"
        rows = outcome.plate if ordered else outcome.plate.take(np.flatnonzero(counts))
        yield (
            "log_likelihood" if outcome is model.log_likelihood else f"the likelihood of {outcome.name}",
            outcome.location,
            outcome.distribution,
            rows,
            Evaluator(rows, {})(outcome.observed),
            counts if ordered else 1,
        )


def _origin(node: Node, evaluate: Evaluator) -> Node:
    """Follow NaN, or an invalid distribution, down to the node whose own arguments are sound."""
    args = list(_flat(node))
    if isinstance(node, Apply) and node.name == "ifelse":
        args = [args[0], args[1] if np.all(evaluate(args[0]) != 0) else args[2]]
    for arg in args:
        if not evaluate(arg).valid().all() if isinstance(arg, DistributionNode) else np.isnan(evaluate(arg)).any():
            return _origin(arg, evaluate)
    return node


def _flat(node: Node) -> Iterator[Node]:
    for arg in node.args:
        yield from arg.args if isinstance(arg, Vector) else [arg]


def _numbers(node: Node) -> list[Node]:
    return [arg for arg in _flat(node) if not isinstance(arg, DistributionNode)]


def _requirements(distribution: DistributionNode) -> Iterator[str]:
    rules = {"sums_to_one": " and sum to 1", "increasing": " and in increasing order", "": ""}
    for argument in family_of(distribution).arguments:
        if argument.form in ("number", "list"):
            yield f"{argument.name} must be {argument.range.text}{rules[argument.rule]}"
