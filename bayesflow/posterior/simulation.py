"""Whole data sets from a model at one draw of its parameters, and other models with those data in place of theirs."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.compile.planned import Planned
from bayesflow.graph.nodes import Column, walk
from bayesflow.model import stepping
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, by_plate
from bayesflow.model.plate import Plate

Data = Mapping[str, Array]  # each outcome on every row of the table; words as the places of their levels, from 1


class Simulator:
    def __init__(self, planned: Planned) -> None:
        self.planned = planned
        first = next(iter(planned.built.models.values()))
        self.start = {own.name: np.full(planned.table.size, np.nan) for own in first.outcomes}
        for lag in planned.lags.values():  # the first rows of a series are not explained, and stay as they are
            self.start[lag.outcome] = planned.table.numbers(lag.outcome)

    def simulate(self, model: Model, values: Values, rng: np.random.Generator) -> Data | None:
        """`values` is one draw. None if an outcome overflows there, or is undefined."""
        data = {name: own.copy() for name, own in self.start.items()}
        stepwise = bool(model.series and model.series.feeds_back)
        for part in [None] if stepwise else self._parts(model):
            series: Values = {}
            for outcome in model.outcomes:
                rows, plate = self._rows(outcome.plate), self._plate(outcome.plate, model, model, data)
                if stepwise and plate.dependence == "ordered" and outcome.name not in series:
                    together = [replace(own, plate=plate) for own in by_plate(model.outcomes)[outcome.plate]]
                    series |= stepping.simulate(together, values, 1, rng)
                if (drawn := series.get(outcome.name)) is None:
                    drawn = Evaluator(plate, values)(outcome.distribution).sample(rng, (1, plate.size))
                now = (rows >= 0) & (Evaluator(plate, {})(outcome.count) > 0) & (part is None or np.isin(rows, part))
                if not np.isfinite(drawn[0, now]).all():
                    return None
                data[outcome.name][rows[now]] = drawn[0, now]
        return data

    def with_data(self, model: Model, source: Model, data: Data) -> Model:
        """With what was simulated from the source."""
        return model.with_plates(lambda plate: self._plate(plate, model, source, data))

    def _rows(self, plate: Plate) -> Array:
        assert plate.positions is not None
        return np.where(plate.positions >= 0, self.planned.rows_of(plate.positions), -1)

    def _plate(self, plate: Plate, model: Model, source: Model, data: Data) -> Plate:
        rows, columns = self._rows(plate), {}
        for outcome in model.outcomes:
            assert isinstance(outcome.observed, Column)
            if outcome.observed.name in plate.columns:
                columns[outcome.observed.name] = _renumbered(data[outcome.name][rows], source, outcome)
        columns |= {name: data[lag.outcome][lag.origins[rows]] for name, lag in self.planned.lags.items()}
        # What is missing, or yet to be drawn, keeps its stand-in.
        known = {name: (rows >= 0) & ~np.isnan(own) for name, own in columns.items() if name in plate.columns}
        return plate.with_columns({name: np.where(known[name], columns[name], plate.columns[name]) for name in known})

    def _parts(self, model: Model) -> list[Array | None]:
        """The rows to draw in turn: all at once, unless some depend on the outcomes of earlier ones."""
        used = set(walk(*(outcome.distribution for outcome in model.outcomes)))
        if any(Column(name) in used for name in self.planned.lags):
            return list(np.arange(self.planned.table.size)[:, None])
        for outcome in model.outcomes:
            if outcome.plate.dependence == "ordered" and any(own.observed in used for own in model.outcomes):
                order, bounds = outcome.plate.steps
                return [self._rows(outcome.plate)[order[low:high]] for low, high in pairwise(bounds)]
        return [None]


def _renumbered(values: Array, source: Model, outcome: Outcome) -> Array:
    """Models may list the levels of an outcome in different orders."""
    theirs = next(own.levels for own in source.outcomes if own.name == outcome.name)
    if not (theirs and outcome.levels) or theirs == outcome.levels:
        return values
    places = [outcome.levels.index(level) + 1 if level in outcome.levels else 0 for level in theirs]
    return np.array([np.nan, *places])[np.nan_to_num(values).astype(int)]
