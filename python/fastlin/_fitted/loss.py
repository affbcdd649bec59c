"""What is known of each loss. csrc/core/losses.hpp is its home, and describes the fields."""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from .. import _core
from .._inputs.arrays import Array, Floats


class Loss(NamedTuple):
    name: str
    parameter: float
    link: Literal["identity", "log", "logit", "softmax"]
    target_scale: Literal["none", "moments", "robust", "mean"]
    target_range: Literal["any", "non_negative", "positive"]
    dispersion: Literal["none", "fixed", "estimated"]
    degree: float
    quantile: float
    curvature: float
    quadratic: bool
    kinked: bool
    bounded_slope: bool
    scored_by_deviance: bool

    @property
    def is_cross_entropy(self) -> bool:
        return self.link in ("logit", "softmax")

    def at(self, outputs: Array, targets: Array) -> Floats:
        """A pointwise loss, its slope and its curvature, each shaped as `targets`."""
        outputs = np.broadcast_to(outputs, targets.shape)
        points = _core.loss_points(self.name, self.parameter, outputs, targets)
        return points.reshape(3, *targets.shape)

    def check_targets(self, values: Array, name: str) -> None:
        if self.target_range == "any" or not values.size:
            return
        positive = self.target_range == "positive"
        if values.min() <= 0 and (wrong := values <= 0 if positive else values < 0).any():
            row, column = np.unravel_index(wrong.argmax(), wrong.shape)
            raise ValueError(
                f"{name} is {values[row, column]} at row {row}, but the {self.name} loss needs "
                + ("targets above 0" if positive else "targets of at least 0")
            )


@lru_cache(maxsize=64)
def loss_named(name: str, parameter: float = 1.0) -> Loss:
    return Loss(**_core.loss_traits(name, parameter))


# For each regression loss, the estimators' setting that holds its parameter, if it has one.
REGRESSION_LOSSES = {
    name: setting for name, setting in _core.LOSSES.items() if not loss_named(name).is_cross_entropy
}
