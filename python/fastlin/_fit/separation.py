"""Finding the terms that separate classes, or a count's zeros, and so have no finite optimum."""

from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._fitted.effects import term_names
from .._fitted.loss import Loss
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats
from .._inputs.ranks import Ranks
from .._inputs.statistics import column_statistics
from .._settings import is_auto
from .examples import Examples
from .problem import Problem
from .progress import warn

_MOST_NAMED = 8
_SAMPLE_ROWS = 32_768


def warn_if_separated(problem: Problem, fitted: Fitted) -> None:
    """For a fit with no penalty. One with a set number of epochs was not asked for the optimum."""
    architecture = problem.architecture
    seeks_optimum = is_auto(getattr(problem.solver, "epochs", "auto")) and not problem.incremental
    if not (seeks_optimum and architecture.linear):
        return
    loss = architecture.criterion
    found = separating_terms(
        problem.training,
        loss,
        problem.schema.coding.width,
        intercept=architecture.bias,
        device=problem.device,
        ranks=problem.ranks,
    )
    if len(found):
        every_name = term_names(fitted)
        names = [
            every_name[at] for at in (found if problem.columns is None else problem.columns[found])
        ]
        cause, penalty = (
            ("The classes are separated", "auto")
            if loss.is_cross_entropy
            else ("Some rows in which y is 0 are separated from all the others", "cv")
        )
        warn(
            f"{cause} by {listed(names)}, so without a penalty the weights have no finite "
            f'optimum. Use l2="{penalty}" or another penalty, or leave those terms out.',
            ConvergenceWarning,
        )


def separating_terms(
    examples: Examples, loss: Loss, classes: int, *, intercept: bool, device: int, ranks: Ranks
) -> Array:
    """The terms whose weights have no finite optimum under this loss, without a penalty."""
    if loss.is_cross_entropy:
        return _terms_of_classes(examples, classes, intercept=intercept, device=device, ranks=ranks)
    if loss.target_range == "non_negative":
        return _terms_of_zeros(examples, intercept=intercept, device=device, ranks=ranks)
    return np.empty(0, np.intp)


def _terms_of_classes(
    examples: Examples, classes: int, *, intercept: bool, device: int, ranks: Ranks
) -> Array:
    """Terms with a threshold that has some whole classes on one side, and the rest on the other.

    Rows may lie on the threshold itself, so this covers a level that one class never has.
    """

    def parts(sets: Iterable[Array]) -> Array:
        found = np.array([_extremes(examples, np.flatnonzero(c), device, ranks) for c in sets])
        # In the order of their middles, those below a threshold come before those above it.
        found = np.take_along_axis(found, found.sum(axis=1, keepdims=True).argsort(axis=0), axis=0)
        below = np.fmax.accumulate(found[:, 1])[:-1]
        above = np.fmin.accumulate(found[::-1, 0])[::-1][1:]
        apart = (below <= above) & (np.fmin.reduce(found[:, 0]) < np.fmax.reduce(found[:, 1]))
        apart &= intercept | ((below <= 0) & (above >= 0))
        return np.asarray(apart.any(axis=0))

    labels, values = map(examples.own, examples.targets)
    if not any(ranks.gather(values is not None)):
        return np.flatnonzero(parts(np.asarray(labels) == label for label in range(classes)))
    values = np.eye(classes)[labels] if values is None else values
    return np.flatnonzero(np.any([parts([own > 0, own < 1]) for own in values.T], axis=0))


def _terms_of_zeros(examples: Examples, *, intercept: bool, device: int, ranks: Ranks) -> Array:
    """Terms that are at one of their ends wherever y is above 0, such as a level with no claims.

    Under a log link such a term can take the other rows' means to 0 at no cost.
    """

    def of(y: Array) -> Array:
        positive = np.flatnonzero(y > 0)
        # A sample rules out most terms, and often all.
        for rows in positive[:: 1 + len(positive) // _SAMPLE_ROWS], positive:
            low, high = _extremes(examples, rows, device, ranks)
            if (low < high).all():
                return positive[:0]
        least, most = _extremes(examples, np.flatnonzero(y == 0), device, ranks)
        one_side = (least < low) != (most > low)
        return np.flatnonzero((low == high) & one_side & (intercept | (low == 0)))

    values = examples.own(examples.targets.values)
    assert values is not None
    return np.unique(np.concatenate([of(y) for y in values.T]))


def _extremes(examples: Examples, rows: Array, device: int, ranks: Ranks) -> Floats:
    """Each term's least and greatest value in those rows; NaN if they have no weight."""
    features, _, weights, _, subset = examples.part(rows).for_device(device)
    data = _core.Dataset(
        features.readable_from(device),
        float64=features.float64,
        device=device,
        weights=weights,
        subset=subset,
    )
    statistics = column_statistics(data, ranks=ranks)
    return statistics.extremes + (0 if statistics.weight else np.nan)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more
