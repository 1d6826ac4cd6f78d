"""A covariance that is undefined, singular or nearly so: what to tell the user, and how far to trust its factor."""

from collections.abc import Set

import numpy as np

from bayesflow.arrays import Values
from bayesflow.covariance.entries import NEARLY_WHOLE
from bayesflow.covariance.factors import SINGULAR
from bayesflow.covariance.markov import Markov
from bayesflow.covariance.matrix import HUGE, range_of
from bayesflow.distributions.joint import JointNormal
from bayesflow.errors import Location, StudyError
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Outcome

KEEP_PRIORS = "Keep the priors to values at which the model is defined, with lower= and upper= or with constraints"


def fault_of_covariance(
    subject: str, location: Location, joint: JointNormal, evaluate: Evaluator, continuous: Set[str]
) -> tuple[StudyError, bool]:
    """At one draw: the error, and whether floating point alone may be to blame."""
    covariance, draw = joint.covariance.node, evaluate.values
    names = (name for name in sorted(covariance.parameters) if draw[name].ndim == 1 and name[0] != "`")
    where = ", ".join(f"{name} = {draw[name][0]:.4g}" for name in names)

    def error(cause: str, remedy: str) -> StudyError:
        return StudyError.at(location, f"{subject} is undefined{where and ' at '}{where}, where {cause}", remedy)

    for term in covariance.terms:
        named = [(term.kernels[0], "factor", term.weight)]
        named += [(own, role, arg) for own in term.kernels for role, arg in zip(own.roles, own.args, strict=True)]
        for kernel, role, arg in named:
            (low, high), values = range_of(kernel, role), np.ravel(evaluate(arg))
            for value in values[(values < low) | (values > high)][:1]:
                overflow = bool(arg.parameters & continuous) and not 1 / HUGE < abs(value) < HUGE
                return error(f"the {role} of {kernel.name} is {value:.4g}", KEEP_PRIORS), overflow
    blocks = evaluate(covariance).structure.blocks
    for kernel in covariance.kernels:
        if kernel.name == "ar1" and np.min(evaluate(kernel.args[1])) < 0:
            times = np.ravel(evaluate(kernel.args[0]))
            steps = times - times[np.unique(blocks, return_index=True)[1][blocks]]
            if (np.abs(steps - np.round(steps)) > NEARLY_WHOLE).any():
                remedy = "Keep the prior of rho above 0, or count time in whole steps"
                return error("ar1 has a negative rho and times that are not whole steps apart", remedy), False
    remedy = "Give the distribution an sd above 0 as well, for the noise that each row has to itself"
    return error("its covariance is singular: some rows follow exactly from the others", remedy), True


def factoring_error(outcome: Outcome, draws: Values) -> float:
    """What rounding in a dense factor leaves in the log likelihood at these posterior draws.

    A row's variance given all the others is a difference of numbers as large as its whole variance. Where little of it
    is left, the posterior may also run on into draws that were taken as singular, and so as impossible.
    """
    if outcome.plate.dependence == "independent":
        return 0.0
    evaluate = Evaluator(outcome.plate, draws)
    joint = evaluate(outcome.distribution)
    if not isinstance(joint, JointNormal) or isinstance(joint.covariance.structure.solvers[0], Markov):
        return 0.0
    residuals, sds = joint.covariance.leave_one_out(evaluate(outcome.observed) - joint.location)
    ratios = joint.covariance.variance / sds**2
    errors = np.finfo(float).eps * np.linalg.norm(ratios * (1 + (residuals / sds) ** 2), axis=1) / 2
    return float(np.nan_to_num(np.median(errors), nan=1.0) + (ratios.max() > 0.1 / SINGULAR))
