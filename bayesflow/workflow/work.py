"""The work of one study: items that any process may do in any order, and the comparison that is made from them.

`bayesflow run`, `bayesflow.compare` and the workflow all end in `comparison`, which computes whatever the store
lacks. The workflow's `fit` jobs only fill the store beforehand.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from bayesflow.comparison.results import Comparison
from bayesflow.compile.groups import build_groups
from bayesflow.compile.rows import NoRowMeetsWhere
from bayesflow.data import split
from bayesflow.errors import StudyError, describe_failure
from bayesflow.inference import check_dimensions
from bayesflow.inference.cost import OVERHEAD_ROWS
from bayesflow.words import listed
from bayesflow.workflow.comparing import TaskSummary, compare_fits, describe_study
from bayesflow.workflow.digests import digest
from bayesflow.workflow.progress import Progress
from bayesflow.workflow.schedule import Cost, WorkItem
from bayesflow.workflow.store import Store
from bayesflow.workflow.tasks import (
    FitName,
    Inputs,
    ModelTask,
    Task,
    TaskBuilder,
    TaskSet,
    cost_among_many,
    key_of,
    perform_together,
)

SHARDS = 256  # a group's name alone decides its shard, so other groups may come and go
SECONDS_TO_BUILD = 0.0005


class Work(Protocol):
    keys: list[str]  # of all its items

    def missing(self, store: Store) -> list[WorkItem]: ...

    def name(self, key: str) -> str:
        """What this item is, for a log."""

    def do(self, key: str, store: Store) -> None:
        """Put this item in the store."""

    def comparison(self, store: Store, progress: Progress) -> Comparison: ...

    def cost_of_comparing(self) -> Cost: ...

    def check(self) -> tuple[str, tuple[str, ...]]:
        """What the study holds, in a few words, and warnings."""


def plan_work(inputs: Inputs, keys: list[str] | None = None) -> Work:
    """Raises StudyError if the study cannot be run.

    A job is given the `keys` that its planner found, as its own processor may round a hashed constant differently.
    """
    if inputs.study.design:
        from bayesflow.workflow.design import DesignedStudy

        inputs.study.check_across_groups()
        return DesignedStudy(inputs, keys)
    inputs = inputs.expanded()
    inputs.study.check_across_groups()
    if inputs.study.by is None:
        return UngroupedStudy(inputs, keys)
    return GroupedStudy(inputs)


class UngroupedStudy:
    """A study without `by`. Each fit is a work item."""

    def __init__(self, inputs: Inputs, keys: list[str] | None) -> None:
        self.inputs = inputs
        self.task_set = TaskBuilder(inputs).build()
        if keys is None:
            _check_sizes(self.task_set)
        self.keys = keys or list(self.task_set.keys(inputs).values())
        self.fit_names: Mapping[FitName, str] = dict(zip(self.task_set.tasks, self.keys, strict=True))
        # Fits that are the same are done once, under the first of their names.
        self.first = {key: fit_name for fit_name, key in reversed(self.fit_names.items())}
        self.distinct = list(dict.fromkeys(self.keys))

    def missing(self, store: Store) -> list[WorkItem]:
        return [WorkItem(key, self.task_set.tasks[self.first[key]].cost) for key in self.distinct if key not in store]

    def name(self, key: str) -> str:
        return str(self.first[key])

    def do(self, key: str, store: Store) -> None:
        self._fitted(key, store)

    def _fitted(self, key: str, store: Store) -> Any:
        def stored(task: ModelTask) -> Any:
            return store.remember(digest(task.key, self.inputs.watched), task.perform)

        return store.remember(key, lambda: self.task_set.tasks[self.first[key]].perform(stored))

    def comparison(self, store: Store, progress: Progress) -> Comparison:
        fitted = {}
        for done, key in enumerate(self.distinct):
            progress.step(f"Fitting {self.first[key]}", done, len(self.distinct))
            fitted[key] = self._fitted(key, store)
        progress.step("Comparing the models")
        summary = TaskSummary.of(self.inputs.study, self.task_set, self.fit_names)
        return compare_fits(self.inputs, self.task_set.built, {None: summary}, fitted)

    def cost_of_comparing(self) -> Cost:
        tasks = self.task_set.tasks.values()
        return Cost(2 + 0.1 * len(self.task_set.built.models), max(task.cost.megabytes for task in tasks))

    def check(self) -> tuple[str, tuple[str, ...]]:
        return describe_study(self.inputs, [TaskSummary.of(self.inputs.study, self.task_set, self.fit_names)])


@dataclass(frozen=True)
class Shard:
    summaries: dict[str, TaskSummary]  # by group
    failed: dict[str, str]  # group to message
    bundles: list[str]
    files_digest: str  # messages name lines, so they hold only for the files as they were


class GroupedStudy:
    """A study with `by`. Its groups are divided into shards by a hash of their names, and each shard is a work item.

    A file or a job for each of a million fits would swamp a cluster, and building every group's models to learn their
    keys would keep the planner busy while the cores wait. So a shard's key is a hash of the whole study and its data.
    Its job builds the models, and stores one bundle for each: that model's fits to all the groups of the shard. Only
    the bundles that the store lacks are fitted.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.groups = split(inputs.study, inputs.table, inputs.new_rows)
        self.task_builder = TaskBuilder(inputs)
        self.example_size, self.example = self._first_that_builds()
        data = (
            inputs.table.digest,
            inputs.new_rows and inputs.new_rows.digest,
            *(m.digest for m in inputs.table.matrices.values()),
        )
        whole = key_of(inputs.study, data, inputs.code, inputs.watched)
        self.shards: dict[str, list[str]] = {}
        names = [digest(whole, str(number)) for number in range(SHARDS)]
        for label in self.groups:
            self.shards.setdefault(names[zlib.crc32(label.encode()) % SHARDS], []).append(label)
        self.keys = list(self.shards)

    def missing(self, store: Store) -> list[WorkItem]:
        costs = [cost_among_many(task) for task in set(self.example.tasks.values())]
        seconds = sum(cost.seconds + SECONDS_TO_BUILD for cost in costs)
        megabytes = max(cost.megabytes for cost in costs)
        items = []
        for key, labels in self.shards.items():
            shard = self._stored(key, store)
            if shard is None or not all(bundle in store for bundle in shard.bundles):
                rows = [self.groups[label][0].size for label in labels]
                sizes = [(count + OVERHEAD_ROWS) / (self.example_size + OVERHEAD_ROWS) for count in rows]
                cost = Cost(
                    seconds * sum(sizes), megabytes * max(sizes) + self._megabytes(len(labels)), self.inputs.study.cores
                )
                items.append(WorkItem(key, cost, groups=len(labels)))
        return items

    def name(self, key: str) -> str:
        return f"the groups {listed(self.shards[key], 3)}"

    def do(self, key: str, store: Store) -> None:
        self._fit_shard(key, store)

    def comparison(self, store: Store, progress: Progress) -> Comparison:
        summaries: dict[str, TaskSummary] = {}
        failed: dict[str, str] = {}
        fitted: dict[str, Any] = {}
        for key in self.shards:
            progress.step("Fitting the groups", len(summaries) + len(failed), len(self.groups))
            shard, fits = self._fit_shard(key, store)
            summaries |= shard.summaries
            failed |= shard.failed
            fitted |= fits
        progress.step("Comparing the models")
        summaries = {label: summaries[label] for label in self.groups if label in summaries}
        failed = {label: failed[label] for label in self.groups if label in failed}
        if not summaries:
            label, message = next(iter(failed.items()))
            raise StudyError.at(self.inputs.study.at("by"), "no group could be fitted", f"For {label}:\n{message}")
        return compare_fits(self.inputs, self.example.built, summaries, fitted, failed, self._new_row_numbers())

    def cost_of_comparing(self) -> Cost:
        fits = len(self.groups) * len(self.example.tasks)
        return Cost(2 + 0.001 * fits, self._megabytes(len(self.groups)))

    def check(self) -> tuple[str, tuple[str, ...]]:
        summaries, failed = [], {}
        for label, group in self.groups.items():
            try:
                task_set = self.task_builder.build(group)
                _check_sizes(task_set)
                summaries.append(TaskSummary.of(self.inputs.study, task_set, task_set.keys(self.inputs)))
            except NoRowMeetsWhere:
                continue
            except StudyError as error:
                failed[label] = self._message(error)
        return describe_study(self.inputs, summaries, failed)

    def _new_row_numbers(self) -> dict[str | None, list[int]]:
        return {label: (new.rows + 1).tolist() for label, (_, new) in self.groups.items() if new is not None}

    def _first_that_builds(self) -> tuple[int, TaskSet]:
        """If no group does, the mistake is the study's."""
        errors: list[StudyError] = []
        for group in self.groups.values():
            try:
                return group[0].size, self.task_builder.build(group)
            except StudyError as error:
                in_data = error.mistakes[0].location.file != self.inputs.study.location.file
                if in_data and errors and error.mistakes == errors[-1].mistakes:
                    raise  # two groups share no row, so this spoils a whole column
                errors.append(error.with_traceback(None))
        raise next((error for error in errors if not isinstance(error, NoRowMeetsWhere)), errors[-1])

    def _stored(self, key: str, store: Store) -> Shard | None:
        shard = store.get(key)
        return shard if shard and (not shard.failed or shard.files_digest == self.inputs.files_digest) else None

    def _fit_shard(self, key: str, store: Store) -> tuple[Shard, dict[str, Any]]:
        """The shard, and its fits by their keys."""
        if shard := self._stored(key, store):
            bundles = [store.get(bundle) for bundle in shard.bundles]
            if None not in bundles:
                return shard, {name: fit for bundle in bundles for name, fit in bundle.items()}
        summaries, failed = {}, {}
        by_name: dict[FitName, dict[str, Task]] = {}
        groups = [self.groups[label] for label in self.shards[key]]
        for label, built in zip(self.shards[key], build_groups(self.task_builder.builder, groups), strict=True):
            try:
                task_set = self.task_builder.build(self.groups[label], built)
            except NoRowMeetsWhere:
                continue
            except Exception as error:
                failed[label] = self._message(error)
                continue
            summaries[label] = TaskSummary.of(self.inputs.study, task_set, task_set.keys(self.inputs))
            for fit_name, task in task_set.tasks.items():
                by_name.setdefault(fit_name, {})[summaries[label].keys[fit_name]] = task
        fitted: dict[str, Any] = {}
        messages: dict[str, str] = {}
        by_bundle = {digest(*sorted(tasks)): tasks for tasks in by_name.values()}
        for bundle, tasks in by_bundle.items():
            fitted |= self._fit_bundle(bundle, tasks, store, messages)
        for label, summary in list(summaries.items()):
            if message := next((messages[name] for name in summary.keys.values() if name in messages), None):
                failed[label] = message
                del summaries[label]
        shard = Shard(summaries, failed, list(by_bundle), self.inputs.files_digest)
        store.put(key, shard)
        return shard, fitted

    def _fit_bundle(self, key: str, tasks: dict[str, Task], store: Store, messages: dict[str, str]) -> dict[str, Any]:
        fitted = store.get(key) or {}
        if len(fitted) < len(tasks):
            for (name, task), quick in zip(tasks.items(), perform_together([*tasks.values()]), strict=True):
                try:
                    fitted[name] = fitted.get(name) or quick or task.perform()
                except Exception as error:
                    messages[name] = self._message(error)
            store.put(key, fitted)
        return fitted

    def _message(self, error: Exception) -> str:
        """Whatever goes wrong in one group stops no other, unless it is the machine's fault."""
        if isinstance(error, MemoryError | OSError):
            raise error
        if isinstance(error, StudyError):  # each model may have met the same problem
            error = StudyError(*{mistake.problem: mistake for mistake in reversed(error.mistakes)}.values())
        return describe_failure(error, self.inputs.study.location.file)

    def _megabytes(self, groups: int) -> float:
        """What the results of so many groups take."""
        return groups * len(self.example.tasks) * (0.2 if self.inputs.study.draws else 0.015)


def _check_sizes(task_set: TaskSet) -> None:
    """Checks the limit on dimensions now, which building a model does not, so that no job fails on it later."""
    for task in dict.fromkeys(task_set.tasks.values()):
        if isinstance(task, ModelTask):
            check_dimensions(task.model)
        elif task.space.linear is None:
            check_dimensions(task.space.largest_model())
