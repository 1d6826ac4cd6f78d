"""A test on data that are only planned: the simplest form of the same test, on stand-in rows of a given size."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.entries import mentioned
from bayesflow.compile.one_line.renaming import without_spent_defines
from bayesflow.compile.one_line.templates import TWO_GROUPS
from bayesflow.compile.one_line.variables import Variables
from bayesflow.compile.planned import has_values
from bayesflow.data.derived import copied_rows, with_columns
from bayesflow.data.table import Table
from bayesflow.errors import StudyError
from bayesflow.spec.one_line import Compared, OneLineTest
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import Expression, Name, Number, name_text, number_text, walk

Functions = Mapping[str, Callable[..., Any]]


def names_read(test: OneLineTest) -> set[str]:
    return {part.name for tree in test.trees for part in walk(tree) if isinstance(part, Name)}


def stand_in(study: Study, table: Table, functions: Functions, size: int, brief: bool) -> tuple[Study, Table]:
    """`size` is that of each group. If `brief`, a statistic stands for the rows wherever that is quicker to fit."""
    test = study.test
    assert test is not None
    values, location = test.compared.values, test.location
    least = {"t": 2, "correlation": 3, "r_squared": (test.predictors or 0) + 2}.get(test.kind, 1)
    if size < least:
        raise StudyError.at(study.at("design"), f"this test needs at least {least} rows", "Leave the smaller sizes out")

    def column(name: str) -> Expression:
        return Expression(Name(name), name_text(name), location)

    def figure(value: float) -> Expression:
        return Expression(Number(value), number_text(value), location)

    names = [entry.tree.name if isinstance(entry.tree, Name) else entry.text.replace("`", "") for entry in values]
    spread, columns = (np.arange(1, 2 * size + 1) ** 2 * 0.6180339887) % 1, dict[str, Array]()
    change: dict[str, Any] = {"n": ()}
    two_groups = not test.paired and bool(test.compared.group or values[1:] or test.n[1:])
    if test.meta:
        return _of_meta(study, table, functions, names[0], size)
    if test.table:
        columns = _of_table(study, table, functions, names, size)
        change["table"] = Compared(tuple(map(column, names)))
    elif test.proportion or test.r_squared:
        change |= {test.kind: Compared((figure(0.5 * bool(test.r_squared)),)), "n": (figure(size),)}
    elif test.correlation:
        names = names if values[1:] else ["x", "y"]
        columns = {names[0]: spread[:size], names[1]: spread[size:]}
        change["correlation"] = Compared(tuple(map(column, names)))
    elif test.n or (brief and _has_no_closed_form(study)):
        change |= {"t": Compared((figure(0),)), "n": (figure(size),) * (1 + two_groups), "value": None}
        change |= {"paired": bool(test.paired) or None, "direction": test.direction._replace(groups=())}
        change["key_locations"] = {key: at for key, at in test.key_locations.items() if key != "value"}
    elif two_groups or test.paired:
        labels = list(test.direction.groups or (names if values[1:] else ["A", "B"]))
        change |= {"t": Compared(tuple(map(column, labels))), "paired": bool(test.paired)}
        columns = {labels[0]: spread[:size], labels[1]: spread[size:]}
        if two_groups:
            y, group = (names[0], test.compared.group.text) if test.compared.group else ("value", "group")
            columns = {y: spread, group.strip("`"): np.resize(np.array(labels, object), 2 * size)}
            change["t"] = Compared((column(y),), column(group.strip("`")))
            change["direction"] = test.direction._replace(groups=tuple(labels))
    else:
        columns, change["t"] = {names[0]: spread[:size]}, Compared((column(names[0]),))
    rows = np.arange(len(next(iter(columns.values()), ())))
    empty = replace(table, columns={}, constants={}, rows=rows, lines=rows + 1)
    return _on_other_rows(study, test.model_copy(update=change)), with_columns(empty, columns)


def _has_no_closed_form(study: Study) -> bool:
    """Then the effect and the sd take two dimensions on rows, and t takes one. But t says nothing of the units."""
    test = study.test
    assert test is not None and study.design is not None
    in_units = not study.design.given.keys() <= {"effect"}
    in_units |= not mentioned(study.define.values()).isdisjoint(TWO_GROUPS.priors.keys() | TWO_GROUPS.define.keys())
    return bool(test.prior or test.null_interval or test.direction.side != "both") and not in_units


def _on_other_rows(study: Study, test: OneLineTest) -> Study:
    assert study.test is not None
    spent = names_read(study.test) | ({study.frequency.text} if study.frequency else set())
    spent |= mentioned(filter(None, [study.where]))
    other = study.model_copy(update={"test": test, "where": None, "frequency": None, "sequential": False, "loo": False})
    return without_spent_defines(other, spent)


def _of_table(study: Study, table: Table, functions: Functions, names: list[str], size: int) -> dict[str, Array]:
    """With the levels of the data, or else two of each column."""
    test = study.test
    assert test is not None
    levels: list[tuple[str, ...]] = []
    for entry in test.compared.values:
        known = has_values({part.name for part in walk(entry.tree) if isinstance(part, Name)}, study, table)
        levels.append(Variables(study, table, functions).grouping(entry).levels.labels if known else ("A", "B"))
    fixed = test.fixed.text if test.fixed else ""
    rows = size * (len(levels[names.index(fixed)]) if fixed in names else 1)
    if rows < max(map(len, levels)):
        raise StudyError.at(study.at("design"), f"{rows} rows cannot hold every level", "Leave the smaller sizes out")
    return {name: np.resize(np.array(own, object), rows) for name, own in zip(names, levels, strict=True)}


def _of_meta(study: Study, table: Table, functions: Functions, name: str, size: int) -> tuple[Study, Table]:
    """The studies' standard errors are repeated in order."""
    test = study.test
    assert test is not None and test.se is not None
    data, rows = Variables(study, table, functions), np.arange(size)
    errors = np.atleast_1d(data.constant(test.se) or data.numbers(test.se))
    empty = copied_rows(replace(table, columns={}, constants={}), rows)
    error = "standard error"
    columns = {name: np.zeros(size), error: np.resize(errors[~np.isnan(errors)], size)}
    y, se = (Expression(Name(own), name_text(own), test.location) for own in (name, error))
    return _on_other_rows(study, test.model_copy(update={"meta": Compared((y,)), "se": se})), with_columns(
        empty, columns
    )
