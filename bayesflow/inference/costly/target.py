"""A target whose work is counted in calls of the user's function."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.inference import sobol
from bayesflow.inference.marginalise.plan import Marginalisation
from bayesflow.inference.prior import count_entries, draw_within_bounds
from bayesflow.inference.target import IMPLAUSIBLE_NATS, Target
from bayesflow.model.density import count_draws
from bayesflow.model.model import Model
from bayesflow.model.point_calls import Calls, point_calls, running_calls

USUAL_BOUND = 400_000  # points, at effort 1, unless the study gives `evaluations`
MOST_CHOICES = 6
IMPOSSIBLE = -1e100  # many functions give -1e300 for -inf


def is_costly(model: Model, marginalisation: Marginalisation) -> bool:
    """A function of finite parameters alone is called once for each of their values, and the rest is as usual."""
    remaining = {parameter.name for parameter in marginalisation.remaining}
    return any(call.parameters & remaining for call in point_calls(model))


def with_few_choices(model: Model, marginalisation: Marginalisation) -> Marginalisation:
    """A sum over finite parameters takes a call for each of their values at every point, so a long one is sampled."""
    summed = any(call.parameters & marginalisation.grid.keys() for call in point_calls(model))
    if not (summed and is_costly(model, marginalisation) and count_draws(marginalisation.grid) > MOST_CHOICES):
        return marginalisation
    left = tuple(p for p in model.parameters if p in marginalisation.summed or p in marginalisation.remaining)
    return replace(marginalisation, summed=(), grid={}, cut={}, remaining=left)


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

    def from_outskirts(self, count: int, rng: np.random.Generator) -> Array:
        """Draws of a wider prior. If no mode in its bulk fits well, one in its tails may hold all of the posterior."""
        normals = special.ndtri(sobol.uniforms(rng, count, count_entries(self.prior_slots)))
        uniforms = special.ndtr(normals * (1 + 1.7 / np.sqrt(self.dimensions))).clip(1e-9, 1 - 1e-9)
        points = self.coordinates.locate(draw_within_bounds(self.model, self.prior_slots, uniforms, rng)[0])
        return np.asarray(points[np.isfinite(points).all(axis=1)])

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
