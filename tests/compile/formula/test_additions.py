"""What may follow a formula's outcome: trials, known errors, weights and censoring."""

import numpy as np
import pytest
from scipy import stats

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.model.density import log_likelihood
from bayesflow.posterior.naming import named_draws
from tests.compile.formula.studies import built, experiment, listed, log_bf, spaced

DATA = experiment().assign(misses=lambda d: d.t - d.hits, e=lambda d: d.t / 10)
Y, norm = DATA.y, stats.norm


@pytest.mark.parametrize(
    ("added", "density"),
    [
        ("se(e)", lambda m, s: norm.pdf(Y, m, np.hypot(s, DATA.e))),
        ("weights(t)", lambda m, s: norm.pdf(Y, m, s / np.sqrt(DATA.t))),
        ("se(e) + weights(t)", lambda m, s: norm.pdf(Y, m, np.sqrt(s**2 / DATA.t + DATA.e**2))),
        ("censored(hit == 0)", lambda m, s: np.where(DATA.hit, norm.pdf(Y, m, s), norm.sf(Y, m, s))),
        ("censored(left=hit)", lambda m, s: np.where(DATA.hit, norm.cdf(Y, m, s), norm.pdf(Y, m, s))),
        ("censored(above=11)", lambda m, s: np.where(Y >= 11, norm.sf(11, m, s), norm.pdf(Y, m, s))),
    ],
)
def test_the_likelihood_is_that_of_scipy(added, density):
    model = built(DATA, f"y | {added} ~ 1")
    values = {p.name: np.array([1.3 if p.name == "sigma" else 10.2]) for p in model.parameters}
    with np.errstate(all="ignore"):
        assert named_draws(model, values)["(intercept)"] == 10.2
        assert log_likelihood(model.outcomes, values)[0] == pytest.approx(np.log(density(10.2, 1.3)).sum())


def test_weights_of_one_change_nothing_and_a_space_heeds_them():
    plain, ones = listed(DATA, "y ~ 1", "y ~ x"), listed(DATA, "y | weights(1) ~ 1", "y | weights(1) ~ x")
    assert ones.models.log_evidence.to_numpy() == pytest.approx(plain.models.log_evidence.to_numpy())
    weighted = log_bf(
        listed(DATA, "y | weights(t) ~ 1", "y | weights(t) ~ x"), "y | weights(t) ~ x", "y | weights(t) ~ 1"
    )
    assert log_bf(spaced(DATA, "y | weights(t) ~ x"), "x", "1")[0] == pytest.approx(weighted[0], abs=1e-5)
    assert abs(weighted[0] - log_bf(plain, "y ~ x", "y ~ 1")[0]) > 0.01


def test_known_errors_leave_the_bayes_factor_free_of_units():
    formulas = "y | se(e) ~ x", "y | se(e) ~ 1"
    found = [log_bf(listed(DATA.assign(y=Y * unit, e=DATA.e * unit), *formulas), *formulas)[0] for unit in (1, 1e-6)]
    assert found[0] == pytest.approx(found[1], abs=1e-4)


def test_successes_and_failures_are_successes_of_their_total():
    both = (built(DATA, f"hits | trials({n}) ~ x", family="binomial") for n in ("t", "hits + misses"))
    values = {"`centre": np.array([0.2]), "`x 1": np.array([0.5])}
    first, second = (log_likelihood(model.outcomes, values) for model in both)
    assert first == pytest.approx(second)


def test_rows_to_predict_are_not_censored():
    result = listed(DATA, "y | censored(hit == 0) ~ 1", predict={"x": [1]})
    assert result.predictions["mean"][0] == pytest.approx(
        result.parameters.set_index("parameter")["mean"]["(intercept)"], abs=0.02
    )


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y | weights(hit) ~ x", "normal", r"weights\(hit\) is 0 .*must be above 0"),
        ("y | se(-e) ~ x", "normal", "must be above 0"),
        ("y | censored(t) ~ x", "weibull", r"must be 0 or 1.*censored\(status == 0\)"),
        ("y | censored(t > 0) ~ x", "normal", "fewer than two different values that are not censored"),
        ("y | censored(y > 11) ~ x", "weibull", "above=limit"),
        ("count | weights(t) ~ x", "poisson", "name their column under frequency"),
        ("hit | censored(t > 5) ~ x", "bernoulli", "cannot go with the family bernoulli"),
        ("hits | trials(hits + misses) ~ misses", "binomial", "gives the outcome away"),
    ],
)
def test_a_mistake_is_named(formula, family, message):
    with pytest.raises(StudyError, match=message):
        built(DATA, formula, family=family)


@pytest.mark.parametrize(
    ("added", "message"), [("se(e)", "has known errors, but second has none"), ("censored(hit)", "cannot be compared")]
)
def test_formulas_must_explain_the_same_data(added, message):
    with pytest.raises(StudyError, match=message):
        bayesflow.compare({"models": {"first": {"formula": f"y | {added} ~ x"}, "second": {"formula": "y ~ x"}}}, DATA)
