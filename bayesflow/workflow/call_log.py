"""The calls of a costly function, on disk as soon as each is made, so that a killed or repeated fit replays them.

A fit draws the same points each time, so it resumes by running again and finding their answers here. The file is a run
of MessagePack records, each with a checksum, and what follows a damaged one is dropped. Besides calls they list what
the functions have read, and once any of that has changed the whole file is dropped. A failed call is not kept.
"""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from math import isclose
from pathlib import Path
from typing import Any, BinaryIO

import msgpack
import numpy as np

from bayesflow.arrays import Array
from bayesflow.model.point_calls import Answer, PointFunction, Runner
from bayesflow.workflow.watching import Watcher


class CallLog:
    def __init__(self, path: Path, watcher: Watcher, run: Runner, opaque: bool) -> None:
        """`opaque` if the functions may read in ways that the watcher cannot see."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self.file: BinaryIO = path.open("a+b", buffering=0)
        self.watcher, self.run, self.unchecked = watcher, run, opaque
        self.answers: dict[int, dict[bytes, float]] = {}  # by function and point
        self.read: dict[str, str] = {}
        self._load()
        if not watcher.still_holds(self.read):
            self._drop()

    def close(self) -> None:
        self.file.close()

    def __call__(self, function: PointFunction, points: Array) -> Iterator[tuple[int, Answer]]:
        number = zlib.crc32(function.digest.encode())
        if self.unchecked and number in self.answers and not self._gives_the_same(function, self.answers[number]):
            self._drop()
        kept, keys = self.answers.get(number, {}), [point.tobytes() for point in points]
        yield from ((place, kept[key]) for place, key in enumerate(keys) if key in kept)
        places = [place for place, key in enumerate(keys) if key not in kept]
        for position, answer in self.run(function, points[places]) if places else ():
            if (read := self.watcher.read) != self.read:
                self._write(read)
                self.read = read
            if not isinstance(answer, str):
                self._write([number, keys[places[position]], answer])
            yield places[position], answer

    def _gives_the_same(self, function: PointFunction, kept: dict[bytes, float]) -> bool:
        """At its highest point, its lowest, and one between."""
        self.unchecked, ranked = False, sorted(kept, key=kept.__getitem__)
        keys = [ranked[-1], ranked[len(ranked) // 2], ranked[0]]
        answers = list(self.run(function, np.array([np.frombuffer(key) for key in keys])))
        return all(
            not isinstance(answer, str) and isclose(answer, kept[keys[place]], rel_tol=1e-12, abs_tol=1e-9)
            for place, answer in answers
        )

    def _write(self, record: Any) -> None:
        content = msgpack.packb(record, unicode_errors="surrogatepass")
        self.file.write(msgpack.packb([content, zlib.crc32(content)]))

    def _load(self) -> None:
        self.file.seek(0)
        records, end = msgpack.Unpacker(self.file), 0
        with suppress(ValueError, TypeError, msgpack.UnpackException):
            for content, checksum in records:
                if zlib.crc32(content) != checksum:
                    break
                record, end = msgpack.unpackb(content, unicode_errors="surrogatepass"), records.tell()
                if isinstance(record, dict):
                    self.read = record
                else:
                    self.answers.setdefault(record[0], {})[record[1]] = record[2]
        self.file.truncate(end)

    def _drop(self) -> None:
        self.answers, self.read = {}, {}
        self.file.truncate(0)
