"""One fit's data and objective, short of the penalties and of how it is solved."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .. import _core
from .._fitted.predictor import Architecture, Predictor, Scaling
from .._fitted.state import Fitted, History, Progress, Seen
from .._inputs.arrays import Array, Floats
from .._inputs.features import Features
from .._inputs.ranks import Ranks
from .._inputs.statistics import ColumnStatistics
from ..solvers import Solver
from .arguments import Arguments, Schema
from .examples import Examples
from .settings import Settings
from .target_units import TargetUnits


@dataclass(frozen=True, kw_only=True)
class Problem:
    """`prepare` makes it. Counts and statistics cover all ranks."""

    settings: Settings
    ranks: Ranks
    solver: Solver
    seed: int
    device: int
    incremental: bool  # the rows are one more chunk of a stream
    previous: Fitted | None  # the model to start from

    arguments: Arguments  # before class weights and scaling
    schema: Schema
    given: tuple[Features, ...]  # X and any validation X, with all their columns
    columns: Array | None  # those that the rest covers, if not all; see `used_columns`
    architecture: Architecture

    training: Examples  # their weights include the class factors
    validation: Examples | None  # and these do not
    class_factors: Floats | None
    shard_rows: tuple[int, ...]
    weight: float
    data: _core.Dataset  # the training rows
    unapplied_targets: Scaling | None  # a scaling that `data` leaves to the solver

    statistics: ColumnStatistics | None  # of the training rows, if anything needs them
    seen: Seen  # with the earlier chunks of a stream
    scaling: Scaling | None
    target_units: TargetUnits

    @property
    def rows(self) -> int:
        return sum(self.shard_rows)

    @property
    def continued(self) -> Fitted | None:
        """The stream so far."""
        return self.previous if self.incremental else None

    @property
    def output_scale(self) -> float:
        """Cross-entropies are summed over a row's outputs, and the other losses averaged."""
        architecture = self.architecture
        return 1.0 if architecture.criterion.is_cross_entropy else 1 / architecture.widths[-1]

    @property
    def term_weights(self) -> Floats | None:
        """What turns each output's loss on standardised targets into raw units."""
        return self.target_units.raw_loss(self.architecture.criterion)

    def mean_loss(self, sums: Floats, weight: float) -> float:
        """The loss in raw units, from `Network.evaluate`'s sums over rows of that total weight."""
        return float((sums * self.mean_loss_weights(weight)).sum())

    def mean_loss_weights(self, weight: float) -> Floats:
        """The factor on each of those sums, or one for all."""
        units = self.term_weights
        return (np.ones(1) if units is None else units) * (self.output_scale / weight)

    def objective(self, *, l1: float = 0.0, l2: float = 0.0) -> _core.Objective:
        assert self.statistics
        return _core.Objective(
            self.network(),
            self.data,
            self.statistics.table,
            loss_scale=self.output_scale / self.weight,
            l1=l1,
            l2=l2,
            ranks=self.ranks,
        )

    def dataset(self, examples: Examples) -> _core.Dataset:
        return dataset(examples, self.architecture, self.device, self.target_units)

    def restricted(self, training: Examples) -> Problem:
        """The same objective, scaling and statistics on a part of the training rows."""
        shard_rows, weight = count(training, self.ranks)
        with self.ranks:
            data = self.dataset(training.for_device(self.device))
        return replace(
            self,
            training=training,
            shard_rows=shard_rows,
            weight=weight,
            data=data,
            unapplied_targets=None,
        )

    def check_finite(self) -> None:
        """Raise on every rank if X is to blame for a result that is not finite."""
        check_finite(self.given, self.ranks)

    def network(self, members: int = 1) -> _core.Network:
        return self.architecture.network(self.scaling, self.device, members)

    def starting_point(self) -> Array | None:
        """The first parameters, or None for zeros."""
        architecture, outputs = self.architecture, self.target_units.outputs
        # Under a log link, chunks with only zeros drive the intercept far down. Start again.
        before = self.continued and self.continued.seen.targets
        blank = architecture.criterion.link == "log" and before and not before.mean.any()
        if self.previous and not blank:
            predictor = self.previous.predictor
            if predictor.features is self.scaling and predictor.targets is outputs:
                return predictor.parameters
            return predictor.expressed(self.scaling, outputs, architecture.float64)
        if architecture.linear:
            return None
        return _core.first_parameters(architecture.widths, bias=architecture.bias, seed=self.seed)

    def fitted(
        self, parameters: Array, iterations: int, history: History, progress: Progress | None = None
    ) -> Fitted:
        schema, outputs = self.schema, self.target_units.outputs
        return Fitted(
            Predictor(self.architecture, parameters, self.scaling, outputs, schema.row_shape),
            schema.coding,
            schema.names,
            self.seed,
            self.seen,
            iterations,
            history,
            progress,
            self.columns,
            needs_offset=schema.has_offsets,
            encoding=schema.encoding,
        )


def dataset(
    examples: Examples, architecture: Architecture, device: int, units: TargetUnits
) -> _core.Dataset:
    values, offsets = units.apply(examples, architecture)
    return _core.Dataset(
        examples.features.readable_from(device),
        float64=architecture.float64,
        device=device,
        labels=examples.targets.labels,
        values=values,
        weights=examples.weights,
        offsets=offsets,
        subset=examples.subset,
    )


def count(examples: Examples, ranks: Ranks) -> tuple[tuple[int, ...], float]:
    """Each rank's rows, and the total weight."""
    rows, weights = zip(*ranks.gather((examples.rows, examples.weight())), strict=True)
    return rows, sum(weights)


def check_finite(given: tuple[Features, ...], ranks: Ranks) -> None:
    with ranks:
        for features, name in zip(given, ("X", "The validation X"), strict=False):
            features.check_finite(name)
