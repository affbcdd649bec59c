"""Taking a run of SGD or Adam to its end, and judging the result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .. import _core
from .._errors import DivergenceError
from .._fitted.state import Fitted
from .._inputs.arrays import MEMORY, Floats
from .._settings import is_auto
from .convergence import warn_if_unconverged
from .monitor import Callback, Monitor
from .overfitting import epochs_before_overfitting
from .patience import Patience
from .problem import Problem
from .run import Run
from .schedule import Member

_WORK_PER_CALL = 1 << 29  # multiply-adds: long enough to hide Python, short enough for the bar
_WORK_PER_STEP = 1 << 12  # what even the smallest step costs, in the same unit
_BYTES_PER_STEP = 24  # of history, while its pieces are joined

# Cross-entropy grows only linearly with the weights, so a run can blow up without overflowing. One
# that ends this many times worse than an untrained model has diverged too.
_BLOW_UP = 1e4

# With an automatic rate, a run starts again at a lower one if any epoch is this many times worse.
_STUMBLE, _MOST_CAUTION = 5, 256


def descend(
    problem: Problem, members: Sequence[Member], callback: Callback | None = None, caution: int = 1
) -> list[Fitted | DivergenceError]:
    """Train the members together. Only a single one can have a callback or validation data."""
    solver = members[0].solver
    run = Run(problem, members, caution, epochs_before_overfitting(problem, members[0]))
    patience = Patience(solver.patience) if solver.patience and not problem.incremental else None
    with Monitor(problem, callback) as monitor:
        step_losses, losses, stopped = _train(problem, run, monitor, patience, len(members))
    histories = [
        monitor.history
        if monitor.watching
        else monitor.history.extended(step_loss=step_losses[..., at].ravel(), loss=losses[:, at])
        for at in range(len(members))
    ]

    may_retry = is_auto(solver.lr) and caution < _MOST_CAUTION
    outcomes: list[Fitted | DivergenceError] = []
    for at, fitted in enumerate(run.snapshots(histories, copy=False)):
        loss = losses[:, at]
        if patience and patience.best and math.isfinite(loss[-1]):
            loss = loss[: patience.best.iterations]
            fitted = patience.best._replace(iterations=fitted.iterations, history=fitted.history)
        epoch = _diverged_in(problem, fitted, loss, step_losses[0, 0, at], strict=may_retry)
        if epoch is None and not stopped:
            warn_if_unconverged(problem, members[at], fitted.predictor.parameters, run.done)
        outcomes.append(divergence(problem, run.schedule.rates[at], epoch) if epoch else fitted)

    failed = [at for at, outcome in enumerate(outcomes) if isinstance(outcome, DivergenceError)]
    if failed:
        problem.check_finite()
    if failed and may_retry:
        again = descend(problem, [members[at] for at in failed], callback, caution * 4)
        for at, outcome in zip(failed, again, strict=True):
            outcomes[at] = outcome
    return outcomes


def _train(
    problem: Problem, run: Run, monitor: Monitor, patience: Patience | None, members: int
) -> tuple[Floats, Floats, bool]:
    """The (epochs, steps, members) losses, each epoch's mean, and whether the run was cut short."""
    steps, planned = run.batches.steps, run.epochs
    if not monitor.watching and planned * steps * members * _BYTES_PER_STEP > MEMORY:
        raise ValueError(
            f"{planned:,} epochs of {steps:,} steps are too many: history_ would not fit in "
            "memory. Lower epochs, or let patience or a callback end the fit."
        )
    work = run.network.size * (problem.rows + steps) + _WORK_PER_STEP * steps
    stride = 1 if monitor.watching else max(1, _WORK_PER_CALL // work)
    shares = run.batches.step_rows / problem.rows

    def snapshot() -> Fitted:
        return run.snapshots([monitor.history], copy=True)[0]

    step_losses, losses, stopped = [], [], False
    while run.done < run.epochs and not stopped:
        step_losses.append(run.train(min(stride, run.epochs - run.done)))
        losses.append(np.einsum("esm,s->em", step_losses[-1], shares))
        if not any(map(math.isfinite, losses[-1][-1].tolist())):
            break
        monitor.show(run.done, run.epochs, losses[-1][-1, 0])
        if not monitor.watching:
            continue
        curves = {"step_loss": step_losses[-1].ravel(), "loss": losses[-1].ravel()}
        stopped = monitor.observe(run.network, snapshot, **curves)
        if patience:
            patience.record(losses[-1][-1, 0], monitor.validation_loss, snapshot)
            verdict = patience.verdict(run.decay_left)
            stopped |= verdict == "stop"
            if verdict == "finish the decay":
                run.finish_within(max(patience.epochs, run.done // 4))
    return _joined(step_losses), _joined(losses), stopped or run.epochs < planned


def _diverged_in(
    problem: Problem, fitted: Fitted, losses: Floats, first: float, *, strict: bool
) -> int | None:
    """The epoch, counted from 1, in which the loss blew up, if it did."""
    finite = math.isfinite(losses[-1]) and _core.all_finite(fitted.predictor.parameters)
    judged, limit = (losses.max(), _STUMBLE) if strict else (losses[-1], _BLOW_UP)
    if finite and judged <= limit * float(first):
        return None
    ceiling = limit * max(float(first), _untrained_loss(problem))
    if finite and judged <= ceiling:
        return None
    beyond = np.flatnonzero(~(losses <= ceiling))
    return int(beyond[0]) + 1 if len(beyond) else len(losses)


def _untrained_loss(problem: Problem) -> float:
    """The loss of zero weights or of the starting ones, whichever is worse."""
    network = problem.network()
    sums = [network.evaluate(problem.data)]
    if (start := problem.starting_point()) is not None:
        network.write(start)
        sums.append(network.evaluate(problem.data))
    return max(problem.mean_loss(problem.ranks.sum(each), problem.weight) for each in sums)


def divergence(problem: Problem, rate: float, epoch: int) -> DivergenceError:
    epoch += problem.continued.iterations if problem.continued else 0
    advice = f"Lower lr (it was {rate:.3g})"
    if not is_auto(getattr(problem.solver, "lr", None)):
        advice += ', or pass lr="auto"'
    if not problem.settings.standardizes:
        advice += ", or set standardize=True"
    return DivergenceError(f"Training diverged in epoch {epoch}: the loss blew up. {advice}.")


def _joined(pieces: list[Floats]) -> Floats:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
