"""The parts of a fit one by one: coordinates, plates, the search for modes and the MAP point."""

import numpy as np
import pytest
from scipy import special, stats

from bayesflow.inference import Settings, fit_model, joint_modes
from bayesflow.inference.coordinates import TRANSFORMS, Coordinates
from bayesflow.inference.marginalise.plan import marginalise
from bayesflow.inference.mode_search import Starts, _with_plateaus
from bayesflow.inference.optimise import Modes
from bayesflow.inference.target import Target
from bayesflow.inference.transforms import sinh_rule
from bayesflow.inference.undefined import find_cause
from bayesflow.model.density import log_prior
from tests.inference.checks import assert_evidence, fit_of, log_integral
from tests.support import model_of

norm = stats.norm


def test_every_transform_has_its_inverse_and_its_jacobian():
    priors = {"s": "half_cauchy(1)", "w": "dirichlet([2, 3, 4])", "a": "normal(0, 1)", "b": "gamma(2, 1)"}
    priors |= {"f": "normal(1, 1)", "phase": "uniform(0, 2 * pi)"} | dict.fromkeys("cde", "normal(a, s)")
    priors |= {"g[t]": "normal(a, covariance=s^2 * matern32(t, b))"}
    likelihood = {"y": "normal(b + c + d + e + g[t] + sin(f * t + phase), 1)", "k": "categorical(w)"}
    data = {"y": [0.5, 2.0], "t": [3, 8], "k": [1, 3]}
    model = model_of({"data": data, "priors": priors, "likelihood": likelihood, "constraints": ["a < b"]})
    coordinates = Coordinates(model, model.parameters)
    assert {type(own) for own in coordinates.transforms.values()} == set(TRANSFORMS)
    assert coordinates.phases
    size, step, mode, values = coordinates.dimensions, 1e-6, {}, {}
    with np.errstate(all="ignore"):
        coordinates.place(np.zeros((1, size)), mode)
        coordinates.adapt_centring(mode, lambda at, _: -np.square(at["c"] + at["d"] + at["g"][:, 0] - 1))
        points = np.random.default_rng(0).normal(0, 0.5, size) + step * np.vstack([np.zeros(size), np.eye(size)])
        log_density = sum(coordinates.place(points, values))[0]
        assert coordinates.locate(values) == pytest.approx(points, abs=1e-9)
    free = np.column_stack([own[:, :-1] if name == "w" else own for name, own in values.items()])
    log_jacobian = np.linalg.slogdet((free[1:] - free[0]) / step)[1]
    assert log_density == pytest.approx(log_prior(model, values)[0] + log_jacobian, abs=1e-4)


def test_the_sinh_rule_integrates_a_density():
    nodes, log_weights = sinh_rule(65, 4.0, 2.0)
    assert special.logsumexp(stats.logistic.logpdf(nodes, 1) + log_weights) == pytest.approx(0, abs=1e-10)


def test_outcomes_on_different_plates_share_a_parameter():
    t, y, z = np.array([1.0, 2.5, 4, 7, 9.5]), np.array([0.9, 0.4, -0.8, 0.9, -0.6]), np.array([1, 0.3, -0.7, 0.6, 0])
    likelihood = {"y": "normal(sin(f * t), 0.3)", "z": "laplace(ifelse(t < 4 * f, 0.8, -0.2), 0.5)"}
    data = {"t": t, "y": np.r_[y[:3], np.nan, np.nan], "z": np.r_[np.nan, z[1:]]}
    model = model_of({"priors": {"f": "uniform(0, 5)"}, "likelihood": likelihood}, data)

    def log_joint(f):
        first = norm.logpdf(y[:3, None], np.sin(f * t[:3, None]), 0.3)
        second = stats.laplace.logpdf(z[1:, None], np.where(t[1:, None] < 4 * f, 0.8, -0.2), 0.5)
        return first.sum(axis=0) + second.sum(axis=0) - np.log(5)

    assert_evidence(fit_model(model, Settings(), 0), log_integral(log_joint, 0, 5), "exact", known_to=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "priors",
    [
        {"a": "mixture([0.5, 0.5], [normal(0, 30), normal(1000, 1800)])"},
        {"wide": "bernoulli(0.5)", "a": "normal(1000 * wide, ifelse(wide, 1800, 30))"},
    ],
)
def test_a_thin_support_is_reached_in_the_component_that_holds_its_mass(priors):
    fit = fit_of(
        {
            "data": {"y": [700, 450], "x": [0, 1]},
            "priors": {"b": "normal(0, 1900)"} | priors,
            "likelihood": {"y": "uniform(a + b * x - 1, a + b * x + 1)"},
        },
        draws=0,
    )
    # The errors are so small that the evidence is the prior density at the line through the data.
    assert_evidence(fit, np.log(0.5) + norm.logpdf(700, 1000, 1800) + norm.logpdf(-250, 0, 1900))


def test_a_flat_top_between_jumps_keeps_its_mass_when_its_mode_is_in_a_corner():
    priors, likelihood = dict.fromkeys("ab", "normal(0, 50)"), {"y": "normal(8 * (3 < a < 4) * (5 < b < 6), 1)"}
    model = model_of({"data": {"y": [8.0]}, "priors": priors, "likelihood": likelihood})
    with np.errstate(all="ignore"):
        target = Target(model, marginalise(model), 1.0)
        corner = np.array([[3 + 1e-7, 5 + 1e-7]])
        collapsed = Modes(corner, 1e-7 * np.eye(2)[None], target(corner))
        modes = _with_plateaus(target, collapsed, Starts(np.array([[3.4, 5.7]]), np.full(2, 2.0)))
    assert modes.log_masses[0] == pytest.approx(norm.logpdf(0) + norm.logpdf([3.5, 5.5], 0, 50).sum(), abs=2)


@pytest.mark.parametrize("quick", [False, True])
def test_the_map_point_has_no_jacobian_and_a_ridge_has_many(quick):
    def modes(priors, likelihood):
        model = model_of({"data": {"y": [1.0, 2.0, 4.5]}, "priors": priors, "likelihood": {"y": likelihood}})
        with np.errstate(all="ignore"):
            return joint_modes(model, fit_model(model, Settings(), 1024), 0, quick)

    found = modes({"m": "flat()", "s": "log_flat()"}, "normal(m, s)")
    assert [found["m"][0], found["s"][0]] == pytest.approx([2.5, np.sqrt(6.5 / 4)], abs=2e-3)
    ridge = modes(dict.fromkeys("ab", "uniform(-5, 5)"), "normal(a + b, 1)")
    assert ridge["a"] + ridge["b"] == pytest.approx(2.5, abs=1e-3)
    assert np.ptp(ridge["a"]) > 0.1


@pytest.mark.parametrize(("ends", "numerical"), [("a - 1e-16, a + 1e-16", True), ("a, a + b", False)])
def test_ends_that_round_to_one_number_are_no_mistake_in_the_model(ends, numerical):
    priors = {name: "normal(0, 1)" for name in "ab" if name in ends}
    model = model_of({"data": {"y": [0.0]}, "priors": priors, "likelihood": {"y": f"uniform({ends})"}})
    with np.errstate(all="ignore"):
        assert find_cause(model, {"a": np.array([-8.6]), "b": np.array([-1.0])}, {"a", "b"}).numerical is numerical
