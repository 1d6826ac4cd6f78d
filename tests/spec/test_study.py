"""The keys of a study: what they hold, and what is said of mistakes in them."""

import numpy as np
import pytest

from bayesflow.errors import StudyError
from bayesflow.spec import load_study, study_from_dict
from bayesflow.spec.syntax import Items, Number
from tests.spec.studies import EVERY_KEY, PLAIN, SPACE, load, meaning, mistakes


def test_every_key_is_read(tmp_path):
    study = load(tmp_path, EVERY_KEY)
    assert study.data.path == tmp_path / "../data/trial.xlsx"
    assert meaning(study.read) == {
        "value_labels": None,
        "sheet": "2",
        "separator": "\t",
        "decimal": ",",
        "encoding": "cp1250",
        "skip_rows": 3,
        "missing": {"": ["-999", "NA"]},
        "similar_levels": "keep",
        **dict.fromkeys(["columns", "hidden_rows", "dates", "times"]),
        **{key: [] for key in ["skip_lines", "keep_lines"]},
    }
    assert (study.frequency.text, study.by.text, study.sequential.text) == ("count", "gene", "batch")
    assert meaning(study.define) == {"width": Number(0.001), "weights": Items((Number(0.5), Number(0.5)))}
    assert study.priors["u"].factors == ("site", "test day")
    assert study.sensitivity["width"].values == (0.5, 100)
    assert (study.checks, study.draws, study.seed, study.tolerance, study.effort) == (True, True, 7, 0.01, 2)
    assert [model.prior_probability for model in study.models.values()] == [1 / 3, 2, 0.5]
    assert list(study.models["no"].priors) == ["b", "u"]
    assert study.models["1"].family == "poisson"
    assert [term.text for term in load(tmp_path, SPACE).space.always] == ["gdp", "a:b"]


def test_defaults(tmp_path):
    study = load(tmp_path, PLAIN)
    assert (study.name, study.seed, study.tolerance, study.effort, study.labels) == ("study", 0, 0.01, 1, "lecture")
    assert (study.checks, study.sensitivity, study.draws, study.sequential) == (True, True, False, False)
    grouped = load(tmp_path, PLAIN + "by: site\n")
    assert (grouped.checks, grouped.sensitivity) == (False, False)
    assert load(tmp_path, PLAIN + "by: site\nchecks: true\n").checks


def test_keys_and_levels_are_text_as_typed(tmp_path):
    typed = ["null", "no", "NO", "1", "1.0", "01", "1e3", "0x1F", "1_000", "2024-01-02", "12:30", "true", "None"]
    models = "".join(f"  {name}:\n" for name in typed)
    study = load(tmp_path, f"data:\n  level: [{', '.join(typed)}]\nmodels:\n{models}")
    assert list(study.models) == typed
    assert [cell.text for cell in study.data.entries["level"]] == typed


def test_a_model_may_have_the_name_of_a_key(tmp_path):
    assert list(load(tmp_path, "models:\n  formula:\n    formula: y ~ x\n").models) == ["formula"]
    assert "stands where a model's name should" in mistakes(tmp_path, "models:\n  priors:\n    mu: 0\n")[0].problem


def test_the_reference_is_a_model_by_name(tmp_path):
    assert load(tmp_path, PLAIN).reference is None
    assert load(tmp_path, "reference: null\nmodels:\n  null:\n  other:\n").reference.text == "null"
    assert "have no names" in mistakes(tmp_path, "reference: x\nspace: {formula: y ~ x}\n")[0].problem


def test_entries_know_their_lines(tmp_path):
    study = load(tmp_path, PLAIN)
    model = study.models["flat"]
    places = study.where, model, model.priors["s"].expression, model.constraints[0], model.likelihood["y"]
    assert [entry.location.line for entry in places] == [6, 8, 11, 13, 15]
    assert study.where.location.file == str(tmp_path / "study.yaml")


def test_independent_mistakes_come_at_once_and_in_order(tmp_path):
    text = """\
titel: Many mistakes
seed: -1
models:
  a:
    prior_probability: 0
    priors:
      mu: normal(0, 1
      s: half_normal(1)
      s: half_normal(2)
    likelyhood:
      y: normal(mu, s)
  b:
    prior_probability: 1
    extends: aa
    define: {z: 2 +}
"""
    found = mistakes(tmp_path, text)
    assert [mistake.location.line for mistake in found] == [1, 2, 5, 7, 9, 10, 14, 15]
    assert [mistake.remedy for mistake in found if "Did you mean" in mistake.remedy] == [
        "Did you mean title?",
        "Did you mean likelihood?",
        "Did you mean a?",
    ]


@pytest.mark.parametrize(
    ("addition", "line", "words"),
    [
        ("title: Again", 16, "title is given twice, here and on line 1"),
        ("  flat:", 16, "flat is given twice, here and on line 8"),
        ("priors:\n  u[a]: flat()\n  u[b]: flat()", 18, "u is given twice"),
        ("define:\n  x: 1\n  '`x`': 2", 18, "x is given twice"),
        ("priors:\n  log(s): flat()", 17, "cannot be the name of a parameter"),
        ("likelihood:\n  y[i]: normal(b * dose[i], 1)", 17, "y: normal(b * dose, 1)"),
        ("Seed: 1", 16, "Did you mean seed?"),
        ("filter: dose > 1", 16, "Did you mean where?"),
        ("decimal: ','", 16, "Indent it under read"),
        ("read: {sep: ';'}", 16, "Did you mean separator?"),
        ("read: {encoding: ansi-2}", 16, "there is no encoding ansi-2"),
        ("read: {separator: '::'}", 16, "cannot separate cells"),
        ("read: {decimal: ,}", 16, 'Write "," or "."'),
        ("read:\n  missing: NA, -999", 17, "missing: [NA, -999]"),
        ("    seed: 3", 16, "move it to the top level"),
        ("    define:\n    z: 3", 17, "If it belongs to define, indent it further"),
        ("    formula: y ~ dose", 9, "cannot also have priors"),
        ("labels: orignal", 16, "Did you mean original?"),
        ("checks: maybe", 16, "neither true nor false"),
        ("tolerance: 0", 16, "not above 0"),
        ("effort: lots", 16, "not a number"),
        ("reference: falt", 16, "no model falt to be the reference. Did you mean flat?"),
        ("    reference: true", 16, "at the top level"),
        ("by:", 16, "has no value"),
        ("space: {formula: y ~ dose}", 16, "models or a space, not both"),
        ("  other: {prior_probability: 1}", 8, "other has a prior_probability, but flat has none"),
        ("  a: {extends: b}\n  b: {extends: a}", 16, "a extends b extends a"),
        ("  slope: y ~ dose", 16, "formula: y ~ dose"),
        ("  (averaged):", 16, "cannot be called"),
        ("sensitivity: {width: []}", 16, "no values to try"),
        ("predict: {dose: [1, 2], site: [north]}", 16, "site has 1 values, but dose has 2"),
        ("predict: https://example.org/new.csv", 16, "is not a file"),
        ("predict: [a.csv, b.csv]", 16, "tables: {a: a.csv, b: b.csv}"),
        ("predict: {dose: [1,5, 2,5]}", 16, "1,5 could be one number or two"),
        ("predict:\n  dose: c(1,2)", 17, "dose: [1, 2]"),
        ("predict:\n  dose: 1, 2", 17, "dose: [1, 2]"),
        ("predict:\n  dose: [1 2]", 17, "dose: [1, 2]"),
        ("predict:\n  dose: 1,500", 17, "decimal point"),
        ("predict:\n  dose: [1, 2\ndefine:\n  z: max(1, 2)", 17, "Close the bracket"),
        ("description: 'Tis so", 16, "Close the quote"),
        ("description: \x07", 16, "U+0007"),
        ("description: *nothing", 16, "has no anchor"),
        ("description: !!python/object/apply:os.getcwd []", 16, "tag"),
        ("---\ntitle: Another", 17, "a second study"),
    ],
)
def test_a_mistake_has_its_line_and_cause(tmp_path, addition, line, words):
    first = mistakes(tmp_path, f"{PLAIN}{addition}\n")[0]
    assert first.location.line == line
    assert words in str(first)


@pytest.mark.parametrize(
    ("text", "words"),
    [("", "is empty"), ("# to do\n", "is empty"), ("title: x\n", "has no models"), ("models:\n", "are no models")],
)
def test_a_study_needs_models(tmp_path, text, words):
    (mistake,) = mistakes(tmp_path, text)
    assert words in mistake.problem


def test_a_missing_study_has_its_neighbour_named(tmp_path):
    load(tmp_path, PLAIN)
    with pytest.raises(StudyError, match=r"Did you mean study\.yaml\?"):
        load_study(tmp_path / "study.yml")


def test_a_dictionary_is_read_like_a_file(tmp_path):
    study = {
        "title": "Does the dose matter?",
        "data": {"y": [1.5, -2, 3], "dose": np.arange(3), "site": ("north", "south", "north")},
        "where": 'site == "north"',
        "by": None,
        "models": {
            "flat": {
                "priors": {"mu": "normal(-1, 10)", "s": "half_normal(1)"},
                "constraints": ["mu > -5"],
                "likelihood": {"y": "normal(mu, s)"},
            }
        },
    }
    assert meaning(study_from_dict(study)) == meaning(load(tmp_path, PLAIN))
    with pytest.raises(StudyError, match=r"mine:\d+: sead is not a key of a study\. Did you mean seed\?"):
        study_from_dict(study | {"sead": 1}, "mine")


def test_a_dictionary_that_holds_itself_is_refused():
    study = {}
    study["models"] = study
    with pytest.raises(StudyError, match="levels of nesting"):
        study_from_dict(study)
