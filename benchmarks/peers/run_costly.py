"""One peer on one whole log likelihood, with 500 live points: PEER PROBLEM SEED MOST_CPU_SECONDS.

Prints the log evidence, which a run that is stopped lacks, and the calls.
"""

import signal
import sys
from typing import Any

import numpy as np
from costly_problems import PROBLEMS

peer, name, seed, most = sys.argv[1:]
problem, calls = PROBLEMS[name], 0


def counted(x: Any) -> float:
    global calls
    calls += 1
    return float(problem.log_likelihood(x))


def from_cube(u: Any) -> Any:
    return problem.low + (problem.high - problem.low) * u


def finish(log_evidence: float) -> None:
    print("result", log_evidence, calls, flush=True)
    sys.exit()


signal.signal(signal.SIGPROF, lambda *_: finish(np.nan))
signal.setitimer(signal.ITIMER_PROF, float(most))
if peer == "dynesty":
    from dynesty import NestedSampler

    sampler = NestedSampler(counted, from_cube, problem.dimensions, rstate=np.random.default_rng(int(seed)))
    sampler.run_nested(print_progress=False)
    finish(sampler.results.logz[-1])
else:
    from nautilus import Sampler

    sampler = Sampler(from_cube, counted, problem.dimensions, n_live=500, seed=int(seed))
    sampler.run(discard_exploration=True)
    finish(sampler.log_z)
