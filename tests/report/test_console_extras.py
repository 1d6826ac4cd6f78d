"""The console answers all that the study asked."""

import numpy as np
import pytest

import bayesflow
from bayesflow.report.console import console_text

DATA = {"y": np.random.default_rng(3).normal(size=24), "a": ["p", "q"] * 12, "b": ["u"] * 12 + ["v"] * 12}


def compare(data=DATA, **study):
    return bayesflow.compare({"sensitivity": False, "checks": False, **study}, data)


def test_a_space_has_the_effects_of_terms_that_its_best_model_lacks():
    space = compare(space={"formula": "y ~ a + b"}, post_hoc=["a"])
    assert space.verdict.best == "1"
    assert set(zip(space.effects.model, space.effects.term, strict=True)) == {("a", "a"), ("b", "b")}
    alone = compare(models={"a": {"formula": "y ~ a"}}).effects
    assert list(space.effects[space.effects.term == "a"]["median"]) == pytest.approx(list(alone["median"]), abs=0.02)
    text = console_text(space)
    assert "a: q − p" in text and "Posterior odds" in text


@pytest.mark.slow
@pytest.mark.parametrize("stated", [{}, {"model_prior": "beta_binomial(1, 1)"}])
def test_an_anova_says_that_the_default_prior_is_not_uniform(stated):
    text = console_text(compare(space={"formula": "y ~ a * b", **stated}))
    assert ("model_prior: uniform" in text) == (not stated)


def test_groups_have_their_population_and_their_cross_validation():
    text = console_text(compare(test={"t": "y ~ a"}, by="b", loo=True))
    assert "of that population" in text and "Sum of elpd" in text


def test_a_proportion_names_the_level_that_it_counts():
    text = console_text(compare({"cured": ["No", "Yes", "No"]}, test={"proportion": "cured"}))
    assert "of cured = Yes (1 of 3)" in text


def test_a_row_without_a_whole_pair_is_counted_once():
    data = {"x": [None, 1, 2, 4, 3, 7], "y": [1, None, 5, 2, 3, 4]}
    (warning,) = compare(data, test={"correlation": ["x", "y"]}).warnings
    assert warning.endswith("missing value: x in 1 row and y in 1 row.")
