"""The size of reports, and the CPU seconds that drawing them takes: python -m benchmarks.report"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import bayesflow
from bayesflow.comparison.results import Comparison
from bayesflow.report.files import write_study
from bayesflow.report.page import report_page
from benchmarks.measure import ROOT, print_table


def main() -> None:
    header = ("study", "figures", "report.html, kB", "drawing it, CPU s", "every result file, CPU s")
    print_table(header, (_measured(name, comparison) for name, comparison in _comparisons()))


def _measured(name: str, comparison: Comparison) -> tuple[object, ...]:
    """The first row's drawing includes compiling the templates."""
    started = time.process_time()
    page = report_page(comparison)
    drawn = time.process_time()
    with TemporaryDirectory() as folder:
        write_study(comparison, Path(folder))
    seconds = (f"{drawn - started:.2f}", f"{time.process_time() - drawn:.2f}")
    return name, page.count("<figure"), f"{len(page.encode()) / 1000:,.0f}", *seconds


def _comparisons() -> Iterator[tuple[str, Comparison]]:
    for study in sorted((ROOT / "config/studies").glob("*.yaml")):
        yield study.name, bayesflow.compare(study, functions=ROOT / "config/spectrum.py")
    rng = np.random.default_rng(0)
    yield "50 models", bayesflow.compare(*_many_models(50, rng))
    yield "2,000 levels", bayesflow.compare(*_many_levels(2000, rng))
    yield "2,000 groups", bayesflow.compare(*_many_groups(2000, rng))


def _many_models(count: int, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    x = rng.uniform(1, 5, 200)
    powers = np.linspace(0.5, 2, count).round(2).tolist()
    study = {
        "priors": {"a": "normal(0, 3)", "b": "normal(0, 3)"},
        "models": {f"power {k}": {"likelihood": {"y": f"normal(a + b * x^{k}, 1)"}} for k in powers},
    }
    return study, {"x": x, "y": x + rng.normal(size=len(x))}


def _many_levels(count: int, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    school = np.repeat(np.arange(count), 5)
    apart = {"priors": {"u[school]": "normal(0, 1)"}, "likelihood": {"y": "normal(u[school], 1)"}}
    study = {"models": {"pooled": {"likelihood": {"y": "normal(0, 1.4)"}}, "apart": apart}}
    return study, {"school": school, "y": rng.normal(size=count)[school] + rng.normal(size=len(school))}


def _many_groups(count: int, rng: np.random.Generator) -> tuple[dict[str, Any], dict[str, Any]]:
    gene = np.repeat(np.arange(count), 10)
    models = {
        "poisson": {"priors": {"rate": "gamma(2, 0.3)"}, "likelihood": {"reads": "poisson(rate)"}},
        "geometric": {"priors": {"p": "beta(2, 8)"}, "likelihood": {"reads": "geometric(p)"}},
    }
    reads = np.where(gene % 3, rng.poisson(6, len(gene)), rng.geometric(1 / 7, len(gene)) - 1)
    return {"by": "gene", "models": models}, {"gene": gene, "reads": reads}


if __name__ == "__main__":
    main()
