"""States: numbers that are carried from row to row of a series, by a recursion or a differential equation.

A `State` is a node like any other, with a value for each draw and row. Its arguments are all that its equations use
apart from the states themselves, and the equations are a closed graph of their own. So whatever walks a model's graph
meets only nodes that it can evaluate, and takes the state for a function of its arguments that it knows nothing of.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from bayesflow.graph.algebra import LinearForm, linear_form
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Column, Named, Node, UserCall, rewrite, walk


class Placeholder(Named):
    """A value on each row that is not data, and is yet to be given: above all, a state within its own equations."""

    by_row = True

    @cached_property
    def parameters(self) -> frozenset[str]:
        return frozenset([self.name])


RUNNING_TIME = Placeholder("`time")  # a backtick is in no name that a study can use


@dataclass(frozen=True)
class System:
    """States that must be moved together. Their equations use `variables`, `inputs` and, in a rate, `RUNNING_TIME`.

    If there are rates, the first two inputs are the times from which and to which the states move on each row.
    """

    variables: tuple[Placeholder, ...]
    inputs: tuple[Column, ...]  # one for each argument of its `State` nodes
    start: tuple[Node, ...]
    next: tuple[Node, ...]
    rate: tuple[Node, ...] = ()
    refinement: int = 0  # how many times the solver's tolerance has been tightened
    checking: bool = False  # it is solved by the method that checks the usual one

    @property
    def equations(self) -> tuple[Node, ...]:
        return *self.start, *self.next, *self.rate

    @cached_property
    def linear_rates(self) -> list[LinearForm] | None:
        """The rates, if they are linear in the states and do not change with the running time."""
        forms = [linear_form(rate, self._names) for rate in self.rate]
        timed = any(RUNNING_TIME.name in rate.parameters for rate in self.rate)
        return None if timed or None in forms else [form for form in forms if form]

    @property
    def takes_steps(self) -> bool:
        """Whether its rates need the solver with adaptive steps."""
        return bool(self.rate) and not self.linear_rates

    @cached_property
    def linear_recursion(self) -> LinearForm | None:
        """Its `next`, if it is one state that has no rate and is linear in itself."""
        return None if self.rate or len(self.variables) > 1 else linear_form(self.next[0], self._names)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether its equations have no jump or kink that a parameter could move."""
        return all(FUNCTIONS[node.name].smooth for node in self._movable)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether a user's function, a threshold or a wave acts on the states, so that its place cannot be read."""
        functions = (FUNCTIONS[node.name] for node in self._movable if node.parameters & self._names)
        calls = any(isinstance(node, UserCall) for node in walk(*self.equations))
        return calls or any(function.periodic or not function.smooth for function in functions)

    @cached_property
    def may_oscillate(self) -> bool:
        """It cannot if every `next` is linear, no state acts on itself through another, and no wave or pulse moves."""
        if not self.is_smooth or any(FUNCTIONS[node.name].periodic for node in self._movable):
            return True
        if any(linear_form(own, self._names) is None for own in self.next):
            return True
        equations = zip(self.variables, self.next, self.rate or self.next, strict=True)
        sources = {own.name: (new.parameters | rate.parameters) - {own.name} for own, new, rate in equations}
        try:
            TopologicalSorter(sources).prepare()
        except CycleError:
            return True
        return False

    @cached_property
    def _movable(self) -> list[Apply]:
        """The operations that use more than the running time. An ifelse is as smooth as its condition and branches."""
        nodes = [node for node in walk(*self.equations) if isinstance(node, Apply) and node.name != "ifelse"]
        return [node for node in nodes if not {*self.variables, *self.inputs}.isdisjoint(walk(node))]

    @property
    def _names(self) -> set[str]:
        return {variable.name for variable in self.variables}


@dataclass(frozen=True, eq=False)
class State(Node):
    """One state of a system, as the likelihood sees it on each row of an ordered plate."""

    system: System
    index: int
    args: tuple[Node, ...] = ()
    by_row = True

    @property
    def name(self) -> str:
        return self.system.variables[self.index].name

    @property
    def label(self) -> object:
        system = self.system
        nodes = *system.variables, *system.inputs, *system.equations
        return self.index, system.refinement, system.checking, b"".join(node.digest for node in nodes).hex()

    @cached_property
    def siblings(self) -> tuple["State", ...]:
        """Every state of its system."""
        return tuple(replace(self, index=index) for index in range(len(self.system.variables)))


def systems_in(*roots: Node) -> list[State]:
    """The first state of each system that these nodes use, each after those that it uses."""
    return list(dict.fromkeys(node.siblings[0] for node in walk(*roots) if isinstance(node, State)))


def without_states(root: Node) -> Node:
    """With a placeholder for each state, so that what is left of the node does not depend on other rows."""
    return rewrite(root, lambda node: Placeholder(node.name) if isinstance(node, State) else None)
