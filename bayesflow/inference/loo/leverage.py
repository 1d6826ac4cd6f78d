"""Deletion formulas of the linear-Gaussian model (Cook and Weisberg 1982, Residuals and Influence in Regression).

Once rows are divided by their sds, let e be the residuals of a fold's rows and H its block of the hat matrix. Without
the fold, the least sum of squares falls by e'(I - H)⁻¹e, and the determinant of the precision is multiplied by |I - H|.
That gives its predictive density with every coefficient integrated out. It loses its digits where the fold alone
decides a coefficient with a very vague prior, and then gives NaN.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import Gather
from bayesflow.inference.loo.left_out import LeftOut
from bayesflow.inference.marginalise.base import Segments, column
from bayesflow.inference.marginalise.gaussian import LinearGaussian
from bayesflow.inference.marginalise.least_squares import QRSolver, log_precision_integral
from bayesflow.inference.marginalise.linear_model import LinearModel
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, chunks, take

LEAST_ROOM = 1e-8  # of I - H, and of the sum of squares that a fold leaves
MOST_HELD, MOST_WORK = 2**24, 1e11  # numbers, and multiplications


class Deletion:
    """For one block, at these draws of the parameters outside it."""

    @staticmethod
    def affordable(block: LinearGaussian, draws: int) -> bool:
        size = len(block.linear.coefficients) + 1
        return draws * size**2 <= MOST_HELD and draws * size**2 * (size + 3 * block.linear.rows) <= MOST_WORK

    def __init__(self, block: LinearGaussian, values: Values) -> None:
        self.block, self.linear, self.draws = block, block.linear, count_draws(values)
        self.values = values | {block.scale.parameter.name: np.ones(self.draws)} if block.scale else values
        solver = QRSolver(self.linear)
        parts = [solver.solve(take(self.values, part)).dense for part in chunks(self.draws, solver.width)]
        triangle = np.concatenate(parts)
        self.root = np.linalg.inv(triangle[:, :-1, :-1])  # of the posterior covariance
        self.fitted, self.squares = triangle[:, :-1, -1:], triangle[:, -1, -1:] ** 2
        sizes = [self.linear.model.plate_of(parameter).size for parameter in self.linear.parameters]
        self.starts = {p.name: at for p, at in zip(self.linear.parameters, accumulate([0, *sizes]), strict=False)}
        for first, levels, covariance in solver.correlated:  # so that a row of the design needs only its own level
            own = self.root[:, first : first + levels.size]
            own[:] = Evaluator(levels, self.values)(covariance).root() @ own

    def log_predictive(self, parts: Sequence[LeftOut], folds: int) -> Array:
        """(draws, folds)."""
        left = LinearModel(self.linear.model, [part.outcome for part in parts], self.linear.names)
        codes = np.concatenate([part.folds.codes for part in parts])
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes, minlength=folds)
        segments, starts = Segments(codes[order], folds), np.cumsum(sizes) - sizes
        counts = np.concatenate([column(own.outcome.plate, own.outcome.count) for own in left.outcomes])
        observations, found = segments.sum(counts[order]), np.zeros((self.draws, folds))
        for part in chunks(self.draws, len(codes) * (self.root.shape[1] + 1) // 8):
            values = take(self.values, part)
            design, response, constants = self._rows(left, values)
            spread = design @ self.root[part]
            residuals = response - (spread @ self.fitted[part])[..., 0]
            log_room, lost = np.zeros((2, len(design), folds))
            for size in np.unique(sizes[sizes > 0]):
                own = np.flatnonzero(sizes == size)
                rows = order[starts[own, None] + np.arange(size)]
                log_room[:, own], lost[:, own] = _deleted(spread[:, rows], residuals[:, rows])
            found[part] = segments.sum(constants[:, order]) + log_room / 2
            found[part] += self._of_squares(values, self.squares[part], lost, observations)
        return found

    def _rows(self, left: LinearModel, values: Values) -> tuple[Array, Array, Array]:
        """The design, the response and the log of the normalising constant, each with draws and rows first."""
        pieces = []
        for own in left.outcomes:
            plate, shape = own.outcome.plate, (count_draws(values), own.outcome.plate.size)
            evaluate, counts = Evaluator(plate, values), column(plate, own.outcome.count)
            sd = np.broadcast_to(evaluate(own.sd), shape)
            weights, design = np.sqrt(counts) / sd, np.zeros((*shape, self.root.shape[1]))
            for leaf, slope in own.slopes.items():
                place = self.starts[min(leaf.parameters)] + (
                    plate.codes[leaf.factor] if isinstance(leaf, Gather) else 0
                )
                design[:, np.arange(plate.size), place] = evaluate(slope) * weights
            constants = -counts * (np.log(np.sqrt(2 * np.pi) * sd) + evaluate(own.log_jacobian))
            pieces.append((design, evaluate(own.response) * weights, constants))
        design, response, constants = (np.concatenate(own, axis=1) for own in zip(*pieces, strict=True))
        return design, response, constants

    def _of_squares(self, values: Values, squares: Array, lost: Array, observations: Array) -> Array:
        if self.block.scale is None:
            return -lost / 2
        df, (shape, rate) = self.linear.df, (np.reshape(own, (-1, 1)) for own in self.block.scale.prior(values)[:2])
        rest = squares - lost
        proper = (shape + (df - observations) / 2 > 0) & (rest + 2 * rate > LEAST_ROOM * squares)
        after = log_precision_integral(df - observations, rest, shape, rate)
        return np.where(proper, log_precision_integral(df, squares, shape, rate) - after, np.nan)


def _deleted(spread: Array, residuals: Array) -> tuple[Array, Array]:
    """log |I - H| and e'(I - H)⁻¹e, where H is `spread` times its transpose. Both start with draws, folds and rows."""
    rows, columns = spread.shape[2:]
    if rows == 1 or not columns:
        room = 1 - np.einsum("ijkl,ijkl->ij", spread, spread)
        room = np.where(room > LEAST_ROOM, room, np.nan)
        return np.log(room), np.square(residuals).sum(axis=2) / room
    squares, turned = np.zeros(()), spread.swapaxes(2, 3)
    if rows > columns:  # Woodbury's identity gives a smaller matrix
        squares, residuals = np.square(residuals).sum(axis=2), (turned @ residuals[..., None])[..., 0]
    hat = turned @ spread if rows > columns else spread @ turned
    room = np.eye(hat.shape[-1]) * (1 + 1e-15) - hat
    (sign, log_room), inverse = np.linalg.slogdet(room), np.linalg.inv(room)
    sound = (sign > 0) & (np.abs(inverse).max(axis=(2, 3)) < 1 / LEAST_ROOM)
    squares = squares + ((inverse @ residuals[..., None])[..., 0] * residuals).sum(axis=2)
    return np.where(sound, log_room, np.nan), squares
