"""Warnings about what a study may say, but probably does not mean. They need no fit."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.bind import Binder
from bayesflow.compile.entries import inherit
from bayesflow.compile.folds import lagged_outcomes
from bayesflow.compile.unbound import UnboundModel, UnboundStudy, row_inputs
from bayesflow.distributions import family_of, is_family
from bayesflow.distributions.limited import Truncated
from bayesflow.graph.kernels import Kernel, Term
from bayesflow.graph.nodes import Apply, DistributionNode, Node, UserCall, operands, walk
from bayesflow.model.model import Model
from bayesflow.model.supports import distributions_in, is_discrete, is_simulable
from bayesflow.spec.study import Study
from bayesflow.spec.syntax import name_text
from bayesflow.words import listed, quoted


def cautions(unbound: UnboundStudy, models: Mapping[str, Model], binder: Binder) -> tuple[str, ...]:
    """Each is worded alike in every group, so that it can be given once."""
    return (
        *_chosen_by_outcome(unbound, models, binder),
        *_batches_against_lags(unbound, binder),
        *_kernels_across_series(binder.frame.study, unbound),
    )


def _chosen_by_outcome(unbound: UnboundStudy, models: Mapping[str, Model], binder: Binder) -> Iterator[str]:
    """`where` cuts off values of a measurement that its distribution still expects."""
    if (where := unbound.keys.get("where")) is None:
        return
    cut: dict[Node, Array] = {}
    untruncated: dict[str, list[str]] = {}
    for name, model in models.items():
        for response, outcome in zip(unbound.models[name].responses, model.outcomes, strict=True):
            if response.observed not in cut:
                cut[response.observed] = _cut_off(response.observed, where.node, binder)
            if len(values := cut[response.observed]) and _expects(outcome.distribution, values):
                untruncated.setdefault(response.name, []).append(quoted(name))
    for name, own in untruncated.items():
        which = f" in {listed(own)}" if len(own) < len(models) else ""
        yield (
            f"Rows are chosen by their value of the outcome {name}, but its distribution is not truncated{which}. "
            "Unless the values that fail where are mistakes, that biases the estimates and the evidence. "
            "Give the distribution the same limits under likelihood, with lower= or upper=."
        )


def _cut_off(observed: Node, where: Node, binder: Binder) -> Array:
    """The outcome's values on the rows that fail an inequality of that outcome."""
    columns, every = set(row_inputs(observed)), np.arange(binder.frame.data_size)
    if not columns or any(isinstance(node, UserCall) for node in walk(observed)):  # it may fail on such rows
        return np.zeros(0)
    failing = np.zeros(len(every), dtype=bool)
    for part in operands(where, "and"):
        limits = (node for node in walk(part) if isinstance(node, Apply) and node.name in ("less", "less_equal"))
        if any(columns <= set(row_inputs(limit)) for limit in limits):
            failing |= binder.values(part, every) == 0
    return binder.values(observed, every[failing]) if failing.any() else np.zeros(0)


def _expects(distribution: DistributionNode, values: Array) -> bool:
    """Whether it is continuous, is not truncated, and can give one of these. A user's own density may be truncated."""
    parts = list(distributions_in(distribution))
    if is_discrete(distribution) or not is_simulable(distribution) or any(is_family(own, Truncated) for own in parts):
        return False
    supports = (family.support for family in map(family_of, parts) if family.kind != "built")
    return any(((own.lower < values) & (values < own.upper)).any() for own in supports)


def _batches_against_lags(unbound: UnboundStudy, binder: Binder) -> Iterator[str]:
    used, batches = binder.chosen.used, binder.chosen.batches
    if batches is None or "sequential" not in unbound.keys:
        return
    of_frame = np.zeros(binder.frame.size + 1, dtype=int)
    of_frame[used] = batches
    lags = {lag for model in unbound.models.values() for lag in lagged_outcomes(model)}
    if early := sorted(lag.name for lag in lags if (of_frame[binder.origins(lag)[used]] > batches).any()):
        yield (
            f"Some sequential steps use outcomes of later steps, through {listed(early)}. "
            "Only the last step is then an evidence, and no step's log_predictive is a prediction. "
            "Choose batches that keep the rows in their order or, if each batch is a series, give the lag by=."
        )


def _kernels_across_series(study: Study, unbound: UnboundStudy) -> Iterator[str]:
    """A process that all series share is a fair model, so this is no refusal."""
    for name, model in unbound.models.items():
        if not isinstance(model, UnboundModel) or not (restart := inherit(study, name).restart):
            continue
        for outcome in model.outcomes:
            terms = (node for node in walk(outcome.distribution) if isinstance(node, Term))
            over_time = [term.kernels for term in terms if any(map(_is_along_a_line, term.kernels))]
            if over_time and not any(kernel.name == "same" for kernels in over_time for kernel in kernels):
                factors = " * ".join(f"same({name_text(column.text)})" for column in restart)
                yield (
                    f"In the model {quoted(name)}, the covariance of {outcome.name} links rows of different series, "
                    f"as restart does not apply to kernels. To give each series its own process, multiply by {factors}."
                )


def _is_along_a_line(kernel: Kernel) -> bool:
    return sum(role in ("x", "t") for role in kernel.roles) == 1
