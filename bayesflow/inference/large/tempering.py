"""The evidence of any model with continuous parameters, by annealing from a normal density on each of its modes.

`exploration` finds the modes with Hamiltonian chains that start from the prior. Those that may matter are weighed here,
each with a normal density and a schedule of its own, and `bridge` then samples them together. Where the chains give
reason to think that a mode has been missed, the fit is unreliable.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.inference.concavity import Concavity, classify
from bayesflow.inference.fit import ANNEALED_SAMPLING, Integral
from bayesflow.inference.importance import REPLICATES
from bayesflow.inference.integration import LEAST_FALL_NATS
from bayesflow.inference.large.annealing import (
    fewest_chains,
    tune,
)
from bayesflow.inference.large.bridge import UNREACHED, BridgeSample, Weighed
from bayesflow.inference.large.differentiable import Differentiable
from bayesflow.inference.large.exploration import Mode, Run, diagonal, fitted, from_prior, settled, tempered
from bayesflow.inference.large.packing import Packed
from bayesflow.inference.large.work import FLOP, Work
from bayesflow.inference.weights import log_sum_exp, normalised
from bayesflow.model.evaluate import take

CHAINS, STAGES = 64, 48  # of the search; half as many of each where the graph proves enough of the posterior's shape
MOST_MODES = 6
MOST_ATTEMPTS, LONGER = 3, 3  # a path that fails its check is made so many times as long
STRAY = 30.0  # nats below its mode, at which a chain that is stuck is left behind
HOPELESS = 1.0  # an error that says more of the posterior's shape than of the work that was spent
MANY_MODES = "the posterior has more separate modes than can be followed, as when it has a symmetry"
RARE_MODE = "a mode that holds much of the posterior was found only once, so others may have been missed"
IMPROPER = "the posterior does not fall away where parameters with improper priors grow, so it may be improper"
IMPROPER_ADVICE = "Give them proper priors."
MODES_ADVICE = "If signs, labels or rotations leave the likelihood as it is, fix them. Otherwise narrow the priors."


def by_tempering(packed: Packed, tolerance: float, work: Work, rng: np.random.Generator) -> Integral:
    density = Differentiable(packed.model, work)
    share = 1 if classify(packed.original, bounds_suffice=True)[0] is Concavity.UNKNOWN else 2
    if not (values := from_prior(density, CHAINS // share, rng)):
        warning = "no values were found that make the data possible"
        return Integral(-np.inf, np.inf, ANNEALED_SAMPLING, None, warning, exact=False)
    affordable = work.allowed / 4 / (CHAINS * 15 * density.cost)
    stages = int(np.clip(affordable, 12, STAGES * work.effort**0.5 / share))
    found_by, warning = _weighed_modes(*settled(tempered(density, values, stages, rng), rng), tolerance, rng)
    modes = sorted(found_by, key=lambda own: -own.schedule.log_mean)
    shares = normalised(np.array([own.schedule.log_mean for own in modes]))
    if any(found_by[own] == 1 and own_share > tolerance for own, own_share in zip(modes, shares, strict=True)):
        warning = warning or RARE_MODE
    if _may_be_improper(modes[0].mode):
        rough = modes[0].schedule.log_mean
        return Integral(rough, np.inf, ANNEALED_SAMPLING, None, IMPROPER, exact=False, advice=IMPROPER_ADVICE)
    for attempts_left in reversed(range(MOST_ATTEMPTS)):
        sample, schedule = BridgeSample(packed, modes, rng), modes[0].schedule
        sample.grow(fewest_chains(schedule.cost(_cost(modes[0].mode)), work) // 2, np.inf if warning else tolerance)
        if warning or sample.agrees:
            break
        if not attempts_left or work.spare < LONGER * sample.spent:
            warning = UNREACHED
            break
        modes = [replace(own, schedule=own.schedule.lengthened(LONGER)) for own in modes]
    found = sample.integral(ANNEALED_SAMPLING, tolerance, schedule)
    found = replace(found, diagnostics={**found.diagnostics, "modes": len(modes)}, multimodal=share == 1)
    if warning or not found.se < HOPELESS:
        return replace(found, warning=warning or found.warning, advice=MODES_ADVICE)
    return found


def _may_be_improper(mode: Mode) -> bool:
    """Whether the density stops falling far along any coordinate with an improper prior, or all of them together."""
    axes = np.r_[(slice(0), *mode.density.improper)].astype(int)
    if not len(axes):
        return False
    directions = np.zeros((len(axes) + 1, len(mode.centre)))
    directions[np.arange(len(axes)), axes] = np.maximum(np.linalg.norm(mode.basis[axes], axis=1), 1.0)
    directions[-1, axes] = mode.centre[axes] * (np.abs(mode.centre[axes]).max() > 1)
    directions = directions[directions.any(axis=1)]
    near, far = (
        np.add(*mode.density(mode.centre + distance * np.vstack([directions, -directions]), with_gradient=False)[:2])
        for distance in (50.0, 100.0)
    )
    return bool((far > near - LEAST_FALL_NATS).any())


def _weighed_modes(first: Mode, run: Run, tolerance: float, rng: np.random.Generator) -> tuple[dict[Weighed, int], str]:
    """All that may hold a share that matters, with how many chains found each; and a warning if there are more."""
    groups, work = run.groups(), first.density.work
    if len(groups) == 1:
        return {_weighed(first, tolerance, rng): len(first.chains)}, ""
    modes: dict[Weighed, int] = {}
    values, fits = first.values(first.chains), 0
    for chains in sorted(groups, key=lambda own: -run.most_log_mass(own) - np.log(len(own))):
        least = log_sum_exp(np.array([-np.inf, *(own.schedule.log_mean for own in modes)])) + np.log(tolerance / 100)
        if run.most_log_mass(chains) < least:
            continue
        if not (known := _holding(modes, take(values, chains))):
            if len(modes) == MOST_MODES or fits == 2 * MOST_MODES or (modes and work.spare < work.allowed / 3):
                return modes, MANY_MODES
            mode, fits = _alone(first, chains, rng), fits + 1
            known = _holding(modes, mode.values(mode.chains)) or _weighed(mode, tolerance, rng)
        if known in modes or not modes or known.schedule.log_mean + 2 * known.schedule.variance**0.5 > least:
            modes[known] = modes.get(known, 0) + len(chains)
    return modes, ""


def _alone(first: Mode, chains: Array, rng: np.random.Generator) -> Mode:
    """The normal density of these chains' mode. The first one suits it already if they are most of the chains."""
    if 2 * len(chains) > len(first.chains):
        mode, run = fitted(replace(first, chains=first.chains[chains]), rng, fewest_rounds=1)
    else:
        copies = first.points(first.chains[np.resize(chains, len(first.chains) // 2)])
        mode, run = settled(diagonal(first.density, copies, first.step / 2, rng), rng)
    groups = run.groups()
    masses = np.array([run.most_log_mass(own) for own in groups])
    kept = np.concatenate([own for own, mass in zip(groups, masses, strict=True) if not mass < masses.max() - STRAY])
    return replace(mode, chains=mode.chains[kept]) if len(kept) >= len(mode.chains) / 2 else mode


def _holding(modes: Iterable[Weighed], values: Values) -> Weighed | None:
    """The mode that most of these draws are in, if any."""
    for own in modes:
        z = own.whitened(values)
        usual = np.quantile(np.square(own.mode.chains).sum(axis=1), 0.9)
        if np.median(np.square(z).sum(axis=1)) < 1.2 * usual + 10 and np.abs(np.median(z, axis=0)).max() < 4.5:
            return own
    return None


def _weighed(mode: Mode, tolerance: float, rng: np.random.Generator) -> Weighed:
    most_gradients = mode.density.work.spare / 3 / (4 * REPLICATES * _cost(mode))
    return Weighed(mode, tune([mode.path()], 64, tolerance, most_gradients, rng, mode.step, posterior=mode.chains))


def _cost(mode: Mode) -> float:
    return mode.density.cost + mode.density.overhead / 128 + 2 * FLOP * mode.basis.size
