"""The limits on input. Each is well above real use, and is checked before the work that it bounds."""

from dataclasses import dataclass

from bayesflow.errors import Location, StudyError


@dataclass(frozen=True)
class Limit:
    most: int
    of: str
    remedy: str

    def check(self, count: int, location: Location) -> None:
        if count > self.most:
            raise StudyError.at(location, f"this is past the limit of {self.most:,} {self.of}", self.remedy)


STUDY_BYTES = Limit(1_000_000, "bytes in a study file", "Move long data to a file of their own, named under data")
YAML_DEPTH = Limit(20, "levels of nesting in a study", "Check the indentation and the brackets")
ALIASED_VALUES = Limit(50_000, "values repeated by YAML aliases", "Share entries with extends instead")
MODELS = Limit(1_000, "models in a study", "Split the study, or use space for the subsets of a regression")
EXPRESSION_DEPTH = Limit(50, "levels of depth in an expression", "Name some of its parts under define")
EXPRESSION_PARTS = Limit(10_000, "parts in an expression", "Name some of its parts under define")
SWEEP_VALUES = Limit(200, "values for one constant under sensitivity", "Try fewer values")
DATA_BYTES = Limit(250_000_000, "bytes in a data file", "Save only the rows and columns that the study uses")
LINE_CHARACTERS = Limit(2_000_000, "characters in a line of data", "Give each row a line of its own")
ROWS = Limit(2_000_000, "rows of data", "Count identical rows in a column and name it under frequency, or split them")
COLUMNS = Limit(20_000, "columns of data", "Save only the columns that the study uses")
CELLS = Limit(25_000_000, "cells of data", "Save only the rows and columns that the study uses")
UNPACKED_BYTES = Limit(500_000_000, "bytes in a workbook or Parquet file once unpacked", DATA_BYTES.remedy)
SHEET_CELLS = Limit(10_000_000, "cells in a sheet, out to its farthest one", "Delete stray cells, or save it as CSV")
TABLES = Limit(100, "tables in a study", "Join those that have the same columns, with a column that tells them apart")
GROUPS = Limit(200_000, "groups under by", "Split the data over several studies")
FORMULA_TERMS = Limit(2_000, "terms in a formula", "Use fewer predictors, or fewer interactions")
FORMULA_COLUMNS = Limit(
    400, "coefficients in a model", "Make a factor with many levels a random term, (1 | group), or use a horseshoe"
)
HORSESHOE_COLUMNS = Limit(2_000, "coefficients under a horseshoe", "Use fewer predictors, or fewer interactions")
SPACE_COLUMNS = Limit(2_000, "coefficients among the terms of a space", "Use fewer predictors, or fewer interactions")
DESIGN_CELLS = Limit(30_000_000, "rows times coefficients in a formula", "Use fewer terms, or count rows by frequency")
MODEL_DEPTH = Limit(100, "levels of depth once defines are written out", "Compute it in a function of your own")
MODEL_OPERATIONS = Limit(50_000, "operations in a model", "Simplify it, or compute it in a function of your own")
STUDY_OPERATIONS = Limit(500_000, "operations and entries in all models together", "Split the study")
SUM_TERMS = Limit(5_000, "terms in a sum or product", "For an effect of each level, use a parameter such as u[group]")
DIMENSIONS = Limit(
    150,
    "parameters that cannot be integrated out, in a model that has discrete ones or over 5,000 in all",
    "Use fewer, or write a discrete choice as a mixture",
)
LARGE_DIMENSIONS = Limit(5_000, "parameters in a model, if over 150 cannot be integrated out", "Use fewer")
STATES = Limit(100, "states in a model", "Use restart for series that follow the same equations")
COSTLY_DIMENSIONS = Limit(
    50, "continuous parameters beside a function in log_likelihood", "Fix some, or use log_density"
)
CORES = Limit(1_024, "cores for one fit", "They must all be on one machine: ask for fewer")
PARAMETERS = Limit(5_000, "priors in a model", SUM_TERMS.remedy)
KERNEL_TERMS = Limit(50, "terms in a covariance once it is multiplied out, or kernels in one term", "Use fewer kernels")
MATRIX_ROWS = Limit(5_000, "rows in a matrix", "Bin the data, or describe the covariance by kernels")
DENSE_ROWS = Limit(
    2_000,
    "rows that one covariance links, if it must be factored at every draw",
    "Bin the data, multiply each term by same(group), or use one of matern12, ar1 and random_walk alone",
)
COVARIANCE_ENTRIES = Limit(MATRIX_ROWS.most**2, "entries in a covariance that is not Markov", DENSE_ROWS.remedy)
