"""Constraints at the top of a study."""

from tests.compile.studies import DATA, STANDARD
from tests.support import build, refusal

SHARED = {"data": DATA, "priors": {"a": STANDARD, "b": STANDARD}, "likelihood": {"y": "normal(a + b * x, 1)"}}


def test_models_inherit_them_unless_they_have_their_own():
    models = {"inherits": {}, "own": {"constraints": ["a > 0"]}, "lifted": {"constraints": []}}
    top = build(SHARED | {"constraints": ["a < b"], "models": models}).models
    spelt_out = build(SHARED | {"models": models | {"inherits": {"constraints": ["a < b"]}}}).models
    assert [len(model.constraints) for model in top.values()] == [1, 1, 0]
    assert [model.digest for model in top.values()] == [model.digest for model in spelt_out.values()]


def test_they_are_never_ignored():
    top = {"constraints": ["a < b"]}
    assert "no model uses" in refusal(SHARED | top | {"models": {"own": {"constraints": ["a > 0"]}}})
    assert "constraints" in refusal({"data": DATA, "space": {"formula": "y ~ x"}} | top)
