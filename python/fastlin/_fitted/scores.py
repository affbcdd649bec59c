"""The share of a regression's loss that a model explains."""

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.ranks import Ranks
from .loss import Loss, loss_named


def explained(loss: Loss, outputs: Array, y: Array, weights: Floats | None, ranks: Ranks) -> float:
    """One less the loss of the `outputs` over that of the best constant, averaged over the targets.

    The loss is the squared error, which makes this R², unless it is one that is its own score.
    """
    loss = loss if loss.scored_by_deviance else loss_named("squared_error")
    weights = np.ones(len(y)) if weights is None else weights

    def total(values: Array) -> Floats:
        return ranks.sum(np.einsum("r,rt->t", weights, values))

    if loss.kinked:
        every_y, every_weight = (np.concatenate(ranks.gather(part)) for part in (y, weights))
        best = np.quantile(every_y, loss.quantile, 0, weights=every_weight, method="inverted_cdf")
    else:
        best = total(y) / sum(ranks.gather(weights.sum()))
    if loss.link == "log":
        best = np.log(np.maximum(best, np.finfo(np.float64).tiny))
    missed, spread = (total(loss.at(each, y)[0]) for each in (outputs, best))
    # As in scikit-learn, a constant target scores 1 if it is met and 0 if not.
    return float(1 - np.divide(missed, spread, out=np.sign(missed), where=spread > 0).mean())
