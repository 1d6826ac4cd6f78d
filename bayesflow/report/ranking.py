"""The section that ranks the models: their probabilities, their Bayes factors, and the names that they go by."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise, repeat
from math import inf, isfinite, isnan, log
from typing import Any

import numpy as np
import pandas as pd

from bayesflow.comparison.labels import Scale, Scales
from bayesflow.comparison.records import StudyFacts
from bayesflow.comparison.results import Comparison
from bayesflow.inference.fit import EXACT
from bayesflow.report.drawing.axes import TICK_SIZE, Axis, Cell, Key, Rows, Strip
from bayesflow.report.drawing.canvas import INK, MUTED, PALE, STRENGTHS, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.drawing.lettering import BOLD, abbreviated, text_width, wrapped
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, words
from bayesflow.report.rounding import factor, factor_error, given_percent, percent, standard_error, with_error
from bayesflow.words import listed, quoted

_MOST_MODELS = 10
_MOST_PAIRS = 7
_PITCH = 40
_AXIS = Axis(0, log(500), "Bayes factor", marks=tuple((log(tick), str(tick)) for tick in (1, 3, 10, 30, 100, 300)))
NO_TERMS = "no terms"
_OF_MODELS = ("model", "against", "favours", "over", "best", "runner_up", "favoured")
MOST_ROWS = 100
_LONGEST_NAME = 30  # characters
_SCALES = ("Jeffreys", "Kass and Raftery")


def ranking_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    models, has_data = comparison.models, comparison.facts.has_data
    table = models_table(comparison)
    if len(models) > 1 and models.posterior_probability.notna().any():
        yield probabilities_figure(models, palette, count_models(comparison), has_data)
        if has_data:
            yield bayes_factor_figure(leading_pairs(comparison), comparison.scales, palette, models)
    yield table
    if len(models) > 1 and has_data:
        yield Fold("The Bayes factor of every pair, with its labels", [pairs_table(comparison)])


def models_table(comparison: Comparison) -> TextTable:
    models, reference = comparison.models.head(MOST_ROWS), comparison.facts.reference
    pairs = leading_pairs(comparison)
    cells = dict(
        zip(pairs.model if reference else pairs.against, map(factor_cell, pairs.log_bf, pairs.log_bf_se), strict=True)
    )
    factors = [cells.get(name, "reference" if name == reference and cells else "") for name in models.model]
    columns = [
        words("Model", list(models.model)),
        TextColumn("Prior probability", [given_percent(p) for p in models.prior_probability]),
        TextColumn("Posterior probability", posterior_cells(models)),
        TextColumn("Log evidence", list(map(with_error, models.log_evidence, models.log_evidence_se))),
        TextColumn("Bayes factor over the reference" if reference else "Bayes factor for the best", factors),
        words("Status", list(models.status)),
    ]
    if not comparison.facts.has_data:
        return TextTable("The models", columns[:2], "models.csv", models=list(models.model))
    if len(models) == 1:
        del columns[1:3]
    elif comparison.space or has_long_names(comparison.models):  # figures give these in their place
        columns.insert(1, TextColumn("No.", [str(number) for number in range(1, len(models) + 1)]))
    title = "The models, best first" if len(models) > 1 else "The model"
    note, flagged = _models_note(comparison, columns), list(models.status == "unreliable")
    return TextTable(title, columns, "models.csv", note, len(comparison.models), list(models.model), flagged)


def own_likelihood_note(facts: StudyFacts) -> str:
    if not facts.own_likelihoods or facts.test:
        return ""
    what = (
        "log_likelihood"
        if facts.has_log_likelihood
        else f"likelihood of {listed(map(quoted, facts.own_likelihoods), 4)}"
    )
    return f"The constants in the {what} are yours to get right. It cannot be simulated, so its checks are skipped."


def _models_note(comparison: Comparison, columns: list[TextColumn]) -> str:
    note = "Evidence (marginal likelihood) is how probable a model found the data before it saw them; logs are natural."
    if columns[0].cells[1:] and (reference := comparison.facts.reference):
        note += f" A Bayes factor is a model’s evidence divided by that of {quoted(reference)}."
    elif columns[0].cells[1:]:
        note += " A Bayes factor is the first model’s evidence divided by that of the model in its row."
    if any("±" in cell for column in columns[1:] for cell in column.cells):
        note += " ± is one standard error of the computation."
    if comparison.facts.up_to_constant:
        note += " Improper priors leave log evidence defined only up to a constant, the same for every model."
    note += f" {own_likelihood_note(comparison.facts)}".rstrip()
    if comparison.space and comparison.inclusion is not None and (always := in_every_model(comparison.inclusion)):
        note += f" Every model holds {listed(map(quoted, always))}."
    return note


def pairs_table(comparison: Comparison) -> TextTable:
    """Each pair once, in the direction of the model that it favours."""
    every = comparison.bayes_factors
    once = every[(every.favours == every.model) | ((every.favours == "") & (every.model < every.against))]
    pairs = once.head(MOST_ROWS)
    names = [
        f"{model} {'over' if favours else 'as much as'} {against}"
        for model, against, favours in zip(pairs.model, pairs.against, pairs.favours, strict=True)
    ]
    columns = [
        words("The data favour", names),
        TextColumn("Bayes factor", list(map(factor_cell, pairs.log_bf, pairs.log_bf_se))),
        TextColumn("Its log", list(map(with_error, pairs.log_bf, pairs.log_bf_se))),
    ]
    for heading, labels, scale in zip(_SCALES, (pairs.jeffreys, pairs.kass_raftery), comparison.scales, strict=True):
        cells = map(label_cell, labels, repeat(scale), pairs.log_bf, pairs.log_bf_se, pairs.reliable)
        columns.append(words(heading, list(cells)))
    return TextTable(
        "Every pair of models", columns, "bayes_factors.csv", "", len(once), list(pairs.model), list(~pairs.reliable)
    )


def probabilities_figure(models: pd.DataFrame, palette: Palette, total: int, has_data: bool) -> Figure:
    """`models` is ranked, and holds the best of `total`."""
    shown = models.head(_MOST_MODELS)
    labels = list(shown.model.mask(shown.status == "unreliable", shown.model + " (unreliable)"))
    if has_data and has_long_names(models):
        labels = [f"{number}. {label}" for number, label in enumerate(labels, 1)]
    prior, posterior = shown.prior_probability.to_numpy(float), shown.posterior_probability.to_numpy(float)
    reach = 2 * np.nan_to_num(shown.posterior_probability_se.to_numpy(float), posinf=1)
    highest = np.nanmax([*prior, *(posterior + reach), 1e-6])
    axis = Axis.of_probability("probability", 1.0 if highest > 0.4 else 1.1 * highest)
    visible = reach > 0.005 * axis.high
    texts = posterior_cells(models, percent) if has_data else list(map(given_percent, prior))
    keys: list[Key] = [
        ("before the data (thin)", Pen(PALE), "box"),
        ("after (thick)", Pen(palette.colour(shown.model.iloc[0])), "box"),
    ]

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend(keys) if has_data else Cell.below(canvas)
        rows = Rows(cell, labels, axis, pitch=36 if has_data else 26, margin=68)
        if has_data:
            canvas.boxes(rows.left, rows.y - 14, rows.x(prior), rows.y - 6, PALE)
            for y, before in zip(rows.y, prior, strict=True):
                canvas.text(float(rows.x(before)) + 5, y - 10, given_percent(before), size=11, colour=MUTED)
        starts, ends = rows.x(posterior - reach), rows.x(posterior + reach)
        for i, y in enumerate(rows.y + 5 if has_data else rows.y):
            canvas.box(rows.left, y - 8, float(rows.x(posterior[i])), y + 8, palette.colour(shown.model.iloc[i]))
            if visible[i]:
                canvas.segments(starts[i], y, ends[i], y, Pen(INK), 1.5)
            canvas.text(ends[i] + 5, y, texts[i], bold=True)

    caption = "Thin bars are the probabilities before the data (prior), and thick bars those after (posterior)."
    if visible.any():
        caption += " A black line reaches two standard errors to each side."
    if not has_data:
        caption = "Without data, each model keeps its prior probability."
    caption += only_first(len(shown), total, "most probable models")
    return Figure.drawn("model-probabilities", "How probable each model is", caption, draw)


def bayes_factor_figure(pairs: pd.DataFrame, scales: Scales, palette: Palette, ranked: pd.DataFrame) -> Figure:
    """`pairs` sets one model against each other one, the most probable first. Each is read towards its winner."""
    shown = pairs.head(_MOST_PAIRS)
    models = list(dict.fromkeys([*shown.model, *shown.against]))
    # Two long names on one line would be cut to nothing.
    numbers = dict(zip(ranked.model, range(1, MOST_ROWS + 1), strict=False)) if has_long_names(ranked) else {}
    labels = {name: f"model {numbers[name]}" if name in numbers else quoted(name) for name in models}

    def draw(canvas: Canvas) -> None:
        left, right = 5, canvas.width - 5
        _draw_scale(canvas, "Kass and Raftery’s scale", scales.kass_raftery, left, right)
        _draw_scale(canvas, "Jeffreys’s scale", scales.jeffreys, left, right)
        strip = Strip(Cell(canvas, 0, canvas.width, canvas.bottom - 6), left, right, _PITCH * len(shown) + 4, _AXIS)
        for (start, end), shade in zip(_bands(scales.jeffreys, left, right), STRENGTHS, strict=False):
            canvas.box(start, strip.top, end, strip.bottom - 0.5, shade, 0.45)
        rows = [pair for _, pair in shown.iterrows()]
        values = [_value(pair, canvas.is_wide) for pair in rows]
        room = right - left - BOLD * max(map(text_width, values)) - text_width(" over : ") - 8
        shorter = max(min(text_width(labels[pair.model]), text_width(labels[pair.against])) for pair in rows)
        names = dict(zip(labels, abbreviated(list(labels.values()), max(room / 2, room - shorter)), strict=True))
        for i, (pair, value) in enumerate(zip(rows, values, strict=True)):
            _draw_pair(strip, strip.top + _PITCH * i, pair, value, names, palette)

    caption = "How many times as likely the data are under one model as under the other."
    if numbers:
        caption += " Models are numbered as in the table of models."
    if (shown.log_bf_se > EXACT).any():
        caption += " Error bars reach two standard errors to each side"
        caption += "." if (shown.log_bf_se > 0.02).any() else ", and are hidden by the dots."
    if (shown.log_bf.abs() > _AXIS.high).any():
        caption += " An arrow is a factor beyond the axis."
    if not shown.reliable.all():
        caption += " An open mark is unreliable, and its place on the scale means little."
    if len(shown) < len(pairs):
        caption += f" Only the {len(shown)} most probable rivals are shown."
    return Figure.drawn("bayes-factors", "How strong the evidence is", caption, draw)


def _bands(scale: Scale, left: float, right: float) -> list[tuple[float, float]]:
    return list(pairwise(_AXIS.place([0, *scale.cuts, np.inf], left, right)))


def _draw_scale(canvas: Canvas, title: str, scale: Scale, left: float, right: float) -> None:
    top = canvas.bottom + 20
    canvas.text(left, top - 9, title, size=TICK_SIZE, colour=MUTED)
    size, height = (TICK_SIZE, 22) if canvas.is_wide else (10, 28)
    for (start, end), word, shade in zip(_bands(scale, left, right), scale.words, STRENGTHS, strict=False):
        canvas.box(start, top, end, top + height, shade)
        lines = wrapped(short_label(word), end - start + 3, size)
        for i, line in enumerate(lines):
            y = top + height / 2 + 11 * (i - (len(lines) - 1) / 2)
            canvas.text((start + end) / 2, y, line, anchor="middle", size=size, room=end - start + 3)
    canvas.bottom = top + height


def _value(pair: pd.Series, with_error: bool) -> str:
    write = factor_cell if with_error and pair.reliable else factor
    return (write(abs(pair.log_bf), pair.log_bf_se) or "undefined") + ("" if pair.reliable else ", unreliable")


def _draw_pair(
    strip: Strip, top: float, pair: pd.Series, value: str, names: Mapping[str, str], palette: Palette
) -> None:
    canvas, size, y = strip.canvas, abs(pair.log_bf), top + 31
    winner, loser = (pair.against, pair.model) if pair.log_bf < 0 else (pair.model, pair.against)
    whole = f"{quoted(winner)} over {quoted(loser)}: "
    canvas.text(strip.left + 5, top + 15, f"{names[winner]} over {names[loser]}: ", value=value, source=whole)
    if isnan(size):
        return
    colour = palette.colour(winner)
    low, x, high = strip.x([size - 2 * pair.log_bf_se, size, size + 2 * pair.log_bf_se])
    if size > _AXIS.high:
        canvas.segments(strip.left, y, x - 8, y, Pen(colour), 2)
        canvas.dots(x - 5, y, colour, 5, shape="arrow", hollow=not pair.reliable)
    else:
        canvas.segments(strip.left, y, x, y, Pen(colour), 2)
        canvas.dots(x, y, colour, 5, hollow=not pair.reliable)
    if high - low > 10:
        canvas.segments([low, low, high], [y, y - 6, y - 6], [high, low, high], [y, y + 6, y + 6], Pen(INK), 1.3)


def for_display(comparison: Comparison) -> Comparison:
    space = comparison.space
    if space is None:
        return comparison

    def shown(name: str) -> str:
        return {"1": NO_TERMS, NO_TERMS: f"`{NO_TERMS}`"}.get(name, name)

    def renamed(record: Any) -> dict[str, Any]:
        return {field: shown(getattr(record, field)) for field in _OF_MODELS if hasattr(record, field)}

    if (found := comparison.verdict) and found.factor:
        found = replace(found, **renamed(found), factor=found.factor._replace(**renamed(found.factor)))
    tables = {
        stem: table.assign(**{column: table[column].map(shown) for column in _OF_MODELS if column in table})
        for stem, table in comparison.tables.items()
    }
    return replace(
        comparison,
        tables=tables,
        results={shown(name): replace(result, name=shown(name)) for name, result in comparison.results.items()},
        verdict=found,
        space=replace(space, held={shown(name): terms for name, terms in space.held.items()}),
    )


def count_models(comparison: Comparison) -> int:
    """Of a space, more than are listed."""
    return comparison.space.count if comparison.space else len(comparison.results)


def has_long_names(models: pd.DataFrame) -> bool:
    return any(len(name) > _LONGEST_NAME for name in models.model.head(MOST_ROWS))


def posterior_cells(models: pd.DataFrame, write: Callable[[float, float], str] | None = None) -> list[str]:
    """Only a model under which the data are impossible has 0%, and only the one that is left has 100%."""
    impossible = (models.log_evidence == -inf) & models.reliable & models.posterior_probability.notna()
    cells = map(write or probability_cell, models.posterior_probability, models.posterior_probability_se)
    if (~impossible).sum() == 1:
        return ["0%" if out else "100%" for out in impossible]
    return ["0%" if out else cell for out, cell in zip(impossible, cells, strict=True)]


def leading_pairs(comparison: Comparison) -> pd.DataFrame:
    """The rows of bayes_factors.csv for each model against the reference or, without one, those of the best."""
    pairs, reference = comparison.bayes_factors, comparison.facts.reference
    return pairs[pairs.against == reference] if reference else pairs[pairs.model == comparison.models.model.iloc[0]]


def in_every_model(inclusion: pd.DataFrame) -> list[str]:
    return list(inclusion.term[inclusion.prior_probability == 1])


def short_label(label: str) -> str:
    return "Bare mention" if label.startswith("Not ") else label


def probability_cell(probability: float, se: float) -> str:
    """With its error in percentage points, if that reaches the first decimal."""
    if not se >= 0.0005:
        return percent(probability, se)
    error = standard_error(max(round(100 * se, 1), 0.1)) if se < 0.095 else "10 or more"
    return f"{percent(probability, se)} ± {error}"


def factor_cell(log_bf: float, se: float) -> str:
    return factor(log_bf, se) + (f" ({factor_error(se)})" if se > EXACT and isfinite(log_bf) else "")


def label_cell(label: str, scale: Scale, log_bf: float, se: float, reliable: bool) -> str:
    """It is borderline only if a cut of its own scale is near."""
    if not reliable:
        return "unreliable"
    return f"{label} (borderline)" if label and scale.straddled(log_bf, se) else label
