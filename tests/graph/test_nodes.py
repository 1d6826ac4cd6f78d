"""The one form that `apply` gives to what can be spelt in several ways."""

import numpy as np
import pytest
from scipy import special

from tests.compile.studies import STANDARD, X, mean_of, study
from tests.support import model_of


@pytest.mark.parametrize("a", [-2000, -0.3, 2000])
@pytest.mark.parametrize(
    ("share", "others"),
    [
        ("exp(a) / (1 + exp(a))", [0]),
        ("exp(a) / (exp(a) + 3)", [np.log(3)]),
        ("exp(a) / (exp(b * x) + exp(a))", [0.5 * X]),
        ("2 * exp(a) / (exp(a) + exp(b) + 4) / 2", [0.5, np.log(4)]),
    ],
)
def test_a_share_of_exponentials_does_not_overflow(share, others, a):
    model = model_of(study(f"normal({share}, 1)", {"a": STANDARD, "b": STANDARD}))
    expected = special.softmax(np.broadcast_arrays(a + 0 * X, *others), axis=0)[0]
    with np.errstate(all="ignore"):
        assert mean_of(model, a=a, b=0.5) == pytest.approx(expected)
