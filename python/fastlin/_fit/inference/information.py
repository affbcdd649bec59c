"""A linear model's information matrices: sums over the rows of a weight times aaᵀ.

Here a is a row's standardised terms, with a 1 for the intercept.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._fitted.loss import Loss
from ..._fitted.state import Fitted
from ..._inputs.arrays import Array, Floats
from ..._inputs.features import Features
from ..._inputs.ranks import Ranks
from ..._inputs.statistics import column_statistics
from ..._solve.covariance import Root
from ...ops import softmax

_MOST_PARAMETERS = 8192
_QUICK_QR = 2e6  # rows × terms², which LAPACK factors in about a millisecond
_MOST_QR_VALUES = 1 << 27


class Likelihood(NamedTuple):
    """The rows' derivatives along outputs whose weights have a joint covariance."""

    slopes: Floats  # (rows, outputs)
    observed: Floats  # the curvatures; for a softmax, the probabilities that they follow from
    expected: Floats  # the same, averaged over the targets that the model predicts
    coupled: bool = False

    @classmethod
    def pointwise(cls, loss: Loss, outputs: Floats, targets: Array) -> "Likelihood":
        _, slopes, observed = loss.at(outputs, targets)
        if loss.link != "log":
            return cls(slopes, observed, observed)
        # The curvature is linear in the target, so its mean is its value at the predicted one.
        expected = loss.degree * outputs + np.log(loss.curvature)
        return cls(slopes, observed, np.exp(expected, out=expected))

    @classmethod
    def of_softmax(cls, outputs: Floats, targets: Array) -> "Likelihood":
        """Along each class's lead over the first."""
        shares = softmax(outputs)[:, 1:]
        return cls(shares - targets[:, 1:], shares, shares, coupled=True)


class Information:
    def __init__(self, fitted: Fitted, features: Features, weights: Floats, ranks: Ranks) -> None:
        data = _core.Dataset(features.matrix, float64=True, device=features.device, weights=weights)
        bias = fitted.predictor.architecture.bias
        self.statistics = statistics = fitted.seen.features or column_statistics(data, ranks=ranks)
        self.shift = statistics.mean * bias
        self.shift[statistics.constant] = statistics.extremes[0, statistics.constant] * bias
        lengths = np.sqrt(statistics.variance + (statistics.mean - self.shift) ** 2)
        self.scale = 1 / np.where((lengths > 0) & ~(statistics.constant & bias), lengths, np.inf)
        self._design = _core.Design(data, self.shift, self.scale, float64=True, ones=bias)
        self._rows, self._terms, self._ranks = data.rows, len(lengths) + bias, ranks
        # What X's own type cannot tell apart is no information.
        eps = np.finfo(np.float64 if features.float64 else np.float32).eps
        self.rounding = float(eps * (1 + abs(statistics.mean * self.scale).max()))

    def curvature(self, rows: Likelihood, weights: Floats, *, observed: bool, exact: bool) -> Root:
        """With `exact`, spend what it takes to keep the digits of nearly dependent terms."""
        values = rows.observed if observed else rows.expected
        if not rows.coupled:
            return self._root(values[:, 0] * weights, exact)
        return self._blocks(
            values.shape[1], lambda k, j: weights * values[:, k] * ((k == j) - values[:, j])
        )

    def scores(self, rows: Likelihood, weights: Floats, *, exact: bool) -> Root:
        """The sum of the outer products of the rows' gradients."""
        slopes = rows.slopes
        if not rows.coupled:
            return self._root(slopes[:, 0] ** 2 * weights, exact)
        return self._blocks(slopes.shape[1], lambda k, j: weights * slopes[:, k] * slopes[:, j])

    def _root(self, weights: Floats, exact: bool) -> Root:
        rows = sum(self._ranks.gather(self._rows))
        quick = rows * self._terms**2 <= _QUICK_QR
        if not (quick or (exact and rows * self._terms <= _MOST_QR_VALUES)):
            return self._blocks(1, lambda k, j: weights)
        own = self._design.expand()[0] * np.sqrt(weights)[:, None]
        if self._ranks.size > 1:
            own = np.concatenate(self._ranks.gather(Root.of_rows(own).matrix))
        return Root.of_rows(own)

    def _blocks(self, count: int, weights: Callable[[int, int], Floats]) -> Root:
        size = count * self._terms
        if size > _MOST_PARAMETERS:
            raise ValueError(
                f"A summary of {size:,} weights needs too large a matrix; the limit is "
                f"{_MOST_PARAMETERS:,}. Merge rare levels, or leave out some columns."
            )
        square = np.empty((count, self._terms, count, self._terms))
        for k, j in combinations_with_replacement(range(count), 2):
            square[k, :, j] = square[j, :, k] = self._design.gram(weights=weights(k, j))[0]
        return Root.of_square(self._ranks.sum(square).reshape(size, size))
