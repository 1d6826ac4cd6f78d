"""Many small models as one array, against the same models fitted one by one."""

import numpy as np
import pandas as pd
import pytest

from bayesflow.inference import Settings, fit_model
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.posterior.records import Request
from bayesflow.posterior.summary import summarise
from bayesflow.posterior.vectorised import summarise_together
from tests.support import builder_of, model_of

REQUEST = Request(checks=False, pictures=False)
IMPROPER = {"m": "flat()", "s": "log_flat()"}
MODELS = {
    "no parameter": ({}, {"y": "normal(0, 2)"}),
    "gamma-Poisson with an exposure": ({"rate": "gamma(2, 1)"}, {"k": "poisson(rate * w)"}),
    "beta-binomial": ({"p": "beta(2, 3)"}, {"k": "binomial(30, p)"}),
    "known sds": ({"a": "normal(1, 2)", "b": "normal(a, 1)"}, {"y": "normal(a + b * x, w)"}),
    "improper priors": (IMPROPER, {"w": "lognormal(m, s)"}),
    "normal-gamma": ({"t": "gamma(3, 2)", "b": "normal(0, 2 / sqrt(t))"}, {"y": "normal(b * x, 1 / sqrt(t))"}),
    "priors from the data": ({"m": "normal(mean(x), 3 * sd(x))", "s": "half_cauchy(sd(x))"}, {"y": "normal(m, s)"}),
    "an effect size": (
        IMPROPER | {"g": "inverse_gamma(0.5, 0.25)", "d": "normal(0, sqrt(g))"},
        {"y": "normal(m + d * s * x, s)"},
    ),
    "two dimensions": ({"mu": "lognormal(1, 1)", "r": "lognormal(1, 1)"}, {"k": "negative_binomial(mu, r)"}),
    "logistic": ({"a": "normal(0, 2)", "b": "normal(0, 1)"}, {"k": "binomial(30, logit=a + b * x)"}),
    "one side": (IMPROPER | {"d": "cauchy(0, 0.7, lower=0)"}, {"y": "normal(m + d * s * x, s)"}),
    "the other side": (IMPROPER | {"d": "cauchy(0, 0.7, upper=0)"}, {"y": "normal(m + d * s * x, s)"}),
    "a heavy tail": ({"a": "cauchy(0, 1)"}, {"k": "poisson(exp(a))"}),
}
STUDIES = {name: {"priors": priors, "likelihood": likelihood} for name, (priors, likelihood) in MODELS.items()}
STUDIES |= {"formula": {"formula": "y ~ x"}, "factor": {"formula": "y ~ arm"}}
STUDIES["frequency"] = STUDIES["improper priors"] | {"frequency": "n"}
STUDIES["defines"] = STUDIES["an effect size"] | {"define": {"slope": "d * s", "variance": "s^2", "root": "sqrt(g)"}}


def models_of(study, sizes=(9, 14, 12)):
    rng, size = np.random.default_rng(3), sum(sizes)
    data = {"x": rng.normal(size=size), "y": rng.normal(0.5, 1, size), "w": rng.lognormal(0, 0.3, size)}
    data |= {"k": rng.poisson(4, size), "n": rng.integers(0, 4, size), "arm": np.resize(["a", "b", "c"], size)}
    builder = builder_of(study, pd.DataFrame(data))
    groups = np.split(np.arange(size), np.cumsum(sizes)[:-1])
    return [builder.build((builder.tables[0].take(rows), None)).models["m"] for rows in groups]


@pytest.mark.parametrize("name", STUDIES)
def test_evidence_and_summaries_are_those_of_a_single_fit(name):
    models = models_of(STUDIES[name])
    together = summarise_together(models, REQUEST)
    assert None not in together
    (fit, tables), alone = together[0], fit_model(models[0], Settings())
    assert fit.log_evidence == pytest.approx(alone.log_evidence, abs=2e-6 + 4 * alone.se) and fit.se < 1e-6
    expected = summarise(models[0], alone, REQUEST)
    assert tables.marginals.keys() == expected.marginals.keys() and tables.extras == expected.extras
    assert tables.tables.keys() == expected.tables.keys()
    for stem in tables.tables:
        found, known = pd.DataFrame(tables.tables[stem]), pd.DataFrame(expected.tables[stem])
        assert list(found.columns) == list(known.columns) and found.isna().equals(known.isna())
        width = known.upper - known.lower
        for column in {"mean", "sd", "lower", "median", "upper", "mode", "prior_mean"} & {*known}:
            errors = np.hypot(*(own.get(f"{column}_se", 0.0) for own in (found, known)))
            assert not ((found[column] - known[column]).abs() > 4 * errors + 1e-3 * width).any(), column


@pytest.mark.parametrize("name", ["an effect size", "two dimensions", "priors from the data", "formula"])
def test_a_model_has_the_same_figures_whatever_stands_beside_it(name):
    models = models_of(STUDIES[name])
    (beside, tables), (alone, own) = summarise_together(models, REQUEST)[0], summarise_together(models[:1], REQUEST)[0]
    assert beside.log_evidence == pytest.approx(alone.log_evidence, abs=1e-10)
    pd.testing.assert_frame_equal(*(pd.DataFrame(t.tables["parameters"]) for t in (tables, own)), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("y", "priors", "likelihood"),
    [
        ([2, 2, 2, 2], IMPROPER, "normal(m, s)"),  # improper
        ([1e13 + 0.1, 1e13 + 0.4, 1e13 - 0.2], {"m": "normal(1e13, 1)"}, "normal(m, 0.3)"),  # rounding
        ([6.0], {"m": "cauchy(0, 0.01)"}, "normal(m, 1.5)"),  # believe the prior or the data
        ([1, 4, 2], {"m": "normal(0, 3)"}, "normal(m^2, 1)"),  # not proved to have one mode
        ([4], {"m": "normal(0, 1)", "s": "log_flat()"}, "normal(m, s)"),  # improper as s goes to 0
    ],
)
def test_what_cannot_be_shown_right_is_left_to_a_single_fit(y, priors, likelihood):
    assert fit_together([model_of({"data": {"y": y}, "priors": priors, "likelihood": {"y": likelihood}})]) == [None]


@pytest.mark.parametrize("quantity", ["1 / m", "exp(m)", "m > 0", "m + s"])
def test_a_quantity_whose_moments_need_more_than_the_rule_is_left_too(quantity):
    study = {"priors": IMPROPER, "define": {"q": quantity}, "likelihood": {"y": "normal(m, s)"}}
    assert summarise_together(models_of(study), REQUEST) == [None] * 3


def test_an_unbounded_joint_density_has_no_mode():
    priors = {"tau": "half_normal(1)", "m": "normal(0, tau)"}
    (_, tables), *_ = summarise_together(models_of({"priors": priors, "likelihood": {"y": "normal(m, 1)"}}), REQUEST)
    assert np.isnan(tables.tables["parameters"]["mode"]).all()


@pytest.mark.parametrize("more", [{"sequential": True}, {"predict": {"x": [1.0]}}])
def test_a_model_that_asks_for_other_tables_is_left_even_beside_one_that_does_not(more):
    study = {"data": {"x": [0, 1, 2, 3], "k": [4, 9, 9, 20]}, **STUDIES["logistic"]}
    plain, asking = summarise_together([model_of(study), model_of(study | more)], REQUEST)
    assert plain is not None and asking is None
