"""Leave-one-out cross-validation: log p(y_i | the other folds) for each fold (Vehtari, Gelman and Gabry 2017).

Each fold takes the first of these that works.

1. If no parameter has to be drawn, a closed form or a finite sum (`predictive`).
2. Pareto-smoothed importance sampling (`psis`), with linear and conjugate parameters integrated out.
3. The same with the effects of the fold's levels integrated out too. A fold that has a level to itself starts here.
4. A refit: the evidence of all the rows over that of the others.

Where rows depend on earlier ones, each fold is predicted from those before it, which is sequential updating.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.errors import StudyError
from bayesflow.inference import cost
from bayesflow.inference.fit import Draws, Fit, Settings, Status
from bayesflow.inference.fitting import fit_model
from bayesflow.inference.loo.boundaries import bounding_folds
from bayesflow.inference.loo.left_out import distinct_folds, folds_of, in_batches, without
from bayesflow.inference.loo.predictive import (
    Integrated,
    LevelEffects,
    has_closed_form,
    in_closed_form,
    log_predictive,
    with_processes_absorbed,
)
from bayesflow.inference.loo.psis import smoothed
from bayesflow.inference.marginalise.base import column
from bayesflow.inference.marginalise.plan import Marginalisation, marginalise
from bayesflow.inference.sequential import update_sequentially
from bayesflow.inference.target import Target
from bayesflow.inference.weights import log_sum_exp
from bayesflow.model.density import count_draws, merge_rows
from bayesflow.model.evaluate import take
from bayesflow.model.folds import NEVER, Folds
from bayesflow.model.model import Model
from bayesflow.model.supports import is_proper
from bayesflow.words import counted

METHODS = UNDEFINED, CLOSED_FORM, SAMPLED, REFITTED, UPDATED, UNTRUSTED = (
    "",
    "closed form",
    "importance sampling",
    "refit",
    "sequential updating",
    "unreliable",
)
DRAWS, FEWEST_DRAWS = 4096, 1024  # at the default tolerance, and for a model that is costly to evaluate
CELLS, MOST_CELLS = 2**20, 2**28  # draws times rows: at a time, and in all
FEWEST_REFITS, MOST_REFITS = 20, 1000  # that are allowed at effort 1
SPARE_REFITS, SPARE_COST = 10, 2e8  # for the folds that importance sampling does only roughly


class Evidence(NamedTuple):
    log_evidence: float
    se: float
    status: Status


Refitter = Callable[[Model], Evidence]


@dataclass(frozen=True)
class CrossValidation:
    """The arrays have an entry for each fold."""

    folds: Folds  # without `of_rows`
    elpd: Array  # NaN where the rest leave the posterior improper
    fitted: Array  # the same log density under the posterior of all the rows
    pareto_k: Array
    methods: Array  # places in METHODS
    error: float  # the numerical error of the sum of elpd
    refits: int
    status: Status
    message: str = ""  # if unreliable: why


def cross_validate(
    model: Model, fit: Fit, settings: Settings, rng: np.random.Generator, refitter: Refitter | None = None
) -> CrossValidation:
    """`fit` is that of all the rows. Callers silence NumPy's warnings."""
    folds = folds_of(model)
    named = replace(folds, of_rows={})
    if fit.draws is None:
        blank, message = np.full(len(folds), np.nan), "it cannot give the data"
        return CrossValidation(
            named, blank, blank, blank, np.zeros(len(folds), dtype=int), np.nan, 0, "unreliable", message
        )
    if folds.ahead:
        found = _one_step_ahead(model, fit, settings, rng)
    else:
        model = with_processes_absorbed(model)
        found = _Validator(model, fit, settings, rng, refitter or (lambda rest: evidence(rest, settings))).result()
    found = replace(found, folds=named)
    return replace(found, status="unreliable", message="its fit is") if fit.status == "unreliable" else found


def evidence(model: Model, settings: Settings) -> Evidence:
    fit = fit_model(model, settings, 0)
    return Evidence(fit.log_evidence, fit.se, fit.status)


def _sample(model: Model, fit: Fit, settings: Settings, rng: np.random.Generator) -> tuple[Values, Array]:
    """As many of the draws as are needed and can be afforded, in random order, with their log weights."""
    draws = fit.draws
    assert draws
    wanted = max(DRAWS * max(1.0, (0.01 / settings.tolerance) ** 2), 2 * CELLS / model.size)
    if not draws.exhaustive:
        count = max(int(min(wanted, settings.effort * MOST_CELLS / model.size)), FEWEST_DRAWS)
        index = rng.permutation(len(draws.weights))[:count]
        draws = Draws(take(draws.values, index), draws.weights[index])
    return draws.values, np.log(draws.weights / draws.weights.sum())


def _one_step_ahead(model: Model, fit: Fit, settings: Settings, rng: np.random.Generator) -> CrossValidation:
    """The terms add up to the log evidence, so their sum has only its error."""
    folds, outcomes = folds_of(model), []
    for outcome in model.outcomes:
        own = folds.of_rows[outcome.name]
        # Step 1 has what is never predicted. A row without an outcome arrives with the one before it.
        batches = own + 2 if outcome.plate.dependence == "independent" else np.maximum.accumulate(own) + 2
        outcomes.append(replace(outcome, plate=replace(outcome.plate, batches=batches)))
    steps = replace(model, outcomes=tuple(outcomes), new_rows=None)
    path = update_sequentially(steps, fit, settings, DRAWS, [], lambda *_: (np.zeros(0), np.zeros(0)))
    if all((own != NEVER).all() for own in _counted_folds(model)) and not all(
        is_proper(p.prior) for p in model.parameters
    ):
        path.log_evidence[1] = np.nan  # an improper prior predicts nothing
    elpd, (values, log_weights) = np.diff(path.log_evidence[1:]), _sample(model, fit, settings, rng)
    fitted, every = np.empty(len(folds)), np.arange(len(folds))
    for own in in_batches(model, every, 16 * CELLS // len(log_weights)):
        fitted[own] = log_sum_exp(log_weights[:, None] + log_predictive(model, values, (), own), axis=0)
    doubtful = np.array(path.status[1:]) == "unreliable"
    doubtful = doubtful[1:] | doubtful[:-1]
    methods = np.where(np.isnan(elpd), 0, np.where(doubtful, METHODS.index(UNTRUSTED), METHODS.index(UPDATED)))
    first = 1 + int(np.isnan(path.log_evidence[1:]).sum())
    status: Status = "unreliable" if doubtful.any() else "ok" if "ok" in path.status else "exact"
    message = f"the fits of the first rows are unreliable at {counted(int(doubtful.sum()), 'step')}" * bool(
        doubtful.any()
    )
    error = float(np.hypot(fit.se, path.se[min(first, len(path.se) - 1)]))
    return CrossValidation(
        folds, elpd, fitted, np.full(len(folds), np.nan), methods, error, int(path.refitted[2:].sum()), status, message
    )


def _counted_folds(model: Model) -> list[Array]:
    """Of each outcome's rows, but for those that only move states."""
    return [folds_of(model).of_rows[own.name][column(own.plate, own.count) > 0] for own in model.outcomes]


class _Validator:
    """Its arrays have an entry for each of the `distinct` folds."""

    def __init__(self, model: Model, fit: Fit, settings: Settings, rng: np.random.Generator, refitter: Refitter):
        self.model, self.fit, self.settings, self.rng, self.refitter = model, fit, settings, rng, refitter
        self.distinct, self.places = distinct_folds(model)
        self.times = np.bincount(self.places, folds_of(model).times)
        self.elpd, self.fitted, self.pareto_k = np.full((3, len(self.distinct)), np.nan)
        self.methods = np.full(len(self.distinct), METHODS.index(UNTRUSTED))
        self.rough = np.zeros(len(self.distinct), dtype=bool)
        self.variance, self.refits, self.exact = 0.0, 0, fit.status == "exact"

    def result(self) -> CrossValidation:
        merged = merge_rows(self.model)
        plan, (values, log_weights) = marginalise(merged), _sample(self.model, self.fit, self.settings, self.rng)
        if plan.remaining or not all(has_closed_form(block, count_draws(plan.grid)) for block in plan.blocks):
            self._by_sampling(plan, values, log_weights)
        else:
            self._by_summing(merged, plan, values, log_weights)
        message = self._by_refits()
        if not message and self.fit.status != "unreliable":
            self._improve()
        self.variance += (self.times[self.methods == METHODS.index(REFITTED)].sum() * self.fit.se) ** 2
        status: Status = "unreliable" if message else "exact" if self.exact else "ok"
        elpd, fitted, k, methods = (own[self.places] for own in (self.elpd, self.fitted, self.pareto_k, self.methods))
        return CrossValidation(
            folds_of(self.model), elpd, fitted, k, methods, float(self.variance**0.5), self.refits, status, message
        )

    def _batches(self, places: Array, draws: int) -> list[Array]:
        width = max(draws, sum(np.prod(self.model.shape(p), dtype=int) for p in self.model.parameters))
        whole = any(outcome.plate.dependence != "independent" for outcome in self.model.outcomes)
        rows = CELLS * (16 if whole else 1) // width
        return [places[own] for own in in_batches(self.model, self.distinct[places], rows)]

    def _terms(self, values: Values, blocks: Sequence[Integrated], places: Array) -> Array:
        """(folds, draws)."""
        return np.ascontiguousarray(log_predictive(self.model, values, blocks, self.distinct[places]).T)

    def _by_summing(self, merged: Model, plan: Marginalisation, values: Values, log_weights: Array) -> None:
        """Over every value of the finite parameters. A fold that rules one out gives NaN, and is refitted."""
        every = np.arange(len(self.distinct))
        for own in self._batches(every, len(log_weights)):
            self.fitted[own] = log_sum_exp(log_weights + self._terms(values, (), own), axis=1)
        (_, (prior, joint)), *_ = Target(merged, plan, 1.0).by_choice(np.zeros((1, 0)))
        allowed = prior[0] > -np.inf
        grid, joint = take(plan.grid, allowed), joint[0, allowed] - log_sum_exp(joint)
        blocks = [in_closed_form(block, grid) for block in plan.blocks]
        for own in self._batches(every, len(joint)):
            self.elpd[own] = -log_sum_exp(joint - self._terms(grid, blocks, own), axis=1)
        self.methods[np.isfinite(self.elpd)] = METHODS.index(CLOSED_FORM)

    def _by_sampling(self, plan: Marginalisation, values: Values, log_weights: Array) -> None:
        few = take(values, slice(FEWEST_DRAWS)), log_weights[:FEWEST_DRAWS] - log_sum_exp(log_weights[:FEWEST_DRAWS])
        closed = [block for block in plan.blocks if has_closed_form(block, len(few[1]))]
        if not all(has_closed_form(block, 16 * len(log_weights)) for block in closed):
            values, log_weights = few
        self.exact, every = False, np.arange(len(self.distinct))
        assert self.fit.draws
        bounding = bounding_folds(self.model, self.fit.draws, self.distinct, self.rng)
        effects = LevelEffects.find(self.model, closed, self.settings.effort) if self.model.factors else None
        owners = effects.owners[self.distinct] if effects else np.zeros(len(every), dtype=bool)
        blocks, errors = [in_closed_form(block, values) for block in closed], np.zeros(len(log_weights))
        for own in self._batches(every, len(log_weights)):
            terms = self._terms(values, (), own)
            self.fitted[own] = log_sum_exp(log_weights + terms, axis=1)
            errors += self._smooth(
                own, log_weights, self._terms(values, blocks, own) if blocks else terms, ~(bounding | owners)
            )
        self.variance += float(errors @ errors)
        left = np.flatnonzero((self.methods == METHODS.index(UNTRUSTED)) & ~bounding)
        if effects and len(left):
            (values, log_weights), chosen = few, np.sort(self.distinct[left])
            passes = 1 + sum(1 for _ in effects.passes(chosen))
            if passes * len(log_weights) * effects.block.cost <= len(left) * self.fit.cost:
                blocks = [*(in_closed_form(block, values) for block in closed), effects.integrated(values, chosen)]
                batches = self._batches(left, len(log_weights))
                further = sum(
                    self._smooth(own, log_weights, self._terms(values, blocks, own), ~bounding) for own in batches
                )
                self.variance += float(np.square(further).sum())

    def _smooth(self, places: Array, log_weights: Array, terms: Array, eligible: Array) -> Array:
        """Gives what each draw adds to the error of the sum, over the folds that pass."""
        found = smoothed(log_weights, terms)
        passed = found.trusted & eligible[places]
        self.elpd[places], self.pareto_k[places] = found.log_predictive, found.pareto_k
        self.methods[places[passed]], self.rough[places] = METHODS.index(SAMPLED), found.rough & passed
        times = self.times[places[passed]]
        return np.asarray(times @ found.weights[passed] - times.sum() * np.exp(log_weights))

    def _improve(self) -> None:
        """Refit the roughest of the folds that passed, as far as that is cheap."""
        rough, spare = np.flatnonzero(self.rough), self.settings.effort * min(SPARE_REFITS, SPARE_COST / self.fit.cost)
        for place in rough[np.argsort(-self.pareto_k[rough])][: int(spare)]:
            with suppress(StudyError):
                if (rest := self._refit(place)).status != "unreliable":
                    self._take(place, rest)

    def _refit(self, place: int) -> Evidence:
        self.refits += 1
        return self.refitter(without(self.model, self.distinct[[place]]))

    def _take(self, place: int, rest: Evidence) -> None:
        self.elpd[place], self.exact = self.fit.log_evidence - rest.log_evidence, self.exact and rest.status == "exact"
        self.methods[place] = METHODS.index(UNTRUSTED if rest.status == "unreliable" else REFITTED)
        self.variance += (self.times[place] * rest.se) ** 2

    def _by_refits(self) -> str:
        """Gives what is wrong, if anything is."""
        left, fit = np.flatnonzero(self.methods == METHODS.index(UNTRUSTED)), self.fit
        usual = np.clip(cost.ALLOWED_COST / fit.cost, FEWEST_REFITS, MOST_REFITS)
        if len(left) > usual * self.settings.effort:
            needed = f"{counted(len(left), 'refit')} would be needed, which effort: {ceil(len(left) / usual)} allows"
            return f"importance sampling cannot be trusted, and {needed}"
        for place in left.tolist() if fit.status != "unreliable" else ():
            try:
                self._take(place, self._refit(place))
            except StudyError:
                self.elpd[place], self.methods[place] = np.nan, METHODS.index(UNDEFINED)
        if undefined := int((self.methods == METHODS.index(UNDEFINED)).sum()):
            return f"{counted(undefined, 'refit')} had no proper posterior"
        untrusted = int((self.methods == METHODS.index(UNTRUSTED)).sum())
        return f"{counted(untrusted, 'refit')} stayed unreliable" if untrusted else ""
