"""From a fitted value and checked rows to labels, probabilities and predictions."""

from typing import Any

import numpy as np

from .._inputs.arrays import Array, Floats, like, namespace, to_numpy
from .._inputs.features import Features
from .predictor import Readout
from .state import Fitted

_MANY_ROWS = 256  # from here on it pays to see whether the labels are the indices themselves
LARGEST_LOG = {4: 88.0, 8: 709.0}  # whose exponential is finite, by the bytes in a float


def predict(fitted: Fitted, features: Features, offsets: Floats | None) -> Any:
    coding = fitted.coding
    if coding.classes is None:
        return _predict_numbers(fitted, features, offsets)
    if coding.form == "multilabel":
        return _cast(decision_function(fitted, features, offsets) > 0, coding.dtype)
    indices = fitted.predictor(features, "classes", None, offsets)
    if coding.form == "one_hot":
        return _cast(indices[:, None] == like(np.arange(coding.width), indices), coding.dtype)
    if type(indices) is np.ndarray and len(indices) < _MANY_ROWS:
        return coding.classes[indices]
    return _look_up(coding.classes, indices)


def decision_function(fitted: Fitted, features: Features, offsets: Floats | None) -> Any:
    predictor, coding = fitted.predictor, fitted.coding
    if coding.form == "multilabel":
        outputs = predictor(features, "outputs", None, offsets)
        return outputs if predictor.architecture.criterion.is_cross_entropy else outputs - 0.5
    if coding.width > 2:
        return predictor(features, "outputs", None, offsets)
    single = predictor.architecture.widths[-1] == 1
    return predictor(features, "outputs", None if single else "margin", offsets)[:, 0]


def predict_proba(fitted: Fitted, features: Features, offsets: Floats | None) -> Any:
    if fitted.coding.form == "multilabel":
        return fitted.predictor(features, "sigmoid", None, offsets)
    return _across_classes(fitted, features, offsets, "softmax")


def predict_log_proba(fitted: Fitted, features: Features, offsets: Floats | None) -> Any:
    if fitted.coding.form == "multilabel":
        logits = fitted.predictor(features, "outputs", None, offsets)
        xp = namespace(logits)
        return -xp.logaddexp(xp.zeros_like(logits), -logits)
    return _across_classes(fitted, features, offsets, "log_softmax")


def _predict_numbers(fitted: Fitted, features: Features, offsets: Floats | None) -> Any:
    outputs = fitted.predictor(features, "outputs", None, offsets)
    if fitted.predictor.architecture.criterion.link == "log":
        xp = namespace(outputs)
        outputs = xp.exp(xp.clip(outputs, None, LARGEST_LOG[outputs.dtype.itemsize]))
    return outputs[:, 0] if fitted.coding.form == "vector" else outputs


def _across_classes(
    fitted: Fitted, features: Features, offsets: Floats | None, readout: Readout
) -> Any:
    single = fitted.predictor.architecture.widths[-1] == 1
    return fitted.predictor(features, readout, "pair" if single else None, offsets)


def _look_up(classes: Array, indices: Any) -> Any:
    """The labels for an array of indices: as such an array, if its library can hold them."""
    if classes.dtype == np.int64 and classes[0] == 0 and classes[-1] == len(classes) - 1:
        return indices
    if classes.dtype.kind in "biuf":
        table = like(classes, indices)
        # JAX cuts 64-bit numbers to 32 bits unless told otherwise.
        if table.dtype.itemsize == classes.itemsize or np.array_equal(to_numpy(table), classes):
            return table[indices]
    return classes[to_numpy(indices)]


def _cast(flags: Any, dtype: np.dtype[Any]) -> Any:
    return namespace(flags).asarray(flags, dtype=like(np.zeros(1, dtype), flags).dtype)
