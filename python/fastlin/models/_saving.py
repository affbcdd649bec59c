"""Loading estimators. The file itself is `_fitted.file`'s."""

import os
from typing import Any

from .._fitted.file import read_model
from .._fitted.values import Configured
from ..solvers import LBFGS, SGD, Adam, Exact
from ._linear import LinearRegression, LogisticRegression, SoftmaxRegression
from ._mlp import MLPClassifier, MLPRegressor
from ._tabular import TabularClassifier, TabularRegressor

_MODELS = (
    LinearRegression,
    LogisticRegression,
    SoftmaxRegression,
    MLPClassifier,
    MLPRegressor,
    TabularClassifier,
    TabularRegressor,
)
_CLASSES = {kind.__name__: kind for kind in (*_MODELS, SGD, Adam, LBFGS, Exact)}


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


def _build(value: Any) -> Any:
    if not isinstance(value, Configured):
        return value
    return _CLASSES[value.name](**{name: _build(item) for name, item in value.settings.items()})
