"""A matrix as people save it."""

import numpy as np
import pytest

from bayesflow.data.matrices import load_matrix
from bayesflow.errors import Location, StudyError
from bayesflow.spec.entries import DataFile
from bayesflow.workflow.snapshot import read_snapshot


def load(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return load_matrix("C", DataFile(folder / "m.csv", Location("study.yaml", 1)))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("2,0.5\n0.5,1", None),
        ("\ufeff2,0.5,\r\n0.5,1,\r\n,,\r\n", None),
        ("# from NumPy\n 2.0e+00  5.0e-01\n 5.0e-01  1.0e+00\n", None),
        ("2;0,5\n0,5;1\n", None),
        ("2\t0,5\n0,5\t1\n", None),
        (",é,b\né,2,0.5\nb,0.5,1\n", ("é", "b")),
        ("species,a,b\nb,0.5,1\na,2,0.5\n", ("a", "b")),
        ('"","a, x","b"\n"a, x",2,0.5\n"b",0.5,1\n', ("a, x", "b")),
        ('"a x" "b"\n"a x" 2 0.5\n"b" 0.5 1\n', ("a x", "b")),
        ("\t1\t2\n1\t2\t0.5\n2\t0.5\t1\n", ("1", "2")),
        ("a,b\n2,0.5\n0.5,1\n", ("a", "b")),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_is_read(tmp_path, text, labels, encoding):
    matrix = load(tmp_path, text.removeprefix("\ufeff") if encoding == "utf-16" else text, encoding)
    assert matrix.values.tolist() == [[2, 0.5], [0.5, 1]]
    assert matrix.labels == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("1,0,0\n0,1,0\n", "m.csv:1: the matrix C has 2 rows, but 3 numbers"),
        ("1,0\n0,NA\n", "m.csv:2: the matrix C has 'NA'"),
        ("1,\n0.5,1\n", "an empty cell"),
        ("1,0.5\n0.4,1\n", "not symmetric"),
        ("0,3\n3,0\n", "not positive semi-definite"),
        ("1,0\n0,-1\n", "m.csv:2: the matrix C has a negative variance"),
        (",a,a\na,1,0\na,0,1\n", "the label a twice"),
        (",V1,V2\n1,1,0\n2,0,1\n", "a row labelled 1, but no such column"),
        ("1,2\n1,0\n0,1\n", "has 3 rows, but 2 numbers"),
    ],
)
def test_is_refused(tmp_path, text, message):
    with pytest.raises(StudyError, match=message):
        load(tmp_path, text)


def test_a_singular_matrix_that_was_rounded_is_semi_definite_again(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(6, 2))
    text = "\n".join(",".join(f"{value:.8g}" for value in row) for row in vectors @ vectors.T)
    values = load(tmp_path, text).values
    assert values == pytest.approx(vectors @ vectors.T, abs=1e-6)
    assert np.linalg.eigvalsh(values)[0] > -1e-14


@pytest.mark.parametrize("by", ["", "by: g"])
def test_its_file_is_watched_frozen_and_hashed(tmp_path, by):
    study, file = tmp_path / "study.yaml", tmp_path / "m.csv"
    study.write_text(f"data: {{y: [1, 2], g: [a, a]}}\n{by}\nmatrices: {{C: m.csv}}\n")
    study.write_text(study.read_text() + "models:\n  m:\n    likelihood:\n      y: normal(0, covariance=C)\n")
    file.write_text("1,0\n0,1\n")
    first, snapshot = read_snapshot(study, [], "")
    file.write_text("1,0.5\n0.5,1\n")
    assert str(file) in snapshot.digests
    assert snapshot.inputs().table.matrices["C"].values[0, 1] == 0
    assert read_snapshot(study, [], "")[0].keys != first.keys
