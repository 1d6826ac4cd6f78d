import numpy as np
import pytest
from scipy import sparse, stats

from bayesflow.inference import prior_draws
from bayesflow.inference.large.annealing import Path, Schedule, anneal, starts
from bayesflow.inference.large.cholesky import Cholesky, Layout
from bayesflow.inference.large.differentiable import Differentiable
from bayesflow.inference.large.latent import find_structure, has_plain_hyperparameters
from bayesflow.inference.large.packing import pack, unflattened
from bayesflow.inference.large.reshaping import TERMS, Reshaping
from bayesflow.inference.large.work import Work
from bayesflow.inference.marginalise.base import FinderOptions
from bayesflow.inference.marginalise.levels import LevelMarginaliser
from bayesflow.model.density import log_likelihood, log_prior
from tests.inference.large.studies import screening
from tests.support import model_of

RNG = np.random.default_rng(0)
DATA = {
    "g": RNG.integers(12, size=60).tolist(),
    "h": [f"h{level}" for level in RNG.integers(5, size=60)],
    "x": RNG.normal(size=60).tolist(),
    "k": RNG.poisson(2, size=60).tolist(),
}
EFFECTS = {"s": "half_normal(1)", "u[g]": "normal(0, s)"}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(("bandwidth", "border"), [(0, 0), (1, 0), (2, 3), (0, 20)])
def test_a_shuffled_band_with_a_border_is_found_and_factored(bandwidth, border):
    rng, size = np.random.default_rng(1), 600
    near = np.abs(np.subtract.outer(*[np.arange(size)] * 2)) <= bandwidth
    near[:border] = near[:, :border] = True
    matrix = np.where(near, rng.uniform(-0.1, 0.1, near.shape), 0.0)
    order = rng.permutation(size)
    matrix = (matrix + matrix.T + 10 * np.eye(size))[np.ix_(order, order)]
    rows, columns = sparse.coo_array(matrix).coords
    layout = Layout.fitting(size, rows, columns, np.zeros(0, int))
    assert (layout.bandwidth, layout.border) == (bandwidth, border)
    stored = np.zeros(layout.length + 1)
    stored[layout.positions(layout.places[rows], layout.places[columns])] = matrix[rows, columns]
    factor, vectors, back = Cholesky(*layout.parts(stored)), rng.normal(size=(2, size)), np.argsort(layout.places)
    assert 2 * factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert factor.solve_transposed(factor.solve(vectors)) @ matrix[np.ix_(back, back)] == pytest.approx(vectors)


@pytest.mark.parametrize("centred", [True, False])
def test_a_packed_model_has_the_same_likelihood_and_prior(centred):
    model = model_of(screening("horseshoe", columns=10, centred=centred)[0])
    packed = pack(model, 2)
    assert len(packed.model.parameters) == 3
    values = prior_draws(packed.model, 4, np.random.default_rng(0)).values
    declared = unflattened(model, packed.flattened(values))
    jacobian = sum(np.log(declared["tau"] * declared[f"s[x{i}]"]) for i in range(1, 11)) * (not centred)
    assert log_likelihood(packed.model.outcomes, values) == pytest.approx(log_likelihood(model.outcomes, declared))
    assert log_prior(packed.model, values) + jacobian == pytest.approx(log_prior(model, declared))


@pytest.mark.parametrize(
    "study",
    [
        {"priors": EFFECTS | {"v[h]": "student_t(3 + s, s, s^2)"}},
        {"priors": EFFECTS | {"v[h]": "gamma(1 + s, 2)"}, "constraints": ['v["h1"] > v["h2"]', 'u["3"] > s']},
        {"priors": EFFECTS | {"v[h]": "uniform(-s, s)", "u[g]": "normal(s, covariance=s^2 * ar1(g, 1 / (1 + s)))"}},
        {"priors": EFFECTS | {"w": "dirichlet([1, 2, s])", "v[h]": "laplace(w[1], w[2])"}},
    ],
)
def test_the_gradient_in_the_coordinates_is_the_slope_of_the_density(study):
    model, rng = (
        model_of({"data": DATA, "likelihood": {"k": "poisson(exp(u[g] + v[h]))"}, **study}),
        np.random.default_rng(0),
    )
    density = Differentiable(model, Work(1.0))
    values = density.values(0.3 * rng.normal(size=(4, density.dimensions)))
    density = density.adapted(values, 1.0, rng)
    points, step = density.locate(values), 1e-5 * rng.normal(size=(4, density.dimensions))
    up, down = (np.add(*density(points + own)[:2]) for own in (step, -step))
    assert (density(points)[2] * step).sum(axis=1) == pytest.approx((up - down) / 2, rel=1e-3)
    assert density.locate(density.values(points)) == pytest.approx(points)


@pytest.mark.parametrize(
    ("priors", "likelihood", "hyperparameters", "plain"),
    [
        ({"a": "normal(0, 1)"}, "poisson(exp(a * x + u[g]))", {"s"}, True),
        ({"a": "cauchy(0, 1)"}, "poisson(exp(a * x + u[g]))", {"s", "a"}, True),
        ({"a": "normal(0, 1)"}, "poisson(exp(a * u[g]))", {"s", "a"}, False),
        ({"a": "normal(0, 1)"}, "poisson(exp(sin(a * x) + u[g]))", {"s", "a"}, False),
        ({"a": "half_normal(1)"}, "negative_binomial(mean=exp(u[g]), dispersion=a)", {"s", "a"}, True),
        ({}, "poisson(1 + u[g]^2)", None, None),
        ({}, "rounded(student_t(3, u[g], 1))", None, None),
    ],
)
def test_only_what_the_graph_proves_is_a_latent_gaussian_model(priors, likelihood, hyperparameters, plain):
    model = model_of({"data": DATA, "priors": EFFECTS | priors, "likelihood": {"k": likelihood}})
    structure = find_structure(model)
    assert (structure and {own.name for own in structure.hyperparameters}) == hyperparameters
    assert (structure and has_plain_hyperparameters(model, structure)) == plain


def log_gammas(size):
    """From a standard normal to independent logs of gamma(6, 6) numbers, times their sd."""

    def log_ratio(z, wanted=True):
        u = z / 6**0.5
        terms = stats.gamma.logpdf(np.exp(u), 6, scale=1 / 6) + u - np.log(6) / 2 - stats.norm.logpdf(z)
        return terms.sum(axis=1), 6**0.5 * (1 - np.exp(u)) + z

    return Path(log_ratio, lambda z: log_ratio(z)[0], size)


def test_reshaping_takes_out_most_of_the_variance_and_keeps_the_integral():
    rng, path = np.random.default_rng(0), log_gammas(20)
    points = rng.normal(size=(2000, 20))
    reshaping = Reshaping(np.zeros((TERMS, 20))).improved(points, path.log_ratio(points)[1])
    reshaped, step = path.reshaped(reshaping), 1e-6 * rng.normal(size=points.shape)
    log_weights, gradients = reshaped.log_ratio(points, True)
    assert log_weights.var() < path.log_weight(points).var() / 5
    assert np.exp(log_weights).mean() == pytest.approx(1, abs=0.04)
    assert reshaped.log_weight(points + step) - log_weights == pytest.approx((gradients * step).sum(axis=1), abs=1e-8)
    assert reshaping.inverse(reshaping(5 * points)) == pytest.approx(5 * points)


def test_annealed_weights_are_unbiased_where_plain_ones_are_hopeless():
    rng, path = np.random.default_rng(0), log_gammas(100)
    points, log_weights = anneal(path, Schedule(np.linspace(0, 1, 25), 0.6), starts(200, 100, rng), rng)
    assert path.log_weight(starts(200, 100, rng)).var() > 5
    assert np.exp(log_weights).mean() == pytest.approx(1, abs=0.25)
    assert np.exp(points / 6**0.5).mean() == pytest.approx(1, abs=0.02)


def test_levels_with_a_covariance_are_not_integrated_one_by_one():
    priors = {"u[g]": "normal(0, covariance=ar1(g, 0.5))"}
    model = model_of({"data": DATA, "priors": priors, "likelihood": {"k": "poisson(exp(u[g]))"}})
    assert LevelMarginaliser.find(model, model.outcomes, {"u"}, FinderOptions()) is None
