"""Effects and predictions averaged over the models of a space.

In a linear space the means, and after an enumeration the standard deviations, come from sums over all models.
Quantiles come from a mixture of normals: a sample of the models, each with a quasi-random g and σ from its own
posterior. Where each model has a fit of its own, their posteriors are mixed one at a time.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri

from bayesflow.arrays import Array
from bayesflow.comparison.averaging import predicted
from bayesflow.comparison.inclusion import ABSENT
from bayesflow.comparison.records import AVERAGED, repeated
from bayesflow.compile.formula.model import INTERCEPT
from bayesflow.inference.fit import Draws, Fit, Settings
from bayesflow.model.model import Model
from bayesflow.posterior.marginals import REPORTED, SUMMARY, Marginal, mix, of_masses, of_mixture
from bayesflow.posterior.parameters import posteriors
from bayesflow.posterior.predict import predict
from bayesflow.posterior.prior import PriorSummary
from bayesflow.posterior.records import Columns, Prediction, from_rows
from bayesflow.selection.linear import Combinations, LinearSpace
from bayesflow.selection.space import CoefficientMoments, RegressionSpace

_QUANTILES = SUMMARY[2:]
_MOST_PASSES = 100  # in finding them
_COMPONENTS = 4181  # with 2584, a Fibonacci lattice in the unit square
_AT_ONCE = 128  # quantities
FEWEST_DRAWS = 1024  # of one model's posterior, and of its prior
_MOST_KNOTS = 1024  # of a distribution that is being averaged


def linear_averages(space: RegressionSpace, linear: LinearSpace, moments: CoefficientMoments) -> dict[str, Columns]:
    """The priors of the intercept and of sigma are improper, so nothing is predicted before the data."""
    mixture = _NormalMixture(linear, moments)
    effects, sigma = mixture.summarise(linear.effects), mixture.summarise_sigma()
    figures = {name: np.r_[effects[name], sigma[name]] for name in SUMMARY}
    tables = {"averaged": {"parameter": [*linear.names, linear.sigma], **figures}}
    if linear.predictions is not None:
        summary = mixture.summarise(linear.predictions)
        expected = mixture.summarise(replace(linear.predictions, noise=linear.predictions.noise - 1))
        tables["predictions"] = {
            **repeated(summary, model=AVERAGED),
            "row": np.arange(len(linear.predictions.base)) + 1,
            **repeated(summary, outcome=space.design.outcome, prior_mean=np.nan, prior_sd=np.nan),
            **summary,
            "expected_lower": expected["lower"],
            "expected_upper": expected["upper"],
        }
    return tables


class _NormalMixture:
    def __init__(self, linear: LinearSpace, moments: CoefficientMoments) -> None:
        self.linear, self.moments, subsets = linear, moments, linear.subsets
        steps = np.arange(_COMPONENTS)
        order = np.lexsort(moments.models.T)  # like models side by side, so that systematic sampling pays
        drawn = np.searchsorted(np.cumsum(moments.weights[order])[:-1], (steps + 0.5) / _COMPONENTS)
        distinct, self.model_of = np.unique(order[drawn], return_inverse=True)
        self.models = moments.models[distinct]
        self.shrinkage, self.variance = np.empty((2, _COMPONENTS))
        for fit in subsets.least_squares(self.models):
            members, own = self._members(fit.which)
            one_minus_r2 = fit.one_minus_r2[own]
            g = subsets.shrinkage.quantiles(fit.columns.shape[1], one_minus_r2, (members * 2**0.5 + 0.5) % 1)
            gamma = gammaincinv((subsets.rows - 1) / 2, (members * 2584 % _COMPONENTS + 0.5) / _COMPONENTS)
            self.shrinkage[members] = g / (1 + g)
            self.variance[members] = (1 + g * one_minus_r2) / (1 + g) / (2 * gamma)

    def summarise(self, quantities: Combinations) -> dict[str, Array]:
        """Each one's mean, sd, lower, median and upper."""
        moments, weights, unit = self.moments, quantities.weights, self.linear.unit
        rows = [
            (means.var() + variances.mean(), *_quantiles(means, variances))
            for means, variances in self._components(quantities)
        ]
        variance, *quantiles = np.transpose(rows)
        noise = quantities.noise * moments.noise * unit**2
        if moments.covariance is not None:
            variance = ((weights @ moments.covariance) * weights).sum(axis=1) + noise
        else:
            variance = np.where(np.count_nonzero(weights, axis=1) > 1, variance, weights**2 @ moments.variances + noise)
        summary = {"mean": quantities.base + weights @ moments.mean, "sd": np.sqrt(variance)}
        return summary | {name: quantities.base + values for name, values in zip(_QUANTILES, quantiles, strict=True)}

    def summarise_sigma(self) -> dict[str, float]:
        sigma = np.sqrt(self.variance) * self.linear.unit
        quantiles = zip(_QUANTILES, np.quantile(sigma, REPORTED, method="hazen").tolist(), strict=True)
        sd = np.nan if np.isnan(self.moments.noise) else float(sigma.std())
        return {"mean": float(sigma.mean()), "sd": sd, **dict(quantiles)}

    def _members(self, models: Array) -> tuple[Array, Array]:
        """The components of these models, and each one's position among them."""
        members = np.flatnonzero(np.isin(self.model_of, models))
        return members, np.searchsorted(models, self.model_of[members])

    def _components(self, quantities: Combinations) -> Iterator[tuple[Array, Array]]:
        """For each quantity, the means and variances of its components."""
        for start in range(0, len(quantities.base), _AT_ONCE):
            weights, noise = quantities.weights[start : start + _AT_ONCE], quantities.noise[start : start + _AT_ONCE]
            fitted, leverage = np.empty((2, len(self.models), len(weights)))
            for fit in self.linear.subsets.least_squares(self.models):
                rotated = np.linalg.inv(fit.triangle[:, :-1, :-1]).transpose(0, 2, 1) @ weights.T[fit.columns]
                fitted[fit.which] = np.einsum("mk,mkq->mq", fit.triangle[:, :-1, -1], rotated)
                leverage[fit.which] = np.einsum("mkq,mkq->mq", rotated, rotated)
            spread = leverage.T[:, self.model_of] * self.shrinkage + noise[:, None] * self.linear.unit**2
            yield from zip(fitted.T[:, self.model_of] * self.shrinkage, spread * self.variance, strict=True)


def _quantiles(means: Array, variances: Array) -> Array:
    """Of a mixture of equally weighted normals. One of variance 0 is a model that lacks the term: a mass at 0."""
    present = variances > 0
    if not present.any():
        return np.zeros(len(REPORTED))
    centres, sds, absent = means[present], np.sqrt(variances[present]), np.count_nonzero(~present)

    def cdf(x: Array) -> Array:
        return np.asarray((ndtr((x[:, None] - centres) / sds).sum(axis=1) + absent * (x >= 0)) / len(means))

    guesses = centres.mean() + np.sqrt(centres.var() + (sds**2).mean()) * ndtri(REPORTED)
    jumps = np.zeros(1 if absent else 0)
    knots = np.r_[(centres - 2 * sds).min(), guesses, (centres + 2 * sds).max(), jumps]
    return of_mixture(cdf, knots, _MOST_PASSES, jumps).quantiles()


class _RunningMixtures:
    """Distributions averaged over the models so far, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self.known: dict[object, tuple[Marginal, float]] = {}  # each with the log of the weight behind it

    def add(self, key: object, marginal: Marginal, log_weight: float) -> None:
        if key in self.known:
            earlier, log_earlier = self.known[key]
            log_total = float(np.logaddexp(log_earlier, log_weight))
            weights = np.exp([log_earlier - log_total, log_weight - log_total]).tolist()
            marginal, log_weight = _thinned(mix([earlier, marginal], weights)), log_total
        self.known[key] = marginal, log_weight

    def __getitem__(self, key: object) -> Marginal:
        return self.known[key][0] if key in self.known else Marginal()


class FitAverages:
    """Parameters and predictions, averaged over the fits that have been added."""

    def __init__(self, space: RegressionSpace, settings: Settings) -> None:
        self.design, self.settings = space.design, settings
        self.rng = np.random.default_rng(settings.seed % 2**64)
        self.effects = [name for block in space.design.blocks for name in block.effects]
        self.held, self.before, self.after = _RunningMixtures(), _RunningMixtures(), _RunningMixtures()
        self.expected, self.levels = _RunningMixtures(), _RunningMixtures()
        self.log_lacking = dict.fromkeys(self.effects, -np.inf)

    def add(self, model: Model, fit: Fit, log_prior: float, before: Draws | None = None) -> None:
        """`before` stands in for draws of the model's own prior."""
        log_weight = log_prior + fit.log_evidence
        with np.errstate(all="ignore"):
            marginals = posteriors(model, fit)
            prior = PriorSummary(model, FEWEST_DRAWS, self.settings, self.rng)
            if before:
                prior.draws = before
            predictions = predict(model, prior, fit.draws, False, self.rng) if model.new_rows else []
        for name, marginal in marginals.items():
            self.held.add(name, marginal, log_weight)
        for name in self.log_lacking.keys() - marginals.keys():
            self.log_lacking[name] = np.logaddexp(self.log_lacking[name], log_weight)
        for each in predictions:
            self.before.add(each.row, each.prior, log_prior)
            self.after.add(each.row, each.posterior, log_weight)
            self.expected.add(each.row, each.expected, log_weight)
            for level, (probability, _) in enumerate(each.levels, 1):
                self.levels.add((each.row, level), of_masses(np.array([probability]), np.ones(1)), log_weight)

    def tables(self) -> dict[str, Columns]:
        return {"averaged": self._parameters(), **(self._predictions() if self.design.new_rows else {})}

    def _parameters(self) -> Columns:
        for name, log_weight in self.log_lacking.items():  # last, so that thinning cannot blur the mass at 0
            self.held.add(name, ABSENT, log_weight)
        names = dict.fromkeys([*{INTERCEPT}.intersection(self.held.known), *self.effects, *self.held.known])
        return from_rows(("parameter", *SUMMARY), [(name, *self.held[name].summary()) for name in names])

    def _predictions(self) -> dict[str, Columns]:
        design, predictions = self.design, []
        for row in range(1, design.new_rows + 1):
            keys = ((row, level) for level in range(1, len(design.levels) + 1))
            levels = tuple((self.levels[key].mean, np.nan) for key in keys if key in self.levels.known)
            own = self.before[row], self.after[row], levels, design.words, self.expected[row]
            predictions.append(Prediction(row, design.outcome, *own))
        return {stem: repeated(table, model=AVERAGED) | table for stem, table in predicted(predictions).items()}


def _thinned(marginal: Marginal) -> Marginal:
    """With fewer knots, evenly spaced in probability, and those on both sides of every large step."""
    if marginal.x is None or marginal.p is None or len(marginal.x) <= 4 * _MOST_KNOTS:
        return marginal
    crossing = np.diff(np.floor(marginal.p * _MOST_KNOTS)) > 0
    kept = np.r_[True, crossing] | np.r_[crossing, True]
    return marginal._replace(x=marginal.x[kept], p=marginal.p[kept])
