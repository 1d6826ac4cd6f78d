"""What the benchmarks share: measuring a whole process, and printing a table."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Measured(NamedTuple):
    output: str
    cpu_seconds: float  # with those of the processes that it waited for
    wall_seconds: float
    peak_mb: float  # of the largest of those processes


def measure(command: Sequence[object], folder: Path = ROOT) -> Measured:
    """Run a command with linear algebra on one thread. Raises if it fails."""
    started = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=os.environ | ONE_THREAD, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}:\n{text[-2000:]}")
    return Measured(text, usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024)


def measure_study(study: object, folder: Path, *options: object) -> Measured:
    """The whole of `bayesflow run`, started in the folder, with the results in its `out`."""
    return measure([Path(sys.executable).with_name("bayesflow"), "run", study, "--out", "out", *options], folder)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time as the rows come."""
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
