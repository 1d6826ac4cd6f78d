"""Why an expression cannot be read, and what its author probably meant."""

import re
from textwrap import shorten

from bayesflow.spec.syntax import NAME, Call, Name, Operation, Token, typed

_VALUE_ENDS = ("number", "name", "column", "text", ")", "]")
_CLOSING = {"(": ")", "[": "]"}
_STAN_TRUNCATION = re.compile(r"\)\s*T\s*\[([^,\]]*),([^,\]]*)\]$")
_ASSIGNMENT = re.compile(rf"(?:{NAME}(?:\[[^\]]*\])?\s*)?~\s*(.+)")
_SIGNS = {"=>": ">=", "=<": "<=", "<>": "!=", "~=": "!=", "===": "=="}
_MISTYPED_SIGN = re.compile("|".join(_SIGNS))
_ADVICE = {
    "±": "Write a distribution, such as normal(mean, sd)",
    "?": "Write ifelse(condition, a, b)",
    "if": "Write ifelse(condition, a, b)",
    "%": "Write a percentage as a fraction such as 0.05, a remainder as mod(a, b), and a matrix product as dot(b, X)",
    "$": "Name the column alone; in a study with tables, write TABLE.COLUMN",
    "{": "Use round brackets to group, and square ones for a list",
    ":": "Write each value of a list, as in [1, 2, 3]; put a column with a colon in its name in backticks",
    "!": "Write not, in brackets with its condition: (not a)",
    "not": "Put it in brackets with its condition: (not a)",
    "~": "Write the name, a colon and the distribution, as in y: normal(mu, sigma)",
    ";": "Separate arguments with commas, and give each entry a line of its own",
    "#": "Put a space before the # of a comment",
    "√": "Write sqrt(x)",
}


def explain(text: str, tokens: list[Token], position: int) -> tuple[str, str]:
    """The problem and the remedy, for a parser that can go no further than this token."""
    token = tokens[position]
    if not text:
        return "the expression is empty", "Write a number, a distribution or an expression"
    if rewritten := _rewritten(text, tokens, position):
        return f"{rewritten[0]} in {_short(text)}", f"Write it as:\n    {rewritten[1]}"
    if token.kind == "end":
        return f"{_short(text)} stops short", f"Add what should follow {tokens[position - 1].text}"
    if token.kind in ("'", '"', "`"):
        return f"a {token.kind} is never closed in {_short(text)}", f"Add the closing {token.kind}"
    place = f"after {_short(text[max(0, token.start - 40) : token.start])}" if position else "at the start"
    return f"{_short(token.text) or ascii(token.text)} cannot stand {place}", _advice(tokens, position)


def advice_on_surv(call: Call) -> str:
    """R's `Surv` takes an event as 1 beside 0, but as 2 beside 1, so the reader must choose."""
    named = dict(call.named)
    given = [*call.positional, *(named.pop(key) for key in ("time", "event") if key in named)]
    time, lines = "time", {"status == 0": "for times that are censored on the right"}
    match given if not named else []:
        case [Name() as column, Operation() as event]:
            time, lines = typed(column), {typed(Operation("not", (event,))): "true for a censored row"}
        case [Name() as column, Name() as status]:
            time, flag = typed(column), typed(status)
            lines = {f"{flag} == 0": "if an event is 1 or TRUE", f"{flag} == 1": "if an event is 2"}
    shown = "".join(
        f"\n    {time}: censored(weibull(shape, exp(a + b * x)), right={censored})    # {when}"
        for censored, when in lines.items()
    )
    return (
        "Give the model priors for shape, a and b, and a likelihood "
        f"like {'one of these' if len(lines) > 1 else 'this'}, with your predictor for x:{shown}"
    )


def _rewritten(text: str, tokens: list[Token], position: int) -> tuple[str, str] | None:
    token, previous = tokens[position], tokens[position - 1]
    before, after = text[: token.start], text[token.end :]
    unclosed = _unclosed(tokens[:position])
    if sign := _MISTYPED_SIGN.search(text, previous.start if position else 0, token.end + 1):
        return f"there is no sign {sign[0]}", f"{text[: sign.start()]}{_SIGNS[sign[0]]}{text[sign.end() :]}"
    if token.text == "T" and (match := _STAN_TRUNCATION.search(text)):
        ends = zip(("lower", "upper"), map(str.strip, match.groups()), strict=True)
        bounds = "".join(f", {end}={value}" for end, value in ends if value)
        return "T[...] is Stan's way to truncate", f"{text[: match.start()]}{bounds})"
    if token.kind == "~" and (match := _ASSIGNMENT.fullmatch(text)):
        return "the colon already stands for ~", match[1]
    if previous.kind not in _VALUE_ENDS:
        return None
    if token.kind == "end":
        return "a bracket is never closed", text + "".join(_CLOSING[bracket] for bracket in reversed(unclosed))
    if token.kind == ":" and previous.kind == "name" and unclosed[-1:] == ["("] and after.startswith(" "):
        return "an argument is named with =", f"{before}={after.lstrip()}"
    if token.kind == "=":
        return "a comparison needs ==", f"{before}=={after}"
    if token.kind == "," and not unclosed and previous.kind == "number" and re.match(r"\d{1,2}(?!\d)", after):
        return "a number has a decimal comma", f"{before}.{after}"
    if previous.kind == "number" and token.start == previous.end and re.fullmatch(r"(?:_\d+)+[.\d]*", token.text):
        return "a number has underscores", f"{before}{token.text.replace('_', '')}{after}"
    if previous.kind in ("number", ")") and token.kind in ("name", "column", "(") and token.text not in _ADVICE:
        return "an operator is missing", f"{before.rstrip()} * {token.text}{after}"
    return None


def _advice(tokens: list[Token], position: int) -> str:
    token, follows_value = tokens[position], tokens[position - 1].kind in _VALUE_ENDS
    if token.text in _ADVICE:
        return _ADVICE[token.text]
    if token.kind == "/" and tokens[position - 1].kind == "/":
        return "Start a comment with #, and divide with one /"
    if token.kind == "." and follows_value:
        return "Expressions are not Python and have no methods: write abs(x), not x.abs()"
    if token.kind == "[" and follows_value:
        return "Only a parameter's name takes a subscript, as in u[school] or w[1]"
    if token.kind in _VALUE_ENDS[:4] and follows_value:
        return "Put an operator or a comma between them; a column with a space in its name goes in `backticks`"
    if token.kind in (")", "]") and follows_value:
        return "Check that the brackets pair up"
    if token.kind == "," and follows_value:
        return "Write numbers without commas, a list in square brackets, and two conditions with and between them"
    return "Check for a missing value or a stray sign; a column with a sign in its name goes in `backticks`"


def _unclosed(tokens: list[Token]) -> list[str]:
    brackets = []
    for token in tokens:
        if token.kind in _CLOSING:
            brackets.append(token.kind)
        elif token.kind in _CLOSING.values():
            brackets.pop()
    return brackets


def _short(text: str) -> str:
    return shorten(text, 80, placeholder=" ...")
