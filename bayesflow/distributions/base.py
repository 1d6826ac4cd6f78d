"""What every distribution can do.

A family is a frozen dataclass whose fields are its arguments: arrays that broadcast together, or tuples of them for
lists, or other distributions. Methods broadcast too. An invalid argument gives NaN, a value outside the support
gives a log density of -inf, and callers silence NumPy's warnings.

A family writes the methods whose names start with an underscore, for valid arguments and values within its bounds;
the public ones add the rest. Each returns a new array, which the caller may overwrite.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.arguments import REAL, Argument, Range
from bayesflow.distributions.conjugacy import Conjugacy, ConjugateKind
from bayesflow.distributions.numerics import LOG_2, log_complement
from bayesflow.distributions.widths import FEWEST_VALUES, AllowedRange, numbers, restricted, scaled
from bayesflow.graph.nodes import Constant, DistributionNode, Node

Kind = Literal["real", "positive", "bounded", "counts", "finite", "built", "improper", "own"]

SUM_TOLERANCE = 1e-6  # how far from 1 a list of probabilities may sum
MOST_VALUES = 10_000_000  # a distribution with more values than this does not list them
ROUNDING = 1e-13  # a step of a cdf that falls short of p by no more than this reaches it


class Distribution:
    name: ClassVar[str]
    written_as: ClassVar[str]  # the name that a study uses; its own unless it says otherwise
    kind: ClassVar[Kind]
    arguments: ClassVar[tuple[Argument, ...]] = ()
    below: ClassVar[tuple[int, int] | None] = None  # positions of two arguments that must be in order
    support: ClassVar[Range] = REAL  # the widest, over all arguments

    # Positions of the arguments that play these parts, where any do.
    location_argument: ClassVar[int | None] = None
    scale_argument: ClassVar[int | None] = None
    end_arguments: ClassVar[tuple[int | None, int | None]] = (None, None)  # its least and its greatest value
    trials_argument: ClassVar[int | None] = None
    mean_argument: ClassVar[int | None] = None  # of a count
    angle_argument: ClassVar[int | None] = None  # a location on the circle; the next argument is the concentration
    zero_argument: ClassVar[int | None] = None  # if that is 0, so is the value

    scale_power: ClassVar[float] = 1.0  # the scale is that argument to this power
    on: ClassVar[str] = ""  # "log" or "logit" if location and scale are those of that function of the value
    gaussian: ClassVar[bool] = False  # that function of the value is normal
    half: ClassVar[bool] = False  # a real family, folded at 0
    uniform_in: ClassVar[Literal["value", "log"] | None] = None  # where its density is constant, within its ends
    categories: ClassVar[Literal["nominal", "ordinal"] | None] = None  # its values only number some categories
    joint: ClassVar[bool] = False  # it is one distribution of all the rows together
    simplex: ClassVar[bool] = False  # a value is a vector of shares that sum to 1

    simulable: ClassVar[bool] = True  # it knows the density of other values than the observed one, and can draw them
    constant_hazard: ClassVar[bool] = False
    smooth: ClassVar[bool] = True  # its density has no kink or jump inside its support
    heavy_tailed: ClassVar[bool] = False  # its tails fall as a power
    log_concave: ClassVar[bool] = False  # in its value, whatever its arguments...
    log_concave_shapes: ClassVar[tuple[int, ...]] = ()  # ...or if these arguments are at least 1
    log_concave_in_log: ClassVar[bool] = False  # the log of a positive value has a log-concave density
    # Its log density is concave in these arguments together, if each is linear through one of its links.
    concave_in: ClassVar[Mapping[int, tuple[str, ...]]] = {}

    conjugacy: ClassVar[Conjugacy | None] = None  # as a likelihood
    # As a prior: the kind that it is conjugate as, and the power of its value that is of that kind.
    conjugate_as: ClassVar[tuple[ConjugateKind, float] | None] = None
    cost: ClassVar[float] = 1.0  # of its log density, where the normal's is 1

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "written_as" not in vars(cls):
            cls.written_as = cls.name

    def __post_init__(self) -> None:
        for field, value in vars(self).items():
            vars(self)[field] = _mapped(value, lambda array: np.asarray(array, dtype=float), nested=False)

    @classmethod
    def support_arguments(cls) -> tuple[int, ...]:
        """Positions of the arguments that decide which values are possible."""
        return tuple(position for position in cls.end_arguments if position is not None)

    @classmethod
    def event_shape(cls, args: tuple[Node, ...]) -> tuple[int, ...]:
        """The shape of one value."""
        return (len(args[0].args),) if cls.simplex else ()

    @classmethod
    def trials(cls, args: tuple[Node, ...], observed: Node) -> Node | None:
        """How many trials one observation stands for, if it counts successes or failures."""
        return None if cls.trials_argument is None else args[cls.trials_argument]

    @classmethod
    def as_conjugate(cls, args: tuple[Node, ...]) -> DistributionNode | None:
        """The same prior in a family that declares `conjugate_as`, if there is one."""
        return DistributionNode(cls.name, args) if cls.conjugate_as else None

    @classmethod
    def widened(cls, args: tuple[Node, ...], factor: float, room: AllowedRange) -> DistributionNode | None:
        """As a prior with these arguments, the distribution that is this many times as wide. None if it has no width.

        By default the scale is multiplied. Counts have none, so they become a rounded normal on the same values, with
        the same mean and the sd multiplied. The caller cuts off whatever lies outside the room.
        """
        if cls.scale_argument is not None:
            return DistributionNode(cls.name, scaled(args, factor ** (1 / cls.scale_power), cls.scale_argument))
        if cls.kind != "counts" or not (values := numbers(args)):
            return None
        distribution = cls(*values)
        (lower, upper), mean, variance = distribution.bounds(), distribution.mean(), distribution.variance()
        if mean is None or variance is None or not variance > 0 or upper - lower + 1 < FEWEST_VALUES:
            return None
        normal = DistributionNode("normal", (Constant(float(mean)), Constant(factor * float(variance) ** 0.5)))
        return restricted(DistributionNode("rounded", (normal,)), Constant(float(lower)), Constant(float(upper)))

    def map_arguments(self, change: Callable[[Array], Array]) -> Self:
        """The same family with every array changed, such as to pick some draws or rows."""
        return type(self)(*(_mapped(value, change, nested=True) for value in vars(self).values()))

    def in_order(self) -> Self:
        """The same, where each row's term of `log_density` is its density given the rows before it."""
        return self

    def select(self, mask: Array) -> Self:
        """One distribution for each true element of `mask`, to whose shape the arguments broadcast."""
        return self.map_arguments(lambda array: np.broadcast_to(array, mask.shape)[mask] if array.ndim else array)

    def valid(self) -> Array:
        """Where its arguments are in range and consistent."""
        valid = self._consistent()
        for argument, value in zip(self.arguments, vars(self).values(), strict=True):
            for entry in value if isinstance(value, tuple) else (value,):
                valid = valid & (entry.valid() if isinstance(entry, Distribution) else argument.range.admits(entry))
        return np.asarray(valid)

    @property
    def discrete(self) -> bool:
        return self.support.whole

    @property
    def whole(self) -> bool:
        """Whether it takes whole numbers only."""
        return self.support.whole

    @property
    def continuous(self) -> bool:
        """Whether no value has a mass. A zero-inflated density is neither this nor discrete."""
        return not self.discrete

    def has_mass(self, x: Array) -> Array:
        """Where `log_density` gives a mass rather than a density."""
        return np.full(np.shape(x), self.discrete)

    def bounds(self) -> tuple[Any, Any]:
        """The ends of its support."""
        return self.support.lower, self.support.upper

    def values(self) -> Array | None:
        """Every value that any of these distributions can take, in order, if there are finitely many."""
        if not self.whole:
            return None
        lower, upper = self.bounds()
        first, last = np.ceil(np.min(lower)), np.floor(np.max(upper))
        return np.arange(first, last + 1) + 0.0 if last - first < MOST_VALUES else None

    def centre_and_width(self) -> tuple[Any, Any]:
        """Where its bulk lies, cheaply and roughly: for a location and scale family, those two."""
        low, middle, high = (self.quantile(np.float64(p)) for p in (0.25, 0.5, 0.75))
        return middle, (high - low) / 2

    def log_density(self, x: Any) -> Array:
        """The log of the density or the mass, with every constant."""
        x = np.asarray(x, dtype=float)
        result = self._log_density(x)
        outside = self._outside(x)
        return self._guarded(result if outside is None or not outside.any() else np.where(outside, -np.inf, result))

    def log_density_unbounded(self, u: Any) -> Array | None:
        """The log density of u = log(x), or of logit(x) on (0, 1), if it has a form that holds where x underflows."""
        result = self._log_density_unbounded(np.asarray(u, dtype=float))
        return None if result is None else self._guarded(result)

    def log_cdf(self, x: Any) -> Array:
        """log P(X ≤ x), accurate far into the tail."""
        return self._tail(self._log_cdf, x, -np.inf, 0.0)

    def log_survival(self, x: Any) -> Array:
        """log P(X > x), accurate far into the tail."""
        return self._tail(self._log_survival, x, 0.0, -np.inf)

    def log_between(self, low: Any, high: Any) -> Array:
        """log P(low < X ≤ high), from whichever tail is nearer."""
        if np.all(high == np.inf) and not np.ndim(high):
            return self.log_survival(low)
        if np.all(low == -np.inf) and not np.ndim(low):
            return self.log_cdf(high)
        less, more = np.broadcast_arrays(self.log_cdf(low), self.log_cdf(high))
        if (upper := less > -LOG_2).any():
            less, more, distribution = less.copy(), more.copy(), self.select(upper)
            less[upper] = distribution.log_survival(np.broadcast_to(high, upper.shape)[upper])
            more[upper] = distribution.log_survival(np.broadcast_to(low, upper.shape)[upper])
        gap = np.where(more == -np.inf, -np.inf, less - more)
        result = more + log_complement(gap)
        if self.continuous and (narrow := (gap > -1e-5) & (high > low)).any():  # the difference has cancelled
            result = np.where(narrow, self.log_density((low + high) / 2) + np.log(high - low), result)
        return np.asarray(result)

    def quantile(self, p: Any) -> Array:
        """The least x with P(X ≤ x) ≥ p."""
        return self._guarded(self._quantile(np.asarray(p, dtype=float)))

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return self._guarded(self._sample(rng, shape))

    def moments(self) -> Any:
        """Moments of an order below this exist."""
        return np.inf

    def mean(self) -> Array | None:
        """NaN where it does not exist; None if it has no closed form."""
        return self._moment(self._mean(), 1)

    def variance(self) -> Array | None:
        """NaN where it does not exist; None if it has no closed form."""
        return self._moment(self._variance(), 2)

    def mode(self) -> Any:
        """NaN where the density is unbounded or flat; None if the family does not give it."""
        return None

    def _log_density(self, x: Array) -> Any:
        raise NotImplementedError

    def _log_density_unbounded(self, u: Array) -> Any:
        return None

    def _log_cdf(self, x: Array) -> Any:
        return log_complement(self._log_survival(x))

    def _log_survival(self, x: Array) -> Any:
        return log_complement(self._log_cdf(x))

    def _quantile(self, p: Array) -> Any:
        return search_quantile(self, p, *self._bracket(p))

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self._quantile(rng.random(shape))

    def _mean(self) -> Any:
        return None

    def _variance(self) -> Any:
        return None

    def _bracket(self, p: Array) -> tuple[Any, Any]:
        """Limits on a quantile, by Cantelli's inequality where there is a variance."""
        (lower, upper), mean, variance = self.bounds(), self.mean(), self.variance()
        if mean is None or variance is None:
            return lower, upper
        odds = np.sqrt(p / (1 - p))
        return np.fmax(lower, mean - np.sqrt(variance) / odds - 1), np.fmin(upper, mean + np.sqrt(variance) * odds + 1)

    def _consistent(self) -> Any:
        """Where the rules that join several numbers hold."""
        values, holds = tuple(vars(self).values()), np.True_
        if self.below:
            low, high = (values[position] for position in self.below)
            holds = low <= high if self.discrete else low < high
        for argument, value in zip(self.arguments, values, strict=True):
            if argument.rule == "sums_to_one":
                holds = holds & (np.abs(sum(value) - 1) <= SUM_TOLERANCE)
            elif argument.rule == "increasing":
                for low, high in pairwise(value):
                    holds = holds & (low <= high)
        return holds

    def _guarded(self, result: Any) -> Array:
        """NaN where an argument is invalid. The usual case, that none is, costs no pass over the result."""
        consistent = self._consistent()
        fine = (consistent is np.True_ or consistent.all()) and all(
            isinstance(entry, Distribution) or argument.range.admits_all(entry)
            for argument, value in zip(self.arguments, vars(self).values(), strict=True)
            for entry in (value if isinstance(value, tuple) else (value,))
        )
        return np.asarray(result) if fine else np.where(self.valid(), result, np.nan)

    def _outside(self, x: Array) -> Any:
        if self.kind == "real":
            return None
        lower, upper = self.bounds()
        outside = (x < lower) | (x > upper) | np.isinf(x)
        return outside | (np.floor(x) < x) if self.whole else outside

    def _tail(self, compute: Callable[[Array], Any], x: Any, before: float, after: float) -> Array:
        x = np.floor(x) if self.whole else np.asarray(x, dtype=float)
        lower, upper = self.bounds()
        early, late = (x < lower) | (x == -np.inf), x >= upper
        if not (early.any() or late.any()):
            return self._guarded(compute(x))
        return self._guarded(np.where(early, before, np.where(late, after, compute(np.clip(x, lower, upper)))))

    def _moment(self, value: Any, order: int) -> Array | None:
        return None if value is None else self._guarded(np.where(self.moments() > order, value, np.nan))


def just_below(x: Any) -> Any:
    """The float before x, so that P(X > just_below(x)) is P(X ≥ x) whether or not x has a mass."""
    return np.nextafter(x, -np.inf)


def search_quantile(distribution: Distribution, p: Array, lower: Any, upper: Any) -> Array:
    """Bisect the cdf over the floats themselves, which takes at most 64 steps at any scale and lands on any mass."""

    def flipped(bits: Array) -> Array:  # orders the bits of floats as the floats are ordered, and back
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    target = np.log(p) - (0 if distribution.continuous else ROUNDING)
    probe = distribution.log_cdf(np.clip(1.0, lower, upper)) + target
    low, high = (flipped(np.array(np.broadcast_to(end, probe.shape), float).view(np.int64)) for end in (lower, upper))
    low = low - 1
    while np.any(high - 1 > low):
        if distribution.whole and not np.any(flipped(high).view(float) - flipped(low).view(float) >= 1):
            break
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        reached = distribution.log_cdf(flipped(middle).view(float)) >= target
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    found = np.where(p == 1, upper, flipped(np.asarray(high)).view(float))
    return np.where(np.isnan(probe), np.nan, np.floor(found) if distribution.whole else found)


def _mapped(value: Any, change: Callable[[Any], Array], nested: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_mapped(entry, change, nested) for entry in value)
    if isinstance(value, Distribution):
        return value.map_arguments(change) if nested else value
    return change(value)
