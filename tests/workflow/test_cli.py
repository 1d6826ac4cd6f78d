import json
import re
import subprocess
import sys
from contextlib import chdir
from math import log

import jsonschema
import pytest
import yaml

from bayesflow.cli import main
from bayesflow.workflow import progress, tasks
from tests.workflow.projects import (
    CALLING,
    COIN,
    GROUPED,
    MISSPELT,
    Project,
    bayesflow,
    environment,
    files_in,
    rows_of,
)

pytestmark = pytest.mark.slow

STUDY = "config/studies/coin.yaml"


@pytest.fixture
def project(tmp_path):
    with chdir(tmp_path):
        yield Project.start(tmp_path, coin=COIN, bad=MISSPELT, calling=CALLING, sites=GROUPED)


def test_run_prints_the_ranking_and_writes_the_tables(project):
    done = bayesflow("run", STUDY, "--out", "a/b")
    assert done.exit_code == 0
    assert done.stdout.index("fair") < done.stdout.index("biased") < done.stdout.index("a/b/report.html")
    found = {row["model"]: float(row["log_evidence"]) for row in rows_of(project.folder / "a/b/models.csv")}
    assert found == pytest.approx({"fair": log(120 / 1024), "biased": -log(11)})


def test_seed_overrides_the_studys(project):
    bayesflow("run", STUDY, "--out", "out", "--seed", 7)
    assert json.loads((project.folder / "out/study.json").read_text())["seed"] == 7


def test_bad_input_exits_with_2(project):
    done = bayesflow("run", "config/studies/bad.yaml", "--out", "out")
    assert (done.exit_code, done.stdout) == (2, "")
    assert re.fullmatch(r"config/studies/bad.yaml:5: .*binomal.*Did you mean binomial\?\n", done.stderr)
    assert not (project.folder / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "config/studies/coim.yaml", "--out", "new/out"], "Did you mean coin.yaml?"),
        (["run", "config/studies", "--out", "new/out"], "not a file"),
        (["run", STUDY, "--out", "Snakefile"], "this is a file"),
        (["run", STUDY, "--out", "Snakefile/out"], "Snakefile/out"),
        (["run", STUDY, "--out", "new", "--functions", "nowhere.py"], "nowhere.py"),
        (["prune"], "no store here"),
        (["init", "."], "would overwrite"),
    ],
)
def test_a_wrong_path_gets_one_line_and_changes_nothing(project, arguments, named):
    before = files_in(project.folder)
    done = bayesflow(*arguments)
    assert done.exit_code == 2
    assert named in done.stderr
    assert done.stderr.count("\n") == 1
    assert files_in(project.folder) == before


def test_a_bug_is_owned_up_to_without_a_traceback(project, monkeypatch):
    monkeypatch.setattr(tasks, "fit_model", lambda *arguments, **options: 1 / 0)
    done = bayesflow("run", STUDY, "--out", "out")
    assert done.exit_code == 1
    assert "ZeroDivisionError" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (project.folder / "out").exists()


def test_functions_come_from_the_projects_settings_or_the_option(project):
    assert bayesflow("check", "config/studies/calling.yaml").exit_code == 0
    project.write("config/config.yaml", "samples: of another workflow\n")
    assert "line" in bayesflow("check", "config/studies/calling.yaml").stderr
    assert bayesflow("check", "config/studies/calling.yaml", "--functions", "config/functions.py").exit_code == 0


def test_check_goes_through_every_study_and_fits_nothing(project, fits):
    before = files_in(project.folder)
    done = bayesflow("check", "config/studies")
    assert done.exit_code == 2
    assert done.stderr.startswith("config/studies/bad.yaml:5: ")
    assert "sites.yaml: ok (2 models, 6 rows, 3 groups, 6 fits)" in done.stdout
    assert done.stdout.count(": ok") == 3
    assert not fits
    assert files_in(project.folder) == before


def test_a_new_project_has_studies_that_its_schema_and_check_accept(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert bayesflow("init", tmp_path).exit_code == 0
    assert (tmp_path / ".gitignore").read_text() == "mine"
    assert yaml.safe_load((tmp_path / "config/slurm/config.yaml").read_text())["executor"] == "slurm"
    studies = sorted(tmp_path.glob("config/studies/*"))
    assert bayesflow("check", *studies).stdout.count(": ok") == len(studies) > 0
    for study in studies:
        schema = study.parent / re.match(r"# yaml-language-server: \$schema=(.*)", study.read_text())[1]
        jsonschema.validate(yaml.safe_load(study.read_text()), json.loads(schema.read_text()))


def test_long_work_shows_its_progress(project, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    project.edit("config/functions.py", "    return", "    __import__('time').sleep(0.01)\n    return")
    assert "Fitting own (0 of 2 done)" in bayesflow("run", "config/studies/calling.yaml", "--out", "out").stderr


@pytest.mark.parametrize("command", sorted(main.commands))
def test_every_command_has_help(command):
    assert main.commands[command].help.split()[0] in bayesflow(command, "--help").stdout


def test_help_and_a_run_with_nothing_to_do_load_no_heavy_library():
    code = "import sys, bayesflow.cli, bayesflow.workflow.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "bayesflow.workflow.planning" in loaded
    assert not {"pandas", "scipy", "pydantic", "pyarrow"} & set(loaded)


def test_the_figures_do_not_depend_on_the_threads_or_the_console(project):
    project.edit(STUDY, "Is the coin fair?", "Is θ a half?")
    project.edit(STUDY, "p: beta(1, 1)", "a: normal(0, 1)\n      b: cauchy(0, 1)\n      c: laplace(0, 1)")
    project.edit(STUDY, "  biased:\n", "  biased:\n    define: {p: inv_logit(a + b * c)}\n")
    command = [sys.executable, "-m", "bayesflow", "run", STUDY, "--out", "apart"]
    subprocess.run(command, env=environment(OPENBLAS_NUM_THREADS="4", PYTHONIOENCODING="cp1252"), check=True)
    bayesflow("run", STUDY, "--out", "here")
    assert files_in(project.folder / "apart") == files_in(project.folder / "here")


def test_a_warning_from_check_names_its_study(project):
    project.write("config/studies/gap.yaml", "data: {y: [1, NA, 3, 4]}\nmodels: {m: {formula: y ~ 1}}\n")
    assert "Warning: config/studies/gap.yaml: 1 row was left out" in bayesflow("check", "config/studies").stderr


@pytest.mark.parametrize(
    "models",
    [
        "models: {m: {priors: {'u[a]': 'normal(0, 1)', 'w[b]': 'normal(0, 1)'}, "
        "likelihood: {y: 'poisson(exp(u[a] + w[b]))'}}}",
        "space: {formula: y ~ x + (1 | a) + (1 | b), family: poisson}",
    ],
)
def test_check_meets_the_limit_on_parameters_that_cannot_be_integrated_out(project, fits, models):
    rows = (f"{row % 3},a{row % 2600},b{row % 2601},{row % 7}\n" for row in range(6000))
    project.write("config/data/wide.csv", "y,a,b,x\n" + "".join(rows))
    project.write(STUDY, f"data: ../data/wide.csv\n{models}\n")
    done = bayesflow("check", STUDY)
    assert (done.exit_code, "limit of 5,000" in done.stderr, fits) == (2, True, [])
