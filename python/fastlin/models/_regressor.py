"""What the regressors share."""

from typing import Any

from sklearn.base import RegressorMixin

from .._fit import Settings
from .._fitted import answers
from .._fitted.loss import REGRESSION_LOSSES, loss_named
from .._fitted.scores import explained
from .._inputs.arrays import to_numpy
from .._inputs.ranks import Ranks
from .._inputs.targets import encode_numbers, read_target, read_weights
from .._keywords import keyword_settings
from .._settings import check_choice, check_number, reject
from ._base import Model

REGRESSION_DOC = f"""loss : str
        One of {", ".join(REGRESSION_LOSSES)}.
        Averaged over rows and targets. Squared error has no factor of ½. The last three are unit
        deviances, and predict the mean exp(output).
    huber_delta : float
        Where Huber's loss turns from e²/2 to linear, in standardised target units.
    quantile : float
        The one that the quantile loss predicts, between 0 and 1.
    tweedie_power : float
        The variance is in proportion to the mean to this power: from 1 (Poisson) to 2 (gamma)."""

_TWEEDIE_ENDS = {1: "poisson", 2: "gamma"}  # where its own formula is 0 / 0


@keyword_settings
class Regressor(RegressorMixin, Model):  # type: ignore[misc]
    loss: str = "squared_error"
    huber_delta: float = 1.35
    quantile: float = 0.5
    tweedie_power: float = 1.5

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the predicted targets: a vector if y was one, else a column for each target."""
        return answers.predict(*self._read(X, offset))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R², or the share of a deviance or a quantile loss that is explained.

        Either is measured against the best constant, and averaged over the targets.
        """
        fitted, features, offsets = self._read(X, offset)
        outputs = to_numpy(fitted.predictor(features, "outputs", None, offsets))
        fitted.coding.check_order(y)
        _, values = encode_numbers(read_target(y, len(outputs)), fitted.coding, "y")
        assert values is not None
        loss, weights = (
            fitted.predictor.architecture.criterion,
            read_weights(sample_weight, len(outputs)),
        )
        loss.check_targets(values, "y")
        if not (len(outputs) if weights is None else weights.any()):
            raise ValueError("There are no rows of non-zero weight to score")
        return explained(loss, outputs, values, weights, Ranks())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        if isinstance(self.loss, str) and self.loss in REGRESSION_LOSSES:
            tags.target_tags.positive_only = loss_named(self.loss).target_range != "any"
        return tags

    def _settings(self) -> Settings:
        check_choice("loss", self.loss, REGRESSION_LOSSES)
        check_number("huber_delta", self.huber_delta, positive=True)
        check_number("quantile", self.quantile, positive=True, below=1)
        check_number("tweedie_power", self.tweedie_power)
        if not 1 <= self.tweedie_power <= 2:
            reject("tweedie_power", self.tweedie_power, "from 1 to 2")
        name, setting = self.loss, REGRESSION_LOSSES[self.loss]
        parameter = float(getattr(self, setting)) if setting else 1.0
        if setting == "tweedie_power" and parameter.is_integer():
            name = _TWEEDIE_ENDS[int(parameter)]
        return super()._settings()._replace(loss=loss_named(name, parameter))
