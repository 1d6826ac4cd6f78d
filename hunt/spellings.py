"""Other ways to write one model. Each edits the written study, and says whether it applied."""

import ast
import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from hunt.expressions import degree, parse
from hunt.study import Study

Written = dict[str, Any]


def another_spelling(study: Study, rng: np.random.Generator) -> tuple[str, Written]:
    """Its name, and the study."""
    if study.test:
        written = study.written()
        return "rows_reversed" if not study.published and rows_reversed(study, written) else "again", written
    if study.respelt:
        return "respelt", replace(study, shorthand=study.respelt).written()
    if study.shorthand:
        return "longhand", replace(study, shorthand=None).written()
    for index in rng.permutation(len(SPELLINGS)):
        written = deepcopy(study.written())
        if SPELLINGS[index](study, written):
            return SPELLINGS[index].__name__, written
    raise AssertionError("rows can always be reversed")


def rows_reversed(study: Study, written: Written) -> bool:
    """And repeated, in place of a frequency."""
    times = written["data"].pop(written.pop("frequency", None), 1)
    written["data"] = {name: np.repeat(column, times)[::-1].tolist() for name, column in written["data"].items()}
    return True


def levels_written_out(study: Study, written: Written) -> bool:
    effects, model = [p for p in study.parameters if p.factor], written["models"]["m"]
    for p in effects:
        del model["priors"][p.key]
        chosen = f"{p.name}_0"
        for level in range(len(p.planted)):
            model["priors"][f"{p.name}_{level}"] = p.prior.replace(f"[{p.factor}]", f"_{level}")
            chosen = f"ifelse({p.factor} == {level}, {p.name}_{level}, {chosen})" if level else chosen
        model["likelihood"]["y"] = model["likelihood"]["y"].replace(p.key, chosen)
    return 0 < sum(len(p.planted) for p in effects) <= 5


def constraint_as_truncation(study: Study, written: Written) -> bool:
    model = written["models"]["m"]
    for constraint in study.constraints:
        if found := re.fullmatch(r"(\w+) ([<>]) ([-+\d.e]+)", constraint):
            name, key = found[1], "upper" if found[2] == "<" else "lower"
            prior = model["priors"][name]
            if key not in prior and _is_constant(study, prior):
                model["priors"][name] = f"{prior[:-1]}, {key}={found[3]})"
                model["constraints"].remove(constraint)
                return True
    return False


def truncation_as_constraint(study: Study, written: Written) -> bool:
    model = written["models"]["m"]
    for p in study.parameters:
        found = re.search(r", (lower|upper)=([-+\d.e]+)", p.prior)
        if found and not p.factor and _is_constant(study, p.prior):
            model["priors"][p.name] = p.prior.replace(found[0], "")
            model.setdefault("constraints", []).append(f"{p.name} {'<=' if found[1] == 'upper' else '>='} {found[2]}")
            return True
    return False


def reflected_and_rescaled(study: Study, written: Written) -> bool:
    """A parameter with a symmetric prior, as its location less its scale times a standard one."""
    priors = written["models"]["m"]["priors"]
    for p in study.parameters:
        call = parse(p.prior)
        family = p.prior.partition("(")[0]
        symmetric = family in ("normal", "student_t", "cauchy", "laplace", "logistic")
        if (
            isinstance(call, ast.Call)
            and symmetric
            and not study.origins
            and not any(degree(call, {other.name}) for other in study.parameters if other.factor)
        ):
            *shapes, location, scale = map(ast.unparse, call.args)
            other = {"lower": "upper", "upper": "lower"}
            limits = [f"{other[str(k.arg)]}=({location} - ({ast.unparse(k.value)})) / ({scale})" for k in call.keywords]
            priors[f"standard_{p.key}"] = f"{family}({', '.join([*shapes, '0', '1', *limits])})"
            priors[p.key] = f"{location} - ({scale}) * standard_{p.key}"
            return True
    return False


def inside_a_function(study: Study, written: Written) -> bool:
    """The innermost parameter passes through a user's function, which hides what a closed form needs to know."""
    likelihood, key = written["models"]["m"]["likelihood"], study.parameters[-1].key
    likelihood["y"] = re.sub(rf"\b{re.escape(key)}(?![\w=(])", f"unchanged({key})", study.likelihood)
    return not any("flat" in p.prior for p in study.parameters)


def gap_filled_in(study: Study, written: Written) -> bool:
    """A predictor's first value is taken out of the data, and given by an expression."""
    data, likelihood = written["data"], written["models"]["m"]["likelihood"]
    for name, condition, instead in (("x", "missing(x)", None), ("t", "row() == 1", 0)):
        if name in data:
            likelihood["y"] = re.sub(rf"\b{name}\b", f"ifelse({condition}, {data[name][0]}, {name})", study.likelihood)
            data[name][0] = instead
            return True
    return False


def _is_constant(study: Study, prior: str) -> bool:
    return not degree(parse(prior), {p.name for p in study.parameters})


SPELLINGS: list[Callable[[Study, Written], bool]] = [
    rows_reversed,
    levels_written_out,
    constraint_as_truncation,
    truncation_as_constraint,
    reflected_and_rescaled,
    inside_a_function,
    gap_filled_in,
]
