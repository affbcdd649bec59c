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

from .. import _core
from .._fitted.predictor import Scaling
from .._inputs.arrays import Floats
from .._inputs.ranks import Ranks
from .._inputs.statistics import ColumnStatistics
from ..ops import matmul
from .lapack import eigh, lstsq, svd

_EPS = float(np.finfo(np.float64).eps)
_WEAK = 1e-9  # an eigenvalue of a unit-diagonal Gram matrix that has lost half its digits
_STRONG = 1e-3  # and one that keeps half of them in float32
_MOST_VALUES = 1 << 29  # in a matrix that the method holds


class LeastSquares:
    """Σ weight × squared error + ridge × ‖W‖², where W are the weights on the scaled features.

    Of many minimisers `solve` picks the one of least ‖W‖.

    Parameters
    ----------
    data : Dataset
    statistics : ColumnStatistics
        Those of `data`, over all ranks.
    features, targets : Scaling
        What is still to be applied to the data's X and y.
    """

    def __init__(
        self,
        data: _core.Dataset,
        statistics: ColumnStatistics,
        features: Scaling,
        targets: Scaling,
        *,
        bias: bool,
        float64: bool,
        ridge: float,
        ranks: Ranks,
    ) -> None:
        self._data, self._statistics, self._ranks = data, statistics, ranks
        self._given, self._targets, self._bias, self._ridge = features, targets, bias, ridge
        self._float64 = float64
        self._features, self._outputs = len(features.scale), len(targets.scale)
        self._inputs = self._features + bias
        self._used = (features.scale != 0) & ~(statistics.constant & bias)
        self._shift = statistics.mean if bias else features.shift

    def solve(self) -> tuple[Floats, Floats]:
        """Return the flat parameters, and each target's weighted sum of squared errors.

        The sums are NaN if X or y is not finite.
        """
        ranks, inputs = self._ranks, self._inputs
        if not self._statistics.finite:
            return self._failure()
        rows = sum(ranks.gather(self._data.rows))
        is_wide = rows < max(int(np.count_nonzero(self._used)), 2)
        if (rows if is_wide else inputs) * inputs > _MOST_VALUES:
            raise ValueError(
                f"{rows} rows of {self._features} features are too many to solve in closed form. "
                "Use solver=fl.LBFGS()."
            )
        layer, losses = self._solve_wide() if is_wide else self._solve_tall(rows)
        _core.change_units(layer, self._features, self._units, self._given)
        # Ranks with different threads or CPUs may round differently.
        return ranks.first((layer.ravel(), losses * self._statistics.weight))

    def _failure(self) -> tuple[Floats, Floats]:
        return np.zeros((self._inputs, self._outputs)), np.full(self._outputs, np.nan)

    def _enter(self, scale: Floats) -> None:
        """Work on centred features with this scale."""
        self._units = Scaling(self._shift, scale)
        self._design = self._make_design(float64=True)

    def _make_design(self, *, float64: bool) -> _core.Design:
        shift, scale = map(np.concatenate, zip(self._units, self._targets, strict=True))
        return _core.Design(
            self._data, shift, scale, float64=float64, ones=self._bias, targets=True
        )

    def _rounding(self, directions: Floats) -> Floats:
        """Return the mean square of what rounding X to its type can add along each direction."""
        statistics = self._statistics
        squares = (statistics.variance + statistics.mean**2) * self._units.scale**2
        eps = float(np.finfo(np.float64 if self._float64 else np.float32).eps)
        noise: Floats = eps**2 * matmul(squares, directions[: len(squares)] ** 2)
        return noise

    def _solve_tall(self, rows: int) -> tuple[Floats, Floats]:
        statistics, inputs, own = self._statistics, self._inputs, self._given.scale
        ridge = self._ridge / statistics.weight
        # These units give the normal equations a diagonal of ones.
        squares = (statistics.variance + (statistics.mean - self._shift) ** 2) * own**2 + ridge
        used = self._used & (squares > 0)
        self._ratio = 1 / np.sqrt(
            np.where(used, squares, np.inf)
        )  # a given weight for each of ours
        self._enter(own * self._ratio)
        self._penalty = np.zeros((inputs, 1))
        self._penalty[: self._features, 0] = np.where(used, ridge * self._ratio**2, 1)

        # Float32 must save more than a trial on a few rows and one more pass cost.
        pays = not self._float64 and rows >= 32 * inputs and inputs >= 192 + 8 * self._outputs
        pays = pays and all(self._ranks.gather(self._design.gains_from_float32))
        return (self._solve_in_float32(rows) if pays else None) or self._solve_in_float64()

    def _normal_equations(
        self, design: _core.Design, share: float = 1.0
    ) -> tuple[Floats, Floats, Floats]:
        """Return the matrix, the right-hand sides and Y's mean squares, from that share of rows."""
        gram, totals = design.gram(share=share)
        gram = self._mean(gram.astype(np.float64, copy=False))
        gram.ravel()[:: gram.shape[1] + 1] += self._penalty[:, 0]
        return gram[:, : self._inputs], gram[:, self._inputs :], self._mean(totals)

    def _gradient(self, solution: Floats) -> tuple[Floats, Floats]:
        """Return half the objective's gradient, and the mean losses, from the residuals."""
        gradient, losses = map(self._mean, self._design.residuals(solution))
        return gradient + self._penalty * solution, losses

    def _has_settled(self, solution: Floats, step: Floats, tol: float) -> bool:
        return self._ranks.first(bool((abs(step).max(0) <= tol * abs(solution).max(0)).all()))

    @np.errstate(all="ignore")  # whatever overflows fails the checks
    def _solve_in_float32(self, rows: int) -> tuple[Floats, Floats] | None:
        """Return None if it is not sure to match float64, which a few rows mostly show."""
        design = self._make_design(float64=False)
        for share in (2 * self._inputs / rows, 1.0):
            normal, right, _ = self._normal_equations(design, share)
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
        normal, right, totals = self._normal_equations(self._design)
        if not (_core.all_finite(normal.diagonal()) and _core.all_finite(totals)):
            return self._failure()

        factor = _Cholesky(normal, right, self._ranks)
        solve: Callable[[Floats], Floats] = factor.solve
        solution, null = factor.solution, None
        if factor.least_eigenvalue < _WEAK:
            solve, null = self._split_off_weak(normal)
            solution, refinements = solve(right), 3
        else:
            harmless = 1e-4 if self._float64 else 1e-7
            refinements = (factor.least_eigenvalue < harmless) + (factor.least_eigenvalue < 1e-7)

        losses = totals - (solution * (right + self._penalty * solution)).sum(0)
        # That difference is all rounding if the fit is close beside the size of the targets.
        cancelled = self._ranks.first((losses < 1e-9 * totals).any())
        # A close fit's small intercept is a difference of large terms, which needs their last bits.
        close = self._float64 and self._ranks.first((losses < 1e-5 * totals).any())
        for _ in range(max(refinements, 2 * cancelled, int(close))):
            gradient, losses = self._gradient(solution)
            step = solve(gradient)
            solution = solution - step
            if self._has_settled(solution, step, 1e-13):
                break
        if null is not None and null.size:
            # Of all the solutions, the one of least norm in the given units.
            ratio, features = self._ratio[:, None], self._features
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
        values, vectors = self._ranks.first(eigh(normal))
        weak = vectors[:, values < _WEAK * values[-1]]
        basis = vectors[:, weak.shape[1] :] / np.sqrt(values[weak.shape[1] :])
        null = weak
        if weak.size:
            cross, square = map(self._mean, self._design.product(weak))
            overlap = matmul(basis.T, cross + self._penalty * weak)
            square += matmul(weak.T, self._penalty * weak) - matmul(overlap.T, overlap)
            strengths, turn = eigh(square)
            weak = matmul(weak - matmul(basis, overlap), turn)
            noise = self._rounding(weak) + 16 * _EPS * strengths[-1] + (64 * _EPS) ** 2 * values[-1]
            real = strengths > noise
            basis = np.hstack([basis, weak[:, real] / np.sqrt(strengths[real])])
            null = weak[:, ~real]
        return lambda right: matmul(basis, matmul(basis.T, right)), null

    def _solve_wide(self) -> tuple[Floats, Floats]:
        weight, features, inputs = self._statistics.weight, self._features, self._inputs
        self._enter(self._given.scale * self._used)
        rows, weights = self._design.expand()
        if self._ranks.size > 1:
            rows, weights = (np.concatenate(self._ranks.gather(own)) for own in (rows, weights))
        if not weights.all():
            rows, weights = rows[weights > 0], weights[weights > 0]
        if not _core.all_finite(rows[:, inputs:]):
            return self._failure()
        # The shift is only as exact as the statistics are.
        centre = np.einsum("i,ij->j", weights, rows) * (self._bias / weights.sum())
        roots = np.sqrt(weights / weight)[:, None]
        rows -= centre
        rows *= roots
        x, y, ridge = rows[:, :features], rows[:, inputs:], self._ridge / weight

        kernel = _core.row_gram(x)
        size = kernel.trace() / len(x) + ridge or 1.0
        if self._bias:
            kernel += size * roots * roots.T  # the direction that centring emptied
        np.einsum("ii->i", kernel)[...] += ridge
        factor = _Cholesky(kernel, y, self._ranks, size)
        parameters = np.empty((inputs, self._outputs))
        solution = parameters[:features]
        if factor.least_eigenvalue > 1e-7:
            dual = factor.solution
            matmul(x.T, dual, out=solution)
            dual += factor.solve(y - matmul(x, solution) - ridge * dual)
            matmul(x.T, dual, out=solution)
        else:
            left, values, right = svd(x, full_matrices=False)
            noise = self._rounding(right.T) + (_EPS * features * values[0]) ** 2
            gains = values / np.where(values**2 > noise, values**2 + ridge, np.inf)
            matmul(right.T, gains[:, None] * matmul(left.T, y), out=solution)
        losses = np.square(matmul(x, solution) - y).sum(axis=0)
        if self._bias:
            parameters[-1] = centre[inputs:] - matmul(centre[:features], solution)
        return parameters, losses


class _Cholesky:
    """A factored matrix with a diagonal of about `size`, and its solution for `right`.

    `least_eigenvalue` is a rough estimate, from the pivots and one step of inverse iteration.
    """

    def __init__(self, matrix: Floats, right: Floats, ranks: Ranks, size: float = 1.0) -> None:
        self._factor = matrix.copy()
        rows = np.empty((right.shape[1] + 1, len(matrix)))
        rows[:-1], rows[-1] = right.T, size * np.cos(np.arange(len(matrix)) ** 2.0)
        least_pivot = _core.solve_positive(self._factor, rows)
        self.solution: Floats = rows[:-1].T.copy()
        estimate = min(least_pivot, 1 / np.sqrt(np.square(rows[-1]).sum()))
        self.least_eigenvalue = ranks.first(float(estimate))

    def solve(self, right: Floats) -> Floats:
        rows = right.T.copy()
        _core.solve_positive(self._factor, rows, factored=True)
        return rows.T
