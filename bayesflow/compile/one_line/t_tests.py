"""The t tests: of one sample, of pairs, of two groups, and of a published t."""

import re
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.one_line import templates
from bayesflow.compile.one_line.draft import (
    Draft,
    as_name,
    as_term,
    check_sizes,
    of_published,
    refuse_constant,
    refuse_groups_in_direction,
    refuse_twice,
    sample_of,
)
from bayesflow.compile.one_line.renaming import free_name
from bayesflow.compile.one_line.variables import Grouping, Variables, as_expression
from bayesflow.compile.post_hoc import t_statistic
from bayesflow.data import split
from bayesflow.errors import StudyError
from bayesflow.model.one_line_facts import OneLineFacts, Sample
from bayesflow.spec.entries import Phrase
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.syntax import Expression, Operation, name_text, number_text, typed
from bayesflow.words import counted, listed


def t_test(test: OneLineTest, data: Variables) -> Draft:
    values, group = test.compared.values, test.compared.group
    value = test.value or 0.0
    facts = OneLineFacts("t", "one-sample t test", values[0].text, "Rouder et al., 2009", "a difference")
    facts = replace(facts, effect="standardised difference", symbol="δ")
    slots = {"value_plus": f"{number_text(value)} + " if value else ""}
    if test.n:
        return _published_t(test, data, facts)
    if any(data.constant(entry) is not None for entry in values):
        remedy = "Name a column. For a published t, add its sample size, as in n: 30 or n: [20, 25]"
        raise StudyError.at(test.at("t"), "a t test is given a number, but no n", remedy)
    if group:
        draft = _t_of_groups(test, data, facts, values[0], group)
    elif values[1:]:
        draft = _t_of_columns(test, data, facts)
    else:
        _refuse(test, "paired", "there is only one column", "Name both, as in t: [after, before]")
        refuse_groups_in_direction(test)
        sample = sample_of(values[0].text, data.measurements(values[0]), data)
        refuse_constant(test, values[0].text, [sample])
        facts = replace(facts, difference=f"the mean of {values[0].text} − {value:g}", samples=(sample,))
        facts = replace(facts, subject=f"{values[0].text} against {value:g}", statistics=_t_statistic([sample], value))
        draft = Draft(templates.ONE_SAMPLE, {"y": as_term(values[0])}, facts)
    return replace(draft, slots={**slots, **draft.slots}, prior=templates.CAUCHY_BY_VARIANCE)


def _published_t(test: OneLineTest, data: Variables, facts: OneLineFacts) -> Draft:
    if test.compared.group or test.compared.values[1:] or test.n[2:]:
        remedy = "Give one t with one n, or two for two groups. For a test of rows, delete n"
        raise StudyError.at(test.at("n"), "n goes with one published t", remedy)
    _refuse(test, "value", "a published t has been taken from its null value already")
    if isinstance(test.paired, Phrase) or (test.paired is not None and test.paired == bool(test.n[1:])):
        remedy = "Give the number of pairs, as in n: 20, or the sizes of two groups, as in n: [20, 25]"
        raise StudyError.at(test.at("paired"), "paired does not agree with n", remedy)
    refuse_groups_in_direction(test)
    check_sizes(test, data, 3 if test.n[1:] else 2)
    name = "two-sample t test" if test.n[1:] else "paired t test" if test.paired else facts.name
    template = templates.PUBLISHED_TWO_GROUPS if test.n[1:] else templates.PUBLISHED_T
    return of_published(test, data, "t", Draft(template, {}, replace(facts, name=name), templates.CAUCHY))


def _t_of_columns(test: OneLineTest, data: Variables, facts: OneLineFacts) -> Draft:
    values = test.compared.values
    if not isinstance(test.paired, bool):
        remedy = "Add paired: true if each row is one subject, or paired: false if the columns are separate groups"
        raise StudyError.at(test.at("paired"), "a t test of two columns must say whether they are paired", remedy)
    refuse_twice(test)
    first, second = (values[i] for i in _in_order(test, [entry.text.strip("`") for entry in values], "the columns"))
    numbers, names = [data.measurements(first), data.measurements(second)], [first.text, second.text]
    template = templates.PAIRED if test.paired else templates.TWO_COLUMNS
    facts = _of_two(test, data, facts, names, numbers, bool(test.paired))
    return Draft(template, {"first": as_term(first), "second": as_term(second)}, facts)


def _t_of_groups(test: OneLineTest, data: Variables, facts: OneLineFacts, y: Expression, group: Expression) -> Draft:
    grouping, numbers = data.grouping(group), data.measurements(y)
    labels, codes = grouping.levels.labels, grouping.levels.codes
    if len(labels) != 2:
        problem = f"a t test compares two groups, but {group.text} has {counted(len(labels), 'level')}"
        remedy = "Check the column, and where if there is one"
        if labels[2:]:
            pair = ", ".join(map(typed, grouping.values[:2]))
            remedy = f"For an ANOVA write a formula under space; or choose two:\n    where: {group.text} in [{pair}]"
        raise StudyError.at(group.location, f"{problem} ({listed(labels)})" if labels else problem, remedy)
    if test.direction.side != "both" and not test.direction.groups:
        remedy = f"Say which group is higher, as in\n    direction: {labels[0]} > {labels[1]}"
        raise StudyError.at(test.at("direction"), f"{test.direction.side} does not say which group is first", remedy)
    if test.paired is True:
        remedy = "Name the column that says which rows belong together, as in paired: subject"
        raise StudyError.at(test.at("paired"), "the order of the rows does not make pairs", remedy)
    first, second = _in_order(test, list(labels), f"the levels of {group.text}")
    names = [labels[i] if labels[i][0].isalpha() else f"{group.text} {labels[i]}" for i in (first, second)]
    is_first = _is_level(group, grouping, first)
    if not isinstance(test.paired, Phrase):
        both = [np.where(codes == code, numbers, np.nan) for code in (first, second)]
        facts = _of_two(test, data, facts, names, both, False, y.text)
        slots = {"y": as_term(y), "is_first": is_first}
        return Draft(templates.TWO_GROUPS, slots, facts, notes=_lacking_a_group(data, group, both))
    partner = _partners(test.paired, data, y, grouping, group.text)
    name = free_name(as_name(f"{y.text} of its pair"), data.scope.context.columns)
    both = [np.where(codes == first, own, np.nan) for own in (numbers, partner)]
    facts = _of_two(test, data, facts, names, both, True, y.text)
    # A pair stands on its first row. A row with no pair goes on, to be counted among those that lack a value.
    where = f"{is_first} or missing({name_text(name)})"
    slots = {"first": as_term(y), "second": name_text(name)}
    return Draft(templates.PAIRED, slots, facts, columns={name: partner}, where=where)


def _partners(paired: Phrase, data: Variables, y: Expression, grouping: Grouping, group: str) -> Array:
    """For each row, the outcome on the other row of its pair; NaN unless both have one."""
    study, table = data.study, data.table
    if study.frequency:
        remedy = "Give each pair one row, and write t: [after, before] with paired: true"
        raise StudyError.at(study.at("frequency"), "a row that counts several times has no one pair", remedy)
    subjects, partner = data.grouping(as_expression(paired)).levels, np.full(table.size, np.nan)
    for part in [own for own, _ in split(study, table).values()] if study.by else [table]:
        rows = np.searchsorted(table.rows, part.rows)
        values = data.within(part).numbers(y)
        usable = ~np.isnan(values) & (subjects.codes[rows] >= 0) & (grouping.levels.codes[rows] >= 0)
        rows, values = rows[usable], values[usable]
        order = np.lexsort((grouping.levels.codes[rows], subjects.codes[rows]))
        rows, values = rows[order], values[order]
        pairs = np.flatnonzero(np.diff(subjects.codes[rows]) == 0)
        for row in rows[pairs[np.diff(grouping.levels.codes[rows])[pairs] == 0] + 1][:1]:
            subject, level = subjects.labels[subjects.codes[row]], grouping.levels.labels[grouping.levels.codes[row]]
            problem = f"{paired.text} {subject} has more than one row with {group} {level}, so its pair is not clear"
            remedy = f"Average those rows first, or compare formulas that have (1 | {name_text(paired.text)})"
            raise StudyError.at(table.location(row), problem, remedy)
        partner[rows[pairs]], partner[rows[pairs + 1]] = values[pairs + 1], values[pairs]
    if np.isnan(partner).all():
        problem = f"no {paired.text} has a row in both groups, so there are no pairs"
        raise StudyError.at(paired.location, problem, "If the groups hold different subjects, delete paired")
    return partner


def _lacking_a_group(data: Variables, group: Expression, both: list[Array]) -> tuple[str, ...]:
    has = [~np.isnan(values) for values in both]
    if not all(own.any() for own in has):
        problem = f"one level of {group.text} has no value of the outcome, so there is nothing to compare"
        raise StudyError.at(group.location, problem, "Check the data, and where if there is one")
    parts = split(data.study, data.table) if data.study.by else {}
    rows = {label: np.searchsorted(data.table.rows, part.rows) for label, (part, _) in parts.items()}
    lacking = [label for label, own in rows.items() if has[0][own].any() != has[1][own].any()]
    note = f"There is only one level of {group.text} in {listed(lacking)}, so there the data say nothing of the effect."
    return (note,) * bool(lacking)


def _of_two(
    test: OneLineTest,
    data: Variables,
    facts: OneLineFacts,
    names: list[str],
    values: list[Array],
    paired: bool,
    outcome: str = "",
) -> OneLineFacts:
    difference, value = " − ".join(names), test.value or 0.0
    if paired:
        values = [np.where(np.isnan(sum(values)), np.nan, own) for own in values]
        values, names = [*values, values[0] - values[1]], [*names, difference]
    samples = [sample_of(name, own, data) for name, own in zip(names, values, strict=True)]
    if all(len(own.values) for own in samples):
        varying = f"the difference {difference}" if paired else outcome or " or ".join(names)
        refuse_constant(test, f"{varying} in {outcome}" if paired and outcome else varying, samples[2:] or samples)
    return replace(
        facts,
        name="paired t test" if paired else "two-sample t test",
        subject=(f"{outcome} in {' and '.join(names[:2])}" if outcome else difference)
        + (f" against {value:g}" if value else ""),
        difference=difference,
        samples=tuple(samples),
        independent=not paired,
        statistics=_t_statistic(samples[2:] or samples, value),
    )


def _t_statistic(samples: list[Sample], value: float) -> dict[str, float]:
    found = t_statistic([(sample.values, sample.counts) for sample in samples], value)
    return {} if np.isnan(found.t) else {f"t({found.df:.0f})": found.t}


def _in_order(test: OneLineTest, names: list[str], what: str) -> list[int]:
    """The positions of the first and the second: as in `direction`, or else as they stand."""
    given = test.direction.groups
    if not given:
        return [0, 1]

    def meaning(name: str) -> float | str:
        return float(name) if re.fullmatch(r"-?[0-9]+\.?[0-9]*", name) else name

    known = list(map(meaning, names))
    if set(map(meaning, given)) != set(known):
        problem = f"direction names {listed(given)}, but {what} are {listed(names)}"
        raise StudyError.at(test.at("direction"), problem, f"Write it like\n    direction: {names[0]} > {names[1]}")
    return [known.index(meaning(name)) for name in given]


def _refuse(test: OneLineTest, key: str, cause: str, remedy: str = "Delete it") -> None:
    if key in test.key_locations:
        raise StudyError.at(test.at(key), f"{key} has no meaning here, as {cause}", remedy)


def _is_level(entry: Expression, grouping: Grouping, code: int) -> str:
    return typed(Operation("==", (entry.tree, grouping.values[code])))
