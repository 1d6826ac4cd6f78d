"""An improper prior has an arbitrary constant. It cancels from a Bayes factor only if it means the same in each model.

That holds for the invariant priors of a location and of a scale (Berger, Pericchi and Varshavsky, 1998). So each
improper parameter is traced through the graph to the role that it plays, and the models' roles must be the same.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from math import prod

import numpy as np

from bayesflow.compile.messages import each, listed
from bayesflow.distributions import Distribution, family_of, is_family
from bayesflow.distributions.limited import Truncated
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.algebra import power_of
from bayesflow.graph.nodes import Apply, Constant, DistributionNode, Entry, Gather, Node, Scalar, Vector, walk
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.supports import core, distributions_in, is_proper, parts
from bayesflow.spec.syntax import number_text
from bayesflow.words import counted

PROPER = "give it a proper prior"


@dataclass(frozen=True, order=True)
class Role:
    outcome: str
    power: float  # of the parameter, to which the scale is proportional; 0 for a location
    on: str  # "log" or "logit" for the location or scale of that function of the outcome
    levels: bytes  # which rows share a value, if it has one for each level

    def __str__(self) -> str:
        outcome = f"the {self.on} of {self.outcome}" if self.on else self.outcome
        known = {0: "the location", 1: "the scale", 0.5: "the variance", -0.5: "the precision", -1: "the rate"}
        what = known.get(self.power) or f"the scale, to the power {number_text(1 / self.power)},"
        return f"{what} of {outcome}" + (", level by level" if self.levels else "")


Roles = dict[Parameter, tuple[Role, ...]]


def check_improper_priors(models: Mapping[str, Model]) -> None:
    if len(models) < 2 or not any(not is_proper(p.prior) for model in models.values() for p in model.parameters):
        return
    played = dict(zip(models, each(lambda item: _roles_in(*item), models.items()), strict=True))
    (first, reference), *others = played.items()
    mistakes, reported = Mistakes(), set()
    for name, own in others:
        extra, lacking = _without(own, reference), _without(reference, own)
        for model, other, unmatched, rivals in ((name, first, extra, lacking), (first, name, lacking, extra)):
            for parameter, its_roles in unmatched.items():
                if parameter not in reported:
                    rival = next((rival for rival in rivals if core(rival.prior) == core(parameter.prior)), None)
                    reported |= {parameter, rival}
                    problem = (
                        f"{_title(parameter)} has an improper prior and is {_said(its_roles)} in the model {model}"
                    )
                    problem += (
                        f", but {_title(rival)} is {_said(rivals[rival])} in {other}"
                        if rival
                        else f", but {other} has no such parameter"
                    )
                    remedy = f"Let it play the same part in all models, or {PROPER}"
                    if parameter.hidden:
                        remedy = (
                            f"Give {other} the priors of a normal formula, flat() and log_flat(), or write both out"
                        )
                    mistakes.add(parameter.location, f"{problem}, so their Bayes factor is arbitrary", remedy)
    mistakes.raise_if_any()


def check_enough_observations(model: Model) -> None:
    """One that is bounded on a side may do without an observation of its own, and is left to the fit to judge."""
    bounded = {name for constraint in model.constraints for name in constraint.condition.parameters}
    improper = [
        p for p in model.parameters if not is_proper(p.prior) and _is_unrestricted(p.prior) and p.name not in bounded
    ]
    if not improper or not model.size:
        return
    _check_count(model, improper, model.outcomes, "")
    # The rows of one outcome say nothing of what only another uses.
    in_priors = {name for parameter in model.parameters for name in parameter.prior.parameters}
    for outcome in model.outcomes:
        elsewhere = in_priors.union(
            *(other.distribution.parameters for other in model.outcomes if other is not outcome)
        )
        _check_count(model, [p for p in improper if p.name not in elsewhere], (outcome,), f" of {outcome.name}")
    each(lambda parameter: _check_levels_observed(model, parameter), improper)


def _check_count(model: Model, improper: list[Parameter], outcomes: tuple[Outcome, ...], whose: str) -> None:
    observations = sum(
        np.broadcast_to(Evaluator(replace(own.plate), {})(own.count), own.plate.size).sum() for own in outcomes
    )
    unknowns = sum(prod(model.shape(parameter)) for parameter in improper)
    if observations < unknowns:
        problem = (
            f"the posterior is improper: {counted(observations, 'observation')}{whose} cannot determine the {unknowns} "
            f"values with improper priors ({listed(map(_title, improper))})"
        )
        raise StudyError.at(improper[0].location, problem, "Add data or, if you wrote the priors, make them proper")


def _check_levels_observed(model: Model, parameter: Parameter) -> None:
    """A factor has the levels of every outcome that uses it, so one outcome's rows may lack some."""
    name, factor = parameter.name, parameter.factor
    if factor is None or any(name in other.prior.parameters for other in model.parameters):
        return
    labels = model.factors[factor].labels
    seen: set[int] = set()
    for outcome in model.outcomes:
        for node in walk(outcome.distribution):
            if isinstance(node, Gather | Entry) and node.name == name:
                seen.update([node.index] if isinstance(node, Entry) else outcome.plate.codes[factor].tolist())
    if unseen := [label for level, label in enumerate(labels) if level not in seen]:
        problem = f"the posterior is improper: no observation determines {name} where {factor} is {listed(unseen)}"
        raise StudyError.at(parameter.location, problem, f"Give {name} a proper prior, or leave those rows out")


class Shifts:
    """How far each node moves when a parameter moves by 1, and with it those whose priors are centred on it."""

    def __init__(self, name: str) -> None:
        self.rates, self.moving = {name: 1.0}, {name}
        self.of = cache(self._of)

    def follow(self, parameter: Parameter) -> bool:
        """Take in the next parameter, and say whether its prior merely moves."""
        prior = parameter.prior
        if self.moving.isdisjoint(prior.parameters):
            return True
        family, rates = family_of(prior), list(map(self.of, prior.args))
        rate = rates.pop(family.location_argument) if family.location_argument is not None and not family.on else 0.0
        if rate:
            self.rates[parameter.name] = rate
            self.moving.add(parameter.name)
        return rate is not None and all(other == 0 for other in rates)

    def _of(self, node: Node) -> float | None:
        """None if it is not a fixed amount."""
        if self.moving.isdisjoint(node.parameters):
            return 0.0
        if isinstance(node, Scalar | Entry | Gather):
            return self.rates[node.name]
        rates = [rate for arg in node.args if (rate := self.of(arg)) is not None]
        if len(rates) < len(node.args):
            return None
        name, last = node.name if isinstance(node, Apply) else "", node.args[-1]
        if name == "add":
            return round(sum(rates), 12)
        if name in ("multiply", "divide") and len(rates) == 2 and isinstance(last, Constant) and last.value:
            return rates[0] * last.value if name == "multiply" else rates[0] / last.value
        if (name in ("min", "max") or (name == "ifelse" and not rates[0])) and rates[-2] == rates[-1]:
            return rates[-1]
        return None if any(rates) else 0.0


def is_scaled(root: Node, name: str) -> bool:
    """Whether it is made of terms that are each proportional to some power of this parameter."""

    @cache
    def scaled(node: Node) -> bool:
        if isinstance(node, Vector) or (isinstance(node, Apply) and node.name in ("add", "multiply")):
            return all(map(scaled, node.args))
        if isinstance(node, Apply) and node.name == "divide":
            return scaled(node.args[0]) and power_of(node.args[1], name) is not None
        if isinstance(node, Apply) and node.name == "ifelse" and name not in node.args[0].parameters:
            return all(map(scaled, node.args[1:]))
        return power_of(node, name) is not None

    return scaled(root)


def log_power(node: Node, name: str) -> float | None:
    """The k for which the node is k times this parameter's log, plus what does not depend on it."""
    if name not in node.parameters:
        return 0.0
    if isinstance(node, Apply) and node.name == "log":
        return power_of(node.args[0], name)
    if isinstance(node, Apply) and node.name == "add":
        powers = [log_power(term, name) for term in node.args]
        return None if None in powers else sum(filter(None, powers))
    if isinstance(node, Apply) and node.name == "multiply" and isinstance(node.args[-1], Constant):
        power = log_power(node.args[0], name) if len(node.args) == 2 else None
        return power and power * node.args[-1].value
    return None


def _scale_position(family: type[Distribution]) -> int | None:
    """A covariance stands where a scale would."""
    return len(family.arguments) - 1 if family.joint else family.scale_argument


def is_scaled_prior(prior: DistributionNode, name: str) -> bool:
    """Whether this parameter, if the prior uses it, only sets its units."""
    family, inner = family_of(prior), list(parts(prior))
    for position, arg in enumerate(prior.args):
        if name not in arg.parameters or arg in inner or (inner and arg.args == tuple(inner)):
            continue
        if position == _scale_position(family):
            fine = power_of(arg, name) is not None
        elif position == family.location_argument and family.on:
            fine = family.on == "log" and log_power(arg, name) is not None
        else:
            in_units = () if family.support.whole else family.support_arguments()  # as the value is
            fine = position in (family.location_argument, *in_units) and is_scaled(arg, name)
        if not fine:
            return False
    return all(is_scaled_prior(part, name) for part in inner)


def _without(own: Roles, other: Roles) -> Roles:
    """The parameters whose roles have no match; those with the same name are matched first."""
    names = {parameter.name: played for parameter, played in other.items()}
    left, unmatched = Counter(other.values()), {}
    for parameter in sorted(own, key=lambda parameter: names.get(parameter.name) != own[parameter]):
        left[own[parameter]] -= 1
        if left[own[parameter]] < 0:
            unmatched[parameter] = own[parameter]
    return unmatched


def _said(played: tuple[Role, ...]) -> str:
    return listed(map(str, played))


def _title(parameter: Parameter) -> str:
    return "the intercept" if parameter.hidden else parameter.name


def _is_unrestricted(prior: DistributionNode) -> bool:
    """log_flat(lower=0) has lost nothing."""
    if not is_family(prior, Truncated):
        return True
    _, lower, upper = prior.args
    least = family_of(core(prior)).support.lower
    return isinstance(lower, Constant) and lower.value <= least and upper == Constant(np.inf)


def _roles_in(name: str, model: Model) -> Roles:
    improper = [parameter for parameter in model.parameters if not is_proper(parameter.prior)]
    return dict(zip(improper, each(lambda parameter: _Trace(name, model, parameter).roles(), improper), strict=True))


class _Trace:
    def __init__(self, model_name: str, model: Model, parameter: Parameter) -> None:
        self.model_name, self.model, self.parameter, self.name = model_name, model, parameter, parameter.name
        self.flat = family_of(core(parameter.prior)).uniform_in == "value"
        # A joint normal moves and scales as its marginals do.
        self.outcomes = [replace(own, distribution=own.marginal or own.distribution) for own in model.outcomes]

    def roles(self) -> tuple[Role, ...]:
        model, parameter = self.model, self.parameter
        limits = [c.location for c in model.constraints if self.name in c.condition.parameters]
        for location in limits if _is_unrestricted(parameter.prior) else [parameter.location]:
            problem = f"the improper prior of {self.name} is restricted, and cannot be renormalised"
            remedy = f"To compare models, lift the restriction, or {PROPER}"
            raise StudyError.at(location, problem, remedy)
        found = self._as_location() if self.flat else self._as_scale()
        played = {Role(outcome.name, power, on, self._levels(outcome)) for outcome, power, on in found}
        if not played:
            raise self._misplaced(parameter, "is used only in other priors")
        return tuple(sorted(played))

    def _levels(self, outcome: Outcome) -> bytes:
        if self.parameter.factor is None:
            return b""
        codes = outcome.plate.codes.get(self.parameter.factor, np.zeros(1))  # a lone outcome names its level
        if outcome.plate.dependence == "ordered" and len(codes) > 1:
            codes = codes[np.broadcast_to(Evaluator(outcome.plate, {})(outcome.count), len(codes)) > 0]
        return np.unique(codes, return_inverse=True)[1].tobytes()

    def _as_location(self) -> Iterator[tuple[Outcome, float, str]]:
        shifts = Shifts(self.name)
        for other in self.model.parameters:  # one that is centred on it moves with it
            if not shifts.follow(other):
                raise self._misplaced(other, f"is in the prior of {other.name}, and not as its location")
        for outcome in self.outcomes:
            if shifts.moving.isdisjoint(outcome.distribution.parameters):
                continue
            for distribution in self._innermost(outcome, shifts.moving):
                family = family_of(distribution)
                wanted = [float(position == family.location_argument) for position in range(len(distribution.args))]
                if family.location_argument is None or list(map(shifts.of, distribution.args)) != wanted:
                    raise self._misplaced(outcome, f"is not simply added to the location of {outcome.name}")
                yield outcome, 0.0, family.on

    def _as_scale(self) -> Iterator[tuple[Outcome, float, str]]:
        scaled: set[str] = set()
        for other in self.model.parameters:
            if not is_scaled_prior(other.prior, self.name):
                raise self._misplaced(other, f"is in the prior of {other.name}, and does not simply scale it")
            if not other.prior.parameters.isdisjoint({self.name, *scaled}):
                scaled.add(other.name)
        for outcome in self.outcomes:
            if self.name in outcome.distribution.parameters:
                for distribution in self._innermost(outcome, {self.name}):
                    if (found := self._scale_of(distribution, scaled)) is None:
                        raise self._misplaced(outcome, f"is not the whole scale of {outcome.name}")
                    yield outcome, *found

    def _scale_of(self, distribution: DistributionNode, scaled: set[str]) -> tuple[float, str] | None:
        family = family_of(distribution)
        location, scale = family.location_argument, _scale_position(family)
        using = {position for position, arg in enumerate(distribution.args) if self.name in arg.parameters}
        if family.gaussian and family.on == "log" and using == {location}:  # the median is the outcome's own scale
            position, power, on = 0, log_power(distribution.args[0], self.name), ""
        elif scale is not None and using <= {location, scale}:
            position, power, on = (
                scale,
                (power_of(distribution.args[scale], self.name) or 0) * family.scale_power,
                family.on,
            )
            if location is not None and not is_scaled(distribution.args[location], self.name):
                return None
        else:
            return None
        return (round(power, 12), on) if power and scaled.isdisjoint(distribution.args[position].parameters) else None

    def _innermost(self, outcome: Outcome, names: set[str]) -> Iterator[DistributionNode]:
        """The plain distributions inside the outcome's. No limit or weight around them may hold these names."""
        for distribution in distributions_in(outcome.distribution):
            if next(parts(distribution), None) is None:
                yield distribution
            elif any(
                not names.isdisjoint(arg.parameters) for arg in distribution.args if not _holds_distributions(arg)
            ):
                raise self._misplaced(outcome, f"is in a limit or a weight of the distribution of {outcome.name}")

    def _misplaced(self, where: Parameter | Outcome, fault: str) -> StudyError:
        problem = f"{self.name} has an improper prior, but in the model {self.model_name} it {fault}"
        part = "added as it is to an outcome's location" if self.flat else "an outcome's whole scale"
        remedy = f"To compare models, {core(self.parameter.prior).name}() must be {part} in all; otherwise {PROPER}"
        return StudyError.at(where.location, f"{problem}, so Bayes factors would be arbitrary", remedy)


def _holds_distributions(arg: Node) -> bool:
    return isinstance(arg, DistributionNode) or any(isinstance(entry, DistributionNode) for entry in arg.args)
