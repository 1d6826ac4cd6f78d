"""Angles in a user's function get coordinates in which the posterior is compact, and the integral stays the same."""

import numpy as np
import pytest
from scipy import special

from bayesflow.inference import fit_model
from bayesflow.inference.circular import use_circular_coordinates
from bayesflow.inference.coordinates import Coordinates
from bayesflow.inference.fit import Settings
from bayesflow.model.evaluate import Evaluator
from tests.inference.checks import assert_evidence
from tests.support import model_of

T = 2_455_000 + np.linspace(0, 60, 21)
PRIORS = {"K": "half_normal(3)", "P": "log_uniform(9, 11)", "e": "uniform(0, 0.3)", "w, M": "uniform(0, 2 * pi)"}


def orbit(t, period, e, w, m):
    """To first order in e."""
    anomaly = 2 * np.pi * t / period + m
    return np.cos(anomaly + w) + e * np.cos(2 * anomaly + w)


def wave(t, f, phase):
    return np.sin(f * t + phase)


def coordinates_of(mean, constraints=(), **priors):
    study = {"priors": PRIORS | priors, "likelihood": {"y": f"normal({mean}, 1)"}, "constraints": list(constraints)}
    model = model_of(study, {"t": T, "y": np.zeros(len(T))}, functions={"orbit": orbit})
    coordinates = Coordinates(model, model.parameters)
    with np.errstate(all="ignore"):
        use_circular_coordinates(coordinates, np.random.default_rng(0))
    names = [slot.parameter.name for slot in coordinates.slots]
    return coordinates, {(names[pair.radius], names[pair.angle]) for pair in coordinates.polar_pairs}


@pytest.mark.parametrize(
    ("mean", "priors"),
    [
        ("K * orbit(t, P, e, w, M)", {}),
        ("K * orbit(t, P, e, w, M - w)", {}),
        ("K * orbit(t, 10^P, e, w * pi / 180, M * pi / 180)", {"P": "uniform(0.9, 1.1)", "w, M": "uniform(0, 360)"}),
    ],
)
def test_the_middle_of_the_data_stands_still_as_the_period_moves_and_a_round_orbit_turns(mean, priors):
    coordinates, pairs = coordinates_of(mean, **priors)
    assert pairs == {("e", "w"), ("K", "M")}
    axes = {slot.parameter.name: span.start for slot, span in coordinates.spans.items()}
    points, values = np.ones((3, 5)), {}
    points[:, axes["P"]] = [-1, 0, 2]
    points[:, [axes["e"], axes["w"]]] = [[1e-4, 0], [0, 1e-4], [-1e-4, -1e-4]]
    coordinates.place(points, values)
    (outcome,) = coordinates.model.outcomes
    middle = Evaluator(outcome.plate, values)(outcome.distribution.args[0])[:, len(T) // 2]
    assert np.ptp(middle / values["K"]) < 0.03
    assert coordinates.locate(values) == pytest.approx(points, abs=1e-6)


def test_two_orbits_with_ordered_periods_each_keep_their_own_angles():
    second = {"L": PRIORS["K"], "Q": PRIORS["P"], "f": PRIORS["e"], "v, N": "uniform(-pi, pi)"}
    coordinates, pairs = coordinates_of("K * orbit(t, P, e, w, M) + L * orbit(t, Q, f, v, N)", ["P < Q"], **second)
    assert pairs == {("e", "w"), ("K", "M"), ("f", "v"), ("L", "N")}
    assert {own.parameter.name: own.rest.parameters for own in coordinates.phases} == {"M": {"P", "w"}, "N": {"Q", "v"}}


def test_a_range_that_is_no_whole_turn_is_left_alone():
    coordinates, pairs = coordinates_of("K * orbit(t, P, e, w, M)", **{"w, M": "uniform(0, 4)"})
    assert not pairs
    assert not coordinates.phases


@pytest.mark.parametrize("radius", ["uniform(0, 0.3)", "beta(0.87, 3)", "weibull(2, 0.1)", "lognormal(-3, 1)"])
def test_the_prior_in_the_plane_has_a_mass_of_one(radius):
    coordinates = coordinates_of("orbit(t, P, e, w, M - w) + K", e=radius)[0]
    (pair,) = coordinates.polar_pairs
    line, step = np.linspace(-6, 6, 600, retstep=True)
    points = np.zeros((len(line) ** 2, coordinates.dimensions))
    points[:, pair.radius], points[:, pair.angle] = line.repeat(len(line)), np.tile(line, len(line))
    jacobian, *terms = coordinates.place(points, {})
    mass = np.exp(jacobian + terms[pair.radius] + terms[pair.angle]).sum() * step**2
    assert mass == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_a_wave_of_rayleigh_size_and_any_phase_has_the_evidence_of_two_normal_coefficients():
    t = 5000 + np.arange(25.0)
    y = 1.5 * np.sin(0.9 * t + 0.1) + np.random.default_rng(0).normal(size=len(t))
    priors = {"size": "weibull(2, sqrt(2))", "f": "uniform(0.5, 1.5)", "phase": "uniform(0, 2 * pi)"}
    study = {"priors": priors, "likelihood": {"y": "normal(size * wave(t, f, phase), 1)"}}
    fit = fit_model(model_of(study, {"t": t, "y": y}, functions={"wave": wave}), Settings(), 0)
    matrices = np.cos(np.linspace(0.5, 1.5, 2001)[:, None, None] * (t - t[:, None])) + np.eye(len(t))
    logs = -(np.linalg.slogdet(2 * np.pi * matrices)[1] + np.linalg.solve(matrices, y) @ y) / 2
    assert_evidence(fit, special.logsumexp(logs, b=1 / 2000))
