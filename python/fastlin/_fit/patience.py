"""Stopping a descent on its validation loss."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from .._fitted.state import Fitted

_DECAY_GAIN = 0.1  # the most of a validation loss that a rate's whole decay is expected to remove
_LEAST_PROGRESS = 5e-4  # the share of the training loss that an epoch gains while it still learns

Verdict = Literal["go on", "finish the decay", "stop"]


class Patience:
    """Keeps the best epoch, and says what to do once `epochs` have passed without a better one.

    At a constant rate, that is to stop. A decaying rate makes the validation loss noisy while it is
    high, and much of the gain comes as it falls. So the descent goes on while it is still learning,
    and otherwise finishes its decay early. It stops at once if it has clearly overfitted.
    """

    def __init__(self, epochs: int) -> None:
        self.epochs = epochs
        self.best: Fitted | None = None
        self._least, self._stale = math.inf, 0
        self._training: list[float] = []
        self._validation: list[float] = []

    def record(self, training: float, validation: float, snapshot: Callable[[], Fitted]) -> None:
        self._training.append(training)
        self._validation.append(validation)
        self._stale += 1
        if validation < self._least:
            self.best, self._least, self._stale = snapshot(), validation, 0

    def verdict(self, decay_left: float) -> Verdict:
        """`decay_left` is the share of a decaying schedule that is still to come, or 0."""
        epochs = self.epochs
        if self._stale < epochs or len(self._validation) < 2:
            return "go on"
        noise = np.median(abs(np.diff(self._validation[-max(epochs, 10) :])))
        reachable = self._least * (1 + _DECAY_GAIN * decay_left) + 3 * noise
        if not (decay_left and min(self._validation[-epochs:]) < reachable):
            return "stop"
        span = min(max(epochs, len(self._training) // 4), len(self._training) // 2)
        earlier, later = np.reshape(self._training[-2 * span :], (2, span)).mean(axis=1)
        learning = later < earlier * (1 - _LEAST_PROGRESS * span)
        return "go on" if learning else "finish the decay"
