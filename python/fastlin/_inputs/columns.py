"""Holding the columns of an X against those that a model was fitted on."""

from typing import Any

from .arrays import Array
from .features import Features, check_row_shape
from .frames import are_names, column_labels, labels_conflict, same_labels


def check_columns(
    X: Any,
    features: Features,
    row_shape: tuple[int, ...],
    names: Array | None,
    model: str,
    *,
    validation: bool = False,
) -> None:
    if not same_labels(names, X):
        if not validation:
            _compare_names(X, names, model)
        if names is not None and labels_conflict(names, given := column_labels(X)):
            which = "The validation X" if validation else "X"
            raise ValueError(
                f"{which} has the feature names {given}, but those of the fit are {names}"
            )
    if features.shape[1:] != row_shape:
        try:
            check_row_shape(features.shape, row_shape, model)
        except ValueError as error:
            raise ValueError("In validation_data: " * validation + str(error)) from None


def _compare_names(X: Any, names: Array | None, model: str) -> None:
    """With scikit-learn's own warnings and errors."""
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import validate_data

    probe = type(model, (BaseEstimator,), {"feature_names_in_": names} if are_names(names) else {})
    validate_data(probe(), X, reset=False, skip_check_array=True, ensure_2d=False)
