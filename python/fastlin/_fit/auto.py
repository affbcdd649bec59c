"""What `solver=None` means, and "auto" for a batch size, an epoch count and a learning rate."""

import math
from functools import cached_property

import numpy as np

from .._fitted.predictor import Scaling
from .._fitted.state import Fitted
from ..solvers import LBFGS, SGD, Adam, Exact, Solver, Stochastic
from .arguments import Arguments
from .problem import Problem
from .settings import Settings

# The closed form's cost does not fall with sparsity, and a stream solves it at every chunk.
_MOST_EXACT_COLUMNS, _MOST_EXACT_SPARSE_COLUMNS, _MOST_EXACT_STREAMED_COLUMNS = 4096, 256, 256

_EPOCH_RANGE = 10, 400
_STEPS = 4000  # aimed at, within that range
_UPDATE_BUDGET = 4e8  # parameters × steps: very wide models get fewer steps

# A partial_fit's rate falls as 1/√(1 + steps / this).
DECAY_STEPS = 50

# What each unit of a freshly drawn hidden layer adds to the top eigenvalue of its outputs.
_UNIT_SPREAD = {"relu": 0.04, "tanh": 0.04, "sigmoid": 0.25}


def default_solver(
    settings: Settings, arguments: Arguments, *, incremental: bool, continued: Fitted | None
) -> Solver:
    architecture = arguments.architecture
    if settings.solver is not None or settings.hidden is not None:
        return settings.solver or Adam()
    columns, closed = architecture.widths[0], architecture.least_squares and not settings.l1
    if not incremental:
        # Without a penalty only the closed form finds the least norm among dependent columns.
        unique = arguments.schema.sparse and settings.l2 not in (0, "auto")
        most = _MOST_EXACT_SPARSE_COLUMNS if unique else _MOST_EXACT_COLUMNS
        return Exact() if closed and columns <= most else LBFGS()
    has_every_row = continued is None or continued.seen.products is not None
    if closed and has_every_row and columns <= _MOST_EXACT_STREAMED_COLUMNS:
        return Exact()
    # A far row has to pull a linear fit all the way back, and Adam would cap that pull.
    return SGD() if architecture.least_squares else Adam()


def is_long(rows: int) -> bool:
    """Whether the fewest epochs already take all the steps that are aimed at."""
    return _EPOCH_RANGE[0] * rows >= _STEPS * batch_size(rows)


def batch_size(rows: int) -> int:
    """The rows of one step, over all ranks. Only long data has the steps to spare for over 128."""
    return max(16, min(rows // 64, 128), min(rows // 512, 1024))


class Tuner:
    """The rate and the epochs for one problem, whose spread is measured at most once.

    Both depend on the data's shape and values alone, never on how or where it is stored.
    """

    def __init__(self, problem: Problem, batch_rows: int, caution: int) -> None:
        self._problem, self._batch_rows, self._caution = problem, batch_rows, caution

    def epochs(self, solver: Stochastic, steps_per_epoch: int) -> int:
        steps: float = _STEPS
        if isinstance(solver, SGD) and isinstance(solver.lr, str):
            typical, worst = self._sharpness
            steps *= worst / typical  # makes up for a rate that outliers hold down
        architecture, columns = (
            self._problem.architecture,
            math.prod(self._problem.schema.row_shape),
        )
        size = architecture._replace(widths=(columns, *architecture.widths[1:])).size
        steps = min(steps, _UPDATE_BUDGET / size)
        least, most = _EPOCH_RANGE
        return min(max(math.ceil(steps / steps_per_epoch), least), most)

    def rate(self, solver: Stochastic, l2: float, decay: float = 1.0) -> float:
        """The rate before a schedule that has already fallen to `decay`."""
        return self._fastest_rate(solver, l2, decay) / self._caution

    def _fastest_rate(self, solver: Stochastic, l2: float, decay: float) -> float:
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
        return self._problem.scaling or Scaling.identity(self._problem.architecture.widths[0])

    @cached_property
    def _sharpness(self) -> tuple[float, float]:
        """The curvature of a typical batch's loss, and that which a step has to withstand."""
        problem, architecture = self._problem, self._problem.architecture
        top, longest = problem.objective().spectrum(problem.columns)
        loss = architecture.criterion
        factor = loss.curvature * problem.output_scale
        if loss.is_cross_entropy:
            # Cross-entropy flattens as the fit proceeds, and an overshoot corrects itself. The
            # noise of small batches dies down only if the rate ends at zero.
            noise = self._mean_norm / self._batch_rows
            typical = (top / 3 + (noise * 2 if problem.incremental else noise / 3)) * factor
            return (max(typical, 0.1 if architecture.linear else 2.0),) * 2
        if not architecture.linear:
            top = max(top, architecture.widths[-2] * _UNIT_SPREAD[architecture.activation])
        typical = (top + self._mean_norm / self._batch_rows) * factor
        if loss.bounded_slope:
            return typical, typical
        # The loss's slope is unbounded, so a single far row can throw the weights out.
        # The curvature's sample may have missed it, but each column's extremes have not.
        shift, scale = self._scaling
        assert problem.statistics
        extremes = (problem.statistics.extremes - shift) * scale
        longest = max(longest, float(np.square(extremes).max()))
        if not architecture.linear:
            longest /= 3  # the first weights pass on only a part of a row
        if loss.link == "log" and problem.incremental:
            # A row pulls in proportion to its target, and a stream cannot start again more slowly.
            targets, unit = problem.seen.targets, problem.target_units.factor
            assert targets
            largest = (targets.extremes[1] * (1 if unit is None else unit)).max()
            longest *= max(float(largest), 1)
        return typical, max(typical, (top + longest / self._batch_rows) * factor)
