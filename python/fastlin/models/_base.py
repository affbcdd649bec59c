"""What all models share: the settings, fitting, and the fitted attributes."""

from __future__ import annotations

import os
from collections.abc import Callable
from numbers import Integral
from threading import RLock
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from .._fit import Given, Settings, cross_validate, fit, prepare
from .._fitted import effects
from .._fitted.file import write_model
from .._fitted.predictor import Predictor
from .._fitted.slim import slimmed
from .._fitted.state import Fitted
from .._fitted.used_columns import widened
from .._inputs.arrays import Array, Floats, read_only
from .._inputs.features import Features
from .._inputs.frames import are_names
from .._inputs.ranks import Ranks
from .._keywords import keyword_settings, unknown_setting
from .._settings import check_choice, check_count, check_flag, check_number, reject
from ..solvers import LBFGS, SGD, Adam, Exact, Solver
from ._configured import describe

if TYPE_CHECKING:
    import onnx

# Fits of one model take turns. The locks are kept apart because they cannot be pickled or copied.
_LOCKS: WeakKeyDictionary[Model, RLock] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_LOCKS.clear)

SETTINGS_DOC = """solver : SGD, Adam, LBFGS or Exact, optional
        None picks one that converges untuned.
    l2, l1 : float
        The objective is the weighted mean loss + ``l2/2 * ‖W‖² + l1 * ‖W‖₁``, where W acts on the
        standardised features and intercepts are free. ``l2="auto"`` is one over the number of
        rows for the linear classifiers, a small value for MLPs, and 0 for `LinearRegression` or
        when there is an `l1`.
    standardize : bool or (mean, std)
        True centres each column and divides it by its spread; rows of unit length share one
        spread. A regressor's targets are standardised too. A pair is broadcast against a row's
        shape. X is never copied for this.
    bins : int, optional
        Turns each numeric column into a piecewise-linear curve over up to this many quantile
        intervals, level beyond the data. A linear model becomes an additive one.
    fit_intercept : bool
        With False, nothing is centred.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where to fit; None is where X lives. Prediction always runs where its X lives.
    precision : {"full", "tf32", "bf16"}
        "tf32" lets a GPU round the inputs of matrix products. "bf16" also lets a CPU with
        AVX512-BF16 round them, to bfloat16. Sums, weights and solver state stay float32.
    random_state : int, RandomState or Generator, optional
        Settles the batches, the first weights and dropout.
    warm_start : bool
        Whether `fit` starts from the last fit's weights.
    verbose : bool, optional
        Forces the progress bar on or off. None shows it on a terminal or in a notebook once a fit
        has run for a second."""


def _can_stream(model: Model) -> bool:
    if not model._streams:
        raise AttributeError(f"{type(model).__name__} needs all its rows at once")
    if isinstance(model.solver, (LBFGS, Exact)):
        raise AttributeError("partial_fit needs solver=None, fl.SGD() or fl.Adam()")
    if any(isinstance(penalty, str) and penalty == "cv" for penalty in (model.l1, model.l2)):
        raise AttributeError(
            'partial_fit needs numbers for l1 and l2, such as l1_ and l2_, not "cv"'
        )
    return True


def _validation(data: Any, parts: Given) -> Given | None:
    if all(part is None for part in parts):
        return None if data is None else Given.from_validation_data(data)
    if data is not None or parts.X is None or parts.y is None:
        raise ValueError("Pass either validation_data, or both X_val and y_val")
    return parts


@keyword_settings
class Model(BaseEstimator):  # type: ignore[misc]
    """A stack of dense layers and a loss. Subclasses say which, and how y is read."""

    solver: Solver | None = None
    l2: float | Literal["auto", "cv"] = "auto"
    l1: float | Literal["cv"] = 0.0
    standardize: bool | tuple[Any, Any] = True
    bins: int | Literal["auto"] | None = None
    fit_intercept: bool = True
    device: str | None = None
    precision: Literal["full", "tf32", "bf16"] = "full"
    random_state: int | np.random.RandomState | np.random.Generator | None = None
    warm_start: bool = False
    verbose: bool | None = None

    _solvers: ClassVar[tuple[type[Solver], ...]] = (SGD, Adam, LBFGS)
    _streams: ClassVar[bool] = True
    _fitted = cast(Fitted | None, None)  # not annotated, or it would be a setting

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        validation_data: tuple[Any, ...] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        callback: Callable[[Self], object] | None = None,
        comm: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        X : array, memmap, frame, sparse matrix or DLPack tensor of shape (rows, ...)
            Axes beyond the second are flattened. A frame may hold text, categories, dates and gaps.
        y : array-like of shape (rows,) or (rows, outputs)
        sample_weight : array-like of shape (rows,), optional
        offset : number, or array-like of shape (rows,) or (rows, outputs), optional
            Added to the outputs: for counts, the logarithm of each row's exposure. The model then
            needs an offset to predict.
        groups : array-like of shape (rows,), optional
            For a linear model with ``l1="cv"`` or ``l2="cv"``: the rows of a group share a fold.
        validation_data : (X, y), (X, y, sample_weight) or (X, y, sample_weight, offset), optional
            Scored after each epoch or iteration, into `history_`.
        X_val, y_val, sample_weight_val, offset_val : optional
            The same in parts, so that a ``Pipeline`` with ``transform_input=["X_val"]`` can
            transform the rows.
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
        ranks = Ranks(comm)
        with ranks:
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be callable, not {type(callback).__name__}")
            settings = self._settings()
            if groups is not None and not settings.searched:
                raise ValueError('groups is only for a linear model with l1="cv" or l2="cv"')
            held = _validation(validation_data, Given(X_val, y_val, sample_weight_val, offset_val))

        def show(unfinished: Fitted) -> object:
            assert callback
            self._fitted = unfinished
            return callback(self)

        with self._lock:
            given, fitted = Given(X, y, sample_weight, offset), self._fitted
            previous = fitted if settings.warm_start else None
            try:
                problem = prepare(settings, given, ranks=ranks, validation=held, previous=previous)
                trials = settings.searched and cross_validate(
                    problem, settings.searched, given, groups
                )
                fitted = fit(problem, None if callback is None else show, trials)
            finally:
                self._fitted = fitted
        return self

    @available_if(_can_stream)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Make one pass over these rows, going on from the weights and solver state so far.

        Column statistics accumulate from call to call, and ``l2="auto"`` follows the total weight
        seen. `LBFGS` and `Exact` do not offer this. Calls from several threads take turns.

        Parameters
        ----------
        X, y, sample_weight, offset
            As for `fit`.
        classes : array-like, optional
            Every label that will ever occur. A classifier needs it on the first call.
        """
        settings, given = self._settings(), Given(X, y, sample_weight, offset)
        with self._lock:
            problem = prepare(
                settings,
                given,
                ranks=Ranks(),
                previous=self._fitted,
                incremental=True,
                classes=classes,
            )
            if problem.weight:
                self._fitted = fit(problem)
            else:
                problem.check_finite()
        return self

    def save(self, path: str | os.PathLike[str], resumable: bool = True) -> None:
        """Write the model to one safetensors file, for `fastlin.load` or `fastlin.load_predictor`.

        The file holds no pickle, and replaces an earlier one only once it is complete. With
        ``resumable=False`` it leaves out the solver's state, the columns' statistics and the
        history, so it is about the size of the weights, and `partial_fit` cannot go on from it.
        """
        check_flag("resumable", resumable)
        fitted = self._state()
        write_model(path, fitted if resumable else slimmed(fitted), describe(self, fitted.seed))

    def to_onnx(self) -> onnx.ModelProto:
        """Return the model as an ONNX graph from raw input to answer. It needs the onnx package.

        The input is "X", or for a model fitted on a frame one (rows, 1) input for each column,
        under its name; and "offset" if the model needs one. The outputs are "label" and
        "probabilities", or "prediction". Each input's ``doc_string`` says what it takes.
        """
        from .._onnx import to_onnx

        return to_onnx(self._state(), type(self).__name__)

    def set_params(self, **params: Any) -> Self:
        """Change settings, including the solver's as ``solver__lr`` and so on."""
        known = self._get_param_names()
        for name in sorted({name.partition("__")[0] for name in params}.difference(known)):
            raise ValueError(unknown_setting(type(self).__name__, name, known))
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
        """The number of values in a row, or of columns in a frame."""
        return effects.count_columns(self._state())

    @property
    def term_names_(self) -> Array:
        """What each weight of the first layer multiplies: "age", "job=nurse", "pay is missing"."""
        return np.array(effects.term_names(self._state()), dtype=object)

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
    def l1_(self) -> float:
        """The L1 penalty that was used."""
        return self._settings().penalties_of(self._state())[1]

    @property
    def l2_(self) -> float:
        """The L2 penalty that was used."""
        return self._settings().penalties_of(self._state())[0]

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

    @property
    def _lock(self) -> RLock:
        return _LOCKS.get(self) or _LOCKS.setdefault(self, RLock())

    def _state(self) -> Fitted:
        fitted = self._fitted
        if fitted is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        if fitted.columns is None:
            return fitted
        whole = widened(fitted)
        if self._lock.acquire(blocking=False):  # or a fit is about to replace it anyway
            self._fitted = whole if self._fitted is fitted else self._fitted
            self._lock.release()
        return whole

    def _predictor(self) -> Predictor:
        return self._state().predictor

    def _read(self, X: Any, offset: Any) -> tuple[Fitted, Features, Floats | None]:
        return self._state().read(type(self).__name__, X, offset)

    def _check_penalties(self) -> None:
        check_number("l2", self.l2, auto=True)
        check_number("l1", self.l1)

    def _settings(self) -> Settings:
        """Check the settings, and return them as a plain value. Subclasses add their own."""
        if self.solver is not None:
            if not isinstance(self.solver, self._solvers):
                offered = ", ".join(f"fl.{kind.__name__}()" for kind in self._solvers)
                reject(f"{type(self).__name__}'s solver", self.solver, f"one of None, {offered}")
            self.solver._check()
        self._check_penalties()
        if not isinstance(self.standardize, (bool, np.bool_)) and not (
            isinstance(self.standardize, (tuple, list)) and len(self.standardize) == 2
        ):
            reject("standardize", self.standardize, "True, False or a pair (mean, std)")
        if self.bins is not None:
            check_count("bins", self.bins, auto=True)
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("warm_start", self.warm_start)
        check_choice("precision", self.precision, ("full", "tf32", "bf16"))
        if not (self.verbose is None or isinstance(self.verbose, (int, np.bool_, np.integer))):
            reject("verbose", self.verbose, "None, True or False")
        seed = self.random_state
        if not (
            seed is None
            or (isinstance(seed, (int, Integral)) and 0 <= seed < 2**64)
            or isinstance(seed, (np.random.RandomState, np.random.Generator))
        ):
            reject("random_state", seed, "None, a 64-bit natural number, or a NumPy generator")
        return Settings(
            type(self).__name__,
            self.solver,
            self.l2,
            self.l1,
            self.standardize,
            bool(self.fit_intercept),
            self.device,
            self.precision,
            seed,
            bool(self.warm_start),
            self.verbose,
            self.bins if self.bins is None or isinstance(self.bins, str) else int(self.bins),
        )
