"""Kinds of study whose observations are not plain numbers in one table: angles, intervals, words and several tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hunt.drafts import Draft, Outcome, number
from hunt.grammar import production
from hunt.study import Study

Written = dict[str, Any]


class Respelt(Study):
    """The oracles read it in plain numbers. Its shorthand is a whole study, and not only a model."""

    def written(self) -> Written:
        return self.shorthand or super().written()


def respelt(d: Draft) -> Callable[[Callable[[Written], None]], None]:
    """Decorates a function that edits the written study."""

    def use(respell: Callable[[Written], None]) -> None:
        respell(written := d.study.written())
        d.study = Respelt(**vars(d.study))
        d.study.shorthand = written

    return use


def _predictor(d: Draft, unit: float = 1.0) -> str:
    """A location, a line, or an effect for each level. It makes the rows."""
    shape = d.pick("location", "line", "levels")
    if shape == "levels":
        count, spread = d.levels(d.pick(2, 4), 2, 3), d.spread("tau", unit, d.chance(0.6))
        return d.declare("u", f"normal(0, {spread})", unit * d.rng.normal(size=count), unit, factor="g")
    d.rows(d.pick(4, 9))
    if shape == "line":
        d.column("x", d.rng.normal(size=d.size))
        return f"{d.real('b', unit * d.rng.normal(), unit)} * x + {d.real('a', unit * d.rng.normal(), unit)}"
    return d.real("a", unit * d.rng.normal(), unit)


@production(3)
def skewed(d: Draft) -> None:
    noise, shape = d.pick(0.1, 0.5, 1), d.pick(0.7, 2, 6)
    outcome = d.pick(
        Outcome(f"skew_normal({{}}, {noise}, {d.pick(-30, -2, 4)})", noise=noise, bounded=True),
        Outcome(f"ex_gaussian({{}}, {noise}, {d.pick(0.3, 2)})", noise=noise),
        Outcome(f"log_logistic({shape}, exp({{}}))"),
        Outcome(f"inverse_gaussian(exp({{}}), {shape})"),
    )
    d.observe(outcome, _predictor(d))


@production(2)
def skewed_prior(d: Draft) -> None:
    d.rows(d.pick(2, 6))
    width, value = d.pick(0.5, 2, 100), d.between(0.3, 3)
    prior = d.pick(
        f"skew_normal(0, {width}, {d.pick(-2, 10)}{d.pick('', ', lower=0.1')})",
        f"ex_gaussian(0, {width}, {d.pick(0.5, 20)}{d.pick('', ', upper=4')})",
        f"log_logistic({d.pick(0.5, 3)}, {width}{d.pick('', ', upper=4')})",
        f"inverse_gaussian({width}, {d.pick(0.1, 5)}{d.pick('', ', lower=0.1')})",
    )
    outcome = d.pick(d.count, d.binary)(free=False)
    d.observe(outcome, d.declare("m", prior, value))


@production(1)
def t_as_outcome(d: Draft) -> None:
    d.rows(d.pick(1, 3))
    d.column("n", d.rng.integers(2, d.pick(6, 60), d.size))
    effect = d.declare("m", d.pick("cauchy(0, 0.707)", "normal(0, 1)", "uniform(-3, 3)"), d.rng.uniform(-1, 1))
    d.observe(Outcome("noncentral_t(n - 1, {} * sqrt(n))", bounded=True), effect)


@production(2)
def direction(d: Draft) -> None:
    """Angles about one direction, or about one that turns at an unknown rate, which has many aliases."""
    d.rows(d.pick(3, 8))
    concentration = d.spread("k", d.pick(1, 8, 200), d.chance(0.3))
    if d.chance(0.4, "turning"):
        d.column("t", np.sort(d.rng.uniform(0, 10, d.size)))
        predictor = (
            d.declare("w", "uniform(0, 12)", d.rng.uniform(0, 12), 0.1, marks=[np.linspace(0, 12, 400)]) + " * t"
        )
    else:
        prior = d.pick("uniform(-pi, pi)", "von_mises(0, 0.5)", "von_mises(0, 4)", "normal(0, 8)")
        predictor = d.declare("m", prior, d.pick(0.4, 3.1), marks=[np.linspace(-60, 60, 481)])
    d.observe(Outcome(f"von_mises({{}}, {concentration})", bounded=True), predictor)
    start = d.pick(0, -np.pi)
    d.column("y", (d.study.data["y"] - start) % (2 * np.pi) + start, 0.01)


@production(3)
def intervals(d: Draft) -> None:
    """Seen at visits: some exactly, some before the first, and some never."""
    family = d.pick("weibull(1.5, {})", "log_logistic(2, {})", "exponential(scale={})", "gamma(3, scale={})")
    d.observe(Outcome(family.format("exp({})"), bounded=True), _predictor(d))
    y, gap = d.study.data["y"], d.pick(0.01, 0.5, 3)
    low = np.minimum(np.floor(y / gap) * gap, last := d.pick(2.0, 1e3))
    seen, never = np.arange(d.size) % 4 == 3, y >= last
    d.study.data |= {"y": np.where(seen, y, low), "high": np.where(seen, y, np.where(never, 1e100, low + gap))}
    d.study.likelihood = f"censored({d.study.likelihood}, upper=high)"

    @respelt(d)
    def with_gaps(written: Written) -> None:
        written["data"]["high"] = [None if high == 1e100 else high for high in written["data"]["high"]]


@production(2)
def words(d: Draft) -> None:
    predictor, levels = _predictor(d), d.rng.permutation(["low", "high", "so so"]).tolist()
    chances = [f"{weight} / (exp({predictor}) + 3)" for weight in (f"exp({predictor})", 1, 2)]
    plain, named = (
        f"ordered_logistic({predictor}, [-1, 0.5])",
        f"ordered_logistic({predictor}, [-1, 0.5], levels={levels})",
    )
    if d.chance(0.5):
        pairs = (f"{level}: {chance}" for level, chance in zip(levels, chances, strict=True))
        plain, named = f"categorical([{', '.join(chances)}])", f"categorical({{{', '.join(pairs)}}})"
    d.observe(Outcome(plain, bounded=True))

    @respelt(d)
    def in_words(written: Written) -> None:
        written["data"]["y"] = [levels[code - 1] for code in written["data"]["y"]]
        written["models"]["m"]["likelihood"]["y"] = named


@production(1)
def totals(d: Draft) -> None:
    predictor = _predictor(d)
    trials = d.column("n", d.rng.integers(1, d.pick(3, 50), d.size))
    d.observe(Outcome("binomial(n, logit={})", bounded=True), predictor)
    failures = (trials - d.study.data["y"]).tolist()

    @respelt(d)
    def summed(written: Written) -> None:
        written["data"]["n"] = failures
        written["models"]["m"]["likelihood"]["y"] = f"binomial(y + n, logit={predictor})"


@production(3)
def two_tables(d: Draft) -> None:
    """Counts in one table and readings in another share parameters, and some of a factor's levels."""
    predictor, noise = _predictor(d), number(d.pick(0.1, 1))
    first = d.column("first", d.rng.permutation(d.size) % 2) == 1
    parts = {
        "counts": f"poisson(exp({predictor}))",
        "readings": f"{d.pick('normal', 'logistic')}({predictor}, {noise})",
    }
    d.observe(Outcome(f"mixture([first, 1 - first], [{', '.join(parts.values())}])", bounded=True))
    d.study.data["y"] += ~first * 1e-4 * (d.study.data["y"] % 1 == 0)  # or the oracle could take it for a count

    @respelt(d)
    def apart(written: Written) -> None:
        data, model = written.pop("data"), written["models"]["m"]
        written["tables"], model["likelihood"] = {}, {}
        for (table, distribution), rows in zip(parts.items(), (first, ~first), strict=True):
            written["tables"][table] = {name: np.array(column)[rows].tolist() for name, column in data.items()}
            model["likelihood"][f"{table}.y"] = distribution.replace("* x", f"* {table}.x").replace(
                "[g]", f"[{table}.g]"
            )
