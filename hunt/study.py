"""A study of one model with the outcome y, and what the grammar knows about it that bayesflow is not told."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hunt.distributions import Array, Distribution, or_impossible
from hunt.expressions import Values, evaluate


@dataclass
class Parameter:
    name: str
    prior: str
    planted: Array  # the value from which the data were simulated; with a factor, one for each level
    scale: float = 1.0  # roughly how far it must move to change the likelihood
    factor: str = ""  # a column of levels, which are numbered from 0
    # Where the integrand may jump or peak: numbers, or expressions of the data and of earlier parameters.
    marks: list[str | Array] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"{self.name}[{self.factor}]" if self.factor else self.name


@dataclass
class Study:
    data: dict[str, Array] = field(default_factory=dict)  # the column `times`, if there is one, is the frequency
    parameters: list[Parameter] = field(default_factory=list)  # a prior may use only those before it
    likelihood: str = ""
    constraints: list[str] = field(default_factory=list)
    # Columns and parameters that bayesflow sees with a large number added, which must cancel from the likelihood.
    # The oracles work without it, and so lose no digits. Priors are written as bayesflow sees them.
    origins: dict[str, float] = field(default_factory=dict)
    shorthand: dict[str, Any] | None = None  # the same model in words that the hunt does not read, such as a formula
    test: dict[str, Any] | None = None  # a one-line test, of whose models this is the one called `model`
    model: str = "m"
    published: bool = False  # the test holds its own data
    respelt: dict[str, Any] | None = None  # a second shorthand, where bayesflow cannot read the likelihood above
    kind: str = ""
    features: list[str] = field(default_factory=list)

    def prior(self, parameter: Parameter, values: Values) -> Distribution:
        distribution = evaluate(parameter.prior, values)
        return distribution.shifted(-self.origins[parameter.name]) if parameter.name in self.origins else distribution

    def planted(self) -> dict[str, Array]:
        """The columns and the planted values, each of the shape (1, rows) or (1, 1)."""
        planted = {
            p.name: p.planted[self.data[p.factor].astype(int)] if p.factor else p.planted for p in self.parameters
        }
        return {name: np.reshape(value, (1, -1)).astype(float) for name, value in (self.data | planted).items()}

    def log_likelihood(self, values: Values) -> Array:
        return self.log_likelihood_by_row(values).sum(axis=1)

    def log_likelihood_by_row(self, values: Values) -> Array:
        rows = or_impossible(evaluate(self.likelihood, values).log_density(values["y"]))
        if "times" in values:
            rows = np.where(values["times"] > 0, rows * values["times"], 0)
        return rows

    def log_allowed(self, values: Values) -> Array:
        """0 where the constraints hold, and -inf elsewhere."""
        return sum(np.log(evaluate(constraint, values)[:, 0]) for constraint in self.constraints)

    def written(self) -> dict[str, Any]:
        """As its YAML file would have it."""
        columns = {name: (column + self.origins.get(name, 0)).tolist() for name, column in self.data.items()}
        data = {name: [int(x) if x % 1 == 0 and abs(x) < 1e15 else x for x in xs] for name, xs in columns.items()}
        model = {"priors": {p.key: p.prior for p in self.parameters}, "likelihood": {"y": self.likelihood}}
        model = self.shorthand or model | ({"constraints": self.constraints} if self.constraints else {})
        return {
            **({} if self.published or "log_likelihood" in model else {"data": data}),
            **({"frequency": "times"} if "times" in data else {}),
            "sensitivity": False,
            "checks": False,
            **({"test": self.test, "reference": self.model} if self.test else {"models": {self.model: model}}),
        }
