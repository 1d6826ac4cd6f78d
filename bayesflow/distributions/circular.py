"""Families of angles, in radians."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import LOCATION, NON_NEGATIVE, Argument
from bayesflow.distributions.base import Distribution
from bayesflow.distributions.inversion import newton_quantile
from bayesflow.distributions.widths import AllowedRange, scaled
from bayesflow.graph.nodes import Constant, DistributionNode, Node, add

TURN = 2 * np.pi
NEGLIGIBLE_NATS = 34.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


@dataclass(frozen=True, eq=False)
class VonMises(Distribution):
    """exp(concentration × cos(x - location)) / 2π I₀(concentration), on the one turn from `low` to `high`.

    That turn is centred on the location, unless the distribution is an outcome's: then it is the turn of the data.
    """

    name, kind = "von_mises", "bounded"
    arguments = (
        LOCATION,
        Argument("concentration", NON_NEGATIVE),
        Argument("start", implied=lambda args: add(args[0], Constant(-np.pi))),
        Argument("end", implied=lambda args: add(args[0], Constant(np.pi))),
    )
    end_arguments = 2, 3
    angle_argument = 0
    cost = 5.0

    location: Array
    concentration: Array
    low: Array
    high: Array

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """The sd of a concentrated one is 1 / √concentration."""
        return DistributionNode(cls.name, scaled(args, factor**-2, 1))

    def bounds(self) -> tuple[Any, Any]:
        return self.low, self.high

    def centre_and_width(self) -> tuple[Any, Any]:
        return self._on_its_turn(self.location), 0.7 / np.sqrt(self.concentration + 0.2)

    def _on_its_turn(self, x: Any) -> Any:
        return self.low + (x - self.low) % TURN

    def _log_density(self, x: Array) -> Any:
        # With the squared sine, as 1 - cos would cancel where the concentration is large.
        kernel = -2 * self.concentration * np.sin((x - self.location) / 2) ** 2
        return kernel - np.log(TURN * special.i0e(self.concentration))

    def _log_cdf(self, x: Array) -> Any:
        return np.minimum(self._log_arc(self.low, x), 0.0)

    def _log_survival(self, x: Array) -> Any:
        return np.minimum(self._log_arc(x, self.high), 0.0)

    def _log_arc(self, start: Array, end: Array) -> Any:
        """The log mass of an arc, which is cut at the mode and opposite it into at most three monotone pieces."""
        start, end = start - self.location, end - self.location
        total: Any = -np.inf
        for piece in range(3):
            half_turns = np.floor(start / np.pi) + piece
            first, last = (np.clip(at - np.pi * half_turns, 0, np.pi) for at in (start, end))
            rising = half_turns % 2 == 1
            if np.any(~(first >= last)):
                near, far = np.where(rising, np.pi - last, first), np.where(rising, np.pi - first, last)
                total = np.logaddexp(total, self._log_slope(near, far))
        return total - np.log(TURN * special.i0e(self.concentration)) + 0 * (start + end)

    def _log_slope(self, near: Array, far: Array) -> Any:
        """Of the kernel between these distances from the mode, by Gauss-Legendre as far as it is not negligible."""
        rate, top = 2 * self.concentration, np.sin(near / 2) ** 2
        reach = 2 * np.arcsin(np.sqrt(np.minimum(top + NEGLIGIBLE_NATS / rate, 1)))
        half = np.maximum(np.minimum(far, reach) - near, 0) / 2
        terms = (
            w * np.exp(rate * (top - np.sin((near + half * (1 + t)) / 2) ** 2))
            for t, w in zip(_NODES, _WEIGHTS, strict=True)
        )
        return np.log(half * sum(terms)) - rate * top

    def _quantile(self, p: Array) -> Any:
        centre, width = self.centre_and_width()
        start = np.clip(centre + width * special.ndtri(p), self.low + p, self.high - (1 - p))
        return newton_quantile(self, p, self.low, self.high, start)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self._on_its_turn(
            self.location + rng.vonmises(0.0, np.clip(np.nan_to_num(self.concentration), 0, 1e300), shape)
        )
