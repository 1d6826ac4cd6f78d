"""Read a study's formulas against its columns, with the keys that each inherits."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bayesflow.compile.entries import inherit
from bayesflow.compile.formula.families import FORMULA_FAMILIES
from bayesflow.compile.formula.priors import read_coefficients, read_model_prior
from bayesflow.compile.formula.refusals import (
    check_comparable,
    check_outcome,
    check_scales,
    check_terms,
    refuse_orphans,
)
from bayesflow.compile.formula.terms import FormulaTerms, group_label
from bayesflow.compile.messages import each
from bayesflow.data.table import Table
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import Formula, FormulaVariable, Term, names_in, parse_formula, parse_terms
from bayesflow.spec.study import FamilyChoice, ModelSpec, Space, Study
from bayesflow.spec.syntax import Call, Expression, Name, Number, Syntax

SPACE = "space"  # the name under which a space's formula stands among the models
_KNOTS, _MOST_KNOTS = 10, 50  # of a smooth
_ONE_OR_THE_OTHER = "Use formula, family and coefficients, or write the model out with priors and a likelihood"


def read_formulas(study: Study, table: Table, functions: Collection[str] = ()) -> dict[str, FormulaTerms]:
    """The formula of each model that has one, or that of the space under `SPACE`. `functions` are the user's."""
    reader = _FormulaReader(study, table, functions)
    plans = {SPACE: _plan_space(study, study.space, reader)} if study.space else _plan_models(study, reader)
    check_scales(plans.values())
    if study.space:
        return plans
    # With only what it uses of its prior, so that a constant which reaches no term is seen to be unused.
    return {name: replace(p, coefficients=p.coefficients.for_terms(p.kinds, p.family)) for name, p in plans.items()}


def _plan_models(study: Study, reader: "_FormulaReader") -> dict[str, FormulaTerms]:
    """A plan for each model that has a formula, or inherits one."""
    mistakes, plans = Mistakes(), {}
    for name, own in study.models.items():
        line = study.lineage(name)
        nearest = next((model for model in line if model.formula or model.likelihood), own)
        with mistakes.gather():
            if nearest.formula:
                plans[name] = reader.plan(nearest.formula, line, inherit(study, name).define)
            for key in ("priors",) if nearest.formula else ("family", "coefficients", "levels"):
                if getattr(own, key):
                    problem = f"{key} cannot go with a formula" if nearest.formula else f"{key} needs a formula"
                    raise StudyError.at(own.at(key), problem, _ONE_OR_THE_OTHER)
    if study.constraints and all(inherit(study, name).constraints is not study.constraints for name in study.models):
        problem = "no model uses the study's constraints, as a model's own replace them"
        mistakes.add(study.at("constraints"), problem, "Repeat them in each model that needs them, and delete these")
    for key in ("priors", "likelihood"):
        if getattr(study, key) and len(plans) == len(study.models):
            mistakes.add(study.at(key), f"no model uses the study's {key}, as each has a formula", _ONE_OR_THE_OTHER)
    mistakes.raise_if_any()
    check_comparable(plans)
    return plans


def _plan_space(study: Study, space: Space, reader: "_FormulaReader") -> FormulaTerms:
    mistakes = Mistakes()
    for key in ("priors", "likelihood", "constraints", "sequential", "loo"):
        if getattr(study, key) and key in study.key_locations:
            remedy = "Leave it out; or list the models that matter under models, each with its formula"
            mistakes.add(study.at(key), f"{key} cannot go with a space", remedy)
    with mistakes.gather():
        model_prior = read_model_prior(space.model_prior, space.location)
    with mistakes.gather():
        plan = reader.plan(space.formula, [space], study.define, space.always)
    mistakes.raise_if_any()
    refuse_orphans(plan)
    return replace(plan, model_prior=model_prior)


class _FormulaReader:
    """Reads all of a study's formulas, so that a term has one name in every model: the first that it was given."""

    def __init__(self, study: Study, table: Table, functions: Collection[str]) -> None:
        self.study, self.table, self.functions = study, table, functions
        self.variables: dict[FormulaVariable, FormulaVariable] = {}
        self.terms: dict[Term, Term] = {}
        self.meanings: dict[str, frozenset[Syntax]] = {}

    def plan(
        self,
        phrase: Phrase,
        line: Sequence[ModelSpec | Space],
        defines: Mapping[str, Expression],
        always: Iterable[Phrase] = (),
    ) -> FormulaTerms:
        """`line` is the model and then those that it extends, or the space."""
        location = phrase.location
        family: FamilyChoice = next((own.family for own in line if own.family), "normal")
        coefficients = next((own.coefficients for own in line if own.coefficients), None)
        levels = next((own.levels for own in line if own.levels), ()) if FORMULA_FAMILIES[family].levels else ()
        if line[0].levels and not levels:
            remedy = "Add family: ordinal for levels that have an order, or family: categorical"
            raise StudyError.at(line[0].at("levels"), f"levels cannot go with the family {family}", remedy)
        formula = parse_formula(phrase.text, location)
        entries = [parse_terms(entry.text, entry.location) for entry in always]
        kept = [term for entry in entries for term in entry.terms]
        formula = parse_formula(phrase.text, location, self.others(formula, kept, defines))
        assert formula.outcome is not None
        typed, kept = ([self.typed(term, defines, location) for term in terms] for terms in (formula.terms, kept))
        terms = dict.fromkeys(_with_intercepts([*(term for term in kept if term not in typed), *typed]))
        correlated: dict[frozenset[Term], tuple[Term, ...]] = {}
        for together in (own for entry in (formula, *entries) for own in entry.correlated):
            members = [self.typed(term, defines, location) for term in together]
            members = [term for term in members if term in terms and not any(own.factor for own in term.variables)]
            correlated.setdefault(frozenset(members), tuple(members))
        plan = FormulaTerms(
            location,
            formula.outcome,
            formula.additions,
            tuple(terms),
            family,
            read_coefficients(coefficients, FORMULA_FAMILIES[family], location),
            tuple(term for term in kept if term.fixed),
            correlated=tuple(members for members in correlated.values() if len(members) > 1),
            levels=levels,
        )
        self.check_removed(formula, location)
        self.check_names(plan)
        each(lambda check: check(plan), (check_outcome, check_terms))
        return plan

    def others(self, formula: Formula, always: list[Term], defines: Mapping[str, Expression]) -> list[str]:
        """What `.` stands for: the columns that have no other part to play."""
        terms = [*formula.terms, *always]
        used = [formula.outcome, *formula.additions.values(), *(variable for term in terms for variable in term.group)]
        used += [variable for term in terms for variable in term.variables if term.offset or variable.factor]
        taken = _through_defines(names_in(variable.tree for variable in used if variable), defines)
        keys = {*(self.study.by.columns if self.study.by else ()), *(key.text for key in [self.study.frequency] if key)}
        taken |= keys | {f"{table}.{name}" for table in self.study.tables for name in keys}
        taken |= names_in(variable.tree for term in terms for variable in term.variables if self.is_smooth(variable))
        return [name for name in self.table.names if name not in taken]

    def is_smooth(self, variable: FormulaVariable) -> bool:
        return isinstance(variable.tree, Call) and variable.label.startswith("s(") and "s" not in self.functions

    def typed(self, term: Term, defines: Mapping[str, Expression], location: Location) -> Term:
        def typed(variable: FormulaVariable) -> FormulaVariable:
            variable = _smooth(variable, location) if self.is_smooth(variable) else variable
            tree = variable.tree
            for _ in defines:  # a define may only rename a column
                tree = defines[tree.name].tree if isinstance(tree, Name) and tree.name in defines else tree
            if isinstance(tree, Name) and tree.name in self.table.names and self.table.kind(tree.name) != "number":
                variable = replace(variable, factor=True)
            return self.variables.setdefault(variable, variable)

        if term.offset:
            return term
        term = replace(term, variables=tuple(dict.fromkeys(map(typed, term.variables))))
        return self.terms.setdefault(term, term)

    def check_removed(self, formula: Formula, location: Location) -> None:
        """A misspelt `- id` would silently leave the column in."""
        for term in formula.removed:
            if not (term.fixed and term.label in self.table.names):
                known = [other.label for other in formula.terms]
                remedy = did_you_mean(term.label, known, "Leave it out, or write I(a - b) for a difference")
                raise StudyError.at(location, f"the formula has no term {term.label} to remove", remedy)

    def check_names(self, plan: FormulaTerms) -> None:
        """Terms are told apart by name from here on, and a column may be called `x:z` or `log(t)`."""
        products = [part for term in plan.terms for part in (term.variables, term.group) if part]
        for product in products + [(variable,) for part in products for variable in part]:
            name, meaning = group_label(product), frozenset(variable.tree for variable in product)
            if self.meanings.setdefault(name, meaning) != meaning:
                problem = f"{name} is both the name of a column and a term made of other columns"
                raise StudyError.at(plan.location, problem, "Rename the column, or leave one of them out")


def _through_defines(names: Iterable[str], defines: Mapping[str, Expression]) -> set[str]:
    found = set(names)
    while more := names_in(defines[name].tree for name in found & defines.keys()) - found:
        found |= more
    return found


def _smooth(variable: FormulaVariable, location: Location) -> FormulaVariable:
    """From the call `s(x)` or `s(x, k=5)`."""
    call = variable.tree
    assert isinstance(call, Call)
    knots = dict(call.named).get("k", Number(_KNOTS))
    if len(call.positional) != 1 or any(key != "k" for key, _ in call.named):
        remedy = "Write s(x) for each predictor, or s(x, k=20) for more knots. To fit each group its own, use by"
        raise StudyError.at(location, f"{variable.label} is not a smooth of one predictor", remedy)
    if not isinstance(knots, Number) or knots.value not in range(3, _MOST_KNOTS + 1):
        problem = f"k in {variable.label} is not a number of knots"
        raise StudyError.at(location, problem, f"Give a whole number from 3 to {_MOST_KNOTS}")
    return replace(variable, tree=call.positional[0], knots=int(knots.value))


def _with_intercepts(terms: list[Term]) -> Iterator[Term]:
    """In lme4, (0 + a | g) gives each level of the factor its own effect, and so holds the group's intercept too."""
    for term in terms:
        if term.group and term.variables and all(variable.factor for variable in term.variables):
            yield from () if Term(group=term.group) in terms else (Term(group=term.group),)
        yield term
