"""Each family's likelihood is the one that the manual gives it, in the parameters that the results list."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesflow
from bayesflow.compile.formula.families import FORMULA_FAMILIES
from bayesflow.errors import StudyError
from bayesflow.model.density import log_likelihood
from bayesflow.posterior.naming import named_draws
from bayesflow.spec.study import FamilyChoice
from tests.compile.formula.studies import QUICK, built, experiment, listed, log_bf, spaced

DATA = experiment().assign(
    share=lambda d: special.expit(d.y - 10), word=lambda d: d.b.map({"p": "no", "q": "some", "r": "all"})
)
exp, expit = np.exp, special.expit


def negative_binomial(k, eta, size):
    return stats.nbinom.pmf(k, size, size / (size + exp(eta)))


DENSITIES = {
    "normal": ("y", lambda y, eta, p: stats.norm.pdf(y, eta, p["sigma"])),
    "student_t": ("y", lambda y, eta, p: stats.t.pdf(y, p["df"], eta, p["sigma"])),
    "bernoulli": ("hit", lambda y, eta, p: stats.bernoulli.pmf(y, expit(eta))),
    "binomial": ("hits | trials(t)", lambda y, eta, p: stats.binom.pmf(y, DATA.t, expit(eta))),
    "beta_binomial": (
        "hits | trials(t)",
        lambda y, eta, p: stats.betabinom.pmf(y, DATA.t, p["precision"] * expit(eta), p["precision"] * expit(-eta)),
    ),
    "poisson": ("count", lambda y, eta, p: stats.poisson.pmf(y, exp(eta))),
    "negative_binomial": ("count", lambda y, eta, p: negative_binomial(y, eta, p["dispersion"])),
    "zero_inflated_poisson": (
        "hits",
        lambda y, eta, p: p["p_zero"] * (y == 0) + (1 - p["p_zero"]) * stats.poisson.pmf(y, exp(eta)),
    ),
    "zero_inflated_negative_binomial": (
        "hits",
        lambda y, eta, p: p["p_zero"] * (y == 0) + (1 - p["p_zero"]) * negative_binomial(y, eta, p["dispersion"]),
    ),
    "lognormal": ("share", lambda y, eta, p: stats.lognorm.pdf(y, p["sdlog"], scale=exp(eta))),
    "gamma": ("share", lambda y, eta, p: stats.gamma.pdf(y, p["shape"], scale=exp(eta) / p["shape"])),
    "exponential": ("share", lambda y, eta, p: stats.expon.pdf(y, scale=exp(eta))),
    "weibull": ("share", lambda y, eta, p: stats.weibull_min.pdf(y, p["shape"], scale=exp(eta))),
    "log_logistic": ("share", lambda y, eta, p: stats.fisk.pdf(y, p["shape"], scale=exp(eta))),
    "beta": ("share", lambda y, eta, p: stats.beta.pdf(y, p["precision"] * expit(eta), p["precision"] * expit(-eta))),
}


def at_a_point(formula, **keys):
    """The log likelihood, and the listed parameters there."""
    model = built(DATA, formula, **keys)
    values = {p.name: np.array([0.3 + 0.05 * i + 3 * (p.name == "df")]) for i, p in enumerate(model.parameters)}
    with np.errstate(all="ignore"):
        return log_likelihood(model.outcomes, values)[0], {name: x[0] for name, x in named_draws(model, values).items()}


def predictor(p, start=""):
    slope = p[f"{start}x"] * (DATA.x - DATA.x.mean())
    return p.get(f"{start}(intercept)", 0) + slope + np.array([p[f"{start}a[{level}]"] for level in DATA.a])


def test_a_study_can_name_every_family():
    assert list(FORMULA_FAMILIES) == list(get_args(FamilyChoice))
    assert FORMULA_FAMILIES.keys() - DENSITIES.keys() == {"cox", "ordinal", "categorical"}


@pytest.mark.parametrize("family", DENSITIES)
def test_the_likelihood_is_that_of_scipy(family):
    outcome, density = DENSITIES[family]
    found, p = at_a_point(f"{outcome} ~ x + a", family=family)
    assert found == pytest.approx(np.log(density(DATA[outcome.split()[0]], predictor(p), p)).sum())


def test_cuts_are_those_of_a_cumulative_logit():
    found, p = at_a_point("word ~ x + a", family="ordinal", levels=["no", "some", "all"])
    cuts, codes = (
        np.array([-np.inf, p["cut[no|some]"], p["cut[some|all]"], np.inf]),
        DATA.b.map({"p": 0, "q": 1, "r": 2}),
    )
    assert found == pytest.approx(
        np.log(expit(cuts[codes + 1] - predictor(p)) - expit(cuts[codes] - predictor(p))).sum()
    )


def test_unordered_levels_are_set_against_the_first():
    found, p = at_a_point("b ~ x + a", family="categorical", levels=["r", "p", "q"])
    shares = special.softmax([np.zeros(len(DATA)), predictor(p, "p: "), predictor(p, "q: ")], axis=0)
    assert found == pytest.approx(np.log(shares[DATA.b.map({"r": 0, "p": 1, "q": 2}), DATA.index]).sum())


def test_two_unordered_levels_are_a_logistic_regression():
    two = listed(DATA, "a ~ z", model={"family": "categorical"}).models
    logistic = listed(DATA, "a ~ z", model={"family": "bernoulli", "levels": ["lo", "hi"]}).models
    assert two.log_evidence[0] == pytest.approx(logistic.log_evidence[0], abs=1e-5)


@pytest.mark.slow
def test_the_order_of_unordered_levels_changes_nothing():
    models = {order: {"formula": "b ~ z", "family": "categorical", "levels": list(order)} for order in ("pqr", "rpq")}
    result = bayesflow.compare(QUICK | {"models": models, "predict": {"z": [1]}}, DATA)
    difference, se = log_bf(result, "pqr", "rpq")
    assert abs(difference) < 4 * se < 0.06
    shares = result.predicted_levels.pivot(index="level", columns="model", values="probability")
    assert shares.pqr.to_numpy() == pytest.approx(shares.rpq.to_numpy(), abs=0.005)


@pytest.mark.slow
def test_hazard_ratios_are_near_those_of_the_partial_likelihood():
    rng = np.random.default_rng(1)
    x = rng.normal(size=150)
    time, end = (rng.exponential(size=150) / exp(0.7 * x)) ** 0.5, rng.uniform(0.5, 3, 150)
    data = pd.DataFrame({"x": x, "time": np.minimum(time, end), "event": 1 * (time < end)}).sort_values("time")
    slopes = np.linspace(0, 1.5, 301)
    scores = np.outer(slopes, data.x)
    partial = (scores - np.logaddexp.accumulate(scores[:, ::-1], axis=1)[:, ::-1]) @ data.event
    weights = special.softmax(partial + stats.norm.logpdf(slopes * x.std(ddof=1)))
    mean, sd = weights @ slopes, np.sqrt(np.cov(slopes, aweights=weights))
    result = listed(data, "time | censored(event == 0) ~ x", model={"family": "cox"}, tolerance=0.05)
    found = result.parameters.set_index("parameter").loc["x"]
    assert found["mean"] == pytest.approx(mean, abs=sd / 3)
    assert found.sd == pytest.approx(sd, rel=0.1)


@pytest.mark.slow
def test_a_space_of_ordinal_models_predicts_each_level():
    space = {"family": "ordinal", "levels": ["no", "some", "all"]}
    result = spaced(DATA, "word ~ z", space, predict={"z": [1]})
    averaged = result.predicted_levels.query("model == '(averaged)'")
    assert list(averaged.level) == space["levels"]
    assert averaged.probability.sum() == pytest.approx(1)
    assert "(intercept)" not in set(result.averaged.parameter)


def test_a_horseshoe_takes_more_columns_than_rows():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 13))).add_prefix("v")
    assert len(built(wide, "v0 ~ .", coefficients="horseshoe").quantities) == 13
    with pytest.raises(StudyError, match="too few rows"):
        built(wide, "v0 ~ .")


@pytest.mark.parametrize(
    ("formula", "keys", "message"),
    [
        (
            "word ~ x",
            {"family": "ordinal"},
            r"order of the levels of word is not known.*all, no and some, in alphabetical order",
        ),
        ("word ~ x", {"family": "ordinal", "levels": ["no", "all"]}, "word is some at"),
        ("word ~ x", {"family": "ordinal", "levels": ["no", "some", "all", "no"]}, "no is listed twice"),
        ("word ~ x", {"family": "bernoulli", "levels": ["no", "all"]}, "word is some at"),
        ("word ~ x", {"family": "bernoulli", "levels": ["no", "some", "all"]}, "has two levels"),
        ("word ~ x", {}, "family: categorical"),
        ("a ~ x", {}, r"family: bernoulli\n    levels: \["),
        ("y ~ x", {"family": "ordinal"}, "y has 36 levels"),
        ("count ~ x", {"family": "poisson", "levels": [1, 2]}, "levels cannot go with the family poisson"),
        ("b ~ x", {"family": "categorical", "coefficients": "cauchy(0, 1)"}, "would depend on the order"),
        ("b ~ offset(x)", {"family": "categorical"}, "no meaning for levels without an order"),
        ("hit ~ x", {"family": "gamma"}, "hit is 0"),
        ("nearly ~ x", {"family": "student_t"}, "two thirds of the values"),
    ],
)
def test_a_mistake_is_named(formula, keys, message):
    with pytest.raises(StudyError, match=message):
        built(DATA.assign(nearly=np.where(DATA.index < 30, 1.0, DATA.y)), formula, **keys)


def test_a_family_on_only_one_formula_is_named():
    models = {"none": {"formula": "count ~ 1"}, "some": {"formula": "count ~ x", "family": "poisson"}}
    with pytest.raises(
        StudyError, match=r"some has the family poisson, but none has normal.*Add family: poisson to none"
    ):
        bayesflow.compare({"models": models}, DATA)
