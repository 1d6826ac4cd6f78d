"""What a distribution is built from, and what kind of values it has."""

from collections.abc import Iterator

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.finite import Listed
from bayesflow.distributions.limited import Truncated
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.nodes import DistributionNode, Gather, Node, Scalar, Vector, walk
from bayesflow.graph.states import State
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Parameter


def parts(distribution: Node) -> Iterator[DistributionNode]:
    """The distributions that this one is directly built from."""
    for arg in distribution.args:
        yield from (
            part for part in (arg.args if isinstance(arg, Vector) else (arg,)) if isinstance(part, DistributionNode)
        )


def distributions_in(distribution: Node) -> Iterator[DistributionNode]:
    """Each one that it is built from, and then itself."""
    return (node for node in walk(distribution) if isinstance(node, DistributionNode))


def core(distribution: DistributionNode) -> DistributionNode:
    """The distribution without its truncation."""
    return next(parts(distribution)) if is_family(distribution, Truncated) else distribution


def is_proper(distribution: DistributionNode) -> bool:
    return family_of(core(distribution)).kind != "improper"


def is_discrete(distribution: Node) -> bool:
    """Whether every value has a mass."""
    family = family_of(distribution)
    if family.kind == "built":
        return family.support.whole or all(map(is_discrete, parts(distribution)))
    return family.kind in ("counts", "finite") or (family.kind == "own" and family.support.whole)


def is_simulable(distribution: DistributionNode) -> bool:
    return all(family_of(part).simulable for part in distributions_in(distribution))


def is_mixture(distribution: DistributionNode) -> bool:
    return any(is_family(part, Mixture) for part in distributions_in(distribution))


def across_rows(distribution: Node) -> list[Node]:
    """Its parts whose value on a row of an ordered plate depends on the rows before."""
    return [node for node in walk(distribution) if isinstance(node, State)]


def support_nodes(distribution: DistributionNode) -> list[Node]:
    """The arguments, of it and of its parts, that decide which values are possible."""
    return [part.args[at] for part in distributions_in(distribution) for at in family_of(part).support_arguments()]


def angle_locations(*roots: Node) -> list[Node]:
    """The locations of the distributions of angles among these nodes. A density is periodic in each."""
    distributions = (node for node in walk(*roots) if isinstance(node, DistributionNode))
    return [node.args[at] for node in distributions if (at := family_of(node).angle_argument) is not None]


def leaf_of(parameter: Parameter) -> Node:
    """The node by which an expression uses it."""
    return Scalar(parameter.name) if parameter.factor is None else Gather(parameter.name, parameter.factor)


def placeholders(model: Model) -> Values:
    """One draw that is valid for most priors, for questions whose answer does not depend on it."""
    shapes = {parameter.name: model.shape(parameter) for parameter in model.parameters}
    return {name: np.full((1, *shape), 1 / max((*shape, 2))) for name, shape in shapes.items()}


def bound_prior(model: Model, parameter: Parameter, known: Values | None = None) -> Distribution:
    """Its prior, with placeholders for the parameters that are not known."""
    values = placeholders(model) | (known or {}) if parameter.prior.parameters else {}
    prior: Distribution = Evaluator(model.plate_of(parameter), values)(parameter.prior)
    return prior


def finite_support(model: Model, parameter: Parameter, most: int, known: Values | None = None) -> Array | None:
    """Its possible values, if there are at most so many and they depend on no parameters but the `known`."""
    deciding = {name for node in support_nodes(parameter.prior) for name in node.parameters}
    if not is_discrete(parameter.prior) or not deciding <= set(known or ()):
        return None
    prior = bound_prior(model, parameter, known)
    low, high = prior.bounds()
    listed = any(is_family(part, Listed) for part in distributions_in(parameter.prior))
    values = prior.values() if listed or np.max(high) - np.min(low) < most else None
    return values if values is not None and len(values) <= most else None
