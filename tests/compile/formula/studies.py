"""Studies with formulas, data for them, and Bayes factors from the definition of the priors."""

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import bayesflow
from tests.support import model_of

QUICK = {"sensitivity": False, "checks": False}


def experiment(seed=0, rows=36):
    """An unbalanced design: factors a and b, groups g, numbers x and z, and an outcome of each family."""
    rng = np.random.default_rng(seed)
    cells = np.r_[np.arange(12), rng.integers(6, size=rows - 12)] % 6
    a, b, g = cells % 2, cells // 2, rng.permutation(rows) % 4
    x = rng.normal(5, 2, rows)
    z, signal = x / 2 + rng.normal(size=rows), 0.3 * (x - 5) + 0.6 * a - 0.4 * b + 0.3 * g
    return pd.DataFrame(
        {
            "y": 10 + signal + rng.normal(size=rows),
            "x": x,
            "z": z,
            "a": np.array(["lo", "hi"])[a],
            "b": np.array(["p", "q", "r"])[b],
            "g": np.array(["g1", "g2", "g3", "g4"])[g],
            "t": (t := rng.integers(3, 9, rows)),
            "hit": rng.binomial(1, special.expit(signal)),
            "hits": rng.binomial(t, special.expit(signal)),
            "count": rng.poisson(t * np.exp(signal / 2)),
        }
    )


def built(data, formula, **keys):
    """Its model, unfitted."""
    return model_of({"models": {"m": {"formula": formula, **keys}}}, data)


def listed(data, *formulas, model=None, **study):
    """Each model is named by its formula."""
    models = {formula: {"formula": formula, **(model or {})} for formula in formulas}
    return bayesflow.compare(QUICK | {"models": models} | study, data)


def spaced(data, formula, space=None, **study):
    return bayesflow.compare(QUICK | {"space": {"formula": formula, **(space or {})}} | study, data)


def log_bf(result, model, against):
    row = result.bayes_factors.set_index(["model", "against"]).loc[model, against]
    return row.log_bf, row.log_bf_se


def indicators(levels):
    return pd.get_dummies(levels).to_numpy(float)


def effects(*factors):
    """The block of a factor or an interaction, with other contrasts than the package's."""
    block = np.ones((len(factors[0]), 1))
    for levels in factors:
        own = indicators(levels) @ linalg.null_space(np.ones((1, levels.nunique())))
        block = (block[:, :, None] * own[:, None]).reshape(len(block), -1)
    return block


def centred(values):
    values = np.asarray(values, dtype=float).reshape(len(values), -1)
    return values - values.mean(axis=0)


def numeric(*columns):
    """The block in which a prior of g σ² n (W'W)⁻¹ is one of g σ² I."""
    return np.linalg.qr(centred(np.hstack(columns)))[0] * np.sqrt(len(columns[0]))


def jzs_log_bf(y, *blocks):
    """Against the intercept alone, for blocks of (columns, scale), by the trapezoid rule over each log g."""
    y, x = centred(y)[:, 0], centred(np.hstack([columns for columns, _ in blocks]))
    step = (0.25, 0.5, 0.8)[len(blocks) - 1]
    axis = np.arange(-4, (30, 24, 14)[len(blocks) - 1], step)
    logs = np.stack(np.meshgrid(*[axis] * len(blocks)), axis=-1).reshape(-1, len(blocks))
    log_prior = (stats.invgamma.logpdf(np.exp(logs), 0.5, scale=0.5) + logs).sum(axis=1)
    g = (np.exp(logs) * [scale**2 for _, scale in blocks]).repeat([columns.shape[1] for columns, _ in blocks], axis=1)
    precision = x.T @ x + np.eye(x.shape[1]) / g[:, None]
    explained = np.linalg.solve(precision, x.T @ y) @ (x.T @ y) / (y @ y)
    log_given = -(np.linalg.slogdet(precision)[1] + np.log(g).sum(axis=1)) / 2 - (len(y) - 1) / 2 * np.log1p(-explained)
    return special.logsumexp(log_prior + log_given) + len(blocks) * np.log(step)


def least_squares(y, columns):
    """The slopes, R², and (W'W)⁻¹."""
    y, columns = centred(y)[:, 0], centred(columns)
    inverse = np.linalg.inv(columns.T @ columns)
    slopes = inverse @ columns.T @ y
    return slopes, slopes @ columns.T @ y / (y @ y), inverse
