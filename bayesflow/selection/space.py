"""A space of regressions, checked and ready to be explored, and the form of the posterior over its models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.formula import degenerate
from bayesflow.compile.formula.describe import describe
from bayesflow.compile.formula.design_matrix import Design
from bayesflow.compile.formula.model import regression_model
from bayesflow.compile.formula.priors import model_weights
from bayesflow.compile.formula.terms import lower_terms
from bayesflow.errors import StudyError
from bayesflow.inference import Settings, Status, fit_seconds
from bayesflow.model.model import Model
from bayesflow.posterior.records import Columns, Estimate
from bayesflow.selection.heredity import ModelPrior, ModelSpace, Uncountable, sum_prior
from bayesflow.selection.linear import LinearSpace, make_linear
from bayesflow.selection.nested import is_nested
from bayesflow.spec.limits import FORMULA_COLUMNS

MOST_ENUMERATED = 2**25  # models, at an effort of 1
MOST_FITTED = 4096  # models that are all fitted, where there is no closed form; a larger space is searched
FEWEST_NESTED = 9  # models, from which they are fitted many at once if they can be
MOST_TERMS = 62  # of an enumeration, in which a model is the bits of one integer
_SECONDS_A_MODEL = 6e-7  # in an enumeration
_SECONDS_A_ROW = 4e-6  # of one nested model
LISTED_MODELS = 100
SAMPLED_MODELS = 2048  # that stand for the posterior in quantiles


@dataclass(frozen=True, eq=False)
class Candidates:
    """The terms that a space chooses among. A model is a row of booleans, one for each."""

    labels: tuple[str, ...]  # in the order of the model space
    terms: tuple[str, ...]  # with those under `always`, in the formula's order
    model_space: ModelSpace
    prior: ModelPrior

    def held(self, model: Array) -> tuple[str, ...]:
        lacking = {self.labels[term] for term in np.flatnonzero(~model)}
        return tuple(term for term in self.terms if term not in lacking)

    def name(self, model: Array) -> str:
        """A column's name goes in backticks where it would read as another model."""
        terms = (
            f"`{term}`" if term == "1" or (" + " in term and "(" not in term) else term for term in self.held(model)
        )
        return " + ".join(terms) or "1"

    def with_terms(self, terms: Collection[Collection[str]]) -> Array:
        """The models that hold these terms, but for any that has more columns than this space allows."""
        models = np.array([[label in own for label in self.labels] for own in map(set, terms)], dtype=bool)
        return np.asarray(models[models @ self.model_space.widths <= self.model_space.max_columns])

    def log_priors(self, models: Array) -> Array:
        return np.asarray(self.model_space.log_weights[models.sum(axis=1)] - self.prior.log_total)


@dataclass(frozen=True, eq=False)
class RegressionSpace:
    design: Design  # of all its terms
    candidates: Candidates
    linear: LinearSpace | None  # None if each model needs a fit of its own
    text: str
    model_prior: str

    @cached_property
    def nested(self) -> Model | None:
        """The model with all terms, if each of the others is that one with some coefficients at 0."""
        if self.linear or self.design.plan.family.has_sigma or self.candidates.prior.count < FEWEST_NESTED:
            return None
        return model if is_nested(model := regression_model(self.design)) else None

    @property
    def is_searched(self) -> bool:
        """If it has no closed form."""
        return self.candidates.prior.count > MOST_FITTED

    def enumerable(self, effort: float) -> bool:
        """Whether a linear space is summed whole, and not searched."""
        most = max(MOST_ENUMERATED * effort, MOST_FITTED)
        return self.candidates.prior.count <= most and len(self.candidates.labels) <= MOST_TERMS

    @property
    def seconds(self) -> float:
        """Roughly what it costs to explore."""
        count = self.candidates.prior.count
        if self.nested:
            return 1 + min(count, 10 * MOST_FITTED) * self.design.size * _SECONDS_A_ROW
        if self.linear is None:
            design = self.design  # a typical model has half of its g's or, if it is not normal, of its coefficients
            free = len(design.blocks if design.coefficients.mixing else design.owners) + len(design.random)
            return min(count, MOST_FITTED) * fit_seconds(
                design.size, 1 + free // 2, Settings(), costly_rows=bool(design.random)
            )
        return 0.3 + min(count, MOST_ENUMERATED) * _SECONDS_A_MODEL

    def design_of(self, model: Array) -> Design:
        return self.design.with_terms(self.candidates.held(model))

    def model(self, model: Array) -> Model:
        return regression_model(self.design_of(model))

    def largest_model(self) -> Model:
        """Of those that the prior allows, the one with the most terms. Of a vast space, one of the largest."""
        models = _largest(self.candidates.model_space, self.candidates.prior)
        return self.model(models[models.sum(axis=1).argmax()])


@dataclass(frozen=True, eq=False)
class CoefficientMoments:
    """The posterior over all models of the coefficients of `Subsets`' columns, each 0 where its term is out."""

    mean: Array
    variances: Array
    noise: float  # the mean of σ²
    covariance: Array | None  # None after a search
    models: Array  # a weighted sample of them
    weights: Array


@dataclass(frozen=True, eq=False)
class SpacePosterior:
    """What enumeration, search and fitting each model all give.

    A model's weight is its evidence times its weight in the `ModelSpace`. In a linear space the evidence is taken
    relative to that of the intercept alone.
    """

    best: Array  # the most probable models, best first
    log_total: float  # of all weights
    log_total_se: float
    log_odds: Array  # for each term, of being in the model
    log_odds_se: Array
    # For each interacting term, of the models that it can be dropped from against the same without it; NaN if unknown.
    matched_log_odds: Array
    matched_log_odds_se: Array
    sizes: Array  # the probability of each number of terms
    sizes_se: Array
    method: str = "enumeration"
    status: Status = "exact"
    message: str = ""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    unresolved: tuple[int, ...] = ()  # terms whose probability is known to be near 0 or 1, but not how near
    fitted: Array = field(default_factory=lambda: np.zeros((0, 0)))  # the best models that were fitted, and their fits
    fits: tuple[Estimate, ...] = ()
    # If averages over the models were asked for.
    moments: CoefficientMoments | None = None  # of a linear space
    tables: Mapping[str, Columns] = field(default_factory=dict)  # averaged and predictions


def regression_space(design: Design) -> RegressionSpace:
    """From the design of all its terms. Raises StudyError if some model has no answer."""
    plan = design.plan
    assert plan.model_prior is not None
    always = design.with_terms(term.label for term in plan.always)
    degenerate.check_design(always)
    widths = {block.label: block.width for block in design.blocks}
    # Wide terms come first, where the enumeration meets them least often.
    order = sorted(plan.fixed, key=lambda term: (len(term.variables), -widths[term.label]))
    places = {term: place for place, term in enumerate(term for term in order if term not in plan.always)}
    candidates = tuple(term.label for term in places)
    log_weights, model_prior = model_weights(plan.model_prior, design.settings, len(places))
    model_space = ModelSpace(
        np.array([widths[label] for label in candidates]),
        tuple(tuple(sorted(places[lower] for lower in lower_terms(term) if lower in places)) for term in places),
        design.room - len(always.owners),
        log_weights,
    )
    prior = _checked_prior(design, model_space, candidates)
    lines = [f"always: {', '.join(block.label for block in always.blocks)}"] if always.blocks else []
    bound = f", for at most {design.room} coefficients" if model_space.column_limited else ""
    model_prior += bound
    lines.append(f"model_prior: {model_prior}")
    mixing = design.coefficients.mixing
    one_g = design.coefficients.one_block or (not design.random and all(block.numeric for block in design.blocks))
    linear = make_linear(design, model_space, candidates) if mixing and one_g and plan.is_least_squares else None
    if linear is None:
        _check_each(design, model_space, prior, candidates)
    named = Candidates(candidates, tuple(widths), model_space, prior)
    return RegressionSpace(design, named, linear, describe(design, *lines), model_prior)


def _checked_prior(design: Design, model_space: ModelSpace, candidates: tuple[str, ...]) -> ModelPrior:
    try:
        prior = sum_prior(model_space)
    except Uncountable:
        problem = "the interactions overlap in too many ways for the models to be counted"
        remedy = "Use fewer interactions, or put terms under always"
        raise StudyError.at(design.plan.location, problem, remedy) from None
    for term, log_in in zip(candidates, prior.log_in, strict=True):
        if log_in == -np.inf:
            problem = f"every model with {term} has more coefficients than {design.rows:g} rows allow"
            raise StudyError.at(design.plan.location, problem, f"Take {term} out of the formula")
    return prior


def _check_each(design: Design, model_space: ModelSpace, prior: ModelPrior, candidates: tuple[str, ...]) -> None:
    FORMULA_COLUMNS.check(len(design.owners), design.plan.location)
    for model in _largest(model_space, prior):  # they hold all the others
        lacking = {candidates[term] for term in np.flatnonzero(~model)}
        degenerate.check_design(design.with_terms({block.label for block in design.blocks} - lacking))


def _largest(model_space: ModelSpace, prior: ModelPrior) -> Array:
    """The models that have no room for another term or, if there are too many to list, one of them."""
    if prior.count > MOST_FITTED or not model_space.column_limited:
        return model_space.trimmed(np.ones((1, len(model_space)), dtype=bool))
    models = model_space.models()
    return np.asarray(models[~(model_space.may_flip(models) & ~models).any(axis=1)])
