"""What the figure of a fit shows of a covariance: the process as the data reveal it, and the axis that it runs on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.joint import covariance_of
from bayesflow.distributions.real import Normal
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import Column, Node, walk
from bayesflow.inference.fit import Draws
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model, Outcome
from bayesflow.model.plate import Plate
from bayesflow.posterior.draws import stratified
from bayesflow.posterior.kriging import conditional, nanoseconds

NANOSECONDS = 5e8  # for the rows of the data, and again for the points between them
FEWEST_DRAWS = 8
PLACE = "`place on the plate"  # a backtick is in no name that a study can use


class FittedProcess:
    """The distribution of one more observation of a joint outcome, given all the data, at `count` draws.

    A row that has no noise would only repeat itself, so it is predicted from all the others. A matrix that no parameter
    scales holds errors of measurement, which one more observation would not share.
    """

    def __init__(self, outcome: Outcome, draws: Draws, count: int, rng: np.random.Generator) -> None:
        covariance, plate = covariance_of(outcome.distribution), outcome.plate
        assert covariance
        self.outcome, self.covariance = outcome, covariance
        self.rows = replace(plate.with_columns({PLACE: np.arange(plate.size)}), dependence="independent")
        affordable = int(np.clip(NANOSECONDS / (3 * nanoseconds(covariance, plate, 1)), FEWEST_DRAWS, count))
        self.distinct = take(draws.values, stratified(draws, affordable, rng)) | {PLACE: np.zeros(affordable)}
        self.repeated = np.arange(count) % affordable
        self.values = take(self.distinct, self.repeated)
        evaluate = Evaluator(plate, self.distinct)
        joint, y, noise = map(evaluate, (outcome.distribution, outcome.observed, covariance.noise_variance))
        self.residuals = y - joint.location
        linking = [term for term in covariance.terms if not term.is_noise]
        if all(not term.parameters and term.kernels[0].matrix for term in linking):
            means, sds = joint.location, joint.scale
        else:
            errors, sds = joint.covariance.leave_one_out(self.residuals)
            share = np.where(noise > 0, noise / sds**2, 1.0)
            means, sds = y - share * errors, sds * np.sqrt(share * (2 - share))
        self.means, self.sds = (np.broadcast_to(own, (affordable, plate.size)) for own in (means, sds))

    def at_data(self, rows: Plate) -> Normal:
        index = np.ix_(self.repeated, rows.columns[PLACE])
        return Normal(self.means[index], self.sds[index])

    def may_fill(self, column: str, points: int) -> bool:
        """Whether it can be drawn at so many values of this column that the data lack."""
        plate, covariance = self.outcome.plate, self.covariance
        moved = [own for own in covariance.kernels if Column(column) in walk(own)]
        smooth = bool(moved) and all(own.name not in ("ar1", "noise") for own in moved)  # ar1 may need whole steps
        noisy = any(term.is_noise for term in covariance.terms)
        cost = len(self.means) * nanoseconds(covariance, plate, 2 * points)
        return smooth and noisy and cost < 4 * NANOSECONDS

    def between(self, rows: Plate) -> Normal:
        means, sds = conditional(self.covariance, self.outcome.plate, rows, self.distinct, self.residuals)
        means = means + Evaluator(rows, self.distinct)(self.outcome.distribution.args[0])
        return Normal(means[self.repeated], sds[self.repeated])


def drawn_nodes(argument: Node) -> Iterator[Node]:
    """An argument of a distribution; but of a covariance, only what places the rows, and not their noise."""
    if not isinstance(argument, Covariance):
        yield argument
    else:
        yield from (kernel for kernel in argument.kernels if kernel.name not in ("noise", "matrix"))


def axis_of_levels(model: Model, factor: str) -> tuple[str, Array] | None:
    """The name of the one column along which kernels place a factor's levels, and its value at each."""
    priors = [covariance_of(own.prior) for own in model.parameters if own.factor == factor]
    nodes = walk(*(node for covariance in priors if covariance for node in drawn_nodes(covariance)))
    columns = {node.name for node in nodes if isinstance(node, Column)}
    variable = model.variables.get(min(columns)) if len(columns) == 1 else None
    if variable is None or variable.labels or variable.level or variable.condition:
        return None
    return variable.name, model.factors[factor].rows.columns[min(columns)]
