"""Counts that are explained given their total, as in `successes: binomial(successes + failures, p)`.

The total is then a fact of the design. Given it, the failures are the outcome over again, so they may stand nowhere
else.
"""

from collections.abc import Iterable, Sequence

from bayesflow.compile.unbound import NamedConstant, describe
from bayesflow.data.table import Table
from bayesflow.distributions import family_of
from bayesflow.errors import Location, StudyError
from bayesflow.graph.nodes import Column, DistributionNode, Node, operands, walk
from bayesflow.model.model import Outcome
from bayesflow.model.supports import distributions_in


def total_in(distribution: DistributionNode, observed: Node, lone: Iterable[str]) -> Node | None:
    """The number of trials, if it is a total that holds the outcome."""
    parts = ((part, family_of(part).trials_argument) for part in distributions_in(distribution))
    return next(
        (part.args[at] for part, at in parts if at is not None and is_total(part.args[at], observed, lone)), None
    )


def is_total(trials: Node, observed: Node, lone: Iterable[str] = ()) -> bool:
    """Whether it is the outcome plus other counts of the data: each a column, or each a lone value."""
    terms = operands(trials, "add")
    columns = all(type(term) is Column for term in terms)
    values = all(isinstance(term, NamedConstant) and term.name in lone for term in terms)
    return (columns or values) and observed in terms and 1 < len(set(terms)) == len(terms)


def other_counts(outcomes: Sequence[Outcome]) -> dict[Node, str]:
    """The counts that a total holds besides its outcome, each with that outcome's name."""
    found: dict[Node, str] = {}
    for outcome in (own for own in outcomes if own.given and not own.marginal):
        for count in operands(outcome.given or outcome.observed, "add"):
            rivals = (own.name for own in outcomes if own is not outcome and count in walk(own.observed))
            if rival := found.get(count) or next(rivals, None):
                problem = f"{outcome.name} and {rival} share the count {describe(count)}, which would count twice"
                remedy = "Given their total, keep one of them as the outcome; for three or more counts, use multinomial"
                raise StudyError.at(outcome.location, problem, remedy)
            if count != outcome.observed:
                found[count] = outcome.name
    return found


def check_total_to_predict(total: Node, new_rows: Table | None, location: Location) -> None:
    names = [term.name for term in total.args if isinstance(term, Column | NamedConstant)]
    if new_rows and not set(names) <= {*new_rows.names, *new_rows.constants}:
        problem = f"the rows to predict do not say how many trials they have, which is {describe(total)}"
        remedy = f"Give them {' and '.join(names)}. Only the sum is used, so one may be the total and the rest 0"
        raise StudyError.at(location, problem, remedy)
