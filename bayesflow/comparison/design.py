"""Bayes factor design analysis: how often simulated data decide for the model that made them, or for another.

See Schönbrodt and Wagenmakers 2018, Psychonomic Bulletin & Review 25. If the data come from the models' own priors,
the mean posterior probability of each model must be its prior probability, which tests the whole computation (Schad
et al. 2023, Psychological Methods 28). It cannot show that the models are true of anything.
"""

from collections.abc import Iterator, Mapping
from math import log
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesflow.arrays import Array
from bayesflow.comparison.labels import ROUNDING
from bayesflow.posterior.records import Columns, from_rows
from bayesflow.words import counted, listed, quoted

ENOUGH = 0.8  # the chance of a decision at which a size is named
SHARES = ("decided", "misleading", "undecided")
MOST_ERRORS = 4  # by which a mean posterior probability may miss the prior one


class Simulated(NamedTuple):
    """The fits to some data sets from one model at one size."""

    log_evidence: Array  # (data sets, models); NaN where a fit failed
    se: Array
    reliable: Array  # of each data set: whether all its fits are
    message: str = ""  # why the first that is not was not


def design_table(simulated: Mapping[tuple[str, int], Simulated], models: list[str], threshold: float) -> Columns:
    """A data set with an unreliable fit gets no verdict, as in a real study, and so is undecided."""
    rows = []
    for (truth, size), own in simulated.items():
        second, first = np.sort(own.log_evidence, axis=1)[:, -2:].T
        with np.errstate(invalid="ignore"):
            clear = own.reliable & (first - second >= log(threshold) - ROUNDING)
        right = own.log_evidence[:, models.index(truth)] == first
        count, figures = len(clear), []
        for cases in (clear & right, clear & ~right, ~clear):
            smoothed = (cases.sum() + 0.5) / (count + 1)  # so that what never happened is not said to be impossible
            figures += [cases.mean(), np.sqrt(smoothed * (1 - smoothed) / count)]
        rows.append((truth, size, count, *figures, int((~own.reliable).sum())))
    shares = [f"{share}{ending}" for share in SHARES for ending in ("", "_se")]
    return from_rows(("truth", "rows", "simulations", *shares, "unreliable"), rows)


def calibration_table(largest: Mapping[str, Simulated], priors: Mapping[str, float]) -> Columns:
    """Where a fit gave no figure at all, the models keep their prior probabilities."""
    prior = np.array(list(priors.values()))
    mean, variance = np.zeros((2, len(prior)))
    for weight, own in zip(prior, (largest[name] for name in priors), strict=True):
        with np.errstate(invalid="ignore"):
            after = softmax(own.log_evidence + np.log(prior), axis=1)
        after = np.where(np.isnan(after).any(axis=1, keepdims=True), prior, after)
        mean, variance = (
            mean + weight * after.mean(axis=0),
            variance + weight**2 * after.var(axis=0, ddof=1) / len(after),
        )
    # A rare data set that misleads may not have come up, and the spread of the others does not show that.
    allowed = MOST_ERRORS * (np.sqrt(variance) + 1 / len(after))
    return {
        "model": list(priors),
        "prior_probability": prior,
        "mean_posterior_probability": mean,
        "mean_posterior_probability_se": np.sqrt(variance),
        "calibrated": np.abs(mean - prior) <= allowed,
    }


def design_warnings(simulated: Mapping[tuple[str, int], Simulated], calibration: Columns) -> Iterator[str]:
    if calibration and not all(calibration["calibrated"]):
        names = ("model", "prior_probability", "mean_posterior_probability", "calibrated")
        misses = [
            f"{quoted(model)} has {after:.3f} against {before:.3f}"
            for model, before, after, calibrated in zip(*(calibration[name] for name in names), strict=True)
            if not calibrated
        ]
        yield (
            "The calibration failed, so do not trust the evidences of these models. Over data from their own priors, "
            f"a model’s mean posterior probability must be its prior one, but {listed(misses)}. Raise effort; if that "
            "does not mend it, please report it with the study."
        )
    if doubtful := sum(int((~own.reliable).sum()) for own in simulated.values()):
        total = counted(sum(len(own.reliable) for own in simulated.values()), "simulated data set")
        cause = next((own.message for own in simulated.values() if own.message), "")
        yield f"Of {total}, {doubtful:,} had an unreliable fit, and count as undecided. In the first: {cause}"
