import re

import numpy as np
import pytest
from scipy import optimize, special

import bayesflow
from bayesflow.inference import Settings, fit_model, for_reruns, joint_modes
from bayesflow.inference.fit import ANNEALED_SAMPLING, LAPLACE_SAMPLING
from bayesflow.inference.fitting import fit_as_large
from tests.inference.large.studies import counts_by_day, one_factor, screening
from tests.support import model_of

pytestmark = pytest.mark.slow

LOOSE = Settings(tolerance=0.05)


def assert_near(fit, known, method):
    assert (fit.status, fit.method) == ("ok", method), fit.message
    assert fit.se <= 0.05
    assert fit.log_evidence == pytest.approx(known, abs=4 * fit.se)


def wide_logistic(columns=160):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, columns))
    y = (rng.logistic(design[:, 0] - design[:, 1]) > 0).astype(int)
    return design, {
        "data": {"y": y.tolist()} | {f"x{i}": own.tolist() for i, own in enumerate(design.T)},
        "define": {"X": f"columns(x0, x{columns - 1})"},
        "priors": {"b[X]": "normal(0, 0.2)"},
        "likelihood": {"y": "bernoulli(logit=dot(b[X], X))"},
    }


def test_stochastic_volatility_agrees_with_a_filter():
    study, known = counts_by_day(family="volatility")
    assert_near(fit_model(model_of(study), LOOSE, 0), known, LAPLACE_SAMPLING)


def test_a_series_under_heavy_tailed_noise_is_annealed():
    study, known = counts_by_day(days=64, family="robust")
    assert_near(fit_model(model_of(study), LOOSE, 0), known, ANNEALED_SAMPLING)


@pytest.mark.parametrize(("prior", "centred"), [("lasso", True), ("horseshoe", False)])
def test_shrinkage_priors_agree_with_an_integral_for_each_coefficient(prior, centred):
    study, known = screening(prior, centred=centred)
    fit = fit_model(model_of(study), LOOSE, 1024)
    assert_near(fit, known, ANNEALED_SAMPLING)
    values = fit.draws.values
    first = values["b[x1]"] * (1 if centred else values["tau"] * values["s[x1]"])
    estimate = np.mean(np.multiply(study["data"]["x1"], study["data"]["y"]))
    assert fit.draws.weights @ first == pytest.approx(estimate, abs=0.1)


def test_a_dense_covariance_with_an_unknown_length_agrees_with_its_closed_form():
    t = np.arange(40.0)
    data = {"t": t.tolist(), "y": (np.sin(t / 5) + np.random.default_rng(0).normal(0, 0.3, 40)).tolist()}
    priors = {
        "m": "normal(0, 1)",
        "length": "lognormal(2, 1)",
        "f[t]": "normal(m, covariance=squared_exponential(t, length))",
    }
    model = model_of({"data": data, "priors": priors, "likelihood": {"y": "normal(f[t], 0.3)"}})
    assert_near(fit_as_large(model, LOOSE), fit_model(model, Settings(), 0).log_evidence, LAPLACE_SAMPLING)


def test_both_of_two_mirrored_modes_are_counted_once():
    study, known = one_factor(items=16, prior_mean=0.03)
    fit = fit_as_large(model_of(study), LOOSE, 1024)
    assert_near(fit, known, ANNEALED_SAMPLING)
    assert fit.diagnostics["modes"] == 2
    assert 0.55 < fit.draws.weights @ (fit.draws.values["loading"][:, 0] > 0) < 0.85


def test_a_sign_for_each_of_many_levels_is_unreliable():
    y = np.random.default_rng(0).normal(4, 0.2, 20)
    study = {"data": {"y": y.tolist(), "g": list(range(20))}, "priors": {"u[g]": "normal(0, 2)"}}
    fit = fit_as_large(model_of(study | {"likelihood": {"y": "normal(u[g]^2, 0.2)"}}), Settings(0, 0.05, 0.03))
    assert fit.status == "unreliable"
    assert "separate modes" in fit.message


def test_a_period_beside_effects_that_are_not_normal_is_unreliable():
    y = np.random.default_rng(0).normal(size=12)
    study = {
        "data": {"y": y.tolist(), "t": list(range(12))},
        "priors": {"u[t]": "logistic(0, 1)", "P": "uniform(8, 9)"},
    }
    fit = fit_as_large(model_of(study | {"likelihood": {"y": "normal(u[t] + sin(t / P), 1)"}}), LOOSE)
    assert (fit.status, "periodic in P" in fit.message) == ("unreliable", True)


def test_out_of_reach_the_message_gives_a_tolerance_and_an_effort_that_do():
    model = model_of(wide_logistic()[1])
    short = fit_model(model, Settings(0, 0.01, 0.0002), 0)
    tolerance, effort = map(float, re.search(r"tolerance: ([\d.]+), or effort: ([\d.]+) ", short.message).groups())
    assert (short.status, short.se < tolerance) == ("unreliable", True)
    assert fit_model(model, Settings(0, tolerance, 0.0002), 0).status == "ok"
    assert fit_model(model, Settings(0, 0.01, effort), 0).status == "ok"


def test_the_mode_of_many_coefficients_is_that_of_ridge_regression():
    design, study = wide_logistic()
    model, y = model_of(study), np.array(study["data"]["y"])
    mode = joint_modes(model, fit_model(model, LOOSE, 256), 0, quick=False)
    known = optimize.root(lambda b: design.T @ (y - special.expit(design @ b)) - 25 * b, np.zeros(160)).x
    assert [mode[f"b[x{i}]"][0] for i in range(160)] == pytest.approx(known, abs=1e-4)


def test_only_large_models_are_rerun_more_coarsely():
    assert for_reruns(model_of(wide_logistic()[1]), Settings()).tolerance == 0.05
    assert for_reruns(model_of(wide_logistic(20)[1]), Settings()).tolerance == 0.01


def test_error_bars_cover_over_seeds():
    (series, of_series), (lasso, of_lasso) = counts_by_day(days=60), screening("lasso", columns=12)
    z = np.array(
        [
            (fit.log_evidence - known) / fit.se
            for model, known in ((model_of(series), of_series), (model_of(lasso), of_lasso))
            for fit in (fit_as_large(model, Settings(seed, 0.05)) for seed in range(4))
        ]
    )
    assert np.abs(z).max() < 4
    assert 0.3 < np.sqrt(np.mean(z**2)) < 1.7


def test_a_large_model_has_summaries_checks_and_forecasts():
    study, known = counts_by_day(days=160)
    model = {key: study.pop(key) for key in ("priors", "likelihood")}
    found = bayesflow.compare(
        study | {"tolerance": 0.1, "sensitivity": False, "predict": {"day": [160, 400]}, "models": {"m": model}}
    )
    assert len(found.parameters) == 161
    assert (found.parameters.mean_se < 0.15 * found.parameters.sd).all()
    assert found.models.log_evidence[0] == pytest.approx(known, abs=4 * found.models.log_evidence_se[0])
    assert len(found.checks) and (found.predictions["mean"] > 0).all()
