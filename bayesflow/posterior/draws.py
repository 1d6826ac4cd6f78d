"""Posterior draws of equal weight, to simulate from, to save, or to hand to ArviZ."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.inference.fit import Draws
from bayesflow.inference.weights import resample
from bayesflow.model.evaluate import take
from bayesflow.model.model import Model
from bayesflow.posterior.naming import named_draws
from bayesflow.posterior.pointwise import pointwise_log_likelihood
from bayesflow.posterior.records import Columns

MOST_DRAWS = 4000
DIMENSIONS = ("chain", "draw")


def equal_draws(model: Model, draws: Draws, most: int, rng: np.random.Generator) -> tuple[Columns, Columns]:
    """In random order, so that any part of them is a sample too; and the log likelihood of each fold at them."""
    index = rng.permutation(resample(draws.weights, min(most, MOST_DRAWS), rng))
    if not model.parameters:
        return {}, {}
    chosen = take(draws.values, index)
    named = {name: np.ascontiguousarray(values) for name, values in named_draws(model, chosen).items()}
    return named, pointwise_log_likelihood(model, chosen)


def thinned(draws: Draws, most: int, rng: np.random.Generator) -> Draws:
    """Resampled if there are more than so many, unless they are an exact sum."""
    if draws.exhaustive or len(draws.weights) <= most:
        return draws
    return Draws(take(draws.values, resample(draws.weights, most, rng)), np.full(most, 1 / most))


def stratified(draws: Draws, count: int, rng: np.random.Generator) -> Array:
    """The positions of some draws, resampled in the order of one parameter so that a few cover its range evenly."""
    numbers = [values for values in draws.values.values() if values.ndim == 1]
    order = np.argsort(numbers[0]) if numbers else np.arange(len(draws.weights))
    return order[resample(draws.weights[order], count, rng)]


def to_arviz(columns: Mapping[str, Array], log_likelihood: Mapping[str, Array] | None = None) -> Any:
    """ArviZ's container, whose `posterior` has one chain. `u[A]`, `u[B]`... become one variable along `u_level`.

    A name that a dimension has, such as `draw`, gains an underscore.
    """
    try:
        import arviz
        import xarray
    except ImportError as error:
        raise ImportError("ArviZ is an optional extra. Install it with: pip install arviz") from error

    entries: dict[str, dict[str, Array]] = {}
    single: dict[str, Array] = {}
    for name, values in columns.items():
        if (match := re.fullmatch(r"([^\[]+)\[(.*)\]", name, re.DOTALL)) and match[1] not in columns:
            entries.setdefault(match[1], {})[match[2]] = values
        else:
            single[name] = values
    taken = {*single, *entries}

    def unused(name: str) -> str:
        while name in taken or name in DIMENSIONS:
            name += "_"
        taken.add(name)
        return name

    renamed = {name: unused(name) for name in DIMENSIONS if name in taken}
    variables: dict[str, Any] = {renamed.get(name, name): (DIMENSIONS, own[None]) for name, own in single.items()}
    coordinates: dict[str, Any] = {"chain": [0], "draw": np.arange(len(next(iter(columns.values()))))}
    for name, levels in entries.items():
        dimension = unused(f"{name}_level")
        variables[renamed.get(name, name)] = ((*DIMENSIONS, dimension), np.column_stack([*levels.values()])[None])
        coordinates[dimension] = list(levels)
    groups: dict[str, Any] = {"posterior": xarray.Dataset(variables, coordinates)}
    if log_likelihood:
        terms = {"log_likelihood": ((*DIMENSIONS, "row"), np.column_stack([*log_likelihood.values()])[None])}
        shared = {name: coordinates[name] for name in DIMENSIONS}
        groups["log_likelihood"] = xarray.Dataset(terms, shared | {"row": list(log_likelihood)})
    if arviz.__version__.startswith("0."):  # the last that Python 3.11 can install
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
