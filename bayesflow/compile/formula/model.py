"""A design as an ordinary Model.

Its parameters are the coefficients of centred columns, standardised or orthonormalised, on which the priors are
simple. They are hidden, and their names start with a backtick so that they clash with no name in a study. What users
see are quantities: slopes in the predictors' own units, and effects by level.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, pairwise
from math import inf

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile import multivariate
from bayesflow.compile.formula.coef import check_free_of_units, with_coefficients
from bayesflow.compile.formula.design_matrix import Design, FixedTerm, RandomTerm, all_codes, contrasts
from bayesflow.compile.formula.outcome import baseline_breaks, typical_error
from bayesflow.compile.formula.priors import BASELINE_SD, CUT_SD, INTERCEPT_SD, RANDOM_SCALE, PriorOnG
from bayesflow.compile.formula.terms import INTERCEPT, joint_label
from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Column,
    Constant,
    DistributionNode,
    Entry,
    Gather,
    Node,
    Scalar,
    UserCall,
    Vector,
    add,
    apply,
    multiply,
    subtract,
)
from bayesflow.model.model import Constraint, Factor, Model, NewRows, Outcome, Parameter, Variable
from bayesflow.model.plate import Plate
from bayesflow.model.regression import Regression, RegressionTerm, stand_in

SLOPES, COEFFICIENTS = "the slopes", "the coefficients"  # that share a prior: the numeric terms', or all
GLOBAL_SCALE = "(global scale)"
_MOST_SPELT_OUT = 12


def regression_model(design: Design) -> Model:
    parts, location = _ModelParts(design), design.plan.location
    predictors = parts.predictors()
    distribution = parts.censored(parts.distribution(predictors))
    count = ONE if design.counts is None else parts.column("`count", parts.padded(design.counts, 1.0))
    observed = parts.column(design.outcome, parts.padded(design.observed, np.nan))
    codes = {label: all_codes(grouping) for label, grouping in design.groupings.items()}
    rows = Plate(design.full_size, parts.columns, codes)
    own = np.arange(design.size)
    plate = replace(rows.take(own), positions=own, batches=design.batches)

    def factors(new: bool) -> dict[str, Factor]:
        levels = {name: group.labels + (group.new_labels if new else ()) for name, group in design.groupings.items()}
        return {name: Factor(own, Plate(len(own), codes={name: np.arange(len(own))})) for name, own in levels.items()}

    quantities = parts.quantities()
    known = parts.listed() | quantities if design.derived or design.constraints else {}
    constraints = [replace(own, condition=with_coefficients(own.condition, known)) for own in design.constraints]
    for constraint in constraints if design.plan.family.has_sigma and not parts.added("se") else ():
        scaled = {own.name for own in parts.parameters if sigma_name(design) in own.prior.parameters}
        check_free_of_units(constraint, scaled, sigma_name(design))
    added = {variable.label for variable in design.plan.additions.values()}
    added -= {variable.label for term in design.plan.terms for variable in term.variables}
    return Model(
        location,
        tuple(parts.parameters),
        (Outcome(design.outcome, observed, distribution, location, count, plate, levels=design.words),),
        factors(new=False),
        (*parts.constraints, *constraints),
        quantities | {name: with_coefficients(node, known) for name, node in design.derived.items()},
        new_rows=NewRows(rows.take(np.arange(design.size, rows.size)), factors(new=True)) if design.new_rows else None,
        terms={block.label: block.coefficient for block in design.blocks}
        | {term.label: None for term in design.random}
        | dict.fromkeys(map(design.plan.correlation_name, design.plan.correlated)),
        variables={label: Variable(label) for label in design.numbers if label not in added}
        | {label: Variable(name) for label, name in design.plan.grouping_names.items()},
        regression=parts.regression(predictors),
    )


def sigma_name(design: Design) -> str:
    return design.plan.own_name("sigma")


class _ModelParts:
    """Gathers the parameters, the columns and the terms of the linear predictors.

    There is one predictor, unless the outcome has K unordered levels. Then every term has coefficients for each of
    K - 1 orthonormal contrasts of those levels, so that no level is special. `to_predictors` turns these into the log
    odds against the first, and is scaled so that those of any two levels have the priors of a logistic regression.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.family, self.prior = design, design.plan.family, design.coefficients
        self.parameters: list[Parameter] = []
        self.constraints: list[Constraint] = []
        self.columns = dict(design.numbers)
        self.to_predictors = np.ones((1, 1))
        if self.family.levels == "unordered":
            by_level = contrasts(len(design.levels))
            self.to_predictors = (by_level[1:] - by_level[0]) / np.sqrt(2)
        self.suffixes = [f" {j + 1}" if len(self.to_predictors) > 1 else "" for j in range(len(self.to_predictors))]
        self.terms: list[list[Node]] = [[] for _ in self.suffixes]
        self.intercepts: list[list[Node]] = [[] for _ in self.suffixes]
        self.offset: Node = ZERO
        self.effects: dict[str, Node] = {}
        self.derived: dict[str, Node] = {}
        self.regression_terms: dict[str, RegressionTerm] = {}

    def predictors(self) -> list[Node]:
        self.add_intercept()
        self.add_fixed_terms()
        self.add_random_terms()
        return [add(self.combined(weights, self.terms), self.offset) for weights in self.to_predictors]

    def distribution(self, predictors: Sequence[Node]) -> DistributionNode:
        eta = Vector(tuple(predictors)) if self.family.levels == "unordered" else predictors[0]
        return self.family.distribution(eta, **self.arguments)

    def censored(self, distribution: DistributionNode) -> DistributionNode:
        right, left, below, above = map(self.added, ("right", "left", "below", "above"))
        if right or left:
            return DistributionNode("censored", (distribution, right or ZERO, left or ZERO))
        if below or above:
            return DistributionNode("censored_at", (distribution, below or Constant(-inf), above or Constant(inf)))
        return distribution

    def quantities(self) -> dict[str, Node]:
        effects = {name: self.effects[name] for block in self.design.blocks for name in block.effects}
        intercepts = [add(self.combined(weights, self.intercepts), self.offset_at_0) for weights in self.to_predictors]
        if self.family.levels == "ordered":
            cuts = zip(pairwise(self.design.levels), self.arguments["cuts"].args, strict=True)
            first = {f"cut[{low}|{high}]": subtract(cut, intercepts[0]) for (low, high), cut in cuts}
        else:
            first = dict(zip(self.design.for_each_predictor([INTERCEPT]), intercepts, strict=True))
        return first | effects | self.derived

    def listed(self) -> dict[str, Node]:
        """The parameters that the results list, by their names there."""
        found: dict[str, Node] = {}
        for name, factor in ((own.name, own.factor) for own in self.parameters if not own.hidden):
            if factor:
                found |= {
                    f"{name}[{label}]": Entry(name, i) for i, label in enumerate(self.design.groupings[factor].labels)
                }
            else:
                found[name] = Scalar(name)
        return found

    def regression(self, predictors: Sequence[Node]) -> Regression:
        design, family = self.design, self.family
        terms = [self.regression_terms[block.label] for block in design.blocks]
        terms += [self.regression_terms[term.label] for term in design.random if term.variables]
        numeric = {label for term in terms for label in term.numeric}
        return Regression(
            tuple(predictors),
            self.distribution(list(map(stand_in, range(len(predictors))))),
            tuple(terms),
            {label: float(design.mean(design.numbers[label])) for label in sorted(numeric)},
            design.dependents,
            family.link == "identity",
            self.sigma if family.has_sigma and not self.added("se") else None,
            self.added("trials"),
            design.levels if family.levels != "two" else (),
            family.levels == "unordered",
        )

    # The family's own arguments

    @cached_property
    def arguments(self) -> dict[str, Node]:
        """What the family's distribution takes, besides the linear predictor."""
        family, found = self.family, {}
        for own in family.own:
            name = self.design.plan.own_name(own.name)
            found[own.name] = self.scalar(name if own.power == 1 else own.under_prior, own.prior)
            if own.power != 1:
                found[own.name] = self.derived[name] = apply("power", found[own.name], Constant(1 / own.power))
        if family.has_sigma:
            sd = multiply(self.sigma, apply("power", self.added("weights") or ONE, Constant(-0.5)))
            found["sigma"] = _hypot(sd, errors) if (errors := self.added("se")) else sd
        if trials := self.added("trials"):
            found["trials"] = trials
        if family.levels == "ordered":
            found["cuts"] = self.cuts()
        return found | self.baseline() if family.has_baseline else found

    @cached_property
    def sigma(self) -> Node:
        """Beside known errors the likelihood stays above 0 as it goes to 0, so its prior must be proper."""
        if self.added("se"):
            prior = DistributionNode("half_cauchy", (Constant(typical_error(self.design)),))
            return self.scalar(sigma_name(self.design), prior)
        return self.scalar(sigma_name(self.design), DistributionNode("log_flat"))

    @cached_property
    def unit(self) -> Node:
        """Of the coefficients' priors: the sd of the noise on a typical row, if the family has one."""
        if not self.family.has_sigma:
            return ONE
        return _hypot(self.sigma, Constant(typical_error(self.design))) if self.added("se") else self.sigma

    def cuts(self) -> Node:
        cuts = [
            self.hidden(f"cut {k}", _normal(Constant(CUT_SD)), "the cuts") for k in range(1, len(self.design.levels))
        ]
        self.constraints += [Constraint(apply("less", *pair), self.design.plan.location) for pair in pairwise(cuts)]
        return Vector(tuple(cuts))

    def baseline(self) -> dict[str, Node]:
        """The log hazard is a random walk over the intervals, less its mean."""
        breaks, prior = baseline_breaks(self.design), _normal(Constant(BASELINE_SD))
        steps = [self.hidden(f"baseline step {k + 1}", prior, "the baseline hazard") for k in range(len(breaks))]
        walk = np.tri(len(steps) + 1, len(steps), -1)
        ratios = (apply("exp", self.weighted(weights, steps)) for weights in walk - walk.mean(axis=0))
        return {"breaks": Vector(tuple(map(Constant, breaks.tolist()))), "ratios": Vector(tuple(ratios))}

    def added(self, key: str) -> Node | None:
        variable = self.design.plan.additions.get(key)
        return Column(variable.label) if variable else None

    # The terms

    def add_intercept(self) -> None:
        prior = DistributionNode("flat") if self.family.has_sigma else _normal(Constant(INTERCEPT_SD))
        for j, suffix in enumerate(self.suffixes if self.family.levels != "ordered" else ()):
            self.terms[j].append(centre := self.hidden(f"centre{suffix}", prior, INTERCEPT))
            self.intercepts[j].append(centre)
        mean = float(self.design.mean(self.design.offset))
        self.offset_at_0 = Constant(-mean)
        if self.design.plan.offsets:
            self.offset = self.column("`offset", self.design.offset - mean)

    def add_fixed_terms(self) -> None:
        design, prior, unit = self.design, self.prior, self.unit
        shared = [block for block in design.blocks if prior.mixing and (block.numeric or prior.one_block)]
        if prior.mixing and shared:
            sd = multiply(unit, apply("sqrt", self.g("g", prior.mixing)), Constant(design.rows**-0.5))
            self.add_fixed(
                shared, _normal(sd), _orthonormaliser(design, shared), COEFFICIENTS if prior.one_block else SLOPES
            )
        for block in design.blocks:
            if block not in shared:
                self.add_fixed([block], self.prior_of(block), np.eye(block.width))
        for block in design.blocks:
            if block.spline:
                self.add_curve(block)

    def prior_of(self, block: FixedTerm) -> DistributionNode:
        """Of each of its coefficients, if they share it with no other term."""
        prior = self.prior
        if prior.global_scale is not None:
            local = self.hidden(f"local scale {block.label}", DistributionNode("half_cauchy", (ONE,)), None)
            return _normal(multiply(self.unit, self.global_scale, local))
        if prior.mixing:
            return _normal(multiply(self.unit, self.cauchy_scale(block.label, prior.factor_scale)))
        assert prior.distribution
        return _normal(Constant(prior.factor_scale)) if block.has_factor else prior.distribution

    @cached_property
    def global_scale(self) -> Node:
        assert self.prior.global_scale is not None
        return self.scalar(GLOBAL_SCALE, DistributionNode("half_cauchy", (Constant(self.prior.global_scale),)))

    def add_fixed(
        self, blocks: Sequence[FixedTerm], prior: DistributionNode, rotation: Array, varied_as: str = ""
    ) -> None:
        """Give this prior to each coefficient of the blocks' columns times `rotation`."""
        names = [f"{block.label} {i + 1}" for block in blocks for i in range(block.width)]
        by_contrast = self.add_columns(
            names, rotation.T @ self.design.matrix(blocks).T, prior, varied_as or blocks[0].label
        )
        coefficients = [own for each in by_contrast for own in each]
        for block, rows in zip(blocks, np.split(rotation, np.cumsum([block.width for block in blocks])), strict=False):
            term = self.add_regression_term(block, coefficients, block.to_effects @ rows, block.effects)
            by_effect = term.to_effects.reshape(-1, len(coefficients))
            self.effects.update(
                (name, self.weighted(weights, coefficients))
                for name, weights in zip(block.effects, by_effect, strict=True)
            )
        centres = np.concatenate([block.centres for block in blocks])
        for intercept, own in zip(self.intercepts, by_contrast, strict=True):
            intercept.append(self.weighted(-np.where(np.abs(centres) > 1e-14, centres, 0) @ rotation, own))

    def add_curve(self, block: FixedTerm) -> None:
        """Its root mean square over the rows has the prior that a standardised slope's size has."""
        assert block.spline
        name, prior = f"sd({block.label})", self.prior
        if prior.mixing:
            scale = self.cauchy_scale(block.label, (prior.mixing.scale / self.design.rows) ** 0.5)
            sd = self.derived[name] = multiply(self.unit, scale)
        else:
            sd = self.scalar(name, DistributionNode("half_normal", (Constant(prior.factor_scale),)))
        names = [f"{block.label} curve {i + 1}" for i in range(block.spline.width)]
        columns = block.spline(self.design.numbers[block.label]).T
        by_contrast = self.add_columns(names, columns, _normal(sd), f"the curve of {block.label}")
        line = self.regression_terms[block.label]
        curve = self.add_regression_term(block, [own for each in by_contrast for own in each], np.eye(len(names)))
        (count, _, before), after = line.to_effects.shape, len(curve.coefficients)
        to_effects = np.zeros((count, 1 + len(names), before + after))
        to_effects[:, :1, :before], to_effects[:, 1:, before:] = line.to_effects, curve.to_effects
        self.regression_terms[block.label] = replace(
            line, coefficients=line.coefficients + curve.coefficients, to_effects=to_effects, spline=block.spline
        )

    def add_columns(
        self, names: list[str], columns: Array, prior: DistributionNode, varied_as: str
    ) -> list[list[Node]]:
        """Their coefficients, for each contrast of the outcome's levels."""
        nodes = [self.column(f"`{name}", values) for name, values in zip(names, columns, strict=True)]
        by_contrast = [[self.hidden(name + suffix, prior, varied_as) for name in names] for suffix in self.suffixes]
        for terms, coefficients in zip(self.terms, by_contrast, strict=True):
            terms += map(multiply, coefficients, nodes)
        return by_contrast

    def add_random_terms(self) -> None:
        by_label, plan = {term.label: term for term in self.design.random}, self.design.plan
        sets = {terms[0]: terms for terms in plan.correlated}
        for term in plan.random:
            if term in sets:
                members = [by_label[own.label] for own in sets[term]]
                self.add_random(members, joint_label(sets[term]), plan.correlation_name(sets[term]))
            elif not any(term in terms for terms in plan.correlated):
                self.add_random([by_label[term.label]], term.label)

    def add_random(self, terms: Sequence[RandomTerm], label: str, correlation: str = "") -> None:
        """One term, or several of one column each that are correlated."""
        sds, factor = list(map(self.random_sd, terms)), terms[0].factor
        chain = self.correlations(correlation, len(terms)) if correlation else [([], ONE)]
        width = terms[0].to_effects.shape[1]
        hidden = len(self.suffixes) > 1 or terms[0].has_factor
        leaves: list[list[Node]] = [[] for _ in terms]
        for j, suffix in enumerate(self.suffixes):
            for i in range(width):
                own = [Gather(f"`{term.label} {i + 1}{suffix}" if hidden else term.name, factor) for term in terms]
                # The unit cancels from each one's mean given the others, so it is left out there.
                links = multivariate.chained_normals(own, [ZERO] * len(own), sds, chain)
                for term, leaf, link, found in zip(terms, own, links, leaves, strict=True):
                    prior = DistributionNode("normal", (link.args[0], multiply(self.unit, link.args[1])))
                    self.parameters.append(
                        Parameter(leaf.name, prior, self.design.plan.location, factor, label, hidden)
                    )
                    name = f"`{term.label} {i + 1}" if term.has_factor else f"`{term.label}"
                    slope = ONE if term.slope is None else self.column(name, term.slope[:, i])
                    self.terms[j].append(multiply(leaf, slope))
                    found.append(leaf)
        for term, found in zip(terms, leaves, strict=True):
            self.regression_terms[term.label] = replace(
                self.add_regression_term(term, found, term.to_effects), group=factor
            )

    def random_sd(self, term: RandomTerm) -> Node:
        """Over `unit`."""
        name = f"sd({term.name})"
        if not self.family.has_sigma:
            return self.scalar(name, DistributionNode("half_normal", (Constant(RANDOM_SCALE / term.unit),)))
        sd = multiply(self.cauchy_scale(term.label, self.prior.random_scale), Constant(1 / term.unit))
        self.derived[name] = multiply(self.unit, sd)
        return sd

    def correlations(self, name: str, size: int) -> multivariate.Innovations:
        """With the prior lkj(size, 1)."""
        priors = multivariate.partial_correlations(size, ONE)
        if size == 2:
            self.parameters.append(Parameter(name, priors[0, 1], self.design.plan.location, varied_as=None))
            return multivariate.innovations(multivariate.cholesky_of_partials({(0, 1): Scalar(name)}))
        partials = {(i, j): self.hidden(f"{name} {i + 1} {j + 1}", prior, None) for (i, j), prior in priors.items()}
        factor = multivariate.cholesky_of_partials(partials)
        matrix = multivariate.correlation_matrix(factor)
        self.derived |= {f"{name}[{i + 1}, {j + 1}]": matrix.args[i].args[j] for i, j in combinations(range(size), 2)}
        return multivariate.innovations(factor)

    def add_regression_term(
        self, term: FixedTerm | RandomTerm, coefficients: Sequence[Node], to_effects: Array, names: tuple[str, ...] = ()
    ) -> RegressionTerm:
        self.regression_terms[term.label] = found = RegressionTerm(
            term.label,
            tuple(variable.label for variable in term.variables),
            tuple(variable.label for variable in term.variables if not variable.factor),
            tuple(variable.label for variable in term.variables if variable.factor),
            tuple(min(own.parameters) for own in coefficients),
            np.einsum("pj,ec->pejc", self.to_predictors, to_effects).reshape(len(self.suffixes), len(to_effects), -1),
            names,
        )
        return found

    # Parameters and columns

    def cauchy_scale(self, label: str, scale: float) -> Node:
        """The √g of jzs: a normal with this sd is a Cauchy with that scale."""
        return apply("sqrt", self.g(f"g {label}", PriorOnG("jzs", scale**2)))

    def g(self, name: str, mixing: PriorOnG) -> Node:
        if mixing.kind == "g_prior":
            return Constant(mixing.scale)
        if mixing.kind == "jzs":
            return self.hidden(
                name, DistributionNode("inverse_gamma", (Constant(0.5), Constant(mixing.scale / 2))), None
            )
        # This is 1 / (1 + g), which is precise for a large g.
        rest = self.hidden(name, DistributionNode("beta", (Constant(mixing.a / 2 - 1), ONE)), None)
        return multiply(Constant(mixing.scale), apply("divide", subtract(ONE, rest), rest))

    def combined(self, weights: Array, by_contrast: Sequence[Sequence[Node]]) -> Node:
        """One predictor's sum of these terms."""
        return add(*(multiply(Constant(float(w)), add(*own)) for w, own in zip(weights, by_contrast, strict=True)))

    def weighted(self, weights: Array, coefficients: Sequence[Node]) -> Node:
        used = np.flatnonzero(weights).tolist()
        # Prior moments need the terms spelt out, but under an improper sigma there are none.
        if len(used) > _MOST_SPELT_OUT and self.family.has_sigma:
            return _weighted_sum(weights[used], [coefficients[i] for i in used])
        return add(*(multiply(Constant(float(weights[i])), coefficients[i]) for i in used))

    def scalar(self, name: str, prior: DistributionNode) -> Node:
        self.parameters.append(Parameter(name, prior, self.design.plan.location))
        return Scalar(name)

    def hidden(self, name: str, prior: DistributionNode, varied_as: str | None) -> Node:
        name = f"`{name}"
        self.parameters.append(Parameter(name, prior, self.design.plan.location, varied_as=varied_as, hidden=True))
        return Scalar(name)

    def column(self, name: str, values: Array) -> Node:
        self.columns[name] = values
        return Column(name)

    def padded(self, values: Array, filler: float) -> Array:
        return np.concatenate([values, np.full(self.design.new_rows, filler)])


def _normal(sd: Node) -> DistributionNode:
    return DistributionNode("normal", (ZERO, sd))


def _hypot(*sds: Node) -> Node:
    return apply("sqrt", add(*(apply("power", sd, Constant(2.0)) for sd in sds)))


def _weighted_sum(weights: Array, terms: Sequence[Node]) -> Node:
    """As one node: each of k slopes is a sum of up to k coefficients, and k² nodes would each keep all their draws."""

    def compute(*draws: Array) -> Array:
        return np.tensordot(weights, np.broadcast_arrays(*draws), 1)

    return UserCall("weighted sum", weights.tobytes().hex(), compute, tuple(terms))


def _orthonormaliser(design: Design, blocks: Sequence[FixedTerm]) -> Array:
    """The matrix T for which the columns W T are orthogonal, each with a sum of squares of n."""
    triangle = np.linalg.qr(design.weighted(design.matrix(blocks)), mode="r")
    return np.triu(np.linalg.inv(triangle * np.sign(np.diag(triangle))[:, None])) * np.sqrt(design.rows)
