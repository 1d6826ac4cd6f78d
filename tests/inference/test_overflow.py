"""Where a likelihood is ∞ / ∞ it counts as 0, so the mass that may lie there must be in the error."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.inference.checks import assert_evidence, fit_of

PRIORS = {"normal(0, 300)": stats.norm(0, 300), "cauchy(0, 2.5)": stats.cauchy(0, 2.5)}


def fit_and_truth(y, prior, power, rate, **priors):
    c, distribution = np.array([1.0, 2, 3]), PRIORS[prior]
    study = {"data": {"y": y, "c": c.tolist(), "z": 0}, "priors": {"u": prior, **priors}}
    study["likelihood"] = {"y": f"bernoulli({power} / ({power} + c))"} | {"z": "logistic(v, 1)" for _ in priors}

    def joint(u):
        return stats.bernoulli.pmf(y, special.expit(rate * u - np.log(c))).prod() * distribution.pdf(u)

    mass = integrate.quad(joint, -60 / rate, 60 / rate, points=[0], epsabs=0)[0] + all(y) * distribution.sf(60 / rate)
    return fit_of(study, draws=0), np.log(mass)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(("power", "rate"), [("exp(u)", 1), ("exp(50 * u)", 50), ("10^u", np.log(10))])
def test_mass_beyond_an_overflow_is_in_the_error(prior, power, rate):
    fit, truth = fit_and_truth([1, 1, 1], prior, power, rate)
    assert fit.status != "exact" and abs(fit.log_evidence - truth) < 2 * fit.se
    assert fit.status == "ok" or "inv_logit" in fit.message


def test_so_it_is_beside_another_parameter():
    fit, _ = fit_and_truth([1, 1, 1], "cauchy(0, 2.5)", "exp(50 * u)", 50, v="normal(0, 1)")
    assert fit.status == "unreliable"


def test_an_overflow_that_the_data_rule_out_costs_nothing():
    assert_evidence(*fit_and_truth([1, 0, 1], "normal(0, 300)", "10^u", np.log(10)), ["exact"])
