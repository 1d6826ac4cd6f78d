"""The section on named sets of models."""

from collections.abc import Iterator

from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.parts import Part, TextColumn, TextTable, unreliable_note, words
from bayesflow.report.ranking import factor_cell, probability_cell
from bayesflow.report.rounding import given_percent
from bayesflow.words import listed


def hypotheses_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.hypotheses is not None and comparison.facts.has_data:
        yield from unreliable_note(comparison, "These figures")
        yield hypotheses_table(comparison)


def hypotheses_table(comparison: Comparison) -> TextTable:
    rows, grouped = comparison.hypotheses, comparison.groups is not None
    assert rows is not None
    after = map(probability_cell, rows.posterior_probability, rows.posterior_probability_se)
    columns = [
        words("Hypothesis", list(rows.term)),
        *([words(comparison.facts.by, list(rows.group))] if grouped else []),
        words("Its models", [listed(comparison.facts.hypotheses[name]) for name in rows.term]),
        TextColumn("Prior probability", list(map(given_percent, rows.prior_probability))),
        TextColumn("Posterior probability", list(after), order=list(rows.posterior_probability)),
        TextColumn("Bayes factor", list(map(factor_cell, rows.log_bf, rows.log_bf_se)), order=list(rows.log_bf)),
    ]
    note = "Each Bayes factor sets the models of the hypothesis against all the others. Above 1 speaks for it."
    return TextTable("The hypotheses", columns, "inclusion.csv", note, flagged=list(~rows.reliable), searchable=grouped)
