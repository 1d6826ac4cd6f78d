"""What the report says of a formula, beyond its text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Effect(NamedTuple):
    """The variables of the fixed term to which a reported effect belongs."""

    numeric: tuple[str, ...]
    factors: tuple[str, ...]
    term: str = ""


@dataclass(frozen=True)
class FormulaFacts:
    prior: str  # of the coefficients: jzs, g_prior, hyper_g, or a distribution as typed; empty if no term has one
    scales: Mapping[str, float]  # of jzs: the Cauchy scale of each kind of term that the formula has
    notes: tuple[str, ...]  # what else its priors assume, as sentences that start in lower case
    effects: Mapping[str, Effect]  # by their names in the results
    outcome: str = ""
    ratio: str = ""  # what the exponential of an effect is called, such as "odds ratio"
    levels: tuple[str, ...] = ()  # of the outcome, if it has more than yes and no
    is_yes_or_no: bool = False
