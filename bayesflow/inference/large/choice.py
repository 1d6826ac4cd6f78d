"""Which models take the methods for large ones, and which of those methods.

Elsewhere a mixture with full covariance matrices is fitted by finite differences, at a cost that grows as the cube of
the dimensions or faster. Here the model is packed into arrays, and then

- `laplace` takes it if the graph proves that it is a latent Gaussian model;
- `tempering` takes any other whose parameters are all continuous.
"""

from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Entry, walk
from bayesflow.inference.concavity import is_smooth, oscillating
from bayesflow.inference.cost import count_dimensions
from bayesflow.inference.fit import Integral, Watch
from bayesflow.inference.marginalise.plan import Marginalisation
from bayesflow.inference.target import Target
from bayesflow.model.model import Model
from bayesflow.model.supports import is_discrete
from bayesflow.spec import limits
from bayesflow.words import listed

FEWEST_FOR_LAPLACE, FEWEST_FOR_TEMPERING = 30, 60  # dimensions that would be left to the other methods
FEWEST_BESIDE_LEVELS = 12  # the same, if each evaluation there would integrate a factor's levels too
SLOW_RULES, MANY_ROWS = 2e4, 8e4  # costs of an evaluation: with several effects a level, and with one
RIVAL_EVALUATIONS = 10_000  # what the other methods' fit and draws then cost, in evaluations
FEWEST_PACKED = 8  # for `laplace`; a few alike parameters may well play different parts
MOST_LEVELS = 20_000
PEAKS = "the likelihood is periodic in {}, and a model of this size cannot be searched for all of its peaks"
PEAKS_ADVICE = "Fix the period at values that you find plausible, with a model for each."


def can_be_large(model: Model) -> bool:
    """Whether these methods apply, within their limit."""
    named = {node.name for own in model.constraints for node in walk(own.condition) if isinstance(node, Entry)}
    priors = [(parameter.prior, parameter.name in named) for parameter in model.parameters]
    if any(is_discrete(prior) or (is_split and family_of(prior).joint) for prior, is_split in priors):
        return False
    return count_dimensions(model, model.parameters) <= limits.LARGE_DIMENSIONS.most


def is_large(model: Model, marginalisation: Marginalisation) -> bool:
    """Whether these methods are to be tried first. `marginalisation` is what the others would integrate out."""
    left = count_dimensions(model, marginalisation.remaining)
    levels = [block for block in marginalisation.blocks if block.approximate]
    # Several effects a level have no uniform numbers of their own, and take product rules.
    slow_rules = left > 2 and any(own.shortcut and not own.uniforms and own.cost > SLOW_RULES for own in levels)
    slow_levels = slow_rules or (bool(levels) and left > FEWEST_BESIDE_LEVELS)
    if not (left > FEWEST_FOR_LAPLACE or slow_levels) or not can_be_large(model):
        return rival_cost(model, marginalisation) < np.inf and _is_latent_gaussian(model)
    if left > limits.DIMENSIONS.most:
        return True
    # The other methods search further for narrow peaks, and call a user's function less.
    if oscillating(model) or not (is_smooth(model) or left > FEWEST_FOR_TEMPERING):
        return False
    return left > FEWEST_FOR_TEMPERING or slow_levels or _is_latent_gaussian(model)


def rival_cost(model: Model, marginalisation: Marginalisation) -> float:
    """That of sampling a few parameters around a rule over very many rows. It is infinite for any other model."""
    levels = [block for block in marginalisation.blocks if block.approximate]
    cost = sum(block.cost for block in levels) * all(block.uniforms for block in levels)
    if cost < MANY_ROWS or not 2 < count_dimensions(model, marginalisation.remaining) <= FEWEST_BESIDE_LEVELS:
        return np.inf
    return RIVAL_EVALUATIONS * cost if count_dimensions(model, model.parameters) <= MOST_LEVELS else np.inf


def _is_latent_gaussian(model: Model) -> bool:
    from bayesflow.inference.large.latent import find_structure  # SciPy's sparse matrices are slow to import
    from bayesflow.inference.large.packing import pack

    return find_structure(pack(model, FEWEST_PACKED).model) is not None


class LargeTarget(Target):
    """Nothing is integrated out beforehand, and a point is a row of all parameters as they were declared."""

    def __init__(
        self, model: Model, marginalisation: Marginalisation, effort: float, watch: Watch | None = None
    ) -> None:
        super().__init__(model, replace(marginalisation, remaining=()), effort, watch)
        self.dimensions = count_dimensions(model, model.parameters)

    def values(self, points: Array, choices: Array | None = None) -> Values:
        from bayesflow.inference.large.packing import unflattened

        return unflattened(self.model, points)

    def integrate(self, tolerance: float, rival: float, rng: np.random.Generator) -> Integral:
        """Gives up if it would cost more than the `rival`."""
        from bayesflow.inference.large.laplace import by_laplace
        from bayesflow.inference.large.latent import find_structure
        from bayesflow.inference.large.packing import pack
        from bayesflow.inference.large.tempering import by_tempering
        from bayesflow.inference.large.work import Work

        packed, work = pack(self.model, FEWEST_PACKED), Work(self.effort, self.watch, rival)
        structure = find_structure(packed.model)
        found = structure and by_laplace(packed, structure, tolerance, work, rng)
        if not found and rival < np.inf:
            return Integral(-np.inf, np.inf, "", None, "another method is quicker", exact=False)
        if not found:
            found = by_tempering(pack(self.model, 2), tolerance, work, rng)
            if names := _frequencies(self.model):
                found = replace(found, warning=PEAKS.format(listed(names, 4)), advice=PEAKS_ADVICE)
        self.evaluations = work.evaluations
        return found


def only_mode(model: Model) -> Values | None:
    """The mode of the joint posterior, if all parameters are the effects of a latent Gaussian model."""
    from bayesflow.inference.large.laplace import mode_of_effects
    from bayesflow.inference.large.latent import find_structure
    from bayesflow.inference.large.packing import pack, unflattened

    structure = find_structure((packed := pack(model, FEWEST_PACKED)).model)
    mode = structure and not structure.hyperparameters and mode_of_effects(packed, structure)
    return unflattened(model, packed.flattened(mode)) if mode else None


def _frequencies(model: Model) -> list[str]:
    """The parameters in which the likelihood may have any number of narrow peaks. A mere phase has one a turn."""
    nodes = list(walk(*(own.distribution for own in model.outcomes), *(own.prior for own in model.parameters)))
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, Apply) and FUNCTIONS[node.name].periodic:
            for name in node.parameters:
                form = linear_form(node.args[0], {name})
                if not form or not form.coefficients or any(own.by_row for own in form.coefficients.values()):
                    names.add(name)
    return sorted(names)
