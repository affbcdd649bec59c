"""One column of a frame, as numbers or as codes for its distinct values."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ..arrays import Array, is_missing
from ..frames import PANDAS_LEVELS

Unit: TypeAlias = Literal["number", "date", "duration"]  # the last two count days

_DAY = datetime.timedelta(days=1)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d")
_NATIVE_CELLS = {np.dtype(name) for name in ("i1", "u1", "i2", "i4", "i8", "f4", "f8")}


class Numbers(NamedTuple):
    values: Array  # NaN for a gap
    unit: Unit = "number"


class Codes(NamedTuple):
    codes: Array  # places among `values`; -1 for a gap
    values: list[Any]  # may repeat, and may hold None for a gap
    declared: bool = False  # whether the frame's own type says that this is a category
    has_gap_code: bool = True  # False if -1 is known not to occur


Column: TypeAlias = Numbers | Codes


def is_text(part: Any) -> bool:
    return not isinstance(part, np.ndarray) and str(part.dtype) in ("String", "str", "string")


def read_column(part: Any, *, as_codes: bool = False) -> Column:
    """Read one of `parts_of` a frame. Text, categories and objects become codes."""
    if not isinstance(part, np.ndarray):
        if (name := getattr(part.dtype, "name", None)) in PANDAS_LEVELS:
            return _as_codes(*_pandas_codes(part, True), declared=name == "category")
        return _read_series(part, as_codes)
    if part.dtype == object:
        codes, values = _core.factorize_objects(part)
        return Codes(codes, _marking_gaps(values))
    if not as_codes:
        return read_numbers(part)
    distinct, places = np.unique(part, return_inverse=True)
    return Codes(places, _marking_gaps(distinct.tolist()))


def _read_series(series: Any, as_codes: bool) -> Column:
    import narwhals.stable.v2 as nw

    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"its type is {dtype}")
    declared = isinstance(dtype, (nw.Categorical, nw.Enum))
    text = isinstance(dtype, nw.String)
    if not (as_codes or declared or text):
        if isinstance(dtype, (nw.Decimal, nw.Int128, nw.UInt128)):
            series = series.cast(nw.Float64)
        values = series.to_numpy()
        if values.dtype.kind != "O":
            return read_numbers(values)
    return _as_codes(*_factorized(series, declared or text), declared=declared)


def _as_codes(codes: Array, values: list[Any], *, declared: bool) -> Codes:
    return Codes(_as_cells(np.asarray(codes)), _marking_gaps(values), declared)


def read_numbers(values: Array) -> Numbers:
    kind = values.dtype.kind
    if kind == "M":
        return Numbers((values - np.datetime64(0, "D")) / np.timedelta64(1, "D"), "date")
    if kind == "m":
        return Numbers(values / np.timedelta64(1, "D"), "duration")
    if kind not in "biuf":
        raise TypeError("Complex data not supported" if kind == "c" else f"it holds {values.dtype}")
    return Numbers(_as_cells(values))


def read_cells(cells: list[Any]) -> Codes:
    return Codes(np.arange(len(cells)), _marking_gaps(cells), has_gap_code=False)


def _as_cells(values: Array) -> Array:
    """In a type that the native code reads."""
    if values.dtype == np.bool_:
        return values.view(np.uint8)
    if values.dtype in _NATIVE_CELLS and values.flags.aligned:
        return values
    return values.astype(np.float32 if values.itemsize <= 2 else np.float64)


def _factorized(series: Any, text_or_category: bool) -> tuple[Array, list[Any]]:
    """By the library's own hashing, which makes no Python object for a row."""
    native, library = series.to_native(), series.implementation
    if library.is_pandas_like():
        codes, values = _pandas_codes(native.array, text_or_category)
    elif library.is_pyarrow() and text_or_category:
        codes, values = _arrow_codes(native)
    elif library.is_polars() and text_or_category:
        polars = library.to_native_namespace()
        distinct = native.unique().drop_nulls().cast(polars.String).sort()
        physical = native.cast(polars.Enum(distinct)).to_physical()
        codes, values = physical.cast(polars.Int32).fill_null(-1).to_numpy(), distinct.to_list()
    else:
        codes, values = _core.factorize_objects(np.fromiter(series.to_list(), dtype=object))
    return codes, values


def _pandas_codes(array: Any, text_or_category: bool) -> tuple[Array, list[Any]]:
    storage = getattr(array.dtype, "storage", None)
    if storage == "python":
        return _core.factorize_objects(np.asarray(array))
    if storage == "pyarrow" and text_or_category:
        return _arrow_codes(array.__arrow_array__())
    # A few rows of a long table keep all its categories, and are quicker to hash anew.
    if array.dtype.name == "category" and len(array.categories) <= len(array):
        return array.codes, array.categories.tolist()
    codes, distinct = array.factorize()
    return codes, distinct.tolist()


def _arrow_codes(chunks: Any) -> tuple[Array, list[Any]]:
    encoded = chunks.dictionary_encode().unify_dictionaries().combine_chunks()
    if len(encoded.dictionary) > len(encoded):
        encoded = encoded.dictionary_decode().dictionary_encode()
    indices = encoded.indices.cast("int32")
    codes = indices.fill_null(-1) if indices.null_count else indices
    return codes.to_numpy(), encoded.dictionary.to_pylist()


def _marking_gaps(values: list[Any]) -> list[Any]:
    """CSV readers differ on whether an empty cell of text is a gap, so here it always is."""
    return [
        value if (value.strip() if isinstance(value, str) else not is_missing(value)) else None
        for value in values
    ]


def as_numbers(column: Column) -> Numbers | None:
    """The column's numbers, dates or durations; None if it holds anything else, or only gaps."""
    if isinstance(column, Numbers):
        return column
    first = next((value for value in column.values if value is not None), None)
    for unit, kinds, convert in _CONVERSIONS:
        if isinstance(first, kinds):
            try:
                numbers = [np.nan if value is None else convert(value) for value in column.values]
            except (TypeError, ValueError):
                return None
            return Numbers(np.array([*numbers, np.nan])[column.codes], unit)
    if hasattr(first, "start_time"):  # pandas' periods
        starts = [getattr(value, "start_time", value) for value in column.values]
        return as_numbers(column._replace(values=starts))
    return None


def _number(value: Any) -> float:
    if not isinstance(value, _NUMBERS):
        raise TypeError
    return float(value)


def _date(value: Any) -> float:
    """Days since 1970 began in UTC. Text counts only in ISO 8601's form, which has one reading."""
    if isinstance(value, np.datetime64):
        return float(read_numbers(np.array([value])).values[0])
    if isinstance(value, str) and _ISO_DATE.match(value):
        value = datetime.datetime.fromisoformat(value.strip())
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return float(((value if value.tzinfo else value.replace(tzinfo=datetime.UTC)) - _EPOCH) / _DAY)


def _duration(value: Any) -> float:
    if isinstance(value, datetime.time):
        return _date(datetime.datetime.combine(_EPOCH, value))
    return float(value / (np.timedelta64(1, "D") if isinstance(value, np.generic) else _DAY))


_NUMBERS = (float, int, Real, Decimal, np.bool_)
_CONVERSIONS: tuple[tuple[Unit, tuple[type, ...], Callable[[Any], float]], ...] = (
    ("duration", (datetime.timedelta, datetime.time, np.timedelta64), _duration),
    ("number", _NUMBERS, _number),
    ("date", (datetime.date, np.datetime64, str), _date),
)
