"""Correlated slopes, and the slopes of factors, against the covariance of the rows that they stand for."""

import numpy as np
import pytest

from bayesflow.errors import StudyError
from bayesflow.model.evaluate import Evaluator
from bayesflow.posterior.naming import named_draws
from tests.compile.formula.studies import built, centred, effects, experiment, indicators, jzs_log_bf, listed, log_bf

DATA = experiment()


def test_three_effects_have_the_sds_and_correlations_that_are_listed():
    model, rng, draws = built(DATA, "y ~ (x + z | g)"), np.random.default_rng(0), 40_000
    values = {p.name: np.full(draws, rng.uniform(0.2, 0.8)) for p in model.parameters if not p.factor}
    for p in (p for p in model.parameters if p.factor):
        values[p.name] = Evaluator(model.plate_of(p), values)(p.prior).sample(rng, (draws, 4))
    named = named_draws(model, values)
    own = np.array([named[f"{name}[g2]"] for name in ("g", "x:g", "z:g")])
    assert own.std(axis=1) == pytest.approx([named[f"sd({name})"][0] for name in ("g", "x:g", "z:g")], rel=0.02)
    pairs = [named[f"cor(g)[{i}, {j}]"][0] for i, j in ((1, 2), (1, 3), (2, 3))]
    assert np.corrcoef(own)[np.triu_indices(3, 1)] == pytest.approx(pairs, abs=0.02)
    assert abs(np.corrcoef(named["g[g1]"], named["x:g[g2]"])[0, 1]) < 0.02


@pytest.mark.parametrize("term", ["(b | g)", "(0 + b | g)", "(b || g)"])
def test_the_slopes_of_a_factor_are_its_contrasts_with_one_sd(term):
    slopes = (indicators(DATA.g)[:, :, None] * effects(DATA.b)[:, None]).reshape(len(DATA), -1)
    expected = jzs_log_bf(DATA.y, (centred(indicators(DATA.g)), 1.0), (slopes, 1.0))
    assert log_bf(listed(DATA, "y ~ 1", f"y ~ {term}"), f"y ~ {term}", "y ~ 1")[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("terms", "correlations"),
    [
        ("(x | g)", ["cor(g)"]),
        ("(x + a | g)", ["cor(g)"]),
        ("(0 + x + z | g)", ["cor(g)"]),
        ("(x || g)", []),
        ("(x | g) - (0 + x | g)", []),
        ("(x | g) + (z | a)", ["cor(g)", "cor(a)"]),
        ("(x | g) + (0 + z + x:z | g)", ["cor(1 + x | g)", "cor(0 + z + x:z | g)"]),
    ],
)
def test_only_numeric_effects_before_one_bar_are_correlated(terms, correlations):
    assert [p.name for p in built(DATA, f"y ~ {terms}").parameters if p.name.startswith("cor")] == correlations


def test_an_effect_cannot_be_in_two_sets():
    with pytest.raises(StudyError, match=r"\(1 \| g\) is in two sets.*\(x \+ z \| g\)"):
        built(DATA, "y ~ (x | g) + (z | g)")
