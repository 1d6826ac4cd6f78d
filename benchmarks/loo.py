"""What cross-validation adds to the two Pima models, through the whole command: python -m benchmarks.loo"""

import shutil
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.measure import ROOT, measure, measure_study, print_table

REPEATS = 5
# On the log likelihood that bayesflow saved. Only the calls of loo are timed.
IN_R = """
suppressMessages(library(loo))
terms <- lapply(commandArgs(TRUE), function(file) as.matrix(read.csv(file)))
seconds <- system.time(found <- lapply(terms, function(x) loo(x, r_eff = rep(1, ncol(x)), cores = 1)))
cat(sum(seconds[1:2]), sapply(found, function(x) x$estimates["elpd_loo", "Estimate"]))
"""


def seconds_with(keys: str, folder: Path) -> float:
    study = (ROOT / "benchmarks/problems/logistic.yaml").read_text(encoding="utf-8").replace("../..", str(ROOT))
    (folder / "study.yaml").write_text(f"{study}sensitivity: false\n{keys}", encoding="utf-8")
    shutil.rmtree(folder / "out", ignore_errors=True)
    return measure_study("study.yaml", folder).cpu_seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain, validated = map(
            median,
            zip(*([seconds_with(keys, folder) for keys in ("", "loo: true")] for _ in range(REPEATS)), strict=True),
        )
        ours = pd.read_csv(folder / "out/loo.csv")
        rows = [("without loo", f"{plain:.2f}", ""), ("with loo", f"{validated:.2f}", _listed(ours.elpd))]
        if shutil.which("Rscript"):
            seconds_with("draws: true", folder)
            for model in ours.model:
                terms = pd.read_parquet(folder / f"out/log_likelihood/{model}.parquet")
                terms.pivot(index="draw", columns="row", values="log_likelihood").to_csv(folder / model, index=False)
            (folder / "peer.R").write_text(IN_R, encoding="utf-8")
            seconds, *elpd = map(float, measure(["Rscript", "peer.R", *ours.model], folder).output.split()[-3:])
            rows.append(("R's loo alone, given the draws", f"{seconds:.2f}", _listed(elpd)))
    print_table(("run", "CPU s", "elpd"), rows)


def _listed(values: "pd.Series[float] | list[float]") -> str:
    return ", ".join(f"{value:.2f}" for value in values)


if __name__ == "__main__":
    main()
