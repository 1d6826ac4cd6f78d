"""The sum over a space that is too large to go through, from few of its models: Z = Σ known w + mean of w / q beyond.

Local searches and rounds of adaptive importance sampling (as in Schäfer and Chopin 2013, Statistics and Computing 23),
on rough evidences, fit a proposal q over the models. All that they met are then summed, and a fresh sample of q stands
for the rest, both with real evidences. So the rough ones decide no figure. It misses a set of terms that helps only as
a whole, if neither a search from a large model nor a draw comes near it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.weights import effective_size, log_sum_exp, normalised
from bayesflow.selection.evidences import SeparateFits
from bayesflow.selection.proposal import ModelProposal

WIDE_SHARE, GUIDE_SHARE = 0.15, 0.3  # of the draws: from a flatter fit with no term nearly certain, and from the guide
LARGER = {2.5: 0.2, 8.0: 0.06}  # a factor on every term's odds, and its share of the draws
SIZE_CUTS = (0.5, 0.9)  # quantiles of the number of terms
MOST_ROUNDS, MOST_ATTEMPTS, MOST_DRAWS = 12, 4, 2**18
LARGEST_START = 60  # columns
HEAVY_SHARE = 0.2  # of the sample's variance, in one draw


class Terms(NamedTuple):
    """Independent terms of a sum over models. A model that was drawn stands for others like it."""

    models: Array
    log_evidences: Array
    se: Array  # of those
    log_weights: Array
    errors: Array  # relative, of the weights

    def total(self, members: Array | slice = slice(None)) -> tuple[float, float]:
        """The log of the sum over these, and its error."""
        log_weights, errors = self.log_weights[members], self.errors[members]
        if not log_weights.max(initial=-np.inf) > -np.inf:
            return float(log_weights.max(initial=-np.inf)), 0.0
        shares = normalised(log_weights)
        return float(log_sum_exp(log_weights)), float(np.linalg.norm(shares[shares > 0] * errors[shares > 0]))

    def inclusion_se(self) -> Array:
        shares = normalised(self.log_weights)
        squares, held = np.square(np.where(shares > 0, shares * self.errors, 0.0)), shares @ self.models
        return np.asarray(np.sqrt((squares @ self.models) * (1 - 2 * held) + squares.sum() * held**2 + 1e-30))


@dataclass(eq=False)
class ModelSampler:
    """Over the models that, of the terms that are not `free`, hold just the `needed`."""

    evidences: SeparateFits
    free: Array
    needed: Array
    rng: np.random.Generator
    most: float  # new models that it may meet
    guide: Array | None = None  # draws of the whole posterior, which these models may be like

    def __post_init__(self) -> None:
        self.space = self.evidences.space.candidates.model_space
        self.met: dict[bytes, Array] = {}
        self.expanded: set[bytes] = set()
        self.guide = None if self.guide is None else self._pinned(self.guide)
        self.before = len(self.evidences.known)

    @property
    def spare(self) -> float:
        return self.most + self.before - len(self.evidences.known)

    def spread_starts(self) -> Array:
        """The smallest model, the largest, and if they are quick some between."""
        largest = min(1.0, LARGEST_START / self.space.widths.sum())
        shares = np.r_[0.0, largest, np.linspace(0.2, 0.9, 6 * self.evidences.is_quick) * largest]
        return np.asarray(self.rng.random((len(shares), len(self.space))) < shares[:, None])

    def run(self, starts: Array, tolerance: float, listed: int) -> tuple[Terms, str]:
        """The terms of the sum, and what fell short. So many of the best models are sought, and made accurate."""
        scale = (8 if self.evidences.is_quick else 1) * (4 if listed else 1)
        for start in self._pinned(starts):
            self._climb(start)
        models = self._known()
        log_weights, count = self._log_weights(models), 32 * scale
        for attempt in reversed(range(MOST_ATTEMPTS)):
            proposal = self._adapted(models, log_weights, count)
            self._expand(listed if self.evidences.is_quick else listed // 20)
            terms, excess, tame = self._summed(proposal, count, tolerance, listed, patient=not attempt)
            if (excess <= 1 and tame) or self.spare < count:
                break
            models, log_weights, count = terms.models, terms.log_weights, 2 * count
            self._log_weights(models)
        if excess > 1:
            return terms, f"its standard errors are {excess:.2g} times what the tolerance allows"
        return terms, "" if tame else "a few of the models that were drawn carry too much of the weight"

    def _pinned(self, models: Array) -> Array:
        return self.space.trimmed((models & self.free) | self.needed, first=self.needed)

    def _known(self) -> Array:
        return np.array(list(self.met.values()))

    def _log_weights(self, models: Array, keep: bool = True) -> Array:
        if keep:
            self.met.update((model.tobytes(), model) for model in models)
        return np.asarray(self.evidences.rough(models) + self.space.log_weights[models.sum(axis=1)])

    def _neighbours(self, models: Array) -> Array:
        rows, terms = np.nonzero(self.space.may_flip(models) & self.free)
        return np.asarray(models[rows] ^ (terms[:, None] == np.arange(len(self.space))))

    def _climb(self, model: Array) -> None:
        """Flip the term that gains most, or the best 2, 4, 8 and so on together."""
        here = self._log_weights(model[None])[0]
        while model.tobytes() not in self.expanded and self.spare > self.most / 2:
            self.expanded.add(model.tobytes())
            near = self._neighbours(model[None])
            gains = self._log_weights(near) - here
            if not (order := np.argsort(-gains)[: (gains > 0).sum()]).size:
                return
            flips = np.logical_or.accumulate(near[order] ^ model)
            tried = self._pinned(model ^ flips[np.unique(np.minimum(2 ** np.arange(12), len(order)) - 1)])
            model, here = tried[(found := self._log_weights(tried)).argmax()], found.max()

    def _expand(self, count: int) -> None:
        """Meet the neighbours of the best so many models, until no better one turns up."""
        while count and self.spare > self.most / 2:
            models = self._known()
            best = models[np.argsort(-self._log_weights(models, keep=False))[:count]]
            fresh = [model for model in best if model.tobytes() not in self.expanded]
            if not (fresh := fresh[: int(self.spare / 8 / len(self.space))]):
                return
            self.expanded.update(model.tobytes() for model in fresh)
            self._log_weights(self._neighbours(np.array(fresh)))

    def _adapted(self, models: Array, log_weights: Array, count: int) -> "_Proposal":
        efficiencies = [0.0]
        for _ in range(MOST_ROUNDS):
            proposal = _Proposal(self, models, log_weights)
            if self.spare < max(self.most / 3, count):
                break
            known = self._known()
            drawn, log_shares, _ = self._beyond(proposal, proposal.draw(count))
            new = self._log_weights(drawn) + log_shares
            exact = self._log_weights(known, keep=False)
            total = log_sum_exp(np.r_[exact, new])
            efficiencies.append(1 / (1 + count * np.exp(2 * (new - total)).sum()))
            # A few heavy draws would pull the next proposal onto themselves alone.
            ceiling = max(np.sort(new)[-min(len(new), 12)], total - np.log(30)) if len(new) else 0.0
            models, log_weights = np.vstack([known, drawn]), np.r_[exact, np.minimum(new, ceiling)]
            if min(efficiencies[-2:]) > 0.7 or (
                len(efficiencies) > 3 and 0.1 < efficiencies[-1] < 1.15 * efficiencies[-2]
            ):
                return _Proposal(self, models, log_weights)
        return proposal

    def _beyond(self, proposal: "_Proposal", draws: Array) -> tuple[Array, Array, Array]:
        """The distinct draws that have not been met, the log of how many models each stands for, and their counts."""
        packed = np.packbits(draws, axis=1)
        _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True, return_counts=True)
        new = np.array([draws[place].tobytes() not in self.met for place in first])
        models = draws[first[new]]
        return models, np.log(counts[new] / len(draws)) - proposal.log_mass(models), counts[new]

    def _summed(
        self, proposal: "_Proposal", count: int, tolerance: float, listed: int, patient: bool
    ) -> tuple[Terms, float, bool]:
        """With its largest error over the tolerance, and whether its weights are even enough to trust that."""
        known, draws = self._known(), proposal.draw(2 * count)
        exact = self._log_weights(known, keep=False)
        while True:
            drawn, log_shares, counts = self._beyond(proposal, draws)
            models, zeros = np.vstack([known, drawn]), np.zeros(len(known))
            log_shares, noise = np.r_[zeros, log_shares], np.r_[zeros, counts**-0.5]
            log_weights = np.r_[exact, self._log_weights(drawn, keep=False)] + log_shares
            excess, tame = _judged(Terms(models, zeros, zeros, log_weights, noise), tolerance)
            aim = excess * (2 if listed and self.evidences.is_quick else 1.15)
            hopeless = not patient and len(draws) > 4 * count and len(draws) * aim**2 > 64 * count
            more = int(min(len(draws) * np.clip(1.1 * aim**2 - 1, 0.3, 2), self.spare * len(draws) / (len(drawn) + 1)))
            if (aim <= 1 and tame) or hopeless or more < count or len(draws) > MOST_DRAWS:
                break
            draws = np.vstack([draws, proposal.draw(more)])
        wanted = tolerance / 4 / np.sqrt(normalised(log_weights) + 1e-12)
        best = np.argsort(log_shares - log_weights)[:listed]
        wanted[best] = np.minimum(wanted[best], tolerance)
        log_evidences, se = self.evidences.real(models, wanted, self.rng)
        log_weights = log_evidences + self.space.log_weights[models.sum(axis=1)] + log_shares
        terms = Terms(models, log_evidences, se, log_weights, np.hypot(noise, se))
        return terms, _judged(terms, tolerance)[0], tame


def _judged(terms: Terms, tolerance: float) -> tuple[float, bool]:
    se = terms.total()[1]
    largest = np.max(normalised(terms.log_weights) * terms.errors)
    excess = max(se, 2 * terms.inclusion_se().max()) / tolerance
    return float(excess), bool(largest**2 <= HEAVY_SHARE * se**2 or largest < tolerance / 5)


class _Proposal:
    """A mixture: a part for each range of sizes, a flatter one, any guide, and two of larger models than were met.

    Large models are so many that together they matter, though none does alone. Without the last two parts their
    weights have a long tail, which makes the errors too small.
    """

    def __init__(self, sampler: ModelSampler, models: Array, log_weights: Array) -> None:
        self.rng, free = sampler.rng, max(int(sampler.free.sum()), 1)

        def part(models: Array, log_weights: Array, floor: float, odds: float = 1.0) -> ModelProposal:
            kept = np.argsort(-log_weights)[: 2**13]
            ridge = min(0.2, 10 / effective_size(log_weights[kept])) if odds == 1 else 1.0
            return ModelProposal(
                sampler.space, models[kept], normalised(log_weights[kept]), sampler.free * floor, ridge, odds
            )

        sizes, weights = models.sum(axis=1), normalised(log_weights)
        strata = np.searchsorted(np.quantile(sizes, SIZE_CUTS, weights=weights, method="inverted_cdf"), sizes)
        masses = np.bincount(strata, weights)
        used, floor = np.flatnonzero(masses > 1e-4), min(0.01, 0.1 / free)
        self.parts = [part(models[strata == k], log_weights[strata == k], floor) for k in used]
        self.parts.append(part(models, 0.7 * log_weights, min(0.15, 1.5 / free)))
        self.parts += [part(models, log_weights, min(0.02, 0.5 / free), odds) for odds in LARGER]
        shares = [*normalised(0.6 * np.log(masses[used])), WIDE_SHARE, *LARGER.values()]
        if sampler.guide is not None:
            self.parts.append(part(sampler.guide, np.zeros(len(sampler.guide)), floor))
            shares.append(GUIDE_SHARE)
        self.shares = np.array(shares) / sum(shares)

    def draw(self, count: int) -> Array:
        counts = self.rng.multinomial(count, self.shares)
        return np.vstack([part.draw(own, self.rng) for part, own in zip(self.parts, counts, strict=True)])

    def log_mass(self, models: Array) -> Array:
        return log_sum_exp(np.log(self.shares)[:, None] + [part.log_mass(models) for part in self.parts], axis=0)
