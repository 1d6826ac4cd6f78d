"""Every solver against a dense matrix that is built here from the kernels' formulas."""

import numpy as np
import pytest
from scipy import sparse, stats

from bayesflow.model.density import log_likelihood, log_likelihood_by_row, merge_rows
from bayesflow.model.evaluate import Evaluator
from tests.support import model_of

RNG = np.random.default_rng(0)
N = 40
DATA = {
    "t": RNG.integers(0, 30, N).astype(float),  # with ties
    "day": RNG.permutation(N) + 1.0,
    "late": np.arange(N, 0.0, -1),
    "x": RNG.normal(size=N),
    "e": RNG.uniform(0.5, 1.5, N),
    "g": RNG.integers(0, 5, N),
    "h": RNG.integers(0, 3, N),
    "y": RNG.normal(size=N),
}
t, day, late, x, e, g, h, y = DATA.values()
DRAWS = {"a": np.array([0.7, 2.0, 0.1]), "b": np.array([1.5, 0.3, 9.0]), "r": np.array([0.6, -0.8, 0.0])}
PRIORS = {"a": "half_normal(1)", "b": "half_normal(1)", "r": "uniform(-1, 1)"}
EYE = np.eye(N)


def gap(v):
    return np.abs(v[:, None] - v)


def same(v):
    return gap(v) == 0


def matern(d, order):
    d = np.sqrt(order) * d
    return (1 + d + (order == 5) * d**2 / 3) * np.exp(-d)


CASES = {
    "e, covariance=a^2 * matern12(t, b)": ("Markov", lambda a, b, r: a**2 * np.exp(-gap(t) / b) + EYE * e**2),
    "covariance=a * ar1(day, r) * same(g)": ("Markov", lambda a, b, r: a * r ** gap(day) * same(g)),
    "b, covariance=ar1(late, r) / a": ("Markov", lambda a, b, r: r ** gap(late) / a + EYE * b**2),
    "b, covariance=a * random_walk(t)": ("Markov", lambda a, b, r: a * np.minimum(t[:, None], t) + EYE * b**2),
    "variance=b, covariance=a * same(g)": ("Markov", lambda a, b, r: a * same(g) + EYE * b),
    "a, covariance=outer(-e) * matern12(x, b)": (
        "Markov",
        lambda a, b, r: np.outer(e, e) * np.exp(-gap(x) / b) + EYE * a**2,
    ),
    "covariance=outer(a + e) * ar1(day, r)": ("Markov", lambda a, b, r: np.outer(a + e, a + e) * r ** gap(day)),
    "a * e, covariance=a^2 * matern32(x, 2)": (
        "FixedMatrices",
        lambda a, b, r: a**2 * (matern(gap(x) / 2, 3) + EYE * e**2),
    ),
    "sqrt(e^2 + a^2), covariance=3 * periodic(t, 7, 2) * squared_exponential(t, 9)": (
        "FixedMatrices",
        lambda a, b, r: 3 * np.exp(-(np.sin(np.pi * gap(t) / 7) ** 2) / 2 - gap(t) ** 2 / 162) + EYE * (e**2 + a**2),
    ),
    "b, covariance=a * (outer(1) + outer(x)) * same(g)": (
        "FixedMatrices",
        lambda a, b, r: a * (1 + np.outer(x, x)) * same(g) + EYE * b**2,
    ),
    "e, covariance=a * same(g) + b * same(h)": ("Dense", lambda a, b, r: a * same(g) + b * same(h) + EYE * e**2),
    "e, covariance=matern52([x, t], [a, b])": (
        "Dense",
        lambda a, b, r: matern(np.hypot(gap(x) / a, gap(t) / b), 5) + EYE * e**2,
    ),
    "1, covariance=same(g) * (periodic(t, b, a) + ar1(t, r) * same(h))": (
        "Dense",
        lambda a, b, r: same(g) * (np.exp(-2 * np.sin(np.pi * gap(t) / b) ** 2 / a**2) + r ** gap(t) * same(h)) + EYE,
    ),
    "1, covariance=matern12(t - r * x, b) + outer(a * x)": (
        "Dense",
        lambda a, b, r: np.exp(-gap(t - r * x) / b) + a**2 * np.outer(x, x) + EYE,
    ),
}


def model_with(arguments):
    return model_of({"priors": PRIORS, "likelihood": {"y": f"normal(r + a + b, {arguments})"}}, DATA)


@pytest.fixture(params=CASES)
def case(request):
    solver, formula = CASES[request.param]
    (outcome,) = model_with(request.param).outcomes
    matrices = np.array([formula(*draw) for draw in zip(*DRAWS.values(), strict=True)])
    with np.errstate(all="ignore"):
        yield outcome, solver, matrices


def matrix_of(outcome, draws=DRAWS):
    return Evaluator(outcome.plate, draws)(outcome.distribution.args[1])


def test_the_structure_decides_the_solver(case):
    outcome, solver, _ = case
    assert {type(own).__name__ for own in matrix_of(outcome).structure.solvers} == {solver}


def test_each_rows_term_is_its_density_given_the_rows_before_it(case):
    outcome, _, matrices = case
    terms = log_likelihood_by_row([outcome], DRAWS)
    for draw, (mean, matrix) in enumerate(zip(sum(DRAWS.values()), matrices, strict=True)):
        for rows in (1, 17, N):
            expected = stats.multivariate_normal(np.full(rows, mean), matrix[:rows, :rows]).logpdf(y[:rows])
            assert terms[draw, :rows].sum() == pytest.approx(expected, rel=1e-9)
    assert log_likelihood([outcome], DRAWS) == pytest.approx(terms.sum(axis=1), rel=1e-9)


def test_the_root_the_inverse_and_the_entries_are_those_of_the_matrix(case):
    outcome, _, matrices = case
    matrix, inverses = matrix_of(outcome), np.linalg.inv(matrices)
    root, diagonals = matrix.root(), np.diagonal(inverses, axis1=1, axis2=2)
    assert np.allclose(root @ root.swapaxes(1, 2), matrices)
    assert np.allclose(matrix.colour_transposed(y), y @ root)
    assert np.allclose(matrix.solve(y), inverses @ y)
    assert np.allclose(matrix.whiten([matrix.colour(y)])[0], y)
    assert np.allclose(matrix.variance, np.diagonal(matrices, axis1=1, axis2=2))
    assert np.allclose(matrix.between(np.arange(5), np.arange(5, N)), matrices[:, :5, 5:])
    assert np.allclose(matrix.leave_one_out(y), [inverses @ y / diagonals, diagonals**-0.5])


def test_one_draw_has_a_precision_and_serves_many_vectors(case):
    outcome, _, matrices = case
    matrix = matrix_of(outcome, {name: draws[1:2] for name, draws in DRAWS.items()})
    precision, log_determinant = matrix.precision()
    assert np.allclose(precision.toarray() if sparse.issparse(precision) else precision, np.linalg.inv(matrices[1]))
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrices[1])[1])
    assert np.allclose(matrix.solve(matrices[1]), EYE)


def test_an_undefined_draw_spoils_no_other(case):
    outcome = case[0]
    for name, spoilt in (("a", np.nan), ("b", np.inf), ("r", np.nan)):
        draws = {own: np.insert(values, 1, spoilt if own == name else 0.5) for own, values in DRAWS.items()}
        found = log_likelihood([outcome], draws)
        assert not found[1] > -np.inf
        assert found[[0, 2, 3]] == pytest.approx(log_likelihood([outcome], DRAWS))


@pytest.mark.parametrize("kernel", ["matern12(t, b)", "matern32(t, b)", "b * matern32(t, 1)", "b * same(g)"])
def test_a_repeated_time_without_noise_has_no_density(kernel):
    with np.errstate(all="ignore"):
        assert np.isnan(log_likelihood(model_with(f"covariance={kernel}").outcomes, DRAWS)).all()


def test_rows_that_are_alike_are_sorted_and_never_merged():
    study = {"priors": PRIORS, "likelihood": {"y": "normal(r, b, covariance=a * same(g))"}}
    twice = {name: np.tile(values, 2) for name, values in DATA.items()}
    models = [model_of(study, {name: own[::step] for name, own in twice.items()}) for step in (1, -1)]
    first, second = map(merge_rows, models)
    assert first.size == 2 * N
    assert first.digest == second.digest
    assert log_likelihood(first.outcomes, DRAWS) == pytest.approx(log_likelihood(models[0].outcomes, DRAWS))
