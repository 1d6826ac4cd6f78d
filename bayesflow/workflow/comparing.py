"""From a study's finished fits to its comparison, and what can be said of the study before any fit."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bayesflow.arrays import Array
from bayesflow.comparison.averaging import given_rows
from bayesflow.comparison.combine import combine
from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.records import ModelResult, StudyFacts, Variant
from bayesflow.comparison.results import Comparison
from bayesflow.comparison.tables import with_tables
from bayesflow.comparison.warnings import warnings_of
from bayesflow.comparison.widths import Width
from bayesflow.compile.build import Built
from bayesflow.compile.post_hoc import Pair
from bayesflow.compile.rows import RowCounts, definitions
from bayesflow.data.groups import lacking_group
from bayesflow.model.size import count_observations, count_trials
from bayesflow.model.supports import is_simulable
from bayesflow.spec import Study
from bayesflow.spec.entries import DataFile
from bayesflow.words import counted, listed
from bayesflow.workflow.digests import versions
from bayesflow.workflow.post_hoc import with_post_hoc
from bayesflow.workflow.tasks import (
    FitName,
    Inputs,
    TaskSet,
)


@dataclass(frozen=True)
class TaskSummary:
    """What comparing needs to know of a study, or of one group, once its models are gone."""

    keys: Mapping[FitName, str]  # of its fits
    widths: tuple[Width, ...] | None
    rows_used: int
    rows_dropped: int
    dropped: Mapping[str, int]
    outcome_rows: Mapping[str, int]
    up_to_constant: bool
    trials: int
    observations: int
    batches: tuple[str, ...]
    lines: Array | None  # of its rows in the data file, which only the checks need
    pairs: tuple[Pair, ...]
    by_table: Mapping[str, RowCounts]
    cautions: tuple[str, ...]

    @classmethod
    def of(cls, study: Study, task_set: TaskSet, keys: Mapping[FitName, str]) -> "TaskSummary":
        built = task_set.built
        rows, models = (built.rows_used, built.rows_dropped, built.dropped, built.outcome_rows), built.models.values()
        sizes = count_trials(models), count_observations(models)
        lines = built.lines if study.checks else None
        return cls(
            keys,
            task_set.widths,
            *rows,
            built.up_to_constant,
            *sizes,
            built.batches,
            lines,
            built.pairs,
            built.by_table,
            built.cautions,
        )


def study_facts(inputs: Inputs, summaries: Collection[TaskSummary]) -> StudyFacts:
    study, table = inputs.study, inputs.table
    used, lost, up_to_constant = 0, 0, False
    dropped, outcome_rows = Counter[str](), Counter[str]()
    for summary in summaries:
        used, lost = used + summary.rows_used, lost + summary.rows_dropped
        dropped.update(summary.dropped)
        outcome_rows.update(summary.outcome_rows)
        up_to_constant |= summary.up_to_constant
    if study.by and (without_group := int(lacking_group(table, study.by.columns).sum())):
        lost += without_group
        dropped[listed(study.by.columns, last="or")] += without_group
    if inputs.test:
        dropped.pop(inputs.test.complete_rows, None)
    notes = table.notes + (inputs.new_rows.notes if inputs.new_rows else ())
    if not table.parts and any(rows < used for rows in outcome_rows.values()):
        each = listed([f"{name} uses {rows:,}" for name, rows in outcome_rows.items()])
        cause = "Because of missing values, the outcomes use different rows"
        notes += (f"{cause}. Of the {counted(used, 'row')} used, {each}.",)
    from_file = isinstance(study.data, DataFile) and table.file == str(study.data.path)
    facts = StudyFacts(
        name=study.name,
        title=study.title,
        description=study.description,
        labels=study.labels,
        rows_used=used,
        rows_dropped=lost,
        dropped=dict(dropped),
        outcome_rows=dict(outcome_rows),
        data_name=Path(table.file).name if from_file else "",
        data_digest=table.digest,
        seed=study.seed,
        tolerance=study.tolerance,
        effort=study.effort,
        frequencies_prior=study.frequencies_prior,
        up_to_constant=up_to_constant,
        versions=versions(),
        by=study.by.text if study.by else "",
        where=study.where.text if study.where else "",
        data_notes=notes,
        cautions=tuple(dict.fromkeys(caution for summary in summaries for caution in summary.cautions)),
        has_states=bool(study.states) or any(model.states for model in study.models.values()),
        new_rows=given_rows(inputs.new_rows),
        trials=sum(summary.trials for summary in summaries),
        observations=sum(summary.observations for summary in summaries),
        dates=table.dates,
        time_units=table.time_units,
        reference=study.reference.text if study.reference else "",
        frequency=study.frequency.text if study.frequency else "",
        has_log_likelihood=study.has_log_likelihood,
        hypotheses={name: tuple(model.text for model in models) for name, models in study.hypotheses.items()},
        test=inputs.test,
        has_default_model_prior=study.space is not None and study.space.model_prior is None,
    )
    return with_tables(facts, study, table, [summary.by_table for summary in summaries]) if table.parts else facts


def describe_study(
    inputs: Inputs, summaries: Collection[TaskSummary], failed: Mapping[str, str] | None = None
) -> tuple[str, tuple[str, ...]]:
    """What can be said before any fit: what the study holds, in a few words, and warnings."""
    facts = study_facts(inputs, summaries)
    parts = ["a space of models" if inputs.study.space else counted(len(inputs.study.models), "model")]
    parts += [
        counted(facts.rows_used, "row") if facts.rows_used else "a log_likelihood" if facts.has_data else "no data"
    ]
    parts += [counted(len(summaries), "group")] * bool(facts.by)
    parts += [counted(sum(len(set(summary.keys.values())) for summary in summaries), "fit")]
    return ", ".join(parts), warnings_of(facts, {}, failed or {})


def compare_fits(
    inputs: Inputs,
    built: Built,
    summaries: Mapping[Any, TaskSummary],
    fitted: Mapping[str, Any],
    failed: Mapping[str, str] | None = None,
    new_row_numbers: Mapping[str | None, Sequence[int]] | None = None,
) -> Comparison:
    """`summaries` has each group's or, without `by`, the study's under None. `fitted` has every fit by its key."""
    facts = replace(study_facts(inputs, summaries.values()), swept=built.swept)
    own_densities = (
        name for name, model in built.models.items() for own in model.outcomes if not is_simulable(own.distribution)
    )
    facts = replace(facts, own_likelihoods=tuple(dict.fromkeys(own_densities)))
    widths = {group: summary.widths for group, summary in summaries.items()}
    lines = {group: summary.lines for group, summary in summaries.items() if summary.lines is not None}
    written = {name: definitions(inputs.study, name, model) for name, model in built.models.items()}
    results = {
        group: _space(summary, fitted) if inputs.study.space else _models(inputs, built, written, summary, fitted)
        for group, summary in summaries.items()
    }
    comparison = combine(facts, results, failed, new_row_numbers, widths, lines)
    return with_post_hoc(comparison, inputs.study, {group: summary.pairs for group, summary in summaries.items()})


def _space(summary: TaskSummary, fitted: Mapping[str, Any]) -> SpaceResult:
    variants = tuple(
        (fit_name.setting, fit_name.value, fitted[key]) for fit_name, key in summary.keys.items() if fit_name.setting
    )
    return replace(fitted[summary.keys[FitName("")]], variants=variants)


def _models(
    inputs: Inputs,
    built: Built,
    written: Mapping[str, Mapping[str, str]],
    summary: TaskSummary,
    fitted: Mapping[str, Any],
) -> list[ModelResult]:
    variants: dict[str, list[Variant]] = {name: [] for name in built.models}
    for fit_name, key in summary.keys.items():
        if fit_name.setting:
            estimate = (fitted[key].reweighted or {}).get((fit_name.setting, fit_name.value), fitted[key].estimate)
            variants[fit_name.model].append(Variant(fit_name.setting, fit_name.value, estimate))
    results = []
    for name in built.models:
        fit = fitted[summary.keys[FitName(name)]]
        results.append(
            ModelResult(
                name=name,
                prior_probability=built.prior_probabilities[name],
                estimate=fit.estimate,
                tables=fit.tables,
                variants=tuple(variants[name]),
                description=inputs.study.models[name].description,
                text=built.texts[name],
                formula=built.formulas.get(name),
                definitions=written[name],
                batches=summary.batches,
            )
        )
    return results
