"""The bound on a large fit's work, in densities of single rows as everywhere else."""

from dataclasses import dataclass

import numpy as np

from bayesflow.inference.fit import Interim, Watch

ALLOWED_COST = 2.5e10  # at effort 1
FLOP = 1 / 200  # of a matrix product
CALL = 2500.0  # of the Python around one step of a few arrays, whatever their size


@dataclass
class Work:
    effort: float
    watch: Watch | None = None
    rival: float = np.inf  # what the methods for small models would cost, if they are a choice
    spent: float = 0.0
    evaluations: int = 0
    estimate: tuple[float, float] = (np.nan, np.nan)  # the log evidence so far, and its error

    @property
    def allowed(self) -> float:
        return self.effort * ALLOWED_COST

    @property
    def spare(self) -> float:
        return self.allowed - self.spent

    def spend(self, cost: float, evaluations: int = 0) -> None:
        self.spent += cost
        self.evaluations += evaluations
        if self.watch:
            self.watch(Interim(*self.estimate, min(self.spent / self.allowed, 1.0)))
