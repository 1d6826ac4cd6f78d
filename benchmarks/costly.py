"""The calls that a whole log likelihood takes, beside nautilus and dynesty; and a slow one on several cores."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from bayesflow import compare
from bayesflow.workflow.threads import one_thread
from benchmarks.evidence import PEERS, peer_python, results
from benchmarks.measure import measure, print_table
from benchmarks.peers.costly_problems import PROBLEMS, Problem

SLEEPING = "import time\n\n\ndef f(x):\n    time.sleep(0.05)\n    return -(x @ x) / 2\n"


def study_of(problem: Problem, **keys: Any) -> dict[str, Any]:
    names = ", ".join(f"x{i}" for i in range(problem.dimensions))
    model = {"priors": {names: f"uniform({problem.low}, {problem.high})"}, "log_likelihood": f"f([{names}])"}
    return {"models": {"m": model}, "tolerance": problem.tolerance, **keys}


def calls_of(result: Any) -> int:
    return int(result.record["models"]["m"]["diagnostics"]["evaluations"])


def beside_peers(
    names: Sequence[str], peers: Sequence[str], seeds: int, most: float, python: Path
) -> Iterator[list[str]]:
    for name in names:
        problem, started = PROBLEMS[name], time.process_time()
        fits = [compare(study_of(problem), functions={"f": problem.log_likelihood}, seed=seed) for seed in range(seeds)]
        seconds, truth = (time.process_time() - started) / seeds, problem.log_evidence()
        assert all(fit.models.status[0] == "ok" for fit in fits)
        error = np.sqrt(np.mean([(fit.models.log_evidence[0] - truth) ** 2 for fit in fits]))
        calls = f"{min(map(calls_of, fits)):,} to {max(map(calls_of, fits)):,}"
        yield [name, "bayesflow", calls, f"{error:.2g}", f"{seconds:.1f}"]
        for peer in peers:
            run = measure([python, PEERS / "run_costly.py", peer, name, 1, most])
            ((log_evidence, made),) = results(run.output)
            stopped = np.isnan(log_evidence)
            figures = (
                (f"over {made:,.0f}", "stopped") if stopped else (f"{made:,.0f}", f"{abs(log_evidence - truth):.2g}")
            )
            yield ["", peer, *figures, f"{run.cpu_seconds:.1f}"]


def on_cores(cores: int) -> Iterator[list[str]]:
    """One core's time is that of its sleeps, which is the least that it can take."""
    with tempfile.TemporaryDirectory() as folder:
        (functions := Path(folder, "functions.py")).write_text(SLEEPING)
        started = time.perf_counter()
        calls = calls_of(compare(study_of(PROBLEMS["gaussian6"], cores=cores), functions=functions))
        wall = time.perf_counter() - started
    yield [str(cores), f"{calls:,}", f"{0.05 * calls:.0f}", f"{wall:.0f}", f"{0.05 * calls / wall:.1f}"]


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True, help="Runs of bayesflow on each problem. A peer has one.")
@click.option(
    "--peer", "peers", multiple=True, default=("nautilus", "dynesty"), type=click.Choice(["nautilus", "dynesty"])
)
@click.option("--problem", "names", multiple=True, default=tuple(PROBLEMS), type=click.Choice(list(PROBLEMS)))
@click.option("--most-seconds", default=600.0, show_default=True, help="Of CPU time, after which a peer is stopped.")
@click.option("--cores", default=8, show_default=True, help="For the slow function; 0 leaves it out.")
@click.option("--python", type=Path, help="One that has the peers installed already.")
def main(
    seeds: int, peers: Sequence[str], names: Sequence[str], most_seconds: float, cores: int, python: Path | None
) -> None:
    with one_thread():
        rows = beside_peers(names, peers, seeds, most_seconds, python or peer_python())
        print_table(["problem", "tool", "calls", "error", "CPU s"], rows)
        if cores:
            print_table(["cores", "calls", "s asleep", "wall s", "times as fast as one core"], on_cores(cores))


if __name__ == "__main__":
    main()
