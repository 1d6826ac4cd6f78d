"""How the value of each kind of key is read from the tree."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import limits
from bayesflow.spec.entries import DataFile, GroupColumns, InlineData, Phrase, PriorEntry, SweepEntry
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.syntax import Expression, Name, Number, Operation, Subscript, Syntax
from bayesflow.spec.text import plain, suggest_spelling, tidy
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlScalar, YamlSequence

T = TypeVar("T")
SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BARE_LIST = re.compile(r"(?:c?\()?((?>(?:[-+.0-9eE]++[,; ]++)+)[-+.0-9eE]++)\)?")  # c(1, 2), or 1, 2 or 1 2


def is_empty(node: YamlNode) -> bool:
    return isinstance(node, YamlScalar) and node.text in ("", "~", "null")


def mapping(node: YamlNode, example: str) -> YamlMapping:
    if is_empty(node):
        return YamlMapping(node.location)
    if not isinstance(node, YamlMapping):
        found = node.text[:60] if isinstance(node, YamlScalar) else "a list"
        remedy = f"Put each on an indented line of its own, with no dash, like {example}"
        raise StudyError.at(node.location, f"names and their values are needed here, not {found}", remedy)
    return node


def listed(read: Callable[[YamlNode], T]) -> Callable[[YamlNode], tuple[T, ...]]:
    """A list, for which one value may stand."""

    def read_list(node: YamlNode) -> tuple[T, ...]:
        if isinstance(node, YamlScalar) and not node.text:
            return ()
        mistakes, values = Mistakes(), []
        for item in node.items if isinstance(node, YamlSequence) else [node]:
            with mistakes.gather():
                values.append(read(item))
        mistakes.raise_if_any()
        return tuple(values)

    return read_list


def text(node: YamlNode) -> str:
    if not isinstance(node, YamlScalar):
        found = "a list" if isinstance(node, YamlSequence) else "names with values"
        remedy = "Check the indentation below it, and quote text that holds a colon or starts with a bracket"
        raise StudyError.at(node.location, f"one value is needed here, not {found}", remedy)
    return node.text.strip()


def filled(node: YamlNode) -> str:
    if not text(node):
        raise StudyError.at(node.location, "this key has no value", "Give it one, or delete the line")
    return text(node)


def unticked(name: str) -> str:
    return tidy(name.replace("`", "") if re.fullmatch(r"(?:\w+\.)?`[^`]+`", name) else name)


def name(node: YamlNode) -> Phrase:
    return Phrase(unticked(filled(node)), node.location)


def group_columns(node: YamlNode) -> GroupColumns:
    columns = tuple(phrase.text for phrase in (listed(name)(node) if isinstance(node, YamlSequence) else [name(node)]))
    if not columns or len(set(columns)) < len(columns):
        raise StudyError.at(node.location, "by needs one or more columns, each once", "List them, like [site, year]")
    return GroupColumns(", ".join(columns), node.location, columns)


def formula(node: YamlNode) -> Phrase:
    return Phrase(plain(filled(node)).replace("\n", " "), node.location)


def expression(node: YamlNode) -> Expression:
    return parse_expression(_expression_text(node), node.location)


def _expression_text(node: YamlNode) -> str:
    if isinstance(node, YamlSequence):  # YAML has taken the brackets of a list for its own
        return f"[{', '.join(map(_expression_text, node.items))}]"
    return filled(node)


def choice(*words: str, advice: Mapping[str, str] | None = None) -> Callable[[YamlNode], str]:
    """`advice` is for words that are choices elsewhere."""

    def read(node: YamlNode) -> str:
        word = filled(node)
        if word.lower() not in words:
            remedy = suggest_spelling(word, words, f"Write one of: {', '.join(map(repr, words))}")
            remedy = (advice or {}).get(re.sub(r"[-_. ]|\(\)", "", word.lower()), remedy)
            raise StudyError.at(node.location, f"{word} is not one of the choices here", remedy)
        return word.lower()

    return read


def switch(node: YamlNode) -> bool:
    if filled(node).lower() not in SWITCH:
        raise StudyError.at(node.location, f"{text(node)} is neither true nor false", "Write true or false")
    return SWITCH[text(node).lower()]


def switch_or_name(node: YamlNode) -> bool | Phrase:
    return switch(node) if filled(node).lower() in SWITCH else name(node)


def number(node: YamlNode) -> float:
    """A number, or a fraction such as 1/3."""
    match expression(node).tree:
        case Number(value) if text(node).lower() not in SWITCH:
            return value
        case Operation("/", (Number(top), Number(bottom))) if bottom and math.isfinite(top / bottom):
            return top / bottom
    raise StudyError.at(node.location, f"{_expression_text(node)} is not a number", "Write one like 2, 0.25 or 1/3")


def positive(node: YamlNode) -> float:
    if number(node) <= 0:
        raise StudyError.at(node.location, f"{text(node)} is not above 0", "Write a number above 0")
    return number(node)


def switch_or_weights(node: YamlNode) -> bool | tuple[float, ...]:
    if isinstance(node, YamlScalar) and filled(node).lower() in SWITCH:
        return switch(node)
    return listed(positive)(node)


def count(node: YamlNode) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", filled(node)):
        raise StudyError.at(node.location, f"{text(node)} is not a whole number, 0 or more", "Write one like 0 or 12")
    return int(text(node))


def named(node: YamlNode, example: str, read: Callable[[str, Location, YamlNode], tuple[str, T]]) -> dict[str, T]:
    """Entries by name. Two keys that YAML tells apart may be one name, as `u[school]` and `u[class]` are."""
    entries, mistakes = mapping(node, example), Mistakes()
    values: dict[str, T] = {}
    for key, entry in entries.entries.items():
        location = entries.key_locations[key]
        with mistakes.gather():
            label, value = read(key, location, entry)
            if not label:
                mistakes.add(location, "this entry has no name", "Write one before the colon")
            elif label in values:
                mistakes.add(location, f"{label} is given twice", "Keep one of them, or rename one")
            values[label] = value
    mistakes.raise_if_any()
    return values


def expressions(node: YamlNode) -> dict[str, Expression]:
    return named(node, "slope: rise / run", lambda key, _, entry: (unticked(key), expression(entry)))


def likelihood(node: YamlNode) -> dict[str, Expression]:
    return named(node, "y: normal(mu, sigma)", _outcome)


def _outcome(key: str, location: Location, node: YamlNode) -> tuple[str, Expression]:
    if match := re.fullmatch(r"([\w.]+)(\[[ijn]\])", key):  # the loop of BUGS and Stan
        remedy = f"Write it as:\n    {match[1]}: {_expression_text(node).replace(match[2], '')}"
        raise StudyError.at(location, f"a likelihood holds for every row, and needs no {match[2]}", remedy)
    return unticked(key), expression(node)


def _split_at_commas(key: str) -> list[str]:
    """But for those within brackets or backticks."""
    parts, depth = [""], 0
    for piece in re.findall("`[^`]+`|.", key, re.DOTALL):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        parts[-1:] = [parts[-1], ""] if piece == "," and not depth else [parts[-1] + piece]
    return [part.strip() for part in parts]


def names_in_key(key: str) -> tuple[str, ...]:
    """Those of `height, weight`, or the only one."""
    return tuple(map(unticked, _split_at_commas(key)))


def priors(node: YamlNode) -> dict[str, PriorEntry]:
    entries, mistakes = mapping(node, "mu: normal(0, 1)"), Mistakes()
    found: dict[str, PriorEntry] = {}
    for key, entry in entries.entries.items():
        location = entries.key_locations[key]
        with mistakes.gather():
            declared = [_parameter(part or key, location) for part in _split_at_commas(key)]
            names = tuple(parameter for parameter, _ in declared)
            written = replace(expression(entry), shared_by=names if len(names) > 1 else ())
            for parameter, factors in declared:
                if parameter in found:
                    mistakes.add(location, f"{parameter} is given twice", "Keep one of them, or rename one")
                found[parameter] = PriorEntry(written, factors)
    mistakes.raise_if_any()
    return found


def _parameter(key: str, location: Location) -> tuple[str, tuple[str, ...]]:
    """Its name, and the columns whose levels it has."""
    target: Syntax | None
    try:
        target = parse_expression(key, location).tree
    except StudyError:
        target = None
    match target:
        case Name(parameter):
            return parameter, ()
        case Subscript(parameter, indices):
            factors = tuple(dict.fromkeys(index.name for index in indices if isinstance(index, Name)))
            if len(factors) == len(indices):
                return parameter, factors
    remedy = "Write one name, like sigma_1, or a name and the columns whose levels it has, like u[school]"
    raise StudyError.at(location, f"{key} cannot be the name of a parameter", remedy)


def sensitivity(node: YamlNode) -> bool | dict[str, SweepEntry]:
    return switch(node) if isinstance(node, YamlScalar) else named(node, "width: [0.5, 1, 2]", _sweep)


def _sweep(key: str, location: Location, node: YamlNode) -> tuple[str, SweepEntry]:
    _refuse_commas_in_numbers(node)
    values = tuple(dict.fromkeys(listed(number)(node)))
    limits.SWEEP_VALUES.check(len(values), location)
    if not values:
        raise StudyError.at(location, f"{key} has no values to try", f"List them, like {key}: [0.5, 1, 2]")
    return unticked(key), SweepEntry(values, location)


def source(node: YamlNode) -> DataFile | InlineData:
    """A file, whose path `load` then joins to the study's folder, or the data themselves."""
    if isinstance(node, YamlScalar):
        if "://" in node.text or "\0" in node.text:
            raise StudyError.at(node.location, f"{node.text!r} is not a file", "Save the data, and give their path")
        return DataFile(Path(filled(node).replace("\\", "/")), node.location)
    items = node.items if isinstance(node, YamlSequence) else []
    if items and all(isinstance(item, YamlScalar) and Path(item.text).suffix[1:2].isalpha() for item in items):
        remedy = "Name one. For several files of data, write in place of data:\n    tables: {a: a.csv, b: b.csv}"
        raise StudyError.at(node.location, "this is a list of files, where one is needed", remedy)
    entries, typed = named(node, "height: [171, 165]", _inline_entry), mapping(node, "")
    lengths = {key: len(cells) for key, cells in entries.items() if isinstance(cells, tuple)}
    first = next(iter(lengths), "")
    for key, length in lengths.items():
        if length != lengths[first]:
            location = typed.key_locations.get(key, node.location)
            problem = f"{key} has {length} values, but {first} has {lengths[first]}"
            raise StudyError.at(location, problem, "Give every list one value for each row, with NA for a missing one")
    factors = {
        unticked(key): entry.order
        for key, entry in typed.entries.items()
        if isinstance(entry, YamlSequence) and entry.categorical
    }
    return InlineData(entries, node.location, frozenset(factors), tuple(pair for pair in factors.items() if pair[1]))


def _inline_entry(key: str, location: Location, node: YamlNode) -> tuple[str, Phrase | tuple[Phrase, ...]]:
    items = node.items if isinstance(node, YamlSequence) else [node]
    if not items:
        raise StudyError.at(location, f"{key} has no values", "List them, or delete the line")
    if len(items) == 1 and (match := _BARE_LIST.fullmatch(text(items[0]))):
        values = ", ".join(re.split("[,; ]+", match[1]))
        remedy = f"Write one number with a decimal point and no other mark, or a list as:\n    {key}: [{values}]"
        raise StudyError.at(location, f"{match[0][:60]} is neither a number nor a list", remedy)
    if not isinstance(node, YamlSequence):
        return unticked(key), Phrase(_lone_value(key, node), location)
    _refuse_commas_in_numbers(node)
    return unticked(key), tuple(Phrase(_cell(item), item.location) for item in items)


def _lone_value(key: str, node: YamlNode) -> str:
    value = filled(node)
    if key in ("file", "path") and re.search(r"(?i)\.(?:csv|tsv|txt|xlsx?|parquet)$", value):
        remedy = f"Write the path straight after the key, as in\n    data: {value}"
        raise StudyError.at(node.location, f"a file needs no key {key}", remedy)
    is_fraction = isinstance(node, YamlScalar) and not node.quoted and re.fullmatch(r"-?[0-9]+ ?/ ?[1-9][0-9]*", value)
    return repr(number(node)) if is_fraction else value


def _cell(node: YamlNode) -> str:
    return "" if isinstance(node, YamlScalar) and node.text == "~" and not node.quoted else text(node)


def _refuse_commas_in_numbers(node: YamlNode) -> None:
    """YAML reads [1,5, 2,25] and [1,200, 950] as more numbers than were meant. The spacing gives them away."""
    cells = [item for item in node.items if isinstance(item, YamlScalar)] if isinstance(node, YamlSequence) else []
    pairs = [(left, right) for left, right in pairwise(cells) if left.location == right.location]
    tight = [
        (left, right)
        for left, right in pairs
        if right.columns[0] - left.columns[1] == 1 and left.text.lstrip("-").isdigit() and right.text[:1].isdigit()
    ]
    spaced = sum(right.columns[0] - left.columns[1] > 1 for left, right in pairs)
    if tight and spaced >= len(tight) / 2 - 1 and spaced:
        left, right = tight[0]
        problem = f"{left.text},{right.text} could be one number or two"
        remedy = "Write numbers with a decimal point and no other mark, and put a space after each comma of the list"
        raise StudyError.at(left.location, problem, remedy)
