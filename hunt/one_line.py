"""One-line tests, each beside the model that the manual says its alternative or its interval null is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats

from hunt.distributions import Array, Distribution, Plain
from hunt.drafts import Draft, Outcome, number
from hunt.expressions import FUNCTIONS
from hunt.grammar import production


@dataclass
class TOfCorrelation(Distribution):
    """r sqrt((n - 2) / (1 - r²)), from Hotelling's form of the density of a sample's correlation."""

    n: float
    rho: Array

    def log_density(self, x: Array) -> Array:
        n, rho, r = self.n, self.rho, x / np.sqrt(self.n - 2 + x**2)
        constant = np.log(n - 2) + special.gammaln(n - 1) - special.gammaln(n - 0.5) - np.log(2 * np.pi) / 2
        powers = (n - 1) / 2 * np.log1p(-(rho**2)) + (n - 4) / 2 * np.log1p(-(r**2)) - (n - 1.5) * np.log1p(-rho * r)
        jacobian = 1.5 * np.log1p(-(r**2)) - np.log(n - 2) / 2
        return constant + powers + np.log(special.hyp2f1(0.5, 0.5, n - 0.5, (1 + rho * r) / 2)) + jacobian


FUNCTIONS["t_of_correlation"] = TOfCorrelation
FUNCTIONS["beta_prime"] = lambda a, b, scale: Plain(stats.betaprime, "positive", (a, b), {"scale": scale})


def _hypothesis(d: Draft, test: dict[str, Any], null: float, reach: float, on: Any = float) -> tuple[str, float]:
    """Adds a direction or a null interval. Gives the limits of the prior, `on` its own scale, and an effect in them."""
    side, effect, ends = d.pick(1, -1), reach * d.rng.uniform(0.3, 1), {}
    low, high = (round(null + sign * reach * d.rng.uniform(0.05, 0.25), 3) for sign in (-1, 1))
    d.study.test, d.study.model = test, "H1"
    if d.chance(0.25, "null interval"):
        test["null_interval"], d.study.model, ends, effect = [low, high], "H0", {"lower": low, "upper": high}, 0
    elif d.chance(0.4, "one-sided"):
        test["direction"] = "greater" if side > 0 else "less"
        ends = {"lower" if side > 0 else "upper": null}
        if d.chance(0.4, "null interval"):
            test["null_interval"], ends = [low, high], {"lower": high} if side > 0 else {"upper": low}
    return "".join(f", {key}={float(on(end))!r}" for key, end in ends.items()), on(null + side * effect)


def _scale(d: Draft, test: dict[str, Any], default: float) -> float:
    if d.chance(0.5, "own scale"):
        test["scale"] = float(number(default * d.between(0.2, 3)))
    return float(test.get("scale", default))


@production(2)
def t_test(d: Draft) -> None:
    d.rows(d.pick(3, 6, 14, 40))
    unit, test = d.unit(), dict[str, Any]()
    limits, effect = _hypothesis(d, test, 0, d.pick(0.5, 3))
    d.declare("effect", f"cauchy(0, {_scale(d, test, 0.5**0.5)!r}{limits})", effect)
    d.declare("sigma", "log_flat()", unit, unit)
    value = float(number(d.pick(0, 5) * unit, unit))
    test |= {"t": "y", "value": value}
    mean = f"{value!r} + effect * sigma"
    if d.chance(0.6, "two groups"):
        d.column("g", np.arange(d.size) < d.rng.integers(1, d.size))
        sign = {"greater": ">", "less": "<"}.get(test.get("direction", ""), "!=")
        test |= {"t": "y ~ g", "direction": f"1 {sign} 0"}
        mean = f"{d.declare('m', 'flat()', 3 * unit, unit)} + ({mean}) * g"
    d.observe(Outcome("normal({}, sigma)", unit, unit), mean)


@production(1)
def published_t(d: Draft) -> None:
    d.rows(d.pick(1, 1, 4))
    d.column("n", d.pick(1, 10) * d.rng.integers(2, 9, d.size))  # the density of scipy overflows with more
    test: dict[str, Any] = {"t": "y", "n": "n"}
    limits, effect = _hypothesis(d, test, 0, d.pick(0.2, 1))
    d.declare("effect", f"cauchy(0, {_scale(d, test, 0.5**0.5)!r}{limits})", effect, 0.1)
    d.observe(Outcome("noncentral_t(n - 1, {} * sqrt(n))", bounded=True), "effect")


@production(1)
def published_r(d: Draft) -> None:
    n = d.pick(4, 10, 60, 2000)
    test: dict[str, Any] = {"n": n}
    limits, unit = _hypothesis(d, test, 0, d.pick(0.3, 0.95), lambda rho: (rho + 1) / 2)
    shape = 1 / _scale(d, test, 1 / 3)
    test["correlation"] = r = round(float(np.tanh(np.arctanh(2 * unit - 1) + d.rng.normal() / n**0.5)), 3)
    d.declare("u", f"beta({shape!r}, {shape!r}{limits})", unit, 0.1, marks=[np.array((r + 1) / 2)])
    d.study.data["y"], d.study.likelihood = (
        np.array([r * np.sqrt((n - 2) / (1 - r**2))]),
        f"t_of_correlation({n}, 2 * u - 1)",
    )
    d.study.published = True


@production(1)
def published_r2(d: Draft) -> None:
    predictors, n, share = d.pick(1, 3, 8), d.pick(11, 50, 3000), round(d.between(0.001, 0.98), 3)
    test: dict[str, Any] = {"r_squared": share, "n": n, "predictors": predictors}
    d.declare("k", f"inverse_gamma(0.5, {n * _scale(d, test, 2**0.5 / 4) ** 2 / 2!r})", float(n), n)
    d.study.data["y"] = np.array([share / (1 - share)])
    d.study.likelihood = f"beta_prime({predictors / 2}, {(n - predictors - 1) / 2}, 1 + k)"
    d.study.test, d.study.model, d.study.published = test, "H1", True


@production(1)
def proportion_test(d: Draft) -> None:
    d.rows(d.pick(1, 5, 30))
    value = d.pick(0.5, 0.25, 0.9)
    test: dict[str, Any] = {"proportion": "y", "value": value}
    limits, log_odds = _hypothesis(d, test, value, 0.9 * min(value, 1 - value), special.logit)
    d.declare("b", f"logistic({float(special.logit(value))!r}, {_scale(d, test, 0.5)!r}{limits})", log_odds)
    if d.chance(0.5, "trials"):
        test["n"] = "n"
        d.column("n", d.pick(1, 100) * d.rng.integers(1, 9, d.size))
    d.observe(Outcome(f"binomial({'n' if 'n' in test else 1}, logit={{}})", bounded=True), "b")


@production(1)
def table_test(d: Draft) -> None:
    d.rows(d.pick(6, 40))
    d.column("g", np.arange(d.size) % 2)
    a, d.study.model = d.pick(1, 1.5, 4), d.pick("H0", "H1")
    d.study.test = {"table": ["y", "g"], "fixed": "g", "concentration": a}
    shape = a if d.study.model == "H1" else 2 * a - 1
    names = "pq" if d.study.model == "H1" else "p"
    chances = [d.declare(name, f"beta({shape}, {shape})", d.rng.uniform(0.2, 0.8)) for name in names]
    d.observe(Outcome("bernoulli({})", bounded=True), f"ifelse(g == 1, {chances[0]}, {chances[-1]})")
    d.study.data["y"][:2] = 0, 1


@production(1)
def meta_analysis(d: Draft) -> None:
    d.rows(d.pick(2, 8, 25))
    d.column("se", d.pick(0.01, 0.2) * d.rng.uniform(1, 3, d.size), 0.01)
    test: dict[str, Any] = {"meta": "y", "se": "se"}
    limits, effect = _hypothesis(d, test, 0, 1)
    d.declare("effect", f"cauchy(0, {_scale(d, test, 0.5**0.5)!r}{limits})", effect, 0.1, marks=["y"])
    kind = d.pick("fixed", "random")
    tau = d.declare("tau", "inverse_gamma(1, 0.15)", 0.2, 0.1) if kind == "random" else "0"
    d.study.model = f"{kind}_{d.study.model}"
    d.observe(Outcome(f"normal({{}}, sqrt(se^2 + {tau}^2))", noise=0.05), "effect")
