"""Telling when a linear model's automatic epochs ran out before it converged.

The proof is a much better set of weights, so there are no false alarms. A few preconditioned
L-BFGS iterations look for one, on few enough rows to cost little beside the fit.
"""

from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._inputs.arrays import Array
from .._inputs.statistics import column_statistics
from .._settings import is_auto
from ..solvers import LBFGS
from .problem import Problem
from .progress import warn
from .schedule import Member

_ITERATIONS = 3
_ROWS_PER_EPOCH = 0.01  # the share of the rows that is searched on, for each epoch that was run

# A fit is unconverged if its objective could still fall by a share of its final value, and by one
# of an untrained model's. Untuned descent is only meant to come within two points of the best.
_OF_FINAL = 0.05
_OF_UNTRAINED, _OF_UNTRAINED_IF_UNTUNED = 1e-4, 0.02


def warn_if_unconverged(problem: Problem, member: Member, parameters: Array, epochs: int) -> None:
    solver = member.solver
    checked = is_auto(solver.epochs) and problem.architecture.linear and not problem.incremental
    if checked and _provably_unconverged(problem, member, parameters, epochs):
        untuned = is_auto(solver.lr) and problem.settings.standardizes
        advice = "more epochs" if untuned else 'standardize=True and lr="auto"'
        warn(
            f"{solver!r} did not converge in {epochs} epochs. Use {advice}, or solver=fl.LBFGS().",
            ConvergenceWarning,
        )


def _provably_unconverged(problem: Problem, member: Member, parameters: Array, epochs: int) -> bool:
    ranks, network, (solver, l2, l1) = problem.ranks, problem.network(), member
    sample = problem
    if (share := epochs * _ROWS_PER_EPOCH) < 0.5:
        rows = _core.sample_rows(problem.training.rows, share)
        sample = problem.restricted(problem.training.part(rows))
        sample = replace(sample, statistics=column_statistics(sample.data, ranks=ranks))
    if not sample.weight:
        return False

    def objective(at: Array, on: Problem) -> float:
        network.write(at)
        [(weights, _)] = problem.architecture.split(at.astype(np.float64))
        loss = ranks.sum(network.evaluate(on.data)).sum() * on.output_scale / on.weight
        return float(loss + l2 / 2 * np.square(weights).sum() + l1 * abs(weights).sum())

    untrained, final = objective(np.zeros_like(parameters), sample), objective(parameters, sample)
    better, *_ = sample.objective(l1=l1, l2=l2).minimize(
        parameters, max_iter=_ITERATIONS, tol=LBFGS.tol
    )
    untuned = is_auto(solver.lr) and problem.architecture.bias
    of_untrained = _OF_UNTRAINED_IF_UNTUNED if untuned else _OF_UNTRAINED
    much = max(_OF_FINAL * final, of_untrained * untrained)
    if not final - objective(better, sample) > much:
        return False
    # The search may only have fitted its sample.
    return objective(parameters, problem) - objective(better, problem) > much
