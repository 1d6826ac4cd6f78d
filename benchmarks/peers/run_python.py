"""One Python peer on one problem, at its advised settings: PEER PROBLEM SEEDS [MOST CPU SECONDS].

Prints log evidence and CPU seconds. A run that is stopped has no log evidence.
"""

import logging
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import problems


def dynesty(name: str) -> Callable[[int], float]:
    from dynesty import NestedSampler

    problem = getattr(problems, name)()
    # With several modes its default draws are very slow, and its warning advises a random walk.
    sample = "rwalk" if name in ("mixture", "many_modes") else "auto"

    def fit(seed: int) -> float:
        rng = np.random.default_rng(seed)
        sampler = NestedSampler(
            problem.log_likelihood, problem.from_cube, problem.dimensions, sample=sample, rstate=rng
        )
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1]

    return fit


def nautilus(name: str) -> Callable[[int], float]:
    from nautilus import Sampler

    problem = getattr(problems, name)()

    def fit(seed: int) -> float:
        sampler = Sampler(problem.from_cube, problem.log_likelihood, problem.dimensions, vectorized=True, seed=seed)
        sampler.run(discard_exploration=True)
        return sampler.log_z

    return fit


def pymc(name: str) -> Callable[[int], float]:
    import pymc as pm

    logging.disable(logging.WARNING)
    with pm.Model() as model:
        _declare(pm, name)

    def fit(seed: int, draws: int = 2000) -> float:
        # One chain runs in this process, so that its time is counted and nothing is compiled again.
        trace = pm.sample_smc(draws, model=model, chains=1, cores=1, random_seed=seed, progressbar=False)
        steps = np.hstack(np.ravel(trace.sample_stats.log_marginal_likelihood.values)).astype(float)
        return steps[np.isfinite(steps)][-1]

    fit(0, draws=100)  # compiling is start-up
    return fit


def _declare(pm: Any, name: str) -> None:
    if name == "logistic":
        x, y = problems.logistic_data()
        pm.Bernoulli("y", logit_p=pm.Normal("b", 0, 10, shape=6) @ x, observed=y)
    elif name == "hierarchical":
        x, herd, n, y = problems.hierarchical_data()
        effects = pm.Exponential("tau", 1) * pm.Normal("z", 0, 1, shape=15)
        pm.Binomial("y", n.astype(int), logit_p=pm.Normal("b", 0, [2.5, 1, 1, 1]) @ x + effects[herd], observed=y)
    elif name == "mixture":
        sds = pm.math.sqrt(pm.InverseGamma("v", 2, 4, shape=3))
        weights, means = pm.Dirichlet("w", np.ones(3)), pm.Normal("m", 20, 5 * sds)
        pm.NormalMixture("y", weights, means, sigma=sds, observed=problems.mixture_data())
    else:
        t, y = problems.many_modes_data()
        sd, angle = pm.math.sqrt(pm.InverseGamma("v", 2, 1)), pm.Uniform("f", 0, 0.5) * t
        wave = pm.Normal("a", 0, sd) * pm.math.cos(angle) + pm.Normal("b", 0, sd) * pm.math.sin(angle)
        pm.Normal("y", pm.Normal("level", 7, 2 * sd) + wave, sd, observed=y)


def cpu_seconds() -> float:
    import resource

    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def stop(seconds: str) -> None:
    print("result nan", seconds, flush=True)
    sys.exit()


if __name__ == "__main__":
    peer, problem, seeds, *most = sys.argv[1:]
    run = {"dynesty": dynesty, "nautilus": nautilus, "pymc": pymc}[peer](problem)
    for seed in range(1, int(seeds) + 1):
        started = cpu_seconds()
        if most:
            signal.signal(signal.SIGPROF, lambda *_: stop(most[0]))
            signal.setitimer(signal.ITIMER_PROF, float(most[0]))
        print("result", run(seed), cpu_seconds() - started, flush=True)
