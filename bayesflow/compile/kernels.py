"""Translate kernels, matrices, and their sums and products, into a `Covariance`."""

from collections.abc import Sequence
from functools import reduce
from typing import Protocol

from bayesflow.arrays import Matrix
from bayesflow.compile.unbound import InMatrix, LevelNumber, RowNumber, constant_folder, describe
from bayesflow.errors import Location, StudyError
from bayesflow.graph.kernels import DISTANCE_KERNELS, KERNELS, Covariance, Kernel, Term
from bayesflow.graph.nodes import ONE, ZERO, Node, Vector, apply, is_matrix, multiply
from bayesflow.spec import limits
from bayesflow.spec.syntax import Call, Subscript, Syntax, typed

ALGEBRA = "Kernels can be added, multiplied together, and multiplied or divided by one number"


class Translating(Protocol):
    location: Location

    def numeric(self, tree: Syntax) -> Node: ...

    def number(self, tree: Syntax) -> Node: ...

    def grouping(self, tree: Syntax) -> Node: ...

    def not_text(self, node: Node) -> Node: ...

    def error(self, problem: str, remedy: str) -> StudyError: ...


def kernel_call(name: str, call: Call, translator: Translating) -> Covariance:
    roles, usage = KERNELS[name], f"Write {name}({', '.join(KERNELS[name])})"
    given = dict(zip(roles, call.positional, strict=False)) | dict(call.named)
    if given.keys() != set(roles) or len(call.positional) + len(call.named) != len(roles):
        raise translator.error(f"{call.name} does not take these arguments", usage)
    if name == "same":
        group = translator.grouping(given["group"])
        args: Sequence[Node] = [LevelNumber(f"the level of {describe(group)}", (group,))]
    elif name in DISTANCE_KERNELS:
        args = _axes(name, translator.numeric(given["x"]), translator.numeric(given["length"]), translator)
    else:
        args = [translator.number(given[role]) for role in roles]
    kernel = Kernel(name, tuple(args))
    for role, arg in zip(kernel.roles, args, strict=True):
        if role in ("length", "period", "rho") and arg.by_row:
            remedy = f'Give one number. For a {role} of its own in one group, multiply a kernel by outer(group == "A")'
            raise translator.error(f"the {role} of {name} is {describe(arg)}, which differs from row to row", remedy)
    if name != "outer" and not any(arg.by_row for arg in args):
        raise translator.error(f"{describe(kernel)} is the same for all rows", f"{usage}, with a column for {roles[0]}")
    return Covariance.of(kernel)


def _axes(name: str, x: Node, length: Node, translator: Translating) -> list[Node]:
    if is_matrix(x) or is_matrix(length):
        raise translator.error(f"{name} is given a list of lists", f"Write {name}([east, north], length)")
    axes = x.args if isinstance(x, Vector) else (x,)
    lengths = length.args if isinstance(length, Vector) else (length,) * len(axes)
    if len(lengths) != len(axes):
        problem = f"{name} is given {len(lengths)} lengths, but x has {len(axes)}"
        raise translator.error(problem, "Give one length for all, or one for each")
    return [*axes, *lengths]


def matrix_kernel(matrix: Matrix, tree: Subscript | None, translator: Translating) -> Covariance:
    """The matrix by its name alone, or with the column whose levels are its labels."""
    name = matrix.name
    if tree is None and matrix.labels is not None:
        remedy = f"Write {name}[column], with the column that holds such levels as {matrix.labels[0]}"
        raise translator.error(f"the matrix {name} has labels", f"{remedy}; or save it without them")
    if tree is not None and matrix.labels is None:
        remedy = f"Write {name} alone, or put labels in its first row and its first column"
        raise translator.error(f"the matrix {name} has no labels, so {typed(tree)} means nothing", remedy)
    if tree is not None and len(tree.indices) != 1:
        raise translator.error(f"there is no {typed(tree)}", f"Write {name}[column], with one column of levels")
    key = RowNumber("row()") if tree is None else translator.grouping(tree.indices[0])
    columns = (
        InMatrix(f"the {what} of {describe(key)} in {name}", matrix, what == "variance", translator.location, (key,))
        for what in ("position", "variance")
    )
    return Covariance.of(Kernel("matrix", tuple(columns), matrix))


def combined(operator: str, operands: Sequence[Node], translator: Translating) -> Covariance:
    """An operation of which some operand is a covariance."""
    kernels = [node for node in operands if isinstance(node, Covariance)]
    numbers = [translator.not_text(node) for node in operands if not isinstance(node, Covariance)]
    if operator not in ("+", "*", "/") or (operator == "/" and kernels != [operands[0]]):
        raise translator.error(f"{operator} cannot be applied to a kernel here", ALGEBRA)
    for number in numbers:
        text = describe(number)
        if operator == "+" and not is_zero(number):
            remedy = f"For noise, give the distribution an sd. For what all rows share, add {text} * outer(1)"
            raise translator.error(f"the number {text} is added to a kernel", remedy)
        if isinstance(number, Vector):
            raise translator.error("a kernel is multiplied by a list", ALGEBRA)
        if number.by_row:
            remedy = "To give each row a scale of its own, multiply the kernel by outer(scale)"
            raise translator.error(f"a kernel is multiplied by {text}, which differs from row to row", remedy)
    if operator == "+":
        terms = tuple(term for kernel in kernels for term in kernel.terms)
        limits.KERNEL_TERMS.check(len(terms), translator.location)
        return Covariance(terms)

    def product(first: Covariance, second: Covariance) -> Covariance:
        limits.KERNEL_TERMS.check(len(first.terms) * len(second.terms), translator.location)
        pairs = [(one, other) for one in first.terms for other in second.terms]
        limits.KERNEL_TERMS.check(max(len(a.kernels) + len(b.kernels) for a, b in pairs), translator.location)
        return Covariance(tuple(Term((multiply(a.weight, b.weight), *a.kernels, *b.kernels)) for a, b in pairs))

    factor = multiply(*numbers)
    return reduce(product, kernels).times(apply("divide", ONE, factor) if operator == "/" else factor)


def is_zero(node: Node) -> bool:
    """As a define may be in the model that has no such kernel."""
    return constant_folder()(node) == ZERO
