"""Outcomes that are words. A distribution of categories lists their `levels`, and each word becomes its place there.

Models may list the levels in different orders, so it is the column of words that they must have in common.
"""

from collections.abc import Sequence
from dataclasses import replace

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.context import Context
from bayesflow.compile.expressions import MOST_SUGGESTED, as_text
from bayesflow.compile.hints import DISTRIBUTION_ALIASES, folded
from bayesflow.compile.messages import listed
from bayesflow.compile.unbound import Coded, ColumnAsText, Matches, QuotedText, describe
from bayesflow.data.table import Table
from bayesflow.distributions import FAMILIES, family_of, is_family
from bayesflow.distributions.mixtures import Mixture
from bayesflow.errors import Location, StudyError, did_you_mean
from bayesflow.graph.nodes import Constant, DistributionNode, Node, apply
from bayesflow.model.model import Outcome
from bayesflow.model.supports import distributions_in
from bayesflow.spec.syntax import Call, Expression, Items, Number, Syntax, Text, number_text, typed
from bayesflow.words import counted

HOW_TO_LIST = (
    'For an outcome that is words, write "categorical({a: p1, b: p2, c: p3})" or '
    'ordered_logistic(eta, [cut1, cut2], levels=["a", "b", "c"])'
)


def without_levels(entry: Expression, table: Table, outcome: str) -> tuple[Expression, tuple[str, ...]]:
    """A likelihood as one of numbered categories, and its levels, if it names them or the data give their order."""
    found: list[tuple[str, ...]] = []

    def stripped(tree: Syntax) -> Syntax:
        if isinstance(tree, Items):
            return Items(tuple(map(stripped, tree.items)))
        if not isinstance(tree, Call):
            return tree
        named, family = dict(tree.named), FAMILIES.get(DISTRIBUTION_ALIASES.get(folded(tree.name), ""))
        if family and family.categories:
            levels = _levels(named.pop("levels"), entry.location) if "levels" in named else ()
            if family.categories == "ordinal" and table.order(outcome):
                check_order(levels, table, outcome, entry.location)
                levels = levels or table.order(outcome)
            found.append(levels)
        return Call(tree.name, tuple(map(stripped, tree.positional)), tuple((k, stripped(v)) for k, v in named.items()))

    tree = stripped(entry.tree)
    if len(set(found)) > 1:
        problem = "the parts of this distribution do not list the same levels in the same order"
        raise StudyError.at(entry.location, problem, "Give each part the same list")
    return (replace(entry, tree=tree), found[0]) if any(found) else (entry, ())


def check_order(levels: Sequence[str], table: Table, column: str, location: Location) -> None:
    """Ordered levels must go up or down the order that the data give.

    An alphabetical order contradicts nothing, as it is what programs make of text unless they are told otherwise.
    """
    order = list(table.order(column))
    places = [order.index(level) for level in levels if level in order]
    if order not in (sorted(order), sorted(order, key=str.lower)) and sorted(places) not in (places, places[::-1]):
        problem = f"these levels are not in the order that the data give to {column}: {', '.join(order[:20])}"
        remedy = "Delete levels, to use that order. If it is wrong, change it in the data"
        if codes := table.advice_on_codes(column):
            remedy += f", or list the codes under levels{codes}"
        raise StudyError.at(location, problem, remedy)


def _levels(tree: Syntax, location: Location) -> tuple[str, ...]:
    items = tree.items if isinstance(tree, Items) else ()
    levels = tuple(item.value for item in items if isinstance(item, Text))
    levels = levels or tuple(number_text(item.value) for item in items if isinstance(item, Number))
    if not items or len(levels) < len(items):
        remedy = 'List them here, each in quotes, as in levels=["low", "medium", "high"]'
        raise StudyError.at(location, f"{typed(tree)} is not a list of levels", remedy)
    if twice := [level for level in levels if levels.count(level) > 1]:
        raise StudyError.at(location, f'the level "{twice[0]}" is listed twice', "Keep one of them")
    return levels


def coded(column: Node, levels: tuple[str, ...], context: Context, location: Location) -> Coded:
    """A column as each row's place among these levels, from 1."""
    text = as_text(column)
    if not isinstance(text, ColumnAsText):
        problem = f"{describe(column)} is no column, so it has no levels"
        raise StudyError.at(location, problem, "Make a column the outcome; or number the categories from 1")
    if context.is_logical(text.name):  # spreadsheets change the letter case of TRUE
        spellings = {label.lower(): label for label in context.labels(text.name)}
        levels = tuple(spellings.get(level.lower(), level) for level in levels)
    return Coded(text.name, levels, (text,))


def check_categories(distribution: DistributionNode, levels: tuple[str, ...], location: Location) -> None:
    for part in distributions_in(distribution):
        if not (family := family_of(part)).categories and not is_family(part, Mixture):
            problem = f"words have no numbers, so they cannot go with {family.written_as or 'lower= or upper='}"
            raise StudyError.at(location, problem, "Leave it out; or make the outcome a define that numbers them")
        if family.categories and (size := len(part.args[-1].args) + (family.categories == "ordinal")) != len(levels):
            what = f"{counted(len(part.args[-1].args), 'number')} under {family.arguments[-1].name}"
            problem = f"{family.written_as} has {counted(len(levels), 'level')}, but its {what} make {size}"
            raise StudyError.at(location, problem, "Give a probability for each level, or a cut between each two")


def check_listed(outcome: Coded, rows: Array, binder: Binder, location: Location) -> None:
    """Every word on these rows must be one of the levels."""
    if len(unlisted := rows[binder.values(outcome, rows) == 0]):
        place = binder.frame.locate(unlisted[0], outcome)
        word = binder.frame.words.texts[int(binder.values(outcome.args[0], unlisted[:1])[0])]
        others = f" (and {counted(len(unlisted) - 1, 'other row')} are not listed)" if len(unlisted) > 1 else ""
        problem = f'{outcome.name} is "{word}" {place.words}, which is no level on line {location.line} of the study'
        levels = listed(f'"{level}"' for level in outcome.levels)
        remedy = f"The levels are {levels}: add it to them, or leave such rows out with where"
        raise StudyError.at(
            place.location, problem + others, did_you_mean(word, outcome.levels[:MOST_SUGGESTED], remedy)
        )


def as_code(outcomes: list[Outcome], node: Node) -> Node | None:
    """A rule for `rewrite`: a text outcome is compared with a level by its code, which predictions can simulate."""
    if not isinstance(node, Matches):
        return None
    text, word = sorted(node.args, key=lambda arg: isinstance(arg, QuotedText))
    for own in (outcome.observed for outcome in outcomes):
        if isinstance(own, Coded) and own.args[0] == text and isinstance(word, QuotedText) and word.name in own.levels:
            return apply("equal", own, Constant(own.levels.index(word.name) + 1.0))
    return None
