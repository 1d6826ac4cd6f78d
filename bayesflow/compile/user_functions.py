"""Users' own vectorised functions: loaded from the files that they name, and known by a digest of their code.

The modules that they import are found beside their file too, and are always read from their present source.
"""

import ast
import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from bayesflow.errors import Location, Mistakes, StudyError

INDIRECT = {"globals", "vars", "eval", "exec", "__name__"}  # ways to reach a function without naming it
PROBES = 5  # elements that are computed again on their own
SLACK = 0.02  # an ODE solver takes other steps then
IMPORT_EVENT = "bayesflow.import"  # an audit event, with the file of a module of the user's own
_INSTALLED = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))

_imported: dict[str, bool] = {}  # the user's modules, to whether they can be imported again


@dataclass(frozen=True)
class UserFunction:
    function: Callable[..., Any]
    digest: str
    folders: tuple[str, ...] = ()  # those from which it may import
    keywords: tuple[str, ...] = ()  # the names by which its last arguments go
    origin: tuple[Path, bytes] | None = field(default=None, repr=False)  # its file and that file's text
    at_points: bool = False  # it is given one point at a time
    tried: set[object] = field(default_factory=set, compare=False, repr=False)  # layouts of arguments seen to work

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> "UserFunction":
        """One that is handed over in Python has no file, and is known by its name."""
        return function if isinstance(function, cls) else cls(function, name)

    def __call__(self, *args: Any) -> Any:
        if self.at_points:
            return self._call(args)
        spread = tuple(tuple(size > 1 for size in np.shape(arg)) for arg in args)
        if spread in self.tried or not any(map(any, spread)):
            return self._call(args)
        result = self._call([np.array(arg) for arg in args])
        self._check_elementwise(args, result)
        self.tried.add(spread)
        return result

    def _call(self, args: Sequence[Any]) -> Any:
        split = len(args) - len(self.keywords)
        with importing_from(self.folders) if self.folders else nullcontext():
            return self.function(*args[:split], **dict(zip(self.keywords, args[split:], strict=True)))

    def _check_elementwise(self, args: Sequence[Any], result: Any) -> None:
        """Rows are merged and reordered, so a function that looks across them would give a wrong answer silently."""
        shape = np.broadcast_shapes(*map(np.shape, args))
        whole = np.broadcast_to(np.asarray(result, dtype=float), shape)
        finite = np.flatnonzero(np.isfinite(whole))
        if not len(finite):
            return
        picks = np.unique(finite[np.linspace(0, len(finite) - 1, PROBES).astype(int)])
        expected, alone = whole.flat[picks], []
        for pick in picks:
            cells = [np.full((1,) * np.ndim(arg), np.broadcast_to(arg, shape).flat[pick]) for arg in args]
            alone.append(np.ravel(self._call(cells))[0])
        close = np.isclose(alone, expected, rtol=SLACK, atol=SLACK * np.median(np.abs(expected)) + 1e-6)
        if 2 * np.sum(~close) >= len(picks):
            raise ValueError("its result for one element changes with the others that it is given")

    @property
    def signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.function)
        except ValueError:  # a compiled function may not tell
            return None

    def called_with(self, positional: int, keywords: tuple[str, ...]) -> "UserFunction":
        """Raises TypeError if it does not take these arguments."""
        if signature := self.signature:
            signature.bind(*range(positional), **dict.fromkeys(keywords))
        return replace(self, digest=" ".join((self.digest, *keywords)), keywords=keywords)


def load_functions(files: Mapping[Path, bytes]) -> dict[str, UserFunction]:
    """Run each file, given with its text, and gather the functions that it defines under public names."""
    functions: dict[str, UserFunction] = {}
    places: dict[str, Location] = {}
    mistakes = Mistakes()
    if files:
        forget_modules()
    for path, text in files.items():
        folders = tuple(dict.fromkeys(str(whole.parent) for whole in (path.absolute(), path.resolve())))
        with mistakes.gather(), importing_from(folders):
            tree, module = _run(path, text)
            for name, line in dict(_defined(tree)).items():
                function, place = getattr(module, name, None), Location(str(path), line)
                if name.startswith("_") or not callable(function):
                    continue
                if name in places:
                    problem = f"the function {name} is also defined at {places[name]}"
                    mistakes.add(place, problem, "Rename one, or start its name with _ to keep it to its file")
                functions[name], places[name] = (
                    UserFunction(function, _digest(tree, name), folders, origin=(path, text)),
                    place,
                )
    mistakes.raise_if_any()
    return functions


def is_installed(path: Path) -> bool:
    in_library = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_library or any(map(path.is_relative_to, _INSTALLED))


@contextmanager
def importing_from(folders: Sequence[str]) -> Iterator[None]:
    """For as long as a user's code runs. An installed module wins over a file of its name in these folders."""
    finder = _Finder(folders)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def forget_modules() -> None:
    """So that they are read again. A package with compiled parts cannot be."""
    compiled = {name.partition(".")[0] for name, is_source in _imported.items() if not is_source}
    for name in [name for name in _imported if name.partition(".")[0] not in compiled]:
        del _imported[name]
        sys.modules.pop(name, None)
    invalidate_caches()


class _Finder:
    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = list(folders)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if path is not None and package not in _imported:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and not _is_own(spec):
            return spec
        if path is None:
            spec = PathFinder.find_spec(name, self.folders) or spec
        if spec is not None:
            is_source = isinstance(spec.loader, SourceFileLoader)
            _imported[name] = is_source or spec.origin is None
            if spec.origin is not None:
                sys.audit(IMPORT_EVENT, spec.origin)
                spec.loader = _SourceLoader(name, spec.origin) if is_source else spec.loader
        return spec


class _SourceLoader(SourceFileLoader):
    """Python would take cached bytecode for current if the source's size and time, to the second, are the same."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _is_own(spec: ModuleSpec) -> bool:
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(not is_installed(Path(place)) for place in places if place)


def _run(path: Path, text: bytes) -> tuple[ast.Module, ModuleType]:
    module = ModuleType(f"bayesflow_functions_{blake2b(text, digest_size=8).hexdigest()}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look there
    try:
        tree = ast.parse(text, str(path))
        exec(compile(tree, str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        problem = f"this file of functions fails with {type(error).__name__}: {getattr(error, 'msg', error)}"
        raise StudyError.at(Location(str(path), line or 1), problem, "Mend it, so that Python can run it") from error
    return tree, module


def _defined(node: ast.AST) -> Iterator[tuple[str, int]]:
    """The names that a file defines or assigns, with their lines. What it imports is not offered to studies."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield child.name, child.lineno
        elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
            yield child.id, child.lineno
        elif not isinstance(child, ast.ClassDef):
            yield from _defined(child)


def _digest(tree: ast.Module, name: str) -> str:
    """Of the file without its comments, and without the functions that this one cannot reach."""
    needed = {name}
    while True:
        kept = [
            statement
            for statement in tree.body
            if not isinstance(statement, ast.FunctionDef)
            or statement.name in needed
            or statement.decorator_list
            or needed & INDIRECT
        ]
        named = {node.id for statement in kept for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if named <= needed:
            return blake2b("".join(map(ast.dump, kept)).encode(), digest_size=16).hexdigest()
        needed |= named
