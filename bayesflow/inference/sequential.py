"""Sequential updating: the evidence and the posterior moments after each batch of rows.

Some steps are refitted like any model, and those between two refits come from importance reweighting, as in iterated
batch importance sampling (Chopin 2002, Biometrika 89). Where no reweighting is accurate enough, or cheaper than refits,
a step in the middle is refitted and each half is tried again.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Node
from bayesflow.inference.fit import Fit, Settings
from bayesflow.inference.fitting import fit_model
from bayesflow.inference.reweighting import (
    FEWEST_EFFECTIVE,
    KalmanReweighter,
    Refit,
    Reweighted,
    Reweighter,
    by_rule,
    by_sampling,
    rules,
    sample_size,
)
from bayesflow.model.evaluate import take
from bayesflow.model.model import Model
from bayesflow.model.supports import is_proper

# The most by which the rows may grow between refits. It is less with several modes, or one could come and go unseen.
MOST_GROWTH, MOST_GROWTH_WITH_MODES = 4.0, 1.25
FEW_STEPS = 40  # so many exact fits are better than reweighted draws; moments come to exist within as many rows

Moments = Callable[[Model, Fit], tuple[Array, Array]]


class SequentialFit(NamedTuple):
    """From step 0, before any data. What is undefined is NaN, and its status is empty."""

    log_evidence: Array
    se: Array
    status: list[str]
    mean: Array  # (steps, tracked numbers); step 0 is left blank
    sd: Array
    refitted: Array  # whether each step was fitted on its own


def update_sequentially(
    model: Model, fit: Fit, settings: Settings, draws: int, tracked: Sequence[Node], moments: Moments
) -> SequentialFit:
    """`fit` is that of all the rows, and is the last step.

    Each refit has up to so many `draws`, and `moments` gives its means and sds of the `tracked` numbers.
    """
    steps = model.steps + 1
    blank = np.full((steps, len(tracked)), np.nan)
    found = SequentialFit(
        np.full(steps, np.nan), np.full(steps, np.nan), [""] * steps, blank, blank.copy(), np.zeros(steps, dtype=bool)
    )
    if all(is_proper(parameter.prior) for parameter in model.parameters):
        found.log_evidence[0], found.se[0], found.status[0] = 0.0, 0.0, "exact"
    if model.steps:
        updater = _Updater(model, tracked, found, settings, draws, moments)
        last = updater.record(model.steps, fit)
        if model.steps > 1:
            updater.fill(updater.refit(1), last)
    return found


class _Updater:
    """Fills in `found`. The points of `full` hold every parameter, and those of `reduced` as few as can be."""

    def __init__(
        self,
        model: Model,
        tracked: Sequence[Node],
        found: SequentialFit,
        settings: Settings,
        draws: int,
        moments: Moments,
    ) -> None:
        self.found, self.settings, self.draws, self.moments = found, settings, draws, moments
        self.full = Reweighter(model, tracked)
        self.reduced = KalmanReweighter.of(model, tracked) or self.full
        self.rough = np.array([self.reduced.is_rough(node) for node in tracked], dtype=bool)

    def refit(self, step: int) -> Refit | int:
        """The step's number alone if its posterior is improper."""
        try:
            fit = fit_model(self.full.between(0, step), self.settings, self.draws)
        except StudyError:
            if all(is_proper(parameter.prior) for parameter in self.full.parameters):
                raise
            return step
        self.found.refitted[step] = True
        if fit.draws and not (kept := fit.draws.weights > 0).all():  # nothing need be defined at the others
            draws = replace(fit.draws, values=take(fit.draws.values, kept), weights=fit.draws.weights[kept])
            fit = replace(fit, draws=draws)
        return self.record(step, fit)

    def record(self, step: int, fit: Fit) -> Refit:
        found = self.found
        found.log_evidence[step], found.se[step], found.status[step] = fit.log_evidence, fit.se, fit.status
        found.mean[step], found.sd[step] = self.moments(self.full.between(0, step), fit)
        return Refit(step, fit, found.mean[step], found.sd[step])

    def fill(self, first: Refit | int, last: Refit | int) -> None:
        """The steps between these two."""
        if isinstance(last, int):  # improper here, so improper with fewer rows
            return
        start = first if isinstance(first, int) else first.step
        if last.step - start < 2:
            return
        if isinstance(first, Refit) and (span := self._reweight(first, last)):
            found, between = self.found, slice(start + 1, last.step)
            found.log_evidence[between], found.se[between] = span.log_evidence, span.se
            found.mean[between], found.sd[between] = span.mean, span.sd
            found.status[between] = [span.status] * (last.step - start - 1)
            return
        middle = self.refit(int(np.clip(round(np.sqrt(start * last.step)), start + 1, last.step - 1)))
        self.fill(first, middle)
        self.fill(middle, last)

    def _reweight(self, first: Refit, last: Refit) -> Reweighted | None:
        statuses, ends = {first.fit.status, last.fit.status}, self.full.ends
        if first.fit.log_evidence == -np.inf:  # data that are impossible stay so
            return Reweighted(np.array(-np.inf), np.array(first.fit.se), first.fit.status, first.mean, first.sd)
        growth = MOST_GROWTH_WITH_MODES if first.fit.multimodal or last.fit.multimodal else MOST_GROWTH
        if ends[last.step] > ends[first.step] * growth or not (first.fit.draws and last.fit.draws):
            return None
        if statuses == {"unreliable"}:  # fitting the steps between would cost much, and be no better
            return by_sampling(self.full, first, last)
        same_moments = np.array_equal(np.isnan([first.mean, first.sd]), np.isnan([last.mean, last.sd]))
        if "unreliable" in statuses or (not same_moments and first.step < FEW_STEPS):
            return None
        if statuses == {"exact"}:
            if span := self._exact(first, last):
                return span if last.fit.draws.exhaustive else self._with_rough(span, first, last)
            if len(ends) - 1 <= FEW_STEPS:
                return None
        return self._sampled(first, last)

    def _exact(self, first: Refit, last: Refit) -> Reweighted | None:
        for rule in rules(self.reduced, first, last):
            if not self._pays(self.reduced, len(rule.log_weights), first, last):
                break
            if span := by_rule(self.reduced, first, last, rule):
                return span
        return None

    def _sampled(self, first: Refit, last: Refit) -> Reweighted | None:
        reweighter = self.reduced if self.reduced.parameters else self.full
        if not self._pays(reweighter, sample_size(reweighter, first) + sample_size(reweighter, last), first, last):
            return None
        span = by_sampling(reweighter, first, last)
        if span.status != "ok" or not (span.se <= self.settings.tolerance).all():
            return None
        return span if reweighter is self.full else self._with_rough(span, first, last)

    def _with_rough(self, span: Reweighted, first: Refit, last: Refit) -> Reweighted | None:
        """Conditions and the like take their moments from draws of all the parameters."""
        if not self.rough.any():
            return span
        drawn = by_sampling(self.full, first, last)
        if not drawn.effective_draws >= min(FEWEST_EFFECTIVE, self.draws / 2):
            return None
        return span._replace(
            mean=np.where(self.rough, drawn.mean, span.mean), sd=np.where(self.rough, drawn.sd, span.sd)
        )

    def _pays(self, reweighter: Reweighter, points: int, first: Refit, last: Refit) -> bool:
        """With large batches, a fit of each is cheaper than a pass over every row at every point."""
        rows = reweighter.ends[last.step] - reweighter.ends[first.step]
        return bool(rows * (points * reweighter.cost + 1000) <= (last.step - first.step - 1) * last.fit.cost)
