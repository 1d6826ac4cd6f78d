import numpy as np
import pytest
from scipy import stats

from bayesflow.model.density import log_likelihood, log_likelihood_by_row
from bayesflow.model.plate import Plate
from bayesflow.model.stepping import simulate
from tests.model.test_gradient import compare
from tests.support import model_of

RNG = np.random.default_rng(0)
G = RNG.choice(list("abc"), 30, p=[0.6, 0.3, 0.1])
X, Y = RNG.normal(size=(2, 30)).round(2)
SEEN = RNG.random(30) > 0.2
DATA = {"g": G.tolist(), "x": X.tolist(), "y": np.where(SEEN, Y, np.nan).tolist(), "t": np.arange(1, 31) / 4}
DATA["side"] = (X > 0).tolist()
PRIORS = {"a": "normal(0, 1)", "b": "normal(0, 1)", "u[g]": "normal(0, 1)"}
FILLED = "ifelse(missing(y), 0.5, y)"

# The states, and the same for a plain loop: from (m, v), x, y, a, b and u to the next (m, v).
RECURSIONS = {
    "linear": (
        {"m": {"start": "a + x", "next": f"b * m + u[g] * {FILLED}"}},
        lambda m, v, x, y, a, b, u: (b * m + u * y, v),
    ),
    "not linear": (
        {"m": {"start": "a + x", "next": f"tanh(b * m) - u[g] * {FILLED} * m / (1 + m^2)"}},
        lambda m, v, x, y, a, b, u: (np.tanh(b * m) - u * y * m / (1 + m**2), v),
    ),
    "both at once, from the old values": (
        {"m": {"start": "a + x", "next": "b * v + x"}, "v": {"start": "2 * m", "next": f"u[g] * m - {FILLED}"}},
        lambda m, v, x, y, a, b, u: (b * v + x, u * m - y),
    ),
    "one that feeds another": (
        {"m": {"start": "a + x", "next": "b * m * v + u[g]"}, "v": {"start": "2 * m", "next": "1 / (2 + v^2)"}},
        lambda m, v, x, y, a, b, u: (b * m * v + u, 1 / (2 + v**2)),
    ),
}


def series_model(states, likelihood="normal(m, 2)", **keys):
    study = {"priors": PRIORS, "restart": "g", "states": states, "models": {"m": {"likelihood": {"y": likelihood}}}}
    return model_of(study | keys, DATA)


def by_hand(step, a, b, u):
    total = np.zeros(len(a))
    for level, name in enumerate("abc"):
        rows = np.flatnonzero(name == G)
        m, v = a + X[rows[0]], 2 * (a + X[rows[0]])
        for row in rows:
            total += SEEN[row] * stats.norm.logpdf(Y[row], m, 2)
            m, v = step(m, v, X[row], Y[row] if SEEN[row] else 0.5, a, b, u[:, level])
    return total


@pytest.mark.parametrize("draws", [1, 7, 500])
@pytest.mark.parametrize("kind", RECURSIONS)
def test_a_recursion_is_a_plain_loop_over_each_series(kind, draws):
    states, step = RECURSIONS[kind]
    values = {name: RNG.uniform(-1, 1, shape) for name, shape in {"a": draws, "b": draws, "u": (draws, 3)}.items()}
    assert log_likelihood(series_model(states).outcomes, values) == pytest.approx(by_hand(step, **values), rel=1e-11)


def test_a_draw_that_overflows_spoils_no_other():
    states, step = RECURSIONS["linear"]
    values = {"a": np.ones(3), "b": np.array([0.5, 1e200, -0.3]), "u": np.ones((3, 3))}
    with np.errstate(all="ignore"):
        found, expected = log_likelihood(series_model(states).outcomes, values), by_hand(step, **values)
    assert found[[0, 2]] == pytest.approx(expected[[0, 2]])
    assert not np.isfinite(found[1])


def test_the_first_rows_of_a_plate_have_the_same_terms():
    (outcome,) = series_model(RECURSIONS["not linear"][0]).outcomes
    values = {"a": np.array([0.3]), "b": np.array([0.9]), "u": np.array([[0.2, -0.4, 1]])}
    (first,) = series_model(RECURSIONS["not linear"][0]).with_plates(lambda plate: plate.take(np.arange(9))).outcomes
    assert log_likelihood_by_row([first], values) == pytest.approx(log_likelihood_by_row([outcome], values)[:, :9])


def test_an_ordered_plate_gives_up_only_the_start_of_each_series():
    plate = Plate(5, dependence="ordered", series=np.array([1, 0, 1, 0, 1]))
    assert plate.take(np.array([1, 0, 2])).series.tolist() == [0, 1, 1]
    for index in ([2], [0, 4], [2, 0], [0, 0]):
        with pytest.raises(ValueError, match="ordered"):
            plate.take(np.array(index))


@pytest.mark.parametrize(
    "states",
    [
        *(states for states, _ in RECURSIONS.values()),
        {"m": {"start": "a", "rate": "u[g] * v - b * m", "next": "m + x"}, "v": {"start": 1, "rate": "-a * v"}},
        {"m": {"start": "a", "rate": "u[g] * sin(t) - b * m^3", "next": "b * m + x"}},
    ],
)
@pytest.mark.parametrize("restart", ["g", "side"])
def test_the_gradient_whether_or_not_a_series_runs_through_several_levels(states, restart):
    with np.errstate(all="ignore"):
        compare(series_model(states, restart=restart, **({"time": "t"} if "rate" in states["m"] else {})))


def test_the_gradient_of_a_hidden_chain_that_runs_through_several_levels():
    chain = "hidden_markov([[inv_logit(u[g]), inv_logit(-u[g])], [0.3, 0.7]], [normal(a, 1), normal(-b, 1)])"
    compare(series_model({}, chain, restart="side"))


def test_simulated_series_run_on_their_own_values():
    """An autoregression that starts at 0 has the variance 1 + b^2 + ... + b^(2 place)."""
    data = {"g": ["a", "b", "a", "a", "b", "a"], "y": [9.0, 9, 9, 9, 9, 9]}
    states = {"m": {"start": 0, "next": "b * y"}}
    study = {"priors": {"b": "normal(0, 1)"}, "restart": "g", "states": states, "likelihood": {"y": "normal(m, 1)"}}
    y = simulate(model_of(study, data).outcomes, {"b": np.full(20_000, 0.8)}, 20_000, np.random.default_rng(1))["y"]
    assert y.var(axis=0) == pytest.approx([(1 - 0.64 ** (n + 1)) / 0.36 for n in (0, 0, 1, 2, 1, 3)], rel=0.04)
    assert np.corrcoef(y[:, 1], y[:, 2])[0, 1] == pytest.approx(0, abs=0.03)
