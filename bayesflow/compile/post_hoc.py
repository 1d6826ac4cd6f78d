"""Post hoc tests: the default t test on each pair of a factor's levels.

A t test's Bayes factor depends on the data only through t. Given the variance g of the effect, t / sqrt(1 + n g) has
Student's distribution (Rouder et al. 2009, Psychonomic Bulletin & Review 16), so each pair is two small models of t.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.formula.design_matrix import Design
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.nodes import ONE, ZERO, Column, Constant, DistributionNode, Node, Scalar, add, apply, multiply
from bayesflow.model.model import Model, Outcome, Parameter
from bayesflow.model.plate import Plate
from bayesflow.spec.entries import Phrase
from bayesflow.spec.formula import Term, parse_terms
from bayesflow.words import listed

MOST_LEVELS = 50
SCALE = 0.5**0.5  # of the Cauchy prior


class Statistic(NamedTuple):
    difference: float
    t: float  # NaN if the rows have no spread
    df: float
    size: float  # the number of pairs, or n₁n₂ / (n₁ + n₂)


class Pair(NamedTuple):
    term: str
    levels: int  # how many the term has
    level: str
    against: str
    paired_by: str  # empty for a test on the rows
    repeated_in: str  # a grouping whose rows such a test takes as independent, although the formula does not
    statistic: Statistic


def pairs_of(terms: Sequence[Phrase], designs: Sequence[Design]) -> tuple[Pair, ...]:
    """`designs` are those of the study's formulas, which share their rows."""
    return tuple(pair for term in terms for pair in _pairs(term, designs))


def models_of(statistic: Statistic, location: Location) -> tuple[Model, Model]:
    """Without a difference, and with one."""
    plate = Plate(1, {name: np.array([value]) for name, value in statistic._asdict().items()})
    g = Parameter("g", DistributionNode("inverse_gamma", (Constant(0.5), Constant(SCALE**2 / 2))), location)

    def model(scale: Node, *parameters: Parameter) -> Model:
        distribution = DistributionNode("student_t", (Column("df"), ZERO, scale))
        return Model(location, parameters, (Outcome("t", Column("t"), distribution, location, plate=plate),))

    return model(ONE), model(apply("sqrt", add(ONE, multiply(Column("size"), Scalar("g")))), g)


def _pairs(name: Phrase, designs: Sequence[Design]) -> Iterator[Pair]:
    term, holding = _find(name, designs)
    design = holding[0]
    groupings = [design.groupings[variable.label] for variable in term.variables]
    cells, codes = np.unique(np.stack([own.codes for own in groupings], axis=1), axis=0, return_inverse=True)
    labels = [":".join(own.labels[code] for own, code in zip(groupings, cell, strict=True)) for cell in cells]
    if len(labels) > MOST_LEVELS:
        problem = f"{term.label} has {len(labels):,} levels, and post_hoc compares at most {MOST_LEVELS}"
        raise StudyError.at(name.location, problem, "Choose some with where, or give the factor a random term")
    random = {own.factor: other.groupings[own.factor].codes for other in holding for own in other.random}
    crossing = {factor: own for factor, own in random.items() if _varies_within(codes, own)}
    # Beside (1 | subject), a term such as (1 | subject:task) only divides each subject's rows.
    subjects = [a for a in crossing if not any(a != b and _is_finer(crossing[a], crossing[b]) for b in crossing)]
    paired_by = subjects[0] if len(subjects) == 1 else ""
    values, weights = design.response, design.weights
    if paired_by:
        totals, counts = np.zeros((2, len(labels), crossing[paired_by].max() + 1))
        np.add.at(totals, (codes, crossing[paired_by]), weights * values)
        np.add.at(counts, (codes, crossing[paired_by]), weights)
    for first, second in combinations(range(len(labels)), 2):
        with np.errstate(all="ignore"):
            if paired_by:
                differences = totals[first] / counts[first] - totals[second] / counts[second]
                differences = differences[~np.isnan(differences)]
                statistic = t_statistic([(differences, np.ones(len(differences)))])
            else:
                statistic = t_statistic([(values[codes == own], weights[codes == own]) for own in (first, second)])
        repeated_in = "" if paired_by else next(iter(random), "")
        yield Pair(term.label, len(labels), labels[first], labels[second], paired_by, repeated_in, statistic)


def t_statistic(samples: Sequence[tuple[Array, Array]], value: float = 0.0) -> Statistic:
    """Student's, of one sample against a value or of two with one sd. Each is its values and their frequencies."""
    sizes = np.array([counts.sum() for _, counts in samples])
    if not sizes.all():
        return Statistic(np.nan, np.nan, np.nan, np.nan)
    means = [counts @ values / counts.sum() for values, counts in samples]
    squares = sum(counts @ (values - mean) ** 2 for (values, counts), mean in zip(samples, means, strict=True))
    difference, df, size = means[0] - sum(means[1:]), sizes.sum() - len(samples), 1 / (1 / sizes).sum()
    has_spread = df > 0 and squares > 1e-28 * sizes.sum() * max(map(abs, means)) ** 2
    t = (difference - value) * np.sqrt(size * df / squares) if has_spread else np.nan
    return Statistic(float(difference), float(t), float(df), float(size))


def _find(name: Phrase, designs: Sequence[Design]) -> tuple[Term, list[Design]]:
    """The term, and the designs that hold it."""
    wanted = [{variable.tree for variable in term.variables} for term in parse_terms(name.text, name.location).terms]
    found = [(t, d) for d in designs for t in d.plan.fixed if [{variable.tree for variable in t.variables}] == wanted]
    factors = [(term, design) for term, design in found if all(variable.factor for variable in term.variables)]
    if not factors:
        every = (term for design in designs for term in design.plan.fixed)
        known = dict.fromkeys(term.label for term in every if all(variable.factor for variable in term.variables))
        remedy = f"Name {listed(known, last='or')}" if known else "Put a factor in a formula, or delete post_hoc"
        remedy = f"Write C({name.text}) in the formula" if found else did_you_mean(name.text, known, remedy)
        raise StudyError.at(
            name.location, f"post_hoc compares levels, but no formula has the factor {name.text}", remedy
        )
    holding = [design for _, design in factors if design.plan.family.gaussian and not design.plan.additions]
    if not holding:
        problem = "post_hoc makes t tests, which need a normal outcome with one unknown sd"
        raise StudyError.at(name.location, problem, "Delete it. effects.csv compares the levels in any formula")
    return factors[0][0], holding


def _varies_within(codes: Array, groups: Array) -> bool:
    return len(np.unique(np.stack([codes, groups]), axis=1)[0]) > len(np.unique(groups))


def _is_finer(groups: Array, others: Array) -> bool:
    return _varies_within(groups, others) and not _varies_within(others, groups)
