"""Folds: the sets of rows that cross-validation predicts, one at a time."""

from collections.abc import Mapping
from dataclasses import dataclass

from bayesflow.arrays import Array

NEVER = -1  # the fold of a row that is not predicted, such as that of a lone value


@dataclass(frozen=True, eq=False)
class Folds:
    """They are the same for all the models of a study, and are numbered from 0 in the order of their first rows."""

    of_rows: Mapping[str, Array]  # by outcome, the fold of each row of its plate
    labels: Array  # each fold's row number in the data, or its level
    times: Array  # how many like observations each stands for, of which one is left out
    column: str = ""  # whose levels they are; if there is none, each is a row
    ahead: bool = False  # each is predicted from the folds before it, and not from all the others
    tables: Array | None = None  # the table of each row, if the study has several

    def __len__(self) -> int:
        return len(self.labels)
