"""The rows of a data set."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesflow.arrays import Matrix
from bayesflow.data.columns import DataColumn, Kind, as_code
from bayesflow.data.grid import Array
from bayesflow.data.levels import ColumnLevels
from bayesflow.data.times import TimeKind
from bayesflow.errors import Location


@dataclass(frozen=True)
class Part:
    """One of a study's several tables, within the table that stacks them all."""

    name: str
    file: str
    digest: str
    start: int  # its rows are these positions in the stack's columns
    stop: int
    names: tuple[str, ...]  # of its columns and lone values, each as TABLE.COLUMN
    shared: tuple[str, ...]  # those of its columns that the stack also has under their bare names


@dataclass(frozen=True, eq=False)
class Table:
    """Some or all of the rows of a file. Asking for a column that cannot be read as asked raises StudyError."""

    columns: Mapping[str, DataColumn]  # whole, and shared by all tables taken from one file
    rows: Array  # positions in those columns
    constants: Mapping[str, float | str]  # the lone values of inline data
    file: str
    lines: Array  # each row's line in the file
    digest: str  # SHA-256 of the whole file, or of the values given in its place
    notes: tuple[str, ...] = ()  # for the console and the report: which lines were skipped, and why
    matrices: Mapping[str, Matrix] = field(default_factory=dict)  # the study's, which go wherever its data go
    parts: tuple[Part, ...] = ()  # if the study has `tables`
    aliases: frozenset[str] = frozenset()  # of rows to predict: the names that only repeat another column

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows)

    def location(self, row: int) -> Location:
        return Location(self.file_of(row), int(self.lines[row]))

    def file_of(self, row: int) -> str:
        return self.parts[self.part_codes[row]].file if self.parts and self.size else self.file

    @cached_property
    def part_codes(self) -> Array:
        """For each row, its place among `parts`."""
        return np.searchsorted([part.stop for part in self.parts], self.rows, side="right")

    @cached_property
    def places(self) -> Array:
        """For each row, its position among all those of its file."""
        return self.rows - np.array([part.start for part in self.parts])[self.part_codes] if self.parts else self.rows

    def part_with(self, name: str) -> Part | None:
        """The table of a column or a lone value that is named with its table."""
        return self._parts_by_name.get(name)

    @cached_property
    def _parts_by_name(self) -> dict[str, Part]:
        return {name: part for part in self.parts for name in part.names}

    def rows_in(self, tables: Collection[str]) -> Array:
        return np.isin(self.part_codes, [code for code, part in enumerate(self.parts) if part.name in tables])

    def rows_with(self, name: str) -> Array:
        """Which rows belong to a table that has this column."""
        if not self.parts or name not in self.columns:
            return np.ones(self.size, dtype=bool)
        return self.rows_in([part.name for part in self.parts if part is self.part_with(name) or name in part.shared])

    def advice_on_codes(self, name: str) -> str:
        return self.columns[name].conventions.advice_on_codes if name in self.columns else ""

    def label_of(self, name: str, code: float) -> str | None:
        """The value label that its file gives to this code."""
        pairs = self.columns[name].conventions.value_labels if name in self.columns else ()
        return next((label for label, own in pairs if as_code(own) == code), None)

    def is_recoded(self, name: str) -> bool:
        return name in self.columns and self.columns[name].is_recoded

    def order(self, name: str) -> tuple[str, ...]:
        return self.columns[name].order if name in self.columns else ()

    def kind(self, name: str) -> Kind:
        return self.columns[name].kind

    def time_kind(self, name: str) -> TimeKind | None:
        """Of a column of numbers that are written as dates, times of day or durations."""
        return self.columns[name].time_kind

    @property
    def dates(self) -> tuple[str, ...]:
        """The columns of dates that the study uses as numbers."""
        measured = (name for name, column in self.columns.items() if column.conventions.use.is_measured)
        return tuple(name for name in measured if self.time_kind(name) == "date")

    @property
    def time_units(self) -> dict[str, str]:
        """The unit of each column of dates, times of day or durations that the study uses as numbers."""
        kinds = {name: column.time_kind for name, column in self.columns.items() if column.conventions.use.is_measured}
        return {name: "second" if kind == "duration" else "day" for name, kind in kinds.items() if kind}

    def value_of(self, name: str, text: str) -> float | None:
        """A quoted date or time on the scale of such a column; None if the text is none."""
        return self.columns[name].value_of(text)

    def numbers(self, name: str) -> Array:
        """Floats: NaN where missing, and 1 and 0 for yes and no."""
        return self.columns[name].numbers[self.rows]

    def levels(self, name: str) -> ColumnLevels:
        """A column of any kind, as a factor."""
        whole = self.columns[name].levels
        return ColumnLevels(whole.labels, whole.codes[self.rows])

    def missing(self, name: str) -> Array:
        return self.columns[name].missing[self.rows]

    def take(self, rows: Array) -> "Table":
        """The rows at these positions, or those that a mask selects."""
        return replace(self, rows=self.rows[rows], lines=self.lines[rows])
