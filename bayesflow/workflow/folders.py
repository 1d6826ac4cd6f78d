"""Folders of results: which files in them are ours, and how those are replaced without harm to any other.

A folder is ours if it holds a manifest, a small JSON file that lists what we wrote there and what it was made from.
A file is deleted only if it is listed and is still as we wrote it. One that may not be is set aside.
"""

import errno
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bayesflow.errors import ProjectError
from bayesflow.words import listed
from bayesflow.workflow.digests import file_digest
from bayesflow.workflow.store import UNFINISHED, write_atomically

MANIFEST = ".bayesflow"
DRAFT = f"{MANIFEST}.draft-"
STORE = ".store"
CALLS = f"{MANIFEST}.calls"  # those of a costly function, which `bayesflow run` keeps
ASIDE = "set-aside-"  # with a number. What is put there is the user's
PREVIOUS = "previous-run/"  # holds the results that are being replaced, until the new ones are there
CLUTTER = (".gitkeep", ".gitignore", ".DS_Store", "Thumbs.db", "desktop.ini")  # a folder with only these is empty
INDEX_FILES = ("index.html", "summary.csv")
STUDY_FILES = ("report.html", "models.csv", "bayes_factors.csv", "study.json")  # those that every study has
LOCK, LEASE = f"{MANIFEST}.lock", f"{MANIFEST}.lease"
LEASE_SECONDS = 30
NO_FLOCK = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, 524)  # 524 is the Linux kernel's ENOTSUPP


@dataclass(frozen=True)
class Manifest:
    study: str = ""  # the name of the workflow's study that these are the results of
    key: str = ""  # a hash of all that they were made from
    sources: list[str] = field(default_factory=list)  # the study's file, then its data and what its functions read
    calls: list[str] = field(default_factory=list)  # names, which a user's function may come to take
    uses_functions: bool = False
    read: dict[str, str] = field(default_factory=dict)  # all that those functions read, to its digests
    probe: str = ""  # a hash of their results at fixed points, if they may read more than can be seen
    files: dict[str, str] = field(default_factory=dict)  # to their digests
    # For the index and the console, so that a run with nothing to do opens no table.
    title: str = ""
    verdict: str = ""
    fragility: str = ""
    fragile: bool = False  # more than the strength of the evidence varies
    warnings: list[str] = field(default_factory=list)


def read_manifest(folder: Path) -> Manifest | None:
    try:
        manifest = Manifest(**json.loads((folder / MANIFEST).read_bytes()))
        if not any(Path(name).is_absolute() or ".." in Path(name).parts for name in {**manifest.files}):
            return manifest
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError):
        pass
    return _recovered_manifest(folder)


def _recovered_manifest(folder: Path) -> Manifest:
    """Lists what may be ours. With no digest, none of it is ever deleted."""
    if (folder / STORE).is_dir():
        return Manifest(files=dict.fromkeys(INDEX_FILES, ""))
    report = ""
    with suppress(OSError):
        report = unquote((folder / "report.html").read_text(encoding="utf-8", errors="replace"))
    paths = [path for path in (*folder.glob("[!.]*"), *folder.glob("*/*")) if path.is_file()]
    names = [path.relative_to(folder).as_posix() for path in paths if _may_be_ours(path.parent, folder)]
    if report.rstrip().endswith("</html>"):  # it links to every file
        names = [name for name in names if name in STUDY_FILES or f'href="{name}"' in report]
    # The name tells a user's copy from a study's own folder.
    return Manifest(study_in(folder) or folder.name, files=dict.fromkeys(names, ""))


def _may_be_ours(subfolder: Path, folder: Path) -> bool:
    return subfolder == folder or not (subfolder.name.startswith((ASIDE, ".")) or (subfolder / MANIFEST).exists())


def study_in(folder: Path) -> str:
    """The name of the study whose results these are, as they themselves give it."""
    try:
        return str(json.loads((folder / "study.json").read_bytes())["name"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def is_intact(folder: Path, manifest: Manifest) -> bool:
    """Whether its files are as they were written, and the writing came to its end."""
    return not _leftovers(folder) and all(
        file_digest(folder / name) == digest for name, digest in manifest.files.items()
    )


def check_is_ours(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise ProjectError(folder, "this is a file, and results need a folder", "Name another place for them.")
    if not folder.exists() or (folder / MANIFEST).is_file():
        return
    for path in sorted(folder.iterdir()):
        if not (path.name in CLUTTER or path.name.startswith(MANIFEST) or (path / MANIFEST).is_file()):
            problem = f"this folder holds files that bayesflow did not write, such as {path.name}"
            raise ProjectError(folder, problem, "Move them, or name a new or empty folder for the results.")


def check_names_are_free(folder: Path, names: Iterable[str]) -> None:
    manifest = read_manifest(folder) or Manifest()
    for name in names:
        if name not in manifest.files and os.path.lexists(folder / name):
            problem = "bayesflow did not write this file, and needs its name for a result"
            raise ProjectError(folder / name, problem, "Move it or rename it.")


def study_manifests(results: Path) -> dict[str, Manifest]:
    """By the study's name. A user's copy of a study's results has another name, and is not among these."""
    folders = sorted(results.iterdir()) if results.is_dir() else []
    return {
        path.name: manifest for path in folders if (manifest := read_manifest(path)) and manifest.study == path.name
    }


def claim(folder: Path) -> None:
    """Make this the workflow's folder. What `bayesflow run` wrote there stays, and is the user's from now on."""
    manifest = read_manifest(folder)
    if manifest is None or not manifest.files.keys() <= set(INDEX_FILES):
        _write_manifest(
            folder, Manifest(files={name: "" for name in INDEX_FILES if manifest and name in manifest.files})
        )


def delete_results(folder: Path, sparing: Collection[str] = ()) -> None:
    """Delete our results, the report first. The manifest goes too, unless other files remain beside it."""
    for leftover in _leftovers(folder):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink(missing_ok=True)
    manifest = read_manifest(folder)
    if manifest is None:
        return
    _remove(folder, {name: digest for name, digest in manifest.files.items() if name not in sparing})
    left = Manifest(manifest.study, files={name: manifest.files[name] for name in sparing})
    if all(path.name.startswith(MANIFEST) for path in folder.iterdir()):
        (folder / MANIFEST).unlink()
    elif manifest != left:
        with suppress(OSError):  # a full disk must not stop the deletion of other results
            _write_manifest(folder, left)


def move_to_previous(folder: Path) -> None:
    """Move our results to where they no longer look current. Publishing new ones deletes them."""
    manifest = read_manifest(folder) or Manifest()
    names = [name for name in manifest.files if not name.startswith(PREVIOUS)]
    if not names:
        return
    intact = [name for name in names if manifest.files[name] and file_digest(folder / name) == manifest.files[name]]
    moved = {PREVIOUS + name: manifest.files[name] for name in intact}
    check_names_are_free(folder, moved)
    _write_manifest(folder, Manifest(manifest.study, files=manifest.files | moved))
    _move(folder, intact, folder / PREVIOUS)
    delete_results(folder, sparing=_previous(folder))


def set_aside(folder: Path, names: Collection[str], why: str) -> None:
    """Move these files into a new folder, which is the user's."""
    if names := [name for name in names if os.path.lexists(folder / name)]:
        aside = next(path for n in itertools.count(1) if not os.path.lexists(path := folder / f"{ASIDE}{n}"))
        _move(folder, names, aside)
        print(f"{folder}: moved {listed(sorted(names), 3)} to {aside}, as {why}.", file=sys.stderr)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def publish(folder: Path, manifest: Manifest, write: Callable[[Path], None]) -> None:
    """Have `write` fill a hidden folder, then move its files in. If it fails, none of them appears."""
    previous = _previous(folder)
    delete_results(folder, sparing=previous)
    check_is_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    _write_manifest(folder, Manifest(manifest.study, files=previous))
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder) as name:
        draft = Path(name)
        write(draft)
        files = _digests_in(draft)
        check_names_are_free(folder, files)
        _remove(folder, previous)
        _write_manifest(folder, replace(manifest, files=files))  # first, so that a kill leaves no file of ours unlisted
        for name in sorted(files, key=_publishing_order):
            (folder / name).parent.mkdir(exist_ok=True)
            (draft / name).replace(folder / name)
        for aside in folder.glob(f"{ASIDE}*"):
            # Only their manifest was damaged: they have all been written again, byte for byte.
            if (kept := _digests_in(aside)) and kept.items() <= files.items() and not aside.is_symlink():
                shutil.rmtree(aside)


def _previous(folder: Path) -> dict[str, str]:
    return {
        name: digest
        for name, digest in (read_manifest(folder) or Manifest()).files.items()
        if name.startswith(PREVIOUS)
    }


def _remove(folder: Path, files: dict[str, str]) -> None:
    doubtful = [name for name, digest in files.items() if not digest or file_digest(folder / name) != digest]
    edited = [name for name in doubtful if not ((folder / name).is_file() and (folder / name).stat().st_size == 0)]
    for name in sorted(files.keys() - edited, key=_publishing_order, reverse=True):
        (folder / name).unlink(missing_ok=True)
    why = "it was changed" if len(edited) == 1 else "they were changed"
    set_aside(folder, edited, f"{why} since bayesflow wrote here" if all(files.values()) else f"{MANIFEST} is damaged")
    _remove_emptied(folder, files)


def _move(folder: Path, names: Collection[str], target: Path) -> None:
    for name in sorted(names, key=_publishing_order, reverse=True):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).replace(target / name)
    _remove_emptied(folder, names)


def _remove_emptied(folder: Path, names: Iterable[str]) -> None:
    for subfolder in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        remove_if_empty(folder / subfolder)


def _digests_in(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in paths}


def _leftovers(folder: Path) -> list[Path]:
    """Drafts that a killed run did not get to remove."""
    return [*folder.glob(f"{DRAFT}*"), *folder.glob(f"{MANIFEST}.*{UNFINISHED}")]


def _publishing_order(name: str) -> tuple[bool, bool]:
    return name.endswith(".html"), name == "models.csv"


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    write_atomically(folder / MANIFEST, json.dumps(asdict(manifest), indent=1).encode())


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Keeps other runs out of a folder, with a lock that a dead run cannot leave behind."""
    from filelock import Timeout

    try:
        lock = _acquire(folder, wait)
    except Timeout:
        raise ProjectError(folder, "another run is using this folder", "Wait for it to end, then run again.") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / LOCK).unlink()


def _acquire(folder: Path, wait: bool) -> AbstractContextManager[Any]:
    """The system frees a flock however its process ends. Many shared disks have none, and there a lease stands in.

    Its holder renews it. It is taken over at once if the holder died on this machine, and otherwise once it runs out.
    """
    from filelock import FileLock, SoftFileLease, Timeout

    try:
        return FileLock(folder / LOCK, fallback_to_soft=False).acquire(blocking=wait)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
    lease = SoftFileLease(folder / LEASE, lease_duration=LEASE_SECONDS, thread_local=False)
    with suppress(Timeout):
        return lease.acquire(timeout=LEASE_SECONDS / 30)
    print(f"{folder}: waiting {LEASE_SECONDS:g} s to see whether the run that holds it is alive.", file=sys.stderr)
    return lease.acquire(timeout=-1 if wait else 1.1 * LEASE_SECONDS)
