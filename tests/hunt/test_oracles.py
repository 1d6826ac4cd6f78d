"""The hunt's own answers, against closed forms."""

import math
from dataclasses import replace
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import special, stats

from hunt.expressions import evaluate
from hunt.grammar import PRODUCTIONS, kind_of, random_study
from hunt.grid import Truth, grid_evidence
from hunt.planted import lower_bound
from hunt.product import Answer
from hunt.study import Parameter, Study
from hunt.trials import judge

Y = np.array([0.3, -1.1, 2.4, 0.9, 1.5])
G = np.array([0.0, 0, 1, 2, 2])
COUNTS = np.array([0.0, 0, 7, 3, 1])
SAME = (G[:, None] == G).astype(float)


def normal(covariance, y=Y):
    return stats.multivariate_normal.logpdf(y, cov=covariance)


def gamma_poisson(k, shape, rate):
    kept = special.gammaln(shape + k.sum()) - (shape + k.sum()) * np.log(rate + len(k))
    return kept + shape * np.log(rate) - special.gammaln(shape) - special.gammaln(k + 1).sum()


def effects(prior, value=0.5):
    return Parameter("u", prior, np.full(3, value), factor="g")


KNOWN = {
    "a mean, by least squares": (
        Study({"y": Y}, [Parameter("m", "normal(0, 3)", 0.5)], "normal(m, 1)"),
        normal(np.eye(5) + 9),
    ),
    "a mean under a vague prior, on the grid": (
        Study({"y": Y}, [Parameter("m", "normal(0, 1e6)", 40.0)], "normal(unchanged(m), 1)"),
        -(5 * np.log(2 * np.pi) + np.log1p(5e12) + 5 * Y.var() + 5 * Y.mean() ** 2 / (1 + 5e12)) / 2,
    ),
    "a mean far out in its prior's tail": (
        Study({"y": Y}, [Parameter("m", "normal(30, 0.5)", 0.5)], "normal(unchanged(m), 1)"),
        normal(np.eye(5) + 0.25, Y - 30),
    ),
    "improper priors": (
        Study({"y": Y}, [Parameter("s", "log_flat()", 1.0), Parameter("m", "flat()", 0.5)], "normal(unchanged(m), s)"),
        special.gammaln(2) - 2 * np.log(np.pi * 5 * Y.var()) - np.log(2 * np.sqrt(5)),
    ),
    "levels about an unknown mean": (
        Study(
            {"y": Y, "g": G},
            [Parameter("m", "normal(0, 2)", 0.5), effects("normal(m, 3)")],
            "normal(unchanged(u[g]), 1)",
        ),
        normal(np.eye(5) + 4 + 9 * SAME),
    ),
    "levels with half of their prior below the least float": (
        Study({"y": COUNTS, "g": G}, [effects("gamma(0.001, 0.001)")], "poisson(u[g])"),
        sum(gamma_poisson(COUNTS[level == G], 0.001, 0.001) for level in range(3)),
    ),
    "a spike and a slab": (
        Study({"y": Y}, [Parameter("m", "mixture([0.3, 0.7], [normal(0, 0.001), normal(0, 2)])", 0.5)], "normal(m, 1)"),
        np.logaddexp(np.log(0.3) + normal(np.eye(5) + 1e-6), np.log(0.7) + normal(np.eye(5) + 4)),
    ),
    "a frequency": (
        Study({"y": COUNTS, "times": G + 1}, [Parameter("r", "gamma(2, 1)", 2.0)], "poisson(r)"),
        gamma_poisson(np.repeat(COUNTS, G.astype(int) + 1), 2, 1),
    ),
    "a count that is thinned": (
        Study({"y": np.array([70.0])}, [Parameter("N", "poisson(100)", 100.0)], "binomial(N, 0.5)"),
        stats.poisson.logpmf(70, 50),
    ),
    "ten million million trials": (
        Study({"y": np.array([3e12])}, [Parameter("p", "uniform(0, 1)", 0.3)], "binomial(1e13, p)"),
        -np.log(1e13 + 1),
    ),
    "a far origin": (
        Study({"y": Y}, [Parameter("m", "normal(1e12, 3)", 0.5)], "normal(m, 1)", origins={"m": 1e12, "y": 1e12}),
        normal(np.eye(5) + 9),
    ),
    "an order": (
        Study(
            {"y": np.array([1.0])},
            [Parameter("a", "uniform(0, 1)", 0.3), Parameter("b", "uniform(0, 1)", 0.6, marks=["a"])],
            "bernoulli(b)",
            ["a < b"],
        ),
        np.log(2 / 3),
    ),
    "a truncation and a censored row": (
        Study(
            {"y": np.array([2.0])},
            [Parameter("r", "exponential(1, lower=1)", 1.5)],
            "censored(exponential(r), above=2)",
        ),
        -2 - np.log(3),
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_grid_is_within_its_error_and_the_bound_is_below(name):
    study, known = KNOWN[name]
    truth = grid_evidence(study)
    assert truth.error < 1e-3
    assert truth.log_evidence == pytest.approx(known, abs=min(truth.error + 1e-9, 1e-6))
    assert lower_bound(study, np.random.default_rng(0)) <= known


def test_every_prior_that_the_grammar_writes_integrates_to_one():
    far_out = [
        "normal(4.3, 0.1, upper=1.48)",
        "student_t(30, -13.6, 0.5, lower=-2.63)",
        "normal(0, 1, lower=30, upper=31)",
    ]
    drawn = [study.parameters[0] for study in map(random_study, range(50)) if not study.origins]
    for p in [*drawn, *(Parameter("m", prior, 0.0) for prior in far_out)]:
        if "flat" not in p.prior and not p.factor:
            truth = grid_evidence(Study({"y": Y}, [replace(p, marks=[])]))
            assert truth.log_evidence == pytest.approx(0, abs=1e-7), p.prior


def test_the_bound_is_tight_about_one_mode_in_eight_dimensions():
    x = np.random.default_rng(0).normal(size=(8, 5))
    study = Study(
        {"y": Y} | {f"x{j}": column for j, column in enumerate(x)},
        [Parameter(f"b{j}", "normal(0, 1)", 0.1) for j in range(8)],
        f"normal({' + '.join(f'b{j} * x{j}' for j in range(8))}, 0.3)",
    )
    known = normal(0.09 * np.eye(5) + x.T @ x)
    assert known - 0.3 < lower_bound(study, np.random.default_rng(0)) < known


def test_the_grid_abstains_on_what_it_cannot_resolve():
    study = Study({"y": Y}, [Parameter("f", "uniform(0, 1)", 0.5)], "normal(3 * sin(1e15 * f), 0.1)")
    assert grid_evidence(study) is None


@pytest.mark.parametrize(
    ("text", "distribution"),
    [
        ("normal(1, precision=4)", stats.norm(1, 0.5)),
        ("normal(1, 2, lower=0.5, upper=5)", stats.truncnorm(-0.25, 2, 1, 2)),
        ("student_t(3, 1, 2)", stats.t(3, 1, 2)),
        ("laplace(1, 2)", stats.laplace(1, 2)),
        ("half_student_t(1, 2)", stats.halfcauchy(0, 2)),
        ("poisson(2.5)", stats.poisson(2.5)),
        ("binomial(9, logit=0)", stats.binom(9, 0.5)),
        ("negative_binomial(3, 2)", stats.nbinom(2, 0.4)),
        ("negative_binomial(3, 1e14)", stats.poisson(3)),
        ("geometric(0.3)", stats.nbinom(1, 0.3)),
    ],
)
def test_densities_that_are_written_out_are_those_of_scipy(text, distribution):
    expected = distribution.logpmf(COUNTS) if hasattr(distribution, "pmf") else distribution.logpdf(COUNTS)
    with np.errstate(all="ignore"):
        assert evaluate(text, {}).log_density(COUNTS) == pytest.approx(expected, abs=1e-11)


def test_a_chance_that_rounds_to_one_keeps_its_complement():
    assert evaluate("bernoulli(inv_probit(50))", {}).log_density(0.0) == pytest.approx(stats.norm.logsf(50))


def test_a_huge_count_keeps_its_digits():
    k, rate = 10**13, 10**13 + 5 * 10**6
    with localcontext(prec=50):
        stirling = k * Decimal(k).ln() - k + Decimal(2 * math.pi * k).ln() / 2 + Decimal(1) / (12 * k)
        known = float(k * Decimal(rate).ln() - rate - stirling)
    assert evaluate(f"poisson({rate})", {}).log_density(float(k)) == pytest.approx(known, abs=1e-8)


def test_a_seed_decides_a_study_and_every_kind_is_drawn():
    first = {kind_of(seed): seed for seed in range(2000)}
    assert set(first) == set(PRODUCTIONS)
    for seed in first.values():
        assert random_study(seed).written() == random_study(seed).written()


@pytest.mark.parametrize(
    ("answers", "truth", "bound", "verdict"),
    [
        ([("exact", -3.0, 0)], Truth(-3.000001, 1e-9), -np.inf, "right"),
        ([("exact", -3.0, 0)], Truth(-3.0001, 1e-9), -np.inf, "wrong"),
        ([("exact", -3.0, 0)], Truth(-3.0001, 1e-3), -np.inf, "right"),
        ([("ok", -3.0, 0.01)], Truth(-3.06, 1e-9), -np.inf, "wrong"),
        ([("ok", np.nan, 0.01)], None, -np.inf, "wrong"),
        ([("ok", -3.0, 0.01)], None, -2.9, "wrong"),
        ([("ok", -3.0, 0.01)], None, -3.1, "consistent"),
        ([("ok", -3.0, 0.01), ("exact", -3.1, 0)], None, -np.inf, "wrong"),
        ([("ok", -3.0, 0.01)], None, -np.inf, "no oracle"),
        ([("unreliable", -9.0, 0.01)], Truth(-3.0, 1e-9), -3.1, "unreliable"),
        ([("exact", -3.0, 0), ("refused", np.nan, np.nan)], Truth(-3.0, 1e-9), -np.inf, "refused"),
    ],
)
def test_verdicts(answers, truth, bound, verdict):
    assert judge([Answer(status, "", 0.0, value, se) for status, value, se in answers], truth, bound) == verdict
