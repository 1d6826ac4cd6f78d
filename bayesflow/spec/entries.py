"""The values that a study's keys hold. Each keeps the place where it was typed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bayesflow.errors import Location
from bayesflow.spec.syntax import Expression


@dataclass(frozen=True)
class Phrase:
    """Text that a later step gives a meaning: the name of a column or of a model, or a formula."""

    text: str
    location: Location


@dataclass(frozen=True)
class GroupColumns(Phrase):
    """The columns under `by`. Its text names them all, as in "site, year"."""

    columns: tuple[str, ...]


@dataclass(frozen=True)
class PriorEntry:
    """An entry of `priors`. `u[subject, task]: ...` is kept under the name `u`, with these two `factors`."""

    expression: Expression
    factors: tuple[str, ...] = ()


@dataclass(frozen=True)
class SweepEntry:
    """An entry of `sensitivity`: the values to try for one constant."""

    values: tuple[float, ...]
    location: Location


@dataclass(frozen=True)
class DataFile:
    path: Path  # joined to the study's folder
    location: Location


@dataclass(frozen=True)
class InlineData:
    """Data typed in the study. Cells are text as typed; a lone value is a `Phrase`, a column a tuple of them."""

    entries: Mapping[str, Phrase | tuple[Phrase, ...]]
    location: Location
    factors: frozenset[str] = frozenset()  # the categorical columns of a DataFrame
    orders: tuple[tuple[str, tuple[str, ...]], ...] = ()  # those of them that are ordered, with their categories
