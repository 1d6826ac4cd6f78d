"""The conjugate and the linear-Gaussian marginal likelihoods of `marginalise`, for a whole array of models.

The structure is found by the same proofs. Every method takes `values` of the other parameters, as (models, points).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special

from bayesflow.arrays import Array, Values
from bayesflow.distributions import Distribution, family_of
from bayesflow.graph.algebra import LinearForm, linear_form, power_of, separate
from bayesflow.graph.nodes import ONE, ZERO, Node, Scalar, substitute
from bayesflow.inference.marginalise.base import FinderOptions
from bayesflow.inference.marginalise.conjugate import Conjugate, interior
from bayesflow.inference.marginalise.gaussian import ConjugateScale, LinearGaussian, conjugate_scale, linear_parameters
from bayesflow.inference.marginalise.least_squares import log_precision_integral
from bayesflow.inference.marginalise.linear_model import LinearModel, is_normal
from bayesflow.model.model import Model
from bayesflow.model.model_array import ModelArray
from bayesflow.model.supports import is_proper

INDEPENDENT = 1e-6  # the least share of its length that a column keeps once those before it are taken out


class Conditional(NamedTuple):
    """The posterior of one number at each point. A mean or a variance that does not exist is not finite."""

    mean: Array
    variance: Array
    # Takes a function that picks (models, draws) from the points, and (2, draws) uniform numbers.
    draw: Callable[[Callable[[Any], Array], Array], Array]
    quantiles: Callable[[Array], Array] | None  # where they have a closed form, and there is one point


class ClosedForm(Protocol):
    method: str
    names: frozenset[str]

    def log_marginal(self, array: ModelArray, values: Values) -> Array:
        """NaN where it may not exist, or may have lost its digits."""

    def typical(self, array: ModelArray, values: Values, sds: float) -> Values:
        """Values of its parameters in the bulk of their posterior, roughly so many sds from its centre."""

    def can_summarise(self, node: Node) -> bool: ...

    def conditionals(self, array: ModelArray, values: Values, nodes: list[Node]) -> list[Conditional]: ...


def find_closed_form(model: Model) -> ClosedForm | None:
    """The one that integrates more parameters out."""
    free = {parameter.name for parameter in model.parameters}
    conjugate = Conjugate.find(model, model.outcomes, free, FinderOptions())
    found: list[ClosedForm | None] = [_Regression.find(model, free), _Conjugate(conjugate) if conjugate else None]
    return max(filter(None, found), key=lambda own: len(own.names), default=None)


class _Conjugate:
    method = Conjugate.method

    def __init__(self, block: Conjugate) -> None:
        self.block, self.names = block, block.names

    def log_marginal(self, array: ModelArray, values: Values) -> Array:
        point, posteriors = values | self.typical(array, values, 0.0), self._posteriors(array, values)
        evaluate, total = array.evaluator(point), array.log_likelihood(point)
        for parameter in self.block.parameters:
            x = point[parameter.name]
            total = total + evaluate(parameter.prior).log_density(x) - posteriors[parameter.name].log_density(x)
        return total

    def typical(self, array: ModelArray, values: Values, sds: float) -> Values:
        posteriors, priors = self._posteriors(array, values), self.block.priors
        return {name: interior(priors[name], list(vars(own).values())) for name, own in posteriors.items()}

    def can_summarise(self, node: Node) -> bool:
        return isinstance(node, Scalar)

    def conditionals(self, array: ModelArray, values: Values, nodes: list[Node]) -> list[Conditional]:
        def conditional(own: Distribution) -> Conditional:
            mean, variance = own.mean(), own.variance()
            assert mean is not None and variance is not None
            return Conditional(
                mean,
                variance,
                lambda pick, uniforms: own.map_arguments(pick).quantile(uniforms[0]),
                None if values else lambda levels: _quantiles(own, levels),
            )

        posteriors = self._posteriors(array, values)
        return [conditional(posteriors[min(node.parameters)]) for node in nodes]

    def _posteriors(self, array: ModelArray, values: Values) -> dict[str, Distribution]:
        evaluate, found = array.evaluator(values), {}
        for name, prior in self.block.priors.items():
            arguments = [evaluate(arg) for arg in prior.args]
            for update in self.block.updates:
                for index, increment in enumerate(update.increments if update.name == name else ()):
                    # An increment has the row's count in it already.
                    arguments[index] = arguments[index] + (evaluate(increment) * (array.counts > 0)).sum(axis=0)
            found[name] = family_of(prior)(*np.broadcast_arrays(*arguments))
        return found


def _quantiles(distribution: Distribution, levels: Array) -> Array:
    """(models, levels). They are slow to compute, and many models have the same arguments."""
    arguments, places = np.unique(np.hstack(list(vars(distribution).values())), axis=0, return_inverse=True)
    return type(distribution)(*arguments.T[..., None]).quantile(levels)[places.ravel()]


@dataclass(frozen=True)
class _Solution:
    """Of the regression at σ = 1. Each number is (models, points)."""

    triangle: list[list[Array]]  # R of the QR factors, as rows from their diagonals on; the last column is the response
    residual: Array
    log_constant: Array
    shape: Any  # of the gamma posterior of 1 / σ², if σ is integrated out
    rate: Any

    @cached_property
    def means(self) -> list[Array]:
        return self.solved([row[-1] for row in self.triangle])

    def solved(self, right: list[Any]) -> list[Array]:
        x: list[Array] = []
        for row, own in zip(self.triangle[::-1], right[::-1], strict=True):
            x.insert(0, (own - sum(r * later for r, later in zip(row[1:-1], x, strict=True))) / row[0])
        return x

    def variance(self, weights: list[Any]) -> Any:
        """Of a weighted sum of the coefficients."""
        x: list[Array] = []
        for j, own in enumerate(weights):
            x.append((own - sum(self.triangle[i][j - i] * x[i] for i in range(j))) / self.triangle[j][0])
        return sum(own * own for own in x)

    def scale_moment(self, power: float) -> Any:
        """The mean of σ to this power."""
        if self.shape is None or not power:
            return 1.0
        ratio = special.poch(self.shape, -power / 2)
        return np.where(power < 2 * self.shape, ratio, np.inf) * self.rate ** (power / 2)


class _Regression:
    """Every column is a sum of data times numbers, so one QR factor of a model's data stands for all of its rows."""

    method = LinearGaussian.method

    @staticmethod
    def find(model: Model, free: set[str]) -> "_Regression | None":
        if not is_normal(model.outcomes[0].distribution, on=("", "log")):
            return None
        names = linear_parameters(model, model.outcomes, free)
        linear = LinearModel(model, model.outcomes, names)
        if not linear.outcomes:
            return None
        scales = (conjugate_scale(linear, model.outcomes, name) for name in sorted(free - names))
        scale, own = next(filter(None, scales), None), linear.outcomes[0]
        unit: dict[Node, Node] = {Scalar(scale.parameter.name): ONE} if scale else {}
        slopes = [own.slopes.get(Scalar(parameter.name), ZERO) for parameter in linear.parameters]
        sd, *columns = (separate(substitute(node, unit)) for node in (own.sd, *slopes, own.response))
        if not (names or scale) or sd is None or len(sd) != 1 or None in columns:
            return None
        return _Regression(linear, scale, next(iter(sd.items())), [column or {} for column in columns])

    def __init__(
        self, linear: LinearModel, scale: ConjugateScale | None, sd: tuple[Node, Node], columns: list[dict[Node, Node]]
    ) -> None:
        self.linear, self.scale, self.sd, self.columns = linear, scale, sd, columns
        self.names = linear.names | {scale.parameter.name} if scale else linear.names
        self.data = list(dict.fromkeys(data for column in columns for data in column))
        self.proper = [is_proper(parameter.prior) for parameter in linear.parameters]
        self._forms: dict[Node, tuple[LinearForm, float] | None] = {}

    def log_marginal(self, array: ModelArray, values: Values) -> Array:
        solution = self._solve(array, values)
        if self.scale is None:
            return solution.log_constant - solution.residual / 2
        return np.asarray(solution.log_constant + log_precision_integral(0.0, 0.0, solution.shape, solution.rate))

    def typical(self, array: ModelArray, values: Values, sds: float) -> Values:
        solution, found = self._solve(array, values), {}
        sigma = np.sqrt(solution.rate / solution.shape) if self.scale else 1.0
        if self.scale:
            found[self.scale.parameter.name] = sigma ** (1 / self.scale.power)
        offsets = solution.solved([sds * sigma] * len(self.proper))
        for parameter, proper, mean, offset in zip(
            self.linear.parameters, self.proper, solution.means, offsets, strict=True
        ):
            centre, sd = map(array.evaluator(values | found), parameter.prior.args) if proper else (0.0, sigma)
            found[parameter.name] = centre + sd * (mean + offset) / sigma
        return found

    def can_summarise(self, node: Node) -> bool:
        return self._form(node) is not None

    def conditionals(self, array: ModelArray, values: Values, nodes: list[Node]) -> list[Conditional]:
        solution, evaluate = self._solve(array, values), array.evaluator(self._at_unit_scale(array, values))

        def conditional(form: LinearForm, power: float) -> Conditional:
            """The number is σ^power (centre + σ × sd × a standard normal)."""
            weights = [evaluate(form.part(Scalar(parameter.name))) for parameter in self.linear.parameters]
            centre = evaluate(form.offset) + sum(w * mean for w, mean in zip(weights, solution.means, strict=True))
            centre, sd = np.broadcast_arrays(centre, np.sqrt(solution.variance(weights)), solution.residual)[:2]
            first, second = solution.scale_moment(power), solution.scale_moment(2 * power)
            variance = centre**2 * (second - first**2)
            variance = variance + sd**2 * solution.scale_moment(2 * power + 2) if form.coefficients else variance

            def draw(pick: Callable[[Any], Array], uniforms: Array) -> Array:
                sigma = np.sqrt(pick(solution.rate) / _gamma_quantiles(solution, uniforms[1])) if self.scale else 1.0
                found = pick(centre) + pick(sd) * sigma * special.ndtri(uniforms[0])
                return np.asarray(found * sigma**power if power else found)

            def quantiles(levels: Array) -> Array:
                if not self.scale:
                    return np.asarray(centre + sd * special.ndtri(levels))
                if not form.coefficients:
                    return np.sort(centre * (solution.rate / _gamma_quantiles(solution, levels)) ** (power / 2))
                shapes, places = np.unique(solution.shape, return_inverse=True)
                t = special.stdtrit(2 * shapes[:, None], levels)[places.ravel()]
                return np.asarray(centre + sd * np.sqrt(solution.rate / solution.shape) * t)

            closed = not values and not (power and form.coefficients)
            return Conditional(centre * first, variance, draw, quantiles if closed else None)

        return [conditional(*form) for node in nodes if (form := self._form(node))]

    def _form(self, node: Node) -> tuple[LinearForm, float] | None:
        """The node as a linear function of z, and the power of σ in its posterior mean. None if it has no such."""
        if node not in self._forms:
            self._forms[node] = None
            if form := linear_form(substitute(node, self.linear.written), self.linear.names):
                powers = {0.0} if self.scale is None else self._powers(form, self.scale)
                if len(powers) == 1 and (power := powers.pop()) is not None:
                    self._forms[node] = form, power
        return self._forms[node]

    def _powers(self, form: LinearForm, scale: ConjugateScale) -> set[Any]:
        # Given σ, a penalised z has a mean that is proportional to 1 / σ, and a flat one a mean that is free of it.
        terms = [(form.part(Scalar(p.name)), is_proper(p.prior)) for p in self.linear.parameters]
        powers = [
            (power_of(node, scale.parameter.name), less) for node, less in [*terms, (form.offset, 0)] if node != ZERO
        ]
        return {None if power is None else power / scale.power - less for power, less in powers}

    def _at_unit_scale(self, array: ModelArray, values: Values) -> Values:
        return values | {self.scale.parameter.name: np.ones((len(array), 1))} if self.scale else values

    def _compressed(self, array: ModelArray) -> tuple[Array, Array]:
        """R of the weighted data, as (data, rows of R, models, 1), and the part of the log density that data decide."""
        key: Any = self
        if key not in array.computed:
            evaluate = array.evaluator({})
            sd, jacobian = evaluate(self.sd[0]), evaluate(self.linear.outcomes[0].log_jacobian)
            matrix = np.concatenate([evaluate(data) * np.sqrt(array.counts) / sd for data in self.data], axis=2)
            constant = -array.total(np.log(sd) + jacobian + np.log(2 * np.pi) / 2)
            usable = np.isfinite(matrix).all(axis=(0, 2))[:, None]
            triangle: Any = np.linalg.qr(np.where(usable, matrix, 0.0).swapaxes(0, 1), mode="r")
            # With a coefficient for every row, a vanishing noise leaves a residual that is all rounding.
            usable &= ((array.counts > 0).sum(axis=0) > len(self.proper)) | (not self.sd[1].parameters)
            array.computed[key] = triangle.T[..., None], np.where(usable, constant, np.nan)
        return array.computed[key]

    def _solve(self, array: ModelArray, values: Values) -> _Solution:
        """By modified Gram-Schmidt, which for a few columns is far quicker than a LAPACK call at each point."""
        (data, constant), evaluate = self._compressed(array), array.evaluator(values)
        sd, size = evaluate(self.sd[1]), data.shape[1]
        shape = len(array), max((own.shape[1] for own in values.values()), default=1)
        columns = np.zeros((len(self.columns), size + len(self.proper), *shape))
        for j, column in enumerate(self.columns):
            for node, multiplier in column.items():
                columns[j, :size] += data[self.data.index(node)] * (evaluate(multiplier) / sd)
        for j, proper in enumerate(self.proper):
            columns[j, size + j] = proper
        lengths, triangle, n = np.sqrt(np.square(columns).sum(axis=1)), [], array.counts.sum(axis=0)
        constant = constant - n * np.log(sd) + self.linear.flat * np.log(2 * np.pi) / 2
        for j, proper in enumerate(self.proper):
            norm = np.sqrt(np.square(columns[j]).sum(axis=0))
            unit = columns[j] / norm
            row = (columns[j + 1 :] * unit).sum(axis=1)
            columns[j + 1 :] -= row[:, None] * unit
            triangle.append([norm, *row])
            constant = constant - np.log(norm if proper else np.where(norm > INDEPENDENT * lengths[j], norm, np.nan))
        residual = np.square(columns[-1]).sum(axis=0)
        if self.scale is None:
            return _Solution(triangle, residual, constant, None, None)
        df = n - self.linear.flat
        if self.scale.gamma is None:
            constant = np.where((df > 0) & (residual > (INDEPENDENT * lengths[-1]) ** 2), constant, np.nan)
        first, second, normaliser = self.scale.prior_given(evaluate)
        return _Solution(triangle, residual, constant + normaliser, first + df / 2, second + residual / 2)


def _gamma_quantiles(solution: _Solution, levels: Array) -> Array:
    """(models, levels), at a rate of 1."""
    shapes, places = np.unique(solution.shape, return_inverse=True)
    return np.asarray(np.stack([_of_one_shape(shape, levels.tobytes()) for shape in shapes.tolist()])[places.ravel()])


@lru_cache(maxsize=1024)
def _of_one_shape(shape: float, levels: bytes) -> Array:
    return np.asarray(special.gammaincinv(shape, np.frombuffer(levels)))
