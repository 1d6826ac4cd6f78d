import numpy as np
import pytest
from scipy import stats

from bayesflow.inference import sobol
from bayesflow.inference.costly.transport import MapMixture, TriangularMap, fit_map
from bayesflow.inference.weights import effective_size


def bent(z):
    """A funnel in the first coordinate and a curved ridge in the second, both along the last."""
    return np.column_stack([np.exp(z[:, 2] / 2) * z[:, 0], z[:, 2] ** 2 + 0.1 * z[:, 1], z[:, 2]])


def log_density(x):
    sds = np.column_stack([np.exp(x[:, 2] / 2), np.full(len(x), 0.1), np.ones(len(x))])
    return stats.norm.logpdf(x, np.outer(x[:, 2] ** 2, [0, 1, 0]), sds).sum(axis=1)


def fitted(rng):
    return fit_map(bent(rng.standard_normal((2000, 3))), np.full(2000, 1 / 2000), 2000)


def test_one_map_follows_a_funnel_and_a_ridge_in_any_order():
    rng = np.random.default_rng(0)
    own = fitted(rng)
    points = own.draw(sobol.uniforms(rng, 4096, 5))
    assert own.order[0] == 2
    assert effective_size(log_density(points) - own.log_density(points)) > 0.75 * 4096


def test_a_mixture_draws_from_the_density_that_it_gives():
    rng = np.random.default_rng(1)
    basis = np.array([[1, 0.5, 0], [0.9, 1, 0.2], [0, -1, 2]])
    normal = TriangularMap.normal(np.ones(3), basis)
    mixture = MapMixture(np.array([0.7, 0.3]), (fitted(rng), normal))
    points = mixture.draw(sobol.uniforms(rng, 2**15, 5))
    assert np.exp(log_density(points) - mixture.log_density(points)).mean() == pytest.approx(1, abs=0.006)
    points = normal.draw(sobol.uniforms(rng, 2**16, 5))
    wide = stats.multivariate_normal(np.ones(3), 4 * basis @ basis.T).logpdf(points)
    assert np.exp(wide - normal.log_density(points)).mean() == pytest.approx(1, abs=0.015)  # in its tails too
