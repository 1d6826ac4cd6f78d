"""One normal distribution over all the rows of a plate, or all the levels of a parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayesflow.arrays import Array
from bayesflow.covariance.matrix import CovarianceMatrix
from bayesflow.distributions.arguments import Argument
from bayesflow.distributions.numerics import LOG_ROOT_2PI
from bayesflow.distributions.real import LocationScale, Normal
from bayesflow.distributions.widths import AllowedRange
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import Constant, DistributionNode, Node, apply


@dataclass(frozen=True, eq=False)
class JointNormal(LocationScale):
    """`sample` draws all rows together, and the terms of `log_density` sum to their joint density.

    Every other method is of each row's marginal distribution.
    """

    name, written_as = "joint_normal", ""
    arguments = (Argument("mean"), Argument("covariance", form="covariance"))
    scale_argument = None  # type: ignore[assignment]
    joint = True
    log_concave = True
    concave_in: ClassVar = {0: ("identity",)}

    location: Array
    covariance: CovarianceMatrix

    def __post_init__(self) -> None:
        vars(self)["location"] = np.asarray(self.location, dtype=float)

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        assert isinstance(args[1], Covariance)
        return DistributionNode(cls.name, (args[0], args[1].times(Constant(factor**2))))

    @property
    def scale(self) -> Array:  # type: ignore[override]
        return np.asarray(np.sqrt(self.covariance.variance))

    def in_order(self) -> "JointNormal":
        return JointNormal(self.location, self.covariance.in_order())

    def to_standard(self, x: Array) -> Array:
        """The independent standard normal numbers that give these values."""
        return np.asarray(self.covariance.whiten([x - self.location])[0][0])

    def from_standard(self, z: Array) -> Array:
        return np.asarray(self.location + self.covariance.colour(z))

    def map_arguments(self, change: Callable[[Array], Array]) -> Any:
        return Normal(self.location, self.scale).map_arguments(change)

    def valid(self) -> Array:
        return np.asarray(self.covariance.valid[:, None] & ~np.isnan(self.location))

    def leave_one_out(self, x: Array) -> Normal:
        """The distribution of each row, given these values of all the others."""
        residuals, sds = self.covariance.leave_one_out(x - self.location)
        return Normal(x - residuals, sds)

    def _guarded(self, result: Any) -> Array:
        return np.asarray(result)  # the covariance gives NaN itself

    def _log_density(self, x: Array) -> Any:
        (white,), log_sds = self.covariance.whiten([x - self.location])
        return -0.5 * white * white - (log_sds + LOG_ROOT_2PI)

    def _standard_log_cdf(self, z: Array) -> Any:
        return special.log_ndtr(z)

    def _standard_quantile(self, p: Array) -> Any:
        return special.ndtri(p)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.from_standard(rng.standard_normal(shape))

    def _variance(self) -> Any:
        return self.covariance.variance


def covariance_of(distribution: Node) -> Covariance | None:
    """None unless it is a joint normal."""
    last = distribution.args[-1] if isinstance(distribution, DistributionNode) and distribution.args else None
    return last if isinstance(last, Covariance) else None


def marginal(distribution: DistributionNode) -> DistributionNode:
    """That of each row alone. Any distribution but a joint one is its own."""
    if (covariance := covariance_of(distribution)) is None:
        return distribution
    return DistributionNode(Normal.name, (distribution.args[0], apply("sqrt", covariance.variance)))
