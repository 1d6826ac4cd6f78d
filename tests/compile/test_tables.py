"""Studies with several tables. Most are held against the same model on one table, or on each table alone."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesflow import compare
from bayesflow.data import split
from tests.compile.studies import likelihood_at
from tests.support import build, builder_of, model_of, refusal

A = {"y": [1.0, 2.5, None, 0.5], "x": [0, 1, 2, 3], "site": ["ash", "elm", "elm", "oak"], "year": [1, 1, 2, 2]}
B = {"y": [3, 0, 1], "x": [5, 6, 7], "site": ["elm", "fir", "fir"], "n": [2, 1, 3]}
SITES = {"site": ["oak", "fir", "elm", "ash", "yew"], "height": [4, 3, 2, 1, 10]}
QUICK = {"sensitivity": False, "checks": False}


def joint(a="normal(m, 1)", b="poisson(exp(m))", priors=None, tables=None, **keys):
    likelihood = {"a.y": a, "b.y": b}
    model = {"priors": {"m": "normal(0, 1)"} | (priors or {}), "likelihood": likelihood}
    return {"tables": {"a": A, "b": B} | (tables or {}), "models": {"m": model}, **keys}


def expected_at(mean, log_rate, ya=(1.0, 2.5, 0.5), yb=(3, 0, 1)):
    return pytest.approx(stats.norm.logpdf(ya, mean).sum() + stats.poisson.logpmf(yb, np.exp(log_rate)).sum())


def test_each_table_has_its_own_rows_and_gaps():
    built = build(joint("normal(m * a.x + row(), 1)", "poisson(exp(m * b.x / mean(a.x) - row()))"))
    found = likelihood_at(built.models["m"], m=0.2)
    assert found == expected_at([1, 2.2, 4.6], 0.2 * np.array([5, 6, 7]) / (4 / 3) - [1, 2, 3])
    assert (built.rows_used, built.rows_dropped, built.dropped) == (6, 1, {"a.y": 1})


def test_a_parameter_may_have_a_column_s_name():
    assert model_of(joint("normal(m + x, 1)", priors={"x": "normal(0, 1)"})).parameters[1].name == "x"


def test_levels_are_shared():
    model = model_of(joint("normal(m + u[a.site], 1)", "poisson(exp(u[b.site]))", {"u[site]": "normal(0, 1)"}))
    assert model.factors["site"].labels == ("ash", "elm", "fir", "oak")
    assert likelihood_at(model, m=0, u=[1, 2, 3, 4]) == expected_at([1, 2, 4], [2, 3, 3])


def test_a_rival_may_fix_an_effect_at_every_level():
    source = joint("normal(m + u[a.site], 1)", "poisson(exp(m + u[b.site]))", {"u": 0})
    assert likelihood_at(model_of(source), m=0.3) == expected_at(0.3, 0.3)


def test_a_prior_looks_a_level_s_value_up_in_any_table():
    priors = {"u[site]": "m * (sites.height - mean(sites.height))"}
    sites = {"sites": {"data": SITES, "where": "height < 10"}}
    built = build(joint("normal(u[a.site], 1)", "poisson(exp(u[b.site]))", priors, sites))
    assert likelihood_at(built.models["m"], m=1) == expected_at([-1.5, -0.5, 1.5], [-0.5, 0.5, 0.5])
    assert (built.rows_used, built.rows_dropped) == (6, 1)


def test_where_and_frequency_reach_only_the_tables_that_they_are_about():
    own = joint(tables={"a": {"data": A, "where": "x > 0"}}, frequency="n", where="b.x != 6")
    named = joint(where="a.x > 0 and b.x != 6", frequency="b.n")
    for source in (own, named):
        assert likelihood_at(model_of(source), m=0.3) == expected_at(0.3, 0.3, [2.5, 0.5], [3, 3, 1, 1, 1])


def test_lone_values_are_outcomes_or_constants():
    source = joint(tables={"c": {"value": 0.7, "error": 2}})
    source["models"]["m"]["likelihood"]["c.value"] = "normal(m, c.error)"
    found = likelihood_at(model_of(source), m=0.3) - stats.norm.logpdf(0.7, 0.3, 2)
    assert found == expected_at(0.3, 0.3)


def test_lags_and_states_stay_within_their_table():
    states = {"h": {"start": 0, "next": "h + m * b.x"}}
    model = model_of(joint("normal(m * lag(a.x), 1)", "poisson(exp(h))", states=states))
    assert likelihood_at(model, m=0.1) == expected_at([0, 0.2], [0, 0.5, 1.1], [2.5, 0.5])


def test_a_matrix_has_the_rows_of_its_outcome_s_table():
    matrix = np.eye(3) + 0.5
    model = model_of(joint(b="normal(m, covariance=C)", matrices={"C": matrix.tolist()}))
    expected = stats.norm.logpdf([1.0, 2.5, 0.5], 0.3).sum() + stats.multivariate_normal.logpdf(
        B["y"], [0.3] * 3, matrix
    )
    assert likelihood_at(model, m=0.3) == pytest.approx(expected)
    assert "the table a has 4" in refusal(joint("normal(m, covariance=C)", matrices={"C": matrix.tolist()}))


def test_groups_split_the_tables_that_have_their_column():
    builder = builder_of(joint(by="year"))
    first, second = (builder.build(group).models["m"] for group in split(builder.study, *builder.tables).values())
    assert likelihood_at(first, m=0.3) == expected_at(0.3, 0.3, [1.0, 2.5])
    assert likelihood_at(second, m=0.3) == expected_at(0.3, 0.3, [0.5])
    result = compare(joint(by="year"))
    assert (result.record["rows_used"], result.record["rows_dropped"]) == (6, 1)
    assert any("share rows of b" in warning for warning in result.warnings)


def test_a_group_may_be_absent_from_a_table():
    evidence = compare(joint(by="site")).models.set_index("group").log_evidence
    assert list(evidence.index) == ["ash", "elm", "oak", "fir"]
    assert evidence["ash"] == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(2)))


def test_predictions_are_for_the_tables_whose_columns_they_name():
    def predicted(rows):
        source = joint("normal(lag(a.y) + m * a.x, 1)", "normal(m * b.x, 1)", predict=rows, **QUICK)
        result = compare(source)
        found = result.predictions.query("model == 'm'")
        return found, result.parameters["mean"].item()

    both, m = predicted({"x": [10, 20]})
    assert both.outcome.tolist() == ["a.y", "b.y"] * 2
    assert both["mean"].tolist() == pytest.approx([0.5 + 10 * m, 10 * m, 0.5 + 30 * m, 20 * m], abs=0.03)
    assert "x" in both and "a.x" not in both
    assert predicted({"b.x": [10]})[0].outcome.tolist() == ["b.y"]


@pytest.mark.parametrize("first", ["normal(h, 1)", "normal(m, 1, covariance=matern32(a.x, 2))"])
def test_one_table_is_predicted_though_the_rows_of_another_are_dependent(first):
    states = {"states": {"h": {"start": "m", "next": "h / 2"}}} if "h," in first else {}
    result = compare(joint(first, "normal(m * b.x, 1)", predict={"b.x": [10]}, **states, **QUICK))
    found = result.predictions.query("model == 'm'")
    assert found["mean"].tolist() == pytest.approx([10 * result.parameters["mean"].item()], abs=0.02)


def test_sequential_steps_run_through_the_tables_or_follow_a_shared_column():
    for key, steps in ((True, 6), ("site", 4)):
        result = compare(joint(b="normal(m, 2)", sequential=key, **QUICK))
        assert result.sequential.step.max() == steps
        assert result.sequential.log_evidence.iloc[-1] == pytest.approx(result.models.log_evidence.item())


def test_a_formula_on_a_table():
    def evidence(source, formula):
        return compare(source | {"models": {"m": {"formula": formula}}} | QUICK).models.log_evidence.item()

    rows = {"y": [1, 3, 2, 5, 4, 9], "x": [0, 1, 2, 3, 4, 5]}
    alone = evidence({"data": rows, "where": "x < 5"}, "y ~ x")
    assert evidence({"tables": {"t": {"data": rows, "where": "x < 5"}}}, "t.y ~ .") == pytest.approx(alone)


def test_data_frames_from_python(tmp_path):
    source, frames = joint(**QUICK), {"a": pd.DataFrame(A), "b": pd.DataFrame(B)}
    frames["b"].to_csv(tmp_path / "b.csv", index=False)
    expected = compare(source).models.log_evidence.item()
    without = {key: value for key, value in source.items() if key != "tables"}
    assert compare(without, frames).models.log_evidence.item() == expected
    result = compare(source, {"b": tmp_path / "b.csv"})
    assert result.models.log_evidence.item() == expected
    assert result.record["tables"]["b"]["data"] == "b.csv"
    assert "3 rows from a and 3 rows from b" in result.save(tmp_path / "out").read_text()


def test_the_study_s_read_serves_each_table_as_far_as_it_can(tmp_path):
    (path := tmp_path / "b.txt").write_text("y|count\n3|1\n0|2\n1|3\n")
    source = joint(tables={"b": path}, read={"separator": "|", "missing": {"count": 3}}, where="b.count > 0")
    assert likelihood_at(model_of(source), m=0.3) == expected_at(0.3, 0.3, yb=[3, 0])
    assert "no column cuont" in refusal(source | {"read": {"missing": {"cuont": 3}}})


def test_levels_are_matched_whatever_their_spelling_or_refused():
    def labels(first, second, **read):
        tables = {"a": A | {"site": first * 4}, "b": {"data": B | {"site": second * 3}, "read": read}}
        return joint("normal(m + u[a.site], 1)", "poisson(exp(u[b.site]))", {"u[site]": "normal(0, 1)"}, tables)

    assert model_of(labels(["2"], ["2.0"])).factors["site"].labels == ("2",)
    assert model_of(labels(["2024-01-31"], ["31/01/2024"])).factors["site"].labels == ("2024-01-31",)
    assert "could be one level or two" in refusal(labels(["Ash"], ["ash"]))
    assert model_of(labels(["Ash"], ["ash"], similar_levels="merge")).factors["site"].labels == ("Ash",)
    assert model_of(labels(["Ash"], ["ash"], similar_levels="keep")).factors["site"].labels == ("Ash", "ash")


BY_SITE, BY_YEAR = {"u[site]": "normal(0, 1)"}, {"u[year]": "normal(0, 1)"}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (joint("normal(m * b.x, 1)"), "uses b.x, of the table b"),
        (joint("normal(m + u[b.site], 1)", priors=BY_SITE), "uses b.site, of the table b"),
        (joint(b="poisson(exp(m + u[year]))", priors=BY_YEAR), "b has no such column"),
        (joint("normal(m * x, 1)"), "Write a.x or b.x"),
        (joint("normal(m * mean(a.x * b.x), 1)"), "mixes the tables"),
        (joint("normal(m + u[y], 1)", priors={"u[y]": "normal(0, 1)"}), "a.y is explained by the model too"),
        (joint("normal(u[a.site], 1)", priors={"u[site]": "normal(a.y, 1)"}), "depends on itself"),
        (joint("normal(mean(b.y), 1)", "poisson(exp(m + mean(a.y)))"), "depends on itself"),
        (joint("normal(m + u[a.site], 1)", priors={"u[site]": "normal(b.x, 1)"}), "b.x is not the same"),
        (joint(b="poisson(exp(h))", states={"h": {"start": "m", "next": "a.x"}}), "uses a.x"),
        (joint(tables={"sites": SITES}), "no model uses the table sites"),
        (joint(where="a.x > 0 or b.x > 0"), "more than one table"),
        (joint(tables={"b": {"data": B, "where": "x > 9"}}), "no row of b.y meets where"),
        (joint(sequential="year"), "the table b has no year"),
        (joint(loo="a.site"), "the table b has no a.site"),
        (joint(data=A), "data cannot go with tables"),
        (joint(tables={"a.b": A}), "cannot be called"),
        (joint(tables={"b": None}), "has no data"),
        (joint(tables={"b": B | {"y": [1, -1, 2]}}), "in row 2"),
    ],
)
def test_mistakes(source, words):
    assert words in refusal(source)
