"""Label switching: components whose parameters can swap names, as in a mixture or a sum of like terms.

The posterior then has a copy of every mode for each relabelling. If the priors are alike too, one copy is integrated,
picked out by an order on one parameter of each component, and counted K! times. The states of a hidden Markov
model are such components, and the chance of each move goes with the two states that it joins.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain, pairwise, product

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.graph.markov import Chain, ChainSystem, hidden_chain
from bayesflow.graph.nodes import ONE, Apply, DistributionNode, Entry, Node, Scalar, Vector, apply, walk
from bayesflow.model.density import count_draws
from bayesflow.model.model import Constraint, Model
from bayesflow.model.supports import distributions_in

Leaf = Scalar | Entry
Square = tuple[
    tuple[Leaf | None, ...], ...
]  # like parameters of the moves between components; None where there is none
COMMUTATIVE = ("add", "multiply", "min", "max", "and", "or", "equal", "not_equal")


@dataclass(frozen=True)
class LabelSymmetry:
    components: tuple[tuple[Leaf, ...], ...]  # like parameters stand in like places
    exact: bool  # the priors and constraints are symmetric too
    moves: tuple[Square, ...] = ()

    @property
    def names(self) -> frozenset[str]:
        return frozenset(leaf.name for row in chain(self.components, *self.moves) for leaf in row if leaf)

    def relabel(self, values: Values, orders: Array) -> Values:
        """Give component k of each draw the values of its component orders[draw, k]; `orders` may have one row."""
        moved = {name: draws.copy() if name in self.names else draws for name, draws in values.items()}
        for leaves in zip(*self.components, strict=True):
            if all(leaf.name in values for leaf in leaves):
                table = np.take_along_axis(np.column_stack([_view(values, leaf) for leaf in leaves]), orders, axis=1)
                for leaf, draws in zip(leaves, table.T, strict=True):
                    _view(moved, leaf)[:] = draws
        for square in self.moves:
            cells = {(i, j): leaf for i, row in enumerate(square) for j, leaf in enumerate(row) if leaf}
            if all(leaf.name in values for leaf in cells.values()):
                table = np.zeros((count_draws(values), len(square), len(square)))
                for (i, j), leaf in cells.items():
                    table[:, i, j] = _view(values, leaf)
                for (i, j), leaf in cells.items():
                    _view(moved, leaf)[:] = table[np.arange(len(table)), orders[:, i], orders[:, j]]
        return moved

    def keys(self, model: Model, among: set[str]) -> list[Scalar]:
        """One of these parameters from each component, by which to order them: their locations if they have any."""
        parts = [part for outcome in model.outcomes for part in distributions_in(outcome.distribution)]
        located = [(part, family_of(part).location_argument) for part in parts]
        locations = {name for part, at in located if at is not None for name in part.args[at].parameters}
        rows = [[leaf for leaf in row if isinstance(leaf, Scalar)] for row in zip(*self.components, strict=True)]
        usable = [row for row in rows if row and all(leaf.name in among for leaf in row)]
        return max(usable, key=lambda row: row[0].name in locations, default=[])


def ordering(model: Model, keys: Sequence[Scalar]) -> tuple[Constraint, ...]:
    return tuple(Constraint(apply("less", small, large), model.location) for small, large in pairwise(keys))


def in_one_order(model: Model, values: Values) -> Values:
    """The same draws, with components that can swap numbered by their keys."""
    symmetry = find_symmetry(model)
    if symmetry is None or not symmetry.exact:
        return values
    keys: Sequence[Leaf] = symmetry.keys(model, set(values)) or next(zip(*symmetry.components, strict=True))
    return symmetry.relabel(values, np.column_stack([_view(values, key) for key in keys]).argsort(axis=1))


def find_symmetry(model: Model) -> LabelSymmetry | None:
    """The largest set of components of which any two can be swapped."""
    distributions = [_without_moves(outcome.distribution) for outcome in model.outcomes]
    whole = [_with_moves(outcome.distribution) for outcome in model.outcomes]
    leaves = sorted(
        (n for n in walk(*distributions) if isinstance(n, Scalar | Entry)), key=lambda leaf: repr(leaf.label)
    )
    if not 1 < len(leaves) <= 100:
        return None
    alike = defaultdict(list)
    for leaf in leaves:
        alike[_signature(distributions, dict.fromkeys(leaves, "other") | {leaf: "this"})].append(leaf)
    classes = sorted(
        (g for g in alike.values() if len(g) > 1 and not _merely_combined(distributions, g)), key=len, reverse=True
    )
    movable = [leaf for group in classes for leaf in group]
    parts = [set(walk(*part)) for node in walk(*distributions) for part in _parts(node)] if classes else []
    for twins in classes:
        components = []
        for twin in twins:
            # Its component is all that shares with it some part of the graph that holds none of its twins.
            near = set().union(*(part for part in parts if part.intersection(twins) == {twin}))
            components.append(tuple(leaf for leaf in movable if leaf in near))
        sizes = {len(component) for component in components}
        if len(sizes) == 1 and len(set().union(*components)) == sum(map(len, components)):
            moves = tuple(
                dict.fromkeys(s for own in model.outcomes for s in _moves(own.distribution, components, twins))
            )
            swaps = [_swap(components, moves, first) for first in range(len(components) - 1)]
            if all(_signature(whole, _names(swap)) == _signature(whole, {}) for swap in swaps):
                return LabelSymmetry(tuple(components), all(_priors_allow(model, swap) for swap in swaps), moves)
    return None


def _swap(components: Sequence[Sequence[Leaf]], moves: Sequence[Square], first: int) -> dict[Leaf, Leaf]:
    """Of one component with the next."""
    a, b = components[first : first + 2]
    swap, other = dict(zip((*a, *b), (*b, *a), strict=True)), {first: first + 1, first + 1: first}
    for square, (i, j) in product(moves, product(range(len(components)), repeat=2)):
        if (leaf := square[i][j]) and (twin := square[other.get(i, i)][other.get(j, j)]):
            swap[leaf] = twin
    return swap


def _chain(distribution: DistributionNode) -> Chain[Node] | None:
    """That of a hidden Markov model whose states differ in their distributions. A stationary start is left out."""
    state = hidden_chain(distribution)
    if state is None or len(set(distribution.args[1].args)) < len(state.siblings):
        return None
    assert isinstance(state.system, ChainSystem)
    own = Chain.of(state.args, len(state.siblings))
    return own._replace(start=[ONE] * len(own.start)) if state.system.stationary else own


def _without_moves(distribution: DistributionNode) -> DistributionNode:
    own = _chain(distribution)
    return DistributionNode(Mixture.name, (Vector(tuple(own.start)), distribution.args[1])) if own else distribution


def _with_moves(distribution: DistributionNode) -> Node:
    """A hidden Markov model as a sum over its moves, which no numbering of the states changes."""
    if (own := _chain(distribution)) is None:
        return distribution
    rows = zip(distribution.args[1].args, own.transitions, strict=True)
    moves = (Vector((a, b, p)) for a, row in rows for b, p in zip(distribution.args[1].args, row, strict=True))
    return Apply("add", (_without_moves(distribution), *moves))


def _moves(distribution: DistributionNode, components: Sequence[Sequence[Leaf]], twins: Sequence[Leaf]) -> list[Square]:
    """The parameters of a chain whose states are these components. One that is in one move alone belongs to that, and
    any other that is in one state's moves alone belongs to that state's staying.
    """
    own, size = _chain(distribution), len(twins)
    states = (
        [[k for k, part in enumerate(distribution.args[1].args) if t in set(walk(part))] for t in twins] if own else []
    )
    if own is None or sorted(states) != [[k] for k in range(len(own.start))]:
        return []
    cells: dict[Leaf, list[tuple[int, int]]] = defaultdict(list)
    for i, j in product(range(size), repeat=2):
        for node in walk(own.transitions[states[i][0]][states[j][0]]):
            if isinstance(node, Scalar | Entry) and node not in chain(*components):
                cells[node].append((i, j))
    owned: dict[tuple[int, int], list[Leaf]] = {(i, j): [] for i, j in product(range(size), repeat=2)}
    for leaf, places in cells.items():
        away = [(i, j) for i, j in places if i != j]
        if len({i for i, _ in places}) == 1:
            owned[away[0] if len(away) == 1 else (places[0][0],) * 2].append(leaf)
    squares: list[Square] = []
    for staying in (True, False):
        for leaves in zip(*(found for (i, j), found in owned.items() if (i == j) == staying), strict=False):
            left = iter(leaves)
            squares.append(
                tuple(tuple(next(left) if (i == j) == staying else None for j in range(size)) for i in range(size))
            )
    return squares


def _merely_combined(distributions: Sequence[DistributionNode], twins: Sequence[Leaf]) -> bool:
    """Whether only their sum or product matters. That makes one ridge and no copies, and an order would bend it."""
    users = [node for node in walk(*distributions) if not set(node.args).isdisjoint(twins)]
    return all(isinstance(node, Apply) and set(node.args).issuperset(twins) for node in users)


def _parts(node: Node) -> list[tuple[Node, ...]]:
    """A mixture's components, each with its weight; any other node as a whole."""
    if is_family(node, Mixture):
        return list(zip(node.args[0].args, node.args[1].args, strict=True))
    return [(node,)]


def _names(swap: Mapping[Leaf, Leaf]) -> dict[Leaf, str]:
    return {leaf: repr(other.label) for leaf, other in swap.items()}


def _signature(roots: Sequence[Node], names: Mapping[Leaf, str]) -> bytes:
    """A hash of the roots under other names for some parameters, blind to the order of terms and components."""
    hashes: dict[Node, bytes] = {}
    for node in walk(*roots):
        parts = [hashes[arg] for arg in node.args]
        if isinstance(node, Apply) and node.name in COMMUTATIVE:
            parts.sort()
        elif is_family(node, Mixture):
            parts = sorted(b"".join(hashes[arg] for arg in part) for part in _parts(node))
        label = names.get(node, repr(node.label)) if isinstance(node, Scalar | Entry) else repr(node.label)
        hashes[node] = blake2b(f"{type(node).__name__}{label}".encode() + b"".join(parts), digest_size=12).digest()
    return b"".join(hashes[root] for root in roots)


def _priors_allow(model: Model, swap: Mapping[Leaf, Leaf]) -> bool:
    """Whether swapping leaves every prior, and the constraints, as they were."""
    statements: list[Node] = [constraint.condition for constraint in model.constraints]
    for parameter in model.parameters:
        if family_of(parameter.prior).simplex:
            statements += [Vector((Entry(parameter.name, i), a)) for i, a in enumerate(parameter.prior.args[0].args)]
            statements.append(Apply("add", tuple(Entry(parameter.name, i) for i in range(*model.shape(parameter)))))
        elif parameter.factor is None or all(leaf.name != parameter.name for leaf in swap):
            statements.append(Vector((Scalar(parameter.name), parameter.prior)))
        else:
            return False
    return {_signature([s], _names(swap)) for s in statements} == {_signature([s], {}) for s in statements}


def _view(values: Values, leaf: Leaf) -> Array:
    return values[leaf.name] if isinstance(leaf, Scalar) else values[leaf.name][:, leaf.index]
