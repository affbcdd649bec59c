"""What the classifiers share: labels, class weights and probabilities."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._fit.settings import Settings, Task
from .._fitted import answers
from .._inputs.arrays import Array, read_only, to_numpy
from .._inputs.targets import (
    Coding,
    Targets,
    distinct_labels,
    encode_classes,
    match_classes,
    plain_labels,
    read_target,
    read_weights,
)
from .._keywords import keyword_settings
from .._settings import check_flag, check_number, reject
from ._base import Model

CLASS_WEIGHT_DOC = """class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" evens out the classes' totals."""
MULTILABEL_DOC = """multilabel : bool
        Reads a 2-D y as a 0 or 1 for each label, even if every row happens to hold one 1."""


def _has_probabilities(model: Model) -> bool:
    if getattr(model, "loss", None) == "squared_error":
        raise AttributeError('loss="squared_error" gives no probabilities; use decision_function')
    return True


@keyword_settings
class Classifier(ClassifierMixin, Model):  # type: ignore[misc]
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    _task: ClassVar[Task] = "classification"

    @property
    def classes_(self) -> Array:
        """The labels in sorted order, or the column numbers of a 2-D y."""
        classes = self._state().coding.classes
        assert classes is not None
        return read_only(classes)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return each row's label, or a row of 0 and 1 if y was one-hot or multi-label."""
        return answers.predict(*self._read(X, offset))

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """Return the outputs before any softmax or sigmoid.

        For two classes it is a vector, positive where the second class is the likelier.
        """
        return answers.decision_function(*self._read(X, offset))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return each class's probability, or each label's if y was multi-label."""
        return answers.predict_proba(*self._read(X, offset))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """Return the logarithm of `predict_proba`, exact even where that rounds to zero."""
        return answers.predict_log_proba(*self._read(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the share of rows that are predicted exactly, by weight."""
        fitted, features, offsets = self._read(X, offset)
        fitted.coding.check_order(y)
        y, coding = read_target(y, features.shape[0]), fitted.coding
        if coding.form == "multilabel" or (coding.form == "one_hot" and y.shape[1:] > (1,)):
            # Rows of multi-label y can all be one-hot by chance, and the next ones not.
            _, flags = self._encode(y, coding._replace(form="multilabel"))
            right = (to_numpy(answers.predict(fitted, features, offsets)) == flags).all(axis=1)
        else:
            predicted = to_numpy(fitted.predictor(features, "classes", None, offsets))
            right = predicted == self._true_classes(y, coding)
        weights = read_weights(sample_weight, len(right))
        if not (len(right) if weights is None else weights.any()):
            raise ValueError("There are no rows of non-zero weight to score")
        return float(np.average(right, weights=weights))

    def _true_classes(self, y: Array, coding: Coding) -> Array:
        if y.ndim == 2 and y.shape[1] > 1:
            labels, probabilities = self._encode(y, coding)
            return np.asarray(labels if probabilities is None else probabilities.argmax(axis=1))
        # An unseen label is a miss, but not one of a new kind.
        found = distinct_labels(y.reshape(-1))
        numeric = {plain_labels(each).dtype.kind in "biuf" for each in (found, self.classes_)}
        if len(found) and len(numeric) > 1:
            raise ValueError(f"y has the labels {found}, but the classes are {self.classes_}")
        return match_classes(y.reshape(-1), self.classes_)

    def _encode(self, y: Array, coding: Coding) -> Targets:
        return encode_classes(y, coding, "y", soft=self._task == "softmax")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = self._task != "softmax"
        return tags

    def _settings(self) -> Settings:
        weights = self.class_weight
        if isinstance(weights, Mapping):
            for label, factor in weights.items():
                check_number(f"class_weight[{label!r}]", factor)
        elif not (weights is None or (isinstance(weights, str) and weights == "balanced")):
            reject("class_weight", weights, 'None, "balanced" or a dict')
        check_flag("multilabel", multilabel := getattr(self, "multilabel", False))
        settings = super()._settings()
        return settings._replace(task=self._task, class_weight=weights, multilabel=bool(multilabel))
