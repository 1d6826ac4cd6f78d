"""The answer to a one-line test: its alternative against its null, each of which may be several models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesflow.comparison.probabilities import all_reliable, log_odds
from bayesflow.comparison.records import ModelResult
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.posterior.marginals import Marginal, mix


class OneLineEvidence(NamedTuple):
    """For the alternative over the null."""

    log_bf: float
    se: float
    reliable: bool


@dataclass(frozen=True)
class OneLineResult:
    evidence: OneLineEvidence
    by_width: dict[float, OneLineEvidence]  # at each width of the prior that was tried, the narrowest first
    alternative: dict[str, Marginal]  # the posteriors of the effect and the difference, if there are such
    null: dict[str, Marginal]  # the same within a null interval


def result_of_test(test: OneLineFacts, results: Sequence[ModelResult]) -> OneLineResult:
    by_width = {test.width_value: _evidence(test, results)}
    for variants in zip(*(result.variants for result in results), strict=True):
        if variants[0].setting == test.width:
            changed = [replace(result, estimate=own.estimate) for result, own in zip(results, variants, strict=True)]
            by_width[variants[0].value] = _evidence(test, changed)
    alternative = _posteriors([result for result in results if result.name in test.alternatives])
    null = _posteriors([result for result in results if result.name not in test.alternatives and test.null_interval])
    return OneLineResult(_evidence(test, results), dict(sorted(by_width.items())), alternative, null)


def _evidence(test: OneLineFacts, results: Sequence[ModelResult]) -> OneLineEvidence:
    """The two sides have as many models, all equally probable, so their odds are the Bayes factor."""
    holds = np.array([[result.name in test.alternatives] for result in results])
    log_bf, se = log_odds(holds, *np.transpose([(own.estimate.log_evidence, own.estimate.se) for own in results]))
    return OneLineEvidence(float(log_bf[0]), float(se[0]), all_reliable(results))


def _posteriors(results: Sequence[ModelResult]) -> dict[str, Marginal]:
    marginals = [result.tables.marginals for result in results if result.tables]
    names = [name for name in ("effect", "difference") if marginals and all(name in own for own in marginals)]
    weights = softmax([result.estimate.log_evidence for result in results]).tolist() if names else []
    return {name: mix([own[name] for own in marginals], weights) for name in names}
