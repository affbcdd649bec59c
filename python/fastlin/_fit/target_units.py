"""The units in which a regressor's targets are fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _core
from .._fitted.loss import Loss
from .._fitted.predictor import Architecture, Scaling
from .._inputs.arrays import Array, Floats
from .._inputs.features import read_features
from .._inputs.ranks import Ranks
from .._inputs.statistics import ColumnStatistics, column_statistics
from .examples import Examples
from .standardize import check_squares

_DEVIATIONS_PER_MAD = 1.482602218505602  # of a normal distribution
_SKETCH_POINTS = 256
_SAMPLE_ROWS = 1 << 15
_FAR = 256  # spreads from zero, where float32 has lost a third of its bits


class TargetUnits(NamedTuple):
    """The kernels fit ``y * factor``, and a raw output is ``output / scale + shift``."""

    outputs: Scaling | None = None
    factor: Floats | None = None

    def apply(
        self, examples: Examples, architecture: Architecture
    ) -> tuple[Array | None, Floats | None]:
        """The target values and the offsets that the kernels take."""
        loss, values, offsets = architecture.criterion, examples.targets.values, examples.offsets
        if values is None or loss.is_cross_entropy:
            return values, offsets
        scaling = self.outputs
        if loss.link == "identity":
            values, offsets = _less_offsets(examples), None
        elif scaling and self.factor is not None:
            # Under a log link a factor on y is a shift of the outputs. Offsets make up the rest.
            gap = scaling.shift + np.log(self.factor)
            if offsets is not None or abs(gap).max() > 1e-12:
                offsets = np.broadcast_to(gap if offsets is None else offsets + gap, values.shape)
            scaling = Scaling(np.zeros_like(gap), self.factor)
        if scaling:
            matrix = read_features(values).matrix
            values = _core.standardized(matrix, *scaling, float64=architecture.float64)
        return values, offsets

    def raw_outputs(self, outputs: Array, offsets: Floats | None, loss: Loss) -> Array:
        """From those of a network on rows that `apply` has prepared."""
        if loss.link == "log":
            return outputs if self.factor is None else outputs - np.log(self.factor)
        if self.outputs:
            outputs = outputs / self.outputs.scale + self.outputs.shift
        return outputs if offsets is None else outputs + offsets

    def raw_loss(self, loss: Loss) -> Floats | None:
        """What turns each output's loss into raw units."""
        return None if self.factor is None else self.factor**-loss.degree


class TargetSummary(NamedTuple):
    statistics: ColumnStatistics
    centre: Floats
    spread: Floats
    sketch: Floats | None  # as `Seen.target_sketch`

    @property
    def far_from_zero(self) -> bool:
        """Whether float32 would blur the differences between the targets."""
        return bool(((abs(self.centre) > _FAR * self.spread) & ~self.statistics.constant).any())


def summarize_targets(
    examples: Examples,
    architecture: Architecture,
    ranks: Ranks,
    earlier: ColumnStatistics | None,
    earlier_sketch: Floats | None,
    *,
    robust: bool,
) -> TargetSummary:
    """Summarise the targets of all ranks, together with those of a stream's earlier chunks."""
    loss, values = architecture.criterion, examples.targets.values
    assert values is not None
    values = _less_offsets(examples) if loss.link == "identity" else values
    columns = read_features(values)
    data = _core.Dataset(
        columns.matrix,
        float64=columns.float64 or architecture.float64,
        weights=examples.weights,
        subset=examples.subset,
    )
    statistics = column_statistics(data, ranks=ranks)
    statistics = earlier.merge(statistics) if earlier else statistics
    check_squares(statistics, "y")
    centre, spread, sketch = statistics.mean, np.sqrt(statistics.variance), None
    if not _core.all_finite(spread):
        raise ValueError("The values of y are too large: their squares overflow")
    if robust and statistics.weight:
        weights = np.ones(len(values)) if examples.weights is None else examples.weights
        own = examples.own(np.column_stack([values, weights]))
        parts = [part for part in (earlier_sketch, *ranks.gather(own)) if part is not None]
        points = np.concatenate(parts)
        centre, spread, sketch = _robust_summary(points[points[:, -1] > 0], loss.quantile)
    spread[statistics.constant | (spread == 0)] = 1
    return TargetSummary(statistics, centre, spread, sketch)


def choose_units(
    summary: TargetSummary,
    examples: Examples,
    loss: Loss,
    ranks: Ranks,
    *,
    centre: bool,
    scale: bool,
) -> TargetUnits:
    """Centred outputs start at the best constant prediction."""
    ones = np.ones_like(summary.spread)
    if not (centre or scale):
        return TargetUnits()
    if loss.link == "identity":
        factor = 1 / summary.spread if scale else ones
        return TargetUnits(Scaling(summary.centre * centre, factor), factor)
    mean = np.where(summary.centre > 0, summary.centre, 1)
    shift = np.log(mean) - _log_mean_exposure(examples, ranks)
    return TargetUnits(Scaling(shift * centre, ones), 1 / mean if scale else ones)


def _less_offsets(examples: Examples) -> Array:
    values = examples.targets.values
    assert values is not None
    return values if examples.offsets is None else values - examples.offsets


def _log_mean_exposure(examples: Examples, ranks: Ranks) -> Floats | float:
    """log(mean(exp(offset))) over a sample of the rows, without overflow."""
    if examples.offsets is None:
        return 0.0
    examples = examples.part(np.arange(0, examples.rows, 1 + examples.rows // _SAMPLE_ROWS))
    offsets, weights = examples.own(examples.offsets), examples.own(examples.weights)
    assert offsets is not None
    largest = np.max(ranks.gather(offsets.max(axis=0, initial=-np.inf)), axis=0)
    exposures = np.exp(offsets - largest)
    total = (exposures if weights is None else exposures * weights[:, None]).sum(axis=0)
    mean = ranks.sum(total) / (sum(ranks.gather(examples.weight())) or 1)
    return np.asarray(largest + np.log(np.where(mean > 0, mean, 1)))


def _robust_summary(points: Floats, quantile: float) -> tuple[Floats, Floats, Floats]:
    """Each target's quantile, its median absolute deviation, and a sketch of the `points`."""
    weights = points[:, -1]
    uniform = weights.min() == weights.max()

    def quantiles(values: Floats, levels: Floats, counted: Array | slice = slice(None)) -> Floats:
        if uniform:
            values = np.sort(values[counted])  # sooner than partitioning at many levels
            return np.asarray(values[np.ceil(levels * len(values)).astype(int) - 1])
        return np.quantile(values[counted], levels, weights=weights[counted], method="inverted_cdf")

    levels = np.append((np.arange(_SKETCH_POINTS) + 0.5) / _SKETCH_POINTS, [quantile, 0.5])
    found = np.column_stack([quantiles(column, levels) for column in points.T[:-1]])
    spread = np.zeros(found.shape[1])
    for at, median in enumerate(found[-1]):
        deviations = abs(points[:, at] - median)
        # Rows at the median are left out, or a target of mostly one value would have no spread.
        if (off := deviations > 0).any():
            spread[at] = _DEVIATIONS_PER_MAD * quantiles(deviations, levels[-1:], off)[0]
    if len(points) > 2 * _SKETCH_POINTS:
        shares = np.full(_SKETCH_POINTS, weights.sum() / _SKETCH_POINTS)
        points = np.column_stack([found[:-2], shares])
    return found[-2], spread, points
