"""Least squares and ridge in closed form.

One pass adds up the Gram matrix of the centred, scaled features in float64, and Cholesky's method
solves the normal equations. They square the condition number, so where that would show, further
passes refine the answer from its residuals: the corrected semi-normal equations of Björck (1987).
Directions too weak for the Gram matrix to resolve are measured on the data itself, and those that
are no more than the rounding of X are left out.

Many float32 features that are far from dependent get a Gram matrix in float32, at half the cost.
The same refinement, from float64 residuals, then wins back the digits.

With fewer rows than features the rows' own Gram matrix is the smaller, and takes its place.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._inputs.statistics import ColumnStatistics
from ..ops import matmul
from .lapack import eigh, lstsq, svd
from .problem import Layout, Solution, Units, sample_rows
from .ranks import ALONE, Floats, Ranks

_EPS = float(np.finfo(np.float64).eps)
_WEAK = 1e-9  # an eigenvalue of a unit-diagonal Gram matrix that has lost half its digits
_STRONG = 1e-3  # and one that keeps half of them in float32
_MOST_VALUES = 1 << 29  # in a matrix that the method holds


def least_squares(
    network: _core.Network,
    data: _core.Dataset,
    statistics: ColumnStatistics,
    *,
    loss_scale: float,
    l2: float = 0.0,
    targets: tuple[Floats, Floats] | None = None,
    ranks: Ranks | None = None,
) -> Solution:
    """Minimise ``loss_scale * Σ squared error + l2/2 * ‖W‖²`` for a one-layer network.

    Of many minimisers it picks the one of least ‖W‖. `targets` is a shift and a scale for the
    data's targets. The other arguments are those of `minimize`; the network's parameters are
    overwritten.
    """
    ranks, layout = ranks or ALONE, Layout(network)
    if not statistics.finite:
        return Solution(np.zeros(layout.size), np.full(layout.outputs, np.nan), 1, False)
    used = layout.scale != 0
    if layout.bias:
        used &= ~statistics.constant
    rows = ranks.count_rows(data.rows)
    is_wide = rows < max(int(np.count_nonzero(used)), 2)
    if (rows if is_wide else layout.inputs) * layout.inputs > _MOST_VALUES:
        raise ValueError(
            f"{rows} rows of {layout.features} features are too many to solve in closed form. "
            "Use solver=fl.LBFGS()."
        )
    targets = targets or (np.zeros(layout.outputs), np.ones(layout.outputs))
    problem = _Problem(layout, data, targets, statistics, used, l2 / (2 * loss_scale), ranks)
    parameters, loss_sums = problem.solve_wide() if is_wide else problem.solve_tall(rows)
    parameters, loss_sums = ranks.first(parameters), ranks.first(loss_sums)
    network.write(parameters)
    return Solution(parameters, loss_sums, 1, _core.all_finite(loss_sums))


class _Problem:
    """Σ weight × squared error + ridge × ‖W‖². Both methods return parameters and loss sums."""

    def __init__(
        self,
        layout: Layout,
        data: _core.Dataset,
        targets: tuple[Floats, Floats],
        statistics: ColumnStatistics,
        used: NDArray[np.bool_],
        ridge: float,
        ranks: Ranks,
    ) -> None:
        self._layout, self._data, self._statistics = layout, data, statistics
        self._targets, self._used, self._ridge, self._ranks = targets, used, ridge, ranks
        self._weights = _core.take_weights(data, None)
        self._shift = statistics.mean if layout.bias else layout.shift

    def _enter(self, scale: Floats) -> None:
        self._units = Units(self._layout, self._shift, scale)
        self._design = self._make_design(float64=True)

    def _make_design(self, *, float64: bool) -> _core.Design:
        features, ones = (self._units.shift, self._units.scale), self._layout.bias
        shift, scale = map(np.concatenate, zip(features, self._targets, strict=True))
        return _core.Design(self._data, shift, scale, float64=float64, ones=ones, targets=True)

    def _rounding(self, directions: Floats) -> Floats:
        """Return the mean square of what rounding X to its type can add along each direction."""
        statistics = self._statistics
        squares = (statistics.variance + statistics.mean**2) * self._units.scale**2
        noise: Floats = self._layout.eps**2 * matmul(squares, directions[: len(squares)] ** 2)
        return noise

    def solve_tall(self, rows: int) -> tuple[Floats, Floats]:
        layout, statistics, inputs = self._layout, self._statistics, self._layout.inputs
        ridge = self._ridge / statistics.weight
        # These units give the normal equations a diagonal of ones.
        own = layout.scale.astype(np.float64)
        squares = (statistics.variance + (statistics.mean - self._shift) ** 2) * own**2 + ridge
        used = self._used & (squares > 0)
        self._enter(own / np.sqrt(np.where(used, squares, np.inf)))
        self._penalty = np.zeros((inputs, 1))
        self._penalty[: layout.features, 0] = np.where(used, ridge * self._units.ratio**2, 1)

        # Float32 must save more than a trial on a few rows and one more pass cost.
        pays = rows >= 32 * inputs and inputs >= 192 + 8 * layout.outputs
        found = self._solve_in_float32(rows) if pays and layout.real == np.float32 else None
        solution, losses = found or self._solve_in_float64()
        return self._units.leave(solution.ravel()), losses * statistics.weight

    def _normal_equations(
        self, design: _core.Design, real: type, share: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        """Return the matrix, the right-hand sides and Y's mean squares, from that share of rows."""
        inputs, weights = self._layout.inputs, self._weights
        rows, stands_for = sample_rows(self._data.rows, share)
        if rows is not None:
            weights = np.full(len(rows), stands_for) * (1 if weights is None else weights[rows, 0])
        gram: Floats = np.empty((inputs, inputs + self._layout.outputs), real)
        totals = self._mean(design.gram(gram, rows, weights))
        gram = self._mean(gram.astype(np.float64, copy=False))
        gram.ravel()[:: gram.shape[1] + 1] += self._penalty[:, 0]
        return gram[:, :inputs], gram[:, inputs:], totals

    def _gradient(self, solution: Floats) -> tuple[Floats, Floats]:
        """Return half the objective's gradient, and the mean losses, from the residuals."""
        gradient, losses = map(self._mean, self._design.residuals(solution, None, self._weights))
        return gradient + self._penalty * solution, losses

    def _has_settled(self, solution: Floats, step: Floats, tol: float) -> bool:
        return bool(self._ranks.first(1.0 * (abs(step).max(0) <= tol * abs(solution).max(0))).all())

    @np.errstate(all="ignore")  # whatever overflows fails the checks
    def _solve_in_float32(self, rows: int) -> tuple[Floats, Floats] | None:
        """Return None if it is not sure to match float64, which a few rows mostly show."""
        if self._ranks.count_rows(self._data.rows * _core.storage(self._data)[0]):
            return None  # sparse rows are added up in float64 either way
        design = self._make_design(float64=False)
        for share in (2 * self._layout.inputs / rows, 1.0):
            normal, right, _ = self._normal_equations(design, np.float32, share)
            factor = _Cholesky(normal, right, self._ranks)
            if not factor.least_eigenvalue > _STRONG:
                return None
        solution = factor.solution
        for _ in range(3):
            gradient, losses = self._gradient(solution)
            step = factor.solve(gradient)
            losses -= (step * (gradient - 2 * self._penalty * solution)).sum(0)
            solution -= step
            # What is left of the error is smaller than this step by a few more digits.
            if self._has_settled(solution, step, 1e-5):
                return solution, np.maximum(losses, 0)
        return None

    def _solve_in_float64(self) -> tuple[Floats, Floats]:
        layout = self._layout
        normal, right, totals = self._normal_equations(self._design, np.float64)
        if not (_core.all_finite(normal.diagonal()) and _core.all_finite(totals)):
            return np.zeros_like(right), np.full(layout.outputs, np.nan)

        factor = _Cholesky(normal, right, self._ranks)
        solve: Callable[[Floats], Floats] = factor.solve
        solution, null = factor.solution, None
        if factor.least_eigenvalue < _WEAK:
            solve, null = self._split_off_weak(normal)
            solution, refinements = solve(right), 3
        else:
            harmless = 1e-4 if layout.real == np.float64 else 1e-7
            refinements = (factor.least_eigenvalue < harmless) + (factor.least_eigenvalue < 1e-7)

        losses = totals - (solution * (right + self._penalty * solution)).sum(0)
        # That difference is all rounding if the fit is close beside the size of the targets.
        cancelled = self._ranks.first(1.0 * (losses < 1e-9 * totals)).any()
        for _ in range(max(refinements, 2 if cancelled else 0)):
            gradient, losses = self._gradient(solution)
            step = solve(gradient)
            solution = solution - step
            if self._has_settled(solution, step, 1e-13):
                break
        if null is not None and null.size:
            # Of all the solutions, the one of least norm in the network's units.
            ratio, features = self._units.ratio[:, None], layout.features
            along = lstsq(ratio * null[:features], ratio * solution[:features])[0]
            solution -= matmul(null, along)
        return solution, losses

    def _mean(self, sums: Floats) -> Floats:
        """Turn this rank's weighted sums, which are overwritten, into means over all the rows."""
        sums = self._ranks.sum(sums)
        sums /= self._statistics.weight
        return sums

    def _split_off_weak(self, normal: Floats) -> tuple[Callable[[Floats], Floats], Floats]:
        """Return a pseudo-inverse that is good in weak directions too, and the null space."""
        values, vectors = map(self._ranks.first, eigh(normal))
        weak = vectors[:, values < _WEAK * values[-1]]
        basis = vectors[:, weak.shape[1] :] / np.sqrt(values[weak.shape[1] :])
        null = weak
        if weak.size:
            cross, square = map(self._mean, self._design.product(weak, None, self._weights))
            overlap = matmul(basis.T, cross + self._penalty * weak)
            square += matmul(weak.T, self._penalty * weak) - matmul(overlap.T, overlap)
            strengths, turn = eigh(square)
            weak = matmul(weak - matmul(basis, overlap), turn)
            noise = self._rounding(weak) + 16 * _EPS * strengths[-1] + (64 * _EPS) ** 2 * values[-1]
            real = strengths > noise
            basis = np.hstack([basis, weak[:, real] / np.sqrt(strengths[real])])
            null = weak[:, ~real]
        return lambda right: matmul(basis, matmul(basis.T, right)), null

    def solve_wide(self) -> tuple[Floats, Floats]:
        layout, weight = self._layout, self._statistics.weight
        self._enter(layout.scale * self._used.astype(np.float64))
        rows = self._design.expand(None)
        weights = np.ones((len(rows), 1)) if self._weights is None else self._weights.astype(float)
        rows, weights = self._ranks.concatenate(rows), self._ranks.concatenate(weights)
        if not weights.all():
            rows, weights = rows[weights[:, 0] > 0], weights[weights[:, 0] > 0]
        if not _core.all_finite(rows[:, layout.inputs :]):
            return np.zeros(layout.size), np.full(layout.outputs, np.nan)
        # The shift is only as exact as the statistics are.
        centre = np.einsum("i,ij->j", weights[:, 0], rows) * (layout.bias / weights.sum())
        roots = np.sqrt(weights / weight)
        rows -= centre
        rows *= roots
        x, y, ridge = rows[:, : layout.features], rows[:, layout.inputs :], self._ridge / weight

        kernel = matmul(x, x.T)
        size = kernel.trace() / len(x) + ridge or 1.0
        kernel += layout.bias * size * roots * roots.T  # the direction that centring emptied
        np.einsum("ii->i", kernel)[...] += ridge
        factor = _Cholesky(kernel / size, y / size, ALONE)
        parameters = np.empty((layout.inputs, layout.outputs))
        solution = parameters[: layout.features]
        if factor.least_eigenvalue > 1e-7:
            dual = factor.solution
            matmul(x.T, dual, out=solution)
            dual += factor.solve((y - matmul(x, solution) - ridge * dual) / size)
            matmul(x.T, dual, out=solution)
        else:
            left, values, right = svd(x, full_matrices=False)
            noise = self._rounding(right.T) + (_EPS * layout.features * values[0]) ** 2
            gains = values / np.where(values**2 > noise, values**2 + ridge, np.inf)
            matmul(right.T, gains[:, None] * matmul(left.T, y), out=solution)
        losses = np.square(matmul(x, solution) - y).sum(axis=0) * weight
        if layout.bias:
            parameters[-1] = centre[layout.inputs :] - matmul(centre[: layout.features], solution)
        return self._units.leave(parameters.ravel()), losses


class _Cholesky:
    """A factored matrix with a diagonal of about 1, and its solution for `right`.

    `least_eigenvalue` is a rough estimate, from the pivots and one step of inverse iteration.
    """

    def __init__(self, matrix: Floats, right: Floats, ranks: Ranks) -> None:
        self._factor = matrix.copy()
        rows = np.empty((right.shape[1] + 1, len(matrix)))
        rows[:-1], rows[-1] = right.T, np.cos(np.arange(len(matrix)) ** 2.0)
        least_pivot = _core.solve_positive(self._factor, rows)
        self.solution: Floats = rows[:-1].T.copy()
        estimate = min(least_pivot, 1 / np.sqrt(np.square(rows[-1]).sum()))
        self.least_eigenvalue = float(ranks.first(np.array([estimate]))[0])

    def solve(self, right: Floats) -> Floats:
        rows = right.T.copy()
        _core.solve_positive(self._factor, rows, factored=True)
        return rows.T
