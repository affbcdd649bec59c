"""The ensembles for tables."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from .._fit import Settings
from .._fitted import answers
from .._fitted.ensemble import Ensemble
from .._inputs.arrays import Array
from .._keywords import keyword_settings
from .._settings import check_count, is_auto, reject
from ..solvers import SGD, Adam, Solver
from ._classifier import CLASS_WEIGHT_DOC, MULTILABEL_DOC
from ._mlp import LAYERS_DOC, Layered, LayeredClassifier
from ._regressor import REGRESSION_DOC, Regressor

_ENSEMBLE_DOC = f"""members : int
        The number of networks. Time grows in proportion, and the loss falls ever more slowly.
    bins : int, "auto" or None
        The most intervals of each numeric column's curve. "auto" grows with the rows, and None
        leaves a column only its robustly scaled value.
    {LAYERS_DOC}
    solver : Adam or SGD, optional
        None is AdamW with settings made for tables. Each member keeps its best epoch, judged on
        `validation_data` or else on rows that it holds out. SGD needs a numeric rate.
    l2, l1 : float
        Penalties on the weights. With ``l2="auto"`` and no `l1`, a small `l1` is chosen.
    fit_intercept, device, precision, random_state, verbose
        As for the MLPs. Members compute in float32, and predict on the CPU.
    standardize, warm_start : bool
        Must stay True and False."""


@keyword_settings
class Tabular(Layered):
    members: int = 4
    hidden_layer_sizes: Sequence[int] | int = (128, 128)
    bins: int | Literal["auto"] | None = "auto"

    _solvers: ClassVar[tuple[type[Solver], ...]] = (Adam, SGD)
    _streams: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = False
        return tags

    def _of_each_member(self, answer: Callable[..., Array], X: Any, offset: Any) -> Array:
        fitted, *rows = self._read(X, offset)
        assert isinstance(fitted.predictor, Ensemble)
        members = fitted.predictor.members
        return np.array([answer(fitted._replace(predictor=each), *rows) for each in members])

    def _settings(self) -> Settings:
        settings = super()._settings()
        check_count("members", self.members)
        if not settings.standardizes:
            reject(
                "standardize",
                self.standardize,
                f"True, since {settings.name} scales each column itself",
            )
        if self.warm_start:
            reject("warm_start", True, "False, since each fit holds out its own rows")
        if isinstance(self.solver, SGD) and is_auto(self.solver.lr):
            reject(f"SGD's lr in a {settings.name}", self.solver.lr, "a number")
        return settings._replace(members=int(self.members))


@keyword_settings
class TabularClassifier(Tabular, LayeredClassifier):
    __doc__ = f"""An ensemble of small MLPs that classifies the rows of a table, with no tuning.

    Its probabilities are the mean of its members'. It reads y as `LogisticRegression` does.

    Parameters
    ----------
    {_ENSEMBLE_DOC}
    loss : {{"cross_entropy", "squared_error"}}
    {CLASS_WEIGHT_DOC}
    {MULTILABEL_DOC}
    """

    dropout: float = 0.1

    def predict_members(self, X: Any, *, offset: Any = None) -> Array:
        """Return each member's `predict_proba`, as (members, rows, classes).

        With ``loss="squared_error"`` it is each member's `decision_function`.
        """
        has_probabilities = self._predictor().architecture.criterion.is_cross_entropy
        answer = answers.predict_proba if has_probabilities else answers.decision_function
        return self._of_each_member(answer, X, offset)


@keyword_settings
class TabularRegressor(Tabular, Regressor):
    __doc__ = f"""An ensemble of small MLPs that predicts numbers from a table, with no tuning.

    Its prediction is the mean of its members'.

    Parameters
    ----------
    {_ENSEMBLE_DOC}
    {REGRESSION_DOC}
    """

    def predict_members(self, X: Any, *, offset: Any = None) -> Array:
        """Return each member's `predict`, as (members, rows) or (members, rows, targets)."""
        return self._of_each_member(answers.predict, X, offset)
