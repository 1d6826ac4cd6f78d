"""Evidences of models whose rows depend on each other, beside dynesty."""

from collections.abc import Iterator, Sequence

import click
import numpy as np

from benchmarks.evidence import PEERS, PROBLEMS, own_command, peer_python, results
from benchmarks.measure import measure, print_table

# Log evidence found without bayesflow, to 0.001 or better: a product Gauss-Hermite rule on the peers' likelihood.
KNOWN = {"garch": -2610.61156, "sir": -55.10796}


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


@click.command(help=__doc__)
@click.option("--seeds", default=5, show_default=True, help="Runs of bayesflow on each problem.")
@click.option("--peer-seeds", default=2, show_default=True, help="Runs of dynesty on each problem.")
@click.option("--problem", "problems", multiple=True, default=tuple(KNOWN), type=click.Choice(list(KNOWN)))
def main(seeds: int, peer_seeds: int, problems: Sequence[str]) -> None:
    print_table(["problem", "tool", "CPU s a fit", "RMS error", "peak MB"], beside_dynesty(problems, seeds, peer_seeds))


if __name__ == "__main__":
    main()
