"""Unbound models: every name is resolved, but no row has been chosen yet.

Their graphs hold nodes that stand for facts about the data, such as `Summary` and `Lagged`. Binding (bind.py) makes
each of these a constant or a plain column, so no later step meets them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from bayesflow.arrays import Matrix
from bayesflow.compile.calls import Requirement
from bayesflow.compile.formula.terms import FormulaTerms
from bayesflow.data.table import Table
from bayesflow.errors import Location
from bayesflow.graph.kernels import DISTANCE_KERNELS, Covariance, CovariancePart, Kernel, Term
from bayesflow.graph.markov import hidden_states_in
from bayesflow.graph.nodes import (
    Apply,
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Named,
    Node,
    UserCall,
    Vector,
    operands,
    rewrite,
    walk,
)
from bayesflow.model.model import Constraint, Outcome, Parameter
from bayesflow.spec.syntax import name_text, number_text

SYMBOLS = {
    "add": "+",
    "multiply": "*",
    "divide": "/",
    "power": "^",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
    "and": "and",
    "or": "or",
}
LONGEST_DESCRIPTION = 120
KEYS_WITH_LEVELS = ("sequential", "loo")  # of a study: they group its rows, and do not change its evidence
TURN_ENDS = ("start of turn", "end of turn")  # summaries of angles: the interval of 2π in which they are written


@dataclass(frozen=True, eq=False)
class NamedConstant(Named):
    """A number with a name. It is folded late, so that `beta: 0` hides nothing from the choice of rows."""

    value: float

    @property
    def label(self) -> object:
        return self.name, self.value


class QuotedText(Named):
    """Quoted text."""


class ColumnAsText(Column):
    """A column read as text."""


@dataclass(frozen=True, eq=False)
class Matches(Column):
    """1 where two pieces of text are the same."""

    args: tuple[Node, ...] = ()

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return matches(*args)


@dataclass(frozen=True, eq=False)
class Coded(Column):
    """The place of a column's text among these levels, from 1; and 0 for any other text."""

    levels: tuple[str, ...]
    args: tuple[Node, ...] = ()

    @property
    def label(self) -> object:
        return self.name, self.levels


@dataclass(frozen=True, eq=False)
class CensoringFlag(Column):
    """Whether a row is censored, or up to what value. No row to predict is."""

    args: tuple[Node, ...] = ()
    is_condition: bool = True


@dataclass(frozen=True, eq=False)
class Missing(Column):
    """1 on the rows where its argument lacks a value."""

    args: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class InMatrix(Column):
    """The position in a matrix, from 0, of its argument's level or row number; or the entry on the `diagonal` there."""

    matrix: Matrix
    diagonal: bool
    location: Location
    args: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class LevelNumber(Column):
    """The number of its argument's level, in an order that does not depend on that of the rows."""

    args: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Within(Column):
    """Its argument on the rows of these tables, and 1 on those of the others."""

    tables: tuple[str, ...]
    args: tuple[Node, ...] = ()

    @property
    def label(self) -> object:
        return self.name, self.tables


@dataclass(frozen=True, eq=False)
class LookedUp(Column):
    """A column of one table on the rows of any: the value that it has at each row's level of the `keys`."""

    source: Column
    keys: tuple[str, ...]

    @property
    def label(self) -> object:
        return self.source.digest, self.keys


class RowNumber(Column):
    """Each row's number in the file's data, from 1."""


@dataclass(frozen=True, eq=False)
class Lagged(Column):
    """The first argument `steps` rows earlier, among the rows that agree in the second, if there is one."""

    steps: int
    args: tuple[Node, ...] = ()

    def with_args(self, args: tuple[Node, ...]) -> Node:
        return lagged(self.steps, *args)


@dataclass(frozen=True, eq=False)
class Summary(Named):
    """`mean`, `sd`, `median`, `sum`, `spread` (an sd that must not be 0) or `common` (a value that all rows share)."""

    location: Location
    args: tuple[Node, ...] = ()
    by_row = False


@dataclass(frozen=True, eq=False)
class AtLevel(Named):
    """The argument's value at one level of the factor `name`."""

    level: tuple[str, ...]
    location: Location
    args: tuple[Node, ...] = ()
    by_row = False

    @property
    def label(self) -> object:
        return self.name, self.level


def uncoded(observed: Node) -> Node:
    """What the models must have in common of an outcome, however each numbers its levels."""
    return observed.args[0] if isinstance(observed, Coded) else observed


def matches(first: Node, second: Node) -> Matches:
    return Matches(f"{describe(first)} == {describe(second)}", (first, second))


def lagged(steps: int, source: Node, *by: Node) -> Lagged:
    name = f"lag({describe(source)}, {steps}{''.join(f', by={describe(node)}' for node in by)})"
    if "…" in name:  # the name must still tell it from every other column
        name += "".join(f" {node.digest.hex()[:12]}" for node in (source, *by))
    return Lagged(name, steps, (source, *by))


def inputs(*roots: Node) -> list[Column]:
    """The columns and lags in which a row needs a value, those that are only summarised too."""
    summarised = [node.args[0] for node in walk(*roots) if isinstance(node, Summary | AtLevel)]
    return row_inputs(*roots, *summarised)


def row_inputs(*roots: Node) -> list[Column]:
    """The columns and lags that these nodes take from the row itself."""
    found: list[Column] = []
    seen, waiting = set(), list(roots)
    while waiting:
        node = waiting.pop()
        if node.by_row and node not in seen:
            seen.add(node)
            if isinstance(node, Lagged) or (isinstance(node, Column) and not node.args):
                found.append(node)
            else:
                waiting += node.args
    return found


def own_columns(*roots: Node) -> list[Column]:
    """The columns that these nodes take from the row itself, or from an earlier one."""
    found = row_inputs(*roots)
    return [own for column in found for own in (own_columns(*column.args) if column.args else [column])]


def tables_in(root: Node, table: Table) -> set[str]:
    """The names of those of a study's tables on whose rows it has its values."""
    columns = (column for column in own_columns(root) if not isinstance(column, LookedUp)) if table.parts else ()
    return {part.name for column in columns if (part := table.part_with(column.name))}


def looked_up(root: Node, keys: tuple[str, ...], table: Table) -> Node:
    """For a prior over these columns' levels: each table that has them gives its values to the rows of all."""

    def rule(node: Node) -> Node | None:
        if not node.by_row or isinstance(node, Lagged):
            return node
        part = table.part_with(node.name) if type(node) in (Column, ColumnAsText) and isinstance(node, Column) else None
        return (
            LookedUp(node.name, node, keys)
            if part and isinstance(node, Column) and set(keys) <= set(part.shared)
            else None
        )

    return rewrite(root, rule)


def needs_no_data(root: Node) -> bool:
    """Whether it can be computed without the data."""
    return not any(isinstance(node, Column | Summary | AtLevel | UserCall) for node in walk(root))


def map_data(root: Node, change: Callable[[Node], Node]) -> Node:
    """Change each largest part of `root` that is of data alone and differs from row to row."""

    def rule(node: Node) -> Node | None:
        if not node.by_row:
            return node
        return None if node.parameters or isinstance(node, DistributionNode | Vector | CovariancePart) else change(node)

    return rewrite(root, rule)


def row_parts(root: Node) -> list[Node]:
    """The largest parts of `root` that are of data alone and differ from row to row, and its gathers by level."""
    parts, seen, waiting = [], set(), [root]
    while waiting:
        node = waiting.pop()
        if node.by_row and node not in seen:
            seen.add(node)
            if isinstance(node, Gather) or not (
                node.parameters or isinstance(node, DistributionNode | Vector | CovariancePart)
            ):
                parts.append(node)
            else:
                waiting.extend(node.args)
    return parts


def describe(node: Node, room: int = LONGEST_DESCRIPTION) -> str:
    """The node much as it might be typed, with … for what does not fit."""
    match node:
        case Constant():
            return number_text(node.value)
        case QuotedText():
            return f'"{node.name}"'
        case Within():
            return node.name
        case Coded():
            return name_text(node.name)
        case Matches() | Lagged() | CensoringFlag() | Missing() | RowNumber():
            return node.name
        case LevelNumber():
            return describe(node.args[0], room)
        case Covariance():
            return " + ".join(describe(term, room) for term in node.terms)
        case Term():
            return " * ".join(_operand(arg, room) for arg in node.args if arg != Constant(1.0))
        case Kernel(matrix=Matrix(name=name)):
            return name
        case Kernel(args=(_, _, _, _, *_)) if node.name in DISTANCE_KERNELS:
            axes = len(node.args) // 2
            return f"{node.name}({describe(Vector(node.args[:axes]))}, {describe(Vector(node.args[axes:]))})"
        case Gather():
            return f"{node.name}[{node.factor}]"
        case Entry():
            return f"{node.name}[{node.index + 1}]"
        case Named(args=()) if not isinstance(node, DistributionNode):
            return name_text(node.name)
    if (negated := _negated(node)) is not None:
        return f"-{_operand(negated, room - 4)}"
    infix = isinstance(node, Apply) and node.name in SYMBOLS
    joint, text = f" {SYMBOLS[node.name]} " if isinstance(node, Apply) and infix else ", ", ""
    for arg in node.args:
        if len(text) >= room:
            text += f"{joint}…"
            break
        negated = _negated(arg) if text and joint == " + " else None
        part = (_operand if infix else describe)(negated or arg, room - len(text) - 4)
        text += (" - " if negated else joint if text else "") + part
    if not isinstance(node, Named):
        return f"[{text}]"
    return text if infix else f"{node.name}({text})"


def _operand(node: Node, room: int) -> str:
    nested = isinstance(node, Matches) or (isinstance(node, Apply) and node.name in SYMBOLS)
    return f"({describe(node, room)})" if nested else describe(node, room)


def _negated(node: Node) -> Node | None:
    """What it is the negative of, if it was written so."""
    if isinstance(node, Constant):
        return Constant(-node.value) if node.value < 0 else None
    factors = operands(node, "multiply")
    return factors[0] if factors[1:] == (Constant(-1.0),) else None


Factors = Mapping[str, tuple[Node, ...]]  # each to the columns whose combinations are its levels


@dataclass(frozen=True, eq=False)
class Response:
    """An outcome, as far as it is compared among models and decides which rows are used."""

    name: str
    observed: Node  # outcomes of different models are the same if these are
    location: Location
    inputs: list[Node]  # what its rows must have a value of, with all that a fixed 0 cuts off
    factors: frozenset[str]  # those whose levels it uses
    from_columns: bool = True  # false for a lone value of the data
    given: frozenset[Node] = frozenset()  # the counts on whose total it is conditional
    upper: Node | None = None  # the other end of its interval, if it is censored so
    joint_with: frozenset[Node] = frozenset()  # the outcomes of its multivariate normal, itself among them


@dataclass(frozen=True)
class RowKey:
    """The study's `where`, `frequency`, `sequential` or `loo`, or a model's `restart` or `time`."""

    node: Node
    location: Location


@dataclass(frozen=True)
class Equation:
    state: str
    key: str  # start, rate or next
    node: Node
    location: Location
    written_as: str = ""  # if the study has it under another name than `key`

    @property
    def title(self) -> str:
        return f"the {self.written_as or self.key} of {self.state}"


def chain_equations(outcomes: Iterable[Outcome]) -> list[Equation]:
    """What each hidden chain takes from the rows. Without a start, the first row's transitions stand for one."""
    found = []
    for own in outcomes:
        for weight in hidden_states_in(own.distribution)[:1]:
            matrix, *start = weight.args
            moves = Equation(own.name, "next", matrix, own.location, "transition matrix")
            first = Equation(own.name, "start", start[0], own.location) if start else replace(moves, key="start")
            found += [moves, first]
    return found


@dataclass(frozen=True, eq=False)
class UnboundSeries:
    """What a model has if some of its outcomes depend on the rows before."""

    equations: tuple[Equation, ...]
    restart: tuple[RowKey, ...]
    title: str  # the names under `restart`
    time: RowKey | None  # if a state has a rate
    date: Column | None  # the column in the time whose dates count from their series' first
    time_name: str
    outcomes: frozenset[str] = frozenset()  # those that are ordered

    @property
    def nodes(self) -> list[Node]:
        return [own.node for own in (*self.equations, *self.restart, self.time) if own]


@dataclass(frozen=True, eq=False)
class UnboundModel:
    location: Location
    text: str
    parameters: tuple[Parameter, ...]
    outcomes: tuple[Outcome, ...]
    responses: list[Response]  # one for each outcome
    lone: frozenset[str]  # the outcomes that are one observation, however many rows there are
    constraints: tuple[Constraint, ...]
    derived: Mapping[str, Node]  # defines of parameters, and entries of `priors` that follow from others
    fixed: Mapping[str, Node]  # names that this model holds at a number
    factor_of: Mapping[str, str]  # for those of the last two that have a value for each level
    factors: Factors
    requirements: Mapping[str, list[Requirement]]  # by parameter or outcome
    inputs: list[Node]  # of all its outcomes, and of its constraints and what it reports
    used: frozenset[str]  # the priors and defines that the likelihood, the constraints and what is reported use
    series: UnboundSeries | None = None
    log_likelihood: Outcome | None = None


@dataclass(frozen=True, eq=False)
class UnboundFormula:
    plan: FormulaTerms
    outcome: Response
    numbers: Mapping[str, Node]
    factors: Factors
    settings: Mapping[str, Node]
    requirements: list[Requirement]
    used: frozenset[str]
    derived: Mapping[str, Node]  # defines of its coefficients
    constraints: tuple[Constraint, ...]

    @property
    def location(self) -> Location:
        return self.plan.location

    @property
    def responses(self) -> list[Response]:
        return [self.outcome]

    @property
    def inputs(self) -> list[Node]:
        return self.outcome.inputs


@dataclass(frozen=True, eq=False)
class UnboundStudy:
    models: Mapping[str, UnboundModel | UnboundFormula]
    keys: Mapping[str, RowKey]
    sequential: bool
    swept: Mapping[str, float]  # the value in use of each constant under `sensitivity`, if all models agree on it


def constant_folder(as_columns: frozenset[str] = frozenset()) -> Callable[[Node], Node]:
    """Puts each named number's value in its place; but the lone values of the data named here become columns."""

    def rule(node: Node) -> Node | None:
        if isinstance(node, NamedConstant):
            return Column(node.name) if node.name in as_columns else Constant(node.value)
        return None

    return partial(rewrite, rule=rule, done={})
