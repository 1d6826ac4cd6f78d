"""Formulas and lists of columns, each beside the model that the manual says it stands for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import interpolate, stats

from hunt.distributions import Array, Distribution, Plain
from hunt.drafts import Draft, Outcome
from hunt.expressions import FUNCTIONS
from hunt.grammar import production

# For each family, its distribution about the predictor {}. In it, k has the prior half_normal(1), and p beta(1, 1).
WRITTEN = {
    "lognormal": "lognormal({}, k)",
    "weibull": "weibull(1 / k, exp({}))",
    "log_logistic": "log_logistic(1 / k, exp({}))",
    "gamma": "gamma(1 / k^2, scale=exp({}) * k^2)",
    "exponential": "exponential(scale=exp({}))",
    "beta": "beta(inv_logit({0}) / k^2, inv_logit(-({0})) / k^2)",
    "beta_binomial": "beta_binomial(12, inv_logit({0}) / k^2, inv_logit(-({0})) / k^2)",
    "zero_inflated_poisson": "zero_inflated(p, poisson(exp({})))",
    "zero_inflated_negative_binomial": "zero_inflated(p, negative_binomial(exp({}), 1 / k^2))",
}
TIMES = ("lognormal", "weibull", "log_logistic", "gamma", "exponential")


@dataclass
class StepHazard(Distribution):
    """With one break."""

    rate: Array
    breaks: list[float]
    ratios: list[Array]

    def log_share(self, low: Array, _: Array) -> Array:
        (at,), (early, late) = self.breaks, self.ratios
        return -self.rate * np.where(low <= at, early * low, early * at + late * (low - at))

    def log_density(self, x: Array) -> Array:
        return np.log(self.rate * np.where(x <= self.breaks[0], *self.ratios)) + self.log_share(x, np.inf)


FUNCTIONS["piecewise_exponential"] = StepHazard
FUNCTIONS.setdefault("log_logistic", lambda shape, scale: Plain(stats.fisk, "positive", (shape,), {"scale": scale}))


def _standardised(d: Draft, name: str = "x") -> str:
    step = d.unit()
    x = d.column(name, step * (d.pick(0, 100) + d.rng.normal(size=d.size)), step)
    return f"(({name} - {float(x.mean())!r}) / {float(x.std(ddof=1))!r})"


def _slope(d: Draft, chance: float) -> tuple[str, str]:
    """What follows the ~, and what it adds to the predictor of a family that has no sigma."""
    if not d.chance(chance):
        return "1", "0"
    return "x", f"{d.declare('b', 'normal(0, 1)', d.rng.normal() / 2)} * {_standardised(d)}"


def _censored(d: Draft, distribution: str) -> tuple[str, str]:
    if not d.chance(0.6, "censoring"):
        return "y", distribution
    d.column("lost", np.arange(d.size) >= d.size - 2)
    return "y | censored(lost == 1)", f"censored({distribution}, right=lost)"


@production(3)
def formula_family(d: Draft) -> None:
    d.rows(d.pick(5, 9))
    family = d.pick(*WRITTEN)
    d.note(family)
    left, distribution = _censored(d, WRITTEN[family]) if family in TIMES else ("y", WRITTEN[family])
    if "k" in distribution:
        d.declare("k", "half_normal(1)", d.between(0.2, 0.6))
    if "(p," in distribution:
        d.declare("p", "beta(1, 1)", 0.3)
    d.declare("a", "normal(0, 10)", d.rng.normal() + (d.pick(0, 12, -12) if family in TIMES else 0.5))
    right, added = _slope(d, 0.4 * (len(d.study.parameters) < 3))
    d.study.shorthand = {
        "formula": f"{left}{' | trials(12)' * (family == 'beta_binomial')} ~ {right}",
        "family": family,
    }
    d.observe(Outcome(distribution, bounded=True), f"a + {added}")


@production(1)
def formula_levels(d: Draft) -> None:
    """Without an order, the log odds of any two levels have one prior, so two such have a correlation of 1/2."""
    d.rows(d.pick(6, 12))
    if d.chance(0.5, "ordinal"):
        d.declare("c", "normal(0, 5)", -0.7)
        d.declare("e", "normal(0, 5)", 0.7, marks=["c"])
        d.study.constraints.append("c < e")
        (right, added), family = _slope(d, 0.5), "ordinal"
        distribution = f"ordered_logistic({added}, [c, e])"
    else:
        d.declare("c", "normal(0, 10)", d.rng.normal())
        d.declare("e", "normal(c / 2, 10 * sqrt(0.75))", d.rng.normal())
        right, family, odds = "1", "categorical", ["0", "c", "e"]
        shares = (f"1 / ({' + '.join(f'exp({other} - {own})' for other in odds)})" for own in odds)
        distribution = f"categorical([{', '.join(shares)}])"
    d.study.shorthand = {"formula": f"y ~ {right}", "family": family, "levels": [1, 2, 3]}
    d.observe(Outcome(distribution, bounded=True))


@production(1)
def formula_cox(d: Draft) -> None:
    """Four or six events make two intervals, with the break between the middle two."""
    d.rows(d.pick(6, 6, 8))
    times = d.column("y", np.cumsum(d.rng.uniform(0.1, 2, d.size)))
    d.column("lost", np.arange(d.size) >= d.size - 2)
    d.declare("a", "normal(0, 10)", -1.5)
    d.declare("w", "normal(0, 1)", 0.0)
    (right, added), middle = _slope(d, 0.5), float(np.median(times[:-2]))
    hazard = f"piecewise_exponential(exp(a + {added}), [{middle!r}], [exp(-w / 2), exp(w / 2)])"
    d.study.likelihood = f"censored({hazard}, right=lost)"
    d.study.shorthand = {"formula": f"y | censored(lost) ~ {right}", "family": "cox"}


@production(3)
def formula_normal(d: Draft) -> None:
    """Weights, known errors, a horseshoe, and a constraint on the slope."""
    d.rows(d.pick(5, 9))
    unit, column = d.unit(), _standardised(d)
    variant = d.pick("weights", "se", "horseshoe", "constraint")
    d.note(variant)
    model: dict[str, Any] = {"formula": "y ~ x"}
    noise = scale = "s"
    if variant == "se":
        typical = float(np.sqrt(np.mean(d.column("e", unit * d.rng.uniform(0.2, 2, d.size), unit / 10) ** 2)))
        d.declare("s", f"half_cauchy({typical!r})", unit * d.pick(0.01, 1, 10), unit)
        model["formula"], noise, scale = "y | se(e) ~ x", "sqrt(s^2 + e^2)", f"sqrt(s^2 + {typical!r}^2)"
    else:
        d.declare("s", "log_flat()", unit, unit)
    if variant == "weights":
        d.column("w", d.rng.uniform(0.1, 20, d.size))
        model["formula"], noise = "y | weights(w) ~ x", "s / sqrt(w)"
    if variant == "horseshoe":
        model["coefficients"] = f"horseshoe({(size := d.pick(0.05, 1))})"
        sd = f"s * {d.declare('t', f'half_cauchy({size})', 0.5)} * {d.declare('l', 'half_cauchy(1)', 1.0)}"
    elif variant == "constraint":
        model |= {"coefficients": "g_prior(20)", "constraints": ["coef(x) > 0"]}
        sd = f"s * sqrt(20 / {d.size - 1}), lower=0"
    else:
        sd = f"{scale} * sqrt({d.declare('k', 'inverse_gamma(0.5, 0.0625)', 1.0)} * {d.size / (d.size - 1)})"
    d.declare("b", f"normal(0, {sd})", unit * d.pick(0.1, 1, 10), unit)
    d.declare("a", "flat()", unit * d.pick(0, 1000), unit)
    d.study.shorthand = model
    d.observe(Outcome(f"normal({{}}, {noise})", unit, unit), f"a + b * {column}", outliers=0.2)


def _curve(x: Array, knots: int) -> Array:
    """Columns whose independent standard normal coefficients give the prior of a smooth about its line."""
    at = np.quantile(np.unique(x), np.linspace(0, 1, knots))
    splines = interpolate.CubicSpline(at, np.eye(knots), bc_type="natural")
    ends, middles = splines(at, 2), splines((at[1:] + at[:-1]) / 2, 2)
    parts = ((ends[:-1], 1), (middles, 4), (ends[1:], 1))  # Simpson's rule, which is exact here
    roughness, directions = np.linalg.eigh(sum(own.T * np.diff(at) * weight @ own for own, weight in parts))
    columns, line = splines(x) @ directions[:, 2:] / np.sqrt(roughness[2:]), np.c_[np.ones(len(x)), x - x.mean()]
    columns -= line @ np.linalg.lstsq(line, columns)[0]
    return np.asarray(columns / np.sqrt((columns**2).sum() / len(x)))


@production(1)
def formula_smooth(d: Draft) -> None:
    d.rows(d.pick(10, 16))
    x, knots = d.column("x", d.rng.permutation(d.size) + d.rng.uniform(0, 0.8, d.size)), d.pick(3, 4, 6)
    d.declare("s", "log_flat()", 1.0)
    terms = [f"b * (x - {float(x.mean())!r}) / {float(x.std())!r}"]
    for name in "kh":
        d.declare(name, "inverse_gamma(0.5, 0.0625)", 1.0)
    d.declare("a", "flat()", 0.0)
    d.declare("b", "normal(0, s * sqrt(k))", d.rng.normal())
    for j, column in enumerate(_curve(x, knots).T):
        d.study.data[f"z{j}"] = column
        terms.append(f"{d.declare(f'c{j}', 'normal(0, s * sqrt(h))', d.pick(0, 5) * d.rng.normal())} * z{j}")
    d.study.shorthand = {"formula": f"y ~ s(x, k={knots})"}
    d.observe(Outcome("normal({}, s)", noise=1.0), f"a + {' + '.join(terms)}", outliers=0)


@production(1)
def formula_slopes(d: Draft) -> None:
    """Correlated effects, as sums of independent ones. The grid cannot do it, so the two spellings must agree."""
    count = d.levels(d.pick(4, 6), 3, 4)
    column = _standardised(d)
    for name, prior, planted in (
        ("t", "half_normal(1)", 0.7),
        ("k", "half_normal(1)", 0.5),
        ("r", "uniform(-1, 1)", 0.4),
    ):
        d.declare(name, prior, planted)
    d.declare("a", "normal(0, 10)", 1.0)
    d.declare("s", "half_normal(1)", 0.4)
    u, v = (d.declare(name, "normal(0, 1)", d.rng.normal(size=count), factor="g") for name in "uv")
    d.study.shorthand = {"formula": "y ~ (x | g)", "family": "lognormal"}
    d.observe(
        Outcome("lognormal({}, s)", bounded=True), f"a + t * {u} + k * (r * {u} + sqrt(1 - r^2) * {v}) * {column}"
    )


@production(1)
def list_of_columns(d: Draft) -> None:
    d.rows(d.pick(4, 10))
    names, local = [f"x{j}" for j in range(d.pick(2, 2, 5))], d.chance(0.5)
    names = names[:2] if local else names

    for name in [f"s_{name}" for name in names] if local else ["s"]:
        d.declare(name, "half_cauchy(1)", 1.0)
    for name in names:
        d.column(name, d.rng.normal(size=d.size))
        d.declare(f"b_{name}", f"normal(0, {f's_{name}' if local else 's'})", d.pick(0, 3) * d.rng.normal())
    d.study.shorthand = {
        "define": {"X": d.pick('columns("x*")', f"columns(x0, {names[-1]})")},
        "priors": {"s[X]" if local else "s": "half_cauchy(1)", "b[X]": f"normal(0, {'s[X]' if local else 's'})"},
        "likelihood": {"y": "normal(dot(b[X], X), 1)"},
    }
    d.observe(Outcome("normal({}, 1)", noise=1.0), " + ".join(f"b_{name} * {name}" for name in names))
