"""Data whose columns have types of their own: Parquet files, DataFrames and dictionaries of columns."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesflow.data.grid import Array, Cell, Grid, text_of
from bayesflow.data.times import duration_text, time_text
from bayesflow.errors import Location, StudyError
from bayesflow.spec import limits
from bayesflow.spec.tree import columns_of, is_categorical, is_dataframe, ordered_categories

_EXACT_WHOLE_NUMBERS = 2**53  # a float tells no larger ones apart, and they are usually identifiers


def as_cell(value: object) -> Cell:
    if isinstance(value, str):
        return value.strip()
    if type(value) is float:  # the usual case, and far quicker to tell than Real
        return "" if math.isnan(value) else value
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, np.datetime64 | np.timedelta64):
        return as_cell(value.astype(f"{value.dtype.kind}8[us]").item())
    if isinstance(value, datetime.timedelta):
        return duration_text(value)
    if isinstance(value, datetime.time):
        return time_text(value)
    if isinstance(value, Integral) and abs(int(value)) > _EXACT_WHOLE_NUMBERS:
        return str(value)
    if isinstance(value, float | Real | Decimal):
        return "" if math.isnan(value) else float(value)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def _cells(values: Any) -> Array:
    if hasattr(values, "isna"):  # pandas has several missing values of its own
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "fiu"
        values = np.asarray(values) if plain else np.where(values.isna(), "", np.asarray(values.astype(object)))
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        if values.dtype.kind == "f":  # by way of text, a single-precision 0.1 stays 0.1
            return (values.astype(str) if values.dtype.itemsize < 8 else values).astype(float)
        if np.abs(values.astype(float)).max(initial=0) < _EXACT_WHOLE_NUMBERS:
            return values.astype(float)
    return np.array([as_cell(value) for value in values], dtype=object)


def check_size(rows: int, columns: int, location: Location) -> None:
    limits.ROWS.check(rows, location)
    limits.COLUMNS.check(columns, location)
    limits.CELLS.check(rows * columns, location)


def typed_grid(file: str, columns: list[tuple[str, Any]], factors: Iterable[str]) -> Grid:
    sizes = [len(values) for _, values in columns]
    start = Location(file, 1)
    check_size(max(sizes, default=0), len(columns), start)
    for (name, values), size in zip(columns, sizes, strict=True):
        if getattr(values, "ndim", 1) != 1 or isinstance(values, Mapping | set):
            raise StudyError.at(start, f"{name} is not one column of values", "Give each column as a flat list")
        if size != sizes[0]:
            problem = f"{name} has {size} values, but {columns[0][0]} has {sizes[0]}"
            raise StudyError.at(start, problem, "Give every column one value for each row")
    if sizes and not sizes[0]:
        raise StudyError.at(start, "there are no rows of data", "Give data with one row or more")
    lines = np.arange(max(sizes, default=0)) + 1
    header, cells = [name for name, _ in columns], [_cells(values) for _, values in columns]
    return Grid(file, header, cells, lines, factors=frozenset(factors), marks_missing=True)


def read_frame(frame: Any, label: str) -> tuple[Grid, dict[str, Cell]]:
    """The columns of a DataFrame or a dictionary, and the dictionary's lone values."""
    entries: Iterable[tuple[Any, Any]]
    if isinstance(frame, Mapping):
        entries = frame.items()
    elif is_dataframe(frame):
        entries = columns_of(frame)
    elif hasattr(frame, "__arrow_c_stream__"):  # such as a Polars DataFrame
        import pyarrow

        return _from_arrow(pyarrow.table(frame), label), {}
    else:
        problem = f"data cannot be a {type(frame).__name__}"
        raise StudyError.at(Location(label, 1), problem, "Pass a pandas DataFrame, or a dictionary of columns")
    columns, lone = [], {}
    for name, values in entries:
        if isinstance(values, Sized) and not isinstance(values, str) and getattr(values, "ndim", 1) > 0:
            columns.append((str(name), values))
        else:
            lone[str(name)] = as_cell(values.item() if isinstance(values, np.ndarray) else values)
    grid = typed_grid(label, columns, (name for name, values in columns if is_categorical(values)))
    return replace(grid, orders={name: _as_labels(ordered_categories(values)) for name, values in columns}), lone


def _as_labels(categories: Iterable[object]) -> tuple[str, ...]:
    return tuple(text_of(as_cell(category)) for category in categories)


def _from_arrow(table: Any, file: str) -> Grid:
    from pyarrow import types

    columns, factors, orders = [], [], {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not name.startswith("__index_level_"):  # the row names of a DataFrame
            is_plain = types.is_floating(column.type) or (types.is_integer(column.type) and not column.null_count)
            columns.append((name, column.to_numpy() if is_plain else column.to_pylist()))
            factors += [name] if types.is_dictionary(column.type) else []
            if types.is_dictionary(column.type) and column.type.ordered:
                orders[name] = _as_labels(column.combine_chunks().dictionary.to_pylist())
    # Parquet has no categories of numbers, so pandas notes them beside the table.
    noted = table.schema.pandas_metadata or {}
    factors += [column["name"] for column in noted.get("columns", ()) if column["pandas_type"] == "categorical"]
    for index in noted.get("index_columns", ()):  # an index of consecutive integers is only noted there
        if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in table.column_names:
            values = range(index["start"], index["stop"], index["step"])
            columns[:0] = [(str(index["name"]), np.array(values))] if len(values) == table.num_rows else []
    return replace(typed_grid(file, columns, factors), orders=orders)


def read_parquet(content: bytes, file: str) -> Grid:
    import pyarrow  # slow to import, and only this format needs it
    from pyarrow.parquet import ParquetFile

    start = Location(file, 1)
    try:
        parquet = ParquetFile(pyarrow.BufferReader(content))
        about = parquet.metadata
        check_size(about.num_rows, about.num_columns, start)
        limits.UNPACKED_BYTES.check(sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups)), start)
        return _from_arrow(parquet.read(use_threads=False), file)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise StudyError.at(start, f"this cannot be read as Parquet ({error})", "Save it again") from None
