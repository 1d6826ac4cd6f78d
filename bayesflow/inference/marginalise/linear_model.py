"""The linear-Gaussian model: normal outcomes whose means are linear in normal or flat parameters, given the rest.

Each normal parameter is written as mean + sd × z, with z standard normal; a flat one is its own z. The outcomes are
then a regression on z with a unit penalty,

    response = X z + e,    e ~ normal(0, I),

once each row is divided by its sd. That holds however the priors were nested or spelt, and a prior sd of nearly 0 does
no harm. Under a covariance L L', the rows are multiplied by L⁻¹, and a parameter is mean + L z. The solvers all
start from this model: `least_squares` (QR), `spectral` and `kalman` (row by row).
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import ONE, ZERO, DistributionNode, Node, add, apply, multiply, substitute, subtract
from bayesflow.inference.marginalise.base import column
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper, leaf_of


@dataclass(frozen=True)
class NormalOutcome:
    """On each row of the outcome's plate, response = Σ slope × leaf + normal(0, sd)."""

    outcome: Outcome
    response: Node  # what was observed, or its log, less the part of the mean that holds no leaf
    slopes: Mapping[Node, Node]  # by leaf
    offset: Node  # that part of the mean
    sd: Node  # or the covariance
    log_jacobian: Node  # to be taken from the normal log density

    @classmethod
    def of(cls, outcome: Outcome, names: Set[str], written: Mapping[Node, Node]) -> "NormalOutcome":
        """Linear in the parameters of these names, after some have been `written` in other terms."""
        mean, sd = outcome.distribution.args
        form = linear_form(substitute(mean, written), names)
        assert form is not None
        logged = bool(family_of(outcome.distribution).on)
        y = apply("log", outcome.observed) if logged else outcome.observed
        return cls(outcome, subtract(y, form.offset), form.coefficients, form.offset, sd, y if logged else ZERO)


class Coefficient(NamedTuple):
    """One entry of z."""

    parameter: Parameter
    level: int


class LinearModel:
    """`names` are the parameters in which the outcomes are linear. Outcomes that were never observed are left out."""

    def __init__(self, model: Model, outcomes: Sequence[Outcome], names: Set[str]) -> None:
        self.model, self.names = model, frozenset(names)
        self.parameters = [parameter for parameter in model.parameters if parameter.name in names]
        written: dict[Node, Node] = {}
        self.written = written  # each normal parameter in terms of z
        for parameter in self.parameters:
            if is_proper(parameter.prior):
                mean, sd = parameter.prior.args
                sd = ONE if family_of(parameter.prior).joint else sd  # the solver applies the root
                written[leaf_of(parameter)] = add(substitute(mean, written), multiply(sd, leaf_of(parameter)))
        counts = {outcome: float(column(outcome.plate, outcome.count).sum()) for outcome in outcomes}
        self.outcomes = [
            NormalOutcome.of(replace(outcome, plate=self._with_levels(outcome)), names, written)
            for outcome in outcomes
            if counts[outcome]
        ]
        self.rows = sum(plate.size for plate in {outcome.plate for outcome in outcomes})
        self.flat = sum(not is_proper(parameter.prior) for parameter, _ in self.coefficients)
        self.df = sum(counts.values()) - self.flat

    @cached_property
    def coefficients(self) -> list[Coefficient]:
        return [Coefficient(p, level) for p in self.parameters for level in range(self.model.plate_of(p).size)]

    def split(self, z: Array) -> Values:
        """From (draws, coefficients) to (draws, levels) for each parameter."""
        ends = np.cumsum([0, *(self.model.plate_of(parameter).size for parameter in self.parameters)])
        return {p.name: z[:, low:high] for p, (low, high) in zip(self.parameters, pairwise(ends), strict=True)}

    def declared(self, values: Values, z: Values) -> Values:
        """From z, as (draws, levels) for each parameter, to the parameters as they were declared."""
        drawn: Values = {}
        for parameter in self.parameters:
            draws = z[parameter.name]
            if is_proper(parameter.prior):
                mean, sd = map(Evaluator(self.model.plate_of(parameter), values | drawn), parameter.prior.args)
                draws = mean + (sd.colour(draws) if family_of(parameter.prior).joint else sd * draws)
            drawn[parameter.name] = draws if parameter.factor else draws[:, 0]
        return drawn

    def log_constant(self, values: Values, solution: "Solution") -> Array:
        """The log marginal likelihood, but for its term -residual / 2."""
        total = solution.log_normaliser - solution.log_determinant + self.flat * 0.5 * np.log(2 * np.pi)
        for plate, sd in self._unknown_sds:  # z would hide a negative one
            if not (valid := np.atleast_2d(Evaluator(plate, values)(sd)) >= 0).all():
                total = np.where(valid.all(axis=1), total, np.nan)
        return np.asarray(total)

    @cached_property
    def _unknown_sds(self) -> set[tuple[Plate, Node]]:
        unknown = (p for p in self.parameters if p.prior.parameters and not family_of(p.prior).joint)
        return {(self.model.plate_of(p), p.prior.args[1]) for p in unknown}

    def _with_levels(self, outcome: Outcome) -> Plate:
        """Its plate, where each row also has what the priors of its levels use.

        Parameters that the outcome does not depend on have slopes of 0, so any level will do for them. They come last,
        or such a level could be taken for a row's own.
        """
        plate, used = outcome.plate, set(outcome.distribution.parameters)
        backwards = self.parameters[::-1]
        for parameter in backwards:
            used |= parameter.prior.parameters if parameter.name in used else set()
        columns, codes = dict(plate.columns), dict(plate.codes)
        for parameter in sorted(backwards, key=lambda parameter: parameter.name not in used):
            if parameter.factor is not None:
                codes.setdefault(parameter.factor, np.zeros(plate.size, dtype=int))
                levels = self.model.plate_of(parameter).used_by(parameter.prior).take(codes[parameter.factor])
                columns, codes = {**levels.columns, **columns}, {**levels.codes, **codes}
        return replace(plate, columns=columns, codes=codes)


class Solution(Protocol):
    """Of min |response - X z|² + |penalised entries of z|², for each draw of the other parameters."""

    @property
    def log_normaliser(self) -> Array:
        """The log density of the outcomes where every error is 0."""

    @property
    def log_determinant(self) -> Array:
        """Half that of the posterior precision of z."""

    @property
    def residual(self) -> Array:
        """The least sum of squares."""

    def draw(self, noise: Array) -> Values:
        """Posterior draws of z, as (draws, levels) for each parameter. They are linear in the normal `noise`."""


class Solver(Protocol):
    cost: int  # these two are as for a marginaliser
    width: int
    normals: int  # how many numbers of noise one draw takes

    def solve(self, values: Values) -> Solution: ...


def is_linear(model: Model, outcomes: Sequence[Outcome], names: Set[str]) -> bool:
    """Whether all that depends on these parameters is normal or lognormal, with a mean that is linear in them."""
    distributions = [outcome.distribution for outcome in outcomes] + [parameter.prior for parameter in model.parameters]
    return all(
        is_gaussian(distribution, on=("", "log"))
        and distribution.args[1].parameters.isdisjoint(names)
        and linear_form(distribution.args[0], names)
        for distribution in distributions
        if not distribution.parameters.isdisjoint(names)
    )


def is_gaussian(distribution: DistributionNode, on: tuple[str, ...] = ("",)) -> bool:
    """Row by row, or jointly."""
    return is_normal(distribution, on) or family_of(distribution).joint


def is_normal(distribution: DistributionNode, on: tuple[str, ...] = ("",)) -> bool:
    return family_of(distribution).gaussian and family_of(distribution).on in on


def is_flat(prior: DistributionNode, on: str = "value") -> bool:
    return family_of(prior).kind == "improper" and family_of(prior).uniform_in == on
