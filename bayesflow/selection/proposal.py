"""A distribution over the models of a space that sums to 1, fitted to a weighted sample of them."""

import numpy as np

from bayesflow.arrays import Array
from bayesflow.selection.heredity import ModelSpace

_MOST_CORRELATED = 64  # terms whose correlations the proposal keeps


class ModelProposal:
    """Draws terms in turn, each with a probability that is linear in how the earlier ones fell."""

    def __init__(
        self,
        space: ModelSpace,
        models: Array,
        weights: Array,
        floors: Array | float = 0.0,
        ridge: float | None = None,
        odds: float = 1.0,
    ) -> None:
        """No term's probability is within its floor of 0 or 1. The `ridge` is by default that for the sample's size.

        Every term's odds are multiplied by `odds`.
        """
        self.space, self.odds, weights = space, odds, weights / weights.sum()
        eligible = np.stack([models[:, list(parents)].all(axis=1) for parents in space.parents], axis=1)
        held, lacking = (np.einsum("i,ij->j", weights, part) for part in (models, eligible & ~models))
        self.marginals = held / np.maximum(held + lacking, 1e-300)
        self.correlated = np.sort(np.argsort(-held * (1 - self.marginals))[:_MOST_CORRELATED])
        self.marginals = np.clip(self.marginals, floors, 1 - np.asarray(floors))
        residuals = (models[:, self.correlated] - self.marginals[self.correlated]) * eligible[:, self.correlated]
        covariance = residuals.T @ (residuals * weights[:, None])
        ridge = 10 * np.sum(weights**2) if ridge is None else ridge
        root = np.linalg.cholesky(covariance + np.eye(len(self.correlated)) * (1e-9 + ridge))
        self.slopes = np.eye(len(root)) - np.diag(root)[:, None] * np.linalg.inv(root)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        models = np.zeros((len(self.space), count), dtype=bool)
        self._follow(models, rng)
        return np.ascontiguousarray(models.T)

    def log_mass(self, models: Array) -> Array:
        parts = np.array_split(models, len(models) // 2**13 + 1)
        return np.concatenate([self._follow(np.ascontiguousarray(part.T)) for part in parts])

    def _follow(self, models: Array, rng: np.random.Generator | None = None) -> Array:
        """The log mass of `models`, (terms, count). Given `rng`, they are drawn on the way."""
        space, count = self.space, models.shape[1]
        log_mass, used, residuals = np.zeros(count), np.zeros(count, dtype=int), np.zeros((len(self.correlated), count))
        places = {int(term): place for place, term in enumerate(self.correlated)}
        # A term that the pilot always saw in, as a pinned one is, has its columns reserved.
        reserved = np.cumsum((space.widths * (self.marginals == 1))[::-1])[::-1] - space.widths * (self.marginals == 1)
        for term, marginal in enumerate(self.marginals):
            eligible = models[list(space.parents[term])].all(axis=0)
            conditional = marginal
            if (place := places.get(term)) is not None:
                conditional = np.clip(
                    marginal + self.slopes[place, :place] @ residuals[:place], marginal / 20, 1 - (1 - marginal) / 20
                )
            if self.odds != 1:
                conditional = conditional * self.odds / (conditional * self.odds + (1 - conditional))
            fits = used + space.widths[term] + (reserved[term] if marginal < 1 else 0) <= space.max_columns
            conditional = conditional * (eligible & fits)
            if rng is not None:
                models[term] = rng.random(count) < conditional
            if place is not None:
                residuals[place] = (models[term] - marginal) * eligible
            used += models[term] * space.widths[term]
            with np.errstate(divide="ignore"):
                log_mass += np.log(np.where(models[term], conditional, 1 - conditional))
        return log_mass
