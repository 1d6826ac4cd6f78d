"""The key `read`: how to read a data file."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

from charset_normalizer.utils import iana_name

from bayesflow.errors import StudyError
from bayesflow.spec.readers import choice, filled, listed, name, text
from bayesflow.spec.section import ANY_WORD, COUNT, WORDS, KeyFormat, StudySection, choice_of, optional, spellings
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlScalar, YamlSequence

T = TypeVar("T")
EVERY_COLUMN = ""  # in an option that may be given by column
DATE_ORDERS = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}
TIME_READINGS = ("clock", "hours", "minutes")
DECIMALS = {".": ".", ",": ",", "point": ".", "comma": ","}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_BY_COLUMN = {"type": "object", "additionalProperties": WORDS}
_MISSING = {"anyOf": [WORDS | {"items": {"anyOf": [ANY_WORD, _BY_COLUMN]}}, _BY_COLUMN]}


class Lines(NamedTuple):
    """A run of a file's lines, counted from 1."""

    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.first}-{self.last}" if self.last > self.first else str(self.first)


def runs_of(lines: Iterable[int]) -> tuple[Lines, ...]:
    runs: list[Lines] = []
    for line in sorted(set(lines)):
        runs.append(Lines(runs.pop().first if runs and runs[-1].last == line - 1 else line, line))
    return tuple(runs)


def _separator(node: YamlNode) -> str:
    sign = node.text if isinstance(node, YamlScalar) and node.text in ("\t", " ") else filled(node)
    sign = _SEPARATORS.get(sign.lower(), sign)
    if len(sign) != 1 or sign == '"':
        raise StudyError.at(node.location, f"{sign} cannot separate cells", 'Write one sign, like ";", or tab or space')
    return sign


def _decimal(node: YamlNode) -> str:
    if not text(node):
        raise StudyError.at(node.location, "this key has no value", 'Write "," or ".", with the quotes')
    return DECIMALS[choice(*DECIMALS)(node)]


def _by_column(read: Callable[[YamlNode], T]) -> Callable[[YamlNode], dict[str, T]]:
    def read_by_column(node: YamlNode) -> dict[str, T]:
        if not isinstance(node, YamlMapping):
            return {EVERY_COLUMN: read(node)}
        return {name(YamlScalar(key, node.location)).text: read(entry) for key, entry in node.entries.items()}

    return read_by_column


def _choice_by_column(*words: str) -> KeyFormat:
    schema = {"anyOf": spellings(*words)}
    return KeyFormat(
        _by_column(choice(*words)), {"anyOf": [schema, {"type": "object", "additionalProperties": schema}]}
    )


def _missing(node: YamlNode) -> dict[str, tuple[str, ...]]:
    """[NA, -999], {age: 99}, or both, as in [NA, {age: 99}]."""
    missing: dict[str, tuple[str, ...]] = {}
    for item in node.items if isinstance(node, YamlSequence) and node.items else [node]:
        read = _words if item is node or isinstance(item, YamlMapping) else lambda word: (text(word),)
        for column, words in _by_column(read)(item).items():
            missing[column] = missing.get(column, ()) + words
    return missing


def _words(node: YamlNode) -> tuple[str, ...]:
    if isinstance(node, YamlScalar) and not node.quoted and ", " in filled(node):
        raise StudyError.at(node.location, "a list needs square brackets", f"Write it as:\n    missing: [{node.text}]")
    return listed(text)(node)


def _columns(node: YamlNode) -> tuple[str, ...]:
    if not isinstance(node, YamlSequence) and "," in filled(node):
        raise StudyError.at(node.location, "a list needs square brackets", f"Write it as:\n    columns: [{text(node)}]")
    names = tuple(phrase.text for phrase in listed(name)(node))
    if not names or len(set(names)) < len(names):
        raise StudyError.at(node.location, "each column needs a name of its own", "List them, like [time, speed]")
    return names


def _line_range(node: YamlNode) -> Lines:
    match = re.fullmatch(r"([1-9][0-9]{0,8})(?: ?[-–] ?([1-9][0-9]{0,8}))?", filled(node))
    if not match or int(match[2] or match[1]) < int(match[1]):
        problem = f"{text(node)} is neither a line's number nor a range of lines"
        raise StudyError.at(node.location, problem, "Write a list like [12, 14-16]; the file's first line is 1")
    return Lines(int(match[1]), int(match[2] or match[1]))


def _as_yaml(value: Any) -> str:
    if isinstance(value, Mapping):
        every, own = value.get(EVERY_COLUMN), {key: entry for key, entry in value.items() if key != EVERY_COLUMN}
        if every is not None and not own:
            return _as_yaml(every)
        if every and isinstance(every, tuple):
            return _as_yaml((*every, own))
        return f"{{{', '.join(f'{_as_yaml(key)}: {_as_yaml(entry)}' for key, entry in own.items())}}}"
    if isinstance(value, Lines):
        return str(value)
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    word = str(value)
    is_plain = re.fullmatch(r"[a-z][a-z0-9_]*|-?[0-9]+(?:\.[0-9]+)?", word) and word != "null"
    return word if is_plain else json.dumps(word, ensure_ascii=not word.isprintable())


def _encoding(node: YamlNode) -> str:
    typed = filled(node).lower().replace("_", "-").removesuffix("-sig").removesuffix("-bom")  # a mark is always dropped
    try:
        return iana_name(codecs.lookup(typed).name)
    except (LookupError, ValueError):
        problem = f"there is no encoding {text(node)}"
        raise StudyError.at(node.location, problem, "Write one like utf-8, cp1250 or shift_jis") from None


class ReadOptions(StudySection):
    """How to read a data file, where its contents cannot tell."""

    noun = "read"
    hints: ClassVar = {
        **dict.fromkeys(("sep", "delimiter"), "Did you mean separator?"),
        **dict.fromkeys(("na", "na_values", "na.strings"), "Did you mean missing?"),
        "skip": "Did you mean skip_rows?",
        "header": "For a file with no header, list its names under columns; for lines above one, use skip_rows",
        **dict.fromkeys(("names", "col.names", "col_names"), "Did you mean columns?"),
        **dict.fromkeys(("dayfirst", "date_format"), "Write dates: day_first, or dates: month_first"),
    }

    sheet: Annotated[str | None, KeyFormat(filled, ANY_WORD)] = optional(None, "A sheet's name, or number from 1.")
    separator: Annotated[str | None, KeyFormat(_separator, ANY_WORD)] = optional(
        None, "The sign between cells, or tab or space."
    )
    decimal: Annotated[str | None, KeyFormat(_decimal, {"anyOf": spellings(*DECIMALS)})] = optional(
        None, "The decimal mark."
    )
    encoding: Annotated[str | None, KeyFormat(_encoding, ANY_WORD)] = optional(
        None, "The encoding of a text file, such as cp1250."
    )
    skip_rows: Annotated[int | None, COUNT] = optional(None, "The number of lines above the header.")
    missing: Annotated[Mapping[str, tuple[str, ...]] | None, KeyFormat(_missing, _MISSING)] = optional(
        None, "What stands for a missing value, besides an empty cell: in every column, or in those named."
    )
    similar_levels: Annotated[str | None, choice_of("merge", "keep")] = optional(
        None, "Whether spellings such as Control and control, or 1.1 and 1.10, are one level or several."
    )
    columns: Annotated[tuple[str, ...] | None, KeyFormat(_columns, WORDS)] = optional(
        None, "The names of the columns, for a file that has no header."
    )
    skip_lines: Annotated[tuple[Lines, ...], KeyFormat(listed(_line_range), WORDS)] = optional(
        (), "Lines of the file that are not data, like [12, 14-16]."
    )
    keep_lines: Annotated[tuple[Lines, ...], KeyFormat(listed(_line_range), WORDS)] = optional(
        (), "Lines of the file that are data, though they look like totals or notes."
    )
    hidden_rows: Annotated[str | None, choice_of("skip", "keep")] = optional(
        None, "Whether a workbook's hidden rows are data."
    )
    dates: Annotated[Mapping[str, str] | None, _choice_by_column(*DATE_ORDERS)] = optional(
        None, "The order of day, month and year in dates such as 01/02/2024."
    )
    times: Annotated[Mapping[str, str] | None, _choice_by_column(*TIME_READINGS)] = optional(
        None, "Whether 2:30 is a time on the clock, or a duration that starts with hours or with minutes."
    )
    value_labels: Annotated[Mapping[str, str] | None, _choice_by_column("levels", "codes")] = optional(
        None, "Whether a column with value labels, in a file of SPSS or Stata, is read as levels or as its codes."
    )

    def without_locations(self) -> Self:
        return self.model_construct(**{key: getattr(self, key) for key in self.written_keys()})

    def advice(self, **changes: Any) -> str:
        """The whole key with these changes, so that a user who pastes it over the old one loses nothing."""
        options = {key: getattr(self, key) for key in self.written_keys()} | changes
        given = {key: value for key, value in options.items() if value is not None and value != ()}
        if given.get("separator") in ("\t", " "):
            given["separator"] = "space" if given["separator"] == " " else "tab"
        return f"read: {_as_yaml(given)}"
