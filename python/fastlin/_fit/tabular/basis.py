"""The coordinates in which a member's first layer learns.

A row looks up two knots of each numeric column, and the layer's weights are its heights at the
knots. Were each height learnt alone, it would see few rows and know nothing of its neighbours. So
the heights are a sum of shapes, and the solver steps on the shapes' coefficients: first the
robustly scaled value itself, then a ramp to either side of the median, then tents that halve those
sides again and again. Narrow shapes are lower, and so learn more slowly. A knot lies under about
log₂(knots) shapes, where a ramp for each interval would put it under a quarter of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from ..._inputs.arrays import Array, Floats
from ..._inputs.features import Features
from ..._inputs.table.encoding import Category, Encoding

_NORMAL_SPREAD = 0.85  # brings a normal column's scores to about the size of its scaled values
_TAPER = 0.75  # a bend's height is the share of the knots that it spans, to this power


class NumberScale(NamedTuple):
    gain: float  # on a number's shapes, beside a level's indicator of 1
    clip: float  # where its scaled value levels off, in interquartile ranges
    ranked: bool  # average that value with the normal score of its rank, to shorten long tails


class Basis(NamedTuple):
    matrix: Any  # CSR, with a row for each term and a column for each coefficient
    spreads: Floats  # of the coefficients' first values, relative to each other

    @classmethod
    def of(cls, encoding: Encoding, shares: Floats, scale: NumberScale, *, bends: bool) -> Basis:
        """`shares` are the terms' means. Without `bends`, a number has only its scaled value.

        That is x / √(1 + (x / clip)²), for x in interquartile ranges from the median.
        """
        blocks, spreads = [], []
        for at in range(encoding.columns):
            rule, own = encoding.rule(at), shares[encoding.terms_of(at)]
            if isinstance(rule, Category):
                blocks.append(_diagonal(np.ones(len(own))))
                spreads.append(np.sqrt(own))
                continue
            assert rule.knots is not None
            if len(rule.knots) > 2:
                curve = _curve(rule.knots, own[: len(rule.knots)], scale, bends)
                rows, columns = curve.nonzero()
                blocks.append(_Block(rows, columns, curve[rows, columns], curve.shape))
                spreads.append(np.eye(1, curve.shape[1])[0])
            else:  # a flag, or a constant
                blocks.append(_diagonal(np.full(1, len(rule.knots) - 1.0)))
                spreads.append(np.ones(1))
            if rule.marks_gaps:
                blocks.append(_diagonal(np.ones(1)))
                spreads.append(np.sqrt(own[-1:]))
        return cls(_block_diagonal(blocks), np.concatenate(spreads))

    def without_idle_entries(self, features: Features) -> Features:
        """Leave out the zeros, and the terms that never get a weight: each column's median."""
        if not features.sparse:
            return features
        values, terms, starts, width = features.compressed()
        kept = values * (np.diff(self.matrix.indptr) > 0)[terms]
        rows = sparse.csr_array((kept, terms.copy(), starts.copy()), (len(starts) - 1, width))
        rows.eliminate_zeros()
        return features._replace(matrix=csr_parts(rows))


def csr_parts(matrix: Any) -> tuple[Array, Array, Array, int]:
    return matrix.data, matrix.indices, matrix.indptr, matrix.shape[1]


def _curve(knots: Floats, shares: Floats, scale: NumberScale, bends: bool) -> Floats:
    """Each shape's heights at the knots, in a column. All are 0 at the median."""
    lower, median, upper = np.searchsorted(shares.cumsum(), np.array([1, 2, 3]) / 4 * shares.sum())
    values = knots - knots[median]
    values /= values[upper] - values[lower] or _typical_distance(values, shares)
    values /= np.hypot(1, values / scale.clip)
    values = _evened(values, shares)
    if scale.ranked:
        scores = special.ndtri(np.clip(shares.cumsum() - shares / 2, 1e-3, 1 - 1e-3))
        values = (values + _evened(scores - scores[median], shares) * _NORMAL_SPREAD) / 2
    shapes = [values, _bends(len(knots), int(median))] if bends else [values]
    return np.asarray(scale.gain * np.column_stack(shapes))


def _evened(values: Floats, shares: Floats) -> Floats:
    """Divide by the root of the deviation, so that a column which seldom varies is not lost."""
    deviation = float(np.sqrt(shares @ (values - shares @ values) ** 2))
    return np.asarray(values / np.sqrt(max(deviation, 0.1)))


def _typical_distance(values: Floats, shares: Floats) -> float:
    """For a column that mostly holds one value, 0 here: the others' median distance from it."""
    order = np.argsort(abs(values))[1:]
    running = shares[order].cumsum()
    return float(abs(values[order[np.searchsorted(running, running[-1] / 2)]]))


@lru_cache(maxsize=256)
def _bends(knots: int, median: int) -> Floats:
    places = np.arange(knots)

    def tents(left: int, right: int) -> Iterator[Floats]:
        if right - left > 1:
            peak = (left + right) // 2
            height = ((right - left) / knots) ** _TAPER
            yield np.interp(places, [left, peak, right], [0, height, 0])
            yield from tents(left, peak)
            yield from tents(peak, right)

    shapes = []
    for end in sorted({0, knots - 1} - {median}):
        height = (2 * abs(end - median) / knots) ** _TAPER
        shapes.append(np.clip((places - median) / (end - median), 0, 1) * height)
        shapes += tents(min(end, median), max(end, median))
    return np.column_stack(shapes)


class _Block(NamedTuple):
    """SciPy takes longer to make each of many small matrices than a small table takes to fit."""

    rows: Array
    columns: Array
    values: Floats
    shape: tuple[int, ...]


def _diagonal(values: Floats) -> _Block:
    places = np.flatnonzero(values)
    return _Block(places, places, values[places], (len(values), len(values)))


def _block_diagonal(blocks: list[_Block]) -> Any:
    rows, columns, values, shapes = zip(*blocks, strict=True)
    corners = np.cumsum([(0, 0), *shapes], axis=0)
    places = np.array([np.concatenate(rows), np.concatenate(columns)])
    places += corners[:-1].repeat(list(map(len, values)), axis=0).T
    return sparse.csr_array((np.concatenate(values), tuple(places)), tuple(corners[-1]))
