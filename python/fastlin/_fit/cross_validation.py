"""Choosing a penalty by the loss on held-out rows.

Each fold is a problem of its own, with its own statistics, on the same rows in memory. All folds
move along the path together, so the search can stop once their mean loss has clearly turned.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from .._fitted.state import Trials
from .._inputs.arrays import Array, Floats
from ..solvers import LBFGS
from .arguments import Given
from .examples import Examples
from .folds import split
from .path import (
    VALUES,
    Path,
    Penalty,
    Point,
    bar_for,
    curvatures,
    in_chunks,
    l1_values,
    warn_of_unconverged,
)
from .prepare import refitted_on
from .problem import Problem
from .progress import Bar

_CLEAR_RISE = 1.02  # of the loss, over the best so far
_WORTH_A_DECADE = 0.01  # the share of the loss that a tenfold fall beyond the plan must remove
_MOST_FURTHER_DECADES = 16
_LOOSER = 10  # a fold's tolerance, beside the final fit's: its loss is needed to few digits
_LARGE = 5e6  # rows × parameters, from which folds may first be fitted more loosely still
_CLOSE = 1.003  # two losses that such rough fits cannot tell apart


def cross_validate(problem: Problem, penalty: Penalty, given: Given, groups: Any) -> Trials:
    ranks, training = problem.ranks, problem.arguments.training
    if groups is not None and ranks.size > 1:
        raise ValueError(
            "With comm, each rank splits its own rows, so a group could fall into several folds. "
            "Pass cv=PredefinedSplit(fold of each row) in place of groups."
        )
    labels = None if problem.settings.task == "regression" else training.targets.labels
    with ranks:
        cv, rows = problem.settings.cv, training.rows
        pairs = split(cv, given.X, given.y, groups, rows=rows, labels=labels, seed=problem.seed)
    if len(set(ranks.gather(len(pairs)))) > 1:
        raise ValueError("cv must give every rank as many folds")

    with bar_for(problem) as bar:
        search = (_search_l1 if penalty == "l1" else _search_l2)(problem, pairs, bar)
        search.settle_close_call()
    warn_of_unconverged(search.solver, penalty, search.unconverged)
    values = np.array(sorted(search.losses, reverse=True))
    return Trials(penalty, values, np.array([search.losses[value] for value in values]))


class _Fold:
    def __init__(self, whole: Problem, training: Array, held_out: Array) -> None:
        self.problem = problem = refitted_on(whole, training)
        held = _of_known_classes(problem, whole.arguments.training.part(held_out))
        held = held.weighted(problem.class_factors)
        self.weight = sum(problem.ranks.gather(held.weight()))
        with problem.ranks:
            self._held = problem.dataset(held.for_device(problem.device))

    def losses(self, points: Sequence[Point]) -> list[float]:
        """The mean held-out loss of each, from one pass."""
        problem, inputs = (
            self.problem,
            len(points[0].parameters) // self.problem.architecture.widths[-1],
        )
        network = problem.network(members=len(points))
        network.write(np.hstack([point.parameters.reshape(inputs, -1) for point in points]))
        sums = problem.ranks.sum(network.evaluate(self._held)).reshape(len(points), -1)
        return [problem.mean_loss(own, self.weight) for own in sums]


def _can_fit(problem: Problem, rows: Examples) -> bool:
    """Whether the rows have weight and, under a log link, each target a value above 0."""
    if problem.architecture.criterion.link != "log":
        return bool(sum(problem.ranks.gather(rows.weight())))
    values, weights = rows.own(rows.targets.values), rows.own(rows.weights)
    assert values is not None
    counted = values if weights is None else values[weights > 0]
    return bool(np.any(problem.ranks.gather(counted.any(axis=0)), axis=0).all())


def _of_known_classes(fold: Problem, held: Examples) -> Examples:
    """Leave out the classes that the fold never saw: under any penalty their loss is unbounded."""
    labels, training = held.targets.labels, fold.training
    if labels is None or held.subset is None or not fold.architecture.criterion.is_cross_entropy:
        return held
    own = np.bincount(
        labels[training.subset], training.own(training.weights), fold.schema.coding.width
    )
    known = fold.ranks.sum(own.astype(np.float64)) > 0
    return held._replace(subset=held.subset[known[labels[held.subset]]])


class _Search:
    """The folds' paths, and their losses at the values that have been tried."""

    def __init__(
        self,
        problem: Problem,
        pairs: Sequence[tuple[Array, Array]],
        penalty: Penalty,
        plan: Sequence[float],
        bar: Bar,
    ) -> None:
        rows = problem.arguments.training
        usable = [pair for pair in pairs if _can_fit(problem, rows.part(pair[0]))]
        self._folds = [fold for pair in usable if (fold := _Fold(problem, *pair)).weight]
        if not self._folds:
            raise ValueError(
                f"Cannot cross-validate {problem.rows} sample(s): no fold has both rows to train "
                "on and rows to score"
            )
        final = problem.solver if isinstance(problem.solver, LBFGS) else LBFGS()
        self.solver = LBFGS(max_iter=final.max_iter, tol=_LOOSER * final.tol)
        self._paths = [
            Path(fold.problem, penalty, plan, len(plan), self.solver) for fold in self._folds
        ]
        # The rows settle the parameters only to about √(parameters / rows).
        size, self._tol = problem.architecture.size, self.solver.tol
        if problem.rows * size > _LARGE and not problem.architecture.least_squares:
            self._tol *= min(max(30 * math.sqrt(size / problem.rows), 1), _LOOSER)
        self._bar, self._planned, self._done = bar, len(plan) * len(self._folds), 0
        self._optima: dict[
            float, list[Floats]
        ] = {}  # each fold's, near the best and the last value
        self.losses: dict[float, Floats] = {}
        self.unconverged: list[Point] = []

    @property
    def best(self) -> float:
        """The strongest value with the least mean loss."""
        return min(self.losses, key=lambda value: (self.mean(value), -value))

    def mean(self, value: float) -> float:
        mean = float(self.losses[value].mean()) if value in self.losses else math.nan
        return math.inf if math.isnan(mean) else mean

    def has_turned(self, value: float) -> bool:
        """Whether `value` is well past the best, and clearly worse."""
        best = self.best
        return abs(math.log(value / best)) > 1 and self.mean(value) > _CLEAR_RISE * self.mean(best)

    def go_further(self, step: float, down_to: float) -> None:
        """Go past the plan: as far as `down_to`, and then while a tenfold fall still pays."""
        # On separable rows the loss falls by a steady share for ever, so the gain is measured
        # against the loss under the strongest penalty.
        loss = self._folds[0].problem.architecture.criterion
        separable = loss.is_cross_entropy or loss.target_range == "non_negative"
        for _ in range(round(_MOST_FURTHER_DECADES / math.log10(step))):
            last = min(self.losses)
            before = min(self.losses, key=lambda value: abs(math.log(value / last / 10)))
            whole = self.mean(max(self.losses) if separable else last)
            pays = self.mean(before) - self.mean(last) > _WORTH_A_DECADE * whole
            if self.has_turned(last) or not (pays or last > down_to):
                break
            self.jump_to(last / step)

    def go_on(self, values: Sequence[float], *, exactly: bool = False) -> None:
        points, losses = [], []
        tol = self.solver.tol if exactly else self._tol
        for fold, path in zip(self._folds, self._paths, strict=True):
            points.append(path.follow(values, tol))
            losses.append(fold.losses(points[-1]))
            self._done += len(values)
            self._bar.show(self._done, max(self._planned, self._done), min(losses[-1]), "fit")
            self.unconverged += [point for point in points[-1] if not point.converged]
        self.losses |= zip(values, np.transpose(losses), strict=True)
        self._optima |= {
            value: [own[at].parameters for own in points] for at, value in enumerate(values)
        }
        kept = {*sorted(self._optima, key=self.mean)[:3], *list(self._optima)[-2:]}
        self._optima = {value: own for value, own in self._optima.items() if value in kept}

    def jump_to(self, value: float, *, exactly: bool = False) -> None:
        """Start from the line through the two nearest optima, against the penalty's logarithm."""
        nearest = sorted(self._optima, key=lambda known: abs(math.log(known / value)))[:2]
        # Least squares reaches its optimum from anywhere, and soonest from where it stands.
        if len(nearest) == 2 and not self._folds[0].problem.architecture.least_squares:
            near, far = nearest
            share = math.log(value / near) / math.log(far / near)
            for path, first, second in zip(
                self._paths, self._optima[near], self._optima[far], strict=True
            ):
                path.start = first + share * (second - first) if share else first
        self.go_on([value], exactly=exactly)

    def settle_close_call(self) -> None:
        best, *others = sorted(self.losses, key=self.mean)[:2]
        if (
            self._tol > self.solver.tol
            and others
            and self.mean(others[0]) < _CLOSE * self.mean(best)
        ):
            for value in (best, *others):
                self.jump_to(value, exactly=True)


def _search_l1(problem: Problem, pairs: Sequence[tuple[Array, Array]], bar: Bar) -> _Search:
    # A least-squares path makes few passes, however many values it has.
    count = VALUES if problem.architecture.least_squares else 1 + VALUES // 5
    plan = l1_values(problem, count)[1].tolist()
    search = _Search(problem, pairs, "l1", plan, bar)
    for values in in_chunks(plan):
        search.go_on(values)
        if search.has_turned(values[-1]):
            break
    # A weight leaves zero at a penalty in proportion to its column's spread times the errors'. The
    # plan reaches far enough for errors down to a tenth of their first size.
    left = search.mean(search.best) / (search.mean(plan[0]) or 1)
    search.go_further(10**0.25, plan[-1] * math.sqrt(_least_share(problem) * min(100 * left, 1)))
    return search


def _least_share(problem: Problem) -> float:
    """The least variance among unscaled columns, over their mean.

    The planned values suit a column of the mean variance. One in small units needs weaker ones.
    """
    assert problem.statistics
    variances = problem.statistics.variance[~problem.statistics.constant]
    if problem.settings.standardizes or not len(variances):
        return 1.0
    return float(variances.min() / variances.mean())


def _search_l2(problem: Problem, pairs: Sequence[tuple[Array, Array]], bar: Bar) -> _Search:
    """Go by powers of ten until the best is enclosed, and then look between it and a neighbour."""
    typical, greatest = curvatures(problem)
    first, last = math.ceil(math.log10(typical)), math.ceil(math.log10(greatest)) + 2
    least_squares = problem.architecture.least_squares
    # Classes that can be separated gain a little from every weaker value, in ever longer fits.
    count = 6 if problem.architecture.criterion.is_cross_entropy else 9
    plan = [10.0**power for power in range(first, first - count, -1)]
    search = _Search(problem, pairs, "l2", plan, bar)
    for before, value in pairwise([math.inf, *plan]):
        search.jump_to(value)
        flat = math.isclose(search.mean(value), search.mean(before), rel_tol=1e-5)
        if flat or search.has_turned(value):
            break
    share = _least_share(problem)
    search.go_further(10, min(search.losses) if share == 1 else 1e-3 * typical * share)
    for power in range(first + 1, last + 1):
        if search.best == max(search.losses):
            search.jump_to(10.0**power)
    for _ in range(2 if least_squares else 1):
        tried = sorted(search.losses)
        if 0 < (at := tried.index(search.best)) < len(tried) - 1:
            search.jump_to(
                math.sqrt(tried[at] * min(tried[at - 1], tried[at + 1], key=search.mean))
            )
    return search
