"""Finding the terms that separate a classifier's classes, whose weights have no finite optimum."""

from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _core
from .._fitted.effects import term_names
from .._fitted.state import Fitted
from .._inputs.arrays import Array, Floats
from .._inputs.ranks import Ranks
from .._inputs.statistics import column_statistics
from .._settings import is_auto
from .examples import Examples
from .problem import Problem
from .progress import warn

_MOST_NAMED = 8


def warn_if_separated(problem: Problem, fitted: Fitted) -> None:
    """For a fit with no penalty. One with a set number of epochs was not asked for the optimum."""
    architecture = problem.architecture
    seeks_optimum = is_auto(getattr(problem.solver, "epochs", "auto")) and not problem.incremental
    if not (seeks_optimum and architecture.linear and architecture.criterion.is_cross_entropy):
        return
    found = separating_terms(
        problem.training,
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
        warn(
            f"The classes are separated by {listed(names)}, so without a penalty the weights have "
            'no finite optimum. Use l2="auto" or another penalty, or leave those terms out.',
            ConvergenceWarning,
        )


def separating_terms(
    examples: Examples, classes: int, *, intercept: bool, device: int, ranks: Ranks
) -> Array:
    """Terms with a threshold that has all of one class on one side, and the rest on the other.

    Rows may lie on the threshold itself, so this covers a level that one class never has.
    """

    def extremes(chosen: Array) -> Floats:
        features, _, weights, _, subset = examples.part(np.flatnonzero(chosen)).for_device(device)
        data = _core.Dataset(
            features.readable_from(device),
            float64=features.float64,
            device=device,
            weights=weights,
            subset=subset,
        )
        statistics = column_statistics(data, ranks=ranks)
        return statistics.extremes + (0 if statistics.weight else np.nan)

    labels, values = map(examples.own, examples.targets)
    if any(ranks.gather(values is not None)):
        values = np.eye(classes)[labels] if values is None else values
        inside = np.array([extremes(column > 0) for column in values.T])
        outside = np.array([extremes(column < 1) for column in values.T])
    else:
        inside = np.array([extremes(np.asarray(labels) == label) for label in range(classes)])
        # For the class that holds the overall extreme, the others' is the runner-up.
        least, most = np.sort(inside[:, 0], axis=0), -np.sort(-inside[:, 1], axis=0)
        outside = np.stack(
            [
                np.where(inside[:, 0] == least[0], least[1], least[0]),
                np.where(inside[:, 1] == most[0], most[1], most[0]),
            ],
            axis=1,
        )

    def lies_below(low: Floats, high: Floats) -> Array:
        apart = (low[:, 1] <= high[:, 0]) & (low[:, 0] < high[:, 1])
        return np.asarray(apart if intercept else apart & (low[:, 1] <= 0) & (high[:, 0] >= 0))

    return np.flatnonzero((lies_below(inside, outside) | lies_below(outside, inside)).any(axis=0))


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more
