"""What happens between epochs or iterations: validation, patience, the callback and the bar."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

import numpy as np

from .. import _core
from .._fitted.state import Fitted, History
from .._inputs.arrays import Array, Floats
from .problem import Examples, Problem

_BAR_DELAY = 1.0  # seconds


class Validation:
    """The loss and the score on rows that are not trained on, over all ranks."""

    def __init__(self, problem: Problem, examples: Examples) -> None:
        self._problem, group = problem, problem.group
        examples = examples.for_device(problem.device)
        weighted = problem.weighted(examples)
        with group:
            self._data = problem.dataset(weighted)
        totals = np.array([weighted.weight(), examples.weight()], dtype=np.float64)
        self._loss_weight, self._score_weight = group.sum(totals)
        if not self._loss_weight:
            raise ValueError("There are no validation rows of non-zero weight")
        self._targets, self._weights = examples.targets, examples.weights
        if (subset := examples.subset) is not None:
            self._targets = self._targets.take(subset)
            self._weights = None if self._weights is None else self._weights[subset]

    def __call__(self, network: _core.Network) -> tuple[float, float]:
        problem = self._problem
        loss = problem.mean_loss(problem.group.sum(network.evaluate(self._data)), self._loss_weight)
        if not math.isfinite(loss):
            problem.check_finite()
            return loss, math.nan
        score = self._r2 if problem.coding.classes is None else self._accuracy
        return loss, score(network)

    def _mean(self, values: Array) -> Floats:
        if self._weights is not None:
            values = values * self._weights[:, None]
        mean: Floats = self._problem.group.sum(values.sum(0, np.float64)) / self._score_weight
        return mean

    def _accuracy(self, network: _core.Network) -> float:
        labels, values = self._targets
        if self._problem.coding.form == "multilabel":
            threshold = 0 if self._problem.architecture.loss == "sigmoid" else 0.5
            right = ((network.predict(self._data, "outputs")[0] > threshold) == values).all(axis=1)
        else:
            truth = labels if values is None else values.argmax(axis=1)
            right = network.predict(self._data, "classes")[0] == truth
        return float(self._mean(right[:, None])[0])

    def _r2(self, network: _core.Network) -> float:
        values, outputs = self._targets.values, network.predict(self._data, "outputs")[0]
        assert values is not None
        if scaling := self._problem.targets:
            outputs = outputs / scaling.scale + scaling.shift
        missed = self._mean(np.square(np.subtract(values, outputs, dtype=np.float64)))
        spread = self._mean(np.square(values - self._mean(values)))
        # As in scikit-learn, a constant target scores 1 if it is met and 0 if not.
        unexplained = np.divide(missed, spread, out=np.sign(missed), where=spread > 0)
        return float(1 - unexplained.mean())


class Monitor:
    """Follows one fit, and says when to stop."""

    def __init__(self, problem: Problem, callback: Callable[[Any], object] | None = None) -> None:
        self._problem, self._callback = problem, callback
        self._validation = problem.validation and Validation(problem, problem.validation)
        self._patience = None if problem.incremental else getattr(problem.solver, "patience", None)
        self._calls_back = any(problem.group.gather(callback is not None))
        self._started = monotonic()
        self._bar: Any = None
        self._best_loss, self._stale = math.inf, 0
        self.best: Fitted | None = None
        self.stopped = False
        self.history = problem.continued.history if problem.continued else History()

    @property
    def watching(self) -> bool:
        """Whether `observe` must follow every single epoch."""
        return self._calls_back or self._validation is not None

    def observe(
        self, network: _core.Network, snapshot: Callable[[], Fitted], **curves: Floats
    ) -> bool:
        """Record an epoch. `snapshot` gives the model as it now is, with `history`."""
        loss = math.nan
        if self._validation:
            loss, score = self._validation(network)
            curves.update(val_loss=np.array([loss]), val_score=np.array([score]))
        self.history = self.history.extended(**curves)
        if self._patience:
            self._stale += 1
            if loss < self._best_loss:
                self.best, self._best_loss, self._stale = snapshot(), loss, 0
            self.stopped = self._stale >= self._patience
        if self._calls_back:
            model, group = self._problem.model, self._problem.group
            with group:
                model._fitted = snapshot()
                stop = bool(self._callback and self._callback(model))
            self.stopped |= any(group.gather(stop))
        return self.stopped

    def show(self, done: int, total: int | None, loss: float) -> None:
        if self._bar is None:
            if not self._wants_bar():
                return
            from tqdm import tqdm

            name, unit = type(self._problem.model).__name__, "epoch" if total else "it"
            self._bar = tqdm(desc=name, total=total, initial=done, unit=unit)
        self._bar.set_postfix_str(f"loss={loss:.4g}", refresh=False)
        self._bar.update(done - self._bar.n)

    def _wants_bar(self) -> bool:
        verbose = self._problem.model.verbose
        if verbose is None:
            verbose = monotonic() - self._started >= _BAR_DELAY and _someone_is_looking()
        return bool(verbose) and self._problem.group.rank == 0 and not self._problem.incremental

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()


def _someone_is_looking() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
