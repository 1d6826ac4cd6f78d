"""The kinds of test. Each checks itself against its data, and drafts its models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesflow.compile.one_line import templates
from bayesflow.compile.one_line.contingency import table
from bayesflow.compile.one_line.draft import (
    Draft,
    as_term,
    check_figure,
    check_sizes,
    of_published,
    refuse_constant,
    refuse_groups_in_direction,
    refuse_twice,
    sample_of,
)
from bayesflow.compile.one_line.renaming import free_name
from bayesflow.compile.one_line.t_tests import t_test
from bayesflow.compile.one_line.variables import Variables
from bayesflow.compile.validate.arguments import is_not_binary
from bayesflow.data.columns import as_code
from bayesflow.errors import StudyError
from bayesflow.model.one_line_facts import OneLineFacts, Sample
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.syntax import Expression, Name, Number, Operation, name_text, number_text, typed
from bayesflow.words import listed


def correlation(test: OneLineTest, data: Variables) -> Draft:
    values = test.compared.values
    subject = " and ".join(entry.text for entry in values)
    facts = OneLineFacts("correlation", "correlation test", subject, "Ly et al., 2016", "a correlation")
    facts = replace(facts, effect="correlation", symbol="ρ")
    refuse_groups_in_direction(test)
    if len(values) == 1 and test.n:
        check_figure(test, data, lambda r: -1 < r < 1, "between -1 and 1")
        check_sizes(test, data, 3, lone=True)
        return of_published(
            test, data, "r", Draft(templates.PUBLISHED_CORRELATION, {}, facts, templates.STRETCHED_BETA)
        )
    if len(values) == 1 or test.n:
        remedy = "Write correlation: [x, y] for rows, or correlation: 0.4 with n: 30 for a published one"
        raise StudyError.at(test.at("correlation"), "a correlation needs two columns, or one number and n", remedy)
    refuse_twice(test)
    numbers = [data.measurements(entry) for entry in values]
    lacking = np.isnan(sum(numbers))
    numbers = [np.where(lacking, np.nan, own) for own in numbers]
    x, y = (sample_of(entry.text, own, data) for entry, own in zip(values, numbers, strict=True))
    for entry, sample in zip(values, (x, y), strict=True):
        refuse_constant(test, entry.text, [sample])
    centred = [(own.values - own.counts @ own.values / max(x.counts.sum(), 1)) * np.sqrt(x.counts) for own in (x, y)]
    spread = np.linalg.norm(centred[0]) * np.linalg.norm(centred[1])
    statistics = {"r": float(centred[0] @ centred[1] / spread)} if spread else {}
    facts = replace(facts, samples=(x, y), statistics=statistics)
    slots = {"first": as_term(values[0]), "second": as_term(values[1])}
    draft = Draft(templates.CORRELATION, slots, facts, templates.STRETCHED_BETA)
    if not (lacking & data.wanted).any():
        return draft
    # Only whole pairs count, as is usual. The others lack this column, and so are counted among those left out.
    whole = free_name("the whole pair", data.scope.context.columns)
    column = np.where(data.gaps(values[0]) | data.gaps(values[1]), np.nan, 1.0)
    draft = replace(draft, facts=replace(facts, complete_rows=whole))
    return replace(draft, columns={whole: column}, where=f"{name_text(whole)} == 1")


def proportion(test: OneLineTest, data: Variables) -> Draft:
    (y,), value = test.compared.values, 0.5 if test.value is None else test.value
    if not 0 < value < 1:
        raise StudyError.at(test.at("value"), f"{value:g} is no proportion to test", "Give one between 0 and 1")
    refuse_groups_in_direction(test)
    source, claim = "as in the R package BayesFactor", f"a departure from {value:g}"
    facts = OneLineFacts("proportion", "proportion test", y.text, source, claim, effect="proportion", symbol="p")
    facts, slots = replace(facts, null_value=value), {"value": number_text(value)}
    if test.n:
        if test.n[1:]:
            raise StudyError.at(test.at("n"), "a proportion has one n", "To compare two proportions, test a table")
        check_sizes(test, data, 1)
        draft = of_published(test, data, "successes", Draft(templates.SUCCESSES, slots, facts, templates.LOGISTIC))
        successes, trials = (None, None) if draft.facts.published else (data.numbers(y), data.numbers(test.n[0]))
    elif not data.is_text(y) and data.constant(y) is not None:
        remedy = "Add the number of trials, as in n: 30, or name a column of yes and no"
        raise StudyError.at(test.at("proportion"), "a proportion is given a number, but no n", remedy)
    else:
        facts = replace(facts, subject=_counted_level(y, data))
        draft = Draft(templates.PROPORTION, {**slots, "y": as_term(y)}, facts, templates.LOGISTIC)
        successes, trials = data.numbers(y), np.ones(1)
    if successes is None or trials is None:
        return draft
    counts = np.array([np.nansum(own * data.counts()) for own in (successes + 0 * trials, trials - successes)])
    sample = Sample(facts.subject, np.array([1.0, 0.0]), counts)
    return replace(draft, facts=replace(draft.facts, samples=(sample,)))


def _counted_level(y: Expression, data: Variables) -> str:
    """What a proportion is of, such as relapse = Yes."""
    levels, values = data.grouping(y)
    labels, codes = levels.labels, levels.codes
    is_text = data.is_text(y)
    if labels and (is_text or is_not_binary(data.numbers(y)).any()):
        is_number = not is_text and all(as_code(label) is not None for label in labels)
        order = sorted(labels, key=lambda label: (is_number and as_code(label), label))
        level = Number(float(as_code(order[-1]) or 0)) if is_number else values[labels.index(order[-1])]
        problem = f"a proportion counts yes and no, or 1 and 0, but {y.text} has the values {listed(order)}"
        remedy = f"Say which to count, as in\n    proportion: {typed(Operation('==', (y.tree, level)))}"
        raise StudyError.at(y.location, problem, remedy)
    if not isinstance(y.tree, Name):
        return y.text
    yes = codes[data.numbers(y) == 1]
    usual = "yes" if data.scope.context.is_logical(y.tree.name) else "1"
    return f"{y.text} = {labels[yes[0]] if len(yes) else usual}"


def r_squared(test: OneLineTest, data: Variables) -> Draft:
    predictors = test.predictors or 0
    if predictors < 1:
        raise StudyError.at(test.at("predictors"), "a regression has at least one predictor", "Give their number")
    check_figure(test, data, lambda share: 0 <= share < 1, "at least 0 and below 1")
    check_sizes(test, data, predictors + 2, lone=True)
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
    draft = of_published(test, data, "r_squared", draft)
    return replace(draft, facts=replace(draft.facts, published={**draft.facts.published, "predictors": predictors}))


def meta(test: OneLineTest, data: Variables) -> Draft:
    (y,), error = test.compared.values, test.se
    assert error is not None
    refuse_groups_in_direction(test)
    if data.constant(y) is not None:
        raise StudyError.at(y.location, "a meta-analysis is given one number", "Name the column of the estimates")
    estimates, errors = data.numbers(y), data.numbers(error)
    for row in np.flatnonzero((errors <= 0) & ~np.isnan(estimates))[:1]:
        problem = f"the standard error {error.text} is {number_text(errors[row])} in row {data.table.rows[row] + 1}"
        raise StudyError.at(error.location, problem, "It must be above 0")
    lacking = np.isnan(estimates + errors)
    samples = (sample_of(e.text, np.where(lacking, np.nan, own), data) for e, own in ((y, estimates), (error, errors)))
    facts = OneLineFacts("meta", "model-averaged meta-analysis", y.text, "Gronau et al., 2021", "an effect")
    facts = replace(facts, reference="fixed_H0", alternatives=("fixed_H1", "random_H1"))
    facts = replace(facts, effect="mean effect", symbol="μ", samples=tuple(samples))
    return Draft(templates.META, {"y": as_term(y), "se": as_term(error)}, facts, templates.CAUCHY)


KINDS: dict[str, Callable[[OneLineTest, Variables], Draft]] = {
    "t": t_test,
    "correlation": correlation,
    "proportion": proportion,
    "table": table,
    "r_squared": r_squared,
    "meta": meta,
}
