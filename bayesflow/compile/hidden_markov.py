"""Bind `hidden_markov([[p11, p12], [p21, p22]], [d1, d2], start=[p1, p2])`, as a mixture (graph/markov.py)."""

from dataclasses import dataclass

from bayesflow.compile.calls import CallBinder
from bayesflow.compile.entries import reached
from bayesflow.compile.expressions import constant_value
from bayesflow.compile.joint import EntryBinder, Link
from bayesflow.distributions.arguments import PROBABILITY
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.markov import HiddenState
from bayesflow.graph.nodes import DistributionNode, Node, Vector, is_matrix, is_square
from bayesflow.spec.syntax import Items, Syntax

MOST_STATES = 12


@dataclass
class ChainBinder(EntryBinder):
    def of_outcome(self) -> Link:
        given = self._matched(("transitions", "distributions", "start"), "start")
        listed = given["distributions"]
        if not isinstance(listed, Items) or not 2 <= len(listed.items) <= MOST_STATES:
            problem = f"the distributions of hidden_markov must be a list of 2 to {MOST_STATES}"
            raise self._error(problem, "Give one for each state, as in [normal(m1, s1), normal(m2, s2)]")
        binder, size = CallBinder(self.translator.numeric, self.entry.location, self.requirements), len(listed.items)
        components = tuple(binder.part(item, self.call.name) for item in listed.items)
        args = [self._transitions(given["transitions"], size)]
        if "start" in given:
            args.append(self._start(given["start"], size))
        else:
            self._check_irreducible(args[0])
        weights = Vector(tuple(HiddenState(f"`hidden state {k + 1}", tuple(args)) for k in range(size)))
        return Link(DistributionNode(Mixture.name, (weights, Vector(components))), self.requirements)

    def _transitions(self, tree: Syntax, size: int) -> Node:
        matrix = self.translator.numeric(tree)
        if not is_square(matrix, size):
            problem = (
                f"hidden_markov has {size} distributions, so its transitions must be {size} lists of {size} numbers"
            )
            raise self._error(problem, "Write the moves from each state as a list, as in [[1 - p, p], [q, 1 - q]]")
        for state, row in enumerate(matrix.args, 1):
            self._require(row, f"the chances of moving from state {state}", PROBABILITY, "sums_to_one")
        return matrix

    def _start(self, tree: Syntax, size: int) -> Node:
        start = self.translator.numeric(tree)
        if not isinstance(start, Vector) or is_matrix(start) or len(start.args) != size:
            problem = f"the start of hidden_markov must be a list of {size} numbers"
            raise self._error(problem, "Give each state's probability on the first row, as in start=[0.5, 0.5]")
        return self._require(start, "the chances at the start", PROBABILITY, "sums_to_one")

    def _check_irreducible(self, matrix: Node) -> None:
        """Otherwise the stationary distribution is not one, or never visits some state."""
        moves = {
            str(state): [str(to) for to, chance in enumerate(row.args, 1) if constant_value(chance) != 0]
            for state, row in enumerate(matrix.args, 1)
        }
        for state in moves:
            if lost := moves.keys() - reached([state], moves):
                problem = f"the chain never gets from state {state} to state {min(lost)}, so it has no stationary start"
                first = ", ".join("1" if own == "1" else "0" for own in moves)
                raise self._error(problem, f"Say where it starts, as in start=[{first}]")
