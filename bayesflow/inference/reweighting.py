"""Importance reweighting: the steps between two refits, at the cost of one pass over their rows.

A fixed set of points θ_i is carried through the steps, and each batch multiplies their weights by its likelihood:

    w_i(t) = w_i(t - 1) p(y_t | θ_i),    p(y_1, ..., y_t) = Σ w_i(t).

The points are all the values of finite parameters, the nodes of a quadrature rule, or both refits' draws. It fails if
a posterior on the way lies where there are few points, so each kind checks its own accuracy.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Node, walk
from bayesflow.inference.coordinates import Coordinates
from bayesflow.inference.fit import EXACT, Draws, Fit, Status
from bayesflow.inference.marginalise.gaussian import LinearGaussian
from bayesflow.inference.marginalise.kalman import KalmanFilter
from bayesflow.inference.marginalise.least_squares import QRSolver
from bayesflow.inference.marginalise.linear_model import LinearModel
from bayesflow.inference.marginalise.plan import marginalise
from bayesflow.inference.transforms import sinh_rule
from bayesflow.inference.weights import resample
from bayesflow.model.density import count_draws, log_likelihood, log_likelihood_by_row, log_prior, merge_rows, satisfies
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.model import Model, Outcome, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_discrete

CELLS = 2**18  # points times rows held at once
MOST_DEPENDENT_CELLS = 2**23
HUGE = 1e150  # its square is still a number
NODES = {1: (257, 1025), 2: (65, 129)}  # along each axis, by dimensions: a first try and a second
REACH = 4.5  # the nodes are sinh(-REACH)...sinh(REACH) sds from the centre
MOST_STATE = 2**20  # points times the cost of each, in a sample
FEWEST_EFFECTIVE = 1000  # draws, for moments
MOST_COEFFICIENTS = 64  # in a Kalman filter
NEGLIGIBLE = 600.0  # nats below the heaviest point


class Refit(NamedTuple):
    """A step that was fitted, with the moments of the tracked numbers."""

    step: int
    fit: Fit
    mean: Array
    sd: Array


class Reweighted(NamedTuple):
    """The steps between two refits."""

    log_evidence: Array
    se: Array
    status: Status
    mean: Array
    sd: Array
    effective_draws: float = np.inf  # at the worst step


class WeightedSums(NamedTuple):
    """At each step: the log of the sum of the weights, and what they give once normalised."""

    log_sum: Array
    squares: Array  # the sum of the squared weights
    mean: Array  # (steps, tracked numbers)
    sd: Array
    checks: Array  # (steps, checks): the weighted means of what the caller gave for each point, to judge the error by


class WeightedNodes(NamedTuple):
    values: Values
    log_weights: Array  # with the prior
    checks: Array  # each node's weight in the rule of twice the spacing, as a multiple of its own; is it at the edge?


def by_sampling(reweighter: "Reweighter", first: Refit, last: Refit) -> Reweighted:
    """The two posteriors, mixed equally, are the proposal: the first covers the tails and the second the centre."""
    before, after = (_thinned(reweighter, refit) for refit in (first, last))
    values = {name: np.concatenate([before.values[name], after.values[name]]) for name in before.values}
    own = np.zeros((len(before.weights) + len(after.weights), 2))
    own[: len(before.weights), 0], own[len(before.weights) :, 1] = before.weights / 2, after.weights / 2
    log_ratio = (
        reweighter.log_likelihood(values, first.step, last.step) + first.fit.log_evidence - last.fit.log_evidence
    )
    start = np.log(2 * own.sum(axis=1)) - np.logaddexp(0, log_ratio) + first.fit.log_evidence
    sums = reweighter.sums(values, start, first, last, np.hstack([own > 0, own]))
    # The variance of a stratified estimate, were the draws independent; being quasi-random, they do better.
    levels, overlaps = 2 * sums.checks[:, :2], sums.checks[:, 2:]
    variance = sums.squares - 2 * (levels * overlaps).sum(axis=1) + levels**2 @ np.square(own).sum(axis=0)
    se = np.sqrt(np.maximum(variance, 0) + max(first.fit.se, last.fit.se) ** 2)
    # Its first step restates the first fit only if the two fits agree with each other.
    agrees = abs(sums.log_sum[0] - first.fit.log_evidence) <= 4 * se[0] + EXACT
    status: Status = "ok" if agrees and last.fit.status != "unreliable" else "unreliable"
    return Reweighted(sums.log_sum[1:-1], se[1:-1], status, sums.mean[1:-1], sums.sd[1:-1], 1 / sums.squares.max())


def sample_size(reweighter: "Reweighter", refit: Refit) -> int:
    assert refit.fit.draws
    return min(len(refit.fit.draws.weights), max(FEWEST_EFFECTIVE, MOST_STATE // (2 * reweighter.cost)))


def by_rule(reweighter: "Reweighter", first: Refit, last: Refit, rule: WeightedNodes) -> Reweighted | None:
    """Exact, or None if it fails its checks."""
    kept = (rule.log_weights > -np.inf) & satisfies(reweighter.model.constraints, rule.values)
    if not kept.any():
        return None
    values = take(rule.values, kept)
    start = rule.log_weights[kept] + reweighter.log_likelihood(values, 0, first.step)
    if not np.isfinite(start.max()):
        return None
    return _checked(reweighter.sums(values, start, first, last, rule.checks[kept]), first, last)


def rules(reweighter: "Reweighter", first: Refit, last: Refit) -> Iterator[WeightedNodes]:
    """Those worth trying, the cheapest first."""
    model = replace(reweighter.model, outcomes=(), parameters=reweighter.parameters)
    finite = [is_discrete(parameter.prior) for parameter in model.parameters]
    if all(finite):
        # Not the first fit's list: a value whose probability has underflowed there may yet recover.
        values = marginalise(model).grid
        if len(values) == len(finite):
            yield WeightedNodes(values, log_prior(model, values), np.zeros((count_draws(values), 0)))
    elif not any(finite):
        coordinates = Coordinates(model, model.parameters)
        assert last.fit.draws
        coordinates.soften_bounds(last.fit.draws.values)
        for count in NODES.get(coordinates.dimensions, ()):
            yield _trapezoids(coordinates, first, last, count)


def _thinned(reweighter: "Reweighter", refit: Refit) -> Draws:
    draws, count = refit.fit.draws, sample_size(reweighter, refit)
    assert draws
    values = {parameter.name: draws.values[parameter.name] for parameter in reweighter.parameters}
    if count == len(draws.weights):
        return Draws(values, draws.weights)
    index = resample(draws.weights, count, np.random.default_rng(refit.step))
    return Draws(take(values, index), np.full(count, 1 / count))


def _trapezoids(coordinates: Coordinates, first: Refit, last: Refit, count: int) -> WeightedNodes:
    """Nodes that resolve the later posterior and reach over the earlier.

    The error of the trapezoid rule falls so fast that every other node shows whether it has converged.
    """
    size, centres = coordinates.dimensions, []
    for draws in (first.fit.draws, last.fit.draws):
        assert draws
        points, weights = np.nan_to_num(coordinates.locate(draws.values), posinf=0.0, neginf=0.0), draws.weights
        centres.append(weights @ points)
    variances, directions = np.linalg.eigh((weights * (points - centres[1]).T) @ (points - centres[1]))
    index = np.indices((count,) * size).reshape(size, -1).T
    offsets, log_weights = (own[index] for own in sinh_rule(count, REACH))
    at_edge = (np.abs(offsets) > np.sinh(REACH - 0.2)).any(axis=1)
    checks = np.column_stack([(index % 2 == 0).all(axis=1) * 2.0**size, at_edge])
    values: Values = {}
    nodes = np.mean(centres, axis=0) + offsets @ (directions * np.sqrt(np.abs(variances))).T
    return WeightedNodes(values, sum(coordinates.place(nodes, values), log_weights.sum(axis=1)), checks)


def _checked(sums: WeightedSums, first: Refit, last: Refit) -> Reweighted | None:
    """The first fit fixes the constant of the sums. They must then arrive at the last, and pass their own checks."""
    log_evidence = sums.log_sum - sums.log_sum[0] + first.fit.log_evidence
    error = np.full(len(log_evidence), abs(log_evidence[-1] - last.fit.log_evidence))
    if sums.checks.size:
        error += np.abs(sums.checks[:, 0] - 1) + sums.checks[:, 1]
    if not (error <= EXACT / 2).all():
        return None
    se = np.maximum(error, max(first.fit.se, last.fit.se))
    return Reweighted(log_evidence[1:-1], se[1:-1], "exact", sums.mean[1:-1], sums.sd[1:-1])


class Reweighter:
    """A model's rows in the order in which they arrive. A point holds a value for each of `parameters`.

    The rows of all plates are numbered together in that order, and `ends[step]` of them have arrived after a step.
    """

    def __init__(self, model: Model, tracked: Sequence[Node]) -> None:
        self.tracked, self.parameters = tracked, model.parameters
        self.model = replace(model, new_rows=None).with_plates(lambda plate: plate.take(_arrival(plate)[0]))
        batches = [_arrival(plate)[1] for plate in by_plate(self.model.outcomes)]
        together = np.concatenate(batches)
        self.ends = np.searchsorted(np.sort(together), np.arange(model.steps + 1), side="right")
        numbers = np.split(together.argsort(kind="stable").argsort(), np.cumsum([len(own) for own in batches])[:-1])
        self.numbers = dict(zip(by_plate(self.model.outcomes), numbers, strict=True))
        self.cost = len(model.outcomes) // len(batches)  # of one point on one row, in densities

    def between(self, after: int, until: int) -> Model:
        """The model with the rows that arrive after one step, up to and with another."""
        found = {own.name: own for part, _ in self._outcomes(self.ends[after], self.ends[until]) for own in part}
        return replace(self.model, outcomes=tuple(found[own.name] for own in self.model.outcomes if own.name in found))

    def is_rough(self, node: Node) -> bool:
        """Whether a coarse grid of points cannot average it, since it has jumps or kinks."""
        return any(isinstance(part, Apply) and not FUNCTIONS[part.name].smooth for part in walk(node))

    def log_likelihood(self, values: Values, after: int, until: int) -> Array:
        """Where it is undefined the point is outside the model, or the fit would have said so: it gets no weight."""
        total = np.zeros(count_draws(values))
        for outcomes, places in self._outcomes(self.ends[after], self.ends[until]):
            if outcomes[0].plate.size == len(places):
                total += log_likelihood(merge_rows(replace(self.model, outcomes=tuple(outcomes))).outcomes, values)
            else:
                for part, terms in _last_terms(outcomes, values, len(places)):
                    total[part] += terms.sum(axis=1)
        return np.asarray(np.fmax(total, -np.inf))

    def sums(self, values: Values, start: Array, first: Refit, last: Refit, checks: Array) -> WeightedSums:
        """From step `first` to step `last`, both included, with log weights `start` at the first."""
        centre = np.nan_to_num(last.mean)  # taken off, so that a variance does not cancel
        sums = np.vstack(list(self._sums(values, start, first.step, last.step, centre, checks)))
        log_sum, squares, mean, square, checked = np.split(sums, np.cumsum([1, 1, len(centre), len(centre)]), axis=1)
        sd = np.sqrt(np.maximum(square - mean**2, 0))
        # A moment that does not exist at a refit is not known to between them.
        mean = np.where(np.isnan(first.mean + last.mean), np.nan, mean + centre)
        sd = np.where(np.isnan(first.sd + last.sd), np.nan, sd)
        return WeightedSums(log_sum[:, 0], squares[:, 0], mean, sd, checked)

    def _outcomes(self, low: int, high: int) -> Iterator[tuple[list[Outcome], Array]]:
        """For each plate that has rows with numbers in this range: its outcomes on them, and their numbers less `low`.

        Rows that depend on earlier ones come after those, which are left for the caller to pass over.
        """
        for plate, numbers in self.numbers.items():
            first, last = np.searchsorted(numbers, [low, high])
            if first == last:
                continue
            given = 0 if plate.dependence == "independent" else first
            rows = replace(plate.take(np.arange(first - given, last)), batches=None)
            outcomes = [replace(outcome, plate=rows) for outcome in self.model.outcomes if outcome.plate is plate]
            yield outcomes, numbers[first:last] - low

    def _tracked(self, values: Values, centre: Array) -> Array:
        """(tracked numbers, points), less their centres."""
        evaluate, found = Evaluator(Plate(1), values), np.empty((len(centre), count_draws(values)))
        for index, node in enumerate(self.tracked):
            found[index] = np.ravel(evaluate(node))
        return np.asarray(np.nan_to_num(found - centre[:, None]).clip(-HUGE, HUGE))

    def _sums(
        self, values: Values, start: Array, first: int, last: int, centre: Array, checks: Array
    ) -> Iterator[Array]:
        """Rows of `WeightedSums`, with second moments in the place of sds."""
        tracked = self._tracked(values, centre).T
        averaged = np.hstack([tracked, tracked**2, checks])
        for logs in self._accumulate(values, start, first, last):
            top = logs.max(axis=1, keepdims=True, initial=-1e300)
            weights = np.exp(logs - top)
            total = weights.sum(axis=1, keepdims=True)
            squares = np.einsum("ij,ij->i", weights, weights)[:, None] / total**2
            yield np.hstack([top + np.log(total), squares, weights @ averaged / total])

    def _accumulate(self, values: Values, start: Array, first: int, last: int) -> Iterator[Array]:
        """`start` plus the log likelihood of what follows step `first`, as arrays of (steps, points), up to `last`."""
        count, ends = count_draws(values), self.ends[first : last + 1]
        yield np.tile(start, (int((ends == ends[0]).sum()), 1))  # later steps may bring this model no rows
        dependent = any(plate.dependence != "independent" for plate in self.numbers)  # each pass starts from row 1
        width = max(8, (MOST_DEPENDENT_CELLS if dependent else CELLS) // count)
        for low in range(ends[0], ends[-1], width):
            terms = np.empty((min(width, ends[-1] - low), count))
            for outcomes, places in self._outcomes(low, low + len(terms)):
                for part, own in _last_terms(outcomes, values, len(places)):
                    terms[places, part] = own.T
            np.fmax(terms, -np.inf, out=terms)
            for row in terms:
                row += start
                start = row
            yield terms[ends[slice(*np.searchsorted(ends, [low, low + len(terms)], side="right"))] - low - 1]


class KalmanReweighter(Reweighter):
    """The coefficients of normal outcomes are integrated out at every point (Rao-Blackwellisation).

    Points then hold the other parameters alone, such as the sds. A regression of any size becomes a quadrature in one
    or two dimensions, and the effect of a new level costs no accuracy.
    """

    @staticmethod
    def of(model: Model, tracked: Sequence[Node]) -> "KalmanReweighter | None":
        """None unless every outcome is normal, and linear in a few coefficients."""
        for block in marginalise(merge_rows(model)).blocks:
            whole = sum(own.plate.dependence == "independent" for own in block.outcomes) == len(model.outcomes)
            if whole and isinstance(block, LinearGaussian) and 0 < len(block.linear.coefficients) <= MOST_COEFFICIENTS:
                return KalmanReweighter(model, tracked, block.linear)
        return None

    def __init__(self, model: Model, tracked: Sequence[Node], linear: LinearModel) -> None:
        super().__init__(model, tracked)
        self.linear, self.size = linear, len(linear.coefficients)
        self.parameters = tuple(parameter for parameter in model.parameters if parameter.name not in linear.names)
        self.cost *= 3 + self.size**2 // 4

    def is_rough(self, node: Node) -> bool:
        """Of the coefficients, only the means and covariances are at hand."""
        form = linear_form(node, self.linear.names)
        return form is None or any(slope.parameters for slope in form.coefficients.values()) or super().is_rough(node)

    def log_likelihood(self, values: Values, after: int, until: int) -> Array:
        before = self._log_marginal(values, after) if after else 0.0
        return np.asarray(np.fmax(self._log_marginal(values, until) - before, -np.inf))

    def _until(self, step: int) -> LinearModel:
        return LinearModel(self.model, self.between(0, step).outcomes, self.linear.names)

    def _log_marginal(self, values: Values, step: int) -> Array:
        solver, total = QRSolver(linear := self._until(step)), np.empty(count_draws(values))
        for part in chunks(len(total), solver.width):
            solution = solver.solve(own := take(values, part))
            total[part] = linear.log_constant(own, solution) - solution.residual / 2
        return np.where(np.isfinite(total), total, -np.inf)

    def _sums(
        self, values: Values, start: Array, first: int, last: int, centre: Array, checks: Array
    ) -> Iterator[Array]:
        kept = start > start.max() - NEGLIGIBLE
        values, logs, checks = take(values, kept), start[kept], checks[kept]
        offsets = self._tracked(values | self._named(np.zeros((len(logs), self.size))), centre)
        unit = take(values, np.full(self.size + 1, logs.argmax())) | self._named(np.eye(self.size + 1, self.size, k=-1))
        moved = self._tracked(unit, np.zeros_like(centre))
        loadings = moved[:, 1:] - moved[:, :1]  # of each tracked number on each coefficient
        state = KalmanFilter(self._until(first), values)
        predictives = self._predictives(state, self.ends[first], self.ends[last])
        for rows in np.diff(self.ends[first : last + 1], prepend=self.ends[first]):
            logs = sum(islice(predictives, rows), logs)
            top = logs.max()
            weights = np.exp(logs - top)
            total = weights.sum()
            weights /= total
            given = loadings @ state.mean + offsets
            square = given**2 @ weights + (loadings @ (state.covariance @ weights) * loadings).sum(axis=1)
            yield np.concatenate([[top + np.log(total), weights @ weights], given @ weights, square, weights @ checks])

    def _predictives(self, state: KalmanFilter, start: int, stop: int) -> Iterator[Array]:
        """The log predictive density of each of these rows, which the filter observes as it is asked for."""
        width = max(1, CELLS // (count_draws(state.values) * 4))
        for low in range(start, stop, width):
            waiting: dict[int, tuple[list[Callable[[int], Array]], int]] = {}
            for outcomes, places in self._outcomes(low, min(low + width, stop)):
                observers = [state.observer(outcome) for outcome in outcomes]
                waiting |= {place: (observers, row) for row, place in enumerate(places.tolist())}
            for place in range(len(waiting)):
                (observe, *others), row = waiting[place]
                yield sum((other(row) for other in others), observe(row))

    def _named(self, coefficients: Array) -> Values:
        by_level = self.linear.split(coefficients)
        return {p.name: by_level[p.name] if p.factor else by_level[p.name][:, 0] for p in self.linear.parameters}


def _last_terms(outcomes: Sequence[Outcome], values: Values, rows: int) -> Iterator[tuple[slice, Array]]:
    """For a few draws at a time, the log likelihood of each of the last so many rows, given all before it."""
    for part in chunks(count_draws(values), outcomes[0].plate.width):
        yield part, log_likelihood_by_row(outcomes, take(values, part))[:, -rows:]


def _arrival(plate: Plate) -> tuple[Array, Array]:
    """The order in which its rows arrive, and the step of each."""
    assert plate.batches is not None
    return np.argsort(plate.batches, kind="stable"), plate.batches
