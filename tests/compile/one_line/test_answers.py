"""One-line tests against R's BayesFactor 0.9.12, against integrals done here, and against each other."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesflow
from bayesflow.compile.build import Builder
from bayesflow.compile.one_line.expand import expand
from bayesflow.data import load_data
from bayesflow.inference import Settings, fit_model
from bayesflow.spec import study_from_dict

X = [5.1, 4.9, 6.2, 5.8, 6.6, 5.5, 7.1, 6.0]
Y = [4.2, 5.0, 5.1, 4.4, 6.1, 5.6, 5.9, 4.7]
WIDE = {"x": X, "y": Y}
LONG = {"score": X + Y, "arm": ["x"] * 8 + ["y"] * 8, "id": [*range(8)] * 2}
CELLS = {"sex": ["f", "m"] * 3, "vote": ["a", "a", "b", "b", "c", "c"], "count": [9, 3, 4, 8, 2, 7]}
PAIRED_T = stats.ttest_rel(X, Y).statistic


def built(test, data=None, **keys):
    study = study_from_dict({"test": test, **keys})
    expansion = expand(study, load_data(study, data), None, {})
    return Builder(expansion.study, expansion.table).build()


def assert_log_bf(expected, test, data=None, **keys):
    null, alternative = (fit_model(model, Settings(), 0) for model in built(test, data, **keys).models.values())
    assert max(null.se, alternative.se) < 0.01
    margin = 2e-5 + 4 * np.hypot(null.se, alternative.se)
    assert alternative.log_evidence - null.log_evidence == pytest.approx(expected, abs=margin)


@pytest.mark.parametrize(
    ("test", "data", "expected"),
    [
        ({"t": "x", "value": 5}, WIDE, 1.810317),
        ({"t": "x - 5"}, WIDE, 1.810317),
        ({"t": ["x", "y"], "paired": False}, WIDE, 0.582318),
        ({"t": "score ~ arm"}, LONG, 0.582318),
        ({"t": "score ~ arm == 'x'"}, LONG, 0.582318),
        ({"t": ["x", "y"], "paired": True, "scale": "wide"}, WIDE, 2.044070),
        ({"t": "score ~ arm", "paired": "id", "value": 0.3}, LONG, 0.477556),
        ({"t": "score ~ arm", "direction": "y < x"}, LONG, 1.223711),
        ({"t": PAIRED_T, "n": 8, "null_interval": [-0.3, 0.3]}, None, 1.830488),
        ({"t": 2.2, "n": [14, 19]}, None, 0.6932342),
        ({"t": "t", "n": "n"}, {"t": [2.1, 1.2, 2.9], "n": [20, 35, 28]}, 3.197264),
        ({"correlation": ["x", "y"]}, WIDE, 0.472389),
        ({"correlation": np.corrcoef(X, Y)[0, 1], "n": 8, "scale": "ultrawide"}, None, 0.439422),
        ({"proportion": 17, "n": 24, "value": 0.4}, None, 2.889522),
        ({"proportion": "k", "n": "n", "value": 0.4}, {"k": [10, 7], "n": [11, 13]}, 2.889522),
        ({"proportion": "k", "n": "n", "value": 0.4}, {"k": 17, "n": 24}, 2.889522),
        ({"proportion": "s == 'a'", "value": 0.4, "direction": "greater"}, {"s": ["a"] * 17 + ["b"] * 7}, 3.579292),
        ({"r_squared": "8 / 35", "n": 30, "predictors": 2, "scale": "0.5 / sqrt(3)"}, None, 0.8826152),
        ({"r_squared": 0.2, "n": 40, "predictors": 2}, None, 1.247905),
    ],
)
def test_bayes_factors_are_those_of_bayesfactor(test, data, expected):
    assert_log_bf(expected, test, data)


@pytest.mark.parametrize(
    ("fixed", "expected"),
    [
        ("total", (2.366728, 1.560259)),
        ("none", (2.875896, 1.708740)),
        ("sex", (1.806929, 1.452041)),
        ("vote", (1.671923, 1.405554)),
    ],
)
def test_a_table_has_bayesfactors_closed_form_under_each_kind_of_sampling(fixed, expected):
    for concentration, own in zip((1, 2.5), expected, strict=True):
        test = {"table": ["sex", "vote"], "fixed": fixed, "concentration": concentration}
        assert_log_bf(own, test, CELLS, frequency="count")
    assert fit_model(built(test, CELLS, frequency="count").models["H1"], Settings(), 0).method == "conjugate"


def test_the_default_t_test_leaves_one_dimension():
    fit = fit_model(built({"t": "score ~ arm"}, LONG).models["H1"], Settings(), 0)
    assert (fit.status, fit.diagnostics["dimensions"]) == ("exact", 1)


@pytest.mark.parametrize(
    ("keys", "null", "alternative"),
    [
        ({"prior": "normal(0.3, 0.4)", "direction": "less"}, None, (-9, 0)),
        ({"prior": "normal(0.3, 0.4)", "null_interval": [-0.1, 0.2], "direction": "greater"}, (-0.1, 0.2), (0.2, 9)),
        ({"prior": "normal(0.3, 0.4)", "null_interval": ["-inf", 0]}, (-9, 0), (0, 9)),
        ({"prior": "normal(0.3, 0.4, lower=-0.5)", "direction": "greater"}, None, (0, 9)),
    ],
)
def test_a_prior_is_cut_and_renormalised_for_each_hypothesis(keys, null, alternative):
    prior = stats.norm(0.3, 0.4)

    def evidence(ends):
        if ends is None:
            return stats.t.pdf(1.7, 11)
        mass = integrate.quad(lambda d: stats.nct.pdf(1.7, 11, d * 12**0.5) * prior.pdf(d), *np.clip(ends, -2.2, 2.8))[
            0
        ]
        return mass / np.diff(prior.cdf(ends))[0]

    assert_log_bf(np.log(evidence(alternative) / evidence(null)), {"t": 1.7, "n": 12, **keys})


def test_pairs_go_by_their_subject_and_a_row_without_one_is_counted_as_left_out():
    extra = {"score": [9.0, 1.0, 2.0, None, 7.7], "arm": ["y", "x", "y", "x", "z"], "id": [20, 21, 22, 22, 3]}
    data = pd.concat([pd.DataFrame(LONG), pd.DataFrame(extra)]).sample(frac=1, random_state=1)
    test = {"t": "score ~ arm", "paired": "id", "scale": 1}
    assert_log_bf(2.044070, test, data, where="arm != 'z'")
    found = built(test, data, where="arm != 'z'")
    assert (found.rows_used, found.rows_dropped) == (8, 4)


def test_a_correlation_may_be_of_a_define_and_an_expression():
    data = {"my x": np.exp(X), "y": Y}
    assert_log_bf(0.472389, {"correlation": ["u", "max(y, 0) * 2"]}, data, define={"u": "log(`my x`)"})


def test_a_correlation_uses_whole_pairs():
    data = {"x": [*X, None, 30.0], "y": [*Y, -20.0, None]}
    assert_log_bf(0.472389, {"correlation": ["x", "y"]}, data)
    assert built({"correlation": ["x", "y"]}, data).rows_dropped == 2


def test_a_studys_names_give_way_to_those_of_the_test():
    data = {"effect": X + Y, "sigma": LONG["arm"], "scale": [1.0] * 16}
    keys = {"define": {"difference": "effect * scale * k", "k": 2}, "where": "scale < k"}
    assert_log_bf(0.582318, {"t": "difference ~ sigma"}, data, **keys)
    models = built({"meta": "effect", "se": "scale"}, data).models
    assert [p.name for p in models["random_H1"].parameters] == ["effect", "heterogeneity"]


def test_groups_may_be_named_by_a_column_that_gives_way():
    data = pd.concat([pd.DataFrame(LONG).assign(scale=name, site=1) for name in "ab"])
    test = {"t": "score ~ arm", "paired": "id", "scale": 1}
    factors = bayesflow.compare({"test": test, "by": ["scale", "site"]}, data).bayes_factors
    assert list(factors.log_bf[factors.model == "H1"]) == pytest.approx([2.044070] * 2, abs=1e-5)


def test_a_meta_analysis_has_four_models_with_their_integrals():
    y, se = np.array([0.3, 0.5, -0.1, 0.8]), np.array([0.2, 0.3, 0.25, 0.4])
    test = {"meta": "y", "se": "se", "prior": "normal(0, 0.5)", "heterogeneity": "half_normal(0.3)"}

    def given(tau, variance):
        return stats.multivariate_normal.pdf(y, cov=np.diag(se**2 + tau**2) + variance)

    expected = [given(0, variance) for variance in (0, 0.25)]
    for variance in (0, 0.25):
        expected.append(
            integrate.quad(lambda tau, v=variance: given(tau, v) * stats.halfnorm.pdf(tau, 0, 0.3), 0, 3)[0]
        )
    found = [fit_model(model, Settings(), 0).log_evidence for model in built(test, {"y": y, "se": se}).models.values()]
    assert found == pytest.approx(np.log(expected), abs=1e-5)


@pytest.mark.parametrize(("t", "n"), [(2.0, 1_000_000), (80.0, 5000), (-40.0, 3)])
def test_a_published_t_is_the_test_of_rows_that_have_it(t, n):
    spread = np.r_[-1.0, 0.0, 1.0] * np.sqrt((n - 1) / (2 * (n // 3)))
    rows = {"y": t / np.sqrt(n) + spread, "times": [n // 3, n - 2 * (n // 3), n // 3]}
    null, other = (fit_model(own, Settings(), 0) for own in built({"t": "y"}, rows, frequency="times").models.values())
    assert_log_bf(other.log_evidence - null.log_evidence, {"t": t, "n": n})
