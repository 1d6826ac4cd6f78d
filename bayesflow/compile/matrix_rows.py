"""Match the rows of the data to those of a study's matrices: by their labels, or else by their order in the file."""

from collections.abc import Callable, Iterator

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.context import Context
from bayesflow.compile.model_frame import ModelFrame
from bayesflow.compile.unbound import InMatrix, UnboundStudy, describe
from bayesflow.errors import Mistake, StudyError, did_you_mean
from bayesflow.graph.nodes import walk
from bayesflow.words import counted

MOST_SUGGESTED = 2000


def in_matrix(node: InMatrix, keys: Array, label_of: Callable[[float], str], rows: Array, frame: ModelFrame) -> Array:
    """The node on every row of the frame, given its argument there. Each of `rows` that has a key must be found."""
    matrix, known = node.matrix, ~np.isnan(keys)
    positions = np.full(len(keys), -1)
    if matrix.labels is None:
        _check_size(node, rows[rows < frame.data_size], frame)
        known &= keys <= len(matrix.values)  # another table may have more rows
        positions[known] = keys[known] - 1
    else:
        by_label = {_meaning(label): i for i, label in enumerate(matrix.labels)}
        by_label |= {label: i for i, label in enumerate(matrix.labels)}
        distinct, codes = np.unique(keys[known], return_inverse=True)
        labels = map(label_of, distinct.tolist())
        positions[known] = np.array([by_label.get(own, by_label.get(_meaning(own), -1)) for own in labels], int)[codes]
        for row in rows[known[rows] & (positions[rows] < 0)][:1]:
            place, label = frame.locate(row, node.args[0]), label_of(keys[row])
            problem = (
                f"{describe(node.args[0])} is {label} {place.words}, but the matrix {matrix.name} has no such label"
            )
            remedy = did_you_mean(label, matrix.labels[:MOST_SUGGESTED], "Add it to the matrix, or leave the row out")
            raise StudyError.at(place.location, problem, remedy)
    return np.where(positions < 0, np.nan, np.diagonal(matrix.values)[positions] if node.diagonal else positions)


def _meaning(label: str) -> str | float:
    """2.0 is 2."""
    try:
        return float(label)
    except ValueError:
        return label


def _check_size(node: InMatrix, rows: Array, frame: ModelFrame) -> None:
    name, size, table = node.matrix.name, len(node.matrix.values), frame.table
    parts = [table.parts[code] for code in np.unique(table.part_codes[rows])] if table.parts else []
    sizes = {f"the table {part.name} has": part.stop - part.start for part in parts}
    for whose, in_file in (sizes if table.parts else {"the data have": frame.rows_in_file}).items():
        if size != in_file:
            problem = f"the matrix {name} has {counted(size, 'row')}, but {whose} {in_file:,}"
            remedy = "Give it a row for each row of the data, also for those that where or a missing value leaves out"
            raise StudyError.at(frame.study.matrices[name].location, problem, remedy)
    if len(frame.new) and (not table.parts or set(parts) & set(frame.predicted_parts)):
        problem = f"the matrix {name} has no labels, so it says nothing of the rows to predict"
        remedy = f"Give it labels, and rows for those to predict, and write {name}[column]; or delete predict"
        raise StudyError.at(frame.predict_location, problem, remedy)


def unusable_matrices(context: Context, unbound: UnboundStudy) -> Iterator[Mistake]:
    """Those that no model uses, and those whose names are taken."""
    nodes = (
        walk(*(node for model in unbound.models.values() for node in model.inputs)) if context.study.matrices else ()
    )
    used = {node.matrix.name for node in nodes if isinstance(node, InMatrix)}
    for name, source in context.study.matrices.items():
        if context.declares(name) or name in context.columns or name in context.lone:
            yield Mistake(
                source.location, f"{name} is a matrix, but also a column, a parameter or a define", "Rename it"
            )
        elif name not in used:
            remedy = f"Write covariance={name} in a normal distribution, or delete it"
            yield Mistake(source.location, f"no model uses the matrix {name}", remedy)
