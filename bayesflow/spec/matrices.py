"""A study's `matrices` as written: each a file, or its rows."""

from dataclasses import dataclass
from typing import Any

from bayesflow.errors import Location, StudyError
from bayesflow.spec import readers
from bayesflow.spec.entries import DataFile
from bayesflow.spec.tree import YamlNode, YamlScalar, YamlSequence

_ROWS = {"type": "array", "items": {"type": "array", "items": {"type": ["number", "string", "null"]}}}
MATRICES: dict[str, Any] = {
    "type": ["object", "null"],
    "additionalProperties": {"anyOf": [{"type": ["string", "number", "boolean", "null"]}, _ROWS]},
}


@dataclass(frozen=True)
class InlineMatrix:
    rows: tuple[tuple[str, ...], ...]
    location: Location


def read_matrices(node: YamlNode) -> dict[str, DataFile | InlineMatrix]:
    return readers.named(node, "C: covariance.csv", _entry)


def _entry(key: str, location: Location, node: YamlNode) -> tuple[str, DataFile | InlineMatrix]:
    if not key.isidentifier():
        raise StudyError.at(location, f"{key} cannot be the name of a matrix", "Use letters, digits and underscores")
    if isinstance(node, YamlScalar) and isinstance(file := readers.source(node), DataFile):
        return key, file
    rows = node.items if isinstance(node, YamlSequence) else []
    cells = [tuple(map(readers.text, row.items)) for row in rows if isinstance(row, YamlSequence)]
    if not rows or len(cells) < len(rows):
        remedy = f"Name its file, or list its rows, as in {key}: [[1, 0.5], [0.5, 1]]"
        raise StudyError.at(location, f"{key} is no matrix", remedy)
    return key, InlineMatrix(tuple(cells), location)
