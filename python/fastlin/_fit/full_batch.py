"""Running L-BFGS or the closed form."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._errors import DivergenceError
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats
from .._solve import Ranks, least_squares, minimize
from ..solvers import LBFGS, Solver
from .monitor import Monitor
from .problem import Problem
from .progress import warn


def solve(
    problem: Problem, solver: Solver, l2: float, l1: float, monitor: Monitor, start: Array | None
) -> Fitted:
    network, statistics, ranks = problem.network(), problem.statistics, Ranks.of(problem.ranks)
    assert statistics
    loss_scale = problem.output_scale / problem.weight
    done = 0

    def record(sums: Floats) -> bool:
        nonlocal done
        done += 1
        loss = np.array([problem.mean_loss(sums, problem.weight)])
        monitor.show(done, None, loss[0])
        return monitor.observe(
            network,
            lambda: problem.fitted(network.read(), done, monitor.history),
            step_loss=loss,
            loss=loss,
        )

    if isinstance(solver, LBFGS):
        if start is not None:
            network.write(start)
        solution = minimize(
            network,
            problem.data,
            statistics,
            loss_scale=loss_scale,
            l2=l2,
            l1=l1,
            max_iter=int(solver.max_iter),
            tol=solver.tol,
            on_iteration=record,
            watched=monitor.watching,
            ranks=ranks,
        )
    else:
        solution = least_squares(
            network,
            problem.data,
            statistics,
            loss_scale=loss_scale,
            l2=l2,
            targets=problem.unapplied_targets,
            ranks=ranks,
        )
    if not (_core.all_finite(solution.loss_sums) and _core.all_finite(solution.parameters)):
        problem.check_finite()
        raise DivergenceError(
            f"The loss overflowed in iteration {done + 1}. Set standardize=True, or use float64."
        )
    if not done:  # the closed form, or a start that was already the optimum
        record(solution.loss_sums)
    if not (solution.converged or monitor.stopped):
        warn(
            f"{solver!r} stopped after {done} iterations without converging. "
            "Raise max_iter, tol or l2.",
            ConvergenceWarning,
        )
    return problem.fitted(solution.parameters, done, monitor.history)
