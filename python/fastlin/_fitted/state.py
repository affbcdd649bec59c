"""Everything that a fit leaves behind. It is replaced whole, so a failed fit changes nothing."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._inputs.arrays import Array, Floats
from .._inputs.targets import Coding
from .._solve import ColumnStatistics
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


class Progress(NamedTuple):
    """Where a stochastic solver stands, so that `partial_fit` can go on from there."""

    method: str
    epoch: int
    step: int
    state: Array  # as Trainer.read_state gives it
    earlier_rows: int  # visited before step 0, by another solver


class Fitted(NamedTuple):
    predictor: Predictor
    coding: Coding
    feature_names: Array | None  # as `column_labels` gives them
    seed: int
    seen: Seen
    iterations: int
    history: History
    progress: Progress | None
    columns: Array | None = None  # if the arrays above cover only these; see `_narrowing`
