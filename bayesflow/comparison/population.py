"""Random-effects model selection: each group's model is drawn from unknown frequencies r, with a Dirichlet prior.

    p(r | data) ∝ dirichlet(r | a) Π_g Σ_k r_k p(data of g | model k)

(Stephan, Penny, Daunizeau, Moran and Friston 2009, NeuroImage 46; the omnibus risk is from Rigoux, Stephan, Friston and
Daunizeau 2014, NeuroImage 84). Both papers approximate this posterior. Here it is an ordinary model with a row for each
group, and is integrated like any other. The groups' evidences are taken as known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from bayesflow.arrays import Array
from bayesflow.comparison.probabilities import probability_se
from bayesflow.comparison.records import marked
from bayesflow.comparison.results import Comparison
from bayesflow.errors import Location
from bayesflow.graph.nodes import Column, Constant, DistributionNode, Entry, Vector, add, multiply
from bayesflow.inference import Settings, fit_model
from bayesflow.inference.fit import Draws
from bayesflow.inference.sobol import BATCHES
from bayesflow.model.evaluate import chunks
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.posterior.marginals import of_draws, resolution, standard_error
from bayesflow.posterior.records import Columns, from_rows

COLUMNS = ("model", "frequency", "lower", "upper", "exceedance", "protected_exceedance")


@dataclass(frozen=True)
class Population:
    table: Columns
    omnibus_risk: float  # the probability that all frequencies are equal
    omnibus_risk_se: float
    pooled: Array  # (groups, models): the probability of each model, with the frequencies integrated out
    pooled_se: Array
    message: str  # why the integral is unreliable, if it is


def with_population(comparison: Comparison) -> Comparison:
    """Groups that failed, or whose data no model allows, say nothing of the frequencies."""
    import pandas as pd

    facts, names, groups = comparison.facts, list(comparison.results), comparison.tables["groups"]
    known = groups[groups.best != ""]
    if known.empty:
        return comparison
    log_evidences = comparison.models.pivot(index="group", columns="model", values="log_evidence")
    settings, reliable = Settings(facts.seed, facts.tolerance, facts.effort), bool(known.reliable.all())
    found = population(
        names, log_evidences.loc[known.group, names].to_numpy(), facts.frequencies_prior, settings, reliable
    )
    own = np.arange(len(known)), pd.Index(names).get_indexer(pd.Index(known.best))
    pooled = {"pooled_probability": found.pooled[own], "pooled_probability_se": found.pooled_se[own]}
    tables = {"groups": groups.join(pd.DataFrame(pooled, known.index)), "population": pd.DataFrame(found.table)}
    warning = f"The models’ frequencies among the groups are unreliable. {found.message}"
    return replace(
        comparison,
        tables={**comparison.tables, **tables},
        record={**comparison.record, "omnibus_risk": found.omnibus_risk, "omnibus_risk_se": found.omnibus_risk_se},
        warnings=(*comparison.warnings, warning) if found.message else comparison.warnings,
    )


def population(
    names: Sequence[str], log_evidences: Array, prior: Sequence[float], settings: Settings, reliable: bool
) -> Population:
    """`log_evidences` is (groups, models), with a finite number in every row. `reliable` says if they all are."""
    # Halved, so that no rounding takes a weighted mean of them past 1.
    evidences = np.exp(log_evidences - log_evidences.max(axis=1, keepdims=True)) / 2
    fit = fit_model(_model(evidences, prior), settings)
    assert fit.draws
    draws, frequencies = fit.draws, fit.draws.values["r"]
    log_odds = np.log(evidences.mean(axis=1)).sum() - fit.log_evidence
    risk, risk_se = float(expit(log_odds)), float(probability_se(log_odds, np.array(fit.se)))
    rows, commonest, equal = [], frequencies.argmax(axis=1), 1 / len(names)
    for k, name in enumerate(names):
        own, leads = of_draws(frequencies[:, k], draws), commonest == k
        (lower, _, upper), (_, _, lower_se, _, upper_se) = own.quantiles(), own.errors()
        exceedance = min(float(draws.weights @ leads), 1.0)
        exceedance_se = max(float(standard_error(leads, draws.weights)), resolution(draws))
        protected = exceedance * (1 - risk) + risk * equal
        protected_se = np.hypot(exceedance_se * (1 - risk), risk_se * (exceedance - equal))
        errors = own.mean_se, lower_se, upper_se, exceedance_se, protected_se
        rows.append((name, own.mean, lower, upper, exceedance, protected, *errors))
    table = from_rows((*COLUMNS, *(f"{name}_se" for name in COLUMNS[1:])), rows)
    table = marked(table, reliable and fit.status != "unreliable")
    return Population(table, risk, risk_se, *_pooled(evidences, draws), fit.message)


def _model(evidences: Array, prior: Sequence[float]) -> Model:
    """A row that is 1 with the probability Σ r_k evidence_k has that sum as its likelihood."""
    columns = {f"evidence {k}": own for k, own in enumerate(evidences.T)}
    chance = add(*(multiply(Entry("r", k), Column(name)) for k, name in enumerate(columns)))
    plate, place = Plate(len(evidences), columns | {"seen": np.ones(len(evidences))}), Location("", 0)
    frequencies = Parameter("r", DistributionNode("dirichlet", (Vector(tuple(map(Constant, prior))),)), place)
    seen = Outcome("seen", Column("seen"), DistributionNode("bernoulli", (chance,)), place, plate=plate)
    return Model(place, (frequencies,), (seen,))


def _pooled(evidences: Array, draws: Draws) -> tuple[Array, Array]:
    """The posterior mean of r_k evidence_k / Σ r_j evidence_j for each group, and its error by batch means."""
    pooled, errors = np.empty((2, *evidences.shape))
    batches = np.array_split(np.arange(len(draws.weights)), BATCHES)
    shares = np.array([draws.weights[batch].sum() for batch in batches])
    parts = [(draws.values["r"][batch], draws.weights[batch, None]) for batch in batches]
    for groups in chunks(len(evidences), len(batches[0]) // 4):
        own = evidences[groups]
        sums = np.stack([own * (np.reciprocal(own @ r.T + 1e-300) @ (r * weights)) for r, weights in parts], axis=-1)
        pooled[groups], errors[groups] = sums.sum(axis=-1), standard_error(sums / (shares + 1e-300), shares)
    return pooled.clip(max=1.0), errors
