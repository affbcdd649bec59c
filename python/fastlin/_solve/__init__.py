"""The numerical methods under the estimators. They run on any device, and over MPI ranks."""

from .._inputs.statistics import ColumnStatistics, column_statistics
from .curvature import Curvature, curvature
from .lbfgs import DEFAULT_MAX_ITER, DEFAULT_TOL, minimize
from .least_squares import least_squares
from .problem import Solution, sample_rows
from .ranks import Ranks

__all__ = [
    "DEFAULT_MAX_ITER",
    "DEFAULT_TOL",
    "ColumnStatistics",
    "Curvature",
    "Ranks",
    "Solution",
    "column_statistics",
    "curvature",
    "least_squares",
    "minimize",
    "sample_rows",
]
