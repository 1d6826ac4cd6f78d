import numpy as np
import pytest
from scipy import integrate, special, stats

from bayesflow.errors import StudyError
from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from tests.support import model_of

T = np.array([0.5, 1, 2, 3, 5, 8])
Y = np.array([1.4, 1.5, 2.3, 2.4, 2.9, 3.1])
DATA = {"t": T, "y": Y, "g": list("ababab")}


def fitted(states, likelihood, priors, settings=None, data=DATA, **keys):
    model = model_of({"states": states, "priors": priors, "likelihood": {"y": likelihood}, **keys}, data)
    return fit_model(model, settings or Settings(), 0)


def log_integral(log_likelihood, low, high):
    """Under a uniform prior."""
    x = np.linspace(low, high, 4001)
    logs = log_likelihood(x[:, None])
    return np.log(integrate.simpson(np.exp(logs - logs.max()), x=x) / (high - low)) + logs.max()


def test_a_kalman_filter_has_the_evidence_of_its_joint_normal():
    states = {
        "m": {"start": 2, "next": "ifelse(missing(y), m, m + v / (v + 0.1) * (y - m))"},
        "v": {"start": 1, "next": "ifelse(missing(y), v, v * 0.1 / (v + 0.1)) + q"},
    }
    seen = np.array([1, 2, 4, 5])
    data = {"y": np.where(np.isin(np.arange(6), seen), Y, np.nan)}
    fit = fitted(states, "normal(m, sqrt(v + 0.1))", {"q": "discrete([0.05, 0.5])"}, data=data)
    covariances = (1 + q * np.minimum.outer(seen, seen) + 0.1 * np.eye(4) for q in (0.05, 0.5))
    each = [stats.multivariate_normal.logpdf(Y[seen], np.full(4, 2), own) for own in covariances]
    assert fit.log_evidence == pytest.approx(special.logsumexp(each, b=0.5), abs=1e-9)


def test_an_effect_for_each_series_is_integrated_level_by_level():
    fit = fitted({"m": {"start": 1, "next": "a[g] * y"}}, "normal(m, 0.5)", {"a[g]": "uniform(0, 3)"}, restart="g")
    truth = sum(
        log_integral(lambda a, y=y: stats.norm.logpdf(y[1:], a * y[:-1], 0.5).sum(axis=1), 0, 3)
        + stats.norm.logpdf(y[0], 1, 0.5)
        for y in (Y[::2], Y[1::2])
    )
    assert fit.method == "level-by-level quadrature"
    assert fit.log_evidence == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize(("in_state", "in_mean"), [("+ a[g]", ""), ("", "+ a[g]")])
def test_an_effect_whose_levels_share_a_series(in_state, in_mean):
    """Its levels are independent only if the state does not carry it from one to another."""
    fit = fitted(
        {"m": {"start": 1, "next": f"m / 2 + 1 {in_state}"}}, f"normal(m {in_mean}, 0.5)", {"a[g]": "normal(0, 1)"}
    )
    levels, lags = np.eye(2)[np.arange(6) % 2], np.subtract.outer(np.arange(6), np.arange(6))
    design = np.tril(0.5 ** (lags - 1.0), -1) @ levels if in_state else levels
    truth = stats.multivariate_normal.logpdf(Y, 2 - 0.5 ** np.arange(6), design @ design.T + 0.25 * np.eye(6))
    assert ("level-by-level" in fit.method) == bool(in_mean)
    assert fit.log_evidence == pytest.approx(truth, abs=4 * fit.se + 1e-6)


LOGISTIC = {"x": {"start": 1, "rate": "k * x * (1 - x / 3)"}}


@pytest.mark.parametrize(("tolerance", "refinement"), [(0.01, 0), (1e-6, 1)])
def test_the_solvers_error_is_part_of_the_evidences(tolerance, refinement):
    fit = fitted(LOGISTIC, "normal(x, 0.1)", {"k": "uniform(0, 2)"}, Settings(tolerance=tolerance), time="t")
    truth = log_integral(lambda k: stats.norm.logpdf(Y, 3 / (1 + 2 * np.exp(-k * T)), 0.1).sum(axis=1), 0, 2)
    assert fit.refinement == refinement
    assert abs(fit.log_evidence - truth) < 2 * fit.se
    assert 0 < fit.diagnostics["solver_error"] <= fit.se < tolerance


def test_a_state_that_falls_below_the_solvers_notice_is_found_out():
    states, truth = {"x": {"start": 1, "rate": "-k * x * (1 + 1e-20 * x)"}}, -4 * T
    fit = fitted(states, "normal(log(x), 0.1)", {"k": "discrete([4, 5])"}, data={"t": T, "y": truth}, time="t")
    assert fit.refinement > 0
    assert fit.log_evidence == pytest.approx(6 * stats.norm.logpdf(0, 0, 0.1) + np.log(0.5), abs=1e-3)


def test_a_prior_that_the_solver_cannot_follow_makes_the_fit_unreliable(monkeypatch):
    monkeypatch.setattr("bayesflow.model.ode.STEPS", 20)
    monkeypatch.setattr("bayesflow.model.ode.STEPS_A_ROW", 0)
    states = {"x": {"start": 1, "rate": "k * w"}, "w": {"start": 0, "rate": "-k * x^3"}}
    fit = fitted(states, "normal(x, 1)", {"k": "discrete([1, 1e5])"}, time="t")
    assert fit.status == "unreliable"
    assert "too many steps on 50% of the prior" in fit.message


@pytest.mark.parametrize(
    ("equations", "likelihood", "words"),
    [
        ({"next": "log(m - a)"}, "normal(m, 1)", "the next of m is undefined at a = .*, where log is given -"),
        (
            {"next": "m - a"},
            "normal(0, m)",
            "the likelihood of y is undefined at a = .*, where normal is given 0, -",
        ),
        ({"rate": "-sqrt(m) - a"}, "normal(m, 1)", "the rate of m is undefined"),
    ],
)
def test_an_undefined_state_is_traced_to_its_equation(equations, likelihood, words):
    time = {"time": "t"} if "rate" in equations else {}
    with pytest.raises(StudyError, match=words):
        fitted({"m": {"start": 1, **equations}}, likelihood, {"a": "uniform(0, 1)"}, **time)
