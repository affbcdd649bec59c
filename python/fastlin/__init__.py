"""Linear models and small MLPs on hand-written SIMD and CUDA kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from fastlin import ops as ops
from fastlin._errors import DivergenceError as DivergenceError
from fastlin._runtime import get_num_threads as get_num_threads
from fastlin._runtime import info as info
from fastlin._runtime import set_num_threads as set_num_threads
from fastlin._version import __version__ as __version__

if TYPE_CHECKING:
    from fastlin import data as data
    from fastlin import plot as plot
    from fastlin.models import LinearRegression as LinearRegression
    from fastlin.models import LogisticRegression as LogisticRegression
    from fastlin.models import MLPClassifier as MLPClassifier
    from fastlin.models import MLPRegressor as MLPRegressor
    from fastlin.models import SoftmaxRegression as SoftmaxRegression
    from fastlin.models import TabularClassifier as TabularClassifier
    from fastlin.models import TabularRegressor as TabularRegressor
    from fastlin.models import load as load
    from fastlin.models import path as path
    from fastlin.models import sweep as sweep
    from fastlin.predictors import load_predictor as load_predictor
    from fastlin.solvers import LBFGS as LBFGS
    from fastlin.solvers import SGD as SGD
    from fastlin.solvers import Adam as Adam
    from fastlin.solvers import Exact as Exact

# Imported on first use, so that `import fastlin` loads only NumPy and the extension.
_LAZY_MODULES = ("data", "models", "plot", "predictors", "solvers")
_LAZY_NAMES = {
    **dict.fromkeys(("LinearRegression", "LogisticRegression", "SoftmaxRegression"), "models"),
    **dict.fromkeys(("MLPClassifier", "MLPRegressor", "load", "path", "sweep"), "models"),
    **dict.fromkeys(("TabularClassifier", "TabularRegressor"), "models"),
    **dict.fromkeys(("SGD", "Adam", "LBFGS", "Exact"), "solvers"),
    "load_predictor": "predictors",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _LAZY_NAMES:
        value = globals()[name] = getattr(__getattr__(_LAZY_NAMES[name]), name)
        return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES})
