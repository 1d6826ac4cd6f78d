"""What a column's cells mean: numbers, dates, yes and no, or levels; and which of them are missing.

Nothing is guessed. Where cells could be read in two ways, the error names the row and the key that settles it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NoReturn

import numpy as np

from bayesflow.data import numerals, times
from bayesflow.data.expected import ColumnUse, Expected, folded
from bayesflow.data.grid import Array, Cell, Grid, ValueLabels
from bayesflow.data.levels import ColumnLevels, factorised, garbled_twins, look_alikes, spellings_in
from bayesflow.data.numerals import ALWAYS_MISSING, ANSWERS, OFTEN_MISSING, TRUTH, UNCALCULATED, may_be_missing
from bayesflow.errors import Location, StudyError
from bayesflow.spec.reading import DATE_ORDERS, EVERY_COLUMN, ReadOptions
from bayesflow.spec.syntax import Text, name_text, number_text, typed
from bayesflow.spec.text import tidy
from bayesflow.words import listed

Kind = Literal["number", "logical", "text"]

_CELLS_SAMPLED_IN_FILE = 3_000  # to find its decimal mark
_CELLS_SAMPLED = 200  # to see whether a column holds dates or times


@dataclass(frozen=True)
class Conventions:
    """What the study says, and the file as a whole shows, of how a column's cells are written."""

    name: str
    read: ReadOptions
    use: ColumnUse
    usual_mark: str | None = "."  # the decimal mark, if the column's own cells do not show one
    none_among_numbers: bool = False
    marks_missing: bool = False
    decimal: str | None = None  # the mark, whatever the cells show
    value_labels: ValueLabels = ()  # if its cells are the labels of codes
    order: tuple[str, ...] = ()  # of its levels, from the lowest, if the data give one

    def option(self, key: str) -> dict[str, Any]:
        """What a key of `read` says of this column, and then of every column."""
        given = getattr(self.read, key) or {}
        own = [self.name] if self.name in given else [name for name in given if folded(name) == folded(self.name)]
        return {name: given[name] for name in (*own, EVERY_COLUMN) if name in given}

    @cached_property
    def missing(self) -> tuple[str, ...]:
        return tuple(word for words in self.option("missing").values() for word in words)

    @property
    def settles_numbers(self) -> bool:
        """Whether the study has listed all that is missing in this very column, or has said that nothing is."""
        return any(name or not words for name, words in self.option("missing").items())

    @cached_property
    def settles_words(self) -> bool:
        """Whether words such as NA are levels unless they are listed. To list -999 says nothing of those."""
        return self.settles_numbers or any(map(may_be_missing, self.missing))

    def advice(self, key: str, value: object) -> str:
        """`read`, with this value for this column alone."""
        name = next(filter(None, self.option(key)), self.name)
        return self.read.advice(**{key: {**(getattr(self.read, key) or {}), name: value}})

    @property
    def advice_on_codes(self) -> str:
        """A further sentence for a remedy, where a column of text is used as a number."""
        if not self.value_labels:
            return ""
        labels = listed((f"{code} = {typed(Text(label))}" for label, code in self.value_labels), 12)
        return f". Its value labels are {labels}. To use those codes, write {self.advice('value_labels', 'codes')}"

    def advice_on_missing(self, *words: str) -> str:
        own = [word for name, listed in self.option("missing").items() if name for word in listed]
        return self.advice("missing", (*own, *words))


def conventions_of(grid: Grid, names: Sequence[str], read: ReadOptions, expected: Expected) -> list[Conventions]:
    """For each column of a file."""
    shown, proved, none_among_numbers = set(), set(), False
    for name, column in zip(names, grid.columns, strict=False):
        if column.dtype == float:
            continue
        sample = set(column[: max(10, _CELLS_SAMPLED_IN_FILE // len(grid.columns))].tolist()) - {""}
        texts = [cell for cell in sample if isinstance(cell, str)]
        if 2 * sum(not numerals.resembles_number(text) for text in texts) < len(sample):
            if "." in proved:  # then only a sign of decimal commas is news
                texts = [text for text in texts if "," in text or text.count(".") > 1]
            for mark in set(filter(None, map(numerals.decimal_shown, texts))):
                shown.add(mark)
                if mark not in proved and numerals.proves_mark(texts, mark, grid.separator, name in expected.measured):
                    proved.add(mark)
            none_among_numbers |= bool((column == "None").any())
    # Semicolons go with decimal commas, by which 1.234 is over a thousand.
    point_is_usual = grid.separator != ";" and "," not in (proved if grid.separator == "," else shown)
    usual = "." if point_is_usual else min(proved) if len(proved) == len(shown) == 1 else None
    read = read.without_locations()  # so that the versions of a study share one stored table
    shared = usual, none_among_numbers, grid.marks_missing, grid.decimal or read.decimal
    return [Conventions(name, read, expected.use(name), *shared) for name in names]


@dataclass(frozen=True, eq=False)
class DataColumn:
    """It is read when it is first used, so that an oddity in a column that the study leaves alone harms nothing."""

    name: str
    cells: Array
    file: str
    lines: Array
    conventions: Conventions
    repeated: bool = False  # another column has the same name
    is_factor: bool = False  # by its type, as a categorical column of a DataFrame is
    like: "DataColumn | None" = None  # for rows to predict, this column of the data

    @cached_property
    def kind(self) -> Kind:
        if self.like is not None and (self.like.kind == "text" or not self._present):
            return self.like.kind
        if self.like is not None and self.like.is_recoded and self._holds_numbers:
            problem = f"{self.name} is given as numbers here, but its codes in the data are not 0 for no and 1 for yes"
            remedy = f"Write {listed(self.like.levels.labels, last='or')}{self.like.conventions.advice_on_codes}"
            self._refuse(next(iter(self._present.values())), problem, remedy)
        if self._readings or self._holds_numbers:
            return "text" if self.is_factor else "number"
        return "logical" if self._truth else "text"

    @property
    def is_recoded(self) -> bool:
        """Whether it is yes and no, with codes in its file that are not the 1 and 0 which those stand for."""
        codes = [(label.lower(), as_code(code)) for label, code in self.conventions.value_labels]
        if not codes or self.kind != "logical":
            return False
        return any(code not in (None, self._truth[label]) for label, code in codes if label in self._truth)

    @property
    def order(self) -> tuple[str, ...]:
        """Its levels from the lowest, if the data give that order: by their codes, or as an ordered categorical."""
        if not self.conventions.order:
            return ()
        places = {tidy(label): place for place, label in enumerate(self.conventions.order)}
        labels = self.levels.labels
        return tuple(sorted(labels, key=places.__getitem__)) if places.keys() >= set(labels) else ()

    @property
    def time_kind(self) -> times.TimeKind | None:
        """Dates and times of day are numbers of days, and durations of seconds."""
        return next(iter(self._moments)).kind if self._readings and self.kind == "number" else None

    def value_of(self, text: str) -> float | None:
        """A date or a time that the study quotes, on this column's scale."""
        if self.time_kind == "duration" and text.count(":") == 1 and not self._shows_two_fields:
            return None  # 1:30 could be minutes or hours
        return self._reading.value(tidy(text)) if self.time_kind else None

    @property
    def _shows_two_fields(self) -> bool:
        return any(str(cell).count(":") == 1 for cell in self._present.values())

    @property
    def note(self) -> str | None:
        """The unit of times such as 2:30, where no evidence depends on it and the study need not say."""
        first = next((cell for cell in self.cells[:_CELLS_SAMPLED] if isinstance(cell, str) and ":" in cell), "")
        if not first or not self._readings or self._readings[0].kind == "date" or len(self._moments) == 1:
            return None
        unit = "times of day, in days" if self.time_kind == "time" else "hours and minutes, in seconds"
        return f"The column {self.name} was read as {unit}, which the key times of read can change."

    @cached_property
    def numbers(self) -> Array:
        values = self._converted_cells() if self._plain is None else self._plain
        if self.like is None and not self._readings and not self.conventions.settles_numbers:
            self._check_codes(values)
        return values

    def _converted_cells(self) -> Array:
        distinct, codes = self._distinct
        values = np.full(len(distinct), np.nan)
        if self._readings:
            values[list(self._present)] = self._moments[self._reading]
            if np.isnan(values[list(self._present)]).any():
                self._refuse_time(next(cell for i, cell in self._present.items() if np.isnan(values[i])))
            return values[codes]
        self._check_percentages()
        if self.kind == "text" and not self._holds_numbers:
            self._refuse_text()
        if self.kind == "logical":
            self._check_ambiguous_words()
        for position, cell in self._present.items():
            values[position] = self._truth[str(cell).lower()] if self.kind == "logical" else self._number(cell)
        return values[codes]

    @cached_property
    def levels(self) -> ColumnLevels:
        self._check_ambiguous_words()
        self._check_garbled_twins()
        distinct, codes = self._distinct
        kept = sorted([*self._present, *(i for i, word in self._maybe_missing.items() if self._is_level(word))])
        labels, positions = factorised([self._label(distinct[position]) for position in kept])
        renumbered = np.full(len(distinct), -1)
        renumbered[kept] = positions
        levels = ColumnLevels(tuple(labels), renumbered[codes])
        if self._readings:  # one moment is one level, however it is written
            first = self.like._spelling_of if self.like and len(self.like._moments) == len(self._moments) == 1 else {}
            moments = zip(self._present.values(), next(iter(self._moments.values())).tolist(), strict=True)
            names = self._spelling_of | first
            return levels.renamed({self._label(cell): names[moment] for cell, moment in moments if moment in names})
        if self.like is None:
            return levels.renamed(self._one_spelling_each(levels))
        if self.conventions.read.similar_levels == "keep":
            return levels
        return levels.renamed(spellings_in(self.like.levels.labels, labels, answers=self.like.kind != "text"))

    @cached_property
    def missing(self) -> Array:
        if self._plain is not None:
            return np.isnan(self._plain)
        if self.kind == "number":
            return ~np.isin(self._distinct[1], list(self._present))
        return self.levels.codes < 0

    @property
    def spellings(self) -> int:
        """How many different cells there are, which is known long before the levels are."""
        return len(self._distinct[0])

    @cached_property
    def _holds_numbers(self) -> bool:
        """A column that is at least half numbers is one of numbers: a stray word must not make it a factor."""
        if self._plain is not None:
            return True
        present = self._present
        if not present:
            return not self._maybe_missing
        texts = [cell for cell in present.values() if isinstance(cell, str)]
        if len(texts) == len(present) and numerals.are_ranges(texts):
            return False
        numeric = [i for i, cell in present.items() if not isinstance(cell, str) or numerals.resembles_number(cell)]
        rows = np.bincount(self._distinct[1])
        return bool(2 * len(numeric) > len(present) or 2 * rows[numeric].sum() >= rows[list(present)].sum())

    @cached_property
    def _plain(self) -> Array | None:
        """The numbers, if all are stored as such or written as bare digits: the usual case, and much the quickest."""
        if self.repeated:
            problem = f"two columns are called {self.name}, or have it as their heading"
            raise StudyError.at(Location(self.file, max(1, int(self.lines[0]) - 1)), problem, "Give each its own name")
        if self.cells.dtype == object and UNCALCULATED in self.cells.tolist():
            problem = f"the column {self.name} holds a formula that was never calculated"
            self._refuse(
                UNCALCULATED, problem, "Open the workbook in a spreadsheet program, recalculate it and save it"
            )
        values = self.cells if self.cells.dtype == float else self._converted()
        if values is None or np.isinf(values).any():
            return None
        return np.where(np.isin(values, list(self._codes)), np.nan, values) if self._codes else values

    def _converted(self) -> Array | None:
        conventions, cells = self.conventions, self.cells.tolist()
        absent = {*ALWAYS_MISSING, *(OFTEN_MISSING - conventions.use.levels), *self.conventions.missing}
        filled = cells if absent.isdisjoint(cells) else [cell for cell in cells if cell not in absent]
        types = set(map(type, filled))
        if types == {str}:
            mark = conventions.decimal or conventions.usual_mark or ""
            text = "\t".join(filled)
            if text.count("\t") >= len(filled) or not re.fullmatch(rf"[-+0-9eE\t{mark}]*", text):
                return None
            filled = text.replace(",", ".").split("\t") if mark == "," else filled
        elif types != {float}:
            return None
        values = np.full(len(cells), np.nan)
        present = [cell not in absent for cell in cells] if len(filled) < len(cells) else slice(None)
        with suppress(ValueError):
            values[present] = np.fromiter(map(float, filled), float, len(filled))
            return values
        return None

    def _check_codes(self, values: Array) -> None:
        codes = [code for code in numerals.stray_codes(values) if not self.conventions.use.deals_with(code)]
        if codes:
            words = [number_text(code) for code in codes]
            raise StudyError.at(
                Location(self.file, int(self.lines[np.argmax(values == codes[0])])),
                f"{words[0]} in the column {self.name} lies far from the other values, and may stand for a missing one",
                f"Say which in the study: {self.conventions.advice_on_missing(*words)} if it is missing, "
                f"or {self.conventions.advice_on_missing()} if it was measured",
            )

    def _check_percentages(self) -> None:
        """Beside 12%, a bare 15 could be 15% or 1500%."""
        cells = self._present.values()
        if percent := next((cell for cell in cells if str(cell)[-1] == "%" and self._is_number(cell)), None):
            for cell in cells:
                if str(cell)[-1] != "%" and self._is_number(cell) and self._number(cell):
                    problem = f"the column {self.name} has {percent}, but also {self._label(cell)} with no %"
                    self._refuse(percent, problem, "Write % after every number of the column, or after none")

    def _is_number(self, cell: Cell) -> bool:
        return not isinstance(cell, str) or numerals.with_point(cell, self._decimal) is not None

    @cached_property
    def _readings(self) -> list[times.Reading]:
        """The ways to take a column that is at least half dates or times, and none for any other."""
        if self.like is not None:
            known = list(self.like._moments) if self.like._readings and self._present else []
            return [replace(known[0], name=order) for order in DATE_ORDERS] if known and not known[0].name else known
        if self._plain is not None:
            return []
        sample = list(islice(self._present.values(), 0, None, len(self._present) // _CELLS_SAMPLED + 1))
        found = times.readings([cell for cell in sample if isinstance(cell, str)], len(sample))
        stated = next(iter(self.conventions.option(found[0].key).values()), None) if found else None
        return [replace(found[0], name=stated)] if stated else found

    @cached_property
    def _moments(self) -> dict[times.Reading, Array]:
        """The values of the present cells, under each reading that is still possible."""
        return times.best_readings([str(cell) for cell in self._present.values()], self._readings)

    @cached_property
    def _reading(self) -> times.Reading:
        first, *others = self._moments
        if first.kind == "date" and self.conventions.use.is_scaled:  # a formula's plain predictor may have any origin
            for text in filter(times.lacks_century, map(str, self._present.values())):
                problem = f"{text} in the column {self.name} does not say which century it is in"
                self._refuse(text, problem, "Save the file with all four digits of each year")
        if others and (first.kind == "date" or self.conventions.use.is_scaled):
            differs = ~np.isclose(self._moments[first], self._moments[others[0]], 0, 0, equal_nan=True)
            text = str(list(self._present.values())[np.argmax(differs)])
            possible = [reading for reading in self._moments if reading.value(text) is not None]
            if len(possible) > 1:
                meanings = listed((reading.words(text) for reading in possible), last="or")
                advice = (f"{self.conventions.advice(each.key, each.name)} for {each.words(text)}" for each in possible)
                problem = f"{text} in the column {self.name} could be {meanings}"
                self._refuse(text, problem, f"Say which in the study: {listed(advice, last='or')}")
        return first

    @cached_property
    def _spelling_of(self) -> dict[float, str]:
        """Each moment as it is first written."""
        moments = zip(self._present.values(), next(iter(self._moments.values())).tolist(), strict=True)
        return {moment: self._label(cell) for cell, moment in reversed(list(moments)) if moment == moment}

    def _refuse_time(self, cell: Cell) -> NoReturn:
        word, kind = self._label(cell), self._reading.kind
        example = "2024-01-31, with all four digits of the year" if kind == "date" else "the others"
        problem = f"the column {self.name} holds {kind}s, but {word[:60]} cannot be read as one with the others"
        self._refuse(cell, problem, self._remedy_for_stray(f"Write it like {example}", cell))

    @cached_property
    def _codes(self) -> set[float]:
        """The numbers, such as -999, that the study says are missing values."""
        return {code for code in map(as_code, self.conventions.missing) if code is not None}

    @cached_property
    def _distinct(self) -> tuple[list[Cell], Array]:
        cells = self.cells.tolist()
        return factorised(["" if cell != cell else cell for cell in cells] if self.cells.dtype == float else cells)

    @cached_property
    def _filled(self) -> dict[int, Cell]:
        """The distinct cells that are not plainly missing, by position."""
        absent, codes = {*ALWAYS_MISSING, *self.conventions.missing}, self._codes
        filled = {position: cell for position, cell in enumerate(self._distinct[0]) if cell not in absent}
        return {i: cell for i, cell in filled.items() if as_code(cell) not in codes} if codes else filled

    @cached_property
    def _maybe_missing(self) -> dict[int, str]:
        """Those that may stand for a missing value."""
        levels = self.conventions.use.levels | ({"None"} if self.conventions.settles_words else set())
        words = {position: cell for position, cell in self._filled.items() if isinstance(cell, str)}
        return {position: word for position, word in words.items() if may_be_missing(word) and word not in levels}

    @cached_property
    def _present(self) -> dict[int, Cell]:
        return {position: cell for position, cell in self._filled.items() if position not in self._maybe_missing}

    @cached_property
    def _truth(self) -> dict[str, float]:
        """The pair of words for yes and no that all cells are from, if there is one."""
        words = {str(cell).lower() for cell in self._present.values()}
        return next((pair for pair in TRUTH if words and words <= pair.keys()), {})

    def _is_level(self, word: str) -> bool | None:
        """Whether a word that may stand for a missing value is a level here; None if only the user can tell."""
        conventions = self.conventions
        if self.like is not None and word in self.like.levels.labels:
            return True
        if self.kind != "text":
            return None if word == "None" and "true" not in self._truth and self._present else False
        if self.conventions.settles_words or conventions.marks_missing:
            return True
        if word == "None":
            return None if conventions.none_among_numbers else True
        return True if word == "-" and "+" in self._present.values() else None

    def _check_ambiguous_words(self) -> None:
        if ambiguous := [word for word in self._maybe_missing.values() if self._is_level(word) is None]:
            word = ambiguous[0]
            self._refuse(
                word,
                f"{word} in the column {self.name} could be a level or a missing value",
                f"Say which in the study: {self.conventions.advice_on_missing(*ambiguous)} if it is missing, "
                f"or {self.conventions.advice_on_missing()} if it is a level",
            )

    def _check_garbled_twins(self) -> None:
        own, known = self._distinct[0], self.like._distinct[0] if self.like else []
        if twins := garbled_twins(cell for cell in (*known, *own) if isinstance(cell, str)):
            plain, garbled = twins
            if garbled in own or plain in own:
                self._refuse(
                    garbled if garbled in own else plain,
                    f"{garbled} and {plain} in the column {self.name} are one level in two encodings, "
                    "UTF-8 and Windows-1252",
                    "If files were joined, save each as UTF-8 and join them again; or retype the garbled cells",
                )

    def _one_spelling_each(self, levels: ColumnLevels) -> dict[str, str]:
        """Of levels that look alike, the spelling that the study quotes, or else the commonest."""
        read, quoted = self.conventions.read, self.conventions.use.levels
        rule = read.similar_levels
        if self.kind == "logical":  # Yes and yes are one answer, but T and t may be two alleles
            rule = rule or ("merge" if "t" not in self._truth else None)
        rows = dict(zip(levels.labels, np.bincount(levels.codes[levels.codes >= 0]).tolist(), strict=True))
        names: dict[str, str] = {}
        for group in look_alikes(levels.labels) if rule != "keep" else ():
            usual, other, *_ = sorted(group, key=lambda label: (label not in quoted, -rows[label], label))
            if rule == "merge" or len({re.sub(r"\.0+$", "", label) for label in group}) == 1:  # but 1.10 may not be 1.1
                names |= dict.fromkeys(group, usual)
            elif other not in quoted:
                raise StudyError.at(
                    Location(self.file, int(self.lines[np.argmax(levels.codes == levels.labels.index(other))])),
                    f"{other} and {usual} in the column {self.name} could be one level or two",
                    f"Correct it, or say which in the study: {read.advice(similar_levels='merge')} for one, "
                    f"or {read.advice(similar_levels='keep')} for two",
                )
        return names

    def _label(self, cell: Cell) -> str:
        if not isinstance(cell, str):
            return number_text(cell)
        if self.kind == "number" and "," in cell and "%" not in cell and self._decimal == ",":
            return numerals.with_point(cell, ",") or cell
        return tidy(cell.removeprefix("T") if self._readings and cell[1:2].isdigit() else cell)

    @cached_property
    def _decimal(self) -> str:
        """The column's own cells decide. Other columns may show a mark to be decimal, but never to be thousands."""
        read = self.conventions.read
        if self.conventions.decimal:
            return self.conventions.decimal
        texts = [cell for cell in self._present.values() if isinstance(cell, str)]
        shown = Counter(filter(None, map(numerals.decimal_shown, texts)))
        own = shown.most_common(1)[0][0] if shown else None
        if text := next(filter(numerals.is_ambiguous, texts), None):
            mark = "." if "." in text else ","
            if own is None and mark == self.conventions.usual_mark:
                own = mark
            marks_thousands = own and any(mark in cell and numerals.decimal_shown(cell) == own for cell in texts)
            if own != mark and not marks_thousands:
                self._refuse(
                    text,
                    f"{text} in the column {self.name} could be {text.replace(',', '.')} or {text.replace(mark, '')}",
                    f"Say which in the study: {read.advice(decimal=mark)} for the first, "
                    f"or {read.advice(decimal=numerals.OTHER_MARK[mark])} for the second",
                )
        return own or "."

    def _number(self, cell: Cell) -> float:
        text = numerals.with_point(cell, self._decimal) if isinstance(cell, str) else cell
        if text is not None and np.isfinite(value := float(text)):
            return value
        return self._refuse_number(cell)

    def _refuse_number(self, cell: Cell) -> NoReturn:
        word = str(cell)
        if numerals.with_point(word, self._decimal) or word.lower().lstrip("+-") in ("inf", "infinity"):
            self._refuse(cell, f"the column {self.name} holds {word}", "Write a finite number, or leave the cell empty")
        if numerals.decimal_shown(word):
            problem = f"{word} in the column {self.name} is not written with the decimal mark '{self._decimal}'"
            self._refuse(cell, problem, "Use one decimal mark throughout the column")
        problem = f"the column {self.name} holds numbers, but {word[:60]} is not one"
        self._refuse(cell, problem, self._remedy_for_stray("Correct it", cell))

    def _remedy_for_stray(self, correction: str, cell: Cell) -> str:
        if len(word := cell if isinstance(cell, str) else number_text(cell)) <= 60:
            advice = self.conventions.advice_on_missing(word)
            correction += f", or if it stands for a missing value write {advice} in the study"
        return f"{correction}. In a formula, C({name_text(self.name)}) takes the values as levels"

    def _refuse_text(self) -> NoReturn:
        words = {str(cell): cell for cell in self._filled.values()}
        odd = (word for word in words if word.lower() not in ANSWERS and not numerals.resembles_number(word))
        first = min(words, key=lambda word: len(word) > 60)
        word = next(odd, first)
        self._refuse(
            words[word],
            f"the column {self.name} is used as a number, but holds text such as {word[:60]}",
            f"Correct it, or compare the column with a level, as in {name_text(self.name)} == {typed(Text(first))}",
        )

    def _refuse(self, cell: Cell, problem: str, remedy: str) -> NoReturn:
        distinct, codes = self._distinct
        row = np.argmax(codes == distinct.index(cell))
        raise StudyError.at(Location(self.file, int(self.lines[row])), problem, remedy)


def as_code(cell: Cell) -> float | None:
    """The value of what may be a code such as -999, however it is written."""
    text = numerals.with_point(cell.replace(",", "."), ".") if isinstance(cell, str) else cell
    return None if text is None else float(text)
