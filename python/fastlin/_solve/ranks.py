"""Sums and gathers over the processes that each hold a shard of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Reals: TypeAlias = NDArray[Any]  # of the type that a network computes in, or float64

_STRIP = 64  # rows


class Ranks(NamedTuple):
    """This process's place among those that fit one model together.

    Every rank must make the same calls in the same order, and gets the same results. A shard may
    be empty.

    Attributes
    ----------
    rank, size : int
    all_reduce : callable
        Sums a flat float32 or float64 array over the ranks, in place.
    """

    rank: int
    size: int
    all_reduce: Callable[[Reals], object]

    @classmethod
    def of(cls, ranks: Any) -> "Ranks | None":
        return cls(ranks.rank, ranks.size, ranks.sum) if ranks.size > 1 else None

    def sum(self, values: Reals) -> Reals:
        """Add up the ranks' `values`, which may be overwritten."""
        if self.size == 1:
            return values
        flat = values.ravel()
        self.all_reduce(flat)
        return flat.reshape(values.shape)

    def sum_upper(self, squares: Reals) -> None:
        """Add up the upper triangles of the ranks' stacks of matrices, in place."""
        if self.size == 1:
            return
        # A strip at a time stays in cache, and spares MPI a buffer as large as the whole.
        for first in range(0, squares.shape[-1], _STRIP):
            strip = squares[:, first : first + _STRIP, first:]
            strip[...] = self.sum(strip)

    def gather(self, values: Floats) -> Floats:
        """Stack the ranks' `values` along a new first axis."""
        stacked = np.zeros((self.size, *values.shape))
        stacked[self.rank] = values
        return self.sum(stacked)

    def concatenate(self, rows: Floats) -> Floats:
        """Join the ranks' `rows`, of which each may have any number."""
        if self.size == 1:
            return rows
        counts = self.gather(np.array(float(len(rows)))).astype(int)
        joined = np.zeros((counts.sum(), *rows.shape[1:]))
        joined[counts[: self.rank].sum() :][: len(rows)] = rows
        return self.sum(joined)

    def first(self, values: Floats) -> Floats:
        """Return rank 0's `values`: ranks with different threads or CPUs may round differently."""
        return self.sum(values if self.rank == 0 else np.zeros_like(values))

    def count_rows(self, rows: int) -> int:
        """Add up the ranks' `rows`."""
        return rows if self.size == 1 else int(self.sum(np.array([float(rows)]))[0])


ALONE = Ranks(0, 1, lambda values: None)
