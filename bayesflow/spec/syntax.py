"""The tokens and the syntax tree of an expression, and the way from a tree back to text. Names mean nothing yet."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import inf, pi

from bayesflow.errors import Location

NUMBERS = {"pi": pi, "π": pi, "inf": inf, "Inf": inf}  # unless the study gives such a name to something else
NAME = r"[^\W\d][\w.\u0300-\u036f]*"
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?P<number>{NUMBER})|(?P<name>{NAME})|(?P<column>`[^`]+`)|(?P<text>"[^"]*"|'[^']*')"""
    r"|(?P<sign>\*\*|[<>=!]=|&&|\|\||%in%|\S)"
)
_KEYWORDS = {"and", "or", "not", "in"}
_SYNONYMS = {"**": "^", "&&": "and", "&": "and", "||": "or", "|": "or", "%in%": "in", "AND": "and", "OR": "or"}


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Text:
    value: str


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Subscript:
    """`u[school]`, `u[subject, task]`, `u["A"]` or `w[1]`."""

    name: str
    indices: tuple["Syntax", ...]


@dataclass(frozen=True)
class Items:
    """`[a, b]`."""

    items: tuple["Syntax", ...]


@dataclass(frozen=True)
class Operation:
    """One of `+ - * / ^ < <= > >= == != and or not`.

    `-` with one operand negates. `+`, `and` and `or` take two or more, so that a long sum is no deep tree:
    `a - b + c` is `+` of a, -b and c. A chain `a < b < c` is `a < b and b < c`.
    """

    operator: str
    operands: tuple["Syntax", ...]


@dataclass(frozen=True)
class Call:
    """A function or a distribution."""

    name: str
    positional: tuple["Syntax", ...] = ()
    named: tuple[tuple[str, "Syntax"], ...] = ()


Syntax = Number | Text | Name | Subscript | Items | Operation | Call


@dataclass(frozen=True)
class Expression:
    """One entry of a study."""

    tree: Syntax
    text: str
    location: Location
    shared_by: tuple[str, ...] = ()  # the names before its colon, if there are several; each holds this same entry


def children(tree: Syntax) -> tuple[Syntax, ...]:
    match tree:
        case Subscript(_, parts) | Items(parts) | Operation(_, parts):
            return parts
        case Call(_, positional, named):
            return (*positional, *(value for _, value in named))
    return ()


def walk(tree: Syntax) -> Iterator[Syntax]:
    """The tree and all its parts, from left to right."""
    waiting = [tree]
    while waiting:
        part = waiting.pop()
        yield part
        waiting.extend(reversed(children(part)))


def with_names(tree: Syntax, change: Callable[[str], str]) -> Syntax:
    """The same tree with each plain name changed."""

    def each(parts: Iterable[Syntax]) -> tuple[Syntax, ...]:
        return tuple(with_names(part, change) for part in parts)

    match tree:
        case Name():
            return Name(change(tree.name))
        case Subscript():
            return Subscript(tree.name, each(tree.indices))
        case Items():
            return Items(each(tree.items))
        case Operation():
            return Operation(tree.operator, each(tree.operands))
        case Call():
            return Call(tree.name, each(tree.positional), tuple((k, with_names(v, change)) for k, v in tree.named))
    return tree


@dataclass(frozen=True)
class Token:
    kind: str  # number, name, column (in backticks), text or end; for a sign or a keyword, its usual spelling
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str) -> Iterator[Token]:
    """Every character belongs to some token, so that the parser can say what is wrong with any of them."""
    for match in _TOKEN.finditer(text):
        word, group = match[0], str(match.lastgroup)
        kind = _SYNONYMS.get(word, word if group == "sign" or word in _KEYWORDS else group)
        yield Token(kind, word, match.start())
    yield Token("end", "", len(text))


def number_text(value: float) -> str:
    """The shortest text that reads back as this number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def name_text(name: str) -> str:
    return name if re.fullmatch(NAME, name) else f"`{name}`"


def typed(tree: Syntax) -> str:
    """Text that parses to this tree."""
    match tree:
        case Number():
            return number_text(tree.value)
        case Text():
            return f"'{tree.value}'" if '"' in tree.value else f'"{tree.value}"'
        case Name():
            return name_text(tree.name)
        case Subscript():
            return f"{name_text(tree.name)}[{', '.join(map(typed, tree.indices))}]"
        case Items():
            return f"[{', '.join(map(typed, tree.items))}]"
        case Call():
            parts = [*map(typed, tree.positional), *(f"{key}={typed(value)}" for key, value in tree.named)]
            return f"{tree.name}({', '.join(parts)})"
    parts = [f"({typed(part)})" if _needs_brackets(part, tree) else typed(part) for part in tree.operands]
    if len(parts) == 1:
        return f"{'not ' if tree.operator == 'not' else tree.operator}{parts[0]}"
    if tree.operator == "+":
        return parts[0] + "".join(f" - {part[1:]}" if part.startswith("-") else f" + {part}" for part in parts[1:])
    return f" {tree.operator} ".join(parts)


def _needs_brackets(part: Syntax, whole: Operation) -> bool:
    if isinstance(part, Operation):
        return not (whole.operator == "+" and part.operator in ("*", "/", "^", "-"))
    return whole.operator == "^" and isinstance(part, Number) and part.value < 0
