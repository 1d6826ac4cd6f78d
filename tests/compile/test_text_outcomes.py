"""Outcomes that are words."""

import numpy as np
import pytest

from bayesflow import compare
from tests.compile.studies import likelihood_at, study
from tests.support import model_of, refusal

WORDS = {"y": ["low", "very high", "low", "mid", "low", None]}
SHARES = {"w": "dirichlet([1, 1, 1])"}
ORDINAL = 'ordered_logistic(m, [-1, 1], levels=["low", "mid", "very high"])'


def test_words_are_their_places_in_the_list():
    words = model_of(study(ORDINAL, data=WORDS))
    codes = model_of(study("ordered_logistic(m, [-1, 1])", data={"y": [1, 3, 1, 2, 1]}))
    assert likelihood_at(words, m=0.3) == pytest.approx(likelihood_at(codes, m=0.3))


def test_predictions_are_averaged_by_word_whatever_each_model_s_order():
    models = {
        "learnt": {"likelihood": {"y": "categorical({very high: w[1], low: w[2], mid: w[3]})"}},
        "fixed": {"likelihood": {"y": "categorical({low: 0.5, none: 0.1, mid: 0.2, 'very high': 0.2})"}},
    }
    result = compare({"data": WORDS, "priors": SHARES, "models": models, "predict": {"id": [1]}, "sensitivity": False})
    evidences = np.array([2 * 6 / 5040, 0.5**3 * 0.2**2])
    assert np.exp(result.models.set_index("model").log_evidence[list(models)]).tolist() == pytest.approx(evidences)
    learnt, fixed = evidences / evidences.sum()
    found = result.predicted_levels.query("model == '(averaged)'").set_index("level").probability
    expected = {"low": 0.5, "none": 0.1 * fixed} | dict.fromkeys(("mid", "very high"), 0.25 * learnt + 0.2 * fixed)
    assert found.to_dict() == pytest.approx(expected, abs=2e-3)
    assert result.predictions is None


def test_a_chain_of_words_is_forecast():
    stay = 'ifelse(lag(y) == "wet", 0.9, 0.2)'
    likelihood = f"categorical({{wet: {stay}, dry: 1 - {stay}}})"
    result = compare(study(likelihood, data={"y": ["dry", "dry", "wet"]}, predict={"day": [4, 5]}))
    found = result.predicted_levels.query("model == 'm' and level == 'wet'").probability
    assert found.tolist() == pytest.approx([0.9, 0.9 * 0.9 + 0.1 * 0.2])


def test_so_is_one_that_a_state_remembers():
    states = {"p": {"start": 0.5, "next": 'ifelse(y == "wet", 0.9, 0.2)'}}
    data = {"y": ["dry", "dry", "wet"]}
    result = compare(study("categorical({wet: p, dry: 1 - p})", data=data, states=states, predict={"day": [4, 5]}))
    found = result.predicted_levels.query("model == 'm' and level == 'wet'").probability
    assert found.tolist() == pytest.approx([0.9, 0.9 * 0.9 + 0.1 * 0.2], abs=0.01)


@pytest.mark.parametrize(
    ("likelihood", "words"),
    [
        ("categorical(w)", "categorical({a: p1"),
        ("categorical({lwo: w[1], mid: w[2], very high: w[3]})", "Did you mean lwo"),
        ("categorical({low: w[1], low: w[2], mid: w[3]})", "listed twice"),
        ('ordered_logistic(w[1], [0], levels=["low", "mid", "very high"])', "has 3 levels"),
        ("ordered_logistic(w[1], [0, 1], levels=[low, mid, high])", "each in quotes"),
        (f"zero_inflated(w[1], {ORDINAL.replace('m,', '0,')})", "cannot go with zero_inflated"),
        (ORDINAL.replace("m,", 'w[1] * (y == "low"),'), "depends on itself"),
    ],
)
def test_mistakes(likelihood, words):
    assert words in refusal(study(likelihood, SHARES, data=WORDS))
