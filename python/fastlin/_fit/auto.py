"""What "auto" means for a stochastic solver's batch size, epoch count and learning rate.

Each depends on the data's shape and values alone, never on how or where it is stored.
"""

import math
from functools import cached_property

import numpy as np

from .._fitted.predictor import Scaling
from .._solve import curvature
from ..solvers import SGD, Stochastic
from .problem import Problem

_EPOCH_RANGE = 10, 400
_STEPS = 4000  # aimed at, within that range
_UPDATE_BUDGET = 4e8  # parameters × steps: very wide models get fewer steps

# A partial_fit's rate falls as 1/√(1 + steps / this).
DECAY_STEPS = 50

# The most that each loss curves with respect to one output. Absolute error has no curvature, and
# takes the value that suits residuals of unit size.
_LOSS_CURVATURE = {
    "softmax": 0.5,
    "sigmoid": 0.25,
    "squared_error": 2.0,
    "absolute_error": 2.0,
    "huber": 1.0,
}

# What each unit of a freshly drawn hidden layer adds to the top eigenvalue of its outputs.
_UNIT_SPREAD = {"relu": 0.04, "tanh": 0.04, "sigmoid": 0.25}


def batch_size(rows: int) -> int:
    """The rows of one step, over all ranks. Only long data has the steps to spare for over 128."""
    return max(16, min(rows // 64, 128), min(rows // 512, 1024))


class Tuner:
    """The rate and the epochs for one problem, whose spread is measured at most once."""

    def __init__(self, problem: Problem, batch_rows: int) -> None:
        self._problem, self._batch_rows = problem, batch_rows

    def epochs(self, solver: Stochastic, steps_per_epoch: int) -> int:
        steps: float = _STEPS
        if isinstance(solver, SGD) and isinstance(solver.lr, str):
            typical, worst = self._sharpness
            steps *= worst / typical  # makes up for a rate that outliers hold down
        steps = min(steps, _UPDATE_BUDGET / self._problem.given_architecture.size)
        least, most = _EPOCH_RANGE
        return min(max(math.ceil(steps / steps_per_epoch), least), most)

    def rate(self, solver: Stochastic, l2: float, decay: float = 1.0) -> float:
        """The rate before a schedule that has already fallen to `decay`."""
        if isinstance(solver, SGD):
            typical, worst = self._sharpness
            return (1 - solver.momentum) / (max(typical, worst * decay) + l2)
        # Adam moves each weight by about lr a step, and so an output by lr times a row's length.
        if self._problem.architecture.linear:
            return 0.1 / math.sqrt(self._mean_norm)
        return min(0.01, 0.05 / math.sqrt(self._mean_norm))

    @cached_property
    def _mean_norm(self) -> float:
        """The mean squared length of a row, as the first layer sees it."""
        statistics = self._problem.seen.features
        assert statistics is not None
        shift, scale = self._scaling
        squares = (statistics.variance + (statistics.mean - shift) ** 2) * scale**2
        return float(squares.sum()) + self._problem.architecture.bias or 1.0

    @property
    def _scaling(self) -> Scaling:
        return self._problem.features or Scaling.identity(self._problem.architecture.widths[0])

    @cached_property
    def _sharpness(self) -> tuple[float, float]:
        """The curvature of a typical batch's loss, and that which a step has to withstand."""
        problem, architecture = self._problem, self._problem.architecture
        top, longest = curvature(
            problem.network(), problem.data, columns=problem.columns, ranks=problem.group.ranks
        )
        factor = _LOSS_CURVATURE[architecture.loss] * problem.output_scale
        if architecture.loss in ("softmax", "sigmoid"):
            # Cross-entropy flattens as the fit proceeds, and an overshoot corrects itself. The
            # noise of small batches dies down only if the rate ends at zero.
            noise = self._mean_norm / self._batch_rows
            typical = (top / 3 + (noise * 2 if problem.incremental else noise / 3)) * factor
            return (max(typical, 0.1 if architecture.linear else 2.0),) * 2
        if not architecture.linear:
            top = max(top, architecture.widths[-2] * _UNIT_SPREAD[architecture.activation])
        typical = (top + self._mean_norm / self._batch_rows) * factor
        if architecture.loss != "squared_error":
            return typical, typical
        # A squared error's gradient is unbounded, so a single far row can throw the weights out.
        # The curvature's sample may have missed it, but each column's extremes have not.
        shift, scale = self._scaling
        extremes = (problem.statistics.extremes - shift) * scale
        longest = max(longest, float(np.square(extremes).max()))
        if not architecture.linear:
            longest /= 3  # the first weights pass on only a part of a row
        return typical, max(typical, (top + longest / self._batch_rows) * factor)
