"""Reading y and the rows' weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _core
from .arrays import Array, Floats, bad_cell, is_missing, plain_value, to_numpy
from .frames import check_cells, column_labels, column_of, labels_conflict

_TABLE_SPAN = 1 << 16  # integer labels within this range are counted, not sorted
_PROBABILITY_SLACK = 1e-2  # leaves room for rows that were rounded to 16 bits

Form = Literal["labels", "one_hot", "multilabel", "vector", "matrix"]


class Coding(NamedTuple):
    """How y was given, and so how predictions are returned."""

    form: Form  # the last two are a regressor's
    width: int  # the number of classes or of targets
    dtype: np.dtype[Any]
    classes: Array | None = None
    names: Array | None = None  # of a frame's columns, if it has several

    def named_after(self, y: Any) -> Coding:
        names = column_labels(y) if self.names is None and self.width > 1 else None
        return self if names is None or len(names) < 2 else self._replace(names=names)

    def check_order(self, y: Any, name: str = "y") -> None:
        """Columns are matched by position, so a frame may rename them but not reorder them."""
        if self.names is None or (given := column_labels(y)) is None:
            return
        if labels_conflict(self.names, given) and set(given.tolist()) == set(self.names.tolist()):
            raise ValueError(
                f"{name} has the columns {given.tolist()}, but the model has them in the order "
                f"{self.names.tolist()}. Reorder them."
            )


class Targets(NamedTuple):
    """y as the kernels take it: class indices, or a row of numbers for each row."""

    labels: Array | None = None
    values: Array | None = None

    def take(self, rows: Array) -> Targets:
        return Targets(*(None if part is None else part[rows] for part in self))


def read_target(given: Any, rows: int, name: str = "y") -> Array:
    if given is None:
        raise ValueError("This model requires y to be passed, but the target y is None.")
    y = _arrow_text(given) if _is_arrow_text(given) else to_numpy(given)
    if y.dtype.kind in "SU" and isinstance(given, Sequence):
        # Among text, NumPy spells a NaN "nan", and an enumeration's member by its name.
        objects = np.asarray(given, dtype=object)
        if not set(map(type, objects.flat)) <= {str, bytes, np.str_, np.bytes_}:
            y = np.array([plain_value(label) for label in objects.flat], object).reshape(y.shape)
            y = y.astype(str) if all(isinstance(label, str) for label in y.flat) else y
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"{name} must be a vector or a matrix, but its shape is {y.shape}")
    if len(y) != rows:
        raise ValueError(f"X has {rows} rows, but {name} has {len(y)}")
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if y.dtype.kind in "OT":
        y = _read_objects(y.astype(object, copy=False), name, given)
    elif not y.dtype.isnative:
        y = y.astype(y.dtype.newbyteorder("="))
    check_cells(y, name, given)
    return y


def _is_arrow_text(given: Any) -> bool:
    dtype: Any = getattr(given, "dtype", None)
    return getattr(dtype, "storage", None) == "pyarrow" and dtype.kind in "OU"


def _arrow_text(series: Any) -> Array:
    """pandas' own conversion would make a new string for each row."""
    codes, distinct = series.factorize(use_na_sentinel=False)
    return np.asarray(np.asarray(distinct, dtype=object).take(codes))


def _read_objects(y: Array, name: str, given: Any) -> Array:
    try:
        _, distinct = _core.factorize_objects(y.reshape(-1))
    except TypeError as error:
        raise ValueError(
            f"Each cell of {name} must hold one label or number ({error}). For lists of labels, "
            "use scikit-learn's MultiLabelBinarizer."
        ) from None
    if any(map(is_missing, distinct)):
        row, *column = next(cell for cell, value in np.ndenumerate(y) if is_missing(value))
        raise bad_cell(name, "a missing value (None or NaN)", row, column_of(given, *column))
    if all(isinstance(value, (Real, np.bool_)) for value in distinct):
        return np.array(y.tolist()).reshape(y.shape)
    return y


def plain_labels(labels: Array) -> Array:
    """With an enumeration's values in place of its members, as a model file holds them."""
    if labels.dtype != object or not any(isinstance(label, Enum) for label in labels):
        return labels
    values = np.fromiter(map(plain_value, labels), dtype=object)
    return np.array(values.tolist()) if set(map(type, values)) == {int} else values


def read_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Floats | None:
    if sample_weight is None:
        return None
    try:
        weights = to_numpy(sample_weight).astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold a number for each row: {error}") from None
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise ValueError(f"{name} must have shape ({rows},), not {weights.shape}")
    check_cells(weights, name, sample_weight)
    if rows and weights.min() < 0:
        raise ValueError(f"{name} is negative at row {np.argmax(weights < 0)}")
    return weights


def describe_numbers(y: Array) -> Coding:
    return Coding("vector", 1, y.dtype) if y.ndim == 1 else Coding("matrix", y.shape[1], y.dtype)


def encode_numbers(y: Array, coding: Coding, name: str) -> Targets:
    if y.dtype == object and all(isinstance(value, (Real, Decimal)) for value in y.flat):
        y = y.astype(np.float64)  # as a database gives its prices
    if y.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {y.dtype}; for labels use a classifier")
    values = y[:, None] if y.ndim == 1 else y
    _check_columns(values, coding, name)
    # The kernels flush denormals, which matters only in a column that has nothing much larger.
    if y.dtype == np.float32 and len(y) and abs(values[:16]).max(axis=0).min() < 1e-30:
        values = values.astype(np.float64)
    return Targets(values=values)


def _check_columns(y: Array, coding: Coding, name: str) -> None:
    if y.shape[1:] != (coding.width,):
        raise ValueError(f"{name} has shape {y.shape}, but {coding.width} column(s) are expected")


def describe_classes(y: Array, *, soft: bool, multilabel: bool = False) -> Coding:
    """With `soft`, a matrix is rows of class probabilities."""
    if y.ndim == 2 and y.shape[1] > 1:
        form: Form = "multilabel" if multilabel or not _is_one_hot(y) else "one_hot"
        return Coding("labels" if soft else form, y.shape[1], y.dtype, np.arange(y.shape[1]))
    if multilabel:
        raise ValueError("With multilabel=True, y needs a column for each of two or more labels")
    return labelled(distinct_labels(y.reshape(-1)))


def labelled(classes: Array) -> Coding:
    return Coding("labels", len(classes), classes.dtype, classes)


def agree_on_coding(codings: Sequence[Coding]) -> Coding:
    """The coding of several shards together."""
    first, forms = codings[0], {coding.form for coding in codings}
    if len(codings) == 1:
        return first
    if forms == {"labels"}:
        parts = [coding.classes for coding in codings if coding.classes is not None]
        if len({part.dtype.kind in "biuf" for part in parts}) > 1:
            raise ValueError("Some ranks have numeric labels and others do not")
        return labelled(distinct_labels(np.concatenate(parts)))
    # Any other disagreement is found when each rank encodes its own shard.
    return next((coding for coding in codings if coding.form == "multilabel"), first)


def distinct_labels(y: Array) -> Array:
    if y.dtype == object:
        _, distinct = _core.factorize_objects(y)
        try:
            return np.fromiter(sorted(distinct, key=plain_value), dtype=object)
        except TypeError as error:
            if len(set(map(type, distinct))) == 1:  # a type that has no order
                return np.fromiter(sorted(distinct, key=repr), dtype=object)
            raise ValueError(f"Unknown label type: labels must be of one kind ({error})") from None
    if y.dtype.kind == "f" and (fractional := y != np.floor(y)).any():
        row = np.argmax(fractional)
        raise ValueError(
            f"Unknown label type: y is continuous ({y[row]} at row {row}), but a classifier "
            "needs class labels. To predict numbers, use a regressor."
        )
    if counted := _as_offsets(y):
        offsets, least, greatest = counted
        span = greatest - least + 1
        # Both ends occur. Mostly a sample shows that all between them do too.
        sample = offsets[:: 1 + len(y) // (32 * span)]
        if span <= 2 or np.count_nonzero(np.bincount(sample)) == span:
            return np.arange(least, greatest + 1).astype(y.dtype)
        return (np.flatnonzero(np.bincount(offsets)) + least).astype(y.dtype)
    return np.unique(y)


def _as_offsets(y: Array) -> tuple[Array, int, int] | None:
    """Whole numbers in a narrow range as (y - least, least, greatest), to index a table with."""
    if y.dtype.kind not in "biuf" or not len(y):
        return None
    least, greatest = int(y.min()), int(y.max())
    if greatest - least >= _TABLE_SPAN or max(-least, greatest) > 2**53:
        return None
    narrow = y.itemsize < 4 and y.dtype.kind != "f"  # the kernels read 32 or 64 bits
    whole = y if y.dtype == np.int32 else y.astype(np.int32 if narrow else np.int64, copy=False)
    if y.dtype.kind == "f" and (whole != y).any():
        return None
    return whole - least if least else whole, least, greatest


def _is_one_hot(y: Array) -> bool:
    return y.dtype.kind in "biuf" and np.count_nonzero(y) == len(y) and (y.max(axis=1) == 1).all()


def encode_classes(y: Array, coding: Coding, name: str, *, soft: bool) -> Targets:
    assert coding.classes is not None
    if coding.form != "multilabel" and (y.ndim == 1 or y.shape[1] == 1):
        return Targets(labels=_class_indices(y.reshape(-1), coding.classes, name))
    _check_columns(y, coding, name)
    if y.dtype.kind not in "biuf":
        raise ValueError(f"A 2-D {name} must hold numbers, not {y.dtype}")
    if coding.form == "multilabel":
        wrong, expected = ((y != 0) & (y != 1)).any(axis=1), "only 0 and 1"
    elif _is_one_hot(y):
        return Targets(labels=y.argmax(axis=1))
    elif soft:
        totals = y.sum(axis=1, dtype=np.float64)
        wrong = (abs(totals - 1) > _PROBABILITY_SLACK) | (y.min(axis=1) < 0)
        expected = "probabilities that sum to 1"
        y = y if wrong.any() else y / totals[:, None]
    else:
        wrong = (np.count_nonzero(y, axis=1) != 1) | (y.max(axis=1) != 1)
        expected = "exactly one 1, since the model has one class for each row"
    if wrong.any():
        row = np.argmax(wrong)
        raise ValueError(f"Each row of a 2-D {name} must hold {expected}; row {row} is {y[row]}")
    return Targets(values=y)


def match_classes(y: Array, classes: Array) -> Array:
    """Each label's place among the classes, or -1. An enumeration's member matches its value."""
    index = {plain_value(label): at for at, label in enumerate(classes.tolist())}
    if counted := _as_offsets(y):
        offsets, least, greatest = counted
        table = [index.get(label, -1) for label in range(least, greatest + 1)]
        if table == list(range(len(table))):
            return offsets
        indices: Array = np.array(table, dtype=np.int32)[offsets]
    elif y.dtype.kind == classes.dtype.kind != "O":
        indices = np.searchsorted(classes, y).clip(max=len(classes) - 1)
        indices[classes[indices] != y] = -1
    else:
        codes, labels = _core.factorize_objects(y.astype(object, copy=False))
        indices = np.array([index.get(plain_value(label), -1) for label in labels], np.int32).take(
            codes
        )
    return indices


def _class_indices(y: Array, classes: Array, name: str) -> Array:
    indices = match_classes(y, classes)
    if len(y) and indices.min() < 0:
        row = np.argmin(indices)
        raise ValueError(
            f"{name} has the label {y[row : row + 1].tolist()[0]!r} at row {row}, which is not "
            f"among the classes {classes}"
        )
    return indices


def class_totals(targets: Targets, weights: Floats | None, width: int) -> Floats:
    if targets.labels is not None:
        return np.bincount(targets.labels, weights, width).astype(np.float64)
    assert targets.values is not None
    values = targets.values if weights is None else targets.values * weights[:, None]
    totals: Floats = values.sum(axis=0, dtype=np.float64)
    return totals


def balanced_factors(totals: Floats) -> Floats:
    """Factors that give each class that occurs the same total weight."""
    present = totals > 0
    share = totals.sum() / max(1, present.sum())
    return np.where(present, share, 1.0) / np.where(present, totals, 1.0)


def given_factors(class_weight: Mapping[Any, float], classes: Array) -> Floats:
    labels = [plain_value(label) for label in classes.tolist()]
    class_weight = {plain_value(label): factor for label, factor in class_weight.items()}
    # A cross-validation fold may lack a class; a misspelt key leaves some class without a weight.
    unknown = class_weight.keys() - labels
    if unknown and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight names {unknown}, but the classes are {classes}")
    return np.array([class_weight.get(label, 1.0) for label in labels], dtype=np.float64)


def weigh_by_class(
    targets: Targets, weights: Floats | None, factors: Floats | None
) -> Floats | None:
    if factors is None:
        return weights
    combined: Floats
    if targets.labels is not None:
        combined = factors[targets.labels]
    else:
        assert targets.values is not None
        combined = np.einsum("rc,c->r", targets.values, factors)
    if weights is not None:
        combined *= weights
    return combined
