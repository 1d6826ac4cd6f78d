"""The probability of each hidden state on each row, given all the data: the rows of hidden_states.csv.

For each draw the forward algorithm gives p before a row and q after it. Going back from the last row (Kim 1994,
J. Econometrics 60), the smoothed probabilities are γ(i) = q(i) Σ_j P(i, j) γ'(j) / p'(j).
"""

from itertools import pairwise

import numpy as np

from bayesflow.arrays import Array, Values
from bayesflow.graph.markov import Chain, hidden_chain
from bayesflow.graph.states import State
from bayesflow.inference.fit import Fit
from bayesflow.inference.label_switching import in_one_order
from bayesflow.model.density import count_draws
from bayesflow.model.evaluate import Evaluator, chunks, take
from bayesflow.model.forward import Forward
from bayesflow.model.model import Model
from bayesflow.model.plate import Plate
from bayesflow.posterior.draws import thinned
from bayesflow.posterior.records import Columns

MOST_CELLS, FEWEST_DRAWS = 2**21, 512  # draws times rows


def hidden_states_table(model: Model, fit: Fit, rng: np.random.Generator) -> Columns:
    """States that can swap their numbers are numbered in the order that `fit.ordering` names."""
    chains = [(outcome, state) for outcome in model.outcomes if (state := hidden_chain(outcome.distribution))]
    if not chains or fit.draws is None or model.series is None or model.series.rows is None:
        return {}
    draws, pieces = thinned(fit.draws, max(MOST_CELLS // model.size, FEWEST_DRAWS), rng), []
    values = in_one_order(model, draws.values) if fit.relabelled and not model.constraints else draws.values
    for outcome, state in chains:
        plate, size = outcome.plate, len(state.siblings)
        mean, squares = np.zeros((2, plate.size, size))
        for part in chunks(len(draws.weights), plate.width):
            found = _smoothed(state, plate, take(values, part))
            mean, squares = mean + found @ draws.weights[part], squares + found**2 @ draws.weights[part]
        error = np.sqrt(np.maximum(squares - mean**2, 0) * (0 if draws.exhaustive else draws.weights @ draws.weights))
        pieces.append(
            {
                "row": model.series.rows.repeat(size),
                "state": np.tile(np.arange(1, size + 1), plate.size),
                "probability": mean.ravel(),
                "probability_se": error.ravel(),
                "outcome": np.full(mean.size, outcome.name, dtype=object),
                "series": np.array(model.series.labels, dtype=object)[plate.series_codes].repeat(size),
            }
        )
    names = [name for name in pieces[0] if name != "series" or model.series.title]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in names}


def _smoothed(state: State, plate: Plate, values: Values) -> Array:
    """(rows, states, draws)."""
    evaluate, shape, (order, bounds) = Evaluator(plate, values), (count_draws(values), plate.size), plate.steps
    chain = Chain.of([np.broadcast_to(evaluate(arg), shape) for arg in state.args], len(state.siblings))
    forward = Forward([*map(evaluate, state.args)], len(state.siblings), plate)
    before, found = (
        own.reshape(len(own), *shape).transpose(2, 0, 1)[order] for own in (forward.forecasts(), forward.filtered())
    )
    moves = np.array(chain.transitions).transpose(3, 0, 1, 2)[order]
    for (low, _), (start, end) in reversed([*pairwise(pairwise(bounds))]):
        rows = slice(low, low + end - start)  # of the series that go on
        back = found[rows, :, None] * moves[rows] / np.maximum(before[start:end, None], np.finfo(float).tiny)
        found[rows] = (back * found[start:end, None]).sum(axis=2)
    return np.asarray(found[np.argsort(order)])
