"""The section on fit: each model's predictions drawn over the data, and its predictive checks."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import ceil, floor, log10

import numpy as np
import pandas as pd

from bayesflow.arrays import Array
from bayesflow.comparison.results import Comparison
from bayesflow.comparison.warnings import LEVELS, STATISTICS
from bayesflow.data.times import date_text
from bayesflow.posterior.plot_data import MOST_OUTCOMES, Band, FitPlot, Series
from bayesflow.report.drawing.axes import Axis, Cell, Key, Panel, Rows, grid
from bayesflow.report.drawing.canvas import DASHES, INK, PALE, SHAPES, Canvas, Palette, Pen, Shape
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parameters import MOST_ESTIMATES
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, by_model, pictures_of, words
from bayesflow.report.ranking import count_models
from bayesflow.report.rounding import number, percent
from bayesflow.words import listed, quoted

_MOST_FITS = 6
_MANY_POINTS = 400  # on a line, beyond which it is drawn thin
_OF_SHARES = ("histogram", "categories")
_IN_BAND = "Dots are observations. The line is the model’s prediction, and its band should hold 95% of them."
_ALL = "all"
_SINGLE = {
    "curves": _IN_BAND,
    "levels": _IN_BAND,
    "predicted": "Observations that are drawn against their predictions should follow the sloping line, and 95% of "
    "them lie on their pale intervals.",
    "histogram": "Grey bars are the data; the line is what the model predicts for each bar, with its 95% range.",
    "categories": "Grey bars are the data; a dot is what the model predicts for its bar, with its 95% range.",
    "survival": "Black steps are the share of the data beyond each value, allowing for censoring (Kaplan–Meier); "
    "the coloured line is the model’s prediction, with its 95% range.",
}
_AVERAGED = {
    "curves": "Dots are averages of similar observations; a line is the model’s expectation, with its 95% interval.",
    "levels": "Dots are observed averages. The line is the model’s prediction, and its band should hold the average "
    "95% of the time.",
    "predicted": "Against “predicted”, dots are averages of observations with similar predictions: they should follow "
    "the sloping line, within their pale intervals.",
}


def fit_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    views = {name: pictures_of(comparison, name).fitted for name in palette.models[:_MOST_FITS]}
    outcomes = dict.fromkeys(view.outcome for own in views.values() for view in own)
    if outcomes and len(comparison.results) > 1:
        yield "Even the best model may be a poor one. Once fitted, a good one predicts data like these."
    if doubtful := [quoted(name) for name in views if views[name] and not comparison.results[name].estimate.reliable]:
        yield f"What is shown of {listed(doubtful)} rests on a fit that is unreliable."
    for place, outcome in enumerate(outcomes, 1):
        panels = {name: view for name, own in views.items() for view in own if view.outcome == outcome}
        dated = {
            name: view
            for name, view in panels.items()
            if view.x_label in comparison.facts.dates and not view.series_count
        }
        panels |= {name: replace(view, x_is_date=True) for name, view in dated.items()}
        yield predictions_over_data(panels, palette, count_models(comparison), place)
    if left_out := [outcome for name in list(views)[:1] for outcome in pictures_of(comparison, name).left_out]:
        yield f"At most {MOST_OUTCOMES} outcomes are drawn, which leaves out {listed(left_out)}."
    checks = [checks_table(rows, name) for name, rows in by_model(comparison.checks, palette.models)]
    yield from checks[:1]
    if checks[1:]:
        yield Fold("Checks of the other models", checks[1:])


def checks_table(checks: pd.DataFrame, model: str) -> TextTable:
    """Of one model."""
    lone = checks.outcome.isin(checks.outcome[(checks.statistic == "sd") & checks.observed.isna()])
    # The minimum of a yes or no, say, is the same in every simulation.
    tied = checks.statistic.isin(["min", "max", "zeros"]) & (checks.posterior_p == 0.5)
    tied &= checks.prior_p.fillna(0.5).between(0.48, 0.52)
    telling = checks.assign(label=checks.statistic.map(STATISTICS).mask(lone, "value"))
    untested = checks.prior_p_adjusted.isna() & checks.posterior_p_adjusted.isna()
    telling = telling[(checks.statistic == "mean") | ~(untested | tied)]
    rows = telling.head(MOST_ESTIMATES)
    names = [f"{label} of {outcome}" for label, outcome in zip(rows.label, rows.outcome, strict=True)]
    columns = [
        words("Statistic", names),
        TextColumn("Observed", [number(value, 4) for value in rows.observed]),
        TextColumn("Tail, before fitting", [percent(p, 0.01) for p in rows.prior_p]),
        TextColumn("Tail, after fitting", [percent(p, 0.01) for p in rows.posterior_p]),
    ]
    extreme = (rows.prior_p_adjusted < LEVELS["prior_p"]) | (rows.posterior_p_adjusted < LEVELS["posterior_p"])
    note = (
        "A tail is how often data simulated from the model give a larger value than was observed (ties count half). "
        "Near 0% or 100%, the model seldom produces data like these. A row is marked if that is too seldom for chance, "
        "given the number of checks."
    )
    return TextTable(
        f"Checks of {quoted(model)}",
        columns,
        "checks.csv",
        note,
        len(checks) if len(telling) > len(rows) else 0,
        flagged=list(extreme),
    )


def predictions_over_data(views: Mapping[str, FitPlot], palette: Palette, total: int, place: int) -> Figure:
    """A panel for each model's view of one outcome; the models are the best of `total`."""
    panels = [(name, _over_shared_data(view, views)) for name, view in views.items()]
    first = panels[0][1]
    kinds = dict.fromkeys((_AVERAGED if view.averaged else _SINGLE)[view.view] for _, view in panels)
    caption = " ".join(kinds)
    moved = [view for name, view in panels if view is not views[name]]
    if any(view.view == "survival" for view in moved):
        caption += f" The range of a model without predictors is for the steps of “{_ALL}”, the data taken together."
    elif any(view.averaged for view in moved):
        caption += " A model without predictors has no band: its own is for the average of all the data."
    if any(series.censored.any() for _, view in panels for series in view.series):
        caption += " Open dots are censored."
    if first.midpoints:
        caption += " A value that is only known to lie in an interval is drawn as if it were at its middle."
    orders = {name: view.levels for name, view in panels if view.levels}
    for name, levels in list(orders.items())[: 1 if len(set(orders.values())) == 1 else None]:
        whose = "The" if len(set(orders.values())) == 1 else f"In {quoted(name)}, the"
        caption += f" {whose} levels are {', '.join(f'{code} = {level}' for code, level in enumerate(levels, 1))}."
    caption += _of_series([view for _, view in panels])
    if first.shown < first.total:
        caption += f" A random {first.shown:,} of the {first.total:,} observations are used."
    if first.log_shift is not None:
        caption += " The data are skewed, so their scale is logarithmic"
        caption += ", with a place for 0." if first.log_shift else ". A prediction of 0 or less lies at its edge."
    drawn = [view for _, view in panels]
    # One model may show proportions where another shows counts.
    axes = {view.y_label: _outcome_axis([one for one in drawn if one.y_label == view.y_label]) for view in drawn}
    shares = _share_axis(drawn)

    def draw(canvas: Canvas) -> None:
        Cell.below(canvas).with_legend(_keys(drawn, palette.colour(panels[0][0])))
        if len(axes) == 1 and all(view.view == "levels" and len(view.series) == 1 for view in drawn):  # a row each
            together = replace(first, series=tuple(replace(view.series[0], label=name) for name, view in panels))
            _draw_levels(Cell.below(canvas), together, axes[first.y_label], list(map(palette.colour, views)))
            return
        for (name, view), cell in grid(canvas, panels, 340):
            up = shares if view.view in _OF_SHARES else axes[view.y_label]
            _draw_view(cell.titled(name, palette.colour(name)), view, up, palette.colour(name))

    caption += only_first(len(panels), total, "most probable models")
    title = f"What {'each' if len(panels) > 1 else 'the'} model predicts for {first.outcome}"
    return Figure.drawn(f"predictions-{place}", title, caption, draw)


def _of_series(views: list[FitPlot]) -> str:
    """What the caption says if the rows have an order."""
    if (view := next((one for one in views if one.series_count), None)) is None:
        return ""
    caption = " A model with states predicts each row from those before it."
    if any(series.forecast for one in views for series in one.series):
        caption += " Its forecasts follow, in a darker band."
    if view.series_count > len(view.series):
        caption += f" Of the {view.series_count:,} series, {len(view.series)} are drawn."
    return caption + " Only the latest rows are drawn." * view.latest


def _keys(views: list[FitPlot], colour: str) -> list[Key]:
    observed: dict[str, Key] = {"survival": ("observed", Pen(INK), "line")}
    observed |= dict.fromkeys(_OF_SHARES, ("observed", Pen(PALE), "box"))
    data = dict.fromkeys(observed.get(view.view, ("observed", Pen(INK), "circle")) for view in views)
    return [*data, ("predicted" if len(views) == 1 else "predicted, in each model’s colour", Pen(colour), "line")]


def _over_shared_data(view: FitPlot, views: Mapping[str, FitPlot]) -> FitPlot:
    """A model without predictors is drawn on a rival's axes, where it is plain what it misses."""
    overall = view.overall
    suitable = ("survival",) if view.view == "survival" else ("curves", "levels")
    rival = next((one for one in views.values() if one.view in suitable and not one.overall), None)
    if overall is None or rival is None or (rival.y_label, rival.levels) != (view.y_label, view.levels):
        return view
    # The band for all of the data does not apply to a part of them.
    if view.view == "survival":
        if not 1 < len(rival.series) < min(len(DASHES), len(SHAPES)):
            return view
        parts = (replace(series, band=overall) for series in rival.series)
        return replace(view, series=(*parts, replace(view.series[0], label=_ALL)))
    band = replace(overall, lower=overall.centre, upper=overall.centre) if view.averaged else overall
    ends = [min(one.band.x.min() for one in rival.series), max(one.band.x.max() for one in rival.series)]
    band = Band(np.array(ends), *(np.repeat(values, 2) for values in (band.centre, band.lower, band.upper)))
    return replace(
        rival, series=tuple(replace(series, band=band, forecast=None) for series in rival.series), overall=overall
    )


def _outcome_axis(views: list[FitPlot]) -> Axis:
    """One for all panels. A band far wider than the data is cut off, or the data could not be seen."""
    series = [one for view in views if view.view not in (*_OF_SHARES, "survival") for one in view.series]
    if not series:
        return Axis(0, 1)
    data = np.concatenate([one.y for one in series])
    bands = np.concatenate([np.r_[band.lower, band.upper] for one in series for band in _bands(one)])
    if np.ptp(data) > 0 and views[0].shown > 3 and not views[0].averaged:
        bands = bands.clip(data.min() - 1.5 * np.ptp(data), data.max() + 1.5 * np.ptp(data))
    return _marked(Axis.around(data, bands, label=views[0].y_label, whole=views[0].whole), views[0].log_shift)


def _bands(series: Series) -> list[Band]:
    return [series.band, *filter(None, [series.forecast])]


def _marked(axis: Axis, shift: float | None) -> Axis:
    """On a scale of log10(value + shift), ticks are at round values, and not at round logs."""
    if shift is None:
        return axis
    decades = axis.high - axis.low
    multiples = (1, 2, 5) if decades < 2.3 else (1, 3) if decades < 3.6 else (1,)
    powers = range(0 if shift else floor(axis.low), min(ceil(axis.high), 300) + 1, ceil(decades / 7))
    values = [0.0] * bool(shift) + [multiple * 10.0**power for power in powers for multiple in multiples]
    return replace(axis, marks=tuple((log10(value + shift), number(value)) for value in values))


def _share_axis(views: list[FitPlot]) -> Axis:
    tops = [max(one.y.max(), one.band.upper.max()) for view in views if view.view in _OF_SHARES for one in view.series]
    return Axis.of_probability("share of the data", min(1, 1.05 * max(tops, default=1)))


def _draw_view(cell: Cell, view: FitPlot, outcome: Axis, colour: str) -> None:
    if view.view == "levels":
        _draw_levels(cell, view, outcome, [colour] * len(view.series))
    elif view.view in _OF_SHARES:
        _draw_shares(cell, view, outcome, colour)
    elif view.view == "predicted":
        _draw_against_predicted(cell, view, outcome, colour)
    else:
        _draw_curves(cell, view, outcome, colour)


def _draw_curves(cell: Cell, view: FitPlot, outcome: Axis, colour: str) -> None:
    survival = view.view == "survival"
    if len(view.series) > 1:
        marks = zip(view.series, DASHES, SHAPES, strict=False)
        keys: list[Key] = [(one.label, Pen(INK, dash), "line" if survival else shape) for one, dash, shape in marks]
        cell = cell.with_legend(keys, lined=not view.overall)
    whole = not any((one.x % 1).any() for one in view.series)
    across = Axis.around(
        *(np.r_[one.x, band.x] for one in view.series for band in _bands(one)), label=view.x_label, whole=whole
    )
    across = replace(across, write=date_text) if view.x_is_date else across
    panel = Panel(cell, _marked(across, view.x_log_shift), Axis.of_probability("share beyond") if survival else outcome)
    bands = [one.band for one in (view.series[:1] if view.overall else view.series)]
    for band in bands:
        cell.canvas.area(panel.x(band.x), panel.y(band.lower), panel.y(band.upper), colour, 0.2 / len(bands) ** 0.5)
    for series, dash, shape in zip(view.series, DASHES, SHAPES, strict=False):
        if survival:
            x, y = np.repeat(series.x, 2)[1:], np.repeat(series.y, 2)[:-1]
            cell.canvas.line(panel.x(x), panel.y(y), Pen(INK, dash), 1.3)
        else:
            _draw_points(cell.canvas, view, series, panel.x(series.x), panel.y(series.y), shape)
    for band, dash in zip(bands, DASHES, strict=False):
        thin = len(band.x) > _MANY_POINTS
        cell.canvas.line(panel.x(band.x), panel.y(band.centre), Pen(colour, dash), 1 if thin else 2)
    for forecast, dash in zip((one.forecast for one in view.series), DASHES, strict=False):
        if forecast:
            x, lower, upper = panel.x(forecast.x), panel.y(forecast.lower), panel.y(forecast.upper)
            if np.ptp(x) < 4:  # too narrow to be seen as a band
                x, lower, upper = x.mean() + np.array([-2, 2]), lower[[0, -1]], upper[[0, -1]]
            cell.canvas.area(x, lower, upper, colour, 0.45)
            centre = panel.y(forecast.centre)
            cell.canvas.line(x, centre if len(centre) == len(x) else centre[[0, -1]], Pen(colour, dash))


def _draw_levels(cell: Cell, view: FitPlot, outcome: Axis, colours: list[str]) -> None:
    pitch = 28 if len(view.series) <= 8 else 20
    rows = Rows(cell, [series.label for series in view.series], outcome, pitch)
    half = pitch / 2 - 3
    for series, y, colour in zip(view.series, rows.y, colours, strict=True):
        band = series.band
        lower, centre, upper = rows.x([band.lower[0], band.centre[0], band.upper[0]])
        cell.canvas.box(lower, y - half, upper, y + half, colour, 0.22)
        cell.canvas.segments(centre, y - half, centre, y + half, Pen(colour), 3)
        ranks = np.argsort(np.argsort(series.y))
        scatter = ((ranks * 0.618 + 0.5) % 1 - 0.5) * 2 * (half - 3)  # so that equal values show
        _draw_points(cell.canvas, view, series, rows.x(series.y), y + scatter)


def _draw_against_predicted(cell: Cell, view: FitPlot, outcome: Axis, colour: str) -> None:
    (series,) = view.series
    band = series.band
    panel = Panel(cell, _marked(Axis.around(band.x, label=view.x_label), view.log_shift), outcome)
    x = panel.x(band.x)
    cell.canvas.segments(x, panel.y(band.lower), x, panel.y(band.upper), Pen(colour), 3, 0.2)
    ends = np.clip([band.x.min(), band.x.max()], outcome.low, outcome.high)
    cell.canvas.line(panel.x(ends), panel.y(ends), Pen(colour))
    _draw_points(cell.canvas, view, series, panel.x(series.x), panel.y(series.y))


def _draw_shares(cell: Cell, view: FitPlot, up: Axis, colour: str) -> None:
    (series,) = view.series
    band, half = series.band, np.ptp(series.x[:2]) / 2 or 0.5
    across = _marked(Axis(series.x[0] - half, series.x[-1] + half, view.y_label, view.whole), view.log_shift)
    panel = Panel(cell, across, up)
    left, right = panel.x(series.x - 0.92 * half), panel.x(series.x + 0.92 * half)
    cell.canvas.boxes(left, panel.y(series.y), right, panel.bottom, PALE)
    x, lower, centre, upper = panel.x(band.x), *panel.y([band.lower, band.centre, band.upper])
    if view.view == "categories":
        cell.canvas.segments(x, lower, x, upper, Pen(colour), 2)
        cell.canvas.dots(x, centre, colour, 4)
    else:
        cell.canvas.area(x, lower, upper, colour)
        cell.canvas.line(x, centre, Pen(colour))


def _draw_points(canvas: Canvas, view: FitPlot, series: Series, x: Array, y: Array, shape: Shape = "circle") -> None:
    radius = 3.2 if view.averaged or view.shown <= 30 else 2.3 if view.shown <= 150 else 1.5
    canvas.dots(x[series.censored], y[series.censored], INK, radius, shape=shape, hollow=True)
    canvas.dots(x[~series.censored], y[~series.censored], INK, radius, shape=shape, opacity=0.7)
