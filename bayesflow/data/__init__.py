"""Files to one table."""

from bayesflow.data.groups import split
from bayesflow.data.levels import ColumnLevels
from bayesflow.data.load import load_data, load_new_rows
from bayesflow.data.table import Table

__all__ = ["ColumnLevels", "Table", "load_data", "load_new_rows", "split"]
