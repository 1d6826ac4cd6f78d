from dataclasses import dataclass, replace

import numpy as np
import pytest

from bayesflow.distributions.scores import summed_log_density
from bayesflow.distributions.trials import LogitBernoulli
from bayesflow.graph.nodes import DistributionNode, Gather, Node
from bayesflow.model.density import log_likelihood, merge_rows
from bayesflow.model.evaluate import Evaluator
from bayesflow.model.gradient import ReversePass
from tests.support import model_of

RNG = np.random.default_rng(0)
DATA = {
    "x": RNG.normal(size=40).round(1).tolist(),
    "g": RNG.integers(12, size=40).astype(str).tolist(),
    "y": RNG.gamma(3, size=40).tolist(),
    "k": RNG.integers(4, size=40).tolist(),
    "hit": RNG.integers(2, size=40).tolist(),
}
LEVELS = sorted(set(DATA["g"]))
PRIORS = {"a": "normal(0, 1)", "b": "normal(0, 1)", "s": "lognormal(0, 1)", "u[g]": "normal(0, 1)"}
LINE = "a + b * x + s * u[g]"


def compare(model, within=1e-4):
    rng = np.random.default_rng(1)
    values = {p.name: rng.uniform(0.3, 1.2, (3, *model.shape(p))) for p in model.parameters}
    gradient = {name: np.zeros_like(draws) for name, draws in values.items()}
    with np.errstate(all="ignore"):
        sweep = ReversePass(Evaluator(model.outcomes[0].plate, values), gradient)
        sweep.add_outcomes(model.outcomes)
        sweep.run()
    for name, draws in values.items():
        step = 1e-6 * rng.normal(size=draws.shape)
        up, down = (log_likelihood(model.outcomes, values | {name: draws + own}) for own in (step, -step))
        along = (gradient[name] * step).reshape(3, -1).sum(axis=1)
        assert along == pytest.approx((up - down) / 2, rel=within, abs=1e-10), name


@pytest.mark.parametrize(
    ("outcome", "distribution"),
    [
        ("y", f"normal({LINE}, s)"),
        ("y", "normal(s, s * exp(a + b * u[g]))"),
        ("y", "normal(exp(a + b * s * u[g]), exp(a + b * s * u[g]))"),
        ("y", f"student_t(3 * s, {LINE}, 1 + s^b)"),
        ("y", f"laplace({LINE}, s)"),
        ("y", f"cauchy({LINE}, s)"),
        ("y", f"logistic({LINE}, s)"),
        ("y", f"gamma(s, exp({LINE}) / s)"),
        ("y", f"normal({LINE}, s, lower=0)"),
        ("y", f"mixture([inv_logit(a), 1 - inv_logit(a)], [normal({LINE}, s), normal(0, 3 * s)])"),
        ("y", "normal(ifelse(x > 0, log(abs(b * x)), tanh(a * x)) + atan2(s, s) + sin(u[g]) + max(a, x), 1)"),
        ("y", f"normal({LINE} + a * b * x^2 + " + " + ".join(f'u["{g}"] * cos({g} * x)' for g in LEVELS) + ", 1)"),
        ("hit", f"bernoulli(logit={LINE})"),
        ("hit", f"bernoulli(inv_probit({LINE}))"),
        ("k", f"binomial(3, inv_logit({LINE}))"),
        ("k", f"poisson(exp({LINE}))"),
        ("k", "poisson(s + a * exp(b * u[g]))"),
        ("k", f"negative_binomial(mean=exp({LINE}), dispersion=s)"),
    ],
)
def test_the_gradient_is_the_slope_of_the_likelihood(outcome, distribution):
    compare(merge_rows(model_of({"data": DATA, "priors": PRIORS, "likelihood": {outcome: distribution}})))


@pytest.mark.parametrize(
    "study",
    [
        {"likelihood": {"y": f"normal({LINE}, s, covariance=b^2 * matern32(x, s))"}},
        {
            "restart": "g",
            "states": {"m": {"start": "a", "next": "b * m + u[g] * y"}},
            "likelihood": {"y": "gamma(s, m^2)"},
        },
        {"states": {"m": {"start": "a", "next": "0.5 * b * m + u[g]"}}, "likelihood": {"y": "normal(m, s)"}},
        {
            "restart": "g",
            "time": "t",
            "states": {"m": {"start": "a", "rate": "b - u[g] * m^2"}},
            "likelihood": {"y": "normal(m, s)"},
        },
    ],
)
def test_it_goes_through_covariances_and_states(study):
    data = DATA | {"t": np.linspace(0.1, 2, 40).tolist()}
    compare(merge_rows(model_of({"data": data, "priors": PRIORS, **study})), within=2e-3)


def test_a_kind_of_node_without_a_rule_is_differenced(monkeypatch):
    @dataclass(frozen=True, eq=False)
    class RunningSum(Node):
        args: tuple = ()

    compute = Evaluator._compute
    monkeypatch.setattr(
        Evaluator,
        "_compute",
        lambda self, node: self(node.args[0]).cumsum(axis=1) if isinstance(node, RunningSum) else compute(self, node),
    )
    model = model_of({"data": DATA, "priors": PRIORS, "likelihood": {"y": f"normal({LINE}, s)"}})
    (outcome,) = model.outcomes
    summed = DistributionNode("normal", (RunningSum((Gather("u", "g"),)), outcome.distribution.args[1]))
    compare(replace(model, outcomes=(replace(outcome, distribution=summed),)))


def test_the_quick_sum_of_a_logistic_likelihood_is_the_sum_of_its_terms():
    logits, y = RNG.normal(0, 5, (3, 29)), RNG.integers(2, size=29).astype(float)
    terms = LogitBernoulli(logits).log_density(y)
    assert summed_log_density(LogitBernoulli(logits), y) == pytest.approx(terms.sum(axis=1), rel=1e-13)
    with np.errstate(over="ignore"):
        assert summed_log_density(LogitBernoulli(1000 * logits), y) is None
