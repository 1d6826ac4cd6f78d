"""What a marginaliser provides, and questions about a model that several of them ask."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from math import prod
from typing import ClassVar, Self

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import Constant, DistributionNode, Entry, Node, walk
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome
from bayesflow.model.plate import Plate


@dataclass(frozen=True)
class FinderOptions:
    effort: float = 1.0
    cautious: bool = False  # take no shortcut


class Marginaliser:
    """Integrates a *block* of parameters out, given draws of all the others.

    It holds every outcome that depends on the block, and no prior outside the block depends on it. The outcomes may be
    on different plates, each of independent rows unless it `takes_covariances` or `takes_series`. A marginaliser
    does not change once it is made.
    """

    method: ClassVar[str]  # its name in the results
    description: ClassVar[str]  # what it did, as a clause of the report's methods paragraph
    names: frozenset[str]  # the block
    outcomes: tuple[Outcome, ...]
    cost: int  # about how many densities of single rows one draw takes
    width: int  # about how many numbers one draw holds at once
    uniforms: int  # how many uniform numbers one conditional draw can use
    takes_covariances: ClassVar[bool] = False  # whether it knows joint outcomes and joint priors
    takes_series: ClassVar[bool] = False  # whether it keeps the order of an ordered plate
    log_jacobian = 0.0  # by which the log density of the `evaluated` outcomes exceeds that of the outcomes
    approximate = False  # whether `log_marginal` has an error of its own
    shortcut = False  # whether it assumes something that the graph does not prove
    exact = True  # whether its check is fine enough to call a result exact

    @staticmethod
    def find(
        model: Model, outcomes: tuple[Outcome, ...], free: Set[str], options: FinderOptions
    ) -> "Marginaliser | None":
        """The largest block of `free` parameters that the method applies to. Only these outcomes depend on them."""
        raise NotImplementedError

    @property
    def evaluated(self) -> tuple[Outcome, ...]:
        """Its outcomes, in the form in which it works with them. That is where their rounding shows."""
        return self.outcomes

    def log_marginal(self, values: Values) -> Array:
        """log ∫ p(outcomes | block, values) p(block | values), one for each draw or one for all."""
        raise NotImplementedError

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        """The block's parameters from their posterior given `values`, one draw for each row of `uniforms`."""
        raise NotImplementedError

    def marginals(self) -> dict[tuple[str, int], DistributionNode]:
        """Posteriors in closed form. Asked only if no parameter lies outside the blocks."""
        return {}

    def expect(self, values: Values) -> Self:
        """One like this that is quicker at draws like the first of these."""
        return self

    def settle(self, values: Values, wanted: float) -> Self:
        """One like this that is within `wanted` of the true log marginal at draws like these."""
        return self

    def error(self, values: Values) -> float:
        """The error of `log_marginal` on average over these draws, by a route that does not share its assumptions."""
        return 0.0


def outcomes_using(outcomes: Iterable[Outcome], names: Set[str]) -> tuple[Outcome, ...]:
    return tuple(outcome for outcome in outcomes if not outcome.distribution.parameters.isdisjoint(names))


def with_descendants(model: Model, names: Set[str]) -> frozenset[str]:
    """These parameters, and all whose priors depend on them."""
    found = set(names)
    for parameter in model.parameters:
        if not parameter.prior.parameters.isdisjoint(found):
            found.add(parameter.name)
    return frozenset(found)


def singled_out(model: Model) -> set[str]:
    """Parameters of which some prior or outcome uses one entry by name, as in `u["A"]`."""
    distributions = [
        *(outcome.distribution for outcome in model.outcomes),
        *(parameter.prior for parameter in model.parameters),
    ]
    return {node.name for node in walk(*distributions) if isinstance(node, Entry)}


def size_of(model: Model, names: Set[str]) -> int:
    """How many numbers these parameters hold."""
    return sum(prod(model.shape(parameter)) for parameter in model.parameters if parameter.name in names)


def column(rows: Plate, node: Node) -> Array:
    """A node of data alone, with one value for each row."""
    return np.broadcast_to(Evaluator(rows, {})(node), rows.size)


def constant_distribution(name: str, *args: float) -> DistributionNode:
    return DistributionNode(name, tuple(Constant(float(arg)) for arg in args))


class Segments:
    """Sums over the rows of each level, for rows that are sorted so that a level's are together."""

    def __init__(self, codes: Array, levels: int) -> None:
        self.codes, self.levels = codes, levels
        self.starts = np.flatnonzero(np.diff(codes, prepend=-1))
        self.present = codes[self.starts]
        self.in_order = np.array_equal(self.present, np.arange(levels))

    def sum(self, terms: Array) -> Array:
        """(..., rows) to (..., levels); a level without rows has 0."""
        sums = terms if len(self.starts) == len(self.codes) else np.add.reduceat(terms, self.starts, axis=-1)
        if self.in_order:
            return sums
        spread = np.zeros((*terms.shape[:-1], self.levels))
        spread[..., self.present] = sums
        return spread
