"""The types and shapes of arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = dict[str, Array]
"""Draws of parameters by name: (draws,) for a number, (draws, size) for a Dirichlet vector or one for each level."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """One of a study's `matrices`: symmetric and positive semi-definite."""

    name: str
    values: Array = field(repr=False)
    labels: tuple[str, ...] | None = field(default=None, repr=False)

    @cached_property
    def digest(self) -> str:
        return blake2b(repr(self.labels).encode() + self.values.tobytes(), digest_size=16).hexdigest()


def as_draws_and_rows(value: Any, leading: tuple[int, ...]) -> Array:
    """(draws, rows), with 1 for either if it is the same along it."""
    array = np.atleast_1d(value)
    rows = array.shape[-1]
    return (array if array.size == rows else np.broadcast_to(array, (*leading, rows))).reshape(-1, rows)
