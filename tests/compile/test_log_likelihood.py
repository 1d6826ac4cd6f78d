import math

import pytest

from bayesflow import StudyError
from bayesflow.inference import Settings, fit_model
from bayesflow.model.point_calls import point_calls
from tests.support import build, model_of, refusal

STUDY = {"priors": {"a": "normal(0, 1)"}, "log_likelihood": "f([a, 2], scale=3)", "models": {"m": {}}}
ROWS = {"data": {"y": [1, 2], "g": ["a", "b"]}, "likelihood": {"y": "normal(a, 1)"}}


def never(*arguments, **named):
    raise AssertionError("building a study must not call the function")


def test_a_models_own_replaces_the_studys_and_is_inherited():
    models = {"first": {}, "second": {"log_likelihood": "g(a)"}, "third": {"extends": "second"}}
    built = build(STUDY | {"models": models}, functions={"f": never, "g": never})
    assert [point_calls(model)[0].name for model in built.models.values()] == ["f", "g", "g"]
    assert built.texts["third"].startswith("log likelihood = g(a)")


def test_a_list_is_one_array_and_the_rest_are_floats():
    def f(theta, scale):
        assert theta.tolist() == [0.5, 2] and isinstance(scale, float)
        return int(scale)

    found = fit_model(model_of(STUDY | {"priors": {"a": 0.5}}, functions={"f": f}), Settings())
    assert (found.log_evidence, found.diagnostics["evaluations"]) == (3, 1)


def test_an_expression_needs_no_function_and_may_use_a_value_of_the_data():
    model = model_of(STUDY | {"data": {"seen": 1}, "log_likelihood": "-(a - seen)^2 / 2"})
    assert fit_model(model, Settings(), 0).log_evidence == pytest.approx(-0.25 - math.log(2) / 2, abs=1e-5)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (ROWS | {"log_likelihood": "f(a, y)"}, "one number for all the data"),
        (ROWS | {"sequential": True}, "sequential needs the likelihood of each row"),
        (ROWS | {"loo": True}, "loo needs the likelihood of each row"),
        (ROWS | {"models": {"m": {}, "n": {"formula": "y ~ 1"}}}, "n has a formula"),
        (ROWS | {"likelihood": {"y": "normal(f([a, 1]), 1)"}}, "only a call in log_likelihood"),
        ({"data": {"y": [1, 2]}}, "does not use the data"),
        ({"priors": {"a": "flat()"}}, "a has an improper prior"),
        ({"models": {"m": {"log_likelihood": "f(a)"}}}, "no model uses the study's log_likelihood"),
        ({"log_likelihood": "-a^2", "cores": 2}, "cores is for a log_likelihood that calls a function"),
        ({"evaluations": 0}, "0"),
        ({"cores": 2000}, "limit of 1,024 cores"),
        ({"checks": True}, "checks needs data"),
    ],
)
def test_refusals(keys, cause):
    assert cause in refusal(STUDY | keys, functions={"f": never})


def test_too_many_parameters_are_refused_before_any_call():
    names = ", ".join(f"a{i}" for i in range(51))
    model = model_of({"priors": {names: "normal(0, 1)"}, "log_likelihood": f"f([{names}])"}, functions={"f": never})
    with pytest.raises(StudyError, match="limit of 50 continuous"):
        fit_model(model, Settings())


def test_all_models_have_one_or_none_has():
    models = {"with_it": {"log_likelihood": "f(a)"}, "without": {}}
    message = refusal(ROWS | {"priors": STUDY["priors"], "models": models}, functions={"f": never})
    assert "with_it has a log_likelihood, but without has none" in message
