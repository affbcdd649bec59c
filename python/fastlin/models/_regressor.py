"""What the regressors share."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from .._fitted.predictor import Loss
from .._inputs.arrays import Array, to_numpy
from .._inputs.targets import (
    Coding,
    Targets,
    describe_numbers,
    encode_numbers,
    read_target,
    read_weights,
)
from .._settings import check_choice, check_number
from ._base import Model

REGRESSION_DOC = """loss : {"squared_error", "absolute_error", "huber"}
        Averaged over rows and targets. Squared error has no factor of ½.
    huber_delta : float
        Where Huber's loss turns from e²/2 to linear, in standardised target units."""


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, Model):  # type: ignore[misc]
    loss: Literal["squared_error", "absolute_error", "huber"] = "squared_error"
    huber_delta: float = 1.35

    def predict(self, X: Any) -> Any:
        """Return the predicted targets: a vector if y was one, else a column for each target."""
        fitted, features = self._read(X)
        outputs = fitted.predictor(features, "outputs")
        return outputs[:, 0] if fitted.coding.form == "vector" else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the targets."""
        predicted = to_numpy(self.predict(X)).astype(np.float64, copy=False)
        _, y = self._encode(read_target(y, len(predicted)), self._state().coding, "y")
        y, weights = np.asarray(y, np.float64), read_weights(sample_weight, len(predicted))
        return float(r2_score(y, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_settings(self) -> None:
        super()._check_settings()
        check_choice("loss", self.loss, ("squared_error", "absolute_error", "huber"))
        check_number("huber_delta", self.huber_delta, positive=True)

    def _head(self, coding: Coding) -> tuple[Loss, int]:
        return self.loss, coding.width

    def _describe(self, y: Array) -> Coding:
        return describe_numbers(y)

    def _encode(self, y: Array, coding: Coding, name: str) -> Targets:
        return encode_numbers(y, coding, name)
