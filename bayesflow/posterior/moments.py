"""Which means and sds do not exist. Draws cannot tell: they reveal a heavy tail only where it dominates.

Both methods give the order from which a number's moments are known not to exist, and err towards "may exist".

`InheritedTails` reads the graph. A family declares which moments it has, and sums, products, powers, locations and
scales hand a heavy tail on, so the sum of a wide normal and a narrow Cauchy has no mean.

`AsymptoticTails` evaluates the joint density far beyond any draw. From a draw, one parameter follows a path towards an
end of its range, or towards a zero of a denominator. If the mass along the path falls as d^-a with the distance d,
while a number grows as d^b, the number has no moment of order a / b or above. Divergence along a bundle of paths is
divergence of the whole integral (Tonelli's theorem), so what is found holds. A tail that lies along no path is missed.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product
from math import inf
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.joint import JointNormal, marginal
from bayesflow.distributions.limited import CensoredByRow, Rounded
from bayesflow.distributions.mixtures import Mixture, ZeroInflated
from bayesflow.graph.nodes import (
    Apply,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    UserCall,
    Vector,
    add,
    apply,
    multiply,
    walk,
)
from bayesflow.inference import Draws, constrained_part
from bayesflow.inference.weights import select
from bayesflow.model.density import log_likelihood, log_prior_by_level, satisfies
from bayesflow.model.evaluate import Evaluator, UserFunctionError, joined, take
from bayesflow.model.model import Model, NewRows, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_discrete, is_proper, parts
from bayesflow.posterior.marginals import Marginal

Tails = dict["Source", float]
"""For each source whose heavy tail reaches a value, the order from which that value's moments do not exist."""

FAR = np.array([1e9, 1e12])  # the two points of a path, as multiples of the distance at its start
CLOSE = np.array([1e5, 1e8])  # towards a point other than 0, where digits run out sooner
STARTS = np.array([0.37, 0.83])  # paths start from the draws with these cumulative weights
MOST_LEVELS = 12  # of one parameter, that each get paths of their own
OFFSETS = np.geomspace(1, 1e6, 100)  # in steps from a draw: where a denominator is searched for a change of sign
MOST_PATHS, MOST_COST = 400, 2e7
OVERFLOW = 1e6  # stands for the growth of a log that overflows: more than any power's, less than an exponential's
GROWING = {"exp", "expm1", "sinh", "cosh", "divide", "power", "tan"}


class Source(NamedTuple):
    """A parameter or an outcome. Its tail cannot cancel against the part of it that a simulated value carries."""

    name: str
    simulated: bool = False


class Inheritance(NamedTuple):
    """What a simulated value hands on to whatever uses it."""

    tails: Tails
    ancestry: frozenset[Source]


class Move(NamedTuple):
    """The two values that one entry of a parameter takes along a path."""

    parameter: Parameter
    entry: int
    start: int  # a draw of the sample
    path: Array
    distances: Array  # from where it heads, or from the centre if it heads for infinity
    is_scale: bool  # it could be an sd, a variance or a precision


def without_moments_from(marginal: Marginal, order: float) -> Marginal:
    """Without its moments of this order and above."""
    return marginal._replace(mean=marginal.mean if order > 1 else np.nan, sd=marginal.sd if order > 2 else np.nan)


def may_grow(node: Node) -> bool:
    """Whether it can lack moments that its parameters have."""
    return any(map(_may_grow, walk(node)))


class InheritedTails:
    """The heavy tails of the priors, traced through the graph."""

    def __init__(self, model: Model) -> None:
        self.priors = {parameter.name: parameter.prior for parameter in model.parameters}
        self.ancestry: dict[str, frozenset[Source]] = {}
        self.tails: dict[str, Tails] = {}
        self.simulated: dict[Node, Inheritance] = {}  # the outcomes and lags that the current row lacks
        # The parameters that no constraint reaches.
        self.free = set(self.priors) - {parameter.name for parameter in constrained_part(model).parameters}
        for parameter in model.parameters:
            own = parameter.name
            self.ancestry[own] = self._ancestry(parameter.prior) | {Source(own)}
            # A constraint may have cut the tail.
            self.tails[own] = self._of(parameter.prior, model.plate_of(parameter), own) if own in self.free else {}

    def order(self, node: Node, rows: Plate) -> float:
        """Moments of this order and above are known not to exist, on any of these rows."""
        return min(self._of(node, rows, "").values(), default=inf)

    def inheritance(self, node: Node, rows: Plate, owner: str) -> Inheritance:
        """`owner` names the tail that the node has of its own, if it is a distribution."""
        tails = _heaviest({Source(name, True): order} for (name, _), order in self._of(node, rows, owner).items())
        return Inheritance(tails, frozenset(Source(name, True) for name, _ in self._ancestry(node) | {Source(owner)}))

    def _ancestry(self, node: Node) -> frozenset[Source]:
        used = walk(node) if self.simulated else ()
        inherited = [self.simulated[part].ancestry for part in used if part in self.simulated]
        return frozenset().union(*inherited, *(self.ancestry[name] for name in node.parameters))

    def _of(self, node: Node, rows: Plate, owner: str) -> Tails:
        if node in self.simulated:
            return self.simulated[node].tails
        if isinstance(node, DistributionNode):
            return self._of_distribution(node, rows, owner)
        if isinstance(node, Vector):
            return _heaviest(self._of(arg, rows, owner) for arg in node.args)
        if isinstance(node, Scalar | Entry | Gather):
            return self._of_parameter(node, rows)
        match node:
            case Apply(name="add" | "abs"):
                return self._of_operands(node.args, node.args, rows)
            case Apply(name="multiply") if all(np.all(Evaluator(rows, {})(a)) for a in node.args if not a.parameters):
                return self._of_operands(node.args, node.args, rows)
            case Apply(name="divide", args=(top, bottom)):
                return self._of_power(bottom, -1.0, rows, top) | self._of_operands((top,), node.args, rows)
            case Apply(name="power", args=(base, Constant(value=exponent))) if exponent:
                return self._of_power(base, exponent, rows)
        return {}

    def _of_parameter(self, node: Scalar | Entry | Gather, rows: Plate) -> Tails:
        return self.tails[node.name]

    def _of_operands(self, counted: Iterable[Node], every: Iterable[Node], rows: Plate) -> Tails:
        """A tail that reaches two operands may cancel, as in the difference of two effects with one mean."""
        uses = Counter(name for operand in every for name in self._ancestry(operand))
        tails = _heaviest(self._of(operand, rows, "") for operand in counted)
        return {name: order for name, order in tails.items() if uses[name] == 1}

    def _of_power(self, base: Node, exponent: float, rows: Plate, beside: Node | None = None) -> Tails:
        if exponent > 0:
            return {name: order / exponent for name, order in self._of(base, rows, "").items()}
        if not isinstance(base, Scalar) or base.name not in self.free:
            return {}
        may_cancel = beside and Source(base.name) in self._ancestry(beside)
        return {} if may_cancel else self._of_reciprocal(base.name, -exponent)

    def _of_reciprocal(self, name: str, exponent: float) -> Tails:
        """Of a parameter's reciprocal to this power: the sd, say, where the precision has a gamma prior."""
        prior = self.priors[name]
        if family_of(prior).conjugate_as == ("gamma", 1.0) and isinstance(shape := prior.args[0], Constant):
            return {Source(name): shape.value / exponent}
        return {}

    def _of_distribution(self, distribution: DistributionNode, rows: Plate, owner: str) -> Tails:
        if _keeps_tails(distribution):
            return _heaviest(self._of(part, rows, owner) for part in parts(distribution))
        distribution = marginal(distribution)
        family, args = family_of(distribution), distribution.args
        ends = family.end_arguments if family.uniform_in == "value" else ()
        proportional = (*ends, family.mean_argument, None if family.on else family.location_argument)
        found = [self._of(args[position], rows, "") for position in proportional if position is not None]
        if family.scale_argument is not None and not family.on:
            found.append(self._of_power(args[family.scale_argument], family.scale_power, rows))
        if not distribution.parameters:
            found.append({Source(owner): float(np.max(Evaluator(rows, {})(distribution).moments()))})
        elif family.heavy_tailed:  # the order is NaN, and is passed over, if a parameter decides it
            constants = (arg.value if isinstance(arg, Constant) else np.nan for arg in args)
            found.append({Source(owner): float(family(*constants).moments())})
        return _heaviest(found)


class NewLevelTails(InheritedTails):
    """After the data, which may have cut any other tail, a level that they lack still has that of its prior."""

    def __init__(self, model: Model, new: NewRows) -> None:
        self.model, self.new = model, new
        super().__init__(model)

    def _of_parameter(self, node: Scalar | Entry | Gather, rows: Plate) -> Tails:
        if not isinstance(node, Gather) or node.name not in self.free:
            return {}
        levels = rows.codes[node.factor]
        if levels.min() < len(self.model.factors[node.factor].labels):
            return {}
        return self._of(self.priors[node.name], self.new.factors[node.factor].rows.take(levels), node.name)

    def _of_reciprocal(self, name: str, exponent: float) -> Tails:
        return {}


class AsymptoticTails:
    """The far tails of a posterior or, if the model has no outcomes, of a prior. Callers silence NumPy's warnings."""

    def __init__(self, model: Model, draws: Draws, queried: Sequence[Node]) -> None:
        """`queried` are the quantities and distributions that will be asked about, besides the parameters."""
        self.values: Values = {}
        self.log_decay = np.zeros(0)  # how far the log of the mass falls along each path
        nodes = [part for node in queried for part in (_sizes(node) if isinstance(node, DistributionNode) else [node])]
        growing = {name for node in walk(*nodes) if _may_grow(node) for name in node.parameters}
        moved = [parameter for parameter in model.parameters if _needs_paths(model, parameter, growing)]
        if draws.exhaustive or not moved:
            return
        sample = take(draws.values, select(draws.weights, STARTS))
        # Under an improper prior, the draws of the prior are NaN.
        model = replace(model, parameters=tuple(p for p in model.parameters if not np.isnan(sample[p.name]).any()))
        size = model.size + sum(own[0].size for own in sample.values())
        moves = (move for parameter in moved for move in _moves(model, parameter, draws, sample, nodes))
        try:
            kept = list(islice(moves, int(np.clip(MOST_COST / (8 * size), 8, MOST_PATHS))))
            found = list(_paths(model, sample, kept)) if kept else []
            if found:
                self._keep(model, joined([values for values, _ in found]), np.concatenate([own for _, own in found]))
        except UserFunctionError:  # a function need not work so far out
            return

    def _keep(self, model: Model, values: Values, log_mass: Array) -> None:
        log_mass = np.where(satisfies(model.constraints, values), log_mass, -inf)
        if model.outcomes and (possible := np.isfinite(log_mass)).any():
            log_mass[possible] += log_likelihood(model.outcomes, take(values, possible))
        near, far = log_mass.reshape(-1, 2).T
        kept = np.isfinite(near - far) & (near - far > -0.01)  # a proper density cannot rise, but rounding can
        self.values, self.log_decay = take(values, kept.repeat(2)), (near - far)[kept, None]

    def orders(self, nodes: Mapping[str, Node]) -> dict[str, float]:
        """Of numbers that do not differ from row to row."""
        return {name: self.order(node, Plate(1)).item() for name, node in nodes.items()} if len(self.log_decay) else {}

    def order(self, node: Node, rows: Plate, values: Values | None = None) -> Array:
        """On each row, the order from which moments are shown not to exist: a distribution's are those of its values.

        `values` stand in for the paths' own, if the rows have levels that those lack.
        """
        orders = np.full(rows.size, inf)
        if not len(self.log_decay) or not node.parameters:
            return orders
        evaluate = Evaluator(rows, values or self.values)
        try:
            if not isinstance(node, DistributionNode):
                return np.minimum(orders, self._order(_log_size(node, evaluate)))
            for distribution in _unwrapped(node):
                orders = np.minimum(orders, self._of_distribution(distribution, evaluate))
        except UserFunctionError:
            pass
        return orders

    def _of_distribution(self, distribution: DistributionNode, evaluate: Evaluator) -> Array:
        found = evaluate(distribution)
        own = np.fmin.reduce(np.atleast_2d(found.moments()), axis=0)
        sizes = (node for node in _sizes(distribution) if not isinstance(node, DistributionNode))
        orders = [own, *(self._order(_log_size(node, evaluate)) for node in sizes)]
        mean, variance = found.mean(), found.variance()
        if mean is not None and variance is not None:
            orders.append(self._order(np.log(np.abs(mean)), OVERFLOW))
            second = np.log(variance) / 2
            if _is_lognormal(distribution):  # whose variance overflows
                second = _log_size(_lognormal(distribution, 2), evaluate)
            # A variance says nothing of lower moments.
            orders.append(np.maximum(self._order(second, OVERFLOW), 2))
        return np.asarray(np.fmin.reduce(np.broadcast_arrays(*orders)))

    def _order(self, log_size: Any, overflow: float = inf) -> Array:
        paths = len(self.log_decay)
        near, far = (log_size + np.zeros((2 * paths, 1))).reshape(paths, 2, -1).swapaxes(0, 1)
        rise = np.where(far == inf, overflow, np.where(near > -inf, far - near, 0.0))
        # Powers that just balance diverge, as 1/x does. Where exponentials do, the powers beside them decide.
        orders = self.log_decay / rise * np.where(rise < 1e3, 0.99, 1 + 1e-9)
        return np.asarray(np.where(rise > 0.1, orders, inf).min(axis=0))


def _keeps_tails(distribution: Node) -> bool:
    """Whether it has the tails of the distributions that it is built from."""
    return is_family(distribution, Mixture, ZeroInflated, CensoredByRow, Rounded)


def _heaviest(tails: Iterable[Tails]) -> Tails:
    found: Tails = {}
    for own in tails:
        for source, order in own.items():
            if order < found.get(source, inf):
                found[source] = order
    return found


def _may_grow(node: Node) -> bool:
    """Whether it can lack moments that its arguments have."""
    if isinstance(node, Apply) and node.name == "divide":
        return bool(node.args[1].parameters)
    return isinstance(node, DistributionNode) or (isinstance(node, Apply) and node.name in GROWING)


def _needs_paths(model: Model, parameter: Parameter, growing: set[str]) -> bool:
    """No path is needed where the priors alone give all moments."""
    prior, name = parameter.prior, parameter.name
    if is_discrete(prior) or family_of(prior).simplex:
        return False
    heavy = not is_proper(prior) or any(family_of(part).heavy_tailed for part in distributions_in(prior))
    is_parent = family_of(prior).kind != "real" and any(name in p.prior.parameters for p in model.parameters)
    return heavy or name in growing or is_parent


def _moves(model: Model, parameter: Parameter, draws: Draws, sample: Values, nodes: Sequence[Node]) -> Iterator[Move]:
    name, drawn = parameter.name, sample[parameter.name].reshape(len(STARTS), -1)
    if np.isnan(drawn).any():
        return
    bounds = Evaluator(model.plate_of(parameter), sample)(parameter.prior).bounds()
    low, high = (np.broadcast_to(bound, drawn.shape) for bound in bounds)
    named = [node.index for node in walk(*nodes) if isinstance(node, Entry) and node.name == name]
    some = draws.values[name].reshape(len(draws.weights), -1)[:: max(len(draws.weights) // 61, 1)]
    spread = np.abs(some - drawn[0]).mean(axis=0)
    entries = list(dict.fromkeys([*named, *np.argsort(-spread).tolist()]))[:MOST_LEVELS]
    for entry, start in product(entries, range(len(STARTS))):
        x, ends = drawn[start, entry], (low[start, entry], high[start, entry])
        is_scale = ends == (0, inf) and parameter.factor is None
        zeros = _zeros(parameter, entry, take(sample, slice(start, start + 1)), spread[entry], nodes)
        for end in dict.fromkeys([*ends, *(zero for zero in zeros if ends[0] < zero < ends[1])]):
            if np.isinf(end):
                distances = FAR * spread[entry]
                yield Move(parameter, entry, start, x + np.sign(end) * distances, distances, is_scale)
            else:
                path = end + (x - end) / (CLOSE if end else FAR)
                yield Move(parameter, entry, start, path, np.abs(path - end), is_scale)


def _zeros(parameter: Parameter, entry: int, draw: Values, step: float, nodes: Sequence[Node]) -> Iterator[float]:
    """Where this number makes a denominator 0, or a factor of one, by the secant method."""
    name, x = parameter.name, draw[parameter.name].ravel()[entry]
    for part in walk(*_denominators(nodes)):
        if name not in part.parameters or part.by_row or (isinstance(part, Apply) and part.name == "multiply"):
            continue
        points = x + np.array([0.0, step])
        if not any(isinstance(inner, UserCall) for inner in walk(part)):  # a user's function may fail so far out
            points = _sign_change(partial(_along, part, parameter, entry, draw), x, step)
        for _ in range(12):
            y = _along(part, parameter, entry, draw, points)
            change = y[1] * (points[1] - points[0]) / (y[1] - y[0])
            points = points[1] - np.array([0.0, change])
            if not abs(change) > 1e-13 * (abs(points[1]) + step):
                break
        if abs(change) <= 1e-13 * (abs(points[1]) + step):
            yield 0.0 if abs(points[1]) < 1e-12 * step else float(points[1])


def _denominators(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in walk(*nodes):
        match node:
            case Apply(name="divide", args=(_, bottom)):
                yield bottom
            case Apply(name="power", args=(base, Constant(value=exponent))) if exponent < 0:
                yield base
            case Apply(name="tan", args=(angle,)):
                yield apply("cos", angle)


def _sign_change(function: Callable[[Array], Array], x: float, step: float) -> Array:
    """Two points on either side of the nearest change of sign, if there is one: the secant leaps off a flat stretch."""
    grid = x + step * np.concatenate([-OFFSETS[::-1], [0.0], OFFSETS])
    signs = np.sign(function(grid))
    changes = np.flatnonzero(signs[:-1] * signs[1:] < 0)
    if not len(changes):
        return x + np.array([0.0, step])
    nearest = changes[np.argmin(np.abs(grid[changes] - x))]
    return grid[nearest : nearest + 2]


def _along(node: Node, parameter: Parameter, entry: int, draw: Values, x: Array) -> Array:
    """The node's value in one draw, with one entry of a parameter set to each of `x`."""
    values = take(draw, np.zeros(len(x), int))
    values[parameter.name].reshape(len(x), -1)[:, entry] = x
    return np.ravel(Evaluator(Plate(1), values)(node))


def _paths(model: Model, sample: Values, moves: Sequence[Move]) -> Iterator[tuple[Values, Array]]:
    """Points, two for each path, and the log of the prior's mass about them.

    Each move is made twice: the parameters whose priors depend on it keep their values, or they are `carried`, and
    keep their quantiles. Flat parameters keep their values, or spread as if the moved one were their sd, or their
    variance or precision.
    """
    flat = [p.name for p in model.parameters if not is_proper(p.prior) and family_of(p.prior).uniform_in == "value"]
    parents = {name for parameter in model.parameters for name in parameter.prior.parameters}
    for carried in (False, True):
        own = [move for move in moves if not carried or move.parameter.name in parents]
        paths = [(move, power) for move in own for power in ((0.0, 0.5, 1.0) if flat and move.is_scale else (0.0,))]
        if not paths:
            continue
        before = take(sample, np.repeat([move.start for move, _ in paths], 2))
        values = {name: draws.astype(float) for name, draws in before.items()}
        for i, (move, _) in enumerate(paths):
            values[move.parameter.name].reshape(len(paths), 2, -1)[i, :, move.entry] = move.path
        log_mass = np.log(np.concatenate([move.distances for move, _ in paths]))
        stretch = np.concatenate([FAR**power for _, power in paths])
        for name in flat:
            spread = np.ptp(sample[name], axis=0)
            values[name] = values[name] + np.multiply.outer(stretch - 1, spread)
            log_mass += spread.size * np.log(stretch)
        for parameter in model.parameters:
            log_mass += _log_prior_mass(model, parameter, before, values, carried)
        yield values, log_mass


def _log_prior_mass(model: Model, parameter: Parameter, before: Values, values: Values, carried: bool) -> Array:
    """The log of its prior's mass. A parameter that is carried keeps its quantile, and so its mass."""
    name, prior, rows = parameter.name, parameter.prior, model.plate_of(parameter)
    held = log_prior_by_level(model, parameter, values).sum(axis=1)
    if not (carried and prior.parameters and is_proper(prior)) or is_discrete(prior) or family_of(prior).simplex:
        return np.asarray(held)
    x = before[name].reshape(len(held), -1)
    unmoved = (values[name].reshape(x.shape) == x).all(axis=1)
    old, new = Evaluator(rows, before)(prior), Evaluator(rows, values)(prior)
    joint = isinstance(new, JointNormal)
    moved = new.from_standard(old.to_standard(x)) if joint else new.quantile(np.exp(old.log_cdf(x)))
    values[name] = np.where(unmoved[:, None], moved, values[name].reshape(x.shape)).reshape(values[name].shape)
    return np.where(unmoved, 0.0, held)


def _unwrapped(distribution: DistributionNode) -> Iterator[DistributionNode]:
    """The distributions whose tails this one has."""
    if _keeps_tails(distribution):
        yield from (inner for part in parts(distribution) for inner in _unwrapped(part))
    else:
        yield marginal(distribution)


def _sizes(distribution: DistributionNode) -> Iterator[Node]:
    """What its values grow in proportion to; and itself, if those alone do not decide which moments it has."""
    for part in _unwrapped(distribution):
        family = family_of(part)
        positions = {family.location_argument, family.scale_argument, family.mean_argument} - {None}
        if _is_lognormal(part):
            yield _lognormal(part, 1)
        elif family.mean_argument is not None:
            yield part.args[family.mean_argument]
        elif family.kind == "real" or family.half or len(part.args) == 1:  # a gamma's shape may offset its scale
            yield from () if family.location_argument is None else [part.args[family.location_argument]]
            if family.scale_argument is not None:
                yield apply("power", part.args[family.scale_argument], Constant(family.scale_power))
        unbounded = np.isinf(family.support.upper) and family.kind != "finite" and family.trials_argument is None
        if unbounded and (family.heavy_tailed or family.on or len(positions) < len(part.args)):
            yield part


def _is_lognormal(distribution: DistributionNode) -> bool:
    return family_of(distribution).gaussian and family_of(distribution).on == "log"


def _lognormal(distribution: DistributionNode, order: int) -> Node:
    """The root of its moment of this order: exp(μ + order σ² / 2)."""
    location, scale = distribution.args
    return apply("exp", add(location, multiply(Constant(order / 2), scale, scale)))


def _log_size(node: Node, evaluate: Evaluator) -> Any:
    """log |value|, where the value itself may overflow. NaN where that is not known."""
    match node:
        case Apply(name="exp", args=(power,)):
            return evaluate(power)
        case Apply(name="multiply"):
            return sum(_log_size(arg, evaluate) for arg in node.args)
        case Apply(name="divide", args=(top, bottom)):
            return _log_size(top, evaluate) - _log_size(bottom, evaluate)
        case Apply(name="power", args=(base, power)):
            return evaluate(power) * _log_size(base, evaluate)
    plain = np.log(np.abs(evaluate(node)))
    match node:
        case Apply(name="add"):
            largest = np.max(np.broadcast_arrays(*(_log_size(arg, evaluate) for arg in node.args)), axis=0)
            return np.where(plain == inf, largest, np.where(plain > largest - 30, plain, np.nan))  # or it has cancelled
        case Apply(name="expm1" | "sinh" | "cosh", args=(power,)):
            return np.where(plain == inf, np.abs(evaluate(power)), plain)
    return np.where(plain == inf, np.nan, plain)
