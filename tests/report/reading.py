"""Read back what the report wrote."""

import math
import re
from decimal import Decimal

import pandas as pd

LEVELLED = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹−", "-0123456789-", ",")


def read_csv(path):
    names = dict.fromkeys(("model", "against", "group", "best", "parameter", "term", "contrast", "batch"), str)
    return pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=names)


def decimal(text):
    return Decimal(text.translate(LEVELLED).replace(" × 10", "e").replace("∞", "inf"))


def is_rounding_of(text, value):
    """Whether the first number in the text is the value, to half a unit of its last significant digit."""
    if not text:
        return math.isnan(value)
    bound, digits, unit = re.match(r"([<>]?)(−?(?:∞|[\d,.]+(?: × 10[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)?))(%?)", text).groups()
    shown, value = decimal(digits), Decimal(value) * (100 if unit else 1)
    if bound or shown.is_infinite():
        return {"<": value < shown, ">": value > shown, "": value == shown}[bound]
    last = (shown if "." in digits or not shown else shown.normalize()).as_tuple().exponent
    return abs(shown - value) <= Decimal("0.500001").scaleb(last)


def rows_by_name(table):
    names, *columns = table.filled
    return {name: {column.heading: column.cells[i] for column in columns} for i, name in enumerate(names.cells)}
