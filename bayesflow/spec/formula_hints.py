"""The line to write in place of what R's model formulas have and these do not."""

import re

from bayesflow.spec.syntax import Call, Name, Operation, typed

_SURVIVAL = "cox    # as in coxph; or weibull, lognormal or log_logistic, as in survreg"
_CENSORED = (
    "Write time | censored(status == 0), with the condition that holds on the rows that are censored on the right; "
    "or give left=condition, or above=limit or below=limit for values that were cut off there"
)
_ADDITIONS = {
    "trials": "Write successes | trials(n)",
    "se": "Write y | se(error); the sd beyond those errors is always estimated",
    "weights": "Write y | weights(w), which divides each row's variance by w",
    "censored": _CENSORED,
    "cens": _CENSORED,
}
_WRITE_OUT = "A formula does not have it. Write the model out, with priors and a likelihood such as y: "
_FAMILIES = {
    "gaussian": "Write normal",
    "logistic logit binary": "For a logistic regression, write bernoulli, or binomial with trials(n)",
    "negbinomial negbin nb quasipoisson": "For counts that vary more than Poisson ones, write negative_binomial",
    "quasibinomial": "For successes that vary more than binomial ones, write beta_binomial",
    "probit": f"{_WRITE_OUT}bernoulli(inv_probit(a + b * x))",
    "student t": "Write student_t",
    "cumulative orderedlogistic polr": "Write ordinal",
    "multinomial multinom": "Write categorical",
    "zip": "Write zero_inflated_poisson",
    "zeroinflatednegbinomial zinb": "Write zero_inflated_negative_binomial",
    "coxph": "Write cox",
}
OTHER_FAMILIES = {name: advice for names, advice in _FAMILIES.items() for name in names.split()}


def advice_on_addition(name: str) -> str:
    return _ADDITIONS.get(
        name, "After the outcome and a bar, write trials(n), se(s), weights(w) or censored(condition)"
    )


def advice_on_outcome(call: Call, right: str) -> str:
    """`right` is what follows the ~. Empty for a function that R's formulas give no meaning of its own."""
    named = dict(call.named)
    given = [*call.positional, *(named.pop(key) for key in ("time", "event") if key in named)]
    match call.name, given if not named else []:
        case "cbind", [Name() as successes, Operation("+", (total, Operation("-", (taken,))))] if taken == successes:
            return _lines({f"{typed(successes)} | trials({typed(total)}) ~ {right}": ""}, "binomial")
        case "cbind", [successes, failures]:
            total = Operation("+", (successes, failures))
            return _lines({f"{typed(successes)} | trials({typed(total)}) ~ {right}": ""}, "binomial")
        case "cbind", _:
            return (
                "For successes, write successes | trials(n). For several outcomes, give each a study of its own, "
                "or write the model out with multi_normal or multinomial"
            )
        case "Surv", [Name() as time]:
            return _lines({f"{typed(time)} ~ {right}": ""}, _SURVIVAL)
        case "Surv", [Name() as time, Operation() as event]:
            return _lines({f"{typed(time)} | censored(not ({typed(event)})) ~ {right}": ""}, _SURVIVAL)
        case "Surv", [Name() as time, Name() as status]:  # an event is 1 beside 0, but 2 beside 1
            cases = {0: "if an event is 1 or TRUE", 1: "if an event is 2"}
            line = f"{typed(time)} | censored({typed(status)} == {{}}) ~ "
            return _lines({line.format(code) + right: when for code, when in cases.items()}, _SURVIVAL)
        case "Surv", _:
            return f"{_CENSORED}. For intervals or late entry, write the model out, with priors and a likelihood"
    return ""


def advice_on_term(function: str, inner: str) -> str:
    """For a call of this function with this text in its brackets. Empty if a formula may have it."""
    first, *others = (part.strip() for part in inner.split(","))
    if function == "scale":
        return f"Write {first}: no result depends on a predictor's units"
    if function == "poly":
        degree = re.fullmatch(r"(?:degree *= *)?([1-9])", others[0]) if others else None
        powers = "".join(f" + I({first}^{k})" for k in range(2, int(degree[1]) + 1 if degree else 3))
        return f"Write each power, as in {first}{powers}; or write s({first}) for a smooth curve"
    if function == "Error":
        subject, _, within = (part.strip() for part in inner.partition("/"))
        if not within:
            return f"Write (1 | {subject}) in its place"
        return (
            f"Write ({within.removeprefix('(').removesuffix(')')} | {subject}) in its place, for effects that differ "
            f"from one {subject} to another; or (1 | {subject}) if they do not"
        )
    return ""


def _lines(formulas: dict[str, str], family: str) -> str:
    shown = "".join(f"\n    formula: {formula}{when and f'    # {when}'}" for formula, when in formulas.items())
    return f"Write{' one of these formulas' if len(formulas) > 1 else ''}:{shown}\n    family: {family}"
