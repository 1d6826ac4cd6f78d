"""What a study expects of its data. It tells the header from a title, and the right sheet from the others."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from bayesflow.errors import StudyError
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import Formula, parse_formula, parse_terms
from bayesflow.spec.readers import names_in_key
from bayesflow.spec.study import ModelSpec, Study
from bayesflow.spec.syntax import NUMBERS, Call, Name, Number, Operation, Subscript, Syntax, Text, children, walk
from bayesflow.spec.text import tidy

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def folded(name: str) -> str:
    if name.isascii():  # the usual case, and much the quickest
        return " ".join(name.lower().split())
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


@dataclass(frozen=True)
class ColumnUse:
    """What `Expected` says of one column."""

    levels: frozenset[str]
    is_measured: bool
    is_scaled: bool
    bounds: frozenset[tuple[str, float]]

    def deals_with(self, value: float) -> bool:
        """Whether the study singles this value out, or leaves out its rows."""
        return not all(_COMPARISONS[sign](value, bound) for sign, bound in self.bounds)


@dataclass(frozen=True)
class Expected:
    names: frozenset[str]  # those that the study uses and does not declare
    levels: frozenset[str]  # the text that it quotes
    lags: bool
    measured: frozenset[str]  # the names that it does not only take as levels, or compare with text
    scaled: frozenset[str]  # those of them whose unit matters, which that of a formula's plain predictor does not
    bounds: frozenset[tuple[str, str, float]]  # the parts of `where` such as y > 0, and y != 99 for a test of 99

    @classmethod
    def by(cls, study: Study) -> "Expected":
        sections: list[Study | ModelSpec] = [study, *study.models.values()]
        expressions = [study.where] if study.where else []
        names = {key.text for key in (study.frequency, study.sequential, study.loo) if isinstance(key, Phrase)}
        names.update(study.by.columns if study.by else ())
        outcomes = {name for section in sections for key in section.likelihood for name in (key, *names_in_key(key))}
        predictors, scaled = set(), set(outcomes)
        declared = {*NUMBERS, *study.matrices}
        for section in sections:
            expressions += [*section.define.values(), *section.likelihood.values()]
            expressions += [prior.expression for prior in section.priors.values()]
            names.update(outcomes, *(prior.factors for prior in section.priors.values()))
            declared.update(section.priors, section.define, section.states)
            expressions += [own for state in section.states.values() for own in state.equations.values()]
            names.update(key.text for key in (*(section.restart or ()), section.time) if key)
            scaled.update([section.time.text] if section.time else [])
        expressions += [condition for section in sections for condition in section.constraints or ()]
        trees = [expression.tree for expression in expressions]
        trees += study.test.trees if study.test else []
        for formula in _formulas(study):
            names.update(formula.names)
            trees += [variable.tree for variable in (formula.outcome, *formula.additions.values()) if variable]
            for variable in (variable for term in formula.terms for variable in term.variables):
                if not isinstance(variable.tree, Name):
                    trees.append(variable.tree)
                elif not variable.factor:
                    predictors.add(variable.tree.name)
        parts = [part for tree in trees for part in walk(tree)]
        names.update(part.name for part in parts if isinstance(part, Name))
        scaled.update(name for tree in trees for name in _as_numbers(tree))
        tested = ((name, "!=", value) for part in parts for name, sign, value in _bounds(part) if sign in ("==", "!="))
        return cls(
            frozenset(names - declared),
            frozenset(part.value for part in parts if isinstance(part, Text)),
            any(isinstance(part, Call) and part.name == "lag" for part in parts),
            frozenset(scaled | predictors),
            frozenset(scaled),
            frozenset(tested).union(_bounds(study.where.tree) if study.where else ()),
        )

    def use(self, name: str) -> ColumnUse:
        bounds = frozenset((sign, bound) for column, sign, bound in self.bounds if column == name)
        return ColumnUse(self.levels, name in self.measured, name in self.scaled, bounds)

    @cached_property
    def _folded(self) -> frozenset[str]:
        return frozenset(map(folded, self.names))

    def found_in(self, cells: Iterable[object]) -> int:
        """How many of the names these cells hold."""
        return len(self._folded.intersection(folded(str(cell)) for cell in cells))

    def respell(self, header: Sequence[str]) -> list[str]:
        """The header, in the study's spelling where it differs only in letter case or spacing.

        A column of row names, which R and pandas save without a name, gets the empty one.
        """
        names = list(map(tidy, header))
        lacking = {folded(name): name for name in sorted(self.names.difference(names))}
        names = [name if name in self.names else lacking.get(folded(name), name) for name in names]
        return [
            "" if re.fullmatch(r"Unnamed: \d+|\.\.\.\d+", name) and name not in self.names else name for name in names
        ]


def _as_numbers(tree: Syntax) -> Iterator[str]:
    if isinstance(tree, Name):
        yield tree.name
    is_label = isinstance(tree, Subscript) or (isinstance(tree, Call) and tree.name in ("C", "missing", "same"))
    is_compared = isinstance(tree, Operation) and tree.operator in _COMPARISONS
    if not is_label and not (is_compared and any(isinstance(part, Text) for part in children(tree))):
        for part in children(tree):
            yield from _as_numbers(part)


def _bounds(condition: Syntax) -> Iterator[tuple[str, str, float]]:
    match condition:
        case Operation("and", parts):
            for part in parts:
                yield from _bounds(part)
        case Operation(sign, (Name(name), Number(value))) if sign in _COMPARISONS:
            yield name, sign, value
        case Operation(sign, (Number(value), Name(name))) if sign in _COMPARISONS:
            yield name, sign.translate(str.maketrans("<>", "><")), value


def _formulas(study: Study) -> Iterator[Formula]:
    formulas = [section.formula for section in (study.space, *study.models.values()) if section and section.formula]
    terms = study.space.always if study.space else ()
    for parse, phrases in ((parse_formula, formulas), (parse_terms, terms)):
        for phrase in phrases:
            with suppress(StudyError):  # it is reported with the other mistakes of the models
                yield parse(phrase.text, phrase.location)
