"""From a `Model` to a `Fit`: its marginal likelihood and its posterior. `fitting` is the place to start reading."""

from bayesflow.inference.cost import fit_seconds
from bayesflow.inference.fit import EXACT, STEP_DESCRIPTIONS, STEP_DETAILS, Draws, Fit, Interim, Settings, Status, Watch
from bayesflow.inference.fitting import check_dimensions, expected_seconds, fit_model, for_reruns
from bayesflow.inference.map import joint_modes
from bayesflow.inference.prior import constrained_part, prior_draws
from bayesflow.inference.sequential import update_sequentially

__all__ = [
    "EXACT",
    "STEP_DESCRIPTIONS",
    "STEP_DETAILS",
    "Draws",
    "Fit",
    "Interim",
    "Settings",
    "Status",
    "Watch",
    "check_dimensions",
    "constrained_part",
    "expected_seconds",
    "fit_model",
    "fit_seconds",
    "for_reruns",
    "joint_modes",
    "prior_draws",
    "update_sequentially",
]
