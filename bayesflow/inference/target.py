"""The function that is left to integrate: log prior + log likelihood, on unbounded coordinates.

Parameters that are integrated out enter through their marginalisers' `log_marginal`. Finite ones are summed over: each
combination of their values is a *choice*. The target also counts the work that a fit has done.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.inference import sobol
from bayesflow.inference.constraints import arrange
from bayesflow.inference.coordinates import Coordinates
from bayesflow.inference.cost import allowed_evaluations, covariances_cost, row_cost
from bayesflow.inference.fit import Interim, Watch
from bayesflow.inference.marginalise.plan import Marginalisation
from bayesflow.inference.prior import count_entries, draw_within_bounds
from bayesflow.inference.undefined import UndefinedCause, find_cause
from bayesflow.inference.weights import log_sum_exp
from bayesflow.model.density import count_draws, log_prior_by_level, outcome_terms, satisfies, width_of
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, by_plate
from bayesflow.model.supports import placeholders

IMPLAUSIBLE_NATS = 25.0  # so far below the prior's usual log density, only a search for modes goes


class Target:
    """Callers silence NumPy's warnings. Points are (draws, dimensions)."""

    def __init__(
        self, model: Model, marginalisation: Marginalisation, effort: float, watch: Watch | None = None
    ) -> None:
        self.model, self.marginalisation, self.effort, self.watch = model, marginalisation, effort, watch
        self.estimate = np.nan, np.nan  # the log of the integral so far, and its error
        self.coordinates = Coordinates(model, marginalisation.remaining)
        self.dimensions = self.coordinates.dimensions
        self.choices = count_draws(marginalisation.grid)
        self.prior_slots = arrange(model, [p for p in model.parameters if self._is_outer(p.name)])[0]
        self.plates = by_plate(marginalisation.outcomes)  # of the outcomes that no marginaliser holds
        costs = (plate.size * row_cost(*(o.distribution for o in own)) for plate, own in self.plates.items())
        self._direct_cost = int(sum(costs)) + covariances_cost(
            model, marginalisation.remaining, marginalisation.outcomes
        )
        self.evaluations = 0
        self.work = 0  # their cost, which changes once a marginaliser has settled on its rule
        self.undefined = 0  # evaluations that gave NaN for no fault of the model, and were taken as 0
        self.last_undefined: UndefinedCause | None = None

    def given(self, choice: int) -> "Target":
        """The term of one combination of the summed parameters, in the same coordinates."""
        term = copy(self)
        term.marginalisation = replace(self.marginalisation, grid=take(self.marginalisation.grid, [choice]))
        term.choices, term.work = 1, 0
        return term

    def _is_outer(self, name: str) -> bool:
        return all(name not in block.names for block in self.marginalisation.blocks)

    @property
    def cost(self) -> int:
        """About how many densities of single rows one evaluation takes."""
        marginals = sum(block.cost for block in self.marginalisation.blocks)
        return self.choices * (20 + 10 * self.dimensions + self._direct_cost + marginals)

    @property
    def allowed(self) -> float:
        """The bound on evaluations."""
        return self.effort * allowed_evaluations(self.cost, self.choices)

    @property
    def spare(self) -> float:
        return self.allowed - self.work / self.cost

    def __call__(self, points: Array) -> Array:
        return self.densities(points)[1]

    def log_prior(self, points: Array) -> Array:
        """With finite parameters summed over."""
        return log_sum_exp(self.log_prior_by_choice(points), axis=1)

    def log_prior_by_choice(self, points: Array) -> Array:
        _, prior, broken = self._prior(points)
        return np.where(broken, -np.inf, prior).reshape(-1, self.choices)

    def densities(self, points: Array) -> tuple[Array, Array]:
        """The log prior density and the log joint density, with finite parameters summed over."""
        if self.choices == 1 and 0 < len(points) * (1 + self.dimensions) < 2**15:
            return self._evaluate(points)
        result = np.empty((2, len(points)))
        for part, terms in self.by_choice(points):
            result[:, part] = terms[..., 0] if self.choices == 1 else log_sum_exp(terms, axis=2)
        return result[0], result[1]

    def by_choice(self, points: Array) -> Iterator[tuple[slice, Array]]:
        """For one slice of the points after another, both log densities as (2, points, choices)."""
        for part in chunks(len(points), self.choices * (1 + self.dimensions // 8)):
            yield part, np.reshape(self._evaluate(points[part]), (2, -1, self.choices))

    def values(self, points: Array, choices: Array | None = None) -> Values:
        """All but the parameters that are integrated out. Finite ones are the likeliest, unless `choices` says."""
        if choices is None and self.choices > 1 and len(points):
            choices = np.concatenate([terms[1].argmax(axis=1) for _, terms in self.by_choice(points)])
        values = take(self.marginalisation.grid, np.zeros(len(points), dtype=int) if choices is None else choices)
        self.coordinates.place(points, values)
        return values

    def prior_values(self, count: int, rng: np.random.Generator) -> tuple[Values, Array]:
        uniforms = sobol.uniforms(rng, count, count_entries(self.prior_slots))
        uniforms[0] = 0.5
        return draw_within_bounds(self.model, self.prior_slots, uniforms, rng)

    def from_prior(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Points to start from, the first at the priors' medians, and log weights that make them the prior's."""
        values, log_weights = self.prior_values(count, rng)
        points = self.coordinates.locate(values)
        # Very vague priors give draws that underflow.
        return np.where(np.isfinite(points), points, 5 * rng.standard_normal(points.shape)), log_weights

    def of_many_sizes(self, count: int, rng: np.random.Generator) -> Array:
        """More points to start from. A vague prior may have no draw at which the likelihood can even be computed."""
        uniforms = rng.uniform(0.02, 0.98, (count, count_entries(self.prior_slots)))
        points = self.coordinates.locate(draw_within_bounds(self.model, self.prior_slots, uniforms, rng, True)[0])
        return np.asarray(points[np.isfinite(points).all(axis=1)])

    def log_likelihood(self, values: Values, draws: int) -> Array:
        total = np.zeros(draws)
        for plate, outcomes in self.plates.items():
            for part in chunks(draws, width_of(outcomes)):
                terms = outcome_terms(outcomes, Evaluator(plate, take(values, part)))
                total[part] += np.broadcast_to(terms, (part.stop - part.start, plate.size)).sum(axis=1)
        for block in self.marginalisation.blocks:
            for part in chunks(draws, block.width):
                total[part] += block.log_marginal(take(values, part))
        return total

    def log_terms(self, points: Array) -> tuple[Array, Array]:
        """The log prior and the log likelihood, as (points, choices). The latter is NaN where it is undefined."""
        values, prior, broken = self._prior(points)
        possible, found = (prior > -np.inf) & ~broken, np.full(len(prior), -np.inf)
        if possible.any():
            found[possible] = self.log_likelihood(take(values, possible), int(possible.sum()))
        return np.where(possible, prior, -np.inf).reshape(len(points), -1), found.reshape(len(points), -1)

    def _evaluate(self, points: Array) -> tuple[Array, Array]:
        """Both log densities at each point and each choice of the finite parameters."""
        self.evaluations += len(points)
        self.work += len(points) * self.cost
        if self.watch:
            self.watch(Interim(*self.estimate, min(1 - self.spare / self.allowed, 1.0)))
        values, prior, broken = self._prior(points)
        possible = (prior > -np.inf) & ~broken
        if possible.all():
            joint = prior + self.log_likelihood(values, len(prior))
        else:
            joint = np.where(broken, np.nan, -np.inf)
            joint[possible] = prior[possible] + self.log_likelihood(take(values, possible), int(possible.sum()))
        undefined = ~(joint < np.inf)
        if undefined.any():
            self._explain_undefined(take(values, undefined), prior[undefined])
            joint[undefined] = -np.inf
        return np.where(broken, -np.inf, prior), joint

    def _prior(self, points: Array) -> tuple[Values, Array, Array]:
        """Parameters, the log of those priors that are defined there, and where one is not."""
        values = {
            name: np.tile(draws, (len(points), 1)[: draws.ndim]) for name, draws in self.marginalisation.grid.items()
        }
        terms = self.coordinates.place(points.repeat(self.choices, axis=0) if values else points, values)
        terms += [log_prior_by_level(self.model, p, values).sum(axis=1) for p in self.marginalisation.summed]
        total = sum(terms, np.zeros(len(points) * self.choices))
        broken = ~(total < np.inf)
        if broken.any():
            total = sum((np.where(term < np.inf, term, 0.0) for term in terms), np.zeros(len(total)))
        if self.model.constraints:
            total = np.where(satisfies(self.model.constraints, values), total, -np.inf)
        return values, total, broken & (total > -np.inf)

    @cached_property
    def _usual_prior(self) -> float:
        if not self.dimensions:
            return -np.inf
        densities = self._prior(self.from_prior(16, np.random.default_rng(0))[0])[1].reshape(16, -1).max(axis=1)
        return float(np.median(densities[densities > -np.inf])) if (densities > -np.inf).any() else -np.inf

    def _explain_undefined(self, values: Values, prior: Array) -> None:
        """NaN where the prior has mass is a mistake in the model, unless it comes from overflow or rounding."""
        self.undefined += len(prior)
        continuous = {parameter.name for parameter in self.marginalisation.remaining}
        likeliest = int(prior.argmax())
        plausible = prior[likeliest] > self._usual_prior - IMPLAUSIBLE_NATS
        if plausible or self.last_undefined is None:
            draw = placeholders(self.model) | take(values, slice(likeliest, likeliest + 1))
            if cause := find_cause(self.model, draw, continuous):
                self.last_undefined = cause
                if plausible and not cause.numerical:
                    raise cause.error
