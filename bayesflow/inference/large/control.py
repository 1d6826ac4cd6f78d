"""A control variate for importance weights that are costly: those of a cubic that is fitted to the log density.

Its mean is known from many cheap draws. A sample of the true weights is high or low where the same sample of these is,
so their ratio has far less noise than either. A cubic
that fits badly gains nothing, and biases nothing.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference import sobol
from bayesflow.inference.pmc import EXTRA_UNIFORMS, StudentMixture, WeightedSample

DRAWS = 2**15  # for its mean
HEAVIEST = 4.0  # times the mean weight; a cubic soon goes wrong beyond its points
POINTS_A_TERM = 4


@dataclass(frozen=True)
class Control:
    mixture: StudentMixture  # the proposal
    coefficients: Array
    reach: float  # the squared distance within which it was fitted
    mean: float = 1.0
    mean_error: float = 0.0  # relative

    @classmethod
    def fitted(cls, mixture: StudentMixture, sample: WeightedSample, rng: np.random.Generator) -> "Control | None":
        """None unless it explains most of the variance of this sample's weights."""
        log_densities, z = sample.log_densities - sample.log_mean, _whitened(mixture, sample.points)
        weights = np.exp(log_densities - mixture.log_density(sample.points))
        used, terms = weights > 0.01, _monomials(z)
        if used.sum() < POINTS_A_TERM * terms.shape[1]:
            return None
        roots = np.sqrt(np.minimum(weights[used], 1.0))
        coefficients = np.linalg.lstsq(roots[:, None] * terms[used], roots * log_densities[used])[0]
        control = cls(mixture, coefficients, 1.2 * np.square(z[used]).sum(axis=1).max())
        if not np.var(weights - control(sample.points)) < np.var(weights) / 3:
            return None
        uniforms = sobol.uniforms(rng, DRAWS, z.shape[1] + EXTRA_UNIFORMS).reshape(
            sobol.BATCHES, -1, z.shape[1] + EXTRA_UNIFORMS
        )
        means = np.array([control(mixture.draw(own)).mean() for own in uniforms])
        return replace(control, mean=means.mean(), mean_error=means.std(ddof=1) / means.mean() / sobol.BATCHES**0.5)

    def __call__(self, points: Array) -> Array:
        """Its weights, whose mean under the proposal is 1."""
        z = _whitened(self.mixture, points)
        log_weights = np.minimum(_monomials(z) @ self.coefficients - self.mixture.log_density(points), np.log(HEAVIEST))
        return np.where(np.square(z).sum(axis=1) < self.reach, np.exp(log_weights), 0.0) / self.mean


def _whitened(mixture: StudentMixture, points: Array) -> Array:
    return mixture.whitened(int(mixture.shares.argmax()), points).T


def _monomials(z: Array) -> Array:
    padded = np.column_stack([np.ones(len(z)), z])
    return np.asarray(padded[:, [*combinations_with_replacement(range(padded.shape[1]), 3)]].prod(axis=2))
