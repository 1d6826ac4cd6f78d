"""The JSON Schema, as an editor applies it; and that any text at all is a study or a located mistake."""

import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator

import bayesflow
from bayesflow.errors import StudyError
from bayesflow.spec import study_schema
from tests.spec.studies import EVERY_KEY, PLAIN, SPACE, load

SCHEMA = json.loads(json.dumps(study_schema()))
VALIDATOR = Draft7Validator(SCHEMA)
PACKAGE = Path(bayesflow.__file__).parent
EXAMPLES = sorted([*PACKAGE.parent.glob("config/studies/*.yaml"), *PACKAGE.glob("starter/config/studies/*.yaml")])


def complaints(text):
    document = json.loads(json.dumps(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))
    return [error.message for error in VALIDATOR.iter_errors(document)]


def test_it_is_a_schema_that_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    keys = SCHEMA["properties"]
    sections = [SCHEMA, keys["read"], keys["space"], keys["models"]["additionalProperties"]]
    assert all(key["description"] for section in sections for key in section["properties"].values())
    assert not {"name", "location", "key_locations"} & keys.keys()
    assert (keys["seed"]["default"], keys["labels"]["default"]) == (0, "lecture")


@pytest.mark.parametrize("text", [PLAIN, EVERY_KEY, SPACE], ids=["plain", "every key", "space"])
def test_valid_studies_are_accepted(text):
    assert complaints(text) == []


def test_the_examples_are_accepted():
    assert {path.name: found for path in EXAMPLES if (found := complaints(path.read_text("utf-8")))} == {}


@pytest.mark.parametrize(
    ("text", "key"),
    [(EVERY_KEY, key) for key in ("sequential", "skip_rows", "constraints", "family")] + [(SPACE, "model_prior")],
    ids=range(5),
)
def test_misspelt_keys_are_rejected(text, key):
    (complaint,) = complaints(text.replace(f"{key}:", f"{key}x:"))
    assert f"'{key}x' was unexpected" in complaint


@pytest.mark.parametrize("entry", ["labels: mine", "seed: -1", "tolerance: 0", "checks: maybe", "space: {formula: y}"])
def test_wrong_values_are_rejected(entry):
    assert complaints(f"{PLAIN}{entry}\n")


VALUES = [
    "",
    "null",
    "~",
    "1",
    "'1'",
    "0.5",
    "+2",
    "1e3",
    "1/3",
    "yes",
    "'No'",
    "true",
    "x",
    "Original",
    "comma",
    "tab",
]
VALUES += ["utf-8", "1252", "KEEP", "[]", "[1, x]", "[[1], [2]]", "{}", "{x: 1}", "{x: [1, 2]}", "{x: null}"]


@pytest.mark.slow
def test_whatever_value_the_loader_takes_the_schema_takes(tmp_path):
    keys = SCHEMA["properties"]
    places = {
        "models: {{m: }}\n{}: {}": keys.keys() - {"models", "space"},
        "models: {{m: }}\nread:\n  {}: {}": keys["read"]["properties"],
        "models:\n  m:\n    {}: {}": keys["models"]["additionalProperties"]["properties"],
        "test:\n  t: y\n  {}: {}": keys["test"]["properties"].keys() - {"t"},
        "test:\n  {}: {}": keys["test"]["properties"],
        "test: {{t: y}}\ndesign:\n  rows: 5\n  {}: {}": keys["design"]["properties"].keys() - {"rows"},
        "space:\n  formula: y ~ x\n  {}: {}": keys["space"]["properties"].keys() - {"formula"},
    }
    rejected, loaded = [], 0
    for text in (form.format(key, value) for form, keys in places.items() for key in keys for value in VALUES):
        try:
            load(tmp_path, text)
        except StudyError:
            continue
        loaded += 1
        rejected += [text] if complaints(text) else []
    assert loaded > 200
    assert not rejected, rejected


SIGNS = [
    *"\n\t :-,[]{}'\"`#&*!|>?~%@\\=“”\u00a0\u2028\x85\ufeff",
    "\n  ",
    "\n- ",
    "<<: ",
    "*shared",
    "---\n",
    "models:",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(["", *SIGNS]) | st.text(max_size=2)))


@pytest.mark.slow
@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(["", PLAIN, EVERY_KEY, SPACE]), EDITS)
def test_any_text_gives_a_study_or_located_mistakes(tmp_path_factory, text, edits):
    for place, deleted, inserted in edits:
        position = int(place * len(text))
        text = text[:position] + inserted + text[position + deleted :]
    try:
        study = load(tmp_path_factory.getbasetemp(), text)
    except StudyError as error:
        lines = len(re.findall("[\n\r\x85\u2028\u2029]", text)) + 2
        assert error.mistakes
        assert all(1 <= mistake.location.line <= lines and mistake.remedy for mistake in error.mistakes)
    else:
        assert study.models or study.space
