"""Models with hundreds or thousands of parameters, on simulated data: the whole command, beside glmer and rstanarm."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import yaml
from scipy import linalg, signal

from benchmarks.evidence import results
from benchmarks.measure import ROOT, measure, print_table

Problem = tuple[pd.DataFrame, float, dict[str, Any]]  # data, tolerance, and models
Generator = np.random.Generator
SLOPES = {"timed": "normal(0, 1)", "without": "0"}


def _model(likelihood: str, **priors: str) -> dict[str, Any]:
    """A prior's key `u__g` stands for `u[g]`."""
    named = {f"{key.replace('__', '[')}]" if "__" in key else key: prior for key, prior in priors.items()}
    return {"priors": named, "likelihood": {"y": likelihood}}


def _columns(design: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(design).add_prefix("x").assign(y=y)


def _answers(rng: Generator) -> pd.DataFrame:
    person, item = np.indices((316, 24)).reshape(2, -1)
    x = rng.normal(size=316)
    ability = 0.25 * x + rng.normal(0, 1.35, 316)
    y = rng.logistic(ability[person] + rng.normal(-0.2, 1.1, 24)[item]) > 0
    return pd.DataFrame({"person": person, "item": item, "x": x[person], "y": y.astype(int)})


def crossed(rng: Generator) -> Problem:
    """two crossed logistic models: 343 and 344 parameters, 7,584 rows"""
    effects = {"su": "half_normal(1)", "sv": "half_normal(1)", "u__person": "normal(0, su)", "v__item": "normal(0, sv)"}
    likelihood = "bernoulli(logit=a + b * x + u[person] + v[item])"
    models = {name: _model(likelihood, a="normal(0, 2.5)", b=b, **effects) for name, b in SLOPES.items()}
    return _answers(rng), 0.01, models


def three_factors(rng: Generator) -> Problem:
    """three crossed factors: 405 parameters, 2,400 rows"""
    sizes, x = {"person": 200, "item": 120, "marker": 80}, rng.permutation(np.tile([-0.5, 0.5], 1200))
    codes = {name: rng.permutation(np.arange(2400) % size) for name, size in sizes.items()}
    effects = sum(rng.normal(0, sd, sizes[name])[codes[name]] for name, sd in zip(sizes, (1, 1, 0.5), strict=True))
    priors = {f"sd_{name}": "exponential(1)" for name in sizes}
    priors |= {f"u_{name}__{name}": f"normal(0, sd_{name})" for name in sizes}
    likelihood = f"bernoulli(logit=a + b * x + {' + '.join(f'u_{name}[{name}]' for name in sizes)})"
    data = pd.DataFrame(codes | {"x": x, "y": (rng.logistic(0.3 * x + effects) > 0).astype(int)})
    return data, 0.05, {"timed": _model(likelihood, a="normal(0, 2.5)", b="normal(0, 1)", **priors)}


def item_response(rng: Generator) -> Problem:
    """two-parameter item response: 364 parameters, 7,584 rows"""
    priors = {"theta__person": "normal(0, 1)", "a__item": "lognormal(0, 0.5)", "b__item": "normal(0, 2)"}
    return _answers(rng), 0.05, {"timed": _model("bernoulli(logit=a[item] * (theta[person] - b[item]))", **priors)}


def _series(rng: Generator, days: int, likelihood: str, draw: Callable[[np.ndarray], np.ndarray]) -> Problem:
    state = signal.lfilter([1], [1, -0.93], rng.normal(0, 0.22, days))
    priors = {"level": "normal(0, 2)", "size": "half_normal(1)", "rho": "beta(2, 2)"}
    model = _model(likelihood, **priors, f__day="normal(0, covariance=size^2 * ar1(day, rho))")
    return pd.DataFrame({"day": np.arange(days), "y": draw(state)}), 0.05, {"timed": model}


def counts(rng: Generator) -> Problem:
    """counts on a latent AR(1) series: 2,003 parameters"""
    return _series(rng, 2000, "poisson(exp(level + f[day]))", lambda state: rng.poisson(np.exp(1 + state)))


def volatility(rng: Generator) -> Problem:
    """stochastic volatility: 1,003 parameters"""
    return _series(rng, 1000, "normal(0, exp((level + f[day]) / 2))", lambda state: rng.normal(0, np.exp(state / 2)))


def field(rng: Generator) -> Problem:
    """a log-Gaussian Cox process: 1,600 cells"""
    east, north = np.indices((40, 40)).reshape(2, -1)
    covariance = 1.9 * np.exp(-np.hypot(east - east[:, None], north - north[:, None]) / 1.2)
    y = rng.poisson(0.03 * np.exp(np.linalg.cholesky(covariance) @ rng.normal(size=1600)))
    model = _model("poisson(0.03 * exp(f[cell]))", f__cell="normal(0, covariance=1.9 * matern12([east, north], 1.2))")
    return pd.DataFrame({"cell": np.arange(1600), "east": east, "north": north, "y": y}), 0.1, {"timed": model}


def _screening(rng: Generator, tolerance: float, **priors: str) -> Problem:
    design = linalg.hadamard(256)[:, 1:201]
    data = _columns(design, rng.normal(10 + design[:, :8] @ rng.normal(0, 3, 8)))
    shared = {"level": "normal(10, 5)", "sigma": "half_normal(2)", "tau": "half_normal(0.2)"}
    return data, tolerance, {"timed": _model("normal(level + dot(b[X], X), sigma)", **shared, **priors)}


def lasso(rng: Generator) -> Problem:
    """a Laplace prior on 200 coefficients: 203 parameters"""
    return _screening(rng, 0.05, b__X="laplace(0, tau)")


def horseshoe(rng: Generator) -> Problem:
    """a horseshoe prior on 200 coefficients: 403 parameters"""
    return _screening(rng, 0.1, s__X="half_cauchy(1)", b__X="normal(0, tau * s[X])")


def wide(rng: Generator) -> Problem:
    """logistic regression on 2,000 columns and 300 rows"""
    design = rng.normal(size=(300, 2000)).round(2)
    data = _columns(design, (rng.logistic(design @ rng.normal(0, 0.03, 2000)) > 0).astype(int))
    return data, 0.1, {"timed": _model("bernoulli(logit=a + dot(b[X], X))", a="normal(0, 2)", b__X="normal(0, 0.03)")}


PROBLEMS = {
    own.__name__: own
    for own in (crossed, three_factors, item_response, counts, volatility, field, lasso, horseshoe, wide)
}
PEERS = {"crossed": "glmer", "three_factors": "rstanarm"}


def rows(folder: Path, names: tuple[str, ...], peers: bool) -> Iterator[list[object]]:
    for name in names:
        data, tolerance, models = PROBLEMS[name](np.random.default_rng(0))
        data.to_csv(folder / "data.csv", index=False)
        study = {"data": "data.csv", "tolerance": tolerance, "sensitivity": False, "checks": name != "crossed"}
        study |= {"define": {"X": 'columns("x*")'}} if "x0" in data else {}
        (folder / "study.yaml").write_text(yaml.safe_dump(study | {"models": models}))
        run = measure([Path(sys.executable).with_name("bayesflow"), "run", "study.yaml", "--out", name], folder)
        fit = pd.read_csv(folder / name / "models.csv").set_index("model").loc["timed"]
        figure = f"{fit.log_evidence:.3f} ± {fit.log_evidence_se:.3f}" + f" ({fit.status})" * (fit.status != "ok")
        yield [PROBLEMS[name].__doc__, tolerance, "bayesflow", f"{run.cpu_seconds:.1f}", f"{run.peak_mb:.0f}", figure]
        if peers and name in PEERS:
            run = measure(["Rscript", ROOT / "benchmarks/peers/run_large.R", PEERS[name], folder / "data.csv"])
            ((value, seconds),) = results(run.output)
            figure = f"{value:.3f}" if PEERS[name] == "rstanarm" else "none"
            yield ["", "", PEERS[name], f"{seconds:.1f}", f"{run.peak_mb:.0f}", figure]


@click.command()
@click.option("--problem", "names", multiple=True, type=click.Choice(list(PROBLEMS)), help="All, if none is given.")
@click.option("--peers/--no-peers", default=True)
def main(names: tuple[str, ...], peers: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        header = ["model", "tolerance", "tool", "CPU s", "peak MB", "log evidence"]
        print_table(header, rows(Path(scratch), names or tuple(PROBLEMS), peers))


if __name__ == "__main__":
    main()
