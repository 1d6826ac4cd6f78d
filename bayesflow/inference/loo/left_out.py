"""The rows of some folds, and the model without them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.nodes import Column
from bayesflow.inference.marginalise.base import Segments, column
from bayesflow.model.density import count_draws, log_likelihood, log_likelihood_by_row
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.folds import NEVER, Folds
from bayesflow.model.model import Model, Outcome

COUNT = "`count left"  # a backtick is in no name that a study can use


@dataclass(frozen=True)
class LeftOut:
    """The observations of one outcome that some folds hold. Dependent rows stay together on their plate."""

    outcome: Outcome  # whose count is what is left out of each row
    rows: Array  # of its plate, sorted by fold
    folds: Segments  # of those rows, by the fold's place among the folds that were asked for

    def log_density(self, values: Values) -> Array:
        """(draws, folds), given all the parameters and the other rows."""
        outcome, draws = self.outcome, count_draws(values)
        joint = family_of(outcome.distribution).joint
        if joint and len(self.rows) > len(self.folds.present):
            return self._by_difference(values)
        found = np.empty((draws, self.folds.levels))
        for part in chunks(draws, outcome.plate.width):
            if joint:
                evaluate = Evaluator(outcome.plate, take(values, part))
                y = evaluate(outcome.observed)
                terms = np.atleast_2d(evaluate(outcome.distribution).leave_one_out(y).log_density(y))
            else:
                terms = log_likelihood_by_row([outcome], take(values, part))
            found[part] = self.folds.sum(terms if outcome.plate.dependence == "independent" else terms[:, self.rows])
        return found

    def _by_difference(self, values: Values) -> Array:
        outcome, found = self.outcome, np.zeros((count_draws(values), self.folds.levels))
        whole = log_likelihood([outcome], values)
        for fold in self.folds.present:
            rest = replace(
                outcome,
                plate=outcome.plate.take(np.delete(np.arange(outcome.plate.size), self.rows[self.folds.codes == fold])),
            )
            found[:, fold] = whole - (log_likelihood([rest], values) if rest.plate.size else 0.0)
        return found


def left_out(model: Model, chosen: Array) -> dict[str, LeftOut]:
    """By outcome, for those that have rows in these folds."""
    folds, found = folds_of(model), {}
    places = np.full(len(folds) + 1, NEVER)
    places[chosen] = np.arange(len(chosen))
    for outcome in model.outcomes:
        own = places[folds.of_rows[outcome.name]]
        rows = np.flatnonzero(own != NEVER)
        rows = rows[np.argsort(own[rows], kind="stable")]
        if not len(rows):
            continue
        segments = Segments(own[rows], len(chosen))
        if outcome.plate.dependence == "independent":
            plate = outcome.plate.take(rows).with_columns({COUNT: _left(outcome, folds)[rows]})
            outcome, rows = replace(outcome, plate=plate, count=Column(COUNT)), np.arange(len(rows))
        found[outcome.name] = LeftOut(outcome, rows, segments)
    return found


def log_density(parts: Iterable[LeftOut], values: Values, folds: int) -> Array:
    """(draws, folds), of several outcomes together."""
    return sum((part.log_density(values) for part in parts), np.zeros((count_draws(values), folds)))


def without(model: Model, chosen: Array) -> Model:
    """It keeps its levels and its summaries of the data, as the rows stay with a lower count."""
    folds, outcomes = folds_of(model), []
    for outcome in model.outcomes:
        out = np.isin(folds.of_rows[outcome.name], chosen)
        if family_of(outcome.distribution).joint:
            outcomes.append(replace(outcome, plate=outcome.plate.take(np.flatnonzero(~out))))
        else:
            counts = column(outcome.plate, outcome.count) - out * _left(outcome, folds)
            outcomes.append(replace(outcome, plate=outcome.plate.with_columns({COUNT: counts}), count=Column(COUNT)))
    return replace(model, outcomes=tuple(outcomes), new_rows=None, folds=None)


def distinct_folds(model: Model) -> tuple[Array, Array]:
    """One of each set of folds that are alike, and each fold's place among those.

    They come out sorted by their values, so that the order of the rows has no effect.
    """
    folds = folds_of(model)
    if folds.column or any(outcome.plate.dependence != "independent" for outcome in model.outcomes):
        return np.arange(len(folds)), np.arange(len(folds))
    keys = np.zeros((len(folds) + 1, len(model.outcomes)), dtype=int)
    for place, outcome in enumerate(model.outcomes):
        used = outcome.plate.used_by(outcome.observed, outcome.distribution)
        cells = np.column_stack([np.zeros(used.size), *used.columns.values(), *used.codes.values()])
        keys[folds.of_rows[outcome.name], place] = np.unique(cells, axis=0, return_inverse=True)[1].ravel() + 1
    _, first, places = np.unique(keys[:-1], axis=0, return_index=True, return_inverse=True)
    return first, places.ravel()


def in_batches(model: Model, chosen: Array, rows: int) -> Iterator[Array]:
    """Places among these folds, in runs of about so many rows."""
    folds = folds_of(model)
    sizes = np.bincount(np.concatenate([*folds.of_rows.values()]) + 1, minlength=len(folds) + 1)[chosen + 1]
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // max(rows, 1))) + 1
    return iter(np.split(np.arange(len(chosen)), cuts) if len(chosen) else ())


def folds_of(model: Model) -> Folds:
    assert model.folds is not None
    return model.folds


def _left(outcome: Outcome, folds: Folds) -> Array:
    """How many of each row's observations go with its fold: one of a row, but all of a level."""
    counts = column(outcome.plate, outcome.count)
    return counts if folds.column else np.minimum(counts, 1.0)
