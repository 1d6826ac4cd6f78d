"""The functions of a `log_likelihood`: plain Python that is called at one point at a time, and may be slow.

Every call goes through the `Calls` of the running fit, which counts it, keeps it, and never makes it twice. Outside a
fit no function is called, so nothing that looks at a model can spend calls unseen.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf, isnan, nan
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.graph.nodes import PointCall, walk
from bayesflow.model.evaluate import UserFunctionError
from bayesflow.model.model import Model

Answer = float | str
"""What a call gave, or else what went wrong, as in "gave NaN"."""


class CallFailed(UserFunctionError):
    """The message names the function and its arguments."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem)
        self.remedy = remedy


class OutOfCalls(UserFunctionError):
    """These points would take more calls than are allowed. None of them was made."""


@dataclass(frozen=True, eq=False)
class PointFunction:
    """Takes the entries of all its arguments in one row, and hands each list over as an array."""

    name: str
    function: Callable[..., Any]
    sizes: tuple[int | None, ...]  # of each argument; None for a number
    labels: tuple[str, ...]  # of each entry, as the study has it
    digest: str

    def __call__(self, *entries: Any) -> Array:
        shape = np.broadcast_shapes(*map(np.shape, entries))
        points = np.empty((*shape, len(entries)))
        for place, entry in enumerate(entries):
            points[..., place] = entry
        if (calls := _running.get()) is None:
            return np.full(shape, nan)
        return calls.values(self, points.reshape(int(np.prod(shape)), len(entries))).reshape(shape)

    def at(self, point: Array) -> Answer:
        arguments, start = [], 0
        for size in self.sizes:
            arguments.append(point[start] if size is None else point[start : start + size].copy())
            start += size or 1
        try:
            result = self.function(*arguments)
        except (Exception, SystemExit) as error:
            return f"failed with {type(error).__name__}: {error}"
        if not isinstance(result, float):
            numbers = np.asarray(result if not isinstance(result, tuple | list) else None)
            if numbers.size != 1 or numbers.dtype.kind not in "fiub":
                return f"gave {repr(result)[:60]}, which is not one real number"
            result = numbers.item()
        return "gave NaN" if isnan(result) else float(result)

    def where(self, point: Array) -> str:
        pairs = zip(self.labels, point, strict=True)
        return ", ".join(f"{label} = {value:.8g}" if label else f"{value:.8g}" for label, value in pairs)


Runner = Callable[[PointFunction, Array], Iterable[tuple[int, Answer]]]
"""Calls a function at (points, entries), and gives each answer with its point's position as soon as it has it."""


def one_by_one(function: PointFunction, points: Array) -> Iterator[tuple[int, Answer]]:
    return enumerate(map(function.at, points))


@dataclass
class Calls:
    """The calls of one fit. Those that an earlier run made count too, so that both take the same course."""

    run: Runner = one_by_one
    most: float = inf
    closed: bool = False  # a point that has not been tried is NaN
    lenient: bool = False  # so is one at which the function fails
    known: dict[tuple[str, bytes], Answer] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.known)

    @contextmanager
    def running(self) -> Iterator["Calls"]:
        token = _running.set(self)
        try:
            yield self
        finally:
            _running.reset(token)

    def values(self, function: PointFunction, points: Array) -> Array:
        keys = [(function.digest, point.tobytes()) for point in points]
        if not self.closed:
            sound = np.flatnonzero(~np.isnan(points).any(axis=1))  # NaN that comes from elsewhere is explained there
            new = {keys[place]: place for place in sound if keys[place] not in self.known}
            self._call(function, list(new), points[list(new.values())])
        answers = (self.known.get(key, nan) for key in keys)
        return np.array([nan if isinstance(answer, str) else answer for answer in answers])

    def _call(self, function: PointFunction, keys: Sequence[tuple[str, bytes]], points: Array) -> None:
        if len(self) + len(keys) > self.most:
            raise OutOfCalls
        for place, answer in self.run(function, points) if keys else ():
            self.known[keys[place]] = answer
            if isinstance(answer, str) and not self.lenient:
                where = function.where(points[place])
                raise CallFailed(f"the function {function.name} {answer.rstrip('.')}{where and f' (at {where})'}")


_running: ContextVar[Calls | None] = ContextVar("calls", default=None)


def running_calls() -> Calls | None:
    return _running.get()


def point_calls(model: Model) -> list[PointCall]:
    term = model.log_likelihood
    return [node for node in walk(term.distribution) if isinstance(node, PointCall)] if term else []
