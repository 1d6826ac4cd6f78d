"""Evidences of models whose rows depend on each other, beside dynesty and nautilus."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.evidence import PEERS, PROBLEMS, own_command, peer_python, results
from benchmarks.measure import measure, measure_study, print_table

# Log evidence found without bayesflow, to 0.001 or better: a product Gauss-Hermite rule on the peers' likelihood.
# For the hidden chain it is from importance sampling with half a million points.
KNOWN = {"garch": -2610.61156, "sir": -55.10796, "hidden_markov": -1111.3979}

PARTS = ("states", "planets", "markov")
MARKOV = """
data: series.csv
sensitivity: false
models:
  process:
    priors: {level: "normal(0, 5)", size: half_normal(2), noise: half_normal(1), length: "lognormal(3, 1)"}
    likelihood:
      y: normal(level, noise, covariance=size^2 * matern12(t, length))
"""


def beside_dynesty(problems: Sequence[str], seeds: int, peer_seeds: int) -> Iterator[list[object]]:
    for problem in problems:
        commands = {"bayesflow": own_command(PROBLEMS / f"{problem}.yaml", seeds)}
        if peer_seeds:
            commands["dynesty"] = [peer_python(), PEERS / "run_python.py", "dynesty", problem, peer_seeds]
        for tool, command in commands.items():
            run = measure(command)
            values, seconds = results(run.output).T
            error = np.sqrt(np.mean((values - KNOWN[problem]) ** 2))
            yield [problem, tool, f"{seconds.mean():.3g}", f"{error:.2g}", f"{run.peak_mb:.0f}"]


def planets(seeds: int, peer_seconds: int) -> Iterator[list[object]]:
    """Two orbits in their textbook parameters, under correlated noise. A peer is stopped after so many CPU seconds."""
    commands = {"bayesflow": own_command(PROBLEMS / "planets.yaml", seeds)}
    for peer in ("dynesty", "nautilus") if peer_seconds else ():
        commands[peer] = [peer_python(), PEERS / "run_python.py", peer, "planets", 1, peer_seconds]
    for tool, command in commands.items():
        values, seconds = results(measure(command).output).T
        stopped, found = np.isnan(values).any(), ", ".join(f"{value:.3f}" for value in values)
        yield [tool, f"{'over ' * int(stopped)}{seconds.mean():.3g}", "unfinished" if stopped else found]


def markov(sizes: Sequence[int]) -> Iterator[list[object]]:
    """The whole command, for a matern12 process at uneven times whose size, length and noise are unknown."""
    for rows in sizes:
        rng, process = np.random.default_rng(0), np.zeros(rows)
        steps = rng.exponential(1, rows)
        for row, carried in enumerate(np.exp(-steps / 20)):
            process[row] = carried * process[row - 1] + np.sqrt(1 - carried**2) * rng.normal()
        with tempfile.TemporaryDirectory() as scratch:
            data = np.column_stack([steps.cumsum(), process + rng.normal(0, 0.5, rows)])
            np.savetxt(Path(scratch, "series.csv"), data, "%.5f", ",", header="t,y", comments="")
            Path(scratch, "study.yaml").write_text(MARKOV)
            run = measure_study("study.yaml", Path(scratch))
            assert "unreliable" not in run.output, run.output
        yield [f"{rows:,}", f"{run.cpu_seconds:.3g}", f"{run.peak_mb:.0f}"]


@click.command(help=__doc__)
@click.option("--seeds", default=5, show_default=True, help="Runs of bayesflow on each problem.")
@click.option("--peer-seeds", default=2, show_default=True, help="Runs of dynesty on each problem.")
@click.option("--problem", "problems", multiple=True, default=tuple(KNOWN), type=click.Choice(list(KNOWN)))
@click.option("--peer-seconds", default=150, show_default=True, help="CPU seconds for each peer on the planets.")
@click.option("--part", "parts", multiple=True, default=PARTS, type=click.Choice(PARTS))
def main(seeds: int, peer_seeds: int, problems: Sequence[str], peer_seconds: int, parts: Sequence[str]) -> None:
    if "states" in parts:
        header = ["problem", "tool", "CPU s a fit", "RMS error", "peak MB"]
        print_table(header, beside_dynesty(problems, seeds, peer_seeds))
    if "planets" in parts:
        print_table(["two planets", "CPU s a fit", "log evidence"], planets(min(seeds, 2), peer_seconds))
    if "markov" in parts:
        print_table(["rows of a matern12 process", "CPU s", "peak MB"], markov([1_000, 10_000]))


if __name__ == "__main__":
    main()
