"""From the arguments of a fit to native data and an objective that all ranks agree on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import _core
from .._fitted.predictor import Predictor
from .._fitted.state import Fitted, History, Progress, Seen
from .._fitted.used_columns import Narrowing, widened
from .._inputs.arrays import Array, Floats
from .._inputs.features import CPU, Features, read_features
from .._inputs.frames import column_labels, labels_conflict
from .._inputs.group import Group
from .._inputs.targets import (
    Coding,
    Targets,
    agree_on_coding,
    read_target,
    read_weights,
    weigh_by_class,
)
from .._settings import is_auto
from .._solve import ColumnStatistics, column_statistics
from ..solvers import SGD, Exact, Solver, Stochastic
from .standardize import far_from_centre, feature_scaling, recentred, reined_in, target_scaling

if TYPE_CHECKING:
    from ..models._base import Model

_HELD_OUT_SHARE = 0.1
_WEIGHT_RANGE = 1e12  # a mean weight further from 1 could overflow or vanish in float32


class Examples(NamedTuple):
    features: Features
    targets: Targets
    weights: Floats | None
    subset: Array | None = None

    @property
    def rows(self) -> int:
        return self.features.shape[0] if self.subset is None else len(self.subset)

    def for_device(self, device: int) -> Examples:
        """With a dense host X cut down to the subset, so that no more than that is uploaded."""
        features, rows = self.features, self.subset
        in_memory = isinstance(features.matrix, np.ndarray) and not features.on_disk
        if rows is None or device == CPU or not in_memory:
            return self
        features = features._replace(
            matrix=features.matrix[rows], shape=(len(rows), *features.shape[1:])
        )
        weights = None if self.weights is None else self.weights[rows]
        return Examples(features, self.targets.take(rows), weights)

    def weight(self) -> float:
        if self.weights is None:
            return self.rows
        return float((self.weights if self.subset is None else self.weights[self.subset]).sum())


class _Shard(NamedTuple):
    """What one rank tells the others about its arguments."""

    rows: int
    row_shape: tuple[int, ...]
    names: Array | None
    float64: bool
    sparse: bool
    coding: Coding | None
    validated: bool
    settings: str


class Problem:
    """One fit's data and objective, short of the penalties and of how it is solved.

    With `incremental`, the rows are one more chunk for the model as it stands.
    """

    def __init__(
        self,
        model: Model,
        X: Any,
        y: Any,
        sample_weight: Any,
        *,
        group: Group,
        validation_data: Any = None,
        incremental: bool = False,
        classes: Any = None,
    ) -> None:
        self.model, self.group, self.incremental = model, group, incremental
        self.previous = group.first(model._fitted if incremental or model.warm_start else None)
        self.continued = self.previous if incremental else None

        training, validated = self._read(X, y, sample_weight, classes, validation_data is not None)
        validation = None
        if validated:
            with group:
                validation = self._read_validation(validation_data, training)
        training, validation = self._narrow(training, validation)
        if not (validated or incremental) and getattr(self.solver, "patience", None):
            training, validation = self._hold_out(training)
        self.class_factors = model._class_factors(training, self.coding, group)
        self.training, self.validation = self.weighted(training), validation
        self._count()
        self._standardize()

    def _read(
        self, X: Any, y: Any, sample_weight: Any, classes: Any, validated: bool
    ) -> tuple[Examples, bool]:
        model, group, continued = self.model, self.group, self.continued
        with group:
            model._check_settings()
            features = read_features(X, fitting=True)
            self.device = model._device(features)
            rows = features.shape[0]
            y, weights = read_target(y, rows), read_weights(sample_weight, rows)
            if continued:
                model._check_columns(X, features, continued)
            coding = None
            if self.incremental:
                coding = model._describe_chunk(y, classes, continued and continued.coding)
            elif rows:
                coding = model._describe(y)
            own = _Shard(
                rows,
                continued.predictor.row_shape if continued else features.shape[1:],
                continued.feature_names if continued else column_labels(X),
                features.float64,
                features.sparse,
                coding,
                validated,
                model._shared_settings() if group.size > 1 else "",
            )
        shards = group.gather(own)
        self._agree(shards, features)
        with group:
            if self.device == CPU and _picks_rows(self.solver):
                features = features.by_rows()
            if rows:
                targets = model._encode(y, self.coding, "y")
            else:
                targets = Targets(values=np.empty((0, self.coding.width)))
                if self.coding.form in ("labels", "one_hot"):
                    targets = Targets(labels=np.empty(0, np.int64))
        return Examples(features, targets, weights), any(shard.validated for shard in shards)

    def _agree(self, shards: Sequence[_Shard], features: Features) -> None:
        model, previous = self.model, self.previous
        filled = [shard for shard in shards if shard.rows]
        if not filled:
            raise ValueError(
                f"X has 0 sample(s) (shape={features.shape}) while a minimum of 1 is required."
            )
        if len(shards) > 1:
            _check_alike(shards, filled[0])
        self.row_shape, self.names = filled[0].row_shape, filled[0].names
        self.coding = agree_on_coding([shard.coding for shard in filled if shard.coding])
        self.sparse = any(shard.sparse for shard in shards)
        self.seed = self.continued.seed if self.continued else self.group.first(model._seed())
        float64 = any(shard.float64 for shard in filled)
        self.architecture = model._architecture(math.prod(self.row_shape), self.coding, float64)
        self.solver: Solver = model._solver(self.architecture, self.sparse, self.incremental)
        if previous:
            _check_resumable(previous, self)

    def _read_validation(self, given: Any, training: Examples) -> Examples:
        if given is None:  # another rank has some
            return training._replace(subset=np.empty(0, np.int64))
        X, y, weights = unpack_validation(given)
        features = read_features(X, fitting=True)
        self.model._check_validation_columns(X, features, self.row_shape, self.names)
        rows, name = features.shape[0], "the validation y"
        if not rows:
            return self._read_validation(None, training)
        targets = self.model._encode(read_target(y, rows, name), self.coding, name)
        return Examples(features, targets, read_weights(weights, rows, "the validation weights"))

    def _narrow(
        self, training: Examples, validation: Examples | None
    ) -> tuple[Examples, Examples | None]:
        """Leave out the empty columns, where that pays. `architecture` then lacks them too."""
        self._given = [examples.features for examples in (training, validation) if examples]
        self.given_architecture, narrowing = self.architecture, None
        self.columns: Array | None = None
        if (
            self.sparse
            and self.architecture.linear
            and self.group.size == 1
            and _gains_from_narrowing(self.model, self.solver)
        ):
            narrowing = Narrowing.of(self._given, self.previous)
        if self.previous:
            self.previous = (narrowing.narrow if narrowing else widened)(self.previous)
            self.continued = self.continued and self.previous
        if not narrowing:
            return training, validation
        self.columns = narrowing.kept
        widths = len(narrowing.kept), self.architecture.widths[-1]
        self.architecture = self.architecture._replace(widths=widths)
        return (
            training._replace(features=narrowing.features(training.features)),
            validation and validation._replace(features=narrowing.features(validation.features)),
        )

    def _hold_out(self, examples: Examples) -> tuple[Examples, Examples]:
        rows = examples.rows
        count = max(0, min(rows - 1, math.ceil(_HELD_OUT_SHARE * rows)))
        kept = np.ones(rows, dtype=bool)
        kept[np.random.default_rng([self.seed, self.group.rank, 1]).permutation(rows)[:count]] = 0
        return (
            examples._replace(subset=np.flatnonzero(kept)),
            examples._replace(subset=np.flatnonzero(~kept)),
        )

    def weighted(self, examples: Examples) -> Examples:
        if self.class_factors is None:
            return examples
        weights = weigh_by_class(examples.targets, examples.weights, self.class_factors)
        return examples._replace(weights=weights)

    def _count(self) -> None:
        counts = self.group.gather((self.training.rows, self.training.weight()))
        self.shard_rows, weights = zip(*counts, strict=True)
        self.rows, self.weight = sum(self.shard_rows), sum(weights)
        if not self.weight and not self.incremental:
            raise ValueError("Every row has a weight of zero, so there is nothing to fit")
        if self.weight and not 1 / _WEIGHT_RANGE < self.weight / self.rows < _WEIGHT_RANGE:
            self.architecture = self.architecture._replace(float64=True)

    def _standardize(self) -> None:
        model, intercept = self.model, bool(self.model.fit_intercept)
        before = self.continued.seen if self.continued else Seen(0, 0.0, None, None)
        automatic = bool(model.standardize) and not isinstance(model.standardize, (tuple, list))
        full_batch = not isinstance(self.solver, Stochastic)
        auto_rate = not full_batch and isinstance(self.solver.lr, str)
        # The intercepts are free, so any centre gives the same objective; only a numeric rate
        # promises particular steps. Centred data suits an automatic rate, and float32.
        recentre = intercept and not automatic and (auto_rate or full_batch)

        targets = self.targets = None
        if self.coding.classes is None and (automatic or recentre):
            targets = _merged(before.targets, self._target_statistics())
            self.targets = target_scaling(targets, center=intercept)
            if recentre:
                self.targets = recentred(None, targets)
        # The closed form scales targets as it reads them, which saves a copy unless they need one.
        values = self.training.targets.values
        as_given = isinstance(self.solver, Exact) and _is_packed(values, self.architecture.float64)
        self.unapplied_targets = self.targets if as_given else None
        with self.group:
            self.data = self.dataset(self.training, scaled=not as_given)

        features = None
        if automatic or full_batch or auto_rate or self.checks_convergence:
            self.statistics = self._feature_statistics()  # of these rows alone
            features = _merged(before.features, self.statistics)
        scaling = feature_scaling(model, self.row_shape, features, self.columns)
        if recentre and features and (auto_rate or far_from_centre(features, scaling)):
            scaling = recentred(scaling, features)
        self.seen = Seen(before.rows + self.rows, before.weight + self.weight, features, targets)
        # In a stream, the chunks after an outlier would soon undo its pull on a least-squares fit.
        # Without a penalty, any scale gives the same objective.
        streamed = self.incremental and auto_rate and self.architecture.least_squares
        if streamed and scaling and features and self.weight and not any(model._penalties(self)):
            scaling = reined_in(scaling, features)
        self.features = scaling and scaling.rounded(self.architecture.float64)

    def _target_statistics(self) -> ColumnStatistics:
        _, (_, values), weights, subset = self.training
        columns = read_features(values)
        float64 = columns.float64 or self.architecture.float64
        data = _core.Dataset(columns.matrix, float64=float64, weights=weights, subset=subset)
        return column_statistics(data, ranks=self.group.ranks)

    def _feature_statistics(self) -> ColumnStatistics:
        statistics = column_statistics(self.data, ranks=self.group.ranks)
        if not (statistics.finite and _core.all_finite(statistics.variance)):
            self.check_finite()
            raise ValueError("The values of X are too large: their squares overflow")
        return statistics

    @property
    def checks_convergence(self) -> bool:
        """Whether a linear model's fit was left to choose its epochs."""
        automatic = isinstance(getattr(self.solver, "epochs", None), str)
        return automatic and self.architecture.linear and not self.incremental

    def dataset(self, examples: Examples, *, scaled: bool = True) -> _core.Dataset:
        labels, values = examples.targets
        if values is not None and self.targets and scaled:
            matrix, float64 = read_features(values).matrix, self.architecture.float64
            values = _core.standardized(matrix, *self.targets, float64=float64)
        return _core.Dataset(
            examples.features.readable_from(self.device),
            float64=self.architecture.float64,
            device=self.device,
            labels=labels,
            values=values,
            weights=examples.weights,
            subset=examples.subset,
        )

    def check_finite(self) -> None:
        """Raise on every rank if X is to blame for a result that is not finite."""
        with self.group:
            for features, name in zip(self._given, ("X", "The validation X"), strict=False):
                features.check_finite(name)

    @property
    def output_scale(self) -> float:
        """Cross-entropies are summed over a row's outputs, and the other losses averaged."""
        summed = self.architecture.loss in ("softmax", "sigmoid")
        return 1.0 if summed else 1 / self.architecture.widths[-1]

    @property
    def term_weights(self) -> Floats | None:
        """What turns each output's loss on standardised targets into raw units."""
        if not self.targets:
            return None
        return self.targets.scale ** (-1 if self.architecture.loss == "absolute_error" else -2)

    def mean_loss(self, sums: Floats, weight: float) -> float:
        """The loss in raw units, from `Network.evaluate`'s sums over rows of that total weight."""
        units = self.term_weights
        return float((sums if units is None else sums * units).sum()) * self.output_scale / weight

    def network(self, members: int = 1) -> _core.Network:
        return self.architecture.network(self.features, self.device, members)

    def starting_point(self) -> Array | None:
        """The first parameters, or None for zeros."""
        if self.previous:
            predictor = self.previous.predictor
            if predictor.features is self.features and predictor.targets is self.targets:
                return predictor.parameters
            return predictor.expressed(self.features, self.targets, self.architecture.float64)
        if self.architecture.linear:
            return None
        architecture = self.architecture
        return _core.first_parameters(architecture.widths, bias=architecture.bias, seed=self.seed)

    def fitted(
        self, parameters: Array, iterations: int, history: History, progress: Progress | None = None
    ) -> Fitted:
        predictor = Predictor(
            self.architecture, parameters, self.features, self.targets, self.row_shape
        )
        return Fitted(
            predictor,
            self.coding,
            self.names,
            self.seed,
            self.seen,
            iterations,
            history,
            progress,
            self.columns,
        )


def unpack_validation(given: Any) -> tuple[Any, ...]:
    """X, y and any weights."""
    if not isinstance(given, (tuple, list)) or len(given) not in (2, 3):
        raise ValueError("validation_data must be (X, y) or (X, y, sample_weight)")
    return (*given, None)[:3]


def _is_packed(values: Array | None, float64: bool) -> bool:
    real = np.float64 if float64 else np.float32
    return values is not None and values.dtype == real and values.flags.c_contiguous


def _picks_rows(solver: Solver) -> bool:
    """Whether a step takes too few rows in a run to read them down the columns."""
    if not isinstance(solver, Stochastic):
        return False
    return solver.shuffle or (not isinstance(solver.batch_size, str) and solver.batch_size < 32)


def _gains_from_narrowing(model: Model, solver: Solver) -> bool:
    if isinstance(model.standardize, (tuple, list)):
        return False  # a given centre moves even an empty column's weight
    plain = isinstance(solver, SGD) and not (solver.momentum or model.l1 or is_auto(solver.lr))
    return bool(model.standardize) or not plain  # plain steps never visit an empty column


def _merged(before: ColumnStatistics | None, now: ColumnStatistics) -> ColumnStatistics:
    return now if before is None else before.merge(now)


def _check_alike(shards: Sequence[_Shard], first: _Shard) -> None:
    for rank, shard in enumerate(shards):
        if shard.settings != first.settings:
            raise ValueError(f"The ranks' settings differ: {first.settings} and {shard.settings}")
        same_shape = shard.row_shape == first.row_shape
        if not same_shape and (
            shard.rows or math.prod(shard.row_shape) != math.prod(first.row_shape)
        ):
            raise ValueError(
                f"Rank {rank} has rows of shape {shard.row_shape}, and another {first.row_shape}"
            )
        if shard.rows and labels_conflict(first.names, shard.names):
            raise ValueError(
                f"Rank {rank} has the columns {shard.names}, and another {first.names}"
            )


def _check_resumable(previous: Fitted, problem: Problem) -> None:
    old, new = previous.predictor.architecture, problem.architecture
    old_names, old_classes = previous.feature_names, previous.coding.classes
    changes: dict[str, tuple[Any, Any]] = {
        "layer widths": ((math.prod(previous.predictor.row_shape), *old.widths[1:]), new.widths),
        "fit_intercept": (old.bias, new.bias),
        "classes": (old_classes, problem.coding.classes),
    }
    if labels_conflict(old_names, problem.names):
        changes["columns"] = old_names, problem.names
    for what, (before, now) in changes.items():
        if before is not None and before is not now and not np.array_equal(before, now):
            raise ValueError(
                f"The model was fitted with {what} {before} and cannot go on with {now}. "
                "Call fit with warm_start=False to start afresh."
            )
