"""Take out of a model all that needs no sampling.

Blocks of parameters are given to marginalisers greedily, the largest first. Finite parameters that are left are then
summed over every combination of their values, and what remains is for quadrature or importance sampling.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.inference.marginalise.allocations import Allocations
from bayesflow.inference.marginalise.base import FinderOptions, Marginaliser, size_of
from bayesflow.inference.marginalise.conjugate import Conjugate
from bayesflow.inference.marginalise.gaussian import LinearGaussian
from bayesflow.inference.marginalise.levels import LevelMarginaliser
from bayesflow.inference.marginalise.processes import Processes
from bayesflow.model.density import count_draws
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.supports import bound_prior, finite_support, is_discrete

# On a tie, the earlier is taken.
MARGINALISERS: tuple[type[Marginaliser], ...] = (Processes, LinearGaussian, Conjugate, LevelMarginaliser, Allocations)

FINITE_SUM = "finite sum"
DESCRIPTIONS = {FINITE_SUM: "discrete parameters were summed over"} | {m.method: m.description for m in MARGINALISERS}

MOST_ALONE = 2**20  # combinations of finite values, if nothing else is left
MOST_BESIDE_OTHERS = 2**12  # if each must be visited at every draw of the other parameters
FEW = 30  # parameters that are sampled rather than integrated at...
DEARER = 40  # ...more than this many times the cost
NEGLIGIBLE_TAIL = -700.0  # log prior mass at which a count with no upper bound is cut


@dataclass(frozen=True)
class Marginalisation:
    blocks: tuple[Marginaliser, ...]
    outcomes: tuple[Outcome, ...]  # those that no block holds
    summed: tuple[Parameter, ...]
    grid: Values  # every combination of the summed parameters' values
    cut: dict[str, float]  # the last value of each summed count that has no upper bound
    remaining: tuple[Parameter, ...]

    @property
    def methods(self) -> list[str]:
        return [*dict.fromkeys(block.method for block in self.blocks), *([FINITE_SUM] if self.summed else [])]

    @property
    def evaluated(self) -> tuple[Outcome, ...]:
        return self.outcomes + tuple(outcome for block in self.blocks for outcome in block.evaluated)

    def with_blocks(self, blocks: Iterable[Marginaliser]) -> "Marginalisation":
        return replace(self, blocks=tuple(blocks))

    def expecting(self, values: Values) -> "Marginalisation":
        return self.with_blocks(block.expect(values) for block in self.blocks)


def marginalise(model: Model, effort: float = 1.0, cautious: bool = False) -> Marginalisation:
    """If `cautious`, no block takes a shortcut."""
    # A block would give the same evidence, but draws where a list of every combination gives exact posteriors.
    if whole := _sum_all(model, (), model.outcomes, list(model.parameters), MOST_BESIDE_OTHERS):
        return whole
    constrained = {name for constraint in model.constraints for name in constraint.condition.parameters}
    ordered = [outcome for outcome in model.outcomes if outcome.plate.dependence == "ordered"]
    joint = [outcome for outcome in model.outcomes if family_of(outcome.distribution).joint]
    correlated = {p.name for p in model.parameters if family_of(p.prior).joint}
    correlated.update(*(outcome.distribution.parameters for outcome in joint))
    in_series = {name for outcome in ordered for name in outcome.distribution.parameters}
    left, outcomes = {parameter.name for parameter in model.parameters}, model.outcomes
    blocks: list[Marginaliser] = []
    while outcomes:
        # What one block's priors or outcomes use stays outside the other blocks.
        held = {name for block in blocks for outcome in block.outcomes for name in outcome.distribution.parameters}
        best: Marginaliser | None = None
        for kind in MARGINALISERS:
            if best is None or best.names != left:
                own, free = outcomes, left - constrained - held
                if not kind.takes_series:
                    own, free = tuple(outcome for outcome in own if outcome not in ordered), free - in_series
                if not kind.takes_covariances:
                    own, free = tuple(outcome for outcome in own if outcome not in joint), free - correlated
                found = kind.find(model, own, free, FinderOptions(effort, cautious)) if own else None
                if found and (best is None or _is_better(model, found, best)):
                    best = found
        if best is None:
            break
        blocks.append(best)
        left -= best.names
        outcomes = tuple(outcome for outcome in outcomes if outcome not in best.outcomes)
    rest = model, tuple(blocks), outcomes, [p for p in model.parameters if p.name in left]
    return _sum_all(*rest, MOST_ALONE) or _sum_finite(*rest, MOST_BESIDE_OTHERS)


def _is_better(model: Model, block: Marginaliser, rival: Marginaliser) -> bool:
    """The more it removes the better, unless the rest of the rival's are few, and far cheaper or safer to sample."""
    gain = size_of(model, block.names) - size_of(model, rival.names)
    return gain > (FEW if block.cost > DEARER * rival.cost or block.shortcut else 0)


def _sum_finite(
    model: Model, blocks: tuple[Marginaliser, ...], outcomes: tuple[Outcome, ...], left: list[Parameter], most: int
) -> Marginalisation:
    """Sum over as many of the parameters that are left as fit in `most` combinations."""
    grid: Values = {}
    cut = {}
    for parameter in left:
        entries, room = prod(model.shape(parameter)), most // count_draws(grid)
        values = finite_support(model, parameter, room, grid)
        if values is None and (values := _without_tail(model, parameter, room)) is not None:
            cut[parameter.name] = float(values[-1])
        if values is not None and entries * np.log(len(values)) <= np.log(room) + 1e-9:
            own = values[np.indices((len(values),) * entries).reshape(entries, -1).T]
            own = own.reshape(-1, *model.shape(parameter))
            earlier, later = np.indices((count_draws(grid), len(own))).reshape(2, -1)
            grid = {name: draws[earlier] for name, draws in grid.items()} | {parameter.name: own[later]}
    summed, remaining = (tuple(p for p in left if (p.name in grid) == wanted) for wanted in (True, False))
    return Marginalisation(blocks, outcomes, summed, grid, cut, remaining)


def _sum_all(
    model: Model, blocks: tuple[Marginaliser, ...], outcomes: tuple[Outcome, ...], left: list[Parameter], most: int
) -> Marginalisation | None:
    if not all(is_discrete(parameter.prior) for parameter in left):
        return None
    whole = _sum_finite(model, blocks, outcomes, left, most)
    return None if whole.remaining else whole


def _without_tail(model: Model, parameter: Parameter, most: int) -> Array | None:
    """The values of a count with no upper bound, up to where nothing is left of its prior."""
    if not is_discrete(parameter.prior) or parameter.prior.parameters or parameter.factor:
        return None
    prior = bound_prior(model, parameter)
    low, high = prior.bounds()
    ends = low + np.unique(np.geomspace(1, most, 200).round()) - 1
    reached = np.ravel(prior.log_survival(ends)) < NEGLIGIBLE_TAIL
    return np.arange(low, ends[reached.argmax()] + 1) if np.isfinite(low) and np.isinf(high) and reached.any() else None
