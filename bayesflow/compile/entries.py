"""A model's entries, with all that it inherits from the study and through `extends`, and which uses which.

Nothing here recurses, so a chain of entries may be of any length.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field, replace

from bayesflow.errors import Location
from bayesflow.spec import limits
from bayesflow.spec.entries import Phrase, PriorEntry
from bayesflow.spec.states import StateSpec
from bayesflow.spec.study import ModelSpec, Study
from bayesflow.spec.syntax import Expression, Name, Operation, Subscript, Syntax, children, name_text, walk


@dataclass(frozen=True, eq=False)
class Entries:
    model: str
    location: Location
    define: Mapping[str, Expression]
    priors: Mapping[str, PriorEntry] = field(default_factory=dict)
    likelihood: Mapping[str, Expression] = field(default_factory=dict)
    constraints: tuple[Expression, ...] = ()
    own: ModelSpec = field(default_factory=ModelSpec)
    takes_priors: bool = True  # false for a formula, and for the study's own keys
    states: Mapping[str, StateSpec] = field(default_factory=dict)
    restart: tuple[Phrase, ...] = ()
    time: Phrase | None = None
    log_likelihood: Expression | None = None

    def expression(self, name: str) -> Expression:
        if name in self.priors:
            return self.priors[name].expression
        return self.define[name] if name in self.define else self.states[name].start

    @property
    def of_series(self) -> set[str]:
        """The names under `restart` and `time`."""
        return {key.text for key in (*self.restart, self.time) if key}

    def text(
        self, used: Set[str], parameters: Set[str], constraints: tuple[Expression, ...], ordered: bool = False
    ) -> str:
        """The model as one would write it in a paper, one entry a line."""
        written = [(name_text(name), "~", distribution) for name, distribution in self.likelihood.items()]
        written += [(name_text(name), "=", entry) for name, entry in self.define.items() if name in used]
        for name, prior in self.priors.items():
            if name in used:
                levels = f"[{', '.join(map(name_text, prior.factors))}]" if prior.factors else ""
                written.append((name_text(name) + levels, "~" if name in parameters else "=", prior.expression))
        sharing: dict[object, list[tuple[str, str, Expression]]] = {}
        for key, sign, entry in written:
            sharing.setdefault(id(entry) if entry.shared_by else (key, sign), []).append((key, sign, entry))
        lines = [f"{', '.join(key for key, *_ in own)} {own[0][1]} {own[0][2].text}" for own in sharing.values()]
        if self.log_likelihood:
            lines.insert(0, f"log likelihood {'+=' if self.likelihood else '='} {self.log_likelihood.text}")
        for name, state in self.states.items():
            for key, entry in state.equations.items() if name in used else ():
                lines.append(f"{key}({name_text(name)}) = {entry.text}")
        if self.time and any(state.rate for name, state in self.states.items() if name in used):
            lines.append(f"time = {name_text(self.time.text)}")
        if self.restart and ordered:
            lines.append(f"restart = {', '.join(name_text(column.text) for column in self.restart)}")
        lines += [f"subject to {constraint.text}" for constraint in constraints]
        return "\n".join(" ".join(line.split()) for line in lines)


def inherit(study: Study, name: str) -> Entries:
    lineage = study.lineage(name)
    define, priors, likelihood = dict(study.define), dict(study.priors), dict(study.likelihood)
    constraints = study.constraints or ()
    states, restart, time = dict(study.states), study.restart or (), study.time
    for model in reversed(lineage):
        states |= model.states
        restart, time = restart if model.restart is None else model.restart, model.time or time
        define |= model.define
        priors |= model.priors
        likelihood |= model.likelihood
        constraints = constraints if model.constraints is None else model.constraints
    entries = Entries(name, lineage[0].location, define, priors, likelihood, constraints, lineage[0])
    term = next((own.log_likelihood for own in lineage if own.log_likelihood), study.log_likelihood)
    return replace(entries, log_likelihood=term, states=states, restart=restart, time=time)


def mentioned(expressions: Iterable[Expression]) -> set[str]:
    """The names that these expressions use directly."""
    parts = (part for expression in expressions for part in walk(expression.tree))
    return {part.name for part in parts if isinstance(part, Name | Subscript)}


def in_order(uses: Mapping[str, Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """The names, each after those that it uses, and the cycles that made this impossible.

    Unlike graphlib's, the result depends on no mapping's or set's own order, and a cycle does not end the search.
    """
    done: dict[str, None] = {}
    cycles, in_cycles = [], set()
    for start in sorted(uses):
        path = {} if start in done else {start: iter(sorted(uses[start]))}
        while path:
            name = next(reversed(path))
            used = next((other for other in path[name] if other in uses and other not in done), None)
            if used is None:
                done[path.popitem()[0]] = None
            elif used not in path:
                path[used] = iter(sorted(uses[used]))
            elif used not in in_cycles and name not in in_cycles:
                names = list(path)
                cycles.append(names[names.index(used) :])
                in_cycles.update(cycles[-1])
    return list(done), cycles


def reached(starts: Iterable[str], uses: Mapping[str, Iterable[str]]) -> set[str]:
    """These names and all that they use, directly or not."""
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        name = waiting.pop()
        if name in uses and name not in found:
            found.add(name)
            waiting.extend(uses[name])
    return found


def check_size(study: Study) -> None:
    """Apply the limits on operations to the text of a study, before any name is resolved.

    Writing out defines and lists can add operations, so `Scope` counts again as it builds.
    """
    sizes: dict[int, tuple[int, int]] = {}  # by identity, as many models share an entry
    total = 0
    for name in study.models:
        entries, operations = inherit(study, name), 0
        written = [*entries.define.values(), *entries.likelihood.values(), *entries.constraints]
        written += [prior.expression for prior in entries.priors.values()]
        written += [own for state in entries.states.values() for own in state.equations.values()]
        for entry in written:
            if id(entry) not in sizes:
                sizes[id(entry)] = _operations(entry), len(mentioned([entry]))
            own, names = sizes[id(entry)]
            operations, total = operations + own, total + own + names + 1
            limits.MODEL_OPERATIONS.check(operations, entries.location)
        limits.STUDY_OPERATIONS.check(total, study.location)


def _operations(entry: Expression) -> int:
    """One for each operand. A part that is repeated is computed once, and so counts once."""
    return sum(max(len(parts), 2 * _negates(part)) for part in set(walk(entry.tree)) if (parts := children(part)))


def _negates(tree: Syntax) -> bool:
    """That is a product with -1."""
    return isinstance(tree, Operation) and tree.operator == "-"
