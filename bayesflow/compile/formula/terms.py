"""What a study's formulas say, once its columns are known: which terms, of what kinds, under which priors."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

from bayesflow.compile.entries import inherit
from bayesflow.compile.formula.priors import DISTRIBUTION, PriorCall, read_coefficients, read_model_prior
from bayesflow.compile.hints import is_distribution, plain_distribution
from bayesflow.data.table import Table
from bayesflow.distributions import FAMILIES
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import Formula, FormulaVariable, Term, names_in, parse_formula, parse_terms
from bayesflow.spec.study import Family, Space, Study
from bayesflow.spec.syntax import Call, Expression, Name, Number, Syntax, typed

SPACE = "space"  # the name under which a space's formula stands among the models
_TERMS = {"numeric": "numeric predictors", "factors": "factors", "random": "random terms"}
_ONE_OR_THE_OTHER = "Use formula, family and coefficients, or write the model out with priors and a likelihood"


@dataclass(frozen=True)
class FormulaTerms:
    """One formula, with `.` written out, each variable known as a number or a factor, and its priors as typed."""

    location: Location
    outcome: FormulaVariable
    trials: FormulaVariable | None
    terms: tuple[Term, ...]  # `Variable.factor` is set for text columns too
    family: Family
    coefficients: PriorCall
    always: tuple[Term, ...] = ()
    model_prior: PriorCall | None = None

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
        left = self.outcome.label + (f" | {self.trials.label}" if self.trials else "")
        return f"{left} ~ {' + '.join(term.label for term in self.terms) or 1}"

    @property
    def numbers(self) -> dict[str, Expression]:
        """Its numeric variables, by label."""
        variables = [*(variable for term in self.terms for variable in term.variables), self.trials]
        return {own.label: self.expression(own) for own in variables if own and not own.factor}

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

    def expression(self, variable: FormulaVariable) -> Expression:
        return Expression(variable.tree, variable.label, self.location)


def read_formulas(study: Study, table: Table) -> dict[str, FormulaTerms]:
    """The formula of each model that has one, or the formula of the study's space under `SPACE`."""
    plans = {SPACE: plan_space(study, study.space, table)} if study.space else plan_models(study, table)
    check_scales(plans.values())
    if study.space:
        return plans
    # With only what it uses of its prior, so that a constant which reaches no term is seen to be unused.
    return {name: replace(p, coefficients=p.coefficients.for_terms(p.kinds, p.family)) for name, p in plans.items()}


def group_label(group: Iterable[FormulaVariable]) -> str:
    return ":".join(variable.label for variable in group)


def plan_models(study: Study, table: Table) -> dict[str, FormulaTerms]:
    """A plan for each model that has a formula, or inherits one."""
    reader, mistakes, plans = _FormulaReader(study, table), Mistakes(), {}
    for name, own in study.models.items():
        line = study.lineage(name)
        nearest = next((model for model in line if model.formula or model.likelihood), own)
        with mistakes.gather():
            if nearest.formula:
                family = next((model.family for model in line if model.family), None)
                coefficients = next((model.coefficients for model in line if model.coefficients), None)
                plans[name] = reader.plan(nearest.formula, family, coefficients, inherit(study, name).define)
            for key in ("priors", "constraints") if nearest.formula else ("family", "coefficients"):
                if getattr(own, key):
                    problem = f"{key} cannot go with a formula" if nearest.formula else f"{key} needs a formula"
                    raise StudyError.at(own.at(key), problem, _ONE_OR_THE_OTHER)
            if own.formula and inherit(study, name).constraints:
                problem = f"{name} has a formula, so the constraints that it inherits would not apply"
                place = own.at("extends") if own.extends else study.at("constraints")
                raise StudyError.at(place, problem, "Lift them with constraints: [], or write it out")
    if study.constraints and all(inherit(study, name).constraints is not study.constraints for name in study.models):
        problem = "no model uses the study's constraints, as a model's own replace them"
        mistakes.add(study.at("constraints"), problem, "Repeat them in each model that needs them, and delete these")
    for key in ("priors", "likelihood"):
        if getattr(study, key) and len(plans) == len(study.models):
            mistakes.add(study.at(key), f"no model uses the study's {key}, as each has a formula", _ONE_OR_THE_OTHER)
    mistakes.raise_if_any()
    return plans


def plan_space(study: Study, space: Space, table: Table) -> FormulaTerms:
    mistakes, reader = Mistakes(), _FormulaReader(study, table)
    for key in ("priors", "likelihood", "constraints", "sequential"):
        if getattr(study, key) and key in study.key_locations:
            remedy = "Leave it out; or list the models that matter under models, each with its formula"
            mistakes.add(study.at(key), f"{key} cannot go with a space", remedy)
    with mistakes.gather():
        model_prior = read_model_prior(space.model_prior, space.location)
    with mistakes.gather():
        plan = reader.plan(space.formula, space.family, space.coefficients, study.define, space.always)
    mistakes.raise_if_any()
    _refuse_orphans(plan)
    return replace(plan, model_prior=model_prior)


def lower_terms(term: Term) -> list[Term]:
    """The terms that an interaction needs directly: those with one variable fewer."""
    count = len(term.variables)
    return [Term(part) for part in combinations(term.variables, count - 1)] if count > 1 else []


def _refuse_orphans(plan: FormulaTerms) -> None:
    fixed, always = set(plan.fixed), set(plan.always)
    for term in plan.fixed:
        for lower in lower_terms(term):
            if lower not in (always if term in always else fixed):
                remedy = f"Add {lower.label} to {'always' if term in always else 'the formula'}"
                raise StudyError.at(plan.location, f"in a space, {term.label} needs {lower.label}", remedy)
    if fixed <= always:
        remedy = "Name some that are not under always; or put this one model under models"
        raise StudyError.at(plan.location, "the space has no terms to choose among", remedy)


class _FormulaReader:
    """Reads all of a study's formulas, so that a term has one name in every model: the first that it was given."""

    def __init__(self, study: Study, table: Table) -> None:
        self.study, self.table = study, table
        self.variables: dict[FormulaVariable, FormulaVariable] = {}
        self.terms: dict[Term, Term] = {}
        self.meanings: dict[str, frozenset[Syntax]] = {}

    def plan(
        self,
        phrase: Phrase,
        family: Family | None,
        coefficients: Expression | None,
        defines: Mapping[str, Expression],
        always: Iterable[Phrase] = (),
    ) -> FormulaTerms:
        location, family = phrase.location, family or "normal"
        formula = parse_formula(phrase.text, location)
        kept = [term for entry in always for term in parse_terms(entry.text, entry.location).terms]
        formula = parse_formula(phrase.text, location, self.others(formula, kept, defines))
        assert formula.outcome is not None
        typed, kept = ([self.typed(term, defines) for term in terms] for terms in (formula.terms, kept))
        terms = dict.fromkeys([*(term for term in kept if term not in typed), *typed])
        prior = read_coefficients(coefficients, family, location)
        fixed_always = tuple(term for term in kept if term.fixed)
        plan = FormulaTerms(location, formula.outcome, formula.trials, tuple(terms), family, prior, fixed_always)
        self.check_removed(formula, location)
        self.check_names(plan)
        _check(plan, defines)
        return plan

    def others(self, formula: Formula, always: list[Term], defines: Mapping[str, Expression]) -> list[str]:
        """What `.` stands for: the columns that have no other part to play."""
        terms = [*formula.terms, *always]
        used = [formula.outcome, formula.trials, *(variable for term in terms for variable in term.group)]
        used += [variable for term in terms for variable in term.variables if term.offset or variable.factor]
        taken = _through_defines(names_in(variable.tree for variable in used if variable), defines)
        taken |= {phrase.text for phrase in (self.study.by, self.study.frequency) if phrase}
        return [name for name in self.table.names if name not in taken]

    def typed(self, term: Term, defines: Mapping[str, Expression]) -> Term:
        def typed(variable: FormulaVariable) -> FormulaVariable:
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


def _check(plan: FormulaTerms, defines: Mapping[str, Expression]) -> None:
    outcome, mistakes = plan.outcome.label, Mistakes()
    if plan.family == "binomial" and not plan.trials:
        remedy = f"Write {outcome} | trials(n) ~ ..., or use family: bernoulli for an outcome of 0 or 1"
        mistakes.add(plan.location, f"a binomial formula needs the number of trials for {outcome}", remedy)
    if plan.trials and plan.family != "binomial":
        mistakes.add(plan.location, f"{plan.trials.label} is for a binomial outcome", "Add family: binomial")
    if plan.trials and outcome in _through_defines(names_in([plan.trials.tree]), defines):
        remedy = "Add a column of totals to the data, and name it in trials()"
        mistakes.add(plan.location, f"{plan.trials.label} is computed from the outcome {outcome}", remedy)
    for term in plan.random:
        if plan.coefficients.name in ("g_prior", "hyper_g"):
            problem = f"the random term {term.label} cannot go with {plan.coefficients.name}"
            mistakes.add(plan.location, problem, "Use coefficients: jzs")
        if term.variables and term.variables[0].factor:
            remedy = f"Write (1 | {group_label(term.group + term.variables)})"
            mistakes.add(plan.location, f"{term.variables[0].label} is a factor, so it has no random slope", remedy)
    mistakes.raise_if_any()


def check_scales(plans: Iterable[FormulaTerms]) -> None:
    """All that `coefficients` says must reach a term, in at least one of the models that say it."""
    sharing: dict[tuple[str, str, Syntax], list[FormulaTerms]] = defaultdict(list)
    for plan in plans:
        default = read_coefficients(None, plan.family, plan.coefficients.location)
        for key, given in plan.coefficients.arguments.items() if plan.coefficients != default else ():
            sharing[plan.coefficients.name, key, given.tree].append(plan)
    mistakes = Mistakes()
    for (name, key, _), own in sharing.items():
        choice, kinds = own[0].coefficients, set().union(*(plan.kinds for plan in own))
        given = choice.arguments[key]
        with mistakes.gather():
            if name == "jzs" and key not in kinds:
                raise _unused_scale(choice, key, kinds)
            if name != "jzs" and kinds <= {"random"}:
                problem = f"{given.text} is the prior of coefficients, but no formula that has it has a fixed term"
                remedy = "Move it to a model with predictors, or delete it. It does not apply to the intercept"
                raise StudyError.at(given.location, problem, f"{remedy} or to random terms")
            if name == DISTRIBUTION and not any(plan.has_slopes for plan in own):
                _check_scale_alone(given)
    mistakes.raise_if_any()


def _unused_scale(choice: PriorCall, kind: str, kinds: set[str]) -> StudyError:
    given = choice.arguments[kind]
    problem = f"{given.text} sets the scale of {_TERMS[kind]}, but no formula with this prior has any"
    others = [other for other in _TERMS if other in kinds and other not in choice.arguments]
    kept = [(key, other.tree) for key, other in choice.arguments.items() if key != kind]
    lines = [f"{typed(Call('jzs', (), (*kept, (other, given.tree))))}    # for {_TERMS[other]}" for other in others]
    remedy = "Delete it, or say which terms it is for:" + "".join(f"\n    coefficients: {line}" for line in lines)
    return StudyError.at(given.location, problem, remedy if lines else "Delete it, or move it to a model that has some")


def _check_scale_alone(given: Expression) -> None:
    """A factor's effects are normal about 0, so a location, a truncation or a varied df would change nothing."""
    if not isinstance(given.tree, Call) or not is_distribution(given.tree.name):
        return  # that is refused with the other mistakes of the model
    call = plain_distribution(given.tree, given.location)
    if (family := FAMILIES[call.name]).kind != "real":
        return
    arguments = dict(zip((argument.name for argument in family.arguments), call.positional, strict=False))
    arguments |= dict(call.named)
    centre = next((arguments[key] for key in ("mean", "location") if key in arguments), Number(0.0))
    df = arguments.get("df", Number(1.0))
    if centre != Number(0.0) or not isinstance(df, Number) or arguments.keys() & {"lower", "upper"}:
        problem = f"every term with the prior {given.text} holds a factor, and factors take only its scale"
        remedy = (
            "Write normal(0, scale). For a direction or a centre, make the contrast a numeric predictor, "
            'as in I(group == "treated")'
        )
        raise StudyError.at(given.location, problem, remedy)
