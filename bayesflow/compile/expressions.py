"""Translate the syntax of one entry into nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

from bayesflow.compile.column_lists import LIST_FUNCTIONS, labels_of
from bayesflow.compile.context import Context, as_date, with_times
from bayesflow.compile.hints import (
    DISTRIBUTIONS,
    FUNCTION_ALIASES,
    advice_on_distribution,
    advice_on_function,
    is_distribution,
)
from bayesflow.compile.kernels import combined, kernel_call
from bayesflow.compile.messages import each, listed
from bayesflow.compile.unbound import (
    SYMBOLS,
    AtLevel,
    ColumnAsText,
    Lagged,
    Missing,
    NamedConstant,
    QuotedText,
    RowNumber,
    Summary,
    constant_folder,
    describe,
    lagged,
    map_data,
    matches,
    row_parts,
)
from bayesflow.compile.validate.arguments import is_not_binary, unchecked_conditions
from bayesflow.data.numerals import ANSWERS
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.functions import FURTHER_FUNCTIONS, NAMED_FUNCTIONS
from bayesflow.graph.kernels import KERNELS, Covariance
from bayesflow.graph.nodes import (
    Column,
    Constant,
    Gather,
    Node,
    PointCall,
    UserCall,
    Vector,
    apply,
    is_matrix,
    operands,
    subtract,
    walk,
)
from bayesflow.graph.states import Placeholder
from bayesflow.model.point_calls import PointFunction
from bayesflow.spec import limits
from bayesflow.spec.syntax import (
    Call,
    Items,
    Name,
    Number,
    Operation,
    Subscript,
    Syntax,
    Text,
    name_text,
    number_text,
    typed,
)
from bayesflow.spec.text import suggest_spelling
from bayesflow.words import counted

OPERATORS = {symbol: name for name, symbol in SYMBOLS.items()} | {"not": "not"}
REVERSED = {">": "less", ">=": "less_equal"}
MOST_SUGGESTED = 2000  # names among which to look for one that was meant
SUMMARIES = ("mean", "sd", "median", "sum", "standardize")
BUILT_IN = frozenset((*NAMED_FUNCTIONS, *SUMMARIES, *LIST_FUNCTIONS, "lag", "missing", "row"))
RESERVED = BUILT_IN.difference(FURTHER_FUNCTIONS, LIST_FUNCTIONS, ("missing", "row"))
ARGUMENTS = {"ifelse": "condition, a, b", "atan2": "y, x"}


class Names(Protocol):
    context: Context

    def lookup(self, name: str, location: Location) -> Node: ...

    def subscript(self, tree: Subscript, translator: "Translator") -> Node: ...


@dataclass
class Translator:
    names: Names
    location: Location

    def value(self, tree: Syntax) -> Node:
        """A number, a list of numbers, or text."""
        match tree:
            case Number():
                return Constant(tree.value)
            case Text():
                return QuotedText(tree.value)
            case Name():
                return self.names.lookup(tree.name, self.location)
            case Subscript():
                return self.names.subscript(tree, self)
            case Items():
                if not tree.items:
                    raise self.error("a list is empty", "Give it one or more entries")
                return self._list(tree)
            case Operation():
                return self._operation(tree)
        return self._call(tree)

    def numeric(self, tree: Syntax) -> Node:
        """A number or a list of them."""
        return self.not_text(self.value(tree))

    def number(self, tree: Syntax) -> Node:
        node = self.numeric(tree)
        if isinstance(node, Vector):
            remedy = f"Pick one entry, as in {typed(tree)}[1]" if isinstance(tree, Name) else "Give one number"
            raise self.error(f"{typed(tree)} is a list, where one number is needed", remedy)
        return node

    def whole_number(self, tree: Syntax, what: str, remedy: str = "Give one such as 1") -> int:
        value = constant_value(self.number(tree))
        if value is None or not value.is_integer():
            raise self.error(f"{what} is {typed(tree)}, which is no fixed whole number", remedy)
        return int(value)

    def grouping(self, tree: Syntax) -> Node:
        """Something of data alone whose values are levels."""
        node = self.value(tree)
        if node.parameters or not node.by_row or isinstance(node, Vector | Covariance):
            raise self.error(f"{typed(tree)} has no levels", "Name a column, or a define of columns alone")
        return as_text(node) or node

    def not_text(self, node: Node) -> Node:
        if isinstance(node, Covariance):
            remedy = "Use it after covariance= in normal or student_t, or name it under define"
            raise self.error(f"{describe(node)} is a kernel, where a number is needed", remedy)
        if isinstance(node, QuotedText):
            if (date := as_date(node)) is not None:
                return date
            remedy = f"Compare text with a column, as in group == {describe(node)}, or leave the quotes off a name"
            raise self.error(f"{describe(node)} is text, where a number is needed", remedy)
        if (column := self._text_column(node)) is not None:
            example = f'{describe(node)} == "{next(iter(self.names.context.labels(column)), "A")}"'
            remedy = f"Use a condition such as {example}, which counts as 0 or 1; for an outcome, put it under define"
            remedy += self.names.context.named_table.advice_on_codes(column)
            raise self.error(f"the column {column} holds text, where numbers are needed", remedy)
        return node

    def not_recoded(self, node: Node, compared: Node | None = None, sign: str = "==") -> Node:
        """Yes and no are 1 and 0, so a column with other codes for them would be a number in two ways."""
        column = _column_of(node)
        if column is not None and self.names.context.named_table.is_recoded(column):
            problem = f"{column} is used as a number, but its codes are not 0 for no and 1 for yes"
            raise self.error(problem, self.advice_on_level(node, compared, sign))
        return node

    def advice_on_level(self, node: Node, number: Node | None = None, sign: str = "==") -> str:
        """For a column of words that is used as a number, or compared with this one."""
        column, table = _column_of(node), self.names.context.named_table
        labels = self.names.context.labels(column) if column else ()
        if column is None or not labels:
            return 'Compare a column with a level in quotes, as in group == "A"'
        code = None if number is None else constant_value(number)
        meant = None if code is None else table.label_of(column, code)
        usual = next((label for label in labels if ANSWERS.get(label.lower()) == 1), labels[0])
        name = name_text(column) if type(node) is Column else describe(node)
        line = f"{name} {sign} {typed(Text(meant or usual))}"
        lead = f"For the code {number_text(code)}, write" if code is not None and meant else ""
        known = table.advice_on_codes(column) or f". Its levels are {listed(typed(Text(own)) for own in labels)}"
        return f"{lead or 'Compare it with a level in quotes, as in'} {line}{known}"

    def error(self, problem: str, remedy: str) -> StudyError:
        return StudyError.at(self.location, problem, remedy)

    def _list(self, tree: Items) -> Vector:
        """Of numbers, or of lists of numbers, which are the rows of a matrix."""
        entries = each(self.numeric, tree.items)
        if all(isinstance(entry, Vector) and not is_matrix(entry) for entry in entries):
            return Vector(tuple(entries))
        return Vector(tuple(each(self.number, tree.items) if Vector in map(type, entries) else entries))

    def _text_column(self, node: Node) -> str | None:
        column = _column_of(node)
        return column if column is not None and self.names.context.is_text(column) else None

    def _operation(self, tree: Operation) -> Node:
        self._check_quotes(tree)
        nodes = with_times(tree.operator, each(self.value, tree.operands), self.names.context, self.location)
        if any(isinstance(node, Covariance) for node in nodes):
            return combined(tree.operator, nodes, self)
        if tree.operator in ("==", "!=") and any(
            isinstance(node, QuotedText) or self._text_column(node) for node in nodes
        ):
            same = self._matches(nodes[0], nodes[1], tree.operator)
            return same if tree.operator == "==" else apply("not", same)
        if tree.operator in ("==", "!="):
            if all(self.names.context.is_logical(_column_of(node) or "") for node in nodes):
                return apply(OPERATORS[tree.operator], *nodes)  # yes is yes, whatever its codes
            for node, other in (nodes, nodes[::-1]):
                self.not_recoded(node, other, tree.operator)
        nodes = each(self.not_text, nodes)
        if tree.operator == "-":
            negated = self._elementwise("multiply", [Constant(-1.0), nodes[-1]])
            return negated if len(nodes) == 1 else self._elementwise("add", [nodes[0], negated])
        if tree.operator in REVERSED:
            return self._elementwise(REVERSED[tree.operator], nodes[::-1])
        return self._elementwise(OPERATORS[tree.operator], nodes)

    def _check_quotes(self, tree: Operation) -> None:
        context = self.names.context
        match tree:
            case Operation("==" | "!=", (Name(column) as left, Name(word))):
                is_known = context.declares(word) or word in context.columns or word in context.lone
                has_words = context.is_text(column) or context.is_logical(column)
                if not is_known and has_words and word in context.labels(column):
                    line = typed(Operation(tree.operator, (left, Text(word))))
                    raise self.error(f"the level {word} needs quotes", f"Write:\n    {line}")

    def _elementwise(self, name: str, nodes: Sequence[Node]) -> Node:
        sizes = {len(node.args) for node in nodes if isinstance(node, Vector)}
        if len(sizes) > 1:
            raise self.error("lists of different lengths are combined", "Give them the same length")
        if sizes:
            rows = ([node.args[i] if isinstance(node, Vector) else node for node in nodes] for i in range(sizes.pop()))
            return Vector(tuple(self._elementwise(name, row) for row in rows))
        if name in ("add", "multiply"):
            limits.SUM_TERMS.check(sum(len(operands(node, name)) for node in nodes), self.location)
        conditions = unchecked_conditions(name, tuple(nodes))
        each(self.not_recoded, [node for node in nodes if node not in conditions])
        for node in conditions:
            if (value := constant_value(node)) is not None and is_not_binary(value):
                remedy = "Write each comparison in full, as in x == 1 or x == 2; or write x in [1, 2]"
                raise self.error(f"{name} needs a condition, but is given the number {number_text(value)}", remedy)
        return apply(name, *nodes)

    def _matches(self, left: Node, right: Node, sign: str = "==") -> Node:
        if isinstance(left, QuotedText):
            left, right = right, left
        if isinstance(left, QuotedText) and isinstance(right, QuotedText):
            return NamedConstant(f"{describe(left)} == {describe(right)}", float(left == right))
        if isinstance(left, Lagged) and isinstance(right, QuotedText):  # so that predictions see the lag of an outcome
            return lagged(left.steps, self._matches(left.args[0], right), *left.args[1:])
        first, second = as_text(left), as_text(right)
        if first is None or second is None:
            number, text = (left, right) if first is None else (right, left)
            problem = f"the number {describe(number)} is compared with the text {describe(text)}"
            raise self.error(problem, self.advice_on_level(text, number, sign))
        if isinstance(first, ColumnAsText) and isinstance(second, QuotedText):
            labels = self.names.context.labels(first.name)
            if self.names.context.is_logical(first.name):  # spreadsheets change the letter case of TRUE
                second = next((QuotedText(label) for label in labels if label.lower() == second.name.lower()), second)
            if first.name in self.names.context.named_table.columns and second.name not in labels:
                quoted = listed(f'"{label}"' for label in labels)
                remedy = did_you_mean(second.name, labels[:MOST_SUGGESTED], f"Its values are {quoted}")
                raise self.error(f"{first.name} is never {describe(second)}, which is probably a typo", remedy)
        return matches(first, second)

    def _call(self, call: Call) -> Node:
        functions = self.names.context.functions
        if call.name in functions:
            return self._user_call(call)
        name = FUNCTION_ALIASES.get(call.name.lower(), call.name.lower())
        if name in KERNELS:
            return kernel_call(name, call, self)
        if name not in BUILT_IN:
            raise self._no_function(call)
        if name in LIST_FUNCTIONS:
            return LIST_FUNCTIONS[name](call, self)
        if name == "lag":
            return self._lag(call)
        if name == "row":
            return self._row_number(call)
        arity = NAMED_FUNCTIONS[name].arity or 1 if name in NAMED_FUNCTIONS else 1
        if name in ("min", "max", "log_sum_exp") and len(call.positional) > 2 and not call.named:
            return reduce(lambda *pair: self._elementwise(name, pair), each(self.numeric, call.positional))
        if name in ("min", "max") and len(call.positional) == 1:
            problem = f"{call.name} compares two values on each row, and is no summary of a column"
            raise self.error(problem, f"Write {name}(a, b), or the column's {name} as a number")
        if call.named or len(call.positional) != arity:
            example = ARGUMENTS.get(name, "a, b" if arity == 2 else "x")
            problem = f"{call.name} takes {counted(arity, 'argument')}, by position"
            raise self.error(problem, f"Write {name}({example})")
        if name == "missing":
            return self._missing(call.positional[0])
        if name in SUMMARIES:
            return self._summary(name, self.not_recoded(self.numeric(call.positional[0])))
        return self._elementwise(name, each(self.numeric, call.positional))

    def _no_function(self, call: Call) -> StudyError:
        context = self.names.context
        if len(call.positional) == 1 and (context.declares(call.name) or call.name in context.columns):
            inside = typed(call.positional[0])
            remedy = f"To multiply, write {call.name} * ({inside}); a level goes in square brackets"
            return self.error(f"{call.name} is no function", remedy)
        if advice := advice_on_function(call):
            return self.error(f"there is no function {call.name}", advice)
        if advice := advice_on_distribution(call.name):
            return self.error(f"there is no distribution {call.name}", advice)
        if is_distribution(call.name):
            remedy = "Give it to a parameter under priors, and use that parameter's name here"
            return self.error(f"the distribution {call.name} stands where a number is needed", remedy)
        known = BUILT_IN | KERNELS.keys() | DISTRIBUTIONS | context.functions.keys()
        own = "For a function of your own, name its file under functions: in config/config.yaml, or with --functions"
        return self.error(f"there is no function or distribution {call.name}", suggest_spelling(call.name, known, own))

    def _user_call(self, call: Call) -> Node:
        function = self.names.context.functions[call.name]
        if call.name in RESERVED:
            raise self.error(f"{call.name} is both built in and a function of yours", "Rename yours")
        takes_lists = any(section.log_likelihood for section in self.names.context.sections)
        nodes = each(
            self.numeric if takes_lists else self.number, (*call.positional, *(tree for _, tree in call.named))
        )
        each(self.not_recoded, nodes)
        if any(map(is_matrix, nodes)):
            raise self.error(f"{call.name} is given a list of lists", "Give it one list, and reshape that in it")
        try:
            called = function.called_with(len(call.positional), tuple(key for key, _ in call.named))
        except TypeError as error:
            remedy = f"Call it as {call.name}{function.signature}"
            raise self.error(f"your function {call.name} does not take these arguments: {error}", remedy) from None
        if any(isinstance(node, Vector) for node in nodes):
            return point_call(call.name, called, nodes)
        return UserCall(call.name, called.digest, called, tuple(nodes))

    def _summary(self, name: str, node: Node) -> Node:
        if name != "sum" and labels_of(node):  # a sum might be meant across the columns
            return Vector(tuple(self._summary(name, column) for column in node.args))
        if isinstance(node, Vector) and name == "sum":
            raise self.error("sum is taken of a list", "To add up its entries, write dot(b, X) or dot(1, X)")
        if node.parameters or isinstance(node, Vector):
            what = f"the parameter {min(node.parameters)}" if node.parameters else "a list"
            what = next((f"the state {part.name}" for part in walk(node) if isinstance(part, Placeholder)), what)
            raise self.error(f"{name} is taken of {what}", f"Take {name} of columns alone")
        if name != "standardize":
            return Summary(name, self.location, (node,))
        mean, sd = (Summary(part, self.location, (node,)) for part in ("mean", "spread"))
        return apply("divide", subtract(node, mean), sd)

    def _row_number(self, call: Call) -> Node:
        if call.positional or call.named:
            raise self.error("row takes no arguments", "Write row()")
        if not self.names.context.named_table.names:
            raise self.error("row() needs columns of data, and there are none", "Name a file under data")
        return RowNumber("row()")

    def _missing(self, tree: Syntax) -> Node:
        node = self.value(tree)
        if node.parameters or not node.by_row or isinstance(node, Vector | Covariance):
            raise self.error(f"{typed(tree)} is no column, so it is never missing", "Ask it of a column of the data")
        return Missing(f"missing({describe(node)})", (node,))

    def _lag(self, call: Call) -> Node:
        named = {"k" if key == "n" else key: tree for key, tree in call.named}
        trees = [*call.positional, *([named.pop("k")] if "k" in named else [])]
        if len(trees) not in (1, 2) or named.keys() - {"by"}:
            raise self.error("lag does not take these arguments", "Write lag(x, 1) or lag(x, 1, by=group)")
        steps = self.whole_number(trees[1], "the number of rows to lag by") if len(trees) == 2 else 1
        if steps < 1:
            raise self.error(f"lag looks {steps} rows back", "Give 1 or more")
        node = self.value(trees[0])
        if states := [part.name for part in walk(node) if isinstance(part, Placeholder)]:
            remedy = f"Keep its earlier value in a state of its own, as in before: {{start: 0, next: {states[0]}}}"
            raise self.error(f"the state {states[0]} cannot be lagged", remedy)
        by = [self.grouping(tree) for tree in named.values()]
        if any(isinstance(part, Summary | AtLevel) for part in walk(*by)):
            raise self.error("the groups of a lag depend on a summary", "Give by= a column")
        if not node.by_row or any(isinstance(part, Gather) for part in row_parts(node)):
            raise self.error(f"{typed(trees[0])} cannot be lagged", "Take the lag of columns")
        return map_data(node, lambda part: lagged(steps, part, *by))


def point_call(name: str, function: Any, arguments: Sequence[Node]) -> PointCall:
    """Of a `UserFunction`, with numbers and lists."""
    sizes = tuple(len(node.args) if isinstance(node, Vector) else None for node in arguments)
    entries = tuple(entry for node in arguments for entry in (node.args if isinstance(node, Vector) else (node,)))
    labels = tuple(describe(entry) if entry.parameters or isinstance(entry, NamedConstant) else "" for entry in entries)
    source = f"{name} {function.digest} {sizes}"
    return PointCall(
        name, source, PointFunction(name, replace(function, at_points=True), sizes, labels, source), entries
    )


def as_text(node: Node) -> Node | None:
    """The node read as text, or None if it was computed and so has no text."""
    if isinstance(node, QuotedText | ColumnAsText):
        return node
    if type(node) is Column:
        return ColumnAsText(node.name)
    if isinstance(node, Lagged) and (text := as_text(node.args[0])) is not None:
        return lagged(node.steps, text, *node.args[1:])
    return None


def constant_value(root: Node) -> float | None:
    """The node's value, if it follows from numbers alone."""
    if root.parameters or root.by_row:
        return None
    folded = constant_folder()(root)
    return float(folded.value) if isinstance(folded, Constant) else None


def _column_of(node: Node) -> str | None:
    while isinstance(node, Lagged):
        node = node.args[0]
    return node.name if type(node) is Column else None
