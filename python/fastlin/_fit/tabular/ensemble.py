"""Fitting an ensemble for as long as its held-out loss gains from it.

Some tables overfit within three epochs, and others still gain after fifty. A rate has to decay for
the loss to show which, so training comes in cycles. In each the rate falls to zero, each is twice
as long as the one before, and the first that overfits or gains little is the last.
"""

import copy
import math
from dataclasses import replace

import numpy as np

from ..._fitted.ensemble import Ensemble
from ..._fitted.state import Fitted
from ..._settings import is_auto
from ...solvers import Stochastic
from ..descent import divergence
from ..monitor import Callback, Monitor
from ..problem import Problem
from . import recipe
from .basis import Basis
from .members import Members, Share

_CYCLES = 1, 2, 4  # their lengths, relative to each other
_LEAST_GAIN = 0.01  # the share of the held-out loss that a cycle must remove to earn another
_WORSE = 1.02  # a held-out loss that has overfitted, over the least one


def fit_ensemble(problem: Problem, callback: Callback | None) -> Fitted:
    settings, encoding, given = problem.settings, problem.schema.encoding, problem.settings.solver
    assert encoding
    assert problem.statistics
    assert given is None or isinstance(given, Stochastic)
    regression = settings.task == "regression"
    scale = recipe.number_scale(problem.rows, encoding.columns, regression=regression)
    basis = Basis.of(encoding, problem.statistics.mean, scale, bends=settings.bins is not None)
    training = problem.training
    training = training._replace(features=basis.without_idle_entries(training.features))
    problem = replace(problem, scaling=None, training=training)
    shares = [Share(problem, member) for member in range(settings.members)]

    solver = recipe.solver_for(given, problem.rows, encoding, problem.ranks.size)
    cycles, chooses = [int(solver.epochs)], given is None or is_auto(given.epochs)
    if chooses and (given is None or (is_auto(given.lr) and not given.schedule)):
        cycles = [round(cycles[0] * share / sum(_CYCLES)) for share in _CYCLES]
    first = copy.copy(solver).set_params(epochs=cycles[0])

    with Monitor(replace(problem, validation=None), callback) as monitor:
        fit = _Fit(problem, Members(shares, basis, first), monitor, sum(cycles), solver.patience)
        for later in [*cycles[1:], 0]:
            if not (fit.take_cycle(until_overfitted=chooses) and later):
                break
            for run in fit.members.runs:
                run.restart(copy.copy(solver).set_params(epochs=later))
    return fit.snapshot()


class _Fit:
    """Follows the mean of the members' held-out losses, which is steadier than any one."""

    def __init__(
        self,
        problem: Problem,
        members: Members,
        monitor: Monitor,
        most_epochs: int,
        patience: int | None,
    ) -> None:
        self._problem, self.members, self._monitor = problem, members, monitor
        self._most_epochs, self._patience = most_epochs, patience or math.inf
        self._losses: list[float] = []  # after each epoch, if there are rows to judge by

    def take_cycle(self, *, until_overfitted: bool) -> bool:
        """Train to the end of the members' schedule, and say whether that earns a longer one."""
        run, losses, start = self.members.runs[0], self._losses, len(self._losses)
        while run.done < run.epochs:
            self._take_epoch()
            if self._monitor.stopped:
                return False
            if not losses:
                continue
            if len(losses) - 1 - np.argmin(losses) >= self._patience:
                return False
            cycle = losses[start:]
            long_past_best = len(cycle) > 2 * np.argmin(cycle) + 4
            if until_overfitted and long_past_best and cycle[-1] > _WORSE * min(cycle):
                return False
        if not losses:
            return True
        earlier = min(losses[:start], default=math.inf)
        return losses[-1] < min((1 - _LEAST_GAIN) * earlier, _WORSE * min(losses))

    def _take_epoch(self) -> None:
        run, curves = self.members.runs[0], self.members.train_epoch()
        if not all(np.isfinite(curves.get(name, 0)).all() for name in ("loss", "val_loss")):
            raise divergence(self._problem, run.schedule.rates[0], run.done)
        self._losses.extend(curves.get("val_loss", ()))
        self._monitor.observe(run.network, self.snapshot, **curves)
        self._monitor.show(run.done, self._most_epochs, curves["loss"][0])

    def snapshot(self) -> Fitted:
        """Each member at its best epoch so far."""
        parameters, epochs = np.array(self.members.best), self.members.runs[0].done
        fitted = self._problem.fitted(parameters, epochs, self._monitor.history)
        one, architecture = fitted.predictor, fitted.predictor.architecture
        if fitted.coding.classes is None and fitted.coding.form != "vector":
            architecture = architecture._replace(float64_outputs=True)  # as scikit-learn requires
        return fitted._replace(
            predictor=Ensemble(architecture, parameters, None, one.targets, one.row_shape)
        )
