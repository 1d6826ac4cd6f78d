import numpy as np
import pytest
from scipy import stats

from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from bayesflow.posterior.records import Request
from bayesflow.posterior.summary import summarise
from tests.posterior.running import row, run
from tests.support import model_of

NA = float("nan")
AUTOREGRESSION = {"states": {"m": {"start": 0, "next": "phi * y"}}, "likelihood": {"y": "normal(m, 1)"}}
DOSED = {
    "time": "t",
    "states": {"x": {"start": 0, "rate": "-k * x", "next": "x + dose"}},
    "priors": {"k": "discrete([0.5])"},
    "likelihood": {"y": "normal(x, 0.1)"},
}


def test_forecasts_continue_each_series_on_simulated_outcomes():
    data, new = {"g": list("abab"), "y": [1, 2, 3, -4]}, {"g": list("baacaa"), "y": [None, None, None, None, 10, None]}
    found = run(data, priors={"phi": 0.5}, restart="g", predict=new, **AUTOREGRESSION).predictions.query("model == 'm'")
    assert found["mean"].tolist() == pytest.approx([-2, 1.5, 0.75, 0, 0.375, 5], abs=0.02)
    assert (found.sd**2).tolist() == pytest.approx([1, 1, 1.25, 1, 1.3125, 1], rel=0.02)


def test_a_forecast_follows_rows_that_have_no_outcome():
    data = {"t": [0, 1, 3], "dose": [8, 0, 2], "y": [NA, 4.9, NA]}
    result = run(data, predict={"t": [4, 6], "dose": [1, None]}, **DOSED)
    found = result.predictions.query("model == 'm'")
    assert result.warnings[-1].endswith("y in 2 rows. Such rows still move the states.")
    first = 8 * np.exp(-2) + 2 * np.exp(-0.5)
    assert found["mean"].tolist() == pytest.approx([first, (first + 1) * np.exp(-1)])


def test_checks_simulate_whole_series():
    """The mean of a random walk varies far more than that of its steps, each taken from the observed value."""
    y = np.arange(1, 13) / 3
    checks = run({"y": y}, priors={"phi": 1}, checks=True, **AUTOREGRESSION).checks
    expected = stats.norm.sf(y.mean(), 0, np.linalg.norm(np.arange(1, 13)) / 12)
    assert row(checks, statistic="mean").posterior_p == pytest.approx(expected, abs=0.02)


def test_checks_leave_out_the_rows_that_have_no_outcome():
    data = {"t": [0, 1, 2], "dose": [8, 0, 0], "y": [NA, 8 * np.exp(-0.5), 8 * np.exp(-1) + 0.1]}
    checks = run(data, checks=True, **DOSED).checks
    assert row(checks, statistic="min").posterior_p == pytest.approx(stats.norm.sf(1), abs=0.02)


def test_sequential_updating_is_that_of_the_same_model_with_a_lag():
    y = np.sin(np.arange(60.0) ** 1.3).cumsum().round(2)
    data, shared = {"y": y, "before": np.r_[0, y[:-1]]}, {"priors": {"phi": "normal(0, 1)"}, "sequential": True}
    found, truth = (
        run(data, **shared, **own) for own in (AUTOREGRESSION, {"likelihood": {"y": "normal(phi * before, 1)"}})
    )
    assert found.sequential.log_evidence.tolist() == pytest.approx(truth.sequential.log_evidence.tolist(), abs=1e-5)


def test_the_picture_has_the_curve_between_the_rows_and_the_forecast():
    data = {"t": [0, 1, 3, 4], "dose": [8, 0, 2, 0], "y": [NA, 4.9, 1.7, 2.3]}
    model = model_of(DOSED | {"predict": {"t": [6]}}, data)
    (plot,) = summarise(model, fit_model(model, Settings()), Request(Settings())).extras["pictures"].fitted
    (series,) = plot.series
    band = series.band
    inside = ~np.isin(band.x, [0, 3])
    truth = 8 * np.exp(-band.x / 2) + 2 * np.exp((3 - band.x) / 2) * (band.x > 3)
    assert (plot.x_label, series.x.tolist()) == ("t", [1, 3, 4])
    assert inside.sum() > 100
    assert band.centre[inside] == pytest.approx(truth[inside])
    assert band.upper - band.centre == pytest.approx(0.196, abs=0.01)
    assert series.forecast.centre == pytest.approx(8 * np.exp(-3) + 2 * np.exp(-1.5))
