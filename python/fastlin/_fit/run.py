"""One run of SGD or Adam, for one model or for several linear ones side by side."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from .. import _core
from .._fitted.state import Fitted, History, Progress
from .._inputs.arrays import Array, Floats
from ..solvers import SGD, Adam, Stochastic
from . import auto
from .problem import Problem
from .schedule import Batches, Member, Schedule, plan_schedule

_DISK_RUN_BYTES = 1 << 16  # a disk serves random runs of this length at about its full speed
_DISK_RUN_ROWS = 1 << 10  # bounds the memory for shuffling very short rows


class Run:
    """An automatic rate is divided by `caution`, and `epochs` replaces an automatic count.

    `start` draws the first weights in place of the problem, and returns their basis.
    """

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        caution: int,
        epochs: int | None = None,
        *,
        start: Callable[[_core.Network], _core.Basis] | None = None,
    ) -> None:
        self._problem, self._members, solver = problem, members, members[0].solver
        self._method: Literal["sgd", "adam"] = "sgd" if isinstance(solver, SGD) else "adam"
        self.batches = Batches.of(problem, solver)
        tuner = auto.Tuner(problem, int(self.batches.step_rows[0]), caution)
        if not isinstance(solver.epochs, str):
            epochs = int(solver.epochs)
        elif problem.incremental:
            epochs = 1
        epochs = epochs or tuner.epochs(solver, self.batches.steps)
        self.epochs, self.done = 1 if problem.incremental else epochs, 0

        self.network = problem.network(len(members))
        self._basis = start(self.network) if start else None
        if not start and (first := problem.starting_point()) is not None:
            self.network.write(self._side_by_side(first))
        progress = self._resumed()
        self._earlier_rows = progress.earlier_rows
        self.schedule = plan_schedule(problem, members, self.batches, epochs, progress, tuner)
        self._trainer = self._make_trainer(progress)

    @property
    def decay_left(self) -> float:
        return self.schedule.decay_left(self._trainer.step)

    def train(self, epochs: int) -> Floats:
        """Each step's loss before its update, as (epochs, steps, members)."""
        self.done += epochs
        return self._problem.ranks.sum(self._trainer.run(epochs))

    @staticmethod
    def train_each(runs: Sequence["Run"], *, in_turn: bool) -> list[Floats]:
        """An epoch of each run, on its own thread unless `in_turn`: (steps, members) losses."""
        losses = _core.run_each([run._trainer for run in runs], in_turn=in_turn)
        for run in runs:
            run.done += 1
        return [runs[0]._problem.ranks.sum(each) for each in losses]

    def finish_within(self, epochs: int) -> None:
        """Bring the end of a decaying schedule forward."""
        if self.done + epochs < self.epochs:
            self.epochs, step = self.done + epochs, self._trainer.step
            self._reschedule(self.schedule.ending_at(step + epochs * self.batches.steps, step))

    def restart(self, solver: Stochastic) -> None:
        """Take a single member on for the solver's epochs, in which its rate falls to zero."""
        self._members, epochs = [self._members[0]._replace(solver=solver)], int(solver.epochs)
        self.epochs, step = self.done + epochs, self._trainer.step
        end = step + epochs * self.batches.steps
        self._reschedule(Schedule([float(solver.lr) / (1 - step / end)], "linear", end))

    def _reschedule(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._trainer = self._make_trainer(self._progress(self._trainer.read_state()))

    def snapshots(self, histories: Sequence[History], *, copy: bool) -> list[Fitted]:
        """Each member as it now is. Without `copy`, the run must not go on."""
        problem, count = self._problem, len(self._members)
        parameters, state = self.network.read(copy=copy), self._trainer.read_state(copy=copy)
        iterations = self.done + (problem.continued.iterations if problem.continued else 0)
        return [
            problem.fitted(
                self._of_member(parameters, at) if count > 1 else parameters,
                iterations,
                history,
                self._progress(self._of_member(state, at) if count > 1 else state),
            )
            for at, history in enumerate(histories)
        ]

    def _progress(self, state: Array) -> Progress:
        trainer = self._trainer
        return Progress(self._method, trainer.epoch, trainer.step, state, self._earlier_rows)

    def _resumed(self) -> Progress:
        previous, continued = self._problem.previous, self._problem.continued
        if continued and continued.progress and continued.progress.method == self._method:
            return continued.progress
        # A warm start goes on to new shuffles, but forgets the solver's state.
        epoch = previous.progress.epoch if previous and previous.progress else 0
        earlier_rows = continued.seen.rows * continued.iterations if continued else 0
        return Progress(self._method, epoch, 0, np.empty(0), earlier_rows)

    def _make_trainer(self, progress: Progress) -> _core.Trainer:
        problem, ranks, members = self._problem, self._problem.ranks, self._members
        solver = members[0].solver
        options: dict[str, Any] = {}
        if isinstance(solver, Adam):
            options.update(betas=solver.betas, eps=solver.eps, weight_decay=solver.weight_decay)
        else:
            options.update(nesterov=bool(solver.nesterov))
        if (units := problem.term_weights) is not None:
            options.update(term_weights=units.tolist() * len(members))
        if ranks.size > 1:
            options.update(shard_rows=problem.shard_rows, ranks=ranks)
        if (features := problem.training.features).on_disk:
            run = _DISK_RUN_BYTES // (features.matrix.shape[1] * features.matrix.itemsize)
            options.update(shuffle_block=min(max(1, run), _DISK_RUN_ROWS))
        trainer = _core.Trainer(
            self.network,
            problem.data,
            method=self._method,
            batch_size=self.batches.size,
            tuning=[
                (rate, getattr(member.solver, "momentum", 0.0), member.l2, member.l1)
                for rate, member in zip(self.schedule.rates, members, strict=True)
            ],
            loss_scale=problem.output_scale * problem.seen.rows / problem.seen.weight,
            schedule=self.schedule.shape,
            schedule_steps=float(self.schedule.steps),
            shuffle=bool(solver.shuffle),
            seed=problem.seed,
            epoch=progress.epoch,
            step=progress.step,
            basis=self._basis,
            **options,
        )
        if progress.state.size and len(progress.state) == trainer.state_arrays:
            trainer.write_state(progress.state)
        return trainer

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
