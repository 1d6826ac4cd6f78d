"""What the report says of a one-line test."""

import json
import re

import numpy as np
import pytest
from scipy import stats

import bayesflow
from bayesflow.report.one_line_words import sentence
from bayesflow.report.page import report_page
from bayesflow.report.verdict import key_facts, verdict
from tests.report.reading import is_rounding_of

OLD, NEW = [4.2, 5.0, 5.1, 4.4, 5.3, 4.6, 4.9, 4.7], [5.1, 4.9, 6.2, 5.8, 6.6, 5.5, 7.1, 6.0]
DATA = {
    "score": OLD + NEW,
    "arm": ["old"] * 8 + ["<new>"] * 8,
    "site": ["a", "b"] * 8,
    "passed": [0, 0, 0, 1] * 2 + [1] * 8,
}


@pytest.fixture(scope="module")
def t_test():
    return bayesflow.compare({"test": {"t": "score ~ arm", "direction": "'<new>' != old"}}, DATA)


def test_the_sentence_has_the_figures_of_the_tables(t_test):
    text, effect = sentence(t_test), t_test.parameters.set_index(["model", "parameter"]).loc["H1"]
    assert f"n = 8 and 8, t(14) = {stats.ttest_ind(NEW, OLD).statistic:.2f}" in text
    assert is_rounding_of(re.search(r"BF₁₀ = (\S+),", text)[1], t_test.bayes_factors.bf[0])
    for name, pattern in (
        ("effect", r"median of (\S+) \(95% credible interval"),
        ("difference", r"old\) one of (\S+) \("),
    ):
        found = re.search(pattern + r" ?(\S+) to (\S+)\)", text).groups()
        assert all(map(is_rounding_of, found, effect.loc[name, ["median", "lower", "upper"]]))
    assert 0 < effect.loc["difference", "mean"] < np.mean(NEW) - np.mean(OLD)


def test_the_page_has_both_bayes_factors_the_figures_and_the_models(t_test, tmp_path):
    facts, log_bf = {fact.name: fact.value for fact in key_facts(t_test)}, t_test.bayes_factors.log_bf[0]
    assert is_rounding_of(facts["BF₁₀"], np.exp(log_bf)) and is_rounding_of(facts["BF₀₁"], np.exp(-log_bf))
    page = t_test.save(tmp_path).read_text(encoding="utf-8")
    assert {"effect", "robustness", "data"} <= set(re.findall(r'id="figure-(\w+)"', page))
    assert "effect_variance ~ inverse_gamma" in page and "Rouder et al., 2009" in page and "<new>" not in page
    assert json.loads((tmp_path / "study.json").read_text())["sentence"] == sentence(t_test)
    assert sorted(set(t_test.sensitivity["value"])) == [0.3536, 0.5, 1, 1.414]


def test_evidence_for_the_null_is_quoted_that_way_round():
    result = bayesflow.compare({"test": {"t": 0.1, "n": 200}, "sensitivity": False})
    assert verdict(result).startswith("There is strong evidence against a difference")
    assert is_rounding_of(re.search(r"BF₀₁ = (\S+),", sentence(result))[1], result.bayes_factors.bf[0])
    assert "for δ = 0 over δ ≠ 0" in sentence(result)


def test_a_meta_analysis_quotes_the_bayes_factor_of_its_hypothesis():
    test = {"meta": "y", "se": "se", "prior": "normal(0, 0.5)", "heterogeneity": "half_normal(0.3)"}
    result = bayesflow.compare({"test": test, "sensitivity": False}, {"y": [0.6, 0.5, 0.4, 0.8], "se": [0.2] * 4})
    log_bf = result.inclusion.set_index("term").log_bf["effect"]
    assert is_rounding_of(re.search(r"BF₁₀ = (\S+),", sentence(result))[1], np.exp(log_bf))
    assert "The hypotheses" in report_page(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("study", "shown"),
    [
        ({"test": {"table": ["arm", "passed"]}}, "6 (75%)"),
        ({"test": {"proportion": "passed"}, "sequential": True}, "10 were successes"),
        ({"test": {"correlation": ["score", "passed"]}, "sensitivity": False}, "figure-data"),
        ({"test": {"t": "score ~ arm"}, "by": "site"}, "The test in each group"),
        ({"test": {"t": "score ~ arm"}, "predict": {"arm": ["old"]}, "define": {"large": "effect < -1"}}, "large"),
    ],
)
def test_each_kind_shows_its_data(study, shown):
    assert shown in report_page(bayesflow.compare(study, DATA))
