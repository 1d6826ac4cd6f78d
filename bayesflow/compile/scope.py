"""The one set of names that a model's columns, parameters and defines share."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from bayesflow.compile.calls import CallBinder, Requirement, check_as_prior
from bayesflow.compile.column_lists import each_element, labels_of, picked
from bayesflow.compile.context import Context
from bayesflow.compile.covariances import CovarianceBinder
from bayesflow.compile.entries import Entries, in_order, mentioned, reached
from bayesflow.compile.expressions import Translator, constant_value
from bayesflow.compile.hidden_markov import ChainBinder
from bayesflow.compile.hints import DISTRIBUTIONS, advice_on_name, is_distribution, refuse_abbreviation, usage
from bayesflow.compile.joint import HIDDEN_MARKOV, LKJ, JointBinder, Link, joint_name, members
from bayesflow.compile.kernels import matrix_kernel
from bayesflow.compile.messages import each, listed
from bayesflow.compile.multivariate import Triangle, cholesky_of_partials, correlation_matrix
from bayesflow.compile.own_densities import is_own_prior, own_family, own_likelihood, own_prior
from bayesflow.compile.unbound import AtLevel, NamedConstant, QuotedText, looked_up
from bayesflow.compile.validate.arguments import check_constants
from bayesflow.distributions import family_of
from bayesflow.errors import Location, Mistake, StudyError, did_you_mean
from bayesflow.graph.nodes import (
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    Vector,
    is_matrix,
    walk,
)
from bayesflow.graph.states import Placeholder
from bayesflow.model.supports import is_proper
from bayesflow.spec import limits
from bayesflow.spec.syntax import (
    NUMBERS,
    Call,
    Expression,
    Name,
    Subscript,
    Syntax,
    Text,
    name_text,
    number_text,
    typed,
)

MOST_UNKNOWN = 20  # names for which to search for what was meant, which is slow
# A user's function may have one of these names, and under priors it is then the one that is meant.
FURTHER_DISTRIBUTIONS = {"log_logistic", "inverse_gaussian", "von_mises", "skew_normal", "ex_gaussian", "noncentral_t"}


class Scope:
    """Resolves every prior and define, each after those that it uses, and keeps the mistakes of those that fail.

    Whether a failure matters is for the caller to say: an inherited entry may use names that only other models have.
    A name that has failed raises an error with no mistakes, so that each cause is reported once.
    """

    def __init__(self, context: Context, entries: Entries) -> None:
        limits.PARAMETERS.check(len(entries.priors), entries.location)
        self.context, self.entries = context, entries
        self.nodes: dict[str, Node] = {}
        self.distributions: dict[str, DistributionNode] = {}
        self.requirements: dict[str, list[Requirement]] = {}
        self.factors: dict[str, tuple[Node, ...]] = {}
        self.factor_of: dict[str, str] = {}  # for each entry of `priors` that has levels
        self.marginals: dict[str, DistributionNode] = {}  # of the parameters that share a joint prior
        self.part_of: dict[str, str] = {}  # each partial correlation to its matrix, and each element to its list
        self.labels: dict[str, tuple[str, ...]] = {}  # of the entries that have an element for each of some columns
        self.choleskys: dict[Node, Triangle] = {}  # of those matrices
        self.failures: dict[str, StudyError] = {}
        self.unknown: set[str] = set()
        self._depths: dict[Node, int] = {}
        self._operations = 0
        self.uses = {name: mentioned([entry]) for name, entry in entries.define.items()}
        self.uses |= {name: mentioned([p.expression]) | set(p.factors) for name, p in entries.priors.items()}
        for name in entries.priors:
            self.uses[name].update(self._joint_with(name)[:-1])
        self._own_priors = {name for name, prior in entries.priors.items() if is_own_prior(name, prior, context)}
        for name in self._own_priors:  # there its name is its value
            self.uses[name] = self.uses[name] - {name}
        self.uses |= {name: set() for name in entries.states if name not in self.uses}  # they may use each other
        context.spend(sum(1 + len(names) for names in self.uses.values()))
        self.clashes = self._find_clashes()
        self.failures |= self.clashes
        order, cycles = in_order(self.uses)
        for cycle in cycles:
            self.failures |= dict.fromkeys(set(cycle) - self.clashes.keys(), self._cycle(cycle))
        for name, state in entries.states.items():
            self.uses[name] |= mentioned(state.equations.values())
            self.nodes |= {} if name in self.failures else {name: Placeholder(name)}
        for name in order:
            if name not in self.failures and name not in self.nodes:
                try:
                    self.nodes[name] = self._prior(name) if name in entries.priors else self._define(name)
                    self._look_up_by_level(name)
                except StudyError as error:
                    self.failures[name] = error
                if self._operations > limits.MODEL_OPERATIONS.most:
                    raise self.failures.get(name, StudyError())

    def reached(self, names: Iterable[str]) -> set[str]:
        """The priors and defines among these names, and all that they use."""
        return reached(names, self.uses)

    def mistakes_in(self, names: Iterable[str]) -> list[Mistake]:
        return [mistake for name in names if name in self.failures for mistake in self.failures[name].mistakes]

    def lone_values(self, *nodes: Node) -> set[str]:
        return {
            node.name for node in walk(*nodes) if isinstance(node, NamedConstant) and node.name in self.context.lone
        }

    def translator(self, location: Location) -> Translator:
        return Translator(self, location)

    def number(self, expression: Expression) -> Node:
        return self.measured(self.translator(expression.location).number(expression.tree), expression.location)

    def distribution(self, expression: Expression) -> tuple[DistributionNode, list[Requirement]]:
        if own_family(expression.tree):
            bound = own_likelihood(self.translator(expression.location), expression, self.entries.likelihood)
            self.measured(bound[0], expression.location)
            return bound
        translator = self.translator(expression.location)
        binder = CovarianceBinder(translator.numeric, expression.location, anything=translator.value)
        distribution = binder.bind(expression.tree)
        self.measured(distribution, expression.location)
        check_constants(binder.requirements, constant_value)
        return distribution, binder.requirements

    def link(self, name: str, expression: Expression, observed: Callable[[str], Node]) -> Link:
        """The distribution of an outcome. `observed` gives the others that share its entry."""
        if joint_name(expression.tree, self.context) is None:
            return Link(*self.distribution(expression))
        if joint_name(expression.tree, self.context) == HIDDEN_MARKOV:
            link = ChainBinder(expression, self.translator(expression.location)).of_outcome()
            return self._checked(link, expression.location)
        values = {own: observed(own) for own in members(name, self.entries.likelihood)}
        return self._checked(self._joint(expression).of_outcome(name, values), expression.location)

    def _joint(self, expression: Expression) -> JointBinder:
        return JointBinder(expression, self.translator(expression.location), self.choleskys, self._improper)

    def _improper(self, node: Node) -> set[str]:
        behind = self.reached(node.parameters) & self.distributions.keys()
        return {name for name in behind if not is_proper(self.distributions[name])}

    def _checked(self, link: Link, location: Location) -> Link:
        self.measured(link.distribution, location)
        check_constants(link.requirements, constant_value)
        return link

    def _joint_with(self, name: str) -> list[str]:
        """The parameters that share a joint prior with this one, as far as itself."""
        entry = self.entries.priors[name].expression
        if not entry.shared_by or joint_name(entry.tree, self.context) in (None, LKJ):
            return [name]
        names = members(name, {own: self.entries.priors[own].expression for own in entry.shared_by})
        return names[: names.index(name) + 1]

    def location_of(self, name: str) -> Location:
        return self.entries.expression(self.part_of.get(name, name)).location

    def lookup(self, name: str, location: Location) -> Node:
        node = self._stands_for(name, location)
        prior = self.entries.priors.get(name)
        if prior is not None and prior.factors and name not in self.labels:
            factor = ", ".join(map(name_text, prior.factors))
            remedy = f'Write {name}[{factor}] for each row\'s own, or {name}["A"] for that of one level'
            raise StudyError.at(location, f"{name} has one value for each level of {factor}", remedy)
        return node

    def subscript(self, tree: Subscript, translator: Translator) -> Node:
        if tree.name in self.context.table.matrices:
            return matrix_kernel(self.context.table.matrices[tree.name], tree, translator)
        name, node = tree.name, self._stands_for(tree.name, translator.location)
        if is_matrix(node):
            return _matrix_entry(node, tree, translator)
        first, over = tree.indices[0], tuple[str, ...]()
        if isinstance(first, Name) and first.name in self.uses:
            over = labels_of(self._stands_for(first.name, translator.location))
        if name in self.labels and (over or (isinstance(first, Name | Text) and not self._is_known(typed(first)))):
            return picked(node, self.labels[name], tree, over, translator)
        if over and len(tree.indices) == 1 and name in self.entries.priors and not (node.parameters or node.args):
            return Vector((node,) * len(over))  # `b: 0` fixes every element
        if isinstance(node, Vector):
            remedy = f"Give one such as 1, and choose between entries with ifelse(condition, {name}[1], {name}[2])"
            index = translator.whole_number(tree.indices[0], f"the position in {name}", remedy)
            if len(tree.indices) > 1 or not 1 <= index <= len(node.args):
                remedy = f"Its entries count from {name}[1] to {name}[{len(node.args)}]"
                raise translator.error(f"there is no {typed(tree)}", remedy)
            return node.args[index - 1]
        prior = self.entries.priors.get(name)
        written = tuple(index.name for index in tree.indices if isinstance(index, Name))
        if prior is None or sorted(written) != sorted(prior.factors):
            written = tuple(map(self.context.bare, written))
        if prior is not None and prior.factors:
            if len(written) == len(tree.indices) and sorted(written) == sorted(prior.factors):
                return node
            level = self._level(tree, prior.factors, translator)
            return AtLevel(self.factor_of[name], level, translator.location, (node,))
        if prior is None or name in self.distributions or node.by_row:
            declared = f"{name}[{', '.join(written) or 'group'}]"
            remedy = f"Write {name} alone" + (f", or declare it as {declared}" if prior else "")
            raise translator.error(f"{name} has no levels, so {typed(tree)} means nothing", remedy)
        indices = each(translator.value, tree.indices)  # `u: 0` fixes a parameter at every level
        of_one_table = any(map(self.context.table.part_with, written))  # then the other tables need no such column
        if len(written) == len(indices) and all(index.by_row for index in indices) and not of_one_table:
            self.factor_of.setdefault(name, self._factor(written, translator))
        return node

    def measured(self, root: Node, location: Location) -> Node:
        """Refuse a graph that would be too deep or too large to compute."""
        before = self._operations
        limits.MODEL_DEPTH.check(self._depth(root), location)
        limits.MODEL_OPERATIONS.check(self._operations, self.entries.location)
        self.context.spend(self._operations - before)
        return root

    def _depth(self, node: Node) -> int:
        if node not in self._depths:
            self._depths[node] = 1 + max(map(self._depth, node.args), default=0)
            self._operations += len(node.args)
        return self._depths[node]

    def _stands_for(self, name: str, location: Location) -> Node:
        if name in self.nodes:
            return self.nodes[name]
        if name in self.uses:
            raise StudyError()
        if name in self.context.table.matrices:
            return matrix_kernel(self.context.table.matrices[name], None, self.translator(location))
        if name in self.context.columns:
            return Column(name)
        if (value := self.context.lone.get(name)) is not None:
            if isinstance(value, str) and self.context.has_data and not self.context.table.names:
                return Column(name)  # of one row, so that it can be an outcome
            if isinstance(value, str) and self.context.has_data and self.context.is_predicted_with(name):
                problem = f"{name} is a lone word in the data, but is given anew under predict"
                raise StudyError.at(location, problem, "Write it in the data as a column, with a value for each row")
            return QuotedText(value) if isinstance(value, str) else NamedConstant(name, value)
        if name in NUMBERS:
            return Constant(NUMBERS[name])
        raise self._unknown(name, location)

    def _unknown(self, name: str, location: Location) -> StudyError:
        problem = f"there is no column, parameter or define {name_text(name)}"
        if not self.entries.takes_priors and any(name in part.states for part in self.context.sections):
            problem = f"{name} is a state, which {'a formula' if self.entries.model else 'this key'} cannot use"
            remedy = "Write the model out, with priors and a likelihood" if self.entries.model else "Use only data here"
            return StudyError.at(location, problem, remedy)
        if self.context.declares(name):
            if not self.entries.model:
                problem = f"{name} is neither a column nor one of the study's own defines"
                return StudyError.at(location, problem, "Use only data here")
            what = "a prior or a value" if self.entries.takes_priors else "a value under define"
            remedy = f"Give {name} {what} in that model, or for the whole study"
            return StudyError.at(location, f"{problem} in the model {self.entries.model}", remedy)
        self.unknown.add(name)
        return StudyError.at(location, problem, self._remedy_for_unknown(name))

    def _remedy_for_unknown(self, name: str) -> str:
        takes_priors, columns = self.entries.takes_priors, [*self.context.named_table.names, *self.context.lone]
        if len(self.unknown) > MOST_UNKNOWN:
            return "Give it a prior, or correct it" if takes_priors else "Correct it"
        if named := self.context.with_tables(name):
            return f"Write {listed(map(name_text, named), last='or')}" + (", or give it a prior" * takes_priors)
        instead = self.context.columns_instead_of(name)
        if advice := advice_on_name(name, f"give {name} a prior" if takes_priors else f"use {instead}"):
            return advice
        if not columns:
            remedy = "Give it a prior" if takes_priors else "Correct it"
        elif not takes_priors:
            remedy = f"Use {instead}"
        elif name in DISTRIBUTIONS:
            remedy = f"Give it a prior or, if the distribution is meant, its arguments: {usage(name)}"
        else:
            remedy = f"Give it a prior, or use {instead}"
        return did_you_mean(name, map(name_text, (*columns, *self.uses)), remedy)

    def _define(self, name: str) -> Node:
        node = self._value(name, self.entries.define[name])
        if name in self.context.constants and constant_value(node) is not None:
            return NamedConstant(name, float(self.context.constants[name]))
        return node

    def _value(self, name: str, expression: Expression) -> Node:
        node = self.measured(self.translator(expression.location).value(expression.tree), expression.location)
        value = constant_value(node)
        if value is not None and value != value:
            raise StudyError.at(expression.location, f"{name} is not a number", f"Check {expression.text}")
        # A lone value of the data stays in sight, as it may be an outcome.
        return node if value is None or self.lone_values(node) else NamedConstant(name, value)

    def _prior(self, name: str) -> Node:
        prior = self.entries.priors[name]
        tree, translator = prior.expression.tree, self.translator(prior.expression.location)
        if len(prior.factors) == 1 and (labels := labels_of(self.nodes.get(prior.factors[0]))):
            return self._for_each_column(name, labels)
        if prior.factors:
            self.factor_of[name] = self._factor(prior.factors, translator)
        if joint := joint_name(tree, self.context):
            return self._lkj(name) if joint == LKJ else self._joint_prior(name)
        if name in self._own_priors:
            self.distributions[name], self.requirements[name] = own_prior(self, name, prior)
            return Gather(name, self.factor_of[name]) if prior.factors else Scalar(name)
        if own_family(tree) or not self.names_distribution(tree):
            if isinstance(tree, Call) and tree.name not in self.context.functions:
                refuse_abbreviation(tree, translator.location)
            return translator.not_text(self._value(name, prior.expression))
        distribution, self.requirements[name] = self.distribution(prior.expression)
        check_as_prior(name, distribution, translator.location)
        if family_of(distribution).joint and not prior.factors:
            remedy = f"A covariance is between levels: declare it with a column, as in {name}[year]"
            raise translator.error(f"{name} is one number, but its prior has a covariance", remedy)
        self.distributions[name] = distribution
        if not family_of(distribution).simplex:
            return Gather(name, self.factor_of[name]) if prior.factors else Scalar(name)
        if prior.factors:
            remedy = "Give each level its own gamma(a, 1) for each entry, and divide them by their sum"
            raise translator.error(f"{name} cannot have a dirichlet vector for each level", remedy)
        return Vector(tuple(Entry(name, index) for index in range(len(distribution.args[0].args))))

    def _for_each_column(self, name: str, labels: tuple[str, ...]) -> Node:
        prior = self.entries.priors[name]
        entry, (over,), translator = prior.expression, prior.factors, self.translator(prior.expression.location)
        if len(set(labels)) < len(labels):
            raise translator.error(
                f"{over} lists a column twice, so the elements of {name} have no names", "List each once"
            )
        if joint_name(entry.tree, self.context) or own_family(entry.tree):
            remedy = "Give it an ordinary distribution, which may use other parameters; or name each element"
            raise translator.error(f"the elements of {name} cannot have the prior {entry.text}", remedy)
        self.labels[name] = labels
        if not self.names_distribution(entry.tree):
            node = translator.not_text(self._value(name, entry))
            if isinstance(node, Vector) and len(node.args) != len(labels):
                problem = f"{name} is a list of {len(node.args)}, but {over} has {len(labels)} columns"
                raise translator.error(problem, "Give it one entry for each, or one number for all")
            return node if isinstance(node, Vector) else Vector((node,) * len(labels))
        parts, uses = [f"{name}[{label}]" for label in labels], set(self.uses[name])

        def is_over_list(tree: Syntax) -> bool:
            return over in self.reached(mentioned([replace(entry, tree=tree)]))

        for part, read in zip(parts, each_element(translator, len(labels), is_over_list), strict=True):
            binder = CallBinder(read, entry.location)
            self.distributions[part] = distribution = binder.bind(entry.tree)
            self.measured(distribution, entry.location)
            check_constants(binder.requirements, constant_value)
            check_as_prior(name, distribution, entry.location)
            if family_of(distribution).simplex:
                raise translator.error(f"each element of {name} is one number", "Give it a distribution of one")
            self.requirements[part], self.part_of[part], self.uses[part] = binder.requirements, name, uses
        self.uses[name] = uses.union(parts)
        return Vector(tuple(map(Scalar, parts)))

    def _look_up_by_level(self, name: str) -> None:
        prior, table = self.entries.priors.get(name), self.context.table
        if prior and prior.factors and table.parts:
            change: Callable[[Node], Any] = partial(looked_up, keys=prior.factors, table=table)
            self.nodes[name] = change(self.nodes[name])
            for own in (self.distributions, self.marginals):
                own.update({name: change(own[name])} if name in own else {})
            self.requirements[name] = [replace(r, node=change(r.node)) for r in self.requirements.get(name, ())]

    def _joint_prior(self, name: str) -> Node:
        prior, (*earlier, _) = self.entries.priors[name], self._joint_with(name)
        location = prior.expression.location
        values = {own: self._stands_for(own, location) for own in earlier}
        if earlier and self.entries.priors[earlier[0]].factors != prior.factors:
            problem = f"{earlier[0]} and {name} share a joint prior, but do not have the same levels"
            raise StudyError.at(location, problem, "Give both the same columns in square brackets, or neither")
        values[name] = Gather(name, self.factor_of[name]) if prior.factors else Scalar(name)
        link = self._checked(self._joint(prior.expression).of_parameter(name, values), location)
        assert link.marginal
        self.distributions[name], self.marginals[name] = link.distribution, link.marginal
        self.requirements[name] = link.requirements
        return values[name]

    def _lkj(self, name: str) -> Node:
        """The matrix, in terms of its partial correlations, which are the parameters."""
        prior = self.entries.priors[name]
        if prior.factors:
            remedy = "Give each level one correlation, as in r[group]: uniform(-1, 1)"
            raise StudyError.at(prior.expression.location, f"{name} cannot have a matrix for each level", remedy)
        binder, partials, uses = self._joint(prior.expression), {}, set(self.uses[name])
        for (i, j), distribution in binder.lkj().items():
            part = f"`{name}[{i + 1}, {j + 1}]"  # no name in a study has a backtick
            self.distributions[part], self.requirements[part] = distribution, binder.requirements
            self.part_of[part], self.uses[part], partials[i, j] = name, uses, Scalar(part)
            self.uses[name].add(part)
        check_constants(binder.requirements, constant_value)
        factor = cholesky_of_partials(partials)
        self.choleskys[matrix := correlation_matrix(factor)] = factor
        return matrix

    def names_distribution(self, tree: Syntax) -> bool:
        if not isinstance(tree, Call) or not is_distribution(tree.name):
            return False
        return tree.name in DISTRIBUTIONS - FURTHER_DISTRIBUTIONS or tree.name not in self.context.functions

    def _factor(self, columns: tuple[str, ...], translator: Translator) -> str:
        factor = ", ".join(columns)
        self.factors[factor] = tuple(each(lambda column: translator.grouping(Name(column)), columns))
        return factor

    def _level(self, tree: Subscript, factors: tuple[str, ...], translator: Translator) -> tuple[str, ...]:
        remedy = f"Write {tree.name}[{', '.join(map(name_text, factors))}] for each row's own, or a level in quotes"
        refusal = translator.error(
            f"{tree.name} has a value for each {listed(factors)}, so there is no {typed(tree)}", remedy
        )
        if len(tree.indices) != len(factors):
            raise refusal
        level = []
        for index in tree.indices:
            if isinstance(index, Name) and not self._is_known(index.name):
                raise refusal
            node = translator.value(index)
            if isinstance(node, QuotedText):
                level.append(node.name)
            elif (value := constant_value(node)) is not None:
                level.append(number_text(value))
            else:
                raise refusal
        return tuple(level)

    def _is_known(self, name: str) -> bool:
        return name in self.uses or name in self.context.lone

    def _find_clashes(self) -> dict[str, StudyError]:
        clashes = {}
        for name in self.uses:
            kinds = {
                "a column of the data": name in self.context.columns,
                "a value of the data": name in self.context.lone,
                "a parameter": name in self.entries.priors,
                "a define": name in self.entries.define,
                "a state": name in self.entries.states,
            }
            if sum(kinds.values()) > 1:
                remedy = "Rename one of them"
                if kinds["a parameter"] and kinds["a define"]:
                    remedy += ", or keep both under priors, which takes expressions as well as distributions"
                problem = f"{name} is both {listed(kind for kind, holds in kinds.items() if holds)}"
                clashes[name] = StudyError.at(self.entries.expression(name).location, problem, remedy)
        return clashes

    def _cycle(self, cycle: list[str]) -> StudyError:
        first, *others = cycle
        problem = f"{first} is defined by itself" + (f", through {listed(others)}" if others else "")
        remedy = "Break the circle" if others else "Give the new quantity a name of its own"
        return StudyError.at(self.entries.expression(first).location, problem, remedy)


def _matrix_entry(matrix: Node, tree: Subscript, translator: Translator) -> Node:
    places = [translator.whole_number(index, f"the position in {tree.name}") - 1 for index in tree.indices]
    if (
        len(places) != 2
        or places[0] not in range(len(matrix.args))
        or places[1] not in range(len(matrix.args[places[0]].args))
    ):
        last = f"{tree.name}[{len(matrix.args)}, {len(matrix.args[-1].args)}]"
        raise translator.error(f"there is no {typed(tree)}", f"Its entries count from {tree.name}[1, 1] to {last}")
    return matrix.args[places[0]].args[places[1]]
