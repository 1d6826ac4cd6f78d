"""Chains of conditionals against the joint densities of scipy.stats."""

from itertools import combinations

import numpy as np
import pytest
from scipy import special, stats

from bayesflow.comparison.widths import at_width, priors_of
from bayesflow.inference import Settings, fit_model
from bayesflow.inference.prior import prior_draws
from bayesflow.model.density import log_prior
from bayesflow.posterior.naming import named_draws
from tests.compile.studies import DATA, K, X, Y, draw, likelihood_at, rivals, study
from tests.support import build, model_of, refusal

THREE = "y, x, k"
ROWS, MEANS, SDS = np.column_stack([Y, X, K]), np.array([3.0, 2.0, 1.0]), np.array([1.0, 2.0, 3.0])
NORMAL = "multi_normal([m, 2, 1], sd=[1, 2, 3], correlation={})"
WRITTEN = np.array([[1, 0.5, -0.2], [0.5, 1, 0.3], [-0.2, 0.3, 1]])
COUNTS = {"a": [3, 0, 5], "b": [1, 2, 0], "c": [4, 0, 0], "n": [8, 2, 5]}
SHARES = {"w": "dirichlet([1, 2, 3])"}


def matrix_in(model, values, size=3):
    named, matrix = named_draws(model, values), np.eye(size)
    for i, j in combinations(range(size), 2):
        matrix[i, j] = matrix[j, i] = named[f"R[{i + 1}, {j + 1}]"][0]
    return matrix


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("prior", ["lkj(3, 2)", "0.4", "-0.3", str(WRITTEN.tolist())])
def test_outcomes_have_the_density_of_those_that_a_row_has(prior, gaps):
    rows = ROWS.copy()
    if gaps:
        rows[0, 0] = rows[1, 1] = rows[2, :2] = rows[3, 2] = np.nan
    data = {name: ["NA" if v != v else v for v in own.tolist()] for name, own in zip("yxk", rows.T, strict=True)}
    model = model_of(study({THREE: NORMAL.format("R")}, {"m": "normal(0, 1)", "R": prior}, data=data))
    values = {p.name: share for p, share in zip(model.parameters, [0.3, -0.6, 0.8, 0.1], strict=False)} | {"m": 3}
    if prior.startswith("lkj"):
        matrix = matrix_in(model, draw(**values))
    else:
        matrix = WRITTEN if prior.startswith("[") else np.where(np.eye(3), 1, float(prior))
    covariance, expected = matrix * np.outer(SDS, SDS), 0
    for row, has in zip(rows, ~np.isnan(rows), strict=True):
        expected += stats.multivariate_normal(MEANS[has], covariance[np.ix_(has, has)]).logpdf(row[has])
    assert likelihood_at(model, **values) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [0.5, 3])
def test_lkj_has_its_moments_and_the_mean_of_its_log_determinant(shape):
    priors = {"R": f"lkj(4, {shape})", "a, b, c, d": "multi_normal(0, sd=1, correlation=R)"}
    model = model_of(study("normal(a + b + c + d, 1)", priors))
    draws = prior_draws(model, 2**13, np.random.default_rng(1))
    named, matrices = named_draws(model, draws.values), np.tile(np.eye(4), (2**13, 1, 1))
    for i, j in combinations(range(4), 2):
        matrices[:, i, j] = matrices[:, j, i] = entry = named[f"R[{i + 1}, {j + 1}]"]
        assert draws.weights @ entry**2 == pytest.approx(1 / (2 * shape + 3), rel=0.05)
    # The derivative in the shape of the log of its normalising constant.
    b = shape + (3 - np.arange(1, 4)) / 2
    expected = np.sum((4 - np.arange(1, 4)) * (special.digamma(b) - special.digamma(b + 0.5)))
    assert draws.weights @ np.linalg.slogdet(matrices)[1] == pytest.approx(expected, rel=0.03)


def test_correlated_effects_are_integrated_out():
    priors = {"u[g], v[g]": "multi_normal([1, -1], sd=[2, 0.5], correlation=0.7)"}
    fit = fit_model(model_of(study("normal(u[g] + v[g] * x, 1)", priors)), Settings(), 0)
    design, same = np.column_stack([np.ones(6), X]), np.equal.outer(DATA["g"], DATA["g"])
    covariance = same * (design @ np.array([[4, 0.7], [0.7, 0.25]]) @ design.T) + np.eye(6)
    assert fit.method == "linear-Gaussian"
    assert fit.log_evidence == pytest.approx(stats.multivariate_normal(1 - X, covariance).logpdf(Y))


def test_the_names_that_are_not_overridden_keep_their_marginal():
    shared = {"a, b, c": "multi_normal([1, 2, 3], sd=[1, 2, 3], correlation=R)", "R": str(WRITTEN.tolist())}
    line = {"y": "normal(a + b + c, 1)"}
    model = build(rivals({"likelihood": line}, {"likelihood": line, "priors": {"a": 0}}, shared)).models["second"]
    expected = stats.multivariate_normal([2, 3], [[4, 1.8], [1.8, 9]]).logpdf([0.5, 1])
    assert log_prior(model, draw(b=0.5, c=1))[0] == pytest.approx(expected)


def test_a_wider_prior_keeps_its_correlation():
    model = model_of(study("normal(a + b, 1)", {"a, b": "multi_normal([1, 2], sd=[1, 2], correlation=0.5)"}))
    wider = at_width("m", model, priors_of({"m": model}), 2.0)
    expected = stats.multivariate_normal([1, 2], [[4, 4], [4, 16]]).logpdf([0.5, 1])
    assert log_prior(wider, draw(a=0.5, b=1))[0] == pytest.approx(expected)


def test_improper_locations_and_scales_cancel():
    priors = {"m1, m2": "flat()", "s1, s2": "log_flat()"}
    pair = {"y, x": "multi_normal([m1, m2], sd=[s1, s2], correlation=r)"}
    models = [{"likelihood": pair, "priors": {"r": prior}} for prior in (0, "uniform(-1, 1)")]
    null, free = (fit_model(own, Settings(), 0) for own in build(rivals(*models, priors)).models.values())
    # Ly, Verhagen and Wagenmakers's Bayes factor for a correlation.
    n, r = 6, np.corrcoef(X, Y)[0, 1]
    bf = special.beta(0.5, (n + 1) / 2) / 2 * special.hyp2f1((n - 1) / 2, (n - 1) / 2, (n + 2) / 2, r**2)
    assert free.log_evidence - null.log_evidence == pytest.approx(np.log(bf), abs=0.03)


@pytest.mark.parametrize("call", ["multinomial(w)", "multinomial(w, n=n)", "multinomial(n, [w[1], w[2], w[3]])"])
def test_multinomial(call):
    model = model_of(study({"a, b, c": call}, SHARES, data=COUNTS))
    counts, a = np.array([COUNTS[name] for name in "abc"]).T, np.array([1, 2, 3])
    expected = stats.multinomial(COUNTS["n"], [0.2, 0.3, 0.5]).logpmf(counts).sum()
    assert likelihood_at(model, w=[0.2, 0.3, 0.5]) == pytest.approx(expected)
    fit = fit_model(model, Settings(), 0)
    prior, posterior = (stats.dirichlet(own).logpdf([0.2, 0.3, 0.5]) for own in (a, a + counts.sum(axis=0)))
    assert (fit.method, fit.log_evidence) == ("conjugate", pytest.approx(expected + prior - posterior))


def test_counts_share_their_rows():
    built = build(study({"a, b, c": "multinomial(w, n=n)"}, SHARES, data=COUNTS | {"c": [4, "NA", 0]}))
    assert built.outcome_rows == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize(
    ("likelihood", "priors", "message"),
    [
        ({THREE: NORMAL.format("-0.6")}, {}, "above -1/2"),
        ({THREE: NORMAL.format("r")}, {"r": "uniform(-1, 1)"}, "its prior allows other values"),
        ({THREE: NORMAL.format("R")}, {"R": "lkj(2, 1)"}, "no 3 by 3 matrix"),
        ({THREE: NORMAL.format("[[1, .9, -.9], [.9, 1, .9], [-.9, .9, 1]]")}, {}, "positive definite"),
        ({THREE: NORMAL.format("[[1, 0, 0], [0.1, 1, 0], [0, 0, 1]]")}, {}, "no correlation matrix"),
        ({"y, x": NORMAL.format("0")}, {}, "a list of 2 numbers"),
        ({"y": NORMAL.format("0")}, {}, "given to 1 name"),
        ({"y, x": "multi_normal([x, m], sd=1, correlation=0.5)"}, {}, "depends on itself"),
        ("normal(a[g] + b, 1)", {"a[g], b": "multi_normal(0, sd=1, correlation=0)"}, "the same levels"),
        ("normal(R, 1)", {"R": "lkj(2, 1)"}, "must be a number"),
        ("normal(R[1], 1)", {"R": "lkj(2, 1)"}, "there is no R[1]"),
        ("normal(R[1, 2], 1)", {"R": "lkj(2, 0)"}, "the shape of lkj is 0"),
        ("mixture([1], [multi_normal([0], [1], 0)])", {}, "whole entry"),
    ],
)
def test_mistakes(likelihood, priors, message):
    assert message in refusal(study(likelihood, {"m": "normal(0, 1)", **priors}))


def test_mistakes_with_counts():
    given, free = {"likelihood": {"a, b, c": "multinomial(w)"}}, {"likelihood": {"a, b, c": "poisson(2)"}}
    assert "given their total" in refusal(rivals(given, free, SHARES, data=COUNTS))
    wrong = COUNTS | {"n": [8, 3, 5]}
    assert "the total of the counts" in refusal(study({"a, b, c": "multinomial(w, n=n)"}, SHARES, data=wrong))
    assert "n= in multinomial" in refusal(study(given["likelihood"], SHARES, data=COUNTS, predict={"n": [4]}))
    assert "depends on itself" in refusal(study({"a, b": "multinomial([1 / (1 + b), b / (1 + b)])"}, data=COUNTS))


@pytest.mark.parametrize(
    ("mean", "correlation", "rival", "rows"),
    [
        ("x", "0.6", "x", {"y": 2, "z": 3}),
        ("0", "0.6", "x", {"y": 2, "z": 3}),
        ("0", "x / 2", "0", {"y": 2, "z": 2}),
    ],
)
def test_the_order_of_names_does_not_choose_the_rows(mean, correlation, rival, rows):
    data, found = {"x": [1, "NA", 1, "NA"], "y": [1, 2, 3, "NA"], "z": [1, 9, 2, 4]}, []
    for names, means in (("y, z", f"[{mean}, m]"), ("z, y", f"[m, {mean}]")):
        joint = {names: f"multi_normal({means}, sd=1, correlation={correlation})"}
        apart = {"y": f"normal({rival}, 1)", "z": "normal(m, 1)"}
        built = build(rivals({"likelihood": joint}, {"likelihood": apart}, data=data))
        assert built.outcome_rows == rows
        found.append(likelihood_at(built.models["first"], m=0.3))
    assert found[0] == pytest.approx(found[1])


def test_an_outcome_that_is_given_to_predict_from_is_named_first():
    joint = {"y, x": "multi_normal([m, 0], sd=1, correlation=0.6)"}
    assert "Name x before y" in refusal(study(joint, predict={"x": [1]}))
    assert "Name x before y" in refusal(study(joint, predict={"x": [1, 2], "y": [1, "NA"]}))
    assert build(study(joint, predict={"x": [1, "NA"], "y": [1, 2]})).models["m"].new_rows
