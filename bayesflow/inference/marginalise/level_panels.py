"""Adaptive Clenshaw-Curtis quadrature of one effect for each level, on panels that cover the whole of its prior.

Nothing is assumed of the integrand: it may have several modes, plateaus, long tails and jumps, and the first panels
are cut where the graph shows that it has. Only a narrow peak inside a user's function can be missed. An *integrand*
here is one level at one draw of the other parameters, and each has panels of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.distributions.real import LocationScale
from bayesflow.graph.algebra import linear_form
from bayesflow.graph.nodes import ZERO, Column, Constant, DistributionNode, Node, add, apply, multiply
from bayesflow.inference import clenshaw_curtis
from bayesflow.inference.clenshaw_curtis import NODES, Cells, Quadrature
from bayesflow.inference.intervals import Ranges
from bayesflow.inference.marginalise.base import column
from bayesflow.inference.marginalise.level_terms import EffectTransform, LevelLikelihood, elements
from bayesflow.inference.resolution import Feature, at_jumps, find_features, from_location, motion, resolve
from bayesflow.model.density import outcome_terms
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.model import Outcome, Parameter, by_plate
from bayesflow.model.plate import Plate
from bayesflow.model.supports import distributions_in, is_mixture, leaf_of

BEYOND = 1e4  # how far past the prior's bulk the data may lead, in widths of that bulk
MOST_PANELS, MORE_A_ROW = 200, 16  # for one integrand, at effort 1
FEW_INTEGRANDS = 256  # fewer may each take more panels
FINEST = 2e-14  # a scale as a share of its reading, below which no rule can resolve the peak
ALONE = Column("`alone in its level")
OPAQUE_PANELS = 32  # in the prior's bulk, if a user's function hides the features
MOST_FAR_READINGS = 32  # of one level, that are tried as peaks past the prior's bulk

Lines = list[tuple[Node, Node]]  # the offset and the slope of expressions that are linear in the effect


class LevelPanels:
    """`dependants` are the level's finite effects, of which the priors may depend on this one."""

    def __init__(
        self, effect: Parameter, outcomes: Sequence[Outcome], dependants: Sequence[Parameter], levels: Plate
    ) -> None:
        self.effect, self.levels = effect, levels
        factor, names = effect.factor or "", {effect.name}
        counts = np.sum(
            [np.bincount(o.plate.codes[factor], column(o.plate, o.count), levels.size) for o in outcomes], 0
        )
        self.likelihoods = []
        for plate, own in by_plate(outcomes).items():
            marked = plate.with_columns({ALONE.name: (counts[plate.codes[factor]] == 1) * 1.0})
            floored = [replace(_with_least_scale(outcome, effect), plate=marked) for outcome in own]
            self.likelihoods.append(LevelLikelihood(floored, names, factor, levels.size))
        self.most_rows = np.sum([likelihood.sizes for likelihood in self.likelihoods], axis=0).max()
        # One set for each plate, whose columns they use.
        self.features = [
            find_features([(outcome.observed, outcome.distribution) for outcome in likelihood.outcomes], names)
            for likelihood in self.likelihoods
        ]
        self.thresholds = [_lines(own.thresholds, effect) for own in self.features]
        self.residuals = [_lines([*_misfits(own.residuals)], effect) for own in self.features]
        if dependants:
            rows = replace(levels, codes={**levels.codes, factor: np.arange(levels.size)})
            priors = [Outcome(p.name, leaf_of(p), p.prior, p.location, plate=rows) for p in dependants]
            self.likelihoods.append(LevelLikelihood(priors, names, factor, levels.size))
        self.opaque = any(own.opaque or own.oscillating for own in self.features)
        parts = distributions_in(effect.prior) if is_mixture(effect.prior) else ()
        self.components = [part for part in parts if family_of(part).kind != "built"]
        kinked = not all(family_of(part).smooth for part in distributions_in(effect.prior))
        self.smooth = not (self.components or kinked or any(own.thresholds or own.jumps for own in self.features))

    def at(self, values: Values, draws: Array, levels: Array) -> "PanelIntegrands":
        return PanelIntegrands(self, values, draws, levels)


class PanelIntegrands:
    """One for each pair of a draw and a level. `owners` are positions among these pairs."""

    def __init__(self, panels: LevelPanels, values: Values, draws: Array, levels: Array) -> None:
        self.panels, self.draws, self.levels, self.name = panels, draws, levels, panels.effect.name
        self.by_level = Evaluator(panels.levels, values)
        self.transform = EffectTransform.of(self.by_level(panels.effect.prior))
        self.given = [(likelihood, likelihood.given(values)) for likelihood in panels.likelihoods]

    def __call__(self, owners: Array, points: Array) -> Array:
        draws, levels = self.draws[owners], self.levels[owners]
        x, prior = self.transform.take(draws, levels).place(points)
        total = np.array(np.broadcast_to(prior, points.shape))
        for likelihood, rows in self.given:
            for run in likelihood.runs(rows, draws, levels, len(points)):
                found = outcome_terms(likelihood.outcomes, Evaluator(run.rows, {self.name: x[:, run.members]}))
                found = np.broadcast_to(found, (len(points), run.rows.size))
                sums = np.add.reduceat(found, run.firsts, axis=1) if len(run.firsts) < run.rows.size else found
                total[:, run.members if len(run.members) < len(owners) else slice(None)] += sums
        # Far into a prior, values overflow. A model that is undefined where its prior has mass was refused earlier.
        return np.where(total < np.inf, total, -np.inf)

    def integrate(self, tolerance: float, effort: float, unimodal: bool) -> Quadrature:
        effort *= float(np.clip(FEW_INTEGRANDS / len(self.draws), 1, 32))
        most = int(effort * (MOST_PANELS + MORE_A_ROW * self.panels.most_rows))
        bulk, beyond, middles = self._first_cells(unimodal)
        if unimodal or bulk.whole:  # what has fallen this far by the end of the prior's bulk will not rise again
            inner = np.where(beyond.high <= middles[beyond.owners], beyond.high, beyond.low)
            middle, edge = self(beyond.owners, np.array([middles[beyond.owners], inner]))
            beyond = beyond.take(~(edge < middle - 20))
        unresolved: Array = np.zeros(len(self.draws))
        if not unimodal:
            features = self.panels.features
            if self.panels.opaque:
                bulk = bulk.divided(int(np.clip(effort * OPAQUE_PANELS / 2, 1, most / 4)))
            bulk = at_jumps(bulk, [one for own in features for one in own.jumps], self._motion, most)[0]
            bulk, coarse = resolve(bulk, [one for own in features for one in own.waves], self._motion, most)
            bulk, rough = resolve(bulk, [one for own in features for one in own.residuals], self._motion, most)
            ends = np.array([coarse.low, coarse.high])
            prior = self.transform.take(self.draws[coarse.owners], self.levels[coarse.owners]).place(ends)[1]
            unresolved = np.bincount(coarse.owners, np.exp(prior.max(axis=0)) * coarse.widths, len(self.draws))
            bulk = Cells.joined(bulk, coarse, rough)
        found = clenshaw_curtis.integrate(self, Cells.joined(bulk, beyond), len(self.draws), tolerance, 2 * most)
        return replace(found, errors=found.errors + unresolved)

    def quantiles(self, quadrature: Quadrature, owners: Array, shares: Array) -> Array:
        transform = self.transform.take(self.draws[owners], self.levels[owners])
        return transform.place(quadrature.quantiles(owners, shares))[0]

    def _first_cells(self, unimodal: bool) -> tuple[Cells, Cells, Array]:
        """Those of the prior's bulk, cut where the graph shows a threshold; those beyond it; and the bulk's middle."""
        count, whole, transform = len(self.draws), self.transform.prior.discrete, self.transform
        edges = list(transform.bulk())
        for distribution in self.panels.components:
            centre, width = (component := self.by_level(distribution)).centre_and_width()
            edges += [
                transform.locate(x) for x in (centre - 8 * width, centre, centre + 8 * width, *component.bounds())
            ]
        table = np.stack(
            [np.broadcast_to(elements(np.asarray(edge), self.draws, self.levels), count) for edge in edges]
        )
        table[~np.isfinite(table)] = np.nan
        low, high = np.fmin.reduce(table), np.fmax.reduce(table)
        far = np.array([low - BEYOND * (high - low), high + BEYOND * (high - low)])
        if whole:
            least, most = (elements(np.asarray(end), self.draws, self.levels) for end in transform.prior.bounds())
            far = np.clip(far, least, most + 1)
        owners, each = np.arange(count), self.transform.take(self.draws, self.levels)
        # A count's bulk is cut into runs that one panel sums exactly, if a few will do.
        runs = np.minimum(low + np.arange(7)[:, None] * np.maximum(NODES, (high - low) / 6), high) if whole else table
        cuts, members = [runs.ravel()], [np.tile(owners, len(runs))]
        places = [*self._roots(self.panels.thresholds, each)]
        if not (unimodal or whole):
            places += self._far_peaks(each, low, high, table[1])
        for own, roots in places:
            inside = (roots > far[0, own]) & (roots < far[1, own])
            np.minimum.at(low, own[inside], roots[inside])
            np.maximum.at(high, own[inside], roots[inside])
            cuts, members = [*cuts, roots[inside]], [*members, own[inside]]
        low, high = np.ceil([low, high]) if whole else (low, high)
        beyond = Cells(np.tile(owners, 2), np.r_[far[0], high], np.r_[low, far[1]], whole)
        bulk = Cells.between(np.concatenate(members), np.concatenate(cuts), whole)
        return bulk, beyond.take(beyond.widths > 0), table[1]

    def _far_peaks(self, each: EffectTransform, low: Array, high: Array, middles: Array) -> list[tuple[Array, Array]]:
        """Owners, and points past the prior's bulk where a reading is met and the integrand is not negligible."""
        found, step = [], 1 + self.panels.most_rows // MOST_FAR_READINGS
        for owners, roots in self._roots(self.panels.residuals, each):
            outside = np.flatnonzero(np.isfinite(roots) & ((roots < low[owners]) | (roots > high[owners])))[::step]
            if len(outside):
                owners, roots = owners[outside], roots[outside]
                middle, there = self(owners, np.array([middles[owners], roots]))
                found.append((owners[there > middle - 20], roots[there > middle - 20]))
        return found

    def _roots(self, lines: Sequence[Lines], each: EffectTransform) -> Iterator[tuple[Array, Array]]:
        """Owners, and the points at which one of these is 0 on one of their rows. Each plate has its own lines."""
        for (likelihood, rows), own_lines in zip(self.given, lines, strict=False):
            for run in likelihood.runs(rows, self.draws, self.levels, 1) if own_lines else ():
                evaluate, own = Evaluator(run.rows, {}), run.members[run.rows.codes[likelihood.factor]]
                for offset, slope in own_lines:
                    roots = np.broadcast_to(-evaluate(offset) / evaluate(slope), len(own))
                    yield own, each.take(0 * own, own).locate(roots)

    def _motion(self, features: Sequence[Feature], cells: Cells) -> Array:
        """The most that any of these features moves within each cell, on any row of its level."""
        draws, levels, most = self.draws[cells.owners], self.levels[cells.owners], np.zeros(len(cells))
        x = self.transform.take(draws, levels).place(np.array([cells.low, cells.high - cells.whole]))[0]
        for (likelihood, rows), own in zip(self.given, self.panels.features, strict=False):
            present = [feature for feature in features if feature in (*own.jumps, *own.waves, *own.residuals)]
            for run in likelihood.runs(rows, draws, levels, 4) if present else ():
                one, other = ({self.name: end[None, run.members]} for end in x)
                moved = motion(present, Ranges(run.rows, one, other, {self.name}), spread=False)
                by_member = np.maximum.reduceat(np.broadcast_to(moved, (1, run.rows.size))[0], run.firsts)
                most[run.members] = np.maximum(most[run.members], by_member)
        return most


def _misfits(residuals: Sequence[Feature]) -> Iterator[Node]:
    """A reading less its distribution's location, where that has one."""
    for feature in residuals:
        if feature.subject and family_of(feature.node).location_argument is not None:
            yield from_location(feature.subject, feature.node)


def _lines(nodes: Sequence[Node], effect: Parameter) -> Lines:
    forms = (linear_form(node, {effect.name}) for node in dict.fromkeys(nodes))
    return [(form.offset, form.part(leaf_of(effect))) for form in forms if form]


def _with_least_scale(outcome: Outcome, effect: Parameter) -> Outcome:
    """The same, with no scale so small that a row's peak falls between two floats.

    If one row alone makes the peak, the integral has reached its limit long before that. Several rows that disagree
    make it negligible.
    """
    finest = Constant(FINEST) if is_mixture(outcome.distribution) else multiply(Constant(FINEST), ALONE)
    at = family_of(effect.prior).location_argument
    size = apply("abs", outcome.observed)
    if at is not None and not effect.prior.args[at].by_row:
        size = add(size, apply("abs", effect.prior.args[at]))
    floored: dict[Node, Node] = {}
    for distribution in distributions_in(outcome.distribution):
        family, args = family_of(distribution), list(distribution.args)
        if issubclass(family, LocationScale) and effect.name in args[family.location_argument or 0].parameters:
            scale = args[family.scale_argument or 0]
            if scale.parameters and effect.name not in scale.parameters:
                floor = apply("ifelse", apply("less", scale, ZERO), scale, apply("max", scale, multiply(finest, size)))
                args[family.scale_argument or 0] = floor
                floored[distribution] = DistributionNode(distribution.name, tuple(args))
    return replace(outcome, distribution=outcome.distribution.rewritten(floored.get))
