"""`coef(x)`: a formula's parameters, by their names in the results, in `define` and `constraints`.

Whether the formula has the term is known from its text. Its levels are known only with the rows, so until then a
`CoefCall` stands in.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from bayesflow.compile.context import Context
from bayesflow.compile.entries import Entries
from bayesflow.compile.expressions import Translator
from bayesflow.compile.formula.terms import INTERCEPT, FormulaTerms, group_label
from bayesflow.compile.scope import Scope
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import ZERO, Apply, Node, Scalar, rewrite, subtract, walk
from bayesflow.model.model import Constraint
from bayesflow.spec.syntax import Call, Name, Number, Subscript, Syntax, Text, number_text, typed
from bayesflow.words import listed


@dataclass(frozen=True, eq=False)
class CoefCall(Scalar):
    location: Location


class FormulaScope(Scope):
    def __init__(self, context: Context, entries: Entries, plan: FormulaTerms) -> None:
        self.plan = plan
        super().__init__(context, entries)

    def translator(self, location: Location) -> Translator:
        return _WithCoef(self, location, self.plan)


@dataclass
class _WithCoef(Translator):
    plan: FormulaTerms

    def _call(self, call: Call) -> Node:
        if call.name != "coef" or call.name in self.names.context.functions:
            return super()._call(call)
        plan, is_unordered = self.plan, self.plan.family.levels == "unordered"
        if plan.model_prior:
            raise self.error("coef cannot go with a space", "List the models that matter under models")
        if call.named or not 1 <= len(call.positional) <= 1 + is_unordered:
            example = 'coef(x, "level of the outcome")' if is_unordered else 'coef(x), or coef(a["level"])'
            raise self.error(f"{typed(call)} does not name one coefficient", f"Write {example}")
        name, *category = map(_as_name, call.positional)
        known = _names_without_levels(plan)
        for written, own in known.items():
            if (start := _squeezed(name)) == written or start.startswith(f"{written}["):
                levels = name[name.index("[", own.count("[") and name.index("]")) :] if start != written else ""
                return CoefCall("".join(f"{level}: " for level in category) + own + levels, self.location)
        others = list(dict.fromkeys(known.values()))
        remedy = did_you_mean(name.partition("[")[0], others, f"Use {listed(others, 12, last='or')}")
        raise self.error(f"the formula {plan.text} has no coefficient {name}", remedy)


def with_coefficients(root: Node, known: Mapping[str, Node]) -> Node:
    """`known` has what the results list, by name."""

    def rule(node: Node) -> Node | None:
        if not isinstance(node, CoefCall):
            return None
        for name, own in known.items():
            if _squeezed(name) == _squeezed(node.name):
                return known.get(node.name, own)
        term = node.name.partition("[")[0]
        alike = [name for name in known if term in (name.partition("[")[0], name.partition("[")[0].rpartition(": ")[2])]
        calls = [_as_call(name, term) for name in alike or known]
        problem = f"the formula has no coefficient {node.name} on the rows used"
        raise StudyError.at(node.location, problem, f"Write {listed(calls, last='or')}")

    return rewrite(root, rule)


def check_free_of_units(constraint: Constraint, scaled: Set[str], sigma: str) -> None:
    """The priors of the `scaled` parameters are in units of an improper sigma, so they give a threshold no chance."""
    for node in walk(constraint.condition):
        if isinstance(node, Apply) and node.name in ("less", "less_equal") and node.parameters <= scaled:
            form = linear_form(subtract(*node.args), scaled)
            if form and form.offset != ZERO:
                problem = f"how much of the prior this constraint keeps depends on {sigma}, whose prior is improper"
                remedy = "Compare a coefficient with 0, or with another one"
                raise StudyError.at(constraint.location, problem, remedy)


def _names_without_levels(plan: FormulaTerms) -> dict[str, str]:
    """From each way to write one. `dose` will do for `C(dose)`, which cannot take a subscript."""
    names = ["cut" if plan.family.levels == "ordered" else INTERCEPT]
    names += [plan.own_name(name) for name in ["sigma"] * plan.family.has_sigma + [own.name for own in plan.family.own]]
    for term in plan.fixed:
        names += [f"slope({term.label})", f"sd({term.label})"] if term.variables[0].knots else [term.label]
    names += [text.format(plan.random_name(term)) for term in plan.random for text in ("{}", "sd({})")]
    names += map(plan.correlation_name, plan.correlated)
    found = {_squeezed(name): name for name in names}
    for term in plan.fixed:
        for order in (term.variables, term.variables[::-1]) if any(own.factor for own in term.variables) else ():
            if [own for own in order if own.factor] == [own for own in term.variables if own.factor]:
                plain = ":".join(typed(own.tree).strip("`") if own.factor else own.label for own in order)
                found |= {_squeezed(text): term.label for text in (plain, group_label(order))}
    return found


def _as_name(tree: Syntax) -> str:
    match tree:
        case Text(name) | Name(name):
            return name
        case Number(value):
            return number_text(value)
        case Subscript(name, levels):
            return f"{name}[{', '.join(map(_as_name, levels))}]"
    return typed(tree)


def _as_call(name: str, term: str) -> str:
    category, _, own = name.rpartition(": ") if f": {term}" in name else ("", "", name)
    start, bracket, level = own.partition("[")
    is_plain = start.isidentifier() and ", " not in level
    tree = Text(own) if not is_plain else Subscript(start, (Text(level[:-1]),)) if bracket else Name(start)
    return typed(Call("coef", (tree, Text(category)) if category else (tree,)))


def _squeezed(name: str) -> str:
    return "".join(name.split())
