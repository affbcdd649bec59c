"""What the `cv` setting means."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection

from .. import _core
from .._inputs.arrays import Array, is_tensor, to_numpy
from .._inputs.targets import read_target
from .._settings import reject

_MOST_BALANCED_GROUPS = 500  # scikit-learn stratifies groups one by one, in Python


def check_cv(cv: object) -> None:
    if isinstance(cv, Integral) and not isinstance(cv, bool) and int(cv) >= 2:
        return
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        reject("cv", cv, "a count of at least 2, a scikit-learn splitter, or (train, test) pairs")


def split(
    cv: Any, X: Any, y: Any, groups: Any, *, rows: int, labels: Array | None, seed: int
) -> list[tuple[Array, Array]]:
    """Each fold's training rows and held-out rows. A count of folds is stratified by `labels`."""
    check_cv(cv)
    if groups is not None:
        groups = to_numpy(groups)
        if groups.shape != (rows,):
            raise ValueError(
                f"groups must have shape ({rows},), one for each row; got {groups.shape}"
            )
    if isinstance(cv, Integral):
        codes = None if groups is None else _group_codes(read_target(groups, rows, "groups"))
        return _shuffled_folds(int(cv), rows, labels, codes, seed % 2**32)
    pairs = model_selection.check_cv(cv).split(X, to_numpy(y) if is_tensor(y) else y, groups)
    folds = [(_positions(train, rows), _positions(test, rows)) for train, test in pairs]
    if not folds:
        raise ValueError("cv gave no folds. A generator is used up by the first fit: pass a list.")
    return folds


def _shuffled_folds(
    count: int, rows: int, labels: Array | None, groups: Array | None, seed: int
) -> list[tuple[Array, Array]]:
    if groups is None and rows < count:
        everything = np.arange(rows)
        return [(np.flatnonzero(everything != at), everything[at : at + 1]) for at in range(count)]
    if groups is not None:
        count = min(count, int(groups.max()) + 1)
    if labels is not None:
        sizes = np.bincount(labels)
        if groups is not None and groups.max() >= _MOST_BALANCED_GROUPS:
            rarest = np.full(groups.max() + 1, len(sizes))  # each group goes by its rarest class
            np.minimum.at(rarest, groups, sizes.argsort(kind="stable").argsort()[labels])
            return list(model_selection.PredefinedSplit(_deal(rarest, count, seed)[groups]).split())
        if sizes.max() < count:  # scikit-learn refuses to stratify so few rows of each class
            if groups is None:
                return list(model_selection.PredefinedSplit(_deal(labels, count, seed)).split())
            labels = None
    name = "Stratified" * (labels is not None) + "Group" * (groups is not None) + "KFold"
    splitter = getattr(model_selection, name)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return list(splitter.split(np.empty((rows, 0)), labels, groups))


def _group_codes(groups: Array) -> Array:
    """On text, scikit-learn's splitters would compare every row with every group."""
    if groups.dtype == object:
        groups = _core.factorize_objects(groups)[0]
    distinct, codes = np.unique(groups, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("groups must hold at least two groups, since each stays in one fold")
    return codes


def _deal(strata: Array, count: int, seed: int) -> Array:
    """A fold for each item, in turn through each shuffled stratum."""
    order = np.random.default_rng(seed).permutation(len(strata))
    return np.argsort(order[np.argsort(strata[order], kind="stable")]) % count


def _positions(given: Any, rows: int) -> Array:
    chosen = to_numpy(given)
    try:
        return np.asarray(np.arange(rows)[chosen if chosen.size else slice(0)]).ravel()
    except IndexError as error:
        raise ValueError(f"A fold of cv does not fit X's {rows} rows: {error}") from None
