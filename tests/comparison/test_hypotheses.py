"""Named sets of models."""

import numpy as np
import pytest
from scipy import stats

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.report.page import report_page

COINS = {
    "data": {"heads": 7, "tosses": 10},
    "likelihood": {"heads": "binomial(tosses, p)"},
    "models": {
        name: {"priors": {"p": p}, "prior_probability": weight}
        for name, p, weight in (("fair", 0.5, 5), ("high", 0.8, 1), ("low", 0.2, 2))
    },
}


def test_a_hypothesis_weighs_its_models_by_their_prior_probabilities():
    row = bayesflow.compare(COINS | {"hypotheses": {"bent": ["high", "low"]}}).inclusion.iloc[0]
    fair, high, low = stats.binom.pmf(7, 10, [0.5, 0.8, 0.2])
    assert (row.term, row.prior_probability) == ("bent", pytest.approx(3 / 8))
    assert row.log_bf == pytest.approx(np.log((high + 2 * low) / 3 / fair))


def test_hypotheses_stand_beside_the_terms_of_formulas():
    models = {"none": {"formula": "y ~ 1"}, "x": {"formula": "y ~ x"}, "z": {"formula": "y ~ z"}}
    data = {"y": [1, 3, 2, 5, 4, 7], "x": [1, 2, 3, 4, 5, 6], "z": [2, 1, 2, 1, 2, 3]}
    result = bayesflow.compare({"models": models, "hypotheses": {"x alone": "x"}, "sensitivity": False}, data)
    assert (list(result.terms.term), list(result.hypotheses.term)) == (["x", "z"], ["x alone"])
    assert result.hypotheses.log_bf.iloc[0] == pytest.approx(result.terms.log_bf.iloc[0])
    assert "The hypotheses" in report_page(result)


@pytest.mark.parametrize(
    ("members", "cause"), [(["hihg"], "Did you mean high"), (["fair", "high", "low"], "every model"), ([], "no model")]
)
def test_a_hypothesis_needs_some_models_and_a_rival(members, cause):
    with pytest.raises(StudyError, match=cause):
        bayesflow.compare(COINS | {"hypotheses": {"bent": members}})
