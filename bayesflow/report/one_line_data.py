"""The data of a one-line test, described before any model: by group, as a scatter plot, as counts or as a forest."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesflow.model.one_line_facts import CrossTable, OneLineFacts, Sample
from bayesflow.report.drawing.axes import Axis, Cell, Panel, Rows
from bayesflow.report.drawing.canvas import INK, MUTED, NEUTRAL, Canvas, Pen
from bayesflow.report.drawing.figure import Figure, draw_intervals, evenly
from bayesflow.report.parameters import spread_columns
from bayesflow.report.parts import Part, TextColumn, TextTable, words
from bayesflow.report.rounding import percent

_MOST_POINTS = 500
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread points evenly, and in the same way on every run


def data_parts(test: OneLineFacts) -> Iterator[Part]:
    samples = test.samples
    if test.counts:
        yield _counts_table(test.counts)
    elif not samples:
        return
    elif test.kind == "proportion":
        yes, no = samples[0].counts
        share = percent(yes / (yes + no))
        yield f"Of {yes + no:,.0f} observations, {yes:,.0f} were successes ({samples[0].name}), which is {share}."
    elif test.kind == "meta":
        yield _forest(*samples)
    else:
        yield _descriptives(samples)
        yield _scatter(*samples) if test.kind == "correlation" else _strips(samples[:2])


def _descriptives(samples: Sequence[Sample]) -> TextTable:
    rows = pd.DataFrame(map(_moments, samples), columns=["size", "mean", "sd", "se"])
    columns = [words("Data", [own.name for own in samples]), TextColumn("N", [f"{n:,.0f}" for n in rows["size"]])]
    columns += spread_columns(rows, {"mean": "Mean", "sd": "SD", "se": "SE of the mean"}, "se")
    return TextTable("The data in brief", columns)


def _moments(sample: Sample) -> tuple[float, float, float, float]:
    size, mean = sample.counts.sum(), np.average(sample.values, weights=sample.counts)
    sd = np.sqrt(sample.counts @ (sample.values - mean) ** 2 / (size - 1)) if size > 1 else np.nan
    return size, mean, sd, sd / np.sqrt(size)


def _strips(samples: Sequence[Sample]) -> Figure:
    def draw(canvas: Canvas) -> None:
        rows = Rows(Cell.below(canvas), [own.name for own in samples], Axis.around(*(s.values for s in samples)), 64)
        for y, sample in zip(rows.y, samples, strict=True):
            shown = np.sort(sample.values)[evenly(len(sample.values), _MOST_POINTS)]
            canvas.dots(rows.x(shown), y - 24 + 28 * (np.arange(len(shown)) * _GOLDEN % 1), NEUTRAL, 3, opacity=0.6)
            _, mean, _, se = _moments(sample)
            canvas.segments(rows.x(mean - 2 * se), y + 17, rows.x(mean + 2 * se), y + 17, Pen(INK), 2)
            canvas.dots(rows.x(mean), y + 17, INK, 4, shape="diamond")

    caption = "Each dot is a row. The diamond is the mean, with two standard errors on each side."
    return Figure.drawn("data", "The data", caption + _thinning(samples), draw)


def _scatter(x: Sample, y: Sample) -> Figure:
    def draw(canvas: Canvas) -> None:
        panel = Panel(Cell.below(canvas), Axis.around(x.values, label=x.name), Axis.around(y.values, label=y.name))
        shown = np.argsort(x.values, kind="stable")[evenly(len(x.values), _MOST_POINTS)]
        canvas.dots(panel.x(x.values[shown]), panel.y(y.values[shown]), NEUTRAL, 3, opacity=0.6)

    return Figure.drawn("data", "The data", "Each dot is a row." + _thinning([x]), draw)


def _thinning(samples: Sequence[Sample]) -> str:
    return f" Only {_MOST_POINTS} evenly spaced rows are drawn." * any(len(s.values) > _MOST_POINTS for s in samples)


def _forest(estimates: Sample, errors: Sample) -> Figure:
    middle, reach = estimates.values, ndtri(0.975) * errors.values
    names = [f"study {place}" for place in range(1, len(middle) + 1)]
    rows = pd.DataFrame({"study": names, "median": middle, "lower": middle - reach, "upper": middle + reach})
    caption = "Each study’s own estimate and 95% confidence interval. They are numbered in the order of the rows used."
    return Figure.drawn(
        "data",
        "The studies",
        caption,
        lambda canvas: draw_intervals(Cell.below(canvas), rows, "study", "studies", MUTED),
    )


def _counts_table(table: CrossTable) -> TextTable:
    counts = np.vstack([table.counts, table.counts.sum(axis=0)])
    totals = counts.sum(axis=1)
    columns = [words(table.columns[0], [*table.down, "Total"])]
    for level, own in zip(table.across, counts.T, strict=True):
        cells = [f"{count:,.0f} ({count / max(total, 1):.0%})" for count, total in zip(own, totals, strict=True)]
        columns.append(TextColumn(level, cells))
    columns.append(TextColumn("Total", [f"{total:,.0f}" for total in totals]))
    return TextTable("{} by {}".format(*table.columns), columns, note="Percentages are of each row’s total.")
