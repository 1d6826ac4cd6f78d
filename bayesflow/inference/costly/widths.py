"""The evidence under other priors, from the draws of one fit: Z' / Z is the posterior mean of p'(θ) / p(θ).

It takes no call of the likelihood. It fails where the new posterior lies beyond the draws, which uneven weights show.
Where the new prior passes the old one's limits the likelihood was never tried. It is taken not to rise there, and all
that it could then add counts as error.
"""

from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.constraint_mass import constraint_mass
from bayesflow.inference.fit import Draws, Fit, Settings
from bayesflow.inference.sobol import BATCHES
from bayesflow.inference.weights import effective_size, log_sum_exp, normalised
from bayesflow.model.density import log_prior
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model

LARGEST_ERROR = 0.1  # that will do to tell whether a verdict holds, unless the tolerance is larger
LEAST_SHARE = 0.02  # of the effective draws, that must be left
EDGE_SDS = 0.25  # the width over which the density at a limit is measured
TOO_FAR = "These priors move the posterior beyond the calls that were made. To fit them, write them as a model."


def differs_only_in_priors(model: Model, other: Model) -> bool:
    same = [(p.name, p.factor) for p in model.parameters] == [(p.name, p.factor) for p in other.parameters]
    return same and replace(other, parameters=model.parameters).digest == model.digest


def reweighted(model: Model, fit: Fit, varied: Model, settings: Settings) -> Fit:
    """`varied` differs from the model of the fit only in its priors."""
    plain = Fit(fit.log_evidence, fit.se, fit.status, fit.steps, fit.message)
    if (draws := fit.draws) is None:
        return plain
    with np.errstate(all="ignore"):
        before = np.log(draws.weights)
        after = np.fmax(before + log_prior(varied, draws.values) - log_prior(model, draws.values), -np.inf)
        shift, weights = float(log_sum_exp(after)), normalised(after)
        moves = np.array([own.sum() for own in np.array_split(weights - draws.weights, BATCHES)])
        errors = [fit.se, 0.0 if draws.exhaustive else np.sqrt(BATCHES) * moves.std(ddof=1)]
        errors.append(np.log1p(_beyond_limits(model, varied, Draws(draws.values, weights))))
        for own, sign in ((model, 1), (varied, -1)):
            rng = np.random.default_rng(settings.seed % 2**64)
            kept = constraint_mass(own, settings.tolerance / 2, settings.effort, rng)
            shift, errors = shift + sign * kept.log_value, [*errors, kept.se]
    found = replace(plain, log_evidence=fit.log_evidence + shift, se=float(np.linalg.norm(errors)))
    spread = draws.exhaustive or effective_size(after) > LEAST_SHARE * effective_size(before)
    if fit.status == "unreliable" or (spread and found.se <= max(LARGEST_ERROR, settings.tolerance)):
        return found
    return replace(found, status="unreliable", message=TOO_FAR)


def _beyond_limits(model: Model, varied: Model, draws: Draws) -> float:
    """The most that the posterior could hold past the old limits, as a share of what it holds within them."""
    total = 0.0
    for old, new in zip(model.parameters, varied.parameters, strict=True):
        evaluate, x = (
            Evaluator(model.plate_of(old), draws.values),
            draws.values[old.name].reshape(len(draws.weights), -1),
        )
        given, other = evaluate(old.prior), evaluate(new.prior)
        if old.prior == new.prior or given.simplex:
            continue
        (low, high), sds = given.bounds(), np.sqrt(draws.weights @ np.square(x - draws.weights @ x))
        band = np.maximum(EDGE_SDS * sds, float(given.discrete))
        for inside, outside, near in (
            (other.log_between(low - given.discrete, low + band), other.log_cdf(low - given.discrete), x <= low + band),
            (other.log_between(high - band, high), other.log_survival(high), x >= high - band),
        ):
            shares: Array = np.where(near & (outside > -np.inf), np.exp(outside - inside), 0.0)
            total += float((draws.weights @ shares).sum())
    return total
