"""A normal approximation to the effects of a latent Gaussian model, at one value of its hyperparameters.

Newton's method replaces each row's log likelihood by a parabola in its predictor, a *site*, and solves the normal
model that results. With the slope and curvature taken at a point, that is Laplace's approximation. Here they are
averaged over the predictor's posterior spread, which gives nearly the normal density that is closest in
Kullback-Leibler divergence (Opper and Archambeau 2009, Neural Computation 21). That follows the mean of a skewed
posterior and not its mode, and is far the better proposal. Neither is ever taken as the answer.

Under a dense covariance L L' the variables are L^-1 (effects - mean), which needs no inverse of a singular matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse

from bayesflow.arrays import Array, Values
from bayesflow.distributions.numerics import LOG_ROOT_2PI
from bayesflow.inference.large.annealing import Path
from bayesflow.inference.large.cholesky import Cholesky
from bayesflow.inference.large.latent import LatentGaussian
from bayesflow.inference.large.work import CALL, Work
from bayesflow.model.evaluate import Evaluator, chunks

MOST_ITERATIONS = 60
MOST_HALVINGS = 40
NARROW = 0.7  # a predictor's sd, up to which two nodes average well enough over it


@dataclass(frozen=True)
class Sites:
    """One outcome's parabolas, as (1, rows) arrays: slopes and curvatures at these predictors."""

    predictors: Array
    slopes: Array
    curvatures: Array


class Conditional:
    """Raises LinAlgError where nothing finite can be found. Variables are (count, effects), in the layout's order."""

    def __init__(self, latent: LatentGaussian, values: Values, work: Work) -> None:
        self.latent, self.values, self.work, layout = latent, values, work, latent.layout
        self.linears = [design.at(values) for design in latent.predictors]
        self.stored, self.constant = np.zeros(layout.length + 1), -latent.size * LOG_ROOT_2PI
        self.chained, self.markov, self.dense = [], [], []
        self.means, self.precisions = np.zeros((2, 1, latent.size))
        for parameter in latent.independent:
            mean, sd = map(Evaluator(latent.model.plate_of(parameter), values), parameter.prior.args)
            places = latent.places[parameter]
            self.means[:, places], self.precisions[:, places] = mean, sd**-2.0
            self.constant -= np.log(sd).mean() * len(places)
        self.stored[latent.diagonal] = self.precisions[0]
        for parameter, design in latent.chained.items():
            sds = np.broadcast_to(Evaluator(design.plate, values)(parameter.prior.args[1]), (1, design.plate.size))
            self.chained.append((residual := design.at(values), precisions := sds**-2.0))
            residual.add_curvature(self.stored, precisions)
            self.constant -= np.log(sds).sum()
        for parameter in latent.markov:
            (mean, covariance), places = latent.joint_prior(parameter, values), latent.places[parameter]
            precision, log_determinant = covariance.precision()
            if not np.isfinite(log_determinant):
                raise np.linalg.LinAlgError
            rows = np.repeat(places, np.diff(precision.indptr))
            np.add.at(self.stored, layout.positions(rows, places[precision.indices]), precision.data)
            self.markov.append((places, mean, precision))
            self.constant -= log_determinant / 2
        for parameter in latent.dense:
            (mean, covariance), places = latent.joint_prior(parameter, values), latent.places[parameter]
            self.dense.append((slice(places[0], places[-1] + 1), mean, latent.root(parameter, covariance)))
        work.spend(latent.factor_cost / 2 + 20 * CALL * len(latent.effects))

    def solve(self, spreads: Sequence[Array], start: Sequence[Sites] | None, tolerance: float) -> "Conditional":
        """Find the centre, to within `tolerance` in the log density. `spreads` are the predictors' sds."""
        centre = np.zeros((1, self.latent.size))
        if start is not None:
            self._factorise(start)
            centre = self._step(centre, start)[0]
        objective, sites = self._smoothed(centre, spreads)
        if not np.isfinite(objective):
            if start is None:
                raise np.linalg.LinAlgError
            return self.solve(spreads, None, tolerance)
        for _ in range(MOST_ITERATIONS):
            self._factorise(sites)
            step, promised = self._step(centre, sites)
            if promised < tolerance:
                centre, objective = centre + step, objective + promised
                break
            for halving in range(MOST_HALVINGS):
                tried, new = self._smoothed(centre + step / 2**halving, spreads)
                if tried > objective:
                    break
            else:
                break
            centre, objective, sites = centre + step / 2**halving, tried, new
        self.centre = centre
        widening = sum(float(np.sum(own.curvatures * sd**2)) for own, sd in zip(self.sites, spreads, strict=True))
        self.log_volume = self.latent.size * LOG_ROOT_2PI - self.factor.log_det
        self.log_marginal = objective + widening / 2 + self.log_volume
        return self

    def path(self) -> Path:
        """From the approximation to the posterior, with the log of the effects' prior and likelihood in its weights."""
        prior, slope = self._prior(self.centre)
        self.base, self.tilt = prior + self.log_volume, self.factor.solve(slope)[0]
        self.centres = self._predictors(self.centre)
        return Path(
            lambda points, wanted: self._log_ratio(points, wanted, True),
            lambda points: self._log_ratio(points, True, False)[0],
            self.latent.size,
        )

    def variables(self, points: Array) -> Array:
        """At these points of the path."""
        return np.asarray(self.centre + self.factor.solve_transposed(points))

    def effects(self, points: Array) -> Values:
        effects, shape = self._effects(self.variables(points)), self.latent.model.shape
        return {p.name: effects[:, own].reshape(len(points), *shape(p)) for p, own in self.latent.places.items()}

    def spreads(self, points: Array) -> list[Array]:
        """The sd of each row's predictor under the approximation, from these standard normal points."""
        moves = self._effects(self.factor.solve_transposed(points), shifted=False)
        self.work.spend(len(points) * self.latent.density_cost)
        return [
            np.sqrt(sum(np.square(own.times(moves[part])).sum(axis=0) for part in parts) / len(points))[None]
            for own in self.linears
            for parts in [chunks(len(points), own.design.plate.size)]
        ]

    def _log_ratio(self, points: Array, with_value: bool, with_gradient: bool) -> tuple[Array, Array]:
        """The normal parts cancel, which leaves the likelihood less its sites' curvature, and a linear term."""
        total = self.base + points @ self.tilt
        moves = self._effects(self.factor.solve_transposed(points), shifted=False)
        gradient = np.zeros_like(moves) if with_gradient else moves
        for likelihood, linear, sites, centres in zip(
            self.latent.likelihoods, self.linears, self.sites, self.centres, strict=True
        ):
            # The columns of many coefficients are read once for each part, so parts then have more chains.
            for part in chunks(len(points), centres.size // (2 + len(linear.columns) // 16)):
                changes = linear.times(moves[part])
                sums, slopes = likelihood(self.values, changes + centres, with_value, with_gradient)
                pull = sites.curvatures * changes
                if with_value:
                    total[part] += sums + 0.5 * np.vecdot(pull, changes)
                if with_gradient:
                    linear.add_transposed(gradient[part], np.add(pull, slopes, out=pull))
        self.work.spend((1 + with_gradient) * (8 * CALL + len(points) * self.latent.density_cost), len(points))
        return total, (self.factor.solve(self._whitened(gradient)) + self.tilt if with_gradient else points)

    def _effects(self, variables: Array, shifted: bool = True) -> Array:
        effects = variables.copy() if self.dense else variables
        for span, mean, root in self.dense:
            effects[:, span] = variables[:, span] @ root.T + (mean if shifted else 0.0)
        return effects

    def _whitened(self, gradient: Array) -> Array:
        """From one in the effects to one in the variables, in place."""
        for span, _, root in self.dense:
            gradient[:, span] = gradient[:, span] @ root
        return gradient

    def _predictors(self, variables: Array) -> list[Array]:
        effects = self._effects(variables)
        return [linear.offset + linear.times(effects) for linear in self.linears]

    def _prior(self, variables: Array) -> tuple[float, Array]:
        """The log density at one point, and its gradient."""
        effects = self._effects(variables)
        gradient = self.precisions * (self.means - effects)
        squares = np.vdot(gradient, self.means - effects)
        for linear, precisions in self.chained:
            residuals = linear.offset + linear.times(effects)
            squares += np.vdot(residuals, pull := precisions * residuals)
            linear.add_transposed(gradient, -pull)
        for places, mean, precision in self.markov:
            residuals = (effects[:, places] - mean)[0]
            squares += np.vdot(residuals, pull := precision @ residuals)
            gradient[0, places] -= pull
        self._whitened(gradient)
        for span, _, _ in self.dense:
            squares += np.square(variables[:, span]).sum()
            gradient[:, span] -= variables[:, span]
        return float(self.constant - squares / 2), gradient

    def _smoothed(self, variables: Array, spreads: Sequence[Array]) -> tuple[float, list[Sites]]:
        """The log prior plus the averaged log likelihood, and its sites. Stein's lemma gives their curvature."""
        total, sites = self._prior(variables)[0], []
        for likelihood, centres, sds in zip(self.latent.likelihoods, self._predictors(variables), spreads, strict=True):
            nodes, weights = _rule(2 if np.count_nonzero(sds > NARROW) < sds.size / 10 else 5)
            sums, slopes = likelihood(self.values, centres + nodes[:, None] * sds, True, True)
            slope, curvature = weights @ slopes, -(weights * nodes) @ slopes
            total += float(weights @ sums) if np.isfinite(slope.sum() + curvature.sum()) else np.nan
            sites.append(Sites(centres, slope[None], np.maximum(curvature / sds, 0.0)))
            self.work.spend(20 * CALL + 2 * len(nodes) * likelihood.cost)
        return total, sites

    def _factorise(self, sites: Sequence[Sites]) -> None:
        stored, layout = self.stored.copy(), self.latent.layout
        for linear, own in zip(self.linears, sites, strict=True):
            linear.add_curvature(stored, own.curvatures)
        band, border = layout.parts(stored)
        for span, _, root in self.dense:
            rows = np.arange(span.start, span.stop) - layout.banded
            block = border[rows]
            mostly_zero = np.count_nonzero(block[:8]) < block[:8].size / 50
            border[rows] = (sparse.csr_array(block).T @ root).T if mostly_zero else root.T @ block
            border[:, span] = border[:, span] @ root
            border[rows, rows + layout.banded] += 1.0
        self.work.spend(self.latent.factor_cost, 1)
        self.factor, self.sites = Cholesky(band, border), list(sites)

    def _step(self, variables: Array, sites: Sequence[Sites]) -> tuple[Array, float]:
        """To the maximum of the prior times these sites, and the rise that it promises."""
        gradient = np.zeros_like(variables)
        for linear, own, predictors in zip(self.linears, sites, self._predictors(variables), strict=True):
            linear.add_transposed(gradient, own.slopes - own.curvatures * (predictors - own.predictors))
        half = self.factor.solve(self._whitened(gradient) + self._prior(variables)[1])
        return self.factor.solve_transposed(half), float(np.vdot(half, half) / 2)


@cache
def _rule(points: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()
