"""Many regressions at once, against the general fit of each."""

import numpy as np
import pytest
from scipy.special import expit

from bayesflow import compare
from bayesflow.inference import Settings, fit_model
from bayesflow.selection import fitted
from bayesflow.selection.evidences import NestedFits
from bayesflow.selection.space import RegressionSpace, regression_space
from tests.support import build

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(3)
ROWS = 60
X = RNG.normal(size=(4, ROWS))
ETA = 0.7 * X[0] - 0.4 * X[1]
DATA = dict(zip("abcd", X, strict=True)) | {
    "f": RNG.choice(list("uvw"), ROWS),
    "yes": (RNG.random(ROWS) < expit(2 * ETA)) * 1,
    "count": RNG.poisson(np.exp(1 + ETA) * RNG.gamma(3, 1 / 3, ROWS)) * (RNG.random(ROWS) < 0.8),
    "hits": RNG.binomial(8, expit(ETA)),
    "n": np.full(ROWS, 8),
    "time": np.exp(5 + ETA) * RNG.weibull(1.5, ROWS),
    "lost": RNG.random(ROWS) < 0.2,
    "share": RNG.beta(5 * expit(ETA), 5 * expit(-ETA)),
    "grade": np.digitize(2 * ETA + RNG.logistic(size=ROWS), [-1, 1]) + 1,
    "word": np.array(list("pqr"))[np.digitize(ETA + RNG.logistic(size=ROWS), [-0.7, 0.7])],
}
OUTCOMES = {
    "bernoulli": "yes",
    "binomial": "hits | trials(n)",
    "poisson": "count",
    "zero_inflated_negative_binomial": "count",
    "weibull": "time | censored(lost)",
    "beta": "share",
    "ordinal": "grade",
    "categorical": "word",
}


@pytest.mark.slow
@pytest.mark.parametrize("family", OUTCOMES)
def test_each_kind_of_family_gives_the_evidence_of_the_listed_model(family):
    offset = " + offset(d / 4)" if family in ("poisson", "binomial") else ""
    study = {"space": {"formula": f"{OUTCOMES[family]} ~ a * b + f + c{offset}", "family": family, "always": ["c"]}}
    space, settings = regression_space(build(study, DATA).space), Settings(tolerance=0.02)
    models = space.candidates.with_terms([["a", "b", "a:b"], ["f"]])
    quick, se = NestedFits(space, settings).real(models, np.full(2, 0.02), np.random.default_rng(0))
    assert se.max() <= 0.02
    for model, own, error in zip(models, quick, se, strict=True):
        fit = fit_model(space.model(model), settings, 0)
        assert own == pytest.approx(fit.log_evidence, abs=4 * np.hypot(error, fit.se))


STUDY = {"space": {"formula": "yes ~ a + b + c + d", "family": "bernoulli"}, "sensitivity": False, "checks": False}
STUDY |= {"predict": {"a": [1], "b": [0], "c": [0], "d": [0]}}


def same_tables(first, second):
    for own, other in zip(first.inclusion.itertuples(), second.inclusion.itertuples(), strict=True):
        assert own.log_bf == pytest.approx(other.log_bf, abs=4 * np.hypot(own.log_bf_se, other.log_bf_se))
    for stem in ("averaged", "predictions"):
        own, other = getattr(first, stem), getattr(second, stem)
        for column in ("mean", "sd", "median"):
            assert (abs(own[column] - other[column]) <= 0.1 * other.sd).all(), (stem, column)


@pytest.mark.slow
def test_at_once_one_by_one_and_by_search_agree(monkeypatch):
    at_once = compare(STUDY, DATA)
    assert set(at_once.models.method) == {"antithetic importance sampling"}
    monkeypatch.setattr(fitted, "_agrees", lambda *_: False)
    one_by_one = compare(STUDY, DATA)
    assert "antithetic importance sampling" not in set(one_by_one.models.method)
    same_tables(at_once, one_by_one)
    assert at_once.predictions.prior_mean.tolist() == pytest.approx(
        one_by_one.predictions.prior_mean.tolist(), abs=0.03
    )
    monkeypatch.undo()
    monkeypatch.setattr(RegressionSpace, "is_searched", True)
    searched = compare(STUDY, DATA)
    assert searched.space.searched
    same_tables(searched, one_by_one)
