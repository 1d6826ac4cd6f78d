"""The exponentials of many small matrices at once, by scaling and squaring a Taylor series (Moler and Van Loan 2003).

exp(A) = exp(A / 2^s)^(2^s). The squarings multiply the rounding error by 2^s, so a matrix whose norm is beyond about
10^12 gives infinities. SciPy's takes one matrix at a time, which costs far more than the arithmetic of a small one.
"""

from math import factorial

import numpy as np

from bayesflow.arrays import Array

NORM_BITS = 3  # below a norm of 2^-3, the series to the 8th power is right to 2e-14
MOST_SQUARINGS = 44


def exponentials(matrices: Array) -> Array:
    """Of (size, size, count)."""
    size = len(matrices)
    if size == 1:
        return np.asarray(np.exp(matrices))
    if size == 2 and not (matrices[0, 1].any() and matrices[1, 0].any()):
        return _of_triangular(matrices)
    squarings = np.maximum(np.frexp(np.abs(matrices).sum(axis=0).max(axis=0))[1] + NORM_BITS, 0)
    first = np.ldexp(matrices, -squarings)
    second = _product(first, first)
    third, identity = _product(second, first), np.eye(size)[..., None]
    low, middle, high = (
        identity / factorial(power) + first / factorial(power + 1) + second / factorial(power + 2)
        for power in (0, 3, 6)
    )
    found = low + _product(third, middle + _product(third, high))
    for done in range(min(squarings.max(initial=0), MOST_SQUARINGS)):
        left = squarings > done
        if 4 * left.sum() > len(left):
            found = np.where(left, _product(found, found), found)
        else:
            own = found.compress(left, axis=2)
            found[..., left] = _product(own, own)
    found[..., squarings > MOST_SQUARINGS] = np.inf
    return np.asarray(found)


def _of_triangular(matrices: Array) -> Array:
    """The entry off the diagonal is multiplied by (e^a - e^d) / (a - d), in a form that holds where a = d too."""
    first, last = np.exp(matrices[0, 0]), np.exp(matrices[1, 1])
    gap = -1e-300 - np.abs(matrices[0, 0] - matrices[1, 1])
    found = matrices * (np.maximum(first, last) * np.expm1(gap) / gap)
    found[0, 0], found[1, 1] = first, last
    return np.asarray(found)


def _product(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ijn,jkn->ikn", left, right))
