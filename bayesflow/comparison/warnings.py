"""Warnings: whatever should stop a reader from trusting the verdict as it stands."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import inf, isnan
from typing import NamedTuple

from bayesflow.arrays import Array
from bayesflow.comparison.labels import called
from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.records import ModelResult, StudyFacts
from bayesflow.comparison.verdict import Verdict
from bayesflow.words import counted, listed, quoted

# The adjusted p-values below which each kind of check warns. A true model then has a false alarm in about 1% of
# studies at most, as a posterior check uses the data twice, and so raises fewer than its level.
LEVELS = {"prior_p": 0.004, "posterior_p": 0.01}
MOST_CONFLICTS = 2  # models that get a warning each
_MOST_EXTREMES = 3  # values that one warning points to
STATISTICS = {"mean": "mean", "sd": "sd", "min": "minimum", "max": "maximum", "zeros": "share of zeros"}


class StudyWarning(NamedTuple):
    headline: str  # the same in every group that it applies to
    detail: str
    p_over_level: float = 0.0  # of a failed check: its least adjusted p-value, over the level that warns


def group_warnings(
    results: Sequence[ModelResult],
    verdict: Verdict,
    space: SpaceResult | None,
    lines: Array | None,
    file_of: Callable[[str], str],
) -> Iterator[StudyWarning]:
    """`lines` has the line in its file of each row that was used, and `file_of` names an outcome's file."""
    if space and space.status == "unreliable":
        yield StudyWarning("The probabilities of the space's models and terms are unreliable", space.message)
    elif space and space.message:
        yield StudyWarning("Some terms have no Bayes factor for inclusion", space.message)
    for result in () if space else results:
        if not result.estimate.reliable:
            detail = f"{result.estimate.message} Every figure that rests on it is unreliable too, and gets no label."
            yield StudyWarning(f"The evidence of the model {quoted(result.name)} is unreliable", detail)
        elif result.estimate.log_evidence == -inf:
            yield StudyWarning(
                f"The data are impossible under the model {quoted(result.name)}", "Its probability is 0."
            )
    if verdict.reliable and verdict.factor and verdict.factor.borderline:
        detail = "Two standard errors of the Bayes factor reach across a cut. A smaller tolerance may settle it."
        yield StudyWarning("The label is borderline", detail)
    for result in results:
        if result.tables and (loo := result.tables.loo) and loo.status == "unreliable":
            headline = f"The cross-validation of the model {quoted(result.name)} is unreliable"
            yield StudyWarning(headline, f"That is because {loo.message}.")
    validated = [own.tables.loo for own in results if own.tables and own.tables.loo and own.tables.loo.folds.ahead]
    if any(isnan(own.elpd[0]) and own.status != "unreliable" for own in validated):
        detail = (
            "An improper prior predicts nothing until it has seen a few, so they are left out of every model's elpd."
        )
        yield StudyWarning("The first rows are not cross-validated", detail)
    yield from _misfits(results, verdict.best, space is not None, lines, file_of)
    for result in results:
        for headline, detail in result.tables.notes if result.tables else ():
            yield StudyWarning(f"In the model {quoted(result.name)}, {headline}", detail)


def warnings_of(
    facts: StudyFacts, by_group: Mapping[str | None, Sequence[StudyWarning]], failed: Mapping[str, str]
) -> tuple[str, ...]:
    """With groups, each kind of warning is given once, with the groups that it applies to."""
    warnings = [f"{headline}. {detail}".strip() for headline, detail, _ in by_group.get(None, ())]
    groups: dict[str, dict[str, StudyWarning]] = {}
    for group, own in by_group.items():
        for warning in own if group is not None else ():
            groups.setdefault(warning.headline, {})[str(group)] = warning
    for headline, found in groups.items():
        significant = discoveries({group: warning.p_over_level for group, warning in found.items()}, len(by_group))
        if not (details := {group: found[group].detail for group in significant}):
            continue
        first, detail = next(iter(details.items()))
        example = f"In {first}: " if len(set(details.values())) > 1 else ""
        warnings.append(f"{headline} in {counted(len(details), 'group')}: {listed(details)}. {example}{detail}".strip())
    if failed:
        first, message = next(iter(failed.items()))
        cause = f"In {first}: {message}" if len(failed) > 1 else message
        warnings.append(f"{counted(len(failed), 'group')} could not be fitted: {listed([*failed])}. {cause}")
    warnings += [*facts.cautions, *facts.data_notes]
    if facts.rows_dropped:
        reasons = listed([f"{name} in {counted(count, 'row')}" for name, count in facts.dropped.items()])
        were = "was" if facts.rows_dropped == 1 else "were"
        left_out = f"{counted(facts.rows_dropped, 'row')} {were} left out of every model for a missing value"
        warnings.append(f"{left_out}: {reasons}." if reasons else f"{left_out}.")
        warnings[-1] += " Some rows lack more than one." * (sum(facts.dropped.values()) > facts.rows_dropped)
        warnings[-1] += " Such rows still move the states." * facts.has_states
    return tuple(warnings)


def _misfits(
    results: Sequence[ModelResult], best: str, in_space: bool, lines: Array | None, file_of: Callable[[str], str]
) -> Iterator[StudyWarning]:
    """The failed predictive checks of the best model after fitting, and of any model's priors."""
    for result in results:
        if result.name == best and (found := _failed_checks(result, "posterior_p")):
            name = called(result.name, in_space)
            which = f"The best model, {name}," if len(results) > 1 else f"The model {name}"
            detail = f"{found[0]} than it predicts after fitting.{_extremes([result], 'posterior_p', lines, file_of)}"
            yield StudyWarning(f"{which} does not fit the data", detail, found[1])
    possible = [result for result in results if result.estimate.log_evidence > -inf]
    conflicts = [(result, *found) for result in possible if (found := _failed_checks(result, "prior_p"))]
    headline = "The data are very unlikely under the priors of the model"
    if len(conflicts) > MOST_CONFLICTS:
        names, extremes = (
            [quoted(result.name) for result, *_ in conflicts],
            _extremes(possible, "prior_p", lines, file_of),
        )
        detail = f"That counts against them. checks.csv shows what each misses.{extremes}"
        yield StudyWarning(f"{headline}s {listed(names)}", detail, min(p for *_, p in conflicts))
        return
    for result, misses, p in conflicts:
        extremes = _extremes([result], "prior_p", lines, file_of)
        detail = f"{misses} than they predict, and that counts against the model.{extremes}"
        yield StudyWarning(f"{headline} {quoted(result.name)}", detail, p)


def _extremes(results: Iterable[ModelResult], column: str, lines: Array | None, file_of: Callable[[str], str]) -> str:
    """Such as " The maximum of y is 505, on line 17 of labs.csv.", for each minimum or maximum whose check fails."""
    if lines is None:
        return ""
    sentences = []
    for tables in (result.tables for result in results if result.tables and result.tables.tables.get("checks")):
        columns = (tables.tables["checks"][name] for name in ("outcome", "statistic", "observed", f"{column}_adjusted"))
        for outcome, statistic, value, p in zip(*columns, strict=True):
            if p < LEVELS[column] and (position := tables.extremes.get(outcome, {}).get(statistic)) is not None:
                file = file_of(outcome)
                place = f"on line {lines[position]} of {file}" if file else f"in row {lines[position]}"
                sentences.append(f" The {STATISTICS[statistic]} of {outcome} is {value:.10g}, {place}.")
    return "".join(list(dict.fromkeys(sentences))[:_MOST_EXTREMES])


def discoveries(p_over_level: Mapping[str, float], groups: int) -> list[str]:
    """The groups whose warning stands once the number of groups is allowed for (Benjamini and Hochberg 1995).

    If every group fits, there is then a warning no more often than in a study without groups.
    """
    ranked = enumerate(sorted(p_over_level.values()), 1)
    cut = max((p for rank, p in ranked if p * groups <= rank), default=-1.0)
    return [group for group, p in p_over_level.items() if p <= cut]


def _failed_checks(result: ModelResult, column: str) -> tuple[str, float] | None:
    """Such as "The sd of y is higher and the minimum of y is lower", with the least p-value over its level."""
    checks = result.tables.tables.get("checks") if result.tables else None
    if not checks:
        return None
    ratios = [p / LEVELS[column] for p in checks[f"{column}_adjusted"]]
    rows = list(zip(checks["outcome"], checks["statistic"], checks["observed"], checks[column], ratios, strict=True))
    lone = {outcome for outcome, statistic, observed, *_ in rows if statistic == "sd" and isnan(observed)}
    found = [
        f"the {'value' if outcome in lone else STATISTICS[statistic]} of {outcome} "
        f"is {'higher' if above < 0.5 else 'lower'}"
        for outcome, statistic, _, above, ratio in rows
        if ratio < 1
    ]
    return ("T" + listed(found)[1:], min(ratio for ratio in ratios if ratio < 1)) if found else None
