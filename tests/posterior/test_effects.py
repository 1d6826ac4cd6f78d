"""Effects and expected outcomes, against the same sums over the saved draws."""

import numpy as np
import pytest
from scipy import special, stats

import bayesflow
from tests.compile.formula.studies import QUICK, experiment, listed, spaced

DATA = experiment()
X = DATA.x.to_numpy() - DATA.x.mean()


def fitted(formula, family="normal", data=DATA, **study):
    result = listed(data, formula, model={"family": family}, draws=True, **study)
    return result.effects.set_index(["term", "contrast", "measure", "level"]).sort_index(), result.draws[formula]


def of(draws, name, levels=None):
    """(draws, 1 or rows)."""
    return draws[[name] if levels is None else [f"{name}[{level}]" for level in levels]].to_numpy()


def assert_summarises(row, x):
    x = np.ravel(x)
    assert row["mean"] == pytest.approx(x.mean(), abs=0.06 * x.std())
    assert [row.lower, row["median"], row.upper] == pytest.approx(
        np.quantile(x, [0.025, 0.5, 0.975]), abs=0.25 * x.std()
    )


def test_every_pair_stands_in_both_orders_with_each_measure():
    effects, draws = fitted("y ~ b + x")
    assert len(effects) == 3 * (6 + 1)
    gap = of(draws, "b[r]") - of(draws, "b[p]")
    for contrast, sign in (("r - p", 1), ("p - r", -1)):
        assert_summarises(effects.loc["b", contrast, "difference", ""], sign * gap)
        assert_summarises(effects.loc["b", contrast, "marginal", ""], sign * gap)
        assert_summarises(effects.loc["b", contrast, "standardised", ""], sign * gap / of(draws, "sigma"))
    assert_summarises(effects.loc["x", "+1", "difference", ""], of(draws, "x"))


@pytest.mark.slow
def test_a_change_in_risk_goes_through_interactions():
    effects, draws = fitted("hits | trials(t) ~ x * a", "binomial")

    def successes(x, a):
        eta = of(draws, "(intercept)") + of(draws, "a", a) + (of(draws, "x") + of(draws, "x:a", a)) * x
        return special.expit(eta) @ DATA.t / len(DATA)

    change = successes(X, ["lo"]) - successes(X, ["hi"])
    assert_summarises(effects.loc["a", "lo - hi", "marginal", ""], change)
    assert_summarises(effects.loc["a", "hi - lo", "probability", ""], -change / DATA.t.mean())
    assert_summarises(effects.loc["x", "+1", "marginal", ""], successes(X + 1, DATA.a) - successes(X, DATA.a))
    assert_summarises(effects.loc["a", "hi - lo", "ratio", ""], np.exp(2 * of(draws, "a[hi]")))
    assert_summarises(effects.loc["x:a", "(+1) * (lo - hi)", "difference", ""], 2 * of(draws, "x:a[lo]"))


def test_a_square_moves_with_its_predictor_and_has_no_marginal_effect_of_its_own():
    effects, draws = fitted("y ~ x + I(x^2)")
    assert_summarises(
        effects.loc["x", "+1", "marginal", ""], of(draws, "x") + of(draws, "I(x^2)") * (2 * DATA.x.mean() + 1)
    )
    assert "marginal" not in effects.loc["I(x^2)", "+1"].index.get_level_values("measure")


def test_random_slopes_count_as_often_as_their_rows():
    data = DATA.assign(times=1 + 3 * (DATA.g == "g1"))
    effects, draws = fitted("y ~ x + (0 + x | g)", data=data, frequency="times")
    slopes = of(draws, "x") + of(draws, "x:g", data.g)
    assert_summarises(effects.loc["x", "+1", "marginal", ""], slopes @ data.times / data.times.sum())


@pytest.mark.slow
def test_the_probabilities_of_ordered_levels_change_by_as_much_up_as_down():
    effects, draws = fitted("rank ~ z", "ordinal", DATA.assign(rank=np.digitize(DATA.y, [9.5, 11]) + 1))
    z = DATA.z.to_numpy() - DATA.z.mean()
    top = [special.expit(of(draws, "z") * own - of(draws, "cut[2|3]")).mean(axis=1) for own in (z, z + 1)]
    assert_summarises(effects.loc["z", "+1", "probability", "3"], top[1] - top[0])
    changes = effects.loc["z", "+1", "probability"]["mean"]
    assert changes.sum() == pytest.approx(0, abs=1e-12)
    assert effects.loc["z", "+1", "marginal", ""]["mean"] == pytest.approx(changes @ [1, 2, 3])


def test_many_levels_are_set_against_the_first_alone():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=60).tolist(), "a": [f"a{i % 30:02}" for i in range(60)]}
    effects = bayesflow.compare(QUICK | {"data": data, "models": {"m": {"formula": "y ~ a"}}}).effects
    assert set(effects.contrast[~effects.reversed]) == {f"a{i:02} - a00" for i in range(1, 30)}


def test_each_group_has_its_own_effects():
    result = listed(DATA, "y ~ 1", "y ~ x", by="a")
    slopes = result.parameters.query("parameter == 'x'").set_index("group")["mean"]
    assert result.effects.query("measure == 'difference'").set_index("group")["mean"].to_dict() == slopes.to_dict()


def test_the_interval_of_a_mean_is_that_of_students_t():
    (row,) = listed(DATA, "y ~ 1", predict={"x": [0]}).predictions.query("model == 'y ~ 1'").itertuples()
    expected = stats.t.interval(0.95, len(DATA) - 1, DATA.y.mean(), DATA.y.sem())
    assert (row.expected_lower, row.expected_upper) == pytest.approx(expected, abs=0.005)


def test_a_space_and_its_models_give_one_interval_of_the_mean():
    keys = {"predict": {"z": [0, 6]}}
    space, models = (
        result.predictions.query("model == '(averaged)'")
        for result in (
            spaced(DATA, "y ~ z", {"model_prior": "uniform"}, **keys),
            listed(DATA, "y ~ 1", "y ~ z", **keys),
        )
    )
    assert list(models.columns[-4:]) == ["expected_lower", "expected_upper", "expected_lower_se", "expected_upper_se"]
    for end in ("expected_lower", "expected_upper"):
        assert space[end].to_numpy() == pytest.approx(models[end].to_numpy(), abs=0.03)


@pytest.mark.parametrize(
    ("distribution", "mean"),
    [
        ("cauchy(m, 1)", lambda m: np.nan * m),
        ("pareto(m, 1)", lambda m: np.where(m > 1, m / (m - 1), np.inf)[::-1]),
        ("normal(m, 1, lower=0)", lambda m: stats.truncnorm.mean(-m, np.inf, m)),
    ],
)
def test_a_mean_may_be_lacking_infinite_or_without_a_closed_form(distribution, mean):
    model = {"priors": {"m": "uniform(0.5, 2.5)"}, "likelihood": {"y": distribution}}
    row = bayesflow.compare({"predict": {"x": [0]}, "models": {"m": model}}).predictions.iloc[0]
    assert [row.expected_lower, row.expected_upper] == pytest.approx(
        mean(np.array([0.55, 2.45])), abs=0.03, nan_ok=True
    )
