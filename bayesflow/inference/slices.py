"""Slices of a target along one of its coordinates, cut into cells in which the model can hide no peak."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import ONE, DistributionNode
from bayesflow.inference.clenshaw_curtis import Cells
from bayesflow.inference.intervals import Ranges
from bayesflow.inference.resolution import Feature, at_jumps, find_features, motion, resolve, rows_for
from bayesflow.inference.target import Target
from bayesflow.inference.transforms import bulk_range
from bayesflow.inference.weights import log_sum_exp
from bayesflow.model.evaluate import chunks, take
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_mixture, is_proper, leaf_of

NEGLIGIBLE_NATS = 23.0  # a cell with so small a share of the prior is left as it is
IMPROPER_REACH = 30.0  # how far from the line's own point an improper prior is searched, in its coordinate


class Slices:
    """One line through each of these (lines, dimensions) points. Cells are owned by their lines."""

    def __init__(self, target: Target, axis: int, through: Array) -> None:
        self.target, self.axis, self.through = target, axis, through
        model, coordinates = target.model, target.coordinates
        self.slot = next(slot for slot, span in coordinates.spans.items() if span.start <= axis < span.stop)
        here, there = (self._values(np.zeros(1, dtype=int), through[:1, axis] + step) for step in (0.0, 0.37))
        held = {phase.parameter.name for phase in coordinates.phases}
        moved = {name for name in here if not np.array_equal(here[name], there[name])} - held
        self.varying = moved | {self.slot.parameter.name}
        densities = [(outcome.observed, outcome.distribution) for outcome in model.outcomes]
        densities += [(leaf_of(p), p.prior) for p in model.parameters if is_mixture(p.prior) and not model.shape(p)]
        if not coordinates.bounds_suffice:
            densities += [
                (ONE, DistributionNode("bernoulli", (constraint.condition,))) for constraint in model.constraints
            ]
        self.features = find_features(densities, self.varying)

    def points(self, owners: Array, positions: Array) -> Array:
        points = self.through[owners]
        points[:, self.axis] = positions
        return points

    def __call__(self, owners: Array, positions: Array) -> Array:
        """The target at (nodes, cells) positions."""
        points = self.points(np.broadcast_to(owners, positions.shape).ravel(), positions.ravel())
        return self.target(points).reshape(positions.shape)

    def bulk(self, edges: Array) -> Cells:
        """Cells of the first line that cover its prior, its own point and these edges."""
        own, centre = np.zeros(1, dtype=int), self.through[:1, self.axis]
        edges = np.unique(edges[np.isfinite(edges)])
        edges = edges if len(edges) > 2 else np.unique(np.r_[edges, centre - 1, centre, centre + 1])
        if is_proper(self.slot.parameter.prior):
            middle, width = edges[None, len(edges) // 2], np.subtract(*np.quantile(edges, [0.75, 0.25])) / 2
            ends = np.ravel(bulk_range(lambda u: self._log_prior(own, u), middle, max(width, 1e-300)))
            reach = np.abs(centre - middle) * 1.5  # the data may have led into a tail
            ends = np.r_[np.minimum(ends[0], middle - reach), np.maximum(ends[1], middle + reach)]
        else:
            ends = np.r_[centre - IMPROPER_REACH, centre + IMPROPER_REACH]
        edges = np.r_[edges, ends]
        return Cells.between(np.zeros(len(edges), dtype=int), edges)

    def resolved(self, cells: Cells, most: int, residuals: bool, halvings: int) -> tuple[Cells, float]:
        """At most about `most` cells for each line, and the share of the prior in which waves are not resolved.

        Jumps are placed to within so many `halvings` of a cell. Any that are left make the share 1 if there are
        several lines; on one, they are so many that the density is as good as smooth.
        """
        several, features = len(self.through) > 1, self.features
        cells, complete = at_jumps(cells, features.jumps, self._motion, most, halvings)
        unsearched = float(several and not complete)
        if features.waves:
            worth = None if several else self._shares_of_prior(cells)
            cells, coarse = resolve(cells, features.waves, self._motion, most, worth, -NEGLIGIBLE_NATS)
            if len(coarse) and is_proper(self.slot.parameter.prior):
                unsearched += float(np.exp(worth(coarse)).sum()) if worth else 1.0
        else:
            coarse = cells.take(slice(0))
        if residuals:
            room = min(most, 2 * len(cells) // len(self.through) + 256)
            cells = Cells.joined(*resolve(cells, features.residuals, self._motion, room))
        return Cells.joined(cells, coarse), unsearched

    def _shares_of_prior(self, whole: Cells) -> Callable[[Cells], Array]:
        def log_masses(cells: Cells) -> Array:
            log_densities = self._log_prior(
                cells.owners, np.array([cells.low, (cells.low + cells.high) / 2, cells.high])
            )
            return np.asarray(log_sum_exp(log_densities, axis=0) + np.log(cells.widths / 3))

        # If the line's own point is in a tail, then all that is as plausible as it counts in full.
        masses, own = log_masses(whole), self._log_prior(whole.owners[:1], self.through[:1, self.axis])
        total = min(float(log_sum_exp(masses)), float(own[0]) + np.log(whole.widths.sum()))
        return lambda cells: np.minimum(log_masses(cells) - total, 0.0)

    def _log_prior(self, owners: Array, positions: Array) -> Array:
        points = self.points(np.broadcast_to(owners, positions.shape).ravel(), positions.ravel())
        return self.target.log_prior(points).reshape(positions.shape)

    def _values(self, owners: Array, positions: Array, choice: int = 0) -> Values:
        return self.target.values(self.points(owners, positions), np.full(len(owners), choice))

    @cached_property
    def _integrated_out(self) -> Values:
        """A typical draw of the parameters that are integrated out stands in for them."""
        values, rng = self.target.values(self.through[:1]), np.random.default_rng(0)
        drawn: Values = {}
        for block in self.target.marginalisation.blocks:
            drawn |= block.draw(values, np.full((1, block.uniforms), 0.6), rng)
        return drawn

    def _motion(self, features: Sequence[Feature], cells: Cells) -> Array:
        target, most = self.target, np.zeros(len(cells))
        needed = frozenset().union(*(feature.node.parameters for feature in features))
        inner = self._integrated_out if any(block.names & needed for block in target.marginalisation.blocks) else {}
        by_rows: dict[Plate, list[Feature]] = {}
        for feature in features:
            by_rows.setdefault(rows_for(target.model, feature.node, feature.subject or ONE), []).append(feature)
        choices = np.linspace(0, target.choices - 1, 1 if needed.isdisjoint(target.marginalisation.grid) else 4)
        for choice in np.unique(choices.round().astype(int)):
            one, other = (self._values(cells.owners, end, choice) for end in (cells.low, cells.high))
            for rows, own in by_rows.items():
                for part in chunks(len(cells), rows.width):
                    ranges = Ranges(rows, take(one, part) | inner, take(other, part) | inner, self.varying)
                    most[part] = np.fmax(most[part], motion(own, ranges, spread=True).max(axis=-1))
        return most
