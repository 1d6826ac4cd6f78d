"""Formulas in Wilkinson notation, such as `len ~ supp * C(dose) + (1 | subject)`.

This file reads the algebra of terms. What stands inside a function's brackets is an ordinary expression, and goes to
the expression parser, so nothing in a formula runs as Python.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from bayesflow.errors import Location, StudyError
from bayesflow.spec.formula_hints import advice_on_addition, advice_on_outcome, advice_on_term
from bayesflow.spec.limits import EXPRESSION_DEPTH, FORMULA_TERMS
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.syntax import Call, Name, Syntax, typed, walk

_TOKEN = re.compile(r"`[^`]+`|\"[^\"]*\"|'[^']*'|\.?[^\W\d][\w.]*|\d[\w.]*|\*\*|\|\||\S")
_NAME = re.compile(r"`[^`]+`|\.?[^\W\d][\w.]*")
_FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
_EXAMPLE = "Write a formula like y ~ a * b + (1 | group)"
CENSORING = ("right", "left", "above", "below")  # the arguments of censored()
_ADDITIONS = ("trials", "se", "weights", "censored")


@dataclass(frozen=True)
class FormulaVariable:
    """A column, or an expression of columns. `factor` is set by `C()`; a text column is one without it."""

    tree: Syntax
    factor: bool = False
    label: str = field(default="", compare=False)
    knots: int = 0  # of a smooth


@dataclass(frozen=True, eq=False)
class Term:
    """A product of variables, in any order. The intercept is the product of none."""

    variables: tuple[FormulaVariable, ...] = ()
    group: tuple[FormulaVariable, ...] = ()  # of a random term: it has one coefficient for each level of these
    offset: bool = False

    @property
    def label(self) -> str:
        product = ":".join(variable.label for variable in self.variables)
        if self.group:
            return f"({'0 + ' + product if product else 1} | {':'.join(variable.label for variable in self.group)})"
        return product or "1"

    @property
    def fixed(self) -> bool:
        return bool(self.variables) and not self.group and not self.offset

    @cached_property
    def _identity(self) -> object:
        return frozenset(self.variables), frozenset(self.group), self.offset

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self._identity == other._identity


@dataclass(frozen=True)
class Formula:
    terms: tuple[Term, ...]  # in the order typed, without the intercept
    removed: tuple[Term, ...]  # those after a minus sign that were not there to remove
    names: frozenset[str]  # every name that the text mentions
    outcome: FormulaVariable | None = None
    # What follows the outcome and a bar: by the function's name or, inside censored(), by that of its argument.
    additions: Mapping[str, FormulaVariable] = field(default_factory=dict)
    correlated: tuple[tuple[Term, ...], ...] = ()  # the random terms that were written before one bar


def parse_formula(text: str, location: Location, others: Sequence[str] = ()) -> Formula:
    """A whole formula. `others` are the columns that `.` stands for."""
    return _FormulaParser(text, location, others).formula()


def parse_terms(text: str, location: Location) -> Formula:
    """What may stand to the right of `~`, on its own."""
    return _FormulaParser(text, location, ()).right_side()


def names_in(trees: Iterable[Syntax]) -> frozenset[str]:
    return frozenset(node.name for tree in trees for node in walk(tree) if isinstance(node, Name))


_INTERCEPT = Term()
_NO_INTERCEPT = Term(offset=True)  # stands for `0` until the sum that holds it is whole


class _FormulaParser:
    """Recursive descent. From loosest to tightest the operators are `+ -`, `* /`, `:` and `^`."""

    def __init__(self, text: str, location: Location, others: Sequence[str]) -> None:
        self.text, self.location, self.others = text, location, others
        self.tokens = list(_TOKEN.finditer(text))
        self.position = self.depth = 0
        self.in_group = False
        self.trees: list[Syntax] = []
        self.removed: list[Term] = []
        self.correlated: list[tuple[Term, ...]] = []

    def formula(self) -> Formula:
        if not any(token[0] == "~" for token in self.tokens):
            raise self.error("the formula has no ~", _EXAMPLE)
        outcome = self.variable()
        right = self.text.partition("~")[2].strip()
        if isinstance(outcome.tree, Call) and (advice := advice_on_outcome(outcome.tree, right)):
            raise self.error(f"{outcome.label} is R's way to write this outcome", advice)
        if not isinstance(outcome.tree, Name) or outcome.factor:
            remedy = f"Name it under the study's define, as in outcome: {outcome.label}, and put that name before ~"
            raise self.error(f"the outcome {outcome.label} is not a column", remedy)
        additions: dict[str, FormulaVariable] = {}
        while self.accept("+" if additions else "|"):
            more = self.addition()
            if more.keys() & additions.keys():
                raise self.error(f"{next(iter(more.values())).label} is given twice", "Keep one of them")
            additions |= more
        self.expect("~")
        return replace(self.right_side(), outcome=outcome, additions=additions)

    def addition(self) -> dict[str, FormulaVariable]:
        name = self.next
        if name not in _ADDITIONS or not self.calls:
            raise self.error(f"{name} cannot follow the outcome", advice_on_addition(name))
        variable = self.variable(whole=True)
        call = variable.tree
        assert isinstance(call, Call)
        if name != "censored":
            if len(call.positional) != 1 or call.named:
                raise self.error(f"{variable.label} must hold one column or expression", advice_on_addition(name))
            return {name: replace(variable, tree=call.positional[0])}
        given = [*(("right", tree) for tree in call.positional), *call.named]
        keys = [key for key, _ in given]
        if sorted(keys) not in (*([key] for key in CENSORING), ["left", "right"], ["above", "below"]):
            raise self.error(f"{variable.label} does not say which rows are censored", advice_on_addition(name))
        if len(given) == 1:
            return {keys[0]: replace(variable, tree=given[0][1])}
        return {key: FormulaVariable(tree, label=f"censored({key}={typed(tree)})") for key, tree in given}

    def right_side(self) -> Formula:
        terms = self.sum()
        if self.next == "|":
            raise self.error("a random term needs brackets", "Write it as (1 | group)")
        self.expect("")
        if _NO_INTERCEPT in terms:
            remedy = "Leave out the 0 or the - 1; or write the model out, with priors and a likelihood"
            raise self.error("a formula always has an intercept", remedy)
        kept = tuple(term for term in terms if term != _INTERCEPT)
        return Formula(kept, tuple(self.removed), names_in(self.trees), correlated=tuple(self.correlated))

    def sum(self) -> list[Term]:
        terms: list[Term] = []
        sign = self.accept("+", "-") or "+"
        while sign:
            part = self.product()
            if sign == "+":
                terms = self.distinct([*terms, *part])
            elif part == [_INTERCEPT]:
                terms = self.distinct([*terms, _NO_INTERCEPT])
            else:
                present, unwanted = set(terms), set(part)
                self.removed += [term for term in part if term not in present]
                terms = [term for term in terms if term not in unwanted]
            sign = self.accept("+", "-")
        return terms

    def product(self) -> list[Term]:
        terms = self.interaction()
        while operator := self.accept("*", "/"):
            if operator == "/" and not self.in_group:
                remedy = "Write I(a / b) for a ratio, a * b for crossed factors, or (1 | a/b) for nested groups"
                raise self.error("/ nests groups, and only inside a random term", remedy)
            right = self.interaction()
            if operator == "*":
                terms = _by_degree(self.distinct([*terms, *right, *self.crossed(terms, right)]))
            else:
                whole = Term(tuple(dict.fromkeys(variable for term in terms for variable in term.variables)))
                terms = self.distinct([*terms, *self.crossed([whole], right)])
        return terms

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.accept(":"):
            terms = self.crossed(terms, self.power())
        return terms

    def power(self) -> list[Term]:
        base = terms = self.atom()
        if self.accept("^", "**"):
            exponent = self.next
            if not re.fullmatch("[1-9][0-9]?", exponent):
                raise self.error("^ needs a small whole number", "Write (a + b + c)^2 for all pairs, or I(x^0.5)")
            self.position += 1
            for _ in range(int(exponent) - 1):
                terms = _by_degree(self.distinct([*terms, *self.crossed(terms, base)]))
        return terms

    def atom(self) -> list[Term]:
        if number := self.accept("0", "1"):
            return [_INTERCEPT if number == "1" else _NO_INTERCEPT]
        if self.accept("."):
            return self.distinct([Term((FormulaVariable(Name(name), label=name),)) for name in self.others])
        if not self.accept("("):
            offset = self.next == "offset" and self.calls
            return [Term((self.variable(),), offset=offset)]
        self.depth += 1
        EXPRESSION_DEPTH.check(self.depth, self.location)
        terms = self.sum()
        if bar := self.accept("|", "||"):
            terms = self.random(terms, independent=bar == "||")
        self.expect(")")
        self.depth -= 1
        return terms

    def random(self, effects: list[Term], independent: bool) -> list[Term]:
        self.in_group = True
        groups = self.product()
        self.in_group = False
        slopes = [term for term in effects if term not in (_INTERCEPT, _NO_INTERCEPT)]
        effects = slopes if _NO_INTERCEPT in effects else [_INTERCEPT, *slopes]
        if not (effects and groups and all(term.fixed for term in (*slopes, *groups))):
            raise self.error("this is not a random term", "Write (1 | group), (1 | a:b) or (x | group)")
        FORMULA_TERMS.check(len(groups) * len(effects), self.location)
        terms = [
            Term(effect.variables, tuple(replace(variable, factor=True) for variable in group.variables))
            for group in groups
            for effect in effects
        ]
        if not independent:
            self.correlated += [tuple(terms[i : i + len(effects)]) for i in range(0, len(terms), len(effects))]
        return terms

    def variable(self, whole: bool = False) -> FormulaVariable:
        """If `whole`, a call is kept as it is, whatever its function."""
        if not _NAME.fullmatch(self.next):
            raise self.unexpected("a column")
        first, calls = self.tokens[self.position], self.calls
        self.position += 1
        if not calls:
            self.trees.append(name := Name(first[0].strip("`")))
            return FormulaVariable(name, label=name.name)
        opening, closing = self.brackets()
        function, label = first[0], " ".join(self.text[first.start() : closing + 1].split())
        inner = self.text[opening + 1 : closing]
        if advice := advice_on_term(function, inner):
            raise self.error(f"{label} uses {function}, which a formula does not have", advice)
        if function in _FACTOR_FUNCTIONS:
            call = parse_expression(f"C({inner})", self.location).tree
            if not isinstance(call, Call) or len(call.positional) != 1 or call.named:
                raise self.error(f"{label} must hold one column", "Leave out the rest: no result depends on contrasts")
        plain = function in (*_FACTOR_FUNCTIONS, "I", "offset") and not whole
        expression = parse_expression(inner if plain else label, self.location)
        self.trees.append(expression.tree)
        return FormulaVariable(expression.tree, function in _FACTOR_FUNCTIONS, label)

    def brackets(self) -> tuple[int, int]:
        """Pass over a function's arguments, and say where their brackets are in the text."""
        opening, depth = self.tokens[self.position].start(), 0
        while self.next:
            depth += {"(": 1, ")": -1}.get(self.next, 0)
            self.position += 1
            if depth == 0:
                return opening, self.tokens[self.position - 1].start()
        raise self.unexpected(")")

    def crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        if not all(term.fixed for term in (*left, *right)):
            raise self.error("only predictors can interact", "Join 1, an offset or a random term to the rest with +")
        if left == right and len(left) == 1:
            label = left[0].label
            raise self.error(f"in a formula, {label} crossed with itself is only {label}", f"Write I({label}^2)")
        FORMULA_TERMS.check(len(left) * len(right) // 10, self.location)  # many products may be the same term
        return self.distinct([Term(tuple(dict.fromkeys(a.variables + b.variables))) for a in left for b in right])

    def distinct(self, terms: list[Term]) -> list[Term]:
        terms = list(dict.fromkeys(terms))
        FORMULA_TERMS.check(len(terms), self.location)
        return terms

    @property
    def next(self) -> str:
        return self.tokens[self.position][0] if self.position < len(self.tokens) else ""

    @property
    def calls(self) -> bool:
        return [token[0] for token in self.tokens[self.position + 1 : self.position + 2]] == ["("]

    def accept(self, *wanted: str) -> str:
        found = self.next if self.next in wanted else ""
        self.position += bool(found)
        return found

    def expect(self, wanted: str) -> None:
        if self.next != wanted:
            raise self.unexpected(wanted or "+")
        self.position += 1

    def unexpected(self, wanted: str) -> StudyError:
        found = f"has {self.next}" if self.next else "ends"
        remedy = f"{_EXAMPLE}, with arithmetic inside I(...) and backticks round a name with spaces or signs"
        return self.error(f"the formula {found} where {wanted} should be", remedy)

    def error(self, problem: str, remedy: str) -> StudyError:
        return StudyError.at(self.location, problem, remedy)


def _by_degree(terms: list[Term]) -> list[Term]:
    return sorted(terms, key=lambda term: len(term.variables))
