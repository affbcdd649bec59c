"""pandas, polars and pyarrow frames as a whole: their labels, and the quick ways into them."""

from __future__ import annotations

import sys
from itertools import groupby
from typing import Any

import numpy as np

from .. import _core
from .arrays import Array, bad_cell, not_finite

PANDAS_LEVELS = "category", "str", "string"  # the names of its types for them


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def _is_pandas(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def plain_matrix(frame: Any) -> Any:
    """The values of a frame of plain numbers, with no work for each column; otherwise None.

    It is a sparse array if the frame has sparse columns.
    """
    if not _is_pandas(frame):
        dtypes = set(getattr(frame, "dtypes", ()))
        plain = len(dtypes) == 1 and str(*dtypes) in ("Float32", "Float64", "Int32", "Int64")
        return np.asarray(frame) if plain else None
    # A Series is slow to walk, and types are slow to compare, so runs are told apart by identity.
    runs = [next(run) for _, run in groupby(frame.dtypes.values.tolist(), id)]
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in runs):
        return frame.to_numpy(np.result_type(*set(runs), bool))
    if any(map(_omits_zeros, runs)) and all(dtype.kind in "biuf" for dtype in runs):
        return _sparse_matrix(frame)
    return None


def _omits_zeros(dtype: Any) -> bool:
    fill = getattr(dtype, "fill_value", None)
    return np.isscalar(fill) and bool(fill == 0)


def _sparse_matrix(frame: Any) -> Any:
    from scipy import sparse

    values, rows, every_row = [], [], np.arange(len(frame))
    for _, column in frame.items():
        if _omits_zeros(column.dtype):
            values.append(column.array.sp_values)
            rows.append(column.array.sp_index.to_int_index().indices)
        else:
            dense = np.asarray(column)
            values.append(
                column.to_numpy(float, na_value=np.nan) if dense.dtype == object else dense
            )
            rows.append(every_row)
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), frame.shape)


def parts_of(frame: Any) -> list[Any]:
    """Each column as a narwhals series, or as pandas' own array of numbers, text or a category."""
    import narwhals.stable.v2 as nw

    if hasattr(frame, "_iter_column_arrays"):  # pandas' public ways build a Series for each
        return [
            array
            if type(array) is np.ndarray or array.dtype.name in PANDAS_LEVELS
            else nw.from_native(frame.iloc[:, at], series_only=True)
            for at, array in enumerate(frame._iter_column_arrays())
        ]
    if isinstance(frame, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        frame = sys.modules["pyarrow"].Table.from_batches([frame])
    return list(nw.from_native(frame, eager_only=True).iter_columns())


def cells_of(frame: Any) -> list[list[Any]] | None:
    """Each column as a list, if the library offers that. For a few rows it beats `parts_of`."""
    if hasattr(frame, "_iter_column_arrays"):
        return [array.tolist() for array in frame._iter_column_arrays()]
    if hasattr(frame, "column_names"):
        return [column.to_pylist() for column in frame.columns]
    return [column.to_list() for column in frame] if hasattr(frame, "get_columns") else None


def _labels(frame: Any) -> Any:
    if _is_pandas(frame):  # whose columns may be named like any attribute
        return frame.columns
    if not hasattr(frame, "shape"):
        raise TypeError(f"X is a lazy {type(frame).__name__}. Collect its rows first.")
    return frame.column_names if hasattr(frame, "column_names") else frame.columns


def column_labels(X: Any) -> Array | None:
    """A frame's labels, as integers if they all are, and otherwise as objects."""
    if not is_frame(X):
        return None
    labels = _labels(X)
    if getattr(labels, "inferred_type", None) == "integer":
        return np.asarray(labels, dtype=np.int64)
    return np.fromiter(labels.tolist() if hasattr(labels, "tolist") else labels, dtype=object)


def column_name(X: Any, at: int) -> str:
    """How a message refers to a column."""
    labels = column_labels(X)
    return repr(at if labels is None else labels.tolist()[at])


def column_of(given: Any, at: int | None = None) -> str | None:
    """The same for a matrix of any kind, or without `at` for a vector that may have a name."""
    if at is not None:
        return column_name(given, int(at))
    name = getattr(given, "name", None)
    return None if name is None or name == "" else repr(name)


def check_cells(values: Array, name: str, given: Any) -> None:
    """Raise for the first NaN, infinity or NaT among the `values` that were read from `given`."""
    kind = values.dtype.kind
    if (kind == "f" and not _core.all_finite(values)) or (kind in "mM" and np.isnat(values).any()):
        cell = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
        row, column = int(cell[0]), column_of(given, *map(int, cell[1:]))
        if kind == "f":
            raise not_finite(name, values[cell], row, column)
        raise bad_cell(name, "NaT", row, column)


def are_names(labels: Array | None) -> bool:
    """Whether the labels are what scikit-learn calls feature names."""
    return labels is not None and labels.dtype == object and all(isinstance(x, str) for x in labels)


def same_labels(labels: Array | None, X: Any) -> bool:
    """A quick test that settles most predictions."""
    if not is_frame(X):
        return not are_names(labels)
    if labels is None:
        return False
    given = _labels(X)
    if labels.dtype != object:
        return np.array_equal(labels, given)
    return bool(labels.tolist() == (given.tolist() if hasattr(given, "tolist") else list(given)))


def labels_conflict(fitted: Array | None, given: Array | None) -> bool:
    """Integers that count up may be mere positions, so only another order conflicts with them."""
    if fitted is None or given is None or fitted.dtype != given.dtype:
        return False
    if fitted.dtype == object:  # `repr` makes a label that is NaN equal to itself
        return fitted.tolist() != given.tolist() and repr(fitted.tolist()) != repr(given.tolist())
    if any((np.diff(labels) == 1).all() for labels in (fitted, given)):
        return not np.array_equal(fitted, given) and np.array_equal(np.sort(fitted), np.sort(given))
    return not np.array_equal(fitted, given)
