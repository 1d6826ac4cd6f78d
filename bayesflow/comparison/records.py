"""What is known of a study and of each of its models, as plain values that can be stored."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesflow.model.formula_facts import FormulaFacts
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.posterior.records import Columns, Estimate, ModelTables, length

if TYPE_CHECKING:
    import pandas as pd

PRIOR_WIDTH = "(prior width)"
AVERAGED = "(averaged)"


class Variant(NamedTuple):
    """A model's evidence at one value of a sweep, or at one width of its priors."""

    setting: str
    value: float
    estimate: Estimate


@dataclass(frozen=True)
class ModelResult:
    name: str
    prior_probability: float
    estimate: Estimate
    tables: ModelTables | None = None
    variants: tuple[Variant, ...] = ()  # the same settings, in the same order, for every model of a study
    description: str = ""
    text: str = ""  # the model as it was resolved
    definitions: Mapping[str, str] = field(default_factory=dict)  # of its derived quantities
    batches: tuple[str, ...] = ()  # the name of each sequential step from 1, if a column gives the steps
    formula: FormulaFacts | None = None  # if the model was given as one


class TableFacts(NamedTuple):
    """One of a study's several tables."""

    name: str
    file: str  # empty if it was given with the study
    digest: str
    rows_used: int
    rows_dropped: int
    outcome_rows: Mapping[str, int]


@dataclass(frozen=True)
class DesignFacts:
    threshold: float
    counts: str  # what a size counts, such as "rows"
    by_group: bool  # whether a size is that of each group
    given: Mapping[str, Mapping[str, tuple[float, ...]]]  # the values with which each model was simulated

    @property
    def unit(self) -> str:
        """The words that follow a size."""
        return "in each group" if self.by_group else self.counts


@dataclass(frozen=True)
class StudyFacts:
    """What the results say of the study itself."""

    name: str = "study"
    title: str = ""
    description: str = ""
    labels: str = "lecture"
    rows_used: int = 0
    rows_dropped: int = 0
    dropped: Mapping[str, int] = field(default_factory=dict)  # what was missing, and in how many rows
    data_name: str = ""
    data_digest: str = ""
    seed: int = 0
    tolerance: float = 0.01
    effort: float = 1.0
    frequencies_prior: tuple[float, ...] = ()  # of the models among the groups; empty if those are not estimated
    up_to_constant: bool = False  # improper priors leave every log evidence defined up to one shared constant
    versions: Mapping[str, str] = field(default_factory=dict)
    by: str = ""
    where: str = ""
    frequency: str = ""
    data_notes: tuple[str, ...] = ()  # which lines of the data were skipped, and how dates were read
    dates: tuple[str, ...] = ()  # the columns whose numbers are days since 1970
    reference: str = ""  # the model that Bayes factors are given against
    swept: Mapping[str, float] = field(default_factory=dict)  # each swept constant's value in the study as written
    trials: int = 0  # of binomial outcomes, in all
    observations: int = 0  # the sum of the rows' frequencies
    new_rows: Columns = field(default_factory=dict)  # the rows to predict, as they were given
    time_units: Mapping[str, str] = field(default_factory=dict)  # "day" or "second", by column of dates or times
    outcome_rows: Mapping[str, int] = field(default_factory=dict)  # how many of the rows used each outcome has
    hypotheses: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # named sets of models
    test: OneLineFacts | None = None  # if the models are those of a one-line test
    tables: tuple[TableFacts, ...] = ()
    has_states: bool = False
    cautions: tuple[str, ...] = ()  # what the study allows, but probably does not mean
    has_default_model_prior: bool = False  # it is a space, and does not state one

    def file_of(self, outcome: str) -> str:
        """Empty if its data were given with the study."""
        return next((own.file for own in self.tables if outcome in own.outcome_rows), self.data_name)

    design: DesignFacts | None = None
    has_log_likelihood: bool = False
    own_likelihoods: tuple[str, ...] = ()  # the models that write their likelihood out, and so cannot be simulated

    @property
    def has_data(self) -> bool:
        return self.rows_used > 0 or self.has_log_likelihood


class Stack:
    """Tables, one below another. A column that only some have is NaN in the others.

    They are kept as plain columns and become a DataFrame once, as pandas is too slow to call for each group.
    """

    def __init__(self) -> None:
        self.parts: list[Columns] = []

    def add(self, columns: Columns) -> None:
        self.parts.append(columns)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        columns = {}
        for name in dict.fromkeys(chain.from_iterable(self.parts)):
            pieces = [part[name] if name in part else np.full(length(part), np.nan) for part in self.parts]
            arrays = all(isinstance(piece, np.ndarray) for piece in pieces)
            columns[name] = np.concatenate(pieces) if arrays else list(chain.from_iterable(pieces))
        return pd.DataFrame(columns)


def marked(columns: Columns, reliable: bool) -> Columns:
    return columns | repeated(columns, reliable=reliable)


def repeated(like: Columns, **values: Any) -> Columns:
    """Columns that hold one value each, as long as those of `like`."""
    return {name: [value] * length(like) for name, value in values.items()}
