"""Observations that take two columns: successes with failures, and the ends of an interval."""

import numpy as np
import pytest
from scipy import stats

from bayesflow import compare
from tests.compile.studies import likelihood_at, rivals, study
from tests.support import model_of, refusal

COUNTS = {"y": [3, 0, 5], "f": [1, 2, 5], "n": [4, 2, 10], "x": [0, 1, 2]}
CHANCE = {"p": "beta(1, 1)"}
VISITS = {"y": [0, 2, 3, 4], "u": [1, 2, 5, None]}
RATE = {"r": "gamma(2, 2)"}


@pytest.mark.parametrize("data", [COUNTS, {"y": 3, "f": 4, "n": 7}])
@pytest.mark.parametrize("likelihood", ["binomial({0}, p)", "beta_binomial({0}, p * ({0}), 2)"])
def test_a_total_of_successes_and_failures_is_as_good_as_a_column(likelihood, data):
    summed, saved = (model_of(study(likelihood.format(n), CHANCE, data=data)) for n in ("y + f", "n"))
    assert likelihood_at(summed, p=0.3) == pytest.approx(likelihood_at(saved, p=0.3))


@pytest.mark.parametrize(
    "likelihood",
    [
        "binomial(y + f, p * (f < 3))",
        "binomial(y + f, p / (1 + y))",
        "binomial(y + f, p / mean(f))",
        "binomial(y + 3, p)",
        "binomial(y + y, p)",
        "binomial(2 * y + f, p)",
        "binomial(y + (y > 2), p)",
        {"y": "binomial(y + f, p / (1 + x))", "x": "poisson(1 + f)"},
    ],
)
def test_the_outcome_still_cannot_predict_itself(likelihood):
    assert "depends on itself" in refusal(study(likelihood, CHANCE, data=COUNTS))


def test_the_failures_are_not_explained_again_and_rivals_take_the_same_total():
    twice = {"y": "binomial(y + f, p)", "f": "binomial(y + f, 1 - p)"}
    assert "count twice" in refusal(study(twice, CHANCE, data=COUNTS))
    waiting = "negative_binomial(successes=f, p=p)"
    assert "given their total" in refusal(rivals("binomial(y + f, p)", waiting, CHANCE, data=COUNTS))
    assert "how many trials" in refusal(study("binomial(y + f, p)", CHANCE, data=COUNTS, predict={"f": [3]}))


def test_an_interval_has_its_probability():
    model, peer = model_of(study("censored(exponential(r), upper=u)", RATE, data=VISITS)), stats.expon(scale=2)
    expected = peer.cdf(1) * peer.pdf(2) * (peer.cdf(5) - peer.cdf(3)) * peer.sf(4)
    assert likelihood_at(model, r=0.5) == pytest.approx(np.log(expected))
    model, peer = model_of(study("censored(poisson(r), upper=u)", RATE, data=VISITS)), stats.poisson(2)
    expected = peer.cdf(1) * peer.pmf(2) * peer.pmf([3, 4, 5]).sum() * peer.sf(3)
    assert likelihood_at(model, r=2) == pytest.approx(np.log(expected))


def test_intervals_are_checked_and_the_true_value_is_predicted():
    rng = np.random.default_rng(0)
    low = np.floor(rng.exponential(size=100) * 2) / 2
    source = rivals(
        "censored(exponential(r), upper=u)",
        "censored(lognormal(log(r), 0.1), upper=u)",
        RATE,
        data={"y": np.minimum(low, 2).tolist(), "u": [None if own >= 2 else own + 0.5 for own in low.tolist()]},
        predict={"id": [1]},
        sensitivity=False,
    )
    result = compare(source)
    checks = result.checks.set_index(["model", "statistic"]).posterior_p
    assert 0.05 < checks["first", "sd"] < 0.95
    assert checks["second", "sd"] < 0.01
    assert result.predictions.query("model == 'first'")["median"].item() == pytest.approx(np.log(2), rel=0.25)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (study("censored(exponential(r), upper=u)", RATE, data={"y": [1, 3], "u": [2, 2]}), "are 3 and 2"),
        (study("censored(exponential(r), upper=u)", RATE, data={"y": [1, None], "u": [2, 2]}), "but u is not"),
        (study("censored(exponential(r / u), upper=u)", RATE, data=VISITS), "depends on itself"),
        (study("censored(exponential(r), upper=u + r)", RATE, data=VISITS), "depends on a parameter"),
        (study("censored(exponential(r), upper=u, right=u > 1)", RATE, data=VISITS), "no argument"),
        (rivals(*(f"censored(exponential(r), upper={u})" for u in ("u", "u * 2")), RATE, data=VISITS), "density"),
    ],
)
def test_mistakes_in_intervals(source, words):
    assert words in refusal(source)
