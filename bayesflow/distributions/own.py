"""Densities that a study writes out for itself, as an expression."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import LIMIT, WHOLE, Argument
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.panels import REACH, Integrand, Kernel, Panels

SETS_AT_ONCE = 256
FAR_TAIL = 1e-4  # a smaller one is integrated anew, to a relative error


@dataclass(frozen=True, eq=False)
class OwnDensity(Distribution):
    """Of an outcome. Its argument is the log density of what was observed, and it knows of no other value."""

    name, kind = "log_density", "own"
    arguments = (Argument("expression", LIMIT),)
    simulable = False

    term: Array

    def _outside(self, x: Array) -> Any:
        return None

    def _log_density(self, x: Array) -> Any:
        return np.where(self.term < np.inf, self.term, np.nan) + np.zeros_like(x)

    def _log_cdf(self, x: Array) -> Any:
        return x * self.term * np.nan

    def _quantile(self, p: Array) -> Any:
        return p * self.term * np.nan


class OwnMass(OwnDensity):
    name = "log_mass"
    support = WHOLE


class OwnJointDensity(OwnDensity):
    """An equal share of the density of several outcomes. Any of them that is a whole number may have a mass."""

    name, written_as = "joint log_density", ""


@dataclass(frozen=True, eq=False)
class OwnPrior(Distribution):
    """exp(kernel(x, *given)) between two limits, over its integral. Each kernel has a subclass of its own."""

    kind = "own"
    arguments = (Argument("lower", LIMIT), Argument("upper", LIMIT), Argument("given", LIMIT, form="list"))
    below = end_arguments = (0, 1)
    smooth, heavy_tailed = False, True  # for all that is known of it
    kernel: ClassVar[Kernel]

    lower: Array
    upper: Array
    given: tuple[Array, ...]

    @classmethod
    def of(cls, kernel: Kernel, digest: str) -> type["OwnPrior"]:
        declared = {"name": f"log_density {digest}", "written_as": "log_density", "kernel": staticmethod(kernel)}
        return type(cls.__name__, (cls,), declared)

    def bounds(self) -> tuple[Any, Any]:
        return self.lower, self.upper

    def log_constant(self) -> Array:
        """The log of the kernel's integral; NaN if it cannot be found."""
        sets, parts = self._panels()
        return np.asarray(np.concatenate([[], *(part.log_total for part in parts)])[sets])

    def moments(self) -> Any:
        """From the power by which it falls, far out on each side that has no limit."""
        if isinstance(vars(self)["given"], np.ndarray):
            return np.nan  # NaN stands for a list that is not known
        sets, table = self._table()
        integrand = _integrand(type(self), table)
        logs = integrand(np.tile(REACH * np.array([-0.2, -0.1, 0.2, 0.1]), (table.shape[1], 1)))
        orders = np.round((logs[:, 1::2] - logs[:, ::2]) / (0.1 * REACH), 6)
        return np.where(np.isinf(table[:2].T) & ~np.isnan(orders), orders, np.inf).min(axis=1)[sets]

    def _log_density(self, x: Array) -> Any:
        found, constant = type(self).kernel(x, *self.given), self.log_constant()
        return np.where(np.isfinite(constant), np.where(found < np.inf, found - constant, -np.inf), np.nan)

    def _log_cdf(self, x: Array) -> Any:
        return self._elementwise(x, partial(_log_tail, upper=False))

    def _log_survival(self, x: Array) -> Any:
        return self._elementwise(x, partial(_log_tail, upper=True))

    def _quantile(self, p: Array) -> Any:
        return np.where(p == 0, self.lower, np.where(p == 1, self.upper, self._elementwise(p, Panels.quantile)))

    def _table(self) -> tuple[Array, Array]:
        """Which distinct set of arguments each element has, and those as (arguments, sets)."""
        spread = np.stack(np.broadcast_arrays(self.lower, self.upper, *self.given))
        table = spread.reshape(len(spread), spread[0].size)
        if spread[0].size <= 1:
            return np.zeros(spread.shape[1:], dtype=int), table
        table, sets = np.unique(table, axis=1, return_inverse=True)
        return sets.reshape(spread.shape[1:]), table

    def _panels(self) -> tuple[Array, list[Panels]]:
        sets, table = self._table()
        starts = range(0, table.shape[1], SETS_AT_ONCE)
        family: Any = type(self)
        return sets, [_whole(family, table[:, at : at + SETS_AT_ONCE].tobytes(), len(table)) for at in starts]

    def _elementwise(self, x: Array, compute: Callable[[Panels, Array, Array], Array]) -> Array:
        sets, parts = self._panels()
        sets, x = np.broadcast_arrays(sets, x)
        found = np.empty(x.shape)
        for number, part in enumerate(parts):
            own = sets // SETS_AT_ONCE == number
            found[own] = compute(part, sets[own] % SETS_AT_ONCE, x[own])
        return found


def _integrand(family: type[OwnPrior], table: Array) -> Integrand:
    return Integrand(family.kernel, table[0], table[1], tuple(table[2:]))


@lru_cache(maxsize=128)  # the same prior is asked about at every step of a fit
def _whole(family: type[OwnPrior], table: bytes, arguments: int) -> Panels:
    with np.errstate(all="ignore"):
        return Panels.whole(_integrand(family, np.frombuffer(table).reshape(arguments, -1)))


def _log_tail(panels: Panels, sets: Array, x: Array, upper: bool) -> Array:
    share = 1 - panels.cdf(sets, x) if upper else panels.cdf(sets, x)
    found = np.log(np.clip(share, 0, 1))
    if (far := share < FAR_TAIL).any():
        integrand = panels.integrand.take(sets[far])
        first, last = integrand.ends()
        t = np.clip(integrand.coordinate(x[far]), first, last)
        tail = Panels.between(integrand, *((t, last) if upper else (first, t)))
        found[far] = tail.log_total - panels.log_total[sets[far]]
    return np.asarray(found)
