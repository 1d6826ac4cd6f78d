"""`bayesflow init`: a new project, and the files of the package that it uses."""

import json
from pathlib import Path

from bayesflow.errors import ProjectError
from bayesflow.workflow.digests import PACKAGE

# A wheel carries these files inside the package; in a checkout they are beside it.
SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent
RULES = SHIPPED / "workflows" / "studies.smk"
STARTER = PACKAGE / "starter"
SETTINGS = ("config/slurm/config.yaml", "profiles/default/config.yaml")
SCHEMA = "config/study.schema.json"


def create_project(folder: Path) -> None:
    """The folder may hold other things already, but if any of them is in the way, nothing is written."""
    files = _project_files()
    for name in files:
        path = folder / name
        in_the_way = [path] if path.exists() or path.is_symlink() else [one for one in path.parents if one.is_file()]
        if in_the_way:
            raise ProjectError(in_the_way[0], "a new project would overwrite this file", "Name another folder.")
    editor = {"yaml.schemas": {f"./{SCHEMA}": ["config/studies/*.yaml", "config/studies/*.yml"]}}
    conveniences = {".gitignore": b".snakemake/\n/results/\n", ".vscode/settings.json": _as_json(editor)}
    files |= {name: content for name, content in conveniences.items() if not (folder / name).exists()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _project_files() -> dict[str, bytes]:
    from bayesflow.spec import study_schema

    examples = (path for path in sorted(STARTER.rglob("*")) if path.is_file())
    files = {path.relative_to(STARTER).as_posix(): path.read_bytes() for path in examples}
    files |= {name: (SHIPPED / name).read_bytes() for name in SETTINGS}
    return files | {SCHEMA: _as_json(study_schema())}


def _as_json(value: object) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()
