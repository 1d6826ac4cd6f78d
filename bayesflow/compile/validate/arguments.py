"""Every argument must be in its range, as far as numbers, data and priors decide it before any fit.

A condition must be 0 or 1. Were any other number true, `dose == 1 or 2` would hold on every row, and `not status` on
none if status is 1 or 2.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bayesflow.compile.calls import Requirement
from bayesflow.compile.messages import Locate
from bayesflow.compile.unbound import Matches, Missing, describe, needs_no_data
from bayesflow.distributions import Range, is_family
from bayesflow.distributions.arguments import BINARY
from bayesflow.distributions.base import SUM_TOLERANCE, just_below
from bayesflow.distributions.limited import Truncated
from bayesflow.distributions.own import OwnPrior
from bayesflow.errors import Location, Mistakes
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import (
    ONE,
    Apply,
    Column,
    Constant,
    Gather,
    Node,
    Scalar,
    Vector,
    apply,
    walk,
)
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete, is_proper
from bayesflow.spec.syntax import number_text

NEGLIGIBLE = 1e-6  # of the prior's mass
UNDEFINED = "Correct the value, change the expression, or leave such rows out with where"


class Fault(NamedTuple):
    where: Any  # true on the rows that have it
    problem: str
    remedy: str
    values: tuple[Any, ...] = ()  # which end the problem's sentence

    def on_row(self, row: int) -> str:
        values = (f"{np.ravel(value)[row if np.size(value) > 1 else 0] + 0.0:.10g}" for value in self.values)
        return f"{self.problem} {' and '.join(values)}".rstrip()


def check_constants(requirements: Iterable[Requirement], value_of: Callable[[Node], float | None]) -> None:
    """Of the arguments that follow from numbers alone."""
    mistakes = Mistakes()
    for requirement in requirements:
        if requirement.rule != "valid":
            faults = _out_of_range(requirement, [value_of(node) for node in _entries(requirement.node)])
            if fault := next(faults, None):
                mistakes.add(requirement.location, fault.on_row(0), fault.remedy)
    mistakes.raise_if_any()


def needs_rows(requirement: Requirement) -> bool:
    """Whether `check_on_rows` could find anything that `check_constants` has not."""
    entries = _entries(requirement.node)
    if any(not entry.parameters and not isinstance(entry, Constant) for entry in entries):
        return True
    return any(node.args and (not node.parameters or _divides_by_data(node)) for node in walk(*entries))


def check_on_rows(requirements: Iterable[Requirement], rows: Plate, locate: Locate) -> None:
    """Of those that the data decide. A row with a value that has yet to be simulated is passed over."""
    evaluate, mistakes = Evaluator(rows, {}), Mistakes()
    for requirement in requirements:
        for fault in _faults(requirement, evaluate):
            if not np.ndim(fault.where):
                mistakes.add(requirement.location, fault.on_row(0), fault.remedy)
                break
            if len(broken := np.flatnonzero(fault.where & _known(requirement.node, rows))):
                place = locate(broken[0], requirement.node)
                problem = f"{place.words}, {fault.on_row(broken[0])} (line {requirement.location.line} of the study)"
                mistakes.add(place.location, problem, fault.remedy)
                break
    mistakes.raise_if_any()


def _entries(node: Node) -> tuple[Node, ...]:
    return node.args if isinstance(node, Vector) else (node,)


def _divides_by_data(node: Node) -> bool:
    return isinstance(node, Apply) and node.name == "divide" and node.args[1].by_row and not node.args[1].parameters


def _known(node: Node, rows: Plate) -> Any:
    return ~np.any([np.isnan(rows.columns[leaf.name]) for leaf in walk(node) if isinstance(leaf, Column)], axis=0)


def _faults(requirement: Requirement, evaluate: Evaluator) -> Iterator[Fault]:
    node = requirement.node
    if requirement.rule != "valid":
        yield from _undefined(requirement, evaluate)
        yield from _out_of_range(requirement, [None if one.parameters else evaluate(one) for one in _entries(node)])
    elif is_family(node, OwnPrior) and not node.parameters:
        constant, what = evaluate(node).log_constant(), requirement.what
        limits = "Give it the limits of its range, with lower= and upper="
        if (endless := constant == np.inf).any():
            yield Fault(endless, f"{what} has no finite integral, or falls too slowly to find one", limits)
        if (broken := ~np.isfinite(constant)).any():
            yield Fault(broken, f"{what} is undefined for some values, or is 0 wherever it was tried", limits)
    elif is_family(node, Truncated) and not node.parameters:
        empty = evaluate(node).log_mass_kept() == -np.inf
        if empty.any():
            yield Fault(empty, f"{requirement.what} has no values between its lower and upper", "Widen them")


def _out_of_range(requirement: Requirement, values: list[Any]) -> Iterator[Fault]:
    """`values` are those of its entries, with None for one that is not known."""
    what, allowed, rule = requirement.what, requirement.range, requirement.rule
    known = [value for value in values if value is not None]
    for value in known:
        if allowed and not (inside := allowed.contains(value)).all():
            subject = f"one of {what}" if isinstance(requirement.node, Vector) else what
            finite = "finite and " if np.isinf(value).any() and "finite" not in allowed.text else ""
            remedy = f"It must be {finite}{allowed.text}"
            if not np.ndim(value) and value == 0 and what.startswith(("the sd", "the scale", "the variance")):
                remedy += ". To fix a parameter, write a number in place of its distribution, as in u: 0"
            yield Fault(~inside, f"{subject} is", remedy, (value,))
    if rule == "sums_to_one" and len(known) == len(values) and (off := np.abs(sum(known) - 1) > SUM_TOLERANCE).any():
        yield Fault(off, f"{what} sum to", "Make them sum to 1, as in [1/3, 2/3]", (sum(known),))
    if rule == "exclusive" and len(known) == 2 and (both := np.logical_and(*known)).any():
        yield Fault(both, f"{what} are both true", "A value can be censored on one side only")
    for low, high in pairwise(known) if rule in ("increasing", "ordered") else ():
        if (crossed := np.greater_equal(low, high) if rule == "increasing" else np.greater(low, high)).any():
            yield Fault(crossed, f"{what} are", "The first must be below the second", (low, high))


def _undefined(requirement: Requirement, evaluate: Evaluator) -> Iterator[Fault]:
    """Parts of data alone that spoil the argument whatever the parameters are, such as the log of 0 in a sum."""
    bounded = requirement.range is not None and not requirement.range.contains(np.inf)
    waiting, seen = [(entry, bounded) for entry in _entries(requirement.node) if entry.parameters], set()
    while waiting:
        node, finite = item = waiting.pop()
        if item in seen or not node.args:
            continue
        seen.add(item)
        if not node.parameters:
            if (broken := ~np.isfinite(evaluate(node)) if finite else np.isnan(evaluate(node))).any():
                yield Fault(broken, f"{describe(node)} is not a finite number", UNDEFINED)
        elif isinstance(node, Apply):  # a branch that is not taken need not be defined
            args = node.args[:1] if node.name == "ifelse" else node.args
            if finite and _divides_by_data(node):
                waiting += [(args[0], True), (apply("divide", ONE, args[1]), True)]
            waiting += [(arg, finite and node.name in ("add", "multiply")) for arg in args]


def conditions_taken(name: str, args: tuple[Node, ...]) -> tuple[Node, ...]:
    return args if name in ("and", "or", "not") else args[:1] if name == "ifelse" else ()


def unchecked_conditions(name: str, args: tuple[Node, ...]) -> list[Node]:
    """The arguments of data alone that this function takes as conditions, but that are no comparisons."""
    return [node for node in conditions_taken(name, args) if not node.parameters and not _is_comparison(node)]


def is_not_binary(values: Any) -> Any:
    """True of each value that is neither 0, 1 nor missing."""
    return (values != 0) & (values != 1) & ~np.isnan(values)


def _is_comparison(node: Node) -> bool:
    return isinstance(node, Matches | Missing) or (isinstance(node, Apply) and FUNCTIONS[node.name].condition)


def check_ranges(parameters: Iterable[Parameter], requirements: Iterable[Requirement]) -> None:
    """In a model without constraints, a parameter that is itself an argument must have a prior within its range.

    In Stan the range is declared apart from the prior, so `sigma: normal(0, 1)` is a common slip. Whatever is harder to
    see than this is found by the fit, when the density is undefined.
    """
    known = {p.name: p for p in parameters if _is_known(p)}
    mistakes = Mistakes()
    for requirement in requirements:
        node, allowed = requirement.node, requirement.range
        if (
            allowed
            and isinstance(node, Scalar | Gather)
            and node.name in known
            and _leaves_range(known[node.name], allowed)
        ):
            ends = {"lower": allowed.lower, "upper": allowed.upper}
            limits = " and ".join(f"{key}={number_text(end)}" for key, end in ends.items() if np.isfinite(end))
            remedy = f"Add {limits} to its prior, or choose a distribution that keeps to that range"
            if allowed.whole or is_discrete(known[node.name].prior):
                remedy = "Give it a prior on such values alone"
            problem = f"{node.name} is {requirement.what} and must be {allowed.text}, but its prior allows other values"
            mistakes.add(known.pop(node.name).location, problem, remedy)
    mistakes.raise_if_any()


def check_switches(parameters: Iterable[Parameter], entries: Iterable[tuple[Node, Location]]) -> None:
    """A parameter that stands for a condition, as a does in `a or b > 0`, must be 0 or 1."""
    by_name, mistakes = {parameter.name: parameter for parameter in parameters}, Mistakes()
    for root, location in entries:
        for node in walk(root):
            for part in conditions_taken(node.name, node.args) if isinstance(node, Apply) else ():
                if isinstance(part, Scalar | Gather) and not _may_be_switch(by_name[part.name]):
                    problem = f"{part.name} is taken as a condition, but its prior allows values besides 0 and 1"
                    mistakes.add(location, problem, f"Compare it with something, as in {describe(part)} > 0")
    mistakes.raise_if_any()


def _may_be_switch(parameter: Parameter) -> bool:
    return is_discrete(parameter.prior) and not (_is_known(parameter) and _leaves_range(parameter, BINARY))


def _is_known(parameter: Parameter) -> bool:
    return not parameter.prior.parameters and needs_no_data(parameter.prior)


def _leaves_range(parameter: Parameter, allowed: Range) -> bool:
    distribution = Evaluator(Plate(1), {})(parameter.prior)
    low, high = distribution.bounds()
    if not is_proper(parameter.prior):
        return bool(allowed.whole or low < allowed.lower or high > allowed.upper)
    if allowed.whole and not distribution.whole:
        return True
    last_outside = allowed.lower if allowed.open_lower else just_below(allowed.lower)
    below = distribution.log_cdf(last_outside) if low <= last_outside else -np.inf
    above = distribution.log_survival(allowed.upper) if high > allowed.upper else -np.inf
    return bool(max(below, above) > np.log(NEGLIGIBLE))
