"""Gradients of log densities, by a reverse pass over the graph (reverse-mode differentiation).

The *adjoint* of a node is the derivative of the total in that node's value, with the shape (draws, rows), or (draws, 1)
if the node is the same on every row. `pull_back` has one rule for each kind of node, which passes its adjoint on to its
arguments. A kind with no rule is differenced in each parameter that it uses, so a new node is never wrong, only slow.
`pull_back_density` does the same for each family.

Gradients only ever steer a proposal or a Hamiltonian move, so an error in one costs time and biases no evidence.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from functools import lru_cache, reduce, singledispatch
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import LINKED, Distribution, family_of
from bayesflow.distributions.joint import JointNormal
from bayesflow.distributions.scores import has_score, score
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, DistributionNode, Entry, Gather, Node, Scalar, UserCall, Vector, walk
from bayesflow.graph.states import State
from bayesflow.model.adjoint import input_adjoints
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, linear_terms
from bayesflow.model.model import Outcome
from bayesflow.model.plate import Plate

STEP = 1.5e-8  # of a forward difference, relative: the root of the machine's precision
SOLVER_STEPS = 300  # times as large, where a solver's own error would swamp that

# Each takes the position of an argument, the function's value and its arguments. The rest are differenced.
DERIVATIVES: dict[str, Callable[..., Any]] = {
    "divide": lambda at, value, top, bottom: -value / bottom if at else 1 / bottom,
    "power": lambda at, value, base, power: value * np.log(base) if at else power * base ** (power - 1),
    "exp": lambda at, value, x: value,
    "log": lambda at, value, x: 1 / x,
    "abs": lambda at, value, x: np.sign(x),
    "tanh": lambda at, value, x: 1 - value * value,
    "inv_logit": lambda at, value, x: value * (1 - value),
    "min": lambda at, value, *args: value == args[at],
    "max": lambda at, value, *args: value == args[at],
}


class ReversePass:
    """Adds to `gradient`, which has zeros or a sum so far for each parameter whose derivative is wanted.

    Give it adjoints with `add` and densities with `add_density`, and then `run` it. Callers silence NumPy's warnings.
    """

    def __init__(self, evaluate: Evaluator, gradient: Values) -> None:
        self.evaluate, self.gradient = evaluate, gradient
        self.shape = count_draws(gradient), evaluate.plate.size
        self.adjoints: dict[Node, Array] = {}
        self.moved: dict[Node, Evaluator] = {}  # with one leaf moved, so that the states of a system share a solution

    def wants(self, node: Node) -> bool:
        return not self.gradient.keys().isdisjoint(node.parameters)

    def add(self, node: Node, adjoint: Any) -> None:
        """`adjoint` is (draws, rows). For a node that is one number it is summed, or is the (draws, 1) sum already."""
        if not node.by_row and np.shape(adjoint)[-1:] > (1,):
            adjoint = adjoint.sum(axis=-1, keepdims=True)
        self.adjoints[node] = self.adjoints[node] + adjoint if node in self.adjoints else adjoint

    def add_rows(self, node: Node, adjoint: Any) -> None:
        """The same for one that stands for every row, even where it has one column."""
        self.add(node, adjoint if np.shape(adjoint) == self.shape else np.broadcast_to(adjoint, self.shape))

    def add_density(self, node: DistributionNode, x: Array, counts: Any = None) -> None:
        """The log density of x, summed over the rows, each of which counts so many times."""
        if self.wants(node):
            pull_back_density(self.evaluate(node), node, x, counts, self)

    def add_outcomes(self, outcomes: Iterable[Outcome]) -> None:
        for outcome in outcomes:
            counts = self.evaluate(outcome.count)
            self.add_density(
                outcome.distribution, self.evaluate(outcome.observed), counts if (counts != 1).any() else None
            )

    def run(self) -> None:
        while self.adjoints:
            node = max(self.adjoints, key=_height)  # all that use it are higher, so its adjoint is whole
            pull_back(node, self.adjoints.pop(node), self)

    def by_differences(self, names: Set[str], total: Callable[[Evaluator], Array]) -> None:
        """Add the gradient of a `total` for each draw, by a difference in every entry of these parameters."""
        values, base = self.evaluate.values, total(self.evaluate)
        for name in sorted(self.gradient.keys() & names):
            steps = step_for(values[name])
            for entry in np.ndindex(values[name].shape[1:]):
                moved, at = values[name].copy(), (slice(None), *entry)
                moved[at] += steps[at]
                change = total(Evaluator(self.evaluate.plate, values | {name: moved})) - base
                self.gradient[name][at] += change / steps[at]


@singledispatch
def pull_back(node: Node, adjoint: Array, sweep: ReversePass) -> None:
    """Pass a node's adjoint on: by `sweep.add` to each argument that the sweep `wants`, or to `sweep.gradient`."""
    sweep.by_differences(node.parameters, lambda evaluate: (adjoint * evaluate(node)).sum(axis=-1))


@pull_back.register
def _(node: Scalar, adjoint: Array, sweep: ReversePass) -> None:
    sweep.gradient[node.name] += adjoint[..., 0]


@pull_back.register
def _(node: Entry, adjoint: Array, sweep: ReversePass) -> None:
    sweep.gradient[node.name][:, node.index] += adjoint[..., 0]


@pull_back.register
def _(node: Gather, adjoint: Array, sweep: ReversePass) -> None:
    order, starts, levels = _runs(sweep.evaluate.plate, node.factor)
    adjoint = np.broadcast_to(adjoint, sweep.shape)
    adjoint = adjoint if order is None else adjoint.take(order, axis=1)
    sums = adjoint if len(starts) == sweep.shape[1] else np.add.reduceat(adjoint, starts, axis=1)
    total = sweep.gradient[node.name]
    total[:, slice(None) if len(levels) == total.shape[1] else levels] += sums


@pull_back.register
def _(node: Apply, adjoint: Array, sweep: ReversePass) -> None:
    if FUNCTIONS[node.name].condition:
        return
    if node.name == "add":
        _pull_back_sum(node, adjoint, sweep)
        return
    args = [sweep.evaluate(arg) for arg in node.args]
    for at, arg in enumerate(node.args):
        if not sweep.wants(arg) or (node.name == "ifelse" and not at):
            continue
        if node.name == "multiply":
            sweep.add(arg, adjoint * reduce(np.multiply, sorted(args[:at] + args[at + 1 :], key=np.size)))
        elif node.name == "ifelse":
            sweep.add(arg, np.where((args[0] != 0) == (at == 1), adjoint, 0.0))
        elif node.name in DERIVATIVES:
            sweep.add(arg, _chained(adjoint, DERIVATIVES[node.name](at, sweep.evaluate(node), *args)))
        else:
            sweep.add(arg, _chained(adjoint, _partial(arg, sweep.evaluate, lambda own: own(node), node.args)))
            if node.args.count(arg) > 1:  # that was the derivative in both
                break


@pull_back.register
def _(node: UserCall, adjoint: Array, sweep: ReversePass) -> None:
    for arg in filter(sweep.wants, dict.fromkeys(node.args)):
        sweep.add(arg, _chained(adjoint, _partial(arg, sweep.evaluate, lambda own: own(node), node.args)))


@pull_back.register
def _(node: State, adjoint: Array, sweep: ReversePass) -> None:
    """Series are independent, so all levels of a parameter that has one for each can be moved in one solution.

    If a series runs through many levels, as with a shock on each row, the adjoint method takes them all at once.
    """
    evaluate = sweep.evaluate
    leaves = [own for own in walk(node) if isinstance(own, Scalar | Entry | Gather) and sweep.wants(own)]
    if any(isinstance(own, Gather) and not evaluate.plate.separates(own.factor) for own in leaves):
        wanted = list(filter(sweep.wants, node.args))
        for arg, own in input_adjoints(node, np.broadcast_to(adjoint, sweep.shape), evaluate, wanted).items():
            sweep.add(arg, own)
        return
    for leaf in leaves:
        step = step_for(evaluate(leaf)) * SOLVER_STEPS
        if leaf not in sweep.moved:
            sweep.moved[leaf] = Evaluator(evaluate.plate, evaluate.values, {leaf: evaluate(leaf) + step})
        sweep.add(leaf, _chained(adjoint, (sweep.moved[leaf](node) - evaluate(node)) / step))


@singledispatch
def pull_back_density(own: Distribution, node: DistributionNode, x: Array, counts: Any, sweep: ReversePass) -> None:
    """Pass on the derivatives of Σ counts × log density, where `own` is the node's value. `counts` may be None.

    A family in which a row's term depends on other rows' arguments needs a rule of its own to be quick.
    """
    numbers = list(_numbers(node))
    closed = {arg: score(own, x, at) for at, arg in enumerate(_arguments(node)) if sweep.wants(arg)}
    once = len(set(numbers)) == len(numbers)
    plain = all(isinstance(sweep.evaluate(arg), np.ndarray | np.generic) for arg in numbers if arg.parameters)
    if not plain or sweep.evaluate.plate.dependence == "joint":
        sweep.by_differences(node.parameters, lambda at: _counted(at(node).log_density(x), counts).sum(axis=-1))
        return
    for arg in filter(sweep.wants, dict.fromkeys(numbers)):
        slope = closed.get(arg) if once else None
        if slope is None:
            slope = _partial(arg, sweep.evaluate, lambda at: at(node).log_density(x), numbers)
        sweep.add_rows(arg, _counted(slope, counts))


@pull_back_density.register
def _(own: JointNormal, node: DistributionNode, x: Array, counts: Any, sweep: ReversePass) -> None:
    mean, covariance = node.args
    if sweep.wants(mean):
        sweep.add_rows(mean, own.covariance.solve(x - own.location))
    if sweep.wants(covariance):
        sweep.by_differences(
            covariance.parameters, lambda at: JointNormal(own.location, at(covariance)).log_density(x).sum(axis=-1)
        )


def slope_in_value(own: Distribution, x: Array) -> Array:
    """The derivative of the log density in x itself, for a family whose rows are independent."""
    if (slope := score(own, x, None)) is not None:
        return np.asarray(slope)
    step = step_for(x)
    return np.asarray((own.log_density(x + step) - own.log_density(x)) / step)


def count_differences(node: DistributionNode) -> int:
    """How many times a gradient computes this density, for the arguments in which it has no closed form."""
    linked = (LINKED.get((node.name, at, arg.name)) for at, arg in enumerate(node.args) if isinstance(arg, Apply))
    family = next(filter(None, linked), family_of(node))
    closed = {arg for at, arg in enumerate(_arguments(node)) if has_score(family, at)}
    return 2 * len({arg for arg in _numbers(node) if arg.parameters} - closed)


def step_for(value: Array) -> Array:
    """For a forward difference. A value that may have either sign is often near 0 without being small."""
    size = np.abs(value)
    return np.asarray(STEP * (size if value.min(initial=1) > 0 else size + (np.nanmedian(size) or 1.0)))


def _partial(arg: Node, evaluate: Evaluator, of: Callable[[Evaluator], Any], held: Iterable[Node]) -> Any:
    """The derivative in `arg`, element by element, of something that depends on the `held` nodes alone."""
    known, step = {own: evaluate(own) for own in held}, step_for(evaluate(arg))
    moved = Evaluator(evaluate.plate, evaluate.values, known | {arg: known[arg] + step})
    return (of(moved) - of(evaluate)) / step


def _pull_back_sum(node: Apply, adjoint: Array, sweep: ReversePass) -> None:
    terms = linear_terms(node)
    for term in filter(sweep.wants, terms.others):
        sweep.add(term, adjoint)
    if not terms.columns:
        return
    slopes = np.broadcast_to(adjoint, sweep.shape) @ sweep.evaluate.design(node).T
    for index, coefficient in enumerate(terms.coefficients):
        if sweep.wants(coefficient):
            sweep.add(coefficient, slopes[:, index, None])
    start = len(terms.coefficients)
    for name, entries in terms.entries.items():
        if name in sweep.gradient:
            sweep.gradient[name][:, entries] += slopes[:, start : start + len(entries)]
        start += len(entries)


def _chained(adjoint: Array, derivative: Any) -> Array:
    """Their product, where a branch that is not taken may be undefined."""
    product = adjoint * derivative
    return np.asarray(np.where(adjoint == 0, 0.0, product) if np.isnan(product.sum()) else product)


def _counted(terms: Array, counts: Any) -> Array:
    if counts is None:
        return terms
    return np.asarray(terms * counts if (counts > 0).all() else np.where(counts > 0, terms * counts, 0.0))


def _arguments(node: DistributionNode) -> tuple[Node, ...]:
    """As the evaluator passes them: without a link that the family takes over."""
    for at, arg in enumerate(node.args):
        if isinstance(arg, Apply) and (node.name, at, arg.name) in LINKED:
            return *node.args[:at], *arg.args, *node.args[at + 1 :]
    return node.args


def _numbers(node: Node) -> Iterator[Node]:
    """The arguments of a distribution, and of those that it is built from."""
    for arg in _arguments(node) if isinstance(node, DistributionNode) else node.args:
        yield from _numbers(arg) if isinstance(arg, DistributionNode | Vector) else (arg,)


def _runs(plate: Plate, factor: str) -> tuple[Array | None, Array, Array]:
    """The order that sorts the rows by level, unless they are sorted; where each level then starts; and which it is."""
    if (factor, "runs") not in plate.computed:
        codes = plate.codes[factor]
        order = np.argsort(codes, kind="stable")
        levels, starts = np.unique(codes[order], return_index=True)
        plate.computed[factor, "runs"] = order if (np.diff(codes) < 0).any() else None, starts, levels
    return plate.computed[factor, "runs"]


@lru_cache(maxsize=2**16)
def _height(node: Node) -> int:
    """Above that of every node to which it may pass an adjoint: a product's coefficient is a product of fewer."""
    return 1 + len(node.args) + max(map(_height, node.args), default=0)
