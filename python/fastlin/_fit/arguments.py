"""Reading the arguments of a fit, and having all ranks agree on what they hold."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._fitted.predictor import Architecture
from .._fitted.state import Fitted
from .._inputs.arrays import Array
from .._inputs.columns import Expected
from .._inputs.frames import is_frame, labels_conflict
from .._inputs.offsets import read_offsets
from .._inputs.ranks import Ranks
from .._inputs.table.encoding import Encoding
from .._inputs.table.survey import Survey
from .._inputs.targets import Coding, agree_on_coding, read_target, read_weights
from . import labels
from .examples import Examples
from .settings import Settings
from .tables import TrainingX, without_blends


class Given(NamedTuple):
    """Rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None

    @classmethod
    def from_validation_data(cls, data: Any) -> "Given":
        if not isinstance(data, (tuple, list)) or not 2 <= len(data) <= 4:
            raise ValueError(
                "validation_data must be (X, y), (X, y, sample_weight) or "
                "(X, y, sample_weight, offset)"
            )
        return cls(*data)


class Schema(NamedTuple):
    """What the rows of all ranks have in common."""

    row_shape: tuple[int, ...]
    names: Array | None
    coding: Coding
    sparse: bool
    has_offsets: bool
    encoding: Encoding | None  # if there is one, `row_shape` counts its terms

    @property
    def encoded(self) -> bool:
        """Whether the rows were made from a table, whose sparse form is then not the user's."""
        return bool(self.encoding and self.encoding.rules)


class Arguments(NamedTuple):
    schema: Schema
    architecture: Architecture
    device: int
    training: Examples
    validation: Examples | None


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
    survey: Survey | None


def read_arguments(
    settings: Settings,
    given: Given,
    validation: Given | None,
    ranks: Ranks,
    *,
    incremental: bool,
    continued: Fitted | None,
    classes: Any,
) -> Arguments:
    """`continued` is the model so far, if the rows are one more chunk of its stream."""
    if continued and not continued.resumable:
        raise ValueError(
            "The model was saved with resumable=False, so partial_fit cannot go on from it. Load a "
            "whole file, or call fit with warm_start=True to start from its weights."
        )
    has_offsets = given.offset is not None
    tabular = any(ranks.gather(is_frame(given.X)))
    with ranks:
        X = TrainingX(given.X, settings, continued, tabular=tabular)
        device, rows = settings.device_for(X.device), X.shape[0]
        y, weights = read_target(given.y, rows), read_weights(given.sample_weight, rows)
        if continued:
            continued.check_offset(given.offset)
        coding = None
        if incremental:
            coding = labels.describe_chunk(settings, y, classes, continued and continued.coding)
        elif rows:
            coding = labels.describe(settings, y)
        coding = coding and coding.named_after(given.y)
        shared = f"{settings.shared_by_ranks()}, {has_offsets=}" if ranks.size > 1 else ""
        own = _Shard(
            rows, X.shape[1:], X.names, X.float64, X.sparse, coding, validation is not None,
            shared, X.survey(weights, shared=ranks.size > 1),
        )  # fmt: skip

    shards = ranks.gather(own)
    filled = [shard for shard in shards if shard.rows]
    if not filled:
        raise ValueError(f"X has 0 sample(s) (shape={X.shape}) while a minimum of 1 is required.")
    if len(shards) > 1:
        _check_alike(shards, filled[0])
    coding = agree_on_coding([shard.coding for shard in filled if shard.coding])
    sparse, float64 = any(s.sparse for s in shards), any(s.float64 for s in filled)
    with ranks:
        features, encoding = X.encode(
            [shard.survey for shard in filled], own.survey, sum(shard.rows for shard in filled)
        )
    row_shape = (encoding.terms,) if encoding else filled[0].row_shape
    if encoding and encoding.rules:
        sparse, float64 = encoding.sparse, encoding.float64_terms
    schema = Schema(row_shape, filled[0].names, coding, sparse, has_offsets, encoding)
    architecture = settings.architecture(math.prod(schema.row_shape), coding, float64)

    with ranks:
        coding.check_order(given.y)
        offsets = read_offsets(given.offset, rows, coding, architecture.widths[-1])
        training = Examples(features, labels.encode(settings, y, coding, "y"), weights, offsets)
        held = validation and _read_validation(settings, validation, schema, architecture)
    if not (held and held.rows) and any(shard.validated for shard in shards):
        held = training.part(np.empty(0, np.int64))  # another rank may have some
    return Arguments(schema, architecture, device, training, held)


def _read_validation(
    settings: Settings, given: Given, schema: Schema, architecture: Architecture
) -> Examples:
    expected = Expected(settings.name, schema.names, schema.row_shape, schema.encoding)
    features = without_blends(expected.read(given.X, validation=True))
    if schema.has_offsets and given.offset is None:
        raise ValueError(
            "The fit has an offset, so the validation rows need one too: pass "
            "validation_data=(X, y, sample_weight, offset), or offset_val"
        )
    rows, name, coding = features.shape[0], "the validation y", schema.coding
    y = read_target(given.y, rows, name)
    coding.check_order(given.y, name)
    if coding.form == "one_hot" and y.ndim == 2 and y.shape[1] > 1:
        # Rows of multi-label y can all be one-hot by chance, and the next ones not.
        coding = coding._replace(form=labels.describe(settings, y).form)
    return Examples(
        features,
        labels.encode(settings, y, coding, name),
        read_weights(given.sample_weight, rows, "the validation weights"),
        read_offsets(given.offset, rows, coding, architecture.widths[-1], "the validation offset"),
    )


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


def check_resumable(previous: Fitted, schema: Schema, new: Architecture) -> None:
    old = previous.predictor.architecture
    changes: dict[str, tuple[Any, Any]] = {
        "layer widths": ((math.prod(previous.predictor.row_shape), *old.widths[1:]), new.widths),
        "fit_intercept": (old.bias, new.bias),
        "classes": (previous.coding.classes, schema.coding.classes),
    }
    if labels_conflict(previous.feature_names, schema.names):
        changes["columns"] = previous.feature_names, schema.names
    if (old.criterion.link == "log") != (new.criterion.link == "log"):
        changes["loss"] = old.loss, new.loss
    for what, (before, now) in changes.items():
        if before is not None and before is not now and not np.array_equal(before, now):
            raise ValueError(
                f"The model was fitted with {what} {before} and cannot go on with {now}. "
                "Call fit with warm_start=False to start afresh."
            )
