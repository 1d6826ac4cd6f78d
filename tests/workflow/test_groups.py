"""`by`: each group is the study of its own rows."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import betaln, gammaln

import bayesflow
from bayesflow.errors import StudyError
from tests.workflow.projects import COUNTS, GROUPED, Project, rows_of

pytestmark = pytest.mark.slow

STUDY = "config/studies/sites.yaml"
TABLES = ("models", "bayes_factors", "parameters", "averaged", "checks", "sensitivity", "predictions", "sequential")


def counts(groups, rows=4):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {"site": np.tile([f"s{i}" for i in range(groups)], rows), "count": rng.poisson(3, groups * rows)}
    )


def test_evidence_is_the_closed_form_of_each_groups_own_rows(monkeypatch):
    monkeypatch.setattr("bayesflow.workflow.work.SHARDS", 7)
    data = counts(60)
    models = bayesflow.compare(yaml.safe_load(GROUPED), data).models
    assert list(models.group.unique()) == list(data.site.unique())
    for site, y in data.groupby("site")["count"]:
        found = models[models.group == site].set_index("model").log_evidence
        poisson = gammaln(2 + y.sum()) - (2 + y.sum()) * np.log(1 + len(y)) - gammaln(y + 1).sum()
        assert found["poisson"] == pytest.approx(poisson, abs=1e-9)
        assert found["geometric"] == pytest.approx(betaln(2 + len(y), 2 + y.sum()) - betaln(2, 2), abs=1e-9)


def test_a_group_gets_every_table_and_the_evidence_of_a_study_of_its_rows():
    study = {
        "priors": {"m": "normal(0, 5)", "b": "normal(0, 1)"},
        "likelihood": {"count": "normal(m + b * standardize(x), 2)"},
        "models": {"sloped": None, "level": {"priors": {"b": 0}}},
        "predict": {"x": [1, 2]},
        **dict.fromkeys(("checks", "sensitivity", "sequential", "draws"), True),
    }
    data = counts(3).assign(x=np.arange(12.0) ** 2)
    grouped = bayesflow.compare(study | {"by": "site"}, data)
    alone = bayesflow.compare(study, data[data.site == "s1"])
    for stem in TABLES:
        assert len(grouped.tables[stem].query("group == 's1'")) == len(alone.tables[stem]) > 0
    for stem in ("models", "sensitivity"):
        own = grouped.tables[stem].query("group == 's1'")
        assert own.log_evidence.tolist() == pytest.approx(alone.tables[stem].log_evidence.tolist(), abs=1e-9)
    assert set(grouped.draws["sloped"].group) == {"s0", "s1", "s2"}


@pytest.mark.parametrize("row", [0, 2])
def test_a_group_that_cannot_be_fitted_is_reported_and_stops_no_other(row):
    data = counts(3).astype({"count": float})
    data.loc[row, "count"] = 2.5
    result = bayesflow.compare(yaml.safe_load(GROUPED), data)
    assert list(result.failed) == [f"s{row}"]
    assert "2.5" in result.failed[f"s{row}"]
    assert set(result.models.group) == {"s0", "s1", "s2"} - {f"s{row}"}
    assert any("could not be fitted" in warning for warning in result.warnings)


def test_a_mistake_of_the_study_is_refused_whole():
    with pytest.raises(bayesflow.StudyError, match="Did you mean rate"):
        bayesflow.compare(yaml.safe_load(GROUPED.replace("poisson(rate)", "poisson(rat)")), counts(3))


def test_rows_without_a_group_or_a_value_are_counted_as_left_out():
    data = counts(3).astype({"count": float})
    data.loc[0, "site"], data.loc[1, "count"] = None, np.nan
    record = bayesflow.compare(yaml.safe_load(GROUPED), data).record
    assert (record["rows_used"], record["rows_dropped"], record["missing"]) == (10, 2, {"site": 1, "count": 1})


def test_a_group_that_where_leaves_out_is_no_failure():
    result = bayesflow.compare(yaml.safe_load(GROUPED) | {"where": "site != 's0'"}, counts(3))
    assert set(result.models.group) == {"s1", "s2"}
    assert not result.failed


def test_a_space_can_be_run_by_group():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": ["a", "b"] * 20, "x": rng.normal(size=40), "z": rng.normal(size=40)})
    data["y"] = np.where(data.site == "a", 3 * data.x, 3 * data.z) + rng.normal(size=40)
    result = bayesflow.compare({"by": "site", "space": {"formula": "y ~ x + z"}}, data)
    assert result.groups.best.tolist() == ["x", "z"]


def test_edits_refit_only_the_model_and_the_groups_that_they_touch(tmp_path, fits):
    project = Project.start(tmp_path, sites=GROUPED)
    project.update()
    for name, old, new, refits in (
        (STUDY, "models:", "title: New\nmodels:", []),
        (STUDY, "gamma(2, 1)", "gamma(3, 1)", ["rate"] * 3),
        ("config/data/counts.csv", "south,7", "south,8", ["rate", "p"]),
        ("config/data/counts.csv", "north,1", "west,4,1\nnorth,1", ["rate", "p"]),
    ):
        fits.clear()
        project.edit(name, old, new)
        project.update()
        assert fits == refits
    project.assert_as_from_scratch()


def test_the_message_of_a_failed_group_follows_its_row(tmp_path):
    project = Project.start(tmp_path, sites=GROUPED, whole=COUNTS)
    project.edit("config/data/counts.csv", "south,7", "south,7.5")
    project.update()
    project.edit("config/data/counts.csv", "north,1", "north,1,1\nnorth,1")
    project.edit(STUDY, "models:", "\n\nmodels:")
    project.update()
    assert {row["group"] for row in rows_of(project.results / "summary.csv")} == {"north", "east"}
    project.assert_as_from_scratch()


@pytest.mark.parametrize("kind", [{"models": {"line": {"formula": "count ~ x"}}}, {"space": {"formula": "count ~ x"}}])
def test_a_prediction_has_the_number_of_its_row_in_predict(kind):
    data = counts(2, rows=6).assign(x=np.arange(12.0))
    new = {"site": ["s1", "s0", None, "s1"], "x": [1, 2, 3, 4]}
    found = bayesflow.compare(kind | {"by": "site", "predict": new}, data).predictions
    for (site, _), own in found.groupby(["group", "model"]):
        assert own.row.tolist() == {"s0": [2, 3], "s1": [1, 3, 4]}[site]


def test_stored_predictions_follow_their_rows_to_new_places(tmp_path):
    study = "data: {site: [a, a, b, b], y: [1, 2, 11, 12]}\nby: site\nmodels: {m: {formula: y ~ 1}}\n"
    project = Project.start(tmp_path, sites=study + "predict: {site: [a, b]}\n")
    project.update()
    project.edit(STUDY, "[a, b]}", "[b, a]}")
    project.update()
    rows = rows_of(project.results / "sites/predictions.csv")
    assert {(row["group"], row["row"]) for row in rows} == {("a", "2"), ("b", "1")}


@pytest.mark.parametrize("by", ["site, year", "site:year", "c(site, year)"])
def test_two_columns_under_by_are_told_to_make_a_list(by):
    with pytest.raises(StudyError, match=r"by: \[site, year\]"):
        bayesflow.compare(yaml.safe_load(GROUPED) | {"by": by}, counts(2).assign(year=1))
