"""A study's data and new rows, from wherever they come, as tables."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.dtypes import StringDType

from bayesflow.data.columns import Conventions, DataColumn, conventions_of
from bayesflow.data.compressed import unpacked
from bayesflow.data.delimited import read_delimited
from bayesflow.data.expected import Expected, folded
from bayesflow.data.frames import read_frame, read_parquet
from bayesflow.data.grid import Array, Cell, Grid, LineLog
from bayesflow.data.labelled import format_of, read_labelled
from bayesflow.data.matrices import load_matrix
from bayesflow.data.stacked import expected_of, stack, with_table_names
from bayesflow.data.table import Table
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.spec import limits
from bayesflow.spec.entries import DataFile, InlineData, Phrase
from bayesflow.spec.files import read_bytes
from bayesflow.spec.reading import EVERY_COLUMN
from bayesflow.spec.study import ReadOptions, Study
from bayesflow.words import listed

_KEYS_OF_SHEETS = ("sheet", "hidden_rows")
_KEYS_OF_LINES = ("skip_rows", "columns", "skip_lines", "keep_lines")
_KEYS_OF_TEXT = ("separator", "encoding", "decimal")
_KEYS_OF_FILES = (*_KEYS_OF_SHEETS, *_KEYS_OF_LINES, *_KEYS_OF_TEXT, "value_labels")
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def load_data(study: Study, data: Any = None) -> Table:
    """The study's data; or, in their place, a DataFrame or a dictionary of columns and lone values."""
    if study.tables:
        table = _load_tables(study, data)
    else:
        table = _load_table(study, expected := Expected.by(study), data, "data")
        _check_named_columns(study.read, [table], expected)
    return replace(table, matrices={name: load_matrix(name, source) for name, source in study.matrices.items()})


def _load_tables(study: Study, given: Any) -> Table:
    """`given` replaces some of them, by name."""
    given, mistakes, tables = {} if given is None else given, Mistakes(), {}
    if not isinstance(given, Mapping) or not given.keys() <= study.tables.keys():
        problem = f"the study has the tables {listed(study.tables)}, so data must give them by these names"
        raise StudyError.at(study.at("tables"), problem, f'Write data={{"{next(iter(study.tables))}": ...}}')
    is_read_idle = all(own.read for own in study.tables.values()) and not isinstance(study.predict, DataFile)
    if is_read_idle and "read" in study.key_locations:
        mistakes.add(study.at("read"), "every table has a read of its own, which replaces this one", "Delete it")
    # What the study says of files does not concern a table that is typed beside them.
    has_files = any(isinstance(own.data, DataFile) and not own.read for own in study.tables.values())
    typed_read = study.read.model_copy(update=dict.fromkeys(_KEYS_OF_FILES if has_files else ()))
    for name, own in study.tables.items():
        if own.data is None and name not in given:
            mistakes.add(own.location, f"the table {name} has no data", f"Name its file, as in {name}: {name}.csv")
            continue
        read = own.read or (typed_read if isinstance(own.data, InlineData) else study.read)
        alone = study.model_copy(update={"data": own.data, "read": read})
        with mistakes.gather():
            tables[name] = _load_table(alone, expected_of(study, name), given.get(name), name)
            if not tables[name].columns and not tables[name].constants:
                mistakes.add(own.location, f"the table {name} has no data", "Name its file, or list its columns")
    mistakes.raise_if_any()
    for name, own in study.tables.items():
        sharing = [tables[other] for other, rival in study.tables.items() if rival.read is own.read]
        _check_named_columns(own.read or study.read, sharing, expected_of(study, name))
    return stack(study, tables)


def _load_table(study: Study, expected: Expected, data: Any, label: str) -> Table:
    read = study.read
    if data is not None:
        table = _table(*read_frame(data, label), read, expected)
    else:
        table = _load(study.data or InlineData({}, study.location), study, expected)
    units = (column.note for name, column in table.columns.items() if name in expected.measured)
    return replace(table, notes=(*table.notes, *filter(None, units)))


def _check_named_columns(read: ReadOptions, tables: Iterable[Table], expected: Expected) -> None:
    names = [name for table in tables for name in (*table.names, *table.constants)]
    known = set(map(folded, (*names, *expected.names, EVERY_COLUMN)))
    for key in ("missing", "dates", "times", "value_labels"):
        for name in (name for name in getattr(read, key) or () if folded(name) not in known):
            remedy = did_you_mean(name, names, "Name a column of the data")
            raise StudyError.at(read.at(key), f"the data have no column {name}", remedy)


def load_new_rows(study: Study, table: Table) -> Table | None:
    """The rows under `predict`. What `read` says of sheets, lines and names holds for the data alone."""
    if (source := study.predict) is None:
        return None
    expected = Expected.by(study)
    # With `.` in a formula, the study does not spell out all the columns that it needs.
    expected = replace(expected, names=expected.names.union(table.names, _without_tables(expected.names, table)))
    if isinstance(source, InlineData):  # a lone date is read as a column of the data's dates is
        size = max((len(cells) for cells in source.entries.values() if isinstance(cells, tuple)), default=1)
        lone = {name: cell for name, cell in source.entries.items() if isinstance(cell, Phrase)}
        spellings = {name: (name, *(f"{part.name}.{name}" for part in table.parts)) for name in lone}
        dated = (name for name in lone if any(own in table.columns and table.time_kind(own) for own in spellings[name]))
        dates = {name: (lone[name],) * size for name in dated}
        source = replace(source, entries={**source.entries, **dates})
    new_rows = _load(source, study, expected, is_new_rows=True)
    if table.parts:
        new_rows = with_table_names(new_rows, table, study.at("predict"))
    columns = {name: replace(column, like=table.columns.get(name)) for name, column in new_rows.columns.items()}
    return replace(new_rows, columns=columns)


def _without_tables(names: Iterable[str], table: Table) -> set[str]:
    return {name.removeprefix(f"{part.name}.") for name in names if (part := table.part_with(name))}


def _load(source: DataFile | InlineData, study: Study, expected: Expected, is_new_rows: bool = False) -> Table:
    read = study.read

    def refuse_keys(keys: Iterable[str], reason: str) -> None:
        for key in keys:
            serves_predict = key in _KEYS_OF_TEXT and isinstance(study.predict, DataFile)
            if getattr(read, key) and not is_new_rows and not serves_predict:
                raise StudyError.at(read.at(key), f"{reason}, so {key} has no meaning", "Delete this key")

    if isinstance(source, InlineData):
        refuse_keys((key for key in _KEYS_OF_FILES if getattr(read, key) != "."), "the study names no data file")
        return _inline(source, read, expected)
    content, file = read_bytes(source.path, limits.DATA_BYTES, source.location), str(source.path)
    log, digest = LineLog(file, read, expected, is_new_rows), sha256(content).hexdigest()
    content = unpacked(content, Location(file, 1))
    if (kind := format_of(content)) is None:
        refuse_keys(["value_labels"], f"{file} is not a file of SPSS or Stata")
    if kind is not None:
        refuse_keys((*_KEYS_OF_SHEETS, *_KEYS_OF_LINES, "separator"), f"{file} is a file of {kind.program}")
        grid = read_labelled(content, kind, log)
    elif content.startswith(_WORKBOOK_STARTS):
        from bayesflow.data.workbook import read_workbook

        refuse_keys(("separator", "encoding"), f"{file} is a workbook")
        grid = read_workbook(content, log)
    elif content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content):
        refuse_keys((*_KEYS_OF_SHEETS, *_KEYS_OF_LINES, "separator", "encoding"), f"{file} is a Parquet file")
        grid = read_parquet(content, file)
    else:
        refuse_keys(_KEYS_OF_SHEETS, f"{file} is not a workbook")
        grid = read_delimited(content, log)
    limits.ROWS.check(len(grid.lines), Location(file, int(grid.lines.max(initial=1))))
    return replace(_table(grid, {}, read, expected, digest), notes=log.notes)


def _inline(data: InlineData, read: ReadOptions, expected: Expected) -> Table:
    lists = {name: cells for name, cells in data.entries.items() if isinstance(cells, tuple)}
    lone = {name: cell for name, cell in data.entries.items() if isinstance(cell, Phrase)}
    lines = {name: np.array([cell.location.line for cell in cells]) for name, cells in lists.items()}
    columns = [np.array([cell.text for cell in cells], dtype=StringDType()) for cells in lists.values()]
    grid = Grid(
        data.location.file,
        list(lists),
        columns,
        next(iter(lines.values()), np.arange(0)),
        factors=data.factors,
        orders=dict(data.orders),
        decimal=".",
    )
    places = {name: cell.location for name, cell in lone.items()}
    table = _table(grid, {name: cell.text for name, cell in lone.items()}, read, expected, places=places)
    own_lines = dict(zip(expected.respell(list(lines)), lines.values(), strict=True))
    return replace(table, columns={name: replace(c, lines=own_lines[name]) for name, c in table.columns.items()})


def _table(
    grid: Grid,
    lone: Mapping[str, Cell],
    read: ReadOptions,
    expected: Expected,
    digest: str | None = None,
    places: Mapping[str, Location] | None = None,
) -> Table:
    names = expected.respell([*grid.header, *lone])
    start = Location(grid.file, max(1, int(grid.lines[0]) - 1) if len(grid.lines) else 1)
    conventions = dict(zip(names, conventions_of(grid, names, read, expected), strict=True))
    columns: dict[str, DataColumn] = {}
    is_blank = [_is_blank(cells) for cells in grid.columns]
    times = Counter(name for name, blank in zip(names, [*is_blank, *[False] * len(lone)], strict=True) if not blank)
    for name, typed, cells, blank in zip(names, grid.header, grid.columns, is_blank, strict=False):
        if name and (not blank or (name in expected.names and not times[name])):
            repeated, is_factor = times[name] > 1, typed in grid.factors
            own = replace(
                conventions[name], value_labels=grid.value_labels.get(typed, ()), order=grid.orders.get(typed, ())
            )
            columns[name] = DataColumn(name, cells, grid.file, grid.lines, own, repeated, is_factor)
    constants, mistakes = {}, Mistakes()
    for name, (key, cell) in zip(names[len(grid.header) :], lone.items(), strict=True):
        with mistakes.gather():
            constants[name] = _constant(cell, (places or {}).get(key, start), conventions[name])
    mistakes.raise_if_any()
    digest = digest or _digest([*grid.header, *lone], [*grid.columns, np.array(list(lone.values()), dtype=object)])
    return Table(columns, np.arange(len(grid.lines)), constants, grid.file, grid.lines, digest)


def _is_blank(cells: Array) -> bool:
    if len(cells) > 1 and not _is_blank(cells[:1]):
        return False
    return bool(np.all(np.isnan(cells) if cells.dtype == float else cells == ""))


def _constant(cell: Cell, location: Location, conventions: Conventions) -> float | str:
    cells, lines, name = np.array([cell], dtype=object), np.array([location.line]), conventions.name
    read = conventions.read.model_copy(update={"missing": None})
    column = DataColumn(name, cells, location.file, lines, Conventions(name, read, conventions.use))
    if column.kind == "text" or (column.time_kind and not conventions.use.is_measured):
        return str(cell)
    if column.missing[0]:
        raise StudyError.at(location, f"{name} has no value", "Give it one, or leave it out")
    return float(column.numbers[0])


def _digest(names: list[str], columns: Iterable[Array]) -> str:
    hashed = sha256(repr(names).encode())
    for column in columns:
        hashed.update(column.tobytes() if column.dtype == float else repr(column.tolist()).encode())
    return hashed.hexdigest()
