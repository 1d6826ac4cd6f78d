"""Expressions: their grammar, the habits of other languages, and what is said of the rest."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesflow.errors import Location, StudyError
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.syntax import Call, Items, Name, Number, Operation, Subscript, Text
from bayesflow.spec.syntax import typed as written

HERE = Location("study.yaml", 7)


def parse(text):
    return parse_expression(text, HERE).tree


def mistake_in(text):
    with pytest.raises(StudyError) as caught:
        parse(text)
    (mistake,) = caught.value.mistakes
    assert mistake.location == HERE
    return mistake


def test_each_kind_of_part():
    assert parse('f(u[site, "A"], [1e-3, .5], sd=`a b`)') == Call(
        "f", (Subscript("u", (Name("site"), Text("A"))), Items((Number(0.001), Number(0.5)))), (("sd", Name("a b")),)
    )


@pytest.mark.parametrize("name", ["lambda", "beta", "θ", "Sepal.Length", "σ²", "if", "None", "e1", "__class__"])
def test_ordinary_names(name):
    assert parse(name) == Name(name)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-x^2", "-(x^2)"),
        ("a^b^c", "a^(b^c)"),
        ("a^-b * c", "(a^(-b)) * c"),
        ("a / b * c", "(a / b) * c"),
        ("a < b <= c", "a < b and b <= c"),
        ("not a == b", "not (a == b)"),
        ("a or b and not c", "a or (b and (not c))"),
        ("a ** 2", "a^2"),
        ("a > 1 & b || !c", "(a > 1 and b) or (not c)"),
        ('site %in% c("A", "B")', 'site == "A" or site == "B"'),
        ("x not in [1, 2]", "not (x == 1 or x == 2)"),
        ("x in (1, 2)", "x in [1, 2]"),
        ("x in (1)", "x == 1"),
        ("\u00b5 + \u03bc", "μ + μ"),
        ("Half-Cauchy(5)", "Half_Cauchy(5)"),
        ("dist.Normal(0, 1)", "Normal(0, 1)"),
        ("np.exp(math.pi)", "exp(pi)"),
        ("x == TRUE", "x == 1"),
        ("2 × a − b ÷ 3 ≥ 0", "2 * a - b / 3 >= 0"),
        ("10⁻³ * (x - m)²", "10^-3 * (x - m)^2"),
        ("age == “18–25”", 'age == "18–25"'),
        ('site == "New\u00a0York "', 'site == "New York"'),
        ("f(a, b,);", "f(a, b)"),
    ],
)
def test_spellings_of_one_expression(typed, meant):
    assert parse(typed) == parse(meant)


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("y ~ normal(0, 1)", "normal(0, 1)"),
        ("normal(0, 1) T[0, ]", "normal(0, 1, lower=0)"),
        ("normal(0, 1) T[-1, 2]", "normal(0, 1, lower=-1, upper=2)"),
        ("normal(exp(a, 1", "normal(exp(a, 1))"),
        ("normal(0, sd: 1)", "normal(0, sd=1)"),
        ('site = "A"', 'site == "A"'),
        ("0,05", "0.05"),
        ("x => 1", "x >= 1"),
        ("x =< 1", "x <= 1"),
        ("x <> 1", "x != 1"),
        ("x ~= 1", "x != 1"),
        ("x === 1", "x == 1"),
        ("f(1_000_000, 1)", "f(1000000, 1)"),
        ("2x + 1", "2 * x + 1"),
        ("(a)(b)", "(a) * (b)"),
    ],
)
def test_the_expression_is_shown_as_it_should_be(typed, shown):
    assert mistake_in(typed).remedy == f"Write it as:\n    {shown}"
    parse(shown)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("a > 0 ? 1 : 2", "ifelse"),
        ("1 if a else 2", "ifelse"),
        ("5%", "fraction"),
        ("df$x", "TABLE.COLUMN"),
        ("(x).abs()", "not Python"),
        ("log(x)[0]", "subscript"),
        ("__import__('os').getcwd()", "not Python"),
        ("body mass", "backticks"),
        ("!a == b", "how far ! reaches"),
        ("discrete([1,000, 2,000])", "no commas"),
        ("1e999", "too large"),
        ("f(a=1, 2)", "without a name"),
        ("f(a=1, a=2)", "twice"),
        ('x == "A', "never closed"),
        ("a +", "stops short"),
        ("a // b", "Start a comment with #"),
        ("", "empty"),
    ],
)
def test_the_message_names_the_cause(typed, words):
    assert words in str(mistake_in(typed))


def _in_python(text):
    """The tree that Python's own grammar gives, which ours follows."""
    signs = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}

    def convert(node):
        if isinstance(node, ast.Name):
            return Name(node.id)
        if isinstance(node, ast.UnaryOp):
            return Operation("-", (convert(node.operand),))
        return Operation(signs[type(node.op)], (convert(node.left), convert(node.right)))

    return convert(ast.parse(text, mode="eval").body)


def _in_pairs(tree):
    """A long sum as Python has it: two terms at a time."""
    if not isinstance(tree, Operation):
        return tree
    first, *rest = map(_in_pairs, tree.operands)
    if tree.operator == "-" and rest:
        return Operation("+", (first, Operation("-", (*rest,))))
    for operand in rest:
        first = Operation(tree.operator, (first, operand))
    return first if rest else Operation("-", (first,))


ARITHMETIC = st.recursive(
    st.sampled_from("abc"),
    lambda parts: (
        st.builds("{}{}{}".format, parts, st.sampled_from([" + ", " - ", "*", "/", "**"]), parts)
        | st.builds("({})".format, parts)
        | st.builds("-{}".format, parts)
    ),
    max_leaves=10,
)


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(ARITHMETIC)
def test_arithmetic_binds_as_in_python(text):
    assert _in_pairs(parse(text)) == _in_pairs(_in_python(text))


PIECES = [*"()[]{},.+-*/^<>=!~`'\"“”−²:;%|& \n", "a", "T", "c", "1", "05", "1e9", "not", "in", "and", "f(", "sd=", "=="]


@pytest.mark.slow
@settings(max_examples=1000, derandomize=True, deadline=None)
@given(st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=15).map("".join))
def test_any_text_gives_a_tree_or_a_located_error(text):
    try:
        expression = parse_expression(text, HERE)
    except StudyError as error:
        assert all(mistake.location == HERE and mistake.problem and mistake.remedy for mistake in error.mistakes)
    else:
        assert parse(expression.text) == expression.tree


@settings(max_examples=200, derandomize=True, deadline=None)
@given(ARITHMETIC)
def test_a_tree_is_written_as_text_that_parses_to_it(text):
    assert parse(written(parse(text))) == parse(text)
