"""Which values a distribution allows for some value of the parameters, and which of those have a mass.

Arguments are bounded by interval arithmetic, which errs only on the wide side: what is found impossible is so.
"""

from functools import reduce
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.finite import Discrete
from bayesflow.distributions.limited import Censored, CensoredBetween, Censoring, Rounded, Truncated
from bayesflow.distributions.mixtures import Mixture, ZeroInflated
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, DistributionNode, Entry, Gather, Node, Scalar
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete, parts

Ends = tuple[Any, Any]
ANYTHING = (-np.inf, np.inf)
ROUNDING = 4e-16


class Support:
    def __init__(self, model: Model, rows: Plate) -> None:
        self.model, self.evaluate = model, Evaluator(rows, {})
        self._ends: dict[Node, Ends] = {}

    def possible(self, distribution: DistributionNode, x: Array) -> Any:
        if not distribution.parameters:
            return np.ravel(self.evaluate(distribution).log_density(x) > -np.inf)  # a joint one has an axis of draws
        inner = next(parts(distribution), None)
        if inner is None:
            return self._in_family(distribution, x)
        if is_family(distribution, Mixture):
            pairs = zip(distribution.args[0].args, parts(distribution), strict=True)
            return reduce(np.logical_or, (self.possible(part, x) & (self.ends(w)[1] > 0) for w, part in pairs))
        if is_family(distribution, ZeroInflated):
            return self.possible(inner, x) | ((x == 0) & (self.ends(distribution.args[0])[1] > 0))
        low, high = self.ends(inner)
        if is_family(distribution, Rounded):
            return (x == np.floor(x)) & (x + 0.5 > low) & (x - 0.5 < high)
        if is_family(distribution, Truncated):
            return (
                self.possible(inner, x)
                & (x >= self.ends(distribution.args[1])[0])
                & (x <= self.ends(distribution.args[2])[1])
            )
        above, below = (np.greater_equal, np.less_equal) if is_discrete(inner) else (np.greater, np.less)
        if is_family(distribution, CensoredBetween):
            upper = self.evaluate(distribution.args[1])
            return np.where(upper > x, below(x, high) & above(upper, low), self.possible(inner, x))
        left, right = self.censored(distribution, x)
        floor, ceiling = self.censoring_points(distribution, x)
        return np.where(right, below(ceiling, high), np.where(left, above(floor, low), self.possible(inner, x)))

    def has_mass(self, distribution: DistributionNode, x: Array) -> Any:
        if is_discrete(distribution):
            return np.True_
        if is_family(distribution, Mixture):
            pairs = zip(distribution.args[0].args, parts(distribution), strict=True)
            atoms = (self.has_mass(part, x) & self.possible(part, x) & self._in_use(w) for w, part in pairs)
            return reduce(np.logical_or, atoms)
        inner = reduce(np.logical_or, (self.has_mass(part, x) for part in parts(distribution)), np.False_)
        if is_family(distribution, CensoredBetween):
            return inner | (self.evaluate(distribution.args[1]) > x)
        if is_family(distribution, Censoring):
            return inner | np.logical_or(*self.censored(distribution, x))
        return inner | (x == 0) if is_family(distribution, ZeroInflated) else inner

    def has_weightless_mass(self, distribution: DistributionNode, x: Array) -> Any:
        """Where a value is taken to have a mass, though every weight on a mass is 0 whatever the parameters are."""
        return self.has_mass(distribution, x) & ~self._may_weigh(distribution, x)

    def _may_weigh(self, distribution: DistributionNode, x: Array) -> Any:
        if is_family(distribution, Mixture):
            pairs = zip(distribution.args[0].args, parts(distribution), strict=True)
            atoms = (self._may_weigh(part, x) & self.possible(part, x) & (self.ends(w)[1] > 0) for w, part in pairs)
            return reduce(np.logical_or, atoms)
        if is_family(distribution, ZeroInflated):
            return self._may_weigh(next(parts(distribution)), x) | ((x == 0) & (self.ends(distribution.args[0])[1] > 0))
        return (
            self._may_weigh(next(parts(distribution)), x)
            if is_family(distribution, Truncated)
            else self.has_mass(distribution, x)
        )

    def _in_use(self, weight: Node) -> Any:
        """A weight of data alone that is 0 takes its part out of the mixture on that row."""
        return np.True_ if weight.parameters else self.evaluate(weight) > 0

    def ends(self, node: Node) -> Ends:
        """Bounds on a node's value, or on those that a distribution allows."""
        if node not in self._ends:
            low, high = self._of_distribution(node) if isinstance(node, DistributionNode) else self._of_value(node)
            self._ends[node] = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        return self._ends[node]

    def censored(self, distribution: DistributionNode, x: Array) -> tuple[Any, Any]:
        """Which rows a `censored` distribution takes as censored on the left, and which on the right."""
        first, second = map(self.evaluate, distribution.args[1:])
        return (second != 0, first != 0) if is_family(distribution, Censored) else (x <= first, x >= second)

    def censoring_points(self, distribution: DistributionNode, x: Array) -> Ends:
        return (
            (x, x)
            if is_family(distribution, Censored)
            else (self.evaluate(distribution.args[1]), self.evaluate(distribution.args[2]))
        )

    def _in_family(self, distribution: DistributionNode, x: Array) -> Any:
        if is_family(distribution, Discrete):
            slack = ROUNDING * np.abs(x)
            pairs = zip(
                map(self.ends, distribution.args[0].args), map(self.ends, distribution.args[1].args), strict=True
            )
            return reduce(np.logical_or, ((x >= v[0] - slack) & (x <= v[1] + slack) & (p[1] > 0) for v, p in pairs))
        family, args, (low, high) = family_of(distribution), distribution.args, self.ends(distribution)
        possible = family.support.contains(x) & (x >= low) & (x <= high)
        if family.categories == "nominal":
            for category, chance in enumerate(args[0].args, start=1):
                possible &= (x != category) | (self.ends(chance)[1] > 0)
        if family.zero_argument is not None:
            least, most = self.ends(args[family.zero_argument])
            possible &= (x == 0) | (most > 0)
            if family.arguments[family.zero_argument].range.upper == 1:  # a chance: at 1, every trial succeeds
                trials = 1 if family.trials_argument is None else self.ends(args[family.trials_argument])[0]
                possible &= (x >= trials) | (least < 1)
        return possible

    def _of_distribution(self, distribution: DistributionNode) -> Ends:
        family, args, inner = family_of(distribution), distribution.args, list(map(self.ends, parts(distribution)))
        if family is Mixture:
            return _hull(inner)
        if family is Discrete:
            return _hull(list(map(self.ends, args[0].args)))
        if family is ZeroInflated:
            return _hull([*inner, (0.0, 0.0)])
        if family is Rounded:
            return inner[0][0] - 0.5, inner[0][1] + 0.5
        if family.categories:  # the list holds a chance for each category, or a cut between each two
            return 1.0, len(args[-1].args) + float(family.categories == "ordinal")
        first, last = family.end_arguments
        low = family.support.lower if first is None else self.ends(args[first])[0]
        high = family.support.upper if last is None else self.ends(args[last])[1]
        return (np.maximum(inner[0][0], low), np.minimum(inner[0][1], high)) if family is Truncated else (low, high)

    def _of_value(self, node: Node) -> Ends:
        if not node.parameters:
            return self.evaluate(node), self.evaluate(node)
        if isinstance(node, Scalar | Entry | Gather):
            return self._of_parameter(node.name)
        if not isinstance(node, Apply):
            return ANYTHING
        if FUNCTIONS[node.name].condition or node.name in ("inv_logit", "inv_probit"):
            return 0.0, 1.0
        if node.name == "exp":  # a linear predictor is not worth going through
            return 0.0, np.inf
        if node.name in ("add", "min", "max"):
            lows, highs = zip(*map(self.ends, node.args), strict=True)
            return FUNCTIONS[node.name].compute(*lows), FUNCTIONS[node.name].compute(*highs)
        if node.name == "multiply":
            return reduce(_product, map(self.ends, node.args))
        if node.name == "divide" and not node.args[1].parameters:
            return _product(self.ends(node.args[0]), (1 / self.evaluate(node.args[1]),) * 2)
        if node.name == "ifelse":
            test, yes, no = node.args[0], self.ends(node.args[1]), self.ends(node.args[2])
            if test.parameters:
                return _hull([yes, no])
            return np.where(self.evaluate(test), yes[0], no[0]), np.where(self.evaluate(test), yes[1], no[1])
        return ANYTHING

    def _of_parameter(self, name: str) -> Ends:
        """From its own prior alone: following its parents would recurse as deep as the hierarchy is."""
        parameter = next(parameter for parameter in self.model.parameters if parameter.name == name)
        low, high = _WithoutParents(self.model, self.model.plate_of(parameter)).ends(parameter.prior)
        return np.min(low, initial=np.inf), np.max(high, initial=-np.inf)


class _WithoutParents(Support):
    def _of_parameter(self, name: str) -> Ends:
        return ANYTHING


def _hull(ends: list[Ends]) -> Ends:
    return reduce(np.minimum, (low for low, _ in ends)), reduce(np.maximum, (high for _, high in ends))


def _product(first: Ends, second: Ends) -> Ends:
    corners = [np.where((a == 0) | (b == 0), 0.0, a * b) for a in first for b in second]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)
