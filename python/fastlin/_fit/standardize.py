"""What the `standardize` setting means."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._fitted.predictor import Scaling
from .._inputs.arrays import Array, Floats, to_numpy
from .._solve import ColumnStatistics

if TYPE_CHECKING:
    from ..models._base import Model

_FAR = 16  # standard deviations
_LEAST_RANGE = 1e-140


def feature_scaling(
    model: Model,
    row_shape: tuple[int, ...],
    statistics: ColumnStatistics | None,
    columns: Array | None,
) -> Scaling | None:
    """`columns` are those that the statistics describe, if not all."""
    if isinstance(model.standardize, (tuple, list)):
        return _explicit(model.standardize, row_shape, center=model.fit_intercept)
    if not model.standardize:
        return None
    assert statistics is not None
    _check_squares(statistics, "X", columns)
    return Scaling(*statistics.standardizer(center=model.fit_intercept))


def far_from_centre(statistics: ColumnStatistics, scaling: Scaling | None) -> bool:
    offsets = statistics.mean - scaling.shift if scaling else statistics.mean
    return bool((abs(offsets) > _FAR * np.sqrt(statistics.variance)).any())


def recentred(scaling: Scaling | None, statistics: ColumnStatistics) -> Scaling:
    return Scaling(statistics.mean, scaling.scale if scaling else np.ones_like(statistics.mean))


def reined_in(scaling: Scaling, statistics: ColumnStatistics) -> Scaling:
    """With a smaller scale, and so slower weights, for the columns that have held a far outlier."""
    furthest = abs((statistics.extremes - scaling.shift) * scaling.scale).max(axis=0)
    return scaling._replace(scale=scaling.scale * (_FAR / np.maximum(furthest, _FAR)))


def target_scaling(statistics: ColumnStatistics, *, center: bool) -> Scaling:
    _check_squares(statistics, "y")
    deviation = np.sqrt(statistics.variance)
    if not _core.all_finite(deviation):
        raise ValueError("The values of y are too large: their squares overflow")
    deviation[statistics.constant | (deviation == 0)] = 1
    return Scaling(statistics.mean * center, 1 / deviation)


def _check_squares(statistics: ColumnStatistics, name: str, columns: Array | None = None) -> None:
    least, greatest = statistics.extremes
    for at in np.flatnonzero((least < greatest) & (greatest - least < _LEAST_RANGE))[:1]:
        column = at if columns is None else columns[at]
        raise ValueError(
            f"The values in column {column} of {name} are too small: their squares underflow"
        )


def _explicit(pair: Any, row_shape: tuple[int, ...], *, center: bool) -> Scaling:
    mean, std = _per_column(pair[0], "mean", row_shape), _per_column(pair[1], "std", row_shape)
    if std.min() <= 0:
        raise ValueError(
            f"standardize's std must be above 0, but is {std.min()} for column {std.argmin()}. "
            "standardize=True copes with constant columns."
        )
    if not center and mean.any():
        raise ValueError(
            "With fit_intercept=False nothing is centred: standardize's mean must be 0"
        )
    return Scaling(mean, 1 / std)


def _per_column(given: Any, name: str, row_shape: tuple[int, ...]) -> Floats:
    columns = math.prod(row_shape)
    try:
        values = to_numpy(given).astype(np.float64)
        flat = np.empty(columns)
        try:
            flat.reshape(row_shape)[...] = values
        except ValueError:
            flat[:] = values
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"standardize's {name} must be numbers that broadcast against a row of shape "
            f"{row_shape}: {error}"
        ) from None
    if not np.isfinite(flat).all():
        raise ValueError(f"standardize's {name} must be finite")
    return flat
