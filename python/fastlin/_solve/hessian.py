"""Estimates of the Hessian for L-BFGS to start from, and when a better one is worth its price.

A linear model's Hessian has a block Σ h·zzᵀ for each output, where h is the loss's curvature at the
row z. Once a classifier has learnt anything, most rows have next to none, so a few thousand of
them, drawn in proportion to h, estimate a block well (Xu and others, 2016). There are three levels:

- the diagonal, from the column statistics, which costs nothing;
- one block that all outputs share, which undoes the correlation between features;
- a block for each output, which leaves L-BFGS little to learn.

How many iterations a level will save is not known beforehand. So, as one rents skis until the rent
has come near their price, a level is taken up once the work so far is in proportion to its cost,
unless the search is about to end anyway. Costs are counted, never timed, so the same problem always
takes the same path.
"""

import enum
import math

import numpy as np

from .. import _core
from .._inputs.statistics import ColumnStatistics
from .problem import Layout, sample_rows
from .ranks import Ranks, Reals

_MOST_BLOCK_BYTES = 256 << 20
_SATURATED = 40  # a logit beyond which curvatures would only turn denormal


class Level(enum.IntEnum):
    DIAGONAL = 0
    SHARED = 1
    SEPARATE = 2


class Costs:
    """Rough prices, in multiply-adds of a large matrix product. All ranks get the same."""

    def __init__(self, layout: Layout, data: _core.Dataset, ranks: Ranks) -> None:
        sparse, stored = _core.storage(data)
        width = layout.widths[1]
        self._inputs: int = layout.inputs
        visit = stored * (80 + 8 * width if sparse else 6 + 2 * width) + 200 + 100 * layout.outputs
        visit += 3 * (layout.size - layout.inputs * width)
        gram = 30 * (stored + 4) ** 2 if sparse else stored * (0.6 * stored + 60)
        rows, visit, gram = ranks.sum(data.rows * np.array([1.0, visit, gram])).tolist()
        self.rows = int(rows)
        self._gram_row = float(gram / max(rows, 1) + 1000)

        # More secants save iterations, but with many parameters they outweigh the pass itself.
        self.memory = int(min(max(visit / (160 * layout.size), 3), 30, 3 + 2**26 / layout.size))
        self.arithmetic: float = visit + layout.size * (200 + 40 * self.memory)
        self.iteration: float = 4e6 + self.arithmetic
        self._layout = layout

    def sample_size(self, blocks: int, growth: int) -> float:
        """How many rows to draw for each block."""
        affordable = self.iteration / (blocks * self._gram_row)
        size = min(max(affordable, 2.5 * self._inputs), max(32 * self._inputs, 2048))
        return min(growth * size, self.rows)

    def blocks(self, count: int, growth: int = 1) -> float:
        """The price of building that many blocks."""
        inputs = self._inputs
        if count * inputs**2 * self._layout.real.itemsize > _MOST_BLOCK_BYTES:
            return math.inf
        each = (
            self.sample_size(count, growth) * self._gram_row + inputs**2 * (inputs / 3 + 100) + 1e6
        )
        return 4e6 + count * each

    def solving(self) -> float:
        """What blocks add to the price of a few dozen iterations."""
        return 150.0 * self._layout.outputs * self._inputs**2


class Hessian:
    """Keeps an `Lbfgs` supplied with an estimate for `network`, which it is working on."""

    def __init__(
        self,
        network: _core.Network,
        data: _core.Dataset,
        statistics: ColumnStatistics,
        costs: Costs,
        ranks: Ranks,
        *,
        loss_scale: float,
        l2: Reals,
        centred: bool,
    ) -> None:
        self._network, self._data, self._statistics = network, data, statistics
        self._costs, self._ranks = costs, ranks
        self._loss_scale, self._l2, self._centred = loss_scale, l2, centred
        self._layout = layout = Layout(network)
        self._quadratic = layout.loss == "squared_error"
        # The curvature of a squared error, or of a two-class softmax, is the same for each output.
        alike = self._quadratic or layout.outputs <= 1 + (layout.loss == "softmax")
        self._prices = {
            Level.DIAGONAL: 3 * costs.iteration,
            Level.SHARED: costs.blocks(1) if layout.linear else math.inf,
            Level.SEPARATE: costs.blocks(layout.outputs)
            if layout.linear and not alike
            else math.inf,
        }
        # Rounding, in the blocks or in the gradient, must not pass for a direction of no curvature.
        self._damping = max(8 * layout.eps * math.sqrt(layout.inputs), 1e-9)
        self._level: Level | None = None
        self._growth = 1  # of the sample
        self._work = self._work_when_built = 0.0
        self._objective_when_built = math.inf
        self._design: _core.Design | None = None
        self._moments: Reals | None = None
        self._blocks: Reals = np.empty(0)

    @property
    def has_blocks(self) -> bool:
        return bool(self._level)

    def update(self, lbfgs: _core.Lbfgs, passes: int, passes_left: float) -> None:
        """Take note of some more passes over the data, and renew the estimate if that is due.

        `passes_left` is how many the search seems to need with the estimate that it has.
        """
        self._work += passes * self._costs.iteration
        level = self._due(lbfgs.objective, most=passes_left * self._costs.iteration / 2)
        if level is None:
            return
        self._level, self._work_when_built = level, self._work
        self._objective_when_built = lbfgs.objective
        if level == Level.DIAGONAL:
            lbfgs.use_diagonal(self._diagonal())
        else:
            count = self._block_count(level)
            lbfgs.use_blocks(self._build_blocks(count), centred=self._centred and count > 1)

    def _due(self, objective: float, most: float) -> Level | None:
        """The level to build now, if any. Blocks may cost `most`."""
        prices, costs = self._prices, self._costs
        if self._level is None:  # at the start all outputs curve alike
            affordable = prices[Level.SHARED] + costs.solving() <= 8 * costs.iteration
            return Level.SHARED if affordable else Level.DIAGONAL
        for level in (Level.SEPARATE, Level.SHARED):
            if level > self._level and prices[level] + costs.solving() <= 2 * self._work:
                return level if prices[level] <= most else None
        soon_replaced = (
            self._level == Level.SHARED and prices[Level.SEPARATE] < 24 * costs.iteration
        )
        if soon_replaced or not self._layout.linear:
            return None
        # The curvature has changed if the objective has. A dear estimate must have more to make up
        # for, and so must one as rough as a diagonal.
        work, price = self._work - self._work_when_built, prices[self._level]
        if self._level and price > most:
            return None
        change = min(0.005 * price / costs.iteration, 0.1) if self._level else 0.3
        if not self._quadratic and objective < (1 - change) * self._objective_when_built:
            return self._level if 1.5 * work >= price else None
        # If it has not and convergence is slow all the same, the sample may have been too small.
        count = self._block_count(self._level)
        if self._level and costs.sample_size(count, self._growth) < costs.rows:
            price = costs.blocks(count, 4 * self._growth)
            if work < price + 6 * costs.iteration or price > most:
                return None
            self._growth *= 4
            prices[self._level] = price
            return self._level
        slow = not self._quadratic and work >= 2 * price + 8 * costs.iteration
        return self._level if slow else None

    def _block_count(self, level: Level) -> int:
        return self._layout.outputs if level == Level.SEPARATE else 1

    def _curvatures(self, pool_size: float, separate: bool) -> tuple[Reals | None, Reals]:
        """Return a pool of rows, and the share of the objective's curvature that each stands for.

        That has a row for each output if `separate`, or else one for their mean.
        """
        layout, data = self._layout, self._data
        rows, stands_for = sample_rows(data.rows, pool_size / max(self._costs.rows, 1))
        if self._quadratic or not layout.linear:
            curvatures = np.full((1, data.rows if rows is None else len(rows)), 2, layout.real)
        else:
            curvatures = self._loss_curvatures(rows)
        if not separate and len(curvatures) > 1:
            curvatures = curvatures.mean(axis=0, keepdims=True)
        weights = _core.take_weights(data, rows)
        factor = self._loss_scale * stands_for
        curvatures *= factor if weights is None else weights.T * factor
        return rows, curvatures

    def _loss_curvatures(self, rows: Reals | None) -> Reals:
        layout = self._layout
        outputs = np.ascontiguousarray(_core.take_outputs(self._network, self._data, rows).T)
        curvatures: Reals
        if layout.loss == "huber":
            targets, delta = _core.take_values(self._data, rows), layout.settings["loss_parameter"]
            errors = abs(outputs if targets is None else outputs - targets.T)
            # Beyond the threshold there is none, but a step may well bring the row within it.
            curvatures = np.where(errors <= delta, 1, 0.2 * delta / np.maximum(errors, delta))
        elif layout.loss == "sigmoid":
            decay = np.exp(-np.minimum(abs(outputs), _SATURATED))
            curvatures = decay / np.square(1 + decay)
        else:
            outputs -= outputs.max(axis=0)
            shares = np.exp(np.maximum(outputs, -_SATURATED, out=outputs), out=outputs)
            shares /= shares.sum(axis=0)
            curvatures = shares * (1 - shares)
            if self._centred:  # one class gains what the others lose
                curvatures *= layout.outputs / max(layout.outputs - 1, 1)
        return curvatures

    def _totals(self, curvatures: Reals) -> Reals:
        totals = self._ranks.sum(curvatures.sum(axis=1, dtype=np.float64))
        return totals.clip(1e-12 * self._loss_scale * self._statistics.weight)

    def _diagonal(self) -> Reals:
        layout, statistics = self._layout, self._statistics
        totals = self._totals(self._curvatures(512, layout.loss != "softmax")[1]).astype(
            layout.real
        )
        if not layout.linear:
            return self._l2 + float(totals[0])
        if self._moments is None:
            self._moments = np.ones((layout.inputs, 1), layout.real)
            squares = statistics.variance + np.square(statistics.mean - layout.shift)
            self._moments[: layout.features, 0] = squares * layout.scale * layout.scale + 1e-9
        diagonal: Reals = self._moments * totals + layout.first_layer(self._l2)
        return diagonal.ravel()

    def _build_blocks(self, count: int) -> Reals:
        layout, size = self._layout, self._costs.sample_size(count, self._growth)
        if self._design is None:
            self._design = _core.Design(
                self._data,
                layout.shift,
                layout.scale,
                float64=layout.real == np.float64,
                ones=layout.bias,
            )
        if len(self._blocks) != count:
            self._blocks = np.empty((count, layout.inputs, layout.inputs), layout.real)
        pool, curvatures = self._curvatures((16 if self._work else 2) * size, count > 1)
        totals, quanta = self._totals(curvatures)[:, None], np.zeros((count, 1))
        share = self._data.rows / self._costs.rows
        for block, weights, quantum in zip(self._blocks, curvatures, quanta, strict=True):
            rows = pool
            if size < self._costs.rows:
                chosen, weights, quantum[0] = _draw(weights, size * share)
                rows = chosen if pool is None else pool[chosen]
            self._design.gram(block, rows, weights)
        self._ranks.sum_upper(self._blocks)
        blocks, quanta = self._blocks, self._ranks.sum(quanta * share)

        diagonals = np.einsum("kii->ki", blocks)
        # A feature that is rarely on may have been missed: it gets one row's worth of curvature.
        missed = (diagonals < 30 * quanta) * quanta
        diagonals += self._damping * np.maximum(diagonals, totals) + missed
        diagonals += layout.first_layer(self._l2)[:, 0]
        return blocks


def _draw(weights: Reals, count: float) -> tuple[Reals, Reals, float]:
    """Pick about `count` rows, with weights that make their sum an estimate of all the rows'.

    Each row above a quantum is picked, and one of the others for each quantum that they total.
    Returns the rows, their weights and the quantum.
    """
    total = float(weights.sum())
    if len(weights) <= count or not total > 0:
        return np.arange(len(weights)), weights, 0.0
    quantum = total / count
    for _ in range(4):  # heavy rows leave picks over for the light ones
        heavy = np.count_nonzero(weights >= quantum)
        light = float(np.minimum(weights, quantum).sum()) - heavy * quantum
        previous, quantum = quantum, max(light / max(count - heavy, 1), 1e-3 * quantum)
        if quantum > 0.8 * previous:
            break
    reach = np.minimum(weights, quantum, dtype=np.float64).cumsum()
    chosen = reach.searchsorted(np.arange(quantum / 2, reach[-1] - quantum / 4, quantum))
    return chosen, np.maximum(weights[chosen], quantum), quantum
