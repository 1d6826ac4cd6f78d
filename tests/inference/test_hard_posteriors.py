"""Posteriors that defeat common estimators, each with an answer found another way. None may be `ok` and wrong."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from tests.inference.checks import assert_evidence, fit_of, log_integral

pytestmark = pytest.mark.slow
norm = stats.norm
PROBLEMS = {}


def problem(function):
    PROBLEMS[function.__name__] = function
    return function


def independent(prior, likelihood, observed):
    """One parameter and one outcome for each observation, so that the evidence is a product."""
    names = range(len(observed))
    return {
        "data": {f"y{i}": y for i, y in zip(names, observed, strict=True)},
        "priors": {f"t{i}": prior for i in names},
        "likelihood": {f"y{i}": likelihood.replace("@", f"t{i}") for i in names},
    }


@problem
def narrow_peaks_on_a_plateau(observed=(3.7, -11.2, 0.4)):
    study = independent("normal(0, 10)", "mixture([0.5, 0.5], [normal(@, 1e-4), uniform(-50, 50)])", observed)
    return study, np.log(0.5 * norm.pdf(observed, 0, 10) + 0.5 / 100).sum()


@problem
def sixteen_unequal_modes():
    observed = [4.0, 9.0, 2.0, 6.0]
    each = [log_integral(lambda t, y=y: norm.logpdf(t, 0.5, 2) + norm.logpdf(y, t**2, 0.05), -5, 5) for y in observed]
    return independent("normal(0.5, 2)", "normal(@^2, 0.05)", observed), sum(each)


@problem
def thin_banana():
    study = {
        "data": {"y": 0, "z": 0},
        "priors": {"a": "normal(0, 1.5)", "b": "uniform(-5, 100)", "c": "uniform(-20, 20)"},
        "likelihood": {"y": "normal(b - a^2, 0.05)", "z": "normal(c - a, 0.1)"},
    }
    return study, -np.log(105 * 40)


@problem
def thread_that_winds_through_four_dimensions():
    study = {
        "data": {"y": 0, "z": 0, "w": 0},
        "priors": {"a": "normal(0, 1)", "b": "uniform(-10, 100)", "c": "uniform(-10, 10)", "d": "uniform(-300, 300)"},
        "likelihood": {"y": "normal(b - a^2, 0.1)", "z": "normal(c - sin(2 * a), 0.05)", "w": "normal(d - a^3, 0.2)"},
    }
    return study, -np.log(110 * 20 * 600)


@problem
def spherical_shell():
    study = {
        "data": {"r": 3},
        "priors": dict.fromkeys("abc", "normal(0, 2)"),
        "likelihood": {"r": "normal(sqrt(a^2 + b^2 + c^2), 0.1)"},
    }
    return study, log_integral(lambda r: stats.chi.logpdf(r, 3, scale=2) + norm.logpdf(3, r, 0.1), 1, 5)


@problem
def egg_box():
    study = {
        "data": {"y": 1.9},
        "priors": {"a": "uniform(0, 8 * pi)", "b": "uniform(0, 8 * pi)"},
        "likelihood": {"y": "normal(sin(a) + cos(b), 0.1)"},
    }
    wave = np.sin(np.arange(600) * 2 * np.pi / 600)
    return study, np.log(norm.pdf(1.9, wave[:, None] + wave, 0.1).mean())


@problem
def data_forty_sds_into_the_priors_tail():
    def one(t):
        return norm.logpdf(t) + stats.logistic.logpdf(40, t, 0.01)

    return independent("normal(0, 1)", "logistic(@, 0.01)", [40.0] * 3), 3 * log_integral(one, 39, 41)


@problem
def believe_the_prior_or_believe_the_data(parts=3):
    def one(t):
        return stats.cauchy.logpdf(t, 0, 0.01) + stats.t.logpdf(30, 3, t, 0.5)

    return independent("cauchy(0, 0.01)", "student_t(3, @, 0.5)", [30.0] * parts), parts * log_integral(one, -200, 200)


@problem
def scales_twenty_four_orders_apart():
    study = {
        "data": {"tiny": 3e-12, "huge": 2e12, "plain": 0.5},
        "priors": {"a": "normal(0, 1e-6)", "b": "normal(0, 1e15)", "c": "normal(0, 1e9)"},
        "likelihood": {"tiny": "logistic(a, 1e-13)", "huge": "logistic(b, 1e9)", "plain": "logistic(c, 1e-3)"},
    }
    return study, norm.logpdf([3e-12, 2e12, 0.5], 0, [1e-6, 1e15, 1e9]).sum()


@problem
def piled_against_bounds():
    observed = np.array([-3.0, -10.0, -0.5, -6.0, -1.0, -20.0])
    each = np.log(2) + norm.logpdf(observed, 0, np.sqrt(2)) + norm.logcdf(observed / np.sqrt(2))
    return independent("half_normal(1)", "normal(@, 1)", observed.tolist()), each.sum()


@problem
def product_of_three_unidentified_factors():
    study = {
        "data": {"y": 20},
        "priors": dict.fromkeys("abc", "lognormal(0, 1.5)"),
        "likelihood": {"y": "normal(a * b * c, 0.02)"},
    }
    prior = stats.lognorm(1.5 * np.sqrt(3))
    return study, log_integral(lambda p: prior.logpdf(p) + norm.logpdf(20, p, 0.02), 19, 21)


@problem
def fifty_skewed_coefficients():
    counts = np.random.default_rng(1).integers(0, 6, 50)

    def one(k):
        return log_integral(lambda t: norm.logpdf(t, 0, 1.5) + stats.binom.logpmf(k, 5, special.expit(t)), -15, 15)

    each = [one(k) for k in range(6)]
    return independent("normal(0, 1.5)", "binomial(5, logit=@)", counts.tolist()), sum(each[k] for k in counts)


@problem
def mixture_whose_priors_differ():
    y, centres = np.array([-4.1, -3.8, -4.4, 0.2, -0.1, 0.4, 5.0, 5.3]), [-1.0, 0.0, 2.0]
    study = {
        "data": {"y": y.tolist()},
        "priors": {"w": "dirichlet([1, 2, 1])"} | {f"m{k}": f"normal({c}, 4)" for k, c in enumerate(centres)},
        "likelihood": {"y": "mixture(w, [normal(m0, 0.5), normal(m1, 0.5), normal(m2, 0.5)])"},
    }
    return study, sum_over_allotments(y, centres, [1, 2, 1])


@problem
def mixture_with_a_component_too_many():
    y = np.array([-4.1, -3.8, -4.4, 0.2, -0.1, 5.0, 5.3])
    study = {
        "data": {"y": y.tolist()},
        "priors": {"w": "dirichlet([1, 1, 1, 1])"} | {f"m{k}": "normal(0, 4)" for k in range(4)},
        "likelihood": {"y": "mixture(w, [normal(m0, 0.5), normal(m1, 0.5), normal(m2, 0.5), normal(m3, 0.5)])"},
    }
    return study, sum_over_allotments(y, [0.0] * 4, [1] * 4)


def sum_over_allotments(y, centres, concentrations):
    owners, total = np.array(list(product(range(len(centres)), repeat=len(y)))), 0.0
    for k, (centre, a) in enumerate(zip(centres, concentrations, strict=True)):
        own = owners == k
        n, first, second = own.sum(axis=1), own @ (y - centre), own @ (y - centre) ** 2
        total += (
            -n / 2 * np.log(2 * np.pi * 0.25) - np.log1p(n * 64) / 2 - (second - 64 * first**2 / (1 + 64 * n)) / 0.5
        )
        total += special.gammaln(a + n) - special.gammaln(a)
    return (
        special.logsumexp(total) + special.gammaln(sum(concentrations)) - special.gammaln(sum(concentrations) + len(y))
    )


@problem
def spikes_and_slabs():
    observed = [0.3, 2.5, -1.8, 4.0]
    study = independent("mixture([0.5, 0.5], [normal(0, 0.001), normal(0, 3)])", "normal(@, 1)", observed)
    return study, np.log(
        0.5 * norm.pdf(observed, 0, np.hypot(1, 0.001)) + 0.5 * norm.pdf(observed, 0, np.sqrt(10))
    ).sum()


@problem
def one_frequency_among_thousands():
    rng = np.random.default_rng(2)
    t = np.sort(rng.uniform(0, 1000, 40))
    y = np.sin(2 * np.pi * 1.2345 * t) + rng.normal(0, 0.7, len(t))
    study = {
        "data": {"t": t.tolist(), "y": y.tolist()},
        "priors": {"f": "uniform(0, 2)"},
        "likelihood": {"y": "normal(sin(2 * pi * f * t), 0.7)"},
    }
    return study, log_integral(
        lambda f: norm.logpdf(y, np.sin(2 * np.pi * f[:, None] * t), 0.7).sum(axis=1), 0, 2
    ) - np.log(2)


@problem
def uniform_with_both_ends_unknown():
    y = [2.1, 2.9, 3.4, 2.5, 3.0, 2.2]
    study = {
        "data": {"y": y},
        "priors": {"low": "uniform(0, 2.5)", "high": "uniform(2.5, 10)"},
        "likelihood": {"y": "uniform(low, high)"},
    }
    corners = [(3.4 - 2.1, 1), (10 - 2.1, -1), (3.4 - 0, -1), (10 - 0, 1)]
    return study, np.log(sum(sign * width**-4 for width, sign in corners) / 20 / (2.5 * 7.5))


@problem
def eight_means_in_an_order_that_the_data_reverse():
    observed = np.linspace(2, -2, 8)
    study = independent("normal(0, 2)", "normal(@, 1)", observed.tolist())
    study["constraints"] = [" < ".join(f"t{i}" for i in range(8))]
    grid, step = np.linspace(-8, 8, 40001, retstep=True)
    below = np.ones(len(grid))
    for y in observed:
        density = below * norm.pdf(grid, 0, 2) * norm.pdf(y, grid, 1)
        below = (np.cumsum(density) - density / 2) * step
    return study, np.log(below[-1]) + special.gammaln(9)


@problem
def funnel_of_named_coefficients():
    counts = [1, 0, 2, 1, 3, 1, 0, 1]
    study = independent("normal(0, tau)", "poisson(exp(@))", counts)
    study["priors"]["tau"] = "half_cauchy(1)"
    z, weights = special.roots_hermitenorm(120)

    def given(log_tau):
        rates = np.exp(np.minimum(np.exp(log_tau)[:, None] * z, 50))
        each = sum(np.log(stats.poisson.pmf(k, rates) @ weights / np.sqrt(2 * np.pi)) for k in counts)
        return each + stats.halfcauchy.logpdf(np.exp(log_tau)) + log_tau

    return study, log_integral(given, -20, 2, 1001)


@problem
def unknown_number_of_trials():
    counts = np.array([53, 57, 66, 67, 72])
    study = {
        "data": {"k": counts.tolist()},
        "priors": {"n": "geometric(0.002)", "p": "logit_normal(0, 1)"},
        "likelihood": {"k": "binomial(n, p)"},
    }
    n, (logit, step) = np.arange(72, 6000)[:, None], np.linspace(-6, 6, 401, retstep=True)
    terms = sum(stats.binom.logpmf(k, n, special.expit(logit)) for k in counts) + norm.logpdf(logit)
    return study, special.logsumexp(terms + stats.geom.logpmf(n + 1, 0.002)) + np.log(step)


@problem
def period_and_phase_on_julian_dates():
    """A Rayleigh amplitude with a uniform phase is a pair of normal coefficients, which have a closed form."""
    rng = np.random.default_rng(1)
    t = 2_450_000 + rng.uniform(0, 400, 40).round(3)
    y = rng.normal(2 * np.sin(2 * np.pi * t / 13.7 + 1), 1.5).round(2)
    study = {
        "data": {"t": t.tolist(), "y": y.tolist()},
        "priors": {"size": "weibull(2, 3 * sqrt(2))", "f": "uniform(0.03, 3)", "phase": "uniform(0, 2 * pi)"},
        "likelihood": {"y": "normal(size * sin(f * t + phase), 1.5)"},
    }

    def given(f):
        waves = np.stack([np.sin(f[:, None] * t), np.cos(f[:, None] * t)], axis=1) * 3 / 1.5
        precision, pull = np.eye(2) + waves @ waves.swapaxes(1, 2), waves @ y / 1.5
        gain = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=1)
        return (gain - np.linalg.slogdet(precision)[1]) / 2 + norm.logpdf(y, 0, 1.5).sum() - np.log(2.97)

    return study, log_integral(given, 0.03, 3, 20_001)


@problem
def levels_whose_spread_may_vanish_in_rounding():
    """Over most of the prior, a level's effect differs from the mean by less than floating point can hold."""
    counts = np.array([0, 1, 2, 3, 5, 8, 13, 4, 2, 9] * 3)
    study = {
        "data": {"g": list(range(len(counts))), "y": counts.tolist()},
        "priors": {"tau": "log_uniform(1e-60, 3)", "rate[g]": "lognormal(1.5, tau)"},
        "likelihood": {"y": "poisson(rate[g])"},
    }
    z, weights = special.roots_hermitenorm(150)

    def given(log_tau):
        rates = np.exp(1.5 + np.exp(log_tau)[:, None, None] * z)
        return np.log(stats.poisson.pmf(counts[:10, None], rates) @ weights / weights.sum()).sum(axis=1) * 3

    return study, log_integral(given, np.log(1e-60), np.log(3), 4001) - np.log(np.log(3e60))


@problem
def wall_under_a_power_tail():
    study = {"data": {"y": [0.3, 2.5, 4.2]}, "priors": {"a": "pareto(3, 1)"}, "likelihood": {"y": "uniform(0, a)"}}
    return study, np.log(3 / 6 / 4.2**6)


@pytest.mark.parametrize(("parts", "seed"), [(3, 1), (3, 2), (3, 3), (6, 0)])
def test_modes_of_equal_height_and_their_combinations_are_all_found(parts, seed):
    study, known = believe_the_prior_or_believe_the_data(parts)
    assert_evidence(fit_of(study, draws=0, seed=seed), known)


@pytest.mark.parametrize("name", ["narrow_peaks_on_a_plateau", "thin_banana", "funnel_of_named_coefficients"])
def test_no_seed_misses_a_peak_or_the_end_of_a_ridge(name):
    study, known = PROBLEMS[name]()
    fits = [fit_of(study, draws=0, seed=seed) for seed in range(1, 9)]
    for fit in fits:
        assert_evidence(fit, known)
    assert abs(np.mean([(fit.log_evidence - known) / fit.se for fit in fits])) < 3 / np.sqrt(len(fits))


@pytest.mark.parametrize("seed", range(4))
def test_thin_ridges_are_counted_where_the_best_mode_has_no_signal(seed):
    times, y = np.array([120.0, 260, 410, 530, 675, 867]), np.array([11, 13, 20, 12, 19, 10])
    study = {
        "data": {"t": times.tolist(), "y": y.tolist()},
        "priors": {"t0": "normal(500, 300)", "h": "normal(0, 30)"},
        "likelihood": {"y": "binomial(20, 0.25 + 0.7 * inv_logit(h * exp(-0.5 * ((t - t0) / 0.005)^2)))"},
    }
    # The signal reaches one row at a time, so each row adds its own integral to the evidence of no signal.
    offsets, heights = np.linspace(-0.04, 0.04, 201)[:, None], np.linspace(-150, 150, 601)
    p = 0.25 + 0.7 * special.expit(heights * np.exp(-0.5 * (offsets / 0.005) ** 2))
    gains = [(stats.binom.pmf(one, 20, p) / stats.binom.pmf(one, 20, 0.6) - 1) @ norm.pdf(heights, 0, 30) for one in y]
    gain = np.sum(gains, axis=1) @ norm.pdf(times, 500, 300) * 0.0004 * 0.5
    assert gain > 0.03
    assert_evidence(fit_of(study, draws=0, seed=seed), stats.binom.logpmf(y, 20, 0.6).sum() + np.log1p(gain))


def test_a_short_signal_between_two_readings_is_found():
    y, t = [1.8892063, 1.9797897, -0.0046631, -0.0007402, 0.0053925], [883.773, 884.335, 197.832, 206.986, 37.488]
    priors = {"t0": "normal(500, 300)", "h": "normal(0, 3000)"}
    mean = "h * exp(-0.5 * ((t - t0) / 0.3)^2)"
    study = {"data": {"y": y, "t": t}, "priors": priors, "likelihood": {"y": f"gumbel({mean}, 0.005)"}}
    t0, h = np.linspace(884.05, 884.075, 201)[:, None], np.linspace(2.9, 3.1, 201)
    curve = h[:, None] * np.exp(-0.5 * ((t - t0[..., None]) / 0.3) ** 2)
    logs = stats.gumbel_r.logpdf(y, curve, 0.005).sum(axis=-1) + norm.logpdf(t0, 500, 300) + norm.logpdf(h, 0, 3000)
    assert_evidence(fit_of(study, draws=0), special.logsumexp(logs) + np.log(0.025 * 0.2 / 200**2), known_to=1e-3)


def test_levels_with_a_spread_below_rounding_are_at_their_mean():
    study = levels_whose_spread_may_vanish_in_rounding()[0]
    study["priors"]["tau"] = "log_uniform(1e-60, 1e-14)"
    assert_evidence(fit_of(study, draws=0), stats.poisson.logpmf(study["data"]["y"], np.exp(1.5)).sum())


def test_one_parameter_at_a_wall_is_exact():
    study, known = wall_under_a_power_tail()
    assert_evidence(fit_of(study, draws=0), known, ["exact"])


@pytest.mark.parametrize("name", PROBLEMS)
def test_is_right_and_says_so(name):
    study, known = PROBLEMS[name]()
    assert_evidence(fit_of(study, draws=0), known)


@pytest.mark.parametrize("name", ["sixteen_unequal_modes", "spherical_shell", "one_frequency_among_thousands"])
def test_too_little_effort_is_admitted(name):
    fit = fit_of(PROBLEMS[name]()[0], draws=0, effort=0.001)
    assert fit.status == "unreliable"
    assert "effort" in fit.message
