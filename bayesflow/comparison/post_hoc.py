"""The table of post hoc tests, with odds that allow for the number of pairs.

Each of m levels is taken to stand apart from the rest with one probability, such that all are equal with probability
1/2. A pair is then equal with probability 0.5^(2/m) (Westfall, Johnson and Utts 1997, Biometrika 84). That changes the
prior odds, and leaves each Bayes factor as it is.
"""

from collections.abc import Iterator, Sequence
from math import hypot, nan
from typing import TYPE_CHECKING

import numpy as np

from bayesflow.compile.post_hoc import Pair
from bayesflow.posterior.records import Columns, Estimate, from_rows
from bayesflow.words import listed

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = "term level against log_bf log_bf_se prior_odds posterior_odds difference t df paired_by reliable"


def post_hoc_table(pairs: Sequence[Pair], estimates: Sequence[Sequence[Estimate]]) -> Columns:
    """Each pair has the evidences without a difference and with one, or none if it has no t."""
    rows = []
    for pair, own in zip(pairs, estimates, strict=True):
        log_bf, se = (own[1].log_evidence - own[0].log_evidence, hypot(own[0].se, own[1].se)) if own else (nan, nan)
        prior_odds, (difference, t, df, _) = 0.5 ** (-2 / pair.levels) - 1, pair.statistic
        with np.errstate(over="ignore"):
            figures = log_bf, se, prior_odds, float(prior_odds * np.exp(log_bf))
        reliable = bool(own) and all(estimate.reliable for estimate in own)
        for sign, levels in ((1, (pair.level, pair.against)), (-1, (pair.against, pair.level))):
            rows.append((pair.term, *levels, *figures, sign * difference, sign * t, df, pair.paired_by, reliable))
    return from_rows(COLUMNS.split(), rows)


def repeated_rows(pairs: Sequence[Pair]) -> Iterator[str]:
    for term, group in dict.fromkeys((pair.term, pair.repeated_in) for pair in pairs if pair.repeated_in):
        yield (
            f"The post hoc tests of {term} take the rows as independent, although the formula has a random term for "
            f"{group}, so they may overstate the evidence. The intervals in effects.csv allow for it."
        )


def undefined_pairs(table: "pd.DataFrame") -> Iterator[str]:
    rows = table[::2]
    rows = rows[rows.t.isna()]
    if len(rows):
        pairs = listed(dict.fromkeys(rows.level + " against " + rows.against))
        yield f"There is no post hoc test of {pairs}, as too few values differ to estimate an sd."
