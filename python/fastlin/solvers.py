"""The solvers: objects that hold settings and no fitted state.

Pass one as a model's ``solver``. Grid search reaches its settings as ``solver__lr`` and so on.
"""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from sklearn.base import BaseEstimator

from ._keywords import keyword_settings
from ._settings import check_choice, check_count, check_flag, check_number, reject

__all__ = ["LBFGS", "SGD", "Adam", "Exact", "Solver"]


class Solver(BaseEstimator):  # type: ignore[misc]
    """What every solver is: settings with ``get_params`` and ``set_params``."""

    def _check(self) -> None:
        """Raise if a setting is invalid. As in scikit-learn, that waits until a fit."""


@dataclass(repr=False, eq=False)
class Stochastic(Solver):
    """The settings that `SGD` and `Adam` share."""

    lr: float | Literal["auto"] = "auto"
    _: KW_ONLY
    batch_size: int | Literal["auto"] = "auto"
    epochs: int | Literal["auto"] = "auto"
    shuffle: bool = True
    schedule: Literal["cosine", "linear"] | None = None
    patience: int | None = None

    def _check(self) -> None:
        check_number("lr", self.lr, positive=True, auto=True)
        check_count("batch_size", self.batch_size, most=math.inf, auto=True)
        check_count("epochs", self.epochs, auto=True)
        check_flag("shuffle", self.shuffle)
        check_choice("schedule", self.schedule, (None, "cosine", "linear"))
        if self.patience is not None:
            check_count("patience", self.patience)


@keyword_settings
class SGD(Stochastic):
    """Stochastic gradient descent, step for step as ``torch.optim.SGD``.

    Parameters
    ----------
    lr : float or "auto"
        The learning rate. "auto" derives it from the data's curvature and decays it.
    batch_size : int or "auto"
        1 is online descent, and the row count or more is full-batch descent. The last, shorter
        batch is kept.
    epochs : int or "auto"
        Passes over the data. "auto" makes more of them the smaller the data is.
    shuffle : bool
        Whether each epoch visits the rows in a new random order.
    schedule : {"cosine", "linear"}, optional
        Decays the rate to zero over the epochs. Without it a numeric `lr` is constant.
    patience : int, optional
        Stops after this many epochs without a better validation loss. The best epoch is restored,
        even if the epochs run out first. Without validation data a tenth of the rows is held out.
        A decaying rate goes on until the fit has overfitted or stopped learning.
    momentum : float
    nesterov : bool
    """

    momentum: float = 0.0
    nesterov: bool = False

    def _check(self) -> None:
        super()._check()
        check_number("momentum", self.momentum, below=1)
        check_flag("nesterov", self.nesterov)
        if self.nesterov and not self.momentum:
            reject("momentum", self.momentum, "above 0 when nesterov=True")


@keyword_settings
class Adam(Stochastic):
    """Adam, step for step as ``torch.optim.AdamW``.

    Parameters
    ----------
    lr, batch_size, epochs, shuffle, schedule, patience
        As for `SGD`.
    betas : (float, float)
        The decay of the gradient's running mean and of its running square.
    eps : float
    weight_decay : float
        Decoupled: each step shrinks the parameters by ``lr * weight_decay``. The model's `l2` is
        part of the gradient instead.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def _check(self) -> None:
        super()._check()
        if not isinstance(self.betas, (tuple, list)) or len(self.betas) != 2:
            reject("betas", self.betas, "a pair of numbers")
        for beta in self.betas:
            check_number("each of betas", beta, below=1)
        check_number("eps", self.eps, positive=True)
        check_number("weight_decay", self.weight_decay)


@keyword_settings
class LBFGS(Solver):
    """Preconditioned limited-memory BFGS over all rows at once. An `l1` leaves exact zeros.

    Parameters
    ----------
    max_iter : int
        Running out of iterations gives a ``ConvergenceWarning``.
    tol : float
        The estimated distance from the optimum at which to stop. It does not depend on the
        columns' units.
    """

    max_iter: int = 1000
    tol: float = 1e-4

    def _check(self) -> None:
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)


@keyword_settings
class Exact(Solver):
    """Least squares and ridge in closed form, for `LinearRegression` with squared error.

    Where columns are collinear, or outnumber the rows, it finds the weights of least norm.
    """
