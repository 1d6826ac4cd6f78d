"""A scale, a swept constant, a define or a key that reaches nothing is refused; one that reaches anything is not."""

import pytest

from tests.compile.studies import DATA, STANDARD, rivals, study
from tests.support import build, refusal

SWEEP = {"define": {"r": 1}, "sensitivity": {"r": [1, 2]}}
LOGISTIC = {"family": "bernoulli"}
NO_DATA = {"priors": {"m": STANDARD}, "models": {"m": {}}}


def formulas(*texts, model=None, **keys):
    return {"data": DATA, **keys, "models": {text: {"formula": text, **(model or {})} for text in texts}}


def space(formula, coefficients, **keys):
    return {"data": DATA, **keys, "space": {"formula": formula, "coefficients": coefficients}}


def child(**keys):
    return {"extends": "first", **keys}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (study("normal(m, 1)", define={"d": 2}), "d is defined, but nothing uses it"),
        (study("normal(m, 1)", define={"d": "mean(x)"}), "Only a define of parameters is reported"),
        (study("normal(m, 1)", define={"d": "m * x"}), "differs from row to row"),
        (study("normal(m, 1)", define={"d": "[m, 2 * m]"}), "A list is not reported"),
        (study("normal(m, 1)", {"m": STANDARD, "b": STANDARD}, define={"d": "m + b"}), "likelihood does not use"),
        (study("normal(m, 1)", {"m": STANDARD, "b": "normal(0, d)"}, define={"d": 2}), "d is defined"),
        (study("normal(m, 1)", {"m": STANDARD, "d": "2 * m"}), "move it to define"),
        (
            rivals("normal(m, w)", child(likelihood={"y": "normal(m, 1)"}, define={"w": 2}), define={"w": 1}),
            "in second",
        ),
        (formulas("ill ~ x", model=LOGISTIC | {"define": {"odds": "exp(x)"}}), "never for its coefficient"),
        (formulas("ill ~ x", model=LOGISTIC, define={"odds": "exp(x)"}), "never for its coefficient"),
        (space("y ~ x + k", "g_prior(n)", define={"n": 5}), "n is always the number of rows"),
    ],
)
def test_a_define_that_reaches_nothing(source, words):
    assert words in refusal(source)


def test_only_the_last_of_a_chain_of_unused_defines_is_named():
    (line,) = refusal(study("normal(m, 1)", define={"a": 1, "b": "2 * a"})).splitlines()
    assert "b is defined" in line


@pytest.mark.parametrize(
    "source",
    [
        study("normal(m, 1)", define={"shown": "m * unit", "unit": "sd(x)"}),
        study("normal(m, 1)", define={"cut": 2}, where="x < cut"),
        study("normal(m, 1)", define={"times": "k + 1", "late": "x > 2"}, frequency="times", sequential="late"),
        study("normal(u[late], 1)", {"u[late]": STANDARD}, define={"late": "x > 2"}),
        study("normal(m, 1)", define={"cut": 2}, constraints=["m < cut"]),
        study({"d": "normal(m, 1)"}, define={"d": "y - x"}),
        rivals({"likelihood": {"y": "normal(m, 1)"}, "define": {"w": 2}}, child(likelihood={"y": "normal(m, w)"})),
        rivals(
            {"likelihood": {"y": "normal(0, 1)"}, "define": {"d": 1}},
            child(priors={"b": STANDARD}, define={"d": "exp(b)"}, likelihood={"y": "normal(b, 1)"}),
        ),
        rivals(*({"likelihood": {"y": f"normal(m, {k})"}, "define": {"components": k}} for k in (1, 2))),
        formulas("y ~ 1", "y ~ z", define={"z": "log1p(x)"}),
        NO_DATA | {"define": {"positive": "m > 0"}},
    ],
)
def test_a_define_that_reaches_anything_stands(source):
    assert build(source).models


@pytest.mark.parametrize(
    "source",
    [
        study("normal(m, 1)", **SWEEP | {"define": {"r": 1, "shown": "m * r"}}),
        study("normal(m + b * x / r, 1)", {"m": STANDARD, "b": 0}, **SWEEP),
        study("normal(m + off * b, 1)", {"m": STANDARD, "b": "normal(0, r)", "off": 0}, **SWEEP),
        study("normal(m, 1)", sequential="late", **SWEEP | {"define": {"r": 1, "late": "x > r"}}),
    ],
)
def test_a_swept_constant_that_changes_no_evidence(source):
    assert "sensitivity varies r, but no model's evidence depends on it" in refusal(source)


@pytest.mark.parametrize(
    "source",
    [
        study("normal(m * lag(x, r), 1)", **SWEEP),
        study("normal(m, 1)", where="x > r", **SWEEP),
        study("normal(m, 1)", constraints=["m < r"], **SWEEP),
        study("normal(m + r * b, 1)", {"m": STANDARD, "b": STANDARD}, define={"r": 0}, sensitivity={"r": [0, 1]}),
        study("normal(m, r)", define={"r": 1}, sensitivity={"r": [1]}),
        formulas("y ~ 1", "y ~ g", model={"coefficients": "jzs(factors=r)"}, **SWEEP),
        formulas("y ~ g", "y ~ g + x", model={"coefficients": "jzs(r)"}, **SWEEP),
        formulas("ill ~ h", model=LOGISTIC | {"coefficients": "student_t(3, 0, r)"}, **SWEEP),
        formulas("ill ~ h", "ill ~ h + x", model=LOGISTIC | {"coefficients": "normal(0, r, lower=0)"}, **SWEEP),
    ],
)
def test_a_swept_constant_that_changes_some_evidence_stands(source):
    assert build(source).models


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (formulas("y ~ 1", "y ~ g", model={"coefficients": "jzs(r)"}, **SWEEP), "coefficients: jzs(factors=r)"),
        (space("y ~ g + h", "jzs(1, random=2)"), "jzs(random=2, factors=1)"),
        (formulas("y ~ x + x:g", model={"coefficients": "jzs(factors=1)"}), "coefficients: jzs(numeric=1)"),
        (formulas("y ~ x", model={"coefficients": "jzs(1, random=1)"}), "the scale of random terms"),
        (formulas("y ~ 1", model={"coefficients": "hyper_g(4)"}), "has a fixed term"),
        (formulas("ill ~ (1 | g)", model=LOGISTIC | {"coefficients": "normal(0, 2)"}), "or to random terms"),
        (formulas("ill ~ h", model=LOGISTIC | {"coefficients": "normal(0, 1, lower=0)"}), "take only its scale"),
        (formulas("ill ~ h", model=LOGISTIC | {"coefficients": "Normal(mu=1, sigma=1)"}), "take only its scale"),
        (formulas("ill ~ h", model=LOGISTIC | {"coefficients": "student_t(r, 0, 1)"}, **SWEEP), "take only its scale"),
        (
            rivals({"formula": "y ~ x", "coefficients": "jzs(r)"}, child(formula="y ~ g", define={"r": 2}), {}, **SWEEP)
            | {"priors": {}},
            "r is defined in second",
        ),
    ],
)
def test_a_scale_that_reaches_no_term(source, words):
    assert words in refusal(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (NO_DATA | {"checks": True}, "checks needs data"),
        (NO_DATA | {"sequential": True}, "sequential needs data"),
        (NO_DATA | {"priors": {"m": "normal(0, r)"}} | SWEEP, "sensitivity needs data"),
        (NO_DATA | {"predict": {"x": [1]}}, "predict needs a likelihood"),
        (study("normal(m, 1)", reference="m"), "reference needs a second model"),
        (
            study("normal(m, 1)", data={"y": 3, "k": [1, 2]}, frequency="k"),
            "frequency needs an outcome that is a column",
        ),
        (study('Normal("y", mu=m, sigma=1, observed=k)'), "observed= names k"),
        (study("normal(0, 1)", draws=True), "draws needs a parameter"),
        (
            rivals({"likelihood": {"y": "normal(m, 1)"}, "constraints": ["m > 0"]}, child(formula="y ~ x")),
            "there is no column, parameter or define m in the model second",
        ),
    ],
)
def test_a_key_that_reaches_nothing(source, words):
    assert words in refusal(source)
