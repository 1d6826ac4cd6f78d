"""Kinds of study with a covariance across rows or levels, and waves whose angles get coordinates of their own."""

import ast
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from hunt.distributions import Array, or_impossible
from hunt.drafts import Draft, Outcome, number
from hunt.expressions import Values, evaluate, parse
from hunt.grammar import production
from hunt.study import Study

MATERN = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


def matrix_of(node: ast.expr, values: Values, given: Array) -> Array:
    """(points, rows, rows), from the textbooks' definitions. Any matrix of the study's is the `given` one."""

    def both(argument: ast.expr) -> tuple[Array, Array]:
        x = np.atleast_2d(evaluate(ast.unparse(argument), values))
        return x[:, :, None], x[:, None, :]

    def gap(argument: ast.expr) -> Array:
        return np.abs(np.subtract(*both(argument)))

    match node:
        case ast.BinOp(left, ast.Add(), right):
            return matrix_of(left, values, given) + matrix_of(right, values, given)
        case ast.BinOp(left, ast.Mult(), right):
            return matrix_of(left, values, given) * matrix_of(right, values, given)
        case ast.Name("C") | ast.Subscript(ast.Name("A")):
            return given[None]
        case ast.Call(ast.Name("same"), [group]):
            return (gap(group) == 0) * 1.0
        case ast.Call(ast.Name("outer"), [v]):
            return np.multiply(*both(v))
        case ast.Call(ast.Name("random_walk"), [t]):
            return np.minimum(*both(t))
        case ast.Call(ast.Name("ar1"), [t, rho]):
            return both(rho)[0] ** gap(t)
        case ast.Call(ast.Name("periodic"), [x, period, length]):
            return np.exp((np.cos(2 * np.pi * gap(x) / both(period)[0]) - 1) / both(length)[0] ** 2)
        case ast.Call(ast.Name(name), [x, length]) if name in (*MATERN, "squared_exponential"):
            axes = x.elts if isinstance(x, ast.List) else [x]
            d = np.minimum(np.sqrt(sum(gap(axis) ** 2 for axis in axes)) / both(length)[0], 300)
            if name not in MATERN:
                return np.exp(-d * d / 2)
            order, z = int(MATERN[name]), 2 * np.sqrt(2 * MATERN[name]) * d  # the finite sum for half-integer orders
            terms = (special.perm(order + i, 2 * i) / special.factorial(i) * z ** (order - i) for i in range(order + 1))
            return np.exp(-z / 2) * sum(terms) / special.perm(2 * order, order)
    return both(node)[0]


@dataclass
class Correlated(Study):
    """`likelihood` is the mean alone. Normal coefficients are in `folded`, a covariance, and are no parameters here.

    Without its shorthand it is written in another way: as a prior over levels, with the rows reversed.
    """

    kernel: str = ""
    noise: str = ""
    df: float = 0.0
    given: Array = field(default_factory=lambda: np.zeros(0))
    coefficients: dict[str, tuple[str, str]] = field(default_factory=dict)  # each key's prior, and its term in the mean
    folded: str = "0"

    def covariance(self, values: Values) -> Array:
        noise = np.square(np.atleast_2d(evaluate(self.noise or "0", values)))[:, :, None] * np.eye(len(self.data["y"]))
        return matrix_of(parse(f"{self.kernel} + {self.folded}"), values, self.given) + noise

    def log_likelihood_by_row(self, values: Values) -> Array:
        """By conditioning on one row after another."""
        errors, matrix = values["y"] - evaluate(self.likelihood, values), self.covariance(values)
        squares, logs = [], []
        while errors.shape[1]:
            gains = matrix[:, 1:, 0] / matrix[:, :1, 0]
            squares.append(errors[:, 0] ** 2 / matrix[:, 0, 0])
            logs.append(np.log(matrix[:, 0, 0]))
            errors = errors[:, 1:] - gains * errors[:, :1]
            matrix = matrix[:, 1:, 1:] - gains[:, :, None] * matrix[:, :1, 1:]
        square, size, df = sum(squares), len(logs), self.df
        total = -(size * np.log(2 * np.pi) + square) / 2
        if df:
            total = special.gammaln((df + size) / 2) - special.gammaln(df / 2) - size / 2 * np.log(df * np.pi)
            total = total - (df + size) / 2 * np.log1p(square / df)
        return or_impossible(total - sum(logs) / 2)[:, None]

    def spelt(self, over_levels: bool) -> dict[str, Any]:
        priors = {p.key: p.prior for p in self.parameters} | {key: own[0] for key, own in self.coefficients.items()}
        mean = " + ".join([self.likelihood, *(term for _, term in self.coefficients.values())])
        if over_levels and self.noise and not self.df:
            priors["f[id]"] = f"normal(0, covariance={self.kernel})"
            return {"priors": priors, "likelihood": {"y": f"normal({mean} + f[id], {self.noise})"}}
        start = f"student_t({self.df}, {mean}" if self.df else f"normal({mean}"
        y = ", ".join(filter(None, [start, self.noise, f"covariance={self.kernel})"]))
        return {"priors": priors, "likelihood": {"y": y}}

    def written(self) -> dict[str, Any]:
        written, step = super().written(), 1 if self.shorthand else -1
        written["data"] = {name: column[::step] for name, column in written["data"].items()}
        written["models"] = {"m": self.shorthand or self.spelt(over_levels=True)}
        if "C" in self.kernel:
            written["matrices"] = {"C": self.given[::step, ::step].tolist()}
        elif "A[" in self.kernel:
            rows = [[label, *row] for label, row in enumerate(self.given.tolist())]
            written["matrices"] = {"A": [["", *range(len(rows))], *rows[::-1]]}
        return written


def _kernel(d: Draft, unit: float, free: list[bool]) -> tuple[str, bool]:
    """And whether it is regular without noise. `free` says which of its size and its shape are parameters."""
    size = f"{d.spread('size', unit * d.pick(0.3, 1, 4), free[0])}^2"
    kind = d.pick("matern12", "ar1", "random_walk", "smooth", "smooth", "periodic", "groups", "matrix")
    d.note(kind)
    if kind == "ar1":
        rho = d.pick(-0.7, 0.3, 0.95)
        shape = f"ar1(t, {d.declare('rho', 'uniform(-1, 1)', rho, 0.2) if free[1] else rho})"
    elif kind == "periodic":
        marks: list[str | Array] = [1 / np.linspace(1 / 9, 1 / 3, 20)]
        shape = f"periodic(t, {d.declare('p', 'uniform(3, 9)', 4.7, 0.3, marks=marks) if free[1] else 4.7}, 1.2)"
    elif kind in ("matern12", "smooth"):
        name = kind if kind in MATERN else d.pick("matern32", "matern52", "squared_exponential")
        shape = f"{name}({d.pick('t', 't', '[t, x]')}, {d.spread('length', d.pick(0.7, 3), free[1])})"
    else:
        options = {"random_walk": ["random_walk(t + 1)"], "groups": ["same(g)", "(same(g) + outer(x))"]}
        shape = d.pick(*options.get(kind, ["C", "A[id]"]))
    more = d.pick("", "", " * same(g)", " * outer(1 + x^2)", f" + {number(unit)}^2 * same(g)")
    return f"{size} * {shape}{more}", kind in ("matern12", "ar1", "random_walk", "matrix") and not free[1]


@production(8)
def correlated_rows(d: Draft) -> None:
    d.study = study = Correlated(**vars(d.study))
    d.levels(d.pick(1, 3), 3, 4)
    unit, free = d.unit(), list(d.rng.permutation([True, d.chance(0.4), False]))
    tied = d.chance(0.4, "repeated times")
    d.column("t", d.rng.choice(d.size + 3, d.size, replace=tied))
    d.column("x", d.rng.normal(size=d.size))
    d.column("id", np.arange(d.size))
    root = d.rng.normal(size=(d.size, d.size + 2))
    study.given = (root @ root.T / d.size).round(8)
    study.kernel, regular = _kernel(d, unit, free)
    if tied or not regular or d.chance(0.6):
        noise = d.spread("s", unit * d.pick(0.05, 0.5), free[2])
        study.noise = d.pick(noise, noise, f"sqrt({noise}^2 + ({number(unit / 5)} * x)^2)", f"{noise} * exp(x / 2)")
    study.df, study.likelihood = d.pick(1.5, 5) if d.chance(0.2, "student_t") else 0, "0"
    if not study.parameters and d.chance(0.7):
        study.likelihood = f"{number(unit)} * sin({d.real('m', 0.8)} * x / 100)"
    wide = number(unit * d.pick(1, 30))
    for key, term, kernel in (("a", "a", "outer(1)"), ("b", "b * x", "outer(x)"), ("u[g]", "u[g]", "same(g)")):
        if not study.df and d.chance(0.5):
            study.coefficients[key] = f"normal(0, {wide})", term
            study.folded += f" + {wide}^2 * {kernel}"
    planted = study.planted()
    errors = d.rng.multivariate_normal(np.zeros(d.size), study.covariance(planted)[0] / unit**2, method="eigh")
    d.column("y", np.ravel(evaluate(study.likelihood, planted)) + unit * errors, unit / 100)
    study.shorthand = study.spelt(over_levels=False)


@production(3)
def correlated_levels(d: Draft) -> None:
    """Two levels under any outcome. The grid takes the second given the first."""
    d.levels(2, 2, 3)
    outcome, length = d.outcome(free=False), d.pick(0.5, 2, 20)
    kernel = d.pick(f"matern12(g, {length})", f"squared_exponential(g, {length})", "ar1(g, -0.8)", "random_walk(g + 1)")
    size, unit = number(outcome.unit * d.pick(0.5, 2)), outcome.unit
    (first, both), (_, second) = matrix_of(parse(kernel), {"g": np.array([[0.0, 1.0]])}, np.zeros(0))[0].tolist()
    planted = float(size) * d.rng.multivariate_normal([0, 0], [[first, both], [both, second]])
    d.declare("f0", f"normal(0, {size} * {first**0.5})", planted[0], unit)
    d.declare("f1", f"normal({both / first} * f0, {size} * {(second - both**2 / first) ** 0.5})", planted[1], unit)
    d.study.shorthand = {
        "priors": {"f[g]": f"normal(0, covariance={size}^2 * {kernel})"},
        "likelihood": {"y": outcome.distribution.format("f[g]")},
    }
    d.observe(outcome, "ifelse(g == 0, f0, f1)", outliers=0)


@production(2)
def polar_wave(d: Draft) -> None:
    """A Rayleigh amplitude and a uniform phase, in sight or in a user's function, are two normal coefficients."""
    d.rows(d.pick(8, 20))
    d.column("t", d.rng.uniform(0, 30, d.size))
    size, noise, start = d.pick(0.2, 1, 5), d.pick(0.2, 1), d.pick(0, 1000, 2455000)
    d.declare("p", "uniform(4, 7)", d.rng.uniform(4, 7), 0.05, marks=[1 / np.linspace(1 / 7, 1 / 4, 40)])
    for name in "ab":
        d.declare(name, f"normal(0, {size})", size * d.rng.normal(), size)
    low, turn = d.pick(("0", "2 * pi"), ("-180", "360"), ("0", "1"))
    priors = {"p": "uniform(4, 7)", "r": f"weibull(2, {size} * sqrt(2))", "w": f"uniform({low}, {low} + {turn})"}
    wave = d.pick(f"r * wave(t + {start}, p, w / ({turn}))", f"r * cos(2 * pi * ((t + {start}) / p + w / ({turn})))")
    d.study.shorthand = {"priors": priors, "likelihood": {"y": f"normal({wave}, {noise})"}}
    d.observe(Outcome(f"normal({{}}, {noise})", noise=noise), "a * cos(2 * pi * t / p) + b * sin(2 * pi * t / p)", 0)
