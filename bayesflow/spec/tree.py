"""A study, from YAML or from Python objects, as a tree in which every value is text as typed and knows its line.

YAML's own typing is never applied, so `null`, `no` and `1e-3` mean what the key that holds them says.
"""

import itertools
import math
import os
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import limits
from bayesflow.spec.text import inside_curly_quotes

LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_REMEDIES = {  # by what the parser says that it was reading
    "flow": "Close the bracket that opens here, with one value between each pair of commas and quotes round any signs",
    "quoted": "Close the quote that opens here; or put the whole value in the other kind of quotes",
    "simple key": "Write name: value. Indent a value that goes on from the line above, and start a comment with #",
}
_ANY_REMEDY = "Check the indentation, colons, quotes and brackets of this line and the one above"


@dataclass(frozen=True, slots=True)
class YamlScalar:
    text: str
    location: Location
    quoted: bool = False
    columns: tuple[int, int] = (0, 0)  # where it starts and ends on its line


@dataclass(frozen=True)
class YamlSequence:
    items: list["YamlNode"]
    location: Location
    categorical: bool = False  # it was a pandas column of that type
    order: tuple[str, ...] = ()  # its categories, if they were ordered


@dataclass(frozen=True)
class YamlMapping:
    """Like a sequence, it is located at the key that holds it."""

    location: Location
    entries: dict[str, "YamlNode"] = field(default_factory=dict)
    key_locations: dict[str, Location] = field(default_factory=dict)

    def add(self, key: YamlScalar, value: "YamlNode", mistakes: Mistakes) -> None:
        name = key.text.strip()
        if name in self.entries:
            problem = f"{name} is given twice, here and on line {self.key_locations[name].line}"
            mistakes.add(key.location, problem, "Keep one of them, or rename one")
        else:
            self.entries[name], self.key_locations[name] = value, key.location


YamlNode = YamlScalar | YamlSequence | YamlMapping


def from_yaml(text: str, file: str, mistakes: Mistakes) -> YamlNode:
    """Repeated keys are added to `mistakes`; what stops the reading is raised."""
    try:
        return _Composer(yaml.parse(text, LOADER), file, mistakes).document()
    except yaml.MarkedYAMLError as error:
        # An unclosed quote or bracket is noticed far below the line that holds it.
        unclosed = any(word in (error.context or "") for word in _REMEDIES)
        mark = error.context_mark if unclosed else error.problem_mark
        remedy = next((remedy for word, remedy in _REMEDIES.items() if word in (error.context or "")), _ANY_REMEDY)
        location = Location(file, mark.line + 1 if mark else 1)
        raise StudyError.at(location, f"this is not valid YAML ({error.problem})", remedy) from None
    except yaml.reader.ReaderError as error:
        location = Location(file, text.count("\n", 0, text.find(chr(error.character))) + 1)
        raise StudyError.at(location, f"there is a control character, U+{error.character:04X}", "Delete it") from None


class _Composer:
    """Builds the tree from the parser's events, which lets it stop at a limit before the work is done."""

    def __init__(self, events: Iterator[Any], file: str, mistakes: Mistakes) -> None:
        self.events, self.file, self.mistakes = events, file, mistakes
        self.anchors: dict[str, tuple[YamlNode, int]] = {}
        self.size = self.aliased = 0

    def document(self) -> YamlNode:
        start = Location(self.file, 1)
        found = [self.node(next(self.events), 0) for event in self.events if isinstance(event, yaml.DocumentStartEvent)]
        found = [node for node in found if not isinstance(node, YamlScalar) or node.text]
        if len(found) > 1:
            raise StudyError.at(found[1].location, "a second study starts after ---", "Give each study its own file")
        return found[0] if found else YamlScalar("", start)

    def node(self, event: Any, depth: int, key_location: Location | None = None) -> YamlNode:
        location = Location(self.file, event.start_mark.line + 1)
        limits.YAML_DEPTH.check(depth, location)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), location)
        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise StudyError.at(location, "YAML reads a leading ! as a tag, and a study has none", "Quote the value")
        size_before = self.size
        self.size += 1
        node: YamlNode
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value) // 20  # long text costs as much to repeat as many values
            node = _scalar(event, location)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = YamlSequence([self.node(item, depth + 1) for item in self.members()], key_location or location)
        else:
            node = self.mapping(depth + 1, key_location or location)
        if event.anchor:
            self.anchors[event.anchor] = node, self.size - size_before
        return node

    def members(self) -> Iterator[Any]:
        return itertools.takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self.events)

    def alias(self, anchor: str, location: Location) -> YamlNode:
        if anchor not in self.anchors:
            raise StudyError.at(location, f"the alias *{anchor} has no anchor above it", f"Mark a value with &{anchor}")
        node, size = self.anchors[anchor]
        self.size += size
        self.aliased += size
        limits.ALIASED_VALUES.check(self.aliased, location)
        return node

    def mapping(self, depth: int, location: Location) -> YamlMapping:
        mapping = YamlMapping(location)
        merged: list[YamlNode] = []
        for event in self.members():
            key = self.node(event, depth)
            value = self.node(next(self.events), depth, key.location)
            if not isinstance(key, YamlScalar):
                raise StudyError.at(key.location, "a key is in brackets", "Write a name before the colon")
            if key.text == "<<" and not key.quoted:
                merged += value.items if isinstance(value, YamlSequence) else [value]
            else:
                mapping.add(key, value, self.mistakes)
        for other in merged:
            if not isinstance(other, YamlMapping):
                raise StudyError.at(other.location, "<< merges only keys and their values", "Give it such an alias")
            for name in [name for name in other.entries if name not in mapping.entries]:
                mapping.entries[name], mapping.key_locations[name] = other.entries[name], other.key_locations[name]
        return mapping


def _scalar(event: Any, location: Location) -> YamlScalar:
    text = unicodedata.normalize("NFC", event.value)
    if not event.style and (inside := inside_curly_quotes(text)) is not None:
        return YamlScalar(inside, location, quoted=True)
    return YamlScalar(text, location, bool(event.style), (event.start_mark.column, event.end_mark.column))


def is_dataframe(value: object) -> bool:
    """Told without importing pandas, which is slow to load."""
    return hasattr(value, "columns") and hasattr(value, "items")


def is_categorical(column: object) -> bool:
    return str(getattr(column, "dtype", "")) == "category"


def ordered_categories(column: Any) -> list[Any]:
    """From the lowest; none unless it is an ordered categorical of pandas."""
    return list(column.dtype.categories) if is_categorical(column) and column.dtype.ordered else []


def columns_of(frame: Any) -> list[tuple[Any, Any]]:
    """A DataFrame's names and columns, with each level of its index that has a name."""
    indexed = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [*((name, frame.index.get_level_values(name)) for name in indexed), *frame.items()]


def from_python(study: object, label: str, mistakes: Mistakes) -> YamlNode:
    """The tree that the same study in YAML would give, if each key were on a line of its own."""
    lines = itertools.count(1)

    def convert(value: Any, location: Location, depth: int) -> YamlNode:
        limits.YAML_DEPTH.check(depth, location)
        if isinstance(value, Mapping) or is_dataframe(value):
            mapping = YamlMapping(location)
            for key, entry in value.items() if isinstance(value, Mapping) else columns_of(value):
                here = Location(label, next(lines))
                name = YamlScalar("null" if key is None else str(key), here)
                mapping.add(name, convert(entry, here, depth + 1), mistakes)
            return mapping
        categorical, order = is_categorical(value), tuple(map(str, ordered_categories(value)))
        if hasattr(value, "isna"):  # a pandas column, whose missing values have several types
            value = value.astype(object).where(value.notna(), None)
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple | range):
            limits.ROWS.check(len(value), location)
            return YamlSequence([convert(item, location, depth + 1) for item in value], location, categorical, order)
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return YamlScalar("", location)
        text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        return YamlScalar(unicodedata.normalize("NFC", text), location, quoted=isinstance(value, str))

    return convert(study, Location(label, 1), 0)
