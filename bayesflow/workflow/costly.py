"""Where the calls of a costly function are made and kept."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import cast

from bayesflow.inference import Settings
from bayesflow.model.model import Model
from bayesflow.model.point_calls import Calls, PointFunction, Runner, one_by_one, point_calls
from bayesflow.workflow.call_log import CallLog
from bayesflow.workflow.digests import digest
from bayesflow.workflow.watching import Watcher


@dataclass(frozen=True)
class Keeping:
    folder: Path
    watcher: Watcher
    opaque: bool  # the functions may read in ways that the watcher cannot see
    salt: str = ""  # a new one has every call made again


@contextmanager
def calls_for(model: Model, settings: Settings, cores: int, keeping: Keeping | None) -> Iterator[Calls]:
    """The tolerance and the cap are not in the name of the file, so a fit that asks for more goes on from it."""
    run: Runner = one_by_one
    with ExitStack() as stack:
        if cores > 1:
            from bayesflow.workflow.call_pool import CallPool

            functions = [cast(PointFunction, call.function) for call in point_calls(model)]
            run = stack.enter_context(closing(CallPool(functions, cores, keeping.watcher if keeping else None)))
        if keeping:
            path = keeping.folder / digest(model.digest, str(settings.seed), keeping.salt)
            run = stack.enter_context(closing(CallLog(path, keeping.watcher, run, keeping.opaque)))
        yield stack.enter_context(Calls(run, settings.evaluations or inf).running())
