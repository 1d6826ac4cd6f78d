"""The section on which terms of a regression matter: their probabilities, and the best models that hold them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesflow.comparison.inclusion import in_interactions, leading_log_bf
from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.axes import Axis, Cell, Key, Panel, Rows
from bayesflow.report.drawing.canvas import INK, NEUTRAL, PALE, SHADE, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parameters import spread_columns, units_note
from bayesflow.report.parts import Part, TextColumn, TextTable, words
from bayesflow.report.ranking import MOST_ROWS, factor_cell, probability_cell
from bayesflow.report.rounding import given_percent, percent
from bayesflow.words import listed, quoted

_MOST_TERMS = 60
_MOST_MODELS = 20


def terms_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.terms is None or len(comparison.models) < 2:
        return
    if len(comparison.terms) == 1 and len(comparison.models) == 2:  # it would repeat the comparison
        return
    ranked = ranked_terms(comparison.terms)
    nested = set(ranked.term[in_interactions(list(ranked.term))])
    tested, table = ranked[ranked.prior_probability < 1], inclusion_table(ranked)
    if ranked["mean"].notna().any():
        table = replace(table, note=table.note + units_note(comparison))
    if tested.empty:
        return
    if lent := [quoted(term) for term in tested.term if term in nested]:
        yield (
            f"Judge {listed(lent)} by the Bayes factor of matched models. Every model with an interaction also holds "
            "the terms in it, so their probabilities, and their Bayes factors over all models, rise with the "
            "interaction even if they have no effect of their own."
        )
    else:
        yield "A term’s probability is the sum over all models that hold it, so it does not rest on any one model."
    if not ranked.reliable.all():
        yield "These probabilities rest on a fit that is unreliable."
    figure = inclusion_probabilities(tested, nested)
    yield from (table, figure) if lent else (figure, table)
    if comparison.space:
        yield terms_of_best_models(list(tested.term), comparison.space.held, comparison.models, palette)
        yield model_sizes(comparison.tables["sizes"])


def ranked_terms(inclusion: pd.DataFrame) -> pd.DataFrame:
    """A term that every model holds was not put to the test, and comes last.

    An interaction lends its probability to the terms in it, so with one the order is that of the Bayes factors.
    """
    keyed = inclusion.assign(tested=inclusion.prior_probability < 1, leading=leading_log_bf(inclusion)[0])
    keys = ["leading"] if any(in_interactions(list(inclusion.term))) else ["posterior_probability", "log_bf"]
    return inclusion.loc[keyed.sort_values(["tested", *keys], ascending=False, kind="stable").index]


def inclusion_table(inclusion: pd.DataFrame) -> TextTable:
    terms = ranked_terms(inclusion).head(MOST_ROWS)
    always = terms.prior_probability == 1
    after = pd.Series(map(probability_cell, terms.posterior_probability, terms.posterior_probability_se), terms.index)
    factors = TextColumn("Bayes factor for inclusion", list(map(factor_cell, terms.log_bf, terms.log_bf_se)))
    columns = [
        words("Term", list(terms.term)),
        TextColumn("Prior probability", [given_percent(p) for p in terms.prior_probability]),
        TextColumn("Posterior probability", list(after.mask(always, "always in"))),
        factors,
        *spread_columns(terms, {"mean": "Mean coefficient", "sd": "Its SD"}),
    ]
    title, note = "most probable", "A Bayes factor above 1 speaks for the term, and one below 1 against it."
    if any(in_interactions(list(inclusion.term))):
        matched = list(map(factor_cell, terms.matched_log_bf, terms.matched_log_bf_se))
        columns[3] = factors._replace(heading="Bayes factor, all models")
        columns.insert(1, TextColumn("Bayes factor, matched models", matched))
        title = "best supported"
        note += (
            " Matched models differ in that term alone, and have no interaction that holds it; where there is no such"
            " pair, the cell is blank."
        )
    if terms["mean"].notna().any():
        note += " Coefficients are averaged over all models, with 0 where the term is out, in the predictor’s units."
    return TextTable(f"The terms, {title} first", columns, "inclusion.csv", note, len(inclusion))


def inclusion_probabilities(inclusion: pd.DataFrame, nested: Collection[str]) -> Figure:
    """`inclusion` is ranked. The `nested` terms are parts of an interaction."""
    shown = inclusion.head(_MOST_TERMS)
    after, lent = shown.posterior_probability.to_numpy(), shown.term.isin(nested).to_numpy()
    errors = np.nan_to_num(shown.posterior_probability_se.to_numpy(float))
    keys: list[Key] = [("before the data", Pen(INK), "diamond"), ("after", Pen(NEUTRAL), "box")]
    if lent.any():
        keys.append(("after, with that of its interactions", Pen(PALE), "box"))

    def draw(canvas: Canvas) -> None:
        across = Axis.of_probability("probability that the term belongs")
        rows = Rows(Cell.below(canvas).with_legend(keys, hollow=True), list(shown.term), across, 20, margin=66)
        for own, colour in ((~lent, NEUTRAL), (lent, PALE)):
            canvas.boxes(rows.left, rows.y[own] - 7, rows.x(after[own]), rows.y[own] + 7, colour)
        canvas.segments(rows.x(after - 2 * errors), rows.y, rows.x(after + 2 * errors), rows.y, Pen(INK), 1.5)
        canvas.dots(rows.x(shown.prior_probability), rows.y, INK, 4.5, shape="diamond", hollow=True)
        for y, probability, error in zip(rows.y, after, errors, strict=True):
            canvas.text(canvas.width - 2, y, percent(probability, error), anchor="end")

    caption = "The data speak for a term whose bar passes its diamond."
    if lent.any():
        caption += " A pale bar does not show that its term has an effect of its own."
    caption += only_first(len(shown), len(inclusion), "first terms")
    return Figure.drawn("inclusion", "How probable each term is", caption, draw)


def terms_of_best_models(
    terms: Sequence[str], held: Mapping[str, Sequence[str]], models: pd.DataFrame, palette: Palette
) -> Figure:
    """`terms` and `models` are ranked."""
    best = models.head(_MOST_MODELS)
    shown = [term for term in terms if any(term in held[name] for name in best.model)][:_MOST_TERMS] or terms[:1]

    def draw(canvas: Canvas) -> None:
        marks = tuple((float(rank), str(rank)) for rank in range(1, len(best) + 1))
        ranks = Axis(0.5, len(best) + 0.5, "number of the model", marks=marks)
        rows = Rows(Cell.below(canvas), shown, ranks, pitch=18, ruled=False)
        for rank, name in enumerate(best.model, 1):
            left, right = rows.x([rank - 0.5, rank + 0.5])
            holds = np.array([term in held[name] for term in shown])
            for y, colour in ((rows.y[holds], palette.colour(name)), (rows.y[~holds], SHADE)):
                canvas.boxes(left + 1, y - 8, right - 1, y + 8, colour)

    caption = "Each column is a model, numbered as in the table of models, and is filled where it holds the term."
    if len(shown) < len(terms):
        caption += " Terms that none of them holds are left out."
    return Figure.drawn("terms", f"The terms of the {len(best)} most probable models", caption, draw)


def model_sizes(sizes: pd.DataFrame) -> Figure:
    size = sizes["size"].to_numpy(float)
    top = min(1, 1.05 * max(sizes.prior_probability.max(), sizes.posterior_probability.max()))

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend([("before the data", Pen(PALE), "box"), ("after", Pen(NEUTRAL), "box")])
        across = Axis(size.min() - 0.6, size.max() + 0.6, "number of candidate terms", whole=True)
        panel = Panel(cell, across, Axis.of_probability("probability", top), 140)
        canvas.boxes(panel.x(size - 0.4), panel.y(sizes.prior_probability), panel.x(size), panel.bottom, PALE)
        canvas.boxes(panel.x(size), panel.y(sizes.posterior_probability), panel.x(size + 0.4), panel.bottom, NEUTRAL)

    return Figure.drawn("sizes", "How many terms are needed", "The probability of all models of each size.", draw)
