"""Inverting a Hessian that may be singular or nearly so.

A matrix H is held as a root R with H = RᵀR. The root that comes from the rows themselves, by QR,
keeps twice the digits of the one that comes from H.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._inputs.arrays import Array, Floats
from ..ops import matmul
from .lapack import eigh, qr, svd

_EPS = float(np.finfo(np.float64).eps)


class Root(NamedTuple):
    matrix: Floats
    resolution: float  # the least singular value that is more than rounding, for unit columns

    @classmethod
    def of_rows(cls, rows: Floats) -> Root:
        return cls(qr(rows, mode="r"), 16 * _EPS * rows.shape[1] ** 0.5)

    @classmethod
    def of_square(cls, square: Floats) -> Root:
        lengths = np.sqrt(np.maximum(square.diagonal(), 0))
        inverse = 1 / np.where(lengths > 0, lengths, np.inf)
        values, vectors = eigh(square * np.outer(inverse, inverse))
        matrix = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T * lengths
        return cls(matrix, (256 * _EPS * len(square)) ** 0.5)


class Inverse(NamedTuple):
    """H's pseudo-inverse is `factor` times its transpose."""

    factor: Floats
    null: Floats  # the directions along which H has no curvature; orthonormal for unit columns
    lengths: Floats  # of the root's columns

    @classmethod
    def of(cls, root: Root, rounding: float) -> Inverse:
        """`rounding` is the error in a column of the data, over its length."""
        size = root.matrix.shape[1]
        lengths = np.sqrt(np.square(root.matrix).sum(axis=0))
        lengths[lengths == 0] = 1
        padded = np.pad(root.matrix / lengths, [(0, max(size - len(root.matrix), 0)), (0, 0)])
        _, values, vectors = svd(padded, full_matrices=False)
        real = values > max(root.resolution, rounding)
        return cls(vectors[real].T / values[real] / lengths[:, None], vectors[~real].T, lengths)

    @property
    def rank(self) -> int:
        return int(self.factor.shape[1])

    def is_clear_of(self, resolution: float) -> bool:
        """Whether every direction is far stronger than that, or belongs to a column of zeros."""
        largest = np.square(self.factor * self.lengths[:, None]).sum(axis=0).max(initial=0) ** 0.5
        return bool(
            largest * resolution < 1e-2 and (abs(self.null).max(axis=0, initial=0) > 0.999).all()
        )

    def undetermined(self, contrasts: Floats) -> Array:
        """Which rows of `contrasts` the data cannot settle."""
        if not self.null.size:
            return np.zeros(len(contrasts), dtype=bool)
        scaled = contrasts / self.lengths
        along_null = np.square(matmul(scaled, self.null)).sum(axis=1)
        return np.asarray(along_null > 1e-10 * np.square(scaled).sum(axis=1))

    def deviations(self, contrasts: Floats, scores: Root | None = None) -> Floats:
        """Of each contrast, under the covariance H⁻¹, or H⁻¹MH⁻¹ where M has the root `scores`."""
        spread = matmul(contrasts, self.factor)
        if scores:
            spread = matmul(spread, matmul(scores.matrix, self.factor).T)
        return np.asarray(np.linalg.norm(spread, axis=1))
