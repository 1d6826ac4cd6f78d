"""Tables with columns that the product has computed or simulated, and that no file holds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.data.columns import Conventions, DataColumn
from bayesflow.data.expected import ColumnUse
from bayesflow.data.table import Table
from bayesflow.spec.reading import EVERY_COLUMN, ReadOptions


def with_columns(table: Table, columns: Mapping[str, Array]) -> Table:
    """Each has a number, or NaN, for every row of the table; or a word, in an array of objects."""
    whole = next(iter(table.columns.values()), None)
    lines = table.lines if whole is None else whole.lines
    read = ReadOptions.model_construct(missing={EVERY_COLUMN: ()})  # no value is a code for a missing one
    use, added = ColumnUse(frozenset(), True, True, frozenset()), {}
    for name, values in columns.items():
        cells = np.full(len(lines), "", object) if values.dtype == object else np.full(len(lines), np.nan)
        cells[table.rows] = values
        order = table.columns[name].conventions.order if name in table.columns and values.dtype == object else ()
        added[name] = DataColumn(name, cells, table.file, lines, Conventions(name, read, use, order=order))
    return replace(table, columns={**table.columns, **added})


def renamed(table: Table, names: Mapping[str, str]) -> Table:
    columns = {names.get(name, name): column for name, column in table.columns.items()}
    constants = {names.get(name, name): value for name, value in table.constants.items()}
    return replace(table, columns=columns, constants=constants)


def copied_rows(table: Table, index: Array) -> Table:
    """These rows, which may repeat, as a table of their own. They are read as before, and numbered anew."""
    rows, lines = np.arange(len(index)), np.arange(1, len(index) + 1)
    columns = {
        name: replace(own, cells=own.cells[table.rows[index]], lines=lines, like=own.like or own)
        for name, own in table.columns.items()
    }
    return replace(table, columns=columns, rows=rows, lines=lines)
