"""All that a fit needs to know of an estimator, as a plain value."""

import math
import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np

from .._fitted.loss import Loss, loss_named
from .._fitted.predictor import Activation, Architecture
from .._fitted.state import Fitted, Seen
from .._inputs.arrays import MEMORY
from .._inputs.features import CPU
from .._inputs.targets import Coding
from .._settings import reject
from ..solvers import Solver

_DEVICE = re.compile(r"cpu|cuda(?::(\d{1,4}))?")
_MOST_BINS, _MOST_KNOTS = 64, 8192  # for bins="auto": of one column, and of all
_BYTES_PER_PARAMETER = 32  # with its gradient, the solver's state and the first values

# How y is read. Under "softmax" each class has an output even if there are two, and a matrix is
# rows of class probabilities.
Task = Literal["regression", "classification", "softmax"]


class Settings(NamedTuple):
    """Checked settings. The estimators document them."""

    name: str  # the estimator's, for messages
    solver: Solver | None
    l2: float | Literal["auto", "cv"]
    l1: float | Literal["cv"]
    standardize: bool | tuple[Any, Any]
    fit_intercept: bool
    device: str | None
    precision: str
    random_state: int | np.random.RandomState | np.random.Generator | None
    warm_start: bool
    verbose: bool | None
    bins: int | Literal["auto"] | None = None

    task: Task = "regression"
    loss: Loss | None = None  # None is the cross-entropy that suits y
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    multilabel: bool = False

    hidden: tuple[int, ...] | None = None  # None for a linear model; an MLP may have none too
    activation: Activation = "relu"
    dropout: float = 0.0
    members: int = 0  # of an ensemble for tables; 0 for a single model

    cv: Any = None

    @property
    def standardizes(self) -> bool:
        """Whether the scaling comes from the data."""
        return not isinstance(self.standardize, (tuple, list)) and bool(self.standardize)

    @property
    def searched(self) -> Literal["l1", "l2"] | None:
        """The penalty that cross-validation is to choose."""
        return "l1" if self.l1 == "cv" else "l2" if self.l2 == "cv" else None

    @property
    def binned(self) -> bool:
        """Whether numbers get knots. An ensemble scales them by knots, with or without bins."""
        return bool(self.bins or self.members)

    def bins_for(self, rows: int, columns: int) -> int | None:
        if isinstance(self.bins, int) or not self.binned:
            return self.bins if isinstance(self.bins, int) else None
        root = math.sqrt(rows)
        wanted = round(max(8, min(0.6 * root, 32), root / 4))
        return max(2, min(wanted, _MOST_BINS, _MOST_KNOTS // columns))

    def shared_by_ranks(self) -> str:
        return repr(self._replace(device=None, random_state=None, verbose=None, cv=None))

    def device_for(self, home: int) -> int:
        """Where to fit an X that lives on the device `home`."""
        if self.device is None:
            return home
        named = _DEVICE.fullmatch(str(self.device))
        if not named:
            reject("device", self.device, 'None, "cpu", "cuda" or "cuda:N"')
        if named[0] == "cpu":
            return CPU
        return int(named[1]) if named[1] else max(home, 0)

    def draw_seed(self) -> int:
        source = self.random_state
        if isinstance(source, (int, Integral)):
            return int(source)
        # As in scikit-learn, None draws from NumPy's global state.
        return int((source or np.random).random() * 2**53)

    def penalties(self, seen: Seen) -> tuple[float, float]:
        """`l2` and `l1` as numbers."""
        if self.searched:
            raise ValueError(
                f'{self.searched}="cv" works only in fit, which has all the rows to split. Set '
                f"it to a number, such as a fitted model's {self.searched}_."
            )
        if not isinstance(self.l2, str):
            return float(self.l2), float(self.l1)
        if self.l1 or (self.task == "regression" and self.hidden is None):
            return 0.0, float(self.l1)
        rows = seen.effective_rows
        if self.members:  # an l1 keeps a curve straight, and a column out, until the rows object
            return 0.0, min(3e-4, 0.3 / rows)
        return 1 / rows if self.hidden is None else min(1e-3, 3 / rows), 0.0

    def penalties_of(self, fitted: Fitted) -> tuple[float, float]:
        """The `l2` and `l1` that a fit used."""
        if fitted.l2 is None or fitted.l1 is None:
            return self.penalties(fitted.seen)
        return fitted.l2, fitted.l1

    def architecture(self, columns: int, coding: Coding, float64: bool) -> Architecture:
        loss, outputs = self._last_layer(coding)
        architecture = Architecture(
            widths=(columns, *(self.hidden or ()), outputs),
            loss=loss.name,
            bias=self.fit_intercept,
            activation=self.activation,
            dropout=self.dropout,
            loss_parameter=loss.parameter,
            float64=float64,
            tf32=self.precision == "tf32",
            bf16=self.precision == "bf16",
        )
        if architecture.size * _BYTES_PER_PARAMETER * max(self.members, 1) > MEMORY:
            raise ValueError(
                f"Layers of widths {architecture.widths} have {architecture.size:,} parameters, "
                f"too many to train in this machine's {math.ceil(MEMORY / 2**30)} GiB of memory"
            )
        return architecture

    def _last_layer(self, coding: Coding) -> tuple[Loss, int]:
        if self.task != "regression" and coding.width < 2:
            raise ValueError(
                f"A classifier needs two classes or more; got 1 class, {coding.classes}"
            )
        if self.loss:
            return self.loss, coding.width
        if coding.form == "multilabel":
            return loss_named("sigmoid"), coding.width
        if coding.form == "labels" and coding.width == 2 and self.task != "softmax":
            return loss_named("sigmoid"), 1
        return loss_named("softmax"), coding.width
