"""Models and solvers as the plain settings that a model file holds."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._fitted.values import Configured


def describe(value: Any, seed: int) -> Any:
    """A user's subclass is described as the class it extends, and a generator as its `seed`."""
    if isinstance(value, (np.random.RandomState, np.random.Generator)):
        return seed
    if not isinstance(value, BaseEstimator):
        return value
    kind: Any = next(kind for kind in type(value).__mro__ if kind.__module__.startswith("fastlin."))
    settings = {name: describe(getattr(value, name), seed) for name in kind._get_param_names()}
    if not isinstance(settings.get("cv", 0), Integral):  # a splitter is code, and folds are data
        trials = value._fitted and value._fitted.trials
        settings["cv"] = max(trials.losses.shape[1], 2) if trials else 5
    if settings.get("device") is not None:
        settings["device"] = str(settings["device"])
    return Configured(kind.__name__, settings)
