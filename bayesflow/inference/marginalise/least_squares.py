"""The QR solver of the linear-Gaussian model: penalised least squares by Householder reflections, for many draws.

With R the triangular factor of [X response] above the penalty's rows,

    log p(y) = log normaliser - log |R without its last row and column| - R[last, last]² / 2.

No cross-product matrix is formed, which would square the condition number. A matrix is held as (columns, draws, rows).
Its first columns are *grouped*: each stands for one column a level, zero outside that level's rows. Their factors are
nested, finest first, so eliminating them never fills anything in and costs time in proportion to the rows. The *dense*
columns follow, and the response is last. A second large factor that is crossed with the first is dense, and so slow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import separate
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import ONE, ZERO, Constant, Node, add, multiply, subtract
from bayesflow.inference.cost import covariance_cost, row_cost
from bayesflow.inference.marginalise.base import Segments, column
from bayesflow.inference.marginalise.linear_model import LinearModel, NormalOutcome
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper, leaf_of

STIFF = 1e8  # the ratio of a prior's sd to the noise, beyond which rounding shows in the residual
FAR = 1e-4  # data are centred if their range is less than this share of their size


class QRSolver:
    """`grouped` are effects of nested factors, finest first, as `nested_effects` gives them."""

    def __init__(self, linear: LinearModel, grouped: Sequence[Parameter] = ()) -> None:
        self.grouped, names = grouped, {parameter.name for parameter in grouped}
        self.dense = [own for own in linear.coefficients if own.parameter.name not in names]
        self.penalised = np.array([is_proper(parameter.prior) for parameter, _ in self.dense], dtype=bool)
        self.dense_sizes = {p.name: linear.model.plate_of(p).size for p in linear.parameters if p.name not in names}
        nesting = Nesting(tuple(p.factor or "" for p in grouped), tuple(linear.model.plate_of(p).size for p in grouped))
        self.parts = [
            (JointRows if isinstance(own.sd, Covariance) else OutcomeRows)(own, self._columns(own), nesting)
            for own in linear.outcomes
        ]
        self.correlated = [  # each parameter with a covariance: its first column, its levels and that covariance
            (len(grouped) + position, linear.model.plate_of(p), p.prior.args[1])
            for position, (p, level) in enumerate(self.dense)
            if level == 0 and family_of(p.prior).joint
        ]
        codes = np.hstack([np.zeros((len(grouped), 0), dtype=int), *(part.codes for part in self.parts)])
        self.order = nesting.order(codes)
        self.segments = nesting.segments(codes[:, self.order])
        self.spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *(part.codes.shape[1] for part in self.parts)]))]
        columns, rows = self.shape = len(grouped) + len(self.dense) + 1, codes.shape[1]
        self.normals = len(linear.coefficients)
        self.cost = rows * columns * (8 + columns) // 16 + columns**3 // 50 + sum(part.cost for part in self.parts)
        self.cost += sum(levels.size**2 * (rows + levels.size) // 100 for _, levels, _ in self.correlated)
        self.width = (rows + columns) * columns // 8 + 1

    def solve(self, values: Values) -> "QRSolution":
        matrix, log_normaliser = self.design(values)
        if max(matrix.max(initial=0), -matrix.min(initial=0)) > STIFF:
            factors = self._towards_limit(matrix)
            matrix, log_normaliser = matrix * factors, log_normaliser + np.log(factors).sum(axis=1)
        return self._solved(matrix, log_normaliser)

    def _towards_limit(self, matrix: Array) -> Array:
        """(draws, rows) of factors that raise a noise sd which is lost in rounding beside the priors' sds.

        With a free effect for every row, the marginal has a limit as the noise vanishes, but the residual would be all
        rounding. The factors are 1 unless two small noises give the same, and the real one does not.
        """
        penalised = np.r_[np.ones(len(self.grouped), dtype=bool), self.penalised, False]
        sizes, factors = np.abs(matrix[penalised]).max(axis=0, initial=0), np.ones(matrix.shape[1:])
        if len(stiff := np.flatnonzero((sizes > STIFF).any(axis=1) & np.isfinite(sizes).all(axis=1))):
            tried = [np.where(sizes[stiff] > STIFF, size / sizes[stiff].clip(1), 1.0) for size in (STIFF, STIFF / 10)]
            solved = [self._solved(matrix[:, stiff] * own, np.log(own).sum(axis=1)) for own in (*tried, factors[stiff])]
            one, other, plain = (np.array([own.log_normaliser - own.log_determinant, own.residual]) for own in solved)
            needed = (np.abs(one - other).sum(axis=0) < 1e-5) & ~(np.abs(one - plain).sum(axis=0) < 1e-4)
            factors[stiff[needed]] = tried[0][needed]
        return factors

    def _solved(self, matrix: Array, log_normaliser: Array) -> "QRSolution":
        grouped = [_eliminate(matrix[position:], levels, penalty=1.0) for position, levels in enumerate(self.segments)]
        dense = matrix[len(self.segments) :]
        columns, draws, rows = dense.shape
        stacked = np.zeros((draws, rows + columns, columns))
        stacked[:, :rows] = dense.transpose(1, 2, 0)
        stacked[:, rows + np.arange(columns - 1), np.arange(columns - 1)] = self.penalised
        return QRSolution(self, log_normaliser, grouped, triangular_factor(stacked))

    def design(self, values: Values) -> tuple[Array, Array]:
        """The (columns, draws, rows) matrix, and the log of the densities' normalising constants."""
        matrix = np.zeros((self.shape[0], count_draws(values), self.shape[1]))
        constants = [part.fill(matrix[..., span], values) for part, span in zip(self.parts, self.spans, strict=True)]
        for first, levels, covariance in self.correlated:
            own = matrix[first : first + levels.size]
            own[:] = (Evaluator(levels, values)(covariance).root().swapaxes(1, 2) @ own.swapaxes(0, 1)).swapaxes(0, 1)
        return matrix.take(self.order, axis=-1) if self.segments else matrix, np.asarray(sum(constants))

    def dense_by_name(self, z: Array) -> Values:
        """From (draws, dense columns) to (draws, levels) for each parameter."""
        return dict(zip(self.dense_sizes, np.split(z, np.cumsum([*self.dense_sizes.values()]), axis=1), strict=False))

    def _columns(self, outcome: NormalOutcome) -> list["DesignColumn"]:
        return [
            *(DesignColumn(outcome.slopes.get(leaf_of(p), ZERO)) for p in self.grouped),
            *(DesignColumn(outcome.slopes.get(leaf_of(p), ZERO), p.factor, level) for p, level in self.dense),
            DesignColumn(outcome.response),
        ]


@dataclass(frozen=True)
class QRSolution:
    solver: QRSolver
    log_normaliser: Array
    grouped: list[Array]  # for each grouped column, its rows of the factor: (columns from its own on, draws, levels)
    dense: Array  # the rest of the factor: (draws, dense + 1, dense + 1)

    @property
    def log_determinant(self) -> Array:
        diagonal = np.abs(np.diagonal(self.dense, axis1=1, axis2=2)[:, :-1])
        return np.asarray(np.log(diagonal).sum(axis=1) + sum(np.log(rows[0]).sum(axis=1) for rows in self.grouped))

    @property
    def residual(self) -> Array:
        # Where a huge prior mean swamps the data, rounding could pass for a better fit. Once it matters, it is added.
        response = self.dense[:, :, -1]
        residual, rounding = np.abs(response[:, -1]), 4e-16 * np.sqrt(np.square(response).sum(axis=1))
        return np.asarray(np.maximum(residual**2, (residual + rounding) ** 2 - 1))

    def draw(self, noise: Array) -> Values:
        """By back substitution."""
        size, segments = self.dense.shape[1] - 1, self.solver.segments
        dense = np.zeros((len(noise), size))
        for row in reversed(range(size)):
            known = (self.dense[:, row, row + 1 : size] * dense[:, row + 1 :]).sum(axis=1)
            dense[:, row] = (self.dense[:, row, size] + noise[:, row] - known) / self.dense[:, row, row]
        grouped: list[Array] = []
        for position in reversed(range(len(self.grouped))):
            rows, own = self.grouped[position], segments[position]
            right, size = rows[-1] + noise[:, size : size + own.levels], size + own.levels
            for row, solved, coarser in zip(rows[1:], grouped, segments[position + 1 :], strict=False):
                parents = np.zeros(own.levels, dtype=int)
                parents[own.present] = coarser.codes[own.starts]
                right = right - row * solved[:, parents]
            for row, solved in zip(rows[1 + len(grouped) : -1], dense.T, strict=True):
                right = right - row * solved[:, None]
            grouped.insert(0, right / rows[0])
        names = (parameter.name for parameter in self.solver.grouped)
        return dict(zip(names, grouped, strict=True)) | self.solver.dense_by_name(dense)


def nested_effects(linear: LinearModel) -> list[Parameter]:
    """Normal effects of the largest factor, and of those that it is nested in, finest first."""

    def codes(parameter: Parameter) -> Array:
        return np.concatenate([own.outcome.plate.codes[parameter.factor or ""] for own in linear.outcomes])

    def is_within(finer: Array, coarser: Array) -> bool:
        parents = np.zeros(finer.max() + 1, dtype=int)
        parents[finer] = coarser
        return bool(np.array_equal(parents[finer], coarser))

    def keeps_rows_apart(parameter: Parameter) -> bool:
        """Whitening mixes the rows of a block, so they must share a level."""
        joint = [own for own in linear.outcomes if isinstance(own.sd, Covariance)]
        blocks = ((Evaluator(own.outcome.plate, {})(own.sd).structure.blocks, own.outcome.plate) for own in joint)
        return all(is_within(own, plate.codes[parameter.factor or ""]) for own, plate in blocks)

    chain: list[Parameter] = []
    for parameter in sorted(linear.parameters, key=lambda parameter: -linear.model.plate_of(parameter).size):
        if (
            parameter.factor
            and is_proper(parameter.prior)
            and not family_of(parameter.prior).joint
            and keeps_rows_apart(parameter)
            and (not chain or is_within(codes(chain[-1]), codes(parameter)))
        ):
            chain.append(parameter)
    return chain


def log_precision_integral(df: Any, residual: Any, shape: Any = 0.0, rate: Any = 0.0) -> Any:
    """log ∫ τ^(df/2) exp(-τ residual/2) τ^(shape-1) exp(-rate τ) dτ, which takes a regression's precision τ out."""
    return special.gammaln(shape + df / 2) - (shape + df / 2) * np.log(rate + residual / 2)


class DesignColumn(NamedTuple):
    node: Node
    factor: str | None = None  # if there is one, the column is 0 outside the rows of this level of it
    level: int = 0


@dataclass(frozen=True)
class Nesting:
    """The factor and the number of levels of each grouped column, finest first."""

    factors: tuple[str, ...]
    levels: tuple[int, ...]

    def order(self, codes: Array) -> Array:
        """An order of rows that keeps every level's together, given their (grouped columns, rows) codes."""
        return np.lexsort(codes) if self.factors else np.arange(codes.shape[1])

    def codes(self, rows: Plate) -> Array:
        return np.array([rows.codes[factor] for factor in self.factors], dtype=int).reshape(-1, rows.size)

    def segments(self, codes: Array) -> list[Segments]:
        return [Segments(own, levels) for own, levels in zip(codes, self.levels, strict=True)]


class OutcomeRows:
    """One outcome's rows of the matrix. Columns are divided by the sd, and a row seen c times is multiplied by √c.

    Where every column is a sum of data × a multiplier, the data are compressed once and draws cost nothing a row.
    """

    def __init__(self, normal: NormalOutcome, columns: Sequence[DesignColumn], nesting: Nesting) -> None:
        plate, count = normal.outcome.plate, normal.outcome.count
        rows = plate.take(np.flatnonzero(column(plate, count)))
        self.rows = rows = rows.take(nesting.order(nesting.codes(rows)))
        self.columns, self.sd, self.counts = columns, normal.sd, column(rows, count)
        self.observations = float(self.counts.sum())
        self.constant = -0.5 * np.log(2 * np.pi) * self.observations - self.counts @ column(rows, normal.log_jacobian)
        self.codes = nesting.codes(rows)
        self.terms: list[tuple[int, Node, Array]] | None = None  # if compressed: column, multiplier and data
        self._compress(nesting)
        varying = row_cost(self.sd, *(node for node, _, _ in columns)) + len(columns) / 2
        self.cost = 40 + int(rows.size * varying if self.terms is None else 0)

    @property
    def separable(self) -> bool:
        """Whether every column is a sum of data times multipliers."""
        return self.terms is not None

    def fill(self, matrix: Array, values: Values) -> Array:
        """Write its rows into a matrix of zeros, and give the log of its densities' normalising constants."""
        evaluate = Evaluator(self.rows, values)
        sd = np.atleast_2d(evaluate(self.sd))
        if self.terms is None:
            weights = np.sqrt(self.counts) / sd
            for position, (coefficient, factor, level) in enumerate(self.columns):
                matrix[position] = self._of_level(evaluate(coefficient) * weights, factor, level)
            return np.asarray(self.constant - (np.log(sd) * self.counts).sum(axis=1))
        for position, multiplier, data in self.terms:
            matrix[position] += evaluate(multiplier) / sd * data
        return np.asarray(self.constant - self.observations * np.log(sd[:, 0]))

    def _of_level(self, values: Array, factor: str | None, level: int) -> Array:
        return values if factor is None else np.where(self.rows.codes[factor] == level, values, 0.0)

    def _centred(self, terms: dict[Node, Node]) -> dict[Node, Node]:
        """Data that are far from 0 for their spread are split into a constant and the rest, which keeps its digits."""
        centred: dict[Node, Node] = {}
        for data, multiplier in terms.items():
            parts = [(data, multiplier)]
            if data.by_row and 0 < np.ptp(values := column(self.rows, data)) < FAR * abs(values[0]):
                middle = Constant(float(values[0]))
                parts = [(ONE, multiply(middle, multiplier)), (subtract(data, middle), multiplier)]
            for part, own in parts:
                if own != ZERO:
                    centred[part] = add(centred[part], own) if part in centred else own
        return centred

    def _compress(self, nesting: Nesting) -> None:
        scale = separate(self.sd)
        separated = {node: self._centred(found) for node, _, _ in self.columns if (found := separate(node)) is not None}
        if scale is None or len(scale) > 1 or any(node not in separated for node, _, _ in self.columns):
            return
        ((relative, common),) = scale.items()
        sds = column(self.rows, relative)
        if not (sds > 0).all():
            return
        # The same data serve several columns only if they are grouped in the same way.
        grouped = len(nesting.factors)
        uses = [
            (position, multiplier, (min(position, grouped), data, factor, level))
            for position, (node, factor, level) in enumerate(self.columns)
            for data, multiplier in separated[node].items()
        ]
        basis = {key: index for index, key in enumerate(dict.fromkeys(key for _, _, key in uses))}
        matrix, weights = np.empty((len(basis), self.rows.size)), np.sqrt(self.counts) / sds
        for index, (_, data, factor, level) in enumerate(basis):
            matrix[index] = self._of_level(column(self.rows, data) * weights, factor, level)
        segments = nesting.segments(self.codes)
        matrix, origins = _fewer_rows(matrix, [segments[position] for position, *_ in basis if position < grouped])
        self.terms = [(position, multiplier, matrix[basis[key]]) for position, multiplier, key in uses]
        self.sd, self.codes = common, self.codes[:, origins]
        self.constant -= float(self.counts @ np.log(sds))


class JointRows(OutcomeRows):
    """The rows of an outcome with a covariance, whose columns are whitened at each draw."""

    def __init__(self, normal: NormalOutcome, columns: Sequence[DesignColumn], nesting: Nesting) -> None:
        self.rows, self.columns, self.sd, self.terms = normal.outcome.plate, columns, normal.sd, None
        self.constant, self.codes = -0.5 * np.log(2 * np.pi) * self.rows.size, nesting.codes(self.rows)
        self.separated = [separate(node) for node, _, _ in columns]
        varying = row_cost(*(node for node, _, _ in columns)) + len(columns) / 2
        whitening = covariance_cost(self.rows, normal.outcome.distribution, vectors=len(columns))
        self.cost = 40 + int(self.rows.size * varying) + whitening

    @property
    def separable(self) -> bool:
        return None not in self.separated

    def fill(self, matrix: Array, values: Values) -> Array:
        evaluate, vectors, multipliers = Evaluator(self.rows, values), [], []
        for (node, factor, level), terms in zip(self.columns, self.separated, strict=True):
            # A multiplier is applied last, so that all draws share the vector.
            data, multiplier = next(iter(terms.items())) if terms and len(terms) == 1 else (node, ONE)
            vectors.append(self._of_level(evaluate(data), factor, level))
            multipliers.append(evaluate(multiplier))
        white, log_sds = evaluate(self.sd).whiten(vectors)
        for position, multiplier in enumerate(multipliers):
            matrix[position] = white[position] * multiplier
        return np.asarray(self.constant - log_sds.sum(axis=1))


def _fewer_rows(matrix: Array, segments: Sequence[Segments]) -> tuple[Array, Array]:
    """Fewer rows with the same cross-products, for a (columns, rows) matrix, which is overwritten.

    Also returns, for each new row, an old row whose levels it has.
    """
    width, size = matrix.shape
    if sum(len(levels.starts) for levels in segments) + width >= size:
        return matrix, np.arange(size)
    parts, origins = [], []
    for position, levels in enumerate(segments):
        rows = _eliminate(matrix[position:, None], levels, penalty=0.0)[:, 0, levels.present]
        parts.append(np.pad(rows, ((position, 0), (0, 0))))
        origins.append(levels.starts)
    pooled = triangular_factor(matrix[len(segments) :].T).T
    parts.append(np.pad(pooled, ((len(segments), 0), (0, 0))))
    origins.append(np.zeros(pooled.shape[1], dtype=int))
    return np.hstack(parts), np.concatenate(origins)


def triangular_factor(matrix: Array) -> Array:
    """The R of a QR decomposition, which has the same cross-products."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _eliminate(matrix: Array, levels: Segments, penalty: float) -> Array:
    """One Householder reflection a level, which takes the first column out of the others. Gives the factor's rows."""
    first = matrix[0]
    norm = np.sqrt(levels.sum(first * first) + penalty)
    divisor = np.where(norm > 0, norm, 1.0)
    rows = [norm]
    for other in matrix[1:]:
        rows.append(levels.sum(first * other) / divisor)
        other -= first * (rows[-1] / (divisor + penalty)).take(levels.codes, axis=-1)
    return np.stack(rows)
