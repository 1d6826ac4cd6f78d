"""The models of a study, or of one group, set against each other, whether they were listed or are the best of a space.

Either kind becomes a `ModelSet`, from which the verdict and the tables are made.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Protocol

from bayesflow.comparison.averaging import averaged_parameters, averaged_predictions, own_tables
from bayesflow.comparison.inclusion import inclusion_table, term_support
from bayesflow.comparison.labels import Scales
from bayesflow.comparison.loo import loo_tables
from bayesflow.comparison.probabilities import ModelProbabilities, all_reliable, probabilities_of
from bayesflow.comparison.records import ModelResult, repeated
from bayesflow.comparison.sequential import sequential_parameters_table, sequential_table
from bayesflow.comparison.widths import Width
from bayesflow.inference.fit import Status
from bayesflow.model.formula_facts import FormulaFacts
from bayesflow.posterior.records import Columns, ModelTables, from_rows

STANDS_OUT = 0.25  # the least probability at which the verdict on a space names its best model
SEARCH = "search"  # the method for a space that is too large to enumerate


class ModelLookup(Protocol):
    def look_up(self, terms: Collection[Collection[str]]) -> tuple[list[ModelResult], ModelProbabilities]:
        """The models of a space that hold these terms, with their probabilities among all of its models."""


@dataclass(frozen=True, eq=False)
class SpaceResult:
    """What is stored of a space, as a fit is of a model."""

    count: int  # of its models
    text: str  # its formula and priors
    formula: FormulaFacts
    model_prior: str  # in words
    method: str
    status: Status
    message: str  # if something fell short: why, and what to try
    diagnostics: Mapping[str, float]
    held: Mapping[str, tuple[str, ...]]  # the terms of the most probable models, by their names, best first
    models: ModelLookup
    tables: Mapping[str, Columns]  # of the space as a whole, by the stem of their file
    best: ModelTables | None = None  # the best model's own
    effects: Sequence[Columns] = ()  # of terms that it lacks, each under the most probable model that holds it
    variants: Sequence[tuple[str, float, "SpaceResult"]] = ()  # each with its setting and that setting's value

    @property
    def searched(self) -> bool:
        return self.method == SEARCH


class Rerun(NamedTuple):
    """The comparison again at one value of a sweep, or at one width of the priors."""

    setting: str
    value: float
    results: Sequence[ModelResult]
    probabilities: ModelProbabilities
    terms: Mapping[str, bool] = {}  # of a space: whether the data speak for each, where that is known


@dataclass(frozen=True)
class ModelSet:
    results: Sequence[ModelResult]
    probabilities: ModelProbabilities
    reruns: Sequence[Rerun]
    tables: Sequence[tuple[str, Columns]]  # pieces, by the stem of their file; all but models and bayes_factors
    space: SpaceResult | None = None
    terms: Mapping[str, bool] = field(default_factory=dict)  # as in a rerun
    widths: Sequence[Width] | None = None  # None unless the reruns are those of the priors' widths

    @property
    def stands_out(self) -> bool:
        """Whether the verdict is on the best model. In a space where that is improbable, it is on the terms."""
        return self.space is None or max(self.probabilities.probability) >= STANDS_OUT


def compare_lists(groups: Sequence[Sequence[ModelResult]]) -> Iterator[ModelSet]:
    """The listed models of each group."""
    probabilities = [probabilities_of(results) for results in groups]
    averaged = averaged_parameters([(own, p.probability) for own, p in zip(groups, probabilities, strict=True)])
    return map(_compare_list, groups, probabilities, averaged)


def _compare_list(results: Sequence[ModelResult], probabilities: ModelProbabilities, averaged: Columns) -> ModelSet:
    reruns = []
    for variants in zip(*(result.variants for result in results), strict=True):
        changed = [replace(result, estimate=own.estimate) for result, own in zip(results, variants, strict=True)]
        reruns.append(Rerun(variants[0].setting, variants[0].value, changed, probabilities_of(changed)))
    tables = [*_tables_of_list(results, probabilities, averaged), ("sensitivity", _sensitivity_table(reruns))]
    return ModelSet(results, probabilities, reruns, tables)


def compare_space(space: SpaceResult, scales: Scales) -> ModelSet:
    (best, *others), probabilities = space.models.look_up(space.held.values())
    best = replace(best, tables=space.best)
    reruns, inclusion = [], []
    for setting, value, variant in space.variants:
        listed = {**space.held, **dict(islice(variant.held.items(), 2))}  # with the two that lead at this setting
        terms = {name: column for name, column in variant.tables["inclusion"].items() if name not in ("mean", "sd")}
        reruns.append(Rerun(setting, value, *variant.models.look_up(listed.values()), term_support(terms, scales)))
        inclusion.append(("sensitivity_inclusion", repeated(terms, setting=setting, value=value) | terms))
    tables = [*own_tables(best), *space.tables.items(), ("sensitivity", _sensitivity_table(reruns)), *inclusion]
    tables += [("effects", columns) for columns in space.effects]
    support = term_support(space.tables["inclusion"], scales)
    return ModelSet([best, *others], probabilities, reruns, tables, space, support)


def _tables_of_list(
    results: Sequence[ModelResult], probabilities: ModelProbabilities, averaged: Columns
) -> Iterator[tuple[str, Columns]]:
    """Those that come from the models' own tables, a piece at a time."""
    own = [result.tables for result in results if result.tables]
    if len(own) < len(results):
        return
    for result in results:
        yield from own_tables(result)
    yield "averaged", averaged
    yield from averaged_predictions(results, probabilities.probability)
    yield from loo_tables(results)
    yield "inclusion", inclusion_table(results, probabilities)
    if paths := [tables.path for tables in own if tables.path]:
        yield "sequential", sequential_table(results, paths)
        yield "sequential_parameters", sequential_parameters_table(results, paths)


def _sensitivity_table(reruns: Sequence[Rerun]) -> Columns:
    rows = []
    for setting, value, results, probabilities, _ in reruns:
        reliable = all_reliable(results)
        for result, p, se in zip(results, probabilities.probability, probabilities.probability_se, strict=True):
            own = result.estimate
            rows.append((setting, value, result.name, own.log_evidence, own.se, p, se, own.status, reliable))
    figures = "log_evidence", "log_evidence_se", "posterior_probability", "posterior_probability_se"
    return from_rows(("setting", "value", "model", *figures, "status", "reliable"), rows)
