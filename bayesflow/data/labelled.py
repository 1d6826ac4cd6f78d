"""The files of SPSS, Stata and SAS, whose numbers may be codes with value labels. ReadStat parses them."""

import datetime
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesflow.data.columns import Conventions, as_code
from bayesflow.data.frames import check_size, typed_grid
from bayesflow.data.grid import Grid, LineLog, ValueLabels, text_of
from bayesflow.errors import Location
from bayesflow.spec import limits


class Format(NamedTuple):
    program: str
    start: bytes  # a pattern for the file's first bytes
    reader: str  # in pyreadstat
    times_in_seconds: bool = True  # and so they may be durations of over a day


_FORMATS = (
    Format("SPSS", rb"\$FL[23]@\(#\)", "read_sav"),
    Format("SPSS", rb".{40,42}ASCII SPSS PORT FILE", "read_por"),
    Format("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", times_in_seconds=False),
    Format("SAS", rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    Format("SAS", rb"HEADER RECORD\*{7}LIB", "read_xport"),
)


def format_of(content: bytes) -> Format | None:
    return next((own for own in _FORMATS if re.match(own.start, content, re.DOTALL)), None)


def read_labelled(content: bytes, kind: Format, log: LineLog) -> Grid:
    """A value that the file declares to be missing is missing."""
    start = Location(log.file, 1)
    about = _parsed(content, kind, log, metadataonly=True)[1]
    check_size(about.number_rows or 0, about.number_columns, start)
    most = (
        min(limits.ROWS.most, limits.CELLS.most // max(about.number_columns, 1)) + 1
    )  # not all files count their rows
    columns, about = _parsed(content, kind, log, row_limit=most)
    kinds = {name: type(next((cell for cell in cells if cell is not None), 0.0)) for name, cells in columns.items()}
    if kind.times_in_seconds and (times := [name for name in columns if kinds[name] is datetime.time]):
        seconds = _parsed(content, kind, log, row_limit=most, usecols=times, disable_datetime_conversion=True)[0]
        columns |= {
            name: [cell if cell is None else datetime.timedelta(0, cell) for cell in seconds[name]] for name in times
        }
    labelled: dict[str, ValueLabels] = {}
    for name, known_as in zip(list(columns), log.expected.respell(list(columns)), strict=True):
        if kinds[name] in (float, int):
            columns[name] = np.array(
                columns[name], np.float32 if about.readstat_variable_types[name] == "float" else float
            )
        labels = about.variable_value_labels.get(name)
        if labels and (words := _as_levels(list(columns[name]), labels, known_as, log)) is not None:
            columns[name] = [words.get(cell, "") for cell in columns[name]]
            labelled[name] = tuple((word, _code_text(code)) for code, word in words.items())
    orders = {
        name: tuple(word for word, _ in pairs)
        for name, pairs in labelled.items()
        if all(as_code(code) is not None for _, code in pairs)
    }
    return replace(typed_grid(log.file, list(columns.items()), labelled), value_labels=labelled, orders=orders)


def _code_text(code: Any) -> str:
    return text_of(code if isinstance(code, str) else float(code))


def _parsed(content: bytes, kind: Format, log: LineLog, **options: Any) -> tuple[dict[str, Any], Any]:
    import pyreadstat  # only these formats need it

    if log.read.encoding and kind.reader != "read_por":
        options["encoding"] = log.read.encoding.replace("_", "-")
    try:
        return getattr(pyreadstat, kind.reader)(io.BytesIO(content), output_format="dict", **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError, ValueError) as error:
        remedy = f"Save it again; or if its text is in another encoding, write {log.stated.advice(encoding='cp1252')}"
        raise log.error(1, f"this cannot be read as a file of {kind.program} ({error})", remedy) from None


def _as_levels(cells: list[Any], labels: Mapping[Any, str], name: str, log: LineLog) -> dict[Any, str] | None:
    """Each code's label, from the lowest code; or None to keep the codes.

    Labels for only a few of the values describe a number, such as the ends of a scale or the codes for no answer.
    """
    conventions = Conventions(name, log.read, log.expected.use(name))
    absent = {None, "", *conventions.missing, *map(as_code, conventions.missing)}
    values = {cell for cell in cells if cell == cell} - absent
    named = {value: labels[value].strip() for value in values if labels.get(value, "").strip()}
    stated = next(iter(conventions.option("value_labels").values()), None)
    as_levels = stated == "levels" if stated else bool(named) and 2 * len(named) >= len(values)
    if not stated and 0 < len(named) < len(values) and name in log.expected.names and not log.is_new_rows:
        other = conventions.advice("value_labels", "codes" if as_levels else "levels")
        log.remarks.append(
            f"Only {len(named):,} of the {len(values):,} values of {name} have a label. It was read as "
            f"{'levels' if as_levels else 'its codes'}, which {other} would change."
        )
    if not as_levels:
        return None
    codes = {value: _code_text(value) for value in sorted(values, key=lambda value: (as_code(value) or 0, value))}
    words = codes | named
    shared = Counter(words.values())  # two codes stay two levels
    return words | {value: f"{word} ({codes[value]})" for value, word in named.items() if shared[word] > 1}
