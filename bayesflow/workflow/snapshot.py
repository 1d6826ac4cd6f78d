"""Read a study with its data and its users' functions, once. A job that starts hours later sees exactly the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bayesflow.compile.user_functions import load_functions
from bayesflow.data import Table, load_data, load_new_rows
from bayesflow.errors import Location, StudyError
from bayesflow.spec import Study, limits, load_study
from bayesflow.spec.files import decode, read_bytes
from bayesflow.workflow.costly import Keeping
from bayesflow.workflow.digests import changed_files, digest, file_digest
from bayesflow.workflow.probing import Probe, needs_probing, probe
from bayesflow.workflow.store import Store
from bayesflow.workflow.tasks import Functions, Inputs
from bayesflow.workflow.watching import Watcher, names_called, names_defined
from bayesflow.workflow.work import Work, plan_work

READINGS = 3  # of files that change while they are read


@dataclass(frozen=True)
class Snapshot:
    study: Study
    table: Table
    new_rows: Table | None
    sources: dict[str, str]  # the study's file and those of its data, to their digests
    calls: list[str]  # the names that it calls
    functions: dict[str, bytes] = field(default_factory=dict)  # users' files, to their text, if it calls any
    function_digests: dict[str, str] = field(default_factory=dict)
    watched: dict[str, str] = field(default_factory=dict)  # the files that they read as they load, to their digests
    salt: str = ""  # goes into every key
    probe: Probe | None = None
    keys: list[str] | None = None  # of its work items

    @property
    def digests(self) -> dict[str, str]:
        return self.sources | self.watched | self.function_digests

    @property
    def has_shards(self) -> bool:
        """Whether its work items hold many fits, as those of groups and of simulations do."""
        return bool(self.study.by or self.study.design)

    def inputs(self, watcher: Watcher | None = None, calls: Path | None = None) -> Inputs:
        """`calls` is the folder for the calls of a costly function."""
        keeping = None
        if calls and self.study.has_log_likelihood:
            watcher = watcher or Watcher(self.functions)
            keeping = Keeping(calls, watcher, needs_probing(self), self.salt)
        functions = _load(self.functions, watcher)
        # The fits of a shard are found only in their jobs, so the probe goes into all of them.
        probed = self.probe if self.probe and self.has_shards else Probe([], [])
        return Inputs(
            self.study,
            self.table,
            self.new_rows,
            functions,
            code=digest(*self.functions.values(), *probed.keys),
            watched=digest(self.salt, *self.watched.values(), *filter(None, probed.results)),
            files_digest=digest(repr(self.digests)),
            keeping=keeping,
        )

    def work(self, watcher: Watcher | None = None, calls: Path | None = None) -> Work:
        return plan_work(self.inputs(watcher, calls), self.keys)

    def save(self, store: Store, key: str) -> None:
        """The data are kept apart, so that the versions of a study share one copy."""
        store.put(key, vars(self) | {"table": store.add(self.table)})

    @classmethod
    def load(cls, store: Store, key: str) -> "Snapshot | None":
        """None if any of it is missing or damaged."""
        stored = store.get(key)
        table = stored and store.get(stored["table"])
        return None if table is None else cls(**stored | {"table": table})


def read_work(path: Path, function_files: Sequence[Path], seed: int | None = None, calls: Path | None = None) -> Work:
    """For one process, which keeps no fit. Raises StudyError if the study cannot be run."""
    return _read_whole(path, function_files, seed, "", watch=False, calls=calls)[0]


def read_snapshot(path: Path, function_files: Sequence[Path], salt: str) -> tuple[Work, Snapshot]:
    """For the workflow, with all that decides the keys of its fits."""
    work, snapshot = _read_whole(path, function_files, None, salt, watch=True)
    if not needs_probing(snapshot):
        return work, replace(snapshot, keys=work.keys)
    snapshot = replace(snapshot, probe=(probed := probe(snapshot, len(work.keys))))
    if not snapshot.has_shards:
        keys = [digest(key, result) if result else key for key, result in zip(work.keys, probed.results, strict=True)]
        snapshot = replace(snapshot, keys=keys)
    work = snapshot.work()
    return work, replace(snapshot, keys=work.keys)


def _read_whole(
    path: Path, function_files: Sequence[Path], seed: int | None, salt: str, watch: bool, calls: Path | None = None
) -> tuple[Work, Snapshot]:
    for _ in range(READINGS):
        snapshot = replace(_read(path, seed), salt=salt)
        if not names_defined(function_files).isdisjoint(snapshot.calls):
            snapshot = _with_functions(snapshot, function_files, watch)
        try:
            work = snapshot.work(calls=calls)
        except StudyError:
            if snapshot.functions or not function_files:
                raise
            snapshot = _with_functions(snapshot, function_files, watch)  # the file may be missing, or the call misspelt
            work = snapshot.work(calls=calls)
        if not changed_files(snapshot.digests):
            return work, snapshot
    problem = "this study or its data kept changing while they were read"
    raise StudyError.at(Location(str(path), 1), problem, "Run again once they have been written")


def read_functions(files: Sequence[Path]) -> dict[str, bytes]:
    return {str(file): read_bytes(file, limits.STUDY_BYTES, Location(str(file), 1)) for file in files}


def _load(texts: dict[str, bytes], watcher: Watcher | None) -> Functions:
    files = {Path(path): text for path, text in texts.items()}
    if watcher is None or not files:
        return load_functions(files)
    functions = watcher.watching(load_functions)(files)
    return {name: replace(one, function=watcher.watching(one.function)) for name, one in functions.items()}


def _with_functions(snapshot: Snapshot, files: Sequence[Path], watch: bool) -> Snapshot:
    digests = {str(file): file_digest(file) for file in files}
    texts, watcher = read_functions(files), Watcher(files)
    if watch:
        _load(texts, watcher)
    # These go into the keys, so that undoing an edit to one refits nothing. The store sees to the rest.
    own = (name for name in watcher.read if name.endswith(".py") or not (name.endswith("/") or name.startswith("/")))
    return replace(
        snapshot, functions=texts, function_digests=digests, watched={name: watcher.read[name] for name in own}
    )


def _read(path: Path, seed: int | None) -> Snapshot:
    sources = {str(path): file_digest(path)}
    study = load_study(path)
    if seed is not None:
        study = study.model_copy(update={"seed": seed})
    sources |= {str(file): file_digest(file) for file in study.files}
    table = load_data(study)
    calls = names_called(decode(path.read_bytes()) or "")
    return Snapshot(study, table, load_new_rows(study, table), sources, calls)
