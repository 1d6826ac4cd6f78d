import numpy as np
import pandas as pd
import pytest

from bayesflow.errors import StudyError
from tests.compile.formula.studies import experiment, listed, spaced

D = experiment().assign(
    one=3.3,
    same="only",
    id=lambda d: [f"row {i}" for i in d.index],
    total=lambda d: 0.1 * d.x - 7 * d.z,
    twin=lambda d: d.b.str.upper(),
    copy=lambda d: 2 * d.y + 1,
    holed=lambda d: np.where((d.a == "lo") & (d.b == "q"), "p", d.b),
    by_group=lambda d: d.g.str[1].astype(float) ** 2,
    **{"x:z": lambda d: d.t, "log(t)": lambda d: d.x, "a:b": lambda d: d.g},
)
WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 15))).add_prefix("v")

IN_ANY_FORMULA = [
    ("y ~ x + one", "one is constant"),
    ("y ~ x + z + total", "total is collinear with x and z"),
    ("y ~ b + twin", "twin is collinear with b"),
    ("y ~ a * holed", "empty cell: no row used has a = lo and holed = q"),
    ("y ~ x + same", "same has only one level"),
    ("y ~ x + (1 | same)", "same has only one level"),
    ("y ~ x + id", "id has a level for each row"),
    ("y ~ x + (1 | id)", "id has a level for each row"),
    ("y ~ x + copy", "y is fitted perfectly by copy"),
    ("by_group ~ x + (1 | g)", r"by_group is fitted perfectly by .*\(1 \| g\)"),
    ("one ~ x", "one is the same in every row"),
    ("y ~ x + y", r"\by\b"),
    ("y ~ x + log(y)", r"\by\b"),
    ("y ~ x + spline(z)", "spline"),
    ("y ~ x + log(a)", r"\ba\b"),
    ("y ~ x + log(x - 5)", r"log\(x .* is not a finite number"),
    ("y ~ x + totl", "Did you mean total"),
    ("y ~ x + z - zz", "Did you mean z"),
    ("b ~ x", r"\bb\b"),
    ("hits | trials(t) ~ x", "family: binomial"),
    ("y ~ x * z + `x:z`", "x:z is both the name of a column and a term"),
    ("y ~ log(t) + `log(t)`", r"log\(t\) is both"),
    ("y ~ x + (1 | a:b) + (1 | `a:b`)", "a:b is both"),
]


@pytest.mark.parametrize("run", [listed, spaced])
@pytest.mark.parametrize(("formula", "said"), IN_ANY_FORMULA)
@pytest.mark.slow
def test_a_design_without_an_answer_is_refused_by_name(run, formula, said):
    with pytest.raises(StudyError, match=said):
        run(D, formula)


@pytest.mark.parametrize("run", [listed, spaced])
@pytest.mark.parametrize(
    ("formula", "keys", "said"),
    [
        ("y ~ x", {"coefficients": "normal(0, 1)"}, r"random=...\), g_prior\(g\), hyper_g\(a\)"),
        ("y ~ x", {"coefficients": "gprior(n)"}, "Did you mean g_prior"),
        ("y ~ x", {"coefficients": "hyper_g(2)"}, "above 2"),
        ("y ~ x", {"coefficients": "g_prior(-n)"}, "above 0"),
        ("y ~ x", {"coefficients": "g_prior(x)"}, "number"),
        ("y ~ x", {"coefficients": "jzs(1, 2)"}, r"jzs\(numeric=..., factors="),
        ("y ~ x + (1 | g)", {"coefficients": "g_prior(n)"}, "jzs"),
        ("hit ~ x", {"family": "bernoulli", "coefficients": "jzs"}, "real distribution"),
        ("hit ~ x", {"family": "bernoulli", "coefficients": "gamma(1, 1)"}, "real distribution"),
        ("hit ~ x", {"family": "bernoulli", "coefficients": "flat()"}, "real distribution"),
        ("hit ~ x", {"family": "bernoulli", "coefficients": "normal(0, -1)"}, "sd"),
        ("hits ~ x", {"family": "binomial"}, r"trials\(n\)"),
        ("hits | trials(hits + 3) ~ x", {"family": "binomial"}, "through the number of trials"),
        ("hits ~ x", {"family": "bernoulli"}, "hits"),
        ("count | trials(t) ~ x", {"family": "binomial"}, "count"),
        ("y ~ x", {"family": "poisson"}, r"\by\b"),
    ],
)
def test_a_prior_or_a_family_that_does_not_suit_is_refused(run, formula, keys, said):
    with pytest.raises(StudyError, match=said):
        run(D, formula, **{"model" if run is listed else "space": keys})


@pytest.mark.parametrize(
    ("formula", "space", "study", "said"),
    [
        ("y ~ a + a:b", {}, {}, "a:b needs b"),
        ("y ~ a * b", {"always": ["a:b"]}, {}, "to always"),
        ("y ~ x", {"always": ["x"]}, {}, "no terms to choose"),
        ("y ~ x", {"always": ["totl"]}, {}, "Did you mean total"),
        ("y ~ x", {"model_prior": "bernoulli(1)"}, {}, "below 1"),
        ("y ~ x", {"model_prior": "unifrom"}, {}, "Did you mean uniform"),
        ("y ~ x", {}, {"sequential": True}, "sequential cannot go with a space"),
        ("y ~ b", {}, {"predict": {"b": ["s"]}}, "no row used has the level s of b"),
        ("y ~ x + z", {}, {"predict": {"x": [1]}}, r"\bz\b"),
    ],
)
def test_a_space_that_cannot_be_is_refused(formula, space, study, said):
    with pytest.raises(StudyError, match=said):
        spaced(D, formula, space, **study)


def test_a_name_cannot_mean_two_terms_in_two_models():
    with pytest.raises(StudyError, match="x:z is both"):
        listed(D, "y ~ x * z", "y ~ `x:z`")


@pytest.mark.parametrize("entry", [{"priors": {"sigma": "half_normal(1)"}}, {"likelihood": {"y": "normal(0, 1)"}}])
def test_a_studys_entries_are_not_ignored_by_a_list_of_formulas(entry):
    with pytest.raises(StudyError, match=f"no model uses the study's {next(iter(entry))}"):
        listed(D, "y ~ 1", "y ~ x", **entry)


@pytest.mark.slow
def test_more_terms_than_rows_are_refused_in_one_model_but_not_in_a_space():
    with pytest.raises(StudyError, match="8 rows allow at most 6 coefficients, not the 14 of v1, "):
        listed(WIDE, "v0 ~ .")
    assert spaced(WIDE, "v0 ~ .").tables["sizes"]["size"].max() == 6


def test_collinear_terms_among_more_than_there_are_rows_are_named():
    with pytest.raises(StudyError, match="v9 is collinear with v2 and v5"):
        spaced(WIDE.assign(v9=WIDE.v2 + WIDE.v5), "v0 ~ .")


def test_a_perfect_fit_has_an_answer_under_a_fixed_g():
    result = spaced(D, "y ~ copy", {"coefficients": "g_prior(10)"})
    assert result.inclusion.log_bf[0] == pytest.approx((len(D) - 2) / 2 * np.log(11))


def test_counts_and_measurements_cannot_be_compared():
    models = {"counts": {"formula": "count ~ x", "family": "poisson"}, "measured": {"formula": "count ~ x"}}
    with pytest.raises(StudyError, match="count"):
        listed(D, models=models)
