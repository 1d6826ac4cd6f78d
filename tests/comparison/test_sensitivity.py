"""sensitivity.csv, and the sentence on whether the verdict survives."""

import numpy as np
import pytest
from scipy import special, stats

import bayesflow
from bayesflow.comparison.combine import combine
from bayesflow.comparison.records import ModelResult, StudyFacts, Variant
from bayesflow.comparison.widths import priors_of
from bayesflow.posterior.records import Estimate
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.drawing.figure import Figure
from bayesflow.report.sensitivity import sensitivity_section
from bayesflow.report.verdict import fragility, is_fragile, robustness
from tests.posterior.running import row, run
from tests.support import build


def compared(y, prior="normal(0, 1)", sensitivity=True, **study):
    models = {"null": {"priors": {"a": 0}}, "free": {"priors": {"a": prior}}}
    return run({"y": [y]}, likelihood={"y": "normal(a, 1)"}, models=models, sensitivity=sensitivity, **study)


def assert_rows(found, y, setting, sds):
    free = found.sensitivity.query("model == 'free'")
    evidence = stats.norm.logpdf(y, 0, np.hypot(1, sds))
    assert (set(found.sensitivity.setting), free.value.tolist()) == ({setting}, sds)
    assert free.log_evidence.tolist() == pytest.approx(evidence)
    assert free.posterior_probability.tolist() == pytest.approx(special.expit(evidence - stats.norm.logpdf(y)))


def test_widths_are_halved_and_doubled_by_default():
    found = compared(9.0)
    assert_rows(found, 9.0, "(prior width)", [0.5, 2])
    assert (found.verdict.robust, found.verdict.varied) == (True, ("a",))
    assert "prior on “a”" in found.verdict.sensitivity


def test_a_change_of_label_is_told():
    verdict = compared(3.0).verdict
    assert (verdict.robust, verdict.best_stays) == (False, True)
    assert "best model stays" in verdict.sensitivity
    assert "at half the width the label changes to “Not worth more than a bare mention”" in verdict.sensitivity


def test_a_sweep_shows_lindleys_paradox():
    found = compared(3.0, "normal(0, w)", {"w": [2, 1000]}, define={"w": 2})
    assert_rows(found, 3.0, "w", [2, 1000])
    assert "at w = 1000 the best model changes to “null”" in found.verdict.sensitivity


def test_with_nothing_to_vary_it_is_not_assessed():
    found = compared(3.0, "discrete([-5, 5])")
    assert found.sensitivity is None
    assert found.verdict.robust is None
    assert "not assessed: the prior on “a” could not be varied" in found.verdict.sensitivity


def test_a_prior_that_cannot_be_varied_is_named_and_nothing_is_claimed():
    models = {
        "null": {"priors": {"a": 0}},
        "free": {"priors": {"a": "k * b", "k": "discrete([1, 2])", "b": "normal(0, 1)"}},
    }
    found = run({"y": [9.0]}, likelihood={"y": "normal(a, 1)"}, models=models, sensitivity=True)
    assert (found.verdict.robust, found.verdict.best_stays, robustness(found)) == (None, False, "")
    assert "The prior on “k” could not be varied" in found.verdict.sensitivity


def test_a_varied_prior_is_shown_without_the_arguments_that_no_study_gives():
    assert compared(1.0, "von_mises(0, 4)").record["widths"]["a"]["twice"] == "von_mises(0, 1)"


def test_a_uniform_is_doubled_and_the_range_of_the_factor_is_told():
    found = compared(1.0, "uniform(-8, 8)")
    assert row(found.sensitivity, model="free", value=2).log_evidence == pytest.approx(-np.log(32), abs=1e-5)
    assert found.record["widths"]["a"]["twice"] == "uniform(-16, 16)"
    assert f"to {np.ceil(320 * stats.norm.pdf(1)) / 10}." in found.verdict.sensitivity  # rounded outwards


def tried(priors, distribution, rival=None, **more):
    """Each prior at twice its width. Nothing is fitted."""
    models = {"m": {"priors": priors, "likelihood": {"y": distribution}} | more}
    if rival:
        models["rival"] = {"priors": rival, "likelihood": {"y": distribution}}
    return {own.width.name: own.width.texts[2] for own in priors_of(build({"data": {"y": 1}, "models": models}).models)}


@pytest.mark.parametrize(
    ("priors", "distribution", "rival", "expected"),
    [
        ({"p": "uniform(0, 1)"}, "binomial(5, p)", None, {"p": "beta(0.25, 0.25)"}),
        ({"p": "uniform(0, 1)"}, "binomial(5, p / 2)", None, {"p": "uniform(0, 2)"}),
        ({"p": "uniform(0.4, 0.9)"}, "binomial(5, p ^ 2)", None, {"p": "uniform(0.2, 1)"}),
        ({"p": "uniform(0.5, 0.8)"}, "binomial(5, p)", {"p": 0.5}, {"p": "uniform(0.5, 1)"}),
        ({"r": "uniform(-1, 1)"}, "normal(r, sqrt(1 - r ^ 2))", None, {"r": "uniform(-1, 1)"}),
        ({"s": "normal(5, 1)"}, "normal(0, s)", None, {"s": "normal(5, 2, lower=0)"}),
        (
            {"a": "gamma(8, 8)", "b": "uniform(a, 5 * a)"},
            "normal(b, 1)",
            None,
            {"a": "gamma(2, 2)", "b": "uniform(a, (a * 5) + (a * 5) - a)"},
        ),
        ({"m": "normal(5, 1)"}, "normal(m, 1)", None, {"m": "normal(5, 2)"}),
        ({"p": "lognormal(-2, 0.4)"}, "bernoulli(p)", None, {"p": "lognormal(-2, 0.8, upper=1)"}),
        ({"t": "half_normal(1)", "u": "normal(0, t)"}, "normal(u, 1)", None, {"t": "half_normal(2)"}),
        (
            {"s": "exponential(1)", "u": "normal(0, s)"},
            "normal(u, s)",
            None,
            {"s": "exponential(0.5)", "u": "normal(0, s * 2)"},
        ),
        ({"m": "normal(0, 1)", "u": "normal(m, 3)"}, "normal(u, 1)", None, {"m": "normal(0, 2)", "u": "normal(m, 6)"}),
        (
            {"m": "normal(0, 1)"},
            "normal(m, 1)",
            {"m": "cauchy(0, 1)"},
            {"m in m": "normal(0, 2)", "m in rival": "cauchy(0, 2)"},
        ),
    ],
)
def test_priors_are_widened_as_far_as_the_models_allow(priors, distribution, rival, expected):
    assert tried(priors, distribution, rival) == expected


def rivals(count, y):
    """Each model has a mean of its own, with the same prior."""
    models = {
        f"m{i}": {"priors": {f"a{i}": f"normal(0, {10 + i})"}, "likelihood": {"y": f"normal(a{i}, 1)"}}
        for i in range(count)
    }
    return run({"y": [y]}, models=models, sensitivity=True)


def test_effects_that_cancel_are_found_by_varying_one_prior_at_a_time():
    found = rivals(2, 0.0)
    together = found.sensitivity.query("setting == '(prior width)' and model == 'm0'")
    assert (together.posterior_probability > 0.5).all()
    alone = found.sensitivity.query("setting == '(width of a0)' and value == 2")
    assert alone.log_evidence.tolist() == pytest.approx(stats.norm.logpdf(0, 0, np.hypot(1, [20, 11])))
    assert is_fragile(found)
    assert "with that on “a0” twice as wide or that on “a1” half as wide, the best model changes to “m1”" in fragility(
        found
    )


def test_the_fits_for_one_prior_at_a_time_are_bounded_and_what_they_left_out_is_said():
    names = [f"a{i:02}" for i in range(14)]
    free = {"priors": dict.fromkeys(names, "normal(0, 1)"), "likelihood": {"y": f"normal({' + '.join(names)}, 1)"}}
    found = run({"y": [9.0]}, models={"null": {"likelihood": {"y": "normal(0, 1)"}}, "free": free}, sensitivity=True)
    assert found.sensitivity.setting.nunique() == 1 + 12
    assert found.verdict.robust is None
    assert "The priors on “a12” and “a13” would take too many fits" in found.verdict.sensitivity


@pytest.mark.slow
def test_a_formulas_terms_are_varied_as_their_own_scales_would_be():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=24), "x": rng.normal(size=24), "a": ["p", "q"] * 12}

    def study(scale, **more):
        models = {"x": {"formula": "y ~ x"}, "both": {"formula": "y ~ x + a", "coefficients": f"jzs(factors={scale})"}}
        return run(data, models=models, **more)

    found = row(study(0.5, sensitivity=True).sensitivity, setting="(width of a)", value=2, model="both")
    assert found.log_evidence == pytest.approx(row(study(1).models, model="both").log_evidence, abs=1e-5)


@pytest.mark.slow
def test_the_shape_that_decides_the_survival_example_is_varied():
    found = bayesflow.compare("config/studies/survival.yaml")
    assert found.verdict.fragile
    assert "that on “shape” twice as wide, the best model changes to “constant_hazard”" in found.verdict.sensitivity
    assert "of “changing_hazard” and “constant_hazard” over any other model ranges from" in found.verdict.sensitivity


def test_a_sweeps_figure_marks_the_value_in_use_even_if_the_sweep_leaves_it_out():
    found = compared(3.0, "normal(0, w)", {"w": [1, 1000]}, define={"w": "4 / 2"})
    figure = next(part for part in sensitivity_section(found, Palette(["free", "null"])) if isinstance(part, Figure))
    assert "The upright line marks 2, the value" in figure.caption
    assert ">in use<" in str(figure)


def test_a_rerun_that_cannot_be_fitted_does_not_fail_the_study():
    models = {"null": {"priors": {"a": 0}}, "free": {"priors": {"a": "normal(0, 1)"}}}
    found = run({"y": [1.0]}, likelihood={"y": "normal(0, sqrt(8.5 - a))"}, models=models, sensitivity=True)
    assert row(found.sensitivity, model="free", value=2).status == "unreliable"
    assert found.verdict.reliable and not found.verdict.robust
    assert "at twice the width a fit is unreliable" in found.verdict.sensitivity


def test_a_new_runner_up_is_not_said_to_turn_the_bayes_factor():
    def model(name, prior, given, varied):
        return ModelResult(
            name,
            prior,
            Estimate(given, 0.0, "exact", ""),
            variants=(Variant("w", 5, Estimate(varied, 0.0, "exact", "")),),
        )

    results = [model("a", 0.9, 0.0, 0.0), model("b", 0.05, -0.5, -3.0), model("c", 0.05, -3.0, 0.5)]
    text = combine(StudyFacts(), {None: results}).verdict.sensitivity
    assert "turns" not in text
    assert "at w = 5 the closest rival becomes “c”, which the data favour" in text


@pytest.mark.slow
def test_a_space_without_a_probable_model_is_judged_by_its_terms():
    rng = np.random.default_rng(7)
    data = {f"x{i}": rng.normal(size=200) for i in range(8)}
    data["y"] = data["x0"] + 0.2 * data["x1"] + rng.normal(size=200)

    def space(g, **more):
        own = {"formula": "y ~ .", "coefficients": "g_prior(g)", "model_prior": "uniform"}
        return bayesflow.compare({"space": own, "define": {"g": g}, "checks": False} | more, data)

    found, other = space(4, sensitivity={"g": [1e7]}), space(1e7, sensitivity=False)
    assert found.verdict.fragile
    assert "at g = 1e+07 the data no longer speak for “x1”" in found.verdict.sensitivity
    assert found.tables["sensitivity_inclusion"].log_bf.tolist() == pytest.approx(other.inclusion.log_bf.tolist())
    assert "the data speak for the same terms" in space(4, sensitivity={"g": [5]}).verdict.sensitivity


def test_an_unreliable_rerun_settles_nothing():
    sound, doubtful = Estimate(-9.0, 0.0, "exact", ""), Estimate(-20.0, 1.0, "unreliable", "")
    results = [
        ModelResult("a", 0.5, Estimate(-1.0, 0.0, "exact", ""), variants=(Variant("w", 5, doubtful),)),
        ModelResult("b", 0.5, sound, variants=(Variant("w", 5, sound),)),
    ]
    found = combine(StudyFacts(), {None: results})
    assert found.verdict.robust is None
    assert "cannot be told" in found.verdict.sensitivity
    assert not found.sensitivity.reliable.any()


def test_priors_are_varied_when_the_outcomes_have_different_rows():
    u, v = [0.3, None, 1.1, 0.7, None], [None, -0.4, 0.2, 0.9, 1.6]
    models = {
        "null": {"likelihood": {"u": "normal(0, 1)", "v": "normal(0, 1)"}},
        "free": {"priors": {"a": "normal(0, 1)"}, "likelihood": {"u": "normal(a, 1)", "v": "normal(a, 1)"}},
    }
    found = run({"u": u, "v": v}, models=models, sensitivity=True).sensitivity.query("model == 'free'")
    seen = [value for value in u + v if value is not None]
    expected = [stats.multivariate_normal(cov=np.eye(len(seen)) + width**2).logpdf(seen) for width in (0.5, 2)]
    assert found.log_evidence.tolist() == pytest.approx(expected)
