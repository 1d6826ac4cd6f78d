"""The frequencies of the models among groups, against exact sums over the groups' models."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesflow
from bayesflow.comparison.population import population
from bayesflow.errors import StudyError
from bayesflow.inference import Settings
from bayesflow.report.page import report_page

COINS = {
    "by": "coin",
    "likelihood": {"heads": "binomial(20, p)"},
    "models": {"fair": {"priors": {"p": 0.5}}, "bent": {"priors": {"p": "beta(1, 1)"}}},
}
DATA = pd.DataFrame({"coin": list("abcdefg"), "heads": [10, 11, 9, 20, 12, 8, 15]})


def by_enumeration(log_evidences, prior):
    """Each assignment of models to groups, its posterior probability, the Dirichlet that it gives, and the evidence."""
    groups, models = log_evidences.shape
    chosen = np.array(list(product(range(models), repeat=groups)))
    after = prior + (chosen[..., None] == np.arange(models)).sum(axis=1)
    logs = log_evidences[np.arange(groups), chosen].sum(axis=1) + special.gammaln(after).sum(axis=1)
    logs += special.gammaln(sum(prior)) - special.gammaln(sum(prior) + groups) - special.gammaln(prior).sum()
    return chosen, special.softmax(logs), after, special.logsumexp(logs)


@pytest.mark.parametrize("prior", [[1, 1], [0.3, 4], [1, 1, 1], [2, 1, 0.5, 1]])
def test_every_figure_is_that_of_the_exact_posterior(prior):
    log_evidences = np.random.default_rng(len(prior)).normal(-700, 2, (6, len(prior)))
    found = population(list("wxyz")[: len(prior)], log_evidences, prior, Settings(), True)
    chosen, weights, after, log_evidence = by_enumeration(log_evidences, np.array(prior, dtype=float))
    table, total = {name: np.array(own) for name, own in found.table.items()}, after[0].sum()
    assert (np.abs(table["frequency"] - weights @ after / total) < 4 * table["frequency_se"] + 1e-5).all()
    for end, level in (("lower", 0.025), ("upper", 0.975)):
        assert weights @ stats.beta.cdf(table[end], after, total - after) == pytest.approx(level, abs=0.006)
    equal = (special.logsumexp(log_evidences, axis=1) - np.log(len(prior))).sum()
    assert found.omnibus_risk == pytest.approx(
        special.expit(equal - log_evidence), abs=4 * found.omnibus_risk_se + 1e-6
    )
    pooled = np.einsum("a,agk->gk", weights, chosen[..., None] == np.arange(len(prior)))
    assert (np.abs(found.pooled - pooled) < 4 * found.pooled_se + 1e-5).all()
    assert table["exceedance"].sum() == pytest.approx(1) and table["protected_exceedance"].sum() == pytest.approx(1)
    if len(prior) == 2:
        assert table["exceedance"][0] == pytest.approx(weights @ stats.beta.sf(0.5, *after.T), abs=0.001)


def test_groups_that_say_nothing_leave_the_prior():
    found = population(["a", "b"], np.zeros((500, 2)), [2, 1], Settings(), True)
    assert found.table["frequency"][0] == pytest.approx(2 / 3, abs=1e-3)
    assert found.table["exceedance"][0] == pytest.approx(0.75, abs=2e-3)
    assert found.omnibus_risk == pytest.approx(0.5)


def test_a_study_pools_the_groups_that_could_be_fitted():
    failing = pd.DataFrame({"coin": ["<z>"], "heads": [2.5]})
    found = bayesflow.compare(COINS | {"across_groups": [3, 1]}, pd.concat([failing, DATA]))
    log_evidences = np.column_stack([stats.binom.logpmf(DATA.heads, 20, 0.5), np.full(7, -np.log(21))])
    chosen, weights, after, _ = by_enumeration(log_evidences, np.array([3.0, 1.0]))
    assert list(found.population.model) == ["fair", "bent"]
    assert found.population.frequency.to_numpy() == pytest.approx(weights @ after / 11, abs=1e-3)
    groups = found.groups.set_index("group")
    assert groups.best["g"] == "bent" and groups.pooled_probability["g"] == pytest.approx(weights @ chosen[:, 6], 1e-3)
    assert np.isnan(groups.pooled_probability["<z>"])
    assert f"That is so for {(groups.pooled_probability >= 0.9).sum()} of 7 groups" in report_page(found)


def test_it_can_be_turned_off():
    found = bayesflow.compare(COINS | {"across_groups": False}, DATA)
    assert found.population is None and "omnibus_risk" not in found.record and "pooled_probability" not in found.groups


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"across_groups": [1, 2, 3]}, "3 numbers, but there are 2 models"),
        ({"across_groups": [1, 0]}, "not above 0"),
        ({"across_groups": True, "models": {"fair": {"priors": {"p": 0.5}}}}, "several named models"),
    ],
)
def test_a_prior_that_does_not_fit_is_refused(change, cause):
    with pytest.raises(StudyError, match=cause):
        bayesflow.compare(COINS | change, DATA)


def test_it_is_refused_without_groups():
    study = {key: value for key, value in COINS.items() if key != "by"}
    with pytest.raises(StudyError, match="no groups"):
        bayesflow.compare(study | {"across_groups": [1, 1]}, DATA)
