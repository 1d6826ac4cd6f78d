"""Do a study's work and publish its results, either whole in this process or as the jobs of a Snakemake run.

`run_study` uses a store that keeps nothing. `run_job` reads the run's schedule and the store, and never a study's
file or its data.
"""

import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bayesflow.errors import ProjectError, StudyError, describe_failure
from bayesflow.workflow.digests import changed_files, whole_code
from bayesflow.workflow.folders import (
    CALLS,
    PREVIOUS,
    STORE,
    Manifest,
    check_is_ours,
    delete_results,
    locked,
    move_to_previous,
    publish,
    read_manifest,
    remove_if_empty,
    study_in,
)
from bayesflow.workflow.progress import Progress
from bayesflow.workflow.results import ResultsFolder, refresh_index
from bayesflow.workflow.schedule import PlannedStudy, Schedule
from bayesflow.workflow.store import Store, write_atomically
from bayesflow.workflow.watching import Watcher

if TYPE_CHECKING:
    from bayesflow.comparison.results import Comparison
    from bayesflow.workflow.work import Work
RUN_AGAIN = "Run snakemake again."


def run_study(study: Path, out: Path, seed: int | None = None, functions: Sequence[Path] = ()) -> "Comparison":
    """A run that fails or is killed loses no earlier result in `out`, and leaves none that wrongly looks current."""
    from bayesflow.workflow.snapshot import read_work

    with _writing_to(out), Progress() as progress:
        if study.is_file() and study_in(out) == study.stem:
            move_to_previous(out)  # they do not follow from a study that is now refused
        work = read_work(study, functions, seed, out / CALLS)
        move_to_previous(out)
        comparison = work.comparison(Store(), progress)
        progress.step("Writing the report")
        _publish(comparison, out)
    return comparison


def save(comparison: "Comparison", out: Path) -> None:
    with _writing_to(out):
        move_to_previous(out)
        _publish(comparison, out)


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    check_is_ours(out)
    if (out / STORE).is_dir():
        raise ProjectError(out, "snakemake keeps its results in this folder", "Name another folder.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    out.mkdir(parents=True, exist_ok=True)
    try:
        with locked(out):
            try:
                yield
            except BaseException:
                if not (read_manifest(out) or Manifest()).files:
                    delete_results(out)
                if (out / PREVIOUS).is_dir():
                    print(f"The earlier results are in {out / PREVIOUS} until a run succeeds.", file=sys.stderr)
                raise
    finally:
        for folder in created:
            remove_if_empty(folder)


def _publish(comparison: "Comparison", out: Path) -> None:
    from bayesflow.report.files import write_study

    publish(out, Manifest(), lambda draft: write_study(comparison, draft))


def run_job(folder: Path, kind: str, key: str) -> None:
    results = ResultsFolder(folder)
    schedule = Schedule.read(results.schedule)
    if schedule.code != whole_code():
        problem = "a job has another version of bayesflow or of its libraries than the run was planned with"
        raise ProjectError(folder, problem, "Run snakemake again, with one installation for all jobs.")
    if kind == "fit":
        fit_batch(results, schedule, key)
    elif kind == "compare":
        compare_study(results, schedule, key)
    else:
        refresh_index(results, schedule)


def fit_batch(results: ResultsFolder, schedule: Schedule, key: str) -> None:
    """Fails only if another try might go better. A study's own failure is noted, and the others go on."""
    if key not in schedule.batches:
        raise _superseded(results)

    def show(line: str) -> None:
        with suppress(OSError):
            write_atomically(results.progress(key), line.encode(errors="replace"))

    try:
        with Progress(show) as progress:
            for study, items in schedule.batches[key].work.items():
                _fit_items(results, _planned(results, schedule, study), items, progress)
    finally:
        results.progress(key).unlink(missing_ok=True)


def _fit_items(results: ResultsFolder, planned: PlannedStudy, items: list[str], progress: Progress) -> None:
    try:
        work, store = _load_work(results, planned)
        for done, item in enumerate(items):
            started, what = time.process_time(), f"{planned.manifest.study}: fitting {work.name(item)}"
            progress.step(what, done, len(items))
            print(what, end="", flush=True)
            work.do(item, store)
            print(f": {time.process_time() - started:.2f} s", flush=True)
    except Exception as error:
        print(flush=True)
        if isinstance(error, MemoryError | OSError):
            raise
        _note_failure(results, planned, error)


def compare_study(results: ResultsFolder, schedule: Schedule, key: str) -> None:
    planned = _planned(results, schedule, key)
    if results.failure(key).exists():
        raise ProjectError(
            planned.manifest.sources[0], "a fit failed", results.failure(key).read_text(encoding="utf-8")
        )
    try:
        _publish_planned(results, planned)
    except (MemoryError, OSError):
        raise
    except Exception as error:
        _note_failure(results, planned, error)
        raise


def _publish_planned(results: ResultsFolder, planned: PlannedStudy) -> None:
    from bayesflow.report.drawing.lettering import printable
    from bayesflow.report.files import write_study
    from bayesflow.report.verdict import fragility, is_fragile, verdict

    def check_still_wanted() -> None:
        """A job can outlive a run that was killed, and must not put old results over those of the next."""
        _planned(results, Schedule.read(results.schedule), planned.manifest.key)

    def write(draft: Path) -> None:
        write_study(comparison, draft)
        check_still_wanted()

    work, store = _load_work(results, planned)
    comparison = work.comparison(store, Progress())
    found, changes, *warnings = map(printable, (verdict(comparison), fragility(comparison), *comparison.warnings))
    manifest = replace(
        planned.manifest, title=comparison.facts.title, verdict=found, fragility=changes, warnings=warnings
    )
    manifest = replace(manifest, fragile=is_fragile(comparison), read=store.watcher.read if store.watcher else {})
    folder = results.folder / planned.manifest.study
    check_still_wanted()
    folder.mkdir(exist_ok=True)
    with locked(folder, wait=True):
        check_still_wanted()
        publish(folder, manifest, write)


def _planned(results: ResultsFolder, schedule: Schedule, key: str) -> PlannedStudy:
    for planned in schedule.studies.values():
        if planned.manifest.key == key:
            return planned
    raise _superseded(results)


def _superseded(results: ResultsFolder) -> ProjectError:
    return ProjectError(results.folder, "a later run has replaced the one that this job belongs to", "Let it finish.")


def _load_work(results: ResultsFolder, planned: PlannedStudy) -> tuple["Work", Store]:
    from bayesflow.workflow.snapshot import Snapshot

    snapshot = Snapshot.load(results.store, planned.manifest.key)
    if snapshot is None:
        problem = "its copy in the store is missing or damaged"
        raise ProjectError(planned.manifest.sources[0], problem, RUN_AGAIN)
    watcher = Watcher(snapshot.functions)
    work = snapshot.work(watcher, results.calls / planned.manifest.study)
    if changed := changed_files(snapshot.watched):
        raise ProjectError(changed[0], "your functions read this file, and it changed during the run", RUN_AGAIN)
    return work, results.store.watched_by(watcher) if snapshot.functions else results.store


def _note_failure(results: ResultsFolder, planned: PlannedStudy, error: Exception) -> None:
    message = describe_failure(error, planned.manifest.sources[0])
    if isinstance(error, StudyError | ProjectError):
        print(message, flush=True)
    else:
        traceback.print_exception(error)
    write_atomically(results.failure(planned.manifest.key), message.encode(errors="replace"))
