"""Bind `multi_normal`, `multinomial` and `lkj`, which give several variables one distribution.

Each name before the colon gets one link of a chain of conditionals (multivariate.py).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from bayesflow.compile import multivariate
from bayesflow.compile.calls import Requirement
from bayesflow.compile.context import Context
from bayesflow.compile.expressions import Translator, constant_value
from bayesflow.compile.messages import listed
from bayesflow.compile.unbound import Missing, describe, row_inputs
from bayesflow.distributions import Range
from bayesflow.distributions.arguments import COUNT, POSITIVE, PROBABILITY, REAL, SD
from bayesflow.distributions.chained import CORRELATION
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import ONE, DistributionNode, Node, Vector, add, apply, is_matrix, is_square, subtract
from bayesflow.spec.syntax import Call, Expression, Syntax, name_text, typed
from bayesflow.spec.text import suggest_spelling
from bayesflow.words import counted

MULTI_NORMAL, MULTINOMIAL, LKJ, HIDDEN_MARKOV = "multi_normal", "multinomial", "lkj", "hidden_markov"
USAGES = {
    MULTI_NORMAL: "multi_normal([means], sd=[sds], correlation=r)",
    MULTINOMIAL: "multinomial([probabilities]) or multinomial([probabilities], n=total)",
    LKJ: "lkj(size, shape)",
    HIDDEN_MARKOV: "hidden_markov([[p11, p12], [p21, p22]], [d1, d2]), with start=[p1, p2] if that is not stationary",
}
MOST_CORRELATED = 20
NO_DIFFERENCE = Range("0, as n is the total of the counts", 0, 0, open_lower=False, open_upper=False)


@dataclass(frozen=True)
class Link:
    """What one name gets of its entry."""

    distribution: DistributionNode  # given the names before it
    requirements: list[Requirement]
    marginal: DistributionNode | None = None  # of this name alone, if the entry is joint
    given: Node | None = None  # the total on which counts are conditional


def joint_name(tree: Syntax, context: Context) -> str | None:
    """Which of these it is, if any. A user's function of that name is the one that is meant."""
    name = tree.name if isinstance(tree, Call) else None
    return name if name in USAGES and name not in context.functions else None


def members(name: str, entries: Mapping[str, Expression]) -> list[str]:
    """The names that share this one's entry, but for those that a model has overridden."""
    return [other for other in entries[name].shared_by if entries[other] is entries[name]] or [name]


@dataclass
class EntryBinder:
    """For a distribution that can only be the whole of an entry."""

    entry: Expression
    translator: Translator
    requirements: list[Requirement] = field(default_factory=list, init=False)

    @property
    def call(self) -> Call:
        assert isinstance(self.entry.tree, Call)
        return self.entry.tree

    def _matched(self, keys: Sequence[str], optional: str = "") -> dict[str, Syntax]:
        call, remedy = self.call, f"Write {USAGES[self.call.name]}"
        if len(call.positional) > len(keys):
            raise self._error(f"{call.name} is given {len(call.positional)} arguments, but takes {len(keys)}", remedy)
        given = dict(zip(keys, call.positional, strict=False))
        for key, tree in call.named:
            if key not in keys:
                raise self._error(f"{call.name} has no argument {key}", suggest_spelling(key, keys, remedy))
            if key in given:
                raise self._error(f"{call.name} is given the same argument twice", remedy)
            given[key] = tree
        if lacking := [key for key in keys if key not in given and key != optional]:
            raise self._error(f"{call.name} is given too few arguments: it lacks {listed(lacking)}", remedy)
        return given

    def _require(self, node: Node, what: str, allowed: Range, rule: str = "") -> Node:
        self.requirements.append(Requirement(node, f"{what} of {self.call.name}", self.entry.location, allowed, rule))
        return node

    def _error(self, problem: str, remedy: str) -> StudyError:
        return StudyError.at(self.entry.location, problem, remedy)


@dataclass
class JointBinder(EntryBinder):
    factors: Mapping[Node, multivariate.Triangle]  # of the matrices whose priors are lkj
    improper: Callable[[Node], set[str]]  # the parameters with improper priors on which a node depends

    def lkj(self) -> dict[multivariate.Pair, DistributionNode]:
        """The priors of the matrix's partial correlations."""
        given = self._matched(("size", "shape"))
        size = self.translator.whole_number(given["size"], "the size of lkj", "Give the number of variables")
        if not 2 <= size <= MOST_CORRELATED:
            raise self._error(f"the size of lkj is {size}", f"Give the number of variables, 2 to {MOST_CORRELATED}")
        shape = self._require(self.translator.number(given["shape"]), "the shape", POSITIVE)
        return multivariate.partial_correlations(size, shape)

    def of_outcome(self, name: str, observed: Mapping[str, Node]) -> Link:
        """`observed` has each member of the entry."""
        if self.call.name == LKJ:
            raise self._error(f"lkj is only for priors, but is given to the outcome {name}", "Move it to priors")
        if self.call.name == MULTINOMIAL:
            return self._multinomial(name, observed)
        return self._multi_normal(name, observed, self._presence)

    def of_parameter(self, name: str, values: Mapping[str, Node]) -> Link:
        """`values` has the members of the entry, as far as this one."""
        if self.call.name == HIDDEN_MARKOV:
            raise self._error(
                f"hidden_markov is only for outcomes, but is given to the parameter {name}", "Use mixture"
            )
        if self.call.name == MULTINOMIAL:
            remedy = "Give each count a binomial prior, whose n is what the counts before it leave"
            raise self._error(f"multinomial is only for outcomes, but is given to the parameter {name}", remedy)
        return self._multi_normal(name, values, lambda *_: ONE)

    def _multi_normal(self, name: str, values: Mapping[str, Node], presence: Callable[[Node], Node]) -> Link:
        """Without the names that are overridden, or missing on a row, the others have their marginal distribution."""
        spelling = next((key for key, _ in self.call.named if key in SD.spellings), "sd")
        given = self._matched(("mean", spelling, "correlation"))
        names = list(values)[: list(values).index(name) + 1]
        every_mean, every_sd = self._list(given["mean"], "mean"), self._list(given[spelling], spelling)
        places = [self.entry.shared_by.index(own) for own in names]
        means, sds = [every_mean[at] for at in places], [every_sd[at] for at in places]
        self._require(means[-1], "the mean", REAL)
        self._require(sds[-1], f"the {spelling}", POSITIVE)
        sds = sds if spelling == "sd" else list(map(SD.spellings[spelling].canonical, sds))
        present = [presence(values[own]) for own in names]
        chain = self._innovations(given["correlation"], places, present)
        links = multivariate.chained_normals([values[own] for own in names], means, sds, chain, present)
        return Link(links[-1], self.requirements, DistributionNode("normal", (means[-1], sds[-1])))

    def _innovations(self, tree: Syntax, places: list[int], present: list[Node]) -> multivariate.Innovations:
        node, size = self.translator.numeric(tree), len(self.entry.shared_by)
        if improper := self.improper(node):
            problem = f"the correlation of multi_normal depends on {min(improper)}, whose prior is improper"
            raise self._error(problem, "Give it a proper prior")
        if not isinstance(node, Vector):
            text = f"above -1/{size - 1} and below 1, as {size} variables share it"
            self._require(node, "the correlation", CORRELATION if size == 2 else Range(text, -1 / (size - 1), 1))
            return multivariate.equicorrelated_innovations(node, present)
        if not is_square(node, size):
            problem = f"the correlation of {size} variables is {typed(tree)}, which is no {size} by {size} matrix"
            raise self._error(problem, f"Give one number for every pair, or a parameter whose prior is lkj({size}, 1)")
        factor = self.factors.get(node) or self._written_matrix(node)
        return multivariate.innovations([factor[at] for at in places], present)

    def _written_matrix(self, matrix: Node) -> multivariate.Triangle:
        rows = [row.args for row in matrix.args]
        pairs = list(combinations(range(len(rows)), 2))
        if any(constant_value(row[i]) != 1 for i, row in enumerate(rows)) or any(
            rows[i][j] != rows[j][i] for i, j in pairs
        ):
            remedy = "Put 1 on its diagonal, and the same on both sides of it. Spreads belong in sd"
            raise self._error(f"{describe(matrix)} is no correlation matrix", remedy)
        for i, j in pairs:
            self._require(rows[i][j], "a correlation", CORRELATION)
        factor = multivariate.cholesky(matrix)
        if any((sd := constant_value(row[-1])) is not None and not sd > 0 for row in factor):
            problem = f"no variables can have the correlations {describe(matrix)}"
            raise self._error(problem, "Give a matrix that is positive definite")
        return factor

    def _presence(self, observed: Node) -> Node:
        """1 on the rows that have this outcome."""
        table = self.translator.names.context.table
        columns = [column for column in row_inputs(observed) if column.args or column.name in table.columns]
        if not any(column.args or table.missing(column.name).any() for column in columns):
            return ONE
        return apply("not", Missing(f"missing({describe(observed)})", (observed,)))

    def _multinomial(self, name: str, observed: Mapping[str, Node]) -> Link:
        # The total comes first in a binomial, and so it may here.
        given = self._matched(("n", "probabilities") if self.call.positional[1:] else ("probabilities", "n"), "n")
        chances = Vector(self._list(given["probabilities"], "probabilities", shared=False))
        if others := [other for other in self.entry.shared_by if other not in observed]:
            problem = f"a model gives {listed(others)} another distribution, but not the other counts of multinomial"
            raise self._error(problem, "Override all of them, or none")
        counts, place = list(observed.values()), list(observed).index(name)
        total = trials = add(*counts)
        if "n" in given:
            trials = self._require(self.translator.number(given["n"]), "the n", COUNT)
            if trials.parameters:
                raise self._error("the n of multinomial depends on a parameter", "It is the total of the counts")
            self._require(subtract(trials, total), "the n less the sum of the counts", NO_DIFFERENCE)
        if self.translator.names.context.new_table is not None and trials == total:
            remedy = "Give the data and the rows to predict a column with the total, and name it with n= in multinomial"
            raise self._error("counts are predicted given their total, which the rows to predict lack", remedy)
        self._require(counts[place], f"the count {name}", COUNT)
        self._require(chances, "the probabilities", PROBABILITY, "sums_to_one")
        link = multivariate.chained_counts(counts, trials, chances)[place]
        return Link(link, self.requirements, DistributionNode("binomial", (trials, chances.args[place])), total)

    def _list(self, tree: Syntax, key: str, shared: bool = True) -> tuple[Node, ...]:
        """One entry for each name before the colon. If `shared`, one number may stand for all."""
        node, names = self.translator.numeric(tree), self.entry.shared_by
        if not 2 <= len(names) <= (MOST_CORRELATED if shared else np.inf):
            problem = f"{self.call.name} is given to {counted(max(len(names), 1), 'name')}"
            remedy = f"Put the name of each variable before the colon, as in\n    a, b: {self.entry.text}"
            raise self._error(problem, f"It takes at most {MOST_CORRELATED}" if names else remedy)
        entries = node.args if isinstance(node, Vector) else (node,) * (len(names) if shared else 1)
        if len(entries) != len(names) or is_matrix(node):
            problem = f"the {key} of {self.call.name} must be a list of {len(names)} numbers"
            remedy = f"Give one for each of {listed(map(name_text, names))}: write {USAGES[self.call.name]}"
            raise self._error(problem, remedy)
        return entries
