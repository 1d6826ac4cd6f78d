"""Resolve a model that is written out, with priors and a likelihood, and keep only what its likelihood needs."""

from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from functools import partial
from math import inf
from typing import cast

from bayesflow.compile.calls import Requirement, check_as_likelihood
from bayesflow.compile.entries import in_order, mentioned, reached
from bayesflow.compile.expressions import constant_value
from bayesflow.compile.joint import members
from bayesflow.compile.log_likelihood import resolve_term, with_term
from bayesflow.compile.scope import MOST_UNKNOWN, Scope
from bayesflow.compile.states import folded_series, names_used, resolve_series
from bayesflow.compile.text_outcomes import HOW_TO_LIST, as_code, check_categories, coded, without_levels
from bayesflow.compile.unbound import (
    TURN_ENDS,
    CensoringFlag,
    Coded,
    Factors,
    Missing,
    NamedConstant,
    QuotedText,
    Response,
    Summary,
    UnboundModel,
    UnboundSeries,
    constant_folder,
    describe,
    inputs,
    map_data,
    row_parts,
    uncoded,
)
from bayesflow.compile.validate.arguments import check_constants, check_ranges, check_switches, needs_rows
from bayesflow.compile.validate.cycles import Dependencies, order_outcomes
from bayesflow.compile.validate.totals import check_total_to_predict, total_in
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import Censored, CensoredBetween
from bayesflow.errors import Location, Mistakes, StudyError, did_you_mean
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import (
    Apply,
    Constant,
    DistributionNode,
    Gather,
    Node,
    Scalar,
    UserCall,
    Vector,
    apply,
    is_matrix,
    operands,
    rewrite,
    walk,
)
from bayesflow.model.model import Constraint, Outcome, Parameter
from bayesflow.model.supports import is_discrete
from bayesflow.spec.syntax import Call, Expression, Name, name_text
from bayesflow.words import listed


def resolve_model(scope: Scope) -> UnboundModel:
    entries, mistakes = scope.entries, Mistakes()
    # Without a likelihood, a study without data asks only what the priors say.
    starts = {*entries.likelihood, *mentioned([*entries.likelihood.values(), *entries.constraints])}
    starts |= mentioned(filter(None, [entries.log_likelihood]))
    used = scope.reached(starts if entries.likelihood or entries.log_likelihood else starts | entries.priors.keys())
    term = None
    with mistakes.gather():
        term = resolve_term(scope, entries.log_likelihood) if entries.log_likelihood else None
    outcomes, constraints, requirements = [], [], dict(scope.requirements)
    for name, written in entries.likelihood.items():
        observed = link = None
        try:
            expression, levels = without_levels(written, scope.context.table, name)
        except StudyError as error:
            mistakes.found += error.mistakes
            continue
        with mistakes.gather():
            observed = _observed(scope, name, expression.location, levels)
        with mistakes.gather():
            link = scope.link(name, expression, partial(_observed, scope, location=expression.location))
            requirements[name] = link.requirements
            check_as_likelihood(name, link.distribution, expression.location)
            _check_observed(scope, name, expression)
            if observed and not is_discrete(link.distribution):
                scope.translator(expression.location).not_recoded(observed)
        if observed and link:
            outcome = Outcome(name, observed, link.distribution, expression.location)
            outcome = replace(outcome, marginal=link.marginal, given=link.given)
            with mistakes.gather():
                outcomes.append(_completed(outcome, requirements[name], scope))
    series = None
    with mistakes.gather():
        series = resolve_series(scope, used, outcomes)
    used |= scope.reached(entries.of_series) if series else set()
    for expression in entries.constraints:
        with mistakes.gather():
            constraints.append(resolve_constraint(scope, expression))
    for name in sorted(used & scope.distributions.keys() - scope.part_of.keys()):
        with mistakes.gather():
            _check_levels_of_prior(scope, name)
    mistakes.found += scope.mistakes_in(
        {*used, *scope.clashes, *scope.reached([*entries.own.priors, *entries.own.define])}
    )
    _check_used(scope, used, mistakes)
    if len(outcomes) == len(entries.likelihood) and used.isdisjoint(scope.failures):
        with mistakes.gather():
            uses = Dependencies(scope.distributions, scope.factors, scope.factor_of, frozenset(scope.context.lone))
            outcomes = order_outcomes(outcomes, constraints, replace(uses, series=series))
    mistakes.raise_if_any()
    unbound = fold_model(scope, used, outcomes, constraints, requirements, series, term)
    if entries.log_likelihood and term:
        unbound = with_term(unbound, term, entries.log_likelihood.location)
    every = [requirement for own in unbound.requirements.values() for requirement in own]
    check_constants(every, constant_value)  # again, as a parameter times a fixed 0 has now become a constant
    check_switches(unbound.parameters, _graphs(unbound))
    if not unbound.constraints:
        check_ranges(unbound.parameters, every)
    return replace(
        unbound, requirements={name: list(filter(needs_rows, own)) for name, own in unbound.requirements.items()}
    )


def _completed(outcome: Outcome, requirements: list[Requirement], scope: Scope) -> Outcome:
    """With what its observations and its distribution decide together."""
    observed, distribution, location = outcome.observed, outcome.distribution, outcome.location
    if isinstance(observed, Coded):
        check_categories(distribution, observed.levels, location)
        return replace(outcome, levels=observed.levels)
    if is_family(distribution, CensoredBetween):
        upper = distribution.args[1]
        if upper.by_row:  # where it is missing, the interval has no end
            upper = apply("ifelse", Missing(f"missing({describe(upper)})", (upper,)), Constant(inf), upper)
        what = f"{outcome.name} and the upper end of its interval"
        requirements.append(Requirement(Vector((observed, upper)), what, location, rule="ordered"))
        outcome = replace(outcome, distribution=DistributionNode(distribution.name, (distribution.args[0], upper)))
    if not outcome.given and (total := total_in(distribution, observed, scope.context.lone)):
        check_total_to_predict(total, scope.context.new_table, location)
        return replace(outcome, given=total)
    return outcome


def fold_model(
    scope: Scope,
    used: set[str],
    outcomes: list[Outcome],
    constraints: list[Constraint],
    requirements: Mapping[str, list[Requirement]],
    series: UnboundSeries | None = None,
    term: Node | None = None,
) -> UnboundModel:
    """With fixed values in place, and without the parameters that these cut off from the likelihood."""
    entries, context = scope.entries, scope.context
    observations = scope.lone_values(*(outcome.observed for outcome in outcomes if not outcome.observed.by_row))
    fold = constant_folder()
    fold_by_row = constant_folder(frozenset(observations.union(filter(context.is_predicted_with, context.lone))))

    def simulable(node: Node) -> Node:
        return rewrite(fold_by_row(node), partial(as_code, outcomes)) if context.new_table else fold_by_row(node)

    def in_likelihood(outcome: Outcome) -> Node:
        return rewrite(simulable(_on_turn_of_data(outcome)), _with_flags)

    def in_prior(name: str) -> Callable[[Node], Node]:
        location = scope.location_of(name)
        if name in scope.factor_of:
            return fold
        return lambda node: map_data(fold(node), lambda part: Summary("common", location, (part,)))

    folded = [
        replace(o, observed=fold_by_row(o.observed), distribution=cast(DistributionNode, in_likelihood(o)))
        for o in outcomes
    ]
    folded = [
        replace(own, marginal=cast(DistributionNode, fold_by_row(own.marginal))) if own.marginal else own
        for own in folded
    ]
    conditions = {fold(constraint.condition): constraint.location for constraint in constraints}
    distributions = {
        name: cast(DistributionNode, in_prior(name)(scope.distributions[name]))
        for name in used & scope.distributions.keys()
    }
    parents = {name: distribution.parameters for name, distribution in distributions.items()}
    starts = {name for node in (*(outcome.distribution for outcome in folded), *conditions) for name in node.parameters}
    series = series and folded_series(series, simulable, folded)
    states = names_used(series.equations if series else ())
    starts |= term.parameters if term else set()
    kept = reached(starts if outcomes or term else distributions, parents | states) - states.keys()
    order, _ = in_order({name: parents[name] for name in kept})
    if scope.labels:  # elements are listed as their columns are
        order = [name for name in scope.distributions if name in kept]
    derived, fixed = _reported(scope, used, kept, fold)
    factor_of = {name: factor for name, factor in scope.factor_of.items() if name in used}
    factors = {factor: scope.factors[factor] for factor in sorted(set(factor_of.values()))}
    changes = {name: in_prior(name) for name in order} | {outcome.name: fold_by_row for outcome in outcomes}
    everything = [node for outcome in outcomes for node in (outcome.observed, outcome.distribution)]
    everything += [
        *(scope.distributions[name] for name in distributions),
        *(constraint.condition for constraint in constraints),
    ]
    everything += [*derived.values(), *fixed.values(), *filter(None, [term])]
    needed = _with_levels(everything, factors)
    responses = []
    for outcome, names in zip(outcomes, _entries_needed(scope, outcomes, factor_of), strict=True):
        own_factors = {factor: factors[factor] for factor in factors if factor in map(factor_of.get, names)}
        nodes = [outcome.observed, outcome.distribution, *filter(None, [outcome.given])]
        joint = members(outcome.name, entries.likelihood) if outcome.marginal and not outcome.given else []
        nodes += [own.node for own in requirements[outcome.name] if joint]  # the first name needs the correlation too
        nodes += [prior for name, prior in scope.distributions.items() if name in names]
        nodes += [node for name, node in (derived | fixed).items() if name in names and name in factor_of]
        own = needed if len(outcomes) == 1 else _with_levels(nodes, own_factors)
        observed, from_columns = uncoded(fold_by_row(outcome.observed)), bool(inputs(outcome.observed))
        response = Response(outcome.name, observed, outcome.location, own, frozenset(own_factors), from_columns)
        response = replace(response, joint_with=frozenset(fold_by_row(o.observed) for o in outcomes if o.name in joint))
        if is_family(outcome.distribution, CensoredBetween) and (upper := outcome.distribution.args[1]).by_row:
            response = replace(response, upper=fold_by_row(upper.args[-1]))
        responses.append(replace(response, given=frozenset(outcome.given.args if outcome.given else ())))
    return UnboundModel(
        entries.location,
        entries.text(
            used - (distributions.keys() - kept),
            {scope.part_of.get(n, n) for n in kept},
            entries.constraints,
            bool(series),
        ),
        tuple(_parameter(scope, name, distributions[name], in_prior(name)) for name in order),
        tuple(folded),
        responses,
        frozenset(outcome.name for outcome in outcomes if _is_lone(outcome, context.named_table.size)),
        tuple(Constraint(node, conditions[node]) for node in sorted(conditions, key=lambda node: node.digest)),
        derived,
        fixed,
        factor_of,
        {factor: tuple(map(fold, nodes)) for factor, nodes in factors.items()},
        {name: [replace(r, node=change(r.node)) for r in requirements[name]] for name, change in changes.items()},
        needed,
        frozenset(used | scope.reached(derived)),
        series=series,
    )


def _parameter(scope: Scope, name: str, prior: DistributionNode, fold: Callable[[Node], Node]) -> Parameter:
    """The parts of one prior are varied together."""
    parameter = Parameter(name, prior, scope.location_of(name), scope.factor_of.get(name))
    if name in scope.part_of:
        is_element = scope.part_of[name] in scope.labels
        return replace(parameter, varied_as=scope.part_of[name], hidden=not is_element, is_element=is_element)
    if name in scope.marginals:
        label = ", ".join(scope.entries.expression(name).shared_by)
        return replace(parameter, varied_as=label, marginal=cast(DistributionNode, fold(scope.marginals[name])))
    return parameter


def _entries_needed(scope: Scope, outcomes: list[Outcome], factor_of: Mapping[str, str]) -> list[set[str]]:
    """For each outcome, the priors and defines whose data its rows must hold.

    A row brings its level into a factor, and every parameter over that factor then needs a prior at that level.
    """
    likelihood = scope.entries.likelihood
    needed = [scope.reached({own.name, *mentioned([likelihood[own.name]])}) for own in outcomes]
    unclaimed = scope.reached(set(factor_of).difference(*needed))  # which only a constraint uses
    for names in needed:
        more = unclaimed
        while True:
            names |= more
            factors = set(map(factor_of.get, names))
            if not (more := scope.reached(name for name, factor in factor_of.items() if factor in factors) - names):
                break
    return needed


def _with_levels(nodes: list[Node], factors: Factors) -> list[Node]:
    """Every row needs a level of each factor; but of one that `missing` asks about, only a row that uses it does."""
    asked = {column.name for node in walk(*nodes) if isinstance(node, Missing) for column in inputs(node)}
    optional = {name for name, own in factors.items() if not asked.isdisjoint(column.name for column in inputs(*own))}

    def as_columns(node: Node) -> Node | None:
        return Vector(factors[node.factor]) if isinstance(node, Gather) and node.factor in optional else None

    needed = [column for name, own in factors.items() if name not in optional for column in own]
    return [*(rewrite(Vector(tuple(nodes)), as_columns).args if optional else nodes), *needed]


def _is_lone(outcome: Outcome, rows: int) -> bool:
    if outcome.observed.by_row:
        return False
    if outcome.distribution.by_row and rows > 1:
        problem = f"{outcome.name} is one observation, but its distribution differs from row to row"
        raise StudyError.at(outcome.location, problem, f"Give {outcome.name} a value for each row, or use a summary")
    return True


def _on_turn_of_data(outcome: Outcome) -> Node:
    """A distribution of angles is laid on the turn of the circle in which the observations are written."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node, DistributionNode) or family_of(node).angle_argument is None:
            return None
        ends = (Summary(end, outcome.location, (outcome.observed,)) for end in TURN_ENDS)
        return node.with_args((*node.args[:-2], *ends))

    return rewrite(outcome.distribution, rule)


def _with_flags(node: Node) -> Node | None:
    """A rule for `rewrite`: a condition for censoring becomes a column of its own."""
    if is_family(node, CensoredBetween) and (upper := node.args[1]).by_row:
        return node.with_args((node.args[0], CensoringFlag(f"censored up to {describe(upper)}", (upper,), False)))
    if not is_family(node, Censored):
        return None
    flags = (CensoringFlag(f"censored if {describe(flag)}", (flag,)) if flag.by_row else flag for flag in node.args[1:])
    return node.with_args((rewrite(node.args[0], _with_flags), *flags))


def _reported(
    scope: Scope, used: Set[str], kept: Set[str], fold: Callable[[Node], Node]
) -> tuple[dict[str, Node], dict[str, Node]]:
    """The names that have a posterior besides the parameters, and those that the model holds at a number."""
    entries, derived, fixed = scope.entries, {}, {}
    of_priors = set(entries.priors)
    for name in scope.nodes:  # each comes after those that it uses
        if not of_priors.isdisjoint(scope.uses[name]):
            of_priors.add(name)
    for name in (*entries.priors, *entries.define):
        if name in scope.nodes and name not in scope.distributions and (name in used or name in entries.define):
            own = name in entries.priors or entries.define[name] is not scope.context.study.define.get(name)
            for label, node in _numbers(scope, name, fold):
                if node.parameters <= kept and (node.parameters or name in of_priors - entries.priors.keys()):
                    derived[label] = node
                elif own and not node.parameters:
                    fixed[label] = node
    return derived, fixed


def _numbers(scope: Scope, name: str, fold: Callable[[Node], Node]) -> Iterator[tuple[str, Node]]:
    node = scope.nodes[name]
    if is_matrix(node):
        entries = ((i, j, entry) for i, row in enumerate(node.args, 1) for j, entry in enumerate(row.args, 1))
        for i, j, entry in entries if name in scope.entries.priors and not node.by_row else ():
            if i < j or node not in scope.choleskys:
                yield f"{name}[{i}, {j}]", fold(entry)
    elif isinstance(node, Vector):
        names = [f"{name}[{label}]" for label in scope.labels.get(name) or range(1, len(node.args) + 1)]
        if name in scope.entries.priors and not node.by_row and names[0] not in scope.distributions:
            yield from zip(names, map(fold, node.args), strict=True)
    elif not isinstance(node, QuotedText) and (name in scope.factor_of or not node.by_row):
        yield name, fold(node)


def resolve_constraint(scope: Scope, expression: Expression) -> Constraint:
    """It must be a condition on parameters that has some chance of holding."""
    node, location, text = scope.number(expression), expression.location, expression.text
    if node.by_row:
        remedy = (
            'Use parameters and numbers alone. Name one level as in u["A"], or bound them all with lower= or upper='
        )
        raise StudyError.at(location, f"the constraint {text} differs from row to row", remedy)
    if not node.parameters and scope.reached(mentioned([expression])).isdisjoint(scope.entries.priors):
        raise StudyError.at(location, f"the constraint {text} has no parameter", "To choose rows, use where")
    for part in operands(node, "and"):
        finite = all(name in scope.distributions and is_discrete(scope.distributions[name]) for name in part.parameters)
        if not (
            _is_condition(part) or isinstance(part, Constant | NamedConstant) or (finite and isinstance(part, Scalar))
        ):
            raise StudyError.at(location, f"the constraint {text} is no condition", "Compare two things, as in a < b")
        if not finite and isinstance(part, Apply) and part.name == "equal" and not any(map(_has_steps, part.args)):
            remedy = "To make two things equal, fix one under priors, as in mu2: mu1"
            raise StudyError.at(location, f"the constraint {text} has a prior probability of 0", remedy)
    return Constraint(node, location)


def _is_condition(node: Node) -> bool:
    if isinstance(node, Apply) and node.name in ("ifelse", "multiply"):
        return all(_is_condition(arg) or not arg.parameters for arg in node.args)
    return FUNCTIONS[node.name].condition if isinstance(node, Apply) else isinstance(node, UserCall)


def _has_steps(root: Node) -> bool:
    return any(
        not FUNCTIONS[node.name].smooth if isinstance(node, Apply) else _is_condition(node) for node in walk(root)
    )


def _graphs(unbound: UnboundModel) -> list[tuple[Node, Location]]:
    return [
        *((parameter.prior, parameter.location) for parameter in unbound.parameters),
        *((own.distribution, own.location) for own in (*unbound.outcomes, unbound.log_likelihood) if own),
        *((constraint.condition, constraint.location) for constraint in unbound.constraints),
        *((node, unbound.location) for node in unbound.derived.values()),
        *((own.node, own.location) for own in (unbound.series.equations if unbound.series else ())),
    ]


def _observed(scope: Scope, name: str, location: Location, levels: tuple[str, ...] = ()) -> Node:
    context, entries = scope.context, scope.entries
    known = [*context.columns, *context.lone, *context.study.define]
    if name not in known:
        if name in entries.define:
            problem = f"the outcome {name} is a define of the model {entries.model} alone"
            raise StudyError.at(location, problem, "Move it to the study's own define, so that all models share it")
        if name in entries.priors:
            raise StudyError.at(location, f"{name} is a parameter, not data", "Give it its distribution under priors")
        remedy = did_you_mean(name, known, f"Use {context.columns_instead_of(name)}")
        if named := context.with_tables(name):
            remedy = f"Write {listed(map(name_text, named), last='or')}"
        if "(" in name:
            remedy = f"Name it under the study's define, as in z: {name}; for the log of a column, use lognormal"
        raise StudyError.at(location, f"the data have no column {name} to be an outcome", remedy)
    if levels:
        return coded(scope.lookup(name, location), levels, context, location)
    if context.is_text(name):
        condition = f'{name_text(name)} == "{next(iter(context.labels(name)), "A")}"'
        remedy = f"{HOW_TO_LIST}. For one level against the rest, make the outcome a define such as {condition}"
        remedy += context.named_table.advice_on_codes(name)
        raise StudyError.at(location, f"the column {name} holds text, where numbers are needed", remedy)
    node = scope.translator(location).number(Name(name))
    if node.parameters:
        problem = f"the outcome {name} depends on the parameter {min(node.parameters)}"
        raise StudyError.at(location, problem, "Define an outcome from data alone")
    if not inputs(node) and not scope.lone_values(node):
        raise StudyError.at(location, f"the outcome {name} is a constant, not data", "Put its value under data")
    return node


def _check_observed(scope: Scope, name: str, distribution: Expression) -> None:
    """PyMC's `observed=` may repeat the outcome under the name of a Python variable, but not name other data."""
    given = dict(distribution.tree.named).get("observed") if isinstance(distribution.tree, Call) else None
    if isinstance(given, Name) and given.name != name and given.name in scope.context.columns:
        problem = f"this is the distribution of {name}, but observed= names {given.name}"
        raise StudyError.at(distribution.location, problem, "Put the outcome before the colon, and delete observed=")


def _check_levels_of_prior(scope: Scope, name: str) -> None:
    prior = scope.entries.priors[name]
    gathers = [part for part in row_parts(scope.distributions[name]) if isinstance(part, Gather)]
    if gathers and not prior.factors:
        problem = f"{name} is one number, but its prior uses {describe(gathers[0])}, which has one for each level"
        raise StudyError.at(prior.expression.location, problem, f"Declare it as {name}[{gathers[0].factor}]")


def _check_used(scope: Scope, used: Set[str], mistakes: Mistakes) -> None:
    entries = scope.entries
    if not (entries.likelihood or entries.log_likelihood) and scope.context.has_data:
        remedy = "Give it a likelihood, a formula, or another model to extend"
        mistakes.add(entries.location, f"the model {entries.model} has no likelihood", remedy)
    for name, state in entries.own.states.items():
        if name not in used and name not in scope.clashes and not _may_be_misspelt(name, scope.unknown):
            problem = f"the likelihood of {entries.model} does not use the state {name}"
            mistakes.add(state.location, problem, "Use it in the likelihood or in another state, or delete it")
    for name, prior in entries.own.priors.items():
        if name not in used and name not in scope.clashes and not _may_be_misspelt(name, scope.unknown):
            remedy = did_you_mean(name, used - entries.own.priors.keys(), "Use it in the likelihood, or delete it")
            problem = f"the likelihood of {entries.model} does not use {name}"
            mistakes.add(prior.expression.location, problem, remedy)


def _may_be_misspelt(name: str, unknown: Set[str]) -> bool:
    """Then it is unused only because of a mistake that is reported already."""
    return len(unknown) > MOST_UNKNOWN or bool(did_you_mean(name, unknown, ""))
