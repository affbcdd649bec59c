"""What happens between epochs or iterations: validation, the callback and the bar."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .. import _core
from .._fitted.scores import explained
from .._fitted.state import Fitted, History
from .._inputs.arrays import Floats
from .examples import Examples
from .problem import Problem
from .progress import Bar

# Gets the unfinished fit after each epoch or iteration. A true result stops it.
Callback: TypeAlias = Callable[[Fitted], object]


class Validation:
    """The loss and the score on rows that are not trained on, over all ranks."""

    def __init__(self, problem: Problem, examples: Examples) -> None:
        self._problem, ranks = problem, problem.ranks
        examples = examples.for_device(problem.device)
        weighted = examples.weighted(problem.class_factors)
        with ranks:
            self._data = problem.dataset(weighted)
        totals = np.array([weighted.weight(), examples.weight()], dtype=np.float64)
        self._loss_weight, self._score_weight = ranks.sum(totals)
        if not self._loss_weight:
            raise ValueError("There are no validation rows of non-zero weight")
        self._labels, self._values = map(examples.own, examples.targets)
        self._weights, self._offsets = map(examples.own, (examples.weights, examples.offsets))

    def __call__(self, network: _core.Network) -> tuple[float, float]:
        problem = self._problem
        loss = problem.mean_loss(problem.ranks.sum(network.evaluate(self._data)), self._loss_weight)
        if not math.isfinite(loss):
            problem.check_finite()
            return loss, math.nan
        score = self._explained if problem.settings.task == "regression" else self._accuracy
        return loss, score(network)

    def _accuracy(self, network: _core.Network) -> float:
        problem, values = self._problem, self._values
        if problem.schema.coding.form == "multilabel":
            threshold = 0 if problem.architecture.criterion.is_cross_entropy else 0.5
            right = ((network.predict(self._data, "outputs")[0] > threshold) == values).all(axis=1)
        else:
            truth = self._labels if values is None else values.argmax(axis=1)
            right = network.predict(self._data, "classes")[0] == truth
            if values is not None and problem.schema.coding.form == "one_hot":
                right &= np.count_nonzero(values, axis=1) == 1  # the rows turned out multi-label
        total = right.sum() if self._weights is None else self._weights[right].sum()
        return float(sum(problem.ranks.gather(total)) / self._score_weight)

    def _explained(self, network: _core.Network) -> float:
        problem, loss = self._problem, self._problem.architecture.criterion
        outputs = network.predict(self._data, "outputs")[0]
        outputs = problem.target_units.raw_outputs(outputs, self._offsets, loss)
        assert self._values is not None
        return explained(loss, outputs, self._values, self._weights, problem.ranks)


class Monitor:
    """Follows one fit: its history, its validation loss, its callback and its bar."""

    def __init__(self, problem: Problem, callback: Callback | None = None) -> None:
        self._ranks, self._callback = problem.ranks, callback
        self._validation = problem.validation and Validation(problem, problem.validation)
        self._calls_back = any(problem.ranks.gather(callback is not None))
        shown = problem.ranks.rank == 0 and not problem.incremental
        self._bar = Bar(problem.settings.name, problem.settings.verbose if shown else False)
        self.history = problem.continued.history if problem.continued else History()
        self.validation_loss = math.nan
        self.stopped = False

    @property
    def watching(self) -> bool:
        """Whether `observe` must follow every single epoch."""
        return self._calls_back or self._validation is not None

    def observe(
        self, network: _core.Network, snapshot: Callable[[], Fitted], **curves: Floats
    ) -> bool:
        """Record an epoch, and say whether to stop. `snapshot` gives the model with `history`."""
        if self._validation:
            self.validation_loss, score = self._validation(network)
            curves.update(val_loss=np.array([self.validation_loss]), val_score=np.array([score]))
        self.history = self.history.extended(**curves)
        if self._calls_back:
            with self._ranks:
                stop = bool(self._callback and self._callback(snapshot()))
            self.stopped = any(self._ranks.gather(stop))
        return self.stopped

    def show(self, done: int, total: int | None, loss: float) -> None:
        self._bar.show(done, total, loss, "epoch" if total else "it")

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.close()
