"""What the full-batch solvers share: a network's layout, other units for it, and their result."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .ranks import Floats, Reals


class Solution(NamedTuple):
    """The outcome of a full-batch solver.

    Attributes
    ----------
    parameters : ndarray of float64
        What the network now holds, before it was rounded to the network's type.
    loss_sums : ndarray of float64
        `Network.evaluate`'s sums at those parameters, over all ranks. They are not finite if the
        input or the starting point was not.
    iterations : int
    converged : bool
        False if the iterations ran out, the hook stopped them, or the loss was not finite.
    """

    parameters: Floats
    loss_sums: Floats
    iterations: int
    converged: bool


class Layout:
    """A network's settings, and the shape of its first layer's parameters."""

    def __init__(self, network: _core.Network) -> None:
        self.settings = settings = _core.network_settings(network)
        self.size = network.size
        self.widths: list[int] = settings["widths"]
        self.loss: str = settings["loss"]
        self.bias: bool = settings["bias"]
        self.real: np.dtype[Any] = np.dtype("f8" if settings["float64"] else "f4")
        self.eps = 2.0**-52 if settings["float64"] else 2.0**-23
        self.features: int = self.widths[0]
        self.inputs: int = self.features + self.bias
        self.outputs: int = self.widths[-1]
        self.linear: bool = len(self.widths) == 2 and settings["members"] == 1
        standardizes = settings["shift"] is not None
        self.shift: Reals = (
            settings["shift"] if standardizes else np.zeros(self.features, self.real)
        )
        self.scale: Reals = settings["scale"] if standardizes else np.ones(self.features, self.real)

    def first_layer(self, parameters: Reals) -> Reals:
        """Return a view with a row for each feature, and then any intercepts."""
        return parameters[: self.inputs * self.widths[1]].reshape(self.inputs, -1)

    def network(self, **changes: Any) -> _core.Network:
        """Make a network like this one, with its parameters at zero."""
        return _core.Network(**self.settings | changes)

    def penalties(self, strength: float, feature_factors: Reals | float) -> Reals:
        """Return `strength` for each weight, times its feature's factor, and 0 for intercepts."""
        penalties = np.full(self.size, strength, self.real)
        self.first_layer(penalties)[: self.features].T[...] = strength * feature_factors
        end = 0
        for inputs, outputs in zip(self.widths, self.widths[1:], strict=False):
            end += (inputs + self.bias) * outputs
            penalties[end - outputs * self.bias : end] = 0
        return penalties


class Units:
    """Another shift and scale for a network's features, which leave its outputs as they are.

    A solver works in units that condition its problem well, whatever the network's own are. A
    feature whose scale is 0 in either drops out, and must be constant unless it is the network's.
    """

    def __init__(self, layout: Layout, shift: Reals, scale: Reals) -> None:
        self._layout, self.shift, self.scale = layout, shift, scale
        own = layout.scale.astype(np.float64)
        # The network's weight for each of ours, and the other way round.
        self.ratio: Floats = scale / np.where(own == 0, np.inf, own)
        self._inverse = own / np.where(scale == 0, np.inf, scale)
        self._gap = (shift - layout.shift.astype(np.float64)) * own

    def enter(self, parameters: Reals) -> Floats:
        """Express the network's parameters in these units."""
        result = parameters.astype(np.float64)
        layer, features = self._layout.first_layer(result), self._layout.features
        layer[features:] += np.einsum("j,jk->k", self._gap, layer[:features])
        layer[:features] *= self._inverse[:, None]
        return result

    def leave(self, parameters: Reals) -> Floats:
        """Express parameters in the network's own units, in place if they are float64."""
        result = parameters.astype(np.float64, copy=False)
        layer, features = self._layout.first_layer(result), self._layout.features
        layer[:features] *= self.ratio[:, None]
        layer[features:] -= np.einsum("j,jk->k", self._gap, layer[:features])
        return result


def with_features(data: _core.Dataset, X: Any, layout: Layout) -> _core.Dataset:
    """Give the data's targets and weights other features, one row for each of its own."""
    return _core.Dataset(
        X,
        float64=layout.settings["float64"],
        device=layout.settings["device"],
        labels=_core.take_labels(data, None),
        values=_core.take_values(data, None),
        weights=_core.take_weights(data, None),
    )


def sample_rows(rows: int, share: float) -> tuple[NDArray[np.int64] | None, float]:
    """Pick about that share of the rows, or None for all, and say how many each stands for.

    There is one from each of equal runs of rows, so sorted data is covered evenly.
    """
    count = math.ceil(rows * share)
    if 2 * count > rows or not rows:
        return None, 1.0
    places = np.arange(count, dtype=np.float64)
    places += np.modf(np.square(places) * 0.6180339887)[0]  # no period in the data can match this
    return np.minimum(places * (rows / count), rows - 1).astype(np.int64), rows / count
