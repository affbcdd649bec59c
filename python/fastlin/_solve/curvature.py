"""A cheap estimate of how sharply a loss can curve, from which a safe learning rate follows."""

from typing import NamedTuple

import numpy as np

from .. import _core
from .problem import Layout, sample_rows
from .ranks import ALONE, Ranks, Reals

_SAMPLE_VALUES = 1 << 18  # stored in the sample, which stays in cache
_LEAST_SAMPLE_ROWS = 512
_MOST_POWER_STEPS = 10


class Curvature(NamedTuple):
    """The spread of the rows z that a first layer sees: standardised, with a 1 for the intercept.

    Each row counts by its weight over the mean weight, w. A linear model's curvature is these
    times its loss's: 2 for squared error, 1 for Huber, at most 1/2 for softmax and 1/4 for sigmoid.
    Both are 0 without rows, and NaN if a row that was looked at is not finite.

    Attributes
    ----------
    top_eigenvalue : float
        Of the mean of w·zzᵀ: what limits the step of a large batch.
    max_squared_norm : float
        Of w·‖z‖²: what limits the step of a single row.
    """

    top_eigenvalue: float
    max_squared_norm: float


def curvature(
    network: _core.Network,
    data: _core.Dataset,
    *,
    columns: Reals | None = None,
    ranks: Ranks | None = None,
) -> Curvature:
    """Estimate the curvature from a fixed sample of the rows, ignoring the network's parameters.

    The eigenvalue comes from the power method, stopped once it grows by under 2% a step. Given the
    `columns` that remain of wider data, it finds what it would with the empty ones too.
    """
    ranks, layout = ranks or ALONE, Layout(network)
    total_rows = ranks.count_rows(data.rows)
    wanted = max(_LEAST_SAMPLE_ROWS, _SAMPLE_VALUES / (_core.storage(data)[1] + 16))
    rows, stands_for = sample_rows(data.rows, wanted / max(total_rows, 1))
    design = _core.Design(data, layout.shift, layout.scale, float64=True, ones=layout.bias)

    norms, weights = design.squared_norms(rows), _core.take_weights(data, rows)
    weight = len(norms) if weights is None else weights.sum(dtype=float)
    if weights is not None:
        norms *= weights
    own = np.array([weight * stands_for, norms.max(initial=0)])
    all_weights, longest = ranks.gather(own).T
    weight = all_weights.sum()
    if weight == 0:
        return Curvature(0.0, 0.0)

    # Correlated features mostly lean one way, so a start of one sign is near the answer.
    places = np.arange(layout.features) if columns is None else columns
    places = np.append(places + 1, np.zeros(int(layout.bias)))
    vector, top = 1.2 + np.cos(places[:, None] ** 2.0), 0.0
    for step in range(_MOST_POWER_STEPS):
        vector /= np.sqrt(np.square(vector).sum())
        vector = ranks.sum(design.product(vector, rows, weights)[0] * (stands_for / weight))
        previous = top if step > 1 else 0.0  # the first is low by the share of empty columns
        top = float(np.sqrt(np.square(vector).sum()))
        if not 1.02 * previous < top < np.inf:
            break
    return Curvature(top, longest.max() * total_rows / weight)
