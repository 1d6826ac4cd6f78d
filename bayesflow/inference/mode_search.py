"""Multi-start search for the modes of a posterior.

A search is a list of generators of starting points. Newton's method is run from what each yields before it goes on, so
a generator can build on the modes found so far. The list depends on what `concavity` proves: one start is enough for a
log-concave posterior. Without a proof the search can miss a narrow peak that needs several parameters to be right at
once, so `importance` repeats it until a search adds nothing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.inference.concavity import Concavity, classify, is_smooth, oscillating
from bayesflow.inference.constraints import ParameterSlot
from bayesflow.inference.label_switching import LabelSymmetry
from bayesflow.inference.optimise import Modes, distinct, optimise, rescaled, stencil_size
from bayesflow.inference.ransac import through_readings
from bayesflow.inference.scans import Scan, at_breakpoints, from_grid, only_peak, relabellings, scan
from bayesflow.inference.smc import into_support, temper
from bayesflow.inference.target import Target
from bayesflow.inference.weights import log_sum_exp, normalised

NEGLIGIBLE_NATS = 30.0  # below the largest mode
SLIGHT_SHARE = 1e-3  # of the posterior
MANY_MODES, MOST_MODES = 64, 400
WARM_POWER = 0.15  # the least power of the likelihood at which particles still outline the posterior
MOST_SCANNED = 24  # parameters
MOST_SWEEPS = 6  # of scans along each of them, through the best mode so far
FEW_POSSIBLE = 32  # draws of the prior that make the data possible
PRIOR_STARTS = 64  # a mode to which a tenth of the prior leads is missed once in a thousand fits
PRIOR_STARTS_COST = 2e7  # the most that they may cost
TAIL_WIDTHS = np.geomspace(0.01, 1e6, 60)  # distances beyond the prior's bulk
MOST_PLATEAUS, PLATEAU_NATS = 8, 10.0  # starts that are tried as such, and how far below the highest they may lie
MOST_PAIRED = 32  # of the largest modes are paired with all the others
SURPRISE_NATS = 3.0  # by which a combination of modes may differ from its predicted density
MOST_CHOICES = 12  # combinations of summed parameters whose own modes one search looks for


@dataclass
class SearchResult:
    """What one search has found."""

    modes: Modes
    particles: Array  # roughly from the posterior; none where tempering was not needed
    warm: Array  # particles from before the end of tempering, which lie in the posterior's outskirts
    line: Scan | None = None  # with one dimension, the whole of it
    # For each parameter in which the likelihood oscillates too fast to follow, the share of its prior where it does.
    unsearched: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Starts:
    """Where `optimise` is to start, and its other arguments."""

    points: Array
    widths: Array
    data_first: int = 0
    known: Modes | None = None
    peaks: bool = False  # each is already a peak of a scan or a grid


StartGenerator = Callable[["ModeSearch", SearchResult], Iterator[Starts]]


class ModeSearch:
    """Each `run` starts from fresh draws of the prior, and does not repeat the scans of earlier ones."""

    prior: Array  # the draws of the present run
    log_weights: Array  # that make them the prior's
    widths: Array  # first guesses of the posterior's sds
    last_particles: Array  # of tempering, however far it came

    def __init__(
        self, target: Target, symmetry: LabelSymmetry | None, first: Values | None, rng: np.random.Generator
    ) -> None:
        """`first` is the mode that the priors' medians lead to, if that is known."""
        self.target, self.symmetry, self.rng = target, symmetry, rng
        self.concavity, self.scales = classify(target.model, target.coordinates.bounds_suffice)
        self.unproved = self.concavity is Concavity.UNKNOWN
        self.smooth = is_smooth(target.model) and target.coordinates.bounds_suffice
        self.scalars = [slot for slot in target.coordinates.slots if not target.model.shape(slot.parameter)]
        self.first = None if first is None else target.coordinates.locate(first)
        self.runs = 0
        self.scanned_log_mass = -np.inf  # of the best mode that scans have gone through
        self.peaks = np.zeros((0, target.dimensions))  # of all scans: points on ridges, which Newton's method leaves
        self.extrema = np.zeros((0, 4))  # of all scans that met several; see `Scan.extrema`

    def generators(self) -> Sequence[StartGenerator]:
        if self.concavity is Concavity.LOG_CONCAVE:
            return _best_prior_draw, _small_values
        if self.concavity is Concavity.SCALED:
            return _few_prior_draws, _small_values, _scans_of_scales
        if self.target.dimensions == 1:  # searched again only if quadrature has failed, and then for mass, not peaks
            return _tempered_particles if self.runs else _few_prior_draws, _small_values, _scan_of_the_line
        later = _through_readings, _each_choice, _scans_of_all, _relabelled_modes
        widest = () if self.runs else (_many_prior_draws, _grid_points)
        return _tempered_particles, _small_values, *widest, *later

    def run(self) -> SearchResult:
        target, none = self.target, self.peaks[:0]
        cost, fewest, most = (2e7, 9, 12) if self.unproved else (2e5, 4, 8)
        count = 2 ** int(np.clip(np.log2(cost / target.cost), fewest, most))
        if target.dimensions == 1:
            count = min(count, 256)
            if self.smooth and not self.unproved and count == 256 and (peak := self._single_pass(count)):
                return SearchResult(peak, none, none)
        self.prior, self.log_weights = target.from_prior(count, self.rng)
        low, high = np.sort(self.prior, axis=0)[[count // 4, 3 * count // 4]]
        self.widths = 0.05 * np.where(high > low, high - low, 1.0)
        found = SearchResult(Modes.none(target.dimensions), none, none)
        for generate in self.generators():
            for starts in generate(self, found):
                new = optimise(target, starts.points, starts.widths, starts.data_first, known=starts.known)
                if len(new) and self.unproved and not self.smooth:
                    found.modes = _on_edges(target, found.modes, new)
                else:
                    found.modes = distinct(found.modes, new) if len(found.modes) else new
                if starts.peaks and not self.smooth:
                    found.modes = _with_plateaus(target, found.modes, starts)
        self.runs += 1
        found.modes = self._pruned(found.modes)
        return found

    def _single_pass(self, count: int) -> Modes | None:
        """In one cheap dimension, one pass over the prior and its tails mostly shows the only peak in full."""
        line = np.sort(self.target.from_prior(count, self.rng)[0][:, 0])
        outwards = (line[-1] - line[0]) * TAIL_WIDTHS
        line = np.concatenate([line[0] - outwards[::-1], line, line[-1] + outwards])
        return only_peak(line, self.target(line[:, None]))

    def _pruned(self, modes: Modes) -> Modes:
        modes = modes.within(NEGLIGIBLE_NATS)
        if len(modes) > MANY_MODES:
            needed = np.searchsorted(np.cumsum(normalised(modes.log_masses)), 1 - SLIGHT_SHARE / 10) + 1
            modes = modes.take(np.arange(np.clip(needed, MANY_MODES, len(modes))))
        return distinct(rescaled(self.target, modes)) if len(modes) and (self.unproved or not self.smooth) else modes

    def ranked_prior(self) -> tuple[Array, Array]:
        """The draws of the prior, headed by `first` if it is known, and their order by falling density."""
        usable = self.first is not None and np.isfinite(self.first).all()
        points = np.vstack([self.first, self.prior[1:]]) if usable and self.first is not None else self.prior
        return points, np.argsort(-self.target(points), kind="stable")

    def scan(self, slot: ParameterSlot, through: Array) -> Scan:
        line = scan(self.target, slot, through, self.rng, self.symmetry, thorough=self.unproved)
        if self.unproved and len(extrema := line.extrema(self.target.coordinates.spans[slot].start)) > 1:
            self.extrema = np.vstack([self.extrema, extrema])
        return line


def _best_prior_draw(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    points, order = search.ranked_prior()
    yield Starts(points[order[:1]], search.widths)


def _few_prior_draws(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """The priors' medians, the best of their draws, and the best again to follow the data alone."""
    points, order = search.ranked_prior()
    more = min(2, search.target.allowed // (500 * stencil_size(search.target.dimensions)))
    order = order if search.first is None else order[order > 0]
    yield Starts(points[[0, *order[: int(more)], order[0]]], search.widths, data_first=1)


def _small_values(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Under a vague prior, the likelihood may overflow at every draw. Try values many powers of ten smaller."""
    points = search.target.of_many_sizes(min(len(search.log_weights), 64), search.rng)
    log_densities = search.target(points) if len(points) else np.zeros(0)
    if log_densities.max(initial=-np.inf) > found.modes.log_densities.max(initial=-np.inf):
        start = points[[log_densities.argmax()]]
        yield Starts(start, np.minimum(search.widths, 0.1 * np.abs(start) + 1e-3))


def _tempered_particles(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Starts from every temperature: hot ones reach modes that cold ones have left behind."""
    target, rng = search.target, search.rng
    if not search.smooth and (target(search.prior) > -np.inf).sum() < FEW_POSSIBLE:
        search.prior = into_support(target, search.prior, search.log_weights, rng)
        search.log_weights = np.zeros(len(search.prior))
    stages = temper(target, search.prior, search.log_weights, 2 ** int(np.clip(np.log2(1e6 / target.cost), 6, 8)), rng)
    found.particles = stages.get(1.0, found.particles)
    found.warm = np.vstack([found.warm, *(stages[power] for power in stages if WARM_POWER <= power < 1)])
    pool = [search.prior, *stages.values()]
    search.last_particles = pool[-1]
    count = int(np.clip(target.allowed / (1500 * stencil_size(target.dimensions)), 2, min(24, 4 * target.dimensions)))
    picks = np.linspace(0, len(pool) - 1, count).round().astype(int)
    starts = np.array([pool[stage][rng.integers(len(pool[stage]))] for stage in picks])
    best = pool[-1][[target(pool[-1]).argmax()]]
    yield Starts(np.vstack([starts, best, best]), search.widths, data_first=1)


def _many_prior_draws(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    target = search.target
    evaluations = min(target.spare / 4, target.effort * PRIOR_STARTS_COST / target.cost)
    count = int(
        min(PRIOR_STARTS * target.effort, evaluations / (12 * stencil_size(target.dimensions)), len(search.prior))
    )
    if count > 0:
        draws = search.prior[-count:]
        points, widths = at_breakpoints(target, search.scalars, draws, search.widths, search.symmetry, search.rng)
        yield Starts(points, widths, known=found.modes)


def _grid_points(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    if len(found.modes):
        yield from _best_of(
            search, found, from_grid(search.target, search.scalars, found.modes, search.prior, search.rng)
        )


def _through_readings(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    points = through_readings(search.target, search.scalars, search.prior, search.widths, search.rng)
    heights, top = search.target(points), found.modes.log_densities.max(initial=-np.inf)
    search.peaks = np.vstack([search.peaks, points[heights > top - NEGLIGIBLE_NATS / 2]])
    if len(points := points[heights > top]):
        yield Starts(points[:4], 1e-3 * search.widths)


def _each_choice(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Each combination of the summed parameters may have its own mode. Try those nearest to the best mode's."""
    target, grid = search.target, search.target.marginalisation.grid
    if target.choices == 1 or not len(found.modes) or target.spare < target.allowed / 2:
        return
    best = target.values(found.modes.centres[:1])
    changes = sum((grid[name] != best[name]).reshape(target.choices, -1).sum(axis=1) for name in grid)
    nearest = np.argsort(changes + search.rng.random(target.choices))[1 : MOST_CHOICES + 1]
    widths = np.linalg.norm(found.modes.bases[0], axis=1)
    own = [optimise(target.given(choice), found.modes.centres[:1], widths) for choice in nearest]
    points = [modes.centres for modes in own if modes.log_masses.max(initial=-np.inf) > found.modes.log_masses[0] - 10]
    yield from _best_of(search, found, np.vstack([search.peaks[:0], *points]))


def _scan_of_the_line(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    for slot in search.scalars:
        found.line = search.scan(slot, found.modes.centres[0] if len(found.modes) else search.prior[0])
        found.unsearched = {slot.parameter.name: found.line.unsearched}
        yield from _peaks_of(search, found, [found.line])


def _scans_of_scales(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    if len(found.modes):
        scales = [slot for slot in search.scalars if slot.parameter.name in search.scales]
        yield from _peaks_of(search, found, [search.scan(slot, found.modes.centres[0]) for slot in scales])


def _scans_of_all(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Scan through the best mode, and again for as long as that finds a better one."""
    target, periodic = search.target, oscillating(search.target.model)
    slots = sorted(search.scalars, key=lambda slot: slot.parameter.name not in periodic)[:MOST_SCANNED]
    for sweep in range(MOST_SWEEPS):
        if not len(found.modes) or target.spare < target.allowed / 2:
            return
        if search.runs and not sweep:  # lines through a mode may show nothing, as where an amplitude is 0
            through = search.last_particles[search.rng.integers(len(search.last_particles))]
        elif found.modes.log_masses[0] > search.scanned_log_mass + 0.1:
            search.scanned_log_mass, through = found.modes.log_masses[0], found.modes.centres[0]
        else:
            return
        scans = {slot.parameter.name: search.scan(slot, through) for slot in slots}
        found.unsearched = {name: line.unsearched for name, line in scans.items()}
        yield from _peaks_of(search, found, list(scans.values()))
        yield from _combined_modes(search, found)


def _combined_modes(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Where two nearly independent parts of a model each have a second mode, there is a mode with both."""
    gain = 0.0
    while len(points := _combinations(search.target, found.modes, SLIGHT_SHARE / 100)):
        before = log_sum_exp(found.modes.log_masses)
        yield from _best_of(search, found, points)
        gain = float(log_sum_exp(found.modes.log_masses) - before)
        if gain < SLIGHT_SHARE / 10 or len(found.modes) > MOST_MODES:
            break
    if len(found.modes) > MOST_MODES and not gain < SLIGHT_SHARE:
        found.unsearched = {slot.parameter.name: 1.0 for slot in search.target.coordinates.slots}


def _relabelled_modes(search: ModeSearch, found: SearchResult) -> Iterator[Starts]:
    """Components whose priors differ have unequal copies of each mode."""
    if search.symmetry and not search.symmetry.exact and len(found.modes):
        copies = relabellings(search.target, found.modes.within(7.0).centres[:4], search.symmetry)
        yield from _best_of(search, found, copies[np.argsort(-search.target(copies), kind="stable")[:MANY_MODES]])


def _peaks_of(search: ModeSearch, found: SearchResult, scans: Sequence[Scan]) -> Iterator[Starts]:
    modes, starts = found.modes, [search.peaks[:0]]
    most = 32 if search.target.dimensions < 3 or oscillating(search.target.model) else 3
    for line in scans:
        peaks = line.peaks(most + 1)
        points, log_densities = line.points[peaks], line.log_densities[peaks]
        matter = log_densities > modes.log_densities.max(initial=-np.inf) - NEGLIGIBLE_NATS
        search.peaks = np.vstack([search.peaks, points[matter]])
        # The peak that the line was drawn through is known already.
        as_high = np.isclose(log_densities[:, None], modes.log_densities, rtol=0, atol=1e-6).any(axis=1)
        starts.append(points[~(as_high & modes.hold(points, log_densities))])
    yield from _best_of(search, found, np.vstack(starts))


def _best_of(search: ModeSearch, found: SearchResult, points: Array) -> Iterator[Starts]:
    """As many of the highest of these points as can be afforded."""
    target, modes = search.target, found.modes
    most = min(int(target.spare / (100 * stencil_size(target.dimensions))), MANY_MODES)
    if len(points) and most > 0:
        if len(points) > most:
            points = points[np.argsort(-target(points), kind="stable")[:most]]
        # A first step as small as the best mode keeps a start on its own peak.
        widths = np.minimum(search.widths, np.linalg.norm(modes.bases[0], axis=1)) if len(modes) else search.widths
        yield Starts(points, widths, peaks=True)


def _with_plateaus(target: Target, modes: Modes, starts: Starts) -> Modes:
    """On a flat top between jumps, Newton's method walks into a corner, where Laplace's mass comes out far too low.

    So the highest starts are also measured where they stand, and kept unless a mode nearby accounts for their mass.
    """
    log_densities = target(starts.points)
    best = np.argsort(-log_densities, kind="stable")[:MOST_PLATEAUS]
    best = best[log_densities[best] > np.r_[log_densities, modes.log_densities].max() - PLATEAU_NATS]
    if not len(best):
        return modes
    plateaus = Modes(starts.points[best], np.tile(np.diag(starts.widths), (len(best), 1, 1)), log_densities[best])
    plateaus = rescaled(target, rescaled(target, plateaus))  # twice, so that they can shrink or grow far
    near = plateaus.squared_distances(modes.centres) < 3**2
    accounted = (near & (modes.log_masses > plateaus.log_masses[:, None] - 2)).any(axis=1)
    return distinct(modes, plateaus.take(np.flatnonzero(~accounted)))


def _on_edges(target: Target, modes: Modes, new: Modes) -> Modes:
    """Starts stick all along an edge of the support, where their bases collapse. So new modes are measured again, and
    one that lies in the bulk of a larger and higher one is dropped.
    """
    modes = distinct(modes, rescaled(target, rescaled(target, new)))
    within = (modes.squared_distances(modes.centres) < 2**2) & (modes.log_densities[:, None] > modes.log_densities)
    return modes.take(np.flatnonzero(~np.triu(within, 1).any(axis=0)))


def _combinations(target: Target, modes: Modes, least: float) -> Array:
    """Apply the move from one mode to another to a third. Gives the new points whose density is about what
    independence predicts, and which should have at least this share of the best mode's mass.
    """
    first, second = np.triu_indices(len(modes), 1)
    paired = (first > 0) & (first <= MOST_PAIRED)
    first, second, best = first[paired], second[paired], np.zeros(paired.sum(), dtype=int)
    # From `base`, make the move that leads from `before` to `after`.
    base, before, after = np.r_[first, best], np.r_[best, first], np.r_[second, second]
    masses = modes.log_masses[base] + modes.log_masses[after] - modes.log_masses[before] - modes.log_masses[:1]
    order = np.argsort(-masses, kind="stable")[: (masses > np.log(least)).sum()]
    if not len(order):
        return modes.centres[:0]
    base, before, after = base[order], before[order], after[order]
    centres, sds = modes.centres, np.linalg.norm(modes.bases, axis=2)

    def alike(one: Array, other: Array) -> Array:
        return np.asarray(np.abs(centres[one] - centres[other]) < np.minimum(sds[one], sds[other]))

    # Coordinates are copied where they can be, lest the noise in placing a wide mode push a narrow peak off its top.
    points = np.where(alike(base, before), centres[after], centres[base] + centres[after] - centres[before])
    points = np.where(alike(before, after), centres[base], points)
    predicted = modes.log_densities[base] + modes.log_densities[after] - modes.log_densities[before]
    log_densities = target(points)
    likely = np.abs(log_densities - predicted) < SURPRISE_NATS
    points = points[likely][~modes.hold(points[likely], log_densities[likely])]
    # Many pairs lead to one place.
    places = np.round(np.linalg.solve(modes.bases[0], (points - centres[0]).T).T / 4)
    return np.asarray(points[np.sort(np.unique(places, axis=0, return_index=True)[1])])
