"""Fitting one linear model under a series of penalties, each fit from the one before it."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._errors import DivergenceError
from .._fitted.predictor import Predictor
from .._fitted.state import Fitted, History
from .._inputs.arrays import Floats
from ..solvers import LBFGS
from .problem import Problem
from .progress import Bar, warn

Penalty: TypeAlias = Literal["l1", "l2"]

VALUES = 100
AT_ONCE = 8  # values in one native call; on wide rows they share their passes


class Point(NamedTuple):
    value: float
    parameters: Floats
    loss: float
    iterations: int
    converged: bool


class Path:
    """The optimum as one penalty moves within `limits`. The other stays as it is set."""

    def __init__(
        self, problem: Problem, penalty: Penalty, limits: Sequence[float], fits: int, solver: LBFGS
    ) -> None:
        self._problem, self._penalty = problem, penalty
        l1, l2 = _pair(problem, penalty, max(limits) if penalty == "l1" else min(limits))
        self._native = _core.Path(
            problem.objective(l1=l1, l2=l2),
            fits=fits,
            max_iter=int(solver.max_iter),
            tol=solver.tol,
        )
        self.start: Floats = np.zeros(problem.architecture.size)

    def follow(self, values: Sequence[float], tol: float | None = None) -> list[Point]:
        problem = self._problem
        parameters, outcomes = self._native.follow(
            self.start,
            [_pair(problem, self._penalty, value) for value in values],
            problem.mean_loss_weights(problem.weight),
            tol,
        )
        if not all(math.isfinite(loss) for loss, _, _ in outcomes):
            problem.check_finite()
            raise DivergenceError("The loss overflowed. Set standardize=True, or use float64.")
        self.start = parameters[-1]
        return [
            Point(value, own, *rest)
            for value, own, rest in zip(values, parameters, outcomes, strict=True)
        ]


def _pair(problem: Problem, penalty: Penalty, value: float) -> tuple[float, float]:
    """`l1` and `l2`."""
    settings = problem.settings
    if penalty == "l2":
        return float(settings.l1), value
    return value, 0.0 if isinstance(settings.l2, str) else float(settings.l2)


def moved_to(fitted: Fitted, penalty: Penalty, point: Point) -> Fitted:
    """The fit at another point of its path."""
    old, loss = fitted.predictor, np.array([point.loss])
    return fitted._replace(
        predictor=Predictor(
            old.architecture, point.parameters, old.features, old.targets, old.row_shape
        ),
        iterations=max(point.iterations, 1),
        history=History().extended(step_loss=loss, loss=loss),
        l1=point.value if penalty == "l1" else fitted.l1,
        l2=point.value if penalty == "l2" else fitted.l2,
    )


def fit_path(
    problem: Problem, penalty: Penalty, values: Floats | None
) -> tuple[Fitted, list[Point]]:
    """A fit for `moved_to`, and the optimum for each value, strongest first."""
    assert isinstance(problem.solver, LBFGS)
    start = None
    if values is None and penalty == "l1":
        start, values = l1_values(problem, VALUES)
    elif values is None:
        typical, greatest = curvatures(problem)
        values = np.geomspace(100 * greatest, 1e-4 * typical, VALUES)
    path = Path(problem, penalty, values.tolist(), len(values), problem.solver)
    path.start = path.start if start is None else start
    points: list[Point] = []
    with bar_for(problem) as bar:
        for some in in_chunks(values.tolist()):
            points += path.follow(some)
            bar.show(len(points), len(values), points[-1].loss, "fit")
    warn_of_unconverged(problem.solver, penalty, points)
    l1, l2 = _pair(problem, penalty, points[-1].value)
    return problem.fitted(path.start, 1, History())._replace(l1=l1, l2=l2), points


def l1_values(problem: Problem, count: int) -> tuple[Floats, Floats]:
    """The optimum with no weights, and values that fall from the least that gives it."""
    start, strongest = problem.objective().fit_intercepts()
    if not math.isfinite(strongest):
        problem.check_finite()
    # With more columns than rows, weaker values only fit the noise.
    fall = 1e-2 if problem.architecture.widths[0] > problem.rows else 1e-3
    return start, (strongest or 1.0) * np.geomspace(1, fall, count)


def curvatures(problem: Problem) -> tuple[float, float]:
    """The mean of the loss's non-zero curvatures along the weights, and a bound on the greatest.

    An `l2` shrinks the fit along the directions that curve less than it does.
    """
    statistics, architecture = problem.statistics, problem.architecture
    assert statistics
    squares = statistics.variance if architecture.bias else statistics.variance + statistics.mean**2
    total = float((squares * problem.scaling.scale**2 if problem.scaling else squares).sum()) or 1.0
    total *= architecture.criterion.curvature * problem.output_scale
    return total / max(min(int(np.count_nonzero(squares)), problem.rows), 1), total


def in_chunks(values: list[float]) -> Iterator[list[float]]:
    return (values[first : first + AT_ONCE] for first in range(0, len(values), AT_ONCE))


def bar_for(problem: Problem) -> Bar:
    return Bar(
        problem.settings.name, problem.settings.verbose if problem.ranks.rank == 0 else False
    )


def warn_of_unconverged(solver: LBFGS, penalty: Penalty, points: Sequence[Point]) -> None:
    if values := [point.value for point in points if not point.converged]:
        warn(
            f"{len(values)} fit(s) did not converge, at {penalty}={max(values):.3g} or below. "
            f"Raise max_iter or tol in {solver!r}.",
            ConvergenceWarning,
        )
