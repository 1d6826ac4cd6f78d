"""A resolved model with its data: all that a fit needs, and no YAML or path."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions import family_of
from bayesflow.errors import Location
from bayesflow.graph.nodes import ONE, DistributionNode, Node
from bayesflow.model.folds import Folds
from bayesflow.model.plate import NO_ROWS, Plate
from bayesflow.model.regression import Regression

LOG_LIKELIHOOD = "`log_likelihood"  # the outcome that stands for that key; a backtick is in no name of a study


@dataclass(frozen=True, eq=False)
class Factor:
    """The levels of a column, or of several. `rows` has one row a level, with what its parameters' priors use."""

    labels: tuple[str, ...]
    rows: Plate


@dataclass(frozen=True)
class Parameter:
    name: str
    prior: DistributionNode
    location: Location
    factor: str | None = None  # it has one value for each level of this factor
    # The name under which its prior's width is varied, if not its own. None if its prior is only a part of another's.
    varied_as: str | None = ""
    hidden: bool = False  # the product added it, and no table lists it
    is_element: bool = False  # one of those that a study gives a prior for each of some columns
    marginal: DistributionNode | None = field(default=None, compare=False)  # if its prior is a link of a joint one


@dataclass(frozen=True)
class Outcome:
    name: str
    observed: Node  # of data alone
    distribution: DistributionNode
    location: Location
    count: Node = ONE  # how many times each row was observed
    plate: Plate = field(default=NO_ROWS, compare=False)  # in file order; outcomes with the same rows share one
    # If its distribution is a link of a joint one: that of this outcome alone, and any total that all are given.
    # Under a covariance beside states: that of the observed rows alone.
    marginal: DistributionNode | None = field(default=None, compare=False)
    given: Node | None = field(default=None, compare=False)
    levels: tuple[str, ...] = ()  # if it is words: the one that each value stands for, from 1
    predicted: bool = True  # false if the rows to predict are for another of the study's tables


def by_plate(outcomes: Iterable[Outcome]) -> dict[Plate, tuple[Outcome, ...]]:
    grouped: dict[Plate, tuple[Outcome, ...]] = {}
    for outcome in outcomes:
        grouped[outcome.plate] = (*grouped.get(outcome.plate, ()), outcome)
    return grouped


@dataclass(frozen=True)
class Constraint:
    condition: Node
    location: Location


@dataclass(frozen=True, eq=False)
class Lag:
    """A lagged column of new rows. Row i holds `source` at new row `origin[i]`; at -1 the data gave its value."""

    source: Node
    origin: Array


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict. A value that has to be simulated first, an outcome or its lag, is NaN."""

    rows: Plate
    factors: Mapping[str, Factor]  # the model's own levels, then the new ones
    lags: Mapping[str, Lag] = field(default_factory=dict)
    # The rows of the data that they follow on from, if an outcome is ordered. `rows.series` says which each continues.
    past: Plate | None = None


@dataclass(frozen=True)
class SeriesFacts:
    """What the report says of the series on an ordered plate."""

    title: str  # the columns under `restart`
    labels: tuple[str, ...]  # by `Plate.series`
    time: str  # its name, if a state has a rate
    time_column: str  # the plate's column that holds it
    feeds_back: bool  # states use the ordered outcomes, and nothing uses these in a way that cannot be simulated
    rows: Array | None = None  # each row's number in the data, if there are hidden states to report


@dataclass(frozen=True)
class Variable:
    """What a column or a factor of a plate stands for in the data."""

    name: str
    level: str | None = None  # the column is 1 where the variable is this text, and 0 elsewhere
    condition: bool = False  # the column is 1 where `name` is true
    labels: tuple[str, ...] | None = None  # the column numbers these levels, from 0


@dataclass(frozen=True, eq=False)
class Model:
    location: Location
    parameters: tuple[Parameter, ...]  # each after those that its prior uses
    outcomes: tuple[Outcome, ...]  # each after those that its distribution uses
    factors: Mapping[str, Factor] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()
    # The rest has no effect on the evidence.
    quantities: Mapping[str, Node] = field(default_factory=dict)  # defines of parameters that are one number
    fixed: Mapping[str, Node] = field(default_factory=dict)  # entries of `priors` that are no distribution
    new_rows: NewRows | None = None
    terms: Mapping[str, str | None] | None = None  # of a formula, each with its coefficient if it has just one
    variables: Mapping[str, Variable] = field(default_factory=dict)  # by column or factor; none for the product's own
    series: SeriesFacts | None = None
    regression: Regression | None = None  # of a formula
    folds: Folds | None = None  # if cross-validation or draws are asked for

    @property
    def size(self) -> int:
        """How many rows its plates have together."""
        return sum(plate.size for plate in by_plate(self.outcomes))

    @property
    def log_likelihood(self) -> Outcome | None:
        """The term that a study gives for all the data at once. It is the last outcome, on a plate of one row."""
        return self.outcomes[-1] if self.outcomes and self.outcomes[-1].name == LOG_LIKELIHOOD else None

    @property
    def steps(self) -> int:
        """How many sequential steps there are; 0 if the study asks for none."""
        return max((int(p.batches.max(initial=0)) for p in by_plate(self.outcomes) if p.batches is not None), default=0)

    @property
    def predicted(self) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in self.outcomes if outcome.predicted)

    def with_plates(self, change: Callable[[Plate], Plate]) -> "Model":
        changed = {plate: change(plate) for plate in by_plate(self.outcomes)}
        return replace(self, outcomes=tuple(replace(own, plate=changed[own.plate]) for own in self.outcomes))

    def shape(self, parameter: Parameter) -> tuple[int, ...]:
        """The shape of one draw of it."""
        if parameter.factor is not None:
            return (len(self.factors[parameter.factor].labels),)
        return family_of(parameter.prior).event_shape(parameter.prior.args)

    def plate_of(self, parameter: Parameter) -> Plate:
        """The rows on which its prior is evaluated."""
        return Plate(1) if parameter.factor is None else self.factors[parameter.factor].rows

    @cached_property
    def digest(self) -> str:
        """A hash of all that decides the evidence and the posterior, and of nothing else."""
        hashed = blake2b(digest_size=16)

        def include(label: object, rows: Plate, *nodes: Node) -> None:
            used = rows.used_by(*nodes)
            hashed.update(repr((label, rows.size)).encode() + b"".join(node.digest for node in nodes))
            places = () if rows.series is None else (rows.series,)
            for values in (*used.columns.values(), *used.codes.values(), *places):
                hashed.update(np.ascontiguousarray(values, dtype=float).tobytes())

        for parameter in self.parameters:
            include((parameter.name, parameter.factor), self.plate_of(parameter), parameter.prior)
        for outcome in self.outcomes:
            include(outcome.name, outcome.plate, outcome.observed, outcome.distribution, outcome.count)
        include("constraints", Plate(1), *(constraint.condition for constraint in self.constraints))
        return hashed.hexdigest()
