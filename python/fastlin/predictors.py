"""Saved models that only predict. They start quickly, without scikit-learn or SciPy."""

import os
from typing import Any

from ._fitted import answers
from ._fitted.file import read_model
from ._fitted.state import Fitted
from ._inputs.arrays import Array, read_only

__all__ = ["ClassPredictor", "Predictor", "ProbabilityPredictor", "load_predictor"]


class Predictor:
    """What `load_predictor` gives for a regressor. Threads may share one."""

    def __init__(self, fitted: Fitted, name: str) -> None:
        self._fitted, self._name = fitted, name

    def __repr__(self) -> str:
        return f"<predictor of a {self._name}>"

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return what the saved model's ``predict`` does."""
        return answers.predict(*self._fitted.read(self._name, X, offset))


class ClassPredictor(Predictor):
    """For a classifier that gives no probabilities."""

    @property
    def classes_(self) -> Array:
        """The labels in sorted order, or the column numbers of a 2-D y."""
        assert self._fitted.coding.classes is not None
        return read_only(self._fitted.coding.classes)

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the outputs before any softmax or sigmoid; for two classes, a vector."""
        return answers.decision_function(*self._fitted.read(self._name, X, offset))


class ProbabilityPredictor(ClassPredictor):
    """For any other classifier."""

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return each class's probability, or each label's if y was multi-label."""
        return answers.predict_proba(*self._fitted.read(self._name, X, offset))

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the logarithm of `predict_proba`, exact even where that rounds to zero."""
        return answers.predict_log_proba(*self._fitted.read(self._name, X, offset))


def load_predictor(path: str | os.PathLike[str]) -> Any:
    """Read a file that ``model.save`` wrote, for prediction alone.

    The result checks X and answers exactly as the model does. It has ``predict``, and whichever of
    ``predict_proba``, ``predict_log_proba``, ``decision_function`` and ``classes_`` the model has.

    Raises
    ------
    ValueError
        If the file is cut short or damaged, is not a fastlin model, or is from a newer format.
    """
    fitted, estimator = read_model(path)
    if fitted.coding.classes is None:
        return Predictor(fitted, estimator.name)
    has_probabilities = fitted.predictor.architecture.criterion.is_cross_entropy
    return (ProbabilityPredictor if has_probabilities else ClassPredictor)(fitted, estimator.name)
