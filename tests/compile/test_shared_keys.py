import pytest

from tests.compile.studies import DATA, names, rivals, study
from tests.support import build, model_of, refusal


def test_names_that_share_a_prior_are_independent_copies():
    line = "normal(a + b * x + u[g] + v[g, h], 1)"
    shared = model_of(study(line, {"a, b": "normal(0, 2)", "u[g], v[g, h]": "normal(0, 3)"}))
    apart = {"a": "normal(0, 2)", "b": "normal(0, 2)", "u[g]": "normal(0, 3)", "v[g, h]": "normal(0, 3)"}
    assert shared.digest == model_of(study(line, apart)).digest


def test_a_model_overrides_one_name():
    line = {"y": "normal(a + b * x + c, 1)"}
    built = build(rivals({"likelihood": line}, {"likelihood": line, "priors": {"b": 0}}, {"a, b, c": "normal(0, 2)"}))
    assert names(built.models["second"]) == ["a", "c"]
    assert "a, b, c ~ normal(0, 2)" in built.texts["first"]
    assert "a, c ~ normal(0, 2)" in built.texts["second"]


def test_outcomes_and_defines_share_an_entry():
    shared = model_of(study({"y, `x`": "normal(m, s * t)"}, define={"s, t": 2}))
    assert shared.digest == model_of(study({"y": "normal(m, 4)", "x": "normal(m, 4)"})).digest


def test_a_column_may_have_a_comma_in_its_name():
    data = {"weight, kg": DATA["y"], "height, kg": DATA["x"], "size (a, b)": DATA["k"]}
    model = model_of(study(dict.fromkeys(data, "normal(m, 1)"), data=data))
    assert {outcome.name for outcome in model.outcomes} == set(data)


@pytest.mark.parametrize(
    ("likelihood", "priors", "message"),
    [
        ("normal(a, 1)", {"a, a": "normal(0, 1)"}, "a is given twice"),
        ("normal(a, 1)", {"a, b": "normal(0, 1)", "b": 1}, "b is given twice"),
        ("normal(a, 1)", {"a, 2": "normal(0, 1)"}, "2 cannot be the name of a parameter"),
        ({"y, x": "normal(m, 1)", "x": "normal(m, 2)"}, None, "x is given twice"),
        ({"y, z": "normal(m, 1)"}, None, "no column z"),
        ({"y,": "normal(m, 1)"}, None, "a comma with no name"),
    ],
)
def test_mistakes(likelihood, priors, message):
    assert message in refusal(study(likelihood, priors))
