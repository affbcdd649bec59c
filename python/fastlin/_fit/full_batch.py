"""Running an iterative full-batch method, or the closed form."""

import math
from functools import cache

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._errors import DivergenceError
from .._fitted.predictor import Scaling
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats
from .._solve import LeastSquares
from ..solvers import LBFGS, Solver
from .monitor import Monitor
from .problem import Problem
from .progress import warn


def solve(
    problem: Problem, solver: Solver, l2: float, l1: float, monitor: Monitor, start: Array | None
) -> Fitted:
    network, done = cache(problem.network), 0

    def observe(loss: float, parameters: Floats) -> bool:
        nonlocal done
        done += 1
        if monitor.watching:
            network().write(parameters)
        return monitor.observe(
            network(),
            lambda: problem.fitted(parameters, done, monitor.history),
            step_loss=np.array([loss]),
            loss=np.array([loss]),
        )

    if isinstance(solver, LBFGS):
        parameters, loss, losses, converged = problem.objective(l1=l1, l2=l2).minimize(
            start,
            max_iter=int(solver.max_iter),
            tol=solver.tol,
            term_weights=problem.mean_loss_weights(problem.weight),
            watch=observe if monitor.watching else None,
            progress=lambda iteration, loss: monitor.show(iteration, None, loss),
        )
        if len(losses) and not monitor.watching:
            monitor.history = monitor.history.extended(step_loss=losses, loss=losses)
            done = len(losses)
    else:
        parameters, sums = least_squares(problem, l2).solve()
        loss, converged = problem.mean_loss(sums, problem.weight), True
    if not (math.isfinite(loss) and _core.all_finite(parameters)):
        problem.check_finite()
        raise DivergenceError(
            f"The loss overflowed in iteration {done + 1}. Set standardize=True, or use float64."
        )
    if not done:  # the closed form, or a start that was already the optimum
        observe(loss, parameters)
    monitor.show(done, None, loss)
    if not (converged or monitor.stopped):
        warn(
            f"{solver!r} stopped after {done} iterations without converging. "
            "Raise max_iter, tol or l2.",
            ConvergenceWarning,
        )
    return problem.fitted(parameters, done, monitor.history)


def least_squares(problem: Problem, l2: float) -> LeastSquares:
    architecture = problem.architecture
    features, outputs = architecture.widths
    assert problem.statistics
    return LeastSquares(
        problem.data,
        problem.statistics,
        problem.scaling or Scaling.identity(features),
        problem.unapplied_targets or Scaling.identity(outputs),
        bias=architecture.bias,
        float64=architecture.float64,
        ridge=l2 * problem.weight / (2 * problem.output_scale),
        ranks=problem.ranks,
    )
