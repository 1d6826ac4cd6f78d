"""Whole log likelihoods from plain Python, against closed forms."""

import math
import zlib

import numpy as np
import pytest
from scipy import special, stats

from bayesflow import StudyError, compare
from bayesflow.inference import Settings, fit_model
from tests.support import model_of

BOX = {"a, b, c": "uniform(-10, 10)"}
TRUTH = -3 * math.log(20)
SHAPE = stats.multivariate_normal([1, -2, 3], [[0.04, 0.0019, 0], [0.0019, 0.0001, 0], [0, 0, 1]])
PRECISION, PEAK = np.linalg.inv(SHAPE.cov), SHAPE.logpdf(SHAPE.mean)


def gaussian(theta):
    return PEAK - (theta - SHAPE.mean) @ PRECISION @ (theta - SHAPE.mean) / 2


def jitter(theta):
    return zlib.crc32(theta.tobytes()) / 2**32 - 0.5


def counting(function, made):
    return lambda *arguments: made.append(1) or function(*arguments)


def fit(function, priors=BOX, term="f([a, b, c])", seed=0, evaluations=None, **keys):
    model = model_of({"priors": priors, "log_likelihood": term, **keys}, functions={"f": function})
    return fit_model(model, Settings(seed, 0.05, evaluations=evaluations), 1024)


def holds(found, truth):
    assert found.status == "ok", found.message
    assert found.log_evidence == pytest.approx(truth, abs=4 * found.se)


def test_a_gaussian_takes_few_calls():
    found = fit(gaussian)
    holds(found, TRUTH)
    assert found.diagnostics["evaluations"] < 8000
    assert [found.modes[name][0] for name in "abc"] == pytest.approx([1, -2, 3], abs=2e-3)


@pytest.mark.slow
def test_error_bars_cover():
    fits = [fit(gaussian, seed=seed) for seed in range(12)]
    assert 0.5 < np.sqrt(np.mean([((own.log_evidence - TRUTH) / own.se) ** 2 for own in fits])) < 1.5


@pytest.mark.parametrize("noise", [0, 0.2])
def test_a_narrow_second_mode_is_found(noise):
    def two(theta):
        far = theta - [-7, 6, -6]
        return noise * jitter(theta) + np.logaddexp(
            -(theta @ theta) / 2 - 1.5 * math.log(math.tau), -(far @ far) * 8 - 1.5 * math.log(math.tau / 16)
        )

    found = fit(two)
    holds(found, TRUTH + math.log(2))
    assert found.diagnostics["modes"] == 2


@pytest.mark.slow
def test_a_curved_ridge():
    def ridge(a, b, c):
        return -(a * a + ((b - a * a / 2) / 0.05) ** 2 + ((c - b + a) / 0.1) ** 2) / 2 - 1.5 * math.log(math.tau)

    holds(fit(ridge, term="f(a, b, c)"), TRUTH + math.log(0.005))


@pytest.mark.slow
def test_noise_in_the_function_does_not_stop_it():
    found = fit(lambda theta: gaussian(theta) + 0.3 * jitter(theta))
    holds(found, TRUTH)
    assert found.diagnostics["modes"] == 1


@pytest.mark.parametrize("impossible", [-math.inf, -1e300])
def test_an_impossible_region_is_lost_to_the_prior(impossible):
    holds(fit(lambda theta: gaussian(theta) if theta[2] < 2 else impossible), TRUTH + special.log_ndtr(-1))


def test_a_function_of_finite_parameters_is_called_once_for_each_value():
    found = fit(lambda k: -k, {"k": "discrete([1, 2, 3])"}, "f(k)")
    assert found.log_evidence == pytest.approx(math.log(np.exp([-1, -2, -3]).mean()))
    assert (found.status, found.diagnostics["evaluations"]) == ("exact", 3)


def test_a_finite_and_a_continuous_parameter():
    found = fit(lambda k, x: -k * x * x / 2, {"k": "discrete([1, 3])", "x": "normal(0, 1)"}, "f(k, x)")
    holds(found, math.log((2**-0.5 + 4**-0.5) / 2))


@pytest.mark.parametrize("cap", [1, 60, 700, 1500])
def test_a_cap_is_never_passed_and_a_short_fit_is_unreliable(cap):
    made = []
    found = fit(counting(gaussian, made), evaluations=cap)
    assert found.diagnostics["evaluations"] == len(made) <= cap
    assert found.status == "unreliable"
    assert "evaluations" in found.message


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda a, b: math.nan if a > 5 else -a * a, r"the function f gave NaN \(at a = [5-9].*, b = "),
        (lambda a, b: math.log(a), r"the function f failed with ValueError: math domain error \(at a = "),
        (lambda a, b: (0.0, "blob"), "which is not one real number"),
        (lambda a, b: None, "gave None"),
        (lambda a, b: math.inf if a > 5 else 0.0, "undefined at a = "),
    ],
)
def test_a_fault_names_the_function_and_the_values(function, cause):
    with pytest.raises(StudyError, match=cause):
        fit(function, {"a, b": "uniform(-10, 10)"}, "f(a, b)")


@pytest.mark.slow
def test_summaries_and_sensitivity_make_no_further_call():
    made = []
    study = {
        "priors": {"a": "normal(0, 2)", "b": "half_cauchy(1)"},
        "define": {"chi2": "f(a, b)"},
        "log_likelihood": "-chi2 / 2",
        "models": {"free": {}, "held": {"priors": {"a": 0}}},
        "tolerance": 0.03,
    }
    result = compare(study, functions={"f": counting(lambda a, b: ((a - 1) / 0.3) ** 2 + ((b - 2) / 0.01) ** 2, made)})
    assert len(made) == sum(own["diagnostics"]["evaluations"] for own in result.record["models"].values())
    varied = result.sensitivity.query("model == 'free' and setting == '(prior width)'").set_index("value")
    for width, row in varied.iterrows():
        truth = stats.norm.logpdf(1, 0, np.hypot(2 * width, 0.3)) + stats.halfcauchy.logpdf(2, scale=width)
        assert row.log_evidence == pytest.approx(truth + math.log(math.tau * 0.003), abs=4 * row.log_evidence_se + 1e-4)
    assert list(varied.status) == ["ok", "ok"]
    assert result.parameters.query("model == 'free' and parameter == 'chi2'")["mean"].item() == pytest.approx(
        2, abs=0.2
    )
    assert "constants in the log_likelihood are yours" in repr(result)


def test_a_wider_prior_is_unreliable_where_the_posterior_meets_its_limit():
    study = {"log_likelihood": "f(a)", "models": {"m": {"priors": {"a": "uniform(-1, 1)"}}}, "tolerance": 0.05}
    result = compare(study, functions={"f": lambda a: -(((a - 1) / 0.2) ** 2) / 2})
    assert result.sensitivity.set_index("value").status.to_dict() == {0.5: "ok", 2: "unreliable"}


@pytest.mark.slow
def test_beside_rows_it_is_one_more_observation():
    keys = {"priors": {"m": "normal(0, 3)", "s": "half_normal(2)", "u[g]": "normal(0, 1)"}, "sensitivity": False}
    keys |= {"models": {"m": {}}, "predict": {"g": ["a"]}, "tolerance": 0.03}
    data, rows = {"y": [1.2, 0.4, 2.2, 3.1], "g": ["a", "a", "b", "b"]}, {"y": "normal(m + u[g], s)"}
    own = keys | {"data": data, "likelihood": rows, "log_likelihood": "f(m)"}
    first = compare(own, functions={"f": lambda m: -2 * (m - 1) ** 2 + math.log(2 / math.sqrt(math.tau))})
    second = compare(keys | {"data": data | {"earlier": 1}, "likelihood": rows | {"earlier": "normal(m, 0.5)"}})
    assert first.models.log_evidence[0] == pytest.approx(second.models.log_evidence[0], abs=0.05)
    assert first.predictions["mean"][0] == pytest.approx(
        second.predictions.query("outcome == 'y'")["mean"].iloc[0], abs=0.05
    )
    assert set(first.checks.outcome) == {"y"}
