"""Build the models of many groups at once, where each row's part in a model depends on that row alone.

The models of all their rows together then have the same graphs, and what was checked on those rows holds for any of
them. So a group's models are those, with its own rows picked out.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesflow.arrays import Array
from bayesflow.compile.build import Builder, Built
from bayesflow.compile.unbound import AtLevel, Lagged, Summary, UnboundModel, UnboundStudy
from bayesflow.data.table import Table
from bayesflow.errors import StudyError
from bayesflow.graph.nodes import UserCall, walk
from bayesflow.model.plate import Plate


def build_groups(builder: Builder, groups: Sequence[tuple[Table, Table | None]]) -> list[Built | None]:
    """None for a group that must be built on its own, as one with a gap or a mistake must."""
    alone: list[Built | None] = [None] * len(groups)
    if (
        len(groups) < 2
        or any(new or table.parts for table, new in groups)
        or builder.study.loo
        or not _is_row_by_row(builder.unbound)
    ):
        return alone
    tables = [table for table, _ in groups]
    lines = np.concatenate([table.lines for table in tables])
    try:
        whole = builder.build((replace(tables[0], rows=np.concatenate([t.rows for t in tables]), lines=lines), None))
    except StudyError:
        return alone
    plates = [outcome.plate for model in whole.models.values() for outcome in model.outcomes]
    if any(plate.dependence != "independent" or plate.size != len(whole.lines) for plate in plates):
        return alone
    owners = np.repeat(np.arange(len(tables)), [table.size for table in tables])
    sizes = np.bincount(owners[np.isin(lines, whole.lines)], minlength=len(tables))
    if sizes.sum() != len(whole.lines):  # rows share a line
        return alone
    # With no more rows than parameters, improper priors may leave a posterior improper.
    fewest = max(len(model.parameters) for model in whole.models.values()) + 1
    return [
        _of_rows(whole, np.arange(end - size, end))
        if size >= (max(table.size, fewest) if whole.dropped else fewest)
        else None
        for table, size, end in zip(tables, sizes.tolist(), np.cumsum(sizes).tolist(), strict=True)
    ]


def _is_row_by_row(study: UnboundStudy) -> bool:
    models = [model for model in study.models.values() if isinstance(model, UnboundModel)]
    if len(models) < len(study.models) or study.sequential or study.keys.keys() - {"where"}:
        return False
    if any(
        model.factors or model.series or model.lone or model.log_likelihood or len(model.outcomes) != 1
        for model in models
    ):
        return False
    roots = [key.node for key in study.keys.values()]
    for model in models:
        roots += [*model.inputs, *model.derived.values(), *model.fixed.values(), *(p.prior for p in model.parameters)]
        roots += [model.outcomes[0].observed, model.outcomes[0].distribution]
    return not any(isinstance(node, Summary | AtLevel | Lagged | UserCall) for node in walk(*roots))


def _of_rows(whole: Built, rows: Array) -> Built:
    def picked(plate: Plate) -> Plate:
        return replace(plate.take(rows), positions=rows - rows[0])

    return replace(
        whole,
        models={name: model.with_plates(picked) for name, model in whole.models.items()},
        rows_used=len(rows),
        rows_dropped=0,
        dropped={},
        outcome_rows=dict.fromkeys(whole.outcome_rows, len(rows)),
        lines=whole.lines[rows],
    )
