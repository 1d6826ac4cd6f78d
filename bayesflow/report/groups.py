"""The report of a study that was run for each of many groups: its verdict, its sections, tables and figures."""

from collections.abc import Iterator, Mapping
from math import nan

import numpy as np
import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.axes import Axis, Cell, Key, Panel, Rows, grid
from bayesflow.report.drawing.canvas import GREY, MUTED, NEUTRAL, WHITE, Canvas, Palette, Pen
from bayesflow.report.drawing.figure import Figure, draw_intervals, evenly, intervals_caption, only_first
from bayesflow.report.effects import effect_names
from bayesflow.report.hypotheses import hypotheses_section
from bayesflow.report.loo import loo_section
from bayesflow.report.one_line import one_line_section
from bayesflow.report.parameters import factors_note, units_note
from bayesflow.report.parts import (
    ROWS_AT_A_TIME,
    Fold,
    PageSection,
    Part,
    TextColumn,
    TextTable,
    by_model,
    formulas_of,
    words,
)
from bayesflow.report.population import population_section
from bayesflow.report.post_hoc import post_hoc_section
from bayesflow.report.ranking import MOST_ROWS, factor_cell, for_display, label_cell, probability_cell, short_label
from bayesflow.report.rounding import percent, with_error
from bayesflow.words import counted, listed, quoted

_CAUSES = {
    "too close to call": "gave no model a lead worth more than a bare mention",
    "a tie": "gave a tie",
    "impossible data": "had data that are impossible under every model",
    "unreliable": "gave no reliable result",
    "failed": "could not be fitted",
}
_MOST_FAILURES = 200
_MOST_ESTIMATE_FIGURES = 4
_MOST_NAMED = 40
_SLICES = 400
_MOST_BARS = 12
_MOST_PARAMETERS = 6


def group_sections(comparison: Comparison, palette: Palette) -> list[PageSection]:
    return [
        PageSection("Test", "The test", list(one_line_section(comparison, palette))),
        PageSection("Hypotheses", "Which hypotheses do the data support?", [*hypotheses_section(comparison, palette)]),
        PageSection("Groups", "The groups at a glance", list(_groups(comparison, palette))),
        PageSection("Population", "What holds across the groups?", list(population_section(comparison, palette))),
        PageSection("Cross-validation", "What does cross-validation say?", list(loo_section(comparison, palette))),
        PageSection("Terms", "Which terms matter?", list(_terms(comparison))),
        PageSection("Effects", "How do the effects differ between groups?", list(_effects(comparison, palette))),
        PageSection("Pairs", "Which levels differ?", list(post_hoc_section(comparison, palette))),
        PageSection("Parameters", "How do the parameters differ between groups?", [*_parameters(comparison, palette)]),
        PageSection("Failures", "Groups that could not be fitted", list(_failures(comparison))),
    ]


def _groups(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    every, by = comparison.tables["groups"], comparison.facts.by
    if len(comparison.results) > 1 and (counts := wins(comparison)).any(axis=None):
        yield group_counts(clear_wins(counts), undecided(comparison), palette)
        yield wins_table(comparison)
        yield group_probabilities(comparison.models, every, by, palette)
        if len(every) > ROWS_AT_A_TIME:
            yield clearest_table(comparison)
    yield groups_table(comparison)


def _terms(comparison: Comparison) -> Iterator[Part]:
    if comparison.terms is not None and (table := terms_table(comparison.terms)).size:
        yield table


def _effects(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.space or comparison.facts.test:  # a space has them only where a model is the best
        return
    for place, (name, rows) in enumerate(by_model(comparison.effects, palette.models)[:_MOST_ESTIMATE_FIGURES]):
        (formula,) = formulas_of(comparison, name)
        rows = rows[~rows["reversed"] & (rows.measure == "difference")]
        title = f"{f'The log of each {formula.ratio}' if formula.ratio else 'Differences'} under {quoted(name)}"
        rows, number = rows.assign(parameter=effect_names(rows)), _MOST_ESTIMATE_FIGURES + place + 1
        if figure := group_estimates(rows, title, comparison, palette.colour(name), number):
            yield Fold(title, [figure]) if place else figure


def _parameters(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    averaged, parameters = comparison.averaged, comparison.parameters
    figures = []
    if averaged is not None and len(comparison.results) > 1:
        figures.append(group_estimates(averaged, "Estimates averaged over the models", comparison, NEUTRAL, 0))
    if parameters is not None and not comparison.space:  # a space has them only where a model is the best
        for place, name in enumerate(palette.models[:_MOST_ESTIMATE_FIGURES], 1):
            rows, title = parameters[parameters.model == name], f"Estimates under {quoted(name)}"
            figures.append(group_estimates(rows, title, comparison, palette.colour(name), place))
    drawn = [figure for figure in figures if figure]
    yield from drawn[:1]
    yield from (Fold(figure.title, [figure]) for figure in drawn[1:])


def _failures(comparison: Comparison) -> Iterator[Part]:
    causes: dict[str, list[str]] = {}
    for group, message in comparison.failed.items():
        causes.setdefault(message, []).append(group)
    if causes:
        yield f"The results leave out {counted(len(comparison.failed), 'group')}, marked “failed” in the table above."
        shown = dict(list(causes.items())[:_MOST_FAILURES])
        columns = [
            words(comparison.facts.by, [listed(names, 20) for names in shown.values()]),
            words("Why", list(shown)),
        ]
        note = f"These are the first {len(shown)} of {len(causes):,} messages." if len(shown) < len(causes) else ""
        yield TextTable("What went wrong", columns, "groups.csv", note)


def group_finding(comparison: Comparison) -> tuple[str, str]:
    """A claim and its grounds, without their stops. Groups are counted by their Bayes factors."""
    comparison = for_display(comparison)
    groups = comparison.tables["groups"]
    total = counted(len(groups), "group")
    lost = [f"{counted(count, 'group')} {_CAUSES[cause]}" for cause, count in undecided(comparison).items()]
    if len(comparison.results) == 1:
        claim = f"The only model is {quoted(next(iter(comparison.results)))}, so nothing is compared"
        return claim, "; ".join([f"it was run for each {comparison.facts.by}, in {total}", *lost])
    counts, judged = clear_wins(wins(comparison)), int(groups.reliable.sum())
    if judged < len(groups):
        result = "a reliable result" if (groups.status == "unreliable").any() else "a result"
        total = f"the {counted(judged, 'group')} with {result}"
    firsts = _shares(decided(groups).best.value_counts())
    by_prior = [f"given the prior probabilities, the most probable model is {listed(firsts, 4)}"]
    by_prior *= priors_matter(groups)
    if not counts.any(axis=None):
        where = "any group" if judged == len(groups) else f"any of {total}" if judged > 1 else total
        claim = f"The data clearly favour no model in {where}" if judged else "No verdict can be trusted yet"
        return claim, "; ".join([*by_prior, *lost])
    totals = counts.sum(axis=1)
    (first, *level), others = _shares(totals[totals == totals.max()]), _shares(totals[totals < totals.max()])
    strong = _shares(counts[list(comparison.scales.jeffreys.words[2:])].sum(axis=1))
    clear = listed([f"for {share}" for share in strong], 4) or "in no group"
    grounds = [f"they favour {listed(others, 4)}"] if others else []
    grounds.append(f"on Jeffreys’s scale the evidence is strong or more {clear}")
    if strong and comparison.facts.reference and len(comparison.results) > 2:
        grounds[-1] += f", where other models are set against the reference, {quoted(comparison.facts.reference)}"
    return f"The data favour {listed([f'{first} of {total}', *level], 4)}", "; ".join([*grounds, *by_prior, *lost])


def group_sensitivity(comparison: Comparison) -> tuple[str, str]:
    """A lead and a sentence on the groups whose verdict changes with the priors; blank if none was varied."""
    groups = comparison.tables["groups"]
    if comparison.sensitivity is None or len(comparison.results) == 1:
        return "", ""
    fragile, varies, holds = (list(groups.group[groups.sensitivity == one]) for one in ("fragile", "varies", "holds"))
    unknown = int((groups.status != "failed").sum()) - len(fragile) - len(varies) - len(holds)
    outcomes = {
        f"another model may be the most probable in {listed(map(quoted, fragile), 8)}": fragile,
        f"the best model stays but its label changes in {counted(len(varies), 'group')}": varies,
        f"neither the best model nor its label changes in {counted(len(holds), 'group')}": holds,
        f"the effect cannot be told in {counted(unknown, 'group')}": unknown,
    }
    lead = "" if unknown else "The verdict holds up in every group that was fitted."
    if fragile:
        lead = f"The verdict is fragile in {counted(len(fragile), 'group')}."
    elif varies:
        lead = f"The strength of the evidence varies in {counted(len(varies), 'group')}."
    return lead, f"Under other priors, {'; '.join(text for text, some in outcomes.items() if some)}."


def _shares(counts: pd.Series) -> list[str]:
    return [f"{quoted(str(name))} in {count:,}" for name, count in counts.items() if count]


def decided(groups: pd.DataFrame) -> pd.DataFrame:
    """The groups that have a verdict."""
    return groups[groups.reliable & (groups.best != "")]


def undecided(comparison: Comparison) -> dict[str, int]:
    """How many groups favour no model, by cause."""
    groups = comparison.tables["groups"]
    known, bare_mention = decided(groups), comparison.scales.jeffreys.words[0]
    counts = {
        "too close to call": ((known.favours != "") & (known.favours_jeffreys == bare_mention)).sum(),
        "a tie": (known.favours_log_bf.notna() & (known.favours == "")).sum(),
        "impossible data": (groups.reliable & (groups.best == "")).sum(),
        "unreliable": (groups.status == "unreliable").sum(),
        "failed": (groups.status == "failed").sum(),
    }
    return {cause: int(count) for cause, count in counts.items() if count}


def wins(comparison: Comparison) -> pd.DataFrame:
    """In how many groups each model has the highest evidence, by the label of its Bayes factor, strongest first."""
    groups, labels = decided(comparison.tables["groups"]), comparison.scales.jeffreys.words
    won = groups[groups.favours != ""]
    counts = won.favours_jeffreys.groupby(won.favours).value_counts().unstack(fill_value=0) if len(won) else None
    models = list(comparison.results)
    if comparison.space and len(groups):
        models = list(dict.fromkeys([*won.favours, *groups.best]))
    table = pd.DataFrame(counts).reindex(index=models, columns=labels[::-1], fill_value=0)
    totals = pd.DataFrame({"clear": clear_wins(table).sum(axis=1), "all": table.sum(axis=1)})
    return table.loc[totals.sort_values(["clear", "all"], ascending=False, kind="stable").index]


def clear_wins(counts: pd.DataFrame) -> pd.DataFrame:
    """The columns of `wins` that count as favouring a model: all but the bare mentions."""
    return counts.iloc[:, :-1]


def priors_matter(groups: pd.DataFrame) -> bool:
    """Whether, in some group, the prior probabilities put first a model that the data do not favour."""
    known = decided(groups)
    return bool(((known.favours != "") & (known.favours != known.best)).any())


def wins_table(comparison: Comparison) -> TextTable:
    every, groups = wins(comparison), comparison.tables["groups"]
    counts = every.head(MOST_ROWS)
    columns = [words("Model", list(counts.index)), _counts("Groups that favour it", clear_wins(counts).sum(axis=1))]
    columns += [_counts(short_label(str(label)), counts[label]) for label in counts]
    note = (
        f"{_favouring(comparison)} The group counts under the label of that Bayes factor on Jeffreys’s scale. "
        "A bare mention is too weak to count as favouring the model."
    )
    if priors_matter(groups):
        firsts = decided(groups).best.value_counts().reindex(counts.index, fill_value=0)
        columns.append(_counts("Most probable in", firsts))
        note += " Only the last column takes the models’ prior probabilities into account."
    return TextTable("The groups that favour each model", columns, "groups.csv", note, models=list(counts.index))


def groups_table(comparison: Comparison) -> TextTable:
    """Every group: those with a verdict, the strongest evidence first, and then the rest."""
    groups = comparison.tables["groups"]
    if len(comparison.results) == 1:
        errors = comparison.models.set_index("group").log_evidence_se.reindex(groups.group)
        cells = list(map(with_error, groups.log_evidence, errors))
        columns = [
            words(comparison.facts.by, list(groups.group)),
            TextColumn("Log evidence", cells, order=list(groups.log_evidence)),
            words("Status", list(groups.status)),
        ]
        flagged, remarks = list(~groups.reliable), list(groups.message)
        return TextTable("Every group", columns, "groups.csv", flagged=flagged, remarks=remarks, searchable=True)
    rows = _strongest_first(groups)
    note = _favouring(comparison)
    if (rows.sensitivity != "").any():
        note += " Under other priors its verdict holds, varies in strength, or is fragile: another model may be first."
    return TextTable(
        "Every group, the strongest evidence first",
        _group_columns(comparison, rows),
        "groups.csv",
        note,
        flagged=list(~rows.reliable),
        remarks=list(rows.message.where(rows.sensitivity != "varies", "")),
        searchable=True,
    )


def clearest_table(comparison: Comparison, most: int = 15) -> TextTable:
    """Or one model's many strong groups would hide another's few."""
    ranked = _strongest_first(decided(comparison.tables["groups"]))
    each = max(1, most // max(1, ranked.favours[ranked.favours != ""].nunique()))
    rows = pd.concat(ranked[ranked.favours == name].head(each) for name in wins(comparison).index[:most])
    title = "The clearest groups for each model"
    return TextTable(
        title, _group_columns(comparison, rows), "groups.csv", "", len(comparison.tables["groups"]), list(rows.favours)
    )


def terms_table(inclusion: pd.DataFrame) -> TextTable:
    """In how many groups each candidate term is probably in."""
    rows = inclusion[inclusion.reliable & (inclusion.prior_probability < 1)]
    chances = rows.posterior_probability.groupby(rows.term, sort=False)
    counts = pd.DataFrame(chances.agg(typical="median", likely=lambda p: sum(p > 0.5), sure=lambda p: sum(p > 0.95)))
    shown = counts.sort_values(["likely", "typical"], ascending=False, kind="stable").head(MOST_ROWS)
    columns = [
        words("Term", list(shown.index)),
        _counts("Groups above 50%", shown.likely),
        _counts("Groups above 95%", shown.sure),
        TextColumn("Median probability", list(map(percent, shown.typical))),
    ]
    note = "In each group, a term’s probability is the sum over all models that hold it."
    return TextTable("The terms, across the groups", columns, "inclusion.csv", note, len(inclusion))


def _favouring(comparison: Comparison) -> str:
    among = " among its listed models" if comparison.space else ""
    rival = "the next highest"
    if (reference := comparison.facts.reference) and len(comparison.results) > 2:
        rival = f"the reference, {quoted(reference)}, or over {rival} if the reference is favoured"
    return f"A group’s Bayes factor is that of the model with the highest evidence{among}, over {rival}."


def _strongest_first(groups: pd.DataFrame) -> pd.DataFrame:
    strength = groups.favours_log_bf.where(groups.reliable, nan)
    return groups.loc[strength.sort_values(ascending=False, kind="stable").index]


def _group_columns(comparison: Comparison, rows: pd.DataFrame) -> list[TextColumn]:
    """A label stands beside the model that it speaks for, and a probability beside the model that has it."""
    scale, strength = comparison.scales.jeffreys, list(rows.favours_log_bf.where(rows.reliable, nan))
    factors = list(zip(rows.favours_log_bf, rows.favours_log_bf_se, strict=True))
    labels = [
        status if status == "failed" else label_cell(short_label(label), scale, *factor, status != "unreliable")
        for label, factor, status in zip(rows.favours_jeffreys, factors, rows.status, strict=True)
    ]
    tied = (rows.favours == "") & (rows.best != "")
    columns = [
        words(comparison.facts.by, list(rows.group)),
        words(
            "Highest evidence", list(rows.favours.mask(tied, "a tie").mask(rows.reliable & (rows.best == ""), "none"))
        ),
    ]
    if len(comparison.results) > 2:
        columns.append(words("Rival", list(rows.over)))
    columns.append(TextColumn("Bayes factor", [factor_cell(*factor) for factor in factors], order=strength))
    columns.append(TextColumn("Jeffreys", labels, numeric=False, order=strength))
    chances = list(map(probability_cell, rows.probability, rows.probability_se))
    probability = TextColumn("Its probability", chances, order=list(rows.probability))
    if priors_matter(comparison.tables["groups"]) or tied.any():
        columns += [words("Most probable", list(rows.best)), probability]
    else:
        columns.insert(2, probability)
    return [*columns, words("Under other priors", list(rows.sensitivity))]


def _counts(heading: str, counts: pd.Series) -> TextColumn:
    return TextColumn(heading, [f"{count:,}" for count in counts])


def group_probabilities(models: pd.DataFrame, groups: pd.DataFrame, by: str, palette: Palette) -> Figure:
    """A stacked bar for each group with a verdict, sorted by its best model and that model's probability."""
    rank = {name: i for i, name in enumerate(palette.models)}
    ranked = decided(groups)
    # The second model's groups run from doubtful to sure, so that two models make one unbroken curve.
    sure = ranked.probability * np.where(ranked.best == palette.models[0], -1, 1)
    order = ranked.assign(rank=ranked.best.map(rank), sure=sure).sort_values(["rank", "sure"], kind="stable").group
    coloured = models[models.model.isin(palette.models)]
    shares = coloured.pivot(index="group", columns="model", values="posterior_probability")
    shares = shares.reindex(index=order, columns=palette.models).fillna(0)  # a space lists only a group's best
    named = len(shares) <= _MOST_NAMED
    kept = evenly(len(shares), _SLICES)
    edges = np.column_stack([np.zeros(len(kept)), shares.to_numpy()[kept].cumsum(axis=1), np.ones(len(kept))])
    colours = [*map(palette.colour, palette.models), GREY]
    keys: list[Key] = [(name, palette.pen(name), "box") for name in palette.models]
    if models.model.nunique() > len(keys):
        keys.append(("the others", Pen(GREY), "box"))

    def draw(canvas: Canvas) -> None:
        cell = Cell.below(canvas).with_legend(keys)
        if named:
            rows = Rows(cell, list(shares.index), Axis.of_probability("probability"), pitch=20)
            for i, colour in enumerate(colours):
                canvas.boxes(rows.x(edges[:, i]), rows.y - 8, rows.x(edges[:, i + 1]), rows.y + 8, colour)
            return
        across = Axis(0, len(shares), "groups, sorted by their best model", whole=True)
        panel = Panel(cell, across, Axis.of_probability("probability"), 220)
        x = panel.x(np.repeat(np.r_[kept, len(shares)], 2)[1:-1])
        for i, colour in enumerate(colours[: len(keys)]):
            canvas.area(x, panel.y(np.repeat(edges[:, i], 2)), panel.y(np.repeat(edges[:, i + 1], 2)), colour, 1)

    caption = (
        f"Each {'bar' if named else 'upright slice'} is one group, shared among the models by their probabilities."
    )
    if len(kept) < len(shares):
        caption += f" Of the {len(shares):,}, {len(kept)} evenly spaced ones are drawn."
    if len(ranked) < len(groups):
        caption += " Groups without a reliable verdict are left out."
    return Figure.drawn("groups", f"The models’ probabilities for each {by}", caption, draw)


def group_counts(counts: pd.DataFrame, others: Mapping[str, int], palette: Palette) -> Figure:
    """`counts` counts groups by model and label, strongest first; `others` counts those without a verdict, by cause."""
    shown = counts.head(_MOST_BARS)
    rest = {cause: count for cause, count in others.items() if count}
    totals = [*shown.sum(axis=1), *rest.values()]
    opacities = np.linspace(1, 0.35, len(shown.columns)).round(2)

    def draw(canvas: Canvas) -> None:
        keys: list[Key] = [
            (short_label(label), Pen(_grey(opacity)), "box")
            for label, opacity in zip(shown.columns, opacities, strict=True)
        ]
        across = Axis(0, max(totals), "groups", whole=True)
        rows = Rows(Cell.below(canvas).with_legend(keys), [*shown.index, *rest], across, margin=58)
        for y, (name, own) in zip(rows.y, shown.iterrows(), strict=False):
            edges = rows.x(np.r_[0, own.cumsum()])
            canvas.box(edges[0], y - 9, edges[-1], y + 9, WHITE)
            for start, end, opacity in zip(edges, edges[1:], opacities, strict=False):
                canvas.box(start, y - 9, end, y + 9, palette.colour(str(name)), opacity)
        for y, end in zip(rows.y[len(shown) :], rows.x(list(rest.values())), strict=True):  # a grey would be a label's
            canvas.line([rows.left, end, end, rows.left], [y - 8, y - 8, y + 8, y + 8], Pen(MUTED, "3 2"), 1)
        for y, total in zip(rows.y, totals, strict=True):
            canvas.text(float(rows.x(total)) + 5, y, f"{total:,}", bold=True)

    caption = (
        "The darker the shade, the larger the Bayes factor, on Jeffreys’s scale. Prior probabilities play no part."
    )
    if rest:
        caption += " An empty bar counts groups that favour no model."
    return Figure.drawn("group-counts", "How many groups favour each model", caption, draw)


def _grey(opacity: float) -> str:
    """Dark grey on white, at this opacity."""
    level = round(255 - 190 * opacity)
    return f"#{level:02x}{level:02x}{level:02x}"


def group_estimates(rows: pd.DataFrame, title: str, comparison: Comparison, colour: str, place: int) -> Figure | None:
    """A panel for each parameter in these rows, with its interval in each group."""
    known = rows[rows.reliable].dropna(subset="median")
    parameters = [(str(name), own) for name, own in known.groupby("parameter", sort=False) if len(own) > 1]
    shown = parameters[:_MOST_PARAMETERS]
    if not shown:
        return None

    def draw(canvas: Canvas) -> None:
        for (name, own), cell in grid(canvas, shown, 230):
            draw_intervals(cell.titled(name), own, "group", "groups", colour)

    caption = intervals_caption(len(shown[0][1])) + only_first(len(shown), len(parameters), "first parameters")
    if not rows.reliable.all():
        caption += " Unreliable fits are left out."
    caption += factors_note(comparison, (name for name, _ in shown)) + units_note(comparison)
    return Figure.drawn(f"group-estimates-{place}", f"{title}, for each {comparison.facts.by}", caption, draw)
