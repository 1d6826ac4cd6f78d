"""Bridge sampling: the total weight Z of a space that is too large to sum.

With w a model's weight and q a proposal that sums to 1, Z solves E_q[w / (w + Z q)] = E_posterior[Z q / (w + Z q)].
The first mean is over draws of the proposal and the second over the chains' visits. A mode that no chain visited is
missed. See Meng and Wong (1996), Simulating ratios of normalizing constants via a simple identity.
"""

import numpy as np
from scipy.special import log_expit

from bayesflow.selection.gibbs import ChainSums, Sweep
from bayesflow.selection.linear import log_sum
from bayesflow.selection.proposal import ModelProposal


def estimate_total(sweep: Sweep, sums: ChainSums, rng: np.random.Generator) -> tuple[float, float]:
    """The log of the total weight of the models that the chains range over, and its standard error.

    The proposal is fitted to a quarter of the chains, and the others give the estimate.
    """
    models, log_weights, importances = (
        np.stack(part, axis=1) for part in (sums.models, sums.log_weights, sums.importances)
    )
    pilot, terms = len(models) // 4, models.shape[2]
    proposal = ModelProposal(sweep.model_space, models[:pilot].reshape(-1, terms), importances[:pilot].ravel())
    importances = importances[pilot:] / importances[pilot:].sum()
    visited = log_weights[pilot:] - proposal.log_mass(models[pilot:].reshape(-1, terms)).reshape(importances.shape)
    draws = proposal.draw(max(importances.size // 3, 500), rng)
    drawn = sweep.log_weights_of(draws) - proposal.log_mass(draws)
    with np.errstate(divide="ignore"):
        log_importances = np.log(importances)
    log_total = float(np.median(drawn))
    for _ in range(200):
        from_proposal, from_chains = (
            log_expit(drawn - log_total) - np.log(len(drawn)),
            log_expit(log_total - visited) + log_importances,
        )
        change = log_sum(from_proposal) - log_sum(from_chains)
        log_total += change if abs(change) < 5 else change / 2  # without overlap, whole steps swing back and forth
        if abs(change) < 1e-7:
            break
    by_chain = np.exp(from_chains - log_sum(from_chains)).sum(axis=1) - importances.sum(axis=1)
    variance = len(drawn) * np.exp(from_proposal - log_sum(from_proposal)).var() + len(importances) * by_chain.var(
        ddof=1
    )
    return log_total, float(np.sqrt(variance + change**2))
