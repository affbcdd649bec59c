"""Where a column's bins meet."""

from typing import TypeAlias

import numpy as np

from ..arrays import Array, Floats

Ordered: TypeAlias = tuple[Array, Floats | None]  # sorted values, and their weights

_MOST_SHARED_VALUES = 1 << 14  # of one column, that a rank sends to the others to choose knots
_TAIL_MEDIANS = 8  # this many cover 99.6% of an exponential tail


def in_order(values: Array, weights: Floats | None, shared: bool) -> Ordered:
    """Sort the numbers that have weight. Many `shared` ones are cut down to their quantiles."""
    if weights is None:
        values = np.sort(values)  # NaN goes last
        values = values[: values.searchsorted(np.nan)] if np.isnan(values[-1]) else values
    else:
        order = np.flatnonzero(weights * ~np.isnan(values))
        order = order[values[order].argsort()]
        values, weights = values[order], weights[order]
    if not shared or len(values) <= _MOST_SHARED_VALUES:
        return values, weights
    weights = np.ones(len(values)) if weights is None else weights
    ends = np.unique(_quantile_places(weights, len(values), _MOST_SHARED_VALUES))
    return values[ends], np.diff(weights.cumsum()[ends], prepend=0)


def _quantile_places(weights: Floats | None, count: int, intervals: int) -> Array:
    """The ends of `intervals` of equal weight, as places among sorted values."""
    parts = np.arange(intervals + 1)
    if weights is None:
        return np.maximum(-(-parts * count // intervals) - 1, 0)
    running = weights.cumsum()
    # The margin keeps the rounding of weights from deciding a tie.
    places = np.searchsorted(running, parts * (running[-1] / intervals * (1 - 1e-12)))
    return np.append(places[:-1], count - 1)


def _capped(masses: Floats, bins: int) -> Floats:
    """No value counts for more than one interval, or a common one would leave the rest with few."""
    largest = np.sort(np.partition(masses, -bins)[-bins:])[::-1]
    rest = masses.sum() - np.append(0, largest[:-1].cumsum())
    return np.asarray(np.minimum(masses, (rest / np.arange(bins, 0, -1)).min()))


def _reach(distances: Floats, weights: Floats | None) -> float:
    """How far a tail of sorted `distances` goes without its outliers."""
    return _TAIL_MEDIANS * float(distances[_quantile_places(weights, len(distances), 2)[1]])


def choose_knots(parts: list[Ordered], bins: int, earlier: Floats | None, robust: bool) -> Floats:
    """Values at the weighted quantiles of all the `parts`, or every value if there are few.

    `robust` ends stop short of outliers, which would leave the rest of their interval flat.
    """
    values, weights = parts[0]
    if len(parts) > 1:
        weights = np.concatenate([np.ones(len(v)) if w is None else w for v, w in parts])
        values, weights = in_order(np.concatenate([v for v, _ in parts]), weights, False)
    places = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
    if len(places) > bins + 1:
        masses = np.add.reduceat(np.ones(len(values)) if weights is None else weights, places)
        places = places[_quantile_places(_capped(masses, bins), len(places), bins)]
    knots: Floats = np.unique(values[places].astype(np.float64))
    if robust and len(knots) > 3:
        for end, inner, side in ((0, knots[1], -1), (-1, knots[-2], 1)):
            tail = np.flatnonzero(values > inner if side > 0 else values < inner)[::side]
            reach = _reach(abs(values[tail] - inner), None if weights is None else weights[tail])
            if abs(knots[end] - inner) > reach:
                knots[end] = inner + side * reach
    if earlier is None:
        return knots
    # A stream keeps its inner knots and moves its ends out. It adds knots while it has room.
    new = np.setdiff1d(knots, earlier)
    taken = min(len(new), max(bins + 1 - len(earlier), 0))
    evenly = (2 * np.arange(taken) + 1) * len(new) // (2 * taken or 1)
    grown: Floats = np.union1d(earlier, new[evenly])
    grown[0], grown[-1] = min(grown[0], knots[0]), max(grown[-1], knots[-1])
    return grown
