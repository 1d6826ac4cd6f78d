"""Leave-one-out against refits on the other rows, closed forms and ArviZ."""

import numpy as np
import pytest
from scipy import stats

from bayesflow.inference import Settings, fit_model
from bayesflow.inference.loo.estimate import METHODS, cross_validate
from bayesflow.inference.loo.psis import smoothed
from bayesflow.posterior.prior import with_weight
from tests.support import model_of, refusal

RNG = np.random.default_rng(3)
X, G = np.round(RNG.normal(size=12), 2), np.repeat(list("abcd"), [1, 2, 4, 5])
Y = np.round(1 + X + RNG.normal(size=12), 2)
DATA = {"x": X, "y": Y, "g": G, "k": RNG.poisson(3, 12), "c": RNG.integers(1, 4, 12), "times": RNG.integers(1, 4, 12)}
DATA |= {"w": np.where(np.arange(12) % 5 == 1, np.nan, np.round(X + RNG.normal(size=12), 2)), "t": np.arange(12)}
NORMAL, LINE = "normal(0, 2)", "normal(a + b * x, s)"


def written(data):
    return {name: ["NA" if v != v else v for v in values.tolist()] for name, values in data.items()}


def validated(model, data=DATA, loo=True, effort=1.0):
    built = model_of(model | {"data": written(data), "loo": loo})
    fit, settings = fit_model(built, Settings(), 4096), Settings(effort=effort)
    with np.errstate(all="ignore"):
        fit = type(fit)(**vars(fit) | {"draws": with_weight(fit.draws)})
        return cross_validate(built, fit, settings, np.random.default_rng(0))


def evidence(model, data, rows=slice(None)):
    chosen = {name: values[rows] for name, values in data.items()}
    return fit_model(model_of(model | {"data": written(chosen)}), Settings(), 0).log_evidence


def refitted(model, loo=True, folds=slice(None), data=DATA):
    """From studies whose data lack the fold."""
    whole, rows = evidence(model, data), np.arange(len(data["y"]))
    if loo is not True:
        return np.array([whole - evidence(model, data, data[loo] != level) for level in np.unique(data[loo])[folds]])
    if "frequency" in model:
        return np.array([whole - evidence(model, data | {"times": data["times"] - (rows == i)}) for i in rows[folds]])
    return np.array([whole - evidence(model, data, rows != i) for i in rows[folds]])


def of(likelihood, **priors):
    return {"likelihood": likelihood, "priors": {key.replace("_g", "[g]"): own for key, own in priors.items()}}


CLOSED = {
    "regression": of({"y": LINE}, a=NORMAL, b=NORMAL, s=1),
    "improper priors": of({"y": LINE}, a="flat()", b="flat()", s="log_flat()"),
    "a scale alone": of({"y": "normal(1, precision=p)"}, p="gamma(2, 1)"),
    "effects": of({"y": "normal(a + u[g] * x, 1)"}, a=NORMAL, u_g="normal(a, 1)"),
    "lognormal": of({"c": "lognormal(a, 0.5)"}, a=NORMAL),
    "two outcomes with gaps": of({"w, y": "multi_normal([a, a + b], sd=[1, 2], correlation=0.6)"}, a=NORMAL, b=NORMAL),
    "a process": of({"y": "normal(a + f[c], 1)"}, a=NORMAL, **{"f[c]": "normal(a, covariance=matern52(c, 1))"}),
    "gamma": of({"k": "poisson(r[g] * c)"}, r_g="gamma(2, 1)"),
    "dirichlet": of({"c": "categorical(p)"}, p="dirichlet([1, 2, 3])"),
    "multinomial": of({"c, k": "multinomial(p)"}, p="dirichlet([1, 2])"),
    "finite": of({"k": "poisson(r)"}, r="discrete([1, 2, 4])"),
    "change point": of({"k": "poisson(ifelse(t < at, r, q))"}, at="discrete_uniform(1, 11)", **{"r, q": "gamma(2, 1)"}),
    "no parameter": of({"y": "student_t(3, 0, 1)"}),
}


@pytest.mark.parametrize("how", ["rows", "frequency", "levels", "levels and frequency"])
@pytest.mark.parametrize("name", CLOSED)
def test_closed_forms(name, how):
    model, loo = CLOSED[name] | ({"frequency": "times"} if "frequency" in how else {}), "g" if "levels" in how else True
    found, some = validated(model, loo=loo), slice(None, None, 1 if loo == "g" else 5)
    assert (found.status, found.refits) == ("exact", 0)
    assert found.elpd[some] == pytest.approx(refitted(model, loo, some), abs=1e-7)


PROCESS = "normal(0, covariance=s^2 * matern12(t, 3))"
SAMPLED = {
    "heavy tails": (of({"y": "student_t(4, a, s)"}, a=NORMAL, s="half_normal(2)"), True),
    "linear terms": (of({"y": LINE}, a=NORMAL, b=NORMAL, s="half_normal(2)"), True),
    "normal levels": (of({"y": "normal(a + u[g], 1)"}, a=NORMAL, s="half_normal(1)", u_g="normal(0, s)"), "g"),
    "levels of counts": (of({"k": "poisson(exp(a + u[g]))"}, a="normal(1, 0.3)", u_g="normal(0, 1)"), "g"),
    "own effects": (of({"k": "poisson(exp(a + u[t]))"}, a="normal(1, 1)", **{"u[t]": "normal(0, 2)"}), True),
    "few rows a level": (of({"k": "poisson(exp(a + u[g]) * 9^(t == 1))"}, a=NORMAL, u_g="normal(0, 2)"), True),
    "a moving support": (of({"k": "uniform(-1, top)"}, top="lognormal(2, 1)"), True),
    "covariance": (of({"y": "normal(a, s, covariance=matern32(x, 1))"}, a=NORMAL, s="lognormal(0, 0.3)"), True),
    "a process as a prior": (
        of({"y": "normal(a + f[t], 1)"}, a=NORMAL, s="lognormal(0, 0.3)", **{"f[t]": PROCESS}),
        True,
    ),
    "covariance by level": (of({"y": "normal(a, 1, covariance=matern32(x, 1))"}, a="student_t(9, 0, 0.5)"), "g"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_importance_sampling(name):
    model, loo = SAMPLED[name]
    found = validated(model, loo=loo)
    some = slice(1, None, 4) if name in ("heavy tails", "own effects", "few rows a level") else slice(None)
    expected = refitted(model, loo, some)
    assert found.status != "unreliable"
    assert found.elpd[some] == pytest.approx(expected, abs=0.06)
    assert abs(found.elpd[some].sum() - expected.sum()) < 4 * found.error + 0.002 < 0.4
    if "own" in name or "levels" in name:
        assert np.nanmax(found.pareto_k) < 0.7


def test_the_row_that_bounds_a_parameter_is_refitted():
    model, data = of({"y": "uniform(0, top)"}, top="half_cauchy(1000)"), {"y": np.r_[np.linspace(0.1, 1, 11), 1.5]}
    found = validated(model, data)
    assert [METHODS[method] == "refit" for method in found.methods] == [False] * 11 + [True]
    assert found.elpd[-1] == pytest.approx(refitted(model, folds=slice(11, None), data=data)[0], abs=1e-3)


def test_so_is_a_row_beside_a_sharp_change_point():
    model = of({"y": "logistic(2 * (t > change), 0.01)"}, change="normal(5, 3)")
    data = {"t": np.array([1.0, 3, 4, 8]), "y": np.array([0.0, 0.01, 2, 1.99])}
    assert validated(model, data).elpd == pytest.approx(refitted(model, data=data), abs=0.02)


def test_a_value_that_one_row_rules_out():
    model, data = of({"y": "bernoulli(p)"}, p="discrete([0, 0.5])"), {"y": np.array([0, 0, 0, 1])}
    assert validated(model, data).elpd == pytest.approx(refitted(model, data=data))


def test_an_outlier_is_refitted_or_owned_up_to():
    model, data = of({"y": "logistic(a, s)"}, a=NORMAL, s="half_normal(5)"), DATA | {"y": np.r_[Y[:-1], 60]}
    found = validated(model, data)
    assert (found.status, METHODS[found.methods[-1]]) == ("ok", "refit")
    assert found.elpd[-1] == pytest.approx(refitted(model, folds=slice(11, None), data=data)[0], abs=1e-3)
    assert validated(model, data, effort=1e-4).status == "unreliable"


def test_a_row_without_which_the_posterior_is_improper():
    found = validated(of({"y": "normal(u[g], 1)"}, u_g="flat()"))
    assert found.status == "unreliable"
    assert np.isnan(found.elpd).tolist() == [True] + [False] * 11


SMOOTHING = of({"y": "normal(m, 1.5)"}, rate="uniform(0, 1)")
SMOOTHING |= {"states": {"m": {"start": 0, "next": "m + rate * (y - m)"}}}


def test_states_are_predicted_from_the_rows_before():
    path = [0, *(evidence(SMOOTHING, DATA, slice(end)) for end in range(1, 13))]
    assert validated(SMOOTHING).elpd == pytest.approx(np.diff(path), abs=1e-5)
    assert validated(SMOOTHING, loo="g").elpd == pytest.approx(np.diff(np.array(path)[[0, 1, 3, 7, 12]]), abs=1e-5)


def test_a_lagged_outcome_is_predicted_from_the_rows_before():
    model = of({"y": "normal(b * lag(y), 1)"}, b=NORMAL)
    path = [0, *(evidence(model, DATA, slice(end)) for end in range(2, 13))]
    assert validated(model).elpd == pytest.approx(np.diff(path), abs=1e-6)


def test_an_improper_prior_predicts_nothing():
    found = validated(of({"y": "normal(a + lag(y) / 2, 1)"}, a="flat()"))
    steps = Y[1:] - Y[:-1] / 2
    assert np.isnan(found.elpd[0])
    assert found.elpd[1] == pytest.approx(stats.norm.logpdf(steps[1], steps[0], 2**0.5))


def test_whole_series_are_left_out():
    model = SMOOTHING | {"restart": "g"}
    found = validated(model, loo="g")
    assert not found.folds.ahead
    assert found.elpd == pytest.approx(refitted(model, "g"), abs=0.05)


def test_refusals():
    data = {"data": written(DATA)}
    assert "neither whole series" in refusal(SMOOTHING | data | {"loo": "c"})
    assert "needs rows" in refusal(of({"k": "poisson(2)"}) | {"data": {"k": 3}, "loo": True})
    assert "cannot go with a space" in refusal(data | {"space": {"formula": "y ~ x"}, "loo": True})
    assert "no column" in refusal(CLOSED["regression"] | data | {"loo": "subject"})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_smoothing_agrees_with_arviz():
    arviz = pytest.importorskip("arviz")
    terms = stats.norm.logpdf(np.array([[0.1], [1.5], [4.0]]), np.random.default_rng(0).normal(0, 0.6, 4000))
    ours = smoothed(np.full(4000, -np.log(4000)), terms)
    log_weights, k = arviz.psislw(-terms)
    assert ours.pareto_k == pytest.approx(k, abs=0.02)
    assert ours.log_predictive == pytest.approx(np.log(np.exp(log_weights + terms).sum(axis=1)), abs=0.01)
