"""Past each limit, the refusal names it, and comes within a cap on memory and processor time."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from pyarrow.parquet import write_table

from bayesflow.compile.build import Builder
from bayesflow.compile.formula.reading import read_formulas
from bayesflow.compile.scope import Scope
from bayesflow.data import load_data
from bayesflow.errors import StudyError
from bayesflow.inference import check_dimensions
from bayesflow.spec import limits, study_from_dict
from tests.support import model_of

pytestmark = pytest.mark.slow

MODEL = "models: {m: {formula: y ~ 1}}\n"
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (600_000_000, 600_000_000))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from bayesflow import data, errors, spec
try:
    study = spec.load_study(sys.argv[1])
    table = data.load_data(study)
    if study.by:
        data.split(study, table)
    from bayesflow.compile.build import Builder
    built = Builder(study, table).build()
    if study.space:
        from bayesflow.selection.space import regression_space
        regression_space(built.space)
except errors.StudyError as error:
    print(error)
"""


def refusal(folder, study):
    (folder / "study.yaml").write_text(study)
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    return subprocess.check_output([sys.executable, "-c", CAPPED, folder / "study.yaml"], text=True, env=environment)


def names(limit):
    return f"past the limit of {limit.most:,} {limit.of}"


STUDIES = {
    "STUDY_BYTES": lambda: "#" * 1_000_001,
    "YAML_DEPTH": lambda: "data: " + "[" * 100 + "]" * 100,
    "ALIASED_VALUES": lambda: "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(15)),
    "MODELS": lambda: "models:\n" + "".join(f"  m{i}:\n" for i in range(1_001)),
    "EXPRESSION_DEPTH": lambda: f"{MODEL}where: x * {'(' * 5_000}1{')' * 5_000}",
    "EXPRESSION_PARTS": lambda: f"{MODEL}where: {'1 < (' * 40}x{') < 2' * 40}",  # each chain doubles its middle
    "TABLES": lambda: MODEL + "tables:\n" + "".join(f"  t{i}: t{i}.csv\n" for i in range(101)),
    "SWEEP_VALUES": lambda: f"{MODEL}sensitivity: {{width: {list(range(201))}}}",
}


@pytest.mark.parametrize("name", STUDIES)
def test_limits_on_a_study(tmp_path, name):
    assert names(getattr(limits, name)) in refusal(tmp_path, STUDIES[name]())


def chain(length, step, models=1):
    """Each define is made from the one before."""
    defines = "".join(f"  d{i + 1}: {step.format(f'd{i}')}\n" for i in range(length))
    shared = f"data: {{y: 1}}\npriors:\n  d0: normal(0, 1)\nlikelihood:\n  y: normal(d{length}, 1)\ndefine:\n{defines}"
    return shared + "models:\n" + "".join(f"  m{i}:\n" for i in range(models))


def factors(rows, levels):
    return f"data: {{y: {[i % 7 for i in range(rows)]}, g: {[i % levels for i in range(rows)]}}}\n"


def correlated(rows, kernel):
    return factors(rows, rows) + f"models: {{m: {{likelihood: {{y: 'normal(0, 1, covariance={kernel})'}}}}}}\n"


MODELS = {
    "MODEL_DEPTH": lambda: chain(1_500, "sin({0})"),
    "SUM_TERMS": lambda: chain(60, "{0} + {0}"),
    "MODEL_OPERATIONS": lambda: chain(900, "{0} + d0"),
    "STUDY_OPERATIONS": lambda: chain(300, "{0} + d0", models=1_000),
    "PARAMETERS": lambda: "models: {m: }\npriors:\n" + "".join(f"  m{i}: normal(0, 1)\n" for i in range(5_001)),
    "FORMULA_TERMS": lambda: f"{factors(3, 3)}models: {{m: {{formula: y ~ {' * '.join(f'x{i}' for i in range(40))}}}}}",
    "HORSESHOE_COLUMNS": lambda: factors(4_200, 2_100) + "models: {m: {formula: y ~ C(g), coefficients: horseshoe}}",
    "FORMULA_COLUMNS": lambda: factors(1_000, 500) + "models: {m: {formula: y ~ C(g)}}",
    "SPACE_COLUMNS": lambda: factors(5_000, 2_500) + "space: {formula: y ~ C(g)}",
    "STATES": lambda: (
        f"{factors(3, 3)}models: {{m: }}\nlikelihood: {{y: 'normal(s0, 1)'}}\nstates:\n"
        + "".join(f"  s{i}: {{start: 0, next: s{(i + 1) % 101}}}\n" for i in range(101))
    ),
    "KERNEL_TERMS": lambda: correlated(3, " * ".join(["(same(g) + matern32(g, 1))"] * 40)),
    "MATRIX_ROWS": lambda: correlated(3, "C") + f"matrices: {{C: {[[1]] * 5_002}}}",
    "DENSE_ROWS": lambda: correlated(2_001, "matern32(g, s)") + "priors: {s: exponential(1)}",
    "COVARIANCE_ENTRIES": lambda: correlated(50_000, "matern32(g, 1)"),
    "DESIGN_CELLS": lambda: factors(90_000, 350) + "models: {m: {formula: y ~ C(g)}}",
}


@pytest.mark.parametrize("name", MODELS)
def test_limits_on_models(tmp_path, name):
    assert names(getattr(limits, name)) in refusal(tmp_path, MODELS[name]())


@pytest.mark.parametrize(("name", "defines", "models"), [("MODEL_OPERATIONS", 9, 1), ("STUDY_OPERATIONS", 1, 100)])
def test_operations_are_counted_before_any_is_resolved(monkeypatch, name, defines, models):
    monkeypatch.delattr(Scope, "__init__")
    sums = {f"d{i}": " + ".join(f"sin(b * {j + 2})" for j in range(1_500)) for i in range(defines)}
    study = study_from_dict({"define": sums, "models": {f"m{i}": {} for i in range(models)}})
    with pytest.raises(StudyError, match=names(getattr(limits, name))):
        Builder(study, load_data(study))


def sparse_file(path):
    path.touch()
    os.truncate(path, limits.DATA_BYTES.most + 1)


def far_cell(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "y", 1
    book.save(path)


def swelling_workbook(path):
    """Its directory gives the size unpacked, which is all that should be read."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.infolist()[0].file_size = limits.UNPACKED_BYTES.most + 1


FILES = [
    (limits.DATA_BYTES, sparse_file),
    (limits.LINE_CHARACTERS, lambda path: path.write_text("y\n" + "1," * 10_000_000)),
    (limits.ROWS, lambda path: path.write_text("y\n" + "1\n" * 10_000_000)),
    (limits.ROWS, lambda path: write_table(pyarrow.table({"y": pyarrow.nulls(2_000_001)}), path)),
    (limits.COLUMNS, lambda path: path.write_text("y" + ",1" * 20_000 + "\n1\n")),
    (limits.CELLS, lambda path: path.write_text("y" + ",1" * 19_999 + "\n1" * 100_000)),
    (limits.SHEET_CELLS, far_cell),
    (limits.UNPACKED_BYTES, swelling_workbook),
    (limits.GROUPS, lambda path: path.write_text("y\n" + "\n".join(map(str, range(200_001))))),
]


@pytest.mark.parametrize(("limit", "write"), FILES, ids=[limit.of for limit, _ in FILES])
def test_limits_on_data(tmp_path, limit, write):
    write(tmp_path / "data")
    assert names(limit) in refusal(tmp_path, f"{MODEL}data: data\nby: y\n")


def test_a_long_file_that_is_no_study_gets_a_short_answer(tmp_path):
    assert len(refusal(tmp_path, "".join(f"key{i}: 1\n" for i in range(20_000))).splitlines()) < 25


def test_the_limit_on_a_large_model_is_met_before_any_fit():
    data = {"y": [1] * 5_100, "g": list(range(5_100)), "h": [i % 200 for i in range(5_100)]}
    priors = {"u[g]": "normal(0, 1)", "v[h]": "normal(0, 1)"}
    with pytest.raises(StudyError, match=names(limits.LARGE_DIMENSIONS)):
        check_dimensions(model_of({"data": data, "priors": priors, "likelihood": {"y": "poisson(exp(u[g] + v[h]))"}}))


def test_every_limit_is_tried():
    tried = {limits.DIMENSIONS, limits.LARGE_DIMENSIONS}  # these take a model's reduction
    tried |= {limits.COSTLY_DIMENSIONS, limits.CORES}  # in test_log_likelihood.py
    tried |= {*(getattr(limits, name) for name in STUDIES | MODELS), *(limit for limit, _ in FILES)}
    assert tried == {one for one in vars(limits).values() if isinstance(one, limits.Limit)}


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    stated = set(re.findall(r"(?m)^\| ([\d,]+) \| ([^|]+) \|", page))
    assert {(f"{one.most:,}", one.of) for one in vars(limits).values() if isinstance(one, limits.Limit)} <= stated


def test_models_may_extend_each_other_up_to_their_limit():
    models = {"0": {"formula": "y ~ x"}} | {str(i): {"extends": str(i - 1)} for i in range(1, limits.MODELS.most)}
    study = study_from_dict({"data": {"y": [1, 2, 4, 3], "x": [0, 1, 3, 5]}, "models": models})
    assert len(read_formulas(study, load_data(study))) == limits.MODELS.most
