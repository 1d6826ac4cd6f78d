"""A test that could mean two things, or that does not suit its data, is refused with the cause."""

import pytest

import bayesflow
from bayesflow.errors import StudyError

DATA = {
    "y": [1.2, 2.3, 0.7, 3.1, 2.2, 1.9],
    "x": [0.5, 0.1, 0.9, 0.4, 0.0, 0.8],
    "two": ["a", "b"] * 3,
    "three": ["a", "b", "c"] * 2,
    "id": [1, 1, 1, 2, 3, 3],
    "same": ["a"] * 6,
}


@pytest.mark.parametrize(
    ("test", "keys", "cause"),
    [
        ({"t": "y ~ three"}, {}, r'three has 3 levels.*(?s:.*)where: three in \["a", "b"\]'),
        ({"t": "y ~ two + three"}, {}, "one column of groups"),
        ({"t": "y ~ tow"}, {}, "Did you mean two"),
        ({"t": "two"}, {}, "holds text"),
        ({"t": ["x", "y"]}, {}, "whether they are paired"),
        ({"t": ["y", "y"], "paired": True}, {}, "compared with itself"),
        ({"t": "y ~ two", "paired": True}, {}, "paired: subject"),
        ({"t": "y ~ two", "paired": "id"}, {}, "id 1 has more than one row with two a"),
        ({"t": "y ~ two", "paired": "x"}, {}, "no pairs"),
        ({"t": "y ~ two", "direction": "greater"}, {}, "direction: a > b"),
        ({"t": "y ~ two", "direction": "a > c"}, {}, "levels of two are a and b"),
        ({"t": "y", "direction": "a > b"}, {}, "no two groups"),
        ({"t": "y", "paired": True}, {}, "only one column"),
        ({"t": 2.5}, {}, "no n"),
        ({"t": 2.5, "n": 20}, {}, "uses no rows"),
        ({"t": 2.5, "n": 20.5}, {}, "must be whole"),
        ({"t": 2.5, "n": [5, 5], "paired": True}, {}, "does not agree"),
        ({"t": "y", "scale": 0}, {}, "medium, wide, ultrawide"),
        ({"t": "y", "scale": 1, "prior": "normal(0, 1)"}, {}, "which prior replaces"),
        ({"t": "y", "null_interval": [0.2, -0.2]}, {}, "not an interval"),
        ({"t": "y", "fixed": "total"}, {}, "no meaning in a test of t"),
        ({"t": "y", "correlation": ["x", "y"]}, {}, "one test"),
        ({"t": "y"}, {"priors": {"m": "flat()"}}, "cannot also have priors"),
        ({"t": "y"}, {"reference": "H2"}, "no model H2"),
        ({"t": "y"}, {"post_hoc": "two"}, "no formula has the factor two"),
        ({"t": "y"}, {"define": {"spare": "2 * x"}}, "nothing uses it"),
        ({"correlation": 1.2, "n": 20}, {}, "between -1 and 1"),
        ({"correlation": ["x", "y"], "null_interval": [-1, 1]}, {}, "does not split"),
        ({"proportion": "x > 0.3", "value": 1}, {}, "between 0 and 1"),
        ({"proportion": "y"}, {}, "1.2"),
        ({"proportion": "id"}, {"where": "id < 3"}, "proportion: id == 2"),
        ({"proportion": "two"}, {}, 'proportion: two == "b"'),
        ({"correlation": ["x", "y"], "method": "spearman"}, {}, "no tests of ranks"),
        ({"t": "y ~ two", "var.equal": False}, {}, "both groups one sd"),
        ({"correlation": ["y", "id"]}, {"where": "id == 1"}, "id does not vary: it is 1"),
        ({"correlation": ["y", "log(x - 0.2)"]}, {}, "log"),
        ({"t": "id"}, {"where": "id == 1"}, "id does not vary"),
        ({"t": "id ~ id"}, {"where": "id != 2"}, "id does not vary within either group"),
        ({"t": ["y + 0.1", "y"], "paired": True}, {}, "the difference .* does not vary"),
        ({"table": ["two", "same"]}, {}, "levels of same"),
        ({"table": ["two", "three"], "fixed": "rows"}, {}, "total, none, two or three"),
        ({"table": ["two", "three"], "concentration": 0.5}, {}, "1 or more"),
        ({"table": ["two", "three"], "fixed": "none"}, {"sequential": True}, "fixed: total"),
        ({"r_squared": 0.3, "n": 4, "predictors": 3}, {}, "5 observations or more"),
        ({"meta": "y"}, {}, "needs the key se"),
        ({"meta": "y", "se": "x"}, {}, "x is 0 in row 5"),
    ],
)
def test_the_cause_is_named(test, keys, cause):
    with pytest.raises(StudyError, match=cause):
        bayesflow.compare({"test": test, **keys}, DATA)
