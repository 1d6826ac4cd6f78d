"""The models set against each other by cross-validation: loo.csv and loo_rows.csv."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesflow.arrays import Array
from bayesflow.comparison.records import ModelResult, repeated
from bayesflow.comparison.stacking import stacking_weights
from bayesflow.inference.loo.estimate import METHODS
from bayesflow.posterior.records import Columns, from_rows

COLUMNS = (
    *("model", "elpd", "elpd_se", "p_loo", "elpd_difference", "elpd_difference_se", "stacking_weight", "refits"),
    *("status", "elpd_error", "predicted", "reliable"),
)


def loo_tables(results: Sequence[ModelResult]) -> Iterator[tuple[str, Columns]]:
    """The sums are over the folds that every model predicts, but for a model that predicts none."""
    if not (found := [result.tables.loo for result in results if result.tables and result.tables.loo]):
        return
    folds = found[0].folds
    elpd, fitted = (np.column_stack([getattr(own, name) for own in found]) for name in ("elpd", "fitted"))
    able = np.isfinite(elpd).any(axis=0)
    shared = np.isfinite(elpd[:, able]).all(axis=1)
    times, terms = folds.times[shared], elpd[shared]
    totals, weights, differences = times @ terms, np.zeros(len(found)), terms
    if able.any() and shared.any():
        differences = terms - terms[:, [np.nanargmax(totals)]]
        weights[able] = stacking_weights(terms[:, able], times)
    figures = [totals, _se_of_sums(terms, times), times @ fitted[shared] - totals, times @ differences]
    figures = np.column_stack([*figures, _se_of_sums(differences, times), weights]) * (1 if shared.any() else np.nan)
    reliable = all(own.status != "unreliable" for own in found)
    rows = [
        (result.name, *numbers.tolist(), own.refits, own.status, own.error, int(times.sum()), reliable)
        for result, own, numbers in zip(results, found, figures, strict=True)
    ]
    yield "loo", from_rows(COLUMNS, [rows[place] for place in np.argsort(-totals, kind="stable")])
    for result, own in zip(results, found, strict=True):
        columns = {"row": folds.labels, "elpd": own.elpd, "pareto_k": own.pareto_k}
        columns |= {"method": np.array(METHODS, dtype=object)[own.methods], "frequency": folds.times.astype(np.int64)}
        columns |= {} if folds.tables is None else {"table": folds.tables}
        yield (
            "loo_rows",
            repeated(columns, model=result.name) | columns | repeated(columns, reliable=own.status != "unreliable"),
        )


def _se_of_sums(terms: Array, times: Array) -> Array:
    """From the spread of the (folds, models) terms, as if the folds were a sample."""
    count = times.sum()
    if count < 2:
        return np.full(terms.shape[1], np.nan)
    return np.asarray(np.sqrt(times @ (terms - times @ terms / count) ** 2 * count / (count - 1)))
