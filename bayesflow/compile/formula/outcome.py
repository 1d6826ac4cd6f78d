"""A formula's outcome on the rows: its levels, what follows it after a bar, and the breaks of a baseline hazard."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.formula.terms import FormulaTerms
from bayesflow.compile.text_outcomes import check_order
from bayesflow.compile.unbound import ColumnAsText
from bayesflow.errors import StudyError, did_you_mean
from bayesflow.graph.nodes import Node
from bayesflow.spec.syntax import number_text
from bayesflow.words import listed

if TYPE_CHECKING:
    from bayesflow.compile.formula.design_matrix import Design

MOST_LEVELS = {"two": 2, "ordered": 16, "unordered": 16}
MOST_INTERVALS = 12  # of a baseline hazard


def coded(plan: FormulaTerms, observed: Node, values: Array, binder: Binder) -> tuple[Array, tuple[str, ...]]:
    """The outcome as the numbers of its levels, and those levels. They count from 1, or from 0 if there must be two."""
    kind, name = plan.family.levels, plan.outcome.label
    if kind is None or (kind == "two" and not plan.levels):
        return values, ()
    if kind == "two":  # it asks for the second level, but the first must be checked too
        values = binder.finite(observed := observed.args[0], binder.chosen.used)
    distinct, first, places = np.unique(values, return_index=True, return_inverse=True)
    table, texts = binder.frame.table, binder.frame.words.texts
    labels = [texts[int(value)] if isinstance(observed, ColumnAsText) else number_text(value) for value in distinct]
    of_column = table.kind(observed.name) if isinstance(observed, ColumnAsText) else "number"
    levels = [spelt_as(level.text, labels, of_column) for level in plan.levels]
    location = plan.levels[0].location if plan.levels else plan.location
    if kind == "ordered" and isinstance(observed, ColumnAsText):
        check_order(levels, table, observed.name, location)
        levels = levels or [label for label in table.order(observed.name) if label in labels]
    if not levels and of_column != "number" and kind == "ordered":
        raise StudyError.at(location, f"the order of the levels of {name} is not known", advice_on_order(labels))
    levels = levels or sorted(labels, key=lambda label: (_as_number(label) if of_column == "number" else 0, label))
    _check_levels(plan, levels)
    for label, row in zip(labels, first, strict=True):
        if label not in levels:
            place = binder.frame.locate(binder.chosen.used[row], observed)
            problem = f"{name} is {label} at {place.location}, but levels lists only {listed(levels, 12)}"
            remedy = f"Add {label} to levels, or leave its rows out with where"
            raise StudyError.at(location, problem, did_you_mean(label, set(levels) - set(labels), remedy))
    codes = np.array([levels.index(label) for label in labels], dtype=float)[places]
    return codes + (kind != "two"), tuple(levels)


def advice_on_order(labels: Sequence[str]) -> str:
    """No line to paste, as any order that it had would be a guess."""
    return (
        f"Its levels are {listed(sorted(labels), 20)}, in alphabetical order. You must put them in their own order, "
        "as in\n    levels: [LOWEST, ..., HIGHEST]"
    )


def _check_levels(plan: FormulaTerms, levels: Sequence[str]) -> None:
    location, name = plan.levels[0].location if plan.levels else plan.location, plan.outcome.label
    most = MOST_LEVELS[str(plan.family.levels)]
    if repeated := [level for i, level in enumerate(levels[: most + 1]) if level in levels[:i]]:
        raise StudyError.at(location, f"the level {repeated[0]} is listed twice", "List each level once")
    if len(levels) < 2:
        raise StudyError.at(location, f"{name} has only one level", "List every level that it can have under levels")
    if len(levels) > most:
        problem = f"{name} has {len(levels):,} levels, but the family {plan.family_name} takes at most {most}"
        raise StudyError.at(location, problem, "Merge some of them, or choose another family")


def spelt_as(level: str, labels: Sequence[str], of_column: str) -> str:
    """As the data have it: 1.0 is 1, and spreadsheets change the letter case of TRUE."""
    meaning = {"number": _as_number, "logical": str.lower}.get(of_column, str)
    return next((label for label in labels if meaning(label) == meaning(level)), level)


def is_named(plan: FormulaTerms, observed: Node, levels: Sequence[str]) -> bool:
    """Whether results must name the levels, as the outcome's values in the data are not their numbers."""
    return plan.family.levels != "two" and (isinstance(observed, ColumnAsText) or not count_from_one(levels))


def count_from_one(levels: Sequence[str]) -> bool:
    return [_as_number(level) for level in levels] == list(range(1, len(levels) + 1))


def _as_number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return np.nan


def check_additions(design: "Design", nodes: Mapping[str, Node], binder: Binder) -> None:
    """On the rows used and on those to predict. `nodes` are the numeric variables, by label."""
    rows, values = np.r_[binder.chosen.used, binder.frame.new], _added(design)
    flags = [values[key] for key in ("right", "left") if key in values]
    faults: dict[str, tuple[Array, str]] = {}
    faults |= {key: (values[key] <= 0, "above 0") for key in ("se", "weights") if key in values}
    faults |= {key: (~np.isin(values[key], (0, 1)), "0 or 1") for key in ("right", "left") if key in values}
    if len(flags) == 2:
        faults["left"] = (faults["left"][0] | (flags[0] * flags[1] != 0), "0 or 1, and 0 where the right is censored")
    if "above" in values and "below" in values:
        faults["above"] = (values["above"] <= values["below"], "greater than the limit below")
    for key, (wrong, allowed) in faults.items():
        if wrong.any():
            label, row = design.plan.additions[key].label, int(wrong.argmax())
            place = binder.frame.locate(rows[row], nodes[label])
            remedy = "Correct it, or leave the row out with where"
            if key in ("right", "left"):
                remedy = "Give the condition that holds on the censored rows, as in censored(status == 0)"
            problem = f"{label} is {number_text(values[key][row])} {place.words}, but must be {allowed}"
            raise StudyError.at(place.location, problem, remedy)
    if design.plan.family.has_sigma and "se" not in values:
        _check_spread(design)


def _check_spread(design: "Design") -> None:
    """Under the prior log_flat(), sigma needs data that keep it from 0 and from infinity."""
    exact, plan = _is_exact(design), design.plan
    _, places = np.unique(design.response[exact], return_inverse=True)
    counts = np.bincount(places, design.weights[exact])
    if not exact.all() and len(counts) < 2:
        problem = f"{design.outcome} has fewer than two different values that are not censored"
        raise StudyError.at(plan.location, problem, "Check the condition in censored(), which is true if censored")
    # Each tie adds a factor of 1 / sigma, and under a t with 2 degrees of freedom each other row takes away two.
    if not plan.family.gaussian and len(counts) > 1 and counts.max() - 1 >= 2 * (design.rows - counts.max()):
        problem = f"two thirds of the values of {design.outcome} are the same, so the evidence is infinite"
        raise StudyError.at(plan.location, problem, "Choose a family for counts or for categories")


def typical_error(design: "Design") -> float:
    """The root mean square of the known errors."""
    return float(np.sqrt(design.mean(_added(design)["se"] ** 2)))


def baseline_breaks(design: "Design") -> Array:
    """For d events, √d intervals that hold about as many each. A break lies midway between two times."""
    exact = _is_exact(design)
    times, places = np.unique(design.observed[exact], return_inverse=True)
    events = np.cumsum(np.bincount(places, design.weights[exact]))
    if len(times) < 2:
        return np.zeros(0)
    count = min(MOST_INTERVALS, int(np.sqrt(events[-1])))
    last = np.unique(np.searchsorted(events, events[-1] * np.arange(1, count) / count).clip(max=len(times) - 2))
    return np.asarray((times[last] + times[last + 1]) / 2)


def _added(design: "Design") -> dict[str, Array]:
    return {key: design.numbers[variable.label] for key, variable in design.plan.additions.items()}


def _is_exact(design: "Design") -> Array:
    """Whether each row used is not censored."""
    own, y = {key: values[: design.size] for key, values in _added(design).items()}, design.observed
    flagged = own.get("right", 0) + own.get("left", 0) != 0
    return np.asarray((y > own.get("below", -np.inf)) & (y < own.get("above", np.inf)) & ~np.asarray(flagged))
