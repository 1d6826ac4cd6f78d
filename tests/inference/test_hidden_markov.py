"""Hidden Markov models against a sum over every path of the chain."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import bayesflow
from bayesflow.inference import Settings, fit_model
from bayesflow.inference.label_switching import find_symmetry
from bayesflow.inference.prior import prior_draws
from bayesflow.model.density import log_likelihood, log_prior
from bayesflow.model.evaluate import take
from bayesflow.model.stepping import simulate
from bayesflow.model.ties import floors_in
from bayesflow.report.page import report_page
from tests.posterior.running import row
from tests.support import model_of, refusal

P, RATES = np.array([[0.7, 0.2, 0.1], [0.0, 0.6, 0.4], [0.5, 0.25, 0.25]]), np.array([0.5, 3, 7])
STATIONARY = np.linalg.matrix_power(P, 500)[0]
THREE = f"hidden_markov({P.tolist()}, [poisson(0.5), poisson(3), poisson(7)]"
Y = [0, 4, "NA", 9, 1, 2, 6]
TWO = "hidden_markov([[p, 1 - p], [1 - q, q]], [normal(m1, s1), normal(m2, s2)]{})"
PRIORS = {"p, q": "beta(2, 2)", "m1, m2": "normal(0, 2)", "s1, s2": "lognormal(0, 0.3)"}


def paths(y, start):
    """Every path, and its joint probability with the outcomes."""
    states = np.array(list(product(range(3), repeat=len(y))))
    joint = start[states[:, 0]] * P[states[:, :-1], states[:, 1:]].prod(axis=1)
    for value, own in zip(y, states.T, strict=True):
        joint = joint * (1 if value == "NA" else stats.poisson.pmf(value, RATES[own]))
    return states, joint


@pytest.mark.parametrize("start", [None, [0.2, 0.0, 0.8]])
def test_evidence_states_and_forecasts(start):
    call = THREE + (f", start={start})" if start else ")")
    result = run_chain(call, {"y": Y}, predict={"y": ["NA", "NA"]})
    states, joint = paths([*Y, "NA", "NA"], np.array(start or STATIONARY))
    assert result.models.log_evidence[0] == pytest.approx(np.log(joint.sum()))
    expected = [np.bincount(own, joint) / joint.sum() for own in states.T]
    assert result.hidden_states.probability.to_numpy() == pytest.approx(np.ravel(expected[:7]))
    assert list(result.hidden_states.row[::3]) == [1, 2, 3, 4, 5, 6, 7]
    for ahead in (1, 2):
        found = row(result.predictions, model="m", row=ahead)
        assert found["mean"] == pytest.approx(expected[6 + ahead] @ RATES, abs=4 * found.mean_se + 1e-6)
    assert "The hidden states of" in report_page(result)


def run_chain(call, data, **keys):
    return bayesflow.compare({"data": data, "sensitivity": False, "models": {"m": {"likelihood": {"y": call}}}, **keys})


def test_each_series_starts_anew():
    result = run_chain(THREE + ")", {"y": Y, "g": list("abbabba")}, restart="g")
    (_, first), (states, second) = paths([0, 9, 6], STATIONARY), paths([4, "NA", 1, 2], STATIONARY)
    assert result.models.log_evidence[0] == pytest.approx(np.log(first.sum() * second.sum()))
    found = row(result.hidden_states, row=3, state=2)
    assert (found.series, found.probability) == ("b", pytest.approx(second[states[:, 1] == 1].sum() / second.sum()))
    assert "y, b" in report_page(result)


@pytest.mark.slow
def test_an_effect_for_each_series_and_sequential_updating():
    call = "hidden_markov([[0.7, 0.3], [0.4, 0.6]], [poisson(exp(u[g])), poisson(5)])"
    data, priors = {"y": Y, "g": list("abbabba")}, {"u[g]": "normal(0, 1)"}
    result = run_chain(call, data, restart="g", priors=priors, sequential=True)
    for rows in (4, 7):
        model = model_of(
            {
                "data": {k: own[:rows] for k, own in data.items()},
                "priors": priors,
                "restart": "g",
                "likelihood": {"y": call},
            }
        )
        plain = np.exp(
            log_likelihood(model.outcomes, prior_draws(model, 2**14, np.random.default_rng(0)).values)
        ).mean()
        assert row(result.sequential, step=rows - 1).log_evidence == pytest.approx(np.log(plain), abs=0.01)


def test_few_draws_and_many_give_what_a_recursion_by_hand_does():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(0, 3, 90).tolist(), "x": rng.random(90).tolist(), "g": rng.integers(3, size=90).tolist()}
    shared = {"data": data, "priors": PRIORS, "restart": "g"}
    chain = model_of(
        shared | {"likelihood": {"y": TWO.replace("[p, 1 - p]", "[p * x, 1 - p * x]").format(", start=[x, 1 - x]")}}
    )
    odds = "logit(h) + log(s2 / s1) - ((y - m1) / s1)^2 / 2 + ((y - m2) / s2)^2 / 2"
    states = {"h": {"start": "x", "next": "inv_logit(odds) * p * x + inv_logit(-odds) * (1 - q)"}}
    mixed = {"y": "mixture([h, 1 - h], [normal(m1, s1), normal(m2, s2)])"}
    by_hand = model_of(shared | {"define": {"odds": odds}, "states": states, "likelihood": mixed})
    values = prior_draws(chain, 256, rng).values
    expected = log_likelihood(by_hand.outcomes, values)
    for count in (1, 20, 256):
        assert log_likelihood(chain.outcomes, take(values, slice(count))) == pytest.approx(expected[:count])


def test_a_mass_in_one_state_outweighs_a_density_in_another():
    call = "hidden_markov([[0.5, 0.5], [0.2, 0.8]], [discrete([0]), normal(0, 1)], start=[0.5, 0.5])"
    found = run_chain(call, {"y": [0, 0.3, 0]}).models.log_evidence[0]
    assert found == pytest.approx(np.log(0.5 * 0.5 * stats.norm.pdf(0.3) * 0.2))


def test_replicas_follow_the_chain():
    call = "hidden_markov([[0.9, 0.1], [0.3, 0.7]], [normal(0, 0.01), normal(1, 0.01)])"
    model = model_of({"data": {"y": [0.0] * 30}, "likelihood": {"y": call}})
    assert model.series.feeds_back
    with np.errstate(all="ignore"):
        high = simulate(model.outcomes, {}, 2000, np.random.default_rng(0))["y"] > 0.5
    assert high.mean() == pytest.approx(0.25, abs=0.02)
    assert high[:, 1:][high[:, :-1]].mean() == pytest.approx(0.7, abs=0.02)


ROWS = {"a, b, c": "dirichlet([1, 1, 1])", "m1, m2, m3": "normal(0, 2)"}
STICKY = {
    "a": "dirichlet([4, 1, 1])",
    "b": "dirichlet([1, 4, 1])",
    "c": "dirichlet([1, 1, 4])",
    "m1, m2, m3": "normal(0, 2)",
}
BY_ROWS = "hidden_markov([a, b, c], [normal(m1, 1), normal(m2, 1), normal(m3, 1)])"


@pytest.mark.parametrize(
    ("call", "priors", "exact"),
    [
        (TWO.format(""), PRIORS, True),
        (TWO.format(", start=[0.5, 0.5]"), PRIORS, True),
        (TWO.format("").replace("q", "p"), {key.removesuffix(", q"): own for key, own in PRIORS.items()}, True),
        (BY_ROWS, ROWS, True),
        (BY_ROWS, STICKY, True),
        (BY_ROWS, STICKY | {"c": "dirichlet([4, 1, 1])"}, False),
        (TWO.format(", start=[0.4, 0.6]"), PRIORS, None),
        (TWO.format("").replace("[1 - q, q]", "[q, 1 - q]"), PRIORS, None),
    ],
)
def test_relabelling_changes_nothing(call, priors, exact):
    model = model_of({"data": {"y": [0.1, 2.2, 1.9, -1.0]}, "priors": priors, "likelihood": {"y": call}})
    symmetry, rng = find_symmetry(model), np.random.default_rng(0)
    assert (symmetry and symmetry.exact) is exact
    if symmetry:
        values = prior_draws(model, 32, rng).values
        moved = symmetry.relabel(values, rng.permuted(np.tile(np.arange(len(symmetry.components)), (32, 1)), axis=1))
        assert log_likelihood(model.outcomes, moved) == pytest.approx(log_likelihood(model.outcomes, values))
        assert np.allclose(log_prior(model, moved), log_prior(model, values)) is exact


@pytest.mark.slow
def test_both_labellings_count():
    study = {"data": {"y": [0.1, 2.2, 1.9, -1.0, -0.7]}, "priors": PRIORS, "likelihood": {"y": TWO.format("")}}
    model = model_of(study)
    plain = np.exp(log_likelihood(model.outcomes, prior_draws(model, 2**16, np.random.default_rng(0)).values)).mean()
    fit = fit_model(model, Settings(), 0)
    assert fit.diagnostics["relabellings"] == 2
    assert fit.log_evidence == pytest.approx(np.log(plain), abs=0.04)


MIXED = {"y": "mixture([0.5, 0.5], [normal(m, s), normal(0, 10)])"}


def test_only_an_sd_that_could_collapse_has_a_floor():
    def floors(prior, y):
        return floors_in(model_of({"data": {"y": y}, "priors": {"m": "normal(0, 9)", "s": prior}, "likelihood": MIXED}))

    assert floors("half_normal(5)", [1, 1, 1.5, 4]) == {"s": pytest.approx(0.2)}
    assert not floors("half_normal(5)", [1, 1.2, 1.5, 4])
    assert not floors("lognormal(0, 1)", [1, 1, 1.5, 4])
    assert not floors("gamma(3, 1)", [1, 1, 1.5, 4])


@pytest.mark.slow
def test_a_floor_is_harmless_or_makes_the_fit_unreliable():
    y = np.round(np.random.default_rng(0).normal(20, 6, 150)).tolist()

    def fit(y, likelihood):
        priors = {"m": "normal(0, 20)", "s": "half_normal(9)"}
        return fit_model(model_of({"data": {"y": y}, "priors": priors, "likelihood": likelihood}), Settings(), 0)

    floored, rounded = fit(y, MIXED), fit(y, {"y": f"rounded({MIXED['y']})"})
    assert (floored.status, floored.log_evidence) == ("ok", pytest.approx(rounded.log_evidence, abs=0.3))
    assert "tied values" in fit([3] * 20 + [4, -8, 11], MIXED).message


@pytest.mark.parametrize(
    ("call", "keys", "message"),
    [
        ("hidden_markov([[0.5, 0.4], [0.5, 0.5]], [poisson(1), poisson(2)])", {}, "from state 1"),
        ("hidden_markov([[0.5, 0.5], [0, 1]], [poisson(1), poisson(2)])", {}, "start=[1, 0]"),
        ("hidden_markov([0.5, 0.5], [poisson(1), poisson(2)])", {}, "2 lists of 2 numbers"),
        (THREE + ", start=[1, 0])", {}, "a list of 3 numbers"),
        (THREE + ")", {"frequency": "n"}, "frequency cannot go"),
        (THREE.replace("poisson(3)", "poisson(y + 1)") + ")", {}, "depends on itself"),
        ("hidden_markov([[x, 1 - x], [0.5, 0.5]], [poisson(1), poisson(2)])", {}, "x has no value"),
        (f"zero_inflated(0.1, {THREE}))", {}, "as a whole likelihood"),
    ],
)
def test_mistakes(call, keys, message):
    data = {"y": [1, 2, 0], "n": [1, 2, 1], "x": [0.5, "NA", 0.5]}
    assert message in refusal({"data": data, "likelihood": {"y": call}, **keys})
