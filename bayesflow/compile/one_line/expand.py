"""From a study with a `test` to the study that writes its models out."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple

from bayesflow.compile.entries import mentioned
from bayesflow.compile.one_line.draft import Draft, as_name
from bayesflow.compile.one_line.kinds import KINDS
from bayesflow.compile.one_line.renaming import free_name, renamed_study, renamed_text, without_spent_defines
from bayesflow.compile.one_line.templates import HETEROGENEITY, DefaultPrior
from bayesflow.compile.one_line.variables import Variables
from bayesflow.data.derived import renamed, with_columns
from bayesflow.data.table import Table
from bayesflow.errors import Location, StudyError
from bayesflow.model.one_line_facts import OneLineFacts
from bayesflow.spec.entries import Phrase, SweepEntry
from bayesflow.spec.one_line import OneLineTest
from bayesflow.spec.parser import parse_expression
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import Call, Expression, Name, Operation, Syntax, name_text, number_text, walk
from bayesflow.spec.tree import YamlMapping, YamlNode, YamlScalar, YamlSequence

SWEEPS = {"scale": (1 / 2, 1 / sqrt(2), sqrt(2), 2), "concentration": (1.5, 2, 3, 4)}  # times the value in use
_SLOT = re.compile(r"\{(\w+)\}")
Section = dict[str, Any]  # as in a study's file; a Phrase is text that has a line of its own there


class Expansion(NamedTuple):
    study: Study
    table: Table
    new_rows: Table | None
    facts: OneLineFacts


def expand(
    study: Study, table: Table, new_rows: Table | None, functions: Mapping[str, Callable[..., Any]]
) -> Expansion:
    """Raises StudyError if the test does not suit its data."""
    test = study.test
    assert test is not None
    if not (test.n or table.columns):
        remedy = "Name a file under data. For a published figure, add its n; to plan a study, add design"
        raise StudyError.at(test.location, "this test needs columns of data, and there are none", remedy)
    data = Variables(study, table, functions)
    draft = KINDS[test.kind](test, data)
    written, facts = _sections(test, draft, data)
    sections = [written, *written["models"].values()]
    ours = {key.strip("`") for own in sections for part in ("define", "priors") for key in own.get(part, ())}
    theirs = {*table.names, *table.constants, *study.define}
    names = {name: free_name(name, theirs | ours) for name in sorted(ours & theirs)}
    slots = {slot: renamed_text(text, names) for slot, text in draft.slots.items()}
    slots |= _named_outcomes(written, slots, theirs | ours)
    expanded = Study.from_node(_as_tree(_with_given_names(written, study), slots, test.location))
    study = renamed_study(study, names)
    update = {key: getattr(expanded, key) for key in ("priors", "likelihood", "models", "reference", "hypotheses")}
    update["define"] = study.define | expanded.define
    if draft.where:
        update["where"] = _joined(study.where, parse_expression(renamed_text(draft.where, names), test.location))
    if study.sensitivity is True and facts.width:
        values = tuple(float(f"{facts.width_value * factor:.4g}") for factor in SWEEPS[facts.width])
        update["sensitivity"] = {facts.width: SweepEntry(values, test.location)}
    if "checks" not in study.key_locations and (test.n or test.table or test.proportion):
        update["checks"] = False  # the alternative can fit any such data, so a check would only repeat the verdict
    read = mentioned(filter(None, [test.scale, test.concentration])).union(
        part.name for tree in test.trees for part in walk(tree) if isinstance(part, Name)
    )
    study = without_spent_defines(study.model_copy(update=update), (names.get(name, name) for name in read))
    table = renamed(with_columns(table, draft.columns), names)
    table = replace(table, constants={**table.constants, **draft.constants}, notes=table.notes + draft.notes)
    if study.by:
        facts = replace(facts, samples=(), counts=None, statistics={})
    return Expansion(study, table, new_rows and renamed(new_rows, names), facts)


def _sections(test: OneLineTest, draft: Draft, data: Variables) -> tuple[Section, OneLineFacts]:
    """The study that the test stands for, with its slots still open."""
    template, facts = draft.template, draft.facts
    written: Section = {"likelihood": dict(template.likelihood), "priors": dict(template.priors)}
    written |= {"define": dict(template.define), "reference": facts.reference}
    if draft.prior:
        written["models"] = _of_an_effect(test, draft.prior, facts.null_value)
        words = f"the prior {test.prior.text}" if test.prior else draft.prior.words
        facts = replace(facts, prior=words, side=test.direction.side, null_interval=test.null_interval)
    else:
        written["models"] = {name: {"priors": dict(priors)} for name, priors in draft.own.items()}
    if facts.counts:
        levels = zip(facts.counts.columns, (facts.counts.down, facts.counts.across), strict=True)
        orders = (f"The levels of {name} are numbered in the order {', '.join(labels)}." for name, labels in levels)
        written["models"]["H1"]["description"] = Phrase(" ".join(orders), test.location)
        if facts.effect:  # which no likelihood uses
            for model in written["models"].values():
                model["define"] = {"effect": model["priors"].pop("effect")}
    if not test.prior:
        key = "concentration" if test.table else "scale"
        text, value = _width(test, key, draft.prior.scales if draft.prior else draft.scales, data)
        written["define"][key] = Phrase(text, test.at(key))
        facts = replace(facts, width=key, width_value=value)
    if test.meta:
        between = Phrase(test.heterogeneity.text if test.heterogeneity else HETEROGENEITY, test.at("heterogeneity"))
        written["models"] = {
            f"{kind}_{name}": model | {"priors": model["priors"] | {"heterogeneity": prior}}
            for kind, prior in (("fixed", "0"), ("random", between))
            for name, model in written["models"].items()
        }
        written["hypotheses"] = {"effect": [*facts.alternatives], "heterogeneity": ["random_H0", "random_H1"]}
    return written, facts


def _width(test: OneLineTest, key: str, named: Mapping[str, str], data: Variables) -> tuple[str, float]:
    entry: Expression = getattr(test, key) or parse_expression(next(iter(named.values())), test.location)
    if entry.text in named and entry.text not in data.study.define:
        entry = parse_expression(named[entry.text], entry.location)
    value = data.constant(entry)
    if value is None or not 0 < value < inf or (test.table and value < 1):
        remedy = "Give a number, 1 or more" if test.table else f"Give a number above 0, or one of {', '.join(named)}"
        raise StudyError.at(entry.location, f"{entry.text} cannot be the {key} of this prior", remedy)
    return number_text(value) if key in mentioned([entry]) else entry.text, value


def _of_an_effect(test: OneLineTest, prior: DefaultPrior, null: float) -> Section:
    """H0 is the null value or the prior within the null interval, and H1 the rest, or one side of it."""
    low, high = test.null_interval or (null, null)
    least, most = prior.range
    sides = {"less": [(-inf, low)], "greater": [(high, inf)], "both": [(-inf, low), (high, inf)]}
    outside = [(a, b) for a, b in sides[test.direction.side] if max(a, least) < min(b, most)]
    if not outside or any(isfinite(end) and not least <= end <= most for end in (low, high)):
        remedy = f"Keep it well within the range of the effect, from {least:g} to {most:g}"
        raise StudyError.at(test.at("null_interval"), "this interval does not split the effects in two", remedy)
    if not test.null_interval:
        null_model = {"priors": {"effect": number_text(null)}}
        return {"H0": null_model, "H1": _within(test, prior, *((-inf, inf) if outside[1:] else outside[0]))}
    alternative = _within(test, prior._replace(mixture=None), *((-inf, inf) if outside[1:] else outside[0]))
    if outside[1:]:
        alternative["constraints"] = [f"effect < {number_text(low)} or effect > {number_text(high)}"]
    return {"H0": _within(test, prior, low if low > least else -inf, high if high < most else inf), "H1": alternative}


def _within(test: OneLineTest, prior: DefaultPrior, lower: float, upper: float) -> Section:
    """A model whose prior of the effect is cut at these ends, and renormalised."""
    ends = {key: number_text(end) for key, end in (("lower", lower), ("upper", upper)) if isfinite(end)}
    if test.prior is None:
        cut = "".join(f", {key}={prior.inverse.format(end)}" for key, end in ends.items())
        priors = {"effect": prior.effect, prior.parameter: f"{prior.distribution[:-1]}{cut})"}
        return {"priors": dict(prior.mixture) if prior.mixture and not ends else priors}
    text, tree = test.prior.text, test.prior.tree
    if isinstance(tree, Call) and text.endswith(")") and dict(tree.named).keys().isdisjoint(ends):
        text, ends = text[:-1] + "".join(f", {key}={end}" for key, end in ends.items()) + ")", {}
    conditions = [f"effect {'>' if key == 'lower' else '<'} {end}" for key, end in ends.items()]
    return {"priors": {"effect": Phrase(text, test.prior.location)}, **({"constraints": conditions} if ends else {})}


def _named_outcomes(written: Section, slots: Mapping[str, str], taken: set[str]) -> dict[str, str]:
    """An outcome that is an expression, such as log(y), is defined under its own text."""
    named = {}
    for slot in _SLOT.findall(" ".join(written["likelihood"])):
        entry = parse_expression(slots[slot], Location("", 1))
        if not isinstance(entry.tree, Name):
            text = entry.text[1:-1] if isinstance(entry.tree, Operation) else entry.text
            named[slot] = name_text(free_name(as_name(text), taken))
            written["define"][named[slot]] = f"{{{slot}_itself}}"
            named[f"{slot}_itself"] = text
    return named


def _with_given_names(written: Section, study: Study) -> Section:
    """With what the study itself says of the test's models, so that it is checked against them."""
    hypotheses = written.get("hypotheses", {}) | {name: list(models) for name, models in study.hypotheses.items()}
    return written | {"reference": study.reference or written["reference"], "hypotheses": hypotheses}


def _as_tree(value: Any, slots: Mapping[str, str], location: Location) -> YamlNode:
    def filled(text: str) -> str:
        return _SLOT.sub(lambda slot: slots[slot[1]], text)

    if isinstance(value, Phrase):
        return YamlScalar(value.text, value.location)
    if isinstance(value, list):
        return YamlSequence([_as_tree(item, slots, location) for item in value], location)
    if isinstance(value, dict):
        entries = {filled(key): _as_tree(entry, slots, location) for key, entry in value.items()}
        return YamlMapping(location, entries, dict.fromkeys(entries, location))
    return YamlScalar(filled(value), location)


def _joined(where: Expression | None, further: Expression) -> Expression:
    """The text stays the study's own, since the report quotes it."""
    if where is None:
        return replace(further, text="")
    parts: tuple[Syntax, ...] = where.tree, further.tree
    return replace(where, tree=Operation("and", parts))
