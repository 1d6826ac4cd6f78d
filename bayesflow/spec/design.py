"""The key `design`: how much data would settle the question."""

from typing import Annotated, ClassVar, NamedTuple

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import limits, readers
from bayesflow.spec.section import ENTRIES, WORDS, KeyFormat, StudySection, optional
from bayesflow.spec.tree import YamlMapping, YamlNode

FEWEST_SIMULATIONS, MOST_SIMULATIONS, MOST_SIZES = 10, 100_000, 50
_WITHOUT_MEANING = {
    "space": ("simulates from each model in turn, but a space has too many", "List a few of them under models"),
    "by": ("plans one comparison, but by makes one for each group", "Delete by, and choose a group with where"),
    "log_likelihood": ("simulates data, which log_likelihood cannot give", "Write a likelihood with distributions"),
}


class Given(NamedTuple):
    values: tuple[float, ...]  # one, or a vector's entries
    location: Location


def _sizes(node: YamlNode) -> tuple[int, ...]:
    sizes = tuple(sorted(set(readers.listed(readers.count)(node))))
    if not 0 < len(sizes) <= MOST_SIZES or not sizes[0]:
        problem = f"rows needs 1 to {MOST_SIZES} sizes, each above 0"
        raise StudyError.at(node.location, problem, "List them, like [20, 50, 100]")
    limits.ROWS.check(sizes[-1], node.location)
    return sizes


def _simulations(node: YamlNode) -> int:
    if not FEWEST_SIMULATIONS <= (count := readers.count(node)) <= MOST_SIMULATIONS:
        remedy = f"Give {FEWEST_SIMULATIONS} to {MOST_SIMULATIONS:,}. With 1,000, a chance is known to about 3 points"
        raise StudyError.at(node.location, f"{count:,} is too {'few' if count < 100 else 'many'} simulations", remedy)
    return count


def _threshold(node: YamlNode) -> float:
    if (factor := readers.number(node)) <= 1:
        raise StudyError.at(node.location, f"a Bayes factor of {factor:g} decides nothing", "Give one above 1, like 10")
    return factor


def _given(node: YamlNode) -> dict[str, Given]:
    written = readers.mapping(node, "effect: 0.5")
    given = {name: Given(readers.listed(readers.number)(own), own.location) for name, own in written.entries.items()}
    for name in (name for name, own in given.items() if not own.values):
        raise StudyError.at(given[name].location, f"{name} has no value", "Give it one, or delete it")
    return {name.strip("`"): own for name, own in given.items()}


class DesignAnalysis(StudySection):
    """Simulate from each model at several sizes, to see how often the data would decide."""

    noun = "design"
    hints: ClassVar = {
        **dict.fromkeys(("n", "sizes", "size"), "Did you mean rows?"),
        **dict.fromkeys(("replicates", "iterations", "runs"), "Did you mean simulations?"),
        "effect": "Put it under given, as in given: {effect: 0.5}",
    }

    rows: Annotated[tuple[int, ...], KeyFormat(_sizes, WORDS)] = optional(
        ..., "The numbers of rows to try; for a test, in each group."
    )
    simulations: Annotated[int, KeyFormat(_simulations, {"type": ["integer", "string"]})] = optional(
        1000, "How many data sets to simulate from each model at each size."
    )
    threshold: Annotated[float, KeyFormat(_threshold, {"type": ["number", "string"]})] = optional(
        10.0, "The Bayes factor over every other model that counts as a decision."
    )
    given: Annotated[dict[str, Given], KeyFormat(_given, ENTRIES)] = optional(
        {}, "Values to simulate with, in the models that leave them free."
    )


def check_beside_design(study: YamlMapping, mistakes: Mistakes) -> None:
    if "design" not in study.entries:
        return
    for key, (problem, remedy) in _WITHOUT_MEANING.items():
        if key in study.entries:
            mistakes.add(study.key_locations["design"], f"design {problem}", remedy)
    if "frequency" in study.entries and "test" not in study.entries:
        problem = "design simulates each observation apart, but frequency makes a row stand for several"
        mistakes.add(study.key_locations["design"], problem, "Give each observation a row, or count them in a binomial")
    if isinstance(models := study.entries.get("models"), YamlMapping) and len(models.entries) == 1:
        mistakes.add(study.key_locations["design"], "design needs a second model to decide against", "Add one")
