"""The section on post hoc tests."""

from collections.abc import Iterator

import numpy as np

from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.parts import Part, TextColumn, TextTable, words
from bayesflow.report.ranking import factor_cell
from bayesflow.report.rounding import factor, number
from bayesflow.words import quoted


def post_hoc_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.post_hoc is None:
        return
    yield (
        "Each pair of levels gets a default t test of its own, which ignores the formula’s other terms. A Bayes factor "
        "or odds above 1 speak for a difference. With many pairs, some will seem to differ by chance, so the prior "
        "odds are lowered to give an even chance that all the levels are equal. Judge a pair by its posterior odds."
    )
    yield from post_hoc_tables(comparison)


def post_hoc_tables(comparison: Comparison) -> Iterator[TextTable]:
    """One for each factor."""
    for term, rows in () if comparison.post_hoc is None else comparison.post_hoc[::2].groupby("term", sort=False):
        odds = np.log(rows.prior_odds) + rows.log_bf
        columns = [
            words("Pair", list(rows.level + " − " + rows.against)),
            *([words(comparison.facts.by, list(rows.group))] if "group" in rows else []),
            TextColumn("Difference of the means", list(map(number, rows.difference)), order=list(rows.difference)),
            TextColumn("Bayes factor", list(map(factor_cell, rows.log_bf, rows.log_bf_se)), order=list(rows.log_bf)),
            TextColumn("Prior odds", list(map(number, rows.prior_odds))),
            TextColumn("Posterior odds", list(map(factor, odds, rows.log_bf_se)), order=list(odds)),
        ]
        paired = rows.paired_by.iloc[0]
        note = f"Paired t tests on the means of each {paired}." if paired else "Two-sample t tests on the rows."
        title, flagged = f"The levels of {quoted(str(term))}, two at a time", list(~rows.reliable)
        yield TextTable(title, columns, "post_hoc.csv", note, flagged=flagged, searchable=len(rows) > 15)


def post_hoc_method(comparison: Comparison) -> Iterator[str]:
    if comparison.post_hoc is not None:
        yield (
            "Pairs of levels were compared by t tests with a Cauchy prior of scale 0.707 (Rouder et al., 2009), with "
            "prior odds corrected for the number of pairs (Westfall et al., 1997)."
        )
