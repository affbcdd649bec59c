"""What the classifiers share: labels, class weights and probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._fit.problem import Examples
from .._fitted.predictor import Link, Loss
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats, like, namespace, read_only, to_numpy
from .._inputs.features import Features
from .._inputs.group import Group
from .._inputs.targets import (
    Coding,
    Targets,
    balanced_factors,
    class_totals,
    describe_classes,
    distinct_labels,
    encode_classes,
    given_factors,
    labelled,
    match_classes,
    plain_labels,
    read_target,
    read_weights,
)
from .._settings import check_number, reject
from ._base import Model

_MANY_ROWS = 256  # from here on it pays to see whether the labels are the indices themselves

CLASS_WEIGHT_DOC = """class_weight : dict or "balanced", optional
        A factor on the weight of each class's rows. "balanced" evens out the classes' totals."""


def _has_probabilities(model: Model) -> bool:
    if getattr(model, "loss", None) == "squared_error":
        raise AttributeError('loss="squared_error" gives no probabilities; use decision_function')
    return True


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, Model):  # type: ignore[misc]
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    _soft_targets: ClassVar[bool] = False  # whether a 2-D y is rows of probabilities

    @property
    def classes_(self) -> Array:
        """The labels in sorted order, or the column numbers of a 2-D y."""
        classes = self._state().coding.classes
        assert classes is not None
        return read_only(classes)

    def predict(self, X: Any) -> Any:
        """Return each row's label, or a row of 0 and 1 if y was one-hot or multi-label."""
        return self._predict(*self._read(X))

    def _predict(self, fitted: Fitted, features: Features) -> Any:
        form, width, dtype, classes = fitted.coding
        assert classes is not None
        if form == "multilabel":
            return _cast(self._decide(fitted, features) > 0, dtype)
        indices = fitted.predictor(features, "classes")
        if form == "one_hot":
            return _cast(indices[:, None] == like(np.arange(width), indices), dtype)
        if type(indices) is np.ndarray and len(indices) < _MANY_ROWS:
            return classes[indices]
        return _look_up(classes, indices)

    def decision_function(self, X: Any) -> Any:
        """Return the outputs before any softmax or sigmoid.

        For two classes it is a vector, positive where the second class is the likelier.
        """
        return self._decide(*self._read(X))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Return each class's probability, or each label's if y was multi-label."""
        fitted, features = self._read(X)
        if fitted.coding.form == "multilabel":
            return fitted.predictor(features, "sigmoid")
        return self._across_classes(fitted, features, "softmax")

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, exact even where that rounds to zero."""
        fitted, features = self._read(X)
        if fitted.coding.form == "multilabel":
            logits = fitted.predictor(features, "outputs")
            xp = namespace(logits)
            return -xp.logaddexp(xp.zeros_like(logits), -logits)
        return self._across_classes(fitted, features, "log_softmax")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows that are predicted exactly, by weight."""
        fitted, features = self._read(X)
        y, coding = read_target(y, features.shape[0]), fitted.coding
        if coding.form == "multilabel" or (coding.form == "one_hot" and y.shape[1:] > (1,)):
            # Rows of multi-label y can all be one-hot by chance, and the next ones not.
            _, flags = self._encode(y, coding._replace(form="multilabel"), "y")
            right = (to_numpy(self._predict(fitted, features)) == flags).all(axis=1)
        else:
            right = to_numpy(fitted.predictor(features, "classes")) == self._true_classes(y, coding)
        weights = read_weights(sample_weight, len(right))
        if not (len(right) if weights is None else weights.any()):
            raise ValueError("There are no rows of non-zero weight to score")
        return float(np.average(right, weights=weights))

    def _true_classes(self, y: Array, coding: Coding) -> Array:
        if y.ndim == 2 and y.shape[1] > 1:
            labels, probabilities = self._encode(y, coding, "y")
            return np.asarray(labels if probabilities is None else probabilities.argmax(axis=1))
        # An unseen label is a miss, but not one of a new kind.
        found = distinct_labels(y.reshape(-1))
        numeric = {plain_labels(each).dtype.kind in "biuf" for each in (found, self.classes_)}
        if len(found) and len(numeric) > 1:
            raise ValueError(f"y has the labels {found}, but the classes are {self.classes_}")
        return match_classes(y.reshape(-1), self.classes_)

    @staticmethod
    def _across_classes(fitted: Fitted, features: Features, link: Link) -> Any:
        single = fitted.predictor.architecture.widths[-1] == 1
        return fitted.predictor(features, link, "pair" if single else None)

    @staticmethod
    def _decide(fitted: Fitted, features: Features) -> Any:
        predictor, coding = fitted.predictor, fitted.coding
        if coding.form == "multilabel":
            outputs = predictor(features, "outputs")
            return outputs if predictor.architecture.loss == "sigmoid" else outputs - 0.5
        if coding.width > 2:
            return predictor(features, "outputs")
        single = predictor.architecture.widths[-1] == 1
        return predictor(features, "outputs", None if single else "margin")[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = not self._soft_targets
        return tags

    def _check_settings(self) -> None:
        super()._check_settings()
        weights = self.class_weight
        if weights is None or (isinstance(weights, str) and weights == "balanced"):
            return
        if not isinstance(weights, Mapping):
            reject("class_weight", weights, 'None, "balanced" or a dict')
        for label, factor in weights.items():
            check_number(f"class_weight[{label!r}]", factor)

    def _head(self, coding: Coding) -> tuple[Loss, int]:
        if coding.width < 2:
            raise ValueError(
                f"A classifier needs two classes or more; got 1 class, {coding.classes}"
            )
        if coding.form == "multilabel":
            return "sigmoid", coding.width
        if coding.form == "labels" and coding.width == 2 and not self._soft_targets:
            return "sigmoid", 1
        return "softmax", coding.width

    def _describe(self, y: Array) -> Coding:
        return describe_classes(y, soft=self._soft_targets)

    def _describe_chunk(self, y: Array, classes: Any, so_far: Coding | None) -> Coding:
        if self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot know what class_weight="balanced" is over all chunks. Pass a '
                "dict, such as sklearn.utils.compute_class_weight gives."
            )
        if y.ndim == 2 and y.shape[1] > 1:
            if so_far and so_far.form == "one_hot" and self._describe(y).form == "multilabel":
                return so_far._replace(form="multilabel")  # the first rows had one label by chance
            return so_far or self._describe(y)
        if classes is None:
            if so_far is None:
                raise ValueError("classes must be passed on the first call to partial_fit")
            return so_far
        classes = classes if hasattr(classes, "shape") else list(classes)
        given = distinct_labels(read_target(classes, len(classes), "classes").ravel())
        if so_far and not np.array_equal(plain_labels(given), plain_labels(self.classes_)):
            raise ValueError(f"classes={given} is not the same as before, {so_far.classes}")
        return so_far or labelled(given)

    def _encode(self, y: Array, coding: Coding, name: str) -> Targets:
        return encode_classes(y, coding, name, soft=self._soft_targets)

    def _class_factors(self, examples: Examples, coding: Coding, group: Group) -> Floats | None:
        if self.class_weight is None:
            return None
        if coding.form == "multilabel":
            raise ValueError("class_weight needs one class for each row, but y is multi-label")
        if isinstance(self.class_weight, str):
            totals = class_totals(examples.targets, examples.weights, coding.width)
            return balanced_factors(group.sum(totals))
        assert coding.classes is not None
        return given_factors(self.class_weight, coding.classes)


def _look_up(classes: Array, indices: Any) -> Any:
    """The labels for an array of indices: as such an array, if its library can hold them."""
    if classes.dtype == np.int64 and classes[0] == 0 and classes[-1] == len(classes) - 1:
        return indices
    if classes.dtype.kind in "biuf":
        table = like(classes, indices)
        # JAX cuts 64-bit numbers to 32 bits unless told otherwise.
        if table.dtype.itemsize == classes.itemsize or np.array_equal(to_numpy(table), classes):
            return table[indices]
    return classes[to_numpy(indices)]


def _cast(flags: Any, dtype: np.dtype[Any]) -> Any:
    return namespace(flags).asarray(flags, dtype=like(np.zeros(1, dtype), flags).dtype)
