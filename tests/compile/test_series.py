import numpy as np
import pytest

from bayesflow.model.density import log_likelihood
from bayesflow.model.evaluate import Evaluator
from tests.support import build, model_of, refusal

NA = float("nan")
DATA = {
    "y": [1.5, 2, 4, 3, 6, 5],
    "z": [1, 0, 1, 1, 0, 1],
    "x": [1, 2, 3, 4, 5, 6],
    "gappy": [1, 2, NA, 4, 5, 6],
    "g": list("ababab"),
    "day": ["2024-03-01", "2024-03-05", "2024-03-02", "2024-03-06", "2024-03-04", "2024-03-16"],
}
SUM = {"s": {"start": 0, "next": "s + x"}}
FLOW = {"s": {"start": 0, "rate": 1}}


def study(states=SUM, likelihood="normal(m * s, 1)", data=None, **keys):
    shared = {"data": DATA | (data or {}), "priors": {"m": "normal(0, 1)"} | keys.pop("priors", {}), "states": states}
    likelihood = {"y": likelihood} if isinstance(likelihood, str) else likelihood
    return shared | {"likelihood": likelihood, "models": {"one": {}}} | keys


def means(model):
    outcome = model.outcomes[-1]
    with np.errstate(all="ignore"):
        return np.ravel(Evaluator(outcome.plate, {"m": np.ones(1)})(outcome.distribution.args[0])).tolist()


def test_a_row_without_an_outcome_moves_the_states_and_counts_as_dropped():
    built = build(study(data={"y": [NA, 2, NA, 3, 6, NA]}))
    (outcome,) = built.models["one"].outcomes
    assert (built.rows_used, built.rows_dropped) == (3, 3)
    assert means(built.models["one"]) == [0, 1, 3, 6, 10]
    assert Evaluator(outcome.plate, {})(outcome.count).tolist() == [0, 1, 0, 1, 1]


def test_rows_that_fail_where_are_gone():
    assert means(model_of(study(where="x != 2"))) == [0, 1, 4, 8, 13]


def test_a_condition_on_the_outcome_keeps_the_rows_that_lack_it():
    assert means(model_of(study(where="y < 6", data={"y": [1, NA, 1, 9, 1, 1]}))) == [0, 1, 3, 6, 11]


def test_each_level_of_restart_is_a_series_wherever_its_rows_stand():
    assert means(model_of(study(restart="g"))) == [0, 0, 1, 2, 4, 6]
    assert means(model_of(study(restart=["g", "z"]))) == [0, 0, 1, 0, 0, 4]


def test_a_model_may_replace_a_state_and_restart():
    own = {"states": {"s": {"start": 1, "next": "2 * s"}}, "restart": []}
    models = build(study(restart="g", models={"one": {}, "two": own, "three": {"extends": "two"}})).models
    assert means(models["two"]) == means(models["three"]) == [1, 2, 4, 8, 16, 32]
    assert models["one"].digest != build(study()).models["one"].digest


def test_a_rivals_lag_takes_a_row_from_the_likelihood_but_not_from_the_states():
    states = {"s": {"start": 0, "next": "y"}}
    models = build(study(states, models={"one": {}, "lag": {"likelihood": {"y": "normal(m * lag(y, 1), 1)"}}})).models
    first, second = (log_likelihood(model.outcomes, {"m": np.array([0.7])}) for model in models.values())
    assert first == pytest.approx(second)


def test_a_gap_that_no_state_needs_is_no_fault():
    assert means(model_of(study(data={"x": [1, 2, 3, 4, 5, NA]}))) == [0, 1, 3, 6, 10, 15]
    assert means(model_of(study({"s": {"start": "gappy", "next": "s"}}))) == [1] * 6
    states = {"s": {"start": 0, "next": "s + ifelse(missing(gappy), 100, gappy)"}}
    assert means(model_of(study(states))) == [0, 1, 3, 103, 107, 112]


def test_a_row_without_an_outcome_has_its_own_level_of_what_the_states_use():
    states = {"s": {"start": 0, "next": "s + e[x]"}}
    model = model_of(study(states, data={"y": [1, NA, 1, 1, NA, NA]}, priors={"e[x]": "normal(0, 1)"}))
    assert model.factors["x"].labels == ("1", "2", "3", "4")


def test_dates_count_from_the_first_of_their_series():
    assert means(model_of(study(FLOW, time="day", restart="g"))) == [0, 0, 1, 1, 3, 11]
    weeks = study(FLOW, time="weeks", restart="g", define={"weeks": "day / 7"})
    assert means(model_of(weeks)) == pytest.approx(np.array([0, 0, 1, 1, 3, 11]) / 7)
    days = study(FLOW, time="days", restart="g", define={"days": 'day - "2024-02-29"'})
    assert means(model_of(days)) == [1, 5, 2, 6, 4, 16]


def test_a_define_of_the_time_is_the_running_time_too():
    source = study({"s": {"start": 0, "rate": "2 * t"}}, time="t", define={"t": "x / 2"})
    assert means(model_of(source)) == pytest.approx((np.arange(1, 7) / 2) ** 2)


def test_a_fixed_0_cuts_a_state_off():
    model = model_of(study(likelihood="normal(m + b * s, 1)", priors={"b": 0}))
    assert model.series is None
    assert model.outcomes[0].plate.dependence == "independent"


def test_the_text_of_a_model_has_its_states():
    text = build(study(FLOW, time="x", restart="g")).texts["one"]
    assert "start(s) = 0\nrate(s) = 1\ntime = x\nrestart = g" in text


def state(**equations):
    return {"s": {"start": 0, "next": "s"} | equations}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (study(state(start="y")), "the start of s uses the outcome y"),
        (study(state(start="mean(y)")), "through a summary of y"),
        (study(state(start="w"), define={"w": "y - 1"}), "the start of s uses the outcome y"),
        (study(state(rate="y"), time="x"), "the rate of s uses the outcome y"),
        (study(state(rate="z"), {"y": "normal(m * s, 1)", "z": "bernoulli(0.5)"}, time="x"), "uses the outcome z"),
        (study(state(next="y - mean(y)")), "y depends on itself, through a summary"),
        (study(state(next="u[g]"), priors={"u[g]": "normal(y, 1)"}), "y depends on itself, through the prior of u"),
        (study(restart="y"), "restart uses the outcome y"),
        (study(FLOW, time="y"), "time uses the outcome y"),
        (study(state(start="w") | {"w": {"start": "s", "next": "w"}}), "s starts from itself, through w"),
        (study(frequency="x"), "frequency cannot go with states"),
        (study(state(next="s + gappy")), "gappy has no value in row 3, but the next of s needs it"),
        (study(state(next="y"), data={"y": [1, NA, 1, 1, 1, 1]}), "y has no value in row 2"),
        (study(state(next="u[gappy]"), priors={"u[gappy]": "normal(0, 1)"}), "gappy has no value in row 3"),
        (study(restart="gappy"), "gappy has no value in row 3, so the row belongs to no series"),
        (study(FLOW, time="gappy"), "gappy has no value in row 3, so the states cannot be moved"),
        (study(where="gappy > 0"), "where cannot tell"),
        (study(FLOW), "s has a rate, but there is no time"),
        (study(time="x"), "time is for states that have a rate"),
        (study({}, "normal(m, 1)", restart="g"), "no model with it has any"),
        (study(likelihood="normal(m, 1)"), "no model's likelihood uses the state s"),
        (study(FLOW, time="z"), "goes back from 1 to 0 in row 2"),
        (study(FLOW, time="t", define={"t": "x - 3"}), "t is -2 in row 1, but the states start at time 0"),
        (study(FLOW, time="t", define={"t": "x * m"}), "the time t is not of data alone"),
        (study(FLOW, time="x", predict={"x": [5]}), "Predictions continue each series"),
        (study(FLOW, time="x", predict={"z": [5]}), "lack the column x"),
        (study(restart="g", predict={"x": [5]}), "lack the column g"),
        (study(predict={"z": [5, 6]}), "lack the column x"),
        (study(state(rate='day > "2024-03-03"'), time="day", restart="g"), "cannot stand beside a date"),
        (study(sequential="g"), "later batch than a row that follows it"),
        (study(likelihood="normal(m * lag(s, 1), 1)"), "the state s cannot be lagged"),
        (study(likelihood="normal(m * mean(s), 1)"), "mean is taken of the state s"),
        (study(priors={"m": "normal(s, 1)"}), "the prior of m uses the state s"),
        (study(constraints=["m < s"]), "differs from row to row"),
        (study(where="s > 0"), "s is a state, which this key cannot use"),
        (study(priors={"s": "normal(0, 1)"}), "s is both a parameter and a state"),
        (study({"x": SUM["s"]}, "normal(m * x, 1)"), "x is both a column of the data and a state"),
        (study(models={"one": {}, "two": {"formula": "y ~ s"}}), "s is a state, which a formula cannot use"),
        (study({"s": {"start": 0}}), "this state never changes"),
        (study({"s": {"next": 0}}), "a state needs the key start"),
        (study({"s": {"init": 0, "next": 1}}), "Did you mean start?"),
        (study({"s": "s + 1"}), "needs a start, and a next or a rate"),
        (study(state(next="s + typo")), "there is no column, parameter or define typo"),
        (study(likelihood="poisson(exp(m * s))", data={"y": [NA, 1, 2.5, 1, 1, 1]}), "y is 2.5 in row 3"),
    ],
)
def test_refusals(source, words):
    assert words in refusal(source)
