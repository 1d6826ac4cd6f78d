"""The evidences of many regressions at once, where each is the largest with some of its coefficients held at 0.

Newton's method finds each model's mode, with derivatives by differences in the linear predictor, so that any family
will do. Laplace's approximation there only ever proposes. An evidence comes from importance sampling, in antithetic
pairs from a t density whose axes are bent to the skewness. The normal approximation, whose integral is known, is
weighed at the same points, and the estimate is the ratio. It would miss a second mode, so callers check it against the
general fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import Censored, CensoredAt
from bayesflow.distributions.trials import LogitBernoulli, LogitBinomial
from bayesflow.graph.nodes import DistributionNode
from bayesflow.inference.constraint_mass import constraint_mass
from bayesflow.inference.coordinates import Coordinates
from bayesflow.inference.fit import Draws, Settings
from bayesflow.model.density import merge_rows
from bayesflow.model.evaluate import CHUNK, Evaluator
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.model.regression import stand_in

DIFFERENCE, PRIOR_DIFFERENCE = 1e-4, 0.03  # the second is wide, which rounds off a kink
MOST_STEPS, LEAST_GAIN, LONGEST_STEP = 60, 2e-3, 3.0
BATCH_NUMBERS = 2**19  # models times coefficients times rows
PROBE, BEND = 2.5, 2.5  # in sds: where the reach of an axis is measured, and over what its bend is spread
MOST_TRIALS = 20_000  # whose log likelihood single precision sums to within a thousandth
DF, SKEWED_DF = 30.0, 10.0  # the second if the family has parameters of its own


class Peaks(NamedTuple):
    """Of models with equally many parameters: the normal approximations centre + z basis."""

    which: Array  # their positions among those that were asked about
    columns: Array  # (models, coefficients): the places of those that each holds
    centres: Array  # those coefficients, then the coordinates of the family's own parameters
    bases: Array
    log_densities: Array
    scales: Array  # along each axis, z becomes scale × (z + bend × (√(z² + BEND²) - BEND))
    bends: Array

    @property
    def log_masses(self) -> Array:
        return np.asarray(
            self.log_densities + np.linalg.slogdet(self.bases)[1] + self.bases.shape[1] / 2 * np.log(2 * np.pi)
        )

    def take(self, index: Array | slice) -> "Peaks":
        return Peaks(*(part[index] for part in self))


class LogisticLikelihood(NamedTuple):
    """The commonest family, four times as quickly: y η - n log(1 + e^η) in single precision."""

    design: Array
    slopes: Array  # y - n / 2 on each row, and below, n; both times the row's count
    trials: Array
    constant: float

    def log_likelihood(self, etas: Array) -> Array:
        """Overwrites the (draws, rows)."""
        total = (etas @ self.slopes).astype(float)
        total -= np.abs(etas, out=etas) @ self.trials / 2
        np.exp(np.negative(np.minimum(etas, 40, out=etas), out=etas), out=etas)
        etas += 1
        return np.asarray(total - np.log(etas, out=etas) @ self.trials + self.constant)


def is_nested(model: Model) -> bool:
    """Whether no prior depends on another parameter, and so on which terms a model holds."""
    assert model.regression
    coefficients = {name for own in model.regression.predictors for name in own.parameters}
    plain = all(not p.prior.parameters and p.factor is None for p in model.parameters)
    real = all(family_of(p.prior).kind == "real" for p in model.parameters if p.name in coefficients)
    return plain and real and not any(term.spline for term in model.regression.terms)


@dataclass(eq=False)
class NestedModels:
    """A model is a row of booleans, one for each of `labels`. Callers silence NumPy's warnings."""

    largest: Model
    labels: tuple[str, ...]
    settings: Settings

    def __post_init__(self) -> None:
        regression = self.largest.regression
        assert regression
        (outcome,) = merge_rows(self.largest).outcomes
        used = frozenset().union(*(own.parameters for own in regression.predictors))
        coefficients = [p for p in self.largest.parameters if p.name in used]
        self.names, self.plate = [p.name for p in coefficients], outcome.plate
        places = {
            name: self.labels.index(t.label)
            for t in regression.terms
            if t.label in self.labels
            for name in t.coefficients
        }
        self.terms = np.array([places.get(name, -1) for name in self.names])  # -1 if it is in every model
        units = Evaluator(self.plate, dict(zip(self.names, np.eye(len(self.names), len(self.names) + 1), strict=True)))
        etas = np.stack([units(own) + np.zeros(self.plate.size) for own in regression.predictors])
        self.offsets, self.design = etas[:, -1:], etas[:, :-1] - etas[:, -1:]  # (predictors, coefficients, rows)
        self.distribution = regression.distribution
        if is_family(outcome.distribution, Censored, CensoredAt):
            self.distribution = DistributionNode(
                outcome.distribution.name, (self.distribution, *outcome.distribution.args[1:])
            )
        data = Evaluator(self.plate, {})
        self.observed, self.counts = data(outcome.observed), data(outcome.count) + np.zeros(self.plate.size)
        kinds = list(dict.fromkeys(p.prior for p in coefficients))
        self.priors = [Evaluator(Plate(1), {})(prior) for prior in kinds]
        self.kinds = np.array([kinds.index(p.prior) for p in coefficients])
        self.own = Coordinates(self.largest, [p for p in self.largest.parameters if p.name not in used])
        self.start = np.zeros(len(self.names) + self.own.dimensions)
        self.modes: dict[bytes, Array] = {}
        self.log_kept = 0.0  # the share of the prior in which cuts are in order
        if self.largest.constraints:
            rng = np.random.default_rng(0)
            self.log_kept = constraint_mass(
                self.largest, self.settings.tolerance / 10, self.settings.effort, rng
            ).log_value

    @cached_property
    def logistic(self) -> LogisticLikelihood | None:
        if len(self.design) > 1 or self.own.dimensions:
            return None
        even = Evaluator(self.plate, {}, {stand_in(0): np.zeros((1, 1))})(self.distribution)
        if (
            not isinstance(even, LogitBernoulli | LogitBinomial)
            or (trials := self.counts * even.bounds()[1]).sum() > MOST_TRIALS
        ):
            return None
        constant = float(np.sum(even.log_density(self.observed) * self.counts + trials * np.log(2)))
        slopes = self.counts * self.observed - trials / 2
        return LogisticLikelihood(
            self.design.astype(np.float32), slopes.astype(np.float32), trials.astype(np.float32), constant
        )

    @property
    def cost(self) -> int:
        """Of one model's search for its mode, in rows."""
        size = len(self.design) + self.own.dimensions
        return self.plate.size * (2 + size * (size + 3) // 2) // 4

    def start_from(self, draws: Draws) -> None:
        """The draws of any one model, whose other coefficients start at 0."""
        self.start[: len(self.names)] = [
            draws.weights @ draws.values[n] if n in draws.values else 0.0 for n in self.names
        ]
        if self.own.dimensions:
            self.start[len(self.names) :] = np.nanmedian(self.own.locate(draws.values), axis=0)

    def start_at(self, model: Array) -> None:
        """At the mode of this one, which must have been found."""
        held = np.r_[np.r_[model, True][self.terms], np.ones(self.own.dimensions, dtype=bool)]
        self.start = np.zeros(len(held))
        self.start[held] = self.modes[model.tobytes()]

    def peaks(self, models: Array) -> Iterator[Peaks]:
        held = np.column_stack([models, np.ones(len(models), dtype=bool)])[:, self.terms]
        sizes, own = held.sum(axis=1), np.arange(len(self.names), len(self.start))
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            for which in np.array_split(
                alike, min(len(alike), 1 + len(alike) * (size + 4) * self.cost // BATCH_NUMBERS)
            ):
                columns, keys = (
                    np.nonzero(held[which])[1].reshape(len(which), size),
                    [m.tobytes() for m in models[which]],
                )
                starts = np.hstack([self.start[columns], np.tile(self.start[own], (len(which), 1))])
                starts = np.array([self.modes.get(key, start) for key, start in zip(keys, starts, strict=True)])
                found = self._climbed(which, columns, starts)
                self.modes.update(zip(keys, found.centres, strict=True))
                yield found

    def warped(self, peaks: Peaks) -> Peaks:
        """With each axis stretched and bent to reach as far on either side as the density does (Geweke 1989)."""
        count, size = peaks.centres.shape
        signed, reach = np.concatenate([peaks.bases, -peaks.bases], axis=1), np.full((count, 2 * size), PROBE)
        for _ in range(2):
            found = self._log_joint(peaks.columns, peaks.centres[:, None] + reach[..., None] * signed)
            reach *= np.clip(PROBE**2 / 2 / np.maximum(peaks.log_densities[:, None] - found, 1e-9), 0.2, 5) ** 0.55
        up, down = reach[:, :size], reach[:, size:]
        bends = ((up - down) / (up + down) * PROBE / (np.hypot(PROBE, BEND) - BEND)).clip(-0.85, 0.85)
        return peaks._replace(scales=(up + down) / (2 * PROBE), bends=bends)

    def sample(self, peaks: Peaks, pairs: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """(models, 2 × pairs) points, their weights over Laplace's mass, and the normal approximation's weights."""
        count, size = peaks.centres.shape
        df, bends = SKEWED_DF if self.own.dimensions else DF, peaks.bends[:, None]
        z = rng.standard_normal((count, pairs, size)) * np.sqrt(df / rng.chisquare(df, (count, pairs, 1)))
        squares, roots = np.tile(np.einsum("mpi,mpi->mp", z, z), 2), np.sqrt(z * z + BEND**2)
        even, slopes = bends * (roots - BEND), bends * z / roots
        steps = np.concatenate([even + z, even - z], axis=1) @ (peaks.scales[..., None] * peaks.bases)
        jacobians = (
            np.hstack([(1 + slopes).prod(axis=2), (1 - slopes).prod(axis=2)]) * peaks.scales.prod(axis=1)[:, None]
        )
        log_t = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df / 2)  # against the normal's constant
        log_t = log_t - (df + size) / 2 * np.log1p(squares / df)
        points = peaks.centres[:, None] + steps
        rises = self._log_joint(peaks.columns, points) - peaks.log_densities[:, None]
        return points, jacobians * np.exp(np.minimum(rises - log_t, 300)), np.exp(-squares / 2 - log_t)

    def values(self, columns: Array, points: Array) -> Values:
        """Of the largest model's parameters, from (models, draws, parameters)."""
        size, whole = columns.shape[1], np.zeros((*points.shape[:2], len(self.names)))
        np.put_along_axis(whole, columns[:, None], points[..., :size], axis=2)
        values = dict(zip(self.names, whole.reshape(-1, len(self.names)).T, strict=True))
        self.own.place(points.reshape(whole[..., 0].size, -1)[:, size:], values)
        return values

    def _climbed(self, which: Array, columns: Array, points: Array) -> Peaks:
        count, size = points.shape
        bases, heights, active = np.zeros((count, size, size)), np.zeros(count), np.arange(count)
        for _ in range(MOST_STEPS):
            heights[active], gradient, curvature = self._derivatives(columns[active], points[active])
            bases[active] = _inverse_roots(curvature)
            scaled = np.einsum("mij,mj->mi", bases[active], gradient)
            steps, going = (
                np.einsum("mi,mij->mj", scaled, bases[active]),
                np.square(scaled).sum(axis=1) > 2 * LEAST_GAIN,
            )
            active, steps = active[going], steps[going]
            steps /= np.maximum(np.abs(steps).max(axis=1, initial=0) / LONGEST_STEP, 1)[:, None]
            trying, rose = np.arange(len(active)), np.zeros(len(active), dtype=bool)
            for length in 0.4 ** np.arange(10):
                if not len(trying):
                    break
                own = active[trying]
                tried = points[own] + length * steps[trying]
                found = self._log_joint(columns[own], tried[:, None])[:, 0]
                rose[trying] = better = found > heights[own]
                points[own[better]], heights[own[better]], trying = tried[better], found[better], trying[~better]
            if not len(active := active[rose]):
                break
        return Peaks(which, columns, points, bases, heights, np.ones(points.shape), np.zeros(points.shape))

    def _rows(self, etas: Array, own: Array) -> tuple[Array, Array]:
        """From (predictors, draws, rows) and (draws, own): each row's log density, and the log prior of the own."""
        values: Values = {}
        log_prior = sum(self.own.place(own, values), np.full(len(own), -self.log_kept))
        evaluate = Evaluator(self.plate, values, {stand_in(j): eta for j, eta in enumerate(etas)})
        return evaluate(self.distribution).log_density(self.observed), log_prior

    def _log_priors(self, columns: Array, x: Array) -> Array:
        """Of each coefficient in (models, draws, coefficients)."""
        found = self.priors[0].log_density(x)
        for kind, prior in enumerate(self.priors[1:], 1):
            found = np.where(self.kinds[columns][:, None] == kind, prior.log_density(x), found)
        return np.asarray(found)

    def _log_joint(self, columns: Array, points: Array) -> Array:
        """At (models, draws, parameters), in parts that stay in the processor's cache."""
        (count, draws, _), size, rows = points.shape, columns.shape[1], self.plate.size
        found = self._log_priors(columns, points[..., :size]) @ np.ones(size)
        at_once, whole = max(2 * CHUNK // rows, 1), self.logistic.design if self.logistic else self.design
        for first in range(0, count, models := max(at_once // draws, 1)):
            design = whole[:, columns[first : first + models]]
            for start in range(0, draws, at_once):
                part = points[index := (slice(first, first + models), slice(start, start + at_once))]
                etas = (part[..., :size].astype(design.dtype) @ design).reshape(len(design), -1, rows)
                if self.offsets.any():
                    etas += self.offsets
                if self.logistic:
                    found[index] += self.logistic.log_likelihood(etas[0]).reshape(part.shape[:2])
                else:
                    terms, log_prior = self._rows(etas, part.reshape(etas.shape[1], -1)[:, size:])
                    found[index] += (terms @ self.counts + log_prior).reshape(part.shape[:2])
        return np.where(found < np.inf, found, -np.inf)

    def _derivatives(self, columns: Array, points: Array) -> tuple[Array, Array, Array]:
        """The log joint density, its gradient, and minus its Hessian."""
        size, design = columns.shape[1], self.design[:, columns]
        etas, predictors = (points[:, None, :size] @ design)[:, :, 0] + self.offsets, len(design)
        unit = DIFFERENCE * np.eye(predictors + self.own.dimensions)

        def at(move: Array) -> Array:  # the own parameters' prior is one more row
            terms, log_prior = self._rows(etas + move[:predictors, None, None], points[:, size:] + move[predictors:])
            return np.column_stack([terms * self.counts, log_prior])

        here, ups, downs = at(0 * unit[0]), list(map(at, unit)), list(map(at, -unit))
        bends = {(j, j): 2 * here - up - down for j, (up, down) in enumerate(zip(ups, downs, strict=True))}
        bends |= {(j, k): ups[j] + ups[k] - here - at(unit[j] + unit[k]) for j, k in combinations(range(len(unit)), 2)}
        gradient, curvature = np.zeros(points.shape), np.zeros((*points.shape, points.shape[1]))
        for j, slopes in enumerate((up - down) / (2 * DIFFERENCE) for up, down in zip(ups, downs, strict=True)):
            if j < predictors:
                gradient[:, :size] += (design[j] @ slopes[:, :-1, None])[..., 0]
            else:
                gradient[:, size + j - predictors] = slopes.sum(axis=1)
        for (j, k), bend in bends.items():  # one triangle, with half of the diagonal
            bend = bend / DIFFERENCE**2 / (1 + (j == k))
            if k < predictors:
                curvature[:, :size, :size] += (design[j] * bend[:, None, :-1]) @ design[k].transpose(0, 2, 1)
            elif j < predictors:
                curvature[:, :size, size + k - predictors] += (design[j] @ bend[:, :-1, None])[..., 0]
            else:
                curvature[:, size + j - predictors, size + k - predictors] = bend.sum(axis=1)
        curvature = curvature + curvature.transpose(0, 2, 1)
        moved = points[:, None, :size] + PRIOR_DIFFERENCE * np.array([0.0, 1.0, -1.0])[:, None]
        prior, up, down = self._log_priors(columns, moved).transpose(1, 0, 2)
        gradient[:, :size] += (up - down) / (2 * PRIOR_DIFFERENCE)
        curvature[:, range(size), range(size)] += np.maximum((2 * prior - up - down) / PRIOR_DIFFERENCE**2, 1e-4)
        return (
            here.sum(axis=1) + prior.sum(axis=1),
            np.nan_to_num(gradient),
            np.nan_to_num(curvature, posinf=1e100, neginf=0.0),
        )


def _inverse_roots(curvatures: Array) -> Array:
    """B with B'B = the inverse, of each matrix or, if one is not positive, of each with its eigenvalues made so."""
    try:
        return np.asarray(np.linalg.inv(np.linalg.cholesky(curvatures)))
    except np.linalg.LinAlgError:
        values, axes = np.linalg.eigh(curvatures)
        return np.asarray(axes.transpose(0, 2, 1) / np.sqrt(np.maximum(np.abs(values), 1e-2))[..., None])
