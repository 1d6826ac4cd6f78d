import numpy as np
import pytest
from scipy import integrate, linalg

from bayesflow.inference.solver_error import refined
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.matrix_exponential import exponentials
from tests.support import model_of

TIMES = np.array([0, 0.3, 1, 1, 2.5, 6, 11])


def solved(states, k, times=TIMES, checking=False, refinement=0, functions=None, **columns):
    """(draws, rows) of the state x."""
    study = {"time": "t", "states": states, "priors": {"k": "lognormal(0, 1)"}, "likelihood": {"y": "normal(x, 1)"}}
    study |= {"restart": "g"} if "g" in columns else {}
    model = model_of(study, {"t": times, "y": np.ones(len(times)), **columns}, functions=functions)
    (outcome,) = refined(model, refinement, checking).outcomes
    with np.errstate(all="ignore"):
        return Evaluator(outcome.plate, {"k": np.array(k, dtype=float)})(outcome.distribution.args[0])


def logistic(k, t):
    return 1 / (1 + 99 * np.exp(-np.c_[k] * t))


def infused(k, t, start, end):
    """dx/dt = [start < t < end] - k x."""
    k = np.c_[k]
    return -np.expm1(-k * (np.clip(t, start, end) - start)) / k * np.exp(-k * np.maximum(t - end, 0))


K = [0.05, 0.7, 3]
CLOSED_FORMS = {
    "logistic": ({"x": {"start": 0.01, "rate": "k * x * (1 - x)"}}, logistic),
    "inflow": (
        {"x": {"start": 2, "rate": "1 - k * x"}},
        lambda k, t: (2 - 1 / np.c_[k]) * np.exp(-np.c_[k] * t) + 1 / np.c_[k],
    ),
    "equal rates": (
        {"x": {"start": 0, "rate": "k * (w - x)"}, "w": {"start": 1, "rate": "-k * w"}},
        lambda k, t: np.c_[k] * t * np.exp(-np.c_[k] * t),
    ),
    "spring": (
        {"x": {"start": 3, "rate": "w"}, "w": {"start": 0, "rate": "k^2 * (2 - x)"}},
        lambda k, t: 2 + np.cos(np.c_[k] * t),
    ),
    "running time": ({"x": {"start": 1, "rate": "k * cos(t) * x"}}, lambda k, t: np.exp(np.c_[k] * np.sin(t))),
    "a short infusion": (
        {"x": {"start": 0, "rate": "(t > 4 and t < 4.001) - k * x"}},
        lambda k, t: infused(k, t, 4, 4.001),
    ),
    "a short infusion each day": (
        {"x": {"start": 0, "rate": "(mod(t, 2) < 0.01) - k * x"}},
        lambda k, t: sum(infused(k, t, day, day + 0.01) for day in range(0, 12, 2)),
    ),
    "a switch in a state": (
        {"x": {"start": 0, "rate": "ifelse(x < 1, k, k / 2)"}},
        lambda k, t: np.minimum(np.c_[k] * t, (np.c_[k] * t + 1) / 2),
    ),
}


@pytest.mark.parametrize("checking", [False, True])
@pytest.mark.parametrize("kind", CLOSED_FORMS)
def test_closed_forms(kind, checking):
    states, truth = CLOSED_FORMS[kind]
    assert solved(states, K, checking=checking) == pytest.approx(
        truth(K, TIMES), rel=1e-8 if checking else 1e-4, abs=1e-14
    )


def test_no_rate_however_fast_slips_through_the_control_of_errors():
    k = np.r_[np.linspace(50, 53, 500), np.geomspace(0.01, 1e14, 1500)]
    times = np.array([0.1, 2.02, 4.86])
    found = solved({"x": {"start": 0, "rate": "k * ((t < 1.5) - x)"}}, k, times)
    assert found == pytest.approx(k[:, None] * infused(k, times, 0, 1.5), abs=1e-5)


def test_a_refinement_is_more_accurate():
    states, truth = CLOSED_FORMS["logistic"]
    errors = [np.abs(solved(states, K, refinement=n) / truth(K, TIMES) - 1).max() for n in (0, 2)]
    assert errors[1] < min(errors[0] / 100, 1e-9)


@pytest.mark.parametrize("rows", [5, 80])
def test_series_of_unequal_lengths_and_with_many_rows(rows):
    times, groups = np.sort(np.random.default_rng(0).uniform(0, 20, rows)), np.arange(rows) % 4 == 0
    k = [*K, 1e5]  # the last is stiff
    found = solved({"x": {"start": 0.01, "rate": "k * speed * x * (1 - x)"}}, k, times, g=groups, speed=1 + groups)
    assert found == pytest.approx(logistic(k, times * (1 + groups)), rel=1e-5)


def test_a_column_in_a_rate_has_the_value_of_the_row_that_is_approached():
    flow = np.array([9, 1, 2, 9, 0, -1, 3.0])
    found = solved({"x": {"start": 0, "rate": "k * flow", "next": "x + 10"}}, [2], flow=flow)
    assert found[0] == pytest.approx(2 * np.cumsum(flow * np.diff(TIMES, prepend=0)) + 10 * np.arange(7))


def test_a_stiff_reaction():
    states = {
        "a": {"start": 1, "rate": "1e4 * x * c - k * a"},
        "x": {"start": 0, "rate": "k * a - 1e4 * x * c - 3e7 * x^2"},
        "c": {"start": 0, "rate": "3e7 * x^2"},
    }

    def rates(t, y):
        back, on = 1e4 * y[1] * y[2] - 0.04 * y[0], 3e7 * y[1] ** 2
        return [back, -back - on, on]

    times = np.logspace(-3, 7, 6)
    truth = integrate.solve_ivp(rates, (0, 1e7), [1, 0, 0], "LSODA", times, rtol=1e-10, atol=1e-20).y[1]
    assert solved(states, [0.04], times)[0] == pytest.approx(truth, rel=2e-5)


def test_an_amount_that_decays_stays_positive():
    found = solved({"x": {"start": 1, "rate": "-k * x / (1 + x)"}}, np.geomspace(1, 1e8, 40))
    assert (found >= 0).all()
    assert found[:, -1].max() < 1e-3


def test_a_lane_that_fails_spoils_no_other():
    found = solved({"x": {"start": 1, "rate": "k * x^2"}}, [0.01, 0.5, np.nan])
    assert found[0] == pytest.approx(1 / (1 - 0.01 * TIMES), rel=1e-6)
    assert found[1, :4] == pytest.approx(1 / (1 - 0.5 * TIMES[:4]), rel=1e-5)
    assert (found[1, 4:] > 1e100).all()
    assert np.isnan(found[2, 1:]).all()


def test_a_users_function_in_a_rate():
    found = solved(
        {"x": {"start": 0.01, "rate": "growth(x, k)"}}, K, functions={"growth": lambda x, k: k * x * (1 - x)}
    )
    assert found == pytest.approx(logistic(K, TIMES), rel=1e-5)


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_matrix_exponentials(size):
    rng = np.random.default_rng(size)
    matrices = (rng.normal(size=(50, size, size)) - 2 * np.eye(size)) * 10 ** rng.uniform(-4, 1.3, (50, 1, 1))
    for own in (matrices, np.tril(matrices)):
        found, truth = exponentials(own.transpose(1, 2, 0)).transpose(2, 0, 1), linalg.expm(own)
        assert (np.abs(found - truth).max(axis=(1, 2)) < 1e-10 * np.abs(truth).max(axis=(1, 2))).all()
