"""The codes behind value labels are never taken for other numbers, and they give the levels their order."""

import pandas as pd
import pyreadstat
import pytest

import bayesflow
from tests.support import build, model_of, refusal

ORDER = ["never", "rarely", "often"]
RATINGS = [3, 1, 2, 2, 1, 3, 3, 2]
COLUMNS = {"y": [1.2, 2.3, 0.7, 3.1, 2.2, 1.9, 0.4, 2.8], "died": [1, 2, 2, 1, 1, 1, 2, 1], "rating": RATINGS}
ORDINAL = {"formula": "rating ~ y", "family": "ordinal"}
WRITTEN = {"priors": {"b": "normal(0, 1)"}, "likelihood": {"rating": "ordered_logistic(b * y, [-1, 1])"}}


@pytest.fixture(params=[pyreadstat.write_sav, pyreadstat.write_dta])
def file(request, tmp_path):
    frame = pd.DataFrame(COLUMNS).assign(ill=lambda own: own.died - 1, exam=lambda own: own.died - 1)
    labels = {"died": {1: "No", 2: "Yes"}, "ill": {0: "No", 1: "Yes"}, "exam": {0: "pass", 1: "fail"}}
    request.param(frame, str(tmp_path / "data"), variable_value_labels=labels | {"rating": dict(enumerate(ORDER, 1))})
    return tmp_path / "data"


def with_levels(levels):
    return {"models": {"m": {**ORDINAL, "levels": levels}}}


def observed(study, data=None):
    (outcome,) = model_of(study, data).outcomes
    return outcome.plate.columns[outcome.observed.name].tolist()


@pytest.mark.parametrize(
    "use",
    ["died == 1", "1 != died", "died in [1, 2]", "died > 1", "2 - died", "lag(died) == 1", "y > mean(died)", "d == 1"],
)
def test_yes_and_no_with_other_codes_are_no_numbers(file, use):
    define = {"define": {"d": "died"}} if use == "d == 1" else {}
    message = refusal({"data": file, "formula": "y ~ 1", "where": use, **define})
    assert '1 = "No" and 2 = "Yes"' in message and "value_labels: {died: codes}" in message


@pytest.mark.parametrize(
    "keys",
    [
        {"models": {"m": {"formula": "died ~ y"}}},
        {"models": {"m": {"priors": {"m": "normal(0, 1)"}, "likelihood": {"died": "normal(m, 1)"}}}},
        {"models": {"m": {"formula": "y ~ died"}}, "predict": {"died": [1]}},
        {"test": {"t": "died"}},
        {"test": {"correlation": ["died", "y"]}},
        {"test": {"proportion": "died == 1"}},
    ],
)
def test_nor_are_they_measurements_or_new_values(file, keys):
    with pytest.raises(bayesflow.StudyError, match="not 0 for no and 1 for yes"):
        bayesflow.compare({"data": file, **keys})


@pytest.mark.parametrize(
    ("where", "rows"), [('died == "No"', 5), ("died", 3), ("not died", 5), ("ill == 1", 3), ("ill == died", 8)]
)
def test_a_use_that_has_one_meaning_is_taken(file, where, rows):
    assert build({"data": file, "formula": "y ~ 1", "where": where}).rows_used == rows


@pytest.mark.parametrize(("where", "line"), [("died == 1", 'died == "No"'), ("rating != 2", 'rating != "rarely"')])
def test_a_code_leads_to_its_label(file, where, line):
    assert f"write {line}" in refusal({"data": file, "formula": "y ~ 1", "where": where})


@pytest.mark.parametrize("model", [ORDINAL, WRITTEN])
def test_the_data_give_the_order(file, model):
    assert observed({"data": file, **model}) == RATINGS
    frame = pd.DataFrame(COLUMNS).assign(rating=pd.Categorical.from_codes([r - 1 for r in RATINGS], ORDER, True))
    frame.to_parquet(parquet := file.with_name("data.parquet"))
    assert observed(model, frame) == observed({"data": parquet, **model}) == RATINGS
    assert observed({"data": {"y": frame.y, "rating": frame.rating}, **model}) == RATINGS


def test_levels_may_reverse_that_order_but_not_shuffle_it(file):
    assert observed({"data": file, **with_levels(ORDER[::-1])}) == [4 - r for r in RATINGS]
    assert "never, rarely, often" in refusal({"data": file, **with_levels(sorted(ORDER))})
    shuffled = {"rating": f"ordered_logistic(b * y, [-1, 1], levels={sorted(ORDER)})"}
    assert "never, rarely, often" in refusal({"data": file, **WRITTEN, "likelihood": shuffled})


def test_an_alphabetical_order_gives_way_to_levels():
    words = pd.Series([ORDER[r - 1] for r in RATINGS], dtype=pd.CategoricalDtype(ordered=True))
    assert observed(with_levels(ORDER), COLUMNS | {"rating": words}) == RATINGS


@pytest.mark.parametrize("model", [ORDINAL, {"formula": "rating ~ y"}])
def test_no_guessed_order_can_be_pasted(model):
    message = refusal(model, COLUMNS | {"rating": [ORDER[r - 1] for r in RATINGS]})
    assert "must put them in their own order" in message and "levels: [LOWEST" in message


def test_of_two_levels_the_success_is_named(file):
    message = refusal({"data": file, "formula": "exam ~ y", "family": "bernoulli"})
    assert "To count fail" in message and 'levels: ["pass", "fail"]' in message and "family" not in message
    assert "family: bernoulli" in refusal({"data": file, "formula": "exam ~ y"})
