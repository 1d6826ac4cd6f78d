"""`log_likelihood`: one number for all the data at once. It becomes an outcome of its own, on a plate of one row."""

from collections.abc import Iterable
from dataclasses import replace

from bayesflow.compile.bind import Binder
from bayesflow.compile.context import Context
from bayesflow.compile.entries import inherit, mentioned
from bayesflow.compile.expressions import point_call
from bayesflow.compile.messages import listed
from bayesflow.compile.own_densities import own_density
from bayesflow.compile.scope import Scope
from bayesflow.compile.unbound import UnboundModel, UnboundStudy, constant_folder, describe, row_parts
from bayesflow.compile.user_functions import UserFunction
from bayesflow.distributions.own import OwnDensity
from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.graph.nodes import ZERO, DistributionNode, Node, PointCall, UserCall, rewrite, walk
from bayesflow.model.model import LOG_LIKELIHOOD, Model, Outcome
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper
from bayesflow.spec import limits
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import Expression

FOR_A_FUNCTION = ("evaluations", "cores")
# Each of these needs the likelihood of some rows alone, or new data.
BY_ROW = ("sequential", "loo", "design")


def resolve_term(scope: Scope, expression: Expression) -> Node:
    node = scope.number(expression)
    if node.by_row:
        problem = f"log_likelihood is one number for all the data, but {describe(row_parts(node)[0])} has one a row"
        remedy = "For a row at a time, write y: log_density(...) under likelihood. Or let your function read the data"
        raise StudyError.at(expression.location, problem, remedy)
    context, entries = scope.context, scope.entries
    names = mentioned([expression])
    names = names.union(*(scope.uses[name] for name in scope.reached(names)))
    if context.has_data and not entries.likelihood and names.isdisjoint([*context.columns, *context.lone]):
        problem = f"the model {entries.model} has no likelihood, and its log_likelihood does not use the data"
        raise StudyError.at(context.study.at("data"), problem, "Give the data a likelihood, or delete data")
    return constant_folder()(node)


def with_term(unbound: UnboundModel, term: Node, location: Location) -> UnboundModel:
    """Its functions are called a point at a time, and what the model reports of them reuses those calls."""
    calls = {node for node in walk(term) if _is_users(node)}

    def at_points(node: Node) -> Node | None:
        if not isinstance(node, UserCall) or node not in calls:
            return None
        args = tuple(rewrite(arg, at_points) for arg in node.args)
        return node.with_args(args) if isinstance(node, PointCall) else point_call(node.name, node.function, args)

    others: list[Node] = [*(p.prior for p in unbound.parameters), *(own.distribution for own in unbound.outcomes)]
    others += [constraint.condition for constraint in unbound.constraints]
    reported = [node for node in walk(*unbound.derived.values(), *unbound.fixed.values()) if node not in calls]
    for node in (*walk(*others), *reported):
        if isinstance(node, PointCall):
            problem = f"{node.name} is given a list, which only a call in log_likelihood can take"
            raise StudyError.at(unbound.location, problem, "Give it each entry as an argument of its own")
    inside = frozenset().union(*(call.parameters for call in calls))
    for parameter in unbound.parameters:
        if parameter.name in inside and not is_proper(parameter.prior):
            problem = f"{parameter.name} has an improper prior, but nothing shows how a function of yours uses it"
            raise StudyError.at(parameter.location, problem, "Give it a proper prior, such as uniform(min, max)")
    derived, fixed = (
        {name: rewrite(n, at_points) for name, n in own.items()} for own in (unbound.derived, unbound.fixed)
    )
    outcome = Outcome(LOG_LIKELIHOOD, ZERO, own_density(OwnDensity, rewrite(term, at_points)), location)
    return replace(unbound, log_likelihood=outcome, derived=derived, fixed=fixed)


def bind_term(model: Model, unbound: UnboundModel, binder: Binder) -> Model:
    if (own := unbound.log_likelihood) is None:
        return model
    distribution: DistributionNode = binder(own.distribution)
    return replace(model, outcomes=(*model.outcomes, replace(own, distribution=distribution, plate=Plate(1))))


def check_term_keys(study: Study) -> None:
    """Before any model is resolved."""
    if not study.has_log_likelihood:
        return
    limits.CORES.check(study.cores, study.at("cores"))
    mistakes = Mistakes()
    terms = {name: inherit(study, name).log_likelihood for name in study.models}
    having = [name for name, term in terms.items() if term]
    if study.log_likelihood and not any(term is study.log_likelihood for term in terms.values()):
        problem = "no model uses the study's log_likelihood, as a model's own replaces it"
        problem = "log_likelihood cannot go with a space" if study.space else problem
        mistakes.add(study.at("log_likelihood"), problem, "Delete it, or add it to that of each model")
    if having and (lacking := [name for name in terms if name not in having]):
        problem = f"the model {having[0]} has a log_likelihood, but {listed(lacking)} has none"
        remedy = "Evidence compares only on the same data: give one to all models, or to none"
        mistakes.add(study.models[lacking[0]].location, problem, remedy)
    for name in having:
        if any(model.formula for model in study.lineage(name)):
            problem = f"{name} has a formula, so it cannot have a log_likelihood"
            mistakes.add(study.models[name].location, problem, "Write the model out, with priors and a likelihood")
    for key in BY_ROW if having else ():
        if key in study.key_locations and getattr(study, key):
            problem = f"{key} needs the likelihood of each row, and log_likelihood gives only that of all the data"
            mistakes.add(study.at(key), problem, f"Delete {key}, or write the likelihood with log_density")
    mistakes.raise_if_any()


def check_costly_keys(context: Context, unbound: UnboundStudy) -> None:
    if any(isinstance(node, PointCall) for node in walk(*_terms(unbound.models.values()))):
        return
    mistakes = Mistakes()
    for key in FOR_A_FUNCTION:
        if key in context.study.key_locations:
            problem = f"{key} is for a log_likelihood that calls a function of yours, and no model has one"
            mistakes.add(context.study.at(key), problem, f"Delete {key}. For other models, effort bounds the work")
    mistakes.raise_if_any()


def _is_users(node: Node) -> bool:
    return isinstance(node, PointCall) or (isinstance(node, UserCall) and isinstance(node.function, UserFunction))


def _terms(models: Iterable[object]) -> list[Node]:
    return [own.log_likelihood.distribution for own in models if isinstance(own, UnboundModel) and own.log_likelihood]
