"""Running SGD or Adam, for one model or for several linear ones side by side."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._errors import DivergenceError
from .._fitted.state import Fitted, History, Progress
from .._inputs.arrays import MEMORY, Array, Floats
from ..solvers import SGD, Adam, Stochastic
from . import auto
from .convergence import provably_unconverged
from .monitor import Monitor
from .problem import Problem

_WORK_PER_CALL = 1 << 29  # multiply-adds: long enough to hide Python, short enough for the bar
_WORK_PER_STEP = 1 << 12  # what even the smallest step costs, in the same unit
_BYTES_PER_STEP = 24  # of history, while its pieces are joined
_DISK_RUN_BYTES = 1 << 16  # a disk serves random runs of this length at about its full speed
_DISK_RUN_ROWS = 1 << 10  # bounds the memory for shuffling very short rows

# Cross-entropy grows only linearly with the weights, so a run can blow up without overflowing. One
# that ends this many times worse than an untrained model has diverged too.
_BLOW_UP = 1e4

# With an automatic rate, a run starts again at a lower one if any epoch is this many times worse.
_STUMBLE, _MOST_CAUTION = 5, 256


class Member(NamedTuple):
    """One model's settings. Members differ in their solvers' `lr` and `momentum` at most."""

    solver: Stochastic
    l2: float
    l1: float


def descend(
    problem: Problem,
    members: Sequence[Member],
    callback: Callable[[Any], object] | None = None,
    caution: int = 1,
) -> list[Fitted | DivergenceError]:
    """Train the members together. Only a single one can have a callback or validation data."""
    with Monitor(problem, callback) as monitor:
        descent = _Descent(problem, members, caution)
        outcomes = descent.run(monitor)
    failed = [at for at, outcome in enumerate(outcomes) if isinstance(outcome, DivergenceError)]
    if failed:
        problem.check_finite()
        if descent.provisional:
            again = descend(problem, [members[at] for at in failed], callback, caution * 4)
            for at, outcome in zip(failed, again, strict=True):
                outcomes[at] = outcome
    return outcomes


class _Descent:
    def __init__(self, problem: Problem, members: Sequence[Member], caution: int) -> None:
        """An automatic rate is divided by `caution`."""
        self._problem, self._members, self._caution = problem, members, caution
        solver = members[0].solver
        self.provisional = isinstance(solver.lr, str) and caution < _MOST_CAUTION
        self._method: Literal["sgd", "adam"] = "sgd" if isinstance(solver, SGD) else "adam"
        self._plan_batches(solver)

        self._network = problem.network(len(members))
        if (start := problem.starting_point()) is not None:
            self._network.write(self._side_by_side(start))
        progress = self._resume()
        self._earlier_rows = progress.earlier_rows
        self._trainer = self._make_trainer(solver, progress)
        if progress.state.size and len(progress.state) == self._trainer.state_arrays:
            self._trainer.write_state(progress.state)

    def _plan_batches(self, solver: Stochastic) -> None:
        problem = self._problem
        longest = max(problem.shard_rows)
        if isinstance(solver.batch_size, str):
            batch = -(-auto.batch_size(problem.rows) // problem.group.size)
        else:
            batch = int(solver.batch_size)
        self._batch = batch = min(batch, longest)
        self._step_rows = np.zeros(-(-longest // batch))  # over all ranks
        for rows in problem.shard_rows:
            full, rest = divmod(rows, batch)
            self._step_rows[:full] += batch
            if rest:
                self._step_rows[full] += rest
        self._tuner = auto.Tuner(problem, int(self._step_rows[0]))
        if problem.incremental and not solver.schedule:
            self._epochs = 1
        elif isinstance(solver.epochs, str):
            self._epochs = self._tuner.epochs(solver, len(self._step_rows))
        else:
            self._epochs = int(solver.epochs)

    def _resume(self) -> Progress:
        previous, continued = self._problem.previous, self._problem.continued
        if continued and continued.progress and continued.progress.method == self._method:
            return continued.progress
        # A warm start goes on to new shuffles, but forgets the solver's state.
        epoch = previous.progress.epoch if previous and previous.progress else 0
        earlier_rows = continued.seen.rows * continued.iterations if continued else 0
        return Progress(self._method, epoch, 0, np.empty(0), earlier_rows)

    def _plan_rates(self, solver: Stochastic, progress: Progress) -> tuple[list[float], Any, float]:
        """Each member's rate, then the schedule and its length in steps."""
        incremental, steps = self._problem.incremental, len(self._step_rows)
        total = self._epochs * steps
        overrun = isinstance(solver.epochs, str) or progress.step + steps > total
        if incremental and solver.schedule and overrun:
            raise ValueError(
                f"schedule={solver.schedule!r} ends after a set number of epochs, so it serves "
                f"that many calls of partial_fit; got epochs={solver.epochs!r} and "
                f"{progress.epoch} so far. Without a schedule there is no such limit."
            )
        if not isinstance(solver.lr, str):
            return [float(m.solver.lr) for m in self._members], solver.schedule or "constant", total
        if solver.schedule or not incremental:
            rates = [self._tuner.rate(m.solver, m.l2) / self._caution for m in self._members]
            return rates, solver.schedule or "linear", total
        # lr / √(1 + (earlier + step) / DECAY_STEPS), as a schedule that starts at step 0.
        span = auto.DECAY_STEPS + progress.earlier_rows / self._batch
        decay = math.sqrt(auto.DECAY_STEPS / (span + progress.step))
        rate = self._tuner.rate(solver, self._members[0].l2, decay) / self._caution
        return [rate * math.sqrt(auto.DECAY_STEPS / span)], "inverse_sqrt", span

    def _make_trainer(self, solver: Stochastic, progress: Progress) -> _core.Trainer:
        problem, group, members = self._problem, self._problem.group, self._members
        self._rates, schedule, schedule_steps = self._plan_rates(solver, progress)
        options: dict[str, Any] = {}
        if isinstance(solver, Adam):
            options.update(betas=solver.betas, eps=solver.eps, weight_decay=solver.weight_decay)
        else:
            options.update(nesterov=bool(solver.nesterov))
        if (units := problem.term_weights) is not None:
            options.update(term_weights=units.tolist() * len(members))
        if group.size > 1:
            options.update(shard_rows=problem.shard_rows, rank=group.rank, all_reduce=group.sum)
        if (features := problem.training.features).on_disk:
            run = _DISK_RUN_BYTES // (features.matrix.shape[1] * features.matrix.itemsize)
            options.update(shuffle_block=min(max(1, run), _DISK_RUN_ROWS))
        return _core.Trainer(
            self._network,
            problem.data,
            method=self._method,
            batch_size=self._batch,
            tuning=[
                (rate, getattr(member.solver, "momentum", 0.0), member.l2, member.l1)
                for rate, member in zip(self._rates, members, strict=True)
            ],
            loss_scale=problem.output_scale * problem.seen.rows / problem.seen.weight,
            schedule=schedule,
            schedule_steps=float(schedule_steps),
            shuffle=bool(solver.shuffle),
            seed=problem.seed,
            epoch=progress.epoch,
            step=progress.step,
            **options,
        )

    def run(self, monitor: Monitor) -> list[Fitted | DivergenceError]:
        problem, steps = self._problem, len(self._step_rows)
        epochs = 1 if problem.incremental else self._epochs
        if not monitor.watching and epochs * steps * len(self._members) * _BYTES_PER_STEP > MEMORY:
            raise ValueError(
                f"{epochs:,} epochs of {steps:,} steps are too many: history_ would not fit in "
                "memory. Lower epochs, or let patience or a callback end the fit."
            )
        work = self._network.size * (problem.rows + steps) + _WORK_PER_STEP * steps
        stride = 1 if monitor.watching else max(1, _WORK_PER_CALL // work)
        shares = self._step_rows / problem.rows
        step_losses: list[Floats] = []  # (epochs, steps, members) from each call
        losses: list[Floats] = []  # (epochs, members)
        self._done = 0
        while self._done < epochs:
            count = min(stride, epochs - self._done)
            step_losses.append(problem.group.sum(self._trainer.run(count)))
            losses.append(np.einsum("esm,s->em", step_losses[-1], shares))
            self._done += count
            if not any(map(math.isfinite, losses[-1][-1].tolist())):
                break
            monitor.show(self._done, epochs, losses[-1][-1, 0])
            if monitor.watching and monitor.observe(
                self._network,
                lambda: self._snapshot(0, self._read(copy=True), monitor.history),
                step_loss=step_losses[-1].ravel(),
                loss=losses[-1].ravel(),
            ):
                break
        return self._outcomes(monitor, _joined(step_losses), _joined(losses))

    def _outcomes(
        self, monitor: Monitor, step_losses: Floats, losses: Floats
    ) -> list[Fitted | DivergenceError]:
        outcomes: list[Fitted | DivergenceError] = []
        arrays = self._read(copy=False)
        for member in range(len(self._members)):
            history, loss = monitor.history, losses[:, member]
            if not monitor.watching:
                history = history.extended(step_loss=step_losses[..., member].ravel(), loss=loss)
            fitted = self._snapshot(member, arrays, history)
            if monitor.best and math.isfinite(loss[-1]):
                loss = loss[: monitor.best.iterations]
                fitted = monitor.best._replace(iterations=fitted.iterations, history=history)
            epoch = self._diverged_in(fitted, loss, step_losses[0, 0, member])
            outcomes.append(fitted if epoch is None else self._divergence(member, epoch))
            if epoch is None and self._problem.checks_convergence and not monitor.stopped:
                self._warn_if_unconverged(self._members[member], fitted)
        return outcomes

    def _warn_if_unconverged(self, member: Member, fitted: Fitted) -> None:
        problem, parameters = self._problem, fitted.predictor.parameters
        if provably_unconverged(problem, parameters, member.l2, member.l1, self._done):
            tuned = not (isinstance(member.solver.lr, str) and problem.model.standardize is True)
            advice = 'standardize=True and lr="auto"' if tuned else "more epochs"
            warnings.warn(
                f"{member.solver!r} did not converge in {self._done} epochs. Use {advice}, or "
                "solver=fl.LBFGS().",
                ConvergenceWarning,
                stacklevel=7,
            )

    def _diverged_in(self, fitted: Fitted, losses: Floats, first_loss: float) -> int | None:
        finite = math.isfinite(losses[-1]) and _core.all_finite(fitted.predictor.parameters)
        judged, limit = (losses.max(), _STUMBLE) if self.provisional else (losses[-1], _BLOW_UP)
        if finite and judged <= limit * float(first_loss):
            return None
        ceiling = limit * max(float(first_loss), self._untrained_loss)
        if finite and judged <= ceiling:
            return None
        beyond = np.flatnonzero(~(losses <= ceiling))
        return int(beyond[0]) + 1 if len(beyond) else len(losses)

    @cached_property
    def _untrained_loss(self) -> float:
        """The loss of zero weights or of the starting ones, whichever is worse."""
        problem, network = self._problem, self._problem.network()
        sums = [network.evaluate(problem.data)]
        if (start := problem.starting_point()) is not None:
            network.write(start)
            sums.append(network.evaluate(problem.data))
        return max(problem.mean_loss(problem.group.sum(each), problem.weight) for each in sums)

    def _divergence(self, member: int, epoch: int) -> DivergenceError:
        problem = self._problem
        epoch += problem.continued.iterations if problem.continued else 0
        advice = f"Lower lr (it was {self._rates[member]:.3g})"
        if not isinstance(self._members[member].solver.lr, str):
            advice += ', or pass lr="auto"'
        if problem.model.standardize is not True:
            advice += ", or set standardize=True"
        return DivergenceError(f"Training diverged in epoch {epoch}: the loss blew up. {advice}.")

    def _read(self, *, copy: bool) -> tuple[Array, Array]:
        return self._network.read(copy=copy), self._trainer.read_state(copy=copy)

    def _snapshot(self, member: int, arrays: tuple[Array, Array], history: History) -> Fitted:
        problem, (parameters, state) = self._problem, arrays
        if len(self._members) > 1:
            parameters, state = self._of_member(parameters, member), self._of_member(state, member)
        trainer = self._trainer
        progress = Progress(self._method, trainer.epoch, trainer.step, state, self._earlier_rows)
        iterations = self._done + (problem.continued.iterations if problem.continued else 0)
        return problem.fitted(parameters, iterations, history, progress)

    def _side_by_side(self, parameters: Array) -> Array:
        if len(self._members) == 1:
            return parameters
        outputs = self._problem.architecture.widths[-1]
        return np.tile(parameters.reshape(-1, outputs), len(self._members)).ravel()

    def _of_member(self, flat: Array, member: int) -> Array:
        architecture, leading = self._problem.architecture, flat.shape[:-1]
        outputs = architecture.widths[-1]
        blocks = flat.reshape(*leading, architecture.size // outputs, len(self._members), outputs)
        return blocks[..., member, :].copy().reshape(*leading, architecture.size)


def _joined(pieces: list[Floats]) -> Floats:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
