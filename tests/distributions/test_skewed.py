"""The families that need numerical work of their own, far into their tails and at extreme arguments."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.distributions.building import distribution

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EXTREME = [
    ("skew_normal", 0, 1, 300),
    ("skew_normal", 0, 1, -0.05),
    ("ex_gaussian", 0, 1e-4, 1),
    ("ex_gaussian", 0, 1, 1e-7),
    ("inverse_gaussian", 1, 1e-4),
    ("inverse_gaussian", 1, 1e6),
    ("noncentral_t", 1, 6),
    ("noncentral_t", 30, -25),
    ("noncentral_t", 1e6, 3),
    ("von_mises", 0.2, 30, 0, 2 * np.pi),
    ("von_mises", 1, 1e6, -np.pi, np.pi),
    ("von_mises", 1, 0, -np.pi, np.pi),
]


@pytest.mark.parametrize("args", EXTREME, ids=str)
def test_quantiles_and_tails_agree_with_the_integral_of_the_density(args):
    own = distribution(*args)
    p = np.array([1e-12, 1e-11, 1e-6, 1e-5, 0.3, 0.4])
    nodes, weights = np.polynomial.legendre.leggauss(200)
    for x, tail in ((own.quantile(p), own.log_cdf), (own.quantile(1 - p), own.log_survival)):
        masses = np.exp(tail(x))
        assert masses == pytest.approx(p, rel=2e-3, abs=0)  # 1 - p is rounded
        half, middle = (x[1::2] - x[::2]) / 2, (x[1::2] + x[::2]) / 2
        between = np.abs(half) * (weights @ np.exp(own.log_density(middle + half * nodes[:, None])))
        assert masses[1::2] - masses[::2] == pytest.approx(between, rel=1e-6, abs=1e-15 * (args[0] == "von_mises"))


@pytest.mark.parametrize(
    ("df", "noncentrality", "t"), [(0.5, 3, 2), (1, 8, -3), (29, 40, 2.5), (4, -60, -900), (2000, 5, -5)]
)
def test_noncentral_t_is_a_normal_over_a_chi(df, noncentrality, t):
    u = np.linspace(-40, 5, 200_001)
    s = np.exp(u)
    terms = stats.chi.logpdf(s, df, scale=df**-0.5) + 2 * u + stats.norm.logpdf(t * s - noncentrality)
    expected = special.logsumexp(terms) + np.log(u[1] - u[0])
    assert distribution("noncentral_t", df, noncentrality).log_density(t) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("args", [("skew_normal", 0, 1, 5), ("ex_gaussian", 0, 1, 2), ("noncentral_t", 5000, 2)])
def test_a_tail_too_small_for_a_float_keeps_its_log(args):
    own, x = distribution(*args), -45.0
    top = own.log_density(x)
    mass, _ = integrate.fixed_quad(lambda t: np.exp(own.log_density(t) - top), x - 1, x, n=400)
    assert own.log_cdf(x) == pytest.approx(top + np.log(mass), abs=1e-6)
