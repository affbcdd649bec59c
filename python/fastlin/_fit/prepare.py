"""From settings and the arguments of a fit to a `Problem`."""

from typing import Any

import numpy as np

from .. import _core
from .._fitted.predictor import Architecture
from .._fitted.state import Fitted, Seen
from .._fitted.terms import with_encoding
from .._fitted.used_columns import UsedColumns, widened
from .._inputs.arrays import Array
from .._inputs.features import CPU, Features
from .._inputs.ranks import Ranks
from .._inputs.statistics import ColumnStatistics, column_statistics
from .._inputs.table.encoding import Encoding
from .._settings import is_auto
from ..solvers import LBFGS, SGD, Exact, Solver, Stochastic
from .arguments import Arguments, Given, check_resumable, read_arguments
from .auto import default_solver
from .examples import Examples
from .labels import class_factors
from .problem import Problem, check_finite, count, dataset
from .settings import Settings
from .standardize import far_from_centre, feature_scaling, has_unit_rows, recentred, slowed_down
from .target_units import TargetUnits, choose_units, summarize_targets

_HELD_OUT_SHARE = 0.1
_WEIGHT_RANGE = 1e12  # a mean weight further from 1 could overflow or vanish in float32


def prepare(
    settings: Settings,
    given: Given,
    *,
    ranks: Ranks,
    validation: Given | None = None,
    previous: Fitted | None = None,
    incremental: bool = False,
    classes: Any = None,
) -> Problem:
    """The fit starts from `previous`. With `incremental`, the rows are one more chunk for it."""
    previous = ranks.first(previous)
    continued = previous if incremental else None
    arguments = read_arguments(
        settings, given, validation, ranks,
        incremental=incremental, continued=continued, classes=classes,
    )  # fmt: skip
    schema, device = arguments.schema, arguments.device
    seed = continued.seed if continued else ranks.first(settings.draw_seed())
    solver = default_solver(settings, arguments, incremental=incremental, continued=continued)
    if previous:
        previous = _carried_over(previous, schema.encoding, solver)
        check_resumable(previous, schema, arguments.architecture)

    tables = tuple(part.features for part in (arguments.training, arguments.validation) if part)
    used = None
    if (
        schema.sparse
        and not schema.encoded
        and ranks.size == 1
        and _gains_from_used_columns(settings, solver)
    ):
        used = UsedColumns.of(tables, previous)
    previous = previous and (used.restrict if used else widened)(previous)
    _, architecture, _, training, held = _restricted(arguments, used) if used else arguments

    with ranks:  # whose devices may differ
        if device == CPU and _picks_rows(solver):
            training = training._replace(features=training.features.by_rows())
    if held is None and not incremental and getattr(solver, "patience", None):
        stratify = settings.task != "regression"
        training, held = training.hold_out(
            _HELD_OUT_SHARE, [seed, ranks.rank, 1], stratify=stratify
        )
    arguments = arguments._replace(architecture=architecture, training=training, validation=held)
    columns = used.kept if used else None
    return _pose(settings, arguments, ranks, solver, seed, tables, columns, previous, incremental)


def refitted_on(problem: Problem, rows: Array) -> Problem:
    """What `prepare` would make of those training rows alone, for `LBFGS`. X is not copied."""
    own = problem.arguments
    own = own._replace(training=own.training.part(rows), validation=None)
    return _pose(
        problem.settings, own, problem.ranks, LBFGS(), problem.seed, problem.given, problem.columns
    )


def _pose(
    settings: Settings,
    arguments: Arguments,
    ranks: Ranks,
    solver: Solver,
    seed: int,
    tables: tuple[Features, ...],
    columns: Array | None,
    previous: Fitted | None = None,
    incremental: bool = False,
) -> Problem:
    """Weigh, measure and scale the training rows."""
    schema, architecture, device, training, held = arguments
    factors = class_factors(settings, training, schema.coding, ranks)
    training = training.weighted(factors)
    shard_rows, weight = count(training, ranks)
    if not weight and not incremental:
        raise ValueError("Every row has a weight of zero, so there is nothing to fit")
    if weight and not 1 / _WEIGHT_RANGE < weight / sum(shard_rows) < _WEIGHT_RANGE:
        architecture = architecture._replace(float64=True)
    seen = previous.seen._replace(products=None) if previous and incremental else Seen.nothing()
    for shard in ranks.gather((training.rows, training.weight(), training.typical_weight())):
        seen = seen.with_rows(*shard)

    # The intercepts are free, so any centre gives the same objective; only a numeric rate promises
    # particular steps. Centred data suits an automatic rate, and float32.
    free_steps = not isinstance(solver, Stochastic) or is_auto(solver.lr)
    centre = settings.fit_intercept and (settings.standardizes or free_steps)
    units = TargetUnits()
    if settings.task == "regression":
        architecture, seen, units = _scale_targets(
            settings, training, architecture, seen, ranks, centre=centre, incremental=incremental
        )
    # The closed form scales targets as it reads them, which saves a copy unless they need one.
    as_given = isinstance(solver, Exact) and not incremental and _is_packed(training, architecture)
    with ranks:
        data = dataset(training, architecture, device, TargetUnits() if as_given else units)

    statistics = None
    measured = settings.standardizes or schema.encoded  # for a table's effects and importances
    if measured or free_steps or is_auto(getattr(solver, "epochs", None)):
        statistics = _feature_statistics(data, tables, ranks)
        unit_rows = seen.unit_rows and has_unit_rows(training.features, statistics, ranks)
        merged = seen.features.merge(statistics) if seen.features else statistics
        seen = seen._replace(features=merged, unit_rows=unit_rows)
    scaling = feature_scaling(settings, schema.row_shape, seen, columns)
    if centre and not settings.standardizes:
        assert seen.features
        if isinstance(solver, Stochastic) or far_from_centre(seen.features, scaling):
            scaling = recentred(scaling, seen.features)
    # In a stream, the chunks after an outlier would soon undo its pull on a least-squares fit.
    # Without a penalty, any scale gives the same objective.
    streamed = incremental and weight and is_auto(getattr(solver, "lr", None))
    if streamed and architecture.least_squares and scaling and not any(settings.penalties(seen)):
        assert seen.features
        scaling = slowed_down(scaling, seen.features)

    return Problem(
        settings=settings,
        ranks=ranks,
        solver=solver,
        seed=seed,
        device=device,
        incremental=incremental,
        previous=previous,
        arguments=arguments,
        schema=schema,
        given=tables,
        columns=columns,
        architecture=architecture,
        training=training,
        validation=held,
        class_factors=factors,
        shard_rows=shard_rows,
        weight=weight,
        data=data,
        unapplied_targets=units.outputs if as_given else None,
        statistics=statistics,
        seen=seen,
        scaling=scaling and scaling.rounded(architecture.float64),
        target_units=units,
    )


def _carried_over(previous: Fitted, encoding: Encoding | None, solver: Solver) -> Fitted:
    if not (encoding and previous.encoding and encoding.columns == previous.encoding.columns):
        return previous
    if not isinstance(solver, Exact):  # they would grow with the square of the terms
        previous = previous._replace(seen=previous.seen._replace(products=None))
    return with_encoding(previous, encoding)


def _scale_targets(
    settings: Settings,
    training: Examples,
    architecture: Architecture,
    seen: Seen,
    ranks: Ranks,
    *,
    centre: bool,
    incremental: bool,
) -> tuple[Architecture, Seen, TargetUnits]:
    loss, values = architecture.criterion, training.targets.values
    wide = values is not None and (values.dtype.itemsize > 4 or values.dtype.kind in "iu")
    if not (centre or settings.standardizes or wide or incremental or loss.link == "log"):
        return architecture, seen, TargetUnits()
    robust = loss.target_scale == "robust" and seen.rules > 1
    summary = summarize_targets(
        training, architecture, ranks, seen.targets, seen.target_sketch, robust=robust
    )
    if loss.link == "log" and not incremental and not summary.centre.all():
        raise ValueError(f"y is 0 in every row, so the {loss.name} loss has no minimum")
    if wide and loss.link == "identity" and summary.far_from_zero:
        float64 = architecture.float64 or not centre
        architecture = architecture._replace(float64=float64, float64_outputs=True)
    units = choose_units(summary, training, loss, ranks, centre=centre, scale=settings.standardizes)
    return (
        architecture,
        seen._replace(targets=summary.statistics, target_sketch=summary.sketch),
        units,
    )


def _feature_statistics(
    data: _core.Dataset, tables: tuple[Features, ...], ranks: Ranks
) -> ColumnStatistics:
    statistics = column_statistics(data, ranks=ranks)
    if not (statistics.finite and _core.all_finite(statistics.variance)):
        check_finite(tables, ranks)
        raise ValueError("The values of X are too large: their squares overflow")
    return statistics


def _restricted(arguments: Arguments, used: UsedColumns) -> Arguments:
    _, architecture, _, training, held = arguments
    return arguments._replace(
        architecture=architecture._replace(widths=(len(used.kept), architecture.widths[-1])),
        training=training._replace(features=used.features(training.features)),
        validation=held and held._replace(features=used.features(held.features)),
    )


def _is_packed(examples: Examples, architecture: Architecture) -> bool:
    values: Array | None = examples.targets.values
    real = np.float64 if architecture.float64 else np.float32
    packed = values is not None and values.dtype == real and values.flags.c_contiguous
    return packed and examples.offsets is None


def _picks_rows(solver: Solver) -> bool:
    """Whether a step takes too few rows in a run to read them down the columns."""
    if not isinstance(solver, Stochastic):
        return False
    return solver.shuffle or (not isinstance(solver.batch_size, str) and solver.batch_size < 32)


def _gains_from_used_columns(settings: Settings, solver: Solver) -> bool:
    if settings.hidden or isinstance(settings.standardize, (tuple, list)):
        return False  # an empty column then has weights of its own
    plain = isinstance(solver, SGD) and not (solver.momentum or settings.l1 or is_auto(solver.lr))
    return settings.standardizes or not plain  # plain steps never visit an empty column
