"""What a fit is asked for, and all that later steps know of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.nodes import DistributionNode

Status = Literal["exact", "ok", "unreliable"]

EXACT = 1e-6  # the error of log evidence that `exact` allows

# The steps that are not marginalisers'. For a report, each has a clause in which {} is "the" or "the remaining".
NO_DATA, LIKELIHOOD, QUADRATURE = "no data", "likelihood", "quadrature"
SAMPLING, TEMPERED_SAMPLING = "importance sampling", "tempered importance sampling"
LAPLACE_SAMPLING, ANNEALED_SAMPLING = "Laplace importance sampling", "annealed importance sampling"
FEW_CALLS = "transport importance sampling"
ANTITHETIC_SAMPLING = "antithetic importance sampling"
STEP_DESCRIPTIONS = {
    ANTITHETIC_SAMPLING: "{} parameters were integrated out by importance sampling, in antithetic pairs from a "
    "multivariate t distribution at the posterior’s mode",
    FEW_CALLS: "{} parameters were integrated out by importance sampling from an adaptive mixture of triangular "
    "transport maps, after a search for modes by climbs from draws of the prior",
    LIKELIHOOD: "there was no free parameter, so the marginal likelihood is the likelihood itself",
    QUADRATURE: "{} parameters were integrated out by numerical quadrature",
    SAMPLING: "{} parameters were integrated out by adaptive importance sampling",
    TEMPERED_SAMPLING: "{} parameters were integrated out by adaptive importance sampling, after a search for modes "
    "with tempered sequential Monte Carlo (Del Moral et al., 2006)",
    LAPLACE_SAMPLING: "{} parameters were integrated out by importance sampling, with the normal effects drawn from a "
    "Laplace approximation given the others (Rue et al., 2009), and annealed where it was not close (Neal, 2001)",
    ANNEALED_SAMPLING: "{} parameters were integrated out by annealed importance sampling (Neal, 2001) with "
    "Hamiltonian Monte Carlo (Duane et al., 1987), from a normal approximation to each mode that was found",
}
STEP_DETAILS = dict.fromkeys(
    (SAMPLING, TEMPERED_SAMPLING),
    "Importance sampling drew from a mixture of multivariate t distributions, at independently randomised sets of "
    "Sobol’ points (Sobol’, 1967) whose spread gave the standard error; its weights were checked with the Pareto k "
    "diagnostic (Vehtari et al., 2024).",
) | dict.fromkeys(
    (LAPLACE_SAMPLING, ANNEALED_SAMPLING),
    "For large models, the spread of 32 independent replicates gave the standard error, and the weights were checked "
    "with the Pareto k diagnostic (Vehtari et al., 2024).",
)


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    tolerance: float = 0.01
    effort: float = 1.0
    evaluations: int | None = None  # the most calls of the functions in a `log_likelihood`


@dataclass(frozen=True)
class Interim:
    """How far a running fit has come. The first two are NaN until there is an estimate."""

    log_evidence: float
    se: float
    share: float  # of the bound of work that is spent


Watch = Callable[[Interim], None]
"""Called after every batch of evaluations, so it must be quick."""


@dataclass(frozen=True)
class Draws:
    """Weighted draws of every parameter, those that were summed or integrated out included.

    Their order counts: see `sobol.BATCHES`.
    """

    values: Values
    weights: Array  # they sum to 1
    exhaustive: bool = False  # every parameter is finite, and these are all their values with their probabilities


@dataclass(frozen=True)
class Fit:
    log_evidence: float
    se: float
    status: Status
    steps: tuple[str, ...]  # the methods that were used, in their order
    message: str = ""  # if unreliable: why, and what to try
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    multimodal: bool = False  # the search found several modes, or had to temper because there might be
    cost: float = 0.0  # roughly what it took, in densities of single rows
    draws: Draws | None = None  # None if none were asked for, or the data are impossible
    # Posteriors known in closed form, as distributions of constants, by parameter and entry (0 for a single number).
    marginals: Mapping[tuple[str, int], DistributionNode] = field(default_factory=dict)
    # For each parameter that was summed out, by entry too: its values, their posterior probabilities, and
    # (batches, values) of each batch's share of those.
    masses: Mapping[tuple[str, int], tuple[Array, Array, Array]] = field(default_factory=dict)
    # The parameters that were integrated by quadrature, at its nodes, which reach far beyond the draws.
    nodes: Draws | None = None
    # Where relabelling components changes nothing: the parameters it mixes, and a constraint that tells them apart.
    relabelled: frozenset[str] = frozenset()
    ordering: str = ""
    # The same fit with so many fresh draws, up to `most_draws`, for summaries that fall short of the tolerance.
    redraw: Callable[[int], "Fit"] | None = None
    most_draws: int = 0
    modes: Values | None = None  # if the fit has sought the highest points itself: those, or nothing
    refinement: int = 0  # how many times the solver of its differential equations had to be made finer

    @property
    def method(self) -> str:
        return " + ".join(self.steps)


Sampler = Callable[[int, np.random.Generator], tuple[Array, Array]]
"""Gives at most so many points of the posterior, and their weights, in the order that `sobol.BATCHES` asks for."""


@dataclass(frozen=True)
class Integral:
    """What each way of integrating a target gives back."""

    log_value: float
    se: float
    method: str
    sample: Sampler | None  # None if the target is 0 wherever it was tried
    warning: str = ""  # why the figure is not to be trusted, if it is not
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    nodes: Callable[[], tuple[Array, Array]] | None = None  # the points and weights of a quadrature rule
    drawn: int | None = None  # how many points a sample has at hand; more would have to be drawn
    exact: bool = True  # nothing was sampled or left unsearched, so `se` is a bound
    multimodal: bool = False  # see `Fit`
    advice: str = ""  # what to do about the warning, if the method knows better than to raise effort
