"""Every family against scipy.stats."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesflow.distributions import FAMILIES, LINKED
from tests.distributions.building import distribution

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def listed(values, probabilities):
    return stats.rv_discrete(values=(values, probabilities))()


ORDERED = np.diff(special.expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.3))


class StepHazard(stats.rv_continuous):
    """A hazard of 1/2 up to 1.5, of 2 up to 2, and of 1 from there on."""

    times, cumulative = (0, 1.5, 2, 1e4), (0, 0.75, 1.75, 1e4 - 0.25)

    def _logsf(self, x):
        return -np.interp(x, self.times, self.cumulative)

    def _cdf(self, x):
        return -np.expm1(self._logsf(x))

    def _pdf(self, x):
        return np.select([x <= 1.5, x <= 2], [0.5, 2.0], 1.0) * np.exp(self._logsf(x))

    def _ppf(self, p):
        return np.interp(-np.log1p(-p), self.cumulative, self.times)

    def _munp(self, n):
        return integrate.quad(lambda x: x**n * self._pdf(x), 0, 60, points=(1.5, 2))[0]


CASES = {
    "normal": (distribution("normal", 1, 2), stats.norm(1, 2)),
    "student_t": (distribution("student_t", 5, 1, 2), stats.t(5, 1, 2)),
    "cauchy": (distribution("cauchy", 1, 2), stats.cauchy(1, 2)),
    "laplace": (distribution("laplace", 1, 2), stats.laplace(1, 2)),
    "logistic": (distribution("logistic", 1, 2), stats.logistic(1, 2)),
    "gumbel": (distribution("gumbel", 1, 2), stats.gumbel_r(1, 2)),
    "half_normal": (distribution("half_normal", 2), stats.halfnorm(0, 2)),
    "half_cauchy": (distribution("half_cauchy", 2), stats.halfcauchy(0, 2)),
    "half_student_t": (distribution("half_student_t", 1, 2), stats.halfcauchy(0, 2)),
    "lognormal": (distribution("lognormal", 1, 0.5), stats.lognorm(0.5, 0, np.e)),
    "exponential": (distribution("exponential", 4), stats.expon(0, 0.25)),
    "gamma": (distribution("gamma", 3, 4), stats.gamma(3, 0, 0.25)),
    "inverse_gamma": (distribution("inverse_gamma", 5, 4), stats.invgamma(5, 0, 4)),
    "inverse_gamma of shape a half": (distribution("inverse_gamma", 0.5, 4), stats.invgamma(0.5, 0, 4)),
    "weibull": (distribution("weibull", 1.5, 4), stats.weibull_min(1.5, 0, 4)),
    "piecewise_exponential": (distribution("piecewise_exponential", 0.5, (1.5, 2), (1, 4, 2)), StepHazard(a=0)()),
    "pareto": (distribution("pareto", 5, 2), stats.pareto(5, 0, 2)),
    "log_logistic": (distribution("log_logistic", 3.5, 2), stats.fisk(3.5, 0, 2)),
    "inverse_gaussian": (distribution("inverse_gaussian", 2, 5), stats.invgauss(0.4, 0, 5)),
    "skew_normal": (distribution("skew_normal", 1, 2, 1.5), stats.skewnorm(1.5, 1, 2)),
    "ex_gaussian": (distribution("ex_gaussian", 1, 2, 3), stats.exponnorm(1.5, 1, 2)),
    "noncentral_t": (distribution("noncentral_t", 7, 1.5), stats.nct(7, 1.5)),
    "von_mises": (distribution("von_mises", 0, 2, -np.pi, np.pi), stats.vonmises_line(2)),
    "uniform": (distribution("uniform", -1, 3), stats.uniform(-1, 4)),
    "log_uniform": (distribution("log_uniform", 0.1, 30), stats.loguniform(0.1, 30)),
    "beta": (distribution("beta", 2, 3.5), stats.beta(2, 3.5)),
    "logit_normal": (distribution("logit_normal", 1, 2), stats.johnsonsb(-0.5, 0.5)),
    "lkj": (distribution("lkj", 3, 2), stats.beta(2.5, 2.5, -1, 2)),
    "multinomial": (distribution("multinomial", 12, (0.5, 0.15, 0.35), 2), stats.binom(12, 0.3)),
    "bernoulli": (distribution("bernoulli", 0.3), stats.bernoulli(0.3)),
    "binomial": (distribution("binomial", 12, 0.3), stats.binom(12, 0.3)),
    "beta_binomial": (distribution("beta_binomial", 12, 2, 3.5), stats.betabinom(12, 2, 3.5)),
    "poisson": (distribution("poisson", 4.5), stats.poisson(4.5)),
    "negative_binomial": (distribution("negative_binomial", 6, 2), stats.nbinom(2, 0.25)),
    "negative_binomial_failures": (distribution("negative_binomial_failures", 3, 0.4), stats.nbinom(3, 0.4)),
    "geometric": (distribution("geometric", 0.3), stats.nbinom(1, 0.3)),
    "discrete": (distribution("discrete", (5, -1, 2), (0.2, 0.45, 0.35)), listed([5, -1, 2], [0.2, 0.45, 0.35])),
    "discrete_uniform": (distribution("discrete_uniform", -2, 6), stats.randint(-2, 7)),
    "categorical": (distribution("categorical", (0.2, 0.45, 0.35)), listed([1, 2, 3], [0.2, 0.45, 0.35])),
    "ordered_logistic": (distribution("ordered_logistic", 0.3, (-1, 0.5, 2)), listed([1, 2, 3, 4], ORDERED)),
    "truncated": (distribution("truncated", distribution("normal", 1, 2), 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
    "truncated far out": (
        distribution("truncated", distribution("normal", 0, 1), 40, np.inf),
        stats.truncnorm(40, np.inf),
    ),
    "truncated exponential": (
        distribution("truncated", distribution("exponential", 1), 900, 903),
        stats.truncexpon(3, 900),
    ),
    "truncated count": (
        distribution("truncated", distribution("geometric", 0.3), 2, np.inf),
        stats.nbinom(1, 0.3, loc=2),
    ),
    "truncated flat": (distribution("truncated", distribution("flat"), -1, 3), stats.uniform(-1, 4)),
    "truncated log_flat": (distribution("truncated", distribution("log_flat"), 0.1, 30), stats.loguniform(0.1, 30)),
    "mixture": (
        distribution("mixture", (0.25, 0.75), (distribution("uniform", 0, 1), distribution("uniform", 1, 4))),
        stats.uniform(0, 4),
    ),
    "zero_inflated": (distribution("zero_inflated", 0.5, distribution("bernoulli", 0.6)), stats.bernoulli(0.3)),
    "censored": (distribution("censored", distribution("gamma", 3, 4), 0, 0), stats.gamma(3, 0, 0.25)),
    "censored_between": (distribution("censored_between", distribution("gamma", 3, 4), -9), stats.gamma(3, 0, 0.25)),
    "rounded": (distribution("rounded", distribution("uniform", -2.5, 6.5)), stats.randint(-2, 7)),
    "logit bernoulli": (LINKED["bernoulli", 0, "inv_logit"](-0.7), stats.bernoulli(special.expit(-0.7))),
    "probit bernoulli": (LINKED["bernoulli", 0, "inv_probit"](-0.7), stats.bernoulli(special.ndtr(-0.7))),
    "logit binomial": (LINKED["binomial", 1, "inv_logit"](9, -0.7), stats.binom(9, special.expit(-0.7))),
    "probit binomial": (LINKED["binomial", 1, "inv_probit"](9, -0.7), stats.binom(9, special.ndtr(-0.7))),
    "log poisson": (LINKED["poisson", 0, "exp"](1.2), stats.poisson(np.exp(1.2))),
    "log negative_binomial": (LINKED["negative_binomial", 0, "exp"](np.log(6), 2), stats.nbinom(2, 0.25)),
}
LEVELS = np.array([1e-5, 0.013, 0.21, 0.47, 0.77, 0.991, 1 - 1e-5])
each_case = pytest.mark.parametrize(("ours", "theirs"), CASES.values(), ids=CASES)


def points(theirs):
    return np.r_[theirs.ppf(LEVELS), -3.5, -1e-3, 0.5, 14.25]


def test_every_family_has_a_case():
    written_out = {name for name, family in FAMILIES.items() if family.kind == "own"}  # in test_own.py
    assert set(FAMILIES) - set(CASES) - written_out == {
        "joint_normal",
        "dirichlet",
        "flat",
        "log_flat",
        "censored_at",
    }  # in test_built.py


@each_case
def test_density_and_tails(ours, theirs):
    x = points(theirs)
    log_density = theirs.logpmf(x) if ours.discrete else theirs.logpdf(x)
    assert ours.log_density(x) == pytest.approx(log_density, rel=1e-9, abs=1e-11)
    whole = np.floor(x) if ours.discrete else x
    assert np.exp(ours.log_cdf(x)) == pytest.approx(theirs.cdf(whole), rel=1e-7, abs=1e-14)
    assert np.exp(ours.log_survival(x)) == pytest.approx(theirs.sf(whole), rel=1e-7, abs=1e-14)
    assert ours.log_cdf([-np.inf, np.inf]).tolist() == ours.log_survival([np.inf, -np.inf]).tolist() == [-np.inf, 0]


@each_case
def test_quantiles_and_bounds(ours, theirs):
    assert ours.quantile(LEVELS) == pytest.approx(theirs.ppf(LEVELS), rel=1e-7)
    assert ours.quantile(0.47) == pytest.approx(theirs.ppf(0.47), rel=1e-7)
    assert tuple(ours.bounds()) == pytest.approx(theirs.support())


@each_case
def test_moments(ours, theirs):
    for found, expected in ((ours.mean(), theirs.mean()), (ours.variance(), theirs.var())):
        if found is not None:
            assert found == pytest.approx(expected if np.isfinite(expected) else np.nan, nan_ok=True)


@each_case
def test_samples_follow_the_cdf(ours, theirs):
    drawn = ours.sample(np.random.default_rng(0), (100, 100))
    x = theirs.ppf(LEVELS)
    assert (drawn[..., None] <= x).mean(axis=(0, 1)) == pytest.approx(theirs.cdf(x), abs=0.02)


@each_case
def test_arguments_broadcast_and_are_not_overwritten(ours, theirs):
    x = np.tile(points(theirs), 2)
    for shape in ((3, 1), (3, len(x)), (len(x),)):

        def spread(array, shape=shape):
            return np.broadcast_to(array, shape)  # read-only

        wide = ours.map_arguments(spread)
        for method in ("log_density", "log_cdf", "log_survival"):
            found = getattr(wide, method)(np.broadcast_to(x, x.shape))
            assert found == pytest.approx(np.broadcast_to(getattr(ours, method)(x), found.shape), abs=1e-12)


@each_case
def test_an_undefined_argument_gives_nan(ours, theirs):
    broken = ours.map_arguments(lambda array: array * np.array([1, np.nan]))
    x = theirs.ppf(0.47)
    drawn = broken.sample(np.random.default_rng(0), (2,))
    for found in (broken.log_density(x), broken.quantile(0.47), drawn):
        assert np.isnan(found).tolist() == [False, True]


@pytest.mark.parametrize(
    "name", ["gamma", "exponential", "inverse_gamma", "weibull", "log_logistic", "lognormal", "beta", "logit_normal"]
)
def test_unbounded_density_includes_the_jacobian(name):
    ours, theirs = CASES[name]
    u = np.linspace(-3, 3, 7)
    x = special.expit(u) if ours.kind == "bounded" else np.exp(u)
    jacobian = np.log(x * (1 - x)) if ours.kind == "bounded" else u
    assert ours.log_density_unbounded(u) == pytest.approx(theirs.logpdf(x) + jacobian)
    assert not np.isnan(ours.log_density_unbounded(np.array([-5000.0, 5000.0]))).any()
