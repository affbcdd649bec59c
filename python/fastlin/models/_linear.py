"""The linear models."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from .._fitted.predictor import Architecture
from .._inputs.arrays import Array, Floats
from .._inputs.targets import Coding
from ..solvers import LBFGS, SGD, Adam, Exact, Solver
from ._base import SETTINGS_DOC, Model
from ._classifier import CLASS_WEIGHT_DOC, Classifier
from ._regressor import REGRESSION_DOC, Regressor

# The closed form's cost does not fall with sparsity, so sparse rows outgrow it sooner.
_MOST_EXACT_COLUMNS, _MOST_EXACT_SPARSE_COLUMNS = 4096, 256


class Linear(Model):
    @property
    def coef_(self) -> Floats:
        """The weights on the raw features: the outputs are ``X @ coef_.T + intercept_``."""
        fitted = self._state()
        [(weights, _)] = fitted.predictor.raw_layers
        return weights[:, 0] if fitted.coding.form == "vector" else weights.T

    @property
    def intercept_(self) -> Any:
        """One for each output; a scalar for a regressor's 1-D y."""
        fitted = self._state()
        [(_, intercepts)] = fitted.predictor.raw_layers
        return intercepts[0] if fitted.coding.form == "vector" else intercepts


class LinearRegression(Linear, Regressor):
    __doc__ = f"""Linear regression of one or many targets: least squares, ridge, lasso or robust.

    By default it is solved in closed form for squared error without `l1` on up to 4096 columns (256
    if X is sparse), and by `LBFGS` otherwise.

    Parameters
    ----------
    {SETTINGS_DOC}
    {REGRESSION_DOC}
    """

    _solvers = (SGD, Adam, LBFGS, Exact)

    @property
    def _is_least_squares(self) -> bool:
        return self.loss == "squared_error" and not self.l1

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.solver, Exact) and not self._is_least_squares:
            raise ValueError('Exact needs loss="squared_error" and l1=0. Use solver=fl.LBFGS().')

    def _default_solver(self, architecture: Architecture, sparse: bool) -> Solver:
        most = _MOST_EXACT_SPARSE_COLUMNS if sparse else _MOST_EXACT_COLUMNS
        return Exact() if architecture.widths[0] <= most and self._is_least_squares else LBFGS()

    def _auto_l2(self, total_weight: float) -> float:
        return 0.0


class LinearClassifier(Linear, Classifier):
    def _default_solver(self, architecture: Architecture, sparse: bool) -> Solver:
        return LBFGS()

    def _auto_l2(self, total_weight: float) -> float:
        return 1 / total_weight


class LogisticRegression(LinearClassifier):
    __doc__ = f"""Logistic regression: one sigmoid for two classes, and a softmax for more.

    A 2-D y of 0 and 1 gets a sigmoid for each column, unless every row holds exactly one 1: that
    is read as one-hot classes. The default solver is `LBFGS`.

    Parameters
    ----------
    {SETTINGS_DOC}
    {CLASS_WEIGHT_DOC}
    """


class SoftmaxRegression(LinearClassifier):
    __doc__ = f"""Softmax regression, with one output for each class even when there are two.

    A 2-D y is rows of class probabilities, such as one-hot ones, and its columns are the classes
    0, 1, 2 and so on. The default solver is `LBFGS`.

    Parameters
    ----------
    {SETTINGS_DOC}
    {CLASS_WEIGHT_DOC}
    """

    _soft_targets = True

    def _describe(self, y: Array) -> Coding:
        single_column = y.shape[1:] == (1,)  # scikit-learn's single-output models must warn of it
        return super()._describe(np.asarray(column_or_1d(y, warn=True)) if single_column else y)
