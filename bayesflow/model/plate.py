"""Plates: the rows over which a distribution is repeated, as in a graphical model.

An outcome's plate has a row for each of its observations, and a factor's has one for each level. Rows are merged and
picked out here and nowhere else, since either changes the likelihood unless the rows are independent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.nodes import Column, Gather, Node, walk

Dependence = Literal["independent", "ordered", "joint"]
"""Given the parameters, no row depends on another; or each may depend on earlier ones; or all have one density."""


MOST_IN_A_PASS, LANES = 64, 512  # times the usual draws in one pass over an ordered plate; draws times series wanted


class Steps(NamedTuple):
    """An ordered plate's rows, packed: the first of every series, then the second, and so on.

    Longer series come first, so each step has the first so many series of the step before.
    """

    order: Array
    bounds: list[int]  # step i has the rows order[bounds[i] : bounds[i + 1]]


@dataclass(frozen=True, eq=False)
class Plate:
    size: int
    columns: Mapping[str, Array] = field(default_factory=dict)  # floats
    codes: Mapping[str, Array] = field(default_factory=dict)  # factor to each row's level, counted from 0
    positions: Array | None = None  # of its rows among all that the study uses; -1 for one that only moves states
    batches: Array | None = None  # the sequential step, from 1, at which each row arrives
    dependence: Dependence = "independent"
    series: Array | None = None  # of an ordered plate: each row's series, counted from 0; None if all are of one

    @cached_property
    def computed(self) -> dict[Any, Any]:
        """Where evaluation keeps what depends on these rows alone."""
        return {}

    @property
    def series_codes(self) -> Array:
        """`series`, with zeros where it is None."""
        return np.zeros(self.size, dtype=int) if self.series is None else self.series

    @cached_property
    def places(self) -> Array:
        """Each row's place in its series, from 0."""
        return np.arange(self.size) if self.series is None else _places(self.series)

    @cached_property
    def steps(self) -> Steps:
        series = self.series_codes
        order = np.lexsort((series, -np.bincount(series)[series], self.places))
        return Steps(order, [0, *np.cumsum(np.bincount(self.places)).tolist()])

    @property
    def width(self) -> int:
        """The rows that it counts for when draws are taken a few at a time. A loop over steps needs many at once."""
        if self.dependence != "ordered" or not self.size:
            return self.size
        return min(self.size, max(self.size // MOST_IN_A_PASS, 2**15 * self.steps.bounds[1] // LANES))

    def separates(self, factor: str) -> bool:
        """Whether no row depends on a row of another level of this factor."""
        if self.dependence != "ordered":
            return self.dependence == "independent"
        series = self.series_codes
        levels = np.zeros(series.max(initial=0) + 1, dtype=int)
        levels[series] = self.codes[factor]
        return np.array_equal(levels[series], self.codes[factor])

    def can_take(self, index: Array) -> bool:
        """Of an ordered plate, only the first so many rows of each series can be taken, in their order.

        Any joint rows can be taken once each. They then have their marginal density, and not a factor of the whole's.
        """
        if self.dependence != "ordered":
            return self.dependence == "independent" or len(np.unique(index)) == len(index)
        places = np.arange(len(index)) if self.series is None else _places(self.series[index])
        return np.array_equal(self.places[index], places)

    def take(self, index: Array) -> "Plate":
        """The rows at these positions."""
        if not self.can_take(index):
            raise ValueError(f"the rows of a plate that is {self.dependence} cannot be reordered or picked out")
        columns = {name: values[index] for name, values in self.columns.items()}
        codes = {name: codes[index] for name, codes in self.codes.items()}
        positions, batches, series = (
            None if own is None else own[index] for own in (self.positions, self.batches, self.series)
        )
        return Plate(len(index), columns, codes, positions, batches, self.dependence, series)

    def used_by(self, *nodes: Node) -> "Plate":
        """The same rows, with only the columns and factors that these nodes use."""
        leaves = list(walk(*nodes))
        columns = {leaf.name: self.columns[leaf.name] for leaf in leaves if isinstance(leaf, Column)}
        codes = {leaf.factor: self.codes[leaf.factor] for leaf in leaves if isinstance(leaf, Gather)}
        return replace(self, columns=columns, codes=codes)

    def with_columns(self, columns: Mapping[str, Array]) -> "Plate":
        return replace(self, columns={**self.columns, **columns})

    def merged(self, counts: Sequence[Array]) -> tuple["Plate", list[Array]]:
        """Independent rows that are alike become one, and the times that each was observed are added up.

        There is one array of `counts` for each outcome. The rows come out sorted by their values, so their order in
        the file has no effect on what follows. Joint rows are only sorted.
        """
        if self.dependence == "ordered" or not self.size:
            return self, list(counts)
        keys = np.stack([np.zeros(self.size), *self.columns.values(), *self.codes.values()])
        order = np.lexsort(keys)
        order = order[np.stack(counts)[:, order].any(axis=0)]
        differs = (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0) | (self.dependence == "joint")
        starts = np.flatnonzero(np.r_[len(order) > 0, differs])
        rows = replace(self, positions=None, batches=None).take(order[starts])
        return rows, [np.add.reduceat(count[order], starts) for count in counts]


def _places(series: Array) -> Array:
    order, places = np.argsort(series, kind="stable"), np.empty(len(series), dtype=int)
    places[order] = np.arange(len(series)) - np.searchsorted(series[order], series[order])
    return places


NO_ROWS = Plate(0)
