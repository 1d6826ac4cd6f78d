"""The rows of a data set."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesflow.arrays import Matrix
from bayesflow.data.columns import DataColumn, Kind
from bayesflow.data.grid import Array
from bayesflow.data.levels import ColumnLevels
from bayesflow.data.times import TimeKind
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.spec import limits
from bayesflow.spec.hints import advice_on_grouping
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import number_text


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

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows)

    def location(self, row: int) -> Location:
        return Location(self.file, int(self.lines[row]))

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

    def groups(self, name: str) -> dict[str, Array]:
        """The positions of each level's rows, in file order. A row without a level is in no group."""
        levels = self.levels(name)
        order = np.argsort(levels.codes, kind="stable")
        codes, starts = np.unique(levels.codes[order], return_index=True)
        parts = sorted(zip(codes, np.split(order, starts)[1:], strict=True), key=lambda part: part[1][0])
        return {levels.labels[code]: rows for code, rows in parts if code >= 0}


def split(study: Study, table: Table, new_rows: Table | None = None) -> dict[str, tuple[Table, Table | None]]:
    """Each value of the study's `by` column, in file order, with its rows and its rows to predict."""
    assert study.by is not None
    name = study.by.text
    if name not in table.columns:
        remedy = did_you_mean(name, table.names, "Name a column of the data")
        if len(several := _columns_among(name, table)) > 1:
            remedy = advice_on_grouping(several)
        raise StudyError.at(study.by.location, f"there is no column {name} to split the data by", remedy)
    limits.GROUPS.check(table.columns[name].spellings, study.by.location)
    groups = table.groups(name)
    if not groups:
        raise StudyError.at(study.by.location, f"the column {name} is empty", "Name a column that holds the groups")
    to_predict = _new_rows_by_group(name, groups, new_rows) if new_rows else {}
    return {label: (table.take(rows), to_predict.get(label)) for label, rows in groups.items()}


def _columns_among(text: str, table: Table) -> list[str]:
    """Those in `a, b`, `a:b`, `a + b` or `c(a, b)`."""
    return [word for part in re.split(r"[,:+*&()]| and ", text) if (word := part.strip()) in table.columns]


def _new_rows_by_group(name: str, labels: Mapping[str, Any], new_rows: Table) -> dict[str, Table]:
    """A new row that names no group goes to every group."""
    if name in new_rows.constants:
        value = new_rows.constants[name]
        own = {value if isinstance(value, str) else number_text(value): np.arange(new_rows.size)}
        shared = np.arange(0)
    elif name in new_rows.columns:
        own, shared = new_rows.groups(name), np.flatnonzero(new_rows.missing(name))
    else:
        return dict.fromkeys(labels, new_rows)
    for label, rows in own.items():
        if label not in labels:
            location = new_rows.location(rows[0]) if len(rows) else Location(new_rows.file, 1)
            remedy = did_you_mean(label, labels, "Each group is predicted from its own data, so leave this row out")
            raise StudyError.at(location, f"the data have no group with {name} {label} to predict for", remedy)
    chosen = [label for label in labels if label in own or len(shared)]
    return {label: new_rows.take(np.union1d(own.get(label, shared), shared)) for label in chosen}
