"""A plate merges and picks out rows only where that leaves the likelihood as it is."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bayesflow.model.density import log_likelihood, merge_rows
from bayesflow.model.plate import Plate
from tests.support import model_of

PLATE = Plate(4, {"y": np.array([2.0, 1.0, 2.0, 3.0])}, batches=np.array([1, 1, 2, 2]))


def test_independent_rows_that_are_alike_become_one():
    merged, (counts,) = PLATE.merged([np.array([1.0, 2.0, 4.0, 0.0])])
    assert merged.columns["y"].tolist() == [1, 2]
    assert counts.tolist() == [2, 5]


def test_joint_rows_are_sorted_and_picked_out_but_never_merged_or_repeated():
    plate = replace(PLATE, dependence="joint")
    assert plate.merged([np.ones(4)])[0].columns["y"].tolist() == [1, 2, 2, 3]
    assert plate.take(np.array([3, 1])).columns["y"].tolist() == [3, 1]
    assert not plate.can_take(np.array([1, 1]))


def test_ordered_rows_keep_their_order():
    plate = replace(PLATE, dependence="ordered")
    assert plate.merged([np.ones(4)])[0] is plate
    assert plate.take(np.arange(3)).batches.tolist() == [1, 1, 2]
    for index in ([1, 0], [0, 2], [1, 2]):
        with pytest.raises(ValueError, match="cannot be reordered"):
            plate.take(np.array(index))


def test_outcomes_on_plates_of_their_own_each_count_their_own_rows():
    data = {"a": [1, 1, 4], "b": [0, 2, 2]}
    model = model_of({"data": data, "priors": {"r": "gamma(2, 1)"}, "likelihood": dict.fromkeys("ab", "poisson(r)")})
    first, second = model.outcomes
    model = replace(model, outcomes=(first, replace(second, plate=second.plate.take(np.array([1, 2])))))
    known = stats.poisson.logpmf([1, 1, 4, 2, 2], 1.7).sum()
    for form in (model, merge_rows(model)):
        assert log_likelihood(form.outcomes, {"r": np.array([1.7])}) == pytest.approx(known)
    assert (model.size, merge_rows(model).size) == (5, 3)
