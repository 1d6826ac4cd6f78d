"""The model frame: the rows of the data and then those to predict, so that lags and levels carry on into them.

Beside it stands what is computed from its columns alone: where values are missing, summaries, and a factor's levels.
"""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from itertools import compress
from math import isfinite
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.messages import Locate, Place, listed
from bayesflow.compile.unbound import (
    TURN_ENDS,
    ColumnAsText,
    Lagged,
    LookedUp,
    Missing,
    RowNumber,
    Summary,
    Within,
    describe,
    tables_in,
)
from bayesflow.data.table import Part, Table
from bayesflow.distributions import is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Column, Constant, DistributionNode, Node, walk
from bayesflow.spec.entries import InlineData, Phrase
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import number_text

_SETTLED_BY = {"and": 0.0, "multiply": 0.0, "or": 1.0}  # the value of one operand that makes the others irrelevant
_ROUNDED_ANGLE = 0.01  # a file may hold π as 3.142
Level = tuple[str, ...]  # its label in each column


class TextCodes:
    """Gives each piece of text a number, so that text is compared, lagged and grouped as numbers are."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._numbers: dict[str, int] = {}
        self._by_column: dict[object, Array] = {}

    def number(self, text: str) -> float:
        if text not in self._numbers:
            self._numbers[text] = len(self.texts)
            self.texts.append(text)
        return float(self._numbers[text])

    def column(self, table: Table, name: str) -> Array:
        levels, whole = table.levels(name), table.columns[name]
        if whole not in self._by_column:  # once for all the groups of a study
            self._by_column[whole] = np.array([*map(self.number, levels.labels), np.nan])
        return self._by_column[whole][levels.codes]


class ModelFrame:
    def __init__(self, table: Table, new_table: Table | None, words: TextCodes, study: Study) -> None:
        self.table, self.new_table, self.words, self.study = table, new_table, words, study
        self.location, self.predict_location = study.at("tables" if table.parts else "data"), study.at("predict")
        self.data_size = _size(table)
        self.size = self.data_size + (_size(new_table) if new_table else 0)
        self.new = np.arange(self.data_size, self.size)
        self.met = np.ones(self.data_size, dtype=bool)  # the rows that meet `where`, once they have been chosen
        self._columns: dict[Column, Array] = {}

    def rows_in(self, tables: Collection[str]) -> Array:
        """Which rows of the data belong to these of the study's tables. Without any, all do."""
        return self.table.rows_in(tables) if tables and self.table.columns else np.ones(self.data_size, dtype=bool)

    def rows_of(self, node: Node) -> Array:
        """Those of the table whose columns it uses."""
        return self.rows_in(tables_in(node, self.table))

    def may_have(self, column: Column) -> Array:
        """The rows on which it would be a gap to lack the column: those of the tables that have it."""
        if not self.table.parts or not self.table.columns or isinstance(column, LookedUp):
            return np.ones(self.data_size, dtype=bool)
        return self.rows_of(column) if column.args else self.table.rows_with(column.name)

    def to_predict(self, outcomes: Sequence[Node]) -> list[bool]:
        """Of several tables, the outcomes are predicted of those whose columns the new rows have, or else of all."""
        given = [*self.new_table.names, *self.new_table.constants] if self.new_table else []
        named = {part.name for name in given if (part := self.table.part_with(name))}
        found = [not named.isdisjoint(tables_in(observed, self.table)) for observed in outcomes]
        return found if any(found) else [True] * len(outcomes)

    def earlier(self, lag: Lagged, groups: Array | None) -> Array:
        """For each row, the one that the lag takes its value from, or -1. The rows to predict follow its own table."""
        if self.table.parts:
            own = [code for code, part in enumerate(self.table.parts) if part.name in tables_in(lag, self.table)]
            parts = np.r_[self.table.part_codes, np.full(len(self.new), own[0] if own else -1)]
            within = 0 if groups is None else np.unique(groups, return_inverse=True)[1] + 0 * groups
            groups = parts + (len(self.table.parts) + 1.0) * within
        return earlier_rows(self.size, lag.steps, groups)

    def column(self, column: Column) -> Array:
        """A column of the files on every row; NaN where it has no value."""
        if isinstance(column, RowNumber):
            return self._row_numbers
        if isinstance(column, LookedUp) and column not in self._columns:
            self._columns[column] = self._looked_up(column)
        if column not in self._columns:
            values = self._read(self.table, column)
            if self.new_table is not None:
                own = column.name in self.new_table.columns or column.name in self.new_table.constants
                later = self._read(self.new_table, column)
                if not own and column.name in self.table.constants:
                    later[:] = values[0]
                values = np.concatenate([values, later])
            self._columns[column] = values
        return self._columns[column]

    def _looked_up(self, column: LookedUp) -> Array:
        values, keys = self.column(column.source), [self.column(ColumnAsText(key)) for key in column.keys]
        codes = find_levels(keys, [str] * len(keys), np.arange(self.size), self.new[:0]).codes
        given = np.flatnonzero((codes[: self.data_size] >= 0) & ~np.isnan(values[: self.data_size]) & self.met)
        by_level = np.full(codes.max(initial=0) + 2, np.nan)
        by_level[codes[given[::-1]]] = values[given[::-1]]
        for row in given[by_level[codes[given]] != values[given]][:1]:
            place, factor = self.locate(row, column.source), ", ".join(column.keys)
            problem = f"{column.name} is not the same {place.words} as on the first row with its {factor}"
            remedy = (
                f"In a prior over {factor}, use only what is constant within a level; put the rest in the likelihood"
            )
            raise StudyError.at(place.location, problem, remedy)
        return np.where(np.isnan(values), by_level[codes], values)

    def missing(self, column: Column) -> Array:
        """Of a column of any kind, which need not be readable as numbers or as levels."""
        tables = [self.table] if self.new_table is None else [self.table, self.new_table]
        is_lone = any(column.name in table.constants for table in tables)
        return np.concatenate(
            [t.missing(column.name) if column.name in t.columns else np.full(_size(t), not is_lone) for t in tables]
        )

    @property
    def rows_in_file(self) -> int:
        """Before any are picked for a group."""
        return next((len(column.cells) for column in self.table.columns.values()), 0)

    @cached_property
    def _row_numbers(self) -> Array:
        """In the whole file, also within a group. The rows to predict carry on after its last."""
        own = self.table.places if self.table.columns else np.arange(self.data_size)
        new = self.new_table.rows if self.new_table and self.new_table.columns else np.arange(len(self.new))
        sizes = [part.stop - part.start for part in self.predicted_parts] or [self.rows_in_file]
        return np.concatenate([own, (np.nan if sizes[1:] else sizes[0]) + new]) + 1.0

    @property
    def predicted_parts(self) -> list[Part]:
        parts = [part for part in self.table.parts if part.stop > part.start]
        return list(compress(parts, self.to_predict([Column(part.names[0]) for part in parts])))

    def lone_outcome(self, column: Column) -> None:
        """Unlike a lone constant, an observation does not carry on into the rows to predict."""
        new = self.new_table
        if new and column.name in self.table.constants and column.name not in {*new.columns, *new.constants}:
            self.column(column)[self.data_size :] = np.nan

    def locate(self, row: int, node: Node) -> Place:
        """In data that are typed in the study, each column has its own line: that of the node's first is given."""
        table, source, location = self.table, self.study.data, self.location
        if row >= self.data_size and self.new_table is not None:
            table, source, location = self.new_table, self.study.predict, self.predict_location
            row -= self.data_size
        if table.size and table.file_of(row) != location.file:
            return Place(table.location(row), "on this row")
        for name in (leaf.name for leaf in walk(node) if isinstance(leaf, Column)):
            if name in table.columns:
                location = Location(table.file_of(row), int(table.columns[name].lines[table.rows[row]]))
                break
            if isinstance(source, InlineData) and isinstance(lone := source.entries.get(name), Phrase):
                return Place(lone.location, "here")
        return Place(location, f"in row {table.places[row] + 1}" if table.size else "here")

    def lines(self, rows: Array) -> Array:
        """Of these rows of the data: each one's line in the data file or, in typed data, its number from 1."""
        table = self.table
        if table.parts and table.size:
            typed = table.rows_in([part.name for part in table.parts if part.file == self.location.file])
            return np.where(typed, table.places + 1, table.lines)[rows]
        if table.size and table.file != self.location.file:
            return np.asarray(table.lines[rows])
        return np.asarray((table.rows[rows] if table.columns else rows) + 1)

    def locator(self, rows: Array) -> Locate:
        """For some of its rows, counted among themselves."""
        return lambda row, node: self.locate(rows[row], node)

    def _read(self, table: Table, column: Column) -> Array:
        as_text = isinstance(column, ColumnAsText)
        if column.name in table.columns:
            return self.words.column(table, column.name) if as_text else table.numbers(column.name)
        value = table.constants.get(column.name)
        if as_text and value is not None:
            value = self.words.number(value if isinstance(value, str) else number_text(value))
        return np.full(_size(table), value if isinstance(value, float) else np.nan)


def _size(table: Table) -> int:
    """Lone values with no column beside them make one row."""
    return table.size if table.columns else int(bool(table.constants))


def earlier_rows(size: int, steps: int, groups: Array | None) -> Array:
    """For each row the one that is `steps` earlier in its group, or -1."""
    origin = np.full(size, -1)
    if steps < size:
        order = np.arange(size) if groups is None else np.argsort(groups, kind="stable")
        same = slice(None) if groups is None else groups[order[steps:]] == groups[order[:-steps]]
        origin[order[steps:][same]] = order[:-steps][same]
    return origin


class Gaps:
    """On which rows of the frame an expression lacks a value.

    A gap in a column is a gap in all that uses it, except where `missing` switches that use off: in the other branch of
    an `ifelse`, beside a false condition or a factor of 0, and so on. Nothing else switches a use off, so no fixed
    parameter and no other column changes which rows are used. Gaps are traced without computing the expression, as it
    may hold summaries of rows that are yet to be chosen.

    `outcomes` lack nothing in the rows to predict, where they are simulated. `sources` are the nodes that bound columns
    came from.
    """

    def __init__(
        self, frame: ModelFrame, outcomes: Set[Node], origins: Callable[[Lagged], Array], sources: Mapping[Node, Node]
    ) -> None:
        self.frame, self.outcomes, self.origins, self.sources = frame, outcomes, origins, sources
        self.by_column = cache(self._by_column)
        self.settled = cache(self._settled)

    def anywhere(self, node: Node) -> Array:
        return reduce(np.logical_or, self.by_column(node).values(), np.zeros(self.frame.size, dtype=bool))

    def switched_off(self, node: Node) -> dict[Node, Array]:
        """The parts of the node that `missing` may switch off, each with the rows on which it does."""
        switches: list[tuple[Node, Any]] = []
        if is_family(node, Mixture):
            weights, distributions = (arg.args for arg in node.args)
            switches = [
                (distribution, self._known(weight) == 0)
                for weight, distribution in zip(weights, distributions, strict=True)
            ]
        elif isinstance(node, Apply) and node.name == "ifelse" and (test := self.settled(node.args[0])) is not None:
            switches = [(node.args[0], False), (node.args[1], test == 0), (node.args[2], test == 1)]
        elif isinstance(node, Apply) and node.name in _SETTLED_BY and (value := self.settled(node)) is not None:
            switches = [(arg, value == _SETTLED_BY[node.name]) for arg in node.args]
        off: dict[Node, Array] = {}
        for part, rows in switches if any(np.ndim(rows) for _, rows in switches) else ():
            off[part] = off.get(part, np.ones(self.frame.size, dtype=bool)) & rows
        return off

    def parts(self, node: Node) -> list[tuple[Node, Array | None]]:
        """What the node is made of, each with the rows on which it is switched off, if it ever is."""
        off = self.switched_off(node)
        is_mixture = isinstance(node, DistributionNode) and bool(off)
        return [(part, off.get(part)) for part in ((node.args[0], *off) if is_mixture else node.args)]

    def _by_column(self, node: Node) -> dict[Column, Array]:
        """The columns and lags that it needs, each with the rows on which it needs them in vain."""
        node = self.sources.get(node, node)
        found: dict[Column, Array] = {}
        if isinstance(node, Lagged):
            found[node] = np.append(self.anywhere(node.args[0]), True)[self.origins(node)]
        elif isinstance(node, Within):
            own = np.pad(self.frame.rows_in(node.tables), (0, len(self.frame.new)))
            found = {column: rows & own for column, rows in self.by_column(node.args[0]).items()}
        elif isinstance(node, Column) and not node.args:
            found[node] = np.isnan(self.frame.column(node))
        elif node.by_row and not isinstance(node, Missing):
            for part, off in self.parts(node):
                for column, rows in self.by_column(part).items():
                    rows = rows if off is None else rows & ~off
                    found[column] = found[column] | rows if column in found else rows
        return {column: self._in_data(node, rows) for column, rows in found.items() if rows.any()}

    def _in_data(self, node: Node, rows: Array) -> Array:
        return rows & (np.arange(self.frame.size) < self.frame.data_size) if node in self.outcomes else rows

    def _settled(self, node: Node) -> Array | None:
        """The node's value where that follows from `missing` alone, and NaN elsewhere. None if it never asks."""
        node = self.sources.get(node, node)
        if isinstance(node, Missing):
            asked = node.args[0]
            rows = self._in_data(asked, self.frame.missing(asked)) if type(asked) is Column else self.anywhere(asked)
            return rows.astype(float)
        if not node.by_row or not isinstance(node, Apply | Lagged):
            return None
        if all(self.settled(arg) is None for arg in node.args):
            return None
        values = list(map(self._known, node.args))
        if isinstance(node, Lagged):
            return np.append(values[0] + np.zeros(self.frame.size), np.nan)[self.origins(node)]
        value = np.asarray(FUNCTIONS[node.name].compute(*values))
        if (settling := _SETTLED_BY.get(node.name)) is not None:
            value = np.where(reduce(np.logical_or, (operand == settling for operand in values)), settling, value)
        return value

    def _known(self, node: Node) -> Any:
        value = self.settled(node)
        return np.float64(node.value if isinstance(node, Constant) else np.nan) if value is None else value


def summarise(summary: Summary, values: Array, counts: Array | None) -> float:
    """A row counts as often as it was observed."""
    name, location, subject = summary.name, summary.location, describe(summary.args[0])
    if name in TURN_ENDS:
        return _turn(values, subject, location)[TURN_ENDS.index(name)]
    if not len(values):
        raise StudyError.at(location, f"there are no data to summarise {subject} over", "Write a number instead")
    if name == "common":
        if values.min() < values.max():
            problem = f"this is the prior of one number, but it uses {subject}, which differs from row to row"
            raise StudyError.at(location, problem, "Use a summary, or give the parameter levels, as in u[group]")
        return float(values[0])
    order = np.argsort(values)  # so that the rounding of sums does not depend on the order of the rows
    values, weights = values[order], np.ones(len(values)) if counts is None else counts[order]
    total, size = float((weights * values).sum()), float(weights.sum())
    if name in ("sum", "mean"):
        return total / size if name == "mean" else total
    if name == "median":
        middle = np.searchsorted(np.cumsum(weights), [(size + 1) // 2, size // 2 + 1])
        return float(values[middle].mean())
    if size < 2:
        raise StudyError.at(location, f"{subject} has no sd, as there is only one row", "Write a number instead")
    if values[0] < values[-1]:
        return float(np.sqrt((weights * (values - total / size) ** 2).sum() / (size - 1)))
    if name == "spread":
        problem = f"{subject} is the same on every row used, so it cannot be standardized"
        raise StudyError.at(location, problem, "Leave it out of the model")
    return 0.0


def _turn(angles: Array, subject: str, location: Location) -> tuple[float, float]:
    low, high = (float(angles.min()), float(angles.max())) if len(angles) else (0.0, 0.0)
    if high - low > 2 * np.pi + _ROUNDED_ANGLE:
        problem = f"{subject} runs from {low:.4g} to {high:.4g}, but angles in radians lie within one turn of 2 * pi"
        remedy = f"Make the outcome a define: {subject} * pi / 180 for degrees, or mod({subject}, 2 * pi) for radians"
        raise StudyError.at(location, problem, remedy)
    usual = (
        start for start in (-np.pi, 0.0) if start - _ROUNDED_ANGLE < low <= high < start + 2 * np.pi + _ROUNDED_ANGLE
    )
    start = next(usual, (low + high) / 2 - np.pi)
    return min(start, low), max(start + 2 * np.pi, high)


@dataclass(frozen=True, eq=False)
class FactorLevels:
    """The levels of a factor, in an order that does not depend on that of the rows."""

    levels: list[Level]  # those of the rows used, then those that only rows to predict have
    own: int  # how many the rows used have
    codes: Array  # for each row of the frame; -1 where it is not used or has no level
    first: Array  # for each level, a row that has it

    def labels(self, separator: str = ", ") -> tuple[str, ...]:
        return tuple(separator.join(level) for level in self.levels)

    @cached_property
    def _positions(self) -> dict[Level, int]:
        return {level: position for position, level in enumerate(self.levels[: self.own])}

    def position(self, level: Level, factor: str, location: Location) -> int:
        if level in self._positions:
            return self._positions[level]
        alike = [i for known, i in self._positions.items() if _meanings(known) == _meanings(level)]
        if len(alike) == 1:  # 2 for 2.0
            return alike[0]
        label, known = ", ".join(level), self.labels()[: self.own]
        remedy = did_you_mean(label, known[:1000], f"Its levels are {listed(known)}")
        raise StudyError.at(location, f"{factor} has no level {label} in the rows used", remedy)


def find_levels(
    columns: Sequence[Array], names: Sequence[Callable[[float], str]], used: Array, new: Array
) -> FactorLevels:
    """`names` give the label of each column's values."""
    rows = np.concatenate([used, new])
    known = ~np.any([np.isnan(column[rows]) for column in columns], axis=0)
    rows = rows[known]
    combined = np.zeros(len(rows), dtype=np.intp)
    for column in columns:
        values, codes = np.unique(column[rows], return_inverse=True)
        _, first, combined = np.unique(combined * len(values) + codes, return_index=True, return_inverse=True)
    labels = [map(name, column[rows[first]].tolist()) for column, name in zip(columns, names, strict=True)]
    levels = list(zip(*labels, strict=True))
    is_new = (first >= known[: len(used)].sum()).tolist()
    order = sorted(range(len(levels)), key=lambda i: (is_new[i], _meanings(levels[i]), levels[i]))
    codes = np.full(len(columns[0]), -1)
    codes[rows] = np.argsort(order)[combined] if order else -1
    return FactorLevels([levels[i] for i in order], is_new.count(False), codes, rows[first[order]])


def _meanings(level: Level) -> list[tuple[int, float, str]]:
    """Numbers come first, by size; then words."""
    return [(1, 0.0, label) if (number := _number(label)) is None else (0, number, "") for label in level]


def _number(label: str) -> float | None:
    try:
        return number if isfinite(number := float(label)) else None
    except ValueError:
        return None
