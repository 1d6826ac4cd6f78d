"""report.html: one file that needs no network."""

from collections.abc import Sequence

from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.records import ModelResult
from bayesflow.comparison.results import Comparison
from bayesflow.inference.importance import WORST_PARETO_K
from bayesflow.posterior.records import Estimate
from bayesflow.report.console import main_table
from bayesflow.report.design import design_section
from bayesflow.report.drawing.canvas import Palette
from bayesflow.report.effects import effects_section
from bayesflow.report.fit import fit_section
from bayesflow.report.groups import group_sections, group_sensitivity, wins
from bayesflow.report.hidden_states import hidden_states_section
from bayesflow.report.hypotheses import hypotheses_section
from bayesflow.report.latex import latex_table
from bayesflow.report.loo import loo_section
from bayesflow.report.methods import methods
from bayesflow.report.one_line import one_line_section, shows_sensitivity
from bayesflow.report.parameters import parameters_section
from bayesflow.report.parts import PageSection
from bayesflow.report.post_hoc import post_hoc_section
from bayesflow.report.predictions import predictions_section
from bayesflow.report.ranking import MOST_ROWS, count_models, for_display, probabilities_figure, ranking_section
from bayesflow.report.rounding import number
from bayesflow.report.sensitivity import sensitivity_section
from bayesflow.report.sequential import sequence_section
from bayesflow.report.templating import render
from bayesflow.report.terms import terms_section
from bayesflow.report.verdict import Remark, finding, key_facts, remarks, verdict
from bayesflow.words import counted, listed

_DIAGNOSTICS = {
    "dimensions": "dimensions integrated numerically",
    "effective_draws": "effective draws",
    "pareto_k": "Pareto k of the weights",
    "modes": "modes found",
    "explorations": "independent searches",
    "constraint_mass": "share of the prior that the constraints keep",
}


def report_page(comparison: Comparison, draws: Sequence[str] = ()) -> str:
    """`draws` are the paths of the files of draws, to link to."""
    shown = for_display(comparison)
    palette = palette_of(shown)
    body = (sections if comparison.verdict else group_sections)(shown, palette)
    listed_models = [] if comparison.space else [comparison.results[name] for name in _ranked(comparison)[:MOST_ROWS]]
    return render(
        "report.html",
        title=comparison.facts.title or comparison.facts.name,
        comparison=comparison,
        counted=counted,
        latex=latex_table,
        most_rows=MOST_ROWS,
        tolerance=number(comparison.facts.tolerance),
        finding=finding(comparison),
        facts=list(key_facts(comparison)),
        remarks=list(remarks(comparison)) if comparison.verdict else [Remark(*group_sensitivity(comparison))],
        palette=palette,
        sections=[section for section in body if section.parts],
        models=[(result, _computed(comparison, result)) for result in listed_models],
        searched=_method_and_status(comparison.space) if comparison.space and comparison.verdict else "",
        methods=methods(shown) if "models" in comparison.tables else None,
        files=[*(f"{stem}.csv" for stem in comparison.tables), "study.json", *draws],
    )


def sections(comparison: Comparison, palette: Palette) -> list[PageSection]:
    several = len(comparison.results) > 1
    ranking = ("Comparison", "How do the models compare?" if several else "The evidence", ranking_section)
    inclusion = ("Terms", "Which terms matter?", terms_section)
    effects = ("Effects", "How large are the effects?", effects_section)
    pairs = ("Pairs", "Which levels differ?", post_hoc_section)
    contents = [
        ("Test", "The test", one_line_section),
        ("Hypotheses", "Which hypotheses do the data support?", hypotheses_section),
        # In a space, terms are the question, and effects are those of only one of many models.
        *((inclusion, effects, pairs, ranking) if comparison.space else (effects, pairs, ranking, inclusion)),
        ("Cross-validation", "What does cross-validation say?", loo_section),
        ("Sensitivity", f"Does the {'verdict' if several else 'evidence'} depend on the priors?", sensitivity_section),
        ("Fit", "Do the models fit the data?" if several else "Does the model fit the data?", fit_section),
        ("Parameters", "What are the parameters?", parameters_section),
        ("States", "Which state was each row in?", hidden_states_section),
        ("Predictions", "What is predicted for new rows?", predictions_section),
        ("Sequence", "How did the evidence build up?", sequence_section),
    ]
    planning = ("Design", "How much data would settle the question?", design_section)
    only_planned = comparison.facts.design and not comparison.facts.has_data
    contents = [planning, contents[0]] if only_planned else [*contents, planning]
    if shows_sensitivity(comparison):
        contents = [entry for entry in contents if entry[2] is not sensitivity_section]
    return [PageSection(name, title, list(parts(comparison, palette))) for name, title, parts in contents]


def palette_of(comparison: Comparison) -> Palette:
    return Palette(_ranked(comparison))


def _ranked(comparison: Comparison) -> list[str]:
    if comparison.groups is not None:
        return list(wins(comparison).index)
    return list(comparison.models.model) if comparison.verdict else []


def _computed(comparison: Comparison, result: ModelResult) -> str:
    """How a model's evidence was found."""
    if comparison.groups is not None:
        own = comparison.models[comparison.models.model == result.name]
        statuses = [f"{status} in {counted(count, 'group')}" for status, count in own.status.value_counts().items()]
        return f"Method: {listed(list(own.method.unique()))}. Status: {listed(statuses)}."
    return _method_and_status(result.estimate)


def _method_and_status(fit: Estimate | SpaceResult) -> str:
    sentences = [f"Method: {fit.method}.", f"Status: {fit.status}."]
    found = dict(fit.diagnostics)
    if found.get("dimensions") == 0:  # a closed form
        found = {name: x for name, x in found.items() if name not in ("dimensions", "evaluations")}
    if found:
        figures = [f"{_DIAGNOSTICS.get(name, name.replace('_', ' '))}: {number(x)}" for name, x in found.items()]
        sentences.append(f"Diagnostics: {'; '.join(figures)}.")
    if fit.status == "ok" and found.get("pareto_k", 0) > WORST_PARETO_K:
        sentences.append("Although k is high, no draw carries enough of the weight to matter.")
    return " ".join([*sentences, fit.message]).strip()


def notebook_html(comparison: Comparison) -> str:
    """The verdict, the ranked table and a figure, styled without touching the notebook."""
    found, shown, figure = comparison.verdict, for_display(comparison), None
    if found and found.runner_up:
        figure = probabilities_figure(shown.models, palette_of(shown), count_models(shown), shown.facts.has_data)
    return render(
        "notebook.html",
        comparison=comparison,
        verdict=verdict(comparison),
        table=main_table(shown) if "models" in comparison.tables else None,
        figure=figure,
    )
