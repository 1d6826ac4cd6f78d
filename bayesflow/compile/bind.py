"""Replace what stands for a fact about the data by a constant or a plain column."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.calls import Requirement
from bayesflow.compile.matrix_rows import in_matrix
from bayesflow.compile.model_frame import FactorLevels, Gaps, ModelFrame, find_levels, summarise
from bayesflow.compile.unbound import (
    AtLevel,
    CensoringFlag,
    Coded,
    ColumnAsText,
    InMatrix,
    Lagged,
    LevelNumber,
    LookedUp,
    Matches,
    Missing,
    QuotedText,
    RowKey,
    RowNumber,
    Summary,
    UnboundFormula,
    UnboundModel,
    Within,
    describe,
    row_parts,
    uncoded,
)
from bayesflow.compile.validate.arguments import UNDEFINED, is_not_binary, unchecked_conditions
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Apply, Column, Constant, Entry, Gather, Node, Scalar, apply, substitute, walk
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Variable
from bayesflow.model.plate import Plate
from bayesflow.spec.syntax import number_text


@dataclass(frozen=True, eq=False)
class RowsUsed:
    """The rows of a model frame that some outcome uses."""

    used: Array
    by_outcome: Mapping[Node, Array]  # by what is observed; `used` itself for an outcome that has them all
    asks_missing: bool  # so an outcome's own rows may have gaps, in columns that they do not use
    counts: Array | None = None  # how many times each was observed
    batches: Array | None = None  # the sequential step of each, from 1
    levels: dict[object, FactorLevels] = field(default_factory=dict)  # those that have been found so far
    where: tuple[RowKey, Array] | None = None  # that key, and the rows that are not known to fail it

    @cached_property
    def span(self) -> slice | Array:
        """A slice if it can be, so that all models share the memory of a column."""
        used = self.used
        return slice(used[0], used[-1] + 1) if len(used) and used[-1] - used[0] == len(used) - 1 else used


class Binder:
    """For one model. Its `columns` hold a value for every row of the frame."""

    def __init__(self, frame: ModelFrame, chosen: RowsUsed, model: UnboundModel | UnboundFormula | None = None) -> None:
        self.frame, self.chosen, self.model = frame, chosen, model
        self.factors = model.factors if model else {}
        self.columns: dict[str, Array] = {}
        self.variables: dict[str, Variable] = {}  # what those of them that a study could name stand for
        self._bound: dict[Node, Node] = {}
        self._sources: dict[Node, Node] = {}  # of the bound columns
        self._optional: set[Node] = set()  # those of them that `missing` may switch off
        # For a factor that states use: the further rows that give it levels, and those that only predictions need.
        self.also_at: dict[str, tuple[Array, Array]] = {}
        # Without data, the levels are those of the rows to predict.
        self.level_rows = chosen.used if frame.data_size else frame.new

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.frame, self.chosen.by_outcome.keys(), self.origins, self._sources)

    @cached_property
    def predicted(self) -> frozenset[str]:
        """The outcomes that the new rows ask for."""
        responses = self.model.responses if self.model else []
        chosen = self.frame.to_predict([own.observed for own in responses])
        return frozenset(own.name for own, is_chosen in zip(responses, chosen, strict=True) if is_chosen)

    def __call__(self, node: Node) -> Any:
        if isinstance(node, Constant | Scalar | Entry | Gather):
            return node
        bound = self._bound.get(node)
        if bound is None:
            bound = self._bound[node] = self._bind(node)
        return bound

    def add(self, name: str, values: Array) -> Column:
        self.columns[name] = values
        self._bound[Column(name)] = column = Column(name)
        return column

    def requirements(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [replace(r, node=self(r.node)) for r in requirements]

    def rows(self, index: Array, *bound: Node) -> Plate:
        """These rows of the frame, with the columns and factors that the nodes use."""
        leaves = _row_leaves(bound)
        part = self.chosen.span if index is self.chosen.used else index
        columns = {leaf.name: self._filled(leaf)[part] for leaf in leaves if isinstance(leaf, Column)}
        codes = {leaf.factor: self.levels(leaf.factor).codes[part] for leaf in leaves if isinstance(leaf, Gather)}
        if self.chosen.asks_missing:
            codes = {factor: np.maximum(own, 0) for factor, own in codes.items()}
        return Plate(len(index), columns, codes)

    def _filled(self, column: Column) -> Array:
        """Where a gap is switched off, any value will do, and an ordinary one spares all later steps a NaN."""
        values = self.columns[column.name]
        if column not in self._optional:
            return values
        known = np.sort(values[self.chosen.used][~np.isnan(values[self.chosen.used])])
        return np.where(self.gaps.anywhere(column), known[len(known) // 2] if len(known) else 1.0, values)

    def with_value(self, node: Node, index: Array) -> Array:
        """False where the node has a gap, as it may on another outcome's rows or where `missing` switches it off."""
        if self.chosen.asks_missing or len(self.chosen.by_outcome) > 1 or self.frame.table.parts:
            return ~self.gaps.anywhere(node)[index]
        return np.ones(len(index), dtype=bool)

    def rows_of_factor(self, factor: str) -> Array:
        """The rows that give it its levels: those of the outcomes that use it."""
        responses = self.model.responses if self.model else []
        rows = self._union([own.observed for own in responses if factor in own.factors], self.level_rows)
        return np.r_[rows, np.setdiff1d(self.also_at[factor][0], rows)] if factor in self.also_at else rows

    def _rows_using(self, node: Node) -> Array:
        """Those of the outcomes whose distributions hold this node."""
        return self._union([observed for observed, nodes in self._graphs.items() if node in nodes], self.chosen.used)

    @cached_property
    def _graphs(self) -> dict[Node, set[Node]]:
        outcomes = self.model.outcomes if isinstance(self.model, UnboundModel) else ()
        return {
            uncoded(own.observed): set(walk(own.observed, own.distribution)) for own in outcomes if len(outcomes) > 1
        }

    def _union(self, outcomes: list[Node], every: Array) -> Array:
        rows = [self.chosen.by_outcome[observed] for observed in outcomes]
        return every if not rows or any(own is self.chosen.used for own in rows) else np.unique(np.concatenate(rows))

    def values(self, node: Node, index: Array) -> Array:
        """Of a node of data alone, on these rows. NaN where a value is missing: no function is asked about those."""
        bound = self(node)
        if isinstance(bound, Column):
            return self.columns[bound.name][index]
        values, known = np.full(len(index), np.nan), self.with_value(node, index)
        values[known] = self.computed(bound, index[known])
        return values

    def computed(self, bound: Node, index: Array) -> Array:
        rows, values = self.rows(index, bound), np.full(len(index), np.nan)
        known = np.flatnonzero(~np.isnan(sum(rows.columns.values(), np.zeros(len(index)))))
        if len(known):
            values[known] = Evaluator(rows.take(known), {})(bound)
        return values

    def finite(self, node: Node, index: Array) -> Array:
        values = self.values(node, index)
        if not np.isfinite(values).all():
            place = self.frame.locate(index[np.argmin(np.isfinite(values))], node)
            raise StudyError.at(place.location, f"{place.words}, {describe(node)} is not a finite number", UNDEFINED)
        return values

    def everywhere(self, node: Node) -> Array:
        return self.values(node, np.arange(self.frame.size))

    def origins(self, lag: Lagged) -> Array:
        groups = self.everywhere(lag.args[1]) if len(lag.args) > 1 else None
        return self.frame.earlier(lag, groups)

    def levels(self, factor: str) -> FactorLevels:
        nodes, rows = self.factors[factor], self.rows_of_factor(factor)
        key: object = nodes, None if rows is self.level_rows else rows.tobytes()
        later = self.also_at[factor][1] if factor in self.also_at else rows[:0]
        if (key := (key, later.tobytes())) not in self.chosen.levels:
            for node in nodes if self.frame.data_size else ():
                known = self.with_value(node, rows)
                self.finite(node, rows[known] if known.any() else rows)
            columns, names = [self.everywhere(node) for node in nodes], [self.namer(node) for node in nodes]
            new = self.frame.new if self.frame.data_size else self.frame.new[:0]
            self.chosen.levels[key] = find_levels(columns, names, rows, np.r_[later, new])
        return self.chosen.levels[key]

    def by_level(self, bound: Node, factor: str, index: Array, location: Location) -> dict[Node, Array]:
        """The value at each level of each part that differs by row: for a gather, its own level. Checked on `index`."""
        levels, found = self.levels(factor), {}
        index = index[levels.codes[index] >= 0]
        for part in row_parts(bound):
            values = self.levels(part.factor).codes if isinstance(part, Gather) else self.everywhere(part)
            found[part] = values[levels.first] if isinstance(part, Gather) else self.computed(part, levels.first)
            expected = found[part][levels.codes[index]]
            given = values[index] >= 0 if isinstance(part, Gather) else ~np.isnan(values[index])
            differs = given & ~np.isclose(values[index], expected, rtol=1e-12, atol=0)
            if differs.any():
                row = index[np.argmax(differs)]
                what = part.factor if isinstance(part, Gather) else describe(part)
                label = levels.labels()[levels.codes[row]]
                problem = f"{what} is not the same on all rows with {factor} {label}"
                remedy = f"Use only what is constant within a level of {factor}; put the rest in the likelihood"
                if isinstance(part, Gather):
                    remedy = f"If {factor} is numbered anew within each {what}, write [{what}, {factor}] for its levels"
                raise StudyError.at(location, problem, remedy)
        return found

    def _bind(self, node: Node) -> Node:
        match node:
            case QuotedText():
                return Constant(self.frame.words.number(node.name))
            case Summary():
                rows = self.level_rows if node.name == "common" else self.chosen.used
                counts, own = self.chosen.counts, self.frame.rows_of(node.args[0])
                if self.frame.table.parts and not own[rows].any():  # of a table that has no outcome
                    rows, counts = np.flatnonzero(own & self.frame.met), None
                known = self.with_value(node.args[0], rows)
                values = self.finite(node.args[0], rows[known])
                return Constant(summarise(node, values, None if counts is None else counts[known]))
            case AtLevel():
                levels, bound = self.levels(node.name), self(node.args[0])
                position = levels.position(node.level, node.name, node.location)
                rows = self.level_rows[levels.codes[self.level_rows] == position]
                return at_level(bound, self.by_level(bound, node.name, rows, node.location), position)
            case Column():
                return self._column(node)
            case Apply():
                for condition in unchecked_conditions(node.name, node.args):
                    self._check_condition(condition, node.name)
        args = tuple(map(self, node.args))
        if self.chosen.asks_missing and node.by_row:
            self._optional.update(_row_leaves(tuple(map(self, self.gaps.switched_off(node)))))
        return node if args == node.args else node.with_args(args)

    def _check_condition(self, condition: Node, taker: str) -> None:
        rows = np.concatenate([self._rows_using(condition), self.frame.new])
        values = self.values(condition, rows)
        if len(odd := np.flatnonzero(is_not_binary(values))):
            place, text = self.frame.locate(rows[odd[0]], condition), describe(condition)
            problem = f"{taker} takes {text} as a condition, but it is {number_text(values[odd[0]])} {place.words}"
            raise StudyError.at(place.location, problem, f"Compare it with something, as in {text} == 1 or {text} > 0")

    def _column(self, node: Column) -> Column:
        if isinstance(node, Lagged):
            values = np.append(self.everywhere(node.args[0]), np.nan)[self.origins(node)]
        elif isinstance(node, Matches):
            values = self.everywhere(apply("equal", *node.args))
        elif isinstance(node, Within):
            values, rows = np.ones(self.frame.size), np.flatnonzero(self.frame.rows_in(node.tables))
            values[rows] = self.values(node.args[0], rows)
        elif isinstance(node, Coded):
            words = self.everywhere(node.args[0])
            values = 0 * words + sum(
                code * (words == self.frame.words.number(own)) for code, own in enumerate(node.levels, 1)
            )
        elif isinstance(node, Missing):
            values = np.asarray(self.gaps.settled(node))
        elif isinstance(node, LevelNumber):
            key = node.args[0]
            levels = find_levels([self.everywhere(key)], [self.namer(key)], self.chosen.used, self.frame.new)
            values = np.where(levels.codes < 0, np.nan, levels.codes)
        elif isinstance(node, InMatrix):
            rows, key = np.concatenate([self._rows_using(node), self.frame.new]), node.args[0]
            values = in_matrix(node, self.everywhere(key), self.namer(key), rows, self.frame)
        elif isinstance(node, CensoringFlag):
            values, rows = np.zeros(self.frame.size), self._rows_using(node)
            values[rows] = (self.finite if node.is_condition else self.values)(node.args[0], rows)
        else:
            values = self.frame.column(node)
        name = (
            f"`text {node.name}" if isinstance(node, ColumnAsText) else "`row" if type(node) is RowNumber else node.name
        )
        if (node.args or isinstance(node, LookedUp)) and (name in self.columns or name in self.frame.table.columns):
            name += f" {node.digest.hex()[:12]}"
        self._sources[Column(name)] = node
        if isinstance(node, Matches):
            column, text = sorted(node.args, key=lambda arg: isinstance(arg, QuotedText))
            if isinstance(text, QuotedText):
                self.variables[name] = Variable(describe(column), text.name)
            else:
                self.variables[name] = Variable(node.name, condition=True)
        elif isinstance(node, LevelNumber):
            self.variables[name] = Variable(describe(node), labels=levels.labels())
        elif not isinstance(node, ColumnAsText | RowNumber | InMatrix):
            self.variables[name] = Variable(node.name)
        return self.add(name, values)

    def namer(self, node: Node) -> Callable[[float], str]:
        while isinstance(node, Lagged | LookedUp):
            node = node.args[0] if isinstance(node, Lagged) else node.source
        return (lambda value: self.frame.words.texts[int(value)]) if isinstance(node, ColumnAsText) else number_text


def at_level(bound: Node, parts: dict[Node, Array], position: int) -> Node:
    """The node at one level, given what `Binder.by_level` found."""

    def there(part: Node, values: Array) -> Node:
        return (
            Entry(part.name, int(values[position])) if isinstance(part, Gather) else Constant(float(values[position]))
        )

    return substitute(bound, {part: there(part, values) for part, values in parts.items()})


def _row_leaves(roots: tuple[Node, ...]) -> dict[Node, None]:
    """The columns and gathers of bound nodes, in the order in which they were written."""
    found: dict[Node, None] = {}
    seen, waiting = set(), list(reversed(roots))
    while waiting:
        node = waiting.pop()
        if node.by_row and not node.args:
            found[node] = None
        elif node.by_row and id(node) not in seen:
            seen.add(id(node))
            waiting += reversed(node.args)
    return found
