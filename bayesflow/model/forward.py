"""The forward algorithm of a hidden Markov model (Rabiner 1989, Proceedings of the IEEE 77), for many draws at once.

With p the states' probabilities before a row, f their densities of its outcome and P the transitions, the next row has

    p' = (p f / Σ p f) P.

The series are laid end to end, and the move into a new one leads to its start from every state. With few draws, a
loop over the rows would spend its time in Python. So the rows are cut into blocks, each block is filtered from every
state, and those results are chained, which takes about 3 √rows steps. A probability below 1e-308 becomes 0.
"""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.base import SUM_TOLERANCE
from bayesflow.graph.markov import Chain
from bayesflow.model.plate import Plate

LANES = 1024  # blocks times draws, with which a step takes longer than its overhead
FEWEST_BLOCKS = 6  # with fewer, filtering each from every state costs more than it saves
LEAST_LOG = -690.0  # of a density over the row's largest, so that no sum is 0


def forecasts(inputs: Sequence[Array], size: int, draws: int, plate: Plate) -> Array:
    """(states, draws, rows) of p, from inputs that broadcast to (draws, rows)."""
    order = None if plate.series is None or not plate.series.any() else np.argsort(plate.series, kind="stable")
    chain = Chain.of([own if order is None or own.shape[1] == 1 else own.take(order, axis=1) for own in inputs], size)
    rows, blocks = plate.size, min(LANES // draws, isqrt(2 * plate.size))
    blocks = blocks if blocks >= FEWEST_BLOCKS else 1
    length = -(-rows // blocks)
    start, transitions = _stacked(chain.start), np.stack(np.broadcast_arrays(*map(_stacked, chain.transitions)))
    valid = _is_simplex(start) & _is_simplex(transitions.swapaxes(0, 1)).all(axis=0)
    if order is not None:
        is_last = np.roll(plate.places[order] == 0, -1)
        transitions = np.where(is_last, np.roll(start, -1, axis=-1), transitions)
    densities, moves = (_in_blocks(own, blocks, length) for own in (relative_densities(chain), transitions))
    first = np.empty((size, blocks, draws))
    first[:, 0] = start[..., 0]
    if blocks > 1:
        _chain_blocks(first, densities, moves)
    found = np.empty((length, size, blocks, draws))
    found[0] = first
    for step in range(length - 1):
        joint = found[step] * densities[step]
        joint /= joint.sum(axis=0)
        np.einsum("i...,ij...->j...", joint, moves[step], out=found[step + 1])
    found = found.transpose(1, 3, 2, 0).reshape(size, draws, -1)[..., :rows]
    found = found if valid.all() else np.where(valid, found, np.nan)
    return found if order is None else found.take(np.argsort(order), axis=2)


def relative_densities(chain: Chain[Array]) -> Array:
    """(states, draws, rows) of f over its largest. It is 1 on a row without an outcome, and on an impossible one."""
    logs = _stacked(chain.log_densities)
    top = logs.max(axis=0)
    logs -= top
    if not (chain.seen.all() and top.min() > -np.inf):
        logs = np.where((chain.seen != 0) & (top != -np.inf), logs, 0.0)
    return np.asarray(np.exp(np.maximum(logs, LEAST_LOG, out=logs), out=logs))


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
    return np.ascontiguousarray(np.moveaxis(split, -1, 0).swapaxes(-1, -2))
