"""Formulas that have no meaning, alone or beside the others, whatever their rows are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise

from bayesflow.compile.formula.families import FORMULA_FAMILIES
from bayesflow.compile.formula.priors import DISTRIBUTION, PriorCall, read_coefficients
from bayesflow.compile.formula.terms import FormulaTerms, group_label, lower_terms
from bayesflow.compile.hints import is_distribution, plain_distribution
from bayesflow.distributions import FAMILIES
from bayesflow.errors import Mistakes, StudyError
from bayesflow.spec.formula import FormulaVariable, Term
from bayesflow.spec.syntax import Call, Expression, Number, Syntax, typed
from bayesflow.words import listed

_TERMS = {"numeric": "numeric predictors", "factors": "factors", "random": "random terms"}


def check_outcome(plan: FormulaTerms) -> None:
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


def check_terms(plan: FormulaTerms) -> None:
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


def refuse_orphans(plan: FormulaTerms) -> None:
    fixed, always = set(plan.fixed), set(plan.always)
    for term in plan.fixed:
        for lower in lower_terms(term):
            if lower not in (always if term in always else fixed):
                remedy = f"Add {lower.label} to {'always' if term in always else 'the formula'}"
                raise StudyError.at(plan.location, f"in a space, {term.label} needs {lower.label}", remedy)
    if fixed <= always:
        remedy = "Name some that are not under always; or put this one model under models"
        raise StudyError.at(plan.location, "the space has no terms to choose among", remedy)


def check_comparable(plans: Mapping[str, FormulaTerms]) -> None:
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
