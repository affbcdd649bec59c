"""What a table's shape decides. docs/ensembles.md lists what each choice gains."""

import copy
import math

from ..._inputs.table.encoding import Encoding
from ..._settings import is_auto
from ...solvers import Adam, Stochastic
from .basis import NumberScale

_RATE = 0.005
_RATE_BATCH = 256  # smaller batches take a lower rate, by the square root, down to half
_RATE_COLUMNS = 100  # and so do more columns, since a step moves the weights of them all
_BETAS, _DECAY = (0.9, 0.95), 0.1
_EPOCHS, _EPOCHS_ROWS = 29, 32_000  # the most for that many rows; more rows take fewer
_EPOCH_RANGE = 7, 84
_MOST_HELD_OUT_ROWS = 20_000  # measure a loss well enough


def held_out_share(rows: int) -> float:
    return min(0.1 if rows > 1000 else 0.2, _MOST_HELD_OUT_ROWS / rows)


def number_scale(rows: int, columns: int, *, regression: bool) -> NumberScale:
    """Clip sooner on few rows, and in a wide regression, where extreme values can add up."""
    gain = min(max(rows / 5000, 1), 2)
    clip = min(2.5 * gain, max(rows / columns / 50, 1)) if regression else 2.5 * gain
    return NumberScale(gain, clip, ranked=not regression)


def first_bound(rows: int, columns: int) -> float:
    """Of the first layer's first weights. Few rows for each column could not undo a large draw."""
    return min(1, math.sqrt(rows / columns) / 15) / math.sqrt(columns)


def solver_for(given: Stochastic | None, rows: int, encoding: Encoding, ranks: int) -> Stochastic:
    """With a number in place of each "auto"."""
    solver = copy.copy(given) or Adam(betas=_BETAS, weight_decay=_DECAY)
    if is_auto(solver.batch_size):
        solver.batch_size = -(-_batch_size(rows, encoding.terms / encoding.columns) // ranks)
    if is_auto(solver.epochs):
        epochs = round(_EPOCHS * (_EPOCHS_ROWS / rows) ** 0.75)
        solver.epochs = min(max(epochs, _EPOCH_RANGE[0]), _EPOCH_RANGE[1])
    if is_auto(solver.lr):
        solver.lr = _RATE * math.sqrt(
            min(max(int(solver.batch_size) * ranks / _RATE_BATCH, 0.25), 1)
        )
        solver.lr *= math.sqrt(min(_RATE_COLUMNS / encoding.columns, 1))
        solver.schedule = solver.schedule or "linear"
    return solver


def _batch_size(rows: int, terms_per_column: float) -> int:
    """Each step also visits every term's weights, so a table of many levels takes more rows."""
    size = min(max(1.3 * math.sqrt(rows), 16), 1024)
    return 16 * round(max(size, min(terms_per_column, rows / 16)) / 16)
