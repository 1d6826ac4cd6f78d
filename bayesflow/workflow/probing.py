"""Users' functions that may read in ways that Python cannot see: by compiled code, a program, or the environment.

Every run calls such functions again at a few fixed points, and hashes the results with the files that their text
names. It does so in a process of its own, which they may take down.
"""

import ast
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bayesflow.compile.user_functions import UserFunction
from bayesflow.data import split
from bayesflow.distributions import family_of
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Node, UserCall, walk
from bayesflow.graph.states import State
from bayesflow.inference import prior_draws
from bayesflow.model.evaluate import Evaluator, UserFunctionError, take
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.point_calls import Calls, point_calls
from bayesflow.workflow.digests import digest, file_digest
from bayesflow.workflow.store import decode, encode
from bayesflow.workflow.tasks import Inputs, ModelTask, Task, TaskBuilder
from bayesflow.workflow.threads import one_thread
from bayesflow.workflow.watching import Watcher, stamp

if TYPE_CHECKING:
    from bayesflow.workflow.snapshot import Snapshot

# Code that imports only these reads nothing that the watcher does not record of.
PLAIN_MODULES = {
    *("numpy", "scipy", "math", "cmath", "statistics", "functools", "itertools", "operator", "collections"),
    *("dataclasses", "typing", "warnings", "csv", "json", "glob", "__future__"),
}
INDIRECT = {"__import__", "eval", "exec", "ctypeslib", "mmread"}  # the last two open files in compiled code
DRAWS, ROWS, GROUPS = 4, 256, 32
SECONDS = 600


@dataclass(frozen=True)
class Probe:
    """An entry of each for every fit of a study or, with `by`, of some of its groups."""

    keys: list[str]  # they change with what a function makes of the data alone
    results: list[str]  # empty for a fit that calls none

    @property
    def digest(self) -> str:
        return digest(*self.keys, *self.results)


def needs_probing(snapshot: "Snapshot") -> bool:
    modules = [Path(name) for name in snapshot.watched if name.endswith(".py")]
    own = {path.parent.name if path.stem == "__init__" else path.stem for path in modules}
    for node in _code(snapshot):
        match node:
            case ast.Import() if any(one.name.partition(".")[0] not in PLAIN_MODULES | own for one in node.names):
                return True
            case ast.ImportFrom() if (node.module or "").partition(".")[0] not in PLAIN_MODULES | own:
                return True
            case ast.Name(id=name) | ast.Attribute(attr=name) if name in INDIRECT:
                return True
            case ast.Try():  # it may be asking whether a file is there
                return True
    return False


def probe(snapshot: "Snapshot", fits: int = 1) -> Probe:
    """If the functions crash or hang, nothing is known of them, and the probe of so many `fits` matches no other."""
    code = "from bayesflow.workflow.probing import main; main()"
    with tempfile.TemporaryDirectory() as folder, suppress(subprocess.SubprocessError, FileNotFoundError):
        command = [sys.executable, "-P", "-c", code, str(answer := Path(folder, "answer"))]
        subprocess.run(command, input=encode(snapshot), capture_output=True, check=True, timeout=SECONDS)
        return decode(answer.read_bytes())
    return Probe([], [secrets.token_hex()] * fits)


def main() -> None:
    snapshot: Snapshot = decode(sys.stdin.buffer.read())
    watcher = Watcher(snapshot.functions)
    with one_thread(), np.errstate(all="ignore"):
        inputs = snapshot.inputs(watcher)
        named = {name: stamp(name) for name in set(map(watcher.name_of, _files_named(snapshot))) - watcher.left_out}
        tasks = list(_tasks(inputs))
        results = {task: _results(task.model) if isinstance(task, ModelTask) else [] for task in dict.fromkeys(tasks)}
    # Those that the calls wrote are their output.
    files = [file_digest(Path(name)) for name in sorted(named) if stamp(name) == named[name]]
    digests = [digest(*files, *results[task]) if results[task] else "" for task in tasks]
    Path(sys.argv[1]).write_bytes(encode(Probe([task.key for task in tasks] + files, digests)))


def _code(snapshot: "Snapshot") -> Iterator[ast.AST]:
    """Of the files of functions, and of the modules of their own that they load."""
    modules = [Path(name).read_bytes() for name in snapshot.watched if name.endswith(".py") and Path(name).is_file()]
    for text in (*snapshot.functions.values(), *modules):
        with suppress(SyntaxError, ValueError):
            yield from ast.walk(ast.parse(text))


def _files_named(snapshot: "Snapshot") -> list[Path]:
    """By a text in the code, alone or within a folder that another text names, or by a variable of a loaded file."""
    texts = {node.value for node in _code(snapshot) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") in snapshot.functions:
            texts |= {str(value) for value in vars(module).values() if isinstance(value, str | Path)}
    words = {word for text in texts for word in (text, *text.split())}
    starts = {Path(), *(Path(file).parent for file in snapshot.functions)}
    folders = starts | {path for start in starts for word in words if stamp(path := start / word) and path.is_dir()}
    return [path for folder in folders for word in words if stamp(path := folder / word) and path.is_file()]


def _tasks(inputs: Inputs) -> Iterator[Task]:
    if design := inputs.study.design:
        from bayesflow.workflow.design import Experiment

        experiment = Experiment(inputs, design.rows[-1])
        yield from (ModelTask(model, experiment.settings, None) for model in experiment.models.values())
        return
    inputs = inputs.expanded()
    task_builder = TaskBuilder(inputs)
    groups = list(split(inputs.study, inputs.table, inputs.new_rows).values()) if inputs.study.by else [None]
    for index in _spread(len(groups), GROUPS):
        with suppress(StudyError):  # of one group
            yield from task_builder.build(groups[index]).tasks.values()


def _results(model: Model) -> list[bytes]:
    places: list[tuple[Plate, Node]] = [(outcome.plate, outcome.distribution) for outcome in model.outcomes]
    places += [(model.plate_of(parameter), parameter.prior) for parameter in model.parameters]
    alone = (*(constraint.condition for constraint in model.constraints), *model.quantities.values())
    places += [(Plate(1), node) for node in (*alone, *model.fixed.values()) if not node.by_row]
    calls = [(rows, node) for rows, root in places for node in walk(root) if _is_users_call(node)]
    own_priors = [parameter.name for parameter in model.parameters if family_of(parameter.prior).kind == "own"]
    if not calls and not own_priors and not point_calls(model):
        return []
    draws = prior_draws(replace(model, constraints=()), DRAWS, np.random.default_rng(0)).values
    values = {name: np.nan_to_num(drawn, nan=0.7) for name, drawn in draws.items()}  # improper priors give none
    results = [np.asarray(values[name], np.float32).tobytes() for name in own_priors]  # they hide their calls
    with Calls(lenient=True).running():  # one point only, as each may take long
        for costly in point_calls(model):
            results.append(np.asarray(Evaluator(Plate(1), take(values, slice(1)))(costly), np.float32).tobytes())
    for rows, call in calls:
        index = np.arange(min(rows.size, ROWS)) if rows.dependence == "ordered" else _spread(rows.size, ROWS)
        try:
            result = Evaluator(rows.take(index), values)(call)
            results.append(np.asarray(result, np.float32).tobytes())  # the last digits differ between processors
        except UserFunctionError:
            results.append(b"failed")
    return results


def _is_users_call(node: Node) -> bool:
    if isinstance(node, State):
        return any(map(_is_users_call, walk(*node.system.equations)))
    return isinstance(node, UserCall) and isinstance(node.function, UserFunction)


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
