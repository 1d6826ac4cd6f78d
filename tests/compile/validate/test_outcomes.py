import re

import pytest

from tests.compile.studies import STANDARD, rivals, study
from tests.support import build, model_of, refusal

DEFINES = {"log_y": "log(y)", "copy": "y", "gain": "y - x", "ratio": "log(y / (x + 1))", "step": "y - lag(y)"}
DEFINES |= {"loss": "2 * (x - y)", "total": "x + y", "large": "y > 3", "z": "standardize(y)"}


def explaining(*outcomes):
    return {"likelihood": dict.fromkeys(outcomes, "normal(m, 1)")}


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (explaining("y"), explaining("y", "x"), "the model second explains x, but first does not"),
        (explaining("x"), explaining("y"), "the model first explains x, but second does not"),
        (explaining("y"), explaining("log_y"), "lognormal(meanlog, sdlog)"),
        (explaining("gain"), explaining("loss"), "the model first explains gain, but second explains loss"),
        (explaining("gain"), explaining("gain") | {"define": {"gain": "y"}}, "gain is defined differently"),
    ],
)
def test_models_must_explain_the_same_outcomes(first, second, words):
    assert words in refusal(rivals(first, second, define=DEFINES))


def test_one_outcome_under_two_names_takes_the_first():
    models = build(rivals(explaining("y"), explaining("copy"), define={"copy": "y"})).models
    assert [model.outcomes[0].name for model in models.values()] == ["y", "y"]


@pytest.mark.parametrize("outcomes", [("y", "log_y"), ("y", "copy"), ("gain", "loss"), ("gain", "x", "y")])
def test_no_data_may_count_twice(outcomes):
    assert "would count twice" in refusal(study(explaining(*outcomes)["likelihood"], define=DEFINES))


@pytest.mark.parametrize(
    ("likelihood", "keys"),
    [
        ("normal(m * y, 1)", {}),
        ("normal(m, 1, lower=y - 1)", {}),
        ("normal(m * large, 1)", {}),
        ("normal(m * gain, 1)", {}),
        ("normal(m, sd(y))", {}),
        ("normal(m * standardize(lag(y)), 1)", {}),
        ("normal(m * lag(y - mean(y)), 1)", {}),
        ("normal(m * lag(x, 1, by=large), 1)", {}),
        ("normal(m + b * y, 1)", {"priors": {"m": STANDARD, "b": 0}}),
        ("normal(m, 1)", {"priors": {"m": "normal(top, 1)", "top": "normal(median(y), 1)"}}),
        ("normal(u[large], 1)", {"priors": {"u[large]": STANDARD}}),
        ("normal(u[x], 1)", {"priors": {"u[x]": "normal(y, 1)"}}),
        ("normal(m, 1)", {"constraints": ["m < mean(y)"]}),
        ("censored(normal(m, 1), right=y >= 5)", {}),
        ("normal(m, 1)", {"priors": {"m": "normal(y, 1)"}, "data": {"y": 3, "x": 1}, "define": {}}),
        ("normal(m, error)", {"data": {"y": 3}, "define": {"error": "sqrt(y)"}}),
        ({"log_y": "normal(m * y, 1)"}, {}),
        ({"step": "normal(m * y, 1)"}, {}),
        ({"gain": "normal(m * gain, 1)"}, {}),
        ({"gain": "normal(m * loss, 1)"}, {}),
        ({"gain": "normal(m - x + k + y, 1)"}, {}),
        ({"gain": "normal(m, sd(gain))"}, {}),
        ({"gain": "normal(m * y - m * x, 1)"}, {}),
        ({"ratio": "normal(m * log(y) + m * standardize(x), 1)"}, {}),
        ({"z": "normal(m * z, 1)"}, {}),
        ({"z": "normal(m * lag(z), sd(y))"}, {}),
        ({"z": "normal(m * lag(z), sd(lag(z)))"}, {}),
        ({"k": "binomial(k + 9, 0.5)"}, {}),
        ({"ratio": "normal(m * (x + 1) / y, 1)"}, {}),
        ({"y": "normal(x, 1)", "x": "normal(k, 1)", "k": "poisson(y)"}, {}),
        ({"y": "normal(mean(x), 1)", "x": "normal(lag(y), 1)"}, {}),
    ],
)
def test_no_outcome_may_depend_on_itself(likelihood, keys):
    assert "depends on itself" in refusal(study(likelihood, **{"define": DEFINES} | keys))


@pytest.mark.parametrize(
    ("likelihood", "keys"),
    [
        ("normal(m * lag(y), 1)", {}),
        ("normal(m * lag(large) + mean(x), 1)", {}),
        ("normal(m, 1)", {"where": "y > 2"}),
        ("normal(m, 1)", {"define": {"relative": "m / mean(y)"}}),
        ({"step": "normal(m * lag(y) + lag(step), 1)"}, {}),
        ({"gain": "normal(m * x, 1)"}, {}),
        ({"gain": "normal(m * total, 1)"}, {}),
        ({"gain": "normal(m * x + m * lag(y), 1)"}, {}),
        ({"z": "normal(m * lag(z) + lag(z, 2), 1)"}, {}),
        ({"gain": "normal(m * x, 1)", "x": "normal(0, 1)"}, {}),
        ({"gain": "normal(m, 1)", "total": "normal(gain, 1)"}, {}),
        ({"y": "normal(m * standardize(x), 1)", "x": "normal(0, 1)"}, {}),
        ({"y": "normal(m * x, 1)", "x": "normal(lag(y), 1)"}, {}),
        ({"y": "normal(m, 1)", "x": "normal(0, 1)"}, {"priors": {"m": "normal(mean(x), 1)"}}),
    ],
)
def test_what_is_no_circle_is_allowed(likelihood, keys):
    used = {name: entry for name, entry in DEFINES.items() if re.search(rf"\b{name}\b", str(likelihood))}
    outcomes = model_of(study(likelihood, **{"define": used} | keys)).outcomes
    assert {outcome.name for outcome in outcomes} == ({"y"} if isinstance(likelihood, str) else set(likelihood))
