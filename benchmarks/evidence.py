"""Marginal likelihoods beside dynesty, PyMC's SMC, nautilus and rstanarm with bridgesampling.

The Python peers are installed in an environment of their own. R and its two packages must be installed already.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.measure import ROOT, measure, print_table

PROBLEMS, PEERS = ROOT / "benchmarks/problems", ROOT / "benchmarks/peers"
# Log evidence found without bayesflow, to 0.001 or better.
KNOWN = {
    "logistic": -259.857601,  # a product Gauss-Hermite rule
    "hierarchical": -101.7511,  # each herd on a grid, inside a product rule
    "mixture": -225.20194,  # closed forms, summed over allotments of rows to components
    "many_modes": -148.76353,  # closed forms, summed over a fine grid of frequencies
}
R_CAN_DO = ("logistic", "hierarchical")


def time_own_fits(study: Path, seeds: int) -> None:
    """Print each fit's log evidence and CPU seconds, posterior draws included, after one that does the imports."""
    from bayesflow.compile.build import Builder
    from bayesflow.compile.user_functions import load_functions
    from bayesflow.data import load_data
    from bayesflow.inference import fit_model
    from bayesflow.inference.fit import Settings
    from bayesflow.spec import load_study

    loaded = load_study(study)
    table, functions = load_data(loaded), load_functions({own: own.read_bytes() for own in study.parent.glob("*.py")})
    import scipy.stats  # noqa: F401

    for seed in range(1, seeds + 1):
        started = time.process_time()
        fit = fit_model(
            Builder(loaded, table, functions=functions).build().models["timed"], Settings(seed, loaded.tolerance)
        )
        assert fit.status != "unreliable", fit.message
        print("result", fit.log_evidence, time.process_time() - started)


def own_command(study: Path, seeds: int) -> list[object]:
    return [sys.executable, "-m", "benchmarks.evidence", "--only-fit", study, "--seeds", seeds]


def results(output: str) -> np.ndarray:
    """Log evidence and CPU seconds, a row for each seed."""
    return np.array(re.findall(r"^result (\S+) (\S+)", output, re.MULTILINE), dtype=float)


def peer_python() -> Path:
    folder = PEERS / ".venv"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", PEERS / "requirements.txt"], check=True)
    return folder / "bin/python"


def beside_peers(problems: Sequence[str], peers: Sequence[str], seeds: int) -> Iterator[list[object]]:
    python = peer_python() if set(peers) - {"rstanarm"} else None
    for problem in problems:
        commands = {"bayesflow": own_command(PROBLEMS / f"{problem}.yaml", max(seeds, 20))}
        for peer in peers:
            if peer != "rstanarm":
                commands[peer] = [python, PEERS / "run_python.py", peer, problem, seeds]
            elif problem in R_CAN_DO:
                commands[peer] = ["Rscript", PEERS / "run_rstanarm.R", problem, seeds]
        own_seconds = 0.0
        for tool, command in commands.items():
            run = measure(command)
            values, seconds = results(run.output).T
            own_seconds, error = own_seconds or seconds.mean(), np.sqrt(np.mean((values - KNOWN[problem]) ** 2))
            ratio = seconds.mean() / own_seconds
            yield [problem, tool, f"{seconds.mean():.3g}", f"{ratio:.0f}", f"{error:.2g}", f"{run.peak_mb:.0f}"]


def whole_processes(repeats: int) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as scratch:
        ours = [Path(sys.executable).with_name("bayesflow"), "run", PROBLEMS / "logistic.yaml", "--out", scratch]
        commands = {"bayesflow run": ours, "R script": ["Rscript", PEERS / "run_rstanarm.R", "study", 1]}
        for tool, command in commands.items():
            cpu, wall, peak = np.median([measure(command)[1:] for _ in range(repeats)], axis=0)
            yield [tool, f"{cpu:.2f}", f"{wall:.2f}", f"{peak:.0f}"]


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True, help="Runs of each peer on each problem.")
@click.option("--peer", "peers", multiple=True, default=("rstanarm", "pymc", "dynesty"), show_default=True,
              type=click.Choice(["rstanarm", "pymc", "dynesty", "nautilus"]))  # fmt: skip
@click.option("--problem", "problems", multiple=True, default=tuple(KNOWN), type=click.Choice(list(KNOWN)))
@click.option("--only-fit", type=Path, hidden=True)
def main(seeds: int, peers: Sequence[str], problems: Sequence[str], only_fit: Path | None) -> None:
    if only_fit:
        return time_own_fits(only_fit, seeds)
    header = ["problem", "tool", "CPU s a fit", "time relative to bayesflow", "RMS error", "peak MB"]
    print_table(header, beside_peers(problems, peers, seeds))
    if "rstanarm" in peers:
        print_table(["two logistic models, whole process", "CPU s", "wall s", "peak MB"], whole_processes(seeds))
    return None


if __name__ == "__main__":
    main()
