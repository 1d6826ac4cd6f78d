"""What the report needs to draw an outcome along its series: the data, a band, and the forecasts.

The band of a row is its prediction from the rows before it. Given the states, rows are independent, so the states of a
few draws are computed once and then stand in as if they were a parameter with a level for each row.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions.joint import covariance_of, marginal
from bayesflow.graph.nodes import Column, Gather, Node, walk
from bayesflow.graph.states import Placeholder, State, systems_in, without_states
from bayesflow.inference.fit import Draws
from bayesflow.model import stepping
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model, Outcome, SeriesFacts
from bayesflow.model.plate import Plate
from bayesflow.model.supports import across_rows
from bayesflow.posterior.draws import stratified
from bayesflow.posterior.plot_data import DRAWS, MOST_OUTCOMES, Band, FitPlot, Observations, band_of, histogram, points
from bayesflow.posterior.records import Prediction

MOST_SERIES, MOST_ROWS = 4, 2000
CURVE_POINTS = 150  # of each series, if its states move between the rows
ROW, SERIES, X = "`row", "`series", "`x"


def series_plots(
    model: Model, draws: Draws, predictions: Sequence[Prediction], rng: np.random.Generator
) -> list[FitPlot]:
    outcomes = [own for own in model.outcomes if own.plate.dependence == "ordered" and own.plate.size]
    drawn = [own for own in outcomes if all(isinstance(node, State) for node in across_rows(own.distribution))]
    values = take(draws.values, stratified(draws, DRAWS, rng))
    with np.errstate(all="ignore"):
        plots = [_plot(model, outcome, values, predictions, rng) for outcome in drawn[:MOST_OUTCOMES]]
    return list(filter(None, plots))


def _plot(
    model: Model, outcome: Outcome, values: Values, predictions: Sequence[Prediction], rng: np.random.Generator
) -> FitPlot | None:
    facts, plate, new = model.series, outcome.plate, model.new_rows
    assert facts and plate.series is not None
    if covariance_of(outcome.distribution):  # the curve is that of the states alone
        outcome = replace(outcome, distribution=marginal(outcome.marginal or outcome.distribution))
    present = np.unique(plate.series)
    is_continued = np.isin(present, [] if new is None or new.rows.series is None else new.rows.series)
    chosen = np.sort(present[np.argsort(~is_continued, kind="stable")[:MOST_SERIES]])
    whole = plate.take(np.flatnonzero(np.isin(plate.series, chosen)))
    rows, curve, states = _with_states(outcome, whole, values, facts)
    distribution = outcome.distribution.rewritten(
        lambda node: Gather(node.name, ROW) if isinstance(node, State) else None
    )
    given = Draws(values | states, np.full(DRAWS, 1 / DRAWS))
    data = Observations(model, replace(outcome, distribution=distribution, plate=rows), given, rng)
    if not data.rows.size:
        return None
    if data.categories == "nominal":
        return data.plot("categories", outcome.name, [histogram(data)])
    found = []
    for series in chosen:
        own, along = (np.flatnonzero(each.codes[SERIES] == series) for each in (data.rows, curve))
        band = band_of(curve.columns[X][along], *data.on(curve.take(along)))
        band = Band(*(part[np.isfinite(band.centre + band.lower + band.upper)] for part in vars(band).values()))
        label = (
            facts.labels[series] if facts.labels[series][:1].isalpha() else f"{facts.title} = {facts.labels[series]}"
        )
        if len(own) and len(band.x):
            drawn = points(data, label if facts.title else "", data.rows.columns[X][own], own, band)
            found.append(replace(drawn, forecast=_forecast(model, data, series, predictions)))
    plot = data.plot("curves", facts.time or "row of the series", found)
    return replace(plot, series_count=len(present), latest=rows.size < whole.size) if found else None


def _with_states(outcome: Outcome, plate: Plate, values: Values, facts: SeriesFacts) -> tuple[Plate, Plate, Values]:
    """The rows to draw, the points of the band, and each state at both of these."""
    assert plate.series is not None
    systems, evaluate = systems_in(outcome.distribution), Evaluator(plate, values)
    seen = {first: stepping.seen(first, evaluate, DRAWS) for first in systems}
    x = plate.columns[facts.time_column] if facts.time_column in plate.columns else plate.places + 1.0
    codes = {**plate.codes, SERIES: plate.series, ROW: np.arange(plate.size)}
    rows = curve = replace(stepping.as_independent(plate).with_columns({X: x}), codes=codes)
    count = len(np.unique(plate.series))
    parts = CURVE_POINTS * count // plate.size
    columns = {node.name for node in walk(without_states(outcome.distribution)) if isinstance(node, Column)}
    if parts > 1 and any(first.system.rate for first in systems) and columns <= {facts.time}:
        curve, between = _between_rows(rows, parts, seen, evaluate, facts)
        seen = {first: np.concatenate([y, between[first]], axis=2) for first, y in seen.items()}
    elif plate.size > MOST_ROWS:
        left = np.bincount(plate.series)[plate.series] - plate.places
        rows = curve = rows.take(np.flatnonzero(left <= MOST_ROWS // count))
    return rows, curve, {state.name: y[state.index] for first, y in seen.items() for state in first.siblings}


def _between_rows(
    rows: Plate, parts: int, seen: dict[State, Array], evaluate: Evaluator, facts: SeriesFacts
) -> tuple[Plate, dict[State, Array]]:
    """Points along the way to each row, from just after the row before, and the states there."""
    clock = next(first.args[:2] for first in seen if first.system.rate)
    start, end = map(evaluate, clock)
    index = np.repeat(np.arange(rows.size), parts + 1)
    times = start[index] + np.tile(np.linspace(0, 1, parts + 1), rows.size) * (end - start)[index]
    curve = rows.take(index).with_columns({X: times, facts.time_column: times})
    if facts.time in rows.columns:  # a column of dates counts from another origin
        curve = curve.with_columns({facts.time: times + (rows.columns[facts.time] - end)[index]})
    curve = replace(curve, codes={**curve.codes, ROW: rows.size + np.arange(curve.size)})
    on_curve, between = Evaluator(curve, evaluate.values), {}

    def value(node: Node) -> Array:
        return np.asarray(on_curve(without_states(node)))

    for first, y in seen.items():
        before = stepping.arriving(first, y, evaluate)[..., index]
        between[first] = stepping.move(first, before, value)
        on_curve.known.update(zip(map(Placeholder, (own.name for own in first.siblings)), between[first], strict=True))
    return curve, between


def _forecast(model: Model, data: Observations, series: int, predictions: Sequence[Prediction]) -> Band | None:
    new, facts = model.new_rows, model.series
    if new is None or new.rows.series is None or new.past is None or facts is None or data.as_proportion:
        return None
    own = [one for one in predictions if one.outcome == data.outcome.name and new.rows.series[one.row - 1] == series]
    x = np.sum(new.past.series == series) + np.arange(1.0, len(own) + 1)
    if facts.time_column in new.rows.columns:
        x = new.rows.columns[facts.time_column][[one.row - 1 for one in own]]
    marginals = [one.expected if data.averaged else one.posterior for one in own]
    lower, median, upper = np.reshape([marginal.quantiles() for marginal in marginals], (-1, 3)).T
    means = np.array([one.posterior.mean for one in own])
    centre = np.where(np.isfinite(means) & (data.log_shift is None or data.discrete), means, median)
    known = np.isfinite(lower + centre + upper)
    return Band(x[known], *(data.scaled(part[known]) for part in (centre, lower, upper))) if known.any() else None
