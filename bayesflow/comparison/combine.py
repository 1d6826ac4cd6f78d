"""From each model's records to the study's tables. None of the study's models is evaluated here."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import fsum, hypot, isfinite
from typing import TYPE_CHECKING, Any

from bayesflow.arrays import Array
from bayesflow.comparison.averaging import EXPECTED, PREDICTED, with_given_rows
from bayesflow.comparison.bayes_factors import bayes_factors_table
from bayesflow.comparison.groups import failed_group, fitted_group
from bayesflow.comparison.inclusion import hypotheses_table
from bayesflow.comparison.labels import SCALES
from bayesflow.comparison.model_set import SpaceResult, compare_lists, compare_space
from bayesflow.comparison.population import with_population
from bayesflow.comparison.probabilities import ModelProbabilities, models_table
from bayesflow.comparison.records import ModelResult, Stack, StudyFacts, repeated
from bayesflow.comparison.results import Comparison
from bayesflow.comparison.verdict import Verdict, reach_verdict
from bayesflow.comparison.warnings import StudyWarning, group_warnings, warnings_of
from bayesflow.comparison.widths import Width
from bayesflow.posterior.records import Columns, length

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1  # of study.json

# The order of each table's columns. Those of format 1 keep their places, so that any others come after them.
_SUMMARY = "mean sd lower median upper"
_PROBABILITIES = "prior_probability posterior_probability posterior_probability_se"
_FIRST_COLUMNS = {
    "models": "model prior_probability log_evidence log_evidence_se posterior_probability posterior_probability_se "
    "method status message reliable up_to_constant group",
    "bayes_factors": "model against log_bf log_bf_se log10_bf two_ln_bf log_posterior_odds favours jeffreys "
    "kass_raftery borderline reliable group",
    "parameters": "model parameter prior_mean prior_sd mean sd mode lower median upper reliable group",
    "values": "model parameter value prior_probability probability reliable group",
    "averaged": f"parameter {_SUMMARY} reliable group",
    "predictions": f"model row outcome prior_mean prior_sd {_SUMMARY} reliable group",
    "sequential": "step model log_evidence log_predictive posterior_probability log_evidence_se log_predictive_se "
    "posterior_probability_se status reliable group",
    "sequential_parameters": "step model parameter mean sd reliable group",
    "checks": "model outcome statistic observed prior_p posterior_p reliable group",
    "sensitivity": "setting value model log_evidence log_evidence_se posterior_probability posterior_probability_se "
    "status reliable group",
    "inclusion": f"term {_PROBABILITIES} log_bf log_bf_se mean sd reliable group",
    "sizes": f"size {_PROBABILITIES} reliable group",
    "groups": "group best probability probability_se runner_up log_bf log_bf_se jeffreys kass_raftery borderline "
    "reliable log_evidence",
}


def combine(
    facts: StudyFacts,
    groups: Mapping[str | None, Sequence[ModelResult] | SpaceResult],
    failed: Mapping[str, str] | None = None,
    new_row_numbers: Mapping[str | None, Sequence[int]] | None = None,
    widths: Mapping[str | None, Sequence[Width] | None] | None = None,
    lines: Mapping[str | None, Array] | None = None,
) -> Comparison:
    """`groups` has each group's models or space; for a study without `by`, its own under None.

    `new_row_numbers` has, for a group, the numbers of its rows to predict among all those of the study,
    `widths` what became of its priors, and `lines` the line in the data file of each row that it used.
    """
    scales = SCALES[facts.labels]
    stacks: dict[str, Stack] = defaultdict(Stack)
    draws: dict[str, Stack] = defaultdict(Stack)
    warnings: dict[str | None, list[StudyWarning]] = {}
    by_group, verdicts = [], {}
    named: dict[str, ModelResult] = {}
    steps: dict[str, tuple[str, ...]] = {}
    unreliable: set[str] = set()
    log_likelihood: dict[str, dict[str | None, Columns]] = {}
    space: SpaceResult | None = None
    lists = compare_lists([own for own in groups.values() if not isinstance(own, SpaceResult)])
    for group, own in groups.items():
        models = compare_space(own, scales) if isinstance(own, SpaceResult) else next(lists)
        models = replace(models, widths=(widths or {}).get(group))
        results, probabilities, space = models.results, models.probabilities, space or models.space
        verdicts[group] = verdict = reach_verdict(models, scales, facts.reference)
        stacks["models"].add(_in_group(models_table(results, probabilities, facts.up_to_constant), group))
        stacks["bayes_factors"].add(_in_group(bayes_factors_table(results, scales), group))
        if group is not None:
            stacks["groups"].add(fitted_group(group, results, probabilities, verdict, scales, facts.reference))
        for stem, columns in (*models.tables, ("inclusion", hypotheses_table(results, facts.hypotheses))):
            if length(columns):
                numbers = (new_row_numbers or {}).get(group) if stem in PREDICTED else None
                numbered = _renumbered(columns, numbers) if numbers else columns
                stacks[stem].add(_in_group(with_given_rows(stem, numbered, facts.new_rows), group))
        for result in results:
            steps[result.estimate.method] = result.estimate.steps
            named.setdefault(result.name, result)
            if result.tables and result.tables.draws:
                draws[result.name].add(_in_group(result.tables.draws, group))
                if result.tables.log_likelihood:
                    log_likelihood.setdefault(result.name, {})[group] = result.tables.log_likelihood
                if not result.estimate.reliable:
                    unreliable.add(result.name)
        warnings[group] = list(group_warnings(results, verdict, models.space, (lines or {}).get(group), facts.file_of))
        by_group.append(probabilities)
    for name, message in (failed or {}).items():
        stacks["groups"].add(failed_group(name, message))
    comparison = Comparison(
        facts=facts,
        tables={stem: _frame_of_table(stem, stack) for stem, stack in stacks.items()},
        draws={name: _frame_of_draws(stack, name not in unreliable) for name, stack in draws.items()},
        record=_record(facts, named, by_group, verdicts, failed or {}) | _record_of_space(space, None not in groups),
        results=named,
        verdict=verdicts.get(None),
        warnings=warnings_of(facts, warnings, failed or {}),
        failed=failed or {},
        space=space,
        steps=steps,
        log_likelihood=log_likelihood,
    )
    return with_population(comparison) if facts.frequencies_prior else comparison


def _frame_of_table(stem: str, stack: Stack) -> "pd.DataFrame":
    frame = stack.frame()
    first = _FIRST_COLUMNS.get(stem, "").split()
    places = {name: place for place, name in enumerate(first)} | dict.fromkeys(EXPECTED, len(first) + 1)
    return frame[sorted(frame.columns, key=lambda name: places.get(name, len(first)))]


def _frame_of_draws(stack: Stack, reliable: bool) -> "pd.DataFrame":
    frame = stack.frame()
    frame.attrs["reliable"] = reliable  # not a column, which would pass for a parameter; Parquet keeps it
    return frame


def _in_group(columns: Columns, group: str | None) -> Columns:
    return columns if group is None else columns | repeated(columns, group=group)


def _renumbered(predictions: Columns, numbers: Sequence[int]) -> Columns:
    """A stored fit counts only its own rows to predict, so that it stays valid when other groups' come and go."""
    return predictions | {"row": [numbers[row - 1] for row in predictions["row"]]}


def _record(
    facts: StudyFacts,
    results: Mapping[str, ModelResult],
    by_group: Sequence[ModelProbabilities],
    verdicts: Mapping[str | None, Verdict],
    failed: Mapping[str, str],
) -> dict[str, Any]:
    """Groups are separate studies, so the evidence of them all is the product of theirs."""
    grouped = None not in verdicts
    record = {
        "format": FORMAT,
        "name": facts.name,
        "rows_used": facts.rows_used,
        "rows_dropped": facts.rows_dropped,
        "missing": dict(facts.dropped),
        "log_evidence": _number(fsum(probabilities.log_evidence for probabilities in by_group)),
        "log_evidence_se": _number(hypot(*(probabilities.log_evidence_se for probabilities in by_group))),
        "up_to_constant": facts.up_to_constant,
        "reliable": all(verdict.reliable for verdict in verdicts.values()),
        "models": {name: _record_of_model(result, grouped) for name, result in results.items()},
        "data": facts.data_name,
        "data_digest": facts.data_digest,
        "seed": facts.seed,
        "tolerance": facts.tolerance,
        "labels": facts.labels,
        "versions": dict(facts.versions),
        "data_notes": list(facts.data_notes),
        "reference": facts.reference or None,
    }
    if facts.tables:
        keys = ("data", "data_digest", "rows_used", "rows_dropped")
        record["tables"] = {own.name: dict(zip(keys, own[1:5], strict=True)) for own in facts.tables}
    if grouped:
        return record | {"groups": len(verdicts), "failed": dict(failed)}
    written = [width for width in verdicts[None].widths if width.texts]
    return record | {"widths": {w.name: dict(zip(("given", "half", "twice"), w.texts, strict=True)) for w in written}}


def _record_of_model(result: ModelResult, grouped: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"resolved": result.text, "prior_probability": result.prior_probability}
    if grouped:
        return record
    diagnostics = {name: _number(value) for name, value in result.estimate.diagnostics.items()}
    return record | {"method": result.estimate.method, "status": result.estimate.status, "diagnostics": diagnostics}


def _record_of_space(space: SpaceResult | None, grouped: bool) -> dict[str, Any]:
    if space is None:
        return {}
    own = {"method": space.method, "status": space.status, "diagnostics": dict(space.diagnostics)}
    return {"space": {"resolved": space.text, "count": space.count, **({} if grouped else own)}}


def _number(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(value) if isfinite(value) else None
