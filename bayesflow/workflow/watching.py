"""What users' functions read, as they are loaded and in every call: files, modules and the listings of folders.

Python tells an audit hook of each. Installed libraries are left out, and so is what the functions write themselves.
"""

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from bayesflow.compile.user_functions import IMPORT_EVENT, is_installed
from bayesflow.workflow.digests import digest, file_digest

WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT
LISTINGS = ("os.listdir", "os.scandir")
PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn")
EVENTS = frozenset({"open", "os.rename", "os.remove", "tempfile.mkdtemp", IMPORT_EVENT, *LISTINGS, *PROGRAMS})
SYSTEM = ("/proc", "/sys", "/etc")  # these describe the machine
CHANGING = "changing"  # in place of the digest of what was read in two states

_running: list[tuple["Watcher", FrameType]] = []  # each with the frame that called the user's code


def reading_digest(name: str) -> str:
    """Of a file or, if the name ends in a slash, of the names in a folder. Empty if there is none."""
    if not name.endswith("/"):
        return file_digest(Path(name))
    try:
        names = (path.name for path in Path(name).iterdir())
        return digest(*sorted(name for name in names if not name.startswith((".", "__pycache__"))))
    except OSError:
        return ""


def stamp(name: str | Path) -> tuple[int, ...]:
    """Changes whenever the file is written."""
    try:
        status = Path(name).stat()
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Watcher:
    """Watches one load of the functions. They may keep what they read, so each fit rests on all reading before it."""

    def __init__(self, function_files: Iterable[str | Path] = ()) -> None:
        self.project = Path.cwd()
        self.seen: dict[str, str] = {}
        self.left_out = set(map(self.name_of, function_files))  # with the files that the functions write
        self.scratch: set[Path] = set()  # temporary folders that they made
        self.digests: dict[str, tuple[tuple[int, ...], str]] = {}
        self.ran_a_program = False  # in the present call

    @property
    def read(self) -> dict[str, str]:
        """Names to their digests when they were read."""
        return {name: self.seen[name] for name in sorted(self.seen.keys() - self.left_out)}

    def watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        _install_hook()

        @wraps(function)
        def watched(*args: Any, **keywords: Any) -> Any:
            self.ran_a_program = False
            _running.append((self, sys._getframe()))
            try:
                return function(*args, **keywords)
            except FileNotFoundError as error:  # NumPy looks before it opens, and names the file only in its text
                self._note(self.name_of(error.filename or str(error).removesuffix(" not found.")), "")
                raise
            finally:
                _running.pop()

        return watched

    def still_holds(self, read: Mapping[str, str]) -> bool:
        """Whether what a stored fit read is still the same. If so, all that follows rests on it too."""
        if any(self._digest(name) != before for name, before in read.items()):
            return False
        for name, before in read.items():
            self._note(name, before)
        return True

    def take_in(self, read: Mapping[str, str], written: Iterable[str]) -> None:
        """What the same functions have read and written in another process."""
        self.left_out.update(written)
        for name, found in read.items():
            self._note(name, found)

    def name_of(self, path: Any) -> str:
        """Links are not followed, as they may come to lead elsewhere."""
        whole = Path(os.fsdecode(path)).absolute()
        return str(whole.relative_to(self.project) if whole.is_relative_to(self.project) else whole)

    def record(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in PROGRAMS:
            self.ran_a_program = True  # what the call reads from here on is that program's output
        elif event == "tempfile.mkdtemp":
            self.scratch.add(Path(os.fsdecode(arguments[0])).absolute())
        elif event == "os.rename":
            self.left_out.add(self.name_of(arguments[1]))
        elif event == "os.remove":
            if arguments[1] in (None, -1):  # or else the name starts from a folder that is not told
                self.left_out.add(self.name_of(arguments[0]))
        elif not isinstance(arguments[0], int):
            self._record_path(self.name_of(arguments[0] or "."), event, arguments)

    def _record_path(self, name: str, event: str, arguments: tuple[Any, ...]) -> None:
        path = self.project / name
        if name in self.left_out or not self.scratch.isdisjoint((path, *path.parents)):
            return
        if event == "open" and arguments[2] & WRITING:
            self.left_out.add(name)
        elif _is_the_users(path) and (event == IMPORT_EVENT or not self.ran_a_program):
            name += "/" * (event in LISTINGS)
            self._note(name, self._digest(name))

    def _note(self, name: str, found: str) -> None:
        self.seen[name] = found if self.seen.get(name, found) == found else CHANGING

    def _digest(self, name: str) -> str:
        """A function may open a large file in each of many calls."""
        path = f"{self.project / name}{'/' * name.endswith('/')}"
        now = stamp(path)
        if name not in self.digests or self.digests[name][0] != now:
            self.digests[name] = now, reading_digest(path)
        return self.digests[name][1]


@cache  # a hook cannot be removed
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _running and event in EVENTS:
            watcher, caller = _running[-1]
            if not _is_internal(event, sys._getframe().f_back, caller):
                watcher.record(event, arguments)

    sys.addaudithook(hook)


def _is_internal(event: str, frame: FrameType | None, caller: FrameType) -> bool:
    """Python looking for a module, a library that is being imported, or the watcher itself."""
    if event in LISTINGS and frame and frame.f_code.co_filename.startswith("<frozen importlib"):
        return True
    while frame and frame is not caller:
        code = frame.f_code
        if code is Watcher.record.__code__ or (code.co_name == "<module>" and is_installed(Path(code.co_filename))):
            return True
        frame = frame.f_back
    return False


@cache
def _is_the_users(path: Path) -> bool:
    return not (is_installed(path) or "__pycache__" in path.parts or any(map(path.is_relative_to, SYSTEM)))


def names_called(study_text: str) -> list[str]:
    """With `names_defined`, this tells from the texts alone whether a study may call one of the user's functions.

    A study that cannot is not redone when they change, nor stopped by a mistake in them. Both may list too many names.
    """
    return sorted(set(re.findall(r"\b(\w+)\s*\(", unicodedata.normalize("NFKC", study_text))))


def names_defined(function_files: Iterable[Path]) -> set[str]:
    """Every word but attributes such as np.exp. Python, too, reads names in this normal form."""
    names: set[str] = set()
    for path in function_files:
        with suppress(OSError):  # a study that needs the file says so
            text = path.read_text(encoding="utf-8", errors="replace")
            names.update(re.findall(r"(?<![\w.])\w+", unicodedata.normalize("NFKC", text)))
    return names
