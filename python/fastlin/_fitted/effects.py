"""What each input column adds to a linear model's outputs."""

import math
from typing import NamedTuple

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.statistics import ColumnStatistics
from .._inputs.table.encoding import PLAIN, Category, Number, as_dates
from .state import Fitted


class Effect(NamedTuple):
    """What one column adds to the outputs, less its average over the training rows."""

    along: Array  # levels as objects, or the numbers or dates between which the effect is linear
    values: Floats  # a row for each of those, and a column for each output
    shares: Floats  # of the rows, for each level
    gap: Floats | None = None  # of a number


def column_names(fitted: Fitted) -> list[str]:
    if fitted.feature_names is not None and fitted.feature_names.dtype == object:
        return list(map(str, fitted.feature_names))
    labels = range(count_columns(fitted)) if fitted.feature_names is None else fitted.feature_names
    return [f"x{label}" for label in labels]


def term_names(fitted: Fitted) -> list[str]:
    columns = column_names(fitted)
    return fitted.encoding.names(columns) if fitted.encoding else columns


def count_columns(fitted: Fitted) -> int:
    return fitted.encoding.columns if fitted.encoding else math.prod(fitted.predictor.row_shape)


def term_moments(fitted: Fitted, terms: slice = slice(None)) -> tuple[Floats, Floats]:
    """Each term's mean and variance over the training rows."""
    if not fitted.resumable:
        raise AttributeError("The model was saved with resumable=False, so it has no statistics")
    statistics, scaling = fitted.seen.features, fitted.predictor.features
    if statistics:
        statistics = ColumnStatistics(statistics.table[:, terms])
        return statistics.mean, statistics.variance
    if scaling:  # as the user gave them
        return scaling.shift[terms], scaling.scale[terms] ** -2
    raise AttributeError(
        "The fit did not measure the columns, since it had standardize=False and a solver with a "
        "numeric lr and epochs"
    )


def effect_of(fitted: Fitted, column: int) -> Effect:
    encoding, statistics = fitted.encoding, fitted.seen.features
    rule = encoding.rule(column) if encoding else PLAIN
    own = encoding.terms_of(column) if encoding else slice(column, column + 1)
    weights = fitted.predictor.raw_layers[0][0][own]
    means, variances = term_moments(fitted, own)
    average = _weighted(means, weights)
    if isinstance(rule, Category):
        return Effect(rule.levels, weights - average, means)
    if rule.knots is not None:
        along, heights = rule.knots, weights[: len(weights) - rule.marks_gaps]
        values = np.vstack([np.zeros((len(along) - len(heights), weights.shape[1])), heights])
    else:
        usual = means[0] + np.sqrt(variances[0]) * np.array([-2, 2])
        along = statistics.extremes[:, own.start] if statistics else usual
        values = along[:, None] * weights[0]
    gap = None
    if encoding and rule.marks_gaps:
        gap = _weighted(encoding.gap_row[own], weights) - average
    return Effect(as_dates(along) if rule.unit == "date" else along, values - average, means, gap)


def importances(fitted: Fitted) -> Floats:
    """The deviation of each column's effect over the training rows. Outputs add as squares."""
    [(weights, _)], encoding = fitted.predictor.raw_layers, fitted.encoding
    means, variances = term_moments(fitted)
    squares = np.square(np.sqrt(variances)[:, None] * weights).sum(axis=1)
    if encoding and encoding.rules:
        squares, gap_row = np.add.reduceat(squares, encoding.starts[:-1]), encoding.gap_row
        for at, rule in encoding.rules.items():
            own = encoding.terms_of(at)
            terms = weights[own], means[own], variances[own], gap_row[own]
            if isinstance(rule, Number):
                squares[at] += 2 * _covariances(rule, *terms)
            else:
                effect = effect_of(fitted, at)
                squares[at] = _weighted(effect.shares, effect.values, 2).sum()
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def _weighted(shares: Floats, weights: Floats, power: int = 1) -> Floats:
    return np.asarray(np.einsum("t,to->o", shares, weights**power))


def _covariances(
    rule: Number, weights: Floats, means: Floats, variances: Floats, gap_row: Floats
) -> float:
    """The sum over all pairs of a column's terms of the covariance of their effects."""
    total = 0.0
    if rule.marks_gaps:
        moved = _weighted((gap_row - means)[:-1], weights[:-1])
        total += float(means[-1] * (weights[-1] * moved).sum())
        weights, means, variances = weights[:-1], means[:-1], variances[:-1]
    if len(means) > 1:
        # The knots' terms sum to 1, and each overlaps only its neighbours. So its mean less its
        # mean square is the sum of its mean products with those two.
        signs = (-1.0) ** np.arange(len(means))
        overlaps = (signs * (signs * (means - variances - means**2)).cumsum())[:-1]
        total += float(_weighted(overlaps, weights[:-1] * weights[1:]).sum())
        total -= float((_weighted(means, weights) ** 2 - _weighted(means**2, weights, 2)).sum()) / 2
    return total
