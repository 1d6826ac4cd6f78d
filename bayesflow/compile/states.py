"""Resolve a model's `states`, `restart` and `time`. In the unbound graphs each state is a placeholder."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace

from bayesflow.compile.entries import in_order, mentioned, reached
from bayesflow.compile.messages import each, listed
from bayesflow.compile.scope import Scope
from bayesflow.compile.unbound import Equation, RowKey, Summary, UnboundSeries, row_inputs
from bayesflow.data.times import days
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.nodes import Column, Node, rewrite, substitute, walk
from bayesflow.graph.states import RUNNING_TIME, Placeholder
from bayesflow.model.model import Outcome
from bayesflow.spec import syntax
from bayesflow.spec.entries import Phrase
from bayesflow.spec.syntax import Expression, Name, Text, name_text


def is_ordered(outcome: Outcome) -> bool:
    """Whether a row's distribution depends on the rows before it."""
    return any(isinstance(node, Placeholder) for node in walk(outcome.distribution))


def resolve_series(scope: Scope, used: Set[str], outcomes: Sequence[Outcome]) -> UnboundSeries | None:
    """None if no outcome is ordered. `used` are the names that the likelihood reaches."""
    entries, mistakes = scope.entries, Mistakes()
    for name in sorted(used & entries.priors.keys() & scope.nodes.keys()):
        is_value = name not in scope.distributions and name not in scope.factor_of
        node = scope.distributions.get(name, scope.nodes[name])
        if not is_value and (states := node.parameters & entries.states.keys()):
            problem = f"the prior of {name} uses the state {min(states)}, which changes from row to row"
            mistakes.add(entries.expression(name).location, problem, "Use the state in the likelihood instead")
    names = sorted(used & entries.states.keys() - scope.clashes.keys())
    if not names and not any(map(is_ordered, outcomes)):
        mistakes.raise_if_any()
        return None
    if not scope.context.named_table.names:
        where = entries.states[names[0]].location if names else entries.location
        raise StudyError.at(where, "a series needs columns of data, and there are none", "Name a file under data")
    equations, restart, time = [], [], None
    for name in names:
        for key, expression in entries.states[name].equations.items():
            with mistakes.gather():
                equations.append(Equation(name, key, scope.number(expression), expression.location))
    for column in entries.restart:
        with mistakes.gather():
            restart.append(RowKey(scope.translator(column.location).grouping(Name(column.text)), column.location))
    if rated := [name for name in names if entries.states[name].rate]:
        with mistakes.gather():
            time = _time(scope, rated[0])
    mistakes.raise_if_any()
    date = _date_counted(scope, time) if time else None
    if time:
        equations = each(lambda own: _with_running_time(scope, own, time.node, date), equations)
    title = ", ".join(column.text for column in entries.restart)
    return UnboundSeries(
        tuple(_with_starts(equations)), tuple(restart), title, time, date, entries.time.text if entries.time else ""
    )


def folded_series(
    series: UnboundSeries, fold: Callable[[Node], Node], outcomes: Sequence[Outcome]
) -> UnboundSeries | None:
    """With fixed values in place, and without the states that these cut off from the outcomes."""
    ordered = [outcome for outcome in outcomes if is_ordered(outcome)]
    if not ordered:
        return None
    equations = [replace(equation, node=fold(equation.node)) for equation in series.equations]
    kept = reached((name for own in ordered for name in own.distribution.parameters), names_used(equations))
    moving = any(equation.key == "rate" and equation.state in kept for equation in equations)
    return replace(
        series,
        equations=tuple(equation for equation in equations if equation.state in kept),
        restart=tuple(replace(key, node=fold(key.node)) for key in series.restart),
        time=replace(series.time, node=fold(series.time.node)) if series.time and moving else None,
        outcomes=frozenset(outcome.name for outcome in ordered),
    )


def names_used(equations: Iterable[Equation]) -> dict[str, set[str]]:
    """Each state to the parameters and the states that its equations use."""
    uses: dict[str, set[str]] = {}
    for equation in equations:
        uses.setdefault(equation.state, set()).update(equation.node.parameters)
    return uses


def _expression(column: Phrase) -> Expression:
    return Expression(Name(column.text), name_text(column.text), column.location)


def _time(scope: Scope, state: str) -> RowKey:
    if (column := scope.entries.time) is None:
        remedy = "Name the column that holds each row's time, as in time: hours"
        raise StudyError.at(scope.entries.states[state].location, f"{state} has a rate, but there is no time", remedy)
    node = scope.number(_expression(column))
    if node.parameters or not node.by_row:
        problem = f"the time {column.text} {'is not of data alone' if node.parameters else 'is the same on every row'}"
        raise StudyError.at(column.location, problem, "Name a column, or a define of columns alone")
    return RowKey(node, column.location)


def _dates(scope: Scope, *nodes: Node) -> set[Node]:
    table = scope.context.named_table
    columns = (node for node in walk(*nodes) if type(node) is Column and node.name in table.columns)
    return {column for column in columns if table.time_kind(column.name) == "date"}


def _quotes_a_date(scope: Scope, expression: Expression) -> bool:
    entries = scope.entries
    behind = reached(
        mentioned([expression]), {name: own for name, own in scope.uses.items() if name not in entries.states}
    )
    written = [expression, *(entries.expression(name) for name in behind if name not in scope.part_of)]
    parts = (part for own in written for part in syntax.walk(own.tree))
    return any(isinstance(part, Text) and days(part.value) is not None for part in parts)


def _date_counted(scope: Scope, time: RowKey) -> Column | None:
    """The column of dates that counts from each series' first, unless the time has an origin of its own."""
    assert scope.entries.time
    dates = _dates(scope, time.node)
    if len(dates) != 1 or _quotes_a_date(scope, _expression(scope.entries.time)):
        return None
    summarised = (node for node in walk(time.node) if isinstance(node, Summary))
    lagged = (column for column in row_inputs(time.node) if column.args)
    (date,) = dates
    return date if isinstance(date, Column) and not _dates(scope, *summarised, *lagged) else None


def _with_running_time(scope: Scope, equation: Equation, time: Node, date: Column | None) -> Equation:
    def rule(node: Node) -> Node | None:  # a lag or a summary of the time is a fact about the rows
        return RUNNING_TIME if node == time else node if isinstance(node, Column | Summary) else None

    if equation.key != "rate":
        return equation
    node, written = rewrite(equation.node, rule), scope.entries.states[equation.state].equations["rate"]
    if date and RUNNING_TIME.name in node.parameters and (_dates(scope, node) or _quotes_a_date(scope, written)):
        problem = (
            f"in a rate, {date.name} counts from its series' first, and cannot stand beside a date of the calendar"
        )
        remedy = f'Define the time from an origin, as in days: {date.name} - "2024-01-31", and write dates as such days'
        raise StudyError.at(equation.location, problem, remedy)
    return replace(equation, node=node)


def _with_starts(equations: list[Equation]) -> list[Equation]:
    """In a start, another state stands for its own start."""
    starts: Mapping[str, Equation] = {own.state: own for own in equations if own.key == "start"}
    order, cycles = in_order(names_used(starts.values()))
    for first, *others in cycles:
        problem = f"the state {first} starts from itself" + (f", through {listed(others)}" if others else "")
        raise StudyError.at(starts[first].location, problem, "Start it from numbers, parameters or columns")
    known: dict[Node, Node] = {}
    for name in order:
        known[Placeholder(name)] = substitute(starts[name].node, known)
    return [replace(own, node=known[Placeholder(own.state)]) if own.key == "start" else own for own in equations]
