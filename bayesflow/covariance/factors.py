"""Square roots of a covariance, K = L L', for blocks of rows that all have one size.

`Dense` takes the Cholesky factor anew at each draw, in n³/3 operations for a block of n rows. `FixedMatrices` applies
where the parameters only multiply one or two fixed matrices. One is factored once. Two are made diagonal together, by
the symmetric-definite generalised eigenproblem (Golub and Van Loan, Matrix Computations). A draw then costs n².

Both fail where K is singular to within rounding, and give NaN there.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bayesflow.arrays import Array
from bayesflow.covariance.entries import Arguments, Pairs
from bayesflow.graph.kernels import Covariance, Term
from bayesflow.graph.nodes import Node

JITTER = 1e-14  # of a prior's variances, for each row of a block: a little more than rounding can take away
SINGULAR = 1e-13  # the share of a row's variance that must be left, given the rows before it
SMALL = 32  # rows in a block, up to which all blocks go through each step together


class Root:
    """L for some draws. Its methods take (vectors, draws or 1, blocks, rows), and give that for every draw."""

    log_sds: Array  # (draws, blocks, rows), whose sum is log |L|; NaN where there is no root

    def whiten(self, x: Array) -> Array:
        """L⁻¹ x."""
        raise NotImplementedError

    def whiten_transposed(self, x: Array) -> Array:
        """L'⁻¹ x."""
        raise NotImplementedError

    def colour(self, z: Array) -> Array:
        """L z."""
        raise NotImplementedError

    def colour_transposed(self, x: Array) -> Array:
        """L' x."""
        raise NotImplementedError

    def precision_diagonal(self) -> Array:
        """Of K⁻¹: (draws, blocks, rows)."""
        return np.asarray(np.square(self.whiten(self._identity())).sum(axis=-1).transpose(1, 2, 0))

    def precision(self) -> Array:
        """K⁻¹ at the first draw: (blocks, rows, rows)."""
        white = self.whiten(self._identity())[:, 0].swapaxes(0, 1)
        return np.asarray(white @ white.swapaxes(1, 2))

    def _identity(self) -> Array:
        blocks, size = self.log_sds.shape[1:]
        return np.broadcast_to(np.eye(size)[:, None, None], (size, 1, blocks, size))


class Solver(Protocol):
    rows: Array  # (blocks, rows in each)
    width: int  # about how many numbers the root of one draw holds
    nanoseconds: float  # about how long one draw takes to factor, and to whiten one vector

    def root(self, arguments: Arguments, draws: int) -> Root:
        """The arguments are in range and finite."""


class Dense:
    def __init__(self, covariance: Covariance, rows: Array, arguments: Arguments) -> None:
        self.covariance, self.rows = covariance, rows
        self.terms = [term for term in covariance.terms if not term.is_noise]
        blocks, size = rows.shape
        self.width = blocks * size * size
        self._data = {node: values for node, values in arguments.items() if not node.parameters}
        kernels = sum(bool(kernel.parameters) for term in self.terms for kernel in term.kernels)
        self.nanoseconds = self.width * (6 + 4 * kernels + size / 40) + blocks * (100 if size <= SMALL else 8000)

    @cached_property
    def _distinct(self) -> tuple[Pairs, Array]:
        """One pair for each value that entries can take, and which it is for each entry. On a grid there are few."""
        blocks, size = self.rows.shape
        below, beside = np.tril_indices(size)
        pairs = Pairs(self.rows[:, below].ravel(), self.rows[:, beside].ravel())
        features = [pairs.features(kernel, self._data) for term in self.terms for kernel in term.kernels]
        which = np.arange(len(pairs.first))
        if None not in features:
            which, kept = 0 * which, which[:1]
            for feature in (own for part in features for own in part or ()):
                codes = np.unique(feature.ravel(), return_inverse=True)[1]
                _, kept, which = np.unique(which * len(which) + codes, return_index=True, return_inverse=True)
            pairs = Pairs(pairs.first[kept], pairs.second[kept])
        places = np.empty((blocks, size, size), dtype=np.intp)
        places[:, below, beside] = places[:, beside, below] = which.reshape(blocks, -1)
        return pairs, places

    def root(self, arguments: Arguments, draws: int) -> Root:
        pairs, places = self._distinct
        entries = np.broadcast_to(pairs.covariance(self.terms, arguments), (draws, len(pairs.first)))
        matrices = entries.take(places, axis=1)
        variances = _diagonals(matrices)
        variances += in_blocks(noise_variance(self.covariance, arguments), self.rows)
        if self.covariance.jitter:
            variances += jitter(variances, self.rows.shape[1])
        return Triangular(*cholesky(matrices, self.covariance.jitter))


@dataclass(frozen=True)
class Triangular(Root):
    lower: Array  # (draws, blocks, rows, rows)
    log_sds: Array

    def whiten(self, x: Array) -> Array:
        return _substituted(self.lower, x, transposed=False)

    def whiten_transposed(self, x: Array) -> Array:
        return _substituted(self.lower, x, transposed=True)

    def colour(self, z: Array) -> Array:
        return np.asarray((self.lower @ z.transpose(1, 2, 3, 0)).transpose(3, 0, 1, 2))

    def colour_transposed(self, x: Array) -> Array:
        return Triangular(self.lower.swapaxes(2, 3), self.log_sds).colour(x)


class FixedMatrices:
    """`parts` gives each multiplier the terms of data alone that it multiplies, and the noise variances."""

    def __init__(
        self, parts: Mapping[Node, tuple[Sequence[Term], Array]], rows: Array, arguments: Arguments, jittered: bool
    ) -> None:
        self.parts, self.rows, self.jittered = parts, rows, jittered
        self._data = {node: values for node, values in arguments.items() if not node.parameters}
        self.width, self.nanoseconds = rows.size, rows.size * (20 + rows.shape[1] / 5)

    @cached_property
    def basis(self) -> "Basis":
        matrices = [self._matrix(terms, noise) for terms, noise in self.parts.values()]
        sizes = np.array([np.abs(_diagonals(matrix)).mean() or 1.0 for matrix in matrices])
        (lower,), (log_sds,) = cholesky(np.tensordot(1 / sizes, matrices, 1)[None], self.jittered)
        identity = np.broadcast_to(np.eye(lower.shape[1])[:, None, None], (lower.shape[1], 1, *self.rows.shape))
        inverse = np.ascontiguousarray(_substituted(lower[None], identity, transposed=False)[:, 0].transpose(1, 2, 0))
        if len(matrices) == 1 or np.isnan(log_sds).any():
            return Basis(lower, inverse, log_sds, np.multiply.outer(sizes, np.ones(self.rows.shape)), sizes)
        rotation = np.linalg.eigh(inverse @ matrices[0] @ inverse.swapaxes(1, 2))[1]
        inverse = rotation.swapaxes(1, 2) @ inverse
        spectra = np.array([(inverse @ matrix * inverse).sum(axis=2) for matrix in matrices])
        return Basis(lower @ rotation, inverse, log_sds, np.maximum(spectra, 0.0), sizes)

    def root(self, arguments: Arguments, draws: int) -> Root:
        basis = self.basis
        multipliers = np.hstack([np.broadcast_to(arguments[node], (draws, 1)) for node in self.parts])
        variances = np.tensordot(multipliers, basis.spectra, 1)
        if self.jittered:
            return Scaled(basis, np.sqrt(np.maximum(variances, 1e-300)))
        least = SINGULAR * (np.abs(multipliers) @ basis.sizes)[:, None, None]
        return Scaled(basis, np.sqrt(np.where(variances > least, variances, np.nan)))

    def _matrix(self, terms: Sequence[Term], noise: Array) -> Array:
        blocks, size = self.rows.shape
        matrix = np.empty((blocks, size, size))
        for own in np.array_split(np.arange(size), min(size, 1 + matrix.size // 2**20)):
            first, second = np.broadcast_arrays(self.rows[:, own, None], self.rows[:, None, :])
            matrix[:, own] = Pairs(first.ravel(), second.ravel()).covariance(terms, self._data).reshape(first.shape)
        variances = _diagonals(matrix)
        variances += in_blocks(noise, self.rows)[0]
        if self.jittered:
            variances += jitter(variances[None], size)[0]
        return matrix


@dataclass(frozen=True)
class Basis:
    """Each fixed matrix is B diag(spectrum) B'."""

    vectors: Array  # B: (blocks, rows, rows)
    inverse: Array
    log_sds: Array  # whose sum is log |B|
    spectra: Array  # (matrices, blocks, rows)
    sizes: Array  # each matrix's mean variance


class Scaled(Root):
    """L = B diag(sds)."""

    def __init__(self, basis: Basis, sds: Array) -> None:
        self.basis, self.sds, self.log_sds = basis, sds, basis.log_sds + np.log(sds)

    def whiten(self, x: Array) -> Array:
        return np.asarray(_times(self.basis.inverse, x) / self.sds)

    def whiten_transposed(self, x: Array) -> Array:
        return _times(self.basis.inverse.swapaxes(1, 2), x / self.sds)

    def colour(self, z: Array) -> Array:
        return _times(self.basis.vectors, z * self.sds)

    def colour_transposed(self, x: Array) -> Array:
        return np.asarray(_times(self.basis.vectors.swapaxes(1, 2), x) * self.sds)

    def precision_diagonal(self) -> Array:
        return np.asarray(_times(np.square(self.basis.inverse).swapaxes(1, 2), self.sds[None] ** -2)[0])


def in_blocks(values: Array, rows: Array) -> Array:
    """From (draws or 1, rows or 1) to what broadcasts to (draws, blocks, rows in each)."""
    return values[:, :, None] if values.shape[1] == 1 else values.take(rows, axis=1)


def noise_variance(covariance: Covariance, arguments: Arguments) -> Array:
    noise = (arguments[t.weight] * arguments[t.kernels[0].args[0]] ** 2 for t in covariance.terms if t.is_noise)
    return np.asarray(sum(noise, np.zeros((1, 1))))


def jitter(variances: Array, size: int) -> Any:
    """For (draws, blocks, rows). A row that has no variance, as at the start of a random walk, goes by the largest."""
    largest = variances.max(axis=(1, 2), keepdims=True)
    return np.maximum(JITTER * size * np.where(variances > 0, variances, largest), 1e-300)


def cholesky(matrices: Array, jittered: bool) -> tuple[Array, Array]:
    """The lower factors of (draws, blocks, rows, rows), which is overwritten, and the logs of their diagonals.

    A singular matrix gets the identity and NaN.
    """
    variances, size = _diagonals(matrices).copy(), matrices.shape[-1]
    lower = None
    if size <= SMALL:
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(matrices)
    if lower is None:
        from scipy.linalg.lapack import dpotrf  # slow to import

        lower = matrices.swapaxes(2, 3)  # in LAPACK's order, so that it works in place
        for place in np.ndindex(lower.shape[:2]):
            if dpotrf(lower[place], lower=1, overwrite_a=1)[1]:
                lower[place] = 0.0
    sds = np.diagonal(lower, axis1=2, axis2=3)
    regular = np.asarray((sds * sds > (0.0 if jittered else SINGULAR) * variances).all(axis=2))
    log_sds = np.log(np.where(regular[..., None], sds, np.nan))
    if not regular.all():
        lower[~regular] = np.eye(size)
    return lower, log_sds


def _diagonals(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.asarray(np.einsum("...ii->...i", matrices))


def _times(matrices: Array, x: Array) -> Array:
    """Each block's matrix times every vector of that block."""
    by_block = x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)
    return np.asarray((by_block @ matrices.swapaxes(1, 2)).swapaxes(0, 1).reshape(x.shape))


def _substituted(lower: Array, x: Array, transposed: bool) -> Array:
    draws, blocks, size, _ = lower.shape
    solved = np.array(np.broadcast_to(x, (len(x), draws, blocks, size)).transpose(1, 2, 0, 3), order="C")
    if size <= SMALL and draws * blocks > size:
        matrices = lower.swapaxes(2, 3) if transposed else lower
        for row in reversed(range(size)) if transposed else range(size):
            done = slice(row + 1, None) if transposed else slice(row)
            solved[..., row] -= np.einsum("dbj,dbkj->dbk", matrices[:, :, row, done], solved[..., done])
            solved[..., row] /= matrices[:, :, row, row, None]
    else:
        from scipy.linalg.lapack import dtrtrs

        for place in np.ndindex(draws, blocks):
            dtrtrs(lower[place], solved[place].T, lower=1, trans=int(transposed), overwrite_b=1)
    return solved.transpose(2, 0, 1, 3)
