"""Fit one model: p(data) = ∫ p(data | θ) p(θ) dθ, its error, and draws from the posterior.

`marginalise` sums or integrates out what it can, `Target` is the function that is left, and `integrate` does the rest.
Around that, this module divides by the prior probability of the constraints, counts the copies that label switching
makes, adds up the errors, and says how far the result can be trusted.
"""

from collections.abc import Set
from contextlib import suppress
from dataclasses import replace
from math import factorial
from typing import cast

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Constant, DistributionNode, Node, Scalar, UserCall, apply, walk
from bayesflow.inference import cost
from bayesflow.inference.concavity import Concavity, classify, hides_features
from bayesflow.inference.constraint_mass import WHOLE_PRIOR, constraint_mass
from bayesflow.inference.coordinates import is_normal
from bayesflow.inference.costly.fitting import with_calls
from bayesflow.inference.costly.target import CostlyTarget, is_costly, with_few_choices
from bayesflow.inference.draws import masses, most_draws, posterior
from bayesflow.inference.fit import (
    EXACT,
    LIKELIHOOD,
    NO_DATA,
    Draws,
    Fit,
    Integral,
    Interim,
    Settings,
    Watch,
)
from bayesflow.inference.integration import ShortcutFailed, integrate
from bayesflow.inference.label_switching import LabelSymmetry, find_symmetry, ordering
from bayesflow.inference.large.choice import LargeTarget, can_be_large, is_large, rival_cost
from bayesflow.inference.marginalise.plan import Marginalisation, marginalise
from bayesflow.inference.prior import prior_draws
from bayesflow.inference.rounding import overflow_error, rounding_error
from bayesflow.inference.solver_error import (
    MOST_REFINEMENTS,
    MOST_UNSOLVED,
    has_rates,
    refined,
    solver_error,
    unsolved_share,
)
from bayesflow.inference.target import Target
from bayesflow.inference.undefined import refuse_if_undefined
from bayesflow.model.density import count_draws, merge_rows
from bayesflow.model.evaluate import UserFunctionError
from bayesflow.model.model import Model, Parameter
from bayesflow.model.point_calls import point_calls
from bayesflow.model.supports import is_discrete, is_proper
from bayesflow.model.ties import floor_error, floors_in
from bayesflow.spec import limits

DRAWS, FLOOR_DRAWS = 2**14, 2**10
RERUN_TOLERANCE = 0.05
MOST_COMBINATIONS = 2**16  # of the components of mixture priors
MOST_COMBINATIONS_SAMPLED = 2**10  # if summing over them saves no dimension
ROUNDING_ADVICE = (
    "If readings have many digits, subtract a round number near their middle in the data file itself. "
    "Otherwise, bound any prior that allows extremely small or large values."
)
OVERFLOW_ADVICE = (
    "The priors allow values at which numbers grow too large to compute, and the data do not rule them out. Narrow the "
    "priors, or write a ratio such as exp(u) / (exp(u) + c) as inv_logit(u - log(c))."
)
SOLVER_ADVICE = (
    "The differential equations cannot be solved that accurately, as happens if they are chaotic. "
    "Cut the series into shorter ones with restart, or follow the log of a state that becomes very small."
)
TIES_ADVICE = (
    "A component sits on tied values, so the result depends on how the data were rounded. Put each distribution inside "
    "rounded(...), in units that make the data whole numbers, or give the sds priors that keep away from 0."
)
ADVICE = "Raise effort, or narrow the priors to the values that you find plausible."


def fit_model(model: Model, settings: Settings, draws: int = DRAWS, watch: Watch | None = None) -> Fit:
    """The evidence, and up to `draws` posterior draws. The figures depend only on the model and the settings."""
    rng = np.random.default_rng([settings.seed % 2**64, int(model.digest, 16)])
    try:
        with np.errstate(all="ignore"):
            model = merge_rows(model)
            if not model.outcomes:
                return _without_data(model, settings, draws, rng)
            return (_fit_with_solver if has_rates(model) else _fit)(model, settings, draws, rng, watch)
    except UserFunctionError as error:
        remedy = "Make it work element by element on NumPy arrays that broadcast together"
        raise StudyError.at(model.location, str(error), remedy) from error


def fit_as_large(model: Model, settings: Settings, draws: int = 0) -> Fit | None:
    """By the methods for large models alone, so that they can be tested on small ones. None if they do not apply."""
    rng = np.random.default_rng([settings.seed % 2**64, int(model.digest, 16)])
    with np.errstate(all="ignore"):
        model = merge_rows(model)
        if not (model.outcomes and model.parameters and can_be_large(model)) or point_calls(model):
            return None
        kept = constraint_mass(model, settings.tolerance / 2, settings.effort, rng)
        return _fit_marginalised(model, _nothing_out(model), kept, settings, draws, rng, None, large=True)


def check_dimensions(model: Model) -> None:
    """Raises the StudyError that a fit would, if too many parameters cannot be integrated out."""
    if model.size and cost.count_dimensions(model, model.parameters) > limits.DIMENSIONS.most:
        with np.errstate(all="ignore"):
            merged = merge_rows(model)
            if not can_be_large(merged):
                _check_remaining(merged, cost.count_dimensions(merged, marginalise(merged).remaining))


def _check_remaining(model: Model, dimensions: int) -> None:
    if dimensions > limits.DIMENSIONS.most:
        limits.LARGE_DIMENSIONS.check(cost.count_dimensions(model, model.parameters), model.location)
        limits.DIMENSIONS.check(dimensions, model.location)


def expected_seconds(model: Model, settings: Settings, draws: int) -> float:
    """Roughly how long `fit_model` will take."""
    dimensions = cost.count_dimensions(model, marginalise(model).remaining)
    if dimensions > limits.DIMENSIONS.most:
        return cost.large_fit_seconds(model.size, dimensions, settings)
    calls = any(isinstance(node, UserCall) for node in walk(*(outcome.distribution for outcome in model.outcomes)))
    unproved = classify(model, bounds_suffice=True)[0] is Concavity.UNKNOWN
    rows = model.size + cost.covariances_cost(model, model.parameters, model.outcomes)
    return cost.fit_seconds(
        rows, dimensions, settings, draws, calls or bool(model.factors) or has_rates(model), unproved
    )


def for_reruns(model: Model, settings: Settings) -> Settings:
    """The settings of its fits with other priors. For a large model, the last digits of those would take too long."""
    if (
        settings.tolerance >= RERUN_TOLERANCE
        or cost.count_dimensions(model, model.parameters) <= limits.DIMENSIONS.most
    ):
        return settings
    with np.errstate(all="ignore"):
        merged = merge_rows(model)
        return replace(settings, tolerance=RERUN_TOLERANCE) if is_large(merged, marginalise(merged)) else settings


def _without_data(model: Model, settings: Settings, draws: int, rng: np.random.Generator) -> Fit:
    if all(is_discrete(parameter.prior) for parameter in model.parameters) and not marginalise(model).remaining:
        return replace(_fit(model, settings, draws, rng), log_evidence=0.0, steps=(NO_DATA,))
    constraint_mass(model, settings.tolerance, settings.effort, rng)  # refuses constraints that nothing meets
    known = [p for p in model.parameters if not (p.prior.parameters or model.shape(p) or model.constraints)]
    marginals = {(parameter.name, 0): parameter.prior for parameter in known if is_proper(parameter.prior)}
    sample = prior_draws(model, draws, rng) if draws else None
    return Fit(0.0, 0.0, "exact", (NO_DATA,), cost=cost.FIT_OVERHEAD, draws=sample, marginals=marginals)


def _fit_with_solver(
    model: Model, settings: Settings, draws: int, rng: np.random.Generator, watch: Watch | None
) -> Fit:
    """Differential equations are solved more finely, and with more steps, until that is no longer what limits it."""
    refinement, unsolved = 0, unsolved_share(model)
    while unsolved > MOST_UNSOLVED and refinement < min(1 + int(np.log10(settings.effort)), MOST_REFINEMENTS):
        unsolved = unsolved_share(refined(model, refinement := refinement + 1))
    fit = _fit(refined(model, refinement), settings, draws, rng, watch)
    while fit.diagnostics["solver_error"] > settings.tolerance / 3 and refinement < MOST_REFINEMENTS:
        fit = _fit(refined(model, refinement := refinement + 1), settings, draws, rng, watch)
    if unsolved > MOST_UNSOLVED:
        problem = f"The differential equations need too many steps on {unsolved:.0%} of the prior, which is left out."
        remedy = "Narrow the priors of the fastest rates, or set effort to 10."
        return replace(fit, status="unreliable", message=f"{problem} {remedy}", redraw=None, refinement=refinement)
    return replace(fit, refinement=refinement)


def _fit(model: Model, settings: Settings, draws: int, rng: np.random.Generator, watch: Watch | None = None) -> Fit:
    """Shortcuts are tried first. If one fails its check, the fit starts again without any."""
    kept = constraint_mass(model, settings.tolerance / 2, settings.effort, rng)
    if point_calls(model):  # starting again would cost calls
        cautious = with_few_choices(model, marginalise(model, settings.effort, cautious=True))
        return with_calls(
            model, settings, lambda: _fit_marginalised(model, cautious, kept, settings, draws, rng, watch)
        )
    marginalisation = marginalise(model, settings.effort)
    if summed := _summed_over_components(model, marginalisation, settings.effort):
        fit = _fit_marginalised(*summed, kept, settings, draws, rng, watch)
        return _without_indicators(fit, {parameter.name for parameter in model.parameters})
    large = None
    if is_large(model, marginalisation):
        large = _fit_marginalised(model, marginalisation, kept, settings, draws, rng, watch, large=True)
        if large.status != "unreliable" or _too_many(model, marginalisation):
            return large
    if any(block.shortcut for block in marginalisation.blocks):
        cautious = marginalise(model, settings.effort, cautious=True)
        if not _too_many(model, cautious) or can_be_large(model):
            with suppress(ShortcutFailed):
                return _fit_marginalised(model, marginalisation, kept, settings, draws, rng, watch, may_give_up=True)
            if _too_many(model, cautious):
                return large or _fit_marginalised(model, cautious, kept, settings, draws, rng, watch, large=True)
            marginalisation = cautious
    fit = _fit_marginalised(model, marginalisation, kept, settings, draws, rng, watch)
    return large if large and fit.status == "unreliable" and large.se < fit.se else fit


def _nothing_out(model: Model) -> Marginalisation:
    return Marginalisation((), model.outcomes, (), {}, {}, model.parameters)


def _too_many(model: Model, marginalisation: Marginalisation) -> bool:
    return cost.count_dimensions(model, marginalisation.remaining) > limits.DIMENSIONS.most


def _fit_marginalised(
    model: Model,
    marginalisation: Marginalisation,
    kept: Integral,
    settings: Settings,
    draws: int,
    rng: np.random.Generator,
    watch: Watch | None,
    may_give_up: bool = False,
    large: bool = False,
) -> Fit:
    """`kept` is the share of the prior that the constraints keep. The `large` methods integrate nothing out first."""
    rival = rival_cost(model, marginalisation) if large else np.inf
    if large:
        marginalisation = _nothing_out(model)
    tolerance = np.sqrt(settings.tolerance**2 - min(kept.se, settings.tolerance / 2) ** 2)
    symmetry, keys = _symmetry(model, marginalisation)
    ordered = bool(keys) and not model.constraints
    if ordered:
        model = replace(model, constraints=ordering(model, keys))
    copies = factorial(len(keys)) if ordered else 1
    shift = float(np.log(copies)) - kept.log_value

    def shifted(so_far: Interim) -> None:
        if watch:
            watch(replace(so_far, log_evidence=so_far.log_evidence + shift))

    kind = LargeTarget if large else CostlyTarget if is_costly(model, marginalisation) else Target
    target = kind(model, marginalisation, settings.effort, watch and shifted)
    if large or any(block.approximate for block in marginalisation.blocks):
        refuse_if_undefined(model)
    if isinstance(target, LargeTarget):
        found = target.integrate(0.99 * tolerance, rival, rng)
    else:
        _check_remaining(model, target.dimensions)
        found = integrate(target, symmetry, 0.99 * tolerance, rng, may_give_up)
    diagnostics = {"dimensions": target.dimensions, "evaluations": target.evaluations, **found.diagnostics}
    diagnostics |= {"relabellings": copies} if ordered else {}
    diagnostics |= {"constraint_mass": float(np.exp(kept.log_value))} if kept is not WHOLE_PRIOR else {}
    tied = _floor_error(target, found, rng) if floors_in(model) else 0.0
    rounding, solving = rounding_error(target, found), solver_error(target, found)
    diagnostics |= {"solver_error": solving} if has_rates(model) else {}
    lost = overflow_error(target, found)
    se = float(np.linalg.norm([found.se, kept.se, rounding, solving, tied, lost]))
    warning = found.warning or kept.warning
    advice = ROUNDING_ADVICE if rounding > settings.tolerance / 2 else found.advice or ADVICE
    advice = SOLVER_ADVICE if solving > settings.tolerance / 2 else advice
    advice = OVERFLOW_ADVICE if lost > settings.tolerance / 2 else advice
    advice = TIES_ADVICE if tied > settings.tolerance / 2 else advice
    if not warning and not se <= max(settings.tolerance, EXACT):
        cause = "rounding in the last digits makes the error" if advice == ROUNDING_ADVICE else "the error is"
        warning = f"{cause} {se:.2g}, above the tolerance of {settings.tolerance:g}"
    exact = se <= EXACT and found.exact and kept.exact and not hides_features(model) and not floors_in(model)
    fit = Fit(
        log_evidence=found.log_value + shift,
        se=se,
        status="exact" if exact else "ok",
        steps=(*marginalisation.methods, *filter(None, [found.method])) or (LIKELIHOOD,),
        diagnostics=diagnostics,
        multimodal=found.multimodal,
        cost=cost.fit_cost(model.size, target.cost, target.evaluations),
    )
    if found.sample and (draws or marginalisation.cut):
        sample, probabilities = posterior(target, found.sample, min(draws or 64, max(found.drawn or draws, 64)), rng)
        fit = replace(fit, draws=sample if draws else None, masses=masses(marginalisation.grid, probabilities))
        if draws and not target.dimensions and not marginalisation.summed:
            closed_forms = [block.marginals() for block in target.marginalisation.blocks]
            fit = replace(fit, marginals={key: own for part in closed_forms for key, own in part.items()})
        if draws and found.nodes and target.choices == 1 and not ordered:
            points, weights = found.nodes()
            fit = replace(fit, nodes=Draws(target.values(points), weights))
    if symmetry and symmetry.exact:
        fit = _relabelled(fit, symmetry, keys, ordered, rng)
    if warning := warning or _truncation_warning(marginalisation, fit):
        return replace(fit, status="unreliable", message=f"{warning[0].upper()}{warning[1:]}. {advice}")

    def redraw(count: int) -> Fit:
        assert found.sample
        sample, probabilities = posterior(target, found.sample, count, rng, further=True)
        again = replace(fit, draws=sample, masses=masses(marginalisation.grid, probabilities))
        return _relabelled(again, symmetry, keys, ordered, rng) if symmetry and symmetry.exact else again

    return replace(fit, redraw=redraw, most_draws=most_draws(target, further=True)) if fit.draws else fit


def _floor_error(target: Target, found: Integral, rng: np.random.Generator) -> float:
    if not found.sample:
        return 0.0
    draws = posterior(target, found.sample, FLOOR_DRAWS, rng)[0]
    return floor_error(target.model, draws.values, draws.weights)


def _symmetry(model: Model, marginalisation: Marginalisation) -> tuple[LabelSymmetry | None, list[Scalar]]:
    """Any symmetry, and if it is exact, parameters by which its components can be ordered."""
    mixed = any(is_family(own.distribution, Mixture) for block in marginalisation.blocks for own in block.outcomes)
    if len(marginalisation.remaining) < 2 and not mixed:
        return None, []
    if classify(model, bounds_suffice=True)[0] is not Concavity.UNKNOWN:
        return None, []
    symmetry = find_symmetry(model)
    if symmetry is None or not symmetry.exact or not symmetry.names.isdisjoint(marginalisation.grid):
        return symmetry, []
    return symmetry, symmetry.keys(model, {p.name for p in marginalisation.remaining if not is_discrete(p.prior)})


def _relabelled(fit: Fit, symmetry: LabelSymmetry, keys: list[Scalar], ordered: bool, rng: np.random.Generator) -> Fit:
    """Draws of one labelling are shuffled into draws of the whole posterior."""
    draws = fit.draws
    if draws and ordered:
        orders: Array = rng.permuted(np.tile(np.arange(len(keys)), (len(draws.weights), 1)), axis=1)
        draws = Draws(symmetry.relabel(draws.values, orders), draws.weights)
    names = [key.name for key in keys or (component[0] for component in symmetry.components)]
    return replace(fit, draws=draws, relabelled=symmetry.names, ordering=" < ".join(names))


def _truncation_warning(marginalisation: Marginalisation, fit: Fit) -> str:
    for name in marginalisation.cut:
        if (name, 0) not in fit.masses or fit.masses[name, 0][1][-1] > EXACT / 1000:
            return f"the data call for values of {name} that its prior all but rules out"
    return ""


def _summed_over_components(
    model: Model, plain: Marginalisation, effort: float
) -> tuple[Model, Marginalisation] | None:
    """Under a spike-and-slab prior a coefficient is normal given its component, so it may then be integrated out.

    One that is not gets a standardised coordinate for each component instead. That lines their modes up only if the
    posterior given the components has a proved shape, so otherwise it keeps its mixture.
    """
    names = _normal_mixtures(model)
    # One parameter is left to quadrature, whose nodes reach components that are too slight for any draw.
    if not names or len(plain.remaining) < 2:
        return None
    given = tuple(
        replace(p, prior=cast(DistributionNode, p.prior.args[1].args[0])) if p.name in names else p
        for p in model.parameters
    )
    proved = classify(replace(model, parameters=given), bounds_suffice=True)[0] is not Concavity.UNKNOWN
    while names:
        expanded = _with_indicators(model, names)
        summed = marginalise(expanded, effort)
        before, after = ({parameter.name for parameter in own.remaining} for own in (plain, summed))
        if proved or names.isdisjoint(after):
            most = MOST_COMBINATIONS if after < before else MOST_COMBINATIONS_SAMPLED
            return (expanded, summed) if after <= before and count_draws(summed.grid) <= most else None
        names -= after
    return None


def _normal_mixtures(model: Model) -> set[str]:
    """The parameters that `_with_indicators` can rewrite."""
    constrained = {name for constraint in model.constraints for name in constraint.condition.parameters}
    mixed = [p for p in model.parameters if is_family(p.prior, Mixture) and p.factor is None]
    return {p.name for p in mixed if all(map(is_normal, p.prior.args[1].args))} - constrained


def _with_indicators(model: Model, names: Set[str]) -> Model:
    """The same evidence, with each of these mixtures written as a normal given a finite parameter that picks it."""
    parameters: list[Parameter] = []
    for parameter in model.parameters:
        if parameter.name in names:
            weights, components = parameter.prior.args[0], parameter.prior.args[1].args
            indicator = Scalar(f"`component of {parameter.name}")  # no name in a study has a backtick
            prior = DistributionNode("categorical", (weights,))
            parameters.append(Parameter(indicator.name, prior, parameter.location, hidden=True))
            mean, sd = (_chosen(indicator, [part.args[position] for part in components]) for position in range(2))
            parameter = replace(parameter, prior=DistributionNode("normal", (mean, sd)))
        parameters.append(parameter)
    return replace(model, parameters=tuple(parameters))


def _chosen(choice: Node, options: list[Node]) -> Node:
    node = options[0]
    for number, option in enumerate(options[1:], 2):
        node = node if option == node else apply("ifelse", apply("equal", choice, Constant(number)), option, node)
    return node


def _without_indicators(fit: Fit, names: Set[str]) -> Fit:
    draws, redraw = fit.draws, fit.redraw
    return replace(
        fit,
        draws=draws and replace(draws, values={name: own for name, own in draws.values.items() if name in names}),
        masses={key: own for key, own in fit.masses.items() if key[0] in names},
        redraw=redraw and (lambda count: _without_indicators(redraw(count), names)),
    )
