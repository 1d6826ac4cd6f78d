"""Every distribution that a study can use, in one canonical form each."""

from typing import TypeGuard

from bayesflow.distributions import (
    bounded,
    chained,
    circular,
    counts,
    finite,
    improper,
    joint,
    limited,
    mixtures,
    own,
    positive,
    real,
    skewed,
    trials,
)
from bayesflow.distributions.arguments import Argument, Range, Spelling
from bayesflow.distributions.base import Distribution
from bayesflow.graph.nodes import DistributionNode, Node

__all__ = ["FAMILIES", "LINKED", "Argument", "Distribution", "Range", "Spelling", "family_of", "is_family"]

FAMILIES: dict[str, type[Distribution]] = {
    family.name: family
    for module in (
        real,
        positive,
        skewed,
        circular,
        bounded,
        trials,
        counts,
        finite,
        mixtures,
        limited,
        chained,
        joint,
        improper,
        own,
    )
    for family in vars(module).values()
    if isinstance(family, type) and issubclass(family, Distribution) and "name" in vars(family)
}

LINKED: dict[tuple[str, int, str], type[Distribution]] = {
    ("bernoulli", 0, "inv_logit"): trials.LogitBernoulli,
    ("bernoulli", 0, "inv_probit"): trials.ProbitBernoulli,
    ("binomial", 1, "inv_logit"): trials.LogitBinomial,
    ("binomial", 1, "inv_probit"): trials.ProbitBinomial,
    ("poisson", 0, "exp"): counts.LogPoisson,
    ("negative_binomial", 0, "exp"): counts.LogNegativeBinomial,
}
"""(family, position, function) to the same family with that function's argument in place of its result, which keeps
its precision where the result would round to 0 or 1."""


def family_of(node: Node) -> type[Distribution]:
    assert isinstance(node, DistributionNode)
    return FAMILIES[node.name]


def is_family(node: Node, *families: type[Distribution]) -> TypeGuard[DistributionNode]:
    """For the distributions that are built from others, such as `Truncated`. Of the rest, ask what they declare."""
    return isinstance(node, DistributionNode) and issubclass(FAMILIES[node.name], families)
