"""Where a likelihood is ∞ / ∞ it counts as 0, so the mass that may lie there must be in the error."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.inference.checks import assert_evidence, fit_of

PRIORS = {"normal(0, 300)": stats.norm(0, 300), "cauchy(0, 2.5)": stats.cauchy(0, 2.5)}


def fit_and_truth(y, prior, power, rate, **priors):
    c, distribution = np.array([1.0, 2, 3]), PRIORS[prior]
    study = {"data": {"y": y, "c": c.tolist(), "z": 0}, "priors": {"u": prior, **priors}}
    study["likelihood"] = {"y": f"bernoulli({power} / ({power} + c))"} | ({"z": "logistic(v, 1)"} if priors else {})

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


@pytest.mark.parametrize("mean", ["m + b * x + u[g]", "u[g] + v[h]"])
def test_a_saturated_regression_keeps_its_mass_where_the_noise_vanishes(mean):
    data = {"y": [0.3, 0.8, -1.3, 0.9], "x": [0.4, -0.5, 0.6, 2.0], "g": [0, 1, 2, 2], "h": [0, 0, 0, 1]}
    parts = {"m": np.ones((4, 4)), "b": np.outer(data["x"], data["x"])}
    parts |= {f"{name}[{g}]": 1.0 * np.equal.outer(data[g], data[g]) for name, g in ("ug", "vh")}
    parts = {name: own for name, own in parts.items() if name in mean}
    priors = dict.fromkeys(parts, "normal(0, 1)") | {"s": "log_uniform(1e-60, 10)"}
    fit = fit_of({"data": data, "priors": priors, "likelihood": {"y": f"normal({mean}, s)"}}, draws=0)

    def density(log_sd):
        return stats.multivariate_normal.pdf(data["y"], cov=sum(parts.values()) + np.exp(2 * log_sd) * np.eye(4))

    mass = integrate.quad(density, np.log(1e-60), np.log(10), points=[-10, -3], epsabs=0)[0] / np.log(1e61)
    assert fit.log_evidence == pytest.approx(np.log(mass), abs=1e-5)


def test_a_vague_prior_beside_a_small_noise_keeps_its_narrow_posterior():
    y = 9e9 + np.array([0.0012, 0.0004, 0.0028, 0.0017])
    priors = {"m": "normal(0, 1e10)", "s": "uniform(0.0009, 0.0011)"}
    fit = fit_of({"data": {"y": y.tolist()}, "priors": priors, "likelihood": {"y": "normal(m, s)"}})
    assert fit.status == "ok" and fit.draws.values["m"].std() == pytest.approx(0.0005, rel=0.1)
