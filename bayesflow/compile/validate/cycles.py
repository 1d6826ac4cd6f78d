"""No outcome may depend on itself: the product of the likelihood's terms would then be no joint density."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, partial
from itertools import islice
from math import isclose
from typing import NamedTuple

from bayesflow.compile.entries import in_order, reached
from bayesflow.compile.messages import listed
from bayesflow.compile.unbound import (
    AtLevel,
    CensoringFlag,
    Lagged,
    Matches,
    Missing,
    NamedConstant,
    Summary,
    UnboundSeries,
    chain_equations,
    describe,
    row_inputs,
    row_parts,
)
from bayesflow.compile.validate.totals import other_counts
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import Censored, CensoredBetween
from bayesflow.distributions.own import OwnDensity
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.kernels import Kernel
from bayesflow.graph.markov import HiddenState
from bayesflow.graph.nodes import (
    ONE,
    Apply,
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    UserCall,
    rewrite,
    substitute,
    walk,
)
from bayesflow.graph.states import Placeholder
from bayesflow.model.model import Constraint, Outcome

CENSORING = "the condition for censoring"
KERNEL = "a kernel"
TRIALS = "the number of trials"
TOGETHER = "which together give its value"


class When(Enum):
    """Which rows of something are used."""

    SAME = "the row itself"
    EARLIER = "earlier rows"
    ALL = "all rows"


class Step(NamedTuple):
    """A node that something depends on."""

    node: Node
    when: When = When.SAME
    way: str = ""  # the first thing worth naming on the way to it
    in_outcome: bool = False  # it is part of an outcome's definition

    def to(self, node: Node, when: When | None = None, way: str = "") -> "Step":
        return Step(node, when or self.when, self.way or way, self.in_outcome)


@dataclass(frozen=True)
class Dependencies:
    """What lies behind a model's parameters."""

    distributions: Mapping[str, DistributionNode]
    factors: Mapping[str, tuple[Node, ...]]
    factor_of: Mapping[str, str]
    lone: frozenset[str]
    series: UnboundSeries | None = None

    def behind(self, *starts: Step, outcomes: Set[Node] = frozenset()) -> Iterator[Step]:
        """Every node that these depend on."""
        waiting, seen = list(starts), set()
        while waiting:
            step = waiting.pop()
            if (key := (step.node, step.when, step.in_outcome)) not in seen:
                seen.add(key)
                yield step
                waiting += self._next(step._replace(in_outcome=True) if step.node in outcomes else step)

    def _next(self, step: Step) -> list[Step]:
        node = step.node
        if isinstance(node, Lagged):
            earlier = step.to(node.args[0], When.ALL if step.when is When.ALL else When.EARLIER)
            return [earlier, *map(step.to, node.args[1:])]
        if isinstance(node, Placeholder):
            before = When.ALL if step.when is When.ALL else When.EARLIER
            on_row, from_earlier = self.of_state(node)
            return [*map(step.to, on_row), *(step.to(own, before) for own in from_earlier)]
        if isinstance(node, Kernel) and node.name != "noise":
            return [step.to(arg, When.ALL, KERNEL) for arg in node.args]
        if isinstance(node, AtLevel):
            return [step.to(node.args[0], When.ALL)]
        if isinstance(node, Summary):  # an outcome such as standardize(y) is the data, and so are its lags
            is_data = step.in_outcome and step.when is When.EARLIER
            return [] if is_data else [step.to(node.args[0], When.ALL, f"a summary of {describe(node.args[0])}")]
        if isinstance(node, Scalar | Entry | Gather) and node.name in self.distributions:
            when = step.when if isinstance(node, Gather) else When.ALL
            columns = self.factors[self.factor_of[node.name]] if node.name in self.factor_of else ()
            levels = [step.to(column, when, f"the levels of {node.name}") for column in columns]
            when = When.ALL if when is When.EARLIER else when  # the level of an earlier row may be this row's too
            return [step.to(self.distributions[node.name], when, f"the prior of {node.name}"), *levels]
        if is_family(node, CensoredBetween):  # the other end of the interval is a part of the observation
            return [step.to(node.args[0])]
        if is_family(node, Censored):
            return [*(step.to(flag, way=CENSORING) for flag in node.args[1:]), step.to(node.args[0])]
        if isinstance(node, DistributionNode) and (trials := family_of(node).trials_argument) is not None:
            return [step.to(arg, way=TRIALS if position == trials else "") for position, arg in enumerate(node.args)]
        return list(map(step.to, node.args))

    def of_state(self, state: Placeholder) -> tuple[list[Node], list[Node]]:
        """What decides its value on a row: what it takes from that row, and what from those before."""
        if self.series is None:
            return [], []
        on_row = [key.node for key in (*self.series.restart, self.series.time) if key]
        if isinstance(state, HiddenState):  # its last argument is the start, or the transitions that give it
            return [*on_row, state.args[-1]], [state.args[0]]
        equations = [own for own in self.series.equations if own.state == state.name]
        on_row += [own.node for own in equations if own.key != "next"]
        return on_row, [own.node for own in equations if own.key == "next"]

    def column(self, node: Node) -> str | None:
        if isinstance(node, NamedConstant):
            return node.name if node.name in self.lone else None
        return node.name if isinstance(node, Column) and not node.args else None


def order_outcomes(outcomes: Sequence[Outcome], constraints: Sequence[Constraint], uses: Dependencies) -> list[Outcome]:
    """Each after those that its distribution uses."""
    by_name = {outcome.name: outcome for outcome in outcomes}
    identities = {outcome.name: _OutcomeData(outcome.observed, uses) for outcome in outcomes}
    _check_distinct(outcomes, identities)
    by_column = {identity.column: [name] for name, identity in identities.items() if identity.column}
    by_column |= {uses.column(count) or "": [name] for count, name in other_counts(outcomes).items()}
    others = [name for name, identity in identities.items() if not uses.column(identity.kernel)]
    observed = {outcome.observed for outcome in outcomes}
    edges: dict[str, dict[tuple[str, When], str]] = {name: {} for name in by_name}

    def outcomes_at(node: Node) -> list[str]:
        return by_column.get(uses.column(node) or "") or [name for name in others if identities[name].is_in(node)]

    if uses.series:
        _check_series(uses.series, replace(uses, series=None), outcomes, outcomes_at)
    for outcome in outcomes:
        limits = [Step(c.condition, When.ALL, "a constraint") for c in constraints if outcome.distribution.parameters]
        distribution = substitute(outcome.distribution, {outcome.given: ONE}) if outcome.given else outcome.distribution
        # A density that is written out is a function of its outcomes' values on the row, but its priors are not.
        if arguments := _arguments_of_density(outcome, outcomes):
            limits += [Step(node) for node in walk(distribution) if isinstance(node, Scalar | Entry | Gather)]
            distribution = rewrite(distribution, partial(_without_value, set(arguments.values())))
        for starts, allowed in ((limits, {}), ([Step(distribution)], arguments)):
            for step in uses.behind(*starts, outcomes=observed):
                for name in outcomes_at(step.node):
                    if step.when is not When.SAME or name not in allowed:
                        edges[outcome.name].setdefault((name, step.when), step.way)
        _check_upper_end(outcome, outcomes, uses)
        if not arguments and identities[outcome.name].is_fixed_by(outcome.distribution):
            sources = listed(sorted(identities[outcome.name].columns))
            edges[outcome.name].setdefault((outcome.name, When.SAME), f"{sources}, {TOGETHER}")
    order, cycles = in_order(
        {name: {to for to, when in own if when is not When.EARLIER} for name, own in edges.items()}
    )
    # A lag breaks a circle, unless a summary in that circle looks at later rows too.
    every = {name: {to for to, _ in own} for name, own in edges.items()}
    looking = ((name, to) for name, own in edges.items() for to, when in own if when is When.ALL)
    cycles = cycles or [[name, to] for name, to in looking if name in reached([to], every)]
    if cycles:
        raise StudyError(*(m for cycle in cycles for m in _circle(by_name[cycle[0]], cycle[1:], edges).mistakes))
    return [by_name[name] for name in order]


def _arguments_of_density(outcome: Outcome, outcomes: Sequence[Outcome]) -> dict[str, Node]:
    """The outcomes of which its distribution is the log density, if that is written out."""
    if not is_family(outcome.distribution, OwnDensity):
        return {}
    is_share = isinstance(outcome.distribution.args[0], Apply)
    sharing = (own for own in outcomes if own is outcome or (is_share and own.distribution == outcome.distribution))
    return {own.name: own.observed for own in sharing}


def _without_value(observed: Set[Node], node: Node) -> Node | None:
    """A rule for `rewrite`. What looks at other rows, as a summary or a lag does, stays as it is."""
    if node in observed:
        return Scalar("`outcome")
    return None if isinstance(node, Apply | UserCall | DistributionNode) else node


def _check_series(
    series: UnboundSeries, uses: Dependencies, outcomes: Sequence[Outcome], outcomes_at: Callable[[Node], list[str]]
) -> None:
    """All that happens to the states before the likelihood sees a row must be free of that row's outcomes."""
    instead = "Only a state's next may use an outcome. Here, write a number, another column or a parameter"
    before = [(own.title, own.node, own.location, instead) for own in series.equations if own.key != "next"]
    for own in (own for own in chain_equations(outcomes) if own.key == "start"):
        what = f"the stationary start, which follows from {own.title} on the first row,"
        remedy = "Give hidden_markov a start that uses no outcome, as in start=[0.5, 0.5]"
        before.append((what if own.written_as else own.title, own.node, own.location, remedy))
    before += [("restart", key.node, key.location, instead) for key in series.restart]
    before += [("time", series.time.node, series.time.location, instead)] if series.time else []
    mistakes, observed = Mistakes(), {outcome.observed for outcome in outcomes}
    for what, node, location, remedy in before:
        steps = (step for step in uses.behind(Step(node), outcomes=observed) if step.when is not When.EARLIER)
        for name, way in islice(((name, step.way) for step in steps for name in outcomes_at(step.node)), 1):
            problem = f"{what} uses the outcome {name}{f', through {way}' if way else ''}, which would predict itself"
            mistakes.add(location, problem, remedy)
    mistakes.raise_if_any()


def _check_upper_end(outcome: Outcome, outcomes: Sequence[Outcome], uses: Dependencies) -> None:
    """A column that holds the upper ends of intervals says as much of the value as the outcome does."""
    if not is_family(outcome.distribution, CensoredBetween):
        return
    inner, upper = outcome.distribution.args
    columns = {uses.column(node) for node in walk(upper)} - {None}
    steps = uses.behind(Step(inner), *(Step(own.observed) for own in outcomes if own is not outcome))
    used = {uses.column(step.node) for step in steps if step.when is not When.EARLIER}
    if len(columns) == 1 and columns <= used and uses.column(outcome.observed) not in columns:
        problem = f"the outcome {outcome.name} depends on itself, through the upper end of its interval"
        raise StudyError.at(outcome.location, problem, f"Use {columns.pop()} only after upper=")


def _circle(outcome: Outcome, others: list[str], edges: Mapping[str, Mapping[tuple[str, When], str]]) -> StudyError:
    name = outcome.name
    problem = f"the outcome {name} depends on itself"
    if others:
        remedy = "Put them in an order, and let each use only those before it"
        return StudyError.at(outcome.location, f"{problem}, through the outcome {listed(others)}", remedy)
    way = edges[name].get((name, When.SAME), edges[name].get((name, When.ALL)))
    remedy = f"Use nothing that is computed from {name} in its distribution; for an earlier row's, write lag({name}, 1)"
    if outcome.given and not outcome.marginal:
        remedy = f"Given {describe(outcome.given)}, each of its terms gives the outcome away: use only the whole sum"
    elif way == CENSORING:
        remedy = "To censor at a limit, write censored(d, above=limit) or censored(d, below=limit)"
    elif way == KERNEL:
        remedy = f"A kernel links every row with every other, so give it nothing that is computed from {name}"
    elif way == TRIALS:
        remedy = f"Give the number of trials as a column, or as {name} plus a column that nothing else uses"
    elif way and way.endswith(TOGETHER):
        remedy = "Leave one of them out of its distribution"
    elif way:
        remedy = "That uses the data twice: write a number that was known beforehand, or a parameter with a prior"
    return StudyError.at(outcome.location, problem + (f", through {way}" if way else ""), remedy)


def _check_distinct(outcomes: Sequence[Outcome], identities: Mapping[str, "_OutcomeData"]) -> None:
    mistakes = Mistakes()
    first = {identities[outcome.name].column: outcome.name for outcome in reversed(outcomes)}
    combinations: list[str] = []
    for outcome in outcomes:
        own = identities[outcome.name]
        same = [first[column] for column in sorted(own.columns)] if own.columns <= first.keys() else []
        if not own.column:
            same = same or [other for other in combinations if identities[other].is_in(own.kernel)]
            combinations.append(outcome.name)
        if same and same != [outcome.name]:
            problem = f"the outcome {outcome.name} is the same data as {listed(same)}, which would count twice"
            mistakes.add(outcome.location, problem, "Leave one of them out")
    mistakes.raise_if_any()


class _OutcomeData:
    """What counts as an outcome: the one column that it is defined from, or else the combination of several."""

    def __init__(self, observed: Node, uses: Dependencies) -> None:
        self.uses, self.observed = uses, observed
        found = [(name, step.when) for step in uses.behind(Step(observed)) if (name := uses.column(step.node))]
        # Beside a column, a lone number is a constant.
        found = [(name, when) for name, when in found if name not in uses.lone] or found
        columns = {name for name, when in found if when is When.SAME} or {name for name, _ in found}
        self.columns = columns
        self.column = min(columns) if len(columns) == 1 else None
        self._varies = cache(lambda node: uses.column(node) in columns or any(map(self._varies, node.args)))
        self._form = cache(self._combination)
        self.kernel = observed  # without the functions of one argument around it
        while isinstance(self.kernel, Apply) and len(parts := list(filter(self._varies, self.kernel.args))) == 1:
            self.kernel = parts[0]

    def is_in(self, node: Node) -> bool:
        """Whether the node is the outcome, or a sum or product that holds a multiple or a power of it."""
        if node == self.kernel:
            return True
        if self.column or not isinstance(node, Apply) or not isinstance(self.kernel, Apply):
            return False
        operation = "add" if self.kernel.name == "add" else "multiply"
        own, other = self._form(self.kernel, operation), self._form(node, operation)
        ratios = [other.get(part, 0.0) / weight for part, weight in own.items() if weight]
        return bool(ratios and ratios[0]) and all(isclose(ratio, ratios[0]) for ratio in ratios)

    def is_fixed_by(self, distribution: DistributionNode) -> bool:
        """Whether the distribution uses every column of an outcome such as `post - pre`, each in a term of its own."""
        if self.column or any(isinstance(part, Lagged) for part in row_inputs(self.observed)):
            return False
        steps = (step for step in self.uses.behind(Step(distribution)) if step.when is When.SAME)
        states = (step.node for step in steps if isinstance(step.node, Placeholder))
        on_row = [rewrite(distribution, _bare_state), *(own for s in states for own in self.uses.of_state(s)[0])]
        terms = [row_inputs(part) for own in on_row for part in row_parts(own) if not _is_coarse(part)]
        return self.columns <= {self.uses.column(columns[0]) for columns in terms if len(columns) == 1}

    def _combination(self, node: Node, operation: str) -> dict[Node, float]:
        """The node's terms with their coefficients, or its factors with their powers."""
        if not self._varies(node):
            return {}
        parts = _weighted_parts(node, operation)
        if parts is None:
            return {node: 1.0}
        total: dict[Node, float] = {}
        for part, outer in parts:
            for leaf, inner in self._form(part, operation).items():
                total[leaf] = total.get(leaf, 0.0) + outer * inner
        return total


def _bare_state(node: Node) -> Node | None:
    """A rule for `rewrite`: a hidden state without its transitions, which are those of the move to the next row."""
    return Placeholder(node.name) if isinstance(node, HiddenState) else None


def _is_coarse(root: Node) -> bool:
    """Whether it holds a step, such as a comparison, by which it loses the value of its column."""
    steps = (isinstance(node, Apply) and not FUNCTIONS[node.name].smooth for node in walk(root))
    return isinstance(root, Matches | CensoringFlag | Missing) or any(steps)


def _weighted_parts(node: Node, operation: str) -> list[tuple[Node, float]] | None:
    if not isinstance(node, Apply):
        return None
    if node.name == operation:
        return [(arg, 1.0) for arg in node.args]
    first, last = node.args[0], node.args[-1]
    if operation == "multiply" and node.name == "divide":
        return [(first, 1.0), (last, -1.0)]
    scaling = "multiply" if operation == "add" else "power"
    if node.name == scaling and len(node.args) == 2 and isinstance(last, Constant):
        return [(first, last.value)]
    return None
