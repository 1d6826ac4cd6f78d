"""Models that are large as bayesflow sees them, and that the grid can do level by level.

The hunt holds one effect for each level. bayesflow is given a spelling in which nothing shows that the levels are
separate, so it must take its methods for large models.
"""

import numpy as np

from hunt.drafts import Draft, Outcome
from hunt.grammar import production


def _outcome(d: Draft, smooth: bool = True) -> Outcome:
    distributions = ["poisson(exp({}))", "binomial(4, inv_logit({}))", "normal(0, exp(({}) / 2))"]
    return Outcome(d.pick(*distributions, *([] if smooth else ["student_t(5, {}, 1)"])))


def _effects(d: Draft, family: str, outcome: Outcome) -> dict[str, str]:
    """Declares the hunt's model, and gives the prior of the effects' scale."""
    count, scale = d.levels(d.pick(64, 80), 2, 4), d.pick(0.05, 0.4, 0.8)
    prior = d.pick("half_normal(1)", "half_cauchy(1)", "lognormal(-1, 1)", "uniform(0, 3)")
    d.declare("tau", prior, np.float64(scale), scale)
    d.observe(outcome, d.declare("u", f"{family}(0, tau)", scale * d.rng.normal(size=count), factor="g"), outliers=0)
    return {"tau": prior}


@production(0.5)
def many_coefficients(d: Draft) -> None:
    """Each level has a column of its own, and a coefficient. Laplace and logistic priors are annealed."""
    family, outcome = d.pick("normal", "laplace", "logistic"), _outcome(d, smooth=False)
    priors, count = _effects(d, family, outcome), len(d.study.parameters[-1].planted)
    for level in range(count):
        d.column(f"x{level}", d.study.data["g"] == level)
    spelt_standardised = family == "normal" and d.chance(0.5, "standardised")
    d.study.shorthand = {
        "define": {"X": f"columns(x0, x{count - 1})"},
        "priors": priors | {"b[X]": "normal(0, 1)" if spelt_standardised else f"{family}(0, tau)"},
        "likelihood": {"y": outcome.distribution.format(f"dot({'tau * ' * spelt_standardised}b[X], X)")},
    }


@production(0.5)
def many_effects(d: Draft) -> None:
    """The effects are those of two factors with the same levels, or a process whose neighbours are far apart."""
    outcome = _outcome(d)
    priors, predictor = _effects(d, "normal", outcome), "u[g]"
    if d.chance(0.5, "two factors"):
        d.column("h", d.study.data["g"])
        priors, predictor = priors | {"u[g]": "normal(0, 0.6 * tau)", "v[h]": "normal(0, 0.8 * tau)"}, "u[g] + v[h]"
    else:
        priors["u[g]"] = f"normal(0, covariance=tau^2 * {d.pick('matern12', 'squared_exponential')}(g, 0.01))"
    d.study.shorthand = {"priors": priors, "likelihood": {"y": outcome.distribution.format(predictor)}}
