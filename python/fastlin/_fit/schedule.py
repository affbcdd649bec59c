"""The batches, epochs and rates of a descent."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._fitted.state import Progress
from .._inputs.arrays import Floats
from ..solvers import Stochastic
from . import auto
from .problem import Problem


class Member(NamedTuple):
    """One model's settings. Members differ in their solvers' `lr` and `momentum` at most."""

    solver: Stochastic
    l2: float
    l1: float


class Batches(NamedTuple):
    size: int  # on one rank
    step_rows: Floats  # in each step of an epoch, over all ranks

    @classmethod
    def of(cls, problem: Problem, solver: Stochastic) -> Batches:
        longest = max(problem.shard_rows)
        if isinstance(solver.batch_size, str):
            size = min(-(-auto.batch_size(problem.rows) // problem.ranks.size), longest)
        else:
            size = min(int(solver.batch_size), longest)
        step_rows = np.zeros(-(-longest // size))
        for rows in problem.shard_rows:
            full, rest = divmod(rows, size)
            step_rows[:full] += size
            if rest:
                step_rows[full] += rest
        return cls(size, step_rows)

    @property
    def steps(self) -> int:
        return len(self.step_rows)


class Schedule(NamedTuple):
    rates: list[float]  # each member's, at step 0
    shape: Any  # as `_core.Trainer` names it
    steps: float

    def decay_left(self, step: int) -> float:
        return 1 - step / self.steps if self.shape in ("linear", "cosine") else 0.0

    def ending_at(self, end: int, step: int) -> Schedule:
        """A schedule that has this one's rates at `step`, and falls from there to 0 at `end`."""
        left = self.decay_left(step)
        factor = left if self.shape == "linear" else (1 - math.cos(math.pi * left)) / 2
        return Schedule([rate * factor / (1 - step / end) for rate in self.rates], "linear", end)


def plan_schedule(
    problem: Problem,
    members: Sequence[Member],
    batches: Batches,
    epochs: int,
    progress: Progress,
    tuner: auto.Tuner,
) -> Schedule:
    solver, total = members[0].solver, epochs * batches.steps
    overrun = isinstance(solver.epochs, str) or progress.step + batches.steps > total
    if problem.incremental and solver.schedule and overrun:
        raise ValueError(
            f"schedule={solver.schedule!r} ends after a set number of epochs, so it serves "
            f"that many calls of partial_fit; got epochs={solver.epochs!r} and "
            f"{progress.epoch} so far. Without a schedule there is no such limit."
        )
    if not isinstance(solver.lr, str):
        return Schedule([float(m.solver.lr) for m in members], solver.schedule or "constant", total)
    if solver.schedule or not problem.incremental:
        rates = [tuner.rate(member.solver, member.l2) for member in members]
        return Schedule(rates, solver.schedule or "linear", total)
    # lr / √(1 + (earlier + step) / DECAY_STEPS), as a schedule that starts at step 0.
    span = auto.DECAY_STEPS + progress.earlier_rows / batches.size
    rate = tuner.rate(solver, members[0].l2, math.sqrt(auto.DECAY_STEPS / (span + progress.step)))
    return Schedule([rate * math.sqrt(auto.DECAY_STEPS / span)], "inverse_sqrt", span)
