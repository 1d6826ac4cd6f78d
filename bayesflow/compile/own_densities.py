"""`log_density(...)` and `log_mass(...)`: the distributions that a study writes out for itself."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesflow.compile.calls import OPEN_ENDS, Requirement
from bayesflow.compile.context import Context
from bayesflow.compile.entries import mentioned
from bayesflow.compile.expressions import Names, Translator
from bayesflow.compile.hints import DISTRIBUTION_ALIASES, folded
from bayesflow.compile.messages import listed
from bayesflow.compile.unbound import NamedConstant
from bayesflow.distributions import FAMILIES
from bayesflow.distributions.arguments import LIMIT
from bayesflow.distributions.own import OwnDensity, OwnJointDensity, OwnMass, OwnPrior
from bayesflow.errors import Location
from bayesflow.graph.nodes import Constant, DistributionNode, Node, Scalar, UserCall, Vector, apply, rewrite
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.plate import Plate
from bayesflow.spec.entries import PriorEntry
from bayesflow.spec.syntax import Call, Expression, Name, Subscript, Syntax, typed

VALUE = Scalar("`value")  # a backtick is in no name that a study can use
Bound = tuple[DistributionNode, list[Requirement]]


def own_family(tree: Syntax) -> type[OwnDensity] | None:
    """The one that this calls, if it calls either."""
    name = DISTRIBUTION_ALIASES.get(folded(tree.name)) if isinstance(tree, Call) else None
    return next((family for family in (OwnDensity, OwnMass) if family.name == name), None)


def own_likelihood(translator: Translator, expression: Expression, likelihood: Mapping[str, Expression]) -> Bound:
    """Outcomes that share a key each take an equal share of its log density, so all of them have the same rows."""
    call, family, names = expression.tree, own_family(expression.tree), expression.shared_by
    assert isinstance(call, Call) and family
    if call.named or len(call.positional) != 1:
        remedy = "Put the whole log density in it, with its constants. Where a value is impossible, make it -inf"
        raise translator.error(f"as a likelihood, {family.name} takes one expression and nothing else", remedy)
    if replaced := [name for name in names if likelihood[name] is not expression]:
        problem = f"this is the joint density of {listed(names)}, but a model gives {replaced[0]} another"
        raise translator.error(problem, "Give that model a distribution for each of them")
    term = translator.number(call.positional[0])
    family = OwnJointDensity if names and family is OwnDensity else family
    requirement = Requirement(term, f"the expression of {call.name}", translator.location, LIMIT)
    return own_density(family, term, len(names) or 1), [requirement]


def own_density(family: type[OwnDensity], term: Node, shares: int = 1) -> DistributionNode:
    """A sum of logs can hold peaks that no analysis of its operations shows, so it stands as a user's function does."""
    hidden = UserCall(family.written_as or "log_density", "", np.asarray, (term,))
    return DistributionNode(family.name, (apply("divide", hidden, Constant(shares)),))


def is_own_prior(name: str, prior: PriorEntry, context: Context) -> bool:
    """A user's function may be called log_density too, but cannot be given the value that it defines."""
    tree = prior.expression.tree
    if not isinstance(tree, Call) or not own_family(tree):
        return False
    return tree.name not in context.functions or name in mentioned([prior.expression])


def own_prior(names: Names, name: str, prior: PriorEntry) -> Bound:
    """The parts of the expression that do not use the parameter's own value are the arguments of a new family."""
    call, location = prior.expression.tree, prior.expression.location
    assert isinstance(call, Call)
    translator, ends = Translator(_WithValue(names, names.context, name, prior.factors), location), dict(call.named)
    if own_family(call) is OwnMass:
        remedy = "List its values and their probabilities, as in discrete([1, 2, 3], [0.5, 0.3, 0.2])"
        raise translator.error(f"log_mass is only for outcomes, but is the prior of {name}", remedy)
    if len(call.positional) != 1 or ends.keys() - {"lower", "upper"} or len(ends) < len(call.named):
        remedy = f"Write log_density(expression, lower=..., upper=...), with {name} in the expression"
        raise translator.error("log_density does not take these arguments", remedy)
    kernel = translator.number(call.positional[0])
    given = zip(("lower", "upper"), OPEN_ENDS, strict=True)
    limits = tuple(translator.number(ends[key]) if key in ends else end for key, end in given)
    if any(VALUE.name in limit.parameters for limit in limits):
        raise translator.error(f"a limit of {name} depends on {name} itself", "Use numbers or other parameters")
    if VALUE.name not in kernel.parameters and not isinstance(kernel, Constant | NamedConstant):
        problem = f"{typed(call.positional[0])} is to be the log density of {name}, but does not use {name}"
        raise translator.error(problem, f"Write {name} for its value; a flat density is uniform(min, max)")
    slots: dict[Node, Node] = {}

    def as_argument(node: Node) -> Node | None:
        if VALUE.name in node.parameters or isinstance(node, Constant):
            return None
        return slots.setdefault(node, Scalar(f"`argument {len(slots)}"))

    function = _Kernel(rewrite(kernel, as_argument), (VALUE, *slots.values()))
    family = OwnPrior.of(function, function.node.digest.hex())
    FAMILIES[family.name] = family
    distribution = DistributionNode(family.name, (*limits, Vector(tuple(slots))))
    return distribution, [
        *(Requirement(limit, "a limit of log_density", location, LIMIT) for limit in limits),
        Requirement(Vector(limits), "lower and upper of log_density", location, rule="increasing"),
        Requirement(distribution, f"the log_density of {name}", location, rule="valid"),
    ]


@dataclass(frozen=True)
class _Kernel:
    node: Node
    inputs: tuple[Node, ...]

    def __call__(self, *values: Any) -> Any:
        found = Evaluator(Plate(1), {}, dict(zip(self.inputs, values, strict=True)))(self.node)
        return found + np.zeros(np.broadcast_shapes(*map(np.shape, values)))


@dataclass
class _WithValue:
    """A model's names, in which that of one parameter stands for the value at which its density is taken."""

    names: Names
    context: Context
    name: str
    factors: tuple[str, ...]

    def lookup(self, name: str, location: Location) -> Node:
        return VALUE if name == self.name else self.names.lookup(name, location)

    def subscript(self, tree: Subscript, translator: Translator) -> Node:
        if tree.name != self.name:
            return self.names.subscript(tree, translator)
        if set(tree.indices) != set(map(Name, self.factors)):
            raise translator.error(f"the prior of {self.name} cannot use {typed(tree)}", f"Write {self.name} alone")
        return VALUE
