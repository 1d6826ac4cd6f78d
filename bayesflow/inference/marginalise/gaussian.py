"""The linear-Gaussian marginal likelihood: regression, ANOVA and mixed models in closed form, given their scales.

If y ~ normal(X b, S) and b ~ normal(m, V), then y ~ normal(X m, S + X V X') (Lindley and Smith 1972, JRSS B 34). Flat
priors are the limit of that, and leave the posterior improper if their columns are collinear. If every sd is
proportional to one more parameter with a conjugate prior, that is integrated out too (the normal-gamma model).

This file finds the block and chooses a solver for it. The model itself is in `linear_model`.
"""

from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.errors import StudyError
from bayesflow.graph.algebra import power_of
from bayesflow.graph.nodes import DistributionNode, Node
from bayesflow.inference.marginalise.base import (
    FinderOptions,
    Marginaliser,
    column,
    constant_distribution,
    outcomes_using,
    singled_out,
    size_of,
    with_descendants,
)
from bayesflow.inference.marginalise.least_squares import (
    QRSolver,
    log_precision_integral,
    nested_effects,
    triangular_factor,
)
from bayesflow.inference.marginalise.linear_model import LinearModel, Solution, Solver, is_flat, is_gaussian, is_linear
from bayesflow.inference.marginalise.spectral import SpectralSolver, spectral_if_cheaper
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper

MOST_CELLS = 60_000_000  # in the dense part of the design: about 500 MB
MOST_JOINT = 300  # levels of a parameter with a covariance, each of which is a dense column
MOST_MARGINALS = 500  # beyond this many numbers, their posteriors are summarised from draws


@dataclass(frozen=True)
class ConjugateScale:
    """Every sd is proportional to σ = parameter ^ power, and the precision 1/σ² has a gamma or a log-flat prior."""

    parameter: Parameter
    power: float
    gamma: DistributionNode | None  # whose arguments are that prior's shape and rate; None if it is log-flat

    def prior(self, values: Values) -> tuple[Any, Any, Any]:
        """The shape and rate of the prior of 1/σ², and the log of its normalising constant."""
        return self.prior_given(lambda node: np.ravel(Evaluator(Plate(1), values)(node)))

    def prior_given(self, evaluate: Callable[[Node], Any]) -> tuple[Any, Any, Any]:
        if self.gamma is None:
            return 0.0, 0.0, -np.log(2 * abs(self.power))
        shape, rate = map(evaluate, self.gamma.args)
        return shape, rate, shape * np.log(rate) - special.gammaln(shape)

    def posterior(self, values: Values, df: float, residual: Array) -> tuple[Array, Array]:
        shape, rate, _ = self.prior(values)
        return np.asarray(shape + df / 2), rate + residual / 2


class LinearGaussian(Marginaliser):
    """Draws go to the spectral solver if there is one, unless they are too ill-conditioned for it."""

    method = "linear-Gaussian"
    description = "the linear-Gaussian part of the model was integrated out in closed form"
    takes_covariances = True

    @staticmethod
    def find(
        model: Model, outcomes: tuple[Outcome, ...], free: Set[str], options: FinderOptions
    ) -> "LinearGaussian | None":
        names = linear_parameters(model, outcomes, free)
        used = outcomes_using(outcomes, names) if names else [o for o in outcomes if is_gaussian(o.distribution)][:1]
        if not used or not all(column(outcome.plate, outcome.count).any() for outcome in used):
            return None
        linear = LinearModel(model, used, names)
        scale = next(filter(None, (conjugate_scale(linear, outcomes, name) for name in sorted(free - names))), None)
        grouped = nested_effects(linear)
        dense = size_of(model, names - {parameter.name for parameter in grouped})
        if (not names and scale is None) or dense * linear.rows > MOST_CELLS:
            return None
        qr, fixed = QRSolver(linear, grouped), {scale.parameter.name} if scale else set()
        _refuse_if_improper(linear, scale, qr)
        small = (len(linear.coefficients) + len(fixed)) * linear.rows <= MOST_CELLS / 4
        return LinearGaussian(tuple(used), linear, scale, qr, spectral_if_cheaper(linear, qr, fixed) if small else None)

    def __init__(
        self,
        outcomes: tuple[Outcome, ...],
        linear: LinearModel,
        scale: ConjugateScale | None,
        qr: QRSolver,
        spectral: SpectralSolver | None = None,
    ) -> None:
        self.outcomes, self.linear, self.scale, self.qr, self.spectral = outcomes, linear, scale, qr, spectral
        self.names = linear.names | {scale.parameter.name} if scale else linear.names
        solver = spectral or qr
        self.cost, self.width, self.uniforms = solver.cost, solver.width, solver.normals + bool(scale)

    def log_marginal(self, values: Values) -> Array:
        values = self._at_unit_scale(values)
        if self.spectral is None:
            return self._log_marginal(self.qr, values)
        suits = self.spectral.suits(values)
        result = np.empty(len(suits))
        for chosen, solver in ((suits, self.spectral), (~suits, self.qr)):
            if chosen.any():
                result[chosen] = self._log_marginal(solver, take(values, chosen))
        return result

    def draw(self, values: Values, uniforms: Array, rng: np.random.Generator) -> Values:
        unit = self._at_unit_scale(values)
        solver = self.spectral if self.spectral and self.spectral.suits(unit).all() else self.qr
        solution, sigma = solver.solve(unit), np.ones(len(uniforms))
        if self.scale:
            shape, rate = self.scale.posterior(unit, self.linear.df, solution.residual)
            sigma, uniforms = np.sqrt(rate / special.gammaincinv(shape, uniforms[:, 0])), uniforms[:, 1:]
        return self._declared(values, solution, special.ndtri(uniforms[:, : solver.normals]), sigma)

    def marginals(self) -> dict[tuple[str, int], DistributionNode]:
        unit, parameters = self._at_unit_scale({}), self.linear.parameters
        solution, size, found, sigma = self.qr.solve(unit), self.qr.normals, {}, 1.0
        if self.scale:
            name, power = self.scale.parameter.name, self.scale.power
            posterior = self.scale.posterior(unit, self.linear.df, solution.residual)
            shape, rate = (float(np.ravel(value)[0]) for value in posterior)
            sigma = np.sqrt(rate / shape)
            if abs(power) == 0.5:
                found[name, 0] = constant_distribution("gamma" if power < 0 else "inverse_gamma", shape, rate)
            normal = [parameter.prior for parameter in parameters if is_proper(parameter.prior)]
            if any(name in prior.args[0].parameters or power_of(prior.args[1], name) != power for prior in normal):
                return found
        if size > MOST_MARGINALS:
            return found
        # Parameters are linear in the noise, so its unit vectors give their variances.
        moved = self._declared({}, solution, np.eye(size + 1, size, k=-1), np.full(size + 1, sigma))
        for parameter in parameters:
            draws = moved[parameter.name].reshape(size + 1, -1)
            for index, (mean, sd) in enumerate(zip(draws[0], np.linalg.norm(draws - draws[0], axis=0), strict=True)):
                found[parameter.name, index] = (
                    constant_distribution("student_t", 2 * shape, mean, sd)
                    if self.scale
                    else constant_distribution("normal", mean, sd)
                )
        return found

    def _at_unit_scale(self, values: Values) -> Values:
        return values | {self.scale.parameter.name: np.ones(count_draws(values))} if self.scale else values

    def _log_marginal(self, solver: Solver, values: Values) -> Array:
        solution = solver.solve(values)
        total = self.linear.log_constant(values, solution)
        if self.scale is None:
            return np.asarray(total - solution.residual / 2)
        shape, rate, constant = self.scale.prior(values)
        return np.asarray(total + constant + log_precision_integral(self.linear.df, solution.residual, shape, rate))

    def _declared(self, values: Values, solution: Solution, noise: Array, sigma: Array) -> Values:
        """From the solution at σ = 1, where each standard normal z is σ times too large."""
        z = solution.draw(noise * sigma[:, None])
        z |= {p.name: z[p.name] / sigma[:, None] for p in self.linear.parameters if is_proper(p.prior)}
        drawn = {self.scale.parameter.name: sigma ** (1 / self.scale.power)} if self.scale else {}
        return drawn | self.linear.declared(values | drawn, z)


def linear_parameters(model: Model, outcomes: tuple[Outcome, ...], free: Set[str]) -> frozenset[str]:
    """All the normal and flat ones if the model is linear in them together, or else as many as can be added in turn."""
    usable = {p.name for p in model.parameters if is_gaussian(p.prior) or is_flat(p.prior)} & free - singled_out(model)
    usable -= {p.name for p in model.parameters if family_of(p.prior).joint and size_of(model, {p.name}) > MOST_JOINT}
    names: frozenset[str] = frozenset()
    largest_first = sorted(sorted(usable), key=lambda name: -size_of(model, {name}))
    for more in (usable, *({name} for name in largest_first)):
        if not more <= names:
            tried = with_descendants(model, names | more)
            if tried <= usable and is_linear(model, outcomes, tried):
                names = tried
    return names


def conjugate_scale(linear: LinearModel, outcomes: tuple[Outcome, ...], name: str) -> ConjugateScale | None:
    parameters = {parameter.name: parameter for parameter in linear.model.parameters}
    parameter, power = parameters[name], power_of(linear.outcomes[0].sd, name)
    if parameter.factor or not power or not with_descendants(linear.model, {name}) <= {name, *linear.names}:
        return None
    gamma = family_of(parameter.prior).as_conjugate(parameter.prior.args)
    if not is_flat(parameter.prior, "log") and not (gamma and family_of(gamma).conjugate_as == ("gamma", -2 * power)):
        return None
    if not set(outcomes_using(outcomes, {name})) <= {own.outcome for own in linear.outcomes}:
        return None
    for own in linear.outcomes:
        if power_of(own.sd, name) != power or name in own.offset.parameters:
            return None
        for leaf, slope in own.slopes.items():
            prior, of_slope = parameters[min(leaf.parameters)].prior, power_of(slope, name)
            of_root = power_of(prior.args[1], name) if family_of(prior).joint else 0.0
            if of_slope is None or of_root is None or of_slope + of_root != (power if is_proper(prior) else 0):
                return None
    return ConjugateScale(parameter, power, gamma)


def _refuse_if_improper(linear: LinearModel, scale: ConjugateScale | None, qr: QRSolver) -> None:
    """Flat columns that are collinear, or that leave no residual, are so whatever the other parameters are."""
    log_flat = scale is not None and scale.gamma is None
    if not linear.flat and not log_flat:
        return
    rng = np.random.default_rng(0)
    anywhere = {p.name: rng.uniform(0.3, 0.7, (1, *linear.model.shape(p))) for p in linear.model.parameters}
    flat = np.flatnonzero(~qr.penalised)
    matrix = qr.design(anywhere)[0][len(qr.grouped) :, 0][[*flat, -1]].T
    if not np.isfinite(matrix).all():
        return
    left = np.abs(np.diagonal(triangular_factor(np.pad(matrix, ((0, len(flat) + 1), (0, 0))))))
    lost = left <= 1e-13 * np.linalg.norm(matrix, axis=0)
    compressed = all(part.separable for part in qr.parts)
    if lost[:-1].any() and compressed:
        parameter = qr.dense[flat[lost.argmax()]].parameter
        problem = f"the data cannot tell the value of {parameter.name}, so its flat prior leaves it improper"
        raise StudyError.at(parameter.location, problem, f"Give {parameter.name} a proper prior")
    if scale and log_flat and (linear.df <= 0 or (lost[-1] and compressed)):
        name = scale.parameter.name
        problem = f"the model can fit the data exactly, so the posterior of {name} is improper"
        remedy = f"Check that the outcome varies, or use more data. If you wrote the priors, give {name} a proper prior"
        raise StudyError.at(scale.parameter.location, problem, remedy)
