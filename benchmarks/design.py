"""Designs of 3 sizes and 1,000 simulations, through the whole command: python -m benchmarks.design"""

import shutil
import tempfile
from pathlib import Path

from benchmarks.measure import measure, measure_study, print_table

DESIGN = "design: {rows: [20, 50, 100], simulations: 1000, given: {effect: 0.5}}\n"
TESTS = {
    "a two-sided t test": "{t: score ~ group}",
    "a one-sided t test": "{t: score ~ group, direction: treated > control}",
}
# The quickest way in R: no rows, only each data set's t.
IN_R = """
suppressMessages(library(BayesFactor))
for (effect in c(0, 0.5)) for (n in c(20, 50, 100)) for (t in rt(1000, 2 * n - 2, effect * sqrt(n / 2)))
  suppressMessages(ttest.tstat(t, n, n))
"""


def seconds_of(test: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(f"test: {test}\n{DESIGN}", encoding="utf-8")
        return measure_study("study.yaml", Path(folder)).cpu_seconds


def main() -> None:
    rows = [(name, f"{seconds_of(test):.1f}") for name, test in TESTS.items()]
    if shutil.which("Rscript"):
        rows.append(
            ("a two-sided t test, by a loop in BayesFactor", f"{measure(['Rscript', '-e', IN_R]).cpu_seconds:.1f}")
        )
    print_table(("design for", "CPU s"), rows)


if __name__ == "__main__":
    main()
