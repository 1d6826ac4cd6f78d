"""The section on cross-validation, and how it compares with the Bayes factor."""

from collections.abc import Iterator
from math import hypot, isfinite
from typing import Any

import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.inference.loo.estimate import CLOSED_FORM, REFITTED, SAMPLED, UPDATED
from bayesflow.model.folds import Folds
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.parts import Fold, Part, TextColumn, TextTable, words
from bayesflow.report.ranking import MOST_ROWS
from bayesflow.report.rounding import number, percent
from bayesflow.words import counted, listed, quoted

CLEAR = 2.0  # standard errors, and nats, by which one model must lead
SUBSTANTIAL = 1.15  # the log of a Bayes factor that is worth more than a bare mention
_MOST_FOLDS = 10
_WAYS = {
    CLOSED_FORM: "in closed form",
    SAMPLED: "by Pareto-smoothed importance sampling (Vehtari et al., 2024)",
    REFITTED: "by refitting where importance sampling failed",
    UPDATED: "by sequential updating",
}
WHY_THEY_DIFFER = (
    "A Bayes factor asks how well each model predicted all the data from its prior, so it charges a model for every "
    "value that its prior allowed and the data ruled out. Cross-validation asks how well a model predicts once it has "
    "seen nearly all the data, so it hardly feels the prior, and seldom rules out a needless parameter."
)


def loo_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    table = comparison.loo
    if table is None:
        return
    yield f"{scheme(comparison)} The sum of the logs of these predictions is the elpd, and higher is better."
    if comparison.verdict is None:
        yield from loo_by_group(comparison, table)
        return
    yield loo_table(comparison)
    if rows := _worst_predicted(comparison, table.model.iloc[0]):
        yield Fold("What is hardest to predict", [rows])


def scheme(comparison: Comparison) -> str:
    folds = _folds(comparison)
    each = f"The rows of each {folds.column} were predicted together" if folds.column else "Each row was predicted"
    if folds.ahead:
        return f"{each} from those before, since rows depend on earlier ones."
    return f"{each} from all the others."


def loo_method(comparison: Comparison) -> str:
    """For the paragraph of methods."""
    used = set(comparison.tables["loo_rows"].method)
    ways = listed([words for method, words in _WAYS.items() if method in used])
    how = f" The predictive densities were found {ways}." if ways else ""
    stacked = " Stacking weights followed Yao et al. (2018)." if len(comparison.results) > 1 else ""
    return f"We also cross-validated. {scheme(comparison)}{how}{stacked}"


def second_opinion(comparison: Comparison) -> str:
    """Whether cross-validation agrees with the Bayes factor."""
    table, verdict = comparison.loo, comparison.verdict
    if table is None or verdict is None or not verdict.runner_up:
        return ""
    if not table.reliable.all():
        return "Cross-validation is unreliable here, so it is not set against the Bayes factor."
    best, favoured = table.iloc[0], verdict.favoured
    rival = table.iloc[1] if best.model == favoured else table[table.model == favoured].iloc[0]
    if not isfinite(rival.elpd_difference):
        return ""
    lead = f"{_figure(-rival.elpd_difference, rival.elpd_difference_se)} in elpd"
    noise = hypot(rival.elpd_difference_se, best.elpd_error, rival.elpd_error)
    clear = -rival.elpd_difference > CLEAR * max(noise, 1)
    if _folds(comparison).ahead:
        return (
            f"Predicting ahead, {quoted(best.model)} leads {quoted(rival.model)} by {lead}. These predictions multiply "
            "to the evidence, so they are no second opinion, but they show how evenly the lead is spread over the rows."
        )
    evidences = comparison.models.set_index("model").log_evidence
    if not clear and abs(evidences[best.model] - evidences[rival.model]) <= SUBSTANTIAL:
        pair = f"{quoted(best.model)} from {quoted(rival.model)}"
        return f"Like the Bayes factor, cross-validation hardly tells {pair}: the first leads by {lead}."
    if best.model != favoured:
        how = "clearly" if clear else "though not clearly"
        return (
            f"Cross-validation disagrees with the Bayes factor, which favours {quoted(favoured)}: {quoted(best.model)} "
            f"predicts better, {how}, by {lead}. {WHY_THEY_DIFFER}"
        )
    agrees = f"Cross-validation agrees with the Bayes factor: {quoted(favoured)} predicts best"
    if clear:
        return f"{agrees}, and leads {quoted(rival.model)} clearly, by {lead}."
    return f"{agrees}, but its lead over {quoted(rival.model)}, {lead}, is too small to be sure of. {WHY_THEY_DIFFER}"


def loo_table(comparison: Comparison) -> TextTable:
    whole = comparison.tables["loo"]
    table, evidences = whole.head(MOST_ROWS), comparison.models.set_index("model").log_evidence
    differences = ["0", *map(_figure, table.elpd_difference[1:], table.elpd_difference_se[1:])]
    several, gaps = len(whole) > 1, evidences.loc[table.model] - evidences[table.model.iloc[0]]
    columns = [
        words("Model", list(table.model)),
        TextColumn("elpd", list(map(_figure, table.elpd, table.elpd_se))),
        TextColumn("Difference", differences if several else [""]),
        TextColumn("Log Bayes factor", ["0", *map(_figure, gaps.iloc[1:])] if several else [""]),
        TextColumn("p_loo", list(map(_figure, table.p_loo))),
        TextColumn(
            "Stacking weight",
            [percent(w) if 0 < w < 1 else f"{w:.0%}" for w in table.stacking_weight] if several else [""],
        ),
        TextColumn("Refits", [str(count) if table.refits.any() else "" for count in table.refits]),
        words("Status", list(table.status)),
    ]
    note = (
        "The error after ± is from the spread over rows. p_loo is the effective number of parameters."
        + " Both differences are from the first model. Stacking weights give the blend of models that predicts best; "
        "they are not probabilities." * several
    )
    flagged = list(table.status == "unreliable")
    return TextTable("Cross-validation", columns, "loo.csv", note, len(whole), list(table.model), flagged)


def _worst_predicted(comparison: Comparison, model: str) -> TextTable | None:
    rows = comparison.tables["loo_rows"]
    own = rows[rows.model == model].dropna(subset="elpd").nsmallest(_MOST_FOLDS, "elpd")
    columns = [
        words("Row or level", list(own.row)),
        TextColumn("elpd", [number(value) for value in own.elpd]),
        TextColumn("Pareto k", [number(round(value, 2)) for value in own.pareto_k]),
        words("Method", list(own.method)),
    ]
    return TextTable(f"The worst predictions of {quoted(model)}", columns, "loo_rows.csv") if len(own) > 1 else None


def loo_by_group(comparison: Comparison, table: pd.DataFrame) -> Iterator[str | TextTable]:
    best = table[table.reliable].drop_duplicates("group").set_index("group").model
    models = comparison.models.sort_values("log_evidence", ascending=False, kind="stable")
    favoured, names = models.drop_duplicates("group").set_index("group").model.loc[best.index], list(comparison.results)
    if len(names) > 1:
        agreeing = int((best == favoured).sum())
        why = f" {WHY_THEY_DIFFER}" if agreeing < len(best) else ""
        share = f"{agreeing:,} of {counted(len(best), 'group')}"
        yield f"The model with the highest elpd also has the largest evidence in {share}.{why}"
    totals = table[table.reliable].groupby("model").elpd.sum().reindex(names)
    columns = [
        words("Model", names),
        TextColumn("Sum of elpd", list(map(_figure, totals))),
        TextColumn("Highest elpd in", [f"{(best == name).sum():,}" for name in names]),
        TextColumn("Largest evidence in", [f"{(favoured == name).sum():,}" for name in names]),
    ]
    note = "" if table.reliable.all() else "Groups whose cross-validation is unreliable are left out."
    yield TextTable("Cross-validation within each group", columns, "loo.csv", note, models=names)


def _folds(comparison: Comparison) -> Folds:
    return next(own.tables.loo.folds for own in comparison.results.values() if own.tables and own.tables.loo)


def _figure(value: Any, se: float = float("nan")) -> str:
    text = f"{value:z,.1f}".replace("-", "−") if isfinite(value) else ""
    return f"{text} ± {se:,.1f}" if text and isfinite(se) else text
