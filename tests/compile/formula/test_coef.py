"""A formula's coefficients in defines and constraints."""

import numpy as np
import pytest

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.posterior.naming import named_draws
from tests.compile.formula.studies import QUICK, built, experiment, log_bf

DATA = experiment()
FORMULA = "y ~ x * a + log(t) + C(hit) + (z | g)"


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("x", "x"),
        ('a["hi"]', "a[hi]"),
        ("a[hi]", "a[hi]"),
        ("log(t)", "log(t)"),
        ("hit[1]", "C(hit)[1]"),
        ('"x:a[lo]"', "x:a[lo]"),
        ('`a:x`["lo"]', "x:a[lo]"),
        ('"(intercept)"', "(intercept)"),
        ("sigma", "sigma"),
        ("sd(g)", "sd(g)"),
        ("cor(g)", "cor(g)"),
        ('g["g2"]', "g[g2]"),
    ],
)
def test_it_is_the_parameter_of_that_name_in_the_results(written, name):
    model, rng = built(DATA, FORMULA, define={"twice": f"2 * coef({written})"}), np.random.default_rng(0)
    named = named_draws(model, {p.name: rng.uniform(0.1, 0.9, (3, *model.shape(p))) for p in model.parameters})
    assert named["twice"] == pytest.approx(2 * named[name])


@pytest.mark.slow
def test_a_constraint_gains_the_share_of_the_posterior_over_that_of_the_prior():
    order = 'coef(b["r"]) < coef(b["q"]) < coef(b["p"])'
    models = {
        "free": {"formula": "y ~ b", "define": {"holds": order}},
        "falling": {"extends": "free", "constraints": order},
    }
    result = bayesflow.compare(QUICK | {"models": models}, DATA)
    share = result.parameters.set_index(["model", "parameter"]).loc["free", "holds"]
    found, se = log_bf(result, "falling", "free")
    assert found == pytest.approx(np.log(6 * share["mean"]), abs=4 * np.hypot(se, share.mean_se / share["mean"]))


def test_a_define_of_the_study_is_reported_by_the_formulas_that_have_the_term():
    models = {"none": {"formula": "y ~ 1"}, "some": {"formula": "y ~ x"}}
    result = bayesflow.compare(QUICK | {"define": {"ten": "10 * coef(x)"}, "models": models}, DATA)
    assert list(result.parameters.query("parameter == 'ten'").model) == ["some"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"define": {"d": "coef(z)"}}, "has no coefficient z"),
        ({"define": {"d": "coef(a)"}}, r'Write coef\(a\["hi"\]\) or coef\(a\["lo"\]\)'),
        ({"define": {"d": 'coef(a["mid"])'}}, r"no coefficient a\[mid\]"),
        ({"define": {"d": "coef(x, a)"}}, "does not name one coefficient"),
        ({"constraints": ["x > 0"]}, r"has no coefficient.*coef\(x\) > 0"),
        ({"constraints": ["coef(x) == 0"]}, "prior probability of 0"),
        ({"constraints": ["coef(x) > 1e-9"]}, "depends on sigma"),
        ({"define": {"w": "coef(x) * z"}, "formula": "y ~ x + w"}, "w uses a coefficient"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(StudyError, match=message):
        bayesflow.compare(QUICK | {"models": {"m": {"formula": "y ~ x + a"} | keys}}, DATA)


def test_a_space_and_a_written_model_have_none():
    with pytest.raises(StudyError, match="coef cannot go with a space"):
        bayesflow.compare({"define": {"d": "coef(x)"}, "space": {"formula": "y ~ x"}}, DATA)
    model = {"priors": {"b": "normal(0, 1)"}, "likelihood": {"y": "normal(b, 1)"}, "define": {"d": "coef(b)"}}
    with pytest.raises(StudyError, match="model that is written out"):
        bayesflow.compare({"models": {"m": model}}, DATA)
