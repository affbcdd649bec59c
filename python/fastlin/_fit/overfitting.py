"""Cutting an MLP's automatic epochs short on data that it would overfit.

How long a network may train depends on the noise in the data, which no count of rows shows. So a
trial run on most of the rows watches the loss on the others. The fit itself then uses every row.
"""

import math

import numpy as np

from .._settings import is_auto
from . import auto
from .problem import Problem
from .run import Run
from .schedule import Member

_HELD_OUT_SHARE = 0.2
_GROUPS, _TRIMMED = 8, 2
_FEWEST_ROWS = 50
_WORSE, _FAR_WORSE = 1.02, 1.1  # held-out losses, over the least one


def epochs_before_overfitting(problem: Problem, member: Member) -> int | None:
    """Return None if the solver's own count stands."""
    solver = member.solver
    chooses = is_auto(solver.epochs) and is_auto(solver.lr) and not solver.patience
    if problem.architecture.linear or problem.incremental or not chooses:
        return None
    if problem.rows < _FEWEST_ROWS or auto.is_long(problem.rows):
        return None
    ranks, stratify = problem.ranks, problem.settings.task != "regression"
    seed = [problem.seed, ranks.rank, 2]
    kept, held = problem.training.hold_out(_HELD_OUT_SHARE, seed, stratify=stratify)
    groups = [
        problem.restricted(held.part(np.arange(at, held.rows, _GROUPS))) for at in range(_GROUPS)
    ]
    if not all(group.weight for group in groups):
        return None

    run = Run(problem.restricted(kept), [member], caution=1)
    least, best, loss = math.inf, 0, math.inf
    # Half of a linear decay covers three quarters of the distance.
    while run.done < run.epochs / 2 and not (loss > _FAR_WORSE * least and run.done > 2 * best + 1):
        run.train(1)
        loss = _trimmed_loss(run, groups)
        if not math.isfinite(loss):
            return None
        if loss < least:
            least, best = loss, run.done
    if not (loss > _WORSE * least and run.done > 1.5 * best):
        return None
    # As far as the trial had come by its best epoch, at rates that now decay to zero.
    return math.ceil(best * (2 - best / run.epochs))


def _trimmed_loss(run: Run, groups: list[Problem]) -> float:
    """The mean loss without the worst groups, since one far row can outweigh all the others."""
    sums = groups[0].ranks.sum(np.array([run.network.evaluate(group.data) for group in groups]))
    losses = np.array([g.mean_loss(each, g.weight) for g, each in zip(groups, sums, strict=True)])
    return float(np.sort(losses)[:-_TRIMMED].mean())
