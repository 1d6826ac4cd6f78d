"""A study as a list of tasks, each one fit: every model, and every model again for each sweep value and prior width."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import nan, prod, sqrt
from typing import Any, NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.comparison.model_set import SpaceResult
from bayesflow.comparison.records import PRIOR_WIDTH
from bayesflow.comparison.sensitivity import width_alone
from bayesflow.comparison.widths import FACTORS, VariedPrior, Width, at_width, priors_of
from bayesflow.compile.build import Builder, Built
from bayesflow.compile.formula.model import COEFFICIENTS
from bayesflow.compile.one_line.expand import expand
from bayesflow.data import Table
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Node
from bayesflow.inference import Fit, Settings, expected_seconds, fit_model, for_reruns
from bayesflow.inference.cost import covariances_floats
from bayesflow.inference.costly.widths import differs_only_in_priors, reweighted
from bayesflow.inference.loo.estimate import Evidence
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.model.evaluate import UserFunctionError
from bayesflow.model.model import Model
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.model.point_calls import point_calls
from bayesflow.posterior.records import Estimate, ModelTables, Request
from bayesflow.posterior.summary import summarise
from bayesflow.posterior.vectorised import suits_arrays, summarise_together
from bayesflow.selection.space import RegressionSpace, regression_space
from bayesflow.selection.summary import summarise_space
from bayesflow.spec import Study
from bayesflow.spec.entries import DataFile
from bayesflow.spec.section import StudySection
from bayesflow.spec.syntax import Expression
from bayesflow.workflow.costly import Keeping, calls_for
from bayesflow.workflow.digests import digest, fitting_code
from bayesflow.workflow.progress import watch
from bayesflow.workflow.schedule import Cost
from bayesflow.workflow.store import as_plain, encode

Functions = Mapping[str, Callable[..., Any]]
Group = tuple[Table, Table | None]  # its rows, and those to predict

COSTLY_SECONDS = 690  # nothing tells how long a call takes, so a cluster is asked for four hours
DRAWS, DRAWS_FOR_A_GROUP = 16384, 1024
ARRAY_SPEED_UP = 8.0
# Varying priors one at a time may take this many further fits and forecast seconds, or as much as varying all at once.
MOST_PRIORS_ALONE = 64  # that are even priced, since that takes a pass over every model
MOST_FITS_ALONE, MOST_SECONDS_ALONE = 24, 10.0
# Keys of a study or a model that no fit depends on. Any other key, one that is added later too, is hashed.
PRESENTATION = {
    "name",
    "title",
    "description",
    "labels",
    "prior_probability",
    "hypotheses",
    "location",
    "key_locations",
}
PRESENTATION |= {"cores", "across_groups"}


@dataclass(frozen=True)
class Inputs:
    """All that a study's results are computed from."""

    study: Study
    table: Table
    new_rows: Table | None
    functions: Functions
    code: str = ""  # a digest of those functions
    watched: str = ""  # one of the files that they read, if there are any
    files_digest: str = ""  # and one of all the files as they were typed
    keeping: Keeping | None = None  # where the calls of a costly function are kept
    test: OneLineFacts | None = None  # once the study's test has been expanded

    def expanded(self) -> "Inputs":
        """With the models that a one-line test stands for. Raises StudyError if it does not suit its data."""
        if self.study.test is None or self.test is not None:
            return self
        study, table, new_rows, test = expand(self.study, self.table, self.new_rows, self.functions)
        return replace(self, study=study, table=table, new_rows=new_rows, test=test)


class FitName(NamedTuple):
    """Which of a study's fits this is. A space has no model's name, and the study as written no setting."""

    model: str
    setting: str = ""
    value: float = 0.0

    def __str__(self) -> str:
        return (self.model or "the space") + (f" at {self.setting} = {self.value:g}" if self.setting else "")


class FitResult(NamedTuple):
    estimate: Estimate
    tables: ModelTables | None
    reweighted: Mapping[tuple[str, float], Estimate] | None = None  # under other priors, by setting and value


Stored = Callable[["ModelTask"], FitResult]
"""Performs a task that another one turns out to need, unless the store has its result."""


@dataclass(frozen=True, eq=False)
class ModelTask:
    model: Model
    settings: Settings
    request: Request | None  # None for the evidence alone
    draws: int = 0

    @property
    def key(self) -> str:
        return key_of(self) if self.request else key_of(self.model.digest, self.settings)

    def perform(self, stored: Stored | None = None) -> FitResult:
        return self.result(fit_model(self.model, self.settings, self.draws, watch=watch), stored)

    def result(self, fit: Fit, stored: Stored | None) -> FitResult:
        def refitter(model: Model) -> Evidence:
            task = ModelTask(model, self.settings, None)
            found = (stored(task) if stored else task.perform()).estimate
            return Evidence(found.log_evidence, found.se, found.status)

        try:
            tables = summarise(self.model, fit, self.request, refitter) if self.request else None
            return FitResult(Estimate.of(fit), tables)
        except UserFunctionError as error:
            remedy = "Mend the function: it must take arrays, and work on them element by element"
            raise StudyError.at(self.model.location, str(error), remedy) from error

    @cached_property
    def cost(self) -> Cost:
        model, draws = self.model, self.draws
        steps = model.steps + (len(model.folds) if model.folds and model.folds.ahead else 0)
        with np.errstate(all="ignore"):
            seconds = expected_seconds(model, self.settings, draws) * (1 + sqrt(steps) if draws else 1)
        values = sum(prod(model.shape(parameter)) for parameter in model.parameters)
        predicted = model.new_rows.rows.size if model.new_rows else 0
        floats = 20 * model.size * (len(model.parameters) + 5) + 4 * draws * (values + min(predicted, 1000))
        return Cost(seconds, 8e-6 * (floats + covariances_floats(model)))


class WidthTask(ModelTask):
    """A model with priors that the study did not write, so a failure is no mistake of the study's."""

    def perform(self, stored: Stored | None = None) -> FitResult:
        try:
            return super().perform()
        except StudyError as error:
            return FitResult(Estimate(nan, nan, "unreliable", "", error.mistakes[0].problem), None)


@dataclass(frozen=True, eq=False)
class CostlyTask(ModelTask):
    """A model whose `log_likelihood` calls a user's function. Its calls serve for its other priors too."""

    cores: int = 1
    keeping: Keeping | None = None
    varied: Mapping[tuple[str, float], Model] = field(default_factory=dict)

    @property
    def key(self) -> str:
        varied = [(*setting, model.digest) for setting, model in self.varied.items()]
        return key_of(ModelTask(self.model, self.settings, self.request, self.draws).key, varied)

    def perform(self, stored: Stored | None = None) -> FitResult:
        with calls_for(self.model, self.settings, self.cores, self.keeping):
            fit = fit_model(self.model, self.settings, self.draws, watch=watch)
            others = {at: reweighted(self.model, fit, model, self.settings) for at, model in self.varied.items()}
            return self.result(fit, stored)._replace(reweighted={at: Estimate.of(own) for at, own in others.items()})

    @cached_property
    def cost(self) -> Cost:
        return Cost(COSTLY_SECONDS, 500, self.cores)


@dataclass(frozen=True, eq=False)
class SpaceTask:
    space: RegressionSpace
    settings: Settings
    request: Request | None  # None for the models' probabilities alone
    draws: int = 0

    @property
    def key(self) -> str:
        return key_of(self)

    def perform(self, stored: Stored | None = None) -> SpaceResult:
        return summarise_space(self.space, self.settings, self.request, self.draws, watch)

    @property
    def cost(self) -> Cost:
        return Cost(0.01 + self.space.seconds, 500)


Task = ModelTask | SpaceTask


def perform_together(tasks: Sequence[Task]) -> list[FitResult | None]:
    """Of tasks that ask the same of one model in many groups. None for those that must be performed one by one."""
    models = [task.model for task in tasks if isinstance(task, ModelTask) and not task.model.log_likelihood]
    if len(models) < len(tasks) or len({task.request for task in tasks}) != 1:
        return [None] * len(tasks)
    if request := tasks[0].request:
        return [own and FitResult(Estimate.of(own[0]), own[1]) for own in summarise_together(models, request)]
    return [FitResult(Estimate.of(fit), None) if fit else None for fit in fit_together(models)]


def cost_among_many(task: Task) -> Cost:
    quick = isinstance(task, ModelTask) and suits_arrays(task.model, task.request)
    return replace(task.cost, seconds=task.cost.seconds / ARRAY_SPEED_UP) if quick else task.cost


@dataclass(frozen=True)
class TaskSet:
    built: Built
    tasks: dict[FitName, Task]
    widths: tuple[Width, ...] | None = None  # what became of each prior, if their widths were to be varied

    def keys(self, inputs: Inputs) -> dict[FitName, str]:
        keys = {task: digest(task.key, inputs.watched) for task in set(self.tasks.values())}
        return {fit_name: keys[task] for fit_name, task in self.tasks.items()}


class TaskBuilder:
    """Does once what depends on the study alone, and raises StudyError for its mistakes."""

    def __init__(self, inputs: Inputs) -> None:
        self.study = study = inputs.study
        self.settings = Settings(study.seed, study.tolerance, study.effort, study.evaluations)
        self.keeping = inputs.keeping
        self.request = Request(
            settings=self.settings,
            checks=study.checks,
            draws=study.draws,
            pictures=study.by is None,
            loo=bool(study.loo),
        )
        given = study, inputs.table, inputs.new_rows, inputs.functions
        self.builder = Builder(*given)
        self.variants: dict[tuple[str, float], Builder] = {}
        if study.sensitivity is True and study.space:
            self.variants = {(PRIOR_WIDTH, width): Builder(*given, width=width) for width in FACTORS}
        elif not isinstance(study.sensitivity, bool):
            sweeps = ((name, value) for name, sweep in study.sensitivity.items() for value in sweep.values)
            self.variants = {(name, value): Builder(*given, constants={name: value}) for name, value in sweeps}

    def build(self, group: Group | None = None, built: Built | None = None) -> TaskSet:
        """The fits of one group or of the whole study. Raises StudyError for what is wrong with these rows."""
        task_set = self._build(group, built)
        if any(map(point_calls, task_set.built.models.values())):
            return replace(task_set, tasks=self._with_few_calls(task_set.tasks))
        return task_set

    def _with_few_calls(self, tasks: dict[FitName, Task]) -> dict[FitName, Task]:
        """A model's own fit stands for each of its variants that differs only in its priors."""
        found: dict[FitName, Task] = {}
        varied: dict[str, dict[tuple[str, float], Model]] = {}
        for name, task in tasks.items():  # a model comes before its variants
            own = tasks[FitName(name.model)]
            assert isinstance(task, ModelTask) and isinstance(own, ModelTask)
            if not point_calls(task.model):
                found[name] = task
            elif name.setting and differs_only_in_priors(own.model, task.model):
                found[name] = found[FitName(name.model)]
                if task.model.digest != own.model.digest:
                    varied[name.model][name.setting, name.value] = task.model
            else:
                others = {} if name.setting else varied.setdefault(name.model, {})
                given = task.model, task.settings, task.request, task.draws
                found[name] = CostlyTask(*given, self.study.cores, self.keeping, others)
        return found

    def _build(self, group: Group | None, built: Built | None) -> TaskSet:
        built = built or self.builder.build(group)
        tasks: dict[FitName, Task] = {}
        draws = DRAWS if self.study.by is None else DRAWS_FOR_A_GROUP
        if built.space:
            tasks[FitName("")] = SpaceTask(regression_space(built.space), self.settings, self.request, draws)
        for name, model in built.models.items():
            tasks[FitName(name)] = ModelTask(model, self.settings, self.request, draws)
        if self.study.sensitivity is True and not self.study.space:
            return self._with_widths(built, tasks)
        for (setting, value), builder in self.variants.items():
            varied = builder.build(group)
            if varied.space:
                tasks[FitName("", setting, value)] = SpaceTask(regression_space(varied.space), self.settings, None)
            for name, model in varied.models.items():
                same = model.digest == built.models[name].digest
                tasks[FitName(name, setting, value)] = (
                    tasks[FitName(name)] if same else ModelTask(model, self.settings, None)
                )
        return TaskSet(built, tasks, (Width(COEFFICIENTS, COEFFICIENTS),) if self.study.sensitivity is True else None)

    def _with_widths(self, built: Built, tasks: dict[FitName, Task]) -> TaskSet:
        """All priors are varied at once. Then each that not all models share is varied alone, the cheapest first."""
        priors = priors_of(built.models)
        varied = [prior for prior in priors if prior.width.varied]
        known = {model.digest: tasks[FitName(name)] for name, model in built.models.items()}
        settings = {name: for_reruns(model, self.settings) for name, model in built.models.items() if varied}

        def reruns(setting: str, chosen: Sequence[VariedPrior]) -> dict[FitName, Task]:
            fit_names = [FitName(name, setting, factor) for factor in FACTORS for name in built.models]
            models = (
                at_width(fit_name.model, built.models[fit_name.model], chosen, fit_name.value) for fit_name in fit_names
            )
            found = (
                known.setdefault(model.digest, WidthTask(model, settings[fit_name.model], None))
                for fit_name, model in zip(fit_names, models, strict=True)
            )
            return dict(zip(fit_names, found, strict=True))

        @cache
        def seconds_of(name: str) -> float:
            model = built.models[name]
            return 0.0 if point_calls(model) else ModelTask(model, settings[name], None).cost.seconds

        def price(more: Mapping[FitName, Task]) -> Array:
            """How many of these fits are new, and their seconds."""
            done = set(tasks.values())
            new = {task: fit_name.model for fit_name, task in more.items() if task not in done}
            return np.array([len(new), sum(map(seconds_of, new.values()))])

        together = reruns(PRIOR_WIDTH, varied) if varied else {}
        separating = [prior for prior in varied if len(prior.width.models) < len(built.models) and varied[1:]]
        left = np.maximum(price(together if separating else {}), (MOST_FITS_ALONE, MOST_SECONDS_ALONE))
        tasks, alone = tasks | together, []
        for prior in sorted(separating, key=lambda prior: len(prior.width.models))[:MOST_PRIORS_ALONE]:
            more = reruns(width_alone(prior.width.name), [prior])
            if ((cost := price(more)) <= left).all():
                tasks, left = tasks | more, left - cost
                alone.append(prior)
        return TaskSet(built, tasks, tuple(prior.width._replace(alone=prior in alone) for prior in priors))


def key_of(*values: Any) -> str:
    """The name of stored work: a hash of all that decides it. Comments and blank lines in a study do not count."""
    return digest(fitting_code(), encode(list(values), _meaning))


def _meaning(value: Any) -> Any:
    if isinstance(value, Location | DataFile):
        return None
    if isinstance(value, Node):
        return value.digest
    if isinstance(value, Expression):
        return [value.tree]
    if isinstance(value, StudySection):
        return {key: entry for key, entry in value if key not in PRESENTATION}
    return as_plain(value)
