"""Densities that a study writes out, and whole log likelihoods, against the hunt's own families."""

import numpy as np

from hunt.drafts import Draft, Outcome, number
from hunt.grammar import production

CURVES = ("a + b * x", "a * exp(-b * x)", "a^3 - 3 * a + b * x", "a * sin(b * x)")


def _model(d: Draft, **keys: object) -> dict[str, object]:
    return {"priors": {p.key: p.prior for p in d.study.parameters}, **keys}


@production(1)
def own_density(d: Draft) -> None:
    """A row's density or mass as an expression, with a plain parameter or an effect for each level."""
    if d.chance(0.3, "levels"):
        count = d.levels(3)
        m = d.declare("u", f"normal(0, {d.positive('tau', 1.0)})", d.rng.normal(size=count), factor="g")
    else:
        d.rows(d.pick(1, 5, 30))
        m = d.pick("{}", "{}^3").format(d.real("m", 0.8))
    s = number(d.between(0.05, 1))
    outcome, written = d.pick(
        (Outcome(f"laplace({{}}, {s})", noise=float(s)), f"log_density(-abs(y - {m}) / {s} - log(2 * {s}))"),
        (Outcome(f"cauchy({{}}, {s})", noise=float(s)), f"log_density(-log(pi * {s}) - log1p(((y - {m}) / {s})^2))"),
        (Outcome("poisson(exp({}))"), f"log_mass(y * {m} - exp({m}) - lgamma(y + 1))"),
    )
    d.study.shorthand = _model(d, likelihood={"y": written})
    d.observe(outcome, m)


@production(1)
def own_prior(d: Draft) -> None:
    """A prior without its constant, whose shape may be a parameter."""
    d.rows(d.pick(1, 8))
    unit = d.unit()
    k = d.declare("k", "uniform(1, 4)", 2.0) if d.chance(0.3, "a parent") else str(d.pick(0.5, 1, 2, 30))
    at, low = number(unit * d.between(0.3, 30)), number(unit / 3)
    prior, kernel = d.pick(
        (f"gamma({k}, 1 / {at})", f"({k} - 1) * log(s) - s / {at} + 50, lower=0"),
        (f"inverse_gamma({k}, {at})", f"-({k} + 1) * log(s) - {at} / s, lower=0"),
        (f"pareto({k}, {low})", f"-({k} + 1) * log(s), lower={low}"),
        (f"half_cauchy({at}, upper={number(9 * unit)})", f"-log1p((s / {at})^2), lower=0, upper={number(9 * unit)}"),
    )
    if k == "k" and "k" not in prior:
        d.study.parameters.clear()
    d.declare("s", prior, unit, unit)
    outcome = d.pick(Outcome("normal(0, {})", unit, unit), Outcome("exponential(1 / {})"))
    priors = {p.key: p.prior for p in d.study.parameters} | {"s": f"log_density({kernel})"}
    d.study.shorthand = {"priors": priors, "likelihood": {"y": outcome.distribution.format("s")}}
    d.observe(outcome, "s")


@production(1)
def costly_function(d: Draft) -> None:
    """A line, a curved ridge, three roots or a few waves, all hidden in a function that takes one point at a time."""
    d.rows(d.pick(4, 12))
    x, curve, noise = d.column("x", d.rng.uniform(0, 3, d.size)), d.pick(0, 1, 2, 3), d.pick(0.03, 0.3)
    if curve == 0:
        d.real("a", 1.0)
        d.real("b", -0.5)
    else:
        d.declare("a", d.pick("uniform(-4, 4)", "normal(0, 2)"), 1.3, marks=[np.linspace(-2.5, 2.5, 21)])
        d.declare("b", d.pick("uniform(0, 12)", "half_normal(4)"), d.between(0.3, 3), marks=[np.linspace(0, 12, 25)])
    sd = d.positive("s", noise) if d.chance(0.5, "unknown sd") else str(noise)
    d.study.shorthand = _model(d)
    d.observe(Outcome(f"normal({{}}, {sd})", noise=noise), CURVES[curve], outliers=0.1)
    d.study.shorthand["log_likelihood"] = (
        f"curve_fit({curve}, [a, b, {sd}], {x.tolist()}, {d.study.data['y'].tolist()})"
    )
