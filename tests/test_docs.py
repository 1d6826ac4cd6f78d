"""Run every study and command that the README and docs/ show.

Each page has a scratch copy of the project, and its fenced blocks are taken in order:

- A block that starts with `# config/PATH` is saved there. If that is an example, the block must be an excerpt of it.
- `yaml` with `models`, `space` or `test` at its top is a study, and is run. Any other need only parse.
- A study that starts with `# refused` must be, with the message in the `text` block after it, if there is one.
- In `sh`, the lines that start with bayesflow, snakemake or cd are run, but for those that need a cluster.
- One that starts with `# at the end of config/PATH` is added to that study, which is run again.
- Each line of an `output` block must be in what the last command printed.
- `python` is run, in one namespace for the page.
- A block below `<!-- not run -->` is left alone, and so is any other language.
"""

import os
import re
import shlex
import shutil
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from bayesflow.workflow.threads import one_thread
from tests.workflow.projects import Project, bayesflow

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(
    r"^(?P<skip> *<!-- not run -->\s*\n)?(?P<in> *)```(?P<kind>\w*)\n(?P<text>.*?)^(?P=in)```$", re.M | re.S
)


class Block(NamedTuple):
    line: int
    kind: str
    text: str
    shown: str  # the `text` block that comes straight after it


def blocks_of(page):
    found = list(FENCE.finditer(page))
    for match, after in zip(found, [*found[1:], None], strict=False):
        adjoins = after and after["kind"] == "text" and not page[match.end() : after.start()].strip()
        if not match["skip"]:
            line = page.count("\n", 0, match.start()) + 1
            yield Block(
                line, match["kind"], re.sub(rf"(?m)^{match['in']}", "", match["text"]), after["text"] if adjoins else ""
            )


class Reader:
    """Does what a page says."""

    def __init__(self, page):
        self.names, self.printed = {}, ""
        for name in ("workflows", "profiles", "config"):
            shutil.copytree(ROOT / name, name)
        shutil.copy(ROOT / "Snakefile", "Snakefile")
        # Snakemake would run them all for every page.
        for example in sorted(Path("config/studies").iterdir())[1:]:
            if not re.search(rf"/{example.stem}\b", page):
                example.unlink()

    def follow(self, block):
        named = re.match(r"# (config/\S+)\n", block.text)
        if named and Path("workflows").is_dir() and (ROOT / named[1]).exists() and "studies" in named[1]:
            assert block.text.removeprefix(named[0]) in (ROOT / named[1]).read_text(encoding="utf-8")
        elif added := re.match(r"# at the end of (config/\S+)\n", block.text):
            self.run_study(block._replace(text=Path(added[1]).read_text(encoding="utf-8") + block.text), added[1])
        elif block.kind == "output":
            assert [line for line in block.text.splitlines() if line not in self.printed] == [], self.printed
        elif block.kind == "yaml" and re.search(r"^(models|space|test):", block.text, re.M):
            self.run_study(block, named[1] if named else "")
        elif named:
            Project(Path()).write(named[1], block.text.removeprefix(named[0]))
        elif block.kind == "yaml":
            yaml.compose(block.text)
        elif block.kind == "python":
            exec(block.text, self.names)
        elif block.kind == "sh":
            for line in block.text.replace("\\\n", " ").splitlines():
                for command in line.split("&&"):
                    self.run_command(shlex.split(command.strip().removeprefix("./run "), comments=True))

    def run_study(self, block, name):
        path = Path(name or "config/studies/shown.yaml")
        Project(Path()).write(path, block.text)
        functions = ["--functions", "config/functions.py"] if Path("config/functions.py").exists() else []
        done = bayesflow("run", path, "--out", "shown", *functions)
        refused = block.text.startswith("# refused")
        assert done.exit_code == (2 if refused else 0), done.output
        for line in block.shown.splitlines() if refused else ():
            assert re.sub(r"^\S+:\d+: ", "", line.strip()) in done.stderr
        if not name:
            path.unlink()

    def run_command(self, words):
        match words:
            case ["cd", folder] if Path(folder).is_dir():  # not so for a clone, which this copy stands for
                os.chdir(folder)
            case ["bayesflow", *arguments]:
                expanded = [
                    path for word in arguments for path in ("*" in word and sorted(Path().glob(word))) or [word]
                ]
                done = bayesflow(*expanded)
                self.printed = done.output
                assert done.exit_code == 0, done.output
            case ["snakemake", *arguments] if not {"--workflow-profile", "--executor"} & set(arguments):
                done = Project(Path()).snakemake(*arguments)
                self.printed = done.stdout
                assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_what_a_page_shows_runs(path, tmp_path):
    page = path.read_text(encoding="utf-8")
    with chdir(tmp_path), one_thread():
        reader = Reader(page)
        for block in blocks_of(page):
            try:
                reader.follow(block)
            except Exception as error:
                error.add_note(f"in the block at {path.relative_to(ROOT)}:{block.line}")
                raise


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_links_lead_somewhere(path):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", path.read_text(encoding="utf-8")))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
