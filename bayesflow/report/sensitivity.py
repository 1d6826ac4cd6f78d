"""The section on sensitivity to the priors, and its sentence in the methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import log10

import numpy as np
import pandas as pd

from bayesflow.arrays import Array
from bayesflow.comparison.bayes_factors import BayesFactor
from bayesflow.comparison.inclusion import leading_log_bf
from bayesflow.comparison.labels import LOG_10, Scale
from bayesflow.comparison.records import PRIOR_WIDTH
from bayesflow.comparison.results import Comparison
from bayesflow.comparison.sensitivity import width_alone
from bayesflow.comparison.widths import Width
from bayesflow.report.drawing.axes import TICK_SIZE, Axis, Cell, Panel, Rows, ones_and_threes, write_power
from bayesflow.report.drawing.canvas import INK, MUTED, STRENGTHS, Anchor, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Curves, Figure, only_first
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, words
from bayesflow.report.ranking import MOST_ROWS, count_models, factor_cell
from bayesflow.report.rounding import number, percent, with_error
from bayesflow.report.terms import ranked_terms
from bayesflow.words import listed, quoted

MOST_MODELS = 5
_MOST_SETTINGS = 8
_MOST_TERMS = 20


def sensitivity_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    found, reruns = comparison.verdict, comparison.sensitivity
    if reruns is None or found is None or not comparison.facts.has_data:
        return
    if found.runner_up:
        yield found.sensitivity
    alone = {width_alone(width.name): width.name for width in found.widths if width.alone}
    settings = [rows for setting, rows in reruns.groupby("setting", sort=False) if setting not in alone]
    for place, rows in enumerate(settings[:_MOST_SETTINGS], 1):
        in_use = comparison.facts.swept.get(rows.setting.iloc[0])
        scale = comparison.scales.jeffreys
        yield sensitivity_curves(rows, comparison.models, count_models(comparison), scale, palette, place, in_use)
    if alone and found.factor:
        yield one_at_a_time(reruns, {PRIOR_WIDTH: "all together"} | alone, found.factor, comparison.scales.jeffreys)
    if (terms := comparison.tables.get("sensitivity_inclusion")) is not None:
        yield _terms_table(comparison.tables["inclusion"], terms)
    if written := [width for width in found.widths if width.texts]:
        yield Fold("The priors that were tried", [_priors_table(written)])
    yield Fold("The numbers behind these curves", [_reruns_table(reruns, palette.models[:MOST_MODELS], alone)])


def sensitivity_method(comparison: Comparison) -> Iterator[str]:
    if comparison.sensitivity is None:
        return
    settings = list(comparison.sensitivity.setting.unique())
    if PRIOR_WIDTH not in settings:
        yield f"Sensitivity was assessed by {listed(f'varying {setting}' for setting in settings)}."
        return
    varied = listed(comparison.verdict.varied, 12) if comparison.verdict else "the parameters"
    singly = ", together and, for priors that not all models share, one at a time" if settings[1:] else ""
    yield f"Sensitivity was assessed by halving and doubling the prior width of {varied}{singly}."


@dataclass(frozen=True)
class _Marked(Curves):
    in_use: float | None = field(default=None, kw_only=True)  # a place

    def _draw_lines(self, panel: Panel, table: pd.DataFrame) -> None:
        if self.in_use is not None:
            x = float(panel.x(self.in_use))
            panel.canvas.segments(x, panel.top, x, panel.bottom, Pen(INK), 1)
            right = x > (panel.left + panel.right) / 2
            anchor: Anchor = "end" if right else "start"
            panel.canvas.text(x + (-4 if right else 4), panel.top + 8, "in use", anchor=anchor, size=TICK_SIZE)
        super()._draw_lines(panel, table)


def sensitivity_curves(
    reruns: pd.DataFrame,
    models: pd.DataFrame,
    total: int,
    scale: Scale,
    palette: Palette,
    place: int,
    in_use: float | None = None,
) -> Figure:
    """`reruns` are those of one setting, and `models` ranks the best of `total` in the study as it stands.

    There, a swept constant has the value `in_use`, unless the models give it different ones.
    """
    setting = reruns.setting.iloc[0]
    if (given := 1.0 if setting == PRIOR_WIDTH else in_use) is not None:
        reruns = pd.concat([reruns, models.assign(value=given)])
    names = list(models.model.head(MOST_MODELS))
    by_value = reruns.drop_duplicates(["value", "model"]).set_index(["value", "model"])

    def by_model(column: str) -> pd.DataFrame:
        return by_value[column].unstack().sort_index()

    probability, evidence = (
        by_model(column).reindex(columns=names) for column in ("posterior_probability", "log_evidence")
    )
    doubtful = (by_model("status") == "unreliable").any(axis=1).to_numpy()
    across, places = _setting_axis(setting, probability.index.to_numpy(float))
    marked = None if in_use is None else float(places[probability.index.get_loc(in_use)])
    curves = _Marked(across, places, probability, evidence, doubtful, scale, palette, in_use=marked)
    caption = "Each dot is the whole study run again. Flat lines mean that the choice does not matter." + curves.caption
    if in_use is not None:
        caption += f" The upright line marks {number(in_use, 6)}, the value that the rest of this report uses."
    caption += only_first(len(names), total, "most probable models")
    title = "If the priors were narrower or wider" if setting == PRIOR_WIDTH else f"If {setting} were different"
    return Figure.drawn(f"sensitivity-{place}", title, caption, curves.draw)


def one_at_a_time(reruns: pd.DataFrame, names: Mapping[str, str], given: BayesFactor, scale: Scale) -> Figure:
    """The headline's Bayes factor at each of these settings, which `names` gives in words."""
    rows = reruns.set_index(["model", "setting", "value"])
    powers = ((rows.log_evidence[given.model] - rows.log_evidence[given.against]) / LOG_10).unstack().loc[list(names)]
    sound = rows.reliable[given.model].unstack().loc[list(names)].to_numpy(bool)
    half, twice = powers.where(sound).to_numpy().T
    span = Axis.around(half, twice, [given.log_bf / LOG_10, -0.3, 0.6], margin=0.06)
    ticks = ones_and_threes()
    label = f"Bayes factor over {quoted(given.against)}"
    across = Axis(span.low, span.high, label, True, write_power, ticks if span.high - span.low < 3 else None)
    cuts = np.array([*scale.cuts, np.inf]) / LOG_10

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend([("half as wide", Pen(INK), "circle")], hollow=True)
        cell = cell.with_legend([("twice as wide", Pen(INK), "circle")])
        strip = Rows(cell, list(names.values()), across, ruled=False)
        for start, end, shade in zip(cuts, cuts[1:], STRENGTHS[1:], strict=False):
            canvas.boxes(strip.x([start, -end]), strip.top, strip.x([end, -start]), strip.bottom, shade, 0.45)
        middle = strip.x(given.log_bf / LOG_10)
        canvas.segments(strip.x(0), strip.top, strip.x(0), strip.bottom, Pen(MUTED))
        canvas.segments(middle, strip.top, middle, strip.bottom, Pen(INK), 2)
        for values, radius, hollow in ((twice, 5.5, False), (half, 3.5, True)):
            canvas.segments(middle, strip.y, strip.x(values), strip.y, Pen(INK))
            canvas.dots(strip.x(values), strip.y, INK, radius, hollow=hollow)

    caption = f"The Bayes factor of {quoted(given.model)} over {quoted(given.against)}, with one prior varied."
    caption += " The thick line is the study as written."
    caption += " Shades are the bands of Jeffreys’s scale." + (
        "" if sound.all() else " Unreliable reruns are left out."
    )
    return Figure.drawn("sensitivity-alone", "Which prior matters", caption, draw)


def _setting_axis(setting: str, values: Array) -> tuple[Axis, Array]:
    if setting == PRIOR_WIDTH:
        marks = ((log10(0.5), "half"), (0.0, "as given"), (log10(2), "twice"))
        return Axis(-0.35, 0.35, "width of the priors", marks=marks), np.log10(values)
    if values[0] <= 0 or values[-1] < 8 * values[0]:
        return Axis.around(values, label=setting), values
    logs = np.log10(values)
    span = Axis.around(logs)
    if logs[-1] - logs[0] >= 2:
        return Axis(span.low, span.high, setting, whole=True, write=write_power), logs
    return Axis(span.low, span.high, setting, marks=tuple(zip(logs, map(number, values), strict=True))), logs


def _priors_table(widths: Sequence[Width]) -> TextTable:
    shown = widths[:MOST_ROWS]
    columns = [words("Parameter", [width.name for width in shown])]
    for place, heading in enumerate(("As given", "Half as wide", "Twice as wide")):
        columns.append(words(heading, [width.texts[place] or "not varied" for width in shown]))
    return TextTable("Each prior, narrower and wider", columns, "study.json")


def _terms_table(inclusion: pd.DataFrame, reruns: pd.DataFrame) -> TextTable:
    terms = list(ranked_terms(inclusion[inclusion.prior_probability < 1]).term[:_MOST_TERMS])
    tried = [
        (_setting(name, value, {}), rows) for (name, value), rows in reruns.groupby(["setting", "value"], sort=False)
    ]
    columns = [words("Term", terms)]
    for heading, rows in [("As given", inclusion), *(tried if len(tried) <= 4 else [tried[0], tried[-1]])]:
        cells = dict(zip(rows.term, map(factor_cell, *leading_log_bf(rows)), strict=True))
        columns.append(TextColumn(heading, [cells[term] for term in terms]))
    note = "A Bayes factor above 1 speaks for the term. For a part of an interaction, it is that of matched models."
    return TextTable("Each term’s Bayes factor under other priors", columns, "sensitivity_inclusion.csv", note)


def _reruns_table(reruns: pd.DataFrame, models: Sequence[str], alone: dict[str, str]) -> TextTable:
    rows = reruns[reruns.model.isin(models)].head(2 * MOST_ROWS)
    columns = [
        words("Model", list(rows.model)),
        words("Setting", [_setting(*key, alone) for key in zip(rows.setting, rows["value"], strict=True)]),
        TextColumn(
            "Posterior probability", list(map(percent, rows.posterior_probability, rows.posterior_probability_se))
        ),
        TextColumn("Log evidence", list(map(with_error, rows.log_evidence, rows.log_evidence_se))),
        words("Status", list(rows.status)),
    ]
    flagged = list(rows.status == "unreliable")
    return TextTable("Each rerun", columns, "sensitivity.csv", "", len(reruns), list(rows.model), flagged)


def _setting(setting: object, value: object, alone: dict[str, str]) -> str:
    if setting == PRIOR_WIDTH:
        return f"prior width × {value:g}"
    return f"width of {alone[str(setting)]} × {value:g}" if setting in alone else f"{setting} = {value:g}"
