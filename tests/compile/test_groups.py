"""Groups that are built at once have the models that each would have on its own."""

import numpy as np
import pandas as pd
import pytest

from bayesflow.compile.groups import build_groups
from bayesflow.data import split
from bayesflow.workflow.tasks import key_of
from tests.support import builder_of

DATA = pd.DataFrame({"g": np.resize(list("abcd"), 24), "x": np.arange(24.0), "arm": np.repeat(list("uvw"), 8)})
DATA = DATA.assign(y=np.sin(DATA.x).where(DATA.x != 5))
STUDY = {"by": "g", "priors": {"m": "flat()", "b": "normal(0, 1)"}}


def built_together(mean, **keys):
    builder = builder_of(STUDY | {"likelihood": {"y": f"normal(m + b * {mean}, 1)"}} | keys, DATA)
    groups = list(split(builder.study, builder.tables[0]).values())
    return builder, groups, build_groups(builder, groups)


@pytest.mark.parametrize("keys", [{}, {"where": "x > 2"}])
@pytest.mark.parametrize("mean", ["x", '(arm == "v")', "row()"])
def test_they_are_the_same(mean, keys):
    builder, groups, together = built_together(mean, **keys)
    assert together[1] is None and together[3] is not None  # the second has a gap
    for group, built in zip(groups, together, strict=True):
        assert built is None or key_of(built) == key_of(builder.build(group))


@pytest.mark.parametrize("mean", ["standardize(x)", "(x - mean(x))", "lag(x)"])
def test_a_row_that_depends_on_its_group_is_built_with_it(mean):
    assert built_together(mean)[2] == [None] * 4


def test_a_group_that_may_have_too_few_rows_is_built_alone():
    assert [built is None for built in built_together("x", where="x > 13")[2]] == [True, True, False, False]
