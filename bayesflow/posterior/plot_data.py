"""What the report's figures need of one model. Its size is bounded, whatever the size of the model and the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.arguments import BINARY
from bayesflow.distributions.limited import Censored, CensoredBetween
from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Apply,
    Column,
    Constant,
    DistributionNode,
    Gather,
    Node,
    UserCall,
    add,
    apply,
    multiply,
    walk,
)
from bayesflow.inference.fit import Draws, Fit
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model, Outcome, Variable
from bayesflow.model.plate import Plate
from bayesflow.posterior.densities import Density, densities
from bayesflow.posterior.draws import stratified
from bayesflow.posterior.plot_process import FittedProcess, axis_of_levels, drawn_nodes
from bayesflow.posterior.survival import kaplan_meier

_MOST_SHOWN = 1000
_MOST_AVERAGED = 2000
DRAWS = 200
# Data are skewed if the largest is so many times the least, and half lie in so small a part of their range.
_FEWEST_SKEWED, _LEAST_RATIO, _SQUEEZED = 5, 30, 0.125
_EQUALITIES = ("equal", "not_equal")

View = Literal["curves", "levels", "predicted", "histogram", "categories", "survival"]

_MOST_CURVES = 6
_MOST_LEVELS = 20
_CURVE_POINTS = 120
_FEWEST_FOR_HISTOGRAM = 15
_BINS = 10

MOST_OUTCOMES = 24


@dataclass(frozen=True)
class Band:
    """A prediction and its 95% interval at each `x`."""

    x: Array
    centre: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Series:
    label: str
    x: Array  # of what was observed
    y: Array
    censored: Array
    band: Band
    forecast: Band | None = None  # on the rows to predict, if they continue this series


@dataclass(frozen=True)
class FitPlot:
    """A model's posterior predictions over the data, in the view that suits the outcome and its predictors.

    In the view `levels` each series is one level, and its `x` means nothing.
    """

    outcome: str
    view: View
    x_label: str
    y_label: str
    series: tuple[Series, ...]
    averaged: bool  # points are means of observations; a curve's band is then the interval of the expected value
    whole: bool  # the outcome is a whole number
    shown: int
    total: int
    overall: Band | None = None  # the prediction for every row, if the model has no predictor
    log_shift: float | None = None  # if it is not None, values of the outcome are log10(value + log_shift)
    x_log_shift: float | None = None  # the same for the predictor that curves are drawn along
    x_is_date: bool = False
    levels: tuple[str, ...] = ()  # the words that the outcome's values stand for, from 1
    midpoints: bool = False  # an observation that is an interval is drawn at its middle
    series_count: int = 0  # if the rows have an order: how many series there are, of which a few are drawn
    latest: bool = False  # only the last rows of those are


@dataclass(frozen=True)
class PlotData:
    fitted: tuple[FitPlot, ...] = ()
    densities: tuple[Density, ...] = ()
    left_out: tuple[str, ...] = ()  # the outcomes beyond the most that are drawn


def picture_data(model: Model, fit: Fit, rng: np.random.Generator) -> PlotData:
    if fit.draws is None:
        return PlotData()
    with np.errstate(all="ignore"):
        # Rows are sampled and simulated one by one, so they must have no order.
        outcomes = [own for own in model.outcomes if own.plate.size and own.plate.dependence != "ordered"]
        views = [_fit_plot(model, outcome, fit.draws, rng) for outcome in outcomes[:MOST_OUTCOMES]]
        curves = densities(model, fit, fit.draws, rng) if model.parameters else ()
    left_out = tuple(outcome.name for outcome in outcomes[MOST_OUTCOMES:])
    return PlotData(tuple(view for view in views if view is not None), curves, left_out)


def _fit_plot(model: Model, outcome: Outcome, draws: Draws, rng: np.random.Generator) -> FitPlot | None:
    """None if the outcome has no observations."""
    data = Observations(model, outcome, draws, rng)
    size = data.rows.size
    if not size:
        return None
    view, x_label, series = _choose_view(data)
    plot = data.plot(view, x_label, series)
    if not data.predictors:
        plot = replace(plot, overall=series[0].band if view == "survival" else _pooled(data, np.arange(size)))
    x_shift = next((one.log_shift for one in data.predictors if view == "curves" and one.name == x_label), None)
    return plot if x_shift is None else replace(plot, x_label=f"{x_label} (log scale)", x_log_shift=x_shift)


@dataclass(frozen=True)
class Predictor:
    name: str
    values: Array
    labels: tuple[str, ...] | None = None  # of a factor, whose values are codes
    condition: bool = False  # its values say whether its name is true
    of_levels: bool = False  # its values are those of a parameter's levels, between which the model says nothing

    @cached_property
    def distinct(self) -> int:
        return len(np.unique(self.values))

    @cached_property
    def log_shift(self) -> float | None:
        return _log_shift(self.values) if self.labels is None else None

    @cached_property
    def coordinates(self) -> Array:
        """Its values along an axis, which is one of logs if they are skewed."""
        return self.values if self.log_shift is None else np.log10(self.values + self.log_shift)

    def describe(self, row: int) -> str:
        name, value = self.name, self.values[row]
        if self.labels is not None:
            label = self.labels[int(value)]
            return label if label[:1].isalpha() else f"{name} = {label}"
        return (name if value else f"not {name}") if self.condition else f"{name} = {value:.4g}"


def _uncensored(outcome: Outcome) -> tuple[Node, ...]:
    """The true value's distribution, what to draw, and the flags for censoring on the right and on the left."""
    distribution, observed = outcome.distribution, outcome.observed
    if is_family(distribution, CensoredBetween):
        inner, upper = distribution.args
        endless, middle = apply("equal", upper, Constant(np.inf)), multiply(add(observed, upper), Constant(0.5))
        return inner, apply("ifelse", endless, observed, middle), endless, ZERO
    if is_family(distribution, Censored):
        return distribution.args[0], observed, *distribution.args[1:]
    return distribution, observed, ZERO, ZERO


class Observations:
    """A bounded sample of one outcome's observations, with the predictors that a model uses and what it expects.

    Values of an outcome with trials are proportions. A censored outcome's distribution is that of its true value.
    Values of a skewed outcome are base 10 logs, after `log_shift` is added.
    """

    def __init__(self, model: Model, outcome: Outcome, draws: Draws, rng: np.random.Generator) -> None:
        self.model, self.outcome, self.rng = model, outcome, rng
        distribution, observed, right, left = _uncensored(outcome)
        assert isinstance(distribution, DistributionNode)
        self.distribution, self._flags = distribution, (right, left)
        family = family_of(distribution)
        self.categories = family.categories
        self._trials = ONE if family.trials_argument is None else distribution.args[family.trials_argument]
        every = Evaluator(outcome.plate, {})
        trials = 1 if self._trials.parameters else every(self._trials)
        counts = np.broadcast_to(every(outcome.count) * (trials > 0), outcome.plate.size)
        self.as_proportion = bool(np.any(trials > 1))
        # Yes or no, or a grade: single observations say little, so the figure shows their means.
        single_trial = family.trials_argument is not None and not self._trials.parameters and not self.as_proportion
        self.averaged = single_trial or family.support == BINARY or self.categories == "ordinal"
        self.total = round(float(counts.sum()))
        self.process = FittedProcess(outcome, draws, DRAWS, rng) if family.joint else None
        plate = self.process.rows if self.process else outcome.plate
        self.rows = plate.take(_sample_rows(counts, _MOST_AVERAGED if self.averaged else _MOST_SHOWN))
        self.values = self.process.values if self.process else take(draws.values, stratified(draws, DRAWS, rng))
        self.trials = self._of_data(self._trials if self.as_proportion else ONE)
        self.observed = self._of_data(observed) / self.trials
        self.right, self.left = self._of_data(right) != 0, self._of_data(left) != 0
        plain = not (self.averaged or self.as_proportion or self.categories or self.is_survival)
        self.log_shift = _log_shift(self.observed) if plain else None
        self._least = self.observed.min(initial=np.inf)
        self.observed = self.scaled(self.observed)

    @property
    def is_survival(self) -> bool:
        return bool(self.right.any() and not self.left.any())

    @cached_property
    def discrete(self) -> bool:
        return bool(Evaluator(self.rows, take(self.values, slice(1)))(self.distribution).discrete)

    @cached_property
    def predictors(self) -> list[Predictor]:
        """The columns and factors that vary, those with the most values first."""
        nodes = [part for arg in self.distribution.args if arg is not self._trials for part in drawn_nodes(arg)]
        leaves = [leaf for leaf in walk(*nodes) if isinstance(leaf, Column | Gather)]
        columns = [leaf.name for leaf in leaves if isinstance(leaf, Column)]
        factors = [leaf.factor for leaf in leaves if isinstance(leaf, Gather)]
        if self.model.terms is not None:  # a formula uses its design, and the plate has the design's sources too
            others = walk(self.outcome.observed, self.outcome.count, self._trials, *self._flags)
            taken = {leaf.name for leaf in others if isinstance(leaf, Column)}
            columns, factors = [name for name in self.rows.columns if name not in taken], list(self.rows.codes)
        known, codes = self.model.variables, self.rows.codes
        found = [Predictor(known[name].name, codes[name], self.model.factors[name].labels) for name in factors]
        found += _of_columns({known[name]: self.rows.columns[name] for name in columns if name in known})
        for factor in factors:  # levels that a kernel places along a line are drawn along it
            if axis := axis_of_levels(self.model, factor):
                found = [one for one in found if one.name != known[factor].name]
                found.append(Predictor(axis[0], axis[1][codes[factor]], of_levels=True))
        by_name = {one.name: one for one in found if one.distinct > 1}
        return sorted(by_name.values(), key=lambda predictor: -predictor.distinct)

    def plot(self, view: View, x_label: str, series: list[Series]) -> FitPlot:
        outcome, name = self.outcome, self.outcome.name
        y_label = f"{name} (proportion)" if self.as_proportion else name
        if self.averaged:
            y_label = f"{name} ({'mean' if self.categories else 'proportion'})"
        if self.log_shift is not None:
            y_label = f"{name} (log scale)"
        whole = self.discrete and not (self.averaged or self.as_proportion) and self.log_shift is None
        plot = FitPlot(name, view, x_label, y_label, tuple(series), self.averaged, whole, self.rows.size, self.total)
        midpoints = is_family(outcome.distribution, CensoredBetween)
        return replace(plot, log_shift=self.log_shift, levels=outcome.levels, midpoints=midpoints)

    def simulate(self, rows: Array) -> Array:
        """(draws, rows) of new observations."""
        distribution = self._on(self.rows.take(rows))
        return self.scaled(distribution.sample(self.rng, (DRAWS, len(rows))) / self.trials[rows])

    def expected(self, rows: Array) -> Array:
        """(draws, rows) of the outcome's mean given the parameters; NaN where it has no known one."""
        return self._means(self._on(self.rows.take(rows)), self.trials[rows])

    def along(self, predictor: Predictor, rows: Array, most: int) -> tuple[Array, Array, Array]:
        """Points along a predictor's axis, for rows that are otherwise alike, and (draws, points) of the outcome's
        means and of the values that its band is to hold. All points share their random numbers, so the band is smooth.
        """
        x, first = np.unique(predictor.coordinates[rows], return_index=True)
        if len(x) > most:  # evenly spaced, where the data allow
            kept = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], most)).clip(max=len(x) - 1))
            x, first = x[kept], first[kept]
        chosen = rows[first]
        values, shift = predictor.values[chosen], predictor.log_shift
        sparse = self.process.may_fill(predictor.name, most) if self.process else len(x) < most / 2
        if filled := sparse and self._defined_between(predictor):
            between = np.linspace(x[0], x[-1], most if self.process else most // 2)
            between = between if shift is None else (10**between - shift).clip(values[0], values[-1])
            values = np.union1d(values, between.round() if self.discrete and not (values % 1).any() else between)
            x, chosen = values if shift is None else np.log10(values + shift), np.full(len(values), rows[0])
        at, trials = self.rows.take(chosen), self.trials[chosen]
        if filled:
            at = at.with_columns({predictor.name: values})
        distribution = self.process.between(at) if self.process and filled else self._on(at)
        return x, *self._for_band(distribution, trials)

    def on(self, at: Plate) -> tuple[Array, Array]:
        """The same on these rows."""
        trials = Evaluator(at, {})(self._trials if self.as_proportion else ONE)
        return self._for_band(self._on(at), np.broadcast_to(trials, at.size))

    def _for_band(self, distribution: Distribution, trials: Array) -> tuple[Array, Array]:
        means = self._means(distribution, trials)
        if self.averaged:
            return means, means
        uniforms = np.broadcast_to((self.rng.permutation(DRAWS)[:, None] + 0.5) / DRAWS, means.shape)
        return means, self.scaled(distribution.quantile(uniforms) / trials)

    def _defined_between(self, predictor: Predictor) -> bool:
        """Whether the model can be asked about values that the data lack. A formula's columns cannot follow."""
        nodes = list(walk(self.distribution))
        only_at_data = any(
            isinstance(one, UserCall) or (isinstance(one, Apply) and one.name in _EQUALITIES) for one in nodes
        )
        return Column(predictor.name) in nodes and not (only_at_data or self.as_proportion or predictor.of_levels)

    def _on(self, rows: Plate) -> Distribution:
        return self.process.at_data(rows) if self.process else Evaluator(rows, self.values)(self.distribution)

    def _means(self, distribution: Distribution, trials: Array) -> Array:
        mean: Any = distribution.mean()
        if mean is None or (self.log_shift is not None and not self.discrete):  # on a log scale the median is central
            mean = np.nan
        return np.broadcast_to(self.scaled(mean / trials), (DRAWS, len(trials)))

    def scaled(self, values: Array) -> Array:
        """On a log scale, what is far below the data is put a little below them, as 0 would have no place."""
        if self.log_shift is None:
            return values
        return np.asarray(np.log10(np.maximum(values + self.log_shift, (self._least + self.log_shift) / 10)))

    def _of_data(self, node: Node) -> Array:
        return np.broadcast_to(Evaluator(self.rows, {})(node), self.rows.size).astype(float)


def _choose_view(data: Observations) -> tuple[View, str, list[Series]]:
    predictors, every = data.predictors, np.arange(data.rows.size)
    groups = _groups(predictors, len(every))
    if data.is_survival:
        shown = groups if len(groups) <= _MOST_CURVES else _groups([], len(every))
        return "survival", data.outcome.name, [_survival(data, *group) for group in shown]
    many = not predictors and len(every) >= _FEWEST_FOR_HISTOGRAM and not (data.averaged or data.left.any())
    if many or (data.categories == "nominal" and not data.left.any()):
        return "categories" if data.categories == "nominal" else "histogram", data.outcome.name, [histogram(data)]
    along = next((one for one in predictors if one.labels is None and one.distinct > 2), None)
    if along is not None:
        curves = _groups([one for one in predictors if one is not along], len(every))
        if len(curves) <= _MOST_CURVES and len(groups) >= 2 * len(curves):
            most = _CURVE_POINTS // min(len(curves), 3)
            return "curves", along.name, [_curve(data, along, *curve, most) for curve in curves]
    factors = _groups([one for one in predictors if one.labels is not None], len(every))
    if len(groups) <= _MOST_LEVELS and (along is None or len(factors) == len(groups)):
        return "levels", "", [_level(data, *group) for group in (factors if len(factors) == len(groups) else groups)]
    return "predicted", "predicted", [_against_predicted(data)]


def _log_shift(observed: Array) -> float | None:
    """What is added before logs are taken: 1 to counts with zeros. None unless a plain axis would squeeze the data."""
    if len(observed) < _FEWEST_SKEWED:
        return None
    shift = float(observed.min() == 0 and not (observed % 1).any())
    low, median, high = np.quantile(observed + shift, [0, 0.5, 1])
    return shift if 0 < _LEAST_RATIO * low <= high and median - low < _SQUEEZED * (high - low) else None


def _of_columns(columns: Mapping[Variable, Array]) -> list[Predictor]:
    """The comparisons of one variable with texts, such as `dose == "low"`, become one factor."""
    found: list[Predictor] = []
    compared: dict[str, dict[str, Array]] = {}
    for variable, values in columns.items():
        if variable.level is None:
            found.append(Predictor(variable.name, values, variable.labels, variable.condition))
        else:
            compared.setdefault(variable.name, {})[variable.level] = values
    for name, levels in compared.items():
        indicators = list(levels.values())
        codes = np.argmax([*indicators, np.full(len(indicators[0]), 0.5)], axis=0)
        found.append(Predictor(name, codes, (*(f"{name} = {level}" for level in levels), f"other {name}")))
    return found


def _sample_rows(counts: Array, most: int) -> Array:
    """A row for each observation, or for a random `most` of them: the same ones in every model."""
    ends = np.cumsum(counts.astype(float))
    total = round(ends[-1])
    chosen = np.arange(total) if total <= most else np.sort(np.random.default_rng(0).choice(total, most, replace=False))
    return np.searchsorted(ends, chosen, side="right")


def _groups(predictors: list[Predictor], size: int) -> list[tuple[str, Array]]:
    """The rows that are alike in all of these predictors. Too many groups to draw get no labels."""
    if not predictors:
        return [("", np.arange(size))]
    _, codes = np.unique(np.stack([one.values for one in predictors], axis=1), axis=0, return_inverse=True)
    order = np.argsort(codes.ravel(), kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes.ravel()[order])) + 1)
    if len(groups) > _MOST_LEVELS:
        return [("", rows) for rows in groups]
    return [(", ".join(one.describe(rows[0]) for one in predictors), rows) for rows in groups]


def band_of(x: Array, expected: Array, spread: Array) -> Band:
    """From (draws, len(x)) of expected values, and of what the interval is to hold."""
    lower, median, upper = np.quantile(spread.clip(-1e150, 1e150), [0.025, 0.5, 0.975], axis=0)
    mean = expected.mean(axis=0)
    return Band(x, np.where(np.isfinite(mean), mean, median), lower, upper)


def _pooled(data: Observations, rows: Array) -> Band:
    """One prediction for all of these rows."""
    if data.averaged:
        expected, replicas = (each(rows).mean(axis=1, keepdims=True) for each in (data.expected, data.simulate))
        return band_of(np.zeros(1), expected, replicas)
    rows = np.resize(rows, 50) if len(rows) <= 50 else data.rng.choice(rows, 50, replace=False)
    return band_of(np.zeros(1), data.expected(rows).reshape(-1, 1), data.simulate(rows).reshape(-1, 1))


def points(data: Observations, label: str, x: Array, rows: Array, band: Band) -> Series:
    """The observations themselves or, if they are averaged, their means in bins of `x`."""
    y = data.observed[rows]
    if not data.averaged:
        return Series(label, x, y, (data.right | data.left)[rows], band)
    means = _binning(x)
    return Series(label, x @ means, y @ means, np.zeros(means.shape[1], bool), band)


def _binning(x: Array) -> Array:
    """(observations, bins): the weights that give the mean in each bin. Bins hold about equal counts."""
    distinct, bins = np.unique(x, return_inverse=True)
    if len(distinct) > _BINS:
        edges = np.quantile(x, np.linspace(0, 1, int(np.clip(len(x) // 6, 3, _BINS)) + 1)[1:-1])
        bins = np.unique(np.searchsorted(edges, x), return_inverse=True)[1]
    return np.eye(bins.max() + 1)[bins] / np.bincount(bins)


def _level(data: Observations, label: str, rows: Array) -> Series:
    return points(data, label, np.zeros(len(rows)), rows, _pooled(data, rows))


def _curve(data: Observations, predictor: Predictor, label: str, rows: Array, most: int) -> Series:
    return points(data, label, predictor.coordinates[rows], rows, band_of(*data.along(predictor, rows, most)))


def _against_predicted(data: Observations) -> Series:
    every = np.arange(data.rows.size)
    expected, replicas = data.expected(every), data.simulate(every)
    if not data.averaged:
        band = band_of(every, expected, replicas)
        return points(data, "", band.centre, every, replace(band, x=band.centre))
    x = expected.mean(axis=0)
    centres = x @ (means := _binning(x))
    return points(data, "", x, every, band_of(centres, centres[None], replicas @ means))


def histogram(data: Observations) -> Series:
    """The share of observations in each bin, in the data and in replicas of it."""
    low, high = data.observed.min(), data.observed.max()
    count = int(np.clip(1.5 * np.sqrt(len(data.observed)), 8, 24))
    if data.discrete and not data.as_proportion and data.log_shift is None:
        width = max(1, np.ceil((high - low + 1) / 30))
        spare = 0 if data.categories == "nominal" else width  # to show what is predicted just beyond the data
        start = low - spare if low >= spare else low
        edges = np.arange(start - 0.5, high + width + spare, width)
    else:
        width = (high - low) / count or abs(high) / count or 1.0
        edges = low + width * (np.arange(-1, count + 3) - 0.5)

    def shares(values: Array) -> Array:
        return np.histogram(values, edges)[0] / len(values)

    replicas = np.stack([shares(replica) for replica in data.simulate(np.arange(data.rows.size))])
    centres = (edges[1:] + edges[:-1]) / 2
    return Series(
        "", centres, shares(data.observed), np.zeros(len(centres), bool), band_of(centres, replicas, replicas)
    )


def _survival(data: Observations, label: str, rows: Array) -> Series:
    """The Kaplan-Meier estimate of the share beyond each value, and that share in uncensored replicas of the data."""
    values, censored = data.observed[rows], data.right[rows]
    last_seen = values - censored * data.discrete  # a censored count may equal its value
    steps, estimate = kaplan_meier(values[~censored], last_seen)
    start, end = min(0.0, values.min()), values.max()
    grid = np.linspace(start, end, 50)
    replicas = np.sort(data.simulate(rows), axis=1)
    beyond = 1 - np.stack([np.searchsorted(replica, grid, side="right") for replica in replicas]) / len(rows)
    x, y = np.r_[start, steps, end], np.r_[estimate, estimate[-1]]
    return Series(label, x, y, np.zeros(len(x), bool), band_of(grid, beyond, beyond))
