"""From one model and its fit to its own tables: parameters, checks, predictions, sequential steps and draws."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesflow.inference import Fit, joint_modes
from bayesflow.inference.loo.estimate import Refitter, cross_validate
from bayesflow.inference.solver_error import refined
from bayesflow.model.density import merge_rows
from bayesflow.model.model import Model
from bayesflow.model.point_calls import point_calls
from bayesflow.model.supports import is_simulable
from bayesflow.model.ties import floors_in
from bayesflow.posterior.checks import checks_table, extreme_rows
from bayesflow.posterior.draws import equal_draws
from bayesflow.posterior.effects import curves, effects_table
from bayesflow.posterior.hidden_states import hidden_states_table
from bayesflow.posterior.marginals import Marginal
from bayesflow.posterior.parameters import (
    fixed_posteriors,
    largest_mean_error,
    parameters_table,
    values_table,
    within_tolerance,
)
from bayesflow.posterior.plot_data import picture_data
from bayesflow.posterior.predict import predict
from bayesflow.posterior.prior import PriorSummary, prior_of, with_weight
from bayesflow.posterior.records import Columns, ModelTables, Prediction, Request, length
from bayesflow.posterior.sequential import follow
from bayesflow.posterior.series_plot import series_plots
from bayesflow.words import listed

PRIOR_DRAWS, PRIOR_DRAWS_FOR_A_GROUP = 2**14, 2**10
NOTED_EXCESS = 2.0
PURPOSES = ("checks", "predictions", "draws", "pictures", "effects", "hidden states", "loo")


def summarise(model: Model, fit: Fit, request: Request, refitter: Refitter | None = None) -> ModelTables:
    """`fit` must have been asked for draws. `refitter` gives the evidences that cross-validation asks for."""
    model = refined(model, fit.refinement)
    merged, seed = merge_rows(model), request.settings.seed  # the order of the rows then has no effect
    one_of_many = not request.pictures
    fit = replace(fit, draws=fit.draws and with_weight(fit.draws))
    rng = partial(_generator, seed, merged)
    with np.errstate(all="ignore"):
        prior = prior_of(model, PRIOR_DRAWS_FOR_A_GROUP if one_of_many else PRIOR_DRAWS, request.settings)
        modes = joint_modes(merged, fit, seed, quick=one_of_many)
        # Of an exact fit no accuracy is promised, and one group among many cannot spare the time.
        tolerance = np.inf if one_of_many and fit.status == "exact" else request.settings.tolerance
        fit, after = within_tolerance(model, fit, tolerance)
        if not model.size:  # the same distribution, and the prior's figures know which moments exist
            after |= {name: own.with_moments_of(prior.moments[name]) for name, own in after.items() if not own.circle}
        tables = {
            "parameters": parameters_table(model, prior, after, modes),
            "values": values_table(model, fit, prior),
            "hidden_states": hidden_states_table(model, fit, rng("hidden states")) if model.series else {},
            "checks": checks_table(_simulable(merged), prior, fit.draws, rng("checks")) if request.checks else {},
        }
        if model.regression and fit.draws:
            tables["effects"] = effects_table(model, fit.draws, after, rng("effects"), quick=one_of_many)
        predictions = _predictions(model, prior, fit, request, rng("predictions"))
        extras: dict[str, Any] = {} if model.terms is None else {"terms": model.terms}
        if request.pictures:
            extras["pictures"] = picture_data(_simulable(model), fit, rng("pictures"))
        if request.pictures and model.series and fit.draws:
            along = series_plots(_simulable(model), fit.draws, predictions, rng("pictures"))
            extras["pictures"] = replace(extras["pictures"], fitted=(*along, *extras["pictures"].fitted))
        if request.pictures and model.regression and fit.draws:
            extras["curves"] = tuple(curves(model, fit.draws, rng("effects")))
        draws, terms = (
            equal_draws(model, fit.draws, prior.count, rng("draws")) if request.draws and fit.draws else (None, {})
        )
        loo = cross_validate(model, fit, request.settings, rng("loo"), refitter) if request.loo else None
        return ModelTables(
            tables={stem: columns for stem, columns in tables.items() if length(columns)},
            marginals=after | fixed_posteriors(model, fit),
            predictions=tuple(predictions),
            path=follow(model, fit, prior, request.settings) if model.steps else None,
            draws=draws,
            log_likelihood=terms,
            loo=loo,
            notes=tuple(_notes(model, fit, predictions, largest_mean_error(after) / tolerance)),
            extras=extras,
            extremes=extreme_rows(model) if request.checks else {},
        )


def summarise_effects(model: Model, fit: Fit, request: Request) -> Columns:
    """Of all the tables of a formula, only that of its effects."""
    if not fit.draws:
        return {}
    model = refined(model, fit.refinement)
    with np.errstate(all="ignore"):
        fit, after = within_tolerance(model, replace(fit, draws=with_weight(fit.draws)), request.settings.tolerance)
        assert fit.draws
        return effects_table(model, fit.draws, after, _generator(request.settings.seed, merge_rows(model), "effects"))


def _generator(seed: int, merged: Model, purpose: str) -> np.random.Generator:
    """One for each purpose, so that asking for a table changes no other."""
    return np.random.default_rng([seed % 2**64, int(merged.digest, 16), PURPOSES.index(purpose)])


def _simulable(model: Model) -> Model:
    kept = tuple(outcome for outcome in model.outcomes if is_simulable(outcome.distribution))
    return model if len(kept) == len(model.outcomes) else replace(model, outcomes=kept)


def _by_row(model: Model) -> Model:
    return replace(model, outcomes=model.outcomes[:-1]) if model.log_likelihood else model


def _predictions(
    model: Model, prior: PriorSummary, fit: Fit, request: Request, rng: np.random.Generator
) -> list[Prediction]:
    """Blank if an outcome cannot be simulated, as the others may depend on it."""
    if not model.new_rows:
        return []
    rows, model = range(1, model.new_rows.rows.size + 1), _by_row(model)
    if _simulable(model) is model:
        return list(predict(model, prior, fit.draws, request.pictures, rng))
    return [Prediction(row, outcome.name, Marginal(), Marginal()) for outcome in model.predicted for row in rows]


def _notes(model: Model, fit: Fit, predictions: Sequence[Prediction], excess: float) -> Iterator[tuple[str, str]]:
    """`excess` is the largest error of a posterior mean, over what the tolerance allows."""
    if excess > NOTED_EXCESS and fit.status == "ok":
        more = "lower tolerance" if point_calls(model) else "raise effort"
        remedy = f"No more draws could be afforded. Read them with mean_se in parameters.csv, or {more}."
        yield "some posterior means are less accurate than the tolerance asks", remedy
    if fit.relabelled and not model.constraints:
        names = listed(sorted(fit.relabelled), 12)
        remedy = "Relabelling has no effect on the evidence or the predictions. "
        remedy += f"To tell the components apart, add constraints: [{fit.ordering}]."
        yield f"the components can be relabelled, so the summaries of {names} mix them and mean little", remedy
    if floors := floors_in(model):
        reason = "Otherwise a component could collapse onto tied values, and the evidence would be infinite. "
        reason += "The error of the evidence includes the effect of that floor."
        least = listed(dict.fromkeys(f"{floor:.2g}" for floor in floors.values()))
        yield f"the likelihood takes {listed(sorted(floors))} to be at least {least}", reason
    undefined = [str(row) for row in dict.fromkeys(each.row for each in predictions if each.posterior.x is None)]
    if undefined and not all(is_simulable(outcome.distribution) for outcome in _by_row(model).outcomes):
        yield "the predictions are blank", "A density that is written with log_density or log_mass cannot be simulated."
    elif undefined and fit.draws and model.size:
        cause = "There, the outcome's distribution is undefined for some values that the posterior allows."
        yield f"the predictions for {'row' if len(undefined) == 1 else 'rows'} {listed(undefined)} are blank", cause
