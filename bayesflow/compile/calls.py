"""Bind a call such as `normal(0, precision=tau)` to a distribution in its one canonical form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import inf, isfinite

from bayesflow.compile.hints import (
    DISTRIBUTIONS,
    advice_on_combined_distributions,
    advice_on_distribution,
    is_distribution,
    plain_distribution,
    refuse_abbreviation,
    usage,
)
from bayesflow.compile.messages import each, listed
from bayesflow.distributions import FAMILIES, Argument, Distribution, Range, family_of, is_family
from bayesflow.distributions.arguments import BINARY
from bayesflow.distributions.finite import Discrete
from bayesflow.distributions.limited import Censored, CensoredBetween, Censoring, Rounded, Truncated
from bayesflow.distributions.mixtures import Mixture, ZeroInflated
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import ZERO, Constant, DistributionNode, Node, Vector, is_matrix
from bayesflow.model.supports import core, distributions_in, is_discrete, is_proper, parts
from bayesflow.spec.syntax import Call, Items, Syntax, typed
from bayesflow.spec.text import suggest_spelling

OPEN_ENDS = (Constant(-inf), Constant(inf))
FLAG = replace(BINARY, text="0 or 1, as a condition such as status == 1 is")
PROPER_BETWEEN_ENDS = {"value": "uniform", "log": "log_uniform"}  # for an improper prior, by what it is uniform in


@dataclass(frozen=True)
class Requirement:
    """What must hold of an argument as it was written, before it took its canonical form."""

    node: Node
    what: str
    location: Location
    range: Range | None = None  # of a number, or of each entry of a list
    rule: str = ""  # of a list: sums_to_one, increasing, ordered or exclusive; of a distribution: valid


@dataclass
class CallBinder:
    value_of: Callable[[Syntax], Node]  # gives a number or a list
    location: Location
    requirements: list[Requirement] = field(default_factory=list)

    def bind(self, tree: Syntax) -> DistributionNode:
        call = plain_distribution(self._call(tree), self.location)
        if not FAMILIES[call.name].simulable:
            remedy = "Write the whole density in it. For a mixture, use log_sum_exp(log(w) + a, log(1 - w) + b)"
            raise self._error(f"{call.name} cannot be a part of another distribution", remedy)
        ends = {key: value for key, value in call.named if key in ("lower", "upper")}
        if call.name == CensoredBetween.written_as and "lower" not in ends:  # there it is the end of an interval
            ends = {}
        named = [(key, value) for key, value in call.named if key not in ends]
        if len({key for key, _ in call.named}) < len(call.named):
            raise self._error(f"{call.name} is given the same argument twice", f"Write {usage(call.name)}")
        name = _family_for(call.name, {key for key, _ in named})
        distribution = self._distribution_node(name, self._matched(name, call.positional, named))
        return self._truncated(distribution, ends) if ends else distribution

    def _call(self, tree: Syntax) -> Call:
        if isinstance(tree, Call) and is_distribution(tree.name):
            return tree
        is_misspelt = isinstance(tree, Call) and tree.name != "ifelse"
        if not is_misspelt and (advice := advice_on_combined_distributions(tree)):
            raise self._error(f"{typed(tree)} takes a distribution for a number", advice)
        if isinstance(tree, Call):
            refuse_abbreviation(tree, self.location)
            others = f"Choose from {', '.join(sorted(DISTRIBUTIONS))}"
            remedy = advice_on_distribution(tree.name) or suggest_spelling(tree.name, DISTRIBUTIONS, others)
            raise self._error(f"there is no distribution {tree.name}", remedy)
        text = typed(tree)
        example = f"{text}, with its arguments: {usage(text)}" if text in DISTRIBUTIONS else f"normal({text}, 1)"
        raise self._error(f"{text} is not a distribution", f"Write one such as {example}")

    def _matched(
        self, name: str, positional: tuple[Syntax, ...], named: list[tuple[str, Syntax]]
    ) -> dict[int, tuple[str, Syntax]]:
        """By position, the keyword that each argument goes by and what was given for it."""
        family = FAMILIES[name]
        title, arguments = family.written_as, [argument for argument in family.arguments if not argument.implied]
        remedy = f"Write {usage(title)}"
        if len(positional) > len(arguments):
            raise self._error(f"{title} is given {len(positional)} arguments, but takes {len(arguments)}", remedy)
        if issubclass(family, Censoring) and len(positional) > 1:
            raise self._error("censored must be told by name which side is censored", remedy)
        given = {position: (arguments[position].name, tree) for position, tree in enumerate(positional)}
        positions = {key: i for i, argument in enumerate(arguments) for key in (argument.name, *argument.spellings)}
        for key, tree in named:
            if key not in positions:
                raise self._error(f"{title} has no argument {key} here", suggest_spelling(key, positions, remedy))
            if positions[key] in given:
                raise self._error(f"{title} is given both {given[positions[key]][0]} and {key}", "Keep one of them")
            given[positions[key]] = key, tree
        lacking = [argument.name for i, argument in enumerate(arguments) if i not in given and not argument.optional]
        if lacking:
            raise self._error(f"{title} is given too few arguments: it lacks {listed(lacking)}", remedy)
        if issubclass(family, Censoring) and len(given) == 1:
            raise self._error("censored is not told which values are censored", remedy)
        return given

    def _distribution_node(self, name: str, given: Mapping[int, tuple[str, Syntax]]) -> DistributionNode:
        family = FAMILIES[name]
        nodes = each(lambda i: self._argument(family, family.arguments[i], *given[i]), given)
        bound = dict(zip(given, nodes, strict=True))
        if family is Discrete and 1 not in bound:
            bound[1] = Vector((Constant(1 / len(bound[0].args)),) * len(bound[0].args))
        for i, argument in enumerate(family.arguments):
            if argument.implied:
                bound[i] = argument.implied([bound[earlier] for earlier in range(i)])
        left_out = (ZERO, ZERO) if family is Censored else OPEN_ENDS  # after the distribution that it wraps
        args = tuple(bound[i] if i in bound else left_out[i - 1] for i in range(len(family.arguments)))
        distribution = DistributionNode(name, args)
        if family in (Discrete, Mixture) and len(distribution.args[0].args) != len(distribution.args[1].args):
            sizes = [
                f"{len(arg.args)} {argument.name}"
                for arg, argument in zip(distribution.args, family.arguments, strict=True)
            ]
            raise self._error(f"{name} has {' but '.join(sizes)}", "Give as many of one as of the other")
        if family.simplex and len(distribution.args[0].args) < 2:
            raise self._error("dirichlet has only one entry", "Give two or more, as in dirichlet([1, 1])")
        if family is Rounded and is_discrete(distribution.args[0]):
            raise self._error("rounded is given a distribution that has masses already", "Leave rounded out")
        if family is Censored:
            self._require(Vector(distribution.args[1:]), "right and left of censored", rule="exclusive")
        if family.below is not None:
            first, second = (family.arguments[i].name for i in family.below)
            ends = Vector(tuple(distribution.args[i] for i in family.below))
            rule = "ordered" if family.support.whole else "increasing"
            self._require(ends, f"{first} and {second} of {family.written_as}", rule=rule)
        return distribution

    def _argument(self, family: type[Distribution], argument: Argument, key: str, tree: Syntax) -> Node:
        what = f"the {key} of {family.written_as}"
        if argument.form == "distribution":
            return self.part(tree, family.written_as)
        if argument.form == "distributions":
            if not isinstance(tree, Items) or not tree.items:
                raise self._error(f"{what} must be a list", f"Write {usage(family.written_as)}")
            return Vector(tuple(each(lambda item: self.part(item, family.written_as), tree.items)))
        node = self.value_of(tree)
        if isinstance(node, Vector) != (argument.form == "list") or is_matrix(node):
            form = "a list of numbers" if argument.form == "list" else "a number, not a list"
            raise self._error(f"{what} must be {form}", f"Write {usage(family.written_as)}")
        spelling = argument.spellings.get(key)
        allowed = FLAG if family is Censored else (spelling or argument).range
        self._require(node, what, allowed, argument.rule)
        return spelling.canonical(node) if spelling else node

    def part(self, tree: Syntax, whole: str) -> DistributionNode:
        distribution = self.bind(tree)
        if family_of(distribution).simplex or not is_proper(distribution):
            problem = f"{core(distribution).name} cannot be a part of {whole}"
            raise self._error(problem, "Use a proper distribution of one variable")
        return distribution

    def _truncated(self, distribution: DistributionNode, ends: Mapping[str, Syntax]) -> DistributionNode:
        if family_of(distribution).simplex:
            raise self._error("dirichlet cannot be truncated", "Put conditions such as w[1] > 0.1 under constraints")
        if is_family(distribution, Censoring):
            raise self._error("censored cannot be truncated", "Give lower= and upper= to the distribution inside it")
        family = Truncated
        lower, upper = (
            self._end(argument, ends[argument.name], distribution) if argument.name in ends else end
            for argument, end in zip(family.arguments[1:], OPEN_ENDS, strict=True)
        )
        title = family_of(distribution).written_as
        rule = "ordered" if is_discrete(distribution) else "increasing"
        self._require(Vector((lower, upper)), f"lower and upper of {title}", rule=rule)
        closed = all(not isinstance(end, Constant) or isfinite(end.value) for end in (lower, upper))
        uniform_in = None if is_proper(distribution) else family_of(distribution).uniform_in
        if uniform_in and closed and not (uniform_in == "log" and lower == ZERO):
            truncated = DistributionNode(PROPER_BETWEEN_ENDS[uniform_in], (lower, upper))
        elif (lower, upper) == OPEN_ENDS:
            truncated = distribution
        else:
            truncated = DistributionNode("truncated", (distribution, lower, upper))
        if is_proper(truncated):
            self._require(truncated, title, rule="valid")
        return truncated

    def _end(self, argument: Argument, tree: Syntax, distribution: DistributionNode) -> Node:
        node, what = self.value_of(tree), f"{argument.name} of {family_of(distribution).written_as}"
        if isinstance(node, Vector):
            raise self._error(f"{what} must be a number, not a list", "Give one number")
        self._require(node, what, argument.range)
        return node

    def _require(self, node: Node, what: str, allowed: Range | None = None, rule: str = "") -> None:
        self.requirements.append(Requirement(node, what, self.location, allowed, rule))

    def _error(self, problem: str, remedy: str) -> StudyError:
        return StudyError.at(self.location, problem, remedy)


def _family_for(written_as: str, keywords: set[str]) -> str:
    """Of the families that share a name, the one that takes the most of these keywords."""
    rivals = [written_as, *(name for name, family in FAMILIES.items() if family.written_as == written_as)]
    return max(rivals, key=lambda name: sum(argument.name in keywords for argument in FAMILIES[name].arguments))


def check_as_prior(name: str, distribution: DistributionNode, location: Location) -> None:
    for part in distributions_in(distribution):
        if is_family(part, Censoring):
            raise StudyError.at(location, f"the prior of {name} is censored", "Truncate it with lower= or upper=")
        masses = [is_discrete(inner) for inner in parts(part)] + [True] * (is_family(part, ZeroInflated))
        if len(set(masses)) > 1:
            raise StudyError.at(
                location,
                f"the prior of {name} mixes masses with a density",
                f"Give the choice a parameter of its own:\n    included: bernoulli(0.5)\n    size: normal(0, 1)\n"
                f"    {name}: included * size",
            )


def check_as_likelihood(name: str, distribution: DistributionNode, location: Location) -> None:
    if family_of(distribution).simplex or not is_proper(distribution):
        problem = f"{core(distribution).name} is only for priors, but is given to the outcome {name}"
        raise StudyError.at(location, problem, "Use a proper distribution of one variable")
    for part in distributions_in(distribution):
        if is_family(part, CensoredBetween) and (part != distribution or is_family(part.args[0], Censoring)):
            problem = "censored(d, upper=...) must be the whole distribution, and the only censoring in it"
            raise StudyError.at(location, problem, "Put all else inside d; leave upper empty where there is no end")
        angles = [own.name for own in distributions_in(part) if family_of(own).angle_argument is not None]
        if angles and is_family(part, Truncated, Censoring, Rounded):
            problem = f"{angles[0]} of an outcome lies on a circle, so it cannot be truncated, censored or rounded"
            raise StudyError.at(location, problem, "Leave that out: any interval of 2 * pi will do for the angles")
        if is_family(part, Censoring) and any(arg.parameters for arg in part.args[1:]):
            problem = f"which values of {name} are censored depends on a parameter"
            raise StudyError.at(location, problem, "Censoring is a fact of the data: use columns and numbers alone")
