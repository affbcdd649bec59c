"""Preconditioned L-BFGS.

The iterations are native: the two-loop recursion of Nocedal (1980) or, with an L1 penalty,
coordinate descent on the same quadratic model (Scheinberg and Tang, 2016), which leaves exact
zeros. Near the minimum the line search trusts slopes rather than rounded values, as Hager and
Zhang's (2005) does. `_hessian` supplies the estimate that the recursion starts from.

The search runs on centred features of about unit size, with the penalties re-expressed, so it does
not depend on the columns' units. It stops on the decrement gᵀH⁻¹g, which does not either.

The absolute error has no curvature. It is approached through Huber's loss with a shrinking
threshold, as in Madsen and Nielsen (1993).
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .. import _core
from .._inputs.statistics import ColumnStatistics, column_statistics
from .compaction import Compaction
from .hessian import Costs, Hessian
from .problem import Layout, Solution, Units, sample_rows
from .ranks import ALONE, Floats, Ranks, Reals
from .row_span import RowSpan
from .working_set import WorkingSet, working_sets

DEFAULT_MAX_ITER = 1000
DEFAULT_TOL = 1e-4

_WINDOW = 10  # iterations over which progress is judged

_Smaller: TypeAlias = Compaction | RowSpan | WorkingSet


def minimize(
    network: _core.Network,
    data: _core.Dataset,
    statistics: ColumnStatistics,
    *,
    loss_scale: float,
    l2: float = 0.0,
    l1: float = 0.0,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    on_iteration: Callable[[Floats], object] | None = None,
    watched: bool = True,
    ranks: Ranks | None = None,
) -> Solution:
    """Minimise ``loss_scale * Σ loss + l2/2 * ‖W‖² + l1 * ‖W‖₁`` over the network's parameters.

    Parameters
    ----------
    network : Network
        Holds the starting point, and receives the result. Intercepts take no penalty.
    data : Dataset
    statistics : ColumnStatistics
        Those of `data`, over all ranks.
    loss_scale : float
        The factor on the total of `Network.evaluate`'s sums, such as one over the total weight.
    l2, l1 : float
    max_iter : int
    tol : float
        The estimated distance from the optimum at which to stop, measured by the objective's
        curvature, so that it does not depend on the columns' units.
    on_iteration : callable, optional
        Gets the loss sums over all ranks after each iteration. A true result, which all ranks must
        agree on, stops the fit.
    watched : bool
        Whether the network must hold each iteration's parameters for `on_iteration`.
    ranks : Ranks, optional
    """

    def solve(smaller: _Smaller | None, tol: float, max_iter: int) -> Solution:
        if smaller:
            problem = smaller.network, smaller.data, column_statistics(smaller.data)
        else:
            problem = network, data, statistics
        search = _Search(*problem, loss_scale, l2, l1, ranks or ALONE)

        def report() -> object:
            if on_iteration and watched:
                parameters = search.publish()
                if smaller:
                    network.write(smaller.expand(parameters))
            return on_iteration and on_iteration(search.loss_sums())

        solution = search.run(max_iter, tol, report)
        if smaller:
            solution = solution._replace(parameters=smaller.expand(solution.parameters))
            network.write(solution.parameters)
        return solution

    if ranks:
        return solve(None, tol, max_iter)
    if not l1:
        span = RowSpan.of(network, data, statistics, ridge=l2 / loss_scale, tol=tol)
        return solve(span or Compaction.of(network, data, merge=True), tol, max_iter)
    if compaction := Compaction.of(network, data, merge=False):
        return solve(compaction, tol, max_iter)
    done = 0
    for subset, own_tol in working_sets(
        network, data, statistics, loss_scale=loss_scale, l1=l1, tol=tol, max_iter=max_iter
    ):
        solution = solve(subset, own_tol, max_iter - done)
        done += solution.iterations
        if not solution.converged:
            break
    return solution._replace(iterations=done)


class _Search:
    """One call of `minimize`. The parameters live in `_working`, in units of its own."""

    def __init__(
        self,
        network: _core.Network,
        data: _core.Dataset,
        statistics: ColumnStatistics,
        loss_scale: float,
        l2: float,
        l1: float,
        ranks: Ranks,
    ) -> None:
        self._network, self._data, self._statistics = network, data, statistics
        self._loss_scale, self._ranks, self._iterations = loss_scale, ranks, 0
        self._layout = layout = Layout(network)
        self._costs = Costs(layout, data, ranks)
        self._units = units = _better_units(layout, statistics, l2)
        ratio = units.ratio if units else 1.0
        self._l2 = layout.penalties(l2, ratio**2)
        self._l1 = layout.penalties(l1, ratio) if l1 else None

        start = units.enter(network.read()) if units else network.read()
        # Adding the same to every class changes no probability, and only adds to an L2 penalty.
        self._centred = layout.linear and layout.loss == "softmax" and not l1
        if self._centred and start.any():
            layer = layout.first_layer(start)
            layer -= layer.mean(axis=1, keepdims=True)
        self._working = self._remade() if units else network
        self._working.write(start)

    def run(self, max_iter: int, tol: float, report: Callable[[], object]) -> Solution:
        self._max_iter, self._tol, self._report = max_iter, tol, report
        layout = self._layout
        spread, floor = 1.0, 1e-4
        if layout.loss not in ("softmax", "sigmoid"):
            spread = self._typical(lambda rows, targets: targets - targets.mean(axis=0), np.mean)
            floor = 0.1 * spread**2
        # What the objective would be if every output's loss were 1.
        unit = self._loss_scale * self._statistics.weight * layout.outputs
        self._negligible = 1e-3 * unit * spread**2
        # An objective that falls to zero is judged against a floor. One that outliers dominate is
        # judged against the loss of the other rows.
        if layout.loss == "absolute_error":
            converged = self._narrow(spread, unit)
        else:
            ceiling = layout.settings["loss_parameter"] ** 2 if layout.loss == "huber" else math.inf
            converged = self._descend(self._loss_scale, unit * floor, unit * ceiling)

        parameters = self.publish()
        if layout.linear and layout.loss == "softmax":
            free = layout.first_layer(parameters)[0 if self._centred else layout.features :]
            free -= free.mean(axis=1, keepdims=True)
            self._network.write(parameters)
        return Solution(parameters, self.loss_sums(), self._iterations, converged)

    def _descend(self, loss_scale: float, floor: float, ceiling: float) -> bool:
        """Iterate on the working network's own loss, and say whether that converged."""
        self._lbfgs = lbfgs = _core.Lbfgs(
            self._working,
            self._data,
            loss_scale=loss_scale,
            l2=self._l2,
            l1=self._l1,
            memory=self._costs.memory,
            budget=self._costs.iteration / 8,
            ranks=self._ranks,
        )
        if not math.isfinite(lbfgs.objective):
            return False
        hessian = Hessian(
            self._working,
            self._data,
            self._statistics,
            self._costs,
            self._ranks,
            loss_scale=loss_scale,
            l2=self._l2,
            centred=self._centred,
        )
        objectives, decrements, passes, passes_left = [lbfgs.objective], [], 0, math.inf
        while self._iterations < self._max_iter:
            hessian.update(lbfgs, passes, passes_left)
            length, decrement, passes = lbfgs.iterate()
            if length == 0:  # nothing is left to gain, as far as the arithmetic can tell
                return math.isfinite(decrement) and self._is_stationary(floor)
            self._iterations += 1
            objectives.append(lbfgs.objective)
            decrements.append(decrement)
            if self._report():
                return False

            size = min(max(objectives[-1], floor), ceiling)
            # A part of a step leaves no zeros.
            whole = length == 1 or self._l1 is None
            remaining = decrement if hessian.has_blocks else _extrapolate(decrements)
            settled = whole and remaining <= self._tol**2 * size
            settled = settled or self._has_stalled(objectives, decrements, size)
            if settled and self._is_stationary(floor):
                return True
            passes_left = _steps_to_reach(self._tol**2 * size, decrements)
        return False

    def _is_stationary(self, floor: float) -> bool:
        """Coordinate descent creeps along a narrow valley, where a small step proves nothing."""
        if self._l1 is None or not self._layout.linear or self._layout.loss == "absolute_error":
            return True
        along_weights, one_by_one = self._lbfgs.slack()
        # Both overstate what is left, the first by far.
        size, tol = max(self._lbfgs.objective, self._negligible), max(self._tol, DEFAULT_TOL)
        return along_weights <= 100 * tol * size and one_by_one <= 100 * tol**2 * max(size, floor)

    def _has_stalled(self, objectives: list[float], decrements: list[float], size: float) -> bool:
        if len(decrements) <= _WINDOW:
            return False
        gain = objectives[-1 - _WINDOW] - objectives[-1]
        if not self._layout.linear:  # kinks and flat valleys keep the decrement from settling
            return gain <= _WINDOW * self._tol * size
        rounding = 4 * self._layout.eps * objectives[-1]
        return gain <= rounding and min(decrements[-_WINDOW:]) > min(decrements[:-_WINDOW]) / 2

    def _narrow(self, spread: float, unit: float) -> bool:
        """Minimise the absolute error as Huber's loss over its threshold, for ever smaller ones."""
        data, eps = self._data, self._layout.eps
        magnitude = self._typical(lambda rows, targets: targets, np.mean)
        least = max(16 * eps * magnitude, 1e-9 * spread) or eps
        delta = objective = math.inf
        while True:
            error = self._typical(
                lambda rows, targets: _core.take_outputs(self._working, data, rows) - targets,
                np.median,
            )
            delta = max(min(delta / 6, error or spread), least)
            if not math.isfinite(delta):
                return False
            parameters = self._working.read()
            self._working = self._remade(loss="huber", loss_parameter=delta)
            self._working.write(parameters)
            size = unit * max(error, delta)
            if not self._descend(self._loss_scale / delta, size, size):
                return False

            penalty = self._lbfgs.objective - self._loss_scale / delta * self._lbfgs.loss_sums.sum()
            previous, objective = objective, penalty + self._loss_scale * self.loss_sums().sum()
            # The next threshold would gain a fifth of what this one did, or less.
            if delta == least or (
                delta < error / 4 and previous - objective <= self._tol * size / 8
            ):
                return True

    def _typical(
        self, measure: Callable[[Reals | None, Reals], Reals], average: Callable[[Reals], float]
    ) -> float:
        """Average the magnitude of something about the targets, over a sample of the rows."""
        rows, _ = sample_rows(self._data.rows, 2048 / max(self._costs.rows, 1))
        if (weights := _core.take_weights(self._data, rows)) is not None:
            counted = np.flatnonzero(weights[:, 0] > 0)
            rows = counted if rows is None else rows[counted]
        targets, own = _core.take_values(self._data, rows), np.zeros(2)
        if targets is not None and len(targets):
            own[:] = len(targets) * float(average(abs(measure(rows, targets)))), len(targets)
        total, count = self._ranks.sum(own)
        return float(total / count) if count else 1.0

    def _remade(self, **changes: object) -> _core.Network:
        if self._units:
            changes |= {"shift": self._units.shift, "scale": self._units.scale}
        return self._layout.network(**changes)

    def publish(self) -> Floats:
        """Give the caller's network the current parameters, and return them."""
        working = self._working.read()
        parameters = self._units.leave(working) if self._units else working.astype(np.float64)
        self._network.write(parameters)
        return parameters

    def loss_sums(self) -> Floats:
        if self._layout.loss != "absolute_error":
            return self._lbfgs.loss_sums
        self.publish()
        return self._ranks.sum(self._network.evaluate(self._data))


def _extrapolate(decrements: list[float]) -> float:
    """Estimate, with a margin, the sum of the decrements to come from rough ones so far."""
    recent, earlier = sum(decrements[-3:]), sum(decrements[-6:-3])
    return 10 * recent * (min(recent / earlier, 0.2) if earlier else 0.2)


def _steps_to_reach(goal: float, decrements: list[float]) -> float:
    """Estimate how long the decrements need to fall that far, at their pace of late."""
    span = max(len(decrements) // 3, 3)
    recent, earlier = sum(decrements[-2:]), sum(decrements[-span - 2 : -span])
    if len(decrements) < span + 2 or not 0 < goal < recent < earlier:
        return math.inf
    return span * math.log(recent / goal) / math.log(earlier / recent)


def _better_units(layout: Layout, statistics: ColumnStatistics, l2: float) -> Units | None:
    """Return standard units for the features, or None if the network has them already."""
    shift, scale = statistics.standardizer(center=layout.bias)
    # A feature that the penalty outweighs stays as small as the penalty makes it.
    most = (
        abs(layout.scale) / np.float64(math.sqrt(l2)) if l2 else np.where(layout.scale, np.inf, 0)
    )
    scale = np.minimum(scale, most).astype(layout.real)
    shift = shift.astype(layout.real) if layout.bias else layout.shift
    if np.array_equal(scale, layout.scale) and np.array_equal(shift, layout.shift):
        return None
    return Units(layout, shift, scale)
