"""The key `hypotheses`: named sets of a study's models."""

from bayesflow.errors import Mistakes, StudyError, did_you_mean
from bayesflow.spec import readers
from bayesflow.spec.entries import Phrase
from bayesflow.spec.section import WORDS, KeyFormat
from bayesflow.spec.tree import YamlMapping, YamlNode


def _read(node: YamlNode) -> dict[str, tuple[Phrase, ...]]:
    entries = readers.mapping(node, "effect: [small, large]").entries
    return {name: readers.listed(_model)(models) for name, models in entries.items()}


def _model(node: YamlNode) -> Phrase:
    return Phrase(readers.filled(node), node.location)


HYPOTHESES = KeyFormat(_read, {"type": ["object", "null"], "additionalProperties": WORDS})


def check_hypotheses(study: YamlMapping, mistakes: Mistakes) -> None:
    written, models = study.entries.get("hypotheses"), study.entries.get("models")
    if not isinstance(written, YamlMapping):
        return
    if "space" in study.entries:
        remedy = "Remove it, since inclusion.csv weighs each term; or list the models that you want under models"
        mistakes.add(written.location, "hypotheses names models, but the models of a space have no names", remedy)
    if not isinstance(models, YamlMapping):
        return
    try:
        hypotheses = _read(written)
    except StudyError:
        return  # it is reported when the key is read
    for name, members in hypotheses.items():
        for member in (member for member in members if member.text not in models.entries):
            remedy = did_you_mean(member.text, list(models.entries)[:100], "Name models of this study")
            mistakes.add(member.location, f"there is no model {member.text} for the hypothesis {name}", remedy)
        if not members or models.entries.keys() <= {member.text for member in members}:
            problem = f"the hypothesis {name} holds {'every' if members else 'no'} model, so nothing can test it"
            mistakes.add(written.key_locations[name], problem, "Name some of the models, and leave out its rivals")
