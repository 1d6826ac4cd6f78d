"""A formula and all of its priors as text, for the report."""

from collections.abc import Iterator

from bayesflow.compile.formula.design_matrix import Design, RandomTerm
from bayesflow.compile.formula.model import GLOBAL_SCALE, sigma_name
from bayesflow.compile.formula.outcome import typical_error
from bayesflow.compile.formula.priors import BASELINE_SD, CUT_SD, INTERCEPT_SD, RANDOM_SCALE
from bayesflow.compile.formula.terms import INTERCEPT, group_label, joint_label
from bayesflow.model.formula_facts import Effect, FormulaFacts

_MOST_LISTED = 6


def describe(design: Design, *more: str) -> str:
    """`more` are further lines, which go before the priors."""
    plan = design.plan
    link = "" if plan.family.link == "identity" else f" ({plan.family.link} link)"
    lines = [f"formula: {plan.text}", f"family: {plan.family_name}{link}"]
    if design.levels:
        lines.append(f"levels: {', '.join(design.levels)}")
    if coefficients := _coefficients(design):
        lines.append(f"coefficients: {coefficients}")
    priors = [*_of_family(design), *_of_fixed_terms(design), *_of_other_terms(design)]
    priors += [f"{own.under_prior}: {own.text}" for own in plan.family.own]
    notes = (f"note: {note}" for note in _notes(design))
    return "\n".join([*lines, *more, "priors:", *(f"  {line}" for line in priors), *notes])


def formula_facts(design: Design) -> FormulaFacts:
    prior, plan, stated = design.coefficients, design.plan, _coefficients(design)
    scales = {kind: scale for kind, scale in prior.arguments.items() if prior.name == "jzs" and kind in plan.kinds}
    effects: dict[str, Effect] = {}
    for block in design.blocks:
        numeric = tuple(own.label for own in block.variables if not own.factor)
        factors = tuple(own.label for own in block.variables if own.factor)
        effects |= dict.fromkeys(block.effects, Effect(numeric, factors, block.label))
    name = prior.name if stated and prior.distribution is None else stated
    outcome, levels, is_yes_or_no = design.outcome, design.levels, plan.family.levels == "two"
    if is_yes_or_no and levels:
        outcome, levels = f"{outcome} = {levels[1]}", ()
    return FormulaFacts(name, scales, tuple(_notes(design)), effects, outcome, plan.family.ratio, levels, is_yes_or_no)


def _coefficients(design: Design) -> str:
    """The prior as it could be typed, with only what this formula's terms take from it."""
    prior, plan = design.coefficients, design.plan
    if prior.name == "jzs":
        scales = [f"{kind}={scale:g}" for kind, scale in prior.arguments.items() if kind in plan.kinds]
        return f"jzs({', '.join(scales)})" if scales else ""
    if not plan.fixed:
        return ""
    if prior.distribution is not None:
        return prior.name if plan.has_slopes else f"normal(0, {prior.factor_scale:g})"
    return f"{prior.name}({', '.join(f'{value:g}' for value in prior.arguments.values())})"


def _notes(design: Design) -> Iterator[str]:
    """How a random intercept and a slope are related depends on the origin of the predictor."""
    plan = design.plan
    with_intercept = {term.group for term in plan.random if not term.variables}
    correlated = {term for terms in plan.correlated if not terms[0].variables for term in terms}
    for term in plan.random:
        if len(term.variables) == 1 and not term.variables[0].factor and term.group in with_intercept:
            x, group = term.variables[0].label, group_label(term.group)
            mean = f"the mean of {x}, {design.mean(design.numbers[x]):g}"
            how, same = ("those", "those") if term in correlated else ("independent of the slopes", "independent")
            yield f"the random intercepts of {group} are {how} at {mean}. In lme4 they are {same} where {x} is 0."
    if plan.family.has_baseline:
        yield (
            f"the baseline hazard of {design.outcome} is constant between breaks at quantiles of the times of the "
            "events, so the likelihood is that of the times, and not Cox’s partial likelihood."
        )


def _of_family(design: Design) -> Iterator[str]:
    family = design.plan.family
    if family.has_sigma:
        yield f"{INTERCEPT}: flat()"
        if "se" in design.plan.additions:
            yield f"{sigma_name(design)}: half_cauchy({typical_error(design):g}), whose scale is a typical known error"
        else:
            yield f"{sigma_name(design)}: log_flat()"
    elif family.levels == "ordered":
        yield f"the cuts (with all else centred): normal(0, {CUT_SD:g}), restricted to their order"
    else:
        if family.levels == "unordered":
            yield "for the log odds of any level against any other:"
        yield f"{INTERCEPT} (with all else centred): normal(0, {INTERCEPT_SD:g})"
    if family.has_baseline:
        yield f"each step of the log baseline hazard: normal(0, {BASELINE_SD:g})"


def _unit(design: Design) -> str:
    """What the scales of the priors are relative to, as the start of a product."""
    if "se" in design.plan.additions:
        return f"sqrt{_variance(design)} * "
    return "sigma * " if design.plan.family.has_sigma else ""


def _variance(design: Design) -> str:
    return f"(sigma² + {typical_error(design):g}²)" if "se" in design.plan.additions else "sigma²"


def _of_fixed_terms(design: Design) -> Iterator[str]:
    prior, mixing, unit = design.coefficients, design.coefficients.mixing, _unit(design)
    if mixing:
        shared = [block.label for block in design.blocks if block.numeric or prior.one_block]
        g = {
            "jzs": f"g / n ~ {_inverse_gamma((mixing.scale / design.rows) ** 0.5)}",
            "g_prior": f"g = {mixing.scale:g}",
            "hyper_g": f"g / (1 + g) ~ beta(1, {mixing.a / 2 - 1:g})",
        }[mixing.kind]
        variance = _variance(design)
        if shared:
            yield f"{_listed(shared)}: normal, with mean 0 and covariance g {variance} (X'X)⁻¹; {g}"
        for label in (block.label for block in design.blocks if block.label not in shared):
            yield f"{label} (effects that sum to 0): normal(0, {unit}sqrt(g)); g ~ {_inverse_gamma(prior.factor_scale)}"
    elif prior.global_scale is not None and design.blocks:
        labels = _listed([block.label for block in design.blocks])
        yield f"{labels} (standardised): normal(0, {unit}global * local); each term's local ~ half_cauchy(1)"
        yield f"{GLOBAL_SCALE}: half_cauchy({prior.global_scale:g})"
    else:
        if slopes := [block.label for block in design.blocks if not block.has_factor]:
            yield f"{_listed(slopes)} (standardised): {prior.name}"
        if factors := [block.label for block in design.blocks if block.has_factor]:
            yield f"{_listed(factors)} (effects that sum to 0): normal(0, {prior.factor_scale:g})"


def _of_other_terms(design: Design) -> Iterator[str]:
    prior, plan = design.coefficients, design.plan

    def with_sd(cauchy: float, half_normal: float) -> str:
        if plan.family.has_sigma:
            return f"normal(0, {_unit(design)}sqrt(g)); g ~ {_inverse_gamma(cauchy)}"
        return f"normal(0, sd); sd ~ half_normal({half_normal:g})"

    for block in design.blocks:
        if block.spline:
            scale = (prior.mixing.scale / design.rows) ** 0.5 if prior.mixing else 0.0
            curve = f"a cubic spline with {len(block.spline.knots)} knots"
            yield f"the curve of {block.label} about its line ({curve}): {with_sd(scale, prior.factor_scale)}"
    for term in design.random:
        yield f"{_random_name(term)}: {with_sd(prior.random_scale, RANDOM_SCALE)}"
    for terms in plan.correlated:
        yield f"{plan.correlation_name(terms)}, of {joint_label(terms)}: lkj({len(terms)}, 1)"


def _inverse_gamma(scale: float) -> str:
    return f"inverse_gamma(0.5, {scale**2 / 2:g}), which is a Cauchy scale of {scale:g}"


def _random_name(term: RandomTerm) -> str:
    if term.has_factor:
        return f"{term.label} (effects that sum to 0)"
    return term.label if term.slope is None else f"{term.label} (standardised)"


def _listed(labels: list[str]) -> str:
    return ", ".join(labels if len(labels) <= _MOST_LISTED else [*labels[:2], "...", labels[-1]])
