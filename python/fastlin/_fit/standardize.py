"""What the `standardize` setting means."""

import math
from typing import Any

import numpy as np

from .._fitted.predictor import Scaling
from .._fitted.state import Seen
from .._inputs.arrays import Array, Floats, to_numpy
from .._inputs.features import Features
from .._inputs.ranks import Ranks
from .._inputs.statistics import ColumnStatistics
from .settings import Settings

_FAR = 16  # standard deviations
_LEAST_RANGE = 1e-140

# Rows of unit length get this total variance. With l2="auto" that is scikit-learn's C = 20 on the
# raw rows, inside the range of 10 to 100 that suits TF-IDF and embeddings.
_SHARED_VARIANCE = 20
_FEWEST_SHARED_COLUMNS = 16
_LENGTH_SLACK = 0.01  # leaves room for rows that were rounded to 16 bits
_MEASURED_ROWS = 512


def feature_scaling(
    settings: Settings, row_shape: tuple[int, ...], seen: Seen, columns: Array | None
) -> Scaling | None:
    """`columns` are those that the statistics describe, if not all."""
    center, statistics = settings.fit_intercept, seen.features
    if isinstance(settings.standardize, (tuple, list)):
        return _explicit(settings.standardize, row_shape, center=center)
    if not settings.standardize:
        return None
    assert statistics is not None
    check_squares(statistics, "X", columns)
    if seen.unit_rows and _share_a_unit(statistics):
        spread = np.sqrt(statistics.variance.sum() / _SHARED_VARIANCE)
    else:
        spread = _own_spreads(statistics, seen.rules)
    # A constant column gets no weight, unless it has to stand in for the intercept.
    spread = np.where(statistics.constant, 0 if center else abs(statistics.mean), spread)
    spread[spread == 0] = np.inf
    return Scaling(statistics.mean * center, 1 / spread)


def _own_spreads(statistics: ColumnStatistics, rules: int) -> Floats:
    """Each column's deviation, unless most rows sit at its extremes, as pixels and counts do.

    The deviation would then blow the rare values up. Such a column takes the root mean square
    distance of the other rows from the commoner extreme, which is 1 for an indicator.
    """
    weight, mean, _, least, greatest, at_least, at_greatest = statistics.table
    deviation, span = np.sqrt(statistics.variance), greatest - least
    # The margins keep the rounding of weights from deciding a tie.
    smooth = (at_least + at_greatest <= 0.5000001 * weight) & (deviation > 0)
    if smooth.all() or rules == 1:
        return np.where(smooth, deviation, span)
    gap = np.where(at_least * 1.0000001 >= at_greatest, mean - least, greatest - mean)
    off = weight - np.maximum(at_least, at_greatest)
    rarity = weight / np.where(off > 0, off, np.inf)
    # A long tail would inflate the root mean square, and so erase the column's ordinary values.
    distance = np.minimum(np.sqrt((deviation**2 + gap**2) * rarity), 1.5 * gap * rarity)
    distance = np.where(_two_valued(statistics), span, np.maximum(deviation, distance))
    return np.where(smooth, deviation, distance)


def _two_valued(statistics: ColumnStatistics) -> Array:
    weight, *_, at_least, at_greatest = statistics.table
    return np.asarray(at_least + at_greatest >= 0.9999999 * weight)


def has_unit_rows(features: Features, statistics: ColumnStatistics, ranks: Ranks) -> bool:
    """Whether the mean row is no longer than 1, and each of the first has a length of 1 or 0."""
    if (statistics.variance + statistics.mean**2).sum() > 1 + _LENGTH_SLACK:
        return False
    if features.sparse:
        values, _, starts, _ = features.compressed(_MEASURED_ROWS)
        running = np.append(0, np.square(values[: starts[-1]], dtype=np.float64).cumsum())
        squares = np.diff(running[starts])
    else:
        rows = to_numpy(features.matrix[:_MEASURED_ROWS])
        squares = np.einsum("rc,rc->r", rows, rows, dtype=np.float64)
    return all(ranks.gather(bool((abs(squares[squares > 0] - 1) <= _LENGTH_SLACK).all())))


def _share_a_unit(statistics: ColumnStatistics) -> bool:
    """Rows have unit length by chance if a constant or a one-hot block dwarfs the other columns."""
    mean, variance = statistics.mean, statistics.variance
    indicators = _two_valued(statistics) & (statistics.extremes[1] == 1)
    return bool(
        np.count_nonzero(variance) >= _FEWEST_SHARED_COLUMNS
        and variance.sum() > 5 * _LENGTH_SLACK
        and (variance + mean**2)[indicators].sum() < 0.9
    )


def far_from_centre(statistics: ColumnStatistics, scaling: Scaling | None) -> bool:
    offsets = statistics.mean - scaling.shift if scaling else statistics.mean
    return bool((abs(offsets) > _FAR * np.sqrt(statistics.variance)).any())


def recentred(scaling: Scaling | None, statistics: ColumnStatistics) -> Scaling:
    return Scaling(statistics.mean, scaling.scale if scaling else np.ones_like(statistics.mean))


def slowed_down(scaling: Scaling, statistics: ColumnStatistics) -> Scaling:
    """With a smaller scale, and so slower weights, for the columns that have held a far outlier."""
    furthest = abs((statistics.extremes - scaling.shift) * scaling.scale).max(axis=0)
    return scaling._replace(scale=scaling.scale * (_FAR / np.maximum(furthest, _FAR)))


def check_squares(statistics: ColumnStatistics, name: str, columns: Array | None = None) -> None:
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
