"""Divide the rows into the folds of cross-validation, in one way for all the models.

A row cannot be left out where later rows use its outcome, through a state or a lag, as it would help to predict itself.
Each fold is then predicted from those before it, unless every fold is made of whole series.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.rows import key_levels, level_names
from bayesflow.compile.unbound import Lagged, RowNumber, UnboundFormula, UnboundModel, UnboundStudy, inputs
from bayesflow.distributions import family_of
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import Column, walk
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.folds import NEVER, Folds
from bayesflow.model.model import Model, Outcome
from bayesflow.spec.entries import Phrase


def with_folds(models: Mapping[str, Model], unbound: UnboundStudy, binder: Binder) -> dict[str, Model]:
    """For `loo`, and for the log likelihood that is saved with draws."""
    study, chosen = binder.frame.study, binder.chosen
    lone = {name for model in unbound.models.values() if isinstance(model, UnboundModel) for name in model.lone}
    if not len(chosen.used) or all(own.name in lone for model in models.values() for own in model.outcomes):
        if study.loo:
            remedy = "Delete loo. The evidence already says how well each model predicted a lone value"
            raise StudyError.at(study.at("loo"), "loo needs rows to leave out, and no outcome is a column", remedy)
        return dict(models)
    if isinstance(study.loo, Phrase):
        steps = key_levels(unbound.keys["loo"], binder)
        labels = np.array(level_names(unbound.keys["loo"], study.loo.text, steps, binder), dtype=object)
        numbers, whole = steps - 1, Folds({}, labels, np.ones(len(labels)), study.loo.text)
    else:
        numbers, labels = np.arange(len(chosen.used)), binder.values(RowNumber("row()"), chosen.used).astype(int)
        whole = Folds({}, labels, np.ones(len(labels)) if chosen.counts is None else chosen.counts)
        if (table := binder.frame.table).parts:
            names = np.array([part.name for part in table.parts], dtype=object)
            whole = replace(whole, tables=names[table.part_codes[chosen.used]])
    if study.loo:
        whole = replace(whole, ahead=_looks_back(models, unbound, numbers, binder))
    return {
        name: replace(model, folds=replace(whole, of_rows={o.name: _of_rows(o, numbers, lone) for o in model.outcomes}))
        for name, model in models.items()
    }


def _of_rows(outcome: Outcome, numbers: Array, lone: set[str]) -> Array:
    plate = outcome.plate
    if outcome.name in lone or plate.positions is None:
        return np.full(plate.size, NEVER)
    return np.where((Evaluator(plate, {})(outcome.count) > 0) & (plate.positions >= 0), numbers[plate.positions], NEVER)


def _looks_back(models: Mapping[str, Model], unbound: UnboundStudy, numbers: Array, binder: Binder) -> bool:
    """Whether some row depends on one of another fold. `numbers` has the fold of each row that is used."""
    study, used = binder.frame.study, binder.chosen.used
    plates = {o.plate for model in models.values() for o in model.outcomes if o.plate.dependence == "ordered"}
    for own in (own for model in models.values() for own in model.outcomes if own.plate in plates):
        if family_of(own.distribution).joint:
            problem = f"loo cannot go with {own.name}, which has both states and a covariance"
            raise StudyError.at(study.at("loo"), problem, "Delete loo, or write the correlated errors as a state too")
    pairs = []
    for plate in plates:
        assert plate.positions is not None and plate.series is not None
        order = np.argsort(plate.series, kind="stable")
        order = order[plate.positions[order] >= 0]
        folds, follows = numbers[plate.positions[order]], np.diff(plate.series[order]) == 0
        pairs.append((folds[:-1][follows], folds[1:][follows]))
    of_frame = np.full(binder.frame.size + 1, NEVER)
    of_frame[used] = numbers
    for lag in {lag for model in unbound.models.values() for lag in lagged_outcomes(model)}:
        earlier = of_frame[binder.origins(lag)[used]]
        pairs.append((earlier[earlier != NEVER], numbers[earlier != NEVER]))
    if all(np.array_equal(*pair) for pair in pairs):
        return False
    joint = any(own.plate.dependence == "joint" for model in models.values() for own in model.outcomes)
    if any((earlier > later).any() for earlier, later in pairs) or (joint and (np.diff(numbers) < 0).any()):
        problem = "rows depend on earlier ones, but the levels of loo are neither whole series nor in their order"
        remedy = "Name the column under restart, or one such as the year; or write loo: true"
        raise StudyError.at(study.at("loo"), problem, remedy)
    return True


def lagged_outcomes(model: UnboundModel | UnboundFormula) -> Iterator[Lagged]:
    """Among the predictors. In an outcome such as y - lag(y), a lag is only a part of what was observed."""
    observed = {response.observed for response in model.responses}
    columns = {node.name for node in walk(*observed) if isinstance(node, Column) and not node.args}
    series = model.series.nodes if isinstance(model, UnboundModel) and model.series else []
    for lag in inputs(*(node for node in (*model.inputs, *series) if node not in observed)):
        if isinstance(lag, Lagged) and any(isinstance(n, Column) and n.name in columns for n in walk(lag.args[0])):
            yield lag
