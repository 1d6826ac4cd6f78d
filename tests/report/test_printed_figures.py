"""Every figure in a report's tables, read back, is near its value in the CSV file that the table names."""

import html
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import bayesflow
from bayesflow.report.files import write_study
from tests.report.reading import decimal, read_csv
from tests.report.studies import STUDIES

pytestmark = pytest.mark.slow

FIGURE = re.compile(r"(?<![\w.,])([<>]?)(−?[\d,]+(?:\.\d+)?(?: × 10[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)?)(%?)")
ERROR = re.compile(r"\(.*\)|±.*")


def readings(row):
    """What may be printed for a row of a CSV file, each with how far off it may be apart from its own two digits."""
    for name, value in row.items():
        if isinstance(value, float | int) and not np.isnan(value):
            se = Decimal(np.nan_to_num(row.get(f"{name}_se", 0.01 if name.endswith("_p") else 0.0)))
            dust = 1e-6 * min(-row["lower"], row["upper"]) if row.get("lower", 0) < 0 < row.get("upper", 0) else 0
            yield Decimal(value), max(se, Decimal(0.0005 if "log_" in name else dust))
            if name.endswith("log_bf") and abs(value) < 1e5:
                yield Decimal(value).exp(), 2 * se * Decimal(value).exp()


def is_near(figure, value, slack):
    bound, digits, percent = figure
    shown = decimal(digits) / (100 if percent else 1)
    if bound:
        return value < shown if bound == "<" else shown < value <= 1
    return value.is_finite() and abs(shown - value) <= max(slack, Decimal("0.051") * abs(value))


def strays(folder):
    """The printed rows that no row of their file accounts for, and how many figures were read."""
    found, count = [], 0
    page = (folder / "report.html").read_text(encoding="utf-8")
    for file, table in re.findall(r'(?s)data-file="(\w+\.csv)">.*?(<table.*?</table>)', page):
        if re.search("Groups (that|above)", table):  # counts, which no one row holds
            continue
        rows = read_csv(folder / file)
        if file == "models.csv":
            pairs = read_csv(folder / "bayes_factors.csv")
            pairs = pairs[(pairs.model == rows.model[0]) | (pairs.against == "useless")]
            factors = pairs.assign(model=pairs.against.where(pairs.against != "useless", pairs.model))
            rows = rows.merge(factors[["model", "log_bf", "log_bf_se"]], how="left")
        sources = [list(readings(row)) for row in rows.to_dict("records")]
        if file == "sensitivity_inclusion.csv":  # a printed row has a term as it was given, and in each rerun
            terms = pd.concat([read_csv(folder / "inclusion.csv"), rows]).filter(regex="term|log_bf").groupby("term")
            sources = [[one for row in own.to_dict("records") for one in readings(row)] for _, own in terms]
        if file == "effects.csv":  # a printed row has several measures, and changes of a probability in points
            numbers = rows.select_dtypes("float")
            points = rows.assign(**100 * numbers)[rows.measure.isin(["marginal", "probability"])]
            contrasts = pd.concat([rows, points]).groupby(["model", "term", "contrast"])
            sources = [[one for row in own.to_dict("records") for one in readings(row)] for _, own in contrasts]
        for line in re.findall("<tr.*</tr>", table):
            cells = re.findall(r'<td data-label="(?!No\.)[^"]*" class="number">([^<]*)', line)
            figures = FIGURE.findall(" ".join(ERROR.sub("", html.unescape(cell)) for cell in cells))
            count += len(figures)
            if not any(all(any(is_near(f, *one) for one in source) for f in figures) for source in sources):
                found.append((file, cells))
    return found, count


@pytest.mark.parametrize("name", [name for name in STUDIES if name not in ("many_groups", "many_levels")])
def test_every_printed_figure_is_near_its_value(name, results):
    found, count = strays(results(name))
    assert found == []
    assert count > 0


@pytest.mark.parametrize("seed", range(5))
def test_so_is_every_figure_of_a_skewed_quantity_in_any_unit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    unit, spread = 10 ** rng.uniform(-12, 12), rng.uniform(1, 4)
    model = {"priors": {"m": "normal(0, 3)"}, "likelihood": {"y": f"lognormal(m + {np.log(unit):f}, {spread:f})"}}
    study = {"define": {"typical": f"{unit:e} * exp(m)"}, "predict": {"new": [1]}, "models": {"only": model}}
    write_study(bayesflow.compare(study | {"sensitivity": False}, {"y": unit * rng.lognormal(0, spread, 2)}), tmp_path)
    found, count = strays(tmp_path)
    assert found == []
    assert count >= 15
