"""Compute nodes for many draws and rows at once."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.covariance.matrix import CovarianceMatrix
from bayesflow.distributions import FAMILIES, LINKED, Distribution
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.markov import LogDensity
from bayesflow.graph.nodes import (
    Apply,
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    PointCall,
    Scalar,
    UserCall,
    Vector,
    multiply,
    operands,
)
from bayesflow.graph.states import State
from bayesflow.model.plate import Plate

CHUNK = 2**15  # draws times rows in one pass: small enough to stay in the processor's cache
MANY_ENTRIES = 8

# glibc hands freed arrays of this size back to the kernel, and faulting their pages in again costs several times the
# arithmetic on them. It stops once one larger block has been freed (mallopt(3), on the dynamic mmap threshold).
np.empty(64 * CHUNK)


class UserFunctionError(Exception):
    """A user's function raised an error, or returned something other than one number for each element."""


class Evaluator:
    """Gives each node's value as an array that broadcasts to (draws, rows). Callers silence NumPy's warnings.

    A list gives a tuple, and a distribution a `Distribution`. Results are shared, so never change one in place.
    """

    def __init__(self, plate: Plate, values: Values, known: dict[Node, Any] | None = None) -> None:
        self.plate, self.values = plate, values
        self.known = dict(known or {})

    def __call__(self, node: Node) -> Any:
        cache = self.known if node.parameters else self.plate.computed
        if node not in cache:
            cache[node] = self._compute(node)
        return cache[node]

    def _compute(self, node: Node) -> Any:
        match node:
            case Constant():
                return np.float64(node.value)
            case Column():
                return self.plate.columns[node.name]
            case Scalar():
                return self.values[node.name][:, None]
            case Entry():
                return self.values[node.name][:, node.index, None]
            case Gather():
                return self.values[node.name].take(self.plate.codes[node.factor], axis=-1)
            case Apply(name="add" | "multiply") if node.parameters and node.by_row:
                return self._sum(node) if node.name == "add" else self._product(node)
            case Apply():
                return FUNCTIONS[node.name].compute(*map(self, node.args))
            case Vector():
                return tuple(map(self, node.args))
            case DistributionNode():
                return self._distribution(node)
            case Covariance():  # one of data alone is kept with the plate, and must not keep the draws too
                evaluate = self if node.parameters else Evaluator(self.plate, {})
                return CovarianceMatrix(node, self.plate.size, evaluate, self.plate.computed)
            case UserCall():
                return call_user_function(node, *map(self, node.args))
            case LogDensity():
                return self(node.args[0]).log_component(node.index, self(node.args[1]))
            case State():
                return self._state(node)
        raise TypeError(node)

    def design(self, node: Node) -> Array:
        """The (columns, rows) matrix of a sum's `linear_terms`."""
        if (node, "design") not in self.plate.computed:
            columns = [np.broadcast_to(self(column), self.plate.size) for column in linear_terms(node).columns]
            self.plate.computed[node, "design"] = np.stack(columns)
        return np.asarray(self.plate.computed[node, "design"])

    def _sum(self, node: Node) -> Any:
        """A linear predictor is one matrix product."""
        terms = linear_terms(node)
        parts = [self(term) for term in terms.others]
        if terms.columns:
            blocks = [*np.broadcast_arrays(*map(self, terms.coefficients))]
            blocks += [self.values[name].take(entries, axis=1) for name, entries in terms.entries.items()]
            parts.append(np.hstack(blocks) @ self.design(node))
        return FUNCTIONS["add"].compute(*parts)

    def _product(self, node: Node) -> Any:
        return FUNCTIONS["multiply"].compute(*sorted(map(self, node.args), key=np.size))

    def _distribution(self, distribution: DistributionNode) -> Distribution:
        for position, arg in enumerate(distribution.args):
            if isinstance(arg, Apply) and (family := LINKED.get((distribution.name, position, arg.name))):
                return family(
                    *map(self, (*distribution.args[:position], *arg.args, *distribution.args[position + 1 :]))
                )
        return FAMILIES[distribution.name](*map(self, distribution.args))

    def _state(self, node: State) -> Any:
        from bayesflow.model.states import solve  # here, since a state's equations are themselves evaluated

        cache = self.known if node.parameters else self.plate.computed
        cache.update(zip(node.siblings, solve(node.system, list(map(self, node.args)), self.plate), strict=True))
        return cache[node]


def call_user_function(node: UserCall, *arguments: Any) -> Any:
    if isinstance(node, PointCall):
        return node.function(*arguments)
    args = [np.array(arg) for arg in arguments]  # copies, in case the function changes them
    try:
        result = np.asarray(node.function(*args), dtype=float)
        return np.broadcast_to(result, np.broadcast_shapes(*(arg.shape for arg in args)))
    except Exception as error:
        raise UserFunctionError(f"the function {node.name} failed with {type(error).__name__}: {error}") from error


def chunks(draws: int, width: int) -> Iterator[slice]:
    """Slices of the draws, each small enough to evaluate on `width` rows in bounded memory."""
    step = max(1, CHUNK // max(width, 1))
    return (slice(start, min(start + step, draws)) for start in range(0, draws, step))


def take(values: Values, index: Any) -> Values:
    return {name: draws[index] for name, draws in values.items()}


def joined(parts: list[Values]) -> Values:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class LinearTerms(NamedTuple):
    """A sum as coefficients times columns of data, and its other terms."""

    coefficients: list[Node]
    entries: dict[str, Array]  # further coefficients: many entries of one parameter, each once, which are read together
    columns: list[Node]  # for the coefficients, and then for the entries
    others: list[Node]


@lru_cache(maxsize=4096)
def linear_terms(node: Node) -> LinearTerms:
    pairs, others = [], []
    for term in node.args:
        factors = operands(term, "multiply")
        if term.parameters and not any(factor.parameters and factor.by_row for factor in factors):
            coefficient = multiply(*(factor for factor in factors if factor.parameters))
            pairs.append((coefficient, multiply(*(factor for factor in factors if not factor.parameters))))
        else:
            others.append(term)
    if len(pairs) < 2 or not node.by_row:
        return LinearTerms([], {}, [], list(node.args))
    positions: dict[str, dict[int, int]] = {}
    for position, (coefficient, _) in enumerate(pairs):
        if isinstance(coefficient, Entry):
            positions.setdefault(coefficient.name, {})[coefficient.index] = position
    positions = {name: own for name, own in positions.items() if len(own) >= MANY_ENTRIES}
    together = [position for own in positions.values() for position in own.values()]
    alone = sorted(set(range(len(pairs))) - set(together))
    entries = {name: np.array([*own]) for name, own in positions.items()}
    return LinearTerms([pairs[i][0] for i in alone], entries, [pairs[i][1] for i in alone + together], others)
