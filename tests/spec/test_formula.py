import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesflow.errors import Location, StudyError
from bayesflow.spec.formula import parse_formula, parse_terms

HERE = Location("study.yaml", 7)


def labels(text, others=()):
    return [term.label for term in parse_formula(text, HERE, others).terms]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("y ~ 1", []),
        ("y~b+a+b", ["b", "a"]),
        ("y ~ a * b * c", ["a", "b", "c", "a:b", "a:c", "b:c", "a:b:c"]),
        ("y ~ (a + b + c)^2 - c:a", ["a", "b", "c", "a:b", "b:c"]),
        ("y ~ (a + b)**2", ["a", "b", "a:b"]),
        ("y ~ a:b + b:a", ["a:b"]),
        ("y ~ (a + b):c", ["a:c", "b:c"]),
        ("y ~ supp * C(dose)", ["supp", "C(dose)", "supp:C(dose)"]),
        ("y ~ log(x + 1) + I(x^2) + I(f == ')')", ["log(x + 1)", "I(x^2)", "I(f == ')')"]),
        ("y ~ Sepal.Length + `a + b` + θ", ["Sepal.Length", "a + b", "θ"]),
        ("y ~ 1 + (1 | a:b) + (0 + x | a)", ["(1 | a:b)", "(0 + x | a)"]),
        ("y ~ (x - 1 | a)", ["(0 + x | a)"]),
        ("y ~ (1 | a/b/c)", ["(1 | a)", "(1 | a:b)", "(1 | a:b:c)"]),
        ("y ~ (x || a)", ["(1 | a)", "(0 + x | a)"]),
        ("y | trials(n) ~ x + offset(log(t))", ["x", "offset(log(t))"]),
    ],
)
def test_terms_come_in_the_order_typed(text, expected):
    assert labels(text) == expected


def test_a_dot_is_the_other_columns():
    assert labels("y ~ . - id", ["a", "id", "b"]) == ["a", "b"]
    assert labels("y ~ .^2", ["a", "b"]) == ["a", "b", "a:b"]


def test_names_include_those_inside_functions():
    assert parse_formula("y | trials(n) ~ log(a / b) + (1 | g) - id", HERE).names == {"y", "n", "a", "b", "g", "id"}
    assert parse_terms("a:C(b)", HERE).names == {"a", "b"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("y = x", "no ~"),
        ("y ~", "ends"),
        ("y ~ a b", "has b"),
        ("y ~ (a + b", r"\) should be"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ x * x", r"I\(x\^2\)"),
        ("y ~ x / z", r"I\(a / b\)"),
        ("y ~ x - 1", "intercept"),
        ("y ~ 0 + x", "intercept"),
        ("y ~ 2 * x", r"I\(\.\.\.\)"),
        ("log(y) ~ x", "define"),
        ("y ~ poly(age, 2)", r"age \+ I\(age\^2\)"),
        ("y ~ a + Error(s)", r"\(1 \| s\)"),
        ("y ~ a * b + Error(s / (a * b))", r"\(a \* b \| s\)"),
        ("y ~ poly(age, degree = 3)", r"age \+ I\(age\^2\) \+ I\(age\^3\);"),
        ("cbind(yes, no) ~ x", r"[\s\S]*formula: yes \| trials\(yes \+ no\) ~ x\n    family: binomial"),
        ("cbind(yes, n - yes) ~ x", r"[\s\S]*formula: yes \| trials\(n\) ~ x\n"),
        ("Surv(t, dead) ~ a + b", r"[\s\S]*formula: t \| censored\(dead == 0\) ~ a \+ b[\s\S]*family: cox"),
        ("t | cens(lost) ~ a", r"censored\(status == 0\)"),
        ("y | se(a) + se(b) ~ x", "twice"),
        ("y ~ C(a, Sum)", "one column"),
        ("y ~ x + 1 | g", "brackets"),
        ("y ~ x:(1 | g)", "only predictors"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "limit"),
        ("y ~ " + " * ".join(f"x{i}" for i in range(40)), "limit"),
    ],
)
def test_a_mistake_is_located_and_has_a_way_out(text, said):
    with pytest.raises(StudyError, match=rf"^study\.yaml:7: .*{said}"):
        parse_formula(text, HERE)


PIECES = [*"~+-*/:^|().`'\", 012abcθ\n[]=<", "||", "**", "C(", "I(", "log(", "offset(", "trials(", "(1|", "__import__("]
TEXTS = st.text() | st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@pytest.mark.slow
@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.sampled_from(["", "y ~ ", "y ~ a + "]), TEXTS)
def test_any_text_gives_a_formula_or_a_located_error(start, text):
    try:
        terms = parse_formula(start + text, HERE, ["a", "z"]).terms
    except StudyError as error:
        assert {mistake.location for mistake in error.mistakes} == {HERE}
    else:
        assert len(set(terms)) == len(terms)
        assert all(term.label for term in terms)
