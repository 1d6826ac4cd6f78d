"""Predictions and figures under a covariance, against the conditional distribution of one big normal."""

import numpy as np
import pytest
from scipy import stats

from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from bayesflow.model.evaluate import Evaluator
from bayesflow.posterior.kriging import conditional
from bayesflow.posterior.plot_data import picture_data
from tests.posterior.running import row, run
from tests.support import model_of, refusal

T, Y = np.array([0.0, 1, 2, 2, 4, 5]), np.array([0.3, 1.1, 1.9, 1.4, -0.2, -1.0])
NEW = np.array([2.0, 3, 7])
DATA, EVERY = {"t": T, "y": Y}, np.r_[T, NEW]
GAP = np.abs(EVERY - EVERY[:, None])
KERNELS = {
    "matern12(t, 2)": np.exp(-GAP / 2),
    "squared_exponential(t, 2)": np.exp(-(GAP**2) / 8),
    "random_walk(t)": np.minimum(EVERY, EVERY[:, None]),
}


def given_data(matrix, noise=0.25):
    """The means and sds of the process at the new rows."""
    gains = np.linalg.solve(matrix[:6, :6] + noise * np.eye(6), matrix[:6, 6:]).T
    return gains @ Y, np.sqrt(np.diag(matrix[6:, 6:] - gains @ matrix[:6, 6:]))


def predictions(data=DATA, predict=None, **model):
    return run(data, predict=predict or {"t": NEW.tolist()}, **model).predictions.query("model == 'm'")


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_fixed_process_is_predicted_exactly_with_its_band(kernel):
    found = predictions(likelihood={"y": f"normal(0, 0.5, covariance={kernel})"})
    means, sds = given_data(KERNELS[kernel])
    assert found["mean"].tolist() == pytest.approx(means)
    assert found.sd.tolist() == pytest.approx(np.hypot(sds, 0.5))
    assert found.expected_upper.tolist() == pytest.approx(stats.norm.ppf(0.975, means, sds), abs=1e-4)
    assert found.prior_sd.tolist() == pytest.approx(np.sqrt(np.diag(KERNELS[kernel])[6:] + 0.25))


@pytest.mark.parametrize(
    "model",
    [
        {"priors": {"m": "normal(0, 1)"}, "likelihood": {"y": "normal(m, 0.5, covariance=s * matern12(t, 2))"}},
        {
            "priors": {"m": "normal(0, 1)", "f[t]": "normal(m, covariance=s * matern12(t, 2))"},
            "likelihood": {"y": "normal(f[t], 0.5)"},
        },
    ],
)
def test_rows_and_levels_give_the_same_predictions(model):
    found = predictions(**model | {"priors": model["priors"] | {"s": "uniform(0.9999, 1.0001)"}})
    means, sds = given_data(1 + KERNELS["matern12(t, 2)"])
    assert found["mean"].tolist() == pytest.approx(means, abs=0.04)
    assert found.sd.tolist() == pytest.approx(np.hypot(sds, 0.5), abs=0.04)
    assert found.expected_lower.tolist() == pytest.approx(stats.norm.ppf(0.025, means, sds), abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        {"likelihood": {"y": "normal(lag(y, 1), 0.1, covariance=ar1(t, 0.9))"}},
        {"priors": {"f[t]": "normal(0, covariance=ar1(t, 0.9))"}, "likelihood": {"y": "normal(lag(y, 1) + f[t], 0.1)"}},
    ],
)
def test_a_forecast_through_a_lag_keeps_the_correlation_of_its_errors(model):
    t, steps = np.arange(9.0), np.diff(Y)
    matrix = 0.9 ** np.abs(t[1:] - t[1:, None]) + 0.01 * np.eye(8)
    gains = np.linalg.solve(matrix[:5, :5], matrix[:5, 5:]).T
    last = row(predictions({"t": t[:6], "y": Y}, {"t": [6, 7, 8]}, **model), row=3)
    assert last["mean"] == pytest.approx(Y[-1] + (gains @ steps).sum(), abs=0.05)
    assert last.sd == pytest.approx(np.sqrt((matrix[5:, 5:] - gains @ matrix[:5, 5:]).sum()), rel=0.03)


def test_a_labelled_matrix_predicts_a_level_that_the_data_lack():
    matrix = [["", "c", "a", "b"], ["c", 1, 0.8, 0], ["a", 0.8, 1, 0], ["b", 0, 0, 2]]
    model = {"matrices": {"A": matrix}, "likelihood": {"y": "normal(0, 1, covariance=A[kind])"}}
    found = row(predictions({"kind": ["a", "b"], "y": [3, 1]}, {"kind": ["c"]}, **model), row=1)
    assert [found["mean"], found.sd] == pytest.approx([1.2, np.sqrt(2 - 0.32)])


@pytest.mark.parametrize(
    ("model", "at"),
    [
        ({"likelihood": {"y": "normal(0, 0.5, covariance=matern12(t, 2))"}}, [0, 1]),
        ({"priors": {"f[t]": "normal(0, covariance=matern12(t, 2))"}, "likelihood": {"y": "normal(f[t], 0.5)"}}, [0]),
        ({"likelihood": {"y": "normal(0, 0.5, covariance=ar1(t, exp(-0.5)))"}}, [0]),
    ],
)
def test_the_figure_draws_the_process_along_its_axis(model, at):
    model = model_of(model, DATA)
    (plot,) = picture_data(model, fit_model(model, Settings()), np.random.default_rng(0)).fitted
    band, (means, sds) = plot.series[0].band, given_data(KERNELS["matern12(t, 2)"])
    assert (plot.view, plot.x_label) == ("curves", "t")
    assert np.interp(NEW[at], band.x, band.centre) == pytest.approx(means[at], abs=0.06)
    assert np.interp(NEW[at], band.x, band.upper - band.lower) == pytest.approx(3.92 * np.hypot(sds, 0.5)[at], rel=0.12)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_states_may_give_the_mean_and_rows_without_an_outcome_only_move_them(noise):
    data, seen = {"t": [1, 2, 3, 4, 5], "dose": [1, 0, 2, 0, 0], "y": [None, 0.4, None, 0.9, 0.1]}, [1, 3, 4]
    likelihood = {"y": f"normal(log(x), {noise}, covariance=ar1(t, 0.6))"}
    study = {"states": {"x": {"start": 0, "next": "x / 2 + dose"}}, "likelihood": likelihood, "sequential": True}
    found = run(data, predict={"t": [6], "dose": [0]}, models={"m": {}}, checks=True, **study)
    t, errors = np.array([2, 4, 5, 6]), np.array(data["y"])[seen].astype(float) - np.log([1, 2.25, 1.125])
    matrix = 0.6 ** np.abs(t - t[:, None]) + noise**2 * np.eye(4)
    gains = np.linalg.solve(matrix[:3, :3], matrix[:3, 3])
    steps = [stats.multivariate_normal(cov=matrix[:k, :k]).logpdf(errors[:k]) for k in (1, 2, 3)]
    assert found.sequential.log_evidence.tolist() == pytest.approx([0, *steps])
    predicted = row(found.predictions, model="m")
    expected = [np.log(0.5625) + gains @ errors, np.sqrt(matrix[3, 3] - gains @ matrix[:3, 3])]
    assert [predicted["mean"], predicted.sd] == pytest.approx(expected)
    assert found.checks.posterior_p.notna().all()


def test_states_that_use_the_outcome_cannot_stand_beside_a_covariance():
    study = {"data": DATA, "states": {"x": {"start": 0, "next": "y"}}, "models": {"m": {}}}
    assert "states that use an outcome" in refusal(study | {"likelihood": {"y": "normal(x, 1, covariance=same(t))"}})
    beside = {"states": {"x": {"start": 0, "next": "x + 1"}}, "likelihood": {"y": "normal(x, 1, covariance=same(t))"}}
    assert "loo cannot go with y" in refusal(study | beside | {"loo": True})
    assert "depends on itself" in refusal(study | {"likelihood": {"y": "normal(0, 1, covariance=outer(x))"}})


@pytest.mark.parametrize(
    "arguments",
    [
        "s, covariance=matern12(t, s) * same(g)",
        "covariance=s * ar1(id, -0.6) * outer(1 + t)",
        "t / 9 + s, covariance=random_walk(t) * outer(2 + g)",
        "s, covariance=same(g)",
    ],
)
def test_smoothing_a_markov_process_agrees_with_conditioning_its_matrix(arguments):
    rng, values = np.random.default_rng(0), {"s": np.array([0.5, 2.0])}
    data = {"t": rng.integers(0, 12, 30), "id": rng.permutation(30), "g": rng.integers(0, 3, 30), "y": np.ones(30)}
    (outcome,) = model_of(
        {"priors": {"s": "half_normal(1)"}, "likelihood": {"y": f"normal(0, {arguments})"}}, data
    ).outcomes
    covariance, residuals = outcome.distribution.args[1], rng.normal(size=(2, 18))
    known, new = (outcome.plate.take(rows) for rows in np.split(np.arange(30), [18]))
    with np.errstate(all="ignore"):
        root = Evaluator(outcome.plate, values)(covariance).root()
        means, sds = conditional(covariance, known, new, values, residuals)
    for draw, matrix in enumerate(root @ root.swapaxes(1, 2)):
        gains = np.linalg.solve(matrix[:18, :18], matrix[:18, 18:]).T
        assert means[draw] == pytest.approx(gains @ residuals[draw])
        assert sds[draw] ** 2 == pytest.approx(np.diag(matrix[18:, 18:] - gains @ matrix[:18, 18:]))
