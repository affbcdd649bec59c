"""The linear models."""

from typing import Any

import numpy as np

from .._fit import Given, Settings
from .._fit.folds import check_cv
from .._fit.inference import Summary, Weighting, summarize
from .._fitted.effects import importances
from .._inputs.arrays import Floats, read_only
from .._inputs.ranks import Ranks
from .._keywords import keyword_settings
from .._settings import check_choice, check_flag, check_number
from ..solvers import LBFGS, SGD, Adam, Exact, Stochastic
from ._base import SETTINGS_DOC, Model
from ._classifier import CLASS_WEIGHT_DOC, MULTILABEL_DOC, Classifier
from ._regressor import REGRESSION_DOC, Regressor

_CV_DOC = """cv : int, splitter or iterable of (train, test)
        With ``l1="cv"`` or ``l2="cv"``, that penalty is the one along an automatic path that has
        the least loss on these folds. A count is shuffled by `random_state`, and stratified for
        classes."""


@keyword_settings
class Linear(Model):
    cv: Any = 5

    @property
    def cv_results_(self) -> dict[str, Floats]:
        """The penalties that cross-validation tried, strongest first, and their held-out loss.

        The keys are "l1" or "l2", "mean_loss", "std_error", "fold0_loss" and so on.
        """
        trials = self._state().trials
        if trials is None:
            raise AttributeError('cv_results_ needs a fit with l1="cv" or l2="cv"')
        folds = trials.losses.shape[1]
        spread = trials.losses.std(axis=1) / np.sqrt(folds - 1 or np.nan)
        return {
            trials.penalty: read_only(trials.values),
            "mean_loss": trials.losses.mean(axis=1),
            "std_error": spread,
        } | {f"fold{at}_loss": read_only(losses) for at, losses in enumerate(trials.losses.T)}

    @property
    def coef_(self) -> Floats:
        """The weights on the raw terms. An array's outputs are ``X @ coef_.T + intercept_``."""
        fitted = self._state()
        [(weights, _)] = fitted.predictor.raw_layers
        return weights[:, 0] if fitted.coding.form == "vector" else weights.T

    @property
    def intercept_(self) -> Any:
        """One for each output; a scalar for a regressor's 1-D y."""
        fitted = self._state()
        [(_, intercepts)] = fitted.predictor.raw_layers
        return intercepts[0] if fitted.coding.form == "vector" else intercepts

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X, the standard deviation of what it adds to the outputs."""
        return importances(self._state())

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        robust: bool = False,
        level: float = 0.95,
        weighting: Weighting = "auto",
        comm: Any = None,
    ) -> Summary:
        """Return each term's effect with its standard error, p-value and confidence interval.

        The model must have a smooth loss and no `l1`.

        Parameters
        ----------
        X, y, sample_weight, offset, comm
            As they were given to `fit`.
        robust : bool
            Whether to use the HC0 sandwich, which holds when the variance is not the family's.
        level : float
            The intervals' confidence.
        weighting : {"auto", "counts", "precisions"}
            Whether a weight of 2 means a repeated row, or a row with half the variance. "auto"
            reads whole numbers as counts.
        """
        check_flag("robust", robust)
        check_number("level", level, positive=True, below=1)
        check_choice("weighting", weighting, ("auto", "counts", "precisions"))
        return summarize(
            self._settings(),
            self._state(),
            Given(X, y, sample_weight, offset),
            robust=bool(robust),
            level=level,
            weighting=weighting,
            ranks=Ranks(comm),
        )

    def _check_penalties(self) -> None:
        named = {"l2": self.l2, "l1": self.l1}
        searched = [
            name for name, value in named.items() if isinstance(value, str) and value == "cv"
        ]
        for name in sorted(named.keys() - searched):
            check_number(name, named[name], auto=name == "l2", also='"cv" or ')
        if len(searched) == 2:
            raise ValueError(
                'Only one of l1 and l2 can be "cv". To search both, use fl.sweep(cv=).'
            )
        if searched and isinstance(self.solver, Stochastic):
            raise ValueError(
                f'{searched[0]}="cv" needs solver=None or fl.LBFGS(). For SGD or Adam use '
                "fl.sweep(cv=)."
            )
        if searched:
            check_cv(self.cv)

    def _settings(self) -> Settings:
        return super()._settings()._replace(cv=self.cv)


@keyword_settings
class LinearRegression(Linear, Regressor):
    __doc__ = f"""Linear regression of one or many targets: least squares, ridge, lasso or robust.

    By default it is solved in closed form for squared error without `l1` on up to 4096 columns (256
    for sparse X with an `l2`), and by `LBFGS` otherwise.

    Parameters
    ----------
    {SETTINGS_DOC}
    {_CV_DOC}
    {REGRESSION_DOC}
    """

    _solvers = (SGD, Adam, LBFGS, Exact)

    def _settings(self) -> Settings:
        settings = super()._settings()
        assert settings.loss
        if isinstance(self.solver, Exact) and (self.l1 or not settings.loss.quadratic):
            raise ValueError('Exact needs loss="squared_error" and l1=0. Use solver=fl.LBFGS().')
        return settings


@keyword_settings
class LogisticRegression(Linear, Classifier):
    __doc__ = f"""Logistic regression: one sigmoid for two classes, and a softmax for more.

    A 2-D y of 0 and 1 gets a sigmoid for each column, unless every row holds exactly one 1: that
    is read as one-hot classes. The default solver is `LBFGS`.

    Parameters
    ----------
    {SETTINGS_DOC}
    {_CV_DOC}
    {CLASS_WEIGHT_DOC}
    {MULTILABEL_DOC}
    """

    multilabel: bool = False


@keyword_settings
class SoftmaxRegression(Linear, Classifier):
    __doc__ = f"""Softmax regression, with one output for each class even when there are two.

    A 2-D y is rows of class probabilities, such as one-hot ones, and its columns are the classes
    0, 1, 2 and so on. The default solver is `LBFGS`.

    Parameters
    ----------
    {SETTINGS_DOC}
    {_CV_DOC}
    {CLASS_WEIGHT_DOC}
    """

    _task = "softmax"
