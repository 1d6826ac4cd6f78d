"""Triangular transport maps (Parno and Marzouk 2018, SIAM/ASA Journal on Uncertainty Quantification 6), as proposals.

In some order, each coordinate x is regressed on those before it: z = (x - m) / s, where the mean m is linear in them
and in a few of their squares, and log s is linear in a few. So one map can follow a curved ridge or a funnel, for which
normal densities would be needed by the dozen. A term is kept only if the weighted points clearly call for it. What no
single map can follow is left to a mixture of them.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.marginalise.least_squares import triangular_factor
from bayesflow.inference.pmc import StudentMixture
from bayesflow.inference.weights import log_sum_exp, select

REACH = 5.0  # sds, beyond which a square goes on as a straight line and a scale stops changing
MOST_TERMS = 3  # squares in one mean, and slopes in one scale
LEAST_GAIN, LEAST_SIGNIFICANCE = 0.01, 8.0  # nats that a term must gain for each point, and for all of them together
WIDE_SHARE, WIDE = 0.05, 1.4  # of each map's draws, so many have very heavy tails and this scale
# A t density reaches far only in all directions at once, which leaves a ridge. So some draws go far along one axis.
STRETCHED_SHARE, STRETCH = 0.2, 3.0


@dataclass(frozen=True, eq=False)
class TriangularMap:
    """In the matrices, row i has the coefficients for coordinate i, of standardised coordinates before it."""

    centre: Array
    sds: Array
    order: Array
    offsets: Array
    linear: Array
    squares: Array
    log_scales: Array
    slopes: Array

    @classmethod
    def normal(cls, centre: Array, basis: Array) -> "TriangularMap":
        """Of centre + basis z."""
        size, sds = len(centre), np.linalg.norm(basis, axis=1)
        factor = triangular_factor((basis / sds[:, None]).T).T
        scales, none = np.diag(factor), np.zeros((size, size))
        linear = np.tril(-scales[:, None] * np.linalg.inv(factor), -1)
        return cls(centre, sds, np.arange(size), np.zeros(size), linear, none, np.log(np.abs(scales)), none)

    def forward(self, points: Array) -> tuple[Array, Array]:
        """z, and the log Jacobian."""
        x = (points - self.centre) / self.sds
        gaps, log_scales = x - self.offsets - x @ self.linear.T, self.log_scales[None]
        if self.squares.any():
            gaps -= _square(x) @ self.squares.T
        if self.slopes.any():
            log_scales = log_scales + x.clip(-REACH, REACH) @ self.slopes.T
        return gaps * np.exp(-log_scales), -log_scales.sum(axis=1) - np.log(self.sds).sum()

    def inverse(self, z: Array) -> Array:
        x, squared, clipped = np.zeros((3, *z.shape))
        for i in self.order:
            scale = np.exp(self.log_scales[i] + clipped @ self.slopes[i])
            x[:, i] = self.offsets[i] + x @ self.linear[i] + squared @ self.squares[i] + scale * z[:, i]
            squared[:, i], clipped[:, i] = _square(x[:, i]), x[:, i].clip(-REACH, REACH)
        return np.asarray(self.centre + self.sds * x)

    def widths(self, point: Array) -> Array:
        """Of each coordinate there, given those before it."""
        x = (point - self.centre) / self.sds
        return np.asarray(self.sds * np.exp(self.log_scales + self.slopes @ x.clip(-REACH, REACH)))

    def log_density(self, points: Array) -> Array:
        z, log_jacobian = self.forward(points)
        size, squares = z.shape[1], np.square(z)
        total, reference = squares.sum(axis=1), _reference(size)
        usual, wide = reference.log_terms(np.stack([total, total / WIDE**2]))
        df, top = reference.dfs[0], squares.max(axis=1) * (1 - STRETCH**-2)
        # Each stretched density as a share of the highest of them, which cannot overflow.
        ratios = (df + total[:, None] - squares * (1 - STRETCH**-2)) / (df + total - top)[:, None]
        shares = np.exp(np.log(ratios, dtype=np.float32) * np.float32(-(df + size) / 2))
        stretched = (
            usual - (df + size) / 2 * np.log1p(-top / (df + total)) + np.log(shares @ np.full(size, 1 / size / STRETCH))
        )
        usual = np.logaddexp(np.log1p(-STRETCHED_SHARE) + usual, np.log(STRETCHED_SHARE) + stretched)
        return np.asarray(np.fmax(np.logaddexp(usual, wide) + log_jacobian, -np.inf))

    def draw(self, uniforms: Array) -> Array:
        size = len(self.centre)
        z, axes = (
            _reference(size).draw(uniforms),
            (uniforms[:, 0] / (1 - WIDE_SHARE) / STRETCHED_SHARE * size).astype(int),
        )
        z[np.flatnonzero(axes < size), axes[axes < size]] *= STRETCH
        return self.inverse(z)


@dataclass(frozen=True, eq=False)
class MapMixture:
    shares: Array
    maps: tuple[TriangularMap, ...]

    def log_terms(self, points: Array) -> Array:
        """(maps, points): each one's share times its density, as logs."""
        return np.asarray(np.log(self.shares)[:, None] + [own.log_density(points) for own in self.maps])

    def log_density(self, points: Array) -> Array:
        return log_sum_exp(self.log_terms(points), axis=0)

    def draw(self, uniforms: Array) -> Array:
        """As `StudentMixture.draw`. The number that picks the map is stretched to pick its tails too."""
        chosen, starts = select(self.shares, uniforms[:, 0]), np.cumsum(self.shares) - self.shares
        uniforms = np.column_stack([(uniforms[:, 0] - starts[chosen]) / self.shares[chosen], uniforms[:, 1:]])
        points = np.empty((len(uniforms), len(self.maps[0].centre)))
        for k in np.unique(chosen):
            points[chosen == k] = self.maps[k].draw(uniforms[chosen == k])
        return points


def fit_map(points: Array, weights: Array, effective: float) -> TriangularMap:
    """By weighted maximum likelihood. The weights sum to 1, and are worth so many `effective` points."""
    size, centre = points.shape[1], weights @ points
    sds = np.sqrt(weights @ np.square(points - centre)) + 1e-14 * np.abs(centre) + 1e-150
    x, least = (points - centre) / sds, max(LEAST_GAIN, LEAST_SIGNIFICANCE / effective)
    features = np.column_stack([np.ones(len(x)), x, _square(x)])
    gram = (features.T * weights) @ features + 1e-12 * np.eye(1 + 2 * size)
    coefficients, scales = np.zeros((size, 1 + 2 * size)), np.zeros((size, 1 + size))
    left, order = np.arange(size), list[int]()
    while len(left):  # from the last coordinate to the first
        last, nonlinear = _least_linear(x, weights, gram, left, least)
        order, left = [last, *order], left[left != last]
        used = np.r_[0, 1 + left]
        if nonlinear:
            coefficients[last], scales[last] = _regression(features, weights, last, left, least)
        else:
            coefficients[last, used] = np.linalg.solve(gram[np.ix_(used, used)], gram[used, 1 + last])
            scales[last, 0] = np.log(weights @ np.square(x[:, last] - features @ coefficients[last]) + 1e-24) / 2
        # The residuals of a fit are smaller than those of new points.
        scales[last, 0] += np.log1p(2 * np.count_nonzero(coefficients[last]) / effective) / 2
    offsets, linear, squares = coefficients[:, 0], coefficients[:, 1 : 1 + size], coefficients[:, 1 + size :]
    return TriangularMap(centre, sds, np.array(order), offsets, linear, squares, scales[:, 0], scales[:, 1:])


def _least_linear(x: Array, weights: Array, gram: Array, left: Array, least: float) -> tuple[int, bool]:
    """Given the others that are `left`, the coordinate that one square or one slope helps most, and if it does."""
    size, straight = x.shape[1], np.r_[0, 1 + left]
    inverse, crossed = np.linalg.inv(gram[np.ix_(straight, straight)]), gram[np.ix_(straight, 1 + size + left)]
    variances, shown = 1 / np.diag(inverse)[1:], (inverse @ crossed)
    unexplained = np.maximum(np.diag(gram)[1 + size + left] - (crossed * shown).sum(axis=0), 1e-12)
    by_square = np.log1p(np.square(shown[1:]) * variances[:, None] / unexplained) / 2
    own = x[:, left]
    residuals = (own @ inverse[1:, 1:]) * variances
    sizes = np.log(np.square(residuals) + 1e-6 * variances) / 2
    by_slope = np.square((sizes.T * weights) @ own)
    others = ~np.eye(len(left), dtype=bool)
    gains = (by_square * others).max(axis=1) + (by_slope * others).max(axis=1)
    return int(left[gains.argmax()]), bool(gains.max() > least / 2)


def _regression(features: Array, weights: Array, last: int, before: Array, least: float) -> tuple[Array, Array]:
    """The coefficients of one coordinate's mean and of the log of its scale, each fitted in turn given the other."""
    size = features.shape[1] // 2
    y, clipped = features[:, 1 + last], features[:, : 1 + size].clip(-REACH, REACH)
    mean, scale, scaled = np.zeros(1 + 2 * size), np.zeros(1 + size), weights
    for _ in range(3):
        mean = _stepwise(features, y, scaled, [0, *(1 + before)], [*(1 + size + before)], least)
        squares = np.square(y - features @ mean) + 1e-24
        relative = squares * np.exp(-2 * clipped @ scale)
        sizes = np.log(squares + 1e-3 * (weights @ relative) * squares / relative) / 2
        scale = _stepwise(clipped, sizes, weights, [0], [*(1 + before)], least / 2)
        scale[0] += np.log(weights @ (squares * np.exp(-2 * clipped @ scale))) / 2
        if not scale[1:].any():
            break
        scaled = weights * np.exp(-2 * clipped @ scale)
    return mean, scale


def _stepwise(features: Array, y: Array, weights: Array, kept: list[int], offered: list[int], least: float) -> Array:
    """Weighted least squares, with those few of the `offered` columns that each gain `least` nats a point."""
    columns = [*kept, *offered]
    table = np.column_stack([features[:, columns], y])
    gram = (table.T * weights) @ table
    gram += 1e-12 * np.diag(np.diag(gram) + 1e-100)
    chosen = list(range(len(kept)))
    for _ in range(min(MOST_TERMS, len(offered))):
        rest = gram - gram[:, chosen] @ np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen])
        shares = np.square(rest[-1, :-1]) / np.maximum(np.diag(rest)[:-1] * rest[-1, -1], 1e-300)
        shares[chosen] = 0
        if not shares.max() > -np.expm1(-2 * least):
            break
        chosen.append(int(shares.argmax()))
    coefficients = np.zeros(features.shape[1])
    coefficients[np.take(columns, chosen)] = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
    return coefficients


def _square(x: Array) -> Array:
    clipped = x.clip(-REACH, REACH)
    return np.asarray(clipped * (2 * x - clipped))


@cache
def _reference(size: int) -> StudentMixture:
    """The density of z, before any axis is stretched."""
    bases, dfs = np.array([1.0, WIDE])[:, None, None] * np.eye(size), np.array([8.0 + 2 * size, 3.0])
    return StudentMixture(np.array([1 - WIDE_SHARE, WIDE_SHARE]), np.zeros((2, size)), bases, dfs)
