"""Files of SPSS, Stata and SAS, and compressed files."""

import bz2
import datetime
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from bayesflow.data import load_data
from bayesflow.errors import StudyError
from tests.data.tables import EXPECTED, as_text, labels, read, study_of, text_file
from tests.support import refusal

WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path, **options: pyreadstat.write_sav(frame, path, compress=True, **options),
    "dta": pyreadstat.write_dta,
    "old dta": lambda frame, path, **options: pyreadstat.write_dta(frame, path, version=8, **options),
    "por": pyreadstat.write_por,
    "sas7bdat": pyreadstat.write_sas7bdat,
    "xpt": pyreadstat.write_xport,
}


def saved(folder, kind, columns, **options):
    WRITERS[kind](pd.DataFrame(columns), str(folder / "data"), **options)
    return folder / "data"


def table_of(path, formula="y ~ x", **keys):
    return load_data(study_of(path, formula, **keys))


@pytest.mark.parametrize("kind", WRITERS)
def test_numbers_text_dates_and_gaps(kind, tmp_path):
    days = [datetime.date(1970, 1, 3), None, datetime.date(1969, 12, 31)]
    table = table_of(saved(tmp_path, kind, {"y": [1.5, np.nan, -2], "x": ["NA", "b", ""], "d": days}), "y ~ x + d")
    np.testing.assert_array_equal(table.numbers("y"), [1.5, np.nan, -2])
    np.testing.assert_array_equal(table.numbers("d"), [2, np.nan, -1])
    assert labels(table, "x") == ["NA", "b", None]


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_value_labels_are_levels_unless_the_codes_are_asked_for(kind, tmp_path):
    names = {"x": {1: "low", 2: "high", 3: "high", 8: "refused", 9: "unused"}}
    path = saved(tmp_path, kind, {"y": [1, 2, 3, 4, 5], "x": [1, 2, 3, 8, 1]}, variable_value_labels=names)
    assert labels(table_of(path, read={"missing": {"x": 8}}), "x") == ["low", "high (2)", "high (3)", None, "low"]
    assert table_of(path, read={"value_labels": {"x": "codes"}}).numbers("x").tolist() == [1, 2, 3, 8, 1]
    assert "value_labels: {x: codes}" in refusal({"data": path, "likelihood": {"y": "normal(x, 1)"}})


def test_declared_missing_values_and_a_scale_with_labelled_ends(tmp_path):
    names = {"y": {99: "refused"}, "x": {1: "never", 5: "always"}}
    columns = {"y": [1, 2, 99, 4, 995, 3], "x": [1, 2, 3, 4, 5, 5]}
    declared = {"y": [{"lo": 990, "hi": 999}, 99]}
    table = table_of(saved(tmp_path, "sav", columns, variable_value_labels=names, missing_ranges=declared))
    np.testing.assert_array_equal(table.numbers("y"), [1, 2, np.nan, 4, np.nan, 3])
    assert table.numbers("x").tolist() == columns["x"]
    assert "Only 2 of the 5 values of x have a label" in table.notes[0]


def test_a_time_of_over_a_day_is_not_wrapped_and_single_precision_keeps_its_decimals(tmp_path):
    path = saved(tmp_path, "sav", {"y": [90.0, 108000.0], "x": [1, 2]}, variable_format={"y": "TIME8"})
    assert table_of(path).numbers("y").tolist() == [90, 108000]
    pd.DataFrame({"y": np.float32([0.1, 7.4]), "x": [1, 2]}).to_stata(path, write_index=False)
    assert table_of(path).numbers("y").tolist() == [0.1, 7.4]


@pytest.mark.parametrize("kind", ["sav", "dta", "sas7bdat"])
def test_a_file_that_was_cut_short_is_refused(kind, tmp_path):
    path = saved(tmp_path, kind, {"y": np.arange(3000.0), "x": np.arange(3000.0)})
    path.write_bytes(path.read_bytes()[:-9000])
    with pytest.raises(StudyError, match="cannot be read as a file of"):
        table_of(path)


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_compressed_text(compress, tmp_path):
    content = compress(as_text().encode())
    assert read(text_file(tmp_path, content)) == EXPECTED
    with pytest.raises(StudyError, match="Compress the file again"):
        read(text_file(tmp_path, content[:-20]))


def test_a_zip_archive_must_hold_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
        archive.writestr("trial/data.csv", as_text())
        archive.writestr("__MACOSX/trial/._data.csv", "\0")
    assert read(path) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", as_text())
    with pytest.raises(StudyError, match="holds 2 files"):
        read(path)
