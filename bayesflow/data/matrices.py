"""The files under a study's `matrices`: square, symmetric and positive semi-definite, with or without labels."""

import csv
from collections import Counter
from collections.abc import Sequence

import numpy as np

from bayesflow.arrays import Array, Matrix
from bayesflow.data.delimited import parse
from bayesflow.data.numerals import resembles_number, with_point
from bayesflow.errors import Location, StudyError
from bayesflow.spec import limits
from bayesflow.spec.entries import DataFile
from bayesflow.spec.files import decode, read_bytes
from bayesflow.spec.matrices import InlineMatrix
from bayesflow.spec.text import tidy
from bayesflow.words import counted

ASYMMETRY = 1e-5  # as a correlation, which rounding in a file may leave
NEGATIVE = 1e-6  # and the same of an eigenvalue of the correlations, as a share of the largest
LAYOUT = "Save a square matrix of numbers alone, or with labels in its first row and its first column"

Row = tuple[Location, list[str]]


def load_matrix(name: str, source: DataFile | InlineMatrix) -> Matrix:
    if isinstance(source, InlineMatrix):
        rows, decimals = [(source.location, list(row)) for row in source.rows], "."
    else:
        rows, decimals = _read(name, source)
    if not rows:
        raise StudyError.at(source.location, f"the matrix {name} is empty", LAYOUT)
    limits.MATRIX_ROWS.check(len(rows) - 1, source.location)
    labels, rows = _labelled(name, rows)
    for location, cells in rows:
        if len(cells) != len(rows):
            problem = (
                f"the matrix {name} has {counted(len(rows), 'row')}, but {counted(len(cells), 'number')} in this one"
            )
            raise StudyError.at(location, problem, LAYOUT)
    values = np.array([_numbers(name, row, decimals) for row in rows])
    return Matrix(name, _covariance(name, values, [location for location, _ in rows]), labels)


def _read(name: str, source: DataFile) -> tuple[list[Row], str]:
    """Its rows of cells, and the decimal marks that they may have."""
    text, file = decode(read_bytes(source.path, limits.DATA_BYTES, source.location)), str(source.path)
    if text is None or "\0" in text:
        raise StudyError.at(source.location, f"the matrix {name} is not a text file", "Save it as CSV, in UTF-8")
    lines = [(i, line) for i, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;") and line[0] != "#"]
    separator = next((own for own in "\t;," if lines and own in lines[-1][1]), " ")
    rows = []
    for number, line in lines:
        try:
            rows.append((Location(file, number), [cell.strip() for cell in next(parse([line], separator))]))
        except csv.Error as error:
            raise StudyError.at(Location(file, number), f"this line cannot be read ({error})", LAYOUT) from None
    while rows and all(cells[-1:] == [""] for _, cells in rows):  # a separator ends every line
        rows = [(location, cells[:-1]) for location, cells in rows]
    return rows, "." if separator == "," else ".,"


def _labelled(name: str, rows: list[Row]) -> tuple[tuple[str, ...] | None, list[Row]]:
    """Its labels if it has any, and its rows of numbers in the order of its columns."""
    (start, header), *body = rows
    if (
        header
        and not any(map(resembles_number, header))
        and all(len(own) == len(header) == len(body) for _, own in body)
    ):
        body = [(at, [label, *cells]) for label, (at, cells) in zip(header, body, strict=False)]  # a header alone
    has_corner = len(header) == len(rows) and not resembles_number(header[0])
    lacks_corner = len(header) == len(body) and all(len(cells) == len(rows) for _, cells in body)  # as R writes it
    if not body or not (has_corner or lacks_corner):
        return None, rows
    labels = tuple(map(tidy, header[has_corner:]))
    named = [tidy(cells[0]) for _, cells in body]
    for repeated, times in (Counter(labels) | Counter(named)).items():
        if times > 1:
            raise StudyError.at(start, f"the matrix {name} has the label {repeated} twice", "Give each level one row")
    by_label = {label: (location, cells[1:]) for label, (location, cells) in zip(named, body, strict=True)}
    if (label := next((own for own in named if own not in labels), None)) is not None:
        problem = f"the matrix {name} has a row labelled {label}, but no such column"
        remedy = "Give its rows and its columns the same labels, or save it with no labels at all"
        raise StudyError.at(by_label[label][0], problem, remedy)
    return labels, [by_label[label] for label in labels]


def _numbers(name: str, row: Row, decimals: str) -> Array:
    location, cells = row
    try:
        values = np.array(cells, dtype=float)
    except ValueError:
        written = (next(filter(None, (with_point(cell, mark) for mark in decimals)), "nan") for cell in cells)
        values = np.array(list(written), dtype=float)
    if not np.isfinite(values).all():
        cell = cells[np.argmin(np.isfinite(values))]
        problem = f"the matrix {name} has {repr(cell) if cell else 'an empty cell'}, where a number is needed"
        raise StudyError.at(location, problem, LAYOUT)
    return values


def _covariance(name: str, values: Array, locations: Sequence[Location]) -> Array:
    """The same, with what rounding has done to its symmetry and its least eigenvalues undone."""
    variances = np.diagonal(values)
    if (variances < 0).any():
        problem = f"the matrix {name} has a negative variance on its diagonal"
        raise StudyError.at(locations[int(np.argmin(variances))], problem, "Check that it is a covariance matrix")
    sds = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
    correlations = values / sds / sds[:, None]
    i, j = divmod(int(np.abs(correlations - correlations.T).argmax()), len(values))
    if abs(correlations[i, j] - correlations[j, i]) > ASYMMETRY:
        entries = (
            f"{values[i, j]:g} in row {i + 1}, column {j + 1}, but {values[j, i]:g} in row {j + 1}, column {i + 1}"
        )
        raise StudyError.at(
            locations[i], f"the matrix {name} is not symmetric: it has {entries}", "Fill both halves in alike"
        )
    correlations = (correlations + correlations.T) / 2
    try:
        np.linalg.cholesky(correlations + 1e-15 * len(values) * np.eye(len(values)))
    except np.linalg.LinAlgError:
        spectrum, vectors = np.linalg.eigh(correlations)
        if spectrum[0] < -NEGATIVE * spectrum[-1]:
            problem = f"the matrix {name} is not positive semi-definite"
            problem += f": scaled to correlations, it has the eigenvalue {spectrum[0]:.3g}"
            remedy = "Give covariances, not distances; if it was rounded, save it with more digits"
            raise StudyError.at(locations[0], problem, remedy) from None
        root = sds[:, None] * vectors * np.sqrt(np.maximum(spectrum, 0.0))
        values = root @ root.T
    return np.asarray((values + values.T) / 2)
