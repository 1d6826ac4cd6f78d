"""For each kind of test: check it against its data, and say which template it takes and what goes into that."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.one_line import templates
from bayesflow.compile.one_line.renaming import free_name
from bayesflow.compile.one_line.templates import DefaultPrior, Entries, Template
from bayesflow.compile.one_line.variables import Grouping, Variables, as_expression
from bayesflow.compile.post_hoc import t_statistic
from bayesflow.data import split
from bayesflow.errors import StudyError, did_you_mean
from bayesflow.model.one_line_facts import CrossTable, OneLineFacts, Sample
from bayesflow.spec.entries import Phrase
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.syntax import Expression, Name, Operation, name_text, number_text, typed
from bayesflow.words import counted, listed

MOST_LEVELS = 30  # of each column of a table


@dataclass(frozen=True)
class Draft:
    template: Template
    slots: Mapping[str, str]  # the text for each of its braces
    facts: OneLineFacts
    prior: DefaultPrior | None = None  # of the effect, from which the models' own priors follow
    own: Mapping[str, Entries] = field(default_factory=dict)  # or else each model's own priors
    scales: Entries = field(default_factory=dict)  # and the named values of their width
    columns: Mapping[str, Array] = field(default_factory=dict)  # to add to the data
    constants: Mapping[str, float] = field(default_factory=dict)  # that stand for the data
    where: str = ""  # a further condition on rows
    notes: tuple[str, ...] = ()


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
        _refuse_groups_in_direction(test)
        sample = _sample(values[0].text, data.numbers(values[0]), data)
        facts = replace(facts, difference=f"the mean of {values[0].text} − {value:g}", samples=(sample,))
        facts = replace(facts, subject=f"{values[0].text} against {value:g}", statistics=_t_statistic([sample], value))
        draft = Draft(templates.ONE_SAMPLE, {"y": _term(values[0])}, facts)
    return replace(draft, slots={**slots, **draft.slots}, prior=templates.CAUCHY_BY_VARIANCE)


def _published_t(test: OneLineTest, data: Variables, facts: OneLineFacts) -> Draft:
    if test.compared.group or test.compared.values[1:] or test.n[2:]:
        remedy = "Give one t with one n, or two for two groups. For a test of rows, delete n"
        raise StudyError.at(test.at("n"), "n goes with one published t", remedy)
    _refuse(test, "value", "a published t has been taken from its null value already")
    if isinstance(test.paired, Phrase) or (test.paired is not None and test.paired == bool(test.n[1:])):
        remedy = "Give the number of pairs, as in n: 20, or the sizes of two groups, as in n: [20, 25]"
        raise StudyError.at(test.at("paired"), "paired does not agree with n", remedy)
    _refuse_groups_in_direction(test)
    _check_sizes(test, data, 3 if test.n[1:] else 2)
    name = "two-sample t test" if test.n[1:] else "paired t test" if test.paired else facts.name
    template = templates.PUBLISHED_TWO_GROUPS if test.n[1:] else templates.PUBLISHED_T
    return _published(test, data, "t", Draft(template, {}, replace(facts, name=name), templates.CAUCHY))


def _t_of_columns(test: OneLineTest, data: Variables, facts: OneLineFacts) -> Draft:
    values = test.compared.values
    if not isinstance(test.paired, bool):
        remedy = "Add paired: true if each row is one subject, or paired: false if the columns are separate groups"
        raise StudyError.at(test.at("paired"), "a t test of two columns must say whether they are paired", remedy)
    _refuse_twice(test)
    first, second = (values[i] for i in _in_order(test, [entry.text.strip("`") for entry in values], "the columns"))
    numbers, names = [data.numbers(first), data.numbers(second)], [first.text, second.text]
    template = templates.PAIRED if test.paired else templates.TWO_COLUMNS
    facts = _of_two(test, data, facts, names, numbers, bool(test.paired))
    return Draft(template, {"first": _term(first), "second": _term(second)}, facts)


def _t_of_groups(test: OneLineTest, data: Variables, facts: OneLineFacts, y: Expression, group: Expression) -> Draft:
    grouping, numbers = data.grouping(group), data.numbers(y)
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
        slots = {"y": _term(y), "is_first": is_first}
        return Draft(templates.TWO_GROUPS, slots, facts, notes=_lacking_a_group(data, group, both))
    partner = _partners(test.paired, data, y, grouping, group.text)
    name = free_name(_as_name(f"{y.text} of its pair"), data.scope.context.columns)
    both = [np.where(codes == first, own, np.nan) for own in (numbers, partner)]
    facts = _of_two(test, data, facts, names, both, True, y.text)
    # A pair stands on its first row. A row with no pair goes on, to be counted among those that lack a value.
    where = f"{is_first} or missing({name_text(name)})"
    slots = {"first": _term(y), "second": name_text(name)}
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
    samples = [_sample(name, own, data) for name, own in zip(names, values, strict=True)]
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


def correlation(test: OneLineTest, data: Variables) -> Draft:
    values = test.compared.values
    subject = " and ".join(entry.text for entry in values)
    facts = OneLineFacts("correlation", "correlation test", subject, "Ly et al., 2016", "a correlation")
    facts = replace(facts, effect="correlation", symbol="ρ")
    _refuse_groups_in_direction(test)
    if len(values) == 1 and test.n:
        _check_figure(test, data, lambda r: -1 < r < 1, "between -1 and 1")
        _check_sizes(test, data, 3, lone=True)
        return _published(test, data, "r", Draft(templates.PUBLISHED_CORRELATION, {}, facts, templates.STRETCHED_BETA))
    if len(values) == 1 or test.n:
        remedy = "Write correlation: [x, y] for rows, or correlation: 0.4 with n: 30 for a published one"
        raise StudyError.at(test.at("correlation"), "a correlation needs two columns, or one number and n", remedy)
    _refuse_twice(test)
    numbers = [data.numbers(entry) for entry in values]
    lacking = np.isnan(sum(numbers))
    numbers = [np.where(lacking, np.nan, own) for own in numbers]
    x, y = (_sample(entry.text, own, data) for entry, own in zip(values, numbers, strict=True))
    centred = [(own.values - own.counts @ own.values / max(x.counts.sum(), 1)) * np.sqrt(x.counts) for own in (x, y)]
    spread = np.linalg.norm(centred[0]) * np.linalg.norm(centred[1])
    statistics = {"r": float(centred[0] @ centred[1] / spread)} if spread else {}
    facts = replace(facts, samples=(x, y), statistics=statistics)
    slots = {"first": _term(values[0]), "second": _term(values[1])}
    draft = Draft(templates.CORRELATION, slots, facts, templates.STRETCHED_BETA)
    if not (lacking & data.wanted).any():
        return draft
    # Only whole pairs count, as is usual. The others lack this column, and so are counted among those left out.
    whole = free_name("the whole pair", data.scope.context.columns)
    return replace(draft, columns={whole: np.where(lacking, np.nan, 1.0)}, where=f"{name_text(whole)} == 1")


def proportion(test: OneLineTest, data: Variables) -> Draft:
    (y,), value = test.compared.values, 0.5 if test.value is None else test.value
    if not 0 < value < 1:
        raise StudyError.at(test.at("value"), f"{value:g} is no proportion to test", "Give one between 0 and 1")
    _refuse_groups_in_direction(test)
    source, claim = "as in the R package BayesFactor", f"a departure from {value:g}"
    facts = OneLineFacts("proportion", "proportion test", y.text, source, claim, effect="proportion", symbol="p")
    facts, slots = replace(facts, null_value=value), {"value": number_text(value)}
    if test.n:
        if test.n[1:]:
            raise StudyError.at(test.at("n"), "a proportion has one n", "To compare two proportions, test a table")
        _check_sizes(test, data, 1)
        draft = _published(test, data, "successes", Draft(templates.SUCCESSES, slots, facts, templates.LOGISTIC))
        successes, trials = (None, None) if draft.facts.published else (data.numbers(y), data.numbers(test.n[0]))
    elif data.constant(y) is not None:
        remedy = "Add the number of trials, as in n: 30, or name a column of yes and no"
        raise StudyError.at(test.at("proportion"), "a proportion is given a number, but no n", remedy)
    else:
        draft = Draft(templates.PROPORTION, {**slots, "y": _term(y)}, facts, templates.LOGISTIC)
        successes, trials = data.numbers(y), np.ones(1)
    if successes is None or trials is None:
        return draft
    counts = np.array([np.nansum(own * data.counts()) for own in (successes + 0 * trials, trials - successes)])
    sample = Sample(y.text, np.array([1.0, 0.0]), counts)
    return replace(draft, facts=replace(draft.facts, samples=(sample,)))


def r_squared(test: OneLineTest, data: Variables) -> Draft:
    predictors = test.predictors or 0
    if predictors < 1:
        raise StudyError.at(test.at("predictors"), "a regression has at least one predictor", "Give their number")
    _check_figure(test, data, lambda share: 0 <= share < 1, "at least 0 and below 1")
    _check_sizes(test, data, predictors + 2, lone=True)
    facts = OneLineFacts(
        "r_squared",
        "regression test",
        "",
        "Liang et al., 2008",
        "an effect of the predictors",
        prior="a Zellner–Siow prior",
        null="the predictors explain nothing",
        alternative="the predictors explain something",
    )
    own = {"H0": {"g": "0"}, "H1": {"g": templates.ZELLNER_SIOW}}
    draft = Draft(templates.R_SQUARED, {"predictors": str(predictors)}, facts, None, own, templates.REGRESSION_SCALES)
    draft = _published(test, data, "r_squared", draft)
    return replace(draft, facts=replace(draft.facts, published={**draft.facts.published, "predictors": predictors}))


def meta(test: OneLineTest, data: Variables) -> Draft:
    (y,), error = test.compared.values, test.se
    assert error is not None
    _refuse_groups_in_direction(test)
    if data.constant(y) is not None:
        raise StudyError.at(y.location, "a meta-analysis is given one number", "Name the column of the estimates")
    estimates, errors = data.numbers(y), data.numbers(error)
    for row in np.flatnonzero((errors <= 0) & ~np.isnan(estimates))[:1]:
        problem = f"the standard error {error.text} is {number_text(errors[row])} in row {data.table.rows[row] + 1}"
        raise StudyError.at(error.location, problem, "It must be above 0")
    lacking = np.isnan(estimates + errors)
    samples = (_sample(e.text, np.where(lacking, np.nan, own), data) for e, own in ((y, estimates), (error, errors)))
    facts = OneLineFacts("meta", "model-averaged meta-analysis", y.text, "Gronau et al., 2021", "an effect")
    facts = replace(facts, reference="fixed_H0", alternatives=("fixed_H1", "random_H1"))
    facts = replace(facts, effect="mean effect", symbol="μ", samples=tuple(samples))
    return Draft(templates.META, {"y": _term(y), "se": _term(error)}, facts, templates.CAUCHY)


def table(test: OneLineTest, data: Variables) -> Draft:
    """Gunel and Dickey's (1974) priors, as the shares of one column's levels and then the other's within each.

    A Dirichlet over the cells is just that, with independent Dirichlets, so every evidence has a closed form.
    """
    _refuse_twice(test)
    entries, fixed = list(test.compared.values), _fixed_margin(test, data)
    if fixed == 1:
        entries.reverse()
    groupings = [data.grouping(entry) for entry in entries]
    complete = (groupings[0].levels.codes >= 0) & (groupings[1].levels.codes >= 0) & (data.counts() >= 0)
    for entry, grouping in zip(entries, groupings, strict=True):
        if not 2 <= (size := len(grouping.levels.labels)) <= MOST_LEVELS:
            problem = f"a table needs 2 to {MOST_LEVELS} levels of {entry.text}, but it has {size:,}"
            remedy = "Give each person or thing a row. For a table of counts, give each cell a row, with frequency"
            raise StudyError.at(entry.location, problem, remedy)
    down, across = (grouping.levels.labels for grouping in groupings)
    r, c, counts = len(down), len(across), np.zeros((len(down), len(across)))
    np.add.at(counts, tuple(own.levels.codes[complete] for own in groupings), data.counts()[complete])
    taken = set(data.scope.context.columns)

    def named(words: str) -> str:
        taken.add(name := free_name(_as_name(words), taken))
        return name

    first, second = (entry.text for entry in entries)
    levels = [named(f"{first} level"), named(f"{second} level")]
    columns = {n: np.where(complete, g.levels.codes + 1.0, np.nan) for n, g in zip(levels, groupings, strict=True)}
    row, column, row_shares, shares = map(name_text, (*levels, named(f"{first} shares"), named(f"{second} shares")))
    within = [name_text(named(f"{second} shares if {label}")) for label in down]
    own = {
        "H0": {shares: _dirichlet(f"{r} * (concentration - 1) + 1", c)},
        "H1": dict.fromkeys(within, _dirichlet("concentration", c)),
    }
    own["H1"][shares] = within[-1]
    for code in range(r - 1, 0, -1):
        own["H1"][shares] = f"ifelse({row} == {code}, {within[code - 1]}, {own['H1'][shares]})"
    likelihood, define = {column: f"categorical({shares})"}, {}
    if isinstance(fixed, str):
        likelihood = {row: f"categorical({row_shares})", **likelihood}
        own["H0"][row_shares] = _dirichlet(f"{c} * (concentration - 1) + 1", r)
        own["H1"][row_shares] = _dirichlet(f"{c} * concentration", r)
    if fixed == "none":
        columns[one := named("in the table")] = np.where(complete, 1.0, np.nan)
        likelihood["table_total"], define["table_total"] = "poisson(total_rate)", f"sum({name_text(one)})"
        for model, lost in (("H0", f" - {(r - 1) * (c - 1)}"), ("H1", "")):
            own[model]["total_rate"] = f"gamma({r * c} * concentration{lost}, {r * c} * concentration / sum(1))"
    sampling = {"total": "the total fixed", "none": "nothing fixed"}.get(str(fixed), f"the totals of {first} fixed")
    facts = OneLineFacts(
        "table",
        "contingency table test",
        f"{first} by {second} with {sampling}",
        "Gunel and Dickey, 1974",
        "an association",
        prior="a Dirichlet prior",
        null="the two are independent",
        alternative="the two are associated",
        counts=CrossTable((first, second), down, across, counts),
    )
    if r == c == 2:
        own["H1"]["effect"], own["H0"]["effect"] = f"logit({within[0]}[1]) - logit({within[1]}[1])", "0"
        meaning = f"log odds ratio (of {second} = {across[0]}, for {first} = {down[0]} over {down[1]})"
        facts = replace(facts, effect=meaning, symbol="log OR")
    template = Template(likelihood, define=define)
    return Draft(template, {}, facts, None, own, {"default": "1"}, columns)


def _fixed_margin(test: OneLineTest, data: Variables) -> int | str:
    """The position of the column whose totals were fixed, or else `total` or `none`."""
    word = test.fixed.text if test.fixed else "total"
    names = [entry.text.strip("`") for entry in test.compared.values]
    if test.fixed and word in names:
        return names.index(word)
    if word.lower() not in ("total", "none"):
        remedy = did_you_mean(word, [*names, "total", "none"], f"Write total, none, {names[0]} or {names[1]}")
        raise StudyError.at(test.at("fixed"), f"{word} is nothing that this table's sampling could have fixed", remedy)
    for key in ("sequential", "design", "loo") if word.lower() == "none" else ():
        if getattr(data.study, key, None):
            problem = f"{key} sets the size of the table, but fixed: none leaves that to chance"
            raise StudyError.at(data.study.at(key), problem, "Write fixed: total")
    return word.lower()


def _dirichlet(concentration: str, size: int) -> str:
    ones = f"[{', '.join('1' * size)}]"
    return f"dirichlet({f'({concentration})' if '+' in concentration else concentration} * {ones})"


def _published(test: OneLineTest, data: Variables, name: str, draft: Draft) -> Draft:
    """A figure and its n may each be a number, or a column with a row for each study."""
    (entry,), context = test.compared.values, data.scope.context
    slots = {**draft.slots, **dict(zip("nm", map(_term, test.n), strict=False)), "y": _term(entry)}
    figures = dict(zip((name, "n", "m"), map(data.constant, (entry, *test.n)), strict=False))
    known = {key: value for key, value in figures.items() if value is not None}
    if known.keys() != figures.keys():
        if name in known:
            raise StudyError.at(test.at("n"), f"n is a column, but {entry.text} is one number", "Name two columns")
        return replace(draft, slots=slots)
    facts = replace(draft.facts, subject="", published=known)
    if isinstance(entry.tree, Name) and entry.tree.name in context.lone:
        return replace(draft, slots=slots, facts=facts)
    if context.table.columns:
        remedy = "Delete data. To test its rows, name a column in the test, and delete n"
        raise StudyError.at(data.study.at("data"), "a test of a published figure uses no rows", remedy)
    own = free_name(name, {*context.lone, *data.study.define})
    return replace(draft, slots=slots | {"y": own}, facts=facts, constants={own: known[name]})


def _check_figure(test: OneLineTest, data: Variables, holds: Callable[[float], bool], allowed: str) -> None:
    (entry,) = test.compared.values
    if (value := data.constant(entry)) is None or not holds(value):
        raise StudyError.at(entry.location, f"{entry.text} is no published {test.kind}", f"Give one number, {allowed}")


def _check_sizes(test: OneLineTest, data: Variables, least: int, lone: bool = False) -> None:
    given = [data.constant(entry) for entry in test.n]
    if not given or (lone and (given[1:] or given[0] is None)):
        raise StudyError.at(test.at("n"), "n must be one number here", "Give the size of the sample")
    sizes = np.broadcast_arrays(*(data.numbers(e) if n is None else n for e, n in zip(test.n, given, strict=True)))
    if np.any(np.mod(sizes, 1) > 0) or np.any(np.less(sizes, 1)) or np.any(np.sum(sizes, axis=0) < least):
        problem = f"n must be whole, and count {counted(least, 'observation')} or more"
        raise StudyError.at(test.at("n"), problem, "Give the size of the sample, not the degrees of freedom")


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


def _refuse_groups_in_direction(test: OneLineTest) -> None:
    if test.direction.groups:
        raise StudyError.at(test.at("direction"), "this test has no two groups to name", "Write greater or less")


def _refuse_twice(test: OneLineTest) -> None:
    first, second = test.compared.values
    if first.tree == second.tree:
        raise StudyError.at(first.location, f"{first.text} is compared with itself", "Name two different columns")


def _is_level(entry: Expression, grouping: Grouping, code: int) -> str:
    return typed(Operation("==", (entry.tree, grouping.values[code])))


def _term(entry: Expression) -> str:
    return f"({entry.text})" if isinstance(entry.tree, Operation) else entry.text


def _as_name(words: str) -> str:
    return re.sub(r"[`{},]", "", words)


def _sample(name: str, values: Array, data: Variables) -> Sample:
    counts = data.counts()
    known = ~np.isnan(values) & (counts > 0)
    return Sample(name.strip("`"), values[known], counts[known])


KINDS: dict[str, Callable[[OneLineTest, Variables], Draft]] = {
    "t": t_test,
    "correlation": correlation,
    "proportion": proportion,
    "table": table,
    "r_squared": r_squared,
    "meta": meta,
}
