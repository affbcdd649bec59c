"""Reading a frame column by column, or an array that is to be treated as one."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..arrays import Array, not_finite, to_numpy
from ..features import Features, is_wide, read_features
from ..frames import cells_of, column_name, is_frame, parts_of, plain_matrix
from .column import (
    Codes,
    Column,
    Numbers,
    as_numbers,
    is_text,
    read_cells,
    read_column,
    read_numbers,
)
from .encoding import Category, Encoding, Number

_FEW_ROWS = 16  # up to this many are quicker to read as Python objects
_MANY_ROWS = 200_000  # from this many on, threads save more time than they take to start
_HOLDINGS = {"number": "numbers", "date": "dates", "duration": "durations"}


class Table(NamedTuple):
    """X as one matrix, if it is all plain numbers, and otherwise as columns."""

    source: Any
    name: str  # for messages
    shape: tuple[int, int]
    whole: Features | None
    columns: list[Column]

    @property
    def float64(self) -> bool:
        """As for an array of its numbers. With levels, float32 also needs a float32 column."""
        if self.whole:
            return self.whole.float64
        types = {column.values.dtype for column in self.columns if isinstance(column, Numbers)}
        coded = any(isinstance(column, Codes) for column in self.columns)
        return any(map(is_wide, types)) or (coded and np.dtype(np.float32) not in types)

    def describe(self, at: int) -> str:
        return f"Column {column_name(self.source, at)} of {self.name}"

    def unreadable(self, at: int, error: TypeError) -> ValueError:
        problem = f"must hold one number, date or level in each cell ({error})"
        return ValueError(f"{self.describe(at)} {problem}. Drop it, or spread it over columns.")

    def by_columns(self) -> Table:
        if not self.whole:
            return self
        if self.whole.sparse and not is_frame(self.source):
            raise ValueError(
                f"bins and the marking of gaps need a dense {self.name}, not a sparse one"
            )
        if self.whole.sparse:
            return _read_columns(self.source, self.name, None)
        columns: list[Column] = [read_numbers(values) for values in to_numpy(self.whole.matrix).T]
        return self._replace(whole=None, columns=columns)


def read_table(
    X: Any, encoding: Encoding | None, name: str = "X", *, fitting: bool = False
) -> Table:
    """Read a frame or an array. An `encoding` says which columns to read as levels."""
    matrix = X
    if is_frame(X):
        shape = tuple(X.shape)
        few = encoding and encoding.rules and not fitting and shape[0] <= _FEW_ROWS
        if few and (cells := cells_of(X)) is not None:
            return Table(X, name, shape, None, [read_cells(column) for column in cells])
        matrix = None if encoding and encoding.categories else plain_matrix(X)
        if matrix is None and shape[1]:
            return _read_columns(X, name, encoding)
        matrix = np.empty(shape) if matrix is None else matrix
    elif encoding and not all(_takes_numbers(rule) for rule in encoding.rules.values()):
        raise ValueError(
            f"The model was fitted on a frame with text, categories or dates, so {name} must be a "
            f"frame too, not a {type(X).__name__}"
        )
    whole = read_features(matrix, fitting=fitting)
    columns = whole.matrix[3] if whole.sparse else whole.matrix.shape[1]
    return Table(X, name, (whole.shape[0], columns), whole, [])


def _takes_numbers(rule: Number | Category) -> bool:
    return rule.empty if isinstance(rule, Category) else rule.unit == "number"


def _read_columns(frame: Any, name: str, encoding: Encoding | None) -> Table:
    table, parts = Table(frame, name, tuple(frame.shape), None, []), parts_of(frame)
    coded = {at for at, rule in encoding.categories.items() if not rule.empty} if encoding else ()

    def read(at: int) -> Column:
        try:
            column = read_column(parts[at], as_codes=at in coded)
        except TypeError as error:
            raise table.unreadable(at, error) from None
        if isinstance(column, Codes) and not (column.declared or at in coded):
            return as_numbers(column) or column
        return column

    places, threads = range(len(parts)), _core.get_num_threads()
    if threads > 1 and table.shape[0] >= _MANY_ROWS and sum(map(is_text, parts)) > 1:
        with ThreadPoolExecutor(threads) as pool:  # Arrow releases the GIL to hash text
            return table._replace(columns=list(pool.map(read, places)))
    return table._replace(columns=list(map(read, places)))


def read_numeric(X: Any, name: str = "X", *, fitting: bool = False) -> Features:
    """Any X, for a model with no encoding: a frame must be all numbers, as an array is."""
    if not is_frame(X):
        return read_features(X, fitting=fitting)
    table = read_table(X, None, name, fitting=fitting)
    if table.whole:
        return table.whole

    def numbers(at: int) -> Array:
        column = table.columns[at]
        if isinstance(column, Codes):
            column = column._replace(values=list(map(_parsed, column.values)))
        return numbers_of(table, at, column, Number()).values

    stacked = np.array(
        [*map(numbers, range(table.shape[1]))], np.float64 if table.float64 else np.float32
    )
    return read_features(stacked.T)


def _parsed(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def numbers_of(table: Table, at: int, column: Column, rule: Number) -> Numbers:
    """A column that must hold what `rule` was made for, or only gaps."""
    numbers = as_numbers(column)
    if numbers and (numbers.unit == rule.unit or np.isnan(numbers.values).all()):
        return numbers
    if numbers:
        found = _HOLDINGS[numbers.unit]
    else:
        assert isinstance(column, Codes)
        values = [value for value in column.values if value is not None]
        if not values:
            return Numbers(np.full(table.shape[0], np.nan), rule.unit)
        odd = next((value for value in values if isinstance(_parsed(value), str)), values[0])
        found = f"values such as {odd!r}"
    raise ValueError(
        f"{table.describe(at)} holds {found}, but the model was fitted on "
        f"{_HOLDINGS[rule.unit]} there. Convert it first."
    )


def infinity_in(table: Table, at: int, values: Array) -> ValueError:
    row = int(np.isinf(values).argmax())
    return not_finite(table.name, np.inf, row, column_name(table.source, at))
