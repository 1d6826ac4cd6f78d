"""Read from a covariance's graph and its data which rows it links, and choose the cheapest solver for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesflow.arrays import Array
from bayesflow.covariance.entries import Arguments
from bayesflow.covariance.factors import Dense, FixedMatrices, Solver
from bayesflow.covariance.markov import MARKOV_KERNELS, Markov
from bayesflow.graph.algebra import separate
from bayesflow.graph.kernels import Covariance, Kernel, Term
from bayesflow.graph.nodes import ONE, Node, multiply, operands

LEAST_SCALE = 1e-3  # of the largest value under `outer`, by which a Markov process's noise can be divided

Parts = dict[Node, tuple[list[Term], Array]]


@dataclass(frozen=True)
class Structure:
    blocks: Array  # each row's; rows of different blocks are independent
    solvers: Sequence[Solver]
    multipliers: Sequence[Node] = ()  # which its solvers need besides the kernels' arguments

    @property
    def nanoseconds(self) -> float:
        return sum(solver.nanoseconds for solver in self.solvers)

    @property
    def entries(self) -> int:
        """Of the blocks that are held as matrices."""
        return sum(own.rows.size * own.rows.shape[1] for own in self.solvers if not isinstance(own, Markov))


def find_structure(
    covariance: Covariance, size: int, arguments: Arguments, of_data: Callable[[Node], Array], in_order: bool
) -> Structure:
    """If `in_order`, whitening gives each row's residual given the rows before it on the plate."""
    linking = [term for term in covariance.terms if not term.is_noise]
    blocks = _blocks([_series(term, size, arguments) for term in linking], size)
    if len(linking) == 1 and (markov := _markov(covariance, linking[0], blocks, arguments, in_order)):
        return Structure(blocks, [markov])
    sizes = np.bincount(blocks)[blocks]
    order = np.lexsort((blocks, sizes))
    stacks = [order[sizes[order] == own].reshape(-1, own) for own in np.unique(sizes)]
    found = _fixed_parts(covariance, of_data)
    if found and len(found) <= (1 if in_order or covariance.jitter else 2):
        weights = {term.weight: of_data(term.weight) for terms, _ in found.values() for term in terms}
        solvers = [FixedMatrices(found, rows, {**arguments, **weights}, covariance.jitter) for rows in stacks]
        return Structure(blocks, solvers, list(found))
    return Structure(blocks, [Dense(covariance, rows, arguments) for rows in stacks])


def _series(term: Term, size: int, arguments: Arguments) -> Array:
    """A code for each set of rows that agree in all of the term's `same`."""
    codes = np.zeros(size, dtype=np.intp)
    for kernel in term.kernels:
        if kernel.name == "same":
            own = np.unique(arguments[kernel.args[0]][0], return_inverse=True)[1]
            codes = np.unique(codes * size + own, return_inverse=True)[1]
    return codes


def _blocks(series: list[Array], size: int) -> Array:
    """The sets of rows that any term links, directly or not."""
    if len(series) < 2:
        return series[0] if series else np.arange(size)
    from scipy import sparse  # slow to import
    from scipy.sparse.csgraph import connected_components

    firsts = np.concatenate([np.unique(codes, return_index=True)[1][codes] for codes in series])
    links = sparse.coo_array((np.ones(len(firsts)), (np.tile(np.arange(size), len(series)), firsts)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1])


def _markov(covariance: Covariance, term: Term, series: Array, arguments: Arguments, in_order: bool) -> Markov | None:
    processes = [kernel for kernel in term.kernels if kernel.name not in ("same", "outer")]
    noisy = len(covariance.terms) > 1
    if len(processes) > 1 or not all(map(_is_markov, processes)) or (noisy and covariance.jitter):
        return None
    for v in (kernel.args[0] for kernel in term.kernels if kernel.name == "outer" and (noisy or covariance.jitter)):
        if v.parameters or not np.abs(arguments[v]).min() > LEAST_SCALE * np.abs(arguments[v]).max():
            return None
    process = processes[0] if processes else None
    times = np.broadcast_to(arguments[process.args[0]][0] if process else 0.0, len(series))
    order, as_given = np.lexsort((times, series)), np.argsort(series, kind="stable")
    if in_order and not np.array_equal(order, as_given):
        order = np.lexsort((-times, series))  # a stationary process is as Markov backwards
        if (process and process.name == "random_walk") or not np.array_equal(order, as_given):
            return None
    return Markov(covariance, term, process, order, series)


def _is_markov(kernel: Kernel) -> bool:
    return kernel.name in MARKOV_KERNELS and len(kernel.args) <= 2 and not kernel.args[0].parameters


def _fixed_parts(covariance: Covariance, of_data: Callable[[Node], Array]) -> Parts | None:
    """The covariance as a sum of multipliers times fixed matrices, if it is one."""
    parts: Parts = {}

    def include(factor: Node, kernels: tuple[Kernel, ...], noise: Node | None = None) -> None:
        factors = sorted(operands(factor, "multiply"), key=lambda node: node.digest)
        multiplier = multiply(*(own for own in factors if own.parameters))
        fixed = multiply(*(own for own in factors if not own.parameters), noise or ONE)
        terms, variances = parts.get(multiplier, ([], np.zeros((1, 1))))
        if noise is None:
            parts[multiplier] = [*terms, Term((fixed, *kernels))], variances
        else:
            parts[multiplier] = terms, variances + of_data(fixed)

    for term in covariance.terms:
        if not term.is_noise:
            if any(kernel.parameters for kernel in term.kernels):
                return None
            include(term.weight, term.kernels)
        elif (separated := separate(term.variance)) is None:
            return None
        else:
            for data, multiplier in separated.items():
                include(multiplier, (), data)
    # Only matrices that are positive semi-definite can be made diagonal together.
    signed = any((noise < 0).any() or any(of_data(t.weight) < 0 for t in terms) for terms, noise in parts.values())
    return None if signed else parts
