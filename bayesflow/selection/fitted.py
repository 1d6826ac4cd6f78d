"""The posterior over a space whose evidences have no closed form: every model is fitted, or the space is sampled.

Models that are nested plainly are fitted many at once. That is checked on a few of them against the general fit, and
on any disagreement each model gets a fit of its own.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import nan

import numpy as np

from bayesflow.arrays import Array
from bayesflow.comparison.model_set import SEARCH
from bayesflow.inference import fit_model, prior_draws
from bayesflow.inference.fit import Draws, Fit, Interim, Settings, Status, Watch
from bayesflow.inference.weights import normalised, resample
from bayesflow.posterior.prior import with_weight
from bayesflow.posterior.records import Columns, Estimate
from bayesflow.selection.averaging import FEWEST_DRAWS, FitAverages
from bayesflow.selection.evidences import NestedFits, SeparateFits
from bayesflow.selection.sampling import ModelSampler, Terms
from bayesflow.selection.space import LISTED_MODELS, MOST_FITTED, RegressionSpace, SpacePosterior

_FULLY_DRAWN = 8  # so many models' worth of draws are divided among all that are fitted
_AVERAGED = 256  # models that are fitted again, for the averages after a search with separate fits
_RARE, _MOST_ODDS_SE, _PINNED_TOLERANCE = (
    0.01,
    0.15,
    0.08,
)  # a side of some odds that is so rare or unsure is sought alone
_ADVICE = "Raise effort, drop some candidates, or use a model_prior that favours smaller models"


def fit_models(space: RegressionSpace, settings: Settings, draws: int, watch: Watch | None = None) -> SpacePosterior:
    """Without `draws`, nothing is averaged, and only the more probable models are brought within the tolerance."""
    with np.errstate(all="ignore"):
        if space.nested and (found := _posterior(NestedFits(space, settings, watch), draws)):
            return found
        found = _posterior(SeparateFits(space, settings, watch), draws)
    assert found
    return found


def _posterior(evidences: SeparateFits, draws: int) -> SpacePosterior | None:
    """None if the evidences fail their check."""
    space, settings = evidences.space, evidences.settings
    rng, model_space = np.random.default_rng(settings.seed % 2**64), space.candidates.model_space
    searched, listed = space.is_searched, LISTED_MODELS * (1 if draws else 3)
    averages, shortfall = FitAverages(space, settings), ""
    if searched:
        everything = np.ones(len(model_space), dtype=bool)
        sampler = ModelSampler(evidences, everything, ~everything, rng, 0.8 * evidences.allowed)
        terms, shortfall = sampler.run(sampler.spread_starts(), settings.tolerance, listed + LISTED_MODELS // 2)
    else:
        terms = _every_model(evidences, listed, draws, averages, rng)
    if isinstance(evidences, NestedFits):
        if not _agrees(evidences, terms):
            return None
        terms = _within_tolerance(evidences, terms)
    if draws and (searched or evidences.is_quick):
        _average(evidences, terms, draws, averages, rng)
    kept = np.argsort(-_own_log_weights(space, terms), kind="stable")[:MOST_FITTED]
    fits = tuple(
        map(evidences.estimate, terms.models[kept], terms.log_evidences[kept].tolist(), terms.se[kept].tolist())
    )
    sides = _Sides(evidences, terms, searched, bool(draws) and not shortfall, rng)
    (log_odds, log_odds_se), (log_total, se) = sides.log_odds(matched=False), terms.total()
    unresolved = tuple(np.flatnonzero(np.isnan(log_odds_se) & searched).tolist())
    status, message = _status(evidences, searched, shortfall, len(unresolved) * bool(draws))
    sizes = [terms.models.sum(axis=1) == size for size in range(len(model_space) + 1)]
    probabilities = np.array([np.exp(terms.total(size)[0] - log_total) for size in sizes])
    return SpacePosterior(
        terms.models[kept[:LISTED_MODELS]],
        log_total,
        se,
        log_odds,
        np.nan_to_num(log_odds_se, nan=1.0) if searched else log_odds_se,
        *sides.log_odds(matched=True),
        probabilities,
        share_se(probabilities, np.array([terms.total(size)[1] for size in sizes]), se),
        method=SEARCH if searched else "enumeration",
        status=status,
        message=message,
        diagnostics={"models": len(evidences.known)} if searched else {},
        unresolved=unresolved,
        fitted=terms.models[kept],
        fits=fits,
        tables=_tables(averages, searched) if draws else {},
    )


def share_se(shares: Array, se: Array, total_se: float) -> Array:
    """The error of a part's share of a sum, from the relative errors of that part and of the whole sum."""
    with np.errstate(invalid="ignore"):
        return np.where(shares == 0, 0.0, shares * np.sqrt(np.maximum(se**2 * (1 - 2 * shares) + total_se**2, 0)))


def _own_log_weights(space: RegressionSpace, terms: Terms) -> Array:
    return np.asarray(terms.log_evidences + space.candidates.model_space.log_weights[terms.models.sum(axis=1)])


def _every_model(
    evidences: SeparateFits, listed: int, draws: int, averages: FitAverages, rng: np.random.Generator
) -> Terms:
    space, settings = evidences.space, evidences.settings
    models = space.candidates.model_space.models()
    log_priors, wanted = (
        space.candidates.model_space.log_weights[models.sum(axis=1)],
        np.full(len(models), settings.tolerance),
    )
    if evidences.is_quick and not draws:
        wanted[np.argsort(-evidences.rough(models) - log_priors)[listed:]] *= 5
    draws = min(draws, max(FEWEST_DRAWS, 2 ** int(np.log2(draws * _FULLY_DRAWN // len(models) + 1))))
    for held, log_prior in () if evidences.is_quick else zip(models, space.candidates.log_priors(models), strict=True):
        model = space.model(held)
        fit = fit_model(model, settings, draws)
        evidences.fits[held.tobytes()] = Estimate.of(fit)
        if evidences.watch:
            evidences.watch(Interim(nan, nan, len(evidences.fits) / len(models)))
        if fit.draws:
            averages.add(model, replace(fit, draws=with_weight(fit.draws)), log_prior)
    log_evidences, se = evidences.real(models, wanted, rng)
    return Terms(models, log_evidences, se, log_evidences + log_priors, se)


def _agrees(evidences: NestedFits, terms: Terms) -> bool:
    """The general fit, which searches for modes, must give the same for the best model, and a small and a large one."""
    if not np.isfinite(terms.log_evidences + terms.se).all():
        return False
    best = np.argsort(-_own_log_weights(evidences.space, terms))[:LISTED_MODELS]
    sizes = terms.models[best].sum(axis=1)
    for place in dict.fromkeys(best[[0, sizes.argmin(), sizes.argmax()]]):
        fit = evidences.fit(terms.models[place])
        if (
            not abs(fit.log_evidence - terms.log_evidences[place])
            < 4 * np.hypot(fit.se, terms.se[place]) + evidences.settings.tolerance
        ):
            return False
    return True


def _within_tolerance(evidences: NestedFits, terms: Terms) -> Terms:
    """A listed model whose posterior is too far from normal for the quick way gets a fit of its own."""
    log_evidences, se, errors = terms.log_evidences.copy(), terms.se.copy(), terms.errors.copy()
    while True:
        own = _own_log_weights(evidences.space, terms._replace(log_evidences=log_evidences))
        best = np.argsort(-own, kind="stable")[:LISTED_MODELS]
        loose = [place for place in best if se[place] > evidences.settings.tolerance and se[place] == terms.se[place]]
        if not loose:
            return Terms(
                terms.models, log_evidences, se, terms.log_weights + log_evidences - terms.log_evidences, errors
            )
        for place in loose:
            fit = evidences.fit(terms.models[place])
            errors[place] = np.sqrt(max(errors[place] ** 2 - se[place] ** 2, 0) + fit.se**2)
            log_evidences[place], se[place] = fit.log_evidence, fit.se


def _average(
    evidences: SeparateFits, terms: Terms, draws: int, averages: FitAverages, rng: np.random.Generator
) -> None:
    space, weights = evidences.space, normalised(terms.log_weights)
    if isinstance(evidences, NestedFits):
        largest, before = evidences.nested.largest, None
        if largest.new_rows and not space.is_searched:
            before = prior_draws(largest, 4 * FEWEST_DRAWS, rng)
            chosen = rng.permutation(
                resample(np.exp(space.candidates.log_priors(terms.models)), len(before.weights), rng)
            )
            held = np.column_stack([terms.models[chosen], np.ones(len(chosen))])[:, evidences.nested.terms]
            masked = {name: before.values[name] * own for name, own in zip(evidences.nested.names, held.T, strict=True)}
            before = Draws(before.values | masked, before.weights)
        after = with_weight(evidences.draws(terms.models, weights, terms.log_evidences, draws, rng))
        averages.add(largest, Fit(0.0, 0.0, "ok", (), draws=after), 0.0, before)
        return
    order = np.lexsort(terms.models.T)
    for place, copies in zip(
        *np.unique(order[resample(weights[order], _AVERAGED, rng)], return_counts=True), strict=True
    ):
        model = space.model(terms.models[place])
        fit = fit_model(model, evidences.settings, FEWEST_DRAWS)
        if fit.draws:
            averages.add(model, replace(fit, draws=with_weight(fit.draws)), np.log(copies) - fit.log_evidence)


def _tables(averages: FitAverages, searched: bool) -> dict[str, Columns]:
    """A search does not sample the prior over the models, so nothing is predicted before the data."""
    tables = averages.tables()
    if searched and (rows := tables.get("predictions")):
        tables["predictions"] = rows | {
            name: np.full(len(rows[name]), nan) for name in rows if name.startswith("prior_")
        }
    return tables


class _Sides:
    """Totals over the models that hold some terms and lack others. A sample hardly sees a rare set of them."""

    def __init__(
        self, evidences: SeparateFits, terms: Terms, searched: bool, seek: bool, rng: np.random.Generator
    ) -> None:
        self.evidences, self.terms, self.searched, self.seek, self.rng = evidences, terms, searched, seek, rng
        self.space, self.log_total = evidences.space.candidates.model_space, terms.total()[0]
        self.sought: dict[tuple[bytes, bytes], tuple[float, float]] = {}

    def log_odds(self, matched: bool) -> tuple[Array, Array]:
        """As `SpacePosterior` has them. Unmatched odds that are not resolved keep their value, with an error of NaN."""
        found = np.full((2, len(self.space)), nan)
        flips = self.space.may_flip(self.terms.models) if matched else np.ones((1, len(self.space)), dtype=bool)
        for term in self.space.interacting if matched else range(len(self.space)):
            holds, pins = self.terms.models[:, term], self._pins(term, matched)
            totals = [self.terms.total(flips[:, term] & own) for own in (holds, ~holds)]
            seek = self.seek and not (matched and self.space.column_limited)
            if matched and not self.space.parent_matrix[:, term].any() and totals[0] < totals[1]:
                seek = seek and self._is_seen(*totals[1])  # improbable interactions of improbable terms are too many
            (held, held_se), (out, out_se) = (
                self._resolved(own, *pin, seek) for own, pin in zip(totals, pins, strict=True)
            )
            found[:, term] = (
                np.clip(held - out, *((-700, 700) if np.isnan(held_se + out_se) else (-np.inf, np.inf))),
                np.hypot(held_se, out_se),
            )
        return (np.where(np.isnan(found[1]), nan, found[0]) if matched else found[0]), found[1]

    def _pins(self, term: int, matched: bool) -> Iterator[tuple[Array, Array]]:
        """For the side with the term and that without: the terms that are free, and those that are needed."""
        below, above = self.space.with_ancestors(term), self.space.with_descendants(term)
        yield (~below & ~above if matched else ~below), below
        yield (~below & ~above, below & ~above) if matched else (~above, below & False)

    def _is_seen(self, log_total: float, se: float) -> bool:
        return not self.searched or (log_total > self.log_total + np.log(_RARE) and se < _MOST_ODDS_SE)

    def _resolved(self, seen: tuple[float, float], free: Array, needed: Array, seek: bool) -> tuple[float, float]:
        if self._is_seen(*seen):
            return seen
        key, spare = (free.tobytes(), needed.tobytes()), self.evidences.allowed - len(self.evidences.known)
        if key not in self.sought and seek and spare > 20 * len(self.space):
            guide = self.terms.models[resample(normalised(self.terms.log_weights), 1024, self.rng)]
            sampler = ModelSampler(self.evidences, free, needed, self.rng, spare / 2, guide)
            best = self.terms.models[np.argsort(-self.terms.log_weights)[:1]]
            terms, shortfall = sampler.run(np.vstack([best, sampler.spread_starts()[1:2]]), _PINNED_TOLERANCE, 0)
            self.sought[key] = (seen[0], nan) if shortfall else terms.total()
        return self.sought.get(key, (seen[0], nan))


def _status(evidences: SeparateFits, searched: bool, shortfall: str, unresolved: int) -> tuple[Status, str]:
    """Every probability rests on every model, listed or not."""
    if unreliable := [key for key, fit in evidences.fits.items() if not fit.reliable]:
        others = f", like {len(unreliable) - 1} more" if unreliable[1:] else ""
        name = evidences.space.candidates.name(np.frombuffer(unreliable[0], dtype=bool))
        return "unreliable", f"The fit of {name} fell short{others}. {evidences.fits[unreliable[0]].message}"
    if shortfall:
        return "unreliable", f"The search ran out of effort: {shortfall}. {_ADVICE}."
    if unresolved:
        problem = f"The search ran out of effort for {unresolved} of the terms that are all but certainly in or out"
        return "ok", f"{problem}. Their probabilities hold. Raise effort, or put certain terms under always."
    exact = not searched and not evidences.is_quick and all(fit.status == "exact" for fit in evidences.fits.values())
    return "exact" if exact else "ok", ""
