"""Turn constraints into bounds on one number at a time, each in terms of the numbers before it.

A draw made within those bounds meets the constraints by construction, however little of the prior or of the
posterior they keep. Conditions that give no bounds are simply tested.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import Apply, Constant, Entry, Node, Scalar, multiply, substitute, subtract, walk
from bayesflow.inference.transforms import Limits
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete


@dataclass(frozen=True, eq=False)
class ParameterSlot:
    """Entries of one parameter that are placed together."""

    parameter: Parameter
    entries: Array
    rows: Plate  # on which their prior is evaluated
    lower: list[Node] = field(default_factory=list)
    upper: list[Node] = field(default_factory=list)

    def prior(self, values: Values) -> Distribution:
        prior: Distribution = Evaluator(self.rows, values)(self.parameter.prior)
        return prior

    def concentrations(self, values: Values) -> Array:
        """The (draws, entries) arguments of a Dirichlet prior."""
        arguments = np.broadcast_arrays(*Evaluator(self.rows, values)(self.parameter.prior.args[0]))
        return np.stack([np.ravel(argument) for argument in arguments], axis=1)

    @property
    def bounded(self) -> bool:
        return bool(self.lower or self.upper)

    def limits(self, values: Values) -> Limits:
        evaluate, low, high = Evaluator(Plate(1), values), -np.inf, np.inf
        for node in self.lower:
            low = np.maximum(low, evaluate(node))
        for node in self.upper:
            high = np.minimum(high, evaluate(node))
        return low, high

    def read(self, values: Values) -> Array:
        draws = values[self.parameter.name]
        return draws[:, None] if draws.ndim == 1 else draws[:, self.entries]

    def write(self, model: Model, values: Values, draws: Array) -> None:
        shape = model.shape(self.parameter)
        if not shape:
            values[self.parameter.name] = draws[:, 0]
        else:
            values.setdefault(self.parameter.name, np.zeros((len(draws), *shape)))[:, self.entries] = draws


def arrange(model: Model, parameters: Sequence[Parameter]) -> tuple[list[ParameterSlot], bool]:
    """Slots for these parameters, in an order in which they can be placed, and whether bounds say all there is."""
    parts = [part for constraint in model.constraints for part in negatives_of(constraint.condition)]
    negatives = [part for part in parts if part is not None]
    leaves = {node for node in walk(*negatives) if isinstance(node, Scalar | Entry)}
    slots = [slot for parameter in parameters for slot in _split(model, parameter, leaves)]
    slot_of = {leaf: slot for leaf in leaves for slot in slots if _holds(slot, leaf)}
    slots = _in_order(slots, slot_of, negatives)
    solved = [_solve(negative, slots, slot_of) for negative in negatives]
    return slots, len(negatives) == len(parts) and all(solved)


def negatives_of(condition: Node) -> Iterator[Node | None]:
    """Expressions that must all be negative, and None for a part that is of another kind."""
    if isinstance(condition, Apply) and condition.name == "and":
        for part in condition.args:
            yield from negatives_of(part)
    elif isinstance(condition, Apply) and condition.name in ("less", "less_equal"):
        small, large = condition.args
        for low in _extremes(small, "max"):
            yield from (subtract(low, high) for high in _extremes(large, "min"))
    else:
        yield None


def _extremes(node: Node, name: str) -> list[Node]:
    if isinstance(node, Apply) and node.name == name:
        return [part for arg in node.args for part in _extremes(arg, name)]
    if isinstance(node, Apply) and node.name == "abs" and name == "max":
        return [node.args[0], multiply(Constant(-1.0), node.args[0])]
    return [node]


def _split(model: Model, parameter: Parameter, leaves: set[Scalar | Entry]) -> list[ParameterSlot]:
    entries, rows = np.arange(max((*model.shape(parameter), 1))), model.plate_of(parameter)
    named = sorted(leaf.index for leaf in leaves if isinstance(leaf, Entry) and leaf.name == parameter.name)
    if parameter.factor is None or not named or family_of(parameter.prior).joint:
        return [ParameterSlot(parameter, entries, rows)]
    groups = [np.setdiff1d(entries, named), *(np.array([index]) for index in named)]
    return [ParameterSlot(parameter, group, rows.take(group)) for group in groups if len(group)]


def _holds(slot: ParameterSlot, leaf: Scalar | Entry) -> bool:
    return slot.parameter.name == leaf.name and (isinstance(leaf, Scalar) or leaf.index in slot.entries)


def _in_order(
    slots: list[ParameterSlot], slot_of: dict[Scalar | Entry, ParameterSlot], negatives: list[Node]
) -> list[ParameterSlot]:
    """Priors' own order, but along each chain a < b < c where that allows, so that no interval comes out empty."""
    if not negatives:
        return slots
    before = {
        slot: [other for other in slots if other.parameter.name in slot.parameter.prior.parameters] for slot in slots
    }
    for negative in negatives:
        form = linear_form(negative, negative.parameters)
        signs = {c.value > 0: leaf for leaf, c in form.coefficients.items() if isinstance(c, Constant)} if form else {}
        pair = [slot for sign in (True, False) for leaf, slot in slot_of.items() if leaf == signs.get(sign)]
        if len(pair) == 2:
            # A mixture goes first, or a bound that moves would bend each of its narrow components into a ridge.
            pair.sort(key=lambda slot: not any(is_family(node, Mixture) for node in walk(slot.parameter.prior)))
            before[pair[1]].append(pair[0])
            try:
                TopologicalSorter(before).prepare()
            except CycleError:
                before[pair[1]].pop()
    return list(TopologicalSorter(before).static_order())


def _solve(negative: Node, slots: list[ParameterSlot], slot_of: dict[Scalar | Entry, ParameterSlot]) -> bool:
    """Make `negative` < 0 a bound on the last of its numbers to be placed, if it is linear in that one."""
    leaves = [node for node in walk(negative) if isinstance(node, Scalar | Entry) and node in slot_of]
    if not leaves:
        return False
    last = max(leaves, key=lambda leaf: slots.index(slot_of[leaf]))
    slot, unknown = slot_of[last], Scalar("(unknown)")
    form = linear_form(substitute(negative, {last: unknown}), {unknown.name})
    slope = form.part(unknown) if form else None
    if not form or not isinstance(slope, Constant) or not slope.value:
        return False
    if len(slot.entries) > 1 or is_discrete(slot.parameter.prior):
        return False
    (slot.upper if slope.value > 0 else slot.lower).append(multiply(Constant(-1 / slope.value), form.offset))
    return True
