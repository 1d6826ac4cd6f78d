"""The models behind each test, as a study would write them. Braces hold what the test names.

The priors are those of the R package BayesFactor.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

Entries = Mapping[str, str]


class DefaultPrior(NamedTuple):
    """The prior of `effect` under the alternative, which may be that of a function of it."""

    words: str
    scales: Entries  # the named ones; the first is the default
    distribution: str
    parameter: str = "effect"  # which has that distribution
    effect: str = ""  # as a function of that parameter
    inverse: str = "{}"  # that parameter as a function of the effect
    range: tuple[float, float] = (-inf, inf)
    mixture: Entries | None = None  # the same prior as a mixture of normals, to use where all of it is wanted


CAUCHY = DefaultPrior(
    "a Cauchy prior", {"medium": "sqrt(2) / 2", "wide": "1", "ultrawide": "sqrt(2)"}, "cauchy(0, scale)"
)
# Given its variance, the effect is integrated out in closed form with the mean and the sd, which leaves one dimension.
CAUCHY_BY_VARIANCE = CAUCHY._replace(
    mixture={"effect": "normal(0, sqrt(effect_variance))", "effect_variance": "inverse_gamma(1 / 2, scale^2 / 2)"}
)
STRETCHED_BETA = DefaultPrior(
    "a stretched beta prior",
    {"medium": "1 / 3", "medium.narrow": "1 / sqrt(27)", "wide": "1 / sqrt(3)", "ultrawide": "1"},
    "beta(1 / scale, 1 / scale)",
    "unit_effect",
    "2 * unit_effect - 1",
    "({} + 1) / 2",
    (-1, 1),
)
LOGISTIC = DefaultPrior(
    "a logistic prior on the log odds",
    {"medium": "1 / 2", "wide": "sqrt(2) / 2", "ultrawide": "1"},
    "logistic(logit({value}), scale)",
    "log_odds",
    "inv_logit(log_odds)",
    "logit({})",
    (0, 1),
)
REGRESSION_SCALES = {"medium": "sqrt(2) / 4", "wide": "1 / 2", "ultrawide": "sqrt(2) / 2"}
HETEROGENEITY = "inverse_gamma(1, 0.15)"


@dataclass(frozen=True)
class Template:
    """What all the models of a test share."""

    likelihood: Entries
    priors: Entries = field(default_factory=dict)
    define: Entries = field(default_factory=dict)


_NUISANCE = {"grand_mean": "flat()", "sigma": "log_flat()"}

ONE_SAMPLE = Template(
    {"{y}": "normal({value_plus}difference, sigma)"}, {"sigma": "log_flat()"}, {"difference": "effect * sigma"}
)
PAIRED = Template(
    {"pair_difference": "normal(difference, sigma)"},
    {"sigma": "log_flat()"},
    {"pair_difference": "{first} - {second}", "difference": "{value_plus}effect * sigma"},
)
TWO_GROUPS = Template(
    {"{y}": "normal(grand_mean + difference * ifelse({is_first}, 1 / 2, -1 / 2), sigma)"},
    _NUISANCE,
    {"difference": "{value_plus}effect * sigma"},
)
TWO_COLUMNS = Template(
    {"{first}": "normal(grand_mean + difference / 2, sigma)", "{second}": "normal(grand_mean - difference / 2, sigma)"},
    _NUISANCE,
    {"difference": "{value_plus}effect * sigma"},
)
PUBLISHED_T = Template({"{y}": "noncentral_t({n} - 1, effect * sqrt({n}))"})
PUBLISHED_TWO_GROUPS = Template({"{y}": "noncentral_t({n} + {m} - 2, effect * sqrt({n} * {m} / ({n} + {m})))"})

CORRELATION = Template(
    {"{first}, {second}": "multi_normal([mean_1, mean_2], sd=[sigma_1, sigma_2], correlation=effect)"},
    {"mean_1": "flat()", "mean_2": "flat()", "sigma_1": "log_flat()", "sigma_2": "log_flat()"},
)
# Given the sum of squares of one variable, in units of its variance, the t of the other's slope on it is noncentral.
PUBLISHED_CORRELATION = Template(
    {"t_of_r": "noncentral_t({n} - 2, effect * sqrt(sum_of_squares / (1 - effect^2)))"},
    {"sum_of_squares": "gamma(({n} - 1) / 2, 1 / 2)"},
    {"t_of_r": "{y} * sqrt(({n} - 2) / (1 - {y}^2))"},
)

PROPORTION = Template({"{y}": "bernoulli(effect)"})
SUCCESSES = Template({"{y}": "binomial({n}, effect)"})

# Given g, the explained sum of squares is 1 + g times a chi-squared variable, and the residual one is another.
R_SQUARED = Template(
    {"explained_odds": "gamma({predictors} / 2, residual / (1 + g))"},
    {"residual": "gamma(({n} - {predictors} - 1) / 2, 1)"},
    {"explained_odds": "max({y}, 1e-12) / (1 - {y})"},
)
ZELLNER_SIOW = "inverse_gamma(1 / 2, {n} * scale^2 / 2)"

META = Template({"{y}": "normal(effect, sqrt({se}^2 + heterogeneity^2))"})
