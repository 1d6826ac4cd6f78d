"""The value of each kernel, and so of a covariance, between pairs of rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.kernels import DISTANCE_KERNELS, Kernel, Term
from bayesflow.graph.nodes import Node

Arguments = Mapping[Node, Array]
"""The value of every weight and of every kernel's argument, each as (draws or 1, rows or 1)."""

FARTHEST = 300.0  # no exponent goes below its negative, as arithmetic on numbers that have underflowed is slow
NEARLY_WHOLE = 1e-9  # 1.1 - 0.1 is a whole step


class Pairs:
    """Row `first[i]` with row `second[i]`. What depends on the data alone is worked out once."""

    def __init__(self, first: Array, second: Array) -> None:
        self.first, self.second = first, second
        self._known: dict[Node, Array] = {}

    def covariance(self, terms: Iterable[Term], arguments: Arguments) -> Array:
        """(draws or 1, pairs), of terms that are not noise."""
        total = np.zeros((1, len(self.first)))
        for term in terms:
            total = total + arguments[term.weight] * self.product(term.kernels, arguments)
        return total

    def product(self, kernels: Iterable[Kernel], arguments: Arguments) -> Array:
        product = np.ones((1, 1))
        for kernel in sorted(kernels, key=lambda kernel: kernel.name == "same"):
            value = self.kernel(kernel, arguments)
            # Between two groups, the other kernels need not be defined.
            product = np.where(value, product, 0.0) if kernel.name == "same" else product * value
        return product

    def kernel(self, kernel: Kernel, arguments: Arguments) -> Array:
        if kernel in self._known:
            return self._known[kernel]
        value = np.asarray(self._compute(kernel, arguments))
        if not kernel.parameters:
            self._known[kernel] = value
        return value

    def distance(self, x: Node, arguments: Arguments) -> Array:
        if x in self._known:
            return self._known[x]
        distance = np.asarray(np.abs(np.subtract(*self._both(arguments[x]))))
        if not x.parameters:
            self._known[x] = distance
        return distance

    def features(self, kernel: Kernel, arguments: Arguments) -> list[Array] | None:
        """The numbers by which alone the kernel tells one pair from another. None if parameters change them."""
        if not kernel.parameters:
            return [self.kernel(kernel, arguments)]
        by_row = [arg for arg in kernel.args if arg.by_row]
        if any(arg.parameters for arg in by_row):
            return None
        return [self.distance(x, arguments) for x in by_row]

    def _both(self, values: Array) -> tuple[Array, Array]:
        return (values, values) if values.shape[1] == 1 else (values[:, self.first], values[:, self.second])

    def _compute(self, kernel: Kernel, arguments: Arguments) -> Any:
        x, *others = kernel.args
        if kernel.name in DISTANCE_KERNELS:
            axes = len(kernel.args) // 2
            scaled = [
                self.distance(x, arguments) / arguments[length]
                for x, length in zip(kernel.args[:axes], kernel.args[axes:], strict=True)
            ]
            return _of_distance(kernel.name, scaled[0] if axes == 1 else np.sqrt(sum(own * own for own in scaled)))
        match kernel.name:
            case "periodic":
                period, length = (arguments[arg] for arg in others)
                return _decay(2 * (np.sin(self.distance(x, arguments) * (np.pi / period)) / length) ** 2)
            case "ar1":
                return _powers(arguments[others[0]], self.distance(x, arguments))
            case "random_walk":
                return np.minimum(*self._both(arguments[x]))
            case "same":
                return np.equal(*self._both(arguments[x]))
            case "outer":
                return np.multiply(*self._both(arguments[x]))
        assert kernel.matrix is not None
        return kernel.matrix.values[self._both(arguments[x].astype(int))]


def _decay(exponent: Array) -> Any:
    return np.exp(-np.minimum(exponent, FARTHEST))


def _of_distance(name: str, distance: Array) -> Any:
    if name == "squared_exponential":
        return _decay(distance * distance / 2)
    if name == "matern12":
        return _decay(distance)
    d = np.minimum(np.sqrt(3.0 if name == "matern32" else 5.0) * distance, FARTHEST)
    return (1 + d if name == "matern32" else 1 + d * (1 + d / 3)) * np.exp(-d)


def _powers(rho: Array, steps: Array) -> Any:
    """NaN where rho is negative and the steps are not whole."""
    sizes = _decay(-np.log(np.maximum(np.abs(rho), 1e-300)) * steps)
    if not (rho < 0).any():
        return sizes
    whole = np.round(steps)
    signs = np.where(np.abs(steps - whole) < NEARLY_WHOLE, 1 - 2 * (whole % 2), np.nan)
    return np.where(rho < 0, signs, 1.0) * sizes
