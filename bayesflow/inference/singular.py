"""A covariance that is nearly singular: how far its factor can be trusted."""

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.covariance.factors import SINGULAR
from bayesflow.covariance.markov import Markov
from bayesflow.covariance.matrix import CovarianceMatrix
from bayesflow.distributions import family_of
from bayesflow.inference.target import Target
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Outcome
from bayesflow.model.supports import placeholders

NEARLY_SINGULAR = 0.1 / SINGULAR  # a row's variance over that which is left given all the others


def singular_warning(target: Target, mode: Array) -> str:
    """Of a posterior that runs on into draws that were taken as singular, and so as impossible.

    A parameter that the mode lacks was integrated out, and can only scale the whole covariance.
    """
    for outcome in (own for own in target.marginalisation.evaluated if family_of(own.distribution).joint):
        matrix = Evaluator(outcome.plate, placeholders(target.model) | target.values(mode))(
            outcome.distribution.args[1]
        )
        if _is_factored(matrix) and (matrix.variance / matrix.leave_one_out(0.0)[1] ** 2).max() > NEARLY_SINGULAR:
            cause = f"the posterior lies where the covariance of {outcome.name} is singular to within rounding"
            return f"{cause}. Give its distribution an sd that cannot come near 0"
    return ""


def factoring_error(outcome: Outcome, draws: Values) -> float:
    """What rounding in a dense factor leaves in the log likelihood at these posterior draws.

    A row's variance given all the others is a difference of numbers as large as its whole variance.
    """
    if not family_of(outcome.distribution).joint:
        return 0.0
    evaluate = Evaluator(outcome.plate, draws)
    joint = evaluate(outcome.distribution)
    if not _is_factored(joint.covariance):
        return 0.0
    residuals, sds = joint.covariance.leave_one_out(evaluate(outcome.observed) - joint.location)
    ratios = joint.covariance.variance / sds**2
    errors = np.finfo(float).eps * np.linalg.norm(ratios * (1 + (residuals / sds) ** 2), axis=1) / 2
    return float(np.nan_to_num(np.median(errors), nan=1.0) + (ratios.max() > NEARLY_SINGULAR))


def _is_factored(matrix: CovarianceMatrix) -> bool:
    return not isinstance(matrix.structure.solvers[0], Markov)
