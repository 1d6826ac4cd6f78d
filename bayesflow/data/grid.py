"""The cells of a file, and the log of what became of each of its lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesflow.data.expected import Expected
from bayesflow.data.numerals import resembles_number
from bayesflow.data.times import resembles_time
from bayesflow.errors import Location, StudyError
from bayesflow.spec.reading import ReadOptions, runs_of
from bayesflow.spec.syntax import number_text
from bayesflow.words import listed

Array = NDArray[Any]
Cell = str | float
"""Stripped text, which is empty for an empty cell; or a number, if the file stores it as one."""
ValueLabels = tuple[tuple[str, str], ...]  # each label, with its code as text
_OF_THE_DATA_ALONE = {"sheet": None, "skip_rows": None, "columns": None, "skip_lines": (), "keep_lines": ()}
_MOST_RUNS = 12  # of lines, to name for one reason


@dataclass(frozen=True, eq=False)
class Grid:
    file: str
    header: Sequence[str]
    columns: Sequence[Array]  # of cells; in an array of floats, NaN is an empty cell
    lines: Array
    separator: str = ""
    factors: frozenset[str] = frozenset()  # columns whose type says that they hold levels, even if those are numbers
    marks_missing: bool = False  # the format has its own missing value, so that any text is meant as text
    decimal: str | None = None  # if the format has only one decimal mark
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)  # of columns whose cells are those labels
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of columns whose levels have one

    def take(self, rows: Array | slice) -> "Grid":
        return replace(self, columns=[column[rows] for column in self.columns], lines=self.lines[rows])


def is_figure(cell: Cell) -> bool:
    """A number, a date or a time, as against a word."""
    return not isinstance(cell, str) or resembles_number(cell) or resembles_time(cell)


def text_of(cell: Cell) -> str:
    return cell.strip() if isinstance(cell, str) else number_text(cell)


def without_digits(cell: Cell) -> str:
    """What identifiers such as s1 and s12 have in common."""
    return re.sub(r"\d+", "0", str(cell))


class LineLog:
    """Each line of a file is data, or is skipped for a reason that the user is told, or is refused."""

    def __init__(self, file: str, read: ReadOptions, expected: Expected, is_new_rows: bool = False) -> None:
        self.file, self.stated, self.expected, self.is_new_rows = file, read, expected, is_new_rows
        self.read = read.model_copy(update=_OF_THE_DATA_ALONE) if is_new_rows else read
        self.skipped: dict[str, list[int]] = defaultdict(list)
        self.remarks: list[str] = []

    def listed_under(self, key: str, lines: Any) -> Array:
        """Which of these lines, in rising order, are among `skip_lines` or `keep_lines`."""
        found = np.zeros(len(lines), dtype=bool)
        for first, last in getattr(self.read, key):
            found[np.searchsorted(lines, first) : np.searchsorted(lines, last, "right")] = True
        return found

    def check_lines(self, count: int) -> None:
        for key in ("skip_lines", "keep_lines"):
            if beyond := [first for first, _ in getattr(self.read, key) if first > count]:
                problem = f"{self.file} has no line {beyond[0]}, as it ends on line {count}"
                raise StudyError.at(self.read.at(key), problem, "Check these numbers against the file")

    def skip(self, lines: Iterable[int], reason: str) -> None:
        self.skipped[reason].extend(map(int, lines))

    def advice(self, key: str, lines: Iterable[int]) -> str:
        """`read`, with these lines added to `skip_lines` or `keep_lines`."""
        return self.stated.advice(**{key: tuple(sorted({*getattr(self.stated, key), *runs_of(map(int, lines))}))})

    def error(self, line: int, problem: str, correction: str, otherwise: str = "") -> StudyError:
        """The remedy `otherwise` is a key of `read` that does not reach the rows to predict."""
        remedy = f"{correction}. {otherwise}" if otherwise and not self.is_new_rows else correction
        return StudyError.at(Location(self.file, int(line)), problem, remedy)

    def ambiguous(self, lines: Any, problem: str, hint: str = "") -> None:
        """Refuses lines that may or may not be data, unless the study says that they are.

        One row too many to predict does no harm.
        """
        lines = np.asarray(lines)[~self.listed_under("keep_lines", lines)]
        if len(lines) and not self.is_new_rows:
            them = "it" if len(lines) == 1 else f"these {len(lines):,} lines"
            skip, keep = self.advice("skip_lines", lines), self.advice("keep_lines", lines)
            remedy = f"Write {skip} in the study to skip {them}, or {keep} to read {them} as data"
            raise self.error(lines[0], problem, remedy, hint)

    @property
    def notes(self) -> tuple[str, ...]:
        parts = [
            f"{'line' if len(lines) == 1 else 'lines'} {listed(map(str, runs_of(lines)), _MOST_RUNS)} ({reason})"
            for reason, lines in sorted(self.skipped.items(), key=lambda entry: min(entry[1], default=0))
            if lines
        ]
        skipped = [f"These lines of {Path(self.file).name} were skipped: {'; '.join(parts)}."] if parts else []
        return (*skipped, *self.remarks)
