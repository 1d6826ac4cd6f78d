"""Outcomes that are angles."""

import numpy as np
import pytest
from scipy import stats

from bayesflow import compare
from tests.compile.studies import likelihood_at, study
from tests.support import model_of, refusal

ANGLES = np.array([-3.0, -0.4, 0.1, 2.9])


@pytest.mark.parametrize("written", [ANGLES, ANGLES % (2 * np.pi), ANGLES + 6 * np.pi])
def test_any_turn_gives_the_same_likelihood(written):
    model = model_of(study("von_mises(m, 2)", data={"y": list(written)}))
    assert likelihood_at(model, m=9) == pytest.approx(stats.vonmises.logpdf(ANGLES, 2, 9).sum())


def test_a_rounded_pi_is_on_the_turn():
    model = model_of(study("von_mises(m, 2)", data={"y": [-3.142, 3.142]}))
    assert np.isfinite(likelihood_at(model, m=0))


def test_degrees_and_limits_are_refused():
    assert "* pi / 180" in refusal(study("von_mises(m, 2)", data={"y": [10, 350]}))
    assert "on a circle" in refusal(study("von_mises(m, 2, lower=0)", data={"y": [1, 2]}))
    assert "takes 2" in refusal(study("von_mises(m, 2, 0, 6)", data={"y": [1, 2]}))


def test_a_prediction_across_the_cut_is_summarised_on_the_circle():
    source = study("von_mises(m, 25)", {"m": "uniform(0, 2 * pi)"}, data={"y": [0.1, 6.18] * 20}, predict={"id": [1]})
    found = compare(source | {"sensitivity": False, "checks": False}).predictions.query("model == 'm'").iloc[0]
    assert np.cos(found["mean"]) > 0.999
    assert (found.sd, found.upper - found.lower) == pytest.approx((0.205, 0.8), rel=0.05)
