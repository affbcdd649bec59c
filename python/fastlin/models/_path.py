"""A linear model's weights along a series of penalties."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from sklearn.base import clone

from .._fit import Given, prepare
from .._fit.path import Penalty, Point, fit_path, moved_to
from .._fitted.state import Fitted
from .._inputs.arrays import Floats, read_only, to_numpy
from .._inputs.ranks import Ranks
from .._settings import check_choice, reject
from ..solvers import LBFGS, Stochastic
from ._linear import Linear


class PathResult:
    """What `path` found. The first axis of each array runs over the values.

    Attributes
    ----------
    penalty_ : {"l1", "l2"}
    values_ : ndarray
        Strongest first.
    """

    def __init__(
        self, template: Linear, penalty: Penalty, fitted: Fitted, points: Sequence[Point]
    ) -> None:
        self.penalty_, self.values_ = (
            penalty,
            read_only(np.array([point.value for point in points])),
        )
        self._template, self._fitted, self._points = template, fitted, points

    def model(self, index: int) -> Any:
        """The fitted model for ``values_[index]``."""
        model = copy.copy(self._template)
        fitted = moved_to(self._fitted, self.penalty_, self._points[index])
        assert fitted.l1 is not None
        assert fitted.l2 is not None
        model.l1, model.l2, model._fitted = fitted.l1, fitted.l2, fitted
        model.solver = copy.copy(model.solver)
        return model

    @property
    def coefs_(self) -> Floats:
        """Each model's `coef_`."""
        return self._layers[0]

    @property
    def intercepts_(self) -> Floats:
        """Each model's `intercept_`."""
        return self._layers[1]

    @cached_property
    def _layers(self) -> tuple[Floats, Floats]:
        fitted, count = self._fitted, len(self._points)
        predictor = fitted.predictor
        features, outputs = predictor.architecture.widths
        coefs, intercepts = np.empty((count, outputs, features)), np.empty((count, outputs))
        for at, point in enumerate(self._points):
            [(weights, intercepts[at])] = moved_to(
                fitted, self.penalty_, point
            ).predictor.raw_layers
            coefs[at] = weights.T
        if fitted.columns is not None:
            coefs, used = np.zeros((count, outputs, math.prod(predictor.row_shape))), coefs
            coefs[..., fitted.columns] = used
        if fitted.coding.form == "vector":
            coefs, intercepts = coefs[:, 0], intercepts[:, 0]
        return read_only(coefs), read_only(intercepts)

    def __repr__(self) -> str:
        span = f"{self.penalty_} from {self.values_[0]:.3g} to {self.values_[-1]:.3g}"
        return f"<path of {len(self._points)} {type(self._template).__name__} fits, {span}>"


def path(
    model: Linear,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    penalty: Literal["l1", "l2"] = "l1",
    values: Any = None,
    offset: Any = None,
    comm: Any = None,
) -> PathResult:
    """Fit a linear model for each value of one penalty, in a fraction of the separate fits' time.

    Parameters
    ----------
    model : a linear model
        It is left unchanged. Its other penalty stays as it is set, where "auto" is 0.
    X, y, sample_weight, offset, comm
        As for ``fit``.
    penalty : {"l1", "l2"}
    values : array-like, optional
        They are fitted, and returned, strongest first. By default there are 100, from where all
        weights vanish.
    """
    ranks = Ranks(comm)
    with ranks:
        if not isinstance(model, Linear):
            raise TypeError(f"path takes a linear fastlin model, not {type(model).__name__}")
        check_choice("penalty", penalty, ("l1", "l2"))
        template = clone(model).set_params(**{penalty: 0.0})
        settings = template._settings()
        if settings.searched:
            raise ValueError(f'A path needs a number for {settings.searched}, not "cv"')
        if isinstance(settings.solver, Stochastic):
            raise ValueError(
                "A path needs solver=None or fl.LBFGS(). For SGD or Adam use fl.sweep."
            )
        if not isinstance(settings.solver, LBFGS):
            template.solver, settings = None, settings._replace(solver=LBFGS())
        values = None if values is None else _read_values(values)
    if values is not None and not all(np.array_equal(values, own) for own in ranks.gather(values)):
        raise ValueError("The ranks' values differ")
    problem = prepare(settings, Given(X, y, sample_weight, offset), ranks=ranks)
    return PathResult(template, penalty, *fit_path(problem, penalty, values))


def _read_values(given: Any) -> Floats:
    values = to_numpy(given)
    numbers = values.ndim == 1 and len(values) and values.dtype.kind in "iuf"
    if not (numbers and np.isfinite(values).all() and values.min() >= 0):
        reject("values", given, "a list of finite numbers of at least 0")
    return np.sort(values.astype(np.float64))[::-1]
