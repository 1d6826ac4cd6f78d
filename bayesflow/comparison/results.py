"""The results of a study."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from warnings import warn

from bayesflow.comparison.inclusion import HYPOTHESIS
from bayesflow.comparison.labels import SCALES, Scales
from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.records import ModelResult, StudyFacts
from bayesflow.comparison.verdict import Verdict
from bayesflow.posterior.records import Columns

if TYPE_CHECKING:
    import pandas as pd


class _Table:
    """One of `Comparison.tables` as an attribute, which is None if the study has no such table."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, comparison: "Comparison | None", owner: type) -> "pd.DataFrame | None":
        return None if comparison is None else comparison.tables.get(self.name)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Each table is a DataFrame with the columns of the CSV file of its name."""

    facts: StudyFacts
    tables: Mapping[str, "pd.DataFrame"]  # by the stem of their file
    draws: Mapping[str, "pd.DataFrame"]  # by model, with `draws: true`
    record: Mapping[str, Any]  # study.json
    results: Mapping[str, ModelResult]  # in the study's order; with `by`, those of the first group
    verdict: Verdict | None  # None with `by`: see `groups`
    warnings: tuple[str, ...]
    failed: Mapping[str, str]  # groups that could not be fitted, and why
    space: SpaceResult | None = None  # with `by`, that of the first group
    steps: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of each method in models.csv
    # By model, and then by group or None: each fold's log likelihood at the draws.
    log_likelihood: Mapping[str, Mapping[str | None, Columns]] = field(default_factory=dict)

    parameters = _Table()
    values = _Table()
    effects = _Table()
    averaged = _Table()
    predictions = _Table()
    predicted_levels = _Table()
    sequential = _Table()
    sequential_parameters = _Table()
    sensitivity = _Table()
    checks = _Table()
    loo = _Table()
    loo_rows = _Table()
    hidden_states = _Table()
    inclusion = _Table()
    sizes = _Table()
    sensitivity_inclusion = _Table()
    post_hoc = _Table()
    design = _Table()
    calibration = _Table()
    groups = _Table()
    population = _Table()

    @property
    def models(self) -> "pd.DataFrame":
        return self.tables["models"]

    @property
    def bayes_factors(self) -> "pd.DataFrame":
        return self.tables["bayes_factors"]

    @property
    def terms(self) -> "pd.DataFrame | None":
        """The rows of `inclusion` that are terms of formulas."""
        return self._included(hypotheses=False)

    @property
    def hypotheses(self) -> "pd.DataFrame | None":
        """The rows of `inclusion` that are named sets of models."""
        return self._included(hypotheses=True)

    def _included(self, hypotheses: bool) -> "pd.DataFrame | None":
        rows = self.inclusion
        if rows is None or "kind" not in rows:
            return None if hypotheses else rows
        rows = rows[(rows["kind"] == HYPOTHESIS) == hypotheses]
        return rows if len(rows) else None

    @property
    def scales(self) -> Scales:
        return SCALES[self.facts.labels]

    def to_arviz(self, model: str | None = None, group: str | None = None) -> Any:
        """The posterior draws of a model, by default the best, for ArviZ. The study needs `draws: true`."""
        from bayesflow.posterior.draws import to_arviz

        if not self.draws:
            raise ValueError("This study kept no draws. Add `draws: true` to it.")
        model = model if model is not None else self.verdict.best if self.verdict else None
        if model is None or model not in self.draws:
            raise ValueError(f"Name one of the models that have draws: {', '.join(self.draws)}.")
        draws = self.draws[model]
        if self.groups is not None:
            draws = draws[draws["group"] == group].drop(columns="group")
            if draws.empty:
                raise ValueError("Name one of the study's groups, as in to_arviz(model, group).")
        fits = self.models[self.models["model"] == model]
        if (fits if self.groups is None else fits[fits["group"] == group])["status"].eq("unreliable").any():
            warn(f"The fit of the model {model} is unreliable, and so are its draws.", stacklevel=2)
        terms = self.log_likelihood.get(model, {}).get(None if self.groups is None else group)
        return to_arviz({name: draws[name].to_numpy() for name in draws.columns}, terms)
