"""A prior that is written as a kernel, against the same distribution in scipy.stats."""

import numpy as np
import pytest
from scipy import stats

from bayesflow.distributions.own import OwnPrior

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INF = np.inf
CASES = {
    "narrow and far": (lambda x: -0.5 * ((x - 5e4) / 0.01) ** 2, -INF, INF, stats.norm(5e4, 0.01)),
    "tiny": (lambda x: 2 * np.log(x) - x * 1e12, 0, INF, stats.gamma(3, scale=1e-12)),
    "kink": (lambda x: 700 - np.abs(x - 0.3), -INF, INF, stats.laplace(0.3)),
    "heavy": (lambda x: -np.log1p(x**2), -INF, INF, stats.cauchy()),
    "singular ends": (lambda x: -np.log(x * (1 - x)) / 2, 0, 1, stats.beta(0.5, 0.5)),
    "power": (lambda x: -2.35 * np.log(x), 1, INF, stats.pareto(1.35)),
    "below a limit": (lambda x: x, -INF, 0, stats.weibull_max(1)),
    "overflowing": (lambda x: np.log(np.exp(x) / (1 + np.exp(x)) ** 2), -INF, INF, stats.logistic()),
    "step": (lambda x: np.where(x < 0.37, 0.0, -INF), 0, 2, stats.uniform(0, 0.37)),
}


def prior(kernel, lower, upper, *given):
    return OwnPrior.of(kernel, "")(lower, upper, given)


@pytest.mark.parametrize("case", CASES)
def test_density_tails_and_quantiles(case):
    *written, truth = CASES[case]
    own, p = prior(*written), np.array([1e-3, 0.2, 0.5, 0.9, 0.999])
    x = truth.ppf(p)
    assert own.log_density(x) == pytest.approx(truth.logpdf(x), abs=1e-6)
    assert own.log_cdf(x) == pytest.approx(np.log(p), abs=1e-4)
    assert own.log_survival(x) == pytest.approx(np.log1p(-p), abs=1e-4)
    assert truth.cdf(own.quantile(p)) == pytest.approx(p, abs=1e-6)


def test_far_tails_keep_their_digits():
    own, x = prior(lambda x: -(x**2) / 2, -INF, INF), np.array([6.0, 30.0])
    assert own.log_survival(x) == pytest.approx(stats.norm.logsf(x), abs=1e-6)
    assert own.log_cdf(-x) == pytest.approx(stats.norm.logsf(x), abs=1e-6)


def test_a_second_narrow_peak_counts():
    own = prior(lambda x: np.logaddexp(stats.norm.logpdf(x, -40, 0.1), stats.norm.logpdf(x, 90, 0.05)), -INF, INF)
    assert own.log_constant() == pytest.approx(np.log(2), abs=1e-7)


def test_each_draw_of_the_arguments_has_its_own_constant():
    shapes = np.linspace(0.5, 40, 300)[:, None]
    own, x = prior(lambda x, a: (a - 1) * np.log(x) - x, 0, INF, shapes), np.array([0.5, 7.0])
    assert own.log_density(x) == pytest.approx(stats.gamma(shapes).logpdf(x), abs=1e-7)
    assert own.quantile(np.array([0.1, 0.8])) == pytest.approx(stats.gamma(shapes).ppf([0.1, 0.8]), rel=1e-6)


def test_moments_follow_from_the_tails():
    orders = [float(prior(*CASES[case][:3]).moments()) for case in ("heavy", "power", "singular ends")]
    assert orders == pytest.approx([1, 1.35, INF])


@pytest.mark.parametrize(("lower", "upper"), [(0, 1), (1, INF)])
def test_an_infinite_integral_is_seen(lower, upper):
    assert prior(lambda x: -np.log(x), lower, upper).log_constant() == INF
    assert prior(lambda x: -np.log(x - 1), 1, 2).log_constant() == INF
