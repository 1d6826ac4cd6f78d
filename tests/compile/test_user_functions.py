from pathlib import Path

import numpy as np
import pytest

from bayesflow.compile.user_functions import load_functions
from bayesflow.errors import StudyError
from bayesflow.model.evaluate import UserFunctionError
from tests.compile.studies import DATA, X, mean_of, study
from tests.support import model_of, refusal

FILE = """
import numpy as np
from math import erf

HALF = 0.5

def _helper(x):
    return HALF * x

def decay(t, rate=1.0, start=1.0):
    return start * np.exp(-rate * _helper(t))

def other(x):
    return x

cube = np.vectorize(lambda x: x**3)
"""


def loaded(text=FILE):
    return load_functions({Path("functions.py"): text.encode()})


def test_a_file_offers_the_public_functions_that_it_defines():
    assert set(loaded()) == {"decay", "other", "cube"}


def test_arguments_go_by_position_or_by_name():
    model = model_of(study("normal(decay(x, start=m) + mean(cube(x)), 1)"), functions=loaded())
    assert mean_of(model, m=2) == pytest.approx(2 * np.exp(-X / 2) + np.mean(X**3))


def test_a_function_never_sees_a_missing_value():
    def strict(x):
        assert not np.isnan(x).any()
        return x

    source = study("normal(m * lag(strict(x)), 1)", data=DATA | {"x": [0, "NA", 2, 3, 4, 8]}, where="strict(x) < 8")
    assert list(mean_of(model_of(source, functions={"strict": strict}), m=1)) == [2, 3]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("HALF = 0.5", "HALF = 0.5  # a comment\n\n", True),
        ("return x\n", "return 2 * x\n", True),
        ("HALF = 0.5", "HALF = 0.6", False),
        ("HALF * x", "HALF + x", False),
        ("rate=1.0", "rate=2.0", False),
    ],
)
def test_an_edit_changes_the_digest_of_the_models_that_it_can_reach(old, new, same):
    before, after = (
        model_of(study("normal(decay(m), 1)"), functions=loaded(t)) for t in (FILE, FILE.replace(old, new))
    )
    assert (before.digest == after.digest) == same


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1\ndef f(:\n", "functions.py:2: this file of functions fails with SyntaxError"),
        ("x = 1\n\nimport no_such_module\n", "functions.py:3: this file of functions fails with ModuleNotFoundError"),
        ("raise SystemExit(3)", "functions.py:1: this file of functions fails with SystemExit"),
    ],
)
def test_a_file_that_fails_is_located(text, words):
    with pytest.raises(StudyError, match=words):
        loaded(text)


def test_two_files_may_not_define_one_name():
    with pytest.raises(StudyError, match=r"b\.py:1: the function f is also defined at a\.py:1"):
        load_functions({Path("a.py"): b"def f(x): return x", Path("b.py"): b"def f(x): return -x"})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("decay(x, speed=m)", "Call it as decay(t, rate=1.0, start=1.0)"),
        ("decay()", "missing a required argument"),
        ("dekay(x)", "Did you mean decay?"),
        ("decay(g)", "the column g holds text"),
        ("m * log(x)", "log is both built in and a function of yours"),
        ("m * broken(x)", "the function broken failed with ZeroDivisionError"),
    ],
)
def test_a_wrong_call_is_named(call, words):
    functions = loaded() | {"log": np.log, "broken": lambda x: 1 / 0}
    assert words in refusal(study(f"normal({call}, 1)"), functions=functions)


@pytest.mark.parametrize(
    "function", [lambda t, m: m * np.cumsum(t), lambda t, m: m * (t - t.mean()), lambda t, m: m * t[::-1]]
)
def test_a_function_that_looks_across_rows_is_stopped(function):
    model = model_of(study("normal(f(x, m), 1)"), functions={"f": function})
    with pytest.raises(UserFunctionError, match="its result for one element changes with the others"):
        mean_of(model, m=1)


def test_a_function_may_have_the_name_of_a_further_distribution():
    source = study("normal(top, 1)", {"m": "normal(0, 1)", "top": "log_logistic(m, 2)"})
    model = model_of(source, functions={"log_logistic": lambda x, slope: x * slope})
    assert [parameter.name for parameter in model.parameters] == ["m"]
