"""A Markov process seen through noise, in time and memory that grow with the rows and no faster.

In the order of time, f[i] = φ[i] f[i-1] + an innovation of variance q[i], and y = f + noise of variance r. The
differences y[i] - φ[i] y[i-1] are then correlated only with their neighbours (Ansley 1979, Biometrika 66), so with D
that differencing,

    D K D' = diag(q) + D diag(r) D'

is tridiagonal, and LAPACK factors it. That is the Kalman filter, with no loop in Python: all series and all draws are
laid end to end as one. It fails where a row is determined by those before it, as at a repeated time without noise.
"""

from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array
from bayesflow.covariance.entries import Arguments, Pairs
from bayesflow.covariance.factors import Root, in_blocks, jitter, noise_variance
from bayesflow.graph.kernels import Covariance, Kernel, Term

MARKOV_KERNELS = ("matern12", "ar1", "random_walk")


class Markov:
    """`term` is the only one besides noise. Its kernels are `same`, `outer` and at most one `process` in time."""

    def __init__(self, covariance: Covariance, term: Term, process: Kernel | None, order: Array, series: Array) -> None:
        self.covariance, self.term, self.process, self.rows = covariance, term, process, order[None]
        self.starts = np.r_[True, series[order[1:]] != series[order[:-1]]]
        self.neighbours = Pairs(order, np.where(self.starts, order, np.roll(order, 1)))
        self.noisy = any(own.is_noise for own in covariance.terms)
        self.width, self.nanoseconds = 4 * len(order), len(order) * (80.0 if self.noisy else 40.0)

    def root(self, arguments: Arguments, draws: int) -> "Bidiagonal":
        scales, carried, variances, noise = self._steps(arguments, draws)
        if not self.noisy:
            return Bidiagonal(scales, carried, None, np.sqrt(np.where(variances > 0, variances, np.nan)))
        below = -carried * _earlier(noise)
        return Bidiagonal(scales, carried, *_factored(variances + noise - carried * below, below))

    def smoothed(self, arguments: Arguments, x: Array, seen: Array) -> tuple[Array, Array]:
        """The mean and variance of each row that is not `seen`, given (draws, rows) values of those that are.

        It is the smoother of Rauch, Tung and Striebel (1965). Rows are in the order of `rows`.
        """
        steps = self._steps(arguments, len(x))
        scales, carried, fresh, noise = (np.broadcast_to(own, steps[1].shape)[:, 0].T.copy() for own in steps)
        means, variances, ahead, spreads = np.zeros((4, *carried.shape))
        values = x.T / scales
        for row, is_seen in enumerate(seen.tolist()):
            ahead[row] = means[row] = carried[row] * means[row - 1]
            spreads[row] = variances[row] = carried[row] ** 2 * variances[row - 1] + fresh[row]
            if is_seen:
                gain = spreads[row] / (spreads[row] + noise[row])
                means[row] += gain * (values[row] - ahead[row])
                variances[row] = gain * noise[row]
        gains = np.where(spreads[1:] > 0, variances[:-1] * carried[1:] / spreads[1:], 0.0)
        for row in reversed(range(len(gains))):
            means[row] += gains[row] * (means[row + 1] - ahead[row + 1])
            variances[row] += gains[row] ** 2 * (variances[row + 1] - spreads[row + 1])
        return (means * scales).T, ((variances + noise) * scales**2).T

    def _steps(self, arguments: Arguments, draws: int) -> tuple[Array, Array, Array, Array]:
        """Each row's scale from `outer`; and before that scale, its φ, q and r."""
        shape, process = (draws, *self.rows.shape), self.process
        carried, fresh, whole = np.ones((1, 1)), np.zeros((1, 1)), np.ones((1, 1))
        if process and process.name == "random_walk":
            whole = in_blocks(arguments[process.args[0]], self.rows)[:, 0]
            fresh = self.neighbours.distance(process.args[0], arguments)
        elif process:
            carried = self.neighbours.kernel(process, arguments)
            fresh = self._fresh_share(process, carried, arguments)
        weight = arguments[self.term.weight]
        carried = np.broadcast_to(np.where(self.starts, 0.0, carried)[:, None], shape)
        variances = np.broadcast_to((weight * np.where(self.starts, whole, fresh))[:, None], shape)
        scales = np.ones((1, 1, 1))
        for kernel in self.term.kernels:
            scales = scales * in_blocks(arguments[kernel.args[0]], self.rows) if kernel.name == "outer" else scales
        if self.covariance.jitter:
            variances = np.maximum(variances, jitter((weight * whole)[:, None], 100))
        noise = in_blocks(noise_variance(self.covariance, arguments), self.rows) / scales**2
        return scales, carried, variances, np.broadcast_to(noise, shape)

    def _fresh_share(self, process: Kernel, carried: Array, arguments: Arguments) -> Array:
        """1 - φ², which keeps its digits where φ is near 1."""
        if process.name == "matern12":
            return np.asarray(
                -np.expm1(self.neighbours.distance(process.args[0], arguments) * (-2 / arguments[process.args[1]]))
            )
        return np.asarray((1 - carried) * (1 + carried))


@dataclass(frozen=True)
class Bidiagonal(Root):
    """L = diag(scales) D⁻¹ M diag(sds), where D has -`carried` below a diagonal of ones, and M has `moving`.

    Both are 0 at the start of a series. Without noise, M is the identity.
    """

    scales: Array
    carried: Array
    moving: Array | None
    sds: Array

    @property
    def log_sds(self) -> Array:  # type: ignore[override]
        return np.asarray(np.log(self.sds) + np.log(np.where(self.scales != 0, np.abs(self.scales), np.nan)))

    def whiten(self, x: Array) -> Array:
        x = x / self.scales
        x = x - self.carried * _earlier(x)
        return np.asarray((x if self.moving is None else _recursion(self.moving, x)) / self.sds)

    def whiten_transposed(self, x: Array) -> Array:
        x = x / self.sds if self.moving is None else _recursion(self.moving, x / self.sds, backwards=True)
        return np.asarray((x - _later(self.carried * x)) / self.scales)

    def colour(self, z: Array) -> Array:
        z = z * self.sds
        z = z if self.moving is None else z + self.moving * _earlier(z)
        return np.asarray(_recursion(-self.carried, z) * self.scales)

    def colour_transposed(self, x: Array) -> Array:
        x = _recursion(-self.carried, x * self.scales, backwards=True)
        return np.asarray((x if self.moving is None else x + _later(self.moving * x)) * self.sds)

    def precision_diagonal(self) -> Array:
        """From the diagonal of (D K D')⁻¹, which follows a recursion, and the entries beside it."""
        moving = np.zeros(self.sds.shape) if self.moving is None else self.moving
        inner = _recursion(-moving * moving, self.sds[None] ** -2, backwards=True)[0]
        return np.asarray((inner + _later(self.carried * (self.carried + 2 * moving) * inner)) / self.scales**2)

    def tridiagonal_precision(self) -> tuple[Array, Array]:
        """Without noise, at the first draw: the diagonal of K⁻¹, and each row's entry with the row before it."""
        beside = -self.carried / (self.sds**2 * self.scales * _earlier(self.scales + np.zeros(self.sds.shape), 1.0))
        return self.precision_diagonal()[0, 0], beside[0, 0]


def _earlier(x: Array, first: float = 0.0) -> Array:
    moved = np.empty(x.shape)
    moved[..., 0], moved[..., 1:] = first, x[..., :-1]
    return moved


def _later(x: Array) -> Array:
    return _earlier(x[..., ::-1])[..., ::-1]


def _factored(diagonal: Array, below: Array) -> tuple[Array, Array]:
    """The tridiagonal matrix as M diag(sds²) M'. A draw at which it is singular gets NaN."""
    from scipy.linalg.lapack import dpttrf  # slow to import

    failed = np.asarray(~((diagonal > 0) & (diagonal < np.inf)).all(axis=(1, 2)))
    while True:
        diagonal[failed], below[failed] = 1.0, 0.0
        pivots, moving, place = dpttrf(np.append(diagonal, 1.0), np.append(below, 0.0)[1:])
        if not place:
            break
        failed[(place - 1) // diagonal.shape[2]] = True
    sds = np.sqrt(pivots[:-1]).reshape(diagonal.shape)
    sds[failed] = np.nan
    return np.append(0.0, moving[:-1]).reshape(diagonal.shape), sds


def _recursion(below: Array, x: Array, backwards: bool = False) -> Array:
    """y[i] = x[i] - below[i] y[i-1], or its transpose, for each of (vectors, draws, 1, rows)."""
    from scipy.linalg.lapack import dtbtrs

    solved = np.array(np.broadcast_to(x, (len(x), *below.shape)), order="C")
    bands = np.ones((below.size, 2))
    bands[:-1, 1] = below.ravel()[1:]
    # What is not finite would run on into the next draw.
    broken = ~np.isfinite(solved.sum(axis=(2, 3)) + below.sum(axis=(1, 2)))
    if broken.any():
        solved[broken], bands = 0.0, np.nan_to_num(bands)
    right = solved.reshape(len(x), -1).T
    dtbtrs(bands.T, right, uplo="L", trans="T" if backwards else "N", diag="U", overwrite_b=1)
    solved[broken] = np.nan
    return solved
