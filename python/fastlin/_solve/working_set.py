"""A series of smaller problems that ends at the same optimum, for an L1 penalty on wide dense rows.

Few weights leave zero, so each round solves for only those that have, and for those that the
gradient pulls hardest. One pass over all the columns then shows whether any other should join them.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .. import _core
from .._inputs.statistics import ColumnStatistics
from .problem import Layout, with_features
from .ranks import Floats, Reals

_FEWEST_FEATURES = 512  # worth the trouble
_FEWEST_NEWCOMERS = 64
_FEWEST_ITERATIONS = 200  # rounds need more than one search does, though far cheaper ones
_SMALL_COPY_BYTES = 32 << 20  # a larger copy must be under a tenth of X
_ROUGH_ROUNDS = 12  # after these the set only grows, so the rounds must end
_ROUGH_TOL = 1e-2


class WorkingSet:
    """The `network` and `data` of some columns. It starts where the given network is."""

    def __init__(self, layout: Layout, start: Reals, data: _core.Dataset, columns: Reals) -> None:
        self._layout = layout
        self._rows = np.append(columns, np.arange(layout.features, layout.inputs))
        self.network = layout.network(
            widths=[len(columns), layout.outputs],
            shift=layout.shift[columns],
            scale=layout.scale[columns],
        )
        self.network.write(layout.first_layer(start)[self._rows])
        self.data = with_features(data, _core.take_columns(data, columns), layout)

    def expand(self, parameters: Reals) -> Floats:
        """Express the smaller network's parameters as the given one's."""
        expanded = np.zeros(self._layout.size)
        self._layout.first_layer(expanded)[self._rows] = parameters.reshape(len(self._rows), -1)
        return expanded


def working_sets(
    network: _core.Network,
    data: _core.Dataset,
    statistics: ColumnStatistics,
    *,
    loss_scale: float,
    l1: float,
    tol: float,
    max_iter: int,
) -> Iterator[tuple[WorkingSet | None, float]]:
    """Yield each problem with its tolerance. The caller solves it into `network`.

    None stands for the given problem, and comes if a set would save too little.
    """
    layout = Layout(network)
    most = _most_columns(layout, data)
    if not most or max_iter < _FEWEST_ITERATIONS:
        yield None, tol
        return
    centre = (statistics.mean - layout.shift) * layout.scale
    spread = np.sqrt(statistics.variance * layout.scale**2 + (not layout.bias) * centre**2)
    spread[spread == 0] = np.inf
    chosen, gradient = np.zeros(layout.features, dtype=bool), np.empty(layout.size)
    rounds, rough = 0, True
    while True:
        parameters = network.read()
        moved = layout.first_layer(parameters)[: layout.features].any(axis=1)
        network.evaluate(data, gradient, loss_scale)
        slopes, intercepts = np.split(layout.first_layer(gradient), [layout.features])
        if layout.bias:  # as if they had reached their own optimum
            slopes -= centre[:, None] * intercepts
        pull = np.where(chosen | moved, 0, (abs(slopes).max(axis=1) - l1) / spread)
        pulled = np.flatnonzero(pull > 0)
        if not (rough or len(pulled)):
            return

        # If nearly every column that had the chance has moved, the optimum is not sparse.
        crowded = (
            len(pulled) > most and np.count_nonzero(moved) > 0.95 * np.count_nonzero(chosen) > 0
        )
        room = max(_FEWEST_NEWCOMERS, int(np.count_nonzero(moved)))
        rough = len(pulled) > room / 8 and rounds < _ROUGH_ROUNDS
        chosen &= not rough
        chosen |= moved
        chosen[pulled[np.argsort(-pull[pulled], kind="stable")[:room]]] = True
        chosen[0] |= not chosen.any()  # a network needs an input
        if crowded or np.count_nonzero(chosen) > most or not np.isfinite(pull).all():
            yield None, tol
            return
        subset = WorkingSet(layout, parameters, data, np.flatnonzero(chosen))
        yield subset, max(tol, _ROUGH_TOL) if rough else tol
        rounds += 1


def _most_columns(layout: Layout, data: _core.Dataset) -> int:
    """How large a set may be; 0 if sets do not suit the problem."""
    dense_on_host = layout.settings["device"] < 0 and not _core.storage(data)[0]
    smooth = layout.linear and layout.loss != "absolute_error"
    if not (dense_on_host and smooth) or layout.features < max(_FEWEST_FEATURES, data.rows / 4):
        return 0
    affordable = _SMALL_COPY_BYTES // (data.rows * layout.real.itemsize)
    return min(layout.features // 2, max(affordable, layout.features // 10))
