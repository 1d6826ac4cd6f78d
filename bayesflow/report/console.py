"""The results as plain text."""

from itertools import zip_longest
from textwrap import wrap

from bayesflow.comparison.results import Comparison
from bayesflow.report.design import design_finding, design_table
from bayesflow.report.drawing.lettering import abbreviated, printable
from bayesflow.report.effects import brief_effects_table
from bayesflow.report.groups import clearest_table, group_sensitivity, groups_table, terms_table, wins, wins_table
from bayesflow.report.hypotheses import hypotheses_table
from bayesflow.report.loo import loo_by_group, loo_table, second_opinion
from bayesflow.report.one_line_words import sentence
from bayesflow.report.parts import TextTable
from bayesflow.report.population import population_in_words
from bayesflow.report.post_hoc import post_hoc_tables
from bayesflow.report.ranking import for_display, models_table, own_likelihood_note
from bayesflow.report.terms import inclusion_table
from bayesflow.report.verdict import robustness, unequal_priors, verdict

_MOST_ROWS = 10
_WIDEST_NAME, _LONGEST_NAME = 44, 160  # characters on one line, and in all
_SHORTER = {
    "Prior probability": "Prior",
    "Posterior probability": "Posterior",
    "Bayes factor for the best": "BF for best",
    "Bayes factor over the reference": "BF over reference",
    "Bayes factor, matched models": "BF, matched",
    "Bayes factor, all models": "BF, all models",
    "Bayes factor for inclusion": "BF for term",
}


def console_text(comparison: Comparison) -> str:
    """The title, the ranked table, the verdict and whether it depends on the priors; then what else was asked for."""
    facts, shown = comparison.facts, for_display(comparison)
    blocks = [[facts.title or facts.name]]
    if facts.design and not facts.has_data:
        blocks.append(_lines(design_table(comparison)))
    elif "models" in comparison.tables:
        blocks.append(_lines(main_table(shown)))
        if facts.up_to_constant and comparison.verdict:
            blocks[-1].append("Log evidence is defined up to a constant that the models share.")
        blocks[-1] += filter(None, [own_likelihood_note(facts)])
    if comparison.groups is not None and len(comparison.results) > 1:
        few = len(comparison.groups) <= _MOST_ROWS or not wins(shown).any(axis=None)
        blocks.append(_lines(groups_table(shown) if few else clearest_table(shown, _MOST_ROWS)))
    if comparison.space and comparison.inclusion is not None:
        blocks.append(_lines((inclusion_table if comparison.verdict else terms_table)(comparison.inclusion)))
    if comparison.hypotheses is not None and facts.has_data:
        blocks.append(_lines(hypotheses_table(comparison)))
    blocks.append([verdict(comparison)])
    if comparison.verdict and comparison.verdict.runner_up and facts.has_data:
        blocks[-1].append(f"{robustness(comparison)} {comparison.verdict.sensitivity}".strip())
    elif comparison.groups is not None and any(changes := group_sensitivity(comparison)):
        blocks[-1].append(" ".join(changes).strip())
    blocks[-1] += filter(None, [unequal_priors(comparison)])
    if population := list(population_in_words(shown)):
        blocks.append(population)
    if effects := brief_effects_table(shown):
        blocks.append(_lines(effects))
    for pairs in post_hoc_tables(comparison):
        doubt = " Some are unreliable: see post_hoc.csv." * any(pairs.flagged)
        blocks.append([f"{pairs.title}. {pairs.note}{doubt}", *_lines(pairs)])
    if facts.design and facts.has_data:
        blocks += [_lines(design_table(comparison)), ["{}: {}.".format(*design_finding(comparison))]]
    if for_a_paper := sentence(comparison):
        blocks.append([f"For a paper: {for_a_paper}"])
    if comparison.verdict and comparison.loo is not None:
        blocks += [_lines(loo_table(comparison)), *([[opinion]] if (opinion := second_opinion(comparison)) else [])]
    elif comparison.loo is not None:
        blocks += [[part] if isinstance(part, str) else _lines(part) for part in loo_by_group(shown, comparison.loo)]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def main_table(comparison: Comparison) -> TextTable:
    if comparison.verdict:
        return models_table(comparison)
    return wins_table(comparison) if len(comparison.results) > 1 else groups_table(comparison)


def warning_text(comparison: Comparison) -> str:
    """A line for each warning, or nothing."""
    return "\n".join(f"Warning: {printable(warning)}" for warning in comparison.warnings)


def _lines(table: TextTable) -> list[str]:
    columns = []
    for heading, cells, numeric, _ in table.filled:
        texts = [_SHORTER.get(heading, heading), *abbreviated(cells[:_MOST_ROWS], _LONGEST_NAME, len)]
        wrapped = [wrap(text, _WIDEST_NAME, subsequent_indent="  ") for text in texts]
        width = max(len(line) for cell in wrapped for line in cell)
        columns.append([(cell, f"{'>' if numeric else '<'}{width}") for cell in wrapped])
    lines = []
    for row in zip(*columns, strict=True):
        cells_by_line = zip_longest(*(cell for cell, _ in row), fillvalue="")
        lines += ["  ".join(map(format, line, (spec for _, spec in row))).rstrip() for line in cells_by_line]
    hidden = max(table.total, table.size) - min(table.size, _MOST_ROWS)
    return lines + ([f"… and {hidden:,} more in {table.file}"] if hidden > 0 else [])
