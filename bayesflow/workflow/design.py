"""The work of a study with `design`: batches of simulated data sets, beside the fits to any real ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesflow.arrays import Array
from bayesflow.comparison.combine import combine
from bayesflow.comparison.design import Simulated, calibration_table, design_table, design_warnings
from bayesflow.comparison.records import DesignFacts, ModelResult
from bayesflow.comparison.results import Comparison
from bayesflow.compile.one_line.stand_in import names_read, stand_in
from bayesflow.compile.planned import OF_REAL_DATA, Planned, has_values, outcomes_of, plan_rows
from bayesflow.errors import StudyError, did_you_mean
from bayesflow.inference import Settings, check_dimensions, expected_seconds, fit_model
from bayesflow.inference.fit import NO_DATA
from bayesflow.inference.vectorised.fitting import fit_together
from bayesflow.model.evaluate import UserFunctionError, take
from bayesflow.model.model import Model
from bayesflow.posterior.given import Truth, truth_of
from bayesflow.posterior.records import Estimate
from bayesflow.posterior.simulation import Simulator
from bayesflow.spec.design import DesignAnalysis
from bayesflow.words import counted, listed
from bayesflow.workflow.comparing import study_facts
from bayesflow.workflow.digests import digest
from bayesflow.workflow.progress import Progress
from bayesflow.workflow.schedule import Cost, WorkItem
from bayesflow.workflow.store import Store
from bayesflow.workflow.tasks import Inputs, key_of
from bayesflow.workflow.work import UngroupedStudy

BLOCK = 100  # data sets whose parameters are drawn together; a batch is a block, or a part of one
BATCHES = ((0.3, BLOCK), (3.0, 10), (np.inf, 1))  # by the forecast seconds for one data set
MOST_CELLS = 2_000_000  # rows times fits, held at once
SHIFT = 4.0  # of improper parameters, to see whether the Bayes factors follow


class Simulations(NamedTuple):
    truth: str
    size: int
    start: int
    stop: int


class Experiment:
    """The models at one size."""

    def __init__(self, inputs: Inputs, size: int) -> None:
        study = inputs.study
        assert study.design is not None
        self.size, self.settings = size, Settings(study.seed, study.tolerance, study.effort)
        if study.test:
            study, table = stand_in(study, inputs.table, inputs.functions, size, brief=True)
            inputs = replace(inputs, study=study, table=table, new_rows=None).expanded()
        rows = None if study.test else size
        self.planned = plan_rows(inputs.study, inputs.table, inputs.functions, rows, _possible_outcomes)
        self.models, self.simulator = self.planned.built.models, Simulator(self.planned)
        assert study.design is not None
        self.truths = {name: truth_of(name, model, study.design.given) for name, model in self.models.items()}
        with np.errstate(all="ignore"):
            self.seconds = sum(expected_seconds(model, self.settings, 0) for model in self.models.values())

    def simulated(self, name: str, start: int, stop: int, truth: Truth | None = None) -> Simulated:
        """Each data set follows from the seed, the model's name, the size and its own number, and from nothing else."""
        truth = truth or self.truths[name]
        truth, seed = truth.moved(truth.improper, 0), [self.settings.seed % 2**64, int(digest(name), 16), self.size]
        step, parts = max(1, MOST_CELLS // (truth.model.size * len(self.models))), []
        try:
            with np.errstate(all="ignore"):
                draws = truth.draw(BLOCK, np.random.default_rng([*seed, 0, start // BLOCK]))
                for low in range(start, stop, step):
                    numbers = range(low, min(low + step, stop))
                    rngs = {number % BLOCK: np.random.default_rng([*seed, 1, number]) for number in numbers}
                    data = [self.simulator.simulate(truth.model, take(draws, [i]), rng) for i, rng in rngs.items()]
                    parts.append(self._fitted(truth.model, data))
        except UserFunctionError as error:
            remedy = "Mend the function: it must take arrays, and work on them element by element"
            raise StudyError.at(truth.model.location, str(error), remedy) from error
        return _joined(parts)

    def _fitted(self, source: Model, data: Sequence[Mapping[str, Array] | None]) -> Simulated:
        log_evidence, se = np.full((2, len(data), len(self.models)), np.nan)
        messages = {i: "the priors gave data that overflow, or are undefined." for i, own in enumerate(data) if not own}
        for place, model in enumerate(self.models.values()):
            models = {i: self.simulator.with_data(model, source, own) for i, own in enumerate(data) if own}
            for (i, own), fit in zip(models.items(), fit_together(list(models.values())), strict=True):
                try:
                    fit = fit or fit_model(own, self.settings, 0)
                except StudyError as error:
                    messages.setdefault(i, f"{error.mistakes[0].problem}.")
                    continue
                log_evidence[i, place], se[i, place] = fit.log_evidence, fit.se
                if fit.status == "unreliable" or np.isnan(fit.log_evidence):
                    messages.setdefault(i, fit.message)
        reliable = ~np.isin(np.arange(len(data)), list(messages))
        return Simulated(log_evidence, se, reliable, messages[min(messages)] if messages else "")

    def depends_on(self, name: str, improper: list[str]) -> bool:
        """Whether the Bayes factors move with these parameters, in data that are made from the same random numbers."""
        for number in range(5):
            truths = self.truths[name], self.truths[name].moved(improper, SHIFT)
            usual, moved = (self.simulated(name, number, number + 1, truth) for truth in truths)
            change = (moved.log_evidence - usual.log_evidence)[0]
            if usual.reliable[0] and moved.reliable[0] and np.isfinite(change).all():
                return bool(np.ptp(change) > 1e-6 + 5 * np.linalg.norm([usual.se, moved.se]))
        return True


class DesignedStudy:
    def __init__(self, inputs: Inputs, keys: list[str] | None) -> None:
        study, table, design = inputs.study, inputs.table, inputs.study.design
        assert design is not None
        self.inputs, self.design = inputs, design
        read = names_read(study.test) if study.test else set(outcomes_of(study, table))
        has_outcomes = has_values(read, study, table)
        for key in () if has_outcomes else OF_REAL_DATA:
            if key in study.key_locations and getattr(study, key):
                problem = f"{key} needs outcomes, and the data have none yet"
                raise StudyError.at(study.at(key), problem, f"Delete {key} until they have")
        # The real data come first, so that a mistake is told in their terms.
        real = inputs.expanded() if has_outcomes else None
        self.experiments = {size: Experiment(inputs, size) for size in design.rows}
        whole = study.model_copy(update={"design": None, **OF_REAL_DATA})
        given = {name: own.values for name, own in design.given.items()}
        whole_key = key_of(whole, given, table.digest, inputs.code, inputs.watched)
        self.batches = {digest(whole_key, repr(batch)): batch for batch in _batches(design, self.experiments)}
        self.real = real and UngroupedStudy(real, keys and keys[: -len(self.batches)])
        self.keys = [*(self.real.keys if self.real else ()), *self.batches]
        if keys is None:
            _check(design, self.experiments)

    def missing(self, store: Store) -> list[WorkItem]:
        items = self.real.missing(store) if self.real else []
        for key, (_, size, start, stop) in self.batches.items():
            if key not in store:
                rows = sum(model.size for model in self.experiments[size].models.values())
                items.append(WorkItem(key, Cost(self.experiments[size].seconds * (stop - start), 200 + 1e-3 * rows)))
        return items

    def name(self, key: str) -> str:
        if self.real and key not in self.batches:
            return self.real.name(key)
        truth, size, start, stop = self.batches[key]
        return f"the simulations {start + 1:,} to {stop:,} from {truth} at {counted(size, 'row')}"

    def do(self, key: str, store: Store) -> None:
        if self.real and key not in self.batches:
            self.real.do(key, store)
        else:
            self._simulated(key, store)

    def _simulated(self, key: str, store: Store) -> Simulated:
        truth, size, start, stop = self.batches[key]
        return store.remember(key, lambda: self.experiments[size].simulated(truth, start, stop))

    def comparison(self, store: Store, progress: Progress) -> Comparison:
        import pandas as pd

        found = self.real.comparison(store, progress) if self.real else self._without_outcomes()
        parts: dict[tuple[str, int], list[Simulated]] = {}
        for done, (key, batch) in enumerate(self.batches.items()):
            progress.step(f"Fitting {self.name(key)}", done, len(self.batches))
            parts.setdefault((batch.truth, batch.size), []).append(self._simulated(key, store))
        simulated, design = {cell: _joined(own) for cell, own in parts.items()}, self.design
        largest = self.experiments[design.rows[-1]]
        tables = {"design": design_table(simulated, list(largest.models), design.threshold)}
        if not design.given:
            at_largest = {name: simulated[name, largest.size] for name in largest.models}
            tables["calibration"] = calibration_table(at_largest, largest.planned.built.prior_probabilities)
        given = {name: {key: design.given[key].values for key in own.used} for name, own in largest.truths.items()}
        return replace(
            found,
            facts=replace(found.facts, design=DesignFacts(design.threshold, *self._unit(), given)),
            tables={**found.tables, **{stem: pd.DataFrame(columns) for stem, columns in tables.items()}},
            warnings=(*design_warnings(simulated, tables.get("calibration", {})), *found.warnings),
        )

    def _unit(self) -> tuple[str, bool]:
        """What a size counts, and whether it is that of each group."""
        test = self.inputs.study.test
        if test is None:
            return "rows", False
        if test.table and test.fixed and test.fixed.text in (entry.text.strip("`") for entry in test.table.values):
            return "observations", True
        if test.t and not test.paired and (test.t.group or test.t.values[1:] or test.n[1:]):
            return "observations", True
        return "studies" if test.meta else "pairs" if test.paired or test.correlation else "observations", False

    def _without_outcomes(self) -> Comparison:
        """Each model keeps its prior probability."""
        inputs, smallest = self.inputs, self.experiments[self.design.rows[0]]
        built = smallest.planned.built
        if inputs.study.test:
            study, table = stand_in(inputs.study, inputs.table, inputs.functions, smallest.size, brief=False)
            inputs = replace(inputs, study=study, table=table).expanded()
        facts = study_facts(inputs, [])
        if facts.test:
            facts = replace(facts, test=replace(facts.test, samples=(), counts=None, statistics={}, published={}))
        estimate, specs = Estimate(0.0, 0.0, "exact", NO_DATA, steps=(NO_DATA,)), inputs.study.models
        results = [
            ModelResult(name, prior, estimate, description=specs[name].description, text=built.texts[name])
            for name, prior in built.prior_probabilities.items()
        ]
        return combine(facts, {None: results})

    def cost_of_comparing(self) -> Cost:
        real = self.real.cost_of_comparing() if self.real else Cost(2)
        return replace(real, seconds=real.seconds + 0.001 * len(self.batches))

    def check(self) -> tuple[str, tuple[str, ...]]:
        models = next(iter(self.experiments.values())).models
        words, warnings = self.real.check() if self.real else (f"{counted(len(models), 'model')}, no outcomes", ())
        count = self.design.simulations * len(self.experiments) * len(models)
        return f"{words}, {counted(count, 'simulation')}", warnings


def _batches(design: DesignAnalysis, experiments: Mapping[int, Experiment]) -> list[Simulations]:
    steps = {size: next(step for most, step in BATCHES if not own.seconds > most) for size, own in experiments.items()}
    return [
        Simulations(truth, size, start, min(start + step, design.simulations))
        for truth in experiments[design.rows[0]].models
        for size, step in steps.items()
        for start in range(0, design.simulations, step)
    ]


def _check(design: DesignAnalysis, experiments: Mapping[int, Experiment]) -> None:
    """What would make every job fail, or its results arbitrary."""
    smallest, largest = experiments[design.rows[0]], experiments[design.rows[-1]]
    for model in largest.models.values():
        check_dimensions(model)
    known = [name for model in largest.models.values() for name in _free_names(model)]
    for name, own in design.given.items():
        if name not in known:
            remedy = did_you_mean(name, known, f"The models have {listed(dict.fromkeys(known), 12)}")
            raise StudyError.at(own.location, f"no model leaves {name} free", remedy)
        if not any(name in truth.used for truth in largest.truths.values()):
            raise StudyError.at(own.location, f"no model's prior allows this value of {name}", "Give one that does")
    for name, truth in smallest.truths.items():
        if truth.improper and smallest.depends_on(name, truth.improper):
            needed = [own for own in truth.improper if smallest.depends_on(name, [own])] or truth.improper
            hidden = {parameter.name: parameter.varied_as for parameter in truth.model.parameters if parameter.hidden}
            needed = [hidden.get(own) or own for own in needed]
            problem = f"the Bayes factors depend on {listed(needed)}, which has an improper prior in the model {name}"
            remedy = f"Give the value to simulate with, as in given: {{{needed[0]}: 1}}"
            raise StudyError.at(design.at("given"), problem, remedy)


def _free_names(model: Model) -> list[str]:
    names = [parameter.name for parameter in model.parameters if not parameter.hidden]
    return names + [name for name, node in model.quantities.items() if node.parameters]


def _joined(parts: Sequence[Simulated]) -> Simulated:
    *arrays, messages = zip(*parts, strict=True)
    log_evidence, se, reliable = map(np.concatenate, arrays)
    return Simulated(log_evidence, se, reliable, next(filter(None, messages), ""))


def _possible_outcomes(planned: Planned) -> Mapping[str, Array]:
    model, rng = next(iter(planned.built.models.values())), np.random.default_rng(0)
    truth = Truth(model, {})
    with np.errstate(all="ignore"):
        data = Simulator(planned).simulate(model, truth.moved(truth.improper, 0).draw(1, rng), rng) or {}
    return {own.name: data[own.name] for own in model.outcomes if data and not own.levels}
