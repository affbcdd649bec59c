"""Settings, labels and records as JSON, with a tag on whatever JSON has no type for.

Decoding builds only the types that are listed here or passed in, so a file can run no code.
"""

import datetime
import enum
import importlib
import sys
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from .._inputs.arrays import Array, to_numpy


class Configured(NamedTuple):
    """An estimator or a solver, by the name of its class and its settings."""

    name: str
    settings: dict[str, Any]


def _zone(moment: Any) -> str | None:
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None) -> Any:
    moment = importlib.import_module("pandas").Timestamp(text)
    return moment.tz_convert(zone) if zone else moment


# For each tag: the type, the arguments that describe a value, and what makes one from them.
# A subclass comes before its base.
_STANDARD: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda x: [str(x)], Decimal),
    "fraction": (Fraction, lambda x: [str(x)], Fraction),
    "uuid": (UUID, lambda x: [str(x)], UUID),
    "datetime": (datetime.datetime, lambda x: [x.isoformat(), _zone(x)], _datetime),
    "date": (datetime.date, lambda x: [x.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda x: [x.isoformat()], datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        datetime.timedelta,
    ),
    "datetime64": (np.datetime64, lambda x: [str(x)], np.datetime64),
    "timedelta64": (
        np.timedelta64,
        lambda x: [int(x.astype(np.int64)), np.datetime_data(x.dtype)],
        np.timedelta64,
    ),
    "frozenset": (frozenset, lambda x: [list(x)], frozenset),
}

# The arguments for each of pandas' scalar types. Only a file that holds one imports pandas.
_PANDAS: dict[str, Callable[[Any], list[Any]]] = {
    "Interval": lambda x: [x.left, x.right, x.closed],
    "Period": lambda x: [x.start_time.isoformat(), x.freqstr],
    "Timedelta": lambda x: [x.to_timedelta64()],
    "Timestamp": lambda x: [x.isoformat(), _zone(x)],
}


class Codec:
    """Turns values into JSON and back. Arrays of numbers stay in `tensors`, named by their place.

    `records` are the named tuples and data classes that may occur.
    """

    def __init__(self, tensors: dict[str, Array], records: Iterable[type[Any]] = ()) -> None:
        self.tensors = tensors
        self._records = {kind.__name__: kind for kind in records}

    def encode(self, value: Any, place: str) -> Any:
        if isinstance(value, enum.Enum):
            return self.encode(value.value, place)
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, Configured):
            return {"class": value.name, "settings": self.encode_each(value.settings, place)}
        if type(value) in self._records.values():
            names = getattr(value, "_fields", None) or value.__dataclass_fields__
            fields = self.encode_each({name: getattr(value, name) for name in names}, place)
            return {"record": type(value).__name__, "fields": fields}
        if isinstance(value, list):
            return [self.encode(item, f"{place}.{at}") for at, item in enumerate(value)]
        if isinstance(value, (tuple, range)):
            return {"tuple": self.encode(list(value), place)}
        if isinstance(value, Mapping):
            return {"dict": self.encode([list(pair) for pair in value.items()], place)}
        return self._encode_other(value, place)

    def encode_each(self, values: Mapping[str, Any], place: str = "") -> dict[str, Any]:
        prefix = place and f"{place}."
        return {name: self.encode(value, prefix + name) for name, value in values.items()}

    def _encode_other(self, value: Any, place: str) -> Any:
        for tag, arguments in _PANDAS.items():
            if isinstance(value, getattr(sys.modules.get("pandas"), tag, ())):
                return {"type": tag, "arguments": self.encode(arguments(value), place)}
        for tag, (kind, arguments, _) in _STANDARD.items():
            if isinstance(value, kind):
                return {"type": tag, "arguments": self.encode(arguments(value), place)}
        if isinstance(value, Real):
            return float(value)
        if isinstance(value, np.dtype):
            return {"dtype": value.str}
        if hasattr(value, "shape"):
            return self._encode_array(to_numpy(value), place)
        raise TypeError(
            f"A model file cannot hold {value!r}, a {type(value).__name__}. Use numbers, text or "
            "another standard type in its place, or pickle the model."
        )

    def _encode_array(self, array: Array, place: str) -> Any:
        if array.dtype.kind in "biufmM" and array.ndim:
            numbers = array.astype(np.int64) if array.dtype.kind in "mM" else array
            self.tensors[place] = numbers.astype(np.float64) if array.itemsize > 8 else numbers
            return {"tensor": place, "dtype": array.dtype.str}
        if array.dtype.kind in "OT" and array.ndim == 1:
            return {"objects": self.encode(array.tolist(), place)}
        return {"array": self.encode(array.tolist(), place), "dtype": array.dtype.str}

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(item) for item in value]
            case {"class": name, "settings": settings}:
                return Configured(name, self.decode_each(settings))
            case {"record": name, "fields": fields}:
                return self._records[name](**self.decode_each(fields))
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"type": tag, "arguments": arguments}:
                return _maker(tag)(*self.decode(arguments))
            case {"tensor": name, "dtype": dtype}:
                return self.tensors[name].astype(dtype, copy=False)
            case {"objects": items}:
                return np.fromiter(self.decode(items), dtype=object)
            case {"array": items, "dtype": dtype}:
                return np.array(self.decode(items), dtype=dtype)
            case {"dtype": dtype}:
                return np.dtype(dtype)
        return value

    def decode_each(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in values.items()}


def _maker(tag: str) -> Any:
    if tag == "Timestamp":
        return _timestamp
    return getattr(importlib.import_module("pandas"), tag) if tag in _PANDAS else _STANDARD[tag][2]
