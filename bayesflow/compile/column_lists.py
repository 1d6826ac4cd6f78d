"""Lists of columns, such as `X: columns(x1, x200)`, and parameters that have an element for each, such as `b[X]`.

Each element is an ordinary parameter with a name like `b[x1]`, so the model is the one that would be spelt out.
"""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING

from bayesflow.compile.unbound import describe, inputs
from bayesflow.errors import did_you_mean
from bayesflow.graph.nodes import Column, Node, Vector, add, is_matrix, multiply
from bayesflow.spec import limits
from bayesflow.spec.syntax import Call, Items, Name, Subscript, Syntax, Text, typed
from bayesflow.words import listed

if TYPE_CHECKING:
    from bayesflow.compile.expressions import Translator

_COLUMNS = 'Write columns(first, last) for those two and all between them, or columns("x*") for names that start with x'


def columns(call: Call, translator: "Translator") -> Vector:
    """In the order of the file."""
    names = list(translator.names.context.named_table.names)
    match call.positional if not call.named else ():
        case [Name(first), Name(last)]:
            for end in (end for end in (first, last) if end not in names):
                raise translator.error(f"the data have no column {end}", did_you_mean(end, names, _COLUMNS))
            if not (chosen := names[names.index(first) : names.index(last) + 1]):
                raise translator.error(f"{last} comes before {first} in the data", "Name the earlier column first")
        case [Text(pattern)]:
            if not (chosen := [name for name in names if fnmatchcase(name, pattern)]):
                remedy = f"In it, * stands for any text and ? for one character. The columns are {listed(names, 12)}"
                raise translator.error(f'no column has a name like "{pattern}"', remedy)
        case _:
            raise translator.error(f"{typed(call)} does not say which columns are meant", _COLUMNS)
    limits.SUM_TERMS.check(len(chosen), translator.location)
    return Vector(tuple(translator.not_text(Column(name)) for name in chosen))


def dot(call: Call, translator: "Translator") -> Node:
    """The sum of the products of two lists. One number, such as a parameter that is fixed, may stand for a list."""
    nodes = [translator.numeric(tree) for tree in call.positional] if len(call.positional) == 2 else []
    sizes = {len(node.args) for node in nodes if isinstance(node, Vector)}
    if call.named or not sizes or any(map(is_matrix, nodes)):
        raise translator.error("dot takes two lists", "Write dot(b[X], X), where X is a list of columns")
    if len(sizes) > 1:
        raise translator.error(
            f"the lists of {typed(call)} have {listed(map(str, sizes))} entries", "Give them as many"
        )
    first, second = (node.args if isinstance(node, Vector) else (node,) * max(sizes) for node in nodes)
    return add(*map(multiply, first, second))


LIST_FUNCTIONS: dict[str, Callable[[Call, "Translator"], Node]] = {"columns": columns, "dot": dot}


def labels_of(node: Node | None) -> tuple[str, ...]:
    """What the elements over a list of data are called: each by its column, if those tell them apart. Else nothing."""
    if not isinstance(node, Vector) or node.parameters or is_matrix(node) or not all(own.by_row for own in node.args):
        return ()
    sources = [{column.name for column in inputs(own)} for own in node.args]
    if all(len(own) == 1 for own in sources) and len(set().union(*sources)) == len(sources):
        return tuple(min(own) for own in sources)
    return tuple(map(describe, node.args))


def each_element(
    translator: "Translator", size: int, is_over_list: Callable[[Syntax], bool]
) -> list[Callable[[Syntax], Node]]:
    """For each element, how to read an argument of its prior: of a list that comes from the columns, its own entry."""

    is_over_list = cache(is_over_list)

    @cache
    def whole(tree: Syntax) -> tuple[Node, bool]:
        node = translator.numeric(tree)
        return node, isinstance(node, Vector) and len(node.args) == size and is_over_list(tree)

    def reader(place: int) -> Callable[[Syntax], Node]:
        def read(tree: Syntax) -> Node:
            if isinstance(tree, Items) and is_over_list(tree):
                return Vector(tuple(map(read, tree.items)))
            node, is_picked = whole(tree)
            return node.args[place] if is_picked else node

        return read

    return list(map(reader, range(size)))


def picked(node: Node, labels: Sequence[str], tree: Subscript, over: Sequence[str], translator: "Translator") -> Node:
    """Of a parameter with these labels: `b[x3]` or `b["x3"]`, or those of a list with the labels `over`."""
    index, places = tree.indices[0], {label: place for place, label in enumerate(labels)}
    wanted = over or [index.value if isinstance(index, Text) else typed(index).strip("`")]
    for label in (label for label in wanted if label not in places or len(tree.indices) > 1):
        remedy = did_you_mean(label, labels, f"It has one for {listed(labels)}")
        raise translator.error(f"{tree.name} has no element for {label}", remedy)
    return Vector(tuple(node.args[places[label]] for label in over)) if over else node.args[places[wanted[0]]]
