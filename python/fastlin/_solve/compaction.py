"""A smaller problem with the same optimum, for a linear model on sparse rows.

Most columns of hashed features are empty, and most of a vocabulary's occur in a single row. An
iteration would spend its time on them, since its vector arithmetic is as long as the weights are.

An empty column's weight is 0. The columns that belong to one row act only through that row's
output, and the L2 penalty makes their weights proportional to their values. So they are as good as
a single column that holds their norm.
"""

from __future__ import annotations

import numpy as np

from .. import _core
from .problem import Layout, with_features
from .ranks import Floats, Reals

_FEWEST_FEATURES = 2048  # worth the trouble


class Compaction:
    """The smaller problem's `network`, which starts where the given one is, and its `data`."""

    @classmethod
    def of(cls, network: _core.Network, data: _core.Dataset, *, merge: bool) -> Compaction | None:
        """Return None if there is little to gain. An L1 penalty does not allow `merge`."""
        if network.size < _FEWEST_FEATURES or not _core.storage(data)[0]:
            return None
        layout = Layout(network)
        if not layout.linear or (not layout.bias and layout.shift.any()):
            return None
        parts = _core.compact_columns(data, layout.scale if merge else None)
        return parts and cls(layout, network.read(), data, *parts)

    def __init__(
        self,
        layout: Layout,
        start: Reals,
        data: _core.Dataset,
        X: tuple[Reals, Reals, Reals, int],
        kept: Reals,
        targets: Reals,
        factors: Floats,
    ) -> None:
        self._layout, self._targets, self._factors = layout, targets, factors[:, None]
        self._features = features = X[-1]
        # The intercepts take over the shift of the columns that are gone.
        self._offsets = np.multiply(layout.shift, layout.scale, dtype=np.float64)
        self._offsets[kept] = 0

        shift, scale = np.zeros(features), np.ones(features)
        shift[: len(kept)], scale[: len(kept)] = layout.shift[kept], layout.scale[kept]
        self.network = layout.network(widths=[features, layout.outputs], shift=shift, scale=scale)
        if start.any():
            self.network.write(self._project(start))
        self.data = with_features(data, X, layout)

    def _project(self, parameters: Reals) -> Floats:
        weights, intercepts = np.split(self._layout.first_layer(parameters), [len(self._targets)])
        merged = np.zeros((self._features, self._layout.outputs))
        np.add.at(merged, self._targets, self._factors * weights)
        return np.vstack([merged, intercepts - np.einsum("j,jk->k", self._offsets, weights)])

    def expand(self, parameters: Reals) -> Floats:
        """Express the smaller network's parameters as the given one's."""
        layer = parameters.reshape(-1, self._layout.outputs)
        weights = self._factors * layer.take(self._targets, axis=0)
        intercepts = layer[self._features :] + np.einsum("j,jk->k", self._offsets, weights)
        return np.vstack([weights, intercepts]).ravel()
