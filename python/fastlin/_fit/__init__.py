"""From plain settings and inputs to a fitted value. Nothing here sees an estimator.

`prepare` turns the settings and the arguments into a frozen `Problem`, and `fit` solves that.
"""

from typing import Any

from .._errors import DivergenceError
from .._fitted.state import Fitted, Trials
from ..solvers import Stochastic
from .arguments import Given
from .cross_validation import cross_validate
from .descent import descend
from .full_batch import solve
from .monitor import Callback, Monitor
from .prepare import prepare
from .problem import Problem
from .schedule import Member
from .separation import warn_if_separated
from .settings import Settings
from .stream import update_least_squares
from .tabular.ensemble import fit_ensemble

__all__ = ["Given", "Problem", "Settings", "cross_validate", "fit", "prepare"]


def fit(problem: Problem, callback: Callback | None = None, trials: Trials | None = None) -> Fitted:
    """With the `trials` of `cross_validate`, the searched penalty takes their best value."""
    settings = problem.settings
    if trials:
        chosen: dict[str, Any] = {trials.penalty: trials.best}
        settings = settings._replace(**chosen)
    l2, l1 = settings.penalties(problem.seen)

    def complete(fitted: Fitted) -> Fitted:
        return fitted._replace(l1=l1, l2=l2, trials=trials)

    fitted = _minimize(problem, l2, l1, callback and (lambda own: callback(complete(own))))
    if not (l2 or l1):
        warn_if_separated(problem, fitted)
    return complete(fitted)


def _minimize(problem: Problem, l2: float, l1: float, callback: Callback | None) -> Fitted:
    if problem.settings.members:
        return fit_ensemble(problem, callback)
    solver = problem.solver
    if isinstance(solver, Stochastic):
        [outcome] = descend(problem, [Member(solver, l2, l1)], callback)
        if isinstance(outcome, DivergenceError):
            raise outcome
        return outcome
    if problem.incremental:
        return update_least_squares(problem, l2)
    with Monitor(problem, callback) as monitor:
        return solve(problem, solver, l2, l1, monitor, problem.starting_point())
