"""What one run of the workflow has to do. The main process writes it down, and every job reads it."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bayesflow.errors import ProjectError
from bayesflow.workflow.digests import digest, whole_code
from bayesflow.workflow.folders import Manifest
from bayesflow.workflow.store import write_atomically

LOCAL_SECONDS = 30  # of work in a batch: short, so that cores end together
CLUSTER_SECONDS = 120  # long, so that the queue is not flooded
LARGE_MEGABYTES = 1000
START_SECONDS = 1  # what it takes to start a job; less work than this is never split off


@dataclass(frozen=True)
class Cost:
    """A rough forecast of CPU time and peak memory."""

    seconds: float = 0.0
    megabytes: float = 0.0
    cores: int = 1

    @property
    def is_large(self) -> bool:
        """Too much for a cluster's login node."""
        return self.seconds > 30 or self.megabytes > LARGE_MEGABYTES

    def memory(self, attempt: int) -> int:
        """Megabytes to ask for: Python, its libraries and Snakemake come first. A retry gets twice as many."""
        return math.ceil(1000 * self.cores + self.megabytes) * 2 ** (attempt - 1)

    def minutes(self, attempt: int) -> int:
        """A hard posterior can take twenty times the forecast. A retry gets four times as long."""
        return math.ceil(10 + 20 * self.seconds / 60) * 4 ** (attempt - 1)


@dataclass(frozen=True)
class WorkItem:
    """The least work that is stored or scheduled: one fit or, with `by`, one shard of groups."""

    key: str
    cost: Cost
    groups: int = 0


@dataclass(frozen=True)
class Batch:
    """One job."""

    work: dict[str, list[str]]  # a study's key to the keys of its work items
    cost: Cost

    @property
    def key(self) -> str:
        return digest(json.dumps(self.work))


@dataclass(frozen=True)
class PlannedStudy:
    """A study that was accepted."""

    manifest: Manifest  # that its results are to have
    current: bool = False  # they have it already
    fits: int = 0  # how many the store lacks
    groups: int = 0  # or, with `by`, how many groups have to be gone through
    comparing: Cost = Cost()


@dataclass(frozen=True)
class Schedule:
    studies: dict[str, PlannedStudy] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # to the message
    batches: dict[str, Batch] = field(default_factory=dict)
    code: str = field(default_factory=whole_code)  # of the planner, which every job must share

    def batches_of(self, study: str) -> list[str]:
        return [key for key, batch in self.batches.items() if self.studies[study].manifest.key in batch.work]

    def write(self, path: Path) -> None:
        write_atomically(path, json.dumps(asdict(self)).encode())

    @classmethod
    def read(cls, path: Path) -> "Schedule":
        try:
            stored = json.loads(path.read_bytes())
            studies = {
                name: PlannedStudy(
                    **one | {"manifest": Manifest(**one["manifest"]), "comparing": Cost(**one["comparing"])}
                )
                for name, one in stored["studies"].items()
            }
            batches = {key: Batch(one["work"], Cost(**one["cost"])) for key, one in stored["batches"].items()}
            return cls(studies, stored["refused"], batches, stored["code"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise ProjectError(path, "the record of the last run is missing or damaged", "Run snakemake.") from None


def make_batches(items: Sequence[tuple[str, WorkItem]], seconds: float, cores: int = 1) -> list[Batch]:
    """Cut the items, each with its study's key, into batches of equal work, at most about `seconds` each.

    Their number is a multiple of `cores` where there is enough work. The order is kept, so a batch opens few studies.
    """
    total = sum(item.cost.seconds for _, item in items)
    needed = math.ceil(total / seconds)
    for_every_core = cores * math.ceil(needed / cores)
    count = max(needed, min(for_every_core, int(total / START_SECONDS)))
    parts: dict[int, list[tuple[str, WorkItem]]] = {}
    before = 0.0
    for study, item in items:
        middle = before + item.cost.seconds / 2
        parts.setdefault(int(count * middle / total), []).append((study, item))
        before += item.cost.seconds
    return [_batch(part) for part in parts.values()]


def _batch(part: list[tuple[str, WorkItem]]) -> Batch:
    keys: dict[str, list[str]] = {}
    for study, item in part:
        keys.setdefault(study, []).append(item.key)
    costs = [item.cost for _, item in part]
    megabytes, cores = max(cost.megabytes for cost in costs), max(cost.cores for cost in costs)
    return Batch(keys, Cost(sum(cost.seconds for cost in costs), megabytes, cores))
