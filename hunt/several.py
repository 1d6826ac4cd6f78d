"""Joint distributions and hidden chains, against densities that are written without conditionals or a filter."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hunt.distributions import Array, Distribution
from hunt.drafts import Draft, Outcome, number
from hunt.expressions import FUNCTIONS, evaluate
from hunt.grammar import production


@dataclass
class JointNormal(Distribution):
    """Of y and one or two further columns. The correlations are those of the pairs 12, 13 and 23."""

    others: list[Array]
    means: list[Array]
    sds: list[Array]
    correlations: list[Array]

    def log_density(self, x: Array) -> Array:
        z = [(own - mean) / sd for own, mean, sd in zip([x, *self.others], self.means, self.sds, strict=True)]
        (u, v, w), (a, b, c) = [*z, 0.0][:3], [*self.correlations, 0.0, 0.0][:3]
        determinant = 1 + 2 * a * b * c - a * a - b * b - c * c
        form = (1 - c * c) * u * u + (1 - b * b) * v * v + (1 - a * a) * w * w
        form = form + 2 * ((b * c - a) * u * v + (a * c - b) * u * w + (a * b - c) * v * w)
        logs = sum(np.log(2 * np.pi * sd * sd) for sd in self.sds) + np.log(determinant)
        return np.where(determinant > 1e-13, -(form / determinant + logs) / 2, -np.inf)


@dataclass
class Counts(Distribution):
    """Of y and further columns, given their total. The chances are in proportion to the weights."""

    others: list[Array]
    weights: list[Array]

    def log_density(self, x: Array) -> Array:
        counts, total = [x, *self.others], sum(self.weights)
        terms = (
            special.xlogy(n, w / total) - special.gammaln(n + 1) for n, w in zip(counts, self.weights, strict=True)
        )
        return np.asarray(special.gammaln(sum(counts) + 1) + sum(terms))


@dataclass
class TwoStates(Distribution):
    """By the backward recursion, in logs. A series' whole log density stands on its first row."""

    series: Array
    leaving: list[Array]
    first: Array  # the chance of starting in state 1
    states: list[Distribution]

    def log_density(self, x: Array) -> Array:
        logs = [state.log_density(x) for state in self.states]
        one, two, up, down, first = np.broadcast_arrays(*logs, *self.leaving, self.first)
        found = np.zeros(one.shape)
        for series in np.unique(self.series):
            *earlier, row = np.flatnonzero(self.series[0] == series)
            a, b = one[:, row], two[:, row]
            for row in reversed(earlier):
                a, b = (
                    one[:, row] + np.logaddexp(np.log1p(-up[:, row]) + a, np.log(up[:, row]) + b),
                    two[:, row] + np.logaddexp(np.log(down[:, row]) + a, np.log1p(-down[:, row]) + b),
                )
            found[:, row] = np.logaddexp(np.log(first[:, row]) + a, np.log1p(-first[:, row]) + b)
        return found


FUNCTIONS.update(joint_normal=JointNormal, counts=Counts, two_states=TwoStates)


def _list(entries: Any) -> str:
    return f"[{', '.join(entries)}]"


def _model(d: Draft, likelihood: dict[str, str], without: str = "", **priors: str) -> dict[str, Any]:
    kept = {p.key: p.prior for p in d.study.parameters if p.name not in without.split()}
    return {"priors": kept | priors, "likelihood": likelihood}


@production(2)
def joint_outcomes(d: Draft) -> None:
    d.rows(d.pick(4, 10, 40))
    size, unit, r = d.pick(2, 2, 3), d.unit(), d.pick(-0.3, 0, 0.5, 0.97)
    names, means, sds = ["y", "x", "z"][:size], ["0"] * size, [number(unit * (k + 1)) for k in range(size)]
    values = d.rng.multivariate_normal(np.zeros(size), r + (1 - r) * np.eye(size), d.size)
    for k, name in enumerate(names):
        d.column(name, unit * (k + 1) * values[:, k], unit / 100)
    shape, by_lkj = d.pick(0.7, 1, 4), d.chance(0.5, "lkj")
    if not by_lkj:
        correlations = [d.declare("r", f"uniform({-0.99 / (size - 1)}, 0.995)", r)] * (2 * size - 3)
    elif size == 2:
        correlations = [f"2 * {d.declare('h', f'beta({shape}, {shape})', (r + 1) / 2)} - 1"]
    else:  # by partial correlations given the last variable, where bayesflow takes the first
        for name, own, planted in zip("hjk", (shape + 0.5, shape + 0.5, shape), (r, r, r / (1 + r)), strict=True):
            d.declare(name, f"beta({own}, {own})", (planted + 1) / 2)
        first = "(2 * h - 1) * (2 * j - 1) + 4 * (2 * k - 1) * sqrt(h * (1 - h) * j * (1 - j))"
        correlations = [first, "2 * h - 1", "2 * j - 1"]
    if len(d.study.parameters) == 1:
        means[d.rng.integers(size)] = d.real("m", 0.0, unit)
        if d.chance(0.6):
            sds[0] = d.positive("s", unit)
    d.study.likelihood = f"joint_normal({_list(names[1:])}, {_list(means)}, {_list(sds)}, {_list(correlations)})"
    d.study.shorthand, d.study.respelt = (
        _model(
            d,
            {", ".join(names[order]): f"multi_normal({_list(means[order])}, sd={_list(sds[order])}, correlation=r)"},
            "h j k",
            **({"r": f"lkj({size}, {shape})"} if by_lkj else {}),
        )
        for order in (slice(None), slice(None, None, -1))
    )


@production(1)
def joint_prior(d: Draft) -> None:
    """Two coefficients, or two effects for each level, beside the same as a sum of independent ones."""
    levels = d.levels(d.pick(2, 4), 2, 4)
    factor, r = "g" * d.chance(0.5, "levels"), d.pick(-0.9, 0.3, 0.99)
    d.column("x", d.rng.normal(size=d.size))
    outcome = d.pick(Outcome("normal({}, 0.5)", noise=0.5), Outcome("poisson(exp({}))"))
    sd = d.positive("t", 0.7) if outcome.noise else "0.7"
    u, v = (
        d.declare(name, "normal(0, 1)", d.rng.normal(size=levels if factor else ()), factor=factor) for name in "uv"
    )
    prior = {f"{u}, {v}": f"multi_normal([1, -0.5], sd=[{sd}, 0.4], correlation={r})"}
    d.study.shorthand = _model(d, {"y": outcome.distribution.format(f"{u} + {v} * x")}, "u v", **prior)
    d.observe(outcome, f"1 + {sd} * {u} + (-0.5 + {0.4 * r!r} * {u} + {0.4 * (1 - r * r) ** 0.5!r} * {v}) * x")


@production(1)
def multinomial(d: Draft) -> None:
    d.rows(d.pick(1, 3, 8))
    d.column("w", d.rng.normal(size=d.size))
    counts = d.rng.multinomial(d.pick(1, 6, 300), d.rng.dirichlet(np.ones(3)), d.size)
    d.study.data.update(zip("yxz", counts.T.astype(float), strict=True))
    shares = [d.pick(0.5, 1, 7) for _ in range(3)]
    if conjugate := d.chance(0.5, "dirichlet"):  # by breaking a stick
        d.declare("a", f"beta({shares[0]}, {shares[1] + shares[2]})", 0.3)
        d.declare("b", f"beta({shares[1]}, {shares[2]})", 0.5)
        weights, chances = ["a", "(1 - a) * b", "(1 - a) * (1 - b)"], ["p[1]", "p[2]", "p[3]"]
    else:
        weights = [
            "1",
            f"exp({d.declare('a', 'normal(0, 2)', 0.0)})",
            f"exp({d.declare('b', 'normal(0, 2)', 0.0)} * w)",
        ]
        chances = [f"{own} / ({' + '.join(weights)})" for own in weights]
    d.study.likelihood = f"counts([x, z], {_list(weights)})"
    own: dict[str, Any] = {"without": "a b", "p": f"dirichlet({shares})"} if conjugate else {}
    d.study.shorthand = _model(d, {"y, x, z": f"multinomial({_list(chances)})"}, **own)
    d.study.respelt = _model(d, {"z, x, y": f"multinomial({_list(chances[::-1])})"}, **own)


@production(2)
def hidden_chain(d: Draft) -> None:
    d.rows(d.pick(4, 12, 40))
    d.column("g", d.rng.integers(d.pick(1, 1, 3), size=d.size))
    gap, family = d.pick(0.3, 1.5), d.pick("normal({}, 0.5)", "poisson(exp({}))", "student_t(3, {}, 0.5)")
    up = d.declare("p", d.pick("uniform(0, 1)", "beta(1, 9)"), 0.2)
    if d.chance(0.4, "label switching"):
        means, down = [d.declare(name, "normal(0, 2)", planted) for name, planted in (("a", 0.0), ("b", gap))], up
    else:
        means, down = ["0", d.declare("b", "normal(1, 2)", gap)], d.pick("0.3", "p / 2", "q")
    if down == "q":
        d.declare("q", "beta(2, 2)", 0.3)
    states, first = [family.format(mean) for mean in means], d.pick("", "", "0.5", "0.9")
    drawn = [evaluate(state, d.study.planted()).draw(d.rng, (1, d.size))[0] for state in states]
    d.column("y", np.where(np.cumsum(d.rng.random(d.size) < 0.2) % 2, *drawn), 0.01)
    d.study.likelihood = f"two_states(g, [{up}, {down}], {first or f'({down}) / ({up} + {down})'}, {_list(states)})"
    rows, start = [[f"1 - {up}", up], [down, f"1 - {down}"]], [first, f"1 - {first}"]
    calls = (
        f"hidden_markov({_list(_list(row[order]) for row in rows[order])}, {_list(states[order])}"
        + (f", start={_list(start[order])})" if first else ")")
        for order in (slice(None), slice(None, None, -1))
    )
    d.study.shorthand, d.study.respelt = (_model(d, {"y": call}) | {"restart": "g"} for call in calls)
