"""How a family declares its arguments: their names, their ranges and their other spellings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bayesflow.graph.nodes import ONE, Constant, Node, apply


@dataclass(frozen=True)
class Range:
    text: str  # completes "it must be ..."
    lower: float = -np.inf
    upper: float = np.inf
    open_lower: bool = True
    open_upper: bool = True
    whole: bool = False

    def contains(self, x: Any) -> Any:
        above = np.greater(x, self.lower) if self.open_lower else np.greater_equal(x, self.lower)
        below = np.less(x, self.upper) if self.open_upper else np.less_equal(x, self.upper)
        return above & below & (np.floor(x) == x) if self.whole else above & below

    def admits(self, x: Any) -> Any:
        """As `contains`, but a value that overflowed towards an infinite end still counts."""
        return self.contains(np.clip(x, -np.finfo(float).max, np.finfo(float).max))

    def admits_all(self, x: Any) -> bool:
        """The same for a whole array, in at most one pass for each finite end."""
        if self.whole or not x.size:
            return bool(self.admits(x).all())
        if self.lower > -np.inf:
            least = float(x.min() if x.ndim else x)
            if not (least > self.lower if self.open_lower else least >= self.lower):
                return False
        return self.upper == np.inf or bool(x.max() < self.upper if self.open_upper else x.max() <= self.upper)


REAL = Range("a finite number")
LIMIT = Range("a number", open_lower=False, open_upper=False)
POSITIVE = Range("above 0", 0)
NON_NEGATIVE = Range("0 or above", 0, open_lower=False)
PROBABILITY = Range("between 0 and 1", 0, 1, open_lower=False, open_upper=False)
POSSIBLE = Range("above 0 and at most 1", 0, 1, open_upper=False)
FRACTION = Range("above 0 and below 1", 0, 1)
WHOLE = Range("a whole number", whole=True)
COUNT = Range("a whole number, 0 or above", 0, open_lower=False, whole=True)
CATEGORY = Range("a whole number, 1 or above", 1, open_lower=False, whole=True)
BINARY = Range("0 or 1", 0, 1, open_lower=False, open_upper=False, whole=True)


@dataclass(frozen=True)
class Spelling:
    """Another way to give an argument, and how to turn it into the canonical one."""

    range: Range
    canonical: Callable[[Node], Node]


@dataclass(frozen=True)
class Argument:
    name: str
    range: Range = REAL  # of each entry, for a list
    form: Literal["number", "list", "distribution", "distributions", "covariance"] = "number"
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    optional: bool = False
    rule: Literal["", "sums_to_one", "increasing"] = ""
    implied: Callable[[Sequence[Node]], Node] | None = None  # no study gives it: it follows from those before it


SD = Argument(
    "sd",
    POSITIVE,
    spellings={
        "variance": Spelling(POSITIVE, lambda variance: apply("power", variance, Constant(0.5))),
        "precision": Spelling(POSITIVE, lambda precision: apply("power", precision, Constant(-0.5))),
    },
)
RATE = Argument("rate", POSITIVE, spellings={"scale": Spelling(POSITIVE, lambda scale: apply("divide", ONE, scale))})
CHANCE = Argument("p", PROBABILITY, spellings={"logit": Spelling(REAL, lambda logit: apply("inv_logit", logit))})
CHANCE_LINKS = ("identity", "inv_logit", "inv_probit")
LOCATION = Argument("location")
SCALE = Argument("scale", POSITIVE)
SHAPE = Argument("shape", POSITIVE)
DF = Argument("df", POSITIVE)
DISTRIBUTION = Argument("d", form="distribution")
