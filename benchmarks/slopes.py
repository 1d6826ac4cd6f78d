"""Correlated against independent random slopes, beside rstanarm with bridgesampling. Both are whole processes.

The two have different default priors, so their Bayes factors are alike but not the same.
"""

import tempfile
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.evidence import results
from benchmarks.measure import ROOT, measure, measure_study, print_table

STUDY = {
    "data": str(ROOT / "config/data/sleepstudy.csv"),
    "sensitivity": False,
    "checks": False,
    "models": {
        "independent": {"formula": "Reaction ~ Days + (Days || Subject)"},
        "correlated": {"formula": "Reaction ~ Days + (Days | Subject)"},
    },
}


def main(scratch: Path) -> None:
    (scratch / "slopes.yaml").write_text(yaml.safe_dump(STUDY))
    ours = measure_study("slopes.yaml", scratch)
    factor = pd.read_csv(scratch / "out/bayes_factors.csv").set_index("model").loc["correlated"]
    peer = measure(["Rscript", ROOT / "benchmarks/peers/run_slopes.R"])
    ((log_bf, error),) = results(peer.output)
    rows = [("bayesflow", ours, factor.log_bf, factor.log_bf_se), ("rstanarm with bridgesampling", peer, log_bf, error)]
    print_table(
        ["tool", "CPU s", "time relative to bayesflow", "log Bayes factor", "its error"],
        (
            [name, f"{run.cpu_seconds:.1f}", f"{run.cpu_seconds / ours.cpu_seconds:.1f}", f"{value:.3f}", f"{se:.2g}"]
            for name, run, value, se in rows
        ),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
