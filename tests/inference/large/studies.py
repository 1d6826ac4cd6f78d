"""Large studies whose evidence can be found another way."""

import numpy as np
from scipy import linalg, special, stats


def screening(prior, columns=70, centred=True):
    """Orthogonal columns and known noise, so that given tau each coefficient is an integral of its own."""
    rng = np.random.default_rng(0)
    design = linalg.hadamard(128)[:, 1 : columns + 1]
    y = design[:, :3] @ [2.0, -0.6, 0.3] + rng.normal(size=128)
    priors = {
        "lasso": {"b[X]": "laplace(0, tau)"},
        "horseshoe": {"s[X]": "half_cauchy(1)", "b[X]": "normal(0, tau * s[X])" if centred else "normal(0, 1)"},
    }[prior]
    study = {
        "data": {"y": y.tolist()} | {f"x{i + 1}": own.tolist() for i, own in enumerate(design.T)},
        "define": {"X": f"columns(x1, x{columns})"},
        "priors": {"tau": "half_normal(0.2)", **priors},
        "likelihood": {"y": f"normal(dot({'b[X]' if centred else 'b[X] * tau * s[X]'}, X), 1)"},
    }
    estimates, sd = design.T @ y / 128, 128**-0.5
    rest = stats.norm.logpdf(y - design @ estimates).sum() + columns * np.log(sd * np.sqrt(2 * np.pi))
    log_tau, step = np.linspace(-9, 1, 201, retstep=True)
    log_s, fine = np.linspace(-16, 12, 141, retstep=True)
    tau, s = np.exp(log_tau)[:, None, None], np.exp(log_s)
    # Both priors are scale mixtures of normals.
    mixing = stats.halfcauchy.logpdf(s) if prior == "horseshoe" else stats.rayleigh.logpdf(s)
    terms = stats.norm.logpdf(estimates[:, None], 0, np.hypot(sd, tau * s)) + mixing + log_s + np.log(fine)
    given = special.logsumexp(terms, axis=2).sum(axis=1) + stats.halfnorm.logpdf(np.exp(log_tau), scale=0.2)
    return study, rest + special.logsumexp(given + log_tau) + np.log(step)


def counts_by_day(days=200, family="poisson"):
    """A latent AR(1) series with an unknown size. A filter on a grid of the state gives the likelihood of each size."""
    rng = np.random.default_rng(1)
    state = np.zeros(days)
    for day in range(1, days):
        state[day] = 0.8 * state[day - 1] + 0.45 * rng.normal()
    y, likelihood, log_density = {
        "poisson": (
            rng.poisson(np.exp(state)),
            "poisson(exp(f[day]))",
            lambda y, f: stats.poisson.logpmf(y, np.exp(f)),
        ),
        "volatility": (
            rng.normal(0, np.exp(state)),
            "normal(0, exp(f[day]))",
            lambda y, f: stats.norm.logpdf(y, 0, np.exp(f)),
        ),
        "robust": (
            state + 0.5 * rng.standard_t(4, days),
            "student_t(4, f[day], 0.5)",
            lambda y, f: stats.t.logpdf(y, 4, f, 0.5),
        ),
    }[family]
    study = {
        "data": {"day": list(range(days)), "y": y.tolist()},
        "priors": {"size": "half_normal(1)", "f[day]": "normal(0, covariance=size^2 * ar1(day, 0.8))"},
        "likelihood": {"y": likelihood},
    }
    z, step = np.linspace(-7, 7, 141, retstep=True)
    sizes, gap = np.linspace(0.0125, 2.4875, 100, retstep=True)
    moves = stats.norm.pdf(z, 0.8 * z[:, None], 0.6) * step
    belief, total = np.tile(stats.norm.pdf(z) * step, (len(sizes), 1)), stats.halfnorm.logpdf(sizes) + np.log(gap)
    for reading in y:
        belief = belief * np.exp(log_density(reading, sizes[:, None] * z))
        total += np.log(belief.sum(axis=1))
        belief = belief / belief.sum(axis=1, keepdims=True) @ moves
    return study, special.logsumexp(total)


def one_factor(people=60, items=6, prior_mean=0.0):
    """Loadings times scores, whose signs can be exchanged. Given the loadings, each person's readings are normal."""
    rng = np.random.default_rng(2)
    y = rng.normal(size=(people, 1)) * np.linspace(0.7, 1.2, items) + 0.7 * rng.normal(size=(people, items))
    person, item = np.indices(y.shape).reshape(2, -1)
    study = {
        "data": {"person": person.tolist(), "item": [f"q{i}" for i in item], "y": y.ravel().tolist()},
        "priors": {"loading[item]": f"normal({prior_mean}, 1)", "score[person]": "normal(0, 1)"},
        "likelihood": {"y": "normal(loading[item] * score[person], 0.7)"},
    }

    def log_likelihood(loadings):
        length = 0.49 + np.square(loadings).sum(axis=1)
        squares = (np.square(y).sum() - np.square(loadings @ y.T).sum(axis=1) / length) / 0.49
        return -0.5 * (squares + people * (np.log(length) + (items - 1) * np.log(0.49) + items * np.log(2 * np.pi)))

    values, vectors = np.linalg.eigh(y.T @ y / people)
    leading = vectors[:, -1] * np.sqrt(values[-1] - 0.49)
    shape = 1.3 * (0.49 / people * np.eye(items) + np.outer(leading, leading) / people / 2)
    proposal = stats.multivariate_t(leading, shape, df=10)
    draws = proposal.rvs(100_000, random_state=rng)
    priors = np.logaddexp(*(stats.norm.logpdf(sign * draws, prior_mean).sum(axis=1) for sign in (1, -1)))
    return study, special.logsumexp(log_likelihood(draws) + priors - proposal.logpdf(draws)) - np.log(len(draws))
