"""One job of mini-batch descent, as fastlin and each peer's loop are given it."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

import fastlin as fl

Layers = list[tuple[Any, Any]]  # each layer's (inputs, outputs) weights and its intercepts
SEED = 0


@dataclass(frozen=True)
class Descent:
    # "one_hot" is squared error against one-hot classes.
    task: Literal["softmax", "sigmoid", "regression", "one_hot"]
    batch: int
    lr: float
    hidden: tuple[int, ...] = ()
    epochs: int = 3
    shuffle: bool = False
    momentum: float = 0.0
    adam: bool = False
    precision: Literal["full", "tf32", "bf16"] = "full"

    def estimator(self, **settings: Any) -> Any:
        common = {"lr": self.lr, "batch_size": self.batch, "epochs": self.epochs}
        if self.adam:
            solver = fl.Adam(**common, shuffle=self.shuffle)
        else:
            solver = fl.SGD(**common, shuffle=self.shuffle, momentum=self.momentum)
        settings = {"standardize": False, "precision": self.precision} | settings
        settings |= {"solver": solver, "l2": 0.0, "random_state": SEED, "verbose": False}
        if self.task == "one_hot":
            settings["loss"] = "squared_error"
        if self.hidden:
            kind = fl.MLPRegressor if self.task == "regression" else fl.MLPClassifier
            return kind(hidden_layer_sizes=self.hidden, **settings)
        linear = {"softmax": "Softmax", "sigmoid": "Logistic", "regression": "Linear"}
        return getattr(fl, f"{linear[self.task]}Regression")(**settings)

    def targets(self, y: np.ndarray, dtype: Any) -> np.ndarray:
        """Labels for a softmax, and otherwise a row of numbers for each row."""
        if self.task == "softmax":
            return y
        if self.task == "one_hot":
            return np.eye(y.max() + 1, dtype=dtype)[y]
        return y.reshape(len(y), -1).astype(dtype)

    def loss(self, layers: Layers, X: Any, y: np.ndarray, rows: int = 4096) -> float:
        """On the first rows, in float64: the one judge of every contender's weights."""
        targets = self.targets(y, np.float64)[:rows]
        z = X[:rows].astype(np.float64)
        for depth, (weights, intercepts) in enumerate(layers):
            z = (np.maximum(z, 0) if depth else z) @ np.asarray(weights) + np.asarray(intercepts)
        if self.task == "softmax":
            return float(np.mean(logsumexp(z, axis=1) - z[np.arange(len(z)), targets]))
        if self.task == "sigmoid":
            return float(np.mean(np.logaddexp(0, z) - targets * z))
        return float(np.mean((z - targets) ** 2))


@dataclass(frozen=True)
class Problem:
    """What a peer's loop starts from. All of it is made before the clock starts."""

    descent: Descent
    X: Any  # in the layout that fastlin is given, but already of the type to compute in
    targets: np.ndarray
    initial: Layers
    orders: np.ndarray | None  # each epoch's order of the rows, if shuffled

    @property
    def is_packed(self) -> bool:
        return isinstance(self.X, np.ndarray) and self.X.flags.c_contiguous

    def rows(self) -> Any:
        """Batches need contiguous rows, so a frame or Fortran order is converted, on the clock."""
        return self.X if scipy.sparse.issparse(self.X) else np.require(self.X, None, "CWE")


def fitted_layers(model: Any) -> Layers:
    if hasattr(model, "coefs_"):
        return list(zip(model.coefs_, model.intercepts_, strict=True))
    return [(np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_))]


def pose(descent: Descent, X: Any, y: np.ndarray, dtype: Any) -> Problem:
    """Peers start from fastlin's weights and visit its batches, so all must end at one loss."""
    untrained = replace(descent, lr=1e-30, epochs=1).estimator().fit(X, y)
    initial = [
        tuple(np.array(np.where(abs(part) < 1e-20, 0, part), dtype, order="C") for part in layer)
        for layer in fitted_layers(untrained)
    ]
    orders = None
    if descent.shuffle:
        epochs = range(descent.epochs)
        orders = np.stack([fl._core.shuffled_rows(len(y), seed=SEED, epoch=e) for e in epochs])
    return Problem(descent, X, descent.targets(y, dtype), initial, orders)
