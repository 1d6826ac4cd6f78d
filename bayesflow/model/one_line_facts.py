"""What the report says of a one-line test, beyond the text of its models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bayesflow.arrays import Array
from bayesflow.spec.one_line import Side


class Sample(NamedTuple):
    """Values of the data, under the name of their group or their column."""

    name: str
    values: Array
    counts: Array  # how many times each was observed


class CrossTable(NamedTuple):
    columns: tuple[str, ...]  # the two of the data
    down: tuple[str, ...]
    across: tuple[str, ...]
    counts: Array


@dataclass(frozen=True)
class OneLineFacts:
    kind: str
    name: str  # such as "paired t test"
    subject: str  # what it is of, in the words of the study
    source: str  # the citation of its priors
    claim: str  # what the alternative asserts, such as "a difference"
    reference: str = "H0"
    alternatives: tuple[str, ...] = ("H1",)  # the models of the alternative; the others are those of the null
    prior: str = ""  # in words, without its width
    width: str = ""  # the name of the constant that sets that width, unless the study gave a prior of its own
    width_value: float = 0.0
    effect: str = ""  # the meaning of the parameter of that name, if there is one
    symbol: str = ""
    null_value: float = 0.0
    null_interval: tuple[float, ...] = ()
    side: Side = "both"
    null: str = ""  # the two hypotheses in words, if they are not about an effect
    alternative: str = ""
    difference: str = ""  # what the quantity of that name is, if there is one
    published: Mapping[str, float] = field(default_factory=dict)  # the figures that stood for the data
    statistics: Mapping[str, float] = field(default_factory=dict)  # the classical ones of the rows, such as t(28)
    samples: tuple[Sample, ...] = ()  # none with `by`
    independent: bool = False  # the samples are of different subjects
    counts: CrossTable | None = None
    complete_rows: str = ""  # a column that the test adds, which is missing wherever one of its own columns is
