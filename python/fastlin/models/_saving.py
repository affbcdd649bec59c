"""Saving and loading estimators. The file itself is `_fitted.file`'s."""

import os
from typing import Any

import numpy as np

from .._fitted.file import read_model, write_model
from .._fitted.values import Configured
from ..solvers import LBFGS, SGD, Adam, Exact, Solver
from ._base import Model
from ._linear import LinearRegression, LogisticRegression, SoftmaxRegression
from ._mlp import MLPClassifier, MLPRegressor

_MODELS = (LinearRegression, LogisticRegression, SoftmaxRegression, MLPClassifier, MLPRegressor)
_CLASSES = {kind.__name__: kind for kind in (*_MODELS, SGD, Adam, LBFGS, Exact)}


def save(model: Model, path: str | os.PathLike[str]) -> None:
    fitted, estimator = model._state(), _describe(model)
    settings = estimator.settings
    if settings["device"] is not None:
        settings["device"] = str(settings["device"])
    if isinstance(settings["random_state"], (np.random.RandomState, np.random.Generator)):
        settings["random_state"] = fitted.seed
    write_model(path, fitted, estimator)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``model.save`` wrote. No code in the file is run, and no GPU is needed.

    Raises
    ------
    ValueError
        If the file is cut short or damaged, is not a fastlin model, or is from a newer format.
    """
    fitted, estimator = read_model(path)
    try:
        model = _build(estimator)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from error
    model._fitted = fitted
    return model


def _describe(value: Any) -> Any:
    """A model or a solver as plain settings. A user's subclass is saved as the class it extends."""
    if not isinstance(value, (Model, Solver)):
        return value
    kind: Any = next(kind for kind in type(value).__mro__ if kind in _CLASSES.values())
    names = kind._get_param_names()
    return Configured(kind.__name__, {name: _describe(getattr(value, name)) for name in names})


def _build(value: Any) -> Any:
    if not isinstance(value, Configured):
        return value
    return _CLASSES[value.name](**{name: _build(item) for name, item in value.settings.items()})
