"""A covariance on the rows of a plate, at some draws of the parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.covariance.entries import Arguments, Pairs
from bayesflow.covariance.factors import Root, Solver
from bayesflow.covariance.markov import Bidiagonal, Markov
from bayesflow.covariance.structure import Structure, find_structure
from bayesflow.graph.kernels import Covariance, Kernel
from bayesflow.graph.nodes import Node

HELD = 2**17  # numbers in the roots of the draws that are factored together
HUGE = 1e150  # its square is still a number

ENDS: Mapping[str, tuple[float, float]] = {
    "factor": (0.0, HUGE**2),
    "sd": (0.0, HUGE),
    "length": (np.finfo(float).tiny, np.inf),
    "period": (np.finfo(float).tiny, np.inf),
    "rho": (-1.0, 1.0),
}
"""The least and greatest values of the arguments of these names."""


def range_of(kernel: Kernel, role: str) -> tuple[float, float]:
    return ENDS.get(role, (0.0 if kernel.name == "random_walk" else -HUGE, HUGE))


class CovarianceMatrix:
    """K = L L'. Vectors broadcast to (draws, rows). Results are NaN at a draw where K is undefined or singular.

    No matrix is kept for every draw, so each method factors anew: ask for all vectors at once. `known` is where the
    plate keeps what depends on its rows alone. If `in_order`, L is lower triangular. Callers silence NumPy's warnings.
    """

    def __init__(
        self,
        node: Covariance,
        size: int,
        evaluate: Callable[[Node], Any],
        known: dict[Any, Any],
        in_order: bool = False,
    ) -> None:
        self.node, self.size, self._evaluate, self._known, self._in_order = node, size, evaluate, known, in_order

    def in_order(self) -> "CovarianceMatrix":
        """The same, where a whitened value depends on no later row. That can be slower."""
        return CovarianceMatrix(self.node, self.size, self._evaluate, self._known, in_order=True)

    @property
    def structure(self) -> Structure:
        key = self.node, "structure", self._in_order
        if key not in self._known:
            data = {node: self._value(node) for node, _ in self.ranges if not node.parameters}
            self._known[key] = find_structure(self.node, self.size, data, self._value, self._in_order)
        structure: Structure = self._known[key]
        return structure

    @property
    def ranges(self) -> Iterator[tuple[Node, tuple[float, float]]]:
        """Each weight and each kernel's argument, with its least and greatest values."""
        for term in self.node.terms:
            yield term.weight, ENDS["factor"]
            for kernel in term.kernels:
                yield from ((arg, range_of(kernel, role)) for arg, role in zip(kernel.args, kernel.roles, strict=True))

    @cached_property
    def valid(self) -> Array:
        """For each draw, or for all: whether every argument is in its range."""
        valid = np.ones(1, dtype=bool)
        for node, (low, high) in self.ranges:
            valid = valid & ((self._value(node) >= low) & (self._value(node) <= high)).all(axis=1)
        return valid

    @property
    def variance(self) -> Array:
        """Of each row: (draws or 1, rows)."""
        return np.asarray(np.where(self.valid[:, None], self._value(self.node.variance), np.nan) + np.zeros(self.size))

    def whiten(self, vectors: Sequence[Any]) -> tuple[Array, Array]:
        """L⁻¹ x for each vector, as (vectors, draws, rows); and (draws or 1, rows) whose sum is log |L|."""
        return self._applied(lambda root, x: root.whiten(x), vectors)

    def colour(self, z: Any) -> Array:
        """L z."""
        return np.asarray(self._applied(lambda root, x: root.colour(x), [z])[0][0])

    def colour_transposed(self, x: Any) -> Array:
        """L' x."""
        return np.asarray(self._applied(lambda root, x: root.colour_transposed(x), [x])[0][0])

    def solve(self, x: Any) -> Array:
        """K⁻¹ x."""
        return np.asarray(self._applied(lambda root, x: root.whiten_transposed(root.whiten(x)), [x])[0][0])

    def root(self) -> Array:
        """L: (draws or 1, rows, rows)."""
        return self._applied(lambda root, x: root.colour(x), np.eye(self.size)[:, None])[0].transpose(1, 2, 0)

    def leave_one_out(self, residuals: Any) -> tuple[Array, Array]:
        """Each row's residual from its mean given all the others, and its sd (Sundararajan and Keerthi 2001)."""
        precisions = np.full((len(self.valid), self.size), np.nan)
        for solver, draws, root in self._roots():
            precisions[draws[:, None, None], solver.rows] = root.precision_diagonal() + 0 * root.log_sds
        return self.solve(residuals) / precisions, precisions**-0.5

    def precision(self) -> tuple[Any, float]:
        """Of one draw: K⁻¹ and log |K|. It is a sparse array with the same entries at every draw, if K allows."""
        from scipy import sparse  # slow to import

        rows, columns, entries, log_determinant = [], [], [], 0.0
        for solver, _, root in self._roots():
            log_determinant += 2 * float(root.log_sds[0].sum())
            if isinstance(root, Bidiagonal) and root.moving is None:
                order, (diagonal, beside) = solver.rows[0], root.tridiagonal_precision()
                linked = np.flatnonzero(np.diff(self.structure.blocks[order]) == 0)
                rows += [order, order[linked], order[linked + 1]]
                columns += [order, order[linked + 1], order[linked]]
                entries += [diagonal, beside[linked + 1], beside[linked + 1]]
            elif solver.rows.shape == (1, self.size):
                back = np.argsort(solver.rows[0])
                return root.precision()[0][np.ix_(back, back)], log_determinant
            else:
                first, second = np.broadcast_arrays(solver.rows[:, :, None], solver.rows[:, None, :])
                rows, columns = [*rows, first.ravel()], [*columns, second.ravel()]
                entries.append(root.precision().ravel())
        if not entries:
            return np.full((self.size, self.size), np.nan), np.nan
        places = np.concatenate(rows), np.concatenate(columns)
        return sparse.csr_array((np.concatenate(entries), places), shape=(self.size, self.size)), log_determinant

    def smoothed(self, first: Array) -> tuple[Array, Array]:
        """Of a Markov covariance: the means and variances of its later rows, given (draws, rows) of the `first`."""
        (solver,), known = self.structure.solvers, first.shape[1]
        assert isinstance(solver, Markov)
        order, arguments = solver.rows[0], {node: self._value(node) for node, _ in self.ranges}
        found = solver.smoothed(arguments, np.pad(first, ((0, 0), (0, self.size - known)))[:, order], order < known)
        means, variances = (np.where(self.valid[:, None], own[:, np.argsort(order)[known:]], np.nan) for own in found)
        return means, variances

    def between(self, first: Array, second: Array) -> Array:
        """The entries of these rows with those, without noise: (draws or 1, first, second)."""
        pairs = Pairs(first.repeat(len(second)), np.tile(second, len(first)))
        terms = [term for term in self.node.terms if not term.is_noise]
        entries = pairs.covariance(terms, {node: self._value(node) for node, _ in self.ranges})
        return entries.reshape(len(entries), len(first), len(second))

    def _value(self, node: Node) -> Array:
        return np.atleast_2d(self._evaluate(node))

    def _roots(self) -> Iterator[tuple[Solver, Array, Root]]:
        """For each solver, the roots of a few valid draws at a time."""
        structure, valid = self.structure, np.flatnonzero(self.valid)
        every = {node: self._value(node) for node in (*(node for node, _ in self.ranges), *structure.multipliers)}
        for solver in structure.solvers:
            step = max(1, HELD // solver.width)
            for start in range(0, len(valid), step):
                draws = valid[start : start + step]
                arguments: Arguments = {node: own if len(own) == 1 else own[draws] for node, own in every.items()}
                yield solver, draws, solver.root(arguments, len(draws))

    def _applied(self, operation: Callable[[Root, Array], Array], vectors: Any) -> tuple[Array, Array]:
        vectors, count = [np.atleast_2d(x) for x in vectors], len(self.valid)
        if not all(map(len, vectors)) or not count:
            return np.empty((len(vectors), 0, self.size)), np.empty((0, self.size))
        result = np.empty((len(vectors), max(count, *map(len, vectors)), self.size))
        log_sds = np.full((count, self.size), np.nan)
        # A vector that all draws share is kept apart, as a fixed matrix need be applied to it only once.
        groups = [np.flatnonzero([(len(x) == 1) == shared for x in vectors]) for shared in (True, False)]
        stacks = [
            (own, np.array([np.broadcast_to(vectors[i], (len(vectors[i]), self.size)) for i in own]))
            for own in groups
            if len(own)
        ]
        for solver, draws, root in self._roots():
            rows = solver.rows.ravel()
            place = _place(draws, rows, self.size)
            log_sds[place] = root.log_sds.reshape(len(draws), -1)
            for own, x in stacks:
                x = x[:, *place] if count > 1 and x.shape[1] > 1 else x.take(rows, axis=2)
                # With one matrix for all draws, each draw is one more vector.
                found = operation(root, x.reshape(-1, 1 if count == 1 else x.shape[1], *solver.rows.shape))
                found = found.reshape(len(own), -1, len(rows))
                for position, values in zip(own, found, strict=True):
                    result[position][place if count > 1 else (slice(None), place[1])] = values
        undefined = np.isnan(log_sds).any(axis=1)
        if undefined.any():
            result[:, np.broadcast_to(undefined, result.shape[1])], log_sds[undefined] = np.nan, np.nan
        return result, log_sds


def _place(draws: Array, rows: Array, size: int) -> tuple[Any, Any]:
    """An index of (draws, rows), with slices where they will do, since those are much quicker."""
    in_place = len(rows) == size and bool((rows[1:] > rows[:-1]).all())
    if draws[-1] - draws[0] == len(draws) - 1:
        return slice(draws[0], draws[-1] + 1), slice(None) if in_place else rows
    return (draws, slice(None)) if in_place else (draws[:, None], rows)
