"""What the graph shows about how a node depends on parameters."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache

from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import (
    ONE,
    ZERO,
    Apply,
    Column,
    Constant,
    DistributionNode,
    Gather,
    Node,
    Scalar,
    Vector,
    add,
    apply,
    multiply,
    rewrite,
)

MOST_PRODUCTS = 2000  # beyond this, multiplying sums out costs more than it saves


@dataclass(frozen=True)
class LinearForm:
    """offset + Σ coefficient × leaf, where neither offset nor coefficients depend on the leaves' parameters."""

    offset: Node
    coefficients: dict[Node, Node]

    def part(self, leaf: Node) -> Node:
        return self.coefficients.get(leaf, ZERO)


def linear_form(root: Node, names: Set[str]) -> LinearForm | None:
    """`root` as a linear function of these parameters together, or None if it is not one."""

    @cache
    def form(node: Node) -> LinearForm | None:
        if node.parameters.isdisjoint(names):
            return LinearForm(node, {})
        if not node.args:
            return LinearForm(ZERO, {node: ONE})
        if not isinstance(node, Apply):
            return None
        free = [position for position, arg in enumerate(node.args) if not arg.parameters.isdisjoint(names)]
        if node.name == "add":
            return _added([form(arg) for arg in node.args])
        if node.name == "ifelse" and 0 not in free:
            linear = [1, 2]
        elif (node.name == "multiply" and len(free) == 1) or (node.name == "divide" and free == [0]):
            linear = free
        else:
            return None
        forms = {position: part for position in linear if (part := form(node.args[position]))}
        if len(forms) < len(linear):
            return None

        def rebuilt(parts: dict[int, Node]) -> Node:
            if all(part == ZERO for part in parts.values()):
                return ZERO
            return apply(node.name, *(parts.get(position, arg) for position, arg in enumerate(node.args)))

        leaves = dict.fromkeys(leaf for part in forms.values() for leaf in part.coefficients)
        offset = rebuilt({position: part.offset for position, part in forms.items()})
        return LinearForm(offset, {leaf: rebuilt({i: part.part(leaf) for i, part in forms.items()}) for leaf in leaves})

    return form(root)


def _added(forms: list[LinearForm | None]) -> LinearForm | None:
    offsets, terms = [], dict[Node, list[Node]]()
    for form in forms:
        if form is None:
            return None
        offsets.append(form.offset)
        for leaf, coefficient in form.coefficients.items():
            terms.setdefault(leaf, []).append(coefficient)
    return LinearForm(add(*offsets), {leaf: add(*own) for leaf, own in terms.items()})


def as_columns(names: Set[str], columns: dict[Node, Column]) -> Callable[[Node], Node | None]:
    """A rule for `rewrite` that makes a column of each largest part that is free of these names.

    The free terms of a sum are one part, and so are the free factors of a product. `columns` gathers the parts.
    """

    @cache
    def rule(node: Node) -> Node | None:
        if isinstance(node, DistributionNode | Vector | Constant):
            return None
        if node.parameters.isdisjoint(names):
            return columns.setdefault(node, Column(f"`part {len(columns)}"))
        free = [arg for arg in node.args if arg.parameters.isdisjoint(names)]
        if isinstance(node, Apply) and node.name in ("add", "multiply") and free:
            args = *(arg for arg in node.args if arg not in free), apply(node.name, *free)
            return node.with_args(tuple(rewrite(arg, rule) for arg in args))
        return None

    return rule


def power_of(root: Node, name: str) -> float | None:
    """The k for which `root` is proportional to this positive parameter to the power k, or None if there is none.

    That of a covariance is that of its square root, which stands where a scale would.
    """
    if isinstance(root, Covariance):
        return None if name in root.shape_parameters else power_of(apply("sqrt", root.variance), name)

    @cache
    def power(node: Node) -> float | None:
        if name not in node.parameters:
            return 0.0
        if isinstance(node, Scalar | Gather):
            return 1.0
        if not isinstance(node, Apply):
            return None
        powers = [k for arg in node.args if (k := power(arg)) is not None]
        if len(powers) < len(node.args):
            return None
        match node.name, node.args[-1]:
            case "multiply", _:
                return sum(powers)
            case "divide", _:
                return powers[0] - powers[1]
            case "power", Constant(value=exponent):
                return powers[0] * exponent
            case "add" | "min" | "max" | "abs", _:
                return shared(node.args)
            case "ifelse", _ if powers[0] == 0:
                return shared(node.args[1:])
        return 0.0 if not any(powers) else None

    def shared(nodes: tuple[Node, ...]) -> float | None:
        powers = {power(node) for node in nodes if node != ZERO}
        return powers.pop() if len(powers) == 1 else None

    return power(root)


def separate(root: Node) -> dict[Node, Node] | None:
    """`root` as Σ data × multiplier, by data, where no multiplier differs from row to row. None if it is not such."""

    @cache
    def terms(node: Node) -> dict[Node, Node] | None:
        if not node.by_row:
            return {} if node == ZERO else {ONE: node}
        if not node.parameters:
            return {node: ONE}
        if not isinstance(node, Apply):
            return None
        first, last = node.args[0], node.args[-1]
        if node.name == "add":
            return _summed([terms(arg) for arg in node.args])
        if node.name == "multiply":
            return _multiplied([terms(arg) for arg in node.args])
        if node.name == "divide":
            return _multiplied([terms(first), raised(last, Constant(-1.0))])
        if node.name == "power" and isinstance(last, Constant):
            return _multiplied([terms(first)] * 2) if last.value == 2 else raised(first, last)
        if node.name == "ifelse" and not first.parameters:
            flags = apply("not_equal", first, ZERO), apply("equal", first, ZERO)
            return _summed([_selected(flag, terms(arg)) for flag, arg in zip(flags, node.args[1:], strict=True)])
        return None

    def raised(base: Node, exponent: Constant) -> dict[Node, Node] | None:
        parts = terms(base)
        if parts is None or len(parts) != 1:
            return None
        ((data, multiplier),) = parts.items()
        if not exponent.value.is_integer():  # the product is not negative, though both of its parts may be
            data, multiplier = apply("abs", data), apply("abs", multiplier)
        return {apply("power", data, exponent): apply("power", multiplier, exponent)}

    return terms(root)


def _summed(parts: list[dict[Node, Node] | None]) -> dict[Node, Node] | None:
    total: dict[Node, Node] = {}
    for part in parts:
        if part is None:
            return None
        for data, multiplier in part.items():
            total[data] = add(total[data], multiplier) if data in total else multiplier
    return total


def _multiplied(parts: list[dict[Node, Node] | None]) -> dict[Node, Node] | None:
    total: dict[Node, Node] | None = {ONE: ONE}
    for part in parts:
        if total is None or part is None or len(total) * len(part) > MOST_PRODUCTS:
            return None
        total = _summed([{multiply(d, e): multiply(m, n)} for d, m in total.items() for e, n in part.items()])
    return total


def _selected(flag: Node, part: dict[Node, Node] | None) -> dict[Node, Node] | None:
    # Not a product with the flag: the branch that is not taken may be undefined.
    return None if part is None else {apply("ifelse", flag, data, ZERO): value for data, value in part.items()}
