"""Parameters that are written one by one, gathered into arrays.

Two hundred coefficients with alike priors become one parameter with 200 levels, so that a density takes a few
operations on arrays instead of hundreds. The packed model has the same evidence, and the same posterior under other
names.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import cast

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.nodes import (
    ZERO,
    Apply,
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    multiply,
    rewrite,
    walk,
)
from bayesflow.inference.prior import constrained_part
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Factor, Model, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import leaf_of


@dataclass(frozen=True)
class Packed:
    model: Model
    original: Model
    entries: dict[str, Entry]  # where each packed parameter went
    scales: dict[str, Node]  # by which parameters were multiplied to centre them

    @cached_property
    def size(self) -> int:
        return len(self._columns)

    @cached_property
    def _columns(self) -> Array:
        starts = dict(_starts(self.model))
        starts |= {name: starts[entry.name] + entry.index for name, entry in self.entries.items()}
        shapes = {parameter.name: self.original.shape(parameter) for parameter in self.original.parameters}
        return np.concatenate([starts[name] + np.arange(prod(shape)) for name, shape in shapes.items()])

    def flattened(self, values: Values) -> Array:
        """From draws of the packed model to a row for each, with the original's parameters in their order."""
        rows = np.column_stack([values[p.name].reshape(len(values[p.name]), -1) for p in self.model.parameters])
        rows = rows.take(self._columns, axis=1)
        if self.scales:
            declared = unflattened(self.original, rows)
            for parameter, (name, start) in zip(self.original.parameters, _starts(self.original), strict=True):
                if name in self.scales:
                    plate = with_own_levels(self.original, parameter)
                    rows[:, start : start + plate.size] /= Evaluator(plate, declared)(self.scales[name])
        return rows


def unflattened(model: Model, rows: Array) -> Values:
    shapes = [model.shape(parameter) for parameter in model.parameters]
    columns = np.asfortranarray(rows)  # so that each parameter's draws lie together
    return {
        name: columns[:, start : start + prod(shape)].reshape(len(rows), *shape)
        for (name, start), shape in zip(_starts(model), shapes, strict=True)
    }


def with_own_levels(model: Model, parameter: Parameter) -> Plate:
    """The rows of its prior, on which it can be used itself."""
    rows = model.plate_of(parameter)
    return replace(rows, codes={**rows.codes, parameter.factor: np.arange(rows.size)}) if parameter.factor else rows


@lru_cache(maxsize=4)
def pack(original: Model, fewest: int) -> Packed:
    """With each group of at least so many alike parameters as one."""
    model, scales = _centred(original)
    groups = _groups(model, fewest)
    # A backtick is in no name that a study can use.
    names = {key: f"`like {own[0].name}" for key, own in groups.items() if len(own) > 1}
    entries = {p.name: Entry(name, index) for key, name in names.items() for index, p in enumerate(groups[key])}
    done: dict[Node, Node] = {}

    def rule(node: Node) -> Node | None:
        return entries.get(node.name) if isinstance(node, Scalar) else None

    def renamed(node: Node) -> DistributionNode:
        return cast(DistributionNode, rewrite(node, rule, done))

    parameters, factors = [], dict(model.factors)
    for key, own in groups.items():
        priors = [renamed(parameter.prior) for parameter in own]
        if key not in names:
            parameters.append(replace(own[0], prior=priors[0]))
            continue
        columns: dict[str, Array] = {}
        codes = {names[key]: np.arange(len(own))}
        prior = cast(DistributionNode, _stacked(priors, columns, codes))
        factors[names[key]] = Factor(tuple(parameter.name for parameter in own), Plate(len(own), columns, codes))
        parameters.append(Parameter(names[key], prior, own[0].location, names[key]))
    outcomes = tuple(replace(outcome, distribution=renamed(outcome.distribution)) for outcome in model.outcomes)
    return Packed(
        Model(model.location, tuple(parameters), outcomes, factors, model.constraints), original, entries, scales
    )


def _groups(model: Model, fewest: int) -> dict[Hashable, list[Parameter]]:
    """Parameters that constraints reach stay alone, and so do those whose priors use themselves."""
    alone = {parameter.name for parameter in constrained_part(model).parameters}
    alone |= {own.name for own in model.parameters if model.shape(own) or family_of(own.prior).kind == "own"}
    while True:  # the children of a group that is too small have different parents, so theirs fall apart too
        groups: dict[Hashable, list[Parameter]] = {}
        group_of: dict[str, Hashable] = {}
        for parameter in model.parameters:
            key = parameter.name if parameter.name in alone else _pattern(parameter.prior, group_of)
            groups.setdefault(key, []).append(parameter)
            group_of[parameter.name] = groups[key][0].name
        if not (few := {parameter.name for own in groups.values() if 1 < len(own) < fewest for parameter in own}):
            return groups
        alone |= few


def _starts(model: Model) -> Iterator[tuple[str, int]]:
    start = 0
    for parameter in model.parameters:
        yield parameter.name, start
        start += prod(model.shape(parameter))


def _pattern(node: Node, group_of: dict[str, Hashable]) -> Hashable:
    """What priors must share to be packed: all but their finite numbers, and which of a group's parameters they use."""
    if isinstance(node, Constant):
        return "number" if np.isfinite(node.value) else node.value
    if isinstance(node, Scalar):
        return "one of", group_of[node.name]
    if isinstance(node, Entry):
        return "entry of", node.name
    return type(node).__name__, node.label, *(_pattern(arg, group_of) for arg in node.args)


def _stacked(nodes: Sequence[Node], columns: dict[str, Array], codes: dict[str, Array]) -> Node:
    """One node that is each of these in turn, on a plate that gains the columns and codes that it needs."""
    first = nodes[0]
    if all(node == first for node in nodes):
        return first
    name = f"`part {len(columns) + len(codes)}"
    if isinstance(first, Constant):
        columns[name] = np.array([cast(Constant, node).value for node in nodes])
        return Column(name)
    if isinstance(first, Entry):
        codes[name] = np.array([cast(Entry, node).index for node in nodes])
        return Gather(first.name, name)
    return first.with_args(tuple(_stacked(own, columns, codes) for own in zip(*(n.args for n in nodes), strict=True)))


def _centred(model: Model) -> tuple[Model, dict[str, Node]]:
    """Where a normal z is only ever used as z × scales, the model in terms of that product, and each one's scales.

    The evidence is the same. Both spellings of a hierarchy then take the coordinates that suit the data.
    """
    roots = [*(own.distribution for own in model.outcomes), *(own.prior for own in model.parameters)]
    users: dict[str, list[Node]] = {}
    for node in walk(*roots):
        for arg in node.args:
            if isinstance(arg, Scalar | Entry | Gather):
                users.setdefault(arg.name, []).append(node)
    tied = {name for own in model.parameters for name in own.prior.parameters}
    tied |= {name for own in model.constraints for name in own.condition.parameters}
    positive = {leaf_of(p): p for p in model.parameters if family_of(p.prior).kind == "positive"}
    scales: dict[str, Node] = {}
    products: dict[Node, Node] = {}
    for parameter in model.parameters:
        family, leaf, own = family_of(parameter.prior), leaf_of(parameter), users.get(parameter.name, [])
        if not (family.gaussian and not family.on and parameter.prior.args[0] == ZERO and own):
            continue
        if parameter.name in tied or not all(_is_product(node, leaf) for node in own):
            continue
        factors = [
            arg
            for arg in own[0].args
            if arg in positive and positive[arg].factor in (None, parameter.factor)
            if all(node.args.count(arg) == 1 for node in own)
        ]
        if factors and products.keys().isdisjoint(own):
            scales[parameter.name] = multiply(*factors)
            products |= {node: multiply(*(arg for arg in node.args if arg not in factors)) for node in own}
    if not scales:
        return model, {}

    def rule(node: Node) -> Node | None:
        return rewrite(products[node], rule) if node in products else None

    moved = [
        replace(p, prior=DistributionNode(p.prior.name, (ZERO, multiply(p.prior.args[1], scales[p.name]))))
        for p in model.parameters
        if p.name in scales
    ]
    outcomes = tuple(replace(own, distribution=own.distribution.rewritten(rule)) for own in model.outcomes)
    others = tuple(parameter for parameter in model.parameters if parameter.name not in scales)
    levels = {p.factor: replace(model.factors[p.factor], rows=with_own_levels(model, p)) for p in moved if p.factor}
    return replace(model, parameters=(*others, *moved), outcomes=outcomes, factors={**model.factors, **levels}), scales


def _is_product(node: Node, leaf: Node) -> bool:
    """Whether it has the leaf as a factor, once, and no other entry of that parameter."""
    own = [arg for arg in node.args if arg.parameters & leaf.parameters]
    return isinstance(node, Apply) and node.name == "multiply" and own == [leaf]
