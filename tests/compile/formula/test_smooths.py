"""s(x) is a cubic spline whose prior is its roughness."""

import numpy as np
import pandas as pd
import pytest

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.model.spline import Spline
from tests.compile.formula.studies import QUICK, built, experiment, listed, spaced

DATA = experiment()


def test_each_coefficient_adds_as_much_roughness_and_none_adds_a_line():
    x = np.random.default_rng(0).gamma(2, size=50)
    spline, grid = Spline.through(x, np.ones(50), 7), np.linspace(x.min() - 1, x.max() + 1, 20_001)
    bends = np.diff(spline(grid), 2, axis=0)
    roughness = bends.T @ bends
    assert roughness / roughness[0, 0] == pytest.approx(np.eye(5), abs=1e-3)
    assert np.abs(bends[:100]).max() < 1e-12 > np.abs(bends[-100:]).max()
    assert np.c_[np.ones(50), x].T @ spline(x) == pytest.approx(0, abs=1e-9)
    assert (spline(x) ** 2).sum(axis=1).mean() == pytest.approx(1)


def test_units_origin_and_direction_change_nothing():
    first, second = (listed(DATA.assign(x=x), "y ~ s(x)").models.log_evidence[0] for x in (DATA.x, 1e6 - 1e3 * DATA.x))
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.slow
def test_a_curve_is_found_and_is_one_term_of_a_space():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 6, 120)
    data = pd.DataFrame({"x": x, "z": rng.normal(size=120), "y": np.sin(x) + rng.normal(0, 0.2, 120)})
    result = spaced(data, "y ~ s(x) + .", predict={"x": [1.5, 4.5], "z": [0, 0]})
    assert list(result.inclusion.term) == ["s(x)", "z"]
    rows = result.predictions.query("model == '(averaged)'")
    assert (rows.expected_lower < np.sin([1.5, 4.5])).all() and (np.sin([1.5, 4.5]) < rows.expected_upper).all()
    assert (rows.expected_upper - rows.expected_lower < 0.25).all()


def test_a_function_of_the_user_that_is_called_s_is_still_that():
    models = {"own": {"formula": "y ~ s(x)"}, "plain": {"formula": "y ~ I(x^2)"}}
    evidence = bayesflow.compare(QUICK | {"models": models}, DATA, functions={"s": lambda x: x * x}).models.log_evidence
    assert evidence[0] == pytest.approx(evidence[1])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + s(x)", "holds the straight line x already"),
        ("s(x):a", r"cannot be a part of s\(x\):a"),
        ("s(x, z)", "not a smooth of one predictor"),
        ("s(x, by=a)", "not a smooth of one predictor"),
        ("s(x, k=2)", "from 3 to 50"),
        ("s(a)", "smooth of a factor"),
        ("s(hit)", "only two values"),
    ],
)
def test_a_mistake_is_named(terms, message):
    with pytest.raises(StudyError, match=message):
        built(DATA, f"y ~ {terms}")
