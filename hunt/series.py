"""Kinds of study with states. The oracles run a recursion by a plain loop, and know each differential equation's
solution in closed form.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hunt.distributions import Array
from hunt.drafts import Draft, Outcome, number
from hunt.expressions import FUNCTIONS, evaluate
from hunt.grammar import production
from hunt.study import Study

States = dict[str, dict[str, str]]


class WithGaps(Study):
    """A row whose `times` is 0 has no outcome."""

    def written(self) -> dict[str, Any]:
        written = super().written()
        if written.pop("frequency", None):
            times = written["data"].pop("times")
            written["data"]["y"] = [y if seen else None for y, seen in zip(written["data"]["y"], times, strict=True)]
        return written


class Recursion(NamedTuple):
    """In two shares, a and b. Y is the outcome, or 0.5 where that is missing. The outcome sees the state m."""

    states: States
    start: tuple[float, float]
    step: Callable[..., tuple[Any, Any]]  # from m, v, Y, a and b to the next m and v
    outcomes: tuple[str, ...]


LEVELS = ("normal({}, 0.5)", "student_t(3, {}, 0.2)", "poisson(exp(2 * tanh({})))")
RECURSIONS = (
    Recursion(
        {"m": {"start": "0.5", "next": "m + {a} * ({Y} - m)"}},
        (0.5, 0),
        lambda m, v, y, a, b: (m + a * (y - m), v),
        ("normal({}, 0.5)", "laplace({}, 1)", "bernoulli(logit=4 * {} - 2)"),
    ),
    Recursion(
        {"m": {"start": "1", "next": "0.2 + {a} * {Y}^2 + {b} * m"}},
        (1, 0),
        lambda m, v, y, a, b: (0.2 + a * y * y + b * m, v),
        ("normal(0, sqrt({}))", "student_t(8, 0, sqrt({}))"),
    ),
    Recursion(
        {
            "m": {"start": "0", "next": "m + v + {a} * ({Y} - m)"},
            "v": {"start": "0.1", "next": "v + {b} * ({Y} - m) / 2"},
        },
        (0, 0.1),
        lambda m, v, y, a, b: (m + v + a * (y - m), v + b * (y - m) / 2),
        LEVELS[:2],
    ),
    Recursion(
        {
            "m": {"start": "0", "next": "m + v / (v + {b}) * ({Y} - m)"},
            "v": {"start": "2", "next": "v * {b} / (v + {b}) + {a}"},
        },
        (0, 2),
        lambda m, v, y, a, b: (m + v / (v + b) * (y - m), v * b / (v + b) + a),
        LEVELS[:2],
    ),
    Recursion(
        {"m": {"start": "0", "next": "ifelse(m > 0.3, {a}, -{b}) * m + {Y} / 3"}},
        (0, 0),
        lambda m, v, y, a, b: (np.where(m > 0.3, a, -b) * m + y / 3, v),
        LEVELS,
    ),
    Recursion(  # an oscillator, whose frequency has a narrow peak and many lesser ones
        {"m": {"start": "1", "next": "(4 * {a} - 2) * m - v"}, "v": {"start": "1", "next": "m"}},
        (1, 1),
        lambda m, v, y, a, b: ((4 * a - 2) * m - v, m),
        LEVELS,
    ),
    Recursion(
        {"m": {"start": "0.05", "next": "(1 + {a}) * m / (1 + {b} * m)"}},
        (0.05, 0),
        lambda m, v, y, a, b: ((1 + a) * m / (1 + b * m), v),
        LEVELS,
    ),
)


def recursion(kind: float, first: Array, seen: Array, y: Array, a: Array, b: Array) -> Array:
    """The state m on each row. `first` marks the rows on which a series starts."""
    own = RECURSIONS[int(kind)]
    first, y, a, b = np.broadcast_arrays(first, np.where(seen, y, 0.5), a, b)
    found, m, v = np.empty(y.shape), *np.zeros((2, len(y)))
    for row in range(y.shape[1]):
        found[:, row] = m = np.where(first[:, row], own.start[0], m)
        m, v = own.step(m, np.where(first[:, row], own.start[1], v), y[:, row], a[:, row], b[:, row])
    return found


FUNCTIONS["recursion"] = recursion


def _write(d: Draft, states: States, likelihood: str, **keys: str) -> dict[str, Any]:
    priors = {parameter.key: parameter.prior for parameter in d.study.parameters}
    return {"priors": priors, "states": states, "likelihood": {"y": likelihood}, **keys}


def _filled(states: States, **texts: str) -> States:
    return {name: {key: text.format(**texts) for key, text in own.items()} for name, own in states.items()}


@production(4)
def recursions(d: Draft) -> None:
    kind = int(d.rng.integers(len(RECURSIONS)))
    own, count = RECURSIONS[kind], d.levels(d.pick(1, 1, 3), 3, d.pick(8, 25))
    d.column("first", np.diff(d.study.data["g"], prepend=-1))
    seen = d.column("seen", d.rng.random(d.size) > 0.2 * d.chance(0.4, "gaps"))
    seen[np.diff(d.study.data["g"], append=count) > 0] = 1
    b = d.share("b", d.rng.uniform(0.2, 0.6)) if "{b}" in str(own.states) and d.chance(0.5) else "0.4"
    if count > 1 and d.chance(0.6, "an effect for each series"):
        a = d.declare("a", d.pick("beta(2, 2)", "logit_normal(0, 1)"), d.rng.uniform(0.1, 0.6, count), 0.2, factor="g")
    else:
        a = d.share("a", d.rng.uniform(0.1, 0.6))
    outcome = d.pick(*own.outcomes)
    d.study.likelihood = outcome.format(f"recursion({kind}, first, seen, y, {a}, {b})")
    for row in range(d.size):
        drawn = evaluate(d.study.likelihood, d.study.planted()).draw(d.rng, (1, d.size))[0, row]
        d.study.data["y"][row] = round(float(drawn), 3)
    d.study.data["times"] = seen
    states = _filled(own.states, a=a, b=b, Y="y" if seen.all() else "ifelse(missing(y), 0.5, y)")
    hidden = states | {"m": states["m"] | {"next": f"unchanged({states['m']['next']})"}}
    d.study = WithGaps(**vars(d.study))
    d.study.shorthand, d.study.respelt = (_write(d, one, outcome.format("m"), restart="g") for one in (states, hidden))


# Each system in the rate k and the size c, and its state x in closed form. U is the unit of time.
SYSTEMS: tuple[tuple[States, str], ...] = (
    ({"x": {"start": "{c}", "rate": "-{k} * x"}}, "{c} * exp(-{k} * t)"),
    ({"x": {"start": "{c}", "rate": "-{k} * x^2"}}, "{c} / (1 + {c} * {k} * t)"),
    ({"x": {"start": "0.05", "rate": "{k} * x * (1 - x / {c})"}}, "1 / (20 * exp(-{k} * t) - expm1(-{k} * t) / {c})"),
    (
        {"x": {"start": "0", "rate": "{k} * (w - x)"}, "w": {"start": "{c}", "rate": "-{k} * w"}},
        "{c} * {k} * t * exp(-{k} * t)",
    ),
    ({"x": {"start": "0", "rate": "{k} * ({c} * t / {U} - x)"}}, "{c} * (t + expm1(-{k} * t) / {k}) / {U}"),
    (
        {"x": {"start": "0", "rate": "{k} * ({c} * (t < 1.5 * {U}) - x)"}},
        "-{c} * expm1(-{k} * min(t, 1.5 * {U})) * exp(-{k} * max(t - 1.5 * {U}, 0))",
    ),
    (
        {"x": {"start": "0", "rate": "-{k} * x", "next": "x + {c} * (row() == 1)"}},
        "{c} * (t > 0.1 * {U}) * exp(-{k} * max(t - 0.1 * {U}, 0))",
    ),
)
SPRING: States = {"x": {"start": "{c}", "rate": "{k} * w"}, "w": {"start": "0", "rate": "-{k} * x"}}


@production(4)
def differential_equations(d: Draft) -> None:
    unit, grouped, spring = d.unit(), d.chance(0.25, "an effect for each series"), d.chance(0.15, "oscillation")
    count = d.levels(3, 2, 4) if grouped and not spring else d.levels(1, 4, 12)
    times = np.sort(d.rng.uniform(0.2, 5, d.size))
    d.column("t", unit * np.r_[0.1, times[1:]], unit)
    states, solution = (SPRING, "{c} * cos({k} * t)") if spring else d.pick(*SYSTEMS[: None if count == 1 else -1])
    c = d.positive("c", 1.5) if d.chance(0.4) else "1.5"
    if spring:
        fastest = d.pick(10, 60)
        marks = [np.linspace(0, fastest, 5 * fastest) / unit]
        k = d.declare("k", f"uniform(0, {number(fastest / unit)})", d.between(1, 9) / unit, 0.1 / unit, marks=marks)
    elif count > 1:
        rates = np.exp(0.5 * d.rng.normal(size=count)) / unit
        k = d.declare("k", f"lognormal({number(-np.log(unit), 1)}, 0.7)", rates, 1 / unit, factor="g")
    else:
        k = d.positive("k", d.between(0.3, 3) / unit)
    noise = d.pick(0.03, 0.2)
    outcome = d.pick(
        Outcome(f"normal({{}}, {noise})", noise=noise),
        Outcome(f"student_t(4, {{}}, {noise})", noise=noise),
        Outcome(f"normal({{}}, {noise})", noise=noise) if spring else Outcome("poisson(0.1 + 20 * {})"),
    )
    texts = {"k": k, "c": c, "U": number(unit)}
    d.study.shorthand = _write(d, _filled(states, **texts), outcome.distribution.format("x"), time="t", restart="g")
    d.observe(outcome, f"({solution.format(**texts)})", outliers=0.1)
