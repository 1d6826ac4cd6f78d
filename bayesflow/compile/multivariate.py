"""Joint distributions as chains of conditionals: p(x1, x2, ...) = p(x1) p(x2 | x1) ...

Each link is an ordinary distribution of one variable, so every method applies to it. Those of a multivariate normal are
normal, with means that are linear in the variables before them, so the linear-Gaussian marginal still takes them.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

from bayesflow.distributions.chained import LkjEntry, MultinomialCount
from bayesflow.graph.nodes import ONE, ZERO, Constant, DistributionNode, Node, Vector, add, apply, multiply, subtract

Pair = tuple[int, int]  # of variables, counted from 0
Triangle = list[list[Node]]  # the rows of a lower triangular matrix, each as far as its diagonal
Innovations = list[tuple[list[Node], Node]]
"""Each standardised variable as weights on the residuals of those before it, and the sd of its own residual."""


def partial_correlations(size: int, shape: Node) -> dict[Pair, DistributionNode]:
    """The LKJ prior by a C-vine (Lewandowski, Kurowicka and Joe 2009, J. Multivariate Analysis 100).

    The correlations of i and j, given the variables before i, are independent. Each is distributed as one entry of an
    LKJ matrix without those variables.
    """
    pairs = combinations(range(size), 2)
    return {(i, j): DistributionNode(LkjEntry.name, (Constant(float(size - i)), shape)) for i, j in pairs}


def cholesky_of_partials(partials: Mapping[Pair, Node]) -> Triangle:
    """The Cholesky factor of the correlation matrix that has these partial correlations."""
    rows = []
    for j in range(max(j for _, j in partials) + 1):
        row: list[Node] = []
        left: Node = ONE
        for partial in (partials[i, j] for i in range(j)):
            row.append(multiply(partial, left))
            left = multiply(left, apply("sqrt", subtract(ONE, _square(partial))))
        rows.append([*row, left])
    return rows


def cholesky(matrix: Node) -> Triangle:
    """Of a matrix that is written out. It is undefined where that is not positive definite."""
    rows: Triangle = []
    for j, written in enumerate(matrix.args):
        row: list[Node] = []
        for i in range(j):
            row.append(apply("divide", subtract(written.args[i], _dot(row, rows[i])), rows[i][i]))
        rows.append([*row, apply("sqrt", subtract(ONE, _dot(row, row)))])
    return rows


def correlation_matrix(factor: Triangle) -> Vector:
    entries = {(i, j): _dot(factor[i], factor[j]) for i, j in combinations(range(len(factor)), 2)}
    places = range(len(factor))
    return Vector(tuple(Vector(tuple(entries.get((min(i, j), max(i, j)), ONE) for j in places)) for i in places))


def innovations(factor: Triangle, present: Sequence[Node] = ()) -> Innovations:
    """From some rows of a Cholesky factor. `present` is 0 where a variable is not there to condition on.

    A row is a variable in terms of independent normals, so Gram-Schmidt gives its residual with no variance that
    rounding could make negative.
    """
    present = present or [ONE] * len(factor)
    if len(factor[-1]) == len(factor) and all(flag == ONE for flag in present[:-1]):
        return [([apply("divide", row[i], factor[i][i]) for i in range(len(row) - 1)], row[-1]) for row in factor]
    found: Innovations = []
    residuals: Triangle = []
    for row in factor:
        weights = []
        for flag, earlier in zip(present, residuals, strict=False):
            weights.append(multiply(flag, apply("divide", _dot(row, earlier), _dot(earlier, earlier))))
            moved = [subtract(own, multiply(weights[-1], part)) for own, part in zip(row, earlier, strict=False)]
            row = moved + row[len(moved) :]
        residuals.append(row)
        found.append((weights, apply("sqrt", _dot(row, row))))
    return found


def equicorrelated_innovations(correlation: Node, present: Sequence[Node]) -> Innovations:
    """Given m others, a variable keeps the variance (1 - r)(1 + m r) / (1 + (m - 1) r)."""
    found: Innovations = [([], ONE)]
    for count in range(1, len(present)):
        m = add(*present[:count])
        before, whole, less = (
            add(ONE, multiply(others, correlation)) for others in (add(*present[: count - 1]), m, subtract(m, ONE))
        )
        weight = multiply(present[count - 1], apply("divide", correlation, before))
        kept = apply("divide", multiply(subtract(ONE, correlation), whole), less)
        found.append(([*found[-1][0], weight], apply("sqrt", kept)))
    return found


def chained_normals(
    values: Sequence[Node], means: Sequence[Node], sds: Sequence[Node], chain: Innovations, present: Sequence[Node] = ()
) -> list[DistributionNode]:
    """Each variable's distribution given those before it."""
    links, residuals = [], list[Node]()
    for value, mean, sd, (weights, kept), flag in zip(
        values, means, sds, chain, present or [ONE] * len(values), strict=True
    ):
        expected = _dot(weights, residuals)
        links.append(DistributionNode("normal", (add(mean, multiply(sd, expected)), multiply(sd, kept))))
        residual = subtract(apply("divide", subtract(value, mean), sd), expected)
        residuals.append(apply("ifelse", flag, residual, ZERO))
    return links


def chained_counts(counts: Sequence[Node], total: Node, probabilities: Node) -> list[DistributionNode]:
    """A multinomial: each count is binomial, among the trials that those before it have left."""
    return [
        DistributionNode(MultinomialCount.name, (subtract(total, add(*counts[:k])), probabilities, Constant(k + 1.0)))
        for k in range(len(counts))
    ]


def _square(node: Node) -> Node:
    return apply("power", node, Constant(2.0))


def _dot(first: Sequence[Node], second: Sequence[Node]) -> Node:
    return add(*(_square(a) if a == b else multiply(a, b) for a, b in zip(first, second, strict=False)))
