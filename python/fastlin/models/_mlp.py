"""The multilayer perceptrons."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .._fit import Settings
from .._fitted.loss import loss_named
from .._fitted.predictor import Activation
from .._inputs.arrays import Floats
from .._keywords import keyword_settings
from .._settings import check_choice, check_count, check_number
from ..solvers import LBFGS
from ._base import SETTINGS_DOC, Model
from ._classifier import CLASS_WEIGHT_DOC, MULTILABEL_DOC, Classifier
from ._regressor import REGRESSION_DOC, Regressor

LAYERS_DOC = """hidden_layer_sizes : sequence of int
    activation : {"relu", "tanh", "sigmoid"}
    dropout : float
        The chance that a hidden unit is left out for a row, during training."""


@keyword_settings
class Layered(Model):
    hidden_layer_sizes: Sequence[int] | int = (100,)
    activation: Activation = "relu"
    dropout: float = 0.0

    def _settings(self) -> Settings:
        widths = np.atleast_1d(np.asarray(self.hidden_layer_sizes, dtype=object))
        for width in widths:
            check_count("each of hidden_layer_sizes", width)
        check_choice("activation", self.activation, ("relu", "tanh", "sigmoid"))
        check_number("dropout", self.dropout, below=1)
        if self.dropout and isinstance(self.solver, LBFGS):
            raise ValueError("dropout needs a stochastic solver, such as fl.Adam(), not LBFGS")
        hidden, dropout = tuple(map(int, widths)), float(self.dropout)
        return (
            super()._settings()._replace(hidden=hidden, activation=self.activation, dropout=dropout)
        )


@keyword_settings
class LayeredClassifier(Layered, Classifier):
    loss: Literal["cross_entropy", "squared_error"] = "cross_entropy"
    multilabel: bool = False

    def _settings(self) -> Settings:
        check_choice("loss", self.loss, ("cross_entropy", "squared_error"))
        loss = None if self.loss == "cross_entropy" else loss_named(self.loss)
        return super()._settings()._replace(loss=loss)


class MLP(Layered):
    @property
    def coefs_(self) -> list[Floats]:
        """Each layer's (inputs, outputs) weights, from raw features to raw outputs."""
        return [weights for weights, _ in self._predictor().raw_layers]

    @property
    def intercepts_(self) -> list[Floats]:
        """Each layer's intercepts."""
        return [intercepts for _, intercepts in self._predictor().raw_layers]


@keyword_settings
class MLPClassifier(MLP, LayeredClassifier):
    __doc__ = f"""A multilayer perceptron that classifies. It reads y as `LogisticRegression` does.

    The default solver is `Adam`.

    Parameters
    ----------
    {LAYERS_DOC}
    loss : {{"cross_entropy", "squared_error"}}
        Squared error fits one linear output for each class to one-hot targets, and gives no
        probabilities.
    {SETTINGS_DOC}
    {CLASS_WEIGHT_DOC}
    {MULTILABEL_DOC}
    """


@keyword_settings
class MLPRegressor(MLP, Regressor):
    __doc__ = f"""A multilayer perceptron that predicts one or many numbers.

    The default solver is `Adam`.

    Parameters
    ----------
    {LAYERS_DOC}
    {REGRESSION_DOC}
    {SETTINGS_DOC}
    """
