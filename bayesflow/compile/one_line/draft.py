"""A test's template with what goes into it, and the checks that several kinds of test share."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.one_line.renaming import free_name
from bayesflow.compile.one_line.templates import DefaultPrior, Entries, Template
from bayesflow.compile.one_line.variables import Variables
from bayesflow.errors import StudyError
from bayesflow.model.one_line_facts import OneLineFacts, Sample
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.syntax import Expression, Name, Operation
from bayesflow.words import counted, listed

_ROUNDING = 1e-13  # of a difference such as 0.3 - 0.2, relative to its size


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


def of_published(test: OneLineTest, data: Variables, name: str, draft: Draft) -> Draft:
    """A figure and its n may each be a number, or a column with a row for each study."""
    (entry,), context = test.compared.values, data.scope.context
    slots = {**draft.slots, **dict(zip("nm", map(as_term, test.n), strict=False)), "y": as_term(entry)}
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


def check_figure(test: OneLineTest, data: Variables, holds: Callable[[float], bool], allowed: str) -> None:
    (entry,) = test.compared.values
    if (value := data.constant(entry)) is None or not holds(value):
        raise StudyError.at(entry.location, f"{entry.text} is no published {test.kind}", f"Give one number, {allowed}")


def check_sizes(test: OneLineTest, data: Variables, least: int, lone: bool = False) -> None:
    given = [data.constant(entry) for entry in test.n]
    if not given or (lone and (given[1:] or given[0] is None)):
        raise StudyError.at(test.at("n"), "n must be one number here", "Give the size of the sample")
    sizes = np.broadcast_arrays(*(data.numbers(e) if n is None else n for e, n in zip(test.n, given, strict=True)))
    if np.any(np.mod(sizes, 1) > 0) or np.any(np.less(sizes, 1)) or np.any(np.sum(sizes, axis=0) < least):
        problem = f"n must be whole, and count {counted(least, 'observation')} or more"
        raise StudyError.at(test.at("n"), problem, "Give the size of the sample, not the degrees of freedom")


def refuse_groups_in_direction(test: OneLineTest) -> None:
    if test.direction.groups:
        raise StudyError.at(test.at("direction"), "this test has no two groups to name", "Write greater or less")


def refuse_twice(test: OneLineTest) -> None:
    first, second = test.compared.values
    if first.tree == second.tree:
        raise StudyError.at(first.location, f"{first.text} is compared with itself", "Name two different columns")


def refuse_constant(test: OneLineTest, name: str, samples: Sequence[Sample]) -> None:
    """Without any spread within the samples there is no sd, and the evidence is infinite."""
    samples = [own for own in samples if len(own.values)]
    if samples and all(np.ptp(own.values) <= _ROUNDING * np.abs(own.values).max() for own in samples):
        values = listed(dict.fromkeys(f"{own.values[0]:.12g}" for own in samples), last="or")
        within = " within either group" * (len(samples) > 1)
        problem = f"{name} does not vary{within}: it is {values} on every row that is used"
        raise StudyError.at(test.at(test.kind), problem, "Test a column that varies, or check where if there is one")


def as_term(entry: Expression) -> str:
    return f"({entry.text})" if isinstance(entry.tree, Operation) else entry.text


def as_name(words: str) -> str:
    return re.sub(r"[`{},]", "", words)


def sample_of(name: str, values: Array, data: Variables) -> Sample:
    counts = data.counts()
    known = ~np.isnan(values) & (counts > 0)
    return Sample(name.strip("`"), values[known], counts[known])
