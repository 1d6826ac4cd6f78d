"""The types of arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any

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
