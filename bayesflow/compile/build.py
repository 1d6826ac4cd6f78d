"""Turn a study and its data into models that may be compared. `Builder` is the way in.

It resolves the study's names once (study.py). Then, for the whole table or for each group, it chooses the rows
(rows.py), binds each model to them (`bind_model`, or formula/), and checks that the models can be compared (validate/).
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder, at_level
from bayesflow.compile.calls import Requirement
from bayesflow.compile.cautions import cautions
from bayesflow.compile.context import Context
from bayesflow.compile.covariances import with_covariances
from bayesflow.compile.folds import with_folds
from bayesflow.compile.formula.degenerate import check_design
from bayesflow.compile.formula.describe import describe, formula_facts
from bayesflow.compile.formula.design_matrix import Design, bind_formula, make_design
from bayesflow.compile.formula.model import regression_model
from bayesflow.compile.log_likelihood import bind_term
from bayesflow.compile.messages import each
from bayesflow.compile.model_frame import ModelFrame, TextCodes
from bayesflow.compile.new_rows import NewRowCheck
from bayesflow.compile.post_hoc import Pair, pairs_of
from bayesflow.compile.rows import RowCounts, batch_names, choose_rows, needed_columns
from bayesflow.compile.series import SeriesBinder, observed_rows
from bayesflow.compile.study import resolve_study
from bayesflow.compile.text_outcomes import check_listed
from bayesflow.compile.unbound import Coded, UnboundModel, row_inputs, uncoded
from bayesflow.compile.user_functions import UserFunction
from bayesflow.compile.validate.arguments import check_on_rows
from bayesflow.compile.validate.comparability import check_observations
from bayesflow.compile.validate.improper import check_enough_observations, check_improper_priors
from bayesflow.data.table import Table
from bayesflow.errors import Mistake, Mistakes, StudyError
from bayesflow.graph.nodes import ONE, Column, Gather, Node
from bayesflow.model.evaluate import Evaluator, UserFunctionError
from bayesflow.model.formula_facts import FormulaFacts
from bayesflow.model.model import Constraint, Factor, Model, NewRows, Outcome, Parameter, Variable
from bayesflow.model.plate import Plate
from bayesflow.model.supports import is_proper
from bayesflow.model.ties import with_floors
from bayesflow.spec.limits import FORMULA_COLUMNS, HORSESHOE_COLUMNS, SPACE_COLUMNS
from bayesflow.spec.study import Study

MOST_LISTED = 20_000  # levels, for an entry that is not a parameter itself


@dataclass(frozen=True, eq=False)
class Built:
    models: Mapping[str, Model]
    prior_probabilities: Mapping[str, float]
    texts: Mapping[str, str]  # each model with all that it inherits
    formulas: Mapping[str, FormulaFacts]  # of the models that have one
    space: Design | None  # of all the terms of the study's space, if it has one
    rows_used: int
    rows_dropped: int  # rows that no outcome uses, as they lack a value
    dropped: Mapping[str, int]  # what was missing, to the number of rows that lack it
    outcome_rows: Mapping[str, int]  # how many of the rows used each outcome has, unless it is a lone value
    up_to_constant: bool  # some prior is improper
    swept: Mapping[str, float]  # each swept constant's value
    batches: tuple[str, ...]  # the name of each sequential step, if a column gives the steps
    lines: Array  # by `Plate.positions`: each row's line in the data file or, in typed data, its number from 1
    pairs: tuple[Pair, ...]  # of levels, for post hoc tests
    by_table: Mapping[str, RowCounts] = field(default_factory=dict)  # if the study has several
    cautions: tuple[str, ...] = ()  # what the study allows, but probably does not mean


class Builder:
    """Resolves a study's names once; `build` then binds its models to the rows of the study, or of one group.

    `constants` replace those of `define`, and `width` is that of a space's priors. Both steps raise StudyError.
    """

    def __init__(
        self,
        study: Study,
        table: Table,
        new_table: Table | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        constants: Mapping[str, float] | None = None,
        width: float = 1.0,
    ) -> None:
        self.study, self.tables, self.constants, self.width = study, (table, new_table), constants or {}, width
        own = {name: UserFunction.of(name, function) for name, function in (functions or {}).items()}
        with self._explaining():
            self.unbound = resolve_study(Context(study, table, new_table, own, self.constants))
        self._needed, self._words = needed_columns(self.unbound), TextCodes()
        responses = [outcome for unbound in self.unbound.models.values() for outcome in unbound.responses]
        self._outcome_names = {outcome.observed: outcome.name for outcome in reversed(responses)}
        weights = {name: model.prior_probability or 1.0 for name, model in study.models.items()}
        shares = {name: weight / max(weights.values()) for name, weight in weights.items()}
        self._prior_probabilities = {name: share / sum(shares.values()) for name, share in shares.items()}

    def build(self, group: tuple[Table, Table | None] | None = None, compared: bool = True) -> Built:
        """Unless the models are to be `compared`, their outcomes may hold values that they cannot give."""
        with self._explaining():
            return self._build(ModelFrame(*(group or self.tables), self._words, self.study), compared)

    def _build(self, frame: ModelFrame, compared: bool) -> Built:
        choice, mistakes = choose_rows(self.unbound, self._needed, frame), Mistakes()
        models: dict[str, Model] = {}
        texts: dict[str, str] = {}
        formulas: dict[str, FormulaFacts] = {}
        checked: dict[str, Model] = {}
        space: Design | None = None
        designs: list[Design] = []
        for name, unbound in self.unbound.models.items():
            with mistakes.gather():
                binder = Binder(frame, choice.chosen, unbound)
                if isinstance(unbound, UnboundModel):
                    model, texts[name] = bind_model(unbound, binder), unbound.text
                elif self.study.space:
                    space = bind_formula(unbound, binder, self.width)
                    checked[name] = _intercept_only(space)
                    continue
                else:
                    design = bind_formula(unbound, binder, self.width)
                    limit = FORMULA_COLUMNS if design.coefficients.global_scale is None else HORSESHOE_COLUMNS
                    design = make_design(unbound.plan, design, limit)
                    check_design(design)
                    designs.append(design)
                    model, texts[name], formulas[name] = (
                        regression_model(design),
                        describe(design),
                        formula_facts(design),
                    )
                checked[name] = models[name] = self._renamed(name, model)
                if isinstance(unbound, UnboundModel):
                    models[name] = bind_term(checked[name], unbound, binder)
        with mistakes.gather():
            if compared:
                observed = {name: observed_rows(model) for name, model in checked.items()}
                check_observations(observed, frame.locator(choice.chosen.used))
        with mistakes.gather():
            check_improper_priors(models)
        with mistakes.gather():
            each(check_enough_observations, checked.values())
        mistakes.raise_if_any()
        space = space and make_design(space.plan, space, SPACE_COLUMNS)
        if models and (self.study.loo or (self.study.draws and not self.study.by)):
            models = with_folds(models, self.unbound, Binder(frame, choice.chosen))
        return Built(
            models,
            self._prior_probabilities,
            texts,
            formulas,
            space,
            choice.rows_used,
            choice.rows_dropped,
            choice.dropped,
            choice.outcome_rows,
            any(not is_proper(parameter.prior) for model in checked.values() for parameter in model.parameters),
            self.unbound.swept,
            batch_names(self.unbound, frame, choice.chosen),
            frame.lines(choice.chosen.used),
            pairs_of(self.study.post_hoc, [space] if space else designs),
            by_table=choice.by_table,
            cautions=cautions(self.unbound, checked, Binder(frame, choice.chosen)),
        )

    def _renamed(self, name: str, model: Model) -> Model:
        """An outcome that models call by different names takes the first, so that their results can be combined."""
        names = [self._outcome_names[outcome.observed] for outcome in self.unbound.models[name].responses]
        if names == [outcome.name for outcome in model.outcomes]:
            return model
        return replace(model, outcomes=tuple(replace(o, name=n) for o, n in zip(model.outcomes, names, strict=True)))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """The study as written is built first, so a mistake that shows only now lies in the value of a sweep."""
        try:
            with np.errstate(all="ignore"):
                yield
        except UserFunctionError as error:
            remedy = "Make it work element by element on NumPy arrays that broadcast together"
            raise StudyError.at(self.study.location, str(error), remedy) from error
        except StudyError as error:
            sweeps = self.study.sensitivity
            if isinstance(sweeps, bool) or len(self.constants) != 1:
                raise
            ((name, value),) = self.constants.items()
            remedy = f"Leave {value:g} out of the values for {name}"
            problems = (f"with {name} = {value:g}, {m.problem} (at {m.location})" for m in error.mistakes)
            raise StudyError(*(Mistake(sweeps[name].location, problem, remedy) for problem in problems)) from None


def bind_model(unbound: UnboundModel, binder: Binder) -> Model:
    frame, used = binder.frame, binder.chosen.used
    for outcome in unbound.outcomes:
        for column in row_inputs(outcome.observed) if len(frame.new) else ():
            frame.lone_outcome(column)
    series = SeriesBinder(unbound, unbound.series, binder) if unbound.series else None
    parameters = [replace(p, prior=binder(p.prior)) for p in unbound.parameters]
    rows = [
        used[:1] if own.name in unbound.lone else binder.chosen.by_outcome[uncoded(own.observed)]
        for own in unbound.outcomes
    ]
    outcomes = [_outcome(own, index, unbound, binder) for own, index in zip(unbound.outcomes, rows, strict=True)]
    _check_arguments(unbound, parameters, rows, binder)
    gathers = [Gather(parameter.name, parameter.factor) for parameter in parameters if parameter.factor]
    nodes = [*(node for outcome in outcomes for node in (outcome.observed, outcome.distribution)), *gathers]
    model = Model(
        unbound.location,
        tuple(parameters),
        _on_plates(outcomes, rows, unbound, gathers, binder),
        _factors(parameters, binder, new=False),
        _constraints(unbound, binder),
        _reported(unbound.derived, unbound, binder),
        _reported(unbound.fixed, unbound, binder),
        _new_rows(unbound, parameters, nodes, binder, series) if len(frame.new) and outcomes else None,
        variables=binder.variables | {gather.factor: Variable(gather.factor) for gather in gathers},
    )
    return with_covariances(series.ordered(with_floors(model)) if series else with_floors(model))


def _outcome(outcome: Outcome, rows: Array, unbound: UnboundModel, binder: Binder) -> Outcome:
    count: Node = ONE
    if outcome.observed.args:
        binder.finite(outcome.observed, rows)
    if isinstance(outcome.observed, Coded):
        check_listed(outcome.observed, rows, binder, outcome.location)
    if binder.chosen.counts is not None and outcome.name not in unbound.lone:
        counts = np.zeros(binder.frame.size)
        counts[binder.chosen.used] = binder.chosen.counts
        count = binder.add("`count", counts)  # a backtick is in no name that a study can use
    bound = Outcome(outcome.name, binder(outcome.observed), binder(outcome.distribution), outcome.location, count)
    return replace(
        bound,
        levels=outcome.levels,
        predicted=outcome.name in binder.predicted,
        marginal=outcome.marginal and binder(outcome.marginal),
    )


def _on_plates(
    outcomes: list[Outcome], rows: list[Array], unbound: UnboundModel, gathers: list[Gather], binder: Binder
) -> tuple[Outcome, ...]:
    """Outcomes with the same rows share a plate, which has their columns and the levels of their factors."""
    chosen = binder.chosen
    sharing: dict[bytes, list[int]] = {}
    for i, index in enumerate(rows):
        sharing.setdefault(index.tobytes(), []).append(i)
    plates: dict[int, Plate] = {}
    for members in sharing.values():
        index = rows[members[0]]
        # The row of a lone outcome is only a place to stand, and has no levels of its own.
        whole = [unbound.responses[i] for i in members]
        whole = [own for own in whole if np.array_equal(chosen.by_outcome[own.observed], index)]
        nodes = [node for i in members for node in (outcomes[i].observed, outcomes[i].distribution)]
        nodes += [gather for gather in gathers if any(gather.factor in own.factors for own in whole)]
        plate = binder.rows(index, *nodes, *(outcomes[i].count for i in members))
        positions = np.searchsorted(chosen.used, index)
        batches = None if chosen.batches is None else chosen.batches[positions]
        plates |= dict.fromkeys(members, replace(plate, positions=positions, batches=batches))
    return tuple(replace(outcome, plate=plates[i]) for i, outcome in enumerate(outcomes))


def _check(requirements: list[Requirement], index: Array, binder: Binder) -> None:
    if not requirements:
        return
    bound = binder.requirements(requirements)
    rows = binder.rows(index, *(requirement.node for requirement in bound))
    check_on_rows(bound, rows, binder.frame.locator(index))


def _check_arguments(unbound: UnboundModel, parameters: list[Parameter], rows: list[Array], binder: Binder) -> None:
    mistakes = Mistakes()
    for parameter in parameters:
        with mistakes.gather():
            index = binder.rows_of_factor(parameter.factor) if parameter.factor else binder.level_rows
            if parameter.factor:
                binder.by_level(parameter.prior, parameter.factor, index, parameter.location)
            _check(unbound.requirements[parameter.name], index, binder)
    for outcome, index in zip(unbound.outcomes, rows, strict=True):
        with mistakes.gather():
            _check(unbound.requirements[outcome.name], index, binder)
    mistakes.raise_if_any()


def _factors(parameters: list[Parameter], binder: Binder, new: bool) -> dict[str, Factor]:
    factors = {}
    for name in sorted({parameter.factor for parameter in parameters if parameter.factor}):
        levels = binder.levels(name)
        size, priors = None if new else levels.own, [p.prior for p in parameters if p.factor == name]
        factors[name] = Factor(levels.labels()[:size], binder.rows(levels.first[:size], *priors))
    return factors


def _constraints(unbound: UnboundModel, binder: Binder) -> tuple[Constraint, ...]:
    constraints = [Constraint(binder(constraint.condition), constraint.location) for constraint in unbound.constraints]
    for constraint in constraints:
        if not constraint.condition.parameters and not abs(Evaluator(Plate(1), {})(constraint.condition)) > 0:
            problem = f"the values that the model on line {unbound.location.line} fixes break this constraint"
            remedy = "Give that model constraints of its own; constraints: [] lifts those that it inherits"
            raise StudyError.at(constraint.location, problem, remedy)
    return tuple(constraint for constraint in constraints if constraint.condition.parameters)


def _reported(nodes: Mapping[str, Node], unbound: UnboundModel, binder: Binder) -> dict[str, Node]:
    reported = {}
    for name, node in nodes.items():
        if name not in unbound.factor_of:
            reported[name] = binder(node)
        elif (levels := binder.levels(unbound.factor_of[name])).own <= MOST_LISTED:
            parts = binder.by_level(binder(node), unbound.factor_of[name], binder.level_rows, unbound.location)
            labels = enumerate(levels.labels()[: levels.own])
            reported |= {f"{name}[{label}]": at_level(binder(node), parts, position) for position, label in labels}
    return reported


def _new_rows(
    unbound: UnboundModel, parameters: list[Parameter], nodes: list[Node], binder: Binder, series: SeriesBinder | None
) -> NewRows:
    frame, mistakes = binder.frame, Mistakes()
    needs = NewRowCheck(binder, {outcome.observed for outcome in unbound.outcomes}, frame.predict_location)
    for outcome in (own for own in unbound.outcomes if own.name in binder.predicted):
        with mistakes.gather():
            needs.need(outcome.distribution, frame.new)
            needs.refuse_ignored(outcome, unbound.outcomes)
            _check(unbound.requirements[outcome.name], frame.new, binder)
    if series:
        with mistakes.gather():
            series.need(needs)
    for written, parameter in zip(unbound.parameters, parameters, strict=True):
        if parameter.factor:
            levels = binder.levels(parameter.factor)
            unseen = frame.new[levels.codes[frame.new] >= levels.own]
            with mistakes.gather():
                NewRowCheck(binder, set(), frame.predict_location).need(written.prior, unseen)
                known = frame.new[levels.codes[frame.new] >= 0]
                binder.by_level(parameter.prior, parameter.factor, known, parameter.location)
                _check(unbound.requirements[parameter.name], unseen, binder)
    mistakes.raise_if_any()
    lagging = [node for name, lag in needs.lags.items() for node in (Column(name), lag.source)]
    return NewRows(binder.rows(frame.new, *nodes, *lagging), _factors(parameters, binder, new=True), needs.lags)


def _intercept_only(space: Design) -> Model:
    """What holds of this model's outcome, such as which observations are possible, holds of the whole space."""
    plan = replace(space.plan, terms=tuple(term for term in space.plan.terms if term.offset))
    return regression_model(make_design(plan, space, FORMULA_COLUMNS))
