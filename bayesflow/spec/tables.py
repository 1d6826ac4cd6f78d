"""The key `tables`: several sets of rows in one study."""

import re
from collections.abc import Mapping, Set
from typing import Annotated, Any, ClassVar

from pydantic import Field

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import limits, readers
from bayesflow.spec.entries import DataFile, InlineData
from bayesflow.spec.reading import ReadOptions
from bayesflow.spec.section import ANY_WORD, TERM, WORDS, KeyFormat, StudySection, optional
from bayesflow.spec.syntax import Expression
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlSequence

SOURCE = KeyFormat(readers.source, {"type": ["object", *ANY_WORD["type"]], "additionalProperties": WORDS})
# Keys that cannot go with tables, each with what to do instead.
_OF_ONE_TABLE = {
    "data": "Make these data one of the tables",
    "test": "Put its columns in one file, and name that under data; or write the models out",
    "design": "Plan for one table at a time, named under data",
}


class TableSpec(StudySection):
    """One of a study's tables."""

    noun = "a table"
    hints: ClassVar = {
        **dict.fromkeys(ReadOptions.written_keys(), "Indent it under read"),
        **dict.fromkeys(("file", "path"), "Did you mean data?"),
        **dict.fromkeys(
            ("frequency", "by", "sequential", "loo", "predict"), "Move it to the top level, with no indentation"
        ),
    }

    data: Annotated[DataFile | InlineData | None, SOURCE] = optional(None, "A file, or the columns themselves.")
    where: Annotated[Expression | None, KeyFormat(readers.expression, TERM)] = optional(
        None, "A condition that the rows used must meet."
    )
    read: Annotated[ReadOptions | None, KeyFormat(ReadOptions.from_node, ReadOptions.schema_or_empty)] = Field(
        None, description="How to read this table's file, in place of the study's read."
    )


def _read_tables(node: YamlNode) -> dict[str, TableSpec]:
    mapping, mistakes, tables = readers.mapping(node, "counts: counts.csv"), Mistakes(), {}
    limits.TABLES.check(len(mapping.entries), mapping.location)
    if not mapping.entries:
        mistakes.add(mapping.location, "there are no tables", "Name each on an indented line, with its file")
    for name, entry in mapping.entries.items():
        location = mapping.key_locations[name]
        if not re.fullmatch(r"[^\W\d]\w*", name):
            mistakes.add(
                location, f"a table cannot be called '{name}'", "Use letters, digits and _, with a letter first"
            )
        with mistakes.gather():
            if not _has_options(entry) and not readers.is_empty(entry):
                entry = YamlMapping(location, {"data": entry}, {"data": location})
            tables[name] = TableSpec.from_node(entry).model_copy(update={"location": location})
    mistakes.raise_if_any()
    return tables


def _has_options(node: YamlNode) -> bool:
    """As against columns that are typed in, one of which may well be called data."""
    entries = node.entries if isinstance(node, YamlMapping) else {}
    return any(key in entries and not isinstance(entries[key], YamlSequence) for key in TableSpec.written_keys())


def _schema() -> dict[str, Any]:
    options = TableSpec.model_json_schema()
    return {"type": "object", "minProperties": 1, "additionalProperties": {"anyOf": [options, SOURCE.schema]}}


TABLES = KeyFormat(_read_tables, _schema)


def check_beside_tables(study: YamlMapping, mistakes: Mistakes) -> None:
    if "tables" in study.entries:
        with mistakes.gather():
            check_free_of(study.entries.keys(), study.key_locations)


def check_free_of(keys: Set[str], locations: Mapping[str, Location]) -> None:
    """A study with tables may have none of the keys that are about one table."""
    for key in sorted(keys & _OF_ONE_TABLE.keys()):
        raise StudyError.at(locations[key], f"{key} cannot go with tables", _OF_ONE_TABLE[key])
