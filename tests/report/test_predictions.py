"""New rows and batches are known by their values, and categories by their levels."""

import numpy as np
import pytest
from scipy import special, stats

from bayesflow.report.page import report_page
from bayesflow.report.predictions import row_names
from tests.posterior.running import row, run

pytestmark = pytest.mark.slow

LINE = {"priors": {"b": "normal(0, 5)"}, "likelihood": {"y": "normal(b * dose, 1)"}}
DATA = {"y": [1.1, 2.3, 2.8, 4.4], "dose": [1, 2, 3, 4], "day": ["Tue", "Tue", "Mon", "Wed"], "site": list("abab")}


def test_predictions_carry_the_values_of_their_rows():
    found = run(DATA, **LINE, predict={"dose": [2.5, 10], "mean": ["low", "high"], "unit": ["mg", "mg"]})
    assert found.predictions.columns[-7:-4].tolist() == ["dose", "new_mean", "unit"]
    assert row(found.predictions, model="m", row=2)[["dose", "new_mean"]].tolist() == [10, "high"]
    page = report_page(found, [])
    assert "row 1" not in page
    assert "In every row, unit = mg." in page
    assert page.count("dose = 2.5") >= 3  # the table, and the figure at both widths


def test_so_do_those_of_groups():
    found = run(DATA, **LINE, by="site", predict={"site": ["b", "a", "b"], "dose": [5, 6, 7]})
    own = found.predictions.query("model == 'm'")
    assert own[["group", "row", "dose"]].to_numpy().tolist() == [["a", 2, 6], ["b", 1, 5], ["b", 3, 7]]


def test_rows_that_are_alike_keep_their_numbers():
    assert row_names({"x": np.array([1, 1, 2])}, [1, 2, 3]) == ["row 1: x = 1", "row 2: x = 1", "row 3: x = 2"]


def test_steps_carry_the_names_of_their_batches():
    models = {"line": LINE, "flat": {"likelihood": {"y": "normal(2, 1)"}}}
    found = run(DATA, models=models, sequential="day")
    for table in (found.sequential, found.sequential_parameters):
        assert table.query("model == 'line'").batch.tolist() == ["", "Tue", "Mon", "Wed"]
    assert report_page(found, []).count(">Mon<") == 6  # three panels, at both widths
    grouped = run(DATA, models=models, sequential="day", by="site").sequential
    assert grouped.query("model == 'line' and step == 2").batch.tolist() == ["Mon", "Wed"]


def test_a_category_is_predicted_by_the_probability_of_each_level():
    grades = np.array([1, 1, 3, 2, 1, 3])
    models = {
        "free": {"priors": {"w": "dirichlet([1, 2, 3])"}, "likelihood": {"y": "categorical(w)"}},
        "ordered": {"priors": {"a": "normal(0, 1)"}, "likelihood": {"y": "ordered_logistic(a, [-1, 1])"}},
    }
    found = run({"y": grades}, models=models, predict={"i": [1]})
    a = np.linspace(-8, 8, 2001)
    chances = np.diff(special.expit(np.array([-np.inf, -1, 1, np.inf])[:, None] - a), axis=0)
    weights = stats.norm.pdf(a) * chances[grades - 1].prod(axis=0)
    expected = {"free": np.array([4, 3, 5]) / 12, "ordered": chances @ weights / weights.sum()}
    shares = found.models.set_index("model").posterior_probability
    expected["(averaged)"] = sum(shares[name] * own for name, own in expected.items())
    assert found.predicted_levels.columns[:5].tolist() == ["model", "row", "outcome", "level", "probability"]
    for name, own in expected.items():
        levels = found.predicted_levels[found.predicted_levels.model == name]
        assert levels.level.tolist() == [1, 2, 3]
        assert levels.probability.tolist() == pytest.approx(own, abs=3e-4)
    assert found.predictions[["mean", "sd", "prior_mean"]].isna().all(axis=None)
    page = report_page(found, [])
    assert f"{expected['(averaged)'][2]:.0%}"[:-1] in page.partition("The probability of each level of y")[2][:3000]
    assert "New values of y" not in page
