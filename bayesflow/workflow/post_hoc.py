"""Add the post hoc tests to a study's results. They are too quick to be worth storing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isnan

from bayesflow.comparison.post_hoc import post_hoc_table, repeated_rows, undefined_pairs
from bayesflow.comparison.records import Stack, repeated
from bayesflow.comparison.results import Comparison
from bayesflow.compile.post_hoc import Pair, models_of
from bayesflow.inference import Settings, fit_model
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.posterior.records import Estimate
from bayesflow.spec import Study


def with_post_hoc(comparison: Comparison, study: Study, pairs: Mapping[str | None, Sequence[Pair]]) -> Comparison:
    """`pairs` has each group's or, without `by`, the study's under None."""
    every = [pair for own in pairs.values() for pair in own]
    if not every:
        return comparison
    statistics = [pair.statistic for pair in every if not isnan(pair.statistic.t)]
    models = [model for statistic in statistics for model in models_of(statistic, study.at("post_hoc"))]
    settings, stack = Settings(study.seed, study.tolerance, study.effort), Stack()
    fits = (fit or fit_model(model, settings, 0) for model, fit in zip(models, fit_together(models), strict=True))
    for group, own in pairs.items():
        estimates = [() if isnan(pair.statistic.t) else [Estimate.of(next(fits)) for _ in range(2)] for pair in own]
        columns = post_hoc_table(own, estimates)
        stack.add(columns if group is None else columns | repeated(columns, group=group))
    table = stack.frame()
    warnings = (*comparison.warnings, *repeated_rows(every), *undefined_pairs(table))
    return replace(comparison, tables={**comparison.tables, "post_hoc": table}, warnings=warnings)
