"""A one-line test in words: its headline, its key figures, and a sentence for a paper."""

from collections.abc import Iterator
from math import inf, isfinite, log

from bayesflow.comparison.one_line import OneLineEvidence, OneLineResult, result_of_test
from bayesflow.comparison.results import Comparison
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.posterior.marginals import Marginal
from bayesflow.report.rounding import factor, factor_error, number, to_spread
from bayesflow.words import listed

BF10, BF01 = "BF₁₀", "BF₀₁"
_SIGNS = {"both": "≠", "greater": ">", "less": "<"}
_PUBLISHED = {"r_squared": "R²", "m": "n₂"}


def answer(comparison: Comparison) -> tuple[OneLineFacts, OneLineResult] | None:
    """None unless the study is one test of some data, with a Bayes factor that can be trusted."""
    test, found = comparison.facts.test, comparison.verdict
    if not (test and found and found.best and found.reliable and comparison.facts.has_data):
        return None
    return test, result_of_test(test, list(comparison.results.values()))


def hypotheses(test: OneLineFacts) -> tuple[str, str]:
    """The null and the alternative."""
    if test.null:
        return test.null, test.alternative
    symbol = test.symbol
    if not test.null_interval:
        value = number(test.null_value, 6)
        return f"{symbol} = {value}", f"{symbol} {_SIGNS[test.side]} {value}"
    low, high = test.null_interval
    below, above = f"{symbol} < {number(low, 6)}", f"{symbol} > {number(high, 6)}"
    outside = [below] * (test.side != "greater" and low > -inf) + [above] * (test.side != "less" and high < inf)
    inside = [number(low, 6)] * isfinite(low) + [symbol] + [number(high, 6)] * isfinite(high)
    return " ≤ ".join(inside), " or ".join(outside)


def prior_in_words(test: OneLineFacts) -> str:
    return f"{test.prior} with {test.width} {number(test.width_value)}" if test.width else test.prior


def headline(comparison: Comparison, test: OneLineFacts, result: OneLineResult) -> tuple[str, str]:
    """The claim and its grounds."""
    log_bf, (null, alternative) = result.evidence.log_bf, hypotheses(test)
    label, sides = _label(comparison, result.evidence), [f"H1 ({alternative})", f"H0 ({null})"]
    claim = f"There is {label} {'for' if log_bf > 0 else 'against'} {_claimed(test)}"
    if not label:
        claim = f"The data say little for or against {_claimed(test)}"
    likelier, other = sides[:: 1 if log_bf > 0 else -1]
    return (
        claim,
        f"the data are {factor(abs(log_bf), result.evidence.se)} times as likely under {likelier} as under {other}",
    )


def figures(test: OneLineFacts, result: OneLineResult) -> Iterator[tuple[str, str, str, str]]:
    """Each key figure's name, value, remark and error."""
    log_bf, se, _ = result.evidence
    yield BF10, factor(log_bf, se), "for the alternative", factor_error(se)
    yield BF01, factor(-log_bf, se), "for the null", ""
    under, posteriors = _estimated(result)
    for name, heading in (("effect", f"Effect, {test.symbol}"), ("difference", "Difference")):
        if name in posteriors:
            median, interval = _estimate(posteriors[name])
            yield heading, median, f"95% interval {interval}, under {under}", ""


def sentence(comparison: Comparison) -> str:
    """For a paper. Empty if there is no answer to report."""
    if not (found := answer(comparison)):
        return ""
    test, result = found
    (log_bf, se, _), (null, alternative) = result.evidence, hypotheses(test)
    subject = f" of {test.subject}" if test.subject else ""
    amount = f" ({', '.join(parts)})" if (parts := list(_data_in_brief(test))) else ""
    quoted = f"{BF10 if log_bf > 0 else BF01} = {factor(abs(log_bf), se)}"
    label = _label(comparison, result.evidence) or "only weak evidence"
    if test.null:
        meaning = f"{label} that {alternative if log_bf > 0 else null}"
    else:
        meaning = f"{label} for {' over '.join((alternative, null)[:: 1 if log_bf > 0 else -1])}"
    text = f"A Bayesian {test.name}{subject}{amount}, using {prior_in_words(test)}, gave {quoted}, which is {meaning}"
    under, posteriors = _estimated(result)
    if "effect" not in posteriors:
        return f"{text}."
    median, interval = _estimate(posteriors["effect"])
    effect = f"the {test.effect}" + ("" if test.null else f" {test.symbol}")
    text += f"; under {under}, {effect} had a posterior median of {median} (95% credible interval {interval})"
    if "difference" in posteriors:
        text += ", and the raw difference ({}) one of {} ({})".format(
            test.difference, *_estimate(posteriors["difference"])
        )
    return f"{text}."


def method(test: OneLineFacts) -> str:
    null, alternative = hypotheses(test)
    stated = f"that {alternative} against the null that {null}" if test.null else f"{alternative} against {null}"
    meaning = "" if test.null else f", where {test.symbol} is the {test.effect}"
    priors = prior_in_words(test) + f" ({test.source})" * bool(test.width)
    return f"The {test.name} weighed the hypothesis {stated}{meaning}, using {priors}."


def _claimed(test: OneLineFacts) -> str:
    if test.null_interval:
        return f"{test.claim} beyond the null interval"
    return test.claim if test.side == "both" else f"{test.claim} in the stated direction"


def _label(comparison: Comparison, evidence: OneLineEvidence) -> str:
    """Empty if the Bayes factor is not worth more than a bare mention."""
    scale = comparison.scales.jeffreys
    label = scale.label(evidence.log_bf)
    return "" if label == scale.words[0] else f"{label.lower()} evidence"


def _estimated(result: OneLineResult) -> tuple[str, dict[str, Marginal]]:
    """Where the data clearly favour a null interval, the effect outside it is of no interest."""
    if result.null and result.evidence.log_bf < -log(3):
        return "the null", result.null
    return "the alternative", result.alternative


def _estimate(posterior: Marginal) -> tuple[str, str]:
    lower, median, upper = posterior.quantiles()
    low, middle, high = (to_spread(value, (upper - lower) / 4) for value in (lower, median, upper))
    return middle, f"{low} to {high}"


def _data_in_brief(test: OneLineFacts) -> Iterator[str]:
    if test.counts:
        yield f"N = {test.counts.counts.sum():,.0f}"
    elif test.samples:
        first = test.samples[0]
        sizes = [f"{own.counts.sum():,.0f}" for own in test.samples[: 2 if test.independent else 1]]
        if test.kind == "proportion":
            yield f"{first.counts[0]:,.0f} of {sizes[0]}"
        else:
            yield f"{sizes[0]} studies" if test.kind == "meta" else f"n = {listed(sizes)}"
    for name, value in test.published.items():
        yield f"{'n₁' if name == 'n' and 'm' in test.published else _PUBLISHED.get(name, name)} = {number(value, 6)}"
    for name, value in test.statistics.items():
        yield f"{name} = {value:z.2f}".replace("-", "−")
