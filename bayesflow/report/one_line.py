"""The section on a one-line test: its Bayes factor and its effect, how both depend on the prior, and its data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesflow.comparison.labels import LOG_10, Scale
from bayesflow.comparison.one_line import OneLineResult
from bayesflow.comparison.results import Comparison
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.posterior.densities import Density
from bayesflow.posterior.marginals import Marginal
from bayesflow.report.drawing.axes import TICK_SIZE, Axis, Cell, Panel, ones_and_threes, write_power
from bayesflow.report.drawing.canvas import INK, MUTED, STRENGTHS, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure
from bayesflow.report.one_line_data import data_parts
from bayesflow.report.one_line_words import BF01, BF10, answer, hypotheses, prior_in_words
from bayesflow.report.parameters import spread_columns, summary_columns
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, pictures_of, words
from bayesflow.report.ranking import factor_cell
from bayesflow.report.rounding import factor, number

_PRIOR = Pen(MUTED, "5 3")
_SUMMARY = ["mean", "sd", "lower", "median", "upper"]


def one_line_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if (test := comparison.facts.test) is None:
        return
    yield _question(test)
    if comparison.groups is not None and len(test.alternatives) == 1:
        yield _groups_table(comparison, test)
    if found := answer(comparison):
        result, model = (
            found[1],
            max(test.alternatives, key=lambda name: comparison.results[name].estimate.log_evidence),
        )
        if result.alternative:
            yield _estimates_table(test, result)
        for density in pictures_of(comparison, model).densities:
            if density.name == "effect" and (tables := comparison.results[model].tables):
                yield _effect_figure(test, model, density, tables.marginals["effect"], palette.colour(model))
        if len(result.by_width) > 1:
            yield _robustness_figure(test, result, comparison.scales.jeffreys, palette.colour(model))
            yield Fold("The numbers behind this curve", [_robustness_table(test, result)])
    if comparison.facts.has_data:
        yield from data_parts(test)


def shows_sensitivity(comparison: Comparison) -> bool:
    """Whether this section has all that the one on sensitivity would."""
    found, reruns = answer(comparison), comparison.sensitivity
    return bool(
        found and reruns is not None and len(comparison.results) == 2 and set(reruns.setting) == {found[0].width}
    )


def _question(test: OneLineFacts) -> str:
    null, alternative = hypotheses(test)
    text = f"This is a {test.name}{f' of {test.subject}' if test.subject else ''}."
    text += f" The null, H0, is that {null}. The alternative, H1, is that {alternative}, with {prior_in_words(test)}."
    if test.difference:
        text += f" The difference is {test.difference}, and {test.symbol} is that in standard deviations."
    elif test.effect:
        text += f" The effect, {test.symbol}, is the {test.effect}."
    if test.alternatives[1:]:
        text += " Each is averaged over a fixed effect, which all the studies share, and a random one, which varies."
    return f"{text} {BF10} is the Bayes factor for H1 over H0, and {BF01} is its reciprocal."


def _estimates_table(test: OneLineFacts, result: OneLineResult) -> TextTable:
    names = {"effect": f"Effect, {test.symbol}", "difference": f"Difference, {test.difference}"}
    rows = {
        f"{names[name]}{under if result.null else ''}": marginal.summary()
        for under, posteriors in ((", under H1", result.alternative), (", under H0", result.null))
        for name, marginal in posteriors.items()
    }
    columns = summary_columns(pd.DataFrame(list(rows.values()), columns=_SUMMARY), "Quantity", list(rows), False)
    note = "An interval holds 95% of the posterior probability."
    if test.side != "both" or test.null_interval:
        note += " A hypothesis allows only its own range of effects, so its interval cannot leave that range."
    title = "The size of the effect" + ("" if result.null else ", if there is one")
    return TextTable(title, columns, "parameters.csv", note)


def _groups_table(comparison: Comparison, test: OneLineFacts) -> TextTable:
    pairs, (model,) = comparison.bayes_factors, test.alternatives
    pairs = pairs[pairs.model == model]
    columns = [words(comparison.facts.by, list(pairs.group))]
    for heading, logs in ((BF10, pairs.log_bf), (BF01, -pairs.log_bf)):
        columns.append(TextColumn(heading, list(map(factor_cell, logs, pairs.log_bf_se)), order=list(logs)))
    if test.effect and (every := comparison.parameters) is not None:
        rows = every[(every.model == model) & (every.parameter == "effect")].set_index("group").reindex(pairs.group)
        median, lower, upper = spread_columns(rows, {"median": f"{test.symbol} under H1", "lower": "", "upper": ""})
        ends = zip(lower.cells, upper.cells, strict=True)
        columns.append(median._replace(order=list(rows["median"])))
        columns.append(TextColumn("95% interval", [" to ".join(pair) if all(pair) else "" for pair in ends]))
    remarks = ["" if reliable else "This is unreliable." for reliable in pairs.reliable]
    flagged, note = list(~pairs.reliable), "The effect is its posterior median." * bool(test.effect)
    return TextTable(
        "The test in each group", columns, "bayes_factors.csv", note, flagged=flagged, remarks=remarks, searchable=True
    )


def _effect_figure(test: OneLineFacts, model: str, density: Density, posterior: Marginal, colour: str) -> Figure:
    low, high = test.null_interval or (test.null_value, test.null_value)
    allowed = {"both": (density.x <= low) | (density.x >= high), "greater": density.x >= high, "less": density.x <= low}
    after = np.where(allowed[test.side], density.posterior, 0.0)
    top, (lower, median, upper) = 1.2 * after.max() or 1.0, posterior.quantiles()

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend([("prior", _PRIOR, "line"), ("posterior", Pen(colour), "line")])
        across = Axis.around(density.x, label=f"effect, {test.symbol}", margin=0)
        panel = Panel(cell, across, Axis(0, top, "density"), 200)
        x = panel.x(density.x)
        if test.null_interval:
            canvas.boxes(panel.x(low), panel.top, panel.x(high), panel.bottom, STRENGTHS[1], 0.7)
        elif across.low <= low <= across.high:
            canvas.segments(panel.x(low), panel.top, panel.x(low), panel.bottom, Pen(MUTED))
        canvas.area(x, panel.bottom, panel.y(after), colour)
        if density.prior is not None:
            canvas.line(x, panel.y(np.where(allowed[test.side], density.prior, 0.0)), _PRIOR, 1.5)
        canvas.line(x, panel.y(after), Pen(colour))
        canvas.segments(panel.x(lower), panel.top + 14, panel.x(upper), panel.top + 14, Pen(INK), 2)
        canvas.dots(panel.x(median), panel.top + 14, INK, 4)

    caption = f"Under {model}. The dot is the posterior median, and the bar its 95% interval."
    if test.null_interval:
        caption += " The null interval is shaded. The curves are smoothed, which lowers them beside it."
    elif density.x[0] <= low <= density.x[-1]:
        caption += " Where the posterior is below the prior at the upright line, the data speak against the null."
    return Figure.drawn("effect", "The effect, before and after the data", caption, draw)


def _robustness_figure(test: OneLineFacts, result: OneLineResult, scale: Scale, colour: str) -> Figure:
    widths = np.array(list(result.by_width))
    powers = np.array([own.log_bf / LOG_10 if own.reliable else np.nan for own in result.by_width.values()])
    span = Axis.around(powers, [-0.6, 0.6] if np.nanmin(np.abs(powers)) < 3 else [], margin=0.12)
    up = Axis(span.low, span.high, BF10, True, write_power, ones_and_threes())
    if span.high - span.low > 3 or np.nanmin(np.abs(powers)) >= 3:
        up = Axis(span.low, span.high, BF10, span.high - span.low > 3, lambda power: factor(power * LOG_10, 0.1))
    cuts = np.array([*scale.cuts, np.inf]) / LOG_10

    def draw(canvas: Canvas) -> None:
        panel = Panel(Cell.below(canvas), Axis.around(widths, label=f"{test.width} of the prior", margin=0.08), up, 200)
        for start, end, shade in zip(cuts, cuts[1:], STRENGTHS[1:], strict=False):
            canvas.boxes(panel.left, panel.y([end, -start]), panel.right, panel.y([start, -end]), shade, 0.45)
        if up.low < 0 < up.high:
            canvas.segments(panel.left, panel.y(0), panel.right, panel.y(0), Pen(MUTED))
        x, y, used = panel.x(widths), panel.y(powers), widths == test.width_value
        canvas.line(x, y, Pen(colour))
        canvas.dots(x[~used], y[~used], colour, 3.5)
        canvas.dots(x[used], y[used], INK, 5)
        canvas.text(float(x[used][0]), float(y[used][0]) - 13, "in use", anchor="middle", size=TICK_SIZE)

    caption = "Each dot is the test run again. Above 1 the data favour H1, and below 1 they favour H0."
    caption += " Shades are the bands of Jeffreys’s scale, darker for stronger evidence."
    caption += " Unreliable reruns are left out." * bool(np.isnan(powers).any())
    return Figure.drawn("robustness", "The Bayes factor under narrower and wider priors", caption, draw)


def _robustness_table(test: OneLineFacts, result: OneLineResult) -> TextTable:
    widths = [number(width, 4) + " (in use)" * (width == test.width_value) for width in result.by_width]
    columns = [words(test.width.capitalize(), widths)]
    for heading, sign in ((BF10, 1), (BF01, -1)):
        cells = [factor_cell(sign * log_bf, se) if ok else "unreliable" for log_bf, se, ok in result.by_width.values()]
        columns.append(TextColumn(heading, cells))
    return TextTable(f"The Bayes factor at each {test.width}", columns, "sensitivity.csv")
