"""Contests of a model on synthetic rows of any shape, element type and layout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import linear_model

import fastlin as fl
from benchmarks import datasets
from benchmarks.contest import Contender, Contest
from benchmarks.descent import Descent, Layers, fitted_layers
from benchmarks.descent_contest import descent_contest
from benchmarks.options import Options
from benchmarks.prediction import prediction_contest

MODELS = ["Linear", "Logistic", "Softmax", "MLPClassifier", "MLPRegressor"]
EPOCHS = 2


@dataclass(frozen=True)
class Shape:
    model: str
    rows: int
    columns: int
    outputs: int  # classes or targets
    hidden: tuple[int, ...]
    batch: int
    dtype: str
    layout: str

    def __str__(self) -> str:
        widths = "-".join(map(str, self.widths))
        return f"{self.model} {self.rows}x{widths} {self.dtype} {self.layout}"

    @property
    def task(self) -> str:
        if self.model in ("Linear", "MLPRegressor"):
            return "regression"
        return "sigmoid" if self.outputs == 2 else "softmax"

    @property
    def widths(self) -> list[int]:
        return [self.columns, *self.hidden, 1 if self.task == "sigmoid" else self.outputs]

    @property
    def stored_columns(self) -> int:
        return min(self.columns // 20 + 1, 100) if self.layout == "sparse" else self.columns

    @property
    def parameters(self) -> int:
        return sum(a * b for a, b in pairwise(self.widths))

    @property
    def products(self) -> int:
        """A row's multiply-adds, with a sparse one counted as the ten dense ones that it costs."""
        first = self.stored_columns * (10 if self.layout == "sparse" else 1)
        return sum(a * b for a, b in pairwise([first, *self.widths[1:]]))

    @property
    def values(self) -> int:
        return self.stored_columns + sum(self.widths[1:])

    @property
    def bytes(self) -> int:
        return 8 * (self.rows * self.stored_columns + self.parameters)


@dataclass(frozen=True)
class Rows:
    given: Any  # for fastlin: the drawn type and layout
    laid_out: Any  # for the peers: that layout, but already of the type to compute in
    plain: Any  # for the checks
    y: np.ndarray


def make_rows(shape: Shape, options: Options) -> Rows:
    classes = 1 if shape.task == "regression" else shape.outputs
    if shape.layout == "sparse":
        data = datasets.sparse_rows(shape.rows, shape.columns, shape.stored_columns, classes)
    else:
        data = datasets.blobs(shape.rows, shape.columns, classes)
    real = np.float64 if shape.dtype == "float64" else np.float32
    y = datasets.linear_targets(data.X, shape.outputs).astype(real) if classes == 1 else data.y

    if shape.dtype == "uint8":
        stored = (data.X > 0.5).view(np.uint8)
    elif shape.dtype == "bfloat16":  # float32 that it holds exactly
        stored = (data.X.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    else:
        stored = data.X.astype(shape.dtype, copy=False)
    plain = stored.astype(real, copy=False)

    if shape.layout == "tensor" or options.on_gpu:
        tensor = options.tensor(stored)
        return Rows(tensor.bfloat16() if shape.dtype == "bfloat16" else tensor, plain, plain, y)
    if shape.layout == "frame":
        import pandas as pd

        return Rows(pd.DataFrame(stored), pd.DataFrame(plain), plain, y)
    if shape.layout == "Fortran":
        return Rows(np.asfortranarray(stored), np.asfortranarray(plain), plain, y)
    return Rows(stored, plain, plain, y)


def settings(shape: Shape, solver: str = "SGD", shuffle: bool = False) -> Descent:
    """A rate low enough that rounding errors do not grow, even a row at a time."""
    lr = 0.05 / (1 if shape.layout == "sparse" else shape.columns) / (1 if solver == "SGD" else 10)
    momentum, adam = 0.9 * (solver == "momentum"), solver == "Adam"
    return Descent(shape.task, shape.batch, lr, shape.hidden, EPOCHS, shuffle, momentum, adam)


def descent(shape: Shape, solver: str, shuffle: bool, options: Options) -> Contest:
    rows = make_rows(shape, options)
    job = settings(shape, solver, shuffle)
    return descent_contest(job, rows.plain, rows.y, options, rows.given, rows.laid_out)


def optimum_contest(
    shape: Shape, rows: Rows, l2: float, ours: Any, peers: dict[str, Callable[[], Layers]]
) -> Contest:
    """All minimise one objective, and ours may end at most a thousandth above a peer's."""

    def objective(layers: Layers) -> float:
        penalty = l2 / 2 * float(np.sum(np.square(layers[0][0], dtype=np.float64)))
        return settings(shape).loss(layers, rows.plain, rows.y, rows=shape.rows) + penalty

    def excess(ours: float, theirs: float) -> float:
        return (ours - theirs) / max(theirs, 1e-3)

    ours.set_params(l2=l2, standardize=False, verbose=False)
    fit = partial(ours.fit, rows.given, rows.y)
    return Contest(
        [Contender("fastlin", fit, lambda model: objective(fitted_layers(model)))],
        [Contender(name, call, objective) for name, call in peers.items()],
        excess,
        1e-3,
    )


def scikit_learn_fit(model: Any, rows: Rows) -> Layers:
    with warnings.catch_warnings(action="ignore"):
        return fitted_layers(model.fit(rows.laid_out, rows.y))


def lbfgs(shape: Shape, options: Options) -> Contest:
    rows = make_rows(shape, options)
    peers = {"scikit-learn": linear_model.LogisticRegression()}
    if options.has("sklearnex") and shape.layout != "sparse":
        from sklearnex.linear_model import LogisticRegression

        peers["Intel extension"] = LogisticRegression()
    fits = {name: partial(scikit_learn_fit, model, rows) for name, model in peers.items()}
    ours = fl.LogisticRegression(solver=fl.LBFGS())
    return optimum_contest(shape, rows, 1 / shape.rows, ours, fits)


def exact(shape: Shape, options: Options) -> Contest:
    rows = make_rows(shape, options)

    def normal_equations() -> Layers:
        X, y = np.asarray(rows.laid_out), rows.y.reshape(shape.rows, -1)
        mean = X.mean(axis=0)
        X = X - mean
        gram = X.T @ X
        gram.flat[:: len(gram) + 1] += 1
        weights = np.linalg.solve(gram, X.T @ y)
        return [(weights, y.mean(axis=0) - mean @ weights)]

    peers = {"NumPy": normal_equations}
    if options.has("sklearn"):
        peers["scikit-learn"] = partial(scikit_learn_fit, linear_model.Ridge(alpha=1), rows)
    ours = fl.LinearRegression(solver=fl.Exact())
    return optimum_contest(shape, rows, 2 / (shape.rows * shape.outputs), ours, peers)


def predict(shape: Shape, options: Options) -> Contest:
    few = replace(shape, rows=min(shape.rows, max(shape.outputs, 256)), batch=256)
    seen, rows = make_rows(few, options), make_rows(shape, options)
    model = settings(few).estimator().fit(seen.given, seen.y)
    real = rows.plain.dtype
    return prediction_contest(model, rows.given, rows.laid_out, real, options.has("sklearn"))
