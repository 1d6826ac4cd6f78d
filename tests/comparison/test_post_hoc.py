"""Post hoc tests are the one-line t tests of each pair."""

import numpy as np
import pandas as pd
import pytest

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.report.page import report_page

QUICK = {"sensitivity": False, "checks": False}
RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"dose": np.tile([1, 2, 3], 12), "id": np.repeat(np.arange(6), 6), "times": RNG.integers(1, 4, 36)})
DATA = DATA.assign(y=0.4 * DATA.dose + 0.5 * DATA.id + RNG.normal(size=36), arm=np.where(DATA.id < 3, "a", "b"))


def post_hoc(formula, term, data=DATA, **keys):
    return bayesflow.compare({"models": {"m": {"formula": formula}}, "post_hoc": term, **QUICK, **keys}, data)


def log_bf(test, data, **keys):
    return bayesflow.compare({"test": test, **QUICK, **keys}, data).bayes_factors.set_index("model").log_bf["H1"]


def test_each_pair_is_a_two_sample_t_test_in_both_orders():
    result = post_hoc("y ~ C(dose)", "dose", frequency="times")
    rows = result.post_hoc.set_index(["level", "against"])
    expected = log_bf({"t": "y ~ dose"}, DATA, where="dose != 2", frequency="times")
    assert list(rows.log_bf[[("1", "3"), ("3", "1")]]) == pytest.approx([expected] * 2, abs=1e-6)
    assert len(rows) == 6 and rows.difference["3", "1"] == -rows.difference["1", "3"] > 0
    chance = 0.5 ** (2 / 3)
    assert rows.posterior_odds["1", "3"] == pytest.approx((1 - chance) / chance * np.exp(expected))
    assert "Which levels differ?" in report_page(result)


def test_a_crossed_subject_pairs_its_means():
    data = DATA.iloc[1:]
    means = data.pivot_table(index="id", columns="dose", values="y").add_prefix("d")
    rows = post_hoc("y ~ C(dose) + (1 | id)", "C(dose)", data).post_hoc
    assert rows.log_bf[0] == pytest.approx(log_bf({"t": ["d1", "d2"], "paired": True}, means), abs=1e-6)
    assert set(rows.paired_by) == {"id"}


def test_repeated_rows_of_a_nested_subject_get_a_warning():
    result = post_hoc("y ~ arm + (1 | id)", "arm")
    assert result.post_hoc.prior_odds[0] == 1 and any("as independent" in text for text in result.warnings)


def test_a_space_has_them_for_each_group_and_for_the_cells_of_an_interaction():
    data = DATA.assign(half=DATA.index % 2)
    result = bayesflow.compare({"space": {"formula": "y ~ C(dose) * arm"}, "by": "half", "post_hoc": "arm:dose"}, data)
    assert result.post_hoc.groupby("group").size().tolist() == [30, 30]
    assert "Which levels differ?" in report_page(result)


def test_a_pair_without_spread_is_blank_and_says_why():
    result = post_hoc("y ~ g", "g", {"y": [1, 2, 3, 5, 4], "g": ["a", "b", "c", "c", "c"]})
    assert result.post_hoc.log_bf.isna().tolist() == [True] * 2 + [False] * 4
    assert any("a against b" in text for text in result.warnings)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ({"formula": "y ~ dose"}, r"Write C\(dose\)"),
        ({"formula": "y ~ arm"}, "Name arm"),
        ({"formula": "times ~ C(dose)", "family": "poisson"}, "normal outcome"),
    ],
)
def test_only_the_factors_of_a_normal_formula_have_them(model, cause):
    with pytest.raises(StudyError, match=cause):
        bayesflow.compare({"models": {"m": model}, "post_hoc": "dose"}, DATA)
