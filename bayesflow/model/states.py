"""Run a system of states along each series of an ordered plate, for all draws and all series at once.

On each row the states first move by their rates; the likelihood then sees them; and then every `next` is applied. The
loop goes over the steps of the longest series. One state that is linear in itself needs no loop, as its recursion is a
bidiagonal system of equations, and rates that are linear in the states have a matrix exponential.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from bayesflow.arrays import Array, as_draws_and_rows
from bayesflow.graph.markov import ChainSystem
from bayesflow.graph.nodes import ZERO, Node, walk
from bayesflow.graph.states import RUNNING_TIME, System
from bayesflow.model.forward import Forward
from bayesflow.model.matrix_exponential import exponentials
from bayesflow.model.ode import Solver
from bayesflow.model.plate import Plate
from bayesflow.model.program import program_of

MANY_LANES = 400  # draws times series, from which a loop over the steps is quicker than a banded solve
MANY_STEPS = 4  # from which it pays to solve a differential equation without stopping at each row
ROWS_A_LONE_MOVE = 300  # whose steps the solver may spend on one move, as on the way to a distant forecast
BLOCK = 16  # rows of a recursion with a constant slope, that one matrix product takes
MATRIX_ENTRIES = 2**16  # whose exponentials are taken in one pass

Mover = Callable[[Array, int, int], Array]
"""Takes (states, series, draws) to the times of the packed rows in a range."""


def solve(system: System, inputs: Sequence[Any], plate: Plate) -> Array:
    """(states, ..., rows), from inputs that broadcast to (..., rows)."""
    leading = np.broadcast_shapes(*(np.shape(own)[:-1] for own in inputs))
    shape, draws = (len(system.variables), *leading, plate.size), prod(leading)
    if not draws or not plate.size:
        return np.empty(shape)
    if isinstance(system, ChainSystem):
        return Forward(inputs, len(system.variables), plate).forecasts()
    flat = [as_draws_and_rows(own, leading) for own in inputs]
    unlooped = system.linear_recursion and (plate.steps.bounds[1] == 1 or draws * plate.steps.bounds[1] < MANY_LANES)
    if unlooped and np.isfinite((found := _without_loop(system, flat, draws, plate)).sum()):
        return found.reshape(shape)
    order, bounds = plate.steps
    packed = [np.ascontiguousarray(own.take(order, axis=1).T if own.shape[1] > 1 else own.T) for own in flat]
    found = _by_steps(system, packed, draws, bounds)
    return np.ascontiguousarray(found.take(np.argsort(order), axis=1).transpose(0, 2, 1)).reshape(shape)


def compute(system: System, equations: tuple[Node, ...], y: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """The values of some of its equations."""
    return program_of(equations, (*system.variables, *system.inputs))(*y, *inputs)


def moved(system: System, y: Array, inputs: Sequence[Array]) -> Array:
    """(states, series, draws) after one row's move by the rates, from inputs that broadcast to (series, draws)."""
    return _mover(system, list(inputs), y.shape[1:], rows=ROWS_A_LONE_MOVE)(y, 0, y.shape[1])


@lru_cache(maxsize=256)
def used_inputs(system: System, equations: tuple[Node, ...]) -> list[int]:
    """The positions of the inputs that these equations use."""
    used = set(walk(*equations))
    return [position for position, column in enumerate(system.inputs) if column in used]


def _without_loop(system: System, inputs: list[Array], draws: int, plate: Plate) -> Array:
    form, (variable,) = system.linear_recursion, system.variables
    assert form
    found = compute(system, (*system.start, form.offset, form.part(variable)), [None], inputs)
    start, offset, slope = (np.broadcast_to(own, (draws, plate.size)) for own in found)
    if plate.steps.bounds[1] == 1 and np.shape(found[2])[-1:] <= (1,):
        return _geometric_sums(start[:, 0], offset[:, :-1], slope[:, 0])
    return bidiagonal_solve(start, offset, slope, plate)


def bidiagonal_solve(start: Array, offset: Array, slope: Array, plate: Plate, backwards: bool = False) -> Array:
    """y[i + 1] = offset[i] + slope[i] y[i] along each series, from its start. All are (draws, rows).

    The draws are laid end to end, so a value that is not finite spoils the draws after it.
    """
    from scipy.linalg.blas import dtbsv  # here, since most studies have no use for it

    series = plate.series_codes
    order = np.argsort(series, kind="stable")[:: -1 if backwards else 1]
    first = np.flatnonzero(np.diff(series[order], prepend=-1))
    known, band = np.empty(offset.shape), np.empty((*offset.shape, 2))
    known[:, 1:] = offset.take(order[:-1], axis=1)
    np.negative(slope.take(order[:-1], axis=1), out=band[:, 1:, 0])
    known[:, first], band[:, first, 0] = start[:, order[first]], 0.0
    y = dtbsv(1, band.reshape(-1, 2).T, known.ravel(), trans=1, diag=1, overwrite_x=1).reshape(known.shape)
    return np.asarray(y.take(np.argsort(order), axis=1))


def _geometric_sums(start: Array, offsets: Array, slope: Array) -> Array:
    """The same for one series and one slope a draw. Within a block of rows it is a product with the slope's powers,
    and the ends of the blocks follow a recursion of the same kind.
    """
    draws, rows = len(start), offsets.shape[1] + 1
    blocks = np.zeros((draws, -(-rows // BLOCK), BLOCK))
    flat = blocks.reshape(draws, -1)
    flat[:, 0], flat[:, 1:rows] = start, offsets
    powers = np.zeros((draws, 2 * BLOCK - 1))
    powers[:, BLOCK - 1], powers[:, BLOCK:] = 1.0, slope[:, None].repeat(BLOCK - 1, axis=1).cumprod(axis=1)
    matrices = powers.take(BLOCK - 1 + np.arange(BLOCK) - np.arange(BLOCK)[:, None], axis=1)
    if rows > BLOCK:
        ends = (blocks[:, :-1] @ matrices[:, :, -1:])[..., 0]
        blocks[:, 1:, 0] += slope[:, None] * _geometric_sums(ends[:, 0], ends[:, 1:], powers[:, -1] * slope)
    return np.asarray((blocks @ matrices).reshape(draws, -1)[:, :rows])


def _by_steps(system: System, inputs: list[Array], draws: int, bounds: list[int]) -> Array:
    """(states, rows, draws), from inputs that broadcast to (rows, draws). The rows are packed, as in `Plate.steps`."""
    found, series = np.empty((len(system.variables), bounds[-1], draws)), bounds[1]
    y = compute(system, system.start, system.variables, [own[:series] for own in inputs])
    if _runs_freely(system, inputs, bounds):
        return _along(system, np.stack([np.broadcast_to(own, (series, draws)) for own in y]), inputs, bounds)
    move = _mover(system, inputs, found.shape[1:], len(bounds) - 1) if system.rate else None
    following = program_of(system.next, (*system.variables, *system.inputs))
    by_row = [position for position in used_inputs(system, system.next) if len(inputs[position]) > 1]
    now = list(inputs)
    for low, high in pairwise(bounds):
        if high - low < series:
            y, series = [np.broadcast_to(own, (series, draws))[: high - low] for own in y], high - low
        seen = found[:, low:high]
        for state, own in enumerate(y):
            seen[state] = own
        if move:
            seen[:] = move(seen, low, high)
        for position in by_row:
            now[position] = inputs[position][low:high]
        y = following(*seen, *now)
    return found


def _runs_freely(system: System, inputs: list[Array], bounds: list[int]) -> bool:
    """Whether it is a differential equation with many rows, none of which changes the states or their rates."""
    if not system.rate or system.linear_rates or system.checking or system.next != system.variables:
        return False
    if len(bounds) <= MANY_STEPS or any(RUNNING_TIME.name in rate.parameters for rate in system.rate):
        return False
    series = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    used = (inputs[position] for position in used_inputs(system, system.rate))
    return all(len(own) == 1 or (own == own[series]).all() for own in used)


def _along(system: System, y: Array, inputs: list[Array], bounds: list[int]) -> Array:
    shape, counts = y.shape[1:], np.diff(bounds)
    present = np.arange(shape[0]) < counts[:, None]
    times = np.full((len(counts), *shape), -np.inf)
    times[present] = inputs[1]
    times = np.maximum.accumulate(times).reshape(len(counts), -1)  # a series that has ended stays at its last time
    first = [_as_lanes(own, 0, shape) for own in inputs]
    found = Solver(system, len(counts)).along(y.reshape(len(y), -1), first[0] + 0 * times[0], times, first)
    return np.asarray(found.reshape(len(y), len(counts), *shape)[:, present])


def _as_lanes(packed: Array, low: int, shape: tuple[int, ...]) -> Array:
    if packed.size == 1:
        return packed.reshape(())
    own = packed[low : low + shape[0]] if len(packed) > 1 else packed
    return (own if own.shape == shape else np.broadcast_to(own, shape)).ravel()


def _mover(system: System, inputs: list[Array], shape: tuple[int, ...], rows: int) -> Mover:
    """The inputs broadcast to `shape`, which is (packed rows, draws). `rows` are those of the longest series."""
    if system.linear_rates and not system.checking:
        return _linear_mover(system, inputs)
    solver, used = Solver(system, rows), used_inputs(system, system.rate)

    def move(y: Array, low: int, high: int) -> Array:
        lanes = [_as_lanes(own, low, y.shape[1:]) if at in used else np.zeros(()) for at, own in enumerate(inputs)]
        start, end = (np.repeat(np.broadcast_to(own, (shape[0], 1))[low:high], shape[1]) for own in inputs[:2])
        return solver.move(y.reshape(len(y), -1), start, end, lanes).reshape(y.shape)

    return move


def _linear_mover(system: System, inputs: list[Array]) -> Mover:
    """y(t + Δ) = exp(AΔ) y(t), where a constant inflow is one more column of A, for a state that stays at 1."""
    forms, size = system.linear_rates or [], len(system.variables)
    inflow = any(form.offset != ZERO for form in forms)
    nodes = [node for form in forms for node in (*map(form.part, system.variables), *[form.offset] * inflow)]
    entries = [np.atleast_2d(own) for own in compute(system, tuple(nodes), system.variables, inputs)]
    elapsed, kinds = inputs[1] - inputs[0], None
    if all(len(own) == 1 for own in entries) and len(elapsed) > 1:  # rows that are as far apart share their matrix
        distinct, kinds = np.unique(elapsed.ravel(), return_inverse=True)
        elapsed = distinct[:, None]
    shape = np.broadcast_shapes(elapsed.shape, *(own.shape for own in entries))
    matrices = np.zeros((size + inflow, size + inflow, *shape))
    for position, entry in enumerate(entries):
        np.multiply(entry, elapsed, out=matrices[divmod(position, size + inflow)])
    flat, width = matrices.reshape(*matrices.shape[:2], -1), MATRIX_ENTRIES // len(matrices) ** 2 + 1
    for part in (slice(low, low + width) for low in range(0, flat.shape[2], width)):
        flat[..., part] = exponentials(flat[..., part])

    def move(y: Array, low: int, high: int) -> Array:
        own = matrices[
            :size, :, kinds[low:high] if kinds is not None else slice(low, high) if shape[0] > 1 else slice(1)
        ]
        found = (own[:, :size] * y).sum(axis=1)
        return np.asarray(found + own[:, size] if inflow else found)

    return move
