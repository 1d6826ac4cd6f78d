"""What all the models of a study have in common while their names are resolved: the columns, and their kinds.

A date, a time or a duration in quotes becomes a number, on the scale of the column that it stands beside.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesflow.compile.entries import mentioned, reached
from bayesflow.compile.messages import listed
from bayesflow.compile.shared_keys import with_single_names
from bayesflow.compile.unbound import NamedConstant, QuotedText, describe
from bayesflow.compile.user_functions import UserFunction
from bayesflow.data.table import Table
from bayesflow.data.times import days
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Column, Node, walk
from bayesflow.spec import limits
from bayesflow.spec.study import ModelSpec, Study
from bayesflow.spec.syntax import NUMBERS, name_text

_EQUALITIES = ("==", "!=")
_EXAMPLES = {"date": '"2024-01-31"', "time": '"08:30"', "duration": '"1:02:30"'}


@dataclass(eq=False)
class Context:
    study: Study
    table: Table
    new_table: Table | None
    functions: Mapping[str, UserFunction]
    constants: Mapping[str, float]  # values that replace those of constants in `define`
    operations: int = 0

    def __post_init__(self) -> None:
        self.study = with_single_names(self.study, {*self.table.names, *self.table.constants})

    def spend(self, operations: int) -> None:
        self.operations += operations
        limits.STUDY_OPERATIONS.check(self.operations, self.study.location)

    @property
    def sections(self) -> list[Study | ModelSpec]:
        return [self.study, *self.study.models.values()]

    @property
    def has_data(self) -> bool:
        return bool(self.table.names or self.table.constants)

    @cached_property
    def named_table(self) -> Table:
        """The table that says which columns there are: in a study without data, the rows to predict."""
        return self.table if self.has_data or self.new_table is None else self.new_table

    @cached_property
    def columns(self) -> frozenset[str]:
        if self.has_data:
            return frozenset(self.table.names)
        # Without data, the outcomes and all that they are defined from are columns that have no rows.
        study, parts = self.study, self.sections
        outcomes = {name for part in parts for name in part.likelihood}
        uses = {name: mentioned([entry]) for name, entry in study.define.items()}
        sources = {source for name in reached(outcomes, uses) for source in uses[name]}
        sources.difference_update(NUMBERS, self.lone, *(part.priors for part in parts))
        return frozenset(self.named_table.names).union((outcomes | sources).difference(study.define, self.lone))

    def columns_instead_of(self, name: str) -> str:
        """The end of a remedy for a name that is none of them."""
        columns = listed(map(name_text, [*self.named_table.names, *self.lone]), most=12, last="or")
        garbled = ". If those are garbled, name the file's encoding, like read: {encoding: cp1251}"
        return f"one of the columns: {columns}{'' if name.isascii() or columns.isascii() else garbled}"

    def bare(self, name: str) -> str:
        """A column's name without its table, if the tables share it."""
        part = self.table.part_with(name)
        return next((own for own in part.shared if f"{part.name}.{own}" == name), name) if part else name

    def with_tables(self, name: str) -> list[str]:
        """The columns and lone values that a bare name may have been meant for."""
        return [own for part in self.table.parts if self.table.part_with(own := f"{part.name}.{name}")]

    def declares(self, name: str) -> bool:
        """Whether it is a parameter, a define or a state of the study, or of any model."""
        return any(name in part.priors or name in part.define or name in part.states for part in self.sections)

    @property
    def lone(self) -> Mapping[str, float | str]:
        return self.named_table.constants

    def is_text(self, column: str) -> bool:
        if column in self.lone:
            return isinstance(self.lone[column], str)
        return column in self.named_table.columns and self.named_table.kind(column) == "text"

    def is_logical(self, column: str) -> bool:
        return column in self.named_table.columns and self.named_table.kind(column) == "logical"

    def is_predicted_with(self, name: str) -> bool:
        return self.new_table is not None and (name in self.new_table.columns or name in self.new_table.constants)

    def labels(self, column: str) -> tuple[str, ...]:
        """Every level that this column has anywhere, in the data or in the rows to predict."""
        found: list[str] = []
        for table in (self.table, self.new_table):
            if table is not None and column in table.names:
                found += table.levels(column).labels
            elif table is not None and isinstance(value := table.constants.get(column), str):
                found.append(value)
        return tuple(dict.fromkeys(found))


def as_date(word: QuotedText) -> NamedConstant | None:
    """On its own, as in the prior of a change point, only a date that can be read in one way is a number."""
    value = days(word.name)
    return None if value is None else NamedConstant(describe(word), value)


def with_times(operator: str, operands: list[Node], context: Context, location: Location) -> list[Node]:
    """The operands, with the quoted text among them as numbers if the others hold dates or times."""
    if not any(isinstance(node, QuotedText) for node in operands):
        return operands
    table = context.named_table
    columns = [node.name for node in walk(*operands) if type(node) is Column and node.name in table.columns]
    column = next((name for name in columns if table.time_kind(name)), None)
    if column is None:
        date = next((node for node in operands if isinstance(node, QuotedText) and as_date(node)), None)
        if date is not None and columns and operator not in _EQUALITIES:
            problem = f"{describe(date)} is a date, but the column {columns[0]} does not hold dates"
            raise StudyError.at(location, problem, "Use a column of dates, or write a number in this column's units")
        return operands

    def on_its_scale(word: QuotedText) -> Node:
        kind, is_typed = str(table.time_kind(column)), operator in _EQUALITIES and Column(column) in operands
        if is_typed and word.name in context.labels(column):
            return word  # as the file has it, which needs no order of day and month
        value = table.value_of(column, word.name)
        if value is None:
            problem = f"{column} holds {kind}s, but {describe(word)} is not one"
            raise StudyError.at(location, problem, f"Write it like {_EXAMPLES[kind]}")
        tables = [own for own in (context.table, context.new_table) if own is not None and column in own.columns]
        if is_typed and not any(np.any(own.numbers(column) == value) for own in tables):
            problem = f"{column} is never {describe(word)}, which is probably a typo"
            raise StudyError.at(location, problem, "Correct it. For a whole day or a period, compare with >= and <")
        return NamedConstant(describe(word), value)

    return [on_its_scale(node) if isinstance(node, QuotedText) else node for node in operands]
