"""The algebra that needs LAPACK. The iterative methods are native: see `_core.Objective`."""

from .least_squares import LeastSquares

__all__ = ["LeastSquares"]
