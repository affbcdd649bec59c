"""The estimators.

Each checks its settings, hands them to `_fit` as a plain value, and keeps the resulting `Fitted`.
"""

from .._fit.inference import Summary
from ._linear import LinearRegression, LogisticRegression, SoftmaxRegression
from ._mlp import MLPClassifier, MLPRegressor
from ._path import PathResult, path
from ._saving import load
from ._sweep import SweepResult, sweep
from ._tabular import TabularClassifier, TabularRegressor

__all__ = [
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "PathResult",
    "SoftmaxRegression",
    "Summary",
    "SweepResult",
    "TabularClassifier",
    "TabularRegressor",
    "load",
    "path",
    "sweep",
]
