"""Cholesky factors of a sparse precision matrix, as a narrow band with a dense border.

    P = [B  C']      L = [Lb  0 ]      Lb Lb' = B,   E = C Lb'^-1,   Ls Ls' = D - E E'
        [C  D ],         [E   Ls],

The band holds a Markov series, or the levels of the largest factor. The border holds what is linked to many of those:
coefficients, and other factors' levels. With n in the band and m in the border, a factor costs about n m² + m³/3. A
dense matrix is all border.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayesflow.arrays import Array

BAND_FLOP = 30  # LAPACK's banded routines are so many times slower than its dense ones


@dataclass(frozen=True)
class Layout:
    """Where a matrix's entries are stored: one flat array, of the lower band and then the border's rows."""

    places: Array  # of each variable
    banded: int
    bandwidth: int

    @classmethod
    def fitting(cls, size: int, rows: Array, columns: Array, dense: Array) -> "Layout":
        """The cheapest for these nonzero entries. The `dense` variables come last, in their order."""
        links = sparse.csr_array((np.ones(2 * len(rows)), (np.r_[rows, columns], np.r_[columns, rows])), (size, size))
        rest = np.setdiff1d(np.arange(size), dense)
        degrees = np.diff(links[rest][:, rest].indptr)
        layouts = []
        for most in np.unique(
            np.r_[0, np.quantile(degrees, np.linspace(0, 1, 41), method="lower") if len(rest) else 0]
        ):
            band = rest[degrees <= most]
            if len(band):
                band = band[reverse_cuthill_mckee(sparse.csr_matrix(links[band][:, band]), symmetric_mode=True)]
            i, j = links[band][:, band].nonzero()
            order = np.r_[band, rest[degrees > most], dense].astype(int)
            layouts.append(cls(np.argsort(order), len(band), int(np.abs(i - j).max(initial=0))))
        return min(layouts, key=lambda layout: layout.factor_flops + 50 * layout.solve_flops)

    @property
    def border(self) -> int:
        return len(self.places) - self.banded

    @property
    def length(self) -> int:
        return (self.bandwidth + 1) * self.banded + self.border * len(self.places)

    @property
    def factor_flops(self) -> float:
        band = BAND_FLOP * self.banded * (self.bandwidth + 1) * (self.bandwidth + self.border + 10)
        return band + self.banded * self.border**2 + self.border**3 / 3 + 100 * self.length

    @property
    def solve_flops(self) -> float:
        """For one vector and one triangle."""
        band = BAND_FLOP * self.banded * (self.bandwidth + 8 * (self.bandwidth > 0) + 1)
        return band + 2 * self.banded * self.border + self.border**2

    def positions(self, rows: Array, columns: Array) -> Array:
        """Of entries by their places. One that its mirror image stands for is put past the end."""
        in_band = np.where(rows >= columns, (rows - columns) * self.banded + columns, self.length)
        in_border = (self.bandwidth + 1) * self.banded + (rows - self.banded) * len(self.places) + columns
        return np.where(rows < self.banded, in_band, in_border)

    def parts(self, stored: Array) -> tuple[Array, Array]:
        """Views of the band, as (bandwidth + 1, banded), and of the border's rows."""
        split = (self.bandwidth + 1) * self.banded
        border = stored[split : self.length].reshape(self.border, len(self.places))
        return stored[:split].reshape(self.bandwidth + 1, self.banded), border


class Cholesky:
    """Vectors are the rows of (count, variables) arrays. Raises LinAlgError unless P is positive definite."""

    def __init__(self, band: Array, border: Array) -> None:
        self.banded, failed = band.shape[1], 0
        self.band = np.sqrt(band)
        if len(band) > 1:
            self.band, failed = lapack.dpbtrf(band, lower=1)
        self.edge = self._by_band(border[:, : self.banded], transposed=False)
        self.corner = border[:, self.banded :]
        if len(border) and not failed:
            self.corner, failed = lapack.dpotrf((self.corner - self.edge @ self.edge.T).T, lower=1, overwrite_a=1)
        self.log_det = float(np.log(self.band[0]).sum() + np.log(np.diag(self.corner)).sum())  # of L
        if failed or not np.isfinite(self.log_det):
            raise np.linalg.LinAlgError

    def solve(self, vectors: Array) -> Array:
        """L^-1 times each."""
        head = self._by_band(vectors[:, : self.banded], transposed=False)
        return np.hstack([head, self._by_corner(vectors[:, self.banded :] - head @ self.edge.T, transposed=False)])

    def solve_transposed(self, vectors: Array) -> Array:
        """L'^-1 times each, which makes standard normal ones draws with the precision P."""
        tail = self._by_corner(vectors[:, self.banded :], transposed=True)
        return np.hstack([self._by_band(vectors[:, : self.banded] - tail @ self.edge, transposed=True), tail])

    def _by_band(self, vectors: Array, transposed: bool) -> Array:
        if len(self.band) == 1 or not vectors.size:
            return np.asarray(vectors / self.band[0])
        return np.asarray(lapack.dtbtrs(self.band, vectors.T, uplo="L", trans="T" if transposed else "N")[0].T)

    def _by_corner(self, vectors: Array, transposed: bool) -> Array:
        if not vectors.size:
            return vectors
        return np.asarray(blas.dtrsm(1.0, self.corner, vectors.T, lower=1, trans_a=transposed).T)
