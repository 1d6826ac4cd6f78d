"""Half and twice as wide, for every family."""

import numpy as np
import pytest

from bayesflow.distributions import FAMILIES
from bayesflow.distributions.widths import AllowedRange
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate
from bayesflow.model.widening import widened
from tests.support import build

LEVELS = (np.arange(4000) + 0.5) / 4000


def prior(text):
    model = {"priors": {"a": text}, "likelihood": {"y": f"normal({'a[1]' if 'dirichlet' in text else 'a'}, 1)"}}
    return build({"data": {"y": 1.0}, "models": {"m": model}}).models["m"].parameters[0].prior


def distribution(node):
    return Evaluator(Plate(1), {})(node)


def spread(node, scale):
    with np.errstate(all="ignore"):
        return np.std(scale(distribution(node).quantile(LEVELS)))


def logit(x):
    return np.log(x / (1 - x))


SPREADS = {
    np.asarray: [
        *("normal(1, precision=4)", "student_t(5, 1, 2)", "cauchy(1, 2)", "laplace(1, 2)", "logistic(1, 2)"),
        *("gumbel(1, 2)", "half_normal(2)", "half_cauchy(2)", "half_student_t(5, 2)", "exponential(scale=3)"),
        *("gamma(9, 2)", "uniform(-1, 5)", "uniform(2, 10)", "beta(300, 500)", "normal(0, 2, lower=0)"),
        *("discrete_uniform(100, 900)", "poisson(400)", "binomial(400, 0.3)", "rounded(normal(5, 20))"),
        "mixture([0.5, 0.5], [normal(0, 1), laplace(0, 5)])",
    ],
    np.log: ["lognormal(1, 0.4)", "log_uniform(2, 50)", "weibull(3, 2)", "pareto(3, 2)", "inverse_gamma(200, 3)"],
    logit: ["logit_normal(1, 0.5)"],
}


@pytest.mark.parametrize(("text", "scale"), [(text, scale) for scale, texts in SPREADS.items() for text in texts])
def test_the_spread_is_halved_and_doubled(text, scale):
    given = prior(text)
    ratios = [spread(widened(given, factor), scale) / spread(given, scale) for factor in (0.5, 2)]
    assert ratios == pytest.approx([0.5, 2], rel=0.01)


@pytest.mark.parametrize(
    ("text", "factor", "room", "expected"),
    [
        ("normal(1, 2, upper=3)", 2, AllowedRange(), "normal(1, 4, upper=3)"),
        ("normal(10, 1)", 2, AllowedRange(lower=0), "normal(10, 2, lower=0)"),
        ("normal(10, 1, upper=12)", 2, AllowedRange(lower=0), "normal(10, 2, lower=0, upper=12)"),
        ("gamma(2, 1)", 2, AllowedRange(lower=0), "gamma(0.5, 0.25)"),
        ("dirichlet([1, 2])", 0.5, AllowedRange(), "dirichlet([4, 8])"),
        ("uniform(0, 10)", 2, AllowedRange(), "uniform(0, 20)"),
        ("uniform(-10, -2)", 2, AllowedRange(), "uniform(-17, -1)"),
        ("uniform(0.5, 0.875)", 2, AllowedRange(upper=1), "uniform(0.25, 1)"),
        ("uniform(-1, 1)", 2, AllowedRange(-1, 1), "uniform(-1, 1)"),
        ("uniform(0, 1)", 2, AllowedRange(0, 1), "beta(0.25, 0.25)"),
        ("discrete_uniform(1, 10)", 2, AllowedRange(), "discrete_uniform(1, 19)"),
        ("log_uniform(1, 4)", 2, AllowedRange(lower=1), "log_uniform(1, 16)"),
    ],
)
def test_a_wider_prior_keeps_to_its_limits(text, factor, room, expected):
    found, wanted = distribution(widened(prior(text), factor, room)), distribution(prior(expected))
    assert type(found) is type(wanted)
    points = wanted.sample(np.random.default_rng(0), (20, 2) if "dirichlet" in text else (20,))
    assert found.log_density(points) == pytest.approx(wanted.log_density(points))
    assert np.array(found.bounds()) == pytest.approx(np.array(wanted.bounds()))


@pytest.mark.parametrize(("text", "null", "peak"), [("uniform(0, 6)", None, 0), ("uniform(1, 7)", 7, 7)])
def test_a_narrower_uniform_rules_nothing_out_and_draws_in_towards_no_effect(text, null, peak):
    given = prior(text)
    narrower = distribution(widened(given, 0.5, AllowedRange(null=null)))
    assert narrower.bounds() == distribution(given).bounds()
    assert np.sqrt(np.mean((narrower.quantile(LEVELS) - peak) ** 2)) == pytest.approx(6 / 3**0.5 / 2, rel=0.01)


def test_a_prior_that_its_limits_make_flat_is_really_narrowed():
    given = prior("normal(0, 1000, lower=-1, upper=1)")
    assert spread(widened(given, 0.5), np.asarray) < 0.9 * spread(given, np.asarray)


@pytest.mark.parametrize(
    "text", ["bernoulli(0.5)", "discrete([1, 5])", "categorical([0.5, 0.5])", "discrete_uniform(1, 3)"]
)
def test_a_choice_among_cases_has_no_width(text):
    assert widened(prior(text), 2) is None


def test_a_t_statistic_has_no_scale_to_vary():
    assert widened(prior("noncentral_t(5, 1)"), 2) is None


def test_every_continuous_family_has_a_width():
    for family in FAMILIES.values():
        if family.kind in ("real", "positive", "bounded") and family.name != "noncentral_t":
            assert family.scale_argument is not None or "widened" in vars(family), family.name
