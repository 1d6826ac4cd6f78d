"""What a study's formulas say, once its columns are known: which terms, of what kinds, under which priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from bayesflow.compile.formula.families import FORMULA_FAMILIES, Family
from bayesflow.compile.formula.priors import PriorCall
from bayesflow.errors import Location
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import FormulaVariable, Term
from bayesflow.spec.study import FamilyChoice
from bayesflow.spec.syntax import Expression, Name

INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class FormulaTerms:
    """One formula, with `.` written out, each variable known as a number or a factor, and its priors as typed."""

    location: Location
    outcome: FormulaVariable
    additions: Mapping[str, FormulaVariable]  # as in `Formula`
    terms: tuple[Term, ...]  # `Variable.factor` is set for text columns too
    family_name: FamilyChoice
    coefficients: PriorCall
    always: tuple[Term, ...] = ()
    model_prior: PriorCall | None = None
    correlated: tuple[tuple[Term, ...], ...] = ()  # sets of two or more of its random terms
    levels: tuple[Phrase, ...] = ()  # of the outcome, in their order, if the study lists them

    @property
    def family(self) -> Family:
        return FORMULA_FAMILIES[self.family_name]

    @property
    def trials(self) -> FormulaVariable | None:
        return self.additions.get("trials")

    @property
    def is_least_squares(self) -> bool:
        """Whether the outcome is normal with one sd, and the fixed terms have no more to them than their columns."""
        return self.family.gaussian and not self.additions and not any(term.variables[0].knots for term in self.fixed)

    @property
    def fixed(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.fixed)

    @property
    def random(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term.group)

    @property
    def offsets(self) -> tuple[FormulaVariable, ...]:
        return tuple(term.variables[0] for term in self.terms if term.offset)

    @property
    def kinds(self) -> set[str]:
        """Those of its terms, by the names of their scales under jzs."""
        factors = [all(variable.factor for variable in term.variables) for term in self.fixed]
        return {"factors" if only else "numeric" for only in factors} | ({"random"} if self.random else set())

    @property
    def has_slopes(self) -> bool:
        """Whether some term holds no factor."""
        return any(not any(variable.factor for variable in term.variables) for term in self.fixed)

    @property
    def text(self) -> str:
        added = " + ".join(variable.label for variable in self.additions.values())
        joint = {term: joint_label(terms) for terms in self.correlated for term in terms}
        right = " + ".join(dict.fromkeys(joint.get(term, term.label) for term in self.terms))
        return f"{self.outcome.label}{added and f' | {added}'} ~ {right or 1}"

    @property
    def numbers(self) -> dict[str, Expression]:
        """Its numeric variables, by label."""
        variables = [*(variable for term in self.terms for variable in term.variables), *self.additions.values()]
        return {own.label: self.expression(own) for own in variables if not own.factor}

    @property
    def groupings(self) -> dict[str, tuple[Expression, ...]]:
        """Its factors and the groups of its random terms. Several variables give a level for each combination."""
        groups: list[tuple[FormulaVariable, ...]] = [
            (own,) for term in self.terms for own in term.variables if own.factor
        ]
        groups += [term.group for term in self.random]
        return {group_label(group): tuple(map(self.expression, group)) for group in groups}

    @property
    def settings(self) -> dict[str, Expression]:
        """The arguments of its priors: numbers or distributions, in which n counts the rows."""
        return self.coefficients.settings | (self.model_prior.settings if self.model_prior else {})

    @property
    def grouping_names(self) -> dict[str, str]:
        """What each grouping is called in the data: `dose` for `C(dose)`."""
        return {
            label: ":".join(own.tree.name if isinstance(own.tree, Name) else own.text for own in group)
            for label, group in self.groupings.items()
        }

    def own_name(self, name: str) -> str:
        """That of sigma, or of another parameter of the family. It gives way to a column's."""
        taken = (variable.label for term in self.terms for variable in (*term.variables, *term.group))
        return f"({name})" if name in taken else name

    def random_name(self, term: Term) -> str:
        """Its effects are named as the interaction would be, `g` or `x:g`, unless another term's would be too."""
        name = group_label(term.variables + term.group)
        return term.label if sum(group_label(own.variables + own.group) == name for own in self.terms) > 1 else name

    def correlation_name(self, terms: Sequence[Term]) -> str:
        is_only = sum(own[0].group == terms[0].group for own in self.correlated) == 1
        return f"cor({group_label(terms[0].group)})" if is_only else f"cor{joint_label(terms)}"

    def expression(self, variable: FormulaVariable) -> Expression:
        return Expression(variable.tree, variable.label, self.location)


def group_label(group: Iterable[FormulaVariable]) -> str:
    return ":".join(variable.label for variable in group)


def joint_label(terms: Sequence[Term]) -> str:
    """Of correlated random terms, such as `(1 + x | g)`."""
    effects = " + ".join(group_label(term.variables) or "1" for term in terms)
    return f"({'0 + ' * bool(terms[0].variables)}{effects} | {group_label(terms[0].group)})"


def lower_terms(term: Term) -> list[Term]:
    """The terms that an interaction needs directly: those with one variable fewer."""
    count = len(term.variables)
    return [Term(part) for part in combinations(term.variables, count - 1)] if count > 1 else []
