"""The section on the hidden states of a Markov chain."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.axes import Axis, Cell, Panel, grid
from bayesflow.report.drawing.canvas import Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, only_first
from bayesflow.report.parts import Part, by_model
from bayesflow.words import quoted

_MOST_MODELS, _MOST_SERIES, _MOST_STEPS = 2, 6, 400


def hidden_states_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    for place, (name, rows) in enumerate(by_model(comparison.hidden_states, palette.models)[:_MOST_MODELS], 1):
        yield states_figure(f"hidden-states-{place}", name, rows)


def states_figure(file: str, model: str, table: pd.DataFrame) -> Figure:
    """The probabilities are stacked, with state 1 at the bottom."""
    titles = (
        table.outcome + (", " + table.series).fillna("")
        if "series" in table and table.series.notna().any()
        else table.outcome
    )
    chains = [(str(title), rows) for title, rows in table.groupby(titles, sort=False)]
    states = [f"State {state}" for state in range(1, table.state.max() + 1)]
    colours = Palette(states)

    def draw(canvas: Canvas) -> None:
        Cell.below(canvas).with_legend([(state, Pen(colours.colour(state)), "box") for state in states])
        for (title, rows), cell in grid(canvas, chains[:_MOST_SERIES], 340):
            wide = rows.pivot(index="row", columns="state", values="probability")
            runs = np.arange(len(wide)) * min(len(wide), _MOST_STEPS) // len(wide)
            edges = np.r_[wide.index[np.unique(runs, return_index=True)[1]], wide.index[-1] + 1] - 0.5
            tops = wide.groupby(runs).mean().to_numpy().cumsum(axis=1).repeat(2, axis=0).T
            across = Axis(edges[0], edges[-1], "row of the data", whole=True)
            panel = Panel(cell.titled(title), across, Axis.of_probability(), 120)
            for state, lower, upper in zip(states, [0 * tops[0], *tops], tops, strict=False):
                canvas.area(panel.x(edges.repeat(2)[1:-1]), panel.y(lower), panel.y(upper), colours.colour(state), 0.75)

    caption = "The height of each colour is the probability of that state on each row, given all the data."
    if any(rows.row.nunique() > _MOST_STEPS for _, rows in chains[:_MOST_SERIES]):
        caption += " Neighbouring rows are averaged."
    caption += "" if table.reliable.all() else " The fit is unreliable."
    caption += only_first(_MOST_SERIES, len(chains), "first series")
    return Figure.drawn(file, f"The hidden states of {quoted(model)}", caption, draw)
