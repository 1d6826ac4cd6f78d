"""Nothing that a study says is ignored: a define, a swept constant or a key must reach some result."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from bayesflow.compile.context import Context
from bayesflow.compile.entries import mentioned
from bayesflow.compile.expressions import MOST_SUGGESTED
from bayesflow.compile.matrix_rows import unusable_matrices
from bayesflow.compile.scope import MOST_UNKNOWN, Scope
from bayesflow.compile.unbound import (
    KEYS_WITH_LEVELS,
    Lagged,
    Summary,
    UnboundFormula,
    UnboundModel,
    UnboundStudy,
    describe,
    inputs,
    tables_in,
)
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.graph.nodes import Node, Vector, walk
from bayesflow.spec.entries import Phrase
from bayesflow.spec.syntax import Expression, name_text


def check_entries(unbound: UnboundStudy, scopes: Mapping[str, Scope], used_by_keys: Set[str]) -> None:
    """An entry must be used or reported in at least one of the models that have it, or that override it."""
    study, mistakes = next(iter(scopes.values())).context.study, Mistakes()
    used = {name: set(model.used) for name, model in unbound.models.items()}
    averaged = _averaged(unbound, set().union(*used.values()))
    for name, model in unbound.models.items():
        if isinstance(model, UnboundModel):
            used[name] |= scopes[name].reached(averaged & model.fixed.keys())
    anywhere = set(used_by_keys).union(*used.values())
    written = [scope for scope in scopes.values() if scope.entries.takes_priors]
    # The study's priors are a stock for models to draw on, but an entry that follows from others is a define.
    following = {n for s in written for n, node in s.nodes.items() if node.parameters and n not in s.distributions}
    shared = study.define | {name: prior.expression for name, prior in study.priors.items() if name in following}
    _refuse(shared, anywhere, [*written, *scopes.values()], mistakes)
    for name in sorted(study.models, key=lambda name: -len(study.lineage(name))):  # each before the one that it extends
        _refuse(study.models[name].define, used[name], [scopes[name]], mistakes, name)
        if parent := study.models[name].extends:
            used[parent.text] |= used[name]
    mistakes.raise_if_any()


def _averaged(unbound: UnboundStudy, used: Set[str]) -> set[str]:
    """Names that a model may hold at a number only to give them that value in the average over the models."""
    models = [model for model in unbound.models.values() if isinstance(model, UnboundModel)]
    varying = {name for model in models for name in (*model.derived, *(p.name for p in model.parameters))}
    everywhere = set.intersection(*(set(model.fixed) for model in models)) if len(models) > 1 else set()
    known = sorted(used)[:MOST_SUGGESTED]
    return varying | {name for name in sorted(everywhere - used)[:MOST_UNKNOWN] if not did_you_mean(name, known, "")}


def _refuse(
    entries: Mapping[str, Expression], used: Set[str], scopes: list[Scope], mistakes: Mistakes, model: str = ""
) -> None:
    unused = {name: entry for name, entry in entries.items() if name not in used}
    indirect = mentioned(unused.values())  # these are unused only because those that mention them are
    for name in ([name for name in unused if name not in indirect] or list(unused))[:MOST_UNKNOWN]:
        scope = next((scope for scope in scopes if name in scope.nodes), scopes[0])
        if name in scope.entries.priors:
            problem = f"no model's likelihood uses {name}"
            remedy = "To have it reported, move it to define. Otherwise use it, or delete it"
        else:
            problem = f"{name} is defined{f' in {model}' if model else ''}, but nothing uses it"
            remedy = _why_unreported(name, scope)
        near = sorted(used & scope.uses.keys() - entries.keys())[:MOST_SUGGESTED]
        mistakes.add(unused[name].location, problem, did_you_mean(name, near, remedy))


def _why_unreported(name: str, scope: Scope) -> str:
    node = scope.nodes.get(name)
    if node is not None and node.parameters:
        if isinstance(node, Vector):
            return f"A list is not reported: define each entry that you want, as in first: {name}[1]"
        if node.by_row:
            return (
                "It differs from row to row, so it is not reported. "
                'Write it for one value of the predictors, or one level as in u["A"]; or use predict'
            )
        return "It is not reported either, as it needs a parameter that the likelihood does not use"
    if node is not None and node.by_row and not scope.entries.takes_priors:
        return (
            "Add it to a formula, or delete it. Beside a formula a predictor's name stands for its column, never for "
            "its coefficient: for that, write coef(x)"
        )
    if name == "n" and not scope.entries.takes_priors:
        return "In the prior of a formula, n is always the number of rows. Give it another name, or delete it"
    return "Use it, or delete it. Only a define of parameters is reported"


def check_sweeps(context: Context, unbound: UnboundStudy, resolve_with: Callable[[str, float], UnboundStudy]) -> None:
    """A swept constant must change what some model's evidence is computed from, or the verdict would seem to hold."""
    sweeps, mistakes, as_written = context.study.sensitivity, Mistakes(), list(_deciding(unbound))

    def changes(name: str, value: float) -> bool:
        try:
            return list(_deciding(resolve_with(name, value))) != as_written
        except StudyError:
            return True  # and it is reported when that value is tried

    for name, sweep in () if isinstance(sweeps, bool) else sweeps.items():
        if not any(changes(name, value) for value in (max(sweep.values), min(sweep.values), max(sweep.values) + 1)):
            problem = f"sensitivity varies {name}, but no model's evidence depends on it"
            mistakes.add(sweep.location, problem, "Use it in a prior or a likelihood, or vary another constant")
    mistakes.raise_if_any()


def _deciding(unbound: UnboundStudy) -> Iterator[Node]:
    yield from (key.node for name, key in unbound.keys.items() if name not in KEYS_WITH_LEVELS)
    for model in unbound.models.values():
        yield from (outcome.observed for outcome in model.responses)
        yield from (column for columns in model.factors.values() for column in columns)
        if isinstance(model, UnboundFormula):
            yield from (*model.numbers.values(), *model.settings.values())
        else:
            yield from (parameter.prior for parameter in model.parameters)
            yield from (outcome.distribution for outcome in (*model.outcomes, model.log_likelihood) if outcome)
            yield from model.series.nodes if model.series else ()
        yield from (constraint.condition for constraint in model.constraints)


def check_keys(context: Context, unbound: UnboundStudy) -> None:
    """Those that ask for a result which this study cannot have."""
    study, mistakes = context.study, Mistakes()

    def refuse(key: str, lacking: str) -> None:
        mistakes.add(study.at(key), f"{key} needs {lacking}", f"Add what it needs, or delete {key}")

    if not context.has_data:
        has_term = any(section.log_likelihood for section in context.sections)
        for key in ("checks",) if has_term else ("checks", "sensitivity", "sequential", "loo"):
            if key in study.key_locations and getattr(study, key):
                refuse(key, "data, and the study has none")
    mistakes.found += unusable_matrices(context, unbound)
    if study.reference and len(study.models) == 1:
        refuse("reference", "a second model to compare with it")
    written = [model for model in unbound.models.values() if isinstance(model, UnboundModel)]
    if len(written) == len(unbound.models):
        if context.new_table is not None and not any(model.outcomes or inputs(*model.inputs) for model in written):
            refuse("predict", "a likelihood, and no model has one")
        if study.frequency and not any(map(_counts_rows, written)):
            refuse("frequency", "an outcome that is a column, and each is a lone value")
        if study.draws and not any(model.parameters for model in written):
            refuse("draws", "a parameter, and no model has one")
    mistakes.raise_if_any()


def check_series_keys(unbound: UnboundStudy, scopes: Mapping[str, Scope]) -> None:
    """Each state, `restart` and `time` must serve one of the models that have it."""
    mistakes, serving = Mistakes(), set[int]()
    for name, model in unbound.models.items():
        if isinstance(model, UnboundModel):
            entries = scopes[name].entries
            used = [state for own, state in entries.states.items() if own in model.used]
            serving.update(map(id, used), [id(entries.time)] if any(state.rate for state in used) else [])
            serving.update([id(entries.restart)] if used or model.series else [])
    for section in next(iter(scopes.values())).context.sections:
        for name, state in section.states.items():
            if id(state) not in serving:
                mistakes.add(state.location, f"no model's likelihood uses the state {name}", "Use it, or delete it")
        if section.restart and id(section.restart) not in serving:
            remedy = "Add states, or delete it. To fit each level on its own, write by"
            mistakes.add(section.at("restart"), "restart starts states anew, but no model with it has any", remedy)
        if section.time and id(section.time) not in serving:
            remedy = "Give a state a rate, or delete time: rows are taken in the order of the file in any case"
            mistakes.add(section.at("time"), "time is for states that have a rate, and there are none", remedy)
    for name, model in unbound.models.items():
        series = model.series.nodes if isinstance(model, UnboundModel) and model.series else []
        with mistakes.gather():
            _check_lags([*model.inputs, *series], scopes[name].entries.restart, scopes[name].context, model.location)
    context = next(iter(scopes.values())).context
    for key in unbound.keys.values():
        with mistakes.gather():
            _check_lags([key.node], context.study.restart or (), context, key.location)
    mistakes.raise_if_any()


def _check_lags(nodes: list[Node], restart: Sequence[Phrase], context: Context, location: Location) -> None:
    """`restart` does not reach a lag, which would take a series' first value from the series before it."""
    parts = {part.name for column in restart if (part := context.table.part_with(column.text))}
    for lag in (node for node in (walk(*nodes) if restart else ()) if isinstance(node, Lagged) and not node.args[1:]):
        if not parts or parts & tables_in(lag, context.table):
            by = "SERIES" if restart[1:] else name_text(restart[0].text)
            remedy = f"Write lag({describe(lag.args[0])}, {lag.steps}, by={by})"
            remedy += ", where SERIES is a column with a level for each series" if restart[1:] else ""
            problem = f"{lag.name} would run from one series into the next, as restart does not apply to lags"
            raise StudyError.at(location, problem, remedy)


def _counts_rows(model: UnboundModel) -> bool:
    return len(model.lone) < len(model.outcomes) or any(isinstance(node, Summary) for node in walk(*model.inputs))
