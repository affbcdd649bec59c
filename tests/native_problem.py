"""Arrays as the extension's data sets and networks, for tests of the layers under the models."""

from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import scipy.sparse

import fastlin as fl
from fastlin import _core
from fastlin._fitted.predictor import Scaling
from fastlin._inputs.ranks import Ranks
from fastlin._inputs.statistics import column_statistics
from fastlin._solve import LeastSquares

ORDINALS = {"cpu": -1, "cuda": 0}


@contextmanager
def using_threads(count):
    before = fl.get_num_threads()
    fl.set_num_threads(count)
    try:
        yield
    finally:
        fl.set_num_threads(before)


def dataset(X, device="cpu", **targets):
    """Computes in float64 if X is of that type, or is made of wide integers."""
    float64 = X.dtype.itemsize == 8 or X.dtype == np.int32
    if scipy.sparse.issparse(X):
        X = X.data, X.indices, X.indptr, X.shape[1]
    return _core.Dataset(X, float64=float64, device=ORDINALS[device], **targets)


def network(X, widths, device="cpu", **settings):
    return _core.Network(
        [X.shape[1], *widths], float64=X.dtype == np.float64, device=ORDINALS[device], **settings
    )


class Solution(NamedTuple):
    parameters: np.ndarray
    loss: float  # the weighted sum
    losses: np.ndarray
    converged: bool

    @property
    def iterations(self):
        return len(self.losses)


def minimize(model, data, *, start=None, max_iter=1000, tol=1e-4, watch=None, **objective):
    """By default the loss is the weighted mean over the rows."""
    statistics = column_statistics(data, ranks=objective.get("ranks"))
    objective.setdefault("loss_scale", 1 / statistics.weight)
    native = _core.Objective(model, data, statistics.table, **objective)
    return Solution(*native.minimize(start, max_iter=max_iter, tol=tol, watch=watch))


def least_squares(X, Y, device="cpu", *, weights=None, targets=None, ranks=None, **settings):
    data = dataset(X, device, values=Y, weights=weights)
    return LeastSquares(
        data,
        column_statistics(data, ranks=ranks),
        Scaling.identity(X.shape[1]),
        targets or Scaling.identity(Y.shape[1]),
        float64=X.dtype == np.float64,
        ranks=ranks or Ranks(),
        **{"bias": True, "ridge": 0} | settings,
    ).solve()


def sparse_rows(rng, rows, columns, density=0.1, dtype=np.float64):
    X = rng.normal(1, 1, (rows, columns)) * (rng.random((rows, columns)) < density)
    return scipy.sparse.csr_array(X.astype(dtype))
