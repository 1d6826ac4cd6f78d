"""A misspelt name is corrected, and a name that the language lacks is never offered other mathematics."""

import numpy as np
import pytest
from scipy import special, stats

from bayesflow.compile.expressions import BUILT_IN
from bayesflow.compile.hints import DISTRIBUTIONS, LINES, WAYS, is_distribution
from bayesflow.spec.text import suggest_spelling
from tests.compile.studies import DATA, X, mean_of, study
from tests.support import model_of, refusal

KNOWN = BUILT_IN | DISTRIBUTIONS
U = (X - 3.5) / 5  # of both signs, and between -1 and 1


@pytest.mark.parametrize(
    ("typed", "meant"),
    {
        "nromal": "normal",
        "exponental": "exponential",
        "bernuli": "bernoulli",
        "poison": "poisson",
        "wiebull": "weibull",
        "gumbell": "gumbel",
        "lgo": "log",
        "standarize": "standardize",
        "half_nomal": "half_normal",
        "binomia": "binomial",
    }.items(),
)
def test_a_slip_of_the_hand_is_corrected(typed, meant):
    assert suggest_spelling(typed, KNOWN, "") == f"Did you mean {meant}?"


@pytest.mark.slow
def test_no_name_in_scipy_is_taken_for_another():
    names = [name for module in (special, stats) for name in dir(module) if name not in LINES]
    offered = {name: suggest_spelling(name, KNOWN, "")[13:-1] for name in names}
    same = {name for name in names if offered[name].replace("_", "") == name.replace("_", "").lower()}
    assert {name for name in names if offered[name]} - same == set()


def test_what_is_said_to_be_lacking_is():
    assert not [name for name in WAYS if is_distribution(name)]
    assert BUILT_IN.isdisjoint(LINES)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (study("fisk(2, m)"), "log_logistic(shape, scale)"),
        (study("gompertz(m, 1)"), "log_density(...)"),
        (study("normal(m * cumsum(x), 1)"), "next: total + x"),
        (study("normal(odeint(m, x), 1)"), "a start and a rate under states"),
        (study("normal(m, 1, covariance=rbf(x, 2))"), "squared_exponential(x, 2)"),
        (study("binormal(m, 1)"), "Choose from"),
        (study("normal(digamma(m), 1)"), "a function of your own"),
        (study("lognormal(mean=m, sdlog=1)"), "Write lognormal(meanlog, sdlog)"),
        (study("poisson(log_rate=m)"), "Write poisson(rate)"),
        ({"data": DATA, "formula": "y ~ x", "family": "probit"}, "y: bernoulli(inv_probit(a + b * x))"),
        ({"data": DATA, "formula": "y ~ x", "family": "quasibinomial"}, "write beta_binomial"),
        ({"data": DATA, "formula": "y ~ x", "family": "multinomial"}, "Write categorical"),
        ({"data": DATA, "formula": "y ~ x", "coefficients": "hyper_g_n"}, "Use one of"),
        ({"data": DATA, "space": {"formula": "y ~ x", "model_prior": "binomial(0.5)"}}, "Use one of"),
    ],
)
def test_a_name_that_is_lacking_gets_the_way_round(source, words):
    assert words in refusal(source)
    assert "Did you mean" not in refusal(source)


@pytest.mark.parametrize(
    ("call", "meanings"),
    [
        ("asinh(u)", [np.arcsinh(U)]),
        ("acosh(u + 2)", [np.arccosh(U + 2)]),
        ("atanh(u)", [np.arctanh(U)]),
        ("cbrt(u)", [np.cbrt(U)]),
        ("pow(-2, x)", [(-2) ** X]),
        ("inv(u * 2)", [0.5 / U]),
        ("hypot(u, x - 1)", [np.hypot(U, X - 1)]),
        ("log1p_exp(u)", [np.log1p(np.exp(U))]),
        ("log_inv_logit(u)", [special.log_expit(U)]),
        ("inv_cloglog(u)", [1 - np.exp(-np.exp(U))]),
        ("cloglog(abs(u))", [np.log(-np.log(1 - abs(U)))]),
        ("sinc(x)", [np.sinc(X / np.pi), np.sinc(X)]),
        ("erfc(u)", [special.erfc(U)]),
        ("erfinv(u)", [special.erfinv(U)]),
        ("gamma(x + 0.5)", [special.gamma(X + 0.5)]),
        ("lbeta(x + 1, 2)", [special.betaln(X + 1, 2)]),
        ("choose(8, x)", [special.comb(8, X)]),
        ("sign(x - 2)", [np.sign(X - 2)]),
        ("trunc(3 * u)", [np.trunc(3 * U)]),
        ("fmod(x - 5, -3)", [np.fmod(X - 5, -3)]),
        ("clip(x, 1, 3)", [np.clip(X, 1, 3)]),
        ("var(x)", [X.var(ddof=1), X.var()]),
        ("np.std(x)", [X.std(ddof=1), X.std()]),
    ],
)
def test_the_line_for_a_lacking_function_has_its_value(call, meanings):
    def with_mean(text):
        return study(f"normal(m * ({text}), 1)", data=DATA | {"u": U})

    lines = [line.split("#")[0] for line in refusal(with_mean(call)).splitlines()[1:]]
    for line, expected in zip(lines, meanings, strict=True):
        with np.errstate(all="ignore"):
            assert mean_of(model_of(with_mean(line)), m=1) == pytest.approx(expected + 0 * X)
