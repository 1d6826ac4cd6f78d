"""The log likelihood of each row at each saved draw, which other tools' cross-validation starts from."""

import numpy as np

from bayesflow.arrays import Values
from bayesflow.inference.loo.left_out import left_out, log_density
from bayesflow.model.model import Model
from bayesflow.posterior.records import Columns

MOST_ROWS = 5000  # observations; with 4,000 draws their log likelihood takes 160 MB


def pointwise_log_likelihood(model: Model, values: Values) -> Columns:
    """A column for each fold, named after it. One that was observed several times has that many: 7, 7.2, 7.3..."""
    folds = model.folds
    if folds is None or folds.times.sum() > MOST_ROWS:
        return {}
    terms = log_density(left_out(model, np.arange(len(folds))).values(), values, len(folds))
    labels = (
        folds.labels
        if folds.tables is None
        else [f"{t} {row}" for t, row in zip(folds.tables, folds.labels, strict=True)]
    )
    return {
        f"{label}.{copy + 1}" if copy else str(label): own
        for label, times, own in zip(labels, folds.times, np.ascontiguousarray(terms.T), strict=True)
        for copy in range(int(times))
    }
