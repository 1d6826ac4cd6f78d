"""Resolve the names in a formula: each variable, and each argument of its priors, becomes a node."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bayesflow.compile.calls import CallBinder, Requirement
from bayesflow.compile.context import Context
from bayesflow.compile.entries import mentioned
from bayesflow.compile.expressions import Translator
from bayesflow.compile.formula.outcome import MOST_LEVELS, advice_on_order, count_from_one, spelt_as
from bayesflow.compile.formula.terms import FormulaTerms
from bayesflow.compile.scope import Scope
from bayesflow.compile.unbound import (
    ColumnAsText,
    QuotedText,
    Response,
    Summary,
    UnboundFormula,
    constant_folder,
    matches,
)
from bayesflow.compile.validate.cycles import Dependencies, order_outcomes
from bayesflow.compile.validate.totals import check_total_to_predict, is_total
from bayesflow.compile.written import resolve_constraint
from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.graph.nodes import ONE, ZERO, Column, DistributionNode, Node, Vector
from bayesflow.model.model import Constraint, Outcome
from bayesflow.spec.syntax import Expression, Subscript


def resolve_formula(scope: Scope, plan: FormulaTerms) -> UnboundFormula:
    context, location, mistakes = scope.context, plan.location, Mistakes()
    if not context.table.names:
        raise StudyError.at(location, "a formula needs columns of data", "Name a file under data, or list the columns")
    numbers: dict[str, Node] = {}
    factors: dict[str, list[Node]] = {label: [] for label in plan.groupings}
    settings: dict[str, Node] = {}
    requirements: list[Requirement] = []
    response = plan.expression(plan.outcome)
    with mistakes.gather():
        observed = _observed(scope, plan)
        if not observed.by_row:
            mistakes.add(location, f"the outcome {response.text} is one number", "Name a column before the ~")
    for label, expression in plan.numbers.items():
        with mistakes.gather():
            numbers[label] = scope.number(expression)
    for label, expressions in plan.groupings.items():
        for expression in expressions:
            with mistakes.gather():
                factors[label].append(scope.translator(expression.location).grouping(expression.tree))
    for key, expression in plan.settings.items():
        with mistakes.gather():
            settings[key] = _setting(scope, expression, requirements)
    constraints: list[Constraint] = []
    for expression in scope.entries.constraints:
        with mistakes.gather():
            constraints.append(_constraint(scope, expression))
    for label, node in (numbers | settings).items():
        if node.parameters:
            problem = f"{label} uses a coefficient, but the formula must be known before its coefficients"
            mistakes.add(location, problem, "Use coef only in constraints, and in defines that are to be reported")
    derived = {
        name: own
        for name in scope.entries.define
        if (own := scope.nodes.get(name)) and own.parameters and not (own.by_row or isinstance(own, Vector))
    }
    written = [response, *scope.entries.constraints, *plan.numbers.values()]
    written += [expression for expressions in plan.groupings.values() for expression in expressions]
    used = scope.reached(mentioned(written) | (mentioned(plan.settings.values()) - {"n"}) | derived.keys())
    mistakes.found += scope.mistakes_in({*used, *scope.clashes, *scope.reached(scope.entries.own.define)})
    mistakes.raise_if_any()
    given = (*numbers.values(), *settings.values(), *(node for nodes in factors.values() for node in nodes))
    outcome = Outcome(
        response.text.strip("`") if not observed.args else response.text,
        observed,
        _stand_in(plan, numbers, given),
        location,
    )
    if plan.trials and is_total(total := numbers[plan.trials.label], observed):
        check_total_to_predict(total, context.new_table, location)
        outcome = replace(outcome, given=total)
    order_outcomes([outcome], [], Dependencies({}, {}, {}, frozenset(context.lone)))
    reported = [*derived.values(), *(constraint.condition for constraint in constraints)]
    fold, fold_by_row = constant_folder(), constant_folder(frozenset(filter(context.is_predicted_with, context.lone)))
    return UnboundFormula(
        plan,
        Response(
            outcome.name,
            fold_by_row(observed),
            location,
            [observed, *given, *reported],
            frozenset(factors),
            given=frozenset(outcome.given.args if outcome.given else ()),
        ),
        {label: fold_by_row(node) for label, node in numbers.items()},
        {label: tuple(map(fold, nodes)) for label, nodes in factors.items()},
        {key: fold(node) for key, node in settings.items()},
        [replace(requirement, node=fold(requirement.node)) for requirement in requirements],
        frozenset(used),
        {name: fold(node) for name, node in derived.items()},
        tuple(replace(constraint, condition=fold(constraint.condition)) for constraint in constraints),
    )


def _observed(scope: Scope, plan: FormulaTerms) -> Node:
    """What the models must have in common. Of levels that is the column as text, unless they are 1, 2, 3 and so on."""
    response, context, kind = plan.expression(plan.outcome), scope.context, plan.family.levels
    node, levels = scope.translator(plan.location).value(response.tree), [level.text for level in plan.levels]
    if kind == "two" and len(levels) not in (0, 2):
        remedy = "List the level that counts as 0, and then the one that counts as 1. For more, write family: ordinal"
        raise StudyError.at(plan.levels[0].location, f"the family {plan.family_name} has two levels", remedy)
    if type(node) is not Column or node.name not in context.table.columns:
        if levels:
            raise StudyError.at(plan.location, f"{response.text} is no column, so it has no levels", "Name a column")
        return scope.number(response)
    if kind == "two" and levels:
        yes = spelt_as(levels[1], context.labels(node.name), context.table.kind(node.name))
        return matches(ColumnAsText(node.name), QuotedText(yes))
    if kind in ("ordered", "unordered"):
        levels = levels or sorted(context.labels(node.name), key=lambda label: (len(label), label))
        return node if count_from_one(levels) and not context.is_text(node.name) else ColumnAsText(node.name)
    if context.is_text(node.name) and 0 < len(labels := context.labels(node.name)) <= MOST_LEVELS["ordered"]:
        remedy = _advice_on_words(plan, labels, context.table.order(node.name))
        if kind != "two" and (codes := context.table.advice_on_codes(node.name)):
            remedy = f"{codes.removeprefix('. ')}. {remedy}"
        raise StudyError.at(plan.location, f"the outcome {response.text} holds text", remedy)
    number = scope.number(response)
    return number if kind == "two" else scope.translator(plan.location).not_recoded(number)


def _advice_on_words(plan: FormulaTerms, labels: Sequence[str], order: Sequence[str]) -> str:
    if len(labels) > 2:
        remedy = "Give it family: categorical if its levels have no order, or family: ordinal"
        return f"{remedy} for the order {', '.join(order)}" if order else f"{remedy}. {advice_on_order(labels)}"
    pair = order or sorted(labels)
    lines = [] if plan.family.levels == "two" else ["family: bernoulli"]
    lines.append(f"levels: {json.dumps(list(pair), ensure_ascii=False)}")
    remedy = f"The second of its levels counts as the success. To count {pair[-1]}, add the following; or swap the two:"
    return "\n    ".join([remedy, *lines])


def _constraint(scope: Scope, expression: Expression) -> Constraint:
    if not scope.number(expression).parameters:
        remedy = "Name a coefficient, as in coef(x) > 0. To choose rows, use where"
        raise StudyError.at(expression.location, f"the constraint {expression.text} has no coefficient", remedy)
    return resolve_constraint(scope, expression)


def _stand_in(plan: FormulaTerms, numbers: Mapping[str, Node], given: Sequence[Node]) -> DistributionNode:
    """A distribution that uses what the outcome's will, and in the same parts."""
    added = {key: numbers[variable.label] for key, variable in plan.additions.items()}
    rest = list(given)
    for key in added.keys() & {"trials", "right", "left"}:
        rest.remove(added[key])
    inner = DistributionNode("binomial", (added.get("trials", ONE), Vector(tuple(rest))))
    return DistributionNode("censored", (inner, added.get("right", ZERO), added.get("left", ZERO)))


def _setting(scope: Scope, expression: Expression, requirements: list[Requirement]) -> Node:
    translator = Translator(_WithRowCount(scope.context, scope), expression.location)
    if scope.names_distribution(expression.tree):
        node: Node = CallBinder(translator.numeric, expression.location, requirements).bind(expression.tree)
    else:
        node = translator.number(expression.tree)
    if node.by_row:
        raise translator.error(f"{expression.text} differs from row to row", "Use numbers, n or summaries of columns")
    return scope.measured(node, expression.location)


@dataclass
class _WithRowCount:
    """In the prior of a formula, n is the number of rows."""

    context: Context
    scope: Scope

    def lookup(self, name: str, location: Location) -> Node:
        return Summary("sum", location, (ONE,)) if name == "n" else self.scope.lookup(name, location)

    def subscript(self, tree: Subscript, translator: Translator) -> Node:
        return self.scope.subscript(tree, translator)
