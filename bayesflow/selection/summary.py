"""The posterior over a space's models, by the method that suits it, and the tables that are stored of it.

A linear space is enumerated or, if it is too large, searched. In any other, with several g's or an outcome that is not
normal, each model's evidence must be integrated (fitted.py).
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from bayesflow.arrays import Array
from bayesflow.comparison.inclusion import inclusion_columns
from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.probabilities import ModelProbabilities
from bayesflow.comparison.records import ModelResult, marked, repeated
from bayesflow.compile.formula.describe import formula_facts
from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings, Watch
from bayesflow.posterior.records import Columns, Estimate, ModelTables, Request, length
from bayesflow.posterior.summary import summarise, summarise_effects
from bayesflow.selection.averaging import linear_averages
from bayesflow.selection.enumeration import enumerate_models
from bayesflow.selection.fitted import fit_models, share_se
from bayesflow.selection.heredity import matched_prior_odds
from bayesflow.selection.linear import CollinearSubset, LinearSpace, Subsets
from bayesflow.selection.search import search_models
from bayesflow.selection.space import Candidates, RegressionSpace, SpacePosterior
from bayesflow.spec.limits import FORMULA_COLUMNS

MOST_FOR_EFFECTS = 4  # models that are fitted for the effects of terms that the best one lacks


def summarise_space(
    space: RegressionSpace, settings: Settings, request: Request | None, draws: int = 0, watch: Watch | None = None
) -> SpaceResult:
    """Without a `request`, only the probabilities of the models and terms are found."""
    candidates, linear = space.candidates, space.linear
    if linear:
        posterior = sum_models(space, linear, settings, average=request is not None)
    else:
        posterior = fit_models(space, settings, draws if request else 0, watch)
    tables = {"inclusion": _inclusion(space, posterior)}
    if request:
        tables |= {"sizes": _sizes(space, posterior), **posterior.tables}
    bare = replace(posterior, moments=None, tables={})
    return SpaceResult(
        count=candidates.prior.count,
        text=space.text,
        formula=formula_facts(space.design),
        model_prior=space.model_prior,
        method=posterior.method,
        status=posterior.status,
        message=posterior.message,
        diagnostics=posterior.diagnostics,
        held={candidates.name(model): candidates.held(model) for model in posterior.best},
        models=ClosedForms(candidates, bare, linear.subsets, linear.log_null) if linear else Fits(candidates, bare),
        tables={stem: marked(columns, posterior.status != "unreliable") for stem, columns in tables.items()},
        best=_best_tables(space, posterior, request, draws) if request else None,
        effects=tuple(_other_effects(space, posterior, request, draws)) if request and request.pictures else (),
    )


def sum_models(space: RegressionSpace, linear: LinearSpace, settings: Settings, average: bool) -> SpacePosterior:
    rng, subsets = np.random.default_rng(settings.seed % 2**64), linear.subsets
    try:
        if space.enumerable(settings.effort):
            posterior = enumerate_models(subsets, rng, average)
        else:
            posterior = search_models(subsets, settings, rng, average)
        subsets.log_bayes_factors(posterior.best)  # a subset that fits perfectly would be among the best
    except CollinearSubset as collinear:
        linear.refuse(collinear.model, space.design)
        raise
    if posterior.moments is None:
        return posterior
    return replace(posterior, tables=linear_averages(space, linear, posterior.moments))


@dataclass(frozen=True, eq=False)
class ClosedForms:
    """The `ModelLookup` of a linear space. Even after a search, only the total weight has a Monte Carlo error."""

    candidates: Candidates
    posterior: SpacePosterior
    subsets: Subsets
    log_null: float

    def look_up(self, terms: Collection[Collection[str]]) -> tuple[list[ModelResult], ModelProbabilities]:
        candidates, posterior = self.candidates, self.posterior
        models = candidates.with_terms(terms)
        log_bf = self.subsets.log_bayes_factors(models)
        log_mean, se = posterior.log_total - candidates.prior.log_total, posterior.log_total_se
        probability = np.minimum(np.exp(candidates.log_priors(models) + log_bf - log_mean), 1.0)
        steps = ("linear-Gaussian",) if self.subsets.mixing.kind == "g_prior" else ("linear-Gaussian", "quadrature")
        estimates = [
            Estimate(log_evidence, 0.0, posterior.status, " + ".join(steps), posterior.message, steps=steps)
            for log_evidence in (self.log_null + log_bf).tolist()
        ]
        found = ModelProbabilities(probability.tolist(), (probability * se).tolist(), self.log_null + log_mean, se)
        return _results(candidates, models, estimates), found


@dataclass(frozen=True, eq=False)
class Fits:
    """The `ModelLookup` of a space whose models were fitted one by one."""

    candidates: Candidates
    posterior: SpacePosterior

    def look_up(self, terms: Collection[Collection[str]]) -> tuple[list[ModelResult], ModelProbabilities]:
        candidates, posterior = self.candidates, self.posterior
        fits = {model.tobytes(): fit for model, fit in zip(posterior.fitted, posterior.fits, strict=True)}
        models = candidates.with_terms(terms)
        models = models[[model.tobytes() in fits for model in models]]  # a search may not have met one
        estimates = [fits[model.tobytes()] for model in models]
        if posterior.status == "unreliable":  # the model at fault may not be among these
            estimates = [replace(own, status=posterior.status, message=posterior.message) for own in estimates]
        log_evidence, se = np.transpose([(fit.log_evidence, fit.se) for fit in estimates])
        log_mean, total_se = posterior.log_total - candidates.prior.log_total, posterior.log_total_se
        probability = np.minimum(np.exp(candidates.log_priors(models) + log_evidence - log_mean), 1.0)
        found = ModelProbabilities(
            probability.tolist(), share_se(probability, se, total_se).tolist(), log_mean, total_se
        )
        return _results(candidates, models, estimates), found


def _results(candidates: Candidates, models: Array, estimates: Sequence[Estimate]) -> list[ModelResult]:
    priors = np.exp(candidates.log_priors(models)).tolist()
    return [ModelResult(*parts) for parts in zip(map(candidates.name, models), priors, estimates, strict=True)]


def _inclusion(space: RegressionSpace, posterior: SpacePosterior) -> Columns:
    """A term under `always` has infinite odds, before the data and after."""
    blocks, prior, averaged = space.design.blocks, space.candidates.prior, posterior.tables.get("averaged", {})
    places = {label: place for place, label in enumerate(space.candidates.labels)}
    chosen = [places.get(block.label, -1) for block in blocks]
    names, means, sds = (averaged.get(column, ()) for column in ("parameter", "mean", "sd"))
    moments = dict(zip(names, zip(means, sds, strict=True), strict=True))
    columns = inclusion_columns(
        [block.label for block in blocks],
        np.r_[prior.log_in - prior.log_out, np.inf][chosen],
        np.r_[posterior.log_odds, np.inf][chosen],
        np.r_[posterior.log_odds_se, 0.0][chosen],
        [moments.get(block.coefficient, (nan, nan)) for block in blocks],
        posterior.status != "unreliable",
    )
    unresolved = np.isin(chosen, posterior.unresolved)
    interacting = np.isin(chosen, space.candidates.model_space.interacting)
    matched_log_bf = posterior.matched_log_odds - matched_prior_odds(space.candidates.model_space)
    for name, matched in (("log_bf", matched_log_bf), ("log_bf_se", posterior.matched_log_odds_se)):
        columns[name] = np.where(unresolved, nan, columns[name])
        known = np.where(np.isnan(matched_log_bf), nan, matched)
        columns[f"matched_{name}"] = np.where(interacting, np.r_[known, nan][chosen], columns[name])
    return columns


def _sizes(space: RegressionSpace, posterior: SpacePosterior) -> Columns:
    before = space.candidates.prior.sizes
    possible = np.arange(np.flatnonzero(before + posterior.sizes)[-1] + 1)
    return {
        "size": possible,
        "prior_probability": before[possible],
        "posterior_probability": posterior.sizes[possible],
        "posterior_probability_se": posterior.sizes_se[possible],
    }


def _best_tables(space: RegressionSpace, posterior: SpacePosterior, request: Request, draws: int) -> ModelTables | None:
    """The best model as if it had been listed: readers want its parameters, and to know whether it fits."""
    if _is_too_wide(space, posterior.best[0]):
        return None
    model = space.model(posterior.best[0])
    return summarise(model, fit_model(model, request.settings, draws), request)


def _other_effects(
    space: RegressionSpace, posterior: SpacePosterior, request: Request, draws: int
) -> Iterator[Columns]:
    """Of each term that the best model lacks, under the most probable model that holds it."""
    candidates = space.candidates
    firsts = np.unique(posterior.best.argmax(axis=0))  # 0 for a term of the best model, or of none that is listed
    for place in firsts[firsts > 0][:MOST_FOR_EFFECTS]:
        held = posterior.best[place]
        if _is_too_wide(space, held):
            continue
        terms = [candidates.labels[term] for term in np.flatnonzero(held & ~posterior.best[:place].any(axis=0))]
        model = space.model(held)
        fit = fit_model(model, request.settings, draws)
        if length(effects := summarise_effects(model, fit, request)):
            rows = [row for row, term in enumerate(effects["term"]) if term in terms]
            own = {name: [column[row] for row in rows] for name, column in effects.items()}
            yield marked(repeated(own, model=candidates.name(held)) | own, fit.status != "unreliable")


def _is_too_wide(space: RegressionSpace, model: Array) -> bool:
    return sum(block.width for block in space.design_of(model).blocks) > FORMULA_COLUMNS.most
