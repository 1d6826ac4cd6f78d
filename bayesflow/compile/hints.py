"""What users of Stan, R, JAGS and PyMC type, and what it means here.

A name that has one meaning everywhere is an alias, and simply works. Where conventions differ, the message shows the
line as it should be written under each of them: a guess would give a wrong answer that looks right. For a function or
a distribution that the language lacks, the message shows how to write it.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from bayesflow.distributions import FAMILIES
from bayesflow.errors import Location, StudyError
from bayesflow.spec.hints import advice_on_surv
from bayesflow.spec.syntax import Call, Name, Number, Operation, Syntax, Text, typed, walk

DISTRIBUTIONS = frozenset(family.written_as for family in FAMILIES.values()) - {""}

_FUNCTION_NAMES = {
    "log": "ln",
    "abs": "fabs",
    "inv_logit": "expit plogis sigmoid invlogit ilogit",
    "logit": "qlogis",
    "inv_probit": "pnorm phi invprobit",
    "probit": "qnorm inv_phi",
    "min": "pmin fmin minimum",
    "max": "pmax fmax maximum",
    "ifelse": "if_else where switch if",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "atan2": "arctan2",
    "ceil": "ceiling",
    "lgamma": "gammaln loggam",
    "log_sum_exp": "logaddexp",
    "missing": "is.na isna isnull is_missing",
    "mean": "average",
    "standardize": "standardise scale",
}
_DISTRIBUTION_NAMES = {
    "normal": "gaussian norm dnorm n truncatednormal stdnormal",
    "student_t": "studentt student t dt",
    "cauchy": "dcauchy",
    "laplace": "doubleexponential ddexp",
    "logistic": "dlogis",
    "lognormal": "dlnorm",
    "exponential": "dexp",
    "gamma": "dgamma chisquare chisquared dchisq dchisqr",
    "inverse_gamma": "invgamma",
    "weibull": "dweibull dweib",
    "inverse_gaussian": "invgaussian",
    "noncentral_t": "nct",
    "uniform": "dunif unif u",
    "beta": "dbeta",
    "dirichlet": "ddirch ddirich",
    "bernoulli": "dbern bernoullilogit",
    "binomial": "dbinom dbin binomiallogit",
    "poisson": "dpois poissonlog",
    "negative_binomial": "negbinomial2 negbinomial2log negbinomial dnbinom dnegbin",
    "geometric": "dgeom",
    "categorical": "dcat",
    "zero_inflated": "zeroinflatedpoisson zeroinflatedbinomial zeroinflatednegativebinomial",
    "flat": "halfflat dflat",
}
FUNCTION_ALIASES = {alias: name for name, aliases in _FUNCTION_NAMES.items() for alias in aliases.split()}
DISTRIBUTION_ALIASES = {name.replace("_", ""): name for name in DISTRIBUTIONS} | {
    alias: name for name, aliases in _DISTRIBUTION_NAMES.items() for alias in aliases.split()
}

_WEIBULL_BY_RATE = "weibull({0}, ({1})^(-1 / ({0})))"
_FAILURES_WITH_P_FIRST = "negative_binomial(successes={1}, p={0})"
_PSI = "as in PyMC, whose psi is the chance of no extra zero"
# For each name that is read in several ways: how many arguments are safe by position, and each reading.
# Arguments that go by name settle the matter, unless the count is -1.
READINGS: dict[str, tuple[int, dict[str, str]]] = {
    "dnorm": (1, {"as in R": "normal({0}, sd={1})", "as in JAGS and BUGS": "normal({0}, precision={1})"}),
    "n": (1, {"for an sd": "normal({0}, sd={1})", "for a variance": "normal({0}, variance={1})"}),
    "dlnorm": (1, {"as in R": "lognormal({0}, {1})", "as in JAGS and BUGS": "lognormal({0}, 1 / sqrt({1}))"}),
    "dlogis": (1, {"as in R": "logistic({0}, {1})", "as in JAGS and BUGS": "logistic({0}, 1 / ({1}))"}),
    "ddexp": (1, {"for a scale": "laplace({0}, {1})", "as in JAGS and BUGS": "laplace({0}, 1 / ({1}))"}),
    "dt": (0, {"as in JAGS and BUGS": "student_t({2}, {0}, 1 / sqrt({1}))", "as in R": "student_t({0}, 0, 1)"}),
    "dbin": (0, {"as in JAGS and BUGS": "binomial({1}, {0})"}),
    "dbinom": (0, {"as in R": "binomial({0}, {1})", "as in JAGS": "binomial({1}, {0})"}),
    "dweib": (1, {"as in JAGS and BUGS": _WEIBULL_BY_RATE}),
    "dweibull": (1, {"as in R": "weibull({0}, {1})", "as in JAGS": _WEIBULL_BY_RATE}),
    "dnbinom": (0, {"as in R": "negative_binomial(successes={0}, p={1})", "as in JAGS": _FAILURES_WITH_P_FIRST}),
    "dnegbin": (0, {"as in JAGS and BUGS": _FAILURES_WITH_P_FIRST}),
    "negbinomial": (0, {"as in Stan": "negative_binomial(mean=({0}) / ({1}), dispersion={0})"}),
    "gamma": (1, {"as in PyMC": "gamma({0}, rate={1})", "as in NumPy and Julia": "gamma({0}, scale={1})"}),
    "exponential": (0, {"as in PyMC": "exponential(rate={0})", "as in NumPy and Julia": "exponential(scale={0})"}),
    "weibull": (0, {"as in PyMC": "weibull(shape={0}, scale={1})", "as in Pyro": "weibull(shape={1}, scale={0})"}),
    "pareto": (0, {"as in PyMC": "pareto(shape={0}, minimum={1})", "as in Pyro": "pareto(shape={1}, minimum={0})"}),
    "negativebinomial": (
        0,
        {
            "as in PyMC": "negative_binomial(mean={0}, dispersion={1})",
            "as in NumPy and Julia": "negative_binomial(successes={0}, p={1})",
        },
    ),
    "betabinomial": (
        0,
        {"as in PyMC and Pyro": "beta_binomial({2}, {0}, {1})", "as in Julia": "beta_binomial({0}, {1}, {2})"},
    ),
    "loglogistic": (
        0,
        {"for a shape first": "log_logistic({0}, {1})", "as in Stan, for a scale first": "log_logistic({1}, {0})"},
    ),
    "stdnormal": (-1, {"": "normal(0, 1)"}),
    "halfflat": (-1, {"": "flat(lower=0)"}),
    **dict.fromkeys(("chisquare", "chisquared", "dchisq", "dchisqr"), (-1, {"": "gamma(({0}) / 2, rate=0.5)"})),
    "zeroinflatedpoisson": (-1, {_PSI: "zero_inflated(1 - ({0}), poisson({1}))"}),
    "zeroinflatedbinomial": (-1, {_PSI: "zero_inflated(1 - ({0}), binomial({1}, {2}))"}),
    "zeroinflatednegativebinomial": (-1, {_PSI: "zero_inflated(1 - ({0}), negative_binomial({1}, {2}))"}),
    "geometric": (-1, {"to count failures, from 0 (PyMC counts trials, from 1)": "geometric({0})"}),
    "orderedlogistic": (-1, {"for categories from 1 (PyMC's start at 0)": "ordered_logistic({0}, {1})"}),
    "categorical": (-1, {"for categories from 1 (PyMC's start at 0)": "categorical({0})"}),
}

_ABBREVIATIONS = {
    "Exp": {"for a rate": "exponential(rate={0})", "for a mean": "exponential(scale={0})", "for e^x": "exp({0})"},
    "LN": {"for an sd": "lognormal({0}, {1})", "for a variance": "lognormal({0}, sqrt({1}))"},
}

_LOCATION, _SCALE = {"location": "mu loc mean"}, {"scale": "sigma"}
_KEYWORDS = {
    "normal": {"mean": "mu loc location", "sd": "sigma scale std", "variance": "var", "precision": "tau prec"},
    "student_t": {"df": "nu"} | _LOCATION | _SCALE,
    "cauchy": {"location": "mu loc alpha", "scale": "sigma beta"},
    "laplace": _LOCATION | {"scale": "b"},
    "logistic": _LOCATION | {"scale": "s"},
    "gumbel": {"location": "mu loc", "scale": "beta"},
    "skew_normal": {"location": "mu loc xi", "scale": "sigma omega", "shape": "alpha"},
    "ex_gaussian": {"mean": "mu", "sd": "sigma", "tau": "nu"},
    "noncentral_t": {"df": "nu", "noncentrality": "ncp nc"},
    "von_mises": _LOCATION | {"concentration": "kappa"},
    "inverse_gaussian": {"mean": "mu", "shape": "lam lambda"},
    "half_normal": {"sd": "sigma scale"},
    "half_cauchy": {"scale": "sigma beta"},
    "half_student_t": {"df": "nu"} | _SCALE,
    "lognormal": {"meanlog": "mu", "sdlog": "sigma"},
    "exponential": {"rate": "lam lambda"},
    "gamma": {"shape": "alpha concentration"},
    "inverse_gamma": {"shape": "alpha concentration", "scale": "beta"},
    "weibull": {"shape": "alpha k", "scale": "beta sigma"},
    "pareto": {"shape": "alpha", "minimum": "m y_min"},
    "uniform": {"min": "low", "max": "high"},
    "beta": {"a": "alpha shape1", "b": "beta shape2"},
    "logit_normal": {"mean": "mu", "sd": "sigma"},
    "bernoulli": {"p": "prob probs theta", "logit": "logit_p logits"},
    "binomial": {"n": "size trials total_count", "p": "prob probs theta", "logit": "logit_p logits"},
    "beta_binomial": {"n": "size", "a": "alpha", "b": "beta"},
    "poisson": {"rate": "mu mean lam lambda"},
    "negative_binomial": {"mean": "mu", "dispersion": "phi", "p": "prob"},
    "geometric": {"p": "prob"},
}
KEYWORD_ALIASES = {
    name: {alias: keyword for keyword, aliases in keywords.items() for alias in aliases.split()}
    for name, keywords in _KEYWORDS.items()
}
# A keyword with several meanings, and the keyword that each of them has here.
KEYWORD_READINGS = {
    ("gamma", "beta"): {"as in PyMC and Stan": "rate={}", "as in many textbooks": "scale={}"},
    ("negative_binomial", "alpha"): {"as in PyMC": "dispersion={}", "as in statsmodels": "dispersion=1 / ({})"},
    ("negative_binomial", "size"): {"beside a mean": "dispersion={}", "beside p": "successes={}"},
    ("negative_binomial", "n"): {"as in PyMC and SciPy": "successes={}"},
}


T = TypeVar("T")

# The same value in the language. Where programs differ, there is a line for each meaning.
_LINES: dict[str, str | dict[str, str]] = {
    "pow power": "{0}^{1}",
    "square": "{0}^2",
    "sqr": {"for a square": "{0}^2", "for a square root": "sqrt({0})"},
    "cbrt": "ifelse({0} < 0, -1, 1) * abs({0})^(1 / 3)",
    "inv reciprocal": "1 / {0}",
    "invsqrt rsqrt": "1 / sqrt({0})",
    "hypot": "sqrt({0}^2 + {1}^2)",
    "exp2": "2^{0}",
    "exp10": "10^{0}",
    "log2": "log({0}) / log(2)",
    "log1m": "log1p(-{0})",
    "log1pexp softplus": "log_sum_exp(0, {0})",
    "log1mexp": {"as in Stan": "log(-expm1({0}))", "as in R": "log(-expm1(-{0}))"},
    "loginvlogit logexpit logsigmoid": "-log_sum_exp(0, -{0})",
    "logistic": "inv_logit({0})",
    "cloglog": "log(-log1p(-{0}))",
    "invcloglog icloglog cexpexp": "-expm1(-exp({0}))",
    "asinh arcsinh arsinh": "log({0} + sqrt({0}^2 + 1))",
    "acosh arccosh arcosh": "log({0} + sqrt({0}^2 - 1))",
    "atanh arctanh artanh": "(log1p({0}) - log1p(-{0})) / 2",
    "sec": "1 / cos({0})",
    "csc": "1 / sin({0})",
    "cot": "1 / tan({0})",
    "sech": "1 / cosh({0})",
    "coth": "1 / tanh({0})",
    "sinpi": "sin(pi * {0})",
    "cospi": "cos(pi * {0})",
    "radians deg2rad": "{0} * pi / 180",
    "degrees rad2deg": "{0} * 180 / pi",
    "sinc": {
        "as in physics": "ifelse({0} == 0, 1, sin({0}) / {0})",
        "as in NumPy": "ifelse({0} == 0, 1, sin(pi * {0}) / (pi * {0}))",
    },
    "erfc": "2 * inv_probit(-sqrt(2) * {0})",
    "erfinv inverf": "probit(({0} + 1) / 2) / sqrt(2)",
    "gamma tgamma": {"for the gamma function of a positive number": "exp(lgamma({0}))"},
    "loggamma": {"for the log of the gamma function": "lgamma({0})"},
    "factorial": "exp(lgamma({0} + 1))",
    "lfactorial logfact": "lgamma({0} + 1)",
    "lbeta betaln": "lgamma({0}) + lgamma({1}) - lgamma({0} + {1})",
    "lchoose": "lgamma({0} + 1) - lgamma({1} + 1) - lgamma({0} - {1} + 1)",
    "choose comb": "exp(lgamma({0} + 1) - lgamma({1} + 1) - lgamma({0} - {1} + 1))",
    "sign sgn": "({0} > 0) - ({0} < 0)",
    "step": {"as in JAGS and Stan": "({0} >= 0)"},
    "equals": "({0} == {1})",
    "round rint": {"with halves rounded up": "floor({0} + 0.5)"},
    "trunc int asinteger": "ifelse({0} < 0, ceil({0}), floor({0}))",
    "fmod rem": "ifelse({0} < 0, -1, 1) * mod(abs({0}), abs({1}))",
    "clip clamp": "min(max({0}, {1}), {2})",
    "relu": "max({0}, 0)",
    "var variance": {"as in R": "sd({0})^2", "as in NumPy": "mean(({0} - mean({0}))^2)"},
    "std": {"as in pandas": "sd({0})", "as in NumPy": "sqrt(mean(({0} - mean({0}))^2))"},
    "diff": "{0} - lag({0})",
    "rownumber": "row()",
    "rbf expquad": "squared_exponential({0}, {1})",
    "coalesce fillna": "ifelse(missing({0}), {1}, {0})",
    "notna notnull": "not missing({0})",
    "isnan": {"for a missing value": "missing({0})"},
    "i asnumeric asdate float": "{0}",
}

_WHOLE = "as a whole entry, with the name of each variable before its colon"
_WAYS = {
    "noncentralstudentt": "Write noncentral_t(df, noncentrality)",
    "skewnorm dsn": "Write skew_normal(location, scale, shape)",
    "expmodnormal exponnorm": "Write ex_gaussian(mean, sd, tau), where tau is the mean of the exponential part",
    "fisk dllogis": "Write log_logistic(shape, scale)",
    "invgauss wald": "Write inverse_gaussian(mean, shape), whose variance is mean^3 / shape",
    "logstudentt logt logcauchy loglaplace": "Give the log of the variable the plain distribution, in every model",
    "lognorm": "Write lognormal(log(scale), s) for SciPy's lognorm(s, scale=scale)",
    "expon": "Write exponential(scale=...)",
    "truncnorm": "Write normal(mean, sd, lower=..., upper=...), with the ends in the variable's own units",
    "truncated": "Give lower= and upper= to the distribution itself",
    "halflogistic halflaplace": "Give the whole distribution a location of 0 and lower=0",
    "bin binom": "Write binomial(n, p)",
    "poi pois": "Write poisson(rate)",
    "nb negbin nbinom": "Write negative_binomial(mean=..., dispersion=...) or negative_binomial(successes=..., p=...)",
    "halft": "Write half_student_t(df, scale)",
    "rayleigh": "Write weibull(2, sqrt(2) * scale)",
    "erlang": "Write gamma(shape, rate=...)",
    "invchisquare invchisq": "Write inverse_gamma(df / 2, 1 / 2)",
    "scaledinvchisquare": "Write inverse_gamma(df / 2, df * scale^2 / 2)",
    "frechet invweibull inverseweibull": "Give 1 / x the distribution weibull(shape, 1 / scale), in every model",
    "betaproportion": "Write beta(mean * precision, (1 - mean) * precision)",
    "dpar": "Write pareto(shape, minimum)",
    "lomax paretotype2": "Give x + scale the distribution pareto(shape, scale)",
    "categoricallogit softmax": "Write the chances out, as in categorical([exp(a), exp(b), 1] / (exp(a) + exp(b) + 1))",
    "orderedprobit": "Write categorical([...]), with the differences of inv_probit(cut - eta) as its chances",
    "multinomial dmulti dmultinom": f"Write multinomial([p1, p2, p3]) {_WHOLE}",
    "hurdlepoisson hurdlenegativebinomial": "Write zero_inflated(p_zero, d), where the count d has lower=1",
    "hurdlegamma hurdlelognormal": "Write zero_inflated(p_zero, d), where d is the positive distribution",
    "normalmixture": "Write mixture([w, 1 - w], [normal(m1, s1), normal(m2, s2)])",
    "multinormal mvnormal multivariatenormal dmnorm": f"Write multi_normal([means], sd=[sds], correlation=r) {_WHOLE}",
    "hiddenmarkov hmm hmmmarginal": "Write hidden_markov([[p11, p12], [p21, p22]], [d1, d2]) as a whole likelihood",
    "multistudentt mvstudentt": "Divide the sds of a multi_normal by sqrt(v[id]), where v[id] is gamma(df / 2, df / 2)",
    "lkj lkjcorr lkjcorrcholesky wishart invwishart dwish": (
        "Give a matrix the whole prior lkj(size, shape), and make it the correlation of a multi_normal"
    ),
    "horseshoe": (
        "In a formula, write coefficients: horseshoe. "
        "Otherwise write normal(0, tau * lambda), and give tau and each lambda a half_cauchy prior"
    ),
    "jeffreys": "Write log_flat() for a scale, or beta(0.5, 0.5) for a chance",
    "gompertz triangular hypergeometric kumaraswamy skewt gev "
    "noncentralf noncentralchisquare generalizedpareto generalizedgamma rice nakagami tweedie skellam zipf wiener": (
        "No distribution here is the same. Write its log density as log_density(...), or as log_mass(...) for a count"
    ),
}


def _by_name(table: dict[str, T]) -> dict[str, T]:
    return {name: entry for names, entry in table.items() for name in names.split()}


LINES, WAYS = _by_name(_LINES), _by_name(_WAYS)


def advice_on_combined_distributions(tree: Syntax) -> str | None:
    """For distributions that are added, weighted or chosen between as numbers are."""
    distributions = [part for part in walk(tree) if isinstance(part, Call) and is_distribution(part.name)]
    if not distributions:
        return None
    if isinstance(tree, Call) and len(distributions) > 1:
        return "Choose between arguments, as in normal(ifelse(condition, a, b), sigma)"
    if len(distributions) > 1:
        return f"For a mixture, write mixture([w, 1 - w], [{typed(distributions[0])}, {typed(distributions[1])}])"
    return "Put the other terms among its arguments, as in normal(a + b * x, sigma)"


def folded(name: str) -> str:
    return name.replace("_", "").replace(".", "").lower()


def is_distribution(name: str) -> bool:
    return folded(name) in DISTRIBUTION_ALIASES


def refuse_abbreviation(tree: Syntax, location: Location) -> None:
    """For the whole of a prior or a likelihood. There Exp(1) is a distribution on paper, though exp(1) is 2.718."""
    if isinstance(tree, Call) and tree.name in _ABBREVIATIONS:
        readings = _ABBREVIATIONS[tree.name]
        if lines := filled(readings, list(map(typed, tree.positional))):
            raise _choice(location, f"{tree.name} has several meanings, so it is not guessed at", lines)


def usage(written_as: str) -> str:
    """Each way to call a distribution, such as `normal(mean, sd)`."""
    families = [family for family in FAMILIES.values() if family.written_as == written_as]
    forms = []
    for family in families:
        words = []
        for argument in (argument for argument in family.arguments if not argument.implied):
            word = f"[{argument.name}]" if argument.form in ("list", "distributions") else argument.name
            words.append(f"{word}=..." if len(families) > 1 and argument.form == "number" else word)
        forms.append(f"{written_as}({', '.join(words)})")
    return " or ".join(forms)


def plain_distribution(call: Call, location: Location) -> Call:
    """The same distribution under its name and keywords here."""
    alias = folded(call.name)
    name = DISTRIBUTION_ALIASES[alias]
    # PyMC names the variable first, and may repeat it last. Text that starts with a digit is a date.
    if call.positional and isinstance(label := call.positional[0], Text) and not label.value[:1].isdigit():
        call = Call(call.name, call.positional[1:], tuple(pair for pair in call.named if pair[0] != "observed"))
    if call.name != name and alias in READINGS and len(call.positional) > READINGS[alias][0]:
        raise _readings(call, name, location)
    plain = Call(name, call.positional, tuple((_keyword(call, name, key), value) for key, value in call.named))
    for position, (key, value) in enumerate(plain.named):
        if readings := KEYWORD_READINGS.get((name, key)):
            others = typed(replace(plain, named=plain.named[:position] + plain.named[position + 1 :]))[:-1]
            start = others if others.endswith("(") else f"{others}, "
            lines = {who: f"{start}{text.format(typed(value))})" for who, text in readings.items()}
            raise _choice(location, f"{key}= of {name} does not mean the same in all software", lines)
    if FAMILIES[name].half and Number(0.0) in call.positional[-2:-1]:
        line = typed(replace(plain, positional=plain.positional[:-2] + plain.positional[-1:]))
        raise _choice(location, f"{name} starts at 0, and takes no location", {"": line})
    return _with_link(plain, alias)


def _readings(call: Call, name: str, location: Location) -> StudyError:
    """Each line that the call may stand for. A truncation means the same in all of them."""
    ends = [(key, value) for key, value in call.named if key in ("lower", "upper")]
    given = [*call.positional, *(value for key, value in call.named if (key, value) not in ends)]
    close = "".join(f", {key}={typed(value)}" for key, value in ends) + ")"
    lines = filled(READINGS[folded(call.name)][1], list(map(typed, given))) if len(call.named) - len(ends) < 2 else {}
    problem = f"{call.name} does not mean the same in all software, so it is not guessed at"
    if "" in lines:
        problem = f"there is no distribution {call.name}"
    return _choice(location, problem, {who: line[:-1] + close for who, line in lines.items()} or {"": usage(name)})


def _with_link(call: Call, alias: str) -> Call:
    """Stan puts the link function in the name."""
    if alias in ("bernoullilogit", "binomiallogit") and call.positional:
        return Call(call.name, call.positional[:-1], (("logit", call.positional[-1]), *call.named))
    if alias in ("poissonlog", "negbinomial2log") and call.positional:
        return Call(call.name, (Call("exp", call.positional[:1]), *call.positional[1:]), call.named)
    if alias.endswith(("logit", "log")):
        return Call(call.name)  # no keyword can say which scale it is on, so ask for the arguments anew
    return call


def _keyword(call: Call, name: str, key: str) -> str:
    # PyMC's Uniform(lower=, upper=) gives the ends; once those are given, the same words truncate.
    if FAMILIES[name].end_arguments == (0, 1) and key in ("lower", "upper"):
        position, end = (0, "min") if key == "lower" else (1, "max")
        return key if len(call.positional) > position or end in dict(call.named) else end
    return KEYWORD_ALIASES.get(name, {}).get(key, key)


def filled(readings: Mapping[str, str], given: list[str]) -> dict[str, str]:
    """The readings that have a place for each of these arguments, and no more."""
    places = {who: sum(f"{{{position}}}" in text for position in range(3)) for who, text in readings.items()}
    return {who: text.format(*given) for who, text in readings.items() if places[who] == len(given)}


def write_one_of(lines: Mapping[str, str]) -> str:
    """A remedy, from lines to copy and when to use each."""
    shown = "".join(f"\n    {line}{f'    # {who}' if who else ''}" for who, line in lines.items())
    return f"Write{' the one that you mean' if len(lines) > 1 else ''}:{shown}"


def _choice(location: Location, problem: str, lines: Mapping[str, str]) -> StudyError:
    return StudyError.at(location, problem, write_one_of(lines))


def advice_on_name(name: str, otherwise: str) -> str | None:
    """For a name that the study lacks, if it has a meaning elsewhere."""
    if power := re.fullmatch(r"(.+)([²³])", name):
        return f"For a power, write {power[1]}^{2 if power[2] == '²' else 3}; or {otherwise}"
    if name == "e":
        return f"For e^x, write exp(x); or {otherwise}"
    return "To ask whether a column x lacks its value, write missing(x)" if name in ("NA", "NaN") else None


def advice_on_function(call: Call) -> str | None:
    """For a function that the language lacks, if it can do without."""
    if call.name == "Surv":
        return advice_on_surv(call)
    if call.name == "coef":
        return "It is for the defines and constraints of a formula. In a model that is written out, name the parameter"
    if call.name == "complete.cases":
        tests = [f"not missing({typed(part)})" for part in walk(call) if isinstance(part, Name)]
        return write_one_of({"": " and ".join(tests or ["not missing(x)"])})
    if call.name == "cumsum":
        return "Carry the sum of the earlier rows in a state, as in states: {total: {start: 0, next: total + x}}"
    if call.name in ("ode", "odeint", "solve_ivp", "ode_rk45", "lsoda"):
        return "Give each variable a start and a rate under states, and name the column of times under time"
    if call.name in ("length", "len", "nrow"):
        return write_one_of({"for the number of rows used": "sum(1)"})
    lines = LINES.get(folded(call.name), {})
    lines = filled({"": lines} if isinstance(lines, str) else lines, list(map(_bracketed, call.positional)))
    return write_one_of(lines) if lines and not call.named else None


def advice_on_distribution(name: str) -> str | None:
    return WAYS.get(folded(name))


def _bracketed(tree: Syntax) -> str:
    is_loose = isinstance(tree, Operation) or (isinstance(tree, Number) and tree.value < 0)
    return f"({typed(tree)})" if is_loose else typed(tree)
