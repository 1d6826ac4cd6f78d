"""Designs that have no answer: more columns than rows, collinear terms, a perfect fit. Each is refused by name."""

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.formula.design_matrix import Design
from bayesflow.compile.messages import listed
from bayesflow.errors import Location, StudyError

DEPENDENT = 1e-7  # a column of length 1 that lies this near to a span of others is taken to lie in it
_MOST_OPERATIONS = 1e9  # spent on looking for a perfect fit among random terms


def scaled_triangle(design: Design) -> tuple[Array, Array]:
    """The R of a QR decomposition of the columns, each scaled to length 1, and those lengths.

    If a perfect fit would take sigma to 0, the response comes last.
    """
    columns = design.matrix(design.blocks)[: design.size]
    if _has_free_sigma(design):
        columns = np.c_[columns, design.response - design.mean(design.response)]
    triangle = np.linalg.qr(design.weighted(columns), mode="r")
    lengths = np.hypot.reduce(triangle, axis=0)
    # The columns were products of numbers near 1, so one this short is constant but for rounding.
    for owner, length in zip(design.owners, lengths, strict=False):
        if length < DEPENDENT * np.sqrt(design.rows):
            problem = f"a column of {owner} is constant in the rows used"
            raise StudyError.at(design.plan.location, problem, "Take that term out of the formula")
    return triangle / lengths, lengths


def _refuse_too_many_columns(design: Design) -> None:
    columns = len(design.owners)
    if columns > design.room:
        terms = listed(block.label for block in sorted(design.blocks, key=lambda block: -block.width))
        problem = f"{design.rows:g} rows allow at most {design.room} coefficients, not the {columns} of {terms}"
        remedy = "Use fewer terms, or let a space choose among them"
        raise StudyError.at(design.plan.location, f"there are too few rows: {problem}", remedy)


def refuse_dependent(triangle: Array, names: list[str], outcome: str | None, location: Location) -> None:
    """Refuse the first column that those before it span. With an `outcome`, the one after the named columns counts."""
    pivots = np.abs(np.diag(triangle))[: len(names) + bool(outcome)]
    if (pivots < DEPENDENT).any():
        column = int(np.argmax(pivots < DEPENDENT))
        slopes = np.linalg.solve(triangle[:column, :column], triangle[:column, column])
        involved = [name for name, slope in zip(names, slopes, strict=False) if abs(slope) > 10 * DEPENDENT]
        if column == len(names):
            raise _perfect_fit(str(outcome), involved, location)
        raise _collinear(names[column], involved, location)


def refuse_collinear_pairs(columns: Array, names: list[str], location: Location) -> None:
    """For columns of length 1 that outnumber the rows, and so are always collinear as a whole."""
    for later, earlier in np.argwhere(np.tril(np.abs(columns.T @ columns), -1) > 1 - DEPENDENT):
        if abs(np.asarray(np.linalg.qr(columns[:, [earlier, later]], mode="r"))[1, 1]) < DEPENDENT:
            raise _collinear(names[later], [names[earlier]], location)


def _collinear(term: str, others: list[str], location: Location) -> StudyError:
    others = [other for other in dict.fromkeys(others) if other != term]
    problem = f"{term} is collinear with {listed(others)}" if others else f"the columns of {term} are collinear"
    return StudyError.at(location, f"{problem} in the rows used", f"Take {term} out of the formula")


def check_design(design: Design) -> tuple[Array, Array]:
    """Refuse a design that cannot be fitted whole. Gives its `scaled_triangle`."""
    mixing, is_sparse = design.coefficients.mixing, design.coefficients.global_scale is not None
    if is_sparse and len(design.owners) > design.room:  # a horseshoe is meant for more columns than rows
        triangle, lengths = scaled_triangle(design)
        names = [*design.owners, design.outcome][: triangle.shape[1]]
        refuse_collinear_pairs(triangle, names, design.plan.location)
        return triangle, lengths
    _refuse_too_many_columns(design)
    triangle, lengths = scaled_triangle(design)
    # Then a perfect fit would have infinite evidence.
    unbounded = _has_free_sigma(design) and not (mixing and mixing.kind == "g_prior")
    refuse_dependent(triangle, design.owners, design.outcome if unbounded else None, design.plan.location)
    if unbounded and (design.random or any(block.spline for block in design.blocks)) and _fits_perfectly(design):
        terms = [*design.owners, *(term.label for term in design.random)]
        raise _perfect_fit(design.outcome, terms, design.plan.location)
    return triangle, lengths


def _has_free_sigma(design: Design) -> bool:
    return design.plan.family.has_sigma and "se" not in design.plan.additions


def _fits_perfectly(design: Design) -> bool:
    """Whether fixed and random terms together leave no residual, though they have rows to spare."""
    size = design.size
    codes = {term.label: design.groupings[term.factor].codes for term in design.random}
    intercepts = [term for term in design.random if term.slope is None]
    largest = max(intercepts, key=lambda term: codes[term.label].max(), default=None)
    others = [term for term in design.random if term is not largest]
    if (
        size
        * (len(design.owners) + sum((int(codes[term.label].max()) + 1) * term.to_effects.shape[1] for term in others))
        ** 2
        > _MOST_OPERATIONS
    ):
        return False  # the fit will find that its posterior has no mode
    parts = [design.matrix(design.blocks)[:size]]
    parts += [block.spline(design.numbers[block.label][:size]) for block in design.blocks if block.spline]
    for term in others:
        indicators = codes[term.label][:, None] == np.arange(codes[term.label].max() + 1)
        parts += (
            [indicators] if term.slope is None else [indicators * x[:, None] / term.unit for x in term.slope[:size].T]
        )
    columns = np.column_stack([*parts, (design.response - design.response.mean()) / design.response.std()])
    groups = codes[largest.label] if largest else np.zeros(size, dtype=int)
    for column in columns.T:  # the largest group's effects are removed by centring within its levels
        column -= (np.bincount(groups, column) / np.bincount(groups))[groups]
    left, lengths, _ = np.linalg.svd(columns[:, :-1], full_matrices=False)
    span = left[:, lengths > DEPENDENT]
    residual = np.linalg.norm(columns[:, -1] - span @ (span.T @ columns[:, -1]))
    return bool(residual < DEPENDENT * np.sqrt(size) and span.shape[1] + groups.max() + 1 < design.rows)


def _perfect_fit(outcome: str, terms: list[str], location: Location) -> StudyError:
    problem = f"{outcome} is fitted perfectly by {listed(dict.fromkeys(terms))}, so the evidence is infinite"
    return StudyError.at(location, problem, f"Take out any term that was computed from {outcome}")
