"""Reading X: any array or tensor becomes a matrix that the kernels can read in place."""

import copy
import math
import mmap
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._interop import DLPACK_CUDA
from .arrays import (
    MEMORY,
    Array,
    Floats,
    check_finite,
    is_sparse,
    is_tensor,
    namespace,
    not_finite,
    to_numpy,
)

CPU = -1
_SEARCH_CELLS = 1 << 20

# The types that are read in place, and whether each computes in float64.
_IN_PLACE = {
    "uint8": False,
    "float16": False,
    "float32": False,
    "float64": True,
    "int32": True,
    "int64": True,
}
_NUMPY_IN_PLACE = {np.dtype(name): wide for name, wide in _IN_PLACE.items()}
_TENSOR_IN_PLACE = {**_IN_PLACE, "bfloat16": False}


class Blend(NamedTuple):
    """A further column that stands for these shares of some others."""

    columns: slice
    shares: Floats


class Features(NamedTuple):
    """A checked X. Its values are not looked at: a pass for that costs as much as an epoch."""

    matrix: Any  # 2-D, or a tuple of sparse rows: see `_core.Dataset`
    shape: tuple[int, ...]  # before the rows were flattened
    float64: bool
    device: int = CPU
    blends: tuple[Blend, ...] = ()  # the last columns of `matrix`, which `shape` leaves out

    @property
    def sparse(self) -> bool:
        return isinstance(self.matrix, tuple)

    def compressed(self, rows: int | None = None) -> tuple[Array, Array, Array, int]:
        """The sparse rows, or the first of them, as CSR: values, indices, indptr and columns."""
        if self.matrix[1].ndim == 1:
            values, indices, indptr, columns = self.matrix
            return values, indices, indptr if rows is None else indptr[: rows + 1], columns
        numbers, codes, places, columns = self.matrix
        numbers, codes = numbers[:rows], codes[:rows]
        values = np.hstack([numbers, np.ones(codes.shape, numbers.dtype)])
        indices = np.hstack([np.broadcast_to(places, numbers.shape), codes])
        index = np.int32 if values.size < 2**31 else np.int64
        indptr = np.arange(len(values) + 1, dtype=index) * values.shape[1]
        return values.ravel(), indices.ravel().astype(index, copy=False), indptr, columns

    @property
    def on_disk(self) -> bool:
        owner = self.matrix
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return isinstance(owner, mmap.mmap)

    def by_rows(self) -> "Features":
        """With each row's values together, if a copy fits."""
        matrix = self.matrix
        by_columns = type(matrix) is np.ndarray and 0 < abs(matrix.strides[0]) < abs(
            matrix.strides[1]
        )
        if by_columns and matrix.nbytes < MEMORY / 8 and not self.on_disk:
            pack = _core.packed if matrix.dtype.char in "fd" else np.ascontiguousarray
            return self._replace(matrix=pack(matrix))
        return self

    def readable_from(self, device: int) -> Any:
        """The matrix, by way of the host if it lies on a GPU other than `device`."""
        if self.sparse and device != CPU:
            return self.compressed()
        return self.matrix if self.device in (CPU, device) else to_numpy(self.matrix)

    def check_finite(self, name: str = "X") -> None:
        """Search for a NaN or an infinity, once some result has hinted at one."""
        if self.sparse:
            values, indices, indptr, _ = self.compressed()
            for at in np.flatnonzero(~np.isfinite(values[: indptr[-1]]))[:1]:
                row = int(np.searchsorted(indptr, at, side="right")) - 1
                raise not_finite(name, values[at], row, indices[at])
            return
        stride = max(1, _SEARCH_CELLS // self.matrix.shape[1])
        for start in range(0, self.shape[0], stride):
            check_finite(to_numpy(self.matrix[start : start + stride]), name, start)


def read_features(X: Any, *, fitting: bool = False) -> Features:
    if type(X) is np.ndarray and X.ndim == 2:
        float64 = _NUMPY_IN_PLACE.get(X.dtype)
        if float64 is not None and X.size and X.flags.aligned:
            return Features(X, X.shape, float64)
    if is_sparse(X):
        return _read_sparse(X, fitting)
    if is_tensor(X) and hasattr(X, "reshape") and hasattr(X, "dtype"):
        return _read_tensor(X)
    return _read_array(X)


def _flat_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) < 2:
        raise ValueError(
            f"X must have a row for each example, but its shape is {shape}. Reshape your data "
            "with X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one example."
        )
    if 0 in shape[1:]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return shape[0], math.prod(shape[1:])


def is_wide(dtype: np.dtype[Any]) -> bool:
    """Whether float32 would round some values of this type."""
    return dtype.itemsize > (4 if dtype.kind == "f" else 2)


def _not_numbers(problem: object) -> ValueError:
    return ValueError(f"X must hold numbers ({problem}). Pass text and dates in a frame.")


def _read_array(X: Any) -> Features:
    array = to_numpy(X)
    if array.dtype == object and array.ndim == 1 and len(array) and np.ndim(array[0]):
        array = np.stack(list(array))  # a column with a vector in each cell
    if array.dtype.kind in "mMSTUV":
        raise _not_numbers(f"it holds {array.dtype}")
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if array.dtype == object:
        try:
            array = array.astype(np.float64)
        except ValueError as error:
            raise _not_numbers(error) from None
    flat_shape = _flat_shape(array.shape)
    float64 = is_wide(array.dtype)
    if array.dtype == np.bool_:
        array = array.view(np.uint8)
    elif array.dtype not in _NUMPY_IN_PLACE or not array.flags.aligned:
        array = array.astype(np.float64 if float64 else np.float32)
    return Features(array.reshape(flat_shape), array.shape, float64)


def _read_tensor(X: Any) -> Features:
    if "sparse" in str(getattr(X, "layout", "")):
        raise TypeError(f"X is a {X.layout} tensor. Pass a SciPy sparse array, or X.to_dense().")
    if getattr(X, "requires_grad", False):
        X = X.detach()
    shape = tuple(X.shape)
    flat_shape = _flat_shape(shape)
    dtype = str(X.dtype).rpartition(".")[2]
    if "complex" in dtype:
        raise ValueError("Complex data not supported")
    if dtype not in _TENSOR_IN_PLACE:
        dtype = "float64" if dtype in ("uint32", "uint64") else "float32"
        xp = namespace(X)
        X = xp.asarray(X, dtype=getattr(xp, dtype))
    kind, ordinal = X.__dlpack_device__()
    matrix = X if len(shape) == 2 else X.reshape(flat_shape)
    return Features(matrix, shape, _TENSOR_IN_PLACE[dtype], ordinal if kind in DLPACK_CUDA else CPU)


def _read_sparse(X: Any, fitting: bool) -> Features:
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    shape, flat_shape = X.shape, _flat_shape(X.shape)
    if hasattr(X, "check_format") and (fitting or X.format != "csr"):
        X = copy.copy(X)  # the check rebinds attributes
        X.check_format()  # SciPy's own routines trust the indices
    X = X.reshape(flat_shape).tocsr()
    if fitting and not X.has_canonical_format:  # column statistics need each cell once
        parts = X.data, X.indices, X.indptr, flat_shape[1]
        if _core.repeats_entries(_core.Dataset(parts, float64=X.dtype == np.float64)):
            X = X.copy()
            X.sum_duplicates()
    return Features((X.data, X.indices, X.indptr, flat_shape[1]), shape, is_wide(X.dtype))


def check_row_shape(shape: tuple[int, ...], fitted: tuple[int, ...], model: str) -> None:
    """Accept the fitted row shape or a flat one, with any axes of length 1."""
    given, columns = [n for n in shape[1:] if n != 1], math.prod(fitted)
    if given in ([n for n in fitted if n != 1], [columns]):
        return
    if len(shape) == 2 and len(fitted) == 1:
        raise ValueError(
            f"X has {shape[1]} features, but {model} is expecting {columns} features as input."
        )
    advice = " For a single example, pass X[None]." if shape == fitted else ""
    raise ValueError(
        f"X has shape {shape}, so rows of shape {shape[1:]}, but {model} was fitted on rows of "
        f"shape {fitted}.{advice}"
    )
