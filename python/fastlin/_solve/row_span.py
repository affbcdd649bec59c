"""A smaller problem with the same optimum, for a linear model on fewer rows than features.

Weights at right angles to every row change no output, so an L2 penalty sets them to 0. The others
have coordinates on the rows' principal axes, which come from the rows' own Gram matrix. The axes
are orthonormal, so the penalty keeps its form, and the features along them are uncorrelated.
"""

from __future__ import annotations

import numpy as np

from .. import _core
from .._inputs.statistics import ColumnStatistics
from ..ops import matmul
from .hessian import Costs
from .lapack import eigh
from .problem import Layout, with_features
from .ranks import ALONE, Floats, Reals

_EPS = float(np.finfo(np.float64).eps)
_MOST_VALUES = 1 << 25  # in the float64 copy of the rows
_USUAL_ITERATIONS = 60  # that the given problem would take
_SET_UP = 1e7  # the price of a second problem, however small


class RowSpan:
    """The smaller problem's `network`, which starts where the given one is, and its `data`."""

    @classmethod
    def of(
        cls,
        network: _core.Network,
        data: _core.Dataset,
        statistics: ColumnStatistics,
        *,
        ridge: float,
        tol: float,
    ) -> RowSpan | None:
        """Return None if there is little to gain. `ridge` is the L2 penalty beside Σ loss."""
        rows = data.rows
        if not (ridge and 1 < rows < network.size):
            return None
        layout = Layout(network)
        features = layout.features
        if not layout.linear or 2 * rows > features or rows * features > _MOST_VALUES:
            return None
        price = _SET_UP + rows * (rows * (2 * features + 32 * rows) + 100 * features)
        if price > _USUAL_ITERATIONS * Costs(layout, data, ALONE).arithmetic:
            return None

        centre = statistics.mean if layout.bias else layout.shift
        design = _core.Design(data, centre, layout.scale, float64=True, ones=False)
        z = design.expand(None)
        kernel = matmul(z, z.T)
        rounding = 4 * _EPS * kernel.trace()
        if not 0 < rounding < np.inf:
            return None
        values, vectors = eigh(kernel)
        # Rounding blurs the weakest axis, unless the penalty outweighs it. Centring empties one.
        if rounding > tol / 100 * (values[int(layout.bias)] + ridge * rows / statistics.weight):
            return None
        kept = values > rounding
        return cls(layout, network.read(), data, centre, z, vectors[:, kept], np.sqrt(values[kept]))

    def __init__(
        self,
        layout: Layout,
        start: Reals,
        data: _core.Dataset,
        centre: Reals,
        rows: Floats,
        vectors: Floats,
        lengths: Floats,
    ) -> None:
        self._layout, self._rows = layout, rows
        self._mixtures = vectors / lengths  # of the rows, one for each axis
        self._offsets = (centre - layout.shift.astype(np.float64)) * layout.scale
        self.network = layout.network(widths=[len(lengths), layout.outputs], shift=None, scale=None)
        if start.any():
            weights, intercepts = np.split(
                layout.first_layer(start.astype(np.float64)), [layout.features]
            )
            along = matmul(self._mixtures.T, matmul(rows, weights))
            self.network.write(np.vstack([along, intercepts + matmul(self._offsets, weights)]))
        self.data = with_features(data, np.multiply(vectors, lengths, order="C"), layout)

    def expand(self, parameters: Reals) -> Floats:
        """Express the smaller network's parameters as the given one's."""
        layer = parameters.astype(np.float64).reshape(-1, self._layout.outputs)
        along, intercepts = np.split(layer, [self._mixtures.shape[1]])
        weights = matmul(self._rows.T, matmul(self._mixtures, along))
        return np.vstack([weights, intercepts - matmul(self._offsets, weights)]).ravel()
