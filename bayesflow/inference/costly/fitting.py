"""What surrounds the fit of a model with a costly function: its calls are counted, capped, and then closed."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, nan

from bayesflow.errors import StudyError
from bayesflow.inference.fit import FEW_CALLS, Fit, Settings
from bayesflow.inference.map import joint_modes
from bayesflow.model.model import Model
from bayesflow.model.point_calls import CallFailed, Calls, OutOfCalls, running_calls

MODE_CALLS, MODE_SHARE = (
    1000,
    0.1,
)  # what the highest point may take, at most: so many, or this share of the fit's calls
REMEDY = (
    "It must return a number wherever the priors allow, and -inf where the likelihood is 0. "
    "To leave such values out of the prior instead, use lower=, upper= or constraints"
)


def with_calls(model: Model, settings: Settings, fit_it: Callable[[], Fit]) -> Fit:
    """Summaries then find the calls closed, and have only those that were made."""
    assert model.log_likelihood
    calls = running_calls()
    calls = Calls(most=settings.evaluations or inf) if calls is None else calls
    most, calls.closed = calls.most, False
    try:
        with calls.running():
            fit = replace(fit_it(), redraw=None)
            calls.closed, calls.most = False, min(most, len(calls) + max(MODE_CALLS, MODE_SHARE * len(calls)))
            fit = replace(fit, modes=joint_modes(model, fit, settings.seed, quick=True) or {})
    except OutOfCalls:
        fit = Fit(
            nan, nan, "unreliable", (FEW_CALLS,), "The calls ran out before there was an estimate. Raise evaluations."
        )
    except CallFailed as error:
        raise StudyError.at(model.log_likelihood.location, str(error), error.remedy or REMEDY) from error
    finally:
        calls.closed, calls.most = True, most
    return replace(fit, diagnostics={**fit.diagnostics, "evaluations": len(calls)})
