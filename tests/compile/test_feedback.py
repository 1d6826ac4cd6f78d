"""Outcomes that feed back into their own series: whatever is allowed must be a distribution over the data."""

from itertools import product

import numpy as np
import pytest

from tests.compile.studies import likelihood_at
from tests.support import build, model_of, refusal

EVEN = ", start=[0.5, 0.5]"
DATA = {"y": [0, 1, 1], "z": [1, 1, 0], "g": ["a", "b", "a"], "x": [1, 2, 3]}
COIN = "bernoulli(0.2 + 0.5 * y)"
LAST = {"s": {"start": 0.3, "next": "0.5 * s + 0.4 * y"}}


def chain(p, start="", first="bernoulli(0.1)"):
    return f"hidden_markov([[1 - ({p}), {p}], [0.3, 0.7]], [{first}, bernoulli(0.9)]{start})"


def study(likelihood, data=DATA, **keys):
    return {"data": data, "likelihood": {"y": likelihood} if isinstance(likelihood, str) else likelihood, **keys}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (study(chain(0.5, ", start=[1 - y, y]")), "the start of y uses the outcome y"),
        (study(chain(0.5, ", start=[1 - p, p]"), define={"p": "y / 2"}), "the start of y uses the outcome y"),
        (study(chain(0.5, ", start=[1 - mean(y), mean(y)]")), "the outcome y, through a summary"),
        (study(chain(0.5, ", start=[1 - p[y], p[y]]"), priors={"p[y]": "beta(1, 1)"}), "through the levels of p"),
        (study({"y": chain(0.5, ", start=[1 - z, z]"), "z": COIN}), "the start of y uses the outcome z"),
        (study(chain(0.5, ", start=[1 - s, s]"), states={"s": {"start": "y", "next": "s"}}), "s uses the outcome y"),
        (study(chain(0.5, ", start=[1 - lag(y, 0), lag(y, 0)]")), "lag looks 0 rows back"),
        (study(chain("0.1 + 0.8 * y")), "as in start=[0.5, 0.5]"),
        (study(chain("p"), define={"p": "0.1 + 0.8 * y"}), "the stationary start"),
        (study({"y": chain("0.1 + 0.8 * z"), "z": COIN}), "the stationary start"),
        (study(chain("mean(y)", EVEN)), "y depends on itself, through a summary"),
        (study(chain("p", EVEN), priors={"p": "beta(1 + sum(y), 1)"}), "y depends on itself, through the prior of p"),
        (study(chain("p[g]", EVEN), priors={"p[g]": "beta(1 + y, 1)"}), "y depends on itself, through the prior of p"),
        (study({"y": chain("mean(z)", EVEN), "z": COIN}), "depends on itself"),
        (study(chain(0.5, first=COIN)), "y depends on itself"),
        (study(chain(0.5), restart="y"), "restart uses the outcome y"),
        (
            study({"d": "normal(s - z, 1)"}, define={"d": "x - z"}, states={"s": {"start": "x", "next": "s"}}),
            "which together give its value",
        ),
        (
            study("censored(normal(s, 1), upper=x)", states={"s": {"start": 0, "rate": 1}}, time="x"),
            "through the upper end of its interval",
        ),
    ],
)
def test_an_outcome_cannot_reach_its_own_row(source, message):
    assert message in refusal(source)


@pytest.mark.parametrize(
    ("likelihood", "keys"),
    [
        ({"y": chain("0.1 + 0.8 * y", EVEN)}, {}),
        ({"y": chain("0.1 + 0.8 * y", EVEN)}, {"restart": "g"}),
        ({"y": chain("s")}, {"states": LAST}),
        ({"y": chain("0.1 + 0.8 * y", ", start=[s, 1 - s]", "bernoulli(s)")}, {"states": LAST, "restart": "g"}),
        ({"y": chain("ifelse(missing(lag(y)), 0.5, 0.1 + 0.8 * lag(y))")}, {}),
        ({"y": "log_mass(log(ifelse(y, s, 1 - s)))"}, {"states": LAST}),
        ({"y": chain("0.1 + 0.8 * z", EVEN), "z": chain("0.2 + 0.5 * y * z", EVEN, COIN)}, {}),
    ],
)
def test_the_evidences_of_all_data_sets_sum_to_one(likelihood, keys):
    rows, total = 4 - len(likelihood), 0.0
    for values in product(product([0, 1], repeat=rows), repeat=len(likelihood)):
        data = {"g": DATA["g"][:rows]} | dict(zip(likelihood, map(list, values), strict=True))
        with np.errstate(all="ignore"):
            total += np.exp(likelihood_at(model_of(study(likelihood, data, **keys)), unused=0))
    assert total == pytest.approx(1)


def test_a_gap_in_the_transitions_is_named_as_the_study_has_it():
    message = refusal(study(chain("x / 4", EVEN), DATA | {"x": [1, "NA", 3]}))
    assert "but the transition matrix of y needs it" in message


def test_a_lag_beside_restart_must_say_its_series():
    def rivals(lagging, **keys):
        models = {"state": {"states": LAST, "likelihood": {"y": "normal(s, 1)"}}, "lagging": lagging}
        return {"data": DATA, "restart": "g", "models": models, **keys}

    across, within = ({"likelihood": {"y": f"normal({lag}, 1)"}} for lag in ("lag(y)", "lag(y, by=g)"))
    in_state = {"states": {"s": {"start": 0, "next": "ifelse(missing(lag(y)), 0, lag(y))"}}}
    for source in (
        rivals(across),
        rivals(in_state | {"likelihood": {"y": "normal(s, 1)"}}),
        rivals(within, where="missing(lag(y)) or lag(y) < 2"),
    ):
        assert "Write lag(y, 1, by=g)" in refusal(source)
    assert build(rivals(within)).rows_used == 1
    assert build(rivals(across | {"restart": []})).rows_used == 2
