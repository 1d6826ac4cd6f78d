"""The evidence of any model with continuous parameters, by annealing from a normal density on each of its modes.

`exploration` finds the modes from the prior. Each point belongs to the mode in whose sds it is nearest, and a chain
counts only if it ends in the mode that it began in, so no mass is counted twice.

The check is the same path run backwards, from the chains that came from the prior (Grosse, Ghahramani and Adams 2015).
By Crooks's identity their weights must agree with those of the forward chains. They do not if some of the posterior is
out of those chains' reach.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.inference.concavity import Concavity, classify
from bayesflow.inference.fit import ANNEALED_SAMPLING, Integral
from bayesflow.inference.importance import REPLICATES
from bayesflow.inference.integration import LEAST_FALL_NATS
from bayesflow.inference.large.annealing import (
    LEAST_VARIANCE,
    AnnealedSample,
    Schedule,
    anneal,
    fewest_chains,
    starts,
    tune,
)
from bayesflow.inference.large.differentiable import Differentiable
from bayesflow.inference.large.exploration import Mode, Run, diagonal, fitted, from_prior, tempered
from bayesflow.inference.large.packing import Packed
from bayesflow.inference.large.work import FLOP, Work
from bayesflow.inference.weights import log_sum_exp, normalised, select
from bayesflow.model.evaluate import take

CHAINS, STAGES = 64, 48  # of the search; half as many of each where the graph proves enough of the posterior's shape
MOST_MODES = 6
LONGER = 3  # times, that the path is made if it fails its check
MANY_MODES = "the posterior has more separate modes than can be followed, as when it has a symmetry"
RARE_MODE = "a mode that holds much of the posterior was found only once, so others may have been missed"
UNREACHED = "chains that began at the prior ended in parts of the posterior that the sample does not reach"
IMPROPER = "the posterior does not fall away where parameters with improper priors grow, so it may be improper"
IMPROPER_ADVICE = "Give them proper priors."
MODES_ADVICE = "If signs or labels can be exchanged, fix them with constraints. Otherwise narrow the priors."


@dataclass(eq=False)
class Weighed:
    """A mode, with a rough log of its mass, and how many chains found it."""

    mode: Mode
    schedule: Schedule
    log_mass: float
    found_by: int

    def whitened(self, values: Values) -> Array:
        return self.mode.whitened(self.mode.density.locate(values))


def by_tempering(packed: Packed, tolerance: float, work: Work, rng: np.random.Generator) -> Integral:
    density = Differentiable(packed.model, work)
    share = 1 if classify(packed.original, bounds_suffice=True)[0] is Concavity.UNKNOWN else 2
    if not (values := from_prior(density, CHAINS // share, rng)):
        warning = "no values were found that make the data possible"
        return Integral(-np.inf, np.inf, ANNEALED_SAMPLING, None, warning, exact=False)
    affordable = work.allowed / 4 / (CHAINS * 15 * density.cost)
    stages = int(np.clip(affordable, 12, STAGES * work.effort**0.5 / share))
    modes, warning = _weighed_modes(*fitted(tempered(density, values, stages, rng), rng), tolerance, rng)
    shares = normalised(np.array([own.log_mass for own in modes]))
    if any(own.found_by == 1 and share > tolerance for own, share in zip(modes, shares, strict=True)):
        warning = warning or RARE_MODE
    if _may_be_improper(modes[0].mode):
        return Integral(
            modes[0].log_mass, np.inf, ANNEALED_SAMPLING, None, IMPROPER, exact=False, advice=IMPROPER_ADVICE
        )
    if warning:
        return replace(_sampled(packed, modes, np.inf, rng)[0], warning=warning, advice=MODES_ADVICE, multimodal=True)
    while True:
        before = work.spent
        found, forwards = _sampled(packed, modes, tolerance, rng)
        found = replace(found, multimodal=share == 1)
        if found.warning:
            return found
        unreached = sum(_unreached(own, weights, modes, found.log_value, rng) for own, weights in forwards.items())
        if np.hypot(found.se, unreached) <= tolerance:
            return replace(found, se=float(np.hypot(found.se, unreached)))
        if work.spare < LONGER * (work.spent - before) or modes[0].schedule.variance < LEAST_VARIANCE / LONGER**2:
            return replace(found, warning=UNREACHED, advice=MODES_ADVICE)
        for own in modes:
            own.schedule = own.schedule.lengthened(LONGER)


def _may_be_improper(mode: Mode) -> bool:
    """Whether the density stops falling far along any coordinate that has an improper prior, or all of them together."""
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


def _sampled(
    packed: Packed, modes: list[Weighed], tolerance: float, rng: np.random.Generator
) -> tuple[Integral, dict[Weighed, Array]]:
    """Also the log weights of each mode's chains."""
    density, shares = modes[0].mode.density, np.maximum(normalised(np.array([own.log_mass for own in modes])), 0.02)
    work, shares = density.work, shares / shares.sum()
    forwards: list[list[Array]] = [[] for _ in modes]

    def batch(start: int, stop: int) -> tuple[Array, Array]:
        # Each replicate is stratified over the modes by itself, so that they stay independent.
        pairs = stop - start
        chosen = select(shares, ((np.arange(pairs) + rng.random((REPLICATES, 1))) / pairs).ravel()).repeat(2)
        log_weights, draws = np.zeros(len(chosen)), np.zeros((len(chosen), packed.size))
        for index in np.unique(chosen):
            own, rows = modes[index], np.flatnonzero(chosen == index)
            ends, found = anneal(own.mode.path(), own.schedule, starts(len(rows), density.dimensions, rng), rng)
            values = own.mode.values(ends)
            forwards[index].append(np.where(_nearest(modes, values) == index, found, -np.inf))
            log_weights[rows], draws[rows] = forwards[index][-1] - np.log(shares[index]), packed.flattened(values)
        return log_weights.reshape(REPLICATES, -1), draws.reshape(REPLICATES, 2 * pairs, -1)

    sample = AnnealedSample(batch, work, rng, units_at_once=int(np.clip(2**10 // density.dimensions, 2, 16)))
    sample.grow(fewest_chains(modes[0].schedule.cost(_cost(modes[0].mode)), work) // 2, tolerance)
    found = sample.integral(ANNEALED_SAMPLING, tolerance, modes[0].schedule)
    found = replace(found, diagnostics={**found.diagnostics, "modes": len(modes)})
    return found, {own: np.concatenate(weights) for own, weights in zip(modes, forwards, strict=True) if weights}


def _weighed_modes(first: Mode, run: Run, tolerance: float, rng: np.random.Generator) -> tuple[list[Weighed], str]:
    """All that may hold a share of the posterior that matters, the heaviest first; and a warning if there are more."""
    groups, work = run.groups(), first.density.work
    if len(groups) == 1:
        return [_weighed(first, len(first.chains), tolerance, rng)], ""
    modes: list[Weighed] = []
    values, warning, fits = first.values(first.chains), "", 0
    for chains in sorted(groups, key=lambda own: -run.most_log_mass(own) - np.log(len(own))):
        least = log_sum_exp(np.array([-np.inf, *(own.log_mass for own in modes)])) + np.log(tolerance / 100)
        if run.most_log_mass(chains) < least or _joins(modes, take(values, chains), len(chains)):
            continue
        if len(modes) == MOST_MODES or fits == 2 * MOST_MODES or (modes and work.spare < work.allowed / 3):
            warning = MANY_MODES
            break
        mode, fits = _alone(first, chains, rng), fits + 1
        if not _joins(modes, mode.values(mode.chains), len(chains)):
            weighed = _weighed(mode, len(chains), tolerance, rng)
            modes += [weighed] * bool(weighed.log_mass + 2 * weighed.schedule.variance**0.5 > least or not modes)
    return sorted(modes, key=lambda own: -own.log_mass), warning


def _alone(first: Mode, chains: Array, rng: np.random.Generator) -> Mode:
    """The normal density of these chains' mode. The first one suits it already if they are most of the chains."""
    if 2 * len(chains) > len(first.chains):
        return fitted(replace(first, chains=first.chains[chains]), rng, fewest_rounds=1)[0]
    copies = first.points(first.chains[np.resize(chains, len(first.chains) // 2)])
    return fitted(diagonal(first.density, copies, first.step / 2, rng), rng)[0]


def _joins(modes: list[Weighed], values: Values, found_by: int) -> bool:
    """Whether most of these draws are in one of the modes, which then counts the chains that they came from."""
    for own in modes:
        z = own.whitened(values)
        usual = np.quantile(np.square(own.mode.chains).sum(axis=1), 0.9)
        if np.median(np.square(z).sum(axis=1)) < 1.2 * usual + 10 and np.abs(np.median(z, axis=0)).max() < 4.5:
            own.found_by += found_by
            return True
    return False


def _weighed(mode: Mode, found_by: int, tolerance: float, rng: np.random.Generator) -> Weighed:
    path = mode.path()
    schedule = tune(
        [path],
        64,
        tolerance,
        mode.density.work.spare / 3 / (4 * REPLICATES * _cost(mode)),
        rng,
        mode.step,
        posterior=mode.chains,
    )
    return Weighed(mode, schedule, schedule.log_mean, found_by)


def _cost(mode: Mode) -> float:
    return mode.density.cost + mode.density.overhead / 128 + 2 * FLOP * mode.basis.size


def _nearest(modes: list[Weighed], values: Values) -> Array:
    if len(modes) == 1:
        return np.zeros(1, dtype=int)
    distances = [np.square(own.whitened(values)).sum(axis=1) for own in modes]
    return np.asarray(np.nan_to_num(distances, nan=np.inf).argmin(axis=0))


def _unreached(
    own: Weighed, forwards: Array, modes: list[Weighed], log_evidence: float, rng: np.random.Generator
) -> float:
    """The share of the posterior that lies in this mode and that its chains do not reach, by running others backwards.

    With w a chain's weight over the mode's mass, w / (1 + w) forwards has the mean of 1 / (1 + w) backwards. And where
    one chain would outweigh the whole sample, none has been.
    """
    chains = own.mode.chains
    inside = np.broadcast_to(_nearest(modes, own.mode.values(chains)) == modes.index(own), len(chains))
    log_mass = log_sum_exp(forwards) - np.log(len(forwards))
    if inside.sum() < 2 or log_mass == -np.inf:
        return 0.0
    backwards = anneal(own.mode.path(), own.schedule, chains[inside], rng, backwards=True)[1] - log_mass
    there, back = special.expit(forwards - log_mass), special.expit(-backwards)
    error = np.sqrt(2 * there.var() / len(there) + back.var() / len(back))
    missed = 1 - back.mean() / there.mean() if there.mean() - back.mean() > 4 * error + 1e-3 else 0.0
    missed = max(missed, np.mean(backwards > np.log(len(forwards))))
    return float(np.exp(log_mass - log_evidence) * missed / (1 - missed + 1e-300))
