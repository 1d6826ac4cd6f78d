"""Studies from Python."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from bayesflow.comparison.results import Comparison
from bayesflow.compile.user_functions import load_functions
from bayesflow.data import load_data, load_new_rows
from bayesflow.report.console import console_text, warning_text
from bayesflow.report.page import notebook_html
from bayesflow.spec import Study, load_study, study_from_dict
from bayesflow.spec.entries import DataFile
from bayesflow.spec.tables import TableSpec, check_free_of
from bayesflow.spec.tree import is_dataframe
from bayesflow.workflow.execute import save
from bayesflow.workflow.progress import Progress
from bayesflow.workflow.snapshot import read_functions
from bayesflow.workflow.store import Store
from bayesflow.workflow.tasks import Functions, Inputs
from bayesflow.workflow.threads import one_thread
from bayesflow.workflow.work import plan_work

PathLike = str | os.PathLike[str]
FunctionSource = PathLike | Callable[..., Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Comparison):
    """A study's results. Each table is an attribute: a DataFrame with the columns of the CSV file of its name."""

    _inputs: Inputs

    def save(self, folder: PathLike) -> Path:
        """Write what `bayesflow run --out` writes, and return the report's path."""
        save(self, Path(folder))
        return Path(folder, "report.html")

    def to_arviz(self, model: str | None = None, group: str | None = None) -> Any:
        """The posterior draws of a model, by default the best, for ArviZ. Without `draws: true` it is fitted again."""
        study = self._inputs.study
        if study.draws or study.by:
            return super().to_arviz(model, group)
        only_draws = {
            "draws": True,
            "sensitivity": False,
            "checks": False,
            "sequential": False,
            "loo": study.loo is not True and study.loo,
        }
        return _compare(replace(self._inputs, study=study.model_copy(update=only_draws))).to_arviz(model)

    def __repr__(self) -> str:
        return f"{console_text(self)}\n{warning_text(self)}".rstrip()

    def _repr_html_(self) -> str:
        return notebook_html(self)


def compare(
    path_or_dict: PathLike | Mapping[str, Any],
    data: Any = None,
    functions: Functions | FunctionSource | Iterable[FunctionSource] | None = None,
    *,
    seed: int | None = None,
) -> Result:
    """Run a study, and write nothing. Raises StudyError, with the place and the remedy, for a mistake in it.

    path_or_dict: a study's YAML file, or a dictionary with its keys, in which paths start from the working folder.
    data: in place of the study's, a DataFrame, a dictionary of columns and constants, or the path of a file.
        For several tables, a dictionary of those by the tables' names.
    functions: those that the study may call: a dictionary by name, or functions and Python files, one or a list.
    seed: in place of the study's.
    """
    study = study_from_dict(path_or_dict) if isinstance(path_or_dict, Mapping) else load_study(path_or_dict)
    if isinstance(data, str | os.PathLike):
        study, data = study.model_copy(update={"data": DataFile(Path(data), study.location)}), None
    if isinstance(data, Mapping) and data and (study.tables or all(map(is_dataframe, data.values()))):
        study, data = _with_tables(study, data)
    if seed is not None:
        study = study.model_copy(update={"seed": int(seed)})
    table = load_data(study, data)
    return _compare(Inputs(study, table, load_new_rows(study, table), _by_name(functions)))


def _with_tables(study: Study, data: Mapping[str, Any]) -> tuple[Study, dict[str, Any]]:
    """The study with these tables, if it names none itself, and with their files; and the tables that are no files."""
    if not study.tables:
        check_free_of(study.key_locations.keys() - {"data"}, study.key_locations)
    tables = study.tables or {name: TableSpec.model_construct(location=study.location) for name in data}
    files = {name: own for name, own in data.items() if isinstance(own, str | os.PathLike) and name in tables}
    tables = tables | {
        n: tables[n].model_copy(update={"data": DataFile(Path(files[n]), study.location)}) for n in files
    }
    return study.model_copy(update={"data": None, "tables": tables}), {n: data[n] for n in data if n not in files}


def _compare(inputs: Inputs) -> Result:
    with one_thread(), Progress() as progress:
        comparison = plan_work(inputs).comparison(Store(), progress)
    return Result(**{field.name: getattr(comparison, field.name) for field in fields(comparison)}, _inputs=inputs)


def _by_name(given: Functions | FunctionSource | Iterable[FunctionSource] | None) -> Functions:
    if given is None or isinstance(given, Mapping):
        return given or {}
    sources = [given] if callable(given) or isinstance(given, str | os.PathLike) else list(given)
    texts = read_functions([Path(source) for source in sources if not callable(source)])
    in_files = load_functions({Path(path): text for path, text in texts.items()})
    return {**in_files, **{source.__name__: source for source in sources if callable(source)}}
