"""What holds across the groups: how common each model is, and which groups keep their verdict once they are pooled."""

from collections.abc import Iterator

import pandas as pd

from bayesflow.comparison.results import Comparison
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.parts import Part, TextColumn, TextTable, words
from bayesflow.report.rounding import given_percent, percent
from bayesflow.words import counted, listed, quoted

SURVIVES = 0.9  # the pooled probability at which a group keeps its verdict
_MOST_NAMED = 12


def population_section(comparison: Comparison, palette: Palette) -> Iterator[Part]:
    if comparison.population is None:
        return
    table = comparison.population.sort_values("frequency", ascending=False, kind="stable")
    yield from population_in_words(comparison)
    yield _frequencies_table(table)
    yield from _survivors(comparison.tables["groups"], list(table.model))


def population_in_words(comparison: Comparison) -> Iterator[str]:
    if (table := comparison.population) is None:
        return
    first, record = table.sort_values("frequency", ascending=False, kind="stable").iloc[0], comparison.record
    if not table.reliable.all():
        yield "These figures rest on a fit that is unreliable."
    yield (
        f"Suppose that each {comparison.facts.by} follows one of the models, and that these groups are a sample from "
        f"a larger population. Then {quoted(first.model)} holds in about {first.frequency:.0%} of that population "
        f"(95% interval {first.lower:.0%} to {first.upper:.0%}). The probability that it is the commonest model is "
        f"{percent(first.exceedance, first.exceedance_se)}. There is a probability of "
        f"{percent(record['omnibus_risk'], record['omnibus_risk_se'])} that all models are equally common, and "
        f"allowing for this makes that figure {percent(first.protected_exceedance, first.protected_exceedance_se)}."
    )


def _frequencies_table(table: pd.DataFrame) -> TextTable:
    def cells(column: str) -> list[str]:
        return list(map(percent, table[column], table[f"{column}_se"]))

    columns = [
        words("Model", list(table.model)),
        TextColumn("Frequency", cells("frequency")),
        TextColumn("95% interval", [" to ".join(ends) for ends in zip(cells("lower"), cells("upper"), strict=True)]),
        TextColumn("Exceedance", cells("exceedance")),
        TextColumn("Protected exceedance", cells("protected_exceedance")),
    ]
    note = (
        "Exceedance is the probability that a model is the commonest. Protected exceedance allows for the chance "
        "that all are equally common."
    )
    return TextTable("How common each model is", columns, "population.csv", note, models=list(table.model))


def _survivors(groups: pd.DataFrame, models: list[str]) -> Iterator[Part]:
    groups, least = groups[groups.reliable], given_percent(SURVIVES)
    kept = groups[groups.pooled_probability >= SURVIVES].sort_values("pooled_probability", ascending=False)
    yield (
        "Among many groups, some favour a rare model by chance. Pooling allows for that, by using the frequencies as "
        f"each group’s prior probabilities. A group survives pooling if its own best model then has at least {least}. "
        + (f"That is so for {len(kept):,} of {counted(len(groups), 'group')}." if len(kept) else "No group does.")
    )
    by_model = {model: own for model in models if len(own := kept[kept.best == model])}
    if not by_model:
        return
    columns = [
        words("Model", list(by_model)),
        TextColumn("Groups that have it as best", [f"{(groups.best == model).sum():,}" for model in by_model]),
        TextColumn("Groups that survive", [f"{len(own):,}" for own in by_model.values()]),
        TextColumn("Expected to be false", [percent(1 - own.pooled_probability.mean()) for own in by_model.values()]),
        words("Groups, the surest first", [listed(list(own.group), _MOST_NAMED) for own in by_model.values()]),
    ]
    note = "The share that is expected to be false is of the groups that survive. It is their false discovery rate."
    yield TextTable("The groups that survive pooling", columns, "groups.csv", note, models=list(by_model))
