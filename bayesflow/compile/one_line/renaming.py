"""Keep a study's own names apart from those of models that the product writes for it.

A column may well be called `effect` or `difference`. It gives way, since results name their parameters in one way.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from itertools import pairwise
from typing import Any

from bayesflow.compile.entries import mentioned, reached
from bayesflow.spec.entries import GroupColumns, Phrase
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.readers import names_in_key
from bayesflow.spec.study import ModelSpec, Study
from bayesflow.spec.syntax import Expression, name_text, tokenize


def free_name(name: str, taken: Set[str]) -> str:
    return free_name(f"{name}_", taken) if name in taken else name


def renamed_text(text: str, names: Mapping[str, str]) -> str:
    tokens = list(tokenize(text))
    for token, following in reversed(list(pairwise(tokens))):
        name = token.text.strip("`")
        if token.kind in ("name", "column") and name in names and following.kind not in ("(", "="):
            text = text[: token.start] + name_text(names[name]) + text[token.end :]
    return text


def renamed_study(study: Study, names: Mapping[str, str]) -> Study:
    """In the keys that a study may have beside a test."""

    def changed(value: Any) -> Any:
        if isinstance(value, Expression) and not mentioned([value]).isdisjoint(names):
            return parse_expression(renamed_text(value.text, names), value.location)
        if isinstance(value, GroupColumns):
            return replace(value, columns=tuple(names.get(name, name) for name in value.columns))
        if isinstance(value, Phrase):
            return replace(value, text=names.get(value.text, value.text))
        if isinstance(value, dict):
            return {names.get(key, key): changed(entry) for key, entry in value.items()}
        return tuple(map(changed, value)) if type(value) is tuple else value

    update = {key: changed(getattr(study, key)) for key in ("define", "where", "frequency", "by", "sequential", "loo")}
    if isinstance(study.sensitivity, dict):
        swept = study.sensitivity.items()
        update["sensitivity"] = {names.get(key, key) if key in study.define else key: own for key, own in swept}
    return study.model_copy(update=update)


def sections_of(study: Study) -> list[Study | ModelSpec]:
    return [study, *study.models.values()]


def without_spent_defines(study: Study, spent: Iterable[str]) -> Study:
    """Without the defines that were needed only for these names, which have been read already."""
    uses = {name: mentioned([entry]) for name, entry in study.define.items()}
    spent = reached(spent, uses)
    entries = [entry for name, entry in study.define.items() if name not in spent]
    for section in sections_of(study):
        entries += [*section.likelihood.values(), *(prior.expression for prior in section.priors.values())]
        entries += [own for state in section.states.values() for own in (state.start, state.rate, state.next) if own]
        entries += [*(section.constraints or ()), *(section.define.values() if section is not study else ())]
    needed = mentioned([*entries, *filter(None, [study.where])])
    keys = [study.frequency, study.sequential, study.loo]
    for section in sections_of(study):
        keys += [section.time, *(section.restart or ())]
        needed.update(*map(names_in_key, section.likelihood), *(prior.factors for prior in section.priors.values()))
    needed.update(key.text for key in keys if isinstance(key, Phrase))
    formulas = (model.formula for model in study.models.values() if model.formula)
    needed = reached(needed | {token.text.strip("`") for own in formulas for token in tokenize(own.text)}, uses)
    kept = {name: entry for name, entry in study.define.items() if name in needed or name not in spent}
    return study.model_copy(update={"define": kept})
