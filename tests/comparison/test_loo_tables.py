"""loo.csv, loo_rows.csv, the report and the store."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesflow.comparison.stacking import stacking_weights
from bayesflow.data import load_data
from bayesflow.report.page import report_page
from bayesflow.workflow import tasks
from bayesflow.workflow.progress import Progress
from bayesflow.workflow.store import Store
from bayesflow.workflow.work import plan_work
from tests.posterior.running import row, run
from tests.support import study_of

Y = np.array([0.3, 1.9, 1.1, 0.3, 2.4, 0.8, 1.6, 0.9])
MODELS = {
    "zero": {"likelihood": {"y": "normal(0, 1)"}},
    "vague": {"priors": {"m": "normal(0, 1e6)"}, "likelihood": {"y": "normal(m, 1)"}},
}


def vague_terms(y):
    return stats.norm.logpdf(y, (y.sum() - y) / (len(y) - 1), np.sqrt(1 + 1 / (len(y) - 1)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 8), st.sampled_from([1e-3, 1, 30, 1000]))
def test_stacking_weights_meet_the_conditions_of_a_maximum(seed, folds, models, spread):
    rng = np.random.default_rng(seed)
    elpd, times = spread * rng.normal(size=(folds, models)), rng.integers(1, 5, folds)
    weights, densities = stacking_weights(elpd, times), np.exp(elpd - elpd.max(axis=1, keepdims=True))
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (times / times.sum() / (densities @ weights) @ densities).max() < 1 + 1e-6


def test_models_that_predict_alike_share_their_weight():
    terms = np.array([[0.0, 0, -9], [-1, -1, -5]])
    assert stacking_weights(terms, np.ones(2)) == pytest.approx([0.5, 0.5, 0])


def test_the_tables_and_a_disagreement():
    result = run({"y": np.r_[np.nan, Y]}, models=MODELS, loo=True)
    terms, rival = vague_terms(Y), stats.norm.logpdf(Y)
    assert list(result.loo.model) == ["vague", "zero"]
    assert list(result.loo.elpd) == pytest.approx([terms.sum(), rival.sum()])
    assert result.loo.elpd_se[0] == pytest.approx(np.sqrt(8) * terms.std(ddof=1))
    assert list(result.loo.elpd_difference_se) == pytest.approx([0, np.sqrt(8) * (terms - rival).std(ddof=1)])
    assert result.loo.p_loo[0] == pytest.approx(
        stats.norm.logpdf(Y, Y.mean(), (9 / 8) ** 0.5).sum() - terms.sum(), abs=0.05
    )
    assert row(result.loo_rows, model="vague", row=3).elpd == pytest.approx(terms[1])
    assert result.verdict.best == "zero"
    assert "disagrees with the Bayes factor" in repr(result)
    assert "hardly feels the prior" in report_page(result)


def test_frequency_is_the_same_as_repeated_rows():
    times = np.array([1, 3, 2, 1, 0, 1, 2, 1])
    counted = run({"y": Y, "n": times}, models=MODELS, loo=True, frequency="n").loo
    pd.testing.assert_frame_equal(counted, run({"y": Y.repeat(times)}, models=MODELS, loo=True).loo, atol=0.1)


def test_each_group_on_its_own(tmp_path):
    result = run({"y": Y, "g": list("abababab")}, models=MODELS, loo=True, by="g", draws=True)
    assert row(result.loo, model="vague", group="b").elpd == pytest.approx(vague_terms(Y[1::2]).sum())
    assert list(result.loo_rows.query("group == 'b' and model == 'zero'").row) == [2, 4, 6, 8]
    assert "within each group" in result.save(tmp_path / "out").read_text()
    assert set(pd.read_parquet(tmp_path / "out/log_likelihood/vague.parquet").group) == {"a", "b"}


def test_several_tables():
    tables = {"one": {"y": Y[:5].tolist(), "g": list("aabbc")}, "two": {"z": Y[5:].tolist(), "g": list("abc")}}
    model = {"priors": {"m": "normal(0, 1e6)"}, "likelihood": {"one.y, two.z": "normal(m, 1)"}}
    rows = run(tables=tables, loo=True, **model).loo_rows
    assert list(rows.elpd) == pytest.approx(vague_terms(Y))
    assert list(zip(rows.table, rows.row, strict=True))[4:6] == [("one", 5), ("two", 1)]
    assert list(run(tables=tables, loo="g", **model).loo_rows.row) == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_arviz_cross_validates_the_saved_draws():
    arviz = pytest.importorskip("arviz")
    result = run({"y": Y, "n": [2] * 8}, models=MODELS, draws=True, frequency="n")
    assert arviz.loo(result.to_arviz("vague")).elpd_loo == pytest.approx(vague_terms(Y.repeat(2)).sum(), abs=0.05)


def test_refits_are_stored(tmp_path, monkeypatch):
    fitted, fit_model = [], tasks.fit_model
    monkeypatch.setattr(tasks, "fit_model", lambda *given, **keys: fitted.append(1) or fit_model(*given, **keys))
    model = {"priors": {"top": "lognormal(1, 1)"}, "likelihood": {"y": "uniform(0, top)"}}
    for checks, fits in ((False, 2), (True, 3)):
        study = study_of({"data": {"y": Y.tolist()}, "loo": True, "sensitivity": False, "checks": checks, **model})
        result = plan_work(tasks.Inputs(study, load_data(study), None, {})).comparison(Store(tmp_path), Progress())
        assert (result.loo.refits[0], len(fitted)) == (1, fits)
