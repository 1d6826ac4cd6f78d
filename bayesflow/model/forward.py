"""The forward algorithm of a hidden Markov model (Rabiner 1989, Proceedings of the IEEE 77), for many draws at once.

With p the states' probabilities before a row, f their densities of its outcome and P the transitions, the next row has

    p' = (p f / Σ p f) P.

The series are laid end to end, and the move into a new one leads to its start from every state. With few draws, a
loop over the rows would spend its time in Python. So the rows are cut into blocks, each block is filtered from every
state, and those results are chained, which takes about 3 √rows steps. A probability below 1e-308 becomes 0.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from math import isqrt, prod
from typing import Any

import numpy as np

from bayesflow.arrays import Array, as_draws_and_rows
from bayesflow.distributions.base import SUM_TOLERANCE
from bayesflow.graph.markov import Chain
from bayesflow.model.plate import Plate

LANES = 1024  # blocks times draws, with which a step takes longer than its overhead
FEWEST_BLOCKS = 6  # with fewer, filtering each from every state costs more than it saves
LEAST_LOG = -690.0  # of a density over the row's largest, so that no sum is 0


class Forward:
    """The inputs are a `Chain` of arrays that broadcast to (..., rows)."""

    def __init__(self, inputs: Sequence[Any], size: int, plate: Plate) -> None:
        self.leading, self.rows = np.broadcast_shapes(*(np.shape(own)[:-1] for own in inputs)), plate.size
        draws, flat = prod(self.leading), [as_draws_and_rows(own, self.leading) for own in inputs]
        order = None if plate.series is None or not plate.series.any() else np.argsort(plate.series, kind="stable")
        chain = Chain.of([own if order is None or own.shape[1] == 1 else own[:, order] for own in flat], size)
        self.places = None if order is None else np.argsort(order)
        blocks = min(LANES // draws, isqrt(2 * self.rows))
        blocks = blocks if blocks >= FEWEST_BLOCKS else 1
        length = -(-self.rows // blocks)
        start, transitions = _stacked(chain.start), _stacked([*map(_stacked, chain.transitions)])
        self.valid = _is_simplex(start) & _is_simplex(transitions.swapaxes(0, 1)).all(axis=0)
        if order is not None:
            transitions = np.where(np.roll(plate.places[order] == 0, -1), np.roll(start, -1, axis=-1), transitions)
        # From here, arrays are (steps, ..., blocks, draws).
        self.densities, moves = np.empty((length, size, blocks, draws)), _in_blocks(transitions, blocks, length)
        for state, logs in enumerate(chain.log_densities):
            self.densities[:, state] = _in_blocks(
                logs if chain.seen.all() else np.where(chain.seen, logs, 0), blocks, length
            )
        self.top = reduce(np.maximum, self.densities.swapaxes(0, 1))
        self.densities -= np.maximum(self.top, -np.finfo(float).max)[:, None]
        np.exp(np.maximum(self.densities, LEAST_LOG, out=self.densities), out=self.densities)
        self.before, self.sums = np.empty((length + 1, size, blocks, draws)), np.empty(self.top.shape)
        self.before[0, :, 0] = start[..., 0]
        if blocks > 1:
            _chain_blocks(self.before[0], self.densities, moves)
        for (now, following), density, move, total in zip(
            pairwise(self.before), self.densities, moves, self.sums, strict=True
        ):
            joint = now * density
            joint /= np.add.reduce(joint, out=total)
            np.add.reduce(joint[:, None] * move, out=following)

    def forecasts(self) -> Array:
        """(states, ..., rows) of p."""
        return self._by_row(self.before[:-1])

    def filtered(self) -> Array:
        """The same, given each row's own outcome too."""
        return self._by_row(self.before[:-1] * self.densities / self.sums[:, None])

    def log_densities(self) -> Array:
        """(..., rows), of each outcome given those before it."""
        return self._by_row(np.log(self.sums) + self.top)

    def _by_row(self, steps: Array) -> Array:
        found = np.moveaxis(steps.swapaxes(-1, -2), 0, -1)
        found = found.reshape(*found.shape[:-2], -1)[..., : self.rows]
        found = found if self.valid.all() else np.where(self.valid, found, np.nan)
        found = found if self.places is None else found[..., self.places]
        return found.reshape(*found.shape[:-2], *self.leading, self.rows)


def _chain_blocks(first: Array, densities: Array, moves: Array) -> None:
    """Fill in p at the first row of every block."""
    size = len(first)
    ends, logs = np.eye(size)[..., None, None], np.zeros(first.shape)  # from each state: p, and the log likelihood
    for density, move in zip(densities, moves, strict=True):
        joint = ends * density
        total = joint.sum(axis=1)
        logs += np.log(total)
        ends = np.einsum("ai...,ij...->aj...", joint / total[:, None], move)
    for block in range(first.shape[1] - 1):
        weights = np.log(first[:, block]) + logs[:, block]
        weights = np.exp(weights - weights.max(axis=0))
        first[:, block + 1] = (weights[:, None] * ends[:, :, block]).sum(axis=0) / weights.sum(axis=0)


def _stacked(arrays: Sequence[Array]) -> Array:
    return np.stack(np.broadcast_arrays(*arrays))


def _is_simplex(shares: Array) -> Array:
    return np.asarray((shares >= 0).all(axis=0) & (np.abs(shares.sum(axis=0) - 1) <= SUM_TOLERANCE))


def _in_blocks(array: Array, blocks: int, length: int) -> Array:
    """From (..., draws, rows) to (length, ..., blocks, draws)."""
    if array.shape[-1] == 1:
        return np.broadcast_to(array.swapaxes(-1, -2), (length, *array.shape[:-2], 1, array.shape[-2]))
    if spare := blocks * length - array.shape[-1]:
        array = np.concatenate([array, np.ones((*array.shape[:-1], spare))], axis=-1)
    split = array.reshape(*array.shape[:-1], blocks, length)
    return np.moveaxis(split, -1, 0).swapaxes(-1, -2)
