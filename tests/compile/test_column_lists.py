"""A parameter with an element for each of many columns is the model that would be spelt out."""

import numpy as np
import pandas as pd
import pytest

import bayesflow
from bayesflow.errors import StudyError

NAMES = ["x1", "x2", "x 3"]
QUICK = {"sensitivity": False, "checks": False}


def frame(rows=25):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)) * [1, 3, 0.5] + [0, 2, -1]
    return pd.DataFrame(x, columns=NAMES).assign(y=x @ [1, 0, -1] + rng.normal(size=rows), word="a")


def compare(models, define=None, **study):
    return bayesflow.compare(QUICK | {"define": define or {"X": 'columns("x*")'}, "models": models} | study, frame())


def model(mean, **priors):
    return {
        "priors": {key.replace("_X", "[X]"): prior for key, prior in priors.items()},
        "likelihood": {"y": f"normal({mean}, 1)"},
    }


def spelt_out(prior, column="{}", **more):
    priors = {f"b{i}": prior.format(i=i, x=f"`{name}`") for i, name in enumerate(NAMES)}
    priors |= {f"{key}{i}": own for key, own in more.items() for i in range(3)}
    return model(" + ".join(f"b{i} * {column.format(f'`{name}`')}" for i, name in enumerate(NAMES)), **priors)


@pytest.mark.parametrize(
    ("short", "long"),
    [
        (model("dot(b[X], X)", b_X="normal(0, 2)"), spelt_out("normal(0, 2)")),
        (model("dot(standardize(X), b)", b_X="normal(1, 2)"), spelt_out("normal(1, 2)", "standardize({})")),
        (model("dot(b, X)", b_X="normal(0, 1 / sd(X))"), spelt_out("normal(0, 1 / sd({x}))")),
        (model("dot(b, X)", z_X="normal(0, 1)", b_X="2 * z[X]"), spelt_out("normal(0, 2)")),
        (
            model("dot(b, X)", s_X="discrete([0.1, 2])", b_X="normal(0, s[X])"),
            spelt_out("normal(0, s{i})", s="discrete([0.1, 2])"),
        ),
        (model("dot(b[X], X)", b="0"), model("0")),
    ],
)
def test_both_spellings_have_one_evidence(short, long):
    evidence = compare({"short": short, "long": long}).models.log_evidence
    assert evidence.iloc[0] == pytest.approx(evidence.iloc[1], abs=1e-8)


@pytest.mark.parametrize(
    "listed", ["columns(x1, `x 3`)", 'columns("x*")', "[x1, x2, `x 3`]", 'standardize(columns("x*"))']
)
def test_elements_are_named_by_their_columns(listed):
    own = model("dot(b, X)", z_X="normal(0, 1)", b_X="2 * z[X]") | {"define": {"gap": 'b[x1] - b["x 3"]'}}
    means = compare({"m": own}, {"X": listed}).parameters.set_index("parameter")["mean"]
    assert list(means.index) == [*(f"{name}[{column}]" for name in "zb" for column in NAMES), "gap"]
    assert means["gap"] == pytest.approx(means["b[x1]"] - means["b[x 3]"])


def test_slopes_are_those_of_ridge_regression():
    data, result = frame(), compare({"m": model("dot(b, X)", b_X="normal(0, 0.5)")})
    x = data[NAMES].to_numpy()
    means = result.parameters.set_index("parameter")["mean"][[f"b[{name}]" for name in NAMES]]
    assert means.to_numpy() == pytest.approx(np.linalg.solve(x.T @ x + 4 * np.eye(3), x.T @ data.y))


def test_the_elements_of_a_prior_are_varied_together_and_printed_once():
    result = compare({"m": model("dot(b, X)", b_X="normal(0, 2)"), "none": model("0")}, sensitivity=True)
    assert result.record["widths"] == {"b": {"given": "normal(0, 2)", "half": "normal(0, 1)", "twice": "normal(0, 4)"}}
    assert result.results["m"].text.count("normal(0, 2)") == 1


def test_a_shorter_list_picks_its_own_elements():
    define = {"X": 'columns("x*")', "Few": "[x2, x1]"}
    models = {
        "list": model("dot(b[Few], Few)", b_X="normal(0, 1)"),
        "named": model("b[x1] * x1 + b[x2] * x2", b_X="normal(0, 1)"),
    }
    assert np.ptp(compare(models, define).models.log_evidence.to_numpy()) < 1e-9


@pytest.mark.parametrize(
    ("listed", "mean", "prior", "message"),
    [
        ("columns(x2, x1)", "dot(b, X)", "normal(0, 1)", "x1 comes before x2"),
        ("columns(x1, x9)", "dot(b, X)", "normal(0, 1)", "no column x9"),
        ('columns("z*")', "dot(b, X)", "normal(0, 1)", 'no column has a name like "z'),
        ("columns(x1, y)", "dot(b, X)", "normal(0, 1)", "y depends on itself"),
        ('columns("w*")', "dot(b, X)", "normal(0, 1)", "word holds text"),
        ("[x1, x1]", "dot(b, X)", "normal(0, 1)", "lists a column twice"),
        ("[x1, x2]", "dot(b, [x1, x2, x1])", "normal(0, 1)", "have 2 and 3 entries"),
        ("[x1, x2]", "sum(b * X)", "normal(0, 1)", r"write dot\(b, X\)"),
        ("[x1, x2]", "b[x7]", "normal(0, 1)", "b has no element for x7"),
        ("[x1, x2]", "dot(b, X)", "normal(0, X)", "differs from row to row"),
        ("[x1, x2]", "dot(b, X)", "[1, 2, 3]", "b is a list of 3, but X has 2 columns"),
    ],
)
def test_a_mistake_is_named(listed, mean, prior, message):
    with pytest.raises(StudyError, match=message):
        compare({"m": model(mean, b_X=prior)}, {"X": listed})
