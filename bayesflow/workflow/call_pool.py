"""Spread the calls of a costly function over processes. Each loads the user's files for itself, as a job would."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import replace
from pathlib import Path
from pickle import PicklingError
from typing import Any, cast

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.user_functions import UserFunction, load_functions
from bayesflow.errors import StudyError
from bayesflow.model.point_calls import Answer, CallFailed, PointFunction
from bayesflow.workflow.threads import SETTINGS
from bayesflow.workflow.watching import Watcher

TASK_SECONDS = 0.02  # quick calls go several to a task; this decides no result
Finished = tuple[list[Answer], float, dict[str, str], set[str]]  # with its seconds, and what was read and written

_functions: dict[str, PointFunction] = {}  # of a worker, by digest
_watcher: list[Watcher] = []


class CallPool:
    """Its processes start with the first call, so a fit that is only replayed starts none."""

    def __init__(self, functions: Sequence[PointFunction], cores: int, watcher: Watcher | None) -> None:
        self.functions, self.cores, self.watcher = functions, cores, watcher
        self.executor: Any = None
        self.seconds = TASK_SECONDS  # of a call

    def close(self) -> None:
        if self.executor:
            self.executor.shutdown(kill_workers=True)

    def __call__(self, function: PointFunction, points: Array) -> Iterator[tuple[int, Answer]]:
        """A failure is given only once the calls under way have been, so that none of those is lost."""
        running: dict[Future[Finished], int] = {}
        failures: list[tuple[int, Answer]] = []
        start, died = 0, None
        while running or start < len(points):
            try:
                while start < len(points) and len(running) < 2 * self.cores and not failures:
                    size = int(np.clip(TASK_SECONDS / self.seconds, 1, max(len(points) // self.cores, 1)))
                    running[self._started().submit(_call, function.digest, points[start : start + size])] = start
                    start += size
            except BrokenExecutor as error:
                died = error
            for task in wait(running, return_when=FIRST_COMPLETED).done:
                first = running.pop(task)
                if isinstance(broken := task.exception(), BrokenExecutor):
                    died, start = broken, len(points)
                    continue
                for place, answer in enumerate(self._answers(task.result()), first):
                    if isinstance(answer, str):
                        failures.append((place, answer))
                    else:
                        yield place, answer
            if died and not running:
                cause = " ".join(str(died).partition("The exit codes")[2].split("\n")[0].split()[4:])
                problem = (
                    f"a process died while it was calling {function.name}{cause and f', with the exit code {cause}'}"
                )
                raise CallFailed(problem, "Look for a crash or a want of memory, then run again to go on from there")
            if not running:
                yield from sorted(failures)
                failures = []

    def _answers(self, finished: Finished) -> list[Answer]:
        answers, seconds, read, written = finished
        self.seconds = max(seconds / len(answers), 1e-6)
        if self.watcher:
            self.watcher.take_in(read, written)
        return answers

    def _started(self) -> Any:
        if self.executor is None:
            from loky import ProcessPoolExecutor
            from loky.backend.reduction import dumps

            try:
                packed = bytes(dumps([_portable(function) for function in self.functions]))
            except (PicklingError, TypeError, AttributeError) as error:
                problem = f"your function cannot be sent to other processes: {error}"
                raise CallFailed(problem, "Put it in a file of functions, or delete cores") from error
            arguments, threads = (packed, os.getpid(), str(Path.cwd())), dict.fromkeys(SETTINGS, "1")
            self.executor = ProcessPoolExecutor(self.cores, initializer=_start, initargs=arguments, env=threads)
        return self.executor


def _portable(function: PointFunction) -> PointFunction:
    own = cast(UserFunction, function.function)
    return replace(function, function=replace(own, function=print)) if own.origin else function


def _start(packed: bytes, parent: int, folder: str) -> None:
    from loky.backend.reduction import loads

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.chdir(folder)
    _functions.update((function.digest, function) for function in loads(packed))


def _call(digest: str, points: Array) -> Finished:
    try:
        watcher = _watcher[0] if _watcher else _load()
    except StudyError as error:
        return [f"could not be loaded in another process: {error.mistakes[0].problem}"] * len(points), 1.0, {}, set()
    started = time.perf_counter()
    with np.errstate(all="ignore"):
        answers = [_functions[digest].at(point) for point in points]
    return answers, time.perf_counter() - started, watcher.read, watcher.left_out & watcher.seen.keys()


def _load() -> Watcher:
    owns = {digest: cast(UserFunction, function.function) for digest, function in _functions.items()}
    files = dict(own.origin for own in owns.values() if own.origin)
    watcher = Watcher(files)
    loaded = watcher.watching(load_functions)(files)
    for digest, own in owns.items():
        if own.origin:
            called = watcher.watching(loaded[_functions[digest].name].function)
            _functions[digest] = replace(_functions[digest], function=replace(own, function=called))
    _watcher.append(watcher)
    return watcher
