"""Initial value problems dy/dt = f(t, y), thousands at once, each with steps of its own size.

A *lane* is one series at one draw. It starts with the explicit Runge-Kutta method of order 8 by Dormand and Prince. If
stability and not accuracy limits its steps, it is stiff, and goes on by extrapolating the linearly implicit Euler
method (Deuflhard 1985). Hairer, Nørsett and Wanner (1993) and Hairer and Wanner (1996) describe both. The error of each
step is held below a share of each state's size.

A lane that blows up becomes huge, one that needs too many or too short steps becomes infinite, and one whose rate is
undefined becomes NaN. A system that is `checking` is solved by LSODA instead, which shares none of this.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.states import RUNNING_TIME, System
from bayesflow.model.program import Program, program_of
from bayesflow.model.switches import Switches

TOLERANCE, TIGHTENING = 1e-6, 100.0  # of a step's relative error; and by how much each refinement lowers it
CHECKING_TOLERANCE = 1e-11
STEPS, STEPS_A_ROW, MORE_STEPS = 300, 10, 10  # that a lane may take; and their growth with each refinement
STIFF, WORTH_SWITCHING = 2.5, 8.0  # a step times the fastest rate; and how many such steps must lie ahead
EXTRAPOLATIONS = 6
BLOWN_UP = 1e308
SHORTEST = 1e-30  # step, as a share of the whole time
NEARBY = 1e-13  # times that differ by a smaller share are the same
LANES = 4096  # that are stepped in one pass, so that their stages stay in the processor's cache


class Rates(NamedTuple):
    """f(t, y) of some lanes. An input is (lanes,), or one number for all."""

    program: Program
    inputs: list[Array]
    timed: bool
    switches: Switches

    def take(self, lanes: Any) -> "Rates":
        return self._replace(inputs=[own[lanes] if own.ndim else own for own in self.inputs])

    def write(self, out: Array, time: Any, y: Array, factor: Any) -> None:
        """Each state's rate times the factor."""
        for row, rate in zip(out, self.program(time, *y, *self.inputs), strict=False):
            np.multiply(rate, factor, row)

    def times(self, start: Array, step: Array, shares: Any) -> Any:
        """Within the step, and clear of a switch at either end of it."""
        times = start + shares * step
        if not self.switches:
            return times
        margin = np.minimum(NEARBY * np.abs(start + step), step / 2)
        return np.clip(times, start + margin, start + step - margin)


class Trial(NamedTuple):
    """One step of each lane."""

    y: Array
    error: Array
    order: int  # the error is proportional to this power of the step
    # Two nearby points at the end of the step: the difference of their rates times the step, and their own.
    differences: tuple[Array, Array] | None = None


Method = Callable[[Rates, Array, Array, Array, Array], Trial]
"""Takes the times, the states, the steps, and the sizes below which a state is as good as 0."""


@dataclass
class Lanes:
    """Where each lane is. Every field has the lanes on its last axis."""

    time: Array
    end: Array
    y: Array
    step: Array  # the size to try next
    peak: Array  # each state's largest size so far
    left: Array  # how many more steps it may take
    stiff: Array

    def take(self, index: Any) -> "Lanes":
        return Lanes(*(own[..., index] for own in vars(self).values()))

    def put(self, index: Array, lanes: "Lanes") -> None:
        for own, new in zip(vars(self).values(), vars(lanes).values(), strict=True):
            own[..., index] = new


def tolerance_of(system: System) -> float:
    return TOLERANCE / TIGHTENING**system.refinement


class Solver:
    """Moves lanes through `rows` rows, and remembers their steps' sizes from one row to the next."""

    def __init__(self, system: System, rows: int) -> None:
        self.system, self.tolerance = system, tolerance_of(system)
        self.steps = (STEPS + STEPS_A_ROW * rows) * MORE_STEPS**system.refinement
        self.lanes: Lanes | None = None

    def move(self, y: Array, start: Array, end: Array, inputs: Sequence[Array]) -> Array:
        """(states, lanes). Each call has the lanes of the one before, or the first so many of them."""
        lanes = self._move(y, start, end, _rates_of(self.system)._replace(inputs=list(inputs)), None)
        return lanes.y if self.system.checking else _above_noise(lanes.y, self.tolerance * self._floor(lanes))

    def along(self, y: Array, start: Array, times: Array, inputs: Sequence[Array]) -> Array:
        """(states, times, lanes), from (times, lanes) that rise. The steps are as long as the error allows.

        Each time is then reached by one more step, from the last point before it, and all of those are taken at once.
        """
        rates, count = _rates_of(self.system)._replace(inputs=list(inputs)), len(start)
        path: list[tuple[Array, ...]] = []
        last = self._move(y, start, times[-1], rates, path)
        path.append((np.arange(count), last.time, last.y, self._floor(last), last.stiff))
        owners, reached, points, floors, stiff = (np.concatenate(part, axis=-1) for part in zip(*path, strict=True))
        order = np.argsort(owners, kind="stable")
        # Complex numbers are ordered by their real part first.
        wanted = np.arange(count)[:, None] + 1j * times.T
        at = order[np.searchsorted((owners + 1j * reached)[order], wanted, "right").T.ravel() - 1]
        found, steps, floors = points.take(at, axis=1), times.ravel() - reached[at], floors.take(at, axis=1)
        going = (steps > 0) & (np.abs(found[0]) < BLOWN_UP)
        for method, chosen in ((_explicit, ~stiff[at]), (_implicit, stiff[at])):
            index = np.flatnonzero(chosen & going)
            for part in (index[low : low + LANES] for low in range(0, len(index), LANES)):
                old, floor = found.take(part, axis=1), floors.take(part, axis=1)
                new = method(rates.take(owners[at[part]]), reached[at[part]], old, steps[part], floor).y
                found[:, part] = _keep_sign(old, new, self.tolerance * (np.abs(old) + floor))
        return _above_noise(found, self.tolerance * floors).reshape(len(y), *times.shape)

    def _move(self, y: Array, start: Array, end: Array, rates: Rates, path: list[Any] | None) -> Lanes:
        count = y.shape[1]
        if self.lanes is None:
            steps, stiff = np.full(count, self.steps), np.zeros(count, dtype=bool)
            self.lanes = Lanes(start, end, y, self._first_step(rates, start, y), np.abs(y), steps, stiff)
        lanes = self.lanes if len(self.lanes.step) == count else self.lanes.take(slice(count))
        self.lanes = lanes = replace(
            lanes, time=start.copy(), end=end.copy(), y=y.copy(), peak=np.fmax(lanes.peak, abs(y))
        )
        methods = (_by_lsoda,) if self.system.checking else (_explicit, _implicit)
        for method in methods:
            waiting = (lanes.time < lanes.end) & (lanes.stiff == (method is _implicit))
            index = np.flatnonzero(waiting & (np.abs(lanes.y) < BLOWN_UP).all(axis=0))
            for part in (index[low : low + LANES] for low in range(0, len(index), LANES)):
                self._run(method, rates, part, path)
        return lanes

    def _first_step(self, rates: Rates, time: Array, y: Array) -> Array:
        """So long that no state changes by more than its own size."""
        speeds = np.empty_like(y)
        rates.write(speeds, time, y, 1.0)
        return np.asarray(np.abs(y / speeds).min(axis=0, where=np.abs(y / speeds) > 0, initial=np.inf))

    def _floor(self, lanes: Lanes) -> Array:
        """The size below which a state's error is not relative. One that has only been 0 borrows from the largest."""
        if not lanes.peak.all():
            lanes.peak = np.where(lanes.peak > 0, lanes.peak, self.tolerance**2 * lanes.peak.max(axis=0))
        return np.asarray(self.tolerance * lanes.peak + 1e-290)

    def _run(self, method: Method, rates: Rates, index: Array, path: list[Any] | None) -> None:
        """Until each of these lanes has arrived, has failed, or has turned out to be stiff."""
        assert self.lanes
        own = self.lanes
        if len(index) < len(own.time):
            own, rates = own.take(index), rates.take(index)
        while True:
            floor = self._floor(own)
            if path is not None:  # of several tries from one point, the last is the one that was taken
                path.append((index, own.time.copy(), own.y.copy(), floor, own.stiff.copy()))
            going = self._try(method, rates, own, floor)
            if not going.all():
                if own is not self.lanes:
                    self.lanes.put(index, own)
                if not going.any():
                    return
                index, own, rates = index[going], own.take(going), rates.take(going)

    def _try(self, method: Method, rates: Rates, lanes: Lanes, floor: Array) -> Array:
        """Try one step. Gives the lanes that are to go on with this method."""
        time, stop, y = lanes.time, lanes.end, lanes.y
        if rates.switches:
            stop = np.minimum(stop, rates.switches.after(time + NEARBY * np.abs(stop), rates.inputs))
        room = stop - time
        last = (room <= 1.1 * lanes.step) | (method is _by_lsoda)
        step = np.where(last, room, np.minimum(lanes.step, room / 2))
        trial = method(rates, time, y, step, floor)
        allowed = self.tolerance * (np.maximum(np.abs(y), np.abs(trial.y)) + floor)
        excess = np.fmin((np.abs(trial.error) / allowed).max(axis=0), 1e12)  # NaN counts as large
        moved = excess <= 1
        if trial.differences and not lanes.peak.all():  # while all states are 0, no error is small beside them
            rise, run = (np.abs(part).max(axis=0) for part in trial.differences)
            moved |= (step < 1e-9 * lanes.end) & ~lanes.peak.any(axis=0) & (rise <= 0.01 * run) & (run < np.inf)
        wanted = step * np.minimum(0.85 * excess ** (-1 / trial.order), 8.0)
        lanes.step = np.where(last & moved & (wanted > step), np.maximum(wanted, lanes.step), wanted)
        lanes.time = np.where(moved, np.where(last, stop, time + step), time)
        lanes.y = np.where(moved, _keep_sign(y, trial.y, allowed), y)
        lanes.peak, lanes.left = np.maximum(lanes.peak, np.abs(lanes.y)), lanes.left - ~(last & moved)
        going = lanes.time < lanes.end
        if not going.any():
            return going
        stuck = going & ((lanes.left < 0) | (lanes.step < NEARBY * np.abs(time) + SHORTEST * lanes.end))
        if stuck.any():
            ended = np.where((lanes.left >= 0) & (lanes.step < NEARBY * time), np.copysign(BLOWN_UP, lanes.y), np.inf)
            lanes.y = np.where(stuck, np.where((lanes.left >= 0) & _is_undefined(rates, lanes), np.nan, ended), lanes.y)
            going &= ~stuck
        if trial.differences and (far := going & moved & (lanes.end - time > WORTH_SWITCHING * step)).any():
            rise, run = (np.abs(part / allowed).max(axis=0) for part in trial.differences)
            lanes.stiff = far & (rise > STIFF * run)
            going &= ~lanes.stiff
        return going


def _is_undefined(rates: Rates, lanes: Lanes) -> Array:
    """Whether the rates are NaN here or just ahead, although nothing has overflowed."""
    here, ahead = np.empty((2, *lanes.y.shape))
    rates.write(here, lanes.time, lanes.y, 1.0)
    step = 1e3 * lanes.step
    rates.write(ahead, lanes.time + step, lanes.y + step * here, 1.0)
    return np.asarray(np.isnan(here + ahead).any(axis=0) & ~(np.abs(here) > 1e100).any(axis=0))


def _keep_sign(old: Array, new: Array, allowed: Array) -> Array:
    """A state that decays to 0 must not overshoot by its error, as a negative amount would have no likelihood."""
    crossed = new < 0
    return np.where(crossed & (old >= 0) & (new > -10 * allowed), -new, new) if crossed.any() else new


def _above_noise(y: Array, error: Array) -> Array:
    """What is left of a state that has all but vanished is noise, in whose log a search would find many peaks."""
    lost = np.abs(y) < 10 * error
    return np.where(lost & (error > 1e-280), np.sign(y) * 10 * error, y) if lost.any() else y


@lru_cache(maxsize=64)
def _rates_of(system: System) -> Rates:
    program = program_of(system.rate, (RUNNING_TIME, *system.variables, *system.inputs))
    timed = any(RUNNING_TIME.name in rate.parameters for rate in system.rate)
    return Rates(program, [], timed, Switches(system.rate, system.inputs))


@cache
def _tableau() -> tuple[list[Array], Array, Array]:
    """Each stage's weights on the state and on earlier stages; the stages' times; and two estimates of the error."""
    from scipy.integrate import DOP853  # here, since it takes longer to import than most fits take

    rows = [*DOP853.A, DOP853.B]
    weights = [np.r_[1.0, row[:stage]] for stage, row in enumerate(rows)]
    return weights, np.r_[DOP853.C, 1.0][:, None], np.array([DOP853.E5, DOP853.E3])


def _explicit(rates: Rates, time: Array, y: Array, step: Array, floor: Array) -> Trial:
    weights, shares, estimates = _tableau()
    times = rates.times(time, step, shares) if rates.timed else shares
    stages, before = np.empty((len(weights) + 1, *y.shape)), y
    flat, stages[0], point = stages.reshape(len(stages), -1), y, np.empty(y.shape)
    # With few lanes it is the number of calls that counts, so the views of the states are made once.
    arguments, outputs, whole = [*point, *rates.inputs], iter(stages[1:].reshape(-1, len(time))), point.reshape(-1)
    for stage, own in enumerate(weights, 1):
        if stage == len(weights):
            before = point.copy()
        own.dot(flat[:stage], whole)
        for rate in rates.program(times[stage - 1] if rates.timed else time, *arguments):
            np.multiply(rate, step, next(outputs))
    size = np.abs(y) + np.abs(point) + floor
    fifth, third = np.square(estimates.dot(flat[1:]).reshape(2, *y.shape) / size)
    # The usual estimate passes through 0 at some steps that are far too long. The rougher one does not do so with it.
    error = size * np.maximum(fifth / np.sqrt(fifth + 0.01 * third + 1e-300), 0.02 * third)
    return Trial(point, error, 8, (stages[-1] - stages[-2], point - before))


@cache
def _extrapolation() -> Array:
    """Weights on the results of 1, 2, ... substeps: for their limit, and its changes as the first two are left out."""
    sizes = 1 / np.arange(1, EXTRAPOLATIONS + 1)
    limits = [np.r_[[0.0] * out, np.linalg.inv(np.vander(sizes[out:], increasing=True))[0]] for out in range(3)]
    return np.array([limits[0], *np.diff(limits, axis=0)])


def _implicit(rates: Rates, time: Array, y: Array, step: Array, floor: Array) -> Trial:
    """(I - hJ) Δy = h f(t + h, y), with the step cut in 1, 2, ... parts side by side. J need only be roughly right."""
    size, parts = len(y), np.arange(1.0, EXTRAPOLATIONS + 1)[:, None]
    nudges = 1e-7 * (np.abs(y) + floor)
    near = np.empty((size, size + 1, len(time)))
    rates.write(
        near, rates.times(time, step, 0.0), y[:, None] + np.eye(size, size + 1)[..., None] * nudges[:, None], 1.0
    )
    jacobian, substeps = (near[:, :-1] - near[:, -1:]) / nudges, step / parts
    inverses = _inverted(np.eye(size)[..., None, None] - jacobian[:, :, None] * substeps)
    changes, moves = np.zeros((2, size, EXTRAPOLATIONS, len(time)))
    for done in range(EXTRAPOLATIONS):
        times = rates.times(time, step, (done + 1) / parts[done:]) if rates.timed else time
        rates.write(moves[:, done:], times, y[:, None] + changes[:, done:], substeps[done:])
        changes[:, done:] += np.einsum("ijkn,jkn->ikn", inverses[:, :, done:], moves[:, done:])
    change, error, rougher = np.einsum("ek,ikn->ein", _extrapolation(), changes)
    scale = np.abs(y) + np.abs(y + change) + floor
    guard = 0.5 * scale * np.abs(rougher / scale) ** (EXTRAPOLATIONS / (EXTRAPOLATIONS - 1))  # as for the explicit step
    return Trial(y + change, np.maximum(np.abs(error), guard), EXTRAPOLATIONS)


def _inverted(matrices: Array) -> Array:
    """Gauss-Jordan elimination in place, of (size, size, ...). A small pivot shows in the error, and cuts the step."""
    for pivot in range(len(matrices)):
        column = matrices[:, pivot].copy()
        matrices[:, pivot], matrices[pivot, pivot] = 0.0, 1.0
        row = matrices[pivot] / column[pivot]
        matrices -= column[:, None] * row
        matrices[pivot] = row
    return matrices


def _by_lsoda(rates: Rates, time: Array, y: Array, step: Array, floor: Array) -> Trial:
    """All lanes as one banded system, on a clock that runs from 0 to 1 in each lane's step."""
    from scipy.integrate import ODEintWarning, odeint

    size, out = len(y), np.empty_like(y)

    def derivative(flat: Array, share: float) -> Array:
        rates.write(out, rates.times(time, step, share), flat.reshape(-1, size).T, step)
        return out.T.flatten()

    options = {"ml": size - 1, "mu": size - 1, "tcrit": [1.0], "mxstep": 50_000, "hmax": rates.timed / 32}
    least = np.where(floor > 1e-280, 1e-15 * floor, 1e-30).T.ravel()
    try:
        with warnings.catch_warnings(action="error", category=ODEintWarning):
            found = odeint(derivative, y.T.ravel(), [0.0, 1.0], rtol=CHECKING_TOLERANCE, atol=least, **options)[-1]
    except ODEintWarning:
        found = np.full(y.size, np.inf)
    return Trial(found.reshape(-1, size).T, np.zeros_like(y), 1)
