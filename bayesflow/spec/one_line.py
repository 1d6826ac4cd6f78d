"""The key `test`: a standard question in one line, in place of `models`."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, NamedTuple

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import readers
from bayesflow.spec.entries import Phrase
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.section import ANY_WORD, COUNT, TERM, WORDS, KeyFormat, StudySection, optional
from bayesflow.spec.syntax import Call, Expression, Name, Syntax, tokenize, typed
from bayesflow.spec.text import plain, tidy
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlSequence
from bayesflow.words import listed

Side = Literal["both", "greater", "less"]

_OF_AN_EFFECT = ("scale", "direction", "null_interval", "prior")
OPTIONS = {  # of each kind of test
    "t": ("value", "paired", "n", *_OF_AN_EFFECT),
    "correlation": ("n", *_OF_AN_EFFECT),
    "proportion": ("value", "n", *_OF_AN_EFFECT),
    "table": ("fixed", "concentration"),
    "r_squared": ("n", "predictors", "scale"),
    "meta": ("se", "heterogeneity", *_OF_AN_EFFECT),
}
_NEEDED = {"r_squared": ("n", "predictors"), "meta": ("se",)}
_SIDES: dict[str, Side] = {"greater": "greater", "less": "less", "two_sided": "both"}
_SIGNS: dict[str, Side] = {">": "greater", "<": "less", "!=": "both"}


@dataclass(frozen=True)
class Compared:
    """What a test is of: `y`, `[after, before]`, or `y ~ group`."""

    values: tuple[Expression, ...]
    group: Expression | None = None


class Direction(NamedTuple):
    side: Side = "both"
    groups: tuple[str, ...] = ()  # the first and the second, if it names them


def _values(node: YamlNode) -> Compared:
    values = readers.listed(readers.expression)(node)
    if not 1 <= len(values) <= 2:
        raise StudyError.at(node.location, f"a test is of one or two things, not {len(values)}", "Name one, or two")
    return Compared(values)


def _value(node: YamlNode) -> Compared:
    readers.text(node)
    return _values(node)


def _pair(node: YamlNode) -> Compared:
    if not isinstance(node, YamlSequence) or len(node.items) != 2:
        raise StudyError.at(node.location, "a table has two columns", "Name them in a list, as in table: [hair, eye]")
    return Compared(tuple(map(_without_factor, _values(node).values)))


def _values_or_formula(node: YamlNode) -> Compared:
    text = "" if isinstance(node, YamlSequence) else plain(readers.filled(node))
    tilde = next((token for token in tokenize(text) if token.kind == "~"), None)
    if tilde is None:
        return _values(node)
    outcome, group = (
        parse_expression(part.strip(), node.location) for part in (text[: tilde.start], text[tilde.end :])
    )
    if group.text == "1":
        return Compared((outcome,))
    if any(token.kind in ("+", "*") for token in tokenize(group.text)):
        remedy = "Keep one of them. For several, write a formula under models or space"
        raise StudyError.at(node.location, f"a t test has one column of groups, not {group.text}", remedy)
    return Compared((outcome,), _without_factor(group))


def _without_factor(entry: Expression) -> Expression:
    """C(dose) says no more than the test does."""
    match entry.tree:
        case Call("C" | "factor" | "as.factor", (inner,), ()):
            return Expression(inner, typed(inner), entry.location)
    return entry


def _direction(node: YamlNode) -> Direction:
    text = plain(readers.filled(node))
    if side := _SIDES.get(re.sub(r"[-. ]", "_", text.lower())):
        return Direction(side)
    level = r"""("[^"]+"|'[^']+'|`[^`]+`|[^<>=!]+?)"""
    if match := re.fullmatch(rf"{level} *(<|>|!=) *{level}", text):
        groups = (re.sub(r"""^(["'`])(.*)\1$""", r"\2", match[i]) for i in (1, 3))
        return Direction(_SIGNS[match[2]], tuple(map(tidy, groups)))
    remedy = "Write greater or less; or, for two groups, which is higher, as in treated > control"
    raise StudyError.at(node.location, f"{text} is no direction", remedy)


def _end(node: YamlNode) -> float:
    word = readers.filled(node).lower().replace(".inf", "inf")
    return float(word) if word in ("inf", "-inf") else readers.number(node)


def _interval(node: YamlNode) -> tuple[float, ...]:
    ends = readers.listed(_end)(node)
    if len(ends) != 2 or not ends[0] < ends[1] or all(map(math.isinf, ends)):
        remedy = "Give its lower and its upper end, as in [-0.2, 0.2]"
        raise StudyError.at(node.location, "this is not an interval", remedy)
    return ends


_NUMBER = {"type": ["number", "string"]}
_Entry = Annotated[Expression | None, KeyFormat(readers.expression, TERM)]
_OneValue = Annotated[Compared | None, KeyFormat(_value, ANY_WORD)]


class OneLineTest(StudySection):
    """A standard test, which is expanded to the models H0 and H1."""

    noun = "a test"
    hints: ClassVar = {
        **dict.fromkeys(("mu", "p", "null", "test_value", "testValue"), "Did you mean value?"),
        **dict.fromkeys(
            ("rscale", "r", "width", "cauchy", "prior_width", "priorWidth", "kappa"), "Did you mean scale?"
        ),
        **dict.fromkeys(("alternative", "sided", "tail", "hypothesis"), "Did you mean direction?"),
        **dict.fromkeys(("nullInterval", "rope"), "Did you mean null_interval?"),
        **dict.fromkeys(("anova", "regression"), "Write its formula under space, in place of test"),
        **dict.fromkeys(("chi_squared", "chisq", "contingency"), "Did you mean table?"),
        **dict.fromkeys(("binomial", "binom.test", "prop.test"), "Did you mean proportion?"),
        **dict.fromkeys(("t.test", "ttest", "t_test", "ttestBF", "student"), "Did you mean t?"),
        **dict.fromkeys(("cor", "cor.test", "correlationBF", "pearson"), "Did you mean correlation?"),
        **dict.fromkeys(
            ("method", "spearman", "kendall", "wilcoxon", "mann_whitney", "exact", "continuity"),
            "Delete it: a correlation is Pearson's, and a t test is Student's. There are no tests of ranks, such as "
            "Spearman's or Kendall's. For ratings, compare the formulas y ~ 1 and y ~ x with family: ordinal",
        ),
        **dict.fromkeys(
            ("var.equal", "var_equal", "equal_var", "welch"),
            "Delete it: a t test gives both groups one sd. For two, write the models out, with a prior sigma[group]",
        ),
        **dict.fromkeys(
            ("conf.level", "conf_level", "ci", "credible_interval", "alpha"),
            "Delete it: intervals are 95%, and a Bayes factor needs no significance level",
        ),
        **dict.fromkeys(
            ("x", "y", "formula", "group", "grouping", "dependent", "variables"),
            "Name the columns after the kind of test, as in t: score ~ group or correlation: [x, y]",
        ),
        **dict.fromkeys(("na.action", "na.rm", "use", "missing"), "Delete it: rows that lack a value are left out"),
        **dict.fromkeys(
            ("bayes_factor", "bf", "descriptives", "plots", "effect_size", "robustness"),
            "Delete it: the report has the Bayes factor both ways, the effect, the data and other widths of the prior",
        ),
        **dict.fromkeys(("subset", "filter"), "Write the condition under where, at the top level, beside test"),
        **dict.fromkeys(
            ("data", "where", "by", "frequency", "design", "sequential"), "Move it to the top level, beside test"
        ),
    }

    t: Annotated[Compared | None, KeyFormat(_values_or_formula, TERM)] = optional(
        None, "A t test of y, y ~ group or [after, before]; or a published t, with n."
    )
    correlation: Annotated[Compared | None, KeyFormat(_values, TERM)] = optional(
        None, "Two columns; or a published correlation, with n."
    )
    proportion: _OneValue = optional(None, "A column of yes and no; or a number of successes, with n.")
    table: Annotated[Compared | None, KeyFormat(_pair, TERM)] = optional(None, "Two columns that may be independent.")
    r_squared: _OneValue = optional(None, "A published R squared, with n and predictors.")
    meta: _OneValue = optional(None, "The column of the studies' estimates, with se.")
    value: Annotated[float | None, KeyFormat(readers.number, _NUMBER)] = optional(
        None, "The mean, the difference or the proportion under the null."
    )
    paired: Annotated[bool | Phrase | None, KeyFormat(readers.switch_or_name, ANY_WORD)] = optional(
        None, "true or false for two columns; with y ~ group, the column that names each pair."
    )
    n: Annotated[tuple[Expression, ...], KeyFormat(readers.listed(readers.expression), TERM)] = optional(
        (), "The size of the sample behind a published figure, or those of two groups."
    )
    predictors: Annotated[int | None, COUNT] = optional(None, "The number of predictors behind r_squared.")
    se: _Entry = optional(None, "The column of the studies' standard errors.")
    fixed: Annotated[Phrase | None, KeyFormat(readers.name, ANY_WORD)] = optional(
        None, "What the sampling fixed: total, none, or the column whose totals it fixed."
    )
    scale: _Entry = optional(None, "The width of the default prior: a number, or medium, wide or ultrawide.")
    concentration: _Entry = optional(None, "That of the Dirichlet prior of a table's cells; 1 if left out.")
    heterogeneity: _Entry = optional(None, "The prior of the sd between studies.")
    direction: Annotated[Direction, KeyFormat(_direction, ANY_WORD)] = optional(
        Direction(), "greater or less; with two groups, such as treated > control."
    )
    null_interval: Annotated[tuple[float, ...], KeyFormat(_interval, WORDS)] = optional(
        (), "The effects that count as none, such as [-0.2, 0.2]."
    )
    prior: _Entry = optional(None, "The prior of the effect, in place of the default.")

    @property
    def kind(self) -> str:
        return next(kind for kind in OPTIONS if getattr(self, kind))

    @property
    def compared(self) -> Compared:
        return getattr(self, self.kind)

    @property
    def trees(self) -> list[Syntax]:
        """All that it reads of the data. What it takes as levels is within C(), as in a formula."""
        values = [entry.tree for entry in self.compared.values]
        levels = [self.compared.group.tree] if self.compared.group else []
        levels += [Name(self.paired.text)] if isinstance(self.paired, Phrase) else []
        if self.table:
            values, levels = [], values
        values += [entry.tree for entry in (*self.n, self.se) if entry]
        return [*values, *(Call("C", (tree,)) for tree in levels)]

    @classmethod
    def check_keys(cls, mapping: YamlMapping, mistakes: Mistakes) -> None:
        keys = mapping.key_locations
        kinds = [key for key in keys if key in OPTIONS]
        if len(kinds) > 1:
            mistakes.add(keys[kinds[1]], f"a study has one test, not {listed(kinds)}", "Give each a study of its own")
        elif not kinds:
            remedy = f"Start it with {listed(OPTIONS, last='or')}, as in test: {{t: score ~ group}}"
            mistakes.add(mapping.location, "the test does not say which kind it is", remedy)
        else:
            _check_options(kinds[0], keys, mistakes)


def _check_options(kind: str, keys: dict[str, Location], mistakes: Mistakes) -> None:
    for key in keys:
        if key != kind and key in OneLineTest.written_keys() and key not in OPTIONS[kind]:
            remedy = f"Delete it. This test takes {listed(OPTIONS[kind], 10)}"
            mistakes.add(keys[key], f"{key} has no meaning in a test of {kind}", remedy)
    for key in _NEEDED.get(kind, ()):
        if key not in keys:
            mistakes.add(keys[kind], f"a test of {kind} needs the key {key}", "Add it")
    if "prior" in keys and "scale" in keys:
        remedy = "Keep one of them, and write the width that you want in the prior itself"
        mistakes.add(keys["scale"], "scale is the width of the default prior, which prior replaces", remedy)


def check_beside_test(study: YamlMapping, mistakes: Mistakes) -> None:
    """A test writes the whole of its models, so keys that write a part of one would be lost."""
    for key in (
        "models",
        "space",
        "priors",
        "likelihood",
        "constraints",
        "log_likelihood",
        "states",
        "restart",
        "time",
    ):
        if key in study.entries and "test" in study.entries:
            remedy = "Keep one of them. To change a test's models, copy them from its report and write them out"
            mistakes.add(study.key_locations[key], f"a study with a test cannot also have {key}", remedy)
