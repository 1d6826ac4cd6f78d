"""Split a table into the groups of `by`: one for each combination of its columns' levels that the data have."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bayesflow.data.grid import Array
from bayesflow.data.table import Table
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.spec import limits
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import number_text
from bayesflow.words import listed

Key = tuple[str | None, ...]  # a row's level in each column; None if it has none there


def split(study: Study, table: Table, new_rows: Table | None = None) -> dict[str, tuple[Table, Table | None]]:
    """Each group, in file order, with its rows and its rows to predict.

    A row of the data that lacks a level is in no group. But a row to predict that lacks one goes to every group that
    its other levels allow, and so does a row of a table that lacks the whole column.
    """
    assert study.by is not None
    names, location = study.by.columns, study.by.location
    for name in names:
        _check_column(name, table, location)
    known = _by_key(table, names, np.flatnonzero(~lacking_group(table, names)))
    keys = [key for key in known if None not in key]
    limits.GROUPS.check(len(keys), location)
    if not keys:
        problem = f"no row has a value of {'each of ' * (len(names) > 1)}{listed(names)}"
        raise StudyError.at(location, problem, "Name columns that hold the groups")
    labels = [", ".join(map(str, key)) for key in keys]
    if len(set(labels)) < len(labels):
        problem = f"two groups would both be called {Counter(labels).most_common(1)[0][0]}"
        raise StudyError.at(location, problem, "Take the commas out of the levels")
    own = _gathered(keys, known, table, names, "for this row to join")
    to_predict: Sequence[Array | None] = [None] * len(keys)
    if new_rows is not None:
        to_predict = _gathered(
            keys, _by_key(new_rows, names, np.arange(new_rows.size)), new_rows, names, "to predict for"
        )
    return {
        label: (table.take(rows), None if new_rows is None or new is None else new_rows.take(new))
        for label, rows, new in zip(labels, own, to_predict, strict=True)
        if rows is not None
    }


def lacking_group(table: Table, names: Sequence[str]) -> Array:
    """Which rows have an empty cell in one of these columns."""
    return np.any([table.missing(name) & table.rows_with(name) for name in names], axis=0)


def _check_column(name: str, table: Table, location: Location) -> None:
    if name not in table.columns:
        remedy = did_you_mean(name, table.names, "Name a column of the data")
        words = (part.strip() for part in re.split(r"[,:+*&()]| and ", name))  # a, b or a:b or a + b or c(a, b)
        if len(several := [word for word in words if word in table.columns]) > 1:
            remedy = f"For a group for each combination, write:\n    by: [{', '.join(several)}]"
        raise StudyError.at(location, f"there is no column {name} to split the data by", remedy)
    limits.GROUPS.check(table.columns[name].spellings, location)


def _by_key(table: Table, names: Sequence[str], rows: Array) -> dict[Key, Array]:
    """These rows by their levels, in file order. Lone values with no column beside them have a key, but no rows."""
    labels: list[Sequence[str | None]] = []
    codes = np.zeros((len(names), len(rows)), dtype=int)
    for i, name in enumerate(names):
        if name in table.columns:
            levels = table.levels(name)
            labels.append((*levels.labels, None))
            codes[i] = levels.codes[rows]
        else:
            value = table.constants.get(name)
            labels.append([number_text(value) if isinstance(value, float) else value])
    if not table.columns:
        return {tuple(own[0] for own in labels): rows}
    order = np.lexsort(codes)
    starts = np.flatnonzero(np.r_[len(rows) > 0, np.diff(codes[:, order]).any(axis=0)])
    firsts, bounds, rows = order[starts], np.r_[starts, len(rows)].tolist(), rows[order]
    keys = list(
        zip(
            *([own[code] for code in found] for own, found in zip(labels, codes[:, firsts].tolist(), strict=True)),
            strict=True,
        )
    )
    return {keys[i]: rows[bounds[i] : bounds[i + 1]] for i in np.argsort(firsts).tolist()}


def _gathered(
    groups: list[Key], by_key: Mapping[Key, Array], table: Table, names: Sequence[str], purpose: str
) -> list[Array | None]:
    """Each group's rows: those whose key it agrees with. None if there is no such key."""
    if list(by_key) == groups:  # the usual case, and much the quickest
        return list(by_key.values())
    patterns = {tuple(level is not None for level in key) for key in by_key}
    found: list[Array | None] = []
    matched = set()
    for group in groups:
        keys = (tuple(level if given else None for level, given in zip(group, own, strict=True)) for own in patterns)
        matched.update(agreeing := [key for key in keys if key in by_key])
        rows = [by_key[key] for key in agreeing]
        found.append(None if not rows else rows[0] if len(rows) == 1 else np.sort(np.concatenate(rows)))
    for key, own in by_key.items():
        if key not in matched:
            levels = listed([f"{name} {level}" for name, level in zip(names, key, strict=True) if level is not None])
            remedy = "Each group is fitted to its own data, so leave this row out"
            remedy = did_you_mean(", ".join(map(str, key)), [", ".join(map(str, group)) for group in groups], remedy)
            location = table.location(own[0]) if len(own) else Location(table.file, 1)
            raise StudyError.at(location, f"the data have no group with {levels} {purpose}", remedy)
    return found
