"""A formula's report leads with its effects, in the words of its family."""

import pytest

from bayesflow.report.effects import effects_section
from bayesflow.report.page import palette_of, report_page, sections
from bayesflow.report.parts import TextTable
from tests.compile.formula.studies import experiment, listed

DATA = experiment()


def parts(result):
    return list(effects_section(result, palette_of(result)))


@pytest.mark.parametrize(
    ("formula", "family", "headings"),
    [
        ("y ~ a", "normal", ["Difference in y", "In SDs of the noise"]),
        ("hit ~ a", "bernoulli", ["Odds ratio", "Change in risk, points"]),
        ("hits | trials(t) ~ a", "binomial", ["Odds ratio", "Change in risk, points"]),
        ("count ~ a", "poisson", ["Rate ratio", "Change in mean count"]),
    ],
)
def test_each_pair_is_shown_once_in_the_terms_of_its_family(formula, family, headings):
    result = listed(DATA, formula, model={"family": family})
    assert next(own.name for own in sections(result, palette_of(result)) if own.parts) == "Effects"
    (table,) = (part for part in parts(result) if isinstance(part, TextTable))
    assert [column.heading for column in table.columns[1::2]] == headings
    assert table.columns[0].cells == ["a: lo − hi"]
    measure = "difference" if family == "normal" else "ratio"
    median = result.effects.set_index(["contrast", "measure"])["median"]["lo - hi", measure]
    assert float(table.columns[1].cells[0].replace("−", "-")) == pytest.approx(median, rel=0.05)


def test_effects_of_a_model_that_is_not_the_best_are_said_to_be_so():
    result = listed(DATA.assign(noise=DATA.index % 2), "t ~ 1", "t ~ noise")
    assert "although “t ~ 1” is the more probable" in parts(result)[0]


@pytest.mark.slow
def test_a_smooth_is_drawn_and_groups_are_set_side_by_side():
    assert "Smooth effects on y" in report_page(listed(DATA, "y ~ s(x) + b"))
    assert "Differences under “y ~ x”" in report_page(listed(DATA, "y ~ 1", "y ~ x", by="a"))
