"""A formula's terms as columns of numbers, on the rows used and, below them, on the rows to predict."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.formula.outcome import check_additions, coded, is_named
from bayesflow.compile.formula.priors import Coefficients, coefficients_at
from bayesflow.compile.formula.terms import FormulaTerms, group_label
from bayesflow.compile.messages import each
from bayesflow.compile.new_rows import NewRowCheck
from bayesflow.compile.unbound import UnboundFormula, row_inputs
from bayesflow.compile.validate.arguments import check_on_rows
from bayesflow.data.table import Table
from bayesflow.errors import Mistakes, StudyError
from bayesflow.graph.nodes import (
    Apply,
    Column,
    Constant,
    DistributionNode,
    Gather,
    Node,
    Vector,
    rewrite,
    substitute,
    walk,
)
from bayesflow.model.model import Constraint
from bayesflow.model.plate import Plate
from bayesflow.model.spline import Spline
from bayesflow.spec.formula import FormulaVariable, Term
from bayesflow.spec.limits import DESIGN_CELLS, Limit
from bayesflow.words import counted


@dataclass(frozen=True, eq=False)
class Grouping:
    """The levels that occur in the rows used, in sorted order, and then those that only rows to predict have."""

    labels: tuple[str, ...]
    codes: Array
    new_labels: tuple[str, ...] = ()
    new_codes: Array | None = None  # positions in labels + new_labels


@dataclass(frozen=True, eq=False)
class FixedTerm:
    """A fixed term: the products of its numeric variables, standardised, and of its factors' contrasts."""

    label: str
    variables: tuple[FormulaVariable, ...]
    columns: Array  # (all rows, width), centred
    centres: Array  # what was taken from each to centre it
    effects: tuple[str, ...]  # what users see: a slope in the predictors' own units, or one effect for each cell
    to_effects: Array  # (effects of one linear predictor, width)
    spline: Spline | None = None  # of a smooth, whose one column is its straight line

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    @property
    def numeric(self) -> bool:
        """Whether it holds a numeric variable."""
        return not all(variable.factor for variable in self.variables)

    @property
    def has_factor(self) -> bool:
        return any(variable.factor for variable in self.variables)

    @property
    def coefficient(self) -> str | None:
        """The name of its effect, if that is one number."""
        return self.effects[0] if len(self.effects) == 1 and not self.spline else None


@dataclass(frozen=True, eq=False)
class RandomTerm:
    label: str
    name: str  # of its effects
    factor: str
    variables: tuple[FormulaVariable, ...]
    slope: Array | None  # (all rows, width): the products of its numeric variables, centred, and its factors' contrasts
    to_effects: Array  # (cells of its factors, width)
    unit: float  # the product of the numeric variables' standard deviations

    @property
    def has_factor(self) -> bool:
        return any(variable.factor for variable in self.variables)


@dataclass(frozen=True, eq=False)
class Design:
    """A formula on its rows. No value is missing or infinite."""

    plan: FormulaTerms
    coefficients: Coefficients
    outcome: str
    observed: Array
    counts: Array | None  # how many times each row was observed, if the study has a `frequency`
    numbers: Mapping[str, Array]  # each numeric variable as it was given, on all rows
    groupings: Mapping[str, Grouping]
    new_table: Table | None  # the rows to predict
    batches: Array | None
    settings: Mapping[str, Node]  # the arguments of its priors: constants, or distributions of constants
    blocks: tuple[FixedTerm, ...] = ()
    random: tuple[RandomTerm, ...] = ()
    levels: tuple[str, ...] = ()  # of the outcome, if `observed` only numbers them
    words: tuple[str, ...] = ()  # the same, if they are more than yes and no, and not just the numbers from 1
    dependents: Mapping[str, Mapping[str, Node]] = field(default_factory=dict)  # as in `Regression`
    # In these two, a `coef.CoefCall` stands for each of the formula's parameters.
    derived: Mapping[str, Node] = field(default_factory=dict)
    constraints: tuple[Constraint, ...] = ()

    @property
    def size(self) -> int:
        return len(self.observed)

    @property
    def new_rows(self) -> int:
        return 0 if self.new_table is None else max(self.new_table.size, 1)

    @property
    def full_size(self) -> int:
        """With the rows to predict."""
        return self.size + self.new_rows

    @property
    def owners(self) -> list[str]:
        """The term of each column."""
        return [block.label for block in self.blocks for _ in range(block.width)]

    @property
    def weights(self) -> Array:
        return np.ones(self.size) if self.counts is None else self.counts

    @property
    def rows(self) -> float:
        """The n of the priors: a row counts as often as it was observed."""
        return float(self.weights.sum())

    @property
    def room(self) -> int:
        """The most columns that a model may have. Counts can bear a coefficient for each row; measurements cannot."""
        return round(self.rows) - (1 if self.plan.family.counts else 2)

    @property
    def offset(self) -> Array:
        return sum((self.numbers[variable.label] for variable in self.plan.offsets), np.zeros(self.full_size))

    @property
    def response(self) -> Array:
        """What the terms of a normal model explain."""
        return self.observed - self.offset[: self.size]

    def for_each_predictor(self, names: Sequence[str]) -> tuple[str, ...]:
        """Each unordered level but the first has a linear predictor, and so a parameter of each of these names."""
        if self.plan.family.levels != "unordered":
            return tuple(names)
        return tuple(f"{level}: {name}" for level in self.levels[1:] for name in names)

    def mean(self, values: Array) -> Array:
        """Over the rows used."""
        return self.weights @ values[: self.size] / self.rows

    def matrix(self, blocks: Iterable[FixedTerm]) -> Array:
        return np.hstack([np.empty((self.full_size, 0)), *(block.columns for block in blocks)])

    def weighted(self, columns: Array) -> Array:
        """The rows used, scaled so that cross-products count each as often as it was observed."""
        return columns[: self.size] if self.counts is None else columns[: self.size] * np.sqrt(self.counts)[:, None]

    def with_terms(self, labels: Iterable[str]) -> "Design":
        """The same with only these of its fixed terms."""
        kept = set(labels)
        return replace(self, blocks=tuple(block for block in self.blocks if block.label in kept))


def bind_formula(unbound: UnboundFormula, binder: Binder, width: float) -> Design:
    """A formula's variables on the rows, as a design that has no columns yet. `width` scales the priors of a space."""
    frame, used, counts = binder.frame, binder.chosen.used, binder.chosen.counts
    observed, *values = each(
        lambda node: binder.finite(node, used), [unbound.outcome.observed, *unbound.numbers.values()]
    )
    check_on_rows(binder.requirements(unbound.requirements), Plate(1), frame.locator(used))
    needs = NewRowCheck(binder, set(), frame.predict_location)
    gathers = [Gather("", label) for label in unbound.factors]
    flags = {own.label for key, own in unbound.plan.additions.items() if key in ("right", "left")}
    needed = {label: node for label, node in unbound.numbers.items() if label not in flags}  # no new row is censored
    each(lambda node: needs.need(node, frame.new), [*needed.values(), *gathers])
    numbers = dict(zip(unbound.numbers, values, strict=True))
    groupings = {label: _grouping(label, binder) for label in unbound.factors}
    for label in unbound.numbers if len(frame.new) else ():
        later = binder.finite(needed[label], frame.new) if label in needed else np.zeros(len(frame.new))
        numbers[label] = np.concatenate([numbers[label], later])
    observed, levels = coded(unbound.plan, unbound.outcome.observed, observed, binder)
    settings = {key: _folded(node, binder) for key, node in unbound.settings.items()}
    rows = len(observed) if counts is None else float(counts.sum())
    design = Design(
        unbound.plan,
        coefficients_at(unbound.plan.coefficients, settings, rows, width),
        unbound.outcome.name,
        observed,
        counts,
        numbers,
        groupings,
        frame.new_table if len(frame.new) else None,
        binder.chosen.batches,
        settings,
        levels=levels,
        words=levels if is_named(unbound.plan, unbound.outcome.observed, levels) else (),
        dependents=_dependents(unbound),
        derived={name: binder(node) for name, node in unbound.derived.items()},
        constraints=tuple(replace(own, condition=binder(own.condition)) for own in unbound.constraints),
    )
    check_additions(design, unbound.numbers, binder)
    return design


def make_design(plan: FormulaTerms, variables: Design, limit: Limit) -> Design:
    """The design with a column for each coefficient of the plan's terms.

    Refuses, by name, a variable or a cell from which nothing can be learnt, and more columns than `limit`.
    """
    design = replace(variables, plan=plan)
    _check_variables(design)
    widths = [math.prod(len(_levels(design, variable)) - 1 or 1 for variable in term.variables) for term in plan.fixed]
    widths += [(term.variables[0].knots or 2) - 2 for term in plan.fixed]
    limit.check(sum(widths) * len(design.for_each_predictor([""])), plan.location)
    DESIGN_CELLS.check(sum(widths) * design.full_size, plan.location)
    _check_cells(design)
    blocks = tuple(_block(design, term) for term in plan.fixed)
    return replace(design, blocks=blocks, random=tuple(_random_term(design, term) for term in plan.random))


def contrasts(levels: int) -> Array:
    """Orthonormal columns that each sum to 0. Under a normal prior any others give the same model.

    Each sets one half of a run of levels against the other, so that a level's effect involves only a few of them.
    """
    columns, runs = np.zeros((levels, levels - 1)), [(0, levels)]
    for column, (start, stop) in zip(columns.T, runs, strict=False):
        middle = (start + stop) // 2
        column[start:middle], column[middle:stop] = 1 / (middle - start), -1 / (stop - middle)
        runs += [run for run in ((start, middle), (middle, stop)) if run[1] - run[0] > 1]
    return columns / np.linalg.norm(columns, axis=0)


def all_codes(grouping: Grouping) -> Array:
    return grouping.codes if grouping.new_codes is None else np.concatenate([grouping.codes, grouping.new_codes])


def _grouping(label: str, binder: Binder) -> Grouping:
    levels, new = binder.levels(label), binder.frame.new
    labels, codes = levels.labels(":"), levels.codes
    return Grouping(
        labels[: levels.own], codes[binder.chosen.used], labels[levels.own :], codes[new] if len(new) else None
    )


def _folded(node: Node, binder: Binder) -> Node:
    """With each number computed. A user's function is called here, as nothing else folds it."""

    def number(part: Node) -> Node | None:
        if isinstance(part, DistributionNode | Vector):
            return None
        return Constant(float(binder.values(part, binder.chosen.used[:1])[0]))

    return rewrite(node, number)


def _levels(design: Design, variable: FormulaVariable) -> tuple[str, ...]:
    return design.groupings[variable.label].labels if variable.factor else ("",)


def _centred(design: Design, variable: FormulaVariable) -> tuple[Array, float]:
    """A numeric variable less its mean, and its standard deviation."""
    values = design.numbers[variable.label] - design.mean(design.numbers[variable.label])
    values -= design.mean(values)  # again, for what rounding left of a large mean
    largest = np.abs(values[: design.size]).max()
    return values, float(largest * np.sqrt(design.mean((values / largest) ** 2) * design.rows / (design.rows - 1)))


def _products(design: Design, term: Term) -> tuple[Array, Array, float]:
    """A term's columns, the matrix from their coefficients to its cells, and the product of its variables' sds."""
    columns: Array = np.ones((design.full_size, 1))
    to_cells: Array = np.ones((1, 1))
    unit = 1.0
    for variable in term.variables:
        if variable.factor:
            to_own = contrasts(len(_levels(design, variable)))
            own, to_cells = to_own[all_codes(design.groupings[variable.label])], np.kron(to_cells, to_own)
        else:
            values, sd = _centred(design, variable)
            own, unit = values[:, None] / sd, unit * sd
        columns = (columns[:, :, None] * own[:, None]).reshape(len(own), -1)
    return columns, to_cells, unit


def _block(design: Design, term: Term) -> FixedTerm:
    columns, to_cells, unit = _products(design, term)
    factors = [_levels(design, variable) for variable in term.variables if variable.factor]
    names = [f"{term.label}[{', '.join(cell)}]" for cell in product(*factors)] if factors else [term.label]
    spline = None
    if knots := term.variables[0].knots:
        names = [f"slope({term.label})"]
        spline = Spline.through(design.numbers[term.label][: design.size], design.weights, knots)
    centres, effects = design.mean(columns), design.for_each_predictor(names)
    return FixedTerm(term.label, term.variables, columns - centres, centres, effects, to_cells / unit, spline)


def _random_term(design: Design, term: Term) -> RandomTerm:
    columns, to_cells, unit = _products(design, term)
    name, slope = design.plan.random_name(term), columns * unit if term.variables else None
    return RandomTerm(term.label, name, group_label(term.group), term.variables, slope, to_cells, unit)


def _dependents(unbound: UnboundFormula) -> dict[str, dict[str, Node]]:
    """See `Regression.dependents`. A variable is left out if it shares a column with one that is no function of it."""
    plan = unbound.plan
    variables = dict.fromkeys(own for term in plan.terms for own in (*term.variables, *term.group))
    trees = {
        own.label: unbound.numbers.get(own.label) or Vector(unbound.factors.get(own.label, ())) for own in variables
    }
    users: dict[str, set[str]] = {}
    for label, node in trees.items():
        for column in row_inputs(node):
            users.setdefault(column.name, set()).add(label)
    plain, found = {own.label for own in variables if not own.factor} - {own.label for own in plan.offsets}, {}
    for label, node in trees.items():
        others = set().union(*(users[column.name] for column in row_inputs(node))) - {label}
        functions = {other: substitute(trees[other], {node: Column(label)}) for other in sorted(others)}
        parts = walk(*functions.values())
        if not others or (
            others | {label} <= plain
            and all(isinstance(own, Apply | Constant) or own == Column(label) for own in parts)
        ):
            found[label] = functions
    return found


def _check_variables(design: Design) -> None:
    plan, mistakes = design.plan, Mistakes()
    if design.room < min(len(plan.fixed), 1):
        problem = f"there are too few rows to fit a formula: only {counted(round(design.rows), 'row')} can be used"
        raise StudyError.at(plan.location, problem, "Add rows, or check that missing values and where leave enough")
    measured = plan.family.has_sigma and "se" not in plan.additions
    if measured and _constant(design.response):
        problem = f"the outcome {design.outcome} is the same in every row used, so every model fits it perfectly"
        raise StudyError.at(plan.location, problem, "Check the column, and where")
    for variable in dict.fromkeys(part for term in (*plan.fixed, *plan.random) for part in term.variables):
        label, levels = variable.label, _levels(design, variable)
        remove = f"Take it out of the formula; after a dot, write - {label}"
        if not variable.factor:
            if _constant(design.numbers[label][: design.size]):
                mistakes.add(plan.location, f"{label} is constant in the rows used", remove)
            elif variable.knots and len(np.unique(design.numbers[label][: design.size])) < 3:
                problem = f"{label} has only two values in the rows used, so it can have no curve"
                mistakes.add(plan.location, problem, "Use the predictor itself, without s()")
        elif len(levels) == 1:
            mistakes.add(plan.location, f"the factor {label} has only one level in the rows used, {levels[0]}", remove)
        elif len(levels) > design.room + 1:
            mistakes.add(plan.location, f"the factor {label} has a level for each row", remove)
        elif design.new_table is not None and (grouping := design.groupings[label]).new_labels:
            row = int(np.argmax(all_codes(grouping)[design.size :] == len(levels)))
            location = design.new_table.location(row) if design.new_table.size else plan.location
            problem = f"no row used has the level {grouping.new_labels[0]} of {label}, so its effect is unknown"
            mistakes.add(location, problem, f"Predict for its known levels, or make it a random term, (1 | {label})")
    for term in plan.random:
        label, remove = group_label(term.group), f"Take {term.label} out of the formula"
        if (count := len(design.groupings[label].labels)) == 1:
            mistakes.add(plan.location, f"the group {label} has only one level in the rows used", remove)
        elif measured and count == design.rows and not term.variables and "weights" not in plan.additions:
            mistakes.add(plan.location, f"the group {label} has a level for each row, as the noise has", remove)
    mistakes.raise_if_any()


def _check_cells(design: Design) -> None:
    mistakes = Mistakes()
    for term in sorted(design.plan.fixed, key=lambda term: len(term.variables)):
        factors = {variable.label: design.groupings[variable.label] for variable in term.variables if variable.factor}
        if len(factors) > 1:
            filled = np.zeros([len(factor.labels) for factor in factors.values()], dtype=bool)
            filled[tuple(factor.codes for factor in factors.values())] = True
            if not filled.all():
                cell = np.argwhere(~filled)[0]
                parts = (f"{name} = {factors[name].labels[i]}" for name, i in zip(factors, cell, strict=True))
                problem = f"{term.label} has an empty cell: no row used has {' and '.join(parts)}"
                remedy = f"Take the interaction out, merge levels, or use (1 | {':'.join(factors)})"
                mistakes.add(design.plan.location, problem, remedy)
    mistakes.raise_if_any()


def _constant(values: Array) -> bool:
    return not len(values) or bool(np.ptp(values) <= 1e-14 * np.abs(values).max())
