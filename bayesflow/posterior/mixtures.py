"""Summaries of many mixtures of marginals at once, as of each parameter of each group, averaged over the models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.distributions.base import ROUNDING, just_below
from bayesflow.inference.fit import EXACT
from bayesflow.posterior.marginals import LEVELS, REPORTED, Marginal, mix

MOST_AT_ONCE = 2**16  # knots
_SPREADS = np.sqrt(REPORTED * (1 - REPORTED))


class MarginalMixture(NamedTuple):
    """The arguments of `mix`."""

    parts: Sequence[Marginal]
    weights: Sequence[float]
    errors: Sequence[float]


def summarise_mixtures(mixtures: Sequence[MarginalMixture]) -> list[tuple[Any, ...]]:
    """For each, the summary, the errors and the kind of what `mix` gives. Continuous ones are done as arrays."""
    found: list[Any] = [None] * len(mixtures)
    alike: dict[tuple[int, ...], list[int]] = {}
    for position, (parts, weights, errors) in enumerate(mixtures):
        sizes = tuple(0 if part.x is None or part.circle or part.condition else len(part.x) for part in parts)
        if all(sizes) and len(parts) > 1 and all(w > 0 for w in weights) and not all(part.whole for part in parts):
            alike.setdefault(sizes, []).append(position)
        else:
            mixed = mix(parts, weights, errors)
            found[position] = *mixed.summary(), *mixed.errors(), mixed.kind
    for sizes, positions in alike.items():
        for some in np.array_split(positions, min(len(positions), len(positions) * sum(sizes) // MOST_AT_ONCE + 1)):
            with np.errstate(all="ignore"):
                rows = _continuous([mixtures[position] for position in some.tolist()])
            for position, row in zip(some.tolist(), rows.tolist(), strict=True):
                found[position] = *row, ""
    return found


def _continuous(mixtures: Sequence[MarginalMixture]) -> Array:
    """Arrays are (parts, mixtures, ...). The errors are by the delta method, as in `mix`."""
    parts = list(zip(*(own.parts for own in mixtures), strict=True))
    weights, errors = (np.transpose([own[field] for own in mixtures]) for field in (1, 2))
    figures = [[(p.mean, p.sd, p.mean_se, p.sd_se, *(p.cdf_se or (0.0,) * 3)) for p in own] for own in parts]
    means, sds, mean_se, sd_se, *cdf_se = np.moveaxis(np.array(figures), -1, 0)
    knots = [np.array([part.x for part in own]) for own in parts]

    def cdfs(at: Array) -> Array:
        rows = (zip(at, x, own, strict=True) for x, own in zip(knots, parts, strict=True))
        found = [[np.interp(to, x, LEVELS if part.p is None else part.p, 0) for to, x, part in own] for own in rows]
        return np.where([at < x[:, -1:] for x in knots], found, 1.0)

    x = np.sort(np.hstack(knots), axis=1).repeat(2, axis=1)
    at = x.copy()
    at[:, ::2] = just_below(x[:, ::2])  # a mass is a vertical step
    p = np.maximum.accumulate((weights[..., None] * cdfs(at)).sum(axis=0), axis=1)
    quantiles = _inverse(p, x, np.tile(REPORTED, (len(x), 1)))
    mean = (weights * means).sum(axis=0)
    away, there = means - mean, cdfs(quantiles)
    sd = np.sqrt((weights * (sds**2 + away**2)).sum(axis=0))
    sd = np.where(sd < np.inf, sd, np.nan)
    moved = weights * errors * ((errors > EXACT) | (np.abs([mean_se, sd_se, *cdf_se]) > 0).any(axis=0)).any(axis=0)
    of_variance = [2 * weights * sds * sd_se, 2 * weights * away * mean_se, moved * (sds**2 + away**2 - sd**2)]
    shares = (np.interp(there, REPORTED, unit) for unit in np.eye(len(REPORTED)))
    own = sum(share * (se / spread)[..., None] for share, se, spread in zip(shares, cdf_se, _SPREADS, strict=True))
    own = weights[..., None] * own * np.sqrt(np.abs(there * (1 - there)))
    shifted = moved[..., None] * (there - (weights[..., None] * there).sum(axis=0))
    reach = 2 * _norm([own, shifted])
    low, high = (_inverse(p, x, REPORTED + sign * reach) for sign in (-1, 1))
    moments_se = _norm([weights * mean_se, moved * away]), _norm(of_variance) / np.where(sd == 0, np.inf, 2 * sd)
    return np.column_stack(
        [mean, sd, quantiles, *moments_se, np.maximum(high - quantiles, quantiles - low) / 2 + 0 * reach]
    )


def _norm(terms: Sequence[Array]) -> Array:
    return np.asarray(np.sqrt(np.square(terms).sum(axis=(0, 1))))


def _inverse(p: Array, x: Array, levels: Array) -> Array:
    """For each row, the least x at which the cdf through (x, p) reaches each level."""
    after = (p[:, None, 1:-1] < levels[..., None] - ROUNDING).sum(axis=2) + 1
    low, high, start, end = (np.take_along_axis(own, after - step, 1) for own in (x, p) for step in (1, 0))
    share = np.fmax((levels - start) / (end - start), 0.0)
    return np.where((low == high) | (share >= 1), high, low + share * (high - low))
