"""What a model's digest, and so its stored fit and its random numbers, may and may not depend on."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesflow.compile.user_functions import load_functions
from bayesflow.data import load_data, load_new_rows
from bayesflow.model.density import merge_rows
from bayesflow.spec import load_study
from bayesflow.workflow.tasks import Inputs
from bayesflow.workflow.work import plan_work
from tests.compile.studies import DATA, STANDARD, likelihood_at
from tests.support import build, model_of

MODEL = {
    "define": {"line": "a + b * z + u[g]", "z": "standardize(x)", "rate": 'exp(a + (h == "u"))'},
    "priors": {"a": STANDARD, "b": "normal(a, s)", "s": "half_normal(1)", "u[g]": "normal(v[h], s)", "v[h]": STANDARD},
    "likelihood": {"y": "normal(line + k, s)", "k": "poisson(rate)", "ill": "bernoulli(logit=a)"},
    "constraints": ["a < b", 'u["a"] > 0', "s < 3"],
}
AT = {"a": 0.1, "b": 0.4, "s": 1.3, "u": [0.2, -0.5, 1.0]}
QUICK = settings(max_examples=15, deadline=None, derandomize=True, database=None)


def digest(model=MODEL, data=DATA, others=None, **keys):
    return build({"data": data, **keys, "models": {**(others or {}), "m": model}}).models["m"].digest


@QUICK
@given(st.randoms(use_true_random=False))
@pytest.mark.slow
def test_the_order_of_entries_and_columns_never_matters(random):
    def shuffled(entries):
        if isinstance(entries, list):
            return random.sample(entries, len(entries))
        return dict(shuffled(list(entries.items())))

    assert digest(shuffled({key: shuffled(entries) for key, entries in MODEL.items()}), shuffled(DATA)) == digest()


def test_neither_do_other_models_nor_where_an_entry_is_written():
    other = {"likelihood": {"y": "normal(q[ill] + x, 1)", "k": "poisson(1)", "ill": "bernoulli(0.5)"}}
    assert digest(others={"other": other | {"priors": {"q[ill]": STANDARD}}}) == digest()
    shared = {key: MODEL[key] for key in ("define", "priors", "likelihood")}
    assert digest({"extends": "base"}, others={"base": {"constraints": MODEL["constraints"]}}, **shared) == digest()


def test_nor_what_only_the_report_uses():
    model = MODEL | {"description": "Words.", "define": MODEL["define"] | {"ratio": "a / b"}}
    assert digest(model, DATA | {"unused": list(range(6))}, title="A title", sequential=True) == digest()


@pytest.mark.parametrize(
    "change",
    [
        {"model": MODEL | {"priors": MODEL["priors"] | {"a": "normal(0, 2)"}}},
        {"model": MODEL | {"constraints": ["a < b"]}},
        {"data": DATA | {"x": [0, 1, 2, 3, 4, 9]}},
        {"data": DATA | {"g": list("aabbcc")}},
        {"data": DATA | {"h": list("uuvvvv")}},
        {"where": "x > 0"},
        {"frequency": "times", "data": DATA | {"times": [1, 1, 1, 1, 1, 2]}},
    ],
)
def test_all_that_decides_the_evidence_changes_the_digest(change):
    assert digest(**change) != digest()


@QUICK
@given(st.permutations(range(6)))
@pytest.mark.slow
def test_the_order_of_the_rows_changes_no_digit_of_what_is_fitted(order):
    first, second = (
        merge_rows(model_of({"data": {name: [values[i] for i in rows] for name, values in DATA.items()}, **MODEL}))
        for rows in (range(6), order)
    )
    assert first.digest == second.digest
    assert likelihood_at(first, **AT) == likelihood_at(second, **AT)


@pytest.mark.parametrize("path", sorted(Path(__file__).parents[2].glob("config/studies/*.yaml")), ids=lambda p: p.stem)
@pytest.mark.slow
def test_every_example_builds(path):
    study, source = load_study(path), path.parents[1] / "spectrum.py"
    inputs = Inputs(study, load_data(study), None, load_functions({source: source.read_bytes()}))
    described, _ = plan_work(replace(inputs, new_rows=load_new_rows(study, inputs.table))).check()
    assert "model" in described
