"""What a study's formulas say, once its columns are known: which terms, of what kinds, under which priors."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise

from bayesflow.compile.entries import inherit
from bayesflow.compile.formula.families import FORMULA_FAMILIES, Family
from bayesflow.compile.formula.priors import DISTRIBUTION, PriorCall, read_coefficients, read_model_prior
from bayesflow.compile.hints import is_distribution, plain_distribution
from bayesflow.compile.messages import each
from bayesflow.data.table import Table
from bayesflow.distributions import FAMILIES
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import Formula, FormulaVariable, Term, names_in, parse_formula, parse_terms
from bayesflow.spec.study import FamilyChoice, ModelSpec, Space, Study
from bayesflow.spec.syntax import Call, Expression, Name, Number, Syntax, typed
from bayesflow.words import listed

SPACE = "space"  # the name under which a space's formula stands among the models
INTERCEPT = "(intercept)"
_TERMS = {"numeric": "numeric predictors", "factors": "factors", "random": "random terms"}
_KNOTS, _MOST_KNOTS = 10, 50  # of a smooth
_ONE_OR_THE_OTHER = "Use formula, family and coefficients, or write the model out with priors and a likelihood"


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


def read_formulas(study: Study, table: Table, functions: Collection[str] = ()) -> dict[str, FormulaTerms]:
    """The formula of each model that has one, or that of the space under `SPACE`. `functions` are the user's."""
    reader = _FormulaReader(study, table, functions)
    plans = {SPACE: _plan_space(study, study.space, reader)} if study.space else _plan_models(study, reader)
    check_scales(plans.values())
    if study.space:
        return plans
    # With only what it uses of its prior, so that a constant which reaches no term is seen to be unused.
    return {name: replace(p, coefficients=p.coefficients.for_terms(p.kinds, p.family)) for name, p in plans.items()}


def group_label(group: Iterable[FormulaVariable]) -> str:
    return ":".join(variable.label for variable in group)


def joint_label(terms: Sequence[Term]) -> str:
    """Of correlated random terms, such as `(1 + x | g)`."""
    effects = " + ".join(group_label(term.variables) or "1" for term in terms)
    return f"({'0 + ' * bool(terms[0].variables)}{effects} | {group_label(terms[0].group)})"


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
    _check_comparable(plans)
    return plans


def _check_comparable(plans: Mapping[str, FormulaTerms]) -> None:
    """All formulas must have the same improper priors, or their constants would not cancel."""
    for (first, plan), (second, other) in pairwise(plans.items()):
        if plan.outcome != other.outcome:
            continue
        if plan.family.has_sigma != other.family.has_sigma:
            normal, rest = (first, second) if plan.family.has_sigma else (second, first)
            family = plans[rest].family_name
            problem = f"the model {rest} has the family {family}, but {normal} has {plans[normal].family_name}"
            remedy = (
                f"Add family: {family} to {normal}, or let it extend {rest}. To compare the two families, "
                "write both models out, with priors of your own and a likelihood"
            )
            raise StudyError.at(plans[normal].location, f"{problem}, so they cannot be compared", remedy)
        if ("se" in plan.additions) != ("se" in other.additions):
            known, rest = (first, second) if "se" in plan.additions else (second, first)
            problem = f"the model {known} has known errors, but {rest} has none, so they cannot be compared"
            remedy = f"Write {plan.outcome.label} | {plans[known].additions['se'].label} in all formulas, or in none"
            raise StudyError.at(plans[rest].location, problem, remedy)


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
        each(lambda check: check(plan), (_check_outcome, _check_terms))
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


def _check_outcome(plan: FormulaTerms) -> None:
    outcome, family, mistakes = plan.outcome.label, plan.family, Mistakes()
    if family.has_trials and not plan.trials:
        remedy = f"Write {outcome} | trials(n) ~ ..., or use family: bernoulli for an outcome of 0 or 1"
        problem = f"a {plan.family_name} formula needs the number of trials for {outcome}"
        mistakes.add(plan.location, problem, remedy)
    for key, variable in plan.additions.items():
        if key not in family.additions:
            takers = [name for name, other in FORMULA_FAMILIES.items() if key in other.additions]
            problem = f"{variable.label} cannot go with the family {plan.family_name}"
            remedy = f"Give the model family: {listed(takers, len(takers), last='or')}"
            if key == "weights":
                remedy += ". If the weights count how often each row was seen, name their column under frequency"
            mistakes.add(plan.location, problem, remedy)
    if plan.additions.keys() & {"right", "left"} and plan.additions.keys() & {"above", "below"}:
        mistakes.add(plan.location, f"{outcome} is censored both by row and at a limit", "Keep one censored()")
    mistakes.raise_if_any()


def _check_terms(plan: FormulaTerms) -> None:
    mistakes, prior = Mistakes(), plan.coefficients.name
    for term in plan.terms:
        smooths = [variable for variable in (*term.variables, *term.group) if variable.knots]
        if smooths and (term.group or len(term.variables) > 1):
            problem = f"the smooth {smooths[0].label} cannot be a part of {term.label}"
            mistakes.add(plan.location, problem, "Join it to the other terms with +")
        elif smooths and smooths[0].factor:
            problem = f"{smooths[0].label} is the smooth of a factor"
            mistakes.add(plan.location, problem, f"Write {typed(smooths[0].tree)}, or (1 | {typed(smooths[0].tree)})")
        elif smooths and Term((FormulaVariable(smooths[0].tree),)) in plan.terms:
            x = typed(smooths[0].tree)
            remedy = f"Write {term.label} alone. To test for a curve, compare it with a model that has {x} in its place"
            mistakes.add(plan.location, f"{term.label} holds the straight line {x} already", remedy)
        elif (term.group and prior in ("g_prior", "hyper_g")) or (smooths and prior not in ("jzs", DISTRIBUTION)):
            problem = f"the {'smooth' if smooths else 'random term'} {term.label} cannot go with {prior}"
            mistakes.add(
                plan.location, problem, f"Use coefficients: {'jzs' if plan.family.has_sigma else 'normal(0, 1)'}"
            )
    for term, count in Counter(term for terms in plan.correlated for term in terms).items():
        if count > 1:
            remedy = f"Write all that is correlated before one bar, as in (x + z | {group_label(term.group)})"
            mistakes.add(plan.location, f"{term.label} is in two sets of correlated effects", remedy)
    if plan.offsets and plan.family.levels == "unordered":
        problem = f"{plan.offsets[0].label} has no meaning for levels without an order"
        mistakes.add(plan.location, problem, "Make it an ordinary term, or leave it out")
    given = plan.coefficients.arguments.get(DISTRIBUTION)
    if given and plan.family.levels == "unordered" and not _is_centred_normal(given.tree):
        problem = f"under {given.text}, the result would depend on the order of the levels of {plan.outcome.label}"
        mistakes.add(given.location, problem, "Write normal(0, scale), or horseshoe")
    mistakes.raise_if_any()


def _is_centred_normal(tree: Syntax) -> bool:
    match tree:
        case Call("normal", (Number(0.0), _), ()) | Call("normal", (Number(0.0),), (("sd", _),)):
            return True
    return False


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
    if (family := FAMILIES[call.name]).kind != "real" or family.scale_argument is None:
        return
    arguments = dict(zip((argument.name for argument in family.arguments), call.positional, strict=False))
    arguments |= dict(call.named)
    centre = next((arguments[key] for key in ("mean", "location") if key in arguments), Number(0.0))
    df = arguments.get("df", Number(1.0))
    if centre != Number(0.0) or not isinstance(df, Number) or arguments.keys() & {"lower", "upper", "shape"}:
        problem = f"every term with the prior {given.text} holds a factor, and factors take only its scale"
        remedy = (
            "Write normal(0, scale). For a direction or a centre, make the contrast a numeric predictor, "
            'as in I(group == "treated")'
        )
        raise StudyError.at(given.location, problem, remedy)
