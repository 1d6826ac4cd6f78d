"""Text to a syntax tree, by recursive descent.

From the loosest binding to the tightest: `or`, `and`, `not`, comparisons, `+ -`, `* /`, a sign, `^`. So `-x^2` is
`-(x^2)`, and `a^b^c` is `a^(b^c)`, as on paper. A habit from R, Stan or Python that can mean only one thing is
accepted; for the others, `habits` says what to write.
"""

import math
import re
from collections.abc import Callable
from itertools import islice
from typing import NoReturn

from bayesflow.errors import Location, StudyError
from bayesflow.spec import limits
from bayesflow.spec.hints import explain
from bayesflow.spec.syntax import (
    Call,
    Expression,
    Items,
    Name,
    Number,
    Operation,
    Subscript,
    Syntax,
    Text,
    Token,
    children,
    tokenize,
)
from bayesflow.spec.text import plain, tidy

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_TOKENS_IN_A_PART = 5  # with its brackets, name and comma
_TRUTH = {"true": 1.0, "True": 1.0, "TRUE": 1.0, "false": 0.0, "False": 0.0, "FALSE": 0.0}
_THOUSANDS = re.compile(r"[0-9],0[0-9][0-9.]*")  # 1,000 or 0,05: no argument would start with such a 0
_YEAR = r"(?:1[6-9]|20)\d\d"
_DATE = re.compile(rf"(?:{_YEAR}([-/])\d\d\1\d\d|\d\d?([-/])\d\d?\2(?:19|20)\d\d)(?![\d.])")
_WHOLE_DATE = re.compile(rf"{_YEAR}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+)?")
_LIBRARY = re.compile(r"^(?:(?:np|numpy|jnp|math|pm|pymc|pt|dist)\.)+(?=\w)")
_HYPHENATED = re.compile(
    r"(?i)^(?:(?:half|log|logit)-normal|half-cauchy|(?:half-)?student-t|log-uniform|inverse-gamma"
    r"|(?:negative|beta)-binomial)(?= ?\()"
)


def parse_expression(text: str, location: Location) -> Expression:
    text = plain(text).strip().rstrip("; ")
    text = re.sub(r"\n\s*", " ", text)
    text = _HYPHENATED.sub(lambda name: name[0].replace("-", "_"), text)
    # YAML takes away the quotes round a whole entry.
    tree = Text(text) if _WHOLE_DATE.fullmatch(text) else _ExpressionParser(text, location).whole()
    _check_size(tree, location)
    return Expression(tree, text, location)


def _check_size(tree: Syntax, location: Location) -> None:
    # A long product is deep without any bracket, and a chain of comparisons repeats its middle.
    level, depth, parts = [tree], 0, 0
    while level:
        depth, parts = depth + 1, parts + len(level)
        limits.EXPRESSION_DEPTH.check(depth, location)
        limits.EXPRESSION_PARTS.check(parts + sum(len(children(part)) for part in level), location)
        level = [child for part in level for child in children(part)]


def _negated(tree: Syntax) -> Syntax:
    return Number(0.0 - tree.value) if isinstance(tree, Number) else Operation("-", (tree,))


def _joined(operator: str, operands: list[Syntax]) -> Syntax:
    return operands[0] if len(operands) == 1 else Operation(operator, tuple(operands))


class _ExpressionParser:
    def __init__(self, text: str, location: Location) -> None:
        self.text, self.location = text, location
        self.tokens = list(islice(tokenize(text), _TOKENS_IN_A_PART * (limits.EXPRESSION_PARTS.most + 1)))
        limits.EXPRESSION_PARTS.check(len(self.tokens) // _TOKENS_IN_A_PART, location)
        self.kinds = [*(token.kind for token in self.tokens), "end", "end"]
        self.position = self.depth = 0

    def peek(self, ahead: int = 0) -> str:
        return self.kinds[self.position + ahead]

    def accept(self, *kinds: str) -> Token | None:
        if self.kinds[self.position] not in kinds:
            return None
        self.position += 1
        return self.tokens[self.position - 1]

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            self.fail()

    def fail(self) -> NoReturn:
        raise StudyError.at(self.location, *explain(self.text, self.tokens, self.position))

    def refuse(self, problem: str, remedy: str) -> NoReturn:
        raise StudyError.at(self.location, problem, remedy)

    def nested(self, rule: Callable[[], Syntax]) -> Syntax:
        self.depth += 1
        limits.EXPRESSION_DEPTH.check(self.depth, self.location)
        tree = rule()
        self.depth -= 1
        return tree

    def whole(self) -> Syntax:
        tree = self.disjunction()
        self.expect("end")
        return tree

    def disjunction(self) -> Syntax:
        operands = [self.conjunction()]
        while self.accept("or"):
            operands.append(self.conjunction())
        return _joined("or", operands)

    def conjunction(self) -> Syntax:
        operands = [self.negation()]
        while self.accept("and"):
            operands.append(self.negation())
        return _joined("and", operands)

    def negation(self) -> Syntax:
        if self.accept("not"):
            return Operation("not", (self.nested(self.negation),))
        if self.accept("!"):
            operand = self.atom()
            if self.peek() in (*_COMPARISONS, "in", "+", "-", "*", "/", "^"):  # R and Stan bind it differently
                self.refuse("it is not clear how far ! reaches", "Use brackets: not (a == b), or (not a) * b")
            return Operation("not", (operand,))
        return self.comparison()

    def comparison(self) -> Syntax:
        left = self.sum()
        if self.accept("in"):
            return self.membership(left)
        if (self.peek(), self.peek(1)) == ("not", "in"):
            self.position += 2
            return Operation("not", (self.membership(left),))
        links: list[Syntax] = []
        while sign := self.accept(*_COMPARISONS):
            right = self.sum()
            links.append(Operation(sign.kind, (left, right)))
            left = right
        return _joined("and", links) if links else left

    def membership(self, member: Syntax) -> Syntax:
        choices = Items(self.items(")")) if self.accept("(") else self.atom()
        if not isinstance(choices, Items) or not choices.items:
            self.refuse("in needs a list of values", 'Write it like site in ["A", "B"]')
        return _joined("or", [Operation("==", (member, choice)) for choice in choices.items])

    def sum(self) -> Syntax:
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            term = self.product()
            terms.append(term if sign.kind == "+" else _negated(term))
        return _joined("+", terms)

    def product(self) -> Syntax:
        tree = self.factor()
        while sign := self.accept("*", "/"):
            tree = Operation(sign.kind, (tree, self.factor()))
        return tree

    def factor(self) -> Syntax:
        if sign := self.accept("+", "-"):
            operand = self.nested(self.factor)
            return operand if sign.kind == "+" else _negated(operand)
        base = self.atom()
        return Operation("^", (base, self.nested(self.factor))) if self.accept("^") else base

    def atom(self) -> Syntax:
        token = self.accept("number", "text", "name", "column", "(", "[") or self.fail()
        if token.kind == "number":
            if date := _DATE.match(self.text, token.start):
                remedy = f'Put a date in quotes, as in "{date[0]}"; for arithmetic, put spaces round the signs'
                self.refuse(f"{date[0]} looks like a date, but would be computed as a number", remedy)
            if math.isinf(float(token.text)):
                self.refuse(f"{token.text[:30]} is too large a number", "Keep numbers below 1e308")
            if _THOUSANDS.fullmatch(self.text[max(token.start - 2, 0) : token.end]):
                self.refuse(f"a number ends in ,{token.text}", "Write numbers with a decimal point and no commas")
            return Number(float(token.text))
        if token.kind == "text":
            return Text(tidy(token.text[1:-1]))
        if token.kind == "(":
            tree = self.nested(self.disjunction)
            self.expect(")")
            return tree
        return Items(self.items("]")) if token.kind == "[" else self.named(token)

    def named(self, token: Token) -> Syntax:
        if token.kind == "name" and token.text.endswith(".") and (column := self.accept("column")):  # TABLE.`a column`
            token = Token("column", token.text + column.text[1:], token.start)
        name = tidy(token.text.strip("`"))
        if self.accept("["):
            if self.peek() == "]":
                self.fail()
            return Subscript(name, self.items("]"))
        if token.kind == "column":
            return Name(name)
        bare = _LIBRARY.sub("", name)
        if self.accept("("):
            return Items(self.items(")")) if name == "c" else self.call(bare)
        if name in _TRUTH:
            return Number(_TRUTH[name])
        return Name(bare if bare in ("pi", "inf") else name)

    def items(self, closing: str) -> tuple[Syntax, ...]:
        items = []
        while not self.accept(closing):
            items.append(self.nested(self.disjunction))
            self.end_item(closing)
        return tuple(items)

    def by_level(self) -> tuple[Items, Items]:
        """The levels and the values of `{red: p1, "dark blue": p2}`. Only a level with a sign in it needs quotes."""
        levels: list[Syntax] = []
        values = []
        while not self.accept("}"):
            first = last = self.accept("text", "name", "number", "and", "or", "not", "in") or self.fail()
            while first.kind != "text" and (word := self.accept("name", "number", "and", "or", "not", "in")):
                last = word
            self.expect(":")
            levels.append(Text(tidy(first.text[1:-1] if first.kind == "text" else self.text[first.start : last.end])))
            values.append(self.nested(self.disjunction))
            self.end_item("}")
        return Items(tuple(levels)), Items(tuple(values))

    def end_item(self, closing: str) -> None:
        if self.peek() != closing:
            self.expect(",")

    def call(self, name: str) -> Call:
        positional: list[Syntax] = []
        named: dict[str, Syntax] = {}
        while not self.accept(")"):
            if (self.peek(), self.peek(1)) == ("name", "="):
                keyword = self.tokens[self.position].text
                if keyword in named:
                    self.refuse(f"{name} is given {keyword} twice", "Keep one of them")
                self.position += 2
                named[keyword] = self.nested(self.disjunction)
            elif name.lower() == "categorical" and not positional and self.accept("{"):
                named["levels"], named["probabilities"] = self.by_level()
            else:
                positional.append(self.nested(self.disjunction))
                if named:
                    self.refuse(
                        f"in {name}(...), an argument without a name follows {list(named)[-1]}=",
                        "Name it too, or put it first; to compare two values, write ==",
                    )
            self.end_item(")")
        return Call(name, tuple(positional), tuple(named.items()))
