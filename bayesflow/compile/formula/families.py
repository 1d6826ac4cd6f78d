"""The families of a formula: for each, its link, its distribution and its own parameters.

Nothing else tests a family's name. A new one is an entry here, and its name in `spec.study.FamilyChoice`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from math import inf
from typing import Literal, NamedTuple

from bayesflow.graph.nodes import ONE, ZERO, Constant, DistributionNode, Node, Vector, apply, multiply, subtract
from bayesflow.spec.formula import CENSORING
from bayesflow.spec.study import FamilyChoice


class OwnParameter(NamedTuple):
    """A parameter of the family itself. The prior is that of its value to this power."""

    name: str
    prior: DistributionNode
    text: str  # the prior, as a study would write it
    power: float = 1.0

    @property
    def under_prior(self) -> str:
        return {1.0: "{}", -1.0: "1/{}", -0.5: "1/sqrt({})"}[self.power].format(self.name)


@dataclass(frozen=True)
class Family:
    link: Literal["identity", "log", "logit"]
    # Of the linear predictor and, by name, of its own parameters and of what the fields below say that it takes.
    distribution: Callable[..., DistributionNode]
    own: tuple[OwnParameter, ...] = ()
    ratio: str = ""  # what the exponential of an effect is called
    additions: tuple[str, ...] = ()  # what may follow the outcome and a bar
    has_sigma: bool = False  # it takes `sigma`, the unit of the coefficients' priors
    has_trials: bool = False  # it takes `trials`
    has_baseline: bool = False  # it takes the `breaks` of a baseline hazard, and its `ratios` between them
    counts: bool = False  # they can bear a coefficient for each row, which measurements cannot
    # If the outcome is a category. An ordered one takes `cuts`; an unordered one has a list of linear predictors.
    levels: Literal["two", "ordered", "unordered"] | None = None

    @property
    def gaussian(self) -> bool:
        return self.has_sigma and not self.own


def _node(name: str, *args: Node | float) -> DistributionNode:
    return DistributionNode(name, tuple(arg if isinstance(arg, Node) else Constant(arg) for arg in args))


def _half_normal(name: str, power: float = 1.0) -> tuple[OwnParameter]:
    return (OwnParameter(name, _node("half_normal", ONE), "half_normal(1)", power),)


def _exp(eta: Node, sign: float = 1.0) -> Node:
    return apply("exp", multiply(eta, Constant(sign)))


def _shapes(eta: Node, precision: Node) -> list[Node]:
    """Of the beta distribution whose mean has this logit."""
    return [multiply(precision, apply("inv_logit", multiply(eta, Constant(sign)))) for sign in (1.0, -1.0)]


def _softmax(etas: Vector) -> Vector:
    """From the log odds of each later category against the first."""
    total = reduce(partial(apply, "log_sum_exp"), (ZERO, *etas.args))
    return Vector(tuple(_exp(subtract(eta, total)) for eta in (ZERO, *etas.args)))


# Juárez and Steel's prior (2010, J. Bus. Econ. Stat. 28), cut off where the variance ends.
_DF = (OwnParameter("df", _node("truncated", _node("gamma", 2, 0.1), 2, inf), "gamma(2, 0.1, lower=2)"),)
_P_ZERO = (OwnParameter("p_zero", _node("beta", ONE, ONE), "beta(1, 1)"),)
_DISPERSION, _PRECISION = _half_normal("dispersion", -0.5), _half_normal("precision", -0.5)
_ODDS, _RATE, _MEAN, _TIME = "odds ratio", "rate ratio", "ratio of means", "ratio of medians"

FORMULA_FAMILIES: Mapping[FamilyChoice, Family] = {
    "normal": Family(
        "identity",
        lambda eta, sigma: _node("normal", eta, sigma),
        additions=("se", "weights", *CENSORING),
        has_sigma=True,
    ),
    "student_t": Family(
        "identity", lambda eta, sigma, df: _node("student_t", df, eta, sigma), _DF, "", CENSORING, has_sigma=True
    ),
    "bernoulli": Family("logit", lambda eta: _node("bernoulli", apply("inv_logit", eta)), ratio=_ODDS, levels="two"),
    "binomial": Family(
        "logit",
        lambda eta, trials: _node("binomial", trials, apply("inv_logit", eta)),
        ratio=_ODDS,
        additions=("trials",),
        has_trials=True,
        counts=True,
    ),
    "beta_binomial": Family(
        "logit",
        lambda eta, trials, precision: _node("beta_binomial", trials, *_shapes(eta, precision)),
        _PRECISION,
        _ODDS,
        ("trials",),
        has_trials=True,
        counts=True,
    ),
    "poisson": Family("log", lambda eta: _node("poisson", _exp(eta)), (), _RATE, CENSORING, counts=True),
    "negative_binomial": Family(
        "log",
        lambda eta, dispersion: _node("negative_binomial", _exp(eta), dispersion),
        _DISPERSION,
        _RATE,
        CENSORING,
        counts=True,
    ),
    "zero_inflated_poisson": Family(
        "log",
        lambda eta, p_zero: _node("zero_inflated", p_zero, _node("poisson", _exp(eta))),
        _P_ZERO,
        _RATE,
        counts=True,
    ),
    "zero_inflated_negative_binomial": Family(
        "log",
        lambda eta, p_zero, dispersion: _node(
            "zero_inflated", p_zero, _node("negative_binomial", _exp(eta), dispersion)
        ),
        _P_ZERO + _DISPERSION,
        _RATE,
        counts=True,
    ),
    "lognormal": Family(
        "log", lambda eta, sdlog: _node("lognormal", eta, sdlog), _half_normal("sdlog"), _TIME, CENSORING
    ),
    "gamma": Family(
        "log",
        lambda eta, shape: _node("gamma", shape, multiply(shape, _exp(eta, -1))),
        _half_normal("shape", -0.5),
        _MEAN,
        CENSORING,
    ),
    "exponential": Family("log", lambda eta: _node("exponential", _exp(eta, -1)), (), _MEAN, CENSORING),
    "weibull": Family(
        "log", lambda eta, shape: _node("weibull", shape, _exp(eta)), _half_normal("shape", -1), _TIME, CENSORING
    ),
    "log_logistic": Family(
        "log", lambda eta, shape: _node("log_logistic", shape, _exp(eta)), _half_normal("shape", -1), _TIME, CENSORING
    ),
    "cox": Family(
        "log",
        lambda eta, breaks, ratios: _node("piecewise_exponential", _exp(eta), breaks, ratios),
        ratio="hazard ratio",
        additions=CENSORING,
        has_baseline=True,
    ),
    "beta": Family("logit", lambda eta, precision: _node("beta", *_shapes(eta, precision)), _PRECISION, _ODDS),
    "ordinal": Family("logit", lambda eta, cuts: _node("ordered_logistic", eta, cuts), ratio=_ODDS, levels="ordered"),
    "categorical": Family("logit", lambda etas: _node("categorical", _softmax(etas)), ratio=_ODDS, levels="unordered"),
}
