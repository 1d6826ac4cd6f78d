"""The two factors of a level's integrand, as both AGHQ and panels need them: its rows' likelihood, and its prior."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution
from bayesflow.distributions.real import LocationScale, Normal
from bayesflow.graph.algebra import as_columns
from bayesflow.graph.nodes import Column, Node, rewrite
from bayesflow.inference.clenshaw_curtis import NODES
from bayesflow.inference.marginalise.base import Segments
from bayesflow.inference.transforms import bulk_range, from_unbounded, to_unbounded, unbounded_bulk
from bayesflow.model.density import outcome_terms
from bayesflow.model.evaluate import CHUNK, Evaluator
from bayesflow.model.model import Outcome, by_plate
from bayesflow.model.plate import LANES, Dependence, Plate
from bayesflow.model.supports import across_rows

POINTLIKE = 1e-13  # a prior's width as a share of its middle, below which floating point cannot integrate over it
LINKS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "log": (np.log, np.exp),
    "logit": (special.logit, special.expit),
}


class RowRun(NamedTuple):
    """The rows of some pairs of a draw and a level, one pair after another. Its factor's levels are the pairs."""

    members: Array  # positions among the pairs that were asked for
    rows: Plate
    firsts: Array  # each member's first row


class LevelLikelihood:
    """That of outcomes on one plate, as a function of these effects of a factor.

    Rows are sorted by level. All that is free of the effects becomes a column, and is computed once for each draw.
    """

    def __init__(self, outcomes: Sequence[Outcome], names: Set[str], factor: str, levels: int) -> None:
        (plate,) = by_plate(outcomes)
        order = np.lexsort([own for own in (plate.series, plate.codes[factor]) if own is not None])
        # States that are free of the effects may run across levels, so they are computed before the rows are sorted.
        self.order = None if plate.separates(factor) else order
        self.factor, self.rows = factor, plate.take(order) if self.order is None else plate
        self.segments = Segments(plate.codes[factor][order], levels)
        self.sizes = np.bincount(self.segments.codes, minlength=levels)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.parts: dict[Node, Column] = {}
        rule = as_columns(names, self.parts)
        self.outcomes = [
            replace(
                outcome,
                observed=rewrite(outcome.observed, rule),
                distribution=outcome.distribution.rewritten(rule),
                count=rewrite(outcome.count, rule),
            )
            for outcome in outcomes
        ]
        self.ordered = any(across_rows(outcome.distribution) for outcome in self.outcomes)
        self.series = np.cumsum(self.rows.places == 0) - 1 if self.ordered else None
        longest = len(self.rows.steps.bounds) if self.ordered else 0
        self.room = int(np.clip(LANES * longest, 2 * CHUNK, 32 * CHUNK))  # points times rows in one pass

    def given(self, values: Values) -> Plate:
        """Its rows at these draws of the other parameters. A column broadcasts to (draws, rows)."""
        evaluate = Evaluator(self.rows, values)
        columns = {column.name: evaluate(node) for node, column in self.parts.items()}
        if self.order is not None:
            columns = {
                name: own[..., self.order] if np.shape(own)[-1:] > (1,) else own for name, own in columns.items()
            }
        return self._plate(columns, self.segments.codes, self.series)

    def _plate(self, columns: dict[str, Array], codes: Array, series: Array | None) -> Plate:
        dependence: Dependence = "ordered" if self.ordered else "independent"
        return Plate(len(codes), columns, {self.factor: codes}, dependence=dependence, series=series)

    def by_level(self, given: Plate, effects: Values) -> Array:
        """Of effects with the shape (..., draws, levels)."""
        return self.segments.sum(outcome_terms(self.outcomes, Evaluator(given, effects)))

    def runs(self, given: Plate, draws: Array, levels: Array, width: int) -> Iterator[RowRun]:
        """The rows of these levels at these draws, in runs that are small enough to evaluate at `width` points."""
        present = np.flatnonzero(self.sizes[levels])
        sizes = self.sizes[levels[present]]
        ends = np.cumsum(sizes)
        cuts = np.flatnonzero(np.diff((ends - 1) // max(self.room // width, 1), prepend=-1, append=2**62))
        for start, stop in pairwise(cuts):
            own, counts = present[start:stop], sizes[start:stop]
            codes, firsts = np.repeat(np.arange(len(own)), counts), np.cumsum(counts) - counts
            index = np.arange(len(codes)) + (self.starts[levels[own]] - firsts)[codes]
            columns = {name: elements(part, draws[own][codes], index) for name, part in given.columns.items()}
            series = np.cumsum(self.rows.places[index] == 0) - 1 if self.ordered else None
            yield RowRun(own, self._plate(columns, codes, series), firsts)


@dataclass(frozen=True)
class EffectTransform:
    """From an unbounded coordinate u to an effect with this prior.

    A very narrow prior would be lost in rounding. So a family with a location and a scale may be `standardised`, and
    any other effect is `pinned` at the `middle` of a prior that is as good as a point. There u is standard normal, and
    has no influence.
    """

    prior: Distribution
    standardised: bool = False
    pinned: Any = None
    middle: Any = None

    @classmethod
    def of(cls, prior: Distribution) -> "EffectTransform":
        if isinstance(prior, LocationScale) or (prior.on in LINKS and prior.location_argument == 0):
            return cls(prior, standardised=True)
        return cls(prior) if prior.discrete else cls.pinning(prior)

    @classmethod
    def pinning(cls, prior: Distribution, least_width: float = 0.0) -> "EffectTransform":
        middle, width = prior.centre_and_width()
        pinned = (width >= 0) & (width <= POINTLIKE * np.abs(middle) + least_width)
        return cls(prior, pinned=pinned, middle=middle) if np.any(pinned) else cls(prior)

    def take(self, draws: Array, levels: Array) -> "EffectTransform":
        pins = () if self.pinned is None else (elements(part, draws, levels) for part in (self.pinned, self.middle))
        prior = self.prior.map_arguments(lambda array: elements(array, draws, levels))
        return EffectTransform(prior, self.standardised, *pins)

    @cached_property
    def _standard(self) -> tuple[Distribution, Array, Array]:
        """The prior with a location of 0 and a scale of 1, and its own location and scale."""
        if isinstance(self.prior, LocationScale):
            unit = replace(cast(Any, self.prior), location=np.zeros(()), scale=np.ones(()))
            return unit, self.prior.location, self.prior.scale
        location, scale = vars(self.prior).values()
        return Normal(np.zeros(()), np.ones(())), location, scale

    def place(self, u: Array) -> tuple[Array, Array]:
        """The effect, and the log prior density of u."""
        if self.prior.discrete:
            return u, self.prior.log_density(u)
        if self.standardised:
            standard, location, scale = self._standard
            z, density = from_unbounded(u, standard)
            x = location + np.where(scale >= 0, scale, np.nan) * z
            return LINKS[self.prior.on][1](np.clip(x, -690, 690)) if self.prior.on else x, density
        x, density = from_unbounded(u, self.prior)
        if self.pinned is None:
            return x, density
        normal = -0.5 * (u * u + np.log(2 * np.pi))
        return np.where(self.pinned, self.middle, x), np.where(self.pinned, normal, density)

    def locate(self, x: Array) -> Array:
        """The inverse of `place`, where the effect is not pinned."""
        if self.prior.discrete:
            return x
        if not self.standardised:
            return to_unbounded(x, self.prior)
        standard, location, scale = self._standard
        return to_unbounded(((LINKS[self.prior.on][0](x) if self.prior.on else x) - location) / scale, standard)

    def centre_and_width(self) -> tuple[Array, Array]:
        """Of u, for a continuous effect that is not standardised."""
        centre, width = unbounded_bulk(self.prior)
        if self.pinned is None:
            return centre, width
        return np.where(self.pinned, 0.0, centre), np.where(self.pinned, 1.0, width)

    def bulk(self) -> tuple[Array, Array, Array]:
        """Where the prior's mass begins, its middle, and where it ends."""
        if self.prior.discrete:
            mean: Any = self.prior.mean()
            variance: Any = self.prior.variance()
            known = mean is not None and variance is not None and np.isfinite(variance).all()
            centre, width = (mean, np.sqrt(variance)) if known else self.prior.centre_and_width()
            low, high = self.prior.bounds()
            start = np.maximum(np.floor(centre - 7 * width - 4), low)
            length = NODES * np.ceil((centre + 7 * width + 4 - start) / NODES)
            return start, np.floor(centre), np.minimum(start + length, high + 1)
        if self.standardised:
            standard = self._standard[0]
            low, high = bulk_range(lambda u: from_unbounded(u, standard)[1], np.zeros((1, 1)), 1.0)
            return low, np.zeros((1, 1)), high
        centre, width = self.centre_and_width()
        low, high = bulk_range(lambda u: self.place(u)[1], np.atleast_2d(centre), width)
        return low, centre, high


def elements(array: Array, draws: Array, places: Array) -> Array:
    """Those at these positions, of an array that broadcasts to (draws, places)."""
    if array.size == 1:
        return array.reshape(())
    array = np.atleast_2d(array)
    return np.asarray(array[draws if array.shape[0] > 1 else 0, places if array.shape[1] > 1 else 0])
