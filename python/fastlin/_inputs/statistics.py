"""Weighted column statistics that merge across batches and ranks.

Means and squared deviations merge by the pairwise update of Chan, Golub and LeVeque (1979), which
never subtracts one large sum of squares from another.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .arrays import Floats
from .ranks import Ranks


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """A summary of each column over the rows of non-zero weight.

    Attributes
    ----------
    table : ndarray of float64, shape (7, columns)
        The whole state: total weight, mean, sum of squared deviations, least and greatest value,
        and the weight of the rows that sit at each of those two. All zero before any rows.
    """

    table: Floats

    @classmethod
    def of_constants(cls, values: Floats, weight: float) -> ColumnStatistics:
        """The statistics of rows of that total weight, which all hold these values."""
        if not len(values):
            return cls(np.empty((7, 0)))
        data = _core.Dataset(values[None], float64=True, weights=np.array([weight]))
        return cls(_core.column_statistics(data))

    @property
    def weight(self) -> float:
        """The rows' total weight."""
        return float(self.table[0, 0])

    @property
    def mean(self) -> Floats:
        """NaN for a column that holds a NaN or an infinity, even in a row of weight 0."""
        return self.table[1, :]

    @property
    def variance(self) -> Floats:
        """The weighted mean of the squared deviations."""
        return self.table[2, :] / (self.weight or 1.0)

    @property
    def extremes(self) -> Floats:
        """The least values, and the greatest."""
        return self.table[3:5]

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Whether each column holds a single value."""
        return self.table[3, :] >= self.table[4, :]

    @property
    def finite(self) -> bool:
        """Whether every value was finite."""
        return _core.all_finite(self.mean)

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        """Return the statistics of both sets of rows together."""
        return ColumnStatistics(_core.merge_statistics(self.table, other.table))


def column_statistics(data: _core.Dataset, *, ranks: Ranks | None = None) -> ColumnStatistics:
    """Summarise the columns of `data` in one pass, counting the zeros that sparse rows omit."""
    own = _core.column_statistics(data)
    return ColumnStatistics(reduce(_core.merge_statistics, ranks.gather(own)) if ranks else own)
