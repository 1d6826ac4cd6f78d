"""Groups by several columns."""

import pytest

from bayesflow import compare
from bayesflow.data import load_data, load_new_rows, split
from bayesflow.errors import StudyError
from tests.data.tables import study_of

DATA = {"y": [1, 2, 3, 4, 5], "site": ["north", "east", "north", "north", None], "year": [2020, 2020, 2021, 2020, 2020]}


def groups(data=DATA, by=("site", "year"), **keys):
    study = study_of(data, "y ~ 1", by=by, **keys)
    return split(study, table := load_data(study), load_new_rows(study, table))


def test_each_combination_that_occurs_is_a_group():
    found = {label: table.numbers("y").tolist() for label, (table, _) in groups().items()}
    assert list(found.items()) == [("north, 2020", [1, 4]), ("east, 2020", [2]), ("north, 2021", [3])]


def test_a_row_to_predict_goes_to_every_group_that_its_levels_allow():
    found = groups(predict={"site": ["east", None, "north"], "year": [2020, 2021, None]})
    assert [new.rows.tolist() for _, new in found.values()] == [[2], [0], [1, 2]]


def test_a_column_of_groups_may_have_the_name_of_a_test_s_parameter():
    result = compare({"data": {"y": [1, 3, 2, 5, 4, 9], "effect": [1, 2] * 3}, "test": {"t": "y"}, "by": "effect"})
    assert result.groups.group.tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"predict": {"site": "east", "year": 2021}}, "no group with site east and year 2021"),
        ({"by": "site, year"}, r"by: \[site, year\]"),
        ({"by": ["site", "site"]}, "each once"),
        ({"data": {"y": [1, 2], "site": ["a, b", "a"], "year": ["c", "b, c"]}}, "both be called a, b, c"),
    ],
)
def test_mistakes(keys, words):
    with pytest.raises(StudyError, match=words):
        groups(**keys)
