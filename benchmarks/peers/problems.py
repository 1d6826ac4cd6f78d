"""The benchmark's problems as nested samplers take them: a map from the unit cube, and a log likelihood.

Both work on one point or on an array of points, and on all rows at once.
"""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, signal, special

HERE = Path(__file__).parents[1]
LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


class Problem(NamedTuple):
    dimensions: int
    from_cube: Callable[[Any], Any]
    log_likelihood: Callable[[Any], Any]


def read(path: Path) -> Any:
    return np.genfromtxt(path, delimiter=",", names=True)


def logistic_data() -> tuple[Any, Any]:
    data = read(HERE.parent / "config/data/pima.csv")
    x = np.array([data[name] for name in ("npreg", "glu", "bmi", "ped", "age")])
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, ddof=1, keepdims=True)
    return np.vstack([np.ones(len(data)), x]), data["diabetes"]


def hierarchical_data() -> tuple[Any, Any, Any, Any]:
    data = read(HERE / "problems/cbpp.csv")
    x = np.array([data["period"] == period for period in (2, 3, 4)], dtype=float)
    x = np.vstack([np.ones(len(data)), x - x.mean(axis=1, keepdims=True)])
    return x, data["herd"].astype(int) - 1, data["size"], data["incidence"]


def mixture_data() -> Any:
    return read(HERE / "problems/galaxies.csv")["velocity"] / 1000


def many_modes_data() -> tuple[Any, Any]:
    data = read(HERE / "problems/lynx.csv")
    return 2 * np.pi * (data["year"] - 1877), np.log(data["trapped"])


def logistic() -> Problem:
    x, y = logistic_data()
    signed = x * (1 - 2 * y)
    return Problem(6, lambda u: 10 * special.ndtri(u), lambda b: -np.logaddexp(0, b @ signed).sum(axis=-1))


def hierarchical() -> Problem:
    x, herd, n, y = hierarchical_data()
    constant, sds = np.log(special.comb(n, y)).sum(), np.r_[2.5, np.ones(18)]

    def from_cube(u: Any) -> Any:
        return np.concatenate([sds * special.ndtri(u[..., :19]), -np.log(u[..., 19:])], axis=-1)

    def log_likelihood(p: Any) -> Any:
        eta = p[..., :4] @ x + p[..., 19:] * p[..., 4 + herd]
        return constant + eta @ y - np.logaddexp(0, eta) @ n

    return Problem(20, from_cube, log_likelihood)


def mixture() -> Problem:
    y = mixture_data()

    def from_cube(u: Any) -> Any:
        sds = np.sqrt(4 / special.gammaincinv(2, u[..., :3]))
        first = 1 - np.sqrt(u[..., 6:7])
        return np.concatenate(
            [sds, 20 + 5 * sds * special.ndtri(u[..., 3:6]), first, (1 - first) * u[..., 7:]], axis=-1
        )

    def log_likelihood(p: Any) -> Any:
        weights = np.concatenate([p[..., 6:], 1 - p[..., 6:].sum(axis=-1, keepdims=True)], axis=-1)
        terms = np.log(weights / p[..., :3])[..., None] - 0.5 * ((y - p[..., 3:6, None]) / p[..., :3, None]) ** 2
        return np.logaddexp.reduce(terms, axis=-2).sum(axis=-1) - len(y) * LOG_ROOT_2PI

    return Problem(8, from_cube, log_likelihood)


def many_modes() -> Problem:
    t, y = many_modes_data()

    def from_cube(u: Any) -> Any:
        sd = special.gammaincinv(2, u[..., :1]) ** -0.5
        return np.concatenate([sd, [7, 0, 0] + sd * [2, 1, 1] * special.ndtri(u[..., 1:4]), u[..., 4:] / 2], axis=-1)

    def log_likelihood(p: Any) -> Any:
        angle = p[..., 4:] * t
        error = y - p[..., 1:2] - p[..., 2:3] * np.cos(angle) - p[..., 3:4] * np.sin(angle)
        return -0.5 * (error * error).sum(axis=-1) / p[..., 0] ** 2 - len(y) * (np.log(p[..., 0]) + LOG_ROOT_2PI)

    return Problem(5, from_cube, log_likelihood)


def joint_fit() -> Problem:
    """The model `different` of config/studies/joint_fit.yaml."""
    counter, masses = (read(HERE.parent / f"config/data/decay_{name}.csv") for name in ("counts", "masses"))

    def from_cube(u: Any) -> Any:
        medians = np.exp(special.ndtri(u[..., :3])) * [10, 10, 30]
        return np.concatenate([medians, 5 * special.ndtri((1 + u[..., 3:]) / 2)], axis=-1)

    def log_likelihood(x: Any) -> Any:
        first, second, activity, background = (x[..., i, None] for i in range(4))
        rate = counter["minutes"] * (activity * 2 ** (-counter["day"] / first) + background)
        clicks = counter["clicks"] * np.log(rate) - rate - special.gammaln(counter["clicks"] + 1)
        z = (masses["share_left"] - 2 ** (-masses["day"] / second)) / masses["error"]
        return clicks.sum(axis=-1) - (z**2 / 2 + np.log(masses["error"]) + LOG_ROOT_2PI).sum(axis=-1)

    return Problem(4, from_cube, log_likelihood)


def planets() -> Problem:
    """The model of problems/planets.yaml. Its covariance is made diagonal once, as bayesflow does it."""
    kepler, data = runpy.run_path(str(HERE / "problems/orbits.py"))["kepler"], read(HERE / "problems/planets.csv")
    t, gaps = data["t"], data["t"] - data["t"][:, None]
    fixed = 3 * np.exp(-2 * np.sin(np.pi * gaps / 20) ** 2 - gaps**2 / 5000) + np.diag(data["err"] ** 2)
    spectrum, rotation = np.linalg.eigh(fixed)
    low, high = np.log([[1, 39.8107, 11.4815, 1, 1], [100, 44.6684, 12.8825, 1000, 1000]])

    def from_cube(u: Any) -> Any:
        e = np.sqrt(-0.08 * np.log1p(u[..., 5:7] * np.expm1(-1 / 0.08)))
        parts = [np.exp(low + (high - low) * u[..., :5]), e, 2 * np.pi * u[..., 7:11], 2000 * u[..., 11:] - 1000]
        return np.concatenate(parts, axis=-1)

    def log_likelihood(x: Any) -> Any:
        jitter, p1, p2, k1, k2, e1, e2, w1, w2, m1, m2, offset = (x[..., i, None] for i in range(12))
        mean = offset + (k1 - 1) * kepler(t, p1, e1, w1, m1) + (k2 - 1) * kepler(t, p2, e2, w2, m2)
        variances = spectrum + (jitter - 1) ** 2
        return -(((data["v"] - mean) @ rotation) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=-1) / 2

    return Problem(12, from_cube, log_likelihood)


def garch() -> Problem:
    """For one point at a time."""
    squares = read(HERE / "problems/dax.csv")["ret"] ** 2

    def from_cube(u: Any) -> Any:
        total = np.sqrt(u[1])  # (a, b) is uniform on the triangle
        return np.array([special.ndtri((1 + u[0]) / 2), total * u[2], total * (1 - u[2])])

    def log_likelihood(p: Any) -> Any:
        variances = signal.lfilter([1.0], [1.0, -p[2]], np.r_[1.0, p[0] + p[1] * squares[:-1]])
        return -0.5 * (np.log(variances) + squares / variances).sum() - len(squares) * LOG_ROOT_2PI

    return Problem(3, from_cube, log_likelihood)


def hidden_markov() -> Problem:
    """For one point at a time. The rows' matrices are multiplied in pairs, and each sd is at least 0.4."""
    waits = np.loadtxt(HERE / "problems/geyser.csv", skiprows=1)[:, None]

    def from_cube(u: Any) -> Any:
        return np.r_[70 + 20 * special.ndtri(u[:2]), 15 * special.ndtri((1 + u[2:4]) / 2), u[4:]]

    def log_likelihood(p: Any) -> Any:
        sds, (up, down) = np.maximum(p[2:4], 0.4), p[4:]
        logs = -0.5 * ((waits - p[:2]) / sds) ** 2 - np.log(sds) - LOG_ROOT_2PI
        top = logs.max(axis=1, keepdims=True)
        matrices, total = np.exp(logs - top)[:, :, None] * np.array([[1 - up, up], [down, 1 - down]]), top.sum()
        while len(matrices) > 1:
            even = len(matrices) // 2 * 2
            matrices = np.concatenate([matrices[:even:2] @ matrices[1:even:2], matrices[even:]])
            scales = matrices.sum(axis=(1, 2), keepdims=True)
            matrices, total = matrices / scales, total + np.log(scales).sum()
        return total + np.log(np.array([down, up]) @ matrices[0].sum(axis=1) / (up + down))

    return Problem(6, from_cube, log_likelihood)


def sir() -> Problem:
    """For one point at a time."""
    data = read(HERE.parent / "config/data/outbreak.csv")
    days, counts = np.r_[0.0, data["day"]], data["absent"]
    kept, constant = special.ndtr(np.log(50)), special.gammaln(counts + 1).sum()

    def from_cube(u: Any) -> Any:
        return [2, 0.5, 1] * np.exp([0.5, 0.5, 1] * special.ndtri(u * [1, 1, kept]))

    def rates(y: Any, _: float, beta: float, gamma: float) -> tuple[float, float]:
        infections = beta * y[0] * y[1] / 800
        return -infections, infections - gamma * y[1]

    def log_likelihood(p: Any) -> Any:
        ill = integrate.odeint(rates, [800 - p[2], p[2]], days, (p[0], p[1]), rtol=1e-6, atol=1e-12)[1:, 1]
        return counts @ np.log(np.maximum(ill, 1e-300)) - ill.sum() - constant

    return Problem(3, from_cube, log_likelihood)
