import pytest

from tests.compile.studies import DATA, study
from tests.support import model_of, refusal


def prior_of(text):
    return model_of(study("normal(m, 1)", {"m": text})).parameters[0].prior


@pytest.mark.parametrize(
    ("alias", "plain"),
    [
        ("Normal(1, 2)", "normal(1, 2)"),
        ("Normal(mu=1, sigma=2)", "normal(1, 2)"),
        ('pm.Normal("m", mu=1, tau=4)', "normal(1, 0.5)"),
        ("dnorm(mean=1, sd=2)", "normal(1, 2)"),
        ("TruncatedNormal(mu=1, sigma=2, lower=0)", "normal(1, 2, lower=0)"),
        ("StudentT(nu=3, mu=1, sigma=2)", "student_t(3, 1, 2)"),
        ("HalfCauchy(beta=2)", "half_cauchy(2)"),
        ("Uniform(lower=1, upper=2)", "uniform(1, 2)"),
        ("Beta(alpha=1, beta=2)", "beta(1, 2)"),
        ("Exponential(lam=2)", "exponential(2)"),
        ("half-normal(2)", "half_normal(2)"),
        ("Student-t(3, 1, 2)", "student_t(3, 1, 2)"),
        ("U(0, 2 * π)", "uniform(0, 2 * pi)"),
        ("dgamma(2, 3)", "gamma(2, 3)"),
        ("inv_gamma(2, 3)", "inverse_gamma(2, 3)"),
        ("double_exponential(1, 2)", "laplace(1, 2)"),
        ("bernoulli_logit(0)", "bernoulli(0.5)"),
        ("poisson_log(0)", "poisson(1)"),
        ("neg_binomial_2(3, 2)", "negative_binomial(3, 2)"),
        ("flat(lower=1, upper=2)", "uniform(1, 2)"),
    ],
)
def test_an_alias_with_one_meaning_works(alias, plain):
    assert prior_of(alias) == prior_of(plain)


@pytest.mark.parametrize(
    ("alias", "meanings"),
    [
        ("dnorm(0, 4)", ["normal(0, 4)", "normal(0, 0.5)"]),
        ("dnorm(0, 4, lower=0)", ["normal(0, 4, lower=0)", "normal(0, 0.5, lower=0)"]),
        ("N(0, 4)", ["normal(0, 4)", "normal(0, 2)"]),
        ("Gamma(2, 4)", ["gamma(2, 4)", "gamma(2, 0.25)"]),
        ("gamma(alpha=2, beta=4)", ["gamma(2, 4)", "gamma(2, 0.25)"]),
        ("Exponential(4)", ["exponential(4)", "exponential(0.25)"]),
        ("dlnorm(0, 4)", ["lognormal(0, 4)", "lognormal(0, 0.5)"]),
        ("dt(1, 4, 3)", ["student_t(3, 1, 0.5)"]),
        ("dweibull(2, 4)", ["weibull(2, 4)", "weibull(2, 0.5)"]),
        ("LN(0, 4)", ["lognormal(0, 4)", "lognormal(0, 2)"]),
        ("dbin(0.5, 4)", ["binomial(4, 0.5)"]),
        ("neg_binomial(2, 4)", ["negative_binomial(0.5, 2)"]),
        ("BetaBinomial(1, 2, 9)", ["beta_binomial(9, 1, 2)", "beta_binomial(1, 2, 9)"]),
        ("ZeroInflatedPoisson(0.75, 3)", ["zero_inflated(0.25, poisson(3))"]),
        ("half_cauchy(0, 5)", ["half_cauchy(5)"]),
        ("chi_square(3)", ["gamma(1.5, 0.5)"]),
        ("std_normal()", ["normal(0, 1)"]),
        ("normal(0, 1) T[0, ]", ["normal(0, 1, lower=0)"]),
    ],
)
def test_any_other_is_answered_with_lines_that_can_be_copied(alias, meanings):
    lines = refusal(study("normal(m, 1)", {"m": alias})).splitlines()[1:]
    assert [prior_of(line.split("#")[0]) for line in lines] == list(map(prior_of, meanings))


@pytest.mark.parametrize(
    ("alias", "lines"),
    [
        ("dbinom(4, 0.5)", ["binomial(4, 0.5)", "binomial(0.5, 4)"]),
        ("dnbinom(4, 0.5)", ["negative_binomial(successes=4, p=0.5)", "negative_binomial(successes=0.5, p=4)"]),
        ("Exp(1)", ["exponential(rate=1)", "exponential(scale=1)", "exp(1)"]),
    ],
)
def test_a_name_with_several_meanings_is_shown_each(alias, lines):
    shown = refusal(study("normal(m, 1)", {"m": alias})).splitlines()[1:]
    assert [line.split("#")[0].strip() for line in shown] == lines


def test_an_sd_whose_range_would_be_declared_apart_in_stan_is_told_to_be_truncated():
    assert "Add lower=0 to its prior" in refusal(study("normal(0, s)", {"s": "cauchy(0, 5)"}))
    assert "Add lower=0 and upper=1" in refusal(study({"ill": "bernoulli(p)"}, {"p": "normal(0.5, 0.2)"}))
    assert model_of(study("normal(0, s)", {"s": "cauchy(0, 5)"}, constraints=["s > 0"])).constraints


@pytest.mark.parametrize(
    ("likelihood", "where", "words"),
    [
        ("normal(m(x - 1), 1)", None, "write m * (x - 1)"),
        ("normal(m * x², 1)", None, "write x^2"),
        ("normal(m * e^x, 1)", None, "write exp(x)"),
        ("normal(m * x / max(x), 1)", None, "is no summary of a column"),
        ("m * x + normal(0, 1)", None, "among its arguments"),
        ("0.5 * normal(m, 1) + 0.5 * normal(0, 2)", None, "mixture([w, 1 - w], [normal(m, 1), normal(0, 2)])"),
        ("ifelse(ill, normal(m, 1), normal(0, 1))", None, "Choose between arguments"),
        ("normal(m, 1)", "g == a", 'g == "a"'),
        ("normal(m, 1)", "ill != yes", 'ill != "yes"'),
        ("normal(m, 1)", "complete.cases(x, g)", "not missing(x) and not missing(g)"),
        ("normal(m, 1)", "x != NA", "write missing(x)"),
        ("normal(m, 1)", ["x > 1", "k > 0"], "where: (x > 1) and (k > 0)"),
    ],
)
def test_what_is_written_on_paper_or_in_r_is_told_its_form_here(likelihood, where, words):
    assert words in refusal(study(likelihood, where=where))


def test_group_effects_with_no_spread_are_told_to_be_fixed():
    assert "as in u: 0" in refusal(study("normal(u[g], 1)", {"u[g]": "normal(0, tau)", "tau": 0}))


def test_a_lone_value_may_be_a_fraction():
    text = "data: {k: 3, chance: 1/6}\nlikelihood:\n  k: binomial(10, chance)\nmodels: {m: }"
    assert model_of(text).outcomes[0].distribution.args[1].value == 1 / 6


def test_a_file_under_a_key_of_its_own_is_shown_its_place():
    assert "data: trial.csv" in refusal(study("normal(m, 1)", data={"file": "trial.csv"}))


@pytest.mark.parametrize("cells", [[1, None, 3, 4, 5, 6], ["a", None, "b", "a", "b", "c"], ["yes", None, *["no"] * 4]])
def test_is_na_leaves_out_the_same_rows_as_in_r(cells):
    data = DATA | {"meal size": cells}
    assert model_of(study("normal(m, 1)", data=data, where="!is.na(`meal size`)")).outcomes[-1].plate.size == 5


@pytest.mark.parametrize(
    ("surv", "censored"),
    [("Surv(y, k)", "k == 1"), ("Surv(time=y, event=k)", "k == 0"), ("Surv(y, k == 2)", "not (k == 2)")],
)
def test_surv_is_shown_a_censored_likelihood_that_works(surv, censored):
    message = refusal({"data": DATA, "define": {"outcome": surv}, "models": {"m": {"formula": "outcome ~ x"}}})
    distribution = f"censored(weibull(shape, exp(a + b * x)), right={censored})"
    assert f"y: {distribution}" in message
    assert model_of(study(distribution, {"shape": "lognormal(0, 1)", "a": "normal(0, 1)", "b": "normal(0, 1)"}))
