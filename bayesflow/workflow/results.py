"""The workflow's results folder: where things are kept, the state of each study, the index, and pruning the store."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bayesflow.errors import ProjectError
from bayesflow.report.entry import IndexEntry
from bayesflow.workflow.digests import digest, whole_code
from bayesflow.workflow.folders import (
    MANIFEST,
    STORE,
    Manifest,
    is_intact,
    locked,
    publish,
    read_manifest,
    study_manifests,
)
from bayesflow.workflow.schedule import Schedule
from bayesflow.workflow.store import Store


@dataclass(frozen=True)
class ResultsFolder:
    folder: Path

    @property
    def hidden(self) -> Path:
        return self.folder / STORE

    @property
    def store(self) -> Store:
        return Store(self.hidden / "entries")

    @property
    def calls(self) -> Path:
        """Those of costly functions, in a folder for each study."""
        return self.hidden / "calls"

    @property
    def logs(self) -> Path:
        return self.hidden / "logs"

    @property
    def run(self) -> Path:
        """What holds for one run only: its schedule, the flag files of finished jobs, and notes of failures."""
        return self.hidden / "run"

    @property
    def schedule(self) -> Path:
        return self.run / "schedule.json"

    @property
    def earlier_schedule(self) -> Path:
        return self.run / "earlier.json"

    def report(self, study: str) -> Path:
        return self.folder / study / "report.html"

    def done_flag(self, batch: str) -> Path:
        return self.run / f"{batch}.done"

    def progress(self, batch: str) -> Path:
        """How far a running job has come."""
        return self.run / f"{batch}.progress"

    def salt(self, study: str) -> Path:
        """Goes into the keys of a study's fits. `--forceall` changes it, so that no earlier fit is ever found again."""
        return self.hidden / "salts" / study

    def failure(self, study_key: str) -> Path:
        return self.run / f"{study_key}.failed"

    def log(self, rule: str, name: str) -> Path:
        return self.logs / rule / f"{name}.log"

    def logs_of(self, study: str, schedule: Schedule) -> list[Path]:
        return [*(self.log("fit", batch) for batch in schedule.batches_of(study)), self.log("compare", study)]


@dataclass(frozen=True)
class StudyStates:
    done: dict[str, Manifest]
    failed: dict[str, str]  # to the message
    unfinished: list[str]


def study_states(results: ResultsFolder, schedule: Schedule) -> StudyStates:
    states = StudyStates({}, dict(schedule.refused), [])
    for name, planned in sorted(schedule.studies.items()):
        manifest, note = read_manifest(results.folder / name), results.failure(planned.manifest.key)
        # The report is moved in last, so it shows that the rest is there.
        if manifest is not None and manifest.key == planned.manifest.key and results.report(name).exists():
            states.done[name] = manifest
        elif note.exists():
            states.failed[name] = note.read_text(encoding="utf-8")
        else:
            states.unfinished.append(name)
    return states


def refresh_index(results: ResultsFolder, schedule: Schedule) -> None:
    """Write index.html and summary.csv, unless they already show the studies as they stand."""
    states = study_states(results, schedule)
    shown = (
        {name: manifest.key for name, manifest in states.done.items()},
        sorted(states.failed.items()),
        states.unfinished,
    )
    key, manifest = digest(whole_code(), repr(shown)), read_manifest(results.folder)
    if manifest is None or manifest.key != key or not is_intact(results.folder, manifest):
        from bayesflow.report.index import write_index

        publish(results.folder, Manifest(key=key), lambda draft: write_index(_entries(results, states), draft))


def _entries(results: ResultsFolder, states: StudyStates) -> list[IndexEntry]:
    entries = [IndexEntry(name, "failed", message=message) for name, message in states.failed.items()]
    entries += [IndexEntry(name, "waiting") for name in states.unfinished]
    for name, manifest in states.done.items():
        table = results.folder / name / "models.csv"
        entries.append(
            IndexEntry(
                name, "done", manifest.title, manifest.verdict, "", tuple(manifest.warnings), table, manifest.fragility
            )
        )
    return sorted(entries, key=lambda entry: entry.name)


def prune_store(folder: Path, dry: bool = False) -> tuple[int, int]:
    """Delete what neither the present results nor the last run's studies use. Returns the count and the bytes.

    It writes no data, so it works on a full disk.
    """
    results = ResultsFolder(folder)
    if not ((folder / MANIFEST).is_file() and results.hidden.is_dir()):
        raise ProjectError(folder, "there is no store here", "Name the results folder of a workflow.")
    with locked(folder):
        manifests, batches = study_manifests(folder), set()
        with suppress(ProjectError):  # a run that was stopped early leaves no schedule
            schedule = Schedule.read(results.schedule)
            manifests |= {name: planned.manifest for name, planned in schedule.studies.items()}
            batches = set(schedule.batches)
        entries = {
            key for manifest in manifests.values() if manifest.key for key in _entries_of(manifest.key, results.store)
        }
        logs = {"index", *manifests, *batches}
        unused = [path for path in results.store.files() if path.name not in entries]
        unused += [path for path in results.logs.glob("*/*.log") if path.stem not in logs]
        unused += [path for path in results.calls.glob("*/*") if path.parent.name not in manifests]
        size = sum(path.stat().st_size for path in unused)
        if not dry:
            for path in unused:
                path.unlink()
    return len(unused), size


def _entries_of(study_key: str, store: Store) -> Iterator[str]:
    if stored := store.get(study_key):
        yield from (study_key, stored["table"], *stored["keys"])
        for key in stored["keys"] if stored["study"].by else ():
            yield from shard.bundles if (shard := store.get(key)) else ()
