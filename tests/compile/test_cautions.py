import pytest

from tests.compile.studies import study
from tests.posterior.running import run
from tests.support import build

SITES = {"site": list("abab"), "y": [1, 2, 4, 3]}


@pytest.mark.parametrize(
    ("likelihood", "where", "warns"),
    [
        ("normal(m, 1)", "y > 2", True),
        ("lognormal(m, 1)", "x >= 0 and not log(y) > 1.5", True),
        ("normal(m, 1, lower=2)", "y > 2", False),
        ("normal(m, 1)", "x > 2 and not missing(y)", False),
        ("normal(m, 1)", "x > 2 and y > 0", False),
        ("normal(m, 1)", "lag(y) > 2", False),
        ({"x": "lognormal(m, 1)"}, "x > 0", False),
        ({"k": "poisson(exp(m))"}, "k > 0", False),
    ],
)
def test_rows_chosen_by_their_outcome(likelihood, where, warns):
    assert ["lower= or upper=" in own for own in build(study(likelihood, where=where)).cautions] == [True] * warns


def test_groups_give_a_caution_once():
    result = run(SITES, likelihood={"y": "normal(3, 1)"}, where="y > 2", by="site")
    assert sum("not truncated" in warning for warning in result.warnings) == 1


def test_batches_that_break_the_order_of_a_lag():
    built = build(study("normal(m + lag(y), 1)", data=SITES, sequential="site"))
    assert "use outcomes of later steps, through lag(y, 1)" in built.cautions[0]
    assert built.batches == ("a", "b")  # though the first row is left out
    assert not build(study("normal(m + lag(y, by=site), 1)", data=SITES, sequential="site")).cautions
    assert not build(study("normal(m + lag(y), 1)", sequential="g")).cautions


@pytest.mark.parametrize(("kernel", "warns"), [("ar1(x, 0.5)", True), ("ar1(x, 0.5) * same(g)", False)])
def test_a_kernel_that_ignores_restart(kernel, warns):
    source = study(f"normal(s, 1, covariance={kernel})", states={"s": {"start": "m", "next": "s / 2"}}, restart="g")
    assert ["multiply by same(g)" in own for own in build(source).cautions] == [True] * warns
