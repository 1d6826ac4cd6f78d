"""Spaces of logistic regressions on simulated data, as whole commands: all models of 12 terms, and a search of 25."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks.measure import measure_study, print_table

STUDY = "data: data.csv\nspace: {formula: y ~ ., family: bernoulli}\nsensitivity: false\n"
SLOPES = [0.8, 0.0, -0.6, 0.5, 0.4, -0.35, 0.3, 0.25]


def simulated(rows: int, terms: int) -> pd.DataFrame:
    """The predictors are correlated, the second is nearly the first, and the last all but separates the outcome."""
    rng = np.random.default_rng(terms)
    x = rng.normal(size=(rows, terms)) + 0.6 * rng.normal(size=(rows, 1))
    x[:, 1], x[:, -1] = x[:, 0] + 0.4 * x[:, 1], rng.random(rows) < 0.05
    y = x[:, : len(SLOPES)] @ SLOPES + 3 * x[:, -1] + rng.logistic(size=rows) > 0
    return pd.DataFrame(x).add_prefix("x").assign(y=y.astype(int))


def timed(seeds: int) -> Iterator[list[object]]:
    for rows, terms in ((300, 12), (500, 25)):
        with tempfile.TemporaryDirectory() as name:
            folder, runs, inclusion = Path(name), [], []
            simulated(rows, terms).to_csv(folder / "data.csv", index=False)
            (folder / "study.yaml").write_text(STUDY)
            for seed in range(seeds):
                runs.append(measure_study("study.yaml", folder, "--seed", seed).cpu_seconds)
                inclusion.append(pd.read_csv(folder / "out/inclusion.csv", index_col="term").sort_index())
            models = pd.read_csv(folder / "out/models.csv")
        assert set(models.status) == {"ok"}
        spread = np.ptp([own.posterior_probability for own in inclusion], axis=0).max()
        errors = models.log_evidence_se.max(), inclusion[-1].posterior_probability_se.max(), spread
        yield [f"{terms} terms on {rows} rows", f"{np.mean(runs):.1f}", *(f"{error:.2g}" for error in errors)]


@click.command(help=__doc__)
@click.option("--seeds", default=2, show_default=True)
def main(seeds: int) -> None:
    errors = "largest error of a listed log evidence", "of an inclusion probability", "its largest change between seeds"
    print_table(["space", "CPU s", *errors], timed(seeds))


if __name__ == "__main__":
    main()
