"""The section on a formula's effects: differences, ratios and changes in risk, as the user would state them."""

from collections.abc import Callable, Iterator, Sequence
from math import log10

import numpy as np
import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.model.formula_facts import FormulaFacts
from bayesflow.posterior.effects import ONE_MORE, Curve
from bayesflow.report.drawing.axes import Axis, Cell, Panel, Rows, grid
from bayesflow.report.drawing.canvas import MUTED, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parameters import units_note
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, by_model, formulas_of, words
from bayesflow.report.rounding import number, to_spread
from bayesflow.words import listed, quoted

_MOST_ROWS, _MOST_DRAWN, _MOST_CURVES = 40, 24, 12
_KEYS = ["term", "contrast"]


def effects_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.facts.test:  # its own section has its effect
        return
    for place, (name, rows) in enumerate(by_model(comparison.effects, palette.models)):
        parts = list(_effects_of(comparison, name, rows[~rows["reversed"]], palette))
        yield from [Fold(f"The effects under {quoted(name)}", parts)] if place else [_opening(comparison, name), *parts]


def _opening(comparison: Comparison, name: str) -> str:
    if len(comparison.models) == 1:
        return "Each effect is given as its posterior median, with a 95% interval."
    if comparison.space and comparison.space.effects:
        return (
            "Each term’s effects are those under the most probable model that holds it. They say how large an effect "
            "is if it is there; whether it is there is for the Bayes factors to say."
        )
    best = comparison.models.model.iloc[0]
    which = "the most probable model" if name == best else f"although {quoted(best)} is the more probable"
    return (
        f"These are the effects under {quoted(name)}, {which}. They say how large an effect is if it is there; "
        "whether it is there is for the Bayes factors to say."
    )


def _effects_of(comparison: Comparison, name: str, rows: pd.DataFrame, palette: Palette) -> Iterator[Part]:
    (formula,), tables = formulas_of(comparison, name), comparison.results[name].tables
    colour, place = palette.colour(name), palette.models.index(name) + 1
    if not comparison.results[name].estimate.reliable:
        yield f"The fit of {quoted(name)} is unreliable, and so are its effects."
    curves: Sequence[Curve] = tables.extras.get("curves", ()) if tables else ()
    yield effects_table(rows, formula, name, units_note(comparison), bool(curves))
    factors = {own.factors[0] for own in formula.effects.values() if len(own.factors) == 1 and not own.numeric}
    main = rows[(rows.measure == ("ratio" if formula.ratio else "difference")) & rows.term.isin(factors)]
    if len(main := main.dropna(subset=["lower", "upper"])) > 1:
        yield contrasts_figure(main, formula, colour, place)
    if curves:
        yield curves_figure(curves, formula, colour, place)
    if len(by_level := rows[(rows.measure == "probability") & (rows["level"] != "")]):
        yield levels_table(by_level, formula)


def effects_table(rows: pd.DataFrame, formula: FormulaFacts, model: str, units: str, has_curves: bool) -> TextTable:
    """Of one model, with each pair in one order."""
    outcome, first = formula.outcome, "ratio" if formula.ratio else "difference"
    every = rows[rows.measure == first]
    shown = every
    if len(every) > _MOST_ROWS:  # the clearest, in the formula's order
        differences = rows[rows.measure == "difference"]
        clarity = (differences["median"] / (differences.upper - differences.lower)).abs().to_numpy()
        shown = every.iloc[np.sort(np.argsort(-clarity, kind="stable")[:_MOST_ROWS])]

    def beside(measure: str) -> pd.DataFrame:
        return shown[_KEYS].merge(rows[(rows.measure == measure) & (rows["level"] == "")], how="left", on=_KEYS)

    columns = [words("Effect", effect_names(shown))]
    columns += _with_interval(
        formula.ratio.capitalize() or f"Difference in {outcome}", shown, ratio=bool(formula.ratio)
    )
    notes = ["For a number, the effect is that of one unit more."] * (shown.contrast == ONE_MORE).any().item()
    marginal, in_risk = beside("marginal"), (rows.measure == "probability").any() and not formula.levels
    if (standardised := beside("standardised"))["median"].notna().any():
        columns += _with_interval("In SDs of the noise", standardised)
    if formula.is_yes_or_no or in_risk:
        risk = beside("probability") if in_risk else marginal
        columns += _with_interval("Change in risk, points", _in_points(risk))
        notes.append(f"The change in the risk of {outcome} is in percentage points, averaged over the rows.")
    elif formula.ratio and not formula.levels:
        columns += _with_interval(f"Change in mean {outcome}", marginal)
        notes.append("The change in the mean is averaged over the rows.")
    elif not formula.ratio and _differ(marginal, shown):
        columns += _with_interval("Averaged over the rows", marginal)
    if formula.levels:
        of = f"each level against {formula.levels[0]}" if shown["level"].any() else "a higher level"
        notes.append(f"The odds are those of {of}.")
    if any(len(own.factors + own.numeric) > 1 for own in formula.effects.values() if own.term in set(rows.term)):
        notes.append(
            f"An interaction is {'a ratio of ratios' if formula.ratio else 'a difference of differences'}. The effects "
            "of its parts are those at the other predictors’ means, with each level of a factor counted alike."
        )
    if has_curves:
        notes.append("A smooth is compared at the 10th, 50th and 90th percentiles of its predictor.")
    if len(shown) < len(every):
        notes.append("Those that are farthest from no effect are shown.")
    note = " ".join(["Medians and 95% intervals.", *notes]) + units
    return TextTable(f"Effects on {outcome} under {quoted(model)}", columns, "effects.csv", note, len(every))


def brief_effects_table(comparison: Comparison) -> TextTable | None:
    """For the console: each term under the most probable model that holds it, on the scale of that model's link."""
    if comparison.facts.test or comparison.verdict is None or comparison.effects is None:
        return None
    models, effects = comparison.models.model, comparison.effects
    shown, headings = effects[:0], set()
    for name, rows in by_model(effects[~effects["reversed"]], list(models[models.isin(effects.model)])):
        (formula,) = formulas_of(comparison, name)
        heading = f"{formula.ratio.capitalize()} for" if formula.ratio else "Difference in"
        headings.add(heading := f"{heading} {formula.outcome}")
        if len(headings) > 1:  # the figures of another family would need a table of their own
            headings.remove(heading)
            continue
        is_ratio = bool(formula.ratio)
        own = rows[(rows.measure == ("ratio" if is_ratio else "difference")) & ~rows.term.isin(shown.term)]
        shown = pd.concat([shown, own]) if len(shown) else own
    if shown.empty:
        return None
    columns = [words("Effect", effect_names(shown)), *_with_interval(headings.pop(), shown, is_ratio)]
    columns.append(words("Under the model", list(shown.model.where(shown.reliable, shown.model + " (unreliable)"))))
    return TextTable("Effects", columns, "effects.csv")


def _differ(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """By enough to deserve a column each."""
    gaps = np.abs(first["median"].to_numpy(float) - second["median"].to_numpy(float))
    return bool((gaps > 0.1 * (second.upper - second.lower).to_numpy(float)).any())


def levels_table(rows: pd.DataFrame, formula: FormulaFacts) -> TextTable:
    """Of an outcome with several levels: how each one's probability changes."""
    by_level = {level: _in_points(own.head(_MOST_ROWS)) for level, own in rows.groupby("level", sort=False)}
    first = next(iter(by_level.values())).assign(level="")
    columns = [words("Effect", effect_names(first))]
    for level, own in by_level.items():
        middle, interval = _with_interval("", own)
        columns.append(
            TextColumn(str(level), [f"{a} ({b})" for a, b in zip(middle.cells, interval.cells, strict=True)])
        )
    title = f"Changes in the probability of each level of {formula.outcome}"
    note = "In percentage points, averaged over the rows: medians and 95% intervals."
    return TextTable(title, columns, "effects.csv", note, len(rows) // len(by_level))


def effect_names(rows: pd.DataFrame) -> list[str]:
    return [
        f"{term}: {contrast.replace(' - ', ' − ').replace(') * (', ') × (')}" + (f", for {level}" if level else "")
        for term, contrast, level in zip(rows.term, rows.contrast, rows["level"], strict=True)
    ]


def _in_points(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{name: 100 * rows[name] for name in ("lower", "median", "upper")})


def _with_interval(heading: str, rows: pd.DataFrame, ratio: bool = False) -> list[TextColumn]:
    """Rounded to a quarter of the interval or, for a ratio, of the shorter side of it."""
    spreads = (rows["median"] - rows.lower) / 2 if ratio else (rows.upper - rows.lower) / 4
    lower, median, upper = (list(map(to_spread, rows[name], spreads)) for name in ("lower", "median", "upper"))
    intervals = [f"{low} to {high}" if low else "" for low, high in zip(lower, upper, strict=True)]
    return [TextColumn(heading, median), TextColumn("95% interval", intervals)]


def contrasts_figure(rows: pd.DataFrame, formula: FormulaFacts, colour: str, place: int) -> Figure:
    shown, scale = rows.head(_MOST_DRAWN), _scale(formula)
    lower, median, upper = (scale(shown[name].to_numpy(float)) for name in ("lower", "median", "upper"))

    def draw(canvas: Canvas) -> None:
        named = Rows(Cell.below(canvas), effect_names(shown), _axis(formula, lower, upper), pitch=20)
        canvas.segments(named.x(0), named.top, named.x(0), named.bottom, Pen(MUTED), 1.2)
        canvas.segments(named.x(lower), named.y, named.x(upper), named.y, Pen(colour), 2)
        canvas.dots(named.x(median), named.y, colour, 3.5)

    caption = "Medians and 95% intervals. The upright line marks no effect."
    caption += only_first(len(shown), len(rows), "first pairs")
    title = f"How the levels of {listed(list(map(quoted, shown.term.unique())), 4)} differ"
    return Figure.drawn(f"effects-{place}", title, caption, draw)


def curves_figure(curves: Sequence[Curve], formula: FormulaFacts, colour: str, place: int) -> Figure:
    def draw(canvas: Canvas) -> None:
        for curve, cell in grid(canvas, curves[:_MOST_CURVES], 300):
            lower, median, upper = (own / np.log(10) if formula.ratio else own for own in curve[3:])
            title = curve.term + (f", for {curve.level}" if curve.level else "")
            panel = Panel(cell.titled(title), Axis.around(curve.x, margin=0), _axis(formula, lower, upper))
            canvas.segments(panel.left, panel.y(0), panel.right, panel.y(0), Pen(MUTED))
            canvas.area(panel.x(curve.x), panel.y(lower), panel.y(upper), colour)
            canvas.line(panel.x(curve.x), panel.y(median), Pen(colour))

    caption = "Each curve is measured from its average over the rows: the median, and a 95% interval at each point."
    caption += only_first(min(len(curves), _MOST_CURVES), len(curves), "first curves")
    return Figure.drawn(f"curves-{place}", f"Smooth effects on {formula.outcome}", caption, draw)


def _scale(formula: FormulaFacts) -> Callable[[np.ndarray], np.ndarray]:
    return (lambda x: np.log10(x.clip(1e-300))) if formula.ratio else np.asarray


def _axis(formula: FormulaFacts, lower: np.ndarray, upper: np.ndarray) -> Axis:
    """It holds no effect. That of a ratio is of base 10 logarithms."""
    span = Axis.around(lower, upper, [0], label=formula.ratio or f"difference in {formula.outcome}")
    if not formula.ratio:
        return span
    width = span.high - span.low
    steps = (1,) if width > 3 else (1, 2, 5) if width > 0.9 else (1, 1.25, 1.5, 2, 3, 5, 6.7, 8)
    marks = tuple((log10(tick), number(tick)) for power in range(-6, 7) for tick in np.multiply(steps, 10.0**power))
    if 0.25 < width < 12:
        return Axis(span.low, span.high, span.label, marks=marks)
    return Axis(span.low, span.high, span.label, write=lambda x: number(10 ** min(x, 300), 3))
