import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bayesflow.posterior.marginals import LEVELS, Marginal, mix, of_masses
from bayesflow.posterior.mixtures import MarginalMixture, summarise_mixtures


def random_part(rng):
    if rng.random() < 0.3:
        return of_masses(np.array([rng.choice([0.0, 0.5])]), np.ones(1))
    mean, sd = rng.normal(), rng.lognormal()
    errors = {"mean_se": 0.01, "sd_se": 0.02, "cdf_se": (0.001, 0.003, 0.002)} if rng.random() < 0.5 else {}
    return Marginal(mean, sd if rng.random() < 0.8 else np.nan, stats.norm.ppf(LEVELS, mean, sd), **errors)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from([0.0, 0.01]))
def test_mixtures_as_arrays_are_those_made_one_at_a_time(seed, count, error):
    rng = np.random.default_rng(seed)
    mixtures = [
        MarginalMixture([random_part(rng) for _ in range(count)], rng.dirichlet([0.3] * count), [error] * count)
        for _ in range(8)
    ]
    for mixture, (*found, kind) in zip(mixtures, summarise_mixtures(mixtures), strict=True):
        mixed = mix(*mixture)
        np.testing.assert_allclose(found, [*mixed.summary(), *mixed.errors()], rtol=1e-7, atol=1e-9)
        assert kind == mixed.kind
