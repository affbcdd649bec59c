"""What the settings make of y: its coding, its values for the kernels, and the classes' weights."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from .._inputs.arrays import Array, Floats
from .._inputs.ranks import Ranks
from .._inputs.targets import (
    Coding,
    Targets,
    balanced_factors,
    class_totals,
    describe_classes,
    describe_numbers,
    distinct_labels,
    encode_classes,
    encode_numbers,
    given_factors,
    labelled,
    plain_labels,
    read_target,
)
from .examples import Examples
from .settings import Settings


def describe(settings: Settings, y: Array) -> Coding:
    if settings.task == "regression":
        return describe_numbers(y)
    soft = settings.task == "softmax"
    if soft and y.shape[1:] == (1,):  # scikit-learn's single-output models must warn of it
        y = np.asarray(column_or_1d(y, warn=True))
    return describe_classes(y, soft=soft, multilabel=settings.multilabel)


def describe_chunk(settings: Settings, y: Array, classes: Any, so_far: Coding | None) -> Coding:
    """The coding of a stream, once this `y` has come."""
    if settings.class_weight == "balanced":
        raise ValueError(
            'partial_fit cannot know what class_weight="balanced" is over all chunks. Pass a '
            "dict, such as sklearn.utils.compute_class_weight gives."
        )
    if settings.task == "regression" or settings.multilabel or (y.ndim == 2 and y.shape[1] > 1):
        if so_far and so_far.form == "one_hot" and describe(settings, y).form == "multilabel":
            return so_far._replace(form="multilabel")  # the first rows had one label by chance
        return so_far or describe(settings, y)
    if classes is None:
        if so_far is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        return so_far
    classes = classes if hasattr(classes, "shape") else list(classes)
    given = distinct_labels(read_target(classes, len(classes), "classes").ravel())
    if so_far and not np.array_equal(plain_labels(given), plain_labels(np.asarray(so_far.classes))):
        raise ValueError(f"classes={given} is not the same as before, {so_far.classes}")
    return so_far or labelled(given)


def encode(settings: Settings, y: Array, coding: Coding, name: str) -> Targets:
    if not len(y):  # a rank with no rows
        if coding.form in ("labels", "one_hot"):
            return Targets(labels=np.empty(0, np.int64))
        return Targets(values=np.empty((0, coding.width)))
    if settings.task != "regression":
        return encode_classes(y, coding, name, soft=settings.task == "softmax")
    targets = encode_numbers(y, coding, name)
    assert settings.loss
    assert targets.values is not None
    settings.loss.check_targets(targets.values, name)
    return targets


def class_factors(
    settings: Settings, examples: Examples, coding: Coding, ranks: Ranks
) -> Floats | None:
    if settings.class_weight is None:
        return None
    if coding.form == "multilabel":
        raise ValueError("class_weight needs one class for each row, but y is multi-label")
    if isinstance(settings.class_weight, str):
        totals = class_totals(examples.targets, examples.weights, coding.width)
        return balanced_factors(ranks.sum(totals))
    assert coding.classes is not None
    return given_factors(settings.class_weight, coding.classes)
