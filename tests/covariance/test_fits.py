"""Evidences and posteriors under a covariance, against closed forms and against the same model said another way."""

import numpy as np
import pytest
from scipy import special, stats

from bayesflow.errors import StudyError
from bayesflow.inference import fit_model
from bayesflow.inference.fit import Settings
from tests.inference.checks import assert_evidence, log_integral, moments
from tests.posterior.running import parameter, run
from tests.support import model_of

RNG, N = np.random.default_rng(1), 18
T, G, X = np.tile(np.arange(6.0), 3), np.repeat([0, 1, 2], 6), RNG.normal(size=N)
Y = 1 + np.sin(T) + 0.5 * G + 0.4 * RNG.normal(size=N)
DATA = {"t": T, "g": G, "x": X, "y": Y}
GAP, SAME, EYE = np.abs(T - T[:, None]), G[:, None] == G, np.eye(N)
SMOOTH, LINE = np.exp(-(GAP**2) / 8), 4 + np.outer(X, X)
COEFFICIENTS = {"a": "normal(0, 2)", "b": "normal(0, 1)"}


def fit(priors, y, data=DATA, draws=0, **keys):
    return fit_model(model_of({"priors": priors, "likelihood": {"y": y}, **keys}, data), Settings(), draws)


def log_normal(covariance, y=Y):
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + np.linalg.solve(covariance, y) @ y) / 2


@pytest.mark.parametrize(
    ("priors", "y", "covariance"),
    [
        ({}, "normal(a + b * x, 0.5, covariance=squared_exponential(t, 2))", SMOOTH + EYE / 4),
        (
            {"u[g]": "normal(0, 3)"},
            "normal(a + b * x + u[g], covariance=ar1(t, -0.3) * same(g))",
            ((-0.3) ** GAP + 9) * SAME,
        ),
        (
            {"u[g]": "normal(0, 3)"},
            "normal(a + b * x + u[g], 1, covariance=matern12(t, 2))",
            np.exp(-GAP / 2) + 9 * SAME + EYE,
        ),
        ({"f[t]": "normal(a, covariance=squared_exponential(t, 2))"}, "normal(f[t] + b * x, 0.5)", SMOOTH + EYE / 4),
        (
            {"f[t]": "normal(0, covariance=random_walk(t))", "u[t, g]": "normal(f[t], 0.5, covariance=same(g))"},
            "normal(a + b * x + u[t, g], 1, covariance=outer(x) * same(g))",
            np.minimum(T, T[:, None]) + SAME * (1 + np.outer(X, X)) + 1.25 * EYE,
        ),
    ],
)
def test_linear_terms_and_normal_effects_are_integrated_out(priors, y, covariance):
    found = fit(COEFFICIENTS | priors, y, draws=512)
    assert found.diagnostics["dimensions"] == 0
    assert_evidence(found, log_normal(LINE + covariance), "exact")
    gain = np.linalg.solve(LINE + covariance, X)
    assert [own.value for own in found.marginals["b", 0].args] == pytest.approx([gain @ Y, np.sqrt(1 - gain @ X)])


@pytest.mark.parametrize("lognormal", [False, True])
def test_processes_join_the_outcomes_covariance_and_are_drawn_from_their_posterior(lognormal):
    priors = {
        "s": "uniform(0.99999, 1.00001)",
        "f[t]": "normal(a, covariance=s * matern12(t, 2))",
        "u[t, g]": "normal(f[t], 0.5, covariance=s * ar1(t, 0.5) * same(g))",
    }
    y, data = f"{'log' * lognormal}normal(b + x * u[t, g], 0.7)", DATA | {"y": np.exp(Y) if lognormal else Y}
    of_f = 4 + np.exp(-GAP / 2)
    of_u = of_f + 0.5**GAP * SAME + EYE / 4
    matrix = 1 + np.outer(X, X) * of_u + 0.49 * EYE
    found = fit(COEFFICIENTS | priors, y, data, draws=4096)
    assert_evidence(found, log_normal(matrix) - lognormal * Y.sum(), known_to=1e-5)
    for name, own, rows in (("f", of_f, np.arange(6)), ("u", of_u, np.lexsort((G, T)))):
        gains = np.linalg.solve(matrix, X[:, None] * own).T
        mean, sd = moments(found, name)
        assert mean == pytest.approx((gains @ Y)[rows], abs=0.03)
        assert sd == pytest.approx(np.sqrt(np.diag(own - gains * X @ own))[rows], rel=0.04)


def test_a_process_keeps_its_digits_as_the_noise_goes_to_0():
    priors = {"s": "gamma(0.001, 0.001)", "b": "normal(0, 1)"}
    over_rows = fit(priors, "normal(b * x, s, covariance=matern52([t, g], 1))")
    over_levels = fit(priors | {"f[t, g]": "normal(0, covariance=matern52([t, g], 1))"}, "normal(b * x + f[t, g], s)")
    assert_evidence(over_levels, over_rows.log_evidence)


def test_a_markov_process_with_many_levels_is_integrated_out():
    t = np.arange(400.0)
    found = fit({"f[t]": "normal(0, covariance=ar1(t, 0.9))"}, "normal(f[t], 1)", {"t": t, "y": np.sin(t / 9)}, 64)
    assert_evidence(found, log_normal(0.9 ** np.abs(t - t[:, None]) + np.eye(400), np.sin(t / 9)), "exact")


def test_a_scale_of_the_whole_covariance_is_conjugate():
    priors = {"v": "inverse_gamma(3, 2)", "f[t]": "normal(0, covariance=v * squared_exponential(t, 2))"}
    found = fit(priors, "normal(f[t], variance=v, covariance=v * same(g))")
    assert found.diagnostics["dimensions"] == 0
    assert_evidence(found, stats.multivariate_t(shape=(SMOOTH + SAME + EYE) * 2 / 3, df=6).logpdf(Y), "exact")


def test_improper_priors_cancel_against_independent_rows():
    models = {"independent": {"priors": {"r": 0}}, "serial": {"priors": {"r": 0.5}}}
    priors, y = {"m": "flat()", "s": "log_flat()"}, "normal(m, covariance=s^2 * ar1(t, r) * same(g))"

    def log_evidence(matrix):
        inverse, ones = np.linalg.inv(matrix), np.ones(N)
        squares = Y @ inverse @ Y - (ones @ inverse @ Y) ** 2 / inverse.sum()
        return -(np.linalg.slogdet(matrix)[1] + np.log(inverse.sum()) + (N - 1) * np.log(squares)) / 2

    found = run(DATA, priors=priors, likelihood={"y": y}, models=models).models.set_index("model").log_evidence
    assert found["serial"] - found["independent"] == pytest.approx(log_evidence(0.5**GAP * SAME) - log_evidence(EYE))


def test_a_student_t_is_the_multivariate_t():
    found = fit({"m": 1}, "student_t(4, m, 0.5, covariance=same(g))")
    assert_evidence(found, stats.multivariate_t(np.ones(N), SAME + EYE / 4, df=4).logpdf(Y), "exact")
    without_kernel = fit({"s": 0}, "student_t(4, 1, 0.5, covariance=s * same(g))")
    assert_evidence(without_kernel, stats.multivariate_t(np.ones(N), EYE / 4, df=4).logpdf(Y), "exact")


def test_a_length_is_integrated_whatever_the_order_of_the_rows():
    def log_joint(logs):
        d = np.sqrt(3) * GAP / np.exp(logs)[:, None, None]
        return stats.norm.logpdf(logs) + log_normal(4 + (1 + d) * np.exp(-d) + EYE / 4)

    priors, y = {"a": "normal(0, 2)", "l": "lognormal(0, 1)"}, "normal(a, 0.5, covariance=matern32(t, l))"
    order = RNG.permutation(N)
    for data in (DATA, {name: own[order] for name, own in DATA.items()}):
        assert_evidence(fit(priors, y, data), log_integral(log_joint, -7, 7, 401), "exact")


@pytest.mark.slow
def test_a_period_in_a_kernel_is_searched_for():
    t = np.sort(RNG.uniform(0, 60, 25))
    y = 2 * np.sin(2 * np.pi * t / 3.3) + 0.3 * RNG.normal(size=25)

    def log_joint(periods):
        waves = np.sin(np.pi * (t - t[:, None]) / periods[:, None, None])
        return log_normal(np.exp(-2 * waves**2) + 0.09 * np.eye(25), y) - np.log(8)

    found = fit({"p": "uniform(2, 10)"}, "normal(0, 0.3, covariance=periodic(t, p, 1))", {"t": t, "y": y})
    assert_evidence(found, log_integral(log_joint, 2, 10, 8001))


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"constraints": ['f["0"] < f["2"]']}])
def test_a_prior_over_levels_under_counts_agrees_with_its_average_over_the_prior(keys):
    data, rng = {"t": [0, 1, 2, 2], "y": [0, 2, 4, 3]}, np.random.default_rng(0)
    priors = {"s": "half_normal(1)", "f[t]": "normal(0.5, covariance=s^2 * squared_exponential(t, 2))"}
    root = np.linalg.cholesky(SMOOTH[:3, :3])
    f = 0.5 + np.abs(rng.normal(size=(400_000, 1))) * rng.normal(size=(400_000, 3)) @ root.T
    f = f[f[:, 0] < f[:, 2]] if keys else f
    logs = stats.poisson.logpmf(data["y"], np.exp(f[:, data["t"]])).sum(axis=1)
    found = fit(priors, "poisson(exp(f[t]))", data, draws=4096, **keys)
    assert_evidence(found, special.logsumexp(logs) - np.log(len(f)), known_to=0.01)
    assert found.draws.weights @ found.draws.values["f"] == pytest.approx(special.softmax(logs) @ f, abs=0.03)
    assert moments(found, "s")[0] > 0


@pytest.mark.parametrize(
    ("priors", "y", "message"),
    [
        ({"l": "lognormal(0, 1)"}, "normal(0, covariance=matern32(t, l))", "singular"),
        ({"l": "lognormal(0, 1)"}, "normal(0, covariance=matern12(t, l))", "singular"),
        ({"r": "uniform(-1, 1)"}, "normal(0, 1, covariance=ar1(t / 2, r))", "not whole steps apart"),
        ({"c": "normal(0, 1)"}, "normal(0, 1, covariance=(c + 1) * same(g))", "the factor of same is -"),
        ({"c": "normal(0, 1)"}, "normal(0, 1, covariance=matern32(t, log(c)))", "log is given -|the length of"),
    ],
)
def test_a_covariance_that_is_undefined_where_the_prior_has_mass_is_refused(priors, y, message):
    with pytest.raises(StudyError, match=message):
        fit(priors, y)


def test_a_posterior_that_runs_into_a_singular_covariance_is_unreliable():
    t = np.linspace(0, 1, 20)
    found = fit({"l": "lognormal(-1, 1)"}, "normal(0, covariance=squared_exponential(t, l))", {"t": t, "y": np.sin(t)})
    assert found.status == "unreliable"
    assert "singular to within rounding" in found.message


@pytest.mark.slow
def test_each_sequential_step_is_the_fit_of_the_rows_so_far():
    priors, y = {"a": "normal(0, 2)", "s": "half_normal(1)"}, "normal(a, s, covariance=matern12(t, 2))"
    steps = run(DATA, priors=priors, likelihood={"y": y}, sequential=True).sequential.set_index("step")
    for rows in (1, 7, 11, 17):
        matrix, seen = 4 + np.exp(-GAP / 2)[:rows, :rows], Y[:rows]

        def log_joint(logs, matrix=matrix, seen=seen):
            noise = np.exp(2 * logs)[:, None, None] * np.eye(len(seen))
            return stats.halfnorm.logpdf(np.exp(logs)) + logs + log_normal(matrix + noise, seen)

        margin = 4 * steps.log_evidence_se[rows] + 1e-4
        assert steps.log_evidence[rows] == pytest.approx(log_integral(log_joint, -14, 2, 801), abs=margin)


@pytest.mark.slow
def test_sensitivity_checks_groups_and_draws_follow_a_covariance():
    priors, y = {"f[t]": "normal(0, covariance=squared_exponential(t, 2))"}, "normal(f[t], 1, covariance=same(g))"
    models = {"process": {}, "none": {"priors": {"f": 0}}}
    found = run(DATA, priors=priors, likelihood={"y": y}, models=models, sensitivity=True, checks=True, draws=True)
    wider = found.sensitivity.query("model == 'process' and value == 2").log_evidence
    assert wider.tolist() == pytest.approx([log_normal(4 * SMOOTH + SAME + EYE)] * len(wider))
    assert len(wider)
    check = found.checks.query("model == 'none' and statistic == 'mean'").iloc[0]
    assert check.prior_p == pytest.approx(stats.norm.sf(Y.mean(), 0, np.sqrt((SAME + EYE).mean())), abs=0.015)
    assert parameter(found, "f[2.0]", "process").prior_sd == pytest.approx(1)
    groups = run(DATA, by="g", priors=priors, likelihood={"y": y}, models=models).models.query("model == 'process'")
    assert groups.log_evidence.iloc[0] == pytest.approx(log_normal((SMOOTH + 1 + EYE)[:6, :6], Y[:6]))
