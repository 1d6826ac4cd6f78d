"""A fold's density given the other rows and the drawn parameters, with as many as possible integrated out instead.

The fewer parameters are drawn, the less a fold moves their posterior, and the better importance sampling works. That
matters most for a fold's own effects (Vehtari, Mononen, Tolvanen, Sivula and Winther 2016, JMLR 17).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.nodes import ONE
from bayesflow.inference.loo.left_out import LeftOut, folds_of, left_out, log_density, without
from bayesflow.inference.loo.leverage import Deletion
from bayesflow.inference.marginalise.base import FinderOptions, Marginaliser, outcomes_using
from bayesflow.inference.marginalise.conjugate import Conjugate
from bayesflow.inference.marginalise.gaussian import LinearGaussian
from bayesflow.inference.marginalise.levels import LevelMarginaliser
from bayesflow.inference.marginalise.processes import Processes
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import chunks, take
from bayesflow.model.folds import NEVER
from bayesflow.model.model import Model

LEVEL_ERROR = 0.01  # wanted of the integrals over all levels together
TYPICAL_DRAWS = 8


class Integrated(NamedTuple):
    """A block of parameters that is integrated out."""

    outcomes: frozenset[str]  # all that depend on it
    log_predictive: Callable[[Sequence[LeftOut], Array], Array]  # of their rows in these folds, as (draws, folds)


def log_predictive(model: Model, values: Values, blocks: Sequence[Integrated], chosen: Array) -> Array:
    """(draws, folds)."""
    parts, total = left_out(model, chosen), np.zeros((count_draws(values), len(chosen)))
    for block in blocks:
        if own := [parts.pop(name) for name in list(parts) if name in block.outcomes]:
            total += block.log_predictive(own, chosen)
    return total + log_density(parts.values(), values, len(chosen))


def with_processes_absorbed(model: Model) -> Model:
    """The same evidence, with each Gaussian process that can be made a part of its outcome's covariance."""
    constrained = {name for constraint in model.constraints for name in constraint.condition.parameters}
    free = {own.name for own in model.parameters if family_of(own.prior).joint} - constrained
    once = all(outcome.count == ONE for outcome in model.outcomes)  # or rows would be repeated
    block = Processes.find(model, model.outcomes, free, FinderOptions()) if free and once else None
    if block is None or any(own.log_jacobian for own in block.absorbed):
        return model
    changed, names = (
        {own.outcome.name: own.outcome for own in block.absorbed},
        {own.parameter.name for own in block.absorbed},
    )
    outcomes = tuple(changed.get(own.name, own) for own in model.outcomes)
    return replace(model, parameters=tuple(own for own in model.parameters if own.name not in names), outcomes=outcomes)


def has_closed_form(block: Marginaliser, draws: int) -> bool:
    if any(outcome.plate.dependence != "independent" for outcome in block.outcomes):
        return False
    return isinstance(block, Conjugate) or (isinstance(block, LinearGaussian) and Deletion.affordable(block, draws))


def in_closed_form(block: Marginaliser, values: Values) -> Integrated:
    names = frozenset(outcome.name for outcome in block.outcomes)
    if isinstance(block, LinearGaussian):
        deletion = Deletion(block, values)
        return Integrated(names, lambda parts, chosen: deletion.log_predictive(parts, len(chosen)))
    assert isinstance(block, Conjugate)
    return Integrated(names, partial(_conjugate, block, values))


def _conjugate(block: Conjugate, values: Values, parts: Sequence[LeftOut], chosen: Array) -> Array:
    found, rows = np.empty((count_draws(values), len(chosen))), [(part.outcome, part.folds.codes) for part in parts]
    for own in chunks(len(found), block.width):
        point, log_ratio = block.without_folds(take(values, own), rows, len(chosen))
        found[own] = log_ratio + log_density(parts, point, len(chosen))
    return found


class LevelEffects:
    """The effects of one factor. A fold's density is the ratio of its levels' integrals with and without it.

    Levels are independent, so one pass serves any number of folds that share none.
    """

    @staticmethod
    def find(model: Model, closed: Sequence[Marginaliser], effort: float) -> "LevelEffects | None":
        """Of the factors, the one that has most folds with levels to themselves."""
        taken = {outcome.name for block in closed for outcome in block.outcomes}
        offered = tuple(o for o in model.outcomes if o.name not in taken and o.plate.dependence == "independent")
        reserved = {name for constraint in model.constraints for name in constraint.condition.parameters}
        reserved.update(*(own.distribution.parameters for own in model.outcomes if own not in offered))
        found = []
        for factor in model.factors:
            free = {parameter.name for parameter in model.parameters if parameter.factor == factor} - reserved
            block = LevelMarginaliser.find(model, offered, free, FinderOptions(effort))
            if isinstance(block, LevelMarginaliser):
                found.append(LevelEffects(model, block, factor, effort))
        return max(found, key=lambda own: (own.owners.sum(), own.block.levels.size), default=None)

    def __init__(self, model: Model, block: LevelMarginaliser, factor: str, effort: float) -> None:
        self.model, self.block, self.effort, folds = model, block, effort, folds_of(model)
        pairs = [np.column_stack([folds.of_rows[own.name], own.plate.codes[factor]]) for own in block.outcomes]
        self.folds, self.levels = np.unique(np.vstack(pairs), axis=0).T
        # Whether nothing of the level is left without the fold.
        self.whole = (
            (np.bincount(self.levels)[self.levels] == 1) & (self.folds != NEVER) & (folds.times[self.folds] == 1)
        )
        self.owners = np.isin(np.arange(len(folds)), self.folds[self.whole])

    def passes(self, chosen: Array) -> Iterator[Array]:
        """Sets of these folds, in each of which no two share a level. Those with whole levels alone need none."""
        left = np.intersect1d(chosen, self.folds[~self.whole])
        while len(left):
            pairs, first = np.isin(self.folds, left), np.full(self.block.levels.size, left[-1])
            np.minimum.at(first, self.levels[pairs], self.folds[pairs])
            later = np.unique(self.folds[pairs & (first[self.levels] != self.folds)])
            yield np.setdiff1d(left, later)
            left = later

    def integrated(self, values: Values, chosen: Array) -> Integrated:
        """For these folds, which are sorted."""
        whole, found = self._by_level(self.block, values), np.zeros((len(chosen), count_draws(values)))

        def include(folds: Array, integrals: Array) -> None:
            pairs = np.isin(self.folds, folds)
            np.add.at(found, np.searchsorted(chosen, self.folds[pairs]), integrals.T[self.levels[pairs]])

        include(chosen, whole)
        for folds in self.passes(chosen):
            rest, names = without(self.model, folds), self.block.names
            block = LevelMarginaliser.find(
                rest, outcomes_using(rest.outcomes, names), names, FinderOptions(self.effort)
            )
            assert isinstance(block, LevelMarginaliser)
            include(folds, -self._by_level(block, values))
        outcomes = frozenset(outcome.name for outcome in self.block.outcomes)
        return Integrated(outcomes, lambda _, folds: found[np.searchsorted(chosen, folds)].T)

    def _by_level(self, block: LevelMarginaliser, values: Values) -> Array:
        """NaN if the integrals fail their check."""
        draws, others = count_draws(values), {name: own for name, own in values.items() if name not in block.names}
        typical = take(others, np.linspace(0, draws - 1, TYPICAL_DRAWS).astype(int))
        block, found = block.settle(typical, LEVEL_ERROR), np.full((draws, block.levels.size), np.nan)
        if not block.approximate or block.error(typical) <= 5 * LEVEL_ERROR:
            for part in chunks(draws, block.width) if others else [slice(None)]:
                found[part] = block.by_level(take(others, part))
        return found
