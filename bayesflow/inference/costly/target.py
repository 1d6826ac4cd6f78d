"""A target whose work is counted in calls of the user's function."""

from functools import cached_property

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.inference.marginalise.plan import Marginalisation
from bayesflow.inference.target import IMPLAUSIBLE_NATS, Target
from bayesflow.model.model import Model
from bayesflow.model.point_calls import Calls, point_calls, running_calls

USUAL_BOUND = 400_000  # points, at effort 1, unless the study gives `evaluations`
IMPOSSIBLE = -1e100  # many functions give -1e300 for -inf


def is_costly(model: Model, marginalisation: Marginalisation) -> bool:
    """A function of finite parameters alone is called once for each of their values, and the rest is as usual."""
    remaining = {parameter.name for parameter in marginalisation.remaining}
    return any(call.parameters & remaining for call in point_calls(model))


class CostlyTarget(Target):
    @cached_property
    def calls(self) -> Calls:
        calls = running_calls()
        assert calls is not None
        return calls

    @cached_property
    def _calls_a_point(self) -> int:
        summed = self.marginalisation.grid.keys()
        return sum(self.choices if call.parameters & summed else 1 for call in point_calls(self.model))

    @property
    def allowed(self) -> float:
        return (self.calls.most if self.calls.most < np.inf else self.effort * USUAL_BOUND) / self._calls_a_point

    @property
    def spare(self) -> float:
        """A point takes no call if it is out of bounds or has been tried, but still takes time."""
        return min(self.allowed - len(self.calls) / self._calls_a_point, 2 * self.allowed - self.evaluations)

    def densities(self, points: Array) -> tuple[Array, Array]:
        """A function need not work where the prior has no mass to speak of, so there a failure counts as 0."""
        found = np.full((2, len(points)), -np.inf)
        if not len(points):
            return found[0], found[1]
        remote = ~(self.log_prior(points) > self._usual_prior - IMPLAUSIBLE_NATS)
        try:
            for lenient in np.unique(remote):
                self.calls.lenient = lenient
                found[:, remote == lenient] = super().densities(points[remote == lenient])
        finally:
            self.calls.lenient = False
        return found[0], np.where(found[1] > IMPOSSIBLE, found[1], -np.inf)

    def _explain_undefined(self, values: Values, prior: Array) -> None:
        super()._explain_undefined(values, prior)
        if self.last_undefined and not self.calls.lenient and len(self.model.outcomes) == 1:
            raise self.last_undefined.error  # no overflow excuses an infinite log likelihood

    @cached_property
    def bounded(self) -> Array:
        """Which coordinates are logits."""
        values, found = self.prior_values(2, np.random.default_rng(0))[0], np.zeros(self.dimensions, dtype=bool)
        for slot, span in self.coordinates.spans.items():
            prior = slot.prior(values)
            found[span] = not prior.simplex and all(np.isfinite(end).all() for end in prior.bounds())
        return found
