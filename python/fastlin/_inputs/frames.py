"""The values and the column labels of pandas and polars frames."""

from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from .arrays import Array, to_numbers


def read_frame(frame: Any) -> Any:
    """An array, or a sparse one if the frame has sparse columns."""
    listed = getattr(frame, "dtypes", ())
    # A Series is slow to walk, and a type slow to hash, so each run of one type is hashed once.
    runs = groupby(listed.values.tolist() if hasattr(listed, "values") else listed)
    dtypes = {dtype for dtype, _ in runs}
    if any(map(_omits_zeros, dtypes)):
        return _read_sparse_columns(frame)
    # scikit-learn's conversion is for nullable types and the like, and takes ten times as long.
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.result_type(*dtypes))
    if len(dtypes) == 1 and (array := np.asarray(frame)).dtype.kind in "biuf":
        return array
    try:
        array = to_numbers(frame)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError):
        for name in frame.columns:
            _read_column(frame[name])  # names the one that is to blame
        raise


def _omits_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return np.isscalar(fill) and bool(fill == 0)


def _read_column(column: Any) -> Array:
    problem = f"Column {column.name!r} of X holds {column.dtype}, not numbers. Encode it first."
    if getattr(column.dtype, "kind", None) in ("m", "M"):
        raise ValueError(problem)
    try:
        values = np.asarray(column)
        return values if values.dtype.kind in "biuf" else to_numbers(column, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem} ({error})") from None


def _read_sparse_columns(frame: Any) -> Any:
    values, rows, every_row = [], [], np.arange(len(frame))
    for _, column in frame.items():
        omits = _omits_zeros(column.dtype)
        values.append(column.array.sp_values if omits else _read_column(column))
        rows.append(column.array.sp_index.to_int_index().indices if omits else every_row)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), frame.shape)


def column_labels(X: Any) -> Array | None:
    """A frame's feature names, as objects, or the integers that stand in their place."""
    if not hasattr(X, "columns"):
        return None
    kind = getattr(X.columns, "inferred_type", None)
    if kind == "integer":
        return np.asarray(X.columns, dtype=np.int64)
    if kind == "string" and X.columns.is_unique and not X.columns.hasnans:
        return np.array(X.columns, dtype=object)  # scikit-learn takes longer than a small fit
    probe = BaseEstimator()
    validate_data(probe, X, skip_check_array=True, ensure_2d=False)
    return getattr(probe, "feature_names_in_", None)


def are_names(labels: Array | None) -> bool:
    return labels is not None and labels.dtype == object


def same_labels(labels: Array | None, X: Any) -> bool:
    """A quick test that settles most predictions."""
    if not hasattr(X, "columns"):
        return not are_names(labels)
    if labels is None:
        return False
    if isinstance(X.columns, list):
        return bool(labels.tolist() == X.columns)
    given = np.asarray(X.columns)
    return labels.tolist() == given.tolist() if are_names(labels) else np.array_equal(labels, given)


def labels_conflict(fitted: Array | None, given: Array | None) -> bool:
    """Integers may be mere positions, so they conflict only if they come in another order."""
    if fitted is None or given is None or np.array_equal(fitted, given):
        return False
    if are_names(fitted) or are_names(given):
        return are_names(fitted) and are_names(given)
    return np.array_equal(np.sort(fitted), np.sort(given))
