"""The key `states`: numbers that a model carries from row to row."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from bayesflow.errors import Location, Mistakes, StudyError
from bayesflow.spec import limits, readers
from bayesflow.spec.entries import Phrase
from bayesflow.spec.section import ANY_WORD, WORDS, KeyFormat, StudySection, optional
from bayesflow.spec.syntax import Expression
from bayesflow.spec.tree import YamlMapping, YamlNode

EQUATION = KeyFormat(readers.expression, ANY_WORD)


class StateSpec(StudySection):
    """A number that is carried from row to row of a series."""

    noun = "a state"
    hints: ClassVar = {
        **dict.fromkeys(("init", "initial", "first"), "Did you mean start?"),
        **dict.fromkeys(("update", "step"), "Did you mean next?"),
        **dict.fromkeys(("derivative", "deriv", "dt", "ddt"), "Did you mean rate?"),
    }

    start: Annotated[Expression, EQUATION] = Field(description="Its value at the start of each series.")
    next: Annotated[Expression | None, EQUATION] = optional(None, "Its new value, after the likelihood has seen a row.")
    rate: Annotated[Expression | None, EQUATION] = optional(None, "Its derivative in time, between the rows.")

    @property
    def equations(self) -> dict[str, Expression]:
        """Those that it has, by their keys."""
        written = {"start": self.start, "rate": self.rate, "next": self.next}
        return {key: expression for key, expression in written.items() if expression}

    @classmethod
    def check_keys(cls, mapping: YamlMapping, mistakes: Mistakes) -> None:
        if mapping.entries.keys() <= {"start"}:
            remedy = "Give it next, for its value on the next row, or rate, for its derivative in time"
            mistakes.add(mapping.location, "this state never changes", remedy)


def _state(key: str, location: Location, node: YamlNode) -> tuple[str, StateSpec]:
    if not isinstance(node, YamlMapping):
        remedy = f"Write it like:\n    {key}: {{start: 0, next: {key} + 1}}"
        raise StudyError.at(location, f"the state {key} needs a start, and a next or a rate", remedy)
    return readers.unticked(key), StateSpec.from_node(node).model_copy(update={"location": location})


def _states(node: YamlNode) -> dict[str, StateSpec]:
    limits.STATES.check(len(readers.mapping(node, "level: {start: 0, next: level + 1}").entries), node.location)
    return readers.named(node, "", _state)


def _schema() -> dict[str, Any]:
    return {"type": ["object", "null"], "additionalProperties": StateSpec.model_json_schema()}


States = Annotated[dict[str, StateSpec], KeyFormat(_states, _schema)]
Restart = Annotated[tuple[Phrase, ...] | None, KeyFormat(readers.listed(readers.name), WORDS)]

STATES = "Numbers that are carried from row to row, each with its start, and its next or its rate."
RESTART = "One or more columns; each of their levels is a series of its own."
TIME = "The column or define that holds each row's time, for states that have a rate."
