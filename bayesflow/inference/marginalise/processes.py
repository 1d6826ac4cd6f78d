"""A Gaussian process under a normal outcome, integrated out by adding its covariance to the outcome's.

If f ~ normal(m, K) over levels, and y ~ normal(offset + slope × f[level], S), then

    y ~ normal(offset + slope × m[level], S + slope K[level, level] slope').

That keeps a Markov process linear in time, and loses no digits as the noise goes to 0, where least squares with a
column for each level would. Other linear terms are then integrated out as under any covariance. f is drawn by
Matheron's rule: a draw of its prior, moved by the gap between the data and those that it would give. With many rows for
each level, least squares is the cheaper, and is left to do it.
"""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.covariance.markov import Markov
from bayesflow.distributions import family_of
from bayesflow.distributions.joint import JointNormal, covariance_of
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.kernels import Covariance, Kernel, Term
from bayesflow.graph.nodes import ONE, ZERO, Column, Constant, DistributionNode, Node, add, apply, multiply
from bayesflow.inference.cost import covariance_cost
from bayesflow.inference.marginalise.base import FinderOptions, Marginaliser, column, outcomes_using, singled_out
from bayesflow.inference.marginalise.gaussian import MOST_JOINT, LinearGaussian
from bayesflow.inference.marginalise.linear_model import is_gaussian
from bayesflow.model.density import log_likelihood
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import leaf_of
from bayesflow.spec import limits

MOST_ROWS_A_LEVEL = 2  # for a dense covariance of the rows to be the cheaper
FEWEST_MARKOV = 30  # levels from which a Markov process is the cheaper, however many rows they have


@dataclass(frozen=True)
class Absorbed:
    """One parameter, and the outcome that has taken it in."""

    parameter: Parameter
    levels: Plate
    slope: Node
    before: Covariance  # of the outcome, given the parameter
    outcome: Outcome
    log_jacobian: float

    def draw(self, values: Values, noise: Array) -> Array:
        evaluate, prior = Evaluator(self.outcome.plate, values), Evaluator(self.levels, values)(self.parameter.prior)
        joint, slope = evaluate(self.outcome.distribution), evaluate(self.slope)
        codes = self.outcome.plate.codes[self.parameter.factor or ""]
        own = prior.covariance.colour(noise[:, : self.levels.size])
        errors = noise[:, self.levels.size :]
        if all(term.is_noise for term in self.before.terms):
            errors = errors * np.sqrt(evaluate(self.before.variance))
        else:
            errors = evaluate(replace(self.before, jitter=True)).colour(errors)
        gap = evaluate(self.outcome.observed) - joint.location - slope * own[:, codes] - errors
        by_level = np.zeros(own.shape)
        np.add.at(by_level.T, codes, (slope * joint.covariance.solve(gap)).T)
        return np.asarray(prior.location + own + prior.covariance.colour(prior.covariance.colour_transposed(by_level)))


class Processes(Marginaliser):
    method, description = LinearGaussian.method, LinearGaussian.description
    takes_covariances = True

    @staticmethod
    def find(model: Model, outcomes: tuple[Outcome, ...], free: Set[str], options: FinderOptions) -> "Processes | None":
        absorbed, changed = list[Absorbed](), outcomes
        for parameter in reversed(model.parameters):
            usable = family_of(parameter.prior).joint and parameter.name in free - singled_out(model)
            if usable and (found := _absorbed(model, changed, parameter)):
                absorbed.append(found)
                changed = tuple(found.outcome if own.name == found.outcome.name else own for own in changed)
                model = replace(model, parameters=tuple(own for own in model.parameters if own is not parameter))
        if not absorbed:
            return None
        rest = LinearGaussian.find(model, changed, free - {own.parameter.name for own in absorbed}, options)
        taken = {own.outcome.name for own in absorbed} | {own.name for own in (rest.outcomes if rest else ())}
        direct = tuple(own for own in changed if own.name in taken and not (rest and own in rest.outcomes))
        return Processes(tuple(own for own in outcomes if own.name in taken), absorbed, rest, direct)

    def __init__(
        self,
        outcomes: tuple[Outcome, ...],
        absorbed: list[Absorbed],
        rest: LinearGaussian | None,
        direct: tuple[Outcome, ...],
    ) -> None:
        """`direct` are the changed outcomes that have no other linear terms."""
        self.outcomes, self.absorbed, self.rest, self.direct = outcomes, absorbed, rest, direct
        self.names = frozenset(own.parameter.name for own in absorbed).union(rest.names if rest else ())
        self.sizes = [rest.uniforms if rest else 0, *(own.levels.size + own.outcome.plate.size for own in absorbed)]
        self.uniforms, self.log_jacobian = sum(self.sizes), sum(own.log_jacobian for own in absorbed)
        costs = (own.plate.size + covariance_cost(own.plate, own.distribution) for own in direct)
        self.cost = sum(costs) + (rest.cost if rest else 0)
        self.width = sum(own.plate.size for own in direct) + (rest.width if rest else 0)

    @property
    def evaluated(self) -> tuple[Outcome, ...]:
        return self.direct + (self.rest.outcomes if self.rest else ())

    def log_marginal(self, values: Values) -> Array:
        total = log_likelihood(self.direct, values) - self.log_jacobian
        return np.asarray(total + (self.rest.log_marginal(values) if self.rest else 0.0))

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        first, *others = np.split(uniforms, np.cumsum(self.sizes)[:-1], axis=1)
        drawn = self.rest.draw(values, first, rng) if self.rest else {}
        for absorbed, own in reversed(list(zip(self.absorbed, others, strict=True))):
            drawn[absorbed.parameter.name] = absorbed.draw(values | drawn, special.ndtri(own))
        return drawn


def _absorbed(model: Model, outcomes: tuple[Outcome, ...], parameter: Parameter) -> Absorbed | None:
    """None unless one normal outcome alone uses the parameter, linearly, and this is the better way."""
    name, levels, users = parameter.name, model.plate_of(parameter), outcomes_using(outcomes, {parameter.name})
    if len(users) != 1 or any(name in other.prior.parameters for other in model.parameters):
        return None
    (outcome,), (prior_mean, prior) = users, parameter.prior.args
    if not is_gaussian(outcome.distribution, on=("", "log")) or outcome.plate.dependence == "ordered":
        return None
    (mean, sd), counts = outcome.distribution.args, column(outcome.plate, outcome.count)
    form = linear_form(mean, {name})
    if form is None or name in sd.parameters or not 0 < counts.sum() <= limits.ROWS.most:
        return None
    rows = outcome.plate.take(np.repeat(np.arange(len(counts)), counts.astype(int)))
    codes, level = rows.codes[parameter.factor or ""], Column(f"`level of {name}")
    at_rows = levels.used_by(parameter.prior).take(codes)
    columns = {**at_rows.columns, **rows.columns, level.name: codes.astype(float)}
    rows = replace(rows, columns=columns, codes={**at_rows.codes, **rows.codes}, dependence="joint")
    slope = form.part(leaf_of(parameter))
    before = covariance_of(outcome.distribution) or Covariance.of(Kernel("noise", (sd,)))
    assert isinstance(prior, Covariance)
    covariance = Covariance((*before.terms, *(_on_rows(term, slope, level) for term in prior.terms)))
    logged = bool(family_of(outcome.distribution).on)
    observed = apply("log", outcome.observed) if logged else outcome.observed
    distribution = DistributionNode(JointNormal.name, (add(form.offset, multiply(slope, prior_mean)), covariance))
    changed = replace(outcome, observed=observed, distribution=distribution, count=ONE, plate=rows)
    if not _is_better(covariance, rows, levels.size):
        return None
    return Absorbed(parameter, levels, slope, before, changed, float(column(rows, observed if logged else ZERO).sum()))


def _on_rows(term: Term, slope: Node, level: Node) -> Term:
    """A level's own noise is shared by its rows."""
    kernels = (Kernel("outer", term.kernels[0].args), Kernel("same", (level,))) if term.is_noise else term.kernels
    if slope.by_row:
        return Term((term.weight, *kernels, Kernel("outer", (slope,))))
    return Term((multiply(term.weight, apply("power", slope, Constant(2.0))), *kernels))


def _is_better(covariance: Covariance, rows: Plate, levels: int) -> bool:
    """Without parameters, least squares is done only once, and gives the posteriors in closed form."""
    solvers = Evaluator(rows, {})(covariance).structure.solvers
    if levels <= MOST_JOINT and not covariance.parameters:
        return False
    if isinstance(solvers[0], Markov):
        return levels >= FEWEST_MARKOV or rows.size <= MOST_ROWS_A_LEVEL * levels
    small = max(own.rows.shape[1] for own in solvers) <= limits.DENSE_ROWS.most
    return small and rows.size <= MOST_ROWS_A_LEVEL * levels
