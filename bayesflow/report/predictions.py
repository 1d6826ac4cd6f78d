"""The section on predictions for new rows, which are named by their values."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bayesflow.comparison.records import AVERAGED
from bayesflow.comparison.results import Comparison
from bayesflow.posterior.plot_data import MOST_OUTCOMES
from bayesflow.posterior.records import Columns
from bayesflow.report.drawing.axes import Axis, Cell, Rows
from bayesflow.report.drawing.canvas import INK, SHAPES, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parameters import MOST_ESTIMATES, is_yes_or_no, summary_columns, summary_note
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, by_model, unreliable_note, words
from bayesflow.report.rounding import percent, to_spread
from bayesflow.words import quoted

_MOST_NAMING = 4  # columns in the name of a row
_MOST_LEVELS = 12
_MOST_DRAWN = 12
_MOST_MODELS = 5
_PITCH = 9


def predictions_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    names = [AVERAGED, *palette.models] if len(comparison.models) > 1 or comparison.space else palette.models
    given, numbers, levels = comparison.facts.new_rows, comparison.predictions, comparison.predicted_levels
    if numbers is None and levels is None:
        return
    if numbers is not None and levels is not None:  # a category's codes have no mean, and no interval to speak of
        numbers = numbers[~numbers.outcome.isin(levels.outcome)]
    tables: dict[str, list[Part]] = {name: [] for name in names}
    for name, rows in by_model(numbers, names):
        tables[name].append(predictions_table(rows, given, comparison.facts.has_data))
    for name, rows in by_model(levels, names):
        tables[name] += [levels_table(own, given) for _, own in rows.groupby("outcome", sort=False)]
    yield from unreliable_note(comparison, "These predictions")
    by_outcome = [] if numbers is None else list(numbers.groupby("outcome", sort=False))
    for place, (_, rows) in enumerate(by_outcome[:MOST_OUTCOMES], 1):
        if figure := predictions_figure(rows, given, names, palette, place):
            yield figure
    first, *others = [own for own in tables.values() if own] or [[]]
    yield from first
    if others:
        yield Fold("Each model’s own predictions", [table for own in others for table in own])


def row_names(given: Columns, numbers: Sequence[int]) -> list[str]:
    """Such as "dose = 2, sex = f", from the columns in which these rows differ. Where that is not enough to tell
    them apart, each starts with its number.
    """
    rows = list(dict.fromkeys(numbers))
    cells = {name: [_cell(values[row - 1]) for row in rows] for name, values in given.items()}
    naming = [name for name, own in cells.items() if len(set(own)) > 1] or list(cells)
    parts = [[f"{name} = {cells[name][i]}" for name in naming if cells[name][i]] for i in range(len(rows))]
    names = [", ".join(own[:_MOST_NAMING]) + (", …" if own[_MOST_NAMING:] else "") for own in parts]
    if len(set(names)) < len(names) or not all(names):
        names = [f"row {row}: {name}" if name else f"row {row}" for row, name in zip(rows, names, strict=True)]
    by_number = dict(zip(rows, names, strict=True))
    return [by_number[number] for number in numbers]


def predictions_table(predictions: pd.DataFrame, given: Columns, has_data: bool) -> TextTable:
    """Of one model, or of their average."""
    rows, outcomes = predictions.head(MOST_ESTIMATES), predictions.outcome.unique()
    names = row_names(given, list(rows["row"]))
    if len(outcomes) > 1:
        names = [f"{outcome} at {name}" for outcome, name in zip(rows.outcome, names, strict=True)]
    note = "" if is_yes_or_no(rows).all() else "A new observation should fall in its interval 95% of the time."
    note += summary_note(rows) + _shared_values(given, rows)
    title = _title(f"Predictions of {outcomes[0]}" if len(outcomes) == 1 else "Predictions", rows)
    columns = [*summary_columns(rows, "New row", names, has_data), _expected_column(rows)]
    return TextTable(title, columns, "predictions.csv", note.strip(), len(predictions))


def _expected_column(rows: pd.DataFrame) -> TextColumn:
    ends = list(zip(rows.expected_lower, rows.expected_upper, strict=True))
    if is_yes_or_no(rows).all():
        cells = [f"{percent(low)} to {percent(high)}" if low < high else "" for low, high in ends]
        return TextColumn("95% interval of that probability", cells)
    cells = [
        " to ".join(to_spread(x, (high - low) / 4) for x in (low, high)) if low < high else "" for low, high in ends
    ]
    return TextColumn("95% interval of the mean", cells)


def levels_table(levels: pd.DataFrame, given: Columns) -> TextTable:
    """Of one outcome, under one model or their average: a row for each new row, and a column for each level."""
    outcome, numbers = levels.outcome.iloc[0], list(levels["row"].unique())
    rows = levels[levels["row"].isin(numbers[:MOST_ESTIMATES])]
    shown = rows.groupby("level").probability.max().fillna(0).nlargest(_MOST_LEVELS).index
    columns = [
        TextColumn(f"{outcome} = {level}", list(map(percent, own.probability, own.probability_se)))
        for level, own in rows[rows["level"].isin(shown)].groupby("level", sort=False)
    ]
    note = _shared_values(given, rows)
    if (count := rows["level"].nunique()) > len(shown):
        note += f" Only the {len(shown)} most probable of {count:,} levels are shown."
    names = words("New row", row_names(given, numbers[:MOST_ESTIMATES]))
    title = _title(f"The probability of each level of {outcome}", rows)
    return TextTable(title, [names, *columns], "predicted_levels.csv", note.strip(), len(numbers))


def _title(subject: str, rows: pd.DataFrame) -> str:
    model = rows.model.iloc[0]
    return f"{subject}, averaged over the models" if model == AVERAGED else f"{subject} under {quoted(model)}"


def _shared_values(given: Columns, rows: pd.DataFrame) -> str:
    """What the rows' names leave out, as it is the same in all of them."""
    cells = {name: {_cell(values[row - 1]) for row in rows["row"].unique()} for name, values in given.items()}
    shared = [f"{name} = {min(own)}" for name, own in cells.items() if len(own) == 1 and min(own)]
    differ = any(len(own) > 1 for own in cells.values())
    return f" In every row, {', '.join(shared)}." if differ and 0 < len(shared) <= 3 * _MOST_NAMING else ""


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.10g}"
    return "" if value is None else str(value)


def predictions_figure(
    predictions: pd.DataFrame, given: Columns, models: Sequence[str], palette: Palette, place: int
) -> Figure | None:
    """`predictions` are of one outcome. There is no figure of a yes or no, whose interval says nothing."""
    known = predictions[predictions.model.isin(models)].dropna(subset="median")
    if known.empty or known[["lower", "upper"]].isin([0, 1]).all(axis=None):
        return None
    present, every = [name for name in models if (known.model == name).any()], known["row"].unique()
    names, numbers, outcome = present[:_MOST_MODELS], list(every[:_MOST_DRAWN]), known.outcome.iloc[0]
    shown = known[known.model.isin(names) & known["row"].isin(numbers)]
    pens = [Pen(INK if name == AVERAGED else palette.colour(name)) for name in names]

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend(list(zip(names, pens, SHAPES, strict=False)))
        values = Axis.around(shown.lower, shown.upper, label=outcome)
        rows = Rows(cell, row_names(given, numbers), values, _PITCH * len(names) + 14)
        for i, (name, pen, shape) in enumerate(zip(names, pens, SHAPES, strict=False)):
            own = shown[shown.model == name]
            y = rows.y[list(map(numbers.index, own["row"]))] + _PITCH * (i - (len(names) - 1) / 2)
            canvas.segments(rows.x(own.lower), y, rows.x(own.upper), y, pen, 2)
            canvas.dots(rows.x(own["median"]), y, pen.colour, 3.5, shape=shape)

    caption = "Medians, and intervals that should hold a new observation 95% of the time."
    caption += only_first(len(numbers), len(every), "first rows")
    return Figure.drawn(f"new-rows-{place}", f"New values of {outcome}", caption, draw)
