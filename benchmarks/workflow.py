"""The workflow at scale: thousands of groups, a second core, a run with nothing to do, and what one job costs."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import click
import numpy as np
import pandas as pd

from bayesflow.jobs.project import create_project
from benchmarks.measure import ROOT, Measured, measure, print_table

ROWS_IN_A_GROUP = 20
REPEATS = 5  # of a short command, of which the quickest counts
SNAKEMAKE = [sys.executable, "-m", "snakemake"]

# From the cheapest kind of small model to the dearest.
PAIRS = {
    "Poisson or geometric (closed forms)": {
        "poisson": {"priors": {"rate": "gamma(2, 0.4)"}, "likelihood": {"count": "poisson(rate)"}},
        "geometric": {"priors": {"p": "beta(2, 8)"}, "likelihood": {"count": "geometric(p)"}},
    },
    "normal, with or without a mean (quadrature over the sd)": {
        "shifted": {"priors": {"mu": "normal(0, 1)", "sd": "half_normal(2)"}, "likelihood": {"y": "normal(mu, sd)"}},
        "null": {"extends": "shifted", "priors": {"mu": 0}},
    },
    "Poisson or negative binomial (quadrature in one and two dimensions)": {
        "poisson": {"priors": {"mu": "lognormal(1.5, 1)"}, "likelihood": {"count": "poisson(mu)"}},
        "spread": {
            "priors": {"mu": "lognormal(1.5, 1)", "k": "lognormal(1, 1)"},
            "likelihood": {"count": "negative_binomial(mu, k)"},
        },
    },
}
CHEAPEST, USUAL, _ = PAIRS


@contextmanager
def project(studies: dict[str, dict], groups: int = 1) -> Iterator[Path]:
    rng = np.random.default_rng(0)
    gene = np.repeat(np.arange(groups), ROWS_IN_A_GROUP)
    effect = rng.normal(0, 0.5, groups)[gene]
    counts = rng.negative_binomial(5, 1 / (1 + np.exp(effect)))
    data = pd.DataFrame({"gene": [f"g{one}" for one in gene], "y": rng.normal(effect).round(4), "count": counts})
    data["arm"] = np.resize(["treated", "control"], len(data))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        create_project(folder)
        for example in folder.glob("config/studies/*"):
            example.unlink()
        data.to_csv(folder / "config/data/genes.csv", index=False)
        for study, keys in studies.items():
            text = json.dumps({"data": "../data/genes.csv", **keys}, indent=2)
            (folder / f"config/studies/{study}.yaml").write_text(text)
        yield folder


@cache
def run_groups(pair: str, groups: int, cores: int) -> Measured:
    with project({"genes": {"by": "gene", "models": PAIRS[pair]}}, groups) as folder:
        measured = measure([*SNAKEMAKE, "--cores", cores], folder)
        models = pd.read_csv(folder / "results/genes/models.csv")
    assert len(models) == 2 * groups and (models.status != "unreliable").all()
    return measured


def many_groups(count: int) -> None:
    def row(pair: str) -> list[str]:
        few, many = run_groups(pair, count // 10, 2), run_groups(pair, count, 2)
        each = (many.cpu_seconds - few.cpu_seconds) / (2 * (count - count // 10))
        times = [f"{few.cpu_seconds:.0f}", f"{many.cpu_seconds:.0f}", f"{many.cpu_seconds / few.cpu_seconds:.1f}"]
        return [pair, *times, f"{many.peak_mb:.0f}", f"{1000 * each:.1f}", f"{1e6 * each / 3600:.1f}"]

    header = [f"CPU s, {count // 10:,} groups", f"CPU s, {count:,}", "ratio", "peak MB"]
    header += ["ms a fit", "CPU hours for a million fits"]
    print_table([f"two models of {ROWS_IN_A_GROUP} rows", *header], map(row, PAIRS))


def t_tests(count: int) -> None:
    """Ours writes every table and the report. BayesFactor's loop gives the Bayes factors alone."""
    with project({"genes": {"by": "gene", "test": {"t": "y ~ arm"}}}, count) as folder:
        ours = measure([*SNAKEMAKE, "--cores", 2], folder)
        theirs = measure(["Rscript", ROOT / "benchmarks/peers/run_ttests.R", "config/data/genes.csv", "bf.csv"], folder)
        factors = pd.read_csv(folder / "results/genes/bayes_factors.csv").query("model == 'H1'").set_index("group")
        gap = (factors.log_bf - pd.read_csv(folder / "bf.csv", index_col="group").log_bf).abs().max(skipna=False)
    row = [f"{ours.cpu_seconds:.1f}", f"{theirs.cpu_seconds:.1f}", f"{theirs.cpu_seconds / ours.cpu_seconds:.1f}"]
    header = ["CPU s, bayesflow", "CPU s, a loop over ttestBF", "time relative to bayesflow", "largest gap in log BF"]
    print_table(["t tests", *header], [[f"{count:,}", *row, f"{gap:.1g}"]])


def second_core(count: int) -> None:
    """Where two cores slow each other down, as virtual ones may, that shows as more CPU time for the same work."""
    runs = {cores: run_groups(USUAL, count, cores) for cores in (1, 2)}

    def row(cores: int) -> list[object]:
        cpu, wall = runs[cores].cpu_seconds, runs[cores].wall_seconds
        return [cores, f"{cpu:.0f}", f"{wall:.0f}", f"{cpu / wall:.2f}", f"{runs[1].wall_seconds / wall:.2f}"]

    print_table([f"cores, for {count:,} groups", "CPU s", "wall s", "cores kept busy", "speed-up"], map(row, runs))


def quickest(command: list, folder: Path) -> Measured:
    return min((measure(command, folder) for _ in range(REPEATS)), key=lambda measured: measured.wall_seconds)


def idle_run(count: int) -> None:
    studies = {f"study{seed}": {"seed": seed, "models": PAIRS[CHEAPEST]} for seed in range(count)}
    with project(studies) as folder:
        first = measure(SNAKEMAKE, folder)
        ours = quickest(SNAKEMAKE, folder)
        assert "Nothing to be done" in ours.output
        shutil.rmtree(folder / ".snakemake")
        (folder / "Snakefile").write_text("rule all:\n    input: 'Snakefile'\n")
        empty = quickest(SNAKEMAKE, folder)
    runs = {
        f"{count} small studies, from scratch": first,
        f"{count} studies, nothing to do": ours,
        "an empty workflow": empty,
    }
    rows = (
        [name, f"{run.cpu_seconds:.2f}", f"{run.wall_seconds:.2f}", f"{run.wall_seconds / empty.wall_seconds:.1f}"]
        for name, run in runs.items()
    )
    print_table(["snakemake on", "CPU s", "wall s", "wall, against the empty workflow"], rows)


def one_job() -> None:
    """The fits are in the store already, so what is measured is all that a job costs besides them."""
    with project({"study": {"models": PAIRS[USUAL]}}) as folder:
        measure(SNAKEMAKE, folder)
        schedule = json.loads((folder / "results/.store/run/schedule.json").read_text())
        keys = {"fit": next(iter(schedule["batches"])), "compare": schedule["studies"]["study"]["manifest"]["key"]}
        command = [sys.executable, "-m", "bayesflow", "job", "--results=results"]
        runs = {kind: quickest([*command, kind, key], folder) for kind, key in keys.items()}
    rows = ([kind, f"{run.cpu_seconds:.2f}", f"{run.peak_mb:.0f}"] for kind, run in runs.items())
    print_table(["one job, without its fits", "CPU s", "peak MB"], rows)


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(["groups", "tests", "cores", "idle", "jobs"]))
@click.option("--groups", default=10_000, show_default=True, help="In the larger study; the smaller has a tenth.")
@click.option("--studies", default=200, show_default=True, help="In the run with nothing to do.")
def main(parts: tuple[str, ...], groups: int, studies: int) -> None:
    os.environ["SLURM_CONF"] = os.devnull  # or Snakemake's Slurm plugin would ask for a cluster at every start
    known = {
        "groups": partial(many_groups, groups),
        "tests": partial(t_tests, groups),
        "cores": partial(second_core, groups),
        "idle": partial(idle_run, studies),
        "jobs": one_job,
    }
    for name in parts or known:
        known[name]()


if __name__ == "__main__":
    main()
