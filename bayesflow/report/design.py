"""The section on planning: how the chance of a decision grows with the data, and whether the models calibrate."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesflow.comparison.design import ENOUGH, SHARES
from bayesflow.comparison.records import DesignFacts
from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.axes import Axis, Cell, Panel, grid
from bayesflow.report.drawing.canvas import MUTED, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parts import Part, TextColumn, TextTable, words
from bayesflow.report.rounding import number, with_error
from bayesflow.words import listed, quoted

_VIEWS = {"decided": "Chance of deciding for the true model", "misleading": "Chance of deciding for a wrong one"}


def design_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    facts, table = comparison.facts.design, comparison.design
    if facts is None or table is None:
        return
    if comparison.facts.has_data:  # or else it is the headline
        yield "{}: {}.".format(*design_finding(comparison))
    yield (
        f"Each model in turn was taken as true, and {table.simulations.iloc[0]:,} data sets were simulated from it "
        f"at each size{_given_in_words(facts)}. Data decide for a model if its Bayes factor over every other is at "
        f"least {number(facts.threshold)}, and mislead if that model is not the true one."
    )
    yield _chances_figure(table, facts, palette)
    yield design_table(comparison)
    if (calibration := comparison.calibration) is not None:
        yield (
            "The same simulations test the computation. Over data from the models’ own priors, each model’s posterior "
            "probability must average to its prior probability. "
            + ("Here it does, within the error." if calibration.calibrated.all() else "Here it does not.")
        )
        yield _calibration_table(calibration, int(table.rows.max()), facts)


def design_finding(comparison: Comparison) -> tuple[str, str]:
    """A claim and its grounds, without their stops."""
    facts, table = comparison.facts.design, comparison.design
    assert facts is not None and table is not None
    clauses, enough = [], table.groupby("rows").decided.min() >= ENOUGH
    for truth, rows in table.groupby("truth", sort=False):
        reached = rows[rows.decided >= ENOUGH]
        row = reached.iloc[0] if len(reached) else rows.iloc[-1]
        chance = f"{'' if len(reached) else 'only '}{_chance(row.decided)}"
        clauses.append(f"{chance} with {row.rows:,} {facts.unit} if {quoted(str(truth))} is true")
    aim = f"an {ENOUGH:.0%} chance of a right decision"
    claim = f"No size that was tried gives {aim} under every model"
    if enough.any():
        claim = f"Of the sizes tried, {enough.idxmax():,} {facts.unit} is the first to give {aim} under every model"
    grounds = f"the chance of a Bayes factor of {number(facts.threshold)} for the true model is {listed(clauses)}"
    return claim, f"{grounds}; at the worst size and model, {table.misleading.max():.1%} of the simulations misled"


def design_table(comparison: Comparison) -> TextTable:
    facts, table = comparison.facts.design, comparison.design
    assert facts is not None and table is not None
    columns = [words("Truth", list(table.truth)), TextColumn("Size", [f"{size:,}" for size in table.rows])]
    for share in SHARES:
        cells = [f"{100 * p:.1f}% ± {100 * se:.1f}" for p, se in zip(table[share], table[f"{share}_se"], strict=True)]
        columns.append(TextColumn(share.capitalize(), cells))
    columns.append(TextColumn("Unreliable", [f"{count:,}" if count else "" for count in table.unreliable]))
    note = f"Sizes count {_axis_label(facts)}. Each share has its standard error, in points."
    note += " Data sets with an unreliable fit are among the undecided." * bool(table.unreliable.any())
    return TextTable("What the simulated data showed", columns, "design.csv", note, models=list(table.truth))


def design_method(comparison: Comparison) -> Iterator[str]:
    facts, table = comparison.facts.design, comparison.design
    if facts is not None and table is not None:
        sizes = listed((f"{size:,}" for size in table.rows.unique()), 12)
        yield (
            f"In a design analysis (Schönbrodt and Wagenmakers, 2018), we simulated {table.simulations.iloc[0]:,} data "
            f"sets from each model with {sizes} {facts.unit}{_given_in_words(facts)}, and counted a Bayes factor of "
            f"{number(facts.threshold)} over every other model as a decision."
        )


def _given_in_words(facts: DesignFacts) -> str:
    used: dict[str, list[str]] = {}
    for model, given in facts.given.items():
        values = [f"{name} = {', '.join(number(x, 6) for x in own)}" for name, own in given.items()]
        if values:
            used.setdefault(listed(values), []).append(quoted(model))
    held = "; ".join(f"{values} in {listed(models)}" for values, models in used.items())
    return (
        f", holding {held} and drawing all else from the priors" if held else ", drawing its parameters from its priors"
    )


def _chance(share: float) -> str:
    """Rounded down near the aim, so that a share which misses it does not read as if it met it."""
    return f"{np.floor(100 * share + 1e-9):.0f}%" if 0.1 <= share < 1 else f"{100 * share:.1f}%".replace(".0%", "%")


def _axis_label(facts: DesignFacts) -> str:
    return f"{facts.counts} in each group" if facts.by_group else facts.counts


def _chances_figure(table: pd.DataFrame, facts: DesignFacts, palette: Palette) -> Figure:
    across = Axis.around(table.rows, label=_axis_label(facts), margin=0.06, whole=True)

    def draw(canvas: Canvas) -> None:
        Cell.below(canvas).with_legend([(f"{name} is true", palette.pen(name), "line") for name in palette.models])
        for share, cell in grid(canvas, list(_VIEWS), 340):
            top = 1.0 if share == "decided" else min(1.0, max(0.05, 1.2 * (table[share] + table[f"{share}_se"]).max()))
            panel = Panel(cell.titled(_VIEWS[share]), across, Axis.of_probability(high=top))
            if share == "decided":
                canvas.segments(panel.left, panel.y(ENOUGH), panel.right, panel.y(ENOUGH), Pen(MUTED, "5 3"))
            for name in palette.models:
                rows, pen = table[table.truth == name], palette.pen(name)
                x, reach = panel.x(rows.rows), 2 * rows[f"{share}_se"]
                canvas.segments(x, panel.y(rows[share] - reach), x, panel.y(rows[share] + reach), Pen(pen.colour))
                canvas.line(x, panel.y(rows[share]), pen)
                canvas.dots(x, panel.y(rows[share]), pen.colour)

    caption = f"Bars are two standard errors of the simulation on each side. The level line marks {ENOUGH:.0%}."
    caption += only_first(len(palette.models), table.truth.nunique(), "first models")
    return Figure.drawn("design", "What more data would do", caption, draw)


def _calibration_table(calibration: pd.DataFrame, size: int, facts: DesignFacts) -> TextTable:
    after = map(with_error, calibration.mean_posterior_probability, calibration.mean_posterior_probability_se)
    columns = [
        words("Model", list(calibration.model)),
        TextColumn("Prior probability", [f"{p:.3f}" for p in calibration.prior_probability]),
        TextColumn("Mean posterior probability", list(after)),
    ]
    title, flagged = f"Calibration, with {size:,} {facts.unit}", list(~calibration.calibrated)
    return TextTable(title, columns, "calibration.csv", models=list(calibration.model), flagged=flagged)
