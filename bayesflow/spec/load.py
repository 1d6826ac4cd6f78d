"""A YAML file or a Python dictionary to a Study."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bayesflow.errors import Location, Mistake, Mistakes, StudyError
from bayesflow.spec import limits, readers, tree
from bayesflow.spec.entries import DataFile
from bayesflow.spec.files import decode, read_bytes
from bayesflow.spec.study import Study
from bayesflow.spec.tree import from_python
from bayesflow.spec.yaml_hints import find_repairs

_TAB_WIDTHS = (2, 4, 8)


def load_study(path: str | os.PathLike[str]) -> Study:
    """Read a study's file. Raises StudyError with every mistake that can be seen without the data."""
    path = Path(path)
    start = Location(str(path), 1)
    text = decode(read_bytes(path, limits.STUDY_BYTES, start))
    if text is None or "\0" in text:
        raise StudyError.at(start, "this is not a text file in a usual encoding", "Save it as plain text, in UTF-8")
    text = _with_plain_margins(text)
    try:
        return _from_text(text, path)
    except StudyError as error:
        raise _with_repairs(text, path) or error from None


def study_from_dict(study: Mapping[str, Any], name: str = "study", folder: str | os.PathLike[str] = ".") -> Study:
    """Read a dictionary with the keys of a study's file. The paths in it start from `folder`."""
    mistakes = Mistakes()
    given = {key: value for key, value in study.items() if value is not None}
    return _from_tree(from_python(given, name, mistakes), mistakes, name, Path(folder))


def _with_plain_margins(text: str) -> str:
    """Line ends and indentation as YAML wants them. Tabs beside spaces have no sure width, and are left."""
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    text = re.sub(r"(?m)^```\w* *$", "", text)  # the fence round a block that was copied from a manual
    text = re.sub(r"(?m)^[ \t\u00a0]+(?=#|$)", lambda margin: " " * len(margin[0]), text)
    text = re.sub(r"(?m)^[ \u00a0]+|[:-]\u00a0", lambda spaces: spaces[0].replace("\u00a0", " "), text)
    if re.search(r"(?m)^ +[^\s#]", text):
        return text
    return re.sub(r"(?m)^\t+", lambda tabs: "    " * len(tabs[0]), text)


def _from_text(text: str, path: Path) -> Study:
    mistakes = Mistakes()
    return _from_tree(tree.from_yaml(text, str(path), mistakes), mistakes, path.stem, path.parent)


def _from_tree(root: tree.YamlNode, mistakes: Mistakes, name: str, folder: Path) -> Study:
    if readers.is_empty(root):
        raise StudyError.at(root.location, "the study is empty", "Give it data and models")
    with mistakes.gather():
        study = Study.from_node(root)
    mistakes.raise_if_any()

    def placed(source: Any) -> Any:
        if not isinstance(source, DataFile):
            return source
        return replace(source, path=folder / os.path.expanduser(source.path))  # noqa: PTH111 (never raises)

    settled: dict[str, Any] = {
        "name": name,
        "data": placed(study.data),
        "predict": placed(study.predict),
        "tables": {key: own.model_copy(update={"data": placed(own.data)}) for key, own in study.tables.items()},
        "matrices": {key: placed(own) for key, own in study.matrices.items()},
    }
    if study.by:
        settled |= {key: False for key in ("checks", "sensitivity") if key not in study.key_locations}
    return study.model_copy(update=settled)


def _with_repairs(text: str, path: Path) -> StudyError | None:
    """The lines to rewrite, and the mistakes that would remain. A tab has the width that leaves the fewest."""
    attempts = [_repaired(text, path, tab) for tab in (_TAB_WIDTHS if "\t" in text else _TAB_WIDTHS[:1])]
    fewest = min(attempts, key=len)
    return StudyError(*fewest) if fewest else None


def _repaired(text: str, path: Path, tab: int) -> list[Mistake]:
    repairs, lines, mistakes = find_repairs(text, tab), text.split("\n"), Mistakes()
    for line, repair in repairs.items():
        lines[line - 1] = repair.text
        mistakes.add(Location(str(path), line), repair.problem, f"Write the line as:\n{repair.shown or repair.text}")
    if repairs:
        with mistakes.gather():
            _from_text("\n".join(lines), path)
    return mistakes.found
