"""Everything that a fit leaves behind. It is replaced whole, so a failed fit changes nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.columns import Expected
from .._inputs.features import Features
from .._inputs.offsets import read_offsets
from .._inputs.statistics import ColumnStatistics
from .._inputs.table.encoding import Encoding
from .._inputs.targets import Coding
from .predictor import Predictor

_MAX_PIECES = 64


class History(NamedTuple):
    """Curves by name, in pieces so that adding to them does not copy them each time."""

    pieces: tuple[dict[str, Floats], ...] = ()

    def extended(self, **curves: Floats) -> History:
        pieces = self.pieces if len(self.pieces) < _MAX_PIECES else (self.curves(),)
        return History((*pieces, curves))

    def curves(self) -> dict[str, Floats]:
        names = dict.fromkeys(["step_loss", "loss", *(name for p in self.pieces for name in p)])
        return {
            name: np.concatenate([np.empty(0), *(p[name] for p in self.pieces if name in p)])
            for name in names
        }


class Seen(NamedTuple):
    """A summary of the training rows so far, over all ranks."""

    rows: int
    weight: float
    features: ColumnStatistics | None
    targets: ColumnStatistics | None
    # The format version whose rules for scaling and for `l2="auto"` the model was begun under. A
    # stream keeps to them, so that a saved one resumes as it would have gone on.
    rules: int = 1
    typical_weight: float = 1.0  # Σw² / Σw
    unit_rows: bool = False  # whether each has a length of 1 or 0, as TF-IDF and embeddings do
    target_sketch: Floats | None = None  # for a robust loss: some rows of targets, then a weight
    products: Floats | None = None  # for a stream of least squares; see `_fit.stream`

    @classmethod
    def nothing(cls) -> Seen:
        return cls(0, 0.0, None, None, rules=2, unit_rows=True)

    def with_rows(self, rows: int, weight: float, typical_weight: float) -> Seen:
        total = self.weight + weight
        share = weight / total if weight else 0.0
        typical_weight = (1 - share) * self.typical_weight + share * typical_weight
        return self._replace(rows=self.rows + rows, weight=total, typical_weight=typical_weight)

    @property
    def effective_rows(self) -> float:
        """The total weight, or Kish's effective sample size (Σw)² / Σw² if that is larger.

        So whole-number weights count as repeated rows, and weights that sum to 1 not as one row.
        """
        return self.weight / min(self.typical_weight, 1) if self.rules > 1 else self.weight


class Progress(NamedTuple):
    """Where a stochastic solver stands, so that `partial_fit` can go on from there."""

    method: str
    epoch: int
    step: int
    state: Array  # as Trainer.read_state gives it
    earlier_rows: int  # visited before step 0, by another solver


class Trials(NamedTuple):
    """What cross-validation tried."""

    penalty: str
    values: Floats  # strongest first
    losses: Floats  # on the held-out rows: a row for each value, and a column for each fold

    @property
    def best(self) -> float:
        return float(self.values[np.nan_to_num(self.losses.mean(axis=1), nan=np.inf).argmin()])


class Fitted(NamedTuple):
    predictor: Predictor
    coding: Coding
    feature_names: Array | None  # as `column_labels` gives them
    seed: int
    seen: Seen
    iterations: int
    history: History
    progress: Progress | None
    columns: Array | None = None  # if the arrays above cover only these; see `used_columns`
    needs_offset: bool = False
    encoding: Encoding | None = None  # for a frame or bins; the predictor's inputs are its terms
    resumable: bool = True  # False if it holds only what prediction needs; see `slim`
    l1: float | None = None  # the penalties that were used; format version 1 did not keep them
    l2: float | None = None
    trials: Trials | None = None

    def expects(self, model: str) -> Expected:
        return Expected(model, self.feature_names, self.predictor.row_shape, self.encoding)

    def read(self, model: str, X: object, offset: object) -> tuple[Fitted, Features, Floats | None]:
        """Check the rows to predict on. The result is what the functions of `answers` take."""
        features, outputs = self.expects(model).read(X), self.predictor.architecture.widths[-1]
        self.check_offset(offset)
        return self, features, read_offsets(offset, features.shape[0], self.coding, outputs)

    def check_offset(self, offset: object) -> None:
        if offset is None and self.needs_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one for these rows too. Pass "
                "offset=..., or offset=0 for the prediction without it, such as a rate."
            )
