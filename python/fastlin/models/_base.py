"""What all five models share: the settings, fitting, and the fitted attributes."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from .._errors import DivergenceError
from .._fit.descent import Member, descend
from .._fit.full_batch import solve
from .._fit.monitor import Monitor
from .._fit.problem import Examples, Problem
from .._fitted.predictor import Activation, Architecture, Loss, Predictor
from .._fitted.state import Fitted
from .._fitted.used_columns import widened
from .._inputs.arrays import MEMORY, Array, Floats, read_only
from .._inputs.features import CPU, Features, check_row_shape, read_features
from .._inputs.frames import are_names, column_labels, labels_conflict, same_labels
from .._inputs.group import Group
from .._inputs.targets import Coding, Targets
from .._settings import check_choice, check_flag, check_number, reject
from ..solvers import LBFGS, SGD, Adam, Exact, Solver, Stochastic

_DEVICE = re.compile(r"cpu|cuda(?::(\d{1,4}))?")
_BYTES_PER_PARAMETER = 32  # with its gradient, the solver's state and the first values
_RANK_SETTINGS = ("device", "random_state", "verbose")  # the ranks of one fit may differ in these

SETTINGS_DOC = """solver : SGD, Adam, LBFGS or Exact, optional
        None picks one that converges untuned.
    l2, l1 : float
        The objective is the weighted mean loss + ``l2/2 * ‖W‖² + l1 * ‖W‖₁``, where W acts on the
        standardised features and intercepts are free. ``l2="auto"`` is one over the rows' total
        weight for the linear classifiers, a small value for MLPs, and 0 for `LinearRegression` or
        when there is an `l1`.
    standardize : bool or (mean, std)
        True centres each column and divides it by its standard deviation, or by its range where
        most rows sit at its extremes; a regressor's targets are standardised too. A pair is
        broadcast against a row's shape. X is never copied for this.
    fit_intercept : bool
        With False, nothing is centred.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where to fit; None is where X lives. Prediction always runs where its X lives.
    precision : {"full", "tf32"}
        "tf32" lets a GPU round the inputs of matrix products.
    random_state : int, RandomState or Generator, optional
        Settles the batches, the first weights and dropout.
    warm_start : bool
        Whether `fit` starts from the last fit's weights.
    verbose : bool, optional
        Forces the progress bar on or off. None shows it on a terminal or in a notebook once a fit
        has run for a second."""


def _can_stream(model: Model) -> bool:
    if isinstance(model.solver, (LBFGS, Exact)):
        raise AttributeError("partial_fit needs solver=None, fl.SGD() or fl.Adam()")
    return True


def _check_labels(fitted: Array | None, X: Any, name: str) -> None:
    if fitted is not None and labels_conflict(fitted, given := column_labels(X)):
        raise ValueError(f"{name} has the feature names {given}, but those of the fit are {fitted}")


@dataclass(kw_only=True, repr=False, eq=False)
class Model(BaseEstimator):  # type: ignore[misc]
    """A stack of dense layers and a loss. Subclasses say which, and how y is read."""

    solver: Solver | None = None
    l2: float | Literal["auto"] = "auto"
    l1: float = 0.0
    standardize: bool | tuple[Any, Any] = True
    fit_intercept: bool = True
    device: str | None = None
    precision: Literal["full", "tf32"] = "full"
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    warm_start: bool = False
    verbose: bool | None = None

    _solvers: ClassVar[tuple[type[Solver], ...]] = (SGD, Adam, LBFGS)
    _fitted = cast(Fitted | None, None)  # not annotated, or it would be a setting

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        validation_data: tuple[Any, ...] | None = None,
        callback: Callable[[Self], object] | None = None,
        comm: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, memmap, frame, sparse matrix or DLPack tensor of shape (rows, ...)
            Axes beyond the second are flattened.
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        validation_data : (X, y) or (X, y, sample_weight), optional
            Scored after each epoch or iteration, into `history_`.
        callback : callable, optional
            Gets the model after each epoch or iteration, and may predict with it. A true result
            stops the fit.
        comm : mpi4py communicator, optional
            Each rank passes its own shard of the rows, and all end with the same model.

        Raises
        ------
        DivergenceError
            If the loss blows up.
        """
        group = Group(comm)
        with group:
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be callable, not {type(callback).__name__}")
        problem = Problem(self, X, y, sample_weight, group=group, validation_data=validation_data)
        return self._solve(problem, callback)

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these rows, going on from the weights and solver state so far.

        Column statistics accumulate from call to call, and ``l2="auto"`` follows the total weight
        seen. `LBFGS` and `Exact` do not offer this.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like, optional
            Every label that will ever occur. A classifier needs it on the first call.
        """
        problem = Problem(
            self, X, y, sample_weight, group=Group(), incremental=True, classes=classes
        )
        if not problem.weight:
            problem.check_finite()
            return self
        return self._solve(problem, None)

    def _solve(self, problem: Problem, callback: Callable[[Self], object] | None) -> Self:
        solver, (l2, l1), before = problem.solver, self._penalties(problem), self._fitted
        try:
            if isinstance(solver, Stochastic):
                [outcome] = descend(problem, [Member(solver, l2, l1)], callback)
            else:
                with Monitor(problem, callback) as monitor:
                    outcome = solve(problem, solver, l2, l1, monitor, problem.starting_point())
        finally:
            self._fitted = before  # a callback is shown the unfinished fit
        if isinstance(outcome, DivergenceError):
            raise outcome
        self._fitted = outcome
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, which `fastlin.load` reads.

        The file holds no pickle, and replaces an earlier one only once it is complete.
        """
        from ._saving import save

        save(self, path)

    def set_params(self, **params: Any) -> Self:
        """Change settings, including the solver's as ``solver__lr`` and so on."""
        if params.get("solver", self.solver) is None:
            for name in params:
                if name.startswith("solver__"):
                    raise ValueError(
                        f"Cannot set {name} while solver is None. Pass one first, for example "
                        "solver=fl.SGD()."
                    )
        super().set_params(**params)
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of values in a row."""
        return self._predictor().architecture.widths[0]

    @property
    def feature_names_in_(self) -> Array:
        """The columns' names, if the model was fitted on a frame."""
        names = self._state().feature_names
        if names is None or not are_names(names):
            raise AttributeError("The model was fitted without feature names")
        return read_only(names)

    @property
    def n_iter_(self) -> int:
        """The epochs or iterations that were run."""
        return self._state().iterations

    @property
    def history_(self) -> dict[str, Floats]:
        """Learning curves, in raw target units and without the penalty.

        "step_loss" is each batch's mean loss before its update, and "loss" each epoch's. With
        validation data there are "val_loss" and "val_score" too.
        """
        return {name: read_only(curve) for name, curve in self._state().history.curves().items()}

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _state(self) -> Fitted:
        if self._fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if self._fitted.columns is not None:
            self._fitted = widened(self._fitted)
        return self._fitted

    def _predictor(self) -> Predictor:
        return self._state().predictor

    def _read(self, X: Any) -> tuple[Fitted, Features]:
        """Check an X to predict on."""
        fitted, features = self._state(), read_features(X)
        self._check_columns(X, features, fitted)
        return fitted, features

    def _check_columns(self, X: Any, features: Features, fitted: Fitted) -> None:
        if not same_labels(fitted.feature_names, X):
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)
            _check_labels(fitted.feature_names, X, "X")
        if features.shape[1:] != fitted.predictor.row_shape:
            check_row_shape(features.shape, fitted.predictor.row_shape, type(self).__name__)

    def _check_validation_columns(
        self, X: Any, features: Features, row_shape: tuple[int, ...], names: Array | None
    ) -> None:
        _check_labels(names, X, "The validation X")
        try:
            check_row_shape(features.shape, row_shape, type(self).__name__)
        except ValueError as error:
            raise ValueError(f"In validation_data: {error}") from None

    def _check_settings(self) -> None:
        if self.solver is not None:
            if not isinstance(self.solver, self._solvers):
                offered = ", ".join(f"fl.{kind.__name__}()" for kind in self._solvers)
                reject(f"{type(self).__name__}'s solver", self.solver, f"one of None, {offered}")
            self.solver._check()
        check_number("l2", self.l2, auto=True)
        check_number("l1", self.l1)
        if not isinstance(self.standardize, (bool, np.bool_)) and not (
            isinstance(self.standardize, (tuple, list)) and len(self.standardize) == 2
        ):
            reject("standardize", self.standardize, "True, False or a pair (mean, std)")
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("warm_start", self.warm_start)
        check_choice("precision", self.precision, ("full", "tf32"))
        if not (self.verbose is None or isinstance(self.verbose, (int, np.bool_, np.integer))):
            reject("verbose", self.verbose, "None, True or False")
        seed = self.random_state
        if not (
            seed is None
            or (isinstance(seed, (int, Integral)) and 0 <= seed < 2**64)
            or isinstance(seed, (np.random.RandomState, np.random.Generator))
        ):
            reject("random_state", seed, "None, a 64-bit natural number, or a NumPy generator")

    def _shared_settings(self) -> str:
        settings = self.get_params(deep=False).items()
        return repr((type(self), {name: v for name, v in settings if name not in _RANK_SETTINGS}))

    def _device(self, features: Features) -> int:
        if self.device is None:
            return features.device
        named = _DEVICE.fullmatch(str(self.device))
        if not named:
            reject("device", self.device, 'None, "cpu", "cuda" or "cuda:N"')
        if named[0] == "cpu":
            return CPU
        return int(named[1]) if named[1] else max(features.device, 0)

    def _seed(self) -> int:
        source = self.random_state
        if isinstance(source, (int, Integral)):
            return int(source)
        # As in scikit-learn, None draws from NumPy's global state.
        return int((source or np.random).random() * 2**53)

    def _architecture(self, columns: int, coding: Coding, float64: bool) -> Architecture:
        loss, outputs = self._head(coding)
        hidden, activation, dropout = self._hidden()
        architecture = Architecture(
            widths=(columns, *hidden, outputs),
            loss=loss,
            bias=bool(self.fit_intercept),
            activation=activation,
            dropout=dropout,
            huber_delta=float(getattr(self, "huber_delta", 1.0)),
            float64=float64,
            tf32=self.precision == "tf32",
        )
        if architecture.size * _BYTES_PER_PARAMETER > MEMORY:
            raise ValueError(
                f"Layers of widths {architecture.widths} have {architecture.size:,} parameters, "
                f"too many to train in this machine's {math.ceil(MEMORY / 2**30)} GiB of memory"
            )
        return architecture

    def _solver(self, architecture: Architecture, sparse: bool, incremental: bool) -> Solver:
        if self.solver is not None:
            return self.solver
        if not incremental:
            return self._default_solver(architecture, sparse)
        # A far row has to pull a linear fit all the way back, and Adam would cap that pull.
        return SGD() if architecture.least_squares else Adam()

    def _penalties(self, problem: Problem) -> tuple[float, float]:
        if not isinstance(self.l2, str):
            return float(self.l2), float(self.l1)
        return 0.0 if self.l1 else self._auto_l2(problem.seen.weight), float(self.l1)

    # What a family of models supplies.

    def _hidden(self) -> tuple[tuple[int, ...], Activation, float]:
        """The hidden layers' widths, activation and dropout rate."""
        return (), "relu", 0.0

    def _default_solver(self, architecture: Architecture, sparse: bool) -> Solver:
        raise NotImplementedError

    def _auto_l2(self, total_weight: float) -> float:
        raise NotImplementedError

    # What a classifier or a regressor supplies.

    def _head(self, coding: Coding) -> tuple[Loss, int]:
        """The loss, and the number of outputs."""
        raise NotImplementedError

    def _describe(self, y: Array) -> Coding:
        raise NotImplementedError

    def _describe_chunk(self, y: Array, classes: Any, so_far: Coding | None) -> Coding:
        return so_far or self._describe(y)

    def _encode(self, y: Array, coding: Coding, name: str) -> Targets:
        raise NotImplementedError

    def _class_factors(self, examples: Examples, coding: Coding, group: Group) -> Floats | None:
        return None
