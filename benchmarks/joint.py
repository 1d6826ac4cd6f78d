"""A joint fit beside dynesty, and reading an SPSS file beside pandas: python -m benchmarks.joint"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyreadstat

from bayesflow.compile.build import Builder
from bayesflow.data import load_data
from bayesflow.inference import Settings, fit_model
from bayesflow.spec import load_study, study_from_dict
from bayesflow.workflow.threads import one_thread
from benchmarks.evidence import PEERS, peer_python, results
from benchmarks.measure import ROOT, measure, print_table

CASES, COLUMNS = 50_000, 40


def main() -> None:
    with one_thread():
        print_table(("joint_fit.yaml, the model different", "log evidence", "CPU s"), _joint_fit())
        print_table((f"a .sav file of {CASES:,} cases and {COLUMNS} columns", "CPU s"), _reading())


def _joint_fit() -> Iterator[tuple[str, str, str]]:
    study = load_study(ROOT / "config/studies/joint_fit.yaml")
    for _ in range(2):  # so that no import is timed
        started = time.process_time()
        fit = fit_model(Builder(study, load_data(study)).build().models["different"], Settings(), 0)
    yield "bayesflow", f"{fit.log_evidence:.3f} ± {fit.se:.3f}", f"{time.process_time() - started:.2f}"
    output = measure([peer_python(), PEERS / "run_python.py", "dynesty", "joint_fit", 2]).output
    runs = results(output)
    yield "dynesty, two runs", " and ".join(f"{own:.2f}" for own in runs[:, 0]), f"{runs[:, 1].mean():.1f}"


def _reading() -> Iterator[tuple[str, str]]:
    """Half of the columns are ratings with value labels."""
    rng, half = np.random.default_rng(0), range(COLUMNS // 2)
    columns = {f"x{i}": rng.normal(size=CASES) for i in half} | {f"q{i}": rng.integers(1, 4, CASES) for i in half}
    labels = {f"q{i}": {1: "never", 2: "at times", 3: "often"} for i in half}
    with TemporaryDirectory() as folder:
        path = Path(folder, "survey.sav")
        pyreadstat.write_sav(pd.DataFrame(columns), str(path), variable_value_labels=labels)
        started = time.process_time()
        table = load_data(study_from_dict({"data": path, "models": {"m": {"formula": "x0 ~ q0"}}}))
        table.levels("q0")
        yield "bayesflow", f"{time.process_time() - started:.2f}"
        started = time.process_time()
        pd.read_spss(path)
        yield "pandas.read_spss", f"{time.process_time() - started:.2f}"


if __name__ == "__main__":
    main()
