"""The evidences of a space's models, where they have no closed form: rough ones to explore with, and real ones."""

from dataclasses import dataclass, field, replace
from math import nan

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.formula.degenerate import check_design
from bayesflow.inference import fit_model
from bayesflow.inference.fit import ANTITHETIC_SAMPLING, Draws, Interim, Settings, Watch
from bayesflow.inference.weights import resample
from bayesflow.model.evaluate import joined, take
from bayesflow.posterior.records import Estimate
from bayesflow.selection.nested import NestedModels, Peaks
from bayesflow.selection.space import MOST_FITTED, RegressionSpace

FEWEST_PAIRS, PILOT_PAIRS, MOST_PAIRS = 8, 96, 2**15
WORK, SAMPLING_WORK = 1e8, 1.5e9  # at effort 1, in rows: of the models that a search may meet, and of all of one sample
LOOSE = 0.1  # an error that the fewest draws reach
MOST_NUMBERS = 2**16  # that are drawn at once
DRAWN_PAIRS = 2  # for each model of the sample that stands for the posterior


@dataclass(eq=False)
class SeparateFits:
    """Each model is fitted like a listed one, once."""

    space: RegressionSpace
    settings: Settings
    watch: Watch | None = None
    known: dict[bytes, float] = field(default_factory=dict)  # the rough log evidence of each model met
    fits: dict[bytes, Estimate] = field(default_factory=dict)
    is_quick = False

    @property
    def allowed(self) -> float:
        """How many models a search may meet."""
        return MOST_FITTED * self.settings.effort

    def rough(self, models: Array) -> Array:
        keys = [model.tobytes() for model in models]
        if new := {key: place for place, key in enumerate(keys) if key not in self.known}:
            self.known.update(zip(new, self._rough(models[list(new.values())]), strict=True))
            if self.watch:
                self.watch(Interim(nan, nan, min(len(self.known) / self.allowed, 1.0)))
        return np.array([self.known[key] for key in keys])

    def real(self, models: Array, wanted: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The log evidences and their errors, which are independent, and within `wanted` as far as effort allows."""
        fits = list(map(self.fit, models))
        return np.array([fit.log_evidence for fit in fits]), np.array([fit.se for fit in fits])

    def fit(self, model: Array) -> Estimate:
        if (key := model.tobytes()) not in self.fits:
            if self.space.candidates.model_space.column_limited:  # otherwise the columns were checked all together
                check_design(self.space.design_of(model))
            self.fits[key] = Estimate.of(fit_model(self.space.model(model), self.settings, 0))
        return self.fits[key]

    def estimate(self, model: Array, log_evidence: float, se: float) -> Estimate:
        return self.fit(model)

    def _rough(self, models: Array) -> Array:
        return np.fmax([self.fit(model).log_evidence for model in models], -np.inf)


class NestedFits(SeparateFits):
    """Many at once, as `NestedModels` has them."""

    is_quick = True

    def __init__(self, space: RegressionSpace, settings: Settings, watch: Watch | None = None) -> None:
        super().__init__(space, settings, watch)
        assert space.nested
        self.nested = NestedModels(space.nested, space.candidates.labels, settings)
        self.highest = -np.inf  # of the rough log evidences; Newton's method starts from that model's mode
        smallest = space.model(np.zeros(len(space.candidates.labels), dtype=bool))
        if draws := fit_model(smallest, replace(settings, tolerance=0.1), 256).draws:
            self.nested.start_from(draws)

    @property
    def allowed(self) -> float:
        return float(self.settings.effort * np.clip(WORK / self.nested.cost, 2 * MOST_FITTED, 3e5))

    def real(self, models: Array, wanted: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        found = np.empty((2, len(models)))
        strict = max(int((wanted <= self.settings.tolerance).sum()), 1)
        most = int(np.clip(self.settings.effort * SAMPLING_WORK / (strict * self.nested.plate.size), 512, MOST_PAIRS))
        for peaks in self.nested.peaks(models):
            peaks = self.nested.warped(peaks) if (wanted[peaks.which] < LOOSE).any() else peaks
            found[:, peaks.which] = self._sampled(peaks, wanted[peaks.which], most, rng)
        return found[0], found[1]

    def estimate(self, model: Array, log_evidence: float, se: float) -> Estimate:
        own = self.fits.get(model.tobytes())
        if own and own.log_evidence == log_evidence:
            return own
        return Estimate(log_evidence, se, "ok", ANTITHETIC_SAMPLING, steps=(ANTITHETIC_SAMPLING,))

    def draws(self, models: Array, weights: Array, log_evidences: Array, count: int, rng: np.random.Generator) -> Draws:
        """Of the posterior over all models, as draws of the largest in which the terms that a model lacks are 0."""
        order = np.lexsort(models.T)  # like models side by side, so that systematic sampling pays
        chosen, copies = np.unique(order[resample(weights[order], count // (2 * DRAWN_PAIRS), rng)], return_counts=True)
        parts, shares = [], []
        for peaks in self.nested.peaks(models[chosen]):
            peaks = self.nested.warped(peaks).take(np.repeat(np.arange(len(peaks.which)), copies[peaks.which]))
            points, own, _ = self.nested.sample(peaks, DRAWN_PAIRS, rng)
            parts.append(self.nested.values(peaks.columns, points))
            shares.append((own * np.exp(peaks.log_masses - log_evidences[chosen[peaks.which]])[:, None]).ravel())
        mixed, total = rng.permutation(sum(map(len, shares))), np.concatenate(shares)
        return Draws(take(joined(parts), mixed), total[mixed] / total.sum())

    def _rough(self, models: Array) -> Array:
        found = np.empty(len(models))
        for peaks in self.nested.peaks(models):
            found[peaks.which] = peaks.log_masses
        if np.nanmax(found, initial=-np.inf) > self.highest:
            self.highest = np.nanmax(found)
            self.nested.start_at(models[np.nanargmax(found)])
        return np.fmax(found, -np.inf)

    def _sampled(self, peaks: Peaks, wanted: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """A pilot gives the number of draws. That a model has been lucky so far does not excuse it from them."""
        sums, pairs = np.zeros((5, len(wanted))), np.zeros(len(wanted), dtype=int)
        needed = np.where(wanted < LOOSE, PILOT_PAIRS, FEWEST_PAIRS)
        while (short := pairs < needed).any():
            more = np.where(
                short, np.minimum(2 ** np.ceil(np.log2(np.maximum((needed - pairs) / 2, 8))), 2048), 0
            ).astype(int)
            for count in np.unique(more[short]):
                alike = np.flatnonzero(more == count)
                for part in np.array_split(
                    alike, min(len(alike), 1 + len(alike) * count * peaks.centres.shape[1] // MOST_NUMBERS)
                ):
                    own, normal = (
                        w[:, :count] + w[:, count:] for w in self.nested.sample(peaks.take(part), count, rng)[1:]
                    )
                    sums[:, part] += np.sum([own, normal, own * own, own * normal, normal * normal], axis=2)
            pairs += more
            if (pairs < needed).any():
                continue
            ratio = sums[0] / sums[1]
            variance = (
                np.maximum(sums[2] - 2 * ratio * sums[3] + ratio**2 * sums[4], 0) / sums[0] ** 2 * pairs / (pairs - 1)
            )
            usual = np.median(np.nan_to_num(variance * pairs))
            needed = np.fmin(np.maximum(variance * pairs, usual / 2) / (0.95 * wanted) ** 2, most).astype(int)
        return peaks.log_masses + np.log(ratio), np.sqrt(variance)
