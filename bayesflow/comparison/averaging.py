"""Parameters and predictions by Bayesian model averaging: p(θ | x) = Σ p(M | x) p(θ | x, M).

Each model's own pieces of the same tables are made here too. See Hoeting, Madigan, Raftery and Volinsky (1999).
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bayesflow.comparison.inclusion import with_absent_effects
from bayesflow.comparison.probabilities import all_reliable
from bayesflow.comparison.records import AVERAGED, ModelResult, marked, repeated
from bayesflow.data.table import Table
from bayesflow.errors import StudyError
from bayesflow.posterior.marginals import ERRORS, SUMMARY, Marginal, mix
from bayesflow.posterior.mixtures import MarginalMixture, summarise_mixtures
from bayesflow.posterior.predict import BEYOND
from bayesflow.posterior.records import Columns, Prediction, from_rows, length

PREDICTED = ("predictions", "predicted_levels")
EXPECTED = ("expected_lower", "expected_upper", "expected_lower_se", "expected_upper_se")
# A column of the rows to predict that has one of these names, or ends in _se, is written as new_NAME.
_RESERVED = {"model", "row", "outcome", "level", "probability", "reliable", "group"}
_RESERVED |= {"prior_mean", "prior_sd", "mean", "sd", "lower", "median", "upper", *EXPECTED}


def own_tables(result: ModelResult) -> Iterator[tuple[str, Columns]]:
    """One model's pieces of the study's tables."""
    if tables := result.tables:
        pieces = {**tables.tables, **predicted(tables.predictions)}
        if "parameters" in pieces:
            pieces["parameters"] = _with_definitions(pieces["parameters"], result.definitions)
        yield from _of_model(result.name, pieces, result.estimate.reliable)


def averaged_parameters(groups: Sequence[tuple[Sequence[ModelResult], Sequence[float]]]) -> list[Columns]:
    """For each group's models and their probabilities: of the names that all of them have."""
    names, mixtures = [], []
    for results, probability in groups:
        tables, errors = with_absent_effects(results), [result.estimate.se for result in results]
        known = tables[0].marginals if len(tables) == len(results) else ()
        names.append([name for name in known if all(name in own.marginals for own in tables)])
        mixtures += [
            MarginalMixture([own.marginals[name] for own in tables], probability, errors) for name in names[-1]
        ]
    rows, columns = iter(summarise_mixtures(mixtures)), ("parameter", *SUMMARY, *ERRORS, "kind")
    return [
        marked(from_rows(columns, [(name, *next(rows)) for name in shared]), all_reliable(results))
        for shared, (results, _) in zip(names, groups, strict=True)
    ]


def averaged_predictions(results: Sequence[ModelResult], probability: Sequence[float]) -> Iterator[tuple[str, Columns]]:
    """Every model must have its tables."""
    tables, reliable = [result.tables for result in results if result.tables], all_reliable(results)
    priors, errors = [result.prior_probability for result in results], [result.estimate.se for result in results]
    by_model = [{(each.row, each.outcome): each for each in own.predictions} for own in tables]
    predictions = [_mixed([own[key] for own in by_model], priors, probability, errors) for key in by_model[0]]
    yield from _of_model(AVERAGED, predicted(predictions), reliable)


def predictions_table(predictions: Sequence[Prediction]) -> Columns:
    rows = [
        (row, outcome, prior.mean, prior.sd, *posterior.summary(), *prior.moment_errors(), *posterior.errors())
        for row, outcome, prior, posterior, _, words, _ in predictions
        if not words
    ]
    names = ("row", "outcome", "prior_mean", "prior_sd", *SUMMARY, "prior_mean_se", "prior_sd_se", *ERRORS)
    expected = [_interval(each.expected) for each in predictions if not each.words]
    return from_rows(names, rows) | from_rows(EXPECTED, expected)


def _interval(expected: Marginal) -> list[float]:
    """Its two ends, and then their errors."""
    ends = [*expected.quantiles()[::2].tolist(), *expected.errors()[2::2]]
    return [np.inf if end > BEYOND**0.5 else end for end in ends]


def predicted(predictions: Sequence[Prediction]) -> dict[str, Columns]:
    if not predictions:
        return {}
    rows = [
        (each.row, each.outcome, each.words[i] if each.words else i + 1, *own)
        for each in predictions
        for i, own in enumerate(each.levels)
    ]
    levels = from_rows(("row", "outcome", "level", "probability", "probability_se"), rows)
    return {"predictions": predictions_table(predictions), "predicted_levels": levels}


def _of_model(name: str, pieces: dict[str, Columns], reliable: bool) -> Iterator[tuple[str, Columns]]:
    for stem, columns in pieces.items():
        if length(columns):
            yield stem, marked(repeated(columns, model=name) | columns, reliable)


def _mixed(
    each: Sequence[Prediction], priors: Sequence[float], probability: Sequence[float], errors: Sequence[float]
) -> Prediction:
    before = mix([one.prior for one in each], priors, [0.0] * len(each))
    after = mix([one.posterior for one in each], probability, errors)
    if words := tuple(dict.fromkeys(word for one in each for word in one.words)):  # each model has its own order
        by_word = (dict(zip(one.words, one.levels or [(np.nan, np.nan)] * len(one.words), strict=True)) for one in each)
        aligned = (tuple(own.get(word, (0.0, 0.0)) for word in words) for own in by_word)
        each = [one._replace(levels=levels) for one, levels in zip(each, aligned, strict=True)]
    levels, expected = (
        _mixed_levels(each, probability, errors),
        mix([one.expected for one in each], probability, errors),
    )
    return Prediction(each[0].row, each[0].outcome, before, after, levels, words, expected)


def _mixed_levels(
    each: Sequence[Prediction], probability: Sequence[float], errors: Sequence[float]
) -> tuple[tuple[float, float], ...]:
    """A model that takes the codes for counts gives them the steps of its cdf."""
    if not (count := max(len(one.levels) for one in each)):
        return ()
    kept = np.flatnonzero(probability)
    masses, own = np.zeros((2, len(kept), count))
    for place, one in enumerate(each[i] for i in kept.tolist()):
        if one.levels:
            masses[place, : len(one.levels)], own[place, : len(one.levels)] = np.transpose(one.levels)
        else:
            masses[place], own[place] = (
                np.diff(one.posterior.cdf(np.arange(count + 1.0))),
                max(one.posterior.cdf_se or [0]),
            )
    weights, weight_se = np.take(probability, kept), np.take(errors, kept)[:, None]
    mixed = weights @ masses
    se = np.linalg.norm(weights[:, None] * np.hypot(own, weight_se * (masses - mixed)), axis=0)
    return tuple(zip(mixed.tolist(), se.tolist(), strict=True))


def given_rows(table: Table | None) -> Columns:
    """The rows to predict, by the names that the results give their columns."""
    columns: Columns = {}
    for name in [name for name in table.names if name not in table.aliases] if table else ():
        assert table
        try:
            levels = table.levels(name)
        except StudyError:  # a column that no model uses need not be readable
            continue
        own = name
        while own in _RESERVED or own.removesuffix("_se") in _RESERVED or (own != name and own in table.names):
            own = f"new_{own}"
        columns[own] = np.array([*levels.labels, None], dtype=object)[levels.codes]
        if all(_is_number(label) for label in levels.labels) and table.kind(name) == "number":
            numbers = columns[own].astype(float)
            columns[own] = numbers.astype(np.int64) if all(map(_is_whole, numbers)) else numbers
    return columns


def with_given_rows(stem: str, columns: Columns, given: Columns) -> Columns:
    """A piece of any table. One of predictions gains the values of its new rows, which are numbered from 1."""
    if stem not in PREDICTED:
        return columns
    rows = np.asarray(columns["row"]) - 1
    return columns | {name: values[rows] for name, values in given.items()}


def _with_definitions(parameters: Columns, definitions: Mapping[str, str]) -> Columns:
    return parameters | {
        "definition": [definitions.get(name.partition("[")[0], "") for name in parameters["parameter"]]
    }


def _is_number(label: str) -> bool:
    """A date is a number to a model, but is shown as it was written."""
    try:
        float(label)
    except ValueError:
        return False
    return True


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 2**53
