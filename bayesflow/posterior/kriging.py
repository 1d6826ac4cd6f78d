"""Kriging: a joint normal at new rows or levels, given its values at the known ones (Rasmussen and Williams 2006).

With K the covariance of the known rows, k theirs with a new row, and e their residuals, the new row's residual has

    the mean k' K⁻¹ e,    and its own variance less k' K⁻¹ k.

Both come from whitening k and e, so each solver serves. A Markov process at many new rows is smoothed instead, in
linear time. Only rounding can make the variance fail to be positive.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.covariance.factors import cholesky, jitter
from bayesflow.covariance.markov import Markov
from bayesflow.distributions import Distribution
from bayesflow.distributions.joint import covariance_of
from bayesflow.distributions.real import Normal
from bayesflow.graph.kernels import Covariance
from bayesflow.graph.nodes import DistributionNode, Gather, add
from bayesflow.inference.fit import Draws
from bayesflow.inference.weights import resample
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, take
from bayesflow.model.model import Model, NewRows, Outcome, Parameter
from bayesflow.model.plate import Plate

HELD = 2**21  # draws times known rows times new ones, at once
NANOSECONDS = 1e9  # to spend on one model's draws...
FEWEST_DRAWS, MOST_CELLS = 512, 2**22  # ...but so many at least, and at most so many times new rows
FEWEST_SMOOTHED = 8  # new rows of a Markov process
LEAST_SHARE = 1e-16  # of a row's variance that is left to it
ROW = "`row to predict"  # a factor; a backtick is in no name that a study can use


def conditional(
    covariance: Covariance, known: Plate, new: Plate, values: Values, residuals: Array, noise: Array | None = None
) -> tuple[Array, Array]:
    """The (draws, new rows) means and sds of the new rows' residuals.

    If standard normal `noise` is given, each row is also given the new rows before it, whose residuals are
    mean + sd × noise. The residuals are then one draw of all the rows together.
    """
    both, count = _joined(known.used_by(covariance), new.used_by(covariance)), count_draws(values)
    residuals, old = np.broadcast_to(residuals, (count, known.size)), np.arange(known.size)
    means, sds = np.zeros((2, count, new.size))
    if noise is None and _is_smoothed(covariance, known, new.size) and _is_markov(covariance, both):
        for some in np.array_split(np.arange(count), min(count, 1 + count * both.size // HELD)):
            whole = Evaluator(both, take({name: values[name] for name in covariance.parameters}, some))(covariance)
            means[some], left = whole.smoothed(residuals[some])
            sds[some] = np.sqrt(np.maximum(left, LEAST_SHARE * whole.variance[:, known.size :] + 1e-300))
        return means, sds
    width = new.size if noise is not None else int(np.clip(HELD // (known.size + 1), 1, new.size))
    cells = width * (known.size + 1 + (width if noise is not None else 0))
    step = max(1, HELD // (cells if covariance.parameters else known.size + width))
    for first, start in np.ndindex(-(-count // step), -(-new.size // width)):
        draws, rows = slice(first * step, (first + 1) * step), np.arange(start * width, new.size)[:width]
        own = take({name: values[name] for name in covariance.parameters}, draws)
        whole, explained = Evaluator(both, own)(covariance), np.zeros((1, len(rows), 0))
        if known.size:
            matrix, across = Evaluator(known, own)(covariance), whole.between(known.size + rows, old).swapaxes(0, 1)
            if covariance.parameters:
                white = matrix.whiten([*across, residuals[draws]])[0]
                explained, seen = white[:-1].swapaxes(0, 1), white[-1]
            else:
                explained, seen = matrix.whiten(across)[0].swapaxes(0, 1), matrix.whiten([residuals[draws]])[0][0]
            means[draws, rows] = (explained @ seen[..., None])[..., 0]
        variances = whole.variance[:, known.size + rows]
        left = np.maximum(variances - np.square(explained).sum(axis=2), LEAST_SHARE * variances + 1e-300)
        sds[draws, rows] = np.sqrt(left)
        if noise is not None:
            joint = whole.between(known.size + rows, known.size + rows) - explained @ explained.swapaxes(1, 2)
            joint = joint + np.zeros((len(left), 1, 1))
            joint[:, rows, rows] = left + jitter(variances[:, None], both.size)[:, 0]
            lower, log_sds = (part[:, 0] for part in cholesky(joint[:, None], jittered=True))
            means[draws] += (np.tril(lower, -1) @ noise[draws, :, None])[..., 0]
            sds[draws] = np.exp(log_sds)
    return means, sds


def nanoseconds(covariance: Covariance, known: Plate, new_rows: int) -> float:
    """About how long `conditional` takes for each draw."""
    if _is_smoothed(covariance, known, new_rows):
        return 300.0 * (known.size + new_rows)
    if not known.size or not covariance.parameters:
        return float(new_rows * (known.size + 50))
    factoring = Evaluator(known, {})(covariance).structure.nanoseconds
    return float(factoring + new_rows * (60 * known.size + 3 * factoring / known.size))


def _is_smoothed(covariance: Covariance, known: Plate, new_rows: int) -> bool:
    return bool(known.size) and new_rows >= FEWEST_SMOOTHED and _is_markov(covariance, known)


def _is_markov(covariance: Covariance, rows: Plate) -> bool:
    return isinstance(Evaluator(rows, {})(covariance).structure.solvers[0], Markov)


def _joined(first: Plate, second: Plate) -> Plate:
    columns = {name: np.concatenate([own, second.columns[name]]) for name, own in first.columns.items()}
    codes = {name: np.concatenate([own, second.codes[name]]) for name, own in first.codes.items()}
    return Plate(first.size + second.size, columns, codes)


class Kriging:
    """Makes each joint outcome an ordinary normal on each new row: given the data if they are `seen`, or else not.

    What it works out travels among the draws, so that it follows when they are resampled.
    """

    def __init__(self, model: Model, new: NewRows, seen: bool) -> None:
        self.given, self.new_factors = model, new.factors
        self.covariances = {own: found for own in model.predicted if (found := covariance_of(own.distribution))}
        self.known = {own: own.plate if seen else own.plate.take(np.arange(0)) for own in self.covariances}
        # One row reaches another through a lag or a state, and only then do their errors' correlations matter.
        self.jointly = bool(new.lags) or model.series is not None
        self.model, self.new = model, new
        if self.covariances:
            outcomes = (_row_by_row(own) if own in self.covariances else own for own in model.outcomes)
            self.model = replace(model, outcomes=tuple(outcomes))
            self.new = replace(new, rows=replace(new.rows, codes={**new.rows.codes, ROW: np.arange(new.rows.size)}))

    def affordable(self, draws: Draws, rng: np.random.Generator) -> Draws:
        size = self.new.rows.size
        tasks = [(covariance, self.known[own], size) for own, covariance in self.covariances.items()]
        for parameter in self.given.parameters:
            if (covariance := covariance_of(parameter.prior)) and (unseen := self._levels(parameter)[1].size):
                tasks.append((covariance, self.given.plate_of(parameter), unseen))
        if not tasks:
            return draws
        most = max(FEWEST_DRAWS, int(min(NANOSECONDS / sum(nanoseconds(*task) for task in tasks), MOST_CELLS / size)))
        simulated = self.jointly or len(tasks) > len(self.covariances)
        if not simulated if draws.exhaustive else len(draws.weights) <= most:
            return draws
        index = resample(draws.weights, most := min(most, 2**14), rng)
        return Draws(take(draws.values, rng.permutation(index) if draws.exhaustive else index), np.full(most, 1 / most))

    def new_levels(self, parameter: Parameter, draws: Draws, rng: np.random.Generator) -> Array:
        """(draws, levels that the data lack) of a parameter with a covariance, given its other levels."""
        (known, new), covariance, mean = (
            self._levels(parameter),
            covariance_of(parameter.prior),
            parameter.prior.args[0],
        )
        assert covariance
        residuals = draws.values[parameter.name] - Evaluator(known, draws.values)(mean)
        noise = rng.standard_normal((len(draws.weights), new.size))
        means, sds = conditional(covariance, known, new, draws.values, residuals, noise if self.jointly else None)
        return np.asarray(Evaluator(new, draws.values)(mean) + means + sds * noise)

    def with_residuals(self, draws: Draws, rng: np.random.Generator) -> Draws:
        values = draws.values | {ROW: draws.weights}  # so that a model without parameters has its count of draws
        for outcome, covariance in self.covariances.items():
            known, rows = self.known[outcome], self.new.rows
            residuals = np.empty((len(draws.weights), known.size))
            if known.size:
                evaluate = Evaluator(known, draws.values)
                residuals[:] = evaluate(outcome.observed) - evaluate(outcome.distribution.args[0])
            noise = rng.standard_normal((len(draws.weights), rows.size)) if self.jointly else None
            means, sds = conditional(covariance, known, rows, values, residuals, noise)
            of_process = sds**2 - Evaluator(rows, draws.values)(covariance.noise_variance)
            found = {"mean": means, "sd": sds, "process": np.sqrt(np.maximum(of_process, LEAST_SHARE * sds**2))}
            values |= {_key(what, outcome): own for what, own in (found | {"noise": noise}).items() if own is not None}
        return replace(draws, values=values) if self.covariances else draws

    def _levels(self, parameter: Parameter) -> tuple[Plate, Plate]:
        known = self.given.plate_of(parameter)
        every = self.new_factors[parameter.factor or ""].rows if parameter.factor in self.new_factors else known
        return known, every.take(np.arange(known.size, every.size))


def simulated_jointly(outcome: Outcome, row: int, distribution: Any, draws: Draws) -> Array | None:
    """The (draws, 1) values of a joint outcome that its later rows were given. None if they were given none."""
    noise = draws.values.get(_key("noise", outcome))
    return None if noise is None else np.asarray(distribution.location + distribution.scale * noise[:, row, None])


def without_noise(outcome: Outcome, row: int, distribution: Any, draws: Draws) -> Distribution | None:
    """The distribution of a joint outcome's mean plus its process. None for any other outcome."""
    sds = draws.values.get(_key("process", outcome))
    return None if sds is None else Normal(distribution.location, sds[:, row, None])


def _key(what: str, outcome: Outcome) -> str:
    return f"`{what} of {outcome.name}"


def _row_by_row(outcome: Outcome) -> Outcome:
    shift, sd = (Gather(_key(what, outcome), ROW) for what in ("mean", "sd"))
    return replace(outcome, distribution=DistributionNode(Normal.name, (add(outcome.distribution.args[0], shift), sd)))
