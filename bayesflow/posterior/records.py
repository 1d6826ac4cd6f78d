"""One model's own results, as plain values that can be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bayesflow.arrays import Array
from bayesflow.inference.fit import Fit, Settings, Status
from bayesflow.inference.loo.estimate import CrossValidation
from bayesflow.posterior.marginals import Marginal

Columns = dict[str, Any]
"""A table by column: lists or arrays of one length."""


@dataclass(frozen=True)
class Request:
    """Which of a model's own tables to make. Predictions and sequential steps are asked for by the model itself."""

    settings: Settings = field(default_factory=Settings)
    checks: bool = True
    draws: bool = False
    pictures: bool = True  # false for one group among many, whose record must stay small
    loo: bool = False


@dataclass(frozen=True)
class Estimate:
    """A fit without its draws."""

    log_evidence: float
    se: float
    status: Status
    method: str
    message: str = ""
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    steps: tuple[str, ...] = ()  # the methods that `method` names, in their order

    @classmethod
    def of(cls, fit: Fit) -> "Estimate":
        diagnostics = {name: float(value) for name, value in fit.diagnostics.items()}
        return cls(float(fit.log_evidence), float(fit.se), fit.status, fit.method, fit.message, diagnostics, fit.steps)

    @property
    def reliable(self) -> bool:
        return self.status != "unreliable"


class Prediction(NamedTuple):
    row: int  # from 1
    outcome: str
    prior: Marginal  # its moments alone
    posterior: Marginal
    levels: tuple[tuple[float, float], ...] = ()  # of a category: each level's probability, and its error
    words: tuple[str, ...] = ()  # the names of those levels, if they have any
    expected: Marginal = Marginal()  # the posterior of the outcome's mean, of which only the quantiles count


class SequentialPath(NamedTuple):
    """A model after each sequential step, from step 0. What is undefined is NaN, and its status is empty."""

    log_evidence: Array
    se: Array
    status: list[str]
    parameters: list[str]
    mean: Array  # (steps, parameters)
    sd: Array


@dataclass(frozen=True)
class ModelTables:
    """A model's own rows of the results, and what averaging over models needs of it."""

    tables: Mapping[str, Columns] = field(default_factory=dict)  # by the stem of their file, without `model`
    marginals: Mapping[str, Marginal] = field(default_factory=dict)  # parameters, quantities and fixed names
    predictions: tuple[Prediction, ...] = ()
    path: SequentialPath | None = None
    draws: Columns | None = None
    log_likelihood: Columns = field(default_factory=dict)  # of each fold, at those draws
    loo: CrossValidation | None = None
    notes: tuple[tuple[str, str], ...] = ()  # what follows "In the model NAME, ", and a sentence on what to do
    extras: Mapping[str, Any] = field(default_factory=dict)
    # For each checked outcome, the position of the row that alone has its "min", and of the one that has its "max".
    extremes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


def from_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Columns:
    return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def length(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))
