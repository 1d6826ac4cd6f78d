"""The sampled sum over a space, against the whole sum, on evidences that have a closed form."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import betaln, logsumexp

from bayesflow.selection.heredity import ModelSpace
from bayesflow.selection.sampling import ModelSampler

TERMS = 18
FREE = np.ones(TERMS, dtype=bool)


class Table:
    """Two terms do the same job, two help only together, and the rough evidences are wrong."""

    is_quick = True

    def __init__(self, parents=((),) * TERMS):
        sizes = np.arange(TERMS + 1)
        model_space = ModelSpace(np.ones(TERMS, dtype=int), parents, TERMS, betaln(1 + sizes, 1 + TERMS - sizes))
        self.space, self.known = SimpleNamespace(candidates=SimpleNamespace(model_space=model_space)), {}
        self.models = model_space.models()
        self.log_weights = self.exact(self.models) + model_space.log_weights[self.models.sum(axis=1)]

    def exact(self, m):
        return (
            9.0 * (m[:, 0] | m[:, 1])
            + 11.0 * (m[:, 2] & m[:, 3])
            + m @ np.r_[-2, -2, -4, -4, 7, np.linspace(-2, 1, 13)]
        )

    def rough(self, models):
        self.known.update(dict.fromkeys(map(np.ndarray.tobytes, models)))
        return self.exact(models) - 0.2 * models[:, 6]

    def real(self, models, wanted, rng):
        se = np.minimum(wanted, 0.05)
        return self.exact(models) + se * rng.standard_normal(len(models)) - se**2 / 2, se


@pytest.mark.slow
@pytest.mark.parametrize("parents", [((),) * TERMS, ((),) * 15 + ((0, 5), (5, 6), (4, 7))])
def test_errors_cover_the_whole_sum_and_each_terms_share(parents):
    table, z = Table(parents), []
    truth = logsumexp(table.log_weights)
    for seed in range(4):
        table.known = {}
        sampler = ModelSampler(table, FREE, ~FREE, np.random.default_rng(seed), 1e5)
        terms, shortfall = sampler.run(sampler.spread_starts(), 0.02, 20)
        total, se = terms.total()
        gaps = np.exp(terms.log_weights - total) @ terms.models - np.exp(table.log_weights - truth) @ table.models
        z += [(total - truth) / se, *(gaps / terms.inclusion_se())]
        assert not shortfall
        assert len(table.known) < len(table.models) / 4
    assert np.abs(z).max() < 4.5
    assert 0.5 < np.sqrt(np.mean(np.square(z))) < 1.35


def test_a_rare_set_of_models_is_summed_alone():
    table, free = Table(), np.arange(TERMS) != 4
    sampler = ModelSampler(table, free, ~FREE, np.random.default_rng(0), 1e5)
    terms, shortfall = sampler.run(sampler.spread_starts(), 0.05, 0)
    assert not shortfall and not terms.models[:, 4].any()
    assert terms.total()[0] == pytest.approx(
        logsumexp(table.log_weights[~table.models[:, 4]]), abs=4 * terms.total()[1]
    )


def test_a_search_that_runs_out_says_so():
    sampler = ModelSampler(Table(), FREE, ~FREE, np.random.default_rng(0), 1500)
    assert "times what the tolerance allows" in sampler.run(sampler.spread_starts(), 0.002, 20)[1]
