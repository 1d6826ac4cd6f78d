"""`covariance=` on normal and student_t: bind the call, and check the result against the rows.

Both become a joint normal, whose covariance holds the noise as a term. A multivariate t is that normal with its
covariance multiplied by one more parameter, inverse_gamma(df / 2, df / 2), so that its linear terms are integrated out
too, and every later step knows one family.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesflow.compile.calls import CallBinder
from bayesflow.compile.hints import plain_distribution, usage
from bayesflow.compile.kernels import is_zero
from bayesflow.compile.unbound import describe
from bayesflow.covariance.factors import FixedMatrices
from bayesflow.covariance.markov import Markov
from bayesflow.distributions import FAMILIES, Range, family_of
from bayesflow.distributions.arguments import NON_NEGATIVE, POSITIVE, REAL
from bayesflow.distributions.joint import JointNormal, covariance_of, marginal
from bayesflow.distributions.real import Normal, StudentT
from bayesflow.errors import Location, StudyError
from bayesflow.graph.kernels import Covariance, CovariancePart, Kernel, Term
from bayesflow.graph.nodes import ONE, ZERO, Column, Constant, DistributionNode, Node, Scalar, apply, multiply, walk
from bayesflow.graph.states import systems_in
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import parts, placeholders
from bayesflow.spec import limits
from bayesflow.spec.syntax import Call, Number, Syntax

RANGES = {
    "length": POSITIVE,
    "period": POSITIVE,
    "rho": Range("between -1 and 1", -1, 1, open_lower=False, open_upper=False),
}


@dataclass(frozen=True, eq=False)
class OfStudentT(CovariancePart):
    """The degrees of freedom and the scale matrix, until the model is bound."""

    args: tuple[Node, ...] = ()


@dataclass(kw_only=True)
class CovarianceBinder(CallBinder):
    """Binds any distribution, and knows `covariance=` besides."""

    anything: Callable[[Syntax], Node]  # gives kernels as well as numbers

    def bind(self, tree: Syntax) -> DistributionNode:
        call = plain_distribution(self._call(tree), self.location)
        given = [value for key, value in call.named if key == "covariance"]
        distribution = self._joint(call, given) if given else super().bind(tree)
        if any(family_of(part).joint for part in parts(distribution)):
            problem = f"a distribution with a covariance cannot be a part of {call.name}"
            remedy = (
                "Give the covariance to a parameter with levels, as in f[t]: normal(0, covariance=...), and use f[t]"
            )
            raise self._error(problem, remedy)
        return distribution

    def _joint(self, call: Call, given: list[Syntax]) -> DistributionNode:
        family, named = FAMILIES[call.name], [pair for pair in call.named if pair[0] != "covariance"]
        if family not in (Normal, StudentT) or any(key in ("lower", "upper") for key, _ in named):
            what = "a truncated distribution" if family in (Normal, StudentT) else call.name
            remedy = "Give it to a parameter with levels, as in f[t]: normal(0, covariance=...), and use f[t] here"
            raise self._error(f"{what} takes no covariance", remedy)
        if len(given) > 1:
            raise self._error(f"{call.name} is given the same argument twice", f"Write {usage(call.name)}")
        *others, scale = family.arguments
        noisy = len(call.positional) > len(others) or any(key in (scale.name, *scale.spellings) for key, _ in named)
        matched = self._matched(family.name, call.positional, named if noisy else [*named, (scale.name, Number(0.0))])
        scale = replace(scale, range=NON_NEGATIVE)
        *df, location, sd = (self._argument(family, own, *matched[i]) for i, own in enumerate((*others, scale)))
        covariance: Node = Covariance((*self._kernels(given[0]), Term((ONE, Kernel("noise", (sd,))))))
        if df and df[0].by_row:
            problem = f"the df of student_t is {describe(df[0])}, which differs from row to row"
            raise self._error(problem, "With a covariance, all rows share one df: give one number")
        return DistributionNode(JointNormal.name, (location, OfStudentT((*df, covariance)) if df else covariance))

    def _kernels(self, tree: Syntax) -> tuple[Term, ...]:
        covariance = self.anything(tree)
        if not isinstance(covariance, Covariance):
            if is_zero(covariance):
                return ()
            remedy = "Write a kernel such as size^2 * matern32(x, length), or the name of a matrix under matrices"
            raise self._error(f"the covariance {describe(covariance)} holds no kernel", remedy)
        for term in covariance.terms:
            self._require(term.weight, f"the factor of {describe(term.kernels[0])}", NON_NEGATIVE)
        for kernel in (kernel for kernel in covariance.kernels if kernel.name not in ("same", "matrix")):
            for role, arg in zip(kernel.roles, kernel.args, strict=True):
                allowed = NON_NEGATIVE if kernel.name == "random_walk" else RANGES.get(role, REAL)
                self._require(arg, f"the {role} of {kernel.name}", allowed)
        return covariance.terms


def with_covariances(model: Model) -> Model:
    """The model with each joint distribution in its final form, and each joint outcome on a plate of its own."""
    parameters, outcomes = [], []
    for parameter in model.parameters:
        prior, mixing = _settled(parameter.prior, parameter.name, parameter.location, is_prior=True)
        parameters += [*mixing, replace(parameter, prior=prior)]
    for outcome in model.outcomes:
        distribution, mixing = _settled(outcome.distribution, outcome.name, outcome.location, is_prior=False)
        parameters += mixing
        outcomes.append(_on_joint_plate(replace(outcome, distribution=distribution)))
    model = replace(model, parameters=tuple(parameters), outcomes=tuple(outcomes))
    for position, outcome in enumerate(outcomes):
        if outcome.plate.dependence == "ordered" and family_of(outcome.distribution).joint:
            model = _beside_states(model, model.outcomes[position])
    for covariance, rows, location in _covariances(model):
        _check_size(model, covariance, rows, location)
        if not covariance.parameters and np.isnan(Evaluator(replace(rows), {})(covariance).whiten([0.0])[1]).any():
            problem = "this covariance is singular, as some rows follow exactly from the others"
            remedy = "Give the distribution an sd above 0 as well"
            if any(own.name == "ar1" and Evaluator(rows, {})(own.args[1]) < 0 for own in covariance.kernels):
                problem += "; or its ar1 has a negative rho and times that are not whole steps apart"
            raise StudyError.at(location, problem, remedy)
    return model


def _settled(
    distribution: DistributionNode, name: str, location: Location, is_prior: bool
) -> tuple[DistributionNode, list[Parameter]]:
    """Without the terms that are 0, and with the parameter that makes it a t, if it is one."""
    if not family_of(distribution).joint:
        return distribution, []
    mean, covariance = distribution.args
    df, covariance = covariance.args if isinstance(covariance, OfStudentT) else (None, covariance)
    assert isinstance(covariance, Covariance)
    covariance, mixing = replace(covariance.without_zeros(), jitter=is_prior), []
    if not covariance.terms:
        remedy = f"To fix it, write {name}: 0" if is_prior else "Give it an sd as well"
        raise StudyError.at(location, f"the covariance of {name} is 0 in this model", remedy)
    if df is not None:
        prior = DistributionNode("inverse_gamma", (multiply(df, Constant(0.5)),) * 2)
        # A backtick is in no name that a study can use.
        mixing = [Parameter(f"`squared scale of {name}", prior, location, varied_as=None, hidden=True)]
        covariance = covariance.times(Scalar(mixing[0].name))
    joint = DistributionNode(distribution.name, (mean, covariance))
    return marginal(joint) if all(term.is_noise for term in covariance.terms) else joint, mixing


def _on_joint_plate(outcome: Outcome) -> Outcome:
    if not family_of(outcome.distribution).joint:
        return outcome
    if outcome.plate.dependence == "ordered":
        return outcome
    if outcome.count != ONE:
        problem = f"frequency cannot go with the covariance of {outcome.name}, which gives each observation a row"
        raise StudyError.at(outcome.location, problem, "Write each observation on a row of its own")
    return replace(outcome, plate=replace(outcome.plate, dependence="joint"))


def _beside_states(model: Model, outcome: Outcome) -> Model:
    """States may give the mean. A row that only moves them becomes a standard normal that is linked to no other."""
    plate, (mean, covariance) = outcome.plate, outcome.distribution.args
    ordered = by_plate(model.outcomes)[plate]
    used = set(walk(*(own.distribution for own in ordered)))
    if systems_in(covariance) or any(own.observed in used for own in ordered):
        what = "holds a state" if systems_in(covariance) else "stands beside states that use an outcome"
        remedy = "Let the states give the mean alone; or give the covariance to a parameter with levels, and add that"
        raise StudyError.at(outcome.location, f"the covariance of {outcome.name} {what}", remedy)
    if outcome.count == ONE:
        return model
    assert isinstance(covariance, Covariance)
    alone = Column(f"`rows without {outcome.name}")  # each has a number of its own, and all others have 0
    unseen, apart = apply("not_equal", alone, ZERO), Kernel("same", (alone,))
    terms = [term if term.is_noise else Term((*term.args, apart)) for term in covariance.terms]
    covariance = Covariance((*terms, Term((ONE, Kernel("noise", (unseen,))))))
    distribution = DistributionNode(JointNormal.name, (apply("ifelse", unseen, ZERO, mean), covariance))
    changed = replace(outcome, distribution=distribution, marginal=outcome.distribution)
    outcomes = tuple(changed if own is outcome else own for own in model.outcomes)
    numbers = np.where(Evaluator(plate, {})(outcome.count) > 0, 0.0, np.arange(1, plate.size + 1))
    if new := model.new_rows:
        new = replace(new, rows=new.rows.with_columns({alone.name: np.zeros(new.rows.size)}))
    model = replace(model, outcomes=outcomes, new_rows=new)
    return model.with_plates(lambda own: own.with_columns({alone.name: numbers}) if own is plate else own)


def _covariances(model: Model) -> Iterator[tuple[Covariance, Plate, Location]]:
    densities = [(own.prior, model.plate_of(own), own.location) for own in model.parameters]
    densities += [(own.distribution, own.plate, own.location) for own in model.outcomes]
    for distribution, rows, location in densities:
        if rows.size and (covariance := covariance_of(distribution)):
            yield covariance, rows, location


def _check_size(model: Model, covariance: Covariance, rows: Plate, location: Location) -> None:
    matrix = Evaluator(replace(rows), placeholders(model))(covariance)
    in_order = rows.batches is not None
    solvers = [own for own in (matrix.in_order() if in_order else matrix).structure.solvers if type(own) is not Markov]
    dense, entries = limits.DENSE_ROWS, limits.COVARIANCE_ENTRIES
    if in_order and any(type(own) is Markov for own in matrix.structure.solvers):
        dense, entries = (
            replace(own, remedy="For sequential updating, sort the rows by time") for own in (dense, entries)
        )
    dense.check(max((own.rows.shape[1] for own in solvers if type(own) is not FixedMatrices), default=0), location)
    entries.check(sum(own.rows.size * own.rows.shape[1] for own in solvers), location)
