"""log_density and log_mass, against the same models written with families."""

import numpy as np
import pytest

from bayesflow import compare
from bayesflow.inference import Settings, fit_model
from tests.support import build, model_of, refusal

DATA = {"y": [0.3, 1.9, 0.8, 2.4], "k": [0, 3, 1, 2], "g": ["a", "a", "b", "b"]}
RATE = {"rate": "gamma(2, 1)"}
POISSON = "k * log(rate) - rate - lgamma(k + 1)"


def same_evidence(own, built_in, **shared):
    models = build({"data": DATA, **shared, "models": {"own": own, "built_in": built_in}}).models
    first, second = (fit_model(model, Settings(), 0) for model in models.values())
    assert first.status == "ok"  # never exact, as the expression may hide a peak
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-5 + 4 * np.hypot(first.se, second.se))


def test_a_mass_through_a_define():
    own = {"define": {"term": POISSON}, "likelihood": {"k": "log_mass(term)"}}
    same_evidence(own, {"likelihood": {"k": "poisson(rate)"}}, priors=RATE)


def test_a_joint_density_counts_once_and_may_hold_a_mass():
    own = {"likelihood": {"y, k": f"log_density({POISSON} + log(rate) - rate * y)"}}
    same_evidence(own, {"likelihood": {"k": "poisson(rate)", "y": "exponential(rate)"}}, priors=RATE)


def test_minus_infinity_is_impossible():
    own = {"likelihood": {"y": "log_density(ifelse(y < top, -log(top), -inf))"}}
    same_evidence(own, {"likelihood": {"y": "uniform(0, top)"}}, priors={"top": "gamma(4, 1)"})


def test_a_prior_is_normalised():
    own = {"priors": {"rate": "log_density(5 + log(rate) - rate, lower=0)"}}
    same_evidence(own, {"priors": RATE}, likelihood={"k": "poisson(rate)"})


@pytest.mark.slow
def test_a_prior_is_normalised_for_each_value_of_its_parents():
    own = {"priors": {"rate[g]": "log_density(-rate * b, lower=0)"}}
    shared = {"priors": {"b": "discrete([0.5, 2])"}, "likelihood": {"k": "poisson(rate[g])"}}
    same_evidence(own, {"priors": {"rate[g]": "exponential(b)"}}, **shared)


def test_a_users_function_may_still_be_called_log_density():
    priors = RATE | {"twice": "log_density(rate)"}
    study = {"data": DATA, "priors": priors, "likelihood": {"k": "poisson(twice)"}}
    assert [p.name for p in model_of(study, functions={"log_density": lambda x: 2 * x}).parameters] == ["rate"]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"likelihood": {"y": "log_density(-rate * (y - mean(y))^2)"}}, "through a summary of y"),
        ({"likelihood": {"y": "log_density(-rate * y * k)", "k": "log_mass(-y * k)"}}, "depends on itself"),
        ({"likelihood": {"y": "log_density(-rate * y * k)", "k": "log_density(-rate * y * k)"}}, "depends on itself"),
        ({"likelihood": {"y": "log_mass(-rate * y)"}}, "only whole numbers"),
        ({"likelihood": {"y": "log_density(-rate * y, lower=0)"}}, "one expression and nothing else"),
        ({"likelihood": {"y": "censored(log_density(-rate * y), above=2)"}}, "cannot be a part"),
        ({"priors": {"rate": "log_density(-log(rate), lower=0)"}}, "no finite integral"),
        ({"priors": {"rate": "log_density(log(rate) - rate)"}}, "undefined for some values"),
        ({"priors": {"rate": "log_density(-rate * mean(k), lower=0)"}}, "depends on itself"),
        ({"priors": {"rate": "log_density(-rate, lower=3, upper=1)"}}, "first must be below"),
        ({"priors": {"rate": "log_mass(-rate, lower=1)"}}, "only for outcomes"),
    ],
)
def test_refusals(entries, cause):
    assert cause in refusal({"data": DATA, "priors": RATE, "likelihood": {"k": "poisson(rate)"}} | entries)


def test_a_density_is_not_compared_with_a_mass():
    models = {"a": {"likelihood": {"k": f"log_density({POISSON})"}}, "b": {"likelihood": {"k": "poisson(rate)"}}}
    assert "a mass in the model b but a density in a" in refusal({"data": DATA, "priors": RATE, "models": models})


def test_a_model_overrides_all_of_a_joint_density_or_none():
    study = {"data": DATA, "priors": RATE, "likelihood": {"y, k": f"log_density({POISSON} + log(rate) - rate * y)"}}
    assert "joint density of y and k" in refusal(study | {"models": {"m": {"likelihood": {"k": "poisson(1)"}}}})


@pytest.mark.slow
def test_what_needs_simulation_is_skipped(tmp_path):
    own = {"priors": {"rate": "log_density(log(rate) - rate, lower=0)"}, "likelihood": {"k": f"log_mass({POISSON})"}}
    models = {"own": own, "built_in": {"priors": RATE, "likelihood": {"k": "poisson(rate)"}}}
    result = compare({"data": DATA, "models": models, "predict": {"g": ["a"]}, "sequential": True})
    assert set(result.checks.model) == {"built_in"}
    assert result.predictions.set_index("model")["mean"].isna().to_dict() == {
        "own": True,
        "built_in": False,
        "(averaged)": True,
    }
    assert any("cannot be simulated" in warning for warning in result.warnings)
    assert result.parameters.prior_mean.tolist() == pytest.approx([2, 2], abs=1e-3)
    assert result.save(tmp_path / "out").exists()
