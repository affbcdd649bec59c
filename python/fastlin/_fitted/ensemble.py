"""Networks of one architecture whose predictions are averaged."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.features import Features
from .predictor import Head, Predictor, Readout


class Ensemble(Predictor):
    """`parameters` has a row for each member.

    The mean is that of the members' probabilities or predicted values, and the ensemble's outputs
    are what its loss's link makes of that mean.
    """

    @cached_property
    def members(self) -> list[Predictor]:
        return [
            Predictor(self.architecture, parameters, self.features, self.targets, self.row_shape)
            for parameters in self.parameters
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "members"}

    def __call__(
        self, features: Features, readout: Readout, head: Head = None, offsets: Floats | None = None
    ) -> Any:
        def each(readout: Readout, head: Head = None) -> Array:
            return np.array([member(features, readout, head, offsets) for member in self.members])

        link = self.architecture.criterion.link
        if readout == "classes":
            scores = (
                each("softmax").sum(0)
                if link == "softmax"
                else self(features, "outputs", None, offsets)
            )
            return scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(np.int64)
        if readout in ("softmax", "sigmoid") or link == "identity":
            return each(readout, head).sum(0) / len(self.members)
        if readout == "log_softmax":
            return _log_mean_exp(each(readout, head))
        if link == "softmax":
            outputs = _log_mean_exp(each("log_softmax"))
            return np.diff(outputs) if head == "margin" else outputs
        outputs = each("outputs")
        if link == "log":
            return _log_mean_exp(outputs)
        log_no = -np.logaddexp(0, outputs)
        return _log_mean_exp(log_no + outputs) - _log_mean_exp(log_no)


def _log_mean_exp(values: Array) -> Array:
    largest = values.max(axis=0)
    return np.asarray(largest + np.log(np.exp(values - largest).mean(axis=0)))
