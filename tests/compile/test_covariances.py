"""What a study may say of covariances, and the messages for what it may not."""

import numpy as np
import pytest
from scipy import stats

from bayesflow.model.density import log_likelihood
from tests.support import model_of, refusal

DATA = {"t": [1, 2, 4], "g": ["a", "b", "a"], "n": [1, 2, 1], "y": [0.5, -1.0, 2.0]}
FULL = [[2, 1, 0], [1, 3, 1], [0, 1, 4]]
LABELLED = [["", "b", "a"], ["a", 0.5, 1], ["b", 2, 0.5]]


def study(y, **keys):
    priors = {"s": "half_normal(1)", "m": "normal(0, 1)", "u[g]": "half_normal(1)"} | keys.pop("priors", {})
    return {"data": DATA, "priors": priors, "likelihood": {"y": y}, "models": {"only": {}}} | keys


def density(y, **keys):
    return log_likelihood(model_of(study(y, **keys)).outcomes, {})[0]


def test_kernels_in_defines_multiply_out_and_a_fixed_0_drops_a_term():
    define = {"near": "matern12(t, length=2)", "both": "(near + same(g)) * (outer(t) + none) / 2", "none": 0}
    t, g = np.array(DATA["t"]), np.array(DATA["g"])
    matrix = (np.exp(-np.abs(t - t[:, None]) / 2) + (g == g[:, None])) * np.outer(t, t) / 2 + np.eye(3)
    found = density("normal(0, covariance=both + 0 * near, precision=1)", define=define)
    assert found == pytest.approx(stats.multivariate_normal(cov=matrix).logpdf(DATA["y"]))


def test_without_any_kernel_left_the_rows_are_independent():
    model = model_of(study("normal(m, 2, covariance=s^2 * same(g))", priors={"s": 0}))
    assert model.digest == model_of(study("normal(m, 2)")).digest


def test_a_matrix_follows_its_rows_through_where_and_gaps():
    expected = stats.multivariate_normal(cov=[[2, 0], [0, 4]]).logpdf([0.5, 2])
    assert density("normal(0, covariance=C)", matrices={"C": FULL}, where="t != 2") == pytest.approx(expected)
    with_gap = DATA | {"y": [0.5, None, 2]}
    assert density("normal(0, covariance=C)", matrices={"C": FULL}, data=with_gap) == pytest.approx(expected)


def test_a_labelled_matrix_is_matched_by_label_and_decides_the_digest():
    matrix = np.array([[1, 0.5, 1], [0.5, 2, 0.5], [1, 0.5, 1]]) + np.eye(3)
    y = "normal(0, 1, covariance=A[g])"
    assert density(y, matrices={"A": LABELLED}) == pytest.approx(
        stats.multivariate_normal(cov=matrix).logpdf(DATA["y"])
    )
    other = [["", "b", "a"], ["a", 0.4, 1], ["b", 2, 0.4]]
    assert len({model_of(study(y, matrices={"A": own})).digest for own in (LABELLED, other)}) == 2


def test_the_names_of_kernels_stay_free_for_columns_and_for_users_functions():
    source = study("normal(same(periodic), 1)", data=DATA | {"periodic": [1, 2, 3]})
    (outcome,) = model_of(source, functions={"same": lambda x: x}).outcomes
    assert outcome.plate.dependence == "independent"


@pytest.mark.parametrize(
    ("y", "keys", "message"),
    [
        ("normal(0, 1, covariance=matern12(y, 1))", {}, "depends on itself, through a kernel"),
        ("normal(0, 1, covariance=outer(lag(y, 1)))", {}, "depends on itself, through a kernel"),
        ("normal(0, 1, covariance=same(y > 0))", {}, "depends on itself, through a kernel"),
        ("normal(0, 1, covariance=sd(y) * same(g))", {}, "depends on itself"),
        ("normal(0, abs(y), covariance=same(g))", {}, "depends on itself"),
        ("normal(f[t], 1)", {"priors": {"f[t]": "normal(0, covariance=matern12(lag(y, 1), 1))"}}, "depends on itself"),
        ("normal(matern12(t, 1), 1)", {}, "is a kernel, where a number is needed"),
        ("normal(0, 1, covariance=exp(same(g)))", {}, "is a kernel, where a number is needed"),
        ("normal(0, covariance=s^2)", {}, "holds no kernel"),
        ("normal(0, covariance=same(g) + s)", {}, "is added to a kernel"),
        ("normal(0, 1, covariance=same(g) - same(t))", {}, "- cannot be applied to a kernel"),
        ("normal(0, 1, covariance=1 / same(g))", {}, "/ cannot be applied to a kernel"),
        ("normal(0, 1, covariance=t * same(g))", {}, "outer(scale)"),
        ("normal(0, 1, covariance=-2 * same(g))", {}, "the factor of same(g) is -2"),
        ("normal(0, 1, covariance=m * same(g))", {}, "its prior allows other values"),
        ("normal(0, 1, covariance=matern32(t, u[g]))", {}, "differs from row to row"),
        ("normal(0, 1, covariance=matern32(t, 0))", {}, "the length of matern32 is 0"),
        ("normal(0, 1, covariance=matern32([t, n], [1, 2, 3]))", {}, "is given 3 lengths"),
        ("normal(0, 1, covariance=matern32(t))", {}, "Write matern32(x, length)"),
        ("normal(0, 1, covariance=matern32(2, s))", {}, "is the same for all rows"),
        ("normal(0, 1, covariance=ar1(t, 1.5))", {}, "between -1 and 1"),
        ("normal(0, 1, covariance=random_walk(t - 2))", {}, "the t of random_walk is -1"),
        ("normal(0, covariance=same(g))", {}, "singular"),
        ("normal(0, covariance=s * same(g))", {"priors": {"s": 0}}, "the covariance of y is 0"),
        ("laplace(0, 1, covariance=same(g))", {}, "laplace takes no covariance"),
        ("normal(0, 1, covariance=same(g), lower=-5)", {}, "a truncated distribution takes no covariance"),
        ("censored(normal(0, 1, covariance=same(g)), above=2)", {}, "cannot be a part of censored"),
        ("student_t(t, 0, 1, covariance=same(g))", {}, "all rows share one df"),
        ("normal(0, 1, covariance=same(g))", {"frequency": "n"}, "frequency cannot go with"),
        ("normal(m, 1)", {"priors": {"m": "normal(0, covariance=same(g))"}}, "m is one number"),
        ("normal(f[g], 1)", {"priors": {"f[g]": "normal(0, covariance=ar1(t, 0.5))"}}, "t is not the same on all rows"),
        ("normal(0, 1, covariance=same(g))", {"predict": {"t": [1]}}, "lack the column g"),
        ("normal(0, covariance=ar1(t, 0.5))", {"predict": {"t": [5, 6], "y": [9, "NA"]}}, "give values of y"),
        ("normal(0, covariance=ar1(t, 0.5))", {"predict": {"t": [5, 6], "y": ["NA", 9]}}, "give values of y"),
        (
            "normal(lag(y, 1), covariance=ar1(t, 0.5))",
            {"predict": {"t": [5, 6], "y": [1, 2]}},
            "conditions only on the data",
        ),
        ("normal(0, covariance=C)", {"matrices": {"C": [[1, 0], [0, 1]]}, "where": "t > 1"}, "C has 2 rows, but"),
        ("normal(0, covariance=C)", {"matrices": {"C": FULL}, "predict": {"t": [1]}}, "says nothing of the rows to"),
        ("normal(0, 1, covariance=C[g])", {"matrices": {"C": FULL}}, "has no labels"),
        ("normal(0, 1, covariance=A)", {"matrices": {"A": LABELLED}}, "Write A[column]"),
        ("normal(0, 1, covariance=A[t])", {"matrices": {"A": LABELLED}}, "has no such label"),
        ("normal(0, 1)", {"matrices": {"C": FULL}}, "no model uses the matrix C"),
        ("normal(0, 1, covariance=s * same(g))", {"matrices": {"s": FULL}}, "s is a matrix, but also"),
    ],
)
def test_is_refused(y, keys, message):
    assert message in refusal(study(y, **keys))


def test_an_improper_scale_must_be_that_of_the_whole_covariance():
    for y in ("normal(0, s, covariance=same(g))", "normal(0, s, covariance=s^2 * matern12(t, s))"):
        models = {"plain": {"likelihood": {"y": "normal(0, s)"}}, "joint": {}}
        assert "is not the whole scale" in refusal(study(y, priors={"s": "log_flat()"}, models=models))


def test_only_a_dense_covariance_has_a_limit_on_rows():
    data = {"t": np.arange(2001.0), "g": np.arange(2001) % 50, "y": np.zeros(2001)}
    assert "past the limit of 2,000 rows" in refusal(study("normal(0, 1, covariance=matern32(t, s))"), data)
    for kernel in ("matern12(t, s)", "matern32(t, s) * same(g)"):
        assert model_of(study(f"normal(0, 1, covariance={kernel})"), data).size == 2001
