"""The verdict in plain words, with the key figures and the remarks that stand beneath it on the page."""

from collections.abc import Iterator
from math import inf, log
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesflow.comparison.bayes_factors import (
    BayesFactor,
    bayes_factor,
    close_leaders,
    is_slight,
    leading_factor,
    least_lead,
)
from bayesflow.comparison.inclusion import in_interactions, leading_log_bf, supported_terms
from bayesflow.comparison.labels import ROUNDING, called
from bayesflow.comparison.model_set import STANDS_OUT
from bayesflow.comparison.results import Comparison
from bayesflow.comparison.verdict import Verdict
from bayesflow.report import one_line_words
from bayesflow.report.design import design_finding
from bayesflow.report.groups import group_finding, group_sensitivity
from bayesflow.report.loo import second_opinion
from bayesflow.report.ranking import count_models, posterior_cells
from bayesflow.report.rounding import factor, factor_error, given_percent, percent, with_error
from bayesflow.report.terms import ranked_terms
from bayesflow.words import listed, quoted

_MOST_TIED, _MOST_RIVALS = 20, 4  # that one sentence names
_RULED_OUT = 100


class Finding(NamedTuple):
    """Two clauses, without their stops."""

    claim: str
    grounds: str


class Fact(NamedTuple):
    name: str
    value: str
    remark: str = ""
    error: str = ""


class Remark(NamedTuple):
    lead: str
    text: str


def verdict(comparison: Comparison) -> str:
    """One sentence."""
    claim, grounds = finding(comparison)
    return f"{claim}: {grounds}."


def finding(comparison: Comparison) -> Finding:
    found = comparison.verdict
    if found is None:
        return Finding(*group_finding(comparison))
    if not found.best:
        cause = "the data are impossible under every model" if found.reliable else "an evidence could not be estimated"
        return Finding("There is no verdict", cause)
    if comparison.facts.design and not comparison.facts.has_data:
        return Finding(*design_finding(comparison))
    if not comparison.facts.has_data:
        keeps = "each model keeps its prior probability"
        return Finding("This study has no data", keeps if found.runner_up else "its results are those of the priors")
    if not found.runner_up:
        return _of_one_model(comparison, found)
    if not found.reliable:
        return _of_unreliable(comparison, found)
    if tested := one_line_words.answer(comparison):
        return Finding(*one_line_words.headline(comparison, *tested))
    return _of_rivals(comparison, found)


def robustness(comparison: Comparison) -> str:
    found = comparison.verdict
    if found is None or found.robust is None:
        return ""
    if found.fragile:
        return "The verdict is fragile."
    if not found.best_stays:
        return "The strength of the evidence varies, and the verdict could be tested only in part."
    if (comparison.space is None or found.probability >= STANDS_OUT) and _by_prior_alone(comparison, found):
        if found.robust and _beaten_by_data(comparison, found):
            return "The same model stays first, helped by its prior probability."
        if found.robust:
            return "The same model stays first, but only by its prior probability."
        return "The same model stays first, helped by its prior probability, but the strength of the evidence varies."
    if not found.robust:
        return "The best model holds up, but the strength of the evidence varies."
    return "The verdict holds up." if found.widths else "The verdict holds up at the values that were tried."


def unequal_priors(comparison: Comparison) -> str:
    """For an ANOVA, whose readers expect its models to start level."""
    space = comparison.space
    if not (space and comparison.facts.has_default_model_prior and "models" in comparison.tables):
        return ""
    priors = comparison.models.prior_probability
    interacts = any(own.factors and len(own.factors + own.numeric) > 1 for own in space.formula.effects.values())
    if not interacts or np.allclose(priors, priors.iloc[0], atol=0):
        return ""
    return (
        "The models’ prior probabilities are unequal, because the default allows for the number of terms; "
        "to make them equal, as JASP does for an ANOVA, add “model_prior: uniform” under space."
    )


def fragility(comparison: Comparison) -> str:
    """What changes when the priors are varied; nothing if the verdict holds up, or if that is not known."""
    found = comparison.verdict
    if comparison.groups is not None:
        changes = comparison.groups.sensitivity.isin(["fragile", "varies"]).any()
        return " ".join(group_sensitivity(comparison)) if changes else ""
    if found is None or found.robust is not False or not comparison.facts.has_data:
        return ""
    return f"{robustness(comparison)} {found.sensitivity}"


def is_fragile(comparison: Comparison) -> bool:
    """Whether other priors overturn the verdict, or that of some group."""
    found = comparison.verdict
    if comparison.groups is not None:
        return bool((comparison.groups.sensitivity == "fragile").any())
    return found is not None and found.fragile and comparison.facts.has_data


def leading_chance(comparison: Comparison) -> str:
    return posterior_cells(comparison.models, percent)[0]


def _of_one_model(comparison: Comparison, found: Verdict) -> Finding:
    only = comparison.models.iloc[0]
    grounds = f"its log evidence is {with_error(only.log_evidence, only.log_evidence_se)}"
    if comparison.facts.up_to_constant:
        grounds += ", up to a constant"
    if not found.reliable:
        grounds += ", which is unreliable"
    return Finding(f"The only model is {quoted(found.best)}, so nothing is compared", grounds)


def _of_unreliable(comparison: Comparison, found: Verdict) -> Finding:
    models = comparison.models
    doubtful = [_called(comparison, name) for name in models.model[models.status == "unreliable"]]
    cause = f"the evidence of {listed(doubtful, 3)} is unreliable" if doubtful else "the search was unreliable"
    leader = f"{_called(comparison, found.best)} leads ({leading_chance(comparison)})"
    return Finding("No verdict can be trusted yet", f"{leader}, but {cause}")


def _of_rivals(comparison: Comparison, found: Verdict) -> Finding:
    space, grounds = comparison.space, "; ".join(_grounds(comparison, found))
    leader = f"{_called(comparison, found.best)} ({leading_chance(comparison)}){_reservation(comparison, found)}"
    if found.tied:
        names = listed((_called(comparison, name) for name in found.tied), _MOST_TIED)
        leader = f"{names} are equally probable ({leading_chance(comparison)} each)"
    if _leads_with_terms(comparison, found):
        standing = "none stands out" if found.probability < STANDS_OUT else "none is clearly the best"
        claim = f"Of {count_models(comparison):,} models {standing}, {_on_supported_terms(comparison)}"
        grounds = f"{'at the top,' if found.tied else 'the most probable model is'} {leader}; {grounds}"
    elif space:
        claim = f"Of {space.count:,} models, {'' if found.tied else 'the most probable is '}{leader}"
    else:
        claim = f"The models {leader}" if found.tied else f"The most probable model is {leader}"
    if not (weak := _unsupported_main_effects(comparison, found)).empty:
        factors = listed(map(factor, weak.matched_log_bf, weak.matched_log_bf_se))
        names = listed(map(quoted, weak.term), last="or")
        noun = "Bayes factors" if len(weak) > 1 else "Bayes factor"
        grounds += f"; apart from interactions, the data do not speak for {names} ({noun} {factors})"
    return Finding(claim, grounds)


def _leads_with_terms(comparison: Comparison, found: Verdict) -> bool:
    """In a space whose best model is improbable, or hardly ahead, the answer is which terms the data speak for."""
    if comparison.space is None:
        return False
    if found.probability < STANDS_OUT:
        return True
    supported = supported_terms(comparison.tables["inclusion"], comparison.scales)
    return bool(supported) and is_slight(_closest(comparison).log_bf, comparison.scales)


def _on_supported_terms(comparison: Comparison) -> str:
    terms = comparison.tables["inclusion"]
    factors = dict(zip(terms.term, map(factor, *leading_log_bf(terms)), strict=True))
    names = [
        f"{quoted(term)} (Bayes factor {factors[term]})" if factors[term] else quoted(term)
        for term in supported_terms(terms, comparison.scales)
    ]
    if not names:
        return "and nor does any term"
    return f"but the data speak for the {'terms' if names[1:] else 'term'} {listed(names)}"


def _unsupported_main_effects(comparison: Comparison, found: Verdict) -> pd.DataFrame:
    """The rows of inclusion.csv for terms that the best model holds only because it holds their interaction."""
    terms, best = comparison.terms, comparison.results[found.best].tables
    if terms is None or (comparison.space and found.probability < STANDS_OUT):
        return pd.DataFrame({"term": []})
    held = comparison.space.held[found.best] if comparison.space else best.extras["terms"] if best else ()
    terms = terms[terms.term.isin(list(held))]
    slight = terms.matched_log_bf <= comparison.scales.jeffreys.cuts[0]
    return terms[slight & np.array(in_interactions(terms.term), bool)]


def _reservation(comparison: Comparison, found: Verdict) -> str:
    """What must be said in the same breath as the best model's name."""
    if _by_prior_alone(comparison, found):
        if not _beaten_by_data(comparison, found):
            return ", but only by its prior probability"
        level = [quoted(pair.against) for pair in _against_each(comparison, found.best) if pair.log_bf <= ROUNDING]
        rivals = _rival(comparison, _closest(comparison)) if comparison.space else listed(level, _MOST_RIVALS)
        return f", though it is ahead of {rivals} only by its prior probability"
    closest = _closest(comparison)
    if not is_slight(closest.log_bf, comparison.scales):
        return ""
    close = [closest.against] if comparison.space else _close_to(comparison, found.best)
    if close == [found.runner_up] and (comparison.space or len(comparison.results) == 2):
        rivals = "the runner-up"
    else:
        rivals = listed((quoted(name) for name in close), _MOST_RIVALS)
    clear = found.factor and found.factor.log_bf > 0 and not is_slight(found.factor.log_bf, comparison.scales)
    return (
        f", with {rivals} close behind"
        if clear or _lead_of_leaders(comparison)
        else f", but the data hardly tell it from {rivals}"
    )


def _grounds(comparison: Comparison, found: Verdict) -> list[str]:
    """The Bayes factors that carry the verdict, each as a clause."""
    assert found.factor is not None
    reference, best = comparison.facts.reference, _called(comparison, found.best)
    closest, it = _closest(comparison), best if found.tied else "it"
    by_prior = _by_prior_alone(comparison, found)
    if reference or by_prior:
        pairs = {found.factor.against: found.factor}
        if closest.log_bf < -ROUNDING or by_prior:
            pairs[closest.against] = closest
        beaten = _beaten_by_data(comparison, found) if by_prior and not comparison.space else []
        if clear := [pair for pair in beaten if not is_slight(pair.log_bf, comparison.scales)]:
            pairs[clear[0].against] = clear[0]
        ordered = sorted(pairs.values(), key=lambda pair: -abs(pair.log_bf)) if clear else list(pairs.values())
        clauses = [_in_words(comparison, pair, it) for pair in ordered]
        if reference:
            return clauses + _against_reference(comparison, found, list(pairs))
        if clear or closest.log_bf < -ROUNDING:
            return clauses
    among = _in_words(comparison, closest, it)
    if (
        found.tied
        and abs(closest.log_bf) <= ROUNDING
        and set(found.tied) <= {found.best, *_close_to(comparison, found.best)}
    ):
        among = f"the data are as likely under one as under {'another' if found.tied[2:] else 'the other'}"
    if not (gap := _lead_of_leaders(comparison)) or closest.log_bf < -ROUNDING:
        return [among]
    leaders, step = gap
    each = listed(map(quoted, leaders)) if len(leaders) <= _MOST_RIVALS else f"the {len(leaders):,} that lead"
    if step.log_bf == inf:
        return [among, f"they are impossible under every model but {each}"]
    rest = quoted(step.against) if len(comparison.results) == len(leaders) + 1 else "any other model"
    lead = f"the data are at least {_times(step)} times as likely under each of {each} as under {rest}"
    if abs(closest.log_bf) > ROUNDING:
        among = f"between {best} and {quoted(closest.against)} the factor is only {_times(closest)}"
    return [f"{lead}, which is {_label(comparison, step)}", *([] if found.tied else [among])]


def _against_reference(comparison: Comparison, found: Verdict, stated: list[str]) -> list[str]:
    """A clause on the models that the sentence has not yet set against the reference, if there are any.

    `stated` are the models against which it has given the best model's Bayes factor.
    """
    reference = comparison.facts.reference
    if found.best != reference:
        stated = [found.best]
    elif len(comparison.results) == 2 and found.log_bf > ROUNDING:
        stated = []  # the figure that a paper would quote is the reciprocal of the one that was given
    pairs = [_pair(comparison, name, reference) for name in comparison.models.model if name not in (reference, *stated)]
    factors = [f"{factor(pair.log_bf, pair.log_bf_se) or 'undefined'} for {quoted(pair.model)}" for pair in pairs]
    return [f"against {quoted(reference)}, the Bayes factor is {listed(factors, _MOST_RIVALS + 1)}"] if pairs else []


def _in_words(comparison: Comparison, pair: BayesFactor, best: str) -> str:
    """`best` is what the sentence calls the first model of the pair."""
    rival = _rival(comparison, pair)
    if pair.against == comparison.facts.reference:
        rival = f"the reference, {rival}"
    if pair.log_bf == inf:
        named = rival if pair.against == comparison.facts.reference else f"the runner-up, {rival}"
        return f"the data are impossible under {named}"
    if abs(pair.log_bf) <= ROUNDING:
        return f"the data are just as likely under {rival}"
    if pair.log_bf > 0:
        where, strength = f"under {best} as under {rival}", _label(comparison, pair)
    else:
        where, strength = f"under {rival}", _label(comparison, pair, " for that model")
    return f"the data are {_times(pair)} times as likely {where}, which is {strength}"


def _times(pair: BayesFactor) -> str:
    error = factor_error(pair.log_bf_se)
    return factor(abs(pair.log_bf), pair.log_bf_se) + ("" if error == "exact" else f" ({error})")


def _label(comparison: Comparison, pair: BayesFactor, direction: str = "") -> str:
    """On both scales, each marked as borderline only if the error reaches one of its own cuts."""
    jeffreys, kass_raftery = (
        _strength(scale.label(pair.log_bf), direction) + " (borderline)" * scale.straddled(pair.log_bf, pair.log_bf_se)
        for scale in comparison.scales
    )
    if jeffreys == kass_raftery:
        return jeffreys
    return f"{jeffreys} on Jeffreys’s scale and {kass_raftery.replace(direction, '')} on Kass and Raftery’s"


def _called(comparison: Comparison, model: str) -> str:
    return called(model, comparison.space is not None)


def _rival(comparison: Comparison, pair: BayesFactor) -> str:
    """In a space, by how it differs from the best model, if that is shorter than its name."""
    name = _called(comparison, pair.against)
    if comparison.space is None:
        return name
    best, rival = comparison.space.held[pair.model], comparison.space.held[pair.against]
    added = listed((quoted(term) for term in rival if term not in best), len(rival))
    removed = listed((quoted(term) for term in best if term not in rival), len(best))
    change = f"with {added} in place of {removed}" if removed else f"with {added} added"
    return min(name, f"the same model {change if added else f'without {removed}'}", key=len)


def _pair(comparison: Comparison, model: str, against: str) -> BayesFactor:
    return bayes_factor(comparison.results[model], comparison.results[against], comparison.scales)


def _closest(comparison: Comparison) -> BayesFactor:
    """Of the best model against its strongest rival, whatever the reference is."""
    return leading_factor(list(comparison.results.values()), comparison.scales, comparison.space is not None)


def _by_prior_alone(comparison: Comparison, found: Verdict) -> bool:
    return not found.tied and _closest(comparison).log_bf <= ROUNDING


def _against_each(comparison: Comparison, best: str) -> list[BayesFactor]:
    """The most probable rival comes first."""
    return [_pair(comparison, best, name) for name in comparison.models.model if name != best]


def _beaten_by_data(comparison: Comparison, found: Verdict) -> list[BayesFactor]:
    """The best model's Bayes factors over the rivals that it would lead without the help of its prior probability."""
    return [pair for pair in _against_each(comparison, found.best) if pair.log_bf > ROUNDING]


def _close_to(comparison: Comparison, best: str) -> list[str]:
    return [pair.against for pair in _against_each(comparison, best) if is_slight(pair.log_bf, comparison.scales)]


def _lead_of_leaders(comparison: Comparison) -> tuple[list[str], BayesFactor] | None:
    """Several listed models that the data hardly tell apart, and the Bayes factor of the last over all that follow."""
    results = comparison.results.values()
    leaders = [] if comparison.space else close_leaders(results, comparison.scales)
    return (leaders, least_lead(leaders, results, comparison.scales)) if leaders else None


def _strength(label: str, direction: str) -> str:
    return label.lower() if label.startswith("Not ") else f"{label.lower()} evidence{direction}"


def key_facts(comparison: Comparison) -> Iterator[Fact]:
    found = comparison.verdict
    if not (found and (pair := found.factor) and comparison.facts.has_data):
        return
    if tested := one_line_words.answer(comparison):
        yield from (Fact(*figure) for figure in one_line_words.figures(*tested))
        return
    before = given_percent(comparison.models.prior_probability.iloc[0])
    yield Fact("Best model’s probability", leading_chance(comparison), f"{before} before the data")
    error = factor_error(pair.log_bf_se) if found.reliable else "unreliable"
    roles = {found.runner_up: "the runner-up", comparison.facts.reference: "the reference"}
    rival = roles.get(pair.against) or called(pair.against, comparison.space is not None)
    direction = f"for {rival}" if pair.favours == pair.against else f"over {rival}"
    yield Fact("Bayes factor", factor(abs(pair.log_bf), pair.log_bf_se), direction, error)
    for name, scale in zip(("On Jeffreys’s scale", "On Kass and Raftery’s"), comparison.scales, strict=True):
        if not found.reliable:
            yield Fact(name, "No label", "while a fit is unreliable")
            continue
        qualifiers = {
            direction: pair.favours == pair.against,
            "borderline": scale.straddled(pair.log_bf, pair.log_bf_se),
        }
        yield Fact(name, scale.label(pair.log_bf), "; ".join(text for text, holds in qualifiers.items() if holds))


def remarks(comparison: Comparison) -> Iterator[Remark]:
    found = comparison.verdict
    if not (found and found.runner_up and comparison.facts.has_data):
        return
    if for_a_paper := one_line_words.sentence(comparison):
        yield Remark("For a paper:", for_a_paper)
    if found.reliable and comparison.terms is not None:
        yield from _on_terms(comparison, found)
    if found.reliable and not comparison.space and (beaten := _ruled_out(comparison, found)):
        which = listed(beaten) if len(beaten) <= 3 else f"{len(beaten):,} of the {len(comparison.models):,} models"
        yield Remark("All but ruled out:", f"{which}, by a Bayes factor above {_RULED_OUT}.")
    if unequal := unequal_priors(comparison):
        yield Remark("", unequal)
    yield Remark(robustness(comparison), found.sensitivity)
    yield Remark("", second_opinion(comparison))


def _on_terms(comparison: Comparison, found: Verdict) -> Iterator[Remark]:
    """A part of an interaction is in whenever the interaction is, so its probability says little of the term itself."""
    terms = ranked_terms(comparison.tables["inclusion"])
    stated = list(_unsupported_main_effects(comparison, found).term[:5])  # the verdict has their Bayes factors
    if _leads_with_terms(comparison, found):
        stated += supported_terms(terms, comparison.scales)[:5]
    part, chosen = np.array(in_interactions(terms.term)), terms.prior_probability < 1
    likely = terms[chosen & ~part & (terms.posterior_probability > 0.5)]
    chances = map(percent, likely.posterior_probability, likely.posterior_probability_se)
    named = [f"{quoted(term)} ({chance})" for term, chance in zip(likely.term, chances, strict=True)]
    parts = terms[chosen & part & ~terms.term.isin(stated)]
    if not comparison.space:  # a list need not hold a matched pair of models for each term
        parts = parts.dropna(subset="matched_log_bf")
    parts = parts.sort_values("matched_log_bf", ascending=False, kind="stable")
    factors = [
        f"{factor(log_bf, se) or 'not known'} for {quoted(term)}"
        for term, log_bf, se in zip(parts.term, parts.matched_log_bf, parts.matched_log_bf_se, strict=True)
    ]
    if factors:
        meaning = "Above 1 speaks for the term itself, and below 1 against it."
        yield Remark("Apart from their interactions,", f"the Bayes factor is {listed(factors, 8)}. {meaning}")
    if comparison.space:
        lead = f"{'Other terms' if (chosen & part).any() else 'Terms'} that are more likely in than out,"
        yield Remark(lead, f"over all models: {listed(named, 8) or 'none'}.")


def _ruled_out(comparison: Comparison, found: Verdict) -> list[str]:
    """The models far behind, if the runner-up is not: two rivals may be close, and both settle the study's question."""
    if found.log_bf > log(_RULED_OUT):
        return []
    pairs = comparison.bayes_factors[comparison.bayes_factors.model == found.best]
    far_behind = pairs[["log_bf", "log_posterior_odds"]].min(axis=1) > log(_RULED_OUT)
    return [quoted(name) for name in pairs.against[far_behind]]
