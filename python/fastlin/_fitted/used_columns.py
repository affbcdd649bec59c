"""Fitting a linear model on only the columns that are in use.

Most columns of hashed features are empty, yet each would cost its share of the statistics and of
every dense update. Empty columns with no weight all fare alike, so one of them stands for the rest.
The fitted value keeps to those columns until it is read, so a stream of chunks never pays for
the full width.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import Array
from .._inputs.features import Features
from .._inputs.statistics import ColumnStatistics
from .predictor import Predictor, Scaling
from .state import Fitted

_FEWEST_COLUMNS = 1 << 14  # below which the empty ones cost too little to matter
_MOST_ENTRIES_PER_COLUMN = 16  # beyond which a copy of the indices would be the larger cost


class UsedColumns(NamedTuple):
    kept: Array  # the given column for each kept one; the last stands for all the empty ones
    places: Array  # the kept column for each given one

    @classmethod
    def of(cls, tables: Sequence[Features], previous: Fitted | None) -> UsedColumns | None:
        """Return None unless that would halve the columns."""
        if not all(table.sparse for table in tables):
            return None
        columns, indices = tables[0].matrix[3], [_indices(table) for table in tables]
        if columns < max(_FEWEST_COLUMNS, sum(map(len, indices)) / _MOST_ENTRIES_PER_COLUMN):
            return None
        used = np.zeros(columns, dtype=bool)
        if previous:
            used[_remembered(previous)] = True
        for part in indices:
            used[part] = True
        if 2 * np.count_nonzero(used) > columns:
            return None
        kept = np.append(np.flatnonzero(used), used.argmin())
        return cls(kept, _places(kept, columns, indices[0].dtype))

    def features(self, table: Features) -> Features:
        values, _, indptr, _ = table.matrix
        places = self.places[_indices(table)]
        return table._replace(matrix=(values[: len(places)], places, indptr, len(self.kept)))

    def restrict(self, fitted: Fitted) -> Fitted:
        if fitted.columns is None:
            return _with_columns(fitted, self.kept)
        return _with_columns(fitted, _places(fitted.columns, len(self.places))[self.kept])


def widened(fitted: Fitted) -> Fitted:
    if fitted.columns is None:
        return fitted
    return _with_columns(fitted, _places(fitted.columns, math.prod(fitted.predictor.row_shape)))


def _places(kept: Array, columns: int, dtype: Any = np.int32) -> Array:
    places = np.full(columns, len(kept) - 1, dtype)
    places[kept] = np.arange(len(kept))
    return places


def _indices(table: Features) -> Array:
    _, indices, indptr, _ = table.matrix
    stored: Array = indices[: indptr[-1]]
    return stored


def _learnt(fitted: Fitted) -> Sequence[Array]:
    """The parameters, and any solver state that is laid out as they are."""
    return [fitted.predictor.parameters, *(fitted.progress.state if fitted.progress else ())]


def _remembered(fitted: Fitted) -> Array:
    """The given columns that have a weight, a solver's state or a value in the statistics."""
    columns, outputs = fitted.predictor.architecture.widths
    nonzero = np.zeros(columns * outputs, dtype=bool)
    for flat in _learnt(fitted):
        nonzero |= flat[: len(nonzero)] != 0
    remembered = np.zeros(columns, dtype=bool)
    remembered[np.flatnonzero(nonzero) // outputs] = True
    for extremes in fitted.seen.features.extremes if fitted.seen.features else ():
        remembered |= extremes != 0
    return np.flatnonzero(remembered) if fitted.columns is None else fitted.columns[remembered]


def _with_columns(fitted: Fitted, columns: Array) -> Fitted:
    predictor, seen, progress = fitted.predictor, fitted.seen, fitted.progress
    architecture = predictor.architecture
    inputs, outputs = architecture.widths
    rows = np.append(columns, np.full(int(architecture.bias), inputs))
    columns = rows[: len(columns)]  # as 64-bit indices, which `take` would make anew each time

    def pick(flat: Array) -> Array:
        leading = flat.shape[:-1]
        layers = flat.reshape(*leading, inputs + architecture.bias, outputs)
        return layers.take(rows, axis=-2).reshape(*leading, len(rows) * outputs)

    predictor = Predictor(
        architecture._replace(widths=(len(columns), outputs)),
        pick(predictor.parameters),
        predictor.features and Scaling(*(part.take(columns) for part in predictor.features)),
        predictor.targets,
        predictor.row_shape,
    )
    statistics = seen.features and ColumnStatistics(seen.features.table.take(columns, axis=1))
    return fitted._replace(
        predictor=predictor,
        seen=seen._replace(features=statistics),
        progress=progress and progress._replace(state=pick(progress.state)),
        columns=None,
    )
