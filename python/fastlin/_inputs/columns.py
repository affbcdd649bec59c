"""Reading an X for a model that has been fitted, and holding its columns against the fit's."""

import warnings
from typing import Any, NamedTuple

from .arrays import Array
from .features import Features, check_row_shape
from .frames import are_names, column_labels, is_frame, labels_conflict, same_labels
from .table.encode import encode
from .table.encoding import Encoding
from .table.table import read_numeric, read_table

_MOST_LISTED = 5


class Expected(NamedTuple):
    """What a model's X must be like."""

    model: str  # its name, for messages
    names: Array | None
    row_shape: tuple[int, ...]  # after any encoding
    encoding: Encoding | None

    def read(self, X: Any, *, validation: bool = False) -> Features:
        name, encoding = "The validation X" if validation else "X", self.encoding
        if not same_labels(self.names, X):
            self.check_labels(X, name, warn=not validation)
        if encoding is None or not (encoding.rules or is_frame(X)):
            features = read_numeric(X, name, fitting=validation)
            if features.shape[1:] != self.row_shape:
                self.check_shape(features.shape, validation=validation)
            return features
        table = read_table(X, encoding, name, fitting=validation)
        if table.shape[1] != encoding.columns:
            self.check_shape(table.shape, validation=validation)
        return encode(table, encoding)

    def check_shape(self, shape: tuple[int, ...], *, validation: bool = False) -> None:
        fitted = (self.encoding.columns,) if self.encoding else self.row_shape
        try:
            check_row_shape(shape, fitted, self.model)
        except ValueError as error:
            raise ValueError("In validation_data: " * validation + str(error)) from None

    def check_labels(self, X: Any, name: str = "X", *, warn: bool = True) -> None:
        """The messages have scikit-learn's wording, which programs filter and test for."""
        fitted, given = self.names, column_labels(X)
        if fitted is not None and given is not None and labels_conflict(fitted, given):
            raise ValueError(
                f"{_mismatch(fitted.tolist(), given.tolist())}"
                f"{name} has the feature names {given}, but those of the fit are {fitted}"
            )
        if warn and are_names(given) != are_names(fitted):
            problem = (
                f"X has feature names, but {self.model} was fitted without feature names"
                if are_names(given)
                else f"X does not have valid feature names, but {self.model} was fitted with "
                "feature names"
            )
            warnings.warn(problem, UserWarning, stacklevel=2)


def _mismatch(fitted: list[Any], given: list[Any]) -> str:
    def listed(title: str, labels: set[Any]) -> str:
        shown = sorted(map(str, labels))
        shown[_MOST_LISTED:] = ["..."] * (len(shown) > _MOST_LISTED)
        return "".join([title, *(f"- {label}\n" for label in shown)]) if labels else ""

    differences = listed("Feature names unseen at fit time:\n", set(given) - set(fitted))
    differences += listed(
        "Feature names seen at fit time, yet now missing:\n", set(fitted) - set(given)
    )
    return "The feature names should match those that were passed during fit.\n" + (
        differences or "Feature names must be in the same order as they were in fit.\n"
    )
