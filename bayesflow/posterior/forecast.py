"""The states of the series that predictions continue.

Between rows they travel among the draws, as if they were parameters, so that they follow when draws are branched or
resampled.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesflow.graph.nodes import Node
from bayesflow.graph.states import State, systems_in
from bayesflow.inference.fit import Draws
from bayesflow.model import stepping
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, NewRows

OnRow = Callable[..., Any]
"""A node's value on the present row, given the `draws` and the names among them of what has been `drawn`."""


class Forecast:
    def __init__(self, model: Model, new: NewRows) -> None:
        self.new, self.systems = new, systems_in(*(outcome.distribution for outcome in model.predicted))
        self.series = [] if new.rows.series is None or not self.systems else new.rows.series.tolist()
        self.last_rows = {series: row for row, series in enumerate(self.series)}

    def after_data(self, draws: Draws) -> Draws:
        """With each series' states as its last row of data leaves them."""
        past, count = self.new.past, len(draws.weights)
        if not self.systems or past is None or past.series is None or not past.size:
            return draws
        ends = {series: row for row, series in enumerate(past.series.tolist())}
        left = {first: np.empty((len(first.siblings), count, len(ends))) for first in self.systems}
        for part in chunks(count, past.width):
            evaluate = Evaluator(past, take(draws.values, part))

            def at_ends(node: Node, evaluate: Evaluator = evaluate) -> Any:
                value = evaluate(node)
                return value[..., [*ends.values()]] if np.shape(value)[-1:] == (past.size,) else value

            for first, y in left.items():
                y[:, part] = [np.broadcast_to(at_ends(state), y[0, part].shape) for state in first.siblings]
                y[:, part] = stepping.following(first, y[:, part], at_ends)
        carried = {_key(first, series): y[..., at].T for first, y in left.items() for at, series in enumerate(ends)}
        return replace(draws, values=draws.values | carried)

    def arrive(self, row: int, draws: Draws, drawn: dict[Node, str], on_row: OnRow) -> Draws:
        """With the states as the likelihood sees them on this row. Their names are added to `drawn`."""
        for first in self.systems:
            value, carried = partial(on_row, draws=draws, drawn=drawn), draws.values.get(_key(first, self.series[row]))
            y = stepping.start(first, value, (len(draws.weights), 1)) if carried is None else carried.T[..., None]
            names = {state: f"`state {state.name}" for state in first.siblings}
            moved = dict(zip(names.values(), stepping.move(first, y, value)[..., 0], strict=True))
            draws = replace(draws, values=draws.values | moved)
            drawn.update(names.items())
        return draws

    def leave(self, row: int, draws: Draws, drawn: Mapping[Node, str], on_row: OnRow) -> Draws:
        """With the states as this row leaves them, if its series goes on."""
        values = dict(draws.values)
        for first in self.systems:
            values.pop(key := _key(first, self.series[row]), None)
            if row < self.last_rows[self.series[row]]:
                y = np.stack([draws.values[drawn[state]] for state in first.siblings])[..., None]
                values[key] = stepping.following(first, y, partial(on_row, draws=draws, drawn=drawn))[..., 0].T
        return replace(draws, values=values)


def _key(first: State, series: int) -> str:
    return f"`system of {first.name} in {series}"
