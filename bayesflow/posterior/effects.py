"""A formula's effects in the user's terms: the rows of effects.csv.

A contrast sets two values of a term's variables against each other. Its `difference` is what the term adds to the
linear predictor between them. Its `marginal` effect sets every row to the one value and then to the other, and averages
the change in the expected outcome (the average marginal effect, or standardisation).
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import Constant, Node, Scalar, Vector, add, apply, multiply
from bayesflow.inference.fit import Draws
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.regression import Regression, RegressionTerm, stand_in
from bayesflow.posterior.marginals import ERRORS, SUMMARY, Marginal, of_draws
from bayesflow.posterior.moments import without_moments_from
from bayesflow.posterior.naming import evaluated
from bayesflow.posterior.records import Columns, from_rows
from bayesflow.spec.syntax import number_text

COLUMNS = ("term", "contrast", "measure", *SUMMARY, *ERRORS, "level", "reversed")
ONE_MORE = "+1"
MOST_PAIRS = 200  # of one term; beyond it, each level is set against the first alone
MOST_SORTED, MOST_CELLS = 2**23, 2**25  # draws times effects, and draws times rows times settings
FEWEST_DRAWS = 512
_CONTRASTED, _CURVE_POINTS = (0.1, 0.5, 0.9), 61  # the quantiles of a smooth's predictor, and the points of its curve

Setting = float | None  # of one variable: a number, a level's code, or None for one more than each row has


class Contrast(NamedTuple):
    name: str
    reverse: str  # the name of the same in the other order, if it has one
    weights: Array  # of the term's effects
    settings: tuple[Setting, ...] = ()  # of a term's one variable: after and, unless that is as observed, before


class LinearEffect(NamedTuple):
    term: str
    contrast: Contrast
    difference: Node
    standardised: Node


class Curve(NamedTuple):
    """What a smooth adds to the linear predictor: medians and 95% intervals."""

    term: str
    level: str
    x: Array
    lower: Array
    median: Array
    upper: Array


def effects_table(
    model: Model, draws: Draws, after: Mapping[str, Marginal], rng: np.random.Generator, quick: bool = False
) -> Columns:
    """`after` are the posteriors of the model's quantities. If `quick`, the rows are averaged over in few draws."""
    assert model.regression
    regression, rows = model.regression, []
    contrasts = {term: _contrasts(model, term) for term in regression.terms if term.group is None}
    count = sum(map(len, contrasts.values())) * len(regression.predictors)
    draws = _at_most(draws, MOST_SORTED // max(3 * count, 1), rng)
    changes = _Standardisation(model, contrasts, _at_most(draws, 2 * FEWEST_DRAWS, rng) if quick else draws, rng)
    sigma = regression.sigma and evaluated(regression.sigma, draws.values)
    levels = regression.levels[1:] if regression.is_unordered else ("",)
    for term, own in contrasts.items():
        known = [after[name] for name in term.names]
        order = min(1 if np.isnan(one.mean) else 2 if np.isnan(one.sd) else np.inf for one in known)
        effects = _effects(term, draws.values)
        for contrast in own:
            found: list[tuple[str, str, Marginal, Marginal | None]] = []
            for level, x, slope in zip(levels, effects @ contrast.weights, known, strict=False):
                is_slope = not term.factors and not term.spline  # then it is as in parameters.csv, to the last digit
                difference = slope if is_slope else without_moments_from(of_draws(x, draws), order)
                found.append(("difference", level, difference, None))
                if sigma is not None:
                    found.append(("standardised", level, without_moments_from(of_draws(x / sigma, draws), order), None))
                if not regression.is_identity:
                    ratio, inverse = (
                        without_moments_from(of_draws(np.exp(sign * x), draws), 1 if order <= 2 else np.inf)
                        for sign in (1, -1)
                    )
                    found.append(("ratio", level, ratio, inverse))
            if changes.is_difference(term):
                found.append(("marginal", "", found[0][2], None))
            else:
                for measure, level, marginal in changes.of(term, contrast):
                    order_here = order if regression.is_identity else np.inf
                    found.append((measure, level, without_moments_from(marginal, order_here), None))
            rows += _rows(term.label, contrast, found)
    return from_rows(COLUMNS, rows)


def linear_effects(model: Model) -> list[LinearEffect] | None:
    """Each term's contrasts as nodes. None unless those are all that effects.csv needs."""
    regression, found = model.regression, []
    if regression is None or not regression.terms:
        return []
    if not regression.is_identity or regression.sigma is None:
        return None
    for term in regression.terms:
        if term.variables != (term.label,) or term.group or term.spline or regression.dependents.get(term.label) != {}:
            return None
        for contrast in _contrasts(model, term):
            weights = zip((contrast.weights @ term.to_effects[0]).tolist(), term.coefficients, strict=True)
            node = add(*(multiply(Scalar(name), Constant(weight)) for weight, name in weights))
            found.append(LinearEffect(term.label, contrast, node, apply("divide", node, regression.sigma)))
    return found


def linear_effects_table(effects: Sequence[LinearEffect], after: Iterator[Marginal]) -> Columns:
    """`after` yields the posteriors of the nodes of `linear_effects`, in their order."""
    rows = []
    for term, contrast, _, _ in effects:
        difference, standardised = next(after), next(after)
        found = {"difference": difference, "standardised": standardised, "marginal": difference}
        rows += _rows(term, contrast, [(measure, "", own, None) for measure, own in found.items()])
    return from_rows(COLUMNS, rows)


def curves(model: Model, draws: Draws, rng: np.random.Generator) -> Iterator[Curve]:
    assert model.regression
    regression = model.regression
    for term in (term for term in regression.terms if term.spline):
        few, observed = _at_most(draws, 4 * FEWEST_DRAWS, rng), model.outcomes[0].plate.columns[term.label]
        x = np.linspace(observed.min(), observed.max(), _CURVE_POINTS)
        levels = regression.levels[1:] if regression.is_unordered else ("",)
        for level, own in zip(levels, _effects(term, few.values) @ _basis(regression, term, x).T, strict=True):
            ends = np.quantile(own, [0.025, 0.5, 0.975], axis=0, weights=few.weights, method="inverted_cdf")
            yield Curve(term.label, level, x, *ends)


def _rows(
    term: str, contrast: Contrast, found: Sequence[tuple[str, str, Marginal, Marginal | None]]
) -> list[tuple[object, ...]]:
    """Each measure comes with its posterior in the other order, or with None if only its sign changes."""
    forward: list[tuple[object, ...]] = []
    backward: list[tuple[object, ...]] = []
    for measure, level, marginal, reverse in found:
        (mean, sd, *ends), (mean_se, sd_se, *ends_se) = marginal.summary(), marginal.errors()
        forward.append((term, contrast.name, measure, mean, sd, *ends, mean_se, sd_se, *ends_se, level, False))
        negated = -mean, sd, *(-end for end in ends[::-1]), mean_se, sd_se, *ends_se[::-1]
        if contrast.reverse:
            figures = (*reverse.summary(), *reverse.errors()) if reverse else negated
            backward.append((term, contrast.reverse, measure, *figures, level, True))
    return forward + backward


def _contrasts(model: Model, term: RegressionTerm) -> list[Contrast]:
    """Those of an interaction are differences of differences."""
    assert model.regression
    if term.spline:
        outcome = model.outcomes[0]
        x, counts = outcome.plate.columns[term.label], _counts(model)
        points = np.unique(np.quantile(x, _CONTRASTED, weights=counts, method="inverted_cdf"))
        points = points if len(points) > 1 else np.array([x.min(), x.max()])
        points = points.round(1 - int(np.floor(np.log10(np.diff(points).min()))))  # so that they are short to write
        names = [number_text(point) if point >= 0 else f"({number_text(point)})" for point in points]
        basis = _basis(model.regression, term, points)
        return [
            Contrast(
                f"{names[j]} - {names[i]}", f"{names[i]} - {names[j]}", basis[j] - basis[i], (points[j], points[i])
            )
            for i, j in combinations(range(len(points)), 2)
        ]
    labels = {name: model.factors[name].labels for name in term.factors}
    every = prod(len(own) * (len(own) - 1) // 2 for own in labels.values()) <= MOST_PAIRS
    pairs = [[(i, j) for i, j in combinations(range(len(own)), 2) if every or not i] for own in labels.values()]
    found = []
    for chosen in product(*pairs):
        forward = {name: (own[j], own[i]) for (name, own), (i, j) in zip(labels.items(), chosen, strict=True)}
        backward = forward | {name: forward[name][::-1] for name in term.factors[:1]}
        places = (np.arange(len(own)) for own in labels.values())
        weights: Array = reduce(
            np.kron, (1.0 * (own == j) - (own == i) for own, (i, j) in zip(places, chosen, strict=True)), np.ones(1)
        )
        settings = () if len(term.variables) > 1 else chosen[0][::-1] if chosen else (None,)
        found.append(Contrast(_name(term, forward), _name(term, backward) if chosen else "", weights, settings))
    return found


def _name(term: RegressionTerm, pairs: Mapping[str, tuple[str, ...]]) -> str:
    parts = [" - ".join(pairs[name]) if name in pairs else ONE_MORE for name in term.variables]
    return " * ".join(f"({part})" for part in parts) if len(parts) > 1 else parts[0]


def _effects(term: RegressionTerm, values: Values) -> Array:
    """(predictors, draws, effects) or, of a random slope, (predictors, draws, groups, effects)."""
    coefficients = np.stack([values[name] for name in term.coefficients], axis=-1)
    return np.stack([coefficients @ own.T for own in term.to_effects])


def _basis(regression: Regression, term: RegressionTerm, x: Array) -> Array:
    """(rows, effects) of a smooth."""
    assert term.spline
    return np.column_stack([x - regression.means[term.label], term.spline(x)])


def _counts(model: Model) -> Array:
    outcome = model.outcomes[0]
    return np.asarray(Evaluator(outcome.plate, {})(outcome.count) + np.zeros(outcome.plate.size))


def _at_most(draws: Draws, count: int, rng: np.random.Generator) -> Draws:
    """A random subset, in their order. Every other one of some quasi-random draws would be no fair sample."""
    if (count := max(count, FEWEST_DRAWS)) >= len(draws.weights):
        return draws
    kept = np.sort(rng.choice(len(draws.weights), count, replace=False))
    return Draws(take(draws.values, kept), draws.weights[kept] / draws.weights[kept].sum())


class _Standardisation:
    """The expected outcome, averaged over the rows, with one variable at a time set to other values."""

    def __init__(
        self, model: Model, contrasts: Mapping[RegressionTerm, list[Contrast]], draws: Draws, rng: np.random.Generator
    ) -> None:
        assert model.regression
        self.model, self.regression, self.contrasts, self.given, self.rng = (
            model,
            model.regression,
            contrasts,
            draws,
            rng,
        )
        self.holding: dict[str, list[RegressionTerm]] = {}
        for term in self.regression.terms:
            for variable in term.variables:
                self.holding.setdefault(variable, []).append(term)

    def is_difference(self, term: RegressionTerm) -> bool:
        """Whether the marginal effect is the term's own difference, whatever the rows are."""
        is_alone = self._has_marginal(term) and self._moved(term.label) == [term]
        return self.regression.is_identity and is_alone

    def of(self, term: RegressionTerm, contrast: Contrast) -> Iterator[tuple[str, str, Marginal]]:
        """Each measure, with its level of the outcome. There is none where the expected outcome may not exist."""
        if not self._has_marginal(term):
            return
        regression, (after, *before) = self.regression, (self.averages[term.label, own] for own in contrast.settings)
        change, found = after - (before[0] if before else self.averages["", None]), []
        if not regression.levels:
            found.append(("marginal", "", change[0]))
        elif not regression.is_unordered:
            found.append(("marginal", "", np.arange(len(change)) @ change))
        found += [("probability", level, own) for level, own in zip(regression.levels, change, strict=False)]
        if regression.trials:
            rows, shares = self.rows
            found.append(("probability", "", change[0] / (shares @ Evaluator(rows, {})(regression.trials))))
        yield from ((measure, level, of_draws(x, self.draws)) for measure, level, x in found if np.isfinite(x).all())

    def _has_marginal(self, term: RegressionTerm) -> bool:
        return len(term.variables) == 1 and term.label in self.regression.dependents

    def _moved(self, variable: str) -> list[RegressionTerm]:
        """The terms that change with it."""
        variables = (variable, *self.regression.dependents[variable])
        return list(dict.fromkeys(term for own in variables for term in self.holding.get(own, ())))

    @cached_property
    def rows(self) -> tuple[Plate, Array]:
        """The distinct rows, and each one's share of them all."""
        outcome = self.model.outcomes[0]
        columns = {name: own for name, own in outcome.plate.columns.items() if name != outcome.name}
        rows, (counts,) = Plate(outcome.plate.size, columns, outcome.plate.codes).merged([_counts(self.model)])
        return rows, counts / counts.sum()

    @cached_property
    def settings(self) -> list[tuple[str, Setting]]:
        terms = (term for term in self.contrasts if self._has_marginal(term) and not self.is_difference(term))
        return list(dict.fromkeys((t.label, own) for t in terms for each in self.contrasts[t] for own in each.settings))

    @cached_property
    def draws(self) -> Draws:
        lists = [len(arg.args) for arg in self.regression.distribution.args if isinstance(arg, Vector)]
        work = self.rows[0].size * (len(self.settings) + 1) * (1 + 2 * max(lists, default=0))
        return _at_most(self.given, MOST_CELLS // work, self.rng)

    @cached_property
    def averages(self) -> dict[tuple[str, Setting], Array]:
        """For each setting, (1 or levels, draws). The rows as they were observed are under no variable's name."""
        (rows, shares), values = self.rows, self.draws.values
        moved = {term for variable, _ in self.settings for term in self._moved(variable)}
        changed = {key: self._with(*key) for key in self.settings}
        parts: dict[tuple[str, Setting], list[Array]] = {key: [] for key in (("", None), *changed)}
        for part in chunks(len(self.draws.weights), rows.size // 4):
            evaluate = Evaluator(rows, take(values, part))
            effects = {term: _effects(term, evaluate.values) for term in moved}
            shape = len(self.draws.weights[part]), rows.size
            eta = np.stack([np.broadcast_to(evaluate(node), shape) for node in self.regression.predictors])
            parts["", None].append(self._expected(evaluate, eta) @ shares)
            last, without = "", eta
            for (variable, setting), there in changed.items():
                terms = self._moved(variable)
                if variable != last:
                    last, without = variable, eta - sum(self._added(own, effects[own], rows) for own in terms)
                new = sum((self._added(own, effects[own], there) for own in terms), without)
                parts[variable, setting].append(self._expected(evaluate, new) @ shares)
        return {key: np.hstack(own) for key, own in parts.items()}

    def _with(self, variable: str, setting: Setting) -> Plate:
        rows = self.rows[0]
        if variable not in self.regression.means:
            return Plate(rows.size, rows.columns, {**rows.codes, variable: np.full(rows.size, setting)})
        rows = rows.with_columns(
            {variable: rows.columns[variable] + 1 if setting is None else np.full(rows.size, setting)}
        )
        following = self.regression.dependents[variable].items()
        return rows.with_columns({name: Evaluator(rows, {})(node) + np.zeros(rows.size) for name, node in following})

    def _added(self, term: RegressionTerm, effects: Array, rows: Plate) -> Array:
        """What the term adds on these rows; it broadcasts to (predictors, draws, rows)."""
        if term.spline:
            return np.asarray(effects @ _basis(self.regression, term, rows.columns[term.label]).T)
        cells: Array = np.zeros(1, dtype=int)
        for factor in term.factors:
            cells = cells * len(self.model.factors[factor].labels) + rows.codes[factor]
        added = effects[:, :, rows.codes[term.group], cells] if term.group else effects.take(cells, axis=2)
        numeric = [rows.columns[name] - self.regression.means[name] for name in term.numeric]
        return added * reduce(np.multiply, numeric) if numeric else added

    def _expected(self, evaluate: Evaluator, eta: Array) -> Array:
        """(1 or levels, draws, rows): the outcome's mean, or the probability of each of its levels."""
        if self.regression.is_identity:
            return eta
        known = {stand_in(i): own for i, own in enumerate(eta)}
        distribution = Evaluator(evaluate.plate, evaluate.values, known)(self.regression.distribution)
        if self.regression.levels:
            return np.stack(np.broadcast_arrays(*distribution.masses()))
        return np.asarray(distribution.mean()[None])
