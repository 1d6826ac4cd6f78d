"""Resolve every model of a study, and gather all the mistakes that can be seen without going through its rows."""

from collections.abc import Mapping
from dataclasses import replace

from bayesflow.compile.context import Context
from bayesflow.compile.entries import Entries, check_size, inherit, mentioned
from bayesflow.compile.expressions import constant_value
from bayesflow.compile.formula.coef import FormulaScope
from bayesflow.compile.formula.reading import read_formulas
from bayesflow.compile.formula.resolve import resolve_formula
from bayesflow.compile.formula.terms import FormulaTerms
from bayesflow.compile.log_likelihood import check_costly_keys, check_term_keys
from bayesflow.compile.scope import Scope
from bayesflow.compile.tables import check_tables, qualified, with_tables
from bayesflow.compile.unbound import (
    KEYS_WITH_LEVELS,
    Lagged,
    RowKey,
    Summary,
    UnboundFormula,
    UnboundModel,
    UnboundStudy,
    constant_folder,
)
from bayesflow.compile.unused import check_entries, check_keys, check_series_keys, check_sweeps
from bayesflow.compile.validate.comparability import check_same_outcomes
from bayesflow.compile.written import resolve_model
from bayesflow.errors import Mistakes, StudyError, did_you_mean
from bayesflow.graph.nodes import Node, walk
from bayesflow.spec.entries import Phrase
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import Expression, Items, Name, Operation, name_text, typed


def resolve_study(context: Context) -> UnboundStudy:
    check_term_keys(context.study)
    formulas = read_formulas(context.study, context.table, context.functions)
    check_size(context.study)
    unbound, scopes, used_by_keys = _resolve(context, formulas)
    if not context.constants:  # the study as written, whose variants need not be asked again
        check_entries(unbound, scopes, used_by_keys)
        check_tables(context, unbound, scopes)
        check_keys(context, unbound)
        check_series_keys(unbound, scopes)
        check_costly_keys(context, unbound)
        check_sweeps(
            context,
            unbound,
            lambda name, value: _resolve(replace(context, constants={name: value}, operations=0), formulas)[0],
        )
    return unbound


def _resolve(context: Context, formulas: Mapping[str, FormulaTerms]) -> tuple[UnboundStudy, dict[str, Scope], set[str]]:
    """With each model's names, and those that the study's own keys use."""
    study, mistakes = context.study, Mistakes()
    shared = Scope(context, Entries("", study.location, study.define, takes_priors=False))
    keys = _row_keys(shared, mistakes)
    of_keys = {(mistake.location, mistake.problem): mistake for mistake in mistakes.found}
    models: dict[str, UnboundModel | UnboundFormula] = {}
    scopes: list[Scope] = []
    for name in study.models or formulas:
        with mistakes.gather():
            context.spend(0)
            entries = inherit(study, name) if study.models else shared.entries
            if name in formulas:
                entries = replace(entries, priors={}, states={}, likelihood={}, takes_priors=False)
                scopes.append(scope := FormulaScope(context, entries, formulas[name]))
                models[name] = resolve_formula(scope, formulas[name])
            else:
                scopes.append(Scope(context, entries))
                models[name] = resolve_model(scopes[-1])
    if len(scopes) == len(study.models or formulas):
        _check_shared_entries(scopes, mistakes)
        _check_swept_names(context, [shared, *scopes], mistakes)
    with mistakes.gather():
        check_same_outcomes(models)
    used = [*(key.node for key in keys.values()), *(node for unbound in models.values() for node in unbound.inputs)]
    if "frequency" in keys and any(isinstance(node, Lagged) for node in walk(*used)):
        problem = "frequency cannot go with lag, as repeated rows have no order"
        mistakes.add(keys["frequency"].location, problem, "Write each observation on a row of its own")
    if "frequency" in keys and any(isinstance(own, UnboundModel) and own.series for own in models.values()):
        problem = "frequency cannot go with states, as repeated rows have no order"
        mistakes.add(keys["frequency"].location, problem, "Write each observation on a row of its own")
    # A define that a key uses must be of data alone, whatever a model would advise for it.
    mistakes.found = [of_keys.get((mistake.location, mistake.problem), mistake) for mistake in mistakes.found]
    mistakes.raise_if_any()
    used_by_keys = shared.reached(mentioned([*_key_entries(study).values(), *_conditions(context).values()]))
    unbound = UnboundStudy(models, keys, bool(study.sequential), _swept(context, [shared, *scopes]))
    return unbound, dict(zip(models, scopes, strict=True)), used_by_keys


def _key_entries(study: Study) -> dict[str, Expression]:
    entries = {"where": study.where} if study.where else {}
    for key, column in (("frequency", study.frequency), ("sequential", study.sequential), ("loo", study.loo)):
        if isinstance(column, Phrase):
            entries[key] = Expression(Name(column.text), name_text(column.text), column.location)
    return entries


def _row_keys(scope: Scope, mistakes: Mistakes) -> dict[str, RowKey]:
    def resolved(entries: Mapping[str, Expression], as_key: str = "") -> dict[str, RowKey]:
        found = {}
        for name, entry in entries.items():
            with mistakes.gather():
                found[name] = RowKey(constant_folder()(_row_key(scope, as_key or name, entry)), entry.location)
            mistakes.found += scope.mistakes_in(scope.reached(mentioned([entry])))
        return found

    context = scope.context
    keys = resolved(_key_entries(context.study))
    if context.table.parts:
        with mistakes.gather():
            keys = with_tables(keys, resolved(_conditions(context), "where"), context.table)
    return keys


def _conditions(context: Context) -> dict[str, Expression]:
    """Each table's own `where`."""
    conditions = ((part, context.study.tables[part.name].where) for part in context.table.parts)
    return {part.name: qualified(where, part) for part, where in conditions if where}


def _row_key(scope: Scope, key: str, entry: Expression) -> Node:
    if not scope.context.table.names:
        raise StudyError.at(entry.location, f"{key} needs columns of data, and there are none", "Delete this key")
    if isinstance(entry.tree, Items) and entry.tree.items:
        line = typed(Operation("and", entry.tree.items)) if len(entry.tree.items) > 1 else typed(entry.tree.items[0])
        raise StudyError.at(entry.location, f"{key} takes one condition, not a list", f"Write:\n    {key}: {line}")
    node = scope.translator(entry.location).grouping(entry.tree) if key in KEYS_WITH_LEVELS else scope.number(entry)
    summaries = [part for part in walk(node) if isinstance(part, Summary)]
    if summaries and key not in KEYS_WITH_LEVELS:
        problem = f"{key} uses a summary of the data, which is itself taken over the rows that {key} decides"
        raise StudyError.at(entry.location, problem, "Write the summary's value as a number")
    return node


def _check_shared_entries(scopes: list[Scope], mistakes: Mistakes) -> None:
    """A shared entry may use names that only some models have, but it must make sense in one of them."""
    study = scopes[0].context.study
    shared = study.define | {name: prior.expression for name, prior in study.priors.items()}
    failed: dict[Scope, list[str]] = {}
    for name, expression in shared.items():
        having = [scope for scope in scopes if name in scope.uses and scope.entries.expression(name) is expression]
        if having and all(name in scope.failures for scope in having):
            failed.setdefault(having[0], []).append(name)
    for scope, names in failed.items():
        mistakes.found += scope.mistakes_in(scope.reached(names))


def _swept(context: Context, scopes: list[Scope]) -> dict[str, float]:
    sweeps, found = context.study.sensitivity, {}
    for name in () if isinstance(sweeps, bool) else sweeps:
        nodes = (scope.nodes.get(name) for scope in scopes if name in scope.entries.define)
        values = {constant_value(node) for node in nodes if node is not None}
        if len(values) == 1 and (value := values.pop()) is not None:
            found[name] = value
    return found


def _check_swept_names(context: Context, scopes: list[Scope], mistakes: Mistakes) -> None:
    sweeps = context.study.sensitivity
    if isinstance(sweeps, bool):
        return
    defines = [(name, scope.nodes.get(name)) for scope in scopes for name in scope.entries.define]
    constants = {name for name, node in defines if node is not None and constant_value(node) is not None}
    for name, sweep in sweeps.items():
        if name not in constants and not any(name in scope.failures for scope in scopes[1:]):
            remedy = f"Give a number a name under define, such as {name}_value: 1, use it in the model, and vary that"
            problem = f"sensitivity varies {name}, which is not a constant under define"
            mistakes.add(sweep.location, problem, did_you_mean(name, constants, remedy))
