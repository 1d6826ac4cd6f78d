"""The hunt's own reading of the language. What the grammar writes is Python's syntax too, but for ^."""

import ast
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, reduce
from typing import Any

import numpy as np
from scipy import special

from hunt.distributions import FAMILIES, Array
from hunt.functions import bump, curve_fit, unchanged, wave

Values = Mapping[str, Array]

OWN_FUNCTIONS: dict[str, Callable[..., Any]] = {own.__name__: own for own in (bump, curve_fit, unchanged, wave)}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log10", "log1p", "expm1", "sqrt", "abs", "floor", "ceil", "mod")},
    **{
        name: getattr(np, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh")
    },
    "log_sum_exp": np.logaddexp,
    "erf": special.erf,
    "lgamma": special.gammaln,
    "exp": lambda x: np.exp(np.clip(x, -690, 690)),  # so that a rate is never 0, nor a scale infinite
    "logit": special.logit,
    "inv_logit": special.expit,
    "probit": special.ndtri,
    "inv_probit": special.ndtr,
    "min": np.minimum,
    "max": np.maximum,
    "ifelse": np.where,
    **OWN_FUNCTIONS,
    **FAMILIES,
}
# These families take a chance by its logit, since 1 - p is 0 once p has rounded to 1.
TRIALS = ("bernoulli", "binomial", "geometric")
LOGITS = {"inv_logit": unchanged, "inv_probit": lambda x: special.log_ndtr(x) - special.log_ndtr(-x)}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: np.divide,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.And: np.minimum,
    ast.Or: np.maximum,
}


@cache
def parse(text: str) -> ast.expr:
    return ast.parse(text.replace("^", "**"), mode="eval").body


def evaluate(text: str, values: Values) -> Any:
    """A number, an array or a Law. `u[g]` is whatever `values` holds as u."""
    return _value(parse(text), values)


def _value(node: ast.expr, values: Values) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name(name) | ast.Subscript(ast.Name(name)):
            return np.pi if name == "pi" else values[name]
        case ast.List(entries):
            return [_value(entry, values) for entry in entries]
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, values)
        case ast.BinOp(left, op, right):
            return OPERATORS[type(op)](_value(left, values), _value(right, values))
        case ast.BoolOp(op, operands):
            return reduce(OPERATORS[type(op)], (_value(operand, values) for operand in operands))
        case ast.Compare(left, ops, rest):
            sides = [_value(side, values) for side in (left, *rest)]
            return reduce(operator.mul, (OPERATORS[type(op)](*sides[i : i + 2]) for i, op in enumerate(ops)), 1.0)
        case ast.Call(ast.Name(name), [*others, ast.Call(ast.Name(link), [predictor])], []) if (
            name in TRIALS and link in LOGITS
        ):
            logit = LOGITS[link](_value(predictor, values))
            return FUNCTIONS[name](*(_value(other, values) for other in others), logit=logit)
        case ast.Call(ast.Name(name), arguments, keywords):
            named = {str(keyword.arg): _value(keyword.value, values) for keyword in keywords}
            limits = {key: named.pop(key) for key in ("lower", "upper") if key in named}
            result = FUNCTIONS[name](*(_value(argument, values) for argument in arguments), **named)
            return replace(result, **limits) if limits else result
    raise ValueError(f"the hunt cannot read {ast.unparse(node)}")


def degree(node: ast.AST, names: Collection[str]) -> float:
    """As a polynomial in `names`: 0 if they do not occur, and infinite if it is none."""
    match node:
        case ast.Name(name):
            return float(name in names)
        case ast.Subscript(inner) | ast.UnaryOp(ast.USub(), inner):
            return degree(inner, names)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(degree(left, names), degree(right, names))
        case ast.BinOp(left, ast.Mult(), right):
            return degree(left, names) + degree(right, names)
    return np.inf if any(degree(child, names) for child in ast.iter_child_nodes(node)) else 0.0


def mentions(text: str, name: str) -> bool:
    return degree(parse(text), {name}) > 0
