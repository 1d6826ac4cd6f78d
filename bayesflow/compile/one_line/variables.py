"""The values of expressions of data on the rows that meet `where`, before there is any model to bind them."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder, RowsUsed
from bayesflow.compile.context import Context
from bayesflow.compile.entries import Entries, mentioned
from bayesflow.compile.expressions import constant_value
from bayesflow.compile.model_frame import ModelFrame, TextCodes
from bayesflow.compile.scope import Scope
from bayesflow.compile.unbound import ColumnAsText, constant_folder
from bayesflow.compile.user_functions import UserFunction
from bayesflow.data.levels import ColumnLevels, factorised
from bayesflow.data.table import Table
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.nodes import Node
from bayesflow.spec.entries import Phrase
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import Expression, Name, Number, Syntax, Text, name_text, number_text


class Grouping(NamedTuple):
    levels: ColumnLevels  # in the order in which the rows first have them
    values: tuple[Syntax, ...]  # with which a study would compare it, to pick each level


class Variables:
    """Of the whole table or, through `within`, of one group. Raises StudyError for an expression that is wrong."""

    def __init__(self, study: Study, table: Table, functions: Mapping[str, Callable[..., Any]]) -> None:
        own = {name: UserFunction.of(name, function) for name, function in functions.items()}
        entries = Entries("", study.location, study.define, takes_priors=False)
        self.study, self.scope = study, Scope(Context(study, table, None, own, {}), entries)
        self.words = TextCodes()
        self._bind(table)

    def within(self, table: Table) -> "Variables":
        other = copy(self)
        other._bind(table)
        return other

    def _bind(self, table: Table) -> None:
        frame = ModelFrame(table, None, self.words, self.study)
        self.table, self.binder = table, Binder(frame, RowsUsed(np.arange(frame.data_size), {}, asks_missing=True))
        self.wanted = np.ones(frame.data_size, dtype=bool)
        if self.study.where:
            self.wanted = np.abs(self._values(self._node(self.study.where))) > 0
            if self.wanted.any():  # summaries are of these rows
                self.binder = Binder(frame, RowsUsed(np.flatnonzero(self.wanted), {}, asks_missing=True))

    def constant(self, entry: Expression) -> float | None:
        """None if it differs from row to row."""
        return constant_value(self._node(entry))

    def is_text(self, entry: Expression) -> bool:
        return isinstance(entry.tree, Name) and self.scope.context.is_text(entry.tree.name)

    def numbers(self, entry: Expression) -> Array:
        """NaN where a row lacks it, or fails `where`."""
        return np.where(self.wanted, self._values(self._node(entry)), np.nan)

    def measurements(self, entry: Expression) -> Array:
        """As `numbers`, where yes and no would not do for a file's own codes."""
        self.scope.translator(entry.location).not_recoded(self._node(entry))
        return self.numbers(entry)

    def gaps(self, entry: Expression) -> Array:
        """The rows that lack one of its columns. On others it may still be undefined, which is a mistake."""
        return self.binder.gaps.anywhere(self._node(entry))

    def counts(self) -> Array:
        frequency = self.study.frequency
        return self.numbers(as_expression(frequency)) if frequency else np.where(self.wanted, 1.0, np.nan)

    def grouping(self, entry: Expression) -> Grouping:
        node = self._node(entry, self.scope.translator(entry.location).grouping)
        values = self._values(node)
        known = self.wanted & ~np.isnan(values)
        distinct, positions = factorised(values[known].tolist())
        codes = np.full(len(values), -1)
        codes[known] = positions
        if isinstance(node, ColumnAsText):
            labels = tuple(self.words.texts[int(value)] for value in distinct)
            return Grouping(ColumnLevels(labels, codes), tuple(map(Text, labels)))
        return Grouping(ColumnLevels(tuple(map(number_text, distinct)), codes), tuple(map(Number, distinct)))

    def _node(self, entry: Expression, translate: Callable[[Syntax], Node] | None = None) -> Node:
        mistakes = Mistakes()
        try:
            return constant_folder()((translate or self.scope.translator(entry.location).number)(entry.tree))
        except StudyError as error:
            mistakes.found += [*error.mistakes, *self.scope.mistakes_in(self.scope.reached(mentioned([entry])))]
        raise StudyError(*mistakes.found)

    def _values(self, node: Node) -> Array:
        with np.errstate(all="ignore"):
            return self.binder.everywhere(node)


def as_expression(name: Phrase) -> Expression:
    return Expression(Name(name.text), name_text(name.text), name.location)
