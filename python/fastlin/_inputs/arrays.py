"""Moving small arrays between NumPy and the caller's own library."""

import sys
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]

MEMORY = _core.memory_limit()  # bytes


def is_tensor(x: object) -> bool:
    """Whether `x` is a DLPack tensor of some library other than NumPy."""
    return not isinstance(x, np.ndarray) and hasattr(x, "__dlpack__")


def is_sparse(x: object) -> bool:
    """Whether `x` is one of SciPy's, which it cannot be until something has imported that."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(x))


def is_missing(value: Any) -> bool:
    same = value == value  # pandas' NA answers neither True nor False
    if isinstance(same, np.ndarray):
        return False
    return value is None or not (same is True or same is np.True_)


def plain_value(label: Any) -> Any:
    """An enumeration's member stands for its value, which is what a model file holds."""
    return label.value if isinstance(label, Enum) else label


def to_numpy(x: Any) -> Array:
    """Bring anything array-like to the host. Masked cells become NaN, so that they are reported."""
    if type(x) is np.ndarray:
        return x
    if is_sparse(x):
        x = x.toarray()
    elif np.ma.is_masked(x):
        x = x.astype(np.float64 if x.dtype.kind in "biuf" else object).filled(np.nan)
    elif is_tensor(x):
        if hasattr(x, "detach"):  # PyTorch
            x = x.detach().cpu().to_dense()
            x = x.float() if str(x.dtype) == "torch.bfloat16" else x
        elif hasattr(x, "get"):  # CuPy
            x = x.get()
        elif not hasattr(x, "__array__"):
            x = np.from_dlpack(x)
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def namespace(x: Any) -> Any:
    """The module whose functions work on `x`."""
    if hasattr(x, "__array_namespace__"):
        return x.__array_namespace__()
    return sys.modules["torch" if hasattr(x, "detach") else type(x).__module__.partition(".")[0]]


def like(array: Array, other: Any) -> Any:
    """`array` as the kind of array that `other` is, on its device."""
    if isinstance(other, np.ndarray):
        return array
    xp = namespace(other)
    if xp.__name__ == "cupy":
        with other.device:
            return xp.asarray(array)
    return xp.asarray(array.copy(), device=other.device)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def check_finite(array: Array, name: str, first_row: int = 0) -> None:
    """Raise a ValueError that names the first NaN or infinity of a vector or a matrix."""
    if array.dtype.kind != "f" or _core.all_finite(array):
        return
    cell = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
    raise not_finite(name, array[cell], first_row + int(cell[0]), *map(int, cell[1:]))


def not_finite(name: str, value: float, row: int, column: int | str | None = None) -> ValueError:
    return bad_cell(name, "NaN" if np.isnan(value) else "infinity", row, column)


def bad_cell(name: str, what: str, row: int, column: int | str | None) -> ValueError:
    where = f"row {row}" if column is None else f"row {row}, column {column}"
    return ValueError(f"{name} contains {what} at {where}. Drop or fill in such values first.")
