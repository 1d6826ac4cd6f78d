"""Proofs of log-concavity, read from a model's expressions.

A log-concave posterior has one mode, so it needs no search. A sum of concave terms is concave, and each family declares
the arguments and links in which its log density is (`concave_in`). Integrating parameters out keeps a density
log-concave (Prékopa's theorem). The rules are sufficient and not necessary: UNKNOWN only costs a longer search.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache

import numpy as np

from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import Censoring, Rounded, Truncated
from bayesflow.graph.algebra import linear_form, power_of
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.kernels import Covariance, Kernel
from bayesflow.graph.nodes import (
    ONE,
    Apply,
    Constant,
    DistributionNode,
    Gather,
    Node,
    UserCall,
    Vector,
    apply,
    substitute,
    walk,
)
from bayesflow.graph.states import State, systems_in
from bayesflow.inference.constraints import negatives_of
from bayesflow.model.model import Constraint, Model, Outcome, Parameter
from bayesflow.model.supports import angle_locations, distributions_in, is_discrete, is_mixture, leaf_of, support_nodes

MOST_SCALES = 8


class Concavity(Enum):
    LOG_CONCAVE = "log-concave"  # one mode
    SCALED = "log-concave given a few scales"  # other modes can differ only in those
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Structure:
    """A model without its rows."""

    parameters: tuple[Parameter, ...]
    outcomes: tuple[Outcome, ...]
    constraints: tuple[Constraint, ...]


def classify(model: Model, bounds_suffice: bool) -> tuple[Concavity, frozenset[str]]:
    """What is proved, and the scales if that is SCALED. `bounds_suffice` if the constraints all became bounds."""
    return _classify(Structure(model.parameters, model.outcomes, model.constraints), bounds_suffice)


@lru_cache(maxsize=64)  # thousands of groups share a structure
def _classify(model: Structure, bounds_suffice: bool) -> tuple[Concavity, frozenset[str]]:
    negatives = [node for constraint in model.constraints for node in negatives_of(constraint.condition)]
    if not bounds_suffice or not all(node and linear_form(node, node.parameters) for node in negatives):
        return Concavity.UNKNOWN, frozenset()
    scales = _scales(model)
    if _concave_given(model, frozenset()) or _concave_given(_in_logs(model, scales), frozenset()):
        return Concavity.LOG_CONCAVE, frozenset()
    plain = all(_is_scale(model, parameter) for parameter in model.parameters if parameter.name in scales)
    if not plain or len(scales) > MOST_SCALES:
        return Concavity.UNKNOWN, frozenset()
    if _concave_given(model, scales) or _concave_given(_in_logs(model, scales), scales):
        return Concavity.SCALED, scales
    return Concavity.UNKNOWN, frozenset()


@lru_cache(maxsize=64)
def is_log_concave(parameters: tuple[Parameter, ...], outcomes: tuple[Outcome, ...]) -> bool:
    """In these parameters or their logs. The distributions must use no others."""
    model = Structure(parameters, outcomes, ())
    return _concave_given(model, frozenset()) or _concave_given(_in_logs(model, frozenset()), frozenset())


def is_concave_in(distribution: DistributionNode, names: Set[str], scales: Set[str] = frozenset()) -> bool:
    """Whether an outcome's log density is concave in these parameters, whatever the others are.

    The `scales` among those others must enter it as powers, or through sums of those.
    """
    distribution = _unwrapped(distribution)
    family, used = family_of(distribution), [at for at, arg in enumerate(distribution.args) if arg.parameters & names]
    # In the log of its scale, it is the density of the log of a residual's size, which is log-concave for these.
    if used == [family.scale_argument] and family.kind == "real" and (family.gaussian or family.heavy_tailed):
        links = ("exp" if at in used else "identity" for at in range(len(distribution.args)))
        return all(_linear_through(*own, names, scales) for own in zip(links, distribution.args, strict=True))
    return _concave_distribution(distribution, names, scales)


def is_smooth(model: Model) -> bool:
    """Whether the density has no kinks or jumps in its parameters, but for those that bounds take away."""
    priors = [parameter.prior for parameter in model.parameters]
    outcomes = [outcome.distribution for outcome in model.outcomes]
    rough = [n for n in walk(*priors, *outcomes) if isinstance(n, Apply) and not FUNCTIONS[n.name].smooth]
    # An ifelse is as smooth as its branches if its condition is data; a condition on parameters is listed itself.
    if any(node.args[0].parameters if node.name == "ifelse" else node.parameters for node in rough):
        return False
    if any(first.parameters and not first.system.is_smooth for first in systems_in(*outcomes)):
        return False
    if any(node.parameters for distribution in outcomes for node in support_nodes(distribution)):
        return False
    parts = [part for distribution in priors + outcomes for part in distributions_in(distribution)]
    return all(family_of(part).smooth or family_of(part).kind == "built" for part in parts)


def hides_features(model: Model) -> bool:
    """A user's function or a system of states, of a continuous parameter, may hide a peak from any search."""
    calls = list(filter(_is_opaque, walk(*(outcome.distribution for outcome in model.outcomes))))
    if any(family_of(parameter.prior).kind == "own" for parameter in model.parameters):
        return True
    return any(p.name in call.parameters and not is_discrete(p.prior) for call in calls for p in model.parameters)


def oscillating(model: Model) -> frozenset[str]:
    """Parameters in which the likelihood may have any number of peaks."""
    nodes = walk(*(outcome.distribution for outcome in model.outcomes))
    periodic = [n for n in nodes if _is_opaque(n) or (isinstance(n, Apply) and FUNCTIONS[n.name].periodic)]
    periodic += angle_locations(*(outcome.distribution for outcome in model.outcomes))
    nodes = walk(*_distributions(Structure(model.parameters, model.outcomes, ())))
    periodic += [arg for node in nodes if isinstance(node, Kernel) for arg in node.moving_arguments]
    return frozenset().union(*(node.parameters for node in periodic))


def _is_opaque(node: Node) -> bool:
    return isinstance(node, UserCall) or (
        isinstance(node, State) and (node.system.is_opaque or node.system.may_oscillate)
    )


def _scales(model: Structure) -> frozenset[str]:
    """Parameters that set a spread or a shape, or that multiply group effects."""
    distributions = [_unwrapped(node) for node in _distributions(model)]
    spreads = [arg for node in distributions for i, arg in enumerate(node.args) if i not in family_of(node).concave_in]
    products = [n for n in walk(*distributions) if isinstance(n, Apply) and n.name == "multiply"]
    multipliers = [
        a for n in products if any(isinstance(arg, Gather) for arg in n.args) for a in n.args if not a.by_row
    ]
    return frozenset().union(*(node.parameters for node in spreads + multipliers))


def _is_scale(model: Structure, parameter: Parameter) -> bool:
    simple = not is_mixture(parameter.prior) and not family_of(parameter.prior).simplex
    if not simple or parameter.factor is not None or is_discrete(parameter.prior):
        return False
    if is_positive(parameter.prior):
        return True
    # A number of either sign may have a mode for each, as in a^2 or a * z[group], unless it is a scale's logarithm.
    distributions = _distributions(model)
    logs: dict[Node, Node] = {
        node: ONE for node in walk(*distributions) if isinstance(node, Apply) and node.name == "exp"
    }
    return all(parameter.name not in substitute(distribution, logs).parameters for distribution in distributions)


def is_positive(prior: DistributionNode) -> bool:
    at = family_of(prior).end_arguments[0]
    lower = None if at is None else prior.args[at]
    return family_of(_unwrapped(prior)).support.lower >= 0 or (isinstance(lower, Constant) and lower.value >= 0)


def _distributions(model: Structure) -> list[DistributionNode]:
    return [*(outcome.distribution for outcome in model.outcomes), *(parameter.prior for parameter in model.parameters)]


def _in_logs(model: Structure, scales: Set[str]) -> Structure:
    """The same shape, with positive parameters written as exp of one whose prior is log-concave."""
    constrained = {name for constraint in model.constraints for name in constraint.condition.parameters}
    logs: dict[Node, Node] = {
        leaf_of(p): apply("exp", leaf_of(p))
        for p in model.parameters
        if family_of(_unwrapped(p.prior)).log_concave_in_log and is_positive(p.prior)
        if not (p.prior.parameters or p.name in scales or p.name in constrained)
    }
    if not logs:
        return model

    def written(distribution: DistributionNode) -> DistributionNode:
        return DistributionNode(distribution.name, substitute(distribution, logs).args)

    return replace(
        model,
        outcomes=tuple(replace(outcome, distribution=written(outcome.distribution)) for outcome in model.outcomes),
        parameters=tuple(
            replace(p, prior=DistributionNode("flat") if leaf_of(p) in logs else written(p.prior))
            for p in model.parameters
        ),
    )


def _unwrapped(distribution: DistributionNode) -> DistributionNode:
    """Censoring, rounding, and truncating a distribution that has no parameters, all keep it log-concave."""
    inner = distribution.args[0] if distribution.args else None
    if not isinstance(inner, DistributionNode) or any(arg.parameters for arg in distribution.args[1:]):
        return distribution
    kept = is_family(distribution, Censoring, Rounded)
    kept = kept or (is_family(distribution, Truncated) and not inner.parameters)
    return _unwrapped(inner) if kept else distribution


def _concave_given(model: Structure, scales: Set[str]) -> bool:
    free = {parameter.name for parameter in model.parameters} - set(scales)
    for parameter in model.parameters:
        prior = _unwrapped(parameter.prior)
        if parameter.name in scales:
            if prior.parameters:
                return False
        elif is_discrete(parameter.prior) or not _concave_prior(prior, free, scales):
            return False
    return all(_concave_distribution(_unwrapped(outcome.distribution), free, scales) for outcome in model.outcomes)


def _concave_prior(prior: DistributionNode, free: Set[str], scales: Set[str]) -> bool:
    if prior.parameters:
        return family_of(prior).kind == "real" and _concave_distribution(prior, free, scales)
    if shapes := [prior.args[at] for at in family_of(prior).log_concave_shapes]:
        return all(isinstance(shape, Constant) and shape.value >= 1 for shape in shapes)
    return family_of(prior).log_concave


def _concave_distribution(distribution: DistributionNode, free: Set[str], scales: Set[str]) -> bool:
    concave_in = family_of(distribution).concave_in
    if distribution.parameters and not concave_in:
        return False
    for position, arg in enumerate(distribution.args):
        links = concave_in.get(position)
        if links and not any(_linear_through(link, arg, free, scales) for link in links):
            return False
        if not links and (arg.parameters & free or not _monotone(arg, scales)):
            return False
    return True


def _linear_through(link: str, node: Node, free: Set[str], scales: Set[str]) -> bool:
    if isinstance(node, Vector):
        return all(_linear_through(link, item, free, scales) for item in node.args)
    if not node.parameters & free:
        return _monotone(node, scales)
    if link == "identity":
        if isinstance(node, Apply) and node.name == "log":  # of a product of exponentials
            return _linear_through("exp", node.args[0], free, scales)
        form = linear_form(node, free)
        return form is not None and all(_monotone(part, scales) for part in (form.offset, *form.coefficients.values()))
    if not isinstance(node, Apply):
        return False
    if node.name == link:
        return _linear_through("identity", node.args[0], free, scales)
    multiplicative = node.name in ("multiply", "divide") or (node.name == "power" and not node.args[1].parameters)
    return link == "exp" and multiplicative and all(_linear_through(link, arg, free, scales) for arg in node.args)


def _monotone(node: Node, scales: Set[str]) -> bool:
    """Whether scales enter it only as powers, or through sums of those, as in sqrt(se^2 + tau^2)."""
    if isinstance(node, Covariance):  # a length may trade off against the noise, in a mode of its own
        return node.shape_parameters.isdisjoint(scales) and all(_monotone(t.variance, scales) for t in node.terms)
    if all(power_of(node, name) is not None for name in node.parameters & scales):
        return True
    if not isinstance(node, Apply) or (node.name == "power" and node.args[1].parameters):
        return False
    squares = node.name == "power" and isinstance(node.args[1], Constant) and np.abs(node.args[1].value) > 1
    return (
        not squares
        and node.name in ("add", "multiply", "power", "exp")
        and all(_monotone(a, scales) for a in node.args)
    )
