"""Give each name of a key such as `height, weight` an entry of its own.

A column may have a comma in its name, so under `likelihood` and `define` this has to wait for the data.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import TypeVar

from bayesflow.compile.entries import mentioned
from bayesflow.errors import StudyError
from bayesflow.spec.readers import names_in_key
from bayesflow.spec.study import ModelSpec, Study
from bayesflow.spec.syntax import Expression

Section = TypeVar("Section", Study, ModelSpec)


def with_single_names(study: Study, columns: Set[str]) -> Study:
    sections: list[Study | ModelSpec] = [study, *study.models.values()]
    if not any("," in key for section in sections for key in (*section.likelihood, *section.define)):
        return study
    written = [entry for own in sections for entry in (*own.define.values(), *own.likelihood.values())]
    written += [prior.expression for own in sections for prior in own.priors.values()]
    written += [entry for own in sections for entry in getattr(own, "constraints", None) or ()]
    used = mentioned(written).union(*(names_in_key(key) for own in sections for key in own.likelihood))
    whole = used | columns | {key for own in sections for key in own.likelihood if key in study.define}

    def split(section: Section) -> Section:
        # A define that is only reported may have any words for its name.
        define = _split(section.define, lambda key: key not in whole and not used.isdisjoint(names_in_key(key)))
        likelihood = _split(section.likelihood, lambda key: key not in whole)
        return section.model_copy(update={"define": define, "likelihood": likelihood})

    return split(study).model_copy(update={"models": {name: split(model) for name, model in study.models.items()}})


def _split(entries: Mapping[str, Expression], is_shared: Callable[[str], bool]) -> dict[str, Expression]:
    single: dict[str, Expression] = {}
    for key, entry in entries.items():
        names = names_in_key(key) if "," in key and is_shared(key) else (key,)
        shared = replace(entry, shared_by=names) if len(names) > 1 else entry
        for name in names:
            if not name:
                raise StudyError.at(entry.location, f"{key} has a comma with no name beside it", "Delete that comma")
            if name in single:
                raise StudyError.at(entry.location, f"{name} is given twice", "Keep one of them, or rename one")
            single[name] = shared
    return single
