"""A penalised natural cubic spline, written as a random effect (Wahba 1978, JRSS B 40; Wood 2003, JRSS B 65).

With knots κ, f(x) = a + b x + Σ δ_j |x - κ_j|³, where Σ δ_j = Σ δ_j κ_j = 0. Its roughness, ∫ f''² dx, is proportional
to δ' E δ, with E_ij = |κ_i - κ_j|³. In the basis found here that is the sum of the squared coefficients, so independent
normal priors are the usual penalty. The curve is straight beyond the outer knots, and cannot follow anything that is
much narrower than their spacing.
"""

from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array


@dataclass(frozen=True, eq=False)
class Spline:
    """The part of the curve that is no straight line. On the data its columns are orthogonal to 1 and to x."""

    knots: Array
    weights: Array  # (2 + knots, columns)

    @classmethod
    def through(cls, x: Array, counts: Array, size: int) -> "Spline":
        """With knots at quantiles of the distinct values. The squares of a row's entries add up to 1 on average."""
        distinct = np.unique(x)
        knots = np.quantile(distinct, np.linspace(0, 1, min(size, len(distinct))))
        at_knots = _powers(knots, knots)
        allowed = np.linalg.svd(at_knots[:, :2])[0][:, 2:]
        roughness, directions = np.linalg.eigh(allowed.T @ at_knots[:, 2:] @ allowed)
        kept = roughness > 1e-13 * roughness.max()  # the rest are lost in rounding, and have next to no prior variance
        cubic = allowed @ directions[:, kept] / np.sqrt(roughness[kept])
        on_rows = _powers(x, knots) * np.sqrt(counts / counts.sum())[:, None]
        weights = np.vstack([-np.linalg.lstsq(on_rows[:, :2], on_rows[:, 2:] @ cubic)[0], cubic])
        _, sizes, rotation = np.linalg.svd(on_rows @ weights, full_matrices=False)
        return cls(knots, weights @ rotation.T / np.linalg.norm(sizes))

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def __call__(self, x: Array) -> Array:
        """(rows, columns)."""
        return np.asarray(_powers(x, self.knots) @ self.weights)


def _powers(x: Array, knots: Array) -> Array:
    x, knots = ((values - knots[0]) / (knots[-1] - knots[0]) for values in (x, knots))
    return np.column_stack([np.ones(len(x)), x, np.abs(x[:, None] - knots) ** 3])
