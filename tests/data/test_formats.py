"""Workbooks, Parquet files, DataFrames and data typed in the study."""

import datetime
import random
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import xlwt

from bayesflow.data import load_data
from bayesflow.errors import StudyError
from tests.data.tables import (
    EXPECTED,
    HEADER,
    ROWS,
    as_text,
    contents,
    labels,
    read,
    refusal,
    remedies,
    study_of,
    workbook,
)

SHEET = [HEADER, *ROWS]
WORKBOOKS = {
    "clean": {"data": SHEET},
    "a title and a margin": {"data": [["Weight gain"], [], *([None, *row] for row in SHEET)]},
    "blank rows and a total": {"data": [*SHEET[:3], [], *SHEET[3:], [], ["Total", 11.375, 2216.25]]},
    "numbers stored as text": {"data": [line.split(",") for line in as_text().splitlines()]},
    "a total that was never calculated": {"data": [*SHEET, ["Total", "=SUM(B2:B6)", "=SUM(C2:C6)"]]},
    "units": {"data": [HEADER, [None, "[mg]", "[g]"], *ROWS]},
    "a later sheet": {"about": [["A trial"], ["dose", "in mg"]], "empty": [], "data": SHEET},
    "an error for a value": {"data": [["#N/A" if cell is None else cell for cell in row] for row in SHEET]},
}


@pytest.mark.parametrize("sheets", WORKBOOKS.values(), ids=WORKBOOKS)
def test_workbooks(tmp_path, sheets):
    assert read(workbook(tmp_path, **sheets)) == EXPECTED


def test_a_sheet_is_never_chosen_by_chance(tmp_path):
    path = workbook(tmp_path, pilot=SHEET[:2], final=SHEET)
    assert "read: {sheet: pilot}" in refusal(path).remedy
    awkward = workbook(tmp_path, **{"May, 2024 {a}": SHEET, "final": SHEET[:2]}).rename(tmp_path / "other.xlsx")
    assert read(awkward, read=remedies(refusal(awkward))[0]) == EXPECTED
    path = workbook(tmp_path, pilot=SHEET[:2], final=SHEET)
    assert read(path, read={"sheet": "final"}) == read(path, read={"sheet": 2}) == EXPECTED
    assert refusal(path, read={"sheet": "finale"}).remedy == "Did you mean final?"


def test_a_merged_label_belongs_to_all_its_rows(tmp_path):
    path = workbook(tmp_path, data=SHEET)
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert read(path) == EXPECTED


def edited(path, edit):
    book = openpyxl.load_workbook(path)
    edit(book.worksheets[-1])
    book.save(path)
    return path


def test_a_heading_merged_over_two_columns_is_not_the_first_alone(tmp_path):
    rows = [["a", 1, 2], ["b", 3, 5]]
    path = edited(workbook(tmp_path, data=[["id", "mass"], *rows]), lambda sheet: sheet.merge_cells("B1:C1"))
    assert "two columns are called mass" in refusal(path, "mass ~ 1").problem
    path = workbook(tmp_path, data=[["id", "mass"], [None, "before", "after"], *rows])
    edited(path, lambda sheet: [sheet.merge_cells(cells) for cells in ("A1:A2", "B1:C1")])
    assert refusal(path, "mass ~ 1").remedy == "Use `mass before` or `mass after` in the study"
    assert read(path, "`mass after` ~ before + id") == {"id": ["a", "b"], "before": [1, 3], "mass after": [2, 5]}


def test_hidden_rows_are_never_used_or_left_out_without_a_word(tmp_path):
    path = workbook(tmp_path, about=[["A trial"]], data=[*SHEET[:3], ["Chur", 1, 2, True], *SHEET[3:]])
    mistake = refusal(edited(path, lambda sheet: sheet.row_dimensions.group(4, hidden=True)))
    skipped, kept = (load_data(study_of(path, read=remedy)) for remedy in remedies(mistake))
    assert (mistake.location.line, contents(skipped), kept.size) == (4, EXPECTED, 6)
    assert "line 4 (hidden)" in skipped.notes[0]


def test_hidden_rows_in_the_older_format(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for row, cell in enumerate(["y", 1, 9, 3]):
        sheet.write(row, 0, cell)
    sheet.row(2).hidden = True
    book.save(path := tmp_path / "data.xls")
    assert [read(path, "y ~ 1", read=remedy)["y"] for remedy in remedies(refusal(path, "y ~ 1"))] == [[1, 3], [1, 9, 3]]


@pytest.mark.parametrize(("saved", "values"), [("", None), ("0", None), ("3", [3, 3])])
def test_a_formula_that_was_never_calculated_is_refused_if_it_is_used(tmp_path, saved, values):
    path = workbook(tmp_path, data=[["x", "y", "gain"], [1, 4, "=B2-A2"], [2, 5, "=B3-A3"]])
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(path := tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", f"<v>{saved}</v>".encode(), old.read(name)))
    table = load_data(study_of(path, "y ~ x"))
    assert table.numbers("y").tolist() == [4, 5]
    if values:
        assert table.numbers("gain").tolist() == values
    else:
        with pytest.raises(StudyError, match="xlsx:2: the column gain holds a formula that was never calculated"):
            table.numbers("gain")


def test_lines_and_names_of_a_sheet(tmp_path):
    path = workbook(tmp_path, data=[[], *([None, *row] for row in (*ROWS, ["Chur", 1, 2, True]))])
    assert read(path, read={"columns": HEADER, "skip_lines": [7]}) == EXPECTED
    assert "the sheet has 4 columns" in refusal(path, read={"columns": HEADER[1:]}).problem


def test_an_index_of_consecutive_integers_is_a_column(tmp_path):
    pd.DataFrame({"y": [1, 4, 2]}, pd.RangeIndex(2000, 2015, 5, name="year")).to_parquet(tmp_path / "data")
    assert read(tmp_path / "data", "y ~ year") == {"year": [2000, 2005, 2010], "y": [1, 4, 2]}


def test_a_mistake_in_a_sheet_has_the_sheets_own_row_number(tmp_path):
    path = workbook(tmp_path, data=[[], ["Title"], ["y"], [1.5], [datetime.date(2024, 5, 1)], [2.5]])
    mistake = refusal(path, "y ~ 1")
    assert (mistake.location.line, mistake.problem) == (5, "the column y holds numbers, but 2024-05-01 is not one")


def test_a_stored_number_among_answers_is_named(tmp_path):
    table = load_data(study_of(workbook(tmp_path, data=[["y"], [1], [True], [False], [True]]), "y ~ 1"))
    with pytest.raises(StudyError, match="xlsx:2: the column y is used as a number"):
        table.numbers("y")


def test_the_contents_decide_the_format_and_not_the_name(tmp_path):
    assert read(workbook(tmp_path, data=SHEET).rename(tmp_path / "data.csv")) == EXPECTED


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_damaged_file_gives_a_table_or_a_message(tmp_path, name):
    workbook(tmp_path, data=SHEET)
    pd.DataFrame(EXPECTED).to_parquet(tmp_path / "data.parquet")
    path, rng = tmp_path / name, random.Random(0)
    whole = path.read_bytes()
    path.write_bytes(whole[:-100])
    assert "cannot be read" in refusal(path).problem
    for _ in range(100):
        position = rng.randrange(len(whole))
        path.write_bytes(whole[:position] + rng.randbytes(1) + whole[position + 1 :])
        try:
            read(path)
        except StudyError as error:
            assert error.mistakes[0].location.file == str(path)


FRAMES = {
    "plain": lambda frame: frame,
    "nullable types": lambda frame: frame.convert_dtypes(),
    "objects": lambda frame: frame.astype(object),
    "single precision": lambda frame: frame.astype({"dose": "float32"}),
    "categories": lambda frame: frame.astype({"group": "category", "cured": "category"}),
    "a named index": lambda frame: frame.set_index("group"),
    "row names": lambda frame: frame.set_axis([9, 4, 7, 1, 3]),
    "capitals": lambda frame: frame.rename(columns=str.upper),
}


@pytest.mark.parametrize("change", FRAMES.values(), ids=FRAMES)
def test_dataframes_and_parquet(tmp_path, change):
    frame = change(pd.DataFrame(EXPECTED))
    frame.to_parquet(tmp_path / "data.parquet")
    assert contents(load_data(study_of(None), frame)) == EXPECTED
    assert read(tmp_path / "data.parquet") == EXPECTED
    assert read(frame) == EXPECTED


def test_dictionaries_and_arrow_tables():
    for data in (EXPECTED, pyarrow.table(EXPECTED)):
        assert contents(load_data(study_of(None), data)) == EXPECTED


def test_categories_that_are_numbers_stay_a_factor(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical([10, 20, None]), "y": [1, 2, 3]})
    frame.to_parquet(tmp_path / "data.parquet")
    studies = (study_of(source, "y ~ x") for source in (frame, tmp_path / "data.parquet"))
    for table in (load_data(study_of(None, "y ~ x"), frame), *map(load_data, studies)):
        assert table.kind("x") == "text"
        assert [label and float(label) for label in labels(table, "x")] == [10, 20, None]


def test_a_format_with_its_own_missing_value_means_text_as_text():
    frame = pd.DataFrame({"x": ["NA", None, "None"], "id": [2**60, 2**60 + 1, 5], "y": np.float32([0.1, 2, 3])})
    table = load_data(study_of(None, "y ~ x"), frame)
    assert labels(table, "x") == ["NA", None, "None"]
    assert len(table.levels("id").labels) == 3
    assert table.numbers("y")[0] == 0.1


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"x": [1, 2], "y": [1]}, "y has 1 values, but x has 2"),
        ({"y": np.ones((2, 2))}, "not one column"),
        ({"y": []}, "no rows"),
        ({"y": None}, "y has no value"),
        ({"y": [1, np.inf]}, "data:2: the column y holds inf"),
        ([1, 2], "data cannot be a list"),
    ],
)
def test_data_from_python_that_are_no_table(data, words):
    with pytest.raises(StudyError, match=words):
        contents(load_data(study_of(None, "y ~ 1"), data))


def test_inline_lists_are_columns_and_lone_values_constants():
    table = load_data(study_of({"y": ["1e-3", "NA", "−2"], "n": 850, "site": "NO way", "treated": True}, "y ~ 1"))
    assert contents(table) == {"y": [0.001, None, -2]}
    assert table.constants == {"n": 850, "site": "NO way", "treated": 1}


def test_the_digest_follows_the_values():
    digests = [load_data(study_of(None, "y ~ 1"), {"y": values}).digest for values in ([1, 2], [1, 2], [2, 1])]
    assert digests[0] == digests[1] != digests[2]
