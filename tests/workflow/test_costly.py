"""The calls of a costly function: kept, replayed, and spread over processes."""

import json
from contextlib import chdir

import pytest

from bayesflow import compare
from tests.workflow.projects import Project, bayesflow

pytestmark = pytest.mark.slow

STUDY = """\
tolerance: 0.05
sensitivity: false
log_likelihood: peak(a)
models:
  only:
    priors:
      a: uniform(-5, 5)
"""
FUNCTIONS = """\
import os

CENTRE = float(open("centre.txt").read())


def peak(a):
    with open("made.txt", "ab", buffering=0) as made:
        if made.tell() >= int(os.environ.get("STOP_AT", 10**9)):
            os._exit(9) if os.environ["HOW"] == "exit" else 1 / 0
        made.write(b".")
    return -((a - CENTRE) ** 2) * float(os.environ.get("STEEPNESS", 1))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the command's result, how many calls it made, and the fit's record."""

    def run(more="", out="out"):
        (tmp_path / "study.yaml").write_text(STUDY + more)
        (tmp_path / "made.txt").write_text("")
        result = bayesflow("run", "study.yaml", "--functions", "functions.py", "--out", out)
        record = (
            json.loads((tmp_path / out / "study.json").read_text())["models"]["only"] if not result.exit_code else {}
        )
        return result, (tmp_path / "made.txt").stat().st_size, record

    (tmp_path / "functions.py").write_text(FUNCTIONS)
    (tmp_path / "centre.txt").write_text("1")
    with chdir(tmp_path):
        yield run


def test_a_repeated_fit_replays_its_calls_until_the_function_changes(run, tmp_path, monkeypatch):
    _, made, first = run()
    assert made == first["diagnostics"]["evaluations"]
    assert run()[1:] == (3, first)  # three calls show that the function gives what it gave
    (log,) = (tmp_path / "out/.bayesflow.calls").iterdir()
    log.write_bytes(log.read_bytes()[:-7])  # as a kill or a full disk may leave it
    assert run()[1:] == (4, first)
    (tmp_path / "centre.txt").write_text("2")
    _, made, second = run()
    assert made == second["diagnostics"]["evaluations"]
    monkeypatch.setenv("STEEPNESS", "4")
    _, made, third = run()
    assert made == third["diagnostics"]["evaluations"] + 3


@pytest.mark.parametrize(
    ("cores", "how", "cause", "lost"),
    [
        (1, "raise", "peak failed with ZeroDivisionError", 0),
        (2, "exit", "a process died while it was calling peak", 600),
    ],
)
def test_a_failure_is_explained_and_the_fit_resumes(run, monkeypatch, cores, how, cause, lost):
    """Calls as quick as these go to a process many at a time, and one that dies cannot hand them back."""
    whole = run(out="elsewhere")[2]
    with monkeypatch.context() as patch:
        patch.setenv("STOP_AT", "3000")
        patch.setenv("HOW", how)
        failed, before, _ = run(f"cores: {cores}\n")
    assert failed.exit_code == 2
    assert "study.yaml:3: " in failed.output and cause in failed.output
    _, after, resumed = run()
    assert resumed == whole
    assert 0 <= before + after - 3 - whole["diagnostics"]["evaluations"] <= lost


def test_the_workflow_asks_for_the_cores_and_keeps_the_calls(tmp_path):
    project = Project.start(tmp_path, costly=f"{STUDY}cores: 2\n")
    project.write("config/functions.py", 'def peak(a):\n    open("made.txt", "a").write(".")\n    return -a * a\n')
    assert [batch.cost.cores for batch in project.update().batches.values()] == [2]
    made = (tmp_path / "made.txt").stat().st_size
    project.edit("config/studies/costly.yaml", "sensitivity: false", "sensitivity: true")
    assert project.update().batches
    assert (tmp_path / "made.txt").stat().st_size == made > 0
    assert (project.results / "costly/sensitivity.csv").exists()


def test_the_result_does_not_depend_on_the_cores():
    study = {"log_likelihood": "f(a)", "models": {"m": {"priors": {"a": "normal(0, 1)"}}}, "tolerance": 0.05}
    one, two = (compare(study | {"cores": cores}, functions={"f": lambda a: -a * a}) for cores in (1, 2))
    assert one.models.equals(two.models)
    assert one.parameters.equals(two.parameters)
