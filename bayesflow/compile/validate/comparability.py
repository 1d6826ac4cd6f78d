"""Evidence compares models only on the same data, so all must explain the same outcomes, and in the same sense.

Each observation must be possible in every model, and have a mass in all or a density in all. It must also be censored
alike: "at least 5" is more probable than "exactly 5" under any model, though both are masses.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.messages import Locate, Place
from bayesflow.compile.unbound import ColumnAsText, Response, UnboundFormula, UnboundModel, inputs
from bayesflow.compile.validate.support import Support
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import CensoredAt, CensoredBetween, Censoring
from bayesflow.distributions.own import OwnJointDensity
from bayesflow.errors import Mistake, Mistakes, StudyError
from bayesflow.graph.nodes import Apply, DistributionNode, Node
from bayesflow.model.model import Model, Outcome, by_plate
from bayesflow.model.supports import distributions_in, is_discrete, parts
from bayesflow.spec.syntax import number_text
from bayesflow.words import counted

CENSOR_ALIKE = "Censor the same rows in all models, on the same side and at the same limits"


@dataclass(frozen=True, eq=False)
class Events:
    """The interval in which one model takes each row's outcome to lie."""

    low: Array
    high: Array
    at_limit: Array  # a value at a limit is also the exact value of what was recorded, such as the 0 of a Tobit model

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Events) and all(map(np.array_equal, vars(self).values(), vars(other).values()))

    def differ_from(self, other: "Events") -> Array:
        recorded = (self.at_limit & (other.low == other.high)) | (other.at_limit & (self.low == self.high))
        return np.asarray(((self.low != other.low) | (self.high != other.high)) & ~recorded)

    def text(self, row: int) -> str:
        if self.low[row] == -np.inf:
            return f"at most {number_text(self.high[row])}"
        if self.low[row] < self.high[row] < np.inf:
            return f"from {number_text(self.low[row])} to {number_text(self.high[row])}"
        return f"{'at least' if self.high[row] == np.inf else 'exactly'} {number_text(self.low[row])}"


def is_censored(distribution: DistributionNode) -> bool:
    return bool(_censoring(distribution))


def events_of(distribution: DistributionNode, x: Array, support: Support) -> Events:
    low, high, at_limit = x, x, np.zeros(len(x), dtype=bool)
    for part in _censoring(distribution):
        if is_family(part, CensoredBetween):
            high = np.maximum(x, support.evaluate(part.args[1]))
            continue
        left, right = support.censored(part, x)
        floor, ceiling = support.censoring_points(part, x)
        low, high = np.where(right, ceiling, low), np.where(left, floor, high)
        low, high = np.where(left, -np.inf, low), np.where(right, np.inf, high)
        if is_family(part, CensoredAt):
            at_limit = at_limit | (x == floor) | (x == ceiling)
    return Events(low, high, at_limit)


def _censoring(distribution: DistributionNode) -> list[DistributionNode]:
    return [part for part in distributions_in(distribution) if is_family(part, Censoring)][::-1]


@dataclass(frozen=True, eq=False)
class _Observations:
    """How one model takes the observations of one outcome."""

    model: str
    outcome: Outcome
    x: Array
    impossible: Array  # the positions of the rows that it cannot give
    masses: Array
    events: Events | None  # if some model censors

    def place(self, row: int, locate: Locate) -> Place:
        positions = self.outcome.plate.positions
        return locate(row if positions is None else positions[row], self.outcome.observed)


def check_same_outcomes(models: Mapping[str, UnboundModel | UnboundFormula]) -> None:
    """Outcomes are the same if they are computed alike, whatever they are called."""
    responses = {name: {outcome.observed: outcome for outcome in unbound.responses} for name, unbound in models.items()}
    first_with: dict[Node, tuple[str, Response]] = {}
    for name, outcomes in responses.items():
        for observed, outcome in outcomes.items():
            first_with.setdefault(observed, (name, outcome))
    mistakes, reported = Mistakes(), set[Node]()
    for observed, (name, outcome) in first_with.items():
        lacking = next((other for other, outcomes in responses.items() if observed not in outcomes), None)
        if lacking is None and (
            other := next((o for o in models if responses[o][observed].given != outcome.given), "")
        ):
            if reported.isdisjoint(counts := outcome.given | responses[other][observed].given):
                problem = f"only one of the models {name} and {other} explains these counts given their total"
                remedy = "Evidence compares only on the same data: let all models take the same total as given"
                mistakes.add(outcome.location, problem, remedy)
            reported.update(counts)
        if lacking is None or observed in reported:
            continue
        rivals = (rival for node, rival in responses[lacking].items() if node not in responses[name])
        rival = next((rival for rival in rivals if _columns(rival) & _columns(outcome)), None)
        if rival is None:
            problem = f"the model {name} explains {outcome.name}, but {lacking} does not"
            remedy = f"Evidence compares only on the same data: give {outcome.name} a distribution in all, or in none"
            mistakes.add(outcome.location, problem, remedy)
            continue
        reported.add(rival.observed)
        problem = f"the model {name} explains {outcome.name}, but {lacking} explains {rival.name}"
        remedy = "Give all models the same outcome"
        if rival.name == outcome.name and any(isinstance(own, ColumnAsText) for own in (observed, rival.observed)):
            problem = f"only one of the models {name} and {lacking} takes {outcome.name} as words, with levels"
            remedy = "List its levels in all models, or in none"
        elif rival.name == outcome.name:
            problem = f"the outcome {outcome.name} is defined differently in the models {name} and {lacking}"
            remedy = "Define it, and all that it uses, once for the whole study"
        elif any(isinstance(node, Apply) and node.name.startswith("log") for node in (observed, rival.observed)):
            remedy += ". For a normal distribution of a column's log, give the column itself lognormal(meanlog, sdlog)"
        mistakes.add(rival.location, problem, remedy)
    mistakes.raise_if_any()


def check_observations(models: Mapping[str, Model], locate: Locate) -> None:
    """An outcome has the same name and the same rows in all the models. `locate` counts among all the rows used."""
    censoring = any(is_censored(outcome.distribution) for model in models.values() for outcome in model.outcomes)
    mistakes: dict[tuple[str, object], Mistake] = {}  # one for each cause, however many models share it
    rivals: dict[str, list[_Observations]] = defaultdict(list)
    for name, model in models.items():
        # On copies of the plates, so that what is computed here is not kept.
        supports = {plate: Support(model, replace(plate)) for plate in by_plate(model.outcomes)}
        for outcome in (own for own in model.outcomes if own.plate.size):
            support = supports[outcome.plate]
            own, earlier = _read(name, outcome, support, censoring), rivals[outcome.name]
            if len(own.impossible):
                mistakes.setdefault((outcome.name, own.impossible[0]), _impossible(own, support, locate))
                continue
            if len(weightless := np.flatnonzero(own.masses & support.has_weightless_mass(outcome.distribution, own.x))):
                mistakes.setdefault((outcome.name, "weightless"), _weightless_mass(own, weightless[0], locate))
                continue
            if is_family(outcome.distribution, OwnJointDensity) and (own.x == np.floor(own.x)).all():
                continue  # only its author knows whether this outcome has a mass in it
            for rival in earlier:
                if mistake := _other_kind(own, rival, locate) or _other_event(own, rival, locate):
                    mistakes.setdefault((outcome.name, "unlike"), mistake)
            # A value at a limit agrees with two readings that differ, so one reading cannot stand for all.
            if all(own.events != rival.events for rival in earlier):
                earlier.append(own)
    if mistakes:
        raise StudyError(*mistakes.values())


def _read(name: str, outcome: Outcome, support: Support, censoring: bool) -> _Observations:
    distribution, x = outcome.distribution, support.evaluate(outcome.observed) + np.zeros(outcome.plate.size)
    impossible = np.flatnonzero(~np.broadcast_to(support.possible(distribution, x), x.shape))
    masses = np.broadcast_to(support.has_mass(distribution, x), x.shape)
    events = events_of(distribution, x, support) if censoring else None
    return _Observations(name, outcome, x, impossible, masses, events)


def _impossible(own: _Observations, support: Support, locate: Locate) -> Mistake:
    outcome, row = own.outcome, own.impossible[0]
    place = own.place(row, locate)
    others = f" (and {counted(len(own.impossible) - 1, 'other row')})" if len(own.impossible) > 1 else ""
    problem = f"{outcome.name} is {number_text(own.x[row])} {place.words}{others}"
    reason, remedy = _why_impossible(outcome, own.x, row, support)
    return Mistake(place.location, f"{problem}, which the model {own.model} cannot give: {reason}", remedy)


def _weightless_mass(own: _Observations, row: int, locate: Locate) -> Mistake:
    outcome = own.outcome
    problem = (
        f"{outcome.name} = {number_text(own.x[row])} ({own.place(row, locate).location}) is a value that has a "
        f"mass in the model {own.model}, but on that row the mass has a weight of 0"
    )
    remedy = (
        "If it is a measurement there, choose by a column alone, as in mixture([counted, 1 - counted], [d, "
        "normal(...)]), and put all weights with parameters inside d. If not, correct the row or the model"
    )
    return Mistake(outcome.location, problem, remedy)


def _other_kind(own: _Observations, rival: _Observations, locate: Locate) -> Mistake | None:
    differing = np.flatnonzero(own.masses != rival.masses)
    if not len(differing):
        return None
    outcome, row = own.outcome, differing[0]
    with_mass, with_density = (own, rival) if own.masses[row] else (rival, own)
    subject = outcome.name
    if len(differing) < len(own.x):
        subject += f" = {number_text(own.x[row])} ({own.place(row, locate).location})"
    problem = f"{subject} has a mass in the model {with_mass.model} but a density in {with_density.model}"
    remedy = "Give the same values a mass in all models, as with zero_inflated(...) in each"
    if is_discrete(with_mass.outcome.distribution):
        remedy = f"For whole numbers, put the distribution of {with_density.model} inside rounded(...)"
    elif is_censored(with_mass.outcome.distribution):
        remedy = CENSOR_ALIKE
    return Mistake(outcome.location, f"{problem}, and the two cannot be compared", remedy)


def _other_event(own: _Observations, rival: _Observations, locate: Locate) -> Mistake | None:
    if own.events is None or rival.events is None:
        return None
    differing = np.flatnonzero(own.events.differ_from(rival.events))
    if not len(differing):
        return None
    outcome, row = own.outcome, differing[0]
    problem = (
        f"{outcome.name} = {number_text(own.x[row])} ({own.place(row, locate).location}) "
        f"means {own.events.text(row)} in the model {own.model} but {rival.events.text(row)} in {rival.model}"
    )
    return Mistake(outcome.location, f"{problem}, so they do not explain the same data", CENSOR_ALIKE)


def _why_impossible(outcome: Outcome, x: Array, row: int, support: Support) -> tuple[str, str]:
    distribution, value = outcome.distribution, x[row]
    while is_family(distribution, Censoring):
        distribution = next(parts(distribution))
    low, high = (np.broadcast_to(end, x.shape)[row] for end in support.ends(distribution))
    family = family_of(distribution)
    title = f"its {family.written_as or 'truncated distribution'} on line {outcome.location.line} of the study"
    if family.support.whole and value != np.floor(value):
        reason = "gives only whole numbers"
    elif value < low or value > high:
        reason = f"gives nothing {f'below {number_text(low)}' if value < low else f'above {number_text(high)}'} there"
    elif not family.support.contains(value):
        reason = f"gives only values that are {family.support.text}"
    else:
        reason = "gives that no probability, whatever the parameters are"
    remedy = "Correct the value, choose a distribution that allows it, or leave the row out with where"
    if value == 0 and family.kind == "positive":
        remedy = f"Correct the value; or if zeros do occur, write zero_inflated(p_zero, {family.written_as}(...))"
    elif value == 0 and family.categories:
        remedy = f"Categories count from 1: make the outcome a define such as category: {outcome.name} + 1"
    return f"{title} {reason}", remedy


def _columns(outcome: Response) -> set[str]:
    return {column.name for column in inputs(outcome.observed)}
