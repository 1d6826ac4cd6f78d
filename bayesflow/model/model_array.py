"""Small models of one structure, such as those of a study's groups, evaluated as one array.

They may differ in their data, their number of rows and their constants. A parameter's values have the shape (models,
points), and whatever differs from row to row has the shape (rows, models, points).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.distributions import family_of
from bayesflow.graph.functions import FUNCTIONS
from bayesflow.graph.nodes import Apply, Column, Constant, DistributionNode, Node, Scalar, walk
from bayesflow.model.density import merge_rows
from bayesflow.model.evaluate import CHUNK, Evaluator, take
from bayesflow.model.model import Model, Outcome
from bayesflow.model.plate import NO_ROWS
from bayesflow.model.supports import is_discrete

# Beyond these, little of a fit's time is overhead. The last is of an expression with all its defines written out.
MOST_ROWS, MOST_PARAMETERS, MOST_CHARACTERS = 512, 10, 4000


@dataclass(frozen=True, eq=False)
class VaryingConstant(Node):
    """A constant that is not the same in all the models. What is proved with it holds for each of its values."""

    index: int

    @property
    def label(self) -> object:
        return self.index


@dataclass(frozen=True, eq=False)
class ModelArray:
    model: Model  # their structure. It has one outcome, whose plate is the first model's
    positions: Array  # of the models among those that were given
    constants: Array  # (constants, models, 1)
    columns: Values  # (rows, models, 1); a model with fewer rows has its first row repeated
    counts: Array  # of the same shape, and 0 on those repeats
    computed: dict[Node, Any] = field(default_factory=dict)  # what depends on no parameter

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def outcome(self) -> Outcome:
        return self.model.outcomes[0]

    def take(self, index: Any) -> "ModelArray":
        counts = self.counts[:, index]
        rows = slice(np.flatnonzero(counts.any(axis=(1, 2))).max(initial=0) + 1)
        columns = {name: own[rows, index] for name, own in self.columns.items()}
        return ModelArray(self.model, self.positions[index], self.constants[:, index], columns, counts[rows])

    def evaluator(self, values: Values) -> Evaluator:
        return _ArrayEvaluator(self, values)

    def total(self, terms: Any) -> Array:
        """The sum over the rows, each as often as it was observed."""
        return np.asarray(np.where(self.counts > 0, terms * self.counts, 0.0).sum(axis=0))

    def log_likelihood_by_row(self, values: Values) -> Array:
        evaluate = self.evaluator(values)
        return np.asarray(evaluate(self.outcome.distribution).log_density(evaluate(self.outcome.observed)))

    def log_likelihood(self, values: Values) -> Array:
        step = 2 * CHUNK // (len(self.counts) * max((own.shape[1] for own in values.values()), default=1)) + 1
        if step >= len(self):
            return self.total(self.log_likelihood_by_row(values))
        parts = (slice(start, start + step) for start in range(0, len(self), step))
        return np.concatenate([self.take(part).log_likelihood(take(values, part)) for part in parts])

    def log_joint(self, values: Values) -> Array:
        evaluate = self.evaluator(values)
        priors = (evaluate(parameter.prior).log_density(values[parameter.name]) for parameter in self.model.parameters)
        return np.asarray(sum(priors, self.log_likelihood(values)))


class _ArrayEvaluator(Evaluator):
    def __init__(self, array: ModelArray, values: Values) -> None:
        super().__init__(NO_ROWS, values)
        self.array = array

    def __call__(self, node: Node) -> Any:
        cache = self.known if node.parameters else self.array.computed
        if node not in cache:
            cache[node] = self._compute(node)
        return cache[node]

    def _compute(self, node: Node) -> Any:
        match node:
            case Scalar():
                return self.values[node.name]
            case Column():
                return self.array.columns[node.name]
            case VaryingConstant():
                return self.array.constants[node.index]
            case Apply(name="add" | "multiply"):
                return FUNCTIONS[node.name].compute(*map(self, sorted(node.args, key=lambda arg: arg.by_row)))
        return super()._compute(node)


def model_arrays(models: Sequence[Model]) -> Iterator[ModelArray]:
    """Those that are small and plain enough, gathered by their structure and, roughly, by their size."""
    alike: dict[Any, list[tuple[int, list[float]]]] = {}
    models = [merge_rows(model) if _is_worth_merging(model) else model for model in models]
    for position, model in enumerate(models):
        if _is_plain(model) and None not in (parts := [_taken_apart(node) for node in _roots(model)]):
            names = *((p.name, p.hidden) for p in model.parameters), tuple(model.quantities), tuple(model.fixed)
            key = names, (model.size // 32).bit_length(), *(part[0] for part in parts if part)
            alike.setdefault(key, []).append((position, [value for part in parts if part for value in part[1]]))
    for members in alike.values():
        positions, constants = map(np.array, zip(*members, strict=True))
        if array := _stacked([models[position] for position in positions], positions, constants.T):
            yield array


def _is_worth_merging(model: Model) -> bool:
    """Counts repeat, and with two parameters each row is evaluated thousands of times."""
    return len(model.parameters) > 1 and _is_plain(model) and is_discrete(model.outcomes[0].distribution)


def _is_plain(model: Model) -> bool:
    if len(model.outcomes) != 1 or model.constraints or len(model.parameters) > MOST_PARAMETERS:
        return False
    if any(parameter.factor is not None for parameter in model.parameters):
        return False
    return model.outcomes[0].plate.dependence == "independent" and 0 < model.outcomes[0].plate.size <= MOST_ROWS


def _roots(model: Model) -> list[Node]:
    (outcome,), priors = model.outcomes, [parameter.prior for parameter in model.parameters]
    reported = *model.quantities.values(), *model.fixed.values()
    return [outcome.observed, outcome.distribution, outcome.count, *priors, *reported]


@lru_cache(maxsize=4096)
def _taken_apart(node: Node) -> tuple[str, tuple[float, ...]] | None:
    """Its structure without its constants, and those in their order. None unless it works element by element."""
    if type(node) is Constant:
        return "c", (node.value,)
    if type(node) not in (Column, Scalar, Apply, DistributionNode):
        return None
    parts = [part for arg in node.args if (part := _taken_apart(arg))]
    constants = tuple(chain.from_iterable(own for _, own in parts))
    if len(parts) < len(node.args) or sum(len(structure) for structure, _ in parts) > MOST_CHARACTERS:
        return None
    return f"{type(node).__name__} {node.label!r}({','.join(structure for structure, _ in parts)})", constants


def _stacked(models: Sequence[Model], positions: Array, constants: Array) -> ModelArray | None:
    """`constants` is (constants, models)."""
    first, varies = models[0], iter(enumerate((constants != constants[:, :1]).any(axis=1).tolist()))
    if any(is_discrete(p.prior) or family_of(p.prior).simplex for p in first.parameters):
        return None
    same: dict[bytes, int] = {}  # so that a node which the models use twice is still one node

    def shared(node: Node) -> Any:
        if not isinstance(node, Constant):
            return replace(node, args=tuple(map(shared, node.args))) if node.args else node  # type: ignore[type-var]
        index, differs = next(varies)
        return VaryingConstant(same.setdefault(constants[index].tobytes(), index)) if differs else node

    observed, distribution, count, *rest = map(shared, _roots(first))
    nodes = iter(rest)
    model = replace(
        first,
        outcomes=(replace(first.outcomes[0], observed=observed, distribution=distribution),),
        parameters=tuple(replace(parameter, prior=next(nodes)) for parameter in first.parameters),
        quantities={name: next(nodes) for name in first.quantities},
        fixed={name: next(nodes) for name in first.fixed},
    )
    plates = [own.outcomes[0].plate for own in models]
    sizes = np.array([plate.size for plate in plates])
    real = np.arange(sizes.max())[:, None] < sizes
    rows = np.cumsum(sizes) - sizes + np.arange(sizes.max())[:, None] * real
    names = [node.name for node in walk(observed, distribution, count) if isinstance(node, Column)]
    columns = {name: np.concatenate([plate.columns[name] for plate in plates])[rows, None] for name in names}
    array = ModelArray(model, positions, constants[..., None], columns, real[..., None] * 1.0)
    return replace(array, counts=array.counts * array.evaluator({})(count))
