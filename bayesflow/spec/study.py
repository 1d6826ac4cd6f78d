"""A study as the user wrote it: well formed, but not yet checked against its data."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from bayesflow.errors import Mistakes, StudyError, did_you_mean
from bayesflow.spec import limits, readers
from bayesflow.spec.design import DesignAnalysis, check_beside_design
from bayesflow.spec.entries import DataFile, GroupColumns, InlineData, Phrase, PriorEntry, SweepEntry
from bayesflow.spec.formula_hints import OTHER_FAMILIES
from bayesflow.spec.hypotheses import HYPOTHESES, check_hypotheses
from bayesflow.spec.matrices import MATRICES, InlineMatrix, read_matrices
from bayesflow.spec.one_line import OneLineTest, check_beside_test
from bayesflow.spec.reading import ReadOptions
from bayesflow.spec.section import (
    ANY_WORD,
    COUNT,
    ENTRIES,
    TERM,
    WORDS,
    KeyFormat,
    StudySection,
    choice_of,
    optional,
    spellings,
)
from bayesflow.spec.states import RESTART, STATES, TIME, Restart, States
from bayesflow.spec.syntax import Expression
from bayesflow.spec.tables import SOURCE, TABLES, TableSpec, check_beside_tables
from bayesflow.spec.text import plain
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlScalar
from bayesflow.words import counted

FamilyChoice = Literal[
    "normal",
    "student_t",
    "bernoulli",
    "binomial",
    "beta_binomial",
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
    "lognormal",
    "gamma",
    "exponential",
    "weibull",
    "log_logistic",
    "cox",
    "beta",
    "ordinal",
    "categorical",
]
Labels = Literal["lecture", "original"]

_SWITCH = [{"type": "boolean"}, spellings(*readers.SWITCH)[1]]

Prose = Annotated[str, KeyFormat(readers.text, ANY_WORD)]
Word = Annotated[Phrase | None, KeyFormat(readers.name, ANY_WORD)]
Switch = Annotated[bool, KeyFormat(readers.switch, {"anyOf": _SWITCH})]
Term = Annotated[Expression | None, KeyFormat(readers.expression, TERM)]
Expressions = Annotated[dict[str, Expression], KeyFormat(readers.expressions, ENTRIES)]
Likelihood = Annotated[dict[str, Expression], KeyFormat(readers.likelihood, ENTRIES)]
Priors = Annotated[dict[str, PriorEntry], KeyFormat(readers.priors, ENTRIES)]
Constraints = Annotated[tuple[Expression, ...] | None, KeyFormat(readers.listed(readers.expression), TERM)]
FamilyName = Annotated[FamilyChoice | None, choice_of(*get_args(FamilyChoice), advice=OTHER_FAMILIES)]
Levels = Annotated[tuple[Phrase, ...], KeyFormat(readers.listed(readers.name), WORDS)]
Source = Annotated[DataFile | InlineData | None, SOURCE]
Matrices = Annotated[dict[str, DataFile | InlineMatrix], KeyFormat(read_matrices, MATRICES)]
POSITIVE = KeyFormat(readers.positive, {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "[0-9]"})
FORMULA = KeyFormat(readers.formula, ANY_WORD)

MOST_IN_POPULATION = 12  # models, unless the study asks: with more, their frequencies can take a minute to integrate

_FAMILY = "The outcome's distribution in a formula; normal if left out."
_COEFFICIENTS = "Their prior: jzs(numeric=, factors=, random=), g_prior(g), hyper_g(a), horseshoe or a distribution."
_LEVELS = "The levels of a formula's outcome, from the lowest to the highest."


def _at_least_one(node: YamlNode) -> int:
    if (number := readers.positive(node)) != int(number):
        raise StudyError.at(node.location, f"{number:g} is not a whole number", "Write one like 8 or 20000")
    return int(number)


_AT_LEAST_ONE = KeyFormat(_at_least_one, {"type": ["integer", "string"], "minimum": 1, "pattern": "[0-9]"})


class ModelSpec(StudySection):
    """One candidate model."""

    noun = "a model"
    hints: ClassVar = {
        **dict.fromkeys(("parameters", "params"), "Did you mean priors?"),
        **dict.fromkeys(("weight", "probability"), "Did you mean prior_probability?"),
        **dict.fromkeys(
            ("data", "where", "frequency", "by", "predict", "sequential", "sensitivity", "seed", "tolerance", "effort"),
            "It holds for all models alike: move it to the top level, with no indentation",
        ),
        "loo": "It holds for all models alike: move it to the top level, with no indentation",
        **dict.fromkeys(("evaluations", "cores"), "Move it to the top level, with no indentation"),
        "reference": "Write reference: and this model's name at the top level, with no indentation",
    }

    description: Prose = optional("", "Text for the report.")
    prior_probability: Annotated[float | None, POSITIVE] = optional(None, "A weight, given for all models or for none.")
    extends: Word = optional(None, "Another model, whose entries this one overrides name by name.")
    priors: Priors = optional({}, "Each parameter's distribution, or an expression that fixes it.")
    define: Expressions = optional({}, "Names for expressions of data and parameters.")
    constraints: Constraints = optional(None, "Conditions on parameters, to which the prior is restricted.")
    states: States = optional({}, STATES)
    restart: Restart = optional(None, RESTART)
    time: Word = optional(None, TIME)
    likelihood: Likelihood = optional({}, "Each outcome's distribution.")
    log_likelihood: Term = optional(None, "One number for all the data at once; it replaces the study's.")
    formula: Annotated[Phrase | None, FORMULA] = optional(None, "A regression, such as y ~ x + (1 | subject).")
    family: FamilyName = optional(None, _FAMILY)
    coefficients: Term = optional(None, _COEFFICIENTS)
    levels: Levels = optional((), _LEVELS)

    @classmethod
    def check_keys(cls, mapping: YamlMapping, mistakes: Mistakes) -> None:
        _check_lone_constraint(mapping, mistakes)
        for key in ("states", "restart", "time", "priors", "likelihood"):
            if "formula" in mapping.entries and key in mapping.entries:
                remedy = "Keep the formula, with family and coefficients, or write the whole model out"
                mistakes.add(mapping.key_locations[key], f"a model with a formula cannot also have {key}", remedy)


def _check_lone_constraint(mapping: YamlMapping, mistakes: Mistakes) -> None:
    """Below its key, -mu > 0 is far more likely the item mu > 0 of a list than its opposite."""
    lone = mapping.entries.get("constraints")
    is_below = lone is not None and lone.location != mapping.key_locations["constraints"]
    if is_below and isinstance(lone, YamlScalar) and plain(lone.text).startswith("-"):
        mistakes.add(lone.location, "a constraint starts with a minus", "Put a dash and a space before each one")


class Space(StudySection):
    """Every subset of a regression's terms."""

    noun = "space"

    formula: Annotated[Phrase, FORMULA] = Field(description="The outcome and the candidate terms.")
    always: Annotated[tuple[Phrase, ...], KeyFormat(readers.listed(readers.formula), WORDS)] = optional(
        (), "Terms that every model has."
    )
    family: FamilyName = optional(None, _FAMILY)
    coefficients: Term = optional(None, _COEFFICIENTS)
    levels: Levels = optional((), _LEVELS)
    model_prior: Term = optional(None, "beta_binomial(1, 1) if left out; or uniform, or bernoulli(p).")


def _read_models(node: YamlNode) -> dict[str, ModelSpec]:
    mapping, mistakes = readers.mapping(node, "my_model:"), Mistakes()
    limits.MODELS.check(len(mapping.entries), mapping.location)
    if not mapping.entries:
        mistakes.add(mapping.location, "there are no models", "Name one or more, each on an indented line below")
    models = {}
    for name, entry in mapping.entries.items():
        location = mapping.key_locations[name]
        if name in ("", "(averaged)"):
            mistakes.add(location, f"a model cannot be called '{name}'", "Give it another name")
        if isinstance(entry, YamlScalar) and "~" in entry.text[1:]:
            mistakes.add(location, "a formula needs its key", f"Write it as:\n    {name}:\n      formula: {entry.text}")
        elif name in ("priors", "likelihood", "define", "formula") and not _is_model(entry):
            remedy = "Put it under a model's name, or at the top level for all models to share"
            mistakes.add(location, f"{name} stands where a model's name should", remedy)
        else:
            with mistakes.gather():
                models[name] = ModelSpec.from_node(entry).model_copy(update={"location": location})
    _check_prior_probabilities(mapping, mistakes)
    _check_extends(mapping, mistakes)
    mistakes.raise_if_any()
    return models


def _is_model(node: YamlNode) -> bool:
    return isinstance(node, YamlMapping) and any(key in node.entries for key in ModelSpec.written_keys())


def _values_of(key: str, models: YamlMapping) -> dict[str, YamlNode]:
    entries = models.entries.items()
    return {
        name: model.entries[key] for name, model in entries if isinstance(model, YamlMapping) and key in model.entries
    }


def _check_prior_probabilities(models: YamlMapping, mistakes: Mistakes) -> None:
    given = _values_of("prior_probability", models)
    lacking = [name for name in models.entries if name not in given]
    if given and lacking:
        problem = f"{next(iter(given))} has a prior_probability, but {', '.join(lacking)} has none"
        mistakes.add(models.key_locations[lacking[0]], problem, "Give one to every model, or to none for equal ones")


def _check_extends(models: YamlMapping, mistakes: Mistakes) -> None:
    parents = {name: node for name, node in _values_of("extends", models).items() if isinstance(node, YamlScalar)}
    in_circles: set[str] = set()
    for name, parent in parents.items():
        if parent.text and parent.text not in models.entries:
            others = [other for other in models.entries if other != name]
            remedy = did_you_mean(parent.text, others[:100], "Name another model of this study")
            mistakes.add(parent.location, f"there is no model {parent.text} to extend", remedy)
        chain, ancestor = {name: None}, parent.text
        while ancestor in parents and ancestor not in chain:
            chain[ancestor], ancestor = None, parents[ancestor].text
        if ancestor == name and name not in in_circles:
            in_circles.update(chain)
            mistakes.add(parent.location, " extends ".join([*chain, name]), "Let one of these models extend no other")


def _check_reference(study: YamlMapping, mistakes: Mistakes) -> None:
    reference, models = study.entries.get("reference"), study.entries.get("models")
    if not isinstance(reference, YamlScalar) or not reference.text:
        return
    if "space" in study.entries:
        remedy = "Remove it, or list the models that you want to compare under models"
        mistakes.add(reference.location, "reference names a model, but the models of a space have no names", remedy)
    elif isinstance(models, YamlMapping) and reference.text not in models.entries:
        remedy = did_you_mean(reference.text, list(models.entries)[:100], "Name one of the models of this study")
        mistakes.add(reference.location, f"there is no model {reference.text} to be the reference", remedy)


def _models_schema() -> dict[str, Any]:
    return {"type": "object", "minProperties": 1, "additionalProperties": ModelSpec.schema_or_empty()}


class Study(StudySection):
    """One question put to one data set."""

    noun = "a study"
    hints: ClassVar = {
        "name": "A study is named after its file. Did you mean title?",
        "parameters": "Did you mean priors?",
        "baseline": "Did you mean reference?",
        **dict.fromkeys(("cv", "cross_validation", "waic", "kfold"), "Did you mean loo?"),
        **dict.fromkeys(("ode", "odes", "equations"), "Did you mean states, each with a start and a rate?"),
        **dict.fromkeys(("filter", "subset"), "Did you mean where?"),
        **dict.fromkeys(("group", "group_by"), "Did you mean by?"),
        **dict.fromkeys(ReadOptions.written_keys(), "Indent it under read"),
        **dict.fromkeys(
            ("formula", "family", "coefficients", "levels", "extends", "prior_probability"),
            "Indent it under the name of a model",
        ),
        "functions": "Name the files of functions in config/config.yaml, or with --functions",
    }

    name: SkipJsonSchema[str] = "study"
    title: Prose = optional("", "The question, as the report's heading.")
    description: Prose = optional("", "Text for the report.")
    data: Source = optional(None, "A file of data, relative to this one; or the columns themselves.")
    tables: Annotated[dict[str, TableSpec], TABLES] = optional({}, "Several sets of data by name, in place of data.")
    read: Annotated[ReadOptions, KeyFormat(ReadOptions.from_node, ReadOptions.schema_or_empty)] = Field(
        default_factory=ReadOptions.model_construct
    )
    matrices: Matrices = optional({}, "Covariance matrices by name: each a file, relative to this one, or its rows.")
    where: Term = optional(None, "A condition that the rows used must meet.")
    frequency: Word = optional(None, "A column that says how many times each row was observed.")
    by: Annotated[GroupColumns | None, KeyFormat(readers.group_columns, WORDS)] = optional(
        None, "One or more columns; the study is run separately for each combination of their values."
    )
    across_groups: Annotated[bool | tuple[float, ...] | None, KeyFormat(readers.switch_or_weights, WORDS)] = optional(
        None, "With by: the Dirichlet prior of the models' frequencies among the groups, or false for no such analysis."
    )
    define: Expressions = optional({}, "Names for expressions, shared by every model.")
    priors: Priors = optional({}, "Priors shared by every model.")
    constraints: Constraints = optional(None, "Conditions on parameters, for every model that has none of its own.")
    states: States = optional({}, STATES)
    restart: Restart = optional(None, RESTART)
    time: Word = optional(None, TIME)
    likelihood: Likelihood = optional({}, "Outcomes' distributions, shared by every model.")
    log_likelihood: Term = optional(None, "One number for all the data at once, such as from a function of yours.")
    models: Annotated[dict[str, ModelSpec], KeyFormat(_read_models, _models_schema)] = optional(
        {}, "The models, by name."
    )
    space: Annotated[Space | None, KeyFormat(Space.from_node, Space.model_json_schema)] = None
    test: Annotated[OneLineTest | None, KeyFormat(OneLineTest.from_node, OneLineTest.model_json_schema)] = None
    hypotheses: Annotated[dict[str, tuple[Phrase, ...]], HYPOTHESES] = optional(
        {}, "Named sets of models, each to be weighed against all the other models."
    )
    post_hoc: Annotated[tuple[Phrase, ...], KeyFormat(readers.listed(readers.formula), WORDS)] = optional(
        (), "Factors of the formulas, whose levels are to be compared two at a time."
    )
    design: Annotated[DesignAnalysis | None, KeyFormat(DesignAnalysis.from_node, DesignAnalysis.model_json_schema)] = (
        None
    )
    reference: Word = optional(None, "The model against which every Bayes factor is given; the best if left out.")
    predict: Source = optional(None, "New rows to predict: a file, or the columns themselves.")
    loo: Annotated[bool | Phrase, KeyFormat(readers.switch_or_name, ANY_WORD)] = optional(
        False, "true to cross-validate a row at a time, or a column whose levels are left out one at a time."
    )
    sequential: Annotated[bool | Phrase, KeyFormat(readers.switch_or_name, ANY_WORD)] = optional(
        False, "true to update row by row, or a column whose values are the batches."
    )
    sensitivity: Annotated[
        bool | dict[str, SweepEntry],
        KeyFormat(readers.sensitivity, {"anyOf": [*_SWITCH, {"type": "object", "additionalProperties": WORDS}]}),
    ] = optional(True, "Values to try for constants in define; true halves and doubles prior widths. Off with by.")
    checks: Switch = optional(True, "Whether to make predictive checks. Off with by.")
    draws: Switch = optional(False, "Whether to save posterior draws.")
    seed: Annotated[int, COUNT] = optional(0, "The random seed.")
    tolerance: Annotated[float, POSITIVE] = optional(0.01, "The standard error of log evidence to reach.")
    evaluations: Annotated[int | None, _AT_LEAST_ONE] = optional(None, "The most calls of log_likelihood in one fit.")
    cores: Annotated[int, _AT_LEAST_ONE] = optional(1, "The processes over which one fit's calls are spread.")
    effort: Annotated[float, POSITIVE] = optional(1.0, "A multiplier on the bound of work.")
    labels: Annotated[Labels, choice_of(*get_args(Labels))] = optional(
        "lecture", "The words for the strength of evidence."
    )

    @property
    def frequencies_prior(self) -> tuple[float, ...]:
        """The Dirichlet prior of the models' frequencies among the groups; empty if they are not estimated."""
        count, given = len(self.models), self.across_groups
        if given is None:
            return (1.0,) * count if self.by and 1 < count <= MOST_IN_POPULATION else ()
        return given if isinstance(given, tuple) else (1.0,) * count * given

    def check_across_groups(self) -> None:
        count, given = len(self.models), self.across_groups
        if given is None or given is False:
            return
        if not self.by:
            raise StudyError.at(self.at("across_groups"), "there are no groups", "Name their column with by")
        if count < 2:
            remedy = "List two or more under models, or remove across_groups"
            raise StudyError.at(self.at("across_groups"), "frequencies need several named models", remedy)
        if given is not True and len(given) != count:
            problem = f"across_groups has {counted(len(given), 'number')}, but there are {count} models"
            raise StudyError.at(self.at("across_groups"), problem, "Give one for each, in the order of the models")

    @property
    def has_log_likelihood(self) -> bool:
        return bool(self.log_likelihood) or any(model.log_likelihood for model in self.models.values())

    @property
    def files(self) -> list[Path]:
        """Every file of data that it names."""
        sources = (self.data, *(table.data for table in self.tables.values()), self.predict, *self.matrices.values())
        return [source.path for source in sources if isinstance(source, DataFile)]

    def lineage(self, name: str) -> list[ModelSpec]:
        """This model, then the one that it extends, and so on."""
        models = [self.models[name]]
        while (parent := models[-1].extends) is not None:
            models.append(self.models[parent.text])
        return models

    @classmethod
    def check_keys(cls, mapping: YamlMapping, mistakes: Mistakes) -> None:
        keys = mapping.key_locations
        if "models" in keys and "space" in keys:
            mistakes.add(keys["space"], "a study has models or a space, not both", "Move one to a study of its own")
        misspelt = any(did_you_mean(key, ("models", "space", "test"), "") for key in keys)
        if not misspelt:
            remedy = "List them under the key models, or give a space or a test"
            mistakes.add(mapping.location, "the study has no models", remedy)
        check_beside_test(mapping, mistakes)
        check_beside_tables(mapping, mistakes)
        check_hypotheses(mapping, mistakes)
        check_beside_design(mapping, mistakes)
        _check_reference(mapping, mistakes)
        _check_lone_constraint(mapping, mistakes)


def study_schema() -> dict[str, Any]:
    """A JSON Schema of studies as they are written, with which an editor completes and checks them."""
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **Study.model_json_schema(),
        "oneOf": [{"required": ["models"]}, {"required": ["space"]}, {"required": ["test"]}],
    }
