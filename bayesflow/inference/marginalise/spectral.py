"""The spectral solver of the linear-Gaussian model, for ANOVA and most mixed models.

It applies if there is one outcome, whose columns are fixed and only scaled by the other parameters. With the flat
columns projected out, the outcome has covariance sd² V, where

    V = I + Σ s_b² X_b X_b'

over the sets b of columns that share a scale s_b. One rotation, found once, makes all of the X_b X_b' block diagonal
together. In a balanced design, and whenever there is one set, they become diagonal, and a draw costs a few operations
for each column in place of a factorisation. Forming V loses digits where the scales are very far apart.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import Node
from bayesflow.inference.marginalise.least_squares import QRSolver, triangular_factor
from bayesflow.inference.marginalise.linear_model import LinearModel
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate

WORTH_A_TRY = 100  # the cost of a draw by QR
REPAID = 3e5  # operations spent on the rotation that one unit of that cost repays
MOST_COLUMNS, MOST_SETS = 2000, 64
ROUNDING = 1e-11  # a share of a set's size that counts as 0
ILL_CONDITIONED = 1e7  # an entry of V beside which its least eigenvalue, 1, still has nine digits


def spectral_if_cheaper(linear: LinearModel, qr: QRSolver, fixed: Set[str]) -> "SpectralSolver | None":
    """None if it does not apply, or QR is cheaper. The `fixed` parameters have the same value in every draw."""
    columns, part = len(linear.coefficients) + len(fixed), qr.parts[0]
    if qr.cost < WORTH_A_TRY or len(qr.parts) > 1 or qr.correlated or columns > MOST_COLUMNS:
        return None
    if part.terms is None or columns**2 * (linear.rows + 20 * columns) > REPAID * qr.cost:
        return None
    penalised, response = np.r_[np.ones(len(qr.grouped)), qr.penalised, 0], qr.shape[0] - 1
    one_term_each = [position for position, _, _ in part.terms if position < response] == list(range(response))
    if not one_term_each or any(node.parameters for position, node, _ in part.terms if not penalised[position]):
        return None
    multipliers = {node for position, node, _ in part.terms if penalised[position]}
    if all(node.parameters <= fixed for node in (part.sd, *multipliers)) or not 0 < len(multipliers) <= MOST_SETS:
        return None
    spectral = SpectralSolver(linear)
    return spectral if spectral.cost < qr.cost else None


@dataclass(frozen=True)
class Rotated:
    """The regression in coordinates that make V block diagonal. Blocks of one size are neighbours."""

    flat: Array  # the flat columns' rows of the triangular factor: (flat, flat + penalised + 1)
    columns: Array  # (coordinates, penalised)
    response: Array
    residual: float  # the sum of squares that no column reaches
    sets: Array  # each column's
    spans: Sequence[slice]  # of the coordinates, for each size of block
    products: Sequence[Array]  # for each size: the blocks of X_b X_b', as (sets, blocks, size, size)


class SpectralSolver:
    def __init__(self, linear: LinearModel) -> None:
        dense = QRSolver(linear)  # for its compressed design, with a column for every level
        (self.part,), size, penalised = dense.parts, len(linear.coefficients), dense.penalised
        matrix, sets, places = np.zeros((dense.shape[1], size + 1)), np.zeros(size, dtype=int), dict[Node, int]()
        for position, multiplier, data in self.part.terms or ():
            if position < size and penalised[position]:
                matrix[:, position], sets[position] = data, places.setdefault(multiplier, len(places))
            else:
                matrix[:, position] += Evaluator(Plate(1), {})(multiplier) * data
        self.linear, self.multipliers, self.order = linear, list(places), np.argsort(penalised, kind="stable")
        self.rotated = _rotate(matrix[:, [*self.order, size]], sets[penalised])
        self.normals = size + len(self.rotated.response)
        coupled = [own.max(axis=(1, 2, 3)) for own in self.rotated.products if own.shape[-1] > 1]
        self.largest = np.max([np.zeros(len(places)), *coupled], axis=0)
        shapes = [products.shape for products in self.rotated.products]
        nanoseconds = sum(
            count * (15 + (side > 1) * 300 + side**2 * (sets / 2 + 4 + side / 20)) for sets, count, side, _ in shapes
        )
        self.cost = 40 + int(nanoseconds / 30)
        self.width = (size + sum(count * side**2 for _, count, side, _ in shapes)) // 4 + 1

    def solve(self, values: Values) -> "SpectralSolution":
        return SpectralSolution(self, *self._scales(values))

    def suits(self, values: Values) -> Array:
        """False for draws whose scales are so far apart that forming V would lose the small ones."""
        return np.asarray(self._scales(values)[0] ** 2 @ self.largest < ILL_CONDITIONED)

    def _scales(self, values: Values) -> tuple[Array, Array]:
        evaluate = Evaluator(Plate(1), values)
        sd = evaluate(self.part.sd) + np.zeros((count_draws(values), 1))
        return np.hstack([evaluate(multiplier) / sd for multiplier in self.multipliers]), sd


class SpectralSolution:
    def __init__(self, solver: SpectralSolver, scales: Array, sd: Array) -> None:
        self.solver, self.scales, self.sd, rotated = solver, scales, sd, solver.rotated
        self.log_normaliser = solver.part.constant - solver.part.observations * np.log(sd[:, 0])
        self.blocks = [np.tensordot(scales**2, own, 1) + np.eye(own.shape[-1]) for own in rotated.products]
        self.log_determinant = np.log(np.abs(np.diag(rotated.flat))).sum() - len(rotated.flat) * np.log(sd[:, 0])
        squares = np.full(len(sd), rotated.residual)
        for span, blocks in zip(rotated.spans, self.blocks, strict=True):
            pivots, whitened = _whitened(blocks, rotated.response[span].reshape(blocks.shape[1:3]))
            self.log_determinant += np.log(pivots).sum(axis=(1, 2))
            squares += (whitened**2).sum(axis=(1, 2))
        self.residual = squares / sd[:, 0] ** 2

    def draw(self, noise: Array) -> Values:
        """A draw of the prior, moved by the gap between the data and those that it would give (Matheron's rule)."""
        rotated, order = self.solver.rotated, self.solver.order
        size = len(rotated.flat)
        own, prior, errors = np.split(noise, [size, len(order)], axis=1)
        scales = self.scales[:, rotated.sets]
        weighted = rotated.response / self.sd - (scales * prior) @ rotated.columns.T - errors
        for span, blocks in zip(rotated.spans, self.blocks, strict=True):
            gap = weighted[:, span].reshape(len(weighted), -1, blocks.shape[-1], 1)
            weighted[:, span] = (gap / blocks if gap.shape[2] == 1 else np.linalg.solve(blocks, gap)).reshape(
                len(weighted), -1
            )
        penalised = prior + scales * (weighted @ rotated.columns)
        left = rotated.flat[:, -1] + self.sd * (own - (scales * penalised) @ rotated.flat[:, size:-1].T)
        dense = np.hstack([left @ np.linalg.inv(rotated.flat[:, :size]).T, penalised])
        return self.solver.linear.split(dense[:, np.argsort(order)])


def _whitened(blocks: Array, response: Array) -> tuple[Array, Array]:
    """With each block as L L': the diagonal of L, and L⁻¹ times its part of the response."""
    side = blocks.shape[-1]
    if side == 1:
        pivots = np.sqrt(blocks[..., 0])
        return pivots, response / pivots
    # The factor of a block that is bordered by the response has the second as its last row.
    bordered = np.empty((*blocks.shape[:2], side + 1, side + 1))
    bordered[..., :side, :side] = blocks
    bordered[..., side, :side] = bordered[..., :side, side] = response
    bordered[..., side, side] = 1 + 2 * (response**2).sum(axis=1)
    root = np.linalg.cholesky(bordered)
    return np.diagonal(root, 0, 2, 3)[..., :side], root[..., side, :side]


def _rotate(matrix: Array, sets: Array) -> Rotated:
    """`matrix` holds the flat columns, the penalised ones and the response."""
    size = matrix.shape[1] - 1 - len(sets)
    triangle = triangular_factor(np.pad(matrix, ((0, max(size + 1 - len(matrix), 0)), (0, 0))))
    columns, response = triangle[size:, size:-1], triangle[size:, -1]
    lengths = np.sqrt(np.bincount(sets, (matrix[:, size:-1] ** 2).sum(axis=0))) + 1e-300
    # The eigenvectors of a sum with unrelated weights share the blocks of all of its parts.
    weights = np.random.default_rng(0).uniform(1, 2, len(lengths)) / lengths
    basis, spread, _ = np.linalg.svd(columns * weights[sets], full_matrices=False)
    basis = basis[:, spread > ROUNDING / 100]
    reached = basis.T @ response
    residual, columns = float(((response - basis @ reached) ** 2).sum()), basis.T @ columns
    linked = np.eye(len(columns), dtype=bool)
    for own, length in enumerate(lengths):
        part = columns[:, sets == own] / length
        sizes = np.linalg.norm(part, axis=1)
        part[sizes < ROUNDING] = 0
        columns[:, sets == own] = part * length
        linked |= np.abs(part @ part.T) > 100 * ROUNDING * np.outer(sizes, sizes)
    labels = _components(linked)
    sides = np.bincount(labels, minlength=1)[labels]
    order = np.lexsort((labels, sides))
    columns, sides, spans, products = columns[order], sides[order], [], []
    for side in np.unique(sides):
        spans.append(slice(*np.searchsorted(sides, [side, side + 1])))
        parts = [columns[spans[-1], sets == own] for own in range(len(lengths))]
        blocks = [part.reshape(-1, side, part.shape[1]) for part in parts]
        products.append(np.stack([block @ block.swapaxes(1, 2) for block in blocks]))
    return Rotated(triangle[:size], columns, reached[order], residual, sets, spans, products)


def _components(linked: Array) -> Array:
    """For each coordinate, the number of its block."""
    if np.count_nonzero(linked) == len(linked):
        return np.arange(len(linked))
    from scipy.sparse.csgraph import connected_components  # slow to import, and a balanced design has no need of it

    return np.asarray(connected_components(linked, directed=False)[1])
