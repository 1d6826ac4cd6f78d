"""Which terms matter: the probability of all models that hold each, and its coefficient averaged over the models.

A term's inclusion Bayes factor is its posterior odds over its prior odds. For a term that is part of an interaction,
that also counts the evidence for the interaction, so the matched Bayes factor compares only pairs of models that differ
in this term alone.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from math import nan
from typing import Any

import numpy as np
from scipy.special import expit, logit

from bayesflow.arrays import Array
from bayesflow.comparison.labels import Scales
from bayesflow.comparison.probabilities import ModelProbabilities, all_reliable, log_odds, probability_se
from bayesflow.comparison.records import ModelResult
from bayesflow.posterior.marginals import Marginal, mix, of_masses
from bayesflow.posterior.records import Columns, ModelTables

ABSENT = of_masses(np.zeros(1), np.ones(1))  # an effect in a model that lacks its term
HYPOTHESIS = "hypothesis"  # the kind of a row that is a named set of models, not a term
_VARIABLE = re.compile(r"(?:`[^`]*`|\([^()]*\)|[^:])+")  # of a term: what stands between its colons


def inclusion_table(results: Sequence[ModelResult], probabilities: ModelProbabilities) -> Columns:
    """For a list of models, if all are formulas: the terms of one that is written out are not known."""
    own = [result.tables for result in results if result.tables and "terms" in result.tables.extras]
    coefficients = {term: name for tables in own for term, name in tables.extras["terms"].items()}
    if len(own) < len(results) or not coefficients:
        return {}
    holds = np.array([[term in tables.extras["terms"] for term in coefficients] for tables in own])
    with np.errstate(divide="ignore"):
        log_priors = np.log([result.prior_probability for result in results])
    log_evidence, se = np.transpose([(result.estimate.log_evidence, result.estimate.se) for result in results])
    averaged = [
        mix([tables.marginals.get(name, ABSENT) for tables in own], probabilities.probability) if name else Marginal()
        for name in coefficients.values()
    ]
    columns = inclusion_columns(
        list(coefficients),
        log_odds(holds, log_priors, np.zeros(len(own)))[0],
        *log_odds(holds, log_priors + log_evidence, se),
        [(marginal.mean, marginal.sd) for marginal in averaged],
        all_reliable(results),
    )
    parts = _parts(coefficients)
    before = matched_log_odds(holds, parts, log_priors, se)[0]
    after, error = matched_log_odds(holds, parts, log_priors + log_evidence, se)
    return columns | {"matched_log_bf": after - before, "matched_log_bf_se": error}


def hypotheses_table(results: Sequence[ModelResult], hypotheses: Mapping[str, Sequence[str]]) -> Columns:
    """Each named set of models against all the others."""
    if not hypotheses:
        return {}
    holds = np.array([[result.name in models for models in hypotheses.values()] for result in results])
    log_priors = np.log([result.prior_probability for result in results])
    log_evidence, se = np.transpose([(result.estimate.log_evidence, result.estimate.se) for result in results])
    before, after = log_odds(holds, log_priors, 0 * se)[0], log_odds(holds, log_priors + log_evidence, se)
    blank = [nan] * len(hypotheses)
    columns = inclusion_columns(list(hypotheses), before, *after, [(nan, nan)] * len(blank), all_reliable(results))
    return columns | {"matched_log_bf": blank, "matched_log_bf_se": blank, "kind": [HYPOTHESIS] * len(blank)}


def inclusion_columns(
    terms: Sequence[str], before: Array, after: Array, se: Array, moments: Sequence[Sequence[float]], reliable: bool
) -> Columns:
    """From each term's log odds before and after the data, the error of the latter, and its mean and sd."""
    uncertain = np.isfinite(before)
    log_bf = np.subtract(after, before, out=np.full(len(terms), nan), where=uncertain)
    return {
        "term": list(terms),
        "prior_probability": expit(before),
        "posterior_probability": expit(after),
        "posterior_probability_se": np.where(uncertain, probability_se(after, se), 0.0),
        "log_bf": log_bf,
        "log_bf_se": np.where(uncertain, se, nan),
        "mean": [mean for mean, _ in moments],
        "sd": [sd for _, sd in moments],
        "reliable": [reliable] * len(terms),
    }


def matched_log_odds(holds: Array, parts: Array, log_weights: Array, se: Array) -> tuple[Array, Array]:
    """For each term, the models that hold it and no higher term against the same models without it; and the error.

    `holds` is (models, terms), and row i of `parts` marks the terms that are part of term i. NaN if no pair is there.
    """
    found = np.full((2, holds.shape[1]), nan)
    for term, has in enumerate(holds.T):
        rest = [row.tobytes() for row in np.delete(holds, term, axis=1)]
        pairs = set(compress(rest, has)) & set(compress(rest, ~has))
        paired = np.array([own in pairs for own in rest]) & ~holds[:, parts[:, term]].any(axis=1)
        if paired.any():
            found[:, term] = np.ravel(log_odds(has[paired, None], log_weights[paired], se[paired]))
    return found[0], found[1]


def in_interactions(terms: Iterable[str]) -> list[bool]:
    """Whether each term is part of a higher one among them."""
    return [bool(column.any()) for column in _parts(terms).T]


def leading_log_bf(inclusion: Any) -> tuple[Array, Array]:
    """What the data say of each term itself, and its error, from the columns of inclusion.csv.

    A part of an interaction is in every model that holds the interaction, so its plain Bayes factor is also theirs.
    """
    terms = list(dict.fromkeys(inclusion["term"]))
    part = np.isin(inclusion["term"], np.compress(in_interactions(terms), terms))
    log_bf, se = (np.where(part, inclusion[f"matched_{name}"], inclusion[name]) for name in ("log_bf", "log_bf_se"))
    return log_bf, se


def term_support(inclusion: Any, scales: Scales) -> dict[str, bool]:
    """Whether each term is probably in, by more than a bare mention, if that is known. The clearest is first."""
    terms, log_bf = list(inclusion["term"]), leading_log_bf(inclusion)[0]
    before, after = (np.asarray(inclusion[f"{when}_probability"]) for when in ("prior", "posterior"))
    with np.errstate(invalid="ignore"):  # a search may find that a term is all but certain, and not how nearly so
        log_bf = np.where(np.isnan(log_bf) & ~np.array(in_interactions(terms)), logit(after) - logit(before), log_bf)
    supported = (after > 0.5) & (log_bf > scales.jeffreys.cuts[0])
    return {terms[i]: bool(supported[i]) for i in np.argsort(-log_bf, kind="stable") if not np.isnan(log_bf[i])}


def supported_terms(inclusion: Any, scales: Scales) -> list[str]:
    return [term for term, supported in term_support(inclusion, scales).items() if supported]


def _parts(terms: Iterable[str]) -> Array:
    """Row i marks the terms that are part of term i."""
    variables = [frozenset(_VARIABLE.findall(term)) for term in terms]
    parts = np.zeros((len(variables), len(variables)), dtype=bool)
    for row, whole in zip(parts, variables, strict=True):
        if len(whole) > 1:
            row[:] = [own < whole for own in variables]
    return parts


def with_absent_effects(results: Sequence[ModelResult]) -> list[ModelTables]:
    """In a list of formulas, an effect is 0 in the models that lack its term, so it can be averaged over them all."""
    own = [result.tables for result in results if result.tables]
    formulas = [result.formula for result in results if result.formula]
    if len(formulas) < len(results):
        return own
    absent = {name: ABSENT for formula in formulas for name in formula.effects}
    return [replace(tables, marginals=absent | dict(tables.marginals)) for tables in own]
