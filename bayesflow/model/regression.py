"""A formula's linear predictor in terms of the user's own variables, from which its effects are computed.

The plate of a formula's outcome has each numeric variable as a column, and each factor's codes, under their labels.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from bayesflow.arrays import Array
from bayesflow.graph.nodes import DistributionNode, Gather, Node
from bayesflow.model.spline import Spline


@dataclass(frozen=True, eq=False)
class RegressionTerm:
    """On a row it adds its effect for the row's cell of `factors`, times each of `numeric` less its mean.

    The effects of a smooth are its slope, and then the coefficients of its spline.
    """

    label: str
    variables: tuple[str, ...]
    numeric: tuple[str, ...]
    factors: tuple[str, ...]
    coefficients: tuple[str, ...]  # the parameters in which it is linear
    to_effects: Array  # (predictors, effects, coefficients)
    names: tuple[str, ...] = ()  # of its effects among the model's quantities, predictor by predictor
    group: str | None = None  # of a random slope, whose parameters have a value for each level of this
    spline: Spline | None = None


@dataclass(frozen=True, eq=False)
class Regression:
    predictors: tuple[Node, ...]  # one or, for unordered categories, one for each but the first
    distribution: DistributionNode  # of the uncensored outcome, with `stand_in` for each predictor
    terms: tuple[RegressionTerm, ...]
    means: Mapping[str, float]
    # For each variable that can be changed by itself, those that must change with it, as I(x^2) must with x.
    dependents: Mapping[str, Mapping[str, Node]]
    is_identity: bool  # the link; any other is a log or a logit
    sigma: Node | None
    trials: Node | None
    levels: tuple[str, ...]  # of an outcome that has more than yes and no
    is_unordered: bool


def stand_in(predictor: int) -> Node:
    return Gather(f"`predictor {predictor}", "")
