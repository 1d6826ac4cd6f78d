"""Design analysis, against chances that are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import bayesflow
from bayesflow.comparison.design import Simulated, calibration_table, design_table
from bayesflow.data import load_data
from bayesflow.errors import StudyError
from bayesflow.model.evaluate import take
from bayesflow.report.page import report_page
from bayesflow.report.verdict import verdict
from bayesflow.spec import study_from_dict
from bayesflow.workflow import design as work
from bayesflow.workflow.tasks import Inputs

COIN = {
    "data": {"tosses": [10, 5]},
    "likelihood": {"heads": "binomial(tosses, p)"},
    "models": {"fair": {"priors": {"p": 0.5}}, "bent": {"priors": {"p": "beta(1, 1)"}}},
}
FEW = {"rows": [6], "simulations": 10}


def assert_shares(row, decided, misleading):
    assert row.decided == pytest.approx(decided, abs=4 * row.decided_se)
    assert row.misleading == pytest.approx(misleading, abs=4 * row.misleading_se)
    assert row.decided + row.misleading + row.undecided == pytest.approx(1)


def simulated_from(study, truth, size=6, count=1):
    """Each outcome's values, as (data sets, rows)."""
    study = study_from_dict({"design": {"rows": size}} | study)
    experiment = work.Experiment(Inputs(study, load_data(study), None, {}), size)
    own, rng = experiment.truths[truth], np.random.default_rng(0)
    with np.errstate(all="ignore"):
        draws = own.moved(own.improper, 0).draw(count, rng)
        data = [experiment.simulator.simulate(own.model, take(draws, [i]), rng) for i in range(count)]
    return {name: np.array([one[name] for one in data]) for name in data[0]}


def test_the_chances_of_a_coin_are_sums_over_its_totals():
    result = bayesflow.compare(COIN | {"design": {"rows": [3], "simulations": 500, "threshold": 3}})
    fair = stats.binom.pmf(np.arange(26), 25, 0.5)
    for_fair, for_bent, rows = fair * 26 >= 3, fair * 26 <= 1 / 3, result.design.set_index("truth")
    assert_shares(rows.loc["fair"], fair[for_fair].sum(), fair[for_bent].sum())
    assert_shares(rows.loc["bent"], for_bent.mean(), for_fair.mean())
    assert result.calibration.calibrated.all() and not result.warnings
    assert list(result.models.log_evidence) == [0, 0] and list(result.models.posterior_probability) == [0.5, 0.5]
    assert "figure-design" in report_page(result)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"direction": "a > b"}])
def test_the_power_of_a_t_test_is_a_tail_of_the_noncentral_t(keys):
    effects = stats.cauchy.ppf((np.arange(4000) + 0.5) / 4000, 0, 0.5**0.5)
    effects = effects[(effects > 0 if keys else True) & (np.abs(effects) < 3)]
    share = len(effects) / (2000 if keys else 4000)
    cut = optimize.brentq(
        lambda t: share * np.nan_to_num(stats.nct.pdf(t, 78, effects * 20**0.5)).mean() / stats.t.pdf(t, 78) - 6, 1, 4
    )
    design = {"rows": [5, 40], "simulations": 300, "threshold": 6, "given": {"effect": 0.9}}
    result = bayesflow.compare({"test": {"t": "score ~ group", **keys}, "design": design})
    assert_shares(result.design.iloc[3], stats.nct.sf(cut, 78, 0.9 * 20**0.5), 0)
    assert result.design.misleading[1] == pytest.approx((1 if keys else 2) * stats.t.sf(cut, 78), abs=0.025)
    assert result.calibration is None and "with 40 in each group if “H1” is true" in verdict(result)


def test_real_outcomes_keep_their_verdict():
    study = COIN | {"data": {"tosses": [10, 5], "heads": [9, 5]}, "sensitivity": False}
    planned = bayesflow.compare(study | {"design": FEW})
    assert planned.models.equals(bayesflow.compare(study).models)
    assert planned.design.equals(bayesflow.compare(COIN | {"design": FEW}).design)


def test_an_unreliable_fit_is_undecided_and_counted():
    found = Simulated(
        np.array([[0, -9], [0, -9], [np.nan, 0], [-9, 0]]), np.zeros((4, 2)), np.array([1, 0, 0, 1], bool)
    )
    table = design_table({("a", 5): found}, ["a", "b"], 10)
    assert [table[name][0] for name in ("decided", "misleading", "undecided", "unreliable")] == [0.25, 0.25, 0.5, 2]
    assert np.isfinite(
        calibration_table({"a": found, "b": found}, {"a": 0.5, "b": 0.5})["mean_posterior_probability"]
    ).all()


def test_a_wrong_evidence_fails_the_calibration_and_is_the_first_caution(monkeypatch):
    def biased(models, right=work.fit_together):
        return [replace(fit, log_evidence=fit.log_evidence + 1.5 * len(models[0].parameters)) for fit in right(models)]

    monkeypatch.setattr(work, "fit_together", biased)
    result = bayesflow.compare(COIN | {"design": {"rows": [2], "simulations": 200}})
    assert result.warnings[0].startswith("The calibration failed") and not result.calibration.calibrated.any()


def test_given_values_reach_parameters_through_what_is_derived_from_them():
    models = {"none": {"formula": "y ~ 1"}, "slope": {"formula": "y ~ x + g"}}
    given = {"x": 2, "g[a]": 0.5, "sigma": 1e-6, "(intercept)": 10 + 2 * 4 / 3}
    study = {"data": {"x": [0, 1, 3], "g": ["a", "b", "a"]}, "models": models, "design": FEW | {"given": given}}
    assert simulated_from(study, "slope")["y"][0] == pytest.approx([10.5, 11.5, 16.5] * 2, abs=1e-4)
    study = {"test": {"correlation": ["u", "v"]}, "design": {"rows": 2000, "given": {"effect": -0.6}}}
    data = simulated_from(study, "H1", 2000)
    assert np.corrcoef(data["u"][0], data["v"][0])[0, 1] == pytest.approx(-0.6, abs=0.05)


def test_a_model_that_rules_out_a_given_value_keeps_its_prior():
    models = {"low": {"priors": {"m": "uniform(-2, -1)"}}, "ordered": {"constraints": "m < 0"}, "free": {}}
    study = {"priors": {"m": "normal(0, 1)"}, "likelihood": {"y": "normal(m, 1e-6)"}, "models": models}
    study["design"] = FEW | {"given": {"m": 3}}
    low, ordered, free = (simulated_from(study, name, count=20)["y"] for name in models)
    assert low.max() < -1 and ordered.max() < 0 and ordered.std() > 0.2 and free == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize(
    "keys",
    [
        {"data": {"y": [0.1, 0.3]}, "likelihood": {"y": "normal(a * lag(y), 1)"}},
        {"states": {"m": {"start": 0, "next": "a * y"}}, "likelihood": {"y": "normal(m, 1)"}},
        {"likelihood": {"y": "normal(0, covariance=s * ar1(row(), a))"}, "priors": {"s": "uniform(1, 1.1)"}},
    ],
)
def test_dependent_rows_follow_what_was_simulated(keys):
    models = {"fixed": {"priors": {"a": 0.8}}, "free": {"priors": {"a": "uniform(0, 1)"}}}
    y = simulated_from(keys | {"models": models}, "fixed", size=60, count=8)["y"][:, 10:]
    assert (y[:, 1:] * y[:, :-1]).sum() / (y[:, :-1] ** 2).sum() == pytest.approx(0.8, abs=0.12)


def two(likelihood, priors, **keys):
    return {"likelihood": {"y": likelihood}, "priors": priors, "models": {"a": {"priors": {"m": 1}}, "b": {}}} | keys


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        two("normal(m, 2, lower=100)", {"m": "normal(100, 1)"}),
        two("censored(exponential(m), above=2)", {"m": "gamma(2, 1)"}),
        two("poisson(m * x)", {"m": "gamma(2, 1)"}, data={"x": [1, 2, 3]}, where="x > 1"),
        two("normal(m, 1)", {"m": "normal(0, 1)"}, data={"z": [1, 2, 3]}, define={"y": "log(z)"}),
        two("normal(m * u[g], 1)", {"m": 0, "u[g]": "normal(0, 1)"}, data={"g": ["a", "b"]}),
        two("categorical({red: m / 3, green: m / 3, blue: 1 - 2 * m / 3})", {"m": "uniform(0, 1.5)"}),
        two("hidden_markov([[0.9, 0.1], [0.2, 0.8]], [poisson(m), poisson(9)])", {"m": 3}),
        {"data": {"x": [1, 2]}, "models": {n: {"formula": f"y ~ {n}", "family": "bernoulli"} for n in ("1", "x")}},
        {"data": {"x": [1, 2]}, "models": {n: {"formula": f"y ~ {n}"} for n in ("1", "x")}},
        {
            "data": {"x": [1, 2, 3]},
            "define": {"z": "log(x)"},
            "where": "z > 0",
            "models": {n: {"formula": f"y ~ {n}", "family": "poisson"} for n in ("1", "z")},
        },
        {
            "likelihood": {"a, b, c": "multinomial(w, n=9)"},
            "models": {"even": {"priors": {"w": "[1/3, 1/3, 1/3]"}}, "any": {"priors": {"w": "dirichlet([9, 9, 9])"}}},
        },
        {"test": {"t": "y ~ g", "paired": "id", "value": 2}},
        {"test": {"t": 2.5, "n": 30}},
        {"test": {"proportion": "y", "value": 0.3}},
        {"test": {"table": ["a", "b"], "fixed": "b"}},
        {"test": {"r_squared": 0.3, "n": 50, "predictors": 2}},
        {"test": {"meta": "y", "se": 0.2, "prior": "normal(0, 1)", "heterogeneity": "half_normal(1)"}},
    ],
)
def test_every_kind_of_study_can_be_planned(study):
    result = bayesflow.compare(study | {"design": FEW, "sensitivity": False})
    assert not result.design.unreliable.any() and result.calibration.calibrated.all()
    assert result.calibration.mean_posterior_probability_se.min() > 0 and "figure-design" in report_page(result)


@pytest.mark.parametrize(
    ("study", "design", "cause"),
    [
        (two("normal(m, s)", {"m": "normal(0, 1)", "s": "log_flat()"}), {}, r"depend on s.*given: \{s: 1\}"),
        (
            {"data": {"y": [1, 3, 2, 7, 4]}, "models": {n: {"formula": f"y ~ {n}"} for n in ("1", "lag(y)")}},
            {},
            "itself",
        ),
        (two("normal(m * lag(y), 1)", {"m": "normal(0, 1)"}), {}, "first values"),
        (two("censored(exponential(m), right=c)", {"m": "gamma(2, 1)"}, data={"c": [0, 1]}), {}, "above=follow_up"),
        (two("log_density(-abs(y - m) - log(2))", {"m": "normal(0, 1)"}), {}, "only its density"),
        (two("binomial(y + z, m / 2)", {"m": "uniform(0, 2)"}, data={"z": [3, 4]}), {}, "column of its own"),
        (COIN, {"given": {"q": 0.2}}, "no model leaves q free"),
        (COIN, {"given": {"p": 2}}, "allows this value"),
        (COIN, {"threshold": 0.1}, "decides nothing"),
        (COIN | {"by": "tosses"}, {}, "choose a group"),
        (COIN | {"sequential": True}, {}, "needs outcomes"),
        ({"test": {"t": "y"}}, {"given": {"difference": 2}}, "does not settle"),
    ],
)
def test_what_cannot_be_simulated_is_refused(study, design, cause):
    with pytest.raises(StudyError, match=cause):
        bayesflow.compare(study | {"design": FEW | design})
