"""The rules of a study with several tables, which are held as one (data/stacked.py).

An expression over rows uses one table. What crosses from one to another is a parameter, a summary, or the value that a
column has at a level of a factor.
"""

from collections.abc import Iterable, Iterator, Mapping

from bayesflow.compile.context import Context
from bayesflow.compile.entries import mentioned, reached
from bayesflow.compile.scope import Scope
from bayesflow.compile.unbound import (
    Lagged,
    LookedUp,
    NamedConstant,
    Response,
    RowKey,
    Summary,
    UnboundFormula,
    UnboundModel,
    UnboundStudy,
    Within,
    constant_folder,
    describe,
    own_columns,
    tables_in,
)
from bayesflow.data.table import Part, Table
from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.graph.nodes import Column, Node, apply, operands, walk
from bayesflow.spec import syntax
from bayesflow.spec.syntax import Expression, Name, Subscript, name_text
from bayesflow.words import listed

ONE_TABLE = "Each table has its own rows. Use a summary such as mean(...) of the other's column, or join the two files"


def with_tables(keys: Mapping[str, RowKey], conditions: Mapping[str, RowKey], table: Table) -> dict[str, RowKey]:
    """The study's `where` and `frequency` as they bear on the rows of all tables, with each table's own condition."""
    found = dict(keys)
    parts = [_within(node, key, table, name) for name, key in conditions.items() for node in operands(key.node, "and")]
    if where := keys.get("where"):
        parts += [_within(node, where, table) for node in operands(where.node, "and")]
    if parts:
        location = (where or next(iter(conditions.values()))).location
        found["where"] = RowKey(apply("and", *parts) if parts[1:] else parts[0], location)
    if frequency := keys.get("frequency"):
        found["frequency"] = RowKey(_within(frequency.node, frequency, table), frequency.location)
    return found


def qualified(entry: Expression, part: Part) -> Expression:
    """A table's own condition, in which a bare name is its column."""

    def rule(name: str) -> str:
        return f"{part.name}.{name}" if f"{part.name}.{name}" in part.names else name

    return Expression(syntax.with_names(entry.tree, rule), entry.text, entry.location)


def _within(node: Node, key: RowKey, table: Table, owner: str = "") -> Within:
    """It holds for the table whose columns it names; or, with bare names, for each that has them."""
    named = sorted(tables_in(node, table).union(filter(None, [owner])))
    if named[1:]:
        problem = f"{describe(node)} is about the rows of more than one table: {listed(named)}"
        raise StudyError.at(key.location, problem, "Give each table a condition of its own, on its own columns")
    bare = _bare_names(node, table)
    having = [part.name for part in table.parts if bare <= set(part.shared) and (not named or part.name in named)]
    if not having:
        problem = f"{f'the table {named[0]} lacks some of' if named else 'no table has all of'} the columns"
        raise StudyError.at(key.location, f"{problem} in {describe(node)}", "Use the columns of one table")
    return Within(describe(node), tuple(having), (constant_folder()(node),))


def _bare_names(node: Node, table: Table) -> set[str]:
    columns = (column for column in own_columns(node) if not isinstance(column, LookedUp))
    return {column.name for column in columns if column.name in table.columns and not table.part_with(column.name)}


def check_tables(context: Context, unbound: UnboundStudy, scopes: Mapping[str, Scope]) -> None:
    table, mistakes = context.table, Mistakes()
    if not table.parts:
        return
    for name, model in unbound.models.items():
        for response in model.responses:
            with mistakes.gather():
                _check_outcome(response, model, scopes[name], unbound.keys)
        for node in walk(*model.inputs):
            if isinstance(node, Summary | Lagged) and len(both := sorted(tables_in(node.args[0], table))) > 1:
                mistakes.add(model.location, f"{describe(node)} mixes the tables {listed(both)}", ONE_TABLE)
    mistakes.raise_if_any()
    everything = [node for model in unbound.models.values() for node in _all_nodes(model)]
    used = {_part_name(node, table) for node in walk(*everything)}
    with_outcome = {
        name for m in unbound.models.values() for own in m.responses for name in tables_in(own.observed, table)
    }
    for part in table.parts:
        if part.name not in used | {_lone_part(name, table) for scope in scopes.values() for name in _written(scope)}:
            remedy = f"Give one of its columns a likelihood, as in {name_text(part.names[0])}: ...; or delete it"
            mistakes.add(context.study.tables[part.name].location, f"no model uses the table {part.name}", remedy)
    study = context.study
    whole = [own.name for own in table.parts if study.by and not set(study.by.columns) <= set(own.shared)]
    if study.across_groups and (shared := with_outcome.intersection(whole)):
        problem = f"across_groups needs groups with separate data, but they share rows of {listed(sorted(shared))}"
        mistakes.add(study.at("across_groups"), problem, "Delete it, or give every table the columns of by")
    frequency = unbound.keys.get("frequency")
    if frequency and isinstance(node := frequency.node, Within) and (idle := set(node.tables) & used - with_outcome):
        problem = f"frequency counts the observations of an outcome, but the table {min(idle)} has none"
        mistakes.add(frequency.location, problem, "Name the column with its table, as in TABLE.COLUMN")
    mistakes.raise_if_any()


def _all_nodes(model: UnboundModel | UnboundFormula) -> Iterator[Node]:
    yield from model.inputs
    yield from model.series.nodes if isinstance(model, UnboundModel) and model.series else ()


def _written(scope: Scope) -> set[str]:
    """The names in a model's text. A lone value may have been folded out of its graph."""
    return set().union(mentioned(scope.entries.likelihood.values()), scope.entries.likelihood, *scope.uses.values())


def _lone_part(name: str, table: Table) -> str:
    return part.name if name in table.constants and (part := table.part_with(name)) else ""


def _part_name(node: Node, table: Table) -> str:
    return part.name if isinstance(node, Column | NamedConstant) and (part := table.part_with(node.name)) else ""


def _check_outcome(
    response: Response, model: UnboundModel | UnboundFormula, scope: Scope, keys: Mapping[str, RowKey]
) -> None:
    table, name, location = scope.context.table, response.name, response.location
    own = sorted(tables_in(response.observed, table))
    for column in own_columns(response.observed):
        having = [f"{part.name}.{column.name}" for part in table.parts if column.name in part.shared]
        if having:
            remedy = f"Write {listed(map(name_text, having), last='or')}"
            raise StudyError.at(location, f"the outcome {name} does not say which table's {column.name} it is", remedy)
    if not response.from_columns:
        return
    if len(own) != 1:
        raise StudyError.at(location, f"the outcome {name} must be made of the columns of one table", ONE_TABLE)
    part = next(part for part in table.parts if part.name == own[0])
    nodes, picked = _over_rows(response, model, scope)
    for column in (column for node in nodes for column in own_columns(node)):
        _check_column(column.name, part, table, location, name, isinstance(column, LookedUp))
        twin = f"{part.name}.{column.name}"  # the search for circles would not know them for one column
        if any(twin == other.name for other in own_columns(*(own.observed for own in model.responses))):
            problem = f"{name} uses the levels of {column.name}, but {twin} is explained by the model too"
            remedy = f"No outcome may predict itself. For another's levels, declare the parameter by {name_text(twin)}"
            raise StudyError.at(location, problem, remedy)
    for column_name in picked:
        _check_column(column_name, part, table, location, name)
    for key in sorted(keys.keys() & {"sequential", "loo"}):
        for column in own_columns(keys[key].node):
            if column.name not in (*part.names, *part.shared) and column.name in table.columns:
                problem = f"{key} needs a level for every row, but the table {part.name} has no {column.name}"
                remedy = "Name a column that every table has, without a table's name"
                raise StudyError.at(keys[key].location, problem, remedy)


def _check_column(
    column: str, part: Part, table: Table, location: Location, outcome: str, by_level: bool = False
) -> None:
    if by_level or column in (*part.names, *part.shared) or column not in table.columns:
        return
    if other := table.part_with(column):
        problem = (
            f"{outcome} is in the table {part.name}, but its distribution uses {column}, of the table {other.name}"
        )
        raise StudyError.at(location, problem, ONE_TABLE)
    problem = f"{outcome} needs the levels of {column}, but the table {part.name} has no such column"
    raise StudyError.at(location, problem, "Add it to that table")


def _over_rows(response: Response, model: UnboundModel | UnboundFormula, scope: Scope) -> tuple[list[Node], set[str]]:
    """All that the outcome takes from its rows, and the columns by which it picks levels."""
    nodes = [node for factor in response.factors for node in model.factors[factor]]
    if isinstance(model, UnboundFormula):
        return [*nodes, *model.numbers.values()], set()
    outcome = next(own for own in model.outcomes if own.name == response.name)
    nodes += [outcome.distribution, *(own.prior for own in model.parameters if own.factor in response.factors)]
    if model.series and response.name in model.series.outcomes:
        nodes += model.series.nodes
        nodes += [own.observed for own in model.outcomes if own.name in model.series.outcomes]
    entry, entries = scope.entries.likelihood[response.name], scope.entries
    behind = reached(mentioned([entry]), {name: own for name, own in scope.uses.items() if name not in entries.priors})
    written = [entry, *(entries.define[name] for name in behind if name in entries.define)]
    written += [own for name in behind if name in entries.states for own in entries.states[name].equations.values()]
    return nodes, set(_indices(written))


def _indices(entries: Iterable[Expression]) -> Iterator[str]:
    for part in (part for entry in entries for part in syntax.walk(entry.tree) if isinstance(part, Subscript)):
        yield from (index.name for index in part.indices if isinstance(index, Name))
