"""The test of independence in a contingency table."""

from dataclasses import replace

import numpy as np

from bayesflow.compile.one_line.draft import (
    Draft,
    as_name,
    refuse_twice,
)
from bayesflow.compile.one_line.renaming import free_name
from bayesflow.compile.one_line.templates import Template
from bayesflow.compile.one_line.variables import Variables
from bayesflow.errors import StudyError, did_you_mean
from bayesflow.model.one_line_facts import CrossTable, OneLineFacts
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.syntax import name_text

MOST_LEVELS = 30  # of each column of a table


def table(test: OneLineTest, data: Variables) -> Draft:
    """Gunel and Dickey's (1974) priors, as the shares of one column's levels and then the other's within each.

    A Dirichlet over the cells is just that, with independent Dirichlets, so every evidence has a closed form.
    """
    refuse_twice(test)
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
        taken.add(name := free_name(as_name(words), taken))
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
